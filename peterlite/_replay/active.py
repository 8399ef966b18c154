"""Which cassette, if any, covers the request being made."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from .._core.errors import ConfigError, NotRecordedError, ReplayError, unknown
from .._core.events import Event
from .._core.locks import process_lock
from .._core.messages import Reply
from .._core.model import Model
from .._core.replay import ReplayContext
from .._system import audit, environment
from .beside import script_cassette

if TYPE_CHECKING:
    from .cassette import Cassette

Live = Callable[[], Iterator[Event | Reply]]
MODES = ("auto", "replay", "record", "off")

_own: ContextVar[tuple[Cassette, ...]] = ContextVar("cassettes", default=())
_lock = process_lock()
_open: dict[Cassette, tuple[Cassette, ...]] = {}  # each with those it was opened inside
_for_process: dict[tuple[str, str | None], Cassette] = {}
_watchers: list[list[Cassette]] = []
before_closing: list[Callable[[], None]] = []  # run at exit, while the cassette is still open


def intercept(model: Model, trail: ReplayContext, live: Live) -> Iterator[Event | Reply]:
    if audit.is_watching():  # agent code is asking; our connection and cassette are not its doing
        with audit.watching(None):
            return iter(list(intercept(model, trail, live)))
    cassette = current() or trail.store
    if cassette is not None and cassette.replay != "off":
        return cassette.exchange(trail, live)
    trail.bookmark = None
    if mode_from_environment() == "replay" and not getattr(model, "offline", False):
        raise NotRecordedError(
            "PETERLITE_REPLAY=replay forbids asking a model, and no cassette is open. Put the call "
            "inside `with cassette(path):` or set PETERLITE_CASSETTE, and record it once."
        )
    return live()


def fallback(path: Callable[[], str | None]) -> Cassette | None:
    """A private store of answers, if no cassette is open and the environment says nothing else."""
    if current() or mode_from_environment() not in (None, "auto") or not (named := path()):
        return None
    if not os.access(os.path.dirname(os.path.dirname(named)), os.W_OK):
        return None
    from .cassette import cassette

    store = cassette(named)
    store.open()  # it only ever appends, so there is nothing to close
    return store


def stored_answer(ask: dict[str, Any], model: str | None, store: Cassette | None) -> Reply | None:
    """For a request that stands alone, whose answer serves as often as it is wanted."""
    cassette = store or current()
    return cassette.reuse(ask, model) if cassette and cassette.replay != "off" else None


def open_paths() -> list[str]:
    named = environment.variables().get("PETERLITE_CASSETTE")
    return [*(str(cassette.path) for cassette in list(_open)), *([named] if named else [])]


def mode_from_environment() -> str | None:
    mode = environment.variables().get("PETERLITE_REPLAY", "").strip()
    if mode and mode not in MODES:
        raise ConfigError(unknown("PETERLITE_REPLAY value", mode, MODES))
    return mode or None


def enter(cassette: Cassette) -> None:
    with _lock:
        _open[cassette] = tuple(outer for outer in _own.get() if outer in _open)
        _own.set((*_open[cassette], cassette))
        for seen in _watchers:
            seen.append(cassette)


def leave(cassette: Cassette) -> None:
    # A fixture or a notebook can leave a block in another context than it entered it.
    with _lock:
        del _open[cassette]
        _own.set(tuple(outer for outer in _own.get() if outer in _open))


@contextmanager
def watching() -> Iterator[list[Cassette]]:
    """The cassettes that are opened meanwhile."""
    _watchers.append([])
    try:
        yield _watchers[-1]
    finally:
        _watchers.pop()


def current() -> Cassette | None:
    """Return the cassette that covers this thread's requests."""
    with _lock:
        for cassette in reversed(_own.get()):
            if cassette in _open:
                return cassette
        if not _open:
            return _from_environment()
        newest = next(reversed(_open))
        if _open.keys() <= {newest, *_open[newest]}:  # the others only enclose it
            return newest
        raise ReplayError(
            "This thread has no cassette of its own, and several are open: "
            f"{', '.join(str(cassette.path) for cassette in _open)}. Open one in this thread, or "
            "start the thread with target=contextvars.copy_context().run, args=(function,)."
        )


def _wait_for_jobs() -> None:
    for finish in before_closing:
        finish()


def _from_environment() -> Cassette | None:
    path, may_write = environment.variables().get("PETERLITE_CASSETTE"), True
    if not path:
        path, may_write = script_cassette()
    if not path:
        return None
    mode = mode_from_environment()
    key = (path, mode)
    if key not in _for_process:
        import atexit
        import sys

        from .cassette import cassette

        opened = cassette(path)
        opened.open()
        _for_process[key] = opened
        workers = sys.modules.get("multiprocessing.process")
        if workers and workers.parent_process():
            opened.recorder.owner = None  # a pool kills its workers, so this one never finishes
        # Python sets last_value when the program dies of an exception.
        atexit.register(lambda: opened.close(failed=hasattr(sys, "last_value")))
        atexit.register(_wait_for_jobs)  # the last one registered runs first
    # A cassette that was only found may be made from samples, and this run's data may be real.
    _for_process[key].read_only = not (may_write or mode)
    return _for_process[key]
