"""Run one call of the `python` tool: under the guard, observed, and put back if it oversteps.

Code whose only stake is objects is tried before anyone is asked. If it, or any code, turns out to
change the user's objects without approval, that is put back and the question shows the effect.
"""

from __future__ import annotations

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from .._analysis.names import words
from .._analysis.paths import CLEARS_WORKSPACE, Action, file_effect
from .._core.messages import Image
from .._core.risk import Effect, Risk, effects_of, reads_only, summed
from .._core.tools import Outcome, failure
from .._permissions.approval import Deny
from .._permissions.guard import Guard
from .._permissions.policy import Verdict, decide
from .._system import audit, patches
from .._tools.python import PYTHON, CodeOutcome
from .._workspace import ownership
from .._workspace.timeouts import interruptible, uninterrupted
from .._workspace.undo import ObservedStep, irreversible_effects
from .._workspace.undo.reach import exposed
from .._workspace.undo.step import HeldChanges
from .._workspace.undo.watch import used_by_workers
from . import questions
from .questions import Question

if TYPE_CHECKING:
    from .gate import Gate
    from .gated_call import CheckedCall, GatedCall

# With this, a step is saved in full, and in an overlay gets copies of what it reaches.
_MAY_WRITE = Effect(2, "object_write", "")
_MOST_DIFFS = 5  # that the model is told of
_PUT_BACK = "What it had changed was put back."
NOT_REPEATED = (
    "[The code was stopped, and may now go on. It cannot be run again as it is, since some of its "
    "effects would happen twice. Check what took effect, and write code for the rest.]"
)


class HeldResult(NamedTuple):
    """All that a step made, kept aside until its question is answered."""

    changes: HeldChanges
    outcome: CodeOutcome
    process_state: tuple[Any, ...]
    images: list[Image]
    figures: list[Any]
    granted: Verdict | None  # the approvals that it ran with
    is_trial: bool


class _CodeRun(NamedTuple):
    """One run of the code. If it overstepped, `verdict` says what to do about that."""

    outcome: CodeOutcome
    guard: Guard
    verdict: Verdict | None = None
    is_taken_back: bool = False  # wholly, so that the code can run again
    changes: HeldChanges | None = None  # if a yes can apply them without that
    held: HeldResult | None = None


def changed_names(risk: Risk) -> set[str]:
    """Return the variables that code is predicted to rebind, delete or change."""
    return {e.name for e in effects_of(risk) if e.category == "object_write" and e.level > 1}


def can_be_tried(gate: Gate, checked: CheckedCall) -> bool:
    """Tell whether a call would ask only because it may change objects that can be put back."""
    verdict = checked.verdict
    if checked.tool is not PYTHON or verdict.action != "ask" or verdict.rules or verdict.is_forced:
        return False
    if not all(map(_stakes_only_objects, checked.attempt.effects)):
        return False
    # Putting objects back could wipe what the user's code does to them meanwhile.
    if gate.is_background or used_by_workers(gate.workspace, changed_names(checked.risk)):
        return False
    return not irreversible_effects(gate.workspace, checked.arguments["code"], checked.risk)


def _stakes_only_objects(effect: Effect) -> bool:
    if effect.category == "object_write":
        is_watched = bool(effect.name)  # as a variable is
        return effect.level < 2 or (effect.level == 2 and is_watched)
    return decide("manual", effect) == "allow"


