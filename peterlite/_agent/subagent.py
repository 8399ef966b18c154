"""The turn of a plain `peter()` call that agent code makes."""

from __future__ import annotations

import functools
from collections.abc import Generator
from typing import Any

from .._core.errors import PeterError
from .._core.messages import Event, Message, ToolCall
from .._tools import gated
from .._workspace.changes import some
from .._workspace.overlay import ANCESTORS
from .._workspace.random_streams import SeedSource, Streams
from .._workspace.stateful_reads import SourceWatch
from .turn import Turn


class Subagent(Turn):
    """Seeds its copies of the caller's generators, and says which of its changes stay private."""

    @functools.cached_property
    def _sources(self) -> SourceWatch:
        return SourceWatch(self.workspace)

    def steps(self) -> Generator[Event, None, None]:
        yield from super().steps()
        is_partial = self.record.is_unfinished and not self.holds_value
        if is_partial and self.replay_context.as_recorded("cut off", is_due=True):
            raise PeterError(self.reason)  # or the calling code would take a part for the whole
        if names := self._changed_copies():
            self.reason = (
                f"{self.reason} Changes in place to {some(names)} are discarded: the sub-agent "
                "changed only private copies. Ask for the result as a value."
            ).strip()
        self._report_overwritten_files()

    def _report_overwritten_files(self) -> None:
        """Say so if it has written where another sub-agent of the same turn has."""
        assert self.parent
        writers = self.parent.state.setdefault(Subagent, {})
        places, own = self.writes.places, self.session_id
        shared = [place.name for place in places if writers.get(place, own) != own]
        writers |= dict.fromkeys(places, own)
        if shared:
            text = f"Two sub-agents wrote {some(shared)}, so the first one's work may be lost."
            self.reason = f"{self.reason} {text}".strip()
            self.parent.caveat = text
            gated.note(text)

    def act(self, call: ToolCall) -> Message:
        """Act on the call. A cassette keeps the seeds that it used, and a replay takes those."""
        cursor = self.replay_context.cursor
        recorded = cursor.recall("seeds", call) if cursor else None
        # A recording without seeds drew nothing, or drew from an exact copy.
        keeps_state = cursor and cursor.replayed and not recorded
        if self.overlay is None:
            return super().act(call)
        origin = SeedSource()
        streams = Streams(origin, "\n".join(self.labels))
        streams.seeds.update(recorded or {})

        def reseed(originals: dict[str, Any], copies: dict[str, Any]) -> None:
            if not keeps_state:
                streams.reseed(copies.values(), streams.choose_seeds(origin, originals))
            self._sources.add(copies)

        self.overlay.on_copy = reseed
        try:
            return super().act(call)
        finally:
            self.overlay.on_copy = None
            if cursor and streams.used:
                seeds = {mark: streams.seeds[mark] for mark in sorted(streams.used)}
                cursor.remember("seeds", call, seeds)

    def _changed_copies(self) -> list[str]:
        if self.overlay is None or self.policy.mode == "plan":
            return []
        theirs = self.workspace[ANCESTORS][0]
        steps = self.record.code_steps
        changed = {name for step in steps for name in step.changes.get("mutated", ())}
        only_read = self._sources.names - self._sources.worked_on()
        return sorted(
            name
            for name in (changed & theirs.keys()) - only_read
            if self.workspace.get(name) is not theirs[name]
            and self.workspace.get(name) is not self.record.value
        )
