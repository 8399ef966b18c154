"""`%peter` and `%%peter` as the calls that IPython makes of them, so that they can have blocks."""

from __future__ import annotations

import ast
import re

_LINE_MAGIC = re.compile(r"(\s*(?:\w+\s*=\s*)?)%peter (.*)")
_CELL_MAGIC = re.compile(r"\s*%%peter(?: (.*))?")


def as_call(line: str) -> str | None:
    """Return the call that IPython makes of a `%peter` line, or None for another line."""
    found = _LINE_MAGIC.fullmatch(line)
    if found is None:
        return None
    return f"{found[1]}get_ipython().run_line_magic('peter', {found[2]!r})"


def cell_as_call(line: str, below: list[str]) -> str | None:
    """Return the call that IPython makes of a `%%peter` cell, or None for another cell."""
    found = _CELL_MAGIC.fullmatch(line.rstrip())
    if found is None:
        return None
    body = "\n".join([*below, ""])
    return f"get_ipython().run_cell_magic('peter', {found[1] or ''!r}, {body!r})"


def magic_text(call: ast.Call) -> str | None:
    """Return what was typed after the magic's name, if this is a call of it."""
    if getattr(call.func, "attr", "") not in ("run_line_magic", "run_cell_magic"):
        return None
    name, *texts = [str(getattr(node, "value", "")).strip() for node in call.args] or [""]
    return "\n".join(texts) if name == "peter" else None
