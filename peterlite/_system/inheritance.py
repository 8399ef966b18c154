"""The threads and processes that agent code starts: they inherit its guard, and no secret.

`blind_spots` puts each of these around the function that it takes first.
"""

from __future__ import annotations

import contextvars
import os
import subprocess
import sys
from typing import Any

from . import audit, secrets


def start_thread(start: Any, thread: Any) -> None:
    """A thread inherits no context, and with it neither the guard nor the run it belongs to."""
    context, run = contextvars.copy_context(), thread.run

    def run_in_context() -> None:
        vars(thread).pop("run", None)  # another wrapper may have been here first
        with audit.installed():  # it may outlast the step
            context.run(run)

    thread.run = run_in_context
    start(thread)


def submit_job(submit: Any, pool: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The job is watched; the worker, which may serve the host next, is not."""
    context = contextvars.copy_context()

    def job() -> Any:
        with audit.installed():
            return context.run(function, *args, **kwargs)

    with audit.watching(None):
        return submit(pool, job)


def start_process(start: Any, process: Any, *args: Any, **kwargs: Any) -> None:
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
    if audit.is_watching():
        with audit.watching(None):
            for name in _secret_variables():
                del os.environ[name]


def spawn_interpreter(spawn: Any, program: Any, words: list[Any], descriptors: Any) -> Any:
    """multiprocessing's own way to start an interpreter takes no environment."""
    audit.report("process", ([os.fsdecode(program)], os.getcwd()))
    unset = [word for name in _secret_variables() for word in ("-u", name)]
    return spawn(b"/usr/bin/env", ["env", *unset, program, *words[1:]], descriptors)


def worker_environment(prepare: Any, *args: Any, **kwargs: Any) -> dict[str, str]:
    """joblib can only add variables. It shares no workers with the host once they differ."""
    return {**prepare(*args, **kwargs), **dict.fromkeys(_secret_variables(), "")}


def run_command(system: Any, command: Any) -> int:
    """os.system hands down the whole environment. This returns the same status without."""
    code = subprocess.call(command, shell=True)
    return code if sys.platform == "win32" else -code if code < 0 else code << 8
