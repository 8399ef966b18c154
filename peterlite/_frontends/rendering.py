"""Styled text: measure and wrap it, make it from Markdown, and write it to a terminal."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import threading
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import TextIO

from .._system.secrets import redact_known
from .._system.terminal import printable
from .markdown import FENCE, RULE_CELL, cells_of

# A style is "", bold, italic, code, dim, accent, good, bad or warn.
Span = tuple[str, str]  # the style, and the text
Line = list[Span]

UNLIMITED = 1 << 30
_MARGIN = re.compile(r" *(\| )?")


def clean(text: str) -> str:
    """Return the text without secrets, control characters or tabs."""
    return printable(redact_known(text)).replace("\t", "    ")


def columns(text: str) -> int:
    """Return the width of the text in terminal columns."""
    return len(text) if text.isascii() else sum(map(_columns, text))


def _columns(character: str) -> int:
    if character == "\ufe0f":  # draws the character before it as a wide emoji
        return 1
    if unicodedata.category(character) in ("Mn", "Me", "Cf"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1


def plain(line: Iterable[Span]) -> str:
    """Return a row's text without its styles."""
    return "".join(text for _, text in line)


def fitting(text: str, room: int) -> str:
    """Return the longest start of `text` that fits in `room` columns."""
    for place, character in enumerate(text):
        if (room := room - columns(character)) < 0:
            return text[:place]
    return text


def shortened(text: str, room: int) -> str:
    """Return the text on one line of at most `room` columns."""
    text = " ".join(clean(text).split())
    return text if fitting(text, room) == text else fitting(text, room - 1).rstrip() + "…"


class WordWrapper:
    """Fills rows word by word. A row that `add` has returned never changes."""

    def __init__(self, width: int, first: Line, margin: Line) -> None:
        self.row = list(first)
        self._width = width
        self._margin = margin if columns(plain(margin)) <= width // 2 else []
        self._used = self._start = columns(plain(first))
        self._gap = ""

    def add(self, spans: Iterable[Span]) -> list[Line]:
        """Add styled text, and return the rows that it fills."""
        full: list[Line] = []
        word: Line = []
        for style, text in spans:
            for piece in re.findall(r" +|[^ ]+", text):
                if piece.startswith(" "):
                    self._place(word, full)
                    word = []
                    self._gap = self._gap + piece
                else:
                    word.append((style, piece))
        self._place(word, full)
        return full

    def _place(self, word: Line, full: list[Line]) -> None:
        if not word:
            return
        needed = len(self._gap) + columns(plain(word))
        # What is longer than a row, as is text without spaces, may as well begin on this one.
        is_long = needed > self._width - columns(plain(self._margin))
        if self._used > self._start and self._used + (0 if is_long else needed) > self._width:
            self._break(full)
        word = [("", self._gap), *word]
        self._gap = ""
        for style, text in word:
            while text:
                part = fitting(text, self._width - self._used)
                if not part and self._used > self._start:
                    self._break(full)
                    text = text.lstrip(" ")
                    continue
                part = part or text[0]
                self.row.append((style, part))
                self._used = self._used + columns(part)
                text = text[len(part) :]

    def _break(self, full: list[Line]) -> None:
        full.append(self.row)
        self.row = list(self._margin)
        self._gap = ""
        self._used = self._start = columns(plain(self._margin))


def wrapped(text: str, width: int, style: str = "", first: Span = ("", "")) -> list[Line]:
    """Wrap text into rows. A long line continues under its own indentation."""
    rows: list[Line] = []
    under: Span = ("", " " * columns(first[1]))
    for line in clean(text).split("\n"):
        margin = _MARGIN.match(line)[0]  # type: ignore[index]
        # Code goes on behind another mark, so that it is never taken for a new statement.
        again = margin.replace("| ", ": ")
        wrapper = WordWrapper(width, [first, ("dim", margin)], [under, ("dim", again)])
        look = "code" if "|" in margin and not style else style
        full = wrapper.add([(look, line[len(margin) :])])
        rows += [*full, wrapper.row] if line or first[1].strip() else [[]]
        first = under
    return rows


def table(rows: Iterable[tuple[str, str]], width: int) -> list[Line]:
    """Lay out names beside their meanings, or above them on a narrow screen."""
    rows = [(clean(name), meaning) for name, meaning in rows]
    widest = max((columns(name) for name, _ in rows), default=0) + 2
    found: list[Line] = []
    for name, meaning in rows:
        if widest > width // 2:
            found += wrapped(name, width, "accent")
            found += wrapped(meaning, width, first=("", "  ")) if meaning else []
        else:
            padded = name + " " * (widest - columns(name))
            found += wrapped(meaning, width, first=("accent", padded))
    return found


