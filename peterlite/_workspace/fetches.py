"""Follow the data that agent code fetches or loads, which no variable may hold afterwards.

The code is edited so that it passes each cursor and each loaded object through a function here.
That works with any driver or reader, and takes no query of ours.
"""

from __future__ import annotations

import ast
import builtins
import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from types import CoroutineType
from typing import Any, Protocol, TypeGuard

from .._core.concurrency import Scope
from .introspection import HIDDEN_NAME

_LOADERS = r"read_\w+|(?:safe_)?loads?|(?:load|get|fetch)_\w+|collect|json|sql"
_OTHER_FETCHERS = ("all", "first", "one", "one_or_none", "scalar", "df", "pl", "arrow")
_BUILTINS = frozenset(vars(builtins))  # as they are before a sandbox adds its tools
_PLAIN = frozenset({type(None), bool, int, float, str})
# Functions that only go through one of their arguments, and its position.
_ITERATING = {
    **dict.fromkeys(("list", "tuple", "set", "dict", "sorted", "enumerate", "zip", "islice"), 0),
    **dict.fromkeys(("next", "DataFrame", "from_records", "writerows"), 0),
    "map": 1,
}


class Receiver(Protocol):
    """Takes the data that running code gets."""

    def wants(self, names: Sequence[str]) -> bool:
        """Tell whether to pass on the rows under these headings."""

    def take_row(self, names: Sequence[str], row: Sequence[Any]) -> bool:
        """Take a row that a cursor has given, and tell whether to pass on more."""

    def take_object(self, obj: object, line: int) -> None:
        """Take what a call on this line has loaded."""


_receiver: ContextVar[Receiver | None] = ContextVar("receiver", default=None)


def sent_to(receiver: Receiver) -> Scope:
    """Send what edited code fetches or loads to `receiver`, during a `with` block."""
    return Scope(_receiver, receiver)


def follow_fetches(tree: ast.Module, code: str) -> None:
    """Edit `tree`, which is `code` parsed, so that it calls the three functions below."""
    if "(" in code or "for" in code or "*" in code:
        ast.fix_missing_locations(_FetchMarker(tree).visit(tree))


def loaded(obj: Any, line: int) -> Any:
    """Pass on what a call has loaded, and return it."""
    if type(obj) not in _PLAIN and (receiver := _receiver.get()):
        receiver.take_object(obj, line)
    return obj


def fetching(source: Any, line: int) -> Any:
    """Return `source`, or a proxy for it if it is a cursor whose rows are wanted."""
    if hasattr(type(source), "fetchall") and (receiver := _receiver.get()):
        names = _headings(source)
        if not names or receiver.wants(names):  # a server-side cursor has none before a fetch
            return _CursorProxy(source, names, receiver, line)
    return source


def iterating(source: Any, line: int) -> Any:
    """Do as `fetching` does, if a library could go through `source` row by row."""
    return fetching(source, line) if hasattr(type(source), "__iter__") else source


def _headings(cursor: Any) -> list[str]:
    try:
        if hasattr(cursor, "description"):
            return [column[0] for column in cursor.description]
        # SQLAlchemy's results have keys, except for scalars, which wrap a result.
        return list((cursor if hasattr(cursor, "keys") else cursor._real_result).keys())
    except Exception:  # it may be closed, or have no result
        return []


