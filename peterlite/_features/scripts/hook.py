"""Where every call outside a run passes. It loads nothing more unless a document is involved."""

from __future__ import annotations

import os
import sys
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from ..._replay.beside import consents

if TYPE_CHECKING:
    from ..._agent.call import Call
    from ..._agent.session import Session
    from .writing import Document

refreshing: set[str] = set()  # the real paths of those whose outdated answers are written anew
known: dict[str, tuple[CodeType, Document | None]] = {}  # by the file name in their code
mentioned: WeakKeyDictionary[Call, list[str]] = WeakKeyDictionary()  # files in a magic's prompt


def intercept(call: Call) -> Session:
    frame = top_frame(call.caller)
    document = document_of(frame) if frame else None
    if frame is None or document is None:
        return call.run()
    from .calls import make

    return make(call, document, frame)


def top_frame(frame: FrameType | None) -> FrameType | None:
    """The frame of the top-level statement that led here. A thread has none."""
    while frame and not frame.f_code.co_name.startswith(("<module>", "<cell line")):
        frame = frame.f_back
    return frame


def document_of(frame: FrameType) -> Document | None:
    code, name = frame.f_code, frame.f_code.co_filename
    if (shell := kernel_shell()) and frame.f_globals is shell.user_global_ns:
        from .kernel import running_cell

        if cell := running_cell(shell, code):
            return cell
    earlier, document = known.get(name, (None, None))
    is_wanted = bool(consents) and os.path.realpath(name) in consents
    # Other code under the same name is another run of the file.
    if earlier is not code or (is_wanted and document is None):
        data, document = _source(name, frame.f_globals), None
        if b"# >>> peter:" in data or (data and is_wanted):
            from .writing import open_running

            document = open_running(code, data)
        known[name] = code, document
    return document


def _source(name: str, namespace: dict[str, Any]) -> bytes:
    try:
        if not os.path.isfile(name):  # perhaps in a zip file; never a pipe, which we would drain
            return b"" if os.path.exists(name) else bytes(namespace["__loader__"].get_data(name))
        with open(name, "rb") as file:
            return file.read()
    except (OSError, LookupError, AttributeError, ValueError):
        return b""


def kernel_shell() -> Any:
    """The running IPython, if there is one."""
    return getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
