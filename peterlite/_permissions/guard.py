"""The run-time guard: hold running code to the policy, on the real target of each action."""

from __future__ import annotations

import errno
import functools
import glob
import os
import sys
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

from .._analysis.paths import (
    CLEARS_WORKSPACE,
    PathContext,
    file_effect,
    inside,
    instructs_agents,
    listing_effect,
    secret_sent,
    shown_path,
    variable_effect,
)
from .._core.concurrency import Halted
from .._core.errors import is_ours
from .._core.risk import Effect, effects_of
from .._system import envfile, secrets
from .._system.audit import unobserved
from .approval import Allow, Deny
from .policy import PermissionPolicy, Verdict
from .rules import Attempt, Rule

Ask = Callable[[Attempt, Verdict, "dict[str, Any] | None"], "Allow | Deny | None"]
_KEPT_REFUSALS = 10
_NO_COPY = "(no copy)"  # in place of a function, so that a recorded yes to a write does not count
_OPAQUE = ("process", "unlisted", "dynamic")
_READ_ONLY = " (to only read it, use 'file:PATH?mode=ro' with uri=True, or DuckDB's read_only=True)"


class Guard:
    """Watches one step. Code can swallow a refusal, so each is also kept in `refusals`."""

    def __init__(
        self,
        policy: PermissionPolicy,
        path_context: PathContext,
        scratch: set[str],
        ask: Ask,
        *,
        schema_only: bool,
    ) -> None:
        self._policy, self._path_context, self._schema_only = policy, path_context, schema_only
        self._scratch = scratch  # what the session itself made outside the project
        self._mode_policy = PermissionPolicy(
            policy.mode, [r for r in policy.rules if r.action == "allow"], policy.granted
        )
        # A rule that names a folder holds even for what libraries do for themselves.
        self._folder_rules = PermissionPolicy(
            policy.mode, filter(_names_a_folder, policy.rules), []
        )
        self._cleared: list[Effect] = []  # allowed already; similar ones do not ask again
        self._answered: set[Rule] = set()  # the ask rules that have had a yes
        self._approved = False  # someone has said yes to the code as a whole
        self.ask: Ask | None = ask  # None once the step is over
        self.refusals: dict[str, None] = {}
        self.approvals: list[Verdict] = []  # given while the code ran
        self._is_unanswered = False

    def mark_allowed(self, effects: Iterable[Effect], approved: Verdict | None) -> None:
        """Note the effects that the gate has let through, and the question if one was put."""
        self._cleared += [effect for effect in effects if effect.level]
        if approved:
            self._approved = True
            self._answered.update(approved.rules)

    def observe(self, kind: str, target: Any) -> None:
        """Take one of the actions that `audit` lists, and raise if it may not happen."""
        if kind == "scratch":
            if not inside(target, self._path_context.project):
                self._scratch.add(target)
            return
        limited, ruled = self._effects(kind, target)
        attempt = self.attempt([*limited, *ruled])
        self._keep_data_in(limited)
        by_rule = self._policy.judge(attempt, rules_only=True)
        fresh = tuple(effect for effect in limited if not self._is_cleared(effect))
        by_mode = self._mode_policy.judge(attempt._replace(effects=fresh))
        if by_rule.action != "allow" or by_mode.action != "allow":
            if is_housekeeping(kind, target, self._path_context.home):
                verdict = self._folder_rules.judge(attempt, rules_only=True)
            else:
                verdict = self._worse(by_rule, by_mode)
            self._enforce(attempt, verdict, None)
        hide_secret_files(limited)
        if kind == "write" and not (
            inside(target, self._path_context.project) or os.path.lexists(target)
        ):
            self._scratch.add(target)

    def attempt(self, effects: Iterable[Effect]) -> Attempt:
        """Return these effects of the running code, as rules see them."""
        return Attempt("python", tuple(effects), self._path_context.project)

    def admit(self, attempt: Attempt, verdict: Verdict, arguments: dict[str, Any]) -> None:
        """Raise unless a helper's call, which the gate has judged, may go ahead."""
        self._keep_data_in(attempt.effects)
        self._enforce(attempt, verdict, arguments)

    def judge_observed(self, effects: Iterable[Effect]) -> Verdict:
        """Judge what code is found to have done, which no audit event announced."""
        attempt = self.attempt(effects)
        # What a process or an unknown call writes was let through with it.
        is_opaque = any(e.native or e.category in _OPAQUE for e in self._cleared)
        fresh = tuple(
            effect
            for effect in attempt.effects
            if effect.category == "object_write"
            or effect is CLEARS_WORKSPACE
            or not (is_opaque or self._is_cleared(effect))
        )
        by_rule = self._policy.judge(attempt, rules_only=True)
        return self._worse(by_rule, self._mode_policy.judge(attempt._replace(effects=fresh)))

    def confirm_loss(self, loss: Effect) -> None:
        """Ask, once for the step, before a file is changed of which undo has no copy."""
        if not any(effect.function == _NO_COPY for effect in self._cleared):
            self._enforce(self.attempt([loss]), Verdict("ask", (loss,), is_forced=True), None)

    def refuse(self, why: str) -> PermissionError:
        """Note a refusal, and return the error to raise in the code."""
        if len(self.refusals) < _KEPT_REFUSALS:
            self.refusals[why] = None
        return PermissionError(errno.EACCES, why)

    def _keep_data_in(self, effects: Iterable[Effect]) -> None:
        """Refuse to write instruction files, through which data would reach the model."""
        if not self._schema_only:
            return
        for effect in effects:
            path = effect.path.removeprefix(self._path_context.project)
            if effect.category == "file_write" and instructs_agents(path):
                raise self.refuse("Refused: with context='schema', code cannot write instructions.")

    def _worse(self, by_rule: Verdict, by_mode: Verdict) -> Verdict:
        for verdict in (by_rule, by_mode):
            if verdict.action == "deny":
                return verdict
        if self._answered.issuperset(by_rule.rules):
            return by_mode
        return by_rule._replace(effects=tuple(dict.fromkeys(by_rule.effects + by_mode.effects)))

    def _enforce(
        self, attempt: Attempt, verdict: Verdict, arguments: dict[str, Any] | None
    ) -> None:
        if verdict.action == "allow":
            return
        if verdict.action == "deny":
            raise self.refuse(self._policy.refusal(verdict, schema_only=self._schema_only))
        if arguments is not None and all(effect in self._cleared for effect in verdict.effects):
            return
        if self.ask is None:
            raise self.refuse("Refused: that needs approval, and the step it belongs to is over.")
        answer = None if self._is_unanswered else self.ask(attempt, verdict, arguments)
        if answer is None:
            self._is_unanswered = True
            raise Halted
        if isinstance(answer, Deny):
            what = "" if self._schema_only else f" It {verdict.effects[0].text}."
            raise self.refuse(f"Refused by the user.{what} {answer.reason}".strip())
        self.approvals.append(verdict)
        self._answered.update(verdict.rules)
        self._cleared += [*verdict.effects, *map(_with_neighbours, verdict.effects)]

    def _is_cleared(self, effect: Effect) -> bool:
        if effect.level < 4 and effect.path and self._is_scratch(effect.path):
            return True
        if self._approved and effect.level <= 2 and not effect.alarm:
            return True
        return any(
            seen.category == effect.category
            and seen.level >= effect.level
            and effect.alarm in (None, seen.alarm)
            and (not os.path.isabs(seen.path) or inside(effect.path, seen.path))
            and (self._approved or seen.command in ("", effect.command))
            for seen in self._cleared
        )

    def _is_scratch(self, path: str) -> bool:
        while path not in self._scratch:
            path, child = os.path.dirname(path), path
            if path == child:
                return False
        return True

    def _effects(self, kind: str, target: Any) -> tuple[list[Effect], list[Effect]]:
        """Return the effects that the mode limits, and those that only rules see."""
        path_context = self._path_context
        if kind in ("read", "write", "delete"):
            return [file_effect(kind, target, path_context)], []  # type: ignore[arg-type]
        if kind == "may_write":
            opened = file_effect("write", target, path_context, verb="could write")
            return [], [opened._replace(text=opened.text + _READ_ONLY)]
        if kind == "move":
            gone = file_effect("delete", target, path_context)
            limited = (
                gone
                if gone.alarm or gone.level == 4
                else file_effect("write", target, path_context)
            )
            return [limited], [gone, file_effect("read", target, path_context)._replace(level=0)]
        if kind == "process":
            return _process_effects(target[0], path_context._replace(cwd=target[1])), []
        if kind == "sql" or (kind == "statement" and self._policy.rules):
            return self._sql_effects(target, opens_files=kind == "sql")
        if kind in ("list", "glob"):
            listed = os.path.join(target, "") if kind == "list" else target
            return [], [listing_effect(listed, path_context)]
        if kind == "search":
            return [], self._reads_below(target)
        effect = _other_effect(kind, target, path_context)
        return [effect] if effect else [], []

    def _sql_effects(self, sql: str, *, opens_files: bool) -> tuple[list[Effect], list[Effect]]:
        """Return a statement's effects on files, and for rules its verbs and the files it reads."""
        from .._analysis.sql import sql_effects

        effects = list(sql_effects(sql, self._path_context._replace(cwd=os.getcwd())))
        on_files = [effect for effect in effects if effect.path and opens_files]
        verbs = [Effect(0, "read", e.text, sql=e.sql) for e in effects if e.sql and not e.path]
        read = (effect.path for effect in on_files if effect.category == "read")
        return on_files, [*verbs, *(one for path in read for one in self._reads_below(path))]

    def _reads_below(self, pattern: str) -> list[Effect]:
        """Return the reads that a folder or a glob stands for, if there are rules to see them."""
        if not self._policy.rules or os.path.isfile(pattern):
            return []
        with unobserved():
            found = [pattern] if os.path.isdir(pattern) else glob.glob(pattern, recursive=True)
        paths = (os.path.join(one, "**") if os.path.isdir(one) else one for one in found)
        return [file_effect("read", os.path.realpath(path), self._path_context) for path in paths]


