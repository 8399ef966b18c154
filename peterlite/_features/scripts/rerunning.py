"""Watch a block while a refresh runs it: what it shows, and which files it reads.

`instrument` wraps the block's statements in calls of this module, so that `run` and a kernel,
which execute them in different ways, share one way of watching.
"""

from __future__ import annotations

import ast
import contextlib
import os
import re
import sys
from collections.abc import Callable, Iterator

from ..._permissions.allowlist import is_housekeeping
from ..._system import audit
from ..._tools.helpers import pictures
from ..._workspace.capture import capturing
from ..._workspace.execute import show
from ..._workspace.output import as_on_screen
from ..._workspace.reads import Reads
from .layout import Found, Statement
from .syntax import parse

_OUTPUT = re.compile(r"# ?> ")

reruns: dict[str, Rerun] = {}  # by the block's id, from its call until it has run


class Rerun:
    """Collects what one run of a block shows and reads, and calls `on_finish` at its end."""

    def __init__(self, on_finish: Callable[[Rerun], None]) -> None:
        self.on_finish, self.reads = on_finish, Reads()
        self.pieces: list[str] = []
        self.figures: list[object] = []

    def observe(self, kind: str, target: object) -> None:
        """Note an action of the block, unless a library does it for itself."""
        if not is_housekeeping(kind, target, os.path.realpath(os.path.expanduser("~"))):
            self.reads.observe(kind, target)

    def output(self, value: object) -> str:
        """Return all that the block has shown, with its `value`."""
        text = as_on_screen("".join(self.pieces)).strip("\n")
        result = "" if value is None else show(value)
        return text if result in text else f"{text}\n{result}".strip("\n")


def instrument(statement: Statement, node: ast.stmt) -> ast.stmt:
    """Make `node`, the syntax tree of a statement, run under the refresh of its block."""
    found = statement.within
    if found is None:
        return node
    id = found.block.id
    code = f"with {_reference(watching)}({id!r}): {_reference(note_value)}({id!r})"
    wrapper = _placed(code, node)
    assert isinstance(wrapper, ast.With)
    # The model was shown the value of a step's closing expression, also where nothing prints it.
    if isinstance(node, ast.Expr) and _OUTPUT.match(found.lines[statement.stop - found.start]):
        vars(wrapper.body[0])["value"].args.append(node.value)
    else:
        wrapper.body = [node]
    return wrapper


def calling(function: Callable[[str], None], found: Found, line: int) -> ast.stmt:
    """Return a statement at this line that calls one of our functions with the block's id."""
    place = parse("\n" * line + "pass").body[0]
    return _placed(f"{_reference(function)}({found.block.id!r})", place)


def _reference(function: Callable[..., object]) -> str:
    """Return code that finds the function, and leaves no name in the user's namespace."""
    return f"__import__('sys').modules[{function.__module__!r}].{function.__name__}"


def _placed(code: str, place: ast.stmt) -> ast.stmt:
    statement = parse(code).body[0]
    for node in ast.walk(statement):
        ast.copy_location(node, place)
    return statement


@contextlib.contextmanager
def watching(id: str) -> Iterator[None]:
    """Gather what one statement of a block prints, draws and reads."""
    rerun = reruns.get(id)
    if rerun is None:
        yield
        return
    place = len(rerun.pieces)  # what it prints goes before its value
    try:
        with (
            captured() as printed,
            pictures.collecting(rerun.figures),
            audit.installed(),
            audit.watching(rerun.observe),
        ):
            yield
    except BaseException:
        reruns.pop(id, None)  # half a block gets no words
        raise
    rerun.pieces[place:place] = printed


def note_value(id: str, value: object) -> None:
    """Add the value of an expression to the block's output."""
    if value is not None and id in reruns:
        reruns[id].pieces.append(f"{show(value)}\n")


def finish(id: str) -> None:
    """Report that the block has run to its end."""
    if rerun := reruns.pop(id, None):
        rerun.on_finish(rerun)


@contextlib.contextmanager
def captured() -> Iterator[list[str]]:
    """Take what is printed, laid out as it is for a model, and pass it on at the end."""
    printed: list[str] = []
    capture = None
    try:
        with capturing() as capture:
            yield printed
    finally:
        if capture:
            printed.append(capture.printed.text())
            print(printed[0], end="")
            for warning in capture.warnings:
                print(warning, file=sys.stderr)
