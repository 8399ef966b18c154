"""What a cassette knows of a conversation, and what it needs from one."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

from .errors import NotRecordedError
from .messages import Reply, ToolCall


class ReadLog(Protocol):
    """The files, listings and pictures that a conversation's steps have read or shown."""

    def disregard(self, path: str) -> None:
        """Keep this file out of all hashes and listings."""

    def hashes(self) -> dict[str, str]:
        """Return the hash of everything that this prompt has read so far, by name."""

    def report(self) -> tuple[dict[str, str], list[str]]:
        """Return what was read, and the names of what was written, since the last report."""

    def changes(self, recorded: Mapping[str, str], outputs: Sequence[str]) -> dict[str, str]:
        """Say, by name, how this step's reads differ from the recorded ones."""


class Data(Protocol):
    """The live objects and the files that a conversation depends on."""

    @property
    def reads(self) -> ReadLog: ...

    def names(self, reply: Reply, first_step: bool) -> Iterable[str]:
        """The objects to fingerprint before this reply's code runs."""

    def fingerprint(self, name: str, method: str) -> str:
        """Hash one of the `names`. An empty `method` means the current one."""


class CassetteCursor(Protocol):
    """A conversation's place in a cassette, where notes about its tool calls are kept."""

    replayed: bool

    @property
    def forbids_live(self) -> bool:
        """Whether what is not recorded must fail instead of being run."""

    def recall(self, kind: str, call: ToolCall) -> dict[str, Any] | None: ...

    def remember(self, kind: str, call: ToolCall, note: dict[str, Any]) -> None: ...

    def holds_steer(self, text: str) -> bool:
        """Whether the recording being replayed delivers this text further on."""


class ReplayContext:
    """What a cassette matches a request on: what the user controls, and what came of it.

    peterlite's own wording is never in here, so an upgrade keeps cassettes valid.
    """

    def __init__(self, data: Data | None = None) -> None:
        self.data = data
        self.earlier: list[str] = []
        self.ask: dict[str, Any] = {}
        self.named_model: str | None = None
        self.steps = 0
        self.step_began = time.time()
        self.has_read_clock = False
        self.results: list[dict[str, Any]] = []
        self.bookmark: CassetteCursor | None = None
        self.store: Any = None  # a cassette to use when none is open

    def begin(self, ask: dict[str, Any], named_model: str | None) -> None:
        """Start a new prompt. `ask` is JSON: the prompt and whatever else it is matched on."""
        if self.ask:
            self.earlier.append(self.ask["prompt"])
        self.ask = {name: value for name, value in ask.items() if value or name == "prompt"}
        self.named_model, self.steps, self.results = named_model, 0, []


def recorded_result(
    bookmark: CassetteCursor | None, call: ToolCall, *, required: bool
) -> dict[str, Any] | None:
    """Return a call's recorded result. A missing `required` one raises in a strict replay."""
    note = bookmark.recall("result", call) if bookmark else None
    if note is None and required and bookmark and bookmark.forbids_live:
        raise NotRecordedError(
            f"The cassette holds no result for this call to {call.name}, which is marked "
            "recorded=True. Run once with replay='auto' to add it."
        )
    return note
