"""`%peter` and `%%peter`: one conversation that goes on from cell to cell."""

from __future__ import annotations

import contextlib
import re
import sys
from types import FrameType
from typing import Any

from ..._agent.harness import Harness, peter
from ..._agent.session import Internals, Session
from ..._core.errors import PeterError, UsageError, choose
from ..._features.scripts import hook
from ..._features.scripts.magics import as_call
from ..._system import terminal
from ..console import mentions
from ..rendering.screen import Screen
from ..rendering.text import clean
from ..rendering.transcript import Transcript

_OPTIONS = ("--new", "--session", "--model", "--mode", "--context", "--thinking")
_OPTION = re.compile(r"\s*(--[A-Za-z][\w-]*)")
_VALUE = re.compile(r"(?:=|\s+)(?!--)(\S+)")


def load(shell: Any) -> None:
    """Add the `%peter` magic and the name `peter` to an IPython shell."""
    if not isinstance(getattr(shell.find_line_magic("peter"), "__self__", None), _Magic):
        shell.register_magic_function(_Magic(shell).run, "line_cell", "peter")
        shell.input_transformers_cleanup.append(_keep_questions)
    # Without the name, IPython would take `peter("...")` for the magic.
    shell.user_ns.setdefault("peter", peter)


def _keep_questions(lines: list[str]) -> list[str]:
    """Rewrite `%peter` lines that end in `?`, which IPython would take for help."""
    if "".join(lines).lstrip().startswith("%%"):
        return lines
    kept: list[str] = []
    for line in lines:
        is_text = any("".join(kept).count(quotes) % 2 for quotes in ('"""', "'''"))
        call = as_call(line.rstrip("\n")) if line.rstrip().endswith("?") and not is_text else None
        kept.append(f"{call}\n" if call else line)
    return kept


class _Magic:
    """The `%peter` magic, whose conversation continues from cell to cell."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._session: Session | None = None

    def run(self, line: str, cell: str | None = None) -> Session | None:
        """Ask peter, on this notebook's variables. Each prompt continues the conversation.

            %peter [options] prompt
            %%peter [options]       (with the prompt in the rest of the cell)

        @name and @file attach. The value is the session; with no prompt, nothing is asked.

        --new             start a new conversation
        --session NAME    continue the session in this variable
        --model M, --mode M, --context C, --thinking T    as for peter(), from now on
        """
        try:
            return self._ask(line, cell)
        except (PeterError, KeyboardInterrupt) as error:
            # The cell fails, so that Run All stops, but without pages of our traceback.
            said = clean(str(error)) if isinstance(error, PeterError) else "What it did is kept."
            shown = [f"{type(error).__name__}: {said}"]
            vars(error)["_render_traceback_"] = lambda: shown
            raise

    run._ipython_magic_no_var_expand = True  # type: ignore[attr-defined]  # $5 and {x} are text

    def _ask(self, line: str, cell: str | None) -> Session | None:
        given, words = _options(line)
        prompt = f"{words}\n{cell or ''}".strip()
        names = self._shell.user_ns
        session = None if given.pop("new", False) else self._session
        if name := given.pop("session", None):
            session = names.get(name)
            if not isinstance(session, Session):
                raise UsageError(f"--session takes the name of a session, and {name} is not one.")
        if not prompt:
            if given or cell is not None or not (session or line.strip()):
                raise UsageError("Say what you want done: %peter Summarise @df. See %peter?")
            self._session = session
            return session
        found = mentions.found(prompt, names)
        objects = [names[x] for x, is_file in found.items() if not is_file]
        # The user may have tailored `peter`.
        own = Internals(session).conversation.peter if session else names.get("peter")
        first, *rest = [session, prompt, *objects] if session else [prompt, *objects]
        if not session:
            given["workspace"] = names
        harness = own if isinstance(own, Harness) else peter
        call = harness._call(first, tuple(rest), given, self._caller())
        hook.mentioned[call] = [x for x, is_file in found.items() if is_file]
        named, files = mentions.attached(prompt, names, call.options)
        notes = [*Internals(call.session).conversation.notes, *files]
        call.opening = lambda: mentions.opening(call, named, notes)  # type: ignore[method-assign]
        if missing := mentions.unknown(prompt, names):
            terminal.tell(missing)
        try:
            with contextlib.nullcontext() if terminal.is_present() else _shown(call.session):
                return call.make()
        finally:
            # One that never had a reply would hold on to a model that does not work.
            has_begun = any(message.role == "assistant" for message in call.session.messages)
            self._session = call.session if has_begun else session

    def _caller(self) -> FrameType:
        """Return the cell's frame, which is used to find the statement in the notebook."""
        frame = sys._getframe()
        while frame.f_back and frame.f_globals is not self._shell.user_global_ns:
            frame = frame.f_back
        return frame


def _options(line: str) -> tuple[dict[str, Any], str]:
    """Split a line into its leading options and the rest, which stays as it was typed."""
    given: dict[str, Any] = {}
    while option := _OPTION.match(line):
        name = choose("option", option[1], _OPTIONS)[2:]
        line = line[option.end() :]
        if name == "new":
            given[name] = True
        elif value := _VALUE.match(line):
            given[name] = value[1].strip("'\"")
            line = line[value.end() :]
        else:
            raise UsageError(f"--{name} needs a value. See %peter?")
    return given, line


def _shown(session: Session) -> contextlib.AbstractContextManager[object]:
    """Show a magic's transcript even where a plain call would be silent."""
    if front := terminal.front():
        return front.watch(session)
    screen = Screen(sys.stdout)
    return Transcript(session, screen.write, screen.width, styled=False, troubles=False)
