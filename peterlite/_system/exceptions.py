"""Take secrets out of an exception, before anyone prints its traceback."""

from __future__ import annotations

import contextlib
from typing import Any

from .secrets import known, name_in, redact_known


def redact_error(error: BaseException) -> None:
    """Clean an exception, its notes and all that it chains or groups, in place."""
    pending: list[object] = [error]
    seen: set[int] = set()
    while pending and known():
        one = pending.pop()
        if not isinstance(one, BaseException) or id(one) in seen:
            continue
        seen.add(id(one))
        members = getattr(one, "exceptions", ())
        pending += [one.__cause__, one.__context__, *one.args]
        if isinstance(members, tuple):
            pending += members
        fields = ("args", "msg", "text", "filename", "filename2", "strerror", "name", "reason")
        for field in {*fields, *vars(one)} - {"session"}:
            with contextlib.suppress(Exception):  # absent, read-only, or with a broken repr
                value = getattr(one, field)
                if (cleaned := _cleaned(value, shown=field in fields)) is not value:
                    setattr(one, field, cleaned)
        with contextlib.suppress(Exception):
            if name_in(text := str(one)):  # a __str__ of its own, which reads from elsewhere
                kind, text = type(one), redact_known(text)
                body = {"__str__": lambda _, text=text: text, "__module__": kind.__module__}
                one.__class__ = type(kind.__name__, (kind,), {**body, "__slots__": ()})


def _cleaned(value: Any, *, shown: bool) -> Any:
    """Return `value` redacted, or itself if clean. A `shown` object may become its repr."""
    if isinstance(value, str):
        return redact_known(value)
    if type(value) in (list, tuple):
        items = [_cleaned(item, shown=shown) for item in value]
        is_same = all(new is old for new, old in zip(items, value, strict=True))
        return value if is_same else type(value)(items)
    if isinstance(value, bytes) and name_in(text := value.decode("latin-1")):
        return redact_known(text).encode("latin-1", "replace")
    if shown and not isinstance(value, BaseException) and name_in(text := repr(value)):
        return redact_known(text)
    return value
