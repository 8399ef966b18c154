"""A short command, run to its end: one that prints a key, or asks a CLI how it stands."""

from __future__ import annotations

import subprocess
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._core.cancel import Cancel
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
