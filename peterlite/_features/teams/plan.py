"""From `agents=`, `parallel=` or `parallel()` to a team's children. Bad input is refused here."""

from __future__ import annotations

import contextlib
import contextvars
import copy
import functools
import itertools
import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Set, Sized
from numbers import Number
from typing import Any, NamedTuple

from ..._agent.conversation import Conversation
from ..._agent.gate import require_literal_prompt
from ..._agent.harness import Call
from ..._agent.options import Options
from ..._agent.prepared_prompt import PreparedPrompt
from ..._agent.session import Internals, Session
from ..._agent.specs import Hook, Policy, call_handler
from ..._agent.turn import Turn
from ..._core.errors import BudgetError, UsageError, choose, expect
from ..._core.extensions import Spec
from ..._core.messages import Event, Usage
from ..._core.model import Budget, Meter, Request
from ..._models import catalog
from ..._permissions.policy import MODES
from ..._permissions.rules import Rule
from ..._system import audit, places, settings
from ..._system.settings_schema import CONTEXTS
from ..._workspace.held_secrets import refuse_secret_column
from ..._workspace.introspection import is_a
from ..._workspace.overlay import Overlay
from ..._workspace.tables import is_frame
from ..sandbox import Sandbox
from .member import Member, is_remote
from .team import Team, TeamChild, member_class

BACKENDS = ("inline", "thread", "process")
_MOST_MEMBERS = 32  # active at once, unless `parallel` says otherwise


class Agent:
    """A team member's role. What it does not set, it takes from the call.

    `system` follows the call's own, and `mode` can only be stricter. `export` names the variables
    that go to the parent's workspace when it succeeds.

    `agents=` also takes the name of a file in `.peterlite/agents/`, whose text is the `system` and
    whose front matter may have `model`, `tools`, `disallowedTools`, `skills`, `export` and
    `backend`.
    """

    _rules: tuple[Rule, ...] = ()  # from a file's disallowedTools

    def __init__(
        self,
        *,
        system: str | None = None,
        model: Any = None,
        tools: Any = None,
        skills: Any = None,
        export: str | Iterable[str] | None = None,
        backend: Any = None,
        mode: str | None = None,
        returns: Any = None,
    ) -> None:
        expect("system", system, isinstance(system, str | None), "a string")
        names = () if export is None else export
        if isinstance(names, str):
            names = [names]
        expect("export", export, isinstance(names, Iterable), "a list of variable names")
        self.export = tuple(dict.fromkeys(names))
        for name in self.export:
            if not (isinstance(name, str) and name.isidentifier()):
                raise UsageError(f"export takes the names of variables, and {name!r:.40} is none.")
        self.system, self.model, self.tools, self.skills = system, model, tools, skills
        self.mode, self.returns = mode, returns
        self.backend = None if backend is None else checked_backend(backend)

    def __repr__(self) -> str:
        given = (f"{name}={value!r:.60}" for name, value in vars(self).items() if value)
        return f"Agent({', '.join(given)})"

    def _options(self, team: Options) -> Options:
        given = {name: getattr(self, name) for name in ("model", "tools", "skills", "mode")}
        system = "\n\n".join(filter(None, (team.system, self.system)))
        options = team.updated({**given, "system": system, "returns": self.returns})
        options.extensions += self._rules
        options.confine_to(team)
        options.workspace = None
        options.returns = options.returns or team.returns
        options.background = team.background
        options.backend = _backend_for(self.backend or team.backend, options)
        return options


def _backend_for(given: Any, options: Options) -> Any:
    """Return a child's backend. A sandboxed child has a worker already, and only waits for it."""
    if not options.sandbox or given == "inline":
        return given
    if not isinstance(given, str | None):
        raise UsageError("A sandbox cannot run on an executor. Leave backend= out.")
    return "thread"


