"""`login` and `logout` for an MCP server: find its authorization server, and get a token."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from ..._core.errors import RefusedError, UsageError, warn
from ..._models.endpoints import is_url
from ..._system import credentials, http, jsonrpc, oauth
from ..._system.oauth import Json, OAuthError
from .client import Address
from .config import configured
from .protocol import INITIALIZE, bare_url, parse_challenge, proxy_for, token_key
from .source import McpServer, server_identifier


def sign_in(name: str | McpServer, *, browse: Callable[[str], object] | None = None) -> bool:
    """Sign in, or return False if no server has that name. `browse(url)` replaces the browser."""
    if (server := _find(name)) is None:
        return False
    address = server._address.resolved()
    if not address.url or "authorization" in address.request_headers():
        raise UsageError(
            f"The MCP server {server.name} takes its secrets from its settings, not from a "
            "sign-in. Store one with `peterlite mcp add --secret NAME`."
        )
    key, asked = token_key(oauth.require_private(address.url)), _challenge(address)
    metadata = _resource(address.url, asked.get("resource_metadata"))
    issuer = _issuer(address.url, metadata)
    resource = metadata.get("resource", bare_url(address.url))
    scope = _scope(
        address.oauth.get("scope") or asked.get("scope"), metadata, credentials.read(key)
    )
    port = address.oauth.get("port", "0")
    with oauth.BrowserLogin(port=int(port) if port.isdecimal() else -1) as attempt:
        client = _client(address, issuer, attempt.redirect_uri, scope)
        query = {"client_id": client["client_id"], "scope": scope, "resource": resource}
        answer = attempt.authorize(issuer, browse=browse, **query)
        if issuer.get("authorization_response_iss_parameter_supported") and "iss" not in answer:
            raise OAuthError("The sign-in came back without the name of its server.")
        oauth.save(key, client, attempt.exchange(issuer, client, resource))
    if server.state == "down":
        with contextlib.suppress(RefusedError):
            server.connect()
    return True


def sign_out(name: str | McpServer) -> bool:
    """Revoke and delete a server's token. Return False if no server has that name."""
    if (server := _find(name)) is None:
        return False
    url = server._address.resolved().url
    if url and oauth.sign_out(token_key(url)) is False:
        warn(f"The token for {server.name} is deleted here, but its server did not revoke it.")
    return True


def _find(name: str | McpServer) -> McpServer | None:
    if isinstance(name, McpServer):
        return name
    if is_url(name):
        return McpServer(url=name)
    return next((server for server in configured() if server.name == server_identifier(name)), None)


def _challenge(address: Address) -> dict[str, str]:
    """Send a request with no token, and return the parameters of the server's challenge."""
    message = {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": INITIALIZE}
    body = jsonrpc.encode(message)
    headers = {"accept": "application/json, text/event-stream", "content-type": "application/json"}
    headers |= address.request_headers()
    options: Json = {"proxy": proxy_for(address.url), "idle_timeout": 30}
    try:
        with http.request("POST", address.url, body, headers, **options) as response:
            return parse_challenge(response.headers.get("www-authenticate", ""))
    except http.NetworkError as error:
        raise OAuthError(f"Signing in failed: {error}.") from None


def _resource(url: str, named: str | None) -> Json:
    """Fetch the server's protected resource metadata (RFC 9728). The oldest servers have none."""
    known = f"{http.origin(url)}/.well-known/oauth-protected-resource"
    for place in [named] if named else [known + urlsplit(url).path.rstrip("/"), known]:
        try:
            found = oauth.fetch(place)
        except OAuthError as error:
            if named or not 400 <= (error.status or 0) < 500:
                raise
            continue
        if found and not _covers(found.get("resource"), url):
            raise OAuthError(
                f"{http.origin(url)} asks for a token meant for {found.get('resource')!r}, "
                "which is another server. Nothing was sent."
            )
        if found:
            return found
    return {}


def _covers(resource: Any, url: str) -> bool:
    if not is_url(resource) or http.origin(resource) != http.origin(url):
        return False
    return f"{urlsplit(url).path}/".startswith(urlsplit(resource).path.rstrip("/") + "/")


def _issuer(url: str, metadata: Json) -> Json:
    """Fetch and check the metadata of the authorization server."""
    listed = metadata.get("authorization_servers")
    name = listed[0] if isinstance(listed, list) and listed else http.origin(url)
    found = oauth.discover(name)
    if found is None and metadata:
        raise OAuthError(f"{name} does not say how to sign in to it.")
    if found is None:  # the paths that 2025-03-26 fixed
        paths = {"authorization": "authorize", "token": "token", "registration": "register"}
        return {f"{what}_endpoint": f"{name}/{path}" for what, path in paths.items()}
    if metadata and str(found.get("issuer")).rstrip("/") != name.rstrip("/"):
        raise OAuthError(f"{name} calls itself {found.get('issuer')!r}, so it is not trusted.")
    if "S256" not in (found.get("code_challenge_methods_supported") or ()):
        raise OAuthError(f"{name} does not offer PKCE, without which a sign-in is not safe.")
    return found


def _scope(asked: str | None, metadata: Json, entry: Json) -> str | None:
    """Return the scopes to request, including any that an earlier token turned out to lack."""
    scopes = asked.split() if asked else list(map(str, metadata.get("scopes_supported") or ()))
    if wanted := entry.get("wanted_scope"):
        scopes += f"{entry.get('tokens', {}).get('scope', '')} {wanted}".split()
    return " ".join(dict.fromkeys(scopes)) or None


def _client(address: Address, issuer: Json, redirect_uri: str, scope: str | None) -> Json:
    """Return the configured OAuth client, or register one."""
    offered = issuer.get("token_endpoint_auth_methods_supported") or ()
    usable = [m for m in ("none", "client_secret_basic", "client_secret_post") if m in offered]
    if "client_id" in address.oauth:
        given = {k: v for k, v in address.oauth.items() if k in ("client_id", "client_secret")}
        method = next((m for m in usable if m != "none"), "client_secret_basic")
        return {**given, "token_endpoint_auth_method": method}
    if "registration_endpoint" not in issuer:
        raise OAuthError(
            f"{address} does not register clients by itself. Register one with its owner, and "
            'give the server oauth={"client_id": ..., "port": ...}; the redirect address is '
            "http://127.0.0.1:PORT/callback."
        )
    more = {"token_endpoint_auth_method": usable[0] if usable else "none"}
    if scope:
        more["scope"] = scope
    return oauth.register(issuer["registration_endpoint"], redirect_uri, **more)
