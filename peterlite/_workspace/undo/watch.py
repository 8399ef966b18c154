"""Save the objects that one step can reach, and see what it does to them.

The model's summary and the checkpoint both come from it.
"""

from __future__ import annotations

import re
import sys
import threading
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator
from contextvars import ContextVar
from itertools import islice
from types import FrameType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from ..._analysis.names import parsed, words
from ..._core.awaiting import callers_loop
from ..._core.concurrency import process_lock, thread_frames
from ..._core.errors import is_installed, is_ours
from ..._core.risk import Effect, Risk, effects_of, reads_only
from .. import tables
from ..changes import Changes, TableDiff, is_hidden, shape
from ..connections import database_of
from ..introspection import globals_of, is_array, is_data, is_library, is_pandas, reached
from .checkpointer import CACHED_FUNCTION, OPAQUE, SCALARS, UNSET, Checkpointer, cannot_save
from .reach import (
    assigned_in_libraries,
    imported_names,
    imported_objects,
    is_variable,
    modules_assigned_into,
    uses_any_name,
    within_reach,
)

if TYPE_CHECKING:
    from .graph import ObjectGraph, ObjectSnapshot, Unrestorable
    from .reach import LibraryState

# Events, queues and futures all wait in this. A thread that is still in one call of it has not run.
_WAIT = threading.Condition.wait.__code__


class OtherThreads:
    """Notes what other threads are running when a step begins, to explain a change later."""

    def __init__(self) -> None:
        self._frames = _other_frames()
        self._loop_wait = _loop_wait(self._frames)
        threads = threading.enumerate() if self._frames else ()
        self._timers = [one for one in threads if isinstance(one, threading.Timer)]

    def has_loop_slept(self) -> bool:
        """Tell whether the event loop that awaits this call has run nothing since the start."""
        return self._loop_wait is not None and self._loop_wait == _loop_wait(_other_frames())

    def user_frames(self) -> Iterator[FrameType]:
        """Yield the frames of the user's own code on the threads that ran beside the step."""
        latest = _other_frames()
        asleep = self._loop_wait[0] if self._loop_wait and self.has_loop_slept() else None
        for thread in self._frames.keys() - {asleep}:
            yield from _user_frames(self._frames[thread])
            yield from _user_frames(latest.get(thread))

    def within_workers(self, workspace: dict[str, Any], *, only_if_woken: bool) -> set[int]:
        """Return the ids of the objects that the user's own threads and timers can reach.

        The main thread is left out, since it usually only waits for the call.
        """
        latest, held = _other_frames(), list[Any]()
        for thread in self._frames.keys() - {threading.main_thread().ident}:
            first, last = self._frames[thread], latest.get(thread)
            if only_if_woken and first is last and first.f_code is _WAIT:
                continue
            for frame in (*_user_frames(first), *_user_frames(last)):
                held += _held_by(frame)
        for timer in self._timers:
            if timer.finished.is_set() or not only_if_woken:
                held += (timer.function, timer.args, timer.kwargs)
        return _within_reach_of(held, workspace) if held else set()


def _held_by(frame: FrameType) -> list[Any]:
    """List a frame's local variables, and the globals that its code names."""
    held = frame.f_locals.values() if frame.f_locals is not frame.f_globals else ()
    return [*map(frame.f_globals.get, frame.f_code.co_names), *held]


def _within_reach_of(roots: list[Any], workspace: dict[str, Any]) -> set[int]:
    """Return the ids of what these objects and their functions lead to, as far as is searched."""
    from .graph import walk
    from .kinds import Kinds

    def parts(obj: Any, kind: Checkpointer) -> list[Any]:
        found = _searched(obj, kind)
        if type(obj) is FunctionType and not is_library(obj.__module__):
            found += map(obj.__globals__.get, globals_of(obj.__code__))
        return found

    return {id(obj) for obj, _ in islice(walk(roots, Kinds(workspace), parts), _SEARCHED)}


def used_by_workers(workspace: dict[str, Any], names: Iterable[str]) -> bool:
    """Tell whether a thread that the user started can reach one of these variables."""
    keys = {id(workspace[name]) for name in names if type(workspace.get(name)) not in SCALARS}
    return not keys.isdisjoint(OtherThreads().within_workers(workspace, only_if_woken=False))


def _other_frames() -> dict[int, FrameType]:
    frames = thread_frames() if threading.active_count() > 1 else {}
    frames.pop(threading.get_ident(), None)
    return frames


