"""The memory that undo keeps alive, and the one budget that all turns share."""

from __future__ import annotations

import contextlib
import sys
import weakref
from typing import Any, Protocol

from ..._core.locks import process_lock
from ..libraries import is_frame, library_of
from .checkpointer import SCALARS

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
    """Count `holder` in. Then, oldest first, loosen and at last release turns until all fit."""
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
    kept = set(map(object.__hash__, after))
    gone = [item for item in before if object.__hash__(item) not in kept]
    return [gone] if gone else []


def weigh(workspace: dict[str, Any], roots: list[Any]) -> Weights:
    """Estimate the bytes within reach of these objects."""
    found: Weights = {id(x): sys.getsizeof(x) for x in roots if type(x) in SCALARS}
    if len(found) == len(roots):
        return found
    from .frames import Table, spans
    from .instances import Instance
    from .kinds import Kinds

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
            if isinstance(obj, Table) or is_frame(obj):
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
