"""`org.agents`: create, run and remove agents, from Python or through the hub."""

from __future__ import annotations

import builtins
import contextlib
import json
import os
import shlex
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from ..._core.errors import PeterError, RefusedError, UsageError, choose, expect, unknown
from ..._core.model import Model
from ..._core.tools import tool
from ..._models.choose import missing_key
from ..._models.choose import resolve as resolve_model
from ..._models.listing import models as catalog_models
from ..looper.records import Problem, Shown, problem_of
from .hub import Actor, check_name
from .manager import TOOLS, ConnectionInfo, Connections, Manager, Record, Skills, record_of


class RunningAgent(Protocol):
    """An agent that its provider has opened. It takes no message before `start`."""

    @property
    def working(self) -> bool:
        """Whether the agent is handling a message."""

    def set_model(self, model: Model) -> None:
        """Use `model` from the next request on."""

    def start(self) -> None:
        """Begin to accept messages."""

    def stop(self) -> None:
        """Cancel all work, and refuse messages until `start`."""

    def close(self) -> None:
        """Interrupt all work so that it can be resumed, and release the agent's resources."""

    def settled(self, timeout: float | None = None) -> bool:
        """Wait until the agent is idle. Return False if time ran out."""


class AgentProvider(Protocol):
    """Opens the agents of one kind, when one is created and at each opening of the Org.

    It has a `name`, exports `chat` on the actor, and keeps its files in `folder`. The actor's
    `settings` slot gives the agent's instructions with `get`, and a skill with `skill`.
    """

    name: str

    def open(self, actor: Actor, name: str, folder: Path, options: dict[str, Any]) -> RunningAgent:
        """Open an agent and export `chat` on its actor. `options` is then stored, as JSON."""


FIELDS = (
    *("id", "name", "provider", "model", "instructions", "skills", "connections", "options"),
    *("status", "error"),
)


class AgentHandle:
    """A handle on an agent, which reaches its chats through the person's bindings.

    `status` (idle, working, stopping, stopped or unavailable) and the other FIELDS are read anew
    on each access.
    """

    def __init__(self, agents: Agents, fields: dict[str, Any]) -> None:
        self.id: str = fields["id"]
        self.name: str = fields["name"]
        self._agents, self._fields = agents, {name: fields[name] for name in FIELDS}
        self._person = Actor(agents._hub, "person")

    def __getattr__(self, name: str) -> Any:
        if name not in FIELDS:
            raise AttributeError(f"An agent has no attribute {name!r}.")
        return self._agents.get(self.id)._fields[name]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AgentHandle) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"<Agent {self.name!r} {self.id}>"

    @property
    def working(self) -> bool:
        """Whether the agent is handling a message."""
        return self.status in ("working", "stopping")

    def send(self, chat: str, text: str) -> str:
        """Store a message in a chat, which is new if the name is, and return its id."""
        return str(self._person.call(self.id, "send", chat=chat, text=text))

    def history(self, chat: str, before: str | Shown | None = None, limit: int = 50) -> list[Shown]:
        """Return a chat's newest `limit` messages before `before`, oldest first."""
        before = before.id if isinstance(before, Shown) else before
        found = self._person.call(self.id, "history", chat=chat, before=before, limit=limit)
        return [Shown(**message) for message in found]

    def chats(self) -> list[dict[str, Any]]:
        """Return each chat's `id`, `title`, `at`, `state`, `problem` and `retry`, newest first."""
        return list(self._person.call(self.id, "list"))

    def problem(self, chat: str) -> Problem | None:
        """Return why the chat's last message got no answer, if it got none."""
        found = next((one["problem"] for one in self.chats() if one["id"] == chat), None)
        return Problem(**found) if found else None

    def cancel(self, chat: str) -> None:
        """Cancel the turn that is answering in a chat."""
        self._person.call(self.id, "cancel", chat=chat)

    def retry(self, chat: str) -> None:
        """Try again to answer a chat that has a problem."""
        self._person.call(self.id, "retry", chat=chat)

    def rename(self, chat: str, title: str) -> None:
        """Give a chat a title. Its name stays."""
        self._person.call(self.id, "rename", chat=chat, title=title)

    def delete(self, chat: str) -> None:
        """Delete a chat and its messages, unless it is being answered."""
        self._person.call(self.id, "delete", chat=chat)

    def approvals(self) -> list[dict[str, Any]]:
        """Return the calls that wait for approval."""
        return list(self._person.call(f"{self.id}.approvals", "list"))

    def answer(self, approval: str, allow: bool, reason: str = "") -> None:
        """Allow or deny a call that waits for approval."""
        self._person.call(f"{self.id}.approvals", "answer", id=approval, allow=allow, reason=reason)

    def settled(self, timeout: float | None = None) -> bool:
        """Wait until the agent is idle. Return False if time ran out."""
        running = self._agents._running.get(self.id)
        return running.settled(timeout) if running else True


