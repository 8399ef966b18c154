"""The person at the terminal, if there is one."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Protocol

from .. import _optional
from .._core.locks import process_lock

# Control and direction characters could hide part of what is being approved.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_one_at_a_time = process_lock()


class Front(Protocol):
    """Something that has taken over the person's screen, such as the console."""

    @property
    def can_ask(self) -> bool: ...

    def ask(self, question: str) -> str | None: ...

    def tell(self, text: str, *, verbatim: bool = False) -> None: ...

    def watch(self, session: Any) -> AbstractContextManager[object]:
        """Show the progress of a plain call while it runs."""


_fronts: list[Front | None] = [None]


def front() -> Front | None:
    if _fronts[-1] is None and "ipykernel" in sys.modules:
        return _optional.notebook_front()
    return _fronts[-1]


@contextmanager
def attending(front: Front | None) -> Iterator[None]:
    """Questions and remarks from every thread go to `front`; with None, to the terminal."""
    _fronts.append(front)
    try:
        yield
    finally:
        _fronts.pop()


def is_present() -> bool:
    return current.can_ask if (current := front()) else is_at_terminal()


def is_at_terminal() -> bool:
    try:
        return sys.stdin.isatty() and sys.stderr.isatty()
    except (AttributeError, ValueError):  # no stream, or a closed one
        return False


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def tell(text: str, *, verbatim: bool = False) -> None:
    """A line of progress for whoever watches, from any thread. With nobody, it is dropped.

    A `verbatim` one, such as an address with its token, is neither wrapped nor redacted.
    """
    if current := front():
        current.tell(printable(text), verbatim=verbatim)
    elif is_present():
        sys.stderr.write(f"{printable(text)}\n")


def ask(question: str) -> str | None:
    """One typed answer, or None if the input has ended."""
    with _one_at_a_time:
        return (current.ask if (current := front()) else ask_terminal)(printable(question))


def ask_terminal(question: str) -> str | None:
    discard_typeahead()
    sys.stderr.write(question)
    sys.stderr.flush()
    line = sys.stdin.readline()
    return line.strip() if line else None


def discard_typeahead() -> None:
    """What was typed before a question appeared must not answer it."""
    if sys.platform != "win32":
        import termios

        try:
            termios.tcflush(sys.stdin, termios.TCIFLUSH)
        except (termios.error, OSError, TypeError, ValueError):  # not a real terminal
            return
