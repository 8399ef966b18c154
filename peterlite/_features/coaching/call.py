"""`coach`: check its arguments, run its stages, and keep its result in a block of JSON."""

from __future__ import annotations

import ast
import functools
import inspect
import json
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple, TypeVar

from ..._agent.harness import Harness, peter
from ..._agent.options import Options
from ..._core import extensions
from ..._core.concurrency import Cancel
from ..._core.errors import PlanLimitError, UsageError, choose, expect, warn
from ..._core.messages import Event, passed_limit
from ..._core.schema import read_json
from ..._models.choose import DefaultModel, DelegatingModel, Router, resolve
from ..._system import audit, secrets, settings
from ..._workspace.caller import default_workspace, name_objects
from ..scripts import document_of
from ..scripts.block import ScriptBlock, digest, labelled, read_label
from ..scripts.calls import require_renewable, resolved
from ..scripts.layout import Document, PlacedStatement
from ..teams.pickling import require_sendable
from ..teams.team import ThreadPool
from .advice import FOCUS, PARTS, CoachSession, Judgement, Proposal, quotes
from .parts import Coaching, Rules, as_data, build
from .runs import Case, CoachRecord, CoachReport, Run, RunSummary, Scores, fault
from .tailoring import HarnessConfig, say

Job = TypeVar("Job", bound="Run | CoachSession[Any]")
MOST_AT_ONCE, MOST_ON_A_PLAN = 4, 2
_OUTAGE = "The provider failed in a starting run, which may explain that. Try again."
_PASSED = "delivered what the first did at no more risk"


