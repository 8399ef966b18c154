"""Render a statement's turns as lines of Python, and make a block of them."""

from __future__ import annotations

import ast
import builtins
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from ..._agent.conversation import Record
from ..._agent.harness import Harness
from ..._agent.session import Internals, Session
from ..._analysis.names import Names
from ..._core.messages import ToolCall
from ..._permissions.policy import risk
from ..._system.secrets import MARK, redact, redact_known
from ..._tools.python import CodeStep
from ..._workspace.figures import is_matplotlib, open_figures
from . import selecting
from .block import (
    KEPT_SESSION,
    PACKAGE,
    TURN,
    ScriptBlock,
    Unwritable,
    code_digest,
    commented_out,
    digest,
    embeddable_lines,
    indented,
    is_result,
    labelled,
    output,
    parse,
)
from .formats import is_magic, split
from .hashes import UNKNOWN, InputHashes
from .layout import PlacedStatement, prompt_of
from .selecting import Outline, TurnPart, first_few, listed

# Running the statement again would not stop it at the same place.
_NOT_REPEATABLE = re.compile(r"Timeout|Halted|Cancelled|KeyboardInterrupt|SystemExit|EOF|Memory")
_RUN_HELPERS = ("mcp", "out", "tools")  # helpers that mean something else outside a run
_DRAWS = re.compile(r"\b(?:plt|sns)\.\w+\(|\.(?:plot|hist|boxplot)\b")
_OPENS_FIGURE = re.compile(r"\b(?:figure|Figure|subplots|subplot_mosaic)\(")
_SHOWN_MEMBERS = 8
_STEP_OUTPUT = 2000  # characters that a step keeps; the model's message has more


