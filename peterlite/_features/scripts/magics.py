"""`%peter` and `%%peter` as the calls that IPython makes of them, so that they can have blocks."""

from __future__ import annotations

import ast
import re

_LINE = re.compile(r"(\s*(?:\w+\s*=\s*)?)%peter (.*)")
_CELL = re.compile(r"\s*%%peter(?: (.*))?")


def as_call(line: str) -> str | None:
    found = _LINE.fullmatch(line)
    return found and f"{found[1]}get_ipython().run_line_magic('peter', {found[2]!r})"


def cell_as_call(line: str, below: list[str]) -> str | None:
    found, body = _CELL.fullmatch(line.rstrip()), "\n".join([*below, ""])
    return found and f"get_ipython().run_cell_magic('peter', {found[1] or ''!r}, {body!r})"


def magic_text(call: ast.Call) -> str | None:
    """What was typed after the magic's name, if this is a call of it."""
    if getattr(call.func, "attr", "") not in ("run_line_magic", "run_cell_magic"):
        return None
    name, *texts = [str(getattr(node, "value", "")).strip() for node in call.args] or [""]
    return "\n".join(texts) if name == "peter" else None
