"""Sign in with OAuth: discovery, registration, the browser step, and tokens that are renewed.

In the credential store, a name's entry holds its `client`, which outlasts a sign-out, and `tokens`.
"""

from __future__ import annotations

import base64
import contextlib
import hashlib
import json
import os
import queue
import sys
import time
import webbrowser
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any
from urllib.parse import parse_qsl, quote_plus, urlencode, urlsplit

from .._core.errors import ConfigError, ProviderError, is_number
from .._core.schema import read_json
from . import credentials, http, loopback, secrets, terminal

RENEW_WITHIN = 300  # seconds before a token expires
_TIMEOUT, _MAX_BYTES = 30.0, 8 * 1024 * 1024
_REVOKE_WAITS = (0.0, 0.5, 1.0)
_DEAD_GRANT = (
    "invalid_grant",
    "invalid_refresh_token",
    "token_expired",
    "refresh_token_expired",
    "refresh_token_invalidated",
    "refresh_token_reused",
)

Json = dict[str, Any]


class OAuthError(ProviderError):
    """A sign-in failed. `code` is the server's error code; `status` is None with no reply."""

    def __init__(self, message: str, code: str = "", status: int | None = None) -> None:
        super().__init__(secrets.redact(message), status=status)
        self.code = code


def require_private(url: object) -> str:
    """Return `url` if it is https, or http to this machine. Otherwise raise OAuthError."""
    try:
        parts = urlsplit(url if isinstance(url, str) else "")
        is_local = parts.scheme == "http" and http.is_loopback(str(url))
        if parts.hostname and (parts.scheme == "https" or is_local):
            return str(url)
    except ValueError:
        pass
    raise OAuthError(f"Signing in needs an https:// address, and was given {url!r}.", "insecure")


def fetch(url: str, body: bytes | None = None, headers: Mapping[str, str] | None = None) -> Json:
    """Send a GET, or a POST if there is a body. Return the reply's JSON object, or {}."""
    method, host = "GET" if body is None else "POST", http.origin(require_private(url))
    headers = {"accept": "application/json", "user-agent": "peterlite", **(headers or {})}
    options: Json = {"deadline": time.monotonic() + _TIMEOUT}
    options["proxy"] = "" if http.is_loopback(url) else None  # it would see plain http
    try:  # a POST is never sent twice: it may spend a token
        sent = http.request(method, url, body, headers, resend=body is None, **options)
        with closing(sent) as response:
            status, data = response.status, response.read(_MAX_BYTES)
    except http.NetworkError as error:
        raise OAuthError(f"Signing in failed: {error}.") from None
    try:
        reply = read_json(data)
    except ValueError:
        reply = None
    reply = reply if isinstance(reply, dict) else {}
    credentials.remember(urlsplit(url).hostname or "", reply)
    if 200 <= status < 300:
        return reply
    problem = reply.get("error")
    details = problem if isinstance(problem, dict) else {"code": problem}
    code = str(details.get("code") or "")
    said = details.get("message") or reply.get("error_description") or reply.get("detail")
    words = ": ".join(str(part) for part in (code, said) if part) or "no reason given"
    raise OAuthError(f"{host} answered HTTP {status} ({words.rstrip('.')}).", code, status)


def discover(issuer: str) -> Json | None:
    """Return a server's metadata, by RFC 8414 or OpenID Connect, or None if it has none.

    The caller must check the `issuer` in it.
    """
    base, path = http.origin(require_private(issuer)), urlsplit(issuer).path.rstrip("/")
    addresses = [
        f"{base}/.well-known/oauth-authorization-server{path}",
        f"{base}/.well-known/openid-configuration{path}",
        f"{base}{path}/.well-known/openid-configuration",
    ]
    for address in dict.fromkeys(addresses):
        try:
            if "token_endpoint" in (found := fetch(address)):
                return found
        except OAuthError as error:
            if not 400 <= (error.status or 0) < 500:
                raise
    return None


def register(endpoint: str, redirect_uri: str, **more: Any) -> Json:
    """Register a client by RFC 7591. `more` adds to the request's fields, or replaces them."""
    asked = {
        "client_name": "peterlite",
        "application_type": "native",
        "redirect_uris": [redirect_uri],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": "none",
        **more,
    }
    given = fetch(endpoint, json.dumps(asked).encode(), {"content-type": "application/json"})
    if not isinstance(given.get("client_id"), str):
        raise OAuthError(f"{http.origin(endpoint)} registered us without a client_id.")
    kept = ("client_id", "client_secret", "token_endpoint_auth_method", "redirect_uris")
    return {field: value for field, value in (asked | given).items() if field in kept and value}


