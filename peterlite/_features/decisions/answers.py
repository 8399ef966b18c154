"""Questions and their answers: `Decision` for one input, and `Decisions` for many."""

from __future__ import annotations

import enum
import functools
import operator
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

from ..._core import hints
from ..._core.errors import ConfigError, UncertainError, UsageError, expect, is_number
from ..._core.messages import Usage
from .column import yes_no_column

_MOST = {"choices": 255, "levels": 10}


class DecisionQuestion:
    """A question and its possible answers. Probabilities come in the order of `labels`.

    `kind` is "yes/no", "choices" or "levels". `options` has the value that each label stands for.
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
        members = _members(choices)
        if members:
            given = [_label_of(member) for member in members]
        self.meanings = {True: None, False: None} if given is None else _labels(self.kind, given)
        self.labels: list[Any] = list(self.meanings)
        self.options = members or self.labels

    def option(self, value: Any) -> Any:
        """Return the member that a label stands for. Any other value is returned as it is."""
        is_label = self.kind == "choices" and isinstance(value, str) and value in self.labels
        return self.options[self.labels.index(value)] if is_label else value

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
            return self.options[best], top, round(max((count * top - 1) / (count - 1), 0.0), 9)
        spread = sum(chance * abs(level - best) for level, chance in enumerate(chances))
        widest = sum(abs(level - (count - 1) / 2) for level in range(count)) / count
        expected = sum(level * chance for level, chance in enumerate(chances))
        return round(expected, 9), top, round(max(1 - spread / widest, 0.0), 9)


def fraction(name: str, given: Any) -> float:
    """Check that an option is a number from 0 to 1, and return it."""
    expect(name, given, is_number(given) and 0 <= given <= 1, "a number from 0 to 1")
    return float(given)


def _members(choices: Any) -> list[Any]:
    """Return the members of an Enum or the values of a Literal; none for other choices."""
    if isinstance(choices, enum.EnumMeta):
        return list(choices)
    kind, values = hints.split(choices)
    return list(values) if kind is Literal else []


def _label_of(member: Any) -> str:
    """Return what the model is shown. An Enum's number would tell it nothing, so that is a name."""
    if isinstance(member, enum.Enum):
        return member.value if isinstance(member.value, str) else member.name
    return str(member)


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
    has_repeats = len(meanings) < len(pairs)
    if has_repeats or not 2 <= len(meanings) <= _MOST[kind]:
        raise UsageError(f"{kind}= takes 2 to {_MOST[kind]} labels, all different.")
    return meanings


class Decision:
    """The answer for one input, usable as its value in ordinary code.

    `status` is `ok`, `uncertain`, `missing` or `failed`. Only an `ok` one has a `value`.
    `probability` is that of yes or of the likeliest label, and `confidence` runs from 0 for a
    toss-up to 1. `calibrated` repeats the claim of a decision model's maker.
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
        question: DecisionQuestion,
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
        return dict(zip(self._question.options, self._chances, strict=False))

    def __bool__(self) -> bool:
        value = self._require_value()
        if self._question.kind != "yes/no":
            raise UsageError(
                f"This decision has {self._question.kind}, so compare it: `if d == ...`."
            )
        return bool(value)

    def __hash__(self) -> int:
        return hash(self._require_value())

    def __eq__(self, other: object) -> bool:
        return bool(self._require_value() == _comparable(self._question, other))

    def __lt__(self, other: Any) -> bool:
        return self._order("lt", other)

    def __le__(self, other: Any) -> bool:
        return self._order("le", other)

    def __gt__(self, other: Any) -> bool:
        return self._order("gt", other)

    def __ge__(self, other: Any) -> bool:
        return self._order("ge", other)

    def __add__(self, other: Any) -> Any:
        return self._require_value() + other

    def __radd__(self, other: Any) -> Any:
        return other + self._require_value()

    def __sub__(self, other: Any) -> Any:
        return self._require_value() - other

    def __rsub__(self, other: Any) -> Any:
        return other - self._require_value()

    def __mul__(self, other: Any) -> Any:
        return self._require_value() * other

    def __rmul__(self, other: Any) -> Any:
        return other * self._require_value()

    def __truediv__(self, other: Any) -> Any:
        return self._require_value() / other

    def __rtruediv__(self, other: Any) -> Any:
        return other / self._require_value()

    def __float__(self) -> float:
        return float(self._require_value())

    def __int__(self) -> int:
        return int(self._require_value())

    def __round__(self, digits: int | None = None) -> Any:
        return round(float(self), digits)

    def __format__(self, spec: str) -> str:
        return format(self._require_value(), spec) if spec else str(self)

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
        value = self._require_value()
        if self._question.kind == "choices":
            raise UsageError("choices= have no order. Ask with levels= to compare with < or >.")
        return bool(getattr(operator, how)(value, _comparable(self._question, other)))

    def _require_value(self) -> Any:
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


def _comparable(question: DecisionQuestion, other: Any) -> Any:
    """Return the value to compare with, turning a level's label into its number."""
    if isinstance(other, Decision):
        return other._require_value()
    if question.kind == "levels" and isinstance(other, str):
        if other not in question.labels:
            raise UsageError(f"{other!r} is not one of the levels {question.labels}.")
        return question.labels.index(other)
    return question.option(other)


