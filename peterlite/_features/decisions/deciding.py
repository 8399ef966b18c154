"""`decide`: get probabilities from a decision model, log-probabilities or structured output."""

from __future__ import annotations

import ast
import contextlib
import inspect
import json
import math
import re
from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from string import ascii_uppercase
from typing import Any

from ..._agent.gate import current_gate
from ..._agent.returns import UnusableReply
from ..._core.errors import (
    BudgetError,
    ConfigError,
    PlanLimitError,
    ProviderError,
    ReplayError,
    UsageError,
    choose,
    expect,
    is_number,
)
from ..._core.hints import unboxed
from ..._core.messages import Event, Reply
from ..._core.model import Budget, Request
from ..._core.schema import same_constant
from ..._models.choose import DefaultModel, resolve_any
from ..._models.remote import QUESTION, may_have_logprobs
from ..._system import settings
from .answers import Decision, DecisionQuestion, fraction, gathered
from .batch import Answerer, Batch, encode_input, split_inputs

_WANTED = {"yes/no": "True or False", "choices": "a label", "levels": "a number"}
_ENDS_THE_BATCH = (KeyboardInterrupt, BudgetError, ConfigError, PlanLimitError, ReplayError)
_ALTERNATIVES = 20  # the most that servers report
_LEAST_MASS = 0.5  # of the first token's probability, on our labels; or the model did not follow
_MAY_BE_REFUSAL = (400, 403, 422, 501)  # statuses with which servers turn down log-probabilities
_FLAT_OBJECT = r'\{(?:"(?:\\.|[^"\\])*"|[^{}"])*\}'
Asking = Generator[Event, None, "list[float] | None"]  # None if the reply was no answer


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
    encoded_inputs = list(map(encode_input, items))
    batch.run(encoded_inputs)
    made: dict[str | None, Decision] = {}
    for item, encoded in zip(items, encoded_inputs, strict=True):
        if encoded not in made:
            made[encoded] = decision = _decision(asked, encoded, batch)
            if decision.confidence is not None and decision.confidence < least:
                try:
                    _apply_uncertain(decision, item, None if batch.stopped else uncertain)
                except _ENDS_THE_BATCH as error:
                    batch.stopped = error
    answers = gathered(asked, [made[encoded] for encoded in encoded_inputs], batch.usage, index)
    batch.raise_if_stopped(answers)
    if stop:
        answers._require_resolved(("uncertain", "failed"))
    batch.report_failures(answers, [item.error for item in answers if item.error], "decisions")
    return answers if many else made[encoded_inputs[0]]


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


def _decision(question: DecisionQuestion, encoded: str | None, batch: Batch) -> Decision:
    if encoded is None:
        return Decision(question)
    result = batch.result(encoded)
    if isinstance(result, Exception):
        return Decision(question, error=result)
    return _read_decision(question, result)


def _apply_uncertain(decision: Decision, item: Any, uncertain: Any) -> None:
    """Apply `uncertain` to an answer that is below the least confidence."""
    decision.value, decision.status = None, "uncertain"
    try:
        value = _ask_function(decision, item, uncertain) if callable(uncertain) else uncertain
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


def _ask_function(decision: Decision, item: Any, function: Any) -> Any:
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


def _read_decision(question: DecisionQuestion, reply: Reply) -> Decision:
    """Return the decision in a reply of a `Decider`."""
    with contextlib.suppress(ValueError, LookupError, TypeError):
        stored = json.loads(reply.text)
        chances = [float(chance) for chance in stored["p"]]
        if len(chances) == len(question.labels):
            return Decision(question, chances, stored["calibrated"] is True)
    raise ReplayError(f"A stored answer to {question.text!r} is damaged. Record it again.")


