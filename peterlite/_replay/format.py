"""Read and write cassette files: a header line, then one JSON object a line, in UTF-8.

The header is `{"format": "peterlite-cassette", "version": 1}`. Each reply is one line that holds
only what is new. A torn last line is skipped. In a merge conflict, keep the lines of both sides.

id, after    a hash of this entry, and the id of the one that it follows
ask          on a prompt's first entry, what it is matched on; beside `model` and `recorded`
results      what the previous reply's calls gave: printed, value, error, digest
reply        text, calls, an unusual stop, and opaque data that the model needs back
data         method:hash for each object, by name
read, wrote  method:hash for each file, listing and picture that was read; the files written
clock        true if times are set aside in the results
usage        tokens and cost
kind         marks a note on the entry `after`: an approval, edit, result, steer or compaction
"""

from __future__ import annotations

import functools
import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from .._core.errors import ReplayError
from .._core.messages import STOPS, Reply, ToolCall, Usage, copied
from .._core.schema import Mismatch, Schema, check
from .._system import audit, files, jsonlines

FORMAT, VERSION = "peterlite-cassette", 1
_HEADER = b'{"format": "%s", "version": %d}\n' % (FORMAT.encode(), VERSION)
_USAGE = ("input_tokens", "output_tokens", "cache_read_tokens", "cost")

_TEXT, _FLAG, _OBJECT = {"type": "string"}, {"type": "boolean"}, {"type": "object"}


def _object(*required: str, **fields: Schema) -> Schema:
    return {"type": "object", "properties": fields, "required": required}


def _array(items: Schema) -> Schema:
    return {"type": "array", "items": items}


_CALL = _object("id", "name", "arguments", id=_TEXT, name=_TEXT, arguments=_OBJECT, error=_TEXT)
_HASHES = {"type": "object", "additionalProperties": _TEXT}
_EXCHANGE = _object(
    "id",
    "reply",
    id=_TEXT,
    after=_TEXT,
    ask=_object("prompt", prompt=_TEXT),
    results=_array(_object(printed=_TEXT, value=_TEXT, error=_TEXT, digest=_TEXT)),
    reply=_object(text=_TEXT, calls=_array(_CALL), stop={"enum": STOPS}, opaque=_OBJECT),
    data=_HASHES,
    read=_HASHES,
    wrote=_array(_TEXT),
    clock=_FLAG,
    model=_TEXT,
    usage=_object(**{name: {"type": "number"} for name in _USAGE}),
    recorded=_TEXT,
)
_NOTE = _object(
    *("after", "kind", "call", "note"),
    after=_TEXT,
    kind=_TEXT,
    call=_TEXT,
    note=_object(text=_TEXT, approved=_FLAG, rules=_array(_TEXT), texts=_array(_TEXT)),
)
_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=repr).encode


class CassetteEntry:
    """Holds one line: an exchange with a model, or a note about one of its tool calls."""

    def __init__(self, fields: dict[str, Any], line: int = 0) -> None:
        self.fields, self.line = fields, line
        self.id: str | None = fields.get("id")
        self.after: str | None = fields.get("after")
        self.ask: dict[str, Any] | None = fields.get("ask")
        self.data: dict[str, str] = fields.get("data", {})
        self.read: dict[str, str] = fields.get("read", {})
        self.model: str = fields.get("model", "")

    def encode(self) -> bytes:
        """Return the line as it is stored."""
        text = json.dumps(self.fields, ensure_ascii=False, default=repr)
        for separator in "\x85\u2028\u2029":  # some tools would break the line there
            text = text.replace(separator, f"\\u{ord(separator):04x}")
        return text.encode("utf-8", "backslashreplace") + b"\n"

    def reply(self, model: str = "") -> Reply:
        """Return the recorded reply."""
        stored, usage = self.fields["reply"], self.fields.get("usage", {})
        calls = tuple(
            ToolCall(c["id"], c["name"], copied(c["arguments"]), error=c.get("error"))
            for c in stored.get("calls", ())
        )
        return Reply(
            stored.get("text", ""),
            tool_calls=calls,
            usage=Usage(requests=1, **{name: usage[name] for name in _USAGE if name in usage}),
            stop=stored.get("stop", "tool_calls" if calls else "end"),
            model=model,
            replayed=True,
            opaque=stored.get("opaque"),
        )


class Contents:
    """Holds a file as read. `torn` is the number of a last line that a crash cut short."""

    def __init__(
        self, entries: list[CassetteEntry], *, exists: bool, torn: int | None = None
    ) -> None:
        self.entries, self.exists, self.torn = entries, exists, torn


def reply_fields(reply: Reply) -> dict[str, Any]:
    """Return a reply as a cassette stores it."""
    calls = [
        {"id": call.id, "name": call.name, "arguments": call.arguments}
        | present({"error": call.error})
        for call in reply.tool_calls
    ]
    usual_stop = "tool_calls" if calls else "end"
    stop = None if reply.stop == usual_stop else reply.stop
    opaque = dict(reply.opaque or {})
    return present({"text": reply.text, "calls": calls, "stop": stop, "opaque": opaque})


