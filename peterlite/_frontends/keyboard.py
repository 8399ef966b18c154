"""What keys do in the console: completion, history, queued messages and the pause menu.

A project keeps the history, without secrets, in `.peterlite/sessions/console.history`: the line
`{"format": "peterlite-console-history", "version": 1}`, then a JSON string for each message.
"""

from __future__ import annotations

import builtins
import contextlib
import inspect
import json
import keyword
import os
import re
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Literal

from .._agent.session import Internals
from .._core.errors import PeterError
from .._core.schema import read_json
from .._system import places, settings
from .._system.files import write_atomically
from .._system.secrets import redact
from .._system.terminal import printable
from . import slash_commands, typed_input
from .line_input import ACTIONS, MENU, PASTE, PROMPT, Editor, continued, is_unfinished
from .rendering import Line, fitting, plain, shortened, wrapped
from .transcript import Transcript

if TYPE_CHECKING:
    from .._agent.session import Session
    from .console import Console

_HEADER = json.dumps({"format": "peterlite-console-history", "version": 1})
_KEPT = 500
_LONGEST_KEPT = 10_000
_OFFERED = 30


class InputHelper:
    """Tab completion, and the history of messages."""

    def __init__(self, console: Console) -> None:
        self._console = console
        folder = places.project_folder() if settings.current()["store"] else None
        self._file = folder / "sessions" / "console.history" if folder else None
        self.history = self._stored() or []

    def remember(self, text: str) -> None:
        """Add a message to the history, and store it without its secrets."""
        if self.history[-1:] == [text]:
            return
        self.history.append(text)
        # Read again, since another console may have added to it.
        if self._file and len(text) < _LONGEST_KEPT and (stored := self._stored()) is not None:
            lines = [_HEADER, *map(json.dumps, [*stored, redact(text)][-_KEPT:]), ""]
            with contextlib.suppress(OSError, PeterError):
                self._file.parent.mkdir(exist_ok=True)
                write_atomically(self._file, "\n".join(lines).encode())

    def has_mentions(self, text: str) -> bool:
        """Tell whether the text mentions a variable or a file."""
        return bool(typed_input.mentions(text, self._console.session.workspace))

    def complete(self, editor: Editor, *, finish: bool) -> str:
        """Complete the word before the cursor. Return the choices if there are several."""
        before = editor.text[: editor.cursor]
        if before.startswith("!") and not before.rpartition("\n")[2].strip():
            editor.insert("    ")
            return ""
        try:
            stem, words = self._choices(before)
        except Exception:  # a __dir__ that fails, or a folder that cannot be read
            return ""
        private = ("_", ".") if not stem else ()
        matches = sorted(
            {w for w in words if w.startswith(stem) and w.isprintable()}
            - {w for w in words if w.startswith(private)}
        )
        if not matches or (not finish and stem in matches):
            return ""
        common = os.path.commonprefix(matches)  # noqa: RUF071
        is_whole = len(matches) == 1 and not (before.startswith("!") or common.endswith("/"))
        editor.insert(common, len(stem))
        mention = re.search(r'(?<!\S)@("?)([^"@]*)\Z', editor.text[: editor.cursor])
        if mention and (mention[1] or " " in common):
            quoted = f'"{mention[2]}"' if is_whole else f'"{mention[2]}'
            editor.insert(quoted, len(mention[0]) - 1)
        if is_whole:
            editor.insert(" ")
        if len(matches) == 1:
            return ""
        offered = matches[:_OFFERED]
        if len(matches) > _OFFERED:
            offered.append(f"and {len(matches) - _OFFERED} more")
        return "  ".join(offered)

    def _choices(self, before: str) -> tuple[str, list[str]]:
        console = self._console
        names = [name for name in list(console.session.workspace) if isinstance(name, str)]
        if before.startswith("!"):
            *path, stem = re.search(r"[\w.]*\Z", before[-200:])[0].split(".")  # type: ignore[index]
            if not path:
                if stem:
                    names += [*dir(builtins), *keyword.kwlist]
                return stem, names
            found: Any = console.session.workspace[path[0]]
            for name in path[1:]:  # no property runs
                found = inspect.getattr_static(found, name)
            return stem, dir(found)
        if command := re.fullmatch(r"/([\w:-]*)(?: +([^\s@]*))?", before):
            if command[2] is None:
                return command[1], list(slash_commands.known_commands(console))
            return command[2], list(slash_commands.command_arguments(console, command[1]))
        if mention := re.search(r'(?<![^\s(\[,])@(?:"([^"\n]*)|([^\s"]*))\Z', before):
            folder, stem = os.path.split(mention[1] or mention[2] or "")
            return stem, [*_entries(folder), *([] if folder else names)]
        return "", []

    def _stored(self) -> list[str] | None:
        """Return the stored history, or None if there is no file that we may replace."""
        if self._file is None:
            return None
        try:
            header, *lines = self._file.read_text("utf-8").splitlines()
            return [str(read_json(line)) for line in lines] if header == _HEADER else None
        except FileNotFoundError:
            return []
        except (OSError, ValueError):
            return None


