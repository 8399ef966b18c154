"""A worker: a process of our own, or a task on the user's executor.

A worker holds a child's variables, and runs the calls that its parent's gate has let through. It
has the parent's policy and the same guard, but no model, key, cassette or budget. So a `peter()`
call in its code is sent to the parent, which runs it in another worker.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import os
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..._agent import questions
from ..._agent.conversation import subagent_conversation
from ..._agent.gate import Environment, Gate
from ..._agent.gated_call import CheckedCall, GatedCall, run_tool
from ..._agent.harness import Call, peter
from ..._agent.options import Options
from ..._agent.prepared_prompt import PreparedPrompt
from ..._agent.python_call import PythonCall
from ..._agent.session import Internals, Session
from ..._agent.specs import Hook, Policy
from ..._agent.toolbox import BUILT_IN, Toolbox
from ..._core import extensions
from ..._core.concurrency import Cancel
from ..._core.errors import PeterError, ReplayError, UsageError
from ..._core.messages import Reply, ToolCall
from ..._core.model import Budget, Meter
from ..._permissions.approval import Allow, Deny
from ..._permissions.policy import Verdict, current_path_context
from ..._permissions.rules import Attempt
from ..._system import audit, datasets, patches
from ..._tools import gated
from ..._tools.python import PYTHON, CodeStep
from ..._workspace import reads
from ..._workspace.fingerprint import try_fingerprint
from ..._workspace.inputs import Inputs
from ..._workspace.overlay import Overlay
from ..._workspace.stateful_reads import SourceWatch
from ..._workspace.tracing import Trace, Tracer
from ..._workspace.undo import Checkpoint
from ..._workspace.undo.reach import exposed
from ..._workspace.undo.scan import native_targets
from . import links, pickling
from .links import Ask, Order
from .pickling import RESULT

if TYPE_CHECKING:
    from .remote import RemoteMember


class _WorkerGate(Gate):
    """The gate of a worker, which sends results and nested calls to the parent."""

    has_own_streams = True

    def __init__(self, worker: Worker, environment: Environment) -> None:
        super().__init__(environment, Toolbox(environment.options, False, None), None, "")
        self._worker = worker
        self.returned: dict[str, Any] = {}

    def hand_back(self, value: Any) -> None:
        """Keep the result for the next report."""
        self.value = self.returned[RESULT] = value

    @contextlib.contextmanager
    def following_result(self) -> Iterator[None]:
        """Hand an earlier result back again if the block changes it in place."""
        before = None if self.value is None else try_fingerprint(self.value)[0]
        yield
        if before and not self.returned and try_fingerprint(self.value)[0] != before:
            self.hand_back(self.value)

    def delegate(self, call: Call) -> Session:
        """Have the parent run a nested `peter()` call."""
        return send_nested_call(self._worker, call)


class _WorkerEnvironment(Environment):
    """Keeps the latest step, to send to the parent."""

    step: CodeStep | None = None

    def record_step(self, step: CodeStep) -> None:
        """Keep the step."""
        self.step = step


class _Traces(Tracer):
    """Collects the traces of steps, to send to the parent."""

    def __init__(self) -> None:
        self.kept: list[Trace] = []

    def keep(self, trace: Trace) -> None:
        """Add a trace."""
        self.kept.append(trace)


class Worker:
    """Holds a child's variables and runs its calls.

    With `ask` it can reach its parent, and lasts as long as the child. Without, it lasts one call.
    """

    def __init__(self, ask: Ask | None, cancel: Cancel | None = None) -> None:
        self.ask, self._cancel = ask, cancel
        options = Options().updated({"tools": "minimal", "mode": "manual", "context": "schema"})
        self._environment = _WorkerEnvironment(options, {}, peter, "worker")
        self.gate = _WorkerGate(self, self._environment)
        self.workspace = self.gate.workspace
        self._traces = _Traces()
        self._sources = SourceWatch(self.workspace)
        self.same: dict[str, Any] = {}  # variables that the parent has as they are here

    def carry_out(self, order: Order) -> Order:
        """Fetch variables; or with a `call`, rate it; or with its `risk` as well, run it."""
        gate, workspace = self.gate, self.workspace
        if "variables" in order:
            before = set(workspace)
            workspace.update(pickling.unpack(order["variables"], workspace))
            gate.value = workspace.pop(RESULT, gate.value)
            arrived = {name: workspace[name] for name in workspace.keys() - before}
            self.same |= arrived
            if order["streams"]:
                order["streams"].reseed(arrived.values())
            self._sources.add(arrived)
        if "call" not in order:
            return self._send_back(order["wanted"])
        self._configure(order)
        call, context = order["call"], _WorkerCall(self, order)
        specs = list(order["risk_rules"])
        if order["is_traced"]:
            specs.append(self._traces)
        with gated.at(context), extensions.using(specs):
            if "risk" not in order:
                return {"risk": BUILT_IN[call.name].risk(call.arguments)}  # type: ignore[operator]
            code = call.arguments["code"] if call.name == "python" else ""
            self._note_changed(exposed(workspace, code, order["risk"]) if code else ())
            streams = order["streams"]
            drawing = streams.drawing(code) if streams else contextlib.nullcontext()
            with drawing, gate.following_result():
                outcome = context.run()
        step, self._environment.step = self._environment.step, None
        self._note_changed(itertools.chain(*getattr(step, "changes", {}).values()))
        outcome.raises = None
        denied, gate.checkpoint.denied = gate.checkpoint.denied, []
        acts, gate.acts = gate.acts, []
        return {
            "outcome": outcome,
            "pid": os.getpid(),
            "streams": streams,
            "with_sources": self._sources.names,
            "worked_on": self._sources.worked_on(),
            "seen": gate.seen_actions,
            "untold": context.untold,
            "acts": acts,
            "traces": self._traces.kept,
            "images": context.images,
            "step": step,
            "denied": denied,
            "question": context.unanswered,
            "schema_filter": gate.schema_filter,
            "scratch": gate.environment.scratch,
            **context.for_undo(),
            **self._send_back(() if self.ask else None),
        }

    def _note_changed(self, names: Iterable[str]) -> None:
        for name in names:
            self.same.pop(name, None)

    def _configure(self, order: Order) -> None:
        """Take the parent's policy, limits and hooks from an order."""
        gate, environment = self.gate, self.gate.environment
        if os.path.isdir(order["project"]):  # not on another machine
            environment.project = order["project"]
        here = current_path_context(environment.project)
        gate.path_context = here._replace(control=(*here.control, *order["control"]))
        gate.policy = order["policy"]
        gate.schema_filter = order["schema_filter"]
        environment.scratch = order["scratch"]
        environment.outputs = order["outputs"] or environment.outputs
        gate.labels = order["place"]
        if not order["has_result"]:  # the parent may have dropped it
            gate.value = None
        gate.options.context = "schema" if gate.schema_filter else "none"
        gate.meter = Meter(Budget(requests=0, seconds=order["seconds"]))
        gate.meter.cancel = Cancel(self._cancel)
        gate.meter.start_clock()
        # These are for the helpers that the code calls. On an executor, those are refused.
        consult = functools.partial(self._ask_parent, "consult")
        gate.hooks = [Hook("tool_call", functools.partial(consult, n)) for n in order["hooks"]]
        gate.policies = [Policy(functools.partial(consult, n)) for n in order["policies"]]
        gate.replay_context.cursor = (
            _ParentsCassette(self._ask_parent, order) if order["cassette"] else None
        )

    def _ask_parent(self, *question: Any) -> Any:
        if self.ask is None:
            raise PeterError("That needs the parent, which code on an executor cannot reach.")
        return self.ask(*question)

    def _send_back(self, wanted: Any) -> Order:
        """Pack the result, and those `wanted` (None: all) of the variables that have changed."""
        workspace = self.workspace
        returned, self.gate.returned = self.gate.returned, {}
        own = [n for n in workspace if n not in self.same and pickling.may_send(n, workspace)]
        ids = {id(workspace[name]) for name in own if wanted is None or name in wanted}
        # A second name for the same object goes too, or the two would part.
        names = [*own, *(self.same.keys() & workspace.keys() if wanted is None else ())]
        values = {name: workspace[name] for name in names if id(workspace[name]) in ids}
        data, failed = pickling.pack(values | returned, workspace, set(self.same))
        return {"variables": data, "failed": failed}


