"""The text being typed: editing keys, recall of earlier messages, and how it is laid out."""

from __future__ import annotations

import codeop
import re
import warnings

from ..rendering.text import Line, columns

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
    """Whether Enter after this text begins another line of it."""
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
    return (text if text.startswith("!") else text.removesuffix("\\")) + "\n"


class Editor:
    def __init__(self, history: list[str] | None = None) -> None:
        self._history = [] if history is None else history
        self.text = self._cut = ""
        self.take()

    def take(self) -> str:
        """Empty it, and return what it held."""
        text, self.was_pasted = self.text, False
        self._back, self._unsent = 0, ""  # how far into the history, and the text before that
        self.put("")
        return text

    def put(self, text: str) -> None:
        self.text, self.cursor = text, len(text)

    def insert(self, text: str, replacing: int = 0) -> None:
        start = self.cursor - replacing
        self.text = self.text[:start] + text + self.text[self.cursor :]
        self.cursor = start + len(text)

    def press(self, key: str) -> None:
        action = ACTIONS.get(key)
        if action is None:
            self.insert(key if len(key) == 1 and key >= " " and not "\x7f" < key < "\xa0" else "")
        elif action in ("yank", "new line"):
            self.insert(self._cut if action == "yank" else "\n")
        elif action in ("up", "down"):
            self._climb(action == "up")
        elif action.startswith("cut "):
            start, self.cursor = sorted((self.cursor, self._place(action[4:])))
            self._cut = self.text[start : self.cursor] if self.cursor - start > 1 else self._cut
            self.insert("", self.cursor - start)
        else:
            self.cursor = self._place(action)

    def rows(self, prompt: str, width: int, most: int) -> tuple[list[Line], tuple[int, int]]:
        """At most `most` rows around the cursor, and the cursor's row and column in them."""
        start, margin = max(self.cursor - _SHOWN_AROUND, 0), columns(prompt)
        rows, used, cursor = [""], margin, (0, margin)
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
        before, after = self.text[: self.cursor], self.text[self.cursor :]
        if where == "word left":
            return self.cursor - re.match(r"\s*\S*", before[::-1]).end()  # type: ignore[union-attr]
        if where == "word right":
            return self.cursor + re.match(r"\s*\S*", after).end()  # type: ignore[union-attr]
        return {
            "left": max(self.cursor - 1, 0),
            "right": self.cursor + bool(after),
            "home": before.rfind("\n") + 1,
            "end": self.cursor + len(after.partition("\n")[0]),
        }[where]

    def _climb(self, up: bool) -> None:
        """To the next line of the text, or beyond its ends, to the next message."""
        home, end = self._place("home"), self._place("end")
        if home > 0 if up else end < len(self.text):
            column, self.cursor = self.cursor - home, home - 1 if up else end + 1
            self.cursor = min(self._place("home") + column, self._place("end"))
        elif 0 <= (back := self._back + (1 if up else -1)) <= len(self._history):
            self._unsent = self._unsent if self._back else self.text
            self._back, self.was_pasted = back, True  # it was whole when it was sent
            self.put(self._history[-back] if back else self._unsent)
