"""Make large arrays read-only for the length of a step, which proves that it left them alone.

That costs nothing, where a copy would cost more than most code that only reads.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from ..._core.locks import process_lock
from ..libraries import is_array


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
            chain = [one for one in _chain(array) if one.flags.writeable or id(one) in _locked]
            try:
                for one in chain:
                    if one.flags.writeable:
                        one.flags.writeable = True  # NumPy refuses this for memory of others
            except ValueError:
                return False
            for one in chain:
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
    chain = [array]
    while is_array(chain[0].base):
        chain.insert(0, chain[0].base)
    return chain


def _overlaps_itself(view: Any) -> bool:
    """Tell whether NumPy would have made it read-only anyway, as it does a broadcast."""
    strides = [stride for stride, size in zip(view.strides, view.shape, strict=True) if size > 1]
    return 0 in strides or len(set(strides)) < len(strides)
