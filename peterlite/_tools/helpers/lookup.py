"""`peter.help` and `peter.search`.

Their answers follow the versions and skills on this machine, so a cassette keeps them.
"""

from __future__ import annotations

import builtins
import functools
import inspect
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from ... import _optional
from ..._core.errors import UsageError, unknown
from ..._core.hints import signature_of
from ..._core.tools import Tool
from ..._workspace.changes import is_hidden
from ..._workspace.describe import cut, outline
from ..._workspace.introspection import is_peterlites
from .. import gated
from ..gated import checked_count, checked_text

T = TypeVar("T")
MAX_HELP = 3200  # characters
_MEMBERS = 600


def help(peter: Any, topic: Any) -> str:
    """Do the work of `peter.help`."""
    if topic is None or topic is peter or (isinstance(topic, str) and topic == "peter"):
        return _recorded("help", "peter", lambda: "\n".join(_helpers(peter)))
    if isinstance(topic, str):
        name = checked_text("topic", topic)
        topic = _named(peter, name)
    else:
        name = str(getattr(topic, "__name__", type(topic).__name__))
    if is_peterlites(topic) and callable(getattr(type(topic), "help", None)):  # an MCP tool
        return str(topic.help())
    page = _page(name, topic)
    return _recorded("help", name, lambda: page)


def search(peter: Any, query: str, limit: int) -> list[str]:
    """Do the work of `peter.search`."""
    query, limit = checked_text("query", query), checked_count("limit", limit)
    stems = {re.sub(r"(?<=...)(ing|ed|e?s)$", "", word) for word in _words(query)}

    def score(line: str) -> int:
        """Give 3 points for each word of the query in the name, and 2 for each elsewhere."""
        name, words = _words(re.split("[(:]", line)[0]), _words(line)
        points = 0
        for stem in stems:
            if any(word.startswith(stem) for word in name):
                points += 3
            elif any(word.startswith(stem) for word in words):
                points += 2
        return points

    def best() -> list[str]:
        scored = sorted(((score(line), line) for line in _entries(peter)), key=lambda s: -s[0])
        found = [line for points, line in scored if points]
        if len(found) > limit and gated.current():
            gated.note(f"These are the best {limit:,} of {len(found):,}. Raise limit= for more.")
        return [cut(line, 300) for line in found[:limit]]

    return _recorded("search", query, best)


def _recorded(name: str, about: str, answer: Callable[[], T]) -> T:
    tool = Tool(name, "", {}, lambda about: answer(), recorded=True)
    return gated.gated(tool, {"about": about})  # type: ignore[no-any-return]


def _words(line: str) -> list[str]:
    return re.findall(r"[^\W_]+", line.lower())


def _entries(peter: Any) -> Iterator[str]:
    yield from _helpers(peter)
    for skill in peter._skills().values():
        yield f"skill {skill.name}: {' '.join(skill.description.split())}"
    yield from _optional.mcp_signatures(peter)
    context = gated.current()
    if context is None or context.schema_filter:
        return
    for name, obj in list(context.workspace.items()):
        if not (is_hidden(name) or name.startswith("_")):
            yield f"{name}: {outline(obj, 5000)}"


def _methods(peter: Any) -> dict[str, Any]:
    names = (name for kind in reversed(type(peter).__mro__) for name in vars(kind))
    public = (name for name in names if not name.startswith("_"))
    return {n: getattr(peter, n) for n in public if callable(getattr(type(peter), n))}


def _helpers(peter: Any) -> Iterator[str]:
    for name, method in _methods(peter).items():
        summary = (inspect.getdoc(method) or "").partition("\n")[0]
        yield f"peter.{name}{_signature(method)}: {summary}"


def _named(peter: Any, name: str) -> Any:
    """Find an object by its dotted name. Nothing is imported, since that would run code."""
    first, *rest = name.removeprefix("peter.").split(".")
    context, helpers = gated.current(), _methods(peter)
    ours = {**helpers, "mcp": peter.mcp} if name.startswith("peter.mcp") else helpers
    for names in (
        ours,
        context.workspace if context else {},
        sys.modules,
        vars(builtins),
    ):
        if first in names:
            try:
                return functools.reduce(getattr, rest, names[first])
            except AttributeError:
                continue
    raise UsageError(f"{unknown('topic', name, helpers)} For a library's, import it first.")


def _page(name: str, topic: Any) -> str:
    heading = f"{name}{_signature(topic) if callable(topic) else ''}"
    # An instance's own attributes can be data, such as the columns of a pivot.
    owner = topic if inspect.ismodule(topic) or inspect.isclass(topic) else type(topic)
    members = [] if inspect.isroutine(topic) else [n for n in dir(owner) if not n.startswith("_")]
    listing = f"Members: {cut(', '.join(members), _MEMBERS)}" if members else ""
    body = cut(f"{heading}\n{inspect.getdoc(topic) or '(not documented)'}", MAX_HELP - len(listing))
    return f"{body}\n{listing}".strip()


def _signature(function: Any) -> str:
    try:
        found = signature_of(function)
    except (TypeError, ValueError):
        return "(...)"
    bare = [p.replace(annotation=p.empty) for p in found.parameters.values()]
    return cut(str(found.replace(parameters=bare, return_annotation=found.empty)), 600)
