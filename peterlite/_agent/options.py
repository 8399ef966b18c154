"""The options of a call, checked. Those not given stay as the session or the settings have them."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING, Any

from .. import _optional
from .._core import extensions
from .._core.errors import PeterError, UsageError, choose, expect, is_number
from .._core.messages import Event
from .._core.model import THINKING_LEVELS, Budget, Model
from .._models.choose import name_if_chosen, resolve
from .._permissions.policy import MODES, stricter
from .._permissions.rules import Rule
from .._system import places, settings
from .._system.settings_schema import CONTEXTS
from .._tools import BUILT_IN_NAMES, Selection

if TYPE_CHECKING:
    from .._features.sandbox import Sandbox
    from .returns import Returns

_FOR_ONE_PROMPT = ("returns", "run", "background", "agents", "parallel", "backend")


def _typed(name: str, ok: Callable[[Any], bool], wanted: str) -> Callable[[Any], Any]:
    def check(given: Any) -> Any:
        expect(name, given, ok(given), wanted)
        return given

    return check


def _flag(name: str) -> Callable[[Any], Any]:
    return _typed(name, lambda given: isinstance(given, bool), "True or False")


def _budget(given: Any) -> Budget:
    if isinstance(given, Mapping):
        limits = settings.current()["budget"]
        return Budget(**{**limits, **{choose("budget limit", k, limits): given[k] for k in given}})
    expect("budget", given, isinstance(given, Budget), "a Budget or a dict, such as {'cost': 1.0}")
    return given  # type: ignore[no-any-return]


def lower_limits(limits: Mapping[str, Any], usual: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of a budget's limits that are lower than in the `usual` one."""
    return {
        name: limits[name]
        for name, most in usual.items()
        if is_number(limits.get(name)) and (most is None or limits[name] < most)
    }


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
    "thinking": lambda given: choose("thinking level", given, THINKING_LEVELS),
    "context": lambda given: choose("context", given, CONTEXTS),
    "sandbox": _optional.checked_sandbox,
    "approve": _typed("approve", callable, "a function that takes an Approval"),
    "on_event": _typed("on_event", callable, "a function that takes an Event"),
    "agents": _optional.checked_agents,
    "parallel": _typed(
        "parallel", lambda given: type(given) is int and given > 0, "how many at once, 1 or more"
    ),
    "backend": _optional.checked_backend,
    "background": _flag("background"),
    "run": _flag("run"),
}
NAMES = (*_CHECKS, "skills", "extensions")


class Options:
    """The checked options of a call."""

    # These hold for one prompt only.
    returns: Returns | None = None
    run = True
    background = False
    agents: Any = None
    parallel: int | None = None
    backend: Any = None

    def __init__(self) -> None:
        now = settings.current()
        self.extensions: tuple[extensions.Spec, ...] = ()
        if now["extensions"]:
            from .extending import specs_of

            self.extensions = tuple(specs_of(now["extensions"]))
        self.model: Model = resolve(None)
        self.mode: str = now["mode"]
        self.workspace: dict[str, Any] | None = None
        self.system = ""
        self.tools = Selection()
        self.budget = Budget(**now["budget"])
        self.thinking: str | None = now["thinking"]
        self.context: str = now["context"]
        self.sandbox: Sandbox | None = None
        self.approve: Callable[[Any], object] | None = None
        self.on_event: Callable[[Event], object] | None = None

    def updated(self, given: Mapping[str, Any]) -> Options:
        """Return a copy with `given` applied, as far as the administrator's policy allows."""
        options = copy.copy(self)
        for name in _FOR_ONE_PROMPT:
            vars(options).pop(name, None)
        # First, since an extension may bring the model's provider.
        if given.get("extensions") is not None or given.get("skills") is not None:
            from .extending import specs_for

            added = specs_for(given.get("extensions"), given.get("skills"))
            options.extensions = tuple(dict.fromkeys((*self.extensions, *added)))
        checks = _CHECKS | {"tools": functools.partial(Selection, earlier=self.tools)}
        with extensions.using(options.extensions):
            for name, value in given.items():
                choose("option", name, NAMES)
                if value is not None and name in checks:
                    setattr(options, name, checks[name](value))
        if self.sandbox and not options.sandbox:
            raise UsageError("A session cannot leave its sandbox. Start a new one.")
        if given.get("thinking") is None and given.get("model") is not None:  # as in "opus:high"
            options.thinking = getattr(options.model, "thinking", None) or options.thinking
        policy = settings.policy()
        options.mode = policy.limit_mode(options.mode)
        options.context = policy.limit_context(options.context)
        return options

    def stored(self) -> dict[str, Any]:
        """Return, as JSON, the options that `resumed` puts back in force."""
        rules = [one for one in self.extensions if isinstance(one, Rule) and one.action != "allow"]
        kept = {*self.tools.built_in, *self.tools.own}
        restrictions = {
            "sandbox": self.sandbox and self.sandbox.memory_mb,
            "rules": [[rule.action, rule.text] for rule in rules],
            "projects": sorted({rule.project or str(places.project_root()) for rule in rules}),
            "budget": lower_limits(vars(self.budget), settings.current()["budget"]),
            "without": [name for name in BUILT_IN_NAMES if name not in kept],
            "limits": sorted(self.tools.limits),
        }
        return {
            "model": name_if_chosen(self.model),
            "mode": self.mode,
            "context": self.context,
            "system": self.system,
            **{name: value for name, value in restrictions.items() if value},
        }

    def resumed(self, facts: Mapping[str, Any]) -> Options:
        """Apply the options of a stored turn. They can only tighten, whoever wrote the file."""
        self.system = str(facts.get("system", ""))
        if stored := facts.get("sandbox"):  # its paths are for the caller to grant again
            self.sandbox = _optional.checked_sandbox(True)
            if self.sandbox and type(stored) is int and stored > 0:
                self.sandbox.memory_mb = min(self.sandbox.memory_mb, stored)
        for (effect, text), project in product(
            facts.get("rules", ()), facts.get("projects") or [""]
        ):
            action = "ask" if effect == "ask" else "deny"
            rule = Rule(action, text, "the stored session", project=project)
            self.extensions += (rule.as_checked(),)
        without = [f"-{name}" for name in facts.get("without", ())]
        self.tools = Selection(without).within(facts.get("limits", ()))
        if limits := facts.get("budget"):
            self.budget = replace(self.budget, **lower_limits(limits, vars(self.budget)))
        with contextlib.suppress(ValueError):
            self.mode = stricter(self.mode, facts.get("mode", self.mode))
            self.context = min(self.context, facts.get("context", self.context), key=CONTEXTS.index)
        with contextlib.suppress(PeterError):  # a model object is gone with its process
            self.model = resolve(facts.get("model"))
        return self

    def for_child(self) -> Options:
        """Return the options that a call made by agent code starts from."""
        options = Options()
        for name in ("model", "mode", "context", "thinking", "extensions"):
            setattr(options, name, getattr(self, name))
        return options

    def confine_to(self, parent: Options) -> None:
        """Limit these options to the parent's, so that agent code cannot give itself more."""
        self.mode, self.approve = stricter(self.mode, parent.mode), parent.approve
        self.sandbox = parent.sandbox or self.sandbox
        self.tools = self.tools.within(parent.tools.limits)
        self.context = min(self.context, parent.context, key=CONTEXTS.index)
        self.extensions = tuple(dict.fromkeys((*parent.extensions, *self.extensions)))
