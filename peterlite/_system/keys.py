"""Check what settings and policy files may hold: permission rules, keys and their defaults."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .._core.errors import UsageError, choose, expect, is_number, unknown
from .._core.model import THINKING_LEVELS, Budget
from .._core.risk import CATEGORIES
from .misnamed import nearest

FILE_TOOLS = ("read", "write", "edit")
SHELL_TOOLS = ("bash", "shell", "powershell")  # as other agents call them
CODE_KINDS = ("fn", "var", "category", "sh", "sql", "secret")
# Names that are no tool here, and the rule that says what they mean.
_MEANT = {
    **dict.fromkeys(("webfetch", "websearch", "fetch", "web"), "python(category:network)"),
    **dict.fromkeys(("delete", "remove"), "python(category:file_delete)"),
    **dict.fromkeys(("glob", "grep", "ls", "find", "notebookread"), "read(**)"),
    **dict.fromkeys(("multiedit", "notebookedit"), "write"),
    **{name: f"python(category:{name})" for name in CATEGORIES if name != "read"},
}
_FORM = re.compile(r"([\w*?-]+)\s*(?:\((.*)\))?", re.DOTALL | re.ASCII)
_ITEMS = {
    "fn": r"[\w.*]+",
    "var": r"[\w*]+",
    "sql": "[a-z]+",
    "secret": r"[\w*]+",
    "category": r"\w+",
    "tool": r"[\w*?-]+",
}
_QUOTES = "\"'`\u2018\u2019\u201c\u201d"
_MODULES = {"np": "numpy", "pd": "pandas", "pl": "polars", "plt": "matplotlib.pyplot"}
_SQL_VERBS = "select insert update delete drop create alter truncate replace merge attach pragma"

Parts = tuple[str, str, tuple[str, ...]]  # the tool, the kind of rule, and its values


_EXAMPLES = (
    "Examples: python(level<=1), python(fn:to_csv), python(category:install), "
    "python(sh:git push*), python(sql:select), python(secret:NAME), write(data/raw/**), mcp__*."
)


def read_rule(text: str) -> Parts:
    """Read a rule, or raise a UsageError that shows how it is spelled."""
    expect("A rule", text, isinstance(text, str), "a string")
    try:
        return _split_rule(text)
    except UsageError as problem:
        raise UsageError(f"The rule {text!r} cannot be read. {problem} {_EXAMPLES}") from None


def _split_rule(text: str) -> Parts:
    """Return the parts of a rule, or raise a UsageError that says what to write instead."""
    text = unquoted(text.replace("\xa0", " "))
    if not text.isprintable():
        raise UsageError("It holds a control character, as a backslash can make. Use / in paths.")
    found = _FORM.fullmatch(text)
    if not found:
        raise UsageError(f"Write one rule, as tool or tool(what).{_guess(text)}")
    name, what = found[1], found[2]
    if what is None:
        return _tool_name(name), "", ()
    if not (what := what.strip()) or re.search(r"\)\s*,?\s*\w+\(", what):
        raise UsageError("Write one rule, with something between its brackets.")
    tool = "edit" if name.lower() in ("multiedit", "notebookedit") else name.lower()
    if tool in FILE_TOOLS:
        return tool, "path", _rule_paths(what)
    if tool in (*SHELL_TOOLS, "sh"):
        return "python", "sh", (_rule_command(what),)
    if tool == "tool":
        return "tool", "tool", tuple(map(_tool_name, _values("tool", what)))
    if tool == "python":
        return _code_rule(what)
    if tool in ("delete", "remove", "glob", "grep", "ls", "find"):
        raise UsageError(f"Write {'write' if tool in ('delete', 'remove') else 'read'}({what}).")
    if tool in CODE_KINDS:
        raise UsageError(f"Write python({tool}:{what}).")
    if spelled := rule_meant_by(tool):
        raise UsageError(f"Write {spelled}.")
    raise UsageError(unknown("tool to put (...) after", name, ("python", *FILE_TOOLS, "tool")))


def in_project(text: str, paths: tuple[str, ...]) -> tuple[str, ...]:
    """Return a rule's paths as Claude Code reads them: `Edit(/a)` starts at the project."""
    if unquoted(text)[:1].islower():
        return ()
    return tuple(f".{path}" for path in paths if path.startswith("/") and f"/{path}" not in text)


