"""The source of a live function, if it can be trusted to be what runs."""

from __future__ import annotations

import ast
import linecache
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType

from .._core.parsing import parse_python

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


def definitions(code: CodeType) -> list[Definition]:
    """Return the source nodes of a code object: none if stale, several for lambdas on one line."""
    text = "".join(linecache.getlines(code.co_filename))
    # A notebook's cells and the agent's steps are cached with no time. A file may have been edited.
    cached = linecache.cache.get(code.co_filename, ())
    on_disk = len(cached) < 2 or cached[1] is not None
    try:
        if on_disk and code not in _compiled(text):
            return []
        return _index(text).get((code.co_firstlineno, code.co_name), [])
    except (SyntaxError, ValueError):
        return []


def global_chains(code: CodeType) -> Iterator[list[str]]:
    """Yield each global name in the bytecode, with the attributes taken from it."""
    import dis

    for one in _nested(code):
        names: list[str] = []
        for step in dis.get_instructions(one):
            if names and step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                names.append(step.argval)
                continue
            if names:
                yield names
            names = [step.argval] if step.opname.endswith("_GLOBAL") else []


@lru_cache(32)
def _index(text: str) -> dict[tuple[int, str], list[Definition]]:
    found: dict[tuple[int, str], list[Definition]] = {}
    for node in ast.walk(parse_python(text)):
        if isinstance(node, Definition):
            line = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
            found.setdefault((line, getattr(node, "name", "<lambda>")), []).append(node)
    return found


@lru_cache(32)
def _compiled(text: str) -> frozenset[CodeType]:
    return frozenset(_nested(compile(text, "<source>", "exec", dont_inherit=True)))


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
