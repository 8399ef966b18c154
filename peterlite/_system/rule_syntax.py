"""Parse a permission rule as people type it, or say how it is spelled."""

from __future__ import annotations

import os
import re

from .._core.errors import UsageError, choose, expect, unknown
from .._core.risk import CATEGORIES
from .globs import without_braces
from .misnamed import nearest

_MOST_PATHS = 256  # that one path's braces may stand for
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
_WORDED_PATH = re.compile(r"(under |inside |the |Path\()?([^()]+?)(?: folder| directory|\))?")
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
_NO_SQL_VERBS = "all any read write writes modify change remove edit ddl dml"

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


def other_paths(text: str, paths: tuple[str, ...]) -> tuple[str, ...]:
    """Return what else a rule's paths may mean."""
    found = []
    typed = unquoted(text).partition("(")[2].removesuffix(")").strip()
    if re.search(r"[,;]|\\ ", typed):  # one name with a comma, or as a terminal writes a space
        found.append(typed.replace("\\ ", " ").replace("\\", "/"))
    for path in paths:
        if (worded := _WORDED_PATH.fullmatch(path)) and worded[2] != path:
            found.append(unquoted(worded[2]))
        elif re.fullmatch(r"\w+(\.\w+)+", path):  # as a module is named
            found.append(path.replace(".", "/"))
    if not unquoted(text)[:1].islower():  # to Claude Code, `Edit(/a)` starts at the project
        found += (f".{path}" for path in paths if path.startswith("/") and f"/{path}" not in text)
    return tuple(found)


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
        if kind == "sql" and value in _NO_SQL_VERBS.split():
            raise UsageError(
                f"{value!r} is no SQL verb. List them, as in sql:insert,update,delete."
            )
        if kind == "sql" and (verb := nearest(value, _SQL_VERBS.split())) not in (None, value):
            raise UsageError(f"{value!r} is no SQL verb. Did you mean {verb!r}?")
        values.append(value)
    return tuple(values)


def _rule_paths(what: str) -> tuple[str, ...]:
    """Return each path of a list, with its quotes removed and its braces expanded."""
    what = re.sub(r"^((file_)?path|dir|directory|folder|file|glob)s?\s*[:=]\s*", "", what)
    what = re.sub(
        r"@?\(([^()]*\|[^()]*)\)", lambda found: f"{{{found[1].replace('|', ',')}}}", what
    )
    if re.fullmatch(rf"\[\s*[{_QUOTES}].*\]|\[[^][]*[,/][^][]*\]", what):
        what = what[1:-1]
    quoted = rf"r?[{_QUOTES}][^{_QUOTES}]*[{_QUOTES}](?=[\s,;|]|$)"
    paths = []
    for item in re.findall(rf"{quoted}|(?=\S)(?:\{{[^{{}}]*\}}|[^,;|])+", what):
        path = unquoted(item).replace("\\", "/").removesuffix(":*")  # as after a command
        path = re.sub(r"^(\$HOME|\$\{HOME\}|%USERPROFILE%)(?=/|$)", "~", path)
        path = re.sub(r"(?<=.)/{2,}", "/", path)
        if os.name == "nt":  # Claude Code's absolute path is //c/Users there
            path = re.sub(r"^(?://([A-Za-z]):?|/([A-Za-z]):)/", r"\1\2:/", path)
        elif path.startswith("//"):  # and //home elsewhere
            path = path[1:]
        paths += sorted(without_braces(path, _MOST_PATHS)) if path else []
    if not paths:
        raise UsageError("Write one rule, with something between its brackets.")
    return tuple(paths)
