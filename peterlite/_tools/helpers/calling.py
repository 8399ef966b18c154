"""What every helper does: make its arguments plain, and take them through the gate."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from ..._analysis.paths import Action, PathContext, file_effect, resolve
from ..._core.errors import expect, is_number
from ..._core.risk import Effect, Risk, summed
from ..._core.tools import Tool
from .. import gated

T = TypeVar("T")


def through_gate(
    run: Callable[..., T], effects: Callable[..., Iterable[Effect]], name: str, /, **arguments: Any
) -> T:
    """Return `run(**arguments)`, if the gate allows what `effects(scene, **arguments)` lists."""

    def assess(arguments: dict[str, Any]) -> Risk:
        found = list(effects(gated.required().scene, **arguments)) or [Effect(0, "read", "")]
        named = [effect._replace(function=effect.function or f"peter.{name}") for effect in found]
        if not any(effect.function == f"peter.{name}" for effect in named):
            named.append(Effect(0, "read", "", f"peter.{name}"))  # for a rule against the helper
        return summed(named)

    return gated.gated(Tool(name, "", {}, run, risk=assess), arguments)  # type: ignore[no-any-return]


def on_path(*actions: Action) -> Callable[..., list[Effect]]:
    """Return an `effects` function for a helper that does these actions to its `path`."""

    def effects(scene: PathContext, path: str, **others: object) -> list[Effect]:
        return [file_effect(action, real(path, scene), scene) for action in actions]

    return effects


def real(path: str, scene: PathContext) -> str:
    """Resolve a path from the working folder, which may have changed since the step began."""
    return resolve(os.path.expanduser(path), scene._replace(cwd=os.getcwd()))


def text(what: str, given: object) -> str:
    """Return an exact `str`. A subclass could show the gate one thing and then do another."""
    expect(what, given, issubclass(type(given), str), "a string")
    return str.__str__(given)


def place(what: str, given: Any) -> str:
    """Check a path argument, and return it as a string."""
    expect(what, given, isinstance(given, str | os.PathLike), "a path")
    return text(what, os.fsdecode(given))


def codec(given: object) -> dict[str, str]:
    """Return the `encoding` keyword of a call, or no keyword if none was given."""
    return {} if given is None else {"encoding": text("encoding", given)}


def count(what: str, given: Any) -> int:
    """Check that an argument is a whole number above 0, and return it."""
    is_whole = hasattr(given, "__index__") and not isinstance(given, bool)
    number = int(given) if is_whole else 0
    expect(what, given, number > 0, "a whole number above 0")
    return number


def seconds(given: Any) -> float:
    """Check a timeout, and return it as a float."""
    expect("timeout", given, is_number(given) and given > 0, "a number of seconds above 0")
    return float(given)
