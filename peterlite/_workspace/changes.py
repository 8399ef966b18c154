"""Which names a piece of code created, rebound, changed in place or deleted."""

from __future__ import annotations

from typing import Any

from .._analysis.names import Names
from .reach import reached

_IMMUTABLE = frozenset({int, float, complex, bool, str, bytes, range, type(None)})
_ABSENT = object()


def is_hidden(name: object) -> bool:
    return not isinstance(name, str) or (name.startswith("__") and name.endswith("__"))


class Before:
    """The workspace just before code runs: every binding, and a glance at what the code names."""

    def __init__(self, workspace: dict[str, Any], names: Names) -> None:
        self._workspace, self._names = workspace, names
        self._bindings = workspace.copy()
        self._glances = {
            name: _glance(self._bindings[name])
            for name in reached(names.read, workspace)
            if type(self._bindings.get(name)) not in _IMMUTABLE and not is_hidden(name)
        }

    def changes(self, *, finished: bool) -> dict[str, list[str]]:
        before, after = self._bindings, self._workspace.copy()
        different = [name for name, now in after.items() if before.get(name, _ABSENT) is not now]
        found = {
            "created": [name for name in different if name not in before],
            "rebound": [name for name in different if name in before],
            "mutated": [
                name
                for name in self._glances
                if after.get(name) is before[name] and self._mutated(name, finished)
            ],
            "deleted": [name for name in before if name not in after],
        }
        shown = {kind: [n for n in names if not is_hidden(n)] for kind, names in found.items()}
        return {kind: names for kind, names in shown.items() if names}

    def _mutated(self, name: str, finished: bool) -> bool:
        digest, is_sample = _glance(self._bindings[name])
        # A sample can miss one cell of a large object; an assignment into it that ran cannot.
        assigned = is_sample and finished and name in self._names.written_into
        return assigned or digest != self._glances[name][0]


def _glance(obj: object) -> tuple[str, bool]:
    from .fingerprint import glance

    return glance(obj)