def checked_backend(given: Any) -> Any:
    """Return a backend's name or an Executor, or raise UsageError."""
    if isinstance(given, str):
        return choose("backend", given, BACKENDS)
    is_executor = isinstance(given, getattr(sys.modules.get("concurrent.futures"), "Executor", ()))
    hint = " (for Dask, client.get_executor(pure=False))" if hasattr(given, "get_executor") else ""
    expect("backend", given, is_executor, f"{', '.join(BACKENDS)} or an Executor{hint}")
    return given


def checked_agents(given: Any) -> Agent | dict[str, Agent]:
    """Return one Agent, the pattern for a fan-out's children, or a team's Agents by name."""
    if isinstance(given, Agent | str | os.PathLike):
        return _agent(given)
    if isinstance(given, list | tuple) and all(isinstance(x, str | os.PathLike) for x in given):
        given = {os.path.basename(name).removesuffix(".md"): name for name in given}
    wanted = "a dict from names to Agents, or a list of the names of agent definitions"
    expect("agents", given, isinstance(given, Mapping), wanted)
    if not given:
        raise UsageError("agents is empty. Name at least one: agents={'stats': Agent(...)}.")
    for name in given:
        expect("A member's name", name, isinstance(name, str) and bool(name.strip()), "some text")
    return {name: _agent(member) for name, member in given.items()}


def _agent(given: Any) -> Agent:
    if isinstance(given, str | os.PathLike):
        from ..._agent.discovery import agent_definition

        fields = agent_definition(given)
        denied, agent = fields.pop("deny", ()), Agent(**fields)
        agent._rules = tuple(Rule("deny", text, str(given)).as_checked() for text in denied)
        return agent
    expect("A member", given, isinstance(given, Agent), "an Agent, or the name of a definition")
    return given  # type: ignore[no-any-return]


def place_of_batch(objects: Iterable[object]) -> int:
    """Return the position of the attached object that is the batch. The others are shared."""
    found = [n for n, obj in enumerate(objects) if _is_batch(obj)]
    if len(found) != 1:
        advice = " Give what all the children share as workspace={'name': obj}." if found else ""
        raise UsageError(
            "parallel= needs exactly one attached object to take apart (a dict, list, iterator, "
            f"DataFrame or groupby), and this call has {len(found)}.{advice}"
        )
    return found[0]


def batch_size(batch: Any) -> int | None:
    """Return the number of elements, or None if only reading the batch can tell."""
    return len(batch) if isinstance(batch, Sized) and not _is_grouped(batch) else None


def is_lazy(batch: object) -> bool:
    """Tell whether a batch has no length, and so may be endless or not fit in memory."""
    return not (isinstance(batch, Sized) or _is_grouped(batch))


def batch_elements(batch: Any, *, schema_only: bool) -> Iterator[tuple[Any, Any]]:
    """Iterate over each key and its element. `schema_only` keeps a row's label out of the row."""
    if isinstance(batch, Mapping):
        return iter(list(batch.items()))
    if _is_grouped(batch):
        return ((_bare(key), group) for key, group in batch)
    if is_a(batch, "pandas", "DataFrame"):
        return zip(_keys(batch), _rows(batch, schema_only), strict=True)
    if is_a(batch, "pandas", "Series"):
        return zip(_keys(batch), batch, strict=True)
    if is_a(batch, "polars", "DataFrame"):
        return enumerate(batch.iter_rows(named=True))
    if isinstance(batch, set | frozenset):  # its order changes from run to run; a cassette's not
        with contextlib.suppress(TypeError):
            batch = sorted(batch)
    return enumerate(list(batch) if isinstance(batch, list | Set) else batch)


def label_of(key: object, position: int) -> str:
    """Return a name for an element that is the same in every run and library version."""
    text = ", ".join(map(str, key)) if isinstance(key, tuple) else str(key)
    return str(position) if " at 0x" in text or not text.strip() else " ".join(text.split())


def _is_batch(obj: object) -> bool:
    is_whole = isinstance(obj, str | bytes | bytearray | type) or getattr(obj, "ndim", 1) == 0
    return (isinstance(obj, Iterable) or _is_grouped(obj)) and not is_whole


