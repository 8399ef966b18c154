"""One child's turn in a team."""

from __future__ import annotations

import contextlib
import copy
import functools
import sys
from collections.abc import Collection, Generator, Iterable
from itertools import chain
from typing import TYPE_CHECKING, Any

from ..._agent.python_call import changed_names
from ..._agent.turn import Turn
from ..._analysis.classify import classify
from ..._core.concurrency import Cancelled
from ..._core.errors import PeterError
from ..._core.messages import Event, Message, Reply, ToolCall
from ..._system import datasets
from ..._tools.basic import ASK
from ..._workspace.held_secrets import HeldSecrets
from ..._workspace.inputs import Inputs
from ..._workspace.random_streams import SeedSource, Streams
from ..._workspace.stateful_reads import SourceWatch
from ..._workspace.undo import Checkpoint

if TYPE_CHECKING:
    from .team import Team, ThreadPool

_GONE_NOTE = "Your earlier variables, `item` too, are gone. Only those that you exported are left."


class Member(Turn):
    """One child's turn. Its loop runs on a thread of the team's pool."""

    export: tuple[str, ...] | None = ()  # None: all that it made
    backend: Any = None
    has_own_streams = True
    lost: PeterError | None = None  # why it cannot run, or has no worker any more
    streams: Streams | None = None  # in a team, its own random numbers
    has_handed_back = False  # even if the step then failed
    half_made: Collection[str] = ()  # variables, which it does not export
    _origin: SeedSource
    _sources: SourceWatch | None = None
    _pool: ThreadPool | None = None  # set if its code runs on the calling thread

    def join_team(self, team: Team, label: str, backend: Any) -> None:
        """Join a team. `label` replaces the team's prompt, so a cassette tells children apart."""
        self.labels[-2] = label
        self.replay_context.ask["within"] = self.labels[:-1]
        self.replay_context.data = _CallingThreadInputs(self.conversation.inputs, team.pool)
        self.backend = backend
        self.runs_alone = is_inline(backend)
        self._pool = team.pool if self.runs_alone else None
        self.inputs = {name: self.workspace.get(name) for name in self.record.facts["objects"]}
        self._origin, self._polars_lock = team.origin, team.polars_lock
        team.origin.begin_team()
        self.streams = Streams(team.origin, "\n".join(self.labels))
        self.streams.kept = team.origin.own_generators(self.inputs.get("item"))
        if self.overlay:
            self.overlay.on_copy = self._prepare_copies
            self._sources = SourceWatch(self.workspace)
        if self.options.approve and team.asks_on_caller:
            self.options = copy.copy(self.options)
            self.options.approve = functools.partial(team.ask_question, self.options.approve)  # type: ignore[arg-type]
        if self.toolbox.tools.get("ask") is ASK:
            named = self.toolbox.tools["ask"] = copy.copy(ASK)
            named.function = functools.partial(self._ask, team)

    def steps(self) -> Generator[Event, None, None]:
        """Run the turn, unless it has already failed."""
        if self.lost:
            raise self.lost
        yield from super().steps()
        self.half_made = self._find_half_made()

    @property
    def has_result(self) -> bool:
        """Whether it handed back a value, which may be None."""
        return self.record.value is not None or self.value is None or bool(self.options.returns)

    @property
    def has_failed_last(self) -> bool:
        """Whether the last code that it ran raised an error."""
        return any(step.error for step in self.record.code_steps[-1:])

    def has_faulty_answer(self) -> bool:
        """Tell whether its answer is unfinished, or is blank where nothing else shows its work."""
        if self.record.is_unfinished:
            return True
        is_blank = (self.options.returns or not self.acts) and not self.has_answer
        return bool(is_blank) and self.replay_context.as_recorded("blank", is_due=True)

    def hand_back(self, value: Any) -> None:
        """Take the value that the code gave to `peter.result`."""
        self.has_handed_back = True
        super().hand_back(value)

    def act(self, call: ToolCall) -> Message:
        """Run a tool call, on the calling thread if the backend is inline."""
        work = functools.partial(self._act_with_own_seeds, call)
        return self._pool.call(work) if self._pool else work()

    def _act_with_own_seeds(self, call: ToolCall) -> Message:
        """Act on the call. A cassette keeps the seeds that it used, and a replay takes those."""
        streams, cursor = self.streams, self.replay_context.cursor
        if streams is None:
            return super().act(call)
        known = set(streams.used)
        recorded = cursor.recall("seeds", call) if cursor else None
        streams.seeds.update(recorded or {})
        code = str(call.arguments.get("code", ""))
        if not (cursor and cursor.replayed) or "polars" in streams.seeds:
            streams.choose_polars_seed(self._origin, code, self.workspace)
        # A recording without seeds drew nothing, or drew from the parent's own generators.
        if cursor and cursor.replayed and not (recorded or known):
            self.streams = None
        try:
            with contextlib.ExitStack() as stack:
                if not self.runs_alone:
                    stack.enter_context(datasets.shared())
                if self.streams and not is_remote(self.backend):
                    if "polars" in streams.seeds:
                        stack.enter_context(self._polars_lock)
                    stack.callback(self.checkpoint.process.forget_draws)
                    stack.enter_context(streams.drawing(code))
                return super().act(call)
        finally:
            self.streams = streams = self.streams or streams  # a worker sends back another
            if cursor and not cursor.replayed and streams.used != known:
                cursor.remember("seeds", call, dict(sorted(streams.seeds.items())))

    def _prepare_copies(self, originals: dict[str, Any], copies: dict[str, Any]) -> None:
        if self.streams:
            shared = self.streams.choose_seeds(self._origin, originals)
            self.streams.reseed(copies.values(), shared)
        if self._sources:
            self._sources.add(copies)

    def copies_only_read(self) -> set[str]:
        """Return the inputs in which it did no more than draw random numbers or read on."""
        return self._sources.names - self._sources.worked_on() if self._sources else set()

    def close_run(self, *, final: bool) -> None:
        """End or pause the turn, on the thread where its code ran."""
        work = functools.partial(super().close_run, final=final)
        if self._pool and self.record.steps:  # it looks at the objects that the code used
            with contextlib.suppress(Cancelled):
                return self._pool.call(work)
        return work()

    def exports(self) -> dict[str, Any]:
        """Return the variables that go to the parent."""
        own = self.overlay.own() if self.overlay and self.export != () else {}
        for name in self.half_made:
            own.pop(name, None)
        return own if self.export is None else {n: own[n] for n in self.export if n in own}

    def _find_half_made(self) -> list[str]:
        """List the variables that a step failed to finish, and no later one has worked on."""
        if self.export == ():
            return []
        steps = self.record.code_steps
        if self.export is None:  # what an abandoned attempt left is not among its results
            steps = steps[-1:]
        names: set[str] = set()
        for step in steps:
            changed = set(chain(*step.changes.values()))
            names -= changed
            if step.error:
                names |= changed & self._changed_by(step.rest or step.code)
            elif names:  # a repair may find nothing to change
                names -= self._changed_by(step.code)
        is_due = names and self.replay_context.as_recorded("unfinished", True)
        return sorted(names) if is_due else []

    def _changed_by(self, code: str) -> set[str]:
        assert self.path_context
        return changed_names(classify(code, self.workspace, self.path_context))

    def release(self, kept: dict[str, Any]) -> None:
        """Free memory, keeping only the transcript, the value and these variables."""
        conversation, record = self.conversation, self.record
        conversation.workspace, conversation.overlay = kept, None
        conversation.inputs = self.replay_context.data = Inputs(kept)
        conversation.held_secrets = HeldSecrets()
        conversation.system = sys.intern(conversation.system or "")
        conversation.sections = {n: sys.intern(s) for n, s in conversation.sections.items()}
        conversation.mentioned = set()
        conversation.notes = [_GONE_NOTE]
        self.replay_context.results = []
        record.checkpoint = None
        if len(record.messages) > 2:  # the receipt, without the objects
            receipt, places = self.checkpoint.stored(), conversation.undo_places
            record.checkpoint = Checkpoint.from_stored(receipt, kept, **places)
            record.checkpoint.denied = self.checkpoint.denied
            self._drop_variables(record.value, kept)
        del self.workspace, self.overlay, self.checkpoint, self.toolbox, self.value
        self.inputs, self.streams, self._sources = {}, None, None

    def _drop_variables(self, *kept: object) -> None:
        """Clear the workspace now. Functions hold it in a cycle, which is collected late."""
        from .pickling import stands_alone

        if stands_alone(kept, self.workspace):
            self.workspace.clear()

    def _ask(self, team: Team, question: str) -> Any:
        with self.question_lock, self.meter.paused():
            self.meter.cancel.check()
            return team.ask_question(ASK.function, f"{self.conversation.agent} asks: {question}")


class _CallingThreadInputs:
    """Fingerprints inputs on the calling thread, the only one where some can be read."""

    def __init__(self, inputs: Inputs, pool: ThreadPool) -> None:
        self._inputs, self._pool, self.reads = inputs, pool, inputs.reads

    def names(self, reply: Reply, first_step: bool) -> Iterable[str]:
        """List the inputs that a reply uses."""
        return self._inputs.names(reply, first_step)

    def fingerprint(self, name: str, method: str) -> str:
        """Return the fingerprint of an input."""
        return self._pool.call(lambda: self._inputs.fingerprint(name, method))


def is_inline(backend: Any) -> bool:
    """Tell whether a backend runs code on the calling thread."""
    return backend in (None, "inline")


def is_remote(backend: Any) -> bool:
    """Tell whether a backend runs code in a worker: a process of ours, or an executor's."""
    return backend not in (None, "inline", "thread")
