"""The MCP client. This file holds only what every session needs; the rest loads on first use."""

from __future__ import annotations

import os
from contextvars import ContextVar

from ..._core.concurrency import Cancel, Scope
from ..._system import places, project

caller_cancel: ContextVar[Cancel | None] = ContextVar("cancel", default=None)


def cancelled_by(cancel: Cancel) -> Scope:
    """Let `cancel` break the wait for a server that is starting."""
    return Scope(caller_cancel, cancel)


def has_config_file() -> bool:
    """Tell whether the project or the user has a file that can name servers."""
    root, own = places.project_root(), places.user_folder("config")
    paths = [*(f"{root}/{name}" for name in project.MCP_FILES), f"{own}/mcp.json"]
    return any(os.access(path, os.F_OK) for path in paths)  # a failed stat costs far more
