"""Run agent code in a worker that the Linux kernel confines. See docs/sandbox.md."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

from ..._core.errors import ConfigError, UsageError, expect

_LEAST_MEMORY_MB = 64


class Sandbox:
    """What sandboxed code may use: files and folders to `read` and to `write`, and memory."""

    def __init__(
        self,
        read: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] = (),
        write: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] = (),
        memory_mb: int = 2048,
    ) -> None:
        is_enough = type(memory_mb) is int and memory_mb >= _LEAST_MEMORY_MB
        expect("memory_mb", memory_mb, is_enough, f"a whole number, {_LEAST_MEMORY_MB} or more")
        self.read = _paths("read", read)
        self.write = _paths("write", write)
        self.memory_mb = memory_mb

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sandbox) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.read, self.write, self.memory_mb))

    def __repr__(self) -> str:
        return f"Sandbox(read={self.read}, write={self.write}, memory_mb={self.memory_mb})"


def checked_sandbox(given: Any) -> Sandbox:
    """Return the Sandbox that an option stands for, or raise if this machine cannot enforce it."""
    from .kernel import obstacle

    expect("sandbox", given, given is True or isinstance(given, Sandbox), "True or a Sandbox")
    if why := obstacle():
        raise ConfigError(
            f"The sandbox cannot be enforced here, so nothing was run: {why}. "
            "Run this on Linux 6.12 or later, with Landlock enabled."
        )
    return given if isinstance(given, Sandbox) else Sandbox()


def _paths(what: str, given: Any) -> tuple[str, ...]:
    listed = [given] if isinstance(given, str | os.PathLike) else given
    expect(what, given, isinstance(listed, Iterable), "a path, or a list of paths")
    paths = []
    for path in listed:
        # An empty string, as from a variable that is not set, would grant the working folder.
        expect(what, path, isinstance(path, str | os.PathLike) and path != "", "a path")
        paths.append(os.path.abspath(os.path.expanduser(path)))
        if not (os.path.isfile(paths[-1]) or os.path.isdir(paths[-1])):
            raise UsageError(
                f"{what}= names {paths[-1]}, which is no file or folder. Make it first."
            )
    return tuple(paths)
