"""Track variables, objects and effects, and how attributes, items and operators change them."""

from __future__ import annotations

import builtins
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import TYPE_CHECKING, Any

from .._core.extensions import active
from .._core.risk import Effect
from .paths import CLEARS_WORKSPACE, PathContext, secret_read, variable_effect
from .values import (
    CALLABLE,
    LONGEST_TEXT,
    NOBODY,
    SCALAR,
    UNCHANGING,
    UNKNOWN,
    CallArguments,
    CallFrame,
    LiveObjects,
    RiskRule,
    Thing,
    TooMuchError,
    Value,
    VariableScope,
    class_name,
    copies_on_write,
    fields,
    find,
    find_method,
    join,
    members,
    modules,
    public,
    texts,
)

if TYPE_CHECKING:
    from .walk import Walker

_FUEL = 150_000  # steps of work before the code counts as too tangled
_CUSTOMARY = {"np": "numpy", "pd": "pandas", "pl": "polars", "plt": "matplotlib.pyplot"}
_CUSTOMARY |= {"Path": "pathlib.Path"}


class FlowState:
    """The variables, objects and effects of code, as far as it has been followed."""

    def __init__(self, workspace: Mapping[str, Any], path_context: PathContext) -> None:
        self.workspace, self.path_context = workspace, path_context
        self.effects: dict[Effect, None] = {}
        self.rules = active(RiskRule)
        self.live = LiveObjects(path_context)
        self.scope = self.top = VariableScope(None, workspace)
        self.site: object = None  # the node that is being followed
        self.fuel = _FUEL
        self.clock = 0  # counts the scopes entered
        self.growth = 0  # counts what was added to objects that were already known
        self.starred: list[str] = []  # modules imported with *
        self.followed_modules: dict[str, VariableScope] = {}  # by name, those read from files
        self.idle: dict[Thing, bool] = {}  # functions that were seen: are they still uncalled?
        self.frames: dict[
            object, CallFrame
        ] = {}  # the calls being followed, by the function's node
        self.under_way: set[object] = set()  # other work that must not start again inside itself
        # Generators and map() run later than they are written, on what is there by then.
        self.late = 0  # the clock when such code was entered
        # What such code has read; None if none ran.
        self.captured: set[tuple[VariableScope, str]] | None = None
        self.again = False  # some of that has changed since
        self._made: dict[object, Any] = {}  # so that going over code again makes nothing new
        self._laid_out: set[Thing] = set()  # the containers whose first contents were seen
        self._trail: list[tuple[VariableScope, str, Value | None, Value]] = []  # bindings: old, new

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
                self._write(owner, "may change", by, in_place=True)
                if thing.live is not UNKNOWN and self.workspace.get(owner) is not thing.live:
                    for name in self._names_of(thing):
                        self._write(name, "may change", by, in_place=True)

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

    def _write(self, owner: str, verb: str, by: str = "", *, in_place: bool = False) -> None:
        name = "" if "." in owner else owner  # a dotted one belongs to another module
        self.note(Effect(2, "object_write", f"{verb} {owner}", by, name, in_place=in_place))

    # Variables

    def enter(
        self, key: object, parent: VariableScope | None, namespace: Any = None
    ) -> VariableScope:
        """Return the scope for `key`, emptied of its variables."""
        scope: VariableScope = self._made.setdefault(
            (key, parent), VariableScope(parent, namespace)
        )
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
        bound: dict[tuple[VariableScope, str], list[Value]] = {}  # what each was before, then since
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

    def _owner(self, scope: VariableScope, name: str) -> str:
        """Return the name to report for a global, which may belong to another module."""
        if scope is self.top or self.workspace.get(name, self) is scope.namespace.get(name):
            return name
        return scope.owner or f"{scope.namespace.get('__name__', '')}.{name}"

    def _existing(self, scope: VariableScope, name: str) -> Value:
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

    def _is_already(self, scope: VariableScope, name: str, value: Value) -> bool:
        """Tell whether a name has this value already, as when an import is repeated."""
        if len(value) != 1 or name not in scope.namespace:
            return False
        old, new = self._existing(scope, name)[0], value[0]
        return old.live is new.live or (old.kind == new.kind == "ref" and old.name == new.name)


_LABELS = ("__name__", "__qualname__", "__module__", "__doc__", "__version__", "__file__")
# Special methods that neither an operator nor a library calls on an object that it is given.
_NOT_USES = {"init", "post_init", "new", "setattr", "delattr", "del", "setitem", "delitem"}
_NOT_USES |= {"annotate", "annotate_func", "init_subclass"}
_ARRAYS = ("array", "frame", "polars")


