"""The `python` tool: run code in the workspace, and tell the model what happened."""

from __future__ import annotations

import re
import time
from typing import Any, NamedTuple

from .._analysis.names import LONGEST_CODE, words
from .._core.concurrency import Cancelled, Halted
from .._core.errors import ReplayError, UsageError
from .._core.risk import Risk
from .._core.tools import Outcome, Tool
from .._system.secrets import redact, redact_noticed, searched_first
from .._workspace import fetches, privacy
from .._workspace.changes import some
from .._workspace.execute import Execution, error_line, execute, format_error, show
from .._workspace.figures import figures_in
from .._workspace.introspection import reached
from .._workspace.output import as_on_screen, without_redraws
from .._workspace.timeouts import Timeout
from .._workspace.undo.process import random_states
from . import gated

DEFAULT_TIMEOUT = 3600.0
_LONGEST_TIMEOUT = 7 * 24 * 3600.0  # timers overflow not far above this
_LATE_SECONDS = 0.5
_SHOWN_NAMES = 20
# NumPy, Cython and SQLite have no error class for this, so only their words tell.
_READ_ONLY = re.compile("read-?only|write?able", re.IGNORECASE)
_WITHHELD_NOTES = (
    "[A note is withheld. If the code searched, files were left out: see ignored= and limit=.]"
)
_KEPT_OUTPUT = 2000  # characters, in a CodeStep
_PARAMETERS = {
    "type": "object",
    "properties": {
        "code": {"type": "string"},
        "note": {"type": "string", "description": "For the user: a choice you made, and why"},
        "timeout": {"type": "number", "exclusiveMinimum": 0, "description": "Seconds"},
    },
    "required": ["code"],
    "additionalProperties": False,
}


class CodeStep(NamedTuple):
    """The record of one piece of code that was run."""

    code: str  # the statements that finished
    rest: str  # the one that failed, and those after it
    note: str
    output: str  # the start of what the model saw of prints and the last value
    error: str
    changes: dict[str, list[str]]  # created, rebound, mutated, deleted
    call_id: str = ""
    level: int = 0  # of risk
    denied: bool = False  # the guard refused something while it ran
    nested: bool = False  # it called peter()
    has_value: bool = False  # its last expression gave something other than None
    digest: str = ""  # of its whole output, if the model was shown that
    drew: bool = False  # it moved a shared random generator

    @property
    def missed_result(self) -> bool:
        """Whether it stopped before a call of `peter.result` was done."""
        return "peter.result(" in self.rest


class CodeOutcome(Outcome):
    """The outcome of a piece of code."""

    step: CodeStep
    can_resume = False  # whether `step.rest` can be run without repeating anything
    is_halted = False  # whether the gate stopped it, to ask a question
    hit_read_only = False  # whether it failed on writing to something that is read-only


def assess(arguments: dict[str, Any]) -> Risk:
    """Rate the risk of the code in a call, without running it."""
    from .._analysis.classify import classify

    if len(arguments["code"]) > LONGEST_CODE:
        raise UsageError(f"it is over {LONGEST_CODE:,} characters long; read data from a file")
    context = gated.required()
    return classify(arguments["code"], context.workspace, context.path_context)


