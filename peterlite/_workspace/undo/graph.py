"""Take a snapshot of everything within reach of some names: one shallow copy for each object.

The plain dicts and lists in a large container are saved together. Large arrays can be made
read-only instead, which proves at no cost that a step left them alone.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate, chain
from operator import is_
from types import ModuleType
from typing import Any, Literal

from ..._core.concurrency import process_lock
from ..connections import database_of
from ..introspection import (
    MACHINERY,
    globals_of,
    is_array,
    is_counter,
    is_pandas,
    library_of,
    reachable,
)
from .checkpointer import (
    LIBRARY_MODULE,
    OPAQUE,
    OWN_FUNCTION,
    SCALARS,
    Checkpointer,
    cannot_save,
    no_parts,
    same_items,
)
from .kinds import Kinds, connection_kind, is_handle, is_partly_read, setup_of

_OVERHEAD = 400  # bytes of bookkeeping for each object
_OVER_BUDGET = "it is larger than the undo budget (undo.memory_mb)"
_PROBED = 100  # objects without a snapshot that are checked for change
_CHECKSUMMED = 4  # times the budget; beyond that, reading an array twice takes too long
_PICKLED = 2**24  # bytes
_MANY = 500  # parts, from which the plain containers among them are saved together

Mode = Literal["copies", "marks", "dry"]


class ObjectSnapshot:
    """Holds one object's own state, as it was. The objects inside it have their own snapshots."""

    __slots__ = ("kind", "obj", "parts", "size", "state", "step", "undone")

    def __init__(self, obj: Any, kind: Checkpointer, parts: tuple[int, ...]) -> None:
        self.obj, self.kind, self.parts = obj, kind, parts
        self.state: Any = None
        self.size, self.step, self.undone = 0, 0, False

    def differs(self, *, visibly: bool = False, other: Any = None) -> bool:
        """Tell whether the saved state differs from the object now, or from an `other` state."""
        if self.kind.save is no_parts:
            return False
        try:
            other = self.kind._look(self.obj) if other is None else other
            if self.kind.same(self.state, other):
                return False
            return not (visibly and self.kind._alike(self.state, other))
        except Exception:
            return True


class Unrestorable:
    """Holds an object that could not be saved, and a probe that may show it has changed.

    With `is_proof`, a probe that reads the same twice shows that nothing has changed.
    """

    def __init__(
        self, obj: Any, reason: str, probe: Callable[[Any], object] | None, *, is_proof: bool
    ) -> None:
        self.obj, self.reason, self._probe, self._is_proof = obj, reason, probe, is_proof
        self._before = self._read()

    @property
    def can_tell(self) -> bool:
        """Whether it will be known afterwards if the object has changed."""
        return self._is_proof and self._before is not None

    def _read(self) -> object:
        try:
            return self._probe(self.obj) if self._probe else None
        except Exception:
            return None

    def changed(self) -> bool | None:
        """Tell whether the object has changed, or return None if that cannot be known."""
        if self._before is not None and self._read() != self._before:
            return True
        return False if self.can_tell else None


def _whole(obj: Any) -> object:
    """Return a value that differs after any change to `obj`, or None if that is too slow."""
    import hashlib
    import pickle

    if is_array(obj):
        from .libraries import Cells, plain

        return Cells(obj, plain(obj)).checksum, obj.shape, obj.dtype
    if is_counter(obj):
        return repr(obj)
    if sys.getsizeof(obj) > _PICKLED or _is_machinery(obj) or is_handle(type(obj)):
        return None
    return hashlib.sha256(pickle.dumps(obj)).digest()


def _content(obj: Any) -> object:
    """Return an object's fingerprint, or None if a part of it cannot be read."""
    from ..fingerprint import try_fingerprint

    digest, problem = try_fingerprint(obj)
    return None if problem else digest


def _layout(array: Any) -> object:
    return array.shape, array.dtype, array.strides, array.flags.writeable


def _is_machinery(obj: Any) -> bool:
    return library_of(obj) in MACHINERY | {"itertools", "io", "_io"}


def _sample(obj: Any) -> object:
    from ..fingerprint_v1 import glance

    return glance(obj)


def inner(obj: Any, kind: Checkpointer) -> list[Any]:
    """List the objects directly inside `obj`, leaving out numbers and texts."""
    return [part for part in kind.parts(obj) if type(part) not in SCALARS]


