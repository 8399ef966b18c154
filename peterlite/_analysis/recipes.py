"""Find the shell commands that `make`, `just` or `npm` would run, from the text of its file."""

from __future__ import annotations

import glob
import json
import os
import re
import shlex
import sys
import textwrap
from collections.abc import Callable, Collection, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

FILE_NAMES: dict[str, tuple[str, ...]] = {
    "make": ("GNUmakefile", "makefile", "Makefile"),
    "gmake": ("GNUmakefile", "makefile", "Makefile"),
    "just": ("justfile", "Justfile", ".justfile"),
    **dict.fromkeys(("npm", "pnpm", "yarn"), ("package.json",)),
}
_INCLUDE = re.compile(r"(?m)^(?:[-s]?include|import\??) +(.*)")
_CONDITION = re.compile(r"(?m)^ *(?:ifn?eq|ifn?def|else|endif)\b.*")  # every branch counts
_ON_WINDOWS = re.compile(r"(?ms)^ *ifeq \(\$\(OS\), ?Windows_NT\).*?^ *(?:else|endif)\b")
_MACRO = re.compile(r"(?ms)^define +([\w.-]+)[^\n]*\n(.*?)^endef")
_ASSIGNMENT = re.compile(r"(?m)^(?:export |override )?([\w.]+)[ \t]*([:?+!]*)=[ \t]*(.*)")
_ALIAS = re.compile(r"(?m)^alias +([\w-]+) *:= *")
_RULE = re.compile(
    r"(?m)^@?([^\s:#][^:\n]*)::?(?!:?=)([^;#\n]*)(?:#.*|;)?(.*(?:\n(?:[ \t#].*)?$)*)"
)
# The innermost use of a variable, a macro or a function.
_REFERENCE = re.compile(
    r"\$\((?:call +([\w.-]+)[^()]*|([^()]*))\)|\$\{([^{}]*)\}|\$([@<^*?\d])|\{\{ *([^{}]*?) *\}\}"
)
_BUILT_IN = {"RM": "rm -f", "MAKE": "make", "CURDIR": ".", "PWD": ".", "justfile_directory()": "."}
_UNKNOWN = "$_"  # to the shell's reader, a word that is computed
_DOLLAR = "\1"  # stands for $$ until all else is expanded
_MOST_VALUES = 3  # of one variable, each of which is tried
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
        folder, names = os.path.dirname(path), _expanded(line[1], _variables(text, ())[0]).split()
        found = (one for name in names for one in glob.glob(name.strip("'\""), root_dir=folder))
        return "\n".join(read(os.path.join(folder, one)) for one in found)

    text = read(path)
    for _ in range(_MOST_NESTED):
        text = _INCLUDE.sub(included, text)
    return text


def commands(
    text: str, operands: Sequence[str], exported: Collection[str], folder: str
) -> dict[str, bool]:
    """Return the lines of the recipes for these targets, and for all that they need.

    The environment variables in `exported` may take the place of the file's own. With each line
    goes whether it is due, which it is not if its target is up to date in `folder`.
    """
    if sys.platform != "win32":
        text = _ON_WINDOWS.sub("", text)
    if "\n\t" in text:  # its recipes start with tabs, so spaces only set off a condition's lines
        text = re.sub(r"(?m)^ +(?=[\w.]+ *[:?+!]*=)", "", text)
    text = _ALIAS.sub(r"\1: ", _CONDITION.sub("", text.replace("\\\n", " ")))
    given = dict(word.split("=", 1) for word in operands if "=" in word)
    goals = [word for word in operands if "=" not in word and not word.isdigit()]  # as after -j
    found: dict[str, bool] = {}
    for variables in _variables(text, exported):
        for line, is_due in _lines(text, goals.copy(), variables | given, folder):
            found[line] = is_due or found.get(line, False)
    return found


def package_scripts(text: str, operands: Sequence[str]) -> list[str]:
    """List the scripts of a package.json that these words name, with those before and after."""
    try:
        scripts = dict(json.loads(text)["scripts"])
    except (ValueError, LookupError, TypeError):  # then the program runs none either
        return []
    names = (stage + word for word in operands for stage in ("pre", "", "post"))
    return [str(scripts[name]) for name in names if name in scripts]


