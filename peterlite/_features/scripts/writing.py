"""One run of one file: where its statements are, and the blocks written into it so far."""

from __future__ import annotations

import dis
import itertools
import linecache
import os
import shlex
import sys
import threading
import warnings
from pathlib import Path
from types import CodeType, FrameType, TracebackType
from typing import Any

from ..._core.errors import PeterError, UsageError, warn
from ..._replay import beside
from ..._system.files import locked, write_atomically
from . import hook
from .block import Block
from .formats import Script, kind_of
from .layout import Found, Layout, Statement, is_ask


class Document:
    """Represents one run of one file, and writes blocks into it.

    `layout` stays as the file was when the run began; `edits` say how it differs now.
    """

    is_driven = False  # by `run`, which executes it statement by statement
    runs_in_order = True  # from top to bottom, as a notebook's cells need not
    overwrites = False  # the user asked for edited blocks to be replaced
    asks_again = False  # the user asked for fresh blocks to be replaced

    def __init__(self, layout: Layout, code: CodeType | None = None) -> None:
        self.layout, self.path, self.code = layout, layout.file.path, code
        self.edits: dict[tuple[int, int, int], list[str]] = {}
        self.skipped: set[Found] = set()
        self.refreshed = 0  # how many answers have been written anew
        self.chain: Any = None  # the calls of the running statement, while some are to come
        self.target, self._expected = self.path, layout.file.data
        self._real = os.path.realpath(self.path)
        self._lock = threading.Lock()

    @property
    def may_write(self) -> bool:
        """Tell whether the user has allowed writing into the file."""
        return self._real in beside.consents

    @property
    def refreshes(self) -> bool:
        """Tell whether outdated answers are to be written anew."""
        return False

    def command(self, options: str) -> str:
        """Return the command that runs this file with these options."""
        return f"python -m peterlite run {options} {shlex.quote(os.path.relpath(self.path))}"

    def how_to_refresh(self) -> str:
        """Return the advice for whoever reads an outdated answer."""
        if self.refreshes:
            return "The new one is written once the block has run."
        return f"To have it written anew: {self.command('--refresh')}"

    def how_to_record(self) -> str:
        """Return the end of a message about a block that does not fit the data."""
        return f"delete the block and ask again: {self.command('--write')}"

    def statement(self, frame: FrameType) -> Statement | None:
        """Return the top-level statement that `frame` is executing."""
        return self.layout.at(0, frame.f_lineno) if frame.f_code is self.code else None

    def running_statement(self, frame: FrameType) -> Statement | None:
        """Return the statement that `frame` is executing, here or in another cell of the kernel."""
        return self.statement(frame)

    def can_skip(self, found: Found) -> bool:
        """Tell whether this block can be kept from running."""
        return self.is_driven

    def obstacle(self, statement: Statement, touched: set[str]) -> str | None:
        """Say why code that touches these names could not replace this statement here."""
        return None

    def used_since(self, call: Statement, names: set[str]) -> bool:
        """Tell whether the lines from this call to the running one may have used its results."""
        frame = hook.top_frame(sys._getframe())
        now = self.statement(frame) if frame else None
        lines = self.layout.between(call, now or call)
        # A later `ask` is undone before this one is.
        return any(s.may_use(names) for s in lines if not (s.links and is_ask(s.links[0].func)))

    def asking(self, statement: Statement | None) -> None:
        """Note that a call is about to be made for real."""

    def replaying(self, found: Found) -> None:
        """Note that a call has been answered from this block, which is about to run."""

    def id_for(self, statement: Statement) -> str:
        """Return the id of the statement's block, or a new one."""
        return statement.found.block.id if statement.found else os.urandom(3).hex()

    def put(self, statement: Statement, block: Block | None) -> None:
        """Make `block` the statement's. A file that cannot be written does not stop the run."""
        old = statement.found
        if old:
            place = (old.chunk, old.start, old.stop)
        else:
            place = (statement.chunk, statement.stop, statement.stop)
        with self._lock:
            edits = {**self.edits, place: block.lines() if block else []}
            try:
                notice = self._save(self._checked(edits))
                self.edits = edits
            except (OSError, UsageError) as error:
                notice = f"The block for {statement.where()} was not written: {error}"
        if notice:
            warn(notice)

    def shift(self, chunk: int, index: int) -> int:
        """Return how far down a line has moved in the file since the run began."""
        is_cell = bool(self.layout.file.chunks[chunk].cell)
        return sum(
            len(lines) - (stop - start)
            for (number, start, stop), lines in self.edits.items()
            if (number, stop) <= (chunk, index) and (number == chunk or not is_cell)
            if self.target == self.path
        )

    def _checked(self, edits: dict[tuple[int, int, int], list[str]]) -> bytes:
        data = self.layout.file.edited(edits)
        after = Layout(type(self.layout.file)(self.path, data))
        written = [lines for lines in edits.values() if lines]
        if len(after.broken) > len(self.layout.broken) or any(
            lines not in [found.lines for found in after.blocks] for lines in written
        ):
            raise UsageError("it would not read back as it was written.")
        return data

    def _save(self, data: bytes) -> str | None:
        """Write the file, or a copy beside it. Return what the user must be told."""
        with locked(self.target):
            meant, problem = self.target, self._problem()
            if problem:
                self.target = self._spare()
            elif not (self.is_driven or self.edits):
                _keep_lines_right(self)
            write_atomically(self.target, data)
            self._expected = data
        kept = f"so it is left as it is. This run's version, with its blocks, is {self.target}."
        return f"{meant} {problem}, {kept}" if problem else None

    def _problem(self) -> str | None:
        if not self.target.exists() or self.target.read_bytes() != self._expected:
            return "changed on disk during this run"
        is_writable = os.access(self.target, os.W_OK) and self.target.stat().st_mode & 0o222
        return None if is_writable else "is read-only"

    def _spare(self) -> Path:
        stem, suffix = self.path.stem, self.path.suffix
        names = (f"{stem}.recorded{n if n > 1 else ''}{suffix}" for n in itertools.count(1))
        spare = next(path for path in map(self.path.with_name, names) if not os.path.lexists(path))
        spare.touch((self.path.stat().st_mode & 0o777 if self.path.exists() else 0) | 0o600)
        return spare


