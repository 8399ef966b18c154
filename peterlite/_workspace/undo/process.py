"""What a turn did to the working directory, environment, `sys.path` and random generators."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from typing import Any

from ..._system import environment
from .report import CHANGED_SINCE, CONFLICT, NOT_RESTORED, REMOVED, RESTORED, UNCHANGED, Item, Move

_FOLDER, _RANDOM, _NUMPY = "working directory", "random state", "numpy.random state"
_PATH = "sys.path"


def read() -> dict[str, Any]:
    """Each part by its name in reports; the environment as a whole, under "$"."""
    state: dict[str, Any] = {"$": environment.variables(), _PATH: list(sys.path)}
    try:
        state[_FOLDER] = os.getcwd()
    except OSError:
        state[_FOLDER] = None
    if hasattr(random := sys.modules.get("random"), "getstate"):
        state[_RANDOM] = random.getstate()  # type: ignore[union-attr]
    numpy: Any = sys.modules.get("numpy.random")
    generator = numpy.get_bit_generator() if hasattr(numpy, "get_bit_generator") else None
    if type(generator).__name__ == "MT19937":
        name, key, *rest = numpy.get_state()
        state[_NUMPY] = (name, key.tobytes(), *rest)
    return state


def _flat(state: dict[str, Any]) -> dict[str, Any]:
    variables = {f"${name}": text for name, text in state["$"].items()}
    return {**{name: part for name, part in state.items() if name != "$"}, **variables}


def _write(name: str, value: Any) -> None:
    if name == _FOLDER:
        os.chdir(value)
    elif name == _PATH:
        sys.path[:] = value
    elif name == _RANDOM:
        sys.modules["random"].setstate(value)
    elif name == _NUMPY:
        key = sys.modules["numpy"].frombuffer(value[1], "uint32")
        sys.modules["numpy.random"].set_state((value[0], key, *value[2:]))
    elif value is None:
        os.environ.pop(name[1:], None)
    else:
        os.environ[name[1:]] = value


class Process:
    """Holds one turn's changes to the process, and puts them back."""

    def __init__(self) -> None:
        self._entries: dict[str, list[Any]] = {}  # name: before, after
        self._steps: dict[str, int] = {}
        self._undone: set[str] = set()

    def add(self, before: dict[str, Any], step: int) -> None:
        if (after := read()) == before:
            return
        old, new = _flat(before), _flat(after)
        for name in {**old, **new}:
            # A generator that this step first imported had no state before.
            if old.get(name) != new.get(name) and (name in old or name[0] == "$"):
                entry = self._entries.setdefault(name, [None, None])
                if step <= self._steps.setdefault(name, step):  # it may enclose an earlier one
                    entry[0], self._steps[name] = old.get(name), step
                entry[1] = new.get(name)

    def changed(self) -> list[str]:
        """For the receipt. That numbers were drawn is not worth a line."""
        names = (name for name, (old, new) in self._entries.items() if old != new)
        return [name for name in names if name not in (_RANDOM, _NUMPY)]

    def forget_draws(self) -> None:
        for name in (_RANDOM, _NUMPY):
            self._entries.pop(name, None)

    def restore(self, move: Move) -> Iterator[Item]:
        present = _flat(read()) if self._entries else {}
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
                _write(name, target)
            except (OSError, TypeError) as error:
                return NOT_RESTORED, str(error)
            self._undone ^= {name}
            if now != target:
                entry[not move.forward] = now
        return UNCHANGED if now == target else REMOVED if target is None else RESTORED, ""
