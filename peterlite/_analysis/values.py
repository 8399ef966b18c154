"""What the classifier knows: the tables of library calls, and stand-ins for live objects.

functions.txt gives the format of the tables. An object is recognised by its type, and none of its
code is run.
"""

from __future__ import annotations

import os
import re
import sys
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from enum import EnumMeta
from fnmatch import fnmatchcase
from functools import cache, lru_cache, partial
from itertools import chain, islice
from types import (
    BuiltinFunctionType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple

from .._core.errors import choose, expect, is_installed
from .._core.extensions import Spec
from .._core.risk import CATEGORIES
from .._core.tools import Tool
from .paths import PathContext

_USUAL = ("read", "object_write", "object_write", "dynamic", "critical")


class TableEntry(NamedTuple):
    """What a table says of a call: its risk level, its category, and traits that say more."""

    level: int
    category: str
    traits: dict[str, str]


class RiskRule(Spec):
    """Says what is at stake in calling `function`: a dotted name, its end, or a glob."""

    def __init__(self, function: str, level: int, *, category: str | None = None) -> None:
        named = isinstance(function, str) and re.fullmatch(r"\.?[\w*]+(\.[\w*]+)*", function)
        expect("function", function, bool(named), 'a name such as "mylib.upload"')
        expect("level", level, type(level) is int and 0 <= level <= 4, "a number from 0 to 4")
        if category is not None:
            choose("category", category, CATEGORIES)
        self.function, self.level, self.category = function, level, category

    def __repr__(self) -> str:
        return f"RiskRule({self.function!r}, {self.level}, category={self.category!r})"


def ruled(rules: list[RiskRule], name: str, entry: TableEntry | None) -> TableEntry | None:
    """Return the entry for `name`, as changed by the newest rule that matches."""
    if entry and entry.category == "control":
        return entry
    for rule in reversed(rules):
        if fnmatchcase(f".{name}", "*." + rule.function.lstrip(".")):
            kept = entry.category if entry and entry.level and rule.level else None
            category = rule.category or kept or _USUAL[rule.level]
            traits = {**(entry.traits if entry else {"gives": "data"}), "ruled": ""}
            return TableEntry(rule.level, category, traits)
    return entry


@cache
def table(name: str) -> dict[str, TableEntry]:
    """Return the entries of one table file, by name."""
    from importlib.resources import files

    entries: dict[str, TableEntry] = {}
    entry, prefix = TableEntry(0, "read", {}), ""
    for line in files(__package__).joinpath(f"{name}.txt").read_text("utf-8").splitlines():
        words = line.partition("#")[0].split()
        if line.startswith("["):
            level, category, *traits = " ".join(words).strip("[]").split()
            entry = TableEntry(int(level), category, dict(t.partition("=")[::2] for t in traits))
            continue
        if words and not line.startswith(" "):
            prefix = words.pop(0).removesuffix(":")
            prefix += "." if prefix else ""
        entries.update(dict.fromkeys([prefix + word for word in words], entry))
    return entries


@lru_cache(4096)
def find(name: str, where: str = "functions") -> TableEntry | None:
    """Return the most specific entry that covers a name."""
    entries = table(where)
    parent, dot, last = name.rpartition(".")
    keys = [name]
    if not last.startswith("_"):
        if "_" in last:
            keys.append(f"{parent}{dot}{last.partition('_')[0]}_*")
        if last[:1].isupper():
            keys.append(f"{parent}.A*")
        keys.append(f"{parent}.*")
    while parent:
        keys.append(f"{parent}.**")
        parent = parent.rpartition(".")[0]
    return next((entries[key] for key in keys if key in entries), None)


def find_method(kind: str, name: str) -> TableEntry | None:
    """Return the entry for a method of this kind of object, or else of any object."""
    return find(f"{kind}.{name}", "methods") or find(name, "methods")


@cache
def modules() -> frozenset[str]:
    """Return every dotted name that has entries below it. Importing one is harmless."""
    found = set()
    for name in {name.rpartition(".")[0] for name in table("functions")}:
        while name:
            found.add(name)
            name = name.rpartition(".")[0]
    return frozenset(found)


UNKNOWN: Any = object()
NOBODY: frozenset[str] = frozenset()
LONGEST_TEXT = 10_000  # of a string that is worked out from others
CALLABLE = ("ref", "function", "method")
UNCHANGING = ("scalar", "path", "type", "peter", *CALLABLE)


class Thing:
    """One object, or all those that one place in the code makes.

    `kind` is a family from types.txt, or one of: `ref` (a module or library function, by dotted
    `name`), `function` (the user's), `method`, `object` (of the user's class), `foreign`.
    """

    const: Any = UNKNOWN  # its value, for a scalar or a path
    live: Any = UNKNOWN  # the real object, if it exists already
    secret = ""  # the name of the secret that it was made from
    items: dict[Any, Value] | None = None  # its parts by key, for as long as that is certain
    expand: Callable[[], None] | None = None  # fills `held` from the live object
    definition: Any = None  # the node, scope and defaults of a function that the code defines
    receiver: Thing | None = None  # of a method
    alike: list[Any] | None = None  # the live objects, if it stands for many of one class

    def __init__(
        self,
        kind: str,
        name: str = "",
        owners: frozenset[str] = NOBODY,
        sources: frozenset[str] = NOBODY,
    ) -> None:
        self.kind = kind
        self.name = name
        self.owners = owners  # the existing names that change if it does
        self.sources = sources  # those whose buffers it shares until pandas copies them
        self.held: dict[Thing, None] = {}

    def fill(self) -> None:
        """Read the live object's contents, if that has not been done."""
        if self.expand:
            expand, self.expand = self.expand, None
            expand()

    def inner(self) -> Value:
        """Return the things that this one holds directly."""
        self.fill()
        return tuple(self.held)

    def parts(self) -> dict[Any, Value] | None:
        """Return its parts by key, or None if their keys are not certain."""
        self.fill()
        return self.items


Value = tuple[Thing, ...]  # all that an expression may stand for
SCALAR: Value = (Thing("scalar"),)


def join(values: Iterable[Iterable[Thing]]) -> Value:
    """Return the union of values, in order."""
    return tuple(dict.fromkeys(chain.from_iterable(values)))


def texts(value: Value) -> list[str] | None:
    """Return the strings that a value may be, or None if it may be anything else."""
    found = [thing.const for thing in value if type(thing.const) is str]
    return found if found and len(found) == len(value) else None


def is_surely(value: Value, *constants: object) -> bool:
    """Tell whether a value can only be one of these constants."""
    return all(any(thing.const is one for one in constants) for thing in value)


class CallArguments(NamedTuple):
    """The arguments of one call. A method's receiver comes first."""

    args: tuple[Value, ...]
    keywords: dict[str, Value]
    spread: Value = ()  # what * and ** may put in any place
    opaque: bool = False  # it has ** of keywords that cannot be read
    name: str = ""

    @property
    def first(self) -> Value:
        """The first argument, whether positional or a keyword."""
        return self.at(0, *self.keywords)

    def at(self, position: int, *names: str) -> Value:
        """Return the argument at a position, or under one of these keywords."""
        if position < len(self.args):
            return self.args[position]
        return join(self.keywords.get(name, ()) for name in names) or self.spread

    def given(self, start: int = 0) -> Value:
        """Return every argument from that position on, keywords included."""
        return join((*self.args[start:], *self.keywords.values(), self.spread))


class VariableScope:
    """The variables of one scope. The outermost falls back on a live `namespace`."""

    def __init__(self, parent: VariableScope | None, namespace: Any = None) -> None:
        self.parent, self.namespace = parent, namespace
        self.variables: dict[str, Value] = {}
        # Every value that each variable has had, for code that runs later than it is written.
        self.ever: dict[str, dict[Thing, None]] = {}
        self.elsewhere: dict[str, VariableScope] = {}  # by global, nonlocal and :=
        self.owner = ""  # for a live closure's variables, the name that leads to them
        self.entered = 0
        self.returned: Value = ()
        self.yielded: Value | None = None

    def outermost(self) -> VariableScope:
        """Return the global scope that encloses this one."""
        return self.parent.outermost() if self.parent else self


class CallFrame:
    """A call of the user's function that is being followed."""

    def __init__(self, arguments: dict[str, Value], scope: VariableScope) -> None:
        self.arguments, self.scope = arguments, scope
        self.recurs = False


class TooMuchError(Exception):
    """The code is too long or too tangled to follow."""


PACKAGE = __name__.rsplit(".", 2)[0]
NO_COPY = Thing("scalar", "no copy")  # held by an estimator that may overwrite its input
_FEW = 32  # up to this many elements are told apart
_SAMPLE = 1000  # of more than this many, only some are looked at
_HEAP_TYPE = 1 << 9  # the flag of a class that was made at run time
_CONTAINERS = (dict, list, tuple, set, frozenset, deque)
_PLAIN_BASES = ("object", "typing.Generic", "abc.ABC", "types.SimpleNamespace", "tuple")
_PUBLIC = {"posix": "os", "nt": "os", "builtins": "", "pathlib._local": "pathlib"}
_PUBLIC |= dict.fromkeys(("posixpath", "ntpath", "genericpath"), "os.path")
_address = object.__hash__  # unlike id(), it raises no audit event


def _of_class(cls: type, name: str) -> Any:
    """Return one of a class's own attributes, bypassing its metaclass."""
    return type.__dict__[name].__get__(cls)


def public(module: object) -> str:
    """Return a module's name as the tables spell it."""
    if type(module) is not str:
        return "?"
    if module == PACKAGE or module.startswith(PACKAGE + "."):
        return "peterlite" + module[len(PACKAGE) :]
    return _PUBLIC.get(module, module.removeprefix("_") if module[1:] in modules() else module)


def function_name(function: Any) -> str:
    """Return the name under which a call of a function of the user's is reported."""
    module, name = getattr(function, "__module__", None), getattr(function, "__name__", "?")
    return f"{module}.{name}" if module and module != "__main__" else name


def class_name(cls: type) -> str:
    """Return a class's dotted name as the tables spell it."""
    return f"{public(_of_class(cls, '__module__'))}.{_of_class(cls, '__name__')}".lstrip(".")


def fields(obj: object) -> dict[str, Any]:
    """Return what an object stores in its dict or its slots."""
    found: dict[str, Any] = {}
    for cls in _of_class(type(obj), "__mro__"):
        for name, slot in _of_class(cls, "__dict__").items():
            with suppress(AttributeError):
                if name == "__dict__" and _is(slot, GetSetDescriptorType, MemberDescriptorType):
                    found.update(dict.items(slot.__get__(obj)))
                elif type(slot) is MemberDescriptorType and not name.startswith("__"):
                    found[name] = slot.__get__(obj)
    return found


def members(cls: type) -> dict[str, Any]:
    """Return the attributes that an instance gets from the user's own classes."""
    own = [base for base in _of_class(cls, "__mro__") if class_name(base) not in _PLAIN_BASES]
    return dict(pair for base in reversed(own) for pair in _of_class(base, "__dict__").items())


def copies_on_write() -> bool:
    """Tell whether pandas copies on write. Before pandas 3, a part of a frame can be a view."""
    version = vars(sys.modules.get("pandas", sys)).get("__version__", "3")
    return not version.startswith(("0.", "1.", "2."))


@lru_cache(512)
def is_users(module: object) -> bool:
    """Tell whether a module is neither the standard library's nor an installed one."""
    name = public(module)
    if not name or name.partition(".")[0] in (*sys.stdlib_module_names, "peterlite"):
        return False
    loaded = sys.modules.get(str(module))
    file = str(vars(loaded).get("__file__")) if type(loaded) is ModuleType else ""
    installed = is_installed(file)
    return name == "__main__" or not (installed or name.partition(".")[0] in modules())


def _is(obj: object, *classes: type) -> bool:
    return issubclass(type(obj), classes)  # isinstance would ask the object for its __class__


def _is_plain_enum(cls: type) -> bool:
    """Tell whether a class is an Enum with members and no code of the user's."""
    if type(cls) is not EnumMeta or not _of_class(cls, "__dict__").get("_member_map_"):
        return False
    own = (one for one in _of_class(cls, "__mro__") if not class_name(one).startswith("enum."))
    return not any(
        _is(one, FunctionType, property, classmethod, staticmethod)
        and getattr(getattr(one, "__func__", one), "__module__", "") != "enum"
        for base in own
        if _of_class(base, "__flags__") & _HEAP_TYPE
        for one in _of_class(base, "__dict__").values()
    )


def _library_name(obj: object, module: object, name: str) -> str:
    """The shortest dotted name that leads to a function or class."""
    parts = module.split(".") if type(module) is str else []
    for end in range(1, len(parts) + 1):
        loaded = sys.modules.get(".".join(parts[:end]))
        if _is(loaded, ModuleType) and vars(loaded).get(name) is obj:
            module = ".".join(parts[:end])
            break
    top = sys.modules.get(parts[0]) if parts else None
    if _is(top, ModuleType) and vars(top).get(short := name.partition("_")[2]) is obj:
        module, name = parts[0], short  # as duckdb.sql, whose own name is module_sql
    return f"{public(module)}.{name}".lstrip(".")


class LiveObjects:
    """Creates and caches the stand-ins for the live objects that one piece of code uses."""

    def __init__(self, path_context: PathContext) -> None:
        self.path_context = path_context
        self._seen: dict[object, Thing] = {}

    def ref(self, name: str) -> Thing:
        """Return the stand-in for a module or library function, by its dotted name."""
        if name not in self._seen:
            self._seen[name] = Thing("ref", name)
        return self._seen[name]

    def thing(self, obj: Any, owners: frozenset[str]) -> Thing:
        """Return the stand-in for a live object that is reached through the variables `owners`."""
        key = (_address(obj), owners)
        if key not in self._seen:
            self._seen[key] = thing = self._recognise(obj, owners)
            thing.live = obj if thing.live is UNKNOWN else thing.live
        return self._seen[key]

    def _recognise(self, obj: Any, owners: frozenset[str]) -> Thing:
        cls = type(obj)
        name = class_name(cls)
        if entry := find(name, "types"):
            kind = entry.traits["gives"]
            if kind == "ref":
                return self._callable(obj, owners)
            shown = f"tool.{obj.name}" if cls is Tool else name.rpartition(".")[2]
            thing = Thing(kind, shown, owners, owners)
            if name in ("str", "int", "float", "bool", "NoneType") or kind == "path":
                thing.const = os.fspath(obj) if kind == "path" else obj
            elif name == "sqlalchemy.sql.elements.TextClause":
                thing.const = fields(obj).get("text", UNKNOWN)
            if name in ("str", "bytes"):
                thing.secret = self.path_context.secret_in(str(obj[:100_000]))
            elif kind == "environ":
                thing.secret = "*"
            elif kind == "data" and callable(obj):
                thing.kind = "formula"
            if kind in ("list", "array", "frame", "model", "data", "formula"):
                thing.expand = partial(self._expand, thing, [obj])
            return thing
        if _is_plain_enum(obj if _is(obj, type) else cls):
            members = (
                _of_class(obj, "__dict__")["_member_map_"].values() if cls is EnumMeta else [obj]
            )
            thing = Thing("formula" if cls is EnumMeta else "data", "", owners)
            values = [fields(member).get("_value_") for member in islice(members, _SAMPLE)]
            thing.held = dict.fromkeys((*SCALAR, *self._summarise(values, thing)))
            return thing
        if _is(obj, type, ModuleType):
            return self._callable(obj, owners)
        own = all(
            class_name(base) in _PLAIN_BASES
            or is_users(_of_class(base, "__module__"))
            # Code run by exec() in a bare dict makes classes that claim to be built in.
            or ("." not in class_name(base) and _of_class(base, "__flags__") & _HEAP_TYPE)
            for base in _of_class(cls, "__mro__")
        )
        thing = Thing("object" if own else "foreign", name.removeprefix("__main__."), owners)
        if own:
            thing.expand = partial(self._expand, thing, [obj])
        return thing

    def _callable(self, obj: Any, owners: frozenset[str]) -> Thing:
        if _is(obj, ModuleType):
            name = ModuleType.__getattribute__(obj, "__dict__").get("__name__")
            return Thing("ref", public(name) or "builtins")
        if _is(obj, type):
            name = _library_name(obj, _of_class(obj, "__module__"), _of_class(obj, "__name__"))
            return Thing("ref", name, owners)
        bound = obj.__self__ if _is(obj, MethodType, BuiltinFunctionType) else None
        # A function made by pybind11 is bound to a record of its own.
        is_record = "PyCapsule" in (kind := class_name(type(bound))) or "_function_record" in kind
        if bound is not None and not (_is(bound, ModuleType) or is_record):
            function = obj.__func__ if type(obj) is MethodType else obj
            name = function.__name__ if _is(function, FunctionType, BuiltinFunctionType) else "?"
            for home in ("random", "numpy.random"):  # methods of a hidden generator
                if vars(sys.modules.get(home, sys)).get(name) is obj:
                    return Thing("ref", f"{home}.{name}")
            thing = Thing("method", name)
            thing.receiver = self.thing(bound, owners)
            return thing
        module = getattr(obj, "__module__", None)
        if type(obj) is FunctionType:
            if is_users(obj.__globals__.get("__name__", "__main__")):
                return Thing("function", function_name(obj), owners)
        elif class_name(type(obj)) == "numpy.ufunc":
            module = "numpy" if vars(sys.modules["numpy"]).get(obj.__name__) is obj else module
            module = module or "scipy.special"
        elif "__wrapped__" in fields(obj) and is_users(module):  # functools.cache
            return self.thing(obj.__wrapped__, owners)
        return Thing("ref", _library_name(obj, module, getattr(obj, "__name__", "?")), owners)

    def _expand(self, thing: Thing, objects: list[Any]) -> None:
        first = objects[0]
        plain = type(first) is dict or type(first) is list or type(first) is tuple
        if plain and len(objects) == 1 and len(first) <= _FEW:
            pairs = list(first.items() if type(first) is dict else enumerate(first))
            if all(type(key) is str or type(key) is int for key, _ in pairs):
                thing.items = {key: (self.thing(one, thing.owners),) for key, one in pairs}
                thing.held.update(dict.fromkeys(join(thing.items.values())))
                return
        found = list(islice(chain.from_iterable(map(_contents, objects)), 2 * _SAMPLE + 1))
        held = self._summarise(found, thing) if found else ()
        if len(found) > _SAMPLE:  # the rest is taken to be plain data
            held += (Thing("data", "", thing.owners),)
        if thing.kind == "model" and any(
            value is False and name.lower() in ("copy", "copy_x")
            for obj in objects
            for name, value in fields(obj).items()
        ):
            held += (NO_COPY,)
        thing.held.update(dict.fromkeys((*SCALAR, *held)))

    def _summarise(self, objects: list[Any], holder: Thing) -> Value:
        """Return one stand-in for all the objects of each type."""
        kinds = list(map(_address, map(type, objects)))
        found: list[Thing] = []
        for address, example in dict(zip(kinds, objects, strict=True)).items():
            thing = self._recognise(example, holder.owners)
            if thing.kind == "scalar" and (thing.name != "str" or holder.kind == "frame"):
                continue
            alike = [one for kind, one in zip(kinds, objects, strict=True) if kind == address]
            if thing.kind == "scalar":
                thing.secret = self.path_context.secret_in("\n".join(one[:4096] for one in alike))
            elif thing.kind in ("ref", "function", "method", "object") or len(alike) == 1:
                alike = list({_address(one): one for one in alike}.values())
                if len(alike) <= _FEW:
                    found += [self.thing(one, holder.owners) for one in alike]
                    continue
                if thing.kind != "object":
                    thing = Thing("foreign", "", holder.owners)
                thing.live, thing.alike = example, alike
            if thing.expand:
                thing.expand = partial(self._expand, thing, alike)
            thing.const = UNKNOWN
            found.append(thing)
        return tuple(found)


def _contents(obj: Any) -> Iterable[Any]:
    """Return the Python objects that one object holds, or a sample if there are very many."""
    name = class_name(type(obj))
    if name == "numpy.ndarray":
        return obj.flat[:: obj.size // (_SAMPLE + 1) or 1] if obj.dtype.kind == "O" else ()
    if name.startswith("pandas."):
        if not name.endswith((".DataFrame", ".Series")):
            return ()
        arrays = [block.values for block in obj._mgr.blocks]
        return chain.from_iterable(_contents(one) for one in arrays if one.dtype == object)
    if name == "functools.partial":
        return (obj.func, *obj.args, *obj.keywords.values())
    for base in _CONTAINERS:
        if _is(obj, base):
            plain: Any = base
            if base is dict:
                factory = [obj.default_factory] if name == "collections.defaultdict" else []
                factory = [one for one in factory if not _is(one, type)]
                return chain(factory, chain.from_iterable(dict.items(obj)))
            if base in (list, tuple) and (step := plain.__len__(obj) // (_SAMPLE + 1)):
                return chain(plain.__getitem__(obj, slice(None, None, -step)))
            return chain(plain.__iter__(obj))
    # Of a library's object, only the parameters matter: the user's code may be among them.
    stored = fields(obj)
    if find(name, "types"):
        return [
            one
            for key, one in stored.items()
            if name.startswith(("sklearn.", "numpy.vectorize"))
            and not (key.startswith("_") or key.endswith("_"))
        ]
    return stored.values()
