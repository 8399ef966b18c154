"""One turn as lines of Python: the code that mattered, with its notes and output."""

from __future__ import annotations

import ast
import builtins
import re
from collections.abc import Iterator
from typing import Any

from .._agent.history import Record
from .._analysis.names import Names
from .._core.messages import ToolCall
from .._permissions.assess import risk
from .._system.secrets import redact_known
from .._tools.python import Step
from . import filing
from .block import labelled, output, turned_off
from .formats import split
from .inert import Unwritable, inert
from .layout import last_name
from .syntax import is_result, parse

# Running the statement again would not stop it at the same place.
_NOT_REPEATABLE = re.compile(r"Timeout|Halted|Cancelled|KeyboardInterrupt|SystemExit|EOF|Memory")
_OF_A_RUN = ("mcp", "out", "tools")  # helpers that mean something else outside one
_DRAWS = re.compile(r"sample|rvs|choices?|permutation|rand(om|n|int|range)?")
_SEEDS = ("random_state", "seed")
_SHOWN_MEMBERS = 8


class Retold:
    """With an `obstacle`, the lines cannot stand in for the turn. With a `gap`, they nearly do.

    Each is the index of the line concerned, and a clause that says why.
    """

    def __init__(self, record: Record, workspace: dict[str, Any], encoding: str) -> None:
        self.lines: list[str] = []
        self.obstacle: tuple[int, str] | None = None
        self.gap: tuple[int, str] | None = None
        self.touched: set[str] = set()
        self._workspace, self._encoding = workspace, encoding
        self._written: set[str] = set()
        items = list(_in_order(record))
        for index, item in enumerate(items, 1):
            if isinstance(item, str):
                self._say("Steer", item)
            elif isinstance(item, ToolCall):
                self._tool(item, [i for i in items[index:] if isinstance(i, ToolCall)])
            else:
                self._step(item)
        self._members(record)
        if record.facts.get("mode") == "plan":
            self._hinder("it only made a plan")
        if record.status != "idle" or record.reason:
            self._say("Run", f"{record.status}: {record.reason}".removeprefix("idle: "))

    @property
    def has_result(self) -> bool:
        return any(map(is_result, ast.walk(parse("\n".join(self.lines)))))

    def _say(self, label: str, text: str) -> None:
        self.lines += labelled(label, text, self._encoding)

    def _hinder(self, why: str) -> None:
        self.obstacle = self.obstacle or (len(self.lines), why)

    def _code(self, code: str) -> None:
        try:
            if redact_known(code) != code or "[secret:" in code:
                self._hinder("its code holds a secret")
                raise Unwritable
            self.lines += inert(code, self._encoding)
        except RecursionError:
            self._hinder("its code is nested too deeply")
            self._off(code)
        except Unwritable:
            self._hinder("its code has characters that this file cannot hold")
            self._off(code)

    def _off(self, code: str) -> None:
        lines = (
            " " * line.startswith("#") + line for line in split(redact_known(code))
        )  # not ours
        self.lines += turned_off(lines, self._encoding)

    def _step(self, step: Step) -> None:
        step = _at_a_statement(step)
        self._say("Note", step.note)
        self.touched.update(*step.changes.values())
        failed, tree = self._half_done(step), parse(step.code)
        gives_result = any(map(is_result, ast.walk(tree)))
        only_looks = all(isinstance(node, ast.Expr) for node in tree.body) and not (
            step.level or step.changes or gives_result or any(map(_may_draw, ast.walk(tree)))
        )
        if not failed and (only_looks or not step.code):
            return
        if step.denied:
            self._hinder("the gate refused part of its code, which a block would let run")
        helpers = [getattr(n, "attr", "") for n in ast.walk(tree) if _is_on_peter(n)]
        if step.nested or any(helper in _OF_A_RUN for helper in helpers):
            self._hinder("its code calls on peter in a way that works only during a run")
        self._code(step.code)
        kind = step.error.partition(":")[0]
        if failed and (step.denied or _NOT_REPEATABLE.search(kind)):
            self.gap = self.gap or (len(self.lines), "a statement was stopped partway")
            self._say("Run", f"This was stopped partway ({kind}); what it had done is missing.")
            self._off(ast.unparse(ast.Module(failed, [])))
        elif failed:
            caught = ast.Name(kind if hasattr(builtins, kind) else "Exception")
            attempt = ast.Try(failed, [ast.ExceptHandler(caught, None, [ast.Pass()])], [], [])
            self._say("Run", f"This failed with {kind}, but may have changed something first.")
            self._code(ast.unparse(attempt))
        elif step.error:
            self._say("Run", f"The statement after this failed with {kind}, and is left out.")
        half = step.output[: len(step.output) // 2]  # a result that was printed shows twice
        is_twice = step.output == f"{half}\n{half}" and gives_result
        self.lines += output(half if is_twice else step.output, self._encoding)

    def _half_done(self, step: Step) -> list[ast.stmt]:
        """The statement that failed, with any on its line, if it may have left a trace."""
        try:
            failed, *later = parse(step.rest).body
        except (SyntaxError, ValueError):
            return []
        statements = [failed]
        while later and later[0].lineno == statements[-1].end_lineno:
            statements.append(later.pop(0))
        whole = ast.Module(statements, [])
        is_compound = len(statements) > 1 or not _is_plain(failed)
        # A plain assignment that fails has assigned nothing; only a call in it can have done harm.
        danger = risk(ast.unparse(whole if is_compound else vars(failed)["value"]), self._workspace)
        names, before = Names(whole), Names(parse(step.code))
        changed = set().union(*step.changes.values())
        left_a_trace = (
            changed - {*before.bound, *before.read}
            or set(step.changes.get("mutated", ())) & set(names.read)
            or (is_compound and changed & names.bound)
            or (is_compound and danger.categories - {"read", "object_write", "unlisted"})
        )
        return statements if danger.level and left_a_trace else []

    def _tool(self, call: ToolCall, later: list[ToolCall]) -> None:
        path, given = str(call.arguments.get("path")), call.arguments
        if call.name == "write":
            self._code(filing.writing(path, given["content"]))
            self._written.add(path)
        elif call.name == "edit":
            edits = [c.arguments for c in later if c.name == "edit" and c.arguments["path"] == path]
            self._code(filing.editing(given, edits, is_new=path in self._written))
        elif call.name not in ("read", "ask", "skill"):
            self._hinder(f"the model called the tool {call.name}")
            self._say("Tool", redact_known(f"{call.name} {given}")[:200])

    def _members(self, record: Record) -> None:
        if record.children:
            self._hinder("it is the work of several agents")
        for key, member in list(record.children.items())[:_SHOWN_MEMBERS]:
            self._say("Agent", str(key))
            for turn in member._conversation.history.branch():
                theirs = Retold(turn, member.workspace, self._encoding)
                self.lines += turned_off(theirs.lines, self._encoding)
        if len(record.children) > _SHOWN_MEMBERS:
            self._say("Agent", f"and {len(record.children) - _SHOWN_MEMBERS} more")


def _at_a_statement(step: Step) -> Step:
    """A step is cut between lines, and after a semicolon that can be inside a statement."""
    while True:
        try:
            parse(step.code)
        except SyntaxError:
            code, _, line = step.code.rpartition("\n")
            step = step._replace(code=code, rest=f"{line}\n{step.rest}")
        else:
            return step


def _is_plain(statement: ast.stmt) -> bool:
    """An expression, or an assignment that cannot fail between one target and the next."""
    if isinstance(statement, ast.Assign):
        first, *more = statement.targets
        return not (more or isinstance(first, ast.Tuple | ast.List))
    return isinstance(statement, ast.Expr | ast.AnnAssign) and statement.value is not None


def _may_draw(node: ast.AST) -> bool:
    """A draw from a shared generator changes every later one, and no variable shows it."""
    if not isinstance(node, ast.Call) or any(k.arg in _SEEDS for k in node.keywords):
        return False
    function = node.func
    module = last_name(function.value) if isinstance(function, ast.Attribute) else ""
    return module == "random" or bool(_DRAWS.fullmatch(last_name(function)))


def _is_on_peter(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "peter"


def _in_order(record: Record) -> Iterator[Step | ToolCall | str]:
    """Steps and steers, with the calls to other tools that succeeded in between."""
    steps, calls = list(record.steps), {}
    for message in record.messages[1:]:  # after the prompt
        calls.update({call.id: call for call in message.tool_calls})
        call = calls.get(message.call_id or "") if message.role == "tool" else None
        if call and call.name != "python" and not message.is_error:
            yield call
        while steps and (
            call and call.id == steps[0].call_id
            if isinstance(steps[0], Step)
            else message.role == "user"
        ):
            yield steps.pop(0)
    yield from steps
