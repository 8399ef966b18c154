"""Read and write the block format, version 1: two markers, with code and labelled comments between.

The first marker has `v=1` and hashes: `call` and `given` of what was asked, `data` of what the code
read, `code` of its syntax tree, and `body` of that and the comments' words. They ignore what a
formatter may change. The model's code is respelled where it would read as part of the format.

#>                    what the code printed
#~                    code that does not run, because it was undone or is only shown
## Note:, ## Answer:  the model's note and its answer
## Steer:, ## Run:    your message during the run; how a step ended, if not well
## Turn:, ## Agent:   the next call of a chain; a member of a team
## Tool:              in a shown block, a call of one of your tools
## Columns:           the columns and types that it was recorded on
## Copied:            values that hold only for the data that it was recorded on
"""

from __future__ import annotations

import ast
import datetime
import hashlib
import io
import json
import re
import tokenize
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, TypeGuard
from urllib.parse import quote, unquote

from ..._core.concurrency import parse_python
from ..._system.secrets import redact, redact_known
from .formats import split

_SPELLING = ("ctx", "kind", "type_comment", "type_ignores")


def parse(text: str) -> ast.Module:
    """Parse source without warnings. Nesting that is too deep raises SyntaxError."""
    with warnings.catch_warnings():  # Python gives its own when the code runs
        warnings.simplefilter("ignore")
        try:
            return parse_python(text)
        except (MemoryError, RecursionError):
            raise SyntaxError("it is nested too deeply") from None


def comments(text: str) -> dict[int, tuple[int, str]]:
    """Return each comment's column and text, by line. A `#` inside a string is none."""
    tokens = tokenize.generate_tokens(io.StringIO(text).readline)
    return {t.start[0]: (t.start[1], t.string) for t in tokens if t.type == tokenize.COMMENT}


def span(node: ast.stmt) -> tuple[int, int]:
    """Return the start and stop of a statement's lines, as for a slice."""
    first = min(part.lineno for part in [node, *getattr(node, "decorator_list", ())])
    return first - 1, node.end_lineno or first


def is_result(node: ast.AST) -> TypeGuard[ast.Call]:
    """Tell whether the node is a call of `peter.result` with one argument."""
    if not isinstance(node, ast.Call) or len(node.args) + len(node.keywords) != 1:
        return False
    return ast.unparse(node.func) == "peter.result"


def digest(value: object) -> str:
    """Hash JSON values and syntax trees. Blocks store this, so it is the same on every Python."""
    return hashlib.sha256(json.dumps(_plain(value)).encode()).hexdigest()[:8]


def code_digest(lines: list[str]) -> str:
    """Return a header's `code` field: a hash of the code, without its comments or layout."""
    return digest(parse("\n".join(lines)).body)


def body_digest(lines: list[str]) -> str:
    """Return a header's `body` field: a hash of the code and its comments' words."""
    text = "\n".join([*lines, ""])
    words = " ".join(comment for _, comment in comments(text).values()).replace("#", " ").split()
    return digest([parse(text).body, sorted(words)])


def _plain(node: Any) -> Any:
    if isinstance(node, list | tuple):
        return [_plain(item) for item in node]
    if not isinstance(node, ast.AST):
        return node
    if isinstance(node, ast.Constant):
        return hex(node.value) if type(node.value) is int else _spelled(node.value)
    if isinstance(node, ast.Expr) and isinstance(text := getattr(node.value, "value", None), str):
        return text.split()  # formatters indent docstrings anew
    fields = dict(ast.iter_fields(node))
    if isinstance(node, ast.JoinedStr):  # some versions add empty parts
        fields["values"] = [part for part in node.values if getattr(part, "value", None) != ""]
    if isinstance(node, ast.Delete):  # del (a, b) loses its brackets
        fields["targets"] = [
            each for part in node.targets for each in getattr(part, "elts", [part])
        ]
    # Newer versions add fields, which are empty in code that older ones can read.
    kept = [
        pair for pair in fields.items() if pair[0] not in _SPELLING and pair[1] not in (None, [])
    ]
    return [type(node).__name__, *([name, _plain(value)] for name, value in sorted(kept))]


def _spelled(value: object) -> str:
    return f"'{value}" if isinstance(value, str) else repr(value)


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


