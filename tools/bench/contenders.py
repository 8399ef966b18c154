"""One contender doing one task, in a process of its own: `contenders.py NAME TASK URL`.

Each has `steps()` (run the tool loop to its answer), `fan_out(prompts)` and `stream()` (count the
pieces). The last line printed is JSON: the result, and what the task alone took.
"""

import json
import resource
import sys
import time

NAME, TASK, URL = sys.argv[1:4]
KEY, AT_ONCE, MOST_STEPS = "sk-bench-0123456789", 50, 5000
workspace = {}


def python(code: str) -> str:
    """Run Python.

    Args:
        code: The code.
    """
    exec(code, workspace)
    return "ok"


def on_threads(function, prompts):
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(AT_ONCE) as pool:
        return list(pool.map(function, prompts))


def on_tasks(function, prompts):
    import asyncio

    async def all_of_them():
        places = asyncio.Semaphore(AT_ONCE)

        async def one(prompt):
            async with places:
                return await function(prompt)

        return await asyncio.gather(*map(one, prompts))

    return asyncio.run(all_of_them())


class Bare:
    """urllib3 and json, and nothing else."""

    def __init__(self):
        import urllib3

        self.pool = urllib3.PoolManager(maxsize=AT_ONCE)

    def post(self, messages, **fields):
        body = json.dumps({"model": "m", "messages": messages, **fields})
        headers = {"authorization": f"Bearer {KEY}", "content-type": "application/json"}
        url, whole = f"{URL}/chat/completions", "stream" not in fields
        return self.pool.request("POST", url, body=body, headers=headers, preload_content=whole)

    def steps(self, prompt="Go."):
        schema = {"type": "object", "properties": {"code": {"type": "string"}}}
        tools = [{"type": "function", "function": {"name": "python", "parameters": schema}}]
        messages = [{"role": "user", "content": prompt}]
        while True:
            messages.append(self.post(messages, tools=tools).json()["choices"][0]["message"])
            if not messages[-1].get("tool_calls"):
                return messages[-1]["content"]
            for call in messages[-1]["tool_calls"]:
                result = python(**json.loads(call["function"]["arguments"]))
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})

    def fan_out(self, prompts):
        return on_threads(self.steps, prompts)

    def stream(self):
        lines = self.post([{"role": "user", "content": "Go."}], stream=True)
        events = (json.loads(line[6:]) for line in lines if line.startswith(b"data: {"))
        return sum("content" in event["choices"][0]["delta"] for event in events)


class Peterlite:
    """As users get it: streaming, with the gate, checkpoints and redaction on."""

    def __init__(self):
        import urllib3  # noqa: F401 (now, as for the others, rather than inside the timed task)

        from peterlite import Provider, peter

        model = Provider("bench", api="openai-chat", base_url=URL, api_key=KEY).model("m")
        self.peter = peter
        self.options = {"model": model, "mode": "auto", "budget": {"steps": MOST_STEPS}}

    def steps(self):
        return self.peter("Go.", workspace=workspace, **self.options).text

    def fan_out(self, prompts):
        team = self.peter("Go.", prompts, parallel=AT_ONCE, **self.options)
        return [child.text for child in team.children.values()]

    def stream(self):
        events = []
        self.peter("Go.", on_event=events.append, **self.options)
        return sum(event.text.count(" ") for event in events if event.type == "text")


class Smolagents:
    """Fan-out and streaming use its model layer, which is faster than its agents."""

    def __init__(self):
        import smolagents

        self.library = smolagents
        self.model = smolagents.OpenAIModel("m", api_base=URL, api_key=KEY)

    def steps(self):
        tools, options = (
            [self.library.tool(python)],
            {"max_steps": MOST_STEPS, "verbosity_level": -1},
        )
        return self.library.ToolCallingAgent(tools, self.model, **options).run("Go.")

    def fan_out(self, prompts):
        return on_threads(
            lambda p: self.model.generate([{"role": "user", "content": p}]).content, prompts
        )

    def stream(self):
        deltas = self.model.generate_stream([{"role": "user", "content": "Go."}])
        return sum(bool(delta.content) for delta in deltas)


