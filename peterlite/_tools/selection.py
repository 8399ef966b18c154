"""What `tools=` means: presets, names to add or drop, and the user's own functions."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from .._core.errors import UsageError, choose, expect
from .._core.tools import Tool, tool

BUILT_IN = ("python", "read", "write", "edit", "ask")
PRESETS = {"minimal": ("python",), "readonly": ("read", "ask"), "none": ()}


class Selection:
    """`given` changes an `earlier` selection, unless it names a preset."""

    def __init__(self, given: Any = (), earlier: Selection | None = None) -> None:
        items = [given] if isinstance(given, str) or callable(given) else given
        is_list = isinstance(items, Iterable) and not isinstance(items, dict)
        expect("tools", given, is_list, "a list of functions, Tools and names")
        self.words: list[str] = []
        self.own: dict[str, Tool] = {}
        for item in items:
            if isinstance(item, str):
                self.words.append(item)
                continue
            made = item if isinstance(item, Tool) else tool(item)
            if self.own.setdefault(made.name, made).function != made.function:
                raise UsageError(f"Two tools are named {made.name}. Rename one: tool(f, name=...).")
        preset = next((word for word in reversed(self.words) if word in PRESETS), None)
        if preset or earlier is None:
            self.built_in = self._apply_words(PRESETS[preset] if preset else BUILT_IN)
        else:
            self.own = earlier.own | self.own
            self.built_in = self._apply_words(earlier.built_in)
            self.words = list(dict.fromkeys(earlier.words + self.words))

    def _apply_words(self, base: Sequence[str]) -> list[str]:
        valid = [*PRESETS, *BUILT_IN, *(f"-{name}" for name in (*BUILT_IN, *self.own))]
        words = [choose("tool or preset", word, valid) for word in self.words]
        self.own = {name: made for name, made in self.own.items() if f"-{name}" not in words}
        return [
            name
            for name in BUILT_IN
            if (name in base or name in words) and f"-{name}" not in words and name not in self.own
        ]

    def signature(self) -> list[str]:
        """What a cassette matches on: the user's words, and none of our schema's spelling."""
        return sorted(self.words) + sorted(
            f"{name}({', '.join(made.parameters.get('properties', ()))}): {made.description}"
            for name, made in self.own.items()
        )
