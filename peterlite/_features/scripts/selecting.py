"""Choose the code that a block keeps of a turn, and ask the model to derive what it copied."""

from __future__ import annotations

import ast
import io
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..._agent.conversation import Conversation, Record
from ..._agent.specs import Objector
from ..._agent.turn import Turn
from ..._analysis.names import Names
from ..._core import extensions
from ..._core.errors import UsageError
from ..._core.messages import Message, ToolCall
from ..._core.risk import effects_of
from ..._permissions.policy import risk
from ..._system.files import decoding
from ..._system.secrets import redact
from ..._tools.python import CodeStep
from ..._workspace.introspection import reached
from .block import is_result, parse, span, substitute
from .copied import CopiedValue, CopyFinder, Output, numbers_in
from .formats import split
from .hashes import InputHashes, reads_unseen, turns_up_to
from .layout import last_name


def write_as_code(path: str, content: str) -> str:
    """Return code that does what a `write` call did, in the file's encoding and line ending."""
    file = _path_code(path)
    encoding, ending = _file_style(path, None)
    folder = f"{file}.parent.mkdir(parents=True, exist_ok=True)\n" if "/" in path else ""
    text = _with_line_ending(content, ending)
    return f"import pathlib\n{folder}{file}.write_text({text!r}, {encoding!r}, newline='')"


def edit_as_code(edit: Mapping[str, str], later: list[dict[str, str]], *, is_new: bool) -> str:
    """Return code that does what an `edit` call did.

    Unless the block has just written the file, the code checks that an earlier run has not made the
    edit.
    """
    file = _path_code(edit["path"])
    _, ending = _file_style(edit["path"], edit.get("encoding"))
    encoding = edit.get("encoding") or "utf-8"

    def spelled(text: str) -> str:
        is_plain = text.isascii() and encoding in ("utf-8", "cp1252")
        literal = repr(_with_line_ending(text, ending))
        if is_plain:
            return f"b{literal}"
        if start := len("".encode(encoding)):  # what the codec writes only at the start of a file
            return f"{literal}.encode({encoding!r})[{start}:]"
        return f"{literal}.encode({encoding!r})"

    old, data, final = spelled(edit["old"]), f"{file}.read_bytes()", edit["new"]
    change = f"{file}.write_bytes({data}.replace({old}, {spelled(final)}))"
    if is_new:
        return change
    for other in later:
        final = final.replace(other["old"], other["new"])
    is_missing = f" and {spelled(final)} not in {data}" if edit["old"] in final else ""
    return f"import pathlib\nif {data}.count({old}) == 1{is_missing}:\n    {change}"


def _path_code(path: str) -> str:
    code = f"pathlib.Path({path!r})"
    return f"{code}.expanduser()" if path.startswith("~") else code


def _file_style(path: str, encoding: str | None) -> tuple[str, str]:
    """Return the file's codec and line ending, both of which the tools have kept."""
    try:
        data = Path(path).expanduser().read_bytes()
        with decoding(io.BytesIO(data), path, encoding, newline="") as file:
            text, ending = file.read(), getattr(file, "newlines", None)
    except (OSError, UsageError):
        return encoding or "utf-8", "\n"
    codec = encoding or ("utf-8" if text.encode() == data else "utf-8-sig")
    return codec, ending if isinstance(ending, str) else "\n"


def _with_line_ending(text: str, ending: str) -> str:
    return text if ending == "\n" else text.replace("\r\n", "\n").replace("\n", ending)


Item = CodeStep | ToolCall | str  # code, a call of another tool, or a steer

