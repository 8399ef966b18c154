"""Find the numbers in an answer that nothing the model was given or has computed supports."""

from __future__ import annotations

import ast
import contextlib
import datetime
import math
import numbers
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from .._analysis.names import tree_of
from .._workspace import tables
from .._workspace.introspection import attributes, is_a, is_array, is_library, module_of, reachable
from .prompt import OUR_SECTIONS

if TYPE_CHECKING:
    from .conversation import Conversation

# A variable with more numbers than this would support a made-up one by chance.
_MOST_VALUES = 200
_SCALES = {
    "thousand": 1e3,
    "million": 1e6,
    "billion": 1e9,
    "trillion": 1e12,
    "k": 1e3,
    "m": 1e6,
    "b": 1e9,
    "bn": 1e9,
}
_RAISED = "\u207b\u2070\xb9\xb2\xb3\u2074\u2075\u2076\u2077\u2078\u2079"
_AS_PLAIN = str.maketrans(f"\u2212{_RAISED}", "--0123456789")

_GAPS = "'\u2019\u202f\xa0"  # between thousands
_WITH_POINT = re.compile(rf"(?:[1-9]\d{{0,2}}(?:,\d\d)*(?:[, {_GAPS}]\d{{3}})+|\d*)(?:\.\d+)?")
_WITH_COMMA = re.compile(rf"(?:[1-9]\d{{0,2}}(?:[. {_GAPS}]\d{{3}})+|\d+)(?:,\d+)?")
_PLAIN = re.compile(r"(?:(?<![\w)%-])-)?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d{1,3})?")
_WRITTEN = re.compile(
    r"(?P<hedge>(?:about|around|roughly|nearly|almost|approximately|over|[~\u2248]) ?\$?)?"
    r"(?<![a-z\d^])(?<!\w[._])(?<!(?-i:[A-Z]{2})-)"  # not part of a name, such as Q3 or SHA-256
    r"(?P<written>(?P<sign>(?<![a-z\d)%-])[-\u2212\u2013][$\u20ac\xa3]?)?"
    r"(?P<digits>\d{1,3}(?: \d{3})+(?!\d)(?:[.,]\d+)?"
    rf"|\d+(?:(?:[.,{_GAPS}]|\{{,\}})\d+)*|(?<!\.)\.\d+)"
    r"(?:(?:e|\s?(?:[x*\xd7]|\\times|\\cdot)\s?10(?:\^[{(]?|\*\*|(?=[^\0-\x7f])))"
    rf"(?P<exponent>[-+\u2212\u207b]?[\d{_RAISED[1:]}]{{1,3}})\}}?)?"
    r"%?)(?!\d|_\w|[.,]\d|(?:st|nd|rd|th)\b)"
    r"(?P<percent>(?<=%)|(?=\**(?:\s?(?:[-\u2013]|to|and)\s?[\d.]+)?\s?(?:\\?%|per ?cent|pct)))?"
    r"(?:\s?(?P<scale>thousand|[mb]illion|trillion|bn|[kmb])\b)?",
    re.IGNORECASE,
)
# These hold numbers that claim nothing about the data.
_NO_CLAIM = re.compile(
    r"```(?:(?:py|python3?)(?=[^`]*[(=])|sql|sh|bash|r)[ \t]*\r?\n.*?(?:```|\Z)"  # code
    r"|^[ \t#*]*(?:step )?\d{1,2}[.):](?=[\s*]+\S)"  # the marker of a list
    r"|https?://\S+|\x1b\[[\d;]*\w"
    r"|`[^`\n]*(?:\(|\w=\S)[^`\n]*`"  # code within a line
    r"|\b\d+ decimals?\b"
    # Levels of significance and confidence:
    r"|(?:[<>\u2264\u2265]=?|than|below|above|(?:alpha|\u03b1|level) (?:=|of))"
    r" ?0?\.0(?:5|0*1)(?!\d)"
    r"|\b(?:0\.0[15]|[15]%) (?:significance|level)|\b9[059]% (?:CI|confidence)\b",
    re.IGNORECASE | re.MULTILINE | re.DOTALL,
)
# A traceback's code, and the count of what a description leaves out, say nothing of the data.
_NO_SUPPORT = re.compile(r"^  line \d+.*|\.\.\. [\d,]+ more", re.MULTILINE)


