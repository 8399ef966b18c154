"""The run of one prompt."""

from __future__ import annotations

import ast
import functools
import re
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from types import FunctionType, ModuleType
from typing import Any

from .._analysis.names import tree_of, words
from .._core import extensions
from .._core.errors import BlockedError, BudgetError, PeterError, ProviderError
from .._core.loop import run_turn
from .._core.messages import (
    UNFINISHED,
    Event,
    Message,
    Reply,
    ToolCall,
    estimate_tokens,
    unread_results,
)
from .._core.model import Budget, Request, unpriced
from .._core.schema import Mismatch
from .._core.tools import Outcome
from .._permissions.approval import Allow, Deny
from .._replay.send import send
from .._system import secrets
from .._workspace.fingerprint_v1 import glance
from .._workspace.output import SHOWN
from . import prompt as wording
from .collisions import Writes
from .conversation import Conversation
from .gate import Gate
from .overlapping_runs import RunVariables
from .specs import Objector
from .toolbox import Toolbox

MAX_REMINDERS = 2
_NOTHING = object()
_COMPACTION = ToolCall("", "compact")
_MOST_REPEATS = 4  # of one call with one result
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")  # in a repr, where it differs each time
_DEFINITIONS = (type, FunctionType, ModuleType)
_WAITING_SECONDS = 1.0  # a call that takes this long and succeeds may be polling


class Pause(Exception):
    """Raised when a run has made as many requests as `step()` asked for."""


