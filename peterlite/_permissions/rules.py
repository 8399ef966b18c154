"""Permission rules, written `tool` or `tool(what)`, and which effects of a call they cover."""

from __future__ import annotations

import copy
import functools
import os
import re
import sys
from collections.abc import Callable, Collection, Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple

from .._core.errors import choose, expect
from .._core.extensions import Spec
from .._core.risk import Effect
from .._system import rule_syntax
from .._system.globs import ANYTHING, BELOW, FOLDERS, STAR, matcher, without_braces
from .._system.misnamed import listing, nearest
from .._system.settings_schema import RULE_ACTIONS

_CHANGES = ("file_write", "file_delete")
_UNLINK = re.compile(r"os\.remove|((os|(pathlib\.)?Path)?\.)?unlink")  # names for one thing
TABLE_CLASS = re.compile(r"(\w+\.)?(DataFrame|LazyFrame|Series)")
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
        if self.tool in OUR_NAMES.split() or "*" in self.tool:
            return False
        # It may be meant for a command or a function. A plain word is too often some method's name.
        is_function = "_" in self.tool and effect.function.rpartition(".")[2] == self.tool
        return is_function or os.path.basename(effect.command.partition(" ")[0]) == self.tool

    def _covers_path(self, effect: Effect, project: str, strict: bool) -> bool:
        if _is_unreadable(effect):
            return strict
        is_about_changes = self.tool != "read"
        if _changes_files(effect) != is_about_changes:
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
    if strict and TABLE_CLASS.fullmatch(owner) and _fits(function, f".{name}", strict):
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

    def may_quote(self, effect: Effect) -> bool:
        """Tell whether a refusal by this rule may say what the effect does."""
        return True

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
    for reading in readings(pattern, project) if strict else [_anywhere(pattern)]:
        base, rest = split_at_wildcard(reading)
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


def readings(pattern: str, project: str) -> list[str]:
    """List all that the pattern may have been meant to say."""
    found = [pattern, re.sub(r"[][]", "?", pattern), re.sub(r" */ *", "/", pattern)]
    found.append(corrected_path(pattern, project))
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
def corrected_path(pattern: str, project: str) -> str:
    """Return the pattern with its first name that does not exist replaced by a like one, if any."""
    folder, part = first_missing(pattern, project)
    # Short names are alike by chance, and so are .env and .venv.
    if len(part) <= 3 or part[0] == ".":
        return pattern
    suffix = os.path.splitext(part)[1]
    near = nearly(part, [one for one in listing(folder) if os.path.splitext(one)[1] == suffix])
    near = near and nearest(part, [near], cutoff=1 - 2.1 / len(part + near))  # one letter differs
    return f"/{pattern}/".replace(f"/{part}/", f"/{near}/", 1)[1:-1] if near else pattern


def first_missing(pattern: str, project: str) -> tuple[str, str]:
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


def split_at_wildcard(pattern: str) -> tuple[str, str]:
    """Split a pattern into the folders before its first wildcard, and the rest."""
    parts = pattern.rstrip("/").split("/")
    fixed = next((place for place, part in enumerate(parts) if _WILD.search(part)), len(parts))
    return "".join(f"{part}/" for part in parts[:fixed]), "/".join(parts[fixed:])


def _holds(folder: str, fits: Callable[[str], object]) -> bool:
    searched = 0
    if os.path.islink(folder):
        return False
    for parent, folders, files in os.walk(folder):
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
OUR_NAMES = "python read write edit ask skill grep find ls sh script bg sql app plot help search"


def nearly(name: str, known: Collection[str]) -> str | None:
    """Return the known name that `name` is likely a slip for."""
    near = nearest(name, known, cutoff=0.65 if len(name) == 3 else 0.8)
    return near if near and without_digits(near) != without_digits(name) else None


def without_digits(name: str) -> str:
    """Fold a name for comparison. Names that differ in a number, as years do, are meant to."""
    return re.sub(r"\d", "", name.lower())
