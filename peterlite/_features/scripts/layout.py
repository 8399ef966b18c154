"""Find a file's top-level statements and their blocks, and write blocks into it during a run."""

from __future__ import annotations

import ast
import builtins
import contextlib
import dis
import itertools
import linecache
import os
import re
import shlex
import sys
import threading
import tokenize
import warnings
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from types import CodeType, FrameType, TracebackType
from typing import Any

from ..._analysis.names import Names
from ..._core.errors import PeterError, ReplayError, UsageError, warn
from ..._replay import active
from ..._system.files import locked, read_regular, write_atomically
from . import state
from .block import CLOSING, MARKER, OPENING, VERSION, ScriptBlock, comments, digest, parse, span
from .formats import Chunk, Edits, ScriptFile, as_call, cell_as_call, kind_of, magic_text, read

# These say how a call is made, not what it asks for, so changing them leaves a block fresh.
_INCIDENTAL = ("approve", "budget", "context", "mode", "model", "on_event", "thinking")
MAGIC = re.compile(r"(\s*)(?:[\w, ]+=\s*)?[%!](?!=)|(\s*)[\w.]+\?\??\s*$")


class Place:
    """Marks a range of lines in a chunk."""

    def __init__(self, layout: Layout, chunk: int, start: int, stop: int) -> None:
        self.file, self.chunk, self.start, self.stop = layout.file, chunk, start, stop

    @property
    def lines(self) -> list[str]:
        """Return the text of these lines."""
        return self.file.chunks[self.chunk].lines[self.start : self.stop]

    def is_above(self, other: Place) -> bool:
        """Tell whether this ends before the other begins."""
        return _end(self) <= (other.chunk, other.start)

    def where(self, offset: int = 0) -> str:
        """Name the file and line for a message."""
        return f"{self.file.path}, {self.file.chunks[self.chunk].where(self.start + offset)}"


class PlacedBlock(Place):
    """Marks a block in a file. `owner` is its statement, or None if its call has gone."""

    owner: PlacedStatement | None = None
    is_duplicate = False  # a second block for the call of the block above it

    @cached_property
    def block(self) -> ScriptBlock:
        """Return the parsed block."""
        return ScriptBlock.read(self.lines)

    @property
    def is_stale(self) -> bool:
        """Tell whether the call's text has changed. An f-string's values show only in a run."""
        return self.owner is not None and self.owner.signature != self.block.fields.get("call")

    @property
    def is_obsolete(self) -> bool:
        """Tell whether it is stale code, although its statement still calls an agent somewhere."""
        return self.is_stale and self.block.kind == "code" and bool(self.owner and self.owner.asks)

    @property
    def status(self) -> str:
        """Return the status that `blocks()` reports."""
        if self.owner is None:
            return "duplicate" if self.is_duplicate else "detached"
        if self.block.is_edited:
            return "conflict" if self.is_stale else "edited"
        if self.is_stale:
            return "stale"
        fields = self.block.fields
        if "undone" in fields:
            return "undone"
        return "failed" if "status" in fields else "fresh"