class Turn(Gate):
    """The run of one prompt: a Gate that also asks the model. Its Environment is a Conversation."""

    runs_here = True  # its code runs in this process
    runs_alone = True  # no sibling's code runs while its own does

    def __init__(self, conversation: Conversation, toolbox: Toolbox, parent: Gate | None) -> None:
        self.conversation, self.record = conversation, conversation.history._record
        super().__init__(conversation, toolbox, parent, self.record.prompt)
        self.model, self.messages = toolbox.around(self.options.model), conversation.messages
        self.status, self.reason = "idle", ""  # how it ended, if nothing was raised
        self.allowance: int | None = None  # requests until a Pause
        self.value = _NOTHING
        self._value_is_new = False  # the step that gave it has not ended yet
        self._last_code_failed = False
        self._reminders = 0
        self._is_steered = False
        self._asked_to_verify = False
        self._calls: Counter[int] = Counter()  # by the hash of a call and its result
        self._last_values: dict[int, object] = {}  # of what each of those calls rebound
        self._is_stuck = False
        self._compacted_size = 0
        self._overflow: str | None = None  # "due", then "handled" until the next reply
        with extensions.using(self.options.extensions):
            self.objectors = extensions.active(Objector)
        self.record.checkpoint, self.record.figures = self.checkpoint, self.figures
        if self.record.parent:
            self.record.parent.figures = []  # they can be large
        if journal := conversation.history.journal:
            self.checkpoint.on_file = functools.partial(journal.write_file, self.record.id)
        if conversation.is_private:
            self.checkpoint.note = "New and rebound names are in s.workspace, not in your function."
        self.variables = RunVariables(conversation, is_nested=bool(parent))
        self.writes = Writes()
        self.early = conversation.inbox.take(None, stopping=False)

    def steps(self) -> Generator[Event, None, None]:
        """Run the turn, and yield its events."""
        if not self.replay_context.steps:
            self.variables.start()
            self.writes.start()
        try:
            for event in run_turn(self, send):
                yield event
                if event.reply and event.reply.usage.cost is None:
                    yield from self._unpriced(event.reply)
        finally:
            unmet = self.note_unmet()
        reply = self.record.reply
        assert reply
        self.reason = UNFINISHED.get(reply.stop, "")
        if not (self.reason or self.has_answer):
            self.reason = "The model ended its turn without an answer."
        if not self.reason and self.record.has_dropped_value and self.record.value is None:
            self.reason = "There is no value: it was dropped when a step failed or was cut off."
        collisions = self.writes.caveat()
        self.reason = " ".join(filter(None, [self.reason, unmet, self.caveat, collisions]))
        if self.reason:
            yield Event("notice", self.reason, is_error=True)
        self.record.unverified = self._unverified()
        if self.record.unverified:
            caveat = f"Unverified: nothing that ran supports {', '.join(self.record.unverified)}."
            self.reason = f"{self.reason} {caveat}".strip()

    @property
    def holds_value(self) -> bool:
        """Whether its code has handed back a value, and that has not been dropped."""
        return self.value is not _NOTHING

    @property
    def has_answer(self) -> bool:
        """Whether the model's last reply has words, or its code has handed back a value."""
        reply = self.record.reply
        has_value = self.holds_value and self.record.value is not None
        return has_value or bool(reply and reply.text.strip())

    def note_unmet(self) -> str:
        """Record the `require` rules that were not met, and return a sentence about them."""
        ids = list(dict.fromkeys(id for one in self.objectors for id in one.unmet(self)))
        self.record.unmet = ids
        return f"Required, but not done: {', '.join(ids)}." if ids else ""

    def close_run(self, *, final: bool) -> None:
        """Close the checkpoint and stop the clock, once the run has stopped in any way."""
        super().close_run(final=final)
        if final or not self.question:
            self.variables.stop(final=final)
        if final:
            self.writes.stop()
        self.record.checkpoint, self.record.cursor = self.checkpoint, self.replay_context.cursor
        if final and not self.parent and self.replay_context.steps:
            self.conversation.note_variables()
        if self.replay_context.cursor:
            self.conversation.inputs.end_turn()

    def prepare(self) -> Iterator[Event]:
        """Before a request: stop if stuck or paused, compact, and take in steers."""
        if self.replay_context.as_recorded("stuck", self._is_stuck):
            raise BudgetError(
                f"The model repeated one step {_MOST_REPEATS} times with the same result, so the "
                "run was ended. See e.session.messages, and give it a hint with e.session.ask(...)."
            )
        if self.allowance is not None and self._overflow != "due":
            if not self.allowance:
                raise Pause
            self.allowance -= 1
        if self._must_compact():
            from .compaction import make_room

            if (yield from make_room(self.conversation, self.meter, self._overflow == "due")):
                self._compacted_size = self.conversation.size
            if self._overflow:
                self._overflow = "handled"
            if self.replay_context.cursor:
                self.replay_context.cursor.remember("compaction", _COMPACTION, {"done": True})
        # Only what was queued beforehand joins the first request, or a replay would be a race.
        inbox, early, self.early = self.conversation.inbox, self.early, []
        for text in (
            inbox.take(self.replay_context.cursor, stopping=False)
            if self.replay_context.steps
            else early
        ):
            self.store(Message("user", self._steered(text)))
            yield Event("steer", text)

    def request(self) -> Request:
        """Build the next request."""
        return Request(
            tuple(self.messages),
            system=self.conversation.system or "",
            tools=self.toolbox.offered,
            deadline=self.meter.deadline,
            thinking=self.options.thinking,
            reminder=self._reminder(),
            cancel=self.meter.cancel,
            owner=self.conversation.inbox,  # which lives as long, and holds on to nothing
        )

    def _reminder(self) -> str:
        """Say what comes next, since a small model heeds little but the end of a request."""
        names = self._subjects() if self.toolbox.has_python else []
        if not names:
            return ""
        last = self.messages[-1]
        if last.role != "tool":
            has_called = any(message.tool_calls for message in self.record.messages)
            return "" if has_called else wording.code_reminder(names)
        if last.is_error:
            return wording.FIX_IT
        if self.options.returns or self._is_steered:
            return ""
        return wording.answer_reminder(secrets.redact(self.record.prompt))

    def _subjects(self) -> list[str]:
        """List the variables that were attached, or that the prompt names."""
        records = self.conversation.history.branch()
        attached = (name for record in records for name in record.facts.get("objects", ()))
        named = dict.fromkeys([*attached, *words(self.record.prompt)])
        present = (name for name in named if name in self.workspace)
        return [name for name in present if not isinstance(self.workspace[name], _DEFINITIONS)]

    def retry_after_overflow(self, error: ProviderError) -> bool:
        """Tell whether to compact and ask again after this failure."""
        if error.overflow and len(self.messages) > 1 and not self._overflow:
            self._overflow = "due"
        return self._overflow == "due"

    def act(self, call: ToolCall) -> Message:
        """Run a call, and return its result for the model."""
        began = time.monotonic()
        may_overlap = not (self.parent or self.overlay)
        try:
            outcome = self.variables.run(self, call) if may_overlap else self.run(call)
        except BlockedError:
            if self.question and self.question.held and self._value_is_new:
                self.record.value = None  # until the result is applied
            raise
        self.writes.update(self)
        if self._value_is_new and self.options.returns is None:
            self.record.value = self.value
        self.replay_context.results.append(outcome.evidence)
        self._note_repeat(call, outcome, time.monotonic() - began)
        has_code_failed = outcome.is_error and hasattr(outcome, "step")
        if why := self._why_value_is_dropped(outcome):
            self.value, self.record.value = _NOTHING, None
            # After a refusal, the lack of a value is no surprise.
            self.record.has_dropped_value = has_code_failed or not outcome.is_error
            outcome.text += f"\n{why}"
        self._value_is_new, self._last_code_failed = False, has_code_failed
        result = outcome.as_result(call)
        if outcome.raises:
            self.store(result)
            raise outcome.raises
        return result

    def fit_result(self, outcome: Outcome) -> Outcome:
        """Shorten a long result. Without Python to read the rest, send it whole or not at all."""
        if self.toolbox.has_python:
            return super().fit_result(outcome)
        taken = sum(estimate_tokens(result.text) for result in unread_results(self.messages))
        size, room = estimate_tokens(outcome.text), self.conversation.threshold() - taken
        if size > room and len(outcome.text) > SHOWN:
            outcome.text = self.caveat = (
                f"A tool's result of about {size:,} tokens was not sent, since there is room for "
                f"{max(room, 0):,}. The call has taken effect. Ask for less at a time."
            )
            outcome.is_error = True
        return outcome

    def ask_while_idle(self, get_answer: Callable[[], Allow | Deny | None]) -> Allow | Deny | None:
        """Get an answer while none of the call's code is running."""
        return self.variables.ask(self, get_answer)

    def _why_value_is_dropped(self, outcome: Outcome) -> str:
        """Return what to tell the model if the result cannot stand after this call, or ""."""
        if outcome.is_error and (self._value_is_new or self._discredits_value(outcome)):
            return wording.RESULT_DROPPED
        if self._value_is_new and self._follows_a_failure():
            return wording.RESULT_UNFOUNDED
        if self._value_is_new and self.record.reply and self.record.reply.stop == "length":
            return wording.RESULT_CUT_OFF
        return ""

    def _follows_a_failure(self) -> bool:
        """Tell whether the code before this, in the same reply, failed unknown to the model."""
        has_failed = self._last_code_failed and self.messages[-1].role == "tool"
        return has_failed and self.replay_context.as_recorded("dropped", is_due=True)

    def _discredits_value(self, outcome: Outcome) -> bool:
        """Tell whether a failed step checked, meant to replace or changed an earlier result."""
        step = getattr(outcome, "step", None)
        if not (step and self.holds_value):
            return False
        is_doubted = step.missed_result or outcome.evidence.get("error") == "AssertionError"
        if is_doubted and self.replay_context.as_recorded("dropped", is_due=True):
            return True
        if not (names := step.changes.get("mutated")):
            return False
        from .._workspace.undo.graph import walk
        from .._workspace.undo.kinds import Kinds

        entries = self.checkpoint.variables.entries
        changed = {key for name in names if name in entries for key in entries[name].snapshots}
        changed.update(id(self.workspace.get(name)) for name in names)
        return any(id(obj) in changed for obj, _ in walk([self.value], Kinds(self.workspace)))

    def store(self, step: Message | Reply) -> None:
        """Add a message or a reply to the conversation."""
        if isinstance(step, Reply):
            self._overflow = None
            self.conversation.count(step)
        self.conversation.add(step)

    def hand_back(self, value: Any) -> None:
        """Take the value that the code gave to `peter.result`."""
        super().hand_back(value)
        self._value_is_new, self.record.has_dropped_value = True, False
        if self.options.returns is None:  # otherwise only a value that has passed is shown
            self.record.value = value

    def objection(self) -> str | None:
        """Return what to tell a model that wants to stop, or None to let it."""
        if texts := self.conversation.inbox.take(self.replay_context.cursor, stopping=True):
            return "\n\n".join(map(self._steered, texts))
        found = (objector.objection(self) for objector in self.objectors)
        return next(filter(None, found), None) or self._check_value() or self._check_numbers()

    def _note_repeat(self, call: ToolCall, outcome: Outcome, seconds: float) -> None:
        """Tell a model that repeats itself, and note when it will not stop."""
        arguments = {name: value for name, value in call.arguments.items() if name != "note"}
        if hasattr(outcome, "step"):  # code that ran; other comments do not make it another step
            tree = tree_of(code := str(arguments.get("code")))
            arguments["code"] = ast.dump(tree) if tree.body else code
        shown = _ADDRESS.sub("", repr([value for value in outcome.evidence.values() if value]))
        key = hash((call.name, *arguments, *map(str, arguments.values()), shown))
        self._calls[key] += 1
        count = self._calls[key]
        is_in_vain = count > 1 and (
            outcome.is_error or not self._makes_progress(key, outcome, seconds)
        )
        if count == 2 or is_in_vain:
            outcome.text += f"\n{wording.REPEATED}"
        self._is_stuck = is_in_vain and count >= _MOST_REPEATS

    def _makes_progress(self, key: int, outcome: Outcome, seconds: float) -> bool:
        """Tell whether a repeated call may get somewhere, as appending, counting and polling do."""
        step = getattr(outcome, "step", None)
        changes = step.changes if step else {}
        values = [glance(self.workspace.get(name)) for name in changes.get("rebound", ())]
        has_new_values = self._last_values.get(key, values) != values
        self._last_values[key] = values
        if has_new_values or "mutated" in changes or seconds > _WAITING_SECONDS:
            return True
        # A silent call may have effects that no result shows.
        effects = self.acts[-1].effects if self.acts else ()
        only_computes = step and all(e.category in ("read", "object_write") for e in effects)
        return not (only_computes or any(outcome.evidence.values()))

    def _check_numbers(self) -> str | None:
        """Ask once for the numbers in the answer that nothing supports."""
        reply = self.record.reply
        if self._asked_to_verify or not self.toolbox.offered or not reply or reply.stop != "end":
            return None
        numbers = self._unverified() or self._claimed_after_failing(reply.text)
        can_reply = not getattr(self.model, "is_exhausted", False) and self.has_budget()
        if not self.replay_context.as_recorded("verify", bool(numbers) and can_reply):
            return None
        self._asked_to_verify = True
        return wording.verify_note(numbers)

    def _claimed_after_failing(self, answer: str) -> list[str]:
        """If every call has failed, list the answer's numbers that no prompt or error holds."""
        results = [message for message in self.record.messages if message.role == "tool"]
        if not results or not all(one.is_error for one in results) or self.checkpoint.denied:
            return []
        from .unverified import numbers_in_text, unverified

        shown = "\n".join([self.record.prompt, *(one.text for one in results)])
        return unverified(answer, numbers_in_text(shown))

    def has_budget(self) -> bool:
        """Tell whether one more request fits, since a check must not cost the user an answer."""
        limit = self.options.budget.steps
        return (limit is None or self.replay_context.steps + 1 < limit) and self.meter.has_room()

    def _unverified(self) -> list[str]:
        answer = self.record.reply.text if self.record.reply else ""
        if not any(map(str.isdigit, answer)):
            return []
        from .unverified import known_numbers, unverified

        # A value that was read from the answer cannot support it, if code could have made one.
        is_computed = self.holds_value or not self.toolbox.has_python
        # Under context="schema", the check must not tell the model whether it guessed a value.
        values = {} if self.schema_filter else self.workspace
        value = self.record.value if is_computed and not self.schema_filter else None
        return unverified(answer, known_numbers(self.conversation, values, value))

    def _check_value(self) -> str | None:
        returns, has_python = self.options.returns, self.toolbox.has_python
        if returns is None:
            return None
        try:
            if not self.holds_value:
                if self.record.is_unfinished:
                    raise Mismatch("the answer was cut off before its end")
                self._refuse_marks(self.messages[-1].text)
                self.record.value = returns.accept_text(self.messages[-1].text, has_python)
            else:
                self.record.value = returns.accept(self.value)
        except Mismatch as problem:
            self.conversation.held_secrets.notice(str(problem))
            if self._reminders == MAX_REMINDERS:
                raise PeterError(
                    f"The model did not return {returns.label}, though told twice: "
                    f"{secrets.redact(self._told(problem))}. "
                    "See e.session.messages, and reword the prompt or loosen returns=."
                ) from None
            self._reminders += 1
            return secrets.redact(
                f"Not accepted: {self._told(problem)}. {returns.instruction(has_python)}"
            )
        return None

    def _refuse_marks(self, answer: str) -> None:
        """Raise Mismatch if a value would be read from an answer that has a secret's mark."""
        if secrets.MARK.search(answer) and self.replay_context.as_recorded("mark", is_due=True):
            from .._workspace.describe import whole_text
            from .returns import refuse_marks

            texts = (whole_text(self.workspace[name]) or "" for name in self._subjects())
            refuse_marks(answer, "\n".join(texts))

    def _told(self, problem: Mismatch) -> str:
        if self.schema_filter and self.holds_value:
            return f"the result, {self.schema_filter.outline(self.value)}, does not fit"
        return str(problem)

    def _steered(self, text: str) -> str:
        self._is_steered = True
        self.conversation.history.add_step(text)
        self.replay_context.results.append({"value": f"The user adds: {text}"})
        return text

    def _must_compact(self) -> bool:
        cursor, conversation = self.replay_context.cursor, self.conversation
        if self._overflow:
            return self._overflow == "due"
        if cursor and cursor.replayed:  # sizes follow our wording, which a cassette must not
            return cursor.recall("compaction", _COMPACTION) is not None
        # What a summary has not made small enough, another will not either.
        limit = max(conversation.threshold(), self._compacted_size * 3 // 2)
        is_full = conversation.size > limit and len(self.messages) > 2
        return is_full and not getattr(self.model, "keeps_context", False)

    def _unpriced(self, reply: Reply) -> Iterator[Event]:
        limit, root = self.options.budget.cost, self.root.environment
        if limit is not None and not reply.replayed and reply.model not in root.unpriced:
            root.unpriced.add(reply.model)
            if not getattr(self.model, "is_local", False) or limit != Budget.cost:
                text = unpriced(reply.model, limit)
                yield Event("notice", text, is_error=limit != Budget.cost)
