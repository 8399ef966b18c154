"""Parse Python source safely on several threads."""

from __future__ import annotations

import ast

from .locks import process_lock

_lock = process_lock()


def parse_python(source: str, filename: str = "<unknown>") -> ast.Module:
    """Call `ast.parse`, which in Python 3.11.7 raises SystemError if two threads overlap in it."""
    with _lock:
        return ast.parse(source, filename)
