"""Refuse a sandbox whose grants reach a path that a deny or ask rule protects.

The kernel grants a folder with all that is in it, and the gate sees only the paths that it can
predict. Such a rule would therefore not hold for a computed path.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator

from ..._core.errors import ConfigError
from ..._core.risk import Effect
from ..._permissions.rules import Attempt, Rule
from . import Sandbox


def check_grants(sandbox: Sandbox, rules: Iterable[Rule], project: str) -> None:
    """Raise ConfigError if the kernel would let code do what a rule on paths denies or asks for."""
    grants = [("read", path) for path in sandbox.read] + [("write", path) for path in sandbox.write]
    for rule in rules:
        tool, kind, *_ = rule.pattern
        is_on_paths = kind == "path" or (not kind and tool.lower() in ("write", "edit"))
        if rule.action == "allow" or not is_on_paths:
            continue
        for option, path in grants:
            effects = _possible_effects(rule, path, may_write=option == "write")
            if any(
                rule.covers(effect, Attempt("python", (effect,), project)) for effect in effects
            ):
                raise ConfigError(
                    f"The code was not run, because the sandbox cannot enforce {rule}: {option}= "
                    f"grants all of {path}. Grant only files or folders that the rule does not "
                    "reach, or narrow the rule to paths outside the grant."
                )


def _possible_effects(rule: Rule, granted: str, *, may_write: bool) -> Iterator[Effect]:
    """Yield what a grant lets code do: use all that is there, and make what the rule names."""
    for path in {granted, os.path.realpath(granted)}:
        is_folder = os.path.isdir(path)
        whole = os.path.join(path, "**") if is_folder else path
        yield Effect(1, "read", "", path=whole)
        if may_write:
            yield Effect(2, "file_write", "", path=whole)
        if may_write and is_folder:
            for ending in _endings(rule):
                yield Effect(2, "file_write", "", path=os.path.join(path, ending))


def _endings(rule: Rule) -> Iterator[str]:
    """Yield relative paths that fit each tail of the rule's patterns. A `*` fits itself.

    A bare name such as `.env` is left out: it protects the files of that name that exist.
    """
    for value in (*rule.pattern.values, *rule.pattern.other_paths):
        for pattern in (value, *value.split()):
            example = re.sub(r"\[(\w)[\w.-]*\]", r"\1", pattern)
            parts = [part for part in example.split("/") if part not in ("", ".", "..")]
            if len(parts) > 1 or re.search(r"[*?[]", pattern):
                yield from ("/".join(parts[start:]) for start in range(len(parts)))
