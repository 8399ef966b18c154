"""The `write` and `edit` tools as plain Python, in the file's own encoding and line endings."""

from __future__ import annotations

import os
from collections.abc import Mapping

from .._core.errors import UsageError
from .._system.files import sniff
from .._tools.files import open_text


def writing(path: str, content: str) -> str:
    file, (mark, encoding, ending) = _named(path), _style(path)
    folder = f"{file}.parent.mkdir(parents=True, exist_ok=True)\n" * ("/" in path)
    text, exactly = mark + _ended(content, ending), ", newline=''" * (ending != "\n")
    return f"import pathlib\n{folder}{file}.write_text({text!r}, {encoding!r}{exactly})"


def editing(edit: Mapping[str, str], later: list[dict[str, str]], *, is_new: bool) -> str:
    """Unless the block has just written the file, the edit may be there from an earlier run."""
    file, (_, encoding, ending) = _named(edit["path"]), _style(edit["path"])

    def spelled(text: str) -> str:
        is_plain = text.isascii() and encoding in ("utf-8", "cp1252")
        literal = repr(_ended(text, ending))
        return f"b{literal}" if is_plain else f"{literal}.encode({encoding!r})"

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


def _style(path: str) -> tuple[str, str, str]:
    """Its byte-order mark, encoding and line ending, which the tools have kept."""
    try:
        with open_text(path, "replace") as file, open(os.path.expanduser(path), "rb") as raw:
            file.readline(1 << 16)
            mark, ending = "\ufeff" * bool(sniff(raw.read(4))[0]), getattr(file, "newlines", None)
            return mark, getattr(file, "encoding", "utf-8"), ending if type(ending) is str else "\n"
    except (OSError, UsageError):
        return "", "utf-8", "\n"


def _ended(text: str, ending: str) -> str:
    return text if ending == "\n" else text.replace("\r\n", "\n").replace("\n", ending)
