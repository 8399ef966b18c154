"""One call of `peter`, from its arguments to its session."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import FrameType
from typing import Any

from .. import _optional
from .._core.errors import UsageError, expect
from .._core.model import Request
from .._system import audit, terminal
from .._workspace.attach import default_workspace
from .._workspace.overlay import Overlay
from .conversation import Conversation
from .nesting import parent_turn
from .opening import Opening
from .options import Options
from .session import Session
from .turn import Turn

_last: list[Session] = []  # keeps `last()` working after a bare call at top level


class Call:
    """One call of `peter`. Its arguments are checked at once, and nothing changes until `make`."""

    def __init__(
        self,
        harness: Any,
        session: Session | None,
        prompt: Any,
        objects: Sequence[object],
        given: Mapping[str, Any],
        caller: FrameType,
        *,
        is_ours: bool = False,
    ) -> None:
        """With `is_ours`, the prompt is made of others that have been checked already."""
        expect("The prompt", prompt, isinstance(prompt, str), "a string, before any objects")
        if not prompt.strip():
            raise UsageError(
                "The prompt is empty. Say what you want done: peter('Summarise this.', df)."
            )
        self.harness, self.prompt, self.objects = harness, str(prompt), objects
        self.given, self.caller = given, caller
        self.parent = parent = parent_turn(not is_ours and prompt, given.get("system"))
        with audit.watching(None):
            earlier = session._conversation.options if session else None
            self.options = (
                earlier or (parent.options.for_child() if parent else Options())
            ).updated(given)
            if parent:
                self.options.confine_to(parent.options)
                if self.options.background:
                    raise UsageError(
                        "A call inside a run cannot go to the background. Use parallel=."
                    )
            if self.options.backend is not None and not self.is_team:
                raise UsageError("backend says where children run. Add agents= or parallel=.")
            self.session = session or Session(self._conversation())

    @property
    def is_team(self) -> bool:
        """Whether the call starts a team or a fan-out."""
        return bool(self.options.agents or self.options.parallel)

    def preview(self) -> Request:
        """Return the first request that the call would send."""
        with audit.watching(None):
            return _optional.team_plan(self).preview() if self.is_team else self.opening().request()

    def make(self) -> Session:
        """Carry the call out, as a steer, a block in a script, or a new turn."""
        if self.session._is_running:
            if self.objects or any(value is not None for value in self.given.values()):
                raise UsageError(
                    "This session is running, so a prompt steers it and cannot bring objects or "
                    "options. Call wait() first."
                )
            return self.session.steer(self.prompt)
        if self.parent:  # in a worker, which has no model, the run is its parent's to make
            return getattr(self.parent, "delegate", Call.run)(self)
        if default_workspace(self.caller) is not None:
            _last[:] = [self.session] if self.session.workspace is self.caller.f_globals else []
        return _optional.run_call(self)

    def run(self) -> Session:
        """Open a new turn, and run it."""
        if self.is_team:
            with audit.watching(None):
                _optional.team_plan(self).open()
        elif self.parent:
            from .subagent import Subagent

            self.open(Subagent)
        else:
            self.open()
        return self.finish()

    def finish(self) -> Session:
        """Run the turn that has been opened, as far as the options say."""
        session, turn = self.session, self.session._turn
        if not self.options.run:
            return session
        if self.options.background:
            session._detach()
            return session
        if not self.parent and type(turn) is Turn and terminal.is_present():  # a team shows its own
            with _optional.show_progress(session):
                return session.wait()
        try:
            return session.wait()
        finally:
            if self.parent and turn:  # the code that called may never look
                agent = turn.conversation.agent
                self.parent.checkpoint.denied += [f"{agent}: {x}" for x in turn.checkpoint.denied]

    def open(self, kind: type[Turn] = Turn, opening: Opening | None = None) -> Turn:
        """Add the prompt to the history, without sending anything."""
        session = self.session
        with session._alone(), audit.watching(None):
            opening = opening or self.opening()
            if not self.parent:
                session._keep()
            session._abandon()
            session._job = None
            return session._open(opening, self.parent, kind)

    def opening(self) -> Opening:
        """Prepare the prompt."""
        conversation = self.session._conversation
        return Opening(conversation, self.prompt, self.options, self.objects, self.caller)

    def _conversation(self) -> Conversation:
        parent = self.parent
        if parent is None:
            return Conversation(self.options, default_workspace(self.caller), self.harness)
        # Agent code reads its own run's objects, and cannot change them through a sub-agent.
        is_agents = self.caller.f_globals is parent.workspace
        shared = Overlay(parent.workspace) if is_agents else default_workspace(self.caller)
        agent = f"{parent.conversation.agent} > {self.prompt[:40]!r}"
        conversation = Conversation(self.options, shared, self.harness, agent=agent)
        conversation.schema_filter = parent.conversation.schema_filter
        conversation.scratch = parent.conversation.scratch
        return conversation
