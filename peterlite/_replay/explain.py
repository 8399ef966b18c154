"""Say why a cassette could not answer: what is missing or what differs, and what to do."""

from __future__ import annotations

import difflib
import heapq
import json
from pathlib import Path
from typing import Any

from .._system.person import printable
from .._system.secrets import redact
from .format import Contents, Entry
from .index import Index
from .lookup import Lookup

HOW_TO_RECORD = (
    "To record it, run with a model and replay='auto': PETERLITE_REPLAY=auto, --replay auto "
    "for a script, or --peter-replay=auto under pytest."
)
_DIFF_LINES, _WIDTH, _COMPARED = 16, 160, 2000


def miss(path: Path, contents: Contents, index: Index, lookup: Lookup) -> str:
    prompt = _quoted(lookup.trail.ask["prompt"])
    if not contents.exists:
        return (
            f"The cassette {path} does not exist, so {prompt} cannot be replayed. {HOW_TO_RECORD}"
        )
    lines = [f"{prompt} is not recorded in the cassette {path}."]
    if times := sum(map(lookup.same_model, index.under(lookup.key))):
        lines.append(f"It is recorded {times} time(s), and has now been asked once more than that.")
    elif lookup.ask is None:
        lines.append(f"Its recording ends after {lookup.trail.steps} step(s); this run goes on.")
    elif nearest := _nearest(index.entries, lookup):
        lines.append(f"The nearest recorded conversation is at line {nearest.line}:")
        now = _ask_lines(lookup.ask, lookup.trail.named_model or nearest.model)
        lines += _diff(_ask_lines(nearest.ask or {}, nearest.model), now)
    else:
        lines.append("It holds no conversations.")
    if contents.torn:
        lines.append(f"The file is damaged: its last line, line {contents.torn}, is cut short.")
    return printable("\n".join([*lines, HOW_TO_RECORD]))


def drift(path: Path, entry: Entry, lookup: Lookup) -> str:
    prompt = _quoted(lookup.trail.ask["prompt"])
    lines = [f"The recording of {prompt} ({path}, line {entry.line}) has drifted."]
    if changed := lookup.changed_data(entry):
        lines.append(f"The data differs in: {', '.join(changed)}.")
        lines += _diff(
            [f"{name}: {entry.data[name]}" for name in changed],
            [f"{name}: {lookup.fingerprint(name)}" for name in changed],
        )
    if not lookup.same_results(entry):
        lines.append(f"The result of step {lookup.trail.steps} differs:")
        recorded = entry.fields.get("results", [])
        lines += _diff(_result_lines(recorded), _result_lines(lookup.results))
    if not lookup.same_history(entry):
        lines.append("It was recorded after a different earlier answer in this conversation.")
    return printable("\n".join(lines))


def _nearest(entries: list[Entry], lookup: Lookup) -> Entry | None:
    now = "\n".join(_ask_lines(lookup.ask or {}, ""))[:_COMPARED]
    texts = {e: "\n".join(_ask_lines(e.ask, ""))[:_COMPARED] for e in entries if e.ask}
    words = set(now.split())
    # Shared words narrow a large cassette down before the slow comparison.
    likely = heapq.nsmallest(20, texts, key=lambda e: len(words ^ set(texts[e].split())))
    return max(
        likely, key=lambda e: difflib.SequenceMatcher(None, texts[e], now).ratio(), default=None
    )


def _ask_lines(ask: dict[str, Any], model: str) -> list[str]:
    return _flattened({**ask, "model": model}, "")


def _result_lines(results: list[dict[str, Any]]) -> list[str]:
    return [line for result in results for line in _flattened(result, "")]


def _flattened(value: Any, where: str) -> list[str]:
    if isinstance(value, dict) and value:
        return [x for name, item in value.items() for x in _flattened(item, f"{where}.{name}")]
    if isinstance(value, list) and value:
        return [line for item in value for line in _flattened(item, where)]
    text = value if isinstance(value, str) else json.dumps(value)
    return [f"{where[1:]}: {line}" for line in text.split("\n")] if where else []


def _diff(recorded: list[str], now: list[str]) -> list[str]:
    lines = list(difflib.unified_diff(recorded, now, lineterm="", n=1))[2:]
    lines = [line for line in lines if not line.startswith("@@")]
    changed = [[line[1:] for line in lines if line[0] == sign][:1] for sign in "-+"]
    # In long lines, show the part where they first differ.
    pairs = zip("".join(changed[0]), "".join(changed[1]), strict=False)
    first = next((n for n, (a, b) in enumerate(pairs) if a != b), len(min(map("".join, changed))))
    start = first - _WIDTH // 2 if first > _WIDTH - 20 else 0
    shown = [f"  {line[0]} {_window(line[1:], start)}" for line in lines[:_DIFF_LINES]]
    more = [f"  ... {len(lines) - _DIFF_LINES} more lines"] if len(lines) > _DIFF_LINES else []
    return ["  --- recorded", "  +++ now", *shown, *more]


def _window(line: str, start: int) -> str:
    start = start if len(line) > start else 0
    end = start + _WIDTH
    return ("..." if start else "") + line[start:end] + ("..." if len(line) > end else "")


def _quoted(prompt: str) -> str:
    return repr(_window(redact(prompt), 0))
