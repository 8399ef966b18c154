"""What one step does to a workspace. The model's summary and the checkpoint both come from it."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from itertools import islice
from typing import TYPE_CHECKING, Any

from ..._core.risk import Risk
from ..changes import is_hidden, shape
from ..libraries import is_array, is_frame
from ..reach import globals_of, reached
from .checkpointer import OPAQUE, SCALARS, UNSET, Checkpointer
from .exposure import exposed, exposed_by_reading, is_variable, parsed, reads_only, words

if TYPE_CHECKING:
    from .graph import Image, Snapshot

_UNGUARDED_ROOM = 2**24  # bytes of pre-images, where they only serve to tell what changed
_SEARCHED, _SEARCHED_EACH = 50_000, 2_000  # objects looked through for other names of a change

current: ContextVar[Watch | None] = ContextVar("watch", default=None)
_covering = threading.RLock()  # children on several threads have one parent


def watching(workspace: dict[str, Any], code: str) -> Watch:
    """The watch that a checkpoint keeps over this very step, or else a new one."""
    watch = current.get()
    if watch and watch.workspace is workspace and watch.code == code and not watch.closed:
        return watch
    return Watch(workspace, code, None)


def open_steps() -> Iterator[Watch]:
    """The steps that enclose this moment, such as those of a child's ancestors."""
    watch = current.get()
    while watch:
        if not watch.closed:
            yield watch
        watch = watch.outer


class Watch:
    """Made just before a step; `close` compares. Without a `risk`, anything may happen."""

    def __init__(
        self,
        workspace: dict[str, Any],
        code: str | None,
        risk: Risk | None,
        names: Iterable[str] = (),
        budget: float = _UNGUARDED_ROOM,
    ) -> None:
        self.workspace, self.code, self.closed = workspace, code or "", False
        self.bindings: dict[str, tuple[Any, Any]] = {}  # name: before, after
        self.mutated: dict[str, list[Image]] = {}
        self.lost: dict[str, str] = {}  # name: why a change to it cannot be undone
        self.shapes: dict[int, str] = {}  # as they were, by the object's id
        self.notes: dict[str, None] = {}  # what children did that lies beyond any undo
        self.outer, self.covers_children = current.get(), True
        self._budget = budget
        self._snapshot: Snapshot | None = None
        is_reading = reads_only(risk)
        is_starred = "import" in self.code and re.search(r"import[\s\\]*\*", self.code)
        self._is_whole = bool(code and (is_starred or not is_reading))
        if self._is_whole:
            self._before, roots = workspace.copy(), exposed(workspace, self.code, risk)
        else:
            near = reached(words(self.code), workspace, assigned=True)
            self._before = {name: workspace.get(name, UNSET) for name in (*names, *near)}
            roots = exposed_by_reading(workspace, self.code, near)
        if roots:
            taken = self._taken()
            taken.add_reach(self.code, roots)
            self.shapes = {id(obj): shape(obj) for obj in taken.roots.values()}
            for name in parsed(self.code).written_into:
                taken.add_module(taken.roots.get(name))

    def _taken(self) -> Snapshot:
        if self._snapshot is None:
            from .graph import Snapshot

            self._snapshot = Snapshot(self.workspace, self._budget)
        return self._snapshot

    def cover(self, name: str, lent: Any, shared: list[Any]) -> None:
        """A child is about to use its `name`, which leads to objects that it has no copy of.

        `lent` is what it was given under that name.
        """
        if not self.covers_children:
            return
        with _covering:
            taken = self._taken()
            for obj in shared:
                if id(obj) in taken.images or id(obj) in taken.blind:
                    continue
                if taken.kinds.of(obj) is OPAQUE and self.workspace.get(name, UNSET) is not lent:
                    # Such as a fan-out's `item`: to watch them all would keep them all alive.
                    self.lost[name] = f"a {type(obj).__name__} cannot be saved"
                    continue
                taken.roots[name] = (taken.roots[name], obj) if name in taken.roots else obj
                for function in taken.add(taken.roots[name]):
                    taken.add_reach("", globals_of(function.__code__))
                taken.add_module(obj)

    def compare(self, *, finished: bool = True) -> None:
        """Fills `bindings`, `mutated` and `lost`. Only the first call does anything."""
        if not self.closed:
            self._compare_bindings()
            if self._snapshot:
                self._compare_objects(self._snapshot, finished)
            # Last, so that what Ctrl-C cuts short is compared again.
            self.closed, self._snapshot, self._before = True, None, {}

    def close(self, *, finished: bool = True) -> dict[str, list[str]]:
        """The names that were created, rebound, mutated and deleted."""
        self.compare(finished=finished)
        found: dict[str, list[str]] = {"created": [], "rebound": [], "mutated": [], "deleted": []}
        for name, (old, new) in self.bindings.items():
            found[verb(old, new)].append(name)
        found["mutated"] = [name for name in self.mutated if name not in self.bindings]
        return {kind: names for kind, names in found.items() if names}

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

    def _compare_objects(self, taken: Snapshot, finished: bool) -> None:
        changed = {key: image for key, image in taken.images.items() if image.differs()}
        visible = {key: image for key, image in changed.items() if image.differs(visibly=True)}
        if visible:
            changed.update(_cells_of_frames(taken, changed))
            for name, keys in taken.holders(changed).items():
                if not visible.keys().isdisjoint(keys):
                    self.mutated[name] = [changed[key] for key in keys]
        verdicts = {key: blind.changed() for key, blind in taken.blind.items()}
        doubtful = {key: taken.blind[key].reason for key in verdicts if verdicts[key] is not False}
        for name, keys in taken.holders(doubtful).items():
            self.lost[name] = doubtful[keys[0]]
            # A sample can miss one cell of a large object; an assignment into it that ran cannot.
            assigned = finished and name in parsed(self.code).written_into
            if assigned or any(verdicts[key] for key in keys):
                self.mutated.setdefault(name, [])
        if visible or doubtful:
            self._find_sharers(visible, doubtful)

    def _find_sharers(self, changed: dict[int, Image], doubtful: dict[int, str]) -> None:
        """Other variables that hold a changed object, or view its memory."""
        from .arrays import shows_change
        from .graph import walk
        from .kinds import Kinds

        kinds, left = Kinds(self.workspace), _SEARCHED
        arrays = [image for image in changed.values() if is_array(image.obj)][:100]
        for name, root in (self._before if self._is_whole else self.workspace.copy()).items():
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
    if old is new:
        return ""
    return "created" if old is UNSET else "deleted" if new is UNSET else "rebound"


def _searched(obj: Any, kind: Checkpointer) -> list[Any]:
    if is_frame(obj):
        from .frames import buffers

        return buffers(obj)
    if is_array(obj) and obj.size > _SEARCHED_EACH:
        return []
    return [part for part in islice(kind.parts(obj), _SEARCHED_EACH) if type(part) not in SCALARS]


def _cells_of_frames(taken: Snapshot, changed: dict[int, Image]) -> dict[int, Image]:
    """A frame and the real copies taken of its cells go together, whichever of them changed."""
    frames = [
        image
        for key, image in taken.images.items()
        if is_frame(image.obj) and not changed.keys().isdisjoint([key, *image.parts])
    ]
    parts = (taken.images.get(part) for frame in frames for part in frame.parts)
    return {id(image.obj): image for image in (*frames, *parts) if image}
