"""Take one call through the gate: check it, decide, checkpoint, run it under guard, and redact."""

from __future__ import annotations

import ast
import functools
import json
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from itertools import islice
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from .._analysis.names import tree_of
from .._analysis.values import RiskRule, function_name
from .._core import extensions
from .._core.awaiting import awaited
from .._core.concurrency import Halted
from .._core.errors import RefusedError, is_ours, unknown
from .._core.loop import recorded_result
from .._core.messages import Image, ToolCall, copied
from .._core.risk import Effect, Risk, effects_of, reads_only, summed
from .._core.schema import Mismatch
from .._core.tools import Outcome, Tool, checked_arguments, failure, invoke, result_text
from .._permissions.approval import Allow, Approval, Deny
from .._permissions.guard import Guard, hide_secret_files, is_housekeeping, loss_effect
from .._permissions.policy import Verdict, current_path_context
from .._permissions.rules import Attempt
from .._system import audit, patches, secrets
from .._tools import gated
from .._tools.basic import FILE_TOOLS
from .._tools.python import PYTHON
from .._workspace import privacy
from .._workspace.connections import database_of
from .._workspace.describe import in_full
from .._workspace.execute import is_agent_code, show
from .._workspace.introspection import used_by
from .._workspace.output import as_host
from .._workspace.ownership import OwnVariable
from .._workspace.undo import Conditions, ObservedStep, tell_other_sessions
from .._workspace.undo.watch import open_watches
from . import questions
from .python_call import PythonCall, can_be_tried, changed_names
from .questions import Question
from .toolbox import BUILT_IN

if TYPE_CHECKING:
    from .._tools.gated import ToolContext
    from .gate import Gate

T = TypeVar("T")
_SEARCHED = 2000  # objects
_UNCAPTURED = "What the program printed is not shown here. To read it, run it with peter.sh."


class Refusal(Exception):
    """A hook or a policy refused a call. The text is written for the model."""


class CheckedCall(NamedTuple):
    """A valid call, with its risk and the verdict on it."""

    tool: Tool
    call: ToolCall  # as hooks left it
    arguments: dict[str, Any]  # as the function wants them
    risk: Risk
    attempt: Attempt
    verdict: Verdict
    own: Mapping[str, OwnVariable] = MappingProxyType({})  # the agent's variables, for Python code


def check(gate: Gate, call: ToolCall, helper: Tool | None = None) -> CheckedCall:
    """Validate a call, offer it to hooks, classify it and judge it. Raises Mismatch or Refusal.

    A `helper` is called by code, with live objects as arguments.
    """
    if call.error:
        raise Mismatch(call.error)
    tool = helper or gate.toolbox.find(call.name)
    if tool is None:
        raise Mismatch(unknown("tool", call.name, [one.name for one in gate.toolbox.offered]))

    def validated() -> dict[str, Any]:
        # A copy, so that a tool cannot rewrite the history by changing its arguments.
        return dict(call.arguments) if helper else checked_arguments(tool, copied(call.arguments))

    arguments = validated()
    for hook in (hook for hook in gate.hooks if hook.event == "tool_call"):
        shown = replace(call, arguments=copied(call.arguments))
        if (amended := _consult("hook", hook.function, shown, dict)) is not None:
            call = replace(call, arguments=amended)
            arguments = validated()
    try:
        risk = tool.risk(arguments) if callable(tool.risk) else _declared(tool.risk)
        own = gate.own_variables(changed_names(risk)) if tool.name == PYTHON.name else {}
        effects = tuple(_for_owner(effect, own) for effect in effects_of(risk))
        if gate.policy.rules:
            effects = _with_tools(effects, gate.toolbox.tools.values())
        attempt = Attempt(call.name, effects, str(gate.environment.project), bool(helper))
    except Exception as error:
        raise Mismatch(f"The call cannot be assessed ({_error_text(gate, error)}).") from None
    if tool is PYTHON and secrets.MARK.search(arguments["code"]):
        _refuse_marks(gate, arguments["code"])
    verdict = gate.policy.judge(attempt)
    for policy in gate.policies:
        seen = Approval(
            tool=call.name, input=copied(call.arguments), risk=risk, agent=gate.environment.agent
        )
        said = _consult("policy", policy.function, seen, str)
        if said not in (None, "allow", "ask"):
            raise Refusal("Refused by a policy.")
        if said == "ask" and verdict.action != "deny":
            verdict = verdict._replace(action="ask", effects=attempt.effects, is_forced=True)
    return CheckedCall(tool, call, arguments, risk, attempt, verdict, own)


