"""`tailor`: make a harness from options, rules and coaching, enforce it, and save and load it."""

from __future__ import annotations

import ast
import contextlib
import copy
import math
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from ..._agent.gate import Gate, current_gate
from ..._agent.harness import Harness, peter, tailored
from ..._agent.options import NAMES, Options
from ..._agent.specs import Objector, PromptSection
from ..._agent.turn import MAX_REMINDERS, Turn
from ..._core.concurrency import parse_python
from ..._core.errors import UsageError, choose, expect, is_number
from ..._core.extensions import Spec
from ..._core.model import Budget
from ..._core.risk import Effect, effects_of
from ..._permissions.policy import current_path_context
from ..._permissions.rules import Attempt, Rule, parse
from ..._system import audit, secrets, settings, terminal
from ..._system.places import project_root
from ..._system.settings_schema import CONTEXTS, MODES
from ..._workspace.changes import counted
from ..._workspace.tracing import Trace, Tracer
from ..sandbox import Sandbox
from ..scripts.formats import as_path
from . import storage
from .parts import Coaching, Require, Review, Rules, build, digest

_PICTURE = re.compile(r"\.(png|jpe?g|svg|gif|webp)$", re.IGNORECASE)
_DRAWS = re.compile(
    r"(^seaborn\.\w+(plot|map)|^plotly\.express\.\w+|^plotly\.\w+\.Figure|^altair\.Chart|\.ggplot"
    r"|\.(plot|hist|hist2d|bar|barh|scatter|boxplot|violinplot|imshow|pie|errorbar|hexbin|savefig"
    r"|contourf?|pcolormesh|fill_between|stackplot|loglog|semilog[xy]))$"
)


class _Reminder(Objector):
    """An extension that sends the model a reminder when it is about to stop."""

    def _concerns(self, turn: Gate) -> bool:
        """Tell whether a turn does the task itself, as a plan or a mere helper agent does not."""
        if turn.options.mode == "plan":
            return False
        if (parent := turn.parent) is None or self not in parent.options.extensions:
            return True
        return bool(parent.options.agents or parent.options.parallel) and self._concerns(parent)


def _may_remind(turn: Turn, about: object, most: int) -> bool:
    """Count a reminder, and tell whether it is within the limit.

    They are counted by rule, since two harnesses can give one session the same rule.
    """
    turn.state[about] = turn.state.get(about, 0) + 1
    return bool(turn.state[about] <= most)


def _is_team(turn: Gate) -> bool:
    """Tell whether the turn's agents share one task, rather than each doing a whole one."""
    return isinstance(turn.options.agents, dict)


class Reviewer(_Reminder):
    """Sends the review's text when the model is about to stop."""

    def __init__(self, review: Review) -> None:
        self._review = review

    def objection(self, turn: Turn) -> str | None:
        """Return the review's text, until its rounds are used up."""
        if not (self._concerns(turn) and _may_remind(turn, self._review, self._review.rounds)):
            return None
        return f"Before you finish: {self._review.text}\nThen give your whole answer again."


class Requirer(_Reminder, Tracer):
    """Reminds the model of the `require` rules that it has not met."""

    def __init__(self, rules: Sequence[Require]) -> None:
        self._rules = rules

    def keep(self, trace: Trace) -> None:
        """Keep the trace of a step for its turn and that turn's ancestors."""
        if turn := current_gate():
            for one in (turn, *turn.ancestors):
                one.state.setdefault(Trace, {})[trace.number] = trace

    def objection(self, turn: Turn) -> str | None:
        """Return a reminder of the unmet rules, or None if there is none to send."""
        due = (rule for rule in self._lacking(turn) if _may_remind(turn, rule, MAX_REMINDERS))
        lines = "".join(f"\n- {rule.id}: {wanted(rule)}" for rule in due)
        if not lines:
            return None
        return f"Not done yet. Do this before you finish, or say why not:{lines}"

    def unmet(self, turn: Turn) -> list[str]:
        """Return the ids of the rules that the turn has not met."""
        if turn.options.parallel and not _is_team(turn):
            return [id for child in turn.record.children.values() for id in child.unmet]
        return [rule.id for rule in self._lacking(turn)]

    def _lacking(self, turn: Turn) -> list[Require]:
        if not self._concerns(turn) or (turn.parent and _is_team(turn.parent)):
            return []
        done = _WorkDone(turn)
        return [rule for rule in self._rules if not done.meets(rule)]


