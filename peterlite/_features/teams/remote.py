"""A child whose code runs in a worker, as a team member or as an isolated session of its own.

Its loop stays here, with the model, the cassette, the budget, the hooks and the questions, so they
hold as on any backend. Only the built-in tools are replaced, by ones that pass the call on.
"""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Collection, Generator, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..._agent.conversation import Conversation
from ..._agent.gate import Gate
from ..._agent.gated_call import GatedCall, joined
from ..._agent.harness import peter
from ..._agent.options import Options
from ..._agent.prepared_prompt import PreparedPrompt
from ..._agent.python_call import NOT_REPEATED
from ..._agent.questions import Question
from ..._agent.session import Internals, Session
from ..._agent.toolbox import BUILT_IN, Toolbox
from ..._analysis.names import words
from ..._analysis.values import RiskRule
from ..._core import extensions
from ..._core.errors import BlockedError, PeterError
from ..._core.messages import Event, Message, ToolCall
from ..._core.risk import Risk
from ..._core.tools import Outcome, Tool, failure
from ..._permissions.approval import Allow, Deny
from ..._system import audit
from ..._tools import gated
from ..._tools.python import CodeOutcome
from ..._workspace.execute import Hidden
from ..._workspace.introspection import HIDDEN_NAME
from ..._workspace.output import as_host
from ..._workspace.overlay import Overlay
from ..._workspace.ownership import OwnVariable
from ..._workspace.tracing import Trace, Tracer
from ..mcp.source import directly
from . import pickling, worker
from .links import ExecutorLink, Order, ProcessLink
from .member import Member
from .pickling import RESULT

_SENT_ON = ("python", "read", "write", "edit")


