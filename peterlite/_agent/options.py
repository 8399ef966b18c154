"""The options of a call, checked. Those not given stay as the session has them."""

from __future__ import annotations

import copy
import functools
import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from .._core.budget import Budget
from .._core.errors import ConfigError, choose, expect, unknown
from .._core.events import Event
from .._core.model import Model
from .._models.choose import resolve
from .._permissions.modes import MODES, stricter
from .._tools.selection import Selection
from .prompt import CONTEXTS

if TYPE_CHECKING:
    from .returns import Returns

_DEFAULT_BUDGET = Budget()


def _typed(name: str, ok: Callable[[Any], bool], wanted: str) -> Callable[[Any], Any]:
    def check(given: Any) -> Any:
        expect(name, given, ok(given), wanted)
        return given

    return check


def _default_mode() -> str:
    mode = os.environ.get("PETERLITE_MODE", "").strip() or "manual"
    if mode not in MODES:
        raise ConfigError(unknown("PETERLITE_MODE value", mode, MODES))
    return mode


def _budget(given: Any) -> Budget:
    if isinstance(given, Mapping):
        return Budget(
            **{choose("budget limit", k, vars(_DEFAULT_BUDGET)): v for k, v in given.items()}
        )
    expect("budget", given, isinstance(given, Budget), "a Budget or a dict, such as {'cost': 1.0}")
    return given  # type: ignore[no-any-return]


def _returns(given: Any) -> Returns:
    from .returns import Returns

    return Returns(given)


_CHECKS: dict[str, Callable[[Any], Any]] = {
    "model": resolve,
    "mode": lambda given: choose("mode", given, MODES),
    "workspace": _typed("workspace", lambda given: isinstance(given, dict), "a dict"),
    "system": _typed("system", lambda given: isinstance(given, str), "a string"),
    "tools": Selection,
    "returns": _returns,
    "budget": _budget,
    "context": lambda given: choose("context", given, CONTEXTS),
    "approve": _typed("approve", callable, "a function that takes an Approval"),
    "on_event": _typed("on_event", callable, "a function that takes an Event"),
    "run": _typed("run", lambda given: isinstance(given, bool), "True or False"),
}


class Options:
    def __init__(self) -> None:
        self.model: Model = resolve(None)
        self.mode = _default_mode()
        self.workspace: dict[str, Any] | None = None
        self.system = ""
        self.tools = Selection()
        self.budget = _DEFAULT_BUDGET
        self.context = "summary"
        self.approve: Callable[[Any], object] | None = None
        self.on_event: Callable[[Event], object] | None = None
        self.returns: Returns | None = None
        self.run = True

    def updated(self, given: Mapping[str, Any]) -> Options:
        """A copy with `given` applied. `returns` and `run` hold for one prompt only."""
        options = copy.copy(self)
        options.returns, options.run = None, True
        checks = _CHECKS | {"tools": functools.partial(Selection, earlier=self.tools)}
        for name, value in given.items():
            check = checks[choose("option", name, checks)]
            if value is not None:
                setattr(options, name, check(value))
        return options

    def for_child(self) -> Options:
        """The defaults of a call made from inside a run."""
        options = Options()
        options.model, options.mode, options.context = self.model, self.mode, self.context
        return options

    def confine_to(self, parent: Options) -> None:
        """Agent code cannot give itself more than its own run has."""
        self.mode, self.approve = stricter(self.mode, parent.mode), parent.approve
        self.context = max(self.context, parent.context, key=CONTEXTS.index)
