"""Answer a statement's calls from its block, and withhold an answer whose data has changed."""

from __future__ import annotations

import ast
import contextlib
import functools
import os
import threading
import weakref
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from types import FrameType
from typing import Any
from urllib.parse import unquote

from ..._agent.conversation import Record
from ..._agent.harness import Call, result_takers
from ..._agent.session import Internals, Session
from ..._analysis.names import Names
from ..._core.errors import DriftError, UsageError, warn
from ..._core.extensions import Spec
from ..._core.messages import Message, Reply
from ..._core.schema import Mismatch, read_json
from ..._system import audit
from ..._system.secrets import redact
from ..._tools.helpers import pictures
from ..._tools.python import CodeStep, output_digest
from ..._workspace.figures import MOST_KEPT, Figure, figures_in
from . import hashes, state
from .block import (
    KEPT_SESSION,
    RESERVED,
    TURN,
    ScriptBlock,
    code_digest,
    commented_out,
    comments,
    is_result,
    parse,
    read_label,
)
from .copied import copies_in_block
from .hashes import DataNow, InputHashes, attached_to, compare_shapes
from .layout import Document, PlacedBlock
from .refreshing import (
    FigureWatcher,
    RefreshedAnswer,
    Rerun,
    ask_for_answer,
    captured,
    is_finished,
    reruns,
    stored_answers,
)
from .selecting import listed

_latest: dict[str, Replay] = {}  # by the block's id
_on_other_data: weakref.WeakSet[Record] = weakref.WeakSet()  # turns whose data has changed