def rule_meant_by(name: str) -> str | None:
    """Return the rule to write in place of a name that is not one of our tools, if known."""
    return _MEANT.get(name.lower())


def unquoted(text: str) -> str:
    """Return `text` without the spaces and the one pair of quotes around it."""
    found = re.fullmatch(rf"r?[{_QUOTES}]([^{_QUOTES}]*)[{_QUOTES}]", text.strip())
    return (found[1] if found else text).strip()


def _tool_name(name: str) -> str:
    """Return a tool's name as rules match it: an MCP tool has underscores for hyphens."""
    return name.replace("-", "_") if name.lower().startswith("mcp__") else name


def _guess(text: str) -> str:
    """Return a sentence that suggests the rule that malformed text may stand for."""
    if text.count("(") != text.count(")"):
        return " Its brackets do not match."
    if "(" in text:
        return ""
    if found := re.fullmatch(r"(?i)(read|write|edit)[\s:=]+(.+)", text):
        guess = f"{found[1].lower()}({found[2]})"
    elif re.match(rf"(?i)({'|'.join(CODE_KINDS)})\s*:|level\b", text):
        guess = f"python({text})"
    elif re.fullmatch(r"(peter\.)?mcp([.:/][\w*-]+)+", text):
        guess = re.sub(r"[.:/]", "__", text.removeprefix("peter."))
    elif re.fullmatch(r"\w+(\.\w+)+", text):
        guess = f"python(fn:{text}) or write({text})"
    elif " " in text:
        guess = "a list of rules" if "," in text else f"python(sh:{text})"
    else:
        guess = f"write({text}) or read({text})"
    return f" Did you mean {guess}?"


def _code_rule(what: str) -> Parts:
    what = unquoted(what)
    if level := re.fullmatch(r"(?i)level *([<>]=) *([0-4])", what):
        return "python", f"level{level[1]}", (level[2],)
    kind, _, rest = (part.strip() for part in what.partition(":"))
    if kind.lower() not in CODE_KINDS:
        raise UsageError(unknown("kind of rule", kind, (*CODE_KINDS, "level<=N", "level>=N")))
    kind = kind.lower()
    return "python", kind, (_rule_command(rest),) if kind == "sh" else _values(kind, rest)


def _rule_command(what: str) -> str:
    """Return a rule's command pattern. Claude Code writes `git push:*` for any arguments."""
    command = " ".join(re.sub(r":\*$", " *", unquoted(what)).split())
    if not command:
        raise UsageError("'' cannot follow sh:.")
    return command


def _values(kind: str, what: str) -> tuple[str, ...]:
    values = []
    for item in unquoted(what).split(","):
        value = unquoted(item.strip().removeprefix(f"{kind}:"))
        if kind in ("sql", "category"):
            value = value.lower()
        if kind == "fn":
            module, dot, rest = value.removesuffix("()").partition(".")
            value = (_MODULES.get(module, module) if dot else module) + dot + rest
        if not re.fullmatch(_ITEMS[kind], value):
            raise UsageError(f"{value!r} cannot follow {kind}:. Give names, with commas between.")
        if kind == "category":
            choose("category", value, CATEGORIES)
        if kind == "sql" and (verb := nearest(value, _SQL_VERBS.split())) not in (None, value):
            raise UsageError(f"{value!r} is no SQL verb. Did you mean {verb!r}?")
        values.append(value)
    return tuple(values)


