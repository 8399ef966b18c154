"""What a process does whose parent speaks to it over its standard input and output."""

from __future__ import annotations

import os
import signal
import sys
from typing import IO, NoReturn


def take_standard_streams(buffering: int = -1) -> tuple[IO[bytes], IO[bytes]]:
    """Reserve stdin and stdout for messages, and send all printing to stderr.

    Returns the two streams. `buffering` is that of the input, as for `open`.
    """
    sys.stdout.flush()
    streams = os.fdopen(os.dup(0), "rb", buffering), os.fdopen(os.dup(1), "wb")
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return streams


def end_with_children() -> NoReturn:
    """End a process that `processes.start` began, and all that it has started."""
    if sys.platform != "win32":
        os.killpg(0, signal.SIGKILL)
    os._exit(1)
