"""The parent's turn: run the children on a pool of threads, and gather what they produce."""

from __future__ import annotations

import contextlib
import contextvars
import copy
import functools
import hashlib
import queue
import threading
import traceback
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, TypeVar

from ..._agent.collisions import WrittenPlace
from ..._agent.session import Internals, Session
from ..._agent.turn import Turn
from ..._core.concurrency import Cancel, Cancelled
from ..._core.errors import BlockedError, DriftError, NotRecordedError, PeterError
from ..._core.messages import Event, Message, Reply, Usage
from ..._core.risk import Risk
from ..._permissions.approval import ask_person
from ..._workspace import privacy, random_streams
from ..._workspace.changes import some
from ..._workspace.timeouts import uninterrupted
from .. import progress
from . import lost_work
from .member import Member, is_inline, is_remote

T = TypeVar("T")
# The work, for a thread; and what the calling thread does afterwards, given what it raised.
Job = tuple[Callable[[], object], Callable[[BaseException | None], object]]
_TICK = 0.1  # seconds; on Windows, Ctrl-C cannot break an endless wait


def _poll(box: queue.SimpleQueue[T]) -> T | None:
    with contextlib.suppress(queue.Empty):
        return box.get(timeout=_TICK)
    return None


class ThreadPool:
    """Runs jobs on a bounded number of threads, which can send work to the calling thread."""

    def __init__(self, cancel: Cancel) -> None:
        self._cancel = cancel
        self._caller: int | None = None  # the calling thread, during `run`
        self._callbacks: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._threads: set[threading.Thread] = set()
        self._waiting: set[queue.SimpleQueue[tuple[Any, BaseException | None]]] = set()
        self._is_stopping = False

    def run(
        self, jobs: Iterator[Job], limit: int, meanwhile: Callable[[], bool] | None = None
    ) -> None:
        """Run the jobs, taking each only when there is room. However it ends, no thread is left.

        `meanwhile` is called when this thread would only wait, and says whether it did anything.
        """
        self._caller = threading.get_ident()
        try:
            while True:
                self._cancel.check()
                if len(self._threads) < limit and (job := next(jobs, None)):
                    self._start(job)
                elif not self._threads:
                    return
                elif self._callbacks.empty() and meanwhile and meanwhile():
                    continue
                elif callback := _poll(self._callbacks):
                    callback()
        except BaseException:
            self._stop()
            raise
        finally:
            self._caller = None

    def post(self, callback: Callable[[], object]) -> None:
        """Have the calling thread do this when it is free."""
        if self._is_other_thread:
            self._callbacks.put(callback)
        else:
            callback()

    def call(self, work: Callable[[], T]) -> T:
        """Have the calling thread do this, and return the result. Raise Cancelled if it stops."""
        if not self._is_other_thread:
            return work()
        context = contextvars.copy_context()
        answer: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()

        def callback() -> None:
            try:
                if self._is_stopping:
                    raise Cancelled
                answer.put((context.run(work), None))
            except (Exception, Cancelled) as error:  # Ctrl-C and a timeout are the whole pool's
                answer.put((None, error))

        self._waiting.add(answer)
        try:
            if self._is_stopping:
                raise Cancelled
            self._callbacks.put(callback)
            while (reply := _poll(answer)) is None:  # in slices, so that a timeout can break in
                pass
            result, error = reply
        finally:
            self._waiting.discard(answer)
        if error:
            raise error
        return result  # type: ignore[no-any-return]

    @property
    def _is_other_thread(self) -> bool:
        return self._caller not in (None, threading.get_ident())

    def _start(self, job: Job) -> None:
        task, on_end = job

        def work() -> None:
            try:
                task()
            except BaseException as error:
                raised.append(error)
            self._callbacks.put(end)

        def end() -> None:
            if thread.ident:
                thread.join()
            self._threads.discard(thread)
            on_end(raised.pop() if raised else None)

        raised: list[BaseException] = []
        run = contextvars.copy_context().run
        thread = threading.Thread(target=run, args=(work,), name="peterlite-child", daemon=True)
        try:
            with uninterrupted():  # a thread that is half started cannot be waited for
                self._threads.add(thread)
                thread.start()
        except RuntimeError:  # the system has no more, or the program is ending
            thread.run()

    def _stop(self) -> None:
        self._is_stopping = True
        self._cancel.set()
        for answer in list(self._waiting):
            answer.put((None, Cancelled()))
        for thread in list(self._threads):
            while thread.is_alive():
                thread.join(_TICK)
        while not self._callbacks.empty():
            self._callbacks.get()()


