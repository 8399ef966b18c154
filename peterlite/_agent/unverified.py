"""Find the numbers in an answer that nothing the model was given or has computed supports."""

from __future__ import annotations

import ast
import numbers
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from .._workspace.attributes import attributes
from .._workspace.libraries import is_a, is_library, module_of
from .prompt import OUR_SECTIONS

if TYPE_CHECKING:
    from .conversation import Conversation

# A variable with more numbers than this would support a made-up one by chance.
_MOST_VALUES = 200
_SCALES = {"k": 1e3, "thousand": 1e3, "m": 1e6, "million": 1e6, "b": 1e9, "bn": 1e9, "billion": 1e9}

_DIGITS = r"(?:\d{1,3}(?:[,\u202f\xa0]\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+"
_NUMBER = rf"(?P<sign>(?<![\w)%-])[-\u2212])?(?P<digits>{_DIGITS})(?P<exponent>[eE][-+]?\d{{1,3}})?"
_IN_SOURCE = re.compile(rf"{_NUMBER}(?P<percent> ?%)?")
_IN_ANSWER = re.compile(
    rf"(?P<hedge>(?:about|around|roughly|nearly|almost|approximately|over|[~\u2248]) ?\$?)?"
    rf"(?<![\w.])(?P<written>{_NUMBER}(?P<percent> ?%)?)(?![\d_]|\.\d|(?:st|nd|rd|th)\b)"
    rf"(?:(?P<word> ?per ?cent)|(?P<scale> (?:thousand|[mb]illion)|bn|(?-i:[kKMB]))\b)?",
    re.IGNORECASE,
)
# These hold numbers that claim nothing about the data.
_NO_CLAIM = re.compile(
    r"```(?:py|python3?|sql|sh|bash|r)[ \t]*\r?\n.*?(?:```|\Z)"  # code
    r"|^[ \t#*]*(?:step )?\d{1,2}[.):](?=[\s*]+\S)"  # the marker of a list
    r"|https?://\S+|\x1b\[[\d;]*\w"
    r"|`[^`\n]*[(=][^`\n]*`"  # code within a line
    r"|\b\d+ decimals?\b"
    r"|(?:[<>\u2264\u2265]=?|than|below|above) ?0?\.0(?:5|1|0+1)(?!\d)",  # levels of significance
    re.IGNORECASE | re.MULTILINE | re.DOTALL,
)
_QUOTED_CODE = re.compile(r"^  line \d+.*", re.MULTILINE)  # in a traceback


class _Claim(NamedTuple):
    """A number in an answer, and how far from it the value that it rounds may lie."""

    written: str
    value: float
    tolerance: float
    is_percent: bool

    def fits(self, known: float) -> bool:
        if self.value >= 0:  # "fell by 3" stands for -3
            known = abs(known)
        candidates = (known, known * 100) if self.is_percent else (known,)
        return any(abs(one - self.value) <= self.tolerance * 1.000001 for one in candidates)


def unverified(answer: str, known: Iterable[float]) -> list[str]:
    """Return the numbers in `answer`, as written, that no `known` number rounds to."""
    claims = [_claim(found) for found in _IN_ANSWER.finditer(_NO_CLAIM.sub(" ", answer))]
    seen: set[float] = set()
    for number in known if claims else ():
        if number not in seen:
            seen.add(number)
            claims = [claim for claim in claims if not claim.fits(number)]
        if not claims:
            break
    return list(dict.fromkeys(claim.written for claim in claims))


def known_numbers(
    conversation: Conversation, workspace: Mapping[str, Any], value: object
) -> Iterator[float]:
    """Yield the numbers in the prompts, descriptions, outputs, code and variables, newest first."""
    yield from numbers_in_value(value)
    for record in reversed(conversation.history.branch()):
        # Its other user messages are ours, and quote the very numbers that are in doubt.
        results = (message for message in reversed(record.messages) if message.role == "tool")
        for message in (*results, *record.messages[:1]):
            yield from numbers_in_text(message.text)
        for step in record.steps:
            if isinstance(step, str):
                yield from numbers_in_text(step)
                continue
            yield from numbers_in_code(step.code)
            for names in step.changes.values():
                for name in names:
                    yield from numbers_in_value(workspace.get(name))
    given = [text for name, text in conversation.sections.items() if name not in OUR_SECTIONS]
    for text in (conversation.options.system, *given):
        yield from numbers_in_text(text)


def numbers_in_text(text: str) -> Iterator[float]:
    """Yield each number in a prompt or an output, in every way that it can be read."""
    for found in _IN_SOURCE.finditer(_QUOTED_CODE.sub("", text)):
        value = _value(found)
        yield value
        if found["percent"]:
            yield value / 100
        if "," in found["digits"]:  # two cells of a CSV file look like one number
            yield from map(float, re.split(r"[^\d.]", found["digits"]))


def numbers_in_code(code: str) -> Iterator[float]:
    """Yield the settings that code was run with, such as the 5 of `head(5)`."""
    try:
        tree = ast.parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and type(node.value) in (int, float):
            yield from numbers_in_value(node.value)


def numbers_in_value(value: object) -> Iterator[float]:
    """Yield the numbers in a small value, and the sizes of a large one."""
    pending, room = [value], _MOST_VALUES
    while pending and room > 0:
        item, room = pending.pop(), room - 1
        try:
            if isinstance(item, str):
                yield from numbers_in_text(item[:2000])
            elif isinstance(item, numbers.Number) and not isinstance(item, bool | complex):
                yield float(item)  # type: ignore[arg-type]
            else:
                pending += _parts(item, room)
        except (TypeError, ValueError, OverflowError):
            continue


def _parts(item: Any, room: int) -> list[Any]:
    tables = ("DataFrame", "Series")
    if is_a(item, "numpy", "ndarray") or any(is_a(item, m, *tables) for m in ("pandas", "polars")):
        cells = 1
        for length in item.shape:
            cells *= length
        if cells > room:
            return list(item.shape)
        if is_a(item, "polars", *tables):
            return [*item.shape, *(item.rows() if len(item.shape) > 1 else item.to_list())]
        array = item if is_a(item, "numpy", "ndarray") else item.to_numpy()
        return [*item.shape, *array.ravel().tolist()]
    if isinstance(item, dict | list | tuple | set | frozenset):
        if len(item) > room:
            return [len(item)]
        return [len(item), *item, *(item.values() if isinstance(item, Mapping) else ())]
    if callable(item) or is_library(module_of(type(item))):
        return []
    return list(attributes(item).values())


def _claim(found: re.Match[str]) -> _Claim:
    whole, _, decimals = re.sub(r"[^\d.]", "", found["digits"]).partition(".")
    places = len(decimals)
    if not decimals:  # 1,200 may be rounded to hundreds, but 300 only after "about"
        significant = max(len(whole.rstrip("0")), 1 if found["hedge"] else 2)
        places = min(significant - len(whole), 0)
    scale = _SCALES.get((found["scale"] or "").strip().lower(), 1)
    tolerance = float(f"5e{int((found['exponent'] or 'e0')[1:]) - places - 1}")
    is_percent = bool(found["percent"] or found["word"])
    return _Claim(found["written"], _value(found) * scale, tolerance * scale, is_percent)


def _value(found: re.Match[str]) -> float:
    value = float(re.sub(r"[^\d.]", "", found["digits"]) + (found["exponent"] or ""))
    return -value if found["sign"] else value
