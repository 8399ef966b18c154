"""The state of a session's run: advancing it, stopping it, and answering its questions."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from .._core.cancel import Cancelled
from .._core.errors import BlockedError, BudgetError, PeterError, UsageError, expect, is_number
from .._core.events import Event
from .._core.loop import run_call
from .._core.messages import Message, Reply, ToolCall, unanswered
from .._core.usage import Usage
from .._permissions.approval import Allow, Approval, Deny
from .._system import audit, exceptions, secrets
from .._workspace.timeouts import interruptible
from .conversation import Conversation
from .listeners import Handler, Listeners
from .nesting import current_turn
from .opening import Opening
from .turn import Pause, Turn

if TYPE_CHECKING:
    from .background import Job
    from .options import Options
    from .questions import Question

Self = TypeVar("Self", bound="RunControl")
_CANCEL_SECONDS = 1.0


class _SingleCallTurn(Turn):
    """A turn that runs one given call, and asks no model."""

    def steps(self) -> Generator[Event, None, None]:
        for call in unanswered(self.messages):
            yield from run_call(self, call)
        self.conversation.add(Reply("That has run.", usage=Usage()))


class RunControl:
    """The part of a Session that starts, steps, waits for and cancels a run."""

    id: str

    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        head = conversation.history.head
        self._status, self._reason = (head.status, head.reason) if head else ("idle", "")
        self._turn: Turn | None = None
        self._job: Job | None = None
        self._announced = False
        self._cancels = 0
        self._listeners = Listeners()
        self._busy = threading.Lock()

    @property
    def status(self) -> str:
        """`idle`, `running`, `waiting`, `blocked`, `budget`, `error` or `aborted`."""
        if self._job and not self._job.is_done:
            return "waiting" if self._job.question else "running"
        return self._status

    @property
    def reason(self) -> str | None:
        """Why the last run stopped, or a caveat on its answer."""
        if self._job:
            self._job.seen()
        return self._reason or None

    @property
    def parent_id(self) -> str | None:
        """The `id` of the session inside whose run the last turn ran."""
        return self._turn.parent.session_id if self._turn and self._turn.parent else None

    @property
    def pending(self) -> Approval | None:
        """The question at which the session stands; after a plan, the code that it held back."""
        if self._job and not self._job.is_done:
            return self._job.question
        turn = self._turn
        question = turn and (turn.planned if turn.is_over else turn.question)
        return question.approval if turn and question and turn.answer is None else None

    def approve(self: Self, rule: str | list[str] | None = None) -> Self:
        """Allow the pending action; `wait()` then runs exactly that."""
        return self._answer(Allow(rule))

    def deny(self: Self, reason: str = "") -> Self:
        """Refuse the pending action; `wait()` then tells the model."""
        return self._answer(Deny(reason))

    def wait(self: Self, timeout: float | None = None) -> Self:
        """Finish what is unfinished or queued. With a `timeout`, it goes on in the background."""
        expect(
            "timeout", timeout, timeout is None or (is_number(timeout) and timeout >= 0), "seconds"
        )
        if self._job and self._job.thread is threading.current_thread():
            raise UsageError("A session cannot wait for itself. Call wait() outside its run.")
        if not self._in_background and self._has_work:
            if timeout is None:
                self._job = None
                self._finish()
            else:
                self._detach()
        if job := self._job:
            try:
                job.wait(timeout)
            except KeyboardInterrupt as error:
                vars(error)["session"] = self.cancel()
                raise
            if job.is_done and (failure := job.seen()):
                raise failure
            if job.is_done and timeout is None and self._status == "idle" and self._has_work:
                return self.wait()  # a prompt came as the thread was ending
        return self

    def step(self: Self, n: int = 1) -> Self:
        """Make up to `n` requests, and run the calls that they bring."""
        expect("n", n, type(n) is int and n > 0, "a whole number above 0")
        with interruptible(), audit.watching(None):
            for _ in self._advance(n):
                pass
        return self

    def steer(self: Self, text: str, follow_up: bool = False) -> Self:
        """Say something after the current results, or as a `follow_up` when it would stop."""
        expect("A steer", text, isinstance(text, str) and bool(text.strip()), "some text")
        self._conversation.inbox.put(secrets.redact(text), bool(follow_up))
        return self

    def cancel(self: Self) -> Self:
        """Stop the run, and every run inside it. What it has done so far is kept."""
        self._cancels += 1
        turn, job = self._turn, self._job
        if turn is None or self.status not in ("running", "waiting", "blocked"):
            return self
        self._conversation.inbox.clear()
        turn.meter.cancel.set()
        if self.status == "blocked":
            self._stop(turn, Cancelled())
        elif job and job.thread is not threading.current_thread():
            job.thread.join(_CANCEL_SECONDS)
        return self

    def events(self) -> Iterator[Event]:
        """Yield the unfinished turn's events. Stop early, and `wait()` can go on."""
        return self._overhear() if self._in_background else self._advance()

    def on(self, event: str, handler: Handler) -> Callable[[], None]:
        """Listen to one type of event, or to all with "*". Returns a function that stops it."""
        return self._listeners.add(event, handler)

    def __await__(self: Self) -> Generator[Any, None, Self]:
        import asyncio
        import contextvars
        from concurrent.futures import ThreadPoolExecutor

        if not self._in_background and self._has_work:
            self._detach()
        waiter = ThreadPoolExecutor(1)  # the loop's own few threads are for the host's work
        try:
            waiting = waiter.submit(contextvars.copy_context().run, self.wait)
            return (yield from asyncio.wrap_future(waiting).__await__())
        except asyncio.CancelledError:
            self.cancel()
            raise
        finally:
            waiter.shutdown(wait=False)

    @property
    def _in_background(self) -> bool:
        return bool(self._job and not self._job.is_done)

    @property
    def _is_running(self) -> bool:
        return self._in_background or self._busy.locked()

    @property
    def _has_work(self) -> bool:
        return bool(self._turn and not self._turn.is_over) or bool(self._conversation.inbox)

    def _open(self, opening: Opening, parent: Turn | None, kind: type[Turn] = Turn) -> Turn:
        """Begin a turn, without running it."""
        if self._turn:
            self._turn.is_over = True
        opening.commit(parent.place if parent else [])
        self._turn = kind(self._conversation, opening.toolbox, parent)
        self._turn.session_id = self.id
        self._status, self._reason, self._announced = "idle", "", False
        return self._turn

    def _detach(self) -> None:
        from .background import Job

        if self._busy.locked():
            raise UsageError("This session is running on another thread. Let it finish there.")
        self._take_queued()
        self._job = Job(self._finish, self.cancel)
        self._job.start()

    def _finish(self) -> None:
        with interruptible(), audit.watching(None):
            while True:
                for _ in self._advance():
                    pass
                if not (self._status == "idle" and self._has_work):
                    return

    def _take_queued(self) -> None:
        """Open a turn for a queued message, if there is no turn left for it to join."""
        conversation, cancels = self._conversation, self._cancels
        if (self._turn is None or self._turn.is_over) and (text := conversation.inbox.first()):
            options = conversation.options.updated({})
            turn = self._open(Opening(conversation, text, options), current_turn())
            if cancels != self._cancels:  # it fell between two turns
                turn.meter.cancel.set()

    def _answer(self: Self, answer: Allow | Deny) -> Self:
        turn = self._turn
        if turn is None or self.pending is None:
            raise UsageError(f"No action awaits approval: the session is {self.status}.")
        if audit.is_watching():
            raise UsageError("Agent code cannot answer a question that is put to the user.")
        if self._job and not self._job.is_done:
            self._job.answer(answer)
        elif not turn.is_over:
            turn.answer = answer
        else:
            planned, turn.planned = turn.planned, None
            if planned and isinstance(answer, Allow):
                self._open_planned(planned, answer)
        return self

    def _open_planned(self, planned: Question, answer: Allow) -> None:
        """Begin a turn for the code that plan mode held back. The session stays in plan mode."""
        options = self._conversation.options
        manual = options.updated({"mode": "manual"})
        turn = self._open_call("Run the planned code.", planned.about, manual)
        self._conversation.options, turn.question, turn.answer = options, planned, answer

    def _open_call(self, prompt: str, call: ToolCall, options: Options) -> Turn:
        """Begin a turn that consists of this one call."""
        turn = self._open(Opening(self._conversation, prompt, options), None, _SingleCallTurn)
        call = replace(call, id=f"call_turn_{turn.record.id}")
        self._conversation.add(Message("assistant", tool_calls=(call,)))
        return turn

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        elsewhere = (
            self._in_background and self._job and self._job.thread is not threading.current_thread()
        )
        if elsewhere or not self._busy.acquire(blocking=False):
            raise UsageError("This session is running. Call wait() or cancel() first.")
        try:
            yield
        finally:
            self._busy.release()

    def _advance(self, requests: int | None = None) -> Iterator[Event]:
        """Run the turn, and yield its events. Any thread may take the next one."""
        with self._alone():
            self._take_queued()
            turn = self._turn
            if turn is None or turn.is_over:
                return
            turn.allowance = requests
            turn.park = self._job.park if self._job and not self._job.is_done else None
            turn.runs_detached = self._in_background
            turn.meter.start_clock()
            try:
                self._mark("running")
                if not self._announced:
                    self._announced = True
                    yield self._emit(Event("turn_start", turn.place[-1]))
                with contextlib.closing(turn.steps()) as steps:
                    for event in steps:
                        yield self._emit(event)
                self._rest(turn, turn.status, turn.reason, for_good=True)
            except (Pause, GeneratorExit):
                self._rest(turn, "idle", "", for_good=False)
                return
            except BaseException as error:
                self._stop(turn, error)
                if isinstance(error, Cancelled) and not (
                    turn.parent and turn.parent.meter.cancel.is_set()
                ):
                    return
                raise
        reply = turn.record.reply
        yield self._emit(Event("turn_end", reply.text if reply else ""))

    def _stop(self, turn: Turn, error: BaseException) -> None:
        """End the turn so that the session can go on, and attach the session to the error."""
        if isinstance(error, PeterError | KeyboardInterrupt):
            vars(error)["session"] = self
        exceptions.redact_error(error)
        reason = (
            "It was cancelled."
            if isinstance(error, Cancelled)
            else str(error) or type(error).__name__
        )
        if isinstance(error, BlockedError) and turn.question:
            self._rest(turn, "blocked", reason, for_good=False)
            return
        status = "error" if isinstance(error, Exception) else "aborted"
        turn.meter.cancel.set()  # whatever still runs inside it
        turn.question = turn.planned = None
        why = f"No result: the run stopped ({type(error).__name__}). Check what took effect."
        for message in self._conversation.loose_ends(why):
            with contextlib.suppress(PeterError):  # the session's file may be what failed
                self._conversation.add(message)
        with contextlib.suppress(PeterError):
            self._rest(
                turn, "budget" if isinstance(error, BudgetError) else status, reason, for_good=True
            )
        self._emit(Event("turn_end", reason, is_error=True))

    def _rest(self, turn: Turn, status: str, reason: str, *, for_good: bool) -> None:
        turn.rest(for_good=for_good)
        try:
            self._conversation.history.keep_checkpoint(turn.record)
        finally:
            self._mark(status, reason)

    def _mark(self, status: str, reason: str = "") -> None:
        self._status, self._reason = status, reason
        self._conversation.history.mark(status, reason)

    def _overhear(self) -> Iterator[Event]:
        import queue

        heard: queue.SimpleQueue[Event] = queue.SimpleQueue()
        remove, job = self.on("*", heard.put), self._job
        try:
            while job and not ((job.is_done or job.question) and heard.empty()):
                with contextlib.suppress(queue.Empty):
                    yield heard.get(timeout=0.05)
        finally:
            remove()
        if job and (failure := job.seen()):
            raise failure

    def _emit(self, event: Event) -> Event:
        event.session = self
        hooks = self._turn.hooks if self._turn else ()
        self._listeners.emit(event, self._conversation.options.on_event, hooks)
        return event
