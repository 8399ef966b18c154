"""Tools: functions that a model may call, with the schema of their arguments."""

from __future__ import annotations

import functools
import inspect
import json
import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any, overload

from .awaiting import Check, awaited
from .errors import ReplayError, UsageError, expect
from .extensions import Spec
from .messages import Image, Message, ToolCall
from .risk import Risk
from .schema import Mismatch, check

RiskOf = int | Callable[[dict[str, Any]], Risk]


class Tool(Spec):
    """A function with a name, a description and a JSON Schema. Calling it calls the function.

    `risk` is a level from 0 to 4, or a function from the arguments to a Risk; the session's mode
    decides from it whether to ask. With `recorded`, a cassette keeps the result and replays it.
    """

    _checks_itself = False

    def __init__(
        self,
        name: str,
        description: str,
        parameters: Mapping[str, Any],
        function: Callable[..., Any],
        *,
        risk: RiskOf = 0,
        recorded: bool = False,
    ) -> None:
        if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name)):
            raise UsageError(
                f"{name!r} cannot name a tool: use up to 64 letters, digits, _ and -. "
                "Name it with tool(function, name=...)."
            )
        expect("description", description, isinstance(description, str), "a string")
        expect("parameters", parameters, isinstance(parameters, Mapping), "a JSON Schema")
        expect("function", function, callable(function), "callable")
        expect("risk", risk, callable(risk) or risk in range(5), "0 to 4, or a function")
        self.name, self.description, self.parameters = name, description, parameters
        self.function, self.risk, self.recorded = function, risk, recorded
        self._hints: dict[str, Any] = {}
        self._fields: dict[str, Any] = {}  # pydantic Fields that stand in the place of defaults

    @property
    def schema(self) -> dict[str, Any]:
        """What the model is told."""
        return {"name": self.name, "description": self.description, "parameters": self.parameters}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Tool:
        """A tool made from a method is bound like one."""
        if instance is None or "self" not in self._hints:
            return self
        options: dict[str, Any] = {"risk": self.risk, "recorded": self.recorded}
        method = self.function.__get__(instance, owner)
        return tool(method, name=self.name, description=self.description, **options)

    def __repr__(self) -> str:
        return f"<Tool {self.name}({', '.join(self.parameters.get('properties', ()))})>"


class ToolSource(Spec):
    """Tools that are known only after connecting, such as an MCP server's."""

    name: str

    def tools(self) -> list[Tool]:
        """List the tools to offer directly. Only called for a request to a live model."""
        raise NotImplementedError

    def note(self) -> str:
        """Return what the system prompt should say of this source."""
        raise NotImplementedError

    def find(self, name: str) -> Tool | None:
        """Return the tool of that name without connecting, since a replay must start nothing."""
        raise NotImplementedError


class Outcome:
    """A tool's result: `text` for the model, `evidence` for a cassette to compare on replay.

    `raises` ends the run, once the result has been stored.
    """

    def __init__(
        self,
        text: str,
        evidence: dict[str, Any],
        *,
        is_error: bool = False,
        raises: BaseException | None = None,
        images: tuple[Image, ...] = (),
    ) -> None:
        self.text, self.evidence, self.is_error, self.raises = text, evidence, is_error, raises
        self.images = images

    def as_result(self, call: ToolCall) -> Message:
        """Return the message that answers `call`."""
        return Message(
            "tool", self.text, call_id=call.id, is_error=self.is_error, images=self.images
        )


def failure(kind: str, text: str) -> Outcome:
    """Return the outcome of a call that failed."""
    return Outcome(text, {"error": kind}, is_error=True)


def invoke(
    tool: Tool,
    arguments: Mapping[str, Any],
    on_result: Callable[[Any], Outcome],
    on_error: Callable[[BaseException], Outcome],
    check: Check | None = None,
) -> Outcome:
    """Call a tool's function, and turn its result or its error into an Outcome."""
    try:
        result = awaited(tool.function(**arguments), check)
    except ReplayError:
        raise
    except (Exception, SystemExit) as error:
        return on_error(error)
    return on_result(result)


