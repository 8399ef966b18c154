"""The tables of known calls, and the rules that add to them. functions.txt gives the format."""

from __future__ import annotations

import re
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from typing import NamedTuple

from .._core.errors import choose, expect
from .._core.extensions import Spec
from .._core.risk import CATEGORIES

_USUAL = ("read", "object_write", "object_write", "dynamic", "critical")


class Entry(NamedTuple):
    """What a table says of a call: its risk level, its category, and traits that say more."""

    level: int
    category: str
    traits: dict[str, str]


class RiskRule(Spec):
    """Says what is at stake in calling `function`: a dotted name, its end, or a glob."""

    def __init__(self, function: str, level: int, *, category: str | None = None) -> None:
        named = isinstance(function, str) and re.fullmatch(r"\.?[\w*]+(\.[\w*]+)*", function)
        expect("function", function, bool(named), 'a name such as "mylib.upload"')
        expect("level", level, type(level) is int and 0 <= level <= 4, "a number from 0 to 4")
        if category is not None:
            choose("category", category, CATEGORIES)
        self.function, self.level, self.category = function, level, category

    def __repr__(self) -> str:
        return f"RiskRule({self.function!r}, {self.level}, category={self.category!r})"


def ruled(rules: list[RiskRule], name: str, entry: Entry | None) -> Entry | None:
    """Return the entry for `name`, as changed by the newest rule that matches."""
    if entry and entry.category == "control":
        return entry
    for rule in reversed(rules):
        if fnmatchcase(f".{name}", "*." + rule.function.lstrip(".")):
            kept = entry.category if entry and entry.level and rule.level else None
            category = rule.category or kept or _USUAL[rule.level]
            traits = {**(entry.traits if entry else {"gives": "data"}), "ruled": ""}
            return Entry(rule.level, category, traits)
    return entry


@cache
def table(name: str) -> dict[str, Entry]:
    """Return the entries of one table file, by name."""
    from importlib.resources import files

    entries: dict[str, Entry] = {}
    entry, prefix = Entry(0, "read", {}), ""
    for line in files(__package__).joinpath(f"{name}.txt").read_text("utf-8").splitlines():
        words = line.partition("#")[0].split()
        if line.startswith("["):
            level, category, *traits = " ".join(words).strip("[]").split()
            entry = Entry(int(level), category, dict(t.partition("=")[::2] for t in traits))
            continue
        if words and not line.startswith(" "):
            prefix = words.pop(0).removesuffix(":")
            prefix += "." if prefix else ""
        entries.update(dict.fromkeys([prefix + word for word in words], entry))
    return entries


@lru_cache(4096)
def find(name: str, where: str = "functions") -> Entry | None:
    """Return the most specific entry that covers a name."""
    entries = table(where)
    parent, dot, last = name.rpartition(".")
    keys = [name]
    if not last.startswith("_"):
        if "_" in last:
            keys.append(f"{parent}{dot}{last.partition('_')[0]}_*")
        if last[:1].isupper():
            keys.append(f"{parent}.A*")
        keys.append(f"{parent}.*")
    while parent:
        keys.append(f"{parent}.**")
        parent = parent.rpartition(".")[0]
    return next((entries[key] for key in keys if key in entries), None)


def find_method(kind: str, name: str) -> Entry | None:
    """Return the entry for a method of this kind of object, or else of any object."""
    return find(f"{kind}.{name}", "methods") or find(name, "methods")


@cache
def modules() -> frozenset[str]:
    """Return every dotted name that has entries below it. Importing one is harmless."""
    found = set()
    for name in {name.rpartition(".")[0] for name in table("functions")}:
        while name:
            found.add(name)
            name = name.rpartition(".")[0]
    return frozenset(found)
