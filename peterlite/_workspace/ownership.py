"""Tell the agent's own variables from the user's.

A variable is the agent's from the step that creates it until the user rebinds, changes or attaches
it. The record stays with the workspace, so it holds across sessions, and keeps no object alive.
`privacy.is_made` asks something else: whether agent code ever gave a variable its value.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable, Mapping
from itertools import islice
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from . import tables
from .introspection import HIDDEN_NAME, attributes, is_array, reachable
from .undo.checkpointer import OPAQUE, SCALARS, UNSET

if TYPE_CHECKING:
    from .undo.watch import Watch

_SEARCHED = 1000  # objects in a result


class OwnVariable(NamedTuple):
    """Identifies one of the agent's variables, and lists those that it may share data with."""

    address: int
    digest: str | None = None  # as its turn left it; None while that turn runs
    sources: frozenset[str] = frozenset()  # variables that it may share parts with
    may_alias: bool = False  # it was made from something whose changes cannot be seen
    is_handed_back: bool = False  # so the object is the user's, though the name is not


def _table(workspace: dict[str, Any]) -> dict[str, OwnVariable]:
    return getattr(workspace.get(HIDDEN_NAME), "own", {})


def own_variables(workspace: dict[str, Any], changing: Collection[str]) -> dict[str, OwnVariable]:
    """Return the agent's variables. The content of those that are `changing` is checked too."""
    found = {}
    for name, entry in _table(workspace).copy().items():
        obj = workspace.get(name, UNSET)
        is_checked = name in changing and entry.digest is not None
        if id(obj) == entry.address and not (is_checked and _digest(obj) != entry.digest):
            found[name] = entry
    return found


def note_step(watch: Watch, own: Mapping[str, OwnVariable]) -> None:
    """Update the record after a step, which began with these `own` variables."""
    workspace, table = watch.workspace, _table(watch.workspace)
    created = [name for name, (old, _) in watch.bindings.items() if old is UNSET]
    read = [own[name] for name in watch.saved_names if name in own]
    sources = frozenset(watch.saved_names).union(*(entry.sources for entry in read))
    may_alias = watch.has_unsaved or any(entry.may_alias for entry in read)
    table.clear()
    for name in (*own, *created):
        if name in watch.unattributed or name not in workspace:
            continue
        obj = workspace[name]
        entry = own.get(name) or OwnVariable(0)
        if name in watch.bindings:
            entry = OwnVariable(0)
        if (name in watch.bindings or name in watch.mutated) and type(obj) not in SCALARS:
            is_table = is_array(obj) or tables.library(obj)
            entry = entry._replace(
                digest=None,
                sources=entry.sources | sources,
                may_alias=entry.may_alias or (may_alias and not is_table),
            )
        table[name] = entry._replace(address=id(obj))


def record_digests(workspace: dict[str, Any], value: object, restored: Iterable[str] = ()) -> None:
    """Note how the agent leaves its variables, at the end of a turn or after an undo."""
    table, again = _table(workspace), set(restored)
    given = {id(obj) for obj in islice(reachable([value], _items), _SEARCHED)}
    for name, entry in list(table.items()):
        obj = workspace.get(name, UNSET)
        if name in again or (entry.digest is None and id(obj) == entry.address):
            entry = entry._replace(address=id(obj), digest=_digest(obj))
        table[name] = entry._replace(is_handed_back=entry.is_handed_back or id(obj) in given)


def give_to_user(workspace: dict[str, Any], names: Iterable[str]) -> None:
    """Make these variables the user's."""
    for name in names:
        _table(workspace).pop(name, None)


def _items(obj: Any) -> Iterable[Any]:
    if isinstance(obj, dict):
        return islice(obj.values(), _SEARCHED)
    if isinstance(obj, list | tuple):
        return islice(obj, _SEARCHED)
    return attributes(obj).values() if dataclasses.is_dataclass(obj) else ()


def _digest(obj: object) -> str:
    """Hash data. What undo cannot save, such as a figure, is known by address and type alone."""
    if type(obj) in SCALARS:
        return str(hash(obj))
    from .fingerprint import try_fingerprint
    from .undo.kinds import Kinds

    is_code = isinstance(obj, ModuleType | FunctionType | type)
    if is_code or Kinds({}).of(obj) in (None, OPAQUE):
        return type(obj).__name__
    return try_fingerprint(obj)[0]
