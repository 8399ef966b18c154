"""Give a child a view of its parent's workspace: shared to read, private to change."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from .._core.risk import Risk
from .changes import is_hidden

if TYPE_CHECKING:
    from .isolation import Isolation

ANCESTORS = "__peterlite_ancestors__"  # the workspaces that this one is an overlay of


class Overlay:
    """Holds a child's `namespace`. Call `prepare` before each piece of code runs in it.

    What is put in `namespace` before the first step, such as `item`, counts as shared too.
    """

    def __init__(self, parent: dict[str, Any], attached: dict[str, Any] | None = None) -> None:
        self._given = parent | (attached or {})
        self.namespace = self._given.copy()
        self.namespace[ANCESTORS] = (parent, *parent.get(ANCESTORS, ()))
        self._isolation: Isolation | None = None
        self._shared_parts: dict[str, set[int]] = {}  # the ids in each variable, for `detach`
        # It is told the objects that have just been copied, and their copies, by name.
        self.on_copy: Callable[[dict[str, Any], dict[str, Any]], None] | None = None

    def prepare(self, code: str, risk: Risk) -> list[str]:
        """Make private what the code may change. Returns what cannot be isolated."""
        if self._isolation is None:
            from .isolation import Isolation

            self._isolation = Isolation(self.namespace, self.namespace[ANCESTORS])
            self._given = self._isolation.lent
        before = self.namespace.copy()
        problems = self._isolation.prepare(code, risk)
        if self.on_copy:
            originals = {n: obj for n, obj in before.items() if self.namespace[n] is not obj}
            self.on_copy(originals, {name: self.namespace[name] for name in originals})
        return problems

    def detach(self, changing: list[Any], names: Iterable[str]) -> None:
        """Copy those of these variables that share a part with what the parent will change."""
        from .isolation import mutable_parts

        near = [name for name in names if name in self.namespace and not is_hidden(name)]
        for name in near:
            if name not in self._shared_parts:
                self._shared_parts[name] = mutable_parts([self.namespace[name]], self.namespace)
        parts = mutable_parts(changing, self.namespace)
        if shared := [name for name in near if parts & self._shared_parts[name]]:
            self.prepare("\n".join(shared), Risk(2))
            self._shared_parts |= {name: set() for name in shared}

    def own(self) -> dict[str, Any]:
        """Return the variables that the child assigned or changed."""
        same = {**self._given, **(self._isolation.unchanged() if self._isolation else {})}
        return {
            name: obj
            for name, obj in self.namespace.copy().items()
            if not is_hidden(name) and (name not in same or same[name] is not obj)
        }
