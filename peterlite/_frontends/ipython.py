"""IPython and Jupyter: the live view and questions in a notebook, and the `%peter` magic."""

from __future__ import annotations

import builtins
import contextlib
import contextvars
import functools
import os
import re
import sys
import threading
from collections import deque
from collections.abc import Iterator
from types import FrameType
from typing import Any

from .._agent.harness import Harness, peter, unmade_call
from .._agent.session import Internals, Session
from .._core.concurrency import raise_in
from .._core.errors import PeterError, UsageError, choose
from .._features.scripts.formats import as_call
from .._permissions.approval import Approval
from .._system import terminal
from .._system.terminal import ipython_shell
from .._workspace.execute import error_line
from .._workspace.figures import Figure
from .._workspace.timeouts import Timeout
from . import transcript, typed_input
from .rendering import UNLIMITED, Line, Screen, clean, plain, shortened, wrapped
from .transcript import Transcript

_REDRAW_SECONDS = 0.1  # a notebook server drops the output of a kernel that sends too much
_LIMITS = (("mode", "plan"), ("context", "schema"))
_LIVE_ROWS = 200
_PLOTLY = "a plotly figure"


def current_front() -> NotebookFront | None:
    """Return the front of the running Jupyter kernel, or None outside one."""
    shell = ipython_shell()
    return _front_of(shell) if hasattr(shell, "kernel") else None


@functools.cache
def _front_of(shell: Any) -> NotebookFront:
    return NotebookFront(shell)


class NotebookFront:
    """The front for a Jupyter kernel. It asks through `input`, and shows a live view."""

    can_edit = False

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._live: _View | None = None
        self._finished: _View | None = None  # the last of this cell
        self._replayed: _View | None = None  # that of the cell before, if it was replayed
        self._figures: list[Figure] = []  # those drawn in this cell
        self._displayed: list[str] = []  # a label for each thing that this cell has displayed
        self._asker: int | None = None  # the thread that waits for an answer
        shell.events.register("post_run_cell", self._after_cell)

    @property
    def can_ask(self) -> bool:
        """Whether `input` works. It does only while a cell runs, and never in nbclient."""
        usual = getattr(self._shell.kernel, "_sys_raw_input", builtins.input)
        is_kernels = builtins.input != usual
        return is_kernels and bool(getattr(self._shell.kernel, "_allow_stdin", False))

    def ask(self, question: str) -> str | None:
        """Ask a question and return the answer, or None if there is none."""
        # Some front ends have only one line for the prompt.
        above, _, prompt = question.lstrip("\n").rpartition("\n")
        if self._live:
            self._live.withdraw()
        if above:
            print(above, flush=True)
        try:
            self._asker = threading.get_ident()
            return input(prompt).strip()
        except (EOFError, NotImplementedError):
            return None
        except Timeout:
            if self._asker:  # the step's own
                raise
            return None
        finally:
            self._asker = None

    def display(self, approval: Approval) -> bool:
        """Show what a question is about, with its data diff as a table."""
        if self._live:
            self._live.withdraw()
        markup = transcript.approval_html(approval)
        self._shell.display_pub.publish({"text/html": markup, "text/plain": str(approval)})
        return True

    def edit(self, code: str) -> None:
        """Edit nothing: the input box has only one line."""

    def tell(self, text: str, *, verbatim: bool = False) -> None:
        """Show a notice. With `verbatim`, it gets an output of its own."""
        if not self.can_ask:
            return
        if verbatim:
            is_address = re.fullmatch(r"http://\S+", text)
            shown = (
                transcript.link_html(text) if is_address else transcript.rows_html([[("", text)]])
            )
            self._shell.display_pub.publish({"text/html": shown, "text/plain": text})
        elif self._live:
            self._live.write(wrapped(text, UNLIMITED, "dim", ("", "  ")))
        else:
            print(text)

    @contextlib.contextmanager
    def watch(self, session: Session) -> Iterator[None]:
        """Show a live view of a session while it runs, and note its figures."""
        view = _View(self._shell, session)
        outer = self._live
        self._live = view
        self._shell.display_pub.unregister_hook(self._note_display)
        self._shell.display_pub.register_hook(self._note_display)
        try:
            with view.transcript, terminal.attending(self):
                yield
        finally:
            self._live, self._finished = outer, view
            view.finish()
            self._figures += session.figures

    def _note_display(self, message: dict[str, Any]) -> dict[str, Any]:
        data = message["content"].get("data", {})
        is_plotly = "application/vnd.plotly.v1+json" in data
        is_plotly |= "Plotly.newPlot" in data.get("text/html", "")
        self._displayed.append(_PLOTLY if is_plotly else data.get("text/plain", ""))
        return message

    def _show_figures(self) -> None:
        """Show the figures that neither the agent's code nor the inline backend has shown."""
        self._shell.display_pub.unregister_hook(self._note_display)
        figures, displayed = self._figures, self._displayed
        self._figures, self._displayed = [], []
        for figure in figures:
            label = _PLOTLY if figure.suffix == ".html" else repr(figure.source)
            if label in displayed:
                displayed.remove(label)
                continue
            try:
                self._shell.display_pub.publish(figure._repr_mimebundle_())
            except Exception as error:
                print(f"A figure cannot be drawn. {clean(error_line(error))}")

    def _after_cell(self, outcome: Any) -> None:
        view, earlier = self._finished, self._replayed
        self._finished = self._replayed = None
        if earlier and earlier.is_of_last_turn:  # its block may just have set the value or answer
            earlier.finish()
        if view and getattr(outcome, "result", None) is view.session:  # it is shown twice
            view.withdraw()
        elif view and view.session.replayed:
            self._replayed = view
        self._show_figures()
        # An interrupt reaches only the main thread. Another would wait for its answer for ever.
        asker = self._asker
        self._asker = None
        if asker:
            raise_in(asker, Timeout)


