"""`coach`: check its arguments, report its progress, and keep its result in a script."""

from __future__ import annotations

import inspect
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import FrameType
from typing import Any

from ..._agent.harness import Harness, peter
from ..._agent.options import Options
from ..._core import extensions
from ..._core.errors import UsageError, choose, expect
from ..._models.choose import DefaultModel, resolve
from ..._models.routing import Router
from ..._system import audit, secrets, settings
from ..._workspace.attach import default_workspace, name_objects
from ..scripts.data import read_data, write_data
from . import block
from .parts import Coaching, Rules, made, plain
from .runs import Case
from .stages import MOST_ON_A_PLAN, Setup, Stages, members
from .tailoring import Tailoring, say
from .wording import FOCUS, PARTS

MAX_K = 5
_ATTENDED = ("workspace", "approve", "background", "run")
_TEAM = ("agents", "parallel", "backend")


def coach(
    prompt: str,
    *objects: object,
    harness: Harness = peter,
    check: Callable[[Any], object] | None = None,
    coach: Any = None,
    k: int = 1,
    strategy: str = "parallel",
    focus: str | Sequence[str] | None = None,
    surface: str | Sequence[str] | None = None,
    holdout: Sequence[Any] | None = None,
    **options: Any,
) -> Harness:
    """Try a task, have coaches propose coaching, try that, and keep it only if it does better.

    Returns `harness` with the new coaching or with its own, and a `record` that says which.
    `options` are those of `peter()`, for these runs only. docs/coaching.md explains the rest.
    """
    audit.report("control", "coach")
    caller = sys._getframe(1)
    expect("harness", harness, isinstance(harness, Harness), "peter, or another harness")
    expect("k", k, type(k) is int and 1 <= k <= MAX_K, f"a whole number from 1 to {MAX_K}")
    case = _case(prompt, name_objects(objects, caller, {}, private=True), check)
    start = Tailoring(harness.fixed, made(Rules, harness.rules), made(Coaching, harness.coaching))
    unattended = Tailoring(_unattended(harness.fixed, options), start.rules, start.coaching)
    with audit.watching(None):
        given = unattended.applied(options, is_new=True)
        setup = Setup(
            case,
            unattended,
            options,
            *_models(Options().updated(given), coach),
            k,
            choose("strategy", strategy, ("parallel", "sequential")),
            _words("focus", focus, FOCUS),
            tuple(choose("part", part, PARTS) for part in _words("surface", surface, PARTS)),
            _held_out(holdout, case, caller),
        )
        if default_workspace(caller) is None:  # only a top-level statement has a block
            return _coached(setup, start).harness()
        key = [secrets.redact_known(prompt), list(case.objects), start.identity, plain(start.rules)]
        key += [k, strategy, setup.focus, setup.surface, len(setup.holdout)]
        if (stored := read_data(caller, key)) is not None:
            return block.from_block(stored, start, caller).harness()
        result = _coached(setup, start)
        if result.record.decision != "stopped":
            write_data(caller, key, block.to_block(result))
        return result.harness()


def _coached(setup: Setup, start: Tailoring) -> Tailoring:
    from ..teams.shipping import require_sendable

    for case in (setup.case, *setup.holdout):
        for name, obj in case.objects.items():
            try:
                require_sendable(name, f"The input {name}", obj, {})
            except UsageError as error:  # its message offers another backend, and coach has none
                raise UsageError(
                    f"The input {name}, a {type(obj).__name__}, cannot be sent to a worker "
                    f"({error.__context__}), so its work was not started. Pass what it is made "
                    "from, such as a path."
                ) from None
    secrets.remember_environment()
    say(_announcement(setup))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        chosen, record, report = Stages(setup, Path(folder).resolve()).decide()
    say(f"Decision: {record.decision}. {record.reason}")
    if record.decision == "kept":
        say(f"\n{chosen.coaching}\n\nThat is a small sample. Read it before you rely on it.")
    if record.decision == "unchecked":
        say(f"\n{report.suggestion}\n\nTo use it anyway: tailor(h, coaching=h.report.suggestion).")
    if record.quotes:
        quoted = ", ".join(map(repr, report.quoted[:10]))
        say(f"Take care: values from your data are in its {' and '.join(record.quotes)}: {quoted}.")
    return start.coached(chosen.coaching, record, report)


