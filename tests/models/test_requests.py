"""What each API is sent: thinking, images, schemas, caching, and another model's history."""

import json
import re
from importlib import import_module

import pytest
from support import py
from support.server import Raw, delta, sse

from peterlite import Message, Provider, ProviderError, Request, ToolCall, peter, tool
from peterlite._core.messages import Image
from peterlite._models import catalog, encoding
from peterlite._models.endpoints import APIS as MODULES
from peterlite._models.endpoints import PROVIDERS

APIS = ["openai-chat", "openai-responses", "anthropic", "gemini", "bedrock-converse", "ollama"]
HI = (Message("user", "Hi"),)
TOOLS = (tool(lambda: 0, name="f"),)
SCHEMA = {
    "type": "object",
    "properties": {"n": {"type": "integer", "minimum": 3}},
    "required": ["n"],
}
PICTURE = Image(b"picture")
STEP = (
    Message("user", "Look.", images=(Image(b"question", "image/jpeg"),)),
    Message("assistant", tool_calls=(ToolCall("a", "f"), ToolCall("b", "f"))),
    Message("tool", "Plotted.", call_id="a", images=(PICTURE,)),
    Message("tool", "Failed.", call_id="b", is_error=True),
)


def sent(name, messages=HI, api=None, extra_body=None, **options):
    provider, _, model_id = name.partition("/")
    known = PROVIDERS.get(provider, {})
    codec = import_module(f"peterlite._models.{MODULES[api or known['api']][0]}")
    facts = catalog.facts(provider, model_id)
    target = encoding.Target(name, facts=facts, quirks=known, extra_body=extra_body)
    return json.loads(codec.encode(Request(messages, **options), target))


def ask(model, messages=HI, **options):
    *events, reply = model.stream(Request(messages, **options))
    return [event.text for event in events if event.type == "notice"], reply


ADAPTIVE = {"type": "adaptive", "display": "summarized"}


def gemini(**config):
    return {"generationConfig": {"thinkingConfig": config}}


@pytest.mark.parametrize(
    ("name", "level", "added"),
    [
        ("openai/gpt-6-sol", "off", {"reasoning": {"effort": "none"}}),
        ("openai/gpt-6-sol", "minimal", {"reasoning": {"effort": "low", "summary": "auto"}}),
        ("openai/gpt-6.1-sol", "off", {"reasoning": {"effort": "low", "summary": "auto"}}),
        ("openai/gpt-4.1", "high", {}),
        ("openai/unheard-of", "max", {"reasoning": {"effort": "max", "summary": "auto"}}),
        (
            "anthropic/claude-opus-5",
            "max",
            {"thinking": ADAPTIVE, "output_config": {"effort": "max"}},
        ),
        ("anthropic/new", "minimal", {"thinking": ADAPTIVE, "output_config": {"effort": "low"}}),
        ("anthropic/claude-sonnet-5-5", "off", {"output_config": {"effort": "low"}}),
        ("anthropic/claude-sonnet-5", "off", {"thinking": {"type": "disabled"}}),
        ("anthropic/claude-haiku-4-5", "off", {}),
        (
            "anthropic/claude-haiku-4-5",
            "medium",
            {"thinking": {"type": "enabled", "budget_tokens": 8192}, "max_tokens": 40192},
        ),
        ("google/gemini-3.8-flash", "max", gemini(includeThoughts=True, thinkingLevel="HIGH")),
        ("google/gemini-2.5-flash", "off", gemini(thinkingBudget=0)),
        ("google/gemini-2.5-flash", "max", gemini(includeThoughts=True, thinkingBudget=24576)),
        ("google/gemini-2.5-pro", "off", gemini(includeThoughts=True, thinkingBudget=1024)),
        ("groq/openai/gpt-oss-120b", "xhigh", {"reasoning_effort": "high"}),
        ("deepseek/deepseek-flash", "off", {"thinking": {"type": "disabled"}}),
        (
            "deepseek/deepseek-flash",
            "max",
            {"thinking": {"type": "enabled"}, "reasoning_effort": "max"},
        ),
        ("together/x", "off", {"reasoning": {"enabled": False}}),
        ("openrouter/x", "low", {"reasoning": {"effort": "low"}}),
        ("vllm/x", "low", {"chat_template_kwargs": {"enable_thinking": True}}),
        ("ollama/x", "off", {"think": False}),
        ("bedrock/us.openai.gpt-6-sol", "off", {"outputConfig": {"effort": "low"}}),
        ("bedrock/unheard-of", "minimal", {"outputConfig": {"effort": "low"}}),
        ("bedrock/us.openai.gpt-6-sol", "high", {"outputConfig": {"effort": "high"}}),
        (
            "bedrock/us.anthropic.claude-sonnet-5",
            "off",
            {"additionalModelRequestFields": {"thinking": {"type": "disabled"}}},
        ),
    ],
)
def test_thinking_is_clamped_to_what_the_model_has(name, level, added):
    assert sent(name, thinking=level) == {**sent(name), **added}