_REPORTS_NOTE = "The last answer is the reports of agents that worked for you, each on its own."


class TeamChild:
    """A child's session and what it produced.

    `label` is its name as a model or a cassette may see it. Exports go to `recipient`'s workspace.
    """

    def __init__(self, key: Any, label: str, session: Session, recipient: Turn) -> None:
        self.key, self.label, self.session, self.recipient = key, label, session, recipient
        self.exports: dict[str, Any] = {}
        self.has_answered = self.has_result = self.has_tried_result = self.has_given_up = False
        self.places: list[WrittenPlace] = []  # the files and tables that it wrote
        self.seeds: set[int] = set()  # those that its code set in place of its own
        self.seeded_numbers: list[str] = []  # in its result, if a seed may have decided them
        self.discarded: list[str] = []  # inputs that it changed in place, to no effect

    @property
    def name(self) -> str:
        """Its name as a person sees it."""
        return Internals(self.session).conversation.agent

    @property
    def error(self) -> BaseException | None:
        """Why it failed, if it did."""
        return Internals(self.session).error


class Team(Turn):
    """The parent's turn, which runs the children and gathers their reports, values and exports."""

    pool: ThreadPool
    is_fan_out = False
    asks_on_caller: bool  # the calling thread runs no code, so it is free to ask questions
    _input_error: Exception | None = None  # why the rest of the input could not be taken
    on_error: str | None = None  # None: raise only if no child reaches an answer

    def assemble(
        self, children: Iterable[TeamChild], total: int | None, limit: int, backends: Iterable[Any]
    ) -> None:
        """Set the team up. Each child is taken from `children` only when there is room for it."""
        self.asks_on_caller = not (self.parent or any(map(is_inline, backends)))
        self._due, self._total, self._limit = iter(children), total, limit
        self._children: list[TeamChild] = []
        self.record.is_team = True
        self._ready: deque[TeamChild] = deque()
        self._blocked: list[TeamChild] = []
        self._exporters: dict[tuple[int, str], TeamChild] = {}  # by workspace and name
        self._remarks: dict[str, None] = {}
        self._is_all_taken = False
        self._is_cut_short = self._ran_here = False
        self.origin = random_streams.SeedSource()
        self.origin.open_team()
        self._drawn_from: set[str] = set()
        self.polars_lock = threading.Lock()  # its one generator cannot be switched during a step
        self.pool = ThreadPool(self.meter.cancel)
        for text in self.early:  # nobody here takes a steer: it is the next prompt
            self.conversation.inbox.put(text, False)

    def steps(self) -> Generator[Event, None, None]:
        """Run the children, or resume those that waited for an answer, and gather the results."""
        due, total = self._take_new(), self._total
        if self.question:  # go on from where the children stand
            blocked, self._blocked = self._blocked, []
            if (first := Internals(blocked[0].session).turn) and self.answer:
                first.answer = self.answer
            due, total = iter(blocked), len(blocked)
            self.question = self.answer = None
            self.store(Message("user", "Go on."))
        said = set(self._remarks)
        root = self.ancestors[-1] if self.ancestors else self
        is_shown = len(self.ancestors) < 2 and not root.ask_in_background and progress.is_watched()
        question_lock = threading.RLock() if self.asks_on_caller else self.question_lock
        self._progress = progress.Progress(total, question_lock) if is_shown else None
        if self.asks_on_caller and not self.ask_in_background:
            self.ask_in_background = lambda approval, _: self.ask_question(ask_person, approval)
        try:
            # For what children do to the environment and the working folder.
            with self.checkpoint.step(None, Risk(0)):
                try:
                    self.pool.run(map(self._job, due), self._limit, self._prepare_ahead)
                finally:
                    self.origin.end_team(self._drawn_from)
        except BaseException:
            self._abort_unstarted()
            raise
        finally:
            self._due, self._ready = iter(()), deque()  # they hold the batch and the caller's frame
            if self._progress:
                self._progress.close()
            if not self._ran_here:  # an executor's own draws, as Dask makes, are not the turn's
                self.checkpoint.process.forget_draws()
            self._note_lost_work()
            self._apply_exports()
            self._report()
            if (unmet := self.note_unmet()) and not self._blocked:
                self._remarks[unmet] = None
        yield from (Event("notice", t, is_error=True) for t in self._remarks if t not in said)
        self._set_status()

    def close_run(self, *, final: bool) -> None:
        """End the turn, or only pause it if a child waits for an answer."""
        super().close_run(final=final and not self.question)

    def ask_question(self, ask: Callable[[Any], Any], question: object) -> Any:
        """Ask a question, on the calling thread if possible, since only there does Ctrl-C work."""
        return self.pool.call(lambda: ask(question)) if self.asks_on_caller else ask(question)

    def _take_new(self) -> Iterator[TeamChild]:
        while not self._is_cut_short and (self._ready or self._prepare_next()):
            child = self._ready.popleft()
            self._children.append(child)
            self.record.children[child.key] = child.session
            yield child
        self._is_all_taken = not (self._is_cut_short or self._input_error)

    def _abort_unstarted(self) -> None:
        """Cancel the last child if Ctrl-C fell between taking it and starting it."""
        for child in self._children[-1:]:
            session, turn = child.session, Internals(child.session).turn
            if isinstance(turn, Member) and not turn.is_over and session.status == "idle":
                Internals(session).stop(turn, Cancelled())
                self._child_ended(child, turn, Cancelled())

    def _prepare_ahead(self) -> bool:
        """Prepare another child while the others run, unless the input's length is unknown."""
        return self._total is not None and len(self._ready) < self._limit and self._prepare_next()

    def _prepare_next(self) -> bool:
        """Take one more child from the input, and tell whether there was one."""
        try:
            self._ready.append(next(self._due))
        except StopIteration:
            return False
        except Exception as error:  # those under way have been paid for, so they finish
            self._input_error, self._due = error, iter(())
            return False
        return True

    def _job(self, child: TeamChild) -> Job:
        internals = Internals(child.session)
        if self._progress:
            self._progress.started(child.name, internals.conversation.options.model.name)
        turn = internals.turn
        assert isinstance(turn, Member)
        return internals.finish, functools.partial(self._child_ended, child, turn)

    def _child_ended(self, child: TeamChild, turn: Member, error: BaseException | None) -> None:
        """Record how a child ended, and collect its exports."""
        session, name = child.session, turn.conversation.agent
        self._ran_here |= turn.runs_here
        self._drawn_from.update(turn.streams.used if turn.streams else ())
        child.has_answered = error is None and session.status == "idle"
        if error:
            _drop_locals(error)
        if isinstance(error, Cancelled) or not (error or child.has_answered):
            error = PeterError(session.reason or "It was cancelled.")
        has_missed = any(step.missed_result for step in turn.record.code_steps)
        child.has_tried_result = turn.has_handed_back or has_missed
        child.has_result, child.has_given_up = turn.has_result, turn.has_failed_last
        if child.has_answered and turn.has_faulty_answer():
            error = PeterError(session.reason)
            Internals(session).mark("error", str(error))
        if turn.is_over and (denied := turn.checkpoint.denied):
            self.checkpoint.denied += [f"{name}: {call}" for call in denied]
            if child.has_answered:
                error = BlockedError(f"It was refused an action: {denied[0]}")
                Internals(session).mark("blocked", str(error))
        Internals(session).error = error
        if isinstance(error, PeterError):
            error.session = session
        if isinstance(error, NotRecordedError):
            self._remarks["Some children are not in the cassette, and failed. See s.errors."] = None
        if self._total is None and session.status == "budget" and not turn.replay_context.steps:
            self._is_cut_short = True  # the input may have no end
            self._remarks["The budget ran out, and the rest of the input was not read."] = None
        if self._progress:
            self._progress.ended(name, _summary(error) if error else "")
        if not turn.is_over:
            self._blocked.append(child)
            return
        turn.writes.update(turn)
        child.places = list(turn.writes.places)
        child.seeds = lost_work.fixed_seeds(turn) | turn.seen_actions.seeds
        child.seeded_numbers = lost_work.seeded_numbers(turn)
        if not error and turn.policy.mode != "plan":
            child.exports, child.discarded = turn.exports(), lost_work.discarded_inputs(turn)
            due = turn.half_made if turn.export is None else turn.export
            if missing := [n for n in due if n not in child.exports]:
                self._remarks[f"{name} did not make {', '.join(missing)} to export."] = None
        if self.is_fan_out and turn.options.sandbox:
            from ..sandbox.tool import end_worker

            end_worker(turn.conversation)
        if self.is_fan_out:
            turn.release(dict(child.exports))

    def _note_lost_work(self) -> None:
        writers: dict[WrittenPlace, list[TeamChild]] = {}
        for child in self._children:
            for place in child.places:
                writers.setdefault(place, []).append(child)
        if shared := {place.name: group for place, group in writers.items() if len(group) > 1}:
            involved = dict.fromkeys(child for group in shared.values() for child in group)
            self._remarks[
                f"Children collide: more than one of {_names(list(involved))} wrote to "
                f"{some(list(shared))}, so work may be overwritten. "
                "Ask for a file or table for each child."
            ] = None
        if alike := self._with_one_seed():
            self._remarks[
                f"Children collide: {_names(alike)} set the same seed, so their random numbers are "
                "not independent. Ask them to set none, and seed your own generator instead."
            ] = None
        if changers := [child for child in self._children if child.discarded]:
            names = dict.fromkeys(name for child in changers for name in child.discarded)
            self._remarks[
                f"Changes in place to {some(list(names))} are discarded: {_names(changers)} "
                "changed only private copies. Ask for the result as a value or an export."
            ] = None

    def _with_one_seed(self) -> list[TeamChild]:
        """List the children that drew the same random numbers as another."""
        children = self._children
        numbers = {tuple(child.seeded_numbers) for child in children}
        if self.is_fan_out and len(children) > len(numbers) == 1 and all(numbers):
            return children
        uses = Counter(seed for child in children for seed in child.seeds)
        return [child for child in children if any(uses[seed] > 1 for seed in child.seeds)]

    def _apply_exports(self) -> None:
        """Copy exports to the parent in task order. The first child to export a name keeps it."""
        losers: dict[tuple[int, str], list[TeamChild]] = {}
        for child in (child for child in self._children if child.exports):
            conversation = child.recipient.conversation
            offered, child.exports = child.exports, {}
            workspace, taken = conversation.workspace, {}
            for name, obj in offered.items():
                if self._exporters.setdefault((id(workspace), name), child) is child:
                    taken[name] = obj
                elif workspace.get(name) is not obj:
                    losers.setdefault((id(workspace), name), []).append(child)
            if not taken:
                continue
            with child.recipient.checkpoint.step(None, Risk(1), names=taken):
                workspace.update(taken)
            for name, obj in taken.items():
                privacy.note_made(name, obj)
            conversation.schema_filter.note_changed(taken)
            if Internals(child.session).conversation.replay_context.cursor:
                conversation.inputs.note_changes({"created": list(taken)})
                conversation.inputs.end_turn()
            child.recipient.checkpoint.finish()
        for place, others in losers.items():
            name, first = place[1], self._exporters[place].name
            self._remarks[
                f"The export {name} collides: {first}'s is kept, and not that of "
                f"{_names(others)}. Each child's own is in its workspace."
            ] = None

    def _report(self) -> None:
        """Join the children's answers into one, from which the conversation can go on."""
        children, record = self._children, self.record
        record.value = {child.key: child.session.value for child in children}
        if missing := self._missing_values():
            record.incomplete = (
                f"The value is incomplete: {missing} s.children has each child's own."
            )
        else:
            record.incomplete = ""
        text = "\n\n".join(map(self._section, children)) or "There was nothing to work on."
        is_replayed = bool(children) and all(child.session.replayed for child in children)
        model = self.options.model.name
        self.conversation.add(Reply(text, usage=Usage(), model=model, replayed=is_replayed))
        self.conversation.notes[:] = [_REPORTS_NOTE]
        # A recorded synthesis answers these reports only.
        facts = [(child.label, child.session.status, child.session.text) for child in children]
        mark = hashlib.sha256(ascii(facts).encode()).hexdigest()
        self.replay_context.ask["prompt"] = f"{record.prompt} {mark}"

    def _missing_values(self) -> str:
        """Say what is missing from the children's values, if anything is."""
        children = self._children
        if failed := [child for child in children if child.error]:
            return f"{len(failed):,} of {len(children):,} failed ({_names(failed)}; see s.errors)."
        if not (self._is_all_taken or len(children) == self._total):
            return f"the run ended after {len(children):,} children, with more to come."
        # Members have different roles, but the children of a fan-out have one task.
        have_all_given_up = all(child.has_given_up for child in children)
        has_any_tried = any(child.has_tried_result for child in children)
        is_due = self.is_fan_out and (have_all_given_up or has_any_tried)
        owing = (
            child
            for child in children
            if is_due or child.has_tried_result or (has_any_tried and child.has_given_up)
        )
        if silent := [child for child in owing if not child.has_result]:
            return (
                f"{len(silent):,} of {len(children):,} handed back no result ({_names(silent)}). "
                "With returns=, each has to; returns=int | None also allows None."
            )
        return ""

    def _section(self, child: TeamChild) -> str:
        session, error = child.session, child.error
        if error is None:
            return f"## {child.label}\n\n{session.text}".strip()
        why = "" if self.schema_filter else _summary(error)  # an error can quote data
        parts = [f"## {child.label} (failed: {session.status})", why]
        if child.has_answered:
            parts.append(session.text)
        return "\n\n".join(filter(None, parts))

    def _set_status(self) -> None:
        """Set the team's status and reason, and raise if its children's errors call for that."""
        if self._input_error:
            raise PeterError(
                f"The input failed at position {len(self._children):,} "
                f"({_summary(self._input_error)}). The results before it are in e.session.children."
            ) from self._input_error
        failed = [child for child in self._children if child.error]
        counted = f"{len(failed):,} of {len(self._children):,} failed: {_names(failed)}."
        reasons = [counted, "See s.errors."] if failed else []
        self.reason = " ".join([*reasons, *self._remarks])
        statuses = {child.session.status for child in failed} or {"idle"}
        self.status = statuses.pop() if len(statuses) == 1 else "error"
        standing = set(self._blocked)
        self._blocked = [child for child in failed if child in standing]  # in task order
        if self._blocked and (first := Internals(self._blocked[0].session).turn):
            self.status, self.question = "blocked", first.question
        fatal = [child for child in failed if isinstance(child.error, DriftError)]
        if self.on_error == "stop":
            fatal += failed
        elif self.on_error is None and not any(child.has_answered for child in self._children):
            fatal += self._blocked or failed
        if fatal:
            cause = fatal[0].error
            error = copy.copy(cause) if isinstance(cause, PeterError) else PeterError()
            error.args = (f"{counted} {fatal[0].name}: {cause}",)
            raise error from cause


def member_class(backend: Any) -> type[Member]:
    """Return the class of a child's turn on this backend."""
    if not is_remote(backend):
        return Member
    from .remote import RemoteMember

    return RemoteMember


def _names(children: list[TeamChild]) -> str:
    return some([child.name for child in children])


def _summary(error: BaseException) -> str:
    text = f"{type(error).__name__}: {error}"
    if type(error) is PeterError and str(error).strip():
        text = str(error)
    return " ".join(text.split())[:300]


def _drop_locals(error: BaseException | None) -> None:
    """Clear an error's frames, so that keeping it does not keep the child's variables."""
    for _ in range(10):  # a chain can loop
        if error:
            traceback.clear_frames(error.__traceback__)
            error = error.__cause__ or error.__context__
