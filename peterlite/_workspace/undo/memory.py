"""The memory that pre-images keep alive, and the one budget that all turns share."""

from __future__ import annotations

import contextlib
import sys
import threading
import weakref
from itertools import islice
from typing import Any, Protocol

from ..libraries import is_frame
from .checkpointer import SCALARS, Checkpointer

_WEIGHED = 200_000  # objects


class Holder(Protocol):
    held: int

    def release(self) -> None: ...


_lock = threading.RLock()
_holders: weakref.WeakValueDictionary[int, Holder] = weakref.WeakValueDictionary()


def make_room(age: int, holder: Holder, budget: float) -> None:
    """Count `holder` in, then release the oldest until all fit."""
    with _lock:
        _holders[age] = holder
        holders = sorted(_holders.items())
        total = sum(each.held for _, each in holders)
        for key, each in holders:
            if total <= budget:
                break
            if each is not holder:
                total -= each.held
                each.release()
                del _holders[key]


def weigh(workspace: dict[str, Any], roots: list[Any]) -> dict[Any, int]:
    """The bytes within reach, by what they belong to, so that shared ones can be told."""
    found: dict[Any, int] = {id(x): sys.getsizeof(x) for x in roots if type(x) in SCALARS}
    if len(found) == len(roots):
        return found
    from .frames import Table, spans
    from .graph import walk
    from .instances import Instance
    from .kinds import Kinds

    def parts(obj: Any, kind: Checkpointer) -> list[Any]:
        held = [] if is_frame(obj) else list(islice(kind.parts(obj), _WEIGHED))
        found.update({id(x): len(x) for x in held if type(x) in (str, bytes) and len(x) > 1000})
        return [part for part in held if type(part) not in SCALARS]

    # The walk stays out of peterlite's own classes, of which saved states are two.
    roots = [tuple(root) if isinstance(root, Instance) else root for root in roots]
    for root in roots:
        found.update(spans(root.shallow) if isinstance(root, Table) else {})
    for obj, kind in islice(walk(roots, Kinds(workspace), parts), _WEIGHED):
        with contextlib.suppress(Exception):  # from a user's `size`
            found.update(spans(obj._mgr) if is_frame(obj) else {id(obj): kind.size(obj)})
    return found
