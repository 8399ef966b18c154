"""The manager's exports on the hub."""

from __future__ import annotations

from typing import Any

from ..._core.errors import RefusedError, unknown
from ..._core.tools import tool
from .agents import Agents
from .connections import Connections
from .office import Manager
from .skills import Skills


def export_manager(
    manager: Manager, agents: Agents, connections: Connections, skills: Skills
) -> None:
    """Export agents, connections, skills and settings, and bind the person to the first three."""

    def create(
        name: str,
        model: str | None = None,
        instructions: str = "",
        skills: list[str | dict[str, Any]] | None = None,
        connections: list[str | dict[str, Any]] | None = None,
        provider: str = "assistant",
        **options: Any,
    ) -> dict[str, Any]:
        options |= {"model": model, "instructions": instructions, "provider": provider}
        made = agents.create(name, skills=skills or (), connections=connections or (), **options)
        return made._fields

    def set_model(agent: str, model: str | None = None) -> None:
        agents.set_model(agent, model)

    def add(name: str, description: str, text: str, files: dict[str, str] | None = None) -> None:
        skills.add({"name": name, "description": description, "text": text, "files": files})

    def get() -> dict[str, Any]:
        """Return the caller's own instructions and skills. No argument can name another agent."""
        record = manager.agents.find(manager.hub.caller)
        return {"instructions": record["instructions"], "skills": summaries(record["skills"])}

    def skill(name: str, path: str | None = None) -> str:
        own = manager.agents.find(manager.hub.caller)["skills"]
        if name not in own:
            raise RefusedError(unknown("skill", name, own), "unknown")
        record = manager.skills.find(name)
        if path and path not in record["files"]:
            raise RefusedError(unknown("file", path, record["files"]), "unknown")
        return str(record["files"][path] if path else record["text"])

    def summaries(names: list[str]) -> list[dict[str, str]]:
        return [{"name": name, "description": skills.get(name).description} for name in names]

    list_agents = tool(lambda: [agent._fields for agent in agents.list()], name="list")
    list_skills = tool(lambda: summaries([one.name for one in skills.list()]), name="list")
    running = [agents.start, agents.stop, agents.remove, agents.choices, list_agents]
    changing = [create, set_model, agents.update, agents.expose, agents.unexpose]
    offered: dict[str, list[Any]] = {
        "agents": [*running, *changing],
        "connections": [connections.create, connections.list, connections.get, connections.remove],
        "skills": [add, list_skills, skills.remove],
    }
    manager.actor.export("settings", "agent.settings@1", [get, skill])
    for name, methods in offered.items():
        manager.actor.export(name, f"{name}@1", methods)
        manager.hub.bind("person", name, manager.actor.id, name)
