"""What each key does on a real terminal, and the rows that show it. Nothing here touches one."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal

from ..._agent.session import Internals
from ..._system.terminal import printable
from ..rendering.text import Line, fitting, plain, shortened, wrapped
from ..rendering.transcript import Transcript
from .editor import ACTIONS, PASTE, Editor, continued, goes_on
from .lines import MENU, PROMPT
from .waiting import FOLLOW_UP, NEXT, STEER, Waiting

if TYPE_CHECKING:
    from ..._agent.session import Session
    from .typed import Typed

_CTRL_C = "\x03"
_CTRL_D = "\x04"
_ESCAPE = "\x1b"
_ENTER = ("\r", "\n")


class Question:
    """A question to the user. It has its own editor, so earlier keys cannot answer it."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.editor = Editor()
        self.prompt = ""  # set when it appears
        self.is_answered = False
        self.answer: str | None = None


class Work:
    """A run of the agent. It is paused in the states "menu" and "steering"."""

    def __init__(self, session: Session, transcript: Transcript) -> None:
        self.session = session
        self.transcript = transcript
        self.began = time.monotonic()
        self.state: Literal["running", "menu", "steering", "stopping"] = "running"


class Keyboard:
    """Routes each key to the pause menu, else to an open question, else to the draft."""

    def __init__(self, typed: Typed, interrupt: Callable[[], None]) -> None:
        self._typed, self._interrupt = typed, interrupt
        self.draft = Editor(typed.history)
        self.waiting = Waiting()
        self.question: Question | None = None
        self.work: Work | None = None
        self.footer: str | None = None  # set while the console waits for a message
        self._hint = ""  # takes the footer's place until the next key

    @property
    def state(self) -> str:
        """The state of the agent's run, or "idle" if there is none."""
        return self.work.state if self.work else "idle"

    def press(self, key: str) -> None:
        """Handle one key."""
        work = self.work
        asked = self._open_question()
        self._hint = ""
        if key == _CTRL_C:
            self._ctrl_c(work, asked)
        elif work and work.state == "menu":
            self._choose(work, key)
        elif not asked or self.state == "steering":
            self._compose(key)
        elif key in _ENTER:
            asked.is_answered = True
            asked.answer = asked.editor.text.strip()
        elif key == _CTRL_D and not asked.editor.text:
            asked.is_answered = True
        else:
            _edit(asked.editor, key)

    def abort(self, work: Work) -> None:
        """Stop the agent's run."""
        self.waiting.detach()
        work.state = "stopping"
        if work.session.status == "running":
            work.session.cancel()
        elif Internals(work.session).is_running:  # a compaction, which is no turn
            self._interrupt()

    def layout(self, width: int) -> tuple[list[Line], Editor | None, str, list[Line]]:
        """Return the rows above the editor, the editor, its prompt, and the rows below."""
        work = self.work
        asked = self._open_question()
        if self.state == "menu":
            return wrapped(MENU, width, "warn"), None, "", []
        if asked and self.state in ("idle", "running"):
            return [], asked.editor, asked.prompt, []
        if not work and self.footer is None and not self.draft.text:
            return [], None, "", []
        footer = self._keys_to_use() if work else self.footer or ""
        below = wrapped(self._hint or shortened(footer, width - 2), width, "dim", ("", "  "))
        above = self._progress(work, width) if work else []
        return above, self.draft, PROMPT, [row for row in below if plain(row).strip()]

    def _open_question(self) -> Question | None:
        asked = self.question
        return asked if asked and asked.prompt and not asked.is_answered else None

    def _ctrl_c(self, work: Work | None, asked: Question | None) -> None:
        if work and work.state in ("running", "steering"):
            work.state = "menu"
        elif work and work.state == "menu":
            self.abort(work)
        elif asked and not work:
            asked.is_answered = True
        elif self.footer is None:  # a command is running, or an abort has not been heeded
            self._interrupt()
        elif not self.draft.take():
            self._hint = "Ctrl-D or /exit leaves."

    def _choose(self, work: Work, key: str) -> None:
        if key.lower() == "a":
            self.abort(work)
        elif key.lower() in ("c", _ESCAPE, *_ENTER):
            work.state = "running"
        elif key.lower() == "s":
            work.state = "steering"
        elif key.startswith(PASTE):
            work.state = "steering"
            _edit(self.draft, key)

    def _compose(self, key: str) -> None:
        draft = self.draft
        if key in _ENTER and not draft.was_pasted and goes_on(draft.text):
            draft.put(continued(draft.text))
        elif key in _ENTER:
            self._send(STEER)
        elif key == "\t":
            before = draft.text
            self._hint = self._typed.complete(draft, finish=not self.work)
            if self.work and draft.text == before and not self._hint:
                self._send(FOLLOW_UP)
        elif key == _CTRL_D and not draft.text:
            self.waiting.add(NEXT, "/exit")
        elif ACTIONS.get(key) == "up" and not draft.text and (text := self.waiting.take_back()):
            draft.put(text)
        else:
            _edit(draft, key)

    def _send(self, kind: str) -> None:
        text = self.draft.take().strip()
        if text:
            self._typed.remember(text)
            # Only a prompt can bring attachments.
            waits = text[0] in "/!" or (kind != STEER and self._typed.has_mentions(text))
            self.waiting.add(NEXT if waits else kind, text)
        if self.work and self.work.state == "steering":  # last, or it could go on without it
            self.work.state = "running"

    def _progress(self, work: Work, width: int) -> list[Line]:
        """Return rows for what the agent is doing and for the queued messages."""
        rows: list[Line] = []
        if partial := work.transcript.partial:
            rows.append([("", fitting(partial, width))])
        elif work.state == "running":
            doing = work.transcript.activity or "Working"
            doing = "A question waits for you to stop typing" if self.question else doing
            seconds = int(time.monotonic() - work.began)
            clock = f" · {seconds} s" if seconds > 1 else ""
            rows.append([("dim", f"  … {shortened(doing, width - 12)}{clock}")])
        for kind, text in self.waiting.listed():
            rows.append([("dim", "  " + shortened(f"{kind}: {text}", width - 2))])
        return [*rows, []]

    def _keys_to_use(self) -> str:
        if self.state == "steering":
            return "Paused. Enter steers and goes on."
        if self.state == "stopping":
            return "Stopping. Ctrl-C again forces it."
        if self.draft.text:
            return "Enter steers · Tab queues"
        return "Up takes back" if self.waiting.listed() else "Ctrl-C pauses"


def _edit(editor: Editor, key: str) -> None:
    if key.startswith(PASTE):
        editor.insert(printable(key[len(PASTE) :].replace("\r\n", "\n").replace("\r", "\n")))
        editor.was_pasted = True
    else:
        editor.press(key)
