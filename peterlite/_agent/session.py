"""A session: running it, answering its questions, reading its results and undoing its turns."""

from __future__ import annotations

import contextlib
import inspect
import os
import sys
import threading
import weakref
from collections.abc import Callable, Coroutine, Generator, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from .. import _optional
from .._core.awaiting import callers_loop, on_thread, running_loop
from .._core.concurrency import Cancel, Cancelled
from .._core.errors import (
    BlockedError,
    BudgetError,
    DriftError,
    PeterError,
    UsageError,
    choose,
    expect,
    is_number,
    unknown,
    warn,
)
from .._core.loop import run_call
from .._core.messages import Event, Message, Reply, Usage, unanswered
from .._core.model import Meter
from .._permissions.approval import Allow, Approval, Deny, check_edit
from .._system import audit, secrets, settings
from .._workspace.caller import default_workspace
from .._workspace.overlay import Overlay
from .._workspace.timeouts import interruptible
from .._workspace.undo import Changes, Checkpoint, Report
from .conversation import Conversation
from .gate import Gate, current_gate
from .options import Options
from .prepared_prompt import PreparedPrompt
from .specs import Handler, Listeners
from .turn import Pause, Turn

if TYPE_CHECKING:
    from .._workspace.figures import Figure
    from .background import Job
    from .harness import Harness
    from .questions import Question
    from .rewind import TurnEntry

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
        with audit.watching(None):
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


alive: weakref.WeakValueDictionary[str, Session] = weakref.WeakValueDictionary()


