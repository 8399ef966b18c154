"""Services that a lower layer needs from a higher one, loaded on first use."""

from __future__ import annotations

TYPE_CHECKING = False  # this module is part of every import, and typing is slow to load
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_places: dict[str, tuple[Callable[[str], Any], str]] = {}
_services: dict[str, Any] = {}


def provide(load: Callable[[str], Any], **places: str) -> None:
    """Each place is `module:attribute`; `load` imports a module."""
    _places.update({name: (load, place) for name, place in places.items()})


def service(name: str) -> Any:
    if name not in _services:
        load, place = _places[name]
        module, _, attribute = place.partition(":")
        _services[name] = getattr(load(module), attribute)
    return _services[name]
