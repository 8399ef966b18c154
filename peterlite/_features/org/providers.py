"""The interface that a kind of agent implements."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Protocol

from ..._core.model import Model
from .actor import Actor


class Running(Protocol):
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
    """Opens the agents of one kind."""

    name: str

    def open(self, actor: Actor, name: str, folder: Path, options: dict[str, Any]) -> Running:
        """Open an agent and export `chat` on its actor. `options` is then stored, as JSON."""
