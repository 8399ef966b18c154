"""Compare a step's output with its recording, apart from noise such as addresses and the clock."""

from __future__ import annotations

import datetime
import math
import os
import re
import time
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from .._core.messages import Reply
from .format import digest, present

_DAY = 24 * 3600
_CLOCK_CALL = re.compile(
    r"""\b(?:utc)?(?:now|today)\(|\(['"](?:now|today)['"]|\bcurrent_time(?:stamp)?\b"""
    r"|\b(?:ctime|asctime|localtime|gmtime|time\.time|time\.strftime)\(",
    re.IGNORECASE,
)
_PRINTED_TIME = re.compile(
    r"(?:(\d{4}-\d\d-\d\d)[T ]|(?<![\d:]))(\d?\d):(\d\d):(\d\d)"
    r"|datetime\(\d+, \d+, \d+, (\d+), (\d+), (\d+)"
)
_TIMESTAMP = re.compile(r"(?<![\d.])\d{10}\.\d+")


def reads_clock(reply: Reply) -> bool:
    """Tell whether the code in this reply asks for the time."""
    return any(_CLOCK_CALL.search(str(call.arguments.get("code", ""))) for call in reply.tool_calls)


def shows_present_time(texts: Iterable[str], since: float) -> bool:
    """Tell whether these results name a moment from `since` to now, local or UTC.

    This finds a clock that was read inside a library, a tool or another process.
    """
    text, start, end = "\n".join(texts), int(since), time.time()
    if any(start <= float(found) <= end for found in _TIMESTAMP.findall(text)):
        return True
    starts = [
        datetime.datetime.fromtimestamp(start, zone) for zone in (None, datetime.timezone.utc)
    ]
    for date, *fields in set(_PRINTED_TIME.findall(text)):
        hour, minute, second = map(int, filter(None, fields))
        for first in starts:
            later = (
                (hour - first.hour) * 3600 + (minute - first.minute) * 60 + second - first.second
            )
            moment = first + datetime.timedelta(seconds=later % _DAY)
            if later % _DAY <= end - start and date in ("", moment.date().isoformat()):
                return True
    return False


STORED = 16_000  # characters of one text; a longer one is kept as its ends and a digest
_ENDS = 1000
_TEXTS = ("printed", "value")
_FULL_PRECISION = 15  # digits; a number printed shorter than this has no noise in it
_NOW = 27 * 3600  # seconds from the present within which a time, in any zone, is the clock's

