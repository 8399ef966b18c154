"""Work out which objects a prompt depends on, and fingerprint them for a recording."""

from __future__ import annotations

import contextlib
import datetime
import math
import numbers
import os
import re
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from itertools import islice
from pathlib import Path
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

from .._analysis.names import names_read, parsed, words
from .._core import extensions
from .._core.messages import Reply
from .._system.secret_shapes import is_secret
from .._system.secrets import redact
from .changes import is_hidden
from .introspection import (
    attributes,
    globals_of,
    is_library,
    is_peterlites,
    is_random_function,
    module_of,
    reachable,
    reached,
    source_of,
)
from .reads import MISSING, Reads
from .tables import is_frame, structure
from .undo.checkpointer import UNSET

AGENTS_OWN = "as the agent left it"
_DESCRIPTION, _SHAPE = "description of ", "shape of "
_MOST_SHAPES = 50
_RUNS_SQL = re.compile(r"\.(?:sql|execute|query)\(")
_DOTTED = re.compile(r"(?<![\w.])\w+(?:\.\w+){1,5}")
_IMPORTED = re.compile(r"\bfrom ([\w.]+) import (\([^)]*|[\w, ]+)")
_ASSIGNED = re.compile(rf"({_DOTTED.pattern}) *[-+]?=(?!=)")
_ADDS = r"(?:\[.*\])?\.(?:add|append|extend|insert|setdefault|update)\("
_CONTAINERS = (list, tuple, dict, set, frozenset)
_YEAR = 365 * 24 * 3600
_MOST_ITEMS, _MOST_CHARACTERS = 200, 10_000  # of a value, searched for paths and secrets
_MOST_PARTS = 5_000  # of a nested value, at all depths
_TABLE = re.compile(r'(?i)\b(?:from|join|pivot|summarize|describe)(?:\s|\\n)+"?(\w+)')


