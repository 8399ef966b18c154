"""The `read`, `write` and `edit` tools. Files keep their encoding and line endings."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any

from .._analysis.paths import Action, file_effect
from .._core.errors import UsageError
from .._core.messages import Image
from .._core.risk import Risk, summed
from .._core.tools import Outcome, Tool
from .._system import files
from .._system.secrets import redact
from . import gated

MAX_LINES, MAX_CHARACTERS = 2000, 15_000
MAX_IMAGE_BYTES = 3_750_000  # 5 MB as base64
_PICTURE = rb"(?P<png>\x89PNG)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)"
_SNIFFED_BYTES, _SNIFFED_BLOCKS = 1 << 16, 512
_LONGEST_LINE = 1 << 20
_ENDING = r"\r\n|\r(?!\n)|\n"
TEXT, COUNT = {"type": "string"}, {"type": "integer", "minimum": 1}


def read(path: str, offset: int = 1, limit: int = MAX_LINES) -> Outcome:
    site = gated.current()
    if image := image_in(path):
        if site and site.takes_images:
            return Outcome("(an image)", {}, images=(image,))
        return Outcome("[This is not a text file but an image, and you are sent none.]", {})
    if site and site.veil:
        size = _path(path).stat().st_size
        return Outcome(f"[{size:,} bytes, withheld. Load it with python to see its shape.]", {})
    with open_text(path, "replace") as file:
        return page(lines_of(file), offset, limit)


def page(source: Iterable[str], offset: int, limit: int = MAX_LINES) -> Outcome:
    """As many lines as fit in one result."""
    lines: list[str] = []
    room, footer, number = MAX_CHARACTERS, "", 0
    for number, line in enumerate(source, 1):
        if number < offset:
            continue
        if lines and (len(lines) >= min(limit, MAX_LINES) or len(line) > room):
            footer = f"[The file goes on: read it with offset={number}.]"
            break
        line = redact(line)  # before cutting, which could split a secret
        lines.append(line if len(line) <= room else f"{line[:room]} [the line goes on]\n")
        room -= len(line)
    text = "".join(lines)
    return Outcome(text + footer or f"[The file has {number} lines.]", {"value": text})


def write(path: str, content: str) -> Outcome:
    target = _path(path)
    file = _TextFile(target, path, must_exist=False)
    if "[secret:" in content and redact(file.text) != file.text:
        raise UsageError(f"{path} holds a secret that this would overwrite. Use edit instead.")
    target.parent.mkdir(parents=True, exist_ok=True)
    file.save(file.with_its_endings(content))
    return Outcome(f"Wrote {len(content):,} characters to {path}.", {})


def edit(path: str, old: str, new: str) -> Outcome:
    file = _TextFile(_path(path), path, must_exist=True)
    # `read` shows every line ending as \n.
    pattern = re.compile(f"(?:{_ENDING})".join(map(re.escape, re.split(_ENDING, old))))
    found = pattern.search(file.text)
    if not found:
        raise UsageError(f"`old` is not in {path}. Read the file and copy the text exactly.")
    start = found.start()
    if pattern.search(file.text, start + 1 + found[0].startswith("\r\n")):
        raise UsageError(f"`old` is in {path} more than once. Include more of the text around it.")
    file.save(file.text[:start] + file.with_its_endings(new) + file.text[found.end() :])
    line = len(re.findall(_ENDING, file.text[:start])) + 1
    return Outcome(f"Edited {path} at line {line}.", {})


@contextmanager
def open_text(path: str, errors: str) -> Iterator[IO[str]]:
    """For reading, in the file's own encoding and after any byte-order mark."""
    target = _path(path)
    mark, encoding = _encoding(_read_bytes(target, _SNIFFED_BYTES), path)
    if not mark:  # the first accent, which tells the encoding, can come late
        with open(target, "rb") as raw:
            blocks = islice(iter(lambda: raw.read(_SNIFFED_BYTES), b""), _SNIFFED_BLOCKS)
            telling = next((block + raw.read(3) for block in blocks if not block.isascii()), b"")
        encoding = _unmarked(telling)
    with open(target, encoding=encoding, errors=errors) as file:
        file.read(1 if mark else 0)
        yield file


