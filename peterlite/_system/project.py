"""Create a project, and record which projects and providers the user trusts.

The record is in the user's own folder, where no project can put it. Trust covers a project's files
as they were when it was given.

It is `trust.json`, in the format `peterlite-trust`, version 1, and has a SHA-256 of each file.
Delete an entry of its `providers` to be asked again before data goes there.
"""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from .._core.errors import ConfigError, UsageError, expect, warn
from .._core.schema import read_json
from . import audit, files, places

FORMAT, VERSION = "peterlite-trust", 1
_SECTIONS = ("projects", "providers")

unsaved_consents: dict[
    tuple[Path, str, str], Any
] = {}  # entries that could not be written to the file
_cached: tuple[object, dict[str, Any]] = (None, {})


def consent_file() -> Path:
    """Return the path of the file that records what the user has agreed to."""
    return places.user_folder("config") / "trust.json"


def get_consent(section: str, name: str) -> Any:
    """Return the entry for a project or a provider, or None."""
    global _cached
    file = consent_file()
    if (file, section, name) in unsaved_consents:
        return unsaved_consents[file, section, name]
    stamp, cached = (file, files.stamp(file)), _cached
    if cached[0] != stamp:
        cached = _cached = (stamp, _read(file))
    return cached[1][section].get(name)


def list_consents(section: str) -> list[str]:
    """Return the names of the saved entries in a section."""
    return list(_read(consent_file())[section])


def change_consent(section: str, name: str, update: Callable[[Any], Any]) -> bool:
    """Replace an entry by `update(entry)`, where None means absent. Return whether it was saved."""
    file = consent_file()
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with files.locked(file):
            record = _read(file)
            entry = update(
                unsaved_consents.get((file, section, name), record[section].pop(name, None))
            )
            if entry is not None:
                record[section][name] = entry
            files.write_atomically(file, json.dumps(record, indent=1).encode() + b"\n")
    except OSError:
        unsaved_consents[file, section, name] = update(get_consent(section, name))
        return False
    unsaved_consents.pop((file, section, name), None)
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


# Where two name the same server, the earlier one wins.
MCP_FILES = (
    f"{places.FOLDER}/mcp.json",
    ".mcp.json",
    ".codex/config.toml",
    ".cursor/mcp.json",
    ".vscode/mcp.json",
    ".pi/mcp.json",
)
GATED = (places.SETTINGS, f"{places.FOLDER}/extensions", f"{places.FOLDER}/agents", *MCP_FILES)
_STARTERS = {
    ".gitignore": """\
# These hold your data and conversations. The rest of this folder is meant to be shared.
/sessions/
/undo/
/decisions/
/artifacts/*/data/
__pycache__/
""",
    "settings.toml": """\
# peterlite's settings for this project. `peterlite doctor` prints what is in force.
# Until you run `peterlite init --trust`, only the settings that tighten apply.
version = 1

# model = "provider/id"
# mode = "manual"        # plan, manual, edits or auto
# context = "schema"     # keep cell values away from the model

# [permissions]
# deny = ["write(data/raw/**)"]
""",
}
_digests: dict[str, tuple[object, str]] = {}


def init(path: str | os.PathLike[str] = ".") -> Path:
    """Make `.peterlite/` in `path`, and return it. Files that are there stay as they are."""
    folder = Path(_real(path), places.FOLDER)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in _STARTERS.items():
            if not os.path.lexists(folder / name):
                files.write_atomically(folder / name, text.encode())
                if name == "settings.toml":
                    carry_trust(folder.parent, None, text.encode())
    except OSError as error:
        raise ConfigError(f"{folder} cannot be made: {error.strerror}.") from None
    return folder


def trust(path: str | os.PathLike[str] = ".", *, revoke: bool = False) -> Path:
    """Let a project's settings, extensions, agents and MCP servers apply. Returns its folder."""
    expect("revoke", revoke, isinstance(revoke, bool), "True or False")
    if not (revoke or os.path.isdir(_real(path))):
        raise UsageError(f"{path} is not a folder. Give the folder of the project to trust.")
    audit.report("control", "trust")
    root = places.project_root(_real(path))
    entry = None if revoke else {"files": fingerprint(root)}
    if not change_consent("projects", str(root), lambda _: entry):
        warn(f"{consent_file()} cannot be written, so this holds only until the process ends.")
    return root


def is_trusted(root: Path | None = None) -> bool:
    """Tell whether the project was trusted, and its gated files have not changed since."""
    return changes(root or places.project_root()) == []


def changes(root: Path) -> list[str] | None:
    """Return the gated files that changed since the project was trusted, or None if never."""
    entry = get_consent("projects", str(root))
    if entry is None:
        return None
    then, now = entry.get("files", {}), fingerprint(root)
    return sorted(name for name in {*then, *now} if then.get(name) != now.get(name))


def standing(root: Path) -> str:
    """Describe a project's trust, in words that complete "The project is ..."."""
    changed = changes(root)
    if changed:
        return f"no longer trusted, because {', '.join(changed)} changed"
    return "not trusted" if changed is None else "trusted"


def carry_trust(
    root: Path, before: bytes | None, after: bytes, name: str = places.SETTINGS
) -> None:
    """Keep a gated file trusted after the user's own edit, if it was trusted before."""

    def carried(entry: dict[str, dict[str, str]] | None) -> object:
        known = (entry or {}).get("files", {})
        if entry is None or known.get(name) != (None if before is None else _digest(before)):
            return entry
        return {**entry, "files": {**known, name: _digest(after)}}

    if get_consent("projects", str(root)) is not None:
        change_consent("projects", str(root), carried)


def fingerprint(root: Path) -> dict[str, str]:
    """Return the digest of each gated file of a project, by its relative path."""
    found = {}
    for name in (name for top in GATED for name in _walk(str(root), top, ())):
        path = os.path.join(root, name)
        stamp = files.stamp(path)
        if path not in _digests or _digests[path][0] != stamp:
            try:
                _digests[path] = (stamp, _digest(files.read_regular(path)))
            except OSError:
                _digests[path] = (stamp, "unreadable")
        found[name] = _digests[path][1]
    return found


def _walk(root: str, name: str, above: tuple[str, ...]) -> Iterator[str]:
    """Yield the files at or below `name`. Links are followed, as their targets would run."""
    path = os.path.join(root, name)
    if not os.path.lexists(path):
        return
    try:
        children = sorted(os.listdir(path))
    except OSError:
        yield name
        return
    if (real := os.path.realpath(path)) not in above:
        for child in children:
            if child not in ("__pycache__", ".DS_Store"):
                yield from _walk(root, f"{name}/{child}", (*above, real))


def _digest(data: bytes) -> str:
    import hashlib

    return hashlib.sha256(data).hexdigest()


def _real(path: str | os.PathLike[str]) -> str:
    expect("path", path, isinstance(path, str | os.PathLike), "a folder's path")
    return os.path.realpath(os.path.expanduser(path))
