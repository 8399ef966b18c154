"""From `model=` and the settings to a server: names, keys, consent, routers and lists."""

import os
import pickle
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import cli
from support.clock import waits as waits
from support.server import KEY, Raw, Server

import peterlite
from peterlite import (
    ConfigError,
    FakeModel,
    Message,
    Provider,
    ProviderError,
    Request,
    UsageError,
    cassette,
    complete,
    peter,
)
from peterlite._core import extensions
from peterlite._core.concurrency import Cancel, Cancelled
from peterlite._models import catalog, choose, endpoints, remote
from peterlite._models.choose import name_if_chosen, resolve
from peterlite._models.endpoints import PROVIDERS, SignInStatus
from peterlite._system import credentials, project, secrets, settings, terminal

HI = (Message("user", "Hi"),)
BUSY = Raw({"error": "Slow down."}, 429, {"retry-after": "30"})
FAR = "http://llm.example.test"  # never resolved: a proxy on loopback answers for it


@pytest.fixture(autouse=True)
def routes(monkeypatch):
    """Stand-ins for the sign-in routes. Its value is the set of those that are installed."""
    installed = set()

    def module(name):
        return SimpleNamespace(
            model=lambda id: FakeModel(lambda request: f"{request.thinking}", name=f"{name}/{id}"),
            installed=lambda: name in installed,
            status=lambda: SignInStatus(
                "signed in" if name in installed else "not installed", name in installed
            ),
        )

    monkeypatch.setattr(choose, "SIGNED_IN", dict.fromkeys(["claude-cli", "codex"]))
    monkeypatch.setattr(choose, "signed_in", module)
    monkeypatch.setattr(remote, "_announced", {})
    yield installed
    settings.reset()


def notices(model=None):
    events = resolve(model).stream(Request(HI))
    return [event.text for event in events if getattr(event, "type", "") == "notice"]


def trusted_project(text):
    Path(".peterlite").mkdir()
    Path(".peterlite/settings.toml").write_text(text)
    project.trust()


@pytest.mark.parametrize(
    ("name", "url"),
    [
        ("anthropic", "https://api.anthropic.com/x"),
        ("openai", "https://api.openai.com/v1/x"),
        ("google", "https://generativelanguage.googleapis.com/v1beta/x"),
        ("bedrock", "https://bedrock-runtime.us-east-1.amazonaws.com/x"),
        ("openrouter", "https://openrouter.ai/api/v1/x"),
        ("groq", "https://api.groq.com/openai/v1/x"),
        ("deepseek", "https://api.deepseek.com/x"),
        ("mistral", "https://api.mistral.ai/v1/x"),
        ("together", "https://api.together.ai/v1/x"),
        ("xai", "https://api.x.ai/v1/x"),
        ("cerebras", "https://api.cerebras.ai/v1/x"),
        ("fireworks", "https://api.fireworks.ai/inference/v1/x"),
        ("ollama", "http://127.0.0.1:11434/x"),
        ("lmstudio", "http://127.0.0.1:1234/v1/x"),
        ("llamacpp", "http://127.0.0.1:8080/v1/x"),
        ("vllm", "http://127.0.0.1:8000/v1/x"),
    ],
)
def test_addresses(name, url):
    provider = Provider(name)
    assert endpoints.url(provider, provider.api, "/x") == url


@pytest.mark.parametrize("name", [name for name in PROVIDERS if PROVIDERS[name].get("model")])
def test_a_providers_name_alone_with_its_usual_variables(server, monkeypatch, name):
    monkeypatch.setenv(PROVIDERS[name]["urls"][0], server.url)
    monkeypatch.setenv(PROVIDERS[name]["keys"][0], KEY)
    server.script = ["ok"]
    reply = complete("Hi", model=name)
    assert (reply.text, reply.model) == ("ok", f"{name}/{PROVIDERS[name]['model']}")
    assert reply.usage.cost > 0
    assert sum(value.endswith(KEY) for value in server.requests[0].headers.values()) == 1


@pytest.mark.parametrize(
    ("value", "url"),
    [
        ("box", "http://box:11434"),
        (":9", "http://127.0.0.1:9"),
        ("::", "http://[::1]:11434"),
        ("https://box/ollama", "https://box/ollama"),
    ],
)
def test_ollama_host(monkeypatch, value, url):
    monkeypatch.setenv("OLLAMA_HOST", value)
    assert endpoints.base_url(Provider("ollama")) == url