def use(run: Walker, things: Value, by: str = "") -> None:
    """Note the effects of iterating, comparing, printing or computing with these things."""
    for thing in things:
        if thing.secret:
            run.note(secret_read(thing.secret))
        elif thing.kind in ("file", "iterator", "random", "namespace") or thing.name == "Cursor":
            run.change((thing,), by)
        elif thing.kind == "foreign":
            run.call_unlisted("", CallArguments(((thing,),), {}), f"uses {_called(thing)}")
        elif thing.kind == "object":
            _use_object(run, thing, things, by)


def _use_object(run: Walker, thing: Thing, beside: Value, by: str) -> None:
    """Follow an object's special methods. A library that is given it may call any other method."""
    if (thing, "used") in run.under_way:
        return
    run.under_way.add((thing, "used"))
    for name, member in members(type(thing.live)).items():
        if name.startswith("__") and name.endswith("__"):
            if type(member) is FunctionType and name[2:-2] not in _NOT_USES and is_written(member):
                function = run.live.thing(member, thing.owners)
                others = tuple(one for one in beside if one is not thing) or SCALAR
                run.hold(thing, run.call((function,), CallArguments(((thing,),), {}, others)))
        elif by not in ("", "print", "repr", "str") and _is_code(member):
            run.call_unlisted(by, CallArguments(((thing,),), {}), f"hands {_called(thing)} to {by}")
    run.under_way.remove((thing, "used"))


def is_written(function: FunctionType) -> bool:
    """Tell whether a function was written by hand, and not generated by dataclass or namedtuple."""
    made = "__create_fn__" in repr(function.__code__) + function.__qualname__
    home = function.__globals__.get("__name__", "")
    in_class = function.__code__.co_filename == "<string>" and function.__name__ == "__eq__"
    return not (made or in_class or home in ("dataclasses", "reprlib", "collections"))


def _is_code(member: object) -> bool:
    if type(member) is FunctionType:
        return is_written(member)
    return type(member) is property


def _called(thing: Thing) -> str:
    """Return the name by which a finding refers to a thing."""
    return min(thing.owners, default="an object") + (f" ({thing.name})" if thing.name else "")


def get_attribute(run: Walker, value: Value, name: str) -> Value:
    """Return what reading the attribute `name` may give, and note its effects."""
    return join(_attribute(run, thing, name) for thing in value)


def _attribute(run: Walker, thing: Thing, name: str) -> Value:
    kind = thing.kind
    if name in _LABELS and kind not in ("foreign", "object"):
        return SCALAR
    if name.startswith("_") and is_peterlites(thing):
        return control(run, f"{thing.name or 'a session'}.{name}")
    entry = find_method(kind, name)
    given = CallArguments(((thing,),), {})
    if entry and entry.level > 2 and "value" in entry.traits:
        return run.call_listed(f".{name}", entry, given)
    if kind == "ref":
        return _of_ref(run, thing, name)
    if kind == "peter":
        return (run.live.ref(f"peter.{name}"),)
    if kind == "object" and (found := _of_object(run, thing, name)) is not None:
        return found
    if kind in ("foreign", "object", "type", "function") or (name[0] == "_" and not entry):
        found = run.call_unlisted(f".{name}", given, f"reads .{name} of {_called(thing)}")
        return (*found, _bound(run, thing, name)) if entry else found
    if kind == "method":
        return ()  # it was a column or a field after all, which is among the other things
    if entry and "value" in entry.traits:
        return run.call_listed(f".{name}", entry, given)
    parts = (thing,) if kind in _ARRAYS else join(((thing,), run.elements((thing,))))
    if kind in ("scalar", "path"):
        parts = (thing,) if thing.const is UNKNOWN else (run.new(kind),)
    if not entry or "field" in entry.traits:
        return parts
    certain = kind in ("list", "path", "file", "environ") or thing.const is not UNKNOWN
    return (_bound(run, thing, name), *(() if certain else parts))


def _bound(run: Walker, receiver: Thing, name: str) -> Thing:
    method = run.new("method", name=name, key=receiver)
    method.receiver = receiver
    return method


def is_peterlites(thing: Thing) -> bool:
    """Tell whether a thing is one of peterlite's own modules, harnesses or sessions."""
    ours = thing.kind == "ref" and thing.name.partition(".")[0] in ("peter", "peterlite")
    return ours or thing.kind in ("peter", "session")


def control(run: Walker, name: str) -> Value:
    """Note that code reaches into peterlite's internals."""
    run.note(Effect(4, "control", f"reaches into peterlite ({name})", name))
    return (run.new("foreign"),)


