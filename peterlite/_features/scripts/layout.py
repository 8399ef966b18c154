"""A file's top-level statements, and which block belongs to which."""

from __future__ import annotations

import ast
import builtins
import re
import tokenize
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

from ..._analysis.names import Names
from ..._core.errors import UsageError
from .block import CLOSING, MARKER, OPENING, VERSION, Block
from .formats import Chunk, Script
from .magics import as_call, cell_as_call, magic_text
from .syntax import comments, digest, parse, span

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


class Found(Place):
    """Marks a block in a file. `owner` is its statement, or None if its call has gone."""

    owner: Statement | None = None
    is_duplicate = False  # a second block for the call of the block above it

    @cached_property
    def block(self) -> Block:
        """Return the parsed block."""
        return Block.read(self.lines)

    @property
    def is_stale(self) -> bool:
        """Tell whether the call's text has changed. An f-string's values show only in a run."""
        return self.owner is not None and self.owner.signature != self.block.fields.get("call")

    @property
    def is_outgrown(self) -> bool:
        """Tell whether its code is stale while its statement still holds a call to an agent."""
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


class Statement(Place):
    """Marks a top-level statement, with the block under it (`found`) or around it (`within`)."""

    node: ast.stmt
    found: Found | None = None
    within: Found | None = None
    is_alone = True  # on its lines
    makers: Sequence[Statement] = ()  # those that tailored the harnesses that it uses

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

    def __init__(self, file: Script) -> None:
        self.file = file
        self.statements: list[Statement] = []
        self.blocks: list[Found] = []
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

    def at(self, chunk: int, line: int) -> Statement | None:
        """Return the statement that covers this line."""
        inside = (s for s in self.statements if s.chunk == chunk and s.start < line <= s.stop)
        return next(inside, None)

    def between(self, first: Place, last: Place) -> list[Statement]:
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
        for place, problem in self.broken:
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
        statements = [Statement(self, number, *span(node)) for node in tree.body]
        for statement, node in zip(statements, tree.body, strict=True):
            statement.node = node
        for one, following in pairwise(statements):
            if following.start < one.stop:
                one.is_alone = following.is_alone = False
        self.statements += statements
        self._pair(number, markers, statements)

    def _parse(self, number: int, chunk: Chunk) -> tuple[str, ast.Module]:
        lines = list(chunk.lines)
        if self.file.has_magics and "".join(lines).lstrip().startswith("%%"):
            first = next(index for index, line in enumerate(lines) if line.strip())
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
        self, number: int, markers: dict[int, tuple[int, str]], statements: list[Statement]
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
            found = Found(self, number, start, stop + 1)
            if found.block.fields.get("v", VERSION) != VERSION:
                raise refuse(start, "this block is of a newer format. Upgrade peterlite.")
            self.blocks.append(found)
            for statement in statements:
                if start < statement.start < stop:
                    statement.within = found

    def _find_makers(self) -> None:
        made: dict[str, Statement] = {}
        for statement in self.statements:
            if made:
                used = sorted(Names(statement.node).read)
                statement.makers = [made[name] for name in used if name in made]
            made = {name: maker for name, maker in made.items() if name not in statement.targets}
            if statement.links and last_name(statement.links[0].func) == "tailor":
                made |= dict.fromkeys(statement.targets, statement)

    def _find_owner(self, found: Found) -> None:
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
