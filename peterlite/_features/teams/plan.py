"""From a call with `agents=` or `parallel=` to its children. What cannot work is refused here."""

from __future__ import annotations

import contextvars
import copy
import functools
import itertools
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from ..._agent.conversation import Conversation
from ..._agent.listeners import _call as tell
from ..._agent.nesting import require_spelled
from ..._agent.opening import Opening
from ..._agent.options import Options
from ..._agent.session import Internals, Session
from ..._core.budget import Meter
from ..._core.errors import BudgetError, UsageError
from ..._core.events import Event
from ..._core.model import Request
from ..._core.usage import Usage
from ..._models import catalog
from ..._system import places, settings
from ..._workspace.overlay import Overlay
from . import batch
from .agent import Agent
from .member import Member, is_remote
from .team import Child, Team, member_class

if TYPE_CHECKING:
    from ..._agent.call import Call

_MOST_MEMBERS = 32  # active at once, unless `parallel` says otherwise


class Task(NamedTuple):
    """What one child is to do, and with which options and inputs."""

    key: Any
    name: str  # for people
    label: str  # for models and cassettes
    options: Options
    export: tuple[str, ...]
    named: dict[str, Any]
    note: str
    refusal: UsageError | None = None  # why its element cannot go to a worker or to the model


class Plan:
    """Works out a call's children. Until `open`, nothing changes but an iterator's position."""

    def __init__(self, call: Call) -> None:
        self._call, self._parent = call, Internals(call.session).conversation
        options, objects = call.options, list(call.objects)
        agents = options.agents or Agent()
        self._is_fan_out = isinstance(agents, Agent)
        if self._is_fan_out and not options.parallel:
            raise UsageError("A team needs names: agents={'stats': Agent(...)}. Or add parallel=.")
        whole = objects.pop(batch.place_of_batch(objects)) if self._is_fan_out else None
        self._is_lazy = batch.is_lazy(whole)
        self._schema_filter = self._parent.schema_filter if options.context == "schema" else None
        if self._schema_filter and isinstance(
            whole, Mapping
        ):  # whatever they look like, its keys are data
            names = [name for name, obj in self._parent.workspace.items() if obj is whole]
            self._schema_filter.learn_code(" ".join(names))
            self._schema_filter.note_changed(names)
        ours = copy.copy(options)
        ours.returns = None  # it is asked of each child
        self._opening = Opening(self._parent, call.prompt, ours, objects, call.caller)
        self._is_made = False  # whether agent code made the batch, so that its labels are data
        self._total: int | None
        if isinstance(agents, Agent):
            self._total, self._tasks = batch.size(whole), self._elements(agents, whole)
            self._roles = [agents]
        else:
            self._total, self._tasks = len(agents), iter(list(self._members(agents)))
            self._roles = list(agents.values())
        self._backends = [agent.backend or options.backend for agent in self._roles]
        for agent in self._roles:
            require_spelled(agent.system, *agent.export)

    def preview(self) -> Request:
        """Return the first child's first request."""
        if not (first := self._peek(1)):
            raise UsageError("The batch is empty, so no request would be sent.")
        return self._prepare(first[0], {**self._parent.workspace, **self._shared})[1].request()

    def open(self) -> Team:
        """Check the budget and the inputs, and open the team's turn."""
        call = self._call
        self._require_budget()
        self._require_sendable()
        team = call.open(Team, self._opening)
        assert isinstance(team, Team)
        team.is_fan_out = self._is_fan_out
        self._parent.schema_filter.learn_code(
            " ".join(n for agent in self._roles for n in agent.export)
        )
        # Each tool call still looks at the settings afresh.
        steady = contextvars.copy_context()
        steady.run(places.held.set, self._parent.project)
        steady.run(settings.held.set, team.settings)
        children = (steady.run(self._child, team, task) for task in self._tasks)
        team.assemble(children, self._total, call.options.parallel or _MOST_MEMBERS, self._backends)
        return team

    @property
    def _shared(self) -> dict[str, Any]:
        return self._opening.attached

    def _members(self, agents: dict[str, Agent]) -> Iterator[Task]:
        require_spelled(*agents)
        for name, agent in agents.items():
            note = f"You are the member {name!r} of a team. The others work on this separately."
            note += _export_note(agent)
            options = agent._options(self._call.options)
            yield Task(name, name, name, options, agent.export, self._shared, note)

    def _elements(self, agent: Agent, whole: Any) -> Iterator[Task]:
        options, schema_filter = agent._options(self._call.options), self._schema_filter
        note = "You are one of many agents. Each has one element of the input, as `item`."
        note += " It is your own copy, so changing it in place reaches nobody."
        note += _export_note(agent)
        if schema_filter:
            source = getattr(whole, "obj", whole) if not batch.is_table(whole) else whole
            names = [n for n, obj in self._parent.workspace.items() if obj is source]
            is_mapping = isinstance(whole, Mapping)
            self._is_made = not schema_filter.is_users("", source) or bool(self._call.parent)
            self._is_made |= not is_mapping and not all(
                schema_filter.is_users(n, source) for n in names
            )
            if batch.is_table(whole):
                note += (
                    f" It is a row of a {schema_filter.outline(whole, original=not self._is_made)}."
                )
        shared = {"shared_item" if n == "item" else n: obj for n, obj in self._shared.items()}

        def task(position: int, pair: tuple[Any, Any]) -> Task:
            name = batch.label(pair[0], position)
            if schema_filter:
                label, told = str(position), note
            else:
                label, told = name, f"{note} Yours is {name!r}."
            named = {**shared, "item": pair[1]}
            return Task(pair[0], name, label, options, agent.export, named, told)

        return map(task, itertools.count(), batch.elements(whole, schema_only=bool(schema_filter)))

    def _peek(self, most: int | None) -> list[Task]:
        """Return the first tasks without using them up. If those are all, note their number."""
        first = list(itertools.islice(self._tasks, most))
        if most is None or len(first) < most:
            self._total = len(first)
        self._tasks = itertools.chain(_emptying(first), self._tasks)
        return first

    def _require_budget(self) -> None:
        """Raise BudgetError unless the budget allows each child one request with no output."""
        parent = self._call.parent
        meter = Meter(self._call.options.budget, parent.meter if parent else None)
        requests = _left(meter, "requests")
        count = len(self._peek(1 if self._total or requests is None else int(requests) + 1))
        count = self._total or count
        each: dict[str, float] = {"requests": 1}
        if count > 1 and self._is_fan_out:
            # Estimates are rough, and only what is sure to fail may be refused.
            each["tokens"] = tokens = self.preview().tokens["total"] * 3 // 4
            facts: Any = getattr(self._peek(1)[0].options.model, "_facts", dict)()
            cached = Usage(input_tokens=tokens, cache_read_tokens=tokens)
            each["cost"] = catalog.cost(facts, cached, 0) or 0
        for name, least in each.items():
            if (left := _left(meter, name)) is not None and count * least > left:
                or_more = " or more" if self._total is None else ""
                raise BudgetError(
                    f"{count:,}{or_more} children need at least "
                    f"{name}={round(count * least, 4)}, and the budget allows {left:.10g}. "
                    f"Nothing was started. Pass budget={{'{name}': ...}}, or fewer inputs."
                )

    def _require_sendable(self) -> None:
        call = self._call
        if not any(map(is_remote, self._backends)):
            return
        from .shipping import require_sendable

        workspace = {**self._parent.workspace, **self._shared}
        given = call.options.workspace or {}
        homes = Overlay(self._parent.workspace).namespace | self._shared
        # Of a module's globals, only those that the code comes to mention are sent.
        for name in [*self._shared, *(() if "__spec__" in given else given)]:
            require_sendable(name, f"The input {name}", workspace[name], homes)

        def check(task: Task) -> Task:
            require_sendable("item", f"The element {task.name}", task.named["item"], homes)
            return task

        def refuse_alone(task: Task) -> Task:
            try:
                return check(task)
            except UsageError as error:
                return task._replace(refusal=UsageError(str(error)))

        if self._is_fan_out:
            for task in self._peek(call.options.parallel if self._is_lazy else None):
                check(task)
            if self._total is None:
                self._tasks = map(refuse_alone, self._tasks)

    def _prepare(self, task: Task, workspace: dict[str, Any]) -> tuple[Session, Opening]:
        parent = self._parent
        agent = task.name if parent.agent == "peter" else f"{parent.agent} > {task.name}"
        conversation = Conversation(task.options, Overlay(workspace), parent.peter, agent=agent)
        conversation.notes, conversation.scratch = [task.note], parent.scratch
        if (
            self._schema_filter
        ):  # its own, or what it is told would depend on how far the others are
            conversation.schema_filter = copy.deepcopy(self._schema_filter)
            if self._is_made:
                conversation.schema_filter.learn_code("item")
                conversation.schema_filter.note_changed(["item"])
        opening = Opening(conversation, self._call.prompt, task.options, named=task.named)
        return Session(conversation), opening

    def _child(self, team: Team, task: Task) -> Child:
        if listener := team.options.on_event:

            def relay(event: Event) -> None:
                team.pool.post(functools.partial(tell, listener, event))

            task.options.on_event = relay
        try:
            session, opening = self._prepare(task, team.workspace)
        except UsageError as error:  # such as a text that is too long; it fails this child alone
            task = task._replace(named={}, refusal=error)
            session, opening = self._prepare(task, team.workspace)
        turn = Internals(session).open(opening, team, member_class(task.options.backend))
        assert isinstance(turn, Member)
        turn.export, turn.lost = task.export, task.refusal
        turn.join_team(team, task.label, task.options.backend)
        return Child(task.key, task.label, session, team)


def _export_note(agent: Agent) -> str:
    names = ", ".join(agent.export)
    return f" Leave your results in these variables: {names}." if names else ""


def _emptying(tasks: list[Task]) -> Iterator[Task]:
    """Iterate over tasks, dropping each so that finished children's elements can be freed."""
    tasks = tasks[::-1]
    return (tasks.pop() for _ in range(len(tasks)))


def _left(meter: Meter, name: str) -> float | None:
    limits = ((getattr(each.budget, name), each.spent[name]) for each in meter.chain)
    return min((limit - spent for limit, spent in limits if limit is not None), default=None)
