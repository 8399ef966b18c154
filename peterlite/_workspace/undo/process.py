"""What a turn did to the working directory, the environment and the shared random generators."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from typing import Any

from .report import CHANGED_SINCE, CONFLICT, NOT_RESTORED, REMOVED, RESTORED, UNCHANGED, Item

_FOLDER, _RANDOM, _NUMPY = "working directory", "random state", "numpy.random state"


def read() -> dict[str, Any]:
    """Each part by its name in reports; the environment as a whole, under "$"."""
    # Decoding every variable would take longer than all the rest of a step.
    state: dict[str, Any] = {"$": dict(getattr(os.environ, "_data", os.environ))}
    try:
        state[_FOLDER] = os.getcwd()
    except OSError:
        state[_FOLDER] = None
    if hasattr(random := sys.modules.get("random"), "getstate"):
        state[_RANDOM] = random.getstate()  # type: ignore[union-attr]
    numpy: Any = sys.modules.get("numpy.random")
    generator = getattr(numpy, "get_bit_generator", object)()
    if type(generator).__name__ == "MT19937":
        name, key, *rest = numpy.get_state()
        state[_NUMPY] = (name, key.tobytes(), *rest)
    return state


def _flat(state: dict[str, Any]) -> dict[str, Any]:
    variables = {f"${os.fsdecode(name)}": os.fsdecode(text) for name, text in state["$"].items()}
    return {**{name: part for name, part in state.items() if name != "$"}, **variables}


def _write(name: str, value: Any) -> None:
    if name == _FOLDER:
        os.chdir(value)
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
    def __init__(self) -> None:
        self.entries: dict[str, list[Any]] = {}  # name: before, after

    def add(self, before: dict[str, Any]) -> None:
        if (after := read()) == before:
            return
        old, new = _flat(before), _flat(after)
        for name in {**old, **new}:
            # A generator that this step first imported had no state before.
            if old.get(name) != new.get(name) and (name in old or name[0] == "$"):
                entry = self.entries.setdefault(name, [old.get(name), None])
                entry[1] = new.get(name)
                if entry[0] == entry[1]:
                    del self.entries[name]

    def restore(
        self, *, forward: bool, force: bool, assumed: dict[Any, Any] | None
    ) -> Iterator[Item]:
        present = _flat(read()) if self.entries else {}
        for name, entry in self.entries.items():
            target, now = entry[forward], (assumed or {}).get(("state", name), present.get(name))
            if now == target:
                yield Item(name, "state", UNCHANGED)
                continue
            if now != entry[not forward] and not force:
                yield Item(name, "state", CONFLICT, CHANGED_SINCE)
                continue
            try:
                if assumed is None:
                    _write(name, target)
                    entry[not forward] = now
                else:
                    assumed["state", name] = target
                yield Item(name, "state", REMOVED if target is None else RESTORED)
            except (OSError, TypeError) as error:
                yield Item(name, "state", NOT_RESTORED, str(error))
