"""What each mode does with one effect of a call."""

from __future__ import annotations

import sys
from typing import Literal

from .._core.risk import Effect
from .._system import terminal
from .._system.keys import MODES as MODES

Action = Literal["allow", "ask", "deny"]
_YOLO = (
    "peterlite: mode yolo runs the model's code without asking, even to install packages, read "
    "secrets, write anywhere or change settings. It still asks before it deletes outside the "
    "project, clears the workspace or sends a secret out. Your deny and ask rules hold."
)
_has_explained_yolo = False


def announce(mode: str) -> None:
    """Say what yolo is, the first time that this process runs in it."""
    global _has_explained_yolo
    if mode == "yolo" and not _has_explained_yolo:
        _has_explained_yolo = True
        if terminal.front():
            terminal.tell(_YOLO)
        elif sys.stderr:  # with nobody watching, it belongs in the log
            print(_YOLO, file=sys.stderr)


def decide(mode: str, effect: Effect) -> Action:
    """Return what a mode does with one effect."""
    level, category = effect.level, effect.category
    if level == 0:
        return "allow"
    if mode in ("auto", "yolo"):
        if effect.alarm:
            return "deny" if effect.alarm == "computed_command" else "ask"
        if mode == "yolo":
            is_setting = category == "control" and not effect.path
            return "ask" if level >= 4 and not is_setting else "allow"
        return "ask" if level >= 4 or category == "secret" else "allow"
    if level == 1 and (category == "object_write" or (category == "session" and mode != "plan")):
        return "allow"
    if mode == "plan":
        return "ask" if (level, category) == (1, "read") else "deny"
    return "allow" if mode == "edits" and level <= 2 and category == "file_write" else "ask"


def stricter(first: str, second: str) -> str:
    """Return the stricter of two modes."""
    return min(first, second, key=MODES.index)