def walk(
    roots: Iterable[Any], kinds: Kinds, parts: Callable[[Any, Checkpointer], list[Any]] = inner
) -> Iterator[tuple[Any, Checkpointer]]:
    """Yield each object within reach once, with its checkpointer."""

    def kind_of(obj: Any) -> Checkpointer | None:
        kind = kinds.of(obj)
        return (connection_kind(obj) or kind) if kind is OPAQUE else kind

    def held(obj: Any) -> list[Any]:
        return parts(obj, kind) if (kind := kind_of(obj)) else []

    return ((obj, kind) for obj in reachable(roots, held) if (kind := kind_of(obj)))


def closure(start: Iterable[int], following: Callable[[int], Iterable[int]]) -> set[int]:
    """Return these keys and all that `following` leads to from them."""
    found = set(start)
    pending = list(found)
    while pending:
        new = set(following(pending.pop())) - found
        found |= new
        pending += new
    return found


def containing(keys: Iterable[int], parts: Iterable[tuple[int, Iterable[int]]]) -> set[int]:
    """Return these ids and those of all their holders, given the ids of each object's parts."""
    parents: dict[int, list[int]] = {}
    for key, held in parts:
        for part in held:
            parents.setdefault(part, []).append(key)
    return closure(keys, lambda key: parents.get(key, ()))


