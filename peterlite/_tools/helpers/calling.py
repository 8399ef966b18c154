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
    """`run(**arguments)`, if what `effects(scene, **arguments)` foresees is allowed."""

    def assess(arguments: dict[str, Any]) -> Risk:
        found = list(effects(gated.required().scene, **arguments)) or [Effect(0, "read", "")]
        named = [effect._replace(function=effect.function or f"peter.{name}") for effect in found]
        if not any(effect.function == f"peter.{name}" for effect in named):
            named.append(Effect(0, "read", "", f"peter.{name}"))  # for a rule against the helper
        return summed(named)

    return gated.gated(Tool(name, "", {}, run, risk=assess), arguments)  # type: ignore[no-any-return]


def on_path(*actions: Action) -> Callable[..., list[Effect]]:
    def effects(scene: PathContext, path: str, **others: object) -> list[Effect]:
        return [file_effect(action, real(path, scene), scene) for action in actions]

    return effects


def real(path: str, scene: PathContext) -> str:
    """Code may have changed folder since its step began."""
    return resolve(os.path.expanduser(path), scene._replace(cwd=os.getcwd()))


def text(what: str, given: object) -> str:
    """A true `str`: a subclass could show the gate one thing and then do another."""
    expect(what, given, issubclass(type(given), str), "a string")
    return str.__str__(given)


def place(what: str, given: Any) -> str:
    expect(what, given, isinstance(given, str | os.PathLike), "a path")
    return text(what, os.fsdecode(given))


def codec(given: object) -> dict[str, str]:
    """The `encoding` argument of a call, which has none unless one was given."""
    return {} if given is None else {"encoding": text("encoding", given)}


def count(what: str, given: Any) -> int:
    is_whole = hasattr(given, "__index__") and not isinstance(given, bool)
    number = int(given) if is_whole else 0
    expect(what, given, number > 0, "a whole number above 0")
    return number


def seconds(given: Any) -> float:
    expect("timeout", given, is_number(given) and given > 0, "a number of seconds above 0")
    return float(given)
