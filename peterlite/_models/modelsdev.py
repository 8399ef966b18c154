"""From models.dev's `api.json` to the catalog."""

from __future__ import annotations

import contextlib
import json
import math
import os
import time
from collections.abc import Mapping
from typing import Any

from .._core.depth import read_json
from .._core.errors import ConfigError, ProviderError, is_number, warn
from .._core.model import THINKING_LEVELS
from .._system import files, http
from . import catalog
from .known import PROVIDERS, URL_RULE, is_url
from .provider import PRICES

URL = "https://models.dev/api.json"
URL_VARIABLE = "PETERLITE_CATALOG_URL"  # for a mirror
_THEIR_NAMES = {"together": "togetherai", "fireworks": "fireworks-ai", "bedrock": "amazon-bedrock"}
_LEGACY_TIER = {"size": 200_000}
_MAX_BYTES = 64 * 1024 * 1024


def refresh() -> None:
    """Download the models.dev list, and save it as the user's catalog."""
    url = os.environ.get(URL_VARIABLE, "").strip() or URL
    fresh = condense(download(url), http.origin(url), time.strftime("%Y-%m-%d", time.gmtime()))
    catalog.unsaved.clear()
    try:
        catalog.path().parent.mkdir(parents=True, exist_ok=True)
        files.write_atomically(catalog.path(), dumps(fresh).encode())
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


def dumps(whole: Mapping[str, Any]) -> str:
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