def _with_tools(effects: tuple[Effect, ...], tools: Iterable[Tool]) -> tuple[Effect, ...]:
    """Mark the calls of a tool's function, so that a rule on the tool also holds in code."""
    names = {}
    for tool in filter(_is_users, tools):
        names[f"tool.{tool.name}"] = names[function_name(tool.function)] = tool.name
    return tuple(effect._replace(tool=names.get(effect.function, "")) for effect in effects)


def _refuse_marks(gate: Gate, code: str) -> None:
    """Raise Mismatch if code uses a hidden value's mark as data, and so could save it instead."""
    nodes = list(ast.walk(tree_of(code)))
    tests = (node for node in nodes if isinstance(node, ast.Compare))
    compared = {part for test in tests for part in ast.walk(test)}
    texts = (str(n.value) for n in nodes if isinstance(n, ast.Constant) and n not in compared)
    mark = secrets.MARK.search("\n".join(texts))
    # A cassette may have had a secret scrubbed from code that ran.
    if mark and gate.replay_context.as_recorded("mark", is_due=True):
        raise Mismatch(
            f"{mark[0]} is a mark for a hidden value, not the value. Leave it out of the code: "
            "change only the text around the value, or copy it from where it is."
        )


def _for_owner(effect: Effect, own: Mapping[str, OwnVariable]) -> Effect:
    """Rate a change to one of the agent's own variables like making a new one."""
    entry = own.get(effect.name) if (effect.category, effect.level) == ("object_write", 2) else None
    if entry is None or (effect.in_place and (entry.may_alias or entry.is_handed_back)):
        return effect
    return effect._replace(level=1)


def _consult(what: str, function: Any, subject: object, kind: type) -> Any:
    """Ask a hook or a policy about a call. If it fails in any way, the call is refused."""
    try:
        with as_host(), gated.at(None):
            said = function(subject)
    except Exception as error:
        raise Refusal(f"Refused: a {what} failed ({type(error).__name__}).") from None
    if isinstance(said, Deny):
        raise Refusal(f"Refused by a {what}. {said.reason}".strip())
    if said is not None and not isinstance(said, kind):
        raise Refusal(f"Refused by a {what}, which returned {type(said).__name__}.")
    return said


def _declared(level: int) -> Risk:
    return Risk(level, frozenset({"unlisted"}), (f"is declared as risk level {level} of 4",))


def _error_text(gate: Gate, error: Exception) -> str:
    return gate.schema_filter.error(error) if gate.schema_filter else str(error)


