"""The run of one prompt, and the limits on runs that are started inside it."""

from __future__ import annotations

import ast
import contextlib
import functools
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from .._core import extensions
from .._core.concurrency import parse_python
from .._core.errors import BudgetError, PeterError, ProviderError, UsageError
from .._core.loop import run_turn
from .._core.messages import Event, Message, Reply, ToolCall
from .._core.model import Budget, Meter, Request, unpriced
from .._core.schema import Mismatch
from .._core.tools import Outcome
from .._permissions.policy import PermissionPolicy, Verdict
from .._permissions.rules import Attempt, Rule
from .._replay.send import send
from .._system import secrets, settings
from .._tools import gated
from .._workspace.fingerprint import glance
from .._workspace.overlay import Overlay
from .._workspace.undo import Checkpoint, Move, restore
from .._workspace.undo.watch import open_steps, words
from . import prompt as wording
from .conversation import Conversation
from .specs import Hook, Objector, Policy
from .toolbox import Toolbox

if TYPE_CHECKING:
    from .._analysis.paths import PathContext
    from .._permissions.approval import Allow, Approval, Deny
    from .questions import Question

MAX_REMINDERS = 2
_NOTHING = object()
_COMPACTION = ToolCall("", "compact")
_MOST_REPEATS = 4  # of one call with one result
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")  # in a repr, where it differs each time
_DEFINITIONS = (type, FunctionType, ModuleType)
_WAITING_SECONDS = 1.0  # a call that takes this long and succeeds may be polling
_CAVEATS = {
    "length": "The answer was cut off at the output limit. Raise max_tokens, or ask for the rest.",
    "refusal": "The model refused to answer.",
    "other": "The model stopped for a reason of its own, so the answer may be incomplete.",
}


class Pause(Exception):
    """Raised when a run has made as many requests as `step()` asked for."""


