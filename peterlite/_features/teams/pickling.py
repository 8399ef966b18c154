"""Copy variables between our own processes. Nothing made here is ever stored.

Pickle sends a function or class as its name, which means nothing to another interpreter if a
script, a notebook or an agent defined it. Those go as their code instead.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import importlib
import io
import marshal
import os
import pickle
import sys
import types
import typing
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping
from contextvars import ContextVar
from typing import Any

from ..._core.concurrency import Scope
from ..._core.errors import UsageError
from ..._core.hints import annotations_of
from ..._workspace.changes import is_hidden
from ..._workspace.introspection import globals_of, is_a
from ..._workspace.overlay import ANCESTORS
from ..._workspace.random_streams import reduce_global

RESULT = "<result>"  # among variables, what was given to `peter.result`
_FUNCTION_PARTS = (
    *("__defaults__", "__kwdefaults__", "__dict__"),
    *("__name__", "__qualname__", "__module__", "__doc__"),
)
_SET_AT_CREATION = ("__module__", "__doc__", "__slots__", "__orig_bases__")
_AUTOMATIC = (types.MemberDescriptorType, types.GetSetDescriptorType)
_HEAP_TYPE = 1 << 9

_receiver: ContextVar[dict[str, Any]] = ContextVar("receiver")
# A class that comes back is the one that left, so isinstance() holds.
_classes: weakref.WeakValueDictionary[bytes, type] = weakref.WeakValueDictionary()
_tokens: weakref.WeakKeyDictionary[type, bytes] = weakref.WeakKeyDictionary()
_unfilled: weakref.WeakSet[type] = weakref.WeakSet()


def pack(
    values: Mapping[str, Any],
    namespace: dict[str, Any],
    known: set[str],
    words: Collection[str] = (),
) -> tuple[bytes, dict[str, str]]:
    """Pickle the values that can be sent, and say why each of the rest cannot.

    Functions of `namespace` bring the variables they use, except those `known` to the other side;
    `known` grows by all that is sent. Submodules among `words` are imported over there.
    """
    failed: dict[str, str] = {}
    try:
        data, carried = _dump(values, namespace, known, words)
    except Exception:
        for name, obj in values.items():
            try:
                _dump({name: obj}, namespace, known, words)
            except Exception as error:
                failed[name] = f"{type(error).__name__}: {error}"
        sound = {name: obj for name, obj in values.items() if name not in failed}
        data, carried = _dump(sound, namespace, known, words)
    known |= carried
    return data, failed


def unpack(data: Any, namespace: dict[str, Any]) -> dict[str, Any]:
    """Load packed values. Functions of the sender's namespace now belong to this one."""
    with Scope(_receiver, namespace):
        return pickle.loads(data)[0]  # type: ignore[no-any-return]


def may_send(name: str, namespace: Mapping[str, Any]) -> bool:
    """Tell whether a variable may be sent. `peter` and a notebook's own names are not."""
    from ..._agent.harness import Harness  # a sandbox's worker only unpacks, and loads no agent
    from ..._agent.prompt import IPYTHON_NAMES

    if name in IPYTHON_NAMES and "get_ipython" in namespace:
        return False
    return name in namespace and not is_hidden(name) and not isinstance(namespace[name], Harness)


def require_sendable(
    name: str, what: str, obj: object, namespace: dict[str, Any], *, has_backends: bool = True
) -> None:
    """Raise UsageError if an input cannot be pickled for a worker.

    With `has_backends`, the caller takes `backend=`, and the message suggests that too.
    """
    if may_send(name, {name: obj}) and (why := Packer(NullFile(), namespace).obstacle(obj)):
        or_inline = ", or use backend='inline'" if has_backends else ""
        raise UsageError(
            f"{what}, a {type(obj).__name__}, cannot be sent to a worker ({why}), so its work "
            f"was not started. Pass what it is made from, such as a path{or_inline}."
        )


def stands_alone(obj: object, namespace: dict[str, Any]) -> bool:
    """Tell whether `obj` is sure to hold nothing that runs in `namespace`."""
    packer = Packer(NullFile(), namespace, namespace)
    try:
        packer.dump(obj)
    except Exception:
        return False
    return not packer.met_own_code


