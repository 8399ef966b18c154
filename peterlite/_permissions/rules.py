"""Permission rules, written `tool` or `tool(what)`, and which effects of a call they cover."""

from __future__ import annotations

import copy
import functools
import glob
import os
import re
import sys
from collections.abc import Callable, Collection, Iterable
from fnmatch import fnmatchcase
from itertools import chain
from types import ModuleType
from typing import Any, NamedTuple

from .._core.errors import ConfigError, choose, expect
from .._core.extensions import Spec
from .._core.risk import Effect
from .._system import rule_syntax
from .._system.globs import ANYTHING, BELOW, FOLDERS, STAR, matcher, without_braces
from .._system.keys import RULE_ACTIONS
from .._system.misnamed import listing, nearest, warn_once

_CHANGES = ("file_write", "file_delete")
_UNLINK = re.compile(r"os\.remove|((os|(pathlib\.)?Path)?\.)?unlink")  # names for one thing
_TABLE_CLASS = re.compile(r"(\w+\.)?(DataFrame|LazyFrame|Series)")
_LONG_OPTIONS = {"-f": "--force", "-r": "--recursive"}


class Attempt(NamedTuple):
    """A call as rules see it. `in_code` marks a helper that agent code called."""

    tool: str
    effects: tuple[Effect, ...]
    project: str
    in_code: bool = False


class Pattern(NamedTuple):
    """A rule's text, parsed. Without a `kind` it names a tool."""

    tool: str
    kind: str = ""  # "", "tool", "path", "level<=", "level>=", or one of CODE_KINDS
    values: tuple[str, ...] = ()
    other_paths: tuple[str, ...] = ()  # what else the values may mean; only for strict matching

    def covers(self, effect: Effect, attempt: Attempt, *, strict: bool) -> bool:
        """Tell whether the rule covers an effect. A `strict` one errs on the side of matching."""
        if self.kind == "path":
            return self._covers_path(effect, attempt.project, strict)
        if self.kind == "tool":
            return any(_names_tool(name, attempt, strict) for name in self.values)
        if not self.kind:
            return _names_tool(self.tool, attempt, strict) or (strict and self._is_like(effect))
        if attempt.tool != "python" and not attempt.in_code:
            return False
        if self.kind == "level>=":
            return effect.level >= int(self.values[0])
        if self.kind == "level<=":
            level = max(e.level for e in attempt.effects) if strict else effect.level
            return level <= int(self.values[0])
        if strict and _is_unreadable(effect) and self.kind in ("sh", "category", "secret"):
            return True
        return any(self._covers_value(effect, value, strict) for value in self.values)

    def _is_like(self, effect: Effect) -> bool:
        """Tell whether the effect is what this tool does, though something else does it."""
        if self.tool.lower() == "write" or self.tool == "Edit":  # in Claude Code, every change
            return effect.category in _CHANGES or (bool(effect.path) and _changes_files(effect))
        if self.tool.lower() == "read":
            return bool(effect.path) and not _changes_files(effect)
        if self.tool.lower() == "sql":
            return bool(effect.sql)
        if self.tool.lower() in ("sh", *rule_syntax.SHELL_TOOLS):
            return bool(effect.command)
        if self.tool in _OUR_NAMES.split() or "*" in self.tool:
            return False
        # It may be meant for a command or a function. A plain word is too often some method's name.
        is_function = "_" in self.tool and effect.function.rpartition(".")[2] == self.tool
        return is_function or os.path.basename(effect.command.partition(" ")[0]) == self.tool

    def _covers_path(self, effect: Effect, project: str, strict: bool) -> bool:
        if _is_unreadable(effect):
            return strict
        if _changes_files(effect) == (self.tool == "read"):
            return False
        if effect.path == "*":  # any file
            return strict
        if not os.path.isabs(effect.path):
            return False
        path = effect.path.removesuffix(f"{os.sep}**")  # a search reads all that is below
        whole_tree = path != effect.path or effect.category in ("file_delete", "critical")
        return any(
            path_matches(pattern, path, project, strict=strict, whole_tree=whole_tree)
            for pattern in (self.values + self.other_paths if strict else self.values)
        )

    def _covers_value(self, effect: Effect, value: str, strict: bool) -> bool:
        if self.kind == "category":
            is_delete = strict and effect.alarm == "delete_outside"  # which may be critical
            return effect.category == value or (is_delete and value == "file_delete")
        if self.kind == "var":
            return effect.category == "object_write" and _fits(effect.name or ".", value, strict)
        if self.kind == "sql":
            return effect.sql == value or (strict and effect.sql == "*")  # computed
        if self.kind == "secret":
            any_secret = strict and effect.secret == "*"
            return any_secret or (bool(effect.secret) and _fits(effect.secret, value, strict))
        if self.kind == "sh":
            return bool(effect.command) and _names_command(value, effect.command, strict)
        return bool(effect.function) and _names_function(value, effect.function, strict)


