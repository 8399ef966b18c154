"""What the user has agreed to, kept in their own folder, where no project can put it."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .._core.depth import read_json
from .._core.errors import ConfigError
from . import files, places

FORMAT, VERSION = "peterlite-trust", 1
_SECTIONS = ("projects", "providers")

unsaved: dict[tuple[Path, str, str], Any] = {}  # entries that could not be written to the file
_cached: tuple[object, dict[str, Any]] = (None, {})


def path() -> Path:
    """Return the path of the file that records what the user has agreed to."""
    return places.user_folder("config") / "trust.json"


def get(section: str, name: str) -> Any:
    """Return the entry for a project or a provider, or None."""
    global _cached
    file = path()
    if (file, section, name) in unsaved:
        return unsaved[file, section, name]
    stamp, cached = (file, files.stamp(file)), _cached
    if cached[0] != stamp:
        cached = _cached = (stamp, _read(file))
    return cached[1][section].get(name)


def names(section: str) -> list[str]:
    """Return the names of the saved entries in a section."""
    return list(_read(path())[section])


def change(section: str, name: str, update: Callable[[Any], Any]) -> bool:
    """Replace an entry by `update(entry)`, where None means absent. Return whether it was saved."""
    file = path()
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with files.locked(file):
            record = _read(file)
            entry = update(unsaved.get((file, section, name), record[section].pop(name, None)))
            if entry is not None:
                record[section][name] = entry
            files.write_atomically(file, json.dumps(record, indent=1).encode() + b"\n")
    except OSError:
        unsaved[file, section, name] = update(get(section, name))
        return False
    unsaved.pop((file, section, name), None)
    return True


def _read(file: Path) -> dict[str, Any]:
    empty = {"format": FORMAT, "version": VERSION, **{section: {} for section in _SECTIONS}}
    if not os.path.exists(file):
        return empty
    try:
        record = {**empty, **read_json(files.read_regular(file))}
        if (record["format"], record["version"]) != (FORMAT, VERSION):
            raise ValueError("it has another format or a newer version")
        if not all(isinstance(e, dict) for s in _SECTIONS for e in record[s].values()):
            raise ValueError("an entry is not an object")
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise ConfigError(
            f"{file} cannot be read ({error}). It lists the projects and providers that you "
            "trust: repair it, or delete it and trust them again."
        ) from None
    return record