class ObjectGraph:
    """Holds a snapshot of each object that its roots lead to.

    Mode `marks` keeps only enough to detect a change, and `dry` nothing.
    """

    def __init__(
        self,
        workspace: dict[str, Any],
        budget: float,
        mode: Mode = "copies",
        *,
        locks_after: int | None = None,
    ) -> None:
        """Once `locks_after` bytes of arrays are copied, the rest are made read-only instead."""
        self.workspace, self.kinds, self._mode = workspace, Kinds(workspace), mode
        self._budget, self._used = budget, 0
        self.roots: dict[str, Any] = {}
        self.snapshots: dict[int, ObjectSnapshot] = {}
        self.unrestorable: dict[int, Unrestorable] = {}
        self._too_large: set[int] = set()  # those of them that are over the budget
        self.records: dict[int, RecordsSnapshot] = {}  # by the id of the container that holds them
        self.connections: dict[int, Any] = {}
        self.functions: list[Any] = []  # the workspace's own
        self.locks = WriteLocks()
        self._lockable = locks_after

    @property
    def size(self) -> int:
        """The bytes that its states take."""
        return self._used

    def add_reach(self, code: str, names: Iterable[str], *, is_unknown: bool = False) -> None:
        """Add these variables, and those that the functions within their reach mention.

        `is_unknown` code could write to a frame's cells behind pandas' back.
        """
        pending = list(names)
        for name in pending:
            if name in self.workspace and name not in self.roots:
                self.roots[name] = obj = self.workspace[name]
                for function in self.add(obj):
                    pending += globals_of(function.__code__)
        rare = (one for one in self.snapshots.values() if one.kind.type not in (list, dict, tuple))
        if tables := [snapshot for snapshot in rare if is_pandas(snapshot.obj)]:
            from .libraries import buffers, unguarded

            used = [snapshot.obj for snapshot in self.snapshots.values()]
            found = unguarded([snapshot.obj for snapshot in tables], code, used)
            for snapshot, open_buffers in zip(tables, found, strict=True):
                snapshot.parts += tuple(map(id, open_buffers))
                for buffer in open_buffers:
                    self.add(buffer)
                for buffer in filter(is_array, buffers(snapshot.obj) if is_unknown else ()):
                    if id(buffer) not in self.snapshots and not buffer.dtype.hasobject:
                        snapshot.parts += (id(buffer),)
                        self._give_up(buffer, "its cells were changed behind pandas' back", _whole)

    def probe_holders(self) -> dict[str, Unrestorable]:
        """Fingerprint each variable that holds an object whose changes cannot be seen directly."""
        silent = [
            key for key, unrestorable in self.unrestorable.items() if not unrestorable.can_tell
        ]
        found = {}
        for name, keys in self.holders(silent).items():
            parts, root = [self.unrestorable[key] for key in keys], self.roots[name]
            is_large = not self._too_large.isdisjoint(keys)
            is_outside = any(_is_machinery(p.obj) or is_handle(type(p.obj)) for p in parts)
            if name.isidentifier() and not (is_large or is_outside):
                found[name] = Unrestorable(root, parts[0].reason, _content, is_proof=True)
        return found

    def changed(self) -> dict[int, ObjectSnapshot]:
        """Return the snapshots that differ from their objects, those among the records included."""
        for key, records in self.records.items():
            for snapshot in self.changed_records(records):
                self.snapshots.setdefault(id(snapshot.obj), snapshot)
                self.snapshots[key].parts += (id(snapshot.obj),)
        return {key: snapshot for key, snapshot in self.snapshots.items() if snapshot.differs()}

    def has_changed_unsaved(self) -> bool:
        """Tell whether an object without a snapshot is known to have changed."""
        return any(one.changed() for one in self.unrestorable.values())

    def changed_records(self, records: RecordsSnapshot) -> Iterator[ObjectSnapshot]:
        """Yield a snapshot of each record that has changed, as it was."""
        for obj, state in records.changed():
            snapshot = ObjectSnapshot(obj, self.kinds.of(obj) or OPAQUE, ())
            snapshot.state, snapshot.size = state, _OVERHEAD + sys.getsizeof(state)
            yield snapshot

    def add(self, root: Any, only: Checkpointer | None = None) -> list[Any]:
        """Save `root` and all that it holds. Returns the workspace's own functions among them."""
        pending, functions = [root], []
        while pending:
            obj = pending.pop()
            key = id(obj)
            if (
                key in self.snapshots
                or key in self.unrestorable
                or not (kind := only or self.kinds.of(obj))
            ):
                continue
            if kind is OWN_FUNCTION:
                functions.append(obj)
                self.functions.append(obj)
            if kind is OPAQUE and (found := connection_kind(obj)):
                kind = found
                self._add_connection(obj)
            elif kind is OPAQUE or self.kinds.is_handle(type(obj)):
                self._give_up(obj, cannot_save(obj), _whole)
                if kind is OPAQUE:
                    continue
            try:
                pending += self._take(key, obj, kind)
            except Exception as error:
                self._give_up(obj, f"saving it raised {type(error).__name__}: {error}", _sample)
        return functions

    def _add_connection(self, obj: Any) -> None:
        if database_of(obj):
            self.connections[id(obj)] = obj
        if is_partly_read(obj):
            reason = "rows that are fetched from a cursor cannot be put back"
            self.unrestorable[id(obj)] = Unrestorable(obj, reason, None, is_proof=False)
        elif self._mode == "copies":
            reason = "it was closed, or set up otherwise"
            self.unrestorable[id(obj)] = Unrestorable(obj, reason, setup_of, is_proof=True)

    def add_attributes(self, owner: ModuleType | type) -> None:
        """Save which attributes a module or class has, even a library's, but not what they hold."""
        self.add(owner, LIBRARY_MODULE)

    def add_container(self, obj: list[Any] | dict[Any, Any]) -> None:
        """Save which items a list or dict has, but not what they hold."""
        if id(obj) in self.snapshots or not (kind := self.kinds.of(obj)):
            return
        size = _OVERHEAD + kind.size(obj)
        if size > self._budget - self._used:
            self._leave_out(obj, _sample)
        else:
            self._save(ObjectSnapshot(obj, kind, ()), size)

    def _take(self, key: int, obj: Any, kind: Checkpointer) -> list[Any]:
        size = _OVERHEAD + kind.size(obj)
        # Tiny objects are copied without a closer look, unless every array is to be locked.
        is_worth_a_look = size > _OVERHEAD + 64 or self._lockable == 0
        is_numbers = is_worth_a_look and is_array(obj) and not obj.dtype.hasobject
        if is_numbers and self._mode == "marks" and not obj.dtype.names:
            size = _OVERHEAD
        if is_numbers and self._lock(obj):
            self.unrestorable[key] = Unrestorable(
                obj, "it was unlocked and changed", _layout, is_proof=True
            )
            return []
        if size > (self._budget - self._used):
            is_readable = is_numbers and size <= _CHECKSUMMED * self._budget
            self._leave_out(obj, _whole if is_readable else _sample)
            return []
        parts = list(kind.parts(obj))
        if len(parts) > _MANY:
            parts = changeable(parts, self.kinds.of)
        else:
            parts = [part for part in parts if type(part) not in SCALARS]
        if len(parts) > _MANY and self.kinds.are_containers_built_in:
            records = RecordsSnapshot(parts, self._budget - self._used - size, self)
            if size + records.size > (self._budget - self._used):
                self._leave_out(obj, _sample)
                return []
            self.records[key], parts = records, records.others
            self._used += records.size
        self._save(ObjectSnapshot(obj, kind, tuple(map(id, parts))), size)
        return parts

    def _save(self, snapshot: ObjectSnapshot, size: int) -> None:
        obj, kind = snapshot.obj, snapshot.kind
        if self._mode != "dry":
            snapshot.state = (kind._mark if self._mode == "marks" else kind.save)(obj)
        snapshot.size, self.snapshots[id(obj)] = size, snapshot
        self._used += size

    def _lock(self, array: Any) -> bool:
        """Lock an array, once the smaller ones have used up the room for copies."""
        if self._lockable is None or type(array).__name__ not in ("ndarray", "memmap"):
            return False
        if array.nbytes <= self._lockable:
            self._lockable -= array.nbytes
            return False
        return self.locks.add(array)

    def _leave_out(self, obj: Any, probe: Callable[[Any], object]) -> None:
        """Give up on an object that is over the budget. Its fingerprint can still be its mark."""
        self._too_large.add(id(obj))
        if self._mode == "marks":
            self.unrestorable[id(obj)] = Unrestorable(obj, _OVER_BUDGET, _content, is_proof=True)
        else:
            self._give_up(obj, _OVER_BUDGET, probe)

    def _give_up(self, obj: Any, reason: str, probe: Callable[[Any], object]) -> None:
        is_probed = self._mode == "copies" and (probe is _whole or len(self.unrestorable) < _PROBED)
        self.unrestorable[id(obj)] = Unrestorable(
            obj, reason, probe if is_probed else None, is_proof=probe is _whole
        )

    def holders(self, keys: Iterable[int]) -> dict[str, list[int]]:
        """Return, for each root name that leads to some of these objects, which ones."""
        wanted = set(keys)
        if not wanted:
            return {}
        above = containing(
            wanted, ((key, snapshot.parts) for key, snapshot in self.snapshots.items())
        )

        def below(key: int) -> Iterable[int]:
            return (
                (p for p in self.snapshots[key].parts if p in above)
                if key in self.snapshots
                else ()
            )

        found = {
            name: [key for key in closure([id(obj)], below) if key in wanted]
            for name, obj in self.roots.items()
            if id(obj) in above
        }
        # A root that is no variable, such as "tool put", stands only for what no variable holds.
        named = {key for name, held in found.items() if name.isidentifier() for key in held}
        for name in [name for name in found if not name.isidentifier()]:
            found[name] = [key for key in found[name] if key not in named]
        return {name: held for name, held in found.items() if held}


