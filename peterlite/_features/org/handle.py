"""The application's handle on an agent."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..looper.events import Problem, Shown
from .actor import Actor

if TYPE_CHECKING:
    from .agents import Agents

FIELDS = (
    *("id", "name", "provider", "model", "instructions", "skills", "connections", "options"),
    *("status", "error"),
)


class Agent:
    """A handle on an agent, which reaches its chats through the person's bindings.

    `status` (idle, working, stopped or unavailable) and the other FIELDS are read on each access.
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
        return isinstance(other, Agent) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"<Agent {self.name!r} {self.id}>"

    @property
    def working(self) -> bool:
        """Whether the agent is handling a message."""
        return bool(self.status == "working")

    def send(self, chat: str, text: str) -> str:
        """Store a message in a chat, which is new if the name is, and return its id."""
        return str(self._person.call(self.id, "send", chat=chat, text=text))

    def history(self, chat: str, before: str | Shown | None = None, limit: int = 50) -> list[Shown]:
        """Return a chat's newest `limit` messages before `before`, oldest first."""
        before = before.id if isinstance(before, Shown) else before
        found = self._person.call(self.id, "history", chat=chat, before=before, limit=limit)
        return [Shown(**message) for message in found]

    def chats(self) -> list[dict[str, Any]]:
        """Return each chat's `id`, `title`, `at`, `state` and `problem`, newest first."""
        return list(self._person.call(self.id, "list"))

    def problem(self, chat: str) -> Problem | None:
        """Return why the chat's last message got no answer, if it got none."""
        found = next((one["problem"] for one in self.chats() if one["id"] == chat), None)
        return Problem(**found) if found else None

    def cancel(self, chat: str) -> None:
        """Cancel the turn that is answering in a chat."""
        self._person.call(self.id, "cancel", chat=chat)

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
