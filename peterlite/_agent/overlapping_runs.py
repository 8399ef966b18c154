"""Keep runs that overlap in one workspace from taking each other's variables for their own.

Calls in a loop attach different objects under one name, and models choose the same names. Such a
step is stopped. Nothing is ever rebound, since the user may be working with it.
"""

from __future__ import annotations

import contextlib
import threading
import time
import weakref
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from .._analysis.names import LONGEST_CODE
from .._core.concurrency import process_lock
from .._core.errors import UsageError
from .._core.messages import ToolCall
from .._core.risk import effects_of
from .._core.tools import Outcome, failure
from .._permissions.policy import current_path_context
from .._permissions.rules import Attempt
from .._tools.python import CodeOutcome
from .._workspace import ownership
from .._workspace.changes import some
from .._workspace.introspection import reached
from .._workspace.undo.checkpointer import SCALARS, UNSET
from .._workspace.undo.reach import imported_names, parsed

if TYPE_CHECKING:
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

    began: float
    used: set[object]
    changed: set[object]


_lock = process_lock()
_runs: weakref.WeakSet[RunVariables] = weakref.WeakSet()  # unfinished, with variables
_steps: list[_RunningStep] = []


class RunVariables:
    """Knows which of a run's variables other runs have bound to something else."""

    def __init__(self, workspace: dict[str, Any], attached: Iterable[str]) -> None:
        self._workspace = workspace
        # Kept until the run first pauses. After that, the user may mean to replace them.
        self.attached = {name: workspace[name] for name in attached if name in workspace}
        self.replaced: set[str] = set()  # attached names that a later call used for another object
        self._assigned: set[str] = set()  # by its code, among the agent's variables
        self._taken: set[str] = set()  # those that another run has assigned since
        if self.attached:
            with _lock:
                for run in self._others():
                    shared = self.attached.keys() & run.attached.keys()
                    run.replaced |= {n for n in shared if run.attached[n] is not self.attached[n]}
                _runs.add(self)

    def stop(self, *, final: bool) -> None:
        """Let go of the attached objects, when the run pauses or ends."""
        with _lock:
            self.attached = {}
            if final:
                _runs.discard(self)

    def run_step(self, gate: Gate, call: ToolCall) -> Outcome:
        """Run code, unless it would read what another run has put in place of this one's."""
        code = str(call.arguments.get("code", ""))
        if len(code) > LONGEST_CODE:  # the gate refuses it
            return gate.run(call)
        with _after_other_steps(gate, code):
            if lost := self._read_by(code, self.replaced):
                raise UsageError(
                    f"A later call has attached another object as {some(lost)}, so this run cannot "
                    "use its own. Make each call inside a function, or give it workspace={}."
                )
            if taken := self._taken_from(gate, call, code):
                gate.question = gate.answer = None
                gate.caveat = f"Another run assigned {some(taken)} meanwhile. {_ADVICE}"
                return failure("stopped", _TAKEN.format(some(taken)))
            done = len(gate.acts)
            outcome = gate.run(call)
            self._note_assigned(_assigned_by(outcome, gate.acts[done:], self._workspace))
            return outcome

    def _read_by(self, code: str, names: set[str]) -> list[str]:
        """List those of these variables that the code or its functions read."""
        read = reached(parsed(code).read, self._workspace) if names else ()
        return [name for name in read if name in names]

    def _taken_from(self, gate: Gate, call: ToolCall, code: str) -> list[str]:
        """List the names that the code reads and another run has taken, or had in a recording."""
        taken, cursor = self._read_by(code, self._taken), gate.replay_context.cursor
        if cursor and cursor.replayed:
            taken = (cursor.recall("taken", call) or {}).get("names", [])
        elif cursor and taken:
            cursor.remember("taken", call, {"names": taken})
        self._taken.difference_update(taken)  # the model is told once, and may read on
        return taken

    def _note_assigned(self, names: set[str]) -> None:
        """Note what a step has bound, and mark it as taken in the runs that had bound it before."""
        if not names:
            return
        own = names & (ownership.own_variables(self._workspace, ()).keys() | self._assigned)
        with _lock:
            self.attached = {n: obj for n, obj in self.attached.items() if n not in names}
            self._assigned |= own
            self._taken -= own
            for run in self._others():
                run._taken |= own & run._assigned
            _runs.add(self)

    def _others(self) -> list[RunVariables]:
        return [run for run in _runs if run._workspace is self._workspace and run is not self]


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


@contextlib.contextmanager
def _after_other_steps(gate: Gate, code: str) -> Iterator[None]:
    """Wait until no step on another thread changes what this code uses, or the reverse."""
    if threading.active_count() == 1 or gate.options.sandbox:
        yield
        return
    used, changed = _uses(gate, code)
    with gate.meter.paused():
        while True:
            with _lock:
                step = _RunningStep(time.monotonic(), used, changed)
                others = [one for one in _steps if one.changed & used or one.used & changed]
                if all(step.began - one.began > _LONGEST_WAIT for one in others):
                    _steps.append(step)
                    break
            gate.meter.cancel.check()
            time.sleep(_TICK)
    if others:
        gate.caveat = f"Another run used the same variables at the same time. {_ADVICE}"
    try:
        yield
    finally:
        with _lock:
            _steps.remove(step)


def _uses(gate: Gate, code: str) -> tuple[set[object], set[object]]:
    """Return what code may use, and what it may change."""
    from .._analysis.classify import classify

    workspace = gate.workspace
    place = gate.path_context or current_path_context(gate.environment.project)
    effects = effects_of(classify(code, workspace, place))
    writes = [effect for effect in effects if effect.category == "object_write" and effect.name]
    bound = {effect.name for effect in writes} - imported_names(code)
    read = reached(parsed(code).read, workspace)
    used: set[object] = {(id(workspace), name) for name in (*read, *bound)}
    changed: set[object] = {(id(workspace), name) for name in bound}
    if gate.policy.mode not in ("auto", "yolo"):  # a change is put back, in whichever workspace
        used.update(id(workspace.get(name)) for name in read if name in workspace)
        changed.update(id(workspace.get(effect.name)) for effect in writes if effect.in_place)
    return used, changed
