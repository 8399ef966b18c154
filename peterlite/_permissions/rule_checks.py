"""Check a run's rules before it starts, and point out each that would protect nothing."""

from __future__ import annotations

import glob
import os
import re
import sys
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from itertools import chain
from types import ModuleType
from typing import Any

from .._core.errors import ConfigError
from .._system import rule_syntax
from .._system.misnamed import listing, nearest, warn_once
from .rules import (
    OUR_NAMES,
    TABLE_CLASS,
    Rule,
    corrected_path,
    first_missing,
    nearly,
    readings,
    split_at_wildcard,
    without_digits,
)

_NO_REGEX = "A path is a glob, such as data/**/*.csv, and not a regular expression."
_MEANT_AS_ALL = "all any anything everything files project"
_DATA_SUFFIXES = "csv tsv xlsx json parquet sqlite ipynb yaml toml txt pdf pkl"


def check_rules(
    rules: Iterable[Rule],
    tools: Collection[str],
    servers: Collection[str],
    variables: Collection[str],
    project: str,
) -> None:
    """Raise a ConfigError for a rule that is surely mistaken, and warn of one that may be."""
    for rule in rules:
        if rule.action == "allow" or rule.is_checked:
            continue
        name, kind, values, other_paths = rule.pattern
        if any(os.path.lexists(os.path.join(project, path)) for path in other_paths):
            continue
        if not kind and name.lower().startswith("mcp"):
            _check_server(rule, tools, servers)
        elif not kind:
            _check_tool(rule, [*OUR_NAMES.split(), *rule_syntax.SHELL_TOOLS, *tools])
        for value in values:
            if kind == "path":
                is_found_there = rule.project and not first_missing(value, rule.project)[1]
                _check_path(rule, value, rule.project if is_found_there else project, variables)
            elif kind == "fn":
                _check_function(rule, value, variables)
            elif kind == "var" and "*" not in value and value not in variables:
                _check_variable(rule, value, variables)
            elif kind == "sh":
                _check_command(rule, value)


def check_server_tools(rules: Iterable[Rule], source: Any) -> None:
    """Check the rules about an MCP server's tools, if it is connected and so has listed them."""
    for rule in rules:
        is_about = rule.pattern.tool.lower().startswith(f"mcp__{source.name}__".lower())
        is_due = is_about and rule.action != "allow" and not rule.is_checked
        if is_due and getattr(source, "state", "") == "connected":
            _check_tool(rule, [tool.name for tool in source.list_tools()])


def _check_tool(rule: Rule, tools: Collection[str]) -> None:
    name = rule.pattern.tool
    if any(fnmatchcase(tool.lower(), name.lower()) for tool in tools):
        return
    # The prefix that a server's tools share would make any two of them look alike.
    by_last_part = {tool.rpartition("__")[2]: tool for tool in tools}
    near = by_last_part.get(nearest(name.rpartition("__")[2], by_last_part) or "")
    otherwise = f"For a tool that only other sessions have, write tool({name})."
    if right := rule_syntax.rule_meant_by(name) or near:
        raise _mistake(rule, f"No tool has that name. Did you mean {right}? {otherwise}")
    _doubt(
        rule,
        f"No tool here has that name. For a function write python(fn:{name}), for a command "
        f"python(sh:{name}), and for a path write({name}). {otherwise}",
    )


def _check_server(rule: Rule, tools: Collection[str], servers: Collection[str]) -> None:
    name = rule.pattern.tool.lower()
    if not re.match(r"mcp(__|_?\*)", name):
        _check_tool(rule, tools)
        return
    server = name.split("__")[1] if "__" in name else "*"
    if not servers or any(fnmatchcase(one.lower(), server) for one in servers):
        return
    otherwise = f"For a server that only other sessions have, write tool({name})."
    if near := nearest(server, servers):
        right = name.replace(f"__{server}", f"__{near}", 1)
        raise _mistake(rule, f"No MCP server has that name. Did you mean {right}? {otherwise}")
    _doubt(rule, f"The MCP servers here are {', '.join(servers)}. {otherwise}")


