"""Styled text, measured and wrapped in terminal columns."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable

from ..._system.secrets import redact_known
from ..._system.terminal import printable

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


def counted(number: int, noun: str) -> str:
    """Format a number with its noun, in the singular or plural."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


class Wrapper:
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
        wrapper = Wrapper(width, [first, ("dim", margin)], [under, ("dim", again)])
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
