"""Tell whether a change during a step could be the work of one of the user's other threads."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any

from ..._core.errors import is_ours
from ..libraries import is_library


class OtherThreads:
    """Notes what other threads are running when a step begins, to explain a change later."""

    def __init__(self) -> None:
        self._frames = _current_frames()

    def user_frames(self) -> Iterator[FrameType]:
        """Yield the frames of the user's own code on the threads that ran beside the step."""
        latest = _current_frames()
        innermost = [*self._frames.values(), *(latest[key] for key in self._frames.keys() & latest)]
        for frame in innermost:
            yield from _user_frames(frame)


def held_by(frame: FrameType) -> list[Any]:
    """List the objects that a frame holds or names."""
    named = map(frame.f_globals.get, frame.f_code.co_names)
    held = frame.f_locals.values() if frame.f_locals is not frame.f_globals else ()
    return [*named, *held]


def _current_frames() -> dict[int, FrameType]:
    frames = sys._current_frames() if threading.active_count() > 1 else {}
    frames.pop(threading.get_ident(), None)
    return frames


def _user_frames(frame: FrameType | None) -> Iterator[FrameType]:
    # Code that has called peterlite is waiting for it.
    while frame and not is_ours(frame.f_code.co_filename):
        if not is_library(frame.f_globals.get("__name__")):
            yield frame
        frame = frame.f_back
