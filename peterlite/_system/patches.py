"""Wrap what the audit hook cannot see: threads, inherited secrets, and native readers and writers.

The wrappers are in place only while agent code runs, and pass the host's own calls through.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import importlib
import numbers
import os
import sys
import weakref
from collections.abc import Callable, Iterator
from itertools import islice
from types import MethodType
from typing import Any, NamedTuple

from .._core.concurrency import process_lock
from .._core.errors import is_installed, is_ours
from . import datasets, secrets, thread_errors
from .audit import add_hook, database, is_watching, report, resolved, unobserved
from .thread_errors import ask_after_job, follow_async_job, follow_job


def start_thread(start: Any, thread: Any) -> None:
    """Start a thread in a copy of this context, so that it keeps the guard and the run."""
    context, run = contextvars.copy_context(), thread.run
    errors, starter = thread_errors.current()

    def run_in_context() -> None:
        vars(thread).pop("run", None)  # another wrapper may have been here first
        with installed():  # it may outlast the step
            try:
                context.run(run)
            except Exception as error:
                errors.add(starter, error)
                raise

    thread.run = run_in_context
    start(thread)


def submit_job(submit: Any, pool: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Submit a pool job that is watched. Its worker, which may serve the host next, is not."""
    context = contextvars.copy_context()

    def job() -> Any:
        with installed():
            return context.run(function, *args, **kwargs)

    with unobserved():
        return follow_job(submit, pool, job)


def start_process(start: Any, process: Any, *args: Any, **kwargs: Any) -> None:
    """Start a process without secret variables, or report the secrets that it is given."""
    if kwargs.get("env") is None and len(args) <= 10:  # env is the eleventh
        kwargs["env"] = secrets.clean_environment()
    else:
        process._child_created = False  # or a refusal would break its finalizer
        for value in (kwargs.get("env") or {}).values():
            if name := secrets.name_in(os.fsdecode(value)):
                report("secret", name)
    start(process, *args, **kwargs)
    report("started", process)
    if len(args) <= 4 and kwargs.get("stdout") is None:  # stdout is the fifth
        report("uncaptured", None)


def start_worker(start: Any, worker: Any) -> None:
    """Start a multiprocessing worker, and report it unless joblib will keep it idle for reuse."""
    start(worker)
    if not type(worker).__module__.startswith("joblib."):
        report("started", worker._popen)
        errors, starter = thread_errors.current()
        errors.add_worker(starter, worker)


def _replacements() -> dict[str, str]:
    """Return each variable that holds a secret, with its value for a child: usually ""."""
    clean = secrets.clean_environment()
    return {name: clean.get(name, "") for name, now in os.environ.items() if clean.get(name) != now}


def drop_secrets() -> None:
    """Remove the secret variables from a child that watched code has forked."""
    if is_watching():
        with unobserved():
            for name, value in _replacements().items():
                del os.environ[name]
                if value:
                    os.environ[name] = value


def spawn_interpreter(spawn: Any, program: Any, words: list[Any], descriptors: Any) -> Any:
    """Start a multiprocessing worker through `env`, since `spawn` takes no environment."""
    report("process", ([os.fsdecode(program)], os.getcwd()))
    changes = _replacements()
    unset = [word for name in changes for word in ("-u", name)]
    kept = [f"{name}={value}" for name, value in changes.items() if value]
    return spawn(b"/usr/bin/env", ["env", *unset, *kept, program, *words[1:]], descriptors)


def create_process(create: Any, program: Any, command: str, *rest: Any) -> Any:
    """Start a multiprocessing worker on Windows without secret variables."""
    if "--multiprocessing-fork" not in command:  # subprocess has been seen to
        return create(program, command, *rest)
    report("process", ([program], os.getcwd()))
    changes = _replacements()
    given = {**(rest[4] or os.environ), **changes}
    kept = {name: value for name, value in given.items() if value or name not in changes}
    return create(program, command, *rest[:4], kept, *rest[5:])


def worker_environment(prepare: Any, *args: Any, **kwargs: Any) -> dict[str, str]:
    """Blank the secrets for joblib's workers, which then are not shared with the host."""
    return {**prepare(*args, **kwargs), **_replacements()}


def run_command(system: Any, command: Any) -> int:
    """Run a command as os.system does, but without passing on secret variables."""
    import subprocess

    code = subprocess.call(command, shell=True)
    if sys.platform == "win32":  # pragma: no cover
        return code
    return -code if code < 0 else code << 8  # a wait status: the signal, or the exit code above it


