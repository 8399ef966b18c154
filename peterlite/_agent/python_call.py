"""Run one call of the `python` tool: under the guard, observed, and put back if it oversteps.

The classifier only decides what to ask first. A change that it did not foresee is found
afterwards, put back, and then judged like any other; if it is allowed, the code runs again.
"""

from __future__ import annotations

import os
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from .._analysis.paths import file_effect
from .._core.risk import Effect, summed
from .._core.tools import Outcome, failure
from .._permissions.approval import Deny
from .._permissions.guard import Guard
from .._permissions.policy import Verdict
from .._permissions.rules import Attempt
from .._system import audit
from .._tools.python import PYTHON, CodeOutcome
from .._workspace.timeouts import interruptible, uninterrupted
from .._workspace.undo import ObservedStep, foreseen
from .._workspace.undo.watch import words

if TYPE_CHECKING:
    from .gated_call import CheckedCall, GatedCall
    from .questions import Question

# With this, a step is saved in full, and in an overlay gets copies of what it reaches.
_MAY_WRITE = Effect(2, "object_write", "")
_PUT_BACK = "What it had changed was put back."
NOT_REPEATED = (
    "[The code was stopped, and may now go on. It cannot be run again as it is, since some of its "
    "effects would happen twice. Check what took effect, and write code for the rest.]"
)


class _Trial(NamedTuple):
    """One run of the code. If it overstepped, `verdict` says what to do about that."""

    outcome: CodeOutcome
    guard: Guard
    verdict: Verdict | None = None
    is_taken_back: bool = False  # wholly, so that the code can run again


