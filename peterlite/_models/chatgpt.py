"""Sign in to a ChatGPT plan, and use its Responses API. No API key is ever used here."""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from .._core.errors import ConfigError, PeterError, PlanLimitError, ProviderError, expect
from .._core.messages import Event, Reply
from .._core.model import THINKING_LEVELS, Model, Request
from .._system import credentials, http, oauth
from .._system.oauth import Json, OAuthError
from . import encoding
from .endpoints import SignInStatus
from .provider import Provider

NAME, API = "chatgpt", "https://api.openai.com/v1"
USAGE_PAGE = "https://chatgpt.com/settings/usage"
WHO_MAY = "OpenAI offers this to some plans only, such as Plus and Pro."
_PASSING = ("rate_limit_exceeded", "slow_down", "_unavailable")  # a 429 that is no plan limit


def model(id: str | None = None) -> Model:
    """Return a model on the user's ChatGPT plan."""
    return ChatGptModel(id)


def installed() -> bool:
    """Tell whether a sign-in is stored."""
    return "tokens" in credentials.read(NAME)


def status() -> SignInStatus:
    """Say whether the user is signed in, and as whom."""
    tokens = credentials.read(NAME).get("tokens")
    if tokens is None:
        return SignInStatus("signed out")
    who = ", ".join(str(tokens[field]) for field in ("email", "plan") if tokens.get(field))
    return SignInStatus(f"signed in ({who})" if who else "signed in", ready=True)


class ChatGptModel:
    """A model on a ChatGPT plan. It holds no token, so a pickled one carries none."""

    subscription = takes_images = True

    def __init__(self, id: str | None) -> None:
        expect("A model's id", id, isinstance(id, str | None), "a string")
        self._id = None if id in ("", "default") else id
        self._entry: dict[str, Any] | None = None
        self._refused: set[Any] = set()
        self.name = f"{NAME}/{self._id or 'default'}"

    def __repr__(self) -> str:
        return f"<Model {self.name}>"

    @property
    def window(self) -> int | None:
        return self._entry.get("context_window") if self._entry else None

    def stream(self, request: Request) -> Iterator[Event | Reply]:
        """Send a request, and yield its events and then the reply."""
        http.require_allowed(NAME, API)
        rejected = None
        while True:
            token = oauth.access_token(NAME, rejected=rejected)
            if token is None:
                raise ConfigError(
                    "You are not signed in to ChatGPT. Run `peterlite login chatgpt`."
                )
            try:
                yield from self._ask(request, token)
                return
            except ProviderError as error:
                if error.status != 401 or rejected:
                    raise _explain(error) from None
                rejected = token

    def _ask(self, request: Request, token: str) -> Iterator[Event | Reply]:
        if self._entry is None:
            self._entry = self._look_up(token)
        listed = self._entry.get("supported_reasoning_levels") or ()
        level = encoding.clamp_thinking(request.thinking, levels(listed))
        functions = [{"type": "function", **tool.schema, "strict": False} for tool in request.tools]
        # On a plan, tools must be in a namespace, and a limit on output is refused.
        group = {"type": "namespace", "name": "peter", "description": "Tools.", "tools": functions}
        fields = {"tools": [group] if functions else None, "max_output_tokens": None}
        provider = Provider(NAME, api="openai-responses", base_url=API, api_key=token)
        remote = provider.model(self._entry["slug"], tool_calling=True, extra_body=fields)
        vars(remote)["_refused"] = self._refused  # it is made anew for each token
        for item in remote.stream(replace(request, thinking=level)):
            yield replace(item, model=remote.name) if isinstance(item, Reply) else item

    def _look_up(self, token: str) -> dict[str, Any]:
        """Fetch the plan's entry for this model. The first listed is the default."""
        try:
            listing = oauth.fetch(f"{API}/models", headers={"authorization": f"Bearer {token}"})
        except ProviderError as error:
            if self._id is None or error.status == 401:
                raise
            listing = {}
        for entry in listing.get("models") or ():
            field, wanted = ("slug", self._id) if self._id else ("visibility", "list")
            if entry.get(field) == wanted:
                return dict(entry)
        if self._id is None:
            raise ProviderError("Your ChatGPT plan lists no model. Name one: model='chatgpt/ID'.")
        return {"slug": self._id}


def levels(listed: Iterable[Mapping[str, str]]) -> tuple[str, ...] | None:
    """Return our names for the efforts that OpenAI lists for a model, here and in Codex."""
    efforts = {"off" if each["effort"] == "none" else each["effort"] for each in listed}
    return tuple(level for level in THINKING_LEVELS if level in efforts) or None


def _explain(error: ProviderError) -> PeterError:
    said = f"{error} {getattr(error, '_body', '')}"
    is_passing = any(code in said for code in _PASSING)
    if "usage_limit" in said or (error.status == 429 and not is_passing):
        return PlanLimitError(
            f"Your ChatGPT plan has reached its usage limit. Manage it at {USAGE_PAGE}. "
            "Nothing is billed to an API account in its place.",
            status=429,
        )
    if "user_not_eligible" in said:
        return ProviderError(f"ChatGPT refuses this account. {WHO_MAY}", status=error.status)
    if error.status == 401:
        return ConfigError("ChatGPT no longer takes this sign-in. Run `peterlite login chatgpt`.")
    return error


ISSUER = "https://auth.openai.com"
_PLAN_SCOPE = "chatgpt.tokens.use.direct"
_SCOPE = f"openid profile email offline_access resource.invoke {_PLAN_SCOPE}"
_UNREGISTERED = "dynamic_agent_client"


def sign_in() -> None:
    """Sign in to ChatGPT in the browser, through OpenAI's OAuth, and store the tokens."""
    http.require_allowed(NAME, API)
    server = oauth.fetch(f"{ISSUER}/.well-known/openid-configuration")
    if server.get("issuer") != ISSUER:
        raise OAuthError(f"{ISSUER} describes another issuer, {server.get('issuer')!r}.")
    with credentials.editing(NAME) as entry:
        host = entry.setdefault("host_id", uuid.uuid4().urn)
    known, nonce = entry.get("client", {}).get("client_id"), oauth.random_text()
    with oauth.BrowserLogin("/auth/callback") as attempt:
        answer = attempt.authorize(
            server,
            client_id=known or _UNREGISTERED,
            agent_name_hint=None if known else "peterlite",
            ext_agent_host_id=host,
            scope=_SCOPE,
            resource=API,
            nonce=nonce,
        )
    client = _registered(answer.get("client_id"), known)
    try:
        tokens = attempt.exchange(server, client, API)
    except OAuthError as error:
        if error.code != "invalid_grant":
            raise
        raise OAuthError(f"{error} {WHO_MAY}", error.code, error.status) from None
    try:
        claims = oauth.verify_id_token(tokens.get("id_token"), server, client["client_id"], nonce)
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