# module: (action, place of the path among the arguments, the callables that take one there)
# For "open", the argument after the path is a mode, which says whether it writes.
_NATIVE: dict[str, list[tuple[str, int, str]]] = {
    "os": [("write", 0, "mkfifo mknod")],
    "pandas": [
        ("write", 1, "DataFrame.to_parquet DataFrame.to_orc DataFrame.to_hdf Series.to_hdf"),
        ("read", 0, "read_parquet read_orc read_hdf"),
    ],
    "pyarrow": [
        ("write", 0, "output_stream create_memory_map CompressedOutputStream"),
        ("read", 0, "input_stream"),
        ("open", 0, "OSFile memory_map"),
    ],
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
    "pyarrow.csv": [
        ("write", 1, "write_csv"),
        ("write", 0, "CSVWriter"),
        ("read", 0, "read_csv open_csv"),
    ],
    "pyarrow.json": [("read", 0, "read_json")],
    "pyarrow.dataset": [("fill", 1, "write_dataset"), ("read", 0, "dataset")],
    "polars": [
        ("write", 1, "DataFrame.write_csv DataFrame.write_parquet DataFrame.write_ipc"),
        ("write", 1, "DataFrame.write_json DataFrame.write_ndjson DataFrame.write_avro"),
        ("write", 1, "LazyFrame.sink_csv LazyFrame.sink_parquet LazyFrame.sink_ipc"),
        ("write", 1, "LazyFrame.sink_ndjson DataFrame.write_ipc_stream"),
        ("fill", 1, "DataFrame.write_delta"),
        ("read", 0, "read_csv read_parquet read_ipc read_json read_ndjson read_avro"),
        ("read", 0, "scan_csv scan_parquet scan_ipc scan_ndjson read_ipc_stream"),
        ("read", 0, "read_lines scan_lines read_excel read_ods read_delta scan_delta"),
        ("read", 0, "read_parquet_schema read_parquet_metadata read_ipc_schema"),
    ],
    "duckdb": [
        ("write", 1, "DuckDBPyRelation.to_parquet DuckDBPyRelation.write_parquet"),
        ("write", 1, "DuckDBPyRelation.to_csv DuckDBPyRelation.write_csv"),
        ("read", 0, "read_csv read_json read_parquet from_csv_auto from_parquet"),
        ("read", 1, "DuckDBPyConnection.read_csv DuckDBPyConnection.read_json"),
        ("read", 1, "DuckDBPyConnection.read_parquet DuckDBPyConnection.from_parquet"),
        ("read", 1, "DuckDBPyConnection.from_csv_auto"),
    ],
    "h5py": [("open", 1, "File.__init__")],
    "tables.file": [("open", 1, "File.__init__")],
    "netCDF4": [("open", 0, "Dataset")],
    "scipy.io": [("write", 0, "mmwrite")],
    "cv2": [("write", 0, "imwrite"), ("read", 0, "imread")],
    "pyogrio": [("write", 0, "raw.ogr_write raw.ogr_write_arrow"), ("read", 0, "raw.ogr_read")],
    "safetensors.numpy": [("write", 1, "save_file")],
    "xgboost": [("write", 1, "Booster.save_model")],
    "lightgbm": [("write", 1, "Booster.save_model")],
}
_PATH_NAMES = (
    *("path", "path_or_buf", "file", "file_name", "output_file", "input_file", "where", "dest"),
    *("sink", "target", "source", "root_path", "base_dir", "name", "filename", "fname", "stream"),
)
# The authorizer's codes for the steps that change no table, such as SELECT and FUNCTION.
_SQLITE_READS = (19, 20, 21, 22, 24, 25, 31, 32, 33)
_parents: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()  # of DuckDB's cursors
_MOST_NAMES = 1000
_patching = process_lock()
# Held while we query a connection, since DuckDB gives another thread no cursor meanwhile.
duckdb_lock = process_lock()
_users, _has_hook = 0, False
_wrappers: dict[str, list[_Patch]] = {}  # by module, made once
_applied: list[_Patch] = []
_covered: set[str] = set()


class _Patch(NamedTuple):
    """One attribute that a wrapper replaces, with its original value."""

    owner: Any
    name: str
    original: Any
    wrapper: Any


@contextlib.contextmanager
def installed() -> Iterator[None]:
    """Add the audit hook, and keep the wrappers until the last step or its threads have ended."""
    global _users, _has_hook
    # Load it now, so that it is wrapped even for code that imports it with no audit event.
    import subprocess  # noqa: F401

    with _patching:
        if not _has_hook:
            add_hook(before_import)
            if sys.platform != "win32":
                os.register_at_fork(after_in_child=drop_secrets)
            _has_hook = True
        _users += 1
    try:
        _cover_loaded_modules()
        yield
    finally:
        with _patching:
            _users -= 1
            if not _users:
                _uncover()


