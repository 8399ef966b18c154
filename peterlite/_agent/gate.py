"""The gate, through which every tool call runs, and the environment that it guards.

It needs no model and no session. A turn puts a model's calls through one, and so do the MCP
server, the org and workers with theirs. `gated_call.py` takes one call through it.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from .._core import extensions
from .._core.concurrency import process_lock
from .._core.errors import UsageError
from .._core.loop import ReplayContext
from .._core.messages import Reply, ToolCall, Usage
from .._core.model import Meter
from .._core.tools import Outcome
from .._permissions.policy import PermissionPolicy, Verdict
from .._permissions.rules import Attempt, Rule
from .._system import places, settings, terminal
from .._system.thread_errors import ThreadErrors
from .._tools import gated
from .._workspace import ownership
from .._workspace.figures import MOST_KEPT, Figure
from .._workspace.held_secrets import HeldSecrets
from .._workspace.inputs import Inputs
from .._workspace.output import Outputs, as_host
from .._workspace.overlay import Overlay
from .._workspace.privacy import SchemaFilter
from .._workspace.process_state import ProcessState
from .._workspace.undo import Checkpoint, Move, restore
from .._workspace.undo.watch import open_watches
from .collisions import SeenActions
from .specs import Hook, Policy

if TYPE_CHECKING:
    from .._analysis.paths import PathContext
    from .._permissions.approval import Allow, Approval, Deny
    from .._tools.python import CodeStep
    from .conversation import Conversation
    from .options import Options
    from .questions import Question
    from .toolbox import Toolbox

MAX_DEPTH = 3  # runs inside one another
MAX_CALLS = 20  # in one step

_counting = process_lock()


class Environment:
    """Where an agent's calls run, and what lasts from one call to the next.

    Code runs in `options.workspace`, or else in `shared`, or else in a new dict.
    """

    shows_images = True  # to a model that takes them

    def __init__(
        self, options: Options, shared: dict[str, Any] | Overlay | None, peter: Any, agent: str
    ) -> None:
        if options.workspace is not None:
            shared = options.workspace
        self.sandbox, self.is_private = options.sandbox, shared is None
        self.overlay = shared if isinstance(shared, Overlay) else None
        self.workspace: dict[str, Any] = {}
        if isinstance(shared, Overlay):
            self.workspace = shared.namespace
        elif shared is not None and self.sandbox:
            # It neither sees the caller's globals, nor writes to a dict of the caller's.
            self.workspace, options.workspace = dict(options.workspace or {}), None
        elif shared is not None:
            self.workspace = shared
        self.options, self.peter, self.agent = options, peter, agent
        self.project, self.folder = places.project_root(), places.project_folder()
        self.undo_places: dict[str, Any] = {
            "project": self.project,
            "folder": self.folder and self.folder / "undo",
        }
        self.inputs = Inputs(self.workspace)
        self.replay_context = ReplayContext(self.inputs)
        self.held_secrets = HeldSecrets()
        self.outputs = Outputs()
        self.process_state = ProcessState()
        self.thread_errors = ThreadErrors()
        self.schema_filter = SchemaFilter(settings.current()["disclose"])
        self.granted: list[Rule] = []  # "always" answers
        self.scratch: set[str] = set()  # paths outside the project that its own code made
        self.unpriced: set[str] = set()  # models already reported as having no price
        self.spent: dict[tuple[str, str], Usage] = {}  # by agent and model
        self.forks: WeakSet[Conversation] = WeakSet()  # one set for a session and all its forks
        self._named_since_fork: set[str] = set()
        self.payers: list[Environment] = []  # those whose runs this one's is inside
        with as_host():
            self.has_person = terminal.is_present()

    def count(self, reply: Reply) -> None:
        """Add a reply's usage to this environment and to its parents."""
        with _counting:
            for environment in (self, *self.payers):
                environment.add_usage((self.agent, reply.model), reply.usage)

    def add_usage(self, key: tuple[str, str], usage: Usage) -> None:
        """Add to what one agent has spent on one model."""
        self.spent[key] = self.spent.get(key, Usage()) + usage

    def detach_forks(self, changing: Collection[str], named: Iterable[str] = ()) -> None:
        """Copy these variables into the forks that are idle, before a step changes them.

        `named` are all that the code mentions, from which later variables may come.
        """
        self._named_since_fork.update(named, changing)
        objects = [self.workspace[name] for name in changing if name in self.workspace]
        if not objects:
            return
        for fork in list(self.forks):
            if fork.overlay and fork is not self and not fork.is_running:
                fork.overlay.detach(objects, self._named_since_fork)

    def record_step(self, step: CodeStep) -> None:
        """Take note of code that has run. Only a conversation keeps it."""

    def record_refusal(self, reason: str) -> None:
        """Take note of why the user said no. Only a conversation keeps it."""

    def record_checkpoint(self) -> None:
        """Take note that the open checkpoint has grown. Only a conversation stores it."""


