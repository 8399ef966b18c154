"""The front for a real terminal. A helper thread reads keys, so the agent keeps the caller's."""

from __future__ import annotations

import contextlib
import io
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from ..._core.cancel import Cancelled
from ..._core.events import Event
from ..._system import audit, person
from .device import PASTE, Device
from .editor import ACTIONS, Editor, continued, goes_on
from .lines import MENU, PROMPT, Lines
from .text import Line, columns, fitting, plain, shortened, wrapped
from .transcript import Transcript
from .waiting import FOLLOW_UP, NEXT, STEER, Waiting

if TYPE_CHECKING:
    from ..._agent.session import Session
    from .typed import Typed

_TICK = 0.05
_QUIET, _QUIET_WITH_DRAFT = 0.25, 1.0  # seconds without a key before a question appears
_CTRL_C, _CTRL_D, _ENTER = "\x03", "\x04", ("\r", "\n")


class _Question:
    def __init__(self, text: str) -> None:
        self.text, self.prompt = text, ""  # it has a prompt once it has appeared
        self.editor = Editor()
        self.answers: list[str | None] = []


class _Work:
    def __init__(self, session: Session, transcript: Transcript) -> None:
        self.session, self.transcript, self.began = session, transcript, time.monotonic()
        self.state = ""  # or "menu" and "steer", both paused; or "stopping"


class _Stdin(io.TextIOBase):
    """An `input()` in the user's tool or `approve=` function is a question like any other."""

    def readline(self, size: int | None = -1) -> str:  # type: ignore[override]
        answer = person.ask("")
        return "" if answer is None else f"{answer}\n"


