"""The variables, objects and effects of code, as far as it has been followed."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .._core.extensions import active
from .._core.risk import Effect
from .live import Live, copies_on_write
from .paths import PathContext, variable_effect
from .tables import RiskRule, find, modules
from .values import (
    LONGEST_TEXT,
    NOBODY,
    SCALAR,
    UNCHANGING,
    UNKNOWN,
    Frame,
    Scope,
    Thing,
    TooMuchError,
    Value,
    join,
)

_FUEL = 150_000  # steps of work before the code counts as too tangled
_CUSTOMARY = {"np": "numpy", "pd": "pandas", "pl": "polars", "plt": "matplotlib.pyplot"}
_CUSTOMARY |= {"Path": "pathlib.Path"}


class State:
    """The variables, objects and effects of code, as far as it has been followed."""

    def __init__(self, workspace: Mapping[str, Any], scene: PathContext) -> None:
        self.workspace, self.scene = workspace, scene
        self.effects: dict[Effect, None] = {}
        self.rules = active(RiskRule)
        self.live = Live(scene)
        self.scope = self.top = Scope(None, workspace)
        self.site: object = None  # the node that is being followed
        self.fuel = _FUEL
        self.clock = 0  # counts the scopes entered
        self.growth = 0  # counts what was added to objects that were already known
        self.starred: list[str] = []  # modules imported with *
        self.idle: dict[Thing, bool] = {}  # functions that were seen: are they still uncalled?
        self.frames: dict[object, Frame] = {}  # the calls being followed, by the function's node
        self.under_way: set[object] = set()  # other work that must not start again inside itself
        # Generators and map() run later than they are written, on what is there by then.
        self.late = 0  # the clock when such code was entered
        self.captured: set[tuple[Scope, str]] | None = None  # what it has read; None if none ran
        self.again = False  # some of that has changed since
        self._made: dict[object, Any] = {}  # so that going over code again makes nothing new
        self._laid_out: set[Thing] = set()  # the containers whose first contents were seen
        self._trail: list[tuple[Scope, str, Value | None, Value]] = []  # bindings: old, new

    def note(self, effect: Effect) -> None:
        """Record an effect."""
        self.effects[effect] = None

    def spend(self, amount: int = 1) -> None:
        """Charge work to the budget, and raise TooMuchError when it is used up."""
        self.fuel -= amount
        if self.fuel < 0:
            raise TooMuchError

    def join(self, *values: Value) -> Value:
        """Return the union of values, and charge its size to the budget."""
        self.spend(sum(map(len, values)) // 16)
        return join(values)

    # Objects

    def new(
        self,
        kind: str,
        held: Iterable[Thing] = (),
        name: str = "",
        owners: frozenset[str] = NOBODY,
        sources: frozenset[str] = NOBODY,
        key: object = None,
    ) -> Thing:
        """Return the thing made at the current place in the code. Reusing it lets loops end."""
        key = (self.site, self.scope, kind, name, owners, sources, key)
        thing: Thing | None = self._made.get(key)
        if thing is None:
            thing = self._made[key] = Thing(kind, name, owners, sources)
            thing.held = dict.fromkeys(held)
            self.spend(len(thing.held) // 16)
        else:
            self.hold(thing, held)
        return thing

    def hold(self, thing: Thing, held: Iterable[Thing]) -> None:
        """Record that `thing` holds these things."""
        before = len(thing.held)
        held = dict.fromkeys(held)
        thing.held.update(held)
        self.spend(len(held) // 16)
        if len(thing.held) > before:
            self.growth += 1
            self.again |= self.captured is not None

    def container(self, name: str, items: dict[Any, Value], rest: Value = ()) -> Value:
        """Return a list, tuple or dict. With `rest`, the positions of its items are unknown."""
        thing = self.new("list", join((*items.values(), rest)), name)
        if thing not in self._laid_out:
            self._laid_out.add(thing)
            thing.items = items
        if rest or thing.items is None or thing.items.keys() != items.keys():
            thing.items = None
        elif thing.items is not items:
            merged = {key: join((old, items[key])) for key, old in thing.items.items()}
            if merged != thing.items:
                self.growth += 1
            thing.items = merged
        return (thing,)

    def constant(self, value: object, kind: str = "scalar") -> Thing:
        """Return the stand-in for a constant."""
        key = (kind, type(value), value)
        if key not in self._made:
            self._made[key] = Thing(kind)
            self._made[key].const = value
        thing: Thing = self._made[key]
        return thing

    def computed(self, results: Iterable[str], kind: str = "scalar") -> Value:
        """Return strings computed from constants: only a few at each place, so that loops end."""
        seen = self._made.setdefault((self.site, self.scope, "computed"), set())
        seen.update(results := list(results))
        if len(seen) > 16 or any(len(text) > LONGEST_TEXT for text in results):
            return (self.new(kind),)
        return tuple(self.constant(text, kind) for text in results)

    def secret(self, name: str) -> Thing:
        """Return the stand-in for the secret `name`."""
        thing: Thing = self._made.setdefault(("secret", name), Thing("scalar"))
        thing.secret = name
        return thing

    def secrets(self, value: Value) -> Value:
        """Return the secrets in a value, which anything made from it also carries."""
        return tuple(self.secret(thing.secret) for thing in value if thing.secret)

    def reach(self, value: Value) -> Value:
        """Return these things and all that they hold."""
        found = list(value)
        seen = set(found)
        for thing in found:
            if thing.held or thing.expand:
                fresh = [one for one in thing.inner() if one not in seen]
                seen.update(fresh)
                found += fresh
                self.spend(1 + len(thing.held) // 8)
        return tuple(found)

    def cells(self, value: Value, *, nested: bool = False) -> Value:
        """Return what an array or frame made from `value` holds: objects, not copied numbers."""
        skipped = ("scalar",) if nested else ("scalar", "array", "frame")
        inner = self.reach(join(thing.inner() for thing in value))
        return (*SCALAR, *(one for one in inner if one.kind not in skipped or one.secret))

    def elements(self, value: Value) -> Value:
        """Return what indexing or iterating may give."""
        found: list[Thing] = []
        for thing in value:
            found += thing.inner()
            if thing.kind == "frame":
                viewed = NOBODY if copies_on_write() else thing.sources
                found.append(self.new("frame", thing.inner(), "", viewed, thing.sources))
            elif thing.kind in ("scalar", "path", "file", "environ") or "dict" in thing.name:
                found += (self.secret(thing.secret),) if thing.secret else SCALAR
            elif thing.kind != "list":
                found.append(thing)
        return self.join(tuple(found))

    def change(self, value: Value, by: str = "") -> None:
        """Note that these things may be changed by the function `by`."""
        self.spend(len(value) // 2)
        for thing in value:
            if thing.kind in UNCHANGING or thing.name in ("tuple", "frozenset"):
                continue
            if thing.kind == "environ":
                self.set_variable(None, by)
            elif thing.kind == "namespace":
                self.note(Effect(3, "dynamic", "may change variables by computed names", by))
            if thing.kind == "list" and thing.parts() is not None:
                thing.items = None
                self.growth += 1
                self.again |= self.captured is not None
            for owner in sorted(thing.owners):
                self._write(owner, "may change", by)
                if thing.live is not UNKNOWN and self.workspace.get(owner) is not thing.live:
                    for name in self._names_of(thing):
                        self._write(name, "may change", by)

    def _names_of(self, thing: Thing) -> list[str]:
        """Return the workspace's own names for an object that was reached inside another."""
        if ("names", thing) not in self._made:
            pairs = list(self.workspace.items())
            self._made["names", thing] = [name for name, obj in pairs if obj is thing.live]
        names: list[str] = self._made["names", thing]
        return names

    def set_variable(self, name: str | None, by: str) -> None:
        """Note that an environment variable is set or removed."""
        self.note(variable_effect(name)._replace(function=by))

    def _write(self, owner: str, verb: str, by: str = "") -> None:
        name = "" if "." in owner else owner  # a dotted one belongs to another module
        self.note(Effect(2, "object_write", f"{verb} {owner}", by, name))

    # Variables

    def enter(self, key: object, parent: Scope | None, namespace: Any = None) -> Scope:
        """Return the scope for `key`, emptied of its variables."""
        scope: Scope = self._made.setdefault((key, parent), Scope(parent, namespace))
        self.clock += 1
        scope.entered, scope.variables = self.clock, {}
        return scope

    def lookup(self, name: str) -> Value:
        """Return what a name may stand for in the current scope."""
        scope = self.scope.elsewhere.get(name, self.scope)
        later: Value = ()
        while True:
            if scope.entered < self.late and self.captured is not None:
                self.captured.add((scope, name))
                later += tuple(scope.ever.get(name, ()))
            if name in scope.variables or not scope.parent:
                break
            scope = scope.parent
        value = scope.variables.get(name) or self._existing(scope, name) or later
        if later:
            return join((value, later))
        return value or self._undefined(name)

    def bind(self, name: str, value: Value, verb: str = "rebinds") -> None:
        """Assign a variable, and note the effect on the workspace."""
        scope = self.scope.elsewhere.get(name, self.scope)
        if scope is self.top and name not in self.workspace and verb != "deletes":
            self.note(Effect(1, "object_write", f"creates {name}", name=name))
        elif scope.namespace is not None:
            just_made = verb == "deletes" and name in scope.ever and name not in scope.namespace
            if not just_made and not self._is_already(scope, name, value):
                self._write(self._owner(scope, name), verb)
                if any(thing.kind == "peter" for thing in self._existing(scope, name)):
                    self.note(Effect(4, "control", f"{verb} the harness {name}", name=name))
        self._trail.append((scope, name, scope.variables.get(name), value))
        scope.variables[name] = value
        ever = scope.ever.setdefault(name, {})
        if self.captured and (scope, name) in self.captured:
            self.again |= any(thing not in ever for thing in value)
        ever.update(dict.fromkeys(value))

    def maybe(self, follow: Callable[[], object]) -> bool:
        """Follow code that may stop anywhere or not run. Return whether any value widened."""
        start, clock, growth = len(self._trail), self.clock, self.growth
        follow()
        bound: dict[tuple[Scope, str], list[Value]] = {}  # what each was before, then since
        self.spend((len(self._trail) - start) // 4)
        for scope, name, old, new in self._trail[start:]:
            if scope.entered <= clock:
                if (scope, name) not in bound:
                    bound[scope, name] = [old or self._existing(scope, name)]
                bound[scope, name].append(new)
        for (scope, name), values in bound.items():
            scope.variables[name] = self.join(values[0], scope.variables.get(name, ()), *values[1:])
        return self.growth != growth or any(
            len(scope.variables[name]) > len(values[0]) for (scope, name), values in bound.items()
        )

    def repeat(self, follow: Callable[[], object]) -> None:
        """Follow a loop's body until no value widens."""
        while self.maybe(follow):
            self.spend()

    def lazily(self, follow: Callable[[], Value]) -> Value:
        """Follow code that runs later than it is written."""
        outer, self.late = self.late, self.clock + 1
        self.expect_late_use()
        try:
            return follow()
        finally:
            self.late = outer

    def expect_late_use(self) -> None:
        """Start tracking later changes, because a lazy iterator has yet to read its input."""
        self.captured = self.captured or set()

    def _owner(self, scope: Scope, name: str) -> str:
        """Return the name to report for a global, which may belong to another module."""
        if scope is self.top or self.workspace.get(name, self) is scope.namespace.get(name):
            return name
        return scope.owner or f"{scope.namespace.get('__name__', '')}.{name}"

    def _existing(self, scope: Scope, name: str) -> Value:
        if scope.namespace is not None and name in scope.namespace:
            owners = frozenset({self._owner(scope, name)})
            return (self.live.thing(scope.namespace[name], owners),)
        if scope.parent:
            return ()
        if name == "peter":
            return (self.live.ref("peter"),)
        stars = tuple(self.live.ref(f"{module}.{name}") for module in self.starred)
        if name not in vars(builtins):
            return stars
        if find(name) or name.startswith("__"):
            return (self.live.ref("builtins" if name == "__builtins__" else name), *stars)
        return (self.live.thing(vars(builtins)[name], NOBODY), *stars)

    def _undefined(self, name: str) -> Value:
        """Return the customary meaning of an undefined name, such as numpy for `np`."""
        if name in modules() or name in _CUSTOMARY:
            return (self.live.ref(_CUSTOMARY.get(name, name)),)
        return (self._made.setdefault(("undefined", name), Thing("data", name, frozenset({name}))),)

    def _is_already(self, scope: Scope, name: str, value: Value) -> bool:
        """Tell whether a name has this value already, as when an import is repeated."""
        if len(value) != 1 or name not in scope.namespace:
            return False
        old, new = self._existing(scope, name)[0], value[0]
        return old.live is new.live or (old.kind == new.kind == "ref" and old.name == new.name)
