"""Run a document one statement at a time, so that a block can be skipped or written on the way."""

from __future__ import annotations
import __future__

import ast
import linecache
import re
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from ..._core.errors import UsageError
from . import formats, hook, rerunning
from .calls import drop
from .consent import Consent
from .layout import Found, Layout, Statement
from .writing import Document

_DISPLAY_ONLY = re.compile(r"\s*%(?:matplotlib|config|load_ext|reload_ext|autoreload)\b")


class Runner(Document):
    """Runs a document statement by statement, so that a block can be skipped or written."""

    is_driven = True

    def __init__(
        self, path: Path, *, write: bool, overwrite: bool, again: bool, refresh: bool = False
    ) -> None:
        super().__init__(Layout(formats.read(path)))
        self._refresh = refresh
        if write:
            Consent(path)  # for the rest of the process
        self.overwrites, self.asks_again = overwrite, again
        self._replayed: list[Found] = []
        self._running: Statement | None = None
        self._flags = 0

    @property
    def refreshes(self) -> bool:
        return self._refresh or self._real in hook.refreshing

    def statement(self, frame: FrameType) -> Statement | None:
        return self._running if frame.f_code is self.code else None

    def replaying(self, found: Found) -> None:
        self._replayed.append(found)

    def remarks(self) -> Iterator[str]:
        """Yield what the run did with the file's blocks, for the user."""
        if self._replayed:
            dates = sorted({f.block.fields.get("date", "an unknown date") for f in self._replayed})
            when = " to ".join(dict.fromkeys([dates[0], dates[-1]]))
            yield f"ran {_blocks(len(self._replayed))} as your own code, recorded {when}"
        if self.refreshed:
            yield f"refreshed {self.refreshed} answer{'' if self.refreshed == 1 else 's'}"
        if written := sum(map(bool, self.edits.values())):
            yield (
                f"wrote {_blocks(written)} into {self.target.name}. Read before you run: "
                "a block is your own code from now on, outside the permission gate"
            )
        if self.may_write and not (self.edits or self.layout.blocks):
            yield "wrote no block: only a top-level call that ran, and stands alone, gets one"
        if self.skipped and not self.may_write:
            yield f"skipped {_blocks(len(self.skipped))}; add --write to keep the new code instead"

    def run(self, namespace: dict[str, Any]) -> None:
        """Execute the file in this namespace."""
        require_plain_python(self.layout)
        for number, statement in enumerate(self.layout.statements):
            self._finish_blocks(statement)
            if (found := statement.within) and found not in self.skipped and found.is_outgrown:
                drop(self, found)  # its call has not been made yet, and may never be
            if found not in self.skipped:
                self.code, self._running = self._compile(statement, number), statement
                hook.known[self.code.co_filename] = self.code, self
                exec(self.code, namespace)
        self._finish_blocks(None)

    def _finish_blocks(self, following: Statement | None) -> None:
        for found in self._replayed if rerunning.reruns else ():
            if following is None or found.is_above(following):
                rerunning.finish(found.block.id)

    def _compile(self, statement: Statement, number: int) -> CodeType:
        """Compile a statement with the line numbers that it has in the file now."""
        chunk, name = self.layout.file.chunks[statement.chunk], str(self.path)
        shift = chunk.offset + self.shift(statement.chunk, statement.start)
        node = ast.increment_lineno(statement.node, shift)
        linecache.cache.pop(name, None)
        if chunk.cell:
            name, lines = f"{name}, cell {chunk.cell}", list(chunk.lines)
            for (edited, start, stop), new in sorted(self.edits.items(), reverse=True):
                if edited == statement.chunk:
                    lines[start:stop] = new
            linecache.cache[name] = (0, None, [f"{line}\n" for line in lines], name)
        body = [rerunning.instrument(statement, node) if self.refreshes else node]
        if number and isinstance(node, ast.Expr):  # only the first string is a docstring
            body.insert(0, ast.copy_location(ast.Pass(), node))
        code: CodeType = compile(ast.Module(body, []), name, "exec", self._flags, dont_inherit=True)
        ast.increment_lineno(node, -shift)
        self._flags |= code.co_flags & __future__.annotations.compiler_flag
        return code


def _blocks(count: int) -> str:
    return f"{count} block{'' if count == 1 else 's'}"


def require_plain_python(layout: Layout) -> None:
    """Raise if the file has a line that needs IPython and does more than display."""
    for place in layout.require_python().foreign:
        if not _DISPLAY_ONLY.match(place.lines[0]):
            raise UsageError(
                f"{place.where()} needs IPython: {place.lines[0].strip()}. "
                "Write it as plain Python, or run the file in Jupyter."
            )
