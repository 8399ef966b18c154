"""Line editing, and the fronts that read whole lines and write plain rows."""

from __future__ import annotations

import codeop
import contextlib
import io
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from .._agent.session import Internals
from .._core.errors import PeterError, UsageError
from .._system import audit, files, terminal
from .._workspace.changes import counted
from .._workspace.output import as_host
from .rendering import Line, Screen, columns, fitting, shortened, wrapped
from .transcript import Transcript

if TYPE_CHECKING:
    from .._agent.session import Session

PASTE = "\x1b[200~"  # begins a key that is a whole paste
_SHOWN_AROUND = 2000  # characters either side of the cursor; more never fit the screen
_KEYS_BY_ACTION = {
    "left": "\x02 \x1b[D \x1bOD",
    "right": "\x06 \x1b[C \x1bOC",
    "home": "\x01 \x1b[H \x1bOH \x1b[1~ \x1b[7~",
    "end": "\x05 \x1b[F \x1bOF \x1b[4~ \x1b[8~",
    "word left": "\x1bb \x1b[1;5D \x1b[1;3D",
    "word right": "\x1bf \x1b[1;5C \x1b[1;3C",
    "up": "\x10 \x1b[A \x1bOA",
    "down": "\x0e \x1b[B \x1bOB",
    "cut left": "\x7f \x08",
    "cut right": "\x04 \x1b[3~",
    "cut home": "\x15",
    "cut end": "\x0b",
    "cut word left": "\x17 \x1b\x7f",
    "cut word right": "\x1bd",
    "yank": "\x19",
    "new line": "\x1b\r \x1b\n \x1b[13;2u \x1b[27;2;13~",
}
ACTIONS = {key: action for action, keys in _KEYS_BY_ACTION.items() for key in keys.split(" ")}


def is_unfinished(text: str) -> bool:
    """Tell whether the text is unfinished, so that Enter starts a new line."""
    if not text.startswith("!"):
        fences = len(re.findall(r"^ *```[^`]*$", text, re.M))
        return text.endswith("\\") or bool(fences % 2 or text.count('"""') % 2)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            code = text.lstrip("!").lstrip(" ")
            is_block = bool(re.search(r"\n[ \t]+\S.*\Z", code))  # a blank line ends it
            return bool(code) and (is_block or not codeop.compile_command(code, symbol="exec"))
    except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError):
        return False


def continued(text: str) -> str:
    """Return the text with a new line started, and without a continuation backslash."""
    return (text if text.startswith("!") else text.removesuffix("\\")) + "\n"


