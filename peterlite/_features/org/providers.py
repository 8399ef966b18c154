"""What the manager asks of a kind of agent."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Protocol

from ..._core.model import Model
from .actor import Actor


class Running(Protocol):
    """An agent that its provider has opened. It takes no message before `start`."""

    @property
    def working(self) -> bool: ...

    def set_model(self, model: Model) -> None: ...

    def start(self) -> None: ...

    def stop(self) -> None: ...

    def close(self) -> None: ...

    def settled(self, timeout: float | None = None) -> bool: ...


class AgentProvider(Protocol):
    name: str

    def open(self, actor: Actor, name: str, folder: Path, options: dict[str, Any]) -> Running:
        """Export `chat` on the actor. What is left in `options` is stored, so it must be JSON."""