class CoachSetup(NamedTuple):
    """The checked arguments of a `coach` call."""

    case: Case
    start: HarnessConfig  # without the options that an unattended run cannot have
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

    def __init__(self, setup: CoachSetup, folder: Path) -> None:
        self._setup, self._folder = setup, folder
        self._cancel = Cancel()
        self._done: list[Run | CoachSession[Any]] = []
        self._limit: PlanLimitError | None = None
        self._scores: Scores | None = None
        self._notices: set[str] = set()

    def decide(self) -> tuple[HarnessConfig, CoachRecord, CoachReport]:
        """Run every stage. Return the starting harness, unless the decision is `kept`."""
        setup = self._setup
        try:
            decision, reason, winner = self._choose()
        except _Stopped as stop:
            decision, reason, winner = "stopped", str(stop), None
        runs = [job for job in self._done if isinstance(job, Run)]
        coaches = [job for job in self._done if isinstance(job, CoachSession)]
        problems = {job.name: job.problem for job in self._done if job.problem}
        for job in coaches:
            if job.left_out:
                problems[job.name] = "\n".join(dict.fromkeys([job.problem, *job.left_out.values()]))
        found = {}
        if winner:
            data = [*setup.case.objects.values(), *(run.result.value for run in runs)]
            known = f"{setup.case.prompt}\n{setup.start.coaching}"
            found = quotes(winner.config.coaching, data, known)
        record = CoachRecord(
            decision=decision,
            reason=reason,
            runs=tuple(run.entry for run in runs),
            coaches=tuple(job.entry for job in coaches),
            holdout=self._scores,
            quotes=tuple(found),
            resets_at=self._limit.resets_at if self._limit else None,
            left_out=tuple(line for job in coaches for line in job.left_out),
        )
        report = CoachReport(
            {job.name: job.messages for job in self._done},
            {run.name: run.config.coaching for run in runs},
            problems,
            tuple(dict.fromkeys(value for values in found.values() for value in values)),
            winner.config.coaching if winner else None,
        )
        chosen = winner.config if winner and decision == "kept" else setup.start
        return chosen, record, report

    def _choose(self) -> _Choice:
        setup = self._setup
        numbers = range(1, setup.k + 1)
        starts = self._run_task({f"start{n}": setup.start for n in numbers})
        if all(run.entry.outcome in ("blocked", "error") for run in starts):
            outcome = starts[0].entry.outcome
            hint = " Most tasks need mode='auto'." if outcome == "blocked" else ""
            raise _Stopped(f"No starting run could finish ({outcome}); see report.problems.{hint}")
        if setup.strategy == "parallel":
            finals = self._round(setup.start, {n: [starts[n - 1]] for n in numbers})
        else:
            finals = self._round(setup.start, {1: starts})
            for n in numbers[1:]:
                finals += self._round(finals[-1].config, {n: finals[-1:]})
        usable = [run for run in starts if run.entry.outcome not in ("blocked", "error")]
        usable = [run for run in usable if run.is_normal] or usable
        faults = {run: self._fault(run, usable) for run in finals}
        passing = [run for run in finals if not faults[run]]
        if not passing:
            return _Choice("rejected", " ".join(f"The run {r.name} {faults[r]}." for r in finals))
        if setup.holdout:
            winner = self._best(passing)
            return self._hold_out(winner, f"The run {winner.name} {_PASSED}.")
        if setup.case.check is None:
            winner = self._best(passing)
            reason = (
                f"The run {winner.name} {_PASSED}, but without check= or holdout= nothing shows "
                "that its answer is better, so its coaching is not kept."
            )
            return _Choice("unchecked", reason, winner)
        right = sum(run.is_right for run in starts)
        told = f"Runs that passed check: {len(passing)} of {setup.k} final, {right} starting."
        if len(passing) <= right:
            return _Choice("rejected", f"The coaching was no better. {told}")
        if len(passing) <= right + sum(run.has_met_outage for run in starts):
            return _Choice("rejected", f"{told} {_OUTAGE}")
        winner = self._best(passing)
        return _Choice("kept", f"The run {winner.name} {_PASSED}. {told}", winner)

    def _best(self, passing: list[Run]) -> Run:
        if self._setup.strategy == "parallel" and len(passing) > 1:
            return self._run_jobs([Judgement(passing, self._setup.runs.context)])[0].answer
        return passing[-1]

    def _fault(self, final: Run, starts: list[Run]) -> str | None:
        if final.config.coaching == self._setup.start.coaching:
            return "had the starting coaching, which the composer left unchanged"
        return fault(final, starts)

    def _round(self, base: HarnessConfig, seen: dict[int, list[Run]]) -> list[Run]:
        """Propose, probe and compose once for each list of runs in `seen`.

        Return the final runs.
        """
        setup = self._setup
        labels = {
            focus: focus if focus in ("procedure", "domain") else f"focus{place}-"
            for place, focus in enumerate(setup.focus, 1)
        }
        coaches = {
            f"{label}{n}": Proposal(f"coach-{label}{n}", base, focus, setup.surface, runs)
            for n, runs in seen.items()
            for focus, label in labels.items()
        }
        self._run_jobs(list(coaches.values()))
        probes = self._run_task({f"probe-{key}": one.answer for key, one in coaches.items()})
        composers = {
            n: Proposal(f"composer{n}", base, None, setup.surface, runs, probes)
            for n, runs in seen.items()
        }
        self._run_jobs(list(composers.values()))
        return self._run_task({f"final{n}": one.answer for n, one in composers.items()})

    def _hold_out(self, winner: Run, reason: str) -> _Choice:
        """Keep the winner only if it passes more held-out cases than the starting harness."""
        cases = self._setup.holdout
        sides = {"start": self._setup.start, "coached": winner.config}
        runs = self._run_jobs(
            [
                Run(f"holdout{n}-{side}", case, config, self._folder)
                for n, case in enumerate(cases, 1)
                for side, config in sides.items()
            ]
        )
        start, coached = (
            sum(run.is_right for run in runs if run.config is config) for config in sides.values()
        )
        scores = self._scores = Scores(len(cases), start, coached)
        told = (
            f"Of {scores.cases} held-out cases, the new coaching passed {scores.coached} and the "
            f"starting harness {scores.start}."
        )
        if scores.coached <= scores.start:
            return _Choice("rejected", f"{told} It has to pass more.")
        if coached <= start + sum(r.has_met_outage for r in runs if r.config is sides["start"]):
            return _Choice("rejected", f"{told} {_OUTAGE}")
        return _Choice("kept", f"{reason} {told}", winner)

    def _run_task(self, configs: dict[str, HarnessConfig]) -> list[Run]:
        case = self._setup.case
        return self._run_jobs([Run(name, case, one, self._folder) for name, one in configs.items()])

    def _run_jobs(self, jobs: list[Job]) -> list[Job]:
        """Run jobs side by side, and return them.

        At a plan's limit no new job starts. Any other early end stops every process.
        """
        is_task = isinstance(jobs[0], Run)
        options = self._setup.runs if is_task else self._setup.coaches
        ended: set[Job] = set()

        def work(job: Any) -> None:
            notify = functools.partial(self._notice, job.name)
            job.run(self._setup.given if is_task else options, self._cancel, notify)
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
            else:
                for line in job.left_out:
                    say(f"    {line}")

        waiting = (job for job in jobs if not self._limit)
        ThreadPool(self._cancel).run(
            ((functools.partial(work, job), functools.partial(end, job)) for job in waiting),
            MOST_ON_A_PLAN if _may_use_a_plan(options.model) else MOST_AT_ONCE,
        )
        self._done += [job for job in jobs if job in ended]
        if self._limit:
            at = self._limit.resets_at
            when = f"It resets at {at:%Y-%m-%d %H:%M %Z}." if at else "Its reset time is unknown."
            raise _Stopped(f"The plan's usage limit is reached. {when}")
        return jobs

    def _notice(self, name: str, event: Event) -> None:
        self._limit = self._limit or passed_limit(event)
        if event.text not in self._notices:
            self._notices.add(event.text)
            say(f"  {name}: {event.text}")


