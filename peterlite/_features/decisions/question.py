"""What is asked, which answers are possible, and what a set of probabilities comes to."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..._core.errors import UsageError, expect, is_number

_MOST = {"choices": 255, "levels": 10}


class Question:
    """A question and its possible answers. Probabilities come in the order of `labels`.

    `kind` is "yes/no", "choices" or "levels".
    """

    def __init__(self, text: str, choices: Any, levels: Any, threshold: float | None) -> None:
        expect("The question", text, isinstance(text, str) and bool(text.strip()), "some text")
        if choices is not None and levels is not None:
            raise UsageError(
                "Give choices= or levels=, not both. Levels are choices with an order."
            )
        self.text = text
        if choices is not None:
            self.kind, given = "choices", choices
        elif levels is not None:
            self.kind, given = "levels", levels
        else:
            self.kind, given = "yes/no", None
        self.threshold = 0.5 if threshold is None else fraction("threshold", threshold)
        if given is not None and self.threshold != 0.5:
            raise UsageError(
                f"threshold= is for yes/no questions. With {self.kind}=, use min_confidence=."
            )
        self.meanings = {True: None, False: None} if given is None else _labels(self.kind, given)
        self.labels: list[Any] = list(self.meanings)

    @property
    def identity(self) -> dict[str, Any]:
        """What a stored answer depends on. The threshold is applied afterwards."""
        options = [
            f"{label}: {meaning}" if meaning else label for label, meaning in self.meanings.items()
        ]
        identity: dict[str, Any] = {"prompt": self.text, "purpose": "decide"}
        if self.kind != "yes/no":
            identity[self.kind] = options
        return identity

    def verdict(self, chances: Sequence[float]) -> tuple[Any, float, float]:
        """Return the value, its probability, and a confidence from 0 (a toss-up) to 1."""
        if self.kind == "yes/no":
            return chances[0] >= self.threshold, chances[0], round(abs(2 * chances[0] - 1), 9)
        count, top = len(chances), max(chances)
        best = chances.index(top)
        if self.kind == "choices":
            return self.labels[best], top, round(max((count * top - 1) / (count - 1), 0.0), 9)
        spread = sum(chance * abs(level - best) for level, chance in enumerate(chances))
        widest = sum(abs(level - (count - 1) / 2) for level in range(count)) / count
        expected = sum(level * chance for level, chance in enumerate(chances))
        return round(expected, 9), top, round(max(1 - spread / widest, 0.0), 9)


def fraction(name: str, given: Any) -> float:
    """Check that an option is a number from 0 to 1, and return it."""
    expect(name, given, is_number(given) and 0 <= given <= 1, "a number from 0 to 1")
    return float(given)


def _labels(kind: str, given: Any) -> dict[Any, str | None]:
    is_list = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    is_ordered = is_list and not isinstance(given, set | frozenset)
    expect(kind, given, is_ordered, "a list of labels, or a dict from label to description")
    pairs = list(given.items()) if isinstance(given, Mapping) else [(one, None) for one in given]
    for label, meaning in pairs:
        is_text = isinstance(label, str) and bool(label.strip())
        expect(f"Each of {kind}", label, is_text, "some text")
        expect(f"A description in {kind}", meaning, isinstance(meaning, str | None), "a string")
    meanings = {str(label): meaning for label, meaning in pairs}
    if not 2 <= len(meanings) == len(pairs) <= _MOST[kind]:
        raise UsageError(f"{kind}= takes 2 to {_MOST[kind]} labels, all different.")
    return meanings
