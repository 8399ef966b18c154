"""`models`: the providers and how each stands, or the catalog's models that match some words."""

from __future__ import annotations

import argparse
import json
from dataclasses import asdict

from .._models import catalog
from .._models.listing import ModelInfo, models, providers
from .terminal import columns, say, show


def add_models(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `peterlite models`."""
    parser.add_argument("words", nargs="*", help="list the models whose name holds all of these")
    parser.add_argument("--all", action="store_true", help="list every model of the catalog")
    parser.add_argument("--refresh", action="store_true", help="read models.dev first")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.set_defaults(handler=list_models)


def list_models(arguments: argparse.Namespace) -> int:
    """Print the providers and their status, or the models that match some words."""
    query = " ".join(arguments.words)
    found = models(query, refresh=arguments.refresh)
    routes = [] if query else providers()
    if not (query or arguments.all or arguments.json):
        found = [model for model in found if model.aliases]
    source = {key: catalog.current()[key] for key in ("source", "date")}
    if arguments.json:
        listed = {"providers": list(map(asdict, routes)), "models": list(map(asdict, found))}
        print(json.dumps({"catalog": source, **listed}))
        return 0
    if routes:
        rows = [(route.name, route.api or "", route.status) for route in routes]
        show("\n".join([*columns([("PROVIDER", "API", "STATUS"), *rows]), ""]))
    if found:
        heading = ("MODEL", "WINDOW", "$/M IN", "$/M OUT", "ALIASES")
        show("\n".join(columns([heading, *map(_row, found)])))
    else:
        say(f"No model in the catalog matches {query!r}. Any provider/id can still be used.")
    say(f"catalog of {source['date']}, from {source['source']}")
    return 0


def _row(model: ModelInfo) -> tuple[str, ...]:
    more = "+" if model.tiers else ""
    prices = [f"{model.price[k]:g}{more}" if model.price else "?" for k in ("input", "output")]
    window = f"{model.window:,}" if model.window else "?"
    return model.name, window, *prices, ", ".join(model.aliases)
