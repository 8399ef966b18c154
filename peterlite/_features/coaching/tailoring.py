"""`tailor`: a harness is `peter` with fixed options and some extensions."""

from __future__ import annotations

import copy
import sys
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from ..._agent.harness import Harness, peter
from ..._agent.options import NAMES, Options
from ..._agent.specs import PromptSection
from ..._core.budget import Budget
from ..._core.errors import UsageError, choose, expect
from ..._core.extensions import Spec
from ..._permissions.rules import Rule
from ..._system import audit, secrets, terminal
from .objectors import Requirer, Reviewer, wanted
from .parts import Coaching, Rules, digest, made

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
    **fixed: Any,
) -> Harness:
    """A harness like `harness`, with these options of `peter()` fixed. No model is asked.

    `tools`, `skills` and `extensions` add up; `rules` and `coaching` replace. None drops one.
    """
    audit.report("control", "tailor")
    expect("harness", harness, isinstance(harness, Harness), "peter, or another harness")
    for name in fixed:
        choose("option", name, (*NAMES, "rules", "coaching"))
    dropped = [name for name, value in fixed.items() if value is None]
    options = {k: v for k, v in merged(harness.fixed, fixed).items() if k not in dropped}
    _check(options)
    return Tailoring(
        options,
        made(Rules, harness.rules if rules is _KEEP else rules),
        made(Coaching, harness.coaching if coaching is _KEEP else coaching),
    ).harness()


class Tailoring:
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

    def coached(self, coaching: Coaching, record: Any = None, report: Any = None) -> Tailoring:
        """Return a copy with other coaching, and the record and report of how it was made."""
        return Tailoring(self._fixed, self.rules, coaching, record, report)

    def harness(self) -> Harness:
        """Return a Harness that applies this to each call."""
        harness = Harness()
        vars(harness)["_tailoring"] = self
        return harness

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
            rounds = "1 round" if review.rounds == 1 else f"{review.rounds} rounds"
            parts.append(f"{rounds} of review")
        if coaching.rules:
            parts.append(f"rules ({_counted(coaching.rules)})")
        lines = [
            f"<Harness {self.identity or 'without coaching'}>",
            f"fixed: {fixed or 'none'}",
            f"your rules: {_counted(self.rules) if self.rules else 'none'}",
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
    is_loose = {name for name, value in fixed.items() if type(value) in (list, dict)}
    return {k: copy.copy(v) if k in is_loose - {"workspace"} else v for k, v in fixed.items()}


def _specs(rules: Rules, origin: str) -> list[Spec]:
    if not rules:
        return []
    lines = [f"- Never {rule.rule}. {rule.why}".rstrip() for rule in rules.never]
    lines += [f"- Before you finish: {wanted(rule)}" for rule in rules.require]
    text = "\n".join(["Rules for this task", *lines])
    specs: list[Spec] = [Rule("deny", rule.rule, origin, rule.why) for rule in rules.never]
    specs.append(_section(f"rules {digest(rules)}", text, rules))
    if rules.require:
        specs.append(Requirer(rules.require))
    return specs


def _section(name: str, text: str, part: Rules | Coaching) -> PromptSection:
    section = PromptSection(name, text)
    section.identity = digest(part)
    return section


def _counted(rules: Rules) -> str:
    return f"{len(rules.never)} never, {len(rules.require)} require"


def _brief(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(_brief, value))}]"
    if isinstance(value, str | int | Budget):
        return f"{value!r:.80}"
    name = getattr(value, "__name__", None) or getattr(value, "name", None)
    return name if isinstance(name, str) else f"<{type(value).__name__}>"
