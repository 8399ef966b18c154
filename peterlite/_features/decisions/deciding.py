"""`decide`: one typed question about one input or many."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from ..._agent.nesting import current_turn
from ..._agent.options import Options
from ..._core.budget import Budget
from ..._core.convert import unboxed
from ..._core.errors import (
    BudgetError,
    ConfigError,
    PeterError,
    PlanLimitError,
    ReplayError,
    UncertainError,
    UsageError,
    choose,
    expect,
    is_number,
    warn,
)
from ..._models.choose import DefaultModel, resolve_any
from ..._system import audit, secrets, settings
from . import inputs as reading
from .answers import Decision
from .batch import Batch
from .many import Decisions, gathered
from .question import Question, fraction

_WANTED = {"yes/no": "True or False", "choices": "a label", "levels": "a number"}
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
    on_error: str | None = "stop",
    parallel: int | None = 8,
    budget: Budget | Mapping[str, float | None] | None = None,
    **misspelled: Any,
) -> Any:
    """Ask a question, and return a Decision, or Decisions for a list, Series or frame's rows.

    An answer below `min_confidence` goes to `uncertain`: a value, "stop", or a function.
    If an input fails, the call raises once the rest are done, unless `on_error` is "return".
    """
    for name in misspelled:
        choose("option of decide()", name, decide.__kwdefaults__ or ())
    asked = Question(question, choices, levels, threshold)
    stop = isinstance(uncertain, str) and uncertain == "stop"
    uncertain = None if stop else uncertain
    least = _least_confidence(asked, min_confidence, uncertain)
    on_error = choose("on_error", "stop" if on_error is None else on_error, ("stop", "return"))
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
    _report(answers, batch, on_error, stop=stop)
    return answers if many else made[states[0]]


class _DefaultDecider(DefaultModel):
    """The model that the `decision_model` setting names."""

    setting = "decision_model"


def _model(given: Any) -> Any:
    if given is not None:
        return resolve_any(given)
    if settings.current()["decision_model"] is not None:
        return _DefaultDecider()
    turn = current_turn()
    return turn.options.model if turn else DefaultModel()


def _least_confidence(question: Question, min_confidence: float | None, uncertain: Any) -> float:
    if min_confidence is None and uncertain is not None:
        raise UsageError("uncertain= needs min_confidence=, which says what is uncertain.")
    is_fit = uncertain is None or callable(uncertain) or _fits(question, uncertain)
    expect("uncertain", uncertain, is_fit, f"'stop', a function, or {_WANTED[question.kind]}")
    return 0.0 if min_confidence is None else fraction("min_confidence", min_confidence)


def _fits(question: Question, value: Any) -> bool:
    if question.kind == "levels":
        return is_number(value)
    return isinstance(value, bool if question.kind == "yes/no" else str)


def _decision(question: Question, state: str | None, batch: Batch) -> Decision:
    if state is None:
        return Decision(question)
    result = batch.results.get(state) or PeterError("It was not asked: the batch stopped first.")
    if isinstance(result, Exception):
        return Decision(question, error=result)
    return Decision(question, *result)


def _settle(decision: Decision, item: Any, uncertain: Any) -> None:
    """Apply `uncertain` to an answer that is below the least confidence."""
    decision.value, decision.status = None, "uncertain"
    try:
        value = _escalated(decision, item, uncertain) if callable(uncertain) else uncertain
    except _ENDS_THE_BATCH:
        raise
    except Exception as error:
        decision.status, decision.error = "failed", error
        return
    if isinstance(value, Decision):
        for name in Decision.__slots__:
            setattr(decision, name, getattr(value, name))
    elif value is not None:
        decision.value, decision.status = value, "ok"


def _escalated(decision: Decision, item: Any, function: Any) -> Any:
    question = decision._question
    value = function(item, decision) if _takes_two(function) else function(item)
    if isinstance(value, Decision):
        is_alike = value._question.labels == question.labels
        expect("The decision from uncertain=", value, is_alike, "on the same labels")
    elif (value := unboxed(value)) is not None:
        wanted = f"None, a Decision or {_WANTED[question.kind]}"
        expect("What uncertain= returns", value, _fits(question, value), wanted)
    return value


def _takes_two(function: Any) -> bool:
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        return True
    except ValueError:  # a built-in with no signature
        pass
    return False


def _report(answers: Decisions, batch: Batch, on_error: str, *, stop: bool) -> None:
    """Raise or warn about whatever went wrong. Every error carries the answers so far."""
    errors = [item.error for item in answers if item.error]
    error = batch.stopped
    if isinstance(error, BudgetError):  # whose own advice is about a session
        reached = f"The budget's limit of {error.limit} is reached."
        error = BudgetError(f"{reached} e.answers has what is done; raise budget=.")
    results = batch.results.values()
    if error is None and results and all(isinstance(result, Exception) for result in results):
        error = errors[0]
    if error:
        vars(error)["answers"] = answers
        raise error
    if stop:
        answers._require_resolved(("uncertain", "failed"))
    if not errors:
        return
    failed = f"{len(errors):,} of {len(answers):,} decisions failed"
    if on_error == "stop":
        incomplete = UncertainError(
            f"{failed}. e.answers has the rest; pass on_error='return' to go on with those. "
            f"The first: {errors[0]}"
        )
        incomplete.answers = answers
        raise incomplete from errors[0]
    warn(f"{failed}; see .unresolved. The first: {errors[0]}")
