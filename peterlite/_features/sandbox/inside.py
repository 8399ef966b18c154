"""The worker inside the sandbox. Agent code can change it, so the host trusts none of it."""

from __future__ import annotations

import builtins
import contextlib
import functools
import gc
import importlib
import itertools
import mmap
import pickle
import shutil
import sys
from collections import defaultdict
from collections.abc import Callable
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, TypeVar

from ..._analysis.names import words
from ..._analysis.paths import PathContext
from ..._core import hints
from ..._core.concurrency import Scope
from ..._core.errors import UsageError, choose
from ..._core.messages import Image
from ..._core.model import Budget, Meter
from ..._core.risk import Risk, reads_only
from ..._core.tools import Tool
from ..._system.thread_errors import ThreadErrors
from ..._tools import gated, python
from ..._tools.helpers import Helpers
from ..._workspace.changes import TableDiff
from ..._workspace.figures import MOST_KEPT, is_matplotlib
from ..._workspace.held_secrets import HeldSecrets
from ..._workspace.inputs import Inputs
from ..._workspace.undo import reach, watch
from ..._workspace.undo.checkpointer import SCALARS
from ..._workspace.undo.report import CONFLICT, RESTORED, Item, Move
from ..._workspace.undo.variables import Variable, Variables
from ..teams import links, pickling
from . import plain_data
from .plain_data import LARGEST_PICTURE, MOST_MESSAGE, NotPlain

if TYPE_CHECKING:
    from ..teams.links import Ask, Order

T = TypeVar("T")
_UNLOCKED_BYTES = 1 << 20  # of arrays, which are copied to tell what a step changed
_BUILTINS = frozenset(vars(builtins))  # which no tool replaces


def serve(setup: dict[str, Any]) -> None:
    """Answer the host's orders for as long as the sandbox lives."""
    # The kernel refuses these two, with which shutil ends a copy.
    shutil.copymode = shutil.copystat = _skip_metadata
    worker = _SandboxWorker(setup)
    gc.freeze()
    gc.enable()
    links.serve_parent(worker.carry_out, functools.partial(plain_data.dumps, room=MOST_MESSAGE))


def _skip_metadata(src: Any, dst: Any, *, follow_symlinks: bool = True) -> None:
    gated.note("In the sandbox, a copy does not get the original's mode or times.")


class _SandboxPeter(Helpers):
    """What sandboxed code knows as `peter`. Its helpers run in the sandbox too."""

    def __init__(self, worker: _SandboxWorker) -> None:
        self._worker = worker

    def __call__(self, prompt: str, *objects: object, returns: Any = None, **options: Any) -> Any:
        """Have another agent, in another sandbox, do a part. Gives .text and .value."""
        for name in options:
            choose("option in a sandbox", name, ("system", "parallel", "returns"))
        if returns is not None:
            with contextlib.suppress(UsageError):  # a frame has no JSON Schema
                returns = returns if isinstance(returns, dict) else hints.schema_of(returns)
            options["returns"] = returns if isinstance(returns, dict) else None
        names = {id(obj): name for name, obj in self._worker.workspace.items()}
        named = {names.get(id(obj), f"item{n or ''}"): obj for n, obj in enumerate(objects)}
        text, value = self._worker.ask("peter", prompt, named, options)
        return SimpleNamespace(text=text, value=value)

    def result(self, value: T) -> T:
        """Make `value`, which must be plain data, a frame or a figure, the session's value."""
        self._worker.results[:] = [value]
        return value

    def out(self, id: int | str) -> str:
        """Return the whole of a long output that the model saw cut."""
        return str(self._worker.ask("out", id))

    def _absent(self, *arguments: Any, **options: Any) -> Any:
        """Not available in the sandbox."""
        raise PermissionError("A sandbox lacks this helper. To run a program, use subprocess.")

    app = sh = script = bg = _absent