def _dump(
    values: Mapping[str, Any], namespace: dict[str, Any], known: set[str], words: Collection[str]
) -> tuple[bytes, set[str]]:
    packer = Packer(file := io.BytesIO(), namespace, known)
    packer.dump((dict(values), list(_submodules(values.values(), words))))
    return file.getvalue(), packer.carried | values.keys()


class NullFile:
    """A file that discards what is written."""

    def write(self, data: object) -> None:
        """Discard the data."""


class Packer(pickle.Pickler):
    """A pickler that sends functions and classes as code if they cannot be imported."""

    def __init__(
        self,
        file: Any,
        namespace: dict[str, Any],
        known: Collection[str] = (),
        can_import: Callable[[types.ModuleType], bool] = lambda module: True,
    ) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._namespace, self._known = namespace, known
        self._can_import = functools.cache(can_import)
        self._homes = [namespace, *namespace.get(ANCESTORS, ())]
        self._scopes: dict[int, dict[str, Any]] = {}
        self.carried: set[str] = set()
        self.met_own_code = False

    def obstacle(self, obj: object) -> str:
        """Say why an object cannot be packed, or return "" if it can."""
        try:
            self.dump(obj)
        except Exception as error:
            return str(error) or type(error).__name__
        return ""

    def reducer_override(self, obj: Any) -> Any:
        """Say how to rebuild what plain pickle cannot send."""
        kind = type(obj)
        if kind is types.FunctionType:
            return NotImplemented if self._is_found_by_name(obj) else self._function(obj)
        if issubclass(kind, type):
            is_native = not obj.__flags__ & _HEAP_TYPE
            return NotImplemented if is_native or self._is_found_by_name(obj) else reduce_class(obj)
        if issubclass(kind, types.ModuleType):
            if not self._can_import(obj):
                raise pickle.PicklingError(f"the module {obj.__name__} cannot be imported there")
            return importlib.import_module, (obj.__name__,)
        if kind is types.CellType:
            held = () if obj == types.CellType() else (obj.cell_contents,)
            return _new_cell, (), held, None, None, _fill_cell
        if kind in (classmethod, staticmethod):
            return kind, (obj.__func__,)
        if kind is property:
            return kind, (obj.fget, obj.fset, obj.fdel, obj.__doc__)
        if kind is functools.cached_property:
            return kind, (obj.func,), {"attrname": obj.attrname}
        if kind is functools._lru_cache_wrapper and not self._is_found_by_name(obj):
            return _cached, (obj.__wrapped__, obj.cache_parameters())
        if kind is types.MappingProxyType:
            return _read_only, (dict(obj),)
        # A slice of these two would bring along the rows that were cut from it.
        if is_a(obj, "pyarrow", "Array") and obj.get_total_buffer_size() > obj.nbytes:
            return sys.modules["pyarrow"].concat_arrays([obj]).__reduce__()
        if is_a(obj, "pandas", "MultiIndex"):
            return obj.remove_unused_levels().__reduce__()
        if kind is typing.ForwardRef:  # it can hold the scope that it was written in
            return kind, (obj.__forward_arg__,)
        if kind.__module__ == "dataclasses":  # its markers are told apart by identity
            for name in (name for name, marker in vars(dataclasses).items() if marker is obj):
                return getattr, (dataclasses, name)
        return reduce_global(obj) or NotImplemented

    def _is_importable(self, name: Any) -> bool:
        """Tell whether a worker can import a module. The running script would run again."""
        module = sys.modules.get(name)
        if name == "__main__" or getattr(module, "__spec__", None) is None:
            return False
        return self._can_import(module) and not any(home is vars(module) for home in self._homes)

    def _is_found_by_name(self, obj: Any) -> bool:
        """Tell whether a worker can import a function or class, as plain pickle has it do."""
        found: Any = sys.modules.get(obj.__module__)
        for part in obj.__qualname__.split("."):
            found = getattr(found, part, None)
        return found is obj and self._is_importable(obj.__module__)

    def _function(self, function: Any) -> tuple[Any, ...]:
        code, source = function.__code__, function.__globals__
        module, names = source.get("__name__"), list(globals_of(code))
        scope: dict[str, Any] | str | None
        if any(source is home for home in self._homes):
            scope, source, self.met_own_code = None, self._namespace, True
            names = [name for name in names if name not in self._known]
            self.carried.update(name for name in names if name in source)
        elif self._is_importable(module) and vars(sys.modules[module]) is source:
            scope, names = module, []
        else:
            scope = self._scopes.setdefault(id(source), {"__name__": module})
        used = {name: source[name] for name in names if may_send(name, source)}
        parts = {name: getattr(function, name) for name in _FUNCTION_PARTS}
        parts["__annotations__"] = annotations_of(function)
        state = parts, used, list(_submodules(used.values(), code.co_names))
        made_of = marshal.dumps(code), sys.version_info[:2], scope, function.__closure__
        return _new_function, made_of, state, None, None, _fill_function


