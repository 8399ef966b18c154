"""Write docs/reference/ from the source: python -m tools.reference

This file writes the API from the signatures and docstrings, and `reference_tables.py` the other
pages. It reads the source as text, so the pages are the same under every version of Python.
"""

import ast
import functools
import importlib
import inspect
import re
import textwrap
from pathlib import Path

import peterlite
from tools import reference_tables

FOLDER = Path(__file__).resolve().parents[1] / "docs" / "reference"
WIDTH = 96
NOTICE = "`python -m tools.reference` writes this page from the source."
INTRODUCTION = """\
The public interface is `peterlite.pytest_plugin` and the functions, classes and errors below,
which you import from `peterlite`. Every folder that begins with `_` is private."""
# Types that you get from a call or implement, and never import, by their module.
RETURNED = {
    "_workspace.changes": "Changes TableDiff CellChange",
    "_workspace.undo.report": "Report",
    "_workspace.figures": "Figure",
    "_agent.rewind": "TurnEntry",
    "_agent.store": "Listing",
    "_models.listing": "ModelInfo ProviderInfo",
    "_tools.helpers.shell": "Finished ShellJob",
    "_features.scripts.exporting": "BlockInfo",
    "_features.coaching.runs": "Result CoachRecord CoachReport RunSummary Scores",
    "_features.artifacts.publishing": "Artifact Artifacts",
    "_frontends.mcp_server": "Serving",
    "_features.looper.records": "Shown Problem ThreadEvent KeyValueStore",
    "_features.org.agents": "Agents AgentHandle AgentProvider RunningAgent",
    "_features.org.manager": "Skills Connections ConnectionInfo",
    "_features.org.hub": "Hub Actor SlotEvent",
    "_frontends.org_server": "OrgServer",
}
# Classes whose constructors only peterlite itself calls.
NOT_MADE_BY_USERS = {"Session", "Decision", "Decisions", "Extractions"}
NOT_MADE_BY_USERS.update(*map(str.split, RETURNED.values()))
# Methods that only peterlite itself calls.
INTERNAL = {"TableDiff.add_example", "RunSummary.of"}
INTERNAL |= {"McpServer.tools", "McpServer.note", "McpServer.find"}
# What is stored, and the module whose docstring gives its format.
FORMATS = {
    "Cassettes": "_replay.format",
    "Blocks": "_features.scripts.block",
    "Sessions, in `.peterlite/sessions/`": "_agent.journal",
    "Undo's copies of files": "_workspace.undo.files",
    "Decisions": "_features.decisions.batch",
    "Harnesses": "_features.coaching.storage",
    "Trust": "_system.project",
    "Keys and sign-ins": "_system.credentials",
    "MCP servers": "_features.mcp.config",
    "The catalog of models": "_models.catalog",
    "The console's history": "_frontends.keyboard",
    "Artifacts": "_features.artifacts.versions",
    "A looper's store": "_features.looper.records",
    "An Org's folder": "_features.org",
}


@functools.cache
def definitions(module):
    """Return a module's top-level functions and classes by name. Of overloads, the last stays."""
    tree = ast.parse(inspect.getsource(importlib.import_module(module)))
    kinds = (ast.FunctionDef, ast.ClassDef)
    return {node.name: node for node in tree.body if isinstance(node, kinds)}


def definition(obj):
    return definitions(obj.__module__)[obj.__name__]


def parameters(function):
    """List a function's parameters as they are written, without `self`."""
    arguments = function.args
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    listed = [parameter(*pair) for pair in zip(positional, defaults, strict=True)]
    if arguments.vararg:
        listed.append("*" + parameter(arguments.vararg))
    elif arguments.kwonlyargs:
        listed.append("*")
    listed += map(parameter, arguments.kwonlyargs, arguments.kw_defaults)
    if arguments.kwarg and arguments.kwarg.arg != "misspelled":  # that one only makes an error
        listed.append("**" + parameter(arguments.kwarg))
    return [text for text in listed if text.partition(":")[0] not in ("self", "cls")]


def parameter(argument, default=None):
    return annotated(argument.arg, argument.annotation, default)


def annotated(name, annotation, default):
    text = f"{name}: {ast.unparse(annotation)}" if annotation else name
    if default is None:
        return text
    shown = ast.unparse(default)
    return f"{text} = {'...' if shown.startswith('_') else shown}"  # a private name tells nothing


def signature(name, listed, returns=None):
    """Lay out a call on one line, or with a line for each parameter."""
    end = f") -> {ast.unparse(returns)}" if returns else ")"
    line = f"{name}({', '.join(listed)}{end}"
    if len(line) > WIDTH:
        line = "\n".join([f"{name}(", *(f"    {text}," for text in listed), end])
    return f"```text\n{line}\n```"


def prose(docstring):
    """Turn a docstring into Markdown. Aligned columns stay as they are, and pages become links."""
    return "\n\n".join(
        f"```text\n{part}\n```"
        if re.search(r"\S  +\S", part)
        else re.sub(r"docs/([\w/-]+\.md)", r"[\1](../\1)", escaped(part))
        for part in (docstring or "").split("\n\n")
    )


