"""Receipts of what a turn was seen to do, and reports of what an undo or a redo did."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from .introspection import library_of

_SHOWN_ROWS = 40
_SHOWN_NAMES = 5


def is_hidden(name: object) -> bool:
    """Tell whether a key of a workspace is Python's or ours, and not a variable."""
    return not isinstance(name, str) or (name.startswith("__") and name.endswith("__"))


class Changes:
    """Lists the variables and files that a turn changed, and the calls refused. False if empty."""

    VERBS = ("created", "rebound", "mutated", "deleted")

    def __init__(self, *, denied: Iterable[Any] = (), note: str = "") -> None:
        self.created: list[str] = []
        self.rebound: list[str] = []
        self.mutated: list[str] = []
        self.deleted: list[str] = []
        self.files: list[str] = []
        self.unchecked: list[str] = []  # these may have changed
        self.others: list[str] = []  # these changed meanwhile, perhaps not by the agent
        self.denied = list(denied)
        self._note = note
        self._details: dict[str, str] = {}  # by variable
        self._reasons: dict[str, str] = {}  # why each is unchecked
        self._verbs: dict[str, str] = {}  # by file
        self._state: list[str] = []  # parts of the process, such as the working directory

    def _rows(self) -> list[tuple[str, str, str]]:
        verbs: dict[str, list[str]] = {}
        for verb in ("mutated", "rebound", "created", "deleted"):
            for name in getattr(self, verb):
                verbs.setdefault(name, []).append(verb)
        rows = [(name, ", ".join(did), self._details.get(name, "")) for name, did in verbs.items()]
        rows += self._file_rows() + [(name, "changed", "") for name in self._state]
        rows += [(name, "unchecked", self._reasons.get(name, "")) for name in self.unchecked]
        return rows + [
            (name, "changed meanwhile", "maybe not by the agent") for name in self.others
        ]

    def _file_rows(self) -> list[tuple[str, str, str]]:
        """Return a row for each file. A new folder is one row, which names what is in it."""
        inside = {path: list[str]() for path, verb in self._verbs.items() if verb == "folder made"}
        for folder, name in map(os.path.split, self.files):
            inside.get(folder, []).append(name)
        return [
            (path, self._verbs.get(path, "written"), some(inside.get(path, [])))
            for path in self.files
            if os.path.dirname(path) not in inside
        ]

    def __bool__(self) -> bool:
        return bool(self.denied or self._rows())

    def __repr__(self) -> str:
        lines = aligned(self._rows())
        if lines and self._note:
            lines.append(self._note)
        return "\n".join(lines + [f"denied: {call}" for call in self.denied]) or "No changes."


def some(names: list[str]) -> str:
    """Join the first few names, and say how many more there are."""
    shown, more = ", ".join(names[:_SHOWN_NAMES]), len(names) - _SHOWN_NAMES
    return f"{shown} and {more:,} more" if more > 0 else shown


def aligned(rows: Sequence[tuple[str, str, str]]) -> list[str]:
    """Lay out the first rows in three columns, and say how many more there are."""
    shown, more = rows[:_SHOWN_ROWS], len(rows) - _SHOWN_ROWS
    first = min(max((len(name) for name, _, _ in shown), default=0), 40)
    second = max((len(verb) for _, verb, detail in shown if detail), default=0)
    lines = [f"{a:{first}}  {b:{second}}  {c}".rstrip() for a, b, c in shown]
    if more > 0:
        lines.append(f"... and {more:,} more")
    return lines


def shape(obj: Any) -> str:
    """Return an object's size in a word or two, such as 1000x5, and never its values."""
    library = library_of(obj)
    if type(obj) in (list, tuple, dict, set, frozenset) or library == "collections":
        if not hasattr(obj, "__len__"):
            return ""
        return "1 item" if len(obj) == 1 else f"{len(obj)} items"
    if library in ("numpy", "pandas", "polars", "scipy") and hasattr(type(obj), "shape"):
        size = obj.shape if isinstance(obj.shape, tuple) else ()
        return f"{size[0]} values" if len(size) == 1 else "x".join(map(str, size))
    return ""


RESTORED, REMOVED, UNCHANGED = "restored", "removed", "unchanged"
CONFLICT, NOT_RESTORED = "conflict", "not restored"
LEFT_ALONE = "left alone"
CHANGED_SINCE = "it was changed afterwards, and is kept; force=True overrides that"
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

    def __init__(self, *, forward: bool = False, force: bool = False, preview: bool = False) -> None:
        self.forward, self.force, self.preview = forward, force, preview
        self.assumed: dict[Any, Any] = {}  # in a preview, what the turns so far would put back
        self.items: list[Item] = []
        self.can_force = False  # something was kept that force=True would put back
        self.can_retry = False  # something failed for a reason that may pass
        self.unchecked: list[str] = []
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
