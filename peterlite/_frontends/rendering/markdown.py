"""Lightly rendered Markdown, from text that arrives in pieces."""

from __future__ import annotations

import re
from collections.abc import Callable

from .text import Line, Wrapper, clean, columns, plain

_INLINE = re.compile(
    r"(?<!`)(?P<ticks>`+)(?P<code>[^`].*?)(?<!`)(?P=ticks)(?!`)"
    r"|(?<![\w*])\*\*(?P<bold>[^\s*](?:.{0,400}?[^\s*])??)\*\*(?![A-Za-z0-9*])"
    r"|(?<![\w*])\*(?P<italic>[^\s*](?:[^*]*[^\s*])?)\*(?![\w*])"
)
_OPENER = re.compile(r"`|(?<![\w*])\*+[^\s*]")
_BLOCK = re.compile(r"( *)(?:(#{1,6}) +|([-*+]) +|(\d{1,3}[.)]) +|(>) ?)?")
_FENCE = re.compile(r" *(`{3,}(?=[^`]*$)|~{3,})")
_WHOLE_LINE = re.compile(r" *(\||```|~~~)")
_RULE_CELL = re.compile(r":?-+:?")
_LONGEST_MARK = 6  # of those that begin a line, such as ######
_MOST_HELD = 400  # characters that wait for a closing mark


class Markdown:
    """Renders streamed Markdown as rows, which are the same however the text is split.

    Unless `styled` is true, inline code keeps its backticks.
    """

    def __init__(self, width: Callable[[], int], *, styled: bool = True) -> None:
        self._width, self._styled = width, styled
        self._held = self._fence = self._style = ""
        self._wrapper: Wrapper | None = None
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
        masked = _INLINE.sub(lambda found: "\0" * len(found[0]), held := self._held)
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
        self._wrapper = Wrapper(self._width(), [first], [margin])
        self._held = self._held[block.end() :]
        self._style = "bold" if heading else ""
        self._is_blank = False
        return self._end_table()

    def _end_line(self) -> list[Line]:
        line = self._held
        if self._wrapper is None:
            fence = _FENCE.match(line)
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
        cells = [[cell.strip() for cell in re.split(r"(?<!\\)\|", x.strip("|"))] for x in lines]
        rule = cells.pop(1) if cells[1:] and all(map(_RULE_CELL.fullmatch, cells[1])) else []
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