def _is_grouped(obj: object) -> bool:
    kind = type(obj)
    return kind.__module__.startswith(("pandas.", "polars.")) and kind.__name__.endswith(
        ("GroupBy", "Resampler")
    )


def _bare(key: Any) -> Any:
    return key[0] if type(key) is tuple and len(key) == 1 else key


def _keys(table: Any) -> Iterable[Any]:
    if table.index.is_unique:
        return list(table.index)
    if any(isinstance(label, Number) for label in table.index):
        raise UsageError(
            "The index repeats, so the results' keys would be positions, which could pass for its "
            "labels. Nothing was started. Use reset_index(), or groupby(level=0) for one child "
            "for each label."
        )
    return range(len(table))


def _rows(frame: Any, schema_only: bool) -> Iterator[Any]:
    """Yield each row as a Series. Unlike in `iterrows`, whole numbers beside floats stay whole."""
    kinds = set(frame.dtypes)
    kind = kinds.pop() if len(kinds) == 1 else object
    for name, *cells in frame.itertuples(name=None):
        yield sys.modules["pandas"].Series(
            cells, frame.columns, kind, None if schema_only else name
        )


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
        whole = objects.pop(place_of_batch(objects)) if self._is_fan_out else None
        if options.context == "summary":
            refuse_secret_column(whole)
        self._is_lazy = is_lazy(whole)
        self._schema_filter = self._parent.schema_filter if options.context == "schema" else None
        if self._schema_filter and isinstance(whole, Mapping):
            # Whatever they look like, its keys are data.
            names = [name for name, obj in self._parent.workspace.items() if obj is whole]
            self._schema_filter.learn_code(" ".join(names))
            self._schema_filter.note_changed(names)
        ours = copy.copy(options)
        ours.returns = None  # it is asked of each child
        self._opening = PreparedPrompt(self._parent, call.prompt, ours, objects, call.caller)
        self._shared = self._opening.attached
        self._agent_made_batch = False  # if so, the batch's labels are data
        self._total: int | None
        if isinstance(agents, Agent):
            self._total, self._tasks = batch_size(whole), self._elements(agents, whole)
            self._roles = [agents]
        else:
            self._total, self._tasks = len(agents), iter(list(self._members(agents)))
            self._roles = list(agents.values())
        self._backends = [_backend_for(a.backend or options.backend, options) for a in self._roles]
        for agent in self._roles:
            require_literal_prompt(agent.system, *agent.export)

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
        # Children are made with the team's project and settings. A tool call reads them afresh.
        context = contextvars.copy_context()
        context.run(places.held.set, self._parent.project)
        context.run(settings.held.set, team.settings)
        children = (context.run(self._child, team, task) for task in self._tasks)
        team.assemble(children, self._total, call.options.parallel or _MOST_MEMBERS, self._backends)
        return team

    def _members(self, agents: dict[str, Agent]) -> Iterator[Task]:
        require_literal_prompt(*agents)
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
            source = whole if is_frame(whole) else getattr(whole, "obj", whole)
            names = [n for n, obj in self._parent.workspace.items() if obj is source]
            is_mapping = isinstance(whole, Mapping)
            self._agent_made_batch = not schema_filter.is_users("", source) or bool(
                self._call.parent
            )
            self._agent_made_batch |= not is_mapping and not all(
                schema_filter.is_users(n, source) for n in names
            )
            if is_frame(whole):
                outline = schema_filter.outline(whole, original=not self._agent_made_batch)
                note += f" It is a row of a {outline}."
        shared = {"shared_item" if n == "item" else n: obj for n, obj in self._shared.items()}

        def task(position: int, pair: tuple[Any, Any]) -> Task:
            name = label_of(pair[0], position)
            if schema_filter:
                label, told = str(position), note
            else:
                label, told = name, f"{note} Yours is {name!r}."
            named = {**shared, "item": pair[1]}
            return Task(pair[0], name, label, options, agent.export, named, told)

        elements = batch_elements(whole, schema_only=bool(schema_filter))
        if options.sandbox and not is_lazy(whole):
            from ..sandbox.copying import parts_of_one_table

            elements = parts_of_one_table(list(elements))
        return map(task, itertools.count(), elements)

    def _peek(self, most: int | None) -> list[Task]:
        """Return the first tasks without using them up. If those are all, note their number."""
        first = list(itertools.islice(self._tasks, most))
        if most is None or len(first) < most:
            self._total = len(first)
        self._tasks = itertools.chain(_taken_one_by_one(first), self._tasks)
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
        from .pickling import require_sendable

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

    def _prepare(self, task: Task, workspace: dict[str, Any]) -> tuple[Session, PreparedPrompt]:
        parent = self._parent
        agent = task.name if parent.is_top else f"{parent.agent} > {task.name}"
        conversation = Conversation(task.options, Overlay(workspace), parent.peter, agent=agent)
        conversation.notes, conversation.scratch = [task.note], parent.scratch
        if self._schema_filter:
            # With a shared filter, what a child is told would depend on how far the others are.
            conversation.schema_filter = copy.deepcopy(self._schema_filter)
            if self._agent_made_batch:
                conversation.schema_filter.learn_code("item")
                conversation.schema_filter.note_changed(["item"])
        prepared = PreparedPrompt(conversation, self._call.prompt, task.options, named=task.named)
        return Session(conversation), prepared

    def _child(self, team: Team, task: Task) -> TeamChild:
        if listener := team.options.on_event:

            def relay(event: Event) -> None:
                team.pool.post(functools.partial(call_handler, listener, event))

            task.options.on_event = relay
        try:
            session, prepared = self._prepare(task, team.workspace)
        except UsageError as error:  # such as a text that is too long; it fails this child alone
            task = task._replace(named={}, refusal=error)
            session, prepared = self._prepare(task, team.workspace)
        turn = Internals(session).open(prepared, team, member_class(task.options.backend))
        assert isinstance(turn, Member)
        turn.export, turn.lost = task.export, task.refusal
        turn.join_team(team, task.label, task.options.backend)
        return TeamChild(task.key, task.label, session, team)