class GatedCall:
    """Handles one tool call. It is also the `ToolContext` by which tools reach the session."""

    def __init__(self, gate: Gate, call: ToolCall) -> None:
        gate.heed_settings()
        environment = gate.environment
        gate.path_context = gate.path_context or current_path_context(environment.project)
        self.gate, self.call = gate, call
        cwd = os.getcwd()
        self.path_context = (
            gate.path_context
            if gate.path_context.cwd == cwd
            else gate.path_context._replace(cwd=cwd)
        )
        self.workspace, self.meter = gate.workspace, gate.meter
        self.schema_filter = gate.schema_filter
        self.outputs, self.peter = environment.outputs, environment.peter._plain
        may_show = environment.shows_images and not self.schema_filter
        self.takes_images = may_show and bool(getattr(gate.options.model, "takes_images", False))
        self.inputs, self.thread_errors = environment.inputs, environment.thread_errors
        self.held_secrets = environment.held_secrets
        self.images: list[Image] = []
        self.figures: list[Any] = []
        self.remarks: list[str] = []
        self.guard: Guard | None = None  # while agent code runs
        self.attempt: Attempt | None = None  # the call as the policy has judged it
        self.nested_calls = 0
        self.is_repeatable = True  # so far, running the code again would do nothing twice
        self._process_id = os.getpid()
        self._touched_files = False
        self.helpers_level = 0  # the highest risk among the helpers that the code has called
        self.unanswered_question: Question | None = None
        self.is_trial = False  # the code runs before anyone has approved it
        self.needs_approval_first = False  # so the trial was stopped

    def handle(self) -> Outcome:
        """Check and run the call, and return what the model is to be told."""
        with (
            gated.at(self),
            extensions.using(self.gate.options.extensions),
            audit.unobserved(),
            secrets.searched_first(self.held_secrets.notice_distinctive),
        ):
            outcome = self._handle()
        secrets.remember_environment()  # the code may have loaded a key
        if self.remarks and not self.schema_filter:
            outcome.text = "\n".join([outcome.text, *self.remarks]).lstrip()
        if self.call.name == PYTHON.name and not outcome.text:
            outcome.text = "(no output)"
        self.held_secrets.notice_distinctive(outcome.text)
        outcome.text = secrets.redact(outcome.text)
        outcome.images += tuple(self.images)
        self.gate.keep_figures(self.figures)
        return self.gate.fit_result(outcome)

    def admit(self, tool: Tool, arguments: dict[str, Any]) -> Any:
        """Check and run a helper or a user's tool that agent code calls, and return its result."""
        guard = self.guard
        with audit.unobserved():
            try:
                checked = check(self.gate, ToolCall(self.call.id, tool.name, arguments), tool)
            except (Mismatch, Refusal) as problem:
                raise guard.refuse(str(problem)) if guard else PermissionError(problem) from None
            if checked.risk.level or tool.recorded or _is_users(tool):
                self.end_trial()
            if guard:
                guard.admit(checked.attempt, checked.verdict, checked.call.arguments)
            self.helpers_level = max(self.helpers_level, checked.risk.level)
            self.is_repeatable &= not tool.recorded
            # A recorded tool does not run on replay, so what it reads cannot be checked.
            observer = self.record_for_undo if tool.recorded else self.observe_tool
            with self.observed(checked, _names_in_reach(self.gate, checked), observer):
                if not tool.recorded:
                    result = awaited(tool.function(**checked.arguments), self.meter.check_time)
                    return self.record_success(checked, result)
                note = _run_recorded(self.gate, self, checked, as_json=True)
        if note.get("error"):
            raise RefusedError(note.get("text", ""), note.get("code", "failed"))
        return self.record_success(checked, json.loads(note["text"]))

    def end_trial(self) -> None:
        """Stop code that is only being tried, since it is about to do what cannot be put back."""
        if self.is_trial:
            self.needs_approval_first = True
            raise Halted

    def run_edit(self, call: ToolCall, code: str, *, is_recorded: bool = False) -> Outcome:
        """Run the user's edit in place of a call's code. Deny rules still hold.

        A recorded edit needs approval as any recorded code does.
        """
        edited = replace(call, arguments={**call.arguments, "code": code})
        if (cursor := self.gate.replay_context.cursor) and not is_recorded:
            cursor.remember("edit", call, {"text": code})
            cursor.remember("approval", edited, {"approved": True})
        outcome = self._check_and_run(edited, None, None if is_recorded else Allow())
        shown = "(withheld)" if self.schema_filter else code
        outcome.text = f"[The user edited your code. This ran instead:\n{shown}\n]\n{outcome.text}"
        return outcome

    def lets(self, effect: Effect) -> bool:
        """Tell whether the rules allow a read without a question."""
        attempt = Attempt("read", (effect,), self.path_context.project)
        return self.gate.policy.judge(attempt, rules_only=True).action == "allow"

    def is_live(self) -> bool:
        """Tell whether the gate is still open, or the caller is code that the agent wrote."""
        if not self.gate.is_over:
            return True
        frame: Any = sys._getframe()
        while frame and not is_agent_code(frame.f_code):
            frame = frame.f_back
        return frame is not None

    def _handle(self) -> Outcome:
        gate, call = self.gate, self.call
        pending, answer = gate.question, gate.answer
        gate.question = gate.answer = None
        if pending and answer:
            answer = questions.record_answer(gate, pending, answer)
        if pending and pending.so_far:
            if answer is None:
                raise questions.stop_at(gate, pending)
            call = ToolCall(call.id, call.name, pending.approval.input)
        outcome = self._check_and_run(call, pending, answer)
        if pending and pending.so_far:
            outcome = joined(pending.so_far, outcome)
        if self.unanswered_question:
            raise questions.stop_at(gate, self.unanswered_question._replace(so_far=outcome))
        return outcome

    def _check_and_run(
        self, call: ToolCall, pending: Question | None, answer: Allow | Deny | None
    ) -> Outcome:
        """Refuse, try, ask about or run the call. `answer` is to the `pending` question."""
        gate = self.gate
        try:
            checked = check(gate, call)
        except Mismatch as problem:
            return failure("invalid call", f"Nothing was run. {problem}")
        except Refusal as problem:
            return self.refused(call, str(problem))
        cursor = gate.replay_context.cursor
        is_editable = answer is None and checked.tool.name == PYTHON.name
        if cursor and is_editable and (edit := cursor.recall("edit", checked.call)):
            return self.run_edit(checked.call, edit.get("text", ""), is_recorded=True)
        verdict, self.attempt = checked.verdict, checked.attempt
        if verdict.action == "deny":
            if gate.policy.mode == "plan" and not verdict.rules and checked.tool is PYTHON:
                gate.planned = questions.before_call(gate, checked)
            return self.refused(
                call, gate.policy.refusal(verdict, schema_only=bool(self.schema_filter))
            )
        if (
            pending
            and isinstance(answer, Allow)
            and pending.approval.input != checked.call.arguments
        ):
            answer = None  # a hook has changed it since
        answer = answer or questions.recalled(gate, checked.call)
        if answer is None and checked.tool in FILE_TOOLS:
            checked = self._with_any_loss(checked)
        if answer is None and can_be_tried(gate, checked):
            outcome = PythonCall(self, checked, None, is_trial=True).run()
            if not self.needs_approval_first:
                return outcome
            self.needs_approval_first = False
        if answer is None and checked.verdict.action == "ask":
            question = questions.before_call(gate, checked)
            answer = gate.ask_while_idle(lambda: questions.ask(gate, question))
            if answer is None:
                raise questions.stop_at(gate, question)
        if isinstance(answer, Deny):
            self._note_reason(answer)
            return self.refused(call, f"Refused by the user. {answer.reason}".strip())
        if answer and answer.code not in (None, checked.arguments.get("code")):
            return self.run_edit(checked.call, answer.code)
        if checked.tool is PYTHON:
            return PythonCall(self, checked, pending if answer else None).run()
        return self._run_other_tool(checked)

    def _run_other_tool(self, checked: CheckedCall) -> Outcome:
        """Run a call that has been let through, of any tool but Python in this process."""
        gate = self.gate
        if checked.tool.recorded:
            with self._observed_if_users(checked):
                note = _run_recorded(self.gate, self, checked, as_json=False)
            text = note.get("text", "")
            return (
                failure(note["error"], text)
                if note.get("error")
                else self.record_success(checked, Outcome(text, {"value": text}))
            )
        is_known = checked.tool in BUILT_IN.values() and not checked.risk.level
        is_watched = not is_known or (checked.call.name == "read" and self.inputs.is_watching)
        reach = _names_in_reach(gate, checked)
        with self.observed(checked, reach, self.observe_tool if is_watched else None):
            return self.record_success(checked, run_tool(gate, checked))

    def _observed_if_users(self, checked: CheckedCall) -> AbstractContextManager[object]:
        """Watch what a recorded tool changes, unless it only passes the call to a server."""
        if not _is_users(checked.tool):
            return nullcontext()
        return self.observed(checked, _names_in_reach(self.gate, checked), self.record_for_undo)

    def record_success(self, checked: CheckedCall, result: T) -> T:
        """Note in this gate and its ancestors that a call has succeeded, and pass `result` on."""
        if not (isinstance(result, Outcome) and result.is_error):
            for gate in (self.gate, *self.gate.ancestors):
                gate.acts.append(checked.attempt)
        return result

    @contextmanager
    def observed(
        self,
        checked: CheckedCall,
        code: str | None,
        observer: audit.Observer | None,
        *,
        may_lock: bool = False,
    ) -> Iterator[ObservedStep | None]:
        """Run a block inside a checkpoint. What a sub-agent does is its ancestors' to undo too."""
        gate = self.gate
        hide_secret_files(checked.attempt.effects)
        tool = checked.tool
        outside = _shared_with_own(gate, checked)
        if _is_users(tool) and not reads_only(checked.risk):
            outside[f"tool {tool.name}"] = tool.function
        # The host must not look at the paths that a stranger's code names.
        is_in_worker = tool.name == PYTHON.name and not gate.options.sandbox
        conditions = Conditions(
            may_lock=may_lock and not gate.is_background,
            is_rated_by_user=bool(extensions.active(RiskRule)),
            is_background=gate.is_background,
            has_siblings=bool(gate.parent and gate.overlay),
            connections=_connections_of(checked),
            own=checked.own,
            outside=outside,
            code_elsewhere=str(checked.arguments.get("code", "")) if is_in_worker else "",
        )
        ancestors = [ancestor.checkpoint for ancestor in gate.ancestors]
        with (
            patches.installed() if observer else nullcontext(),
            gate.checkpoint.step(code, checked.risk, (), conditions, ancestors) as step,
            audit.watching(observer),
        ):
            yield step
        if self._touched_files or checked.risk.level > 1 or step.native_writes:
            gate.environment.record_checkpoint()

    def observe(self, kind: str, target: Any) -> None:
        """Check an action that agent code is about to take. Raise if it is refused."""
        if self.guard and self.is_live():
            is_beyond_objects = kind in (*audit.CHANGES, "process", "connect", "send")
            if is_beyond_objects and self.is_trial and not self._is_housekeeping(kind, target):
                self.end_trial()
            if kind == "setenv" and self._is_housekeeping(kind, target):
                self.record_for_undo("setenv_in_import", target)
            if kind not in audit.HARMLESS:
                self.guard.observe(kind, target)
            if kind == "uncaptured" and gated.current():
                gated.note(_UNCAPTURED)
            if kind == "seed" and not self.gate.has_own_streams:
                self.gate.environment.process_state.before_seed(target)
            self.observe_tool(kind, target)

    def observe_tool(self, kind: str, target: Any) -> None:
        """Note what a running tool is about to read, and save what it is about to change."""
        self.is_repeatable &= kind not in ("process", "connect")
        self.held_secrets.observe(kind, target)
        if self.inputs.is_watching and not self._is_housekeeping(kind, target):
            self.inputs.observe(kind, target)
        self.record_for_undo(kind, target)

    def _is_housekeeping(self, kind: str, target: Any) -> bool:
        return is_housekeeping(kind, target, self.path_context.home)

    def record_for_undo(self, kind: str, target: Any) -> None:
        """Have the checkpoints save what is about to change. If they cannot, ask first."""
        gate = self.gate
        if gate.is_over or os.getpid() != self._process_id:  # a forked child's notes would be lost
            return
        if kind == "process" and self._is_housekeeping(kind, target):
            return
        gates = (gate, *gate.ancestors)
        for each in gates:
            each.checkpoint.observe(kind, target)
            each.seen_actions.observe(kind, target, each.workspace)
        if kind in audit.CHANGES:
            self._touched_files = True
            tell_other_sessions(target, [each.checkpoint for each in gates])
        if kind in ("write", "delete") and self.guard and gate.policy.mode != "yolo":
            unsaved = gate.checkpoint.unsaved_file(target, tree=kind == "delete")
            if unsaved:
                self.guard.confirm_loss(loss_effect(*unsaved, self.path_context.project))

    def _with_any_loss(self, checked: CheckedCall) -> CheckedCall:
        """Turn a file tool's call into a question if undo can keep no copy of the file."""
        if self.gate.policy.mode == "yolo":
            return checked
        for effect in checked.attempt.effects:
            is_write = effect.level > 1 and effect.category != "secret"
            why = self.gate.checkpoint.try_copy(effect.path) if is_write else ""
            if why:
                loss = loss_effect(effect.path, why, self.path_context.project)
                verdict = checked.verdict._replace(action="ask", effects=(loss,), is_forced=True)
                return checked._replace(risk=summed([effect, loss]), verdict=verdict)
        return checked

    def ask_midway(
        self, attempt: Attempt, verdict: Verdict, arguments: dict[str, Any] | None
    ) -> Allow | Deny | None:
        """Ask about what running code is doing. Returns None if nobody is there."""
        self.end_trial()
        return self.ask(questions.during_call(self.gate, self.call, attempt, verdict, arguments))

    def ask(self, question: Question) -> Allow | Deny | None:
        """Get the answer from the cassette or a person. Without one, halt at the question."""
        answer = questions.recalled(self.gate, question.about) or questions.ask(self.gate, question)
        if answer is None:
            self.unanswered_question = question
        self._note_reason(answer)
        return answer

    def _note_reason(self, answer: Allow | Deny | None) -> None:
        if isinstance(answer, Deny) and answer.reason:
            self.gate.environment.record_refusal(secrets.redact(answer.reason))

    def refused(self, call: ToolCall, why: str) -> Outcome:
        """List a refused call in the receipt, and return the failure for the model."""
        subject = str(next(iter(call.arguments.values()), "")).strip().partition("\n")[0]
        self.gate.checkpoint.denied.append(secrets.redact(f"{call.name}: {subject[:80]}"))
        return failure("refused", why)


