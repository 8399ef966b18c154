"""Write rows to a terminal, above a few live ones that are drawn again and again."""

from __future__ import annotations

import contextlib
import itertools
import os
import threading
from collections.abc import Sequence
from typing import TextIO

from .text import UNLIMITED, Line, columns, plain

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
