"""Ask the model, once, to derive the values that it copied from an output."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ..._agent.conversation import Conversation
from ..._agent.specs import Objector
from ..._agent.turn import Turn
from ..._core import extensions
from ..._system.secrets import redact
from .selecting import Outline, listed

_REQUEST = """\
Your code is kept, and will run again on new data. It holds {values}, copied from what you saw of \
this data. Run those lines again in a form that derives each value from the data, with the same \
variable and file names; do not repeat a change that has already been made. A value that is right \
for any data can stay. Then give your whole answer again."""


class CopyObjector(Objector):
    """Objects to the first answer of one conversation's turn, if its code holds copied values."""

    def __init__(self, conversation: Conversation, is_recording: bool) -> None:
        self._conversation, self._is_recording = conversation, is_recording

    def objection(self, turn: Turn) -> str | None:
        """Return what to tell the model. In a replay it objects exactly where the recording did."""
        if turn.conversation is not self._conversation or self in turn.state:
            return None
        is_replayed = bool(turn.trail.bookmark and turn.trail.bookmark.replayed)
        can_ask = self._is_recording and not is_replayed and turn.options.mode != "plan"
        can_reply = not getattr(turn.model, "is_exhausted", False) and turn.has_budget()
        copied = Outline(turn.record, turn.workspace).copied if can_ask and can_reply else []
        if not turn.as_recorded("derive", bool(copied)):
            return None
        turn.state[self] = True
        return redact(_REQUEST.format(values=listed(copied) or "values"))


@contextmanager
def steering(conversation: Conversation, *, is_recording: bool) -> Iterator[None]:
    """Meanwhile, ask the model once a turn to derive the values that it has copied."""
    remove = extensions.add([CopyObjector(conversation, is_recording)])
    try:
        yield
    finally:
        remove()