@pytest.mark.parametrize(
    ("name", "api", "extra_body", "path"),
    [
        ("openai", None, None, "/api/chat"),
        ("local", "openai-chat", None, "/api/chat"),
        ("local", "openai-chat", {"seed": 1}, "/v1/chat/completions"),
        ("ollama", "openai-chat", None, "/v1/chat/completions"),
    ],
)
def test_ollamas_openai_address_is_left_for_the_api_that_cuts_no_prompt(
    server, monkeypatch, name, api, extra_body, path
):
    monkeypatch.setenv("OLLAMA_HOST", server.url)
    server.script = ["ok"]
    provider = Provider(name, api=api, base_url=f"{server.url}/v1/")
    assert complete("Hi", model=provider.model("m", extra_body=extra_body)).text == "ok"
    sent = server.requests[-1]
    assert (sent.path, sent.body.get("truncate")) == (path, False if "api" in path else None)
    assert [seen.path for seen in server.shows] == (["/api/show"] if "api" in path else [])


@pytest.mark.parametrize("start", [b'{"system_fingerprint":"fp_ollama"}', b'{"id":"resp_319875"}'])
def test_ollama_on_another_port_is_known_by_its_reply(server, monkeypatch, start):
    monkeypatch.setattr("peterlite._models.endpoints.ollama_addresses", set())
    server.script = [Raw(b"data: %s\n\n" % start), "whole", "again"]
    assert [complete("Hi", model=server.model()).text for _ in range(2)] == ["whole", "again"]
    assert [seen.path for seen in server.requests[1:]] == ["/api/chat", "/api/chat"]


def test_another_server_on_ollamas_port_keeps_openais_api(server, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", server.url)
    server.script, server.shown = ["ok", "ok"], Raw(b"", 404)
    model = Provider("vllm", base_url=server.url).model("m")
    assert [complete("Hi", model=model).text for _ in range(2)] == ["ok", "ok"]
    assert (len(server.shows), server.requests[-1].path) == (1, "/v1/chat/completions")


@pytest.mark.parametrize("name", ["vllm", "lmstudio"])
def test_a_local_servers_name_alone_means_its_only_model(server, monkeypatch, name):
    monkeypatch.setenv(f"{name.upper()}_BASE_URL", server.url)
    two = Raw({"data": [{"id": "a"}, {"id": "b"}]})
    server.script = [two, Raw(b"", 404), Raw({"data": [{"id": "a"}]}), "ok", "ok"]
    model = resolve(name)
    for message in (f"'{name}/ID'. It serves a, b", "lists no model"):
        with pytest.raises(ConfigError, match=message):
            complete("Hi", model=model)
    assert [complete("Hi", model=model).model for _ in "ab"] == [f"{name}/a"] * 2
    assert (server.requests[0].method, server.requests[0].path) == ("GET", "/v1/models")


@pytest.mark.parametrize(
    ("text", "name", "thinking"),
    [
        ("sonnet", "anthropic/claude-sonnet-5-6", None),
        ("gpt:low", "openai/gpt-6.2-sol", "low"),
        ("ollama/qwen3:4b", "ollama/qwen3:4b", None),
        ("ollama/qwen3:4b:off", "ollama/qwen3:4b", "off"),
        ("bedrock/x-v1:0", "bedrock/x-v1:0", None),
        ("cheap", "anthropic/claude-haiku-5-5", "off"),
        ("codex/x:max", "codex/x", "max"),
    ],
)
def test_names(text, name, thinking):
    settings.configure(aliases={"cheap": "haiku:off"})
    model = resolve(text)
    assert (model.name, getattr(model, "thinking", None)) == (name, thinking)
    assert name_if_chosen(model) == text


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("sonet", "Did you mean 'sonnet'"),
        ("claude-opus-5", "such as 'anthropic/claude-opus-5'"),
        ("sonnet:hgih", "Did you mean 'high'"),
        ("codex/m", "codex is a built-in route"),
        ("openai/", "no id"),
        ("a", "circle: a -> b -> a"),
        ("half/m", r"providers.half.*needs base_url"),
        ([], "a list of those"),
        (FakeModel, "not type"),
    ],
)
def test_wrong_names(model, message):
    providers = {"half": {"api": "anthropic"}, "codex": {"api": "anthropic", "base_url": FAR}}
    settings.configure(aliases={"a": "b", "b": "a"}, providers=providers)
    with pytest.raises((UsageError, ConfigError), match=message):
        resolve(model)


