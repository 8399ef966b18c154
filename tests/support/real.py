"""Runs against real servers. `nox -s live` records them, and the normal suite replays them.

The model is tiny. It shows that the wire and the loop work, not how well an agent does.
"""

import dataclasses
import json
import os
from pathlib import Path

from peterlite import Message, Provider, ProviderError, Request, ToolCall, complete, decide, peter
from peterlite._core import extensions
from peterlite._core.messages import Image

CASSETTES = Path(__file__).resolve().parents[2] / "cassettes"
REAL_RUN = CASSETTES / "real_run.jsonl"
# More than a description shows, with the largest beyond it: only code can find the answer.
AGES = [34, 51, 28, 45, 62, 39, 71, 18, 55, 47, 33, 26, 64, 93, 41]
EXAMPLES = (
    ("Find the smallest value in the list temps.", "print(min(temps))", "-4"),
    ("Find the length of the list names.", "print(len(names))", "12"),
    ("Find the sum of the list prices.", "print(sum(prices))", "230"),
)


class WithExamples:
    """Puts worked examples before the conversation. Without them this model calls no tool."""

    def __init__(self, model):
        self.name, self._model = model.name, model

    def stream(self, request):
        examples = [
            message
            for number, (prompt, code, printed) in enumerate(EXAMPLES)
            for call in [ToolCall(f"example{number}", "python", {"code": code})]
            for message in (
                Message("user", prompt),
                Message("assistant", tool_calls=(call,)),
                Message("tool", printed, call_id=call.id),
                Message("assistant", f"The answer is {printed}."),
            )
        ]
        messages = (*examples, *request.messages)
        # The examples take the place of the reminder, after which this model only calls again.
        return self._model.stream(dataclasses.replace(request, messages=messages, reminder=""))


def model(server, url, api, name="smol", max_tokens=60):
    base_url = url if api in ("anthropic", "ollama") else f"{url}/v1"
    provider = Provider(server, api=api, base_url=base_url, retries=0, idle_timeout=120)
    return provider.model(name, temperature=0, max_tokens=max_tokens)


def largest_age(model=None, values=AGES):
    ages = list(values)
    prompt = "Find the largest value in the list ages."
    return peter(prompt, ages, model=model, mode="auto", tools="minimal", budget={"steps": 3})


def text(*where):
    reply = complete("What is the capital of France?", model=model(*where))
    assert "Paris" in reply.text
    assert reply.stop == "end"
    assert min(reply.usage.input_tokens, reply.usage.output_tokens) > 0


def length(*where):
    reply = complete("Tell a long story.", model=model(*where, max_tokens=5))
    assert (reply.stop, reply.usage.output_tokens) == ("length", 5)


def agent(*where):
    s = largest_age(WithExamples(model(*where)))
    assert "93" not in s.messages[0].text
    assert (s.code, s.messages[2].text) == ("print(max(ages))", "93")
    assert "93" in s.text


def fenced(*where):
    """Ollama refuses tools for this model, so the same run goes through fenced code."""
    agent(*where, "smol-plain")


def overflow(*where):
    try:
        complete("a " * 5000, model=model(*where))
    except ProviderError as error:
        assert (error.status, error.overflow) == (400, True)
    else:
        raise AssertionError("The server took a prompt longer than its window.")


def shaped(*where):
    choice = {"type": "string", "enum": ["Rome", "Paris"]}
    schema = {"type": "object", "properties": {"city": choice}, "required": ["city"]}
    question = (Message("user", "What is the capital of France? Answer in JSON."),)
    *_, reply = model(*where).stream(Request(question, schema=schema, logprobs=3))
    assert json.loads(reply.text) == {"city": "Paris"}
    assert reply.logprobs
    assert all(len(token) >= 3 and max(token.values()) <= 0 for token in reply.logprobs)


def learns(*where):
    """The window and abilities come from the server, and what the model lacks is not asked."""
    smol, picture = model(*where), Image(b"not looked at")
    assert smol.window is None
    question = (Message("user", "What is the capital of France?", images=(picture,)),)
    *_, reply = smol.stream(Request(question, thinking="high"))
    assert (smol.window, smol.takes_images, smol.is_local) == (4096, False, True)
    assert reply.text


def adapts(*where):
    """This server tells of what the model lacks only by refusing it."""
    smol, picture = model(*where), Image(b"not looked at")
    question = (Message("user", "What is the capital of France?", images=(picture,)),)
    *events, reply = smol.stream(Request(question, thinking="high"))
    assert "takes no images" in events[0].text
    assert reply.text


def alone(server, url, api):
    with extensions.using([Provider(server, base_url=url)]):
        assert complete("What is the capital of France?", model=server).model == "llamacpp/smol"


REVIEWS = ["I loved it, a wonderful film.", "Terrible. I hated every minute.", None]


def decides(*where):
    asked = model(*where)
    liked = decide("Did the reviewer like the film?", REVIEWS, model=asked, parallel=1)
    assert (liked.usage.requests, liked.unresolved) == (2, [2])  # one each: by log-probabilities
    assert 0 < liked[1].probability < liked[0].probability < 1
    city = decide(
        "Which city is it?", "The capital of France.", choices=["Rome", "Paris"], model=asked
    )
    assert not city.calibrated
    assert 0.999 < sum(city.probabilities.values()) < 1.001


RUNS = [
    *(
        (run, server, api)
        for server in ("llamacpp", "ollama")
        for api in ("openai-chat", "openai-responses", "anthropic")
        for run in (text, length, agent)
    ),
    (fenced, "ollama", "openai-chat"),
    *((run, "ollama", "ollama") for run in (text, length, agent, fenced, overflow, shaped, learns)),
    *((run, "llamacpp", "openai-chat") for run in (overflow, shaped, adapts, alone, decides)),
    (shaped, "ollama", "openai-chat"),
]


def name_of(run):
    function, server, api = run
    return f"{server}-{api}-{function.__name__}"


def tape(path, record_mode):
    import vcr

    # Not matched on the body, or rewording the system prompt would need the servers.
    options = {"match_on": ["method", "path"], "before_record_response": _without_our_folder}
    return vcr.use_cassette(str(path), record_mode=record_mode, **options)


def _without_our_folder(response):
    """Ollama tells where its files are. The length is kept, since a header may give it."""
    if given := os.environ.get("LIVE_FOLDER"):
        folder = os.path.realpath(given).encode()
        body = response["body"]["string"].replace(folder, b"/".ljust(len(folder), b"x"))
        response["body"]["string"] = body
    return response
