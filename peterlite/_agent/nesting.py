"""Calls made from inside a run, which belong to it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._core.errors import UsageError
from .._tools import gated

if TYPE_CHECKING:
    from .turn import Turn

MAX_DEPTH = 3  # runs inside one another
MAX_CALLS = 20  # in one step

result_takers: list[Any] = []  # each is given a `peter.result` outside a run, and its caller


def current_turn() -> Turn | None:
    """Return the turn whose tool is running here, or started this thread."""
    site: Any = gated.current()
    return site.turn if site else None


def parent_turn(*texts: object) -> Turn | None:
    """Return the turn that a new call is inside, and check that it may nest there."""
    site: Any = gated.current()
    if site is None:
        return None
    if len(site.turn.place) >= MAX_DEPTH:
        raise UsageError(f"peter() calls nest at most {MAX_DEPTH} deep. Do this part directly.")
    site.nested_calls += 1
    if site.guard and site.nested_calls > MAX_CALLS:
        raise UsageError(
            f"One step makes at most {MAX_CALLS} peter() calls. Use parallel= for many inputs."
        )
    require_spelled(*texts)
    return current_turn()


def require_spelled(*texts: object) -> None:
    """Under context="schema", refuse a prompt that code has computed: it could carry values."""
    site: Any = gated.current()
    if (
        site
        and site.schema_filter
        and site.guard
        and not all(site.schema_filter.spelled(t) for t in texts if t)
    ):
        raise site.guard.refuse("Refused: with context='schema', a prompt must be a plain literal.")