def escaped(text):
    """Keep Markdown from reading `<` and `*` outside backticks as markup."""
    return re.sub(r"(`[^`]*`)|[<*]", lambda found: found[1] or f"\\{found[0]}", text)


def function_section(name, node):
    return [signature(name, parameters(node), node.returns), prose(ast.get_docstring(node))]


def fields(kind, bases):
    """List the fields that a dataclass or a named tuple takes, as parameters."""
    declared = {
        node.target.id: node
        for base in reversed(bases)
        for node in definition(base).body
        if isinstance(node, ast.AnnAssign)
    }
    listed = []
    for name, taken in inspect.signature(kind).parameters.items():
        if name.startswith("_"):
            continue
        if taken.kind is taken.KEYWORD_ONLY and "*" not in listed:
            listed.append("*")
        default = declared[name].value
        if isinstance(default, ast.Call) and ast.unparse(default.func).endswith("field"):
            given = {keyword.arg: keyword.value for keyword in default.keywords}
            default = ast.Constant(...) if "default_factory" in given else given.get("default")
        listed.append(annotated(name, declared[name].annotation, default))
    return listed


def member(name, kind, node):
    """Describe one method or property, as an item of a list."""
    head = name
    if callable(getattr(kind, name)):
        head = f"{name}({', '.join(parameters(node))})"
        if node.returns:
            head += f" -> {ast.unparse(node.returns)}"
    text = " ".join(prose(inspect.getdoc(getattr(kind, name))).split())
    wrapped = textwrap.fill(text, WIDTH, break_on_hyphens=False, break_long_words=False)
    return f"- `{head}`\\\n{textwrap.indent(wrapped, '  ')}" if text else f"- `{head}`"


def class_section(kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("peterlite")]
    parts = []
    if issubclass(kind, BaseException):
        parts.append(f"A kind of {' and '.join(f'`{base.__name__}`' for base in kind.__bases__)}.")
    else:
        body = definition(kind).body
        made_by = [node for node in body if getattr(node, "name", "") == "__init__"]
        if hasattr(kind, "__dataclass_fields__") or hasattr(kind, "_fields"):
            parts.append(signature(kind.__name__, fields(kind, ours)))
        elif made_by and kind.__name__ not in NOT_MADE_BY_USERS:
            parts.append(signature(kind.__name__, parameters(made_by[0])))
    parts.append(prose(ast.get_docstring(definition(kind))))
    members = {}
    for base in () if issubclass(kind, BaseException) else ours:
        nodes = {getattr(node, "name", ""): node for node in definition(base).body}
        for name, value in vars(base).items():
            is_public = not name.startswith("_") and f"{kind.__name__}.{name}" not in INTERNAL
            if is_public and (name in nodes or isinstance(value, property)):
                members.setdefault(name, member(name, base, nodes.get(name)))
    return [*parts, "\n".join(members[name] for name in sorted(members))]


def section(name, obj):
    if not inspect.isclass(obj) and not inspect.isfunction(obj):  # called like a function
        (call,) = [n for n in definition(type(obj)).body if getattr(n, "name", "") == "__call__"]
        described = ast.get_docstring(call) or ast.get_docstring(definition(type(obj)))
        parts = [signature(name, parameters(call), call.returns), prose(described)]
    elif inspect.isclass(obj):
        parts = class_section(obj)
    else:
        parts = function_section(name, definition(obj))
    return "\n\n".join(filter(None, [f"### `{name}`", *parts]))


def group_of(obj):
    if not inspect.isclass(obj):
        return "Functions"
    return "Errors and warnings" if issubclass(obj, BaseException) else "Classes"


def api():
    groups = {"Functions": [], "Classes": [], "Errors and warnings": []}
    for name in peterlite.__all__:
        obj = getattr(peterlite, name)
        groups[group_of(obj)].append(section(name, obj))
    groups["Types that calls return"] = [
        section(name, getattr(importlib.import_module(f"peterlite.{module}"), name))
        for module, names in RETURNED.items()
        for name in names.split()
    ]
    parts = [part for title, sections in groups.items() for part in (f"## {title}", *sections)]
    return [INTRODUCTION, *parts]


def formats():
    for title, name in FORMATS.items():
        module = importlib.import_module(f"peterlite.{name}")
        yield f"## {title}"
        docstring = ast.get_docstring(ast.parse(inspect.getsource(module)))
        yield prose(docstring.partition("\n\n")[2])  # the first line is about the module


def pages():
    """Return the text of each page, by its path."""
    writers = {
        "api": ("API", api),
        "commands": ("Commands", reference_tables.commands),
        "configuration": ("Settings and providers", reference_tables.configuration),
        "formats": ("Stored formats", formats),
        "limits": ("Limits", reference_tables.limits),
    }
    return {
        FOLDER / f"{name}.md": "\n\n".join([f"# {title}", NOTICE, *write()]) + "\n"
        for name, (title, write) in writers.items()
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8", newline="\n")