_UNRESOLVED = ("uncertain", "missing", "failed")
_NAMED = 10  # unresolved inputs in a message
# What a Series would answer as if an unresolved answer were false, or were not there.
_ONLY_IF_RESOLVED = ("all", "any", "between", "isin", "__xor__", "__rxor__")


class Decisions:
    """One Decision for each input, in order. For pandas inputs it is also a Series."""

    def __init__(self, question: DecisionQuestion, items: list[Decision], usage: Usage) -> None:
        # This bypasses a Series' __setattr__, which would look for a label of that name.
        vars(self).update(_question=question, _items=items, usage=usage)

    _question: DecisionQuestion
    _items: list[Decision]
    usage: Usage  # of the requests that this call made

    @property
    def values(self) -> Any:
        """A list, with None for each unresolved answer."""
        return [item.value for item in self._items]

    @property
    def unresolved(self) -> list[Any]:
        """The index labels, or positions, of the answers that are uncertain, missing or failed."""
        return [key for key, _ in self._having(_UNRESOLVED)]

    def mask(self, unresolved: bool | None = None) -> Any:
        """Return booleans, in which each unresolved answer counts as `unresolved`."""
        if self._question.kind != "yes/no":
            raise UsageError(
                f"These decisions have {self._question.kind}, so compare them: `ds == ...`."
            )
        expect("unresolved", unresolved, isinstance(unresolved, bool | None), "True or False")
        if unresolved is None:
            self._require_resolved()
        flags = [bool(d.value if d.status == "ok" else unresolved) for d in self._items]
        return self._booleans(flags)

    def to_frame(self) -> Any:
        """Return a pandas frame of each answer's fields, and `p_<label>` for each label."""
        fields = ("value", "probability", "confidence", "calibrated", "status")
        columns = {name: [getattr(item, name) for item in self._items] for name in fields}
        labels = self._question.labels if self._question.kind != "yes/no" else []
        for place, label in enumerate(labels):
            columns[f"p_{label}"] = [d._chances[place] if d._chances else None for d in self._items]
        pandas = import_pandas()
        columns["value"] = _cells(self._question, self._items)
        return pandas.DataFrame(columns, index=self._keys())

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Decision]:
        return iter(self._items)

    def __getitem__(self, key: Any) -> Any:
        return self._items[key]

    def __call__(self, frame: Any) -> Any:
        """Return the mask or column for `frame[ds]`; raise if an answer is unresolved."""
        self._require_resolved()
        return self.mask() if self._question.kind == "yes/no" else self._column(self.values)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        numpy = sys.modules["numpy"]
        if dtype is not None and numpy.dtype(dtype).kind == "b":
            return numpy.array(list(self.mask()), dtype)
        is_of_objects = dtype is None or numpy.dtype(dtype).kind == "O"
        if is_of_objects and _needs_guard(self._question, self._items):
            return self._objects()
        return numpy.array(self.values, dtype)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        """Run a NumPy function on resolved values, so that None is not false."""
        return function(*_unwrapped(args), **{k: _unwrapped(v) for k, v in options.items()})

    def __array_ufunc__(self, function: Any, method: str, *args: Any, **options: Any) -> Any:
        return self.__array_function__(getattr(function, method), (), args, options)

    def __contains__(self, value: Any) -> bool:
        return any(self == value)

    def __bool__(self) -> bool:
        raise UsageError("These are many decisions. Use any(ds), all(ds) or ds.mask().")

    def __eq__(self, other: object) -> Any:
        return self._compared("eq", other)

    def __ne__(self, other: object) -> Any:
        return self._compared("ne", other)

    def __lt__(self, other: Any) -> Any:
        return self._compared("lt", other)

    def __le__(self, other: Any) -> Any:
        return self._compared("le", other)

    def __gt__(self, other: Any) -> Any:
        return self._compared("gt", other)

    def __ge__(self, other: Any) -> Any:
        return self._compared("ge", other)

    def __invert__(self) -> Any:
        return self._booleans([not flag for flag in self.mask()])

    def __and__(self, other: Any) -> Any:
        return self.mask() & (other.mask() if isinstance(other, Decisions) else other)

    def __or__(self, other: Any) -> Any:
        return self.mask() | (other.mask() if isinstance(other, Decisions) else other)

    __rand__, __ror__ = __and__, __or__

    def __repr__(self) -> str:
        has_values = self._question.kind != "levels"
        counts = Counter(
            repr(d.value) if d.status == "ok" and has_values else d.status for d in self._items
        )
        parts = [f"{count:,} {name}" for name, count in counts.most_common(6)]
        return f"<Decisions on {len(self):,} inputs: {', '.join(parts) or 'none'}>"

    def _keys(self) -> Any:
        return range(len(self))

    def _column(self, values: list[Any]) -> Any:
        return values

    def _objects(self) -> Any:
        """Raise, since pandas would make a column of the array, and read None in it as no."""
        self._require_resolved()

    def _booleans(self, flags: list[bool]) -> Any:
        return _Mask(flags)

    def _compared(self, how: str, other: Any) -> Any:
        self._require_resolved()
        is_many = hasattr(other, "__len__") and not isinstance(other, str)
        others = list(other) if is_many else [other] * len(self)
        if len(others) != len(self):
            raise UsageError(f"{len(self)} decisions cannot be compared with {len(others)} values.")
        return self._booleans(list(map(getattr(operator, how), self._items, others)))

    def _having(self, statuses: tuple[str, ...]) -> list[tuple[Any, Decision]]:
        pairs = zip(self._keys(), self._items, strict=True)
        return [(key, item) for key, item in pairs if item.status in statuses]

    def _require_resolved(self, statuses: tuple[str, ...] = _UNRESOLVED) -> None:
        if left := self._having(statuses):
            named = ", ".join(f"{key!r} ({item.status})" for key, item in left[:_NAMED])
            how = ".mask(unresolved=True or False) or " if self._question.kind == "yes/no" else ""
            if len(left) > _NAMED:
                named += ", ..."
            error = UncertainError(
                f"{len(left):,} of {len(self):,} answers to {self._question.text!r} are "
                f"unresolved: {named}. e.answers has them all. "
                f"Settle them with {how}uncertain=, or read .values, where they are None."
            )
            error.answers = self
            raise error


