"""Whatever a provider refuses in a request is left out, once, and stays out."""

import base64
import io
import json
import struct

import pytest
from support import py
from support.server import Raw, anthropic_stream

from peterlite import Message, PeterWarning, Provider, ProviderError, Request, Tool, ToolCall, peter
from peterlite._core.messages import Image
from peterlite._models import encoding

APIS = ["openai-chat", "openai-responses", "anthropic", "gemini", "bedrock-converse", "ollama"]
HI = (Message("user", "Hi"),)
VAGUE = "Request contains an invalid argument."


def png(width):
    return Image(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", width, 9) + b"IEND")


def step(number, *pictures, text="Drawn.", name="f", **fields):
    call = ToolCall(f"call{number}", name)
    result = Message("tool", text, call_id=call.id, images=pictures, **fields)
    return Message("assistant", tool_calls=(call,)), result


def tool_with(schema, name="f"):
    return Tool(name, "Does it.", schema, print)


TOOLS = (tool_with({"type": "object", "properties": {}}),)


def refusing(server, message, *unwanted):
    refusal = Raw({"error": {"message": message}}, 400)
    server.script = lambda seen: refusal if any(one in seen.raw for one in unwanted) else "ok"


def ask(model, messages=HI, **options):
    """Return the notices of a request that must succeed."""
    *events, reply = model.stream(Request(messages, **options))
    assert reply.text == "ok"
    return [event for event in events if event.type == "notice"]


def on_the_wire(image):
    return base64.b64encode(image.data)


def was_sent(server, *pictures):
    return [on_the_wire(image) in server.requests[-1].raw for image in pictures]


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("message", ["Could not process image", VAGUE])
@pytest.mark.parametrize("bad", [png(9000), Image(png(30).data[:-4]), png(31)], ids=repr)
def test_a_refused_image_is_left_out_and_the_others_stay(server, api, message, bad):
    refusing(server, message, on_the_wire(bad))
    model, history = server.model(api), HI + step(1, png(10)) + step(2, bad)
    [notice] = ask(model, history, tools=TOOLS)
    assert notice.is_error and message in notice.text
    before = len(server.requests)
    assert ask(model, history + step(3, png(20)), tools=TOOLS) == []
    assert len(server.requests) == before + 1
    assert was_sent(server, png(10), png(20)) == [True, True]
    assert b"was left out" in server.requests[-1].raw


def test_the_size_limit_is_read_from_the_error(server):
    said = "image dimensions exceed max allowed size for many-image requests: 2000 pixels"
    refusing(server, said, on_the_wire(png(2500)))
    ask(server.model("anthropic"), HI + step(1, png(2500), png(1999)) + step(2, png(10)))
    assert (was_sent(server, png(1999), png(10)), len(server.requests)) == ([True, True], 2)


def test_of_too_many_images_the_newest_stay(server):
    refusal = Raw({"error": "too many images"}, 400)
    server.script = lambda seen: refusal if seen.raw.count(b"image/png") > 2 else "ok"
    ask(server.model(), HI + step(1, png(1)) + step(2, png(2)) + step(3, png(3)))
    assert was_sent(server, png(3)) == [True]


@pytest.mark.parametrize(
    ("kind", "mode", "options"),
    [
        *((kind, "RGB", {}) for kind in ("png", "jpeg", "gif", "webp")),
        ("jpeg", "RGB", {"progressive": True}),
        ("webp", "RGB", {"lossless": True}),
        ("webp", "RGBA", {}),
    ],
)
@pytest.mark.parametrize("size", [(300, 7), (7, 300)])
def test_real_files_are_measured(kind, mode, options, size):
    file = io.BytesIO()
    pytest.importorskip("PIL.Image").new(mode, size).save(file, kind, **options)
    data = file.getvalue()
    assert encoding.labelled_image(Image(data, "image/bmp")).media_type == f"image/{kind}"
    assert (encoding.longest_side(data), encoding.longest_side(data[:-9])) == (300, None)


@pytest.mark.parametrize("api", APIS)
def test_an_illegal_name_and_a_wrong_label_are_never_sent(server, api):
    refusing(server, VAGUE, b"<|", b"x" * 65, b"png")
    history = HI + step(1, Image(b"\xff\xd8\xff"), name="f<|channel|>" + "x" * 70)
    assert ask(server.model(api), history, tools=TOOLS) == []


@pytest.mark.parametrize(
    ("name", "is_error", "is_apart"),
    [
        ("anthropic/claude-x", True, True),
        ("anthropic/claude-x", False, False),
        ("bedrock/anthropic.claude-x", True, True),
        ("bedrock/anthropic.claude-x", False, False),
        ("bedrock/qwen.x", False, True),
    ],
)
def test_an_image_follows_a_result_that_cannot_hold_it(server, name, is_error, is_apart):
    provider, model_id = name.split("/")
    model = Provider(provider, base_url=server.url, api_key="made-up-key").model(model_id)
    server.script = ["ok"]
    ask(model, HI + step(1, png(10), is_error=is_error), tools=TOOLS)
    result, *rest = server.requests[0].body["messages"][-1]["content"]
    data = on_the_wire(png(10)).decode()
    assert (data in str(rest), data in str(result)) == (is_apart, not is_apart)
    assert ("error" in str(result)) == is_error


def thought(signature):
    opaque = {"model": "corp/m", "anthropic": [["own", 0, {"signature": signature}]]}
    return Message("assistant", "Hm.", opaque=opaque), *HI


def test_refused_reasoning_stays_out_and_later_reasoning_goes(server):
    model, history = server.model("anthropic"), HI
    for name in ("first", "second"):
        history += thought(f"{name} stale")
        refusing(server, "Invalid `signature` in `thinking` block", b"stale")
        ask(model, history)
        history += thought(f"{name} fresh")
        ask(model, history)
        assert f"{name} fresh".encode() in server.requests[-1].raw
    assert len(server.requests) == 6


@pytest.mark.parametrize(
    ("api", "message", "gone", "kept"),
    [
        ("anthropic", "`temperature` is deprecated for this model.", b"temperature", b"effort"),
        ("gemini", VAGUE, b"temperature", b"thinkingConfig"),
        ("gemini", VAGUE, b"thinkingConfig", b"temperature"),
        ("openai-responses", "Be verified to generate reasoning summaries.", b"summary", b"effort"),
        ("openai-chat", "Unknown field: stream_options", b"stream_options", b"temperature"),
        ("openai-chat", "Use 'max_completion_tokens' instead.", b'"max_tokens', b'_tokens":9000'),
        ("openai-chat", "max_tokens must be at most 4,096", b"9000", b":4096"),
        ("gemini", "maxOutputTokens has the range 1 to 8193 (exclusive)", b"9000", b":8192"),
        ("anthropic", "max_tokens: 9000 > 4096, the most for m-2024-02", b"9000", b":4096"),
    ],
)
def test_a_refused_option_is_dropped_alone_and_once(server, api, message, gone, kept):
    refusing(server, message, gone)
    model = Provider("corp", api=api, base_url=server.url).model("m", temperature=0)
    assert len(ask(model, thinking="low", max_tokens=9000)) == 1
    before = len(server.requests)
    assert ask(model, thinking="low", max_tokens=9000) == []
    assert (len(server.requests), kept in server.requests[-1].raw) == (before + 1, True)


@pytest.mark.parametrize(
    ("api", "message", "gone"),
    [
        ("openai-chat", "System role not supported", b'"role":"system"'),
        ("gemini", "Developer instruction is not enabled for m", b"systemInstruction"),
        ("anthropic", "system.0.cache_control: Extra inputs are not permitted", b"cache_control"),
        ("openai-chat", "Conversation roles must alternate", b'"role":"tool"'),
        ("openai-chat", VAGUE, b'"content":null'),
    ],
)
def test_a_refused_form_is_changed_and_nothing_is_lost(server, api, message, gone):
    refusing(server, message, gone)
    model, given = server.model(api), {"system": "Be kind.", "tools": TOOLS}
    assert [len(ask(model, HI + step(1), **given)) for _ in range(2)] == [1, 0]
    assert b"Be kind." in server.requests[-1].raw and b"Drawn." in server.requests[-1].raw


@pytest.mark.parametrize(("status", "message"), [(400, VAGUE), (403, "Your input was flagged.")])
@pytest.mark.parametrize("reply", [py("'ru' + 'de'"), py("'rude'"), "How rude."])
def test_no_refused_reply_or_result_ends_a_session(server, status, message, reply):
    answers, refusal = [reply, "Done.", "Done."], Raw({"error": message}, status)
    server.script = lambda seen: refusal if b"rude" in seen.raw else answers.pop(0)
    with pytest.warns(PeterWarning, match="was left out"):
        s = peter("Look.", model=server.model(), workspace={}).ask("Go on.")
    assert (s.text, "tools" in server.requests[-1].body) == ("Done.", True)


def test_refusing_one_thinking_level_leaves_the_others(server):
    refusing(server, VAGUE, b'"none"')
    model = server.model()
    ask(model, thinking="off")
    ask(model, thinking="high")
    assert server.requests[-1].body["reasoning_effort"] == "high"


@pytest.mark.parametrize("is_named", [True, False])
def test_several_refusals_of_one_request(server, is_named):
    said = {b"temperature": "No temperature.", on_the_wire(png(9)): "Invalid image."}

    def answer(seen):
        found = [message if is_named else VAGUE for one, message in said.items() if one in seen.raw]
        return Raw({"error": found[0]}, 400) if found else "ok"

    server.script = answer
    model = Provider("corp", api="openai-chat", base_url=server.url).model("m", temperature=0)
    assert len(ask(model, HI + step(1, png(9)))) == 2


def test_what_did_not_help_is_not_remembered(server):
    model, history = server.model(), HI + step(1, png(9))
    refusing(server, "No such model.", b"model")
    with pytest.raises(ProviderError, match="No such model"):
        ask(model, history, thinking="low")
    server.script = ["ok"]
    assert ask(model, history, thinking="low") == []
    assert was_sent(server, png(9)) == [True] and b"effort" in server.requests[-1].raw


@pytest.mark.parametrize("status", [401, 404, 429, 500])
def test_other_failures_leave_nothing_out(server, status):
    server.script = [Raw({"error": "No."}, status)]
    with pytest.raises(ProviderError, match=str(status)):
        ask(server.model(), HI + step(1, png(9)), thinking="low")


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    ("schema", "refused"),
    [
        ({"oneOf": [{"properties": {"url": {"type": "string"}}}]}, b'"oneOf":'),
        ({"type": "object", "properties": {"url": {"type": "array"}}}, b'"array"}'),
    ],
)
def test_a_refused_tool_schema_is_simplified(server, api, schema, refused):
    refusing(server, VAGUE, refused)
    fine = {"type": "object", "properties": {"n": {"type": "integer", "minimum": 7}}}
    ask(server.model(api), tools=(tool_with(schema), tool_with(fine, "g")))
    sent = server.requests[-1].raw
    assert b'"properties":{"url":{"type":' in sent and b'"minimum":7' in sent
    assert json.dumps(json.dumps(schema))[1:-1].encode() in sent


