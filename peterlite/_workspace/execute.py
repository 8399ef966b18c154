"""Run one piece of agent code: real `exec`, on the calling thread, in the workspace.

A few edits are made first. They keep line numbers as written, and refer to one hidden name, so that
nothing is added to the user's variables.
"""

from __future__ import annotations

import ast
import contextlib
import inspect
import itertools
import linecache
import os
import sys
import time
import traceback
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from types import CodeType, FunctionType, ModuleType
from typing import Any, NoReturn, TypeVar

from .._analysis.names import Names, inner_code, uses_attribute
from .._core.awaiting import on_own_loop
from .._core.concurrency import Cancel, Cancelled, Halted, Scope, parse_python
from .._system import audit
from .._system.thread_errors import ThreadErrors, collecting
from .fetches import fetching, follow_fetches, iterating, loaded
from .introspection import HIDDEN_NAME, is_library, unedited
from .output import NO_INPUT, Collector, capturing
from .timeouts import Timeout, run_with_timeout
from .tracing import follow, passed
from .undo.checkpointer import CACHED_FUNCTION
from .undo.watch import watch_for

_STAND_INS = {"exit": "exit", "quit": "exit", "input": "input", "breakpoint": "input"}
# These go around sys.exit and sys.stdin.
_IMPORTED_STAND_INS = {"os._exit": "exit", "os.abort": "exit", "getpass.getpass": "input"}
_IMPORTED_STAND_INS["asyncio.run"] = "run"  # which refuses to start inside a notebook's loop
_EDITED_WORDS = (
    "peter",
    "except",
    "abort",
    "getpass",
    "asyncio",
    *_STAND_INS,
)  # every edit needs one

Node = TypeVar("Node", bound=ast.AST)


class Hidden:
    """Holds what rewritten code finds under HIDDEN_NAME, and which variables the agent owns."""

    stops = (Timeout, KeyboardInterrupt, Cancelled, Halted)
    passed = staticmethod(passed)
    fetching = staticmethod(fetching)
    iterating = staticmethod(iterating)
    loaded = staticmethod(loaded)

    def __init__(self, peter: object, earlier: object = None) -> None:
        self.peter = peter
        self.own: dict[str, Any] = dict(getattr(earlier, "own", {}))

    @staticmethod
    def exit(code: object = None) -> NoReturn:
        """Raise SystemExit, in place of a call that would end the host."""
        raise SystemExit(code)

    @staticmethod
    def run(main: Any, **options: object) -> Any:
        """Run a coroutine, in place of `asyncio.run`."""
        return on_own_loop(main)

    @staticmethod
    def input(*args: object, **kwargs: object) -> NoReturn:
        """Raise EOFError, in place of a call that would wait for the keyboard."""
        raise EOFError(NO_INPUT)


def rewritten(tree: ast.Module, code: str, workspace: Mapping[str, Any], peter: object) -> Any:
    """Edit `tree`, which is `code` parsed, in place, and return it."""
    # Python reads some other characters as ASCII letters.
    is_plain = code.isascii() and not any(word in code for word in _EDITED_WORDS)
    rewriter = None if is_plain else _Rewriter(Names(tree), workspace, peter)
    follow(tree, code)
    if rewriter:
        rewriter.visit(tree)
    follow_fetches(tree, code)
    return tree


class _Rewriter(ast.NodeTransformer):
    """Points `peter` and calls that would exit or wait for input at the hidden object."""

    def __init__(self, names: Names, workspace: Mapping[str, Any], peter: object) -> None:
        self._names, self._workspace, self._peter = names, workspace, peter
        self._imported = {name: name for name in ("os", "getpass", "asyncio")}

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


_FILE_PREFIX = "<agent code "
_FLAGS = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
_KEPT_SOURCES = 2000
_SHOWN_FRAMES = 8
_LONG = 100  # items
_MARKS: dict[type, str] = {list: "[]", tuple: "()", set: "{}", dict: "{}"}

_REPEATING = (ast.For, ast.While, ast.comprehension, ast.Lambda, ast.Match, ast.ClassDef)
_numbers = itertools.count(1)
_sources: deque[str] = deque()


class Execution:
    """Holds what one piece of code was seen to do."""

    def __init__(self) -> None:
        self.ran = ""  # the statements that finished
        self.can_resume = False  # nothing of the statement that failed has run before its error
        self.seconds = 0.0
        self.printed = ""
        self.warnings: list[str] = []
        self.value: str | None = None  # the repr of the last expression
        self.error: BaseException | None = None
        self.changes: dict[str, list[str]] = {}
        self.notes: list[str] = []


