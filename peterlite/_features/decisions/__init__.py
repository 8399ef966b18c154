"""Ask one question about many inputs: `decide` gives probabilities, and `extract` typed values."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from ..._agent.gate import current_gate
from ..._core.errors import (
    BudgetError,
    ConfigError,
    PlanLimitError,
    ReplayError,
    UsageError,
    choose,
    expect,
    is_number,
)
from ..._core.hints import unboxed
from ..._core.model import Budget
from ..._core.schema import same_constant
from ..._models.choose import DefaultModel, resolve_any
from ..._system import settings
from .answers import Decision, DecisionQuestion, Decisions, fraction, gathered
from .batch import Batch
from .extraction import Extractions, extract
from .inputs import input_state, split_inputs
from .probabilities import Decider, read_decision

_WANTED = {"yes/no": "True or False", "choices": "a label", "levels": "a number"}
_ENDS_THE_BATCH = (KeyboardInterrupt, BudgetError, ConfigError, PlanLimitError, ReplayError)


def decide(
    question: str,
    inputs: Any,
    *,
    model: Any = None,
    choices: Any = None,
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

    The value is a yes if its probability is at least `threshold`. With `choices` (a list of labels,
    a dict from label to description, an Enum or a Literal) it is the likeliest label. With
    `levels`, lowest first, it is the expected level, counted from 0.

    An answer below `min_confidence` goes to `uncertain`: a value, "stop", or a function of the
    input. If an input fails, the call raises once the rest are done, with those in the error's
    `answers`, unless `on_error` is "return". One `budget` covers all the inputs.
    """
    for name in misspelled:
        choose("option of decide()", name, decide.__kwdefaults__ or ())
    asked = DecisionQuestion(question, choices, levels, threshold)
    stop = isinstance(uncertain, str) and uncertain == "stop"
    uncertain = None if stop else uncertain
    least = _least_confidence(asked, min_confidence, uncertain)
    batch = Batch(
        asked, Decider, _model(model), budget=budget, parallel=parallel, on_error=on_error
    )
    many = split_inputs(inputs)
    items, index = many or ([inputs], None)
    states = list(map(input_state, items))
    batch.run(states)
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
    batch.raise_if_stopped(answers)
    if stop:
        answers._require_resolved(("uncertain", "failed"))
    batch.report_failures(answers, [item.error for item in answers if item.error], "decisions")
    return answers if many else made[states[0]]


class _DefaultDecider(DefaultModel):
    """The model that the `decision_model` setting names."""

    setting = "decision_model"


def _model(given: Any) -> Any:
    if given is not None:
        return resolve_any(given)
    if settings.current()["decision_model"] is not None:
        return _DefaultDecider()
    turn = current_gate()
    return turn.options.model if turn else DefaultModel()


def _least_confidence(
    question: DecisionQuestion, min_confidence: float | None, uncertain: Any
) -> float:
    if min_confidence is None and uncertain is not None:
        raise UsageError("uncertain= needs min_confidence=, which says what is uncertain.")
    is_fit = uncertain is None or callable(uncertain) or _fits(question, uncertain)
    expect("uncertain", uncertain, is_fit, f"'stop', a function, or {_WANTED[question.kind]}")
    return 0.0 if min_confidence is None else fraction("min_confidence", min_confidence)


def _fits(question: DecisionQuestion, value: Any) -> bool:
    if question.kind == "levels":
        return is_number(value)
    if question.kind == "yes/no":
        return isinstance(value, bool)
    return isinstance(value, str) or any(same_constant(value, one) for one in question.options)


def _decision(question: DecisionQuestion, state: str | None, batch: Batch) -> Decision:
    if state is None:
        return Decision(question)
    result = batch.result(state)
    if isinstance(result, Exception):
        return Decision(question, error=result)
    return read_decision(question, result)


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
        decision.value, decision.status = decision._question.option(value), "ok"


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


__all__ = ["Decision", "Decisions", "Extractions", "decide", "extract"]