class Decider(Answerer):
    """Answers with `{"p": [...], "calibrated": ...}`, which is all that is stored."""

    _question: DecisionQuestion
    _has_logprobs: bool | None = None

    def _answer(self, request: Request, replies: list[Reply]) -> Generator[Event, None, str]:
        calibrated = bool(getattr(self._model, "decides", False))
        chances = None
        if not calibrated and self._may_have_logprobs():
            chances = yield from self._by_logprobs(request, replies)
        if chances is None:
            engine = self._native if calibrated else self._structured
            chances = yield from engine(request, replies)
        if chances is None:
            raise UnusableReply(f"{self.name} gave no usable answer (stop: {replies[-1].stop}).")
        rounded = [round(chance / sum(chances), 6) for chance in chances]
        return json.dumps({"p": rounded, "calibrated": calibrated})

    def _may_have_logprobs(self) -> bool:
        return (
            may_have_logprobs(self._model)
            and self._has_logprobs is not False
            and len(self._question.labels) <= _ALTERNATIVES
        )

    def _native(self, request: Request, replies: list[Reply]) -> Asking:
        question = self._question
        asked: dict[str, Any] = {"type": "noul", "instructions": question.text}
        if question.kind == "choices":
            asked |= {"type": "choice", "criteria": question.meanings}
        elif question.kind == "levels":
            asked |= {"type": "score", "criteria": question.identity["levels"]}
        reply = yield from self._ask(replace(request, schema={QUESTION: asked}), replies)
        answer = json.loads(reply.text)
        if not isinstance(answer, dict):
            return None
        if question.kind == "yes/no":
            yes = answer.get("noul")
            return _checked([yes, 1 - yes]) if yes is not None and is_number(yes) else None
        levels = [str(level) for level in range(len(question.labels))]
        keys = question.labels if question.kind == "choices" else levels
        return _stated_chances(answer.get("probabilities"), keys)

    def _by_logprobs(self, request: Request, replies: list[Reply]) -> Asking:
        question = self._question
        if question.kind == "yes/no":
            marks, how = ["yes", "no"], "Answer Yes or No."
        else:
            marks = list(ascii_uppercase[: len(question.labels)].lower())
            options = (
                f"{mark.upper()}. {text}"
                for mark, text in zip(marks, question.identity[question.kind], strict=True)
            )
            how = "\n".join([*options, "Answer with the letter alone."])
        asked = replace(self._with_question(request, how), logprobs=_ALTERNATIVES, max_tokens=4)
        try:
            reply = yield from self._ask(asked, replies)
        except ProviderError as error:
            is_refusal = error.status in _MAY_BE_REFUSAL and not isinstance(error, PlanLimitError)
            if self._has_logprobs or error.overflow or not is_refusal:
                raise
            reply = Reply()
        # With no text, the tokens are of its reasoning; and "A" may only begin a sentence.
        is_answer = reply.text.strip() and not re.match(r"\W*[AI] [a-z]", reply.text)
        if is_answer:
            for token in reply.logprobs:  # the first that is not a space or a mark
                mass = dict.fromkeys([*marks, ""], 0.0)
                for text, logprob in token.items():
                    if (word := text.strip(" \n\t*\"'(.)").lower()) in mass:
                        mass[word] += math.exp(min(logprob, 0))
                if mass.pop("") > _LEAST_MASS:
                    continue
                # Some servers report only the token that was written, and none of its rivals.
                if sum(mass.values()) > (_LEAST_MASS if len(token) > 1 else 0.99):
                    self._has_logprobs = True
                    return list(mass.values())
                break
        if self._has_logprobs is None:  # once they have worked, one odd input does not count
            self._has_logprobs = False
        return None

    def _structured(self, request: Request, replies: list[Reply]) -> Asking:
        question = self._question
        keys = ["yes", "no"] if question.kind == "yes/no" else question.labels
        options = [f"- {text}" for text in question.identity.get(question.kind, keys)]
        how = "Give the probability of each answer, from 0 to 1, as a JSON object with these keys:"
        schema = {
            "type": "object",
            "properties": {key: {"type": "number"} for key in keys},
            "required": keys,
            "additionalProperties": False,
        }
        asked = replace(self._with_question(request, "\n".join([how, *options])), schema=schema)
        reply = yield from self._ask(asked, replies)
        # The last object that fits, since a model may think aloud or quote the input first.
        said = reply.text.rpartition("</think>")[2] if reply.stop in ("end", "other") else ""
        found = (
            _stated_chances(_parsed(text), keys) for text in re.findall(_FLAT_OBJECT, said)[::-1]
        )
        return next(filter(None, found), None)


def _parsed(text: str) -> Any:
    """Read JSON, or a Python literal with single quotes or a trailing comma."""
    for read in (json.loads, ast.literal_eval):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return read(text)
    return None


def _stated_chances(stated: Any, keys: Sequence[str]) -> list[float] | None:
    """Read a probability for each key. Keys that are left out share the remainder."""
    chances: dict[str, float] = {}
    loose = {key.casefold(): key for key in keys}
    if not isinstance(stated, dict):
        return None
    for name, chance in stated.items():
        key = name if name in keys else loose.get(str(name).partition(":")[0].strip().casefold())
        if isinstance(chance, str) and re.fullmatch(r"\d*\.?\d+%?", chance):
            chance = float(chance.rstrip("%")) / (100 if "%" in chance else 1)
        if key is not None and is_number(chance):
            chances[key] = chance
        elif key is not None or is_number(chance):  # no number for our label, or an unknown label
            return None
    whole = 100 if any(chance > 1 for chance in chances.values()) else 1
    rest = max(whole - sum(chances.values()), 0) / max(len(keys) - len(chances), 1)
    return _checked([chances.get(key, rest) for key in keys]) if chances else None


def _checked(chances: list[Any]) -> list[float] | None:
    is_sound = all(is_number(chance) and 0 <= chance < math.inf for chance in chances)
    return chances if is_sound and sum(chances) > 0 else None
