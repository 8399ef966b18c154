"""Find the shell commands that `make` or `just` would run, from the text of its file."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

FILE_NAMES: dict[str, tuple[str, ...]] = {
    "make": ("GNUmakefile", "makefile", "Makefile"),
    "gmake": ("GNUmakefile", "makefile", "Makefile"),
    "just": ("justfile", "Justfile", ".justfile"),
}
_INCLUDE = re.compile(r"(?m)^(?:[-s]?include|import\??) +(.*)")
_CONDITION = re.compile(r"(?m)^ *(?:ifn?eq|ifn?def|else|endif)\b.*")  # every branch counts
_MACRO = re.compile(r"(?ms)^define +([\w.-]+)[^\n]*\n(.*?)^endef")
_ASSIGNMENT = re.compile(r"(?m)^ *(?:export |override )?([\w.]+)[ \t]*([:?+!]*)=[ \t]*(.*)")
_RULE = re.compile(
    r"(?m)^@?([^\s:#][^:\n]*)::?(?!:?=)([^;#\n]*)(?:#.*|;)?(.*(?:\n(?:[ \t#].*)?$)*)"
)
# The innermost use of a variable, a macro or a function.
_REFERENCE = re.compile(
    r"\$\((?:call +([\w.-]+)[^()]*|([^()]*))\)|\$\{([^{}]*)\}|\$([@<^*?\d])|\{\{ *([^{}]*?) *\}\}"
)
_BUILT_IN = {"RM": "rm -f", "MAKE": "make", "CURDIR": ".", "PWD": "."}
_UNKNOWN = "$_"  # to the shell's reader, a word that is computed
_DOLLAR = "\1"  # stands for $$ until all else is expanded
_MOST_NESTED = 5  # variables within variables, or files within files
_LONGEST = 200_000  # characters


class _Recipe(NamedTuple):
    """The lines that make a target, and the targets that are made first."""

    target: str
    needs: list[str]
    body: str


def with_includes(path: str, read: Callable[[str], str]) -> str:
    """Return the text of a file, with that of each file that it includes in its place."""

    def included(line: re.Match[str]) -> str:
        names = (name.strip("'\"") for name in line[1].split())
        return "\n".join(read(os.path.join(os.path.dirname(path), name)) for name in names)

    text = read(path)
    for _ in range(_MOST_NESTED):
        text = _INCLUDE.sub(included, text)
    return text


def commands(text: str, operands: Sequence[str], exported: Collection[str]) -> Iterator[str]:
    """Yield the lines of the recipes for these targets, and for all that they need.

    The environment variables in `exported` may take the place of the file's own.
    """
    text = _CONDITION.sub("", text.replace("\\\n", " "))
    variables = _variables(text, exported)
    variables |= dict(word.split("=", 1) for word in operands if "=" in word)
    recipes = [
        _Recipe(target, _expanded(needs, variables).split(), body)
        for targets, needs, body in _RULE.findall(_ASSIGNMENT.sub("", _MACRO.sub("", text)))
        for target in _expanded(targets, variables).split()
    ]
    first = [recipe.target for recipe in recipes if not recipe.target.startswith((".", "%"))][:1]
    goals = [word for word in operands if "=" not in word and not word.isdigit()]  # as after -j
    goals = goals or variables.get(".DEFAULT_GOAL", "").split() or first
    for goal in goals:  # which grows as it is read
        for recipe in [one for one in recipes if _may_make(one.target, goal)]:
            recipes.remove(recipe)
            goals += recipe.needs
            body = _expanded(recipe.body, variables | {"@": recipe.target.replace("%", "*")})
            yield from (line.lstrip(" \t@+-") for line in body.splitlines())


def _variables(text: str, exported: Collection[str]) -> dict[str, str]:
    """Return the variables and macros that a file sets. One that may have two values is unknown."""
    found = dict(_MACRO.findall(text))
    for name, operator, value in _ASSIGNMENT.findall(text):
        is_open = operator == "!" or (operator == "?" and name in exported)
        found[name] = _UNKNOWN if is_open or name in found else value.partition("#")[0].strip()
    return _BUILT_IN | found


def _may_make(target: str, goal: str) -> bool:
    """Tell whether a rule may apply. A computed name is a file's, and no task such as `clean`."""
    if _UNKNOWN in goal + target:
        return all(re.search(r"[./%$]", name) for name in (goal, target))
    return fnmatchcase(goal, target.replace("%", "*"))


def _expanded(text: str, variables: dict[str, str]) -> str:
    """Fill in the variables. What is left of make's own syntax is a computed word to the shell."""

    def value(reference: re.Match[str]) -> str:
        return variables.get(reference[reference.lastindex or 0], _UNKNOWN)

    for _ in range(_MOST_NESTED):
        text = _REFERENCE.sub(value, text.replace("$$", _DOLLAR))
        if len(text) > _LONGEST:
            raise ValueError("it is too long")
    return _REFERENCE.sub(_UNKNOWN, text).replace(_DOLLAR, "$")
