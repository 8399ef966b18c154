"""Follow a call: by the tables, into the user's own source, or by assuming the worst."""

from __future__ import annotations

import ast
import linecache
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, partial
from types import CodeType, FunctionType
from typing import TYPE_CHECKING

from .._core.concurrency import parse_python
from .._core.risk import Effect
from . import state
from .names import inner_code
from .paths import CLEARS_WORKSPACE
from .values import (
    CALLABLE,
    NO_COPY,
    NOBODY,
    SCALAR,
    CallArguments,
    CallFrame,
    TableEntry,
    Thing,
    Value,
    VariableScope,
    copies_on_write,
    find,
    find_method,
    is_surely,
    join,
    members,
    ruled,
    texts,
)

if TYPE_CHECKING:
    from .walk import Walker

# A callable that only computes, such as partial(f) or a fitted curve: it calls what it holds.
_FORMULA = TableEntry(0, "read", {"gives": "data", "forwards": "", "relays": "", "picks": ""})
_REMOVERS = ("clear", "pop", "popitem", "__delitem__")


def call(run: Walker, callee: Value, given: CallArguments) -> Value:
    """Follow a call of anything that `callee` may be, and return the possible results."""
    others = [thing for thing in callee if thing is not SCALAR[0]]  # which cannot be called
    return join([_call(run, thing, given) for thing in others or callee])


def _call(run: Walker, thing: Thing, given: CallArguments) -> Value:
    run.spend(4)
    run.idle[thing] = False
    name = thing.name
    if thing.receiver:
        return call_method(run, (thing.receiver,), name, given)
    if thing.kind in ("ref", "peter", "function"):
        name = "peter" if thing.kind == "peter" else name
        entry = ruled(run.rules, name, None if thing.kind == "function" else find(name))
        if entry:
            return call_listed(run, name, entry, given)
        if thing.kind == "function":
            run.note(Effect(0, "read", f"calls {name}", name))
            return invoke(run, thing, given)
        if issubclass(type(thing.live), type):
            for member in ("__new__", "__init__", "__post_init__"):
                _read_constructor(run, thing, member, given)
        return call_unlisted(run, name, given)
    if thing.kind == "object":
        return call_method(run, (thing,), "__call__", given)
    given = given._replace(args=((thing,), *given.args))
    if thing.kind in ("formula", "plot"):  # such as a colour map
        return call_listed(run, name, _FORMULA, given)
    return call_unlisted(run, name, given)


def _read_constructor(run: Walker, cls: Thing, name: str, given: CallArguments) -> None:
    member = members(cls.live).get(name)
    if type(member) is FunctionType and state.is_written(member):
        found, made = run.live.thing(member, cls.owners), (run.new("data"),)
        if found.kind == "function":
            invoke(run, found, given._replace(args=(made, *given.args)))


def call_method(run: Walker, receivers: Value, name: str, given: CallArguments) -> Value:
    """Follow a call of the method `name` on each possible receiver."""
    entry = find_method("scalar", name)
    if not entry or "stores" in entry.traits:  # no scalar has it, so the receiver is something else
        others = tuple(thing for thing in receivers if thing is not SCALAR[0])
        if any(thing.kind == "file" for thing in others):  # which holds its secrets already
            held = run.reach(tuple(thing for thing in others if thing.kind == "file"))
            others = tuple(thing for thing in others if not (thing.secret and thing in held))
        if entry and all(thing.kind == "scalar" for thing in receivers):
            call_unlisted(run, f".{name}", given)
        receivers = others or receivers
    return join([_method(run, thing, name, given) for thing in receivers])


