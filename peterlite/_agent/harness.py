"""`peter` itself, and one call of it from its arguments to its session."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from types import FrameType, MappingProxyType, SimpleNamespace
from typing import TYPE_CHECKING, Any, NoReturn, Protocol, TypeVar, cast

from .. import _optional
from .._core.concurrency import process_lock
from .._core.errors import UsageError, expect
from .._core.extensions import active
from .._core.messages import Event
from .._core.model import Budget, Model, Request
from .._core.tools import ToolSource
from .._permissions.approval import Allow, Approval, Deny
from .._system import audit, terminal
from .._tools import Selection
from .._tools.helpers import Helpers
from .._workspace.caller import default_workspace, locals_of, name_objects
from .._workspace.output import Outputs
from .._workspace.overlay import Overlay
from .conversation import Conversation, subagent_conversation
from .gate import current_gate, parent_gate
from .options import NAMES, Options
from .prepared_prompt import PreparedPrompt
from .session import Session
from .turn import Turn

if TYPE_CHECKING:
    from .._features.sandbox import Sandbox

result_takers: list[Any] = []  # each is given a `peter.result` outside a run, and its caller
_last: list[Session] = []  # keeps `last()` working after a bare call at top level
_naming = process_lock()


def keep_alive(session: Session, caller: FrameType) -> None:
    """Hold on to the session of a call made at top level, in place of the one before."""
    if default_workspace(caller) is not None:
        _last[:] = [session] if session.workspace is caller.f_globals else []


def _as_it_is(frame: FrameType) -> FrameType:
    """Copy the caller's frame, since the caller keeps running before an async call starts."""
    variables = locals_of(frame)
    variables = variables if variables is frame.f_globals else dict(variables)
    parts = {name: getattr(frame, name) for name in ("f_code", "f_lasti", "f_globals", "f_back")}
    return cast(FrameType, SimpleNamespace(f_locals=variables, **parts))


class Call:
    """One call of `peter`. Its arguments are checked at once, and nothing changes until `make`."""

    def __init__(
        self,
        harness: Any,
        session: Session | None,
        prompt: Any,
        objects: Sequence[object],
        given: Mapping[str, Any],
        caller: FrameType,
        *,
        is_ours: bool = False,
    ) -> None:
        """With `is_ours`, the prompt is made of others that have been checked already."""
        expect("The prompt", prompt, isinstance(prompt, str), "a string, before any objects")
        if not prompt.strip():
            raise UsageError(
                "The prompt is empty. Say what you want done: peter('Summarise this.', df)."
            )
        self.harness, self.prompt, self.objects = harness, str(prompt), objects
        self.given, self.caller = given, caller
        self.named: dict[str, Any] = {}  # objects that the prompt mentions, as `@name`
        self.files: dict[str, str] = {}  # the start of each file that it mentions, by path
        self.parent = parent = parent_gate(not is_ours and prompt, given.get("system"))
        with audit.unobserved():
            earlier = session._conversation.options if session else None
            self.options = (
                earlier or (parent.options.for_child() if parent else Options())
            ).updated(given)
            if parent:
                self.options.confine_to(parent.options)
                if self.options.background:
                    raise UsageError(
                        "A call inside a run cannot go to the background. Use parallel=."
                    )
            if self.options.backend is not None and not self.is_team:
                raise UsageError("backend says where children run. Add agents= or parallel=.")
            self.session = session or Session(self._conversation())

    @property
    def is_team(self) -> bool:
        """Whether the call starts a team or a fan-out."""
        return bool(self.options.agents or self.options.parallel)

    def preview(self) -> Request:
        """Return the first request that the call would send."""
        with audit.unobserved():
            return (
                _optional.team_plan(self).preview()
                if self.is_team
                else self.prepare_prompt().request()
            )

    def make_async(self) -> Coroutine[Any, Any, Session]:
        """Carry the call out on a thread. No block in a script stands in for it."""
        self.caller = _as_it_is(self.caller)
        return self._awaited()

    async def _awaited(self) -> Session:
        session = self.session
        # As a steer, the prompt would return at once, and its answer would go to the other caller.
        if session._is_running or not session._asking.acquire(blocking=False):
            raise UsageError(
                "This session is still answering another prompt. Await that first, or add to it "
                "with steer()."
            )
        try:
            return await session._awaiting(lambda: self.make(Call.run))
        finally:
            session._asking.release()

    def make(self, run: Callable[[Call], Session] = _optional.run_call) -> Session:
        """Carry the call out, as a steer, a block in a script, or a new turn."""
        if self.session._is_running:
            if self.objects or any(value is not None for value in self.given.values()):
                raise UsageError(
                    "This session is running, so a prompt steers it and cannot bring objects or "
                    "options. Call wait() first."
                )
            return self.session.steer(self.prompt)
        if self.parent:  # in a worker, which has no model, the run is its parent's to make
            return getattr(self.parent, "delegate", Call.run)(self)
        keep_alive(self.session, self.caller)
        return run(self)

    def run(self) -> Session:
        """Open a new turn, and run it."""
        if self.is_team:
            with audit.unobserved():
                _optional.team_plan(self).open()
        elif self.parent:
            from .subagent import Subagent

            self.open(Subagent)
        else:
            self.open()
        return self.finish()

    def finish(self) -> Session:
        """Run the turn that has been opened, as far as the options say."""
        session, turn = self.session, self.session._turn
        if not self.options.run:
            return session
        if self.options.background:
            session._detach()
            return session
        is_plain = not self.parent and type(turn) is Turn  # a team shows its own progress
        if is_plain and (terminal.front() or terminal.is_present()):
            with _optional.show_progress(session):
                return session.wait()
        try:
            return session.wait()
        finally:
            if self.parent and turn:  # the code that called may never look
                agent = turn.conversation.agent
                self.parent.checkpoint.denied += [f"{agent}: {x}" for x in turn.checkpoint.denied]

    def open(self, kind: type[Turn] = Turn, prepared: PreparedPrompt | None = None) -> Turn:
        """Add the prompt to the history, without sending anything."""
        session = self.session
        with session._alone(), audit.unobserved(), self._names_reserved():
            prepared = prepared or self.prepare_prompt()
            if not self.parent:
                session._keep()
            session._abandon()
            session._job = None
            return session._open(prepared, self.parent, kind)

    @contextmanager
    def _names_reserved(self) -> Iterator[None]:
        """Bind new names such as `item` at once, or a call on another thread could choose them."""
        conversation, new = self.session._conversation, {}
        workspace = conversation.workspace
        if self.objects and not (self.parent or conversation.is_private or self.is_team):
            with _naming:
                named = name_objects(self.objects, self.caller, workspace, private=False)
                new = {name: obj for name, obj in named.items() if name not in workspace}
                workspace.update(new)
        try:
            yield
        except BaseException:
            for name in new:
                workspace.pop(name, None)
            raise

    def prepare_prompt(self) -> PreparedPrompt:
        """Prepare the prompt."""
        return PreparedPrompt(
            self.session._conversation,
            self.prompt,
            self.options,
            self.objects,
            self.caller,
            named=self.named,
            files=self.files,
        )

    def _conversation(self) -> Conversation:
        parent = self.parent
        if parent is None:
            return Conversation(self.options, default_workspace(self.caller), self.harness)
        # Agent code reads its own run's objects, and cannot change them through a sub-agent.
        is_agents = self.caller.f_globals is parent.workspace and not self.options.sandbox
        shared = Overlay(parent.workspace) if is_agents else default_workspace(self.caller)
        return subagent_conversation(
            parent.environment, self.options, shared, self.harness, self.prompt
        )


