"""Steers and follow-ups, and their place in a cassette."""

from __future__ import annotations

import threading

from .._core.messages import ToolCall
from .._core.replay import CassetteCursor


class Inbox:
    """The steers and follow-ups that wait to be delivered."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.waiting: list[tuple[str, bool]] = []  # text, and whether it is a follow-up
        self._replayed: list[str] = []  # delivered by a cassette, before the program sent them

    def __bool__(self) -> bool:
        return bool(self.waiting)

    def put(self, text: str, follow_up: bool) -> None:
        """Queue a message, unless a cassette has delivered it already."""
        with self._lock:
            if text in self._replayed:
                self._replayed.remove(text)
            else:
                self.waiting.append((text, follow_up))

    def take_back(self) -> str | None:
        """Remove and return the newest message."""
        with self._lock:
            return self.waiting.pop()[0] if self.waiting else None

    def first(self) -> str | None:
        """Remove and return the oldest message."""
        with self._lock:
            return self.waiting.pop(0)[0] if self.waiting else None

    def clear(self) -> None:
        """Drop all waiting messages."""
        with self._lock:
            self.waiting.clear()

    def take(self, bookmark: CassetteCursor | None, *, stopping: bool) -> list[str]:
        """Take every steer or, if there is none and the run would stop, one follow-up.

        Timing differs between runs, so on replay a message arrives where it was recorded.
        """
        if not (bookmark or self.waiting):
            return []
        place = ToolCall("", "stop" if stopping else "steer")
        with self._lock:
            if note := bookmark and bookmark.recall("steer", place):
                texts: list[str] = list(note.get("texts", ()))
                for text in texts:
                    sent = next((pair for pair in self.waiting if pair[0] == text), None)
                    if sent:
                        self.waiting.remove(sent)
                    else:
                        self._replayed.append(text)
                return texts
            due = [p for p in self.waiting if not (bookmark and bookmark.holds_steer(p[0]))]
            taken = [pair for pair in due if not pair[1]] or (due[:1] if stopping else [])
            for pair in taken:
                self.waiting.remove(pair)
        texts = [text for text, _ in taken]
        if texts and bookmark:
            bookmark.remember("steer", place, {"texts": texts})
        return texts