_ASKS_TO_SEE = re.compile(r"\b(?:show|print|display|list|see|view|table|tabulate)\b", re.IGNORECASE)
_INSPECTIONS = {"print", "repr", "list", "tolist", "to_string", "len", "type", "dir", "vars"}
_INSPECTIONS |= {"head", "tail", "sample", "info", "describe", "glimpse", "unique", "nunique"}
_INSPECTIONS |= {"isna", "isnull", "null_count", "keys", "help", "search", "ls", "listdir"}
_APPENDS = re.compile(r"'(?:a[bt+]*|rb?\+b?)'")  # a mode that keeps what a file held
_DESCRIPTIONS = re.compile(r"^<(\w*variables)>$(.*?)^</\1>$", re.MULTILINE | re.DOTALL)
_EARLIER_TURNS = "earlier turns"


class TurnPart:
    """Holds one item of a turn, with its statements and the values that each has copied."""

    def __init__(self, item: Item) -> None:
        self.item = at_a_statement(item) if isinstance(item, CodeStep) else item
        self.step = self.item if isinstance(self.item, CodeStep) else None
        self.statements = parse(_code_of(self.item)).body
        self.id = self.step.call_id if self.step else getattr(item, "id", "")
        self.copies: dict[ast.stmt, list[CopiedValue]] = {}
        self.replaced: list[ast.stmt] = []  # the model did these again without their copies
        self.is_kept = True
        self.copied_later: list[object] = []  # values that later code copied from its output
        self.is_watched = False  # its output may differ although no file or variable does
        self.imports_values = False  # from a module of the user's, which are checked after it

    @property
    def only_looks(self) -> bool:
        """Tell whether the step has no effect but its output."""
        if not self.step or self.step.level or self.step.changes or self.step.drew:
            return False
        nodes = [node for statement in self.statements for node in ast.walk(statement)]
        has_effect = any(map(is_result, nodes))
        return not has_effect and all(isinstance(node, ast.Expr) for node in self.statements)

    @property
    def remaining_copies(self) -> list[CopiedValue]:
        """Return the copies in the statements that are kept."""
        kept = (statement for statement in self.statements if statement not in self.replaced)
        return [copy for statement in kept for copy in self.copies.get(statement, ())]


