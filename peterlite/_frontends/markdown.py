"""Markdown and data diffs as HTML that is safe to show in a notebook or a web page."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable, Sequence
from html import escape, unescape

from .._system.secrets import redact_known
from .._system.terminal import printable
from .._workspace.changes import Changes, TableDiff, counted

_DEEPEST = 8  # lists and quotes within one another; deeper ones stay text
_SHOWN_ROWS = 40  # of a receipt
_NAMED_COLUMNS = 5  # a table's one-line diff names at least so many

FENCE = re.compile(r" *(`{3,}(?=[^`]*$)|~{3,})")
_HEADING = re.compile(r" {0,3}(#{1,6}) +(?=\S)")
_RULE = re.compile(r" {0,3}([-*_])(?: *\1){2,} *$")
_QUOTE = re.compile(r" {0,3}> ?")
_ITEM = re.compile(r" *(?:[-*+]|([0-9]{1,9})[.)]) +(?=\S)")
_TRACEBACK = re.compile(r"Traceback \(most recent call last\):")
_CELL_BORDER = re.compile(r"(?<!\\)\|")
RULE_CELL = re.compile(r":?-+:?")

# No part reads past the next mark of its own kind, which keeps the time linear.
_INLINE = re.compile(
    r"""
    \\(?P<escaped>[\\`*_\[\]()#|$<>~.!+-])
    | (?<!`)``(?P<long_code>(?:[^`]|`(?!`))+)``
    | (?<!`)`(?P<code>[^`]+)`
    | !?\[(?P<label>[^\[\]]+)\]\((?P<target>(?:https?://|mailto:)(?:[^\s()]|\([^\s()]*\))+)\)
    | (?P<address>\bhttps?://[^\s<>"`*()\[\]]*[\w/=])
    | (?<![\w*])\*\*\*(?=\S)(?P<strong_em>[^*]+)(?<=\S)\*\*\*
    | (?<![A-Za-z0-9*])\*\*(?=[^\s*])(?P<strong>(?:[^*]|\*(?!\*))+)(?<=\S)\*\*(?![A-Za-z0-9])
    | (?<![\w*])\*(?=\S)(?P<em>[^*]+)(?<=\S)\*(?![\w*])
    | (?<!\w)_(?=\S)(?P<underscored>[^_]+)(?<=\S)_(?!\w)
    | ~~(?=\S)(?P<del>[^~]+)~~
    """,
    re.VERBOSE,
)


def markdown_html(text: str, *, marked: Sequence[str] = ()) -> str:
    """Render Markdown. Raw HTML stays text, and an image becomes a link, so nothing loads.

    The numbers in `marked` are highlighted as unverified.
    """
    blocks = _blocks(text.expandtabs(4).splitlines(), depth=0)
    return without_maths(_with_marks(blocks, marked) if marked else blocks)


def changes_html(changes: Changes) -> str:
    """Render a receipt as tables: what happened to each name, and examples of changed cells."""
    rows = changes.rows()
    tables = {name: changes.tables[name] for name, _, _ in rows if name in changes.tables}
    examples = [(name, *example) for name, diff in tables.items() for example in diff.examples]
    parts = [_text_table(("Name", "Change", "Detail"), rows[:_SHOWN_ROWS])]
    if more := rows[_SHOWN_ROWS:]:
        parts.append(_folded(f"{len(more):,} more", ("Name", "Change", "Detail"), more))
    parts.append(_text_table(("Example", "Row", "Column", "Before", "After"), examples))
    for name, diff in tables.items():
        if len(columns := column_changes(diff)) > _NAMED_COLUMNS:
            parts.append(_folded(f"Each column of {name}", ("Column", "Change"), columns))
    remarks = [changes.note] if rows and changes.note else []
    remarks += [f"Denied: {call}" for call in changes.denied]
    parts += [f"<p>{text_html(remark)}</p>" for remark in remarks]
    return without_maths("".join(parts) or "<p>No changes.</p>")


def column_changes(diff: TableDiff) -> list[tuple[str, str]]:
    """List every column that changed, with what happened to it."""
    events = [(name, "added") for name in diff.columns_added]
    events += [(name, "removed") for name in diff.columns_removed]
    events += [(new, f"renamed from {old}") for old, new in diff.columns_renamed.items()]
    events += [(name, "retyped") for name in diff.columns_retyped]
    events += [(name, f"{counted(n, 'cell')} changed") for name, n in diff.cells_changed.items()]
    events += [(name, f"{counted(n, 'null')} filled") for name, n in diff.nulls_filled.items()]
    events += [(name, f"{counted(n, 'null')} made") for name, n in diff.nulls_made.items()]
    by_column: dict[str, list[str]] = {}
    for name, event in events:
        by_column.setdefault(str(name), []).append(event)
    return [(name, ", ".join(events)) for name, events in by_column.items()]


def _folded(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return f"<details><summary>{text_html(title)}</summary>{_text_table(header, rows)}</details>"


def _text_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return table_html(header, [list(map(text_html, row)) for row in rows]) if rows else ""


def text_html(text: str) -> str:
    """Escape text, without its secrets or control characters."""
    return escape(printable(redact_known(text)))


def without_maths(markup: str) -> str:
    """Keep a notebook from taking what lies between two dollar signs for a formula."""
    return f'<div class="markdown tex2jax_ignore mathjax_ignore">{markup}</div>'


def _with_marks(markup: str, numbers: Sequence[str]) -> str:
    written = "|".join(map(re.escape, sorted(numbers, key=len, reverse=True)))
    number = re.compile(rf"(?<![A-Za-z\d])(?<!\d[.,])({written})(?!\d|[.,]\d)")

    def mark(text: re.Match[str]) -> str:
        parts = [escape(part) for part in number.split(unescape(text[0]))]
        parts[1::2] = [f'<mark title="Unverified">{part}</mark>' for part in parts[1::2]]
        return "".join(parts)

    return re.sub(r"(?<=>)[^<]+", mark, markup)


def table_html(
    header: Sequence[str], rows: Iterable[Sequence[str]], sides: Sequence[str] = ()
) -> str:
    """Lay out cells of HTML as a table. A column keeps to its side, by default the left."""
    sides = sides or ["left"] * len(header)

    def row_html(cells: Sequence[str], tag: str) -> str:
        # A page's policy may forbid `style`, and a notebook's style sheet overrides `align`.
        aligned = [
            f'<{tag}><div align="{side}">{cell}</div></{tag}>'
            for cell, side in zip(cells, sides, strict=False)
        ]
        return f"<tr>{''.join(aligned)}</tr>"

    body = "".join(row_html(row, "td") for row in rows)
    return f"<table><thead>{row_html(header, 'th')}</thead><tbody>{body}</tbody></table>"


def _blocks(source: Iterable[str], depth: int) -> str:
    lines = deque(source)
    blocks = []
    while lines:
        if lines[0].strip():
            blocks.append(_block(lines, depth))
        else:
            lines.popleft()
    return "".join(blocks)


def _block(lines: deque[str], depth: int) -> str:
    """Take one block from the start of `lines`, and render it."""
    if fence := FENCE.match(lines[0]):
        return _code(lines, fence[1])
    if _TRACEBACK.match(lines[0]):  # pasted without a fence
        traceback = [lines.popleft(), *_indented(lines, 1)]
        return _preformatted([*traceback, lines.popleft()] if lines else traceback)
    if heading := _HEADING.match(lines[0]):
        level = len(heading[1])
        return f"<h{level}>{_inline(lines.popleft()[heading.end() :])}</h{level}>"
    if _RULE.match(lines[0]):
        lines.popleft()
        return "<hr>"
    if _QUOTE.match(lines[0]) and depth < _DEEPEST:
        quoted = []
        while lines and (mark := _QUOTE.match(lines[0])):
            quoted.append(lines.popleft()[mark.end() :])
        return f"<blockquote>{_blocks(quoted, depth + 1)}</blockquote>"
    if (item := _ITEM.match(lines[0])) and depth < _DEEPEST:
        return _list(lines, item[1], depth)
    if _begins_table(lines):
        return _table(lines)
    if code := _indented(lines, 4):
        return _preformatted(line[4:] for line in code)
    paragraph = [lines.popleft()]
    while lines and not _ends_paragraph(lines):
        paragraph.append(lines.popleft())
    return f"<p>{'<br>'.join(_inline(line.strip()) for line in paragraph)}</p>"


def _ends_paragraph(lines: deque[str]) -> bool:
    begins_block = any(
        mark.match(lines[0]) for mark in (FENCE, _HEADING, _RULE, _QUOTE, _ITEM, _TRACEBACK)
    )
    return begins_block or not lines[0].strip() or _begins_table(lines)


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip(" "))


def _dedented(line: str, most: int) -> str:
    return line[min(most, _indent(line)) :]


def _code(lines: deque[str], fence: str) -> str:
    indent = _indent(lines.popleft())
    code = []
    while lines:
        line = lines.popleft()
        if line.strip().startswith(fence) and not line.strip().strip(fence[0]):
            break
        code.append(_dedented(line, indent))
    return _preformatted(code)


def _indented(lines: deque[str], least: int) -> list[str]:
    """Take the lines at the start that are indented by at least so many spaces."""
    taken = []
    while lines and _indent(lines[0]) >= least:
        taken.append(lines.popleft())
    return taken


def _preformatted(lines: Iterable[str]) -> str:
    text = escape("\n".join(lines))
    return f"<pre><code>{text}</code></pre>"


def _list(lines: deque[str], first_number: str | None, depth: int) -> str:
    items = []
    expected = int(first_number or 0)
    while lines and (mark := _ITEM.match(lines[0])) and bool(mark[1]) == bool(first_number):
        indent = _indent(lines[0])
        content = [lines.popleft()[mark.end() :]]
        while lines and (not lines[0].strip() or _indent(lines[0]) > indent + 1):
            content.append(_dedented(lines.popleft(), mark.end()))
        # A number is shown as written, since it may be a year or a rank. Only "1." counts on.
        number = f' value="{mark[1]}"' if mark[1] and int(mark[1]) not in (1, expected) else ""
        expected = int(mark[1]) + 1 if number else expected + 1
        # A first paragraph would bring its margins, and spread the list out.
        item = re.sub(r"\A<p>(.*?)</p>", r"\1", _blocks(content, depth + 1))
        items.append(f"<li{number}>{item}</li>")
    if first_number:
        return f'<ol start="{first_number}">{"".join(items)}</ol>'
    return f"<ul>{''.join(items)}</ul>"


def cells_of(line: str) -> list[str]:
    """Split a table's row into its cells."""
    cells = _CELL_BORDER.split(line.strip().removeprefix("|"))
    if not cells[-1]:
        cells.pop()
    return [cell.strip().replace("\\|", "|") for cell in cells]