class Replay:
    """Answers one statement's calls from its block. Python itself runs the block next."""

    def __init__(self, document: Document, found: PlacedBlock, session: Session) -> None:
        assert found.owner
        self.statement, self.session, self._found = found.owner, session, found
        self._changed: list[str] = []  # the data that differs from the recording's
        self._document, self._block = document, found.block
        self._records: list[Record] = []
        self._prompts: list[str] = []
        self._returns: list[Any] = []  # of each call
        self._figures: list[deque[Any]] = []  # that each call's code has made
        tree = parse(found.block.code)
        results = filter(is_result, ast.walk(tree))
        self._results_left = Counter(self._turn_at(call.lineno - 1) for call in results)
        names = Names(tree)
        self._names = {*names.read, *names.bound}
        self._specs: list[Spec] = []  # the calls' own extensions
        self._attached: dict[str, Any] = {}
        self._conversation = Internals(session).conversation
        self._earlier = self._conversation.history.head
        self._was_undone = False
        self.earlier_threads = weakref.WeakSet(threading.enumerate())
        self._data = hashes.from_field(found.block.fields.get("data", ""))
        self._is_data_unknown = hashes.is_unknown(found.block, session.workspace)
        self._present: dict[str, str] = {}  # the hashes of that data as the block finds it
        self._stored: list[RefreshedAnswer] = []  # from refreshes on this data, oldest first
        self._watched = "outside" in found.block.fields  # it reads a server, a process or the clock
        self._outputs: dict[str, str] = {}  # the outputs and imported values that have differed
        self._to_import: dict[str, str] = {}  # the hashes of imported values not yet compared
        undone = found.block.listed("undone")
        # Of a chain, only the last turn that stays has an answer that the script can read.
        stay = [n for n in range(len(found.owner.links)) if str(n + 1) not in undone]
        self._last = stay[-1] if stay else None

    @property
    def is_complete(self) -> bool:
        """Tell whether every call of the statement has been answered."""
        return len(self._records) == len(self.statement.links)

    @property
    def is_outdated(self) -> bool:
        """Tell whether its answer is withheld."""
        return self._last is not None and bool(self._records[self._last].withheld_because)

    @property
    def is_on_its_own_data(self) -> bool:
        """Tell whether the code and the data are known to be those of the recording."""
        return not (self._why_outdated() or "outside" in self._block.fields)

    @property
    def _other_data(self) -> list[str]:
        """Return the names of all the data that has been found to differ so far."""
        return [*self._changed, *(n for n in self._outputs if n.startswith(hashes.IMPORTED))]

    @property
    def _refreshed(self) -> RefreshedAnswer | None:
        """Return the newest refreshed answer that fits the outputs so far, if one is needed."""
        fitting = [one for one in self._stored if hashes.known_late(one.data) == self._outputs]
        return fitting[-1] if fitting and self._why_outdated() else None

    def take(self, call: Call) -> Session:
        """Answer one call."""
        self._attached |= attached_to(call)
        self._specs += call.options.extensions
        self._prompts.append(str(call.prompt))
        self._returns.append(call.options.returns)
        is_last = len(self._records) + 1 == len(self.statement.links)
        now = self._compare(self.session.workspace | self._attached, is_last=is_last)
        self._replay_turn(call)
        if is_last:
            self._begin(now)
            self._document.replaying(self._found)
            if "undone" not in self._block.fields:
                self._conversation.history.on_move.append(self._after_undo)
        return self.session

    def check_again(self) -> None:
        """Compare the data again, since it may have changed between the call and the block."""
        self._outputs = {}
        self._begin(self._compare(self.session.workspace, is_last=True))

    def _compare(self, objects: Mapping[str, Any], *, is_last: bool) -> DataNow:
        """Find what has changed. Only the last call of a chain knows all of its objects."""
        now = DataNow(objects, self._earlier, self._specs)
        self._changed = now.changed(self._data)
        if self._earlier in _on_other_data and hashes.EARLIER not in self._data:
            self._changed.append(hashes.EARLIER)
        if is_last:
            self._check(objects)
        if is_last and (self._why_outdated() or self._watched):
            self._stored = stored_answers(self._block.identity, lambda d: not now.changed(d))
        return now

    def _check(self, objects: Mapping[str, Any]) -> None:
        """Raise if the code cannot work on this data, and warn of lesser troubles."""
        block, where = self._block, self._found.where()
        try:
            shapes = dict(read_json(read_label("Columns", block.body) or "{}"))
        except (ValueError, TypeError):  # the user's edit, which may as well have deleted it
            shapes = {}
        lost, changed = compare_shapes(shapes, objects, block.code)
        if lost:
            raise DriftError(
                f"{where}: {'; '.join(lost)}, which this block uses. Edit the block, or "
                f"{self._document.how_to_record()}"
            )
        self._require_its_data(objects)
        if changed:
            warn(f"{where}: since this block was recorded, {'; '.join(changed)}.")
        for early in self._document.layout.between(self.statement, self._found):
            if early.chunk == self._found.chunk and not early.asks and early.may_use(self._names):
                warn(f"{early.where()} runs before the block below it has done its call's work.")
        if status := block.fields.get("status"):
            warn(f"{where}: this call did not finish ({status}); `run --write` tries it again.")
        if block.fields.get("gap") == "stopped":
            warn(f"{where}: this block lacks the work of a statement that was stopped partway.")

    def _require_its_data(self, objects: Mapping[str, Any]) -> None:
        """Refuse other data to code that fits only its own, and has no output to check that by."""
        if not (changed := hashes.described(self._other_data)):
            return
        if self._block.repeats_a_failure:
            raise DriftError(
                f"{self._found.where()}: this block repeats a statement that failed partway, and "
                f"it may stop elsewhere now that the data has changed: {changed}. Mend the code "
                f"in its `try` and after it, or {self._document.how_to_record()}"
            )
        copied = read_label("Copied", self._block.body)
        remedy = " and delete the line `## Copied:`"
        if self._block.is_from_first_release:  # which did not look for them
            copied = listed(copies_in_block(self._block.body, self._prompts, dict(objects)))
            remedy = ""
        if copied:
            raise DriftError(
                f"{self._found.where()}: this block holds {copied}, which the model typed in from "
                f"the data that it saw, and that has changed: {changed}. "
                f"Make the code compute it{remedy}, or {self._document.how_to_record()}"
            )

    def _why_outdated(self) -> str:
        if self._is_data_unknown:
            return "it is not known on what data"
        if not self._changed and any(name.startswith(hashes.OUTPUT) for name in self._outputs):
            return "its code has printed something else this time"
        if self._other_data:
            return f"the data has changed since: {hashes.described(self._other_data)}"
        return "the code has been edited since" if self._block.is_code_edited else ""

    def _replay_turn(self, call: Call) -> None:
        """Add the block's next turn to the conversation."""
        turns, number, fields = self._block.turns(), len(self._records), self._block.fields
        lines = turns[number] if number < len(turns) else []
        status = fields.get("status", "idle") if number + 1 >= len(turns) else "idle"
        reason = "" if status == "idle" else read_label("Run", lines).rpartition(f"{status}: ")[2]
        record = _add_turn(call, _without_labels(lines), self._reply(number), status, reason)
        if steers := read_label("Steer", lines):
            record.steps.append(steers)
        self._records.append(record)

    def _reply(self, number: int) -> Reply:
        """Return a turn's answer if it is true of the present data, and otherwise an empty one."""
        if (answer := self._refreshed) and number == self._last:
            return answer.reply
        text = "" if self._why_outdated() else self._recorded_answer(number)
        return Reply(text, model=self._block.fields.get("model", ""), replayed=True)

    def _recorded_answer(self, number: int) -> str:
        turns = self._block.turns()
        return read_label("Answer", turns[number]) if number < len(turns) else ""

    def _begin(self, now: DataNow) -> None:
        """Prepare for the block to run, once the last call has been answered."""
        block = self._block
        self._to_import = hashes.known_late(self._data)
        early = (name for name in self._data if name not in self._to_import)
        self._present = {name: now.hash(name, self._data[name]) for name in early}
        self._settle_answers()
        reruns.pop(block.id, None)
        if self._document.refreshes:
            seen = self._hash_inputs() if self.is_outdated or self._watched else None
            rerun = reruns[block.id] = Rerun(lambda rerun: self._refresh(rerun, seen))
            rerun.reads.note_code(block.code)
            for name in filter(hashes.is_file, self._present):  # the `read` tool's are not in it
                rerun.reads.note_file(os.path.expanduser(name))
        _latest[block.id] = self
        result_takers[:] = [_take_result]
        self._figures = [deque(maxlen=MOST_KEPT) for _ in self._records]
        for record, made in zip(self._records, self._figures, strict=True):
            record.figures, record.find_figures = [], functools.partial(_drawn_on, made)
        if self._names:  # a block without code draws nothing
            _figure_watcher.start()

    def _settle_answers(self) -> None:
        """Give each turn the answer that is true as far as is known, or else withhold it."""
        answer = self._refreshed
        for number, record in enumerate(self._records):
            record.reply, record.unverified = self._reply(number), []
            is_withheld = self._recorded_answer(number) and not record.reply.text
            record.withheld_because = (
                self._caveat(self._document.how_to_refresh()) if is_withheld else ""
            )
        if answer and self._last is not None:
            self._records[self._last].unverified = answer.unverified
        elif not self._why_outdated():
            numbers = self._block.fields.get("unverified", "").split()
            self._records[-1].unverified = [unquote(number) for number in numbers]
        self._note_data(answer.data if answer else self._present | self._outputs)

    def check_imports(self) -> None:
        """Compare the values in the user's modules that the block has imported by now."""
        now = DataNow({}, None)
        for name, then in list(self._to_import.items()):
            if not now.is_missing(name, then):
                del self._to_import[name]
                if (found := now.hash(name, then)) != then:
                    self._outputs[name] = found
        self._require_its_data(self.session.workspace)
        self._settle_answers()

    def note_other_output(self, recorded: str, now: str) -> None:
        """Outdate the answer, because a checked step has printed something new."""
        self._outputs[f"{hashes.OUTPUT}{len(self._outputs)}-{recorded}"] = now
        self._settle_answers()

    def _caveat(self, remedy: str) -> str:
        date, why = self._block.fields.get("date"), self._why_outdated()
        return f"This answer was written on {date}, and {why}. {remedy}\n({self._found.where()})"

    def _note_data(self, data: Mapping[str, str]) -> None:
        """Let later turns of the conversation know on what data this one ran."""
        mark = hashes.note_turns(self._records, self._block, data)
        if self._changed or self._outputs or self._block.is_code_edited:
            _on_other_data.update(self._records)
            # The cassette must not answer a later prompt as it did after the old data.
            record, conversation = self._records[-1], self._conversation
            if record is conversation.history.head:
                conversation.replay_context.ask["prompt"] = f"{record.prompt} [{mark}]"

    def _hash_inputs(self) -> InputHashes:
        """Hash the data that the block is about to run on."""
        workspace = self.session.workspace
        seen = InputHashes(workspace, self._earlier)
        known = {name: workspace[name] for name in self._present if name in workspace}
        seen.attach(
            {name: workspace.get(name) for name in self._attached} | known, set(), self._specs
        )
        seen.read_code(self._block.code, set())
        seen.read_paths(self._block.code, ())
        return seen

    def _refresh(self, rerun: Rerun, seen: InputHashes | None) -> None:
        """Note the block's output, and ask for a new answer if it ran on `seen` without one."""
        if self._last is None:
            return
        record, conversation = self._records[self._last], self._conversation
        output = conversation.outputs.shorten(redact(rerun.output(record.value)))
        if conversation.options.context == "schema":
            output = f"(withheld) The result is {conversation.schema_filter.outline(record.value)}."
        record.steps[:] = [
            step._replace(output=output) if isinstance(step, CodeStep) else step
            for step in record.steps
        ]
        if seen is None or not self.is_outdated:
            return
        fields, again = self._block.fields, self._document.how_to_record()
        sees_figures = "unprinted" in fields and conversation.options.context != "schema"
        images = pictures.as_images(rerun.figures) if sees_figures else ()
        if not (output or images) and (self._block.is_from_first_release or "unprinted" in fields):
            record.withheld_because = self._caveat(
                f"Its block prints nothing to write a new one from. Add a `print`, or {again}"
            )
            return
        seen.opened(rerun.reads)
        answer = ask_for_answer(
            conversation, record, self._block.identity, seen.hashes | self._outputs, output, images
        )
        if not is_finished(answer.reply):
            record.withheld_because = self._caveat(
                f"The model gave no whole answer in its place. {self._document.how_to_refresh()}"
            )
            return
        if record is conversation.history.head:
            conversation.add(Message("user", f"The code has run. Its output:\n{output}"))
            conversation.add(answer.reply)
        record.reply, record.withheld_because, record.unverified = (
            answer.reply,
            "",
            answer.unverified,
        )
        self._note_data(answer.data)
        self._document.refreshed += 1
        if answer.unverified:
            numbers = ", ".join(answer.unverified)
            warn(f"{self._found.where()}: nothing that ran supports {numbers} in the new answer.")

    def _turn_at(self, index: int) -> int:
        """Return which call of a chain this line of the body belongs to."""
        begun = sum(line.startswith(TURN) for line in self._block.body[:index])
        return min(begun, len(self.statement.links) - 1)

    def take_result(self, value: Any, index: int) -> None:
        """Set the value of the turn whose statement begins at line `index` of the body."""
        turn = self._turn_at(index)
        record, returns = self._records[turn], self._returns[turn]
        self._results_left[turn] -= 1
        try:
            record.value = returns.accept(value) if returns else value
        except Mismatch as problem:
            # Before the last one, the model was told of it and went on.
            if self._results_left[turn] <= 0 and record.status == "idle":
                where = self._found.where()
                raise DriftError(
                    f"{where}: this block's value no longer fits: {problem}."
                ) from None

    def take_figure(self, figure: Any, index: int) -> None:
        """Give a figure to the turn whose statement begins at line `index` of the body."""
        self._figures[self._turn_at(index)].append(figure)

    def _after_undo(self) -> None:
        """Comment the block out after an undo that was added since it was recorded."""
        block, document = self._block, self._document
        undone = [n for n, record in enumerate(self._records, 1) if not record.applied]
        is_needed = KEPT_SESSION in self._names or document.used_since(self.statement, self._names)
        is_written = document.may_write and not (block.is_edited or is_needed)
        if is_written and (undone or self._was_undone):
            encoding, body = document.layout.file.encoding, []
            for number, lines in enumerate(block.turns(), 1):
                body += commented_out(lines, encoding) if number in undone else lines
            fields = block.fields | {"undone": ",".join(map(str, undone))}
            if not block.is_from_first_release:
                fields["code"] = code_digest(body)
            document.put(self.statement, ScriptBlock.sealed(block.id, fields, body))
        if undone and not self._was_undone and any(r.code for r in self._records):
            then = "It is commented out now: run again." if is_written else "Record it again."
            warn(f"{self._found.where()}: this block has run, and undo cannot take it back. {then}")
        self._was_undone = bool(undone)


