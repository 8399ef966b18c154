"""Keep runs that overlap in one workspace from using each other's variables.

Calls in a loop attach different objects under one name, and models choose the same names. So a
step sees its own run's values, and waits for any other step that changes what it uses.
"""

from __future__ import annotations

import contextlib
import threading
import time
import weakref
from collections.abc import Collection, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from .._analysis.names import LONGEST_CODE
from .._core.concurrency import process_lock
from .._core.errors import UsageError
from .._core.messages import ToolCall
from .._core.risk import effects_of
from .._core.tools import Outcome
from .._permissions.policy import current_path_context
from .._permissions.rules import Attempt
from .._tools.python import CodeOutcome
from .._workspace import ownership
from .._workspace.changes import some
from .._workspace.undo.checkpointer import SCALARS, UNSET
from .._workspace.undo.reach import imported_names, words

if TYPE_CHECKING:
    from .gate import Gate

_LONGEST_WAIT = 5.0  # seconds since the other step began; it could be waiting for this one
_TICK = 0.005


class _RunningStep(NamedTuple):
    """What a step uses and changes: variables, as workspace and name, and the ids of objects."""

    began: float
    used: set[object]
    changed: set[object]


_lock = process_lock()
_runs: weakref.WeakSet[RunVariables] = weakref.WeakSet()  # those that have not ended
_steps: list[_RunningStep] = []


class RunVariables:
    """Knows which of a run's variables other runs have bound to something else."""

    def __init__(self, workspace: dict[str, Any], attached: Iterable[str]) -> None:
        self._workspace = workspace
        self.attached = {name: workspace[name] for name in attached if name in workspace}
        self._assigned: dict[str, Any] = {}  # by its code, to names that are not the user's
        self._taken: dict[str, int] = {}  # the id of what another run put there since
        with _lock:
            _runs.add(self)
        for name in self.attached:
            self._tell_others(name)

    def close(self) -> None:
        """Let go of the objects, once the run has ended."""
        with _lock:
            _runs.discard(self)
        self.attached, self._assigned = {}, {}

    def run_step(self, gate: Gate, call: ToolCall) -> Outcome:
        """Run code with the run's own values. Those of the others come back afterwards."""
        code = str(call.arguments.get("code", ""))
        with _after_other_steps(gate, code, self._taken):
            own = self._displaced(code)
            if gate.is_background and (lost := [name for name in own if name in self.attached]):
                # Putting it back, even for a moment, would change it under the user's own code.
                raise UsageError(
                    f"A later call has attached another object as {some(lost)}, so this run cannot "
                    "use its own. Make each call inside a function, or give it workspace={}."
                )
            theirs, done = {name: self._workspace[name] for name in own}, len(gate.acts)
            for name, obj in own.items():
                ownership.rebind(self._workspace, name, obj)
            try:
                outcome = gate.run(call)
                self._note_assigned(_assigned_by(outcome, gate.acts[done:], self._workspace))
                return outcome
            finally:
                for name, obj in theirs.items():
                    if name in self._taken and self._workspace.get(name, UNSET) is own[name]:
                        ownership.rebind(self._workspace, name, obj)

    def _displaced(self, code: str) -> dict[str, Any]:
        """Return the run's values for the names in this code that now hold another run's."""
        own = self.attached | self._assigned
        names = self._taken.keys() & own.keys() & set(words(code)) if self._taken else ()
        # Otherwise the user has assigned it since.
        return {n: own[n] for n in names if id(self._workspace.get(n, UNSET)) == self._taken[n]}

    def _note_assigned(self, names: Collection[str]) -> None:
        """Note what a step has bound or deleted, and tell the other runs."""
        agents = ownership.own_variables(self._workspace, ()) if names else {}
        for name in names:
            was_displaced = self._taken.pop(name, None) is not None
            if name not in self._workspace:
                self.attached.pop(name, None)
                self._assigned.pop(name, None)
            elif name in self.attached:
                self.attached[name] = self._workspace[name]
                if was_displaced:  # otherwise it is the user's variable, which all runs share
                    self._tell_others(name)
            elif name in agents or name in self._assigned:
                self._assigned[name] = self._workspace[name]
                self._tell_others(name)

    def _tell_others(self, name: str) -> None:
        """Note in the other runs that this one has bound a name that they also have."""
        with _lock:
            others = [run for run in _runs if run._workspace is self._workspace and run is not self]
        obj = self._workspace.get(name, UNSET)
        for run in others:
            values = run.attached if name in self.attached else run._assigned
            if values.get(name, obj) is not obj:
                run._taken[name] = id(obj)


def _assigned_by(outcome: Outcome, acts: list[Attempt], workspace: dict[str, Any]) -> set[str]:
    """Return the names that a step has bound or deleted."""
    changes = outcome.step.changes if isinstance(outcome, CodeOutcome) else {}
    names = {
        name for kind, some_names in changes.items() if kind != "mutated" for name in some_names
    }
    # To assign the number that a name holds already is no change, but makes it the run's own.
    written = (e.name for act in acts for e in act.effects if e.category == "object_write")
    return names | {name for name in written if type(workspace.get(name, UNSET)) in SCALARS}


@contextlib.contextmanager
def _after_other_steps(gate: Gate, code: str, taken: Collection[str]) -> Iterator[None]:
    """Wait until no step on another thread changes what this code uses, or the reverse.

    Using a name that is `taken` changes it too. More may be taken during the wait.
    """
    if threading.active_count() == 1 or gate.options.sandbox or len(code) > LONGEST_CODE:
        yield
        return
    used, changed = _uses(gate, code)
    with gate.meter.paused():
        while True:
            with _lock:
                changed |= used & {(id(gate.workspace), name) for name in list(taken)}
                step = _RunningStep(time.monotonic(), used, changed)
                others = [one for one in _steps if one.changed & used or one.used & changed]
                if all(step.began - one.began > _LONGEST_WAIT for one in others):
                    _steps.append(step)
                    break
            gate.meter.cancel.check()
            time.sleep(_TICK)
    if others:
        gate.caveat = (
            "Another run used the same variables at the same time, so the two may have mixed "
            "their work. Give each call its own workspace=, or use parallel()."
        )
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
    bound = {effect.name for effect in writes} - (imported_names(code) if writes else set())
    mentioned = set(words(code))
    used: set[object] = {(id(workspace), name) for name in mentioned}
    changed: set[object] = {(id(workspace), name) for name in bound}
    if gate.policy.mode not in ("auto", "yolo"):  # a change is put back, in whichever workspace
        used.update(id(workspace.get(name)) for name in mentioned if name in workspace)
        changed.update(id(workspace.get(effect.name)) for effect in writes if effect.in_place)
    return used, changed