class Gate:
    """Runs tool calls under one policy, and records them in one checkpoint.

    It holds what the calls share. `GatedCall`, in `gated_call.py`, decides on each of them.
    A gate inside a `parent` is never looser than it, and what it does is the parent's to undo too.
    """

    has_own_streams = False  # of random numbers, as each child of a team has

    def __init__(
        self, environment: Environment, toolbox: Toolbox, parent: Gate | None, label: str
    ) -> None:
        """`label` says what the calls are for, such as the prompt."""
        self.environment, self.options = environment, environment.options
        self.toolbox, self.parent, self.replay_context = toolbox, parent, environment.replay_context
        self.meter: Meter = Meter(self.options.budget, parent.meter if parent else None)
        self.labels: list[str] = [*(parent.labels if parent else ()), label]
        self.ancestors: list[Gate] = [parent, *parent.ancestors] if parent else []
        environment.payers = [gate.environment for gate in self.ancestors]
        self.session_id = ""
        self.is_over = self.runs_detached = False
        self.value: Any = None  # what the code gave to `peter.result`
        self.figures: list[Figure] = []
        self.caveat = ""  # a warning that one of the calls has attached to the result
        self.acts: list[Attempt] = []  # code that it or a sub-agent ran, and calls that succeeded
        self.seen_actions = SeenActions()
        self.state: dict[object, Any] = {}  # for extensions

        self.question: Question | None = None  # pending, until `answer` is set
        self.answer: Allow | Deny | None = None
        self.planned: Question | None = None  # the code that plan mode last held back
        self.granted_next: Verdict | None = None  # a yes that the next Python step inherits
        self.ask_in_background: Callable[[Approval, Meter], Allow | Deny] | None = None
        self.question_lock: threading.RLock = parent.question_lock if parent else threading.RLock()

        self.path_context: PathContext | None = parent.path_context if parent else None
        self.schema_filter = environment.schema_filter if self.options.context == "schema" else None
        self.settings = settings.current()
        with extensions.using(self.options.extensions):
            self.hooks, self.policies = extensions.active(Hook), extensions.active(Policy)
            self.policy = self._new_policy(extensions.active(Rule))
        # A plan works in a scope that is thrown away.
        is_plan = self.options.mode == "plan"
        self.overlay = Overlay(environment.workspace) if is_plan else environment.overlay
        self.workspace = self.overlay.namespace if self.overlay else environment.workspace
        self.checkpoint = Checkpoint(self.workspace, **environment.undo_places)

    @property
    def root(self) -> Gate:
        """The outermost gate."""
        return self.ancestors[-1] if self.ancestors else self

    @property
    def is_background(self) -> bool:
        """Whether the user's own code goes on while this runs."""
        return self.root.runs_detached

    def run(self, call: ToolCall) -> Outcome:
        """Check and run a call. At a question that nobody can answer, raise BlockedError.

        After that, set `answer` and run the call again.
        """
        from .gated_call import GatedCall

        return GatedCall(self, call).handle()

    def fit_result(self, outcome: Outcome) -> Outcome:
        """Shorten a long result. Code can get the whole of it with `peter.out`."""
        outcome.text = self.environment.outputs.shorten(outcome.text)
        return outcome

    def ask_while_idle(self, get_answer: Callable[[], Allow | Deny | None]) -> Allow | Deny | None:
        """Get an answer while none of the call's code is running."""
        return get_answer()

    def own_variables(self, changing: Collection[str]) -> Mapping[str, ownership.OwnVariable]:
        """Return the variables that are the agent's. A step is about to change some."""
        return ownership.own_variables(self.workspace, changing)

    def keep_figures(self, sources: Iterable[Any]) -> None:
        """Add figures that a call drew, each once."""
        for source in sources:
            if not any(figure.source is source for figure in self.figures):
                self.figures.append(Figure(source))
        if len(self.figures) > MOST_KEPT:
            del self.figures[:-MOST_KEPT]
            self.caveat = self.caveat or f"Only the last {MOST_KEPT} figures are kept."

    def hand_back(self, value: Any) -> None:
        """Take the value that the code gave to `peter.result`."""
        self.value = value
        for step in open_watches():
            step.handed_back.append(value)

    def close_run(self, *, final: bool) -> None:
        """Close the checkpoint and stop the clock, once the calls have stopped in any way."""
        self.is_over = final
        self.meter.stop_clock()
        with extensions.using(self.options.extensions):
            self.checkpoint.finish()
            if self.acts and not self.overlay:
                ownership.record_digests(self.workspace, self.value)
            if final and self.options.mode == "plan":  # such as the random state
                report = restore([self.checkpoint], Move())
                self.checkpoint = self.checkpoint.only_what_remains(report)

    def heed_settings(self) -> None:
        """Apply settings that have become stricter since the gate was made."""
        if (now := settings.current()) is not self.settings:
            self.settings = now
            self.policy.tighten(now.policy.limit_mode(self.policy.mode), rules_in(now))

    def _new_policy(self, added: list[Rule]) -> PermissionPolicy:
        rules = [*rules_in(self.settings), *added]
        if self.parent is None:
            return PermissionPolicy(self.options.mode, rules, self.environment.granted)
        theirs = self.parent.policy
        policy = PermissionPolicy(theirs.mode, theirs.rules, theirs.granted)
        policy.tighten(self.options.mode, rules)
        return policy


