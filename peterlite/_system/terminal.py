"""Ask and inform the user, at the terminal or through a front end."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Protocol

from .. import _optional
from .._core.concurrency import process_lock

# Control and direction characters could hide part of what is being approved.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_one_at_a_time = process_lock()


class Front(Protocol):
    """A front end that has taken over the user's screen, such as the console."""

    @property
    def can_ask(self) -> bool:
        """Whether a user is there to answer."""

    @property
    def can_edit(self) -> bool:
        """Whether `edit` works."""

    def display(self, approval: Any) -> bool:
        """Show what a question is about, or return False to have that shown as text."""

    def edit(self, code: str) -> str | None:
        """Let the user edit code, and return it, or None if that failed."""

    def ask(self, question: str) -> str | None:
        """Return the answer to a question, or None if the input has ended."""

    def tell(self, text: str, *, verbatim: bool = False) -> None:
        """Show a line of progress."""

    def watch(self, session: Any) -> AbstractContextManager[object]:
        """Show the progress of a plain call while it runs."""


_fronts: list[Front | None] = [None]


def front() -> Front | None:
    """Return the front end in use, or None for the plain terminal."""
    if _fronts[-1] is None and "ipykernel" in sys.modules:
        return _optional.notebook_front()
    return _fronts[-1]


@contextmanager
def attending(front: Front | None) -> Iterator[None]:
    """Send every thread's questions and messages to `front`; with None, to the terminal."""
    _fronts.append(front)
    try:
        yield
    finally:
        _fronts.pop()


def ipython_shell() -> Any:
    """Return the running IPython shell, if there is one."""
    return getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()


def is_present() -> bool:
    """Tell whether a user is there to answer a question."""
    current = front()
    return current.can_ask if current else is_at_terminal()


def is_at_terminal() -> bool:
    """Tell whether standard input and standard error are both terminals."""
    try:
        return sys.stdin.isatty() and sys.stderr.isatty()
    except (AttributeError, ValueError):  # no stream, or a closed one
        return False


def printable(text: str) -> str:
    """Return `text` with its control and direction characters escaped."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def tell(text: str, *, verbatim: bool = False) -> None:
    """Show a line of progress to the user, from any thread. With no user, it is dropped.

    A `verbatim` line, such as an address with its token, is neither wrapped nor redacted.
    """
    if current := front():
        current.tell(printable(text), verbatim=verbatim)
    elif is_present():
        sys.stderr.write(f"{printable(text)}\n")


def ask(question: str, approval: object = None) -> str | None:
    """Ask the user a question, and return the answer, or None if the input has ended."""
    with _one_at_a_time:
        current = front()
        if approval and not (current and current.display(approval)):
            question = f"\n{approval}\n{question}"
        if current:
            return current.ask(printable(question))
        return ask_terminal(printable(question))


def edit(code: str) -> str | None:
    """Let the user edit code. Return it if they changed it, and otherwise None."""
    with _one_at_a_time:
        current = front()
        edited = current.edit(code) if current else None
    return edited if edited and edited != code.rstrip() else None


def ask_terminal(question: str) -> str | None:
    """Ask a question at the terminal itself, bypassing any front end."""
    discard_typeahead()
    sys.stderr.write(question)
    sys.stderr.flush()
    line = sys.stdin.readline()
    return line.strip() if line else None


def discard_typeahead() -> None:
    """Drop what was typed before a question appeared, so that it cannot answer it."""
    if sys.platform != "win32":
        import termios

        try:
            termios.tcflush(sys.stdin, termios.TCIFLUSH)
        except (termios.error, OSError, TypeError, ValueError):  # not a real terminal
            return
