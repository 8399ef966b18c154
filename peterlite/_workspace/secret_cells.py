"""An index of the secrets that the user's data holds, of which there can be millions."""

from __future__ import annotations

import bisect
import re
import threading
from collections.abc import Iterable, Iterator

_SHORTEST, _LONGEST = 6, 203  # characters of a cell, with any ellipsis
_SHORTEST_CUT = 16  # of the start of one, before an ellipsis
_WORD_START = re.compile(rf"(?:(?<![A-Za-z\d_])|(?<=\\[nrt]))(?=(\S{{{_SHORTEST},{_LONGEST}}}))")


class CellIndex:
    """Finds the cells that a text shows, whole or cut short, in time that follows the text."""

    def __init__(self) -> None:
        self.names: dict[str, str] = {}  # the heading of each cell
        self._sorted: list[str] = []
        self._unsorted: list[str] = []
        self._lock = threading.Lock()

    def add(self, name: str, cells: Iterable[str]) -> None:
        """Add cells that are not yet in `names`."""
        with self._lock:
            new = dict.fromkeys(cells, name)
            self.names.update(new)
            self._unsorted += new

    def find(self, text: str) -> Iterator[tuple[str, str]]:
        """Yield the heading of each cell that `text` shows, and what it shows of it."""
        with self._lock:
            if self._unsorted:
                self._sorted, self._unsorted = sorted(self._sorted + self._unsorted), []
            cells = self._sorted
        for word in set(_WORD_START.findall(text)):
            if cell := _longest_start(word, cells):
                yield self.names[cell], cell
            elif cut := re.match(rf"(.{{{_SHORTEST_CUT},}}?)(?:\.\.\.|…)", word):
                at = bisect.bisect_left(cells, cut[1])
                if at < len(cells) and cells[at].startswith(cut[1]):
                    yield self.names[cells[at]], cut[0]


def _longest_start(word: str, cells: list[str]) -> str:
    """Return the longest of the sorted cells with which `word` starts, or ""."""
    while len(word) >= _SHORTEST and (at := bisect.bisect_right(cells, word)):
        if word.startswith(cells[at - 1]):
            return cells[at - 1]
        pairs = zip(word, cells[at - 1], strict=False)
        word = word[: next(place for place, (a, b) in enumerate(pairs) if a != b)]
    return ""
