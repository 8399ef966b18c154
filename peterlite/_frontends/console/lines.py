"""The console's front for a pipe or a dumb terminal: whole lines in, plain rows out."""

from __future__ import annotations

import contextlib
import io
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from ..._agent.session import Internals
from ..._core.errors import UsageError
from ..._system import terminal
from ..._workspace.capture import as_host
from ..rendering.screen import Screen
from ..rendering.text import Line, counted, fitting, shortened, wrapped
from ..rendering.transcript import Transcript
from .editor import continued, goes_on

if TYPE_CHECKING:
    from ..._agent.session import Session

PROMPT = "> "
MENU = "Paused. [s]teer, [c]ontinue, [a]bort"
_ECHOED_ROWS = 12


class Lines:
    """The front that reads whole lines, and the base class of the other fronts.

    Piped input was written before any question was asked, so it never answers one.
    """

    def __init__(self, screen: Screen) -> None:
        self.screen = screen
        self.can_ask = "ipykernel" in type(sys.stdout).__module__ or sys.stdin.isatty()
        self._is_asking = False
        if not self.can_ask and isinstance(sys.stdin, io.TextIOWrapper):
            with contextlib.suppress(io.UnsupportedOperation):  # its start has been read already
                sys.stdin.reconfigure(encoding="utf-8-sig", errors=sys.stdin.errors)

    def opened(self) -> AbstractContextManager[object]:
        """Return a context in which this front handles questions and notices."""
        return terminal.attending(self)

    def released(self) -> AbstractContextManager[object]:
        """Return a context in which the user's own code has the terminal."""
        return terminal.attending(None)

    def watch(self, session: Session) -> AbstractContextManager[object]:
        """Show nothing for a nested call, since the console shows its own progress."""
        return contextlib.nullcontext()

    def show(self, rows: list[Line]) -> None:
        """Write finished rows."""
        self.screen.write(rows)

    def tell(self, text: str, *, verbatim: bool = False) -> None:
        """Show a notice. With `verbatim`, it is not wrapped."""
        rows = wrapped(text, self.screen.width(), "dim", ("", "  "))
        self.show([[("", f"  {text}")]] if verbatim else rows)

    def read(self, footer: str) -> str | None:
        """Return the next message, or None once the input has ended."""
        self.show([[]])
        text = self._input(PROMPT)
        while text and goes_on(text) and (more := self._input("  ")) is not None:
            text = continued(text) + more
        if text and not self.can_ask:
            self.echo(text.rstrip())
        return text

    def echo(self, text: str) -> None:
        """Show a message as the user sent it, cut short if it is long."""
        rows = wrapped(text, self.screen.width(), "bold", ("accent", PROMPT))
        if len(rows) > _ECHOED_ROWS + 1:
            more = counted(len(rows) - _ECHOED_ROWS, "more row")
            rows[_ECHOED_ROWS:] = [[("dim", f"  … {more}")]]
        self.show(rows)

    def ask(self, question: str) -> str | None:
        """Ask a question and return the answer, or None if the input has ended."""
        *rows, last = wrapped(question, self.screen.width())
        self.show(rows)
        terminal.discard_typeahead()
        self._is_asking = True
        try:
            answer = self._input(self.screen.painted(last) + " ")
        finally:
            self._is_asking = False
        return None if answer is None else answer.strip()

    @contextlib.contextmanager
    def working(self, session: Session, transcript: Transcript) -> Iterator[None]:
        """Make Ctrl-C open the pause menu while the agent runs."""

        def pause(*_: object) -> None:
            if self._is_asking:
                raise KeyboardInterrupt
            with as_host():
                self.screen.send("\n")  # after the terminal's own ^C
                choice = self.ask(f"{MENU}:")
                if choice is None or choice.lower().startswith("a"):
                    raise KeyboardInterrupt
                if choice.lower().startswith("s") and (text := self.ask("Steer:")):
                    session.steer(text)

        is_main = threading.current_thread() is threading.main_thread()
        earlier = signal.getsignal(signal.SIGINT) if is_main and sys.stdin.isatty() else None
        if earlier:
            signal.signal(signal.SIGINT, pause)
        try:
            yield
        finally:
            if earlier:
                signal.signal(signal.SIGINT, earlier)

    def _input(self, prompt: str) -> str | None:
        if self.can_ask:  # the terminal shows what is typed
            self.screen.is_after_gap = False
        try:
            return input(prompt if self.can_ask else "").rstrip("\r")
        except EOFError:
            if self.can_ask:
                self.screen.send("\n")
            return None
        except (OSError, ValueError, RuntimeError) as error:
            raise UsageError(
                f"The console cannot read its input ({error}). Here peter needs a prompt, such "
                "as peter('Summarise this.', df)."
            ) from None


class ProgressFront(Lines):
    """Shows on stderr what a plain `peter("...")` is doing."""

    def __init__(self, session: Session) -> None:
        super().__init__(Screen(sys.stderr))
        self._session = session
        self._transcript = Transcript(
            session, self.show, self.screen.width, styled=self.screen.styled, troubles=False
        )

    @contextlib.contextmanager
    def shown(self) -> Iterator[None]:
        """Show the session's events, and handle its questions."""
        with self._transcript, terminal.attending(self):
            remove = self._session.on("notice", lambda _: self.screen.write([]))  # room to warn
            try:
                yield
            finally:
                remove()

    def ask(self, question: str) -> str | None:
        """Ask a question at the terminal, and return the answer."""
        *rows, last = wrapped(question, self.screen.width())
        with self.screen.lock:
            self._is_asking = True
            self.screen.write(rows)
        try:
            return terminal.ask_terminal(self.screen.painted(last) + " ")
        finally:
            self._is_asking = False

    def show(self, rows: list[Line]) -> None:
        """Write rows, and at most one live row, since the program may print at any time."""
        transcript = self._transcript
        width = self.screen.width()
        live = [("", fitting(transcript.partial, width))]
        if not transcript.partial:
            live = [("dim", "  … " + shortened(transcript.activity, width - 4))]
        call, approve = transcript.running, Internals(self._session).conversation.options.approve
        may_print = call and (approve or call.name != "python")  # the user's own function runs
        with self.screen.lock:
            is_shown = transcript.activity and not (self._is_asking or may_print)
            self.screen.write(rows, [live] if is_shown else [])
