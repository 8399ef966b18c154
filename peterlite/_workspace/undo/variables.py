"""Record and restore a turn's changes to names and objects, within one shared memory budget."""

from __future__ import annotations

import contextlib
import sys
import weakref
from collections.abc import Collection, Iterable, Iterator
from itertools import compress, count, islice, repeat
from operator import is_
from typing import TYPE_CHECKING, Any, Protocol

from ..._core.concurrency import process_lock
from ..changes import Changes, TableDiff, shape
from ..introspection import is_array, is_pandas, library_of
from .checkpointer import SCALARS, UNSET, same_item
from .reach import imported_names
from .report import (
    CHANGED_SINCE,
    CONFLICT,
    LEFT_ALONE,
    NOT_RESTORED,
    NOT_THE_AGENTS,
    REMOVED,
    RESTORED,
    Item,
    Move,
    unchecked,
)
from .watch import Watch, data_diff, verb

if TYPE_CHECKING:
    from .databases.tracking import DatabaseChange
    from .graph import ObjectGraph, ObjectSnapshot

Weights = dict[Any, int]  # bytes, by what they belong to, so that shared ones count once
_WEIGHED = 20_000  # objects
_SAMPLED = 200  # parts of a large container, which stand for the rest


class MemoryHolder(Protocol):
    """Keeps memory alive for one turn, and can give it up."""

    def weights(self) -> Weights:
        """Return what it keeps alive, or would if the user deleted their variables."""

    def loosen(self) -> None:
        """Let go of the objects that the turn made. It can still be undone."""

    def release(self) -> None:
        """Let go of all that it holds."""


_lock = process_lock()
_holders: weakref.WeakValueDictionary[int, MemoryHolder] = weakref.WeakValueDictionary()


def make_room(age: int, holder: MemoryHolder, budget: float) -> None:
    """Register a turn, and free memory from the oldest turns until all fit the budget."""
    with _lock:
        _holders[age] = holder
        holders = dict(sorted(_holders.items()))
        weights = {key: each.weights() for key, each in holders.items()}
        for key, each in holders.items():
            if total(*weights.values()) <= budget:
                return
            each.loosen()
            weights[key] = each.weights()
        for key, each in holders.items():
            if total(*weights.values()) <= budget:
                return
            if each is not holder:
                each.release()
                del _holders[key], weights[key]


def total(*weights: Weights) -> int:
    """Add up bytes, counting once what several have in common."""
    return sum({key: size for each in weights for key, size in each.items()}.values())


def displaced(old: Any, new: Any) -> list[Any]:
    """Return `old`, or if both are plain containers, only the items that `new` lacks."""
    if not {type(old), type(new)} <= {list, dict}:
        return [old]
    before, after = (x.values() if type(x) is dict else x for x in (old, new))
    gone = _lacking(before, after) + (_lacking(old, new) if type(old) is dict else [])
    return [gone] if gone else []


def _lacking(before: Any, after: Collection[Any]) -> list[Any]:
    if all(map(is_, before, after)):  # they differ only at the end
        return list(islice(reversed(before), max(len(before) - len(after), 0)))
    kept = set(map(object.__hash__, after))
    return [item for item in before if object.__hash__(item) not in kept]