def _members(model: Any) -> Sequence[Any]:
    """Return the model and all the models that it is known to stand for."""
    held = getattr(model, "__dict__", {})
    inner = held.get("models") or []
    if not inner and held.get("chosen"):
        inner = [held["chosen"]]
    return [model, *(one for each in inner for one in _members(each))]


def _may_use_a_plan(model: Any) -> bool:
    """Tell whether a model may use a subscription. The default may, until it is chosen."""
    return any(
        getattr(one, "subscription", False)
        or (isinstance(one, DelegatingModel) and one.chosen is None)
        for one in _members(model)
    )


MAX_K = 5
_ATTENDED = ("workspace", "approve", "background", "run")
_TEAM = ("agents", "parallel", "backend")


def coach(
    prompt: str,
    *objects: object,
    harness: Harness = peter,
    check: Callable[[Any], object] | None = None,
    coach: Any = None,
    k: int = 1,
    strategy: str = "parallel",
    focus: str | Sequence[str] | None = None,
    surface: str | Sequence[str] | None = None,
    holdout: Sequence[Any] | None = None,
    **options: Any,
) -> Harness:
    """Try a task, have coaches propose coaching, try that, and keep it only if it does better.

    Returns `harness` with the new coaching or with its own, and a `record` that says which.
    `options` are those of `peter()`, for these runs only. See docs/coaching.md.

    check     your test of each run's Result. Coaches learn only whether it passed
    coach     the model of the coaches and the judge; by default that of the runs
    k         how many times to do it all, 1 to 5
    strategy  "parallel" lets a judge pick among k results; "sequential" builds each on the last
    focus     a coach for each: "procedure" and "domain" by default, or your own words
    surface   what may change: "note", "skills", "review" and "rules" by default
    holdout   cases that no coach sees, each (prompt, objects, check)
    """
    audit.report("control", "coach")
    caller = sys._getframe(1)
    expect("harness", harness, isinstance(harness, Harness), "peter, or another harness")
    expect("k", k, type(k) is int and 1 <= k <= MAX_K, f"a whole number from 1 to {MAX_K}")
    case = _case(prompt, name_objects(objects, caller, {}, private=True), check)
    start = HarnessConfig(
        harness.fixed, build(Rules, harness.rules), build(Coaching, harness.coaching)
    )
    unattended = HarnessConfig(_unattended(harness.fixed, options), start.rules, start.coaching)
    with audit.unobserved():
        given = unattended.applied(options, is_new=True)
        setup = CoachSetup(
            case,
            unattended,
            options,
            *_models(Options().updated(given), coach),
            k,
            choose("strategy", strategy, ("parallel", "sequential")),
            _words("focus", focus, FOCUS),
            tuple(choose("part", part, PARTS) for part in _words("surface", surface, PARTS)),
            _held_out(holdout, case, caller),
        )
        if default_workspace(caller) is None:  # only a top-level statement has a block
            return _coached(setup, start).harness()
        key = [
            secrets.redact_known(prompt),
            list(case.objects),
            start.identity,
            as_data(start.rules),
        ]
        key += [k, strategy, setup.focus, setup.surface, len(setup.holdout)]
        if (stored := read_data(caller, key)) is not None:
            return _from_data(stored, start, caller).harness()
        result = _coached(setup, start)
        if result.record.decision != "stopped":
            write_data(caller, key, _to_data(result))
        return result.harness()


def _coached(setup: CoachSetup, start: HarnessConfig) -> HarnessConfig:
    for case in (setup.case, *setup.holdout):
        for name, obj in case.objects.items():
            require_sendable(name, f"The input {name}", obj, {}, has_backends=False)
    secrets.remember_environment()
    say(_announcement(setup))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        chosen, record, report = Stages(setup, Path(folder).resolve()).decide()
    say(f"Decision: {record.decision}. {record.reason}")
    if record.decision == "kept":
        say(f"\n{chosen.coaching}\n\nThat is a small sample. Read it before you rely on it.")
    if record.decision == "unchecked":
        say(f"\n{report.suggestion}\n\nTo use it anyway: tailor(h, coaching=h.report.suggestion).")
    if record.quotes:
        quoted = ", ".join(map(repr, report.quoted[:10]))
        say(f"Take care: values from your data are in its {' and '.join(record.quotes)}: {quoted}.")
    return start.coached(chosen.coaching, record, report)