_INLINE = re.compile(
    r"(?<!`)(?P<ticks>`+)(?P<code>[^`].*?)(?<!`)(?P=ticks)(?!`)"
    r"|(?<![\w*])\*\*(?P<bold>[^\s*](?:.{0,400}?[^\s*])??)\*\*(?![A-Za-z0-9*])"
    r"|(?<![\w*])\*(?P<italic>[^\s*](?:[^*]*[^\s*])?)\*(?![\w*])"
)
_OPENER = re.compile(r"`|(?<![\w*])\*+[^\s*]")
_BLOCK = re.compile(r"( *)(?:(#{1,6}) +|([-*+]) +|(\d{1,3}[.)]) +|(>) ?)?")
_WHOLE_LINE = re.compile(r" *(\||```|~~~)")
_LONGEST_MARK = 6  # of those that begin a line, such as ######
_MOST_HELD = 400  # characters that wait for a closing mark


class Markdown:
    """Renders streamed Markdown as rows, which are the same however the text is split.

    Unless `styled` is true, inline code keeps its backticks.
    """

    def __init__(self, width: Callable[[], int], *, styled: bool = True) -> None:
        self._width, self._styled = width, styled
        self._held = self._fence = self._style = ""
        self._wrapper: WordWrapper | None = None
        self._table: list[str] = []
        self._is_blank = True  # the last row, so that gaps never double
        self._return = ""

    @property
    def partial(self) -> str:
        """The text of the unfinished row."""
        return plain(self._wrapper.row if self._wrapper else []) + self._held

    def feed(self, piece: str) -> list[Line]:
        """Add a piece of text, and return the rows that it finishes."""
        piece = self._return + piece
        self._return = "\r" if piece.endswith("\r") else ""  # the next piece may bring its \n
        *ended, rest = clean(piece.removesuffix("\r")).split("\n")
        rows: list[Line] = []
        for line in ended:
            self._held += line
            rows += self._end_line()
        self._held += rest
        return rows + self._whole_words()

    def finish(self) -> list[Line]:
        """End the text, and return the remaining rows."""
        rows = self._end_line() if self._held or self._wrapper else []
        rows += self._end_table()
        self._fence = ""
        self._return = ""
        self._is_blank = True
        return rows

    def _whole_words(self) -> list[Line]:
        held = self._held
        is_clear = len(held.split()) > 1 or len(held.strip()) > _LONGEST_MARK
        if not self._wrapper and (self._fence or _WHOLE_LINE.match(held) or not is_clear):
            return []
        rows = self._begin_line()
        held = self._held  # now without the mark that began its line
        masked = _INLINE.sub(lambda found: "\0" * len(found[0]), held)
        opener = _OPENER.search(masked)
        end = opener.start() if opener and len(held) < _MOST_HELD else len(held)
        cut = max(masked.rfind(" ", 0, end), 0)
        if end - cut > self._width():  # a word that will be split anyway, as Chinese is
            cut = len(masked[: end - 1].rstrip("\0"))
        self._held = held[cut:]
        return rows + self._add(held[:cut])

    def _begin_line(self) -> list[Line]:
        if self._wrapper:
            return []
        block = _BLOCK.match(self._held)
        assert block
        indent, heading, bullet, number, quote = block.groups()
        mark = ""
        if bullet:
            mark = "• "
        elif number:
            mark = f"{number} "
        elif quote:
            mark = "│ "
        first = ("dim", indent + mark)
        margin = first if quote else ("", " " * columns(first[1]))
        self._wrapper = WordWrapper(self._width(), [first], [margin])
        self._held = self._held[block.end() :]
        self._style = "bold" if heading else ""
        self._is_blank = False
        return self._end_table()

    def _end_line(self) -> list[Line]:
        line = self._held
        if self._wrapper is None:
            fence = FENCE.match(line)
            if self._fence or fence or not line.strip() or line.lstrip().startswith("|"):
                self._held = ""
                return self._whole_line(line, fence[1] if fence else "")
        rows = self._begin_line() + self._add(self._held)
        assert self._wrapper
        rows.append(self._wrapper.row)
        self._held = ""
        self._wrapper = None
        return rows

    def _whole_line(self, line: str, fence: str) -> list[Line]:
        was_blank = self._is_blank
        self._is_blank = not line.strip()
        if self._fence and fence.startswith(self._fence) and line.strip() == fence:
            self._fence = ""
            return []
        if self._fence:  # never wrapped, so that it can be copied
            return [[("code", f"    {line}".rstrip())]]
        if line.lstrip().startswith("|"):
            self._table.append(line.strip())
            return []
        self._fence = fence
        return self._end_table() + ([] if fence or was_blank else [[]])

    def _end_table(self) -> list[Line]:
        """Return the held table: aligned if it fits, or else as it was written."""
        lines = self._table
        self._table = []
        cells = [cells_of(line) for line in lines]
        rule = cells.pop(1) if cells[1:] and all(map(RULE_CELL.fullmatch, cells[1])) else []
        if any(len(row) != len(rule) for row in cells):
            return [[("", line)] for line in lines]
        texts = [[plain(self._spans(cell)) for cell in row] for row in cells]
        widths = [max(map(columns, column)) for column in zip(*texts, strict=True)]
        if sum(widths) + 2 * len(widths) - 2 > self._width():
            return [[("", line)] for line in lines]
        rows: list[Line] = []
        for row in texts:
            padded = []
            for text, width, mark in zip(row, widths, rule, strict=True):
                gap = " " * (width - columns(text))
                padded.append(gap + text if mark.endswith(":") else text + gap)
            rows.append([("" if rows else "bold", "  ".join(padded).rstrip())])
        return rows

    def _add(self, text: str) -> list[Line]:
        assert self._wrapper
        return self._wrapper.add(self._spans(text, self._style))

    def _spans(self, text: str, style: str = "") -> Line:
        spans = []
        place = 0
        for found in _INLINE.finditer(text):
            spans.append((style, text[place : found.start()]))
            kind = str(found.lastgroup)
            place = found.end()
            if kind == "code":
                spans.append((kind, found[kind if self._styled else 0]))
            else:
                spans += self._spans(found[kind], kind)
        return [*spans, (style, text[place:])]