def image_in(path: str) -> Image | None:
    """If the file is a picture of a kind that models take."""
    target = _path(path)
    if not (found := re.match(_PICTURE, _read_bytes(target, 12), re.DOTALL)):
        return None
    if target.stat().st_size > MAX_IMAGE_BYTES:
        raise UsageError(f"{path} is over {MAX_IMAGE_BYTES:,} bytes. Save a smaller copy.")
    return Image(_read_bytes(target), f"image/{found.lastgroup}")


class _TextFile:
    def __init__(self, target: Path, name: str, *, must_exist: bool) -> None:
        raw = _read_bytes(target) if must_exist or target.exists() else b""
        self._target = target
        self._mark, self._encoding = _encoding(raw, name)
        self.text = raw[len(self._mark) :].decode(self._encoding, "surrogateescape")

    def with_its_endings(self, text: str) -> str:
        count, both = self.text.count, self.text.count("\r\n")
        counts = {"\n": count("\n") - both, "\r\n": both, "\r": count("\r") - both}
        usual = max(counts, key=counts.__getitem__)
        return text if usual == "\n" else re.sub(_ENDING, usual, text)

    def save(self, text: str) -> None:
        if self._target.exists() and not os.access(self._target, os.W_OK):
            raise PermissionError(errno.EACCES, "The file is read-only", str(self._target))
        try:
            data = self._mark + text.encode(self._encoding, "surrogateescape")
        except UnicodeEncodeError as error:
            raise UsageError(
                f"Nothing was written: {self._target.name} is in {self._encoding}, which has no "
                f"{text[error.start]!r}. Use another character, or write a new file."
            ) from None
        files.write_atomically(self._target, data)


def parameters(required: dict[str, Any], **optional: Any) -> dict[str, Any]:
    """The schema of a built-in tool's arguments."""
    return {
        "type": "object",
        "properties": {**required, **optional},
        "required": list(required),
        "additionalProperties": False,
    }


def _path(path: str) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))


def _read_bytes(target: Path, size: int = -1) -> bytes:
    if target.is_dir():
        raise IsADirectoryError(errno.EISDIR, "This is a folder, not a file", str(target))
    if target.exists() and not target.is_file():  # opening a pipe would hang
        raise OSError(f"{target} is not an ordinary file.")
    with open(target, "rb") as file:
        return file.read(size)


def _encoding(start: bytes, name: str) -> tuple[bytes, str]:
    mark, encoding = files.sniff(start)
    if mark:
        return mark, encoding
    if b"\0" in start:
        raise UsageError(f"{name} is not a text file. Use python for it.")
    return b"", _unmarked(start)


def _unmarked(data: bytes) -> str:
    """Windows and spreadsheets save cp1252. One sound UTF-8 accent makes the others stray bytes."""
    return "cp1252" if not data.isascii() and data.decode("utf-8", "ignore").isascii() else "utf-8"


def lines_of(file: IO[str]) -> Iterator[str]:
    """Lines in bounded memory: of an endless one, only the start."""
    while line := file.readline(_LONGEST_LINE):
        yield line
        while not line.endswith("\n") and (line := file.readline(_LONGEST_LINE)):
            pass


def _risk(*actions: Action) -> Callable[[dict[str, Any]], Risk]:
    def assess(arguments: dict[str, Any]) -> Risk:
        target, scene = str(_path(arguments["path"])), gated.required().scene
        return summed(file_effect(action, target, scene) for action in actions)

    return assess


FILE_TOOLS = [
    Tool(
        "read",
        "Read a text file: `limit` lines from line `offset`. Load data files with python.",
        parameters({"path": TEXT}, offset=COUNT, limit=COUNT),
        read,
        risk=_risk("read"),
    ),
    Tool(
        "write",
        "Create a text file, or replace all of one.",
        parameters({"path": TEXT, "content": TEXT}),
        write,
        risk=_risk("write"),
    ),
    Tool(
        "edit",
        "Replace `old`, which must occur exactly once in the file, with `new`.",
        parameters({"path": TEXT, "old": {**TEXT, "minLength": 1}, "new": TEXT}),
        edit,
        risk=_risk("write", "read"),
    ),
]