class PlacedStatement(Place):
    """Marks a top-level statement, with the block under it (`found`) or around it (`within`)."""

    node: ast.stmt
    found: PlacedBlock | None = None
    within: PlacedBlock | None = None
    is_alone = True  # on its lines
    makers: Sequence[PlacedStatement] = ()  # those that tailored the harnesses that it uses

    @cached_property
    def links(self) -> list[ast.Call]:
        """Return the calls of `x = f(...).ask(...)` in order, or none for another shape."""
        shaped = isinstance(self.node, ast.Expr) or (
            isinstance(self.node, ast.Assign | ast.AnnAssign)
            and len(self.targets) == len(getattr(self.node, "targets", [None]))
        )
        value = getattr(self.node, "value", None) if shaped and self.is_alone else None
        links: list[ast.Call] = []
        while isinstance(value, ast.Call):
            links.insert(0, value)
            value = value.func.value if is_ask(value.func) else None  # type: ignore[attr-defined]
        return links

    @property
    def targets(self) -> list[str]:
        """Return the plain names that it assigns to."""
        targets = getattr(self.node, "targets", None) or [getattr(self.node, "target", None)]
        return [target.id for target in targets if isinstance(target, ast.Name)]

    @cached_property
    def signature(self) -> str:
        """Return a hash of what its calls ask for."""
        asked = [
            magic_text(link) or [last_name(link.func), link.args, _asked_for(link.keywords)]
            for link in self.links
        ]
        return digest(asked + [maker.signature for maker in self.makers])

    @property
    def asks(self) -> bool:
        """Tell whether it calls `peter`, `ask`, the magic or a tailored harness."""
        calls = (node for node in ast.walk(self.node) if isinstance(node, ast.Call))
        is_named = any(last_name(c.func) in ("peter", "ask") or magic_text(c) for c in calls)
        return is_named or bool(self.makers)

    @property
    def may_call(self) -> bool:
        """Tell whether it looks like a call to an agent. A harness can have any name."""
        first = self.links[0].func if self.links else None
        return (isinstance(first, ast.Name) and not hasattr(builtins, first.id)) or self.asks

    def may_use(self, names: set[str]) -> bool:
        """Tell whether it may depend on code that touches these names and sets a value."""
        own = Names(self.node)
        used = {*own.read, *own.bound} - {*vars(builtins), "peter"}
        reads_value = any(getattr(node, "attr", "") == "value" for node in ast.walk(self.node))
        return bool(used & names) or reads_value or self.may_call


def _asked_for(keywords: list[ast.keyword]) -> list[ast.keyword]:
    return sorted((k for k in keywords if k.arg not in _INCIDENTAL), key=lambda k: k.arg or "")


def prompt_of(link: ast.Call) -> ast.expr | None:
    """Return a call's prompt argument. In `peter(s, "...")` it is the second."""
    if magic_text(link):  # it is somewhere among the magic's options
        return None
    written = [*link.args, *(k.value for k in link.keywords if k.arg == "prompt")]
    texts = [n for n in written[:2] if isinstance(n, ast.JoinedStr) or _is_text(n)]
    return next(iter(texts or written), None)


