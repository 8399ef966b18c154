"""List providers and models, and refresh the catalog from models.dev."""

from __future__ import annotations

import contextlib
import json
import math
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .._core.errors import ConfigError, PeterError, ProviderError, expect, is_number, warn
from .._core.model import THINKING_LEVELS
from .._core.schema import read_json
from .._system import files, http, settings
from . import catalog, choose, encoding, endpoints, provider
from .endpoints import FAMILIES, PROVIDERS, URL_RULE, is_url
from .provider import PRICES


@dataclass(frozen=True, kw_only=True)
class ProviderInfo:
    """A provider and its `status` in words. It is `ready` if nothing is known to be missing."""

    name: str
    api: str | None = None
    address: str | None = None
    default_model: str | None = None
    ready: bool = False
    status: str


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    """A model in the catalog.

    Prices are in dollars a million tokens. Each of `tiers` applies `above` some input tokens.
    """

    name: str
    aliases: tuple[str, ...]
    window: int | None
    max_tokens: int | None
    takes_images: bool
    thinking: tuple[str, ...]
    price: Mapping[str, float] | None
    tiers: tuple[Mapping[str, float], ...]
    released: str | None


def providers() -> list[ProviderInfo]:
    """List every provider and sign-in route, with what it lacks. No server is contacted."""
    found = []
    for name in dict.fromkeys([*provider.names(), *choose.SIGNED_IN]):
        fields: dict[str, Any] = {}  # filled in step by step, so that an error keeps what is known
        fill = _sign_in if name in choose.SIGNED_IN else _server
        try:
            fill(name, fields)
        except PeterError as error:
            fields.update(ready=False, status=str(error))
        found.append(ProviderInfo(name=name, **fields))
    return found


def models(query: str | None = None, refresh: bool = False) -> list[ModelInfo]:
    """List the catalog's models whose name or alias holds every word of `query`, newest first.

    `refresh=True` reads models.dev first, and keeps the result for later runs.
    """
    expect("query", query, isinstance(query, str | None), "a string")
    expect("refresh", refresh, isinstance(refresh, bool), "True or False")
    if refresh:
        refresh_catalog()
    meanings = {name: f"{name}/{known['model']}" for name, known in PROVIDERS.items()}
    meanings.update({a: f"{p}/{catalog.newest(p, family)}" for a, (p, family) in FAMILIES.items()})
    meanings.update({a: meanings.get(to, to) for a, to in settings.current()["aliases"].items()})
    listed = [
        _model(f"{name}/{model_id}", row, meanings)
        for name, rows in catalog.current()["providers"].items()
        # A model with no date is newer than the source of the dates.
        for model_id, row in sorted(
            rows.items(), key=lambda p: p[1].get("released", "9999"), reverse=True
        )
        if not row.get("retired")
    ]
    words = (query or "").lower().split()
    return [m for m in listed if all(w in " ".join((m.name, *m.aliases)).lower() for w in words)]


def _model(name: str, row: Mapping[str, Any], meanings: Mapping[str, str]) -> ModelInfo:
    return ModelInfo(
        name=name,
        aliases=tuple(alias for alias, meaning in meanings.items() if meaning == name),
        window=row.get("window"),
        max_tokens=row.get("output"),
        takes_images=row.get("images", False),
        thinking=encoding.thinking_levels(row) or (),
        price=dict(row["price"]) if "price" in row else None,
        tiers=tuple(map(dict, row.get("tiers", ()))),
        released=row.get("released"),
    )


def _sign_in(name: str, fields: dict[str, Any]) -> None:
    http.require_allowed(name, None)
    status = choose.signed_in(name).status()
    fields.update(status=status.text, ready=status.ready)


def _server(name: str, fields: dict[str, Any]) -> None:
    server = provider.named(name)
    fields.update(api=server.api, default_model=server._known.get("model") or None)
    address = endpoints.base_url(server)
    fields["address"] = http.origin(address)
    http.require_allowed(name, address)
    source = endpoints.key_source(server)
    if not source and server.api == "bedrock-converse":
        from . import bedrock

        source = "AWS credentials" if bedrock.credentials(server._options["profile"]) else ""
    ready = bool(source) or not endpoints.needs_key(server)
    without = "no key needed" if ready else f"set {server._key_name}"
    fields.update(ready=ready, status=f"key from {source}" if source else without)


URL = "https://models.dev/api.json"
URL_VARIABLE = "PETERLITE_CATALOG_URL"  # for a mirror
_THEIR_NAMES = {"together": "togetherai", "fireworks": "fireworks-ai", "bedrock": "amazon-bedrock"}
_LEGACY_TIER = {"size": 200_000}
_MAX_BYTES = 64 * 1024 * 1024


