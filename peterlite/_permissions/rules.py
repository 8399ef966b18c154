"""The rule language: `tool` or `tool(what)`, and which effects of a call a rule covers."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple

from .._core.errors import UsageError, choose, expect, unknown
from .._core.extensions import Spec
from .._core.risk import CATEGORIES, Effect
from .._system.keys import EFFECTS
from . import globs

_FORM = re.compile(r"([\w*?-]+)(?:\((.*)\))?", re.DOTALL | re.ASCII)
_CODE_FORMS = ("fn", "category", "sh", "sql", "secret")
_ITEMS = {"fn": r"[\w.*]+", "sql": "[A-Za-z]+", "secret": r"[\w*]+", "category": r"\w+"}
_FILE_TOOLS = ("read", "write", "edit")
_CHANGES = ("file_write", "file_delete")
_EXAMPLES = (
    "Examples: python(level<=1), python(fn:to_csv), python(category:install), "
    "python(sh:git push*), python(sql:select), python(secret:NAME), write(data/raw/**), mcp__*."
)


class Attempt(NamedTuple):
    """A call as rules see it. `in_code` marks a helper that agent code called."""

    tool: str
    effects: tuple[Effect, ...]
    project: str
    in_code: bool = False


class Pattern(NamedTuple):
    tool: str
    kind: str = ""  # "", "path", "level<=", "level>=", or one of _CODE_FORMS
    values: tuple[str, ...] = ()

    def covers(self, effect: Effect, attempt: Attempt, *, strict: bool) -> bool:
        """`strict` is for rules that deny or ask, which err on the side of matching."""
        if self.kind == "path":
            return self._covers_path(effect, attempt.project, strict)
        if not self.kind:
            if strict and self.tool == "write" and effect.category in _CHANGES:
                return True
            on_server = self.tool.startswith("mcp__") and attempt.tool.startswith(f"{self.tool}__")
            return (
                on_server
                or fnmatchcase(attempt.tool, self.tool)
                or (attempt.in_code and self.tool == "python")
            )
        if attempt.tool != "python" and not attempt.in_code:
            return False
        if self.kind == "level>=":
            return effect.level >= int(self.values[0])
        if self.kind == "level<=":
            level = max(e.level for e in attempt.effects) if strict else effect.level
            return level <= int(self.values[0])
        return any(self._covers_value(effect, value, strict) for value in self.values)

    def _covers_path(self, effect: Effect, project: str, strict: bool) -> bool:
        writes = effect.category in _CHANGES or effect.category in ("critical", "control")
        if effect.path == "*":
            return strict and self.tool != "read"
        if not os.path.isabs(effect.path) or writes == (self.tool == "read"):
            return False
        whole_tree = effect.category in ("file_delete", "critical")
        return globs.matches(
            self.values[0], effect.path, project, strict=strict, whole_tree=whole_tree
        )

    def _covers_value(self, effect: Effect, value: str, strict: bool) -> bool:
        if self.kind == "category":
            return effect.category == value
        if self.kind == "sql":
            return effect.sql == value.lower() or (strict and effect.sql == "*")  # computed
        if self.kind == "secret":
            any_secret = strict and effect.secret == "*"
            return any_secret or bool(effect.secret and fnmatchcase(effect.secret, value))
        if self.kind == "sh":
            program, _, rest = effect.command.partition(" ")
            spellings = [effect.command, f"{os.path.basename(program)} {rest}".strip()]
            wanted = [value, f"{value} *"] if strict else [value]
            wanted += [value[:-2]] if value.endswith(" *") else []
            return bool(program) and any(
                fnmatchcase(command, one) for command in spellings[: 1 + strict] for one in wanted
            )
        if strict and effect.function.startswith(".") and value.endswith(effect.function):
            return value.rsplit(".", 2)[-2][:1].isupper()  # a method, of a class not known yet
        return bool(effect.function) and fnmatchcase(f".{effect.function}", f"*.{value}")


class Rule(Spec):
    """`effect` is allow, ask or deny. `origin` completes "the rule from ..."."""

    def __init__(self, effect: str, text: str, origin: str, why: str = "") -> None:
        self.effect, self.text, self.origin, self.why = effect, text, origin, why
        self.pattern = parse(text)

    def covers(self, effect: Effect, attempt: Attempt) -> bool:
        return self.pattern.covers(effect, attempt, strict=self.effect != "allow")

    def __str__(self) -> str:
        return f"the {self.effect} rule {self.text} ({self.origin})"


def parse(text: str) -> Pattern:
    expect("A rule", text, isinstance(text, str), "a string")
    try:
        return _parse(text.strip())
    except UsageError as problem:
        raise UsageError(f"The rule {text!r} cannot be read. {problem} {_EXAMPLES}") from None


def _parse(text: str) -> Pattern:
    found = _FORM.fullmatch(text)
    if not found or not text.isprintable():
        raise UsageError("Write tool or tool(what).")
    tool, what = found[1], found[2]
    if what is None:
        # A server's tools have Python names, whatever the server calls them.
        return Pattern(tool.replace("-", "_") if tool.startswith("mcp__") else tool)
    choose("tool to put (...) after", tool, ("python", *_FILE_TOOLS))
    if not (what := what.strip()) or re.search(r"\)\s*,?\s*\w+\(", what):
        raise UsageError("Write one rule, with something between its brackets.")
    if tool in _FILE_TOOLS:
        return Pattern(tool, "path", (what,))
    if level := re.fullmatch(r"level *([<>]=) *([0-4])", what):
        return Pattern(tool, f"level{level[1]}", (level[2],))
    kind, _, rest = (part.strip() for part in what.partition(":"))
    if kind not in _CODE_FORMS:
        raise UsageError(unknown("kind of rule", kind, (*_CODE_FORMS, "level<=N", "level>=N")))
    values = (" ".join(rest.split()),) if kind == "sh" else tuple(map(str.strip, rest.split(",")))
    for value in values:
        if not re.fullmatch(_ITEMS.get(kind, ".+"), value):
            raise UsageError(f"{value!r} cannot follow {kind}:.")
        if kind == "category":
            choose("category", value, CATEGORIES)
    return Pattern(tool, kind, values)


def permissions(
    allow: str | Iterable[str] = (),
    ask: str | Iterable[str] = (),
    deny: str | Iterable[str] = (),
    remove: str | Iterable[str] = (),
    scope: str = "process",
) -> dict[str, list[str]]:
    """Add or remove rules for this process, the project or the user. Returns those in force."""
    from .._system import settings

    given = {"allow": allow, "ask": ask, "deny": deny, "remove": remove}
    lists = {}
    for name, rules in given.items():
        expect(name, rules, isinstance(rules, Iterable | None), "a list of rules")
        lists[name] = [rules] if isinstance(rules, str) else list(rules or ())
        for rule in lists[name]:
            parse(rule)
    choose("scope", scope, ("process", "project", "user"))
    if any(lists.values()):
        settings.change_rules(scope, **lists)
    in_force = settings.current().rules
    return {name: [text for effect, text, _ in in_force if effect == name] for name in EFFECTS}