def _announcement(setup: CoachSetup) -> str:
    k, count = setup.k, len(setup.focus)
    runs, coaches = _resolved(setup.runs.model), _resolved(setup.coaches.model)
    text = (
        f"Coaching makes {k * (2 + count)} runs of the task with {_name(runs)} and "
        f"{k * (1 + count)} coach sessions with {_name(coaches)}"
    )
    if k > 1 and setup.strategy == "parallel":
        text += ", plus at most one judge"
    if setup.holdout:
        text += f", then up to {2 * len(setup.holdout)} held-out runs"
    limits = (f"{name}={n}" for name, n in vars(setup.runs.budget).items() if n is not None)
    text += f". Each has its own budget ({', '.join(limits) or 'no limit'})."
    if any(getattr(one, "subscription", False) for one in (*_members(runs), *_members(coaches))):
        text += f" They count against your plan's limits, {MOST_ON_A_PLAN} at a time."
    return text


def _resolved(model: Any) -> Any:
    """Return the model, with the default one resolved from the settings."""
    return resolve(settings.current()["model"]) if isinstance(model, DefaultModel) else model


def _name(model: Any) -> str:
    return "the default model" if isinstance(model, DefaultModel) else str(model.name)


def _case(prompt: Any, objects: dict[str, Any], check: Any) -> Case:
    is_text = isinstance(prompt, str) and bool(prompt.strip())
    expect("The prompt", prompt, is_text, "some text, before any objects")
    is_fit = callable(check) and not inspect.iscoroutinefunction(check)
    expect("check", check, check is None or is_fit, "a plain function from a result to a bool")
    return Case(prompt, objects, check)


def _held_out(given: Any, task: Case, caller: FrameType) -> tuple[Case, ...]:
    wanted = "(prompt, objects, check), or a dict with those keys"
    expect("holdout", given, isinstance(given, list | tuple | None), f"a list of {wanted}")
    cases = []
    for case in given or ():
        if isinstance(case, Mapping):
            parts = {choose("part of a case", name, Case._fields): case[name] for name in case}
            case = parts.get("prompt", task.prompt), parts.get("objects"), parts.get("check")
        is_fit = isinstance(case, list | tuple) and len(case) == len(Case._fields)
        expect("A held-out case", case, is_fit, wanted)
        prompt, objects, check = case
        if check is None:
            raise UsageError("A held-out case needs a check, or it cannot be scored.")
        cases.append(_case(prompt, _named(objects, task.objects, caller), check))
    return tuple(cases)


def _named(given: Any, usual: dict[str, Any], caller: FrameType) -> dict[str, Any]:
    """Name a held-out case's objects. An unnamed one is named as the task's in its position."""
    if given is None:
        return {}
    objects = given if isinstance(given, list | tuple) else [given]
    inner = list(given.values()) if isinstance(given, Mapping) else objects
    kinds = [type(obj) for obj in usual.values()]
    if kinds == [type(given)] and [type(obj) for obj in inner[:2]] != kinds:
        objects = [given]  # the task takes one list or dict, and this is that one
    elif isinstance(given, Mapping) and all(str(key).isidentifier() for key in given):
        return dict(given)
    named = name_objects(objects, caller, {}, private=True)
    for name, other in zip(list(named), usual, strict=False):
        if name.rstrip("0123456789") == "item" and other not in named:
            named[other] = named.pop(name)
    return named


def _words(what: str, given: Any, default: Mapping[str, str]) -> tuple[str, ...]:
    if given is None:
        return tuple(default)
    words = [given] if isinstance(given, str) else given
    is_fit = isinstance(words, list | tuple) and all(isinstance(w, str) for w in words)
    expect(what, given, is_fit, "a list of strings")
    if not (words and all(map(str.strip, words))) or len(set(words)) < len(words):
        raise UsageError(f"{what} needs at least one entry, each different, such as {[*default]}.")
    return tuple(words)


