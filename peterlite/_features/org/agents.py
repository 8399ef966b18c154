"""`org.agents`: create, run and remove agents of any provider."""

from __future__ import annotations

import builtins
import contextlib
import json
import shutil
from collections.abc import Mapping, Sequence
from typing import Any

from ..._core.errors import PeterError, RefusedError, UsageError, choose, expect, unknown
from ..._core.model import Model
from ..._models.choose import resolve as resolve_model
from ..looper.events import problem_of
from .actor import Actor
from .connections import TOOLS, Connections
from .handle import Agent
from .hub import check_name
from .office import Manager, Record
from .providers import AgentProvider, Running
from .skills import record_of

MAX_INSTRUCTIONS = 198_000


class Agents:
    """The agents of an Org. Its methods take an agent's name or id."""

    def __init__(
        self,
        manager: Manager,
        connections: Connections,
        providers: dict[str, AgentProvider],
        models: dict[str, Model],
    ) -> None:
        self._manager, self._hub, self._connections = manager, manager.hub, connections
        self._providers, self._models = providers, models
        self._records, self._skills, self._drafts = manager.agents, manager.skills, manager.drafts
        self._folder = manager.folder("agents")
        self._running: dict[str, Running] = {}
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
    ) -> Agent:
        """Create and start an agent. If any step fails, nothing is kept.

        Each of `skills` and `connections` is the name of an existing one, or a new one to add.
        """
        check_name(name)
        _check_instructions(instructions)
        expect("skills", skills, isinstance(skills, list | tuple), "a list")
        expect("connections", connections, isinstance(connections, list | tuple), "a list")
        if not isinstance(provider, str) or provider not in self._providers:
            raise RefusedError(unknown("provider", provider, self._providers), "unknown")
        chosen, stored = self._choose(model)
        with self._manager.lock:
            self._records.require_free(name)
            id = self._hub._add(name, "agent")
            try:
                record: Record = {"id": id, "name": name, "provider": provider, "options": options}
                record |= {"instructions": instructions, "stopped": False, **stored}
                running = self._join(record)
                running.set_model(chosen)
                record["skills"] = self._add_skills(id, skills)
                for given in connections:
                    self._expose(id, self._connection_for(id, given))
                running.start()
                self._records.put(json.loads(json.dumps(record)))  # from here on, it exists
                self._drafts.delete(id)
            except BaseException:
                self._dismantle(id)
                raise
        self._manager.changed("agents")
        return self.get(id)

    def list(self) -> builtins.list[Agent]:
        """Return every agent, ordered by name."""
        return [self._describe(record) for record in self._records.all()]

    def get(self, agent: str) -> Agent:
        """Return the agent with this name or id."""
        return self._describe(self._records.find(agent))

    def start(self, agent: str) -> None:
        """Start a stopped or unavailable agent, or raise RefusedError saying why it cannot run."""
        with self._manager.lock:
            record = self._change(agent, stopped=False)
            self._wake(record)
        self._manager.changed("agents")
        if error := self._errors.get(record["id"]):
            raise RefusedError(error, "unavailable")

    def stop(self, agent: str) -> None:
        """Cancel the agent's work. Its chats can be read, and a message is refused `busy`."""
        id = self._change(agent, stopped=True)["id"]
        if running := self._running.get(id):
            running.stop()  # without the lock: it waits for calls, which may take long
        with self._manager.lock:
            if id in self._running and not self._records.find(id)["stopped"]:  # started meanwhile
                self._running[id].start()
        self._manager.changed("agents")

    def set_model(self, agent: str, model: Model | str | None) -> None:
        """Change the agent's model, from its next request on."""
        chosen, stored = self._choose(model)
        with self._manager.lock:
            record = self._change(agent, **stored)
            if running := self._running.get(record["id"]):
                running.set_model(chosen)
                if record["id"] in self._errors:
                    self._wake(record, chosen)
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
            self._dismantle(id)
        self._manager.changed("agents")

    def choices(self) -> dict[str, builtins.list[str]]:
        """Return the names of the providers, and of the models that the Org was given."""
        return {"providers": [*self._providers], "models": [*self._models]}

    def _choose(self, model: Model | str | None) -> tuple[Model, Record]:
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

    def _join(self, record: Record) -> Running:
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

    def _wake(self, record: Record, model: Model | None = None) -> None:
        """Reopen a stored agent. If it cannot run, note why, and keep its unfinished turns."""
        id, name = record["id"], record["model"]
        try:
            if record["provider"] not in self._providers:
                raise PeterError(f"Pass its provider, {record['provider']}, in Org(providers=).")
            needs_model = id not in self._running or id in self._errors
            running = self._running.get(id) or self._join(record)
            if record["stopped"]:
                running.stop()
            if needs_model:
                if record["model_is_object"] and not (model or name in self._models):
                    raise PeterError(f"Pass its model, {name}, in Org(models=), or set another.")
                running.set_model(model or self._choose(name)[0])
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
        if not isinstance(given, Mapping):
            return given
        for key in given:
            choose("connection option", key, ("name", "url", "command", "secrets", "wait"))
        rest = {key: value for key, value in given.items() if key != "name"}
        return self._connections._make(given.get("name", ""), id, **rest)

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
            self._dismantle(id)  # a crash cut off its making or its removal
        for record in self._records.all():
            self._drafts.delete(record["id"])
            self._wake(record)

    def _close(self) -> None:
        with contextlib.ExitStack() as closing:  # closes the rest even if one fails
            while self._running:
                closing.callback(self._running.popitem()[1].close)

    def _dismantle(self, id: str) -> None:
        """Delete an agent. Its actor goes last, so that the next opening finishes after a crash."""
        self._records.delete(id)
        self._errors.pop(id, None)
        if running := self._running.pop(id, None):
            running.close()
        for record in self._manager.connections.all():
            if record["owner"] == id:
                self._connections._dismantle(record["id"])
        if id in self._drafts.ids():
            for name in self._drafts.find(id)["skills"]:
                self._skills.delete(name)
        self._drafts.delete(id)
        if (self._folder / id).exists():
            shutil.rmtree(self._folder / id)
        self._hub._drop(id)

    def _describe(self, record: Record) -> Agent:
        id, running = record["id"], self._running.get(record["id"])
        if record["stopped"]:
            status = "stopped"
        elif id in self._errors:
            status = "unavailable"
        elif running and running.working:
            status = "working"
        else:
            status = "idle"
        slots = self._hub._database.bindings(consumer=id)
        connections = [row["slot"] for row in slots if row["interface"] == TOOLS]
        fields = {**record, "status": status, "error": self._errors.get(id)}
        return Agent(self, {**fields, "connections": connections})


def _check_instructions(text: str) -> str:
    expect("instructions", text, isinstance(text, str), "a string")
    if len(text) > MAX_INSTRUCTIONS:
        raise RefusedError(f"Instructions may have {MAX_INSTRUCTIONS:,} characters.", "too_large")
    return text