class _View:
    """One output of a cell, which is replaced as the run goes on."""

    def __init__(self, shell: Any, session: Session) -> None:
        self.session, self._shell = session, shell
        self.transcript = Transcript(session, self.write)
        self._rows: deque[Line] = deque(maxlen=_LIVE_ROWS)
        self._id = ""
        self._lock = threading.RLock()
        self._timer: threading.Timer | None = None
        self._turn: object = None

    @property
    def is_of_last_turn(self) -> bool:
        """Whether the session still stands at the turn that this view has shown."""
        return self._turn is Internals(self.session).conversation.history.head

    def write(self, rows: list[Line]) -> None:
        """Add rows, and schedule a redraw."""
        with self._lock:
            self._rows += rows
            if self._timer is None:
                in_this_cell = contextvars.copy_context().run
                self._timer = threading.Timer(_REDRAW_SECONDS, in_this_cell, [self._redraw])
                self._timer.start()

    def finish(self) -> None:
        """Replace the live view with the session's result."""
        with self._lock:
            self._cancel_redraw()
            self._turn = Internals(self.session).conversation.history.head
            # What went wrong reaches the cell anyway, as a warning or an exception.
            markup = transcript.session_html(self.session, troubles=False)
            self._publish(markup, "\n".join(map(plain, self._rows)) or clean(repr(self.session)))

    def withdraw(self) -> None:
        """Clear this output. Any later rows appear in a new output at the cell's end."""
        with self._lock:
            self._cancel_redraw()
            if self._id:
                self._publish("", "")
            self._id = ""

    def _cancel_redraw(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None

    def _redraw(self) -> None:
        with self._lock:
            if self._timer is threading.current_thread():
                self._timer = None
                doing = ("dim", f"  … {shortened(self.transcript.activity, 100)}")
                last = ("", clean(self.transcript.partial)) if self.transcript.partial else doing
                rows = [*self._rows, [last]]
                self._publish(transcript.rows_html(rows), "\n".join(map(plain, rows)))

    def _publish(self, markup: str, text: str) -> None:
        is_update = bool(self._id)
        self._id = self._id or os.urandom(8).hex()
        self._shell.display_pub.publish(
            {"text/html": markup, "text/plain": text},
            transient={"display_id": self._id},
            update=is_update,
        )


_OPTIONS = ("--new", "--session", "--model", "--mode", "--context", "--thinking")
_OPTION = re.compile(r"\s*(--[A-Za-z][\w-]*)")
_VALUE = re.compile(r"(?:=|\s+)(?!--)(\S+)")


def register_magics(shell: Any) -> None:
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
        self._limits: dict[str, str] = {}  # options that a new conversation must not lose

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
        session = self._session
        if given.pop("new", False):
            session = None
            self._limits.pop("mode", None)
        if name := given.pop("session", None):
            session = names.get(name)
            if not isinstance(session, Session):
                raise UsageError(f"--session takes the name of a session, and {name} is not one.")
        if not prompt:
            if given or cell is not None or not (session or line.strip()):
                raise UsageError("Say what you want done: %peter Summarise @df. See %peter?")
            self._session = session
            return session
        # The user may have tailored `peter`.
        own = Internals(session).conversation.peter if session else names.get("peter")
        harness = own if isinstance(own, Harness) else peter
        self._limits = {k: v for k, v in (self._limits | given).items() if (k, v) in _LIMITS}
        if not session:
            given = self._limits | given | {"workspace": names}
        found = typed_input.mentions(prompt, names)
        objects = [names[x] for x, is_file in found.items() if not is_file]
        call = unmade_call(harness, session, prompt, objects, given, self._caller())
        call.named, call.files = typed_input.attachments(prompt, names, call.options)
        if missing := typed_input.unknown_mentions(prompt, names):
            terminal.tell(missing)
        try:
            with _shown(call.session):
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


class ScriptShell:
    """Stands in for IPython where `peterlite run` runs a notebook's `%peter` cells."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self.user_ns = self.user_global_ns = namespace
        self._magic = _Magic(self)
        namespace.setdefault("peter", peter)

    def run_cell_magic(self, name: str, line: str, cell: str | None = None) -> Session | None:
        """Run the magic on a line, and the rest of its cell."""
        return self._magic.run(line, cell)

    run_line_magic = run_cell_magic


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
    if terminal.front() or terminal.is_present():
        return contextlib.nullcontext()
    screen = Screen(sys.stdout)
    return Transcript(session, screen.write, screen.width, styled=False)
