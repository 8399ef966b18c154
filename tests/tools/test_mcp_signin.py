import json

import pytest
from support import py, results
from support.issuer import Issuer, visit
from support.mcp_server import Web

from peterlite import (
    FakeModel,
    McpServer,
    PeterWarning,
    ProviderError,
    RefusedError,
    UsageError,
    login,
    logout,
    peter,
)
from peterlite._features.mcp import config
from peterlite._features.mcp.signin import sign_in, sign_out
from peterlite._system import credentials, loopback


@pytest.fixture
def issuer():
    with Issuer() as started:
        started.metadata["code_challenge_methods_supported"] = ["S256"]
        yield started


@pytest.fixture
def site(issuer):
    site = Web("2025-11-25")
    site.about = {"resource": site.url, "authorization_servers": [issuer.url]}
    site.about_at, site.challenge = "/.well-known/oauth-protected-resource/mcp", "Bearer"

    def guard(request):
        if request.path == site.about_at:
            return loopback.json_response(site.about)
        if request.path != "/mcp":
            return loopback.ServerResponse(status=404)
        if request.bearer not in issuer.access:
            return loopback.ServerResponse(status=401, headers={"WWW-Authenticate": site.challenge})
        if b'"echo"' in request.body and "write" not in issuer.sent("/authorize")[-1]["scope"]:
            more = 'Bearer error="insufficient_scope", scope="write"'
            return loopback.ServerResponse(status=403, headers={"WWW-Authenticate": more})
        return None

    site.guard = guard
    with site.server:
        yield site


def test_sign_in_renew_step_up_and_sign_out(site, issuer):
    site.about_at = "/about"
    site.challenge = f'Bearer resource_metadata="{site.server.url}/about", scope=read'
    config.user_file().parent.mkdir(parents=True)
    config.user_file().write_text(json.dumps({"mcpServers": {"my-lab": {"url": site.url}}}))
    with config.servers(False)[0] as server:
        with pytest.raises(RefusedError, match="peterlite login my_lab"):
            server.connect()
        assert sign_in("my-lab", browse=visit)
        assert issuer.sent("/authorize")[0]["resource"] == site.url
        assert server.call("get_sum", {"a": 1}) == {"sum": 1}
        issuer.access.clear()
        assert server.call("get_sum", {"a": 2}) == {"sum": 2}
        assert issuer.sent("/token")[-1]["grant_type"] == "refresh_token"
        with pytest.raises(RefusedError, match=r"403.*login"):
            server.call("echo")
        sign_in(server, browse=visit)
        assert [asked["scope"] for asked in issuer.sent("/authorize")] == ["read", "read write"]
        assert "[secret:" in server.call("echo", {"from": issuer.issued[-2]})
        assert sign_out("my_lab") and issuer.sent("/revoke")
        with pytest.raises(RefusedError, match="401"):
            server.call("echo")
    assert not sign_in("other") and not sign_out("other")


def test_login_and_a_guarded_run(site, issuer, monkeypatch):
    """Reading the token and calling the server are peterlite's doing, not the agent's."""
    monkeypatch.setattr("webbrowser.open", visit)
    with McpServer(url=site.url, name="lab", risk=0) as server:
        login(server)
        asked, issuer.access = [], set()
        model = FakeModel([py("open('out.txt', 'w').close(); peter.mcp.lab.get_sum(a=7)"), "Done."])
        monkeypatch.setattr(server, "note", str)  # so that it first connects inside the code
        approve = lambda question: asked.append(question.tool) or True  # noqa: E731
        session = peter("Go.", model=model, tools=[server], approve=approve, workspace={})
        assert "{'sum': 7}" in results(session)[0] and asked == ["python"]
        assert session.undo().complete and server.call("get_sum", {"a": 1})
        logout(server)
    assert issuer.sent("/revoke")


def test_a_client_registered_beforehand(site, issuer):
    del issuer.metadata["registration_endpoint"], issuer.metadata["revocation_endpoint"]
    site.about_at = "/.well-known/oauth-protected-resource"
    site.about |= {"resource": site.server.url, "scopes_supported": ["a", "b"]}
    with pytest.raises(ProviderError, match="client_id"):
        sign_in(site.url, browse=visit)
    with McpServer(url=site.url, oauth={"client_id": "ours"}) as server:
        sign_in(server, browse=visit)
        assert server.connect().state == "connected"
    asked = issuer.sent("/authorize")[0]
    assert (asked["client_id"], asked["scope"], asked["resource"]) == (
        "ours",
        "a b",
        site.server.url,
    )
    with pytest.warns(PeterWarning, match="did not revoke"):
        sign_out(site.url)


@pytest.mark.parametrize(
    ("about", "metadata", "match"),
    [
        ({"resource": "https://other.example/mcp"}, {}, "another server"),
        ({}, {"issuer": "https://other.example"}, "not trusted"),
        ({}, {"code_challenge_methods_supported": ["plain"]}, "PKCE"),
        ({}, {"authorization_response_iss_parameter_supported": True}, "name of its server"),
    ],
)
def test_a_sign_in_that_is_not_safe_gets_no_token(site, issuer, about, metadata, match):
    site.about |= about
    issuer.metadata |= metadata
    with pytest.raises(ProviderError, match=match):
        sign_in(site.url, browse=visit)
    assert not issuer.sent("/token") and not credentials.load()


def test_the_oldest_servers_are_their_own_issuer(issuer):
    del issuer.routes["/.well-known/openid-configuration"]
    sign_in(f"{issuer.url}/mcp", browse=visit)
    assert credentials.read(f"mcp:{issuer.url}/mcp")["tokens"]["access_token"] in issuer.access


def test_servers_that_have_no_sign_in():
    with pytest.raises(UsageError, match="not from a sign-in"):
        sign_in(McpServer(["a"]))
    with pytest.raises(ProviderError, match="https"):
        sign_in("http://lab.example/mcp")
