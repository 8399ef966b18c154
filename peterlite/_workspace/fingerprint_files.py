"""Hash what a file holds, leaving out what differs when the same content is saved again."""

from __future__ import annotations

import contextlib
import hashlib
import os
from pathlib import Path
from typing import IO

_BLOCK = 1 << 20
_DATABASES = (".db", ".sqlite", ".sqlite3")
_ARCHIVES = (".zip", ".npz", ".xlsx", ".docx", ".pptx")
_SAVED_AT = "docProps/core.xml"  # in an Office file


def content_digest(path: str) -> bytes:
    """Hash a SQLite file by its tables, an archive by its members, and any other by its bytes."""
    suffix = os.path.splitext(path)[1].lower()
    with contextlib.suppress(Exception):  # it is not what its name says
        if suffix in _DATABASES:
            return _database_digest(path)
        if suffix in _ARCHIVES:
            return _archive_digest(path)
    digest = b""
    for part in (path, *filter(os.path.isfile, _companions(path))):
        with open(part, "rb") as file:
            if suffix == ".gz":
                file.seek(8)  # past the time of saving
            elif part.lower().endswith(".dbf"):
                file.seek(4)  # past the day of saving
            digest = _stream_digest(file, digest)
    return digest


def _companions(path: str) -> list[str]:
    """List the files that belong to this one: a shapefile's table, or a database's log."""
    stem, suffix = os.path.splitext(path)
    if suffix.lower() == ".shp":
        return [stem + (other.upper() if suffix.isupper() else other) for other in (".dbf", ".prj")]
    return [f"{path}-wal", f"{path}.wal"]


def _database_digest(path: str) -> bytes:
    import sqlite3

    from .fingerprint import try_fingerprint

    address = f"{Path(path).absolute().as_uri()}?mode=ro"
    with contextlib.closing(sqlite3.connect(address, uri=True, timeout=0)) as connection:
        found, problem = try_fingerprint(connection)
    if problem:
        raise problem
    return hashlib.sha256(found.encode()).digest()


def _archive_digest(path: str) -> bytes:
    import zipfile

    digest = b""
    with zipfile.ZipFile(path) as archive:
        for name in sorted(set(archive.namelist()) - {_SAVED_AT}):
            with archive.open(name) as member:
                digest = _stream_digest(member, digest + name.encode() + b"\0")
    return hashlib.sha256(digest).digest()


def _stream_digest(file: IO[bytes], before: bytes) -> bytes:
    """Hash a stream. In text, line endings do not count, as version control changes them."""
    found, block = hashlib.sha256(before), file.read(_BLOCK)
    is_text = b"\0" not in block
    while block:
        if is_text and block.endswith(b"\r"):
            block += file.read(1)
        found.update(block.replace(b"\r\n", b"\n") if is_text else block)
        block = file.read(_BLOCK)
    return found.digest()
