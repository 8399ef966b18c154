"""What a typed message can hold besides words: `@name`, `@file`, and the user's own `!code`."""

from __future__ import annotations

import ast
import contextlib
import itertools
import linecache
import os
import re
import sys
import textwrap
import traceback
from collections.abc import Mapping
from typing import Any, NamedTuple

from .._agent.options import Options
from .._agent.tool_runner import ToolRunner
from .._core.errors import UsageError
from .._core.messages import Image, ToolCall
from .._system.secrets import redact
from .._system.terminal import printable
from .._tools.basic import image_in
from .._workspace.execute import error_line
from .._workspace.output import Collector

_MENTION = re.compile(r"""(?<![^\s(\[{,;"'`])@(?:"([^"\n]+)"|((?:[^\s"@]|(?<=\w)@)+))""")
_DECORATOR = re.compile(r"^[ \t]*@[\w.]+(\(.*)?\n", re.M)
_AFTER = ".,;:!?)]'`"  # what belongs to the sentence
_FILE_LINES = 40


def mentions(text: str, workspace: Mapping[str, Any]) -> dict[str, bool]:
    """Map each variable or file that the text mentions to whether it is a file."""
    words = {}
    for quoted, bare in _MENTION.findall(text):
        word = quoted or bare.rstrip(_AFTER)
        name = re.split(r"\W", word)[0]
        if word not in workspace and os.path.isfile(os.path.expanduser(word)):
            words[word] = True
        elif name in workspace:
            words[name] = False
    return words


def unknown_mentions(text: str, workspace: Mapping[str, Any]) -> str:
    """Return a warning about mentions that name nothing, or an empty string."""
    written = (match[0].rstrip(_AFTER) for match in _MENTION.finditer(_DECORATOR.sub("", text)))
    missing = [
        x for x in written if not (x == "@" or mentions(x, workspace) or os.path.isdir(x[1:]))
    ]
    return f"No variable or file is named {', '.join(missing[:3])}." if missing else ""


def attachments(
    text: str, workspace: Mapping[str, Any], options: Options
) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the mentioned objects by name, and the start of each file by path."""
    objects = {}
    files = {}
    for word, is_file in mentions(text, workspace).items():
        if not is_file:
            objects[word] = workspace[word]
            continue
        files[word] = _read(word, options)
        if image := image_in(word):
            name = re.sub(r"^(?=\d)|\W", "_", os.path.basename(word))
            while name in objects or (name in workspace and type(workspace[name]) is not Image):
                name += "_"
            objects[name] = image
            files[word] = ""  # it is attached as an object
    return objects, files


def _read(path: str, ours: Options) -> str:
    """Read the start of a file through the gate, so deny rules and context="schema" apply."""
    runner = ToolRunner(agent="The user", tools=["readonly"], mode="manual", approve=lambda _: True)
    theirs = runner.environment.options
    theirs.context, theirs.extensions = ours.context, ours.extensions
    result = runner.call(ToolCall("", "read", {"path": path, "limit": _FILE_LINES}))
    if runner.gate and runner.gate.checkpoint.denied:
        raise UsageError(f"{path} cannot be attached, so nothing was sent. {result.text}")
    return result.text.rstrip("\n")


_NOTED = 1200  # characters of the code, and of its output
_numbers = itertools.count(1)


class OwnCodeResult(NamedTuple):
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


def typed_code(typed: str) -> str:
    """Return the Python in a message that starts with `!`."""
    code = typed.lstrip("!")
    return (textwrap.dedent(code) if code.startswith("\n") else code).strip()


def run_own_code(code: str, workspace: dict[str, Any]) -> OwnCodeResult:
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
    return OwnCodeResult(finished, output.text().rstrip("\n"), failure)


def _compiled(node: ast.stmt, filename: str) -> Any:
    if isinstance(node, ast.Expr):
        return compile(ast.Expression(node.value), filename, "eval", dont_inherit=True)
    return compile(ast.Module([node], []), filename, "exec", dont_inherit=True)


def told_to_agent(code: str, ran: OwnCodeResult, *, withhold: bool) -> list[str]:
    """Return the code and any output, cut for the agent. `withhold` leaves out the values."""
    said = [] if withhold else [_cut(ran.output)]
    if ran.error:
        said.append(type(ran.error).__name__ if withhold else _cut(error_line(ran.error)))
    output = "\n".join(filter(None, said))
    return [_cut(code), output] if output else [_cut(code)]


def _cut(text: str) -> str:
    text = redact(text)  # first, since cutting could split a secret
    return f"{text[:_NOTED]}\n[cut]" if len(text) > _NOTED else text
