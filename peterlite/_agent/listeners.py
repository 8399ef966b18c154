"""Hand events to those who listen. A listener can never change or break a run."""

from __future__ import annotations

from collections.abc import Callable

from .._core.errors import choose, expect, warn
from .._core.events import EVENT_TYPES, Event
from .._workspace.capture import as_host

Handler = Callable[[Event], object]


class Listeners:
    def __init__(self) -> None:
        self._handlers: dict[object, tuple[str, Handler]] = {}

    def add(self, event: str, handler: Handler) -> Callable[[], None]:
        choose("event", event, (*EVENT_TYPES, "*"))
        expect("handler", handler, callable(handler), "a function that takes an Event")
        key = object()
        self._handlers[key] = (event, handler)

        def remove() -> None:
            self._handlers.pop(key, None)

        return remove

    def emit(self, event: Event, on_event: Handler | None) -> None:
        if on_event or self._handlers:
            for wanted, handler in [("*", on_event), *self._handlers.values()]:
                if handler and wanted in ("*", event.type):
                    _call(handler, event)
        if event.is_error and event.type == "notice":
            with as_host():
                warn(event.text)


def _call(handler: Handler, event: Event) -> None:
    with as_host():
        try:
            handler(event)
        except Exception as error:
            warn(f"A listener failed on a {event.type} event: {type(error).__name__}: {error}")
