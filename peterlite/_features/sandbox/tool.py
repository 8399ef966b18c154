"""The sandbox's `python` tool, which runs in the host and has a confined worker run the code.

The session's workspace is a private dict. The worker gets copies of what is in it. What a step
changes comes back as plain data, so undo, exports and a worker that has to be replaced all work.
"""

from __future__ import annotations

import _thread
import contextlib
import enum
import inspect
import os
import sys
import time
import weakref
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ... import _optional
from ..._agent import prompt as wording
from ..._agent.gate import MAX_CALLS, Environment, Gate, current_gate, rules_in
from ..._agent.harness import Call
from ..._agent.session import Internals
from ..._agent.turn import Turn
from ..._analysis.names import words
from ..._core import extensions, hints
from ..._core.concurrency import Halted, process_lock
from ..._core.errors import ConfigError, PeterError, ReplayError, UsageError
from ..._core.messages import Image
from ..._core.risk import Effect, Risk, effects_of, summed
from ..._core.schema import Mismatch
from ..._core.tools import Outcome, Tool, checked_arguments, failure
from ..._permissions.guard import Guard
from ..._permissions.rules import Rule
from ..._system import audit, places, settings
from ..._system.secrets import redact
from ..._tools import gated, python
from ..._tools.basic import ASK, FILE_TOOLS
from ..._tools.python import PYTHON, CodeOutcome, CodeStep
from ..._workspace import privacy
from ..._workspace.changes import Changes, some
from ..._workspace.figures import MOST_KEPT
from ..._workspace.fingerprint_v1 import glance
from ..._workspace.introspection import library_of
from ..teams import pickling
from . import Sandbox, copying, plain_data
from .link import SandboxLink, check_grants
from .plain_data import LARGEST_PICTURE, LIBRARIES
from .undo import Held, SandboxVariables, Seen, StaysInSandbox, Version

if TYPE_CHECKING:
    from ..._agent.options import Options
    from ..._agent.toolbox import Toolbox

_GRACE_SECONDS = 2.0  # after a step's timeout, before its worker is killed
_NO_TIME = 0.001  # seconds, which a step gets once the budget has run out
_LOADING_SECONDS = 300.0
_MOST_IDLE = 16  # workers that wait for a session's next prompt
_MOST_PARALLEL = 4  # children at once, of a fan-out that sandboxed code starts
_MOST_TEXT, _MOST_IMAGES, _MOST_NAMES = 2_000_000, 10, 10_000

_RESULT = object()  # in a gate's state, the key of the value that the worker last handed back
_NO_INSTRUCTIONS = {"instructions": ""}  # a stranger could have the model repeat the project's
_BEYOND_UNDO = "Undo does not cover the sandbox's temporary folder, or the state of its libraries."
_NOTE = """\
Your code runs in a sandbox, on copies of the user's objects, with no network. It can write in its \
temporary folder{grants}. peter.result takes plain data, arrays, frames and figures. \
Helpers for your code: peter.sql, grep, find, ls, read, write, edit, describe, plot; \
peter.help(name) explains each."""


def confine(options: Options, toolbox: Toolbox) -> None:
    """Sandbox `python`. Remove the file tools, and any MCP server that the call did not name."""
    toolbox.tools = {name: tool for name, tool in toolbox.tools.items() if tool not in FILE_TOOLS}
    configured = {server.name for server in _optional.mcp_servers()} if toolbox.sources else set()
    unasked = configured - options.tools.sources.keys()
    toolbox.sources = [_optional.mcp_as_tools(s) for s in toolbox.sources if s.name not in unasked]
    if "python" in toolbox.tools:
        toolbox.tools["python"], toolbox.has_python = SANDBOXED, True
    offered = (toolbox.tools.get(tool.name) for tool in toolbox.offered)
    toolbox.offered = tuple(filter(None, offered))


