"""Find which outside names a piece of code reads, and which it binds or writes into."""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Iterable, Iterator
from types import CodeType

from .._core.concurrency import parse_python

LONGEST_CODE = 1_000_000  # characters; parsing more would take seconds and hundreds of megabytes

# As Python's tokenizer does, take in all that is not ASCII: \w leaves out combining marks.
_WORD = re.compile(r"[^\0-@\[-^`{-\x7f][^\0-/:-@\[-^`{-\x7f]*")


class Names(ast.NodeVisitor):
    """Collects names in evaluation order, so one that is assigned before use is not `read`."""

    def __init__(self, tree: ast.AST) -> None:
        self.read: dict[str, None] = {}  # an ordered set
        self.bound: set[str] = set()  # in any scope
        self.written_into: set[str] = set()  # x[0] = ..., del x.a
        self._certain: dict[str, None] = {}  # in order, so that a branch can take back its own
        try:
            self.visit(tree)
        except RecursionError:  # as for a sum of hundreds of terms; assume the worst of each name
            self.read = {node.id: None for node in ast.walk(tree) if isinstance(node, ast.Name)}
            self.bound, self.written_into, self._certain = set(self.read), set(self.read), {}

    def visit_Name(self, node: ast.Name) -> None:
        if isinstance(node.ctx, ast.Store):
            self._bind(node.id)
        elif node.id not in self._certain:
            self.read[node.id] = None

    def visit_Attribute(self, node: ast.Attribute | ast.Subscript) -> None:
        self.generic_visit(node)
        root: ast.expr = node
        while isinstance(root, ast.Attribute | ast.Subscript):
            root = root.value
        if isinstance(root, ast.Name) and not isinstance(node.ctx, ast.Load):
            self.written_into.add(root.id)

    visit_Subscript = visit_Attribute

    def visit_Call(self, node: ast.Call) -> None:
        self.generic_visit(node)
        called = getattr(node.func, "id", None) or getattr(node.func, "attr", None)
        text = getattr(node.args[0], "value", None) if node.args else None
        if called in ("eval", "exec", "query") and isinstance(text, str):
            # Python's own take any name; pandas marks variables with @.
            pattern = r"[^\W\d]\w*" if isinstance(node.func, ast.Name) else r"(?<=@)\w+"
            self._each(ast.Name(name, ast.Load()) for name in re.findall(pattern, text))

    def visit_Assign(self, node: ast.Assign) -> None:
        self._each([node.value, *node.targets])

    def visit_AnnAssign(self, node: ast.AnnAssign | ast.NamedExpr) -> None:
        if node.value:
            self._each([node.value, node.target])

    visit_NamedExpr = visit_AnnAssign

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        if isinstance(node.target, ast.Name):
            self.visit_Name(ast.Name(node.target.id, ast.Load()))
        self._each([node.value, node.target])

    def visit_alias(self, node: ast.alias) -> None:
        self._bind(node.asname or node.name.partition(".")[0])

    def visit_arg(self, node: ast.arg) -> None:
        self._bind(node.arg)

    def visit_If(self, node: ast.If | ast.While) -> None:
        self.visit(node.test)
        self._certain |= dict.fromkeys(self._branch(node.body) & self._branch(node.orelse))

    visit_While = visit_If

    def visit_For(self, node: ast.For | ast.AsyncFor) -> None:
        self.visit(node.iter)
        self._branch([node.target, *node.body])
        self._branch(node.orelse)

    visit_AsyncFor = visit_For

    def visit_Try(self, node: ast.Try) -> None:
        outcomes = [self._branch([*node.body, *node.orelse])]
        for handler in node.handlers:
            caught = [ast.arg(handler.name)] if handler.name else []
            outcomes.append(self._branch([*caught, handler]))
        self._certain |= dict.fromkeys(set.intersection(*outcomes))
        self._each(node.finalbody)

    def visit_match_case(self, node: ast.match_case) -> None:
        self._branch(ast.iter_child_nodes(node))

    def visit_MatchAs(self, node: ast.MatchAs | ast.MatchStar | ast.MatchMapping) -> None:
        self.generic_visit(node)
        if name := node.rest if isinstance(node, ast.MatchMapping) else node.name:
            self._bind(name)

    visit_MatchStar = visit_MatchMapping = visit_MatchAs

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> None:
        self._each([*getattr(node, "decorator_list", ()), *node.args.defaults])
        self._each(default for default in node.args.kw_defaults if default)
        if not isinstance(node, ast.Lambda):
            self._bind(node.name)
        self._branch([node.args, *(node.body if isinstance(node.body, list) else [node.body])])

    visit_AsyncFunctionDef = visit_Lambda = visit_FunctionDef

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        self._branch(ast.iter_child_nodes(node))
        self._bind(node.name)

    def visit_ListComp(
        self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp
    ) -> None:
        loops = [part for loop in node.generators for part in (loop.iter, loop.target, *loop.ifs)]
        results = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
        self._branch([*loops, *filter(None, results)])  # {**d for d in ds} has no value

    visit_SetComp = visit_GeneratorExp = visit_DictComp = visit_ListComp

    def _bind(self, name: str) -> None:
        self.bound.add(name)
        self._certain[name] = None

    def _each(self, nodes: Iterable[ast.AST]) -> None:
        for node in nodes:
            self.visit(node)

    def _branch(self, nodes: Iterable[ast.AST]) -> set[str]:
        """Visit code that may not run, or has its own scope. Returns what it made certain."""
        before = len(self._certain)
        self._each(nodes)
        return {self._certain.popitem()[0] for _ in range(len(self._certain) - before)}


def tree_of(code: str) -> ast.Module:
    """Parse code. What does not parse gives an empty tree."""
    try:
        return parse_python(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ast.Module([], [])


def names_read(sources: Iterable[str]) -> list[str]:
    """Return the outside names that these sources read, run in order. Invalid ones read none."""
    read: dict[str, None] = {}
    assigned: set[str] = set()
    for source in sources:
        if len(source) > LONGEST_CODE:  # the gate refuses it
            continue
        names = Names(tree_of(source))
        read.update((name, None) for name in names.read if name not in assigned)
        assigned.update(names._certain)
    return list(read)


def words(code: str) -> list[str]:
    """List every name that the code could mention, far faster than by parsing it."""
    if not code.isascii():
        import unicodedata

        code = unicodedata.normalize("NFKC", code)  # as Python reads identifiers
    return _WORD.findall(code)


@functools.lru_cache(maxsize=8)
def parsed(code: str) -> Names:
    """Return the names that the code reads and binds. Code that does not parse has none."""
    return Names(tree_of(code))


def uses_attribute(code: str, name: str) -> bool:
    """Tell whether code uses an attribute of this name, and does not merely mention it."""
    if name not in code:
        return False
    return any(getattr(node, "attr", None) == name for node in ast.walk(tree_of(code)))


def inner_code(code: CodeType) -> Iterator[CodeType]:
    """Yield the code of each function and class that is defined in `code`, at any depth."""
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from inner_code(constant)
