"""Return the risk of Python code or of a shell command. Either can contain the other."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._core.risk import Effect, Risk, effects_of, summed
from . import calls
from .names import LONGEST_CODE
from .paths import CLEARS_WORKSPACE, PathContext, counts_within
from .values import CallArguments, Thing, TooMuchError, find
from .walk import Statements, Walker, parse

# Ways to empty the workspace that go through a module or IPython, and not through globals().
_RESET = re.compile(
    r"""(__main__['"]?|\[__name__)\]?(\.__dict__|\))\.clear\(|\buser_ns\.clear\("""
    r"""|get_ipython\(\)\.reset\(|magic\(\s*['"]%?reset\b"""
)


def classify(
    code: str,
    workspace: Mapping[str, Any] | None,
    path_context: PathContext,
    *,
    with_helpers: bool = False,
) -> Risk:
    """Return the risk of Python code. Never raises, and runs no code or method of any object.

    The gate judges a `peter.*` helper when it is called. `with_helpers` predicts that verdict.
    """
    run = Statements({} if workspace is None else workspace, path_context, classify_shell)
    run.with_helpers = with_helpers
    return _risk_of(run, code)


def _classify_script(code: str, path_context: PathContext, read: Callable[[str], str]) -> Risk:
    """Return the risk of Python that another process runs. `read` gives its modules' texts."""
    from .imports import WithImports

    run = WithImports(code, path_context, classify_shell, read)
    followed = _risk_of(run, code)
    if not run.has_followed:
        return followed
    if run.skipped & run.mentioned:  # a later module uses a method of an earlier one
        again = WithImports(code, path_context, classify_shell, read)
        again.mentioned = run.mentioned
        followed = _risk_of(again, code)
    own = effects_of(classify(code, {}, path_context))
    return summed([*own, *filter(counts_within, effects_of(followed))])


def _risk_of(run: Statements, code: str) -> Risk:
    try:
        if len(code) > LONGEST_CODE:
            raise TooMuchError
        if tree := parse(code):
            if _RESET.search(code):
                run.note(CLEARS_WORKSPACE)
            _follow(run, tree)
    except Exception:  # what could not be followed must not pass for harmless
        run.note(Effect(3, "dynamic", "is too long or too tangled to read", native=True))
        for name in dict.fromkeys(re.findall(r"\w+", code[:LONGEST_CODE])):
            if name in run.workspace:
                run.note(Effect(2, "object_write", f"may change {name}", name=name, in_place=True))
    return summed(run.effects)


def _follow(run: Walker, tree: ast.Module) -> None:
    run.block(tree.body)
    while run.again:  # something changed that a generator had yet to read
        run.again, run.top.variables = False, {}
        run.block(tree.body)
    while idle := [thing for thing, uncalled in run.idle.items() if uncalled]:
        _survey(run, idle)


def _survey(run: Walker, idle: list[Thing]) -> None:
    """Note what the functions that are never called would do, except to objects."""
    found, run.effects = run.effects, {}
    try:
        for thing in idle:
            run.idle[thing] = False
            if thing.kind != "ref" or find(thing.name) or run.rules:
                run.site = thing
                calls.call(run, (thing,), CallArguments((), {}, (run.new("data"),)))
    finally:
        for effect in run.effects:
            if effect.category in ("object_write", "unlisted"):
                effect = Effect(0, "read", f"names {effect.function}", effect.function)
            found[effect._replace(alarm=None) if effect.level < 4 else effect] = None
        run.effects = found


def classify_shell(
    command: str | Sequence[str], path_context: PathContext, input: str = ""
) -> Risk:
    """Return the risk of a POSIX command line, or of a program with its arguments.

    `input` is the command's standard input, which to a shell or an interpreter is more code.
    """
    from .commands import ShellReader

    return ShellReader(path_context, input, _classify_script).read(command)
