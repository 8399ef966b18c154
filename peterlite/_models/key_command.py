"""A key that a command prints, such as a gateway's short-lived token."""

from __future__ import annotations

import os
import subprocess
import threading
import time
from collections.abc import Sequence

from .._core.cancel import Cancel
from .._core.errors import ConfigError
from .._system import processes, secrets

KEPT_SECONDS, TIMEOUT = 300.0, 60.0

_lock = threading.Lock()  # agents that start together run the command once
_kept: dict[Sequence[str], tuple[float, str]] = {}


def key_from(provider: str, command: Sequence[str], cancel: Cancel) -> str:
    """A string goes to the shell; a tuple is a program and its arguments."""
    with _lock:
        until, key = _kept.get(command, (0.0, ""))
        if not key or time.monotonic() > until:
            key = _run(provider, command, cancel)
            _kept[command] = (time.monotonic() + KEPT_SECONDS, key)
        return key


def forget(command: Sequence[str]) -> None:
    _kept.pop(command, None)


def _run(provider: str, command: Sequence[str], cancel: Cancel) -> str:
    failed = f"The api_key_command of {provider}"
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    try:  # it gets the whole environment, since it may need a secret to fetch one
        process = processes.start(command, env=os.environ, shell=isinstance(command, str), **pipes)
    except (OSError, IndexError) as error:
        raise ConfigError(f"{failed} cannot be started: {error}") from None
    with process:
        try:
            with cancel.calling(lambda: processes.stop(process, grace=0)):
                printed, complaint = process.communicate(timeout=TIMEOUT)
        except subprocess.TimeoutExpired:
            raise ConfigError(f"{failed} did not end within {TIMEOUT:g} s.") from None
        finally:
            if process.returncode is None:
                processes.stop(process)
    cancel.check()
    key = printed.decode("utf-8-sig", "replace").strip()
    if process.returncode or not key:
        said = secrets.redact(complaint.decode("utf-8", "replace").strip()[-500:])
        raise ConfigError(
            f"{failed} gave no key (exit status {process.returncode}). {said}".strip()
        )
    return key
