"""The console's fronts for a POSIX terminal, and their control of that terminal."""

from __future__ import annotations

import atexit
import codecs
import contextlib
import io
import os
import re
import select
import signal
import sys
import tempfile
import termios
import threading
import time
import tty
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from .._agent.session import Internals
from .._core.concurrency import Cancelled
from .._core.messages import Event
from .._system import audit, terminal
from .keyboard import AgentRun, Keyboard, OpenQuestion
from .line_input import PASTE, LineFront
from .rendering import Line, Screen, columns, shortened, wrapped
from .transcript import Transcript

if TYPE_CHECKING:
    from .._agent.session import Session
    from .keyboard import InputHelper


class OutputSpool:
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

    def new_rows(self, *, everything: bool = False) -> list[Line]:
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


_PASTE_END = "\x1b[201~"
_MARK_PASTES = b"\x1b[?2004h"
_UNMARK_PASTES = b"\x1b[?2004l"
_KEY = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|O.|[^\[O\x03])|\x1b[^\x03]*(?=\x03)|[^\x1b]", re.S)
_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGTSTP)


class RawTerminal(OutputSpool):
    """A POSIX terminal that is read key by key, while other output is spooled."""

    def __init__(self) -> None:
        self._input = os.dup(sys.stdin.fileno())
        super().__init__()
        self._typed = codecs.getincrementaldecoder(self._encoding)("replace")
        self._unread = ""
        self._modes: list[Any] | None = None  # the user's, while ours are set
        self._process = os.getpid()
        is_main = threading.current_thread() is threading.main_thread()
        self._handlers = {
            number: signal.signal(number, self._on_signal)
            for number in (_SIGNALS if is_main else ())
            if signal.getsignal(number) == signal.SIG_DFL
        }
        atexit.register(self.give_back)

    def take(self) -> None:
        """Switch to reading single keys, and point stdin at the null device."""
        super().take()
        self._modes = termios.tcgetattr(self._input)
        ours = termios.tcgetattr(self._input)
        ours[tty.IFLAG] &= ~termios.ICRNL
        ours[tty.LFLAG] &= ~(termios.ECHO | termios.ICANON | termios.IEXTEN)
        # Ctrl-C becomes a key, so that a pause does not end the agent's child processes.
        ours[tty.CC][termios.VINTR] = os.fpathconf(self._input, "PC_VDISABLE")
        ours[tty.CC][termios.VMIN] = 1
        ours[tty.CC][termios.VTIME] = 0
        termios.tcsetattr(self._input, termios.TCSANOW, ours)
        # Not through the stream, in whose write a signal's handler may be running.
        os.write(self.screen.stream.fileno(), _MARK_PASTES)
        with open(os.devnull, "rb") as nothing:
            self._redirect(0, nothing.fileno())

    def give_back(self) -> None:
        """Restore the terminal's modes and the standard streams."""
        if os.getpid() != self._process:  # a forked child
            return
        super().give_back()
        modes = self._modes
        self._modes = None
        if modes:
            with contextlib.suppress(OSError, termios.error):  # it may have hung up
                termios.tcsetattr(self._input, termios.TCSANOW, modes)
                os.write(self.screen.stream.fileno(), _UNMARK_PASTES)

    def close(self) -> None:
        """Restore the terminal and the signal handlers."""
        super().close()
        atexit.unregister(self.give_back)
        for number, handler in self._handlers.items():
            if signal.getsignal(number) == self._on_signal:
                signal.signal(number, handler)
        os.close(self._input)

    def has_input(self, within: float = 0) -> bool:
        """Tell whether input arrives within so many seconds."""
        return bool(select.select([self._input], [], [], within)[0])

    def keys(self) -> list[str] | None:
        """Return the keys typed, or None if none are arriving. Raise EOFError on a hang-up.

        An escape sequence that is still unfinished at the next call counts as the Escape key.
        """
        if not self.has_input():
            if self._unread.startswith(PASTE):
                return []
            unfinished = self._unread
            self._unread = ""
            return ["\x1b"] if unfinished else None
        if not (data := os.read(self._input, 1 << 16)):
            raise EOFError
        text = self._unread + self._typed.decode(data)
        keys = []
        place = 0
        if data == b"\x03" and text.startswith(PASTE):  # a way out of a paste that never ends
            text = text[:-1] + _PASTE_END
        while found := _KEY.match(text, place):
            end = text.find(_PASTE_END, place) if found[0] == PASTE else found.end()
            if end < 0:
                break
            keys.append(text[place:end])
            place = end + len(_PASTE_END) if found[0] == PASTE else end
        self._unread = text[place:]
        return keys

    def interrupt(self) -> None:
        """Send SIGINT, as Ctrl-C normally does."""
        with contextlib.suppress(OSError):
            if os.tcgetpgrp(self._input) == os.getpgrp():
                os.killpg(os.getpgrp(), signal.SIGINT)
                return
        os.kill(os.getpid(), signal.SIGINT)

    def _on_signal(self, number: int, frame: object) -> None:
        """Restore the terminal, then let the signal end the process, or suspend it."""
        is_ours = os.getpid() == self._process and self._modes is not None
        with self.screen.lock if is_ours else contextlib.nullcontext():
            if is_ours:
                with contextlib.suppress(OSError, RuntimeError):
                    self.screen.write([])
                self.give_back()
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
            signal.signal(number, self._on_signal)
            if is_ours:
                self.take()


