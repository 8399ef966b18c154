"""Thin wrappers for what the audit hook cannot see: threads, inherited secrets, native writers.

Each stays once it is installed, and does nothing in a context that is not being watched.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import importlib
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from . import audit, secrets

# module: (action, place of the path among the arguments, the callables that take one there)
_NATIVE: dict[str, list[tuple[str, int, str]]] = {
    "multiprocessing.util": [],  # for `_spawn`
    "pandas": [
        ("write", 1, "DataFrame.to_parquet DataFrame.to_orc DataFrame.to_hdf Series.to_hdf"),
        ("read", 0, "read_parquet read_orc read_hdf"),
    ],
    "pyarrow": [("write", 0, "output_stream"), ("read", 0, "input_stream")],
    "pyarrow.ipc": [
        ("write", 1, "RecordBatchFileWriter.__init__ RecordBatchStreamWriter.__init__")
    ],
    "pyarrow.orc": [("write", 1, "ORCWriter.__init__"), ("read", 1, "ORCFile.__init__")],
    "pyarrow.parquet": [
        ("write", 1, "ParquetWriter.__init__ write_to_dataset"),
        ("read", 0, "read_table"),
        ("read", 1, "ParquetFile.__init__"),
    ],
    "pyarrow.feather": [("write", 1, "write_feather"), ("read", 0, "read_table read_feather")],
    "pyarrow.csv": [("write", 1, "write_csv"), ("read", 0, "read_csv")],
    "pyarrow.dataset": [("write", 1, "write_dataset"), ("read", 0, "dataset")],
    "polars": [
        ("write", 1, "DataFrame.write_csv DataFrame.write_parquet DataFrame.write_ipc"),
        ("write", 1, "DataFrame.write_json DataFrame.write_ndjson DataFrame.write_avro"),
        ("write", 1, "LazyFrame.sink_csv LazyFrame.sink_parquet LazyFrame.sink_ipc"),
        ("write", 1, "LazyFrame.sink_ndjson DataFrame.write_ipc_stream DataFrame.write_delta"),
        ("read", 0, "read_csv read_parquet read_ipc read_json read_ndjson read_avro"),
        ("read", 0, "scan_csv scan_parquet scan_ipc scan_ndjson read_ipc_stream"),
    ],
    "duckdb": [
        ("write", 1, "DuckDBPyRelation.to_parquet DuckDBPyRelation.write_parquet"),
        ("write", 1, "DuckDBPyRelation.to_csv DuckDBPyRelation.write_csv"),
    ],
}
_PATH_NAMES = (
    *("path", "path_or_buf", "file", "file_name", "output_file", "input_file", "where", "dest"),
    *("sink", "target", "source", "root_path", "base_dir"),
)
_covered: set[str] = set()
# Where the process that is being started will run, if not here: its relative paths start there.
child_folder: contextvars.ContextVar[str] = contextvars.ContextVar("child_folder", default="")


def cover_threads_and_processes() -> None:
    _wrap(threading.Thread, "start", _start_thread)
    _wrap(ThreadPoolExecutor, "submit", _submit)
    _wrap(subprocess.Popen, "__init__", _start_process)
    _wrap(os, "system", _system)
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=_drop_secrets)
        for name in ("mkfifo", "mknod"):
            _wrap(os, name, functools.partial(_native, "write", 0))


def cover_libraries() -> None:
    for name in _NATIVE.keys() - _covered:
        module = sys.modules.get(name)
        if module is None or getattr(module.__spec__, "_initializing", False):
            continue
        _covered.add(name)
        if name == "multiprocessing.util" and sys.platform != "win32":
            _wrap(module, "spawnv_passfds", _spawn)
        for action, place, callables in _NATIVE[name]:
            for *owner, attribute in (dotted.split(".") for dotted in callables.split()):
                with contextlib.suppress(AttributeError):  # not in this version
                    around = functools.partial(_native, action, place)
                    _wrap(functools.reduce(getattr, owner, module), attribute, around)


def before_import(name: str, *details: object) -> tuple[()]:
    """Code can import a library and write with it in one step, so load and cover it first."""
    if name in _NATIVE and name not in _covered:
        with contextlib.suppress(Exception):  # the import itself will say what is wrong
            importlib.import_module(name)
        cover_libraries()
    return ()


def _wrap(owner: Any, name: str, around: Callable[..., Any]) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if audit.is_watching():
            return around(original, *args, **kwargs)
        return original(*args, **kwargs)

    setattr(owner, name, wrapper)


def _start_thread(start: Any, thread: Any) -> None:
    """A thread inherits no context, and with it neither the guard nor the run it belongs to."""
    context, run = contextvars.copy_context(), thread.run

    def run_in_context() -> None:
        vars(thread).pop("run", None)  # another wrapper may have been here first
        context.run(run)

    thread.run = run_in_context
    start(thread)


def _submit(submit: Any, pool: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The job is watched; the worker, which may serve the host next, is not."""
    context = contextvars.copy_context()
    with audit.watching(None):
        return submit(pool, context.run, function, *args, **kwargs)


def _start_process(start: Any, process: Any, *args: Any, **kwargs: Any) -> None:
    if kwargs.get("env") is None and len(args) <= 10:  # env is the eleventh
        kwargs["env"] = secrets.clean_environment()
    else:
        process._child_created = False  # or a refusal would break its finalizer
        for value in (kwargs.get("env") or {}).values():
            if name := secrets.name_in(os.fsdecode(value)):
                audit.report("secret", name)
    folder = args[9] if len(args) > 9 else kwargs.get("cwd")
    token = child_folder.set(audit.resolved(folder) if folder else "")
    try:
        start(process, *args, **kwargs)
    finally:
        child_folder.reset(token)


def _secret_variables() -> set[str]:
    return os.environ.keys() - secrets.clean_environment().keys()


def _drop_secrets() -> None:
    if audit.is_watching():
        with audit.watching(None):
            for name in _secret_variables():
                del os.environ[name]


def _spawn(spawn: Any, program: Any, words: list[Any], descriptors: Any) -> Any:
    """multiprocessing's own way to start an interpreter takes no environment."""
    audit.report("process", [os.fsdecode(program)])
    unset = [word for name in _secret_variables() for word in ("-u", name)]
    return spawn(b"/usr/bin/env", ["env", *unset, program, *words[1:]], descriptors)


def _system(system: Any, command: Any) -> int:
    """os.system hands down the whole environment. This returns the same status without."""
    code = subprocess.call(command, shell=True)
    return code if sys.platform == "win32" else -code if code < 0 else code << 8


def _native(action: str, place: int, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    given = [*args[place : place + 1], *(kwargs.get(name) for name in _PATH_NAMES)]
    for path in (one for item in given for one in (item if type(item) is list else [item])):
        if isinstance(path, str | os.PathLike):
            text = os.path.expanduser(os.fspath(path)).removeprefix("file://")
            audit.report(*(("connect", text) if "://" in text else (action, audit.resolved(text))))
    return original(*args, **kwargs)