def test_a_level_in_the_name_yields_to_the_requests():
    model = resolve("codex:high")
    for level, used in ((None, "high"), ("low", "low")):
        assert list(model.stream(Request(HI, thinking=level)))[-1].text == used


def test_a_cassette_outlasts_the_meaning_of_an_alias(server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    server.script = ["ok"]
    with cassette("c.jsonl"):
        complete("Hi", model="opus")
    monkeypatch.setattr(catalog, "newest", lambda *family: "claude-opus-9")
    with cassette("c.jsonl", replay="replay"):
        assert complete("Hi", model="opus").replayed


def test_a_gateway_in_a_few_lines_of_settings(server, monkeypatch):
    table = {"api": "openai-chat", "base_url": server.url, "api_key_variable": "CORP_PASS"}
    table.update(headers={"x-team": "a"}, query={"api-version": "7"})
    settings.configure("user", providers={"corp": table}, model="corp/large")
    with pytest.raises(ConfigError, match="Set CORP_PASS"):
        complete("Hi")
    monkeypatch.setenv("CORP_PASS", KEY)
    server.script = ["ok"] * 3
    assert complete("Hi").model == "corp/large"
    complete("Hi", model=Provider("corp", headers={"x-more": "b"}).model("m"))
    complete("Hi", model=server.model(api_key=None))  # its own address: nothing of the table
    first, second, third = server.requests
    assert first.path == second.path == "/chat/completions?api-version=7"
    assert [second.headers[n] for n in ("authorization", "x-team", "x-more")] == [
        f"Bearer {KEY}",
        "a",
        "b",
    ]
    assert not {"authorization", "x-team"} & set(third.headers)


def test_a_key_command_is_run_again_when_its_key_is_refused(server):
    code = "f = open('runs', 'a'); f.write('x'); print(f'rotating-key-{f.tell()}')"
    table = {"api": "anthropic", "base_url": server.url, "retries": 0}
    command = [sys.executable, "-S", "-c", code, os.getcwd()]
    settings.configure(providers={"corp": {**table, "api_key_command": command}})
    refused = Raw({"error": "Expired"}, 401)
    server.script = ["ok", "ok", refused, "ok", refused, refused]
    for _ in range(3):
        complete("Hi", model="corp/m")
    with pytest.raises(ProviderError, match="Expired"):
        complete("Hi", model="corp/m")
    assert "".join(seen.headers["x-api-key"][-1] for seen in server.requests) == "111223"
    for command, message in (
        ("echo locked>&2&& exit 3", r"status 3\). locked"),
        (["./no"], "started"),
    ):
        settings.configure(providers={"corp": {"api_key_command": command}})
        with pytest.raises(ConfigError, match=message):
            complete("Hi", model="corp/m")


def test_what_a_key_command_complains_of_keeps_no_part_of_a_secret(server, monkeypatch):
    monkeypatch.setenv("VAULT_TOKEN", "start-of-it-and-its-tail")
    table = {"api": "anthropic", "base_url": server.url}
    command = f"echo $VAULT_TOKEN {'.' * 490} >&2"  # only the last 500 characters are quoted
    settings.configure(providers={"corp": {**table, "api_key_command": command}})
    with pytest.raises(ConfigError, match="gave no key") as caught:
        complete("Hi", model="corp/m")
    assert "tail" not in str(caught.value)


def test_a_registered_provider_resolves_by_name(server):
    server.script = ["ok"]
    with extensions.using(
        [Provider("openai", api="gemini", base_url=server.url, api_key=lambda: KEY)]
    ):
        assert complete("Hi", model="gpt").text == "ok"
    assert server.requests[0].headers["x-goog-api-key"] == KEY


def test_a_stored_key_counts_but_a_variable_outranks_it(server, monkeypatch):
    monkeypatch.setenv("GROQ_BASE_URL", server.url)
    with credentials.editing("groq") as entry:
        entry["api_key"] = "stored-key-0123"
    server.script = ["ok", "ok"]
    complete("Hi")
    monkeypatch.setenv("GROQ_API_KEY", KEY)
    complete("Hi")
    used = [seen.headers["authorization"] for seen in server.requests]
    assert used == ["Bearer stored-key-0123", f"Bearer {KEY}"]


@pytest.fixture
def far(server, monkeypatch):
    """OpenAI, seemingly off this machine."""
    server.script = lambda seen: "ok"
    for name, value in {
        "HTTP_PROXY": server.url,
        "OPENAI_BASE_URL": FAR,
        "OPENAI_API_KEY": KEY,
    }.items():
        monkeypatch.setenv(name, value)
    return server


@pytest.mark.parametrize("model", [None, "openai/x"])
def test_a_named_or_only_provider_is_announced_once(far, model):
    [said] = notices(model)
    assert f"at {FAR}" in said
    assert notices(model) == notices("gpt") == []


def test_one_of_several_needs_consent_once(far, monkeypatch):
    monkeypatch.setenv("GROQ_API_KEY", KEY)
    with pytest.raises(ConfigError, match=r"several with a key: openai, groq.*nobody to ask"):
        complete("Hi")
    assert far.requests == []
    answers = ["y"]
    monkeypatch.setattr(terminal, "is_present", lambda: True)
    monkeypatch.setattr(terminal, "ask", lambda question: answers.pop())
    assert [complete("Hi").text for _ in "ab"] == ["ok", "ok"]


@pytest.mark.parametrize(
    ("text", "model"),
    [
        ('model = "openai/x"', None),
        ('aliases.sonnet = "openai/x"', "sonnet"),
        (f'providers.openai.base_url = "{FAR}"', "openai/x"),
    ],
)
def test_what_a_project_picks_needs_consent(far, text, model):
    trusted_project(text)
    with pytest.raises(ConfigError, match=r"consent.*settings\.toml"):
        complete("Hi", model=model)
    assert far.requests == []


def test_the_administrators_list_holds_for_every_route(far, monkeypatch, routes):
    Path("policy.toml").write_text('providers = ["openai"]')
    monkeypatch.setenv("PETERLITE_POLICY", "policy.toml")
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    for model in ("sonnet", "codex", "ollama/x", far.model()):
        with pytest.raises(ConfigError, match="does not allow"):
            complete("Hi", model=model)
    assert far.requests == []
    assert complete("Hi").model == "openai/gpt-6-sol"
    assert [route.name for route in peterlite.providers() if route.ready] == ["openai"]


def test_without_a_key_an_installed_program_is_used(routes):
    with pytest.raises(ConfigError, match=r"(?s)API_KEY.*claude or codex.*login chatgpt.*ollama"):
        complete("Hi")
    routes.add("codex")
    assert notices() == ["Using codex/None, the only provider installed or signed in."]
    routes.add("claude-cli")
    with pytest.raises(ConfigError, match="claude-cli, codex"):
        complete("Hi")


def test_providers_say_what_is_missing_and_show_no_key(monkeypatch, routes):
    routes.add("codex")
    monkeypatch.setenv("GOOGLE_API_KEY", KEY)
    listed = {route.name: (route.ready, route.status) for route in peterlite.providers()}
    assert listed["google"] == (True, "key from GOOGLE_API_KEY")
    assert listed["openai"] == (False, "set OPENAI_API_KEY")
    assert (listed["vllm"], listed["codex"]) == ((True, "no key needed"), (True, "signed in"))
    assert "AZURE_OPENAI_ENDPOINT" in listed["azure"][1]
    done = cli("models", env={"PATH": ""})
    assert ("key from GOOGLE_API_KEY" in done.stdout, KEY in done.stdout) == (True, False)


def test_attributes_need_no_key_and_pass_through(server):
    hosted, local = resolve("sonnet:low"), Provider("vllm").model("m", window=9)
    assert (hosted.window, hosted.takes_images, hosted.is_local) == (1_000_000, True, False)
    assert not resolve("deepseek/deepseek-v4-pro").takes_images
    assert not (resolve("azure/x").is_local or resolve("ollama/x:cloud").is_local)
    both = resolve([local, hosted, None])
    assert (both.window, both.is_local, both.keeps_context, both.offline) == (
        9,
        False,
        False,
        False,
    )
    assert getattr(resolve(None), "window", None) is None


def test_a_function_routes_each_request():
    small, large = FakeModel(["small"], name="s"), FakeModel(["large"], name="l")
    choices = iter([small, [large], "codex", "codex"])

    def in_turn(request):
        return next(choices)

    router = resolve(in_turn)
    answered = [complete("Hi", model=router).model for _ in range(4)]
    assert answered == ["s", "l", "codex/None", "codex/None"]
    assert (name_if_chosen(router), len(router.requests)) == ("router in_turn", 2)


def test_a_list_falls_back_and_rests_what_failed(server, monkeypatch):
    server.script = [Raw({"error": "Down"}, 503), "back"]
    model, heard = resolve(["openai/x", server.model(), FakeModel(["one", "two"])]), []
    s = peter("Hi", model=model, on_event=heard.append)
    assert (s.text, s.model, s.ask("More").text) == ("one", "fake", "two")
    no_key, down = [event.text for event in heard if event.type == "retry"]
    assert ("OPENAI_API_KEY" in no_key, down.endswith("Trying fake.")) == (True, True)
    monkeypatch.setattr(choose, "REST_SECONDS", 0)
    assert s.ask("More").text == "back"


def test_a_list_reports_every_failure_and_leaves_overflow_to_compaction(server):
    server.script = [Raw({"error": "One"}, 500), Raw({"error": "Two"}, 503)]
    with pytest.raises(ProviderError, match=r"(?s)No model of the list.*One.*Two") as raised:
        complete("Hi", model=[server.model(), server.model()])
    assert raised.value.status == 503
    server.script = [Raw({"error": "prompt is too long"}, 400)]
    with pytest.raises(ProviderError) as raised:
        list(resolve([server.model(), FakeModel(["ok"])]).stream(Request(HI)))
    assert raised.value.overflow


def key_function():
    return KEY


def test_models_pickle_with_what_this_process_configured(server, monkeypatch):
    table = {"api": "gemini", "base_url": server.url, "headers": {"x-token": "header-secret-1"}}
    settings.configure(providers={"corp": table}, model="corp/m:low")
    server.script = lambda seen: "ok"
    models = [resolve(None), resolve(["corp/m", "opus"]), server.model(api_key=key_function)]
    complete("Hi", model=models[2])
    packed = pickle.dumps(models)
    settings.reset()
    assert [complete("Hi", model=model).text for model in pickle.loads(packed)] == ["ok"] * 3
    assert secrets.redact("header-secret-1") != "header-secret-1"


def test_a_429_holds_back_other_requests_to_that_provider_only(server, waits):
    server.script = [BUSY, "second", "first"]
    first = server.model(retries=1).stream(Request(HI))
    assert next(first).type == "retry"
    with Server() as other:
        other.script = ["ok"]
        complete("Hi", model=other.model())
    assert waits == []
    with pytest.raises(ProviderError, match="time would run out"):
        list(server.model().stream(Request(HI, deadline=1.0)))
    assert complete("Hi", model=server.model()).text == "second"
    assert len(waits) == 1
    assert waits[0] > 20
    assert list(first)[-1].text == "first"


@pytest.mark.parametrize("answer", [BUSY, Raw(b": wait\n", then="stall")])
def test_cancelling_ends_a_request_or_the_wait_after_it(server, monkeypatch, answer):
    monkeypatch.setattr(remote, "_paused", {})
    cancel = Cancel()
    server.script = lambda seen: threading.Timer(0.05, cancel.set).start() or answer
    with pytest.raises(Cancelled):
        list(resolve([server.model(retries=9), FakeModel([])]).stream(Request(HI, cancel=cancel)))
    assert len(server.requests) == 1


def test_a_json_post_is_signed_and_retried(server, waits):
    def post():
        provider = Provider("corp", api="openai-chat", base_url=server.url, api_key=KEY)
        answers.append((yield from remote.post_json(provider, "/x", {"a": 1}, Request(()))))

    server.script, answers = [Raw(b"", 503), Raw({"b": 2}), Raw(b"<p>Sign in</p>")], []
    assert ([event.type for event in post()], answers) == (["retry"], [{"b": 2}])
    assert server.requests[1].headers["authorization"] == f"Bearer {KEY}"
    with pytest.raises(ProviderError, match="not JSON: Sign in"):
        list(post())
