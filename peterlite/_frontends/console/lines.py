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

from ..._core.errors import UsageError
from ..._system import terminal
from ..._workspace.capture import as_host
from ..rendering.screen import Screen
from ..rendering.text import Line, counted, wrapped
from ..rendering.transcript import Transcript
from .editor import continued, goes_on

if TYPE_CHECKING:
    from ..._agent.session import Session

PROMPT = "> "
MENU = "Paused. [s]teer, [c]ontinue, [a]bort"
_ECHOED_ROWS = 12


class Lines:
    """Also the base of the other fronts. Piped lines predate every question, and answer none."""

    def __init__(self, screen: Screen) -> None:
        self.screen = screen
        self.can_ask = "ipykernel" in type(sys.stdout).__module__ or sys.stdin.isatty()
        self._is_asking = False
        if not self.can_ask and isinstance(sys.stdin, io.TextIOWrapper):
            with contextlib.suppress(io.UnsupportedOperation):  # its start has been read already
                sys.stdin.reconfigure(encoding="utf-8-sig", errors=sys.stdin.errors)

    def opened(self) -> AbstractContextManager[object]:
        return terminal.attending(self)

    def released(self) -> AbstractContextManager[object]:
        """While the user's own code runs."""
        return terminal.attending(None)

    def watch(self, session: Session) -> AbstractContextManager[object]:
        return contextlib.nullcontext()

    def show(self, rows: list[Line]) -> None:
        self.screen.write(rows)

    def tell(self, text: str, *, verbatim: bool = False) -> None:
        rows = wrapped(text, self.screen.width(), "dim", ("", "  "))
        self.show([[("", f"  {text}")]] if verbatim else rows)

    def read(self, footer: str) -> str | None:
        """The next message, or None once the input has ended."""
        self.show([[]])
        text = self._input(PROMPT)
        while text and goes_on(text) and (more := self._input("  ")) is not None:
            text = continued(text) + more
        if text and not self.can_ask:
            self.echo(text.rstrip())
        return text

    def echo(self, text: str) -> None:
        rows = wrapped(text, self.screen.width(), "bold", ("accent", PROMPT))
        if len(rows) > _ECHOED_ROWS + 1:
            more = counted(len(rows) - _ECHOED_ROWS, "more row")
            rows[_ECHOED_ROWS:] = [[("dim", f"  … {more}")]]
        self.show(rows)

    def ask(self, question: str) -> str | None:
        *rows, last = wrapped(question, self.screen.width())
        self.show(rows)
        terminal.discard_typeahead()
        self._is_asking = True
        try:
            answer = self._input(self.screen.painted(last) + " ")
        finally:
            self._is_asking = False
        return answer and answer.strip()

    @contextlib.contextmanager
    def working(self, session: Session, transcript: Transcript) -> Iterator[None]:
        """While the agent runs. Ctrl-C opens the pause menu."""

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
        self.screen.is_after_gap &= not self.can_ask  # the terminal shows what is typed
        try:
            return input(prompt if self.can_ask else "").rstrip("\r")
        except EOFError:
            self.screen.send("\n" * self.can_ask)
            return None
        except (OSError, ValueError, RuntimeError) as error:
            raise UsageError(
                f"The console cannot read its input ({error}). Here peter needs a prompt, such "
                "as peter('Summarise this.', df)."
            ) from None
