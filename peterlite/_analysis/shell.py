"""Classify a shell command by every part of its chains, pipes and substitutions."""

from __future__ import annotations

from collections.abc import Sequence

from .._core.risk import Risk
from .paths import PathContext


def classify_shell(command: str | Sequence[str], scene: PathContext, input: str = "") -> Risk:
    """Return the risk of a POSIX command line, or of a program with its arguments.

    `input` is the command's standard input, which to a shell or an interpreter is more code.
    """
    from .programs import ShellReader
    from .python import classify

    return ShellReader(scene, input, classify).read(command)
