import json
import logging
import pickle
import time
from pathlib import Path

import pytest
from support.issuer import CHATGPT_SCOPE, Issuer, jwk, jwt, visit
from support.plans import responses_events, stream

from peterlite import (
    ConfigError,
    Message,
    PeterWarning,
    PlanLimitError,
    ProviderError,
    Request,
    cassette,
    complete,
    login,
    logout,
    peter,
    providers,
)
from peterlite._models import chatgpt, remote
from peterlite._system import credentials, oauth

LEVELS = [{"effort": effort} for effort in ("low", "high", "ultra")]
MODELS = [
    {"slug": "hidden", "visibility": "hide"},
    {
        "slug": "first",
        "visibility": "list",
        "supported_reasoning_levels": LEVELS,
        "context_window": 9000,
    },
]
REFUSED_FIELDS = {"max_output_tokens", "temperature", "metadata", "user", "previous_response_id"}


@pytest.fixture
def openai(monkeypatch):
    """OpenAI's sign-in and its API for plans, with that API's published restrictions."""

    def guarded(answer):
        return lambda request, body: answer(body) if request.bearer in issuer.access else (401, {})

    def respond(body):
        flat = [tool for tool in body.get("tools", ()) if tool["type"] != "namespace"]
        if flat or REFUSED_FIELDS & body.keys() or body["store"] or not body["stream"]:
            return 400, {"error": {"code": "subscription_sharing_unsupported_capability"}}
        return stream(responses_events(issuer.script.pop(0), namespace="peter"))

    with Issuer() as issuer:
        issuer.script = [["Hi."]]
        issuer.routes["/v1/models"] = guarded(lambda body: {"models": MODELS})
        issuer.routes["/v1/responses"] = guarded(respond)
        monkeypatch.setattr(chatgpt, "ISSUER", issuer.url)
        monkeypatch.setattr(chatgpt, "API", f"{issuer.url}/v1")
        monkeypatch.setattr("webbrowser.open", visit)
        monkeypatch.setattr(oauth, "_REVOKE_WAITS", (0,))
        monkeypatch.setattr(remote, "FIRST_WAIT", 0)
        monkeypatch.setenv("PATH", "")  # providers() would ask any CLI there
        monkeypatch.setenv("OPENAI_API_KEY", "sk-never-to-be-used")
        yield issuer
        assert "never-to-be-used" not in str(issuer.seen)


def test_what_the_plan_refuses_is_asked_for_once(openai):
    login("chatgpt")
    respond, refusals = openai.routes["/v1/responses"], []

    def picky(request, body):
        if "reasoning" not in body:
            return respond(request, body)
        refusals.append(body)
        return 400, {"error": {"message": "Unsupported parameter: 'reasoning.effort'"}}

    openai.routes["/v1/responses"], openai.script = picky, [["One."], ["Two."]]
    s = peter("Go.", model="chatgpt:high").ask("Again.")
    assert (s.text, len(refusals)) == ("Two.", 1)


def test_the_first_sign_in_registers_and_later_ones_reuse_that(openai):
    assert "signed in (user@example.com, plus)" in login("chatgpt")
    assert chatgpt.installed() and next(p for p in providers() if p.name == "chatgpt").ready
    logout("chatgpt")
    assert (chatgpt.status().text, openai.refresh) == ("signed out", set())
    assert not any(token in credentials.path().read_text() for token in openai.issued)
    login("chatgpt")
    logout("chatgpt")
    logout("chatgpt")
    login("chatgpt")
    asked = openai.sent("/authorize")
    assert [(each["client_id"], each.get("agent_name_hint")) for each in asked] == [
        ("dynamic_agent_client", "peterlite"),
        ("oaiapp_1", None),
        ("dynamic_agent_client", "peterlite"),
    ]
    (host,) = {each["ext_agent_host_id"] for each in asked}
    assert host.startswith("urn:uuid:") and asked[0]["scope"] == CHATGPT_SCOPE
    assert asked[0]["redirect_uri"].endswith("/auth/callback")
    assert len({each[name] for each in asked for name in ("state", "nonce", "code_challenge")}) == 9


@pytest.mark.parametrize(
    ("part", "change", "problem"),
    [
        ("claims", {"iss": "https://other.example"}, "wrong issuer"),
        ("claims", {"aud": "oaiapp_10"}, "wrong audience"),
        ("claims", {"exp": 1}, "clock"),
        ("claims", {"nonce": "earlier"}, "wrong nonce"),
        ("header", {"alg": "none"}, "wrong algorithm"),
        ("header", {"key": "other", "kid": "first"}, "wrong signature"),
        ("header", {"kid": "unpublished"}, "wrong signature"),
        ("reply", {"id_token": None}, "wrong form"),
        ("reply", {"scope": "openid email"}, "did not allow the use of your plan"),
    ],
)
def test_a_sign_in_that_does_not_check_out_is_revoked(openai, part, change, problem):
    setattr(openai, part, change)
    with pytest.raises(ProviderError, match=problem):
        login("chatgpt")
    assert openai.issued and not openai.refresh and not chatgpt.installed()


def test_a_token_changed_after_signing_or_with_a_weak_key_is_refused(openai):
    claims = {"iss": openai.url, "aud": "c", "exp": time.time() + 60, "nonce": "n"}
    head, _, signature = jwt(claims).split(".")
    changed = f"{head}.{jwt(claims | {'sub': 'other'}).split('.')[1]}.{signature}"
    openai.routes["/keys"] = lambda *_: {"keys": [jwk("weak", 1024), jwk("first")]}
    assert oauth.verify_id_token(jwt(claims), openai.metadata, "c", "n") == claims
    for token in (changed, jwt(claims, "weak", 1024)):
        with pytest.raises(ProviderError, match="wrong signature"):
            oauth.verify_id_token(token, openai.metadata, "c", "n")


