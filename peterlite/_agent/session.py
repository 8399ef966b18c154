"""A session: one conversation on one workspace, and the state of its run."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from types import FrameType
from typing import Any

from .._core.errors import BlockedError, BudgetError, PeterError, UsageError, expect
from .._core.events import Event
from .._core.loop import run_turn
from .._core.messages import Message, Reply
from .._core.usage import Usage
from .._permissions.approval import Allow, Approval, Deny
from .._system.secrets import redact
from .._workspace.timeouts import interruptible
from .conversation import Conversation, Opening
from .listeners import Handler, Listeners
from .options import Options
from .turn import Turn, parent_turn

_CAVEATS = {
    "length": "The answer was cut off at the output limit. Raise max_tokens, or ask for the rest.",
    "refusal": "The model refused to answer.",
    "other": "The model stopped for a reason of its own, so the answer may be incomplete.",
}


class Session:
    """What `peter()` returns. `status` says how the last run ended, and `reason` why."""

    def __init__(self, conversation: Conversation) -> None:
        self.id = os.urandom(6).hex()
        self.status = "idle"
        self.reason: str | None = None
        self.turns = 0
        self._conversation = conversation
        self._turn: Turn | None = None
        self._unfinished = self._announced = False
        self._listeners = Listeners()
        self._busy = threading.Lock()

    @property
    def text(self) -> str:
        """The model's last words in the last turn."""
        return self._reply.text if self._reply else ""

    @property
    def value(self) -> Any:
        """The object given to `peter.result` in the last turn, or None."""
        return self._turn.value if self._turn else None

    @property
    def replayed(self) -> bool:
        """Whether the last answer came from a cassette."""
        return bool(self._reply and self._reply.replayed)

    @property
    def model(self) -> str:
        return self._reply.model if self._reply else self._conversation.options.model.name

    @property
    def mode(self) -> str:
        return self._conversation.options.mode

    @property
    def messages(self) -> list[Message]:
        return list(self._conversation.messages)

    @property
    def workspace(self) -> dict[str, Any]:
        return self._conversation.workspace

    @property
    def usage(self) -> Usage:
        return self._conversation.usage

    @property
    def code(self) -> str:
        """The code that ran. Of a call that failed, the statements before the failing one."""
        return "\n\n".join(self._conversation.python.ran)

    @property
    def pending(self) -> Approval | None:
        """The question at which a blocked session stands."""
        return self._turn.gate.pending if self._turn else None

    def ask(self, prompt: str, *objects: object, **options: Any) -> Session:
        """Go on with another prompt. Takes the options of `peter()`, and returns this session."""
        checked = checked_call(prompt, options, self._conversation.options)
        return self._start(prompt, objects, checked, sys._getframe(1))

    def approve(self) -> Session:
        """Allow the pending action; `wait()` then runs exactly that."""
        return self._answer(Allow())

    def deny(self, reason: str = "") -> Session:
        """Refuse the pending action; `wait()` then tells the model."""
        return self._answer(Deny(reason))

    def wait(self) -> Session:
        """Run the unfinished turn, if there is one, to its end."""
        with interruptible():
            for _ in self._advance():
                pass
        return self

    def events(self) -> Iterator[Event]:
        """Run the unfinished turn, yielding its events. Stop early, and `wait()` can go on."""
        return self._advance()

    def on(self, event: str, handler: Handler) -> Callable[[], None]:
        """Listen to one type of event, or to all with "*". Returns a function that stops it."""
        return self._listeners.add(event, handler)

    def __repr__(self) -> str:
        notes = [self.status, f"{self.turns} turn{'' if self.turns == 1 else 's'}"]
        notes += ["replayed"] if self.replayed else []
        said = " ".join((self.reason or self.text).split())
        return f"<Session {', '.join(notes)}: {said[:200] + '...' * (len(said) > 200)!r}>"

    @property
    def _reply(self) -> Reply | None:
        return self._turn.reply if self._turn else None

    def _start(
        self, prompt: str, objects: Sequence[object], options: Options, caller: FrameType
    ) -> Session:
        with self._alone():
            parent = parent_turn()
            opening = Opening(self._conversation, prompt, objects, options, caller)
            opening.commit(parent.place if parent else [])
            self._turn = Turn(self._conversation, parent)
            self.status, self.reason, self.turns = "idle", None, self.turns + 1
            self._unfinished, self._announced = True, False
        return self.wait() if options.run else self

    def _answer(self, answer: Allow | Deny) -> Session:
        if self._turn is None or self.pending is None:
            raise UsageError(f"No action awaits approval: the session is {self.status}.")
        self._turn.gate.pending, self._turn.gate.answer = None, answer
        return self

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        if not self._busy.acquire(blocking=False):
            raise UsageError(
                "This session is running. Let it finish, or start another with peter()."
            )
        try:
            yield
        finally:
            self._busy.release()

    def _advance(self) -> Iterator[Event]:
        with self._alone():
            turn = self._turn
            if turn is None or not self._unfinished:
                return
            self.status, self.reason = "running", None
            turn.meter.start_clock()
            try:
                with contextlib.closing(self._steps(turn)) as steps:
                    for event in steps:
                        yield self._emit(event)
                self.status, self._unfinished = "idle", False
            except GeneratorExit:
                self.status = "idle"
                raise
            except BaseException as error:
                self._stop(turn, error)
                raise
            finally:
                turn.meter.stop_clock()
                if turn.trail.bookmark:
                    self._conversation.python.inputs.settle()
        yield self._emit(Event("turn_end", self.text))

    def _steps(self, turn: Turn) -> Generator[Event, None, None]:
        if not self._announced:
            self._announced = True
            yield Event("turn_start", turn.place[-1])
        yield from run_turn(turn)
        self.reason = _CAVEATS.get(turn.reply.stop if turn.reply else "")
        if not (self.reason or self.text.strip() or self.value is not None):
            self.reason = "The model ended its turn without an answer."
        if self.reason:
            yield Event("notice", self.reason, is_error=True)

    def _stop(self, turn: Turn, error: BaseException) -> None:
        """Leave the session so that it can go on, and hang it on the error."""
        if isinstance(error, PeterError | KeyboardInterrupt):
            vars(error)["session"] = self
        self.reason = redact(str(error)) or type(error).__name__
        if isinstance(error, BlockedError) and turn.gate.pending:
            self.status = "blocked"
            return
        self.status = "error" if isinstance(error, Exception) else "aborted"
        self.status = "budget" if isinstance(error, BudgetError) else self.status
        self._unfinished = False
        why = f"No result: the run stopped ({type(error).__name__}). Check what took effect."
        turn.messages += self._conversation.loose_ends(why)
        self._emit(Event("turn_end", self.reason, is_error=True))

    def _emit(self, event: Event) -> Event:
        event.session = self
        self._listeners.emit(event, self._conversation.options.on_event)
        return event


def checked_call(prompt: object, given: Mapping[str, Any], earlier: Options | None) -> Options:
    """The options of a call that continues `earlier` ones, or starts a session."""
    expect("The prompt", prompt, isinstance(prompt, str), "a string, before any objects")
    if not str(prompt).strip():
        raise UsageError(
            "The prompt is empty. Say what you want done: peter('Summarise this.', df)."
        )
    parent = parent_turn()
    options = (earlier or (parent.options.for_child() if parent else Options())).updated(given)
    if parent:
        options.confine_to(parent.options)
    return options