def open_running(code: CodeType, data: bytes) -> Document | None:
    """Return the document of a file that plain Python is running, if it is one."""
    name = code.co_filename
    if kind_of(Path(name)) is not Script:
        return None
    linecache.cache.pop(name, None)
    layout = Layout(Script(Path(name).absolute(), data))
    if not (layout.blocks or layout.broken or os.path.realpath(name) in beside.consents):
        return None  # it only mentions a marker
    if layout.broken or not _lines(code) >= _lines(_compiled(data, name)):
        raise PeterError(f"{name} has changed since Python read it. Run it again.")
    return Document(layout, code)


def _compiled(data: bytes, name: str) -> CodeType:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return compile(data, name, "exec", dont_inherit=True)


def _lines(code: CodeType) -> set[int]:
    return {line for _, line in dis.findlinestarts(code) if line}


def _keep_lines_right(document: Document) -> None:
    """Keep tracebacks right, although Python compiled the file before its lines moved.

    While it runs, it is shown the old text. The traceback that ends it gets the new numbers.
    """
    assert document.code
    name, earlier = document.code.co_filename, sys.excepthook
    lines = [f"{line}\n" for line in document.layout.file.chunks[0].lines]
    linecache.cache[name] = (0, None, lines, name)

    def moved(trace: TracebackType | None) -> TracebackType | None:
        entries = []
        while trace:
            entries.append(trace)
            trace = trace.tb_next
        for entry in reversed(entries):
            is_ours = entry.tb_frame.f_code.co_filename == name
            shift = document.shift(0, entry.tb_lineno - 1) if is_ours else 0
            offset = -1 if shift else entry.tb_lasti  # or the line is read from the code again
            trace = TracebackType(trace, entry.tb_frame, offset, entry.tb_lineno + shift)
        return trace

    def report(kind: type[BaseException], error: BaseException, _: TracebackType | None) -> None:
        linecache.cache.pop(name, None)
        seen: list[BaseException] = []
        link: BaseException | None = error
        while link and link not in seen and hook.known.get(name, (0, 0))[1] is document:
            seen.append(link.with_traceback(moved(link.__traceback__)))
            link = link.__cause__ or link.__context__
        earlier(kind, error, error.__traceback__)

    sys.excepthook = report
