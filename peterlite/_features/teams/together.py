"""`parallel`: sessions that were made one by one, run side by side."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Mapping
from typing import Any

from ..._agent.call import Call
from ..._agent.nesting import require_spelled
from ..._agent.session import Internals, Session
from ..._agent.turn import Turn
from ..._core.budget import Budget
from ..._core.errors import UsageError, choose, expect
from ..._permissions.modes import MODES
from ..._system import audit
from ..._system.keys import CONTEXTS
from ..._workspace.overlay import Overlay
from .agent import checked_backend
from .batch import label
from .member import Member, is_remote
from .team import Child, Team, member_class


def parallel(
    sessions: Mapping[Any, Session],
    *,
    max_active: int = 8,
    on_error: str = "return",
    budget: Budget | Mapping[str, float | None] | None = None,
    backend: Any = None,
) -> Session:
    """Run sessions made with `run=False`, each under its own options and all within `budget`.

    With `on_error="stop"`, the first member's error is raised once all have ended.
    """
    expect("max_active", max_active, type(max_active) is int and max_active > 0, "1 or more")
    choose("on_error", on_error, ("return", "stop"))
    backend = None if backend is None else checked_backend(backend)
    turns = _unstarted(sessions)
    require_spelled(*(key for key in sessions if isinstance(key, str)))
    users = Counter(id(turn.conversation.workspace) for turn in turns)
    first, options = turns[0], [turn.options for turn in turns]
    given = {
        "model": first.options.model,
        "mode": max((each.mode for each in options), key=MODES.index),
        "context": min((each.context for each in options), key=CONTEXTS.index),
        "workspace": first.conversation.workspace if len(users) == 1 else {},
        "budget": budget,
    }
    is_schema_only = given["context"] == "schema"
    labels = [str(n) if is_schema_only else label(key, n) for n, key in enumerate(sessions)]
    tasks = (f"{name}: {turn.record.prompt}" for name, turn in zip(labels, turns, strict=True))
    prompt = "\n".join(["Do these side by side.", *tasks])
    call = Call(first.conversation.peter, None, prompt, (), given, sys._getframe(1), is_ours=True)
    with audit.watching(None):
        if is_remote(backend):
            from .shipping import require_sendable

            for turn in turns:
                for name in turn.record.facts["objects"]:
                    scope = turn.conversation.workspace
                    require_sendable(name, f"The input {name}", scope.get(name), scope)
        team = call.open(Team)
        assert isinstance(team, Team)
        team.on_error = on_error
        children: list[Child] = []
        team.assemble(children, len(turns), max_active, [backend])
        for position, (key, session) in enumerate(sessions.items()):
            is_shared = users[id(session.workspace)] > 1
            Internals(session).conversation.agent = label(key, position)
            turn = _as_member(session, team, backend, is_shared)
            turn.join_team(team, labels[position], backend)
            team.checkpoint.members.append(turn.checkpoint)
            children.append(Child(key, labels[position], session, turn))
    return call.finish()


def _unstarted(sessions: Any) -> list[Turn]:
    wanted = "a dict of sessions, such as {'plan': peter('...', run=False)}"
    expect("sessions", sessions, isinstance(sessions, Mapping) and bool(sessions), wanted)
    turns: list[Turn] = []
    for key, session in sessions.items():
        expect(f"The member {key!r}", session, isinstance(session, Session), "a Session")
        turn = Internals(session).turn
        if isinstance(turn, Team) and not turn.is_over:
            raise UsageError(f"The member {key!r} is a team or a fan-out. Run it on its own.")
        if (
            type(turn) is not Turn
            or turn.is_over
            or turn.trail.steps
            or Internals(session).is_running
        ):
            raise UsageError(
                f"The member {key!r} has already been started. Make it with run=False, "
                "or give it a new prompt with s.ask(..., run=False)."
            )
        turns.append(turn)
    if len(set(turns)) < len(turns):
        raise UsageError("One session is given under two names. Use s.fork() for a second.")
    return turns


def _as_member(session: Session, team: Team, backend: Any, is_shared: bool) -> Member:
    """Make a session's turn again, as a member of the team."""
    old = Internals(session).turn
    assert old
    old.is_over = True
    turn = Internals(session).turn = member_class(backend)(old.conversation, old.toolbox, team)
    turn.policy = old.policy
    turn.early = old.early + turn.early
    turn.session_id = session.id
    if is_shared or is_remote(backend):  # what it makes reaches its workspace at the end
        turn.overlay, turn.export = Overlay(turn.workspace), None
        turn.workspace = turn.overlay.namespace
    return turn
