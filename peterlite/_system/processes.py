"""Child processes that get no secrets, and that end with everything they started."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Any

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