def usage_fields(usage: Usage) -> dict[str, Any]:
    """Return token counts and cost as a cassette stores them."""
    counts = present({name: getattr(usage, name) for name in _USAGE})
    return counts if usage.cost is None else {**counts, "cost": usage.cost}


def method_of(fingerprint: str) -> str:
    """Return the method that a stored hash names. A word such as `missing` names none."""
    return fingerprint.rpartition(":")[0]


def present(fields: dict[str, Any]) -> dict[str, Any]:
    """Return the fields that are not empty."""
    return {name: value for name, value in fields.items() if value}


def digest(value: Any) -> str:
    """Return a short hash of a JSON value."""
    return hashlib.sha256(_canonical(value).encode()).hexdigest()[:16]


def read(path: Path) -> Contents:
    """Read and check a cassette. A missing file has no entries."""
    try:
        raw = path.read_bytes()
    except FileNotFoundError:
        return Contents([], exists=False)
    except OSError as error:
        raise ReplayError(f"The cassette {path} cannot be read: {error.strerror}.") from None
    whole, _, last = raw.rpartition(b"\n")
    entries, torn, has_header = [], None, False
    if jsonlines.is_torn(last) and (whole.strip() or _HEADER.startswith(last)):
        torn, raw = raw.count(b"\n") + 1, whole
    for number, fields in jsonlines.objects(raw, functools.partial(_damaged, path)):
        if "format" in fields or not has_header:  # joined files repeat the header
            _check_header(path, number, fields)
            has_header = True
        elif problem := _problem(fields):
            raise _damaged(path, number, problem)
        else:
            entries.append(CassetteEntry(fields, number))
    return Contents(entries, exists=True, torn=torn)


def append(path: Path, entries: Iterable[CassetteEntry]) -> None:
    """Add lines. What is already there is never touched, so a crash cannot harm it."""
    with _writing(path), open(path, "a+b") as file:
        has_header = _end_last_line(file)
        file.write((b"" if has_header else _HEADER) + b"".join(e.encode() for e in entries))


def rewrite(path: Path, remove: Iterable[CassetteEntry], add: Iterable[CassetteEntry] = ()) -> None:
    """Swap entries in one atomic step, keeping whatever others have added meanwhile."""
    unwanted: dict[bytes, int] = {}
    for line in map(CassetteEntry.encode, remove):
        unwanted[line] = unwanted.get(line, 0) + 1
    with _writing(path):
        kept = []
        for entry in read(path).entries:
            if unwanted.get(line := entry.encode()):
                unwanted[line] -= 1
            else:
                kept.append(entry)
        _replace(path, [*kept, *add])


def _replace(path: Path, entries: list[CassetteEntry]) -> None:
    files.write_atomically(path, _HEADER + b"".join(entry.encode() for entry in entries))


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # What is recorded in the middle of a step is not the agent's work, for undo to take back.
        with audit.unobserved(), files.locked(path):
            yield
    except OSError as error:
        raise ReplayError(
            f"The cassette {path} cannot be written: {error.strerror}. What it held is unharmed. "
            "Fix that, or use replay='off' to run without recording."
        ) from None


def _end_last_line(file: BinaryIO) -> bool:
    """Finish or drop an unended last line. Returns whether anything is left in the file."""
    size = file.seek(0, os.SEEK_END)
    file.seek(max(size - 1, 0))
    if size > len(_HEADER) // 2 and file.read(1) == b"\n":
        return True
    file.seek(0)
    lines = file.read().split(b"\n")
    if jsonlines.is_torn(lines[-1]):
        file.truncate(size - len(lines.pop()))
    elif lines[-1]:
        file.write(b"\n")
    return any(line.strip() for line in lines)


def _check_header(path: Path, number: int, fields: dict[str, Any]) -> None:
    version = fields.get("version")
    if fields.get("format") != FORMAT or type(version) is not int or version < 1:
        raise ReplayError(
            f"{path} is not a peterlite cassette, or is damaged: line {number} is not its header. "
            "Check the path."
        )
    if version > VERSION:
        raise ReplayError(
            f"The cassette {path} has a newer format (version {version}, line {number}) than this "
            f"peterlite reads (version {VERSION}). Upgrade peterlite."
        )


def _problem(fields: dict[str, Any]) -> str | None:
    try:
        check(fields, _NOTE if "kind" in fields else _EXCHANGE, "entry")
    except Mismatch as problem:
        return str(problem)
    return None if "ask" in fields or "after" in fields else "entry lacks 'after'"


def _damaged(path: Path, number: int, problem: str) -> ReplayError:
    return ReplayError(
        f"The cassette {path} is damaged at line {number}: {problem}. "
        "Fix that line, restore the file, or delete it and record again. After a merge, keeping "
        "the lines of both sides is safe."
    )
