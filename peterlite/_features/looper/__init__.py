"""`Looper`: one agent that answers messages in many threads."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from ..._core.errors import RefusedError, UsageError, choose, expect
from ..._core.model import Model
from ..._core.tools import Tool
from ..._models.choose import resolve as resolve_model
from ..._tools import Selection
from . import history
from .history import MAX_TITLE, Entry
from .records import (
    UNFINISHED,
    UNROUTED,
    KeyValueStore,
    LooperRecords,
    Problem,
    Shown,
    SqliteStore,
    ThreadEvent,
    check_callback,
    check_timeout,
    new_entry,
    open_store,
    shown,
)
from .schedule import Limits, Monitor, Schedule
from .turn import RequestSetup

MAX_TEXT_BYTES, MAX_NAME = 192 * 1024, 200
_OPTIONS = ("model", "tools", "store", "on_event", "system", *Limits._fields)
_CUT_TWICE = Problem("failed", "A restart cut this off a second time. Send a message to go on.")
_STOPPED = Problem("cancelled", "The agent was stopped before it answered. Send a message again.")
_CANCELLED = Problem("cancelled", "Its work was cancelled in another thread. Send a message again.")


class Looper:
    """Answers messages in named threads, in the background, and keeps them in `store`.

    `max_turns` run at once, and `extra_turns` more for work already begun; `max_waiting` may wait.
    A turn ends at `max_calls`. `model`, `tools` and `system` can be set at any time.
    """

    def __init__(
        self,
        model: Model | str | None,
        tools: Iterable[Tool | Callable[..., Any]] = (),
        store: KeyValueStore | str | os.PathLike[str] | None = None,
        on_event: Callable[[ThreadEvent], object] | None = None,
        *,
        system: str | None = None,
        max_turns: int = 4,
        extra_turns: int = 1,
        max_waiting: int = 16,
        max_calls: int = 200,
        **misspelled: Any,
    ) -> None:
        for name in misspelled:
            choose("option", name, _OPTIONS)
        limits = Limits(max_turns, extra_turns, max_waiting, max_calls)
        for name, limit in limits._asdict().items():
            least = 1 if name in ("max_turns", "max_calls") else 0
            expect(name, limit, type(limit) is int and limit >= least, f"{least} or more")
        if on_event is not None:
            check_callback("on_event", on_event)
        self.model, self.tools, self.system = model, tools, system
        opened = open_store(store)
        self._file = opened if isinstance(opened, SqliteStore) else None  # ours to close
        self._monitor = Monitor(on_event)
        self._records = LooperRecords(opened, partial(self._monitor.emit, "notice", is_error=True))
        self._schedule = Schedule(
            self._records, self._monitor, self._setup, lambda: self.model, limits
        )
        self._stopped = self._closed = False

    @property
    def model(self) -> Model:
        """The model that the next request goes to."""
        return self._model

    @model.setter
    def model(self, model: Model | str | None) -> None:
        self._model: Model = resolve_model(model)

    @property
    def tools(self) -> tuple[Tool, ...]:
        """The tools that the model can call."""
        return tuple(self._tools.own.values())

    @tools.setter
    def tools(self, tools: Iterable[Tool | Callable[..., Any]]) -> None:
        chosen = Selection(tools or ())
        expect("tools", tools, not (chosen.words or chosen.sources), "a list of functions")
        if risky := [name for name, made in chosen.own.items() if made.risk != 0]:
            raise UsageError(
                f"The tool {risky[0]} declares a risk, and a looper has nobody to ask. "
                "Pass it with risk=0, and ask inside the function if you need to."
            )
        self._tools = chosen

    @property
    def system(self) -> str:
        """The system prompt."""
        return self._system

    @system.setter
    def system(self, system: str | None) -> None:
        expect("system", system, isinstance(system, str | None), "a string")
        self._system = system or ""

    @property
    def working(self) -> bool:
        """Whether a message is being routed, or any turn runs or waits."""
        return self._schedule.working

    def send(self, thread: str, text: str, scope: str | None = None) -> str:
        """Store a message and return its id. The answer comes later, in the background.

        Only threads of one `scope` can share work. A thread keeps the first that it is given.
        """
        _check_name(thread)
        if scope is not None:
            _check_name(scope, "A scope")
        expect("text", text, isinstance(text, str), "a string")
        if not text.strip():
            raise UsageError("The message is empty.")
        if len(text.encode(errors="replace")) > MAX_TEXT_BYTES:
            raise RefusedError(f"A message may have {MAX_TEXT_BYTES:,} bytes.", "too_large")
        with self._monitor:
            self._check_can_answer(thread)
            if scope is not None:
                self._put_in_scope(thread, scope)
            return self._add(thread, new_entry("user", text))

    def retry(self, thread: str) -> None:
        """Try again to answer a thread that has a problem, without repeating its message."""
        _check_name(thread)
        with self._monitor:
            self._check_can_answer(thread)
            if thread not in self._records.problems:
                raise RefusedError(f"{thread!r} has no failed message to try again.", "state")
            self._add(thread, new_entry("tool", history.RETRIED_LINE, retried=True))
            self._records.set_problem(thread, None)

    def cancel(self, work: str) -> None:
        """Cancel the turn of a work, named by any of its threads, and have the model drop it.

        A started call runs to its end.
        """
        _check_name(work)
        with self._monitor:
            if not self._closed:
                found = self._records.followers.get(work)
                self._cancel_works([found.id if found else work], _CANCELLED, by=work)

    def title(self, thread: str) -> str:
        """Return a thread's title: the one it was given, or its work's, or its first words."""
        _check_name(thread)
        with self._monitor:
            work = self._records.followers.get(thread)
            given = self._records.titles.get(thread) or (work.title if work else "")
            return given or self._records.first_words(thread)

    def rename(self, thread: str, title: str) -> None:
        """Give a thread a title. Its name stays."""
        _check_name(thread)
        expect("title", title, isinstance(title, str), "a string")
        title = " ".join(title.split())
        if not 0 < len(title) <= MAX_TITLE:
            raise UsageError(f"A title is 1 to {MAX_TITLE} characters.")
        with self._monitor:
            self._check_exists(thread)
            self._records.set_title(thread, title)
            self._monitor.emit("renamed", title, thread=thread)

    def delete(self, thread: str) -> None:
        """Delete a thread and its messages. One that is being answered is refused."""
        _check_name(thread)
        with self._monitor:
            self._check_exists(thread)
            if self._schedule.state(thread) not in ("idle", "error"):
                raise RefusedError("It is being answered. Cancel that, and let it end.", "state")
            work = self._records.followers.get(thread)
            # This is what a restart left unfinished.
            self._cancel_works([work.id if work else thread], _CANCELLED, by=thread)
            self._records.delete(thread)
            self._monitor.emit("deleted", thread=thread)

    def state(self, work: str) -> str:
        """Return a thread's state: idle, routing, waiting, thinking, tool, cancelling or error."""
        _check_name(work)
        with self._monitor:
            return self._schedule.state(work)

    def problem(self, thread: str) -> Problem | None:
        """Return why a message in the thread got no answer. The thread's next reply clears it."""
        _check_name(thread)
        with self._monitor:
            return self._records.problems.get(thread)

    def threads(self) -> list[str]:
        """Return the names of the threads that have a message."""
        with self._monitor:
            return self._records.threads()

    def page(self, thread: str, before: str | Shown | None = None, limit: int = 50) -> list[Shown]:
        """Return the newest `limit` messages before the one with the id `before`, oldest first."""
        _check_name(thread)
        expect("limit", limit, type(limit) is int and limit >= 0, "0 or more")
        with self._monitor:
            id = before.id if isinstance(before, Shown) else before
            begun = {t.shown_call.id: t.shown_call for t in self._schedule.running if t.shown_call}
            return [begun.get(one.id, one) for one in self._records.page(thread, id, limit)]

    def stop(self) -> None:
        """Cancel all work for good, and refuse messages until `start`. Wait for started calls."""
        try:
            with self._monitor:
                if not self._closed:
                    self._stopped = True
                    self._cancel_works(None, _STOPPED)
        finally:
            self._wait_for_calls()

    def start(self) -> None:
        """Accept messages again. What `stop` cancelled is not resumed."""
        with self._monitor:
            self._check_open()
            self._stopped = False

    def resume(self) -> None:
        """Resume each turn and routing that a close or a crash interrupted, at most once each."""
        errors = []
        with self._monitor:
            if self._stopped or self._closed:
                return
            self._records.separate_scopes()
            for kind, name in self._records.marks():
                try:
                    self._resume(kind, name)
                except Exception as error:  # its mark stays; the others need not wait
                    errors.append(error)
        if errors:
            raise errors[0]

    def close(self) -> None:
        """Interrupt all work, leaving it for the next looper's `resume`. Wait for started calls."""
        with self._monitor:
            self._closed = True
            self._schedule.cancel()
        self._wait_for_calls()
        if self._file:
            self._file.close()

    def settled(self, timeout: float | None = None) -> bool:
        """Wait until all work is done and all events are delivered. False if time ran out."""
        check_timeout(timeout)
        with self._monitor:
            if any(turn.runner is threading.current_thread() for turn in self._schedule.running):
                raise UsageError("A turn cannot wait for its own end. Call settled() elsewhere.")
        return self._monitor.wait(lambda: not self._schedule.working, timeout)

    def __enter__(self) -> Looper:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _setup(self) -> RequestSetup:
        """Return the model, prompt and tools. It is called before every request of a turn."""
        tools, system = self._tools, self._system
        matched = {"system": system, "tools": tools.signature()}
        return RequestSetup(self.model, system, tools.own, matched)

    def _check_open(self) -> None:
        if self._closed:
            raise RefusedError("The looper is closed. Make a new one on its store.", "unavailable")

    def _check_exists(self, thread: str) -> None:
        self._check_open()
        self._records.separate_scopes()
        if self._records.next_number(thread) == 1:
            raise RefusedError(f"Nothing has been sent to {thread!r}.", "unknown")

    def _check_can_answer(self, thread: str) -> None:
        """Raise RefusedError unless the thread can be given something to answer."""
        self._check_open()
        if self._stopped:
            raise RefusedError("The agent is stopped. Start it, then send again.", "busy")
        self._records.separate_scopes()
        if work := self._records.followers.get(thread):
            self._schedule.check_room(work)

    def _cancel_works(self, names: list[str] | None, problem: Problem, by: str = "") -> None:
        """Cancel the named works and routings, or all. Waiting threads but `by` get `problem`."""
        turns = self._schedule.turns.copy()
        self._schedule.cancel(names)
        for kind, name in self._records.marks():
            if names is None or name in names:
                if kind == UNFINISHED and name in turns:
                    threads = turns[name].unanswered()
                else:
                    threads = _threads(self._unanswered(kind, name))
                self._records.unmark(kind, name)  # first: a full disk may still allow this
                for thread in threads:
                    line = new_entry("tool", history.CANCELLED_LINE, cancelled=True)
                    self._records.append(thread, line)
                    self._records.set_problem(thread, None)
                    self._monitor.show(thread, shown(line))
                    if thread != by:
                        self._schedule.fail(thread, problem)

    def _put_in_scope(self, thread: str, scope: str) -> None:
        if thread not in self._records.scopes:
            self._records.set_scope(thread, scope)
        elif self._records.scopes[thread] != scope:
            raise RefusedError(f"{thread!r} is in another scope. Use another name.", "forbidden")

    def _add(self, thread: str, entry: Entry) -> str:
        """Store an entry that needs an answer. Its mark goes first, so that a restart finds it."""
        records, schedule = self._records, self._schedule
        if work := records.followers.get(thread):
            # After a restart, other threads may be waiting for this work's answer.
            is_left = not work.has_run and (UNFINISHED, work.id) in records.marks()
            waiting = _threads(self._unanswered(UNFINISHED, work.id)) if is_left else []
            schedule.give_to_turn(work, thread, partial(records.append, thread, entry))
            schedule.turns[work.id].askers.update(dict.fromkeys(waiting))
        else:
            records.mark(UNROUTED, thread, records.next_number(thread))
            records.append(thread, entry)
            schedule.queue_for_routing(thread)
        self._monitor.show(thread, shown(entry))
        schedule.advance()
        return str(entry["id"])

    def _resume(self, kind: str, name: str) -> None:
        """Ask again for the answer that a mark is waiting for, or fail it if that was tried."""
        work = self._records.followers.get(name)
        if name in self._schedule.unrouted or (kind == UNFINISHED and work and work.has_run):
            return  # the mark is this looper's own
        entries = self._unanswered(kind, name)
        if entries and "resumed" not in entries[-1]:
            self._add(entries[-1]["thread"], new_entry("tool", history.RESUMED_LINE, resumed=True))
            return
        for thread in _threads(entries):
            self._schedule.fail(thread, _CUT_TWICE)
        self._records.unmark(kind, name)

    def _unanswered(self, kind: str, name: str) -> list[Entry]:
        """Return the unanswered entries that a mark covers, oldest first.

        There are none if a crash came just before the mark's removal.
        """
        work, start = self._records.followers.get(name), self._records.marked_from(kind, name)
        if kind == UNROUTED and not work:
            return [e for e in self._records.newest_first(name) if e["number"] >= start][::-1]
        if kind == UNFINISHED and work:
            entries = self._records.entries(work)
            messages = history.to_messages(entries)
            if messages and messages[-1].role != "assistant":
                return [e for e in entries if e["place"] >= start and history.is_input(e)]
        return []

    def _wait_for_calls(self) -> None:
        """Wait for the tools of cancelled turns, except any that is itself stopping this looper."""
        waiting, turns = self._monitor.waiting, self._schedule.running
        self._monitor.wait(lambda: all(t.runner in waiting for t in turns if t.cancel.is_set()))


def _threads(entries: list[Entry]) -> list[str]:
    """List the threads of these entries, each once."""
    return list(dict.fromkeys(entry["thread"] for entry in entries))


def _check_name(name: str, what: str = "A thread's name") -> None:
    expect(what, name, isinstance(name, str), "a string")
    if not (0 < len(name) <= MAX_NAME and name.isprintable()):
        raise UsageError(f"{what} is 1 to {MAX_NAME} printable characters.")