def test_a_result_that_a_filter_refuses_does_not_end_the_session(server):
    filtered = Raw({"error": {"message": "Filtered.", "code": "content_filter"}}, 400)
    answers = [py("'fi' + 'ne'"), py("'ru' + 'de'"), "Done.", "Again."]
    server.script = lambda seen: filtered if b"rude" in seen.raw else answers.pop(0)
    with pytest.warns(PeterWarning, match="result was left out"):
        s = peter("Look.", model=server.model(), workspace={})
    assert s.ask("Go on.").text == "Again."
    assert (len(server.requests), b"fine" in server.requests[-1].raw) == (5, True)
    assert "rude" in s.messages[4].text


@pytest.mark.parametrize("stop", ["refusal", "schema_enforcement_failed"])
@pytest.mark.parametrize("answer", [py("made = 1"), "```python\nmade = 1\n```"])
def test_the_calls_of_a_refused_reply_never_run(server, stop, answer):
    server.script, space = [Raw(anthropic_stream(answer, stop)), "Fine."], {}
    provider = Provider("corp", api="anthropic", base_url=server.url)
    with pytest.warns(PeterWarning, match="refused"):
        s = peter(
            "Go.", model=provider.model("m", tool_calling=isinstance(answer, dict)), workspace=space
        )
    assert "refused" in s.reason
    assert (s.ask("Something else.").text, space) == ("Fine.", {})


