"""Get a decision's probabilities from a decision model, log-probabilities or structured output."""

from __future__ import annotations

import ast
import contextlib
import json
import math
import re
from collections.abc import Generator, Sequence
from dataclasses import replace
from string import ascii_uppercase
from typing import Any

from ..._agent.returns import UnusableReply
from ..._core.errors import PlanLimitError, ProviderError, ReplayError, is_number
from ..._core.messages import Event, Reply
from ..._core.model import Request
from ..._models.remote import QUESTION, may_have_logprobs
from .answers import Decision, DecisionQuestion
from .batch import Answerer

_ALTERNATIVES = 20  # the most that servers report
_LEAST_MASS = 0.5  # of the first token's probability, on our labels; or the model did not follow
_MAY_BE_REFUSAL = (400, 403, 422, 501)  # statuses with which servers turn down log-probabilities
_FLAT_OBJECT = r'\{(?:"(?:\\.|[^"\\])*"|[^{}"])*\}'
Asking = Generator[Event, None, "list[float] | None"]  # None if the reply was no answer


def read_decision(question: DecisionQuestion, reply: Reply) -> Decision:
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
        asked = replace(self._worded(request, how), logprobs=_ALTERNATIVES, max_tokens=4)
        try:
            reply = yield from self._ask(asked, replies)
        except ProviderError as error:
            is_refusal = error.status in _MAY_BE_REFUSAL and not isinstance(error, PlanLimitError)
            if self._has_logprobs or error.overflow or not is_refusal:
                raise
            reply = Reply()
        # With no text, the tokens are of its reasoning; and "A" may only begin a sentence.
        is_answer = reply.text.strip() and not re.match(r"\W*[AI] [a-z]", reply.text)
        for token in reply.logprobs if is_answer else ():  # the first that is not a space or a mark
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
        self._has_logprobs = bool(self._has_logprobs)  # one odd input does not change the way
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
        asked = replace(self._worded(request, "\n".join([how, *options])), schema=schema)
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
    for name, chance in stated.items() if isinstance(stated, dict) else ():
        key = name if name in keys else loose.get(str(name).partition(":")[0].strip().casefold())
        if isinstance(chance, str) and re.fullmatch(r"\d*\.?\d+%?", chance):
            chance = float(chance.rstrip("%")) / (100 if "%" in chance else 1)
        if is_number(chance) != (key is not None):  # a label that we lack, or no number for ours
            return None
        if key:
            chances[key] = chance
    whole = 100 if any(chance > 1 for chance in chances.values()) else 1
    rest = max(whole - sum(chances.values()), 0) / max(len(keys) - len(chances), 1)
    return _checked([chances.get(key, rest) for key in keys]) if chances else None


def _checked(chances: list[Any]) -> list[float] | None:
    is_sound = all(is_number(chance) and 0 <= chance < math.inf for chance in chances)
    return chances if is_sound and sum(chances) > 0 else None
