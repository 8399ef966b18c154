"""Keep runs that overlap in one workspace from taking each other's variables for their own.

Calls in a loop attach different objects under one name, and models choose the same names. Such a
step is stopped. Nothing is ever rebound, since the user may be working with it.
"""

from __future__ import annotations

import ast
import threading
import time
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from .._analysis.names import LONGEST_CODE, parsed, tree_of
from .._core.concurrency import process_lock
from .._core.errors import BlockedError, UsageError
from .._core.messages import ToolCall
from .._core.risk import effects_of
from .._core.tools import Outcome, failure
from .._permissions.approval import Allow, Deny
from .._permissions.policy import current_path_context
from .._permissions.rules import Attempt
from .._tools.python import CodeOutcome
from .._workspace import ownership
from .._workspace.changes import some
from .._workspace.inputs import frames_in_sql
from .._workspace.introspection import reached
from .._workspace.undo.checkpointer import SCALARS, UNSET, same_item
from .._workspace.undo.reach import imported_names

if TYPE_CHECKING:
    from .conversation import Conversation
    from .gate import Gate

_LONGEST_WAIT = 5.0  # seconds since the other step began; it could be waiting for this one
_TICK = 0.005
_ADVICE = "Their work may be mixed. Give each call its own workspace=, or use parallel()."
_TAKEN = (
    "Nothing was run: another agent in this workspace has assigned {} since you did. Compute yours "
    "again, in the step that uses it."
)


class _RunningStep(NamedTuple):
    """What a step uses and changes: variables, as workspace and name, and the ids of objects."""

    gate: Gate
    began: float
    used: set[object]
    changed: set[object]


class _Taken(Exception):
    """Code would read variables that another run has assigned. The text names them."""


_lock = process_lock()
_runs: weakref.WeakSet[RunVariables] = weakref.WeakSet()  # unfinished, with variables
_steps: list[_RunningStep] = []


class RunVariables:
    """Knows which of a run's variables something else has bound to another object.

    An attached name that is rebound is `replaced`, and code may not read it until the object is
    back. It is let go instead if the run itself rebound it, or the user did during a pause.
    """

    def __init__(self, conversation: Conversation, *, is_nested: bool) -> None:
        self._workspace = workspace = conversation.workspace
        history = conversation.history
        names = () if is_nested else history._record.facts.get("objects", ())
        new = {name: workspace[name] for name in names if name in workspace}
        earlier, conversation.displaced = conversation.displaced, {}
        self.attached = earlier | new
        self.replaced = earlier.keys() - new.keys()
        self._assigned = set() if is_nested else history.assigned() - new.keys()
        self._taken: set[str] = set()  # those that another run has assigned since
        self._updated: set[str] = set()  # the user's, which another run has built on
        self._call: ToolCall | None = None  # that is running
        self._is_deferred = not conversation.options.background
        if self.attached or self._assigned:
            with _lock:
                for run in self._others():
                    run.replaced |= run._rebound() & new.keys()
                _runs.add(self)

    def start(self) -> None:
        """Note what was rebound between the call and the start of its run."""
        self._is_deferred = False
        self.replaced |= self._rebound()

    def stop(self, *, final: bool) -> None:
        """Let go of the attached objects, when the run ends or `step()` pauses it."""
        with _lock:
            self.attached = {}
            if final:
                _runs.discard(self)

    def run(self, gate: Gate, call: ToolCall) -> Outcome:
        """Run a call, unless its code would read what has been put in place of this run's own."""
        if call.name == "python" and len(_code(call)) <= LONGEST_CODE:  # or the gate refuses it
            return self._run_step(gate, call)
        if gate.is_background:
            self.replaced |= self._rebound()
        outcome = gate.run(call)
        self._let_go(self._rebound() - self.replaced)  # a tool of the user's may load them anew
        return outcome

    def ask(self, gate: Gate, get_answer: Callable[[], Allow | Deny | None]) -> Allow | Deny | None:
        """Let other runs go on while code that is not running waits for approval."""
        if not (call := self._call):
            return get_answer()
        _end_step(gate)
        answer = get_answer()
        if isinstance(answer, Allow):
            self._begin_step(gate, call)
        return answer

    def _run_step(self, gate: Gate, call: ToolCall) -> Outcome:
        self._call, done = call, len(gate.acts)
        try:
            self._begin_step(gate, call)
            outcome = gate.run(call)
            self._note_assigned(_assigned_by(outcome, gate.acts[done:], self._workspace), call)
        except _Taken as taken:
            gate.question = gate.answer = None
            gate.caveat = f"Another run assigned {taken} meanwhile. {_ADVICE}"
            return failure("stopped", _TAKEN.format(taken))
        except BlockedError:
            self._let_go(self._rebound() - self.replaced)  # by the code, before it stopped
            raise
        finally:
            self._call = None
            _end_step(gate)
        if gate.is_background and (rebound := self._read_by(call, self._rebound())):
            gate.caveat = f"{some(rebound)} became another object while a step was using it."
        return outcome

    def _begin_step(self, gate: Gate, call: ToolCall) -> None:
        """Wait for other steps. Then raise if the code would read what is not this run's."""
        _wait_for_other_steps(gate, _code(call))
        rebound = self._rebound()
        if gate.is_background:
            self.replaced |= rebound
        lost = self._read_by(call, self.replaced & rebound)
        if lost and gate.replay_context.as_recorded("replaced", is_due=True):
            raise UsageError(
                f"{some(lost)} now holds another object than this run was given. To go on, attach "
                "the one you mean to e.session.ask(...). In a loop, pass workspace={}."
            )
        if taken := self._taken_from(gate, call):
            raise _Taken(some(taken))
        if updated := self._read_by(call, self._updated):
            gate.caveat = f"Another run changed {some(updated)} meanwhile. {_ADVICE}"

    def _rebound(self) -> set[str]:
        """Return the attached names that hold something else now."""
        now = self._workspace
        return {
            name for name, obj in self.attached.items() if not same_item(obj, now.get(name, obj))
        }

    def _let_go(self, names: set[str]) -> None:
        self.attached = {name: obj for name, obj in self.attached.items() if name not in names}

    def _read_by(self, call: ToolCall, names: set[str]) -> list[str]:
        """List those of these variables that a call's code reads."""
        read = _read(_code(call), self._workspace) if names else ()
        return [name for name in read if name in names]

    def _taken_from(self, gate: Gate, call: ToolCall) -> list[str]:
        """List the names that the code reads and another run has taken, or had in a recording."""
        taken, cursor = self._read_by(call, self._taken), gate.replay_context.cursor
        if cursor and cursor.replayed:
            taken = (cursor.recall("taken", call) or {}).get("names", [])
        elif cursor and taken:
            cursor.remember("taken", call, {"names": taken})
        self._taken.difference_update(taken)  # the model is told once, and may read on
        return taken

    def _note_assigned(self, names: set[str], call: ToolCall) -> None:
        """Note what a step has bound, here and in the other runs that use those names."""
        if not names:
            return
        with _lock:
            self._let_go(names)
            self._assigned |= names
            self._taken -= names
            self._updated -= names
            if others := self._others():
                # After `total += 1` or `df = df.dropna()`, to compute one's own again does harm.
                updated = names.intersection(parsed(_code(call)).read)
                updated -= ownership.own_variables(self._workspace, ()).keys()
                for run in others:
                    run._note_assigned_by_another(names, updated)
            _runs.add(self)

    def _note_assigned_by_another(self, names: set[str], updated: set[str]) -> None:
        """Note that another run has bound `names`, and made the `updated` from their old values."""
        if self._is_deferred:  # it comes afterwards, as a later call would
            self._let_go(names - self.replaced)
        self._taken |= (names - updated) & self._assigned
        self._updated |= updated & (self._assigned | self.attached.keys())
        self._let_go(updated - self.replaced)
        self.replaced |= names & self._rebound()

    def _others(self) -> list[RunVariables]:
        return [run for run in _runs if run._workspace is self._workspace and run is not self]