class _WorkerCall(GatedCall):
    """Runs a call under the guard. The parent has judged the call, and keeps the checkpoints."""

    def __init__(self, worker: Worker, order: Order) -> None:
        super().__init__(worker.gate, order["call"])
        self._ask, self._order, self.takes_images = worker.ask, order, order["takes_images"]
        if worker.ask and order["cassette"]:
            self.inputs = _ParentsInputs(worker.ask)
        self._saved: Checkpoint | None = None
        self._cleanup = contextlib.ExitStack()
        self.unanswered: tuple[Any, ...] | None = None
        self.untold: list[audit.Action] = []  # for the parent's scan, if it is out of reach

    def run(self) -> Any:
        """Run the order's call, and return its outcome."""
        call, risk, tool = self.call, self._order["risk"], BUILT_IN[self.call.name]
        attempt = self._order["attempt"]._replace(project=str(self.gate.environment.project))
        checked = CheckedCall(
            tool, call, call.arguments, risk, attempt, self.gate.policy.judge(attempt)
        )
        if tool is PYTHON:
            return PythonCall(self, checked, self._order["allowed_question"]).run()
        with self.observed(checked, None, self.observe_tool):
            return run_tool(self.gate, checked)

    def for_undo(self) -> Order:
        """Return the file changes and notes that the parent's checkpoints lack."""
        with self._cleanup:
            if (saved := self._saved) is None:
                return {"files": [], "notes": {}, "announced": set()}
            files = saved.changed_files()
            return {"files": files, "notes": saved.notes, "announced": saved.announced}

    def _checkpoint(self) -> Checkpoint:
        """Return a checkpoint for the file changes that the parent cannot be told of first."""
        if self._saved is None:
            folder = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory()))
            self._saved = Checkpoint({}, project=Path(self.path_context.project), folder=folder)
        return self._saved

    @contextlib.contextmanager
    def observed(
        self, checked: CheckedCall, code: str | None, observer: Any, *, may_lock: bool = False
    ) -> Iterator[None]:
        """Watch what a call does to files."""
        with patches.installed(), datasets.shared(), contextlib.ExitStack() as stack:
            if checked.attempt.in_code and checked.risk.level:  # a helper, such as peter.sh
                stack.enter_context(self._checkpoint().step(None, checked.risk))
            with audit.watching(observer):
                yield

    def record_for_undo(self, kind: str, target: Any) -> None:
        if os.getpid() != self._process_id:  # a forked child cannot reach the parent
            return
        may_write = kind in audit.NATIVE and native_targets(kind, target) is not None
        self.gate.seen_actions.observe(kind, target, None)
        if (may_write or kind in audit.CHANGES) and self._ask and not self._saved:
            self._ask("file", kind, target)
        elif may_write:
            self.untold.append((kind, target))
        elif kind in audit.CHANGES:
            self._checkpoint().before_file(target, tree=kind == "delete")

    def ask_midway(
        self, attempt: Attempt, verdict: Verdict, arguments: dict[str, Any] | None
    ) -> Allow | Deny | None:
        """Return an earlier answer to a question, or the parent's. None leaves it open."""
        plain = json.loads(json.dumps(arguments, default=lambda obj: f"<{type(obj).__name__}>"))
        given: Allow | Deny | None = self._order["answers"].get(verdict.effects)
        if given is None and self._ask:
            given = self._ask("question", attempt, verdict, plain)
        if given is None:
            self.unanswered = attempt, verdict, plain
        return questions.grant(self.gate, given) if isinstance(given, Allow) else given