def import_pandas() -> Any:
    """Import pandas for `to_frame()`."""
    try:
        return __import__("pandas")
    except ImportError:
        raise ConfigError("to_frame() needs pandas. Without it, use .values or iterate.") from None


def _needs_guard(question: DecisionQuestion, items: list[Decision]) -> bool:
    """Tell whether the values are booleans and None, which could pass for false."""
    is_boolean = all(type(option) is bool for option in question.options)
    return is_boolean and any(item.value is None for item in items)


def _cells(question: DecisionQuestion, items: list[Decision]) -> Any:
    """Return the answers' values for a pandas column."""
    values = [item.value for item in items]
    return yes_no_column(values) if _needs_guard(question, items) else values


def _unwrapped(value: Any) -> Any:
    if isinstance(value, Decisions):
        value._require_resolved()
        return value._column(value.values)
    return type(value)(map(_unwrapped, value)) if type(value) in (list, tuple) else value


class _Mask(list[bool]):
    """A list of booleans that combines as an array does."""

    def __bool__(self) -> bool:
        raise UsageError("This is a mask of many decisions. Use any() or all().")

    def __invert__(self) -> _Mask:
        return _Mask(not flag for flag in self)

    def __and__(self, other: Any) -> _Mask:
        return _Mask(a & bool(b) for a, b in zip(self, other, strict=True))

    def __or__(self, other: Any) -> _Mask:
        return _Mask(a | bool(b) for a, b in zip(self, other, strict=True))


