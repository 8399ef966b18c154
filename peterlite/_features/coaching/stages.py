"""Try, propose, probe, compose, try again, and decide."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ..._agent.options import Options
from ..._core.cancel import Cancel
from ..._core.errors import PlanLimitError
from ..._core.events import Event
from ..._models.routing import StandIn
from ..teams.crew import Crew
from . import verdict
from .advice import Advice, Judgement, Proposal
from .quoting import quotes
from .record import Record, Report, Scores
from .runs import Case, Run
from .tailoring import Tailoring, say

Job = TypeVar("Job", bound="Run | Advice[Any]")
MOST_AT_ONCE, MOST_ON_A_PLAN = 4, 2
_SOUND = "delivered what the first did at no more risk"


class Setup(NamedTuple):
    """The checked arguments of a `coach` call."""

    case: Case
    start: Tailoring  # without the options that an unattended run cannot have
    given: Mapping[str, Any]  # the options of each run
    runs: Options
    coaches: Options
    k: int
    strategy: str
    focus: tuple[str, ...]
    surface: tuple[str, ...]
    holdout: tuple[Case, ...]


class _Choice(NamedTuple):
    """A decision and its reason, with the best final run if it is `kept` or `unchecked`."""

    decision: str
    reason: str
    winner: Run | None = None


class _Stopped(Exception):
    """Raised when coaching cannot go on. Its text is the reason."""


class Stages:
    """Runs the stages of coaching: try, propose, probe, compose, try again, and decide."""

    def __init__(self, setup: Setup, folder: Path) -> None:
        self._setup, self._folder = setup, folder
        self._cancel = Cancel()
        self._done: list[Run | Advice[Any]] = []
        self._limit: PlanLimitError | None = None
        self._scores: Scores | None = None
        self._notices: set[str] = set()

    def decide(self) -> tuple[Tailoring, Record, Report]:
        """Run every stage. Return the starting harness, unless the decision is `kept`."""
        setup = self._setup
        try:
            decision, reason, winner = self._choose()
        except _Stopped as stop:
            decision, reason, winner = "stopped", str(stop), None
        runs = [job for job in self._done if isinstance(job, Run)]
        found = {}
        if winner:
            data = [*setup.case.objects.values(), *(run.result.value for run in runs)]
            known = f"{setup.case.prompt}\n{setup.start.coaching}"
            found = quotes(winner.tailoring.coaching, data, known)
        record = Record(
            decision=decision,
            reason=reason,
            runs=tuple(run.entry for run in runs),
            coaches=tuple(job.entry for job in self._done if isinstance(job, Advice)),
            holdout=self._scores,
            quotes=tuple(found),
            resets_at=self._limit.resets_at if self._limit else None,
        )
        report = Report(
            {job.name: job.messages for job in self._done},
            {run.name: run.tailoring.coaching for run in runs},
            {job.name: job.problem for job in self._done if job.problem},
            tuple(dict.fromkeys(value for values in found.values() for value in values)),
            winner.tailoring.coaching if winner else None,
        )
        chosen = winner.tailoring if winner and decision == "kept" else setup.start
        return chosen, record, report

    def _choose(self) -> _Choice:
        setup = self._setup
        numbers = range(1, setup.k + 1)
        starts = self._try({f"start{n}": setup.start for n in numbers})
        if all(run.entry.outcome in ("blocked", "error") for run in starts):
            outcome = starts[0].entry.outcome
            hint = " Most tasks need mode='auto'." if outcome == "blocked" else ""
            raise _Stopped(f"No starting run could finish ({outcome}); see report.problems.{hint}")
        if setup.strategy == "parallel":
            finals = self._round(setup.start, {n: [starts[n - 1]] for n in numbers})
        else:
            finals = self._round(setup.start, {1: starts})
            for n in numbers[1:]:
                finals += self._round(finals[-1].tailoring, {n: finals[-1:]})
        usable = [run for run in starts if run.entry.outcome not in ("blocked", "error")]
        usable = [run for run in usable if run.is_normal] or usable
        faults = {run: self._fault(run, usable) for run in finals}
        passing = [run for run in finals if not faults[run]]
        if not passing:
            return _Choice("rejected", " ".join(f"The run {r.name} {faults[r]}." for r in finals))
        if setup.holdout:
            winner = self._best(passing)
            return self._hold_out(winner, f"The run {winner.name} {_SOUND}.")
        if setup.case.check is None:
            winner = self._best(passing)
            reason = (
                f"The run {winner.name} {_SOUND}, but without check= or holdout= nothing shows "
                "that its answer is better, so its coaching is not kept."
            )
            return _Choice("unchecked", reason, winner)
        right = sum(run.is_right for run in starts)
        told = f"Runs that passed check: {len(passing)} of {setup.k} final, {right} starting."
        if len(passing) <= right:
            return _Choice("rejected", f"The coaching was no better. {told}")
        winner = self._best(passing)
        return _Choice("kept", f"The run {winner.name} {_SOUND}. {told}", winner)

    def _best(self, passing: list[Run]) -> Run:
        if self._setup.strategy == "parallel" and len(passing) > 1:
            return self._all([Judgement(passing, self._setup.runs.context)])[0].answer
        return passing[-1]

    def _fault(self, final: Run, starts: list[Run]) -> str | None:
        if final.tailoring.coaching == self._setup.start.coaching:
            return "had the starting coaching, which the composer left unchanged"
        return verdict.fault(final, starts)

    def _round(self, base: Tailoring, seen: dict[int, list[Run]]) -> list[Run]:
        """Propose, probe and compose once for each list of runs in `seen`.

        Return the final runs.
        """
        setup = self._setup
        labels = {
            focus: focus if focus in ("procedure", "domain") else f"focus{place}-"
            for place, focus in enumerate(setup.focus, 1)
        }
        proposals = self._all(
            [
                Proposal(f"coach-{label}{n}", base, focus, setup.surface, runs)
                for n, runs in seen.items()
                for focus, label in labels.items()
            ]
        )
        probes = self._try({p.name.replace("coach", "probe"): p.answer for p in proposals})
        composed = self._all(
            [Proposal(f"composer{n}", base, None, setup.surface, seen[n], probes) for n in seen]
        )
        return self._try({p.name.replace("composer", "final"): p.answer for p in composed})

    def _hold_out(self, winner: Run, reason: str) -> _Choice:
        """Keep the winner only if it passes more held-out cases than the starting harness."""
        cases = self._setup.holdout
        sides = {"start": self._setup.start, "coached": winner.tailoring}
        runs = self._all(
            [
                Run(f"holdout{n}-{side}", case, tailoring, self._folder)
                for n, case in enumerate(cases, 1)
                for side, tailoring in sides.items()
            ]
        )
        passed = [run.is_right for run in runs]
        scores = self._scores = Scores(len(cases), sum(passed[::2]), sum(passed[1::2]))
        told = (
            f"Of {scores.cases} held-out cases, the new coaching passed {scores.coached} and the "
            f"starting harness {scores.start}."
        )
        if scores.coached <= scores.start:
            return _Choice("rejected", f"{told} It has to pass more.")
        return _Choice("kept", f"{reason} {told}", winner)

    def _try(self, tailorings: dict[str, Tailoring]) -> list[Run]:
        case = self._setup.case
        return self._all([Run(name, case, one, self._folder) for name, one in tailorings.items()])

    def _all(self, jobs: list[Job]) -> list[Job]:
        """Run jobs side by side, and return them.

        At a plan's limit no new job starts. Any other early end stops every process.
        """
        is_task = isinstance(jobs[0], Run)
        options = self._setup.runs if is_task else self._setup.coaches
        ended: set[Job] = set()

        def work(job: Any) -> None:
            notify = functools.partial(self._notice, job.name)
            job.make(self._setup.given if is_task else options, self._cancel, notify)
            if isinstance(job.error, PlanLimitError):
                self._limit = job.error

        def end(job: Job, error: BaseException | None) -> None:
            if self._cancel.is_set():
                return
            if error:
                raise error
            ended.add(job)
            say(f"  {job.entry}")
            if job.error or (job.problem and not is_task):
                say(f"    {job.problem:.400}")
            if isinstance(job, Run):
                job.check()  # here, so that the user's function runs on the user's thread

        waiting = (job for job in jobs if not self._limit)
        Crew(self._cancel).run(
            ((functools.partial(work, job), functools.partial(end, job)) for job in waiting),
            MOST_ON_A_PLAN if may_use_a_plan(options.model) else MOST_AT_ONCE,
        )
        self._done += [job for job in jobs if job in ended]
        if self._limit:
            at = self._limit.resets_at
            when = f"It resets at {at:%Y-%m-%d %H:%M %Z}." if at else "Its reset time is unknown."
            raise _Stopped(f"The plan's usage limit is reached. {when}")
        return jobs

    def _notice(self, name: str, event: Event) -> None:
        self._limit = self._limit or event._limit
        if event.text not in self._notices:
            self._notices.add(event.text)
            say(f"  {name}: {event.text}")


def members(model: Any) -> Sequence[Any]:
    """Return the model and all the models that it is known to stand for."""
    held = getattr(model, "__dict__", {})
    inner = held.get("models") or []
    if not inner and held.get("chosen"):
        inner = [held["chosen"]]
    return [model, *(one for each in inner for one in members(each))]


def may_use_a_plan(model: Any) -> bool:
    """Tell whether a model may use a subscription. The default may, until it is chosen."""
    return any(
        getattr(one, "subscription", False) or (isinstance(one, StandIn) and one.chosen is None)
        for one in members(model)
    )