class _ParentsInputs(Inputs):
    """Tells the parent's recording what the code reads, and which pictures it shows."""

    def __init__(self, ask: Ask) -> None:
        super().__init__({})
        self._ask, self.always_watch, self._process_id = ask, True, os.getpid()

    def observe(self, kind: str, target: Any) -> None:
        """Pass a read on to the parent."""
        if kind in reads.ACTIONS and os.getpid() == self._process_id:
            self._ask("input", kind, target)


class _ParentsCassette:
    """The parent's place in its cassette, for helpers whose results are recorded."""

    replayed = False

    def __init__(self, ask: Ask, order: Order) -> None:
        self._ask, self.forbids_live = ask, order["forbids_live"]

    def recall(self, kind: str, call: ToolCall) -> Any:
        """Return what the parent's cassette holds for a call."""
        return self._ask("recall", kind, call)

    def remember(self, kind: str, call: ToolCall, note: dict[str, Any]) -> None:
        """Record a note on a call in the parent's cassette."""
        self._ask("remember", kind, call, note)

    def holds_steer(self, text: str) -> bool:
        """Return False, since nobody steers a worker."""
        return False


def answer(worker: Callable[[], Worker], order: bytes) -> Order:
    """Carry out a pickled order and return the report. A failure to make the worker is reported."""
    try:
        return worker().carry_out(pickle.loads(order))
    except Exception as error:
        return {"error": f"{type(error).__name__}: {error}"}


