"""Tool calls that wait for the person's approval."""

from __future__ import annotations

import builtins
import queue
from typing import Any

from ..._core.cancel import Cancelled
from ..._core.errors import RefusedError
from ..._permissions.approval import Allow, Approval, Deny
from ..._system.secrets import redact_json
from ..looper.records import new_id
from ..looper.turn import Turn
from .actor import Actor


class Approvals:
    """An agent's pending approvals. They are a separate export, so a chat cannot approve itself."""

    def __init__(self, actor: Actor) -> None:
        self._actor = actor
        self._open: dict[str, tuple[dict[str, Any], queue.SimpleQueue[Allow | Deny]]] = {}
        actor.export("approvals", "approvals@1", [self.list, self.answer])

    def list(self) -> builtins.list[dict[str, Any]]:
        """Return the questions that wait for an answer."""
        return [question for question, _ in self._open.copy().values()]

    def answer(self, id: str, allow: bool, reason: str = "") -> None:
        """Allow or deny the call that a question is about."""
        found = self._open.pop(id, None)
        if found is None:
            raise RefusedError("That question was answered or withdrawn.", "unknown")
        found[1].put(Allow() if allow else Deny(reason))

    def ask(self, turn: Turn, approval: Approval) -> Allow | Deny:
        """Block until someone answers, or the turn is cancelled."""
        id = new_id()
        answers: queue.SimpleQueue[Allow | Deny] = queue.SimpleQueue()
        withdrawn = Deny("The turn was cut off before anyone answered.")
        risk = {"level": approval.risk.level, "findings": approval.risk.findings}
        about = {"tool": approval.tool, "input": approval.input, "text": str(approval), **risk}
        question = {"id": id, "chat": turn.thread, **redact_json(about)}
        self._open[id] = (question, answers)
        try:
            with turn.cancel.calling(lambda: answers.put(withdrawn)):
                self._actor.emit("approvals", "approval", question)
                return answers.get()
        except Cancelled:
            return withdrawn
        finally:
            self._open.pop(id, None)
            self._actor.emit("approvals", "answered", {"id": id, "chat": question["chat"]})
