"""The only way to run a tool: check it, decide, checkpoint, run it under guard, and redact."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, TypeVar

from .._analysis.tables import RiskRule
from .._core import extensions
from .._core.errors import RefusedError
from .._core.messages import Image, ToolCall
from .._core.risk import Effect, summed
from .._core.schema import Mismatch
from .._core.tools import Outcome, Tool, failure
from .._permissions.allowlist import is_housekeeping
from .._permissions.approval import Allow, Deny
from .._permissions.assess import scene
from .._permissions.guard import Guard, hide_secret_files, loss_effect
from .._permissions.policy import Verdict
from .._permissions.rules import Attempt
from .._system import audit, secrets
from .._tools import gated
from .._tools.files import FILE_TOOLS
from .._tools.python import PYTHON
from .._workspace.execute import is_agent_code
from .._workspace.undo import Conditions, ObservedStep, tell_other_sessions
from .._workspace.undo.exposure import reads_only
from . import invoking, questions
from .checks import CheckedCall, Refusal, check
from .python_call import PythonCall
from .questions import Question
from .toolbox import BUILT_IN

if TYPE_CHECKING:
    from .turn import Turn

T = TypeVar("T")


class Gate:
    """Handles one tool call. It is also the `ToolContext` by which tools reach the session."""

    def __init__(self, turn: Turn, call: ToolCall) -> None:
        turn.heed_settings()
        conversation = turn.conversation
        turn.scene = turn.scene or scene(conversation.project)
        self.turn, self._call = turn, call
        cwd = os.getcwd()
        self.scene = turn.scene if turn.scene.cwd == cwd else turn.scene._replace(cwd=cwd)
        self.workspace, self.meter = turn.workspace, turn.meter
        self.schema_filter = turn.schema_filter
        self.outputs, self.peter = conversation.outputs, conversation.peter._plain
        self.takes_images = not self.schema_filter and bool(
            getattr(turn.model, "takes_images", False)
        )
        self.inputs = conversation.inputs
        self.images: list[Image] = []
        self.remarks: list[str] = []
        self.guard: Guard | None = None  # while agent code runs
        self.nested_calls = 0
        self.is_repeatable = True  # so far, running the code again would do nothing twice
        self._process_id = os.getpid()
        self._touched_files = False
        self.helpers_level = 0  # the highest risk among the helpers that the code has called
        self.halted: Question | None = None

    def handle(self) -> Outcome:
        """Check and run the call, and return what the model is to be told."""
        with gated.at(self), extensions.using(self.turn.options.extensions), audit.watching(None):
            outcome = self._handle()
        secrets.remember_environment()  # the code may have loaded a key
        if self.remarks and not self.schema_filter:
            outcome.text = "\n".join([outcome.text, *self.remarks]).lstrip()
        outcome.text = self.outputs.shorten(secrets.redact(outcome.text))
        outcome.images += tuple(self.images)
        return outcome

    def admit(self, tool: Tool, arguments: dict[str, Any]) -> Any:
        """Check and run a helper or a user's tool that agent code calls, and return its result."""
        guard = self.guard
        with audit.watching(None):
            try:
                judged = check(self.turn, ToolCall(self._call.id, tool.name, arguments), tool)
            except (Mismatch, Refusal) as problem:
                raise guard.refuse(str(problem)) if guard else PermissionError(problem) from None
            if guard:
                guard.admit(judged.attempt, judged.verdict, judged.call.arguments)
            self.helpers_level = max(self.helpers_level, judged.risk.level)
            self.is_repeatable &= not tool.recorded
            # A recorded tool does not run on replay, so what it reads cannot be checked.
            observer = self._keep_file if tool.recorded else self._observe_tool
            with self.observed(judged, invoking.cover(self.turn, judged), observer):
                if not tool.recorded:
                    return self.did(judged, tool.function(**judged.arguments))
                note = invoking.recorded(self.turn, self, judged, as_json=True)
        if note.get("error"):
            raise RefusedError(note.get("text", ""), note.get("code", "failed"))
        return self.did(judged, json.loads(note["text"]))

    def lets(self, effect: Effect) -> bool:
        """Tell whether the rules allow a read without a question."""
        attempt = Attempt("read", (effect,), self.scene.project)
        return self.turn.policy.judge(attempt, rules_only=True).action == "allow"

    def is_live(self) -> bool:
        """Tell whether the turn is still running, or the caller is code that the agent wrote."""
        frame: Any = sys._getframe() if self.turn.is_over else None
        while frame and not is_agent_code(frame.f_code):
            frame = frame.f_back
        return frame is not None or not self.turn.is_over

    def _handle(self) -> Outcome:
        turn, call = self.turn, self._call
        stood, answer, turn.question, turn.answer = turn.question, turn.answer, None, None
        if stood and answer:
            answer = questions.settle(turn, stood, answer)
        if stood and stood.so_far:
            if answer is None:
                raise questions.stop_at(turn, stood)
            call = ToolCall(call.id, call.name, stood.approval.input)
        outcome = self._pass(call, stood, answer)
        if stood and stood.so_far:
            outcome = joined(stood.so_far, outcome)
        if self.halted:
            raise questions.stop_at(turn, self.halted._replace(so_far=outcome))
        return outcome

    def _pass(self, call: ToolCall, stood: Question | None, answer: Allow | Deny | None) -> Outcome:
        turn = self.turn
        try:
            judged = check(turn, call)
        except Mismatch as problem:
            return failure("invalid call", f"Nothing was run. {problem}")
        except Refusal as problem:
            return self.refused(call, str(problem))
        verdict = judged.verdict
        if verdict.action == "deny":
            if turn.policy.mode == "plan" and not verdict.rules and judged.tool is PYTHON:
                turn.planned = questions.before(turn, judged)
            return self.refused(
                call, turn.policy.refusal(verdict, schema_only=bool(self.schema_filter))
            )
        if stood and isinstance(answer, Allow) and stood.approval.input != judged.call.arguments:
            answer = None  # a hook has changed it since
        answer = answer or questions.recalled(turn, judged.call)
        if answer is None and judged.tool in FILE_TOOLS:
            judged = self._with_any_loss(judged)
        if answer is None and judged.verdict.action == "ask":
            question = questions.before(turn, judged)
            if (answer := questions.put(turn, question)) is None:
                raise questions.stop_at(turn, question)
        if isinstance(answer, Deny):
            return self.refused(call, f"Refused by the user. {answer.reason}".strip())
        if judged.tool is PYTHON:
            return PythonCall(self, judged, stood if answer else None).run()
        if judged.tool.recorded:
            note = invoking.recorded(self.turn, self, judged, as_json=False)
            text = note.get("text", "")
            return (
                failure(note["error"], text)
                if note.get("error")
                else self.did(judged, Outcome(text, {"value": text}))
            )
        is_known = judged.tool in BUILT_IN.values() and not judged.risk.level
        is_watched = not is_known or (call.name == "read" and self.inputs.is_watching)
        reach = invoking.cover(turn, judged)
        with self.observed(judged, reach, self._observe_tool if is_watched else None):
            return self.did(judged, invoking.run(turn, judged))

    def did(self, judged: CheckedCall, result: T) -> T:
        """Note in this turn and its ancestors that a call has succeeded, and pass `result` on."""
        if not (isinstance(result, Outcome) and result.is_error):
            for turn in (self.turn, *self.turn.ancestors):
                turn.acts.append(judged.attempt)
        return result

    @contextmanager
    def observed(
        self,
        judged: CheckedCall,
        code: str | None,
        observer: audit.Observer | None,
        *,
        may_lock: bool = False,
    ) -> Iterator[ObservedStep | None]:
        """Run a block inside a checkpoint. What a sub-agent does is its ancestors' to undo too."""
        turn = self.turn
        hide_secret_files(judged.attempt.effects)
        tool = judged.tool
        may_change = invoking.is_users(tool) and not reads_only(judged.risk)
        conditions = Conditions(
            may_lock=may_lock and not turn.is_background,
            is_rated_by_user=bool(extensions.active(RiskRule)),
            is_background=turn.is_background,
            has_siblings=bool(turn.parent and turn.overlay),
            connections=invoking.connections(judged),
            outside={f"tool {tool.name}": tool.function} if may_change else {},
            code_elsewhere=str(judged.arguments.get("code", "")) if tool.name == "python" else "",
        )
        ancestors = [ancestor.checkpoint for ancestor in turn.ancestors]
        with (
            audit.installed() if observer else nullcontext(),
            turn.checkpoint.step(code, judged.risk, (), conditions, ancestors) as step,
            audit.watching(observer),
        ):
            yield step
        if self._touched_files or judged.risk.level > 1 or step.native_writes:
            turn.conversation.history.keep_checkpoint(turn.record)

    def observe(self, kind: str, target: Any) -> None:
        """Take an action of running agent code, and raise if it may not happen."""
        if self.guard and self.is_live():
            if kind not in audit.HARMLESS:
                self.guard.observe(kind, target)
            if kind == "seed" and not self.turn.has_own_streams:
                self.turn.conversation.process_state.before_seed(target)
            self._observe_tool(kind, target)

    def _observe_tool(self, kind: str, target: Any) -> None:
        self.is_repeatable &= kind not in ("process", "connect")
        self._note_input(kind, target)
        self._keep_file(kind, target)

    def _note_input(self, kind: str, target: Any) -> None:
        if self.inputs.is_watching and not is_housekeeping(kind, target, self.scene.home):
            self.inputs.observe(kind, target)

    def _keep_file(self, kind: str, target: Any) -> None:
        """Have the checkpoints save what is about to change. If they cannot, ask first."""
        turn = self.turn
        if turn.is_over or os.getpid() != self._process_id:  # a forked child's notes would be lost
            return
        checkpoints = [each.checkpoint for each in (turn, *turn.ancestors)]
        for checkpoint in checkpoints:
            checkpoint.observe(kind, target)
        if kind in audit.CHANGES:
            self._touched_files = True
            tell_other_sessions(target, checkpoints)
        if kind in ("write", "delete") and self.guard and turn.policy.mode != "yolo":
            unsaved = turn.checkpoint.unsaved_file(target, tree=kind == "delete")
            if unsaved:
                self.guard.confirm_loss(loss_effect(*unsaved, self.scene.project))

    def _with_any_loss(self, judged: CheckedCall) -> CheckedCall:
        """Turn a file tool's call into a question if undo can keep no copy of the file."""
        for effect in judged.attempt.effects if self.turn.policy.mode != "yolo" else ():
            why = self.turn.checkpoint.try_copy(effect.path) if effect.level > 1 else ""
            if why:
                loss = loss_effect(effect.path, why, self.scene.project)
                verdict = judged.verdict._replace(action="ask", effects=(loss,), by_policy=True)
                return judged._replace(risk=summed([effect, loss]), verdict=verdict)
        return judged

    def ask_midway(
        self, attempt: Attempt, verdict: Verdict, arguments: dict[str, Any] | None
    ) -> Allow | Deny | None:
        """Ask about what code is doing or has done. None if nobody is there: see `halted`."""
        turn = self.turn
        question = questions.midway(turn, self._call, attempt, verdict, arguments)
        answer = questions.recalled(turn, question.about) or questions.put(turn, question)
        self.halted = self.halted if answer else question
        return answer

    def refused(self, call: ToolCall, why: str) -> Outcome:
        """List a refused call in the receipt, and return the failure for the model."""
        subject = str(next(iter(call.arguments.values()), "")).strip().partition("\n")[0]
        self.turn.checkpoint.denied.append(secrets.redact(f"{call.name}: {subject[:80]}"))
        return failure("refused", why)


def joined(first: Outcome, second: Outcome) -> Outcome:
    """Join the outcomes from before and after a question, as if the code had never stopped."""
    if "printed" in second.evidence:
        printed = [outcome.evidence.get("printed") or "" for outcome in (first, second)]
        second.evidence["printed"] = "".join(printed)
    second.text = f"{first.text}\n{second.text}".removeprefix("(no output)\n")
    return second