def test_a_thinking_budget_fits_the_limit_and_never_starts_in_mid_turn():
    haiku = "anthropic/claude-haiku-4-5"
    assert sent(haiku, thinking="max", max_tokens=4000)["thinking"]["budget_tokens"] == 2000
    assert "thinking" not in sent(haiku, thinking="max", max_tokens=1000)
    assert "thinking" not in sent(haiku, STEP, thinking="max")
    assert "thinking" in sent(haiku, STEP + HI, thinking="max")


@pytest.mark.parametrize("api", APIS)
def test_images_limit_and_schema_reach_every_api(api):
    text = json.dumps(sent("corp/m", STEP, api, tools=TOOLS, schema=SCHEMA, max_tokens=77))
    assert (text.count("cXVlc3Rpb24="), text.count("cGljdHVyZQ==")) == (1, 1)
    assert ": 77" in text
    assert "integer" in text


def test_pictures_wait_until_every_call_is_answered():
    roles = [message["role"] for message in sent("groq/m", STEP)["messages"]]
    assert roles == ["user", "assistant", "tool", "tool", "user"]
    _, calls, results, pictures = sent("google/gemini-3.8-flash", STEP)["contents"]
    assert [part.get("thoughtSignature") for part in calls["parts"]] == [
        "skip_thought_signature_validator",
        None,
    ]
    assert results["parts"] == [
        {"functionResponse": {"name": "f", "response": {"output": "Plotted."}}},
        {"functionResponse": {"name": "f", "response": {"error": "Failed."}}},
    ]
    assert "inlineData" in pictures["parts"][0]


def test_what_mistral_and_deepseek_insist_on():
    body = sent("mistral/m", STEP)
    _, asked, first, second, bridge, _ = body["messages"]
    ids = [call["id"] for call in asked["tool_calls"]]
    assert ids == [first["tool_call_id"], second["tool_call_id"]]
    assert all(re.fullmatch("[a-zA-Z0-9]{9}", one) for one in ids)
    assert (bridge["role"], "stream_options" in body) == ("assistant", False)
    assert sent("deepseek/m", STEP)["messages"][1]["reasoning_content"] == ""


@pytest.mark.parametrize("api", ["openai-responses", "anthropic", "bedrock-converse"])
@pytest.mark.parametrize("call_id", ["call_0", "functions.f:0", "x" * 200])
def test_ids_become_unique_and_plain(api, call_id):
    step = (
        Message("assistant", tool_calls=(ToolCall(call_id, "f"),)),
        Message("tool", "ok", call_id=call_id),
    )
    text = json.dumps(sent("corp/m", HI + step + step, api, tools=TOOLS))
    a, a_again, b, b_again = re.findall(r'"(?:\w*_id|id|toolUseId)": "([\w-]{1,40})"', text)
    assert a == a_again != b == b_again


