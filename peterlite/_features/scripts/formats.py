"""Read the Python in a script, Markdown page or notebook, and edit it without other changes."""

from __future__ import annotations

import ast
import codecs
import io
import json
import os
import re
import tokenize
import zlib
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeGuard

from ..._core.errors import UsageError, expect
from ..._core.schema import read_json
from ..._workspace.figures import Figure

Json = dict[str, Any]
Edits = dict[tuple[int, int, int], list[str]]  # (chunk, start, stop): the lines to put there

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")  # Python's idea of one, not splitlines'
_FENCE = re.compile(r"([ \t]*)(`{3,}(?!.*`)|~{3,})\s*(.*?)\s*")
_EXECUTABLE = re.compile(r"\{\s*python\b.*\}")
_PYTHON = re.compile(r"(?:python3?|py|\{code-cell\} i?python3?)(?:\s.*)?", re.IGNORECASE)
_NOT_RUN = re.compile(r"#\s?\|\s*eval\s*(?::\s*false|=\s*F(?:ALSE)?)\b", re.IGNORECASE)
_NOT_RUN_BY_HEADER = re.compile(r"\beval\s*=\s*F(?:ALSE)?\b", re.IGNORECASE)
_WITH_BRACES = (".qmd", ".rmd")  # these run only the chunks whose language is in braces
_GAP = re.compile(r"[\s,:]*")


def split(text: str) -> list[str]:
    """Split text into lines where Python would."""
    return [line.rstrip("\r\n") for line in _LINE.findall(text)]


class Chunk:
    """Holds consecutive lines of Python: a `cell`, or those after `offset` lines of a file."""

    def __init__(self, lines: list[str], offset: int = 0, indent: str = "", cell: int = 0) -> None:
        self.lines, self.offset, self.indent, self.cell = lines, offset, indent, cell
        self.id: str | None = None

    @property
    def first(self) -> int:
        """Return the index of the first line that is neither blank nor an option for Quarto."""
        found = (n for n, line in enumerate(self.lines) if not re.fullmatch(r"\s*|# ?\|.*", line))
        return next(found, len(self.lines))

    @property
    def is_cell_magic(self) -> bool:
        """Tell whether all of it is the text of an IPython cell magic, so that no code can join."""
        return "".join(self.lines[self.first :]).lstrip().startswith("%%")

    def where(self, index: int) -> str:
        """Name the place of a line for a message."""
        line = f"line {self.offset + index + 1}"
        return f"cell {self.cell}, {line}" if self.cell else line


class ScriptFile:
    """Holds a Python file as it was read. `encoding` is what new lines must fit."""

    has_magics = False

    def __init__(self, path: Path, data: bytes) -> None:
        self.path, self.data = path, data
        self._codec = "utf-8"
        try:
            self.text = self._decode(data)
        except (SyntaxError, UnicodeError) as error:
            raise UsageError(f"{path} cannot be read: {error}. Save it as UTF-8.") from None
        if "\0" in self.text:
            raise UsageError(f"{path} holds NUL bytes, as UTF-16 does. Save it as UTF-8.")
        # Stray bytes mean some other encoding, with which only ASCII is sure to agree.
        self.encoding = "ascii" if re.search("[\udc80-\udcff]", self.text) else self._codec
        self.chunks = list(self._chunks())

    def edited(self, edits: Edits) -> bytes:
        """Return the file's bytes with these edits, and nothing else changed."""
        before = self._encode(self.text)
        if not self.data.endswith(before):
            raise UsageError(f"{self.path} would not keep its bytes as {self._codec}. Use UTF-8.")
        start = self.data.removesuffix(before)  # what the decoder passed over
        return start + self._encode(self._apply(sorted(edits.items(), reverse=True)))

    def _decode(self, data: bytes) -> str:
        """Decode as Python does, which heeds a coding line."""
        first = io.BytesIO(data.replace(b"\r\n", b"\n").replace(b"\r", b"\n"))
        declared = codecs.lookup(tokenize.detect_encoding(first.readline)[0]).name
        self._codec = declared.removesuffix("-sig")
        return data.decode(declared)

    def _encode(self, text: str) -> bytes:
        return text.encode(self._codec, "surrogateescape")

    def _chunks(self) -> Iterator[Chunk]:
        yield Chunk(split(self.text))

    def _apply(self, edits: list[tuple[tuple[int, int, int], list[str]]]) -> str:
        lines = _LINE.findall(self.text)
        for (number, start, stop), new in edits:
            chunk = self.chunks[number]
            new = [chunk.indent + line if line else "" for line in new]
            if self.has_magics and chunk.is_cell_magic and start == len(chunk.lines):
                closing, opening = lines[chunk.offset + start], lines[chunk.offset - 1]
                header = _EXECUTABLE.sub("{python}", opening)  # labels are unique
                new = [closing.rstrip(), "", header.rstrip(), *new]
            _replace(lines, chunk.offset + start, chunk.offset + stop, new)
        return "".join(lines)


