"""Read the files that hold one JSON object a line after a header: cassettes and sessions."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from typing import Any

from .._core.errors import PeterError

Damaged = Callable[[int, str], PeterError]  # makes the error for a line's number and its problem


def objects(raw: bytes, damaged: Damaged) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each line that is not blank, with its number."""
    for number, line in enumerate(raw.split(b"\n"), 1):
        if not line.strip():
            continue
        try:
            fields = json.loads(line.decode("utf-8-sig"))
        except UnicodeDecodeError:
            raise damaged(number, "it is not UTF-8") from None
        except (ValueError, RecursionError) as error:
            raise damaged(number, _not_json(line, error)) from None
        if not isinstance(fields, dict):
            raise damaged(number, "it is not a JSON object")
        yield number, fields


def _not_json(line: bytes, error: Exception) -> str:
    if line.startswith((b"<<<<<<<", b"=======", b">>>>>>>")):
        return "it is a merge conflict marker"
    if line.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer; run `git lfs pull`"
    return f"it is not JSON ({getattr(error, 'msg', error)})"


def is_torn(line: bytes) -> bool:
    """Tell whether a last line without its end is the start of one that a crash cut short."""
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return line.startswith(b"{")
    return False
