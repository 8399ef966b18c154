"""Providers over HTTP: what is sent, and what happens when the server misbehaves."""

import random
import threading
import time
from email.utils import formatdate

import pytest
from support import py, results
from support.clock import waits as waits
from support.server import KEY, Raw, anthropic_stream, chat_stream, delta, gemini_event, sse

from peterlite import ConfigError, Provider, ProviderError, UsageError, complete, peter

APIS = pytest.mark.parametrize("api", ["openai-chat", "anthropic"])
STREAMS = {"openai-chat": chat_stream, "anthropic": anthropic_stream}
BUSY = {"error": {"message": "Slow down."}}


def test_a_chat_conversation_on_the_wire(server):
    server.script = [py("6 * 7"), "It is 42."]
    model = server.model(base_url=f"{server.url}/v1/", headers={"X-Team": "a"}, query={"v": "2 b"})
    s = peter("Compute é.", model=model, mode="auto")
    assert (s.text, s.usage.input_tokens, s.usage.cost) == ("It is 42.", 200, None)
    seen = server.requests[1]
    assert seen.path == "/v1/chat/completions?v=2+b"
    assert (seen.headers["authorization"], seen.headers["x-team"]) == (f"Bearer {KEY}", "a")
    assert (seen.body["model"], seen.body["stream"]) == ("m", True)
    function = {"name": "python", "arguments": '{"code":"6 * 7"}'}
    assert seen.body["messages"][1:] == [
        {"role": "user", "content": "Compute é."},
        {
            "role": "assistant",
            "content": None,
            "tool_calls": [{"id": "call_a1", "type": "function", "function": function}],
        },
        {"role": "tool", "content": "42", "tool_call_id": "call_a1"},
    ]
    assert len(server.connections) == 1


def test_an_anthropic_conversation_on_the_wire(server):
    server.script = [py("1 / 0"), Raw(BUSY, 503), "Sorry."]
    with pytest.raises(ProviderError) as raised:
        peter("Compute.", model=server.model("anthropic"), mode="auto")
    s = raised.value.session.ask("Well?")
    seen = server.requests[-1]
    assert seen.path == "/v1/messages"
    assert (seen.headers["x-api-key"], seen.headers["anthropic-version"]) == (KEY, "2023-06-01")
    assert seen.body["system"][0]["text"].startswith("You are")
    assert seen.body["tools"][0]["input_schema"]["required"] == ["code"]
    use = {"type": "tool_use", "id": "toolu_1", "name": "python", "input": {"code": "1 / 0"}}
    cached = {"cache_control": {"type": "ephemeral"}}
    result = {"type": "tool_result", "tool_use_id": "toolu_1", "content": results(s)[0]}
    assert seen.body["messages"][1:] == [
        {"role": "assistant", "content": [use]},
        {
            "role": "user",
            "content": [{**result, "is_error": True}, {"type": "text", "text": "Well?", **cached}],
        },
    ]


def test_model_settings(server, monkeypatch):
    server.script = ["ok", "ok"]
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    extra = {"seed": 1, "stream_options": None}
    complete(
        "Hi",
        model=Provider("openai", api="openai-chat").model(
            "m", max_tokens=9, temperature=0, extra_body=extra
        ),
    )
    complete("Hi", model=Provider("vllm", base_url=server.url).model("m", max_tokens=9))
    first, second = (seen.body for seen in server.requests)
    assert (first["max_completion_tokens"], first["temperature"], first["seed"]) == (9, 0, 1)
    assert "stream_options" not in first
    assert second["max_tokens"] == 9


