"""One agent in a process and a folder of its own, as a coach's trial runs are."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..._agent.conversation import Conversation
from ..._agent.harness import peter
from ..._agent.opening import Opening
from ..._agent.options import Options
from ..._agent.session import Internals, Session
from ..._agent.turn import Turn
from ..._workspace.overlay import Overlay
from . import shipping
from .remote import RemoteMember


def open_apart(
    prompt: str,
    named: dict[str, Any],
    *,
    folder: str | os.PathLike[str],
    harness: object = peter,
    agent: str = "peter",
    parent: Turn | None = None,
    within: str = "",
    env: Mapping[str, str] | None = None,
    **given: Any,
) -> Session:
    """Open a session whose code runs in a fresh interpreter, in `folder`, on copies of `named`.

    `given` are the options of `peter()`. The session runs on `wait()`; its workspace then has all
    that the code made. Only `approve=` answers its questions, and nothing is stored. `within` tells
    like runs apart in a cassette, and `env` adds to the worker's environment.
    """
    options = Options().updated(given)
    if parent:
        options.confine_to(parent.options)
    shared = options.workspace or {}
    options.workspace = None
    options.backend = "process"
    conversation = Conversation(options, Overlay(shared), harness, agent=agent)
    for name, obj in named.items():
        shipping.require_sendable(name, f"The input {name}", obj, conversation.workspace)
    conversation.has_person = False
    session, opening = Session(conversation), Opening(conversation, prompt, options, named=named)
    conversation.project = conversation.undo_places["project"] = Path(os.path.realpath(folder))
    turn = Internals(session).open(opening, parent, RemoteMember)
    assert isinstance(turn, RemoteMember)
    turn.export = None
    turn.scene = None
    turn.isolation = (str(conversation.project), env or {})
    if within:
        turn.trail.ask["within"] = [*turn.place[:-1], within]
    return session
