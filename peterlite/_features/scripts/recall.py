"""Finish a call with no model, from code that the user's own file is about to run."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..._agent.conversation import Conversation, Record
from ..._agent.harness import Call
from ..._agent.session import Internals
from ..._core.messages import Message, Reply
from ..._tools.python import CodeStep
from ..._workspace.figures import Figure, figures_in, open_figures
from ..._workspace.undo.reach import parsed


def recall(call: Call, code: str, reply: Reply, status: str, reason: str) -> Record:
    """Put a turn on record as if it had run this code and given this reply."""
    turn = call.open()
    record, conversation = turn.record, turn.conversation
    if code:
        conversation.history.add_step(CodeStep(code, "", "", "", "", {}, level=1))
        conversation.notes.append(f"For the last prompt, this code has run:\n{code}")
        record.find_figures = _figures_to_come(conversation.workspace, code)
    conversation.add(replace(reply, text=reply.text or "(no answer)"))  # none may be empty
    record.reply = reply
    conversation.replay_context.cursor = None
    conversation.inputs.disown()
    Internals(call.session).close_run(turn, status, reason, final=True)
    record.checkpoint = None  # the code is outside the gate, so nothing of it is kept
    return record


def _figures_to_come(workspace: dict[str, Any], code: str) -> Callable[[], list[Figure]]:
    """Return a function that lists the figures opened, or bound by `code`, from now on."""

    def present() -> list[Any]:
        return figures_in([*open_figures(), *map(workspace.get, sorted(parsed(code).bound))])

    earlier = present()
    return lambda: [Figure(one) for one in present() if not any(one is old for old in earlier)]


def give_answer(conversation: Conversation, record: Record, reply: Reply, output: str) -> None:
    """Give a recalled turn the answer that was written for its code's new output."""
    if record is conversation.history.head:
        conversation.add(Message("user", f"The code has run. Its output:\n{output}"))
        conversation.add(reply)
    record.reply, record.caveat = reply, ""