@pytest.mark.parametrize(
    ("variable", "header", "value", "model"),
    [
        ("OPENAI_API_KEY", "authorization", f"Bearer {KEY}", "openai/gpt-6-sol"),
        ("ANTHROPIC_API_KEY", "x-api-key", KEY, "anthropic/claude-sonnet-5-5"),
        ("ANTHROPIC_AUTH_TOKEN", "authorization", f"Bearer {KEY}", "anthropic/claude-sonnet-5-5"),
    ],
)
def test_the_only_key_that_is_set_picks_the_model(
    server, monkeypatch, variable, header, value, model
):
    server.script = ["ok"]
    s = peter("Hi", run=False)
    monkeypatch.setenv(variable, f"{KEY}\n")
    monkeypatch.setenv(variable.split("_")[0] + "_BASE_URL", server.url)
    assert s.wait().model == model
    assert server.requests[0].headers[header] == value


@pytest.mark.parametrize(
    ("environment", "model", "message"),
    [
        ({}, None, "No model is set up"),
        ({}, "anthropic/x", "Set ANTHROPIC_API_KEY"),
        ({"OPENAI_API_KEY": KEY, "ANTHROPIC_API_KEY": KEY}, None, "several.*anthropic, openai"),
        ({"AZURE_OPENAI_API_KEY": KEY}, None, "Set AZURE_OPENAI_ENDPOINT"),
        ({"AZURE_OPENAI_ENDPOINT": "http://127.0.0.1:9"}, "azure/x", "Set AZURE_OPENAI_API_KEY"),
        ({}, "bedrock/x", "AWS_BEARER_TOKEN_BEDROCK, or AWS_ACCESS_KEY_ID"),
        ({}, "flash", "Set GEMINI_API_KEY"),
        ({"PETERLITE_MODEL": "opnai/x"}, None, "PETERLITE_MODEL.*Did you mean 'openai'"),
        ({"OPENAI_BASE_URL": "localhost:1"}, "openai/x", "OPENAI_BASE_URL must be"),
        ({"OPENAI_API_KEY": "sk-a\nb"}, "openai/x", "line break"),
    ],
)
def test_what_is_missing_is_named(monkeypatch, environment, model, message):
    monkeypatch.setenv("PATH", "")
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(ConfigError, match=message):
        complete("Hi", model=model)