def _loop_wait(frames: dict[int, FrameType]) -> tuple[int, FrameType] | None:
    """Return the thread and frame in which the awaiting event loop sleeps, if it does."""
    loop = callers_loop.get()
    if not loop:
        return None
    for thread, frame in frames.items():
        while caller := frame.f_back:  # read once: a generator's becomes None when it yields
            if frame.f_code.co_name == "select" and caller.f_locals.get("self") is loop:
                return thread, frame
            frame = caller
    return None


def _user_frames(frame: FrameType | None) -> Iterator[FrameType]:
    # Code that has called peterlite is waiting for it.
    while frame and not is_ours(frame.f_code.co_filename):
        # A library may run its code under another name, as pytest-xdist does.
        file, module = frame.f_code.co_filename, frame.f_globals.get("__name__")
        if not (is_installed(file) or is_library(module)):
            yield frame
        frame = frame.f_back


_UNGUARDED_ROOM = 2**24  # bytes of copies, where they only serve to tell what changed
_SEARCHED, _SEARCHED_EACH = 50_000, 2_000  # objects looked through for other names of a change

current: ContextVar[Watch | None] = ContextVar("watch", default=None)
_covering = process_lock()  # children on several threads have one parent, and share objects
_open: weakref.WeakSet[Watch] = weakref.WeakSet()


def watch_for(workspace: dict[str, Any], code: str) -> Watch:
    """Return the watch that a checkpoint keeps over this step, or else a new one."""
    watch = current.get()
    if watch and watch.workspace is workspace and watch.code == code and not watch.closed:
        return watch
    return Watch(workspace, code, None)


def open_watches() -> Iterator[Watch]:
    """Yield the watch of each step that the caller is inside, such as a child's ancestors'."""
    watch = current.get()
    while watch:
        if not watch.closed:
            yield watch
        watch = watch.outer


