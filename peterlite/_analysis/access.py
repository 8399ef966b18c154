"""What attributes, indexing, operators and imports do."""

from __future__ import annotations

import os
import sys
from functools import cache, partial
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import TYPE_CHECKING, Any

from .._core.risk import Effect
from . import calls, known
from .live import class_name, fields, members, public
from .paths import CLEARS_WORKSPACE, secret_read
from .tables import find, find_method, modules
from .values import CALLABLE, NOBODY, SCALAR, UNKNOWN, Call, Thing, Value, join, texts

if TYPE_CHECKING:
    from .walk import Walker

_LABELS = ("__name__", "__qualname__", "__module__", "__doc__", "__version__", "__file__")
# Special methods that neither an operator nor a library calls on an object that it is given.
_NOT_USES = {"init", "post_init", "new", "setattr", "delattr", "del", "setitem", "delitem"}
_NOT_USES |= {"annotate", "annotate_func", "init_subclass"}
_ARRAYS = ("array", "frame", "polars")


def use(run: Walker, things: Value, by: str = "") -> None:
    """These are iterated, compared, printed or computed with."""
    for thing in things:
        if thing.secret:
            run.note(secret_read(thing.secret))
        elif thing.kind in ("file", "iterator", "random", "namespace") or thing.name == "Cursor":
            run.change((thing,), by)
        elif thing.kind == "foreign":
            calls.unlisted(run, "", Call(((thing,),), {}), f"uses {_called(thing)}")
        elif thing.kind == "object":
            _use_object(run, thing, things, by)


def _use_object(run: Walker, thing: Thing, beside: Value, by: str) -> None:
    """Any of its special methods may run, and a library may call any other."""
    if (thing, "used") in run.under_way:
        return
    run.under_way.add((thing, "used"))
    for name, member in members(type(thing.live)).items():
        if name.startswith("__") and name.endswith("__"):
            if type(member) is FunctionType and name[2:-2] not in _NOT_USES and is_written(member):
                function = run.live.thing(member, thing.owners)
                others = tuple(one for one in beside if one is not thing) or SCALAR
                run.hold(thing, calls.call(run, (function,), Call(((thing,),), {}, others)))
        elif by not in ("", "print", "repr", "str") and _is_code(member):
            calls.unlisted(run, by, Call(((thing,),), {}), f"hands {_called(thing)} to {by}")
    run.under_way.remove((thing, "used"))


def is_written(function: FunctionType) -> bool:
    """Not made by dataclass or namedtuple."""
    made = "__create_fn__" in repr(function.__code__) + function.__qualname__
    home = function.__globals__.get("__name__", "")
    in_class = function.__code__.co_filename == "<string>" and function.__name__ == "__eq__"
    return not (made or in_class or home in ("dataclasses", "reprlib", "collections"))


def _is_code(member: object) -> bool:
    if type(member) is FunctionType:
        return is_written(member)
    return type(member) is property


def _called(thing: Thing) -> str:
    """What a finding calls it."""
    return min(thing.owners, default="an object") + (f" ({thing.name})" if thing.name else "")


def attribute(run: Walker, value: Value, name: str) -> Value:
    return join(_attribute(run, thing, name) for thing in value)


def _attribute(run: Walker, thing: Thing, name: str) -> Value:
    kind = thing.kind
    if name in _LABELS and kind not in ("foreign", "object"):
        return SCALAR
    if name.startswith("_") and is_peterlites(thing):
        return control(run, f"{thing.name or 'a session'}.{name}")
    entry = find_method(kind, name)
    given = Call(((thing,),), {})
    if entry and entry.level > 2 and "value" in entry.traits:
        return known.apply(run, f".{name}", entry, given)
    if kind == "ref":
        return _of_ref(run, thing, name)
    if kind == "peter":
        return (run.live.ref(f"peter.{name}"),)
    if kind == "object" and (found := _of_object(run, thing, name)) is not None:
        return found
    if kind in ("foreign", "object", "type", "function") or (name[0] == "_" and not entry):
        found = calls.unlisted(run, f".{name}", given, f"reads .{name} of {_called(thing)}")
        return (*found, _bound(run, thing, name)) if entry else found
    if kind == "method":
        return ()  # it was a column or a field after all, which is among the other things
    if entry and "value" in entry.traits:
        return known.apply(run, f".{name}", entry, given)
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
    ours = thing.kind == "ref" and thing.name.partition(".")[0] in ("peter", "peterlite")
    return ours or thing.kind in ("peter", "session")


def control(run: Walker, name: str) -> Value:
    run.note(Effect(4, "control", f"reaches into peterlite ({name})", name))
    return (run.new("foreign"),)