def _method(run: Walker, thing: Thing, name: str, given: CallArguments) -> Value:
    kind = thing.kind
    if kind == "method" and not name.startswith("_"):
        return ()
    if kind in ("ref", "peter") or (name.startswith("_") and state.is_peterlites(thing)):
        found = state.get_attribute(run, (thing,), name)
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
        return call_listed(run, dotted, entry, whole)
    if kind == "object":
        member = members(type(thing.live)).get(name)
        found = state.get_attribute(run, (thing,), name)
        if type(member) is FunctionType and found[0].receiver is thing:
            run.note(Effect(0, "read", f"calls {dotted}", dotted))
            return call(run, (run.live.thing(member, thing.owners),), whole)
        return call(run, found, given)
    if entry and "field" in entry.traits:
        entry = find_method("", name)
    if not entry:
        return call_unlisted(run, dotted, whole)
    if "value" in entry.traits:  # df.size is an attribute, but groupby's size is a method
        entry = entry._replace(traits={k: v for k, v in entry.traits.items() if k != "value"})
    if kind in ("foreign", "type", "function"):  # the name is only a hint
        return join((call_listed(run, dotted, entry, whole), call_unlisted(run, dotted, whole)))
    return call_listed(run, dotted, entry, whole)


def _through_class(run: Walker, owner: Thing, name: str, given: CallArguments) -> Value:
    """Follow a method called through a class, as in list.append(xs, 1) or numpy.add.reduce(xs)."""
    run.note(Effect(0, "read", f"calls {owner.name}.{name}", f"{owner.name}.{name}"))
    made, entry = find(owner.name), find_method("", name)
    assert made and entry
    last = owner.name.rpartition(".")[2]
    is_class = last[0].isupper() or "class" in made.traits or last == owner.name
    if is_class and "static" not in entry.traits:
        return call_method(run, given.at(0, "self"), name, given._replace(args=given.args[1:]))
    if made.level > 1:
        call_listed(run, owner.name, made, CallArguments((), {}, given.given()))
    return call_method(run, (run.new(made.traits.get("gives", "data")),), name, given)


def call_unlisted(run: Walker, name: str, given: CallArguments, text: str = "") -> Value:
    """Follow a call of unknown code, which may change, call or keep whatever it is given."""
    reached = run.reach(given.given())
    mutable = tuple(one for one in reached if one.kind not in ("scalar", "path", *CALLABLE))
    owners = NOBODY.union(*(one.owners for one in mutable if one.name != "tuple"))
    text = text or f"calls {name or 'a function'}, whose effects are not known"
    run.note(Effect(2 if owners else 1, "unlisted", text, name))
    result = run.new("foreign", run.secrets(reached))
    run.change(mutable, name)
    state.use(run, tuple(one for one in reached if one.secret))
    for thing in mutable:
        if thing.kind == "list":
            run.hold(thing, (result,))
    run.hold(result, call_back(run, given, reached, {}))
    return (result,)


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


def call_listed(run: Walker, name: str, entry: TableEntry, given: CallArguments) -> Value:
    """Follow a call by its entry. The heading of functions.txt explains the traits."""
    from . import special_calls

    traits = entry.traits
    given = given._replace(name=name)
    says = _SAYS.get(entry.category)
    text = f"{says} ({name.lstrip('.')})" if says else f"calls {name.lstrip('.')}"
    effect = Effect(entry.level, entry.category, text, name, native="native" in traits)
    if "verb" in traits:
        effect = effect._replace(sql=traits["verb"])
    if entry.category == "secret":
        effect = effect._replace(secret="*")
    if "ruled" in traits:
        return _overruled(run, entry, effect, given)
    if "value" not in traits or entry.level:
        run.note(effect)
    if (
        "special" in traits
        and (found := special_calls.follow_special(run, traits, given)) is not None
    ):
        return found
    everything = given.given()
    reached = everything if "shallow" in traits or "value" in traits else run.reach(everything)
    if "inert" in traits or "stores" in traits:
        run.idle.update({one: run.idle.get(one, True) for one in reached if one.kind in CALLABLE})
        returned: Value = ()
    else:
        state.use(run, reached, name)
        returned = call_back(run, given, reached, traits)
    secrets = run.secrets(reached)
    if entry.category == "secret":
        secrets += (run.secret("*"),)
    if not traits.keys().isdisjoint(("read", "write", "delete")):
        secrets += special_calls.note_files(run, traits, given)
    if "sink" in traits or entry.category in ("network", "process", "install"):
        special_calls.note_secrets_sent(run, secrets, name)
    if given.opaque and traits.get("gives") not in ("scalar", "list"):
        call_unlisted(run, name, given, f"calls {name} with keywords that cannot be read")
    _change(run, traits, given, reached)
    result = _result(run, traits, given, returned, reached)
    return join((result, secrets)) if secrets else result


