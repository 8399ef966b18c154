"""Tell whether a file is open, since the bytes of one that is in use must be left alone.

Even reading an open database is unsafe: closing any descriptor of it frees the process's locks.
Windows lists no descriptors, but refuses to replace an open file.
"""

from __future__ import annotations

import contextlib
import gc
import glob
import io
import os
import sys
from collections.abc import Iterable, Iterator

SIDE_FILES = ("-wal", "-shm", "-journal", ".wal")  # SQLite's, and DuckDB's
_SMALLEST_PAGE = 512


def database_file(path: str) -> str:
    """Return the database that a side file belongs to, and any other path as it is."""
    return next((path.removesuffix(end) for end in SIDE_FILES if path.endswith(end)), path)


def is_database_open_here(path: str) -> bool:
    """Tell whether this process has `path`, or the database that it belongs to, open."""
    path = database_file(path)
    try:
        if os.path.getsize(path) % _SMALLEST_PAGE:
            return False
    except OSError:
        return False
    for descriptor, access in _descriptors(path):
        with contextlib.suppress(OSError):
            header = os.pread(descriptor, 16, 0)
            if _is_database_header(header) or (not header and access == os.O_RDWR):
                return True
    return False


def is_in_use(path: str) -> bool:
    """Tell whether `path` is part of an open database, or is open for update in this process."""
    if is_database_open_here(path) or any(access == os.O_RDWR for _, access in _descriptors(path)):
        return True
    path = database_file(path)
    if not os.path.isfile(path):  # opening a pipe would wait
        return False
    try:
        with open(path, "rb") as file:
            is_database = _is_database_header(file.read(16))
    except OSError:
        return False
    return is_database and (os.path.exists(f"{path}-shm") or _is_open_elsewhere(path))


def is_being_written(path: str) -> bool:
    """Tell whether this process has `path` open for writing, as it would a log."""
    return any(access != os.O_RDONLY for _, access in _descriptors(path))


def flush(paths: Iterable[str]) -> None:
    """Have every open file object for these paths write what it holds, wherever it is kept."""
    descriptors = {descriptor for path in paths for descriptor, _ in _descriptors(path)}
    buffered = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
    for obj in gc.get_objects() if descriptors else ():
        if type(obj) in buffered:
            with contextlib.suppress(Exception):  # it can wrap a stream of any class
                if obj.fileno() in descriptors and obj.seekable():  # a pipe could block
                    obj.flush()


def _is_database_header(header: bytes) -> bool:
    return header.startswith(b"SQLite format 3") or header[8:12] == b"DUCK"


def _descriptors(path: str) -> Iterator[tuple[int, int]]:
    """Yield this process's descriptors of a file, each with the access that it has."""
    if sys.platform == "win32":  # pragma: no cover
        return
    import fcntl

    try:
        wanted, numbers = os.stat(path), os.listdir("/dev/fd")
    except OSError:
        return
    for descriptor in map(int, numbers):
        with contextlib.suppress(OSError):  # closed meanwhile
            if os.path.samestat(wanted, os.fstat(descriptor)):
                yield descriptor, fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE


def _is_open_elsewhere(path: str) -> bool:
    """Look through the descriptors of other processes, where the system shows them."""
    for link in glob.iglob("/proc/[0-9]*/fd/*"):
        with contextlib.suppress(OSError):
            if os.readlink(link) == path:
                return True
    return False