class PythonCall:
    """Runs one piece of code. `pending` is the question about it that just had a yes, if any."""

    def __init__(
        self,
        tool_context: GatedCall,
        checked: CheckedCall,
        pending: Question | None,
        *,
        is_trial: bool = False,
    ) -> None:
        self._tool_context, self._gate, self._checked = tool_context, tool_context.gate, checked
        self._code: str = checked.arguments["code"]
        self._pending, self._is_trial = pending, is_trial
        self._granted = pending.verdict if pending else tool_context.gate.granted_next
        tool_context.gate.granted_next = None

    def run(self) -> Outcome:
        """Run the code, and return what the model is to be told.

        It may be run and put back several times, but its effects are kept at most once.
        """
        pending, held = self._pending, None
        if pending and pending.held:
            held = self._still_valid(pending.held)
        if pending and not (held or pending.can_repeat):
            return self._hand_over(Outcome("", {}))
        while True:
            with interruptible(), uninterrupted():
                run = self._run_once(held)
                if not run.is_taken_back:
                    self._record(run)
            if self._tool_context.needs_approval_first:
                return self._after_trial(run)
            if run.verdict is None or run.outcome.raises:
                return self._after_halt(run)
            for approval in run.guard.approvals:
                self._granted = _together(self._granted, approval)
            if told := self._get_approval(run, run.verdict):
                return told
            held = self._still_valid(run.held) if run.held else None
            if not (held or run.is_taken_back):
                return self._hand_over(run.outcome)

    def _still_valid(self, held: HeldResult) -> HeldResult | None:
        """Return a result that has had its yes, unless the data has changed since it was shown."""
        if not held.changes.is_outdated:
            return held
        self._granted, self._is_trial = held.granted, held.is_trial
        return None

    def _run_once(self, held: HeldResult | None) -> _CodeRun:
        """Run the code, or apply its `held` result, and put that back if it may not stand."""
        tool_context, gate, checked = self._tool_context, self._gate, self._checked
        guard = tool_context.guard = self._guard()
        if self._granted:
            risk = summed([*effects_of(checked.risk), *self._granted.effects, _MAY_WRITE])
            checked = checked._replace(risk=risk)
        notes = gate.overlay.prepare(self._code, checked.risk) if gate.overlay and not held else []
        if gate.environment.forks and gate.policy.mode != "plan":
            gate.environment.detach_forks(self._may_change(checked.risk), words(self._code))
        # Code that catches errors could swallow the one from a lock, and go on wrongly.
        may_lock = not {"except", "suppress"}.intersection(words(self._code))
        process_state = gate.environment.process_state
        before = process_state.saved()
        try:
            with (
                patches.installed(),
                tool_context.observed(checked, self._code, None, may_lock=may_lock) as step,
            ):
                if held:
                    run = _CodeRun(self._apply(held), guard)
                else:
                    outcome = self._execute(checked, step)
                    outcome.text = "\n".join([outcome.text, *notes])
                    run = self._review(outcome, guard, step)
                if step and not (run.is_taken_back or run.changes):
                    self._report(run.outcome, step)
        finally:
            guard.ask, tool_context.is_trial = None, False
        if run.changes:
            held = HeldResult(
                run.changes,
                run.outcome,
                process_state.saved(),
                tool_context.images,
                tool_context.figures,
                self._granted,
                self._is_trial,
            )
            run = run._replace(held=held)
        if run.is_taken_back or run.changes:
            process_state.restore(before)
            tool_context.images, tool_context.figures = [], []
        return run

    def _may_change(self, risk: Risk) -> list[str]:
        """List the variables whose objects the code may change in place."""
        if reads_only(risk) or not risk.categories.isdisjoint({"unlisted", "dynamic"}):
            return exposed(self._gate.workspace, self._code, risk)
        return [effect.name for effect in effects_of(risk) if effect.in_place]

    def _execute(self, checked: CheckedCall, step: ObservedStep | None) -> CodeOutcome:
        gate = self._gate
        may_set_options = not checked.risk.categories.isdisjoint({"session", "unlisted"})
        own_state = gate.environment.process_state.applied(
            shown=step.watch.unsaved() if step else (),
            is_shared=gate.is_background and not may_set_options,
            keeps_figures=gate.policy.mode != "plan",
        )
        self._tool_context.is_trial = self._is_trial
        with own_state, audit.watching(self._tool_context.observe):
            outcome: CodeOutcome = PYTHON.function(**checked.arguments)
        return outcome

    def _apply(self, held: HeldResult) -> CodeOutcome:
        held.changes.apply()
        self._gate.environment.process_state.restore(held.process_state)
        self._tool_context.images, self._tool_context.figures = held.images, held.figures
        return held.outcome

    def _report(self, outcome: CodeOutcome, step: ObservedStep) -> None:
        """Note whose the variables now are, and tell the model what changed in data and files."""
        watch, context = step.watch, self._gate.options.context
        step.compare()
        ownership.note_step(watch, self._checked.own)
        changed = watch.changed_besides(()) if context == "summary" else []
        users = [name for name in changed if name not in watch.own][:_MOST_DIFFS]
        lines = [f"[{name}: {diff}]" for name in users if (diff := watch.diff(name))]
        if context != "schema" and (files := step.shown_files()):
            lines.append(f"[files: {files}]")
        if lines:
            outcome.text = "\n".join([outcome.text, *lines]).lstrip("\n")

    def _guard(self) -> Guard:
        tool_context, gate, verdict = self._tool_context, self._gate, self._checked.verdict
        guard = Guard(
            gate.policy,
            tool_context.path_context,
            gate.environment.scratch,
            tool_context.ask_midway,
            schema_only=bool(gate.schema_filter),
        )
        settled = (effect for effect in self._let_through() if effect not in verdict.deferred)
        guard.mark_allowed(
            settled, verdict if verdict.action == "ask" and not self._is_trial else None
        )
        if self._granted and self._granted.action == "ask":
            guard.mark_allowed(self._granted.effects, self._granted)
        return guard

    def _let_through(self) -> list[Effect]:
        """List the predicted effects that the policy or a person has allowed."""
        unasked = self._checked.verdict.effects if self._is_trial else ()
        return [effect for effect in self._checked.attempt.effects if effect not in unasked]

    def _review(self, outcome: CodeOutcome, guard: Guard, step: ObservedStep | None) -> _CodeRun:
        """Decide whether what the code did may stand, and put it back if not."""
        if step is None:  # in a worker, on copies
            return _CodeRun(outcome, guard)
        step.compare()
        is_repeatable = (
            self._tool_context.is_repeatable
            and not self._tool_context.nested_calls
            and step.can_take_back
        )
        is_halted = outcome.is_halted
        if self._tool_context.needs_approval_first or (
            is_halted and not outcome.can_resume and is_repeatable
        ):
            return _CodeRun(outcome, guard, None, step.take_back())
        effects = self._unapproved(step)
        hit_lock = step.has_locks and outcome.hit_read_only
        if hit_lock and irreversible_effects(
            self._gate.workspace, self._code, summed([_MAY_WRITE])
        ):
            effects += [Effect(2, "object_write", "changes data that might not be put back")]
        verdict = guard.judge_observed(effects)
        # An overlay copies only what is predicted to change, so this was the parent's object.
        has_leaked = self._gate.overlay and step.is_reading and step.watch.unpredicted()
        if verdict.action == "allow" and not (hit_lock or has_leaked):
            return _CodeRun(outcome, guard)
        is_whole = not (is_halted or hit_lock or has_leaked or outcome.raises or guard.refusals)
        if verdict.action == "ask" and is_whole and step.has_changed_only_objects:
            changes = step.hold()
            return _CodeRun(outcome, guard, verdict, bool(changes) and is_repeatable, changes)
        return _CodeRun(outcome, guard, verdict, step.take_back() and is_repeatable)

    def _unapproved(self, step: ObservedStep) -> list[Effect]:
        """List what the step was seen to do that the gate was not told of beforehand."""
        allowed = [*self._let_through(), *(self._granted.effects if self._granted else ())]
        predicted = changed_names(summed(allowed))
        if any(rule.pattern.kind == "var" for rule in self._gate.policy.granted):
            # "Always" for one variable does not extend to another that it has come to share with.
            names = [name for name in step.watch.changed_besides(()) if name not in predicted]
        else:
            names = step.watch.changed_besides(predicted)
        if any(e.category in ("unlisted", "dynamic") and e.level > 1 for e in allowed):
            names = []  # code that might do anything has been let through as such
        effects = [
            Effect(2, "object_write", f"changes {name}", name=name)
            for name in names
            if not (self._is_own(name, step) or step.watch.is_rebound_to_equal(name))
        ]
        if CLEARS_WORKSPACE not in allowed and step.watch.has_cleared_workspace():
            effects.append(CLEARS_WORKSPACE)
        if step.is_reading and not self._tool_context.helpers_level:
            for change in (change for change in step.database_changes if change.is_certain):
                effects.append(
                    Effect(2, "file_write", "changes a database", sql="*", path=change.path)
                )
        effects += map(self._change_of, step.native_writes)
        # The mode has let these through already, but no rule has seen their paths.
        for path in step.unannounced_changes():
            effects.append(self._change_of(path)._replace(level=0, alarm=None))
        return effects

    def _change_of(self, path: str) -> Effect:
        action: Action = "write" if os.path.lexists(path) else "delete"
        return file_effect(action, path, self._tool_context.path_context)

    def _is_own(self, name: str, step: ObservedStep) -> bool:
        """Tell whether a variable is the agent's, so that changing it needs no approval."""
        entry = self._checked.own.get(name)
        return entry is not None and not (entry.is_handed_back and name in step.watch.mutated)

    def _get_approval(self, run: _CodeRun, verdict: Verdict) -> Outcome | None:
        """Get approval for what was put back. Without it, return what to tell the model."""
        tool_context, gate, call = self._tool_context, self._gate, self._checked.call
        if verdict.action == "deny":
            why = gate.policy.refusal(verdict, schema_only=bool(gate.schema_filter))
            return tool_context.refused(call, f"{why} {_PUT_BACK}")
        if verdict.action == "ask":
            question = self._question(run, verdict)
            answer = gate.ask_while_idle(lambda: tool_context.ask(question))
            if answer is None and self._is_trial and run.is_taken_back:
                raise questions.stop_at(gate, question)
            if answer is None:
                return self._wait(self._code, run, can_repeat=run.is_taken_back)
            if isinstance(answer, Deny):
                refusal = f"Refused by the user. {answer.reason}".strip()
                return tool_context.refused(
                    call, refusal if self._is_trial else f"{refusal}\n{_PUT_BACK}"
                )
            if answer.code is not None and answer.code != self._code:
                return tool_context.run_edit(call, answer.code)
            self._is_trial = False
        self._granted = _together(self._granted, verdict)
        return None

    def _question(self, run: _CodeRun, verdict: Verdict) -> Question:
        attempt = run.guard.attempt(verdict.effects)
        question = questions.during_call(self._gate, self._checked.call, attempt, verdict, None)
        changes = run.changes.receipt if run.changes else None
        approval = replace(question.approval, changes=changes, is_editable=run.is_taken_back)
        return question._replace(approval=approval, held=run.held)

    def _after_trial(self, run: _CodeRun) -> Outcome:
        """Deal with a trial that was stopped. If it was put back, the gate asks before it runs."""
        if run.is_taken_back:
            self._gate.granted_next = self._granted
            return run.outcome
        self._tool_context.needs_approval_first = False
        return self._hand_over(run.outcome)

    def _after_halt(self, run: _CodeRun) -> Outcome:
        """If the code stopped at a question that nobody could answer, say how it is to go on."""
        tool_context, outcome, guard = self._tool_context, run.outcome, run.guard
        if tool_context.unanswered_question and outcome.is_halted:
            if run.is_taken_back:
                return self._wait(self._code, run, can_repeat=True)
            self._wait(outcome.step.rest, run, can_repeat=outcome.can_resume)
        elif tool_context.unanswered_question:  # on a thread, whose end the code did not wait for
            guard.refuse("Refused: an action needed approval, and there was nobody to ask.")
            tool_context.unanswered_question = None
        self._gate.checkpoint.denied.extend(guard.refusals)
        unseen = [f"[{why}]" for why in guard.refusals if why not in outcome.text]
        if outcome.raises and run.is_taken_back:
            unseen.append(_PUT_BACK)
        outcome.text = "\n".join([outcome.text, *unseen])
        outcome.is_error |= bool(guard.refusals)
        return outcome

    def _wait(self, code: str, run: _CodeRun, *, can_repeat: bool) -> Outcome:
        """Store the pending question, with the `code` to run if it is approved."""
        question = self._tool_context.unanswered_question
        assert question
        arguments = {**self._checked.call.arguments, "code": code}
        self._tool_context.unanswered_question = question._replace(
            approval=replace(question.approval, tool="python", input=arguments),
            verdict=_together(self._granted, question.verdict),
            can_repeat=can_repeat,
        )
        if run.is_taken_back or run.held:
            return Outcome("", {"printed": ""})
        return run.outcome

    def _hand_over(self, so_far: Outcome) -> Outcome:
        """Leave the rest to the model, whose next step has the approvals that this one got."""
        self._gate.granted_next = self._granted
        return failure("stopped", f"{so_far.text}\n{NOT_REPEATED}".strip())

    def _record(self, run: _CodeRun) -> None:
        tool_context, gate, step = self._tool_context, self._gate, run.outcome.step
        tool_context.record_success(self._checked, None)
        gate.environment.inputs.note_changes(step.changes)
        if gate.policy.mode != "plan" and run.verdict is None:
            step = step._replace(
                call_id=self._checked.call.id,
                level=max(
                    self._checked.risk.level, tool_context.helpers_level, 2 if self._granted else 0
                ),
                denied=bool(run.guard.refusals),
                nested=tool_context.nested_calls > 0,
            )
            gate.environment.record_step(step)


def _together(earlier: Verdict | None, verdict: Verdict) -> Verdict:
    """Add up the answers about one step, so that running it again asks none of them anew."""
    if earlier is None:
        return verdict
    action = "ask" if "ask" in (earlier.action, verdict.action) else verdict.action
    effects, rules = earlier.effects + verdict.effects, earlier.rules + verdict.rules
    return verdict._replace(action=action, effects=effects, rules=rules)
