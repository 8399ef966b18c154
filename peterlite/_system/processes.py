"""Start child processes without secrets, and end them with all that they have started.

The last two functions are for a child that speaks to its parent over its standard streams.
"""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import IO, Any, NoReturn

from . import secrets

_PACKAGE = __name__.rsplit(".", 2)[0]  # whatever name this copy goes by


def start(
    argv: Sequence[str], *, env: Mapping[str, str] | None = None, **options: Any
) -> subprocess.Popen[bytes]:
    """Start a process in its own group. Without `env`, it gets our environment less secrets."""
    if sys.platform == "win32":  # pragma: no cover
        options["creationflags"] = subprocess.CREATE_NEW_PROCESS_GROUP
    else:
        options["start_new_session"] = True
    env = secrets.clean_environment() if env is None else env
    try:
        return subprocess.Popen(argv, env=env, **options)
    except FileNotFoundError as error:
        error.filename = error.filename or argv[0]  # Windows does not say what is missing
        raise


def stop(process: subprocess.Popen[bytes], grace: float = 0.5) -> None:
    """Terminate a process's whole group, and kill it after `grace` seconds."""
    if sys.platform == "win32":  # pragma: no cover
        subprocess.run(["taskkill", "/T", "/F", "/PID", str(process.pid)], capture_output=True)
        process.kill()  # in case taskkill could not, or the wait would never end
    else:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGTERM)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(grace)
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def python_command(module: str, function: str) -> list[str]:
    """Return the command that calls a function of this package in a new interpreter."""
    path = [os.path.abspath(entry) for entry in sys.path]
    code = f"import sys; sys.path[:] = {path!a}; import {_PACKAGE}.{module} as m; m.{function}()"
    return [sys.executable, "-c", code]


def take_standard_streams(buffering: int = -1) -> tuple[IO[bytes], IO[bytes]]:
    """Reserve stdin and stdout for messages, and send all printing to stderr.

    Returns the two streams. `buffering` is that of the input, as for `open`.
    """
    sys.stdout.flush()
    streams = os.fdopen(os.dup(0), "rb", buffering), os.fdopen(os.dup(1), "wb")
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return streams


def end_with_children() -> NoReturn:
    """End a process that `start` began, and all that it has started."""
    if sys.platform != "win32":
        os.killpg(0, signal.SIGKILL)
    os._exit(1)
