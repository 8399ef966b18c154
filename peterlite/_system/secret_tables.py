"""Find the secrets in a table that is written as text, by the headings of its columns."""

from __future__ import annotations

import re
from collections.abc import Iterator

from . import secret_names
from .secret_names import STEM, Found, always_holds_secret, is_secret

_STEM = re.compile(STEM)
_DELIMITERS = ("\t", "┆", "│", "|", ";", ",")
_HEADING = re.compile(r"""[\s│|\ufeff]*["']?([\w .:#()/%-]{0,60}?)["']?[\s│|]*""")
_COLUMN_TYPE = re.compile(r"str|varchar|i64|int32|int64")
_ONLY_CELL = re.compile(r"(\S+)(?: {2,}\d+)?\r*(?:\n|\Z)")  # or a value and its count
_SERIES_END = re.compile(r"\nName: ([\w -]{1,60}), (?:Length: \d+, )?dtype: ")
_SERIES_ROW = re.compile(r"(?!Name: )\S.{0,200}? {3,}(\S.*)")
_VALUE_HEADING = re.compile(r"""(?m)[ ,;\t'"]value(?:["']?(?: \w+)?\r*$)""")
_NAME_AND_VALUE = re.compile(
    r"""(?m)(?<![\w.-])([\w.-]{2,60})["']?(?:, ?|[;\t]| {2,80})["']?([^\s,;"']{1,300})["']?\r*$"""
)


def find(text: str, lower: str) -> Iterator[Found]:
    """Yield the cells below a secret-like heading, in delimited or aligned tables.

    `lower` is the text in lower case, with the same positions.
    """
    yield from _series(text)
    yield from _settings(text, lower)
    position = 0
    while stem := _STEM.search(lower, position):
        start, end = text.rfind("\n", 0, stem.start()) + 1, _line_end(text, stem.end())
        header = text[start:end].rstrip("\r")
        position = end
        delimiter = next((one for one in _DELIMITERS if one in header), None)
        above = text[max(start - 200, 0) : start].removesuffix("\n").rpartition("\n")[2]
        if above.count(",") == header.count(",") == 1 and always_holds_secret(header.split(",")[0]):
            continue  # a row in a table of names and values
        if delimiter:
            cells = _delimited(text, header, end + 1, delimiter)
        else:
            cells = _aligned(text, header, end + 1, is_first=start == 0)
        for cell in cells:
            position = max(position, cell.end)
            if is_secret(cell.name, text[cell.start : cell.end], in_column=True):
                yield cell


def _delimited(text: str, header: str, position: int, delimiter: str) -> Iterator[Found]:
    """Yield secret-like columns' cells in CSV, Markdown, or a table drawn by polars or DuckDB."""
    is_drawn = delimiter in "┆│|"
    headings = [_HEADING.fullmatch(cell[:100].strip()) for cell in header.split(delimiter)]
    names = [heading[1] for heading in headings if heading]
    is_code = delimiter == "," and re.search(r"^\s|^from |^import |\(.*, |, .*,$", header)
    wanted = {at: name for at, name in enumerate(names) if _is_heading(name)}
    if not wanted or len(names) < len(headings) or is_code:
        return
    cell = re.compile(
        rf' *(?:"((?:[^"]|""){{0,5000}})" *(?=[{delimiter}\r\n]|\Z)|([^{delimiter}\r\n]*))'
    )
    follows_gap = False
    while position < len(text):
        row: list[tuple[int, int]] = []
        while not row or text.startswith(delimiter, position - 1):
            match = cell.match(text, position)
            assert match  # it matches the empty string too
            start, end = match.span(match.lastindex or 0)
            row.append((start, start + len(text[start:end].rstrip(" │"))))
            position = match.end() + 1
        position = _line_end(text, position - 1) + 1
        values = [text[start:end] for start, end in row]
        if is_drawn and values[0].startswith(("╞", "├", "-", "+")) and len(row) == 1:
            continue
        if len(row) != len(names):
            if values == [""] and not follows_gap:  # some writers end each row twice
                follows_gap = True
                continue
            is_header = any(map(always_holds_secret, filter(_is_heading, values)))
            if len(row) == 1 or is_header or follows_gap:
                return
        follows_gap = False
        for at, name in wanted.items():
            if at < len(row) and not (is_drawn and _COLUMN_TYPE.fullmatch(values[at])):
                start, end = row[at]
                yield Found(end - len(values[at].lstrip("│ ")), end, name)


def _is_heading(name: str) -> bool:
    """Whether this could head a column of secrets. A phrase or a setting cannot."""
    return bool(re.fullmatch(r"[\w.-]+(?: [\w-]+){0,2}", name) and secret_names.kind(name))


def _aligned(text: str, header: str, position: int, *, is_first: bool) -> Iterator[Found]:
    """Yield secret-like columns' cells as pandas prints them, right-aligned to their headings."""
    if is_first and header.isidentifier() and always_holds_secret(header):  # a file of one column
        while only := _ONLY_CELL.match(text, position):
            yield Found(*only.span(1), header)
            position = only.end()
        return
    header = header.removesuffix("\\").rstrip()
    if len(header) > 2000 or re.search(r"[=\"']|[a-z][.:] |[.:]$", header):
        return
    words = list(re.finditer(r"\S+(?: (?i:key|token)\b)?", header))
    wanted = [at for at, word in enumerate(words) if _is_heading(word[0])]
    while wanted and position < len(text):
        end = _line_end(text, position)
        row = text[position:end].rstrip("\r").removesuffix("\\")
        if (
            not len(header) <= len(row) <= len(header) + 3
            or row[len(header) :].strip()
            or row.startswith("Name: ")
        ):
            return
        edges = [
            word.end()
            for word in words
            if re.fullmatch(r"\S ?", row[word.end() - 1 : word.end() + 1])
        ]
        if len(edges) < len(words) and "  " not in header:  # prose whose lines happen to be even
            return
        for word in (words[at] for at in wanted if words[at].end() in edges):
            start = max((edge for edge in edges if edge < word.end()), default=0)
            if not start and (label := re.match(r"\S+ {2,}|.*\S {2,}", row[: word.end()])):
                start = label.end()
            value = row[start : word.end()].lstrip()
            yield Found(position + word.end() - len(value), position + word.end(), word[0])
        position = end + 1


def _settings(text: str, lower: str) -> Iterator[Found]:
    """Yield the last cell of each row that names a secret, if the last column is `value`."""
    if heading := _VALUE_HEADING.search(lower):
        for row in _NAME_AND_VALUE.finditer(text, heading.end()):
            if always_holds_secret(row[1]) and is_secret(row[1], row[2]):
                yield Found(*row.span(2), row[1], is_single=True)


def _series(text: str) -> Iterator[Found]:
    """Yield the secret values of a pandas Series, whose name is printed below them."""
    for footer in _SERIES_END.finditer(text):
        end = footer.start()
        while end > 0 and secret_names.kind(footer[1]):
            start = text.rfind("\n", 0, end) + 1
            if not (row := _SERIES_ROW.match(text, start, end)):
                break
            if is_secret(footer[1], row[1], in_column=True):
                yield Found(*row.span(1), footer[1])
            end = start - 1


def _line_end(text: str, position: int) -> int:
    end = text.find("\n", position)
    return len(text) if end < 0 else end