class RemoteMember(Member):
    """A child whose code runs in a worker. Here it has only its inputs and what came back."""

    isolation: tuple[str, Mapping[str, str]] | None = None  # a folder and variables of its own
    runs_here = False  # until a worker turns out to be one of our threads
    _link: ProcessLink | ExecutorLink

    def __init__(self, conversation: Conversation, toolbox: Toolbox, parent: Gate | None) -> None:
        super().__init__(conversation, toolbox, parent)
        for tool in (BUILT_IN[n] for n in _SENT_ON if toolbox.tools.get(n) is BUILT_IN[n]):
            run, risk = functools.partial(self._run, tool), functools.partial(self._assess, tool)
            toolbox.tools[tool.name] = Tool(
                tool.name, tool.description, tool.parameters, run, risk=risk
            )
        toolbox.sources = list(map(directly, toolbox.sources))  # its code cannot reach them
        self._sent: set[str] = set()  # the variables that the worker has
        self.own: set[str] = set()  # those that have come back
        self._unsent: dict[str, str] = {}  # for the model: why a variable is missing
        self._send_error = ""  # why the result could not come back
        self._pending: Question | None = None
        self._answers: dict[object, Allow | Deny] = {}
        self._model_writes_rest = False  # of code that stopped at a question and cannot resume
        self._risk = Risk(0)
        self.inner: dict[str, Session] = {}  # made by its code, under their ids in the worker
        self._traces: list[Trace] = []  # as the worker numbers them
        self._worker_has_variables = False  # that are not here yet
        self._with_sources: set[str] = set()  # the variables that hold a generator or an iterator
        self._worked_on: set[str] = set()  # those of them in which something else has changed

    def steps(self) -> Generator[Event, None, None]:
        """Run the turn with a worker, and fetch the exports at its end."""
        if self.lost:
            raise self.lost
        is_ours = self.backend in (None, "process")
        self._link = (
            ProcessLink(*self.isolation or ())
            if is_ours
            else ExecutorLink(self.backend, worker.run_once)
        )
        if self.isolation:  # a question that `approve=` leaves open is never put to a person
            self.ask_in_background = lambda *_: None  # type: ignore[assignment]
        self._sent = set()
        self._traces = []
        self._worker_has_variables = False
        try:
            yield from super().steps()
            self._fetch(self.export)
        except PeterError as error:
            # No process waits at a question: a new one takes over after the answer.
            if not self.lost and (isinstance(error, BlockedError) or self.export is None):
                self._fetch(None)
            raise
        finally:
            self._link.close()
        if self._send_error:
            raise PeterError(
                f"The result cannot be sent back from the worker ({self._send_error})."
            )

    def act(self, call: ToolCall) -> Message:
        """Run a tool call, keeping the answers that the worker will need."""
        pending, answer = self.question, self.answer
        self._pending = pending if isinstance(answer, Allow) else None
        # They last to the next call if this one cannot go on, and the model must write the rest.
        self._answers = self._answers if self._model_writes_rest else {}
        self._model_writes_rest = False
        if pending and answer:
            self._answers[pending.verdict.effects] = answer
        result = super().act(call)
        if self.lost:
            raise self.lost
        return result

    def objection(self) -> str | None:
        """Return any objection to the answer, after fetching the variables."""
        if self.objectors:  # they may look at the variables
            self._fetch(None)
        return super().objection()

    def own_variables(self, changing: Collection[str]) -> Mapping[str, OwnVariable]:
        """Return the variables that its code has created. The worker has only copies of others."""
        return {name: OwnVariable(0) for name in self.record.created}

    def copies_only_read(self) -> set[str]:
        """Return the inputs in which its worker did no more than draw random numbers or read on."""
        return self._with_sources - self._worked_on

    def _assess(self, tool: Tool, arguments: dict[str, Any]) -> Risk:
        if self._link.remembers:
            self._risk = self._exchange(self._order(tool, arguments))["risk"]
        else:  # the variables are here between calls
            self._risk = tool.risk(arguments)  # type: ignore[operator]
        return self._risk

    def _run(self, tool: Tool, /, **arguments: Any) -> Outcome:
        context: Any = gated.current()
        if self._pending and not self._pending.can_repeat:
            self._model_writes_rest = True
            return failure("stopped", NOT_REPEATED)
        with audit.unobserved():
            outcome: Outcome | None = None
            while True:
                order = self._order(tool, arguments) | {
                    "risk": self._risk,
                    "attempt": context.attempt,
                }
                try:
                    report = self._exchange(order)
                except PeterError as error:
                    return failure("lost", str(error))
                part: CodeOutcome = self._record_report(report, context)
                outcome = joined(outcome, part) if outcome else part
                if not report["question"]:
                    return outcome
                # On an executor the code has stopped to ask, and starts that statement again.
                arguments = {**arguments, "code": part.step.rest}
                if not self._ask_to_resume(context, report["question"], part, arguments):
                    return outcome

    def _ask_to_resume(
        self, context: GatedCall, question: Any, part: CodeOutcome, rest: dict[str, Any]
    ) -> bool:
        """Ask the question at which the code stopped, and tell whether the code can resume."""
        if not part.is_halted:  # on a thread, whose end the code did not wait for
            context.unanswered_question, part.is_error = None, True
            self.checkpoint.denied.append("An action needed approval, and could not wait for it.")
            return False
        if not context.unanswered_question and (answer := context.ask_midway(*question)):
            self._answers[question[1].effects] = answer
            if not part.can_resume:
                self._model_writes_rest = True
                part.text, part.is_error = f"{part.text}\n{NOT_REPEATED}", True
            return part.can_resume
        assert context.unanswered_question
        approval = replace(context.unanswered_question.approval, tool="python", input=rest)
        context.unanswered_question = context.unanswered_question._replace(
            approval=approval, can_repeat=part.can_resume
        )
        return False

    def _order(self, tool: Tool, arguments: dict[str, Any]) -> Order:
        context: Any = gated.current()
        conversation, cursor = self.conversation, self.replay_context.cursor
        deadline = self.meter.deadline
        mentioned = words(arguments.get("code", ""))
        hooks = [n for n, hook in enumerate(self.hooks) if hook.event == "tool_call"]
        return {
            "call": ToolCall(context.call.id, tool.name, arguments),
            "variables": self._pack_variables(mentioned),
            "streams": self.streams,  # after the variables, whose generators it has seeds for
            "project": conversation.project,
            "control": context.path_context.control,
            "place": self.labels,
            "policy": self.policy,
            "has_result": self.holds_value,
            "risk_rules": extensions.active(RiskRule),
            "is_traced": bool(extensions.active(Tracer)),
            "hooks": hooks,
            "policies": range(len(self.hooks), len(self.hooks) + len(self.policies)),
            "allowed_question": self._pending._replace(so_far=None) if self._pending else None,
            "answers": self._answers,
            "schema_filter": self.schema_filter,
            "scratch": conversation.scratch.copy(),
            "outputs": conversation.outputs if "out" in mentioned else None,
            "takes_images": context.takes_images,
            "seconds": None if deadline is None else max(deadline - time.monotonic(), 0),
            "cassette": bool(cursor),
            "forbids_live": bool(cursor and cursor.forbids_live),
        }

    def _pack_variables(self, mentioned: list[str]) -> bytes:
        """Pickle only the variables that the code can reach. A notebook's others may be huge."""
        workspace = self.workspace
        if not self._link.remembers:
            self._sent = set()
        names = {*mentioned, *self.own, *self.record.facts["objects"]} if mentioned else set()
        ids = {id(workspace[n]) for n in names - self._sent if pickling.may_send(n, workspace)}
        values = {
            name: obj
            for name, obj in workspace.copy().items()
            if id(obj) in ids and name not in self._sent and pickling.may_send(name, workspace)
        }
        if values and self.holds_value and not self._link.remembers:  # a variable may hold it
            values[RESULT] = self.value
        known = {*self._sent, *self.own, RESULT}
        data, failed = pickling.pack(values, workspace, self._sent, mentioned)
        if self.streams:
            self.streams.choose_seeds(self._origin, {n: workspace[n] for n in self._sent - known})
        self._sent |= failed.keys()
        for name in failed.keys() & set(mentioned):
            self._unsent[name] = f"[{name} could not be copied to this worker.]"
        return data

    def _exchange(self, order: Order) -> Order:
        try:
            report = self._link.exchange(order, self._serve, self.meter.cancel)
            if "error" in report:
                raise PeterError(f"The worker failed ({report['error']}).")
        except PeterError as error:
            self.lost = error
            raise
        return report

    def _serve(self, what: str, *details: Any) -> Any:
        """Answer what the worker asks while its code runs."""
        context: Any = gated.current()
        if what == "file":
            return context.record_for_undo(*details)
        if what == "input":
            return self.conversation.inputs.observe(*details)
        if what == "question":
            return context.ask_midway(*details)
        if what == "call":
            return worker.run_nested_call(self, *details)
        if what == "consult":
            guards: list[Any] = [*self.hooks, *self.policies]
            with as_host(), gated.at(None):
                return guards[details[0]].function(details[1])
        return getattr(self.replay_context.cursor, what)(*details)

    def _record_report(self, report: Order, context: GatedCall) -> Any:
        """Record here what a call did in the worker, and return its outcome."""
        conversation, outcome, step = self.conversation, report["outcome"], report["step"]
        self._worker_has_variables = self._link.remembers
        self.runs_here |= report["pid"] == os.getpid()
        self.streams = report["streams"]
        report["seen"].files.update(path for path, *_ in report["files"])
        self.checkpoint.announced |= report["announced"]
        for action in report["untold"]:
            context.record_for_undo(*action)
        self._with_sources |= report["with_sources"]
        self._worked_on |= report["worked_on"]
        self.checkpoint.denied += report["denied"]
        conversation.scratch |= report["scratch"]
        context.images += report["images"]
        if self.schema_filter:
            vars(self.schema_filter).update(vars(report["schema_filter"]))
        for turn in (self, *self.ancestors):
            turn.acts += report["acts"]
            turn.seen_actions.add(report["seen"])
            turn.checkpoint.notes |= report["notes"]
            for changed in report["files"]:
                turn.checkpoint.adopt_file(*changed)
        self._update_traces(report["traces"])
        if step:
            conversation.history.add_step(step)
            conversation.inputs.note_changes(step.changes)
            if self.overlay is conversation.overlay:  # else they count when they land
                self.checkpoint.adopt_names(step.changes)
            for name in step.changes.get("deleted", ()):
                self.workspace.pop(name, None)
        notes = [*self._unsent.values(), *self._receive(report)]
        outcome.text, self._unsent = "\n".join([outcome.text, *notes]), {}
        return outcome

    def _update_traces(self, traces: list[Trace]) -> None:
        """Update the traces. An earlier step's grows when a function that it defined is called."""
        known = self._traces if self._link.remembers else []
        for ours, theirs in zip(known, traces, strict=False):
            ours.places = theirs.places
        for trace in traces[len(known) :]:
            known.append(trace)
            for tracer in extensions.active(Tracer):
                tracer.keep(trace)

    def _fetch(self, wanted: Iterable[str] | None) -> None:
        if self._worker_has_variables and wanted != ():
            report = self._exchange({"wanted": wanted})
            self._receive(report)
            for name in report["failed"].keys() & set(wanted or ()):
                self._send_error = f"{name}: {report['failed'][name]}"

    def _receive(self, report: Order) -> list[str]:
        """Load the variables that a worker sent, and return notes for the model."""
        try:
            values = pickling.unpack(report["variables"], self.workspace)
        except Exception as error:
            self.lost = PeterError(f"What the worker sent back cannot be loaded ({error!r}).")
            raise self.lost from error
        failed = dict(report["failed"])
        if RESULT in values:
            self._send_error = ""
            self.hand_back(values.pop(RESULT))
        self.workspace.update(values)
        self.workspace.setdefault(HIDDEN_NAME, Hidden(self.conversation.peter))
        self.own |= values.keys()
        notes = []
        if RESULT in failed:
            self._send_error = failed.pop(RESULT)
            notes.append("[The result cannot be pickled, so it cannot leave this worker.]")
        for name in failed:
            self.workspace.pop(name, None)
            shown = self.schema_filter.label(name) if self.schema_filter else name
            notes.append(f"[{shown} cannot be pickled, so it is gone. Make it again to use it.]")
        return notes