def _begins_table(lines: deque[str]) -> bool:
    if len(lines) < 2 or "|" not in lines[0] or "|" not in lines[1]:
        return False
    rule = cells_of(lines[1])
    return 0 < len(rule) == len(cells_of(lines[0])) and all(map(RULE_CELL.fullmatch, rule))


def _table(lines: deque[str]) -> str:
    header = cells_of(lines.popleft())
    sides = [_side(cell) for cell in cells_of(lines.popleft())]
    rows = []
    while lines and "|" in lines[0]:
        cells = cells_of(lines.popleft())
        if len(cells) > len(header):  # a bar in the text: nothing may be dropped
            last = len(header) - 1
            cells[last:] = [" | ".join(cells[last:])]
        rows.append([_inline(cell) for cell in cells])
    return table_html([_inline(cell) for cell in header], rows, sides)


def _side(rule: str) -> str:
    if not rule.endswith(":"):
        return "left"
    return "center" if rule.startswith(":") else "right"


def _inline(text: str) -> str:
    parts = []
    place = 0
    for found in _INLINE.finditer(text):
        parts += [escape(text[place : found.start()]), _span(found)]
        place = found.end()
    return "".join(parts) + escape(text[place:])


def _span(found: re.Match[str]) -> str:
    kind = str(found.lastgroup)
    text = found[kind]
    if kind == "escaped":
        return escape(text)
    if kind in ("code", "long_code"):
        return f"<code>{escape(text)}</code>"
    if kind in ("target", "address"):
        label = escape(found["label"] or text)
        address = escape(text)
        attributes = f'href="{address}" title="{address}" target="_blank" rel="noopener noreferrer"'
        return f"<a {attributes}>{label}</a>"
    if kind == "strong_em":
        return f"<strong><em>{_inline(text)}</em></strong>"
    tag = "em" if kind == "underscored" else kind
    return f"<{tag}>{_inline(text)}</{tag}>"