def _unattended(fixed: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    for name in (*_ATTENDED, *_TEAM):
        if options.get(name) is not None or (name in _TEAM and name in fixed):
            raise UsageError(
                f"coach() cannot use {name}=: each run is one unattended agent, in a process of "
                "its own, with only the objects that you attach."
            )
    return {name: value for name, value in fixed.items() if name not in _ATTENDED}


def _models(runs: Options, coach: Any) -> tuple[Options, Options]:
    with extensions.using(runs.extensions):
        coaches = runs if coach is None else runs.updated({"model": coach})
    for model in (*_members(_resolved(runs.model)), *_members(_resolved(coaches.model))):
        if isinstance(model, Router):
            raise UsageError(
                f"coach() cannot use {model.name}: runs are compared, so they need one model. "
                "Name it with model= and coach=."
            )
    return runs, coaches


_FORMAT, _VERSION = "peterlite-coaching", 1


def read_data(caller: FrameType, key: object) -> Any:
    """Return what `write_data` left under the caller's statement, or None if it is stale.

    `key` is JSON: whatever the value depends on besides the text of the statement.
    """
    document = document_of(caller)
    statement = _coach_statement(document, caller)
    found = statement.found if statement else None
    if not (document and found and found.block.kind == "data"):
        return None
    if found.is_stale or found.block.fields.get("given") != digest(key):
        can_skip = document.is_driven or document.may_write
        require_renewable(document, found, "its call or harness changed", can_skip=can_skip)
        return None
    is_replaced = document.overwrites if found.block.is_edited else document.asks_again
    if is_replaced:
        return None
    try:
        return read_json(read_label("Data", found.block.body))
    except ValueError as error:
        raise UsageError(
            f"{found.where()}: this block's data is not JSON ({error}). Mend or delete it."
        ) from None


def write_data(caller: FrameType, key: object, value: object) -> bool:
    """Keep `value` under the caller's statement. False if there is no place, or no consent."""
    document = document_of(caller)
    statement = _coach_statement(document, caller)
    if not (document and document.may_write and statement):
        return False
    if (old := statement.found) and old.block.is_edited and not document.overwrites:
        warn(f"{old.where()}: you edited this block, so it is kept. `run --overwrite` replaces it.")
        return False
    text = json.dumps(value, indent=1, ensure_ascii=False)
    fields = {"kind": "data", "call": statement.signature, "given": digest(key)}
    body = labelled("Data", text, document.layout.file.encoding)
    document.put(statement, ScriptBlock.sealed(document.id_for(statement), fields, body))
    return True


def _coach_statement(document: Document | None, caller: FrameType) -> PlacedStatement | None:
    """Return the caller's statement if it is one call of `coach`. Two cannot share a block."""
    statement = document.statement(caller) if document else None
    if statement is None or statement.within:
        return None
    calls = (node for node in ast.walk(statement.node) if isinstance(node, ast.Call))
    functions = {call: resolved(call.func, caller.f_globals) for call in calls}
    coaching = [c for c, f in functions.items() if getattr(f, "__name__", "") == "coach"]
    return statement if coaching and coaching == statement.links else None


def _to_data(result: HarnessConfig) -> dict[str, Any]:
    """Return the JSON that a script's block keeps of a `coach` call."""
    record: CoachRecord = result.record
    return {
        "format": f"{_FORMAT} {_VERSION}",
        "coaching": as_data(result.coaching),
        "runs": [_entry_line(entry) for entry in record.runs],
        "coaches": [_entry_line(entry) for entry in record.coaches],
        "holdout": record.holdout._asdict() if record.holdout else None,
        "quotes": record.quotes,
        "left_out": record.left_out,
        "decision": record.decision,
        "reason": record.reason,
    }


def _entry_line(entry: RunSummary) -> str:
    return ", ".join(f"{name}={value}" for name, value in entry._asdict().items())


def _entry(line: str) -> RunSummary:
    name, outcome, turns, tokens, cost, risk = (p.partition("=")[2] for p in line.split(", "))
    return RunSummary(
        name, outcome, int(turns), int(tokens), None if cost == "None" else float(cost), int(risk)
    )


def _from_data(data: Any, start: HarnessConfig, caller: FrameType) -> HarnessConfig:
    """Return `start` with the coaching and the record that a script's block holds."""
    try:
        choose("format", data["format"], [f"{_FORMAT} {_VERSION}"])
        record = CoachRecord(
            decision=data["decision"],
            reason=data["reason"],
            runs=tuple(map(_entry, data["runs"])),
            coaches=tuple(map(_entry, data["coaches"])),
            holdout=Scores(**data["holdout"]) if data["holdout"] else None,
            quotes=tuple(data["quotes"]),
            replayed=True,
            left_out=tuple(data.get("left_out", ())),  # older blocks have none
        )
        return start.coached(build(Coaching, data["coaching"]), record)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise UsageError(
            f"{caller.f_code.co_filename}, line {caller.f_lineno}: the block under this call "
            f"cannot be used ({error}). Mend or delete it."
        ) from None
