"""Mark a step's statements and calls, to tell afterwards which of them ran to their end."""

from __future__ import annotations

import ast
import os
import weakref
from collections.abc import Iterator
from typing import Any

from .._core import extensions
from .._core.concurrency import parse_python
from .introspection import HIDDEN_NAME

_JUMPS = (ast.Return, ast.Raise, ast.Break, ast.Continue)


_kept: weakref.WeakValueDictionary[int, Trace] = weakref.WeakValueDictionary()


class Tracer(extensions.Spec):
    """Receives a trace of each piece of agent code. Without one, nothing is traced."""

    def keep(self, trace: Trace) -> None:
        """Take the trace of code that is about to run. It fills for as long as it is kept."""
        raise NotImplementedError


def follow(tree: ast.Module, code: str) -> None:
    """Edit `tree`, which is `code` parsed, so that its statements and calls report themselves."""
    if tracers := extensions.active(Tracer):
        trace = Trace(code)
        _kept[trace.number] = trace
        ast.fix_missing_locations(_Marker(tree, trace.number).visit(tree))
        for tracer in tracers:
            tracer.keep(trace)


def passed(number: int, place: int, value: Any = None) -> Any:
    """Record that traced code got past a place, and return `value`."""
    if trace := _kept.get(number):
        trace.places.add(place)
    return value


class Trace:
    """Records which statements and calls of one piece of code really ran."""

    def __init__(self, code: str) -> None:
        self._code = code
        self.number = int.from_bytes(os.urandom(8), "big")  # functions travel between processes
        self.places: set[int] = set()

    def ran(self) -> str:
        """Return the code without comments, unfinished statements and calls that did not return."""
        tree = parse_python(self._code)
        done = {node for place, node in enumerate(ast.walk(tree)) if place in self.places}
        return ast.unparse(_Pruner(done).visit(tree))


class _Marker(ast.NodeTransformer):
    """Adds a call of `passed` to each statement and call."""

    def __init__(self, tree: ast.Module, number: int) -> None:
        self._number = number
        self._places = {node: place for place, node in enumerate(ast.walk(tree))}
        self._hints: set[ast.AST | None] = set()

    def visit(self, node: Any) -> Any:
        if node in self._hints:  # they can be kept as text, which must stay the author's
            return node
        self._hints.update(getattr(node, name, None) for name in ("annotation", "returns"))
        self.generic_visit(node)
        if isinstance(node, ast.Call):
            return self._mark(node, node)
        if not isinstance(node, ast.stmt) or getattr(node, "module", "") == "__future__":
            return node
        if isinstance(node, ast.Expr):  # the last one's value is shown, and a docstring stays one
            is_text = isinstance(node.value, ast.Constant)
            node.value = node.value if is_text else self._mark(node, node.value)
            return node
        mark = ast.copy_location(ast.Expr(self._mark(node)), node)
        may_leave = isinstance(node, (*_JUMPS, ast.Match)) or hasattr(node, "body")
        return [mark, node] if may_leave else [node, mark]

    def _mark(self, node: ast.AST, *value: ast.expr) -> ast.expr:
        function = ast.Attribute(ast.Name(HIDDEN_NAME, ast.Load()), "passed", ast.Load())
        place = ast.Constant(self._number), ast.Constant(self._places[node])
        return ast.copy_location(ast.Call(function, [*place, *value], []), node)


class _Pruner(ast.NodeTransformer):
    """Removes the statements and calls that did not finish."""

    def __init__(self, done: set[ast.AST]) -> None:
        self._done = done

    def visit(self, node: Any) -> Any:
        if node in self._done or not isinstance(node, ast.stmt | ast.Call):
            return self.generic_visit(node)
        calls = ast.Tuple(list(self._returned(node)), ast.Load())
        return calls if isinstance(node, ast.Call) else ast.Expr(calls)

    def _returned(self, node: ast.AST) -> Iterator[ast.expr]:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.Call) and child in self._done:
                yield self.visit(child)
            else:
                yield from self._returned(child)


# IPython and Jupyter replace these with versions that would close the kernel or wait on it.
