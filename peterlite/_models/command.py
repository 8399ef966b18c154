"""Run short commands: one that prints an API key, or one that reports a CLI's state."""

from __future__ import annotations

import os
import subprocess
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._core.concurrency import Cancel, process_lock
from .._core.errors import ConfigError
from .._system import processes, secrets

TIMEOUT = 60.0


class Printed(NamedTuple):
    """The exit status and output of a command."""

    status: int
    stdout: str
    stderr: str


def run(
    what: str, command: Sequence[str], cancel: Cancel, *, may_linger: bool = False, **options: Any
) -> Printed:
    """Run a command to its end. With `may_linger`, processes that it leaves running are kept."""
    options.update(stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    try:
        child = processes.start(command, shell=isinstance(command, str), **options)
    except (OSError, IndexError) as error:  # the latter, for an empty list
        raise ConfigError(f"{what} cannot be started: {error}") from None
    with child:
        try:
            with cancel.calling(lambda: processes.stop(child, grace=0)):
                streams = child.communicate(timeout=TIMEOUT)
        except subprocess.TimeoutExpired:
            raise ConfigError(f"{what} did not end within {TIMEOUT:g} s.") from None
        finally:
            if child.returncode is None or not may_linger:
                processes.stop(child)
    cancel.check()
    return Printed(child.returncode, *(data.decode("utf-8-sig", "replace") for data in streams))


def quoted(output: str) -> str:
    """Return the end of some output for an error, redacted before a cut can split a secret."""
    return secrets.redact(output).strip()[-500:]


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


def forget_key(command: Sequence[str]) -> None:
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
