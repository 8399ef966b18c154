"""Tell whether a step read the clock. Only then may the times in its results differ on replay."""

from __future__ import annotations

import datetime
import re
import time
from collections.abc import Iterable

from .._core.messages import Reply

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
