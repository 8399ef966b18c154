"""What a turn did to the workspace's names and objects, held within a shared budget."""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Iterable, Iterator
from itertools import count, islice
from typing import TYPE_CHECKING, Any

from ..changes import Changes, shape
from ..libraries import is_a
from .checkpointer import SCALARS, same_item
from .report import CHANGED_SINCE, CONFLICT, NOT_RESTORED, REMOVED, RESTORED, Item
from .watch import ABSENT, Watch

if TYPE_CHECKING:
    from .graph import Image

_DROPPED = "its pre-image did not fit the undo budget (undo.memory_mb)"
_WEIGHED = 200_000  # objects

_lock = threading.RLock()
_numbers = count()
_holding: weakref.WeakValueDictionary[int, Variables] = weakref.WeakValueDictionary()


class Variable:
    """Undo and redo both swap: `other` is the binding to go to, `present` the one expected now."""

    def __init__(self, other: Any, old_shape: str, step: int) -> None:
        self.other, self.present, self.step = other, other, step
        self.verb, self.is_mutated = "", False
        self.shapes = [old_shape, ""]
        self.images: dict[int, Image] = {}
        self.marks: list[Image] = []
        self.lost, self.is_dropped, self.is_disturbed, self.undone = "", False, False, False


class Variables:
    def __init__(self, workspace: dict[str, Any]) -> None:
        self._workspace = workspace
        self.entries: dict[str, Variable] = {}
        self._images: dict[int, Image] = {}
        self._number, self.held = next(_numbers), 0
        self._is_marked = False

    def resume(self) -> None:
        """Before more steps: what was changed since the marks were taken is not the turn's."""
        if self._is_marked:
            self._is_marked = False
            for name, entry in self.entries.items():
                entry.is_disturbed, entry.marks = self._conflicts(name, entry, {}), []

    def add(self, watch: Watch, step: int) -> None:
        for name in dict.fromkeys([*watch.bindings, *watch.mutated, *watch.lost]):
            now = self._workspace.get(name, ABSENT)
            old, new = watch.bindings.get(name, (now, now))
            was = watch.shapes.get(name) if name in watch.mutated else None
            entry = self.entries.setdefault(
                name, Variable(old, shape(old) if was is None else was, step)
            )
            if entry.is_dropped:
                continue
            if step < entry.step:  # it encloses the step that was noted first
                entry.other, entry.step = old, step
            elif entry.present is not old and entry.present is not new:
                entry.is_disturbed = True
            entry.present, entry.shapes[1] = new, shape(new)
            if entry.other is not ABSENT:  # removing a new variable undoes all that befell it
                entry.lost = entry.lost or (watch.lost.get(name, "") if old is entry.other else "")
            entry.is_mutated |= name in watch.mutated and old is entry.other
            entry.verb = _verb(entry.other, new)
            for image in watch.mutated.get(name, ()):
                image.step, key = step, id(image.obj)
                first = self._images.setdefault(key, image)
                if step < first.step:
                    first.state, first.step = image.state, step
                entry.images[key] = first

    def finish(self, budget: float) -> None:
        if self._is_marked:
            return
        for name, entry in list(self.entries.items()):
            if entry.images and not any(i.differs(visibly=True) for i in entry.images.values()):
                entry.images, entry.is_mutated = {}, entry.is_mutated and bool(entry.lost)
            if not (entry.verb or entry.images or entry.lost):
                del self.entries[name]
        self._mark(self.entries.values(), budget)
        self._is_marked = True
        self.settle(budget)

    def _mark(self, entries: Iterable[Variable], budget: float) -> None:
        """Note all that going back would overwrite or discard, to tell if it changes later."""
        for entry in entries:
            roots = [image.obj for image in entry.images.values()]
            if entry.verb and type(entry.present) not in SCALARS and entry.present is not ABSENT:
                roots.append(entry.present)
            entry.marks = _marks(self._workspace, roots, budget) if roots else []

    def settle(self, budget: float) -> None:
        """Weigh what is held here, then drop pre-images, oldest turn first, until all fit."""
        self._images = {k: i for e in self.entries.values() for k, i in e.images.items()}
        weights = {name: _weight(self._workspace, entry) for name, entry in self.entries.items()}
        for name, weight in weights.items():
            if sum(weight.values()) > budget:
                self._drop(self.entries[name])
                weight.clear()
        self.held = sum({k: n for weight in weights.values() for k, n in weight.items()}.values())
        if not self.held:
            return
        with _lock:
            _holding[self._number] = self
            turns = [turn for _, turn in sorted(_holding.items())]
            total = sum(turn.held for turn in turns)
            for turn in turns:
                if total <= budget:
                    break
                total -= turn.held
                turn._drop_all()

    def _drop_all(self) -> None:
        for entry in self.entries.values():
            if entry.images or entry.marks or not _is_slight(entry.other):
                self._drop(entry)
        self.held = 0
        _holding.pop(self._number, None)

    def _drop(self, entry: Variable) -> None:
        for key in entry.images:
            self._images.pop(key, None)
        entry.other = entry.present = None
        entry.images, entry.marks, entry.lost, entry.is_dropped = {}, [], _DROPPED, True

    def describe(self, changes: Changes) -> None:
        for name, entry in self.entries.items():
            for verb in filter(None, ["mutated" * entry.is_mutated, entry.verb]):
                getattr(changes, verb).append(name)
            shown = [s for s in entry.shapes if s]
            changes._details[name] = " -> ".join(dict.fromkeys(shown))

    def _conflicts(self, name: str, entry: Variable, assumed: dict[Any, Any]) -> bool:
        if entry.is_dropped:
            return False
        bound = assumed.get(("name", name), self._workspace.get(name, ABSENT))
        if entry.is_disturbed or (entry.verb and not _same_binding(bound, entry)):
            return True
        if entry.verb and bound is not entry.present and not entry.images:
            return False
        return any(_has_moved_on(mark, assumed) for mark in entry.marks)

    def restore(
        self, *, forward: bool, force: bool, assumed: dict[Any, Any] | None, budget: float
    ) -> Iterator[Item]:
        """With `assumed`, only foretell: it holds what later turns would have put back."""
        due = {name: entry for name, entry in self.entries.items() if entry.undone == forward}
        held = (
            set() if force else {n for n, e in due.items() if self._conflicts(n, e, assumed or {})}
        )
        while True:  # names that share an object stay or go together
            kept = {key for name in held for key in due[name].images}
            more = {n for n, e in due.items() if n not in held and not kept.isdisjoint(e.images)}
            if not more:
                break
            held |= more
        going = {name: e for name, e in due.items() if name not in held and not e.is_dropped}
        outcomes = {name: REMOVED if e.other is ABSENT else RESTORED for name, e in going.items()}
        failures = (
            self._swap(going, forward, budget) if assumed is None else _assume(going, assumed)
        )
        for name, entry in due.items():
            if name in held:
                yield Item(name, "object", CONFLICT, CHANGED_SINCE)
            elif reason := failures.get(name) or entry.lost:
                yield Item(name, "object", NOT_RESTORED, reason)
            else:
                yield Item(name, "object", outcomes[name])

    def _swap(self, going: dict[str, Variable], forward: bool, budget: float) -> dict[str, str]:
        images = {k: i for e in going.values() for k, i in e.images.items() if i.undone == forward}
        errors: dict[int, str] = {}
        states: dict[int, Any] = {}
        for key, image in images.items():  # all are saved first, since views overlap
            try:
                states[key] = image.kind.save(image.obj)
            except Exception as error:
                errors[key] = f"saving its present state raised {type(error).__name__}: {error}"
        # Of two overlapping views, the older image must be written last.
        for key in sorted(states, key=lambda key: -images[key].step):
            image = images[key]
            try:
                image.kind.restore(image.obj, image.state)
                image.state, image.undone = states[key], not forward
            except Exception as error:
                errors[key] = f"restoring it raised {type(error).__name__}: {error}"
        failures = {}
        for name, entry in going.items():
            if entry.verb:
                entry.other, entry.present = self._workspace.get(name, ABSENT), entry.other
                if entry.present is ABSENT:
                    self._workspace.pop(name, None)
                else:
                    self._workspace[name] = entry.present
            entry.undone, entry.is_disturbed = not forward, False
            failures[name] = next((errors[key] for key in entry.images if key in errors), "")
        self._mark(going.values(), budget)
        return failures