def joined(first: Outcome, second: Outcome) -> Outcome:
    """Join the outcomes from before and after a question, as if the code had never stopped."""
    if "printed" in second.evidence:
        printed = [outcome.evidence.get("printed") or "" for outcome in (first, second)]
        second.evidence["printed"] = "".join(printed)
    second.text = "\n".join(filter(None, [first.text, second.text]))
    return second


def _run_recorded(
    gate: Gate, context: ToolContext, checked: CheckedCall, *, as_json: bool
) -> dict[str, Any]:
    """Return a call's result from the cassette, or run the call and record it.

    For code (`as_json`), a live result keeps the secrets that the cassette's copy loses.
    """
    call, cursor = checked.call, gate.replay_context.cursor
    if (note := recorded_result(cursor, call, required=True)) is None:
        earlier = len(context.remarks)
        outcome = run_tool(gate, checked, as_json=as_json)
        context.images += outcome.images
        is_for_code = as_json and not outcome.is_error
        text = (
            secrets.redact_within_json(outcome.text)
            if is_for_code
            else secrets.redact(outcome.text)
        )
        found = {"text": text, **outcome.evidence}
        note = {
            name: found[name] for name in ("text", "error", "code") if found.get(name) is not None
        }
        if remarks := context.remarks[earlier:]:
            note["texts"] = [secrets.redact(remark) for remark in remarks]
        if cursor:
            cursor.remember("result", call, note)
        return {**note, "text": outcome.text} if is_for_code else note
    context.remarks += note.get("texts", ())
    is_data = as_json and call.name.count("__") > 1  # an MCP tool's, rather than a page of help
    if is_data and not note.get("error") and (mark := secrets.MARK.search(note.get("text", ""))):
        gate.caveat = (
            f"The recorded result of {call.name} has {mark[0]} in place of a secret, and so has "
            "what the code makes of it. If you need the value, run without the cassette."
        )
    return note


