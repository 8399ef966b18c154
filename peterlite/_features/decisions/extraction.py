"""`extract`: get a value of one type from each of many inputs."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import replace
from typing import Any

from ..._agent.gate import current_gate
from ..._agent.returns import StructuredOutput, UnusableReply, refuse_marks
from ..._core import hints
from ..._core.errors import ReplayError, UncertainError, UsageError, choose, expect
from ..._core.messages import Event, Reply, Usage
from ..._core.model import Budget, Request
from ..._core.schema import Mismatch
from ..._models.choose import resolve
from ..._replay.format import digest
from .answers import import_pandas
from .batch import Answerer, Batch, encode_input, split_inputs


def extract(
    prompt: str,
    inputs: Any,
    *,
    returns: Any,
    model: Any = None,
    system: str | None = None,
    on_error: str | None = "stop",
    parallel: int | None = 8,
    budget: Budget | Mapping[str, float | None] | None = None,
    **misspelled: Any,
) -> Extractions:
    """Get a value of the type `returns` from each item of a list or Series, or row of a frame.

    If an input fails, the call raises once the rest are done, unless `on_error` is "return".
    """
    for name in misspelled:
        choose("option of extract()", name, extract.__kwdefaults__ or ())
    asked, turn = ExtractionQuestion(prompt, returns, system), current_gate()
    chosen = turn.options.model if turn and model is None else resolve(model)
    batch = Batch(asked, Extractor, chosen, budget=budget, parallel=parallel, on_error=on_error)
    items, index = split_inputs(inputs) or ([inputs], None)
    encoded_inputs = list(map(encode_input, items))
    batch.run(encoded_inputs)
    results = [_result(batch, encoded) if encoded else None for encoded in encoded_inputs]
    # Each is read anew, so that equal inputs do not share one mutable object.
    values = [asked.read(one) if isinstance(one, Reply) else None for one in results]
    keyed = zip(range(len(results)) if index is None else index, results, strict=True)
    gaps = [(key, result) for key, result in keyed if not isinstance(result, Reply)]
    answers = _gathered(returns, values, gaps, index, batch.usage)
    batch.raise_if_stopped(answers)
    errors = [result for result in results if isinstance(result, Exception)]
    batch.report_failures(answers, errors, "extractions")
    return answers


def _result(batch: Batch, encoded: str) -> Reply | Exception:
    """Return the answer for an input, or an error if it has a mark in place of a secret."""
    result = batch.result(encoded)
    try:
        refuse_marks(result.text if isinstance(result, Reply) else "", encoded)
    except Mismatch as problem:
        return UnusableReply(f"The answer does not fit: {problem}.")
    return result


class ExtractionQuestion:
    """What to take from each input, and in what shape."""

    def __init__(self, prompt: str, returns: Any, system: str | None) -> None:
        expect("The prompt", prompt, isinstance(prompt, str) and bool(prompt.strip()), "some text")
        expect("returns", returns, returns is not None, "a type or a JSON Schema")
        expect("system", system, isinstance(system, str | None), "a string")
        self.text, self.system = prompt, system or ""
        self.output = StructuredOutput(returns)
        self.identity = {
            "prompt": prompt,
            "purpose": "extract",
            "returns": digest(self.output.schema),
        }
        if system:
            self.identity["system"] = system

    def read(self, reply: Reply) -> Any:
        """Return the value in a reply that was accepted once."""
        try:
            return self.output.read(reply)
        except UnusableReply as error:
            raise ReplayError(
                f"A stored answer to {self.text!r} no longer fits returns=. {error} Record it "
                "again, or reword the prompt to ask afresh."
            ) from None


class Extractor(Answerer):
    """Answers with the model's JSON, once that has passed the check."""

    _question: ExtractionQuestion

    def _answer(self, request: Request, replies: list[Reply]) -> Generator[Event, None, str]:
        output = self._question.output
        asked = self._with_question(request, output.instruction)
        system = f"{asked.system}\n\n{self._question.system}".rstrip()
        reply = yield from self._ask(replace(asked, system=system, schema=output.schema), replies)
        output.read(reply)
        return reply.text


