"""Rate a call, and decide from the mode and the rules whether it runs, asks or is refused."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from .._analysis.paths import PathContext
from .._core.errors import expect
from .._core.risk import Effect, Risk
from .._replay.active import open_paths
from .._system import places, secrets, settings, terminal
from .._system.settings_schema import MODES as MODES
from . import rules
from .rules import Attempt, Rule

Action = Literal["allow", "ask", "deny"]
_YOLO = (
    "peterlite: mode yolo runs the model's code without asking, even to install packages, read "
    "secrets, write anywhere or change settings. It still asks before it deletes outside the "
    "project, clears the workspace or sends a secret out. Your deny and ask rules hold."
)
_has_explained_yolo = False


def announce(mode: str) -> None:
    """Say what yolo is, the first time that this process runs in it."""
    global _has_explained_yolo
    if mode == "yolo" and not _has_explained_yolo:
        _has_explained_yolo = True
        if terminal.front():
            terminal.tell(_YOLO)
        elif sys.stderr:  # with nobody watching, it belongs in the log
            print(_YOLO, file=sys.stderr)


def decide(mode: str, effect: Effect) -> Action:
    """Return what a mode does with one effect."""
    level, category = effect.level, effect.category
    if level == 0:
        return "allow"
    if mode in ("auto", "yolo"):
        if effect.alarm:
            return "deny" if effect.alarm == "computed_command" else "ask"
        if mode == "yolo":
            is_setting = category == "control" and not effect.path
            return "ask" if level >= 4 and not is_setting else "allow"
        return "ask" if level >= 4 or category == "secret" else "allow"
    if level == 1 and (category == "object_write" or (category == "session" and mode != "plan")):
        return "allow"
    if mode == "plan":
        return "ask" if (level, category) == (1, "read") else "deny"
    return "allow" if mode == "edits" and level <= 2 and category == "file_write" else "ask"


def stricter(first: str, second: str) -> str:
    """Return the stricter of two modes."""
    return min(first, second, key=MODES.index)


_USE_SH = (
    "the command is computed, so no rule can check it. Call peter.sh(command) instead, "
    "where the real command is seen"
)


class Verdict(NamedTuple):
    """Whether a call is allowed, asks or is refused, and on what grounds."""

    action: Action
    effects: tuple[Effect, ...] = ()  # those that ask, or the one that is refused
    rules: tuple[Rule, ...] = ()  # the deny or ask rules that say so; without any, the mode does
    is_forced: bool = False  # no rule lifts it: an extension asks, or undo has no copy
    deferred: tuple[Effect, ...] = ()  # left to the guard, which will see the real target


class PermissionPolicy:
    """A mode and its rules. `granted` holds the session's "always" answers, and grows."""

    def __init__(self, mode: str, rules: Iterable[Rule], granted: list[Rule]) -> None:
        self.mode, self.rules, self.granted = mode, list(rules), granted

    def tighten(self, mode: str, rules: Iterable[Rule]) -> None:
        """Take on a stricter mode and new deny or ask rules. Nothing is loosened."""
        known = {(rule.action, rule.text) for rule in self.rules}
        self.mode = stricter(self.mode, mode)
        self.rules += [r for r in rules if r.action != "allow" and (r.action, r.text) not in known]

    def judge(self, attempt: Attempt, *, rules_only: bool = False) -> Verdict:
        """Decide about a call. Deny beats ask, and ask beats allow."""
        asking: dict[Effect, list[Rule]] = {}
        refused, deferred = None, []
        for effect in attempt.effects:
            covering = [r for r in (*self.rules, *self.granted) if r.covers(effect, attempt)]
            for rule in covering:
                if rule.action == "deny":
                    return Verdict("deny", (effect,), (rule,))
            action = "allow" if rules_only else decide(self.mode, effect)
            if self.mode != "plan" and any(_lifts(rule, effect) for rule in covering):
                action = "allow"
            asks = [rule for rule in covering if rule.action == "ask"]
            if action == "deny":
                refused = refused or effect
            elif action == "ask" and not asks and self._may_be_allowed(effect, attempt):
                deferred.append(effect)
            elif action == "ask" or asks:
                asking[effect] = asks
        if refused:
            return Verdict("deny", (refused,))
        rules = tuple(dict.fromkeys(rule for asks in asking.values() for rule in asks))
        return Verdict("ask" if asking else "allow", tuple(asking), rules, False, tuple(deferred))

    def _may_be_allowed(self, effect: Effect, attempt: Attempt) -> bool:
        """Tell whether a write at a computed path may turn out to be one that a rule allows."""
        is_computed_write = effect.category == "file_write" and effect.is_computed
        if not is_computed_write or effect.native or effect.command:
            return False
        allowed = (r.pattern for r in (*self.rules, *self.granted) if r.action == "allow")
        return attempt.tool == "python" and any(
            pattern.kind == "path" and pattern.tool != "read" for pattern in allowed
        )

    def refusal(self, verdict: Verdict, *, schema_only: bool) -> str:
        """Word a refusal for the model. `schema_only` omits the finding, which can hold data."""
        effect = verdict.effects[0]
        is_quoted = not schema_only and all(rule.may_quote(effect) for rule in verdict.rules)
        what = f" It {effect.text}." if is_quoted and effect.text else ""
        if verdict.rules:
            return f"Refused by {verdict.rules[0]}.{what} {verdict.rules[0].why}".strip()
        if self.mode == "plan":
            return f"Refused: plan mode runs only what is known to change nothing.{what}"
        return f"Refused: {_USE_SH}."

    def suggest(self, attempt: Attempt, verdict: Verdict) -> list[str]:
        """List narrow allow rules under which this call would not ask, if there are any."""
        if self.mode == "plan" or verdict.rules or verdict.is_forced:
            return []
        found: dict[str, None] = {}
        for effect in verdict.effects:
            fitting = (Rule("allow", text, "") for text in _candidates(effect, attempt))
            rule = next(
                (r for r in fitting if r.covers(effect, attempt) and _lifts(r, effect)), None
            )
            if rule is None:
                return []
            found[rule.text] = None
        return list(found)


