"""Follow a call into the body of the user's own function."""

from __future__ import annotations

import ast
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from . import access, calls
from .sources import definitions, global_chains
from .values import SCALAR, Call, Frame, Scope, Thing, Value, join

if TYPE_CHECKING:
    from .sources import Definition
    from .walk import Walker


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


def invoke(run: Walker, function: Thing, given: Call) -> Value:
    """Follow a call into the body of the user's own function."""
    if function.definition:
        node, parent, earlier = function.definition
        return _follow(run, node, parent, earlier, given)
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
        return join([_follow(run, node, scope, defaults, given) for node in nodes])
    return _guess(
        run, function, scope, given._replace(spread=join([given.spread, *defaults.values()]))
    )


def _guess(run: Walker, function: Thing, scope: Scope, given: Call) -> Value:
    """Follow a function that has no source: it may call or change all that its bytecode names."""
    if function in run.under_way:
        return ()
    run.under_way.add(function)
    outer, run.scope = run.scope, scope
    named = list(scope.variables.values()) if scope.parent else []
    for first, *rest in global_chains(function.live.__code__):
        value = run.lookup(first)
        for name in rest:
            value = access.attribute(run, value, name)
        named.append(value)
    run.scope = outer
    given = given._replace(spread=join([given.spread, *named]))
    text = f"calls {function.name}, whose source cannot be read"
    result = calls.unlisted(run, function.name, given, text)
    run.under_way.remove(function)
    return result


def _parameters(spec: ast.arguments) -> list[ast.arg]:
    every = (*spec.posonlyargs, *spec.args, spec.vararg, *spec.kwonlyargs, spec.kwarg)
    return [arg for arg in every if arg]


def _match(
    run: Walker, spec: ast.arguments, defaults: dict[str, Value], given: Call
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


def _follow(
    run: Walker, node: Definition, parent: Scope, defaults: dict[str, Value], given: Call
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
        follow = partial(_body, run, node, Frame(bound, run.enter((node, site), parent)))
        result = run.lazily(follow) if _is_lazy(node) else follow()
    run.scope, run.site = outer, site
    return result


def _is_lazy(node: Definition) -> bool:
    """Tell whether a function is a generator or a coroutine. The answer is cached on the node."""
    if not hasattr(node, "lazy"):
        lazy = ast.Yield | ast.YieldFrom | ast.AsyncFunctionDef
        vars(node)["lazy"] = any(isinstance(part, lazy) for part in ast.walk(node))
    return bool(vars(node)["lazy"])


def _body(run: Walker, node: Definition, frame: Frame) -> Value:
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