def _of_ref(run: Walker, thing: Thing, name: str) -> Value:
    if (followed := run.followed_modules.get(thing.name)) and name in followed.variables:
        return followed.variables[name]
    dotted = f"{thing.name}.{name}".removeprefix("builtins.")
    dotted = dotted.removeprefix("peterlite.") if dotted == "peterlite.peter" else dotted
    entry = find(dotted)
    if entry and "value" in entry.traits:
        return run.call_listed(dotted, entry, CallArguments((), {}))
    module = thing.live if thing.live is not UNKNOWN else sys.modules.get(thing.name)
    obj = vars(module).get(name, UNKNOWN) if type(module) is ModuleType else UNKNOWN
    if obj is not UNKNOWN and dotted not in modules():
        # It may be another library's, as in pandas.io.common.os.
        found = run.live.thing(obj, frozenset({dotted}))
        if not entry or type(obj) is ModuleType:
            return (found,)
    if not entry and dotted not in modules():
        if name.lstrip("_") in modules() and name.lstrip("_") in sys.stdlib_module_names:
            return (run.live.ref(name.lstrip("_")),)
        if thing.name not in modules() and find(thing.name) and find_method("", name):
            return (_bound(run, thing, name),)
    return (run.live.ref(dotted),)


def _of_object(run: Walker, thing: Thing, name: str) -> Value | None:
    """Return an attribute of the user's own class, or None if it cannot be determined."""
    own = members(type(thing.live))
    member = own.get(name, UNKNOWN)
    if "__getattribute__" in own:
        return None
    if type(member) is property:
        getter = run.live.thing(member.fget, thing.owners)
        return run.call((getter,), CallArguments(((thing,),), {}))
    sort = class_name(type(member))
    if sort.endswith("._tuplegetter"):
        return thing.inner()
    stored = [fields(one).get(name, member) for one in thing.alike or [thing.live]]
    if type(member) is FunctionType and stored[0] is member:
        return (_bound(run, thing, name),)
    plain = member is UNKNOWN or type(member) is MemberDescriptorType or find(sort, "types")
    if not plain or any(one is UNKNOWN for one in stored):
        return None
    if thing.alike:
        return thing.inner()
    return (run.live.thing(stored[0], thing.owners), *run.assigned.get((thing, name), ()))


def set_attribute(run: Walker, value: Value, name: str, new: Value) -> None:
    """Note the effects of assigning `new` to an attribute."""
    for thing in value:
        if is_peterlites(thing):
            control(run, f"{thing.name or 'a session'}.{name}")
        elif name.startswith("__") and name not in _LABELS:
            run.note(Effect(3, "dynamic", f"replaces {name}"))
        elif thing.kind in ("ref", "type"):
            run.note(Effect(2, "session", f"sets {thing.name}.{name}"))
            if followed := run.followed_modules.get(thing.name):
                followed.variables[name] = run.join(followed.variables.get(name, ()), new)
        elif thing.kind == "function":
            run.change((run.new("data", owners=thing.owners),))
        elif thing.kind == "object":
            run.assigned[thing, name] = run.join(run.assigned.get((thing, name), ()), new)
            own = members(type(thing.live))
            setter: Any = own.get(name)
            setter = setter.fset if type(setter) is property else own.get("__setattr__")
            if setter is not None:
                function = run.live.thing(setter, thing.owners)
                run.call((function,), CallArguments(((thing,),), {}, new or SCALAR))
    store(run, value, new)


def get_item(run: Walker, value: Value, index: Value) -> Value:
    """Return what `value[index]` may give, and note its effects."""
    use(run, run.reach(index))
    found: list[Thing] = []
    for thing in value:
        kind, parts = thing.kind, thing.parts()
        if kind == "environ":
            found += read_variable(run, index, "os.environ")
        elif kind == "namespace" and (names := texts(index)):
            found += join(map(run.lookup, names))
        elif kind == "ref":
            found += run.call((thing,), CallArguments((index,), {}))
        elif parts is not None and all(key.const in parts for key in index):
            found += join(parts[key.const] for key in index)
        elif kind in _ARRAYS and all(key.name in ("mask", "list") for key in index):
            found.append(run.new(kind, thing.inner()))  # a copy, in every version
        else:
            use(run, (thing,))
            if thing.name == "defaultdict":  # reading a missing key adds it
                run.change((thing,))
                makers = tuple(one for one in thing.inner() if one.kind in CALLABLE)
                run.hold(thing, run.call(makers, CallArguments((), {})))
            if kind == "list" and any(key.name == "slice" for key in index):
                found.append(run.new("list", thing.inner(), "list"))
            if kind != "list" or any(key.name != "slice" for key in index):
                found += thing.inner() if kind == "list" else run.elements((thing,))
    if any(thing.kind == "frame" for thing in value):  # df.loc[lambda df: ...]
        functions = tuple(one for one in run.reach(index) if one.kind == "function")
        run.call(functions, CallArguments((value,), {}))
    return tuple(dict.fromkeys(found)) or SCALAR


