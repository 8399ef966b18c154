"""Define `Checkpointer`, and the checkpointers for functions, classes, modules and instances."""

from __future__ import annotations

import builtins
import enum
import functools
import struct
import sys
import types
from collections.abc import Callable, Collection, Iterable
from itertools import chain
from operator import is_
from typing import Any, NamedTuple

from ..._core.errors import expect
from ..._core.extensions import Spec
from ..introspection import PUBLIC_ONLY, globals_of, is_library, is_peterlites, module_of, slots_of

SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes})
CACHED_FUNCTION = type(functools.cache(len))
UNSET: Any = object()  # in place of a variable, slot or attribute that is not there


class Checkpointer(Spec):
    """Makes the instances of `type` undoable.

    `save(obj)` returns a state that later changes to `obj` leave alone, and `restore(obj, state)`
    puts it back in place. `same(a, b)` compares two states; by default they are compared by
    content. `parts(obj)` gives the objects inside that need copies of their own, and
    `size(obj)` the bytes that a state takes.
    """

    def __init__(
        self,
        type: type,
        save: Callable[[Any], Any],
        restore: Callable[[Any, Any], object],
        *,
        same: Callable[[Any, Any], bool] | None = None,
        parts: Callable[[Any], Iterable[Any]] | None = None,
        size: Callable[[Any], int] | None = None,
    ) -> None:
        expect("A Checkpointer's type", type, isinstance(type, builtins.type), "a class")
        self.type, self.save, self.restore = type, save, restore
        self.same = _same_content if same is None else same
        self.parts = no_parts if parts is None else parts
        self.size = sys.getsizeof if size is None else size
        for name in ("save", "restore", "same", "parts", "size"):
            given = getattr(self, name)
            expect(f"A Checkpointer's {name}", given, callable(given), "a function")
        # Built-in kinds refine these: a state to compare at once, a small one to compare later,
        # and whether two states that differ (in a cache, say) look the same to the user.
        self._look, self._mark, self._alike = save, save, self.same

    def __repr__(self) -> str:
        return f"Checkpointer({self.type.__name__})"


def no_parts(obj: object) -> tuple[()]:
    """Return nothing, for an object that holds no others or has no state to save."""
    return ()


def holder(kind: type, parts: Callable[[Any], Iterable[Any]]) -> Checkpointer:
    """Return a checkpointer for a type that cannot change itself, but holds things that can."""
    return Checkpointer(kind, no_parts, lambda obj, state: None, same=same_items, parts=parts)


def cannot_save(obj: object) -> str:
    """Return the reason for which an object of this type cannot be restored."""
    name = type(obj).__name__
    return f"{'an' if name[:1].lower() in 'aeiou' else 'a'} {name} cannot be saved"


def same_items(old: Collection[Any], new: Collection[Any]) -> bool:
    """Tell whether two collections hold the same items in the same order, by `same_item`."""
    return len(old) == len(new) and (all(map(is_, old, new)) or all(map(same_item, old, new)))


def same_item(old: Any, new: Any) -> bool:
    """Tell whether two values are one object, or equal numbers or texts of one type."""
    if old is new or type(old) is not type(new) or type(old) not in SCALARS:
        return old is new
    return repr(old) == repr(new) if type(old) in (float, complex) else bool(old == new)


def same_mapping(old: Any, new: Any) -> bool:
    """Tell whether two mappings have the same keys and values in the same order."""
    return same_items(old, new) and same_items(old.values(), new.values())


def _same_content(old: Any, new: Any) -> bool:
    try:
        return bool(old == new) or same_pickle(old, new)
    except Exception:  # arrays have no single answer to ==
        return same_pickle(old, new)


def same_pickle(old: Any, new: Any) -> bool:
    """Tell whether two objects pickle to the same bytes."""
    import pickle

    try:
        return pickle.dumps(old) == pickle.dumps(new)
    except Exception:
        return False


OPAQUE = holder(object, no_parts)  # for an object whose state is out of reach


_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
_FUNCTION_FIELDS = ("__code__", "__defaults__", "__doc__", "__module__", "__name__", "__qualname__")
_SPECIAL_DATA = ("__doc__", "__version__", "__all__")
# Capturing output replaces the streams, and Python itself notes the last error.
_UNWATCHED_IN_SYS = ("stdin", "stdout", "stderr", "last_")


