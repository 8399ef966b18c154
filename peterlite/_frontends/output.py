"""What is printed outside the console: results, remarks, and the progress of a call."""

from __future__ import annotations

import contextlib
import sys
import threading
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from .._system import terminal
from .._system.secrets import redact_known
from .._system.terminal import printable

if TYPE_CHECKING:
    from .._agent.session import Session


def show(text: str) -> None:
    """Print a result to stdout, without secrets or control characters."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    print(printable(redact_known(text)).encode(encoding, "backslashreplace").decode(encoding))


def say(text: str) -> None:
    """Print a remark to stderr, without secrets or control characters."""
    sys.stdout.flush()  # keep the order when both go to one place
    print(f"peterlite: {printable(redact_known(text))}", file=sys.stderr)


def watch_progress(session: Session) -> AbstractContextManager[object]:
    """Return a context that shows a call's progress, if a person is watching.

    A call with `on_event=` shows its own progress, and the output of several threads would mix.
    """
    from .._agent.session import Internals

    is_main = threading.current_thread() is threading.main_thread()
    if Internals(session).conversation.options.on_event or not is_main:
        return contextlib.nullcontext()
    if front := terminal.front():
        return front.watch(session)
    if not terminal.is_at_terminal():
        return contextlib.nullcontext()
    from .line_input import ProgressFront

    return ProgressFront(session).shown()