def execute(
    code: str,
    workspace: dict[str, Any],
    *,
    peter: object,
    timeout: float,
    cancel: Cancel,
    show: Callable[[Any], str],
    thread_errors: ThreadErrors,
) -> Execution:
    """Run code in the workspace. Whatever it or its threads raise comes back as `error`."""
    execution = Execution()
    before = None
    began = time.monotonic()
    host = os.getpid()
    with capturing() as capture, collecting(thread_errors):
        streams = sys.stdin, sys.stdout, sys.stderr
        try:
            filename = _register(code)
            tree = parse_python(code, filename)
            sets_streams = "sys" in code and "sys" in Names(tree).written_into
            body, last = _compile(rewritten(tree, code, workspace, peter), filename)
            _note_unedited(body, code)
            workspace[HIDDEN_NAME] = Hidden(peter, workspace.get(HIDDEN_NAME))
            workspace.setdefault("__name__", "__main__")
            with audit.unobserved():
                before = watch_for(workspace, code)
            began = time.monotonic()
            with findable(workspace, _defined(body)):
                execution.value = run_with_timeout(
                    lambda: _run(body, last, workspace, show), timeout, cancel
                )
        except BaseException as error:
            execution.error = error
        if os.getpid() != host:  # the code forked, and the child must not go on as the host
            status = getattr(execution.error, "code", execution.error) or 0
            os._exit(status if isinstance(status, int) else 1)
        if before and sets_streams:
            sys.stdin, sys.stdout, sys.stderr = streams
    execution.seconds = time.monotonic() - began
    execution.printed, execution.warnings = capture.printed.text(), list(capture.warnings)
    if before:
        with audit.unobserved():
            execution.changes = before.close(finished=execution.error is None)
        execution.ran = _before_failure(code, execution.error) if execution.error else code
        execution.can_resume = bool(execution.error and _failed_at_once(code, execution.error))
    unread = thread_errors.take(reads_status=uses_attribute(code, "exitcode"))
    failures = [error for starter, error in unread if is_agent_code(starter)]
    if failures and execution.error is None:
        execution.error = failures[0]
        execution.notes.append("[A thread or job ended with this error. This step has run.]")
    return execution


def is_agent_code(code: CodeType) -> bool:
    """Tell whether a code object was compiled from what the agent wrote."""
    return code.co_filename.startswith(_FILE_PREFIX)


def error_line(error: BaseException) -> str:
    """Return an error's type and message, as the end of a traceback shows them."""
    return "".join(traceback.format_exception_only(error)).strip()


def format_error(error: BaseException, line_of: Callable[[BaseException], str]) -> str:
    """Return a traceback of the agent's own lines. Library frames cost tokens and tell little."""
    frames = _agent_frames(error)
    lines = ["Traceback (your code only):"] if frames else []
    for code, number in frames[:1] + frames[1:][-_SHOWN_FRAMES:]:
        place = "" if code.co_name == "<module>" else f", in {code.co_name}"
        source = linecache.getline(code.co_filename, number).strip()
        lines.append(f"  line {number}{place}: {source}")
    if isinstance(error, SyntaxError) and (error.filename or "").startswith(_FILE_PREFIX):
        source = linecache.getline(error.filename or "", error.lineno or 0)
        lines.append(f"  line {error.lineno}: {source.strip()}")
        lines.append(f"{type(error).__name__}: {error.msg}")
    elif not isinstance(error, Timeout | Cancelled):
        lines.append(line_of(error))
    is_group = type(error).__name__.endswith("ExceptionGroup")
    causes = [error.__cause__, *(getattr(error, "exceptions", ())[:5] if is_group else ())]
    for cause in (cause for cause in causes if cause and type(cause) is not type(error)):
        lines.append(f"Caused by {line_of(cause)}")
    return "\n".join(lines)


def show(value: object) -> str:
    """Return a value's repr in bounded memory, even if its `__repr__` raises."""
    collector = Collector()
    try:
        for piece in _repr_pieces(value):
            collector.write(piece)
    except Exception as error:
        return f"<{type(value).__name__}, whose repr raised {type(error).__name__}>"
    return collector.text()


def _repr_pieces(value: Any) -> Iterator[str]:
    """Yield a repr in pieces, since that of a long list or dict can be very large."""
    marks = _MARKS.get(type(value))
    if marks is None or len(value) < _LONG:
        yield repr(value)
        return
    for number, item in enumerate(value):
        yield ", " if number else marks[0]
        yield f"{item!r}: {value[item]!r}" if type(value) is dict else repr(item)
    yield marks[1]


def _agent_frames(error: BaseException) -> list[tuple[CodeType, int]]:
    return [
        (frame.f_code, number or 0)
        for frame, number in traceback.walk_tb(error.__traceback__)
        if is_agent_code(frame.f_code)
    ]


def _before_failure(code: str, error: BaseException) -> str:
    failed_at = next((number for _, number in _agent_frames(error)), 0)
    ends = [node.end_lineno or 0 for node in parse_python(code).body]
    return "\n".join(code.split("\n")[: max((end for end in ends if end < failed_at), default=0)])


