"""complete(), and the model protocol beneath it."""

import pytest
from support import call, py, unreachable

from peterlite import (
    Event,
    FakeModel,
    Message,
    PeterWarning,
    ProviderError,
    Reply,
    UsageError,
    cassette,
    complete,
    peter,
)


def add(a: int, b: int) -> int:
    """Add two numbers."""
    raise AssertionError("complete() must not run tools")


def test_one_request_with_nothing_added():
    model = FakeModel(["Hello."])
    reply = complete("Hi", model=model, system="Be brief.")
    assert (reply.text, reply.stop, reply.usage.requests, reply.model) == (
        "Hello.",
        "end",
        1,
        "fake",
    )
    [request] = model.requests
    assert request.messages == (Message("user", "Hi"),)
    assert (request.system, request.tools) == ("Be brief.", ())


def test_a_tool_exchange_by_hand_records_and_replays():
    def exchange(model):
        history = [{"role": "user", "content": "1 + 2?"}]
        first = complete(history, model=model, tools=[add])
        assert (first.stop, first.tool_calls[0].arguments) == ("tool_calls", {"a": 1, "b": 2})
        history += [first, Message("tool", "3", call_id=first.tool_calls[0].id)]
        return complete(history, model=model, tools=[add])

    with cassette("c.jsonl"):
        live = exchange(FakeModel([call("add", a=1, b=2), "Three."]))
    with cassette("c.jsonl", replay="replay"):
        again = exchange(unreachable())
    assert (again.text, again.usage) == ("Three.", live.usage)
    assert (live.replayed, again.replayed) == (False, True)


def test_agent_code_pays_for_its_own_requests():
    code = "from peterlite import complete\npeter.result(complete('Hi').text)"
    s = peter("Go.", model=FakeModel([py(code), "Inner.", "Done."]), mode="auto")
    assert (s.value, s.usage.requests) == ("Inner.", 3)


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ("", {}, "empty"),
        (5, {}, "a string or a list"),
        ([5], {}, "Each message"),
        ([{"role": "system", "content": "x"}], {}, "system="),
        ([{"role": "usr", "content": "x"}], {}, "Did you mean 'user'"),
        ("Hi", {"sytem": "x"}, "Did you mean 'system'"),
        ("Hi", {"tools": "minimal"}, "no built-in tools"),
        ("Hi", {"model": FakeModel([])}, "no reply left"),
        ("Hi", {"model": FakeModel([{"name": "python"}])}, "A FakeModel reply is"),
    ],
)
def test_wrong_usage(prompt, options, message):
    with pytest.raises(UsageError, match=message):
        complete(prompt, **options)


class Own:
    name = "own"

    def __init__(self, *items):
        self.items = items

    def stream(self, request):
        return self.items


def test_any_object_with_name_and_stream_is_a_model():
    s = peter("Hi", model=Own(Event("text", "Hello"), Reply("Hello")))
    assert (s.text, s.model, s.usage.requests, s.usage.cost) == ("Hello", "own", 1, None)


@pytest.mark.parametrize("items", [[Event("text", "Hel")], ["Hello"]])
def test_a_stream_without_a_reply_is_an_error(items):
    with pytest.raises(ProviderError, match="Reply"):
        complete("Hi", model=Own(*items))


@pytest.mark.parametrize(("stop", "said"), [("length", "cut off"), ("refusal", "refused")])
def test_an_unfinished_reply_warns(stop, said):
    with pytest.warns(PeterWarning, match=said):
        assert complete("Hi", model=FakeModel([Reply("One:", stop=stop)])).stop == stop
