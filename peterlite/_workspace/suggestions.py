"""Answer a wrong variable, column or key in agent code with the nearest right ones."""

from __future__ import annotations

import difflib
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from types import ModuleType
from typing import Any

from . import tables
from .changes import some
from .connections import database_of, database_tables, query, quoted
from .introspection import is_a, is_peterlites

_Label = str | int  # a column may be named by a year
_SEARCHED = 2000  # labels of one object
_LISTED = 40
_USUAL_IMPORTS = {
    "pd": "import pandas as pd",
    "np": "import numpy as np",
    "pl": "import polars as pl",
    "plt": "import matplotlib.pyplot as plt",
    "sns": "import seaborn as sns",
    "sm": "import statsmodels.api as sm",
    "stats": "from scipy import stats",
}
_BY_ROW_LABEL = re.compile(r"\.(loc|at|xs|drop)\b")
_NAMED_IN_ERROR = re.compile(r"""'([^'\n]+)'|"([^'"\n]+)"|: ([^'"\n:]+)$""", re.MULTILINE)


def suggestion(
    error: BaseException, code: str, workspace: Mapping[str, Any], may_tell: Callable[[str], bool]
) -> str:
    """Say what `code` may have meant. Only names that pass `may_tell` are given."""
    variables = {
        name: obj
        for name, obj in dict(workspace).items()
        if isinstance(name, str) and not name.startswith("_") and may_tell(name)
        if not (isinstance(obj, ModuleType) or is_peterlites(obj))
    }
    if isinstance(error, NameError):
        in_message = re.search(r"'(.+)'", str(error))  # pandas' query sets no name
        return _for_variable(
            error.name or (in_message[1] if in_message else ""), variables, may_tell
        )
    if isinstance(error, FileNotFoundError):
        tables = [name for name, obj in variables.items() if _columns(obj)]
        return f"These tables are already in memory: {some(tables, _LISTED)}." if tables else ""
    named = ("".join(groups) for groups in _NAMED_IN_ERROR.findall(str(error)[:2000]))
    is_lookup = isinstance(error, KeyError)
    wrong = [name for name in named if is_lookup or name in code]
    used = [name for name in dict.fromkeys(re.findall(r"\w+", code)) if name in variables]
    objects = _with_inner_tables({name: variables[name] for name in used}, code, may_tell)
    labels = {name: _told(_labels(obj), may_tell) for name, obj in objects.items()}
    if is_lookup and _BY_ROW_LABEL.search(code):
        for name, obj in objects.items():
            if is_a(obj, "pandas", "DataFrame"):
                labels[f"{name}.index"] = _told(_row_labels(obj), may_tell)
    if is_lookup and not any(labels.values()):  # it failed inside a function
        labels = {name: _told(_columns(obj), may_tell) for name, obj in variables.items()}
    return _for_labels(wrong, labels, is_lookup=is_lookup)


def _with_inner_tables(
    variables: dict[str, Any], code: str, may_tell: Callable[[str], bool]
) -> dict[str, Any]:
    """Add the tables inside dicts, as `name['key']`: those that the code names, or else all."""
    found = dict(variables)
    for name, obj in variables.items():
        if isinstance(obj, dict):
            keys = [k for k in islice(obj, _SEARCHED) if isinstance(k, _Label) and _columns(obj[k])]
            keys = _told(keys, may_tell)
            named = [key for key in keys if str(key) in code]
            found |= {f"{name}[{key!r}]": obj[key] for key in (named or keys)[:_LISTED]}
    return found


def _row_labels(frame: Any) -> list[_Label]:
    """List the first labels on each level of a pandas frame's index. Row numbers are left out."""
    index = frame.index[:_SEARCHED]
    if is_a(index, "pandas", "RangeIndex"):
        return []
    labels = (one for level in range(index.nlevels) for one in index.get_level_values(level))
    return list(dict.fromkeys(one for one in labels if isinstance(one, _Label)))


def _told(labels: list[_Label], may_tell: Callable[[str], bool]) -> list[_Label]:
    return [label for label in labels if may_tell(str(label))]


def _for_variable(wrong: str, variables: dict[str, Any], may_tell: Callable[[str], bool]) -> str:
    if wrong in _USUAL_IMPORTS:
        return f"It needs an import: {_USUAL_IMPORTS[wrong]}"
    columns = {name: _told(_columns(obj), may_tell) for name, obj in variables.items()}
    for name, held in columns.items():
        if wrong in held:
            return f"{wrong} is a column: {name}[{wrong!r}]."
    if wrong in sys.stdlib_module_names:
        return f"It needs an import: import {wrong}"
    if near := _nearest(wrong, variables):
        return f"Did you mean {' or '.join(map(str, near))}?"
    data = [name for name in reversed(variables) if not callable(variables[name])]
    listing = f"These variables exist: {some(data, _LISTED)}." if data else ""
    return f"{listing}\n{_for_labels([wrong], columns, is_lookup=False)}".strip()


def _for_labels(wrong: list[str], labels: dict[str, list[_Label]], *, is_lookup: bool) -> str:
    lines = []
    for label in dict.fromkeys(wrong[:10]):
        if any(label in held for held in labels.values()):
            continue
        for name, held in labels.items():
            if near := _nearest(label, held):
                lines.append(
                    f"{name} has no {label!r}. Did you mean {' or '.join(map(repr, near))}?"
                )
                break
    if lines or not is_lookup:
        return "\n".join(lines)
    listings = [
        f"{name} has: {some(map(repr, held), _LISTED)}." for name, held in labels.items() if held
    ]
    return "\n".join(listings[:3])


def _nearest(wrong: str, names: Iterable[_Label]) -> list[_Label]:
    """Find up to three names like `wrong`. Case, spaces and punctuation do not count."""

    def letters(name: _Label) -> str:
        return re.sub(r"[\W_]+", "", str(name)).casefold()

    wanted, by_letters = letters(wrong), {letters(name): name for name in names}
    if wanted in by_letters:
        return [by_letters[wanted]]
    close = difflib.get_close_matches(wanted, by_letters, n=3, cutoff=0.7)
    longer = [key for key in by_letters if len(wanted) > 2 and wanted in key]
    return [by_letters[key] for key in dict.fromkeys([*close, *longer])][:3]


def _columns(obj: Any) -> list[_Label]:
    if tables.is_frame(obj):
        return [one for one in islice(obj.columns, _SEARCHED) if isinstance(one, _Label)]
    if type(obj) is list and obj and isinstance(obj[0], dict):
        return _texts(obj[0])
    return []


def _labels(obj: Any) -> list[_Label]:
    """List the names by which the parts of an object are looked up."""
    try:
        if isinstance(obj, dict):
            return _texts(obj)
        if is_a(obj, "pandas", "Series"):
            return _texts(obj.index)
        if is_a(obj, "polars", "LazyFrame"):
            return _texts(obj.collect_schema())
        if database_of(obj):
            found: list[_Label] = []
            for table, place in database_tables(obj):
                cursor = query(obj, f"SELECT * FROM {quoted(*place)} LIMIT 0")
                found += [table, *(column[0] for column in cursor.description)]
            return found
    except Exception:  # such as a closed connection; the error itself is still shown
        return []
    return _columns(obj)


def _texts(labels: Iterable[object]) -> list[_Label]:
    return [label for label in islice(labels, _SEARCHED) if isinstance(label, str)]