def _lifts(rule: Rule, effect: Effect) -> bool:
    """Tell whether a rule allows an effect. No rule allows level 4, and few allow an alarm."""
    if rule.action != "allow" or effect.level >= 4:
        return False
    if effect.alarm in ("computed_command", "leave_project"):
        return rule.pattern.kind == "fn"
    if effect.alarm:
        return effect.alarm == "delete_outside" and rule.pattern.kind == "path"
    return True


def _candidates(effect: Effect, attempt: Attempt) -> list[str]:
    """List rules that might cover an effect, narrowest first."""
    if effect.category == "object_write" and attempt.tool == "python":
        return [f"python(var:{effect.name})"] if re.fullmatch(r"\w+", effect.name) else []
    if effect.category == "dynamic" and effect.sql == "*":  # the next query could be any
        return []
    found = []
    if os.path.isabs(effect.path):
        path = effect.path.removeprefix(attempt.project.rstrip(os.sep) + os.sep)
        found += [f"{verb}({rules.escaped_path(path)})" for verb in ("write", "read")]
    if attempt.tool != "python" and not attempt.in_code:
        return [text for text in (*found, attempt.tool) if text.isprintable()]
    if effect.command:
        found.append(f"python(sh:{rules.escaped_path(effect.command)})")
    if effect.sql.isalpha() and effect.sql.isascii():
        found.append(f"python(sql:{effect.sql})")
    if re.fullmatch(r"\w+", effect.secret):
        found.append(f"python(secret:{effect.secret})")
    if re.fullmatch(r"[\w.]+", function := effect.function.lstrip(".")):
        found.append(f"python(fn:{function})")
    found += [attempt.tool] if attempt.in_code else []
    if effect.category not in ("unlisted", "dynamic"):  # such a rule would allow any code at all
        found.append(f"python(category:{effect.category})")
    return [text for text in found if text.isprintable()]


def risk(code: str, workspace: Mapping[str, Any] | None = None) -> Risk:
    """Predict what `code` would do in `workspace`, by default your globals. Nothing is run."""
    from .._analysis.classify import classify

    expect("code", code, isinstance(code, str), "a string")
    expect("workspace", workspace, isinstance(workspace, Mapping | None), "a dict")
    secrets.remember_environment()
    names = sys._getframe(1).f_globals if workspace is None else workspace
    names = names if isinstance(names, dict) else dict(names)
    return classify(code, names, current_path_context(), with_helpers=True)


def current_path_context(project: Path | None = None) -> PathContext:
    """Return the folders and secret checks against which paths are judged."""
    own = [*settings.current().files, places.user_folder("config"), places.user_folder("data")]
    own += map(Path, open_paths())
    return PathContext(
        str(project or places.project_root()),
        str(places.home()),
        os.getcwd(),
        tuple(os.path.realpath(path) for path in own),
        secrets.is_secret_name,
        secrets.name_in,
    )
