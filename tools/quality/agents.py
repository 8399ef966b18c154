"""Have one agent do one task. Each gets the same prompt, table, model and limits."""

import os
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

import pandas
from tasks import Task

import peterlite

MAX_TOKENS = 1024  # in one reply
_LIBRARIES = ("pandas", "numpy", "scipy", "sklearn", "statsmodels", "matplotlib", "seaborn")
# Where a provider of another API has its OpenAI-compatible one, which smolagents uses.
_OPENAI_PATHS = {"anthropic": "/v1", "ollama": "/v1", "gemini": "/v1beta/openai"}


@dataclass(frozen=True)
class Setup:
    model: str
    steps: int
    seconds: float
    harness: Path


@dataclass
class Result:
    """`problem` says why a run did not end normally. `transcript` has (role, text) pairs."""

    text: str = ""
    tokens: int = 0
    requests: int = 0
    problem: str = ""
    unverified: list[str] = field(default_factory=list)
    transcript: list = field(default_factory=list)
    task: str = ""  # the digest of the task


def run_peterlite(task: Task, setup: Setup, harness=peterlite.peter) -> Result:
    df, problem = pandas.read_csv(task.table), ""
    try:
        session = harness(task.prompt, df, **_options(setup))
    except peterlite.PeterError as error:
        if _is_setup_fault(error):
            raise
        session, problem = error.session, f"{type(error).__name__}: {error}"
    transcript = [
        (m.role, "\n".join([m.text, *(f"{c.name}({c.arguments})" for c in m.tool_calls)]).strip())
        for m in session.messages
    ]
    usage = session.usage
    tokens = usage.input_tokens + usage.output_tokens
    text = "" if problem else session.text
    return Result(text, tokens, usage.requests, problem, session.unverified, transcript)


def run_coached(task: Task, setup: Setup) -> Result:
    return run_peterlite(task, setup, peterlite.Harness.load(setup.harness))


def run_smolagents(task: Task, setup: Setup) -> Result:
    import openai
    import smolagents

    from peterlite._models import endpoints

    name, _, id = setup.model.partition("/")
    provider = peterlite.Provider(name)
    model = smolagents.OpenAIModel(
        id,
        api_base=endpoints.base_url(provider) + _OPENAI_PATHS.get(provider.api, ""),
        api_key=os.environ.get(endpoints.key_source(provider), "none"),
        client_kwargs={"timeout": setup.seconds, "max_retries": 0},
        temperature=0,
        max_tokens=MAX_TOKENS,
    )
    result, generate, ends = Result(), model.generate, time.monotonic() + setup.seconds

    def counted(*args, **kwargs):
        if time.monotonic() > ends:
            raise TimeoutError("The time limit is reached.")
        try:
            reply = generate(*args, **kwargs)
        except openai.APIError as error:
            if isinstance(error, openai.APITimeoutError | openai.BadRequestError):
                raise
            # smolagents catches an Exception, and an outage would be scored as a wrong answer.
            sys.exit(f"The model could not be reached: {error}")
        result.requests += 1
        result.tokens += reply.token_usage.input_tokens + reply.token_usage.output_tokens
        return reply

    model.generate = counted
    agent = smolagents.CodeAgent(
        [],
        model,
        additional_authorized_imports=[f"{library}.*" for library in _LIBRARIES],
        max_steps=setup.steps - 1,  # it then asks once more, for a final answer
        verbosity_level=0,
    )
    try:
        df = pandas.read_csv(task.table)
        result.text = str(agent.run(task.prompt, additional_args={"df": df}))
    except smolagents.AgentError as error:
        if not result.requests:
            raise
        result.problem = f"{type(error).__name__}: {error}"
    messages = agent.write_memory_to_messages()[1:]
    result.transcript = [(m.role.value, m.content[0]["text"]) for m in messages]
    return result


def coach(tasks: list[Task], setup: Setup) -> list[str]:
    """Coach on each task in turn, and save the harness. Returns what each round decided."""
    harness, decisions = peterlite.tailor(), []
    for task in tasks:
        df = pandas.read_csv(task.table)
        harness = peterlite.coach(
            task.prompt,
            df,
            harness=harness,
            check=lambda run, task=task: task.is_right(run.text),
            **_options(setup),
        )
        decisions.append(f"Task {task.id}: {harness.record.decision}. {harness.record.reason}")
    harness.save(setup.harness)
    return decisions


def _options(setup: Setup) -> dict:
    name, _, id = setup.model.partition("/")
    provider = peterlite.Provider(name, idle_timeout=setup.seconds)  # as for smolagents
    model = provider.model(id, temperature=0, max_tokens=MAX_TOKENS)
    budget = {"steps": setup.steps, "seconds": setup.seconds}
    return {"model": model, "mode": "auto", "budget": budget}


def _is_setup_fault(error: peterlite.PeterError) -> bool:
    """Tell whether the model could not be reached, which must not be scored as a wrong answer."""
    if isinstance(error, peterlite.ProviderError):
        return not error.overflow
    return error.session is None or isinstance(error, peterlite.ConfigError)


AGENTS = {"peterlite": run_peterlite, "smolagents": run_smolagents, "coached": run_coached}