def test_prompt_caching():
    def marks(name, messages, **options):
        return len(re.findall("cache_control|cachePoint", str(sent(name, messages, **options))))

    for name in ("anthropic/claude-opus-5", "bedrock/us.anthropic.claude-opus-5"):
        assert marks(name, HI) == 0
        assert marks(name, HI, system="Be brief.") == 1
        assert marks(name, STEP, system="Be brief.", tools=TOOLS) == 2
    assert marks("bedrock/meta.llama", STEP, system="Be brief.", tools=TOOLS) == 0
    assert marks("openrouter/anthropic/x", HI, tools=TOOLS) == 1
    assert marks("openrouter/openai/x", HI, tools=TOOLS) == 0


def test_bedrock_gets_calls_as_text_where_there_are_no_tools():
    text = json.dumps(sent("bedrock/m", STEP))
    assert ("toolUse" in text, "Plotted." in text, "cGljdHVyZQ==" in text) == (False, True, True)


def test_extra_fields_merge_into_ours():
    extra = {"generationConfig": {"seed": 1, "maxOutputTokens": None}}
    assert sent("google/m", extra_body=extra, max_tokens=5)["generationConfig"] == {"seed": 1}
    extra = {"thinking": {"type": "between_tools"}}
    assert sent("anthropic/m", extra_body=extra, thinking="low")["thinking"] == extra["thinking"]


def test_schemas_are_strict_only_where_that_keeps_their_meaning():
    closed = {
        **SCHEMA,
        "properties": {"n": {"type": "integer", "description": '{"minimum": 3}'}},
        "additionalProperties": False,
    }
    assert encoding.schema_for_openai(SCHEMA) == {
        "name": "answer",
        "schema": closed,
        "strict": True,
    }
    assert encoding.schema_for_claude({"anyOf": [SCHEMA]}) == {"anyOf": [closed]}
    for loose in ({**SCHEMA, "required": []}, {**SCHEMA, "properties": {"n": {"type": "object"}}}):
        assert encoding.schema_for_openai(loose) == {
            "name": "answer",
            "schema": loose,
            "strict": False,
        }
    named = {"$schema": "x", "properties": {"$id": {"$comment": "x"}}}
    assert encoding.schema_without_notes(named) == {"properties": {"$id": {}}}


def test_a_session_goes_through_every_api_and_its_history_with_it(server):
    server.script = [answer for n in range(6) for answer in (py(f"{n} + 1000"), f"Said {n}.")]
    s = peter("Begin.", model=server.model(APIS[0]), mode="auto")
    for api in APIS[1:]:
        s.ask("Go on.", model=server.model(api))
    assert (s.text, s.usage.input_tokens, s.usage.output_tokens) == ("Said 5.", 1200, 120)
    for turn, seen in enumerate(server.requests[1::2]):
        assert re.findall(r'"(100\d)"', seen.raw.decode()) == [f"100{n}" for n in range(turn + 1)]


def test_each_message_is_encoded_once(monkeypatch):
    history, encoded = (Message("user", "Hi"), *STEP[1:]), []
    monkeypatch.setattr(encoding, "b2a_base64", lambda data, newline: encoded.append(data) or b"")
    assert sent("groq/once", history) == sent("groq/once", history)
    assert encoded == [b"picture"]


@pytest.mark.parametrize(
    ("refusal", "options", "gone", "notice"),
    [
        ('"m" does not support thinking', {"thinking": "low"}, "reasoning_effort", "thinking"),
        ("Unsupported parameter: 'reasoning.effort'", {"thinking": "low"}, "effort", "thinking"),
        ("This response_format type is unavailable", {"schema": SCHEMA}, "json_schema", "schema"),
        ("Logprobs is not enabled for this model", {"logprobs": 2}, "logprobs", "log-prob"),
        ("image input is not supported", {"messages": STEP}, "image_url", "no images"),
    ],
)
def test_what_a_server_refuses_is_left_out_and_said_once(server, refusal, options, gone, notice):
    server.script = lambda seen: Raw({"error": refusal}, 400) if gone.encode() in seen.raw else "ok"
    model = server.model()
    [said], reply = ask(model, **options)
    assert (notice in said, reply.text) == (True, "ok")
    assert ask(model, **options)[0] == []
    assert len(server.requests) == 3
    assert (b"integer" in server.requests[-1].raw) == ("schema" in options)
    assert (b"was left out" in server.requests[-1].raw) == ("messages" in options)


