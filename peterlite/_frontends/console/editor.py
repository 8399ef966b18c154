"""The text being typed: editing keys, recall of earlier messages, and how it is laid out."""

from __future__ import annotations

import codeop
import re
import warnings

from ..rendering.text import Line, columns

PASTE = "\x1b[200~"  # begins a key that is a whole paste
_SHOWN_AROUND = 2000  # characters either side of the cursor; more never fit the screen
_KEYS = {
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
ACTIONS = {key: action for action, keys in _KEYS.items() for key in keys.split(" ")}


def goes_on(text: str) -> bool:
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
            start, self.cursor = sorted((self.cursor, self._place(action[4:])))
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
