"""OAuth's back channel: discovery, registration, and stored tokens that renew themselves.

In the credential store, a name's entry holds its `client`, which outlasts a sign-out, and `tokens`.
"""

from __future__ import annotations

import base64
import json
import time
from collections.abc import Mapping
from contextlib import closing
from typing import Any
from urllib.parse import quote_plus, urlencode, urlsplit

from .._core.depth import read_json
from .._core.errors import ConfigError, ProviderError
from . import credentials, egress, http, secrets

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
        is_local = parts.scheme == "http" and egress.is_loopback(str(url))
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
    options["proxy"] = "" if egress.is_loopback(url) else None  # it would see plain http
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
    for wait in _REVOKE_WAITS if "revocation_endpoint" in tokens else ():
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
