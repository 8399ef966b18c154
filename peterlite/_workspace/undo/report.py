"""The request for an undo or redo, and the report of what it restored."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ..changes import aligned

RESTORED, REMOVED, UNCHANGED = "restored", "removed", "unchanged"
CONFLICT, NOT_RESTORED = "conflict", "not restored"
LEFT_ALONE = "left alone"
CHANGED_SINCE = (
    "it was changed afterwards or by another thread, and is kept; force=True overrides that"
)
NOT_THE_AGENTS = (
    "it changed during the turn, but nothing ties that to the agent; force=True undoes it"
)
_UNCHECKED = ", so it is unchecked"


def unchecked(reason: str) -> str:
    """Return the reason for an item whose change could not be checked."""
    return reason + _UNCHECKED


class Item(NamedTuple):
    """Gives the outcome for one thing. `kind` is object, file, state or turn."""

    name: str
    kind: str
    outcome: str
    reason: str = ""


class Move:
    """Holds the options and results of one undo or redo, across all of its turns."""

    def __init__(
        self, *, forward: bool = False, force: bool = False, preview: bool = False
    ) -> None:
        self.forward, self.force, self.preview = forward, force, preview
        self.assumed: dict[Any, Any] = {}  # in a preview, what the turns so far would put back
        self.items: list[Item] = []
        self.can_force = False  # something was kept that force=True would put back
        self.can_retry = False  # something failed for a reason that may pass
        self.unchecked: list[str] = []
        self.notes: dict[str, None] = {}
        self._held: set[tuple[str, str]] = set()

    def add(self, items: Iterable[Item]) -> None:
        """Record these outcomes."""
        for item in items:
            self.items.append(item)
            self.can_force |= item.outcome in (CONFLICT, LEFT_ALONE)
            if item.outcome == CONFLICT:
                self._held.add((item.name, item.kind))

    def holds(self, name: str, kind: str) -> bool:
        """Tell whether this was a conflict in an earlier turn, and so must stay in this one."""
        return (name, kind) in self._held


class Report:
    """Lists what an undo or a redo did, item by item.

    `notes` tell of what no undo can take back, such as a request that was sent. `unchecked` names
    what may have changed and could not be checked.

    Each of `items` has a `name`, a `kind`, a `reason` and an `outcome`: restored, removed or
    unchanged, or else conflict, left alone or not restored, which make it incomplete.
    """

    def __init__(
        self,
        items: Iterable[Item] = (),
        *,
        preview: bool = False,
        notes: Sequence[str] = (),
        unchecked: Iterable[str] = (),
    ) -> None:
        merged: dict[tuple[str, str], Item] = {}
        for item in items:  # a failure in one turn is not made good by another
            earlier = merged.get((item.name, item.kind))
            if not earlier or not (failed(earlier) or item.outcome == UNCHANGED):
                merged[item.name, item.kind] = item
        self.items = list(merged.values())
        self.preview = preview
        self.notes = list(notes)
        self.unchecked = list(dict.fromkeys(unchecked))

    @property
    def complete(self) -> bool:
        """Whether everything was put back."""
        return not any(map(failed, self.items))

    def __repr__(self) -> str:
        failures = sum(map(failed, self.items))
        ordered = sorted(self.items, key=lambda item: not failed(item))
        lines = ["Preview: nothing has been changed."] if self.preview else []
        lines += aligned([(item.name, item.outcome, item.reason) for item in ordered])
        if failures:
            lines.append(f"Incomplete: {failures} of {len(self.items)} not restored.")
        elif not self.items:
            lines.append("No objects or files to restore.")
        return "\n".join(lines + self.notes)


def failed(item: Item) -> bool:
    """Tell whether an item was not put back."""
    return item.outcome in (CONFLICT, NOT_RESTORED, LEFT_ALONE)
