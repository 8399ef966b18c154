"""The person in front of a Jupyter kernel: asked through its `input`, and shown a live view."""

from __future__ import annotations

import builtins
import contextlib
import contextvars
import functools
import io
import os
import re
import sys
import threading
from base64 import b64encode
from collections import deque
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ..._features.scripts.hook import kernel_shell
from ..._system import terminal
from ..._workspace.timeouts import Timeout, raise_in
from ..rendering import html
from ..rendering.text import UNLIMITED, Line, clean, plain, shortened, wrapped
from ..rendering.transcript import Transcript

if TYPE_CHECKING:
    from ..._agent.session import Session

_REDRAW_SECONDS = 0.1  # a notebook server drops the output of a kernel that sends too much
_LIVE_ROWS = 200


def current() -> Notebook | None:
    """Return the front of the running Jupyter kernel, or None outside one."""
    shell = kernel_shell()
    return _front_of(shell) if hasattr(shell, "kernel") else None


@functools.cache
def _front_of(shell: Any) -> Notebook:
    return Notebook(shell)


class Notebook:
    """The front for a Jupyter kernel. It asks through `input`, and shows a live view."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._live: _View | None = None
        self._finished: _View | None = None  # the last of this cell
        self._asker: int | None = None  # the thread that waits for an answer
        shell.events.register("post_run_cell", self._after_cell)

    @property
    def can_ask(self) -> bool:
        """Whether `input` works. It does only while a cell runs, and never in nbclient."""
        is_lent = builtins.input != getattr(self._shell.kernel, "_sys_raw_input", builtins.input)
        return is_lent and bool(getattr(self._shell.kernel, "_allow_stdin", False))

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

    def tell(self, text: str, *, verbatim: bool = False) -> None:
        """Show a notice. With `verbatim`, it gets an output of its own."""
        if not self.can_ask:
            return
        if verbatim:
            is_address = re.fullmatch(r"http://\S+", text)
            shown = html.link(text) if is_address else html.rows([[("", text)]])
            self._shell.display_pub.publish({"text/html": shown, "text/plain": text})
        elif self._live:
            self._live.write(wrapped(text, UNLIMITED, "dim", ("", "  ")))
        else:
            print(text)

    @contextlib.contextmanager
    def watch(self, session: Session) -> Iterator[None]:
        """Show a live view of a session while it runs, and then its new figures."""
        view = _View(self._shell, session)
        outer = self._live
        figures = _figures()
        self._live = view
        try:
            with view.transcript, terminal.attending(self):
                yield
        finally:
            self._live, self._finished = outer, view
            view.finish()
        self._show([figure for figure in _figures() if figure not in figures])

    def _show(self, figures: list[Any]) -> None:
        """Show figures if the backend is Agg, which models like to switch to."""
        if not figures or sys.modules["matplotlib.pyplot"].get_backend().lower() != "agg":
            return
        for figure in figures:
            with contextlib.suppress(Exception):  # a failure to draw must not lose the session
                figure.savefig(picture := io.BytesIO(), format="png", bbox_inches="tight")
                png = b64encode(picture.getvalue()).decode()
                self._shell.display_pub.publish({"image/png": png, "text/plain": repr(figure)})

    def _after_cell(self, outcome: Any) -> None:
        view = self._finished
        self._finished = None
        if view and getattr(outcome, "result", None) is view.session:  # it is shown twice
            view.withdraw()
        # An interrupt reaches only the main thread. Another would wait for its answer for ever.
        asker = self._asker
        self._asker = None
        if asker:
            raise_in(asker)


class _View:
    """One output of a cell, which is replaced as the run goes on."""

    def __init__(self, shell: Any, session: Session) -> None:
        self.session, self._shell = session, shell
        self.transcript = Transcript(session, self.write, troubles=False)
        self._rows: deque[Line] = deque(maxlen=_LIVE_ROWS)
        self._id = ""
        self._lock = threading.RLock()
        self._timer: threading.Timer | None = None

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
            # What went wrong reaches the cell anyway, as a warning or an exception.
            markup = html.session(self.session, troubles=False)
            self._publish(markup, "\n".join(map(plain, self._rows)))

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
                self._publish(html.rows(rows), "\n".join(map(plain, rows)))

    def _publish(self, markup: str, text: str) -> None:
        is_update = bool(self._id)
        self._id = self._id or os.urandom(8).hex()
        self._shell.display_pub.publish(
            {"text/html": markup, "text/plain": text},
            transient={"display_id": self._id},
            update=is_update,
        )


def _figures() -> list[Any]:
    """Return pyplot's open figures, without making any of them the current one."""
    if "matplotlib.pyplot" not in sys.modules:
        return []
    managers = sys.modules["matplotlib._pylab_helpers"].Gcf.get_all_fig_managers()
    return [manager.canvas.figure for manager in managers]
