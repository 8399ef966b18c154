"""Whole lines in, as from a pipe, while the output is a terminal that must be kept clean."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator

from ..._system import terminal
from ..rendering.text import Line
from .lines import Lines
from .spool import Spool

_TICK = 0.25


class Relayed(Lines):
    """The front for piped input and terminal output. It cleans what others print."""

    def __init__(self) -> None:
        self._spool = Spool()
        self._is_over = threading.Event()
        super().__init__(self._spool.screen)

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """Spool other output, and relay it to the terminal from a thread."""
        relay = threading.Thread(target=self._relay, name="peterlite-relay", daemon=True)
        with contextlib.closing(self._spool), terminal.attending(self):
            relay.start()
            try:
                self._spool.take()
                yield
            finally:
                self._is_over.set()
                self._spool.give_back()
                relay.join()

    @contextlib.contextmanager
    def released(self) -> Iterator[None]:
        """Stop spooling while the user's own code runs."""
        try:
            self._spool.give_back()
            self.show([])
            with terminal.attending(None):
                yield
        finally:
            self._spool.take()

    def show(self, rows: list[Line]) -> None:
        """Write any spooled output, and then the rows."""
        with self.screen.lock:
            self.screen.write(self._spool.overheard(everything=True) + rows)

    def _relay(self) -> None:
        with contextlib.suppress(OSError):
            while not self._is_over.wait(_TICK):
                self.show([])
            self.show([])

    def _input(self, prompt: str) -> str | None:
        if self.can_ask:
            self.screen.send(prompt)
        return super()._input("")
