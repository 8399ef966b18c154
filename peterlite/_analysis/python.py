"""What a piece of Python would do."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from typing import Any

from .._core.risk import Effect, Risk, summed
from .names import Names
from .paths import Scene


def classify(code: str, workspace: Mapping[str, Any] | None, scene: Scene) -> Risk:
    try:
        names = Names(ast.parse(code))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return summed(())
    effects = [Effect(1, "unlisted", "runs code")]
    for name in (*names.read, *names.bound):
        if name in (workspace or ()):
            effects.append(Effect(2, "object_write", f"may change {name}", name=name))
    return summed(effects)
