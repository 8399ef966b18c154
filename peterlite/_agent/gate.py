"""The only way to run a tool: check it, decide, checkpoint, run it under guard, and redact."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from .._core import extensions
from .._core.errors import RefusedError
from .._core.messages import Image, ToolCall
from .._core.risk import Effect
from .._core.schema import Mismatch
from .._core.tools import Outcome, Tool, failure
from .._permissions.approval import Allow, Deny
from .._permissions.assess import scene
from .._permissions.guard import Guard, hide_secret_files
from .._permissions.harmless import is_housekeeping
from .._permissions.law import Verdict
from .._permissions.rules import Attempt
from .._system import audit, secrets
from .._tools import gated
from .._tools.python import PYTHON, Ran
from .._workspace.execute import is_agent_code
from . import invoking, questions
from .checks import Judged, Refusal, check
from .questions import Question
from .toolbox import BUILT_IN

if TYPE_CHECKING:
    from .turn import Turn

T = TypeVar("T")


class Gate:
    """One call's passage. It is also the Site that the tool sees."""

    def __init__(self, turn: Turn, call: ToolCall) -> None:
        turn.heed_settings()
        conversation = turn.conversation
        turn.scene = turn.scene or scene(conversation.project)
        self.turn, self._call = turn, call
        cwd = os.getcwd()
        self.scene = turn.scene if turn.scene.cwd == cwd else turn.scene._replace(cwd=cwd)
        self.workspace, self.meter, self.veil = turn.workspace, turn.meter, turn.veil
        self.outputs, self.peter = conversation.outputs, conversation.peter._plain
        self.takes_images = not self.veil and bool(getattr(turn.model, "takes_images", False))
        self.inputs = conversation.inputs
        self.images: list[Image] = []
        self.remarks: list[str] = []
        self.guard: Guard | None = None  # while agent code runs
        self.nested_calls = 0
        self._touched_files = False
        self._helpers_level = 0  # the highest risk among the helpers that the code has called
        self._halted: Question | None = None

    def handle(self) -> Outcome:
        with gated.at(self), extensions.using(self.turn.options.extensions), audit.watching(None):
            outcome = self._handle()
        secrets.remember_environment()  # the code may have loaded a key
        if self.remarks and not self.veil:
            outcome.text = "\n".join([outcome.text, *self.remarks]).lstrip()
        outcome.text = self.outputs.shorten(secrets.redact(outcome.text))
        outcome.images += tuple(self.images)
        return outcome

    def admit(self, tool: Tool, arguments: dict[str, Any]) -> Any:
        """A helper that agent code calls. A function that the user handed over is theirs."""
        guard = self.guard
        with audit.watching(None):
            try:
                judged = check(self.turn, ToolCall(self._call.id, tool.name, arguments), tool)
            except (Mismatch, Refusal) as problem:
                raise guard.refuse(str(problem)) if guard else PermissionError(problem) from None
            if guard:
                guard.admit(judged.attempt, judged.verdict, judged.call.arguments)
            self._helpers_level = max(self._helpers_level, judged.risk.level)
            # A recorded tool does not run on replay, so what it reads cannot be checked.
            observer = self._keep_file if tool.recorded else self._observe_tool
            with self._kept(judged, invoking.cover(self.turn, judged), observer):
                if not tool.recorded:
                    return self._did(judged, tool.function(**judged.arguments))
                note = invoking.recorded(self.turn, self, judged, as_json=True)
        if note.get("error"):
            raise RefusedError(note.get("text", ""), note.get("code", "failed"))
        return self._did(judged, json.loads(note["text"]))

    def lets(self, effect: Effect) -> bool:
        attempt = Attempt("read", (effect,), self.scene.project)
        return self.turn.law.judge(attempt, rules_only=True).action == "allow"

    def is_live(self) -> bool:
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
            outcome = _joined(stood.so_far, outcome)
        if self._halted:
            raise questions.stop_at(turn, self._halted._replace(so_far=outcome))
        return outcome

    def _pass(self, call: ToolCall, stood: Question | None, answer: Allow | Deny | None) -> Outcome:
        turn = self.turn
        try:
            judged = check(turn, call)
        except Mismatch as problem:
            return failure("invalid call", f"Nothing was run. {problem}")
        except Refusal as problem:
            return self._refused(call, str(problem))
        verdict = judged.verdict
        if verdict.action == "deny":
            if turn.law.mode == "plan" and not verdict.rules and judged.tool is PYTHON:
                turn.planned = questions.before(turn, judged)
            return self._refused(call, turn.law.refusal(verdict, discreet=bool(self.veil)))
        if stood and isinstance(answer, Allow) and stood.approval.input != judged.call.arguments:
            answer = None  # a hook has changed it since
        answer = answer or questions.recalled(turn, judged.call)
        if answer is None and verdict.action == "ask":
            question = questions.before(turn, judged)
            if (answer := questions.put(turn, question)) is None:
                raise questions.stop_at(turn, question)
        if isinstance(answer, Deny):
            return self._refused(call, f"Refused by the user. {answer.reason}".strip())
        if judged.tool is PYTHON:
            return self._run_code(judged, stood if answer else None)
        if judged.tool.recorded:
            note = invoking.recorded(self.turn, self, judged, as_json=False)
            text = note.get("text", "")
            return (
                failure(note["error"], text)
                if note.get("error")
                else self._did(judged, Outcome(text, {"value": text}))
            )
        is_known = judged.tool in BUILT_IN.values() and not judged.risk.level
        is_watched = not is_known or (call.name == "read" and self.inputs.is_watching)
        reach = invoking.cover(turn, judged)
        with self._kept(judged, reach, self._observe_tool if is_watched else None):
            return self._did(judged, invoking.run(turn, judged))

    def _did(self, judged: Judged, result: T) -> T:
        if not (isinstance(result, Outcome) and result.is_error):
            for turn in (self.turn, *self.turn.ancestors):
                turn.acts.append(judged.attempt)
        return result

    def _run_code(self, judged: Judged, stood: Question | None) -> Outcome:
        turn, code, effects = self.turn, judged.arguments["code"], judged.attempt.effects
        conversation = turn.conversation
        guard = self.guard = Guard(
            turn.law, self.scene, conversation.scratch, self._ask_midway, discreet=bool(self.veil)
        )
        verdict = judged.verdict
        settled = (effect for effect in effects if effect not in verdict.deferred)
        guard.clear(settled, verdict if verdict.action == "ask" else None)
        if stood:
            guard.clear(stood.verdict.effects, stood.verdict)
        self._did(judged, None)
        notes = turn.overlay.prepare(code, judged.risk) if turn.overlay else []
        try:
            with self._kept(judged, code, self._observe):
                outcome = PYTHON.function(**judged.arguments)
        finally:
            guard.ask = None
        assert isinstance(outcome, Ran)
        step = outcome.step
        conversation.inputs.note_changes(step.changes)
        if turn.law.mode != "plan":
            conversation.history.add_step(
                step._replace(
                    call_id=judged.call.id,
                    level=max(judged.risk.level, self._helpers_level),
                    denied=bool(guard.refusals),
                    nested=self.nested_calls > 0,
                )
            )
        if self._halted and outcome.evidence["error"] == "Halted":
            rest = {**judged.call.arguments, "code": step.rest}
            approval = replace(self._halted.approval, tool="python", input=rest)
            self._halted = self._halted._replace(approval=approval)
        elif self._halted:  # on a thread, whose end the code did not wait for
            guard.refuse("Refused: an action needed approval, and there was nobody to ask.")
            self._halted = None
        turn.checkpoint.denied.extend(guard.refusals)
        unseen = [f"[{why}]" for why in guard.refusals if why not in outcome.text]
        outcome.text = "\n".join([outcome.text, *unseen, *notes])
        outcome.is_error |= bool(guard.refusals)
        return outcome

    @contextmanager
    def _kept(
        self,
        judged: Judged,
        code: str | None,
        observer: audit.Observer | None,
    ) -> Iterator[None]:
        """Inside a checkpoint. What a sub-agent does to files is its ancestors' to undo too."""
        turn = self.turn
        hide_secret_files(judged.attempt.effects)
        with ExitStack() as stack:
            if observer:
                stack.enter_context(audit.installed())
            for ancestor in turn.ancestors if any(e.native for e in judged.attempt.effects) else ():
                stack.enter_context(ancestor.checkpoint.step(None, judged.risk))
            with turn.checkpoint.step(code, judged.risk), audit.watching(observer):
                yield
        if self._touched_files or judged.risk.level > 1:
            turn.conversation.history.keep_checkpoint(turn.record)

    def _observe(self, kind: str, target: Any) -> None:
        if self.guard and self.is_live():
            if kind not in audit.HARMLESS:
                self.guard.observe(kind, target)
            self._observe_tool(kind, target)

    def _observe_tool(self, kind: str, target: Any) -> None:
        self._note_input(kind, target)
        self._keep_file(kind, target)

    def _note_input(self, kind: str, target: Any) -> None:
        if self.inputs.is_watching and not is_housekeeping(kind, target, self.scene.home):
            self.inputs.observe(kind, target)

    def _keep_file(self, kind: str, target: Any) -> None:
        if kind in audit.CHANGES and not self.turn.is_over:
            self._touched_files = True
            for turn in (self.turn, *self.turn.ancestors):
                turn.checkpoint.before_file(target, tree=kind == "delete")

    def _ask_midway(
        self, attempt: Attempt, verdict: Verdict, arguments: dict[str, Any] | None
    ) -> Allow | Deny | None:
        turn = self.turn
        question = questions.midway(turn, self._call, attempt, verdict, arguments)
        answer = questions.recalled(turn, question.about) or questions.put(turn, question)
        self._halted = self._halted if answer else question
        return answer

    def _refused(self, call: ToolCall, why: str) -> Outcome:
        subject = str(next(iter(call.arguments.values()), "")).strip().partition("\n")[0]
        self.turn.checkpoint.denied.append(secrets.redact(f"{call.name}: {subject[:80]}"))
        return failure("refused", why)


def _joined(first: Outcome, second: Outcome) -> Outcome:
    """The two halves of code that stopped at a question, as if it had never stopped."""
    if "printed" in second.evidence:
        printed = [outcome.evidence.get("printed") or "" for outcome in (first, second)]
        second.evidence["printed"] = "".join(printed)
    second.text = f"{first.text}\n{second.text}".removeprefix("(no output)\n")
    return second
