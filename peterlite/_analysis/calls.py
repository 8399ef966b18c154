"""What a call does: by the tables, by the user's own code, or for all we know."""

from __future__ import annotations

from types import FunctionType
from typing import TYPE_CHECKING

from .._core.risk import Effect
from . import access, functions, known
from .live import members
from .paths import CLEARS_WORKSPACE
from .tables import Entry, find, find_method, ruled
from .values import CALLABLE, NOBODY, SCALAR, Call, Thing, Value, join, texts

if TYPE_CHECKING:
    from .walk import Walker

# A callable that only computes, such as partial(f) or a fitted curve: it calls what it holds.
_FORMULA = Entry(0, "read", {"gives": "data", "forwards": "", "relays": "", "picks": ""})
_REMOVERS = ("clear", "pop", "popitem", "__delitem__")


def call(run: Walker, callee: Value, given: Call) -> Value:
    """Follow a call of anything that `callee` may be, and return the possible results."""
    others = [thing for thing in callee if thing is not SCALAR[0]]  # which cannot be called
    return join([_call(run, thing, given) for thing in others or callee])


def _call(run: Walker, thing: Thing, given: Call) -> Value:
    run.spend(4)
    run.idle[thing] = False
    name = thing.name
    if thing.receiver:
        return method(run, (thing.receiver,), name, given)
    if thing.kind in ("ref", "peter", "function"):
        name = "peter" if thing.kind == "peter" else name
        entry = ruled(run.rules, name, None if thing.kind == "function" else find(name))
        if entry:
            return known.apply(run, name, entry, given)
        if thing.kind == "function":
            run.note(Effect(0, "read", f"calls {name}", name))
            return functions.invoke(run, thing, given)
        if issubclass(type(thing.live), type):
            for member in ("__new__", "__init__", "__post_init__"):
                _read_constructor(run, thing, member, given)
        return unlisted(run, name, given)
    if thing.kind == "object":
        return method(run, (thing,), "__call__", given)
    given = given._replace(args=((thing,), *given.args))
    if thing.kind in ("formula", "plot"):  # such as a colour map
        return known.apply(run, name, _FORMULA, given)
    return unlisted(run, name, given)


def _read_constructor(run: Walker, cls: Thing, name: str, given: Call) -> None:
    member = members(cls.live).get(name)
    if type(member) is FunctionType and access.is_written(member):
        found, made = run.live.thing(member, cls.owners), (run.new("data"),)
        if found.kind == "function":
            functions.invoke(run, found, given._replace(args=(made, *given.args)))


def method(run: Walker, receivers: Value, name: str, given: Call) -> Value:
    """Follow a call of the method `name` on each possible receiver."""
    entry = find_method("scalar", name)
    if not entry or "stores" in entry.traits:  # no scalar has it, so the receiver is something else
        others = tuple(thing for thing in receivers if thing is not SCALAR[0])
        if any(thing.kind == "file" for thing in others):  # which holds its secrets already
            held = run.reach(tuple(thing for thing in others if thing.kind == "file"))
            others = tuple(thing for thing in others if not (thing.secret and thing in held))
        if entry and all(thing.kind == "scalar" for thing in receivers):
            unlisted(run, f".{name}", given)
        receivers = others or receivers
    return join([_method(run, thing, name, given) for thing in receivers])


def _method(run: Walker, thing: Thing, name: str, given: Call) -> Value:
    kind = thing.kind
    if kind == "method" and not name.startswith("_"):
        return ()
    if kind in ("ref", "peter") or (name.startswith("_") and access.is_peterlites(thing)):
        found = access.attribute(run, (thing,), name)
        if found and found[0].receiver is thing:
            return _through_class(run, thing, name, given)
        return call(run, found, given)
    if kind == "namespace" and name in _REMOVERS and not texts(given.at(0)):
        run.note(CLEARS_WORKSPACE)
    whole = given._replace(args=((thing,), *given.args))
    owner = ""
    if kind == "path":
        owner = "pathlib.Path"
    elif kind in ("foreign", "object"):
        owner = thing.name
    dotted = f"{owner}.{name}"
    entry = ruled(run.rules, dotted, find_method(kind, name))
    if entry and "ruled" in entry.traits:
        return known.apply(run, dotted, entry, whole)
    if kind == "object":
        member = members(type(thing.live)).get(name)
        found = access.attribute(run, (thing,), name)
        if type(member) is FunctionType and found[0].receiver is thing:
            run.note(Effect(0, "read", f"calls {dotted}", dotted))
            return call(run, (run.live.thing(member, thing.owners),), whole)
        return call(run, found, given)
    if entry and "field" in entry.traits:
        entry = find_method("", name)
    if not entry:
        return unlisted(run, dotted, whole)
    if "value" in entry.traits:  # df.size is an attribute, but groupby's size is a method
        entry = entry._replace(traits={k: v for k, v in entry.traits.items() if k != "value"})
    if kind in ("foreign", "type", "function"):  # the name is only a hint
        return join((known.apply(run, dotted, entry, whole), unlisted(run, dotted, whole)))
    return known.apply(run, dotted, entry, whole)


def _through_class(run: Walker, owner: Thing, name: str, given: Call) -> Value:
    """Follow a method called through a class, as in list.append(xs, 1) or numpy.add.reduce(xs)."""
    run.note(Effect(0, "read", f"calls {owner.name}.{name}", f"{owner.name}.{name}"))
    made, entry = find(owner.name), find_method("", name)
    assert made and entry
    last = owner.name.rpartition(".")[2]
    is_class = last[0].isupper() or "class" in made.traits or last == owner.name
    if is_class and "static" not in entry.traits:
        return method(run, given.at(0, "self"), name, given._replace(args=given.args[1:]))
    if made.level > 1:
        known.apply(run, owner.name, made, Call((), {}, given.given()))
    return method(run, (run.new(made.traits.get("gives", "data")),), name, given)


def unlisted(run: Walker, name: str, given: Call, text: str = "") -> Value:
    """Follow a call of unknown code, which may change, call or keep whatever it is given."""
    reached = run.reach(given.given())
    mutable = tuple(one for one in reached if one.kind not in ("scalar", "path", *CALLABLE))
    owners = NOBODY.union(*(one.owners for one in mutable if one.name != "tuple"))
    text = text or f"calls {name or 'a function'}, whose effects are not known"
    run.note(Effect(2 if owners else 1, "unlisted", text, name))
    result = run.new("foreign", run.secrets(reached))
    run.change(mutable, name)
    access.use(run, tuple(one for one in reached if one.secret))
    for thing in mutable:
        if thing.kind == "list":
            run.hold(thing, (result,))
    run.hold(result, known.call_back(run, given, reached, {}))
    return (result,)
