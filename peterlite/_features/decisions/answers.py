"""An answer that works in ordinary code, and raises where it is not known."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from ..._core.errors import UncertainError, UsageError
from .question import Question


class Decision:
    """The answer for one input, usable as its value in ordinary code.

    `status` is `ok`, `uncertain`, `missing` or `failed`. Only an `ok` one has a `value`.
    """

    __slots__ = (
        "_chances",
        "_question",
        "calibrated",
        "confidence",
        "error",
        "probability",
        "status",
        "value",
    )

    def __init__(
        self,
        question: Question,
        chances: Sequence[float] = (),
        calibrated: bool = False,
        error: Exception | None = None,
    ) -> None:
        self._question, self._chances = question, chances
        self.calibrated, self.error = calibrated, error
        self.status = "failed" if error else "missing"
        self.value: Any = None
        self.probability: float | None = None
        self.confidence: float | None = None
        if chances:
            self.status = "ok"
            self.value, self.probability, self.confidence = question.verdict(chances)

    @property
    def probabilities(self) -> dict[Any, float]:
        """The probability of each label."""
        return dict(zip(self._question.labels, self._chances, strict=False))

    def __bool__(self) -> bool:
        value = self._settled()
        if self._question.kind != "yes/no":
            raise UsageError(
                f"This decision has {self._question.kind}, so compare it: `if d == ...`."
            )
        return bool(value)

    def __hash__(self) -> int:
        return hash(self._settled())

    def __eq__(self, other: object) -> bool:
        return bool(self._settled() == _comparable(self._question, other))

    def __lt__(self, other: Any) -> bool:
        return self._order("lt", other)

    def __le__(self, other: Any) -> bool:
        return self._order("le", other)

    def __gt__(self, other: Any) -> bool:
        return self._order("gt", other)

    def __ge__(self, other: Any) -> bool:
        return self._order("ge", other)

    def __float__(self) -> float:
        return float(self._settled())

    def __int__(self) -> int:
        return int(self._settled())

    def __round__(self, digits: int | None = None) -> Any:
        return round(float(self), digits)

    def __format__(self, spec: str) -> str:
        return format(self._settled(), spec) if spec else str(self)

    def __str__(self) -> str:
        return str(self.value) if self.status == "ok" else f"<{self.status}>"

    def __repr__(self) -> str:
        value = round(self.value, 2) if type(self.value) is float else self.value
        said = repr(value) if self.status == "ok" else self.status
        if self.probability is None:
            return f"<Decision {said}{f': {self.error}' if self.error else ''}>"
        caveat = "" if self.calibrated else ", not calibrated"
        return f"<Decision {said}, p={self.probability:.2f}{caveat}>"

    def _order(self, how: str, other: Any) -> bool:
        value = self._settled()
        if self._question.kind == "choices":
            raise UsageError("choices= have no order. Ask with levels= to compare with < or >.")
        return bool(getattr(operator, how)(value, _comparable(self._question, other)))

    def _settled(self) -> Any:
        if self.status == "ok":
            return self.value
        doubt = f" (confidence {self.confidence})" if self._chances else ""
        why = f": {self.error}" if self.error else doubt
        error = UncertainError(
            f"The answer to {self._question.text!r} is {self.status}{why}. Check its status first, "
            "or say what an uncertain one becomes with uncertain=."
        )
        error.answers = self
        raise error


def _arithmetic(name: str) -> Any:
    how, is_right = getattr(operator, name.removeprefix("r")), name.startswith("r")
    return lambda d, other: how(other, d._settled()) if is_right else how(d._settled(), other)


for _name in ("add", "radd", "sub", "rsub", "mul", "rmul", "truediv", "rtruediv"):
    setattr(Decision, f"__{_name}__", _arithmetic(_name))


def _comparable(question: Question, other: Any) -> Any:
    """Return the value to compare with, turning a level's label into its number."""
    if isinstance(other, Decision):
        return other._settled()
    if question.kind == "levels" and isinstance(other, str):
        if other not in question.labels:
            raise UsageError(f"{other!r} is not one of the levels {question.labels}.")
        return question.labels.index(other)
    return other
