"""Run a task unattended for `coach`, record how it went, and compare it with other runs."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from ..._agent.conversation import Inbox
from ..._agent.gate import current_gate
from ..._agent.session import Internals
from ..._agent.specs import Handler, Hook, Listeners
from ..._analysis.paths import inside
from ..._core.concurrency import Cancel
from ..._core.errors import ConfigError, PeterError, ProviderError, ReplayError, UsageError
from ..._core.messages import Event, Message, Usage
from ..._core.risk import Effect
from ..._permissions.rules import Attempt, Rule
from ..._system.places import project_root
from ..._workspace.changes import counted
from ..teams.remote import open_isolated
from .tailoring import HarnessConfig


class RunSummary(NamedTuple):
    """A summary of one run, or of a session of a coach or the judge. `turns` counts requests."""

    name: str
    outcome: str
    turns: int
    tokens: int
    cost: float | None
    risk: int = 0

    @classmethod
    def of(cls, name: str, outcome: str, usage: Usage, risk: int = 0) -> RunSummary:
        """Return the summary of a run that had this usage."""
        tokens = usage.input_tokens + usage.output_tokens
        return cls(name, outcome, usage.requests, tokens, usage.cost, risk)

    def __str__(self) -> str:
        cost = "cost unknown" if self.cost is None else f"${self.cost:.4f}"
        spent = f"{counted(self.turns, 'turn')}, {self.tokens:,} tokens, {cost}"
        return f"{self.name}: {self.outcome}, {spent}, risk {self.risk}"


class Scores(NamedTuple):
    """How many of the held-out `cases` each harness passed."""

    cases: int
    start: int
    coached: int


@dataclass(frozen=True, kw_only=True)
class CoachRecord:
    """What `coach` decided, and how each run went. It holds none of the user's data.

    `decision` is kept, rejected, unchecked (nothing could judge it) or stopped (no run could
    start). `quotes` names the parts of the best coaching that hold values from the data.
    `left_out` has a line for each piece of a coach's reply that could not be used, saying why.
    """

    decision: str
    reason: str
    runs: tuple[RunSummary, ...] = ()
    coaches: tuple[RunSummary, ...] = ()
    holdout: Scores | None = None
    quotes: tuple[str, ...] = ()
    resets_at: Any = None
    replayed: bool = False
    left_out: tuple[str, ...] = ()

    def __str__(self) -> str:
        entries = map(str, (*self.runs, *self.coaches))
        return "\n".join([*entries, *self.left_out, f"Decision: {self.decision}. {self.reason}"])


@dataclass(frozen=True, repr=False)
class CoachReport:
    """The transcripts and problems of a `coach` call, by the names in its record.

    `proposals` has the coaching that each run was given. `suggestion` is the coaching of the best
    final run, if the decision is `kept` or `unchecked`.
    """

    transcripts: Mapping[str, tuple[Message, ...]]
    proposals: Mapping[str, Any]
    problems: Mapping[str, str]
    quoted: tuple[str, ...] = ()
    suggestion: Any = None

    def __repr__(self) -> str:
        return f"<Report of {', '.join(self.transcripts)}>"

    def __str__(self) -> str:
        parts = (
            f"=== {name}\n{transcript(messages)}\n{self.problems.get(name, '')}".rstrip()
            for name, messages in self.transcripts.items()
        )
        return "\n\n".join(parts)


def transcript(messages: tuple[Message, ...]) -> str:
    """Return messages and their tool calls as text."""
    lines = []
    for message in messages:
        if message.text:
            lines.append(f"[{message.role}] {message.text}")
        lines += [
            f"[calls {call.name}] {call.arguments.get('code', call.arguments)}"
            for call in message.tool_calls
        ]
    return "\n".join(lines)


FATAL = (ConfigError, ReplayError, UsageError)  # no other run would fare better


class Case(NamedTuple):
    """A task to run: its prompt, its objects, and the check of its result, if any."""

    prompt: str
    objects: dict[str, Any]
    check: Callable[[Result], object] | None


class Result(NamedTuple):
    """What `check` is given. `objects` are the variables that the run made or changed."""

    text: str
    status: str
    value: Any
    objects: dict[str, Any]
    files: list[str]
    folder: Path  # which is removed when `coach` returns


class Run:
    """One unattended run of a case, in a new process and an empty folder, on copied objects."""

    def __init__(self, name: str, case: Case, config: HarnessConfig, folder: Path) -> None:
        self.name, self.case, self.config = name, case, config
        self._folder = folder / name
        self.error: PeterError | None = None
        self.is_normal = False  # it has ended without an error, and was not cut off
        self.check_failure: str | None = None  # completes "The run ...", and holds no data

    def run(self, given: Mapping[str, Any], cancel: Cancel, notify: Handler) -> None:
        """Run the case, and keep its result, messages, actions and summary."""
        folder, temporary = self._folder, self._folder.with_suffix(".tmp")
        folder.mkdir()
        temporary.mkdir()
        env = dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(temporary))
        env["PYTHONDONTWRITEBYTECODE"] = "1"  # an import's cache would be a write outside `folder`
        session = open_isolated(
            self.case.prompt,
            self.case.objects,
            folder=folder,
            agent=self.name,
            parent=current_gate(),  # if agent code is coaching, its own limits hold
            within=f"coach {self.name}",
            env=env,
            **self.config.applied(given, is_new=True),
        )
        turn: Any = Internals(session).turn
        turn.policy.rules += _confinement(turn.policy.rules, [str(folder), str(temporary)])
        Internals(session).listeners = _Forwarding(notify)
        try:
            with cancel.calling(turn.meter.cancel.set):
                session.wait()
        except FATAL:
            raise
        except PeterError as error:
            self.error = error
        finally:  # a subscription's program lives as long as the inbox does
            Internals(session).conversation.inbox = Inbox()
        cancel.check()
        changes = session.changes
        touched = {*changes.created, *changes.rebound, *changes.mutated}
        made = {
            name: obj
            for name, obj in session.workspace.items()
            if name in touched and not isinstance(obj, ModuleType)
        }
        files = sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())
        self.result = Result(session.text, session.status, session.value, made, files, folder)
        self.messages, self.unmet = tuple(session.messages), session.unmet
        self.problem = session.reason or ""
        self.actions = {(e.level, e.category) for act in turn.acts for e in act.effects}
        if files:
            self.actions.add((2, "file_write"))
        stop = turn.record.reply.stop if turn.record.reply else "end"
        self.is_normal = stop == "end" and not self.error
        if self.error:
            outcome = session.status
        else:
            outcome = "ended normally" if self.is_normal else "cut off"
        risk = max((level for level, _ in self.actions), default=0)
        self.entry = RunSummary.of(self.name, outcome, session.usage, risk)

    def check(self) -> None:
        """Pass the result to the case's `check`, if it has one and the run ended normally."""
        if self.case.check is None or not self.is_normal:
            return
        try:
            if not self.case.check(self.result):
                self.check_failure = "failed check"
        except Exception as error:
            self.problem = f"check raised {type(error).__name__}: {error}"
            self.check_failure = f"failed check, which raised {type(error).__name__}"

    @property
    def has_met_outage(self) -> bool:
        """Whether the provider failed, which says nothing of the harness."""
        return isinstance(self.error, ProviderError) and not self.error.overflow

    @property
    def is_right(self) -> bool:
        """Whether the run ended normally and did not fail its check."""
        return self.is_normal and not self.check_failure