class Outline:
    """Chooses which of a turn's `parts` to keep. `uncheckable` copies have no output to test."""

    def __init__(self, record: Record, workspace: dict[str, Any]) -> None:
        self.parts = [TurnPart(item) for item in _in_order(record)]
        self.uncheckable: list[object] = []
        self.has_read_unseen = False  # a step that is kept reads what no hash covers
        self.copied: list[object] = []  # all that the model could be asked to derive
        self._record, self._workspace = record, workspace
        self._wants_to_see = bool(_ASKS_TO_SEE.search(record.prompt))
        self._quoted = numbers_in(record.reply.text if record.reply else "")
        self._find_copies()
        self._find_replaced()
        self._choose()

    def code(self, part: TurnPart, *, is_checked: bool) -> str:
        """Return a step's code without what was replaced, printing the value that the model saw."""
        assert part.step
        lines = split(part.step.code)
        last = part.statements[-1] if part.statements else None
        has_value = part.step.has_value and not part.step.error and last not in part.replaced
        if has_value and isinstance(last, ast.Expr) and (is_checked or self._shows(part, last)):
            value = ast.get_source_segment("\n".join(lines), last)
            value = f"({value})" if isinstance(last.value, ast.Tuple) else value
            substitute(lines, last, f"print(repr({value}))" if is_checked else f"print({value})")
        for start, stop in sorted(map(span, part.replaced), reverse=True):
            del lines[start:stop]
        return "\n".join(lines)

    def _shows(self, part: TurnPart, last: ast.Expr) -> bool:
        """Tell whether the closing expression is there to be read, as `plt.plot(x)` is not."""
        assert part.step
        if is_result(last.value) or " at 0x" in part.step.output or "<Axes" in part.step.output:
            return False
        is_wanted = self._wants_to_see and part is self.parts[-1]
        return self._is_harmless(last) or is_wanted or bool(self._supported_by(part))

    def _find_copies(self) -> None:
        record = self._record
        earlier = turns_up_to(record.parent)
        asked = [text for turn in (record, *earlier) for text in _users_words(turn)]
        prompts = [turn.messages[0].text for turn in (record, *earlier) if turn.messages]
        previews = [found[2] for prompt in prompts for found in _DESCRIPTIONS.finditer(prompt)]
        finder = CopyFinder(asked, self._workspace, "\n".join(previews))
        for code in (code for turn in earlier for code in turn.code):
            finder.add_typed(code)
        if said := [m.text for turn in earlier for m in turn.messages if m.role != "user"]:
            finder.add_output(_EARLIER_TURNS, "\n".join(said))
        results = {message.call_id: message.text for message in record.messages}
        for part in self.parts:
            part.copies = {each: finder.find(each, part.statements) for each in part.statements}
            if part.step and part.step.output:
                finder.add_output(
                    part.id, part.step.output if part.step.error else results.get(part.id, "")
                )
            elif isinstance(part.item, ToolCall) and part.item.name == "read":
                finder.add_output(part.id, results.get(part.id, ""))

    def _find_replaced(self) -> None:
        """Mark each statement that rests on a copy and whose work a later one does over."""
        suspects, tainted = [], set[str]()
        statements = [(part, each) for part in self.parts for each in part.statements]
        for part, statement in statements:
            names = Names(statement)
            if part.copies[statement] or tainted & set(names.read):
                suspects.append(statement)
                tainted |= names.bound
            else:
                tainted -= names.bound
        later = _LaterCode(self._workspace)
        corrected = self._after_a_correction()
        prints_again = any(part.step and part.step.output for part in corrected)
        for part, statement in reversed(statements if suspects else []):
            may_go = statement in suspects and _is_alone(statement, part.statements)
            is_print = isinstance(statement, ast.Expr) and not is_result(statement.value)
            is_shown_again = is_print and prints_again and part not in corrected
            if may_go and (
                later.replaces(statement) or (is_shown_again and self._is_harmless(statement))
            ):
                part.replaced.append(statement)
            else:
                later.add(statement)

    def _after_a_correction(self) -> list[TurnPart]:
        """Return the parts since the model was last told something during its turn."""
        messages = self._record.messages
        told = [n for n, message in enumerate(messages) if n and message.role == "user"]
        since = {message.call_id for message in messages[told[-1] :]} if told else set()
        return [part for part in self.parts if part.id in since]

    def _choose(self) -> None:
        steps = {part.id: part for part in self.parts if part.step and part.step.digest}
        for part in self.parts:
            if not part.only_looks and _prints(part):
                self._quoted -= self._supported_by(part)
        preview = Output(self._record.messages[0].text if self._record.messages else "")
        is_last, is_last_output = True, True
        for part in reversed(self.parts):
            if part.only_looks and not part.copied_later:
                part.is_kept = self._is_worth_seeing(part, is_last, is_last_output)
            if part.is_kept and part.only_looks:
                self._quoted -= self._supported_by(part)
            is_last = is_last and not part.step
            is_last_output = is_last_output and not (part.step and part.step.output)
            if part.is_kept:
                for value, sources in part.remaining_copies:
                    for source in sources & steps.keys():
                        steps[source].copied_later.append(value)
                    if not sources or sources - steps.keys():
                        self.uncheckable.append(value)
                    if sources or preview.holds(str(value)):
                        self.copied.append(value)

    def watch_outputs(self, inputs: InputHashes | None) -> None:
        """Mark the outputs from the first step on that reads what no hash covers beforehand."""
        has_read, is_seeded = bool(inputs and inputs.has_unreadable), False
        for part in self.parts:
            if part.step and part.is_kept:
                is_seeded = is_seeded or ".seed(" in part.step.code
                is_random = part.step.drew and not is_seeded
                part.imports_values = bool(inputs and part.id in inputs.importing)
                has_read = has_read or is_random or part.imports_values
                has_read = has_read or reads_unseen(part.step.code, self._workspace)
                self.has_read_unseen = has_read
                is_whole = not (part.step.error or part.replaced)
                part.is_watched = has_read and is_whole and bool(part.step.output)

    def _is_worth_seeing(self, part: TurnPart, is_last: bool, is_last_output: bool) -> bool:
        """Tell whether a step with no effect shows what was asked for, or backs the answer."""
        if not (part.step and part.step.output):
            return False
        if is_last or (is_last_output and self._wants_to_see) or self._supported_by(part):
            return True
        if part.remaining_copies and not self._wants_to_see:
            return False
        earlier = (other.step for other in self.parts[: self.parts.index(part)] if other.step)
        made = {name for step in earlier for name in step.changes.get("created", ())}
        return not all(_inspects(statement, made) for statement in part.statements)

    def _supported_by(self, part: TurnPart) -> set[float]:
        output = Output(part.step.output if part.step else "")
        return {number for number in self._quoted if output.holds(number)}

    def _is_harmless(self, statement: ast.stmt) -> bool:
        return not risk(ast.unparse(statement), self._workspace).level


