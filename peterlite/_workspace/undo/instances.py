"""The checkpointer for what an instance keeps in its `__dict__` and slots."""

from __future__ import annotations

import functools
import struct
import types
from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any

from ..libraries import PUBLIC_ONLY, module_of
from .checkpointer import UNSET, Checkpointer, same_item, same_items, same_mapping
from .definitions import is_users

_POINTER = struct.calcsize("P")


def _slots(kind: type) -> list[Any]:
    found = (vars(base).values() for base in kind.__mro__ if "__slots__" in vars(base))
    return [x for x in chain.from_iterable(found) if isinstance(x, types.MemberDescriptorType)]


def is_plain(kind: type) -> bool:
    """Whether an instance is no larger than its `__dict__` and slots explain."""
    pointers = len(_slots(kind)) + (kind.__dictoffset__ > 0) + (kind.__weakrefoffset__ > 0)
    return kind.__basicsize__ <= object.__basicsize__ + pointers * _POINTER


def _slot_value(slot: Any, obj: object) -> Any:
    try:
        return slot.__get__(obj)
    except AttributeError:
        return UNSET


def with_attributes(kind: type, base: Checkpointer) -> Checkpointer:
    """`base`, and also what an instance keeps in its `__dict__` and slots."""
    slots, has_dict = _slots(kind), bool(kind.__dictoffset__)
    if not (slots or has_dict):
        return base
    classes = [kind] if is_users(kind) else []
    hides_private = module_of(kind).partition(".")[0] in PUBLIC_ONLY

    def own(obj: Any) -> Any:
        return object.__getattribute__(obj, "__dict__") if has_dict else {}

    def saving(inner: Callable[[Any], Any]) -> Callable[[Any], Any]:
        return lambda o: (inner(o), dict(own(o)), [_slot_value(s, o) for s in slots], type(o))

    def restore(obj: Any, state: Any) -> None:
        if type(obj) is not state[3]:
            object.__setattr__(obj, "__class__", state[3])
        base.restore(obj, state[0])
        own(obj).clear()
        own(obj).update(state[1])
        for slot, value in zip(slots, state[2], strict=True):
            if value is not UNSET:
                slot.__set__(obj, value)
            elif _slot_value(slot, obj) is not UNSET:
                slot.__delete__(obj)

    def parts(obj: Any) -> Iterable[Any]:
        held = (value for name, value in own(obj).items() if name != "_cache" or not hides_private)
        return chain(base.parts(obj), held, [_slot_value(s, obj) for s in slots], classes)

    def same(old: Any, new: Any) -> bool:
        return (
            old[3] is new[3]
            and same_mapping(old[1], new[1])
            and same_items(old[2], new[2])
            and base.same(old[0], new[0])
        )

    def is_cache(name: str) -> bool:
        found = next((vars(c)[name] for c in kind.__mro__ if name in vars(c)), None)
        is_librarys = hides_private and name.startswith(("_has_", "_cache"))
        return is_librarys or isinstance(found, functools.cached_property)

    def alike(old: Any, new: Any) -> bool:
        differing = (
            name
            for name in old[1].keys() | new[1].keys()
            if not same_item(old[1].get(name, UNSET), new[1].get(name, UNSET))
        )
        rest = old[3] is new[3] and same_items(old[2], new[2]) and base._alike(old[0], new[0])
        return rest and all(map(is_cache, differing))

    made = Checkpointer(kind, saving(base.save), restore, same=same, parts=parts, size=base.size)
    made._look, made._mark, made._alike = saving(base._look), saving(base._mark), alike
    return made
