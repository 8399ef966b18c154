"""Report what running code is about to do to files, processes and the network.

The audit hook is added on first use and, like every audit hook, stays. It can refuse only in a
context that has an observer, which the host's threads lack. `patches.py` covers what it misses.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from .._core.concurrency import Scope

# An action is a kind and its target:
#   read, write, delete, move (the source of a rename), may_write, scratch: a resolved path
#   search: a resolved folder or pattern, all of whose files native code reads
#   fill: a resolved folder, in which native code makes the files of a dataset
#   wrote: a resolved path in such a folder, afterwards
#   query: a database's path, address, connection or engine, and SQL that it is about to run
#   statement: SQL that a library is about to send to a database
#   list: a resolved folder     glob: an absolute pattern
#   database: a connection and the SQL, or None, with which it is about to be changed
#   default_database: the function that returns it, as a call is about to use it
#   open_database: the library, and the file's resolved path
#   names: texts that native code is given, and may take for paths or patterns
#   seed: the name of a module whose shared random generator is being set
#   fixed_seed: a number with which code that is no library's seeds a generator
#   process: a command line or its words, and the folder where it runs
#   admitted: the same, of a helper's process, which has passed the gate by itself
#   started: its Popen, afterwards     uncaptured: None, if it prints to the real stream
#   connect: an address     send: text going out     sql: text that may name files
#   chdir: a resolved path     setenv, secret: a variable's name     control: a function's name
Action = tuple[str, Any]
Observer = Callable[[str, Any], None]
CHANGES = ("write", "delete", "move", "may_write")
NATIVE = ("process", "sql", "fill")  # may change files that no other action names
# No rule limits these.
HARMLESS = (
    "database",
    "open_database",
    "seed",
    "fixed_seed",
    "names",
    "fill",
    "wrote",
    "query",
    "admitted",
    "started",
    "uncaptured",
)

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
# How Windows runs a shell command. Only one without cmd.exe's own syntax may be read alone.
_IN_CMD = re.escape(os.environ.get("COMSPEC", "cmd.exe")) + r' /c "([^&|<>^%!\n]*)"'
_observer: ContextVar[Observer | None] = ContextVar("observer", default=None)
host_listeners: set[Callable[[str], None]] = set()  # told of each path that the host will change


def add_hook(before_import: Callable[..., tuple[()]]) -> None:
    """Add the audit hook, for good. Watched code's imports go to `before_import`."""
    _EVENTS["import"] = before_import
    sys.addaudithook(_hook)


def watching(observer: Observer | None) -> Scope:
    """Send actions to `observer` during a `with` block."""
    return Scope(_observer, observer)


def unobserved() -> Scope:
    """Report no action during a `with` block, which is peterlite's own work."""
    return watching(None)


def is_watching() -> bool:
    """Tell whether the current context has an observer."""
    return _observer.get() is not None


def report(kind: str, target: Any) -> None:
    """Report an action that raises no audit event. The observer refuses it by raising."""
    if observer := _observer.get():
        with unobserved():
            observer(kind, target)


def resolved(path: Any, folder: int | None = None, *, follow: bool = True) -> str:
    """Return the real path that an operation affects. Removing a link does not `follow` it."""
    if isinstance(path, int):
        return _opened_as(path)
    text = os.fsdecode(path)
    if folder is not None and folder >= 0:
        text = os.path.join(_opened_as(folder), text)
    parent, name = os.path.split(text.rstrip(os.sep) or text)
    if follow or name in ("", ".", ".."):
        return os.path.realpath(text)
    return os.path.join(os.path.realpath(parent), name)


def _hook(event: str, details: tuple[Any, ...]) -> None:
    if event in _EVENTS and (observer := _observer.get(_host_observer(event))):
        with unobserved():
            try:
                actions = list(_EVENTS[event](*details))
            except (OSError, TypeError, ValueError):  # the operation itself will fail on these
                return
            for kind, target in actions:
                observer(kind, target)


def _host_observer(event: str) -> Observer | None:
    return _tell_host_listeners if host_listeners and event in ("open", "os.rename") else None


def _tell_host_listeners(kind: str, path: str) -> None:
    if kind == "write":
        for listener in list(host_listeners):
            listener(path)


def _opened_as(descriptor: int) -> str:
    if sys.platform == "darwin":  # pragma: no cover
        import fcntl

        return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
    return os.readlink(f"/proc/self/fd/{descriptor}")


def _open(path: Any, mode: str | None, flags: int) -> Iterator[Action]:
    if isinstance(path, int):
        return
    target = resolved(path)
    # Opening a folder changes and shows nothing, and tempfile does it with write flags.
    if not os.path.isdir(target):
        if not flags & (os.O_WRONLY | os.O_TRUNC) and os.path.exists(target):
            yield "read", target
        if flags & _WRITING:
            yield "write", target