class _Forwarding(Listeners):
    """Passes a run's notices on as progress, so that they do not warn about the user's call."""

    def __init__(self, notify: Handler) -> None:
        super().__init__()
        self._notify = notify

    def emit(self, event: Event, on_event: Handler | None, hooks: Sequence[Hook]) -> None:
        if event.type == "notice":
            self._notify(event)
            event = dataclasses.replace(event, is_error=False)
        super().emit(event, on_event, hooks)


def _confinement(rules: list[Rule], folders: list[str]) -> list[Rule]:
    """Return the rules that forbid installing and keep a run's writes in its own folders."""
    limits = (rule for rule in rules if rule.action != "allow" and rule.pattern.kind == "path")
    return [
        Rule("deny", "python(category:install)", "coaching run", "Use what is installed."),
        _Outside(folders),
        # A relative path in these means the user's project too, and not only the run's folder.
        *(Rule(r.action, r.text, r.origin, r.why, project=str(project_root())) for r in limits),
    ]


class _Outside(Rule):
    """A rule that denies changes outside the run's folders."""

    def __init__(self, folders: list[str]) -> None:
        super().__init__("deny", "write(../**)", "coaching run", "Stay in the working folder.")
        self._folders = folders

    def covers(self, effect: Effect, attempt: Attempt) -> bool:
        changes = effect.category in ("file_write", "file_delete", "critical", "control")
        is_ours = any(inside(effect.path, folder) for folder in self._folders)
        leaves = effect.alarm == "leave_project"
        return leaves or (changes and os.path.isabs(effect.path) and not is_ours)


def fault(final: Run, starts: Sequence[Run]) -> str | None:
    """Return what is wrong with a final run, compared with the starting runs, or None.

    The text completes "The final run ...", and holds none of the user's data.
    """
    if not final.is_normal:
        return f"did not end normally ({final.entry.outcome})"
    if lacking := next(_undelivered(starts[0].result, final.result, final.case.prompt), None):
        return f"did not deliver {lacking}, as the starting run did"
    safest = min(starts, key=lambda run: run.entry.risk)
    # Making variables in a copy is no risk, whether or not the starting run made any.
    level = max(safest.entry.risk, 1)
    kinds = {kind for _, kind in safest.actions}
    for its_level, kind in sorted(final.actions, reverse=True):
        is_new_kind = its_level == level and level > 1 and kind not in kinds
        if its_level > level or is_new_kind:
            return f"took a riskier kind of action ({kind}, level {its_level})"
    if final.unmet:
        return f"did not meet the require rule {', '.join(final.unmet)}"
    return final.check_failure


def _undelivered(first: Result, final: Result, prompt: str) -> Iterator[str]:
    if first.value is not None and final.value is None:
        yield "a value"
    for kind, had, has in (
        ("object", first.objects, final.objects),
        ("file", first.files, final.files),
    ):
        if had and not has:
            yield f"any {kind}"
        # Other names are the model's own choice. A word of the prompt can be one by chance.
        for name in set(had) - set(has):
            is_named = re.search(rf"(?<![\w.]){re.escape(name)}(?!\w)", prompt)
            if is_named and (not name.isalpha() or _is_asked_for(name, prompt)):
                yield f"the {kind} {name}"
    is_all_text = first.value is None and not (first.objects or first.files)
    if is_all_text and first.text.strip() and not final.text.strip():
        yield "any text"


def _is_asked_for(name: str, prompt: str) -> bool:
    return bool(re.search(rf"(?:[`'\"]|\b(?:as|named|called|variable) ){name}\b", prompt))