class Watch:
    """Saves what a step can reach, to compare it later. With no `risk`, it assumes the worst."""

    def __init__(
        self,
        workspace: dict[str, Any],
        code: str | None,
        risk: Risk | None,
        names: Iterable[str] = (),
        budget: float = _UNGUARDED_ROOM,
        *,
        locks_after: int | None = None,
        outside: dict[str, Any] | None = None,
    ) -> None:
        """Save the state.

        `outside` are objects that no variable holds, by a name for the receipt.
        """
        self.workspace = workspace
        self.code = code or ""
        self.closed = False
        self.bindings: dict[str, tuple[Any, Any]] = {}  # name: before, after
        self.mutated: dict[str, list[ObjectSnapshot]] = {}
        self.lost: dict[str, str] = {}  # name: why a change to it cannot be undone
        self.unattributed: set[str] = set()  # changed, but perhaps by another thread
        self.shared: set[str] = set()  # changed by the code, and perhaps by another thread too
        self.connections: dict[int, tuple[Any, list[str]]] = {}  # each with its variables
        self.handed_back: list[Any] = []  # what the code gave to peter.result
        self.is_background = self.has_siblings = self.has_locks = False
        self.shapes: dict[int, str] = {}  # as they were, by the object's id
        self.notes: dict[str, None] = {}  # what children did that lies beyond any undo
        self.own: Collection[str] = ()  # the agent's variables, when the step began
        self.saved_names: list[str] = []  # the variables within its reach that were saved whole
        self.has_unsaved = False  # an object within its reach, other than an array, was not
        self._diffs: dict[str, TableDiff | str] = {}
        self.outer = current.get()
        self.covers_children = True
        self._budget, self._locks_after = budget, locks_after
        self._graph: ObjectGraph | None = None
        self._probes: dict[str, Unrestorable] = {}
        self._threads: OtherThreads | None = OtherThreads() if code or outside else None
        effects = effects_of(risk) if risk else ()
        self._predicted = {e.name: e.level for e in sorted(effects) if e.category == "object_write"}
        outside = imported_objects(self.code) | (outside or {})
        for enclosing in open_watches():  # no overlay keeps a child from these
            for name, obj in outside.items():
                enclosing.cover(name, obj, [obj])
        self._in_libraries = assigned_in_libraries(workspace, self.code)
        self._library_state = self._note_libraries(effects)
        self._caches: dict[str, tuple[Any, int]] = {}  # cached functions, and their misses so far
        if (roots := within_reach(workspace, self.code, risk)) or outside or self._in_libraries:
            is_unknown = risk is None or "unlisted" in risk.categories
            with _covering:
                self._take(roots, outside, is_unknown=is_unknown)
                _open.add(self)
        is_starred = "import" in self.code and re.search(r"import[\s\\]*\*", self.code)
        calls_own = self._graph and self._graph.functions
        self._uses_any_name = uses_any_name(self.code, risk)
        may_bind_any = is_starred or calls_own or self._uses_any_name
        self._is_whole = bool(code and (may_bind_any or not reads_only(risk)))
        if self._is_whole:
            self._before = workspace.copy()
        else:
            near = reached(words(self.code), workspace, assigned=True)
            self._before = {name: workspace.get(name, UNSET) for name in (*names, *near)}

    def _note_libraries(self, effects: tuple[Effect, ...]) -> LibraryState | None:
        """Note the state of the unfamiliar libraries that the code calls or assigns into."""
        names = [e.function for e in effects if e.category == "unlisted"]
        if any(e.category in ("session", "object_write") and not e.name for e in effects):
            names += modules_assigned_into(self.workspace, self.code)
        if not names:
            return None
        from ..._analysis.values import modules
        from .reach import LibraryState

        packages = {name.partition(".")[0] for name in names}
        return LibraryState(packages & sys.modules.keys() - modules())

    def watch_name(self, name: str) -> None:
        """Note what a variable holds, which code other than the step's own may rebind."""
        if not (self._is_whole or self.closed):
            self._before.setdefault(name, self.workspace.get(name, UNSET))

    def _take(self, roots: list[str], outside: dict[str, Any], *, is_unknown: bool) -> None:
        graph = self._own_graph()
        for name, obj in outside.items():
            graph.roots[name] = obj
            roots += (n for function in graph.add(obj) for n in globals_of(function.__code__))
        graph.add_reach(self.code, roots, is_unknown=is_unknown)
        self.shapes = {id(obj): shape(obj) for obj in graph.roots.values()}
        for name, owner in self._in_libraries.items():
            graph.roots[name] = owner
            if isinstance(owner, ModuleType | type):
                graph.add_attributes(owner)
            else:
                graph.add(owner)
        self._probes = graph.probe_holders()
        for name, obj in graph.roots.items():
            if type(obj) is CACHED_FUNCTION:
                self._caches[name] = obj, obj.cache_info().misses
        self.has_locks = bool(graph.locks)
        partly_saved = graph.holders(graph.unrestorable)
        self.saved_names = [name for name in graph.roots if name not in partly_saved]
        self.has_unsaved = not all(
            is_array(unrestorable.obj) for unrestorable in graph.unrestorable.values()
        )
        self.connections = {key: (one, []) for key, one in graph.connections.items()}
        for name, keys in graph.holders(graph.connections).items():
            for key in keys:
                self.connections[key][1].append(name)

    def _own_graph(self) -> ObjectGraph:
        if self._graph is None:
            from .graph import ObjectGraph

            self._graph = ObjectGraph(self.workspace, self._budget, locks_after=self._locks_after)
        return self._graph

    def unsaved(self) -> list[Any]:
        """List the objects within the code's reach that could not be saved."""
        return (
            [unrestorable.obj for unrestorable in self._graph.unrestorable.values()]
            if self._graph
            else []
        )

    def has_unchecked(self) -> bool:
        """Tell whether the code can reach an object whose changes cannot be seen."""
        return bool(self._graph and not all(b.can_tell for b in self._graph.unrestorable.values()))

    def cover(self, name: str, lent: Any, shared: list[Any]) -> None:
        """Save the `shared` objects, which a child is about to use under `name` without a copy.

        `lent` is what it was given under that name.
        """
        if not self.covers_children:
            return
        with _covering:
            graph = self._own_graph()
            for obj in shared:
                if id(obj) in graph.snapshots or id(obj) in graph.unrestorable or database_of(obj):
                    continue
                if graph.kinds.of(obj) is OPAQUE and self.workspace.get(name, UNSET) is not lent:
                    # Such as a fan-out's `item`: to watch them all would keep them all alive.
                    self.lost[name] = cannot_save(obj)
                    continue
                graph.roots[name] = (graph.roots[name], obj) if name in graph.roots else obj
                for function in graph.add(graph.roots[name]):
                    graph.add_reach("", globals_of(function.__code__))
                if isinstance(obj, ModuleType):
                    graph.add_attributes(obj)

    def compare(self, *, finished: bool = True) -> None:
        """Fill `bindings`, `mutated` and `lost`. Only the first call does anything."""
        if not self.closed:
            self._compare_bindings()
            for name in assigned_in_libraries(self.workspace, self.code):
                if name not in self._in_libraries:
                    self.lost[name] = "the step both loaded it and assigned into it"
            if self._graph:
                try:
                    self._compare_objects(self._graph, finished)
                finally:
                    if self._graph.locks:
                        self._graph.locks.release(self._new_arrays(self._graph))
            self._compare_unsaved_state()
            self._find_unattributed()
            self._find_shared()
            # Last, so that what Ctrl-C cuts short is compared again.
            self._graph = self._threads = None
            self._before, self._probes, self.handed_back = {}, {}, []
            self.closed = True

    def close(self, *, finished: bool = True) -> dict[str, list[str]]:
        """Return the names that were created, rebound, mutated and deleted."""
        self.compare(finished=finished)
        found: dict[str, list[str]] = {"created": [], "rebound": [], "mutated": [], "deleted": []}
        for name, (old, new) in self.bindings.items():
            found[verb(old, new)].append(name)
        found["mutated"] = [name for name in self.mutated if name not in self.bindings]
        own = {
            kind: [n for n in names if n not in self.unattributed] for kind, names in found.items()
        }
        return {kind: names for kind, names in own.items() if names}

    def unpredicted(self) -> list[str]:
        """List the variables that changed though the classifier did not say so."""
        return self.changed_besides({n for n, level in self._predicted.items() if level > 1})

    def changed_besides(self, names: Collection[str]) -> list[str]:
        """List the earlier variables that changed, apart from these and their aliases."""
        predicted = {id(snapshot.obj) for name in names for snapshot in self.mutated.get(name, ())}
        rebound = [
            name
            for name, (old, _) in self.bindings.items()
            if old is not UNSET and name not in names and is_variable(name)
        ]
        mutated = [
            name
            for name, snapshots in self.mutated.items()
            if any(id(snapshot.obj) not in predicted for snapshot in snapshots)
            and name not in self.lost
        ]
        return [
            name for name in dict.fromkeys([*mutated, *rebound]) if name not in self.unattributed
        ]

    def diff(self, name: str) -> TableDiff | str:
        """Say how a variable's data has changed, after `compare`."""
        if name not in self._diffs:
            now = self.workspace.get(name, UNSET)
            old, new = self.bindings.get(name, (now, now))
            is_known = name not in self.lost
            self._diffs[name] = data_diff(old, new, self.mutated.get(name, ())) if is_known else ""
        return self._diffs[name]

    def has_cleared_workspace(self) -> bool:
        """Tell whether none of the user's data is left, unless the code only tidied up by name."""
        gone = {
            name
            for name, (old, new) in self.bindings.items()
            if (new is UNSET or new is None) and old is not UNSET and name not in self.own
        }
        agents = {name for name, (old, _) in self.bindings.items() if old is UNSET} | {*self.own}
        if gone <= set(reached(words(self.code), self.workspace, assigned=True)):
            deleted = [old for old, new in map(self.bindings.__getitem__, gone) if new is UNSET]
            if self.has_siblings or sum(map(is_data, deleted)) < 2:
                return False
            if not self._uses_any_name:
                agents = set()  # they count as left, since the data may live on in them
        kept = filter(is_variable, self.workspace.keys() - gone - agents)
        return not any(is_data(self.workspace[name]) for name in kept if name[:1] != "_")

    def is_rebound_to_equal(self, name: str) -> bool:
        """Tell whether a table was only replaced by one with the same content, after `compare`."""
        old, new = self.bindings.get(name, (UNSET, UNSET))
        is_same_kind = type(old) is type(new) and tables.library(old) is not None
        return is_same_kind and name not in self.mutated and self.diff(name) == TableDiff()

    def receipt(self) -> Changes:
        """Return what the step alone did to variables, after `compare`."""
        changes = Changes()
        changes._own, changes._imports = list(self.own), list(imported_names(self.code))
        for name in {**self.mutated, **self.bindings}:
            if name not in self.unattributed:
                now = self.workspace.get(name, UNSET)
                old, new = self.bindings.get(name, (now, now))
                verbs = ["mutated" if name in self.mutated else "", verb(old, new)]
                shapes = [self.shapes.get(id(old)) or shape(old), shape(new)]
                changes._add_variable(name, verbs, shapes, self.diff(name))
        return changes

    def put_back(self) -> None:
        """Undo the step, after `compare`. What cannot be put back stays in `lost`."""
        names = [
            name for name in {**self.mutated, **self.bindings} if name not in self.unattributed
        ]
        snapshots = {id(one.obj): one for name in names for one in self.mutated.get(name, ())}
        with _covering:
            for key, snapshot in snapshots.items():
                try:
                    snapshot.kind.restore(snapshot.obj, snapshot.state)
                except Exception as error:
                    holders = (n for n in names if snapshot in self.mutated.get(n, ()))
                    self.lost |= dict.fromkeys(holders, f"restoring it raised {error!r}")
                # A sibling may have saved it in its changed state.
                for other in list(_open):
                    if other._graph and key in other._graph.snapshots:
                        other._graph.snapshots[key].state = snapshot.state
        for name in names:
            if name in self.mutated and name not in self.lost:
                del self.mutated[name]
            if name in self.bindings:
                old, _ = self.bindings.pop(name)
                if old is UNSET:
                    self.workspace.pop(name, None)
                else:
                    self.workspace[name] = old

    def new_connections(self) -> list[Any]:
        """List the database connections that the step has left in variables."""
        return [obj for obj in islice(self._made(_searched), _SEARCHED) if database_of(obj)]

    def _new_arrays(self, graph: ObjectGraph) -> list[Any]:
        known = graph.snapshots.keys() | graph.unrestorable.keys()
        return [obj for obj in self._made(_all_parts) if is_array(obj) and id(obj) not in known]

    def _made(self, parts: Callable[[Any, Checkpointer], list[Any]]) -> Iterator[Any]:
        """Yield what the step has bound, changed or handed back, and the objects in that."""
        from .graph import walk
        from .kinds import Kinds

        roots = [*map(self.workspace.get, [*self.bindings, *self.mutated]), *self.handed_back]
        return (obj for obj, _ in walk(roots, Kinds(self.workspace), parts))

    def _find_unattributed(self) -> None:
        """Find the changes that the code does not explain, and that another thread does."""
        mentioned = self.bindings.keys() & (set(words(self.code)) - self._predicted.keys())
        if mentioned and not self._uses_any_name:  # then to read a name is not to rebind it
            names = parsed(self.code)
            mentioned -= names.read.keys() - names.bound
        named = mentioned | (self.bindings.keys() & self._predicted.keys())
        doubtful = {*self.unpredicted(), *self.bindings} - (named - self.mutated.keys())
        if not (doubtful and self._threads) or self.has_siblings:
            return
        doubtful -= {name for name in named if self._predicted.get(name, 0) > 1}
        if self.is_background and not self._threads.has_loop_slept():
            self.unattributed = doubtful
            return
        for frame in self._threads.user_frames():
            if frame.f_globals is self.workspace:
                self.unattributed |= doubtful.intersection(self.bindings, frame.f_code.co_names)
            keys = _within_reach_of(_held_by(frame), self.workspace)
            for name in doubtful & self.mutated.keys():
                if any(id(snapshot.obj) in keys for snapshot in self.mutated[name]):
                    self.unattributed.add(name)

    def _find_shared(self) -> None:
        """Find the code's changes that may be mixed with those of a thread of the user's."""
        if self.mutated and self._threads:
            keys = self._threads.within_workers(self.workspace, only_if_woken=True)
            for name in self.mutated.keys() - self.unattributed:
                if any(id(snapshot.obj) in keys for snapshot in self.mutated[name]):
                    self.shared.add(name)

    def _compare_unsaved_state(self) -> None:
        """Report what has changed inside libraries and caches, which undo leaves alone."""
        if self._library_state:
            for name in self._library_state.changed():
                is_saved = (
                    name in self.mutated or f"module {name.rpartition('.')[0]}" in self.mutated
                )
                if not is_saved:
                    self.mutated[name], self.lost[name] = [], "it is a library's own state"
        for name, (function, misses) in self._caches.items():
            if function.cache_info().misses != misses:
                self.notes[
                    f"Undo leaves what {name} has cached; {name}.cache_clear() drops it."
                ] = None
        self._library_state, self._caches = None, {}

    def _compare_bindings(self) -> None:
        before, now = self._before, self.workspace
        names: Iterable[str] = before
        if self._is_whole:
            now = now.copy()
            names = [name for name, obj in now.items() if before.get(name, UNSET) is not obj]
            if len(before) + sum(name not in before for name in names) != len(now):
                names += [name for name in before if name not in now]
        for name in names:
            old, new = before.get(name, UNSET), now.get(name, UNSET)
            if old is not new and not is_hidden(name):
                self.bindings[name] = (old, new)

    def _compare_objects(self, graph: ObjectGraph, finished: bool) -> None:
        changed = graph.changed()
        visible = {
            key: snapshot for key, snapshot in changed.items() if snapshot.differs(visibly=True)
        }
        if visible:
            changed.update(_cells_of_frames(graph, changed))
            for name, keys in graph.holders(changed).items():
                if not visible.keys().isdisjoint(keys):
                    self.mutated[name] = [changed[key] for key in keys]
        verdicts = {key: unrestorable.changed() for key, unrestorable in graph.unrestorable.items()}
        doubtful = {
            key: graph.unrestorable[key].reason for key in verdicts if verdicts[key] is not False
        }
        cleared: set[int] = set()
        for name, keys in graph.holders(doubtful).items():
            whole = self._probes[name].changed() if name in self._probes else None
            if whole is False and not any(verdicts[key] for key in keys):
                cleared.update(keys)
                continue
            self.lost[name] = doubtful[keys[0]]
            # A sample can miss one cell of a large object; an assignment into it that ran cannot.
            assigned = finished and name in parsed(self.code).written_into
            if assigned or whole or any(verdicts[key] for key in keys):
                self.mutated.setdefault(name, [])
        doubtful = {key: reason for key, reason in doubtful.items() if key not in cleared}
        if visible or doubtful:
            self._find_sharers(visible, doubtful)

    def _find_sharers(self, changed: dict[int, ObjectSnapshot], doubtful: dict[int, str]) -> None:
        """Also list the other variables that hold a changed object, or view its memory."""
        from .graph import walk
        from .kinds import Kinds
        from .libraries import shows_change

        kinds, left = Kinds(self.workspace), _SEARCHED
        arrays = [snapshot for snapshot in changed.values() if is_array(snapshot.obj)][:100]
        before = self._before if self._is_whole else {**self.workspace, **self._before}
        for name, root in before.items():
            if type(root) in SCALARS or name in self.mutated or not is_variable(name):
                continue
            for obj, _ in islice(walk([root], kinds, _searched), _SEARCHED_EACH if left > 0 else 1):
                left, key = left - 1, id(obj)
                if key in doubtful:
                    self.lost.setdefault(name, doubtful[key])
                found = [changed[key]] if key in changed else []
                if arrays and not found and is_array(obj):
                    found = [a for a in arrays if shows_change(obj, a.obj, a.state)]
                if found:
                    self.mutated.setdefault(name, []).extend(found)