def _is_text(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def is_ask(function: ast.expr) -> bool:
    """Tell whether the called expression ends in `.ask`."""
    return isinstance(function, ast.Attribute) and function.attr == "ask"


def last_name(function: ast.expr) -> str:
    """Return the last part of a dotted name, or an empty string."""
    return str(getattr(function, "id", None) or getattr(function, "attr", ""))


class Layout:
    """Finds a file's statements and blocks, and which block belongs to which statement.

    `foreign` lists the lines that only IPython can run, and `broken` those that nothing can.
    """

    def __init__(self, file: ScriptFile) -> None:
        self.file = file
        self.statements: list[PlacedStatement] = []
        self.blocks: list[PlacedBlock] = []
        self.foreign: list[Place] = []
        self.broken: list[tuple[Place, str]] = []
        for number, chunk in enumerate(file.chunks):
            self._read(number, chunk)
        self._find_makers()
        for found in self.blocks:
            self._find_owner(found)
        for one, other in pairwise(self.blocks):
            ours, theirs = one.block, other.block
            is_same = ours.id == theirs.id or ours.fields.get("call") == theirs.fields.get("call")
            is_loose = theirs.kind == "code" and not (other.owner or self.between(one, other))
            other.is_duplicate = is_same and is_loose and one.owner is not None

    def at(self, chunk: int, line: int) -> PlacedStatement | None:
        """Return the statement that covers this line."""
        inside = (s for s in self.statements if s.chunk == chunk and s.start < line <= s.stop)
        return next(inside, None)

    def between(self, first: Place, last: Place) -> list[PlacedStatement]:
        """Return the user's own statements between two places."""
        return [
            s for s in self.statements if first.is_above(s) and s.is_above(last) and not s.within
        ]

    def require_no_duplicate(self) -> None:
        """Raise if a call has two blocks."""
        for found in self.blocks:
            if found.is_duplicate:
                raise UsageError(
                    f"{found.where()}: this is a second block for one call, and both would run. "
                    "Delete one of them, or keep this one's code by deleting its two marker lines."
                )

    def require_python(self) -> Layout:
        """Raise if a chunk is not valid Python, and otherwise return this layout."""
        if self.broken:
            place, problem = self.broken[0]
            raise UsageError(f"{place.where()} is not valid Python: {problem}.")
        return self

    def _read(self, number: int, chunk: Chunk) -> None:
        try:
            text, tree = self._parse(number, chunk)
            markers = {n - 1: c for n, c in comments(text).items() if MARKER.match(c[1])}
        except (SyntaxError, ValueError, tokenize.TokenError) as error:
            line = getattr(error, "lineno", None) or 1
            problem = str(getattr(error, "msg", error))
            self.broken.append((Place(self, number, line - 1, line), problem))
            return
        statements = [PlacedStatement(self, number, *span(node)) for node in tree.body]
        for statement, node in zip(statements, tree.body, strict=True):
            statement.node = node
            if self.file.has_magics and chunk.is_cell_magic:
                statement.stop = len(chunk.lines)
        for one, following in pairwise(statements):
            if following.start < one.stop:
                one.is_alone = following.is_alone = False
        self.statements += statements
        self._pair(number, markers, statements)

    def _parse(self, number: int, chunk: Chunk) -> tuple[str, ast.Module]:
        lines = list(chunk.lines)
        if self.file.has_magics and chunk.is_cell_magic:
            first = chunk.first
            self.foreign.append(Place(self, number, first, first + 1))
            lines = [""] * first + [cell_as_call(lines[first], lines[first + 1 :]) or ""]
        while True:
            text = "\n".join([*lines, ""])
            try:
                return text, parse(text)
            except SyntaxError as error:
                index = min(error.lineno or 1, len(lines)) - 1
                if not (self.file.has_magics and (magic := MAGIC.match(lines[index]))):
                    raise
                lines[index] = as_call(lines[index]) or f"{magic[1] or magic[2] or ''}pass"
                self.foreign.append(Place(self, number, index, index + 1))

    def _pair(
        self, number: int, markers: dict[int, tuple[int, str]], statements: list[PlacedStatement]
    ) -> None:
        def refuse(index: int, problem: str) -> UsageError:
            return UsageError(f"{Place(self, number, index, index).where()}: {problem}")

        for index, (column, _) in markers.items():
            if column or any(s.start <= index < s.stop for s in statements):
                raise refuse(
                    index,
                    "a block works only at the top level. Move it and its call back there, or "
                    "delete either the block or its call and markers.",
                )
        places = iter(markers)
        for start in places:
            stop = next(places, start)
            opening, closing = (
                OPENING.fullmatch(markers[start][1]),
                CLOSING.fullmatch(markers[stop][1]),
            )
            if not (opening and closing and opening[1] == closing[1]):
                raise refuse(
                    start,
                    "this marker is damaged or has lost its partner. Restore `# >>> peter:ID ...` "
                    "and `# <<< peter:ID`, or delete the block.",
                )
            found = PlacedBlock(self, number, start, stop + 1)
            if found.block.fields.get("v", VERSION) != VERSION:
                raise refuse(start, "this block is of a newer format. Upgrade peterlite.")
            self.blocks.append(found)
            for statement in statements:
                if start < statement.start < stop:
                    statement.within = found

    def _find_makers(self) -> None:
        made: dict[str, PlacedStatement] = {}
        for statement in self.statements:
            if made:
                used = sorted(Names(statement.node).read)
                statement.makers = [made[name] for name in used if name in made]
            made = {name: maker for name, maker in made.items() if name not in statement.targets}
            if statement.links and last_name(statement.links[0].func) == "tailor":
                made |= dict.fromkeys(statement.targets, statement)

    def _find_owner(self, found: PlacedBlock) -> None:
        """Give a block to the statement above it, or to an earlier one with its signature."""
        here = (found.chunk, found.start)
        since = max((b for b in map(_end, self.blocks) if b <= here), default=(0, 0))
        above = [s for s in reversed(self.statements) if since < _end(s) <= here]
        # The blocks of one cell's calls follow it together.
        earlier = [s for s in reversed(self.statements) if _end(s) <= here and not s.found]
        candidates = earlier if found.block.kind == "shown" and not above else above
        same = [s for s in candidates if s.signature == found.block.fields.get("call")]
        if owners := same or [s for s in above[:1] if s.may_call]:
            found.owner = owners[0]
            owners[0].found = found


def _end(place: Place) -> tuple[int, int]:
    return place.chunk, place.stop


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
        self.edits: Edits = {}
        self.skipped: set[PlacedBlock] = set()
        self.refreshed = 0  # how many answers have been written anew
        self.chain: Any = None  # the calls of the running statement, while some are to come
        self.target, self._expected = self.path, layout.file.data
        self._real = os.path.realpath(self.path)
        self._lock = threading.Lock()

    @property
    def may_write(self) -> bool:
        """Tell whether the user has allowed writing into the file."""
        return self._real in active.consents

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

    def statement(self, frame: FrameType) -> PlacedStatement | None:
        """Return the top-level statement that `frame` is executing."""
        return self.layout.at(0, frame.f_lineno) if frame.f_code is self.code else None

    def running_statement(self, frame: FrameType) -> PlacedStatement | None:
        """Return the statement that `frame` is executing, here or in another cell of the kernel."""
        return self.statement(frame)

    def can_skip(self, found: PlacedBlock) -> bool:
        """Tell whether this block can be kept from running."""
        return self.is_driven

    def obstacle(self, statement: PlacedStatement, touched: set[str]) -> str | None:
        """Say why code that touches these names could not replace this statement here."""
        return None

    def used_since(self, call: PlacedStatement, names: set[str]) -> bool:
        """Tell whether the lines from this call to the running one may have used its results."""
        frame = state.top_frame(sys._getframe())
        now = self.statement(frame) if frame else None
        lines = self.layout.between(call, now or call)
        # A later `ask` is undone before this one is.
        return any(s.may_use(names) for s in lines if not (s.links and is_ask(s.links[0].func)))

    def asking(self, statement: PlacedStatement | None) -> None:
        """Note that a call is about to be made for real."""

    def replaying(self, found: PlacedBlock) -> None:
        """Note that a call has been answered from this block, which is about to run."""

    def id_for(self, statement: PlacedStatement) -> str:
        """Return the id of the statement's block, or a new one."""
        return statement.found.block.id if statement.found else os.urandom(3).hex()

    def put(self, statement: PlacedStatement, block: ScriptBlock | None) -> None:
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

    def _checked(self, edits: Edits) -> bytes:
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


def open_running(code: CodeType, name: str, data: bytes) -> Document | None:
    """Return the document of a file that plain Python is running, if it is one."""
    if kind_of(Path(name)) is not ScriptFile:
        return None
    linecache.cache.pop(name, None)
    layout = Layout(ScriptFile(Path(name).absolute(), data))
    if not (layout.blocks or layout.broken or os.path.realpath(name) in active.consents):
        return None  # it only mentions a marker
    if layout.broken or not _lines(code) >= _lines(_compiled(data, name)):
        raise PeterError(f"{name} has changed since Python read it. Run it again.")
    return Document(layout, code)


def refuse_knitr(namespace: dict[str, Any]) -> None:
    """Raise if knitr is running a page with blocks. It hides which statement is running."""
    if "rpytools" not in sys.modules or type(namespace.get("r")).__name__ != "R":
        return
    page = namespace["r"]["if (isNamespaceLoaded('knitr')) knitr::current_input(dir = TRUE)"]
    if not page:
        return
    for found in Layout(read(Path(page))).blocks:
        if found.block.kind == "code":
            raise ReplayError(
                f"{found.where()}: under knitr, both this block and its call would run. "
                "Use `peterlite render`, or knit a copy that `peterlite export` has written."
            )


def file_of(code: CodeType) -> tuple[str, bytes]:
    """Find the source of code that was run from a string, if it has blocks.

    It may be a file in this folder, or the argument of `python -c`.
    """
    places: list[Path | str] = [*sorted(Path.cwd().glob("*.py")), *sys.orig_argv]
    for place in places:
        with contextlib.suppress(OSError, SyntaxError, ValueError):
            data = read_regular(place) if isinstance(place, Path) else os.fsencode(place)
            if b"# >>> peter:" in data and _compiled(data, code.co_filename) == code:
                return str(place) if isinstance(place, Path) else code.co_filename, data
    return code.co_filename, b""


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
        is_current = name in state.known and state.known[name][1] is document
        while is_current and link and link not in seen:
            seen.append(link.with_traceback(moved(link.__traceback__)))
            link = link.__cause__ or link.__context__
        earlier(kind, error, error.__traceback__)

    sys.excepthook = report