def loss_effect(path: str, why: str, project: str) -> Effect:
    """Describe a change to a file of which undo can keep no copy."""
    text = f"changes {shown_path(path, project)}, which cannot be undone: {why}"
    return Effect(2, "file_write", text, function=_NO_COPY, path=path)


def hide_secret_files(effects: Iterable[Effect]) -> None:
    """When code may read a file of secrets, such as `.env`, redact its values from now on."""
    for effect in effects:
        if effect.secret and effect.path:
            envfile.remember_env_file(effect.path)
        elif effect.category == "read" and effect.path:
            secrets.notice_file(effect.path)


def _process_effects(command: Any, path_context: PathContext) -> list[Effect]:
    from .._analysis.classify import classify_shell

    risk = classify_shell(command, path_context)
    # A script inside it may compute a command, but peter.sh would be no help with that.
    return [
        e._replace(alarm=None) if e.alarm == "computed_command" else e for e in effects_of(risk)
    ]


def _other_effect(kind: str, target: str, path_context: PathContext) -> Effect | None:
    if kind == "connect":
        return Effect(2, "network", f"connects to {target}", name=target)
    if kind == "send" and (name := path_context.secret_in(target)):
        return secret_sent(name)
    if kind == "secret":
        return Effect(3, "secret", f"hands the secret {target} to a process", secret=target)
    if kind == "chdir" and not inside(target, path_context.project):
        text = f"leaves the project for {target}"
        return Effect(3, "session", text, name=target, alarm="leave_project")
    if kind == "setenv" and (effect := variable_effect(target)).alarm:
        return effect._replace(name=target)
    if kind == "default_database":
        return Effect(0, "read", "uses DuckDB's default database", function=target)
    if kind == "control":
        return Effect(4, "control", f"changes what may run, through {target}", function=target)
    return None


