"""Services that a lower layer needs from a higher one, loaded on first use."""

from __future__ import annotations

TYPE_CHECKING = False  # this module is part of every import, and typing is slow to load
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_loaders: dict[str, Callable[[], Any]] = {}
_services: dict[str, Any] = {}


def provide(name: str, load: Callable[[], Any]) -> None:
    _loaders[name] = load


def service(name: str) -> Any:
    if name not in _services:
        _services[name] = _loaders[name]()
    return _services[name]
