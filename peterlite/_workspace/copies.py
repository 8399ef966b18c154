"""Deep copies that keep aliases and views together, and share what need not be copied."""

from __future__ import annotations

import contextlib
import copy
import sys
from collections.abc import Callable, Iterable
from types import BuiltinMethodType, CellType, FunctionType, ModuleType
from typing import Any

from .libraries import MACHINERY, is_array, is_frame, library_of
from .undo.arrays import address, owner
from .undo.checkpointer import OPAQUE, SCALARS, Checkpointer
from .undo.definitions import FOREIGN_FUNCTION, OWN_FUNCTION
from .undo.frames import inner_objects
from .undo.graph import inner
from .undo.kinds import Kinds

_SMALL_BASE = 2**20  # bytes of an array that is copied whole for the sake of any view of it


def parts_of(obj: Any, kind: Checkpointer) -> list[Any]:
    """List the objects inside `obj` that a copy of it could need copies of."""
    if isinstance(obj, type | ModuleType):
        return []
    if is_frame(obj):
        return [part for part in inner_objects(obj) if type(part) not in SCALARS]
    return inner(obj, OWN_FUNCTION if kind is FOREIGN_FUNCTION else kind)


class Copier:
    """Makes deep copies for one overlay, and remembers which object each replaces."""

    def __init__(self, namespace: dict[str, Any], is_inherited: Callable[[Any], bool]) -> None:
        self._namespace, self._is_inherited = namespace, is_inherited
        self.copied: dict[int, tuple[Any, Any]] = {}  # by the original's id: it, and its copy
        self.deep: set[int] = set()  # frames for which a shallow copy will not do

    def current(self, obj: Any) -> Any:
        """Return the latest copy of `obj`, or `obj` itself if it has none."""
        while id(obj) in self.copied:
            obj = self.copied[id(obj)][1]
        return obj

    def copy(
        self, roots: list[Any], objects: dict[int, Any], copying: set[int], arrays: Iterable[Any]
    ) -> None:
        """Copy those `objects` whose ids are in `copying`. `arrays` are in use by name."""
        memo = {key: obj for key, obj in objects.items() if key not in copying}
        memo.update({key: self.current(objects[key]) for key in copying & self.copied.keys()})
        due = [objects[key] for key in copying if key not in memo]
        in_use = [*arrays, *filter(is_array, due)]
        kinds = Kinds(self._namespace)
        # What deepcopy would get wrong is made first, empty, and filled once the rest exists.
        for obj in sorted(due, key=lambda obj: type(obj) is FunctionType):
            if (made := self._shell(obj, memo, in_use, kinds)) is not None:
                memo[id(obj)] = made
        for obj in due:
            if type(obj) is BuiltinMethodType:
                memo[id(obj)] = getattr(_deep(obj.__self__, memo), obj.__name__)
        for obj in roots:
            _deep(obj, memo)
        for obj in due:
            if (made := _deep(obj, memo)) is not obj:
                _fill(obj, made, memo)
                self.copied[id(obj)] = (obj, made)
        self.deep.clear()

    def _shell(self, obj: Any, memo: dict[int, Any], in_use: list[Any], kinds: Kinds) -> Any:
        if type(obj) is CellType:
            return CellType()
        if type(obj) is FunctionType and kinds.of(obj) in (OWN_FUNCTION, FOREIGN_FUNCTION):
            scope = self._namespace if self._is_inherited(obj) else obj.__globals__
            cells = tuple(memo.get(id(cell), cell) for cell in obj.__closure__ or ())
            return FunctionType(obj.__code__, scope, obj.__name__, None, cells)
        if is_frame(obj):
            has_objects = any(type(part) not in SCALARS for part in inner_objects(obj))
            return obj.copy(deep=has_objects or id(obj) in self.deep)
        if type(obj) is getattr(sys.modules.get("numpy"), "ndarray", None):
            return self._view(obj, in_use)
        if kinds.of(obj) is OPAQUE:
            return obj if library_of(obj) in MACHINERY else _deep(obj, memo)
        return None

    def _view(self, array: Any, in_use: list[Any]) -> Any:
        """Return the same view of a copy of the base, or None to have the view copied alone."""
        base = owner(array)
        if array.dtype.hasobject or not (base.flags.c_contiguous or base.flags.f_contiguous):
            return None
        if id(base) not in self.copied:
            is_seen = any(other is not array and owner(other) is base for other in in_use)
            if not (is_seen or base is array or base.nbytes <= _SMALL_BASE):
                return None
            self.copied[id(base)] = (base, base.copy(order="A"))
        private = self.copied[id(base)][1]
        if base is array:
            return private
        offset = address(array) - address(base)
        view = type(array)(array.shape, array.dtype, private, offset, array.strides)
        view.flags.writeable = array.flags.writeable
        return view


def _deep(obj: Any, memo: dict[int, Any]) -> Any:
    """Return a deep copy, or the object itself if it cannot be copied."""
    known = len(memo)
    try:
        return copy.deepcopy(obj, memo)
    except Exception:
        while len(memo) > known:  # half-made copies
            memo.popitem()
        return memo.setdefault(id(obj), obj)


def _fill(obj: Any, made: Any, memo: dict[int, Any]) -> None:
    if type(obj) is CellType:
        with contextlib.suppress(ValueError):  # it is empty
            made.cell_contents = _deep(obj.cell_contents, memo)
    elif type(obj) is FunctionType:
        for name in ("__qualname__", "__doc__", "__module__", "__annotations__"):
            setattr(made, name, getattr(obj, name))
        for name in ("__defaults__", "__kwdefaults__", "__dict__"):
            setattr(made, name, _deep(getattr(obj, name), memo))
    elif is_frame(obj):
        made.attrs = _deep(obj.attrs, memo)
        for values in (block.values for block in made._mgr.blocks):
            if is_array(values) and values.dtype.kind == "O":
                for place, cell in enumerate(values.ravel().tolist()):
                    if type(cell) not in SCALARS:
                        index = sys.modules["numpy"].unravel_index(place, values.shape)
                        values[index] = _deep(cell, memo)
