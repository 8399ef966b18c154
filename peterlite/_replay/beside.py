"""Find the cassette that belongs to the running script or notebook."""

from __future__ import annotations

import functools
import os
import sys

consents: dict[str, str] = {}  # documents that may be written: the real path, and the path as given
notebook: str | None = None  # the one that this kernel runs, once that is known


@functools.lru_cache(maxsize=8)  # every request asks
def cassette_beside(path: str) -> str:
    """Return where the cassette of a script or notebook is kept."""
    folder, name = os.path.split(path)
    return os.path.join(folder, "cassettes", f"{os.path.splitext(name)[0]}.jsonl")


def script_cassette() -> tuple[str | None, bool]:
    """Find the cassette for requests that have no other, and say whether it may be written.

    An open document's may be. One that merely lies beside the script may not.
    """
    if consents:
        return cassette_beside(next(reversed(consents.values()))), True
    script = notebook or getattr(sys.modules.get("__main__"), "__file__", None)
    path = cassette_beside(os.path.abspath(script)) if script else ""
    return (path if os.access(path, os.F_OK) and os.path.isfile(path) else None), False
