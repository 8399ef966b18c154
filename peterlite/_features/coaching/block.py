"""What a script keeps of a `coach` call: the coaching and the record, as JSON."""

from __future__ import annotations

from types import FrameType
from typing import Any

from ..._core.errors import UsageError, choose
from .parts import Coaching, made, plain
from .record import Entry, Record, Scores
from .tailoring import Tailoring

_FORMAT, _VERSION = "peterlite-coaching", 1


def to_block(result: Tailoring) -> dict[str, Any]:
    """Return the JSON that a script's block keeps of a `coach` call."""
    record: Record = result.record
    return {
        "format": f"{_FORMAT} {_VERSION}",
        "coaching": plain(result.coaching),
        "runs": [_entry_line(entry) for entry in record.runs],
        "coaches": [_entry_line(entry) for entry in record.coaches],
        "holdout": record.holdout._asdict() if record.holdout else None,
        "quotes": record.quotes,
        "decision": record.decision,
        "reason": record.reason,
    }


def _entry_line(entry: Entry) -> str:
    return ", ".join(f"{name}={value}" for name, value in entry._asdict().items())


def _entry(line: str) -> Entry:
    name, outcome, turns, tokens, cost, risk = (p.partition("=")[2] for p in line.split(", "))
    return Entry(
        name, outcome, int(turns), int(tokens), None if cost == "None" else float(cost), int(risk)
    )


def from_block(data: Any, start: Tailoring, caller: FrameType) -> Tailoring:
    """Return `start` with the coaching and the record that a script's block holds."""
    try:
        choose("format", data["format"], [f"{_FORMAT} {_VERSION}"])
        record = Record(
            decision=data["decision"],
            reason=data["reason"],
            runs=tuple(map(_entry, data["runs"])),
            coaches=tuple(map(_entry, data["coaches"])),
            holdout=Scores(**data["holdout"]) if data["holdout"] else None,
            quotes=tuple(data["quotes"]),
            replayed=True,
        )
        return start.coached(made(Coaching, data["coaching"]), record)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise UsageError(
            f"{caller.f_code.co_filename}, line {caller.f_lineno}: the block under this call "
            f"cannot be used ({error}). Mend or delete it."
        ) from None