@pytest.mark.parametrize(
    "options",
    [
        {"api": "openai"},
        {"base_url": "corp.test"},
        {"retries": -1},
        {"idle_timeout": 0},
        {"api_key": 5},
    ],
)
def test_wrong_provider_options(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        Provider("openai", **options)


def test_a_vendors_key_is_not_sent_to_another_provider(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    server.script = ["ok"]
    complete("Hi", model=server.model(api_key=None))
    assert "authorization" not in server.requests[0].headers


def test_a_key_function_is_asked_each_time_and_its_key_stays_out_of_errors(server):
    keys = iter(["rotating-key-1", "rotating-key-2"])
    server.script = lambda seen: Raw({"error": f"Bad {seen.headers['authorization']}"}, 401)
    model = server.model(api_key=lambda: next(keys), retries=3)
    for _ in range(2):
        with pytest.raises(ProviderError, match=r"Bad Bearer \[secret:corp key\]. Check the key"):
            complete("Hi", model=model)
    assert [seen.headers["authorization"][-1] for seen in server.requests] == ["1", "2"]


@APIS
@pytest.mark.parametrize("then", ["end", "drop", "stall"])
def test_a_stream_that_ends_early_is_retried_or_raised(server, waits, api, then):
    whole = STREAMS[api]("The answer is yes.")
    half = Raw(whole[: whole.index(b"\n\n", whole.index(b"The ")) + 2], then=then)
    server.script, heard = [half, half, "The answer is yes."], []
    timeout = {"idle_timeout": 0.5} if then == "stall" else {}
    with pytest.raises(ProviderError, match=r"ended before|broke|sent nothing"):
        complete("Hi", model=server.model(api, **timeout))
    s = peter("Hi", model=server.model(api, retries=1, **timeout), on_event=heard.append)
    assert (s.text, s.usage.requests) == ("The answer is yes.", 1)
    kinds = [event.type for event in heard]
    assert "text" in kinds[: kinds.index("retry")]


def test_a_kept_connection_that_the_server_closed_costs_no_retry(server):
    hang_up = Raw(then="hang up")
    server.script = [hang_up, "one", hang_up, "two"]
    with pytest.raises(ProviderError, match="broke"):
        complete("Hi", model=server.model())
    assert [complete("Hi", model=server.model()).text for _ in "ab"] == ["one", "two"]


def test_done_alone_does_not_make_a_stream_complete(server):
    server.script = [Raw(sse(delta(content="The answer"), "[DONE]"))]
    with pytest.raises(ProviderError, match="ended before"):
        complete("Hi", model=server.model())


def test_a_server_that_stays_open_after_its_last_event_is_not_waited_for(server):
    server.script = [Raw(chat_stream("ok"), then="stall"), "again"]
    assert [complete("Hi", model=server.model()).text for _ in "ab"] == ["ok", "again"]


@APIS
def test_cut_off_arguments_go_back_to_the_model_and_never_run(server, api):
    server.script = [{"tool": "python", "input": '{"code": "xs.clear()'}, "Sorry."]
    xs = [1]
    s = peter("Go.", xs, model=server.model(api), mode="auto")
    assert xs == [1]
    assert "not JSON" in results(s)[0]
    assert "not JSON" in str(server.requests[1].body["messages"][-1])


def test_retries_back_off_with_jitter_and_leave_the_users_random_state(server, waits):
    server.script = lambda seen: Raw(b"<html><h1>502 Bad Gateway</h1></html>", 502)
    state = random.getstate()
    with pytest.raises(ProviderError, match=r"HTTP 502\): 502 Bad Gateway") as raised:
        complete("Hi", model=server.model(retries=6))
    assert (raised.value.status, len(server.requests)) == (502, 7)
    ceilings = [0.5, 1, 2, 4, 8, 8]
    assert all(top / 2 <= wait <= top for wait, top in zip(waits, ceilings, strict=True))
    assert waits[4] != waits[5]
    assert random.getstate() == state


@pytest.mark.parametrize(
    ("headers", "least", "most"),
    [
        (lambda: {"Retry-After": "2"}, 2, 2.2),
        (lambda: {"retry-after-ms": "1500", "retry-after": "9"}, 1.5, 1.66),
        (lambda: {"retry-after": formatdate(time.time() + 50, usegmt=True)}, 20, 55),
        (lambda: {"retry-after": "soon"}, 0.25, 0.5),
    ],
)
def test_retry_after_is_honoured(server, waits, headers, least, most):
    server.script = [Raw(BUSY, 429, headers()), "ok"]
    assert complete("Hi", model=server.model(retries=1)).text == "ok"
    assert least <= waits[0] <= most


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (Raw(BUSY, 429, {"retry-after": "3600"}), "asks to wait 3600 s"),
        (Raw({"error": {"message": "Pay.", "code": "insufficient_quota"}}, 429), "Pay"),
        (Raw({"error": {"details": {"error_code": "enforced_spend_limit_reached"}}}, 429), "spend"),
        (Raw(BUSY, 503, {"x-should-retry": "false"}), "Slow down"),
        (Raw({"detail": [{"msg": "Field required"}]}, 422), "Field required"),
        (Raw({"error": "Not Found", "message": "No such model"}, 404), "No such model.*base_url"),
        (Raw(b"<html>Please sign in</html>"), "not an event stream: Please sign in"),
        (Raw(sse({"error": {"message": "Bad prompt", "code": 400}})), "Bad prompt"),
    ],
)
def test_what_waiting_cannot_fix_is_not_retried(server, waits, response, message):
    server.script = lambda seen: response
    with pytest.raises(ProviderError, match=message):
        complete("Hi", model=server.model(retries=3))
    assert waits == []


def test_a_server_can_ask_for_a_retry(server, waits):
    server.script = [Raw(BUSY, 400, {"X-Should-Retry": "true"}), "ok"]
    assert complete("Hi", model=server.model(retries=1)).text == "ok"


