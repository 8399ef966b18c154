"""Quirks that vendors have but the recorded cases lack, and streams that are plain wrong."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.server import anthropic_stream, delta, sse

from peterlite import Message, Request, ToolCall
from peterlite._models import anthropic, faults, openai_chat
from peterlite._models import sse as parsing
from peterlite._models.encoding import Target


def decode(body, codec=openai_chat):
    decoder = codec.decoder("corp/m")
    return [*decoder.feed(body), *decoder.close()][-1]


def piece(name=None, arguments=None, **fields):
    return delta(tool_calls=[{**fields, "function": {"name": name, "arguments": arguments}}])


A, B = ("f", {"a": 1}), ("f", {"b": 2})


@pytest.mark.parametrize(
    ("pieces", "calls"),
    [
        ([piece("f", '{"a": 1}', id="1"), piece("f", '{"b": 2}', id="2")], [A, B]),
        ([piece("f", '{"a": 1}', index=-1), piece("f", '{"b": 2}', index=-1)], [A, B]),
        ([piece("f", '{"a"', index=0, id="1"), piece("f", ": 1}", index=0, id="1")], [A]),
        ([piece("f", '{"a"', index=0, id="1"), piece("f", ": 1}", index=0, id="")], [A]),
        (
            [
                piece("f", "", index=0),
                piece("f", '{"b": 2}', index=1),
                piece("", '{"a": 1}', index=0),
            ],
            [A, B],
        ),
        ([piece("f", {"a": 1}, index=0)], [A]),
        ([piece("f", "null", index=0)], [("f", {})]),
    ],
)
def test_however_calls_are_numbered(pieces, calls):
    reply = decode(sse(*pieces, delta("stop")))
    assert [(call.name, call.arguments) for call in reply.tool_calls] == calls
    assert len({call.id for call in reply.tool_calls}) == len(calls)
    assert reply.stop == "tool_calls"


@pytest.mark.parametrize("arguments", ["", '{"a": 1'])
def test_a_call_cut_off_by_the_limit_is_marked(arguments):
    chat = decode(sse(piece("f", "{}", index=0), piece("f", arguments, index=1), delta("length")))
    claude = decode(anthropic_stream({"tool": "f", "input": arguments}, "max_tokens"), anthropic)
    assert chat.tool_calls[0].error is None
    for reply in (chat, claude):
        assert reply.stop == "length"
        assert "cut off" in reply.tool_calls[-1].error


def test_stops():
    assert decode(sse(delta("content_filter"))).stop == "refusal"
    assert decode(sse(delta("novel"))).stop == "other"
    assert decode(anthropic_stream("a", "pause_turn"), anthropic).stop == "other"
    with pytest.raises(faults.Fault, match="gave up"):
        decode(sse(delta(content="a"), delta("error")))


def test_content_in_parts_and_usage_in_odd_places():
    parts = [{"type": "thinking", "thinking": [{"text": "Hm."}]}, {"type": "text", "text": "Yes."}]
    usage = {"prompt_tokens": 5, "completion_tokens": 2, "cached_tokens": 3}
    reply = decode(sse(delta(content=parts), {**delta("stop"), "x_groq": {"usage": usage}}))
    assert (reply.text, reply.usage.input_tokens, reply.usage.cache_read_tokens) == ("Yes.", 5, 3)


def test_any_history_is_valid_for_anthropic():
    history = (
        Message("user", "half a pair: \ud83d"),
        Message("assistant", " ", tool_calls=(ToolCall("functions.f:0", "f"),)),
        Message("tool", "", call_id="functions.f:0"),
        Message("assistant", ""),
    )
    body = anthropic.encode(Request(history), Target("corp/m")).decode()
    first, second = re.findall(r'"(?:tool_use_)?id":"([\w-]+)"', body)
    assert first == second
    assert '"text":" "' not in body
    assert body.count("(empty)") == 2


@given(st.sampled_from([b"\n", b"\r\n", b"\r"]), st.lists(st.integers(0, 70)))
def test_framing(ending, cuts):
    body = "\ufeffdata: é\ndata:b\n\n: ping\n\nevent: x\nid: 1\ndata: \u2028c".encode()
    body, parser, cuts = body.replace(b"\n", ending), parsing.EventParser(), sorted(cuts)
    chunks = [body[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    payloads = [payload for chunk in chunks if chunk for payload in parser.feed(chunk)]
    assert [*payloads, *parser.close()] == ["é\nb", "\u2028c"]


def test_an_endless_line_is_refused(monkeypatch):
    monkeypatch.setattr(parsing, "MAX_EVENT_BYTES", 1000)
    parser = parsing.EventParser()
    for _ in range(100):
        parser.feed(b": keep-alive\n\n" * 5)
    with pytest.raises(faults.Fault, match="one event"):
        for _ in range(100):
            parser.feed(b"x" * 100)


@pytest.mark.parametrize(
    "event", ["[1]", "{", '{"choices": [5]}', '{"choices": [{"delta": {"content": 5}}]}']
)
def test_an_unreadable_event_is_a_fault(event):
    with pytest.raises(faults.Fault, match="unreadable"):
        decode(sse(event, delta("stop")))