class Inputs:
    """Fingerprints each object that a prompt depends on, once, before any code has used it.

    Nothing is hashed unless a cassette has asked for `names`, or `always_watch` is set.
    """

    def __init__(self, workspace: dict[str, Any]) -> None:
        self.reads = Reads()
        self.always_watch = self._is_recorded = False
        self._workspace = workspace
        self._specs: Sequence[extensions.Spec] = ()
        self._attached: list[str] = []
        self._counted: set[str] = set()
        self._changed: set[str] = set()
        self._assigned: set[str] = set()  # attributes, by the agent's code
        self._importing: list[str] = []  # the code of the last step, if it imports
        self._left: dict[str, str] = {}

    @property
    def is_watching(self) -> bool:
        """Whether anyone will ask what the code read."""
        return self._is_recorded or self.always_watch

    def begin(self, attached: Iterable[str], specs: Sequence[extensions.Spec] = ()) -> None:
        """Start a prompt, with the names of its attached objects and with its own extensions."""
        self._specs = specs
        self._attached, self._counted, self._changed = list(attached), set(), set()
        self._is_recorded = False
        objects = map(self._workspace.get, self._attached)
        self.reads.begin(str(obj) for obj in objects if isinstance(obj, Path))

    def names(self, reply: Reply, first_step: bool) -> list[str]:
        """Name what this reply rests on and what its code will read, before that code runs."""
        self._is_recorded = True
        given = (call.arguments.get("code") for call in reply.tool_calls if call.name == "python")
        codes = [code for code in given if isinstance(code, str)]
        source = "\n".join(codes)
        # Most steps mention nothing new, which their words show without parsing them.
        if fresh := self._fresh(words(source)):
            fresh = self._fresh(variables_read(codes, self._workspace))
        self._assigned.update(_ASSIGNED.findall(source))
        in_modules = module_values(source, self._workspace, with_imports=False)
        # The last step may have loaded a module, whose values could not be read until now.
        in_modules += module_values("\n".join(self._importing), self._workspace, with_imports=True)
        self._importing = [code for code in codes if "import " in code]
        fresh += (n for n in in_modules if n not in self._counted and n not in self._assigned)
        attached = self._attached if first_step else []
        names = list(dict.fromkeys([*attached, *fresh]))
        self._counted.update(names)
        paths = [value for value in map(self._workspace.get, names) if type(value) is str]
        self.reads.note_names(paths)
        self.reads.note_code(source)
        present = (name for name in attached if name in self._workspace)
        described = [
            _DESCRIPTION + n for n in present if description(self._workspace[n], self._specs)
        ]
        shapes = [_SHAPE + name for name in self._shapes_used(reply, first_step)]
        return [*names, *described, *shapes]

    def fingerprint(self, name: str, method: str = "") -> str:
        """Hash one of the `names`, by the current method unless one is given.

        Warn if a part of it cannot be read.
        """
        from .fingerprint import METHOD, try_fingerprint, warn_unread

        variable = name.removeprefix(_DESCRIPTION).removeprefix(_SHAPE)
        obj, method = value_of(variable, self._workspace), method or METHOD
        if obj is UNSET:
            return MISSING
        if name.startswith(_DESCRIPTION):
            obj = description(obj, self._specs)
        elif name.startswith(_SHAPE):
            obj = _shape(obj)
        found, problem = try_fingerprint(obj, method)
        if name in self._left:
            current = found if method == METHOD else try_fingerprint(obj)[0]
            if current == self._left[name]:
                return AGENTS_OWN
        if problem:
            warn_unread(name, problem)
        return found

    def observe(self, kind: str, target: Any) -> None:
        """Take note of one action of running agent code, as `_system/audit.py` reports it."""
        if self.is_watching:
            self.reads.observe(kind, target)

    def note_picture(self, kind: str, picture: object, *, is_sent: bool = True) -> None:
        """Take note of a figure or an image, and whether the model is sent it."""
        if self.is_watching:
            from .fingerprint import try_fingerprint

            self.observe("picture", (kind, try_fingerprint(picture)[0], is_sent))

    def note_changes(self, changes: dict[str, list[str]]) -> None:
        """Note the variables that a step has changed, which are then no longer inputs."""
        self._changed.update(*changes.values())

    def end_turn(self) -> None:
        """Note the agent's own results when a turn ends.

        A fitted model differs in its last digits between machines. It follows from data that
        was checked, so in a later turn it counts as drift only if someone has changed it since.
        """
        for name in filter(self._is_data, self._changed):
            from .fingerprint import try_fingerprint

            self._left[name] = try_fingerprint(self._workspace[name])[0]
        self._counted |= self._changed
        self._changed = set()
        self.reads.end_turn()

    def disown(self) -> None:
        """Treat the agent's results as ordinary data, since a script's block will make them."""
        self._left.clear()

    def _fresh(self, names: Iterable[str]) -> list[str]:
        return list(filter(self._is_uncounted, reached(names, self._workspace)))

    def _is_uncounted(self, name: str) -> bool:
        return name not in self._counted and name not in self._changed and self._is_data(name)

    def _is_data(self, name: str) -> bool:
        if name not in self._workspace or is_hidden(name):
            return False
        obj = self._workspace[name]
        is_ours = is_peterlites(obj) and callable(obj)
        return not (isinstance(obj, ModuleType) or is_ours or is_random_function(obj))

    def _shapes_used(self, reply: Reply, first_step: bool) -> list[str]:
        """Name the variables that the model may answer about from their size and columns alone."""
        if reply.tool_calls:
            return []
        has_nothing_else = first_step and not self._attached
        names = reversed(list(self._workspace)) if has_nothing_else else words(reply.text)
        public = (name for name in dict.fromkeys(names) if not name.startswith("_"))
        sized = [n for n in filter(self._is_uncounted, public) if _shape(self._workspace[n])]
        return sorted(sized[:_MOST_SHAPES])


def variables_read(codes: list[str], workspace: dict[str, Any]) -> list[str]:
    """List the names that code reads. To DuckDB and polars, a table in SQL can be a variable."""
    names = names_read(codes)
    for code in (code for code in codes if _RUNS_SQL.search(code)):
        names += (n for n in frames_in_sql(code, workspace) if n not in parsed(code).bound)
    return names


def frames_in_sql(text: str, workspace: dict[str, Any]) -> list[str]:
    """List the variables with a frame that SQL in this text names as a table."""
    return [name for name in _TABLE.findall(text) if is_frame(workspace.get(name))]


def module_values(code: str, workspace: dict[str, Any], *, with_imports: bool) -> list[str]:
    """List the data and functions in the user's modules that code uses, such as `config.TAX`.

    `with_imports` adds what it imports by name, which may not be loaded until it has run.
    """
    found: list[str] = []
    for dotted in _dotted_names(code, workspace, with_imports=with_imports):
        path, *names = dotted.split(".")
        owner: Any = _module(path, workspace)
        if owner and not is_library(owner.__name__):
            for attribute in names:
                held = _held_by(owner)
                found += (f"{path}.{name}" for name in _with_constants(attribute, held))
                owner, path = held.get(attribute), f"{path}.{attribute}"
    return list(dict.fromkeys(found))


def _held_by(owner: object) -> dict[str, Any]:
    """Return the attributes of a module, a class, or an object such as a module's settings."""
    if isinstance(owner, ModuleType | SimpleNamespace):
        return vars(owner)
    if isinstance(owner, type):
        return dict(vars(owner))
    is_users = not (callable(owner) or is_library(module_of(type(owner))))
    return {**vars(type(owner)), **attributes(owner)} if is_users else {}


