"""Receipts of what a turn was seen to do."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .. import _optional
from .introspection import is_pandas, library_of

_SHOWN_ROWS = 40
FOLDER_MADE = "folder made"  # a verb of the receipt
_SHOWN_NAMES = 5
_WIDEST_NAME = 24  # a longer one does not push the other rows' columns to the right


def is_hidden(name: object) -> bool:
    """Tell whether a key of a workspace is Python's or ours, and not a variable."""
    return not isinstance(name, str) or (name.startswith("__") and name.endswith("__"))


class CellChange(NamedTuple):
    """One changed cell, as text."""

    row: str
    column: str
    before: str
    after: str

    def __str__(self) -> str:
        return f"{self.column}, row {self.row}: {self.before} -> {self.after}"


@dataclass
class TableDiff:
    """Says how a frame or series changed. Cells are compared in the rows that both sides have.

    If the rows could not be matched, `unmatched` says why. No cell is compared then, and the row
    counts give only the difference in length.
    """

    rows_added: int = 0
    rows_removed: int = 0
    is_reordered: bool = False
    is_relabelled: bool = False  # the same rows have another index
    are_columns_reordered: bool = False
    columns_added: list[Any] = field(default_factory=list)
    columns_removed: list[Any] = field(default_factory=list)
    columns_retyped: list[Any] = field(default_factory=list)
    columns_renamed: dict[Any, Any] = field(default_factory=dict)  # old name: new name
    cells_changed: dict[Any, int] = field(default_factory=dict)  # by column
    nulls_filled: dict[Any, int] = field(default_factory=dict)
    nulls_made: dict[Any, int] = field(default_factory=dict)
    examples: list[CellChange] = field(default_factory=list)
    unmatched: str = ""

    def add_example(self, example: CellChange, most: int) -> None:
        """Keep `most` examples, of as many different columns as there are."""
        columns = [each.column for each in self.examples]
        repeats = [place for place, name in enumerate(columns) if name in columns[:place]]
        if len(columns) == most and repeats and example.column not in columns:
            del self.examples[repeats[-1]]
        if len(self.examples) < most:
            self.examples.append(example)

    def __str__(self) -> str:
        rows = {"added": self.rows_added, "removed": self.rows_removed}
        parts = [f"{counted(number, 'row')} {verb}" for verb, number in rows.items() if number]
        if self.is_reordered:
            parts.append("rows reordered")
        if self.is_relabelled:
            parts.append("row labels replaced")
        if self.are_columns_reordered:
            parts.append("columns reordered")
        columns = {
            "added": self.columns_added,
            "removed": self.columns_removed,
            "renamed": [f"{old} to {new}" for old, new in self.columns_renamed.items()],
            "retyped": self.columns_retyped,
        }
        for verb, names in columns.items():
            if names:
                parts.append(f"{verb} {some(list(map(str, names)))}")
        if self.cells_changed:
            parts.append(f"changed {some(list(map(self._cells, self.cells_changed)))}")
        if self.unmatched:
            parts.append(f"the rows cannot be matched: {self.unmatched}")
        return "; ".join(parts) or "no row, column or cell differs"

    def _cells(self, column: Any) -> str:
        parts = [counted(self.cells_changed[column], "cell")]
        for verb, nulls in (("filled", self.nulls_filled), ("made", self.nulls_made)):
            if column in nulls:
                parts.append(f"{counted(nulls[column], 'null')} {verb}")
        return f"{'values' if column is None else column} ({', '.join(parts)})"