def equip(options: Options, toolbox: Toolbox, attached: dict[str, Any]) -> dict[str, str]:
    """Check that a prompt's objects can be copied, and return its sections of the system prompt."""
    sandbox = options.sandbox
    assert sandbox
    if not toolbox.has_python:
        return _NO_INSTRUCTIONS
    rules = [*rules_in(settings.current()), *extensions.active(Rule)]
    check_grants(sandbox, rules, str(places.project_root()))
    values = {name: obj for name, obj in attached.items() if not isinstance(obj, StaysInSandbox)}
    for name, why in copying.obstacles(values).items():
        raise UsageError(
            f"{name}, a {type(values[name]).__name__}, cannot be copied into the sandbox ({why}). "
            "Attach its data instead, or offer a function that uses it with tools=."
        )
    if options.returns:
        for kind in options.returns.classes.values():
            is_rebuilt = issubclass(kind, enum.Enum) or hints.record_fields(kind) is not None
            if not (is_rebuilt or plain_data.can_build(kind)):
                raise UsageError(
                    f"A {kind.__name__} cannot leave the sandbox. For returns=, name plain data, a "
                    "record or a frame. A matplotlib figure comes as a peterlite.Image."
                )
    grants = "".join(
        f", and {verb} {', '.join(paths)}"
        for verb, paths in (("write", sandbox.write), ("read", sandbox.read))
        if paths
    )
    note = _NOTE.format(grants=grants)
    if awaited := [name for name, tool in toolbox.tools.items() if _is_async(tool)]:
        note += f" In code, these tools need await: {', '.join(awaited)}."
    return wording.sections(True) | _NO_INSTRUCTIONS | {"helpers": note}


class _StepReport(NamedTuple):
    """What the worker says of a step. It is checked against these types."""

    text: str
    evidence: dict[str, str | None]
    is_error: bool
    finished: int  # characters of the code
    output: str
    error: str
    changes: dict[str, list[str]]
    seen: dict[str, Seen]  # each variable that the step changed
    copies: dict[str, bytes | str]  # of those, or else their types' names
    aliases: dict[str, str]  # those that are the same object as another variable
    unchecked: dict[str, str]  # and why
    result: bytes | None  # new, or an earlier step's that this one changed in place
    images: list[Image]
    figures: dict[int, bytes]  # new or redrawn, by a number that lasts for the turn
    drawn_from: list[str]


class _WorkerHandle:
    """The host's handle on an environment's worker, with the variables that the worker holds."""

    def __init__(self, environment: Environment, sandbox: Sandbox) -> None:
        modules = set(map(library_of, environment.workspace.values()))
        self.link = SandboxLink(sandbox, (name for name in LIBRARIES if name in modules))
        # The garbage collector may run on an event loop's thread, which must not wait.
        self._finalizer = weakref.finalize(
            environment, _thread.start_new_thread, self.link.close, ()
        )
        self._finalizer.atexit = False  # the supervisor sees to that
        self.held: Held = {}
        self.gate: weakref.ref[Gate] | None = None  # that used it last

    def close(self) -> None:
        """End the worker, and wait until it is gone."""
        self._finalizer.detach()
        self.held.clear()
        self.link.close()

    @property
    def is_idle(self) -> bool:
        """Whether the turn that used it last is over."""
        gate = self.gate() if self.gate else None
        return gate is None or gate.is_over


_lock = process_lock()
_workers: weakref.WeakKeyDictionary[Environment, _WorkerHandle] = weakref.WeakKeyDictionary()


def end_worker(environment: Environment) -> None:
    """End an environment's worker, if it has one. A later step starts another."""
    with _lock:
        worker = _workers.pop(environment, None)
    if worker:
        worker.close()


def _worker_for(gate: Gate) -> tuple[_WorkerHandle, bool]:
    """Return the gate's worker, and whether this is its first step there."""
    environment = gate.environment
    assert environment.sandbox
    with _lock:
        worker = _workers.pop(environment, None)
        idle = [other for other, theirs in _workers.items() if theirs.is_idle]
        surplus = [_workers.pop(other) for other in idle[:-_MOST_IDLE]]
    for other in surplus:
        other.close()
    if worker is None or not worker.link.is_open:
        worker = _WorkerHandle(environment, environment.sandbox)
    is_first, worker.gate = worker.gate != weakref.ref(gate), weakref.ref(gate)
    with _lock:
        _workers[environment] = worker
    return worker, is_first