def wanted(rule: Require) -> str:
    """Describe what a rule requires: its own text, or else what it looks for."""
    if rule.text:
        return rule.text
    actions = list(rule.any)
    if rule.made:
        actions.append(f"make {rule.made}")
    needs = [" or ".join(actions)] if actions else []
    if rule.contains:
        needs.append(f"code that holds {' and '.join(map(repr, rule.contains))}")
    return ", ".join(needs)


class _WorkDone:
    """The code that a turn has run and its effects, for checking `require` rules."""

    def __init__(self, turn: Turn) -> None:
        from ..._analysis.classify import classify

        project = str(turn.conversation.project)
        self._code = "\n".join(trace.ran() for trace in turn.state.get(Trace, {}).values())
        self._attempts = [act for act in turn.acts if act.tool != "python"]
        if self._code:
            where = turn.path_context or current_path_context(turn.conversation.project)
            effects = effects_of(classify(self._code, turn.workspace, where))
            # Of files that are written, the checkpoint knows better.
            read = (e if e.category == "read" else e._replace(path="") for e in effects)
            self._attempts.append(Attempt("python", tuple(read), project))
        # Unlike its `changes`, these include a file that was written again just as it was.
        paths = turn.checkpoint.written_files()
        files = [Effect(2, "file_write", "", path=path) for path in paths if os.path.isfile(path)]
        self._attempts.append(Attempt("write", tuple(files), project, in_code=True))

    def meets(self, rule: Require) -> bool:
        """Tell whether the turn has done what a rule requires."""
        found = [self._matches(pattern) for pattern in rule.any]
        if rule._glob:
            found.append(self._matches(f"write({rule._glob})"))
        if rule.made == "plot":
            found.append(self._drew())
        if found and not any(found):
            return False
        return all(map(self._holds, rule.contains))

    def _holds(self, text: str) -> bool:
        """Tell whether the code that ran contains `text`.

        That code is rebuilt from its tree, with 0.001 for 1e-3, so `text` is tried that way too.
        """
        spellings = [text]
        with contextlib.suppress(SyntaxError):
            spellings.append(ast.unparse(parse_python(text.strip())) or text)
        return any(_spelling(one) in _spelling(self._code) for one in spellings)

    def _matches(self, text: str) -> bool:
        pattern = parse(text)
        strict = pattern.kind == "fn"  # so that DataFrame.to_csv is found as .to_csv
        return any(pattern.covers(e, attempt, strict=strict) for e, attempt in self._effects())

    def _drew(self) -> bool:
        return any(
            _DRAWS.search(e.function) or (e.category == "file_write" and _PICTURE.search(e.path))
            for e, _ in self._effects()
        )

    def _effects(self) -> Iterator[tuple[Effect, Attempt]]:
        return ((effect, attempt) for attempt in self._attempts for effect in attempt.effects)


def _spelling(code: str) -> str:
    return "".join(code.split()).replace('"', "'")


ADD_UP = ("tools", "skills", "extensions")
_BEFORE_NOTE = (
    "Coaching for this kind of task. It never overrides the rules above, a permission decision or "
    "the user's request."
)


class _Inherited:
    """The default of an argument of `tailor` that keeps what the harness has."""

    def __repr__(self) -> str:
        return "<as in harness>"


_KEEP: Any = _Inherited()