def _is_users(tool: Tool) -> bool:
    """Tell whether a tool is a function of the user's, and not one of ours."""
    code = getattr(tool.function, "__code__", None)
    return not (code and is_ours(code.co_filename))


def _names_in_reach(gate: Gate, checked: CheckedCall) -> str | None:
    """Return the names that a user's tool can change, as code for its checkpoint to read.

    Steps that enclose a sub-agent are told here, since no overlay keeps a tool from their objects.
    """
    tool = checked.tool
    if not _is_users(tool):
        return None
    for step in open_watches():
        for name in used_by(tool.function, step.workspace):
            obj = step.workspace.get(name)
            step.cover(name, obj, [obj])
            step.watch_name(name)
    if gate.parent and gate.overlay:
        return None
    return "\n".join(used_by(tool.function, gate.workspace)) or None


def _shared_with_own(gate: Gate, checked: CheckedCall) -> dict[str, Any]:
    """Return the variables that may share data with the agent's own that the code changes."""
    changed = (e.name for e in effects_of(checked.risk) if e.in_place and e.name in checked.own)
    sources = {source for name in changed for source in checked.own[name].sources}
    return {name: gate.workspace[name] for name in sorted(sources) if name in gate.workspace}


def _connections_of(checked: CheckedCall) -> list[Any]:
    """List the database connections that a user's tool holds, in a variable or not."""
    function = checked.tool.function
    if not _is_users(checked.tool) or not {"sqlite3", "duckdb"} & sys.modules.keys():
        return []
    from .._workspace.undo.graph import walk
    from .._workspace.undo.kinds import Kinds

    return [obj for obj, _ in islice(walk([function], Kinds({})), _SEARCHED) if database_of(obj)]


