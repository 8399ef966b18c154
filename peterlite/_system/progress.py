"""A one-line progress bar on stderr, drawn only for a person."""

from __future__ import annotations

import os
import sys
import threading
import time

from . import person

_WIDTH, _EVERY_SECONDS = 20, 0.1


class Bar:
    def __init__(self, what: str, total: int, done: int = 0) -> None:
        self._what, self._total, self._done = what, total, done
        self._shown = total > 1 and person.is_present() and os.environ.get("TERM") != "dumb"
        self._lock, self._drawn = threading.Lock(), 0.0

    def __enter__(self) -> Bar:
        return self

    def __exit__(self, *error: object) -> None:
        if self._drawn:
            self._draw("\n")

    def advance(self) -> None:
        with self._lock:
            self._done += 1
            if self._shown and time.monotonic() > self._drawn + _EVERY_SECONDS:
                self._drawn = time.monotonic()
                self._draw("")

    def _draw(self, end: str) -> None:
        bar = "#" * (_WIDTH * self._done // self._total)
        sys.stderr.write(f"\r{self._what} [{bar:.<{_WIDTH}}] {self._done:,}/{self._total:,}{end}")
        sys.stderr.flush()