def _add_turn(call: Call, code: str, reply: Reply, status: str, reason: str) -> Record:
    """Finish a call with no model, as if it had run this code and given this reply."""
    turn = call.open()
    record, conversation = turn.record, turn.conversation
    if code:
        conversation.history.add_step(CodeStep(code, "", "", "", "", {}, level=1))
        conversation.notes.append(f"For the last prompt, this code has run:\n{code}")
    conversation.add(replace(reply, text=reply.text or "(no answer)"))  # none may be empty
    record.reply = reply
    conversation.replay_context.cursor = None
    conversation.inputs.disown()
    Internals(call.session).close_run(turn, status, reason, final=True)
    record.checkpoint = None  # the code is outside the gate, so nothing of it is kept
    return record


def _drawn_on(made: Iterable[Any]) -> list[Figure]:
    return [Figure(source) for source in figures_in(made)]


def _without_labels(lines: list[str]) -> str:
    """Return a turn's code without the comments and lines that we added."""
    text = "\n".join([*lines, ""])
    ours = {
        n for n, (column, said) in comments(text).items() if not column and RESERVED.match(said)
    }
    kept = [line for n, line in enumerate(lines, 1) if n not in ours and KEPT_SESSION not in line]
    return "\n".join(kept).strip("\n")


def check_again(id: str) -> None:
    """Check the data of a replayed block whose cell does not follow straight on its call."""
    if replay := _latest.get(id):
        replay.check_again()


