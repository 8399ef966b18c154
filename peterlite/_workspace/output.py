"""Long output: kept in bounded memory, and shown as head and tail."""

from __future__ import annotations

import re
from collections import deque

from .._core.errors import UsageError

SHOWN = 16_000  # characters: about 4,000 tokens
KEPT_AT_EACH_END = 2_000_000
KEPT_PER_SESSION = 12_000_000
_BATCH = 4096  # pieces; a million tiny strings would weigh far more than their text
_REDRAWN = re.compile(r"^[^\n]*\r(?=[^\r\n])([^\r\n]*)\r*(\n?)", re.MULTILINE)
_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def as_on_screen(printed: str) -> str:
    """Keep only the last state of a line that was redrawn, and drop colours."""
    return _TERMINAL_CODE.sub("", _REDRAWN.sub(r"\1\2", printed) if "\r" in printed else printed)


def without_redraws(printed: str) -> str:
    """Drop progress bars, which show how fast this machine happens to be."""

    def last_state(line: re.Match[str]) -> str:
        return "" if re.search(r"\d:\d\d|/s\b|s/it\b", line[1]) else line[1] + line[2]

    return _REDRAWN.sub(last_state, printed) if "\r" in printed else printed


class Collector:
    """Gathers any amount of text, and keeps its two ends."""

    def __init__(self) -> None:
        self._head = ""
        self._tail: deque[str] = deque()
        self._tail_size = self._dropped = 0
        self._pieces: list[str] = []
        self._pieces_size = 0

    def write(self, text: str) -> None:
        """Add text."""
        self._pieces.append(text)
        self._pieces_size += len(text)
        if len(self._pieces) >= _BATCH or self._pieces_size >= KEPT_AT_EACH_END:
            self._settle()

    def text(self) -> str:
        """Return what was kept, with a note of how much was left out."""
        self._settle()
        tail = "".join(self._tail)
        dropped = self._dropped + max(len(tail) - KEPT_AT_EACH_END, 0)
        gap = f"\n[{dropped:,} characters were not kept]\n" if dropped else ""
        return self._head + gap + tail[-KEPT_AT_EACH_END:]

    def _settle(self) -> None:
        pieces, self._pieces, self._pieces_size = self._pieces, [], 0
        batch, room = "".join(pieces), KEPT_AT_EACH_END - len(self._head)
        self._head += batch[:room]
        start = max(room, len(batch) - KEPT_AT_EACH_END)
        self._dropped += start - room
        if rest := batch[start:]:
            self._tail.append(rest)
            self._tail_size += len(rest)
        while self._tail and self._tail_size - len(self._tail[0]) >= KEPT_AT_EACH_END:
            size = len(self._tail.popleft())
            self._tail_size -= size
            self._dropped += size


class Outputs:
    """Keeps a session's long outputs by id. The oldest make room for the newest."""

    _latest: Outputs | None = None

    def __init__(self) -> None:
        self._kept: dict[int, str] = {}
        self._count = 0

    @classmethod
    def latest(cls) -> Outputs:
        """Return the store that last shortened an output, or an empty one."""
        return cls._latest or cls()

    def shorten(self, text: str) -> str:
        """Return text as it is or, if it is long, keep it and return its head and tail."""
        if len(text) <= SHOWN:
            return text
        Outputs._latest = self
        self._count += 1
        self._kept[self._count] = text
        while len(self._kept) > 1 and sum(map(len, self._kept.values())) > KEPT_PER_SESSION:
            del self._kept[next(iter(self._kept))]
        head, tail = text[: SHOWN * 38 // 100], text[-SHOWN * 60 // 100 :]
        # End on whole lines, unless that would cost much.
        if (end := head.rfind("\n", -500)) > 0:
            head = head[:end]
        tail = tail[tail.find("\n", 0, 500) + 1 :]
        omitted = len(text) - len(head) - len(tail)
        pointer = f"peter.out({self._count}) returns the output as a string"
        return f"{head}\n[... {omitted:,} characters left out; {pointer} ...]\n{tail}"

    def get(self, id: int | str) -> str:
        """Return the output with this id."""
        for number, text in self._kept.items():
            if str(number) == str(id):
                return text
        kept = ", ".join(map(str, self._kept)) or "none"
        raise UsageError(f"No output has the id {id!r}. Those still kept: {kept}.")
