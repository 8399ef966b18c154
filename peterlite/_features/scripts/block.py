"""The block format, version 1: two markers, and the labelled comments between them."""

from __future__ import annotations

import datetime
import re
from collections.abc import Iterable
from urllib.parse import quote, unquote

from ..._system.secrets import redact, redact_known
from .syntax import code_digest, digest, parse

VERSION = "1"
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
    """`fields` are the header's pairs, and `body` the lines between the markers."""

    def __init__(self, id: str, fields: dict[str, str], body: list[str]) -> None:
        self.id, self.fields, self.body = id, fields, body

    @classmethod
    def read(cls, lines: list[str]) -> Block:
        header = OPENING.fullmatch(lines[0])
        assert header
        pairs = (pair.partition("=") for pair in header[2].split())
        return cls(header[1], {key: unquote(value) for key, _, value in pairs}, lines[1:-1])

    @classmethod
    def sealed(cls, id: str, fields: dict[str, str], body: list[str]) -> Block:
        """With the hash by which a later edit shows."""
        today = datetime.date.today().isoformat()
        return cls(id, {"v": VERSION, "date": today, **fields, "body": code_digest(body)}, body)

    @property
    def is_edited(self) -> bool:
        return self.fields.get("body") != code_digest(self.body)

    @property
    def is_code_edited(self) -> bool:
        """Whether the code differs. The first release's blocks cannot tell that from a comment."""
        if "code" not in self.fields:
            return self.is_edited
        return self.fields["code"] != digest(parse("\n".join(self.body)).body)

    @property
    def identity(self) -> str:
        """A hash of what was asked and of the code, on which an answer depends besides its data."""
        asked = [self.fields.get("call"), self.fields.get("given")]
        return digest([asked, parse("\n".join(self.body)).body])

    @property
    def kind(self) -> str:
        """`code` stands in for its call, `shown` is only to be read, and `data` is a value."""
        return self.fields.get("kind", "code")

    def listed(self, key: str) -> list[str]:
        return self.fields[key].split(",") if self.fields.get(key) else []

    def lines(self) -> list[str]:
        given = ((key, redact_known(value)) for key, value in self.fields.items() if value)
        pairs = "".join(f" {key}={quote(value, safe='/:,@+')}" for key, value in given)
        return [f"# >>> peter:{self.id}{pairs}", *self.body, f"# <<< peter:{self.id}"]

    def turns(self) -> list[list[str]]:
        """The body, split where each later call of a chain begins."""
        turns: list[list[str]] = [[]]
        for line in self.body:
            if line.startswith(TURN):
                turns.append([])
            turns[-1].append(line)
        return turns


def labelled(label: str, text: str, encoding: str) -> list[str]:
    """Comments from which `read_label` gives `text` back, whatever a formatter does."""
    lines = []
    for line in redact_known(text).split("\n") if text else ():
        first, *rest = _wrapped(escaped(line, encoding))
        lines += [f"## {label}: {first}".rstrip(), *(_CONTINUED + part for part in rest)]
    return lines


def read_label(label: str, lines: Iterable[str]) -> str:
    found: list[str] = []
    inside = False
    for line in lines:
        if inside and line.startswith(_CONTINUED):
            found[-1] += " " + line.removeprefix(_CONTINUED)
            continue
        match = _LABELLED.fullmatch(line)
        if inside := bool(match and match[1] == label):
            found.append(match[2] if match else "")
    return _ESCAPE.sub(lambda escape: chr(int(escape[1][1:], 16)), "\n".join(found))


def uncluttered(lines: Iterable[str]) -> list[str]:
    """Without what only a replay needs."""
    return [line for line in lines if not line.startswith("## Columns:")]


def output(text: str, encoding: str) -> list[str]:
    lines = redact(text).rstrip().splitlines()
    if len(lines) > _OUTPUT_LINES:
        lines[_OUTPUT_LINES - 1 :] = [f"... {len(lines) - _OUTPUT_LINES + 1} more lines"]
    cut = (line[:_WIDTH] + "..." * (len(line) > _WIDTH) for line in map(str.rstrip, lines))
    return [f"#> {escaped(line, encoding)}".rstrip() for line in cut]


def turned_off(lines: Iterable[str], encoding: str) -> list[str]:
    """Code as comments. Our own comments stay as they are, so they can still be read."""
    return [
        line if _is_ours(line, encoding) else f"#~ {escaped(line.rstrip(), encoding)}".rstrip()
        for line in lines
    ]


def _is_ours(line: str, encoding: str) -> bool:
    starts = _LABELLED.fullmatch(line) or _OFF.match(line) or line.startswith((_CONTINUED, "#> "))
    return bool(starts) and is_writable(line, encoding)


def is_writable(text: str, encoding: str) -> bool:
    """Whether the file can hold it, and every editor shows it as Python reads it."""
    fits = text.encode(encoding, "replace").decode(encoding) == text
    return fits and text.replace("\t", " ").isprintable()


def escaped(line: str, encoding: str) -> str:
    line = _ESCAPE.sub(r"\\x5c\1", line)
    if not is_writable(line, encoding):
        line = "".join(c if is_writable(c, encoding) else escape(c) for c in line)
    return line[:-1] + escape(line[-1]) if line[-1:].isspace() else line


def escape(character: str) -> str:
    code = ord(character)
    return (
        f"\\x{code:02x}" if code < 256 else f"\\u{code:04x}" if code < 65536 else f"\\U{code:08x}"
    )


def _wrapped(line: str) -> list[str]:
    first, *words = re.split(r"(?<=\S) (?=\S)", line)
    parts = [first]
    for word in words:
        if len(parts[-1]) + len(word) < _WIDTH:
            parts[-1] += f" {word}"
        else:
            parts.append(word)
    return parts
