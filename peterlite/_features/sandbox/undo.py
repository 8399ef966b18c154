"""Make a sandboxed turn's receipt, undo and redo from the host's copies and the worker's record.

Only the worker knows what changed in place, which objects are shared, and what a placeholder stands
for. Where it has no record, as after it was replaced, the host's copies do what they can.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from ..._core import hints
from ..._core.concurrency import Cancel
from ..._core.errors import PeterError
from ..._core.schema import Mismatch
from ..._workspace.changes import Changes, TableDiff, some
from ..._workspace.fingerprint_v1 import glance
from ..._workspace.undo.report import NOT_RESTORED, Item, Move, failed
from ..._workspace.undo.variables import Variable, Variables
from .link import SandboxLink

_UNDO_SECONDS = 60.0
_NO_COPY = "it was only in the sandbox, which has no copy of it as it was"
_numbers = itertools.count()


class StaysInSandbox:
    """Stands in a workspace for a variable that is too large to copy out, or is not plain data.

    `earlier` lists the last value that the host had for the variable, if any, for a new worker.
    """

    def __init__(self, kind: str, earlier: Sequence[object] = ()) -> None:
        self.kind, self.earlier = kind, earlier

    def __repr__(self) -> str:
        return f"<{self.kind}, which stays in the sandbox; ask for data with returns=>"


class Version:
    """One state of a variable that both sides had, with a sample of the host's copy."""

    def __init__(self, obj: object) -> None:
        self.sample = glance(obj)


Held = dict[str, tuple[Any, Version]]  # the host's object for each of a worker's variables


class Seen(NamedTuple):
    """What the worker says that the turn has done to a variable so far."""

    verbs: tuple[Literal["", "mutated"], Literal["", "created", "rebound", "deleted"]]
    shapes: tuple[str, str]  # before and after
    diff: TableDiff | str
    is_import: bool


class _Swap(NamedTuple):
    """A change that the worker can swap for `other`, while it still has the `present` version."""

    other: Version | None
    present: Version | None
    verbs: Sequence[str]


class SandboxVariables(Variables):
    """Takes the place of a checkpoint's `Variables`, from a worker's first step in the turn."""

    def __init__(self, earlier: Variables, link: SandboxLink, held: Held) -> None:
        vars(self).update(vars(earlier))
        self.turn = next(_numbers)
        self.link, self._held = link, held
        self._swaps: dict[str, _Swap] = {}

    @contextlib.contextmanager
    def following(self, seen: dict[str, Seen]) -> Iterator[None]:
        """Follow the variables whose copies are replaced meanwhile."""
        starts = {name: _version(self._held, name) for name in seen if name not in self.entries}
        starts |= {n: self._swaps[n].other for n in seen if self._can_swap(self._held, n)}
        yield
        for name in seen:
            self._held.pop(name, None)
            self._swaps.pop(name, None)
            if name in self._workspace:
                self._held[name] = self._workspace[name], Version(self._workspace[name])
            if name in starts and (entry := self.entries.get(name)):
                verbs, shapes, entry.diff, entry.is_import = seen[name]
                entry.shapes = list(shapes)
                self._swaps[name] = _Swap(starts[name], _version(self._held, name), verbs)

    def note_unchecked(self, name: str, why: str) -> None:
        """Note that the worker cannot tell whether a variable has changed."""
        self.entries.setdefault(name, Variable(self._workspace[name], "", 0)).lost = why

    def describe(self, changes: Changes) -> None:
        """Add the changed names to a receipt, as the worker saw them."""
        super().describe(changes)
        inside = [n for n in self.entries if isinstance(self._workspace.get(n), StaysInSandbox)]
        if inside and changes.note:
            changes.note = (
                f"Only the sandbox has {some(inside)}; ask for data with returns=. "
                "Copies of the rest are in s.workspace."
            )
        for name, (_, _, verbs) in list(self._swaps.items()):
            if (entry := self.entries.get(name)) and entry.verb:
                getattr(changes, entry.verb).remove(name)
                for verb in filter(None, verbs):
                    getattr(changes, verb).append(name)

    def restore(self, move: Move) -> Iterator[Item]:
        """Undo or redo each name on both sides, and yield its outcome."""
        items, is_first = list(super().restore(move)), self.link not in move.assumed
        held = move.assumed.setdefault(self.link, dict(self._held) if move.preview else self._held)
        kept = [item.name for item in items if failed(item) or not self._can_swap(held, item.name)]
        outcomes = self._restore_in_worker(move, kept, is_first) if items else {}
        for item in items:
            name = item.name
            obj = move.assumed.get(("name", name), self._workspace.get(name))
            if name not in kept and outcomes.get(name) == item.outcome:
                other, present, verbs = self._swaps[name]
                held.pop(name, None)
                if other:
                    held[name] = obj, other
                if not move.preview:
                    self._swaps[name] = _Swap(present, other, verbs)
            elif isinstance(obj, StaysInSandbox):
                if name in held and held[name][0] is not obj:  # the worker keeps what it has
                    held[name] = obj, Version(obj)
                item = item if failed(item) else Item(name, "object", NOT_RESTORED, _NO_COPY)
            yield item

    def _can_swap(self, held: Held, name: str) -> bool:
        return name in self._swaps and self._swaps[name].present is _version(held, name)

    def _restore_in_worker(self, move: Move, kept: list[str], is_first: bool) -> dict[str, str]:
        order = {"turn": self.turn, "names": list(self._swaps), "kept": kept, "is_first": is_first}
        order |= {"forward": move.forward, "preview": move.preview}
        with contextlib.suppress(PeterError, Mismatch, ValueError):  # the worker has gone
            if self.link.is_open:
                said = self.link.run(order, _refuse, Cancel(), _UNDO_SECONDS)
                return dict(hints.convert(said, dict[str, str], "the report"))
        return {}


def _version(held: Held, name: str) -> Version | None:
    return held[name][1] if name in held else None


def _refuse(*question: object) -> None:
    raise PermissionError("No step is running.")