def weigh(workspace: dict[str, Any], roots: list[Any]) -> Weights:
    """Estimate the bytes within reach of these objects."""
    found: Weights = {id(x): sys.getsizeof(x) for x in roots if type(x) in SCALARS}
    if len(found) == len(roots):
        return found
    from .checkpointer import Instance
    from .kinds import Kinds
    from .libraries import Table, spans

    kinds = Kinds(workspace)
    seen: dict[int, Any] = {}
    # The kinds pass over peterlite's own classes, of which saved states are two.
    pending: list[tuple[Any, float]] = [
        (tuple(root) if isinstance(root, Instance) else root, 1.0) for root in roots
    ]
    while pending and len(seen) < _WEIGHED:
        obj, scale = pending.pop()
        if id(obj) in seen:
            continue
        seen[id(obj)] = obj
        with contextlib.suppress(Exception):  # from a user's checkpointer
            if isinstance(obj, Table) or is_pandas(obj):
                columns = spans(obj.shallow if isinstance(obj, Table) else obj._mgr)
                found |= {place: int(size * scale) for place, size in columns.items()}
            elif type(obj) in SCALARS:
                found[id(obj)] = int(sys.getsizeof(obj) * scale)
            elif kind := kinds.of(obj):
                size = obj.estimated_size() if library_of(obj) == "polars" else kind.size(obj)
                found[id(obj)] = int(size * scale)
                parts = list(kind.parts(obj))
                sample = parts[:: len(parts) // _SAMPLED + 1]
                pending += ((part, scale * len(parts) / len(sample)) for part in sample)
    return found


_DROPPED = "its copy did not fit the undo budget (undo.memory_mb)"
_WORTH_LOOSENING = 2**12  # bytes
_ages = count()


class _Unheld:
    """Stands for an object that a turn made, and knows it again without keeping it alive."""

    def __init__(self, obj: Any) -> None:
        from ..fingerprint import try_fingerprint

        self._id, self._digest = id(obj), try_fingerprint(obj)[0]
        self._reference = None
        with contextlib.suppress(TypeError):  # lists and dicts take none
            self._reference = weakref.ref(obj)

    def is_still(self, obj: Any) -> bool:
        """Tell whether `obj` is that very object, and unchanged."""
        from ..fingerprint import try_fingerprint

        is_it = self._reference() is obj if self._reference else id(obj) == self._id
        return is_it and try_fingerprint(obj)[0] == self._digest


class Variable:
    """Holds one name's changes. Undo and redo swap `present`, its expected value, with `other`."""

    def __init__(self, other: Any, old_shape: str, step: int) -> None:
        self.other, self.present, self.step = other, other, step
        self.verb = ""  # created, rebound or deleted
        self.is_mutated = False
        self.shapes = [old_shape, ""]
        self.snapshots: dict[int, ObjectSnapshot] = {}
        self.marks: ObjectGraph | None = None  # of all that a swap would overwrite or discard
        self.diff: TableDiff | str = ""
        self.is_unattributed = self.is_import = self.is_own = False
        self.kept: Weights = {}  # what only this entry keeps alive
        self.made: Weights = {}  # and what it would, if the user deleted the variable
        self.was_bound = True  # when it was weighed
        self.lost = ""  # why the change cannot be undone
        self.is_dropped = self.is_disturbed = self.undone = False

    def drop(self) -> None:
        """Let go of all that is saved, after which the change cannot be undone."""
        self.other = self.present = None
        self.snapshots, self.kept, self.made = {}, {}, {}
        self.marks = None
        self.lost = _DROPPED
        self.is_dropped = True

    @property
    def rebinds(self) -> bool:
        """Whether undo and redo change what the name is bound to."""
        return bool(self.verb) and not self.is_import

    @property
    def is_removal(self) -> bool:
        """Whether the next undo or redo deletes the name."""
        return self.rebinds and self.other is UNSET

    @property
    def is_unchecked(self) -> bool:
        """Whether there is no telling if it has changed."""
        return bool(self.lost) and not (self.is_mutated or self.is_dropped)


class Variables:
    """Holds one turn's changes to names, objects and databases, within the memory budget."""

    def __init__(self, workspace: dict[str, Any], budget: float) -> None:
        self._workspace, self._budget = workspace, budget
        self.entries: dict[str, Variable] = {}
        self._snapshots: dict[int, ObjectSnapshot] = {}
        self.databases: dict[object, DatabaseChange] = {}  # their tables share the budget
        self._age = next(_ages)
        self._is_marked = False

    def resume(self) -> None:
        """Prepare for more steps, noting what someone else has changed since the last one."""
        if self._is_marked:
            self._is_marked = False
            for name, entry in self.entries.items():
                entry.is_disturbed = self._conflicts(name, entry, {})
                entry.marks = None

    def add(self, watch: Watch, step: int) -> None:
        """Add what one step did. `step` numbers the steps in the order that they began."""
        imports = imported_names(watch.code)
        for name in dict.fromkeys([*watch.bindings, *watch.mutated, *watch.lost]):
            if (
                name in watch.unattributed
                and name in self.entries
                and not self.entries[name].is_unattributed
            ):
                self.entries[name].is_disturbed = True
                continue
            if (
                name in self.entries
                and self.entries[name].is_unattributed
                and name not in watch.unattributed
            ):
                for key in self.entries.pop(name).snapshots:  # the turn's own change begins here
                    self._snapshots.pop(key, None)
            now = self._workspace.get(name, UNSET)
            old, new = watch.bindings.get(name, (now, now))
            is_first = name not in self.entries
            if is_first:
                self.entries[name] = Variable(old, watch.shapes.get(id(old)) or shape(old), step)
                self.entries[name].is_own = name in watch.own
            entry = self.entries[name]
            entry.is_unattributed = name in watch.unattributed
            if name in watch.bindings:
                entry.is_import = name in imports and entry.other is UNSET
            if entry.is_dropped:
                continue
            if step < entry.step:  # it encloses the step that was noted first
                entry.other, entry.step = old, step
            elif not any(entry.present is one for one in (old, new)) and not _is_unheld(entry, old):
                entry.is_disturbed = True
            entry.is_disturbed |= name in watch.shared
            entry.present = new
            entry.verb = verb(entry.other, new)
            entry.shapes[1] = shape(new)
            # Changes to an object that the turn bound later vanish when the name is put back.
            if old is entry.other or entry.is_import:
                entry.lost = entry.lost or watch.lost.get(name, "")
                entry.is_mutated |= name in watch.mutated
            for snapshot in watch.mutated.get(name, ()):
                snapshot.step, key = step, id(snapshot.obj)
                first = entry.snapshots[key] = self._snapshots.setdefault(key, snapshot)
                if step < first.step:
                    first.state, first.step = snapshot.state, step
            if is_first or entry.lost:
                entry.diff = "" if entry.lost else watch.diff(name)
            else:
                entry.diff = data_diff(entry.other, new, entry.snapshots.values())
        displaced = (old for old, _ in watch.bindings.values())
        if watch.mutated or not all(map(_is_slight, displaced)):
            self.fit_budget()

    def finish(self) -> None:
        """Forget what ended as it began, and mark the rest so that later changes are seen."""
        if self._is_marked or not self.entries:
            return
        for name, entry in list(self.entries.items()):
            if entry.snapshots and not any(
                one.differs(visibly=True) for one in entry.snapshots.values()
            ):
                entry.snapshots, entry.is_mutated = {}, entry.is_mutated and bool(entry.lost)
            if not (entry.verb or entry.snapshots or entry.lost):
                del self.entries[name]
        self._is_marked = True
        self._mark(self.entries.values())

    def _mark(self, entries: Iterable[Variable]) -> None:
        for entry in entries:
            entry.marks = self._marks_of(entry)
        if any(e.marks or not _is_slight(e.other) for e in self.entries.values()):
            self.fit_budget()

    def _marks_of(self, entry: Variable) -> ObjectGraph | None:
        """Mark what a swap would overwrite or discard. The items that a list keeps are neither."""
        has_made, snapshots = self._has_made(entry), entry.snapshots.values()
        if not (has_made or snapshots):
            return None
        from .graph import ObjectGraph

        marks = ObjectGraph(self._workspace, self._budget / 2, "marks")
        if has_made:
            marks.add(entry.present)
        for snapshot in snapshots:
            for root in displaced(snapshot.obj, snapshot.state):
                marks.add(root)
        for snapshot in snapshots:
            if type(snapshot.obj) in (list, dict):
                marks.add_container(snapshot.obj)
        return marks

    def _has_made(self, entry: Variable) -> bool:
        """Tell whether the entry's name is bound to data that an undo would discard."""
        present = entry.present
        if not entry.verb or entry.is_import or type(present) in (*SCALARS, _Unheld):
            return False
        while is_array(present) and is_array(present.base):  # a view has no data of its own
            present = present.base
        return present is not UNSET and not self._is_kept_elsewhere(present)

    def follow_copies(self, originals: dict[str, Any], copies: dict[str, Any]) -> None:
        """Expect a fork's private copies under the names that the turn bound to shared objects."""
        for name in originals.keys() & self.entries.keys():
            if (entry := self.entries[name]).present is originals[name]:
                entry.present, entry.marks = copies[name], None

    def fit_budget(self) -> None:
        """Keep to the budget: within this turn the largest goes first, then the oldest turns."""
        for name, entry in self.entries.items():
            self._weigh(name, entry)
        while total(*(e.kept for e in self.entries.values()), self._tables()) > self._budget:
            largest = max(self.entries.values(), key=lambda e: total(e.kept), default=None)
            if largest and total(largest.kept) > total(self._tables()):
                largest.drop()
            else:
                self._drop_tables()
        self._snapshots = {k: one for e in self.entries.values() for k, one in e.snapshots.items()}
        make_room(self._age, self, self._budget)

    def _weigh(self, name: str, entry: Variable) -> None:
        snapshots, workspace = entry.snapshots.values(), self._workspace
        entry.was_bound = workspace.get(name, UNSET) is entry.present
        entry.kept = {id(snapshot.state): snapshot.size for snapshot in snapshots}
        old = [
            x for one in snapshots if not is_array(one.obj) for x in displaced(one.state, one.obj)
        ]
        if not (_is_slight(entry.other) or self._is_kept_elsewhere(entry.other)):
            old += displaced(entry.other, entry.present)
        live = [entry.present, *(snapshot.obj for snapshot in snapshots)]
        if snapshots and not (entry.was_bound or self._is_kept_elsewhere(entry.present)):
            old, live = [*old, *live], []  # the user has let go of the object itself
        if old:
            in_use = weigh(workspace, live)
            entry.kept |= {k: size for k, size in weigh(workspace, old).items() if k not in in_use}
        marks = {("marks", id(entry)): entry.marks.size} if entry.marks else {}
        if snapshots:
            entry.kept, entry.made = entry.kept | marks, {}
        else:
            is_held = self._has_made(entry) or (entry.verb and type(entry.present) in (str, bytes))
            entry.made = marks | weigh(workspace, [entry.present] if is_held else [])

    def _tables(self) -> Weights:
        return {id(change): change.size for change in self.databases.values()}

    def _drop_tables(self) -> None:
        for change in self.databases.values():
            if change.size:
                change.drop(_DROPPED)

    def weights(self) -> Weights:
        """Return what the turn keeps alive, or would if the user deleted their variables."""
        found = self._tables()
        for name, entry in list(self.entries.items()):
            if (
                entry.snapshots
                and entry.was_bound
                and self._workspace.get(name) is not entry.present
            ):
                self._weigh(name, entry)
            found |= entry.kept | entry.made
        return found

    def loosen(self) -> None:
        """Let go of the objects that the finished turn made, and keep only their fingerprints."""
        if self._is_marked:
            for entry in list(self.entries.values()):
                if sum(entry.made.values()) > _WORTH_LOOSENING:
                    entry.is_disturbed |= self._is_changed(entry, {})
                    entry.present, entry.marks, entry.made = _Unheld(entry.present), None, {}

    def _is_kept_elsewhere(self, obj: Any) -> bool:
        """Tell whether a variable that the turn did not bind holds `obj`."""
        now = self._workspace.copy()
        names = compress(now, map(is_, now.values(), repeat(obj)))
        return any(name not in self.entries or not self.entries[name].verb for name in names)

    def release(self) -> None:
        """Let go of all that the turn holds."""
        for entry in list(self.entries.values()):
            if entry.snapshots or entry.marks or not _is_slight(entry.other):
                entry.drop()
        self._snapshots = {}
        self._drop_tables()

    def describe(self, changes: Changes) -> None:
        """Add the changed names to a receipt."""
        for name, entry in self.entries.items():
            if entry.is_unattributed:
                changes.others.append(name)
                continue
            verbs = ["mutated" if entry.is_mutated else "", entry.verb]
            changes._add_variable(name, verbs, entry.shapes, entry.diff)
            if entry.is_own:
                changes._own.append(name)
            if entry.is_import:
                changes._imports.append(name)
            if entry.is_unchecked:
                changes.unchecked.append(name)
                changes._reasons[name] = entry.lost

    def _conflicts(self, name: str, entry: Variable, assumed: dict[Any, Any]) -> bool:
        if entry.is_dropped or entry.is_disturbed:
            return not entry.is_dropped
        bound = assumed.get(("name", name), self._workspace.get(name, UNSET))
        if entry.verb and not (same_item(bound, entry.present) or _is_unheld(entry, bound)):
            if not same_item(bound, entry.other):
                return True
            if not entry.snapshots:  # it is already as it is to become
                return False
        return self._is_changed(entry, assumed)

    def _is_changed(self, entry: Variable, assumed: dict[Any, Any]) -> bool:
        """Tell whether its objects differ from the marks, in the states that are `assumed`."""
        if entry.marks is None:
            return False
        if entry.marks.has_changed_unsaved():
            return True
        marks = list(entry.marks.snapshots.values())
        for records in entry.marks.records.values():
            marks += entry.marks.changed_records(records)
        return any(m.differs(visibly=True, other=assumed.get(id(m.obj))) for m in marks)

    def restore(self, move: Move) -> Iterator[Item]:
        """Undo or redo each name, and yield its outcome."""
        # An import stays: the user's later code may rest on it, and repeating it leaves no trace.
        due = {
            name: entry
            for name, entry in self.entries.items()
            if entry.undone == move.forward and (entry.snapshots or not entry.is_import)
        }
        for name in [
            n for n, e in due.items() if e.is_unattributed and not (move.force or move.forward)
        ]:
            del due[name]
            yield Item(name, "object", LEFT_ALONE, NOT_THE_AGENTS)
        held = {
            name
            for name, entry in due.items()
            if move.holds(name, "object") or self._conflicts(name, entry, move.assumed)
        }
        held = set() if move.force else held
        while True:  # names that share an object stay or go together
            kept = {key for name in held for key in due[name].snapshots}
            more = {n for n, e in due.items() if n not in held and not kept.isdisjoint(e.snapshots)}
            if not more:
                break
            held |= more
        going = {name: e for name, e in due.items() if name not in held and not e.is_dropped}
        outcomes = {name: REMOVED if e.is_removal else RESTORED for name, e in going.items()}
        # What is lost is told again when a move is repeated.
        reasons = {n: e.lost for n, e in self.entries.items() if n in due or e.lost}
        for name in (name for name in reasons if self.entries[name].is_unchecked):
            reasons[name] = unchecked(reasons[name])
            move.unchecked.append(name)
        if move.preview:
            for name, entry in going.items():
                move.assumed.update(
                    {key: snapshot.state for key, snapshot in entry.snapshots.items()}
                )
                if entry.rebinds:
                    move.assumed["name", name] = entry.other
        else:
            reasons.update(self._swap(going, move.forward))
        for name, reason in reasons.items():
            if name in held:
                yield Item(name, "object", CONFLICT, CHANGED_SINCE)
            else:
                yield Item(name, "object", NOT_RESTORED if reason else outcomes[name], reason)

    def _swap(self, going: dict[str, Variable], forward: bool) -> dict[str, str]:
        """Swap saved and present states. Returns the reason for each name where that failed."""
        snapshots = {
            k: one
            for e in going.values()
            for k, one in e.snapshots.items()
            if one.undone == forward
        }
        errors: dict[int, str] = {}
        states: dict[int, Any] = {}
        for key, snapshot in snapshots.items():  # all are saved first, since views overlap
            try:
                states[key] = snapshot.kind.save(snapshot.obj)
            except Exception as error:
                errors[key] = f"saving its present state raised {type(error).__name__}: {error}"
        # Of two overlapping views, the older snapshot must be written last.
        for key in sorted(states, key=lambda key: -snapshots[key].step):
            snapshot = snapshots[key]
            try:
                snapshot.kind.restore(snapshot.obj, snapshot.state)
                snapshot.state, snapshot.undone = states[key], not forward
            except Exception as error:
                errors[key] = f"restoring it raised {type(error).__name__}: {error}"
        for name, entry in going.items():
            if entry.rebinds:
                entry.other, entry.present = self._workspace.get(name, UNSET), entry.other
                if entry.present is UNSET:
                    self._workspace.pop(name, None)
                else:
                    self._workspace[name] = entry.present
            entry.undone, entry.is_disturbed = not forward, False
        failed = {n: errors[key] for n, e in going.items() for key in e.snapshots if key in errors}
        self._mark(going.values())
        return failed


def _is_unheld(entry: Variable, obj: Any) -> bool:
    return isinstance(entry.present, _Unheld) and entry.present.is_still(obj)


def _is_slight(obj: Any) -> bool:
    if type(obj) in (str, bytes):
        return len(obj) < 1000
    return obj is UNSET or type(obj) in SCALARS