class _LaterCode:
    """Tracks what the statements after some point overwrite before they read it."""

    def __init__(self, workspace: dict[str, Any]) -> None:
        self._workspace = workspace
        self._names: set[str] = set()
        self._files: set[str] = set()
        self._has_result = False

    def add(self, statement: ast.stmt) -> None:
        """Take in the statement before those that were added so far."""
        targets = getattr(statement, "targets", ()) if isinstance(statement, ast.Assign) else ()
        self._names |= {target.id for target in targets if isinstance(target, ast.Name)}
        self._names -= set(reached(Names(statement).read, self._workspace))
        self._has_result |= isinstance(statement, ast.Expr) and is_result(statement.value)
        if not _APPENDS.search(ast.unparse(statement)):
            self._files |= self._paths(statement, "file_write")
        self._files -= self._paths(statement, "read")

    def replaces(self, statement: ast.stmt) -> bool:
        """Tell whether later code overwrites all that the statement does."""
        if written := self._paths(statement, "file_write"):
            is_simple = isinstance(statement, ast.Expr | ast.With)
            return is_simple and written <= self._files and len(Names(statement).bound) < 2
        value = getattr(statement, "value", None)
        if not isinstance(value, ast.expr) or risk(ast.unparse(value), self._workspace).level:
            return False
        if isinstance(statement, ast.Assign):
            return all(getattr(target, "id", None) in self._names for target in statement.targets)
        return is_result(value) and self._has_result

    def _paths(self, statement: ast.stmt, category: str) -> set[str]:
        effects = effects_of(risk(f"import pathlib\n{ast.unparse(statement)}", self._workspace))
        return {e.path for e in effects if e.category == category and e.path and "?" not in e.path}


def listed(values: list[object]) -> str:
    """Join the first few values for a message."""
    return ", ".join(map(repr, first_few(values)))


def first_few(values: list[object]) -> list[str | float]:
    """Return up to five of the values, each in a form that a block can hold."""
    shown = (v if isinstance(v, int | float) else str(v)[:60] for v in values)
    return list(dict.fromkeys(shown))[:5]


def _code_of(item: Item) -> str:
    if isinstance(item, CodeStep):
        return item.code
    if isinstance(item, ToolCall) and item.name == "write":
        written = write_as_code(item.arguments["path"], item.arguments["content"])
        return written.rpartition("\n")[2]
    if isinstance(item, ToolCall) and item.name == "edit":
        return f"edit({item.arguments['new']!r})"
    return ""


def _prints(part: TurnPart) -> bool:
    calls = (n for each in part.statements for n in ast.walk(each) if isinstance(n, ast.Call))
    return any(last_name(call.func) == "print" or is_result(call) for call in calls)


