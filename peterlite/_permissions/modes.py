"""What each mode does with a call of a given risk."""

from __future__ import annotations

from typing import Literal

from .._core.risk import Risk

MODES = ("plan", "manual", "edits", "auto", "yolo")  # strictest first


def decide(mode: str, risk: Risk) -> Literal["allow", "ask", "deny"]:
    if risk.level == 0:
        return "allow"
    if mode == "plan":
        return "deny"
    if risk.level >= 4:
        return "ask"
    is_project_write = risk.level <= 2 and risk.categories == {"file_write"}
    return "allow" if mode in ("auto", "yolo") or (mode == "edits" and is_project_write) else "ask"


def stricter(first: str, second: str) -> str:
    return min(first, second, key=MODES.index)