def _rule_paths(what: str) -> tuple[str, ...]:
    """Return each path of a list, with its quotes removed and its braces expanded."""
    what = re.sub(r"^(file_)?paths?\s*[:=]\s*", "", what)
    if re.fullmatch(rf"\[\s*[{_QUOTES}].*\]|\[[^][]*[,/][^][]*\]", what):
        what = what[1:-1]
    quoted = rf"r?[{_QUOTES}][^{_QUOTES}]*[{_QUOTES}](?=[\s,;|]|$)"
    paths = []
    for item in re.findall(rf"{quoted}|(?=\S)(?:\{{[^{{}}]*\}}|[^,;|])+", what):
        path = unquoted(item).replace("\\", "/")
        path = re.sub(r"^(\$HOME|\$\{HOME\}|%USERPROFILE%)(?=/|$)", "~", path)
        path = re.sub(r"(?<=.)/{2,}", "/", path)
        if os.name != "nt" and path.startswith("//"):  # Claude Code's absolute path
            path = path[1:]
        paths += _expanded(path) if path else []
    if not paths:
        raise UsageError("Write one rule, with something between its brackets.")
    return tuple(paths)


def _expanded(path: str) -> list[str]:
    """Expand braces: `*.{csv,tsv}` gives `*.csv` and `*.tsv`."""
    paths = [path]
    for braces in re.findall(r"\{[^{}]*,[^{}]*\}", path):
        choices = [choice.strip() for choice in braces[1:-1].split(",")]
        paths = [one.replace(braces, choice, 1) for one in paths for choice in choices]
        if len(paths) > 256:
            raise UsageError("Its braces stand for over 256 paths. Use a *.")
    return paths


Key = tuple[str, ...]  # ("budget", "cost")
Check = Callable[[str, Any], Any]

MODES = ("plan", "manual", "edits", "auto", "yolo")  # strictest first
# Strictest first. Only `schema` also withholds what code prints, so nothing may displace it.
CONTEXTS = ("schema", "none", "names", "summary")
EFFECTS = ("allow", "ask", "deny")
VARIABLES = {"PETERLITE_MODEL": "model", "PETERLITE_MODE": "mode", "PETERLITE_CONTEXT": "context"}
UNLIMITED = float("inf")  # TOML has no None


def _kind(wanted: str, ok: Callable[[Any], object]) -> Check:
    def check(name: str, value: Any) -> Any:
        expect(name, value, bool(ok(value)), wanted)
        return value

    return check


def _form(wanted: str, pattern: str) -> Check:
    def check(name: str, value: Any) -> Any:
        if not (isinstance(value, str) and re.fullmatch(pattern, value)):
            raise UsageError(f"{name} must be {wanted}.")  # the value may be a misplaced key
        return value

    return check


def _one_of(known: tuple[str, ...]) -> Check:
    return lambda name, value: choose(name, value, known)


def _list_of(check: Check) -> Check:
    def check_all(name: str, value: Any) -> tuple[Any, ...]:
        expect(name, value, isinstance(value, list | tuple), 'a list, such as ["a", "b"]')
        items = []
        for item in value:
            try:
                items.append(check(f"Each item of {name}", item))
            except UsageError as error:
                vars(error)["item"] = item  # so that its own line can be named
                raise
        return tuple(items)

    return check_all


_string = _kind("a string", lambda value: isinstance(value, str))
_name = _kind("a name", lambda value: isinstance(value, str) and value.strip())
_amount = _kind("a number from 0 up", lambda value: is_number(value) and value >= 0)
_size = _kind("a finite number from 0 up", lambda v: is_number(v) and 0 <= v < UNLIMITED)
_positive = _kind("a number above 0", lambda value: is_number(value) and 0 < value < UNLIMITED)


def _path(name: str, value: Any) -> Any:
    return _name(name, os.fspath(value) if isinstance(value, os.PathLike) else value)


def _model(name: str, value: Any) -> Any:
    is_plain = isinstance(value, str | int | float | list | tuple | Mapping | os.PathLike)
    return _name(name, value) if is_plain or not hasattr(value, "name") else value


def _rule(name: str, value: Any) -> Any:
    read_rule(_string(name, value))
    return value.strip()


def _command(name: str, value: Any) -> Any:
    return (_name if isinstance(value, str) else _list_of(_string))(name, value)