def open_isolated(
    prompt: str,
    named: dict[str, Any],
    *,
    folder: str | os.PathLike[str],
    harness: object = peter,
    agent: str = "peter",
    parent: Gate | None = None,
    within: str = "",
    env: Mapping[str, str] | None = None,
    **given: Any,
) -> Session:
    """Open a session whose code runs in a fresh interpreter, in `folder`, on copies of `named`.

    `given` are the options of `peter()`. The session runs on `wait()`; its workspace then has all
    that the code made. Only `approve=` answers its questions, and nothing is stored. `within` tells
    like runs apart in a cassette, and `env` adds to the worker's environment.
    """
    options = Options().updated(given)
    if parent:
        options.confine_to(parent.options)
    shared = options.workspace or {}
    options.workspace = None
    options.backend = "process"
    conversation = Conversation(options, Overlay(shared), harness, agent=agent)
    for name, obj in named.items():
        pickling.require_sendable(name, f"The input {name}", obj, conversation.workspace)
    conversation.has_person = False
    session = Session(conversation)
    prepared = PreparedPrompt(conversation, prompt, options, named=named)
    conversation.project = conversation.undo_places["project"] = Path(os.path.realpath(folder))
    turn = Internals(session).open(prepared, parent, RemoteMember)
    assert isinstance(turn, RemoteMember)
    turn.export = None
    turn.path_context = None
    turn.isolation = (str(conversation.project), env or {})
    if within:
        turn.replay_context.ask["within"] = [*turn.labels[:-1], within]
    return session