def test_the_client_id_and_the_issuer_are_checked(openai):
    openai.callback = {"client_id": None}
    with pytest.raises(ProviderError, match="without peterlite's client id"):
        login("chatgpt")
    openai.callback = {}
    openai.faults["/token"] = [(400, {"error": "invalid_grant"}), (500, {})]
    for problem in ("some plans only", "HTTP 500"):
        with pytest.raises(ProviderError, match=problem):
            login("chatgpt")
    assert openai.sent("/authorize")[-1]["client_id"] == "oaiapp_2"
    openai.callback = {"client_id": "oaiapp_other"}
    with pytest.raises(ProviderError, match="without peterlite's client id"):
        login("chatgpt")
    openai.metadata["issuer"] = "https://other.example"
    with pytest.raises(ProviderError, match="another issuer"):
        login("chatgpt")


def test_an_agent_runs_on_the_plan_and_no_token_shows(openai, caplog, capsys):
    caplog.set_level(logging.DEBUG)
    login("chatgpt")
    code = f"print(open({str(credentials.path())!r}).read())"
    openai.script = [[("python", {"code": code})], ["Done."]]
    events, model = [], chatgpt.model(None)
    with cassette("c.jsonl"):
        options = {"approve": lambda asked: True, "on_event": events.append, "workspace": {}}
        session = peter("Show it.", model=model, **options)
    assert (session.text, session.usage.input_tokens, session.usage.cost) == ("Done.", 200, None)
    sent = openai.sent("/v1/responses")
    assert (sent[0]["model"], model.window) == ("first", 9000)
    assert sent[1]["input"][-2]["namespace"] == "peter"
    assert "[secret:" in sent[1]["input"][-1]["output"]
    shown = [events, session.messages, caplog.text, capsys.readouterr(), sent, pickle.dumps(model)]
    assert not any(token in f"{shown}{Path('c.jsonl').read_text()}" for token in openai.issued)
    logout("chatgpt")
    with cassette("c.jsonl", replay="replay", drift="ignore"):
        assert peter("Show it.", model=chatgpt.model(None), **options).replayed


def test_thinking_is_clamped_and_an_unlisted_model_still_works(openai):
    login("chatgpt")
    openai.script *= 3
    request = Request((Message("user", "Hello"),), thinking="max", max_tokens=5)
    for id in ("first", "unlisted", "hidden"):
        openai.faults["/v1/models"] = [(500, {})] * (id == "hidden")
        assert list(chatgpt.model(id).stream(request))[-1].model == f"chatgpt/{id}"
    assert [body["reasoning"]["effort"] for body in openai.sent("/v1/responses")] == [
        "high",
        "max",
        "max",
    ]
    openai.faults["/v1/models"] = [(200, {"models": []})]
    with pytest.raises(ProviderError, match="lists no model"):
        complete("Hello", model="chatgpt")


def test_a_rejected_token_is_renewed_once_and_no_key_stands_in(openai):
    with pytest.raises(ConfigError, match="not signed in"):
        complete("Hello", model="chatgpt")
    login("chatgpt")
    openai.access.clear()
    assert complete("Hello", model="chatgpt").text == "Hi."
    openai.faults["/v1/responses"] = [(401, {})] * 2
    with pytest.raises(ConfigError, match="no longer takes this sign-in"):
        complete("Hello", model="chatgpt")
    openai.access.clear()
    openai.refresh.clear()
    with pytest.raises(ConfigError, match="not signed in"):
        complete("Hello", model="chatgpt")


def failed(code):
    error = {"code": code, "message": "No."}
    return stream([{"type": "response.failed", "response": {"error": error}}])


def refused(status, code):
    return status, {"error": {"code": code, "message": "No."}}


@pytest.mark.parametrize(
    ("answer", "kind", "problem", "tries"),
    [
        (
            refused(429, "subscription_sharing_usage_limit_exceeded"),
            PlanLimitError,
            "settings/usage",
            1,
        ),
        (failed("subscription_sharing_usage_limit_exceeded"), PlanLimitError, "settings/usage", 1),
        ((429, {"detail": "No."}), PlanLimitError, "settings/usage", 4),
        (refused(429, "rate_limit_exceeded"), ProviderError, "No.", 4),
        (refused(503, "subscription_sharing_usage_unavailable"), ProviderError, "No.", 4),
        (refused(403, "subscription_sharing_user_not_eligible"), ProviderError, "some plans", 1),
    ],
)
def test_refusals(openai, answer, kind, problem, tries):
    login("chatgpt")
    openai.faults["/v1/responses"] = [answer] * 5
    with pytest.raises(kind, match=problem) as caught:
        complete("Hello", model="chatgpt")
    assert (type(caught.value), len(openai.sent("/v1/responses"))) == (kind, tries)


def test_an_error_that_quotes_the_token_does_not_show_it(openai):
    login("chatgpt")
    (token,) = openai.access
    openai.faults["/v1/responses"] = [(400, {"error": {"message": f"Bad {token}"}})]
    with pytest.raises(ProviderError, match=r"Bad \[secret:") as caught:
        complete("Hello", model="chatgpt")
    assert token not in json.dumps(vars(caught.value), default=str)


def test_an_unconfirmed_sign_out_says_so(openai):
    login("chatgpt")
    openai.faults["/revoke"] = [(503, {})]
    with pytest.warns(PeterWarning, match="did not confirm"):
        logout("chatgpt")
    assert not chatgpt.installed()