class _SandboxWorker:
    """Holds the variables and runs the steps. It is the `ToolContext` of its code."""

    guard = None

    def __init__(self, setup: dict[str, Any]) -> None:
        self._inbox = setup["inbox"]
        self.workspace: dict[str, Any] = {}
        self.results: list[Any] = []  # what this step gave to `peter.result`
        self._result: tuple[Any, int] | None = None  # that the host has, and its bytes' hash
        self.figures: list[Any] = []
        self.peter = _SandboxPeter(self)
        self.path_context = PathContext(setup["folder"], setup["scratch"], setup["folder"])
        self.inputs, self.held_secrets = Inputs({}), HeldSecrets()
        self.thread_errors = ThreadErrors()
        self._streams: Any = None
        self._undo_memory, self._steps = setup["undo_memory"], itertools.count()
        self._turns = defaultdict[int, Variables](
            lambda: Variables(self.workspace, self._undo_memory)
        )
        vars(sys.modules[__name__.rsplit(".", 3)[0]])["peter"] = self.peter
        for name in setup["libraries"]:  # while the host packs the variables
            with contextlib.suppress(Exception):
                importlib.import_module(name)

    def is_live(self) -> bool:
        """Return True, since the sandbox is stopped whenever no step runs."""
        return True

    def lets(self, effect: object) -> bool:
        """Return True, since the kernel decides."""
        return True

    def admit(self, tool: Tool, arguments: dict[str, Any]) -> Any:
        """Run a helper."""
        return tool.function(**arguments)

    def ask(self, *question: Any) -> Any:
        """Put a question to the host, and return its answer."""
        return plain_data.loads(self._ask(plain_data.dumps(question)))

    def carry_out(self, ask: Ask, pickled: bytes) -> Order:
        """Take the host's variables, run a step, or undo a turn, and return the report."""
        self._ask, order = ask, pickle.loads(pickled)
        try:
            if "code" in order:
                return self._run(order)
            for turn in self._turns.values():
                turn.finish()
            return self._restore(order) if "kept" in order else self._receive(order)
        except Exception as error:
            return {"failure": f"{type(error).__name__}: {error}"}

    def _restore(self, order: Order) -> Order:
        if order["is_first"]:
            self._assumed: dict[Any, Any] = {}
        move = Move(forward=order["forward"], preview=order["preview"])
        move.assumed = self._assumed
        move.add(Item(name, "object", CONFLICT) for name in order["kept"])
        turn = self._turns[order["turn"]]
        as_they_began = {name: RESTORED for name in order["names"] if name not in turn.entries}
        return as_they_began | {item.name: item.outcome for item in turn.restore(move)}

    def _receive(self, order: Order) -> Order:
        for name in order["dropped"]:
            self.workspace.pop(name, None)
        with mmap.mmap(self._inbox, 0, access=mmap.ACCESS_READ) as data:
            arrived = pickling.unpack(data, self.workspace)
        self.workspace.update(arrived)
        self.workspace.update(pickling.unpack(order["classes"], self.workspace))
        for name in order["tools"].keys() - _BUILTINS:
            setattr(builtins, name, self._stub(name, *order["tools"][name]))
        if streams := order["streams"]:
            streams.reseed(arrived.values())
            self._streams = self._streams or streams.restart()
        return {}

    def _stub(self, name: str, parameters: list[str], is_async: bool) -> Callable[..., Any]:
        def call(*values: Any, **named: Any) -> Any:
            if len(values) > len(parameters):
                raise TypeError(f"{name} takes only {', '.join(parameters) or 'no arguments'}")
            return self.ask("tool", name, dict(zip(parameters, values, strict=False), **named))

        async def call_async(*values: Any, **named: Any) -> Any:
            return call(*values, **named)

        stub = call_async if is_async else call
        stub.__name__ = stub.__qualname__ = name
        return stub

    def _run(self, order: Order) -> Order:
        code = order["code"]
        self.schema_filter, self.takes_images = order["schema_filter"], order["takes_images"]
        self.meter = Meter(Budget())
        self.images: list[Image] = []
        self.remarks: list[str] = []
        self.results.clear()
        if order["is_first"]:
            self.figures.clear()
        known = len(self.figures)
        drawing = self._streams.drawing(code) if self._streams else contextlib.nullcontext()
        turn = self._turns[order["turn"]]
        turn.resume()
        with gated.at(self), drawing:  # type: ignore[arg-type]
            outcome, watched = self._observed(code, order["seconds"])
        turn.add(watched, next(self._steps))
        changed = [*(watched.bindings | watched.mutated)]
        step = outcome.step
        notes = [] if self.schema_filter else list(self.remarks)
        try:
            result = self._changed_result(order)
        except NotPlain as error:
            notes.append(f"[The result {self._cannot_leave(error)}. Give plain data or a frame.]")
            # A new value from a step that fails makes the host drop the earlier one too.
            result = plain_data.dumps(None)
            outcome.is_error = True
        figures = self._drawn(self.figures[known:], notes)
        return {
            "text": "\n".join([outcome.text, *notes]),
            "evidence": outcome.evidence,
            "is_error": outcome.is_error,
            "finished": len(step.code),
            "output": step.output,
            "error": step.error,
            "changes": step.changes,
            "seen": {name: _seen(turn.entries[name], order["unloaded"]) for name in changed},
            **self._copies(changed, order),
            "unchecked": {
                n: turn.entries[n].lost for n in watched.lost if turn.entries[n].is_unchecked
            },
            "result": result,
            "images": self.images,
            "figures": figures,
            "drawn_from": sorted(self._streams.used) if self._streams else [],
        }

    def _changed_result(self, order: Order) -> bytes | None:
        """Encode the step's result, or an earlier step's if this one has changed it in place."""
        earlier, self._result = self._result, None
        if self.results:
            value, sent = self.results[0], None
        elif earlier and order["has_result"]:
            value, sent = earlier
        else:
            return None
        data = plain_data.dumps(value, records=order["records"])
        self._result = value, hash(data)
        return None if hash(data) == sent else data

    def _cannot_leave(self, error: Exception) -> str:
        return "cannot leave the sandbox" + ("" if self.schema_filter else f": {error}")

    def _observed(self, code: str, seconds: float) -> tuple[python.CodeOutcome, watch.Watch]:
        """Run code. If it seems only to read, lock large arrays, which is cheaper than copying."""
        reaches_objects = reach.within_reach(self.workspace, code, None)
        risk = python.assess({"code": code}) if reaches_objects else None
        # Code that catches errors could swallow the one from a lock, and go on wrongly.
        locks = reads_only(risk) and {"except", "suppress"}.isdisjoint(words(code))
        outcome, watched = self._run_watched(code, seconds, risk, locks=locks)
        if watched.has_locks and outcome.hit_read_only:  # it writes after all
            watched.put_back()
            outcome, watched = self._run_watched(code, seconds, risk, locks=False)
        if not reads_only(risk):
            for _, names in watched.connections.values():
                watched.lost |= dict.fromkeys(names, "a database in the sandbox is not watched")
        return outcome, watched

    def _run_watched(
        self, code: str, seconds: float, risk: Risk | None, *, locks: bool
    ) -> tuple[python.CodeOutcome, watch.Watch]:
        assumed, after = (risk, _UNLOCKED_BYTES) if locks else (None, None)
        watched = watch.Watch(
            self.workspace, code, assumed, (), self._undo_memory, locks_after=after
        )
        with Scope(watch.current, watched):
            outcome = python.run(code, None, seconds)
        watched.compare()
        return outcome, watched

    def _drawn(self, new: list[Any], notes: list[str]) -> dict[int, bytes]:
        """Encode the step's figures, and the turn's earlier ones that it has changed."""
        self.figures = list({id(one): one for one in self.figures}.values())
        drawn = {}
        for number, figure in list(enumerate(self.figures))[-MOST_KEPT:]:
            if id(figure) in map(id, new) or (is_matplotlib(figure) and figure.stale):
                try:
                    plain_data.loads_figure(data := plain_data.dumps(figure, room=LARGEST_PICTURE))
                    drawn[number] = data
                except Exception as error:
                    notes.append(f"[A figure {self._cannot_leave(error)}.]")
                if is_matplotlib(figure):
                    figure.stale = False
        return drawn

    def _copies(self, changed: list[str], order: Order) -> Order:
        """Encode each changed variable, or else give its type's name or its other name."""
        copies: dict[str, bytes | str] = {}
        aliases, room = {}, plain_data.MOST_OF_VARIABLES
        others = self.workspace.keys() - changed if changed else ()
        names = {id(self.workspace[name]): name for name in others if not name.startswith("__")}
        for name in filter(self.workspace.__contains__, changed):
            value = self.workspace[name]
            try:
                if name in order["exports"]:
                    copies[name] = plain_data.dumps(value)
                elif type(value) not in SCALARS and names.setdefault(id(value), name) != name:
                    aliases[name] = names[id(value)]
                else:
                    # A variable that nobody asked for must not make the host import a library.
                    copies[name] = plain_data.dumps(
                        value, exact=True, room=room, without=order["unloaded"]
                    )
                    room -= len(copies[name])
            except NotPlain:
                copies[name] = type(value).__name__
        return {"copies": copies, "aliases": aliases}


def _seen(entry: Variable, unloaded: list[str]) -> Order:
    """Say what the turn has done to a variable so far."""
    diff: Any = entry.diff
    if isinstance(diff, TableDiff):
        diff = vars(diff) | {"examples": [example._asdict() for example in diff.examples]}
        try:
            plain_data.dumps(diff, without=unloaded)
        except NotPlain:  # a column's name can be any object
            diff = str(entry.diff)
    verbs = ["mutated" if entry.is_mutated else "", entry.verb]
    return {"verbs": verbs, "shapes": entry.shapes, "diff": diff, "is_import": entry.is_import}