class _Claim(NamedTuple):
    """A number in an answer, and how far from it the value that it rounds may lie."""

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
    doubts = {
        (found[0], found["percent"]): (found["written"], readings)
        for found in _WRITTEN.finditer(_NO_CLAIM.sub(" ", answer))
        if (readings := _readings(found))
    }
    seen: set[float] = set()
    if not doubts:
        return []
    for number in known:
        if number in seen:
            continue
        seen.add(number)
        for words, (_, readings) in list(doubts.items()):
            for claims in readings:
                claims[:] = [claim for claim in claims if not claim.fits(number)]
            if not all(readings):
                del doubts[words]
        if not doubts:
            break
    return list(dict.fromkeys(written for written, _ in doubts.values()))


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
    text = _NO_SUPPORT.sub("", text)
    yield from map(float, _PLAIN.findall(text))  # two cells of a CSV file look like one number
    for found in _WRITTEN.finditer(text):
        for claims in _readings(found):
            for claim in claims:
                yield claim.value
                if claim.is_percent:
                    yield claim.value / 100


def numbers_in_code(code: str) -> Iterator[float]:
    """Yield the settings that code was run with, such as the 5 of `head(5)`."""
    for node in ast.walk(tree_of(code)):
        if isinstance(node, ast.Constant) and type(node.value) in (int, float):
            yield from numbers_in_value(node.value)


def numbers_in_value(value: object) -> Iterator[float]:
    """Yield the numbers in a small value, and the sizes of a large one."""
    for item in islice(reachable([value], _parts), _MOST_VALUES):
        if isinstance(item, str | datetime.date):
            yield from numbers_in_text(str(item)[:2000])
        elif isinstance(item, numbers.Number) and not isinstance(item, bool | complex):
            with contextlib.suppress(TypeError, ValueError, OverflowError):
                yield float(item)  # type: ignore[arg-type]


def _parts(item: Any) -> list[Any]:
    if is_array(item) or tables.library(item):
        if math.prod(item.shape) > _MOST_VALUES:
            return list(item.shape)
        # The last are read first. Row numbers would support any small count.
        named = [
            axis for axis in getattr(item, "axes", ()) if not is_a(axis, "pandas", "RangeIndex")
        ]
        cells = item.ravel().tolist() if is_array(item) else tables.cells(item)
        return [*(label for axis in named for label in axis), *item.shape, *cells]
    if isinstance(item, dict | list | tuple | set | frozenset):
        if len(item) > _MOST_VALUES:
            return [len(item)]
        return [len(item), *item, *(item.values() if isinstance(item, Mapping) else ())]
    if callable(item) or is_library(module_of(type(item))):
        return []
    return list(attributes(item).values())


def _readings(found: re.Match[str]) -> list[list[_Claim]]:
    """List the ways to read a number: 3,5 is three and a half, or two numbers."""
    digits, ways = found["digits"].replace("{,}", ","), []
    if _WITH_POINT.fullmatch(digits):
        ways.append([re.sub(r"[^\d.]", "", digits)])
    if _WITH_COMMA.fullmatch(digits) and not (ways and "," in digits):
        ways.append([re.sub(r"[^\d,]", "", digits).replace(",", ".")])
    parts = re.split(f"[, {_GAPS}]", digits)
    if len(parts) > 1 and all(re.fullmatch(r"(?!0\d)\d+(?:\.\d+)?", part) for part in parts):
        ways.append(parts)
    unit = (found["scale"] or "").lower()
    scales = [_SCALES.get(unit, 1), 1] if len(unit) == 1 else [_SCALES.get(unit, 1)]  # m: metres
    if found["sign"]:
        ways = [[f"-{first}", *rest] for first, *rest in ways]
    return [[_claim(found, plain, scale) for plain in way] for way in ways for scale in scales]


def _claim(found: re.Match[str], plain: str, scale: float) -> _Claim:
    whole, _, decimals = plain.lstrip("-").partition(".")
    places = len(decimals)
    if not decimals:  # 1,200 may be rounded to hundreds, but 300 only after "about"
        significant = max(len(whole.rstrip("0")), 1 if found["hedge"] else 2)
        places = min(significant - len(whole), 0)
    exponent = int((found["exponent"] or "0").translate(_AS_PLAIN))
    value, tolerance = float(f"{plain}e{exponent}"), float(f"5e{exponent - places - 1}")
    return _Claim(value * scale, tolerance * scale, found["percent"] is not None)