def result_text(result: object, show: Callable[[object], str] = str) -> str:
    """Return a tool's result for the model: text as it is, data as JSON, the rest by `show`."""
    if isinstance(result, str):
        return result
    try:
        return json.dumps(result, ensure_ascii=False)
    except (TypeError, ValueError, RecursionError):
        return show(result)


def checked_arguments(tool: Tool, arguments: dict[str, Any]) -> dict[str, Any]:
    """Convert a call's arguments to what the function wants, or raise Mismatch."""
    if tool._checks_itself:
        return arguments
    given = {
        name: value
        for name, value in arguments.items()
        if value is not None or not _null_means_absent(tool.parameters, name)
    }
    check(given, tool.parameters, tool.name)
    if not tool._hints:
        return given
    from .hints import convert

    defaults = {
        name: field.get_default(call_default_factory=True)
        for name, field in tool._fields.items()
        if name not in given
    }
    return defaults | {
        name: convert(value, tool._hints.get(name, Any), f"{tool.name}.{name}")
        for name, value in given.items()
    }


def _null_means_absent(parameters: Mapping[str, Any], name: str) -> bool:
    """Tell whether a null stands for an optional argument that was left out."""
    try:
        check(None, parameters.get("properties", {}).get(name, True), name, parameters)
    except Mismatch:
        return name not in parameters.get("required", ())
    return False


@overload
def tool(
    function: Callable[..., Any],
    *,
    name: str | None = None,
    description: str | None = None,
    risk: RiskOf = 0,
    recorded: bool = False,
) -> Tool: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    risk: RiskOf = 0,
    recorded: bool = False,
) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(
    function: Callable[..., Any] | None = None,
    *,
    name: str | None = None,
    description: str | None = None,
    risk: RiskOf = 0,
    recorded: bool = False,
) -> Tool | Callable[[Callable[..., Any]], Tool]:
    """Make a Tool from a function's type hints and docstring. Use as `@tool` or `@tool(...)`."""
    if function is None:
        return functools.partial(
            tool, name=name, description=description, risk=risk, recorded=recorded
        )
    from . import hints

    expect("A tool", function, callable(function), "a function")
    source: Any = function.func if isinstance(function, functools.partial) else function
    name = name or getattr(source, "__name__", type(source).__name__)
    summary, meanings = hints.parse_docstring(inspect.getdoc(source) or "")
    declared = hints.resolved(source if hasattr(source, "__name__") else type(source).__call__)
    fields, takes_more = _parameters(function, declared)
    described = {
        p.name: p.default
        for p in hints.signature_of(function).parameters.values()
        if p.name in fields and hasattr(p.default, "is_required")
    }
    for parameter, field in described.items():
        fields[parameter] = (Annotated[fields[parameter][0], field], field.is_required())
    schema = {**hints.object_schema(fields), "additionalProperties": takes_more}
    for parameter in fields.keys() & meanings.keys():
        schema["properties"][parameter].setdefault("description", meanings[parameter])
    made = Tool(name, description or summary, schema, function, risk=risk, recorded=recorded)
    made._hints = {parameter: hint for parameter, (hint, _) in fields.items()}
    made._fields = described
    functools.update_wrapper(made, function, updated=())
    return made


def _parameters(
    function: Callable[..., Any], declared: dict[str, Any]
) -> tuple[dict[str, tuple[Any, bool]], bool]:
    """Map each parameter to (hint, required), and tell whether other names are taken too."""
    from .hints import signature_of

    try:
        parameters = list(signature_of(function).parameters.values())
        by_name = not any(p.kind is p.POSITIONAL_ONLY for p in parameters)
    except ValueError:  # some built-in functions have no signature
        by_name = False
    if not by_name:
        raise UsageError(
            f"A tool is called with named arguments, and {function!r} takes none. "
            "Wrap it in a function that does."
        )
    fixed = function.keywords if isinstance(function, functools.partial) else {}
    fields = {
        p.name: (declared.get(p.name, Any), p.default is p.empty)
        for p in parameters
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) and p.name not in fixed
    }
    return fields, not fixed and any(p.kind is p.VAR_KEYWORD for p in parameters)