def _code(call: ToolCall) -> str:
    return str(call.arguments.get("code", ""))


def _read(code: str, workspace: dict[str, Any]) -> list[str]:
    """List the variables that code reads, also through its functions and its SQL."""
    names = parsed(code)
    texts = (str(node.value) for node in ast.walk(tree_of(code)) if isinstance(node, ast.Constant))
    frames = set(frames_in_sql("\n".join(texts), workspace)) - names.bound
    return reached([*names.read, *frames], workspace)


def _assigned_by(outcome: Outcome, acts: list[Attempt], workspace: dict[str, Any]) -> set[str]:
    """Return the names that a step has bound, other than by an import."""
    if not isinstance(outcome, CodeOutcome):
        return set()
    changes = outcome.step.changes
    # To assign the number that a name holds already is no change, but makes it the run's own.
    written = (e.name for act in acts for e in act.effects if e.category == "object_write")
    same = (name for name in written if type(workspace.get(name, UNSET)) in SCALARS)
    names = {*changes.get("created", ()), *changes.get("rebound", ()), *same}
    return names - imported_names(outcome.step.code)


def _wait_for_other_steps(gate: Gate, code: str) -> None:
    """Wait until no step on another thread changes what this code uses, or the reverse."""
    if threading.active_count() == 1 or gate.options.sandbox:
        return
    used, changed = _uses(gate, code)
    with gate.meter.paused():
        while True:
            with _lock:
                step = _RunningStep(gate, time.monotonic(), used, changed)
                others = [one for one in _steps if one.changed & used or one.used & changed]
                if all(step.began - one.began > _LONGEST_WAIT for one in others):
                    _steps.append(step)
                    break
            gate.meter.cancel.check()
            time.sleep(_TICK)
    caveat = f"Another run used the same variables at the same time. {_ADVICE}"
    for other in others:
        gate.caveat = other.gate.caveat = caveat


def _end_step(gate: Gate) -> None:
    with _lock:
        _steps[:] = [step for step in _steps if step.gate is not gate]


def _uses(gate: Gate, code: str) -> tuple[set[object], set[object]]:
    """Return what code may use, and what it may change."""
    from .._analysis.classify import classify

    workspace = gate.workspace
    place = gate.path_context or current_path_context(gate.environment.project)
    effects = effects_of(classify(code, workspace, place))
    writes = [effect for effect in effects if effect.category == "object_write" and effect.name]
    bound = {effect.name for effect in writes} - imported_names(code)
    read = _read(code, workspace)
    used: set[object] = {(id(workspace), name) for name in (*read, *bound)}
    changed: set[object] = {(id(workspace), name) for name in bound}
    if gate.policy.mode not in ("auto", "yolo"):  # a change is put back, in whichever workspace
        used.update(id(workspace.get(name)) for name in read if name in workspace)
        changed.update(id(workspace.get(effect.name)) for effect in writes if effect.in_place)
    return used, changed
