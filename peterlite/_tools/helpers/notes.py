"""Caveats on a helper's result: for the model in a step, and otherwise as a warning."""

from __future__ import annotations

from contextvars import ContextVar

from ..._core.errors import warn
from .. import gated

of_step: ContextVar[list[str] | None] = ContextVar("notes", default=None)
_MOST = 10
_FURTHER = "[There were further notes, on what else was left out or cut.]"


def note(text: str) -> None:
    """Add a caveat to the step's result for the model, or warn when outside a step.

    A step gets no warning, because one can be set to raise, and code would then act differently.
    """
    notes = of_step.get()
    if notes is None or gated.current() is None:
        warn(text)
    elif f"[{text}]" not in notes and _FURTHER not in notes:
        notes.append(f"[{text}]" if len(notes) < _MOST else _FURTHER)