class Live(Lines):
    """All state is under the screen's lock."""

    def __init__(self, typed: Typed) -> None:
        self._device, self._typed = Device(), typed
        super().__init__(self._device.screen)
        self._changed = threading.Condition(self.screen.lock)
        self._draft = Editor(typed.history)
        self._waiting = Waiting()
        self._question: _Question | None = None
        self._work: _Work | None = None
        self._footer: str | None = None  # set while a message is awaited
        self._hint, self._last_key = "", 0.0
        self._is_held = self._has_ended = False

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        with contextlib.closing(self._device), person.attending(self), self._switched(True):
            yield

    @contextlib.contextmanager
    def released(self) -> Iterator[None]:
        with self._switched(False), person.attending(None):
            yield

    def show(self, rows: list[Line]) -> None:
        if rows:  # the next tick draws the rest, however fast the pieces come
            self._draw(rows)

    def read(self, footer: str) -> str | None:
        with self._changed:
            self._footer = footer
            try:
                self._draw([[]], everything=True)
                self._wait(lambda: bool(self._waiting.listed()))
            finally:
                self._footer = None
            text = self._waiting.first()
            self.echo(text) if text else None
            return text

    def ask(self, question: str) -> str | None:
        work = self._work
        with self._changed:
            asked = self._question = _Question(question)
            try:
                self._wait(lambda: bool(asked.answers or (work and work.state == "stopping")))
            finally:
                self._question = None
        if work and work.state == "stopping":
            raise Cancelled
        return asked.answers[0] if asked.answers else None

    @contextlib.contextmanager
    def working(self, session: Session, transcript: Transcript) -> Iterator[None]:
        self._work = work = _Work(session, transcript)
        self._waiting.session = session
        remove, went_well = session.on("*", self._hold), False
        try:
            yield
            went_well = session.status == "idle" and work.state != "stopping"
        finally:
            remove()
            with self._changed:
                self._work = None
                self._waiting.detach()
                for text in () if went_well else self._waiting.drop_prompts():
                    self.tell(f"Not sent (Up recalls it): {shortened(text, 40)}")

    @contextlib.contextmanager
    def _switched(self, held: bool) -> Iterator[None]:
        try:
            self._start() if held else self._stop()
            yield
        finally:
            self._stop() if held else self._start()

    def _start(self) -> None:
        self._stdin, self._is_held = sys.stdin, True
        self._reader = threading.Thread(target=self._listen, name="peterlite-keys", daemon=True)
        self._device.take()
        sys.stdin = _Stdin()
        with audit.watching(None):
            self._reader.start()

    def _stop(self) -> None:
        sys.stdin, self._is_held = self._stdin, False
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
        """A pause holds the agent at its next event."""
        if (work := self._work) and work.state and event.type != "turn_end":
            turn = work.session._turn
            with self._changed, turn.meter.paused() if turn else contextlib.nullcontext():
                self._wait(lambda: work.state in ("", "stopping"))
            if work.state == "stopping":
                raise Cancelled

    def _listen(self) -> None:
        try:
            with contextlib.suppress(EOFError, OSError):
                while self._is_held:
                    keys = self._device.keys(_TICK)
                    with self._changed:
                        self._last_key = self._last_key if keys is None else time.monotonic()
                        for key in keys or ():
                            self._press(key)
                        self._put_question()
                        self._draw()
                        if keys:
                            self._changed.notify_all()
        finally:
            if self._is_held:  # the terminal is gone
                self._has_ended = True
                if work := self._work:
                    self._abort(work)

    def _put_question(self) -> None:
        """Once typing has paused, and with an editor of its own, so no earlier key reaches it."""
        asked, quiet = self._question, _QUIET_WITH_DRAFT if self._draft.text else _QUIET
        if not asked or asked.prompt or time.monotonic() - self._last_key < quiet:
            return
        if self._work and self._work.state:
            return
        above, _, last = asked.text.rpartition("\n")
        width = self.screen.width()
        is_short = 0 < columns(last) <= width // 2
        rows = wrapped(above, width) if above else []
        rows += wrapped(last, width, "bold") if last and not is_short else []
        self._draw(rows, everything=True)
        asked.prompt = last if is_short else "? "

    def _press(self, key: str) -> None:
        work, self._hint = self._work, ""
        asked = self._question if self._question and self._question.prompt else None
        if key == _CTRL_C:
            self._interrupt(work, asked)
        elif work and work.state == "menu":
            choice = key.lower()
            if choice == "a":
                self._abort(work)
            elif choice in ("c", "\x1b", *_ENTER):
                work.state = ""
            elif choice == "s" or key.startswith(PASTE):
                work.state = "steer"
                _edit(self._draft, key) if choice != "s" else None
        elif asked and not asked.answers and not (work and work.state == "steer"):
            if key in _ENTER or (key == _CTRL_D and not asked.editor.text):
                self._answer(asked, asked.editor.text.strip() if key in _ENTER else None)
            else:
                _edit(asked.editor, key)
        else:
            self._compose(key, work)

    def _interrupt(self, work: _Work | None, asked: _Question | None) -> None:
        if work and work.state in ("", "steer"):
            work.state = "menu"
        elif work and work.state == "menu":
            self._abort(work)
        elif asked and not work:
            self._answer(asked, None)
        elif self._footer is None:
            self._device.interrupt()
        elif not self._draft.take():
            self._hint = "Ctrl-D or /exit leaves."

    def _abort(self, work: _Work) -> None:
        self._waiting.detach()
        work.state = "stopping"
        if work.session.status == "running":
            work.session.cancel()
        elif work.session._is_running:  # a compaction, which is no turn
            self._device.interrupt()

    def _answer(self, asked: _Question, answer: str | None) -> None:
        asked.answers.append(answer)
        said = wrapped(answer or "", self.screen.width(), first=("accent", asked.prompt))
        self._draw([*said, []] if self._work else said)

    def _compose(self, key: str, work: _Work | None) -> None:
        draft = self._draft
        if key in _ENTER and not draft.was_pasted and goes_on(draft.text):
            draft.put(continued(draft.text))
        elif key in _ENTER:
            self._send(STEER, work)
        elif key == "\t":
            before = draft.text
            self._hint = self._typed.complete(draft, finish=not work)
            if work and draft.text == before and not self._hint:
                self._send(FOLLOW_UP, work)
        elif key == _CTRL_D and not draft.text:
            self._waiting.add(NEXT, "/exit")
        elif ACTIONS.get(key) == "up" and not draft.text and (text := self._waiting.take_back()):
            draft.put(text)
        else:
            _edit(draft, key)

    def _send(self, kind: str, work: _Work | None) -> None:
        text = self._draft.take().strip()
        if work and work.state == "steer":
            work.state = ""
        if not text:
            return
        self._typed.remember(text)
        # Only a prompt can bring attachments.
        waits = text.startswith(("/", "!")) or (kind != STEER and self._typed.has_mentions(text))
        self._waiting.add(NEXT if waits else kind, text)

    def _draw(self, rows: list[Line] | None = None, *, everything: bool = False) -> None:
        with self._changed:
            width, height = self.screen.size()
            rows = self._device.overheard(everything=everything) + (rows or [])
            if not self._is_held:
                return self.screen.write(rows)
            above, editor, prompt, below = self._parts(width)
            below = below[: height // 3]
            above = above[-max(height // 3, 1) :]
            most = max(min(height - len(above) - len(below) - 1, 12), 1)
            typed, (row, column) = editor.rows(prompt, width, most) if editor else ([], (-1, 0))
            cursor = (len(above) + row, column) if editor else None
            return self.screen.write(rows, [*above, *typed, *below], cursor)

    def _parts(self, width: int) -> tuple[list[Line], Editor | None, str, list[Line]]:
        """The live rows above the editor, the editor and its prompt, and the rows below."""
        work, asked = self._work, self._question
        if work and work.state == "menu":
            return wrapped(MENU, width, "warn"), None, "", []
        if asked and asked.prompt and not asked.answers and not (work and work.state):
            return [], asked.editor, asked.prompt, []
        above: list[Line] = []
        footer = self._footer
        if work:
            queued = self._waiting.listed()
            partial = work.transcript.partial
            above = [[("", fitting(partial, width))]] if partial else []
            seconds = int(time.monotonic() - work.began)
            doing = "A question waits for you to stop typing" if asked else work.transcript.activity
            doing = shortened(doing or "Working", width - 12) + f" · {seconds} s" * (seconds > 1)
            above += [[("dim", f"  … {doing}")]] if not (partial or work.state) else []
            above += [
                [("dim", "  " + shortened(f"{kind}: {text}", width - 2))] for kind, text in queued
            ]
            above.append([])
            footer = {
                "steer": "Paused. Enter steers and goes on.",
                "stopping": "Stopping. Ctrl-C again forces it.",
            }.get(work.state, "Up takes back" if queued else "Ctrl-C pauses")
            if self._draft.text and not work.state:
                footer = "Enter steers · Tab queues"
        elif footer is None and not self._draft.text:
            return [], None, "", []
        below = wrapped(self._hint or shortened(footer or "", width - 2), width, "dim", ("", "  "))
        return above, self._draft, PROMPT, [row for row in below if plain(row).strip()]


def _edit(editor: Editor, key: str) -> None:
    if key.startswith(PASTE):
        editor.insert(person.printable(key[len(PASTE) :].replace("\r\n", "\n").replace("\r", "\n")))
        editor.was_pasted = True
    else:
        editor.press(key)