def test_a_refusal_of_something_not_sent_or_already_left_out_is_an_error(server):
    server.script = lambda seen: Raw({"error": "Logprobs is not enabled"}, 400)
    for options in ({}, {"logprobs": 2}):
        with pytest.raises(ProviderError, match="not enabled"):
            ask(server.model(), **options)
    # Each is sent with and without stream_options, and the second also without logprobs.
    assert len(server.requests) == 2 + 4


def test_openai_falls_back_to_chat_and_azure_moves_on_to_responses(server, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", f"{server.url}/")
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "azure-key-0123")
    monkeypatch.setenv("AZURE_OPENAI_DEPLOYMENT_NAME_MAP", "x=y, gpt-6-sol=ours")
    server.script = [Raw(b"", 404), "ok", "ok", Raw({"error": "Use /v1/responses"}, 400), "ok"]
    compatible = Provider("openai", base_url=server.url).model("m")
    for model in (compatible, compatible, Provider("azure").model("gpt-6-sol")):
        assert ask(model)[1].text == "ok"
    assert [seen.path for seen in server.requests] == [
        *("/responses", "/chat/completions", "/chat/completions"),
        *("/openai/v1/chat/completions", "/openai/v1/responses"),
    ]
    last = server.requests[-1]
    assert (last.body["model"], last.headers["api-key"]) == ("ours", "azure-key-0123")


def test_log_probabilities(server):
    token = {"token": "a", "logprob": -0.1, "top_logprobs": [{"token": "b", "logprob": -2}]}
    event = delta("stop", content="a")
    event["choices"][0]["logprobs"] = {"content": [token]}
    server.script = [Raw(sse(event))]
    assert ask(server.model(), logprobs=2)[1].logprobs == ({"a": -0.1, "b": -2.0},)
    assert server.requests[0].body["top_logprobs"] == 2


@pytest.mark.parametrize(
    ("trained", "parameters", "variable", "given", "window"),
    [
        (8192, "", "", None, 8192),
        (262144, "", "", None, 32768),
        (262144, "", "65536", None, 65536),
        (262144, "stop x\nnum_ctx    4096", "65536", None, 4096),
        (262144, "num_ctx 4096", "", 100_000, 100_000),
    ],
)
def test_ollama_is_told_the_window_and_never_to_cut(
    server, monkeypatch, trained, parameters, variable, given, window
):
    monkeypatch.setenv("OLLAMA_HOST", f"0.0.0.0:{server.server_port}")
    monkeypatch.setenv("OLLAMA_CONTEXT_LENGTH", variable)
    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:9")
    info = {"general.architecture": "q", "q.context_length": trained}
    able = ["completion", "thinking"]
    server.shown = Raw({"model_info": info, "parameters": parameters, "capabilities": able})
    server.script = ["ok", "ok"]
    model = Provider("ollama").model("gpt-oss:20b", window=given)
    assert (model.window, model.is_local, server.shows) == (given, True, [])
    assert "fenced" in ask(model, tools=TOOLS)[0][0]
    [said], _ = ask(model, STEP, thinking="max", tools=TOOLS)
    assert "takes no images" in said
    body = server.requests[1].body
    assert (model.window, body["options"]["num_ctx"], len(server.shows)) == (window, window, 1)
    assert (body["truncate"], body["shift"], body["think"]) == (False, False, "high")
    assert not (model.takes_images or "tools" in body or "cGljdHVyZQ==" in str(body))


def test_ollama_behind_a_proxy_without_show(server):
    for server.shown in (Raw(b"Not found", 404), Raw(b"<html>"), Raw(b"[]")):
        server.script = ["ok"]
        assert ask(server.model("ollama"))[1].text == "ok"
    server.shown = Raw(b"", 503)
    with pytest.raises(ProviderError, match="503"):
        ask(server.model("ollama"))
