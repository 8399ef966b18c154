"""Results go to stdout and remarks to stderr, with nothing in them that a terminal would obey."""

from __future__ import annotations

import sys

from .._system.person import printable
from .._system.secrets import redact


def show(text: str) -> None:
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    print(printable(redact(text)).encode(encoding, "backslashreplace").decode(encoding))


def say(text: str) -> None:
    sys.stdout.flush()  # keep the order when both go to one place
    print(f"peterlite: {printable(redact(text))}", file=sys.stderr)
