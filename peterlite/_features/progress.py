"""How far a team or a batch of decisions has got, on stderr, for a person who is watching."""

from __future__ import annotations

import contextlib
import sys
import threading
import time

from .._system import terminal
from .._workspace.output import as_host

_MOST_LINES = 20  # children; more get one bar
_WIDTH = 24


def is_watched() -> bool:
    """Tell whether a person can see progress."""
    return _can_redraw() or terminal.front() is not None


def _can_redraw() -> bool:
    """Tell whether stderr is a notebook, or a terminal that the console has not taken over."""
    with as_host(), contextlib.suppress(AttributeError, ValueError):
        is_notebook = type(sys.stderr).__module__.startswith("ipykernel.")
        return is_notebook or (sys.stderr.isatty() and terminal.front() is None)
    return False


class Progress:
    """Shows a line for each child, or one bar. It is silent while a question holds `asking`."""

    def __init__(self, total: int | None, asking: threading.RLock, *, lines: bool = True) -> None:
        self._total, self._asking = total, asking
        self._has_bar = not lines or total is None or total > _MOST_LINES
        self._is_direct = _can_redraw()
        self._pause = 0.1 if self._is_direct else 5.0  # seconds between bars
        self._began: dict[str, float] = {}
        self._done = self._failed = 0
        self._drawn = -self._pause

    def started(self, name: str, model: str) -> None:
        """Show that a child has started."""
        if self._has_bar:
            self._draw()
        else:
            self._began[name] = time.monotonic()
            self._write("", f"{name} started ({model})", "\n")

    def ended(self, name: str, failure: str) -> None:
        """Show that a child has ended, with why if it failed."""
        self._done += 1
        if failure:
            self._failed += 1
        if self._has_bar:
            self._draw()
            return
        count, now = f"{self._done}/{self._total}", time.monotonic()
        seconds = now - self._began.pop(name, now)
        said = f"failed ({count}): {failure}" if failure else f"done ({count}) in {seconds:.1f} s"
        self._write("", f"{name} {said}", "\n")

    def close(self) -> None:
        """Finish the bar."""
        if self._has_bar:
            self._draw("\n")

    def _draw(self, end: str = "") -> None:
        if end or time.monotonic() - self._drawn >= self._pause:
            self._drawn, text = time.monotonic(), f"{self._done:,} done"
            if self._total:
                filled = "#" * (_WIDTH * self._done // self._total)
                text = f"[{filled:.<{_WIDTH}}] {self._done:,}/{self._total:,}"
            if self._failed:
                text += f", {self._failed:,} failed"
            self._write("\r", text, end)

    def _write(self, start: str, text: str, end: str) -> None:
        text = terminal.printable(" ".join(text.split()))[:200]
        with self._asking, as_host(), contextlib.suppress(OSError, ValueError):
            if self._is_direct:
                sys.stderr.write(start + text + end)
                sys.stderr.flush()
            else:
                terminal.tell(text)