def _post(endpoint: str, client: Json, form: Mapping[str, Any]) -> Json:
    headers = {"content-type": "application/x-www-form-urlencoded"}
    fields = {**form, "client_id": client["client_id"]}
    if secret := client.get("client_secret"):
        credentials.remember("OAuth", client)
        method = client.get("token_endpoint_auth_method", "client_secret_basic")
        if method == "client_secret_post":
            fields["client_secret"] = secret
        elif method != "none":
            pair = f"{quote_plus(fields.pop('client_id'))}:{quote_plus(secret)}"
            headers["authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
    body = urlencode({name: value for name, value in fields.items() if value is not None})
    return fetch(endpoint, body.encode(), headers)


def request_tokens(server: Json, client: Json, resource: str | None, **form: Any) -> Json:
    """Request tokens by any grant, and return them with what renewing and revoking need."""
    endpoint = server.get("token_endpoint", "")
    reply = _post(endpoint, client, {**form, "resource": resource})
    if not _is_token(reply.get("access_token")):
        raise OAuthError(f"{http.origin(endpoint)} answered without a usable access_token.")
    tokens = {field: reply.get(field) for field in ("access_token", "refresh_token", "id_token")}
    tokens |= {"scope": reply.get("scope"), "resource": resource, "token_endpoint": endpoint}
    tokens["revocation_endpoint"] = server.get("revocation_endpoint")
    try:
        lifetime = int(reply["expires_in"])
    except (KeyError, TypeError, ValueError, OverflowError):
        lifetime = 3600
    end = int(time.time()) + lifetime
    tokens |= {"expires_at": end, "renew_at": end - min(RENEW_WITHIN, lifetime // 2)}
    return {field: value for field, value in tokens.items() if value is not None}


def _is_token(value: object) -> bool:
    return isinstance(value, str) and value != "" and value.isascii() and value.isprintable()


def save(name: str, client: Json, tokens: Json) -> None:
    """Store a sign-in, in the place of any earlier one."""
    with credentials.editing(name) as entry:
        entry.update(client=client, tokens=_to_keep(tokens))


def _to_keep(tokens: Json) -> Json:
    return {field: value for field, value in tokens.items() if field != "id_token"}


def access_token(name: str, *, rejected: str | None = None) -> str | None:
    """Return a stored token, renewed if it is about to expire or is the one `rejected`.

    Return None if `name` is signed out. One caller at a time renews, and the others get its token.
    """
    seen = credentials.read(name).get("tokens", {})
    token: str | None = seen.get("access_token")
    if token is None or (token != rejected and time.time() < seen.get("renew_at", 0)):
        return token
    with credentials.editing(name) as entry:
        if entry.get("tokens") == seen:
            _renew(name, entry, usable=token != rejected and time.time() < seen["expires_at"])
    return str(entry["tokens"]["access_token"]) if "tokens" in entry else None


def _renew(name: str, entry: Json, usable: bool) -> None:
    old = entry["tokens"]
    if "refresh_token" not in old:
        if not usable:
            del entry["tokens"]
        return
    grant = {"grant_type": "refresh_token", "refresh_token": old["refresh_token"]}
    try:
        new = request_tokens(old, entry["client"], old.get("resource"), **grant)
    except OAuthError as error:
        if error.code in _DEAD_GRANT:
            del entry["tokens"]
        elif error.code == "invalid_client":
            raise ConfigError(f"{error} Sign in again: peterlite login {name}") from None
        elif not usable:
            raise
    else:
        entry["tokens"] = old | _to_keep(new)


def revoke(client: Json, tokens: Json) -> bool:
    """Revoke tokens, and return whether the server confirmed it."""
    kind = "refresh_token" if "refresh_token" in tokens else "access_token"
    form = {"token": tokens[kind], "token_type_hint": kind}
    if "revocation_endpoint" not in tokens:
        return False
    for wait in _REVOKE_WAITS:
        time.sleep(wait)
        try:
            _post(tokens["revocation_endpoint"], client, form)
        except OAuthError as error:
            if (error.status or 500) < 500:
                break
        else:
            return True
    return False


def sign_out(name: str) -> bool | None:
    """Delete and revoke the tokens. Return whether that was confirmed, or None if none exist."""
    if "tokens" not in credentials.read(name):
        return None
    with credentials.editing(name) as entry:
        tokens = entry.pop("tokens", None)
    return None if tokens is None else revoke(entry["client"], tokens)


_LEEWAY = 60  # seconds that our clock may be ahead
_SHORTEST_KEY = 256  # bytes
_SHA256_PREFIX = bytes.fromhex("3031300d060960864801650304020105000420")  # RFC 8017, 9.2


def verify_id_token(token: Any, server: Json, client_id: str, nonce: str) -> Json:
    """Return an id_token's claims, if `server` signed it with RS256 for this client and nonce."""
    keys = fetch(server.get("jwks_uri", ""))  # afresh, so a new key is never missed
    try:
        head, body, signature = token.split(".")
        header, claims = read_json(_decode(head)), read_json(_decode(body))
        audience = claims.get("aud")
        checks = {
            "algorithm": header.get("alg") == "RS256",
            "signature": any(
                _signed(key, f"{head}.{body}".encode(), _decode(signature))
                for key in keys["keys"]
                if key.get("kty") == "RSA" and key.get("kid") == header.get("kid")
            ),
            "issuer": claims.get("iss") == server["issuer"],
            "audience": client_id in (audience if isinstance(audience, list) else [audience]),
            "expiry": is_number(claims.get("exp")) and claims["exp"] > time.time() - _LEEWAY,
            "nonce": claims.get("nonce") == nonce,
        }
    except (ValueError, LookupError, TypeError, AttributeError):
        checks = {"form": False}
    for what, passed in checks.items():
        if not passed:
            advice = "Check this machine's clock" if what == "expiry" else "Try again"
            raise OAuthError(f"The sign-in's id_token has a wrong {what}. {advice}.")
    return dict(claims)


def _signed(key: Json, data: bytes, signature: bytes) -> bool:
    """Check an RSA signature by building the padded digest, since parsing one admits forgeries."""
    modulus, exponent = (int.from_bytes(_decode(key[name]), "big") for name in "ne")
    size, number = (modulus.bit_length() + 7) // 8, int.from_bytes(signature, "big")
    if size < _SHORTEST_KEY or len(signature) != size or number >= modulus:
        return False
    digest = b"\0" + _SHA256_PREFIX + hashlib.sha256(data).digest()
    expected = b"\0\1" + digest.rjust(size - 2, b"\xff")
    return pow(number, exponent, modulus).to_bytes(size, "big") == expected


def _decode(text: str) -> bytes:
    return base64.urlsafe_b64decode(text + "=" * (-len(text) % 4))


LIFETIME = 600.0  # seconds that a person has to sign in


def random_text() -> str:
    """Return 256 random bits as URL-safe text."""
    return _base64(os.urandom(32))


def _base64(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


class BrowserLogin:
    """One sign-in with PKCE, as a context manager: `authorize`, then `exchange`.

    It listens at `redirect_uri` from the start, so that a client can be registered for it.
    """

    def __init__(self, path: str = "/callback", *, port: int = 0) -> None:
        self._path, self._state, self._verifier = path, random_text(), random_text()
        self._answers: queue.SimpleQueue[dict[str, str]] = queue.SimpleQueue()
        self._answer: dict[str, str] = {}
        self._server = loopback.Server(self._handle, port=port, authenticate=lambda request: True)
        self.redirect_uri = self._server.url + path

    def __enter__(self) -> BrowserLogin:
        return self

    def __exit__(self, *_: object) -> None:
        self._server.close()

    def authorize(
        self, server: Json, *, browse: Callable[[str], object] | None = None, **query: Any
    ) -> dict[str, str]:
        """Send the user to the server, and return the query of the redirect back.

        `query` holds `client_id` and perhaps `scope` and `resource`; a None is left out.
        `browse(url)` replaces opening the user's browser.
        """
        endpoint = require_private(server.get("authorization_endpoint"))
        fields = {name: value for name, value in query.items() if value is not None} | {
            "response_type": "code",
            "redirect_uri": self.redirect_uri,
            "state": self._state,
            "code_challenge": _base64(hashlib.sha256(self._verifier.encode()).digest()),
            "code_challenge_method": "S256",
        }
        (browse or self._invite)(endpoint + ("&" if "?" in endpoint else "?") + urlencode(fields))
        try:
            answer = self._answer = self._answers.get(timeout=LIFETIME)
        except queue.Empty:
            message = f"Nobody signed in within {LIFETIME / 60:g} minutes. Start again."
            raise OAuthError(message, "expired") from None
        if "iss" in answer and answer["iss"] != server.get("issuer", answer["iss"]):
            raise OAuthError(f"The sign-in came back from another server, {answer['iss']!r}.")
        if "error" in answer or not answer.get("code"):
            code = answer.get("error", "")
            why = answer.get("error_description") or code or "no code came back"
            raise OAuthError(terminal.printable(f"The sign-in was refused: {why}."), code)
        return answer

    def exchange(self, server: Json, client: Json, resource: str | None = None) -> Json:
        """Exchange the authorization code for tokens, ready for `save`."""
        proof = {"code": self._answer["code"], "code_verifier": self._verifier}
        grant = {"grant_type": "authorization_code", "redirect_uri": self.redirect_uri}
        return request_tokens(server, client, resource, **grant, **proof)

    def _take(self, query: dict[str, str]) -> bool:
        is_ours = loopback.same_secret(query.get("state", ""), self._state)
        if is_ours:
            self._answers.put(query)
        return is_ours

    def _handle(self, request: loopback.ServerRequest) -> loopback.ServerResponse:
        if request.path == self._path and self._take(request.query):
            return loopback.ServerResponse(b"You can close this page and go back to peterlite.")
        return loopback.ServerResponse(
            b"This is not the sign-in that peterlite awaits.", status=400
        )

    def _invite(self, url: str) -> None:
        print(terminal.printable(f"Sign in at:\n\n  {url}\n"), file=sys.stderr, flush=True)
        with contextlib.suppress(webbrowser.Error, OSError):
            if webbrowser.open(url):
                return
        # Over SSH the browser is on another machine, where our loopback address leads nowhere.
        question = "If the last page does not load, paste its address; if it does, press Enter: "
        while (
            self._answers.empty() and terminal.is_present() and (pasted := terminal.ask(question))
        ):
            with contextlib.suppress(ValueError):
                self._take(dict(parse_qsl(urlsplit(pasted).query)))
            question = f"That is not it. Paste the address that starts with {self.redirect_uri}: "
