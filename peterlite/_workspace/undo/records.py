"""Save the plain dicts and lists inside a large container together, instead of one by one."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import accumulate, chain
from typing import Any

from .checkpointer import same_items

_BATCH = 1024  # containers; a change is searched for only in a batch that differs
_POINTER = 8  # bytes


class _Batch:
    """Holds the items of many containers of one type, in flat lists."""

    def __init__(self, kind: type, containers: list[Any]) -> None:
        self.kind, self.containers = kind, containers
        self.lengths = list(map(len, containers))
        self.items = list(chain.from_iterable(containers))  # of a dict, its keys
        self.values = list(
            chain.from_iterable(map(dict.values, containers if kind is dict else ()))
        )

    def changed(self) -> Iterator[tuple[Any, Any]]:
        """Yield each container that has changed, with a copy of it as it was."""
        now = _Batch(self.kind, self.containers)
        is_same = same_items(self.items, now.items) and same_items(self.values, now.values)
        if is_same and self.lengths == now.lengths:
            return
        ends = list(accumulate(self.lengths))
        for container, start, end in zip(self.containers, [0, *ends], ends, strict=False):
            items, values = self.items[start:end], self.values[start:end]
            if self.kind is list:
                if not same_items(items, container):
                    yield container, items
            elif not (same_items(items, container) and same_items(values, container.values())):
                yield container, dict(zip(items, values, strict=True))


class Records:
    """Saves the dicts and lists among `parts`, at any depth. `others` are the rest in them.

    `can_change` says of an object whether it needs saving at all. Adding stops at `room` bytes.
    """

    def __init__(
        self, parts: list[Any], can_change: Callable[[Any], object], room: float, workspace: object
    ) -> None:
        self.others: list[Any] = []
        self.size = 0
        self._batches: list[_Batch] = []
        seen = {object.__hash__(workspace)}  # its names are watched as variables
        while parts and self.size <= room:
            # The hash of `object` stands for the address, and raises no audit event as `id` does.
            new = dict(zip(map(object.__hash__, parts), parts, strict=True))
            for key in new.keys() & seen:
                del new[key]
            seen.update(new)
            parts = self._add(list(new.values()), can_change)

    def changed(self) -> Iterator[tuple[Any, Any]]:
        """Yield each dict or list that has changed, with a copy of it as it was."""
        for batch in self._batches:
            yield from batch.changed()

    def _add(self, level: list[Any], can_change: Callable[[Any], object]) -> list[Any]:
        """Save one level, and return the next."""
        self.others += [obj for obj in level if type(obj) not in (dict, list, tuple)]
        held = [list(chain.from_iterable(obj for obj in level if type(obj) is tuple))]
        for kind in (dict, list):
            containers = [obj for obj in level if type(obj) is kind]
            for start in range(0, len(containers), _BATCH):
                batch = _Batch(kind, containers[start : start + _BATCH])
                self._batches.append(batch)
                self.size += _POINTER * (2 * len(batch.lengths) + 2 * len(batch.items))
                held += [batch.items, batch.values]
        return [part for items in held for part in changeable(items, can_change)]


def changeable(items: list[Any], can_change: Callable[[Any], object]) -> list[Any]:
    """Pick the items that need saving, asking about one of each type."""
    samples = dict(zip(map(type, items), items, strict=True))
    wanted = {kind for kind, sample in samples.items() if callable(sample) or can_change(sample)}
    return [item for item in items if type(item) in wanted] if wanted else []