_TIME = r"(?:[01]?\d|2[0-3]):[0-5]\d:[0-5]\d(?:[.,]\d+)?"
# Midnight is how a date is printed, so it is no clock reading.
_MOMENT = rf"\d{{4}}-\d\d-\d\dT(?!00:00:00(?![.,]\d*[1-9])){_TIME}(?:Z|[-+]\d\d:?\d\d)?"
_FLOAT = r"-?(?:\d+\.\d*(?:e[-+]?\d+)?|\d+e[-+]\d+)(?!\w|\.\d)"
_READING = re.compile(rf"(?<![\w.])({_MOMENT}|{_FLOAT})")
_POLARS_ROWS = re.compile(r"(?<=═╡\n)(?:│.*\n)+")
_PLACES = (
    (r"(?<=at )0x[0-9a-fA-F]{7,16}\b|\b0x[0-9a-fA-F]{9,16}\b", "<address>"),
    (r"<tmp>[/\\]+(?:tmp\w{8}|pytest-of-[^/\\]+[/\\]+pytest-\d+(?:[/\\]+popen-gw\d+)?)", "<tmp>"),
)
_TIMES = (
    # One with a date is put in ISO form, and compared as a reading.
    (rf"\b\w{{3}} \w{{3}} [ \d]\d {_TIME} \d{{4}}\b", "<time>"),
    (rf"\b(\d{{4}}-\d\d-\d\d) (?={_TIME})", r"\1T"),
    (
        rf"(?<![\d:T])(?<!days )(?<!day, )(?<!days, )(?!0?0:00:00\b)(?=\d\d){_TIME}(?![\d:])",
        "<time>",
    ),
    (
        r"(?<=datetime\.datetime\()\d+(?:, \d+){5,6}",
        lambda found: "{}-{:0>2}-{:0>2}T{:0>2}:{:0>2}:{:0>2}".format(*found[0].split(", ")),
    ),
)
_SPELLINGS = (
    # How NumPy 1 and 2 spell scalars.
    (r"\bnp\.(?:u?int\d+|float\d+|str_|bytes_)\(('[^']*'|\"[^\"]*\"|[^()]*)\)", r"\1"),
    (r"\bnp\.(True|False)_", r"\1"),
    (r"\bnumpy\.(datetime64|timedelta64)", r"np.\1"),
    (r"\bnumpy\.bool_", "numpy.bool"),
    (r"(?<=\]),\s+shape=\([\d, ]+\)", ""),
    # How pandas 2 and 3 spell the same table.
    (
        r"<(?:Arrow)?StringArray\w*>\n(\[[^\]]*\])\nLength: \d+, dtype: \w+",
        r"array(\1, dtype=object)",
    ),
    (r"array\((\[[^\]]*\]),\s+dtype=object\)", r"\1"),
    (r"\[(?:\s*(?:'[^']*'|nan|None),?)+\]", lambda found: re.sub(r",(?=\s)", "", found[0])),
    (
        r"(dtype[:=] ?'?|Categories \(\d+, | )(?:object|str|string)\b(?=['),]| *$| *\n)",
        r"\1str",
    ),
    (r"<StringDtype\([^()]*\)>", "dtype('O')"),
    (r"\b((?:datetime|timedelta)64|[Mm]8)\[[mun]?s\b", r"\1["),
    (r"(?<=<class 'pandas)(?:\.\w+)+(?=\.\w+'>)", ""),
    (r"(?m)^(?:memory usage: [\d.]+\+? \w+|dtypes: .*\(\d+\))$", ""),
    (r"(?<= )(?:None|NaN)(?= |$|\n)", "NaN"),
    (
        r"\{(?:[^{}:']|'[^'\n]*')*\}",
        lambda found: "{" + ", ".join(sorted(found[0][1:-1].split(", "))) + "}",
    ),
)
# By whether times are set aside. A stored digest depends on the order.
_RULES: dict[bool, Sequence[tuple[str, Any]]] = {
    True: (*_PLACES, *_TIMES, *_SPELLINGS),
    False: (*_PLACES, *_SPELLINGS),
}


class Noise(NamedTuple):
    """Says what to set aside beyond the usual: the user's patterns, and whether clock times."""

    ignore: Sequence[re.Pattern[str]]
    times: bool


def stored_result(evidence: dict[str, Any], noise: Noise) -> dict[str, Any]:
    """Return a result as the file keeps it: as printed, less this machine's folders."""
    result = present(evidence)
    for name in _TEXTS:
        if name in result:
            result[name] = _without_folders(result[name])
    long = [name for name in _TEXTS if len(result.get(name, "")) > STORED]
    if long:
        result["digest"] = digest(
            [_rounded(_normalized(result[name], noise), noise) for name in long]
        )
        for name in long:
            result[name] = f"{result[name][:_ENDS]}\n[...]\n{result[name][-_ENDS:]}"
    return result


def results_match(recorded: list[dict[str, Any]], now: list[dict[str, Any]], noise: Noise) -> bool:
    """Tell whether two steps' results say the same, once noise is set aside."""
    if recorded == now:
        return True
    return len(recorded) == len(now) and all(
        _same_result(old, new, noise) for old, new in zip(recorded, now, strict=True)
    )


