"""Ask a coach or the judge for one JSON reply, and once more if that is invalid."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, Generic, TypeVar

from ..._agent.listeners import Handler
from ..._agent.nesting import current_turn
from ..._agent.options import Options
from ..._agent.prompt import tagged
from ..._core.budget import Meter
from ..._core.cancel import Cancel
from ..._core.errors import BudgetError, PeterError, UsageError, choose, expect
from ..._core.messages import Message, Reply
from ..._core.model import Request
from ..._core.replay import ReplayContext
from ..._core.usage import Usage
from ..._models.choose import name_if_chosen
from ..._replay.send import send
from ..._system import secrets
from ..._workspace.describe import describe
from . import wording
from .parts import Coaching, Rules, digest, made, plain
from .record import Entry, transcript
from .runs import FATAL, Run
from .tailoring import Tailoring

T = TypeVar("T")
_CLIPS = (50_000, 10_000)  # characters of each run, the second if the first leaves too little room
_MOST_REPLY = 120_000  # characters: all the parts at their limits, with room for escapes


class Advice(Generic[T]):
    """One session of a coach or the judge, which has no tools.

    `answer` keeps its first value unless a reply is valid. A cassette matches on `inputs`.
    """

    def __init__(self, name: str, answer: T, system: str, inputs: Any) -> None:
        self.name, self.answer, self._system, self._inputs = name, answer, system, inputs
        self.messages: tuple[Message, ...] = ()
        self.error: PeterError | None = None
        self.problem = ""
        self._usage = Usage()

    def make(self, options: Options, cancel: Cancel, notify: Handler) -> None:
        """Run the session, and set `answer`, `entry`, and any `error` and `problem`."""
        parent = current_turn()
        meter = Meter(options.budget, parent.meter if parent else None)
        trail = ReplayContext()
        ask = {"prompt": self.name, "purpose": "coach", "inputs": digest(self._inputs, 16)}
        trail.begin(ask, name_if_chosen(options.model))
        meter.start_clock()
        try:
            with cancel.calling(meter.cancel.set):
                outcome = self._converse(options, meter, trail, notify)
        except FATAL:
            raise
        except PeterError as error:
            self.error, self.problem = error, str(error)
            outcome = "budget" if isinstance(error, BudgetError) else "error"
        self.entry = Entry.of(self.name, outcome, self._usage)

    def _prompt(self, clip: int) -> str:
        """Return the prompt, with at most `clip` characters of each run."""
        raise NotImplementedError

    def _read(self, said: dict[str, Any]) -> T:
        """Return the answer that a reply gives, or raise UsageError if it is invalid."""
        raise NotImplementedError

    def _converse(
        self, options: Options, meter: Meter, trail: ReplayContext, notify: Handler
    ) -> str:
        """Ask the model, at most twice, and return the outcome for the record."""
        window = getattr(options.model, "window", None)
        for clip in _CLIPS:
            self.messages = (Message("user", secrets.redact(self._prompt(clip))),)
            if not window or self._request(options, meter).tokens["total"] <= window // 2:
                break
        else:
            self.problem = "The runs do not fit into half of the coach's window."
            return "too long"
        for tries in range(2):
            if tries:
                again = f"Not accepted: {self.problem} Reply with the JSON object alone."
                self.messages += (Message("user", secrets.redact(again)),)
            reply = self._ask(options, meter, trail, notify)
            self.messages += (Message("assistant", reply.text or "(nothing)"),)
            try:
                self.answer = self._read(_object_in(reply))
                self.problem = ""
                return "answered"
            except UsageError as problem:
                self.problem = str(problem)
        return "malformed"

    def _request(self, options: Options, meter: Meter) -> Request:
        return Request(
            self.messages,
            system=self._system,
            thinking=options.thinking,
            deadline=meter.deadline,
            cancel=meter.cancel,
        )

    def _ask(self, options: Options, meter: Meter, trail: ReplayContext, notify: Handler) -> Reply:
        meter.admit()
        request = self._request(options, meter)
        for item in send(options.model, request, trail):
            if isinstance(item, Reply):
                reply = item
            elif item.type == "notice":
                notify(item)
        meter.charge(request, reply)
        self._usage += reply.usage
        return reply


class Proposal(Advice[Tailoring]):
    """Asks a coach to change the coaching of `base`, or to combine that of `probes`."""

    def __init__(
        self,
        name: str,
        base: Tailoring,
        focus: str | None,
        surface: Sequence[str],
        runs: Sequence[Run],
        probes: Sequence[Run] = (),
    ) -> None:
        self._base, self._runs, self._probes = base, [*runs, *probes], probes
        self._surface = [p for p in surface if p != "rules" or focus in ("procedure", None)]
        job = wording.FOCUS.get(focus, f"Your focus: {focus}") if focus else wording.COMPOSER
        inputs = [focus, self._surface, base.identity, *map(_signature, self._runs)]
        super().__init__(name, base, wording.coach_system(job, self._surface), inputs)

    def _prompt(self, clip: int) -> str:
        base = self._base
        blocks = [tagged("task", [self._runs[0].case.prompt]), _json("coaching", base.coaching)]
        if base.rules:
            blocks.append(_json("users_own_rules", base.rules))
        for run in self._runs:
            lines = [str(run.entry), *(f"Not met: {id}" for id in run.unmet)]
            if run.case.check:
                lines.append(wording.RIGHT if run.is_right else wording.WRONG)
            if run.tailoring.coaching != base.coaching:
                lines.append(_json("coaching", run.tailoring.coaching))
            blocks.append(tagged("run", [*lines, _clipped(transcript(run.messages), clip)]))
        return "\n\n".join(blocks)

    def _read(self, said: dict[str, Any]) -> Tailoring:
        base = self._base.coaching
        changed = {choose("part", name, self._surface): part for name, part in said.items()}
        if "skills" in changed:
            changed["skills"] = list(_patched_skills(base, changed["skills"]))
        if "rules" in changed:
            changed["rules"] = self._patched_rules(base.rules, changed["rules"] or {})
        return self._base.coached(made(Coaching, vars(base) | changed))

    def _patched_rules(self, old: Rules, given: Any) -> Rules:
        new = made(Rules, given)
        kept = {rule.rule: rule for rule in (*new.never, *old.never)}  # coaching cannot loosen
        new = Rules(never=[*kept.values()], require=(new if "require" in given else old).require)
        seen = [old, *(probe.tailoring.coaching.rules for probe in self._probes)]
        known = {rule for rules in seen for rule in (*rules.never, *rules.require)}
        if self._probes and not known.issuperset([*new.never, *new.require]):
            raise UsageError("Each rule must be copied exactly from a proposal.")
        return new


class Judgement(Advice[Run]):
    """Asks the judge for the best final run, showing only the task and each run's results."""

    def __init__(self, finals: Sequence[Run], context: str) -> None:
        def shuffled(run: Run) -> bytes:  # an arbitrary order that is the same in a replay
            return hashlib.sha256(json.dumps([run.name, _signature(run)]).encode()).digest()

        self._finals = dict(zip("ABCDE", sorted(finals, key=shuffled), strict=False))
        self._shows_values = context == "summary"
        inputs = [_signature(run) for run in self._finals.values()]
        super().__init__("judge", finals[0], wording.JUDGE, inputs)

    def _prompt(self, clip: int) -> str:
        blocks = [tagged("task", [self.answer.case.prompt])]
        for label, run in self._finals.items():
            result = run.result
            lines = [f"Answer: {result.text}"]
            if result.value is not None:
                lines.append(f"Value: {self._shown(result.value)}")
            if self._shows_values:  # otherwise even a name may have been made from data
                lines += [f"File: {name}" for name in result.files]
                lines += [f"{name}: {self._shown(obj)}" for name, obj in result.objects.items()]
            blocks.append(tagged("attempt", [f"Label: {label}", _clipped("\n".join(lines), clip)]))
        return "\n\n".join(blocks)

    def _shown(self, obj: object) -> str:
        return describe(obj) if self._shows_values else type(obj).__name__

    def _read(self, said: dict[str, Any]) -> Run:
        return self._finals[choose("label", said.get("best"), self._finals)]