def test_commentary_is_no_part_of_the_answer_and_goes_back_with_its_phase(server):
    said = [("I will look.", "commentary"), ("It is 4.", "final_answer")]
    items = [{"type": "message", "content": [{"text": t}], "phase": phase} for t, phase in said]
    server.script = [Raw(sse({"type": "response.completed", "response": {"output": items}})), "ok"]
    model = server.model("openai-responses")
    reply = complete("Hi", model=model)
    complete(
        [{"role": "user", "content": "Hi"}, reply, {"role": "user", "content": "So?"}], model=model
    )
    assert reply.text == "It is 4."
    assert [(one["content"], one["phase"]) for one in server.requests[1].body["input"][1:3]] == said


def continued(text, reason, **fields):
    event = gemini_event({"text": text}, finishReason=reason, **fields)
    return Raw(sse({**event, "usageMetadata": {"promptTokenCount": 9, "candidatesTokenCount": 5}}))


def test_gemini_is_asked_for_the_rest_of_a_long_reply(server, waits):
    broken = Raw(sse(gemini_event({"text": "lost "})))
    first = continued("One, ", "CONTINUATION", continuationToken="t1")
    server.script, heard = [first, broken, continued("two.", "STOP")], []
    s = peter("Count.", model=server.model("gemini", retries=1), on_event=heard.append)
    assert (s.text, s.usage.output_tokens, s.reason) == ("One, two.", 10, None)
    assert [seen.body.get("continuationToken") for seen in server.requests] == [None, "t1", "t1"]


@pytest.mark.filterwarnings("ignore:The answer was cut off")
def test_a_continuation_that_gets_no_further_ends_as_cut_off(server):
    server.script = lambda seen: continued("", "CONTINUATION", continuationToken="t1")
    assert complete("Hi", model=server.model("gemini")).stop == "length"
    assert len(server.requests) == 2


def test_an_overload_inside_the_stream_is_retried(server, waits):
    overloaded = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    server.script = [Raw(sse(overloaded)), Raw(BUSY, 529), "ok"]
    assert complete("Hi", model=server.model("anthropic", retries=2)).text == "ok"


@pytest.mark.parametrize(
    "answer",
    [
        Raw(status=307, headers={"location": "http://[broken"}),
        Raw(status=429, headers={"retry-after": "Mon, 01 Jan 99999999999 00:00:00 GMT"}),
    ],
)
def test_a_broken_header_is_a_provider_error(server, answer):
    server.script = [answer]
    with pytest.raises(ProviderError):
        complete("Hi", model=server.model(idle_timeout=float("inf")))


def test_nan_is_not_json(server):
    server.script = [{"tool": "f", "input": '{"a": NaN}'}]
    assert "not JSON" in complete("Hi", model=server.model()).tool_calls[0].error


@pytest.mark.parametrize("refusal", [Raw({"error": "m does not support tools"}, 400), Raw({}, 404)])
def test_requests_that_are_refused_together_all_adapt(server, monkeypatch, refusal):
    meeting = threading.Barrier(3)

    def answer(seen):
        if "tools" in seen.body if refusal.status == 400 else "/responses" in seen.path:
            meeting.wait(5)
            return refusal
        return "Done."

    server.script = answer
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    assert not peter("Go.", [1, 2, 3], model="openai/m", parallel=3).errors


def test_an_anthropic_gateway_may_be_written_with_its_version(server):
    server.script = ["Hi."]
    complete("Hi", model=server.model("anthropic", base_url=f"{server.url}/llm/v1"))
    assert server.requests[0].path == "/llm/v1/messages"


def test_a_key_function_that_fails_gives_way_to_the_next_model(server):
    server.script, broken = ["Hi."], server.model(api_key=lambda: 1 / 0)
    assert complete("Hi", model=[broken, server.model()]).text == "Hi."
    with pytest.raises(ConfigError, match="api_key function of corp failed: ZeroDivisionError"):
        complete("Hi", model=broken)