def _overruled(run: Walker, entry: TableEntry, effect: Effect, given: CallArguments) -> Value:
    """Follow a call whose level a RiskRule sets. What it touches still counts for other rules."""
    outer, run.effects = run.effects, {}
    traits = {key: value for key, value in entry.traits.items() if key != "ruled"}
    try:
        if entry.category == "object_write" and entry.level > 1:
            run.change(run.reach(given.given()), given.name)
        vouched = tuple(tuple(_vouch(run, one) for one in value) for value in given.args)
        return call_listed(
            run, given.name, entry._replace(traits=traits), given._replace(args=vouched)
        )
    finally:
        for found in run.effects:
            fixed = found.function != effect.function or found.level == 4 or found.alarm
            outer[found if fixed or found.name else found._replace(level=entry.level)] = None
        run.effects = outer


def _vouch(run: Walker, thing: Thing) -> Thing:
    """Treat an unknown object as plain data, because a rule covers the call that uses it."""
    unknown = thing.kind in ("foreign", "object")
    return run.new("data", thing.held, owners=thing.owners) if unknown else thing


def call_back(run: Walker, given: CallArguments, reached: Value, traits: dict[str, str]) -> Value:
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
    for_library = CallArguments((pool,) * max(count, 1), keywords, pool if forwards else ())
    results: list[Value] = []
    for thing in callbacks:
        key = (thing, run.site, "called back")
        if key in run.under_way:
            continue
        run.under_way.add(key)
        passed = CallArguments((), {}, pool) if thing.kind == "function" else for_library
        follow = partial(_follow_into, run, results, thing, passed)
        if "lazy" in traits:
            run.lazily(follow)
        else:
            run.maybe(follow)
        run.under_way.remove(key)
    return join(results)


def _follow_into(run: Walker, results: list[Value], thing: Thing, given: CallArguments) -> Value:
    site = run.site
    results.append(call(run, (thing,), given))
    run.site = site
    return ()


def _change(run: Walker, traits: dict[str, str], given: CallArguments, reached: Value) -> None:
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
            state.use(run, rest, name)
            inner = run.elements(rest)
            rest = join((inner, run.elements(inner), *given.keywords.values()))
        state.store(run, first, rest, name)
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


def _spares_copy(given: CallArguments) -> bool:
    flags = [given.keywords[key] for key in ("copy", "copy_X", "copy_x") if key in given.keywords]
    return any(not is_surely(flag, True) for flag in flags)


def _result(
    run: Walker, traits: dict[str, str], given: CallArguments, returned: Value, reached: Value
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
        is_piped = bool(first) and all(one.kind in ("frame", "polars") for one in first)
        has_function = any(one.kind in CALLABLE for one in given.given(1))
        if has_function and "forwards" in traits and not is_piped:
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
    run: Walker,
    traits: dict[str, str],
    given: CallArguments,
    returned: Value,
    reached: Value,
    kind: str,
) -> Value:
    """Return the objects that can be reached through the result."""
    if "paths" in traits:
        return (run.new("path"),)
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
    traits: dict[str, str], given: CallArguments, reached: Value, kind: str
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


Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


