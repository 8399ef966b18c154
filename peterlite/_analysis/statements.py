"""Follow statements in the order they would run."""

from __future__ import annotations

import ast
import sys
from functools import partial

from .._core.risk import Effect
from . import access, calls, functions
from .live import public
from .tables import find, modules
from .values import CALLABLE, SCALAR, Call, Thing, Value, join
from .walk import Walker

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
            access.use(self, tuple(one for one in value if one.kind == "object" or one.secret))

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
            access.store(self, (thing,), added)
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
            access.use(self, value)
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
            access.use(self, self.reach(value))
            self.hold(self.raised, (one for one in value if one.kind not in CALLABLE))

    _Assert = _Raise

    def _Match(self, node: ast.Match) -> None:
        subject = self.reach(self.value(node.subject))
        self.site = node
        access.use(self, subject, "match")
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
            value = access.load_module(self, alias.name)
            top = alias.name.partition(".")[0]
            if not alias.asname and top != alias.name:
                value = (self.live.ref(public(top)),)
            self.bind(alias.asname or top, value)

    def _ImportFrom(self, node: ast.ImportFrom) -> None:
        self.site, spelled = node, "." * node.level + (node.module or "")
        module = access.load_module(self, spelled)
        for alias in node.names:
            if alias.name == "*":
                self.starred.append(module[0].name)
                self.note(Effect(2, "unlisted", f"may rebind any name, from {spelled}", "import"))
                continue
            value = access.attribute(self, module, alias.name)
            dotted = f"{module[0].name}.{alias.name}"
            settled = find(dotted) or dotted in modules() or access.runs_unknown_code(self, spelled)
            if not settled and alias.name not in vars(sys.modules.get(spelled, sys)):
                access.load_module(self, f"{spelled}.{alias.name}")  # it may be a submodule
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
        self._decorate(node, functions.define(self, node))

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
        given = Call((parts, tuple(one for one in bases if one.kind != "ref")), {})
        if all(map(_is_plain, (*self.reach(parts), *bases))):
            made: Value = (self.new("formula"),)  # a record or an Enum, which only holds values
        else:
            text = f"defines class {node.name}"
            made = self.lazily(lambda: calls.unlisted(self, "", given, text))
        self._decorate(node, made)

    def _decorate(
        self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef, value: Value
    ) -> None:
        for decorator in reversed(node.decorator_list):
            callee = self.value(decorator)
            self.site = (decorator, node)
            value = calls.call(self, callee, Call((value,), {}))
        self.bind(node.name, value)

    def _Return(self, node: ast.Return) -> None:
        value = self.value(node.value) if node.value else SCALAR
        self.scope.returned = self.join(self.scope.returned, value)