_PROVIDER = {
    "api": _name,
    "base_url": _form("an http:// or https:// address with no password", r"https?://[^\s@]+"),
    "api_key_variable": _form("the name of a variable, not the key itself", r"[A-Za-z_]\w*"),
    "api_key_command": _command,
    "headers": {"*": _string},
    "query": {"*": _string},
    "proxy": _string,
    "ca_bundle": _path,
    "retries": _kind("a count from 0 up", lambda value: type(value) is int and value >= 0),
    "region": _name,
    "connect_timeout": _positive,
    "idle_timeout": _positive,
}
# A dict is a table, and "*" in it stands for any name.
SETTINGS: dict[str, Any] = {
    "model": _model,
    "decision_model": _model,
    "mode": _one_of(MODES),
    "context": _one_of(CONTEXTS),
    "disclose": _list_of(_name),
    "thinking": _one_of(THINKING_LEVELS),
    "budget": dict.fromkeys(vars(Budget()), _amount),
    "permissions": dict.fromkeys(EFFECTS, _list_of(_rule)),
    "providers": {"*": _PROVIDER},
    "aliases": {"*": _name},
    "extensions": _list_of(_name),
    "skills": _list_of(_path),
    "compact_at": _positive,
    "undo": {"memory_mb": _size, "disk_mb": _size},
    "store": _kind("true or false", lambda value: isinstance(value, bool)),
}
POLICY: dict[str, Any] = {
    "deny": _list_of(_rule),
    "ask": _list_of(_rule),
    "max_mode": _one_of(MODES),
    "providers": _list_of(
        _form(
            "a provider's name, or an origin with no path, such as https://llm.example.com",
            r"[\w.-]+|https?://(?:[\w.-]+|\[[\da-fA-F:.]+\])(?::\d+)?/?",
        )
    ),
    "context": _one_of(CONTEXTS),
}
DEFAULTS: dict[Key, Any] = {
    ("mode",): "manual",
    ("context",): "summary",
    ("disclose",): (),
    ("extensions",): (),
    ("skills",): (),
    ("undo", "memory_mb"): 1024,
    ("undo", "disk_mb"): 2048,
    ("store",): True,
    **{("permissions", effect): () for effect in EFFECTS},
    **{("budget", name): limit or UNLIMITED for name, limit in vars(Budget()).items()},
}
ADDED_UP = ("permissions", "extensions", "skills")  # a higher layer's list joins the lower ones


def leaves(given: Mapping[str, Any], table: dict[str, Any], at: Key = ()) -> Iterator[Any]:
    """Yield each `(key, checked value)` of nested settings. An error carries the key at fault."""
    for name, value in given.items():
        key = (*at, name)
        try:
            shape = table.get(name) or table.get("*")
            if shape is None or not isinstance(name, str):
                raise UsageError(_misplaced(key, table))
            if value is None:
                yield key, None
            elif isinstance(shape, dict):
                expect(".".join(key), value, isinstance(value, Mapping), "a table")
                yield from leaves(value, shape, key)
            else:
                yield key, shape(".".join(key), value)
        except UsageError as error:
            vars(error).setdefault("key", key)
            raise


def _misplaced(key: Key, table: dict[str, Any]) -> str:
    *parents, name = key
    message = unknown(f"key in [{'.'.join(parents)}]:" if parents else "key", name, table)
    if parents and name in SETTINGS:
        return f"{message} In a file, {name} goes above the first [table]."
    if table is SETTINGS and name in EFFECTS:
        return f"{message} Rules go in the table [permissions]."
    return message


def anchored(key: Key, value: Any, folder: str) -> Any:
    """Return `value` with its paths made absolute, so that they survive a change of folder."""
    if key == ("skills",) and value:
        return tuple(_absolute(item, folder) for item in value)
    is_path = key[0] == "providers" and key[2:] == ("ca_bundle",)
    return _absolute(value, folder) if is_path and value else value


def _absolute(path: str, folder: str) -> str:
    return os.path.abspath(os.path.join(folder, os.path.expanduser(path)))
