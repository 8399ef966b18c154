"""What a call that the tables know does to its arguments, and what it returns."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from .._core.risk import Effect
from . import access, calls
from .live import NO_COPY, copies_on_write
from .tables import Entry
from .values import CALLABLE, NOBODY, SCALAR, Call, Thing, Value, is_surely, join

if TYPE_CHECKING:
    from .walk import Walker

_SAYS = {
    "file_write": "writes files",
    "file_delete": "deletes files",
    "network": "uses the network",
    "process": "starts or signals a process",
    "install": "installs packages",
    "dynamic": "runs code that cannot be read first",
    "session": "changes the state of this process",
    "secret": "reads secrets",
    "interactive": "waits for a person or ends the process",
    "control": "changes what peterlite allows",
}
# Keywords whose value a call writes into.
_WRITTEN_TO = ("out", "output", "ax", "cax", "figure", "file", "distances", "indices_out", "target")
# Families whose methods give more of the same, unless an entry says otherwise.
_KEPT = ("scalar", "path", "array", "frame", "polars", "model", "plot", "network", "session")
_LASTING = ("path", "foreign", *CALLABLE)  # even a deep copy of these can do what they can


def apply(run: Walker, name: str, entry: Entry, given: Call) -> Value:
    """Follow a call by its entry. The heading of functions.txt explains the traits."""
    from . import outside, special  # which code without a call does not need

    traits = entry.traits
    given = given._replace(name=name)
    says = _SAYS.get(entry.category)
    text = f"{says} ({name.lstrip('.')})" if says else f"calls {name.lstrip('.')}"
    effect = Effect(entry.level, entry.category, text, name, native="native" in traits)
    if entry.category == "secret":
        effect = effect._replace(secret="*")
    if "ruled" in traits:
        return _overruled(run, entry, effect, given)
    if "value" not in traits or entry.level:
        run.note(effect)
    if "special" in traits and (found := special.follow(run, traits, given)) is not None:
        return found
    everything = given.given()
    reached = everything if "shallow" in traits or "value" in traits else run.reach(everything)
    if "inert" in traits or "stores" in traits:
        run.idle.update({one: run.idle.get(one, True) for one in reached if one.kind in CALLABLE})
        returned: Value = ()
    else:
        access.use(run, reached, name)
        returned = call_back(run, given, reached, traits)
    secrets = run.secrets(reached)
    if entry.category == "secret":
        secrets += (run.secret("*"),)
    if not traits.keys().isdisjoint(("read", "write", "delete")):
        secrets += outside.files(run, traits, given)
    if "sink" in traits or entry.category in ("network", "process", "install"):
        outside.send(run, secrets, name)
    if given.opaque and traits.get("gives") not in ("scalar", "list"):
        calls.unlisted(run, name, given, f"calls {name} with keywords that cannot be read")
    _change(run, traits, given, reached)
    result = _result(run, traits, given, returned, reached)
    return join((result, secrets)) if secrets else result


def _overruled(run: Walker, entry: Entry, effect: Effect, given: Call) -> Value:
    """Follow a call whose level a RiskRule sets. What it touches still counts for other rules."""
    outer, run.effects = run.effects, {}
    traits = {key: value for key, value in entry.traits.items() if key != "ruled"}
    try:
        if entry.category == "object_write" and entry.level > 1:
            run.change(run.reach(given.given()), given.name)
        vouched = tuple(tuple(_vouch(run, one) for one in value) for value in given.args)
        return apply(run, given.name, entry._replace(traits=traits), given._replace(args=vouched))
    finally:
        for found in run.effects:
            fixed = found.function != effect.function or found.level == 4 or found.alarm
            outer[found if fixed or found.name else found._replace(level=entry.level)] = None
        run.effects = outer


def _vouch(run: Walker, thing: Thing) -> Thing:
    """Treat an unknown object as plain data, because a rule covers the call that uses it."""
    unknown = thing.kind in ("foreign", "object")
    return run.new("data", thing.held, owners=thing.owners) if unknown else thing


def call_back(run: Walker, given: Call, reached: Value, traits: dict[str, str]) -> Value:
    """Follow each function among the arguments, as if it were called on the other arguments."""
    callbacks = tuple(thing for thing in reached if thing.kind in CALLABLE)
    if not callbacks or "value" in traits:
        return ()
    data = tuple(thing for thing in reached if thing.kind not in CALLABLE)
    if "named" in traits:  # agg(total=("x", f)) gives f the data, not the tuple
        data = tuple(
            one for one in data if not set(run.reach((one,))) & set(callbacks) or one.owners
        )
        data = join((given.at(0), data))
    pool = join((data, run.elements(data))) or SCALAR
    count = sum(any(one.kind not in CALLABLE for one in value) for value in given.args)
    keywords = {
        key: value
        for key, value in given.keywords.items()
        if not any(one.kind in CALLABLE for one in run.reach(value))
    }
    forwards = "forwards" in traits or "args" in keywords
    for_library = Call((pool,) * max(count, 1), keywords, pool if forwards else ())
    results: list[Value] = []
    for thing in callbacks:
        key = (thing, run.site, "called back")
        if key in run.under_way:
            continue
        run.under_way.add(key)
        passed = Call((), {}, pool) if thing.kind == "function" else for_library
        follow = partial(_follow_into, run, results, thing, passed)
        if "lazy" in traits:
            run.lazily(follow)
        else:
            run.maybe(follow)
        run.under_way.remove(key)
    return join(results)


def _follow_into(run: Walker, results: list[Value], thing: Thing, given: Call) -> Value:
    site = run.site
    results.append(calls.call(run, (thing,), given))
    run.site = site
    return ()


def _change(run: Walker, traits: dict[str, str], given: Call, reached: Value) -> None:
    """Note which arguments a listed call changes."""
    name, first = given.name, given.first
    if "changes" in traits:
        changed = given.at(int(traits["changes"]), *given.keywords)
        run.change(changed, name)
        if any(thing.kind == "model" for thing in changed):  # a pipeline fits its steps
            run.change(tuple(one for one in run.reach(changed) if one.kind == "model"), name)
    if "stores" in traits:
        rest = given.given(1)
        if traits["stores"] == "items":
            access.use(run, rest, name)
            inner = run.elements(rest)
            rest = join((inner, run.elements(inner), *given.keywords.values()))
        access.store(run, first, rest, name)
    if "out" in traits:
        written = join((*given.args[int(traits["out"]) :], given.spread))
        run.change(tuple(one for one in run.reach(written) if one.kind == "array"), name)
    if ("flags" in traits or "out" in traits) and any(
        one.const is True for value in given.args[int(traits.get("out", 0)) + 1 :] for one in value
    ):
        run.change(join(given.args), name)
    if NO_COPY in reached and traits.get("gives") != "scalar":
        run.change(given.given(1), name)
    if traits.get("gives") in ("scalar", "list"):
        return
    for key, value in given.keywords.items():
        if key in _WRITTEN_TO:
            run.change(run.reach(value), name)
        elif key in ("inplace", "in_place") and not is_surely(value, False):
            run.change(first, name)
        elif key.startswith("overwrite_") and not is_surely(value, False):
            run.change(given.given(), name)
    if _spares_copy(given):
        run.change(join(given.args), name)


def _spares_copy(given: Call) -> bool:
    flags = [given.keywords[key] for key in ("copy", "copy_X", "copy_x") if key in given.keywords]
    return any(not is_surely(flag, True) for flag in flags)


def _result(
    run: Walker, traits: dict[str, str], given: Call, returned: Value, reached: Value
) -> Value:
    """Return what a listed call may give."""
    first, everything = given.first, given.given()
    kind = traits.get("gives") or (first[0].kind if first else "data")
    if "gives" not in traits and kind not in _KEPT and not (kind == "list" and "items" in traits):
        kind = "foreign" if kind in ("object", "foreign", *CALLABLE) else "data"
    if any(one.name == "object" for one in given.keywords.get("dtype", ())):
        kind, traits = "data", {**traits, "holds": ""}
    found: list[Thing] = []
    if "relays" in traits:
        found += returned
        if any(one.kind in CALLABLE for one in given.given(1)) and "forwards" in traits:
            found.append(run.new("formula", everything))  # it was a decorator
    if "picks" in traits:
        several = len(given.args) > 1 and not given.name.startswith(".")
        found += run.elements(everything if several else first)
        found += (*given.given(0 if several else 1), *returned)
        if kind == "list" or all(one.kind == "list" for one in first):
            return tuple(dict.fromkeys(found)) or SCALAR
    if kind == "scalar":
        return join((found, SCALAR))
    if "lazy" in traits:
        run.expect_late_use()
    held = _held(run, traits, given, returned, reached, kind)
    if "self" in traits:
        return join((found, first))
    owners, sources = _shared(traits, given, reached, kind)
    name = traits.get("name", first[0].name if "copy" in traits and kind == "list" else "")
    made = run.new(kind, held, name, owners, sources)
    made.secret = "*" if kind == "environ" else ""
    return (*dict.fromkeys(found), made)


def _held(
    run: Walker, traits: dict[str, str], given: Call, returned: Value, reached: Value, kind: str
) -> Value:
    """Return the objects that can be reached through the result."""
    if "holds" in traits:
        return (*given.given(), *returned, *([NO_COPY] if _spares_copy(given) else ()))
    if "fresh" in traits:
        return (*SCALAR, *(one for one in reached if one.kind in _LASTING or one is NO_COPY))
    if "items" not in traits:
        kept = (one for one in returned if one.kind not in ("scalar", "array", "frame"))
        used = given.first if "named" in traits else given.given()
        return (*run.cells((*used, *returned), nested="wraps" in traits or kind == "data"), *kept)
    iterated = (one for one in join((*given.args, given.spread)) if one.kind not in CALLABLE)
    held = (*run.elements(tuple(iterated)), *returned)
    if traits.get("name") == "dict":  # it may be given pairs
        held += run.elements(tuple(one for one in held if one.name in ("tuple", "list")))
    if traits.get("name") in ("dict", "defaultdict"):
        held += join(given.keywords.values())
    held += given.keywords.get("fillvalue", ())
    return (run.new("list", (*held, *SCALAR), "tuple"),) if traits["items"] == "tuples" else held


def _shared(
    traits: dict[str, str], given: Call, reached: Value, kind: str
) -> tuple[frozenset[str], frozenset[str]]:
    """Return the result's `owners` and `sources`: the variables whose memory it may share."""
    viewed = join(given.keywords.get(key, ()) for key in ("out", "ax"))
    shallow = "deep" in given.keywords or ("copy" in traits and len(given.args) > 1)
    if "view" in traits or _spares_copy(given) or ("wraps" in traits and not copies_on_write()):
        if not is_surely(given.keywords.get("copy", SCALAR), True):
            which = {"all": given.given(), "rest": given.given(1)}
            viewed += which.get(traits.get("view", ""), given.first)
    elif ("part" in traits or shallow) and not copies_on_write():
        viewed += given.first
    if kind in ("array", "frame", "polars"):  # making an array of a list copies it
        viewed = tuple(one for one in viewed if one.kind != "list")
    owners = NOBODY.union(*(one.owners for one in viewed if one.kind not in ("scalar", "path")))
    if kind != "frame" or not copies_on_write():
        owners = owners.union(*(one.sources for one in viewed if one.kind == "frame"))
    if kind != "frame" or ("copy" in traits and not shallow):
        return owners, NOBODY
    return owners, NOBODY.union(*(one.sources for one in reached if one.kind == "frame"))