_Gaps = list[tuple[Any, Exception | None]]  # the key of each unresolved input, and its error


class Extractions:
    """One value for each input, in order. For pandas inputs it is also a Series.

    `values` has None for each input that is missing or has failed. `unresolved` lists their index
    labels or positions, and `errors` has the error of each that failed, by the same keys.
    """

    def __init__(
        self, returns: Any, values: list[Any], gaps: _Gaps, index: Any, usage: Usage
    ) -> None:
        # This bypasses a Series' __setattr__, which would look for a label of that name.
        vars(self).update(_returns=returns, values=values, _gaps=gaps, _index=index, usage=usage)
        vars(self)["unresolved"] = [key for key, _ in gaps]
        vars(self)["errors"] = {key: error for key, error in gaps if error is not None}

    _returns: Any
    _gaps: _Gaps
    _index: Any
    values: list[Any]
    unresolved: list[Any]
    errors: dict[Any, Exception]
    usage: Usage  # of the requests that this call made

    def to_frame(self) -> Any:
        """Return a pandas frame on the inputs' index: a column for each field, or one `value`."""
        pandas = import_pandas()
        names = self._field_names()
        columns = {name: [_field(value, name) for value in self.values] for name in names}
        columns = columns or {"value": self.values}
        exact = {name: _exact(cells) for name, cells in columns.items()}
        return pandas.DataFrame(exact, index=self._index)

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Iterator[Any]:
        if self.unresolved:
            error = UncertainError(
                f"{len(self.unresolved):,} of {len(self):,} inputs are missing or failed, first "
                f"{self.unresolved[0]!r}. Read .values or .to_frame(), where they are None."
            )
            error.answers = self
            raise error
        return iter(self.values)

    def __contains__(self, value: Any) -> bool:
        return value in iter(self)

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return _gathered, (self._returns, self.values, self._gaps, self._index, self.usage)

    def __repr__(self) -> str:
        return f"<Extractions from {len(self):,} inputs, {len(self.unresolved):,} unresolved>"

    def _field_names(self) -> list[str]:
        if isinstance(self._returns, Mapping):
            return list(self._returns.get("properties", ()))
        kind, arguments = hints.split(self._returns)
        if kind in hints.UNIONS and len(arguments) == 2 and type(None) in arguments:
            kind = next(one for one in arguments if one is not type(None))
        if hints.is_pydantic(kind):
            return [] if hints.is_pydantic_root(kind) else list(kind.model_fields)
        return list(hints.record_fields(kind) or ())


def _gathered(
    returns: Any, values: list[Any], gaps: _Gaps, index: Any, usage: Usage
) -> Extractions:
    """Collect values as Extractions, which are also a Series if there is a pandas index."""
    if index is None:
        return Extractions(returns, values, gaps, index, usage)
    kind = _series_class()
    made: Extractions = kind.__new__(kind)
    sys.modules["pandas"].Series.__init__(made, _exact(values), index=index)
    Extractions.__init__(made, returns, values, gaps, index, usage)
    return made


@functools.cache
def _series_class() -> Any:
    """Make the Series subclass, since pandas aligns only a real Series on its index."""
    series: Any = sys.modules["pandas"].Series

    class IndexedExtractions(Extractions, series):  # type: ignore[misc]
        """Extractions that are also a pandas Series."""

        values: Any = None  # hides the Series' property, so that the instance's list is found

        def __setitem__(self, key: Any, value: Any) -> None:
            raise UsageError("Extractions cannot be changed. Change a .copy(), a plain Series.")

    IndexedExtractions.__name__ = IndexedExtractions.__qualname__ = "Extractions"
    return IndexedExtractions


def _exact(cells: list[Any]) -> Any:
    """Return the cells of a column. With a gap, pandas would round long integers to floats."""
    has_gaps = {type(cell) for cell in cells} == {int, type(None)}
    return import_pandas().array(cells) if has_gaps else cells


def _field(record: Any, name: str) -> Any:
    return record.get(name) if isinstance(record, Mapping) else getattr(record, name, None)
