"""The extensions that the agent itself reads, and the listeners to its events."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from .._core.awaiting import awaited
from .._core.errors import choose, expect, warn
from .._core.extensions import Spec, plain_function
from .._core.messages import EVENT_TYPES, Event
from .._workspace.output import as_host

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


_DEBUG, _INFO = 10, 20
Handler = Callable[[Event], object]


class Listeners:
    """The functions that hear a session's events. One that fails gives only a warning."""

    def __init__(self) -> None:
        self._handlers: dict[object, tuple[str, Handler]] = {}

    def add(self, event: str, handler: Handler) -> Callable[[], None]:
        """Add a handler, and return the function that removes it."""
        choose("event", event, (*EVENT_TYPES, "*"))
        expect("handler", handler, callable(handler), "a function that takes an Event")
        key = object()
        self._handlers[key] = (event, handler)

        def remove() -> None:
            self._handlers.pop(key, None)

        return remove

    def emit(self, event: Event, on_event: Handler | None, hooks: Sequence[Hook]) -> None:
        """Pass an event to `on_event`, the hooks, the handlers and the log."""
        if on_event or hooks or self._handlers:
            hooked = ((hook.event, hook.function) for hook in hooks)
            for wanted, handler in [("*", on_event), *hooked, *self._handlers.values()]:
                if handler and wanted in ("*", event.type):
                    call_handler(handler, event)
        if event.type not in ("text", "thinking") and "logging" in sys.modules:
            _log(event)
        if event.is_error and event.type == "notice":
            with as_host():
                warn(event.text)


@functools.cache
def _logger() -> Any:
    """Return our logger. Only called once the program itself has imported logging."""
    import logging

    return logging.getLogger("peterlite")


def _log(event: Event) -> None:
    logger = _logger()
    level = _DEBUG if event.type in ("request", "reply", "tool_end") else _INFO
    if logger.isEnabledFor(level):
        said = event.text or (event.call.name if event.call else "")
        with as_host():
            logger.log(
                level, "%s %s: %.500s", event.session.id, event.type, said, extra={"event": event}
            )


def call_handler(handler: Handler, event: Event) -> None:
    """Call a listener as the host's own code. If it fails, only warn."""
    with as_host():
        try:
            awaited(handler(event))
        except Exception as error:
            warn(f"A listener failed on a {event.type} event: {type(error).__name__}: {error}")