def _entries(folder: str) -> Iterable[str]:
    with os.scandir(os.path.expanduser(folder) or ".") as found:
        return [f"{entry.name}/" if entry.is_dir() else entry.name for entry in found]


STEER = "steer"
FOLLOW_UP = "follow-up"
NEXT = "next"


class TypedMessages:
    """Messages that have been typed and not yet delivered.

    Steers and follow-ups are also in the inbox of `session`. The rest wait for the next prompt.
    """

    def __init__(self) -> None:
        self.session: Session | None = None  # while it takes messages
        self._messages: list[tuple[str, str]] = []

    def listed(self) -> list[tuple[str, str]]:
        """Return the kind and text of each. The inbox delivers each kind oldest first."""
        if self.session:
            inbox = list(Internals(self.session).conversation.inbox.waiting)
            kinds = [FOLLOW_UP if is_later else STEER for _, is_later in inbox]
            for kind in (STEER, FOLLOW_UP):
                ours = [message for message in self._messages if message[0] == kind]
                for message in ours[: max(len(ours) - kinds.count(kind), 0)]:
                    self._messages.remove(message)
        return self._messages

    def add(self, kind: str, text: str) -> None:
        """Queue a message, and pass a steer or follow-up on to the running session."""
        if self.session and kind != NEXT:
            self.session.steer(text, follow_up=kind == FOLLOW_UP)
        self._messages.append((kind if self.session else NEXT, text))

    def first(self) -> str | None:
        """Remove and return the oldest message, if there is one."""
        return self._messages.pop(0)[1] if self._messages else None

    def take_back(self) -> str | None:
        """Remove and return the newest message, unless it has been delivered."""
        if not self.listed():
            return None
        kind, text = self._messages.pop()
        if kind == NEXT or (
            self.session and Internals(self.session).conversation.inbox.take_back()
        ):
            return text
        return None  # it has just been delivered

    def detach(self) -> None:
        """Take undelivered messages back from the session, and keep them for the prompt."""
        self._messages = [(NEXT, text) for _, text in self.listed()]
        if self.session:
            Internals(self.session).conversation.inbox.clear()
        self.session = None

    def drop_prompts(self) -> list[str]:
        """Remove and return the queued prompts. Commands and `!code` stay."""
        texts = [text for _, text in self._messages]
        self._messages = [(NEXT, text) for text in texts if text.startswith(("/", "!"))]
        return [text for text in texts if not text.startswith(("/", "!"))]


_CTRL_C = "\x03"
_CTRL_D = "\x04"
_ESCAPE = "\x1b"
_ENTER = ("\r", "\n")


class OpenQuestion:
    """A question to the user. It has its own editor, so earlier keys cannot answer it."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.editor = Editor()
        self.prompt = ""  # set when it appears
        self.is_answered = False
        self.answer: str | None = None


class AgentRun:
    """A run of the agent. It is paused in the states "menu" and "steering"."""

    def __init__(self, session: Session, transcript: Transcript) -> None:
        self.session = session
        self.transcript = transcript
        self.began = time.monotonic()
        self.state: Literal["running", "menu", "steering", "stopping"] = "running"


class Keyboard:
    """Routes each key to the pause menu, else to an open question, else to the draft."""

    def __init__(self, typed: InputHelper, interrupt: Callable[[], None]) -> None:
        self._typed, self._interrupt = typed, interrupt
        self.draft = Editor(typed.history)
        self.waiting = TypedMessages()
        self.question: OpenQuestion | None = None
        self.work: AgentRun | None = None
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

    def abort(self, work: AgentRun) -> None:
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

    def _open_question(self) -> OpenQuestion | None:
        asked = self.question
        return asked if asked and asked.prompt and not asked.is_answered else None

    def _ctrl_c(self, work: AgentRun | None, asked: OpenQuestion | None) -> None:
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

    def _choose(self, work: AgentRun, key: str) -> None:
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
        if key in _ENTER and not draft.was_pasted and is_unfinished(draft.text):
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

    def _progress(self, work: AgentRun, width: int) -> list[Line]:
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
