"""Locate the project and the user's folders, and read the environment."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Literal

_last: tuple[Any, Mapping[str, str]] = (None, {})


def environment_variables() -> Mapping[str, str]:
    """Return a copy of the environment, which is the same object until a variable changes.

    Names are in upper case on Windows.
    """
    global _last
    raw = getattr(os.environ, "_data", os.environ)  # comparing this decodes nothing
    seen, decoded = _last
    if raw != seen:
        seen = dict(raw)
        decoded = {name: os.environ.get(name, "") for name in list(os.environ)}
        _last = seen, decoded
    return decoded


FOLDER = ".peterlite"
SETTINGS = f"{FOLDER}/settings.toml"
# What `user_folder("config")` depends on.
HOME_VARIABLES: tuple[str, ...] = ("HOME", "XDG_CONFIG_HOME")
if os.name == "nt":  # pragma: no cover
    HOME_VARIABLES += ("USERPROFILE", "APPDATA")
_UNDER_HOME = {"config": ".config", "data": ".local/share", "cache": ".cache"}
# Fixes the project root while a fan-out creates its children, to save repeated searches.
held: ContextVar[Path | None] = ContextVar("project", default=None)


def project_root(start: str | os.PathLike[str] | None = None) -> Path:
    """Return the nearest folder upward that holds `.peterlite/`, or else the starting folder."""
    if start is None and (root := held.get()):
        return root
    is_real = start is None and sys.platform != "win32"  # POSIX resolves the working folder
    here = os.getcwd() if is_real else os.path.realpath(start or ".")
    for folder, marker in _ancestors(here):
        if os.access(marker, os.F_OK) and os.path.isdir(marker):  # a failed stat costs far more
            return folder
    return _ancestors(here)[0][0]


@functools.lru_cache(maxsize=8)
def _ancestors(folder: str) -> list[tuple[Path, str]]:
    return [(path, str(path / FOLDER)) for path in (Path(folder), *Path(folder).parents)]


def project_folder() -> Path | None:
    """Return the project's `.peterlite/`, if any. Having one is consent to store things there."""
    folder = project_root() / FOLDER
    return folder if folder.is_dir() else None


def home() -> Path:
    """Return the user's home folder, with links resolved."""
    return _real_home(os.path.expanduser("~"))


@functools.lru_cache(maxsize=1)
def _real_home(given: str) -> Path:
    return Path(os.path.realpath(given))


def user_folder(kind: Literal["config", "data", "cache"]) -> Path:
    """Return peterlite's folder for the user's config, data or cache. It may not exist."""
    base = os.environ.get(f"XDG_{kind.upper()}_HOME", "")
    if not os.path.isabs(base) and sys.platform == "win32":  # pragma: no cover
        base = os.environ.get("APPDATA" if kind == "config" else "LOCALAPPDATA", "")
    return _ours(base if os.path.isabs(base) else f"{home()}/{_UNDER_HOME[kind]}")


@functools.lru_cache(maxsize=8)
def _ours(base: str) -> Path:
    return Path(base, "peterlite")


def system_policy() -> Path:
    """Return the path of the administrator's policy file."""
    if sys.platform == "win32":  # pragma: no cover
        return Path("C:/ProgramData/peterlite/policy.toml")  # fixed: users can set %ProgramData%
    return Path("/etc/peterlite/policy.toml")