_RELAY_SECONDS = 0.25


class RelayFront(LineFront):
    """The front for piped input and terminal output. It cleans what others print.

    While it holds the terminal, a helper thread shows their output.
    """

    def __init__(self, spool: OutputSpool) -> None:
        super().__init__(spool.screen)
        self._spool = spool
        self._released = threading.Event()

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """Take over the terminal, and restore it afterwards."""
        with contextlib.closing(self._spool), terminal.attending(self):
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
        """Write any spooled output, and then the rows."""
        with self.screen.lock:
            self.screen.write(self._spool.new_rows(everything=True) + rows)

    def _take(self) -> None:
        self._released.clear()
        self._helper = threading.Thread(target=self._listen, name="peterlite-console", daemon=True)
        self._spool.take()
        with audit.unobserved():
            self._helper.start()

    def _give_back(self) -> None:
        self._released.set()
        try:
            if self._helper.ident:
                self._helper.join()
        finally:
            self._spool.give_back()
        with contextlib.suppress(OSError):
            RelayFront.show(self, [])  # which also erases any live rows

    def _listen(self) -> None:
        with contextlib.suppress(OSError):
            while not self._released.wait(_RELAY_SECONDS):
                self.show([])

    def _input(self, prompt: str) -> str | None:
        if self.can_ask:
            self.screen.send(prompt)
        return super()._input("")


_TICK = 0.05
_QUIET, _QUIET_WITH_DRAFT = 0.25, 1.0  # seconds without a key before a question appears
_MOST_DRAFT_ROWS = 12


class _Stdin(io.TextIOBase):
    """Turns an `input()` in the user's tool or `approve=` function into a console question."""

    def readline(self, size: int | None = -1) -> str:  # type: ignore[override]
        answer = terminal.ask("")
        return "" if answer is None else f"{answer}\n"


class LiveFront(RelayFront):
    """The front for a real terminal. The screen's lock guards its state and the keyboard's.

    A helper thread reads the keys, so that the agent can run on the caller's thread.
    """

    def __init__(self, typed: InputHelper) -> None:
        self._device = RawTerminal()
        super().__init__(self._device)
        self._keyboard = Keyboard(typed, self._device.interrupt)
        self._changed = threading.Condition(self.screen.lock)
        self._last_key = 0.0
        self._has_ended = False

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
            asked = keyboard.question = OpenQuestion(question)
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
        keyboard.work = work = AgentRun(session, transcript)
        keyboard.waiting.session = session
        remove = session.on("*", self._wait_while_paused)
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
        super()._take()
        sys.stdin = _Stdin()

    def _give_back(self) -> None:
        sys.stdin = self._stdin
        super()._give_back()

    def _wait(self, is_done: Callable[[], bool]) -> None:
        while not (is_done() or self._has_ended):
            self._changed.wait(0.25)  # a signal's handler runs only once this returns

    def _wait_while_paused(self, event: Event) -> None:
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
                while not self._released.is_set():
                    self._device.has_input(_TICK)
                    with self._changed:  # read only now, so that no key is older than a question
                        self._tick()
        finally:
            if not self._released.is_set():  # the terminal is gone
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
            rows = self._device.new_rows(everything=everything) + (rows or [])
            if self._released.is_set():
                return self.screen.write(rows)
            above, editor, prompt, below = self._keyboard.layout(width)
            above = above[-max(height // 3, 1) :]
            below = below[: height // 3]
            if not editor:
                return self.screen.write(rows, above)
            room = max(min(height - len(above) - len(below) - 1, _MOST_DRAFT_ROWS), 1)
            typed, (row, column) = editor.rows(prompt, width, room)
            return self.screen.write(rows, [*above, *typed, *below], (len(above) + row, column))
