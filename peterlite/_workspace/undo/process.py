"""Record and restore the process: its folder, environment, path, loggers and random state."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any

from ..._system import audit, places
from .report import CHANGED_SINCE, CONFLICT, NOT_RESTORED, REMOVED, RESTORED, UNCHANGED, Item, Move

_FOLDER, _RANDOM, _NUMPY = "working directory", "random state", "numpy.random state"
_PATH, _UMASK, _LOGGER = "sys.path", "umask", "logger "
_DISABLED_LEVEL = "logging.disable"
_MODULES = "modules"  # the names of those that are loaded, which is no part of a report


def read_process() -> dict[str, Any]:
    """Return each part of the process by its name in reports, and the environment under "$"."""
    state: dict[str, Any] = {"$": places.environment_variables(), _PATH: list(sys.path)}
    state |= {_UMASK: _umask(), _MODULES: list(sys.modules), **_loggers()}
    try:
        state[_FOLDER] = os.getcwd()
    except OSError:
        state[_FOLDER] = None
    return state | random_states()


def random_states() -> dict[str, Any]:
    """Return the state of each shared random generator that is loaded."""
    state = {}
    if hasattr(random := sys.modules.get("random"), "getstate"):
        state[_RANDOM] = random.getstate()  # type: ignore[union-attr]
    numpy: Any = sys.modules.get("numpy.random")
    generator = numpy.get_bit_generator() if hasattr(numpy, "get_bit_generator") else None
    if type(generator).__name__ == "MT19937":
        name, key, *rest = numpy.get_state()
        state[_NUMPY] = (name, key.tobytes(), *rest)
    return state


def _umask() -> int:
    """Return the umask. Setting it for an instant is quicker, but other threads could notice."""
    if threading.active_count() > 1:
        with (
            audit.unobserved(),
            contextlib.suppress(OSError, IndexError),
            open("/proc/self/status", "rb") as status,
        ):
            return int(status.read().split(b"Umask:")[1].split()[0], 8)
    mask = os.umask(0o077)
    os.umask(mask)
    return mask


def _loggers() -> dict[str, Any]:
    """Return the setup of each logger that is not as `logging` makes it, by its name in reports."""
    logging: Any = sys.modules.get("logging")
    if not hasattr(logging, "NullHandler"):  # it is not loaded, or only in part
        return {}
    found = {}
    for logger in (logging.root, *logging.root.manager.loggerDict.values()):
        if isinstance(logger, logging.Logger):
            handlers = tuple((one, one.level, one.formatter) for one in logger.handlers)
            setup = logger.level, handlers, tuple(logger.filters), logger.propagate, logger.disabled
            if setup != _initial_setup(logger):
                found[_LOGGER + logger.name] = setup
    if logging.root.manager.disable:
        found[_DISABLED_LEVEL] = logging.root.manager.disable
    return found


def _initial_setup(logger: Any) -> tuple[Any, ...]:
    logging = sys.modules["logging"]
    return logging.WARNING if logger is logging.root else logging.NOTSET, (), (), True, False


def _set_up_logger(name: str, setup: tuple[Any, ...] | None) -> None:
    logger = sys.modules["logging"].getLogger(name)
    level, handlers, filters, logger.propagate, logger.disabled = setup or _initial_setup(logger)
    logger.setLevel(level)
    logger.filters = list(filters)
    logger.handlers = [handler for handler, _, _ in handlers]
    for handler, handler_level, formatter in handlers:
        handler.setLevel(handler_level)
        handler.setFormatter(formatter)


def _is_set_by_import(name: str, packages: set[str], code: str) -> bool:
    """Tell whether a part is the logger of a package that has just loaded, unnamed by the code."""
    logger = name.removeprefix(_LOGGER)
    is_named = f"'{logger}'" in code or f'"{logger}"' in code
    return name.startswith(_LOGGER) and logger.partition(".")[0] in packages and not is_named


def _flat(state: dict[str, Any]) -> dict[str, Any]:
    variables = {f"${name}": text for name, text in state["$"].items()}
    parts = {name: part for name, part in state.items() if name not in ("$", _MODULES)}
    return parts | variables


def _write_process_part(name: str, value: Any) -> None:
    if name == _FOLDER:
        os.chdir(value)
    elif name == _PATH:
        sys.path[:] = value
    elif name == _UMASK:
        os.umask(value)
    elif name == _DISABLED_LEVEL:
        sys.modules["logging"].disable(value or 0)
    elif name.startswith(_LOGGER):
        _set_up_logger(name.removeprefix(_LOGGER), value)
    elif name == _RANDOM:
        sys.modules["random"].setstate(value)
    elif name == _NUMPY:
        key = sys.modules["numpy"].frombuffer(value[1], "uint32")
        sys.modules["numpy.random"].set_state((value[0], key, *value[2:]))
    elif value is None:
        os.environ.pop(name[1:], None)
    else:
        os.environ[name[1:]] = value


class ProcessChanges:
    """Holds one turn's changes to the process, and puts them back."""

    def __init__(self) -> None:
        self._entries: dict[str, list[Any]] = {}  # name: before, after
        self._steps: dict[str, int] = {}
        self._undone: set[str] = set()

    def add(self, before: dict[str, Any], step: int, code: str) -> None:
        """Record how the process differs from `before`, which was read ahead of the step."""
        if (after := read_process()) == before:
            return
        old, new = _flat(before), _flat(after)
        imported = {name.partition(".")[0] for name in {*after[_MODULES]} - {*before[_MODULES]}}
        for name in {**old, **new}:
            # A generator that this step first imported had no state before.
            is_generator = name in (_RANDOM, _NUMPY)
            if name not in old and (is_generator or _is_set_by_import(name, imported, code)):
                continue
            if old.get(name) != new.get(name):
                entry = self._entries.setdefault(name, [None, None])
                if step <= self._steps.setdefault(name, step):  # it may enclose an earlier one
                    entry[0], self._steps[name] = old.get(name), step
                entry[1] = new.get(name)

    def changed(self) -> list[str]:
        """List the parts that changed, for the receipt. Drawing random numbers is left out."""
        names = (name for name, (old, new) in self._entries.items() if old != new)
        return [name for name in names if name not in (_RANDOM, _NUMPY)]

    def forget_draws(self) -> None:
        """Leave the random generators out of the turn, so that undo does not rewind them."""
        for name in (_RANDOM, _NUMPY):
            self._entries.pop(name, None)

    def repeat(self) -> None:
        """Set each part as the step left it."""
        for name, (_, after) in self._entries.items():
            _write_process_part(name, after)

    def restore(self, move: Move) -> Iterator[Item]:
        """Undo or redo each part, and yield its outcome."""
        present = _flat(read_process()) if self._entries else {}
        for name, entry in self._entries.items():
            if entry[0] != entry[1] and (name in self._undone) == move.forward:
                now = move.assumed.get(("state", name), present.get(name))
                yield Item(name, "state", *self._put_back(name, now, move))

    def _put_back(self, name: str, now: Any, move: Move) -> tuple[str, str]:
        entry = self._entries[name]
        target = entry[move.forward]
        if not move.force and (move.holds(name, "state") or now not in entry):
            return CONFLICT, CHANGED_SINCE
        if move.preview:
            move.assumed["state", name] = target
        else:
            try:
                _write_process_part(name, target)
            except (OSError, TypeError) as error:
                return NOT_RESTORED, str(error)
            self._undone ^= {name}
            if now != target:
                entry[not move.forward] = now
        if now == target:
            return UNCHANGED, ""
        return REMOVED if target is None and name.startswith("$") else RESTORED, ""
