"""Start, step, wait for and cancel a session's run, and stream its events."""

from __future__ import annotations

import contextlib
import inspect
import threading
import weakref
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from .._core.awaiting import callers_loop, on_thread, running_loop
from .._core.concurrency import Cancel, Cancelled
from .._core.errors import (
    BlockedError,
    BudgetError,
    PeterError,
    UsageError,
    expect,
    is_number,
    warn,
)
from .._core.loop import run_call
from .._core.messages import Event, Message, Reply, Usage, unanswered
from .._permissions.approval import Allow, Approval, Deny, check_edit
from .._system import audit, secrets
from .._workspace.timeouts import interruptible
from .conversation import Conversation
from .gate import Gate, current_gate
from .prepared_prompt import PreparedPrompt
from .specs import Handler, Listeners
from .turn import Pause, Turn

if TYPE_CHECKING:
    from .background import Job
    from .questions import Question


T = TypeVar("T")
Self = TypeVar("Self", bound="RunControl")
_CANCEL_SECONDS = 1.0


class _PlannedTurn(Turn):
    """A turn that runs the code which plan mode held back, and asks no model."""

    def steps(self) -> Generator[Event, None, None]:
        for call in unanswered(self.messages):
            yield from run_call(self, call)
        self.conversation.add(Reply("That has run.", usage=Usage()))