def _verb(old: Any, new: Any) -> str:
    if old is new:
        return ""
    return "created" if old is ABSENT else "deleted" if new is ABSENT else "rebound"


def _same_binding(bound: Any, entry: Variable) -> bool:
    """As the turn left it, or already as it is to become."""
    return same_item(bound, entry.present) or same_item(bound, entry.other)


def _is_slight(obj: Any) -> bool:
    return obj is ABSENT or (type(obj) in SCALARS and sys.getsizeof(obj) < 1000)


def _assume(going: dict[str, Variable], assumed: dict[Any, Any]) -> dict[str, str]:
    for name, entry in going.items():
        assumed.update({("image", key): image.state for key, image in entry.images.items()})
        if entry.verb:
            assumed["name", name] = entry.other
    return {}


def _has_moved_on(mark: Image, assumed: dict[Any, Any]) -> bool:
    if assumed and (key := ("image", id(mark.obj))) in assumed:
        return not (
            mark.kind.same(mark.state, assumed[key]) or mark.kind._alike(mark.state, assumed[key])
        )
    return mark.differs(visibly=True)


def _marks(workspace: dict[str, Any], roots: list[Any], budget: float) -> list[Image]:
    from .checkpointer import no_parts
    from .graph import Snapshot
    from .kinds import Kinds

    taken = Snapshot(workspace, Kinds(workspace), budget / 4, mode="marks")
    for root in roots:
        taken.add(root)
    return [image for image in taken.images.values() if image.kind.save is not no_parts]


def _weight(workspace: dict[str, Any], entry: Variable) -> dict[Any, int]:
    """The bytes that only this entry keeps alive, by what they belong to."""
    weights: dict[Any, int] = {("mark", id(m)): m.size for m in entry.marks}
    weights.update({id(image): image.size for image in entry.images.values()})
    old = [] if _is_slight(entry.other) or entry.other is entry.present else [entry.other]
    old += [image.state for image in entry.images.values() if not _is_array(image.obj)]
    if old:
        live = _memory(workspace, [entry.present, *(i.obj for i in entry.images.values())])
        weights.update({k: n for k, n in _memory(workspace, old).items() if k not in live})
    return weights


def _is_array(obj: object) -> bool:
    return is_a(obj, "numpy", "ndarray")


def _memory(workspace: dict[str, Any], roots: list[Any]) -> dict[Any, int]:
    from .arrays import Table, is_table, spans
    from .graph import walk
    from .kinds import Kinds

    found: dict[Any, int] = {id(x): sys.getsizeof(x) for x in roots if type(x) in SCALARS}
    tables = [root for root in roots if isinstance(root, Table)]
    for obj, kind in islice(walk(roots, Kinds(workspace), set()), _WEIGHED):
        if is_table(obj):
            tables.append(obj)
        else:
            try:
                found[id(obj)] = kind.size(obj)
            except Exception:
                continue
    for table in tables:
        found.update(spans(table))
    return found
