"""The environment variables, for code that reads them at every step."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

_last: tuple[Any, Mapping[str, str]] = (None, {})


def variables() -> Mapping[str, str]:
    """A copy, which stays the same object until a variable changes. Upper case on Windows."""
    global _last
    raw = getattr(os.environ, "_data", os.environ)  # comparing this decodes nothing
    if raw != (last := _last)[0]:
        last = _last = dict(raw), {name: os.environ.get(name, "") for name in list(os.environ)}
    return last[1]
