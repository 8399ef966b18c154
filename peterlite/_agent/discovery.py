"""Where the project and the user keep Markdown for agents. A file is read once per change."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from .._core.errors import ConfigError, warn
from .._system import files, misnamed, places

T = TypeVar("T")

_OTHER_AGENTS = {
    "skills": (".agents/skills", ".claude/skills"),
    "agents": (".claude/agents",),
    "prompts": (".claude/commands",),
}
_NEAR_SUFFIXES = {".md": r"(?i)(.+?)(\.md)?\.(markdown|mdx|txt)", ".py": r"(?i)(.+)\.py\.txt"}
# (path, reader): (the file's stamp, what was read, what was wrong)
_read: dict[tuple[str, object], tuple[object, Any, str]] = {}


def folders(kind: str, root: Path) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """List the project's folders for a kind of file, and the user's, by priority."""
    return _folders(kind, root, tuple(map(os.environ.get, places.HOME_VARIABLES)))


@functools.lru_cache(maxsize=16)
def _folders(kind: str, root: Path, variables: object) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """`variables` is only part of the cache's key."""
    others, home = _OTHER_AGENTS.get(kind, ()), places.home()
    users = [places.user_folder("config") / kind, *(home / name for name in others)]
    projects = [root / places.FOLDER / kind, *(root / name for name in others)]
    return tuple(str(p) for p in projects if p not in users), tuple(map(str, users))


def named_files(kind: str, suffix: str, *, trusted: bool | None = None) -> dict[str, Path]:
    """Find the files of a kind, by name: the project's if it is trusted, then the user's."""
    root = places.project_root()
    projects, users = folders(kind, root)
    found: dict[str, Path] = {}
    if trusted is None:
        trusted = is_trusted(root)
    for folder in (*projects, *users) if trusted else users:
        for name in listed(folder):
            path = Path(folder, name)
            if name.lower().endswith(suffix):
                found.setdefault(name[: -len(suffix)], path)
            elif wrong := re.fullmatch(_NEAR_SUFFIXES[suffix], name):
                misnamed.warn_once(f"{path} is not read. Name it {wrong[1]}{suffix}.")
    return found


def require_trust(kind: str, suffix: str, name: str) -> None:
    """Raise if a name was not found only because the project is not trusted."""
    from .._system.project import standing

    if path := named_files(kind, suffix, trusted=True).get(name):
        raise ConfigError(
            f"{path} is not used: the project is {standing(places.project_root())}. "
            "Read its files, then call peterlite.trust() or run `peterlite init --trust`."
        )


def is_trusted(root: Path) -> bool:
    """Tell whether the user has trusted a project."""
    from .._system import project

    return project.is_trusted(root)


def listed(folder: str) -> Iterator[str]:
    """Yield the names in a folder, less hidden ones. A missing folder has none."""
    try:
        return (name for name in sorted(os.listdir(folder)) if not name.startswith("."))
    except OSError:
        return iter(())


def text_of(path: Path) -> str:
    """Read a text file, or raise a ConfigError."""
    try:
        return files.decode(files.read_regular(path), path)
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}.") from None


def cached(path: str, read: Callable[[Path], T]) -> T | None:
    """Read a file once for each change. Returns None if it is missing or bad, and warns once."""
    stamp = files.stamp(path)
    if stamp is None:
        return None
    before, value, fault = _read.get((path, read), (None, None, ""))
    if before != stamp:
        said = fault
        try:
            value, fault = read(Path(path)), ""
        except ConfigError as error:
            value, fault = None, str(error)
        _read[path, read] = stamp, value, fault
        if fault and fault != said:
            warn(f"Skipped {fault}")
    return value  # type: ignore[no-any-return]


@functools.lru_cache(maxsize=256)
def digest(text: str) -> str:
    """Return a short hash of a long text, for a cassette to match on."""
    import hashlib

    return hashlib.sha256(text.encode("utf-8", "replace")).hexdigest()[:16]
