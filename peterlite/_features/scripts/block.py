"""The block format, version 1: two markers, and the labelled comments between them."""

from __future__ import annotations

import datetime
import re
from collections.abc import Iterable
from urllib.parse import quote, unquote

from ..._system.secrets import redact, redact_known
from .syntax import code_digest, digest, parse

VERSION = "1"
PACKAGE = __name__.rsplit(".", 3)[0]  # what a script imports peterlite as
KEPT_SESSION = "_peter_session"  # holds the session while a block uses its name for something else
TURN = "## Turn:"  # begins each later call of a chain
OPENING = re.compile(r"# >>> peter:(\w+)((?: +\w+=\S*)*)\s*")
CLOSING = re.compile(r"# <<< peter:(\w+)\s*")
MARKER = re.compile(r"# (?:>>>|<<<) peter:")
_LABELS = "Agent|Answer|Columns|Copied|Data|Note|Prompt|Run|Steer|Tool|Turn"
# What we, an editor or an installer would obey, as written or once a formatter has added a space.
RESERVED = re.compile(rf"#\s*(?:[<>~|]|%%|///|fmt:|In ?\[)|##(?:\s*(?:{_LABELS}):|\s\s)")
_LABELLED = re.compile(rf"## ({_LABELS}): ?(.*)")
_CONTINUED = "##   "
_OFF = re.compile(r"# ?~")
_ESCAPE = re.compile(r"\\(x[0-9a-f]{2}|u[0-9a-f]{4}|U000[0-9a-f]{5}|U0010[0-9a-f]{4})")
_WIDTH, _OUTPUT_LINES = 76, 12


class Block:
    """Holds a block: `fields` are the header's pairs, and `body` the lines between the markers."""

    def __init__(self, id: str, fields: dict[str, str], body: list[str]) -> None:
        self.id, self.fields, self.body = id, fields, body

    @classmethod
    def read(cls, lines: list[str]) -> Block:
        """Parse a block from its lines, markers included."""
        header = OPENING.fullmatch(lines[0])
        assert header
        pairs = (pair.partition("=") for pair in header[2].split())
        return cls(header[1], {key: unquote(value) for key, _, value in pairs}, lines[1:-1])

    @classmethod
    def sealed(cls, id: str, fields: dict[str, str], body: list[str]) -> Block:
        """Make a block whose header has the hash by which a later edit is detected."""
        today = datetime.date.today().isoformat()
        return cls(id, {"v": VERSION, "date": today, **fields, "body": code_digest(body)}, body)

    @property
    def is_edited(self) -> bool:
        """Tell whether the code or the comments have changed since the block was written."""
        return self.fields.get("body") != code_digest(self.body)

    @property
    def is_code_edited(self) -> bool:
        """Tell whether the code has changed. In the first release's blocks, any edit counts."""
        if "code" not in self.fields:
            return self.is_edited
        return self.fields["code"] != digest(parse("\n".join(self.body)).body)

    @property
    def identity(self) -> str:
        """Return a hash of the request and the code."""
        asked = [self.fields.get("call"), self.fields.get("given")]
        return digest([asked, parse("\n".join(self.body)).body])

    @property
    def kind(self) -> str:
        """Return `code` (it replaces its call), `shown` (only comments) or `data` (a value)."""
        return self.fields.get("kind", "code")

    def listed(self, key: str) -> list[str]:
        """Return the items of a comma-separated header field."""
        return self.fields[key].split(",") if self.fields.get(key) else []

    def lines(self) -> list[str]:
        """Return the block as it is written, markers included."""
        given = ((key, redact_known(value)) for key, value in self.fields.items() if value)
        pairs = "".join(f" {key}={quote(value, safe='/:,@+')}" for key, value in given)
        return [f"# >>> peter:{self.id}{pairs}", *self.body, f"# <<< peter:{self.id}"]

    def turns(self) -> list[list[str]]:
        """Return the body, split where each later call of a chain begins."""
        turns: list[list[str]] = [[]]
        for line in self.body:
            if line.startswith(TURN):
                turns.append([])
            turns[-1].append(line)
        return turns


def labelled(label: str, text: str, encoding: str) -> list[str]:
    """Return comments from which `read_label` gives `text` back, whatever a formatter does."""
    lines = []
    for line in redact_known(text).split("\n") if text else ():
        first, *rest = _wrapped(escaped(line, encoding))
        lines += [f"## {label}: {first}".rstrip(), *(_CONTINUED + part for part in rest)]
    return lines


def read_label(label: str, lines: Iterable[str]) -> str:
    """Return the text of the comments that have this label."""
    found: list[str] = []
    inside = False
    for line in lines:
        if inside and line.startswith(_CONTINUED):
            found[-1] += " " + line.removeprefix(_CONTINUED)
            continue
        match = _LABELLED.fullmatch(line)
        inside = match is not None and match[1] == label
        if match and inside:
            found.append(match[2])
    return _ESCAPE.sub(lambda escape: chr(int(escape[1][1:], 16)), "\n".join(found))


def uncluttered(lines: Iterable[str]) -> list[str]:
    """Remove the lines that only a replay needs."""
    return [line for line in lines if not line.startswith("## Columns:")]


def output(text: str, encoding: str) -> list[str]:
    """Return the start of a step's output as comments."""
    lines = redact(text).rstrip().splitlines()
    if len(lines) > _OUTPUT_LINES:
        lines[_OUTPUT_LINES - 1 :] = [f"... {len(lines) - _OUTPUT_LINES + 1} more lines"]
    lines = [line.rstrip() for line in lines]
    cut = (f"{line[:_WIDTH]}..." if len(line) > _WIDTH else line for line in lines)
    return [f"#> {escaped(line, encoding)}".rstrip() for line in cut]


def turned_off(lines: Iterable[str], encoding: str) -> list[str]:
    """Comment code out. Our own comments stay as they are, so they can still be read."""
    return [
        line if _is_ours(line, encoding) else f"#~ {escaped(line.rstrip(), encoding)}".rstrip()
        for line in lines
    ]


def _is_ours(line: str, encoding: str) -> bool:
    starts = _LABELLED.fullmatch(line) or _OFF.match(line) or line.startswith((_CONTINUED, "#> "))
    return bool(starts) and is_writable(line, encoding)


def is_writable(text: str, encoding: str) -> bool:
    """Tell whether the file can hold the text, and editors show it as Python reads it."""
    fits = text.encode(encoding, "replace").decode(encoding) == text
    return fits and text.replace("\t", " ").isprintable()


def escaped(line: str, encoding: str) -> str:
    """Escape whatever a comment in this encoding could not keep."""
    line = _ESCAPE.sub(r"\\x5c\1", line)
    if not is_writable(line, encoding):
        line = "".join(c if is_writable(c, encoding) else escape(c) for c in line)
    return line[:-1] + escape(line[-1]) if line[-1:].isspace() else line


def escape(character: str) -> str:
    """Return a character's backslash escape."""
    code = ord(character)
    if code < 256:
        return f"\\x{code:02x}"
    return f"\\u{code:04x}" if code < 65536 else f"\\U{code:08x}"


def _wrapped(line: str) -> list[str]:
    first, *words = re.split(r"(?<=\S) (?=\S)", line)
    parts = [first]
    for word in words:
        if len(parts[-1]) + len(word) < _WIDTH:
            parts[-1] += f" {word}"
        else:
            parts.append(word)
    return parts