class PythonCall:
    """Runs one piece of code. `stood` is the question about it that just had a yes, if any."""

    def __init__(self, site: GatedCall, judged: CheckedCall, stood: Question | None) -> None:
        self._site, self._gate, self._judged = site, site.gate, judged
        self._code: str = judged.arguments["code"]
        self._stood = stood
        self._granted = stood.verdict if stood else site.gate.granted_next
        site.gate.granted_next = None

    def run(self) -> Outcome:
        """Run the code, at most once for good, and return what the model is to be told."""
        if self._stood and not self._stood.can_repeat:
            return self._hand_over(Outcome("", {}))
        while True:
            with interruptible(), uninterrupted():
                trial = self._try()
                if not trial.is_taken_back:
                    self._record(trial)
            if trial.verdict is None or trial.outcome.raises:
                return self._after_halt(trial)
            if refused := self._settle(trial, trial.verdict):
                return refused
            if not trial.is_taken_back:
                return self._hand_over(trial.outcome)

    def _try(self) -> _Trial:
        site, gate, judged = self._site, self._gate, self._judged
        guard = site.guard = self._guard()
        if self._granted:
            risk = summed([*judged.attempt.effects, *self._granted.effects, _MAY_WRITE])
            judged = judged._replace(risk=risk)
        notes = gate.overlay.prepare(self._code, judged.risk) if gate.overlay else []
        is_shared = gate.is_background and judged.risk.categories.isdisjoint(
            {"session", "unlisted"}
        )
        # Code that catches errors could swallow the one from a lock, and go on wrongly.
        may_lock = not {"except", "suppress"}.intersection(words(self._code))
        try:
            with (
                audit.installed(),
                site.observed(judged, self._code, None, may_lock=may_lock) as step,
            ):
                own_state = gate.environment.process_state.applied(
                    shown=step.watch.unsaved() if step else (),
                    is_shared=is_shared,
                    keeps_figures=gate.policy.mode != "plan",
                )
                with own_state, audit.watching(site.observe):
                    outcome = PYTHON.function(**judged.arguments)
                outcome.text = "\n".join([outcome.text, *notes])
                trial = self._review(outcome, guard, step)
                files = step.shown_files() if step and not trial.is_taken_back else ""
        finally:
            guard.ask = None
        if files and not gate.schema_filter:
            outcome.text = f"{outcome.text}\n[files: {files}]".removeprefix("(no output)\n")
        return trial

    def _guard(self) -> Guard:
        site, gate, verdict = self._site, self._gate, self._judged.verdict
        scratch = gate.environment.scratch
        guard = Guard(
            gate.policy, site.scene, scratch, site.ask_midway, schema_only=bool(gate.schema_filter)
        )
        settled = (e for e in self._judged.attempt.effects if e not in verdict.deferred)
        guard.clear(settled, verdict if verdict.action == "ask" else None)
        if self._granted and self._granted.action == "ask":
            guard.clear(self._granted.effects, self._granted)
        return guard

    def _review(self, outcome: CodeOutcome, guard: Guard, step: ObservedStep | None) -> _Trial:
        """Decide whether what the code did may stand, and put it back if not."""
        if step is None:  # in a worker, on copies
            return _Trial(outcome, guard)
        step.compare()
        is_repeatable = (
            self._site.is_repeatable and not self._site.nested_calls and step.can_take_back
        )
        if outcome.evidence["error"] == "Halted" and not outcome.can_resume and is_repeatable:
            return _Trial(outcome, guard, None, step.take_back())
        effects = self._unapproved(step)
        hit_lock = step.has_locks and outcome.hit_read_only
        if hit_lock and foreseen(self._gate.workspace, self._code, summed([_MAY_WRITE])):
            effects += [Effect(2, "object_write", "changes data that might not be put back")]
        verdict = guard.judge_observed(effects)
        # An overlay copies only what is predicted to change, so this was the parent's object.
        has_leaked = self._gate.overlay and step.is_reading and step.watch.unpredicted()
        if verdict.action == "allow" and not (hit_lock or has_leaked):
            return _Trial(outcome, guard)
        return _Trial(outcome, guard, verdict, step.take_back() and is_repeatable)

    def _unapproved(self, step: ObservedStep) -> list[Effect]:
        """List what the step was seen to do that the gate was not told of beforehand."""
        predicted = [
            *self._judged.attempt.effects,
            *(self._granted.effects if self._granted else ()),
        ]
        names = step.watch.unpredicted()
        if any(e.category in ("unlisted", "dynamic") and e.level > 1 for e in predicted):
            names = []  # code that might do anything has been let through as such
        effects = [Effect(2, "object_write", f"changes {name}", name=name) for name in names]
        if step.is_reading and not self._site.helpers_level:
            for change in (change for change in step.database_changes if change.is_certain):
                effects.append(
                    Effect(2, "file_write", "changes a database", sql="*", path=change.path)
                )
        for path in step.native_writes:
            action = "write" if os.path.lexists(path) else "delete"
            effects.append(file_effect(action, path, self._site.scene))  # type: ignore[arg-type]
        return effects

    def _settle(self, trial: _Trial, verdict: Verdict) -> Outcome | None:
        """Get approval for what was put back. Without it, return what to tell the model."""
        site, gate = self._site, self._gate
        if verdict.action == "deny":
            why = gate.policy.refusal(verdict, schema_only=bool(gate.schema_filter))
            return site.refused(self._judged.call, f"{why} {_PUT_BACK}")
        if verdict.action == "ask":
            attempt = Attempt("python", verdict.effects, site.scene.project)
            answer = site.ask_midway(attempt, verdict, None)
            if isinstance(answer, Deny):
                why = f"Refused by the user. {_PUT_BACK} {answer.reason}"
                return site.refused(self._judged.call, why.strip())
            if answer is None:
                return self._wait(self._code, trial, can_repeat=trial.is_taken_back)
        self._granted = _together(self._granted, verdict)
        return None

    def _after_halt(self, trial: _Trial) -> Outcome:
        """If the code stopped at a question that nobody could answer, say how it is to go on."""
        site, outcome, guard = self._site, trial.outcome, trial.guard
        if site.halted and outcome.evidence["error"] == "Halted":
            if trial.is_taken_back:
                return self._wait(self._code, trial, can_repeat=True)
            self._wait(outcome.step.rest, trial, can_repeat=outcome.can_resume)
        elif site.halted:  # on a thread, whose end the code did not wait for
            guard.refuse("Refused: an action needed approval, and there was nobody to ask.")
            site.halted = None
        self._gate.checkpoint.denied.extend(guard.refusals)
        unseen = [f"[{why}]" for why in guard.refusals if why not in outcome.text]
        outcome.text = "\n".join([outcome.text, *unseen])
        outcome.is_error |= bool(guard.refusals)
        return outcome

    def _wait(self, code: str, trial: _Trial, *, can_repeat: bool) -> Outcome:
        """Leave the gate standing at its question, with the `code` that a yes will run."""
        question = self._site.halted
        assert question
        arguments = {**self._judged.call.arguments, "code": code}
        self._site.halted = question._replace(
            approval=replace(question.approval, tool="python", input=arguments),
            verdict=_together(self._granted, question.verdict),
            can_repeat=can_repeat,
        )
        return Outcome("(no output)", {"printed": ""}) if trial.is_taken_back else trial.outcome

    def _hand_over(self, so_far: Outcome) -> Outcome:
        """Leave the rest to the model, whose next step has the approvals that this one got."""
        self._gate.granted_next = self._granted
        return failure("stopped", f"{so_far.text}\n{NOT_REPEATED}".strip())

    def _record(self, trial: _Trial) -> None:
        site, gate, step = self._site, self._gate, trial.outcome.step
        site.did(self._judged, None)
        gate.environment.inputs.note_changes(step.changes)
        if gate.policy.mode != "plan" and trial.verdict is None:
            step = step._replace(
                call_id=self._judged.call.id,
                level=max(self._judged.risk.level, site.helpers_level, 2 if self._granted else 0),
                denied=bool(trial.guard.refusals),
                nested=site.nested_calls > 0,
            )
            gate.environment.record_step(step)


def _together(earlier: Verdict | None, verdict: Verdict) -> Verdict:
    """Add up the answers about one step, so that running it again asks none of them anew."""
    if earlier is None:
        return verdict
    action = "ask" if "ask" in (earlier.action, verdict.action) else verdict.action
    effects, rules = earlier.effects + verdict.effects, earlier.rules + verdict.rules
    return verdict._replace(action=action, effects=effects, rules=rules)
