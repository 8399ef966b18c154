"""Answer requests from a cassette's file, and record the replies that it lacks."""

from __future__ import annotations

import os
import re
import threading
from collections import Counter
from collections.abc import Collection, Generator, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import TracebackType
from typing import Any

from .._core.errors import (
    DriftError,
    NotRecordedError,
    ProviderError,
    UsageError,
    choose,
    expect,
    warn,
)
from .._core.loop import ReplayContext
from .._core.messages import Event, Reply, ToolCall
from .._system import secrets
from . import active, format
from .format import CassetteEntry
from .matching import Index, Key, Lookup, key_of, note_key


class Recorder:
    """Appends new entries as they come or, with `holding`, all at the end.

    Outdated entries go only at the end of a run that succeeded, in one atomic step.
    """

    def __init__(self, path: Path, index: Index, *, holding: bool) -> None:
        self._path, self._index, self._holding = path, index, holding
        self._held: list[CassetteEntry] = []
        self._outdated: set[CassetteEntry] = set()
        self._overruled: set[CassetteEntry] = set()
        self._unanswered = 0
        self._lock = threading.Lock()
        self.owner: int | None = os.getpid()  # the process that finishes; any other only appends
        self.exchanges = 0
        self.spoiled = False  # the run failed, though no exception will reach the cassette

    @contextmanager
    def asking(self) -> Iterator[None]:
        """Wrap a live request. One that fails makes the run a failure, even if it is caught."""
        with self._lock:
            self._unanswered += 1
        try:
            yield
        except ProviderError as error:
            with self._lock:
                if error.overflow:  # compaction deals with this one
                    self._unanswered -= 1
            raise
        with self._lock:
            self._unanswered -= 1

    def outdate(self, entries: Iterable[CassetteEntry]) -> None:
        """Mark entries for removal at the end of the run."""
        with self._lock:
            self._outdated.update(entries)

    def add(self, entry: CassetteEntry, instead_of: CassetteEntry | None = None) -> None:
        """Record an entry, perhaps in place of an earlier note."""
        with self._lock:
            if entry.id is not None:
                self.exchanges += 1
            if instead_of:
                self._overruled.add(instead_of)
            if self._holding and os.getpid() == self.owner:
                self._held.append(entry)
                return
        format.append(self._path, [entry])

    def finish(self, *, failed: bool) -> None:
        """Write the held entries and remove the outdated ones, unless the run failed."""
        with self._lock:
            held, was_holding = self._held, self._holding
            self._held, self._holding = [], False
        if os.getpid() != self.owner:
            return
        if was_holding:
            self._outdated.update(self._recorded_again_elsewhere())
        outdated = self._index.with_dependents(self._outdated - self._index.used)
        # An error that was caught inside the block shows as a conversation that breaks off.
        failed = failed or self.spoiled or _broken_off(held) > _broken_off(outdated)
        if outdated and (failed or self._unanswered):
            self.exchanges -= sum(entry.id is not None for entry in held)
            if held:
                warn(f"The run failed, so {self._path} keeps its earlier recording.")
        elif outdated or self._overruled:
            format.rewrite(self._path, outdated | self._overruled, held)
        elif held:
            format.append(self._path, held)

    def _recorded_again_elsewhere(self) -> Iterator[CassetteEntry]:
        """Yield old conversations that a worker process has recorded anew."""
        old = Counter(entry.encode() for entry in self._index.entries)
        if not old:
            return
        for entry in format.read(self._path).entries:
            old[line := entry.encode()] -= 1
            if old[line] < 0 and entry.ask and not entry.after:
                earlier = self._index.under(key_of(entry.ask, None))
                yield from (e for e in earlier if (e.model, e.data) == (entry.model, entry.data))


def _broken_off(entries: Collection[CassetteEntry]) -> int:
    """Count an agent's replies that have calls, and no reply after them."""
    followed = {entry.after for entry in entries if entry.id}
    return sum(
        "calls" in entry.fields["reply"] and "purpose" not in (entry.ask or ())
        for entry in entries
        if entry.id and entry.id not in followed
    )


DRIFT_MODES = ("error", "warn", "ignore")


