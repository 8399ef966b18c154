"""The columns that a block was recorded on, and how the present ones differ."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping
from typing import Any

from ..._agent.call import Call
from ..._workspace.attach import name_objects
from ..._workspace.libraries import family, is_a, structure
from .syntax import parse

Shape = str | dict[str, str]  # a kind of object, or a table's columns and their types
_SAMPLE = 100  # rows of a list of dicts
_TAKES_EXPRESSIONS = re.compile(r"query|eval|sql|execute")


def attached_to(call: Call) -> dict[str, Any]:
    """Return the call's objects, under the names that its code will know them by."""
    return name_objects(call.objects, call.caller, call.session.workspace, private=False)


def shape(obj: Any) -> Shape:
    """Return a table's columns and their types, or the kind of any other object."""
    if is_a(obj, "pandas", "DataFrame") or is_a(obj, "polars", "DataFrame"):
        return {str(name): _kind(kind) for name, kind in zip(obj.columns, obj.dtypes, strict=True)}
    if type(obj) is list and obj and all(type(row) is dict for row in obj[:_SAMPLE]):
        rows = obj[:_SAMPLE]
        names = dict.fromkeys(name for row in rows for name in row)
        return {str(name): _kind_of([row.get(name) for row in rows]) for name in names}
    if type(obj) is dict and obj and all(type(column) is list for column in obj.values()):
        return {str(name): _kind_of(column[:_SAMPLE]) for name, column in obj.items()}
    found = structure(obj)
    return found if isinstance(found, str) else f"column {found['column']}"


def _kind(dtype: object) -> str:
    """Name a type coarsely enough to be the same under every version of a library."""
    name = str(dtype).lower()
    if (kind := family(name)) == "number":
        return "integer" if name.startswith(("int", "uint")) else "number"
    if name.startswith(("str", "obj", "utf8", "large_str")):
        return "text"
    return "category" if name.startswith(("cat", "enum")) else kind


def _kind_of(values: list[Any]) -> str:
    kinds = {_kind(type(value).__name__) for value in values if value is not None}
    return "/".join(sorted(kinds - {"integer"} if "number" in kinds else kinds)) or "empty"


def compare_shapes(
    recorded: Mapping[str, Shape], objects: Mapping[str, Any], code: str
) -> tuple[list[str], list[str]]:
    """Return what the code needs and is gone, and what else has changed."""
    lost: list[str] = []
    changed: list[str] = []
    for name, then in recorded.items():
        now = shape(objects[name]) if name in objects else "missing"
        if isinstance(then, str) or isinstance(now, str):
            if then != now:
                kinds = [kind if isinstance(kind, str) else "a table" for kind in (then, now)]
                changed.append(f"{name} was {kinds[0]} and is {kinds[1]}")
            continue
        for column in then | now:
            if column not in now:
                gone = f"{name} has lost the column {column!r}"
                (lost if _uses_column(code, column) else changed).append(gone)
            elif column not in then:
                changed.append(f"{name} has a new column {column!r}")
            elif then[column] != now[column]:
                changed.append(f"{name}[{column!r}] was {then[column]} and is {now[column]}")
    return lost, changed


def _uses_column(code: str, column: str) -> bool:
    """Tell whether the code names the column before a plain assignment has made it."""
    for statement in parse(code).body:
        made = [t.slice for t in getattr(statement, "targets", ()) if isinstance(t, ast.Subscript)]
        made = made if isinstance(statement, ast.Assign) else []
        naming = [node for node in ast.walk(statement) if _names_column(node, column)]
        if naming:
            return any(node not in made for node in naming)
    return False


def _names_column(node: ast.AST, column: str) -> bool:
    if isinstance(node, ast.Constant):
        return str(node.value) == column
    if isinstance(node, ast.Call):  # in a query, some SQL or a model's formula
        takes = _TAKES_EXPRESSIONS.search(ast.unparse(node.func).rpartition(".")[2])
        parts = [part for arg in [*node.args, *node.keywords] for part in ast.walk(arg)]
        texts = [str(part.value) for part in parts if isinstance(part, ast.Constant)]
        word = re.compile(rf"(?<!\w){re.escape(column)}(?!\w)")
        return any(word.search(text) for text in texts if takes or "~" in text)
    return isinstance(node, ast.Attribute) and node.attr == column
