"""The only way to run a tool: validate, classify, decide, run, redact."""

from __future__ import annotations

import copy
import json
from collections.abc import Callable, Mapping
from typing import Any

from .._core.budget import Meter
from .._core.errors import BlockedError, NotRecordedError, ReplayError, unknown
from .._core.messages import ToolCall
from .._core.risk import Risk
from .._core.schema import Mismatch
from .._core.seam import Trail
from .._core.tools import Outcome, Tool, checked_arguments, failure
from .._permissions import modes
from .._permissions.approval import Allow, Approval, Deny, as_answer, ask_person
from .._system.secrets import redact, remember_environment
from .._workspace.capture import as_host
from .._workspace.execute import show
from .._workspace.output import Outputs
from .options import Options


class Gate:
    """`pending` is the question at which the run stopped, until `answer` is set."""

    def __init__(
        self,
        tools: Mapping[str, Tool],
        options: Options,
        trail: Trail,
        outputs: Outputs,
        meter: Meter,
        agent: str,
    ) -> None:
        self._tools, self._options, self._trail = tools, options, trail
        self._outputs, self._meter, self._agent = outputs, meter, agent
        self.pending: Approval | None = None
        self.answer: Allow | Deny | None = None

    def handle(self, call: ToolCall) -> Outcome:
        outcome = self._handle(call)
        remember_environment()  # the code may have loaded a key
        outcome.text = self._outputs.shorten(redact(outcome.text))
        return outcome

    def _handle(self, call: ToolCall) -> Outcome:
        try:
            if call.error:
                raise Mismatch(call.error)
            if call.name not in self._tools:
                raise Mismatch(unknown("tool", call.name, self._tools))
            tool = self._tools[call.name]
            # A copy, so that a tool cannot rewrite the history by changing its arguments.
            arguments = checked_arguments(tool, copy.deepcopy(call.arguments))
        except Mismatch as problem:
            return failure("invalid call", f"Nothing was run. {problem}")
        try:
            risk = tool.risk(arguments) if callable(tool.risk) else _declared(tool.risk)
            decision = modes.decide(self._options.mode, risk)
        except Exception as error:
            return failure(
                "invalid call", f"Nothing was run: the call cannot be assessed ({error})."
            )
        if decision == "deny":
            return failure("refused", "Refused: nothing may be run or changed in plan mode.")
        answer = self._answer(call, risk, must_ask=decision == "ask")
        if isinstance(answer, Deny):
            return failure("refused", f"Refused by the user. {answer.reason}".strip())
        if tool.recorded:
            return self._recorded(call, lambda: _run(tool, arguments))
        return _run(tool, arguments)

    def _answer(self, call: ToolCall, risk: Risk, *, must_ask: bool) -> Allow | Deny:
        bookmark, approve = self._trail.bookmark, self._options.approve
        answer, self.answer, self.pending = self.answer, None, None
        note = bookmark.recall("approval", call) if bookmark and answer is None else None
        if note is not None and not note.get("approved"):
            return Deny(note.get("text", ""))  # in any mode: what was refused must not run now
        if answer is None:
            if not must_ask or (note and not approve):
                return Allow()
            question = Approval(
                tool=call.name, input=copy.deepcopy(call.arguments), risk=risk, agent=self._agent
            )
            with as_host(), self._meter.paused():
                answer = as_answer(approve(question)) if approve else ask_person(question)
            if answer is None:
                self.pending = question
                raise self._blocked(question)
        if bookmark:
            reason = {"text": answer.reason} if isinstance(answer, Deny) else {}
            bookmark.remember("approval", call, {"approved": isinstance(answer, Allow), **reason})
        return answer

    def _blocked(self, question: Approval) -> BlockedError:
        ways = ["mode='auto'"] if modes.decide("auto", question.risk) == "allow" else []
        replayed = " An approval in the cassette counts with approvals=True."
        return BlockedError(
            f"{question}\nIn {self._options.mode} mode that needs approval, and there is nobody to "
            f"ask. Pass {' or '.join([*ways, 'approve=function'])}, or call e.session.approve() "
            f"and then e.session.wait().{replayed if self._trail.bookmark else ''}"
        )

    def _recorded(self, call: ToolCall, run: Callable[[], Outcome]) -> Outcome:
        bookmark = self._trail.bookmark
        if bookmark is None:
            return run()
        note = bookmark.recall("result", call)
        if note is None:
            if bookmark.forbids_live:
                raise NotRecordedError(
                    f"The cassette holds no result for this call to {call.name}, which is marked "
                    "recorded=True. Run once with replay='auto' to add it."
                )
            outcome = run()
            note = {"text": redact(outcome.text), "error": outcome.evidence.get("error")}
            bookmark.remember("result", call, {k: v for k, v in note.items() if v is not None})
        text = note.get("text", "")
        return failure(note["error"], text) if note.get("error") else Outcome(text, {"value": text})


def _declared(level: int) -> Risk:
    return Risk(level, frozenset({"unlisted"}), (f"is declared as risk level {level} of 4",))


def _run(tool: Tool, arguments: dict[str, Any]) -> Outcome:
    try:
        result = tool.function(**arguments)
    except ReplayError:
        raise
    except (Exception, SystemExit) as error:
        return failure(type(error).__name__, f"{type(error).__name__}: {error}")
    if isinstance(result, Outcome):
        return result
    text = _as_text(result)
    return Outcome(text, {"value": text})


def _as_text(result: object) -> str:
    if isinstance(result, str):
        return result
    try:
        return json.dumps(result, ensure_ascii=False)
    except (TypeError, ValueError, RecursionError):
        return show(result)