def cassette(
    path: str | os.PathLike[str],
    *,
    replay: str | None = None,
    drift: str = "error",
    approvals: bool = False,
    ignore: Iterable[str | re.Pattern[str]] = (),
) -> Cassette:
    """Record model replies into `path`, and replay them: `with cassette(path): peter(...)`.

    `replay` is "auto" (the default), "replay", "record" or "off". `drift` says what "replay" does
    when data or results differ: "error", "warn" or "ignore". With `approvals`, a recorded
    approval counts for identical code. `ignore` lists patterns to set aside in results.
    """
    expect("A cassette's path", path, isinstance(path, str | os.PathLike), "a path")
    expect("approvals", approvals, isinstance(approvals, bool), "True or False")
    asked = None if replay is None else choose("replay mode", replay, active.MODES)
    default = active.mode_from_environment()
    try:
        listed = [ignore] if isinstance(ignore, str | re.Pattern) else ignore
        patterns = [re.compile(pattern) for pattern in listed]
    except (re.error, TypeError) as error:
        raise UsageError(f"ignore takes a list of regular expressions: {error}.") from None
    return Cassette(
        Path(path).expanduser().absolute(),  # agent code may change the working folder
        "replay" if default == "replay" else asked or default or "auto",
        choose("drift mode", drift, DRIFT_MODES),
        approvals,
        patterns,
    )


