"""A `peter()` call made by code in a worker process. The parent runs it, in another worker."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..._agent.call import Call
from ..._agent.conversation import Conversation
from ..._agent.opening import Opening
from ..._agent.session import Internals, Session
from ..._core.errors import PeterError, ReplayError, UsageError
from ..._core.messages import Reply
from ..._system import audit
from ..._workspace.overlay import Overlay
from . import shipping
from .shipping import RESULT

if TYPE_CHECKING:
    from .remote import RemoteMember
    from .worker import Worker


def hand_over(worker: Worker, call: Call) -> Session:
    """In the worker: send a nested call to the parent, and put the result in its session."""
    session = call.session
    if worker.ask is None or call.is_team or not call.options.run:
        what = "only a plain peter() call runs" if worker.ask else "peter() cannot be called"
        raise UsageError(f"In this worker, {what}. Do this part directly.")
    turn, scope = call.open(), session.workspace
    names, shares = turn.record.facts["objects"], turn.overlay is not None
    held = {n for n, obj in worker.same.items() if shares and scope.get(n) is obj} - set(names)
    values = {n: obj for n, obj in scope.items() if shipping.travels(n, scope) and n not in held}
    values[RESULT] = {name: value for name, value in call.given.items() if name != "workspace"}
    with audit.watching(None):
        data, failed = shipping.pack(values, scope, held)
        if failed.keys() & {RESULT, *names}:
            raise UsageError("An argument of this peter() call cannot be pickled.")
        answer = worker.ask("call", session.id, call.prompt, names, shares, data)
        data, reply, status, reason, error = answer
        values = shipping.unpack(data, scope)
    turn.record.value = values.pop(RESULT, None)
    scope.update(values)
    turn.conversation.add(reply)
    turn.conversation.history.usage = reply.usage
    Internals(session).rest(turn, status, reason, for_good=True)
    if error:
        error.session = session
        raise error
    return session


def take_over(
    parent: RemoteMember, id: str, prompt: str, names: list[str], shares: bool, data: bytes
) -> tuple[Any, ...]:
    """In the parent: run a worker's nested call. `id` names the session there, for follow-ups."""
    session, ours = parent.inner.get(id), parent.conversation
    overlay = Overlay(parent.workspace if shares else {})
    scope = session.workspace if session else overlay.namespace
    scope.update(shipping.unpack(data, scope))
    earlier = Internals(session).conversation.options if session else parent.options.for_child()
    options = earlier.updated(scope.pop(RESULT))
    options.confine_to(parent.options)
    if session is None:
        theirs = Conversation(options, overlay, ours.peter, agent=f"{ours.agent} > {prompt[:40]!r}")
        theirs.schema_filter = ours.schema_filter
        theirs.scratch = ours.scratch
        theirs.project = ours.project
        session = parent.inner[id] = Session(theirs)
    opening = Opening(
        Internals(session).conversation, prompt, options, named={n: scope[n] for n in names}
    )
    turn: Any = Internals(session).open(opening, parent, type(parent))
    turn.export = None
    turn.isolation = parent.isolation
    error = None
    try:
        session.wait()
    except PeterError as problem:
        error = problem
        if isinstance(problem, ReplayError):  # as anywhere, the code cannot swallow this one
            parent.lost = problem
    parent.checkpoint.denied += [f"{turn.conversation.agent}: {x}" for x in turn.checkpoint.denied]
    made = {name: scope[name] for name in turn.own if name in scope}
    data, _ = shipping.pack({**made, RESULT: session.value}, scope, set())
    reply = Reply(session.text, usage=session.usage, model=session.model)
    return data, reply, session.status, session.reason or "", error