def _fits(text: str, pattern: str, strict: bool) -> bool:
    return fnmatchcase(text.lower(), pattern.lower()) if strict else fnmatchcase(text, pattern)


def _is_unreadable(effect: Effect) -> bool:
    """Tell whether an effect stands for a shell command that could do anything."""
    return effect.category == "dynamic" and effect.path == "*"


def _changes_files(effect: Effect) -> bool:
    return effect.category in (*_CHANGES, "critical", "control") or _is_unreadable(effect)


def _names_tool(name: str, attempt: Attempt, strict: bool) -> bool:
    if name.lower() in ("python", *rule_syntax.FILE_TOOLS) and attempt.tool == name.lower():
        return True
    on_server = name.lower().startswith("mcp__") and _fits(attempt.tool, f"{name}__*", strict)
    in_python = attempt.in_code and name.lower() == "python"
    return on_server or in_python or _fits(attempt.tool, name, strict)


def _names_command(pattern: str, command: str, strict: bool) -> bool:
    if not strict:
        return fnmatchcase(command, pattern) or fnmatchcase(command, pattern.removesuffix(" *"))
    path, _, rest = command.partition(" ")
    program = os.path.basename(path)
    unversioned = re.sub(r"^(python|pip)[\d.]+$", r"\1", program)
    bare = f"{program} {rest}".strip()
    tidied = re.sub(r"(?<= )\./(?=\S)|(?<=\w)/(?= |$)", "", bare)  # ./raw/ is raw
    commands = (command, bare, f"{unversioned} {rest}".strip(), tidied)
    for one in _commands_meant(pattern):
        # A command's words have lost their quotes.
        plain = re.sub(r"[\"']", "", one).strip().removesuffix(":*").removesuffix(" *")
        # In a glob, `.*` after a space or a slash stands for hidden files.
        anything = r"\.[*+]" if plain.startswith("^") else r"(?<=\w)\.[*+]"
        from_regex = re.sub(anything, "*", plain.strip("^$"))
        by_name = re.sub(r"^/\S*/", "", from_regex)  # /bin/rm is rm
        for wanted in (one, plain, f"{plain} *", from_regex, by_name, f"{by_name} *"):
            if any(_fits(spelled, wanted, strict) for spelled in commands):
                return True
        if _has_options(plain, bare) or _has_options(plain, tidied):
            return True
    return False


def _commands_meant(pattern: str) -> list[str]:
    """List the commands that a pattern may stand for, as a list or a line of a usage message."""
    listed = [one.strip(" []").removeprefix("sh:") for one in re.split("[,|]", pattern)]
    program, has_subcommand, _ = listed[0].partition(" ")
    if has_subcommand:  # git commit, push
        listed += [f"{program} {one}" for one in listed[1:] if one]
    general = re.sub(r" (\.\.\.|…|<[^<>]+>|\[[\w .-]+\])(?= |$)", "", pattern)
    listed.append(re.sub(r"^(git (?:push|pull|fetch)) (?=\w)", r"\1 * ", general))  # any remote
    return list(filter(None, [pattern, *listed, *without_braces(general)]))


def _has_options(pattern: str, command: str) -> bool:
    """Tell whether a command fits a pattern that has options, if their order does not count."""
    wanted, options = _words_and_options(pattern)
    if not options:
        return False
    if " " not in wanted:  # the program's own, and not those of a script or a subcommand
        command = re.split(r" (?!-)", command)[0]
    words, given = _words_and_options(command)
    has_all = all(any(fnmatchcase(one, option) for one in given) for option in options)
    return has_all and _fits(f"{words} ", f"{wanted} *", strict=True)


