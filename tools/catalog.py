"""Write the bundled catalog afresh from models.dev, checked against litellm and genai-prices.

python tools/catalog.py               reads https://models.dev/api.json
python tools/catalog.py FILE SOURCE   reads a copy of it, and notes where that is from

First run `pip install genai-prices` and `pip install --no-deps litellm`. All three tables are
under the MIT licence.
"""

import json
import re
import sys
from datetime import datetime, timezone
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from peterlite._models import catalog, listing  # noqa: E402
from peterlite._models.endpoints import PROVIDERS  # noqa: E402

BUNDLED = ROOT / "peterlite/_models/catalog.json"
NOW = datetime.now(timezone.utc)
TODAY = NOW.date().isoformat()
LATEST_RESOLD = 40
# The providers whose new models are added from the other two tables.
EXTENDED = ("anthropic", "openai", "google", "azure", "bedrock")
LITELLM_NAMES = {
    "google": "gemini",
    "bedrock": "bedrock_converse",
    "together": "together_ai",
    "fireworks": "fireworks_ai",
}
GENAI_NAMES = {"bedrock": "aws", "xai": "x-ai"}
# Our name for each price, and litellm's.
PRICES = {
    "input": "input_cost_per_token",
    "output": "output_cost_per_token",
    "cache_read": "cache_read_input_token_cost",
    "cache_write": "cache_creation_input_token_cost",
}


def litellm_entries(provider):
    """Return litellm's entries for a provider, by id."""
    path = "litellm/model_prices_and_context_window_backup.json"
    table = json.loads(metadata.distribution("litellm").locate_file(path).read_bytes())
    name = LITELLM_NAMES.get(provider, provider)
    return {
        key.removeprefix(f"{name}/"): entry
        for key, entry in table.items()
        if entry.get("litellm_provider") == name
    }


def litellm_prices(entry):
    """Return the `price` and `tiers` of a litellm entry."""

    def price(suffix):
        found = {ours: entry.get(theirs + suffix) for ours, theirs in PRICES.items()}
        return {name: round(cost * 1e6, 6) for name, cost in found.items() if cost}

    starts = re.findall(r"'input_cost_per_token_above_(\d+)k_tokens'", str(list(entry)))
    tiers = [{"above": int(k) * 1000, **price(f"_above_{k}k_tokens")} for k in starts]
    return price(""), sorted(tiers, key=lambda tier: tier["above"])


def genai_models(provider):
    from genai_prices import data

    name = GENAI_NAMES.get(provider, provider)
    return next(one.models for one in data.providers if one.id == name)


def genai_price(model):
    """Return today's price of a genai-prices model, below any tier and at the dearest hour."""

    def at(hour):
        prices = model.get_prices(NOW.replace(hour=hour))
        found = {name: getattr(prices, f"{name}_mtok", None) for name in PRICES}
        return {name: float(getattr(cost, "base", cost)) for name, cost in found.items() if cost}

    return max(map(at, range(24)), key=lambda price: price.get("input", 0))


def correct(rows, entries, models):
    """Mark what is past its shutdown, and take each price on which the other two tables agree."""
    for model_id, row in rows.items():
        entry = entries.get(model_id, {})
        if entry.get("deprecation_date", TODAY) < TODAY:
            row["retired"] = True
        price, tiers = litellm_prices(entry)
        model = next((one for one in models if one.is_match(model_id)), None)
        agreed = {
            k: v for k, v in (genai_price(model) if model else {}).items() if price.get(k) == v
        }
        if {"input", "output"} <= agreed.keys() and agreed.items() - row.get("price", {}).items():
            print("price of", model_id, row.get("price"), "is now", price)
            set_price(row, price, tiers)


def extend(rows, entries, models):
    """Add later versions of listed models. What the tables do not say is as in the last version."""
    listed = dict(rows)
    by_id = {model.id: model for model in models if ":" not in model.id}  # those are patterns
    for model_id in sorted({*entries, *by_id} - set(rows)):
        last, entry = catalog.predecessor(model_id, listed), entries.get(model_id, {})
        if last is None or entry.get("deprecation_date", TODAY) < TODAY:
            continue
        words = catalog.family_words(model_id)
        family = [catalog.version(name) for name in listed if catalog.family_words(name) == words]
        if not family or catalog.version(model_id) <= max(family):
            continue
        row = rows[model_id] = dict(listed[last])
        row.pop("released", None)
        if entry:
            row.update(window=entry["max_input_tokens"], output=entry["max_output_tokens"])
            set_price(row, *litellm_prices(entry))
        else:
            set_price(row, genai_price(by_id[model_id]), [])
        if entry.get("supports_none_reasoning_effort") is False and "efforts" in row:
            row["efforts"] = [level for level in row["efforts"] if level != "off"]
        print("added", model_id, "after", last)


def set_price(row, price, tiers):
    row.pop("tiers", None)
    row["price"] = price
    if tiers:
        row["tiers"] = tiers


def main(words):
    if len(words) == 2:
        data, source = Path(words[0]).read_bytes(), words[1]
    elif not words:
        data, source = listing.download(listing.URL), "models.dev"
    else:
        sys.exit(__doc__)
    others = [f"{name} {metadata.version(name)}" for name in ("litellm", "genai-prices")]
    whole = listing.condense(data, f"{source}; {'; '.join(others)} (MIT licence)", TODAY)
    providers = whole["providers"]
    # OpenRouter lists hundreds, and reports each request's cost itself: its latest are enough.
    resold = sorted(providers["openrouter"].items(), key=lambda pair: pair[1].get("released", ""))
    default = [pair for pair in resold if pair[0] == PROVIDERS["openrouter"]["model"]]
    providers["openrouter"] = dict(sorted(dict(resold[-LATEST_RESOLD:] + default).items()))
    earlier = json.loads(BUNDLED.read_bytes())["providers"]
    for provider in [name for name in providers if name != "openrouter"]:
        rows, tables = providers[provider], (litellm_entries(provider), genai_models(provider))
        correct(rows, *tables)
        if provider in EXTENDED:
            extend(rows, *tables)
        gone = {name: {**row, "retired": True} for name, row in earlier.get(provider, {}).items()}
        providers[provider] = dict(sorted((gone | rows).items()))
    BUNDLED.write_bytes(listing.dump_catalog(whole).encode())
    print(sum(map(len, providers.values())), "models")


if __name__ == "__main__":
    main(sys.argv[1:])
