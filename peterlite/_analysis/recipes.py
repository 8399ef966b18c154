"""Find the shell commands that `make` or `just` would run, from the text of its file."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

FILE_NAMES: dict[str, tuple[str, ...]] = {
    "make": ("GNUmakefile", "makefile", "Makefile"),
    "gmake": ("GNUmakefile", "makefile", "Makefile"),
    "just": ("justfile", "Justfile", ".justfile"),
}
_ASSIGNMENT = re.compile(r"(?m)^(?:export )?([\w.]+) *([:?+!]*)= *(.*)")
_RULE = re.compile(r"(?m)^@?([^\s:#][^:\n]*)::?(?!:?=)([^;\n]*);?(.*(?:\n(?:[ \t#].*)?$)*)")
_REFERENCE = re.compile(r"\$\$|\$\(([^()]*)\)|\$\{([^{}]*)\}|\$([@<^*?])|\{\{ *([^{}]*?) *\}\}")
_BUILT_IN = {"RM": "rm -f", "MAKE": "make"}
_UNKNOWN = "$_"  # to the shell's reader, a word that is computed
_MOST_NESTED = 5  # variables within variables


class _Recipe(NamedTuple):
    """The lines that make a target, and the targets that are made first."""

    target: str
    needs: list[str]
    lines: list[str]


def commands(text: str, operands: Sequence[str]) -> Iterator[str]:
    """Yield the lines of the recipes for these targets, and for all that they need."""
    text = text.replace("\\\n", " ")
    variables = _variables(text) | dict(word.split("=", 1) for word in operands if "=" in word)
    recipes = [
        _Recipe(target, _expanded(needs, variables).split(), body.splitlines())
        for targets, needs, body in _RULE.findall(_ASSIGNMENT.sub("", text))
        for target in _expanded(targets, variables).split()
    ]
    first = [recipe.target for recipe in recipes if not recipe.target.startswith(".")][:1]
    goals = [word for word in operands if "=" not in word]
    goals = goals or variables.get(".DEFAULT_GOAL", "").split() or first
    for goal in goals:  # which grows as it is read
        for recipe in [one for one in recipes if _may_make(one.target, goal)]:
            recipes.remove(recipe)
            goals += recipe.needs
            known = variables | {"@": recipe.target.replace("%", "*")}
            yield from (_expanded(line.lstrip(" \t@+-"), known) for line in recipe.lines)


def _variables(text: str) -> dict[str, str]:
    """Return the variables that a file sets. One that is set twice, or by a command, is unknown."""
    found: dict[str, str] = {}
    for name, operator, value in _ASSIGNMENT.findall(text):
        is_sure = name not in found and operator != "!"
        found[name] = value.partition("#")[0].strip() if is_sure else _UNKNOWN
    return _BUILT_IN | found


def _may_make(target: str, goal: str) -> bool:
    return _UNKNOWN in goal + target or fnmatchcase(goal, target.replace("%", "*"))


def _expanded(text: str, variables: dict[str, str], depth: int = 0) -> str:
    def value(reference: re.Match[str]) -> str:
        if reference[0] == "$$":
            return "$"
        name = reference[reference.lastindex or 0]
        if name not in variables or depth > _MOST_NESTED:
            return _UNKNOWN
        return _expanded(variables[name], variables, depth + 1)

    return _REFERENCE.sub(value, text)
