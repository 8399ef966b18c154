"""A recorded file without peterlite: calls become comments, and blocks ordinary code."""

from __future__ import annotations

import ast
import builtins
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from importlib import import_module
from typing import Any, TypeGuard

from ..._analysis.names import Names
from ..._core.errors import UsageError
from .block import KEPT_SESSION, PACKAGE, escaped, read_label, uncluttered
from .inert import inert, substitute
from .layout import Found, Layout, Place, Statement, is_ask, last_name
from .syntax import is_result, parse

_PREPARATIONS = (
    "Budget",
    "FakeModel",
    "Provider",
    "configure",
    "document",
    "permissions",
    "tailor",
)
# Two lines, since Python would obey "encoding=x" in a comment on either of its first two.
HEADING = ["# The code that an agent ran, as plain Python.", ""]
# This check serves only `s.text`. An `if` replaces it, so that its body keeps its indentation.
_WATCH = re.compile(r"^with peter\.same_output\(.\w+., copied=\[\]\):")
_FIXES = {
    "stale": "its call has changed. Record it again with `run --write`",
    "conflict": "its call has changed. Record it again with `run --overwrite`",
}


def refusal(where: str, why: str) -> UsageError:
    """Return the error for something that cannot be exported."""
    return UsageError(f"Cannot export {where}: {why}.")


class Plain:
    """Works out the `edits` that remove peterlite from a file, or raises if there are none."""

    def __init__(self, layout: Layout, encoding: str) -> None:
        self.edits: dict[tuple[int, int, int], list[str]] = {}
        self._layout, self._encoding = layout, encoding
        self._ours = {"peter"}  # names whose values come from peterlite
        self._sessions: dict[str, list[int]] = {}  # each with how many undos are still to come
        self._all_sessions = {name for s in layout.statements if s.found for name in s.targets}
        self._undone: set[str] = set()  # sessions whose answer an undo has changed
        self._holders: dict[Found, str] = {}
        for statement in layout.statements:
            if statement.found:
                self._call(statement, statement.found)
            elif not statement.within:
                self._other(statement)
        for found in layout.blocks:
            self._block(found, self._holders.get(found))

    def _put(self, place: Place, lines: list[str]) -> None:
        self.edits[place.chunk, place.start, place.stop] = lines

    def _commented(self, statement: Statement) -> list[str]:
        return [f"# {escaped(line.rstrip(), self._encoding)}".rstrip() for line in statement.lines]

    def _call(self, statement: Statement, found: Found) -> None:
        block, where = found.block, statement.where()
        if found.status in _FIXES:
            raise refusal(where, _FIXES[found.status])
        if block.kind != "code":
            why = read_label("Run", block.body).rpartition("\n")[2].rstrip(".")
            reason = f" ({why})" if why else ""
            raise refusal(where, f"its block does not run by itself{reason}")
        if "gap" in block.fields:
            raise refusal(where, "its block lacks the work of a statement that was stopped")
        if copied := read_label("Copied", block.body):
            raise refusal(where, f"its block holds {copied}, which fits only the recorded data")
        if "computed" in block.fields:
            raise refusal(where, "its prompt is computed, and the code fits only one value of it")
        lines = self._commented(statement) + list(self._attachments(statement, found))
        self._put(statement, lines + self._stand_in(statement, found))

    def _attachments(self, statement: Statement, found: Found) -> Iterator[str]:
        """Yield an assignment for each attached object that had no name of its own."""
        given: list[ast.expr] = []
        for link in statement.links:
            given += link.args[2:] if self._continues(link) else link.args[1:]
        names = found.block.listed("objects")
        if len(names) != len(given) or any(isinstance(arg, ast.Starred) for arg in given):
            raise refusal(statement.where(), "its objects cannot be told apart. Name each one")
        for name, arg in zip(names, given, strict=True):
            if getattr(arg, "id", None) != name:
                self._check(statement, arg)
                yield from inert(f"{name} = {ast.unparse(arg)}", self._encoding)

    def _continues(self, link: ast.Call) -> bool:
        first = getattr(link.args[0], "id", None) if link.args else None
        return first in self._sessions and not is_ask(link.func)

    def _stand_in(self, statement: Statement, found: Found) -> list[str]:
        """Return lines that make a plain object for a session whose `value` the script reads."""
        link = statement.links[0]
        base = link.args[0] if self._continues(link) else getattr(link.func, "value", None)
        earlier = getattr(base, "id", None) if self._continues(link) or is_ask(link.func) else None
        names = [*filter(None, [earlier]), *statement.targets]
        undos = self._sessions.get(earlier or "", [0])
        undos[0] += len(found.block.listed("undone"))
        self._sessions.update(dict.fromkeys(names, undos))
        self._ours -= set(names)
        self._undone -= set(names)
        if not (names and self._needs_stand_ins):
            return []
        self._holders[found] = names[0]
        hints = [k.value for k in statement.links[-1].keywords if k.arg == "returns"]
        if not all(map(_is_builtin, hints)):
            raise refusal(statement.where(), "`returns=` converts its value, which takes peterlite")
        aliases = [
            f"{name} = {earlier}" for name in statement.targets if earlier not in (None, name)
        ]
        made = [
            "from types import SimpleNamespace",
            f"{' = '.join(names)} = SimpleNamespace()",
        ]
        lines = [*(aliases if earlier else made), f"{names[0]}.value = None"]
        return inert("\n".join(lines), self._encoding)

    @cached_property
    def _needs_stand_ins(self) -> bool:
        return any(
            getattr(node.value, "id", None) in self._all_sessions
            for statement in self._layout.statements
            for node in ast.walk(statement.node)
            if _reads_value(node) or (statement.within and isinstance(node, ast.Assign))
        )

    def _other(self, statement: Statement) -> None:
        node = statement.node
        called = statement.links[0].func if len(statement.links) == 1 else None
        owner = getattr(getattr(called, "value", None), "id", "")
        imported = _imported(node) if statement.is_alone else []
        if imported and len(imported) >= len(Names(node).bound):
            self._ours |= set(imported)
            self._put(statement, HEADING if statement.start < 2 and not self.edits else [])
        elif called and last_name(called) == "undo" and self._sessions.get(owner, [0])[0]:
            self._sessions[owner][0] -= 1
            self._undone |= {n for n, s in self._sessions.items() if s is self._sessions[owner]}
            self._put(statement, self._commented(statement))
        elif self._only_prepares(statement):
            self._ours |= set(statement.targets)
            self._put(statement, self._commented(statement))
        else:
            self._check(statement, node)
            for name in statement.targets:
                self._ours.discard(name)
                self._sessions.pop(name, None)

    def _only_prepares(self, statement: Statement) -> bool:
        """Tell whether it only sets up the calls, as `document(...)` or a model does."""
        value = getattr(statement.node, "value", None) if statement.is_alone else None
        while isinstance(value, ast.Call) and last_name(value.func) == "model":
            value = getattr(value.func, "value", None)
        return (
            isinstance(value, ast.Call)
            and last_name(value.func) in _PREPARATIONS
            and bool(self._ours & set(Names(value.func).read))
        )

    def _check(self, statement: Statement, node: ast.AST) -> None:
        read, parts = Names(node).read, list(ast.walk(node))
        allowed = [part.value for part in parts if _reads_value(part)]
        is_deferred = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
        sessions = self._all_sessions if is_deferred else self._sessions
        for part in parts:
            where = statement.where(getattr(part, "lineno", 1) - 1 - statement.start)
            if _imported(part):
                raise refusal(where, "it imports peterlite")
            if not (isinstance(part, ast.Name) and part.id in read):
                continue
            if part.id in self._ours:
                hint = "Only a top-level call with a block can be exported; `run --write` adds one"
                raise refusal(where, f"`{part.id}` needs peterlite. {hint}")
            if part.id in sessions and part not in allowed:
                why = f"of the session `{part.id}`, only `value` is kept"
                raise refusal(where, f"{why}. Its `text` is true only of the recorded data")
            if part.id in sessions and part.id in self._undone:
                raise refusal(where, f"it reads the answer of `{part.id}` after an undo")

    def _block(self, found: Found, holder: str | None) -> None:
        body = found.block.body
        if f"{KEPT_SESSION} = {holder}" in body:
            holder = KEPT_SESSION
        target = f"{holder}.value" if holder else None
        lines = without_peter(body, target, lambda n: found.where(n + 1))
        self._put(found, uncluttered(lines))


