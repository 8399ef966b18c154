"""`Provider`: an API, an address and a key, from which models are made."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from .._core import extensions
from .._core.errors import ConfigError, UsageError, choose, expect, is_number, unknown
from .._core.model import Model
from .._system import secrets, settings
from .endpoints import APIS, PROVIDERS, URL_RULE, is_url

PRICES = ("input", "output", "cache_read", "cache_write")
_DEFAULTS = {"retries": 3, "connect_timeout": 20.0, "idle_timeout": 300.0}
_LONGEST_TIMEOUT = 1e6  # seconds; sockets overflow far above this


class Provider(extensions.Spec):
    """Where models are served. A known name fills in the rest; any other needs `api`, `base_url`.

    Without `base_url`, the settings' table of that name supplies what is not given. `api_key` may
    be a function, called before each request. Variables are read at the first live request, so a
    replay needs none. Once registered, a provider is found by its name in `"name/id"`.

    `base_url` is as in the vendor's SDK: with `/v1` only for OpenAI's APIs. `proxy=""` means none.
    By default there are 3 `retries`, 20 seconds to connect, and 300 of silence.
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
        retries: int | None = None,
        connect_timeout: float | None = None,
        idle_timeout: float | None = None,
        region: str | None = None,
        profile: str | None = None,
    ) -> None:
        is_name = isinstance(name, str) and name != "" and "/" not in name
        expect("A provider's name", name, is_name, "a string with no /")
        stored = settings.current()["providers"].get(name, {}) if base_url is None else {}
        self.name, self._known = name, PROVIDERS.get(name, {})
        self._base_url = stored.get("base_url") if base_url is None else base_url
        api = api or stored.get("api")
        if stored and not self._known and (api not in APIS or self._base_url is None):
            raise ConfigError(
                f"[providers.{name}] ({_origin(name)}) needs base_url, and one of these as api: "
                f"{', '.join(APIS)}."
            )
        if not self._known and (api is None or self._base_url is None):
            raise UsageError(
                f"{unknown('provider', name, names())} For any other, pass "
                f"Provider({name!r}, api='openai-chat', base_url=...).model(...)."
            )
        if self._base_url is not None and not is_url(self._base_url):
            raise UsageError(f"base_url {URL_RULE}")
        given: dict[str, Any] = {"proxy": proxy, "ca_bundle": ca_bundle, "retries": retries}
        given.update(region=region, profile=profile)
        given.update(connect_timeout=connect_timeout, idle_timeout=idle_timeout)
        options = {**_DEFAULTS, **stored, **{k: v for k, v in given.items() if v is not None}}
        self._options: dict[str, Any] = _checked({key: options.get(key) for key in given})
        self.api = choose("api", api or self._known["api"], APIS)
        self.retries: int = self._options["retries"]
        self._api_is_open = api is None  # then the server may turn out to want OpenAI's other one
        is_key = isinstance(api_key, str | None) or callable(api_key)
        expect("api_key", api_key, is_key, "a string or a function")
        self._api_key, self._key_command = api_key, stored.get("api_key_command")
        self._key_variable: str | None = stored.get("api_key_variable")
        self._headers = {k.lower(): v for k, v in _strings("headers", stored, headers).items()}
        self._query = _strings("query", stored, query)
        origins = [_origin(name, key) for key in ("base_url", "proxy") if key in stored]
        self._project = next((str(one) for one in origins if one.layer == "project"), None)
        for header in self._headers:
            if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", header, re.ASCII):
                raise UsageError(f"{header!r} cannot name a header: use letters, digits and -.")
        self._remember_secrets()

    def model(
        self,
        id: str,
        *,
        max_tokens: int | None = None,
        temperature: float | None = None,
        tool_calling: bool | None = None,
        extra_body: Mapping[str, Any] | None = None,
        window: int | None = None,
        price: Mapping[str, float] | None = None,
    ) -> Model:
        """One of this provider's models.

        `tool_calling=False` uses fenced code; None switches to it if the server refuses tools.
        `extra_body` adds fields to each request, and a None there removes one. `window` (tokens)
        and `price` (dollars a million) stand in for the catalog's.
        """
        from .remote import RemoteModel

        expect("A model's id", id, isinstance(id, str) and id != "", "a non-empty string")
        for what, count in (("max_tokens", max_tokens), ("window", window)):
            ok = count is None or (type(count) is int and count > 0)
            expect(what, count, ok, "a whole number above 0")
        expect("temperature", temperature, isinstance(temperature, int | float | None), "a number")
        expect("tool_calling", tool_calling, isinstance(tool_calling, bool | None), "True or False")
        expect("extra_body", extra_body, isinstance(extra_body, Mapping | None), "a dict")
        stated: dict[str, Any] = {} if window is None else {"window": window}
        if price is not None:
            is_whole = isinstance(price, Mapping) and {"input", "output"} <= price.keys()
            expect("price", price, is_whole, "a dict that has input and output")
            for kind, amount in price.items():
                choose("price", kind, PRICES)
                expect(f"The {kind} price", amount, is_number(amount) and amount >= 0, "a number")
            stated.update(price=dict(price), tiers=())
        options = {"temperature": temperature, "extra_body": dict(extra_body or {})}
        family = re.split("[:-]", id)[0]
        if self.api == "systemone" or (
            self._api_is_open and family in self._known.get("deciders", ())
        ):
            from .remote import DecisionModel

            return DecisionModel(self, id, stated, options)
        return RemoteModel(self, id, max_tokens, tool_calling, stated, options)

    def __repr__(self) -> str:
        return f"<Provider {self.name!r} ({self.api})>"

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._remember_secrets()  # a worker process has not seen them yet

    @property
    def _key_variables(self) -> tuple[str, ...]:
        return (self._key_variable,) if self._key_variable else self._known.get("keys", ())

    @property
    def _key_name(self) -> str:
        return next(iter(self._key_variables), f"{self.name} key")

    def _remember_secrets(self) -> None:
        in_url = dict(parse_qsl(urlsplit(self._base_url or "").query))
        for fields in (in_url, self._headers, self._query):
            secrets.remember_fields(fields)
        if isinstance(self._api_key, str):
            secrets.remember(self._key_name, self._api_key)


