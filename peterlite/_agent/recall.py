"""Finish a call with no model, from code that the user's own file is about to run."""

from __future__ import annotations

from .._core.messages import Reply
from .._tools.python import Step
from .call import Call
from .history import Record


def recall(call: Call, *, code: str, text: str, model: str, status: str, reason: str) -> Record:
    turn = call.open()
    record, conversation = turn.record, turn.conversation
    if code:
        conversation.history.add_step(Step(code, "", "", "", "", {}, level=1))
        conversation.notes.append(f"For the last prompt, this code has run:\n{code}")
    conversation.add(Reply(text or "(no answer)", model=model, replayed=True))  # none may be empty
    record.reply = Reply(text, model=model, replayed=True)
    conversation.trail.bookmark = None
    conversation.inputs.disown()
    call.session._rest(turn, status, reason, for_good=True)
    record.checkpoint = None  # the code is outside the gate, so nothing of it is kept
    return record