_CODES = {"bold": 1, "dim": 2, "italic": 3, "bad": 31, "good": 32, "warn": 33}
_CODES |= {"accent": 35, "code": 36}
_IN_ASCII = str.maketrans("✓✗→·•│…", "+x>-*|~")


class Screen:
    """Writes finished rows to a stream, above a few live rows that are redrawn.

    A pipe or a dumb terminal gets no control sequences.
    """

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream
        self.lock = threading.RLock()
        self._is_terminal = stream.isatty()
        kind = os.environ.get("TERM", "dumb" if os.name == "nt" else "")
        self.can_redraw = self._is_terminal and kind not in ("dumb", "unknown")
        self.styled = self.can_redraw and not os.environ.get("NO_COLOR")
        self._live: Sequence[Line] = ()
        self._cursor = (0, 0)
        self.is_after_gap = False

    def size(self) -> tuple[int, int]:
        """Return the number of columns that can be filled without wrapping, and of rows."""
        with contextlib.suppress(OSError, ValueError):
            width, height = os.get_terminal_size(self.stream.fileno())
            return max((width or 80) - 1, 10), height or 24
        return 79 if self._is_terminal else UNLIMITED, 24

    def width(self) -> int:
        """Return the number of columns that can be filled without wrapping."""
        return self.size()[0]

    def write(
        self, rows: Sequence[Line], live: Sequence[Line] = (), cursor: tuple[int, int] | None = None
    ) -> None:
        """Append `rows`, and replace the live rows. `cursor` is a row and column in those."""
        live = live if self.can_redraw else ()
        if cursor is None:
            cursor = (len(live) - 1, columns(plain(live[-1]))) if live else (0, 0)
        with self.lock:
            if rows:  # an empty row is a gap, and two are no better than one
                is_double = self.is_after_gap and not rows[0]
                self.is_after_gap = not rows[-1]
                if is_double:
                    rows = rows[1:]
            if not rows and (list(live), cursor) == (list(self._live), self._cursor):
                return
            text = self._erasure() + "".join(f"{self.painted(row)}\n" for row in rows)
            if live:
                text += "\n".join(map(self.painted, live))
                text += _moved(len(live) - 1 - cursor[0], "A") + "\r" + _moved(cursor[1], "C")
            self._live, self._cursor = live, cursor
            self.send(text)

    def send(self, text: str) -> None:
        """Write text at once, replacing what the stream cannot encode."""
        encoding = getattr(self.stream, "encoding", None) or "utf-8"
        if not encoding.lower().startswith("utf"):
            text = text.translate(_IN_ASCII).encode(encoding, "replace").decode(encoding)
        self.stream.write(text)
        self.stream.flush()

    def painted(self, row: Line) -> str:
        """Return a row's text, with colour codes if the screen has styles."""
        if not self.styled:
            return plain(row)
        runs = itertools.groupby((span for span in row if span[1]), lambda span: span[0])
        return "".join(
            f"\x1b[{_CODES[style]}m{plain(run)}\x1b[0m" if style else plain(run)
            for style, run in runs
        )

    def _erasure(self) -> str:
        """Return the codes that erase the live rows, which a resize may have wrapped."""
        if not self._live:
            return ""
        (row, column) = self._cursor
        width = self.width() + 1
        above = sum(max(columns(plain(x)) - 1, 0) // width + 1 for x in self._live[:row])
        # The first row is cleared apart: tmux copies a screen cleared from its top into history.
        up = _moved(above + column // width, "A")
        return f"{up}\r\x1b[K\x1b[C\x1b[J\r"


def _moved(steps: int, direction: str) -> str:
    return f"\x1b[{steps}{direction}" if steps else ""
