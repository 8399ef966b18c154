"""`returns=`: tell the model what to hand back, and hold it to that."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from .._core import hints, schema
from .._core.errors import ProviderError, UsageError
from .._core.hints import convert, plain
from .._core.messages import Reply
from .._core.schema import read_json
from .._system.secrets import MARK, redact


class Returns:
    """The shape that `returns=` asks for. `label` puts it in words."""

    def __init__(self, wanted: Any) -> None:
        self._wanted = wanted
        self._is_schema = isinstance(wanted, Mapping)
        if self._is_schema:
            schema.require_checkable(wanted)
            self.label = f"the JSON Schema {json.dumps(wanted, sort_keys=True)}"
            self.classes: dict[str, type] = {}
        else:
            found = list(_classes(wanted, set()))
            self.label = hints.label(wanted)
            self.classes = {
                kind.__name__: kind
                for kind in found
                if kind.__module__.partition(".")[0] not in sys.stdlib_module_names
            }

    def instruction(self, has_python: bool) -> str:
        """Tell the model what to hand back, and how."""
        if not has_python:
            return f"Answer with JSON alone, matching {self.label}."
        records = " A dict will do for Name{field: type}; ? marks an optional field."
        return f"Hand the result back with peter.result(obj), where obj is: {self.label}." + (
            records if "{" in self.label and not self._is_schema else ""
        )

    def accept(self, value: Any) -> Any:
        """Convert `value` to the wanted shape, or raise Mismatch."""
        try:
            if not self._is_schema:
                return convert(value, self._wanted, "the result")
            value = plain(value)
            schema.check(value, self._wanted, "the result")
            return value
        except (RecursionError, OverflowError, TypeError) as error:
            raise schema.Mismatch(f"the result cannot be converted: {error}") from None

    def accept_text(self, text: str, has_python: bool) -> Any:
        """Read the value from an answer that is only JSON or a bare string."""
        # With python at hand, prose such as "Done." is a report, not the string asked for.
        may_be_bare = not has_python or hints.split(self._wanted)[0] is Literal
        try:
            return self.accept(read_json(_unfenced(text)))
        except ValueError:
            if not may_be_bare:
                raise schema.Mismatch("peter.result was not called") from None
        except schema.Mismatch:
            if not may_be_bare or text.lstrip().startswith(("{", "[", "`")):
                raise
        return self.accept(text.strip())


def refuse_marks(answer: str, given: str) -> None:
    """Raise Mismatch if an answer has a mark in place of a secret that was hidden in `given`."""
    for mark in MARK.findall(answer):
        if mark not in given or redact(given) != given:  # or else it is that text's own
            raise schema.Mismatch(
                f"the value has {mark} in place of a secret, which the model is not sent. "
                "Leave that part out, and copy it with code"
            )


class UnusableReply(ProviderError):
    """Raised when the server works, but the model's reply is no answer."""


class StructuredOutput:
    """Asks for a typed value through an API's structured output, and checks the reply.

    `schema` is always an object's, since most APIs take no other: a list, a number or the like
    travels as its `value`.
    """

    def __init__(self, wanted: Any) -> None:
        self._returns = Returns(wanted)
        inner = self._inner = _schema_of(wanted)
        self._is_wrapped = inner.get("type") != "object"
        self.schema = _wrapped(inner) if self._is_wrapped else inner
        # Some servers enforce the schema without showing it to the model.
        self.instruction = f"Answer with JSON alone, in this JSON Schema: {json.dumps(self.schema)}"

    def read(self, reply: Reply, given: str | None = None) -> Any:
        """Return the value in a reply to the text `given`, or raise UnusableReply."""
        # The start of a number is a number too, while the start of an object is not JSON.
        if reply.stop != "end" and not (reply.stop == "other" and "{" in reply.text):
            raise UnusableReply(f"{reply.model} did not finish its answer (stop: {reply.stop}).")
        try:
            if given is not None:
                refuse_marks(reply.text, given)
            return self._returns.accept(self._unwrapped(reply.text))
        except schema.Mismatch as problem:
            raise UnusableReply(f"The answer of {reply.model} does not fit: {problem}.") from None

    def _unwrapped(self, text: str) -> Any:
        try:
            value = read_json(_unfenced(text))
        except ValueError as error:
            if text.strip() in self._inner.get("enum", ()):
                return text.strip()
            raise schema.Mismatch(f"it is not JSON ({error})") from None
        if self._is_wrapped and isinstance(value, dict) and value.keys() == {"value"}:
            return value["value"]
        return value


def _schema_of(wanted: Any) -> dict[str, Any]:
    if isinstance(wanted, Mapping):
        return dict(wanted)
    if hints.is_pydantic(wanted):  # it knows more types, such as Decimal
        return dict(wanted.model_json_schema())
    try:
        return hints.schema_of(wanted)
    except UsageError:
        raise UsageError(
            f"The answer comes as JSON, which cannot hold {hints.label(wanted)}. For returns=, use "
            "str, numbers, dates, enums, lists, dicts, dataclasses or a pydantic model."
        ) from None


def _wrapped(inner: dict[str, Any]) -> dict[str, Any]:
    definitions: dict[str, Any] = {
        name: inner[name] for name in ("$defs", "definitions") if name in inner
    }
    value = {name: part for name, part in inner.items() if name not in definitions}
    return {
        "type": "object",
        "properties": {"value": value},
        "required": ["value"],
        "additionalProperties": False,
        **definitions,
    }


def _unfenced(text: str) -> str:
    fenced = re.fullmatch(r"\s*```(?:json)?\s*\n(.*)\n\s*```\s*", text, re.DOTALL)
    return fenced[1] if fenced else text


def _classes(hint: Any, seen: set[type]) -> Iterator[type]:
    """Yield every class that `hint` mentions. Refuses a hint that cannot be checked."""
    kind, args = hints.split(hint)
    if kind is Literal:
        return
    if kind not in hints.UNIONS and not any(kind is other for other in seen):
        if not isinstance(kind, type):
            raise UsageError(
                "returns must be a type, such as float, list[str] or a dataclass, "
                f"or a JSON Schema; not {hint!r}."
            )
        seen.add(kind)
        fields = hints.record_fields(kind)
        if fields is None:
            try:
                isinstance(None, kind)
            except TypeError as error:
                raise UsageError(f"returns cannot be checked against {hint!r}: {error}.") from None
        yield kind
        args += tuple(inner for inner, _ in (fields or {}).values() if not hints.is_pydantic(kind))
    if kind in (*hints.UNIONS, *hints.SEQUENCES, *hints.MAPPINGS) or hints.record_fields(kind):
        for arg in args:
            if arg is not ...:
                yield from _classes(arg, seen)
