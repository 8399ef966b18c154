"""Choose how a plain `peter("...")` shows its progress."""

from __future__ import annotations

import contextlib
import threading
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from .._system import terminal

if TYPE_CHECKING:
    from .._agent.session import Session


def watch(session: Session) -> AbstractContextManager[object]:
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
    from .console.lines import ProgressFront

    return ProgressFront(session).shown()
