"""`Org`: standing agents, with their hub and manager, kept in one folder.

Only its owner can read the files, and nothing is encrypted.

hub.db, hub.lock    SQLite, user_version 1: actors, exports, bindings and the audit; its lock
manager.db          SQLite, peterlite-manager/1: agents, connections, skills and claims
agents/ID/chats.db  an assistant's looper store
connections/ID      JSON, peterlite-connection/1: a connection's address and secrets
"""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from ... import _optional
from ..._core.errors import ConfigError, UsageError, choose, expect
from ..._core.model import Model
from ..._models.choose import resolve as resolve_model
from ..._permissions.approval import Approval
from ..looper.records import check_callback, check_timeout
from .agents import AgentProvider, Agents, export_manager
from .assistant import Assistants
from .claims import Claims
from .hub import Actor, Hub, SlotEvent
from .manager import Connections, Manager, Skills


class Org:
    """Opens `directory`, or makes it, and goes on with whatever a restart cut off.

    Live objects cannot be stored, so agents name them, and each opening is given them again:
    `models`, `workspaces` and `providers`. Without `approve`, a call that needs approval waits.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        *,
        models: Mapping[str, Model] | Iterable[Model] | None = None,
        workspaces: Mapping[str, dict[str, Any]] | None = None,
        providers: Iterable[AgentProvider] | None = None,
        approve: Callable[[Approval], Any] | None = None,
        on_event: Callable[[SlotEvent], object] | None = None,
        **misspelled: Any,
    ) -> None:
        for name in misspelled:
            choose("option", name, ("models", "workspaces", "providers", "approve", "on_event"))
        expect("directory", directory, isinstance(directory, str | os.PathLike), "a path")
        if approve is not None:
            check_callback("approve", approve)
        spaces = workspaces or {}
        fits = isinstance(spaces, Mapping) and all(isinstance(w, dict) for w in spaces.values())
        expect("workspaces", workspaces, fits, "a dict from names to dicts")
        named = _named(models or ())
        assistants = Assistants(spaces, approve)
        offered = _providers(assistants, providers)
        self.directory = _private(Path(directory).expanduser().absolute())
        with contextlib.ExitStack() as opened:
            self.hub = Hub(self.directory / "hub.db")
            opened.callback(self.hub._database.close)
            manager = Manager(self.hub, self.directory)
            opened.callback(manager.store.close)
            assistants.claims = Claims(manager.store, self.directory / "agents")
            self.person = Actor(self.hub, "person")
            if on_event is not None:
                self.person.listen(on_event)
            self.skills, self.connections = Skills(manager), Connections(manager)
            self.agents = Agents(manager, self.connections, offered, named, spaces)
            export_manager(manager, self.agents, self.connections, self.skills)
            opened.callback(self.connections._close)
            opened.callback(self.agents._close)
            self.connections._open()
            self.agents._open()
            self._opened = opened.pop_all()

    def serve(self, *, port: int = 0) -> Any:
        """Serve the page and the HTTP interface on loopback, until this or the server closes."""
        self.hub._database.check_open()
        return self._opened.enter_context(_optional.serve_org(self, port))

    def settled(self, timeout: float | None = None) -> bool:
        """Wait until no agent is working. Return False if time ran out."""
        check_timeout(timeout)
        ends = None if timeout is None else time.monotonic() + timeout
        while True:  # one agent may have set another to work
            running = list(self.agents._running.values())
            for one in running:
                left = None if ends is None else max(ends - time.monotonic(), 0)
                if not one.settled(left):
                    return False
            if not any(one.working for one in running):
                return True

    def close(self) -> None:
        """Interrupt all work, which resumes at the next opening.

        Wait for calls that have started and cannot be interrupted.
        """
        self._opened.close()

    def __enter__(self) -> Org:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Org {self.directory}>"


def _named(models: Mapping[str, Model] | Iterable[Model]) -> dict[str, Model]:
    is_many = isinstance(models, Iterable) and not isinstance(models, str)
    expect("models", models, is_many, "a list of models, or a dict of them by name")
    if isinstance(models, Mapping):
        return {name: resolve_model(model) for name, model in models.items()}
    return _by_name("models", [resolve_model(model) for model in models])


def _providers(bundled: Assistants, others: Iterable[Any] | None) -> dict[str, AgentProvider]:
    providers = [bundled, *(others or ())]
    for one in providers:
        fits = isinstance(getattr(one, "name", None), str) and hasattr(one, "open")
        expect("A provider", one, fits, "an object with name and open()")
    return _by_name("providers", providers)


def _by_name(what: str, items: list[Any]) -> dict[str, Any]:
    named = {item.name: item for item in items}
    if len(named) < len(items):
        raise UsageError(f"Two of the {what} have the same name. Rename one.")
    return named


def _private(directory: Path) -> Path:
    """Create the Org's folder and make it private, unless it already holds other files."""
    try:
        directory.mkdir(0o700, parents=True, exist_ok=True)
        if not any(directory.iterdir()):
            directory.chmod(0o700)
            (directory / ".gitignore").write_text("*\n")
    except OSError as error:
        raise ConfigError(f"Cannot keep an Org in {directory}: {error.strerror}.") from None
    return directory
