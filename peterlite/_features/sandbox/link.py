"""Work out what a sandbox is granted, start its processes, and exchange messages with them."""

from __future__ import annotations

import contextlib
import os
import re
import struct
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from ..._core.concurrency import Cancel
from ..._core.errors import ConfigError, PeterError
from ..._core.risk import Effect
from ..._permissions.rules import Attempt, Rule
from ..._system import processes, settings
from ..teams.links import Order, ProcessLink
from . import Sandbox, kernel, plain_data

_PACKAGE = __name__.rsplit(".", 3)[0]
_PACKAGE_FOLDER = Path(os.path.abspath(__file__)).parents[2]
_SYSTEM = (
    *("/bin", "/lib", "/lib64", "/usr/bin", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache"),
    *("/usr/share/fonts", "/usr/share/zoneinfo", "/etc/localtime", "/etc/mime.types"),
    *("/dev/random", "/dev/urandom", "/dev/zero", "/proc/cpuinfo", "/proc/meminfo"),
    *("/proc/self/maps", "/proc/self/stat", "/proc/self/statm", "/proc/self/status"),
    "/proc/self/cgroup",
)
# The packages above a vendored copy are the application's, whose code must not run here.
_START = """\
import sys, types
sys.path[:] = {path!a}
for name in {above!a}:
    sys.modules[name] = types.ModuleType(name)
    sys.modules[name].__path__ = [{home!a}]
sys.path.append({home!a})
import {package}._features.sandbox.supervisor as supervisor
sys.path.pop()
supervisor.main({setup!a})
"""


def libraries() -> list[str]:
    """List the places on `sys.path` that hold Python's modules and installed ones."""
    standard = Path(sysconfig.get_path("stdlib"))
    zipped = standard.with_name("python{}{}.zip".format(*sys.version_info))
    return [
        str(path)
        for path in map(Path, map(os.path.abspath, sys.path))
        if path in (standard, zipped)
        or path.name in ("lib-dynload", "site-packages", "dist-packages")
    ]


def can_import(module: Any) -> bool:
    """Tell whether a module is within the sandbox's reach, as the application's own are not."""
    file = vars(module).get("__file__") or next(iter(vars(module).get("__path__", ())), None)
    folders = (*libraries(), str(_PACKAGE_FOLDER))
    return file is None or any(Path(file).is_relative_to(folder) for folder in folders)


def check_grants(sandbox: Sandbox, rules: Iterable[Rule], project: str) -> None:
    """Raise ConfigError if the kernel would let code do what a rule on paths denies or asks for.

    The kernel grants a folder with all that is in it, and the gate sees only the paths that it can
    predict. Such a rule would therefore not hold for a computed path.
    """
    grants = [("read", path) for path in sandbox.read] + [("write", path) for path in sandbox.write]
    for rule in rules:
        tool, kind, *_ = rule.pattern
        is_on_paths = kind == "path" or (not kind and tool.lower() in ("write", "edit"))
        if rule.action == "allow" or not is_on_paths:
            continue
        for option, path in grants:
            effects = _possible_effects(rule, path, may_write=option == "write")
            if any(
                rule.covers(effect, Attempt("python", (effect,), project)) for effect in effects
            ):
                raise ConfigError(
                    f"The code was not run, because the sandbox cannot enforce {rule}: {option}= "
                    f"grants all of {path}. Grant only files or folders that the rule does not "
                    "reach, or narrow the rule to paths outside the grant."
                )


def _possible_effects(rule: Rule, granted: str, *, may_write: bool) -> Iterator[Effect]:
    """Yield what a grant lets code do: use all that is there, and make what the rule names."""
    for path in {granted, os.path.realpath(granted)}:
        is_folder = os.path.isdir(path)
        whole = os.path.join(path, "**") if is_folder else path
        yield Effect(1, "read", "", path=whole)
        if may_write:
            yield Effect(2, "file_write", "", path=whole)
        if may_write and is_folder:
            for ending in _endings(rule):
                yield Effect(2, "file_write", "", path=os.path.join(path, ending))


def _endings(rule: Rule) -> Iterator[str]:
    """Yield relative paths that fit each tail of the rule's patterns. A `*` fits itself.

    A bare name such as `.env` is left out: it protects the files of that name that exist.
    """
    for value in (*rule.pattern.values, *rule.pattern.other_paths):
        for pattern in (value, *value.split()):
            example = re.sub(r"\[(\w)[\w.-]*\]", r"\1", pattern)
            parts = [part for part in example.split("/") if part not in ("", ".", "..")]
            if len(parts) > 1 or re.search(r"[*?[]", pattern):
                yield from ("/".join(parts[start:]) for start in range(len(parts)))


class SandboxLink(ProcessLink):
    """Sends orders to a confined worker. Large data goes in `inbox`, which it can only read."""

    largest_frame = plain_data.MOST_MESSAGE
    load = staticmethod(plain_data.loads)

    def __init__(self, sandbox: Sandbox, preloaded: Iterable[str]) -> None:
        super().__init__()
        self._owner, self._why = os.getpid(), ""
        self.inbox: IO[bytes] = open(kernel.memory_file(), "wb")  # noqa: SIM115
        readable = os.open(f"/proc/self/fd/{self.inbox.fileno()}", os.O_RDONLY)
        os.fchmod(readable, 0)  # or the worker could open it anew, to write
        control, writable = os.pipe()
        self._control = open(writable, "wb", 0)  # noqa: SIM115
        scratch = tempfile.mkdtemp(prefix="peterlite-sandbox-")
        setup = {
            "read": [*_python_files(), *_SYSTEM, *_zone_file(), *_cgroup_files(), *sandbox.read],
            "write": sandbox.write,
            "path": [
                *libraries(),
                *(p for p in sandbox.read if p in map(os.path.abspath, sys.path)),
            ],
            "memory": sandbox.memory_mb << 20,
            "undo_memory": min(sandbox.memory_mb / 8, settings.current()["undo"]["memory_mb"])
            * 2**20,
            "scratch": scratch,
            "folder": _working_folder(sandbox, scratch),
            "libraries": list(preloaded),
            "host": self._owner,
            "control": control,
            "inbox": readable,
        }
        try:
            self._process = _start(setup)
        finally:
            os.close(control)
            os.close(readable)

    def run(self, order: Order, serve: Callable[..., Any], cancel: Cancel, seconds: float) -> Any:
        """Let the sandbox run, for so long at most, and return its report. A failure ends it."""
        try:
            self._allow(seconds)
            report = self.exchange(order, serve, cancel)
            self._allow(0)
        except BaseException:
            self.close()
            raise
        return report

    @property
    def is_open(self) -> bool:
        """Whether it has not been closed, and belongs to this process rather than its parent."""
        return self._process is not None and os.getpid() == self._owner

    def start(self) -> subprocess.Popen[bytes]:
        """Raise, since a sandbox starts only once, with its link."""
        raise self.death(0)

    def interrupt(self) -> None:
        """Have the supervisor end the sandbox."""
        self._allow(-1)

    def close(self) -> None:
        """End the sandbox, and wait until its processes and its scratch folder are gone."""
        process, self._process = self._process, None
        if process and os.getpid() == self._owner:
            assert process.stdin and process.stdout and process.stderr
            self.interrupt()
            with process.stderr, process.stdout, self._control, self.inbox:
                self._why = process.stderr.read().decode(errors="replace").strip()
            with contextlib.suppress(OSError):
                process.stdin.close()
            process.wait()

    def death(self, status: int) -> PeterError:
        """Return the error for a worker that has gone."""
        why = self._why.rpartition("\n")[2] or f"its supervisor ended with status {status}"
        return PeterError(f"The sandbox has ended: {why}.")

    def _allow(self, seconds: float) -> None:
        with contextlib.suppress(OSError, ValueError):  # it has ended, which the exchange will find
            self._control.write(struct.pack("d", seconds))


def _start(setup: dict[str, Any]) -> subprocess.Popen[bytes]:
    parts = _PACKAGE.split(".")
    code = _START.format(
        path=setup["path"],
        above=[".".join(parts[:n]) for n in range(1, len(parts))],
        home=str(_PACKAGE_FOLDER.parent),
        package=_PACKAGE,
        setup=setup,
    )
    environment = {
        "HOME": setup["scratch"],
        "TMPDIR": setup["scratch"],
        "PATH": f"{os.path.dirname(sys.executable)}:/usr/bin:/bin",
        "LANG": "C.UTF-8",
        "MPLBACKEND": "Agg",
        "JOBLIB_MULTIPROCESSING": "0",  # its pools need shared memory
        **{name: os.environ[name] for name in ("TZ", "TZDIR") if name in os.environ},
    }
    return processes.start(
        [sys.executable, "-I", "-c", code],
        env=environment,
        cwd=setup["folder"],
        pass_fds=(setup["control"], setup["inbox"]),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )


def _python_files() -> list[str]:
    package = next(path for path in (_PACKAGE_FOLDER, *_PACKAGE_FOLDER.parents) if path.exists())
    shared = Path(sys.base_prefix, "lib")  # where conda and pyenv keep native libraries
    venv_file = os.path.join(sys.prefix, "pyvenv.cfg")
    zones = (sysconfig.get_config_var("TZPATH") or "").split(os.pathsep)
    return [*libraries(), str(package), sys.executable, venv_file, str(shared), *zones]


def _zone_file() -> list[str]:
    """List the file of the time zone that TZ names, if it names one."""
    folder = os.environ.get("TZDIR") or "/usr/share/zoneinfo"
    path = os.path.join(folder, os.environ.get("TZ", "").removeprefix(":"))
    return [path] if os.path.isfile(path) else []


def _cgroup_files() -> list[str]:
    """List the files with this process's limits. DuckDB does not start unless it can read them."""
    groups = {""}
    with contextlib.suppress(OSError), open("/proc/self/cgroup") as file:
        groups.update(line.rstrip("\n").split(":", 2)[2] for line in file)
    names = {
        "": ("memory.max", "cpu.max"),
        "/memory": ("memory.limit_in_bytes",),
        "/cpu": ("cpu.cfs_quota_us", "cpu.cfs_period_us"),
    }
    return [
        f"/sys/fs/cgroup{controller}{group}/{name}"
        for controller in names
        for name in names[controller]
        for group in groups
    ]


def _working_folder(sandbox: Sandbox, scratch: str) -> str:
    """Choose the folder to start in, so that relative paths to granted files mean the same."""
    here, granted = Path.cwd(), sorted(map(Path, {*sandbox.read, *sandbox.write}))
    if any(here.is_relative_to(path) for path in granted):
        return str(here)
    for path in granted:
        if path.is_relative_to(here) and not any(parent in granted for parent in path.parents):
            link = Path(scratch, path.relative_to(here))
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path)
    return scratch
