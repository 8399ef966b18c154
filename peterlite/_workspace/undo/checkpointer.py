"""How objects of one type are saved and put back."""

from __future__ import annotations

import builtins
import sys
from collections.abc import Callable, Collection, Iterable
from operator import is_
from typing import Any

from ..._core.errors import expect
from ..._core.extensions import Spec

SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes})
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
