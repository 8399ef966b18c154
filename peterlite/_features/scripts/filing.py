"""The `write` and `edit` tools as plain Python, in the file's own encoding and line endings."""

from __future__ import annotations

import io
from collections.abc import Mapping
from pathlib import Path

from ..._core.errors import UsageError
from ..._system.files import decoding


def writing(path: str, content: str) -> str:
    file, (encoding, ending) = _named(path), _style(path, None)
    folder = f"{file}.parent.mkdir(parents=True, exist_ok=True)\n" * ("/" in path)
    text, exactly = _ended(content, ending), ", newline=''" * (ending != "\n")
    return f"import pathlib\n{folder}{file}.write_text({text!r}, {encoding!r}{exactly})"


def editing(edit: Mapping[str, str], later: list[dict[str, str]], *, is_new: bool) -> str:
    """Unless the block has just written the file, the edit may be there from an earlier run."""
    file, (_, ending) = _named(edit["path"]), _style(edit["path"], edit.get("encoding"))
    encoding = edit.get("encoding") or "utf-8"

    def spelled(text: str) -> str:
        is_plain = text.isascii() and encoding in ("utf-8", "cp1252")
        literal = repr(_ended(text, ending))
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
    is_missing = f" and {spelled(final)} not in {data}" * (edit["old"] in final)
    return f"import pathlib\nif {data}.count({old}) == 1{is_missing}:\n    {change}"


def _named(path: str) -> str:
    return f"pathlib.Path({path!r})" + ".expanduser()" * path.startswith("~")


def _style(path: str, encoding: str | None) -> tuple[str, str]:
    """The codec that writes the file as it is, and its line ending. The tools have kept both."""
    try:
        data = Path(path).expanduser().read_bytes()
        with decoding(io.BytesIO(data), path, encoding, newline="") as file:
            text, ending = file.read(), getattr(file, "newlines", None)
    except (OSError, UsageError):
        return encoding or "utf-8", "\n"
    codec = encoding or ("utf-8" if text.encode() == data else "utf-8-sig")
    return codec, ending if isinstance(ending, str) else "\n"


def _ended(text: str, ending: str) -> str:
    return text if ending == "\n" else text.replace("\r\n", "\n").replace("\n", ending)