def _lines(
    text: str, goals: list[str], variables: dict[str, str], folder: str
) -> Iterator[tuple[str, bool]]:
    recipes = [
        _Recipe(target, re.findall(r"[^\s()]+", _expanded(needs, variables)), body)
        for targets, needs, body in _RULE.findall(_ASSIGNMENT.sub("", _MACRO.sub("", text)))
        for target in _expanded(targets, variables).split()
    ]
    first = [recipe.target for recipe in recipes if not recipe.target.startswith((".", "%"))][:1]
    goals = goals or variables.get(".DEFAULT_GOAL", "").split() or first
    made = {recipe.target for recipe in recipes}
    phony = {name for recipe in recipes if recipe.target == ".PHONY" for name in recipe.needs}
    for goal in goals:  # which grows as it is read
        for recipe in [one for one in recipes if _may_make(one.target, goal)]:
            recipes.remove(recipe)
            goals += sorted(set(recipe.needs).difference(goals))
            needs_no_recipe = goal not in phony and made.isdisjoint(recipe.needs)
            is_due = not (needs_no_recipe and _is_up_to_date(recipe, folder))
            body = _expanded(recipe.body, variables | _automatic(recipe))
            if re.match(r"\s*#!.*python", body):  # a recipe of just's can be a script
                yield f"python -c {shlex.quote(textwrap.dedent(body))}", is_due
            else:
                yield from ((line.lstrip(" \t@+-"), is_due) for line in body.splitlines())


def _is_up_to_date(recipe: _Recipe, folder: str) -> bool:
    """Tell whether the target is a file that is newer than all that it needs."""
    target, *needs = (os.path.join(folder, name) for name in (recipe.target, *recipe.needs))
    if not all(map(os.path.isfile, [target, *needs])):
        return False
    return all(os.path.getmtime(need) < os.path.getmtime(target) for need in needs)


def _automatic(recipe: _Recipe) -> dict[str, str]:
    """Return the variables by which a recipe names its own files. A pattern becomes a glob."""
    target, *needs = (name.replace("%", "*") for name in (recipe.target, *recipe.needs))
    files = {"@": target, "@D": os.path.dirname(target) or ".", "*": os.path.splitext(target)[0]}
    return files | {"<": " ".join(needs[:1]), "^": " ".join(needs), "?": " ".join(needs)}


def _variables(text: str, exported: Collection[str]) -> list[dict[str, str]]:
    """Return a file's variables and macros, once for each value that a variable may have."""
    found: dict[str, list[str]] = {}
    for name, operator, value in _ASSIGNMENT.findall(text):
        is_open = operator == "!" or (operator == "?" and name in exported)
        value = _UNKNOWN if is_open else value.partition("#")[0].strip()
        earlier = found.get(name, [])
        if operator == "+" and earlier:
            found[name] = [f"{one} {value}" for one in earlier]
        else:
            found[name] = [*earlier, value] if len(earlier) < _MOST_VALUES else [_UNKNOWN]
    fixed = _BUILT_IN | dict(_MACRO.findall(text))
    return [
        fixed | {name: values[number % len(values)] for name, values in found.items()}
        for number in range(max(map(len, found.values()), default=1))
    ]


def _may_make(target: str, goal: str) -> bool:
    """Tell whether a rule may apply. A computed name is a file's, and no task such as `clean`."""
    if _UNKNOWN in goal or _UNKNOWN in target:
        return all(re.search(r"[./%$]", name) for name in (goal, target))
    return fnmatchcase(goal, target.replace("%", "*")) if "%" in target else goal == target


def _expanded(text: str, variables: dict[str, str]) -> str:
    """Fill in the variables. What is left of make's own syntax is a computed word to the shell."""

    def value(reference: re.Match[str]) -> str:
        return variables.get(reference[reference.lastindex or 0], _UNKNOWN)

    for _ in range(_MOST_NESTED):
        text = _REFERENCE.sub(value, text.replace("$$", _DOLLAR))
        if len(text) > _LONGEST:
            raise ValueError("it is too long")
    return _REFERENCE.sub(_UNKNOWN, text).replace(_DOLLAR, "$")
