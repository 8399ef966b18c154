"""Keep track of the open cassettes, and find the one beside the running script or notebook."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from .._core.concurrency import process_lock
from .._core.errors import ConfigError, ReplayError, unknown
from .._core.messages import Event, Reply
from .._system import places

if TYPE_CHECKING:
    from .cassette import Cassette

consents: dict[str, str] = {}  # documents that may be written: the real path, and the path as given
notebook: str | None = None  # the one that this kernel runs, once that is known


@functools.lru_cache(maxsize=8)  # every request asks
def cassette_beside(path: str) -> str:
    """Return where the cassette of a script or notebook is kept."""
    folder, name = os.path.split(path)
    return os.path.join(folder, "cassettes", f"{os.path.splitext(name)[0]}.jsonl")


def script_cassette() -> tuple[str | None, bool]:
    """Find the cassette for requests that have no other, and say whether it may be written.

    An open document's may be. One that merely lies beside the script may not.
    """
    if consents:
        return cassette_beside(next(reversed(consents.values()))), True
    script = notebook or getattr(sys.modules.get("__main__"), "__file__", None)
    path = cassette_beside(os.path.abspath(script)) if script else ""
    return (path if os.access(path, os.F_OK) and os.path.isfile(path) else None), False


Live = Callable[[], Iterator[Event | Reply]]
MODES = ("auto", "replay", "record", "off")

_own: ContextVar[tuple[Cassette, ...]] = ContextVar("cassettes", default=())
_lock = process_lock()
_open: dict[Cassette, tuple[Cassette, ...]] = {}  # each with those it was opened inside
for_process: dict[tuple[str, str | None], Cassette] = {}  # by path and mode; open until exit
_watchers: list[list[Cassette]] = []
before_closing: list[Callable[[], None]] = []  # run at exit, while the cassette is still open


def open_paths() -> list[str]:
    """Return the paths of the open cassettes, and the one that the environment names."""
    named = places.environment_variables().get("PETERLITE_CASSETTE")
    return [*(str(cassette.path) for cassette in list(_open)), *([named] if named else [])]


def mode_from_environment() -> str | None:
    """Return the checked value of PETERLITE_REPLAY, or None."""
    mode = places.environment_variables().get("PETERLITE_REPLAY", "").strip()
    if mode and mode not in MODES:
        raise ConfigError(unknown("PETERLITE_REPLAY value", mode, MODES))
    return mode or None


def enter(cassette: Cassette) -> None:
    """Make this the innermost cassette of the current context."""
    with _lock:
        _open[cassette] = tuple(outer for outer in _own.get() if outer in _open)
        _own.set((*_open[cassette], cassette))
        for seen in _watchers:
            seen.append(cassette)


def leave(cassette: Cassette) -> None:
    """Take back `enter`."""
    # A fixture or a notebook can leave a block in another context than it entered it.
    with _lock:
        del _open[cassette]
        _own.set(tuple(outer for outer in _own.get() if outer in _open))


@contextmanager
def collect_opened() -> Iterator[list[Cassette]]:
    """Yield a list that collects the cassettes which are opened meanwhile."""
    _watchers.append([])
    try:
        yield _watchers[-1]
    finally:
        _watchers.pop()


def innermost() -> Cassette | None:
    """Return the cassette of the `with` block that covers this thread, if there is one."""
    with _lock:
        for cassette in reversed(_own.get()):
            if cassette in _open:
                return cassette
        if not _open:
            return None
        newest = next(reversed(_open))
        if _open.keys() <= {newest, *_open[newest]}:  # the others only enclose it
            return newest
        raise ReplayError(
            "This thread has no cassette of its own, and several are open: "
            f"{', '.join(str(cassette.path) for cassette in _open)}. Open one in this thread, or "
            "start the thread with target=contextvars.copy_context().run, args=(function,)."
        )
