"""What an undo or a redo did, item by item."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ..changes import aligned

RESTORED, REMOVED, UNCHANGED = "restored", "removed", "unchanged"
CONFLICT, NOT_RESTORED = "conflict", "not restored"
CHANGED_SINCE = "it was changed afterwards, and is kept; force=True overrides that"


class Item(NamedTuple):
    """`kind` is object, file or state."""

    name: str
    kind: str
    outcome: str
    reason: str = ""


class Move:
    """One undo or redo, as it passes over the turns."""

    def __init__(self, *, forward: bool, force: bool, preview: bool) -> None:
        self.forward, self.force, self.preview = forward, force, preview
        self.assumed: dict[Any, Any] = {}  # in a preview, what the turns so far would put back
        self.items: list[Item] = []
        self._held: set[tuple[str, str]] = set()

    def add(self, items: Iterable[Item]) -> None:
        for item in items:
            self.items.append(item)
            if item.outcome == CONFLICT:
                self._held.add((item.name, item.kind))

    def holds(self, name: str, kind: str) -> bool:
        """What a conflict keeps in one turn stays out of the next ones too."""
        return (name, kind) in self._held


class Report:
    """`notes` tell of what lies beyond any undo, such as a request that was sent."""

    def __init__(
        self, items: Iterable[Item] = (), *, preview: bool = False, notes: Sequence[str] = ()
    ) -> None:
        merged: dict[tuple[str, str], Item] = {}
        for item in items:  # a failure in one turn is not made good by another
            earlier = merged.get((item.name, item.kind))
            if not earlier or not (failed(earlier) or item.outcome == UNCHANGED):
                merged[item.name, item.kind] = item
        self.items, self.preview, self.notes = list(merged.values()), preview, list(notes)

    @property
    def complete(self) -> bool:
        return not any(map(failed, self.items))

    def __repr__(self) -> str:
        failures = sum(map(failed, self.items))
        ordered = sorted(self.items, key=lambda item: not failed(item))
        lines = ["Preview: nothing has been changed."] * self.preview
        lines += aligned([(item.name, item.outcome, item.reason) for item in ordered])
        if failures:
            lines.append(f"Incomplete: {failures} of {len(self.items)} not restored.")
        elif not self.items:
            lines.append("No objects or files to restore.")
        return "\n".join(lines + self.notes)


def failed(item: Item) -> bool:
    return item.outcome in (CONFLICT, NOT_RESTORED)