def rules_in(given: settings.Settings) -> list[Rule]:
    """Return the rules of these settings, each with where it was set."""
    return [
        Rule(action, text, str(origin), project=origin.project)
        for action, text, origin in given.rules
    ]


def current_gate() -> Gate | None:
    """Return the gate whose tool is running here, or started this thread."""
    tool_context: Any = gated.current()
    return tool_context.gate if tool_context else None


def parent_gate(*texts: object) -> Gate | None:
    """Return the gate that a new `peter()` call is inside, and check that it may nest there."""
    tool_context: Any = gated.current()
    if tool_context is None:
        return None
    if len(tool_context.gate.labels) >= MAX_DEPTH:
        raise UsageError(f"peter() calls nest at most {MAX_DEPTH} deep. Do this part directly.")
    tool_context.end_trial()
    tool_context.nested_calls += 1
    if tool_context.guard and tool_context.nested_calls > MAX_CALLS:
        raise UsageError(
            f"One step makes at most {MAX_CALLS} peter() calls. Use parallel= for many inputs."
        )
    require_literal_prompt(*texts)
    return current_gate()


def require_literal_prompt(*texts: object) -> None:
    """Under context="schema", refuse a prompt that code has computed: it could carry values."""
    tool_context = gated.current()
    if not (tool_context and tool_context.schema_filter and tool_context.guard):
        return
    if not all(tool_context.schema_filter.spelled(str(text)) for text in texts if text):
        raise tool_context.guard.refuse(
            "Refused: with context='schema', a prompt must be a plain literal."
        )