class _CursorProxy:
    """Stands in for a cursor during one loop or call, and passes on the rows that it gives."""

    def __init__(self, cursor: Any, names: list[str], receiver: Receiver, line: int) -> None:
        self._cursor, self._names, self._receiver, self._line = cursor, names, receiver, line
        self._is_wanted = True

    def __iter__(self) -> Iterator[Any]:
        return map(self._take_row, self._cursor)

    def __next__(self) -> Any:
        return self._take_row(next(self._cursor))

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._cursor, name)
        return functools.partial(self._fetch, found) if callable(found) else found

    def _fetch(self, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        result = method(*args, **kwargs)
        return self._awaited(result) if isinstance(result, CoroutineType) else self._take(result)

    async def _awaited(self, coroutine: Any) -> Any:
        return self._take(await coroutine)

    def _take(self, result: Any) -> Any:
        # Drivers differ in whether many rows come as a list or as a tuple.
        if type(result) is list or (type(result) is tuple and all(map(_is_row, result))):
            for row in result:
                self._take_row(row)
            return result
        return loaded(self._take_row(result), self._line)

    def _take_row(self, row: Any) -> Any:
        if self._is_wanted and isinstance(row, tuple | Sequence | Mapping):
            self._names = self._names or _headings(self._cursor)
            cells = list(row.values()) if isinstance(row, Mapping) else row
            self._is_wanted = self._receiver.take_row(self._names, cells if _is_row(row) else [row])
        return row


def _is_row(obj: object) -> bool:
    return isinstance(obj, Mapping | Sequence) and not isinstance(obj, str | bytes)


class _FetchMarker(ast.NodeTransformer):
    """Puts `loaded` around each call that may load, and `fetching` around what may be a cursor.

    A function may be compiled by Numba, or pickled for a process without peterlite. So inside one,
    a cursor is marked only at a sign of a query, and a load only if the function prints.
    """

    def __init__(self, tree: ast.Module) -> None:
        self._is_in_function = self._is_silent = False  # the latter, if that function never prints
        queries = (node for node in ast.walk(tree) if _is_query(node))
        self._cursors = {ast.unparse(node.func).rpartition(".")[0] for node in queries}

    def visit_FunctionDef(self, node: ast.AST) -> ast.AST:
        """Note that what follows is inside a function."""
        outer = self._is_in_function, self._is_silent
        calls = (one for one in ast.walk(node) if isinstance(one, ast.Call))
        self._is_in_function, self._is_silent = True, "print" not in map(_called, calls)
        self.generic_visit(node)
        self._is_in_function, self._is_silent = outer
        return node

    visit_AsyncFunctionDef = visit_Lambda = visit_FunctionDef

    def visit_For(self, node: ast.For | ast.comprehension) -> ast.AST:
        """Mark what a loop goes through."""
        self.generic_visit(node)
        if not getattr(node, "is_async", False):
            node.iter = self._marked(node.iter)
        return node

    visit_comprehension = visit_For

    def visit_Starred(self, node: ast.Starred) -> ast.AST:
        """Mark what is unpacked."""
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Load):
            node.value = self._marked(node.value)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        """Mark the cursor that a call fetches from, or the call itself if it loads."""
        self.generic_visit(node)
        function, name = node.func, _called(node)
        if isinstance(function, ast.Attribute) and name.startswith("fetch"):
            function.value = _through("fetching", function.value)
        elif isinstance(function, ast.Attribute) and name in _OTHER_FETCHERS:
            function.value = self._marked(function.value)
        elif name in _ITERATING:
            at, is_starred = _ITERATING[name], [isinstance(a, ast.Starred) for a in node.args]
            if at < len(node.args) and not any(is_starred[: at + 1]):
                node.args[at] = self._marked(node.args[at], "iterating")
        is_users = isinstance(function, ast.Name) and name not in _BUILTINS
        may_load = re.fullmatch(_LOADERS, name) or (is_users and not self._is_in_function)
        return _through("loaded", node) if may_load and not self._is_silent else node

    def _marked(self, value: ast.expr, function: str = "fetching") -> ast.expr:
        if self._is_in_function and not (_is_query(value) or ast.unparse(value) in self._cursors):
            return value
        return _through(function, value)


def _is_query(node: ast.AST) -> TypeGuard[ast.Call]:
    return isinstance(node, ast.Call) and _called(node) in ("execute", "exec_driver_sql")


def _called(call: ast.Call) -> str:
    """Return the name of the function or method, or ""."""
    return str(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))


def _through(function: str, value: ast.expr) -> ast.expr:
    hidden = ast.Attribute(ast.Name(HIDDEN_NAME, ast.Load()), function, ast.Load())
    return ast.copy_location(ast.Call(hidden, [value, ast.Constant(value.lineno)], []), value)
