"""An index of the secrets that the user's data holds, of which there can be millions."""

from __future__ import annotations

import bisect
import re
from collections.abc import Iterable, Iterator

from .._core.concurrency import process_lock

SHORTEST, LONGEST = 6, 200  # characters of a cell
_SHORTEST_CUT = 16  # of the start of one, before an ellipsis
_MOST_CELLS = 5_000_000
_WORD_START = re.compile(rf"(?:(?<![A-Za-z\d_])|(?<=\\[nrt]))(?=(\S{{{SHORTEST},{LONGEST + 3}}}))")


class CellIndex:
    """Finds the cells that a text shows, whole or cut short, in time that follows the text."""

    def __init__(self) -> None:
        self.names: dict[str, str] = {}  # the heading of each cell
        self._sorted: list[str] = []
        self._unsorted: list[str] = []
        self._lock = process_lock()

    def add(self, name: str, cells: Iterable[str]) -> None:
        """Add the new cells of a column. A full index starts afresh."""
        with self._lock:
            if len(self.names) > _MOST_CELLS:
                self.names, self._sorted, self._unsorted = {}, [], []
            new = [cell for cell in cells if cell not in self.names]
            self.names.update(dict.fromkeys(new, name))
            self._unsorted += new

    def find(self, text: str) -> Iterator[tuple[str, str, str]]:
        """Yield what `text` shows of each cell, with the cell's heading and the cell itself."""
        with self._lock:
            if self._unsorted:
                self._sorted, self._unsorted = sorted(self._sorted + self._unsorted), []
            cells, names = self._sorted, self.names
        for word in set(_WORD_START.findall(text)):
            if cell := _longest_start(word, cells):
                yield cell, names[cell], cell
            elif cut := re.match(rf"(.{{{_SHORTEST_CUT},}}?)(?:\.\.\.|…)", word):
                at = bisect.bisect_left(cells, cut[1])
                if at < len(cells) and cells[at].startswith(cut[1]):
                    yield cut[0], names[cells[at]], cells[at]


def _longest_start(word: str, cells: list[str]) -> str:
    """Return the longest of the sorted cells with which `word` starts, or ""."""
    while len(word) >= SHORTEST and (at := bisect.bisect_right(cells, word)):
        if word.startswith(cells[at - 1]):
            return cells[at - 1]
        pairs = zip(word, cells[at - 1], strict=False)
        word = word[: next(place for place, (a, b) in enumerate(pairs) if a != b)]
    return ""
