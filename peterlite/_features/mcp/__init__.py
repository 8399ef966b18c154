"""The MCP client. This file holds only what every session needs; the rest loads on first use."""

from __future__ import annotations

import os
from contextvars import ContextVar
from importlib import import_module
from typing import TYPE_CHECKING

from ..._core.cancel import Cancel
from ..._core.scope import Scope
from ..._system import places

if TYPE_CHECKING:
    from .functions import namespace as namespace
    from .signin import sign_in as sign_in
    from .signin import sign_out as sign_out
    from .source import McpServer as McpServer
    from .source import directly as directly
else:
    _HOMES = {"namespace": "functions", "sign_in": "signin", "sign_out": "signin"}
    _HOMES |= {"McpServer": "source", "directly": "source"}

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f".{_HOMES[name]}", __name__), name)


# Where two name the same server, the earlier one wins.
PROJECT_FILES = (
    ".peterlite/mcp.json",
    ".mcp.json",
    ".codex/config.toml",
    ".cursor/mcp.json",
    ".vscode/mcp.json",
)


_cancel: ContextVar[Cancel | None] = ContextVar("cancel", default=None)


def cancelled_by(cancel: Cancel) -> Scope:
    """Let `cancel` break the wait for a server that is starting."""
    return Scope(_cancel, cancel)


def configured() -> list[McpServer]:
    """The servers in a trusted project's files, and in the user's. None is started."""
    root, own = places.project_root(), places.user_folder("config")
    paths = [*(f"{root}/{name}" for name in PROJECT_FILES), f"{own}/mcp.json"]
    if not any(os.access(path, os.F_OK) for path in paths):  # a failed stat costs far more
        return []
    from .config import servers

    return list(servers(even_untrusted=False))