class MarkdownFile(ScriptFile):
    """Holds a Markdown, Quarto or R Markdown file."""

    has_magics = True

    def _decode(self, data: bytes) -> str:
        return data.decode("utf-8-sig", "surrogateescape")

    def _chunks(self) -> Iterator[Chunk]:
        for opening, start, code in self.fenced():
            is_off = _NOT_RUN_BY_HEADER.search(opening[3]) or any(map(_NOT_RUN.match, code))
            if self.is_python(opening[3]) and not is_off:
                yield Chunk(code, start, opening[1])

    def fenced(self) -> Iterator[tuple[re.Match[str], int, list[str]]]:
        """Yield each fenced part: its indent, fence and header, where it starts, and its lines."""
        lines, opening, start = split(self.text), None, 0
        for index, line in enumerate(lines):
            fence = _FENCE.fullmatch(line)
            if fence and not opening:
                opening, start = fence, index + 1
            elif fence and opening and _closes(fence, opening):
                yield opening, start, [each.removeprefix(opening[1]) for each in lines[start:index]]
                opening = None
        if opening and self.is_python(opening[3]):
            raise UsageError(f"{self.path}, line {start}: this chunk needs a closing {opening[2]}.")

    def is_python(self, language: str) -> bool:
        """Tell whether a fence's header opens a chunk of Python that is there to be run."""
        plain = self.path.suffix.lower() not in _WITH_BRACES and _PYTHON.fullmatch(language)
        return bool(plain or _EXECUTABLE.fullmatch(language))


def _closes(fence: re.Match[str], opening: re.Match[str]) -> bool:
    return fence[2].startswith(opening[2]) and not fence[3] and len(fence[1]) < len(opening[1]) + 4


class NotebookFile(ScriptFile):
    """Holds a Jupyter notebook. An edit rewrites only the `source` of its cell."""

    has_magics = True

    def _decode(self, data: bytes) -> str:
        return data.decode("utf-8-sig")

    def _chunks(self) -> Iterator[Chunk]:
        try:
            for number, cell in enumerate(read_json(self.text)["cells"], 1):
                if cell["cell_type"] == "code":
                    chunk = Chunk(split("".join(cell["source"])), cell=number)
                    chunk.id = cell.get("id")
                    yield chunk
        except (ValueError, KeyError, TypeError) as error:
            raise UsageError(
                f"{self.path} is not a notebook of format 4 ({type(error).__name__}: {error}). "
                "Open it in Jupyter and save it again."
            ) from None

    def _apply(self, edits: list[tuple[tuple[int, int, int], list[str]]]) -> str:
        text = self.text
        cells = _items(text, _member(text, text.index("{"), "cells")[0])
        for (number, start, stop), new in edits:  # the last first, so that positions hold
            chunk = self.chunks[number]
            if chunk.is_cell_magic and start == len(chunk.lines):
                text = _with_cell(text, cells[chunk.cell - 1], new, has_id=bool(chunk.id))
                continue
            begin, end = _member(text, cells[chunk.cell - 1][0], "source")
            lines = _LINE.findall("".join(json.loads(text[begin:end])))
            _replace(lines, start, stop, new)
            text = text[:begin] + _like(text[begin:end], lines) + text[end:]
        return text


