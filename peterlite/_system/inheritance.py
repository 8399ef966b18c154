"""Pass the guard, and no secret, to the threads and processes that agent code starts.

Each function wraps the one that it takes as its first argument.
"""

from __future__ import annotations

import contextvars
import os
import sys
from typing import Any

from . import audit, secrets


def start_thread(start: Any, thread: Any) -> None:
    """Start a thread in a copy of this context, so that it keeps the guard and the run."""
    context, run = contextvars.copy_context(), thread.run

    def run_in_context() -> None:
        vars(thread).pop("run", None)  # another wrapper may have been here first
        with audit.installed():  # it may outlast the step
            context.run(run)

    thread.run = run_in_context
    start(thread)


def submit_job(submit: Any, pool: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Submit a pool job that is watched. Its worker, which may serve the host next, is not."""
    context = contextvars.copy_context()

    def job() -> Any:
        with audit.installed():
            return context.run(function, *args, **kwargs)

    with audit.watching(None):
        return submit(pool, job)


def start_process(start: Any, process: Any, *args: Any, **kwargs: Any) -> None:
    """Start a process without secret variables, or report the secrets that it is given."""
    if kwargs.get("env") is None and len(args) <= 10:  # env is the eleventh
        kwargs["env"] = secrets.clean_environment()
    else:
        process._child_created = False  # or a refusal would break its finalizer
        for value in (kwargs.get("env") or {}).values():
            if name := secrets.name_in(os.fsdecode(value)):
                audit.report("secret", name)
    start(process, *args, **kwargs)


def _secret_variables() -> set[str]:
    return os.environ.keys() - secrets.clean_environment().keys()


def drop_secrets() -> None:
    """Remove the secret variables from a child that watched code has forked."""
    if audit.is_watching():
        with audit.watching(None):
            for name in _secret_variables():
                del os.environ[name]


def spawn_interpreter(spawn: Any, program: Any, words: list[Any], descriptors: Any) -> Any:
    """Start a multiprocessing worker through `env -u`, since `spawn` takes no environment."""
    audit.report("process", ([os.fsdecode(program)], os.getcwd()))
    unset = [word for name in _secret_variables() for word in ("-u", name)]
    return spawn(b"/usr/bin/env", ["env", *unset, program, *words[1:]], descriptors)


def worker_environment(prepare: Any, *args: Any, **kwargs: Any) -> dict[str, str]:
    """Blank the secrets for joblib's workers, which then are not shared with the host."""
    return {**prepare(*args, **kwargs), **dict.fromkeys(_secret_variables(), "")}


def run_command(system: Any, command: Any) -> int:
    """Run a command as os.system does, but without passing on secret variables."""
    import subprocess

    code = subprocess.call(command, shell=True)
    if sys.platform == "win32":  # pragma: no cover
        return code
    return -code if code < 0 else code << 8  # a wait status: the signal, or the exit code above it
