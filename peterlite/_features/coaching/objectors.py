"""Remind a model that is about to stop of unmet `require` rules, and of the review."""

from __future__ import annotations

import ast
import contextlib
import os
import re
from collections.abc import Iterator, Sequence

from ..._agent.nesting import current_turn
from ..._agent.specs import Objector
from ..._agent.turn import MAX_REMINDERS, Turn
from ..._core.risk import Effect, effects_of
from ..._permissions.assess import scene
from ..._permissions.rules import Attempt, parse
from ..._workspace.trace import Trace, Tracer
from .parts import Require, Review

_PICTURE = re.compile(r"\.(png|jpe?g|svg|gif|webp)$", re.IGNORECASE)
_DRAWS = re.compile(
    r"(^seaborn\.\w+(plot|map)|^plotly\.express\.\w+|^plotly\.\w+\.Figure|^altair\.Chart|\.ggplot"
    r"|\.(plot|hist|hist2d|bar|barh|scatter|boxplot|violinplot|imshow|pie|errorbar|hexbin|savefig"
    r"|contourf?|pcolormesh|fill_between|stackplot|loglog|semilog[xy]))$"
)


class _Reminder(Objector):
    """An extension that sends the model a reminder when it is about to stop."""

    def _concerns(self, turn: Turn) -> bool:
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


def _is_team(turn: Turn) -> bool:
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
        if turn := current_turn():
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
        done = _Done(turn)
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


class _Done:
    """The code that a turn has run and its effects, for checking `require` rules."""

    def __init__(self, turn: Turn) -> None:
        from ..._analysis.python import classify

        project = str(turn.conversation.project)
        self._code = "\n".join(trace.ran() for trace in turn.state.get(Trace, {}).values())
        self._attempts = [act for act in turn.acts if act.tool != "python"]
        if self._code:
            where = turn.scene or scene(turn.conversation.project)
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
        holds = all(map(self._holds, rule.contains))
        return holds and (any(found) or not found)

    def _holds(self, text: str) -> bool:
        """Tell whether the code that ran contains `text`.

        That code is rebuilt from its tree, with 0.001 for 1e-3, so `text` is tried that way too.
        """
        spellings = [text]
        with contextlib.suppress(SyntaxError):
            spellings.append(ast.unparse(ast.parse(text.strip())) or text)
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
