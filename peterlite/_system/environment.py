"""The environment variables, for code that reads them at every step."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

_last: tuple[Any, Mapping[str, str]] = (None, {})


def variables() -> Mapping[str, str]:
    """Return a copy of the environment, which is the same object until a variable changes.

    Names are in upper case on Windows.
    """
    global _last
    raw = getattr(os.environ, "_data", os.environ)  # comparing this decodes nothing
    seen, decoded = _last
    if raw != seen:
        seen = dict(raw)
        decoded = {name: os.environ.get(name, "") for name in list(os.environ)}
        _last = seen, decoded
    return decoded