def _words_and_options(command: str) -> tuple[str, list[str]]:
    """Split off a command's options, with `-rf` as `-r` and `-f`."""
    words, options = [], []
    for word in command.split():
        if re.fullmatch(r"-[A-Za-z]{1,3}\*?", word):  # a longer one may be a word, as in find
            options += [f"-{letter}" for letter in word.strip("-*")]
        elif word.startswith("-"):
            options.append(word)
        else:
            words.append(word)
    return " ".join(words), [_LONG_OPTIONS.get(option, option) for option in options]


def _names_function(pattern: str, function: str, strict: bool) -> bool:
    if strict and _UNLINK.fullmatch(pattern) and _UNLINK.fullmatch(function):
        return True
    owner, _, name = pattern.rpartition(".")
    if strict and _TABLE_CLASS.fullmatch(owner) and _fits(function, f".{name}", strict):
        return True
    if strict and owner and function.lower() == f".{name.lower()}":
        # A method, of a class not known yet: DataFrame.to_csv or df.to_csv, but not os.remove.
        is_module = owner in sys.modules or owner.partition(".")[0] in sys.stdlib_module_names
        return owner.rpartition(".")[2][:1].isupper() or not is_module
    is_in_module = strict and _fits(function, f"{pattern}.*", strict)
    return is_in_module or _fits(f".{function}", f"*.{pattern.lstrip('.')}", strict)


class Rule(Spec):
    """A permission rule. `action` is allow, ask or deny, and `origin` says where it is from.

    A rule that denies or asks goes on covering paths in the `project` in which it was given.
    """

    is_checked = False  # for mistakes, with the tools of the session that first had it

    def __init__(
        self, action: str, text: str, origin: str, why: str = "", *, project: str = ""
    ) -> None:
        self.action, self.text, self.origin, self.why = action, text, origin, why
        self.pattern, self.project = parse(text), project

    def covers(self, effect: Effect, attempt: Attempt) -> bool:
        """Tell whether the rule covers one effect of a call."""
        if self.action == "allow":
            return self.pattern.covers(effect, attempt, strict=False)
        attempts = [attempt]
        if self.project not in ("", attempt.project):
            attempts.append(attempt._replace(project=self.project))
        if effect.tool:
            attempts.append(attempt._replace(tool=effect.tool))
        return any(self.pattern.covers(effect, one, strict=True) for one in attempts)

    def as_checked(self) -> Rule:
        """Return a copy for a session that may lack the tools that the rule names."""
        rule = copy.copy(self)
        rule.is_checked = True
        return rule

    def __str__(self) -> str:
        return f"the {self.action} rule {self.text} ({self.origin})"


def parse(text: str) -> Pattern:
    """Read a rule, or raise a UsageError that shows how it is spelled."""
    tool, kind, values = rule_syntax.read_rule(text)
    return Pattern(
        tool, kind, values, rule_syntax.other_paths(text, values) if kind == "path" else ()
    )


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
    return {name: [text for effect, text, _ in in_force if effect == name] for name in RULE_ACTIONS}


_WILD = re.compile(r"[*?\[]")
_PIECES = re.compile(r"\*\*/|/\*\*$|\*\*|\*|\?|\[!?[\w.-]+\]|.", re.DOTALL)
_MEANINGS = {"**/": FOLDERS, "/**": BELOW, "**": ANYTHING, "*": STAR, "?": "[^/]"}
_OTHER_SUFFIX = {".yml": ".yaml", ".yaml": ".yml", ".xls": ".xlsx", ".jpg": ".jpeg"}
_IGNORES_CASE = sys.platform in ("win32", "darwin")
_MOST_SEARCHED = 20_000  # names below a folder, after which it counts as holding a match


def path_matches(pattern: str, path: str, project: str, *, strict: bool, whole_tree: bool) -> bool:
    """Tell whether `path`, or a folder above it, fits the pattern.

    A `strict` rule, one that denies or asks, reaches further: it ignores letter case, a pattern
    tied to no folder holds outside the project too, and with `whole_tree` a folder fits if
    something in it does.
    """
    pattern, path = _slashed(os.path.expanduser(pattern)), _slashed(path)
    for reading in _readings(pattern, project) if strict else [_anywhere(pattern)]:
        base, rest = _split_at_wildcard(reading)
        if strict and reading.startswith("**"):
            bases, tail = {""}, rest
        else:
            # The folder may be a link: what it leads to is covered, and so is the link itself.
            written = os.path.join(project, base)
            places = (os.path.realpath(written), os.path.normpath(written))
            bases, tail = {_slashed(one).rstrip("/") for one in places}, f"/{rest}" if rest else ""
        for base in bases:
            fits = _matcher(tail, base, strict)
            if fits(path):
                return True
            if strict and whole_tree:
                if _matcher("", path.rstrip("/"), strict)(base):
                    return True
                if _matcher("", base, strict)(path) and _holds(path, fits):
                    return True
    return False


