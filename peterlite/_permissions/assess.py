"""Read code for what is at stake, here and now."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._analysis.paths import PathContext
from .._core.errors import expect
from .._core.risk import Risk
from .._replay.active import open_paths
from .._system import places, secrets, settings


def risk(code: str, workspace: Mapping[str, Any] | None = None) -> Risk:
    """Predict what `code` would do in `workspace`, by default your globals. Nothing is run."""
    from .._analysis.python import classify

    expect("code", code, isinstance(code, str), "a string")
    expect("workspace", workspace, isinstance(workspace, Mapping | None), "a dict")
    secrets.remember_environment()
    names = sys._getframe(1).f_globals if workspace is None else workspace
    names = names if isinstance(names, dict) else dict(names)
    return classify(code, names, scene(), with_helpers=True)


def scene(project: Path | None = None) -> PathContext:
    """Return the folders and secret checks against which paths are judged."""
    own = [*settings.current().files, places.user_folder("config"), places.user_folder("data")]
    own += map(Path, open_paths())
    return PathContext(
        str(project or places.project_root()),
        str(places.home()),
        os.getcwd(),
        tuple(os.path.realpath(path) for path in own),
        secrets.is_secret_name,
        secrets.name_in,
    )
