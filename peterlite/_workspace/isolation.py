"""Give an overlay private copies of the shared objects that its code is about to change.

The copies keep aliases and views together, and share what need not be copied.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import importlib.util
import math
import sys
from collections.abc import Callable, Iterable, Iterator
from types import BuiltinMethodType, CellType, FunctionType, ModuleType
from typing import Any

from .._analysis.names import parsed, words
from .._core.hints import annotations_of
from .._core.risk import Risk, reads_only
from .introspection import (
    MACHINERY,
    globals_of,
    is_array,
    is_counter,
    is_pandas,
    library_of,
    reached,
)
from .undo.checkpointer import (
    FOREIGN_FUNCTION,
    OPAQUE,
    OWN_FUNCTION,
    SCALARS,
    Checkpointer,
    no_parts,
)
from .undo.graph import ObjectGraph, closure, containing, inner, walk
from .undo.kinds import Kinds
from .undo.libraries import address, buffers, copies_on_write, inner_objects, owner, unguarded
from .undo.reach import exposed
from .undo.watch import open_watches

_SMALL_BASE = 2**20  # bytes of an array that is copied whole for the sake of any view of it


def parts_of(obj: Any, kind: Checkpointer) -> list[Any]:
    """List the objects inside `obj` that a copy of it could need copies of."""
    if isinstance(obj, type | ModuleType):
        return []
    if is_pandas(obj):
        return [part for part in inner_objects(obj) if type(part) not in SCALARS]
    return inner(obj, OWN_FUNCTION if kind is FOREIGN_FUNCTION else kind)


def mutable_parts(roots: list[Any], namespace: dict[str, Any]) -> set[int]:
    """Return the ids of the objects within `roots` that can change, with views as their bases."""
    kinds = Kinds(namespace)
    found = (obj for obj, _ in walk(roots, kinds, parts_of) if _is_data(obj, kinds))
    return {id(owner(obj) if is_array(obj) else obj) for obj in found}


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
        if is_pandas(obj):
            has_objects = any(type(part) not in SCALARS for part in inner_objects(obj))
            return obj.copy(deep=has_objects or id(obj) in self.deep)
        if type(obj) is getattr(sys.modules.get("numpy"), "ndarray", None):
            return self._view(obj, in_use)
        if is_counter(obj):
            return obj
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


@functools.cache
def _copy_module() -> Any:
    """Return a `copy` module whose deepcopy takes functions from the memo.

    From Python 3.14 the real one does not, so a copy would keep calling the parent's functions.
    """
    if sys.version_info < (3, 14):
        return copy
    module: Any = importlib.util.module_from_spec(copy.__spec__)
    copy.__spec__.loader.exec_module(module)
    for kind in (FunctionType, BuiltinMethodType):
        module._atomic_types -= {kind}
        module._deepcopy_dispatch[kind] = lambda function, memo: function
    return module


def _deep(obj: Any, memo: dict[int, Any]) -> Any:
    """Return a deep copy, or the object itself if it cannot be copied."""
    known = len(memo)
    try:
        return _copy_module().deepcopy(obj, memo)
    except Exception:
        while len(memo) > known:  # half-made copies
            memo.popitem()
        return memo.setdefault(id(obj), obj)


def _fill(obj: Any, made: Any, memo: dict[int, Any]) -> None:
    if type(obj) is CellType:
        with contextlib.suppress(ValueError):  # it is empty
            made.cell_contents = _deep(obj.cell_contents, memo)
    elif type(obj) is FunctionType:
        made.__annotations__ = annotations_of(obj)
        for name in ("__qualname__", "__doc__", "__module__"):
            setattr(made, name, getattr(obj, name))
        for name in ("__defaults__", "__kwdefaults__", "__dict__"):
            setattr(made, name, _deep(getattr(obj, name), memo))
    elif is_pandas(obj):
        made.attrs = _deep(obj.attrs, memo)
        for values in (block.values for block in made._mgr.blocks):
            if is_array(values) and values.dtype.kind == "O":
                for place, cell in enumerate(values.ravel().tolist()):
                    if type(cell) not in SCALARS:
                        index = sys.modules["numpy"].unravel_index(place, values.shape)
                        values[index] = _deep(cell, memo)


_OWNERS = (type, ModuleType)
_DEFINITIONS = (*_OWNERS, FunctionType)


class Isolation:
    """Copies shared objects into an overlay, following only the names that its code mentions."""

    def __init__(self, namespace: dict[str, Any], ancestors: tuple[dict[str, Any], ...]) -> None:
        self._namespace = namespace
        # Not a method: in a cycle with the copier, the copies would wait for a full sweep.
        self._is_inherited = functools.partial(_is_defined_in, ancestors)
        self.lent = namespace.copy()
        self._mentioned: dict[str, None] = {}
        self._copier = Copier(namespace, self._is_inherited)
        self._marks = ObjectGraph(namespace, math.inf, "marks")

    def prepare(self, code: str, risk: Risk) -> list[str]:
        """Copy what the code may change, and return a message for each name left shared."""
        if reads_only(risk) and not self._copier.copied:
            # The usual case needs no look inside any object.
            near = [self._namespace.get(name) for name in words(code)]
            if not any(map(callable, near)) and not exposed(self._namespace, code, risk):
                self._mentioned.update(dict.fromkeys(words(code)))
                return []
        exposing = exposed(self._namespace, code, risk)
        graph = _Graph(self._namespace, self._is_inherited)
        names = graph.add_names(reached([*parsed(code).read, *exposing], self._namespace))
        self._mentioned.update(dict.fromkeys(names))
        if not reads_only(risk):
            exposing = names
        shared = self._shared() if exposing else {}
        at_risk = graph.below(id(self._namespace[name]) for name in exposing)
        wanted = self._borrowed({key: graph.objects[key] for key in at_risk}, shared, code)
        wanted |= {key for key, obj in graph.objects.items() if self._is_outdated(obj)}
        self._replace(names, graph, graph.above(wanted))
        return self._problems(exposing, shared, code) if exposing else []

    def _shared(self) -> dict[int, Any]:
        """Return the parent's objects that the names so far reach, and their base arrays."""
        roots = [self.lent[name] for name in self._mentioned if name in self.lent]
        found = {id(obj): obj for obj, _ in walk(roots, Kinds(self._namespace), parts_of)}
        for obj in list(found.values()):
            arrays = filter(is_array, buffers(obj) if is_pandas(obj) else [obj])
            found.update({id(base): base for base in map(owner, arrays)})
        return found

    def _borrowed(self, objects: dict[int, Any], shared: dict[int, Any], code: str) -> set[int]:
        """Return the ids of those objects that are the parent's, or write through to them."""
        kinds = Kinds(self._namespace)
        found = {key for key, obj in objects.items() if key in shared and _is_data(obj, kinds)}
        found |= {key for key, obj in objects.items() if is_array(obj) and id(owner(obj)) in shared}
        tables = [obj for obj in objects.values() if is_pandas(obj)]
        for table, open_ in zip(tables, unguarded(tables, code, objects.values()), strict=True):
            open_ = open_ if copies_on_write() else buffers(table)
            if any(not is_array(each) or id(owner(each)) in shared for each in open_):
                self._copier.deep.add(id(table))
                found.add(id(table))
        return found

    def _is_outdated(self, obj: Any) -> bool:
        """Tell whether `obj` has a private copy, or uses the parent's globals."""
        key = id(owner(obj)) if is_array(obj) else id(obj)
        return (
            key in self._copier.copied or id(obj) in self._copier.copied or self._is_inherited(obj)
        )

    def _replace(self, names: list[str], graph: _Graph, copying: set[int]) -> None:
        roots = [self._namespace[name] for name in names if id(self._namespace[name]) in copying]
        if not roots:
            return
        mentioned = map(self._namespace.get, self._mentioned)
        self._copier.copy(roots, graph.leaves | graph.objects, copying, filter(is_array, mentioned))
        for name, obj in self._namespace.copy().items():  # aliases follow at once
            if type(obj) not in SCALARS and id(obj) in self._copier.copied:
                private = self._namespace[name] = self._copier.current(obj)
                if obj is self._marks.roots.get(name, self.lent.get(name)):
                    self._marks.roots[name] = private
                    self._marks.add(private)

    def _problems(self, names: list[str], shared: dict[int, Any], code: str) -> list[str]:
        """Return a message for each name that still reaches a shared object.

        The enclosing steps save those objects, so that their undo covers them.
        """
        found, kinds = [], Kinds(self._namespace)
        for name in names:
            root, lent = self._namespace[name], self.lent.get(name)
            if root is lent and isinstance(root, _OWNERS) and name in parsed(code).written_into:
                left = [root]
                leak = "a class is shared" if isinstance(root, type) else "a module is shared"
            else:
                left = list(_still_shared(root, kinds, shared))
                leak = next(self._leaks(left, kinds), "")
            if left:
                for step in open_watches():
                    step.cover(name, lent, left)
            if leak:
                found.append(f"{name} is not isolated from the parent: {leak}.")
        return found

    def _leaks(self, left: list[Any], kinds: Kinds) -> Iterator[str]:
        for obj in left:
            if not isinstance(obj, _DEFINITIONS):
                yield f"a {type(obj).__name__} cannot be copied"
        for definition in (obj for obj in left if isinstance(obj, _DEFINITIONS)):
            for obj, kind in walk([definition], kinds, _within_definition):
                if kind is FOREIGN_FUNCTION and (used := self._used_globals(obj, kinds)):
                    yield f"{obj.__qualname__} uses the shared {', '.join(used)}"
                elif type(obj) in (list, dict, set) or is_array(obj) or is_pandas(obj):
                    yield f"{definition.__name__} holds a {type(obj).__name__}"

    def _used_globals(self, function: Any, kinds: Kinds) -> list[str]:
        scope, code = function.__globals__, function.__code__
        read = [name for name in globals_of(code) if name in scope]
        data = [n for n in read if _is_data(scope[n], kinds)]
        return list(dict.fromkeys([*data, *globals_of(code, assigned=True)]))

    def unchanged(self) -> dict[str, Any]:
        """Return the private copies that are still as they were made."""
        marks = self._marks
        changed = [key for key, mark in marks.snapshots.items() if mark.differs(visibly=True)]
        touched = marks.holders(changed)
        return {name: obj for name, obj in marks.roots.items() if name not in touched}


