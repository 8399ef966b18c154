"""What keeps the model from stopping: `require` rules, then the review."""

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
    def _concerns(self, turn: Turn) -> bool:
        """Sub-agents inherit it, but the task is theirs only as members. A plan does no task."""
        if turn.options.mode == "plan":
            return False
        if (parent := turn.parent) is None or self not in parent.options.extensions:
            return True
        return bool(parent.options.agents or parent.options.parallel) and self._concerns(parent)


def _may_remind(turn: Turn, about: object, most: int) -> bool:
    """Counted by what is wanted, since two harnesses can bring one session the same."""
    turn.state[about] = turn.state.get(about, 0) + 1
    return bool(turn.state[about] <= most)


def _is_team(turn: Turn) -> bool:
    """Its members share one task, while each child of a fan-out has a whole one."""
    return isinstance(turn.options.agents, dict)


class Reviewer(_Reminder):
    def __init__(self, review: Review) -> None:
        self._review = review

    def objection(self, turn: Turn) -> str | None:
        if not (self._concerns(turn) and _may_remind(turn, self._review, self._review.rounds)):
            return None
        return f"Before you finish: {self._review.text}\nThen give your whole answer again."


class Requirer(_Reminder, Tracer):
    def __init__(self, rules: Sequence[Require]) -> None:
        self._rules = rules

    def keep(self, trace: Trace) -> None:
        if turn := current_turn():
            for one in (turn, *turn.ancestors):
                one.state.setdefault(Trace, {})[trace.number] = trace

    def objection(self, turn: Turn) -> str | None:
        due = (rule for rule in self._lacking(turn) if _may_remind(turn, rule, MAX_REMINDERS))
        lines = "".join(f"\n- {rule.id}: {wanted(rule)}" for rule in due)
        return lines and f"Not done yet. Do this before you finish, or say why not:{lines}"

    def unmet(self, turn: Turn) -> list[str]:
        if turn.options.parallel and not _is_team(turn):
            return [id for child in turn.record.children.values() for id in child.unmet]
        return [rule.id for rule in self._lacking(turn)]

    def _lacking(self, turn: Turn) -> list[Require]:
        if not self._concerns(turn) or (turn.parent and _is_team(turn.parent)):
            return []
        done = _Done(turn)
        return [rule for rule in self._rules if not done.meets(rule)]


def wanted(rule: Require) -> str:
    """The rule's own text, or else what it looks for."""
    actions = " or ".join([*rule.any, *([f"make {rule.made}"] if rule.made else [])])
    holding = " and ".join(map(repr, rule.contains))
    return rule.text or ", ".join(filter(None, [actions, holding and f"code that holds {holding}"]))


class _Done:
    """What a turn has really done, as rules see it."""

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
        patterns = [*rule.any, *([f"write({rule._glob})"] if rule._glob else [])]
        found = [*map(self._matches, patterns), *([self._drew()] if rule.made == "plot" else [])]
        holds = all(map(self._holds, rule.contains))
        return holds and (any(found) or not found)

    def _holds(self, text: str) -> bool:
        """The code that ran is spelled anew from its tree, with 0.001 for 1e-3 and so on."""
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
