"""What an instance holds, read without running any of its code."""

from __future__ import annotations

import contextlib
from types import MemberDescriptorType
from typing import Any

from .libraries import is_a

# What these hold is not in their __dict__.
_NATIVE_FIELDS = {
    ("builtins", "BaseException"): ("args",),
    ("functools", "partial"): ("func", "args", "keywords"),
    ("xml.etree.ElementTree", "Element"): ("tag", "attrib", "text", "tail"),
}


def attributes(obj: object) -> dict[str, Any]:
    """Return what is in an instance's `__dict__` and slots, without running its code."""
    try:
        state = dict(object.__getattribute__(obj, "__dict__"))
    except (AttributeError, TypeError):
        state = {}
    for name, slot in slots_of(type(obj)):
        with contextlib.suppress(AttributeError):  # never assigned
            state[name] = slot.__get__(obj)
    return {name: item for name, item in state.items() if not str(name).startswith("__")}


def slots_of(kind: type) -> list[tuple[str, Any]]:
    """List the name and descriptor of each slot, the inherited ones too."""
    members = (m for base in kind.__mro__ if "__slots__" in vars(base) for m in vars(base).items())
    return [(name, slot) for name, slot in members if isinstance(slot, MemberDescriptorType)]


def native_fields(obj: Any) -> list[Any]:
    """List what an exception, a partial or an XML element holds outside its `__dict__`."""
    found = (names for (module, kind), names in _NATIVE_FIELDS.items() if is_a(obj, module, kind))
    return [getattr(obj, name) for name in next(found, ())]
