"""Keep runs that share a workspace at the same time from using each other's variables.

Models choose the same names, so one run's `total` could otherwise become the result of another.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .._analysis.names import Names, tree_of
from .._core.concurrency import process_lock
from . import ownership
from .introspection import HIDDEN_NAME
from .undo.reach import imported_names, words

_LONGEST_WAIT = 5.0  # seconds since the other step began; it could be waiting for this one
_TICK = 0.005

_lock = process_lock()
_in_use: dict[tuple[int, str], float] = {}  # by workspace and name, when the step began


@contextlib.contextmanager
def own_names(
    workspace: dict[str, Any], code: str, own: Mapping[str, Any], check: Callable[[], None]
) -> Iterator[list[str]]:
    """Run a step with its run's `own` variables, once no other step uses the same names.

    It yields the names for which it gave up waiting. `check` raises if the run is cancelled.
    """
    mentioned = own.keys() & words(code)
    bound = Names(tree_of(code)).bound - imported_names(code)
    keys = {(id(workspace), name) for name in bound | mentioned}
    began, contested = _wait_for(keys, check)
    try:
        for name in mentioned:
            now = workspace.get(name)
            if now is not own[name] and _assigned(workspace).get(name) == id(now):
                ownership.rebind_own(workspace, name, own[name])
        before = {name: id(workspace.get(name)) for name in bound}
        yield contested
        for name in bound | mentioned:
            if name in own or id(workspace.get(name)) != before[name]:
                _assigned(workspace)[name] = id(workspace.get(name))
    finally:
        with _lock:
            for key in keys:
                if _in_use.get(key) == began:
                    del _in_use[key]


def _wait_for(keys: set[tuple[int, str]], check: Callable[[], None]) -> tuple[float, list[str]]:
    """Mark names as in use. Return the time, and those that a long step still uses."""
    while True:
        with _lock:
            now, taken = time.monotonic(), keys & _in_use.keys()
            if all(now - _in_use[key] > _LONGEST_WAIT for key in taken):
                _in_use.update(dict.fromkeys(keys - taken, now))
                return now, sorted(name for _, name in taken)
        check()
        time.sleep(_TICK)


def _assigned(workspace: dict[str, Any]) -> dict[str, int]:
    """Return the id of what a run last assigned to each name, to tell it from what the user did."""
    return getattr(workspace.get(HIDDEN_NAME), "assigned", {})
