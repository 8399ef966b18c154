"""Keep what threads and child processes print off a POSIX terminal, until it has been cleaned."""

from __future__ import annotations

import codecs
import contextlib
import os
import sys
import tempfile
from typing import Any

from ..rendering.screen import Screen
from ..rendering.text import Line, wrapped


class Spool:
    """Collects what threads and child processes print, so that it can be cleaned first.

    It uses a file, since native code that holds the GIL would fill a pipe and never return.
    """

    def __init__(self) -> None:
        self._encoding = sys.stdout.encoding or "utf-8"
        self.screen = Screen(os.fdopen(os.dup(sys.stdout.fileno()), "w", encoding=self._encoding))
        self._printed = codecs.getincrementaldecoder(self._encoding)("replace")
        self._unshown = ""
        self._spooled = 0
        self._streams: dict[int, int] = {}  # copies of those that are redirected
        try:
            self._file: Any = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        except OSError:  # nowhere to write
            self._file = None

    def take(self) -> None:
        """Redirect stdout and stderr to the file. Only `screen` still reaches the terminal."""
        _flush()
        if self._file:
            for number in (1, 2):
                self._redirect(number, self._file.fileno())

    def give_back(self) -> None:
        """Restore the standard streams."""
        _flush()
        while self._streams:
            number, real = self._streams.popitem()
            os.dup2(real, number)
            os.close(real)

    def close(self) -> None:
        """Restore the standard streams, and close the file."""
        self.give_back()
        for stream in filter(None, (self._file, self.screen.stream)):
            with contextlib.suppress(OSError):
                stream.close()

    def overheard(self, *, everything: bool = False) -> list[Line]:
        """Return the newly printed lines, each from its last carriage return on."""
        while self._file and (data := os.pread(self._file.fileno(), 1 << 20, self._spooled)):
            self._spooled += len(data)
            self._unshown += self._printed.decode(data)
        *lines, self._unshown = self._unshown.split("\n")
        if everything and self._unshown:
            lines = [*lines, self._unshown]
            self._unshown = ""
        shown = (line.rstrip("\r").rpartition("\r")[2] for line in lines)
        return [row for line in shown for row in wrapped(line, self.screen.width())]

    def _redirect(self, number: int, instead: int) -> None:
        if os.isatty(number):
            self._streams[number] = os.dup(number)
            os.dup2(instead, number)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, RuntimeError, AttributeError):
            stream.flush()