def definitions(code: CodeType) -> list[Definition]:
    """Return the source nodes of a code object: none if stale, several for lambdas on one line."""
    text = "".join(linecache.getlines(code.co_filename))
    # A notebook's cells and the agent's steps are cached with no time. A file may have been edited.
    cached = linecache.cache.get(code.co_filename, ())
    on_disk = len(cached) < 2 or cached[1] is not None
    try:
        if on_disk and code not in _compiled(text):
            return []
        return _index(text).get((code.co_firstlineno, code.co_name), [])
    except (SyntaxError, ValueError):
        return []


def global_chains(code: CodeType) -> Iterator[list[str]]:
    """Yield each global name in the bytecode, with the attributes taken from it."""
    import dis

    for one in (code, *inner_code(code)):
        names: list[str] = []
        for step in dis.get_instructions(one):
            if names and step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                names.append(step.argval)
                continue
            if names:
                yield names
            names = [step.argval] if step.opname.endswith("_GLOBAL") else []


@lru_cache(32)
def _index(text: str) -> dict[tuple[int, str], list[Definition]]:
    found: dict[tuple[int, str], list[Definition]] = {}
    for node in ast.walk(parse_python(text)):
        if isinstance(node, Definition):
            line = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
            found.setdefault((line, getattr(node, "name", "<lambda>")), []).append(node)
    return found


@lru_cache(32)
def _compiled(text: str) -> frozenset[CodeType]:
    module = compile(text, "<source>", "exec", dont_inherit=True)
    return frozenset(inner_code(module))


def define(run: Walker, node: Definition) -> Value:
    """Return the function that a `def` or a lambda creates, with its defaults evaluated."""
    spec = node.args
    names = [arg.arg for arg in (*spec.posonlyargs, *spec.args)]
    pairs = [*zip(reversed(names), reversed(spec.defaults), strict=False)]
    pairs += [(arg.arg, one) for arg, one in zip(spec.kwonlyargs, spec.kw_defaults) if one]  # noqa: B905
    defaults = {name: run.value(default) for name, default in pairs}
    for hint in (*(arg.annotation for arg in _parameters(spec)), getattr(node, "returns", None)):
        if hint and any(isinstance(part, ast.Call | ast.NamedExpr) for part in run.within(hint)):
            run.value(hint)
    run.site = node
    thing = run.new("function", name=getattr(node, "name", "lambda"))
    earlier = thing.definition[2] if thing.definition else {}
    defaults = {name: join((earlier.get(name, ()), value)) for name, value in defaults.items()}
    thing.definition = (node, run.scope, defaults)
    run.idle.setdefault(thing, True)
    return (thing,)


def invoke(run: Walker, function: Thing, given: CallArguments) -> Value:
    """Follow a call into the body of the user's own function."""
    if function.definition:
        node, parent, earlier = function.definition
        return _follow_definition(run, node, parent, earlier, given)
    live = function.live
    scope = run.top
    if live.__globals__ is not run.workspace:
        scope = run.enter(object.__hash__(live.__globals__), None, live.__globals__)
    if live.__closure__:
        cells = {}
        for name, cell in zip(live.__code__.co_freevars, live.__closure__, strict=True):
            with suppress(ValueError):
                cells[name] = cell.cell_contents
        scope = run.enter(function, scope, cells)
        scope.owner = min(function.owners, default=f".{function.name}")
        for name in cells:
            scope.variables[name] = (run.live.thing(cells[name], function.owners),)
    code = live.__code__
    names = reversed(code.co_varnames[: code.co_argcount])
    stored = dict(zip(names, reversed(live.__defaults__ or ()), strict=False))
    stored.update(live.__kwdefaults__ or {})
    defaults: dict[str, Value] = {
        name: (run.live.thing(one, function.owners),) for name, one in stored.items()
    }
    if nodes := definitions(code):
        return join([_follow_definition(run, node, scope, defaults, given) for node in nodes])
    return _guess(
        run, function, scope, given._replace(spread=join([given.spread, *defaults.values()]))
    )