MAX_INSTRUCTIONS = 198_000


class Agents:
    """The agents of an Org. Its methods take an agent's name or id."""

    def __init__(
        self,
        manager: Manager,
        connections: Connections,
        providers: dict[str, AgentProvider],
        models: dict[str, Model],
        workspaces: Mapping[str, object],
    ) -> None:
        self._manager, self._hub, self._connections = manager, manager.hub, connections
        self._providers, self._models, self._workspaces = providers, models, workspaces
        self._records, self._skills, self._drafts = manager.agents, manager.skills, manager.drafts
        self._folder = manager.folder("agents")
        self._running: dict[str, RunningAgent] = {}
        self._errors: dict[str, str] = {}  # why each unavailable agent cannot run

    def create(
        self,
        /,
        name: str,
        *,
        model: Model | str | None = None,
        instructions: str = "",
        skills: Sequence[Any] = (),
        connections: Sequence[Any] = (),
        provider: str = "assistant",
        **options: Any,
    ) -> AgentHandle:
        """Create and start an agent. If any step fails, nothing is kept.

        Each of `skills` and `connections` is the name of an existing one, or a new one to add.

        An assistant's `options` are the looper's limits, `mode`, and either `workspace` (a name or
        a dict) or `python=True`, which gives each calling actor an empty one.
        """
        check_name(name)
        _check_instructions(instructions)
        expect("skills", skills, isinstance(skills, list | tuple), "a list")
        expect("connections", connections, isinstance(connections, list | tuple), "a list")
        if not isinstance(provider, str) or provider not in self._providers:
            raise RefusedError(unknown("provider", provider, self._providers), "unknown")
        chosen, stored = self._resolve_model(model)
        with self._manager.lock:
            self._records.require_free(name)
            id = self._hub._add(name, "agent")
            try:
                record: Record = {"id": id, "name": name, "provider": provider, "options": options}
                record |= {"instructions": instructions, "stopped": False, **stored}
                running = self._open_agent(record)
                running.set_model(chosen)
                record["skills"] = self._add_skills(id, skills)
                for given in connections:
                    self._expose(id, self._connection_for(id, given))
                running.start()
                self._records.put(json.loads(json.dumps(record)))  # from here on, it exists
                self._drafts.delete(id)
            except BaseException:
                self._delete(id)
                raise
        self._manager.changed("agents")
        return self.get(id)

    def list(self) -> builtins.list[AgentHandle]:
        """Return every agent, ordered by name."""
        return [self._describe(record) for record in self._records.all()]

    def get(self, agent: str) -> AgentHandle:
        """Return the agent with this name or id."""
        return self._describe(self._records.find(agent))

    def start(self, agent: str) -> None:
        """Start a stopped or unavailable agent, or raise RefusedError saying why it cannot run."""
        with self._manager.lock:
            record = self._change(agent, stopped=False)
            self._reopen(record)
        self._manager.changed("agents")
        if error := self._errors.get(record["id"]):
            raise RefusedError(error, "unavailable")

    def stop(self, agent: str) -> None:
        """Cancel the agent's work. Its chats can be read, and a message is refused `busy`."""
        id = self._change(agent, stopped=True)["id"]
        if running := self._running.get(id):
            self._manager.changed("agents")  # it is stopping
            running.stop()  # without the lock: it waits for calls, which may take long
        with self._manager.lock:
            if id in self._running and not self._records.find(id)["stopped"]:  # started meanwhile
                self._running[id].start()
        self._manager.changed("agents")

    def set_model(self, agent: str, model: Model | str | None) -> None:
        """Change the agent's model, from its next request on."""
        chosen, stored = self._resolve_model(model)
        with self._manager.lock:
            record = self._change(agent, **stored)
            if running := self._running.get(record["id"]):
                running.set_model(chosen)
                if record["id"] in self._errors:
                    self._reopen(record, chosen)
        self._manager.changed("agents")

    def update(
        self, agent: str, *, instructions: str | None = None, skills: Sequence[str] | None = None
    ) -> None:
        """Replace the agent's instructions, its skills, or both."""
        changes: Record = {}
        with self._manager.lock:
            if instructions is not None:
                changes["instructions"] = _check_instructions(instructions)
            if skills is not None:
                expect("skills", skills, isinstance(skills, list | tuple), "a list")
                changes["skills"] = [self._skills.find(name)["name"] for name in skills]
            id = self._change(agent, **changes)["id"]
        self._manager.actor.emit("settings", "changed", {}, to=id)
        self._manager.changed("agents")

    def expose(self, agent: str, connection: str) -> None:
        """Give the agent a connection's tools, named `connection__tool`."""
        self._expose(self._records.find(agent)["id"], connection)
        self._manager.changed("agents")

    def unexpose(self, agent: str, connection: str) -> None:
        """Take a connection's tools away from the agent."""
        self._hub.unbind(self._records.find(agent)["id"], self._connections.get(connection).name)
        self._manager.changed("agents")

    def remove(self, agent: str) -> None:
        """Delete the agent, its chats, and the connections that were made with it."""
        with self._manager.lock:
            id = self._records.find(agent)["id"]
            self._records.delete(id)
        if running := self._running.pop(id, None):
            running.close()
        with self._manager.lock:
            self._delete(id)
        self._manager.changed("agents")

    def choices(self) -> dict[str, builtins.list[str]]:
        """Return the names of the providers, the Org's models and workspaces, and other models."""
        return {
            "providers": [*self._providers],
            "models": [*self._models],
            "workspaces": [*self._workspaces],
            "catalog": [model.name for model in catalog_models()],
        }

    def check_model(self, model: str | None = None) -> str:
        """Say which key or sign-in a model is known to lack, or return "". Nothing is contacted."""
        return missing_key(self._resolve_model(model)[0])

    def _resolve_model(self, model: Model | str | None) -> tuple[Model, Record]:
        """Return the model and the fields to store for it.

        A model object is marked as one, so that its name is never resolved as a provider's model.
        """
        if isinstance(model, str) and model in self._models:
            return self._models[model], {"model": model, "model_is_object": True}
        try:
            chosen: Model = resolve_model(model)
        except UsageError as error:
            if not isinstance(model, str):
                raise
            given = f" This Org also has: {', '.join(self._models)}." if self._models else ""
            raise RefusedError(f"{error}{given}", "unknown") from None
        is_object = not isinstance(model, str | None)
        return chosen, {"model": chosen.name if is_object else model, "model_is_object": is_object}

    def _open_agent(self, record: Record) -> RunningAgent:
        """Have the provider open the agent, and bind it to its settings and to the person."""
        id, actor = record["id"], Actor(self._hub, record["id"])
        self._manager.folder(f"agents/{id}")
        self._hub.bind(id, "settings", self._manager.actor.id, "settings")
        provider = self._providers[record["provider"]]
        self._running[id] = provider.open(
            actor, record["name"], self._folder / id, record["options"]
        )
        # Made again each time: the hub drops a binding when the export's interface changes.
        self._hub.bind("person", id, id, "chat")
        if (id, "approvals") in self._hub._served:
            self._hub.bind("person", f"{id}.approvals", id, "approvals")
        return self._running[id]

    def _reopen(self, record: Record, model: Model | None = None) -> None:
        """Reopen a stored agent. If it cannot run, note why, and keep its unfinished turns."""
        id, name = record["id"], record["model"]
        try:
            if record["provider"] not in self._providers:
                raise PeterError(f"Pass its provider, {record['provider']}, in Org(providers=).")
            needs_model = id not in self._running or id in self._errors
            running = self._running.get(id) or self._open_agent(record)
            if record["stopped"]:
                running.stop()
            if needs_model:
                if record["model_is_object"] and not (model or name in self._models):
                    raise PeterError(f"Pass its model, {name}, in Org(models=), or set another.")
                running.set_model(model or self._resolve_model(name)[0])
            if not record["stopped"]:
                running.start()
            self._errors.pop(id, None)
        except Exception as error:
            self._errors[id] = f"{record['name']} cannot run. {problem_of(error).message}"

    def _add_skills(self, id: str, given: Sequence[Any]) -> builtins.list[str]:
        """Store the skills that are new, and return the names of all.

        New ones are first listed in a draft, so that they can be deleted after a crash.
        """
        fresh = [record_of(one) for one in given if not isinstance(one, str)]
        missing = [record for record in fresh if record["id"] not in self._skills.ids()]
        if missing:
            self._drafts.put({"id": id, "name": id, "skills": [r["id"] for r in missing]})
        for record in missing:
            self._skills.put(record)
        known = [self._skills.find(one)["name"] for one in given if isinstance(one, str)]
        return [*dict.fromkeys(known + [record["name"] for record in fresh])]

    def _connection_for(self, id: str, given: Any) -> Any:
        """Return `given` if it names a connection. From a dict, create one that the agent owns."""
        if not isinstance(given, Mapping):
            return given
        for key in given:
            choose("connection option", key, ("name", "url", "command", "secrets", "wait"))
        rest = {key: value for key, value in given.items() if key != "name"}
        return self._connections._create(given.get("name", ""), id, **rest)

    def _expose(self, id: str, connection: str) -> None:
        found = self._connections.get(connection)
        self._hub.bind(id, found.name, found.id, "tools")

    def _change(self, agent: str, **changes: Any) -> Record:
        with self._manager.lock:
            record = {**self._records.find(agent), **changes}
            self._records.put(record)
            return record

    def _open(self) -> None:
        for id in self._manager.actors("agent") - self._records.ids():
            self._delete(id)  # a crash cut off its making or its removal
        for record in self._records.all():
            self._drafts.delete(record["id"])
            self._reopen(record)

    def _close(self) -> None:
        with contextlib.ExitStack() as closing:  # closes the rest even if one fails
            while self._running:
                closing.callback(self._running.popitem()[1].close)

    def _delete(self, id: str) -> None:
        """Delete an agent. Its actor goes last, so that the next opening finishes after a crash."""
        self._records.delete(id)
        self._errors.pop(id, None)
        if running := self._running.pop(id, None):
            running.close()
        for record in self._manager.connections.all():
            if record["owner"] == id:
                self._connections._delete(record["id"])
        if id in self._drafts.ids():
            for name in self._drafts.find(id)["skills"]:
                self._skills.delete(name)
        self._drafts.delete(id)
        if (self._folder / id).exists():
            shutil.rmtree(self._folder / id)
        self._hub._drop(id)

    def _describe(self, record: Record) -> AgentHandle:
        id, running = record["id"], self._running.get(record["id"])
        if record["stopped"]:
            status = "stopping" if running and running.working else "stopped"
        elif id in self._errors:
            status = "unavailable"
        elif running and running.working:
            status = "working"
        else:
            status = "idle"
        slots = self._hub._database.bindings(consumer=id)
        connections = [row["slot"] for row in slots if row["interface"] == TOOLS]
        fields = {**record, "status": status, "error": self._errors.get(id)}
        return AgentHandle(self, {**fields, "connections": connections})


