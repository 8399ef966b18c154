"""`providers()` and `models()`: what can be used, and at what price."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .._core.errors import PeterError, expect
from .._system import egress, http, settings
from . import access, catalog, choose, provider, thinking
from .known import FAMILIES, PROVIDERS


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
        from . import modelsdev

        modelsdev.refresh()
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
        thinking=thinking.levels(row) or (),
        price=dict(row["price"]) if "price" in row else None,
        tiers=tuple(map(dict, row.get("tiers", ()))),
        released=row.get("released"),
    )


def _sign_in(name: str, fields: dict[str, Any]) -> None:
    egress.require_allowed(name, None)
    status = choose.signed_in(name).status()
    fields.update(status=status.text, ready=status.ready)


def _server(name: str, fields: dict[str, Any]) -> None:
    server = provider.named(name)
    fields.update(api=server.api, default_model=server._known.get("model") or None)
    address = access.base_url(server)
    fields["address"] = http.origin(address)
    egress.require_allowed(name, address)
    source = access.key_source(server)
    if not source and server.api == "bedrock-converse":
        from . import aws

        source = "AWS credentials" if aws.credentials(server._options["profile"]) else ""
    ready = bool(source) or not access.needs_key(server)
    without = "no key needed" if ready else f"set {server._key_name}"
    fields.update(ready=ready, status=f"key from {source}" if source else without)