def without_peter(body: list[str], target: str | None, where: Callable[[int], str]) -> list[str]:
    """Return the code with `peter.result(x)` assigning to `target`. `where` names a line."""
    body = [_WATCH.sub("if True:", line) for line in body]
    lines, nodes = list(body), list(ast.walk(parse("\n".join(body))))
    statements = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
    results = [node for node in nodes if id(node) in statements and is_result(node)]
    for node in nodes:
        is_peter = isinstance(node, ast.Name) and node.id == "peter"
        if is_peter and not any(node in ast.walk(call.func) for call in results):
            line = getattr(node, "lineno", 1) - 1
            raise refusal(where(line), f"`{body[line].strip()}` needs peterlite")
    imports = [node for node in nodes if _imported(node) == ["peter"]]
    places: list[Any] = [*results, *imports]
    for node in sorted(places, key=lambda node: (node.lineno, node.col_offset), reverse=True):
        text = "pass" if node.col_offset else ""
        if node in results:
            given = [*node.args, *(keyword.value for keyword in node.keywords)][0]
            text = ast.get_source_segment("\n".join(lines), given) or ""
            text = f"({text})" if "\n" in text or isinstance(given, ast.NamedExpr) else text
            text = f"{target} = {text}" if target else text
        substitute(lines, node, text)
    for node in nodes:
        if _imported(node) and node not in imports:
            raise refusal(where(getattr(node, "lineno", 1) - 1), "it imports peterlite")
    return lines


def _imported(node: ast.AST) -> list[str]:
    """Return the names that this node imports from peterlite."""
    if not isinstance(node, ast.Import | ast.ImportFrom):
        return []
    source = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
    ours = [a for a in node.names if f"{source}{a.name}.".startswith(f"{PACKAGE}.")]
    names = [alias.asname or alias.name.partition(".")[0] for alias in ours]
    return [*names, *import_module(PACKAGE).__all__] if "*" in names else names


def _is_builtin(hint: ast.expr) -> bool:
    return all(hasattr(builtins, name) for name in Names(hint).read) and not isinstance(
        hint, ast.Dict
    )


def _reads_value(node: ast.AST) -> TypeGuard[ast.Attribute]:
    return isinstance(node, ast.Attribute) and node.attr == "value"