def _submodules(objects: Collection[Any], words: Collection[str]) -> Iterator[Any]:
    """Yield the submodules named in `words`. After `import xml.dom`, only `xml` is a variable."""
    for module in (obj for obj in objects if type(obj) is types.ModuleType):
        below = [sys.modules.get(f"{module.__name__}.{word}") for word in set(words)]
        below = [each for each in below if each and each.__name__.startswith(f"{module.__name__}.")]
        yield from (*below, *_submodules(below, words))


def token_of(kind: type) -> bytes:
    """Return the token by which every process knows a class that is sent as its code."""
    token = _tokens.setdefault(kind, os.urandom(8))
    _classes[token] = kind
    return token


def class_of(token: bytes) -> type | None:
    """Return the class with this token, if this process has it."""
    return _classes.get(token)


def reduce_class(kind: Any) -> tuple[Any, ...]:
    """Say how to make a class anew, and then how to give it its methods and other members."""
    members = {n: x for n, x in vars(kind).items() if not isinstance(x, _AUTOMATIC)}
    for name in ("_abc_impl", "__annotate_func__", "__annotations_cache__"):
        members.pop(name, None)
    if "__annotate_func__" in vars(kind):  # from Python 3.14; it holds the class's own namespace
        members["__annotations__"] = annotations_of(kind)
    first = {name: members.pop(name) for name in _SET_AT_CREATION if name in members}
    first["__qualname__"] = kind.__qualname__
    if issubclass(kind, enum.Enum):
        first |= {name: member.value for name, member in kind.__members__.items()}
        methods = (types.FunctionType, property, classmethod, staticmethod)
        members = {n: x for n, x in members.items() if type(x) in methods and n != "__new__"}
    bases = () if typing.is_typeddict(kind) else kind.__bases__
    made_of = token_of(kind), type(kind), kind.__name__, bases, first
    return _new_class, made_of, members, None, None, _fill_class


def _new_class(token: bytes, meta: type, name: str, bases: Any, first: dict[str, Any]) -> type:
    def fill(body: Any) -> None:
        for key, value in first.items():  # an enum's body overrides only item assignment
            body[key] = value

    if (kind := _classes.get(token)) is None:
        kind = _classes[token] = types.new_class(name, bases, {"metaclass": meta}, fill)
        _tokens[kind] = token
        _unfilled.add(kind)
    return kind


def _fill_class(kind: type, members: dict[str, Any]) -> None:
    if kind in _unfilled:
        _unfilled.discard(kind)
        for name, member in members.items():
            setattr(kind, name, member)


def _new_function(code: bytes, version: tuple[int, int], scope: Any, cells: Any) -> Any:
    if version != sys.version_info[:2]:
        raise UsageError("A worker must run the same version of Python as its parent.")
    if not isinstance(scope, dict):
        scope = vars(importlib.import_module(scope)) if scope else _receiver.get()
    return types.FunctionType(marshal.loads(code), scope, None, None, cells)


def _fill_function(function: Any, state: tuple[dict[str, Any], dict[str, Any], object]) -> None:
    for name, part in state[0].items():
        setattr(function, name, part)
    function.__globals__.update(state[1])


def _new_cell() -> types.CellType:
    return types.CellType()


def _fill_cell(cell: types.CellType, held: tuple[Any, ...]) -> None:
    for contents in held:
        cell.cell_contents = contents


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _read_only(items: dict[Any, Any]) -> Any:
    return types.MappingProxyType(items)
