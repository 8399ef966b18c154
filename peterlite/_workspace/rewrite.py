"""The few edits made to agent code before it runs. Line numbers stay as written.

The edits refer to one hidden name, so that nothing is added to the user's variables.
"""

from __future__ import annotations

import ast
from collections.abc import Mapping
from types import FunctionType
from typing import Any, NoReturn, TypeVar

from .._analysis.names import Names
from .._core.cancel import Cancelled, Halted
from . import trace
from .capture import NO_INPUT
from .timeouts import Timeout
from .trace import HIDDEN_NAME as HIDDEN_NAME

# IPython and Jupyter replace these with versions that would close the kernel or wait on it.
_STAND_INS = {"exit": "exit", "quit": "exit", "input": "input", "breakpoint": "input"}
# These go around sys.exit and sys.stdin.
_IMPORTED_STAND_INS = {"os._exit": "exit", "os.abort": "exit", "getpass.getpass": "input"}
_EDITED_WORDS = ("peter", "except", "abort", "getpass", *_STAND_INS)  # every edit needs one

Node = TypeVar("Node", bound=ast.AST)


class Hidden:
    """Holds what rewritten code finds under HIDDEN_NAME."""

    stops = (Timeout, KeyboardInterrupt, Cancelled, Halted)
    passed = staticmethod(trace.passed)

    def __init__(self, peter: object) -> None:
        self.peter = peter

    @staticmethod
    def exit(code: object = None) -> NoReturn:
        """Raise SystemExit, in place of a call that would end the host."""
        raise SystemExit(code)

    @staticmethod
    def input(*args: object, **kwargs: object) -> NoReturn:
        """Raise EOFError, in place of a call that would wait for the keyboard."""
        raise EOFError(NO_INPUT)


def rewritten(tree: ast.Module, code: str, workspace: Mapping[str, Any], peter: object) -> Any:
    """Edit `tree`, which is `code` parsed, in place, and return it."""
    # Python reads some other characters as ASCII letters.
    is_plain = code.isascii() and not any(word in code for word in _EDITED_WORDS)
    rewriter = None if is_plain else _Rewriter(Names(tree), workspace, peter)
    trace.follow(tree, code)
    return rewriter.visit(tree) if rewriter else tree


class _Rewriter(ast.NodeTransformer):
    """Points `peter` and calls that would exit or wait for input at the hidden object."""

    def __init__(self, names: Names, workspace: Mapping[str, Any], peter: object) -> None:
        self._names, self._workspace, self._peter = names, workspace, peter
        self._imported = {"os": "os", "getpass": "getpass"}

    def visit_Name(self, node: ast.Name) -> ast.expr:
        """Make `peter` available, whether or not the user imported it."""
        is_free = "peter" not in self._workspace and "peter" not in self._names.bound
        wanted = node.id == "peter" and isinstance(node.ctx, ast.Load)
        return _hidden("peter", node) if wanted and is_free else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        """Make `peter`'s helpers available, even if a variable has that name."""
        on_peter = isinstance(node.value, ast.Name) and node.value.id == "peter"
        if on_peter and not node.attr.startswith("_") and node.attr in dir(self._peter):
            node.value = _hidden("peter", node.value)
            return node
        return self.generic_visit(node)

    def visit_Import(self, node: ast.Import | ast.ImportFrom) -> ast.AST:
        """Record what each imported name stands for."""
        prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
        self._imported.update({a.asname or a.name: prefix + a.name for a in node.names})
        return node

    visit_ImportFrom = visit_Import

    def visit_Call(self, node: ast.Call) -> ast.AST:
        """Replace a call that would exit or wait for input."""
        self.generic_visit(node)
        if stand_in := self._stand_in(node.func):
            node.func = _hidden(stand_in, node.func)
        return node

    def visit_Try(self, node: ast.Try) -> ast.AST:
        """Keep a bare `except` from swallowing a timeout or Ctrl-C."""
        self.generic_visit(node)
        if node.handlers:
            first = node.handlers[0]
            handler = ast.ExceptHandler(_hidden("stops", first), None, [ast.Raise()])
            node.handlers.insert(0, _placed(handler, first))
        return node

    def _stand_in(self, function: ast.expr) -> str | None:
        if isinstance(function, ast.Attribute) and isinstance(function.value, ast.Name):
            module = self._imported.get(function.value.id)
            return _IMPORTED_STAND_INS.get(f"{module}.{function.attr}")
        if not isinstance(function, ast.Name):
            return None
        name = function.id
        if name in self._names.bound or isinstance(self._workspace.get(name), FunctionType):
            return _IMPORTED_STAND_INS.get(self._imported.get(name, ""))
        return _STAND_INS.get(name)


def _hidden(attribute: str, place: ast.AST) -> ast.expr:
    return _placed(ast.Attribute(ast.Name(HIDDEN_NAME, ast.Load()), attribute, ast.Load()), place)


def _placed(node: Node, place: ast.AST) -> Node:
    return ast.fix_missing_locations(ast.copy_location(node, place))
