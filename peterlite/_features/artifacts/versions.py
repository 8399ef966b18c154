"""An artifact's folder: its source, its frozen versions, and their data."""

from __future__ import annotations

import functools
import hashlib
import json
import os
import re
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..._core.depth import read_json
from ..._core.errors import ConfigError, UsageError
from ..._system import audit, places
from ..._system.files import read_regular

MANIFEST = "artifact.json"
ENTRIES = ("app.py", "index.html", "page.html")  # the first found counts
ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")
MAX_SOURCE_BYTES = 64 * 1024 * 1024
_FORMAT, _DATA_FORMAT, _VERSION = "peterlite-artifact", "peterlite-artifact-data", 1
_FROZEN = re.compile(r"v([0-9]{3,})")
_DATA_FILE = re.compile(r"[0-9a-f]{32}\.json")


def home(*, make: bool = False) -> Path | None:
    """Return the folder of artifacts. Without `.peterlite/`, it is a temporary one."""
    if folder := places.project_folder():
        return folder / "artifacts"
    return Path(_temporary().name).resolve() if make or _temporary.cache_info().currsize else None


@functools.cache
def _temporary() -> tempfile.TemporaryDirectory[str]:
    with audit.watching(None):
        return tempfile.TemporaryDirectory(prefix="peterlite-artifacts-")


def is_source(name: str) -> bool:
    """Tell whether a file of this relative name, with forward slashes, belongs in a version."""
    parts = name.split("/")
    is_ours = parts[0] in ("data", MANIFEST) or _FROZEN.fullmatch(parts[0])
    return not is_ours and all(x and x[0] != "." and x != "__pycache__" for x in parts)


def read_source(folder: Path) -> dict[str, bytes]:
    """Read an artifact's source files, by relative name."""
    found, size = {}, 0
    for parent, folders, files in os.walk(folder):
        names = {x: Path(parent, x).relative_to(folder).as_posix() for x in (*folders, *files)}
        folders[:] = [x for x in folders if is_source(names[x])]
        for name in filter(is_source, names.values()):
            path = folder / name
            if path.is_symlink():
                raise UsageError(f"{name} is a link, which is not frozen. Put a copy in its place.")
            if (size := size + path.stat().st_size) > MAX_SOURCE_BYTES:
                raise UsageError("The app's files are over 64 MB. Pass large tables with data=.")
            if path.is_file():
                found[name] = read_regular(path)
    strays = [path for path in folder.glob("data/[!.]*") if not _DATA_FILE.fullmatch(path.name)]
    if strays or (folder / MANIFEST).exists():
        raise UsageError(
            f"The names data/ and {MANIFEST} are taken in an app's folder. Move what you put "
            "there, or load it and pass it with data=."
        )
    return found


def data_file(node: Any) -> bytes:
    """Return the contents of the file that stores one encoded variable."""
    stored = {"format": _DATA_FORMAT, "version": _VERSION, "value": node}
    return json.dumps(stored, separators=(",", ":"), allow_nan=False).encode()


def freeze(folder: Path, source: Mapping[str, bytes], data: Mapping[str, bytes]) -> int:
    """Store a new version and return its number. Equal data is stored once.

    The manifest is written last, so a version that was cut short does not count.
    """
    stored = {name: f"{hashlib.sha256(x).hexdigest()[:32]}.json" for name, x in data.items()}
    for name, content in data.items():
        path = folder / "data" / stored[name]
        if not path.is_file() or path.stat().st_size != len(content):
            write(path, content)
    number = max(_numbered(folder), default=0) + 1
    while True:
        try:
            frozen(folder, number).mkdir(parents=True)
            break
        except FileExistsError:  # another process took the number
            number += 1
    for name, content in source.items():
        write(frozen(folder, number) / name, content)
    entry = next(name for name in ENTRIES if name in source)
    facts = {"time": round(time.time()), "entry": entry, "data": stored}
    _write_manifest(folder, number, {"format": _FORMAT, "version": _VERSION, **facts})
    return number


def note_start(folder: Path, number: int, *, failed: bool) -> None:
    """Record whether a version started. The reason is left out, since it can quote the data."""
    facts = manifest(folder, number)
    if facts.get("failed", False) != failed:
        _write_manifest(folder, number, facts | {"failed": failed})


def frozen(folder: Path, number: int) -> Path:
    """Return the folder of a version."""
    return folder / f"v{number:03}"


def numbers(folder: Path) -> list[int]:
    """List the numbers of an artifact's complete versions."""
    return sorted(n for n in _numbered(folder) if (frozen(folder, n) / MANIFEST).is_file())


def manifest(folder: Path, number: int) -> dict[str, Any]:
    """Read a version's manifest. Raise ConfigError if it is damaged."""
    path = frozen(folder, number) / MANIFEST
    facts = _read(path, _FORMAT)
    data = facts.get("data")
    is_whole = isinstance(data, dict) and all(_DATA_FILE.fullmatch(str(x)) for x in data.values())
    if not is_whole or str(facts.get("entry")) not in ENTRIES:
        raise ConfigError(f"{path} is damaged. Call peter.app() again for a new version.")
    return facts


def data_paths(folder: Path, number: int) -> dict[str, Path]:
    """Return the file of each of a version's variables. Raise ConfigError if one is missing."""
    paths = {name: folder / "data" / x for name, x in manifest(folder, number)["data"].items()}
    if missing := [name for name, path in paths.items() if not path.is_file()]:
        raise ConfigError(
            f"The data of {folder.name} is not here, perhaps since data/ is left out of git. "
            f"Call peter.app({folder.name!r}, data={missing}) to freeze it again."
        )
    return paths


def read_data(folder: Path, number: int) -> dict[str, Any]:
    """Read a version's variables, still encoded."""
    paths = data_paths(folder, number)
    return {name: _read(path, _DATA_FORMAT).get("value") for name, path in paths.items()}


def write(path: Path, content: bytes) -> None:
    """Write a file, making its folder if need be."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def _numbered(folder: Path) -> list[int]:
    return [int(found[1]) for path in folder.glob("v*") if (found := _FROZEN.fullmatch(path.name))]


def _write_manifest(folder: Path, number: int, facts: Mapping[str, Any]) -> None:
    write(frozen(folder, number) / MANIFEST, json.dumps(facts, indent=2).encode() + b"\n")


def _read(path: Path, format: str) -> dict[str, Any]:
    try:
        stored = read_json(read_regular(path))
    except (OSError, ValueError):
        stored = None
    if not isinstance(stored, dict) or stored.get("format") != format:
        raise ConfigError(f"{path} is damaged. Call peter.app() again for a new version.")
    if stored.get("version") != _VERSION:
        raise ConfigError(f"{path} is of a newer format. Upgrade peterlite.")
    return stored