def _with_cell(text: str, after: tuple[int, int], lines: list[str], *, has_id: bool) -> str:
    """Return a notebook's text with a code cell added, indented like the one before it."""
    cell = code_cell(lines) | ({"id": f"{zlib.crc32(lines[0].encode()):08x}"} if has_id else {})
    margin = text[len(text[: after[0]].rstrip()) : after[0]] or "\n"
    spelled = json.dumps(cell, indent=1, ensure_ascii=False, sort_keys=True).replace("\n", margin)
    return f"{text[: after[1]]},{margin}{spelled}{text[after[1] :]}"


def _items(text: str, start: int) -> list[tuple[int, int]]:
    """Return the span of each item of the JSON array at `start`, or key and value of an object."""
    spans, at = [], start + 1
    while (gap := _GAP.match(text, at)) and text[gap.end()] not in "]}":
        at = json.JSONDecoder().raw_decode(text, gap.end())[1]
        spans.append((gap.end(), at))
    return spans


def _member(text: str, start: int, name: str) -> tuple[int, int]:
    spans = _items(text, start)
    keys = [json.loads(text[begin:end]) for begin, end in spans[::2]]
    return dict(zip(keys, spans[1::2], strict=True))[name]


def _like(old: str, lines: list[str]) -> str:
    """Return `lines` as JSON, laid out and spelled like `old`."""
    if old.startswith('"'):
        return json.dumps("".join(lines), ensure_ascii=old.isascii())
    spans = _items(old, 0)
    lead, tail = old[: spans[0][0]], old[spans[-1][1] :]
    gaps = [old[one[1] : following[0]] for one, following in pairwise(spans)]
    usual = gaps[0] if gaps else "," + lead[1:]
    spelled: dict[str, list[str]] = {}  # a line that stays keeps its escapes and the gap before it
    for gap, (begin, end) in zip([usual, *gaps], spans, strict=True):
        spelled.setdefault(json.loads(old[begin:end]), []).append(gap + old[begin:end])
    items = [
        spelled[line].pop(0)
        if spelled.get(line)
        else usual + json.dumps(line, ensure_ascii=old.isascii())
        for line in lines
    ]
    return lead + "".join(items).lstrip(", \t\r\n") + tail


def _replace(lines: list[str], start: int, stop: int, new: list[str]) -> None:
    """Replace lines, keeping the line ending above them and a missing final newline."""
    endings = (line[len(line.rstrip("\r\n")) :] for line in [*reversed(lines[:start]), *lines])
    ending = next(filter(None, endings), "\n")
    is_open = bool(lines) and not lines[-1].endswith(("\r", "\n"))
    if is_open:
        lines[-1] += ending
    lines[start:stop] = [line + ending for line in new]
    if is_open and lines:
        lines[-1] = lines[-1].rstrip("\r\n")


def as_path(what: str, given: str | os.PathLike[str]) -> Path:
    """Check that an argument is a path, and return it with `~` expanded."""
    expect(what, given, isinstance(given, str | os.PathLike), "a path")
    return Path(given).expanduser()


def kind_of(path: Path) -> type[ScriptFile]:
    """Return the class that reads a file of this name."""
    if path.suffix.lower() in (".md", ".markdown", *_WITH_BRACES):
        return MarkdownFile
    return NotebookFile if path.suffix.lower() == ".ipynb" else ScriptFile


def read(path: Path) -> ScriptFile:
    """Read a script, page or notebook."""
    try:
        return kind_of(path)(path, path.read_bytes())
    except OSError as error:
        raise UsageError(
            f"{path} cannot be read ({error.strerror}). Give the path of a script or notebook."
        ) from None