class EventStream:
    """A run's events, as both an iterator and an async iterator."""

    def __init__(self, session: RunControl, events: Generator[Event, None, None]) -> None:
        self._session, self._events = session, events
        self._stepping = threading.Lock()

    def __iter__(self) -> Iterator[Event]:
        return self

    def __next__(self) -> Event:
        with self._stepping:
            return next(self._events)

    def close(self) -> None:
        """Stop listening. The run pauses, and `wait()` can go on with it."""
        self._events.close()

    async def aclose(self) -> None:
        """Like `close`, but awaited."""
        await self._session._awaiting(self.close)

    def _close_if_waiting(self) -> bool:
        """Close it if the run stands at an event that has been handed out, and say whether."""
        if not self._stepping.acquire(blocking=False):
            return False
        try:
            is_waiting = inspect.getgeneratorstate(self._events) == inspect.GEN_SUSPENDED
            if is_waiting:
                self.close()
            return is_waiting
        finally:
            self._stepping.release()

    def __aiter__(self) -> EventStream:
        return self

    async def __anext__(self) -> Event:
        event = await self._session._awaiting(self._next_or_none)
        if event is None:
            raise StopAsyncIteration
        return event

    def _next_or_none(self) -> Event | None:
        with audit.unobserved():
            event = next(self, None)
            stop = self._session._awaiters_cancel
            while event and stop and stop.is_set():  # nobody else will run it to its end
                event = next(self, None)
        return event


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
        self._awaiters_cancel: Cancel | None = None
        self._has_blocked_loop = False
        self._listeners = Listeners()
        self._busy = threading.Lock()
        self._asking = threading.Lock()  # held while a prompt's answer is awaited
        self._stream: weakref.ref[EventStream] | None = None  # that runs the turn, if one does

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

    def approve(
        self: Self, rule: str | list[str] | None = None, *, code: str | None = None
    ) -> Self:
        """Allow the pending action; `wait()` then runs exactly that, or your edited `code`."""
        return self._answer(Allow(rule, code=code))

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
                self._job, self._has_blocked_loop = None, running_loop() is not None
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
        with interruptible(), audit.unobserved():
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
        stream = self._stream() if self._stream else None
        if self.status == "blocked" or (stream and stream._close_if_waiting()):
            self._stop(turn, Cancelled())
        elif job and job.thread is not threading.current_thread():
            job.thread.join(_CANCEL_SECONDS)
        return self

    def events(self) -> EventStream:
        """Yield the unfinished turn's events, to `for` or `async for`. `wait()` can go on after."""
        if self._in_background:
            return EventStream(self, self._overhear())
        stream = EventStream(self, self._advance())
        self._stream = weakref.ref(stream)
        return stream

    def on(self, event: str, handler: Handler) -> Callable[[], None]:
        """Listen to one type of event, or to all with "*". Returns a function that stops it."""
        return self._listeners.add(event, handler)

    def __await__(self: Self) -> Generator[Any, None, Self]:
        if self._has_blocked_loop and not (self._in_background or self._has_work):
            self._has_blocked_loop = False
            warn(
                "This session ran to its end before it was awaited, and blocked the event loop "
                "meanwhile. Use `await peter.call_async(...)` or `await s.ask_async(...)`."
            )
        return self._awaiting(self.wait).__await__()

    async def _awaiting(self, work: Callable[[], T]) -> T:
        """Do `work` on a thread, and cancel the run if the awaiting task is cancelled."""
        stop = Cancel()

        def cancellable() -> T:
            self._awaiters_cancel = stop  # which also stops a turn that has yet to begin
            try:
                with stop.calling(self.cancel):
                    return work()
            finally:
                self._awaiters_cancel = None

        return await on_thread(cancellable, stop.set)

    @property
    def _in_background(self) -> bool:
        return bool(self._job and not self._job.is_done)

    @property
    def _is_running(self) -> bool:
        return self._in_background or self._busy.locked()

    @property
    def _has_work(self) -> bool:
        return bool(self._turn and not self._turn.is_over) or bool(self._conversation.inbox)

    def _open(self, prepared: PreparedPrompt, parent: Gate | None, kind: type[Turn] = Turn) -> Turn:
        """Begin a turn, without running it."""
        if self._turn:
            self._turn.is_over = True
        prepared.commit(parent.labels if parent else [])
        self._turn = kind(self._conversation, prepared.toolbox, parent)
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
        with interruptible(), audit.unobserved():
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
            turn = self._open(PreparedPrompt(conversation, text, options), current_gate())
            if cancels != self._cancels:  # it fell between two turns
                turn.meter.cancel.set()

    def _answer(self: Self, answer: Allow | Deny) -> Self:
        turn = self._turn
        if turn is None or self.pending is None:
            raise UsageError(f"No action awaits approval: the session is {self.status}.")
        check_edit(answer, self.pending)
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
        prepared = PreparedPrompt(self._conversation, "Run the planned code.", manual)
        turn = self._open(prepared, None, _PlannedTurn)
        call = replace(planned.about, id=f"call_turn_{turn.record.id}")
        self._conversation.add(Message("assistant", tool_calls=(call,)))
        self._conversation.options, turn.question, turn.answer = options, planned, answer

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

    def _advance(self, requests: int | None = None) -> Generator[Event, None, None]:
        """Run the turn, and yield its events. Any thread may take the next one."""
        with self._alone():
            self._take_queued()
            turn = self._turn
            if turn is None or turn.is_over:
                return
            turn.allowance = requests
            turn.ask_in_background = (
                self._job.ask_in_background if self._job and not self._job.is_done else None
            )
            turn.runs_detached = self._in_background or callers_loop.get() is not None
            if self._awaiters_cancel and self._awaiters_cancel.is_set():
                turn.meter.cancel.set()
            turn.meter.start_clock()
            try:
                self._mark("running")
                if not self._announced:
                    self._announced = True
                    yield self._emit(Event("turn_start", turn.labels[-1]))
                with contextlib.closing(turn.steps()) as steps:
                    for event in steps:
                        yield self._emit(event)
                self._close_run(turn, turn.status, turn.reason, final=True)
            except (Pause, GeneratorExit):
                self._close_run(turn, "idle", "", final=False)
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
        secrets.redact_error(error)
        reason = (
            "It was cancelled."
            if isinstance(error, Cancelled)
            else str(error) or type(error).__name__
        )
        if isinstance(error, BlockedError) and turn.question:
            self._close_run(turn, "blocked", reason, final=False)
            return
        status = "error" if isinstance(error, Exception) else "aborted"
        turn.meter.cancel.set()  # whatever still runs inside it
        turn.question = turn.planned = None
        why = f"No result: the run stopped ({type(error).__name__}). Check what took effect."
        for message in self._conversation.loose_ends(why):
            with contextlib.suppress(PeterError):  # the session's file may be what failed
                self._conversation.add(message)
        with contextlib.suppress(PeterError):
            self._close_run(
                turn, "budget" if isinstance(error, BudgetError) else status, reason, final=True
            )
        self._emit(Event("turn_end", reason, is_error=True))

    def _close_run(self, turn: Turn, status: str, reason: str, *, final: bool) -> None:
        self._stream = None
        turn.close_run(final=final)
        try:
            self._conversation.history.keep_checkpoint(turn.record)
        finally:
            self._mark(status, reason)

    def _mark(self, status: str, reason: str = "") -> None:
        self._status, self._reason = status, reason
        self._conversation.history.mark(status, reason)

    def _overhear(self) -> Generator[Event, None, None]:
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
