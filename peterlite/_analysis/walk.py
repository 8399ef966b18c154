"""Follow Python expressions and statements in the order in which they would run."""

from __future__ import annotations

import ast
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from .._core.concurrency import parse_python
from .._core.risk import Effect, Risk
from . import calls, state
from .paths import PathContext
from .state import FlowState
from .values import (
    CALLABLE,
    SCALAR,
    CallArguments,
    TableEntry,
    Thing,
    TooMuchError,
    Value,
    find,
    join,
    modules,
    public,
)

Comprehension = ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp
_SLICE: Value = (Thing("scalar", "slice"),)
_MOST_PARSING = 2 * 10**9
_MANY = 64  # a longer literal is data, and its constants are not told apart


def parse(text: str) -> ast.Module | None:
    """Return the syntax tree of some code, or None if it is invalid."""
    # Python's own parser takes the fields of an f-string times its length.
    if text.count("{") * len(text) > _MOST_PARSING and re.search(r"(?i)\br?fr?['\"]", text):
        raise TooMuchError
    try:
        return parse_python(text)
    except (SyntaxError, ValueError):
        return None


class Walker(FlowState):
    """Evaluates syntax on stand-ins, with a method named after each type of node.

    The functions that follow attributes and calls take it as `run`, and recurse through it.
    """

    def __init__(
        self,
        workspace: Mapping[str, Any],
        path_context: PathContext,
        classify_shell: Callable[..., Risk],
    ) -> None:
        super().__init__(workspace, path_context)
        self.classify_shell = classify_shell  # for the commands that the code runs
        self.raised = Thing("data")  # holds whatever the code raises
        self.assigned: dict[tuple[Thing, str], Value] = {}  # attributes set on the user's objects
        self.moved: set[object] = set()  # the chdir calls that were followed
        self.speaks_of_attaching = False  # a string so far has SQLite's words for opening a file
        self.with_helpers = False  # whether to note what the peter.* helpers would do
        self._parsed: dict[str, ast.Module | None] = {}

    def value(self, node: ast.AST) -> Value:
        """Follow a node, and return what it may evaluate to."""
        found: Value = getattr(self, "_" + type(node).__name__, self._other)(node) or ()
        self.spend(1 + len(found) // 2)  # what is done with it costs in proportion
        return found

    def block(self, nodes: Sequence[ast.AST]) -> None:
        """Follow nodes in order."""
        for node in nodes:
            self.value(node)

    def call(self, callee: Value, given: CallArguments) -> Value:
        """Follow a call of anything that `callee` may be."""
        return calls.call(self, callee, given)

    def call_method(self, receivers: Value, name: str, given: CallArguments) -> Value:
        """Follow a call of the method `name` on each possible receiver."""
        return calls.call_method(self, receivers, name, given)

    def call_listed(self, name: str, entry: TableEntry, given: CallArguments) -> Value:
        """Follow a call by its entry in the tables."""
        return calls.call_listed(self, name, entry, given)

    def call_unlisted(self, name: str, given: CallArguments, text: str = "") -> Value:
        """Follow a call whose effects are not known."""
        return calls.call_unlisted(self, name, given, text)

    def within(self, node: ast.AST) -> list[ast.AST]:
        """Return a node and all its descendants, and charge them to the budget."""
        found = list(ast.walk(node))
        self.spend(len(found) // 16)
        return found

    def follow_text(self, text: str, names: dict[str, Value], *, apart: bool = False) -> bool:
        """Follow code that is given as a string. Says whether it could be parsed."""
        if text not in self._parsed:
            self._parsed[text] = parse(text)
        if tree := self._parsed[text]:
            outer, site = self.scope, self.site
            if apart:
                self.scope = self.enter(tree, outer)
                self.scope.variables.update(names)
            self.maybe(partial(self.block, tree.body))
            self.scope = outer
            self.site = site
        return tree is not None

    def bind_global(self, names: list[str], value: Value) -> None:
        """Assign `value` to a global variable that may have any of these names."""
        outer, self.scope = self.scope, self.scope.outermost()
        for name in names:
            self.maybe(partial(self.bind, name, value))
        self.scope = outer

    def _other(self, node: ast.AST) -> Value:
        """Follow syntax that has no effect of its own, or that is newer than this code."""
        parts = join([self.value(child) for child in ast.iter_child_nodes(node)])
        if isinstance(node, ast.expr | ast.stmt) and not isinstance(
            node, ast.Pass | ast.Break | ast.Continue | ast.Expr
        ):
            self.site = node
            return calls.call_unlisted(self, type(node).__name__, CallArguments((parts,), {}))
        return parts

    def _assign(self, target: ast.expr, value: Value, verb: str = "rebinds") -> None:
        for thing in value:
            if thing.kind in CALLABLE:
                self.idle.setdefault(thing, True)
        if isinstance(target, ast.Name):
            self.bind(target.id, value, verb)
        elif isinstance(target, ast.Attribute):
            owner = self.value(target.value)
            self.site = target
            state.set_attribute(self, owner, target.attr, value)
        elif isinstance(target, ast.Subscript):
            owner = self.value(target.value)
            index = self.value(target.slice)
            self.site = target
            state.set_item(self, owner, index, value)
        elif isinstance(target, ast.Starred):
            self.site = target
            self._assign(target.value, (self.new("list", value, "list"),))
        elif isinstance(target, ast.Tuple | ast.List):
            starred = any(isinstance(one, ast.Starred) for one in target.elts)
            for at, one in enumerate(target.elts):
                self.site = target
                parts = [self._unpacked(thing, None if starred else at) for thing in value]
                self._assign(one, join(parts), verb)

    def _unpacked(self, thing: Thing, at: int | None) -> Value:
        layout = thing.parts()
        if at is not None and layout and at in layout and thing.name != "dict":
            return layout[at]
        return self._iterate((thing,))

    def _iterate(self, value: Value) -> Value:
        # The keys of globals() and of os.environ are only names.
        value = tuple(SCALAR[0] if one.kind == "namespace" else one for one in value)
        state.use(self, tuple(one for one in value if one.kind != "environ"))
        return self.elements(value) or SCALAR

    def _test(self, node: ast.expr) -> Value:
        value = self.value(node)
        self.site = node
        state.use(self, tuple(one for one in value if one.kind in ("foreign", "object")))
        return value

    # Expressions

    def _Constant(self, node: ast.Constant) -> Value:
        if type(node.value) is str and not self.speaks_of_attaching:
            self.speaks_of_attaching = bool(
                {"attach", "vacuum"} & {*node.value[:999].lower().split()}
            )
        return (self.constant(node.value),)

    def _Name(self, node: ast.Name) -> Value:
        if node.id == "__peterlite__":
            return state.control(self, node.id)
        return self.lookup(node.id)

    def _Attribute(self, node: ast.Attribute) -> Value:
        value = self.value(node.value)
        self.site = node
        return state.get_attribute(self, value, node.attr)

    def _Subscript(self, node: ast.Subscript) -> Value:
        value = self.value(node.value)
        index = self.value(node.slice)
        self.site = node
        return state.get_item(self, value, index)

    def _Slice(self, node: ast.Slice) -> Value:
        for child in ast.iter_child_nodes(node):
            state.use(self, self.value(child))
        return _SLICE

    def _Starred(self, node: ast.Starred) -> Value:
        value = self.value(node.value)
        self.site = node
        return self._iterate(value)

    def _Call(self, node: ast.Call) -> Value:
        func = node.func
        callee = self.value(func.value if isinstance(func, ast.Attribute) else func)
        args: list[Value] = []
        spread: list[Value] = []
        for arg in node.args:
            if not isinstance(arg, ast.Starred):
                (spread if spread else args).append(self.value(arg))
                continue
            value = self.value(arg.value)
            self.site = arg
            layout = value[0].parts() if len(value) == 1 and value[0].name != "dict" else None
            if layout is None or spread:
                spread.append(self._iterate(value))
            else:
                args += layout.values()
        keywords, opaque = {}, False
        for keyword in node.keywords:
            value = self.value(keyword.value)
            if keyword.arg:
                keywords[keyword.arg] = value
            elif len(value) == 1 and (layout := value[0].parts()) is not None:
                keywords.update({str(key): part for key, part in layout.items()})
            else:
                state.use(self, value)
                spread.append(self.elements(value) or SCALAR)
                opaque = True
        given = CallArguments(tuple(args), keywords, join(spread), opaque)
        self.site = node
        if isinstance(func, ast.Attribute):
            return calls.call_method(self, callee, func.attr, given)
        return calls.call(self, callee, given)

    def _BinOp(self, node: ast.BinOp) -> Value:
        left = self.value(node.left)
        right = self.value(node.right)
        self.site = node
        return self._combine(node.op, left, right)

    def _combine(self, op: ast.operator, left: Value, right: Value) -> Value:
        both, found = (*left, *right), None
        if isinstance(op, ast.Div) and any(one.kind == "path" for one in both):
            found = self._fold((left, right), os.path.join, "path")
        elif isinstance(op, ast.Add) and all(type(one.const) is str for one in both):
            found = self._fold((left, right), str.__add__, "scalar")
        elif isinstance(op, ast.Add | ast.Mod) and (url := self._url(left)):
            return join((url, state.operate(self, both)))
        mask = all(one.name == "mask" for one in both)
        return found or state.operate(self, both, "mask" if mask else "")

    def _fold(self, parts: Sequence[Value], how: Callable[..., str], kind: str) -> Value | None:
        from .special_calls import fold

        return fold(self, parts, how, kind)

    def _url(self, start: Value) -> Value:
        """Return stand-ins for computed strings that are known to begin with a URL."""
        layout = [one.const if type(one.const) is str else one.name for one in start]
        return tuple(self.new("scalar", name=text[:200]) for text in layout if "://" in text[:12])

    def _UnaryOp(self, node: ast.UnaryOp) -> Value:
        value = self.value(node.operand)
        self.site = node
        if len(value) == 1 and type(value[0].const) is int and isinstance(node.op, ast.USub):
            return (self.constant(-value[0].const),)
        is_mask = all(one.name == "mask" for one in value)
        return state.operate(self, value, "mask" if is_mask else "")

    def _Compare(self, node: ast.Compare) -> Value:
        values = join([self.value(one) for one in (node.left, *node.comparators)])
        self.site = node
        if all(isinstance(op, ast.Is | ast.IsNot) for op in node.ops):
            return SCALAR
        values = tuple(one for one in values if one.kind not in ("environ", "namespace"))
        found = state.operate(self, values, "mask")
        return tuple(one for one in found if one.kind != "list") or SCALAR

    def _BoolOp(self, node: ast.BoolOp) -> Value:
        return join((self._test(node.values[0]), self._either(node.values[1:])))

    def _IfExp(self, node: ast.IfExp) -> Value:
        self._test(node.test)
        return self._either([node.body, node.orelse])

    def _either(self, nodes: list[ast.expr]) -> Value:
        found: list[Value] = []
        for node in nodes:
            self.maybe(lambda node=node: found.append(self._test(node)))  # type: ignore[misc]
        return join(found)

    def _NamedExpr(self, node: ast.NamedExpr) -> Value:
        value = self.value(node.value)
        self._assign(node.target, value)
        return value

    def _JoinedStr(self, node: ast.JoinedStr) -> Value:
        parts = [self.value(part) for part in node.values]
        self.site = node
        if found := self._fold(parts, lambda *texts: "".join(texts), "scalar"):
            return found
        return join((self._url(parts[0]) or SCALAR, self.secrets(join(parts))))

    def _FormattedValue(self, node: ast.FormattedValue) -> Value:
        value = self.value(node.value)
        spec = self.value(node.format_spec) if node.format_spec else ()
        reached = self.reach((*value, *spec))
        state.use(self, reached)
        return reached + SCALAR if spec or node.conversion != -1 else reached

    _Interpolation = _FormattedValue

    def _TemplateStr(self, node: Any) -> Value:
        """A t-string holds its values as they are."""
        held = join([self.value(part) for part in node.values])
        self.site = node
        return (self.new("data", held),)

    def _List(self, node: ast.List | ast.Tuple | ast.Set) -> Value:
        name = type(node).__name__.lower()
        if len(node.elts) > _MANY or any(isinstance(one, ast.Starred) for one in node.elts):
            self.spend(len(node.elts) // 16)
            rest = join([self._datum(one) for one in node.elts])
            self.site = node
            return self.container(name, {}, rest)
        parts = [self.value(one) for one in node.elts]
        self.site = node
        if name == "set":
            state.use(self, join(parts))
            return self.container(name, {}, join(parts))
        return self.container(name, dict(enumerate(parts)))

    _Tuple = _Set = _List

    def _datum(self, node: ast.expr) -> Value:
        return SCALAR if isinstance(node, ast.Constant) else self.value(node)

    def _Dict(self, node: ast.Dict) -> Value:
        items: dict[Any, Value] = {}
        rest: list[Value] = []
        for key, part in zip(node.keys, node.values, strict=True):
            if isinstance(key, ast.Constant) and len(items) < _MANY:
                items[key.value] = self.value(part)
            elif key:
                rest += (self._key(key), self.value(part))
            else:
                value = self.value(part)
                state.use(self, value)
                rest.append(self.elements(value) or SCALAR)
        self.site = node
        return self.container("dict", items, join(rest))

    def _key(self, node: ast.expr) -> Value:
        """Return the keys that a dict holds, less plain ones, which would pass for its values."""
        return tuple(one for one in self._test(node) if one.kind != "scalar" or one.secret)

    def _ListComp(self, node: Comprehension) -> Value:
        outer, found = self.scope, list[Value]()
        escaping = [one.target.id for one in self.within(node) if isinstance(one, ast.NamedExpr)]

        def turn() -> None:
            self.scope = self.enter(node, outer)
            self.scope.elsewhere = {name: outer.elsewhere.get(name, outer) for name in escaping}
            for loop in node.generators:
                source = self.value(loop.iter)
                self.site = loop
                self._assign(loop.target, self._iterate(source))
                for condition in loop.ifs:
                    self._test(condition)
            if not isinstance(node, ast.DictComp):
                found.append(self.value(node.elt))
            elif node.value:
                found.extend((self._key(node.key), self.value(node.value)))
            else:  # {**d for d in ds}
                found.append(self._iterate(self.value(node.key)))

        def follow() -> Value:
            self.repeat(turn)
            return join(found)

        held = self.lazily(follow) if isinstance(node, ast.GeneratorExp) else follow()
        self.scope = outer
        self.site = node
        name = {ast.DictComp: "dict", ast.ListComp: "list"}.get(type(node), "")
        return (self.new("list", held, name),)

    _SetComp = _GeneratorExp = _DictComp = _ListComp

    def _Lambda(self, node: ast.Lambda) -> Value:
        return calls.define(self, node)

    def _Await(self, node: ast.Await) -> Value:
        return self.reach(self._test(node.value))

    def _Yield(self, node: ast.Yield | ast.YieldFrom) -> Value:
        value = self.value(node.value) if node.value else SCALAR
        self.site = node
        if isinstance(node, ast.YieldFrom):
            value = self._iterate(value)
        self.scope.yielded = self.join(self.scope.yielded or (), value)
        return SCALAR  # send() is not in the tables

    _YieldFrom = _Yield


_PLAIN_BASES = (
    "str",
    "int",
    "enum.Enum",
    "enum.IntEnum",
    "enum.StrEnum",
    "enum.Flag",
    "enum.IntFlag",
)


def _is_plain(thing: Thing) -> bool:
    if thing.kind == "ref":
        return thing.name in _PLAIN_BASES
    return thing.kind == "scalar" or (thing.kind, thing.name) == ("list", "tuple")


class Statements(Walker):
    """Adds a method for each type of statement to the walker of expressions."""

    def _Expr(self, node: ast.Expr) -> None:
        value = self.value(node.value)
        if self.scope is self.top:  # it may be shown
            state.use(self, tuple(one for one in value if one.kind == "object" or one.secret))

    def _Assign(self, node: ast.Assign) -> None:
        value = self.value(node.value)
        for target in node.targets:
            self._assign(target, value)

    def _AnnAssign(self, node: ast.AnnAssign) -> None:
        if any(isinstance(part, ast.Call | ast.NamedExpr) for part in self.within(node.annotation)):
            self.value(node.annotation)
        if node.value:
            self._assign(node.target, self.value(node.value))
        elif not isinstance(node.target, ast.Name):
            self.value(node.target)

    def _AugAssign(self, node: ast.AugAssign) -> None:
        old, operand = self.value(node.target), self.value(node.value)
        self.site = node
        result = self._combine(node.op, old, operand)
        mutable = tuple(one for one in old if one.kind not in ("scalar", "path", *CALLABLE))
        for thing in mutable:
            added = self.elements(operand) if thing.kind == "list" else operand
            state.store(self, (thing,), added)
        self._assign(node.target, join((mutable, result)))

    def _Delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            self._assign(target, (), "deletes")

    def _If(self, node: ast.If) -> None:
        self._test(node.test)
        self.maybe(partial(self.block, node.body))
        self.maybe(partial(self.block, node.orelse))

    def _While(self, node: ast.While) -> None:
        self._test(node.test)

        def turn() -> None:
            self.block(node.body)
            self._test(node.test)

        self.repeat(turn)
        self.maybe(partial(self.block, node.orelse))

    def _For(self, node: ast.For | ast.AsyncFor) -> None:
        source = self.value(node.iter)

        def turn() -> None:
            self.site = node
            self._assign(node.target, self._iterate(source))
            self.block(node.body)

        self.repeat(turn)
        self.maybe(partial(self.block, node.orelse))

    def _With(self, node: ast.With | ast.AsyncWith) -> None:
        for item in node.items:
            value = self.value(item.context_expr)
            self.site = item
            state.use(self, value)
            if item.optional_vars:
                entered = join(one.inner() for one in value if one.kind in ("object", "data"))
                self._assign(item.optional_vars, join((value, entered)))
        self.maybe(partial(self.block, node.body))

    def _Try(self, node: ast.Try) -> None:
        self.maybe(partial(self.block, [*node.body, *node.orelse]))
        for handler in node.handlers:
            self.maybe(partial(self.value, handler))
        self.block(node.finalbody)

    _AsyncFor, _AsyncWith, _TryStar = _For, _With, _Try

    def _ExceptHandler(self, node: ast.ExceptHandler) -> None:
        if node.type:
            self.value(node.type)
        if node.name:
            self.bind(node.name, (self.raised,))
        self.block(node.body)

    def _Raise(self, node: ast.Raise | ast.Assert) -> None:
        for child in ast.iter_child_nodes(node):
            value = self.value(child)
            state.use(self, self.reach(value))
            self.hold(self.raised, (one for one in value if one.kind not in CALLABLE))

    _Assert = _Raise

    def _Match(self, node: ast.Match) -> None:
        subject = self.reach(self.value(node.subject))
        self.site = node
        state.use(self, subject, "match")
        parts = join((subject, self.elements(subject)))

        def follow(case: ast.match_case) -> None:
            for pattern in self.within(case.pattern):
                if name := getattr(pattern, "name", None) or getattr(pattern, "rest", None):
                    self.bind(name, parts)
            self.block([case.guard, *case.body] if case.guard else case.body)

        for case in node.cases:
            self.maybe(partial(follow, case))

    def _Import(self, node: ast.Import) -> None:
        for alias in node.names:
            value = state.load_module(self, alias.name)
            top = alias.name.partition(".")[0]
            if not alias.asname and top != alias.name:
                value = (self.live.ref(public(top)),)
            self.bind(alias.asname or top, value)

    def _ImportFrom(self, node: ast.ImportFrom) -> None:
        self.site, spelled = node, "." * node.level + (node.module or "")
        module = state.load_module(self, spelled)
        for alias in node.names:
            if alias.name == "*":
                self.starred.append(module[0].name)
                self.note(Effect(2, "unlisted", f"may rebind any name, from {spelled}", "import"))
                continue
            value = state.get_attribute(self, module, alias.name)
            dotted = f"{module[0].name}.{alias.name}"
            settled = find(dotted) or dotted in modules() or state.runs_unknown_code(self, spelled)
            if not settled and alias.name not in vars(sys.modules.get(spelled, sys)):
                state.load_module(self, f"{spelled}.{alias.name}")  # it may be a submodule
            self.bind(alias.asname or alias.name, value)

    def _Global(self, node: ast.Global) -> None:
        self.scope.elsewhere.update(dict.fromkeys(node.names, self.scope.outermost()))

    def _Nonlocal(self, node: ast.Nonlocal) -> None:
        for name in node.names:
            scope = self.scope.parent
            while scope and scope.parent and name not in scope.variables:
                scope = scope.parent
            self.scope.elsewhere[name] = scope or self.scope

    def _FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        self._decorate(node, calls.define(self, node))

    _AsyncFunctionDef = _FunctionDef

    def _ClassDef(self, node: ast.ClassDef) -> None:
        """Follow a class definition. Instances are not tracked, so every method is taken to run."""
        bases = join([self.value(base) for base in (*node.bases, *node.keywords)])
        outer = self.scope
        self.scope = scope = self.enter(node, outer)
        self.block(node.body)
        self.scope = outer
        self.site = node
        parts, scope.variables = join(scope.variables.values()), {}  # methods do not see them
        given = CallArguments((parts, tuple(one for one in bases if one.kind != "ref")), {})
        if all(map(_is_plain, (*self.reach(parts), *bases))):
            made: Value = (self.new("formula"),)  # a record or an Enum, which only holds values
        else:
            text = f"defines class {node.name}"
            made = self.lazily(lambda: calls.call_unlisted(self, "", given, text))
        self._decorate(node, made)

    def _decorate(
        self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef, value: Value
    ) -> None:
        for decorator in reversed(node.decorator_list):
            callee = self.value(decorator)
            self.site = (decorator, node)
            value = calls.call(self, callee, CallArguments((value,), {}))
        self.bind(node.name, value)

    def _Return(self, node: ast.Return) -> None:
        value = self.value(node.value) if node.value else SCALAR
        self.scope.returned = self.join(self.scope.returned, value)
