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
_KEEP: Any = type("Keep", (), {"__repr__": lambda self: "<as in harness>"})()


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
    dropped = [choose("option", name, (*NAMES, "rules", "coaching")) for name in fixed]
    dropped = [name for name in dropped if fixed[name] is None]
    options = {k: v for k, v in merged(harness.fixed, fixed).items() if k not in dropped}
    _check(options)
    return Tailoring(
        options,
        made(Rules, harness.rules if rules is _KEEP else rules),
        made(Coaching, harness.coaching if coaching is _KEEP else coaching),
    ).harness()


class Tailoring:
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
            note = coaching.note and f"{_BEFORE_NOTE}\n{coaching.note}"
            self._coached.append(_section("coaching", note, coaching))
        if coaching.review:
            self._coached.append(Reviewer(coaching.review))

    @property
    def fixed(self) -> Mapping[str, Any]:
        return MappingProxyType(_copied(self._fixed))

    def coached(self, coaching: Coaching, record: Any = None, report: Any = None) -> Tailoring:
        return Tailoring(self._fixed, self.rules, coaching, record, report)

    def harness(self) -> Harness:
        harness = Harness()
        vars(harness)["_tailoring"] = self
        return harness

    def applied(self, given: Mapping[str, Any], *, is_new: bool) -> dict[str, Any]:
        """A call's options with these. Coaching is for the sessions that the harness starts."""
        specs = [*self._yours, *(self._coached if is_new else ())]
        return merged(merged(self._fixed, {"extensions": specs}), given)

    def __str__(self) -> str:
        coaching, review = self.coaching, self.coaching.review
        fixed = ", ".join(f"{name}={_brief(value)}" for name, value in self._fixed.items())
        parts = [
            coaching.note and f"a note of {len(coaching.note):,} characters",
            coaching.skills and f"skills {', '.join(skill.name for skill in coaching.skills)}",
            review and f"{review.rounds} round{'s' * (review.rounds != 1)} of review",
            coaching.rules and f"rules ({_counted(coaching.rules)})",
        ]
        lines = [
            f"<Harness {self.identity or 'without coaching'}>",
            f"fixed: {fixed or 'none'}",
            f"your rules: {_counted(self.rules) if self.rules else 'none'}",
            f"coaching: {', '.join(str(part) for part in parts if part) or 'none'}",
            *([f"record: {self.record.decision}. {self.record.reason}"] if self.record else []),
        ]
        return terminal.printable(secrets.redact("\n".join(lines)))


def merged(fixed: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """`given` wins, except where options add up. A budget given as a dict changes what it names."""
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
    """Unlike a run's progress, this is said with nobody at a terminal too."""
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
    """As a call would. A named extension is code, so it and all it may bring wait for the call."""
    is_named = any(isinstance(e, str) for e in fixed.get("extensions", ()))
    later = ("extensions", "model", "skills", "tools") if is_named else ()
    Options().updated({name: value for name, value in fixed.items() if name not in later})


def _copied(fixed: Mapping[str, Any]) -> dict[str, Any]:
    """So that nobody's list or dict is part of a harness. A workspace is meant to be shared."""
    is_loose = {name for name, value in fixed.items() if type(value) in (list, dict)}
    return {k: copy.copy(v) if k in is_loose - {"workspace"} else v for k, v in fixed.items()}


def _specs(rules: Rules, origin: str) -> list[Spec]:
    if not rules:
        return []
    lines = [f"- Never {rule.rule}. {rule.why}".rstrip() for rule in rules.never]
    lines += [f"- Before you finish: {wanted(rule)}" for rule in rules.require]
    text = "\n".join(["Rules for this task", *lines])
    return [
        *(Rule("deny", rule.rule, origin, rule.why) for rule in rules.never),
        _section(f"rules {digest(rules)}", text, rules),
        *([Requirer(rules.require)] if rules.require else []),
    ]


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
