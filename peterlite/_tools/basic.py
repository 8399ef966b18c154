"""The built-in tools that run no code: `read`, `write`, `edit` and `ask`.

A change to a file keeps its line endings and encoding.
"""

from __future__ import annotations

import codecs
import errno
import io
import os
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from .._analysis.paths import Action, file_effect
from .._core.errors import UsageError
from .._core.messages import Image
from .._core.risk import Risk, summed
from .._core.tools import Outcome, Tool, failure
from .._system import audit, files, terminal
from .._system.secrets import MARK, redact
from .._workspace.output import as_host
from . import gated

MAX_LINES, MAX_CHARACTERS = 2000, 15_000
MAX_IMAGE_BYTES = 3_750_000  # 5 MB as base64
_PICTURE = rb"(?P<png>\x89PNG)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)"
LONGEST_LINE = 1 << 20
_FIRST_LINES = 10  # a table's header may come after a title
_EARLIER_LINES = 60  # a private key of 4,096 bits has 52
_BOM = "\ufeff"
_ENDING = r"\r\n|\r(?!\n)|\n"
TEXT, COUNT = {"type": "string"}, {"type": "integer", "minimum": 1}


def read(
    path: str, offset: int = 1, limit: int = MAX_LINES, encoding: str | None = None
) -> Outcome:
    """Show the model a page of a text file, or an image."""
    context = gated.current()
    if image := image_in(path):
        if context and context.takes_images:
            return Outcome("(an image)", {}, images=(image,))
        return Outcome("[This is not a text file but an image, and you are sent none.]", {})
    if context and context.schema_filter:
        size = _path(path).stat().st_size
        return Outcome(f"[{size:,} bytes, withheld. Load it with python to see its shape.]", {})
    with open_text(path, encoding) as file:
        return page(lines_of(file), offset, limit)


def page(source: Iterable[str], offset: int, limit: int = MAX_LINES) -> Outcome:
    """Return as many lines, from `offset` on, as fit in one result."""
    lines: list[str] = []
    earlier = EarlierLines()
    room = MAX_CHARACTERS
    footer = ""
    number = 0
    for number, line in enumerate(source, 1):
        if number < offset:
            earlier.add(line)
            continue
        if lines and (len(lines) >= min(limit, MAX_LINES) or len(line) > room):
            footer = f"[The file goes on: read it with offset={number}.]"
            break
        lines.append(line)
        room -= len(line)
    text = earlier.redact("".join(lines))  # before cutting, which could split a secret
    if room < 0:
        text = f"{text[:MAX_CHARACTERS]} [the line goes on]\n"
    if not text and not footer:
        footer = f"[The file has {number} lines.]"
    return Outcome(text + footer, {"value": text})


class EarlierLines:
    """Keeps the skipped lines that redaction needs: a table's header, or the start of a key."""

    def __init__(self) -> None:
        self._first: list[str] = []
        self._latest: deque[str] = deque(maxlen=_EARLIER_LINES)

    def add(self, line: str) -> None:
        """Take the next line that is passed over."""
        if len(line) <= MAX_CHARACTERS:
            kept = self._first if len(self._first) < _FIRST_LINES else self._latest
            kept.append(line)

    def redact(self, text: str) -> str:
        """Hide the secrets in the text that comes next."""
        return redact(text, after="".join([*self._first, *self._latest]))


def write(path: str, content: str, encoding: str | None = None) -> Outcome:
    """Create or overwrite a text file. It need not have had the `encoding` that is given."""
    try:
        with audit.unobserved():  # only its form is looked at, so it is no input of a recording
            file = _TextFile(path, encoding, is_rewritten=True)
    except files.NotTextError as error:
        advice = "Nothing was written. Use edit, or peter.write with the `encoding` to save it in."
        raise UsageError(f"{error} {advice}") from None
    text = _with_endings_by_line(file.text, content)
    # With an encoding given, the mark is in the text.
    start = len(_BOM) if file.text.startswith(_BOM) else 0
    file.replace(start, len(file.text), text.removeprefix(_BOM) if file.has_bom else text)
    return Outcome(f"Wrote {len(content):,} characters to {path}.", {})