def tailor(
    harness: Harness = peter,
    *,
    rules: Rules | Mapping[str, Any] | None = _KEEP,
    coaching: Coaching | Mapping[str, Any] | None = _KEEP,
    dir: str | os.PathLike[str] | None = None,
    **fixed: Any,
) -> Harness:
    """A harness like `harness`, with these options of `peter()` fixed. No model is asked.

    `tools`, `skills` and `extensions` add up; `rules` and `coaching` replace. None drops one.
    With `dir`, it is also written there as Markdown files, which `Harness.load` reads.
    """
    audit.report("control", "tailor")
    expect("harness", harness, isinstance(harness, Harness), "peter, or another harness")
    for name in fixed:
        choose("option", name, (*NAMES, "rules", "coaching", "dir"))
    dropped = [name for name, value in fixed.items() if value is None]
    options = {k: v for k, v in merged(harness.fixed, fixed).items() if k not in dropped}
    _check(options)
    result = HarnessConfig(
        options,
        build(Rules, harness.rules if rules is _KEEP else rules),
        build(Coaching, harness.coaching if coaching is _KEEP else coaching),
    ).harness()
    if dir is not None:
        storage.write_folder(as_path("The path", dir), result)
    return result


class HarnessConfig:
    """What a harness adds to `peter`: fixed options, the user's rules, and coaching."""

    def __init__(
        self,
        fixed: Mapping[str, Any],
        rules: Rules,
        coaching: Coaching,
        record: Any = None,
        report: Any = None,
    ) -> None:
        self._fixed = _copied(fixed)
        self.rules, self.coaching, self.record, self.report = rules, coaching, record, report
        self.identity = digest(coaching) if coaching else ""
        if twice := {r.id for r in rules.require} & {r.id for r in coaching.rules.require}:
            raise UsageError(f"Your rules and the coaching both have the id {min(twice)}.")
        self._yours = _specs(rules, "your rule")
        self._coached = [*_specs(coaching.rules, "the coaching rule"), *coaching.skills]
        if coaching:
            note = f"{_BEFORE_NOTE}\n{coaching.note}" if coaching.note else ""
            self._coached.append(_section("coaching", note, coaching))
        if coaching.review:
            self._coached.append(Reviewer(coaching.review))

    @property
    def fixed(self) -> Mapping[str, Any]:
        """A read-only copy of the fixed options."""
        return MappingProxyType(_copied(self._fixed))

    def coached(self, coaching: Coaching, record: Any = None, report: Any = None) -> HarnessConfig:
        """Return a copy with other coaching, and the record and report of how it was made."""
        return HarnessConfig(self._fixed, self.rules, coaching, record, report)

    def harness(self) -> Harness:
        """Return a Harness that applies this to each call."""
        return tailored(self)

    def applied(self, given: Mapping[str, Any], *, is_new: bool) -> dict[str, Any]:
        """Return a call's options together with these. Only a new session gets the coaching."""
        specs = [*self._yours, *(self._coached if is_new else ())]
        return merged(merged(self._fixed, {"extensions": specs}), given)

    def __str__(self) -> str:
        coaching, review = self.coaching, self.coaching.review
        fixed = ", ".join(f"{name}={_brief(value)}" for name, value in self._fixed.items())
        parts = []
        if coaching.note:
            parts.append(f"a note of {len(coaching.note):,} characters")
        if coaching.skills:
            parts.append(f"skills {', '.join(skill.name for skill in coaching.skills)}")
        if review:
            parts.append(f"{counted(review.rounds, 'round')} of review")
        if coaching.rules:
            parts.append(f"rules ({_rule_counts(coaching.rules)})")
        lines = [
            f"<Harness {self.identity or 'without coaching'}>",
            f"fixed: {fixed or 'none'}",
            f"your rules: {_rule_counts(self.rules) if self.rules else 'none'}",
            f"coaching: {', '.join(parts) or 'none'}",
        ]
        if self.record:
            lines.append(f"record: {self.record.decision}. {self.record.reason}")
        return terminal.printable(secrets.redact("\n".join(lines)))