class Cassette:
    """Answers requests from a file, and records those that it cannot.

    `path`, `replay`, and the counts `replayed` and `recorded` are public.
    """

    def __init__(
        self, path: Path, replay: str, drift: str, approvals: bool, ignore: list[re.Pattern[str]]
    ) -> None:
        self.path, self.replay = path, replay
        self.drift, self.approvals, self.ignore = drift, approvals, ignore
        self.is_open = self.read_only = self._has_warned = False
        self._load(format.Contents([], exists=False))

    @property
    def replayed(self) -> int:
        """Return how many replies came from the file."""
        return len(self.played)

    @property
    def recorded(self) -> int:
        """Return how many replies were added to the file."""
        return self.recorder.exchanges

    def __repr__(self) -> str:
        counts = f"{self.replayed} replayed, {self.recorded} recorded"
        return f"<Cassette {self.path} ({self.replay}): {counts}>"

    def __enter__(self) -> Cassette:
        self.open()
        active.enter(self)
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        active.leave(self)
        self.close(
            failed=error is not None and not (isinstance(error, SystemExit) and not error.code)
        )

    def open(self) -> None:
        """Read the file."""
        if self.is_open:
            raise UsageError(
                f"This cassette is already open. Call cassette({str(self.path)!r}) again."
            )
        if self.replay != "off":
            self._load(format.read(self.path))
        self.is_open = True

    def close(self, *, failed: bool) -> None:
        """Finish recording. After a run that `failed`, outdated entries stay."""
        self.is_open = False
        self.recorder.finish(failed=failed)

    def exchange(self, replay_context: ReplayContext, live: active.Live) -> Iterator[Event | Reply]:
        """Yield one request's events and reply, from the file or else from `live`."""
        earlier = replay_context.cursor
        if not (isinstance(earlier, FileCursor) and earlier.cassette.path == self.path):
            earlier = None
        if replay_context.data:
            replay_context.data.reads.disregard(str(self.path))
        lookup = Lookup(replay_context, earlier.id if earlier else None, self.ignore, self.index)
        # Once a conversation has left its recording, it does not return to it.
        has_left = earlier is not None and earlier.cassette is self and not earlier.replayed
        entry = None
        if self.replay != "record" and not has_left:
            entry = self.index.claim(lookup.key, lookup.fingerprint, lookup.fits)
            if entry is None:
                entry = yield from self._without_match(lookup)
        if entry is None:
            yield from self._record(lookup, live)
            return
        # Only a prompt's first entry names the model.
        reply = entry.reply(entry.model or (earlier.model if earlier else ""))
        lookup.advance(reply)
        self.played.append(entry)
        replay_context.cursor = FileCursor(self, entry, reply.model, replayed=True)
        if reply.text:
            yield Event("text", reply.text)
        yield reply

    def reuse(self, ask: dict[str, Any], model: str | None) -> Reply | None:
        """Return the recorded reply to a standalone request, without using it up."""
        key = key_of(ask, None)
        for entry in self._fresh.get(key, ()):
            if model in (None, entry.model):
                return entry.reply(entry.model)
        if self.replay != "record":
            for entry in self.index.under(key):
                if model in (None, entry.model):
                    self.index.used.add(entry)
                    self.played.append(entry)
                    return entry.reply(entry.model)
        return None

    def _load(self, contents: format.Contents) -> None:
        self.contents, self.index = contents, Index(contents.entries)
        self.recorder = Recorder(self.path, self.index, holding=self.replay == "record")
        self.played: list[CassetteEntry] = []
        self._fresh: dict[Key, list[CassetteEntry]] = {}  # decisions recorded since it was opened

    def _without_match(self, lookup: Lookup) -> Generator[Event, None, CassetteEntry | None]:
        """Return a drifted entry to use all the same, or None to ask the model."""
        from . import explain

        drifted = self.index.borrow(lookup.key, lookup.same_data)
        drifted = drifted or self.index.borrow(lookup.key, lookup.same_model)
        if drifted is None:
            if self.replay == "replay":
                raise NotRecordedError(explain.miss(self.path, self.contents, self.index, lookup))
            return None
        if self.replay == "replay" and self.drift == "ignore":
            return drifted
        report = explain.drift(self.path, drifted, lookup)
        if self.replay == "auto":
            # A recording made on other data is still true of that data, so it stays.
            if not self.read_only and lookup.same_data(drifted) and lookup.same_history(drifted):
                self.recorder.outdate([drifted])
            yield Event("notice", f"{report}\nAsking the model again from here.", is_error=True)
            return None
        if self.drift == "error":
            self.index.give_back(drifted)
            raise DriftError(
                f"{report}\nThe recorded answer may no longer be true. {explain.HOW_TO_RECORD} "
                "drift='warn' replays it all the same; ignore=[regex] sets noise aside."
            )
        yield Event("notice", f"{report}\nReplaying it all the same.", is_error=True)
        return drifted

    def _record(self, lookup: Lookup, live: active.Live) -> Iterator[Event | Reply]:
        if self.replay == "record" and lookup.ask and not lookup.after:
            self.recorder.outdate(filter(lookup.same_data, self.index.under(lookup.key)))
        with self.recorder.asking():
            for item in live():
                if isinstance(item, Reply):
                    reply = item
                else:
                    yield item
        entry = lookup.entry(reply)
        if self.read_only:
            self._warn_unrecorded()
        else:
            has_mark = secrets.MARK.search(str(entry.fields))
            if has_mark and entry.reply().tool_calls != reply.tool_calls:
                changed = f"The model's call holds a secret, which {self.path} does not keep"
                yield Event("notice", f"{changed}, so it will replay differently.", is_error=True)
            self.recorder.add(entry)
        if "input" in (entry.ask or ()):
            self._fresh.setdefault(lookup.key, []).append(entry)
        lookup.replay_context.cursor = FileCursor(self, entry, reply.model, replayed=False)
        yield reply

    def _warn_unrecorded(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            warn(
                f"The model's new replies are not kept: {self.path} was only found beside the "
                "script. To record them, use `python -m peterlite run` or PETERLITE_REPLAY=auto."
            )


class FileCursor:
    """Points at a conversation's last entry, and keeps notes about that reply's tool calls."""

    def __init__(
        self, cassette: Cassette, entry: CassetteEntry, model: str, *, replayed: bool
    ) -> None:
        self.cassette, self.id = cassette, entry.id or ""
        self.model, self.replayed = model, replayed
        self._recalled: dict[tuple[str, str], CassetteEntry | None] = {}

    @property
    def forbids_live(self) -> bool:
        """Tell whether asking a model is forbidden."""
        return self.cassette.is_open and self.cassette.replay == "replay"

    def recall(self, kind: str, call: ToolCall) -> dict[str, Any] | None:
        """Return the recorded note of this kind about a tool call, if it counts."""
        if not (self.replayed and self.cassette.is_open and self.id in self.cassette.index.noted):
            return None
        entry = self.cassette.index.claim(note_key(self.id, kind, _identity(call)))
        self._recalled[kind, call.id] = entry
        note: dict[str, Any] | None = entry.fields["note"] if entry else None
        return None if note and note.get("approved") and not self.cassette.approvals else note

    def remember(self, kind: str, call: ToolCall, note: dict[str, Any]) -> None:
        """Record a note about a tool call, unless the same one is there."""
        if not self.cassette.is_open or self.forbids_live or self.cassette.read_only:
            return
        fields = {"after": self.id, "kind": kind, "call": _identity(call)}
        entry = CassetteEntry({**fields, "note": secrets.redact_json(note)})
        earlier = self._recalled.get((kind, call.id))
        if earlier is None or earlier.fields != entry.fields:
            self.cassette.recorder.add(entry, instead_of=earlier)

    def holds_steer(self, text: str) -> bool:
        """Tell whether the recording has this steer still to come."""
        index = self.cassette.index
        notes = (
            e for e in index.entries if e.fields.get("kind") == "steer" and e not in index.used
        )
        return self.replayed and any(text in e.fields["note"].get("texts", ()) for e in notes)


def _identity(call: ToolCall) -> str:
    return format.digest(secrets.redact_json([call.name, call.arguments]))