def _still_shared(root: Any, kinds: Kinds, shared: dict[int, Any]) -> Iterator[Any]:
    for obj, kind in walk([root], kinds, parts_of):
        is_lent = id(obj) in shared and (isinstance(obj, type) or _is_data(obj, kinds))
        if is_lent or kind is FOREIGN_FUNCTION or isinstance(obj, ModuleType):
            yield obj


def _is_defined_in(scopes: tuple[dict[str, Any], ...], obj: Any) -> bool:
    return type(obj) is FunctionType and any(obj.__globals__ is scope for scope in scopes)


def _within_definition(obj: Any, kind: Any) -> list[Any]:
    return [] if type(obj) is FunctionType else inner(obj, kind)


def _is_data(obj: Any, kinds: Kinds) -> bool:
    """Tell whether an object has a state of its own that can change."""
    kind = None if isinstance(obj, _DEFINITIONS) else kinds.of(obj)
    return kind is not None and (kind is OPAQUE or kind.save is not no_parts)


class _Graph:
    """Holds the objects within reach of some names, stopping at classes and modules."""

    def __init__(self, namespace: dict[str, Any], is_inherited: Any) -> None:
        self._namespace, self._is_inherited = namespace, is_inherited
        self.objects: dict[int, Any] = {}
        self.leaves: dict[int, Any] = {}  # they cannot change
        self._parts: dict[int, list[int]] = {}

    def add_names(self, names: Iterable[str]) -> list[str]:
        """Add these names and those that their functions mention. Return all that exist."""
        found: dict[str, None] = {}
        pending, kinds = list(names), Kinds(self._namespace)

        def parts(obj: Any, kind: Any) -> list[Any]:
            held = [] if id(obj) in self._parts else parts_of(obj, kind)
            self._parts.setdefault(id(obj), list(map(id, held)))
            self.leaves.update({id(part): part for part in held if not kinds.of(part)})
            return held

        for name in pending:
            if name in self._namespace and name not in found:
                found[name] = None
                for obj, _ in walk([self._namespace[name]], kinds, parts):
                    self.objects[id(obj)] = obj
                    is_own = type(obj) is FunctionType and obj.__globals__ is self._namespace
                    if is_own or self._is_inherited(obj):
                        pending += globals_of(obj.__code__)
        return list(found)

    def below(self, keys: Iterable[int]) -> set[int]:
        """Return the ids of these objects and of all that they hold."""
        return closure(keys, lambda key: self._parts.get(key, ())) & self.objects.keys()

    def above(self, keys: Iterable[int]) -> set[int]:
        """Return the ids of these objects and of all that hold them."""
        return containing(keys, self._parts.items())
