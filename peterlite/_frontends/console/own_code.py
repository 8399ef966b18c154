"""`!code`: the user's own Python, outside the gate."""

from __future__ import annotations

import ast
import contextlib
import itertools
import linecache
import re
import sys
import textwrap
import traceback
from typing import Any, NamedTuple

from ..._agent.prompt import tagged
from ..._system.secrets import redact
from ..._system.terminal import printable
from ..._workspace.execute import error_line
from ..._workspace.output import Collector

_NOTED = 1200  # characters of the code, and of its output
_numbers = itertools.count(1)


class Ran(NamedTuple):
    """The outcome of the user's own code."""

    finished: str  # the statements that ran to their end
    output: str
    error: BaseException | None


class _Tee:
    """Writes to a stream and keeps a copy."""

    def __init__(self, stream: Any, copy: Collector) -> None:
        self._stream = stream
        self._copy = copy
        self.is_mid_line = False

    def write(self, text: str) -> Any:
        """Write text to the stream and to the copy."""
        self._copy.write(text)
        if text:
            self.is_mid_line = not text.endswith("\n")
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def source(typed: str) -> str:
    """Return the Python in a message that starts with `!`."""
    code = typed.lstrip("!")
    return (textwrap.dedent(code) if code.startswith("\n") else code).strip()


def run(code: str, workspace: dict[str, Any]) -> Ran:
    """Run code outside the gate, and print its last value or traceback as Python's prompt does."""
    filename = f"<console {next(_numbers)}>"
    lines = re.split(r"\r\n?|\n", code)
    linecache.cache[filename] = (len(code), None, [f"{line}\n" for line in lines], filename)
    output = Collector()
    failure = None
    finished = ""
    tee: Any = _Tee(sys.stdout, output)
    try:
        with contextlib.redirect_stdout(tee):
            body = ast.parse(code, filename).body
            for node, compiled in [(node, _compiled(node, filename)) for node in body]:
                value = eval(compiled, workspace)
                *above, last = lines[: node.end_lineno]
                finished = "\n".join([*above, last.encode()[: node.end_col_offset].decode()])
                if node is body[-1] and value is not None:
                    print(printable(repr(value)))
            finished = code
    except (Exception, KeyboardInterrupt) as error:
        failure, trace = error, error.__traceback__
        while trace and trace.tb_frame.f_code.co_filename != filename:
            trace = trace.tb_next
        if tee.is_mid_line:
            tee.write("\n")
        print(printable("".join(traceback.format_exception(type(error), error, trace))), end="")
    if tee.is_mid_line:
        print()
    sys.stdout.flush()
    return Ran(finished, output.text().rstrip("\n"), failure)


def _compiled(node: ast.stmt, filename: str) -> Any:
    if isinstance(node, ast.Expr):
        return compile(ast.Expression(node.value), filename, "eval", dont_inherit=True)
    return compile(ast.Module([node], []), filename, "exec", dont_inherit=True)


def note(code: str, ran: Ran, *, withhold: bool) -> str:
    """Return the note that tells the agent of this code. `withhold` leaves out its output."""
    said = [] if withhold else [ran.output]
    if ran.error:
        said.append(type(ran.error).__name__ if withhold else error_line(ran.error))
    parts = [code, *(["Its output:", *said] if any(said) else [])]
    texts = map(redact, filter(None, parts))  # before cutting, which could split a secret
    return tagged("user_ran", [f"{x[:_NOTED]}\n[cut]" if len(x) > _NOTED else x for x in texts])