def _check_command(rule: Rule, command: str) -> None:
    import shutil

    from .._analysis.values import table

    if found := re.search(r" (\|\|?|&&|>>?) |; ", command):
        advice = f"Rules see one command at a time, never {found[0].strip()}."
        raise _mistake(rule, f"{advice} Write python(sh:{command[: found.start()]}).")
    program = command.split()[0].removesuffix("*").lower()
    if re.fullmatch(r"[!-].+|[a-z]{2,}:[a-z]\w*", program) and not program.startswith("sh:"):
        raise _mistake(rule, "Start with a program's name and a space, as in python(sh:git push).")
    if command.endswith(" .*") and not command.startswith("^"):
        right = command.removesuffix(".*")
        advice = f"A command is a glob. Write {right}* for any, or {right}.?* for hidden files."
        raise _mistake(rule, advice)
    _check_subcommand(rule, program, "".join(command.lower().split()[1:2]).removesuffix("*"))
    known = {name.partition(".")[0] for name in table("commands")}
    if re.fullmatch("[a-z]{3,}", program) and program not in known and not shutil.which(program):
        whole = [
            name.replace(".", " ") for name in table("commands") if name.endswith(f".{program}")
        ]
        if near := whole[0] if whole else nearest(program, known, cutoff=1):
            _misspelt(rule, program, near, f"There is no program {program}. Did you mean {near}?")


def _check_subcommand(rule: Rule, program: str, typed: str) -> None:
    from .._analysis.values import table

    names = (name.partition(".") for name in table("commands"))
    near = nearest(typed, [verb for owner, _, verb in names if verb and owner == program], cutoff=1)
    if near and near != typed:
        _misspelt(rule, typed, near, f"Did you mean {program} {near}?")


def _check_variable(rule: Rule, name: str, variables: Collection[str]) -> None:
    if near := nearly(name, [one for one in variables if abs(len(one) - len(name)) <= 1]):
        _misspelt(rule, name, near, f"There is no variable {name}. Did you mean {near}?")


def _check_path(rule: Rule, pattern: str, project: str, variables: Collection[str]) -> None:
    readings(pattern, project)  # settles them, before any code has run
    if os.path.lexists(os.path.join(project, pattern)):
        return
    if pattern.startswith("!"):
        raise _mistake(rule, "A path cannot be negated with !. Name the paths to protect.")
    if re.search(r"^\^|\$$|(^|/)\.\*/\.\w+$", pattern):  # a backslash has become a slash
        raise _mistake(rule, _NO_REGEX)
    may_be_regex = re.search(rf"\w/\.[*+]|^\.\*\.({_DATA_SUFFIXES.replace(' ', '|')}|py)$", pattern)
    if may_be_regex and not glob.glob(pattern, root_dir=project):
        raise _mistake(rule, f"{_NO_REGEX} For hidden files that are yet to come, write .?*.")
    if re.search(r"(^|/)(%|\.\.\.)(/|$)|\s#\s", pattern):
        raise _mistake(rule, "A path is a glob, such as data/**/*.csv, and takes no comment.")
    if re.match(r"\$\{?\w|%\w+%|<\w+>", pattern):
        raise _mistake(rule, "Variables are not filled in. Start at the project's root or ~/.")
    if pattern.lower() in _MEANT_AS_ALL.split():
        raise _mistake(rule, f"For every file write **, and for a folder {pattern}/.")
    if pattern in variables and rule.pattern.tool != "read":
        _doubt(rule, f"For the variable write python(var:{pattern}), and for a path {pattern}/.")
    _check_missing(rule, pattern, project)
    _check_inner_folder(rule, pattern, project)
    _check_suffix(rule, pattern)


def _check_suffix(rule: Rule, pattern: str) -> None:
    """Refuse a type of file that is a common one with letters swapped, or that lacks its `*.`."""
    suffix = pattern.rpartition("*.")[2].lower()
    near = nearest(suffix, _DATA_SUFFIXES.split(), cutoff=1)  # the same, or with letters swapped
    if near and suffix == pattern.lower():
        advice = f"For that type of file, write *.{near}, and for a folder {pattern}/."
        raise _mistake(rule, advice)
    if near and near != suffix:
        _misspelt(rule, suffix, near, f"Did you mean *.{near}?")


def _check_missing(rule: Rule, pattern: str, project: str) -> None:
    """Point out a path that does not exist but nearly does, which is likely a slip."""
    folder, part = first_missing(pattern, project)
    if not part:
        return
    names, fixed = listing(folder), split_at_wildcard(pattern)[0].rstrip("/")
    below = f"/{fixed}/".partition(f"/{part}/")[2]
    with_suffix = (f"{part}.{suffix}" for suffix in _DATA_SUFFIXES.split())
    near = nearly(part, names) or next((name for name in with_suffix if name in names), None)
    if near:
        advice = f"There is no {part} in {folder}. Did you mean {near}?"
        corrected = os.path.join(folder, near, below).rstrip("/\\")
        is_same_kind = bool(below) or os.path.isdir(corrected)
        lacks_suffix = pattern.endswith(part) and near.startswith(f"{part}.")
        is_sure = (is_same_kind or lacks_suffix) and os.path.lexists(corrected)
        if is_sure and "/" in fixed and part[0] != ".":
            raise _wrong_name(rule, part, advice)
        if corrected_path(pattern, project) != pattern:
            advice += f" It covers that too. If it should not, write {part}* in it."
        _misspelt(rule, part, near, advice)
    elif " " in part and names.issuperset(part.split()):
        raise _mistake(rule, "Put commas between paths.")
    elif folder == project and part == os.path.basename(project) and "/" in fixed:
        advice = f"A path starts inside the project, so leave out {part}/."
        raise _wrong_name(rule, part, advice)
    elif near := _sharing_words(part, names):
        _doubt(rule, f"There is no {part} in {folder}. Did you mean {near}?")
    elif below := below.rstrip("/"):
        _check_misplaced(rule, fixed, project, folder, part, below)


