"""Quirks that vendors have but the recorded cases lack, and streams that are plain wrong."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.server import (
    anthropic_stream,
    bedrock_stream,
    block_delta,
    delta,
    frame,
    gemini_event,
    ollama_stream,
    responses_stream,
    sse,
)

from peterlite import Message, Request, ToolCall, tool
from peterlite._models import (
    anthropic,
    bedrock,
    faults,
    gemini,
    ollama,
    openai_chat,
    openai_responses,
)
from peterlite._models import decoding as parsing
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
        ([piece("f", "{}", index=0, id="1"), piece("", '{"a": 1}', index=0)], [A]),
        ([piece("f", '{"a": 1}', index=0, id="1"), piece("", "{}", index=0)], [A]),
        ([piece("f", '{"a": 1}', index=0, id="1"), piece("f", '{"a":1}', index=0, id="1")], [A]),
        ([piece("f", '{"a": 1}', index=0, id="1"), piece("f", '{"a": 1}', index=0)], [A]),
        (
            [piece("f", '{"a": 1}', index=0, id="1"), piece("f", '{"a": 1}', index=1, id="2")],
            [A, A],
        ),
        ([piece("f", '{"a"', index=0), piece("", '{"a": 1}', index=0)], [A]),
        ([piece("f", '{"a"', index=0, id="1"), piece("f", ": 1}", index=0, id="2")], [A]),
        ([piece("f", "", index=0, id="1"), piece("f", '{"a": 1}', index=0, id="2")], [A]),
        ([piece("f", "", index=0), piece("", '{"a"', index=1), piece("", ": 1}", index=2)], [A]),
        ([piece("f", '{"a"', index=0, id="1"), piece("f", ": 1}", index=1, id="2")], [A]),
        ([piece("f", "", index=0), piece("f", '{"a": 1}', index=1)], [("f", {}), A]),
        ([piece("f", json.dumps('{"a": 1}'), index=0)], [A]),
    ],
)
def test_however_calls_are_numbered(pieces, calls):
    reply = decode(sse(*pieces, delta("stop")))
    assert [(call.name, call.arguments) for call in reply.tool_calls] == calls
    assert len({call.id for call in reply.tool_calls}) == len(calls)
    assert reply.stop == "tool_calls"
    assert not any(call.error for call in reply.tool_calls)


@pytest.mark.parametrize("pieces", [('{"a": 1}', '{"a": 2}'), ("{}", '{"a": 1'), ('"ls"',)])
def test_arguments_that_could_mean_two_things_are_not_guessed(pieces):
    fragments = [piece("f", text, index=0, id="1") for text in pieces]
    [call] = decode(sse(*fragments, delta("stop"))).tool_calls
    assert call.error


def test_claude_says_why_it_refused():
    details = {"type": "refusal", "category": "cyber", "explanation": "Not that."}
    end = {"type": "message_delta", "delta": {"stop_reason": "refusal", "stop_details": details}}
    [notice] = anthropic.decoder("corp/m").feed(sse(end))
    assert (notice.text, notice.is_error) == ("corp/m refused: cyber: Not that.", True)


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


CALL = {"tool": "f", "input": {"a": 1}}


def sent_back(reply, codec):
    result = Message("tool", "ok", call_id=reply.tool_calls[0].id)
    request = Request(
        (Message("user", "Hi"), reply.message, result), tools=(tool(lambda: 0, name="f"),)
    )
    return json.loads(codec.encode(request, Target("corp/m")))


def test_bedrock_cache_counts_and_signed_thinking_with_a_call():
    thought = b"".join(
        block_delta(0, reasoningContent=piece)
        for piece in ({"text": "H"}, {"text": "m."}, {"signature": "signed"})
    )
    hidden = block_delta(2, reasoningContent={"redactedContent": "aGlkZGVu"})
    rest = bedrock_stream(CALL, "tool_use", cacheReadInputTokens=30, cacheWriteInputTokens=5)
    reply = decode(thought + hidden + rest, bedrock)
    assert (reply.usage.input_tokens, reply.usage.cache_read_tokens) == (135, 30)
    assert sent_back(reply, bedrock)["messages"][1]["content"] == [
        {"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": "signed"}}},
        {"reasoningContent": {"redactedContent": "aGlkZGVu"}},
        {"toolUse": {"toolUseId": "tooluse_1", "name": "f", "input": {"a": 1}}},
    ]


def test_no_flipped_bit_gets_through_bedrocks_frames():
    body = bedrock_stream("ok")
    for at in range(len(body)):
        with pytest.raises(faults.Fault):
            decode(body[:at] + bytes([body[at] ^ 1]) + body[at + 1 :], bedrock)


def failed(code):
    return {"type": "response.failed", "response": {"error": {"code": code, "message": "No."}}}


@pytest.mark.parametrize(
    ("codec", "body", "message", "retry"),
    [
        (bedrock, frame("throttlingException", {"message": "Slow."}, "exception"), "Slow", True),
        (bedrock, frame("validationException", {"message": "Bad."}, "exception"), "Bad", False),
        (bedrock, bedrock_stream("a", "malformed_tool_use"), "broken reply", True),
        (bedrock, b"<html>Please sign in</html>", "Please sign in", False),
        (gemini, sse(gemini_event(finishReason="MALFORMED_FUNCTION_CALL")), "broken reply", True),
        (gemini, b'[{"candidates": []},', "ended before", True),
        (ollama, b'{"message": {"content": "a"}}\n{"error": "It crashed"}\n', "crashed", False),
        (ollama, b"<html>\nPlease sign in</html>", "Please sign in", False),
        (openai_responses, sse(failed("server_error")), "No", True),
        (openai_responses, sse(failed("subscription_sharing_usage_unavailable")), "No", True),
        (openai_responses, sse(failed("slow_down")), "No", True),
        (openai_responses, sse(failed("usage_limit_reached")), "No", False),
        (
            openai_responses,
            sse({"type": "error", "code": "rate_limit", "message": "No"}),
            "No",
            True,
        ),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_errors_inside_a_stream(codec, body, message, retry):
    with pytest.raises(faults.Fault, match=message) as raised:
        decode(body, codec)
    assert raised.value.retry == retry


def test_gemini_stops_and_its_array_form():
    for reason, stop in (("SAFETY", "refusal"), ("IMAGE_SAFETY", "refusal"), ("LANGUAGE", "other")):
        assert decode(sse(gemini_event(finishReason=reason)), gemini).stop == stop
    events = [gemini_event({"text": "a"}), gemini_event({"text": "b"}, finishReason="STOP")]
    assert decode(json.dumps(events, indent=1).encode(), gemini).text == "ab"


def test_gemini_gets_each_signature_back_on_its_own_part():
    parts = [
        {"text": "Hm.", "thought": True, "thoughtSignature": "zero"},
        {"text": "Let me see."},
        {"functionCall": {"id": "g1", "name": "f", "args": {}}, "thoughtSignature": "one"},
        {"text": "", "thoughtSignature": "two"},
    ]
    reply = decode(sse(*map(gemini_event, parts), gemini_event(finishReason="STOP")), gemini)
    assert (reply.text, reply.stop) == ("Let me see.", "tool_calls")
    _, said, result = sent_back(reply, gemini)["contents"]
    assert (said["parts"], result["parts"][0]["functionResponse"]["id"]) == (parts, "g1")


def test_geminis_signature_through_its_openai_endpoint():
    extra = {"google": {"thought_signature": "signed"}}
    reply = decode(sse(piece("f", "{}", id="1", extra_content=extra), delta("stop")))
    assert sent_back(reply, openai_chat)["messages"][1]["tool_calls"][0]["extra_content"] == extra


def test_responses_from_whichever_events_a_server_sends():
    message = {"type": "message", "content": [{"type": "output_text", "text": "Whole."}]}
    call = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}
    done = [{"type": "response.output_item.done", "item": item} for item in (message, call)]
    for events, output in ((done, []), ([], [message, call]), (done[:1], [message, call])):
        end = {"type": "response.completed", "response": {"output": output}}
        reply = decode(
            sse({"type": "response.reasoning_part.added"}, *events, end), openai_responses
        )
        assert (reply.text, reply.tool_calls) == ("Whole.", (ToolCall("c", "f"),))
    begun = {"type": "response.output_item.added", "item": {**call, "arguments": ""}}
    end = {"type": "response.incomplete", "response": {"incomplete_details": {"reason": "novel"}}}
    reply = decode(sse(begun, end), openai_responses)
    assert (reply.stop, "cut off" in reply.tool_calls[0].error) == ("other", True)


@pytest.mark.parametrize(
    ("codec", "stream"),
    [(openai_responses, responses_stream), (bedrock, bedrock_stream), (ollama, ollama_stream)],
)
def test_arguments_that_are_no_object_are_marked(codec, stream):
    assert (
        "not a JSON object"
        in decode(stream({"tool": "f", "input": [1]}), codec).tool_calls[0].error
    )


@pytest.mark.parametrize(
    ("status", "message", "overflow"),
    [
        (400, "The input token count (9) exceeds the maximum number of tokens allowed (8).", True),
        (400, "The total length of all messages is too long.", True),
        (400, "the input length exceeds the context length", True),
        (400, "Input is too long for requested model.", True),
        (400, "input length and `max_tokens` exceed context limit: 9 + 9 > 10", True),
        (400, "This model's maximum prompt length is 8 but the request contains 9 tokens.", True),
        (400, "Please reduce the length of the messages or completion.", True),
        (400, "Prompt contains 9 tokens, too large for model with 8 maximum context length", True),
        (500, "the request exceeds the available context size", True),
        (429, "Too many input tokens, please wait before trying again.", False),
        (400, "max_tokens is too large", False),
    ],
)
def test_overflow_in_each_vendors_words(status, message, overflow):
    fault = faults.from_response(status, {}, json.dumps({"message": message}).encode())
    assert (fault.overflow, fault.retry) == (overflow, status == 429)


def test_geminis_wait_is_in_the_body():
    body = b'{"error": {"message": "Quota.", "details": [{"retryDelay": "48s"}]}}'
    assert faults.from_response(429, {}, body).wait == 48