class _SandboxStep:
    """One call of the tool."""

    def __init__(self, gate: Gate, code: str) -> None:
        self._tool_context: Any = gated.required()
        self._gate, self._code, self._workspace = gate, code, gate.workspace
        self._worker, self._is_first = _worker_for(gate)
        variables, link = gate.checkpoint.variables, self._worker.link
        if not (isinstance(variables, SandboxVariables) and variables.link is link):
            variables = SandboxVariables(variables, link, self._worker.held)
        self._variables = gate.checkpoint.variables = variables
        gate.checkpoint.notes[_BEYOND_UNDO] = None
        self._streams = getattr(gate, "streams", None)  # of a team's child
        self._exports = getattr(gate, "export", None) or ()
        self._notes: list[str] = []
        self._nested_calls = 0
        self._fatal: PeterError | None = None

    def run(self, note: str, timeout: float | None) -> Outcome:
        """Run the code, and record what it did."""
        gate, tool_context = self._gate, self._tool_context
        if tool_context.schema_filter:
            tool_context.schema_filter.learn_code(self._code)
        is_ready = False
        try:
            self._send_variables()
            is_ready = True
            seconds = self._time_left(
                min(timeout or python.DEFAULT_TIMEOUT, python.DEFAULT_TIMEOUT)
            )
            order = {
                "code": self._code,
                "seconds": seconds,
                "schema_filter": tool_context.schema_filter,
                "takes_images": tool_context.takes_images,
                "is_first": self._is_first,
                "unloaded": [name for name in LIBRARIES if name not in sys.modules],
                "exports": self._exports,
                "has_result": self._has_result,
                "records": list(gate.options.returns.classes) if gate.options.returns else [],
                "turn": self._variables.turn,
            }
            with self._watching_files():
                report = hints.convert(self._exchange(order, seconds), _StepReport, "the report")
            outcome: Outcome = self._record(report, note)
        except (Mismatch, plain_data.NotPlain):
            outcome = self._lost("The sandbox has ended: it sent a malformed message.")
        except PeterError as error:
            outcome = self._lost(str(error))
            if not is_ready and self._time_left(1) > _NO_TIME:  # no other code would fare better
                self._fatal = PeterError(f"The step could not start. {error}")
        except BaseException:
            end_worker(gate.environment)
            raise
        outcome.text = "\n".join([*self._notes, outcome.text])
        outcome.raises = self._fatal
        return outcome

    @property
    def _has_result(self) -> bool:
        """Whether the turn's value is still the one that the worker last handed back."""
        state = self._gate.state
        return _RESULT in state and state[_RESULT] is self._gate.value

    def _lost(self, why: str) -> Outcome:
        """End a worker that has failed, and return the step's failure."""
        end_worker(self._gate.environment)
        if self._has_result and "result" in words(self._code):
            self._gate.hand_back(None)  # as the step has failed, this drops the earlier value
        return failure(
            "lost", f"{why} The next step gets a new one, with an empty temporary folder."
        )

    def _time_left(self, most: float) -> float:
        deadline = self._gate.meter.deadline
        return most if deadline is None else min(most, max(deadline - time.monotonic(), _NO_TIME))

    def _exchange(self, order: dict[str, Any], seconds: float) -> Any:
        cancel = self._gate.meter.cancel
        report = self._worker.link.run(order, self._serve, cancel, seconds + _GRACE_SECONDS)
        if type(report) is dict and type(report.get("failure")) is str:
            why = "" if self._tool_context.schema_filter else f" ({report['failure'][:1000]})"
            raise PeterError(f"The sandbox has failed{why}.")
        return report

    def _watching_files(self) -> contextlib.AbstractContextManager[object]:
        """Have the checkpoint look for what the code changes under `write=`."""
        environment, checkpoint = self._gate.environment, self._gate.checkpoint
        assert environment.sandbox
        if not (paths := environment.sandbox.write):
            return contextlib.nullcontext()
        for path in paths:
            if not os.path.realpath(path).startswith(os.path.join(environment.project, "")):
                checkpoint.notes[f"Undo may not cover what the sandbox wrote in {path}."] = None
        risk = summed(Effect(2, "file_write", "", path=path, native=True) for path in paths)
        return checkpoint.step(None, risk)

    def _send_variables(self) -> None:
        """Bring the worker's variables in line with the workspace, as after an undo."""
        held, workspace = self._worker.held, self._workspace
        attached = self._gate.record.facts["objects"] if isinstance(self._gate, Turn) else []
        values = {
            name: obj
            for name, obj in workspace.copy().items()
            if pickling.may_send(name, workspace) and self._is_outdated(name, obj, attached)
        }
        dropped = [name for name in held if name in values or name not in workspace]
        if not (values or dropped or self._is_first):
            return
        for name in dropped:
            del held[name]
        held.update((name, (obj, Version(obj))) for name, obj in values.items())
        values = self._without_placeholders(values)
        if self._streams:
            self._streams.choose_seeds(self._gate.parent.origin, values)  # type: ignore[union-attr]
        # All of them each time, since a new object may bring the class that one stands in for.
        classes = {
            name: obj
            for name, obj in (workspace | values).items()
            if name in held and name not in attached and copying.goes_without_methods(obj)
        }
        self._fill_inbox({name: obj for name, obj in values.items() if name not in classes})
        order = {
            "dropped": dropped,
            "classes": copying.pack_classes(classes),
            "tools": {
                name: (list(tool.parameters.get("properties", ())), _is_async(tool))
                for name, tool in self._tools().items()
            },
            "streams": self._streams,
        }
        self._exchange(order, self._time_left(_LOADING_SECONDS))
        self._worker.link.inbox.truncate(0)

    def _without_placeholders(self, values: dict[str, Any]) -> dict[str, Any]:
        """Replace what only another worker had by the host's earlier value, and tell the model."""
        lost = {name: obj for name, obj in values.items() if isinstance(obj, StaysInSandbox)}
        earlier = {name: obj for name in lost for obj in lost[name].earlier}
        schema_filter = self._tool_context.schema_filter
        label = schema_filter.label if schema_filter else str
        if earlier:
            self._notes.append(
                f"[Your changes to {', '.join(map(label, earlier))} are lost, because they were "
                "only in another sandbox. This step began with each as it was before those "
                "changes. Make them again if you need them.]"
            )
        if gone := [label(name) for name in lost if name not in earlier]:
            self._notes.append(f"[These variables are gone: {some(gone)}.]")
        return {name: obj for name, obj in values.items() if name not in lost} | earlier

    def _is_outdated(self, name: str, obj: object, attached: list[str]) -> bool:
        if name not in self._worker.held:
            return True
        theirs, version = self._worker.held[name]
        if isinstance(obj, StaysInSandbox):
            return theirs is not obj
        may_differ = self._is_first and (name in attached or glance(obj) != version.sample)
        return theirs is not obj or may_differ

    def _fill_inbox(self, values: dict[str, Any]) -> None:
        inbox = self._worker.link.inbox
        for name, why in copying.pack_into(inbox, values).items():
            if name in words(self._code):
                reason = "" if self._tool_context.schema_filter else f": {why}"
                self._notes.append(f"[{name} cannot be copied into the sandbox{reason}]")
        inbox.flush()

    def _record(self, report: _StepReport, note: str) -> CodeOutcome:
        """Apply a report to the session. Only the host's own copy of the code is kept."""
        gate, tool_context = self._gate, self._tool_context
        changes = {v: _names(names) for v, names in report.changes.items() if v in Changes.VERBS}
        self._take_variables(report)
        gate.environment.inputs.note_changes(changes)
        if report.result is not None:
            gate.state[_RESULT] = copying.receive(report.result)
            gate.hand_back(gate.state[_RESULT])
        if tool_context.takes_images:
            tool_context.images += [
                x for x in report.images[:_MOST_IMAGES] if len(x.data) <= LARGEST_PICTURE
            ]
        self._take_figures(report.figures)
        if self._streams:
            self._streams.used.update(self._streams.seeds.keys() & report.drawn_from)
        evidence: dict[str, str | None] = {}
        for name in ("printed", "value", "error"):
            text = report.evidence.get(name)
            evidence[name] = None if text is None else text[:_MOST_TEXT]
        outcome = CodeOutcome(report.text[:_MOST_TEXT], evidence, is_error=report.is_error)
        code = self._code.strip("\n")
        outcome.step = CodeStep(
            code=code[: report.finished],
            rest=code[report.finished :].strip("\n"),
            note=note,
            output=redact(report.output[:2000]),
            error=redact(report.error[:2000]),
            changes=changes,
            nested=self._nested_calls > 0,
            has_value=evidence["value"] is not None,
        )
        if gate.policy.mode != "plan":
            gate.environment.record_step(outcome.step)
        return outcome

    def _take_variables(self, report: _StepReport) -> None:
        gate, workspace, held = self._gate, self._workspace, self._worker.held
        seen = {name: report.seen[name] for name in _names(report.seen)}
        copies = {name: report.copies[name] for name in seen if name in report.copies}
        sizes = (len(x) for n, x in copies.items() if type(x) is bytes and n not in self._exports)
        if sum(sizes) > plain_data.MOST_OF_VARIABLES:
            raise plain_data.NotPlain
        values = {name: _variable(copy) for name, copy in copies.items()}
        for name, other in report.aliases.items():
            if name in seen and (other in values or other in held):
                values[name] = values[other] if other in values else held[other][0]
        for name, obj in values.items():
            if isinstance(obj, StaysInSandbox):
                values[name] = StaysInSandbox(obj.kind, self._last_copy(name))
        if seen:
            with self._variables.following(seen), gate.checkpoint.step(None, Risk(1), names=seen):
                for name in seen:
                    workspace.pop(name, None)
                workspace.update(values)
        for name in workspace.keys() & _names(report.unchecked):
            self._variables.note_unchecked(name, report.unchecked[name][:200])
        for name, obj in values.items():
            privacy.note_made(name, obj)
        gate.environment.schema_filter.note_changed(values)

    def _last_copy(self, name: str) -> Sequence[object]:
        """List the last value that both sides had for a variable, if there was one."""
        if name not in self._worker.held:
            return ()
        obj = self._worker.held[name][0]
        return obj.earlier if isinstance(obj, StaysInSandbox) else (obj,)

    def _take_figures(self, drawn: dict[int, bytes]) -> None:
        gate = self._gate
        known = gate.state.setdefault(SANDBOXED, weakref.WeakValueDictionary())
        for number, data in list(drawn.items())[-MOST_KEPT:]:
            source = plain_data.loads_figure(data)
            if number in known:
                known[number].source = source
            else:
                gate.keep_figures([source])
                known[number] = gate.figures[-1]

    def _tools(self) -> dict[str, Tool]:
        tools = self._gate.toolbox.tools
        return {name: tool for name, tool in tools.items() if tool not in (SANDBOXED, ASK)}

    def _serve(self, question: bytes) -> bytes:
        """Answer what the code asks of the host. An error here is raised in the code."""
        what, *details = copying.receive(question)
        answer: Any = {"tool": self._call_tool, "peter": self._call_peter, "out": self._out}[what]
        try:
            data = plain_data.dumps(answer(*details))
        except ReplayError as error:  # as anywhere, the code cannot swallow this one
            self._fatal = error
            raise
        if what == "tool":
            copying.check_answer(data)
        return data

    def _out(self, id: int | str) -> str:
        return self._gate.environment.outputs.get(id)

    def _call_tool(self, name: str, arguments: dict[str, Any]) -> Any:
        gate, tool_context, tool = self._gate, self._tool_context, self._tools()[name]
        arguments = checked_arguments(tool, hints.plain(arguments))
        guard = tool_context.guard = Guard(
            gate.policy,
            tool_context.path_context,
            set(),
            tool_context.ask_midway,
            schema_only=bool(tool_context.schema_filter),
        )
        try:
            return tool_context.admit(tool, arguments)
        except Halted:
            tool_context.unanswered_question = None
            raise PermissionError(
                f"{name} needs approval. Call it as a tool, not in code."
            ) from None
        finally:
            tool_context.guard = None
            gate.checkpoint.denied.extend(guard.refusals)

    def _call_peter(self, prompt: str, named: dict[str, Any], given: dict[str, Any]) -> Any:
        gate = self._gate
        self._nested_calls += 1
        if self._nested_calls > MAX_CALLS:
            raise UsageError(f"One step makes at most {MAX_CALLS} peter() calls.")
        options = {name: given.get(name) for name in ("system", "returns", "parallel")}
        if gate.schema_filter:
            texts = filter(None, (prompt, options["system"]))
            if options["returns"] or not all(map(gate.schema_filter.spelled, texts)):
                raise UsageError("With context='schema', give a literal prompt, and no returns=.")
        # A regular expression could keep the host busy for ever.
        if any(map(_has_pattern, plain_data.dicts_in(options["returns"]))):
            raise UsageError("In a sandbox, returns= cannot have a pattern.")
        if options["parallel"]:
            options["parallel"] = min(options["parallel"], _MOST_PARALLEL)
        if not all(map(_is_variable, named)):
            raise UsageError("An object for peter() has a name that no variable can have.")
        options["workspace"] = {**self._workspace, **named}
        with privacy.running(gate.schema_filter):
            call = Call(
                self._tool_context.peter, None, prompt, list(named.values()), options, _no_frame()
            )
            try:
                session = call.make()
            finally:
                end_worker(Internals(call.session).conversation)
        return session.text, session.value


