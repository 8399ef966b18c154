"""Keep the agent's code in scripts and notebooks. Each function loads what it needs when called.

`formats` reads a file into chunks of Python, and `layout` finds their statements and writes their
blocks. A call passes `intercept`, and `calls` records it or hands it to `replaying`. `selecting`
chooses the code that a block keeps, `copied` finds the values typed into it, and `rendering` makes
the block. `hashes` tells whether a block's data has changed, and `refreshing` then gets a new
answer. `runners` runs a document, `exporting` lists and exports blocks, and `saving` writes a
session to a file.
"""

from __future__ import annotations

import os
import sys
from types import FrameType
from typing import TYPE_CHECKING, Any

from ..._replay.active import consents
from ..._system.terminal import ipython_shell
from .state import known, main_frame, top_frame

if TYPE_CHECKING:
    from pathlib import Path

    from ..._agent.harness import Call
    from ..._agent.session import Session
    from .exporting import BlockInfo
    from .layout import Document
    from .runners import Consent


def document(path: str | os.PathLike[str] | None = None, *, refresh: bool = False) -> Consent:
    """Let the calls in this script or notebook write their code into it, and use its cassette.

    Without `path` it is the file that is running. It lasts until `close()` or the end of `with`.
    In a notebook, `refresh` has each answer that new data has outdated written anew.
    """
    from .runners import open_document

    return open_document(path, sys._getframe(1), refresh)


def blocks(path: str | os.PathLike[str]) -> list[BlockInfo]:
    """Return the blocks of a script or notebook, each with its status. Nothing is run."""
    from .exporting import list_blocks

    return list_blocks(path)


def export(path: str | os.PathLike[str], to: str | os.PathLike[str]) -> Path:
    """Write a recorded script or notebook to the new file `to`, without any use of peterlite."""
    from .exporting import export_file

    return export_file(path, to)


def intercept(call: Call) -> Session:
    """Run a call, through its document if it is made in one. Only then is more loaded."""
    own = top_frame(call.caller)
    frame = own or main_frame()
    document = document_of(frame) if frame else None
    if frame is None or document is None:
        return call.run()
    from .calls import drop_obsolete, make_call

    if own is None:  # a thread's call has no block, but may have left one behind
        drop_obsolete(document, document.statement(frame))
        return call.run()
    return make_call(call, document, frame)


def document_of(frame: FrameType) -> Document | None:
    """Return the document that this frame runs, opening it the first time."""
    code, name = frame.f_code, frame.f_code.co_filename
    if (shell := ipython_shell()) and frame.f_globals is shell.user_global_ns:
        from .runners import running_cell

        if cell := running_cell(shell, code):
            return cell
    earlier, document = known.get(name, (None, None))
    is_wanted = bool(consents) and os.path.realpath(name) in consents
    # Other code under the same name is another run of the file.
    if earlier is not code or (is_wanted and document is None):
        data, document = _source(name, frame.f_globals), None
        if name in ("<string>", "<stdin>"):
            from .layout import file_of, refuse_knitr

            refuse_knitr(frame.f_globals)
            name, data = file_of(code)
        if b"# >>> peter:" in data or (data and is_wanted):
            from .layout import open_running

            document = open_running(code, name, data)
        known[code.co_filename] = code, document
    return document


def _source(name: str, namespace: dict[str, Any]) -> bytes:
    try:
        if not os.path.isfile(name):  # perhaps in a zip file; never a pipe, which we would drain
            return b"" if os.path.exists(name) else bytes(namespace["__loader__"].get_data(name))
        with open(name, "rb") as file:
            return file.read()
    except (OSError, LookupError, AttributeError, ValueError):
        return b""