def _with_constants(attribute: str, held: dict[str, Any]) -> list[str]:
    """List an attribute of a module, and if it is a function, the constants that it uses."""
    used = {name: held[name] for name in reached([attribute], held) if name in held}
    functions = [one for one in used.values() if isinstance(one, FunctionType)]
    varying = {name for one in functions for name in globals_of(one.__code__, assigned=True)}
    containers = (name for name in used if isinstance(used[name], _CONTAINERS))
    varying.update(name for name in containers if any(_may_fill(one, name) for one in functions))
    varying.discard(attribute)
    return [name for name in used if name not in varying and _is_portable(name, used[name])]


def _may_fill(function: FunctionType, name: str) -> bool:
    """Tell whether a function may add to the container of this name, as to a cache."""
    source = source_of(function)
    if source is None:
        return True
    is_stored_into = name in parsed(source).written_into
    return is_stored_into or bool(re.search(rf"\b{name}{_ADDS}", source))


def _dotted_names(code: str, workspace: dict[str, Any], *, with_imports: bool) -> Iterator[str]:
    """Yield the attributes that code may read: itself, by an import, or through its functions."""
    yield from (name for name in _DOTTED.findall(code) if name.partition(".")[0] in workspace)
    if with_imports:
        for module, names in _IMPORTED.findall(code):
            yield from (f"{module}.{name}" for name in words(names))
    for function in map(workspace.get, reached(words(code), workspace)):
        if not isinstance(function, FunctionType):
            continue
        if function.__globals__ is workspace:
            owners = filter(workspace.__contains__, globals_of(function.__code__))
            yield from (f"{one}.{name}" for one in owners for name in function.__code__.co_names)
        elif function.__module__ != "__main__":
            yield f"{function.__module__}.{function.__name__}"


def _module(name: str, workspace: Mapping[str, Any]) -> ModuleType | None:
    """Return the module in this variable, or without such a variable, the one of this name."""
    found = workspace.get(name, sys.modules.get(name))
    return found if isinstance(found, ModuleType) else None


def _is_portable(name: str, value: Any) -> bool:
    """Tell whether every run has this value alike, unlike a path, a secret or the time."""
    if isinstance(value, FunctionType):
        defaults = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        return not is_library(value.__module__) and _is_portable("", defaults)
    if isinstance(value, float) and not _is_typed(float(value)):
        return False
    parts = islice(reachable([(name, value)], _named_parts), _MOST_PARTS)
    return not is_hidden(name) and all(_is_plain(str(key), part) for key, part in parts)


def _is_typed(number: float) -> bool:
    """Tell whether a number is as someone would type it, with few digits or as a ratio."""
    if len(repr(number)) <= 12:
        return True
    from fractions import Fraction

    nearest = Fraction(number).limit_denominator(10_000)
    return abs(number) < 100 and math.isclose(nearest, number, rel_tol=1e-15)


def _named_parts(pair: tuple[Any, Any]) -> list[tuple[Any, Any]]:
    name, value = pair
    if isinstance(value, dict):
        return list(islice(value.items(), _MOST_ITEMS))
    items = value if isinstance(value, _CONTAINERS) else ()
    return [(name, item) for item in islice(items, _MOST_ITEMS)]


def _is_plain(name: str, value: Any) -> bool:
    if isinstance(value, str):
        text = value[:_MOST_CHARACTERS]
        is_local = os.path.isabs(text) or "://" in text
        return not (is_local or is_secret(name, text) or redact(text) != text)
    if isinstance(value, float):
        return abs(value - time.time()) > _YEAR  # or it is likely a timestamp
    is_simple = isinstance(value, numbers.Number | None) or type(value) is datetime.date
    return is_simple or isinstance(value, _CONTAINERS) or is_frame(value)


def value_of(name: str, workspace: Mapping[str, Any]) -> Any:
    """Return what a variable or one of the `module_values` holds, or UNSET."""
    if name in workspace or "." not in name:
        return workspace.get(name, UNSET)
    path, _, attribute = name.rpartition(".")
    owner = value_of(path, workspace) if "." in path else _module(path, workspace)
    return _held_by(owner).get(attribute, UNSET)


def description(obj: object, specs: Sequence[extensions.Spec]) -> str | None:
    """Return what a describer of the user's own tells the model about an attached object."""
    from .describe import custom_description

    # If it fails, the model is told only that.
    with contextlib.suppress(Exception), extensions.using(specs):
        return custom_description(obj)
    return None


def _shape(obj: Any) -> object:
    """Return the size and columns of a container, an array or a table; otherwise None."""
    if type(obj) in (list, tuple, dict, set):
        return [len(obj)]
    with contextlib.suppress(Exception):
        if isinstance(obj, Sized) and (kind := structure(obj)) != type(obj).__name__:
            return [kind, getattr(obj, "shape", None)]
    return None