def _guess(run: Walker, function: Thing, scope: VariableScope, given: CallArguments) -> Value:
    """Follow a function that has no source: it may call or change all that its bytecode names."""
    if function in run.under_way:
        return ()
    run.under_way.add(function)
    outer, run.scope = run.scope, scope
    named = list(scope.variables.values()) if scope.parent else []
    for first, *rest in global_chains(function.live.__code__):
        value = run.lookup(first)
        for name in rest:
            value = state.get_attribute(run, value, name)
        named.append(value)
    run.scope = outer
    given = given._replace(spread=join([given.spread, *named]))
    text = f"calls {function.name}, whose source cannot be read"
    result = call_unlisted(run, function.name, given, text)
    run.under_way.remove(function)
    return result


def _parameters(spec: ast.arguments) -> list[ast.arg]:
    every = (*spec.posonlyargs, *spec.args, spec.vararg, *spec.kwonlyargs, spec.kwarg)
    return [arg for arg in every if arg]


def _match(
    run: Walker, spec: ast.arguments, defaults: dict[str, Value], given: CallArguments
) -> dict[str, Value]:
    """Bind a call's arguments to a function's parameters."""
    positional = [arg.arg for arg in (*spec.posonlyargs, *spec.args)]
    run.spend(len(_parameters(spec)) // 2)
    bound = dict(zip(positional, given.args, strict=False))
    keywords = dict(given.keywords)
    for name in (*positional, *(arg.arg for arg in spec.kwonlyargs)):
        if name not in bound:
            bound[name] = keywords.pop(name, ()) or join((given.spread, defaults.get(name, ())))
    run.site = spec
    if spec.vararg:
        extra = dict(enumerate(given.args[len(positional) :]))
        bound[spec.vararg.arg] = run.container("tuple", extra, given.spread)
    if spec.kwarg:
        unknown_keywords = given.spread if given.opaque else ()
        bound[spec.kwarg.arg] = run.container("dict", keywords, unknown_keywords)
    return bound


def _follow_definition(
    run: Walker,
    node: Definition,
    parent: VariableScope,
    defaults: dict[str, Value],
    given: CallArguments,
) -> Value:
    outer, site = run.scope, run.site
    run.scope = parent
    bound = _match(run, node.args, defaults, given)
    if frame := run.frames.get(node):  # widen the call that is under way, which goes round again
        for name, value in bound.items():
            frame.arguments[name] = join((frame.arguments[name], value))
        frame.recurs = True
        result = frame.scope.returned or SCALAR
    else:
        follow = partial(_follow_body, run, node, CallFrame(bound, run.enter((node, site), parent)))
        result = run.lazily(follow) if _is_lazy(node) else follow()
    run.scope, run.site = outer, site
    return result


def _is_lazy(node: Definition) -> bool:
    """Tell whether a function is a generator or a coroutine. The answer is cached on the node."""
    if not hasattr(node, "lazy"):
        lazy = ast.Yield | ast.YieldFrom | ast.AsyncFunctionDef
        vars(node)["lazy"] = any(isinstance(part, lazy) for part in ast.walk(node))
    return bool(vars(node)["lazy"])


def _follow_body(run: Walker, node: Definition, frame: CallFrame) -> Value:
    scope = frame.scope
    run.scope, scope.entered = scope, run.clock + 1
    run.clock += 1
    run.frames[node] = frame
    while True:
        before = (dict(frame.arguments), scope.returned, run.growth)
        scope.variables = {name: value or SCALAR for name, value in frame.arguments.items()}
        if isinstance(node.body, list):
            run.maybe(partial(run.block, node.body))  # it may return at any point
        else:
            scope.returned = join((scope.returned, run.value(node.body)))
        if scope.yielded is not None:
            run.site = node
            scope.returned = join((scope.returned, (run.new("list", scope.yielded),)))
        if not frame.recurs or before == (frame.arguments, scope.returned, run.growth):
            break
    del run.frames[node]
    return scope.returned or SCALAR