@pytest.mark.parametrize(
    "unwanted", [[b"stream_options"], [b'"max_tokens'], [b"stream_options", b'"max_tokens']]
)
def test_a_field_of_ours_that_is_refused_unnamed_is_changed_alone(server, unwanted):
    refusing(server, VAGUE, *unwanted)
    model = Provider("corp", api="openai-chat", base_url=server.url).model("m", temperature=0)
    assert len(ask(model, max_tokens=900)) == len(unwanted)
    before = len(server.requests)
    assert ask(model, max_tokens=900) == []
    assert len(server.requests) == before + 1
    sent = server.requests[-1].raw
    assert b'_tokens":900' in sent and b"temperature" in sent


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (400, "Malformed input request: extraneous key [cachePoint] is not permitted"),
        (403, "You invoked an unsupported model or your request did not allow prompt caching."),
        (400, VAGUE),
    ],
)
def test_a_refused_cache_point_is_left_out(server, status, message):
    refusal = Raw({"message": message}, status)
    server.script = lambda seen: refusal if b"cachePoint" in seen.raw else "ok"
    provider = Provider("bedrock", base_url=server.url, api_key="made-up-key")
    model = provider.model("anthropic.claude-x")
    assert [len(ask(model, system="Be kind.", tools=TOOLS)) for _ in range(2)] == [1, 0]
    assert len(server.requests) == 3
