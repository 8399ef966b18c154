"""The `write` and `edit` tools as plain Python, in the file's own encoding and line endings."""

from __future__ import annotations

import io
from collections.abc import Mapping
from pathlib import Path

from ..._core.errors import UsageError
from ..._system.files import decoding


def write_as_code(path: str, content: str) -> str:
    """Return code that does what a `write` call did, in the file's encoding and line ending."""
    file = _path_code(path)
    encoding, ending = _file_style(path, None)
    folder = f"{file}.parent.mkdir(parents=True, exist_ok=True)\n" if "/" in path else ""
    text = _with_line_ending(content, ending)
    exactly = "" if ending == "\n" else ", newline=''"
    return f"import pathlib\n{folder}{file}.write_text({text!r}, {encoding!r}{exactly})"


def edit_as_code(edit: Mapping[str, str], later: list[dict[str, str]], *, is_new: bool) -> str:
    """Return code that does what an `edit` call did.

    Unless the block has just written the file, the code checks that an earlier run has not made the
    edit.
    """
    file = _path_code(edit["path"])
    _, ending = _file_style(edit["path"], edit.get("encoding"))
    encoding = edit.get("encoding") or "utf-8"

    def spelled(text: str) -> str:
        is_plain = text.isascii() and encoding in ("utf-8", "cp1252")
        literal = repr(_with_line_ending(text, ending))
        if is_plain:
            return f"b{literal}"
        if start := len("".encode(encoding)):  # what the codec writes only at the start of a file
            return f"{literal}.encode({encoding!r})[{start}:]"
        return f"{literal}.encode({encoding!r})"

    old, data, final = spelled(edit["old"]), f"{file}.read_bytes()", edit["new"]
    change = f"{file}.write_bytes({data}.replace({old}, {spelled(final)}))"
    if is_new:
        return change
    for other in later:
        final = final.replace(other["old"], other["new"])
    is_missing = f" and {spelled(final)} not in {data}" if edit["old"] in final else ""
    return f"import pathlib\nif {data}.count({old}) == 1{is_missing}:\n    {change}"


def _path_code(path: str) -> str:
    code = f"pathlib.Path({path!r})"
    return f"{code}.expanduser()" if path.startswith("~") else code


def _file_style(path: str, encoding: str | None) -> tuple[str, str]:
    """Return the file's codec and line ending, both of which the tools have kept."""
    try:
        data = Path(path).expanduser().read_bytes()
        with decoding(io.BytesIO(data), path, encoding, newline="") as file:
            text, ending = file.read(), getattr(file, "newlines", None)
    except (OSError, UsageError):
        return encoding or "utf-8", "\n"
    codec = encoding or ("utf-8" if text.encode() == data else "utf-8-sig")
    return codec, ending if isinstance(ending, str) else "\n"


def _with_line_ending(text: str, ending: str) -> str:
    return text if ending == "\n" else text.replace("\r\n", "\n").replace("\n", ending)
