"""Follow expressions in the order they would run. statements.py adds the rest of the syntax."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from .._core.parsing import parse_python
from .._core.risk import Risk
from . import access, calls, functions, known
from .paths import PathContext
from .state import State
from .tables import Entry
from .values import CALLABLE, SCALAR, Call, Thing, TooMuchError, Value, join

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


class Walker(State):
    """Evaluates syntax on stand-ins, with a method named after each type of node.

    The functions that follow attributes and calls take it as `run`, and recurse through it.
    """

    def __init__(
        self, workspace: Mapping[str, Any], scene: PathContext, classify_shell: Callable[..., Risk]
    ) -> None:
        super().__init__(workspace, scene)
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

    def call(self, callee: Value, given: Call) -> Value:
        """Follow a call of anything that `callee` may be."""
        return calls.call(self, callee, given)

    def call_method(self, receivers: Value, name: str, given: Call) -> Value:
        """Follow a call of the method `name` on each possible receiver."""
        return calls.method(self, receivers, name, given)

    def call_listed(self, name: str, entry: Entry, given: Call) -> Value:
        """Follow a call by its entry in the tables."""
        return known.apply(self, name, entry, given)

    def call_unlisted(self, name: str, given: Call, text: str = "") -> Value:
        """Follow a call whose effects are not known."""
        return calls.unlisted(self, name, given, text)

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
            return calls.unlisted(self, type(node).__name__, Call((parts,), {}))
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
            access.set_attribute(self, owner, target.attr, value)
        elif isinstance(target, ast.Subscript):
            owner = self.value(target.value)
            index = self.value(target.slice)
            self.site = target
            access.set_item(self, owner, index, value)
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
        access.use(self, tuple(one for one in value if one.kind != "environ"))
        return self.elements(value) or SCALAR

    def _test(self, node: ast.expr) -> Value:
        value = self.value(node)
        self.site = node
        access.use(self, tuple(one for one in value if one.kind in ("foreign", "object")))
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
            return access.control(self, node.id)
        return self.lookup(node.id)

    def _Attribute(self, node: ast.Attribute) -> Value:
        value = self.value(node.value)
        self.site = node
        return access.attribute(self, value, node.attr)

    def _Subscript(self, node: ast.Subscript) -> Value:
        value = self.value(node.value)
        index = self.value(node.slice)
        self.site = node
        return access.item(self, value, index)

    def _Slice(self, node: ast.Slice) -> Value:
        for child in ast.iter_child_nodes(node):
            access.use(self, self.value(child))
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
                access.use(self, value)
                spread.append(self.elements(value) or SCALAR)
                opaque = True
        given = Call(tuple(args), keywords, join(spread), opaque)
        self.site = node
        if isinstance(func, ast.Attribute):
            return calls.method(self, callee, func.attr, given)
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
            return join((url, access.operate(self, both)))
        mask = all(one.name == "mask" for one in both)
        return found or access.operate(self, both, "mask" if mask else "")

    def _fold(self, parts: Sequence[Value], how: Callable[..., str], kind: str) -> Value | None:
        from .special import fold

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
        return access.operate(self, value, "mask" if is_mask else "")

    def _Compare(self, node: ast.Compare) -> Value:
        values = join([self.value(one) for one in (node.left, *node.comparators)])
        self.site = node
        if all(isinstance(op, ast.Is | ast.IsNot) for op in node.ops):
            return SCALAR
        values = tuple(one for one in values if one.kind not in ("environ", "namespace"))
        found = access.operate(self, values, "mask")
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
        access.use(self, reached)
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
            access.use(self, join(parts))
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
                access.use(self, value)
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
        return functions.define(self, node)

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