def _export_note(agent: Agent) -> str:
    names = ", ".join(agent.export)
    return f" Leave your results in these variables: {names}." if names else ""


def _taken_one_by_one(tasks: list[Task]) -> Iterator[Task]:
    """Iterate over tasks, dropping each so that finished children's elements can be freed."""
    tasks = tasks[::-1]
    return (tasks.pop() for _ in range(len(tasks)))


def _left(meter: Meter, name: str) -> float | None:
    limits = ((getattr(each.budget, name), each.spent[name]) for each in meter.chain)
    return min((limit - spent for limit, spent in limits if limit is not None), default=None)


def parallel(
    sessions: Mapping[Any, Session],
    *,
    max_active: int = 8,
    on_error: str = "return",
    budget: Budget | Mapping[str, float | None] | None = None,
    backend: Any = None,
) -> Session:
    """Run sessions made with `run=False`, each under its own options and all within `budget`.

    With `on_error="stop"`, the first member's error is raised once all have ended.
    """
    expect("max_active", max_active, type(max_active) is int and max_active > 0, "1 or more")
    choose("on_error", on_error, ("return", "stop"))
    backend = None if backend is None else checked_backend(backend)
    turns = _unstarted(sessions)
    require_literal_prompt(*(key for key in sessions if isinstance(key, str)))
    users = Counter(id(turn.conversation.workspace) for turn in turns)
    for turn in turns:
        turn.variables.start()
    reused = {name for turn in turns for name in turn.variables.replaced}
    first, options = turns[0], [turn.options for turn in turns]
    limits = [each.sandbox.memory_mb for each in options if each.sandbox]
    given = {
        "model": first.options.model,
        "mode": max((each.mode for each in options), key=MODES.index),
        "context": min((each.context for each in options), key=CONTEXTS.index),
        "workspace": first.conversation.workspace if len(users) == 1 else {},
        "budget": budget,
        # For a prompt that follows the reports. It gets no member's paths.
        "sandbox": Sandbox(memory_mb=min(limits)) if limits else False,
        "extensions": [guard for each in options for guard in _guards(each)],
    }
    is_schema_only = given["context"] == "schema"
    labels = [str(n) if is_schema_only else label_of(key, n) for n, key in enumerate(sessions)]
    tasks = (f"{name}: {turn.record.prompt}" for name, turn in zip(labels, turns, strict=True))
    prompt = "\n".join(["Do these side by side.", *tasks])
    call = Call(first.conversation.peter, None, prompt, (), given, sys._getframe(1), is_ours=True)
    backends = [_backend_for(backend, each) for each in options]
    with audit.unobserved():
        for turn, its_backend in zip(turns, backends, strict=True):
            if is_remote(its_backend):
                from .pickling import require_sendable

                for name in turn.record.facts["objects"]:
                    scope = turn.conversation.workspace
                    require_sendable(name, f"The input {name}", scope.get(name), scope)
        team = call.open(Team)
        assert isinstance(team, Team)
        team.on_error = on_error
        children: list[TeamChild] = []
        team.assemble(children, len(turns), max_active, backends)
        for position, (key, session) in enumerate(sessions.items()):
            is_shared = users[id(session.workspace)] > 1
            Internals(session).conversation.agent = label_of(key, position)
            turn = _as_member(session, team, backends[position], is_shared, reused)
            turn.join_team(team, labels[position], backends[position])
            team.checkpoint.members.append(turn.checkpoint)
            children.append(TeamChild(key, labels[position], session, turn))
    return call.finish()