def escaped_path(path: str) -> str:
    """Return a pattern for this path, in which no character has a special meaning."""
    return re.sub(r"""[][*(){},;|\\"'`]""", "?", _slashed(path))


def _readings(pattern: str, project: str) -> list[str]:
    """List all that the pattern may have been meant to say."""
    found = [pattern, re.sub(r"[][]", "?", pattern), re.sub(r" */ *", "/", pattern)]
    found.append(_corrected(pattern, project))
    stem, suffix = os.path.splitext(pattern)
    found.append(stem + _OTHER_SUFFIX.get(suffix, suffix))
    words = [word for word in pattern.split() if word not in ("and", "or")]
    if all(re.search(r"\w", word) and re.search(r"[/*.]", word) for word in words):
        found += words  # a list with only spaces between its paths
    if re.fullmatch(r"\.(?!env$|git$)\w{1,7}", pattern):
        found.append(f"*{pattern}")  # .csv
    if pattern.startswith("/") and not os.path.exists("/" + pattern.split("/")[1]):
        found.append(f".{pattern}")  # as in .gitignore
    top = re.match(r"(\w[\w .-]*)/.", pattern)
    if top and _was_absent(os.path.join(project, top[1])):
        # raw/** for data/raw/**. Any deeper, it could reach into a virtual environment's packages.
        found += [f"{'*/' * depth}{pattern}" for depth in (1, 2, 3)]
    found += [f"./{one}" for one in found if "/" not in one.rstrip("/")]
    return [_anywhere(one) for one in dict.fromkeys(found)]


@functools.cache
def _was_absent(path: str) -> bool:
    """Tell whether a path was absent when first looked for. Making it must loosen no rule."""
    return not os.path.lexists(path)


@functools.cache
def _corrected(pattern: str, project: str) -> str:
    """Return the pattern with its first name that does not exist replaced by a like one, if any."""
    folder, part = _first_missing(pattern, project)
    # Short names are alike by chance, and so are .env and .venv.
    if len(part) <= 3 or part[0] == ".":
        return pattern
    suffix = os.path.splitext(part)[1]
    near = _nearly(part, [one for one in listing(folder) if os.path.splitext(one)[1] == suffix])
    near = near and nearest(part, [near], cutoff=1 - 2.1 / len(part + near))  # one letter differs
    return f"/{pattern}/".replace(f"/{part}/", f"/{near}/", 1)[1:-1] if near else pattern


def _first_missing(pattern: str, project: str) -> tuple[str, str]:
    """Return the pattern's last folder that exists, and the name that is not in it, or ""."""
    folder = project
    for part in map(str.strip, os.path.expanduser(pattern).split("/")):
        if _WILD.search(part):
            break
        if not os.path.lexists(os.path.join(folder, part)):
            return folder, part
        folder = os.path.join(folder, part or "/")
    return folder, ""


def _anywhere(pattern: str) -> str:
    """Make a pattern with no folder in it fit at any depth."""
    is_bare = "/" not in pattern.rstrip("/") and pattern not in (".", "..", "/")
    return f"**/{pattern}" if is_bare else pattern


def _split_at_wildcard(pattern: str) -> tuple[str, str]:
    """Split a pattern into the folders before its first wildcard, and the rest."""
    parts = pattern.rstrip("/").split("/")
    fixed = next((place for place, part in enumerate(parts) if _WILD.search(part)), len(parts))
    return "".join(f"{part}/" for part in parts[:fixed]), "/".join(parts[fixed:])


def _holds(folder: str, fits: Callable[[str], object]) -> bool:
    searched = 0
    for parent, folders, files in os.walk(folder) if not os.path.islink(folder) else ():
        searched += len(folders) + len(files)
        paths = (_slashed(os.path.join(parent, name)) for name in (*folders, *files))
        if searched > _MOST_SEARCHED or any(map(fits, paths)):
            return True
    return False


