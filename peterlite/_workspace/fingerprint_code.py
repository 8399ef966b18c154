"""Describe a function's code for a fingerprint, leaving out its layout, comments and file.

Bytecode says exactly what the code does, but differs between versions of Python. Its terms, which
are its names, constants and operators, say less, and are the same in every version.
"""

from __future__ import annotations

import dis
import re
from collections.abc import Iterator
from itertools import accumulate
from types import CodeType
from typing import Any

# Python 3.10 has an instruction for each operator.
_OPERATORS = {"ADD": "+", "SUBTRACT": "-", "MULTIPLY": "*", "TRUE_DIVIDE": "/", "MODULO": "%"}
_OPERATORS |= {"FLOOR_DIVIDE": "//", "POWER": "**", "AND": "&", "OR": "|", "XOR": "^"}
# These depend on where the lines break, and on whether the imports were compiled with the code.
_PADDING = ("NOP", "EXTENDED_ARG", "PUSH_NULL")
_TWO_IN_ONE = re.compile(r"(?:LOAD|STORE)_FAST")


def instructions(code: CodeType) -> list[object]:
    """List what the code does in this version of Python."""
    steps = list(dis.get_instructions(code))
    counts = accumulate((len(_operations(step)) for step in steps), initial=0)
    places = dict(zip((step.offset for step in steps), counts, strict=False))
    listed: list[object] = [code.co_name, code.co_varnames]
    for step in steps:
        if step.opcode in dis.hasjrel or step.opcode in dis.hasjabs:
            listed.append((step.opname, places.get(step.argval)))
        elif step.opcode in dis.hasconst:
            listed.append(_constant(code.co_consts[step.arg or 0]))
        else:
            listed += _operations(step)
    return listed


def _operations(step: dis.Instruction) -> list[tuple[str, str]]:
    if step.opname in _PADDING:
        return []
    if names := _TWO_IN_ONE.findall(step.opname):
        variables = step.argval if isinstance(step.argval, tuple) else [step.argval]
        return list(zip(names, variables, strict=True))
    name = step.opname.replace("LOAD_METHOD", "LOAD_ATTR").replace("CALL_METHOD", "CALL_FUNCTION")
    return [(name, ascii(step.argval))]


def _constant(value: object) -> object:
    if isinstance(value, CodeType):
        return instructions(value)
    return sorted(map(ascii, value)) if isinstance(value, frozenset) else ascii(value)


def terms(code: CodeType) -> Iterator[str]:
    """Yield the names, constants and operators in code."""
    yield from code.co_names
    for step in dis.get_instructions(code):
        family, _, operation = step.opname.partition("_")
        if step.opcode in dis.hasconst:
            yield from _constant_terms(code.co_consts[step.arg or 0])
        elif step.opname in ("LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT"):
            yield from _constant_terms(step.argval)
        elif step.opname == "COMPARE_OP":
            yield step.argval
        elif family in ("BINARY", "INPLACE"):
            operator = _OPERATORS.get(operation, step.argrepr.rstrip("="))
            if operator in _OPERATORS.values():
                yield operator


def _constant_terms(value: Any) -> Iterator[str]:
    if isinstance(value, CodeType):
        yield from terms(value)
    elif isinstance(value, slice):
        yield from _constant_terms((value.start, value.stop, value.step))
    elif isinstance(value, tuple | frozenset):
        for item in value:
            yield from _constant_terms(item)
    elif isinstance(value, int | float | bytes) or (
        isinstance(value, str) and "<locals>" not in value
    ):
        yield ascii(value)