def edit(path: str, old: str, new: str, encoding: str | None = None) -> Outcome:
    """Replace the one occurrence of `old`, and no other byte of the file."""
    with _asking_for_encoding():
        file = _TextFile(path, encoding)
    # `read` shows every line ending as \n.
    pattern = re.compile(f"(?:{_ENDING})".join(map(re.escape, re.split(_ENDING, old))))
    found = pattern.search(file.text)
    if not found and (mark := MARK.search(old)):
        raise UsageError(f"{mark[0]} hides a value of {path}. Leave it out of `old` and `new`.")
    if not found:
        raise UsageError(f"`old` is not in {path}. Read the file and copy the text exactly.")
    start = found.start()
    first_width = 2 if found[0].startswith("\r\n") else 1
    if pattern.search(file.text, start + first_width):
        raise UsageError(f"`old` is in {path} more than once. Include more of the text around it.")
    usual = _usual_ending(found[0] if "\n" in found[0] else file.text)
    file.replace(start, found.end(), _with_endings_of(found[0], new, usual))
    line = len(re.findall(_ENDING, file.text[:start])) + 1
    return Outcome(f"Edited {path} at line {line}.", {})


@contextmanager
def open_text(path: str, encoding: str | None) -> Iterator[IO[str]]:
    """Open a text file for reading. Every line ends in a line feed."""
    with (
        _asking_for_encoding(),
        _open(_path(path)) as raw,
        files.decoding(raw, path, encoding) as file,
    ):
        yield file


@contextmanager
def _asking_for_encoding() -> Iterator[None]:
    try:
        yield
    except files.NotTextError as error:
        advice = "If it is text, give its `encoding`, such as cp1252, gbk or utf-16."
        raise files.NotTextError(f"{error} {advice}", error.is_binary) from None


def image_in(path: str) -> Image | None:
    """Return the image in a file, or None unless it is of a kind that models take."""
    target = _path(path)
    if not (found := re.match(_PICTURE, _read_bytes(target, 12), re.DOTALL)):
        return None
    if target.stat().st_size > MAX_IMAGE_BYTES:
        raise UsageError(f"{path} is over {MAX_IMAGE_BYTES:,} bytes. Save a smaller copy.")
    return Image(_read_bytes(target), f"image/{found.lastgroup}")


class _TextFile:
    """A file's text with its own line endings, of which one stretch can be replaced."""

    def __init__(self, path: str, encoding: str | None, *, is_rewritten: bool = False) -> None:
        self._name, self._target, self._encoding = path, _path(path), encoding or "utf-8"
        is_new = is_rewritten and not self._target.exists()
        self._data = b"" if is_new else _read_bytes(self._target)
        may_convert = is_rewritten and encoding is not None
        try:
            with files.decoding(io.BytesIO(self._data), path, encoding, newline="") as file:
                self.text = file.read()
        except files.NotTextError:
            if not may_convert:
                raise
            self._data, self.text = b"", ""
        if may_convert and not self._data.endswith(self.text.encode(self._encoding)):
            self._data = b""  # it decodes, but is saved otherwise, as UTF-8 is for utf-8-sig
        self.has_bom = self._data.startswith((codecs.BOM_UTF8, codecs.BOM_LE, codecs.BOM_BE))

    def replace(self, start: int, end: int, new: str) -> None:
        """Save the file with `new` in place of `text[start:end]`."""
        if self._target.exists() and not os.access(self._target, os.W_OK):
            raise PermissionError(errno.EACCES, "The file is read-only", str(self._target))
        old = self.text[start:end]
        if marks := Counter(MARK.findall(new)) - Counter(MARK.findall(old)):
            raise UsageError(
                f"Nothing was written: {next(iter(marks))} is a mark for a hidden value, not the "
                "value. Use edit on the text around it, or copy the value with python."
            )
        data = self._encoded(self.text[:start] + new + self.text[end:])
        self._target.parent.mkdir(parents=True, exist_ok=True)
        files.write_atomically(self._target, data)

    def _encoded(self, text: str) -> bytes:
        try:
            before, after = self.text.encode(self._encoding), text.encode(self._encoding)
        except UnicodeEncodeError as error:
            raise UsageError(
                f"Nothing was written: {self._name} is in {self._encoding}, which has no "
                f"{error.object[error.start]!r}. Use another character, or write a new file."
            ) from None
        if self._data and not self._data.endswith(before):
            raise UsageError(
                f"Nothing was written: saving {self._name} as {self._encoding} would change other "
                "bytes of it. Give its exact encoding, such as utf-16-be for utf-16, or use python."
            )
        return self._data.removesuffix(before) + after  # what the decoder passed over stays