def send_nested_call(worker: Worker, call: Call) -> Session:
    """In the worker: send a nested call to the parent, and put the result in its session."""
    session = call.session
    if worker.ask is None or call.is_team or not call.options.run:
        what = "only a plain peter() call runs" if worker.ask else "peter() cannot be called"
        raise UsageError(f"In this worker, {what}. Do this part directly.")
    turn, scope = call.open(), session.workspace
    names, shares = turn.record.facts["objects"], turn.overlay is not None
    held = {n for n, obj in worker.same.items() if shares and scope.get(n) is obj} - set(names)
    values = {n: obj for n, obj in scope.items() if pickling.may_send(n, scope) and n not in held}
    values[RESULT] = {name: value for name, value in call.given.items() if name != "workspace"}
    with audit.unobserved():
        data, failed = pickling.pack(values, scope, held)
        if failed.keys() & {RESULT, *names}:
            raise UsageError("An argument of this peter() call cannot be pickled.")
        answer = worker.ask("call", session.id, call.prompt, names, shares, data)
        data, reply, status, reason, error = answer
        values = pickling.unpack(data, scope)
    turn.record.value = values.pop(RESULT, None)
    scope.update(values)
    turn.conversation.add(reply)
    turn.conversation.history.usage = reply.usage
    Internals(session).close_run(turn, status, reason, final=True)
    if error:
        error.session = session
        raise error
    return session


def run_nested_call(
    parent: RemoteMember, id: str, prompt: str, names: list[str], shares: bool, data: bytes
) -> tuple[Any, ...]:
    """In the parent: run a worker's nested call. `id` names the session there, for follow-ups."""
    session, ours = parent.inner.get(id), parent.conversation
    overlay = Overlay(parent.workspace if shares else {})
    scope = session.workspace if session else overlay.namespace
    scope.update(pickling.unpack(data, scope))
    earlier = Internals(session).conversation.options if session else parent.options.for_child()
    options = earlier.updated(scope.pop(RESULT))
    options.confine_to(parent.options)
    if session is None:
        theirs = subagent_conversation(ours, options, overlay, ours.peter, prompt)
        theirs.project = ours.project
        session = parent.inner[id] = Session(theirs)
    prepared = PreparedPrompt(
        Internals(session).conversation, prompt, options, named={n: scope[n] for n in names}
    )
    turn: Any = Internals(session).open(prepared, parent, type(parent))
    turn.export = None
    turn.isolation = parent.isolation
    error = None
    try:
        session.wait()
    except PeterError as problem:
        error = problem
        if isinstance(problem, ReplayError):  # as anywhere, the code cannot swallow this one
            parent.lost = problem
    parent.checkpoint.denied += [f"{turn.conversation.agent}: {x}" for x in turn.checkpoint.denied]
    made = {name: scope[name] for name in turn.own if name in scope}
    data, _ = pickling.pack({**made, RESULT: session.value}, scope, set())
    reply = Reply(session.text, usage=session.usage, model=session.model)
    return data, reply, session.status, session.reason or "", error


def main() -> None:  # pragma: no cover (it runs in another process)
    """Run a worker process."""
    worker = functools.cache(Worker)
    links.serve_parent(lambda ask, order: answer(lambda: worker(ask), order))


def run_once(order: bytes, lease: str) -> bytes:
    """Carry out one order on an executor."""
    return links.run_leased(lambda cancel: answer(lambda: Worker(None, cancel), order), lease)