def _guards(options: Options) -> Iterator[Spec]:
    """Yield the extensions that can refuse a call."""
    for spec in options.extensions:
        if isinstance(spec, Rule) and spec.action != "allow":
            yield spec.as_checked()
        elif isinstance(spec, Policy) or (isinstance(spec, Hook) and spec.event == "tool_call"):
            yield spec


def _unstarted(sessions: Any) -> list[Turn]:
    wanted = "a dict of sessions, such as {'plan': peter('...', run=False)}"
    expect("sessions", sessions, isinstance(sessions, Mapping) and bool(sessions), wanted)
    turns: list[Turn] = []
    for key, session in sessions.items():
        expect(f"The member {key!r}", session, isinstance(session, Session), "a Session")
        turn = Internals(session).turn
        if isinstance(turn, Team) and not turn.is_over:
            raise UsageError(f"The member {key!r} is a team or a fan-out. Run it on its own.")
        if (
            type(turn) is not Turn
            or turn.is_over
            or turn.replay_context.steps
            or Internals(session).is_running
        ):
            raise UsageError(
                f"The member {key!r} has already been started. Make it with run=False, "
                "or give it a new prompt with s.ask(..., run=False)."
            )
        turns.append(turn)
    if len(set(turns)) < len(turns):
        raise UsageError("One session is given under two names. Use s.fork() for a second.")
    return turns


def _as_member(
    session: Session, team: Team, backend: Any, is_shared: bool, reused: set[str]
) -> Member:
    """Make a session's turn again, as a member of the team.

    Under the `reused` names, as for a loop's variable, it gets the object that it attached.
    """
    old = Internals(session).turn
    assert old
    own = {name: obj for name, obj in old.variables.attached.items() if name in reused}
    old.is_over = True
    turn = Internals(session).turn = member_class(backend)(old.conversation, old.toolbox, team)
    turn.policy = old.policy
    turn.early = old.early + turn.early
    turn.session_id = session.id
    old.conversation.displaced = own
    if own or is_shared or is_remote(backend):  # what it makes reaches its workspace at the end
        turn.overlay, turn.export = Overlay(turn.workspace, own), None
        turn.workspace = turn.overlay.namespace
    return turn
