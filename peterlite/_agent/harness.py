"""`peter`: the call that starts or continues a session, and the helpers that agent code uses."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from types import FrameType, MappingProxyType
from typing import Any, NoReturn, Protocol, TypeVar

from .. import _optional
from .._core.budget import Budget
from .._core.errors import UsageError
from .._core.events import Event
from .._core.extensions import active
from .._core.model import Model, Request
from .._core.tools import ToolSource
from .._permissions.approval import Allow, Approval, Deny
from .._tools.helpers import Helpers
from .._tools.selection import Selection
from .._workspace.output import Outputs
from .call import Call
from .nesting import current_turn, result_takers
from .options import NAMES
from .session import Session

T = TypeVar("T")


class Tailoring(Protocol):
    """The options, rules and coaching that a harness adds to `peter`."""

    identity: str

    def applied(self, given: Mapping[str, Any], *, is_new: bool) -> Mapping[str, Any]:
        """Return the options of a call together with the harness's own."""


def _part(name: str, doc: str, default: Any = None) -> Any:
    return property(lambda harness: getattr(harness._tailoring, name, default), doc=doc)


class Harness(Helpers):
    """The type of `peter`, and of what `tailor` and `coach` return. It is read-only."""

    _tailoring: Tailoring | None = None
    fixed = _part("fixed", "The options that it adds to each call.", MappingProxyType({}))
    rules = _part("rules", "Your own Rules. None for `peter`.")
    coaching = _part("coaching", "Its Coaching. None for `peter`.")
    record = _part("record", "What `coach` decided, and how each run went. It holds no data.")
    report = _part("report", "The transcripts of the `coach` call that made it.")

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

        `peter(session, prompt, ...)` continues a session, and no prompt opens the console.
        docs/agent.md explains each option.
        """
        given = {name: value for name, value in locals().items() if name in NAMES} | misspelled
        if (next(iter(objects), None) if isinstance(prompt, Session) else prompt) is None:
            attached = objects[1:] if prompt is not None else objects
            return _optional.open_console(self, prompt, attached, given, sys._getframe(1))
        return self._call(prompt, objects, given, sys._getframe(1)).make()

    def preview(self, prompt: str | Session, *objects: object, **options: Any) -> Request:
        """Return the first request that this call would send. Nothing is sent or changed."""
        return self._call(prompt, objects, options, sys._getframe(1)).preview()

    def result(self, value: T) -> T:
        """In agent code, make `value` the session's value. Anywhere else it only returns it."""
        if turn := current_turn():
            turn.hand_back(value)
        elif result_takers:
            result_takers[-1](value, sys._getframe(1))
        return value

    def same_output(self, digest: str, copied: list[Any]) -> AbstractContextManager[None]:
        """In a block, raise DriftError unless the code inside prints what it did when recorded."""
        return _optional.same_output(digest, copied, sys._getframe(1))

    def out(self, id: int | str) -> str:
        """Return the whole of a long output that the model saw cut."""
        turn = current_turn()
        return (turn.conversation.outputs if turn else Outputs.latest()).get(id)

    @property
    def mcp(self) -> Any:
        """The tools of MCP servers, as `peter.mcp.server.tool(...)`."""
        turn = current_turn()
        return _optional.mcp_namespace(
            turn.toolbox.sources if turn else Selection().offered(active(ToolSource))
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fixed options, rules and coaching to a TOML file."""
        _optional.save_harness(self, path)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Harness:
        """Read what `save` wrote. No code runs, and options that loosen a check are shown."""
        return _optional.load_harness(path)

    def __repr__(self) -> str:
        return str(self._tailoring or "<peter: call it with a prompt and your objects>")

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError("A harness is read-only. Make another from it: tailor(harness, ...).")

    __delattr__ = __setattr__

    @property
    def _plain(self) -> Harness:
        """What agent code knows as `peter`, whichever harness started its run."""
        return peter

    def _skills(self) -> dict[str, Any]:
        from .skills import available

        return available()

    def _follow_up(
        self,
        session: Session,
        prompt: str,
        objects: tuple[Any, ...],
        given: Mapping[str, Any],
        caller: FrameType,
    ) -> Session:
        """Do the work of `Session.ask`. The session has this harness's options already."""
        return Call(self, session, prompt, objects, given, caller).make()

    def _call(
        self, first: Any, objects: tuple[Any, ...], given: Mapping[str, Any], caller: FrameType
    ) -> Call:
        session = first if isinstance(first, Session) else None
        prompt, *rest = (objects or (None,)) if session else (first, *objects)
        if prompt is None:
            raise UsageError("peter needs a prompt, such as peter('Summarise this.', df).")
        if self._tailoring:
            given = self._tailoring.applied(given, is_new=session is None)
        return Call(self, session, prompt, rest, given, caller)


def identity_of(harness: Harness) -> str:
    """Return a text that changes whenever a harness's options, rules or coaching do."""
    return harness._tailoring.identity if harness._tailoring else ""


peter = Harness()