class Editor:
    """The text being typed, with a cursor, editing keys and history."""

    def __init__(self, history: list[str] | None = None) -> None:
        self._history = [] if history is None else history
        self.text = self._cut = ""
        self.take()

    def take(self) -> str:
        """Clear the text, and return what it was."""
        text = self.text
        self.was_pasted = False
        self._back, self._unsent = 0, ""  # how far into the history, and the text before that
        self.put("")
        return text

    def put(self, text: str) -> None:
        """Replace the text, and put the cursor at its end."""
        self.text = text
        self.cursor = len(text)

    def insert(self, text: str, replacing: int = 0) -> None:
        """Insert text at the cursor, in place of the `replacing` characters before it."""
        start = self.cursor - replacing
        self.text = self.text[:start] + text + self.text[self.cursor :]
        self.cursor = start + len(text)

    def press(self, key: str) -> None:
        """Apply one key."""
        action = ACTIONS.get(key)
        if action is None:
            if len(key) == 1 and key >= " " and not "\x7f" < key < "\xa0":
                self.insert(key)
        elif action == "yank":
            self.insert(self._cut)
        elif action == "new line":
            self.insert("\n")
        elif action in ("up", "down"):
            self._move_vertically(action == "up")
        elif action.startswith("cut "):
            start, self.cursor = sorted((self.cursor, self._place(action.removeprefix("cut "))))
            if self.cursor - start > 1:
                self._cut = self.text[start : self.cursor]
            self.insert("", self.cursor - start)
        else:
            self.cursor = self._place(action)

    def rows(self, prompt: str, width: int, most: int) -> tuple[list[Line], tuple[int, int]]:
        """Return at most `most` rows around the cursor, and the cursor's row and column."""
        start = max(self.cursor - _SHOWN_AROUND, 0)
        margin = columns(prompt)
        rows = [""]
        used = margin
        cursor = (0, margin)
        for place, character in enumerate(self.text[start : self.cursor + _SHOWN_AROUND] + "\n"):
            shown = {"\t": "    ", "\n": ""}.get(character, character)
            if used + columns(shown) > width:
                rows.append("")
                used = margin
            if place + start == self.cursor:
                cursor = len(rows) - 1, used
            rows[-1] += shown
            used += columns(shown)
            if character == "\n":
                rows.append("")
                used = margin
        lines = [[("accent", " " * margin if n else prompt), ("", x)] for n, x in enumerate(rows)]
        top = max(cursor[0] - most + 1, 0)
        return lines[:-1][top : top + most], (cursor[0] - top, cursor[1])

    def _place(self, where: str) -> int:
        """Return the position that a cursor movement leads to."""
        before = self.text[: self.cursor]
        after = self.text[self.cursor :]
        if where == "word left":
            return self.cursor - re.match(r"\s*\S*", before[::-1]).end()  # type: ignore[union-attr]
        if where == "word right":
            return self.cursor + re.match(r"\s*\S*", after).end()  # type: ignore[union-attr]
        return {
            "left": max(self.cursor - 1, 0),
            "right": min(self.cursor + 1, len(self.text)),
            "home": before.rfind("\n") + 1,
            "end": self.cursor + len(after.partition("\n")[0]),
        }[where]

    def _move_vertically(self, up: bool) -> None:
        """Move a line up or down, or through the history at the ends of the text."""
        home = self._place("home")
        end = self._place("end")
        has_line = home > 0 if up else end < len(self.text)
        if has_line:
            column = self.cursor - home
            self.cursor = home - 1 if up else end + 1
            self.cursor = min(self._place("home") + column, self._place("end"))
        elif 0 <= (back := self._back + (1 if up else -1)) <= len(self._history):
            if not self._back:
                self._unsent = self.text
            self._back, self.was_pasted = back, True  # it was whole when it was sent
            self.put(self._history[-back] if back else self._unsent)


PROMPT = "> "
MENU = "Paused. [s]teer, [c]ontinue, [a]bort"
_ECHOED_ROWS = 12


class LineFront:
    """The front that reads whole lines, and the base class of the other fronts.

    Piped input was written before any question was asked, so it never answers one.
    """

    def __init__(self, screen: Screen) -> None:
        self.screen = screen
        self.can_ask = "ipykernel" in type(sys.stdout).__module__ or sys.stdin.isatty()
        self.can_edit = terminal.is_at_terminal()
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
        while text and is_unfinished(text) and (more := self._input("  ")) is not None:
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
        self._is_asking = True
        try:
            self.show(rows)
            terminal.discard_typeahead()
            answer = self._input(self.screen.painted(last) + " ")
        finally:
            self._is_asking = False
        return None if answer is None else answer.strip()

    def display(self, approval: object) -> bool:
        """Leave an approval to be shown as the text of its question."""
        return False

    def edit(self, code: str) -> str | None:
        """Open code in the user's editor. Return what they saved, or None if that failed."""
        with audit.unobserved(), tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "step.py")
            file.write_text(f"{code}\n", "utf-8")
            try:
                with self.released():
                    # Standard output may be a file, which an editor cannot draw on.
                    subprocess.run([*_editor(), str(file)], stdout=2, check=True)
                return files.decode(file.read_bytes(), "The edited code").rstrip()
            except (OSError, ValueError, subprocess.CalledProcessError, PeterError) as error:
                self.tell(f"The editor failed: {error} The variable EDITOR chooses another.")
                return None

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


def _editor() -> list[str]:
    """Return the command of the user's editor."""
    if not (command := os.environ.get("VISUAL") or os.environ.get("EDITOR")):
        return ["notepad"] if os.name == "nt" else [shutil.which("nano") or "vi"]
    program, *arguments = (x.strip('"') for x in shlex.split(command, posix=os.name != "nt"))
    return [shutil.which(program) or program, *arguments]  # which also finds Windows' code.cmd


class ProgressFront(LineFront):
    """Shows on stderr what a plain `peter("...")` is doing."""

    def __init__(self, session: Session) -> None:
        super().__init__(Screen(sys.stderr))
        self._session = session
        self._transcript = Transcript(
            session, self.show, self.screen.width, styled=self.screen.styled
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

    def _input(self, prompt: str) -> str | None:
        return terminal.ask_terminal(prompt)
