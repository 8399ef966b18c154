"""The only place where the core reaches the optional features and the front ends.

Each is imported when it is first needed. A copy made by `tools/vendor.py --core` has neither.
"""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from importlib.util import find_spec
from types import FrameType
from typing import TYPE_CHECKING, Any

from ._core.errors import ConfigError

if TYPE_CHECKING:
    from ._agent.harness import Call, Harness
    from ._agent.options import Options
    from ._agent.session import Session
    from ._agent.toolbox import Toolbox
    from ._core.concurrency import Cancel
    from ._features.artifacts.publishing import Artifact
    from ._features.mcp.source import McpServer
    from ._features.sandbox import Sandbox
    from ._features.teams.plan import Plan
    from ._system.terminal import Front
    from ._workspace.changes import Changes


@functools.cache
def are_included() -> bool:
    """Tell whether this copy has the optional features."""
    return find_spec("._features", __package__) is not None


def require(feature: str) -> None:
    """Raise if this copy lacks the optional features, of which `feature` is one."""
    if not are_included():
        raise ConfigError(
            f"This copy of peterlite holds only the core, so it lacks {feature}. "
            "Copy it again without --core, or install peterlite."
        )


def run_call(call: Call) -> Session:
    """Run a call, unless a block in the calling script stands in for it."""
    if call.options.sandbox or not are_included():  # a block would run outside the sandbox
        return call.run()
    from ._features.scripts import intercept

    return intercept(call)


def export_session(session: Session, path: str | os.PathLike[str]) -> Any:
    """Write a session's code as a script or notebook."""
    require("export")
    from ._features.scripts.saving import export_session

    return export_session(session, path)


def same_output(digest: str, copied: list[Any], frame: FrameType) -> AbstractContextManager[None]:
    """Check that code in a block prints what it did when it was recorded."""
    require("blocks in scripts")
    from ._features.scripts.replaying import same_output

    return same_output(digest, copied, frame)


def team_plan(call: Call) -> Plan:
    """Work out the children of a team or a fan-out."""
    require("teams")
    from ._features.teams.plan import Plan

    return Plan(call)


def checked_agents(given: Any) -> Any:
    """Check the `agents` option."""
    require("teams")
    from ._features.teams.plan import checked_agents

    return checked_agents(given)


def checked_backend(given: Any) -> Any:
    """Check the `backend` option."""
    require("teams")
    from ._features.teams.plan import checked_backend

    return checked_backend(given)


def checked_sandbox(given: Any) -> Sandbox | None:
    """Check the `sandbox` option."""
    if given is False:
        return None
    require("the sandbox")
    from ._features.sandbox import checked_sandbox

    return checked_sandbox(given)


def confine_tools(options: Options, toolbox: Toolbox) -> None:
    """Put the sandbox's tools in the place of those that would act in the host."""
    from ._features.sandbox.tool import confine

    confine(options, toolbox)


def equip_sandbox(options: Options, toolbox: Toolbox, given: dict[str, Any]) -> dict[str, str]:
    """Check a sandboxed prompt's objects, and return its sections of the system prompt."""
    from ._features.sandbox.tool import equip

    return equip(options, toolbox, given)


def save_harness(harness: Harness, path: str | os.PathLike[str]) -> None:
    """Write a harness to a file."""
    require("saved harnesses")
    from ._features.coaching.tailoring import save

    save(harness, path)


def load_harness(path: str | os.PathLike[str]) -> Harness:
    """Read a harness from a file."""
    require("saved harnesses")
    from ._features.coaching.tailoring import load

    return load(path)


def mcp_servers() -> list[McpServer]:
    """List the MCP servers that configuration files name."""
    if not are_included():
        return []
    from ._features.mcp import has_config_file

    if not has_config_file():
        return []
    from ._features.mcp.config import configured

    return configured()


def mcp_cancelled_by(cancel: Cancel) -> AbstractContextManager[object]:
    """Let `cancel` break the wait for an MCP server that is starting."""
    if not are_included():
        return contextlib.nullcontext()
    from ._features.mcp import cancelled_by

    return cancelled_by(cancel)


def mcp_namespace(sources: Any) -> Any:
    """Return the object behind `peter.mcp`."""
    require("MCP")
    from ._features.mcp.source import Servers

    return Servers(sources)


def mcp_signatures(peter: Any) -> Iterator[str]:
    """Yield the signature of each tool under `peter.mcp`."""
    if are_included():
        from ._features.mcp.source import signatures

        yield from signatures(peter.mcp)


def mcp_as_tools(source: Any) -> Any:
    """Offer a source's tools to the model directly, for a session without Python."""
    if not are_included():
        return source
    from ._features.mcp.source import directly

    return directly(source)


def publish_app(id: str, data: Any, files: Any, frame: FrameType) -> Artifact:
    """Do the work of `peter.app`."""
    require("artifacts")
    from ._features.artifacts.publishing import app

    return app(id, data, files, frame)


def serve_org(org: Any, port: int) -> Any:
    """Start an org's web server."""
    from ._frontends.org_server import OrgServer

    return OrgServer(org, port)


def open_console(
    harness: Harness,
    session: Any,
    objects: Sequence[object],
    given: Mapping[str, Any],
    frame: FrameType,
) -> Session:
    """Open the console on the caller's objects."""
    require("the console")
    from ._frontends.console import open_console

    return open_console(harness, session, tuple(objects), dict(given), frame)


def show_progress(session: Session) -> AbstractContextManager[object]:
    """Show a person how a call is going."""
    if not are_included():
        return contextlib.nullcontext()
    from ._frontends.output import watch_progress

    return watch_progress(session)


def session_html(session: Session) -> str | None:
    """Render a session for a notebook. With None, the notebook shows its repr."""
    if not are_included():
        return None
    from ._frontends import transcript

    return transcript.session_html(session)


def changes_html(changes: Changes) -> str | None:
    """Render a receipt for a notebook. With None, the notebook shows its repr."""
    if not are_included():
        return None
    from ._frontends import markdown

    return markdown.changes_html(changes)


def notebook_front() -> Front | None:
    """Return the front end of the running Jupyter kernel, if there is one."""
    if not are_included():
        return None
    from ._frontends.ipython import current_front

    return current_front()


def load_magics(shell: object) -> None:
    """Add the magics to IPython."""
    require("the IPython magics")
    from ._frontends.ipython import register_magics

    register_magics(shell)