def run_tool(gate: Gate, checked: CheckedCall, *, as_json: bool = False) -> Outcome:
    """Call a tool's function, and turn its result or error into an Outcome."""
    on_result = functools.partial(_succeeded, gate, checked.tool, as_json)
    on_error = functools.partial(_failed, gate, checked.tool, as_json)
    outcome = invoke(checked.tool, checked.arguments, on_result, on_error, gate.meter.check_time)
    if _is_users(checked.tool):
        held, tool = gate.environment.held_secrets, {"": checked.tool.function}
        held.learn(tool)
        held.after_step(tool, f"tool({checked.arguments})", outcome.text)
        held.notice(outcome.text)
    return outcome


def _failed(gate: Gate, tool: Tool, as_json: bool, error: BaseException) -> Outcome:
    kind = type(error).__name__
    if as_json:
        text = str(error)
    elif gate.schema_filter and tool not in BUILT_IN.values():
        text = gate.schema_filter.error(error)
    else:
        text = f"{kind}: {error}"
    outcome = failure(kind, text)
    if isinstance(error, RefusedError):
        outcome.evidence["code"] = error.code
    return outcome


def _succeeded(gate: Gate, tool: Tool, as_json: bool, result: Any) -> Outcome:
    if isinstance(result, Image):
        if not tool.recorded:
            gate.environment.inputs.note_picture("image", result)
        return Outcome("(an image)", {}, images=() if gate.schema_filter else (result,))
    if as_json:
        text = json.dumps(result, default=repr)
        return Outcome(text, {"value": text})
    if isinstance(result, Outcome):
        return result
    gate.environment.held_secrets.learn({"": result})
    if gate.schema_filter and privacy.in_code.get():  # agent code chose this tool
        result = gate.schema_filter.outline(result)
    text = result_text(result, show)
    if (table := in_full(result)) is not None:
        return Outcome(table, {"value": text, "shown": table})
    return Outcome(text, {"value": text})
