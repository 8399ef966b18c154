"""`peter`: the call that starts or continues a session, and the helpers that agent code uses."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any, TypeVar

from .._core.budget import Budget
from .._core.errors import UsageError
from .._core.events import Event
from .._core.model import Model, Request
from .._permissions.approval import Allow, Approval, Deny
from .._workspace.output import Outputs
from .conversation import Conversation, Opening
from .options import Options
from .session import Session, checked_call
from .turn import current_turn

T = TypeVar("T")


class Harness:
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
        returns: Any = None,
        budget: Budget | Mapping[str, float | None] | None = None,
        context: str | None = None,
        approve: Callable[[Approval], bool | Allow | Deny] | None = None,
        on_event: Callable[[Event], object] | None = None,
        run: bool | None = None,
        **misspelled: Any,
    ) -> Session:
        """Have a model do what `prompt` asks, by running Python on the attached `objects`.

        `peter(session, prompt, ...)` continues a session. docs/agent.md explains each option.
        """
        given = {
            "model": model,
            "mode": mode,
            "workspace": workspace,
            "system": system,
            "tools": tools,
            "returns": returns,
            "budget": budget,
            "context": context,
            "approve": approve,
            "on_event": on_event,
            "run": run,
            **misspelled,
        }
        caller = sys._getframe(1)
        session, text, objects, options = self._prepare(prompt, objects, given, caller)
        return session._start(text, objects, options, caller)

    def preview(self, prompt: str | Session, *objects: object, **options: Any) -> Request:
        """The first request that this call would send. Nothing is sent or changed."""
        caller = sys._getframe(1)
        session, text, objects, checked = self._prepare(prompt, objects, options, caller)
        return Opening(session._conversation, text, objects, checked, caller).request()

    def result(self, value: T) -> T:
        """In agent code, make `value` the session's value. Anywhere else it only returns it."""
        if turn := current_turn():
            turn.hand_back(value)
        return value

    def out(self, id: int | str) -> str:
        """A long output that the model saw cut: of this run, or else of the latest to have one."""
        turn = current_turn()
        return (turn.conversation.outputs if turn else Outputs.latest()).get(id)

    def __repr__(self) -> str:
        return "<peter: call it with a prompt and your objects>"

    def _prepare(
        self, first: Any, objects: tuple[Any, ...], given: Mapping[str, Any], caller: FrameType
    ) -> tuple[Session, str, tuple[Any, ...], Options]:
        session = first if isinstance(first, Session) else None
        prompt, *rest = (objects or (None,)) if session else (first, *objects)
        if prompt is None:
            raise UsageError("peter needs a prompt, such as peter('Summarise this.', df).")
        options = checked_call(prompt, given, session._conversation.options if session else None)
        return session or Session(Conversation(options, caller, self)), prompt, tuple(rest), options


peter = Harness()
