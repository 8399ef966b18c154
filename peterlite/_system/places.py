"""Where the project is, and the user's own folders. Nothing is created here."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Literal

FOLDER = ".peterlite"
_UNDER_HOME = {"config": ".config", "data": ".local/share", "cache": ".cache"}


def project_root() -> Path:
    """The nearest folder that holds `.peterlite/`, from the working one up; else that one."""
    here = os.path.realpath(os.getcwd())
    folder = here
    while not os.path.isdir(os.path.join(folder, FOLDER)):
        folder, child = os.path.dirname(folder), folder
        if folder == child:
            return Path(here)
    return Path(folder)


def project_folder() -> Path | None:
    """The project's `.peterlite/`. Having one is the user's consent to store things there."""
    folder = project_root() / FOLDER
    return folder if folder.is_dir() else None


def home() -> Path:
    return Path(os.path.realpath(os.path.expanduser("~")))


def user_folder(kind: Literal["config", "data", "cache"]) -> Path:
    base = os.environ.get(f"XDG_{kind.upper()}_HOME", "")
    if not os.path.isabs(base) and sys.platform == "win32":  # pragma: no cover
        base = os.environ.get("APPDATA" if kind == "config" else "LOCALAPPDATA", "")
    return Path(base if os.path.isabs(base) else home() / _UNDER_HOME[kind], "peterlite")