class RenderedTurn:
    """Renders one turn as lines of Python: the code that mattered, with its notes and output.

    With an `obstacle`, the lines cannot replace the turn; with a `gap`, they lack part of its work.
    Each is the index of the line concerned, and a clause that says why. With `checks`, the lines
    refuse data that does not fit the values which the model has copied. `inputs` has what its
    code was seen to read.
    """

    def __init__(
        self,
        record: Record,
        workspace: dict[str, Any],
        encoding: str,
        *,
        checks: bool = False,
        inputs: InputHashes | None = None,
    ) -> None:
        self.lines: list[str] = []
        self.obstacle: tuple[int, str] | None = None
        self.gap: tuple[int, str] | None = None
        self.repeats_a_failure = False  # later lines rest on where a statement failed
        self.touched: set[str] = set()
        self.outputs: list[str] = []  # of the steps that are kept
        self._results = {message.call_id: message for message in record.messages}
        self._workspace, self._encoding = workspace, encoding
        self._written: set[str] = set()
        self._needs_figure = _drew_beside_other_figures(record)
        self._outline, self._checks = Outline(record, workspace), checks
        self._outline.watch_outputs(inputs)
        self.copied = self._outline.uncheckable
        parts = self._outline.parts
        self.copied_from_output = [value for part in parts for value in part.copied_later]
        self.reads_outside = self._outline.has_read_unseen
        for index, part in enumerate(parts, 1):
            if isinstance(part.item, str):
                self._add_label("Steer", part.item)
            elif isinstance(part.item, CodeStep):
                self._step(part, part.item)
            elif not part.replaced:
                later = [p.item for p in parts[index:] if isinstance(p.item, ToolCall)]
                self._tool(part.item, later)
        self._members(record)
        if checks and self._outline.has_read_unseen and _saw_a_figure(record):
            self._note_obstacle("the model saw a figure of data that no hash covers")
        if record.has_dropped_value:
            self._note_obstacle("the value that its code gave was dropped")
        if record.is_unfinished:
            self._note_obstacle("the model did not finish its answer")
        if record.facts.get("mode") == "plan":
            self._note_obstacle("it only made a plan")
        is_in_header = record.unverified and record.reply and record.reply.stop == "end"
        if record.status != "idle" or record.unmet or (record.reason and not is_in_header):
            status = "" if record.status == "idle" else f"{record.status}: "
            self._add_label("Run", status + record.reason)

    @property
    def has_result(self) -> bool:
        """Tell whether the lines call `peter.result`."""
        return any(map(is_result, ast.walk(parse("\n".join(self.lines)))))

    def _add_label(self, label: str, text: str) -> None:
        self.lines += labelled(label, text, self._encoding)

    def _note_obstacle(self, why: str) -> None:
        if self.obstacle is None:
            self.obstacle = (len(self.lines), why)

    def _code(self, code: str) -> None:
        try:
            if redact_known(code) != code or MARK.search(code):
                self._note_obstacle("its code holds a secret")
                raise Unwritable
            self.lines += embeddable_lines(code, self._encoding)
        except RecursionError:
            self._note_obstacle("its code is nested too deeply")
            self._add_commented(code)
        except Unwritable:
            self._note_obstacle("its code has characters that this file cannot hold")
            self._add_commented(code)

    def _add_commented(self, code: str) -> None:
        # The space keeps the model's comments from being read as ours.
        lines = (f" {line}" if line.startswith("#") else line for line in split(redact_known(code)))
        self.lines += commented_out(lines, self._encoding)

    def _step(self, part: TurnPart, step: CodeStep) -> None:
        self._add_label("Note", step.note)
        self.touched.update(*step.changes.values())
        failed, tree = self._failed_with_effects(step), parse(step.code)
        gives_result = any(map(is_result, ast.walk(tree)))
        code = self._kept_code(part, step)
        if not failed and not (part.is_kept and code.strip()):
            return
        if step.denied:
            self._note_obstacle("the gate refused part of its code, which a block would let run")
        helpers = [getattr(n, "attr", "") for n in ast.walk(tree) if _is_on_peter(n)]
        if step.nested or any(helper in _RUN_HELPERS for helper in helpers):
            self._note_obstacle("its code calls on peter in a way that works only during a run")
        if self._needs_figure and _DRAWS.search(code):
            self._needs_figure = False
            if not _OPENS_FIGURE.search(code):  # a step starts with none, and a block would not
                self._code("import matplotlib.pyplot\nmatplotlib.pyplot.figure()")
        self._code(code)
        kind = step.error.partition(":")[0]
        if failed and (step.denied or _NOT_REPEATABLE.search(kind)):
            self.gap = self.gap or (len(self.lines), "a statement was stopped partway")
            self._add_label(
                "Run", f"This was stopped partway ({kind}); what it had done is missing."
            )
            self._add_commented(ast.unparse(ast.Module(failed, [])))
        elif failed:
            caught = ast.Name(kind if hasattr(builtins, kind) else "Exception")
            attempt = ast.Try(failed, [ast.ExceptHandler(caught, None, [ast.Pass()])], [], [])
            self._add_label(
                "Run", f"This failed with {kind}, but may have changed something first."
            )
            self._code(ast.unparse(attempt))
            self.repeats_a_failure = True
        elif step.error and step.rest:
            self._add_label("Run", f"The statement after this failed with {kind}, and is left out.")
        half = step.output[: len(step.output) // 2]  # a result that was printed shows twice
        is_twice = step.output == f"{half}\n{half}" and gives_result
        text = half if is_twice else step.output
        self.lines += output(text, self._encoding)
        result = self._results.get(step.call_id)
        if result and len(text) >= _STEP_OUTPUT:
            text = redact(result.text)
        self.outputs.append(text)

    def _kept_code(self, part: TurnPart, step: CodeStep) -> str:
        is_checked = self._checks and bool(step.digest and (part.copied_later or part.is_watched))
        code = self._outline.code(part, is_checked=is_checked)
        if not ((is_checked or part.imports_values) and parse(code).body):
            return code
        printed = step.digest if is_checked else ""
        check = f"peter.same_output({printed!r}, copied={first_few(part.copied_later)!r})"
        return f"with {check}:\n{indented(code)}"

    def _failed_with_effects(self, step: CodeStep) -> list[ast.stmt]:
        """Return the statement that failed, with any on its line, if it may have had effects."""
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
            self._code(selecting.write_as_code(path, given["content"]))
            self._written.add(path)
        elif call.name == "edit":
            edits = [c.arguments for c in later if c.name == "edit" and c.arguments["path"] == path]
            self._code(selecting.edit_as_code(given, edits, is_new=path in self._written))
        elif call.name not in ("read", "ask", "skill"):
            self._note_obstacle(f"the model called the tool {call.name}")
            self._add_label("Tool", redact_known(f"{call.name} {given}")[:200])

    def _members(self, record: Record) -> None:
        if record.children:
            self._note_obstacle("it is the work of several agents")
        for key, member in list(record.children.items())[:_SHOWN_MEMBERS]:
            self._add_label("Agent", str(key))
            for turn in Internals(member).conversation.history.branch():
                theirs = RenderedTurn(turn, member.workspace, self._encoding)
                self.lines += commented_out(theirs.lines, self._encoding)
        if len(record.children) > _SHOWN_MEMBERS:
            self._add_label("Agent", f"and {len(record.children) - _SHOWN_MEMBERS} more")


def _drew_beside_other_figures(record: Record) -> bool:
    """Tell whether the turn made a matplotlib figure while pyplot had another one open."""
    made = [figure.source for figure in record.figures if is_matplotlib(figure.source)]
    return bool(made) and any(figure not in made for figure in open_figures())


def _is_plain(statement: ast.stmt) -> bool:
    """Tell whether it is an expression, or an assignment that cannot fail between targets."""
    if isinstance(statement, ast.Assign):
        first, *more = statement.targets
        return not (more or isinstance(first, ast.Tuple | ast.List))
    return isinstance(statement, ast.Expr | ast.AnnAssign) and statement.value is not None


def _is_on_peter(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "peter"


def given_digest(prompts: Sequence[object], harness: str, system: str, names: Sequence[str]) -> str:
    """Hash the parts of a call that only a run can know. `harness` is its identity."""
    return digest(
        [[redact_known(str(prompt)) for prompt in prompts], harness, redact_known(system), names]
    )


class Draft:
    """Builds the block for a statement's turns.

    `obstacle`, which a caller may also set, says why the block can only show its code.
    """

    def __init__(
        self,
        statement: PlacedStatement,
        session: Session,
        records: list[Record],
        encoding: str,
        inputs: InputHashes | None = None,
    ) -> None:
        self._statement, self._records, self._encoding = statement, records, encoding
        self._session = session
        self._turns = [
            RenderedTurn(r, session.workspace, encoding, checks=True, inputs=inputs)
            for r in records
        ]
        self._applied = [turn for turn, r in zip(self._turns, records, strict=True) if r.applied]
        self._names = Names(parse("\n".join(line for turn in self._applied for line in turn.lines)))
        self.touched = self._names.bound.union(*(turn.touched for turn in self._applied))
        self.obstacle = next((t.obstacle[1] for t in self._turns if t.obstacle), self._obstacle())

    @property
    def has_code(self) -> bool:
        """Tell whether any turn left code that runs."""
        return any(parse("\n".join(turn.lines)).body for turn in self._turns)

    def _obstacle(self) -> str | None:
        if self._records[-1].value is not None and not self._turns[-1].has_result:
            return "its value came from the model's words, not from code"
        if shared := set(self._statement.targets) & set(self._names.read):
            return f"its code reads `{min(shared)}`, which this statement assigns first"
        mine = self._session.workspace.get("peter", Internals(self._session).conversation.peter)
        if "peter" in self._names.read and not isinstance(mine, Harness):
            return "its code needs the name `peter`, which is one of your variables"
        return None

    def commented(self) -> list[str]:
        """Return the turns as comments, for a call that is not to be made again."""
        return commented_out(self._body(), self._encoding)

    def block(self, id: str, fields: dict[str, str], footer: list[str]) -> ScriptBlock:
        """Return the finished block, with these extra header fields and closing lines."""
        body, last = self._body(), self._records[-1]
        if fields.get("data") not in ("", UNKNOWN) and not self.obstacle:
            copied = [value for turn in self._applied for value in turn.copied]
            body = labelled("Copied", listed(copied), self._encoding) + body
        if self.obstacle:
            why = f"This call replays from the cassette, because {self.obstacle}."
            body = commented_out(body, self._encoding) + labelled("Run", why, self._encoding)
        undone = [str(number) for number, r in enumerate(self._records, 1) if not r.applied]
        is_computed = any(
            not (is_magic(link) or isinstance(prompt_of(link), ast.Constant))
            for link in self._statement.links
        )
        fields = {
            "kind": "shown" if self.obstacle else "",
            "status": "" if last.status == "idle" else last.status,
            "undone": ",".join(undone),
            "gap": "stopped" if any(turn.gap for turn in self._turns) else "",
            "partial": "1" if any(turn.repeats_a_failure for turn in self._applied) else "",
            "model": last.reply.model if last.reply else "",
            "objects": ",".join(n for r in self._records for n in r.facts.get("objects", ())),
            "computed": "1" if is_computed else "",
            "call": self._statement.signature,
            "code": code_digest(body),
            "outside": "1" if any(turn.reads_outside for turn in self._turns) else "",
            "unprinted": "1" if any(map(_saw_more_than_text, self._records)) else "",
            "unverified": " ".join(quote(number, safe=",") for number in last.unverified),
            **fields,
        }
        return ScriptBlock.sealed(id, fields, body if self.obstacle else body + footer)

    def _body(self) -> list[str]:
        body: list[str] = []
        for number, (turn, record) in enumerate(zip(self._turns, self._records, strict=True)):
            lines = list(turn.lines)
            if any(t.has_result for t in self._turns[:number]) and not turn.has_result:
                lines.append("peter.result(None)")  # a value belongs to one turn
            if number:
                body.append(f"{TURN} {number + 1}")
            body += lines if record.applied else commented_out(lines, self._encoding)
            if record.reply and not record.children:  # a fan-out's answer can be of any length
                body += labelled("Answer", record.reply.text, self._encoding)
        if self.obstacle:
            return body
        # In the real call, the assignment came after the code; here it comes before.
        if kept := [name for name in self._statement.targets if name in self._names.bound]:
            back = [f"{' = '.join(kept)} = {KEPT_SESSION}", f"del {KEPT_SESSION}"]
            body = [f"{KEPT_SESSION} = {kept[0]}", *body, *back]
        if "peter" in self._names.read and "peter" not in self._session.workspace:
            body.insert(0, f"from {PACKAGE} import peter")
        return body


def _saw_more_than_text(record: Record) -> bool:
    """Tell whether the model saw a figure or a file, which the block does not print."""
    calls = [call for message in record.messages for call in message.tool_calls]
    return _saw_a_figure(record) or any(call.name == "read" for call in calls)


def _saw_a_figure(record: Record) -> bool:
    return any(message.images for message in record.messages if message.role == "tool")
