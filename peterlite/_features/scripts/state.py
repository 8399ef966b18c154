"""Keep track of the documents that this process is running, and find the frame that runs one.

`intercept` needs this on every call, and so do the modules that it loads later.
"""

from __future__ import annotations

import threading
from types import CodeType, FrameType
from typing import TYPE_CHECKING

from ..._core.concurrency import thread_frames

if TYPE_CHECKING:
    from .layout import Document

refreshing: set[str] = set()  # the real paths of those whose outdated answers are written anew
known: dict[str, tuple[CodeType, Document | None]] = {}  # by the file name in their code


def top_frame(frame: FrameType | None) -> FrameType | None:
    """Return the frame of the top-level statement that led here. A thread has none."""
    while frame and not frame.f_code.co_name.startswith(("<module>", "<cell line")):
        frame = frame.f_back
    return frame


def main_frame() -> FrameType | None:
    """Return the frame of the top-level statement that the main thread is running."""
    return top_frame(thread_frames().get(threading.main_thread().ident or 0))
