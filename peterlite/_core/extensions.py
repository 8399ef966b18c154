"""What has been registered: for the whole process, and for the run in this context."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any, TypeVar

from .concurrency import Scope
from .errors import expect

S = TypeVar("S")


class Spec:
    """The base class of everything that `register` and `extensions=` take."""


_for_process: dict[object, Spec] = {}
_for_run: ContextVar[tuple[Spec, ...]] = ContextVar("extensions", default=())


def add(specs: Iterable[Spec]) -> Callable[[], None]:
    """Register for the process. Returns the function that takes them away again."""
    added = {object(): spec for spec in specs}
    _for_process.update(added)

    def remove() -> None:
        for key in added:
            _for_process.pop(key, None)

    return remove


def active(kind: type[S]) -> list[S]:
    """List the extensions of one kind, oldest first. Where they conflict, the last one wins."""
    return [spec for spec in (*_for_process.values(), *_for_run.get()) if isinstance(spec, kind)]


def using(specs: Iterable[Spec]) -> Scope:
    """Make `specs` those of the run in this context."""
    return Scope(_for_run, tuple(specs))


def plain_function(given: Callable[..., Any]) -> Callable[..., Any]:
    """Return `given`, or raise a UsageError if it is not callable or is async."""
    is_plain = callable(given) and not inspect.iscoroutinefunction(given)
    expect("function", given, is_plain, "callable without await")
    return given
