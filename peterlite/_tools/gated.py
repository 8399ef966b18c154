"""How a tool or helper reaches the running call: its context, the gate, and notes on the result."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from .._analysis.paths import Action, PathContext, file_effect, resolve
from .._core.concurrency import Scope
from .._core.errors import UsageError, expect, is_number, warn
from .._core.risk import Effect, Risk, summed
from .._core.tools import Tool

if TYPE_CHECKING:
    from .._core.messages import Image
    from .._core.model import Meter
    from .._permissions.guard import Guard
    from .._system.thread_errors import ThreadErrors
    from .._workspace.held_secrets import HeldSecrets
    from .._workspace.inputs import Inputs
    from .._workspace.output import Outputs
    from .._workspace.privacy import SchemaFilter


class ToolContext(Protocol):
    """What a running tool may use of its call and its session."""

    workspace: dict[str, Any]
    path_context: PathContext
    meter: Meter  # its `cancel` and `deadline` bound the tool
    held_secrets: HeldSecrets
    inputs: Inputs  # what a recording must check
    outputs: Outputs
    schema_filter: SchemaFilter | None  # set under context="schema": no value may reach the model
    takes_images: bool
    remarks: list[str]  # what a tool said beside its value; the model reads it after the result
    images: list[Image]  # what is added here goes to the model with the result
    figures: list[Any]  # what is added here joins `s.figures`: figures, or Images in PNG
    thread_errors: ThreadErrors  # of the session, since a later step may join a thread
    peter: object
    guard: Guard | None  # while agent code runs

    def is_live(self) -> bool:
        """Tell whether the run goes on. A thread that agent code started can outlast it."""

    def lets(self, effect: Effect) -> bool:
        """Tell whether this read would go ahead, with no refusal and no question."""

    def admit(self, tool: Tool, arguments: dict[str, Any]) -> Any:
        """Take a helper's call through the gate, and return its result."""


_tool_context: ContextVar[ToolContext | None] = ContextVar("tool_context", default=None)


def current() -> ToolContext | None:
    """Return the context of the running tool call, or None outside one."""
    context = _tool_context.get()
    return context if context and context.is_live() else None


def required() -> ToolContext:
    """Return the context of the running tool call. Raise UsageError outside one."""
    context = current()
    if context is None:
        raise UsageError("This tool runs only inside a session. Call peter(...) instead.")
    return context


def gated(tool: Tool, arguments: dict[str, Any]) -> Any:
    """Call a tool through the gate, and return its result. A refusal is a PermissionError.

    Outside a run it is the user who calls, and nothing is asked.
    """
    context = current()
    return context.admit(tool, arguments) if context else tool.function(**arguments)


def at(context: ToolContext | None) -> Scope:
    """Make this the current context inside a `with` block."""
    return Scope(_tool_context, context)


step_notes: ContextVar[list[str] | None] = ContextVar("notes", default=None)
_MOST_NOTES = 10
_FURTHER = "[There were further notes, on what else was left out or cut.]"


def note(text: str) -> None:
    """Add a caveat to the step's result for the model, or warn when outside a step.

    A step gets no warning, because one can be set to raise, and code would then act differently.
    """
    notes = step_notes.get()
    if notes is None or current() is None:
        warn(text)
    elif f"[{text}]" not in notes and _FURTHER not in notes:
        notes.append(f"[{text}]" if len(notes) < _MOST_NOTES else _FURTHER)


T = TypeVar("T")


def through_gate(
    run: Callable[..., T], effects: Callable[..., Iterable[Effect]], name: str, /, **arguments: Any
) -> T:
    """Return `run(**arguments)`, if the gate allows `effects(path_context, **arguments)`."""

    def assess(arguments: dict[str, Any]) -> Risk:
        found = list(effects(required().path_context, **arguments)) or [Effect(0, "read", "")]
        named = [effect._replace(function=effect.function or f"peter.{name}") for effect in found]
        if not any(effect.function == f"peter.{name}" for effect in named):
            named.append(Effect(0, "read", "", f"peter.{name}"))  # for a rule against the helper
        return summed(named)

    return gated(Tool(name, "", {}, run, risk=assess), arguments)  # type: ignore[no-any-return]


def on_path(*actions: Action) -> Callable[..., list[Effect]]:
    """Return an `effects` function for a helper that does these actions to its `path`."""

    def effects(path_context: PathContext, path: str, **others: object) -> list[Effect]:
        return [
            file_effect(action, real_path(path, path_context), path_context) for action in actions
        ]

    return effects


def real_path(path: str, path_context: PathContext) -> str:
    """Resolve a path from the working folder, which may have changed since the step began."""
    return resolve(os.path.expanduser(path), path_context._replace(cwd=os.getcwd()))


def checked_text(what: str, given: object) -> str:
    """Return an exact `str`. A subclass could show the gate one thing and then do another."""
    expect(what, given, issubclass(type(given), str), "a string")
    return str.__str__(given)


def checked_path(what: str, given: Any) -> str:
    """Check a path argument, and return it as a string."""
    expect(what, given, isinstance(given, str | os.PathLike), "a path")
    return checked_text(what, os.fsdecode(given))


def encoding_keyword(given: object) -> dict[str, str]:
    """Return the `encoding` keyword of a call, or no keyword if none was given."""
    return {} if given is None else {"encoding": checked_text("encoding", given)}


def checked_count(what: str, given: Any) -> int:
    """Check that an argument is a whole number above 0, and return it."""
    is_whole = hasattr(given, "__index__") and not isinstance(given, bool)
    number = int(given) if is_whole else 0
    expect(what, given, number > 0, "a whole number above 0")
    return number


def checked_timeout(given: Any) -> float:
    """Check a timeout, and return it as a float."""
    expect("timeout", given, is_number(given) and given > 0, "a number of seconds above 0")
    return float(given)