def run(code: str, note: str | None = None, timeout: float | None = None) -> CodeOutcome:
    """Run code in the workspace, and report its output, its error and what it changed."""
    from .helpers import pictures

    context = gated.required()
    schema_filter, meter = context.schema_filter, context.meter
    limit = min(timeout or DEFAULT_TIMEOUT, _LONGEST_TIMEOUT)
    if meter.deadline is not None:
        limit = min(limit, max(meter.deadline - time.monotonic(), 0.001))
    if schema_filter:
        schema_filter.learn_code(code)
    shown = schema_filter.outline if schema_filter else show
    generators = random_states()
    held_secrets = context.held_secrets
    held_secrets.learn(_variables_in(code, context.workspace))
    with (
        searched_first(held_secrets.notice_distinctive),
        pictures.sending(context, code) as about_figures,
        privacy.running(schema_filter),
        fetches.sent_to(held_secrets),
    ):
        done = execute(
            code,
            context.workspace,
            peter=context.peter,
            timeout=limit,
            cancel=meter.cancel,
            show=shown,
            thread_errors=context.thread_errors,
        )
    done.notes += about_figures
    error, done.error = done.error, None  # its traceback holds on to the user's objects
    made = [
        name for kind in ("created", "rebound", "mutated") for name in done.changes.get(kind, ())
    ]
    for name in made:
        privacy.note_made(name, context.workspace.get(name))
    context.figures += figures_in(map(context.workspace.get, made))
    if schema_filter:
        _withhold(done, schema_filter, made, context.workspace)
    explained = "" if error is None else _explain(error, done, limit, schema_filter)
    if isinstance(error, Exception) and (schema_filter is None or schema_filter.may_tell(error)):
        from .._workspace.suggestions import suggestion

        hint = suggestion(
            error, code, context.workspace, schema_filter.spelled if schema_filter else bool
        )
        explained = f"{explained}\n{hint}".rstrip()
    digest = "" if schema_filter else output_digest(f"{done.printed}\n{done.value or ''}")
    explained = _hide_held_secrets(context, code, made, done, explained)
    changed = [f"[{kind}: {some(names, _SHOWN_NAMES)}]" for kind, names in done.changes.items()]
    parts = [
        as_on_screen(done.printed).rstrip("\n"),
        *done.warnings,
        done.value,
        explained,
        *changed,
        *done.notes,
    ]
    # How much was printed before a stop depends on the machine's speed.
    printed = None if isinstance(error, Timeout) else without_redraws(done.printed)
    kind = None if error is None else type(error).__name__
    outcome = CodeOutcome(
        "\n".join(part for part in parts if part),
        {"printed": printed, "value": done.value, "error": kind},
        is_error=error is not None,
        raises=error if isinstance(error, KeyboardInterrupt | ReplayError | Cancelled) else None,
    )
    outcome.can_resume, outcome.is_halted = done.can_resume, isinstance(error, Halted)
    outcome.hit_read_only = error is not None and bool(_READ_ONLY.search(error_line(error)))
    describe_error = schema_filter.error if schema_filter else error_line
    outcome.step = CodeStep(
        code=done.ran.strip("\n") if done.ran.strip() else "",
        rest=code[len(done.ran) :].strip("\n"),
        note=note or "",
        output=redact("\n".join(part for part in (parts[0], done.value) if part))[:_KEPT_OUTPUT],
        error="" if error is None else redact(describe_error(error)),
        changes=done.changes,
        drew=not generators.items() <= random_states().items(),
        has_value=done.value is not None,
        digest=digest,
    )
    return outcome


def _variables_in(code: str, workspace: dict[str, Any]) -> dict[str, Any]:
    """Return the variables that code mentions, itself or through its functions."""
    return {name: workspace[name] for name in reached(words(code), workspace) if name in workspace}


def _hide_held_secrets(
    context: gated.ToolContext, code: str, made: list[str], done: Execution, explained: str
) -> str:
    """Hide the secrets of the code's data in its output, and in `explained`, which is returned.

    It is done here because in a worker or a sandbox only this process has seen that data.
    """
    held, workspace = context.held_secrets, context.workspace
    held.learn({name: workspace.get(name) for name in made})
    shown = "\n".join(filter(None, [done.printed, *done.warnings, done.value, explained]))
    held.after_step(_variables_in(code, workspace), code, shown)
    held.notice(shown, code)
    done.printed = redact_noticed(done.printed)
    done.warnings = list(map(redact_noticed, done.warnings))
    done.value = done.value and redact_noticed(done.value)
    return redact_noticed(explained)


def output_digest(text: str) -> str:
    """Hash what code has shown, apart from its spacing. Blocks store the result."""
    import hashlib

    words = " ".join(text.split())
    return hashlib.sha256(words.encode("utf-8", "backslashreplace")).hexdigest()[:8]


def _withhold(
    done: Execution, schema_filter: privacy.SchemaFilter, made: list[str], workspace: dict[str, Any]
) -> None:
    """Replace the values in a result with their outlines, for context="schema"."""
    schema_filter.note_changed(made)
    if done.printed:
        done.printed = "[Printed output is withheld.]"
    done.warnings = [f"{text.partition(':')[0]} (withheld)" for text in done.warnings]
    done.notes = [_WITHHELD_NOTES] if done.notes else []
    done.notes += [
        f"{schema_filter.label(name)}: {schema_filter.outline(workspace.get(name))}"
        for name in made[:_SHOWN_NAMES]
    ]
    done.changes = {
        kind: list(map(schema_filter.label, names)) for kind, names in done.changes.items()
    }


def _explain(
    error: BaseException, done: Execution, limit: float, schema_filter: privacy.SchemaFilter | None
) -> str:
    """Return what the model is told of an error."""
    if isinstance(error, Halted):
        return ""
    where = format_error(error, schema_filter.error if schema_filter else error_line)
    if isinstance(error, Timeout):
        text = (
            f"{where}\nTimeout: stopped after {limit:.3g} s. What ran before that has taken effect."
        )
        if done.seconds > limit + _LATE_SECONDS:
            text += f" A native call had to finish first, so it ran for {done.seconds:.1f} s."
        return text.strip()
    if isinstance(error, KeyboardInterrupt | Cancelled):
        return f"{where}\nThe user interrupted the code. What ran before that has taken effect."
    if isinstance(error, SystemExit):
        return f"{where}\nThis is the user's process, so exit ends only your code."
    return where


PYTHON = Tool(
    "python",
    "Run Python in the user's live session. Variables persist between calls.",
    _PARAMETERS,
    run,
    risk=assess,
)
