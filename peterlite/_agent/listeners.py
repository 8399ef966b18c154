"""Hand events to those who listen. A listener can never change or break a run."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from types import CoroutineType
from typing import Any

from .._core.errors import choose, expect, warn
from .._core.events import EVENT_TYPES, Event
from .._workspace.capture import as_host
from .specs import Hook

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
                    _call(handler, event)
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


def _call(handler: Handler, event: Event) -> None:
    with as_host():
        try:
            if isinstance(result := handler(event), CoroutineType):
                result.close()
                raise TypeError("it is async, and nothing awaits it. Use a plain function.")
        except Exception as error:
            warn(f"A listener failed on a {event.type} event: {type(error).__name__}: {error}")