def set_item(run: Walker, value: Value, index: Value, new: Value) -> None:
    """Note the effects of assigning to `value[index]`, or of deleting it if `new` is empty."""
    use(run, run.reach(index))
    names = texts(index)
    for thing in value:
        if thing.kind == "environ":
            for name in names or [""]:
                run.set_variable(name, "os.environ")
        elif thing.kind == "namespace" and names:
            run.bind_global(names, new)
        elif thing.kind == "namespace" and not new:  # del globals()[name]
            run.note(CLEARS_WORKSPACE)
            run.change((thing,))
        elif thing.kind == "ref":
            run.note(Effect(2, "session", f"changes {thing.name}"))
        else:
            if thing.kind == "object":
                run.call_method((thing,), "__setitem__", CallArguments((index, new), {}))
            elif thing.kind == "frame":
                get_item(run, (thing,), index)
            keys = tuple(key for key in index if key.kind != "scalar" or key.secret)
            if thing.kind == "list" and any(key.name == "slice" for key in index):
                keys = run.elements(new)
            store(run, (thing,), (*new, *(keys if thing.kind == "list" else ())))


def store(run: Walker, value: Value, new: Value, by: str = "") -> None:
    """Note that `value` is changed to hold `new`."""
    run.change(value, by)
    for thing in value:
        if thing.kind in _ARRAYS:
            use(run, run.reach(new))
            kept = [one for one in new if one.kind not in ("scalar", *_ARRAYS) or one.secret]
            run.hold(thing, (*run.cells(new), *kept))
        elif thing.kind not in ("scalar", "path", "type", *CALLABLE):
            if thing.kind == "foreign":
                use(run, (thing,))
            thing.fill()
            run.hold(thing, new)


def operate(run: Walker, operands: Value, name: str = "") -> Value:
    """Return the new object that arithmetic or a comparison gives."""
    reached = run.reach(operands)
    use(run, reached)
    found, cells = list(run.secrets(reached)), cache(partial(run.cells, operands))
    for thing in operands:
        if thing.kind == "list":
            found.append(run.new("list", thing.inner(), "dict" if "dict" in thing.name else ""))
        elif thing.kind in ("foreign", "object"):
            found += (thing, *thing.inner())
            if thing.kind == "foreign":
                run.change(operands)
        elif thing.kind not in ("scalar", *CALLABLE):
            found.append(run.new(thing.kind, cells(), name))
    return tuple(dict.fromkeys(found)) or SCALAR


def load_module(run: Walker, spelled: str) -> Value:
    """Return the module that an import gives, and note whether that runs unknown code."""
    name = public(spelled) or "builtins"
    if name.startswith("peterlite._"):
        control(run, name)
    elif runs_unknown_code(run, spelled):
        run.note(Effect(1, "unlisted", f"imports {spelled}, which runs its code", "import"))
    elif type(sys.modules.get(spelled)) is ModuleType and name not in modules():
        return (run.live.thing(sys.modules[spelled], NOBODY),)
    return (run.live.ref(name),)


def runs_unknown_code(run: Walker, module: str) -> bool:
    """Tell whether importing a module runs unknown code. A project file can shadow a library."""
    if module in sys.modules:
        return False
    name, top = public(module) or "builtins", module.partition(".")[0]
    nearby = [
        os.path.join(folder, top) for folder in (run.path_context.cwd, run.path_context.project)
    ]
    shadowed = top not in sys.modules and any(
        os.path.exists(path + end) for path in nearby for end in (".py", "/__init__.py")
    )
    covered = name in modules() or bool(find(f"{name}.any") or find(name))
    covered = covered or any(rule.function.startswith(f"{name}.") for rule in run.rules)
    return shadowed or not covered or name.endswith("__main__")


def read_variable(run: Walker, name: Value, by: str) -> Value:
    """Read an environment variable."""
    found: list[Thing] = []
    for key in texts(name) or ["*"]:
        if key == "*" or run.path_context.secret_name(key):
            found.append(run.secret(key))
            run.note(secret_read(key, "a variable that may be a secret")._replace(function=by))
        else:
            home = key in ("HOME", "USERPROFILE")
            found.append(run.constant(run.path_context.home) if home else SCALAR[0])
    return tuple(found)