def _of_ref(run: Walker, thing: Thing, name: str) -> Value:
    dotted = f"{thing.name}.{name}".removeprefix("builtins.")
    dotted = dotted.removeprefix("peterlite.") if dotted == "peterlite.peter" else dotted
    entry = find(dotted)
    if entry and "value" in entry.traits:
        return known.apply(run, dotted, entry, Call((), {}))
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
    """An attribute of the user's own class, or None if it cannot be told."""
    own = members(type(thing.live))
    member = own.get(name, UNKNOWN)
    if "__getattribute__" in own:
        return None
    if type(member) is property:
        getter = run.live.thing(member.fget, thing.owners)
        return calls.call(run, (getter,), Call(((thing,),), {}))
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
    for thing in value:
        if is_peterlites(thing):
            control(run, f"{thing.name or 'a session'}.{name}")
        elif name.startswith("__") and name not in _LABELS:
            run.note(Effect(3, "dynamic", f"replaces {name}"))
        elif thing.kind in ("ref", "type"):
            run.note(Effect(2, "session", f"sets {thing.name}.{name}"))
        elif thing.kind == "function":
            run.change((run.new("data", owners=thing.owners),))
        elif thing.kind == "object":
            run.assigned[thing, name] = run.join(run.assigned.get((thing, name), ()), new)
            own = members(type(thing.live))
            setter: Any = own.get(name)
            setter = setter.fset if type(setter) is property else own.get("__setattr__")
            if setter is not None:
                function = run.live.thing(setter, thing.owners)
                calls.call(run, (function,), Call(((thing,),), {}, new or SCALAR))
    store(run, value, new)


def item(run: Walker, value: Value, index: Value) -> Value:
    use(run, run.reach(index))
    found: list[Thing] = []
    for thing in value:
        kind, parts = thing.kind, thing.parts()
        if kind == "environ":
            found += calls.variable(run, index, "os.environ")
        elif kind == "namespace" and (names := texts(index)):
            found += join(map(run.lookup, names))
        elif kind == "ref":
            found += calls.call(run, (thing,), Call((index,), {}))
        elif parts is not None and all(key.const in parts for key in index):
            found += join(parts[key.const] for key in index)
        elif kind in _ARRAYS and all(key.name in ("mask", "list") for key in index):
            found.append(run.new(kind, thing.inner()))  # a copy, in every version
        else:
            use(run, (thing,))
            if thing.name == "defaultdict":  # reading a missing key adds it
                run.change((thing,))
                makers = tuple(one for one in thing.inner() if one.kind in CALLABLE)
                run.hold(thing, calls.call(run, makers, Call((), {})))
            if kind == "list" and any(key.name == "slice" for key in index):
                found.append(run.new("list", thing.inner(), "list"))
            if kind != "list" or any(key.name != "slice" for key in index):
                found += thing.inner() if kind == "list" else run.elements((thing,))
    if any(thing.kind == "frame" for thing in value):  # df.loc[lambda df: ...]
        functions = tuple(one for one in run.reach(index) if one.kind == "function")
        calls.call(run, functions, Call((value,), {}))
    return tuple(dict.fromkeys(found)) or SCALAR


def set_item(run: Walker, value: Value, index: Value, new: Value) -> None:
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
                calls.method(run, (thing,), "__setitem__", Call((index, new), {}))
            elif thing.kind == "frame":
                item(run, (thing,), index)
            keys = tuple(key for key in index if key.kind != "scalar" or key.secret)
            if thing.kind == "list" and any(key.name == "slice" for key in index):
                keys = run.elements(new)
            store(run, (thing,), (*new, *(keys if thing.kind == "list" else ())))


def store(run: Walker, value: Value, new: Value, by: str = "") -> None:
    """`new` goes into `value`."""
    run.change(value, by)
    for thing in value:
        if thing.kind in _ARRAYS:
            use(run, run.reach(new))
            kept = [one for one in new if one.kind not in ("scalar", *_ARRAYS) or one.secret]
            run.hold(thing, (*run.cells(new), *kept))
        elif thing.kind not in ("scalar", "path", "type", *CALLABLE):
            use(run, (thing,) if thing.kind == "foreign" else ())
            thing.fill()
            run.hold(thing, new)


def operate(run: Walker, operands: Value, name: str = "") -> Value:
    """The result of arithmetic or a comparison. It is a new object."""
    reached = run.reach(operands)
    use(run, reached)
    found, cells = list(run.secrets(reached)), cache(partial(run.cells, operands))
    for thing in operands:
        if thing.kind == "list":
            found.append(run.new("list", thing.inner(), "dict" if "dict" in thing.name else ""))
        elif thing.kind in ("foreign", "object"):
            found += (thing, *thing.inner())
            run.change(operands if thing.kind == "foreign" else ())
        elif thing.kind not in ("scalar", *CALLABLE):
            found.append(run.new(thing.kind, cells(), name))
    return tuple(dict.fromkeys(found)) or SCALAR


def load_module(run: Walker, spelled: str) -> Value:
    name = public(spelled) or "builtins"
    if name.startswith("peterlite._"):
        control(run, name)
    elif runs_unknown_code(run, spelled):
        run.note(Effect(1, "unlisted", f"imports {spelled}, which runs its code", "import"))
    elif type(sys.modules.get(spelled)) is ModuleType and name not in modules():
        return (run.live.thing(sys.modules[spelled], NOBODY),)
    return (run.live.ref(name),)


def runs_unknown_code(run: Walker, module: str) -> bool:
    """Whether importing it does. A file in the project can stand in for a known library."""
    if module in sys.modules:
        return False
    name, top = public(module) or "builtins", module.partition(".")[0]
    nearby = [os.path.join(folder, top) for folder in (run.scene.cwd, run.scene.project)]
    shadowed = top not in sys.modules and any(
        os.path.exists(path + end) for path in nearby for end in (".py", "/__init__.py")
    )
    covered = name in modules() or bool(find(f"{name}.any") or find(name))
    covered = covered or any(rule.function.startswith(f"{name}.") for rule in run.rules)
    return shadowed or not covered or name.endswith("__main__")