def is_users(kind: type) -> bool:
    """Tell whether a class is the user's own, and can be changed."""
    if module_of(kind) == "builtins":  # also a class defined where there is no __name__
        return kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE
    return not (is_library(module_of(kind)) or is_peterlites(kind) or issubclass(kind, enum.Enum))


def _members(owner: Any) -> dict[str, Any]:
    """Return a class's or module's attributes, without what Python and imports add."""
    return {
        name: value
        for name, value in list(vars(owner).items())
        if not isinstance(value, types.ModuleType)
        and (name[:2] != "__" or name in _SPECIAL_DATA or callable(value))
        if not (owner is sys and name.startswith(_UNWATCHED_IN_SYS))
    }


def _set_members(owner: Any, state: dict[str, Any]) -> None:
    now = _members(owner)
    for name in now.keys() - state.keys():
        delattr(owner, name)
    for name, value in state.items():
        if now.get(name, UNSET) is not value:
            setattr(owner, name, value)


def _namespace(kind: type, parts: Callable[[Any], Iterable[Any]]) -> Checkpointer:
    def same(old: dict[str, Any], new: dict[str, Any]) -> bool:
        return old.keys() == new.keys() and all(same_item(old[name], new[name]) for name in old)

    return Checkpointer(kind, _members, _set_members, same=same, parts=parts)


def _function_parts(function: Any) -> Iterable[Any]:
    defaults = (function.__kwdefaults__ or {}).values()
    return [function.__closure__, function.__defaults__, *defaults, *vars(function).values()]


def _save_function(function: Any) -> list[dict[str, Any]]:
    fields = {name: getattr(function, name) for name in _FUNCTION_FIELDS}
    return [dict(vars(function)), fields, dict(function.__kwdefaults__ or {})]


def _restore_function(function: Any, state: list[dict[str, Any]]) -> None:
    attributes, fields, keyword_defaults = state
    vars(function).clear()
    vars(function).update(attributes)
    for name, value in fields.items():
        setattr(function, name, value)
    function.__kwdefaults__ = dict(keyword_defaults) or None


def _same_function(old: list[dict[str, Any]], new: list[dict[str, Any]]) -> bool:
    return all(map(same_mapping, old, new))


def _foreign_parts(function: Any) -> Iterable[Any]:
    mentioned = map(function.__globals__.get, globals_of(function.__code__))
    return chain(_function_parts(function), mentioned)


def _save_foreign(function: Any) -> list[dict[str, Any]]:
    assigned = globals_of(function.__code__, assigned=True)
    return [*_save_function(function), {n: function.__globals__.get(n, UNSET) for n in assigned}]


def _restore_foreign(function: Any, state: list[dict[str, Any]]) -> None:
    _restore_function(function, state[:-1])
    for name, value in state[-1].items():
        if value is UNSET:
            function.__globals__.pop(name, None)
        else:
            function.__globals__[name] = value


# The globals of the workspace's own functions are watched as its variables.
OWN_FUNCTION = Checkpointer(
    types.FunctionType,
    _save_function,
    _restore_function,
    same=_same_function,
    parts=_function_parts,
)
FOREIGN_FUNCTION = Checkpointer(
    types.FunctionType,
    _save_foreign,
    _restore_foreign,
    same=_same_function,
    parts=_foreign_parts,
)
MODULE = _namespace(types.ModuleType, lambda module: _members(module).values())
LIBRARY_MODULE = _namespace(types.ModuleType, no_parts)
CLASS = _namespace(type, lambda kind: chain(_members(kind).values(), kind.__bases__))


_POINTER = struct.calcsize("P")


class Instance(NamedTuple):
    """Holds the saved state of an instance."""

    base: Any  # as the checkpointer of its base class saves it
    attributes: dict[str, Any]
    slots: list[Any]
    kind: type


def is_plain(kind: type) -> bool:
    """Tell whether an instance keeps all of its state in its `__dict__` and slots."""
    hidden = [offset for offset in (kind.__dictoffset__, kind.__weakrefoffset__) if offset > 0]
    pointers = len(slots_of(kind)) + len(hidden)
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
