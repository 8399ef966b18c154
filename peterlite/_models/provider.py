"""A provider is data: an API, an address and a way to sign in."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from .._core.errors import ConfigError, UsageError, choose, expect, is_number, unknown
from .._core.model import Model
from .._system import secrets

APIS = {"openai-chat": "openai_chat", "anthropic": "anthropic"}  # api: its codec's module
KNOWN: dict[str, dict[str, str]] = {
    "anthropic": {
        "api": "anthropic",
        "url": "https://api.anthropic.com",
        "url_variable": "ANTHROPIC_BASE_URL",
        "key_variable": "ANTHROPIC_API_KEY",
        "bearer_variable": "ANTHROPIC_AUTH_TOKEN",
        "default_model": "claude-sonnet-5-5",
    },
    "openai": {
        "api": "openai-chat",
        "url": "https://api.openai.com/v1",
        "url_variable": "OPENAI_BASE_URL",
        "key_variable": "OPENAI_API_KEY",
        "max_tokens_field": "max_completion_tokens",
        "default_model": "gpt-6-sol",
    },
    "ollama": {"api": "openai-chat", "url": "http://127.0.0.1:11434/v1"},
    "llamacpp": {"api": "openai-chat", "url": "http://127.0.0.1:8080/v1"},
}
_URL_RULE = "must be an http:// or https:// address; credentials go in api_key= or headers=."
_LONGEST_TIMEOUT = 1e6  # seconds; sockets overflow far above this


class Provider:
    """Where models are served. A known name fills in the rest; any other needs `api`, `base_url`.

    `api_key` may be a function, called before each request. Variables are read at the first
    live request, so a replay needs none.
    """

    def __init__(
        self,
        name: str,
        *,
        api: str | None = None,
        base_url: str | None = None,
        api_key: str | Callable[[], str] | None = None,
        headers: Mapping[str, str] | None = None,
        query: Mapping[str, str] | None = None,
        proxy: str | None = None,
        ca_bundle: str | os.PathLike[str] | None = None,
        retries: int = 3,
        connect_timeout: float = 20.0,
        idle_timeout: float = 300.0,
    ) -> None:
        expect("A provider's name", name, isinstance(name, str), "a string")
        self._known = KNOWN.get(name, {})
        if not self._known and (api is None or base_url is None):
            raise UsageError(
                f"{unknown('provider', name, KNOWN)} For any other, pass "
                f"Provider({name!r}, api='openai-chat', base_url=...).model(...)."
            )
        if base_url is not None and not _is_url(base_url):
            raise UsageError(f"base_url {_URL_RULE}")
        is_key = isinstance(api_key, str | None) or callable(api_key)
        expect("api_key", api_key, is_key, "a string or a function")
        expect("proxy", proxy, isinstance(proxy, str | None), "an address")
        expect("ca_bundle", ca_bundle, isinstance(ca_bundle, str | os.PathLike | None), "a path")
        expect("retries", retries, type(retries) is int and retries >= 0, "a count from 0 up")
        for what, limit in (("connect_timeout", connect_timeout), ("idle_timeout", idle_timeout)):
            expect(what, limit, is_number(limit) and limit > 0, "a number of seconds above 0")
        self.name = name
        self.api = choose("api", api or self._known["api"], APIS)
        self.retries = retries
        self._base_url, self._api_key = base_url, api_key
        self._headers = {k.lower(): v for k, v in _strings("headers", headers).items()}
        self._query = _strings("query", query)
        self._network: dict[str, Any] = {
            "proxy": proxy,
            "ca_bundle": ca_bundle and os.fspath(ca_bundle),
            "connect_timeout": min(connect_timeout, _LONGEST_TIMEOUT),
            "idle_timeout": min(idle_timeout, _LONGEST_TIMEOUT),
        }
        for header in self._headers:
            if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", header, re.ASCII):
                raise UsageError(f"{header!r} cannot name a header: use letters, digits and -.")
        secrets.remember_fields(dict(parse_qsl(urlsplit(base_url or "").query)))
        if isinstance(api_key, str):
            secrets.remember(self._key_name, api_key)

    def model(
        self,
        id: str,
        *,
        max_tokens: int | None = None,
        temperature: float | None = None,
        tool_calling: bool | None = None,
        extra_body: Mapping[str, Any] | None = None,
    ) -> Model:
        """One of this provider's models.

        `tool_calling=False` uses fenced code; None switches to it if the server refuses tools.
        `extra_body` adds fields to each request, and a None there removes one.
        """
        from .remote import RemoteModel

        expect("A model's id", id, isinstance(id, str) and id != "", "a non-empty string")
        expect("max_tokens", max_tokens, isinstance(max_tokens, int | None), "a whole number")
        expect("temperature", temperature, isinstance(temperature, int | float | None), "a number")
        expect("extra_body", extra_body, isinstance(extra_body, Mapping | None), "a dict")
        limit_field = self._known.get("max_tokens_field", "max_tokens")
        given = {"model": id, limit_field: max_tokens, "temperature": temperature}
        settings = {name: value for name, value in given.items() if value is not None}
        return RemoteModel(self, id, {**settings, **(extra_body or {})}, tool_calling)

    def __repr__(self) -> str:
        return f"<Provider {self.name!r} ({self.api})>"

    @property
    def _key_name(self) -> str:
        return self._known.get("key_variable", f"{self.name} key")

    def _variable(self, role: str) -> str:
        return os.environ.get(self._known[role], "").strip() if role in self._known else ""

    def _url(self, path: str) -> str:
        base = self._base_url or self._variable("url_variable") or self._known["url"]
        if not _is_url(base):
            variable = self._known["url_variable"]
            raise ConfigError(f"{variable} {_URL_RULE}")
        base, _, own_query = base.partition("?")
        secrets.remember_fields(dict(parse_qsl(own_query)))
        query = "&".join(filter(None, [own_query, urlencode(self._query)]))
        return base.rstrip("/") + path + (f"?{query}" if query else "")

    def _signed(self, api_headers: Callable[[str | None], dict[str, str]]) -> dict[str, str]:
        """The headers of one request, with the key as it stands now."""
        key = self._api_key() if callable(self._api_key) else self._api_key
        expect("The key from api_key", key, isinstance(key, str | None), "a string")
        bearer = self._variable("bearer_variable") if key is None else ""
        key = self._variable("key_variable") if key is None else key.strip()
        # A server at an address of the user's choosing may need no key.
        elsewhere = self._base_url or self._variable("url_variable")
        if "key_variable" in self._known and not (key or bearer or elsewhere):
            raise ConfigError(
                f"There is no key for {self.name}. Set {self._key_name}, "
                f"or pass Provider({self.name!r}, api_key=...).model(...)."
            )
        secrets.remember(self._key_name, key)
        headers = api_headers(key)
        if bearer and not key:
            headers["authorization"] = f"Bearer {bearer}"
        headers.update(self._headers)
        for name, value in headers.items():
            if not (value.isascii() and value.isprintable()):
                raise ConfigError(
                    f"The {name} header for {self.name} holds a line break or a character outside "
                    "ASCII. Check the key and headers for a copying mistake."
                )
        return headers


def _is_url(text: object) -> bool:
    try:
        parts = urlsplit(text if isinstance(text, str) else "")
        has_host = parts.hostname and parts.port != 0 and "@" not in parts.netloc
        return bool(parts.scheme in ("http", "https") and has_host)
    except ValueError:
        return False


def _strings(what: str, given: Mapping[str, str] | None) -> dict[str, str]:
    expect(what, given, isinstance(given, Mapping | None), "a dict")
    fields = {str(name): str(value) for name, value in (given or {}).items()}
    secrets.remember_fields(fields)
    return fields
