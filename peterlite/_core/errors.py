"""Every error peterlite raises. A message says what happened and what to do next."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Collection, Iterable
from typing import Any

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class PeterError(Exception):
    """The base of all errors. Once a run has begun, `session` holds it, history intact."""

    session: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        # A session holds live objects and locks, so it stays in its own process.
        state = {name: value for name, value in vars(self).items() if name != "session"}
        return type(self), self.args, state


class UsageError(PeterError, ValueError):
    """An argument is wrong."""


class ConfigError(PeterError):
    """Something outside the call is missing or wrong: a key, a variable, a package."""


class ProviderError(PeterError):
    """The model's server failed or refused. `status` is the HTTP status, if there was one."""

    overflow = False  # the request was too long for the model's window

    def __init__(self, message: str, *, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class PlanLimitError(ProviderError):
    """A subscription's usage limit is reached. `resets_at` is an aware datetime, or None."""

    def __init__(self, message: str, *, resets_at: Any = None, status: int | None = None) -> None:
        super().__init__(message, status=status)
        self.resets_at = resets_at


class BlockedError(PeterError):
    """An action needs approval and there is nobody to ask."""


class BudgetError(PeterError):
    """A limit of the call's budget was reached. `limit` names it, as in "cost=5.0"."""

    limit = ""


class ReplayError(PeterError):
    """A cassette cannot be used."""


class NotRecordedError(ReplayError):
    """The cassette holds no answer for this request, and asking a model is not allowed."""


class DriftError(ReplayError):
    """The data or a result differs from the recording, so its answer may no longer be true."""


class UncertainError(PeterError):
    """An answer that is uncertain, missing or failed was used as if it were settled."""

    answers: Any = None


class RefusedError(PeterError):
    """A standing agent, its hub or a tool's server said no. `code` says why, for programs."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code


class PeterWarning(UserWarning):
    """A result stands, with a caveat."""


def is_installed(filename: str) -> bool:
    """Tell whether a file belongs to an installed package."""
    return "site-packages" in filename or "dist-packages" in filename


def is_ours(filename: str) -> bool:
    """Tell whether a source file is part of peterlite."""
    return filename.startswith(_PACKAGE)


def warn(message: str) -> None:
    """Issue a PeterWarning that points at the user's line."""
    frame, level = sys._getframe(), 1
    while frame.f_back and is_ours(frame.f_code.co_filename):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, PeterWarning, stacklevel=level)


def unknown(what: str, given: object, known: Iterable[str]) -> str:
    """Word the message for a wrong name, with the nearest right one."""
    import difflib

    names = list(known)
    typed = str(given).lower()
    swapped = [name for name in names if sorted(name) == sorted(typed)]
    nearest = swapped or difflib.get_close_matches(typed, names, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return f"Unknown {what} {given!r}.{hint} Choose from: {', '.join(names) or '(none)'}."


def choose(what: str, given: object, known: Collection[str]) -> str:
    """Return `given` if it is one of `known`, and otherwise raise a UsageError."""
    if not isinstance(given, str) or given not in known:
        raise UsageError(unknown(what, given, known))
    return given


def expect(what: str, given: object, ok: bool, wanted: str) -> None:
    """Refuse an argument of the wrong kind, naming its type and never its value."""
    if not ok:
        found = repr(given) if isinstance(given, int | float | None) else type(given).__name__
        raise UsageError(f"{what} must be {wanted}, not {found}.")


def is_number(value: object) -> bool:
    """Tell whether a value is an int or a float, and not a bool."""
    return isinstance(value, int | float) and not isinstance(value, bool)
