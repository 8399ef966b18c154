"""One run of the task: unattended, in a fresh process, on copies, in an empty folder."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from ..._agent.inbox import Inbox
from ..._agent.listeners import Handler, Listeners
from ..._agent.nesting import current_turn
from ..._agent.session import Internals
from ..._agent.specs import Hook
from ..._analysis.paths import inside
from ..._core.cancel import Cancel
from ..._core.errors import ConfigError, PeterError, ReplayError, UsageError
from ..._core.events import Event
from ..._core.risk import Effect
from ..._permissions.rules import Attempt, Rule
from ..._system.places import project_root
from ..teams.apart import open_apart
from .record import Entry
from .tailoring import Tailoring

NORMAL = "ended normally"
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

    def __init__(self, name: str, case: Case, tailoring: Tailoring, folder: Path) -> None:
        self.name, self.case, self.tailoring = name, case, tailoring
        self._folder = folder / name
        self.error: PeterError | None = None
        self.check_failure: str | None = None  # completes "The run ...", and holds no data

    def make(self, given: Mapping[str, Any], cancel: Cancel, notify: Handler) -> None:
        """Run the case, and keep its result, messages, actions and summary."""
        folder, temporary = self._folder, self._folder.with_suffix(".tmp")
        folder.mkdir()
        temporary.mkdir()
        env = dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(temporary))
        env["PYTHONDONTWRITEBYTECODE"] = "1"  # an import's cache would be a write outside `folder`
        session = open_apart(
            self.case.prompt,
            self.case.objects,
            folder=folder,
            agent=self.name,
            parent=current_turn(),  # if agent code is coaching, its own limits hold
            within=f"coach {self.name}",
            env=env,
            **self.tailoring.applied(given, is_new=True),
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
        outcome = NORMAL if stop == "end" else "cut off"
        if self.error:
            outcome = session.status
        risk = max((level for level, _ in self.actions), default=0)
        self.entry = Entry.of(self.name, outcome, session.usage, risk)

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
    def is_right(self) -> bool:
        """Whether the run ended normally and did not fail its check."""
        return self.is_normal and not self.check_failure

    @property
    def is_normal(self) -> bool:
        """Whether the run ended without an error and was not cut off."""
        return self.entry.outcome == NORMAL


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
    limits = (rule for rule in rules if rule.effect != "allow" and rule.pattern.kind == "path")
    return [
        Rule("deny", "python(category:install)", "coaching run", "Use what is installed."),
        _Outside(folders),
        *(_InProject(rule, str(project_root())) for rule in limits),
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


class _InProject(Rule):
    """A copy of a rule whose relative path means the user's project, not the run's folder."""

    def __init__(self, rule: Rule, project: str) -> None:
        super().__init__(rule.effect, rule.text, rule.origin, rule.why)
        self._project = project

    def covers(self, effect: Effect, attempt: Attempt) -> bool:
        return super().covers(effect, attempt._replace(project=self._project))