def refresh_catalog() -> None:
    """Download the models.dev list, and save it as the user's catalog."""
    url = os.environ.get(URL_VARIABLE, "").strip() or URL
    fresh = condense(download(url), http.origin(url), time.strftime("%Y-%m-%d", time.gmtime()))
    catalog.unsaved.clear()
    try:
        catalog.path().parent.mkdir(parents=True, exist_ok=True)
        files.write_atomically(catalog.path(), dump_catalog(fresh).encode())
    except OSError as error:
        catalog.unsaved.update(fresh)
        warn(f"The refreshed catalog lasts for this process only: {error}")


def download(url: str) -> bytes:
    """Fetch the models.dev list from `url`."""
    if not is_url(url):
        raise ConfigError(f"{URL_VARIABLE} {URL_RULE.partition(';')[0]}.")
    try:
        headers = {"accept-encoding": "gzip"}
        with http.request("GET", url, headers=headers, idle_timeout=60) as answer:
            if answer.status == 200:
                return answer.read(_MAX_BYTES)
            problem = f"{http.origin(url)} answered HTTP {answer.status}"
    except http.NetworkError as error:
        problem = str(error)
    raise ProviderError(f"The catalog was not refreshed: {problem}. {URL_VARIABLE} names a mirror.")


def condense(data: bytes, source: str, date: str) -> dict[str, Any]:
    """Keep the hosted providers we know, and of their models those that an agent can use."""
    providers: dict[str, dict[str, Any]] = {}
    with contextlib.suppress(ValueError, TypeError, AttributeError, RecursionError):
        listed = read_json(data)
        for name in (name for name, known in PROVIDERS.items() if not known.get("local")):
            theirs = listed.get(_THEIR_NAMES.get(name, name), {}).get("models", {})
            for model_id, model in sorted(theirs.items()):
                with contextlib.suppress(LookupError, TypeError, ValueError, AttributeError):
                    usable = model["tool_call"] and model["modalities"]["output"] == ["text"]
                    if usable and model.get("status") != "deprecated":
                        row = _row(model)  # first, so that a bad one leaves no empty provider
                        providers.setdefault(name, {})[model_id] = row
    if not providers:
        raise ProviderError(f"The catalog was not refreshed: {source} sent no list of models.")
    head = {"format": catalog.FORMAT, "version": catalog.VERSION, "source": source, "date": date}
    return {**head, "providers": providers}


def dump_catalog(whole: Mapping[str, Any]) -> str:
    """Write a catalog as JSON with one model a line, so that a change reads well as a diff."""

    def lines(table: Mapping[str, Any], show: Any) -> str:
        return "{\n" + ",\n".join(f"{json.dumps(k)}:{show(v)}" for k, v in table.items()) + "\n}"

    def rows(models: Mapping[str, Any]) -> str:
        return lines(models, lambda row: json.dumps(row, separators=(",", ":")))

    return lines(whole, lambda v: lines(v, rows) if isinstance(v, dict) else json.dumps(v)) + "\n"


def _row(model: Mapping[str, Any]) -> dict[str, Any]:
    limit, cost = model["limit"], model.get("cost") or {}
    row: dict[str, Any] = {
        "family": str(model.get("family") or ""),
        "released": str(model.get("release_date") or ""),
        "window": int(limit.get("input") or limit["context"]),
        "output": int(limit.get("output") or 0),
    }
    row = {name: value for name, value in row.items() if value}
    row.update(images="image" in model["modalities"]["input"], reasons=bool(model["reasoning"]))
    if model.get("structured_output") is False:
        row["schema"] = False
    for option in model.get("reasoning_options") or ():
        if option["type"] == "effort":
            spelled = ["off" if value == "none" else value for value in option["values"]]
            row["efforts"] = [level for level in THINKING_LEVELS if level in spelled]
        elif option["type"] == "budget_tokens":
            row["budget"] = [int(option.get(end) or 0) or None for end in ("min", "max")]
        elif option["type"] == "toggle":
            row["toggle"] = True
    if price := _price(cost):
        row["price"] = price
        # context_over_200k is a copy of a tier that may start later than its name says.
        listed = cost.get("tiers") or [{**cost.get("context_over_200k", {}), "tier": _LEGACY_TIER}]
        tiers = [{"above": int(tier["tier"]["size"]), **_price(tier)} for tier in listed]
        if tiers := [tier for tier in tiers if "input" in tier]:
            row["tiers"] = sorted(tiers, key=lambda tier: tier["above"])
    return row


def _price(cost: Mapping[str, Any]) -> dict[str, float]:
    price = {k: cost[k] for k in PRICES if is_number(cost.get(k)) and 0 <= cost[k] < math.inf}
    return price if {"input", "output"} <= price.keys() else {}
