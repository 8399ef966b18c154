"""The front for a real terminal. A helper thread reads keys, so the agent keeps the caller's."""

from __future__ import annotations

import contextlib
import io
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from ..._agent.session import Internals
from ..._core.cancel import Cancelled
from ..._core.events import Event
from ..._system import audit, terminal
from ..rendering.text import Line, columns, shortened, wrapped
from ..rendering.transcript import Transcript
from .device import Device
from .keyboard import Keyboard, Question, Work
from .lines import Lines

if TYPE_CHECKING:
    from ..._agent.session import Session
    from .typed import Typed

_TICK = 0.05
_QUIET, _QUIET_WITH_DRAFT = 0.25, 1.0  # seconds without a key before a question appears
_MOST_DRAFT_ROWS = 12


class _Stdin(io.TextIOBase):
    """Turns an `input()` in the user's tool or `approve=` function into a console question."""

    def readline(self, size: int | None = -1) -> str:  # type: ignore[override]
        answer = terminal.ask("")
        return "" if answer is None else f"{answer}\n"


class Live(Lines):
    """The front for a real terminal. The screen's lock guards its state and the keyboard's.

    A helper thread reads the keys, so that the agent can run on the caller's thread.
    """

    def __init__(self, typed: Typed) -> None:
        self._device = Device()
        super().__init__(self._device.screen)
        self._keyboard = Keyboard(typed, self._device.interrupt)
        self._changed = threading.Condition(self.screen.lock)
        self._last_key = 0.0
        self._is_held = self._has_ended = False

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """Take over the terminal, and restore it afterwards."""
        with contextlib.closing(self._device), terminal.attending(self):
            try:
                self._take()
                yield
            finally:
                self._give_back()

    @contextlib.contextmanager
    def released(self) -> Iterator[None]:
        """Restore the terminal while the user's own code runs."""
        try:
            self._give_back()
            with terminal.attending(None):
                yield
        finally:
            self._take()

    def show(self, rows: list[Line]) -> None:
        """Write finished rows."""
        if rows:  # the next tick draws the rest, however fast the pieces come
            self._draw(rows)

    def read(self, footer: str) -> str | None:
        """Wait for the next message. Return None if the terminal has hung up."""
        keyboard = self._keyboard
        with self._changed:
            keyboard.footer = footer
            try:
                self._draw([[]], everything=True)
                self._wait(lambda: bool(keyboard.waiting.listed()))
            finally:
                keyboard.footer = None
            if text := keyboard.waiting.first():
                self.echo(text)
            return text

    def ask(self, question: str) -> str | None:
        """Wait for the answer to a question. Raise Cancelled if the user aborts the run."""
        keyboard, work = self._keyboard, self._keyboard.work

        def is_aborted() -> bool:
            return bool(work and work.state == "stopping")

        with self._changed:
            asked = keyboard.question = Question(question)
            try:
                self._wait(lambda: asked.is_answered or is_aborted())
            finally:
                keyboard.question = None
            if asked.is_answered:
                first = ("accent", asked.prompt)
                said = wrapped(asked.answer or "", self.screen.width(), first=first)
                self._draw([*said, []] if work else said)
        if is_aborted():
            raise Cancelled
        return asked.answer

    @contextlib.contextmanager
    def working(self, session: Session, transcript: Transcript) -> Iterator[None]:
        """Let the user steer, queue messages and pause while the agent runs."""
        keyboard = self._keyboard
        keyboard.work = work = Work(session, transcript)
        keyboard.waiting.session = session
        remove = session.on("*", self._hold)
        went_well = False
        try:
            yield
            went_well = session.status == "idle" and work.state != "stopping"
        finally:
            remove()
            with self._changed:
                keyboard.work = None
                keyboard.waiting.detach()
                if not went_well:
                    for text in keyboard.waiting.drop_prompts():
                        self.tell(f"Not sent (Up recalls it): {shortened(text, 40)}")

    def _take(self) -> None:
        self._stdin = sys.stdin
        self._is_held = True
        self._reader = threading.Thread(target=self._listen, name="peterlite-keys", daemon=True)
        self._device.take()
        sys.stdin = _Stdin()
        with audit.watching(None):
            self._reader.start()

    def _give_back(self) -> None:
        sys.stdin = self._stdin
        self._is_held = False
        try:
            if self._reader.ident:
                self._reader.join()
            with contextlib.suppress(OSError):
                self._draw(everything=True)
        finally:
            self._device.give_back()

    def _wait(self, is_done: Callable[[], bool]) -> None:
        while not (is_done() or self._has_ended):
            self._changed.wait(0.25)  # a signal's handler runs only once this returns

    def _hold(self, event: Event) -> None:
        """Block the agent at this event for as long as it is paused."""
        work = self._keyboard.work
        if work and work.state != "running" and event.type != "turn_end":
            turn = Internals(work.session).turn
            with self._changed, turn.meter.paused() if turn else contextlib.nullcontext():
                self._wait(lambda: work.state in ("running", "stopping"))
            if work.state == "stopping":
                raise Cancelled

    def _listen(self) -> None:
        try:
            with contextlib.suppress(EOFError, OSError):
                while self._is_held:
                    self._device.has_input(_TICK)
                    with self._changed:  # read only now, so that no key is older than a question
                        self._tick()
        finally:
            if self._is_held:  # the terminal is gone
                self._has_ended = True
                if work := self._keyboard.work:
                    self._keyboard.abort(work)

    def _tick(self) -> None:
        keys = self._device.keys()
        if keys is None:
            self._put_question()
        else:
            self._last_key = time.monotonic()
            for key in keys:
                self._keyboard.press(key)
            self._changed.notify_all()
        self._draw()

    def _put_question(self) -> None:
        """Show a waiting question once typing pauses, so no stray key answers it."""
        keyboard = self._keyboard
        asked = keyboard.question
        quiet = _QUIET_WITH_DRAFT if keyboard.draft.text else _QUIET
        if not asked or asked.prompt or keyboard.state not in ("idle", "running"):
            return
        if time.monotonic() - self._last_key < quiet:
            return
        above, _, last = asked.text.rpartition("\n")
        width = self.screen.width()
        is_short = 0 < columns(last) <= width // 2
        rows = wrapped(above, width) if above else []
        if last and not is_short:
            rows += wrapped(last, width, "bold")
        self._draw(rows, everything=True)
        asked.prompt = last if is_short else "? "

    def _draw(self, rows: list[Line] | None = None, *, everything: bool = False) -> None:
        """Add what others have printed and then `rows`, and draw the live rows below them."""
        with self._changed:
            width, height = self.screen.size()
            rows = self._device.overheard(everything=everything) + (rows or [])
            if not self._is_held:
                return self.screen.write(rows)
            above, editor, prompt, below = self._keyboard.layout(width)
            above = above[-max(height // 3, 1) :]
            below = below[: height // 3]
            if not editor:
                return self.screen.write(rows, above)
            room = max(min(height - len(above) - len(below) - 1, _MOST_DRAFT_ROWS), 1)
            typed, (row, column) = editor.rows(prompt, width, room)
            return self.screen.write(rows, [*above, *typed, *below], (len(above) + row, column))