class Session(RunControl):
    """A conversation on a workspace. `status` says how its last run ended, and `reason` why."""

    def __init__(self, conversation: Conversation, id: str | None = None) -> None:
        super().__init__(conversation)
        self.id = id or os.urandom(6).hex()

    @property
    def text(self) -> str:
        """The model's last words in the last turn. Raises if they were written for other data."""
        if self._outdated:
            with self._on_errors():
                raise DriftError(self._outdated)
        return self._reply.text if self._reply else ""

    @property
    def value(self) -> Any:
        """The object given to `peter.result` in the last turn, or None.

        For a team or a fan-out it is a dict by child, and raises if a part of that is missing.
        """
        head = self._conversation.history.head
        if head and head.incomplete:
            with self._on_errors():
                raise PeterError(head.incomplete)
        return head.value if head else None

    @property
    def unmet(self) -> list[str]:
        """The ids of the harness's `require` rules that the last turn did not meet."""
        head = self._conversation.history.head
        return list(head.unmet) if head else []

    @property
    def unverified(self) -> list[str]:
        """The numbers in `text`, as written, that no prompt, output or variable supports."""
        head = self._conversation.history.head
        return list(head.unverified) if head else []

    @property
    def turns(self) -> int:
        """The number of turns, less undone ones."""
        return len(self._conversation.history.branch())

    @property
    def replayed(self) -> bool:
        """Whether the last answer came from a recording."""
        return bool(self._reply and self._reply.replayed)

    @property
    def model(self) -> str:
        """The name of the model that answered last, or that will be asked."""
        return self._reply.model if self._reply else self._conversation.options.model.name

    @property
    def mode(self) -> str:
        """The permission mode."""
        return self._conversation.options.mode

    @property
    def messages(self) -> list[Message]:
        """The whole conversation, also where the model is sent a summary instead."""
        return [m for record in self._conversation.history.branch() for m in record.messages]

    @property
    def workspace(self) -> dict[str, Any]:
        """The dict in which the agent's code runs."""
        return self._conversation.workspace

    @property
    def usage(self) -> Usage:
        """The requests, tokens and cost so far."""
        return self._conversation.history.usage

    def usage_by(self, what: str) -> dict[str, Usage]:
        """Break down what this process has spent on the session, by "agent" or by "model"."""
        place = ("agent", "model").index(choose("breakdown", what, ("agent", "model")))
        found: dict[str, Usage] = {}
        for key, usage in list(self._conversation.spent.items()):
            found[key[place]] = found.get(key[place], Usage()) + usage
        return found

    @property
    def code(self) -> str:
        """The code that ran, less undone turns. Of a step that failed, the part before that."""
        records = self._conversation.history.records
        return "\n\n".join(code for record in records if record.applied for code in record.code)

    @property
    def changes(self) -> Changes:
        """What the last turn was seen to do."""
        head = self._conversation.history.head
        kept = head.checkpoint if head else None
        changes = (kept or Checkpoint({}, **self._conversation.undo_places)).changes
        if head and not kept and head.code and head.facts.get("inherited"):
            changes.add_unchecked("the turn", "its receipt stayed with the session that ran it")
        return changes

    @property
    def figures(self) -> list[Figure]:
        """The figures that the last turn drew. Each shows in a notebook, and has `save(path)`."""
        head = self._conversation.history.head
        if head and head.find_figures and not head.figures:
            head.figures = head.find_figures()
        return list(head.figures) if head else []

    @property
    def children(self) -> dict[Any, Session]:
        """The members of the latest team or fan-out, in task order."""
        return dict(self._children)

    @property
    def _children(self) -> dict[Any, Session]:
        records = reversed(self._conversation.history.branch())
        return next((record.children for record in records if record.is_team), {})

    @property
    def errors(self) -> dict[Any, BaseException]:
        """The error of each member that failed."""
        return {key: child._error for key, child in self.children.items() if child._error}

    _error: BaseException | None = None  # as a member

    def __getitem__(self, key: Any) -> Session:
        if key in (children := self._children):
            return children[key]
        if type(key) is int and -len(children) <= key < len(children):
            return list(children.values())[key]
        for child in (child for name, child in children.items() if str(name) == key):
            return child  # as its heading spells it
        raise KeyError(unknown("member", key, map(str, list(children)[:30])))

    __iter__ = None  # or Python would iterate through __getitem__

    def ask(self, prompt: str, *objects: object, **options: Any) -> Session:
        """Go on with another prompt. Takes the options of `peter()`, and returns this session."""
        harness: Harness = self._conversation.peter
        return harness._follow_up(self, prompt, objects, options, sys._getframe(1)).make()

    def ask_async(
        self, prompt: str, *objects: object, **options: Any
    ) -> Coroutine[Any, Any, Session]:
        """Like `ask`, but awaited, so that the event loop goes on meanwhile."""
        harness: Harness = self._conversation.peter
        return harness._follow_up(self, prompt, objects, options, sys._getframe(1)).make_async()

    def dumps(self) -> str:
        """Return the conversation as text, for `Session.loads`. It holds no objects or files."""
        from .journal import dumps

        with self._alone():
            return dumps(self.id, self._conversation.options.stored(), self._conversation.history)

    @staticmethod
    def loads(text: str, workspace: dict[str, Any] | None = None, **options: Any) -> Session:
        """Go on with a conversation from `dumps`. Takes the options of `peter()`; nothing runs."""
        from .. import peter
        from . import journal

        id, stored, history = journal.loads(text)
        chosen = Options().resumed(stored).updated({**options, "workspace": workspace})
        shared = default_workspace(sys._getframe(1))
        conversation = Conversation(chosen, shared, peter, history=history)
        conversation.folder = None  # the host stores it, not the project
        journal.prepare_loaded(conversation)
        return Session(conversation, id)

    @property
    def checkpoints(self) -> list[TurnEntry]:
        """Every turn, oldest first, with what it changed."""
        from .rewind import checkpoints

        return checkpoints(self._conversation)

    def undo(self, *, restore: str = "all", preview: bool = False, force: bool = False) -> Report:
        """Take back the last turn: objects in place, files, and the conversation."""
        return self.rewind(-1, restore=restore, preview=preview, force=force)

    def rewind(
        self, turn: int = -1, restore: str = "all", preview: bool = False, force: bool = False
    ) -> Report:
        """Keep the first `turn` turns, or if it is negative, take back that many."""
        from .rewind import rewind

        return self._move(
            preview, lambda: rewind(self._conversation, turn, restore, preview=preview, force=force)
        )

    def redo(self, *, preview: bool = False, force: bool = False) -> Report:
        """Take back the last undo or rewind."""
        from .rewind import redo

        return self._move(preview, lambda: redo(self._conversation, preview=preview, force=force))

    def fork(self) -> Session:
        """Return a new session with this history, over an overlay of this workspace."""
        ours = self._conversation
        with self._alone():
            options = ours.options.updated({})
            options.workspace = None
            theirs = Conversation(options, Overlay(ours.workspace), ours.peter)
            theirs.schema_filter, theirs.granted = ours.schema_filter, list(ours.granted)
            fork = Session(theirs)
            fork._keep()
            theirs.history.copy_branch(ours.history)
            theirs.close_calls("Not run: the session was forked here.")
            theirs.follow_head()
        return fork

    def compact(self) -> Session:
        """Replace what the model is sent by a summary, now. `messages` keeps everything."""
        from .compaction import compact

        with self._alone(), self._on_errors():
            if not any(record.reply for record in self._conversation.history.branch()):
                raise UsageError("There is nothing to compact until a turn has had a reply.")
            self._abandon()
            for event in compact(self._conversation, Meter(self._conversation.options.budget)):
                self._emit(event)
        return self

    def export(self, path: str | os.PathLike[str]) -> Any:
        """Write the code that ran as a script or a notebook that needs no peterlite."""
        return _optional.export_session(self, path)

    def __repr__(self) -> str:
        notes = [self.status, f"{self.turns} turn{'' if self.turns == 1 else 's'}"]
        notes += ["replayed"] if self.replayed else []
        waiting = self.pending if self.status == "waiting" else None
        said = " ".join(str(waiting or self.reason or self._outdated or self.text).split())
        if len(said) > 200:
            said = f"{said[:200]}..."
        return f"<Session {', '.join(notes)}: {said!r}>"

    def _repr_html_(self) -> Any:
        return _optional.session_html(self)

    @property
    def _reply(self) -> Reply | None:
        head = self._conversation.history.head
        return head.reply if head else None

    @property
    def _outdated(self) -> str:
        head = self._conversation.history.head
        return head.caveat if head else ""

    def _keep(self) -> None:
        """List the session in `sessions()`, and store it if the project has a place for that."""
        alive[self.id] = self
        conversation = self._conversation
        if conversation.folder and not conversation.history.journal and settings.current()["store"]:
            from .journal import Journal

            path = conversation.folder / "sessions" / f"{self.id}.jsonl"
            conversation.history.journal = Journal(path, {"id": self.id})

    def _abandon(self) -> None:
        """End a turn that stands blocked or paused."""
        if self._turn and not self._turn.is_over:
            self._conversation.close_calls("Not run: the user moved on.")
            self._close_run(self._turn, "aborted", "The user moved on.", final=True)

    @contextlib.contextmanager
    def _on_errors(self) -> Iterator[None]:
        try:
            yield
        except PeterError as error:
            vars(error)["session"] = self
            raise

    def _move(self, preview: bool, move: Any) -> Report:
        with self._alone(), self._on_errors(), self._conversation.history.together():
            if not preview:
                self._abandon()
            report: Report = move()
            if not preview:
                head = self._conversation.history.head
                self._turn = self._job = None
                self._status, self._reason = (head.status, head.reason) if head else ("idle", "")
        return report


class Internals:
    """What the features and front ends may do with a session, beyond its public interface."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.conversation = session._conversation
        self.open, self.finish, self.stop = session._open, session._finish, session._stop
        self.close_run, self.mark = session._close_run, session._mark

    @property
    def listeners(self) -> Listeners:
        """What hands the session's events to those who listen."""
        return self._session._listeners

    @listeners.setter
    def listeners(self, listeners: Listeners) -> None:
        self._session._listeners = listeners

    @property
    def turn(self) -> Turn | None:
        """The latest turn of this process."""
        return self._session._turn

    @turn.setter
    def turn(self, turn: Turn | None) -> None:
        self._session._turn = turn

    @property
    def is_running(self) -> bool:
        """Whether a turn is advancing now, on any thread."""
        return self._session._is_running

    @property
    def has_work(self) -> bool:
        """Whether a turn is unfinished, or a message is queued."""
        return self._session._has_work

    @property
    def error(self) -> BaseException | None:
        """What the session failed with, as a member of a team."""
        return self._session._error

    @error.setter
    def error(self, error: BaseException | None) -> None:
        self._session._error = error


def jobs() -> list[Session]:
    """List the sessions that run in the background, or did last, oldest first."""
    return [session for session in list(alive.values()) if session._job]