class _Picker:
    """Selects as a Series does, and gives a Decision or Decisions rather than bare values."""

    def __init__(self, answers: Any, how: str) -> None:
        self._answers, self._how = answers, how

    def __getitem__(self, key: Any) -> Any:
        ds = self._answers
        places = sys.modules["pandas"].Series(range(len(ds)), index=ds.index)
        picked = getattr(places, self._how)[key]
        if not hasattr(picked, "index"):
            return ds._items[picked]
        return gathered(ds._question, [ds._items[n] for n in picked], ds.usage, picked.index)


def gathered(
    question: DecisionQuestion, items: list[Decision], usage: Usage, index: Any
) -> Decisions:
    """Collect answers as Decisions, which are also a Series if there is a pandas index."""
    if index is None:
        return Decisions(question, items, usage)
    pandas, kind = sys.modules["pandas"], _series_class()
    made: Any = kind.__new__(kind)
    pandas.Series.__init__(
        made, _cells(question, items), index=index, dtype=None if items else bool
    )
    Decisions.__init__(made, question, items, usage)
    return made  # type: ignore[no-any-return]


@functools.cache
def _series_class() -> Any:
    """Make the Series subclass, since pandas aligns only a real Series on its index."""
    series: Any = sys.modules["pandas"].Series

    class Indexed(Decisions, series):  # type: ignore[misc]
        """Decisions that are also a pandas Series."""

        __pandas_priority__ = 3500  # above a Series, so that `other & ds` comes to us

        def __getitem__(self, key: Any) -> Any:
            is_position = type(key) is int and self.index.dtype.kind not in "iuf"
            return _Picker(self, "iloc" if is_position or isinstance(key, slice) else "loc")[key]

        def __setitem__(self, key: Any, value: Any) -> None:
            raise UsageError("Decisions cannot be changed. Change ds.copy(), a plain Series.")

        def astype(self, dtype: Any, *more: Any, **options: Any) -> Any:
            if dtype in (bool, "bool") or dtype is sys.modules["numpy"].bool_:
                return self.mask()
            return self.copy().astype(dtype, *more, **options)

        def _compared(self, how: str, other: Any) -> Any:
            if isinstance(other, series) and not other.index.equals(self.index):
                raise UsageError("Decisions can be compared only with a Series of the same index.")
            return super()._compared(how, other)

        def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
            return gathered, (self._question, self._items, self.usage, self.index)

        def _keys(self) -> Any:
            return self.index

        def _column(self, values: list[Any]) -> Any:
            return series(values, index=self.index)

        def _objects(self) -> Any:
            return self.array.to_numpy(object)

        def _booleans(self, flags: list[bool]) -> Any:
            return series(flags, index=self.index, dtype=bool)

    def guarded(name: str) -> Any:
        return lambda ds, *args, **options: getattr(_unwrapped(ds), name)(*args, **options)

    for name in _ONLY_IF_RESOLVED:
        setattr(Indexed, name, guarded(name))
    for name in ("loc", "iloc", "at", "iat"):
        setattr(Indexed, name, property(functools.partial(_Picker, how=name)))
    Indexed.__name__ = Indexed.__qualname__ = "Decisions"
    return Indexed
