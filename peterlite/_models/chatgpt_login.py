"""Sign in with ChatGPT: OpenAI's OAuth for open-source apps."""

from __future__ import annotations

import uuid

from .._system import browser_login, credentials, egress, idtoken, oauth
from .._system.oauth import Json, OAuthError
from . import chatgpt
from .chatgpt import NAME

ISSUER = "https://auth.openai.com"
_PLAN_SCOPE = "chatgpt.tokens.use.direct"
_SCOPE = f"openid profile email offline_access resource.invoke {_PLAN_SCOPE}"
_UNREGISTERED = "dynamic_agent_client"


def sign_in() -> None:
    """Sign in to ChatGPT in the browser, through OpenAI's OAuth, and store the tokens."""
    egress.require_allowed(NAME, chatgpt.API)
    server = oauth.fetch(f"{ISSUER}/.well-known/openid-configuration")
    if server.get("issuer") != ISSUER:
        raise OAuthError(f"{ISSUER} describes another issuer, {server.get('issuer')!r}.")
    with credentials.editing(NAME) as entry:
        host = entry.setdefault("host_id", uuid.uuid4().urn)
    known, nonce = entry.get("client", {}).get("client_id"), browser_login.random_text()
    with browser_login.Attempt("/auth/callback") as attempt:
        answer = attempt.authorize(
            server,
            client_id=known or _UNREGISTERED,
            agent_name_hint=None if known else "peterlite",
            ext_agent_host_id=host,
            scope=_SCOPE,
            resource=chatgpt.API,
            nonce=nonce,
        )
    client = _registered(answer.get("client_id"), known)
    try:
        tokens = attempt.exchange(server, client, chatgpt.API)
    except OAuthError as error:
        if error.code != "invalid_grant":
            raise
        raise OAuthError(f"{error} {chatgpt.WHO_MAY}", error.code, error.status) from None
    try:
        claims = idtoken.verify(tokens.get("id_token"), server, client["client_id"], nonce)
        if _PLAN_SCOPE not in str(tokens.get("scope")).split():
            raise OAuthError("You did not allow the use of your plan. Sign in again to allow it.")
        plan = (claims.get("https://api.openai.com/auth") or {}).get("chatgpt_plan_type")
        oauth.save(NAME, client, {**tokens, "email": claims.get("email"), "plan": plan})
    except Exception:
        oauth.revoke(client, tokens)
        raise


def _registered(issued: str | None, known: str | None) -> Json:
    """Store and return the client id, which the first sign-in issues."""
    id = issued or known
    if not id or id == _UNREGISTERED or known not in (None, id):
        raise OAuthError("The sign-in came back without peterlite's client id. Try again.")
    client = {"client_id": id}
    with credentials.editing(NAME) as entry:  # now, so that a failed exchange registers no second
        entry.setdefault("client", client)
    return client