def _failed_at_once(code: str, error: BaseException) -> bool:
    """Tell whether the statement that failed can start over without repeating earlier work."""
    frames = traceback.walk_tb(error.__traceback__)
    users = [n for frame, n in frames if not is_library(frame.f_globals.get("__name__"))]
    if len(users) != 1:  # it was inside a function
        return False
    failing = [n for n in parse_python(code).body if n.lineno <= users[0] <= (n.end_lineno or 0)]
    if len(failing) != 1:
        return False
    statement: Any = failing[0]
    while isinstance(statement, ast.Try | ast.If):
        statement = statement.body[0]
    parts = statement.items if isinstance(statement, ast.With) else [statement]
    nodes = [node for part in parts for node in ast.walk(part)]
    is_there = any(getattr(node, "lineno", 0) == users[0] for node in nodes)
    repeats = any(isinstance(n, _REPEATING) or getattr(n, "id", "") == "map" for n in nodes)
    return is_there and not repeats


def _register(code: str) -> str:
    """Give the code a file name that tracebacks and `inspect` can read its lines from."""
    filename = f"{_FILE_PREFIX}{next(_numbers)}>"
    linecache.cache[filename] = (len(code), None, [f"{x}\n" for x in code.split("\n")], filename)
    _sources.append(filename)
    if len(_sources) > _KEPT_SOURCES:
        linecache.cache.pop(_sources.popleft(), None)
    return filename


def _compile(tree: ast.Module, filename: str) -> tuple[Any, Any]:
    """Compile the statements, and apart from them the closing expression, to get its value."""
    last = None
    if tree.body and isinstance(closing := tree.body[-1], ast.Expr):
        tree.body.pop()
        last = compile(ast.Expression(closing.value), filename, "eval", _FLAGS, dont_inherit=True)
    # Without the `pass`, a leading string would replace the user's module docstring.
    tree.body.insert(_futures(tree), ast.Pass(lineno=1, col_offset=0))
    return compile(tree, filename, "exec", _FLAGS, dont_inherit=True), last


def _note_unedited(body: CodeType, code: str) -> None:
    """Keep the code as written of each function that `body` defines, if that was edited."""
    functions = list(inner_code(body))
    if any(HIDDEN_NAME in function.co_names for function in functions):
        as_written, _ = _compile(parse_python(code), body.co_filename)
        unedited.update(zip(functions, inner_code(as_written), strict=False))


def _futures(tree: ast.Module) -> int:
    places = enumerate(tree.body, 1)
    return max((n for n, node in places if getattr(node, "module", "") == "__future__"), default=0)


def _defined(body: CodeType) -> list[str]:
    """List the functions and classes that compiled code defines at its top level."""
    return [
        constant.co_name
        for constant in body.co_consts
        if isinstance(constant, CodeType) and constant.co_name.isidentifier()
    ]


def _run(body: Any, last: Any, workspace: dict[str, Any], show: Callable[[Any], str]) -> str | None:
    if _awaits(body) or (last and _awaits(last)):
        value = on_own_loop(_run_awaiting(body, last, workspace))
    else:
        exec(body, workspace)
        value = eval(last, workspace) if last else None
    return None if value is None else show(value)


def _awaits(code: CodeType) -> bool:
    return bool(code.co_flags & inspect.CO_COROUTINE)


async def _run_awaiting(body: Any, last: Any, workspace: dict[str, Any]) -> Any:
    value = None
    for code in filter(None, (body, last)):
        value = await eval(code, workspace) if _awaits(code) else eval(code, workspace)
    return value


# What agent code defines belongs to `__main__`, and pickle looks for it there by name.
_running_in: ContextVar[dict[str, Any] | None] = ContextVar("workspace", default=None)
_latest: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


def _is_definition(name: str, obj: object) -> bool:
    is_code = issubclass(type(obj), FunctionType | type | CACHED_FUNCTION)
    return is_code and (obj.__module__, getattr(obj, "__qualname__", "")) == ("__main__", name)


class _MainModule(ModuleType):
    """`__main__`, with the agent's definitions: first in its own steps, and last for the host."""

    def __getattribute__(self, name: str) -> Any:
        workspace = _running_in.get()
        if workspace and _is_definition(name, obj := workspace.get(name)):
            return obj
        try:
            return super().__getattribute__(name)
        except AttributeError:
            if (obj := _latest.get(name)) is None:
                raise
            return obj


@contextlib.contextmanager
def findable(workspace: dict[str, Any], defined: list[str]) -> Iterator[None]:
    """Make a workspace's definitions findable during a step, which may bind the `defined` names."""
    main = sys.modules.get("__main__")
    is_private = main is not None and vars(main) is not workspace
    if defined and is_private and type(main) is ModuleType:
        main.__class__ = _MainModule
    try:
        with Scope(_running_in, workspace if is_private else None):
            yield
    finally:
        if is_private:
            for name in defined:
                if _is_definition(name, obj := workspace.get(name)):
                    _latest[name] = obj