class PydanticAI:
    def __init__(self):
        from pydantic_ai import Agent, UsageLimits
        from pydantic_ai.models.openai import OpenAIChatModel
        from pydantic_ai.providers.openai import OpenAIProvider

        model = OpenAIChatModel("m", provider=OpenAIProvider(base_url=URL, api_key=KEY))
        self.agent, self.limits = Agent(model, tools=[python]), UsageLimits(request_limit=None)

    def steps(self):
        return self.agent.run_sync("Go.", usage_limits=self.limits).output

    def fan_out(self, prompts):
        return [result.output for result in on_tasks(self.agent.run, prompts)]

    def stream(self):
        async def count(prompt):
            async with self.agent.run_stream(prompt) as result:
                return len(
                    [piece async for piece in result.stream_text(delta=True, debounce_by=None)]
                )

        return on_tasks(count, ["Go."])[0]


class OpenAIAgents:
    def __init__(self):
        import agents
        import openai

        agents.set_tracing_disabled(True)
        model = agents.OpenAIChatCompletionsModel(
            "m", openai.AsyncOpenAI(base_url=URL, api_key=KEY)
        )
        self.runner = agents.Runner
        self.agent = agents.Agent("bench", model=model, tools=[agents.function_tool(python)])

    def steps(self):
        return self.runner.run_sync(self.agent, "Go.", max_turns=MOST_STEPS).final_output

    def fan_out(self, prompts):
        return [r.final_output for r in on_tasks(lambda p: self.runner.run(self.agent, p), prompts)]

    def stream(self):
        async def count(prompt):
            events = self.runner.run_streamed(self.agent, prompt).stream_events()
            kinds = [getattr(getattr(event, "data", None), "type", "") async for event in events]
            return kinds.count("response.output_text.delta")

        return on_tasks(count, ["Go."])[0]


class Chatlas:
    def __init__(self):
        import chatlas

        self.chat = chatlas.ChatOpenAICompletions(model="m", base_url=URL, api_key=KEY)

    def steps(self):
        self.chat.register_tool(python)
        return str(self.chat.chat("Go.", echo="none", stream=False))

    def fan_out(self, prompts):
        import copy

        return on_threads(
            lambda p: str(copy.deepcopy(self.chat).chat(p, echo="none", stream=False)), prompts
        )

    def stream(self):
        return sum(bool(piece.strip()) for piece in self.chat.stream("Go.", echo="none"))


def recorded(contender, work):
    """Record `work`, then give the function that replays it."""
    if isinstance(contender, Peterlite):
        from peterlite import cassette

        def tape(again):
            return cassette("c.jsonl", replay="replay" if again else "record")
    else:
        import vcr

        def tape(again):
            contender.__init__()  # its pool must be made anew under each
            return vcr.use_cassette("c.yaml", record_mode="none" if again else "all")

    def run(again):
        workspace.clear()
        with tape(again):
            return work()

    run(False)
    return lambda: run(True)


def main():
    contender = {
        "bare loop": Bare,
        "peterlite": Peterlite,
        "smolagents": Smolagents,
        "pydantic-ai": PydanticAI,
        "openai-agents": OpenAIAgents,
        "chatlas": Chatlas,
    }[NAME]()
    prompts = [f"#{number}" for number in range(200)]
    tasks = {"steps": contender.steps, "stream": contender.stream}
    work = tasks.get(TASK.removeprefix("replay-"), lambda: contender.fan_out(prompts) == prompts)
    work = recorded(contender, work) if TASK.startswith("replay-") else work
    wall, cpu = time.perf_counter(), time.process_time()
    result = work()
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        2**20 if sys.platform == "darwin" else 2**10
    )
    seen = {"result": result, "x": workspace.get("x"), "ended": time.time()}
    print(json.dumps({**seen, "wall": wall, "cpu": cpu, "megabytes": peak}))


main()