class Turn:
    """The run of one prompt, from its first request to its answer."""

    has_own_streams = False  # of random numbers, as each child of a team has

    def __init__(self, conversation: Conversation, toolbox: Toolbox, parent: Turn | None) -> None:
        self.conversation, self.options = conversation, conversation.options
        self.toolbox, self.parent = toolbox, parent
        self.record = conversation.history._record
        self.model, self.trail = toolbox.around(self.options.model), conversation.trail
        self.messages = conversation.messages
        self.meter: Meter = Meter(self.options.budget, parent.meter if parent else None)
        self.place: list[str] = [*(parent.place if parent else ()), self.record.prompt]
        self.ancestors: list[Turn] = [parent, *parent.ancestors] if parent else []
        conversation.payers = [turn.conversation for turn in self.ancestors]
        self.status, self.reason = "idle", ""  # how it ended, if nothing was raised
        self.caveat = ""  # on the result, from one of its steps
        self.is_over = self.runs_detached = False
        self.session_id = ""
        self.allowance: int | None = None  # requests until a Pause
        self.question: Question | None = None  # where it stands, until `answer` is set
        self.planned: Question | None = None  # the code that plan mode last held back
        self.answer: Allow | Deny | None = None
        self.granted_next: Verdict | None = None  # a yes that its next Python step inherits
        self.park: Callable[[Approval, Meter], Allow | Deny] | None = None  # in the background
        self.asking: threading.RLock = parent.asking if parent else threading.RLock()
        self.scene: PathContext | None = parent.scene if parent else None
        self.schema_filter = (
            conversation.schema_filter if self.options.context == "schema" else None
        )
        self.state: dict[object, Any] = {}  # for extensions
        self.acts: list[Attempt] = []  # code that it or a sub-agent ran, and calls that succeeded
        self._result: Any = _NOTHING
        self._result_is_new = False  # the step that gave it has not ended yet
        self._reminders = 0
        self._is_steered = False
        self._asked_to_verify = False
        self._calls: Counter[int] = Counter()  # by the hash of a call and its result
        self._last_values: dict[int, object] = {}  # of what each of those calls rebound
        self._is_stuck = False
        self._compacted_size = 0
        self._overflow: str | None = None  # "due", then "handled" until the next reply
        with extensions.using(self.options.extensions):
            self.hooks, self.policies = extensions.active(Hook), extensions.active(Policy)
            self._objectors = extensions.active(Objector)
            self.policy = self._new_policy(extensions.active(Rule))
        # A plan works in a scope that is thrown away.
        is_plan = self.options.mode == "plan"
        self.overlay = Overlay(conversation.workspace) if is_plan else conversation.overlay
        self.workspace = self.overlay.namespace if self.overlay else conversation.workspace
        self.checkpoint = Checkpoint(self.workspace, **conversation.undo_places)
        self.record.checkpoint = self.checkpoint
        if journal := conversation.history.journal:
            self.checkpoint.on_file = functools.partial(journal.write_file, self.record.id)
        if conversation.is_private:
            self.checkpoint.note = "New and rebound names are in s.workspace, not in your function."
        self.early = conversation.inbox.take(None, stopping=False)

    @property
    def is_background(self) -> bool:
        """Whether the user's own code goes on while this runs."""
        return (self.ancestors or [self])[-1].runs_detached

    def steps(self) -> Generator[Event, None, None]:
        """Run the turn, and yield its events."""
        try:
            for event in run_turn(self, send):
                yield event
                if event.reply and event.reply.usage.cost is None:
                    yield from self._unpriced(event.reply)
        finally:
            unmet = self.note_unmet()
        reply = self.record.reply
        assert reply
        self.reason = _CAVEATS.get(reply.stop, "")
        if not (self.reason or reply.text.strip() or self.record.value is not None):
            self.reason = "The model ended its turn without an answer."
        self.reason = " ".join(filter(None, [self.reason, unmet, self.caveat]))
        if self.reason:
            yield Event("notice", self.reason, is_error=True)
        self.record.unverified = self._unverified()
        if self.record.unverified:
            caveat = f"Unverified: nothing that ran supports {', '.join(self.record.unverified)}."
            self.reason = f"{self.reason} {caveat}".strip()

    def note_unmet(self) -> str:
        """Record the `require` rules that were not met, and return a sentence about them."""
        ids = list(dict.fromkeys(id for one in self._objectors for id in one.unmet(self)))
        self.record.unmet = ids
        return f"Required, but not done: {', '.join(ids)}." if ids else ""

    def rest(self, *, for_good: bool) -> None:
        """Close the checkpoint and stop the clock, once the run has stopped in any way."""
        self.is_over, self.record.bookmark = for_good, self.trail.bookmark
        self.meter.stop_clock()
        with extensions.using(self.options.extensions):
            self.checkpoint.finish()
            if for_good and self.options.mode == "plan":  # such as the random state
                report = restore([self.checkpoint], Move(forward=False, force=False, preview=False))
                self.record.checkpoint = self.checkpoint.only_what_remains(report)
        if for_good and not self.parent and self.trail.steps:
            self.conversation.note_variables()
        if self.trail.bookmark:
            self.conversation.inputs.settle()

    def prepare(self) -> Iterator[Event]:
        """Before a request: stop if stuck or paused, compact, and take in steers."""
        if self.as_recorded("stuck", self._is_stuck):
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
            self._overflow = self._overflow and "handled"
            if self.trail.bookmark:
                self.trail.bookmark.remember("compaction", _COMPACTION, {"done": True})
        # Only what was queued beforehand joins the first request, or a replay would be a race.
        inbox, early, self.early = self.conversation.inbox, self.early, []
        for text in inbox.take(self.trail.bookmark, stopping=False) if self.trail.steps else early:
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

    def recover(self, error: ProviderError) -> bool:
        """Tell whether to compact and ask again after this failure."""
        if error.overflow and len(self.messages) > 1 and not self._overflow:
            self._overflow = "due"
        return self._overflow == "due"

    def act(self, call: ToolCall) -> Message:
        from .gate import Gate

        began = time.monotonic()
        outcome = Gate(self, call).handle()
        self.trail.results.append(outcome.evidence)
        self._note_repeat(call, outcome, time.monotonic() - began)
        if self._result_is_new and outcome.is_error:
            self._result, self.record.value = _NOTHING, None
            outcome.text += f"\n{wording.RESULT_DROPPED}"
        self._result_is_new = False
        result = Message(
            "tool", outcome.text, call_id=call.id, is_error=outcome.is_error, images=outcome.images
        )
        if outcome.raises:
            self.store(result)
            raise outcome.raises
        return result

    def store(self, step: Message | Reply) -> None:
        """Add a message or a reply to the conversation."""
        if isinstance(step, Reply):
            self._overflow = None
            self.conversation.count(step)
        self.conversation.add(step)

    def hand_back(self, value: Any) -> None:
        """Take the value that the code gave to `peter.result`."""
        self._result, self._result_is_new = value, True
        for step in open_steps():
            step.handed_back.append(value)
        if self.options.returns is None:  # otherwise only a value that has passed is shown
            self.record.value = value

    def objection(self) -> str | None:
        """Return what to tell a model that wants to stop, or None to let it."""
        if texts := self.conversation.inbox.take(self.trail.bookmark, stopping=True):
            return "\n\n".join(map(self._steered, texts))
        found = (objector.objection(self) for objector in self._objectors)
        return next(filter(None, found), None) or self._check_value() or self._check_numbers()

    def _note_repeat(self, call: ToolCall, outcome: Outcome, seconds: float) -> None:
        """Tell a model that repeats itself, and note when it will not stop."""
        arguments = {name: value for name, value in call.arguments.items() if name != "note"}
        if hasattr(outcome, "step"):  # code that ran; other comments do not make it another step
            with contextlib.suppress(SyntaxError, ValueError, RecursionError, MemoryError):
                arguments["code"] = ast.dump(parse_python(str(arguments.get("code"))))
        shown = _ADDRESS.sub("", repr([value for value in outcome.evidence.values() if value]))
        key = hash(repr((call.name, arguments, shown)))
        self._calls[key] += 1
        count = self._calls[key]
        is_in_vain = count > 1 and (outcome.is_error or not self._gets_on(key, outcome, seconds))
        if count == 2 or is_in_vain:
            outcome.text += f"\n{wording.REPEATED}"
        self._is_stuck = is_in_vain and count >= _MOST_REPEATS

    def _gets_on(self, key: int, outcome: Outcome, seconds: float) -> bool:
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

    def as_recorded(self, kind: str, is_due: bool) -> bool:
        """Decide as the recording did, if this is a replay. Otherwise record what is due."""
        bookmark, place = self.trail.bookmark, ToolCall("", kind)
        if bookmark and bookmark.replayed:
            return bookmark.recall(kind, place) is not None
        if bookmark and is_due:
            bookmark.remember(kind, place, {"done": True})
        return is_due

    def _check_numbers(self) -> str | None:
        """Ask once for the numbers in the answer that nothing supports."""
        reply = self.record.reply
        if self._asked_to_verify or not self.toolbox.offered or not reply or reply.stop != "end":
            return None
        numbers = self._unverified()
        can_reply = not getattr(self.model, "is_exhausted", False) and self.has_budget()
        if not self.as_recorded("verify", bool(numbers) and can_reply):
            return None
        self._asked_to_verify = True
        return wording.verify_note(numbers)

    def has_budget(self) -> bool:
        """Tell whether one more request fits, since a check must not cost the user an answer."""
        limit = self.options.budget.steps
        return (limit is None or self.trail.steps + 1 < limit) and self.meter.has_room()

    def _unverified(self) -> list[str]:
        answer = self.record.reply.text if self.record.reply else ""
        if not any(map(str.isdigit, answer)):
            return []
        from .unverified import known_numbers, unverified

        # A value that was read from the answer cannot support it, if code could have made one.
        is_computed = self._result is not _NOTHING or not self.toolbox.has_python
        # Under context="schema", the check must not tell the model whether it guessed a value.
        values = {} if self.schema_filter else self.workspace
        value = self.record.value if is_computed and not self.schema_filter else None
        return unverified(answer, known_numbers(self.conversation, values, value))

    def _check_value(self) -> str | None:
        returns, has_python = self.options.returns, self.toolbox.has_python
        if returns is None:
            return None
        try:
            if self._result is _NOTHING:
                if self.record.reply and self.record.reply.stop in _CAVEATS:
                    raise Mismatch("the answer was cut off before its end")
                self.record.value = returns.accept_text(self.messages[-1].text, has_python)
            else:
                self.record.value = returns.accept(self._result)
        except Mismatch as problem:
            if self._reminders == MAX_REMINDERS:
                raise PeterError(
                    f"The model did not return {returns.label}, though told twice: "
                    f"{self._told(problem)}. "
                    "See e.session.messages, and reword the prompt or loosen returns=."
                ) from None
            self._reminders += 1
            return secrets.redact(
                f"Not accepted: {self._told(problem)}. {returns.instruction(has_python)}"
            )
        return None

    def _told(self, problem: Mismatch) -> str:
        if self.schema_filter and self._result is not _NOTHING:
            return f"the result, {self.schema_filter.outline(self._result)}, does not fit"
        return str(problem)

    def _steered(self, text: str) -> str:
        self._is_steered = True
        self.conversation.history.add_step(text)
        self.trail.results.append({"value": f"The user adds: {text}"})
        return text

    def _must_compact(self) -> bool:
        bookmark, conversation = self.trail.bookmark, self.conversation
        if self._overflow:
            return self._overflow == "due"
        if bookmark and bookmark.replayed:  # sizes follow our wording, which a cassette must not
            return bookmark.recall("compaction", _COMPACTION) is not None
        # What a summary has not made small enough, another will not either.
        limit = max(conversation.threshold(), self._compacted_size * 3 // 2)
        is_full = conversation.size > limit and len(self.messages) > 2
        return is_full and not getattr(self.model, "keeps_context", False)

    def _unpriced(self, reply: Reply) -> Iterator[Event]:
        limit, root = self.options.budget.cost, (self.ancestors or [self])[-1].conversation
        if limit is not None and not reply.replayed and reply.model not in root.unpriced:
            root.unpriced.add(reply.model)
            if not getattr(self.model, "is_local", False) or limit != Budget.cost:
                text = unpriced(reply.model, limit)
                yield Event("notice", text, is_error=limit != Budget.cost)

    def _new_policy(self, added: list[Rule]) -> PermissionPolicy:
        self.settings = settings.current()
        rules = [*self._settings_rules(), *added]
        if self.parent is None:
            return PermissionPolicy(self.options.mode, rules, self.conversation.granted)
        policy = PermissionPolicy(
            self.parent.policy.mode, self.parent.policy.rules, self.parent.policy.granted
        )
        policy.tighten(self.options.mode, rules)
        return policy

    def heed_settings(self) -> None:
        """Apply settings that have become stricter since the turn began."""
        if (now := settings.current()) is not self.settings:
            self.settings = now
            self.policy.tighten(now.policy.limit_mode(self.policy.mode), self._settings_rules())

    def _settings_rules(self) -> list[Rule]:
        return [Rule(effect, text, str(origin)) for effect, text, origin in self.settings.rules]


MAX_DEPTH = 3  # runs inside one another
MAX_CALLS = 20  # in one step

result_takers: list[Any] = []  # each is given a `peter.result` outside a run, and its caller


def current_turn() -> Turn | None:
    """Return the turn whose tool is running here, or started this thread."""
    site: Any = gated.current()
    return site.turn if site else None


def parent_turn(*texts: object) -> Turn | None:
    """Return the turn that a new call is inside, and check that it may nest there."""
    site: Any = gated.current()
    if site is None:
        return None
    if len(site.turn.place) >= MAX_DEPTH:
        raise UsageError(f"peter() calls nest at most {MAX_DEPTH} deep. Do this part directly.")
    site.nested_calls += 1
    if site.guard and site.nested_calls > MAX_CALLS:
        raise UsageError(
            f"One step makes at most {MAX_CALLS} peter() calls. Use parallel= for many inputs."
        )
    require_spelled(*texts)
    return current_turn()


def require_spelled(*texts: object) -> None:
    """Under context="schema", refuse a prompt that code has computed: it could carry values."""
    site: Any = gated.current()
    if (
        site
        and site.schema_filter
        and site.guard
        and not all(site.schema_filter.spelled(t) for t in texts if t)
    ):
        raise site.guard.refuse("Refused: with context='schema', a prompt must be a plain literal.")
