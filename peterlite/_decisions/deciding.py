"""`decide`: one typed question about one input or many."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from .._agent.nesting import current_turn
from .._agent.options import Options
from .._core.budget import Budget
from .._core.convert import unboxed
from .._core.errors import (
    BudgetError,
    ConfigError,
    PeterError,
    PlanLimitError,
    ReplayError,
    UsageError,
    choose,
    expect,
    is_number,
    warn,
)
from .._models.choose import DefaultModel, resolve_any
from .._system import audit, secrets, settings
from . import inputs as reading
from .answers import Decision
from .batch import Batch
from .many import Decisions, gathered
from .question import Question, fraction

_OPTIONS = (
    "model",
    "choices",
    "levels",
    "threshold",
    "min_confidence",
    "uncertain",
    "parallel",
    "budget",
)
_ENDS_THE_BATCH = (KeyboardInterrupt, BudgetError, ConfigError, PlanLimitError, ReplayError)


def decide(
    question: str,
    inputs: Any,
    *,
    model: Any = None,
    choices: Sequence[str] | Mapping[str, str | None] | None = None,
    levels: Sequence[str] | Mapping[str, str | None] | None = None,
    threshold: float | None = 0.5,
    min_confidence: float | None = None,
    uncertain: Any = None,
    parallel: int | None = 8,
    budget: Budget | Mapping[str, float | None] | None = None,
    **misspelled: Any,
) -> Any:
    """A Decision for one input, and Decisions for a list, a Series or a frame's rows.

    An answer below `min_confidence` goes to `uncertain`: a value, "stop", or a function.
    """
    for name in misspelled:
        choose("option of decide()", name, _OPTIONS)
    asked = Question(question, choices, levels, threshold)
    least = _least_confidence(asked, min_confidence, uncertain)
    parallel = 8 if parallel is None else parallel
    expect("parallel", parallel, type(parallel) is int and parallel > 0, "a whole number above 0")
    secrets.remember_environment()
    many = reading.split(inputs)
    items, index = many or ([inputs], None)
    states = list(map(reading.state, items))
    with audit.watching(None):
        batch = Batch(asked, _model(model), Options().updated({"budget": budget}).budget, parallel)
        batch.run([state for state in dict.fromkeys(states) if state])
    made: dict[str | None, Decision] = {}
    for item, state in zip(items, states, strict=True):
        if state not in made:
            made[state] = decision = _decision(asked, state, batch)
            if decision.confidence is not None and decision.confidence < least:
                try:
                    _settle(decision, item, None if batch.stopped else uncertain)
                except _ENDS_THE_BATCH as error:
                    batch.stopped = error
    answers = gathered(asked, [made[state] for state in states], batch.usage, index)
    _report(answers, batch, stop=isinstance(uncertain, str) and uncertain == "stop")
    return answers if many else made[states[0]]


class _DefaultDecider(DefaultModel):
    setting = "decision_model"


def _model(given: Any) -> Any:
    if given is not None:
        return resolve_any(given)
    if settings.current()["decision_model"] is not None:
        return _DefaultDecider()
    turn = current_turn()
    return turn.options.model if turn else DefaultModel()


def _least_confidence(question: Question, min_confidence: float | None, uncertain: Any) -> float:
    is_stop = isinstance(uncertain, str) and uncertain == "stop"
    if min_confidence is None and not (uncertain is None or is_stop):
        raise UsageError(
            "uncertain= needs min_confidence=, which says when an answer is uncertain."
        )
    if not (uncertain is None or is_stop or callable(uncertain)):
        expect(
            "uncertain",
            uncertain,
            _fits(question, uncertain),
            f"'stop', a function, or {_WANTED[question.kind]}",
        )
    return 0.0 if min_confidence is None else fraction("min_confidence", min_confidence)


_WANTED = {"yes/no": "True or False", "choices": "a label", "levels": "a number"}


def _fits(question: Question, value: Any) -> bool:
    if question.kind == "levels":
        return is_number(value)
    return isinstance(value, bool if question.kind == "yes/no" else str)


def _decision(question: Question, state: str | None, batch: Batch) -> Decision:
    result = (
        batch.results.get(state, PeterError("It was not asked: the batch stopped first."))
        if state
        else None
    )
    if result is None or isinstance(result, Exception):
        return Decision(question, error=result)
    return Decision(question, *result)


def _settle(decision: Decision, item: Any, uncertain: Any) -> None:
    value = None if isinstance(uncertain, str) and uncertain == "stop" else uncertain
    decision.value, decision.status = None, "uncertain"
    if callable(uncertain):
        try:
            value = uncertain(item, decision) if _takes_two(uncertain) else uncertain(item)
            if isinstance(value, Decision):
                expect(
                    "The decision from uncertain=",
                    value,
                    value._question.labels == decision._question.labels,
                    "on the same labels",
                )
                for name in Decision.__slots__:
                    setattr(decision, name, getattr(value, name))
                return
            value = unboxed(value)
            wanted = f"None, a Decision or {_WANTED[decision._question.kind]}"
            expect(
                "What uncertain= returns",
                value,
                value is None or _fits(decision._question, value),
                wanted,
            )
        except _ENDS_THE_BATCH:
            raise
        except Exception as error:
            decision.status, decision.error, value = "failed", error, None
    if value is not None:
        decision.value, decision.status = value, "ok"


def _takes_two(function: Any) -> bool:
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        return True
    except ValueError:  # a built-in with no signature
        pass
    return False


def _report(answers: Decisions, batch: Batch, *, stop: bool) -> None:
    """Nothing that went wrong passes in silence, and every error carries the answers so far."""
    errors = [item.error for item in answers if item.error]
    error = batch.stopped
    if isinstance(error, BudgetError):
        error = BudgetError(
            f"{str(error).partition('. ')[0]}. e.answers has what is done; raise budget=."
        )
    if (
        error is None
        and batch.results
        and all(isinstance(r, Exception) for r in batch.results.values())
    ):
        error = errors[0]
    if error:
        vars(error)["answers"] = answers
        raise error
    if stop:
        answers._require_all("uncertain", "failed")
    if errors:
        warn(
            f"{len(errors):,} of {len(answers):,} decisions failed; see .unresolved. "
            f"The first: {errors[0]}"
        )
