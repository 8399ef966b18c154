"""The checkpointer for what an instance keeps in its `__dict__` and slots."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any, NamedTuple

from ..attributes import slots_of
from ..libraries import PUBLIC_ONLY, module_of
from .checkpointer import UNSET, Checkpointer, same_item, same_items, same_mapping
from .definitions import is_users

_POINTER = struct.calcsize("P")


class Instance(NamedTuple):
    """Holds the saved state of an instance."""

    base: Any  # as the checkpointer of its base class saves it
    attributes: dict[str, Any]
    slots: list[Any]
    kind: type


def is_plain(kind: type) -> bool:
    """Tell whether an instance keeps all of its state in its `__dict__` and slots."""
    pointers = len(slots_of(kind)) + (kind.__dictoffset__ > 0) + (kind.__weakrefoffset__ > 0)
    return kind.__basicsize__ <= object.__basicsize__ + pointers * _POINTER


def _slot_value(slot: Any, obj: object) -> Any:
    try:
        return slot.__get__(obj)
    except AttributeError:
        return UNSET


def with_attributes(kind: type, base: Checkpointer) -> Checkpointer:
    """Extend the checkpointer `base` to an instance's `__dict__` and slots."""
    slots, has_dict = [slot for _, slot in slots_of(kind)], bool(kind.__dictoffset__)
    if not (slots or has_dict):
        return base
    classes = [kind] if is_users(kind) else []
    hides_private = module_of(kind).partition(".")[0] in PUBLIC_ONLY

    def own(obj: Any) -> Any:
        return object.__getattribute__(obj, "__dict__") if has_dict else {}

    def in_slots(obj: Any) -> list[Any]:
        return [_slot_value(slot, obj) for slot in slots]

    def saving(inner: Callable[[Any], Any]) -> Callable[[Any], Instance]:
        return lambda obj: Instance(inner(obj), dict(own(obj)), in_slots(obj), type(obj))

    def restore(obj: Any, state: Instance) -> None:
        if type(obj) is not state.kind:
            object.__setattr__(obj, "__class__", state.kind)
        base.restore(obj, state.base)
        own(obj).clear()
        own(obj).update(state.attributes)
        for slot, value in zip(slots, state.slots, strict=True):
            if value is not UNSET:
                slot.__set__(obj, value)
            elif _slot_value(slot, obj) is not UNSET:
                slot.__delete__(obj)

    def parts(obj: Any) -> Iterable[Any]:
        held = (value for name, value in own(obj).items() if name != "_cache" or not hides_private)
        return chain(base.parts(obj), held, in_slots(obj), classes)

    def same(old: Instance, new: Instance) -> bool:
        return (
            old.kind is new.kind
            and same_mapping(old.attributes, new.attributes)
            and same_items(old.slots, new.slots)
            and base.same(old.base, new.base)
        )

    def is_cache(name: str) -> bool:
        found = next((vars(c)[name] for c in kind.__mro__ if name in vars(c)), None)
        is_librarys = hides_private and name.startswith(("_has_", "_cache"))
        is_librarys |= name == "_sharedmask"  # of a masked array, once it has a view
        return is_librarys or isinstance(found, functools.cached_property)

    def alike(old: Instance, new: Instance) -> bool:
        differing = (
            name
            for name in old.attributes.keys() | new.attributes.keys()
            if not same_item(old.attributes.get(name, UNSET), new.attributes.get(name, UNSET))
        )
        rest = old.kind is new.kind and same_items(old.slots, new.slots)
        return rest and base._alike(old.base, new.base) and all(map(is_cache, differing))

    made = Checkpointer(kind, saving(base.save), restore, same=same, parts=parts, size=base.size)
    made._look, made._mark, made._alike = saving(base._look), saving(base._mark), alike
    return made