def _with_neighbours(effect: Effect) -> Effect:
    """Widen a yes for one file to its folder, so that a loop asks once. Not for deletes."""
    if effect.category in ("read", "file_write") and not effect.command:
        return effect._replace(path=os.path.dirname(effect.path) or effect.path)
    return effect


def _names_a_folder(rule: Rule) -> bool:
    paths = rule.pattern.values if rule.pattern.kind == "path" else ()
    return any("/" in path and not path.startswith(("**", "/*")) for path in paths)


_SYSTEM = "/usr /lib /proc /sys /System /Library/Fonts /var/db/timezone /var/cache/fontconfig"
_ETC = "localtime timezone mime.types ssl pki fonts os-release hosts resolv.conf matplotlibrc"
_METADATA = (".dist-info/METADATA", "-info/entry_points.txt", ".egg-info/PKG-INFO")
_PROBES = ("_get_default_tempdir", "_count_physical_cores")  # tempfile's and joblib's
_POOL = "__connect"  # SQLAlchemy's
_CACHES = ".cache/matplotlib .cache/fontconfig .config/matplotlib .matplotlib"


def is_housekeeping(kind: str, target: object, home: str) -> bool:
    """Tell whether an action is one that libraries take for themselves, such as a cache's."""
    if isinstance(target, str) and os.path.isabs(target) and kind != "process":
        caches = ["/dev/shm", *(os.path.join(home, name) for name in _CACHES.split())]
        if any(inside(target, folder) for folder in caches):
            return True
        if kind in ("read", "list", "glob") and not target.endswith("/environ"):
            data = [*_SYSTEM.split(), *(f"/etc/{name}" for name in _ETC.split()), *_libraries()]
            public = target.removeprefix("/private")  # where /etc and /var lead on macOS
            is_data = any(inside(path, folder) for folder in data for path in {target, public})
            if is_data or target.replace(os.sep, "/").endswith(_METADATA):
                return not inside(target, "/usr/src")  # where containers keep the user's project
            if target.endswith(".py") and _is_done_by(("updatecache",)):
                return True  # linecache, for a warning, a traceback or inspect
    # An engine that was let through opens its connections as it needs them.
    return _is_done_by((*_PROBES, _POOL) if kind == "connect" else _PROBES)


def _is_done_by(functions: tuple[str, ...]) -> bool:
    """Tell whether an import or one of these library functions acts, with no user code inside."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        filename = frame.f_code.co_filename
        if "importlib._bootstrap" in filename or frame.f_code.co_name in functions:
            return True
        if not (is_ours(filename) or filename.startswith(("<frozen", *_libraries()))):
            return False
        frame = frame.f_back
    return False


@functools.cache
def _libraries() -> tuple[str, ...]:
    folders = [os.path.dirname(os.__file__), *filter(_holds_packages, sys.path)]
    return (*folders, *map(os.path.realpath, folders))


def _holds_packages(entry: str) -> bool:
    """Tell whether a folder holds installed packages, and not the user's own code."""
    if entry.endswith(("site-packages", "dist-packages")):
        return True
    if not os.path.isabs(entry) or entry == sys.path[0] or inside(os.getcwd(), entry):
        return False
    try:
        return any(name.endswith(".dist-info") for name in os.listdir(entry))
    except OSError:
        return False