def verb(old: Any, new: Any) -> str:
    """Return the receipt's word for a name that went from `old` to `new`, or ""."""
    if old is new:
        return ""
    if old is UNSET:
        return "created"
    return "deleted" if new is UNSET else "rebound"


def data_diff(old: Any, new: Any, snapshots: Iterable[ObjectSnapshot]) -> TableDiff | str:
    """Say how `new` differs from `old`, whose changed parts the `snapshots` hold as they were."""
    if not (shape(old) and shape(new)):
        return ""
    from .diff import compare

    return compare(old, new, snapshots)


def _all_parts(obj: Any, kind: Checkpointer) -> list[Any]:
    from .graph import inner
    from .libraries import buffers

    return buffers(obj) if is_pandas(obj) else inner(obj, kind)


def _searched(obj: Any, kind: Checkpointer) -> list[Any]:
    if is_pandas(obj):
        from .libraries import buffers

        return buffers(obj)
    if is_array(obj) and obj.size > _SEARCHED_EACH:
        return []
    return [part for part in islice(kind.parts(obj), _SEARCHED_EACH) if type(part) not in SCALARS]


def _cells_of_frames(
    graph: ObjectGraph, changed: dict[int, ObjectSnapshot]
) -> dict[int, ObjectSnapshot]:
    """Return the snapshots of each changed frame and of its cells, which are restored together."""
    frames = [
        snapshot
        for key, snapshot in graph.snapshots.items()
        if is_pandas(snapshot.obj) and not changed.keys().isdisjoint([key, *snapshot.parts])
    ]
    parts = (graph.snapshots.get(part) for frame in frames for part in frame.parts)
    return {id(snapshot.obj): snapshot for snapshot in (*frames, *parts) if snapshot}