_BATCH = 1024  # containers; a change is searched for only in a batch that differs
_POINTER = 8  # bytes


class ContainerBatch:
    """Holds the items of many containers of one type, in flat lists."""

    def __init__(self, kind: type, containers: list[Any], earlier: list[Any]) -> None:
        """It shares the `earlier` items if they are its own too, as the keys of records are."""
        self.kind, self.containers = kind, containers
        self.lengths = list(map(len, containers))
        is_alike = len(earlier) == sum(self.lengths) and _are_held(earlier, containers)
        self.items = earlier if is_alike else _joined(containers)  # of a dict, its keys
        self.values = _joined(map(dict.values, containers)) if kind is dict else []

    def is_untouched(self) -> bool:
        """Tell whether every container still holds the very same objects."""
        containers = self.containers
        values = map(dict.values, containers) if self.kind is dict else ()
        return (
            self.lengths == list(map(len, containers))
            and _are_held(self.items, containers)
            and _are_held(self.values, values)
        )

    def changed(self) -> Iterator[tuple[Any, Any]]:
        """Yield each container that has changed, with a copy of it as it was."""
        if self.is_untouched():
            return
        ends = list(accumulate(self.lengths))
        for container, start, end in zip(self.containers, [0, *ends], ends, strict=False):
            items, values = self.items[start:end], self.values[start:end]
            if self.kind is list:
                if not same_items(items, container):
                    yield container, items
            elif not (same_items(items, container) and same_items(values, container.values())):
                yield container, dict(zip(items, values, strict=True))


def _joined(containers: Iterable[Any]) -> list[Any]:
    return list(chain.from_iterable(containers))


def _are_held(items: list[Any], containers: Iterable[Any]) -> bool:
    """Tell whether the containers begin with these very objects, one after the other."""
    return all(map(is_, items, chain.from_iterable(containers)))


