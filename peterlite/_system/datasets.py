"""Find which files of a dataset one native call writes, while other agents write there too."""

from __future__ import annotations

import contextlib
import os
import re
import sys
import time
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path

from .._core.concurrency import Scope
from .audit import report, resolved, unobserved
from .files import locked, version

_PARTITIONS = r"(?i)[(,]\s*partition_by\b"
_COPY_TARGET = r"(?i)\bto\s+'([^':]+|\w:[^']+)'\s*\("
_CLOCK_TICK = 0.02  # seconds, of a file system
_is_shared: ContextVar[bool] = ContextVar("shares datasets", default=False)


def shared() -> Scope:
    """Turn `writing` on during a `with` block. An agent that runs alone is spared its cost."""
    return Scope(_is_shared, True)


def partitioned_by(sql: str) -> list[str]:
    """List the folders in which DuckDB's COPY writes partitions, if `writing` is on."""
    if not _is_shared.get():
        return []
    copies = "".join(one for one in sql.split(";") if re.search(_PARTITIONS, one))
    return [resolved(folder) for folder in re.findall(_COPY_TARGET, copies)]


@contextlib.contextmanager
def writing(folders: list[str]) -> Iterator[None]:
    """Report the files that a call writes or deletes in these folders. Such calls take turns."""
    if not (folders and _is_shared.get()):
        yield
        return
    # One wrapped function may call another, which must not wait for the same lock.
    with Scope(_is_shared, False), contextlib.ExitStack() as stack:
        with unobserved(), contextlib.suppress(OSError):  # the call will say what is wrong
            stack.enter_context(_locked_folder(Path(folders[0])))
        before = _versions_in(folders)
        if before:
            time.sleep(_CLOCK_TICK)  # or a file that was just written could keep its time
        yield
        changed = _versions_in(folders) ^ before
    for path, _ in changed:
        report("wrote", path)


@contextlib.contextmanager
def _locked_folder(folder: Path) -> Iterator[None]:
    """Lock a folder, which is made for that and removed again if nothing is written to it."""
    missing = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with locked(_lock_path(folder)):
            yield
    finally:
        with unobserved(), contextlib.suppress(OSError):
            for path in missing:
                path.rmdir()


def _lock_path(folder: Path) -> Path:
    """Return the path to give `locked` for a folder, so that no lock file joins the user's data."""
    if sys.platform == "win32":  # pragma: no cover
        import tempfile
        import zlib

        return Path(tempfile.gettempdir(), f"peterlite-{zlib.crc32(bytes(folder)):x}")
    return folder / "any"  # on POSIX, to lock any path is to lock its folder


def _versions_in(folders: list[str]) -> set[tuple[str, object]]:
    """Return each file with its version. By convention, those like `_SUCCESS` hold no data."""
    with unobserved():
        paths = [
            os.path.join(parent, name)
            for folder in folders
            for parent, _, names in os.walk(folder)
            for name in names
            if not name.startswith(("_", "."))
        ]
    return {(path, version(path)) for path in paths}