class Changes:
    """Lists the variables and files that a turn changed, and the calls refused. False if empty.

    `created`, `rebound`, `mutated` and `deleted` list variables, and `files` paths. `tables` has a
    TableDiff for each changed frame or series. `unchecked` could not be compared, `others` changed
    with nothing to tie it to the agent, and `denied` was refused.
    """

    VERBS = ("created", "rebound", "mutated", "deleted")

    def __init__(self, *, denied: Iterable[Any] = (), note: str = "") -> None:
        self.created: list[str] = []
        self.rebound: list[str] = []
        self.mutated: list[str] = []
        self.deleted: list[str] = []
        self.tables: dict[str, TableDiff] = {}  # for each frame or series, changed or rebound
        self.files: list[str] = []
        self.unchecked: list[str] = []  # these may have changed
        self.others: list[str] = []  # these changed meanwhile, perhaps not by the agent
        self.denied = list(denied)
        self.note = note
        self._own: list[str] = []  # the agent's variables
        self._imports: list[str] = []
        self._details: dict[str, str] = {}  # by variable or file
        self._reasons: dict[str, str] = {}  # why each is unchecked
        self._verbs: dict[str, str] = {}  # by file
        self._state: list[str] = []  # parts of the process, such as the working directory

    def _add_variable(
        self, name: str, verbs: Iterable[str], shapes: Iterable[str], diff: TableDiff | str
    ) -> None:
        for verb in filter(None, verbs):
            getattr(self, verb).append(name)
        if isinstance(diff, TableDiff):
            self.tables[name] = diff
        size = " -> ".join(dict.fromkeys(filter(None, shapes)))
        self._details[name] = ": ".join(filter(None, [size, str(diff)]))

    def add_unchecked(self, name: str, reason: str) -> None:
        """Note something that may have changed, and why that is not known."""
        self.unchecked.append(name)
        self._reasons[name] = reason

    def rows(self) -> list[tuple[str, str, str]]:
        """List each name with what happened to it, and the detail. The user's data comes first."""
        verbs: dict[str, list[str]] = {}
        for verb in ("mutated", "rebound", "created", "deleted"):
            for name in getattr(self, verb):
                verbs.setdefault(name, []).append(verb)
        own = {n: verbs.pop(n) for n in list(verbs) if n in self.created or n in self._own}
        rows = [(name, ", ".join(did), self._details.get(name, "")) for name, did in verbs.items()]
        rows += self._file_rows() + [(name, "changed", "") for name in self._state]
        rows += [(name, "unchecked", self._reasons.get(name, "")) for name in self.unchecked]
        rows += [(name, "changed meanwhile", "maybe not by the agent") for name in self.others]
        return rows + self._own_row(own)

    def _own_row(self, verbs: dict[str, list[str]]) -> list[tuple[str, str, str]]:
        """Fold the agent's variables and its imports into one row."""
        imports = [name for name in verbs if name in self._imports]
        names = [name for name in verbs if name not in imports]
        if not names:
            return [(some(imports), "imported", "")] if imports else []
        details = [self._details.get(names[0], "") if len(names) == 1 else "the agent's own"]
        details += [f"imported {some(imports)}"] if imports else []
        did = dict.fromkeys(verb for name in names for verb in verbs[name])
        return [(some(names), ", ".join(did), "; ".join(filter(None, details)))]

    def _file_rows(self) -> list[tuple[str, str, str]]:
        """Return a row for each file. A new folder is one row, which names what is in it."""
        inside = {path: list[str]() for path, verb in self._verbs.items() if verb == FOLDER_MADE}
        for folder, name in map(os.path.split, self.files):
            if folder in inside:
                inside[folder].append(name)
        details = self._details | {folder: some(names) for folder, names in inside.items()}
        return [
            (path, self._verbs.get(path, "written"), details.get(path, ""))
            for path in self.files
            if os.path.dirname(path) not in inside
        ]

    def __bool__(self) -> bool:
        return bool(self.denied or self.rows())

    def __repr__(self) -> str:
        rows, lines = self.rows(), []
        for (name, _, _), line in zip(rows, aligned(rows), strict=False):
            lines.append(line)
            if name in self.tables and name not in self._own:
                lines += [f"  {example}" for example in self.tables[name].examples]
        if lines and self.note:
            lines.append(self.note)
        return "\n".join(lines + [f"denied: {call}" for call in self.denied]) or "No changes."

    def _repr_html_(self) -> str | None:
        return _optional.changes_html(self)


def counted(number: int, noun: str) -> str:
    """Return a number with its noun, such as "1 row" or "2,000 rows"."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def some(names: Iterable[str], most: int = _SHOWN_NAMES) -> str:
    """Join the first few names, and say how many more there are."""
    listed = list(names)
    shown, more = ", ".join(listed[:most]), len(listed) - most
    return f"{shown} and {more:,} more" if more > 0 else shown


def aligned(rows: Sequence[tuple[str, str, str]]) -> list[str]:
    """Lay out the first rows in three columns, and say how many more there are."""
    shown, more = rows[:_SHOWN_ROWS], len(rows) - _SHOWN_ROWS
    first = max((len(name) for name, _, _ in shown if len(name) <= _WIDEST_NAME), default=0)
    second = max((len(verb) for _, verb, detail in shown if detail), default=0)
    lines = [f"{a:{first}}  {b:{second}}  {c}".rstrip() for a, b, c in shown]
    if more > 0:
        lines.append(f"... and {more:,} more")
    return lines


def shape(obj: Any) -> str:
    """Return an object's size in a word or two, such as 1000x5, and never its values."""
    library = library_of(obj)
    if type(obj) in (list, tuple, dict, set, frozenset) or library == "collections":
        if not hasattr(obj, "__len__"):
            return ""
        return "1 item" if len(obj) == 1 else f"{len(obj)} items"
    is_shaped = library in ("numpy", "pandas", "polars", "scipy") or is_pandas(obj)
    if is_shaped and hasattr(type(obj), "shape"):
        size = obj.shape if isinstance(obj.shape, tuple) else ()
        return f"{size[0]} values" if len(size) == 1 else "x".join(map(str, size))
    return ""
