import base64
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import python
from support.issuer import Issuer, visit

from peterlite import ConfigError
from peterlite._system import credentials, oauth, terminal
from peterlite._system.oauth import OAuthError


@pytest.fixture
def issuer(monkeypatch):
    monkeypatch.setattr(oauth, "_REVOKE_WAITS", (0, 0, 0))
    with Issuer() as started:
        yield started


def sign_in(issuer, browse=visit):
    server = oauth.discover(issuer.url)
    with oauth.BrowserLogin() as attempt:
        client = oauth.register(server["registration_endpoint"], attempt.redirect_uri)
        attempt.authorize(server, browse=browse, client_id=client["client_id"], resource="r")
        oauth.save("lab", client, attempt.exchange(server, client, "r"))
    return oauth.access_token("lab")


def age(**fields):
    with credentials.editing("lab") as entry:
        entry["tokens"].update(renew_at=0, **fields)


def refreshes(issuer):
    return [sent for sent in issuer.sent("/token") if sent["grant_type"] == "refresh_token"]


def test_signing_in_and_out(issuer):
    assert oauth.access_token("lab") is None
    assert oauth.sign_out("lab") is None
    assert sign_in(issuer) in issuer.access
    assert refreshes(issuer) == []
    assert oauth.sign_out("lab") is True
    assert (oauth.access_token("lab"), issuer.refresh) == (None, set())
    assert credentials.read("lab")["client"]["client_id"] == "registered"


def test_threads_and_processes_share_one_refresh(issuer):
    old = sign_in(issuer)
    age()
    code = "from peterlite._system import oauth; print(oauth.access_token('lab'), end='')"
    jobs = [lambda: python("-c", code).stdout] * 2 + [lambda: oauth.access_token("lab")] * 6
    with ThreadPoolExecutor(8) as pool:
        (new,) = set(pool.map(lambda job: job(), jobs))
    assert new in issuer.access - {old}
    assert [sorted(sent) for sent in refreshes(issuer)] == [
        ["client_id", "grant_type", "refresh_token", "resource"]
    ]
    assert issuer.refresh == {credentials.read("lab")["tokens"]["refresh_token"]}


def test_a_rejected_token_is_renewed_once(issuer):
    old = sign_in(issuer)
    new = oauth.access_token("lab", rejected=old)
    assert old != new == oauth.access_token("lab", rejected=old)
    assert len(refreshes(issuer)) == 1


def test_a_dead_refresh_token_signs_out(issuer):
    old = sign_in(issuer)
    issuer.refresh.clear()
    assert oauth.access_token("lab", rejected=old) is None
    assert list(credentials.read("lab")) == ["client"]


def test_other_failures_keep_the_sign_in_and_hide_the_token(issuer):
    old = sign_in(issuer)
    (kept,) = issuer.refresh
    down = (503, {"error": "busy", "error_description": f"Cannot renew {kept}"})
    issuer.faults["/token"] = [down, down, (401, {"error": "invalid_client"}), (200, {})]
    age()
    assert oauth.access_token("lab") == old  # it has not expired yet
    age(expires_at=0)
    with pytest.raises(OAuthError, match=r"HTTP 503 \(busy: Cannot renew \[secret:"):
        oauth.access_token("lab")
    with pytest.raises(ConfigError, match="peterlite login lab"):
        oauth.access_token("lab")
    with pytest.raises(OAuthError, match="without a usable access_token"):
        oauth.access_token("lab")
    assert oauth.access_token("lab") in issuer.access - {old}


def test_a_token_that_cannot_be_renewed_lasts_until_it_expires(issuer):
    issuer.reply = {"refresh_token": None, "expires_in": "soon"}
    token = sign_in(issuer)
    age()
    assert oauth.access_token("lab") == token
    age(expires_at=0)
    assert oauth.access_token("lab") is None


@pytest.mark.parametrize(
    ("statuses", "confirmed"), [([500, 503], True), ([500] * 3, False), ([400], False)]
)
def test_signing_out_works_whether_or_not_it_is_confirmed(issuer, statuses, confirmed):
    sign_in(issuer)
    issuer.faults["/revoke"] = [(status, {}) for status in statuses]
    assert oauth.sign_out("lab") is confirmed
    assert oauth.access_token("lab") is None


def test_a_client_secret_goes_where_the_server_wants_it(issuer):
    issuer.routes["/token"] = lambda request, fields: {"access_token": "t"}
    client = {"client_id": "a b", "client_secret": "s:1"}
    for method in ({}, {"token_endpoint_auth_method": "client_secret_post"}):
        oauth.request_tokens(issuer.metadata, client | method, None, grant_type="g")
    (_, basic, headers), (_, posted, _) = issuer.seen
    assert headers["authorization"] == "Basic " + base64.b64encode(b"a+b:s%3A1").decode()
    assert (basic, posted) == ({"grant_type": "g"}, {"grant_type": "g", **client})


@pytest.mark.parametrize(
    ("callback", "problem"),
    [
        ({"error": "access_denied"}, "refused: access_denied"),
        ({"code": None}, "no code came back"),
        ({"iss": "https://other.example"}, "another server"),
    ],
)
def test_a_bad_callback_is_never_exchanged(issuer, callback, problem):
    issuer.callback = callback
    with pytest.raises(OAuthError, match=problem):
        sign_in(issuer)
    assert issuer.sent("/token") == []


def test_a_callback_with_another_state_does_not_end_the_wait(issuer, monkeypatch):
    def stale_tab(url):
        with pytest.raises(urllib.error.HTTPError, match="400"):
            visit(url)

    issuer.callback = {"state": "old"}
    monkeypatch.setattr(oauth, "LIFETIME", 0.01)
    with pytest.raises(OAuthError, match="Nobody signed in"):
        sign_in(issuer, stale_tab)


def test_without_a_browser_the_last_address_can_be_pasted(issuer, monkeypatch, capsys):
    class Stay(urllib.request.HTTPRedirectHandler):
        def redirect_request(self, *arguments):
            return None

    def paste(question):
        if "That is not it" not in question:
            return "http://[oops"
        with pytest.raises(urllib.error.HTTPError) as last:
            urllib.request.build_opener(Stay).open(capsys.readouterr().err.split()[-1])
        return last.value.headers["location"]

    monkeypatch.setattr("webbrowser.open", lambda url: False)
    monkeypatch.setattr(terminal, "is_present", lambda: True)
    monkeypatch.setattr(terminal, "ask", paste)
    assert sign_in(issuer, None) in issuer.access


@pytest.mark.parametrize("url", ["http://example.invalid/t", "file:///t", "https://[", None])
def test_only_private_addresses_are_accepted(url):
    with pytest.raises(OAuthError, match="needs an https"):
        oauth.require_private(url)


def test_discovery_and_registration_report_what_is_missing(issuer):
    assert oauth.discover(f"{issuer.url}/tenant") is None
    assert len(issuer.seen) == 3
    issuer.faults["/.well-known/oauth-authorization-server"] = [(500, [])]
    with pytest.raises(OAuthError, match="HTTP 500"):
        oauth.discover(issuer.url)
    issuer.reply = {"client_id": None}
    with pytest.raises(OAuthError, match="without a client_id"):
        oauth.register(f"{issuer.url}/register", "http://127.0.0.1/callback")
