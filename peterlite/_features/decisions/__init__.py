"""`decide`: ask one typed question about one input or many, and get probabilities."""

from __future__ import annotations

import dataclasses
import inspect
import json
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..._agent.options import Options
from ..._agent.session import Session
from ..._agent.turn import current_turn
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
from ..._core.hints import unboxed
from ..._core.model import Budget
from ..._models.choose import DefaultModel, resolve_any
from ..._system import audit, secrets, settings
from ..._workspace.introspection import is_a
from .answers import Decision, DecisionQuestion, Decisions, fraction, gathered
from .batch import DecisionBatch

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
    asked = DecisionQuestion(question, choices, levels, threshold)
    stop = isinstance(uncertain, str) and uncertain == "stop"
    uncertain = None if stop else uncertain
    least = _least_confidence(asked, min_confidence, uncertain)
    on_error = choose("on_error", "stop" if on_error is None else on_error, ("stop", "return"))
    parallel = 8 if parallel is None else parallel
    expect("parallel", parallel, type(parallel) is int and parallel > 0, "a whole number above 0")
    secrets.remember_environment()
    many = split_inputs(inputs)
    items, index = many or ([inputs], None)
    states = list(map(input_state, items))
    with audit.watching(None):
        batch = DecisionBatch(
            asked, _model(model), Options().updated({"budget": budget}).budget, parallel
        )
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
    return isinstance(value, bool if question.kind == "yes/no" else str)


def _decision(question: DecisionQuestion, state: str | None, batch: DecisionBatch) -> Decision:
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


def _report(answers: Decisions, batch: DecisionBatch, on_error: str, *, stop: bool) -> None:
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


_encode = json.JSONEncoder(ensure_ascii=False, sort_keys=True).encode


def split_inputs(inputs: Any) -> tuple[list[Any], Any] | None:
    """Return the items and their pandas index, if any; or None for a single input."""
    if is_a(inputs, "pandas", "DataFrame"):
        if not inputs.columns.is_unique:
            raise UsageError("inputs has two columns of one name. Rename or drop one.")
        return inputs.to_dict("records"), inputs.index
    if is_a(inputs, "pandas", "Series"):
        return inputs.tolist(), inputs.index
    if is_a(inputs, "polars", "DataFrame"):
        return inputs.to_dicts(), None
    if hasattr(inputs, "to_pylist"):  # Arrow
        return inputs.to_pylist(), None
    if isinstance(inputs, set | frozenset):
        raise UsageError("inputs must have an order, so that answers line up. Pass a list.")
    is_one = isinstance(inputs, str | bytes | Mapping | Session) or not isinstance(inputs, Iterable)
    return None if is_one or getattr(inputs, "ndim", 1) == 0 else (list(inputs), None)


def input_state(item: Any) -> str | None:
    """Return an input as JSON text, or None if it is missing."""
    if type(item) is str:
        return _encode(item) if item.strip() else None
    try:
        value = _plain(item)
    except RecursionError:
        raise UsageError("An input holds itself, or is nested too deeply.") from None
    if isinstance(value, dict):
        parts = list(value.values())
    else:
        parts = value if isinstance(value, list) else [value]
    if all(part is None or not str(part).strip() for part in parts):
        return None
    return _encode(value if isinstance(value, dict | list) else str(value))


def _plain(value: Any) -> Any:
    value = value.text if isinstance(value, Session) else unboxed(value)
    if is_a(value, "numpy", "ndarray") and not value.ndim:  # such as a masked cell
        value = value.tolist()
    if isinstance(value, set | frozenset):  # its own order differs in each process
        value = sorted(value, key=str)
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        value = value._asdict()
    if is_a(value, "pandas", "Series"):  # a row; its text would be cut short
        value = value.to_dict()
    if is_a(value, "pandas", "DataFrame") or is_a(value, "polars", "DataFrame"):
        value = (split_inputs(value) or [None])[0]
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if (
        isinstance(value, list | tuple)
        or is_a(value, "numpy", "ndarray")
        or is_a(value, "polars", "Series")
    ):
        return [_plain(item) for item in value]
    pandas = sys.modules.get("pandas")
    if value is None or (pandas and (value is pandas.NA or value is pandas.NaT)):
        return None
    if isinstance(value, float) and math.isfinite(value):
        # One missing cell turns a whole column of integers into floats.
        return int(value) if value.is_integer() else value
    if isinstance(value, float) and math.isnan(value):
        return None
    if isinstance(value, str | int):
        return value
    is_table = hasattr(type(value), "columns")  # a lazy one, which prints as its plan
    if is_table or isinstance(value, bytes) or " at 0x" in str(value):
        raise UsageError(
            f"inputs holds a {type(value).__name__}, which has no text. Pass text, dicts or rows."
        )
    return str(value)


__all__ = ["Decision", "Decisions", "decide"]
