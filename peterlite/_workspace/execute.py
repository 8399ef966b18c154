"""Run one piece of agent code: real `exec`, on the calling thread, in the workspace."""

from __future__ import annotations

import ast
import itertools
import linecache
import os
import sys
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

from .._analysis.names import Names
from .._core.cancel import Cancel, Cancelled
from .._core.parsing import parse_python
from .._system import audit
from .capture import capturing
from .libraries import is_library
from .output import Collector
from .rewrite import HIDDEN_NAME, Hidden, rewritten
from .timeouts import Timeout, run_with_timeout
from .undo.watch import watching

_FILE_PREFIX = "<agent code "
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
) -> Execution:
    """Run code in the workspace. Whatever it raises, Ctrl-C included, comes back as `error`."""
    execution = Execution()
    before = None
    began = time.monotonic()
    host = os.getpid()
    with capturing() as capture:
        streams = sys.stdin, sys.stdout, sys.stderr
        try:
            filename = _register(code)
            tree = parse_python(code, filename)
            sets_streams = "sys" in code and "sys" in Names(tree).written_into
            body, last = _compile(rewritten(tree, code, workspace, peter), filename)
            workspace[HIDDEN_NAME] = Hidden(peter)
            workspace.setdefault("__name__", "__main__")
            with audit.watching(None):
                before = watching(workspace, code)
            began = time.monotonic()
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
        with audit.watching(None):
            execution.changes = before.close(finished=execution.error is None)
        execution.ran = _before_failure(code, execution.error) if execution.error else code
        execution.can_resume = bool(execution.error and _failed_at_once(code, execution.error))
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
        last = compile(ast.Expression(closing.value), filename, "eval", dont_inherit=True)
    # Without the `pass`, a leading string would replace the user's module docstring.
    tree.body.insert(_futures(tree), ast.Pass(lineno=1, col_offset=0))
    return compile(tree, filename, "exec", dont_inherit=True), last


def _futures(tree: ast.Module) -> int:
    places = enumerate(tree.body, 1)
    return max((n for n, node in places if getattr(node, "module", "") == "__future__"), default=0)


def _run(body: Any, last: Any, workspace: dict[str, Any], show: Callable[[Any], str]) -> str | None:
    exec(body, workspace)
    value = eval(last, workspace) if last else None
    return None if value is None else show(value)
