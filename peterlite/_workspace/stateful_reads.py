"""Find real changes to a child's copies, apart from advanced iterators and random generators."""

from __future__ import annotations

import io
import math
from collections.abc import Iterator, Mapping
from typing import Any

from .fingerprint_v1 import glance
from .introspection import is_a, is_counter
from .isolation import parts_of
from .random_streams import is_generator
from .undo.graph import ObjectGraph, walk
from .undo.kinds import Kinds


class SourceWatch:
    """Watches the copies that are or hold a source: a random generator or an iterator."""

    def __init__(self, workspace: dict[str, Any]) -> None:
        self._marks = ObjectGraph(workspace, math.inf, "marks")
        self._in_sources: set[int] = set()  # the ids of the sources and of their parts
        self._contents: list[tuple[Any, object]] = []  # of the objects that marks do not suit

    def add(self, copies: Mapping[str, Any]) -> None:
        """Note the state of these variables, before the child's code uses them."""
        marks = self._marks
        for name, copy in copies.items():
            held = self._within([copy])
            sources = list(filter(_is_source, held))
            if not sources:
                continue
            marks.roots[name] = copy
            marks.add(copy)
            self._in_sources.update(map(id, self._within(sources)))
            for obj in held:
                is_opaque = id(obj) in marks.unrestorable and id(obj) not in self._in_sources
                if is_opaque or isinstance(obj, io.StringIO | io.BytesIO):
                    self._contents.append((obj, _content(obj)))

    @property
    def names(self) -> set[str]:
        """The variables that it watches."""
        return set(self._marks.roots)

    def worked_on(self) -> set[str]:
        """Return those of them in which more has changed than the position of a source."""
        changed = {key for key, mark in self._marks.changed().items() if mark.differs(visibly=True)}
        changed -= self._in_sources
        changed.update(id(obj) for obj, before in self._contents if _content(obj) != before)
        return set(self._marks.holders(changed))

    def _within(self, roots: list[Any]) -> list[Any]:
        return [obj for obj, _ in walk(roots, self._marks.kinds, parts_of)]


def holds_source(obj: Any) -> bool:
    """Tell whether `obj` is or holds a random generator or an iterator."""
    return any(_is_source(part) for part, _ in walk([obj], Kinds({}), parts_of))


def _is_source(obj: Any) -> bool:
    is_random = is_generator(obj) or is_a(obj, "scipy.stats.qmc", "QMCEngine")
    return is_random or (isinstance(obj, Iterator) and not is_counter(obj))


def _content(obj: Any) -> object:
    """Return a value that differs once `obj` is written to, but not once it is read."""
    if isinstance(obj, io.StringIO | io.BytesIO):
        return None if obj.closed else hash(obj.getvalue())
    return repr(obj) if is_counter(obj) else glance(obj)