def _signature(run: Run) -> list[Any]:
    """Return what identifies a run to a cassette: its task, coaching and the model's replies.

    What the code printed is left out, since the run's own recording checks that.
    """
    said = [m for m in run.messages if m.role == "assistant"]
    replies = [[m.text, *([call.name, call.arguments] for call in m.tool_calls)] for m in said]
    return secrets.redact_json([run.case.prompt, run.tailoring.identity, replies])  # type: ignore[no-any-return]


def _object_in(reply: Reply) -> dict[str, Any]:
    if reply.stop == "length" or len(reply.text) > _MOST_REPLY:
        raise UsageError("The reply is too long.")
    start = re.search(r"^[ \t]*(?:```(?:json)?\s*)?(?={)|(?={\s*\")", reply.text, re.MULTILINE)
    try:
        found = json.JSONDecoder(strict=False).raw_decode(reply.text, start.end() if start else 0)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"The reply is not JSON ({error}).") from None
    expect("The reply", found[0], isinstance(found[0], dict), "a JSON object")
    return found[0]  # type: ignore[no-any-return]


def _patched_skills(base: Coaching, given: Any) -> Iterator[Any]:
    is_fit = isinstance(given, list) and all(isinstance(skill, dict) for skill in given)
    expect("skills", given, is_fit, "a list of objects")
    skills = {skill.name: plain(skill) for skill in base.skills}
    for skill in given:
        name = str(skill.get("name"))
        skills[name] = skills.get(name, {}) | skill
    return (skill for skill in skills.values() if skill.get("text") != "")


def _json(tag: str, part: Coaching | Rules) -> str:
    return tagged(tag, [json.dumps(plain(part), ensure_ascii=False)])


def _clipped(text: str, most: int) -> str:
    """Shorten text to `most` characters, and escape what could close the tag around it."""
    text = re.sub(r"<(?=/?(?:run|task|attempt|coaching|users_own_rules)>)", "&lt;", text)
    if len(text) <= most:
        return text
    return f"{text[: most // 2]}\n[{len(text) - most:,} characters left out]\n{text[-most // 2 :]}"