class ScriptBlock:
    """Holds a block: `fields` are the header's pairs, and `body` the lines between the markers."""

    def __init__(self, id: str, fields: dict[str, str], body: list[str]) -> None:
        self.id, self.fields, self.body = id, fields, body

    @classmethod
    def read(cls, lines: list[str]) -> ScriptBlock:
        """Parse a block from its lines, markers included."""
        header = OPENING.fullmatch(lines[0])
        assert header
        pairs = (pair.partition("=") for pair in header[2].split())
        return cls(header[1], {key: unquote(value) for key, _, value in pairs}, lines[1:-1])

    @classmethod
    def sealed(cls, id: str, fields: dict[str, str], body: list[str]) -> ScriptBlock:
        """Make a block whose header has the hash by which a later edit is detected."""
        today = datetime.date.today().isoformat()
        return cls(id, {"v": VERSION, "date": today, **fields, "body": body_digest(body)}, body)

    @property
    def code(self) -> str:
        """Return the body as one text."""
        return "\n".join(self.body)

    @property
    def is_from_first_release(self) -> bool:
        """Tell whether the first release wrote it. Its blocks have no `code` hash."""
        return "code" not in self.fields

    @property
    def is_edited(self) -> bool:
        """Tell whether the code or the comments have changed since the block was written."""
        return self.fields.get("body") != body_digest(self.body)

    @property
    def is_code_edited(self) -> bool:
        """Tell whether the code has changed. In the first release's blocks, any edit counts."""
        if self.is_from_first_release:
            return self.is_edited
        return self.fields["code"] != code_digest(self.body)

    @property
    def repeats_a_failure(self) -> bool:
        """Tell whether it has a statement that failed partway, in code that nobody has edited."""
        return "partial" in self.fields and not self.is_code_edited

    @property
    def identity(self) -> str:
        """Return a hash of the request and the code."""
        asked = [self.fields.get("call"), self.fields.get("given")]
        return digest([asked, parse(self.code).body])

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
    if text:
        for line in redact_known(text).split("\n"):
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


def output(text: str, encoding: str) -> list[str]:
    """Return the start of a step's output as comments."""
    lines = redact(text).rstrip().splitlines()
    if len(lines) > _OUTPUT_LINES:
        lines[_OUTPUT_LINES - 1 :] = [f"... {len(lines) - _OUTPUT_LINES + 1} more lines"]
    lines = [line.rstrip() for line in lines]
    cut = (f"{line[:_WIDTH]}..." if len(line) > _WIDTH else line for line in lines)
    return [f"#> {escaped(line, encoding)}".rstrip() for line in cut]


def commented_out(lines: Iterable[str], encoding: str) -> list[str]:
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


class Unwritable(Exception):
    """Raised for code that cannot be put into this file."""


def embeddable_lines(code: str, encoding: str) -> list[str]:
    """Return the code's lines, respelled so that none reads as a marker, cell, fence or label."""
    lines = split(code)
    tree = parse("\n".join(lines))
    for node in sorted(_strings(tree), key=lambda n: (n.lineno, n.col_offset), reverse=True):
        own = lines[node.lineno - 1 : node.end_lineno]
        disguised = any(line.lstrip().startswith(("#", "```", "~~~")) for line in own[1:])
        if disguised or not all(is_writable(line, encoding) for line in own):
            literal = repr(node.value) if isinstance(node, ast.Constant) else ast.unparse(node)
            spelled = "".join(c if is_writable(c, encoding) else escape(c) for c in literal)
            substitute(lines, node, spelled)
    for number, (column, text) in comments("\n".join([*lines, ""])).items():
        text = escaped(text.rstrip(), encoding)
        if RESERVED.match(text):
            text = f"# {text}"
        lines[number - 1] = lines[number - 1][:column] + text
    lines = [line.replace("\f", "") for line in lines]
    try:
        after = parse("\n".join(lines))
    except SyntaxError:
        raise Unwritable from None
    if digest(after.body) != digest(tree.body) or not all(
        is_writable(line, encoding) and not line.lstrip().startswith("~~~") for line in lines
    ):
        raise Unwritable
    for statement in after.body:  # legal only at the top of a file
        if isinstance(statement, ast.Global) or getattr(statement, "module", "") == "__future__":
            start, stop = span(statement)
            substitute(lines, statement, "pass" + "\n" * (stop - start - 1))
    return lines


def indented(code: str) -> str:
    """Indent the code one level, without changing the text of a string that spans lines."""
    spans = (range(node.lineno, node.end_lineno or 0) for node in _strings(parse(code)))
    inside = {index for lines in spans for index in lines}
    lines = enumerate(split(code))
    return "\n".join(
        line if index in inside or not line else f"    {line}" for index, line in lines
    )


def _strings(node: ast.AST) -> Iterator[ast.expr]:
    is_text = isinstance(node, ast.Constant) and isinstance(node.value, str | bytes)
    if isinstance(node, ast.JoinedStr) or (is_text and isinstance(node, ast.expr)):
        yield node
    else:
        for child in ast.iter_child_nodes(node):
            yield from _strings(child)


def substitute(lines: list[str], node: ast.expr | ast.stmt, text: str) -> None:
    """Put `text` where `node` is written. Its columns count bytes."""
    first, last = node.lineno - 1, (node.end_lineno or node.lineno) - 1
    before = lines[first].encode()[: node.col_offset].decode()
    after = lines[last].encode()[node.end_col_offset :].decode()
    lines[first : last + 1] = (before + text + after).split("\n")
