"""JSON can be read to a depth at which the code that walks it would run out of stack."""

from __future__ import annotations

import json
from typing import Any

MAX_DEPTH = 100


def is_too_deep(value: Any) -> bool:
    """Tell whether JSON nests so deep that code which walks it could run out of stack."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        holders = [one for one in level if isinstance(one, dict | list)]
        if not holders:
            return False
        level = [x for one in holders for x in (one.values() if isinstance(one, dict) else one)]
    return True


def read_json(text: str | bytes | bytearray) -> Any:
    """Parse JSON from outside. Whatever is wrong with it raises ValueError."""
    try:
        if not is_too_deep(value := json.loads(text)):
            return value
    except RecursionError:
        pass
    raise ValueError(f"it nests over {MAX_DEPTH} deep")
