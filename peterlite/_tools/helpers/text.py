"""`peter.read`, `write` and `edit`: the file tools, for code."""

from __future__ import annotations

from itertools import islice

from ..._core.errors import UsageError
from .. import files
from .calling import codec, count, on_path, place, text, through_gate

MAX_CHARACTERS = 20_000_000


def read(path: object, offset: int, limit: int | None, encoding: str | None) -> str:
    """Do the work of `peter.read`."""
    lines = {
        "offset": count("offset", offset),
        "limit": None if limit is None else count("limit", limit),
        **codec(encoding),
    }
    return through_gate(_read, on_path("read"), "read", path=place("path", path), **lines)


def write(path: object, content: str, encoding: str | None) -> None:
    """Do the work of `peter.write`."""
    arguments = {"path": place("path", path), "content": text("content", content)}
    through_gate(files.write, on_path("write"), "write", **arguments, **codec(encoding))


def edit(path: object, old: str, new: str, encoding: str | None) -> None:
    """Do the work of `peter.edit`."""
    if not (old := text("old", old)):
        raise UsageError("`old` is empty. Give the text to replace, or use peter.write.")
    arguments = {"path": place("path", path), "old": old, "new": text("new", new)}
    through_gate(files.edit, on_path("write", "read"), "edit", **arguments, **codec(encoding))


def _read(path: str, offset: int, limit: int | None, encoding: str | None = None) -> str:
    """Return all that was asked for, or raise. A text cut short might be written back."""
    parts, room = [], MAX_CHARACTERS
    with files.open_text(path, encoding) as file:
        for _ in islice(files.lines_of(file), offset - 1):
            pass
        for line in islice(iter(lambda: file.readline(room + 1), ""), limit):
            parts.append(line)
            if (room := room - len(line)) < 0:
                raise UsageError(
                    f"That is over {MAX_CHARACTERS:,} characters of {path}. "
                    "Read a part with offset= and limit=, or use open()."
                )
    return "".join(parts)
