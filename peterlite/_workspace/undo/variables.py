"""What a turn did to the workspace's names and objects."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import compress, count, repeat
from operator import is_
from typing import TYPE_CHECKING, Any

from ..changes import Changes, shape
from ..libraries import is_array
from .checkpointer import SCALARS, UNSET, no_parts, same_item
from .report import CHANGED_SINCE, CONFLICT, NOT_RESTORED, REMOVED, RESTORED, Item, Move
from .watch import Watch, verb

if TYPE_CHECKING:
    from .graph import Image

_DROPPED = "its pre-image did not fit the undo budget (undo.memory_mb)"
_ages = count()


class Variable:
    """Undo and redo both swap: `other` is the binding to go to, `present` the one expected now."""

    def __init__(self, other: Any, old_shape: str, step: int) -> None:
        self.other, self.present, self.step = other, other, step
        self.verb, self.is_mutated = "", False
        self.shapes = [old_shape, ""]
        self.images: dict[int, Image] = {}
        self.marks: list[Image] = []  # of all that a swap would overwrite or discard
        self.lost, self.is_dropped, self.is_disturbed, self.undone = "", False, False, False

    def drop(self) -> None:
        self.other = self.present = None
        self.images, self.marks, self.lost, self.is_dropped = {}, [], _DROPPED, True


class Variables:
    def __init__(self, workspace: dict[str, Any], budget: float) -> None:
        self._workspace, self._budget = workspace, budget
        self.entries: dict[str, Variable] = {}
        self._images: dict[int, Image] = {}
        self._age, self.held, self._is_marked = next(_ages), 0, False

    def resume(self) -> None:
        """Before more steps: what was changed since the marks were taken is not the turn's."""
        if self._is_marked:
            self._is_marked = False
            for name, entry in self.entries.items():
                entry.is_disturbed, entry.marks = self._conflicts(name, entry, {}), []

    def add(self, watch: Watch, step: int) -> None:
        for name in dict.fromkeys([*watch.bindings, *watch.mutated, *watch.lost]):
            now = self._workspace.get(name, UNSET)
            old, new = watch.bindings.get(name, (now, now))
            if name not in self.entries:
                self.entries[name] = Variable(old, watch.shapes.get(id(old)) or shape(old), step)
            entry = self.entries[name]
            if entry.is_dropped:
                continue
            if step < entry.step:  # it encloses the step that was noted first
                entry.other, entry.step = old, step
            elif entry.present is not old and entry.present is not new:
                entry.is_disturbed = True
            entry.present, entry.verb, entry.shapes[1] = new, verb(entry.other, new), shape(new)
            if old is entry.other:  # what befalls a later object goes when the name is put back
                entry.lost = entry.lost or watch.lost.get(name, "")
                entry.is_mutated |= name in watch.mutated
            for image in watch.mutated.get(name, ()):
                image.step, key = step, id(image.obj)
                first = entry.images[key] = self._images.setdefault(key, image)
                if step < first.step:
                    first.state, first.step = image.state, step
        displaced = (old for old, _ in watch.bindings.values())
        if watch.mutated or not all(map(_is_slight, displaced)):
            self._settle()

    def finish(self) -> None:
        if self._is_marked or not self.entries:
            return
        for name, entry in list(self.entries.items()):
            if entry.images and not any(i.differs(visibly=True) for i in entry.images.values()):
                entry.images, entry.is_mutated = {}, entry.is_mutated and bool(entry.lost)
            if not (entry.verb or entry.images or entry.lost):
                del self.entries[name]
        self._mark(self.entries.values())
        self._is_marked = True

    def _mark(self, entries: Iterable[Variable]) -> None:
        for entry in entries:
            roots, entry.marks = [image.obj for image in entry.images.values()], []
            is_data = type(entry.present) not in SCALARS and entry.present is not UNSET
            if entry.verb and is_data and not self._is_kept_elsewhere(entry.present):
                roots.append(entry.present)
            if roots:
                from .graph import Snapshot

                taken = Snapshot(self._workspace, self._budget / 2, "marks")
                for root in roots:
                    taken.add(root)
                entry.marks = [i for i in taken.images.values() if i.kind.save is not no_parts]
        if any(e.marks or not _is_slight(e.other) for e in self.entries.values()):
            self._settle()

    def _settle(self) -> None:
        """Keep to the budget: within this turn the largest goes first, then the oldest turns."""
        from .memory import make_room

        weights = {name: self._weight(entry) for name, entry in self.entries.items()}
        while True:
            self.held = sum({k: n for each in weights.values() for k, n in each.items()}.values())
            if self.held <= self._budget:
                break
            largest = max(weights, key=lambda name: sum(weights[name].values()))
            del weights[largest]
            self.entries[largest].drop()
        self._images = {k: i for e in self.entries.values() for k, i in e.images.items()}
        make_room(self._age, self, self._budget)

    def _weight(self, entry: Variable) -> dict[Any, int]:
        """The bytes that only this entry keeps alive."""
        from .memory import weigh

        images = entry.images.values()
        weights: dict[Any, int] = {("mark", id(mark)): mark.size for mark in entry.marks}
        weights.update({id(image.state): image.size for image in images})
        old = [image.state for image in images if not is_array(image.obj)]
        if not (_is_slight(entry.other) or self._is_kept_elsewhere(entry.other)):
            old.append(entry.other)
        if old:
            live = weigh(self._workspace, [entry.present, *(image.obj for image in images)])
            held = weigh(self._workspace, old)
            weights.update({key: size for key, size in held.items() if key not in live})
        return weights

    def _is_kept_elsewhere(self, obj: Any) -> bool:
        """By a variable that the turn did not bind."""
        now = self._workspace.copy()
        names = compress(now, map(is_, now.values(), repeat(obj)))
        return any(name not in self.entries or not self.entries[name].verb for name in names)

    def release(self) -> None:
        for entry in list(self.entries.values()):
            if entry.images or entry.marks or not _is_slight(entry.other):
                entry.drop()
        self._images, self.held = {}, 0

    def describe(self, changes: Changes) -> None:
        for name, entry in self.entries.items():
            for did in filter(None, ["mutated" * entry.is_mutated, entry.verb]):
                getattr(changes, did).append(name)
            changes._details[name] = " -> ".join(dict.fromkeys(filter(None, entry.shapes)))

    def _conflicts(self, name: str, entry: Variable, assumed: dict[Any, Any]) -> bool:
        if entry.is_dropped or entry.is_disturbed:
            return not entry.is_dropped
        bound = assumed.get(("name", name), self._workspace.get(name, UNSET))
        if entry.verb and not same_item(bound, entry.present):
            if not same_item(bound, entry.other):
                return True
            if not entry.images:  # it is already as it is to become
                return False
        return any(m.differs(visibly=True, other=assumed.get(id(m.obj))) for m in entry.marks)

    def restore(self, move: Move) -> Iterator[Item]:
        due = {name: e for name, e in self.entries.items() if e.undone == move.forward}
        held = {
            name
            for name, entry in due.items()
            if move.holds(name, "object") or self._conflicts(name, entry, move.assumed)
        }
        held = set() if move.force else held
        while True:  # names that share an object stay or go together
            kept = {key for name in held for key in due[name].images}
            more = {n for n, e in due.items() if n not in held and not kept.isdisjoint(e.images)}
            if not more:
                break
            held |= more
        going = {name: e for name, e in due.items() if name not in held and not e.is_dropped}
        outcomes = {name: REMOVED if e.other is UNSET else RESTORED for name, e in going.items()}
        # What is lost is told again when a move is repeated.
        reasons = {n: e.lost for n, e in self.entries.items() if n in due or e.lost}
        if move.preview:
            for name, entry in going.items():
                move.assumed.update({key: image.state for key, image in entry.images.items()})
                move.assumed.update({("name", name): entry.other} if entry.verb else {})
        else:
            reasons.update(self._swap(going, move.forward))
        for name, reason in reasons.items():
            if name in held:
                yield Item(name, "object", CONFLICT, CHANGED_SINCE)
            else:
                yield Item(name, "object", NOT_RESTORED if reason else outcomes[name], reason)

    def _swap(self, going: dict[str, Variable], forward: bool) -> dict[str, str]:
        """Returns why some could not be."""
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
        for name, entry in going.items():
            if entry.verb:
                entry.other, entry.present = self._workspace.get(name, UNSET), entry.other
                if entry.present is UNSET:
                    self._workspace.pop(name, None)
                else:
                    self._workspace[name] = entry.present
            entry.undone, entry.is_disturbed = not forward, False
        failed = {n: errors[key] for n, e in going.items() for key in e.images if key in errors}
        self._mark(going.values())
        return failed


def _is_slight(obj: Any) -> bool:
    if type(obj) in (str, bytes):
        return len(obj) < 1000
    return obj is UNSET or type(obj) in SCALARS