class RecordsSnapshot:
    """Saves the dicts and lists among `parts`, at any depth. `others` are the rest in them."""

    def __init__(self, parts: list[Any], room: float, whole: ObjectGraph) -> None:
        """Adding stops at `room` bytes. `whole` is the graph that this is a part of."""
        self.others: list[Any] = []
        self.size = 0
        self.batches: list[ContainerBatch] = []
        seen = {object.__hash__(whole.workspace)}  # its names are watched as variables
        while parts and self.size <= room:
            # The hash of `object` stands for the address, and raises no audit event as `id` does.
            keys = list(map(object.__hash__, parts))
            new = set(keys)
            new -= seen
            if len(new) < len(parts):
                by_key = dict(zip(keys, parts, strict=True))
                parts = [part for key, part in by_key.items() if key in new]
            parts = self._add(parts, whole)
            if parts:
                seen |= new

    def changed(self) -> Iterator[tuple[Any, Any]]:
        """Yield each dict or list that has changed, with a copy of it as it was."""
        for batch in self.batches:
            yield from batch.changed()

    def _add(self, level: list[Any], whole: ObjectGraph) -> list[Any]:
        """Save one level, and return the next."""
        types = set(map(type, level))

        def of_type(wanted: set[type]) -> list[Any]:
            if types <= wanted:
                return level
            return [obj for obj in level if type(obj) in wanted] if types & wanted else []

        self.others += of_type(types - {dict, list, tuple})
        following = changeable(_joined(of_type({tuple})), whole.kinds.of)
        for kind in (dict, list):
            containers, earlier = of_type({kind}), list[Any]()
            for start in range(0, len(containers), _BATCH):
                batch = ContainerBatch(kind, containers[start : start + _BATCH], earlier)
                self.batches.append(batch)
                self.size += _POINTER * (2 * len(batch.lengths) + len(batch.values))
                following += changeable(batch.values, whole.kinds.of)
                if batch.items is not earlier:
                    earlier = batch.items
                    self.size += _POINTER * len(batch.items)
                    following += changeable(batch.items, whole.kinds.of)
        return following


def changeable(items: list[Any], can_change: Callable[[Any], object]) -> list[Any]:
    """Pick the items that need saving, asking about one of each type."""
    types = set(map(type, items))
    if types.issubset(SCALARS):
        return []
    samples = (
        dict(zip(map(type, items), items, strict=True))
        if len(types) > 1
        else {types.pop(): items[0]}
    )
    wanted = {kind for kind, sample in samples.items() if callable(sample) or can_change(sample)}
    if len(wanted) == len(samples):
        return items
    return [item for item in items if type(item) in wanted]


@dataclass
class _Locked:
    """Counts the steps that hold one array read-only."""

    array: Any
    users: int = 0
    views: list[Any] = field(default_factory=list)  # made meanwhile, and so born read-only


_lock = process_lock()
_locked: dict[int, _Locked] = {}  # by id; steps on several threads can share an array


class WriteLocks:
    """Holds the arrays that one step has made read-only."""

    def __init__(self) -> None:
        self._held: dict[int, _Locked] = {}

    def __bool__(self) -> bool:
        return bool(self._held)

    def add(self, array: Any) -> bool:
        """Lock an array and those that it views. False if it could not be unlocked again."""
        with _lock:
            arrays = [one for one in _chain(array) if one.flags.writeable or id(one) in _locked]
            try:
                for one in arrays:
                    if one.flags.writeable:
                        one.flags.writeable = True  # NumPy refuses this for memory of others
            except ValueError:
                return False
            for one in arrays:
                if id(one) not in self._held:
                    entry = self._held[id(one)] = _locked.setdefault(id(one), _Locked(one))
                    entry.users += 1
                    one.flags.writeable = False
        return True

    def release(self, made: Iterable[Any] = ()) -> None:
        """Unlock the arrays, and those of the `made` ones that view them."""
        with _lock:
            for view in made:
                entry = self._held.get(id(_chain(view)[0]))
                if entry and not view.flags.writeable and not _overlaps_itself(view):
                    entry.views.append(view)
            held, self._held = self._held, {}
            for key, entry in held.items():  # a base comes before its views
                entry.users -= 1
                if not entry.users:
                    del _locked[key]
                    _unlock(entry)


def _unlock(entry: _Locked) -> None:
    base = _locked.get(id(_chain(entry.array)[0]))
    if base:  # another step still holds the memory
        base.views += [entry.array, *entry.views]
        return
    for array in (entry.array, *entry.views):
        with contextlib.suppress(ValueError):
            array.flags.writeable = True


def _chain(array: Any) -> list[Any]:
    """List the arrays from the owner of the memory down to `array`."""
    arrays = [array]
    while is_array(arrays[0].base):
        arrays.insert(0, arrays[0].base)
    return arrays


def _overlaps_itself(view: Any) -> bool:
    """Tell whether NumPy would have made it read-only anyway, as it does a broadcast."""
    strides = [stride for stride, size in zip(view.strides, view.shape, strict=True) if size > 1]
    return 0 in strides or len(set(strides)) < len(strides)