def _cover_loaded_modules() -> None:
    with _patching:
        for name in (_LIBRARIES & sys.modules.keys()) - _covered:
            module = sys.modules[name]
            if module is None or getattr(module.__spec__, "_initializing", False):
                continue
            known = _wrappers.get(name)
            # The host may have put something else there since, as a test's mock does.
            if not known or any(vars(p.owner).get(p.name) is not p.original for p in known):
                known = _wrappers[name] = list(_make_patches(name, module))
            _covered.add(name)
            for patch in known:
                with contextlib.suppress(AttributeError, TypeError):  # such as a mock
                    setattr(patch.owner, patch.name, patch.wrapper)
                    _applied.append(patch)


def _uncover() -> None:
    while _applied:
        patch = _applied.pop()
        if vars(patch.owner).get(patch.name) is patch.wrapper:
            setattr(patch.owner, patch.name, patch.original)
    _covered.clear()


def before_import(name: str, *details: object) -> tuple[()]:
    """Load and wrap a library as it is imported, since the same step may write with it."""
    if name in _LIBRARIES and name not in _covered:
        with contextlib.suppress(Exception):  # the import itself will say what is wrong
            importlib.import_module(name)
        _cover_loaded_modules()
    return ()


def _make_patches(name: str, module: Any) -> Iterator[_Patch]:
    paths = [(functools.partial(_native, a, at), them) for a, at, them in _NATIVE.get(name, ())]
    for around, callables in (*paths, *_OTHERS.get(name, ())):
        for dotted in callables.split():
            *inside, attribute = dotted.split(".")
            with contextlib.suppress(AttributeError):  # not in this version
                owner = functools.reduce(getattr, inside, module)
                original = getattr(owner, attribute)
                wrapper: Any = _GuardWrapper(original, around, f"{name}:{dotted}")
                if isinstance(original, type):
                    wrapper = _stand_in(original, wrapper)
                # A native class makes a new function at each look-up, so keep what it holds.
                yield _Patch(owner, attribute, vars(owner).get(attribute, original), wrapper)


