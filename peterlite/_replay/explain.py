"""Say why a cassette could not answer: what is missing or what differs, and what to do."""

from __future__ import annotations

import difflib
import heapq
import json
import operator
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from .._system.secrets import redact
from .._system.terminal import printable
from .format import CassetteEntry, Contents
from .matching import Index, Lookup
from .noise import Noise, compared_lines, same_text

HOW_TO_RECORD = (
    "To record it, run with a model and replay='auto': PETERLITE_REPLAY=auto, --replay auto "
    "for a script, or --peter-replay=auto under pytest."
)
_SAME_DATA = (
    "No change in the data was found. If the code draws at random, as df.sample does, set a seed "
    "before the call. If it shows rows in no fixed order, ask for them sorted."
)
_PLACES, _LINES, _WIDTH = 5, 3, 160  # of a difference: places, lines at each, and characters
_NAMED, _COMPARED = 5, 2000


class _DiffLine(NamedTuple):
    """Holds a line as it is compared, and as it is shown."""

    key: str
    shown: str


def miss(path: Path, contents: Contents, index: Index, lookup: Lookup) -> str:
    """Explain why the cassette has no entry for a request."""
    prompt = _quoted(lookup.replay_context.ask["prompt"])
    if not contents.exists:
        return (
            f"The cassette {path} does not exist, so {prompt} cannot be replayed. {HOW_TO_RECORD}"
        )
    lines = [f"{prompt} is not recorded in the cassette {path}."]
    if times := sum(map(lookup.same_model, index.under(lookup.key))):
        lines.append(f"It is recorded {times} time(s), and has now been asked once more than that.")
    elif lookup.ask is None:
        lines.append(
            f"Its recording ends after {lookup.replay_context.steps} step(s); this run goes on."
        )
    elif nearest := _nearest(index.entries, lookup):
        lines.append(f"The nearest recorded conversation is at line {nearest.line}:")
        now = _ask_lines(lookup.ask, lookup.replay_context.named_model or nearest.model)
        then = _ask_lines(nearest.ask or {}, nearest.model)
        lines += _diff([_DiffLine(one, one) for one in then], [_DiffLine(one, one) for one in now])
    else:
        lines.append("It holds no conversations.")
    if contents.torn:
        lines.append(f"The file is damaged: its last line, line {contents.torn}, is cut short.")
    return printable("\n".join([*lines, HOW_TO_RECORD]))


def drift(path: Path, entry: CassetteEntry, lookup: Lookup) -> str:
    """Explain how a request differs from its recorded entry."""
    prompt = _quoted(lookup.replay_context.ask["prompt"])
    lines = [f"The recording of {prompt} ({path}, line {entry.line}) has drifted."]
    if changed := lookup.changed_data(entry):
        lines.append(f"The data differs in: {', '.join(changed)}.")
    if reads := [f"{name} {how}" for name, how in lookup.changed_reads(entry).items()]:
        more = f", and {len(reads) - _NAMED} more" if len(reads) > _NAMED else ""
        lines.append(f"What was read or shown differs: {', '.join(reads[:_NAMED])}{more}.")
    if not lookup.same_results(entry):
        if not (changed or reads):
            lines.append(_SAME_DATA)
        lines.append(f"The result of step {lookup.replay_context.steps} differs:")
        noise = lookup.noise(entry)
        sides = (entry.fields.get("results", []), lookup.results(noise))
        recorded, now = (_result_lines(results, noise) for results in sides)
        lines += _diff(recorded, now, lambda old, new: same_text(old, new, noise))
    if not lookup.same_history(entry):
        lines.append("It was recorded after a different earlier answer in this conversation.")
    return printable("\n".join(lines))


def _nearest(entries: list[CassetteEntry], lookup: Lookup) -> CassetteEntry | None:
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


def _result_lines(results: list[dict[str, Any]], noise: Noise) -> list[_DiffLine]:
    lines = []
    for name, text in (field for result in results for field in result.items()):
        printed, compared = str(text).split("\n"), compared_lines(str(text), noise)
        if len(printed) != len(compared):
            printed = compared
        for shown, key in zip(printed, compared, strict=True):
            if key:  # in a long line, noise would draw the eye away from what counted
                lines.append(
                    _DiffLine(f"{name}: {key}", f"{name}: {key if len(shown) > _WIDTH else shown}")
                )
    return lines


def _flattened(value: Any, where: str) -> list[str]:
    if isinstance(value, dict) and value:
        return [x for name, item in value.items() for x in _flattened(item, f"{where}.{name}")]
    if isinstance(value, list) and value:
        return [line for item in value for line in _flattened(item, where)]
    text = value if isinstance(value, str) else json.dumps(value)
    return [f"{where[1:]}: {line}" for line in text.split("\n")] if where else []


def _diff(
    recorded: list[_DiffLine],
    now: list[_DiffLine],
    is_same: Callable[[str, str], bool] = operator.eq,
) -> list[str]:
    """Show the start of each place where they differ, so that a long one hides no other."""
    matcher = difflib.SequenceMatcher(None, [one.key for one in recorded], [one.key for one in now])
    places = []
    for change, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        old, new = recorded[old_start:old_end], now[new_start:new_end]
        if len(old) == len(new):
            pairs = [(a, b) for a, b in zip(old, new, strict=True) if not is_same(a.key, b.key)]
            old, new = [a for a, _ in pairs], [b for _, b in pairs]
        if change != "equal" and (old or new):
            places.append(_place([one.shown for one in old], [one.shown for one in new]))
    more = [f"  ... {len(places) - _PLACES} more places"] if len(places) > _PLACES else []
    return ["  --- recorded", "  +++ now", *chain.from_iterable(places[:_PLACES]), *more]


def _place(old: list[str], new: list[str]) -> list[str]:
    # In long lines, show the part where they first differ.
    pairs = list(zip(old[0], new[0], strict=False)) if old and new else []
    first = next((place for place, (a, b) in enumerate(pairs) if a != b), len(pairs))
    start = first - _WIDTH // 2 if first > _WIDTH - 20 else 0
    shown = []
    for sign, lines in (("-", old), ("+", new)):
        shown += [f"  {sign} {_window(line, start)}" for line in lines[:_LINES]]
        if len(lines) > _LINES:
            shown.append(f"  {sign} ... {len(lines) - _LINES} more lines")
    return shown


def _window(line: str, start: int) -> str:
    start = start if len(line) > start else 0
    end = start + _WIDTH
    return ("..." if start else "") + line[start:end] + ("..." if len(line) > end else "")


def _quoted(prompt: str) -> str:
    return repr(_window(redact(prompt), 0))