def _same_result(old: dict[str, Any], new: dict[str, Any], noise: Noise) -> bool:
    if any(old.get(name) != new.get(name) for name in ("error", "digest")):
        return False
    for name in _TEXTS:
        if "digest" in old and _is_excerpt(old.get(name, "")):
            continue
        then, now = (_normalized(_rows_sorted(one.get(name, "")), noise) for one in (old, new))
        if not same_text(then, now, noise):
            return False
    return True


def _rows_sorted(text: str) -> str:
    """Sort the rows of the tables that polars has printed, since it groups in no fixed order."""
    return _POLARS_ROWS.sub(lambda rows: "".join(sorted(rows[0].splitlines(keepends=True))), text)


def _is_excerpt(text: str) -> bool:
    return text[_ENDS:-_ENDS] == "\n[...]\n"


def _without_folders(text: str) -> str:
    if os.sep not in text:
        return text
    import tempfile

    folders = {
        spelling: mark
        for mark, folder in (
            ("<tmp>", tempfile.gettempdir()),
            ("<home>", os.path.expanduser("~")),
            ("<cwd>", os.getcwd()),
        )
        for path in (folder, os.path.realpath(folder))
        for spelling in (path, repr(path)[1:-1])
        if os.path.dirname(path) != path  # the root would match everything
    }
    for folder in sorted(folders, key=len, reverse=True):
        text = re.sub(rf"(?<![\w.>-]){re.escape(folder)}(?![\w-])", folders[folder], text)
    return text


def _normalized(text: str, noise: Noise) -> str:
    return " ".join(_without_noise(text, noise).split())  # columns are padded to what was there


def compared_lines(text: str, noise: Noise) -> list[str]:
    """Return the lines of a result as they are compared."""
    return [" ".join(line.split()) for line in _without_noise(text, noise).split("\n")]


def _without_noise(text: str, noise: Noise) -> str:
    for pattern in noise.ignore:
        text = pattern.sub("", text)
    for rule, replacement in _RULES[noise.times]:
        text = re.sub(rule, replacement, text)
    return text


def same_text(old: str, new: str, noise: Noise) -> bool:
    """Tell whether two normalized texts agree, but for floats' last digits and the clock."""
    ours, theirs = _READING.split(old), _READING.split(new)
    readings = zip(ours[1::2], theirs[1::2], strict=False)
    return ours[::2] == theirs[::2] and all(_same_reading(*pair, noise) for pair in readings)


def _same_reading(old: str, new: str, noise: Noise) -> bool:
    if old == new or (noise.times and _is_now(new) and _seconds(old) is not None):
        return True
    if "T" in old + new:
        return False
    if max(_digits(old), _digits(new)) < _FULL_PRECISION:
        return float(old) == float(new)
    cancelled = 1e-12 if 0 in (float(old), float(new)) else 0
    return math.isclose(float(old), float(new), rel_tol=1e-9, abs_tol=cancelled)


def _is_now(reading: str) -> bool:
    """Tell whether a time is near enough to the present to have come from the clock."""
    return abs((_seconds(reading) or 0) - time.time()) < _NOW


def _seconds(reading: str) -> float | None:
    """Return the time that a reading stands for, if it is shaped like one."""
    if "T" not in reading:
        return float(reading) if re.fullmatch(r"\d{10}\.\d{3,7}", reading) else None
    try:
        moment = datetime.datetime.fromisoformat(reading[:19])
    except ValueError:
        return None
    return moment.replace(tzinfo=datetime.timezone.utc).timestamp()


def _digits(number: str) -> int:
    return len(number.partition("e")[0].replace(".", "").lstrip("-0"))


def _rounded(text: str, noise: Noise) -> str:
    """Drop noisy digits before hashing, since a digest cannot be compared with a tolerance."""

    def shorten(found: re.Match[str]) -> str:
        if noise.times and ("T" in found[0] or _is_now(found[0])):
            return "<time>"
        if "T" in found[0]:
            return found[0]
        number = float(found[0])
        return repr(float(f"{number:.8g}") if _digits(found[0]) >= _FULL_PRECISION else number)

    return _READING.sub(shorten, text)