def named(name: str) -> Provider:
    """Return the registered provider of this name, else the configured or built-in one."""
    return {spec.name: spec for spec in extensions.active(Provider)}.get(name) or Provider(name)


def names() -> list[str]:
    """List the names of the built-in, configured and registered providers."""
    registered = [spec.name for spec in extensions.active(Provider)]
    return list(dict.fromkeys([*PROVIDERS, *settings.current()["providers"], *registered]))


def _origin(name: str, key: str = "") -> settings.Origin:
    return settings.current().origin(f"providers.{name}.{key}".rstrip("."))


def _checked(options: dict[str, Any]) -> dict[str, Any]:
    for what in ("proxy", "region", "profile"):
        expect(what, options[what], isinstance(options[what], str | None), "a string")
    bundle, retries = options["ca_bundle"], options["retries"]
    expect("ca_bundle", bundle, isinstance(bundle, str | os.PathLike | None), "a path")
    expect("retries", retries, type(retries) is int and retries >= 0, "a count from 0 up")
    for what in ("connect_timeout", "idle_timeout"):
        limit = options[what]
        expect(what, limit, is_number(limit) and limit > 0, "a number of seconds above 0")
        options[what] = min(limit, _LONGEST_TIMEOUT)
    return {**options, "ca_bundle": os.fspath(bundle) if bundle else bundle}


def _strings(
    what: str, stored: Mapping[str, Any], given: Mapping[str, str] | None
) -> dict[str, str]:
    expect(what, given, isinstance(given, Mapping | None), "a dict")
    return {str(k): str(v) for k, v in {**stored.get(what, {}), **(given or {})}.items()}