def _running_replay(caller: FrameType) -> tuple[Replay, int] | None:
    """Return the replayed block that is running, and the line that it has reached.

    A thread belongs to the block only if it was started since the block's call.
    """
    own = state.top_frame(caller)
    frame = own or state.main_frame()
    if frame is None:
        return None
    for document in dict.fromkeys(replay._document for replay in reversed(_latest.values())):
        with audit.unobserved():  # finding a cell reads the notebook, which is not its data
            statement = document.running_statement(frame)
        if not (statement and statement.within):
            continue
        replay = _latest.get(statement.within.block.id)
        if replay and (own or threading.current_thread() not in replay.earlier_threads):
            return replay, statement.start - statement.within.start - 1
    return None


def _take_result(value: Any, caller: FrameType) -> None:
    """Pass a `peter.result` value to the running block, if there is one."""
    if running := _running_replay(caller):
        running[0].take_result(value, running[1])


def _take_figure(figure: Any, caller: FrameType) -> None:
    """Pass a new figure to the running block, if there is one."""
    with contextlib.suppress(UsageError):  # a damaged notebook must not stop the user's own plot
        if running := _running_replay(caller):
            running[0].take_figure(figure, running[1])


_figure_watcher = FigureWatcher(_take_figure)


@contextlib.contextmanager
def same_output(recorded: str, copied: list[Any], caller: FrameType) -> Iterator[None]:
    """Compare what the code inside prints with the `recorded` digest.

    A difference raises if values were `copied` from the output, and else outdates the answer.
    The values that the code has imported are compared too, and with no digest only those are.
    """
    with captured() as printed:
        yield
    running, now = _running_replay(caller), output_digest("".join(printed))
    if running:
        running[0].check_imports()
    if recorded in (now, ""):
        return
    if not copied:
        if running:
            running[0].note_other_output(recorded, now)
        return
    if running and running[0].is_on_its_own_data:
        return  # only noise can differ, such as an address or a library's layout
    again = running[0]._document.how_to_record() if running else "ask again."
    raise DriftError(
        f"{caller.f_code.co_filename}, line {caller.f_lineno}: the code after this holds "
        f"{listed(copied)}, which the model copied from this output, and the output "
        "is different now. Make the code compute it (or leave it, if it holds for all data) and "
        f"take the lines out of their `with`, or {again}"
    )