def _sharing_words(name: str, known: Collection[str]) -> str | None:
    """Return a known name that is this one with words added or left out, as raw is raw_data."""

    def words(text: str) -> set[str]:
        return set(re.split(r"[ _-]", text.lower()))

    for other in sorted(known):
        is_within = words(name) < words(other) or words(other) < words(name)
        if is_within and all(map(str.isalpha, words(name) ^ words(other))):
            return other
    return None


def _check_misplaced(
    rule: Rule, fixed: str, project: str, folder: str, part: str, below: str
) -> None:
    """Point out a missing path whose end exists below a like folder, or nearer to the root."""
    holders = [one for one in listing(folder) if os.path.lexists(os.path.join(folder, one, below))]
    if near := nearest(part, holders, cutoff=0.7):
        if without_digits(near) != without_digits(part):
            raise _wrong_name(rule, part, f"There is no {part} in {folder}. Did you mean {near}?")
    elif "/" in below or fixed.startswith("../"):
        rest = re.sub(r"^(\.\./)+", "", fixed) if fixed.startswith("../") else below
        if os.path.lexists(os.path.join(project, rest)):
            _doubt(rule, f"A path starts at the project's root, {project}. Did you mean {rest}?")


def _check_inner_folder(rule: Rule, pattern: str, project: str) -> None:
    """Point out a folder after `**/` whose name is a slip for one in the top two levels."""
    if found := re.match(r"\*\*/([\w .-]+)/", pattern):
        paths = (glob.iglob("*/" * depth, root_dir=project) for depth in (1, 2))
        names = {os.path.basename(path[:-1]) for path in chain(*paths)}
        if near := nearly(found[1], names):
            _misspelt(rule, found[1], near, f"There is no folder {found[1]}. Did you mean {near}?")


def _misspelt(rule: Rule, name: str, near: str, advice: str) -> None:
    """Refuse a name that has the very letters of a known one, and warn of one that is alike."""
    letters = [sorted(re.sub(r"(?<=.)_(?=.)", "", one.lower())) for one in (name, near)]
    if letters[0] == letters[1]:
        raise _wrong_name(rule, name, advice)
    _doubt(rule, advice)


def _check_function(rule: Rule, name: str, variables: Collection[str]) -> None:
    from .._analysis.values import table

    owner, _, last = name.rpartition(".")
    if name in sys.modules or name in sys.stdlib_module_names or name in variables:
        return
    listed = {one.rpartition(".")[2] for one in (*table("functions"), *table("methods"))}
    module = sys.modules.get(owner)
    known = set(dir(module)) if type(module) is ModuleType else listed
    if name not in (*known, *OUR_NAMES.split()) and name in table("commands"):
        _doubt(rule, f"For the command, write python(sh:{name}).")
        return
    if last == "*" and TABLE_CLASS.fullmatch(owner):
        raise _mistake(rule, "Name the methods, as in fn:to_*,drop, or use python(var:NAME).")
    is_known = owner in sys.modules or owner in variables or owner in sys.stdlib_module_names
    if not is_known and (package := nearest(owner, sys.stdlib_module_names, cutoff=0.9)):
        _doubt(rule, f"Did you mean {package}.{last}?")
    if "*" in last:
        return
    if owner in sys.modules and last in listed - known and name not in table("functions"):
        raise _mistake(rule, f"{owner} has no {last}. Write python(fn:{last}).")
    near = nearest(last, known, cutoff=0.82)
    if near and near.lower() != last.lower() and "*" not in near:
        _misspelt(rule, last, near, f"Did you mean {name.removesuffix(last)}{near}?")


def _mistake(rule: Rule, advice: str) -> ConfigError:
    return ConfigError(f"Nothing was run, because {rule} would protect nothing. {advice}")


def _wrong_name(rule: Rule, name: str, advice: str) -> ConfigError:
    return _mistake(rule, f"{advice} If the rule is right, write {name}* in it.")


def _doubt(rule: Rule, advice: str) -> None:
    warn_once(f"Check {rule}, which may be mistaken. {advice}")
