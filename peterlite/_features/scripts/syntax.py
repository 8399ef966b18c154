"""Python source as a formatter sees it: what may change, and a hash of what may not."""

from __future__ import annotations

import ast
import hashlib
import io
import json
import tokenize
import warnings
from typing import Any, TypeGuard

_SPELLING = ("ctx", "kind", "type_comment", "type_ignores")


def parse(text: str) -> ast.Module:
    """Parse source without warnings. Nesting that is too deep raises SyntaxError."""
    with warnings.catch_warnings():  # Python gives its own when the code runs
        warnings.simplefilter("ignore")
        try:
            return ast.parse(text)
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
    """Hash the code and its comments' words, but not their layout."""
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