def _list(folder: Any) -> Iterator[Action]:
    yield "list", resolved("." if folder is None else folder)


def _glob(folder: Any, pattern: Any) -> Iterator[Action]:
    yield "glob", os.path.join(resolved(folder), os.fsdecode(pattern))


def _make_folder(path: Any, mode: int, folder: int) -> Iterator[Action]:
    if not os.path.lexists(target := resolved(path, folder, follow=False)):
        yield "write", target


def _remove(path: Any, folder: int | None = None) -> Iterator[Action]:
    if os.path.lexists(target := resolved(path, folder, follow=False)):
        yield "delete", target


def _rename(source: Any, target: Any, source_folder: int, target_folder: int) -> Iterator[Action]:
    yield "move", resolved(source, source_folder, follow=False)
    yield "write", resolved(target, target_folder, follow=False)


def _link(source: Any, target: Any, source_folder: int, target_folder: int) -> Iterator[Action]:
    # A hard link is a second name for the same bytes.
    yield from ((kind, resolved(source, source_folder)) for kind in ("read", "may_write"))
    yield "write", resolved(target, target_folder, follow=False)


def database(name: Any, options: str = "") -> Iterator[Action]:
    """Yield the actions of opening a database. `name` is a path, or a URI with `options`."""
    path = os.fsdecode(name)
    if path.startswith("file:"):
        from urllib.parse import unquote, urlsplit

        path, options = unquote(urlsplit(path).path), urlsplit(path).query
    if path not in ("", ":memory:") and "mode=memory" not in options:
        yield "read", resolved(path)
        if "mode=ro" not in options:
            yield "may_write" if os.path.exists(path) else "write", resolved(path)


def _process(words: Any, folder: Any = None) -> Iterator[Action]:
    is_line = isinstance(words, str | bytes | os.PathLike)
    command = os.fsdecode(words) if is_line else [os.fsdecode(word) for word in words]
    if sys.platform == "win32" and (plain := re.fullmatch(_IN_CMD, str(command))):
        command = plain[1]  # pragma: no cover
    yield "process", (command, resolved(folder or "."))


def _connect(socket: Any, address: Any) -> Iterator[Action]:
    yield "connect", ":".join(map(str, address[:2])) if isinstance(address, tuple) else str(address)


def _send(connection: Any, data: Any) -> Iterator[Action]:
    if isinstance(data, bytes | bytearray):
        yield "send", data.decode("latin-1")


_EVENTS: dict[str, Callable[..., Any]] = {
    "open": _open,
    **dict.fromkeys(("os.listdir", "os.scandir"), _list),
    "glob.glob/2": lambda pattern, _, root, __: _glob(root or ".", pattern),
    "pathlib.Path.glob": _glob,
    "pathlib.Path.rglob": lambda folder, pattern: _glob(folder, os.path.join("**", pattern)),
    "os.mkdir": _make_folder,
    **dict.fromkeys(("os.remove", "os.rmdir", "shutil.rmtree"), _remove),
    "os.rename": _rename,
    "os.link": _link,
    # On Windows, shutil.copy2 raises no other event.
    "_winapi.CopyFile2": lambda old, new, _: [("read", resolved(old)), ("write", resolved(new))],
    "os.symlink": lambda _, path, folder: [("write", resolved(path, folder, follow=False))],
    "os.truncate": lambda path, _: [("write", resolved(path))],
    **dict.fromkeys(
        ("os.chmod", "os.chown", "os.utime"),
        lambda path, *rest: [("write", resolved(path, rest[-1]))],
    ),
    "sqlite3.connect": database,
    **dict.fromkeys(
        ("tempfile.mkstemp", "tempfile.mkdtemp"), lambda path: [("scratch", resolved(path))]
    ),
    "subprocess.Popen": lambda program, words, folder, env: _process(words, folder),
    **dict.fromkeys(("os.exec", "os.posix_spawn"), lambda program, words, env: _process(words)),
    "os.spawn": lambda mode, program, words, env: _process(words),
    "os.system": _process,
    "os.startfile": lambda path, *rest: _process([path]),
    **dict.fromkeys(("os.fork", "os.forkpty"), lambda: _process([sys.executable])),
    **dict.fromkeys(("socket.connect", "socket.sendto"), _connect),
    "http.client.send": _send,
    "os.chdir": lambda path: [("chdir", resolved(path))],
    **dict.fromkeys(("os.putenv", "os.unsetenv"), lambda name, *_: [("setenv", os.fsdecode(name))]),
}