def new_file(path: Path, cells: list[list[str]]) -> bytes:
    """Return a script, page or notebook of these cells, as the name of `path` asks."""
    if kind_of(path) is NotebookFile:
        return new_notebook([code_cell(cell) for cell in cells])
    texts = ["\n".join(cell) for cell in cells]
    if kind_of(path) is ScriptFile:
        return ("\n\n".join(texts) + "\n").encode()
    language = "{python}" if path.suffix.lower() in _WITH_BRACES else "python"
    fence = "`" * max([2, *map(len, re.findall("`+", "".join(texts)))]) + "`"
    return "\n".join(f"{fence}{language}\n{text}\n{fence}\n" for text in texts).encode()


def new_notebook(cells: list[Json]) -> bytes:
    """Return a notebook of these cells."""
    kernel = {"display_name": "Python 3", "language": "python", "name": "python3"}
    notebook = {
        "cells": [{**cell, "id": os.urandom(4).hex()} for cell in cells],
        "metadata": {"kernelspec": kernel},
        "nbformat": 4,
        "nbformat_minor": 5,
    }
    text = json.dumps(notebook, indent=1, ensure_ascii=False, sort_keys=True)
    return f"{text}\n".encode(errors="backslashreplace")


def code_cell(lines: list[str], shown: Sequence[str | Figure] = ()) -> Json:
    """Return a notebook's cell of code, with what it has printed and drawn."""
    outputs: list[Json] = []
    for item in filter(None, shown):
        if isinstance(item, str):
            outputs.append({"output_type": "stream", "name": "stdout", "text": f"{item}\n"})
        else:
            data = item._repr_mimebundle_()
            outputs.append({"output_type": "display_data", "data": data, "metadata": {}})
    cell = {"cell_type": "code", "metadata": {}, "source": _LINE.findall("\n".join(lines))}
    return {**cell, "execution_count": None, "outputs": outputs}


# In Markdown these would be a tag, a fetched image, Quarto's inline code or shortcode, and maths.
_ACTIVE = {
    r"<(?=[A-Za-z/!?])": "&lt;",
    r"!\[": r"!\\[",
    r"`\{": "` {",
    r"\{\{<": "{{&lt;",
    r"(?<!\\)\$(?=\d)": r"\\$",
}


def text_cell(label: str, text: str) -> Json:
    """Return a notebook's cell that shows a prompt or an answer as Markdown, and runs nothing."""
    for pattern, harmless in _ACTIVE.items():
        text = re.sub(pattern, harmless, text)
    source = _LINE.findall(f"**{label}**\n\n{text}")
    return {"cell_type": "markdown", "metadata": {}, "source": source}


_LINE_MAGIC = re.compile(r"(\s*(?:\w+\s*=\s*)?)%peter(?: (.*))?")
_CELL_MAGIC = re.compile(r"\s*%%peter(?: (.*))?")


def as_call(line: str) -> str | None:
    """Return the call that IPython makes of a `%peter` line, or None for another line."""
    found = _LINE_MAGIC.fullmatch(line)
    if found is None:
        return None
    return f"{found[1]}get_ipython().run_line_magic('peter', {found[2] or ''!r})"


def cell_as_call(line: str, below: list[str]) -> str | None:
    """Return the call that IPython makes of a `%%peter` cell, or None for another cell."""
    found = _CELL_MAGIC.fullmatch(line.rstrip())
    if found is None:
        return None
    body = "\n".join([*below, ""])
    return f"get_ipython().run_cell_magic('peter', {found[1] or ''!r}, {body!r})"


def magic_text(call: ast.Call) -> str | None:
    """Return what was typed after the magic's name, if this is a call of it."""
    if getattr(call.func, "attr", "") not in ("run_line_magic", "run_cell_magic"):
        return None
    name, *texts = [str(getattr(node, "value", "")).strip() for node in call.args] or [""]
    return "\n".join(texts) if name == "peter" else None


def is_magic(node: ast.AST) -> TypeGuard[ast.Call]:
    """Tell whether the node is a call of the magic."""
    return isinstance(node, ast.Call) and magic_text(node) is not None
