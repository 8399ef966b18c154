"""Make the model's code safe to stand in the user's file, without changing what it does."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from .block import RESERVED, escape, escaped, is_writable
from .formats import split
from .syntax import comments, digest, parse, span


class Unwritable(Exception):
    """Raised for code that cannot be put into this file."""


def inert(code: str, encoding: str) -> list[str]:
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