def _inspects(statement: ast.stmt, made: set[str]) -> bool:
    """Tell whether it only asks what the data is like, as `print(df.head())` does."""
    nodes = list(ast.walk(statement))
    called = {last_name(node.func) for node in nodes if isinstance(node, ast.Call)}
    if called & {"isna", "isnull"}:
        called -= {"sum", "any", "mean"}
    computes = any(isinstance(n, ast.BinOp | ast.Compare | ast.comprehension) for n in nodes)
    shows_its_work = called <= {"print"} and bool(made & set(Names(statement).read))
    return called <= _INSPECTIONS and not (computes or shows_its_work)


def _is_alone(statement: ast.stmt, statements: list[ast.stmt]) -> bool:
    start, stop = span(statement)
    others = (span(other) for other in statements if other is not statement)
    return all(end <= start or begin >= stop for begin, end in others)


def _users_words(record: Record) -> list[str]:
    steers = [step for step in record.steps if isinstance(step, str)]
    answers = {c.id for m in record.messages for c in m.tool_calls if c.name in ("ask", "skill")}
    told = [message.text for message in record.messages if message.call_id in answers]
    return [record.prompt, record.facts.get("system") or "", *steers, *told]


def at_a_statement(step: CodeStep) -> CodeStep:
    """Move a failed step's cut back to a statement's start; a semicolon can misplace it."""
    while True:
        try:
            parse(step.code)
        except SyntaxError:
            code, _, line = step.code.rpartition("\n")
            step = step._replace(code=code, rest=f"{line}\n{step.rest}")
        else:
            return step


def _in_order(record: Record) -> Iterator[Item]:
    """Yield steps and steers in order, with the successful calls to other tools in between."""
    steps, calls = list(record.steps), {}
    for message in record.messages[1:]:  # after the prompt
        calls.update({call.id: call for call in message.tool_calls})
        call = calls.get(message.call_id or "") if message.role == "tool" else None
        if call and call.name != "python" and not message.is_error:
            yield call
        while steps and _is_due(steps[0], message, call):
            yield steps.pop(0)
    yield from steps


def _is_due(step: CodeStep | str, message: Message, answered: ToolCall | None) -> bool:
    """Tell whether a step belongs here: code at its call's result, a steer at a user's message."""
    if isinstance(step, CodeStep):
        return answered is not None and answered.id == step.call_id
    return message.role == "user"


_REQUEST = """\
Your code is kept, and will run again on new data. It holds {values}, copied from what you saw of \
this data. Run those lines again in a form that derives each value from the data, with the same \
variable and file names; do not repeat a change that has already been made. A value that is right \
for any data can stay. Then give your whole answer again."""


class CopyObjector(Objector):
    """Objects to the first answer of one conversation's turn, if its code holds copied values."""

    def __init__(self, conversation: Conversation, is_recording: bool) -> None:
        self._conversation, self._is_recording = conversation, is_recording

    def objection(self, turn: Turn) -> str | None:
        """Return what to tell the model. In a replay it objects exactly where the recording did."""
        if turn.conversation is not self._conversation or self in turn.state:
            return None
        is_replayed = bool(turn.replay_context.cursor and turn.replay_context.cursor.replayed)
        can_ask = self._is_recording and not is_replayed and turn.options.mode != "plan"
        can_reply = not getattr(turn.model, "is_exhausted", False) and turn.has_budget()
        copied = Outline(turn.record, turn.workspace).copied if can_ask and can_reply else []
        if not turn.replay_context.as_recorded("derive", bool(copied)):
            return None
        turn.state[self] = True
        return redact(_REQUEST.format(values=listed(copied) or "values"))


@contextmanager
def objecting_to_copies(conversation: Conversation, *, is_recording: bool) -> Iterator[None]:
    """Meanwhile, ask the model once a turn to derive the values that it has copied."""
    remove = extensions.add([CopyObjector(conversation, is_recording)])
    try:
        yield
    finally:
        remove()
