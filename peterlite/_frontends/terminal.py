"""Results go to stdout and remarks to stderr, with nothing in them that a terminal would obey."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from .._system.secrets import redact_known
from .._system.terminal import printable


def show(text: str) -> None:
    """Print a result to stdout, without secrets or control characters."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    print(printable(redact_known(text)).encode(encoding, "backslashreplace").decode(encoding))


def say(text: str) -> None:
    """Print a remark to stderr, without secrets or control characters."""
    sys.stdout.flush()  # keep the order when both go to one place
    print(f"peterlite: {printable(redact_known(text))}", file=sys.stderr)


def columns(rows: Sequence[Sequence[str]], widest: int = sys.maxsize) -> list[str]:
    """Align rows in columns. A cell longer than `widest` shifts only its own row."""
    widths = [min(max(map(len, column)), widest) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