class _GuardWrapper:
    """Calls `around(original, ...)` for watched code, and the original for all other."""

    def __init__(self, original: Any, around: Callable[..., Any], place: str) -> None:
        functools.update_wrapper(self, original, updated=())
        self._original = _for_the_caller(original) if around is _duckdb_sql else original
        self._around, self._place = around, place

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_watching():
            return self._around(self._original, *args, **kwargs)
        return self._original(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle by name, since code that imported the wrapper may hand it to a process pool."""
        import pkgutil

        return pkgutil.resolve_name, (self._place,)


def _for_the_caller(original: Any) -> Any:
    """Make a DuckDB call see its real caller's variables, where it looks for tables."""
    code = compile("__call()", __file__, "eval")

    @functools.wraps(original)
    def relay(*args: Any, **kwargs: Any) -> Any:
        frame = sys._getframe()
        while frame.f_globals is globals() and frame.f_back:
            frame = frame.f_back
        call = functools.partial(original, *args, **kwargs)
        return eval(code, frame.f_globals, {**frame.f_locals, "__call": call})

    return relay


def _stand_in(original: Any, make: Callable[..., Any]) -> type:
    """Return a subclass that replaces a native class, which cannot be patched in place."""

    class StandInType(type):
        """Sends construction through the wrapper, and type checks to the original class."""

        def __call__(cls, /, *args: Any, **kwargs: Any) -> Any:
            return (make if cls is made else super().__call__)(*args, **kwargs)

        def __subclasscheck__(cls, other: type) -> bool:
            return issubclass(other, original) if cls is made else super().__subclasscheck__(other)

        def __instancecheck__(cls, obj: object) -> bool:
            return issubclass(type(obj), cls)

    about = {"__module__": original.__module__, "__doc__": original.__doc__}
    made: type = StandInType(original.__name__, (original,), about)
    return made


def _native(action: str, place: int, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Report the paths or URLs among a native function's arguments, then call it."""
    given = [*args[place : place + 1], *(kwargs.get(name) for name in _PATH_NAMES)]
    # polars takes the folder for its partitions inside an object.
    partitions = (getattr(one, "_pl_partition_by", None) for one in given)
    folders = [one.base_path for one in partitions if one]
    actions = [action]
    if action == "fill" or (action == "write" and (folders or kwargs.get("partition_by"))):
        actions = ["write", "fill"]
    elif action == "open":
        mode = set(str((args[place + 1] if len(args) > place + 1 else kwargs.get("mode")) or "r"))
        actions = ["read"] if mode.isdisjoint("wx") else []
        if mode & set("wax+"):
            actions.append("write")
    filled = []
    for path in _texts([given, folders]):
        text = os.path.expanduser(path).removeprefix("file://")
        if "://" in text:
            report("connect", text)
        else:
            for kind in actions:
                report(kind, resolved(text))
            if "read" in actions and not os.path.isfile(text):
                report("search", resolved(text))
            if "fill" in actions:
                filled.append(resolved(text))
    with datasets.writing(filled):
        return original(*args, **kwargs)


def _texts(given: object) -> Iterator[str]:
    """Yield the strings and paths in an argument."""
    if isinstance(given, str | os.PathLike):
        yield os.fsdecode(given)
    elif isinstance(given, list | tuple | dict):
        for item in given.values() if isinstance(given, dict) else given:
            yield from _texts(item)


def _duckdb_connect(connect: Any, /, *args: Any, **kwargs: Any) -> Any:
    name = args[0] if args else kwargs.get("database", "")
    is_read_only = args[1] if len(args) > 1 else kwargs.get("read_only")
    if isinstance(name, str | os.PathLike) and not str(name).startswith(":"):  # ":memory:shared"
        path = resolved(os.path.expanduser(name))
        report("database", (path, ""))
        report("open_database", ("duckdb", path))
        options = "mode=ro" if is_read_only else ""
        for action in database(os.path.expanduser(name), options):
            report(*action)
    return connect(*args, **kwargs)


def _duckdb_sql(run: Any, /, *args: Any, **kwargs: Any) -> Any:
    filled: list[str] = []
    for query in (*args[:3], kwargs.get("query"), kwargs.get("sql_query")):
        if type(query).__name__ == "Statement" or isinstance(query, str):
            sql = str(getattr(query, "query", query))
            report("sql", sql)
            is_commit = sql.lstrip()[:6].lower() == "commit"
            _report_change(args, kwargs, sql, is_commit=is_commit)
            filled += datasets.partitioned_by(sql)
    # A parameter may be a path. Long lists of them are rows.
    report("names", list(islice(_texts([args, kwargs]), _MOST_NAMES)))
    with datasets.writing(filled):
        return run(*args, **kwargs)


def _polars_sql(run: Any, /, *args: Any, **kwargs: Any) -> Any:
    report("names", [part for text in _texts([args, kwargs]) for part in text.split("'")])
    return run(*args, **kwargs)


def _duckdb_write(write: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Report a call that changes a table without SQL."""
    report("database", (_connection_in(args, kwargs), None))
    return write(*args, **kwargs)


def _duckdb_no_table(call: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Report a call that changes a transaction or a view. As with BEGIN, no table is named."""
    _report_change(args, kwargs, "BEGIN", is_commit=call.__name__ == "commit")
    return call(*args, **kwargs)


def _report_change(args: tuple[Any, ...], kwargs: Any, sql: str, *, is_commit: bool) -> None:
    """Report a statement. A cursor's commit can change any table that its connection sees."""
    is_cursors = is_commit and any(arg in _parents for arg in args[:1])
    connection = _connection_in(args, kwargs)
    report("database", (connection, None if is_cursors else sql))
    if connection is not None:
        report("query", (parent_of(connection), sql))


def _duckdb_cursor(cursor: Any, connection: Any, /) -> Any:
    with duckdb_lock:
        made = cursor(connection)
    _parents[made] = parent_of(connection)
    return made


def parent_of(connection: Any) -> Any:
    """Return the connection of a DuckDB cursor that watched code made, or else `connection`."""
    return _parents.get(connection, connection)


def _connection_in(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Find the connection that a DuckDB call uses. None for a relation, which does not say."""
    duckdb = sys.modules["duckdb"]
    if args and isinstance(args[0], duckdb.DuckDBPyRelation):
        return None
    for value in (*args, *kwargs.values()):
        if isinstance(value, duckdb.DuckDBPyConnection):
            return value
    report("default_database", "duckdb.default_connection")
    return default_connection()


def default_connection() -> Any:
    """Return DuckDB's default connection, which older versions keep as a value."""
    default = sys.modules["duckdb"].default_connection
    return default() if callable(default) else default


def _sqlite_connect(connect: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Connect with an authorizer that reports writes and ATTACH, which VACUUM INTO also does."""
    sqlite3 = sys.modules["sqlite3"]
    is_followed = not (len(args) > 5 or "factory" in kwargs)  # it may set its own authorizer
    opened = database(args[0] if args else kwargs.get("database", ""))
    path = next((path for _, path in opened), "") if is_followed else ""

    def authorize(step: int, name: str | None, _: object, schema: object, *rest: object) -> int:
        if step == sqlite3.SQLITE_ATTACH and is_watching():
            for action in [("sql", "ATTACH ?")] if name is None else database(name):
                report(*action)  # to sqlite3, an exception is a refusal
        elif path and step not in _SQLITE_READS:
            report("database", (path, None))
            if step == sqlite3.SQLITE_DROP_TABLE and schema == "main":
                report("query", (path, f'DROP TABLE "{name}"'))
        return 0

    if path:
        report("database", (path, ""))
        report("open_database", ("sqlite3", path))
    connection = connect(*args, **kwargs)
    if is_followed:
        connection.set_authorizer(authorize)
    return connection


def _sqlalchemy_statement(run: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Report a statement, which follows the connection, its dialect and a constructor."""
    sql, engine = str(args[3]), args[0].engine
    report("statement", sql)
    if host := engine.url.host or engine.url.query.get("host"):
        report("query", (f"{host}/{engine.url.database or ''}", sql))
    elif engine.name == "sqlite":  # DuckDB reports its own
        is_file = os.path.isfile(engine.url.database or "")
        report("query", (resolved(engine.url.database) if is_file else engine, sql))
    return run(*args, **kwargs)


def _seed(module: str, seed: Any, /, *args: Any, **kwargs: Any) -> Any:
    report("seed", module)
    return _take_seed(seed, *args, **kwargs)


def _take_seed(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Report the number that a generator is seeded with, unless a library chose it."""
    frame = sys._getframe()
    while frame.f_back and is_ours(frame.f_code.co_filename):
        frame = frame.f_back
    for seed in (*args[:1], *kwargs.values()):
        if isinstance(seed, numbers.Integral) and not is_installed(frame.f_code.co_filename):
            report("fixed_seed", int(seed))
    return function(*args, **kwargs)


_RELATION_WRITES = "create to_table insert insert_into update create_view to_view"
_NO_TABLE = "begin commit rollback register unregister"
_SQL_METHODS = "execute executemany sql query from_query"
# module: (what goes around them, callables)
_OTHERS: dict[str, list[tuple[Any, str]]] = {
    "threading": [(start_thread, "Thread.start")],
    "concurrent.futures.thread": [(submit_job, "ThreadPoolExecutor.submit")],
    "concurrent.futures": [
        (ask_after_job, "Future.result Future.exception Future.add_done_callback")
    ],
    "concurrent.futures.process": [(follow_job, "ProcessPoolExecutor.submit")],
    "subprocess": [(start_process, "Popen.__init__")],
    "multiprocessing.process": [
        (start_worker, "BaseProcess.start"),
        (ask_after_job, "BaseProcess.terminate BaseProcess.kill"),
    ],
    "multiprocessing.pool": [
        (follow_async_job, "Pool.apply_async Pool.map_async Pool.starmap_async"),
        (ask_after_job, "ApplyResult.get ApplyResult.successful"),
    ],
    "os": [(run_command, "system")],
    "random": [(functools.partial(_seed, "random"), "seed setstate")],
    "numpy.random": [
        (functools.partial(_seed, "numpy.random"), "seed set_state"),
        (_take_seed, "default_rng"),
    ],
    "joblib": [(worker_environment, "parallel.LokyBackend._prepare_worker_env")],
    "sqlite3": [(_sqlite_connect, "connect dbapi2.connect")],
    "sqlalchemy": [(_sqlalchemy_statement, "engine.Connection._execute_context")],
    "polars": [(_polars_sql, "SQLContext.execute")],
    "duckdb": [
        (_duckdb_connect, "connect"),
        (_duckdb_cursor, "DuckDBPyConnection.cursor DuckDBPyConnection.duplicate"),
        *((_duckdb_no_table, f"{name} DuckDBPyConnection.{name}") for name in _NO_TABLE.split()),
        (_duckdb_write, "append DuckDBPyConnection.append"),
        *((_duckdb_write, f"DuckDBPyRelation.{name}") for name in _RELATION_WRITES.split()),
        (_duckdb_sql, f"{_SQL_METHODS} DuckDBPyRelation.query"),
        *((_duckdb_sql, f"DuckDBPyConnection.{name}") for name in _SQL_METHODS.split()),
    ],
}
if sys.platform == "win32":  # pragma: no cover
    _OTHERS["_winapi"] = [(create_process, "CreateProcess")]
else:
    _OTHERS["multiprocessing.util"] = [(spawn_interpreter, "spawnv_passfds")]
_LIBRARIES = _NATIVE.keys() | _OTHERS.keys()
