"""Pre-images of everything within reach of some names: one shallow image for each object."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ..libraries import is_a
from ..reach import globals_of
from .checkpointer import SCALARS, Checkpointer, no_parts
from .kinds import OPAQUE, OWN_FUNCTION, Kinds

OVERHEAD = 400  # bytes of bookkeeping for each object
OVER_BUDGET = "it is larger than the undo budget (undo.memory_mb)"


class Image:
    """One object's own state. What it holds has images of its own."""

    __slots__ = ("kind", "obj", "parts", "size", "state", "step", "undone")

    def __init__(self, obj: Any, kind: Checkpointer, parts: list[int]) -> None:
        self.obj, self.kind, self.parts = obj, kind, parts
        self.state: Any = None
        self.size, self.step, self.undone = 0, 0, False

    def differs(self, *, visibly: bool = False) -> bool:
        if self.kind.save is no_parts:
            return False
        try:
            now = self.kind._look(self.obj)
            if self.kind.same(self.state, now):
                return False
            return not (visibly and self.kind._alike(self.state, now))
        except Exception:
            return True


class Blind:
    """An object of which no image could be taken, and whatever can tell that it changed."""

    def __init__(self, obj: Any, reason: str, probe: Callable[[Any], object]) -> None:
        self.obj, self.reason, self._probe = obj, reason, probe
        self._before = self._read()

    def _read(self) -> object:
        try:
            return self._probe(self.obj)
        except Exception:
            return None

    def changed(self) -> bool | None:
        """None if there is no telling."""
        if self._before is None:
            return None
        return True if self._read() != self._before else False if self._probe is _exact else None


def _exact(obj: Any) -> object:
    import hashlib
    import pickle

    if is_a(obj, "sqlite3", "Connection"):
        cursor = obj.cursor()
        cursor.row_factory = None
        return obj.total_changes, cursor.execute("PRAGMA schema_version").fetchall()
    if sys.getsizeof(obj) > 2**24 or type(obj).__module__.startswith("matplotlib"):
        return None
    return hashlib.sha256(pickle.dumps(obj)).digest()


def _sample(obj: Any) -> object:
    from ..fingerprint import glance

    return glance(obj)


def inner(obj: Any, kind: Checkpointer) -> list[Any]:
    return [part for part in kind.parts(obj) if type(part) not in SCALARS]


def walk(roots: Iterable[Any], kinds: Kinds, seen: set[int]) -> Iterator[tuple[Any, Checkpointer]]:
    """Each object within reach that is not in `seen`, which grows."""
    pending = list(roots)
    while pending:
        obj = pending.pop()
        if (key := id(obj)) not in seen and (kind := kinds.of(obj)):
            seen.add(key)
            yield obj, kind
            try:
                pending += inner(obj, kind)
            except Exception:
                continue


class Snapshot:
    """`marks` keeps only enough to tell later whether each object changed. `dry` keeps nothing."""

    def __init__(
        self, workspace: dict[str, Any], kinds: Kinds, room: float, *, mode: str = "images"
    ) -> None:
        self._workspace, self._kinds, self._room, self._mode = workspace, kinds, room, mode
        self.roots: dict[str, Any] = {}
        self.images: dict[int, Image] = {}
        self.blind: dict[int, Blind] = {}

    def add_names(self, names: Iterable[str]) -> None:
        """These variables, and those that the functions within their reach mention."""
        pending = list(names)
        for name in pending:
            if name in self._workspace and name not in self.roots:
                self.roots[name] = obj = self._workspace[name]
                for function in self.add(obj):
                    pending += globals_of(function.__code__)

    def add(self, root: Any, only: Checkpointer | None = None) -> list[Any]:
        """Returns the workspace's own functions that it came across."""
        pending, functions = [root], []
        while pending:
            obj = pending.pop()
            key = id(obj)
            if key in self.images or key in self.blind or not (kind := only or self._kinds.of(obj)):
                continue
            if kind is OWN_FUNCTION:
                functions.append(obj)
            if kind is OPAQUE:
                self._give_up(obj, f"a {type(obj).__name__} cannot be saved", _exact)
                continue
            try:
                pending += self._take(key, obj, kind)
            except Exception as error:
                self._give_up(obj, f"saving it raised {type(error).__name__}: {error}", _sample)
        return functions

    def _take(self, key: int, obj: Any, kind: Checkpointer) -> list[Any]:
        is_checksum = self._mode == "marks" and kind._mark is not kind.save and is_array(obj)
        size = OVERHEAD + (0 if is_checksum else kind.size(obj))
        if size > self._room:
            self._give_up(obj, OVER_BUDGET, _sample if len(self.blind) < 100 else _unknown)
            return []
        parts = inner(obj, kind)
        image = Image(obj, kind, list(map(id, parts)))
        if self._mode != "dry":
            image.state = (kind._mark if self._mode == "marks" else kind.save)(obj)
        image.size, self.images[key] = size, image
        self._room -= size
        return parts

    def _give_up(self, obj: Any, reason: str, probe: Callable[[Any], object]) -> None:
        self.blind[id(obj)] = Blind(obj, reason, probe if self._mode == "images" else _unknown)

    def holders(self, keys: Iterable[int]) -> dict[str, list[int]]:
        """For each root name that leads to some of these objects, which ones."""
        wanted = set(keys)
        if not wanted:
            return {}
        parents: dict[int, list[int]] = {}
        for key, image in self.images.items():
            for part in image.parts:
                parents.setdefault(part, []).append(key)
        above = _closure(wanted, lambda key: parents.get(key, ()))

        def below(key: int) -> Iterable[int]:
            return (p for p in self.images[key].parts if p in above) if key in self.images else ()

        return {
            name: [key for key in _closure([id(obj)], below) if key in wanted]
            for name, obj in self.roots.items()
            if id(obj) in above
        }


def _closure(start: Iterable[int], following: Callable[[int], Iterable[int]]) -> set[int]:
    found = set(start)
    pending = list(found)
    while pending:
        new = set(following(pending.pop())) - found
        found |= new
        pending += new
    return found


def _unknown(obj: object) -> None:
    return None


def is_array(obj: object) -> bool:
    return is_a(obj, "numpy", "ndarray")
