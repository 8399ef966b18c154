"""`peter`: the call that starts or continues a session, and the helpers that agent code uses."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any, TypeVar

from .._core.budget import Budget
from .._core.errors import UsageError
from .._core.events import Event
from .._core.extensions import active
from .._core.model import Model, Request
from .._core.tools import ToolSource
from .._permissions.approval import Allow, Approval, Deny
from .._tools import mcp
from .._tools.helpers import Helpers
from .._tools.selection import Selection
from .._workspace.output import Outputs
from .call import Call
from .nesting import current_turn, result_takers
from .options import NAMES
from .session import Session

T = TypeVar("T")


class Harness(Helpers):
    """The type of `peter`."""

    def __call__(
        self,
        prompt: str | Session | None = None,
        *objects: object,
        model: Model | str | None = None,
        mode: str | None = None,
        workspace: dict[str, Any] | None = None,
        system: str | None = None,
        tools: Any = None,
        skills: Any = None,
        extensions: Any = None,
        returns: Any = None,
        budget: Budget | Mapping[str, float | None] | None = None,
        thinking: str | None = None,
        context: str | None = None,
        approve: Callable[[Approval], bool | Allow | Deny] | None = None,
        on_event: Callable[[Event], object] | None = None,
        agents: Any = None,
        parallel: int | None = None,
        backend: Any = None,
        background: bool | None = None,
        run: bool | None = None,
        **misspelled: Any,
    ) -> Session:
        """Have a model do what `prompt` asks, by running Python on the attached `objects`.

        `peter(session, prompt, ...)` continues a session. docs/agent.md explains each option.
        """
        given = {name: value for name, value in locals().items() if name in NAMES} | misspelled
        return self._call(prompt, objects, given, sys._getframe(1)).make()

    def preview(self, prompt: str | Session, *objects: object, **options: Any) -> Request:
        """The first request that this call would send. Nothing is sent or changed."""
        return self._call(prompt, objects, options, sys._getframe(1)).preview()

    def result(self, value: T) -> T:
        """In agent code, make `value` the session's value. Anywhere else it only returns it."""
        if turn := current_turn():
            turn.hand_back(value)
        elif result_takers:
            result_takers[-1](value, sys._getframe(1))
        return value

    def out(self, id: int | str) -> str:
        """A long output that the model saw cut: of this run, or else of the latest to have one."""
        turn = current_turn()
        return (turn.conversation.outputs if turn else Outputs.latest()).get(id)

    @property
    def mcp(self) -> Any:
        """The tools of MCP servers, as `peter.mcp.server.tool(...)`."""
        turn = current_turn()
        return mcp.namespace(
            turn.toolbox.sources if turn else Selection().offered(active(ToolSource))
        )

    def __repr__(self) -> str:
        return "<peter: call it with a prompt and your objects>"

    def _call(
        self, first: Any, objects: tuple[Any, ...], given: Mapping[str, Any], caller: FrameType
    ) -> Call:
        session = first if isinstance(first, Session) else None
        prompt, *rest = (objects or (None,)) if session else (first, *objects)
        if prompt is None:
            raise UsageError("peter needs a prompt, such as peter('Summarise this.', df).")
        return Call(self, session, prompt, rest, given, caller)


peter = Harness()
