"""The tools of one turn: built in, the user's own, and those of servers."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from typing import Any

from .. import _optional
from .._core import extensions
from .._core.messages import Event, Reply
from .._core.model import Model, Request
from .._core.tools import Tool, ToolSource
from .._models.choose import DelegatingModel
from .._permissions.rules import Rule
from .._tools import PRESETS
from .._tools.basic import ASK, FILE_TOOLS
from .._tools.python import PYTHON
from .options import Options
from .skills import SKILL, ProjectInstructions, SkillSet

BUILT_IN = {tool.name: tool for tool in (PYTHON, *FILE_TOOLS, ASK, SKILL)}


class Toolbox:
    """The tools of one turn."""

    def __init__(
        self, options: Options, has_person: bool, found: ProjectInstructions | None
    ) -> None:
        self._chosen = selection = options.tools
        self.specs, words = options.extensions, selection.words
        # Ours are the oldest specs, so one that is registered under the same name takes over.
        specs = {tool.name: tool for tool in (*BUILT_IN.values(), *extensions.active(Tool))}
        limits = selection.limits
        others = [] if "none" in limits else [name for name in specs if name not in BUILT_IN]
        names = [*selection.built_in, *(name for name in others if f"-{name}" not in limits)]
        self._added = [name for name in names if specs[name] is not BUILT_IN.get(name)]
        self.tools = {name: specs[name] for name in names} | selection.own
        self.opens_skills = "none" not in words and "-skill" not in words
        is_asked = self.opens_skills and PRESETS.keys().isdisjoint(words) and not options.sandbox
        self.skill_set = SkillSet(found if is_asked else None)
        if self.opens_skills and self.skill_set.skills:
            self.tools.setdefault(SKILL.name, specs[SKILL.name])
        self.sources = selection.offered(extensions.active(ToolSource))
        self.rules: list[Rule] = []  # to check against a server's tools, once it has listed them
        self.has_python = self.tools.get("python") is PYTHON
        # `ask` can be replayed with nobody present, but is offered only if someone is.
        self.offered = tuple(t for t in self.tools.values() if t is not ASK or has_person)
        if options.sandbox:
            _optional.confine_tools(options, self)

    def find(self, name: str) -> Tool | None:
        """Return the tool of that name, or None."""
        if name == SKILL.name and self.opens_skills:  # a replay's machine may have no skills
            return self.tools.get(name, SKILL)
        found = (source.find(name) for source in self.sources)
        return self.tools.get(name) or next(filter(None, found), None)

    def signature(self) -> list[str]:
        """List what a cassette matches the choice of tools on."""
        return self._chosen.signature() + sorted(self._added)

    def completed(self, request: Request) -> Request:
        """Add the tools and notes of servers to a request, which connects to them."""
        if not self.sources:
            return request
        with _optional.mcp_cancelled_by(request.cancel):
            notes = [request.system, *(source.note() for source in self.sources)]
            tools = [tool for source in self.sources for tool in source.tools()]
            if self.rules:
                from .._permissions.rule_checks import check_server_tools

                for source in self.sources:
                    check_server_tools(self.rules, source)
        return replace(
            request, system="\n\n".join(filter(None, notes)), tools=(*request.tools, *tools)
        )

    def around(self, model: Model) -> Model:
        """Wrap a model so that servers are connected only when it is really asked."""
        chooses_late = self.specs and isinstance(model, DelegatingModel)
        return _Completing(model, self) if self.sources or chooses_late else model


class _Completing:
    """A model that adds the tools of servers to each request."""

    def __init__(self, model: Model, toolbox: Toolbox) -> None:
        self._model, self._toolbox = model, toolbox

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def stream(self, request: Request) -> Iterable[Event | Reply]:
        # The default model, or a router's, can be one of an extension's provider.
        with extensions.using(self._toolbox.specs):
            items = iter(self._model.stream(self._toolbox.completed(request)))
            first = list(islice(items, 1))
        try:
            yield from first
            yield from items
        finally:
            if hasattr(items, "close"):
                items.close()