T = TypeVar("T")


class Tailoring(Protocol):
    """The options, rules and coaching that a harness adds to `peter`."""

    identity: str

    def applied(self, given: Mapping[str, Any], *, is_new: bool) -> Mapping[str, Any]:
        """Return the options of a call together with the harness's own."""


def _part(name: str, doc: str, default: Any = None) -> Any:
    return property(lambda harness: getattr(harness._tailoring, name, default), doc=doc)


class Harness(Helpers):
    """The type of `peter`, and of what `tailor` and `coach` return. It is read-only."""

    _tailoring: Tailoring | None = None
    fixed = _part("fixed", "The options that it adds to each call.", MappingProxyType({}))
    rules = _part("rules", "Your own Rules. None for `peter`.")
    coaching = _part("coaching", "Its Coaching. None for `peter`.")
    record = _part("record", "What `coach` decided, and how each run went. It holds no data.")
    report = _part("report", "The transcripts of the `coach` call that made it.")

    def __call__(
        self,
        prompt: str | Session | None = None,
        *objects: object,
        model: Model | str | None = None,
        mode: str | None = None,
        workspace: dict[str, Any] | None = None,
        system: str | None = None,
        tools: Any = None,
        skills: Any = None,
        extensions: Any = None,
        returns: Any = None,
        budget: Budget | Mapping[str, float | None] | None = None,
        thinking: str | None = None,
        context: str | None = None,
        sandbox: bool | Sandbox | None = None,
        approve: Callable[[Approval], bool | Allow | Deny] | None = None,
        on_event: Callable[[Event], object] | None = None,
        agents: Any = None,
        parallel: int | None = None,
        backend: Any = None,
        background: bool | None = None,
        run: bool | None = None,
        **misspelled: Any,
    ) -> Session:
        """Have a model do what `prompt` asks, by running Python on the attached `objects`.

        `peter(session, prompt, ...)` continues a session, and no prompt opens the console. None
        means not given. Options last for the session, except `returns` and the last five.

        model       a name, a Model, a list of fallbacks, or a function from a Request to one
        mode        what runs without a question: plan, manual, edits, auto or yolo
        workspace   the dict in which code runs
        system      your instructions
        tools       functions and McpServers to add. "-write" drops a tool. "minimal" starts from
                    python alone, "readonly" from read and ask, and "none" from nothing
        skills      Skills or their folders. A name puts that skill's whole text in the prompt
        extensions  what `register` takes, for this session and its sub-agents
        returns     the type or JSON Schema that `value` must satisfy
        budget      a Budget, or a dict of its fields
        thinking    off, minimal, low, medium, high, xhigh or max; the model's nearest is used
        context     what the model is told of your objects: summary, names, none or schema.
                    Only schema also withholds what code prints
        sandbox     True or a Sandbox, to run the code in a confined worker
        approve     answers each Approval in your place
        on_event    hears each Event
        agents      the members of a team, by name
        parallel    how many children of a fan-out or a team are active at once
        backend     where their code runs: "inline", "thread", "process" or an Executor
        background  True returns at once, and runs on a thread
        run         False sends nothing until `step`, `wait` or `events`
        """
        given = {name: value for name, value in locals().items() if name in NAMES} | misspelled
        if (next(iter(objects), None) if isinstance(prompt, Session) else prompt) is None:
            attached = objects[1:] if prompt is not None else objects
            return _optional.open_console(self, prompt, attached, given, sys._getframe(1))
        return self._call(prompt, objects, given, sys._getframe(1)).make()

    def call_async(
        self, prompt: str | Session, *objects: object, **options: Any
    ) -> Coroutine[Any, Any, Session]:
        """Like calling `peter`, but awaited, so that the event loop goes on meanwhile.

        The run has a thread of its own. Cancelling the task cancels the run.
        """
        return self._call(prompt, objects, options, sys._getframe(1)).make_async()

    def preview(self, prompt: str | Session, *objects: object, **options: Any) -> Request:
        """Return the first request that this call would send. Nothing is sent or changed."""
        return self._call(prompt, objects, options, sys._getframe(1)).preview()

    def result(self, value: T) -> T:
        """In agent code, make `value` the session's value. Anywhere else it only returns it."""
        if gate := current_gate():
            gate.hand_back(value)
        elif result_takers:
            result_takers[-1](value, sys._getframe(1))
        return value

    def same_output(self, digest: str, copied: list[Any]) -> AbstractContextManager[None]:
        """In a block, raise DriftError unless the code inside prints what it did when recorded."""
        return _optional.same_output(digest, copied, sys._getframe(1))

    def out(self, id: int | str) -> str:
        """Return the whole of a long output that the model saw cut."""
        gate = current_gate()
        return (gate.environment.outputs if gate else Outputs.latest()).get(id)

    @property
    def mcp(self) -> Any:
        """The tools of MCP servers, as `peter.mcp.server.tool(...)`."""
        gate = current_gate()
        return _optional.mcp_namespace(
            gate.toolbox.sources if gate else Selection().offered(active(ToolSource))
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fixed options, rules and coaching to a TOML file."""
        _optional.save_harness(self, path)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Harness:
        """Read what `save` wrote. No code runs, and options that loosen a check are shown."""
        return _optional.load_harness(path)

    def __repr__(self) -> str:
        return str(self._tailoring or "<peter: call it with a prompt and your objects>")

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError("A harness is read-only. Make another from it: tailor(harness, ...).")

    __delattr__ = __setattr__

    @property
    def _plain(self) -> Harness:
        """What agent code knows as `peter`, whichever harness started its run."""
        return peter

    def _skills(self) -> dict[str, Any]:
        from .skills import available

        return available()

    def _follow_up(
        self,
        session: Session,
        prompt: str,
        objects: tuple[Any, ...],
        given: Mapping[str, Any],
        caller: FrameType,
    ) -> Call:
        """Prepare a call of `Session.ask`. The session has this harness's options already."""
        return Call(self, session, prompt, objects, given, caller)

    def _call(
        self, first: Any, objects: tuple[Any, ...], given: Mapping[str, Any], caller: FrameType
    ) -> Call:
        session = first if isinstance(first, Session) else None
        prompt, *rest = (objects or (None,)) if session else (first, *objects)
        if prompt is None:
            raise UsageError("peter needs a prompt, such as peter('Summarise this.', df).")
        if self._tailoring:
            given = self._tailoring.applied(given, is_new=session is None)
        return Call(self, session, prompt, rest, given, caller)


def unmade_call(
    harness: Harness,
    session: Session | None,
    prompt: str,
    objects: Sequence[object],
    given: Mapping[str, Any],
    caller: FrameType,
) -> Call:
    """Return a call with the harness's own options, for a front end to add to and make."""
    if session:
        return harness._call(session, (prompt, *objects), given, caller)
    return harness._call(prompt, tuple(objects), given, caller)


def tailored(tailoring: Tailoring) -> Harness:
    """Return a harness that applies `tailoring` to each call."""
    harness = Harness()
    vars(harness)["_tailoring"] = tailoring
    return harness


def identity_of(harness: Harness) -> str:
    """Return a text that changes whenever a harness's options, rules or coaching do."""
    return harness._tailoring.identity if harness._tailoring else ""


peter = Harness()
