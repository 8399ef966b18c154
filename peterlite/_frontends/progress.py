"""What a person at a terminal sees on stderr while a plain `peter("...")` runs."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from .._agent.session import Internals
from .._system import terminal
from .console.lines import Lines
from .rendering.screen import Screen
from .rendering.text import Line, fitting, shortened, wrapped
from .rendering.transcript import Transcript

if TYPE_CHECKING:
    from .._agent.session import Session


def watch(session: Session) -> AbstractContextManager[object]:
    """A call with `on_event=` shows its own progress, and calls on other threads would mix."""
    is_main = threading.current_thread() is threading.main_thread()
    if Internals(session).conversation.options.on_event or not is_main:
        return contextlib.nullcontext()
    if front := terminal.front():
        return front.watch(session)
    return _Progress(session).shown() if terminal.is_at_terminal() else contextlib.nullcontext()


class _Progress(Lines):
    def __init__(self, session: Session) -> None:
        super().__init__(Screen(sys.stderr))
        self._session = session
        self._transcript = Transcript(
            session, self.show, self.screen.width, styled=self.screen.styled, troubles=False
        )

    @contextlib.contextmanager
    def shown(self) -> Iterator[None]:
        with self._transcript, terminal.attending(self):
            remove = self._session.on("notice", lambda _: self.screen.write([]))  # room to warn
            try:
                yield
            finally:
                remove()

    def ask(self, question: str) -> str | None:
        *rows, last = wrapped(question, self.screen.width())
        with self.screen.lock:
            self._is_asking = True
            self.screen.write(rows)
        try:
            return terminal.ask_terminal(self.screen.painted(last) + " ")
        finally:
            self._is_asking = False

    def show(self, rows: list[Line]) -> None:
        """One live row at most, since the program may print at any time."""
        transcript, width = self._transcript, self.screen.width()
        live = [("", fitting(transcript.partial, width))]
        if not transcript.partial:
            live = [("dim", "  … " + shortened(transcript.activity, width - 4))]
        call, approve = transcript.running, Internals(self._session).conversation.options.approve
        may_print = call and (approve or call.name != "python")  # the user's own function runs
        with self.screen.lock:
            is_shown = transcript.activity and not (self._is_asking or may_print)
            self.screen.write(rows, [live] if is_shown else [])
