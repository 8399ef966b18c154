"""Which of a workspace's objects a prompt depends on. Only a cassette ever asks."""

from __future__ import annotations

from collections.abc import Iterable
from types import ModuleType
from typing import Any

from .._analysis.names import names_read
from .._core.messages import Reply
from .changes import is_hidden
from .libraries import is_peterlites
from .reach import reached
from .undo.exposure import words

MISSING = "missing"
AGENTS_OWN = "as the agent left it"


class Inputs:
    """Each object is fingerprinted once per prompt, before any code has used it."""

    def __init__(self, workspace: dict[str, Any]) -> None:
        self._workspace = workspace
        self._attached: list[str] = []
        self._counted: set[str] = set()
        self._changed: set[str] = set()
        self._left: dict[str, str] = {}

    def begin(self, attached: Iterable[str]) -> None:
        self._attached, self._counted, self._changed = list(attached), set(), set()

    def names(self, reply: Reply, first_step: bool) -> list[str]:
        given = (call.arguments.get("code") for call in reply.tool_calls if call.name == "python")
        codes = [code for code in given if isinstance(code, str)]
        # Most steps mention nothing new, which their words show without parsing them.
        fresh = self._fresh(words(" ".join(codes))) and self._fresh(names_read(codes))
        names = list(dict.fromkeys([*(self._attached if first_step else ()), *fresh]))
        self._counted.update(names)
        return names

    def fingerprint(self, name: str) -> str:
        if name not in self._workspace:
            return MISSING
        digest = self._digest(name)
        return AGENTS_OWN if self._left.get(name) == digest else digest

    def observe(self, kind: str, target: Any) -> None:
        """Take note of one action of running agent code, as `_system/audit.py` reports it."""

    def note_changes(self, changes: dict[str, list[str]]) -> None:
        self._changed.update(*changes.values())

    def settle(self) -> None:
        """Note the agent's own results when a turn ends.

        A fitted model differs in its last digits between machines. It follows from data that
        was checked, so in a later turn it counts as drift only if someone has changed it since.
        """
        for name in self._changed:
            if self._is_data(name):
                self._left[name] = self._digest(name)
        self._counted |= self._changed
        self._changed = set()

    def disown(self) -> None:
        """The agent's results will come from a block in a script, so they are data like any."""
        self._left.clear()

    def _fresh(self, names: Iterable[str]) -> list[str]:
        return [
            name
            for name in reached(names, self._workspace)
            if name not in self._counted and name not in self._changed and self._is_data(name)
        ]

    def _is_data(self, name: str) -> bool:
        if name not in self._workspace or is_hidden(name):
            return False
        obj = self._workspace[name]
        return not (is_peterlites(obj) or isinstance(obj, ModuleType))

    def _digest(self, name: str) -> str:
        from .fingerprint import fingerprint

        return fingerprint(self._workspace[name])
