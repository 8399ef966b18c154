"""A team member as the user describes it, and the checks of the options that make a team."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from ..._agent.options import Options
from ..._core.errors import UsageError, choose, expect

BACKENDS = ("inline", "thread", "process")


class Agent:
    """A team member's role. What it does not set, it takes from the call.

    `system` follows the call's own, and `mode` can only be stricter. `export` names the variables
    that go to the parent's workspace when it succeeds.
    """

    def __init__(
        self,
        *,
        system: str | None = None,
        model: Any = None,
        tools: Any = None,
        skills: Any = None,
        export: str | Iterable[str] | None = None,
        backend: Any = None,
        mode: str | None = None,
        returns: Any = None,
    ) -> None:
        expect("system", system, isinstance(system, str | None), "a string")
        names = () if export is None else export
        if isinstance(names, str):
            names = [names]
        expect("export", export, isinstance(names, Iterable), "a list of variable names")
        self.export = tuple(dict.fromkeys(names))
        for name in self.export:
            if not (isinstance(name, str) and name.isidentifier()):
                raise UsageError(f"export takes the names of variables, and {name!r:.40} is none.")
        self.system, self.model, self.tools, self.skills = system, model, tools, skills
        self.mode, self.returns = mode, returns
        self.backend = None if backend is None else checked_backend(backend)

    def __repr__(self) -> str:
        given = (f"{name}={value!r:.60}" for name, value in vars(self).items() if value)
        return f"Agent({', '.join(given)})"

    def _options(self, team: Options) -> Options:
        given = {name: getattr(self, name) for name in ("model", "tools", "skills", "mode")}
        system = "\n\n".join(filter(None, (team.system, self.system)))
        options = team.updated({**given, "system": system, "returns": self.returns})
        options.confine_to(team)
        options.workspace = None
        options.returns = options.returns or team.returns
        options.background = team.background
        options.backend = self.backend or team.backend
        return options


def checked_backend(given: Any) -> Any:
    """Return a backend's name or an Executor, or raise UsageError."""
    if isinstance(given, str):
        return choose("backend", given, BACKENDS)
    is_executor = isinstance(given, getattr(sys.modules.get("concurrent.futures"), "Executor", ()))
    hint = " (for Dask, client.get_executor(pure=False))" if hasattr(given, "get_executor") else ""
    expect("backend", given, is_executor, f"{', '.join(BACKENDS)} or an Executor{hint}")
    return given


def checked_agents(given: Any) -> Agent | dict[str, Agent]:
    """Return one Agent, the pattern for a fan-out's children, or a team's Agents by name."""
    if isinstance(given, Agent | str | os.PathLike):
        return _agent(given)
    if isinstance(given, list | tuple) and all(isinstance(x, str | os.PathLike) for x in given):
        given = {os.path.basename(name).removesuffix(".md"): name for name in given}
    wanted = "a dict from names to Agents, or a list of the names of agent definitions"
    expect("agents", given, isinstance(given, Mapping), wanted)
    if not given:
        raise UsageError("agents is empty. Name at least one: agents={'stats': Agent(...)}.")
    for name in given:
        expect("A member's name", name, isinstance(name, str) and bool(name.strip()), "some text")
    return {name: _agent(member) for name, member in given.items()}


def _agent(given: Any) -> Agent:
    if isinstance(given, str | os.PathLike):
        from ..._agent.definitions import agent_definition

        return Agent(**agent_definition(given))
    expect("A member", given, isinstance(given, Agent), "an Agent, or the name of a definition")
    return given  # type: ignore[no-any-return]
