"""Read the frame that called peterlite: its workspace, and its names for the attached objects."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping, Sequence
from itertools import count
from types import FrameType
from typing import Any

# IPython keeps every result under names like these.
_NOT_A_NAME = re.compile(r"_+\d*|_i+\d*|__\w+__|.*\W.*")
_OF_A_FUNCTION = 1  # inspect.CO_OPTIMIZED


def default_workspace(caller: FrameType) -> dict[str, Any] | None:
    """Return the caller's globals if it is at top level, and None inside a function."""
    return caller.f_globals if locals_of(caller) is caller.f_globals else None


def locals_of(caller: FrameType) -> Mapping[str, Any]:
    """Return a frame's locals. Before Python 3.13, clear the copy that would outlive a `del`."""
    found, code = caller.f_locals, caller.f_code
    is_copy = code.co_flags & _OF_A_FUNCTION and type(found) is dict and type(caller) is FrameType
    if not is_copy or sys.getrefcount(found) > 3:  # the function itself holds its `locals()`
        return found
    names = (*code.co_varnames, *code.co_cellvars, *code.co_freevars)
    return {name: found.pop(name) for name in names if name in found}


def name_objects(
    objects: Sequence[object], caller: FrameType, workspace: Mapping[str, Any], *, private: bool
) -> dict[str, Any]:
    """Choose a name for each object. Only in a `private` workspace may it replace a binding."""
    named: dict[str, Any] = {}
    wanted = [
        (obj, _callers_names(obj, objects[:place], objects, caller))
        for place, obj in enumerate(objects)
    ]
    reserved = {names[0] for _, names in wanted if names}
    for obj, names in wanted:
        held = _aliases(obj, workspace)
        if held and not (private and names):
            name = next((name for name in names if name in held), held[0])
        elif names and (private or names[0] not in workspace):
            name = names[0]
        else:
            name = _unused(names[0] if names else "item", {*workspace, *named, *reserved})
        named[name] = obj
    return named


def _callers_names(
    obj: object, earlier: Sequence[object], objects: Sequence[object], caller: FrameType
) -> list[str]:
    """List the caller's names for `obj`, the one written in the call first."""
    local = locals_of(caller)
    names = _aliases(obj, local) + [n for n in _aliases(obj, caller.f_globals) if n not in local]
    if len(names) < 2:
        return names
    # The same object can be passed twice, under two names.
    written = _loaded(names, caller)[-sum(other is obj for other in objects) :]
    return written[sum(other is obj for other in earlier) :] + names


def _aliases(obj: object, scope: Mapping[str, Any]) -> list[str]:
    found = [name for name, value in list(scope.items()) if value is obj]
    return [name for name in found if isinstance(name, str) and not _NOT_A_NAME.fullmatch(name)]


def _loaded(aliases: list[str], caller: FrameType) -> list[str]:
    """List each use of these names up to the call, in order, from the caller's bytecode."""
    import dis

    loaded: list[str] = []
    for instruction in dis.get_instructions(caller.f_code):
        if instruction.offset >= caller.f_lasti:
            break
        if "LOAD_" in instruction.opname and not re.search("ATTR|METHOD|CONST", instruction.opname):
            names = instruction.argval
            loaded += [n for n in (names if isinstance(names, tuple) else [names]) if n in aliases]
    return loaded


def _unused(stem: str, taken: set[str]) -> str:
    candidates = (stem if number == 1 else f"{stem}{number}" for number in count(1))
    return next(name for name in candidates if name not in taken)