def _no_frame() -> Any:
    """Return a frame with no variables of its own, by which a call could name its objects."""
    return sys._getframe()


def _has_pattern(schema: dict[Any, Any]) -> bool:
    return isinstance(schema.get("pattern"), str) or "patternProperties" in schema


def _names(listed: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(filter(_is_variable, listed)))[:_MOST_NAMES]


def _is_variable(name: object) -> bool:
    return isinstance(name, str) and name.isidentifier() and not name.startswith("__")


def _variable(sent: bytes | str) -> object:
    if isinstance(sent, str):
        return StaysInSandbox(sent[:80])
    try:
        return copying.receive(sent)
    except plain_data.NotPlain:
        return StaysInSandbox("object")


def _is_async(tool: Tool) -> bool:
    """Tell whether calling a tool's function gives something to await."""
    functions = tool.function, inspect.unwrap(tool.function), type(tool.function).__call__
    return any(map(inspect.iscoroutinefunction, functions))


def _assess(arguments: dict[str, Any]) -> Risk:
    """Rate a step. Nothing in the sandbox needs a question, but the user's rules still see it."""
    gate = current_gate()
    assert gate and gate.environment.sandbox
    effects = [Effect(0, "read", "")]
    if any(rule.action != "allow" for rule in gate.policy.rules):
        found = effects_of(python.assess(arguments))
        effects += (effect._replace(level=0, alarm=None, native=False) for effect in found)
    if gate.policy.mode == "plan" and gate.environment.sandbox.write:
        effects.append(Effect(2, "file_write", "could write to the sandbox's write= paths"))
    return summed(effects)


def _run(code: str, note: str | None = None, timeout: float | None = None) -> Outcome:
    gate = current_gate()
    assert gate and gate.environment.sandbox
    with audit.unobserved():
        try:  # again, since a rule or a file may have come since the prompt
            check_grants(gate.environment.sandbox, gate.policy.rules, str(gate.environment.project))
        except ConfigError as error:
            refusal = failure("denied", "Refused: the sandbox cannot enforce the user's rules.")
            refusal.raises = error
            return refusal
        return _SandboxStep(gate, code).run(note or "", timeout)


SANDBOXED = Tool(
    "python",
    "Run Python in a sandbox. Variables persist between calls.",
    PYTHON.parameters,
    _run,
    risk=_assess,
)