def _usual_ending(text: str) -> str:
    """Return the commonest line ending. A lone CR counts only where there is no LF."""
    endings = Counter(re.findall(r"\r?\n", text) or re.findall(_ENDING, text))
    return max(endings, key=endings.__getitem__, default="\n")


def _with_endings_by_line(old: str, new: str) -> str:
    """End each line as the same text ended in `old`, and other lines as most did there.

    A CSV file with CRLF may have an LF inside a cell.
    """
    usual = _usual_ending(old)
    if usual in ("\n", *re.findall(_ENDING, new)):  # then its endings are meant
        return new
    endings = dict(zip(re.split(_ENDING, old), re.findall(_ENDING, old), strict=False))
    endings.pop("", None)  # one blank line says nothing of another
    *lines, last = re.split(_ENDING, new)
    return "".join(line + endings.get(line, usual) for line in lines) + last


def _with_endings_of(old: str, new: str, usual: str) -> str:
    """Give each line of `new` the ending of the line of `old` that it keeps or replaces."""
    if "\r" in new and usual == "\n":  # then they are meant
        return new
    before, after = re.split(_ENDING, old), re.split(_ENDING, new)
    endings = re.findall(_ENDING, old)
    if len(before) != len(after):
        same = min(len(before), len(after)) - 1
        start = next((n for n in range(same) if before[n] != after[n]), same)
        end = next(
            (n for n in range(same - start) if before[-1 - n] != after[-1 - n]), same - start
        )
        added = [usual] * (len(after) - 1 - start - end)
        endings = [*endings[:start], *added, *endings[len(endings) - end :]]
    return "".join(line + ending for line, ending in zip(after, [*endings, ""], strict=True))


def parameters(required: dict[str, Any], **optional: Any) -> dict[str, Any]:
    """Return the JSON Schema of a built-in tool's arguments."""
    return {
        "type": "object",
        "properties": {**required, **optional},
        "required": list(required),
        "additionalProperties": False,
    }


def _path(path: str) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))


def _open(target: Path) -> IO[bytes]:
    if target.is_dir():
        raise IsADirectoryError(errno.EISDIR, "This is a folder, not a file", str(target))
    if target.exists() and not target.is_file():  # opening a pipe would hang
        raise OSError(f"{target} is not an ordinary file.")
    return open(target, "rb")


def _read_bytes(target: Path, size: int = -1) -> bytes:
    with _open(target) as file:
        return file.read(size)


def lines_of(file: IO[str]) -> Iterator[str]:
    """Yield a file's lines in bounded memory, cutting each at LONGEST_LINE characters."""
    while line := file.readline(LONGEST_LINE):
        yield line
        while not line.endswith("\n") and (line := file.readline(LONGEST_LINE)):
            pass


def _risk(*actions: Action) -> Callable[[dict[str, Any]], Risk]:
    def assess(arguments: dict[str, Any]) -> Risk:
        target, path_context = str(_path(arguments["path"])), gated.required().path_context
        return summed(file_effect(action, target, path_context) for action in actions)

    return assess


FILE_TOOLS = [
    Tool(
        "read",
        "Read `limit` lines of text from line `offset`. Load data with python.",
        parameters({"path": TEXT}, offset=COUNT, limit=COUNT, encoding=TEXT),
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
        "Replace the only `old` in a file with `new`.",
        parameters({"path": TEXT, "old": {**TEXT, "minLength": 1}, "new": TEXT}, encoding=TEXT),
        edit,
        risk=_risk("write", "read"),
    ),
]


def ask(question: str) -> str | Outcome:
    """Put a question to the person at the terminal, and return the answer."""
    with as_host():
        answer = terminal.ask(f"\n{question}\n> ") if terminal.is_present() else None
    if answer is None:
        return failure("unanswered", "Nobody is there. Choose sensibly, and say what you assumed.")
    return answer or "(The user gave no answer.)"


ASK = Tool(
    "ask",
    "Ask the user a question, only when the data cannot answer it and a wrong guess would matter.",
    parameters({"question": TEXT}),
    ask,
    recorded=True,
)
