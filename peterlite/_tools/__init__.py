"""The built-in tools, and how `tools=` chooses among them, the user's functions and servers."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from typing import Any

from .. import _optional
from .._core.errors import UsageError, choose, expect
from .._core.extensions import active
from .._core.tools import Tool, ToolSource, tool

BUILT_IN_NAMES = ("python", "read", "write", "edit", "ask")
PRESETS = {"minimal": ("python",), "readonly": ("read", "ask"), "none": ()}


class Selection:
    """The tools chosen by `tools=`. `given` changes `earlier`, unless it names a preset."""

    def __init__(self, given: Any = (), earlier: Selection | None = None) -> None:
        items = [given] if isinstance(given, str | ToolSource) or callable(given) else given
        is_list = isinstance(items, Iterable) and not isinstance(items, dict)
        expect("tools", given, is_list, "a list of functions, Tools, MCP servers and names")
        self.words: list[str] = []
        # The `limits` of an enclosing run or a stored session, which no cassette is matched on.
        self.inherited: frozenset[str] = earlier.inherited if earlier else frozenset()
        self.own: dict[str, Tool] = {}
        self.sources: dict[str, ToolSource] = {}
        for item in items:
            self._add(item)
        preset = next((word for word in reversed(self.words) if word in PRESETS), None)
        if preset or earlier is None:
            self.built_in = self._apply_words(PRESETS[preset] if preset else BUILT_IN_NAMES)
        else:
            self.own, self.sources = earlier.own | self.own, earlier.sources | self.sources
            self.built_in = self._apply_words(earlier.built_in)
            self.words = list(dict.fromkeys(earlier.words + self.words))

    def _add(self, item: Any) -> None:
        if isinstance(item, str):
            self.words.append(item)
        elif isinstance(item, ToolSource):
            if self.sources.setdefault(item.name, item) is not item:
                raise UsageError(f"Two servers are named {item.name}. Give each its own name=.")
        else:
            made = item if isinstance(item, Tool) else tool(item)
            if self.own.setdefault(made.name, made).function != made.function:
                raise UsageError(f"Two tools are named {made.name}. Rename one: tool(f, name=...).")

    def _apply_words(self, base: Sequence[str]) -> list[str]:
        names = [*BUILT_IN_NAMES, "skill", *self.own, *self.sources]
        if any(word.startswith("-") and word[1:] not in names for word in self.words):
            names += [source.name for source in (*_optional.mcp_servers(), *active(ToolSource))]
            names += [made.name for made in active(Tool)]
        valid = [*PRESETS, *BUILT_IN_NAMES, *(f"-{name}" for name in names)]
        words = [choose("tool or preset", word, valid) for word in self.words]
        self.own = {name: made for name, made in self.own.items() if f"-{name}" not in words}
        self.sources = {name: s for name, s in self.sources.items() if f"-{name}" not in words}
        return [
            name
            for name in BUILT_IN_NAMES
            if (name in base or name in words) and f"-{name}" not in words and name not in self.own
        ]

    @property
    def limits(self) -> frozenset[str]:
        """The words that leave out a server or a registered tool: presets, and `-name`."""
        words = (word for word in self.words if word.lstrip("-") not in (*BUILT_IN_NAMES, "skill"))
        return self.inherited.union(words)

    def within(self, limits: Iterable[str]) -> Selection:
        """Return a copy that inherits the exclusions in `limits`. Tools that it names stay."""
        selection = copy.copy(self)
        selection.inherited = self.inherited.union(limits)
        return selection

    def offered(self, extensions: Iterable[ToolSource] = ()) -> list[ToolSource]:
        """List the tool sources: configured servers, then `extensions`, then those given here.

        A preset leaves the configured ones out. With no Python to call them from, tools are direct.
        """
        has_python, limits = "python" in self.built_in, self.limits
        unasked = _optional.mcp_servers() if has_python and limits.isdisjoint(PRESETS) else []
        found = {s.name: s for s in (*unasked, *extensions) if f"-{s.name}" not in limits}
        sources = list((found | self.sources).values())
        return sources if has_python else [_optional.mcp_as_tools(source) for source in sources]

    def signature(self) -> list[str]:
        """Describe the selection for a cassette, leaving out our own tools' schemas."""
        return sorted([*self.words, *(f"mcp__{name}" for name in self.sources)]) + sorted(
            f"{name}({', '.join(made.parameters.get('properties', ()))}): {made.description}"
            for name, made in self.own.items()
        )