@functools.lru_cache(maxsize=512)
def _matcher(pattern: str, base: str, strict: bool) -> Callable[[str], object]:
    pieces = (
        _MEANINGS.get(piece) or (re.escape(piece) if len(piece) == 1 else _one_of(piece))
        for piece in _PIECES.findall(re.sub(r"(\*\*/)+|(\*\*)\*+", r"\1\2", pattern))
    )
    flags = re.IGNORECASE if strict or _IGNORES_CASE else 0
    return matcher([re.escape(base), *pieces, BELOW], flags)


def _one_of(piece: str) -> str:
    try:
        return re.compile(piece.replace("[!", "[^/").replace("--", "-")).pattern
    except re.error:  # a range that runs backwards
        return re.escape(piece)


def _slashed(path: str) -> str:
    return path.replace(os.sep, "/")


# What a rule can name in any session: the built-in tools, and the helpers that meet the gate.
_OUR_NAMES = "python read write edit ask skill grep find ls sh script bg sql app plot help search"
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
            _check_tool(rule, [*_OUR_NAMES.split(), *rule_syntax.SHELL_TOOLS, *tools])
        for value in values:
            if kind == "path":
                is_found_there = rule.project and not _first_missing(value, rule.project)[1]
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
    server = [*name.split("__"), "*"][1]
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
    if near := _nearly(name, [one for one in variables if abs(len(one) - len(name)) <= 1]):
        _misspelt(rule, name, near, f"There is no variable {name}. Did you mean {near}?")


def _check_path(rule: Rule, pattern: str, project: str, variables: Collection[str]) -> None:
    _readings(pattern, project)  # settles them, before any code has run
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
    folder, part = _first_missing(pattern, project)
    if not part:
        return
    names, fixed = listing(folder), _split_at_wildcard(pattern)[0].rstrip("/")
    below = f"/{fixed}/".partition(f"/{part}/")[2]
    with_suffix = (f"{part}.{suffix}" for suffix in _DATA_SUFFIXES.split())
    near = _nearly(part, names) or next((name for name in with_suffix if name in names), None)
    if near:
        advice = f"There is no {part} in {folder}. Did you mean {near}?"
        corrected = os.path.join(folder, near, below).rstrip("/\\")
        is_same_kind = bool(below) or os.path.isdir(corrected)
        lacks_suffix = pattern.endswith(part) and near.startswith(f"{part}.")
        is_sure = (is_same_kind or lacks_suffix) and os.path.lexists(corrected)
        if is_sure and "/" in fixed and part[0] != ".":
            raise _wrong_name(rule, part, advice)
        if _corrected(pattern, project) != pattern:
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
        if _without_digits(near) != _without_digits(part):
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
        if near := _nearly(found[1], names):
            _misspelt(rule, found[1], near, f"There is no folder {found[1]}. Did you mean {near}?")


def _misspelt(rule: Rule, name: str, near: str, advice: str) -> None:
    """Refuse a name that has the very letters of a known one, and warn of one that is alike."""
    letters = [sorted(re.sub(r"(?<=.)_(?=.)", "", one.lower())) for one in (name, near)]
    if letters[0] == letters[1]:
        raise _wrong_name(rule, name, advice)
    _doubt(rule, advice)


def _nearly(name: str, known: Collection[str]) -> str | None:
    """Return the known name that `name` is likely a slip for."""
    near = nearest(name, known, cutoff=0.65 if len(name) == 3 else 0.8)
    return near if near and _without_digits(near) != _without_digits(name) else None


def _without_digits(name: str) -> str:
    """Fold a name for comparison. Names that differ in a number, as years do, are meant to."""
    return re.sub(r"\d", "", name.lower())


def _check_function(rule: Rule, name: str, variables: Collection[str]) -> None:
    from .._analysis.values import table

    owner, _, last = name.rpartition(".")
    if name in sys.modules or name in sys.stdlib_module_names or name in variables:
        return
    listed = {one.rpartition(".")[2] for one in (*table("functions"), *table("methods"))}
    module = sys.modules.get(owner)
    known = set(dir(module)) if type(module) is ModuleType else listed
    if name not in (*known, *_OUR_NAMES.split()) and name in table("commands"):
        _doubt(rule, f"For the command, write python(sh:{name}).")
        return
    if last == "*" and _TABLE_CLASS.fullmatch(owner):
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
