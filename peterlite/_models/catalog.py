"""What is known of hosted models: windows, abilities and prices.

A refresh writes a row for each. It may have `family`, `released`, `window` and `output`
(tokens), `images` and `schema` (whether it takes them), `price` and `tiers`. If it `reasons`, that
is set by one of `efforts`, by a `budget` (least and most tokens), or by an on-off `toggle`.
A `retired` model is past its shutdown: it is not offered, but a gateway may still serve it.
"""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._core.errors import warn
from .._core.messages import Usage
from .._core.schema import read_json
from .._system import files, places
from .endpoints import PROVIDERS

FORMAT, VERSION = "peterlite-catalog", 1
_MAKERS = {"claude": "anthropic", "gpt": "openai", "gemini": "google"}
_DATE = r"-\d{8}|-\d{4}-\d\d-\d\d|-\d\d-\d{4}"

unsaved: dict[str, Any] = {}  # a refresh that could not be written


def path() -> Path:
    """Return the file in which a refreshed catalog is kept."""
    return places.user_folder("cache") / "catalog.json"


def current() -> Mapping[str, Any]:
    """Return the catalog (`source`, `date`, `providers`), with any later refresh applied."""
    if unsaved:
        return _overlaid(unsaved)
    file = path()
    return _read(file, files.stamp(file))


def facts(provider: str, model_id: str) -> Mapping[str, Any]:
    """Return a model's row.

    A model served elsewhere than the catalog lists it has the same abilities, but no price. One
    that is not listed at all has only the limits of its `predecessor`.
    """
    known, listed = PROVIDERS.get(provider), current()["providers"]
    if known and known.get("local"):
        return {}
    rows = listed.get(provider, {}) if known else {}
    if model_id in rows:
        return dict(rows[model_id])
    maker = None
    if found := re.search(r"(?:^|[/.])((claude|gpt|gemini)-[\w.-]+)", model_id):
        maker = _MAKERS[found[2]]
        rows = listed[maker]
        model_id = re.sub(rf"({_DATE})?(-v\d+)?$", "", found[1], count=1)
        model_id = model_id.replace(".", "-") if maker == "anthropic" else model_id
    if model_id in rows:
        borrowed = {k: v for k, v in rows[model_id].items() if k not in ("price", "tiers")}
    else:
        row = rows.get(predecessor(model_id, rows), {})
        borrowed = {name: row[name] for name in ("window", "output") if name in row}
    if borrowed and maker == "openai":
        borrowed["max_tokens_field"] = "max_completion_tokens"
    return borrowed


def predecessor(model_id: str, rows: Mapping[str, Any]) -> str | None:
    """Name the newest listed model of the same family that is no later than this one.

    For a new family in a maker's latest generation, that is the maker's newest model.
    """
    words, number = family_words(model_id), version(model_id)
    if not (words and number):
        return None
    makers = [name for name in rows if family_words(name)[:1] == words[:1] and version(name)]
    related = [name for name in makers if family_words(name) == words and version(name) <= number]
    if (
        not related
        and words[0] in _MAKERS
        and all(version(name)[0] <= number[0] for name in makers)
    ):
        related = makers
    return max(related, key=lambda name: _recency(name, rows), default=None)


def family_words(model_id: str) -> list[str]:
    """Return the words that all versions of a model share: `claude` and `opus`, for example."""
    return [word for word in re.findall("[a-z]+", model_id.lower()) if word != "preview"]


def version(model_id: str) -> tuple[int, ...]:
    """Return the version in an id, such as (5, 6). Dates and sizes are not part of it."""
    found = re.search(r"(?<![\d.])(\d\d?)(?:[.-](\d\d?)\b)?\b", re.sub(_DATE, "", model_id))
    return (int(found[1]), int(found[2] or 0)) if found else ()


def newest(provider: str, family: str) -> str:
    """Name the model that an alias of this family means."""
    rows = current()["providers"][provider]
    members = [name for name in rows if rows[name].get("family") == family and "latest" not in name]
    return str(max(members, key=lambda name: _recency(name, rows)))


def _recency(name: str, rows: Mapping[str, Any]) -> tuple[Any, ...]:
    row = rows[name]
    return not row.get("retired"), version(name), row.get("released", ""), -len(name)


def cost(row: Mapping[str, Any], usage: Usage, cache_write_tokens: int) -> float | None:
    """Return the cost in dollars, or None if there is no price or no token count."""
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
