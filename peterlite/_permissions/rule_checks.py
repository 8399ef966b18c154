"""Find deny and ask rules that are well formed and yet would protect nothing.

Only a run can tell, since it takes the run's tools and the project's files.
"""

from __future__ import annotations

import glob
import os
import re
import sys
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from types import ModuleType
from typing import Any

from .._core.errors import ConfigError
from .._system import rule_syntax
from .._system.misnamed import listing, nearest, warn_once
from .rules import Rule

# What a rule can name in any session: the built-in tools, and the helpers that meet the gate.
_OUR_NAMES = "python read write edit ask skill grep find ls sh script bg sql app plot help search"


def check_rules(
    rules: Iterable[Rule], tools: Collection[str], servers: Collection[str], project: str
) -> None:
    """Raise a ConfigError for a rule that is surely mistaken, and warn of one that may be."""
    for rule in rules:
        if rule.action == "allow":
            continue
        name, kind, values, _ = rule.pattern
        if not kind and name.lower().startswith("mcp"):
            _check_server(rule, tools, servers)
        elif not kind:
            _check_tool(rule, [*_OUR_NAMES.split(), *rule_syntax.SHELL_TOOLS, *tools])
        for value in values:
            if kind == "path":
                _check_path(rule, value, project)
            elif kind == "fn":
                _check_function(rule, value)
            elif kind == "sh" and (found := re.search(r" (\|\|?|&&|>>?) |; ", value)):
                advice = f"Rules see one command at a time, never {found[0].strip()}."
                raise _mistake(rule, f"{advice} Write python(sh:{value[: found.start()]}).")


def check_server_tools(rules: Iterable[Rule], source: Any) -> None:
    """Check the rules about an MCP server's tools, if it is connected and so has listed them."""
    for rule in rules:
        is_about = rule.pattern.tool.lower().startswith(f"mcp__{source.name}__".lower())
        if is_about and rule.action != "allow" and getattr(source, "state", "") == "connected":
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
    server = [*name.split("__"), "*"][1]
    if not servers or any(fnmatchcase(one.lower(), server) for one in servers):
        return
    otherwise = f"For a server that only other sessions have, write tool({name})."
    if near := nearest(server, servers):
        right = name.replace(f"__{server}", f"__{near}", 1)
        raise _mistake(rule, f"No MCP server has that name. Did you mean {right}? {otherwise}")
    _doubt(rule, f"The MCP servers here are {', '.join(servers)}. {otherwise}")


def _check_path(rule: Rule, pattern: str, project: str) -> None:
    if pattern.startswith("!"):
        raise _mistake(rule, "A path cannot be negated with !. Name the paths to protect.")
    if re.search(r"^\^|\w/\.[*+]|\.\*/?\.\w|\$$", pattern):
        _doubt(rule, "A path is a glob, such as data/**/*.csv, and not a regular expression.")
    elif re.match(r"\$\{?\w|%\w+%", pattern):
        _doubt(rule, "Variables are not filled in. Start at the project's root, or with ~/.")
    else:
        _check_folders(rule, pattern, project)


def _check_folders(rule: Rule, pattern: str, project: str) -> None:
    """Warn of a path that does not exist but nearly does, which is likely a slip."""
    folder = project
    for part in map(str.strip, os.path.expanduser(pattern).split("/")):
        if re.search(r"[*?\[]", part):
            return
        if not os.path.lexists(os.path.join(folder, part)):
            near = nearest(part, listing(folder))
            # Names that differ in their numbers, as years do, are meant to differ.
            if near and re.sub(r"\d", "", near.lower()) != re.sub(r"\d", "", part.lower()):
                _doubt(rule, f"There is no {part} in {folder}. Did you mean {near}?")
            elif " " in part and listing(folder).issuperset(part.split()):
                _doubt(rule, "Put commas between paths.")
            elif part == os.path.basename(project) and folder == project:
                _doubt(rule, f"A path starts inside the project, so leave out {part}/.")
            elif folder == project and "/" in pattern.rstrip("/"):
                for deeper in glob.glob(f"*/{glob.escape(part)}", root_dir=project)[:1]:
                    _doubt(rule, f"A path starts at the project's root. Did you mean {deeper}?")
            return
        folder = os.path.join(folder, part or "/")


def _check_function(rule: Rule, name: str) -> None:
    from .._analysis.values import table

    owner, _, last = name.rpartition(".")
    if type(module := sys.modules.get(owner)) is ModuleType:
        known = set(vars(module))
    else:
        known = {one.rpartition(".")[2] for one in (*table("functions"), *table("methods"))}
    near = nearest(last, known, cutoff=0.82) if "*" not in last else None
    if near and near.lower() != last.lower() and "*" not in near:
        _doubt(rule, f"Did you mean {name.removesuffix(last)}{near}?")


def _mistake(rule: Rule, advice: str) -> ConfigError:
    return ConfigError(f"Nothing was run, because {rule} would protect nothing. {advice}")


def _doubt(rule: Rule, advice: str) -> None:
    warn_once(f"Check {rule}, which may protect nothing. {advice}")
