"""The call being run, as its tool sees it; and the way from a helper back through the gate."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Protocol

from .._core.errors import UsageError
from .._core.scope import Scope

if TYPE_CHECKING:
    from .._analysis.paths import PathContext
    from .._core.budget import Meter
    from .._core.messages import Image
    from .._core.risk import Effect
    from .._core.tools import Tool
    from .._permissions.guard import Guard
    from .._workspace.inputs import Inputs
    from .._workspace.output import Outputs
    from .._workspace.privacy import SchemaFilter


class ToolContext(Protocol):
    """What a running tool may use of its call and its session."""

    workspace: dict[str, Any]
    scene: PathContext
    meter: Meter  # its `cancel` and `deadline` bound the tool
    inputs: Inputs  # what a recording must check
    outputs: Outputs
    schema_filter: SchemaFilter | None  # set under context="schema": no value may reach the model
    takes_images: bool
    remarks: list[str]  # what a tool said beside its value; the model reads it after the result
    images: list[Image]  # what is added here goes to the model with the result
    peter: object
    guard: Guard | None  # while agent code runs

    def is_live(self) -> bool:
        """Tell whether the run goes on. A thread that agent code started can outlast it."""

    def lets(self, effect: Effect) -> bool:
        """Tell whether this read would go ahead, with no refusal and no question."""

    def admit(self, tool: Tool, arguments: dict[str, Any]) -> Any:
        """Take a helper's call through the gate, and return its result."""


_site: ContextVar[ToolContext | None] = ContextVar("site", default=None)


def current() -> ToolContext | None:
    """Return the context of the running tool call, or None outside one."""
    site = _site.get()
    return site if site and site.is_live() else None


def required() -> ToolContext:
    """Return the context of the running tool call. Raise UsageError outside one."""
    site = current()
    if site is None:
        raise UsageError("This tool runs only inside a session. Call peter(...) instead.")
    return site


def gated(tool: Tool, arguments: dict[str, Any]) -> Any:
    """Call a tool through the gate, and return its result. A refusal is a PermissionError.

    Outside a run it is the user who calls, and nothing is asked.
    """
    site = current()
    return site.admit(tool, arguments) if site else tool.function(**arguments)


def at(site: ToolContext | None) -> Scope:
    """Make this the current context inside a `with` block."""
    return Scope(_site, site)
