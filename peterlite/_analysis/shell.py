"""What a shell command would do."""

from __future__ import annotations

from collections.abc import Sequence

from .._core.risk import Effect, Risk, summed
from .paths import Scene


def classify_shell(command: str | Sequence[str], scene: Scene) -> Risk:
    text = command if isinstance(command, str) else " ".join(command)
    return summed([Effect(3, "process", f"runs {text}", command=text, native=True)])
