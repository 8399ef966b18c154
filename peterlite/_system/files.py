"""Decode text files, and write files so that a crash or a second writer cannot tear them."""

from __future__ import annotations

import contextlib
import io
import os
import stat
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from .._core.errors import ConfigError, UsageError

_CHECKED_FOR_NUL = 8000  # characters, as many as git looks at


class NotTextError(UsageError):
    """A file is not text in the encoding that it was read with."""

    def __init__(self, message: str, is_binary: bool = False) -> None:
        super().__init__(message)
        self.is_binary = is_binary


@contextlib.contextmanager
def decoding(
    raw: IO[bytes], name: Path | str, encoding: str | None = None, newline: str | None = None
) -> Iterator[IO[str]]:
    """Read `raw` as text: in `encoding`, or else as UTF-8 with or without a byte-order mark.

    Nothing is guessed. What does not decode raises NotTextError, which names the cause.
    """
    label = encoding or "UTF-8"
    binary = f"{name} is not a text file in {label}: it holds NUL bytes, as UTF-16 and binaries do."
    try:
        file = io.TextIOWrapper(raw, encoding or "utf-8-sig", newline=newline)
    except LookupError:
        raise UsageError(f"{encoding!r} is not an encoding. Name one like cp1252.") from None
    try:
        if "\0" in file.read(_CHECKED_FOR_NUL):
            raise NotTextError(binary, is_binary=True)
        file.seek(0)
        yield file
    except UnicodeDecodeError as error:
        if b"\0" in error.object and not encoding:
            raise NotTextError(binary, is_binary=True) from None
        position = raw.tell() - len(error.object) + error.start
        raw.seek(0)
        line, byte = len(raw.read(position + 1).splitlines()), error.object[error.start]
        raise NotTextError(f"{name}, line {line}: this is not {label} (byte {byte:#x}).") from None
    except UnicodeError as error:
        raise NotTextError(f"{name} is not {label}: {error}.") from None
    finally:
        file.close()


def decode(data: bytes, path: Path | str) -> str:
    """Decode a configuration file, which must be UTF-8. Every line then ends in a line feed."""
    try:
        with decoding(io.BytesIO(data), path) as file:
            return file.read()
    except NotTextError as error:
        raise ConfigError(f"{error} Save the file as UTF-8.") from None


def require_version(path: Path | str, header: dict[str, object], version: int) -> None:
    """Refuse a file whose header names another version of its format."""
    if header.get("version") != version:
        raise ConfigError(
            f"{path} was written by another version of peterlite; this one reads only "
            f"version = {version}. Upgrade peterlite."
        )


def read_regular(path: Path | str) -> bytes:
    """Return a regular file's bytes. A pipe or a device, which could hang, raises OSError."""
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise OSError(0, "It is not a regular file")
    with open(path, "rb") as file:
        return file.read()


def version(path: Path | str) -> object:
    """Return a value that changes only if a file is written, or None if it cannot be found."""
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns


def stamp(path: Path | str) -> object:
    """Return a cheap value that changes whenever the file does, or None if the file is absent."""
    is_link = False
    try:
        found = os.lstat(path)
        if is_link := stat.S_ISLNK(found.st_mode):
            found = os.stat(path)
        marks = (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
        # Two writes within one tick of the file system's clock get the same time.
        tick = 0.05 if found.st_mtime_ns % 10**9 else 2.0
        is_fresh = abs(time.time() - found.st_mtime) < tick
        return (marks, hash(read_regular(path))) if is_fresh else marks
    except (FileNotFoundError, NotADirectoryError):
        return "a broken link" if is_link else None
    except OSError as error:
        return error.strerror


def with_retries(change: Callable[..., None], *paths: Path | str) -> None:
    """Rename or remove. Windows refuses while a reader, a scanner or an ending child has a path."""
    if sys.platform == "win32":
        for pause in (0.01, 0.05, 0.2, 0.7):
            with contextlib.suppress(PermissionError):
                return change(*paths)
            time.sleep(pause)
    return change(*paths)


def replace(source: Path | str, target: Path | str) -> None:
    """Rename a file over another."""
    with_retries(os.replace, source, target)


def write_atomically(path: Path, data: bytes) -> None:
    """Replace the file whole or not at all, keeping its permissions and symbolic links."""
    path = Path(os.path.realpath(path))
    draft = path.with_name(f".{path.name[:100]}.{os.urandom(4).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            with contextlib.suppress(FileNotFoundError):
                draft.chmod(stat.S_IMODE(path.stat().st_mode))
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Lock `path` against other threads and processes. The system frees it if this one dies."""
    path = Path(os.path.realpath(path))
    descriptor = _lock(path)
    try:
        yield
    finally:
        _unlock(descriptor)
        os.close(descriptor)


def try_lock(descriptor: int) -> bool:
    """Lock an open file until it is closed. Returns False if another process holds it."""
    try:
        if sys.platform == "win32":  # pragma: no cover
            os.lseek(descriptor, 1 << 30, os.SEEK_SET)  # a locked byte cannot be read there
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True


def _lock_file(path: Path) -> int:
    return os.open(path.with_name(f".{path.name}.lock"), os.O_RDWR | os.O_CREAT)


if sys.platform == "win32":  # pragma: no cover
    import msvcrt

    def _lock(path: Path) -> int:
        descriptor = _lock_file(path)
        while True:
            with contextlib.suppress(OSError):
                msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
                return descriptor
            time.sleep(0.01)  # LK_LOCK would sleep a second between tries

    def _unlock(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def _lock(path: Path) -> int:
        # Lock the folder: the file itself gets replaced, and a lock file would litter.
        try:
            return _flock(os.open(path.parent, os.O_RDONLY))
        except OSError:  # NFS locks only what is open for writing
            return _flock(_lock_file(path))

    def _flock(descriptor: int) -> int:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        except BaseException:
            os.close(descriptor)
            raise
        return descriptor

    def _unlock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing is not enough if a fork copied it


def read_config(path: Path) -> bytes:
    """Return the bytes of a file of settings, instructions or extensions, or raise ConfigError."""
    try:
        return read_regular(path)
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}.") from None