def merged(fixed: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Return `fixed` updated by `given`.

    Tools, skills and extensions add up, and a budget given as a dict changes only what it names.
    """
    options = dict(fixed)
    for name, value in given.items():
        earlier = fixed.get(name)
        if value is not None and name in ADD_UP:
            added = _items(value)
            back = [f"-{word}" for word in added if isinstance(word, str)]
            kept = (i for i in _items(earlier) if not (isinstance(i, str) and i in back))
            value = (*kept, *added)
        elif name == "budget" and earlier is not None and isinstance(value, Mapping):
            value = {**(vars(earlier) if isinstance(earlier, Budget) else earlier), **value}
        if value is not None or name not in NAMES:  # a wrong name is for the call to refuse
            options[name] = value
    return options


def say(text: str) -> None:
    """Show a message to the user, on standard error if there is no terminal."""
    if terminal.front():
        terminal.tell(secrets.redact(text))
    elif sys.stderr:
        sys.stderr.write(terminal.printable(secrets.redact(text)) + "\n")
        sys.stderr.flush()


def _items(given: Any) -> tuple[Any, ...]:
    if isinstance(given, list | tuple | set | frozenset) or hasattr(given, "__next__"):
        return tuple(given)
    return () if given is None else (given,)


def _check(fixed: dict[str, Any]) -> None:
    """Check the options as a call would.

    Loading a named extension runs code, so it and all that it may provide wait for the call.
    """
    is_named = any(isinstance(e, str) for e in fixed.get("extensions", ()))
    later = ("extensions", "model", "skills", "tools") if is_named else ()
    Options().updated({name: value for name, value in fixed.items() if name not in later})


def _copied(fixed: Mapping[str, Any]) -> dict[str, Any]:
    """Copy the options' lists and dicts, except a workspace, which is meant to be shared."""
    return {
        name: copy.copy(value) if type(value) in (list, dict) and name != "workspace" else value
        for name, value in fixed.items()
    }


def _specs(rules: Rules, origin: str) -> list[Spec]:
    if not rules:
        return []
    lines = [f"- Never {rule.rule}. {rule.why}".rstrip() for rule in rules.never]
    lines += [f"- Before you finish: {wanted(rule)}" for rule in rules.require]
    text = "\n".join(["Rules for this task", *lines])
    project = str(project_root())
    specs: list[Spec] = [Rule("deny", r.rule, origin, r.why, project=project) for r in rules.never]
    specs.append(_section(f"rules {digest(rules)}", text, rules))
    if rules.require:
        specs.append(Requirer(rules.require))
    return specs


def _section(name: str, text: str, part: Rules | Coaching) -> PromptSection:
    section = PromptSection(name, text)
    section.identity = digest(part)
    return section


def _rule_counts(rules: Rules) -> str:
    return f"{len(rules.never)} never, {len(rules.require)} require"


def _brief(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(_brief, value))}]"
    if isinstance(value, str | int | Budget | Sandbox):
        return f"{value!r:.80}"
    name = getattr(value, "__name__", None) or getattr(value, "name", None)
    return name if isinstance(name, str) else f"<{type(value).__name__}>"


def save(harness: Harness, path: str | os.PathLike[str]) -> None:
    """Write a harness to a TOML file. Refuse to write a secret, or over another kind of file."""
    storage.write_file(as_path("The path", path), harness)


def load(path: str | os.PathLike[str]) -> Harness:
    """Read a harness's file or folder, and show the options that load code or loosen checks."""
    audit.report("control", "Harness.load")
    file = as_path("The path", path)
    found = storage.read(file)
    try:
        harness = tailor(**storage.as_arguments(found))
    except UsageError as error:
        raise UsageError(f"{file}: {error}") from None
    if notable := list(_notable(harness.fixed)):
        say("\n  ".join([f"{file} fixes options that load code or loosen checks:", *notable]))
    return harness


def _notable(fixed: Mapping[str, Any]) -> Iterator[str]:
    """Yield the fixed options that load code, or are looser than this user's settings."""
    now = settings.current()
    for name, value in fixed.items():
        if name in ("mode", "context"):
            order = MODES if name == "mode" else CONTEXTS
            shown = order.index(value) > order.index(now[name])
        elif name == "budget":
            shown = any(_size(limit) > _size(now[name][key]) for key, limit in value.items())
        elif isinstance(value, Sandbox):
            shown = bool(value.read or value.write) or value.memory_mb > Sandbox().memory_mb
        else:
            shown = name in ("extensions", "skills", "system", "model", "agents", "backend")
        if shown:
            yield f"{name} = {value!r}"


def _size(limit: Any) -> float:
    return limit if is_number(limit) else math.inf