def _announcement(setup: Setup) -> str:
    k, count = setup.k, len(setup.focus)
    runs, coaches = _foreseen(setup.runs.model), _foreseen(setup.coaches.model)
    text = (
        f"Coaching makes {k * (2 + count)} runs of the task with {_name(runs)} and "
        f"{k * (1 + count)} coach sessions with {_name(coaches)}"
    )
    if k > 1 and setup.strategy == "parallel":
        text += ", plus at most one judge"
    if setup.holdout:
        text += f", then up to {2 * len(setup.holdout)} held-out runs"
    limits = (f"{name}={n}" for name, n in vars(setup.runs.budget).items() if n is not None)
    text += f". Each has its own budget ({', '.join(limits) or 'no limit'})."
    if any(getattr(one, "subscription", False) for one in (*members(runs), *members(coaches))):
        text += f" They count against your plan's limits, {MOST_ON_A_PLAN} at a time."
    return text


def _foreseen(model: Any) -> Any:
    """Return the model, with the default one resolved from the settings."""
    return resolve(settings.current()["model"]) if isinstance(model, DefaultModel) else model


def _name(model: Any) -> str:
    return "the default model" if isinstance(model, DefaultModel) else str(model.name)


def _case(prompt: Any, objects: dict[str, Any], check: Any) -> Case:
    is_text = isinstance(prompt, str) and bool(prompt.strip())
    expect("The prompt", prompt, is_text, "some text, before any objects")
    is_fit = callable(check) and not inspect.iscoroutinefunction(check)
    expect("check", check, check is None or is_fit, "a plain function from a result to a bool")
    return Case(prompt, objects, check)


def _held_out(given: Any, task: Case, caller: FrameType) -> tuple[Case, ...]:
    wanted = "(prompt, objects, check), or a dict with those keys"
    expect("holdout", given, isinstance(given, list | tuple | None), f"a list of {wanted}")
    cases = []
    for case in given or ():
        if isinstance(case, Mapping):
            parts = {choose("part of a case", name, Case._fields): case[name] for name in case}
            case = parts.get("prompt", task.prompt), parts.get("objects"), parts.get("check")
        is_fit = isinstance(case, list | tuple) and len(case) == len(Case._fields)
        expect("A held-out case", case, is_fit, wanted)
        prompt, objects, check = case
        if check is None:
            raise UsageError("A held-out case needs a check, or it cannot be scored.")
        cases.append(_case(prompt, _named(objects, task.objects, caller), check))
    return tuple(cases)


def _named(given: Any, usual: dict[str, Any], caller: FrameType) -> dict[str, Any]:
    """Name a held-out case's objects. An unnamed one is named as the task's in its position."""
    if given is None:
        return {}
    objects = given if isinstance(given, list | tuple) else [given]
    inner = list(given.values()) if isinstance(given, Mapping) else objects
    kinds = [type(obj) for obj in usual.values()]
    if kinds == [type(given)] and [type(obj) for obj in inner[:2]] != kinds:
        objects = [given]  # the task takes one list or dict, and this is that one
    elif isinstance(given, Mapping) and all(str(key).isidentifier() for key in given):
        return dict(given)
    named = name_objects(objects, caller, {}, private=True)
    for name, other in zip(list(named), usual, strict=False):
        if name.rstrip("0123456789") == "item" and other not in named:
            named[other] = named.pop(name)
    return named


def _words(what: str, given: Any, default: Mapping[str, str]) -> tuple[str, ...]:
    if given is None:
        return tuple(default)
    words = [given] if isinstance(given, str) else given
    is_fit = isinstance(words, list | tuple) and all(isinstance(w, str) for w in words)
    expect(what, given, is_fit, "a list of strings")
    if not (words and all(map(str.strip, words))) or len(set(words)) < len(words):
        raise UsageError(f"{what} needs at least one entry, each different, such as {[*default]}.")
    return tuple(words)


def _unattended(fixed: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    for name in (*_ATTENDED, *_TEAM):
        if options.get(name) is not None or (name in _TEAM and name in fixed):
            raise UsageError(
                f"coach() cannot use {name}=: each run is one unattended agent, in a process of "
                "its own, with only the objects that you attach."
            )
    return {name: value for name, value in fixed.items() if name not in _ATTENDED}


def _models(runs: Options, coach: Any) -> tuple[Options, Options]:
    with extensions.using(runs.extensions):
        coaches = runs if coach is None else runs.updated({"model": coach})
    for model in (*members(_foreseen(runs.model)), *members(_foreseen(coaches.model))):
        if isinstance(model, Router):
            raise UsageError(
                f"coach() cannot use {model.name}: runs are compared, so they need one model. "
                "Name it with model= and coach=."
            )
    return runs, coaches
