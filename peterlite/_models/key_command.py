"""A key that a command prints, such as a gateway's short-lived token."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence

from .._core.cancel import Cancel
from .._core.errors import ConfigError
from .._core.locks import process_lock
from .command import quoted, run

KEPT_SECONDS = 300.0

_lock = process_lock()  # agents that start together run the command once
_kept: dict[Sequence[str], tuple[float, str]] = {}


def key_from(provider: str, command: Sequence[str], cancel: Cancel) -> str:
    """Return the key that a command prints, cached briefly. A string is run by the shell."""
    with _lock:
        until, key = _kept.get(command, (0.0, ""))
        if not key or time.monotonic() > until:
            key = _run(provider, command, cancel)
            _kept[command] = (time.monotonic() + KEPT_SECONDS, key)
        return key


def forget(command: Sequence[str]) -> None:
    """Drop a command's cached key, so that the next request runs it again."""
    _kept.pop(command, None)


def _run(provider: str, command: Sequence[str], cancel: Cancel) -> str:
    what = f"The api_key_command of {provider}"
    # It gets the whole environment, since it may need a secret to fetch one.
    printed = run(what, command, cancel, may_linger=True, env=os.environ)
    if printed.status or not printed.stdout.strip():
        said = quoted(printed.stderr)
        raise ConfigError(f"{what} gave no key (exit status {printed.status}). {said}".strip())
    return printed.stdout.strip()
