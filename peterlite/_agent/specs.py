"""The extensions that the agent itself reads. Each is plain data around a function."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._core.errors import choose, expect
from .._core.events import EVENT_TYPES
from .._core.extensions import Spec, plain_function

if TYPE_CHECKING:
    from .._permissions.approval import Approval
    from .turn import Turn


class Hook(Spec):
    """Calls `function` with each Event of that type, or of every type with "*".

    For "tool_call" it guards instead: given the ToolCall, it returns None, new arguments or a Deny.
    """

    def __init__(self, event: str, function: Callable[[Any], Any]) -> None:
        self.event = choose("event", event, ("tool_call", *EVENT_TYPES, "*"))
        self.function = plain_function(function)


class Policy(Spec):
    """Calls `function` with each classified call. It returns None, "ask", "deny" or a Deny."""

    def __init__(self, function: Callable[[Approval], Any]) -> None:
        self.function = plain_function(function)


class PromptSection(Spec):
    """Text for the system prompt. A later section of the same name replaces an earlier one."""

    identity = ""  # what a cassette matches on instead, if the text holds wording of ours

    def __init__(self, name: str, text: str) -> None:
        self.name, self.text = _text("name", name), _text("text", text)


class ContextBlock(Spec):
    """Sends the text that `function()` returns, if any, before each prompt."""

    def __init__(self, name: str, function: Callable[[], str | None]) -> None:
        self.name, self.function = _text("name", name), plain_function(function)


class Objector(Spec):
    """Keeps a model from stopping too early."""

    def objection(self, turn: Turn) -> str | None:
        """Return what to tell a model that wants to stop, or None to let it."""
        raise NotImplementedError

    def unmet(self, turn: Turn) -> list[str]:
        """List the ids of the requirements that the stopped run has not met."""
        return []


def _text(what: str, given: str) -> str:
    expect(what, given, isinstance(given, str), "a string")
    return given