def _check_instructions(text: str) -> str:
    expect("instructions", text, isinstance(text, str), "a string")
    if len(text) > MAX_INSTRUCTIONS:
        raise RefusedError(f"Instructions may have {MAX_INSTRUCTIONS:,} characters.", "too_large")
    return text


def _split(command: str) -> list[str]:
    """Split a command as it is typed in a shell. On Windows a backslash is no escape."""
    try:
        return shlex.split(command.replace("\\", "\\\\") if os.name == "nt" else command)
    except ValueError as error:
        raise UsageError(f"The command cannot be read: {error}.") from None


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

    def read_skill(name: str) -> dict[str, Any]:
        return manager.skills.find(name)

    def connect(
        name: str,
        url: str | None = None,
        command: list[str] | str | None = None,
        secrets: dict[str, str] | None = None,
        wait: bool = True,
    ) -> ConnectionInfo:
        words = _split(command) if isinstance(command, str) else command
        return connections.create(name, url=url, command=words, secrets=secrets, wait=wait)

    def get() -> dict[str, Any]:
        """Return the caller's own instructions and skills. No argument can name another agent."""
        record = manager.agents.find(manager.hub.caller)
        own = [summary(manager.skills.find(name)) for name in record["skills"]]
        return {"instructions": record["instructions"], "skills": own}

    def skill(name: str, path: str | None = None) -> str:
        own = manager.agents.find(manager.hub.caller)["skills"]
        if name not in own:
            raise RefusedError(unknown("skill", name, own), "unknown")
        record = manager.skills.find(name)
        if path and path not in record["files"]:
            raise RefusedError(unknown("file", path, record["files"]), "unknown")
        return str(record["files"][path] if path else record["text"])

    def summary(record: Record) -> dict[str, str]:
        return {"name": record["name"], "description": record["description"]}

    list_agents = tool(lambda: [agent._fields for agent in agents.list()], name="list")
    list_skills = tool(lambda: [summary(record) for record in manager.skills.all()], name="list")
    running = [agents.start, agents.stop, agents.remove, agents.choices, agents.check_model]
    changing = [create, set_model, agents.update, agents.expose, agents.unexpose]
    offered: dict[str, list[Any]] = {
        "agents": [list_agents, *running, *changing],
        "connections": [
            tool(connect, name="create"),
            connections.list,
            connections.get,
            connections.remove,
        ],
        "skills": [add, list_skills, tool(read_skill, name="get"), skills.remove],
    }
    manager.actor.export("settings", "agent.settings@1", [get, skill])
    for name, methods in offered.items():
        manager.actor.export(name, f"{name}@1", methods)
        manager.hub.bind("person", name, manager.actor.id, name)
