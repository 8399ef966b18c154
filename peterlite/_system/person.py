"""The person at the terminal, if there is one."""

from __future__ import annotations

import re
import sys
import threading

# Control and direction characters could hide part of what is being approved.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_one_at_a_time = threading.Lock()


def is_present() -> bool:
    try:
        return sys.stdin.isatty() and sys.stderr.isatty()
    except (AttributeError, ValueError):  # no stream, or a closed one
        return False


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def ask(question: str) -> str | None:
    """One typed line, or None if the input has ended."""
    with _one_at_a_time:
        _discard_typeahead()
        sys.stderr.write(printable(question))
        sys.stderr.flush()
        line = sys.stdin.readline()
    return line.strip() if line else None


def _discard_typeahead() -> None:
    """What was typed before a question appeared must not answer it."""
    if sys.platform != "win32":
        import termios

        try:
            termios.tcflush(sys.stdin, termios.TCIFLUSH)
        except (termios.error, OSError, TypeError):  # not a real terminal
            return
