"""A child's view of its parent's workspace: shared to read, private to change."""

from __future__ import annotations

from typing import Any

from .._core.risk import Risk
from .changes import is_hidden


class Overlay:
    """Code runs in `namespace`, after `prepare` has been told of it."""

    def __init__(self, parent: dict[str, Any]) -> None:
        self.namespace = parent.copy()
        self._given = parent.copy()

    def prepare(self, code: str, risk: Risk) -> list[str]:
        """Make private what the code may change. Returns what cannot be isolated."""
        import copy

        from .undo.watch import exposed

        problems, memo = [], {}  # type: ignore[var-annotated]
        for name in exposed(self.namespace, code, risk):
            obj = self.namespace[name]
            if obj is self._given.get(name) and not isinstance(obj, type(copy)):
                try:
                    self.namespace[name] = copy.deepcopy(obj, memo)
                except Exception:
                    problems.append(f"{name} cannot be copied, so it is shared with the parent.")
        return problems

    def own(self) -> dict[str, Any]:
        """What the child assigned or changed."""
        return {
            name: obj
            for name, obj in self.namespace.items()
            if not is_hidden(name) and (name not in self._given or self._given[name] is not obj)
        }
