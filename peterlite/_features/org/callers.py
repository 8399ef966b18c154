"""Tell from the call stack whether a library acts for itself, or for the agent's code."""

from __future__ import annotations

import inspect
import os
import re
import sys
from collections.abc import Iterable, Iterator
from types import FrameType

from ..._analysis.paths import inside
from ..._core.errors import is_ours
from ..._workspace.execute import is_agent_code

_LIBRARY_FOLDER = re.compile(r"[\\/]\.|cache", re.IGNORECASE)
_FILTERS = ("glob", "importlib.metadata", "importlib_metadata", "pkgutil", "logging.handlers")
_THREAD_RUNNERS = ("threading", "concurrent.futures.thread")
_LONGEST_PATH = 4096


def is_filtered_listing() -> bool:
    """Tell whether a folder is listed for a glob, which is judged by its pattern, or a library."""
    frames, _ = _library_frames()
    return any(
        frame.f_globals.get("__name__") in _FILTERS or frame.f_code.co_name in ("glob", "rglob")
        for frame in frames
    )


def is_library_choice(path: str) -> bool:
    """Tell whether a path is where libraries keep their files, and the code did not ask for it."""
    if not _LIBRARY_FOLDER.search(os.path.dirname(path)):
        return False
    frames, caller = _library_frames()
    if not frames:
        return False
    for text in _texts(_arguments(frames[-1])):
        given = os.path.realpath(os.path.expanduser(text))
        if not os.path.isdir(given):
            if path.startswith(given):  # a library may add a suffix
                return False
        elif inside(path, given) and _LIBRARY_FOLDER.search(given):
            # A library may have put its default folder in a parameter.
            return not (caller and _names(caller, given))
    return True


def _library_frames() -> tuple[list[FrameType], FrameType | None]:
    """Return the libraries' frames, innermost first, and the agent's frame that called them."""
    frames = []
    frame: FrameType | None = sys._getframe()
    while frame and not is_agent_code(frame.f_code):
        runs_thread = frame.f_globals.get("__name__") in _THREAD_RUNNERS
        if not (runs_thread or is_ours(frame.f_code.co_filename)):
            frames.append(frame)
        frame = frame.f_back
    return frames, frame


def _arguments(frame: FrameType) -> list[object]:
    """List the present values of a call's parameters."""
    names, rest, keywords, values = inspect.getargvalues(frame)
    return [values.get(name) for name in (*names, rest, keywords) if name]


def _names(frame: FrameType, folder: str) -> bool:
    """Tell whether a frame's code has a folder's name in a literal or a variable."""
    code = frame.f_code
    held = [*code.co_consts, *map(frame.f_globals.get, code.co_names), *_locals(frame)]
    return any(os.path.basename(folder) in text for text in _texts(held))


def _locals(frame: FrameType) -> Iterable[object]:
    return () if frame.f_locals is frame.f_globals else frame.f_locals.values()


def _texts(values: Iterable[object]) -> Iterator[str]:
    """Yield the values that could be paths, also from within a tuple or a dict."""
    for value in values:
        parts = value.values() if type(value) is dict else [value]
        for part in value if type(value) is tuple else parts:
            text = os.fsdecode(part) if isinstance(part, str | os.PathLike) else ""
            if 0 < len(text) < _LONGEST_PATH and "\0" not in text:
                yield text
