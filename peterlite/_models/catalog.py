"""What is known of hosted models: windows, abilities and prices.

`modelsdev.condense` writes a row for each. It may have `family`, `released`, `window` and `output`
(tokens), `images` and `schema` (whether it takes them), `price` and `tiers`. If it `reasons`, that
is set by one of `efforts`, by a `budget` (least and most tokens), or by an on-off `toggle`.
"""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._core.depth import read_json
from .._core.errors import warn
from .._core.usage import Usage
from .._system import files, places
from .known import PROVIDERS

FORMAT, VERSION = "peterlite-catalog", 1
_MAKERS = {"claude": "anthropic", "gpt": "openai", "gemini": "google"}

unsaved: dict[str, Any] = {}  # a refresh that could not be written


def path() -> Path:
    return places.user_folder("cache") / "catalog.json"


def current() -> Mapping[str, Any]:
    """`source`, `date` and `providers`: the bundled catalog, under a later refresh if any."""
    if unsaved:
        return _overlaid(unsaved)
    file = path()
    return _read(file, files.stamp(file))


def facts(provider: str, model_id: str) -> Mapping[str, Any]:
    """A model served elsewhere than the catalog lists it has the same abilities, but no price."""
    known = PROVIDERS.get(provider)
    if known and known.get("local"):
        return {}
    if known and (row := current()["providers"].get(provider, {}).get(model_id)):
        return dict(row)
    if not (found := re.search(r"(?:^|[/.])((claude|gpt|gemini)-[\w.-]+)", model_id)):
        return {}
    maker = _MAKERS[found[2]]
    plain = re.sub(r"(-\d{8}|-\d{4}-\d\d-\d\d)?(-v\d+)?$", "", found[1], count=1)
    plain = plain.replace(".", "-") if maker == "anthropic" else plain
    row = current()["providers"][maker].get(plain, {})
    borrowed = {name: value for name, value in row.items() if name not in ("price", "tiers")}
    if row and maker == "openai":
        borrowed["max_tokens_field"] = "max_completion_tokens"
    return borrowed


def newest(provider: str, family: str) -> str:
    rows = current()["providers"][provider]
    members = [name for name in rows if rows[name].get("family") == family and "latest" not in name]
    return str(max(members, key=lambda name: (rows[name].get("released", ""), -len(name))))


def cost(row: Mapping[str, Any], usage: Usage, cache_write_tokens: int) -> float | None:
    """In dollars; None without a price, or if the server counted no tokens."""
    if "price" not in row or not usage.input_tokens:
        return None
    tiers = [tier for tier in row.get("tiers", ()) if usage.input_tokens > tier["above"]]
    price = tiers[-1] if tiers else row["price"]
    fresh = max(usage.input_tokens - usage.cache_read_tokens - cache_write_tokens, 0)
    total = fresh * price["input"] + usage.output_tokens * price["output"]
    total += usage.cache_read_tokens * price.get("cache_read", price["input"])
    total += cache_write_tokens * price.get("cache_write", price["input"])
    return float(total / 1e6)


@functools.lru_cache(maxsize=1)
def _read(file: Path, stamp: object) -> Mapping[str, Any]:
    if stamp is not None:
        try:
            saved = read_json(file.read_bytes())
            if (saved["format"], saved["version"]) == (FORMAT, VERSION):
                return _overlaid(saved)
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            warn(f"{file} cannot be read, so the bundled catalog is used. Delete or refresh it.")
    return _bundled()


def _overlaid(saved: Mapping[str, Any]) -> Mapping[str, Any]:
    bundled = _bundled()
    if saved["date"] < bundled["date"]:
        return bundled
    old, new = bundled["providers"], saved["providers"]
    merged = {name: {**old.get(name, {}), **new.get(name, {})} for name in {**old, **new}}
    return {**saved, "providers": merged}


@functools.cache
def _bundled() -> Mapping[str, Any]:
    from importlib import resources

    return dict(json.loads(resources.files(__package__).joinpath("catalog.json").read_bytes()))
