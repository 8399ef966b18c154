"""Decide whether a value is a secret, from the name that it stands under."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

# Every secret-like name holds one of these, so a search can start from them.
STEM = "pass|pwd|pw\\b|secret|token|key|auth|cred|cookie|sig|pat\\b"

_STAGE = r"(?:_(?:\d+|prod|production|dev|test|staging|live|old|new|hash|value|base|plain))*"
_ALWAYS = re.compile(
    r"(?:pass_?(?:words?|wort|wd|phrase|code)|(?:^|_)(?:pwd|pw)|(?<!top_)(?<!trade_)secret"
    r"|(?:api|secret|access|private|account|signing|encryption|master|license|app|auth|client"
    r"|subscription|consumer|service|shared)_?keys?(?:_id|_data)?"
    r"|(?:api|access|refresh|auth|bearer|session|secret|private|bot|github|gitlab|slack)_?tokens?"
    r"|(?:db|database|sql|pg|postgres|redis|mongo|smtp|mail|ftp|ssh|proxy|admin|root|user)_?pass"
    rf"){_STAGE}$"
)
_UNLESS_A_WORD = re.compile(
    rf"(?:token|(?:^|_)(?:pass|auth|authorization|credentials?|creds|secrets)){_STAGE}$"
)
# As in PASSWORD_READONLY. The last word may name a fact about it, so the value decides.
_IF_MIXED = re.compile(
    r"(?:^|_)(?:password|passwd|api_?key|secret_key|access_token)_"
    r"(?!(?:file|path|dir|url|name|header|env|var|variable|id|policy|type|algo|algorithm|scheme)$)"
    r"[a-z]+$"
)
_IF_RANDOM = re.compile(rf"(?:^|_)(?:key|pat|sig|signature|cookie){_STAGE}$")
_NEVER = re.compile(
    r"(?:^|_)(?:has|have|is|use|needs?|requires?|show|num|n|max|min|public|page|next|continuation"
    r"|eos|bos|pad|unk|sep|cls|mask|stop|start|end|first|last|sort|primary|foreign|partition|cache)_"
    r"(?:pass[a-z]*|secrets?|token|key)$"
)
# With a number, these are the key of a row, a count or a flag.
_COUNT_OR_ROW_KEY = re.compile(
    r"(?:(?:account|client|service|subscription|consumer|app|master|license)_key|tokens"
    r"|(?:reset|changed?|forgot|forgotten|failed|wrong|invalid|expired|weak)_passwords?)$"
)
_NO_VALUE = re.compile(
    r"(?i:none|null|nil|nan|nat|n/a|<na>|true|false|undefined)|[\W_]*|[xX]{3,}"
    r"|\$\{.*\}|\$\(.*\)|\$[A-Z_]+|\{\{.*\}\}|\{[\w.]*\}|<[\w .-]*>|%s|%\(\w+\)s|%[A-Z_]+%"
    r"|(?:~|\.\.?)?(?:/[a-z_.-]+){2,}/?"  # where a key is kept, not the key
)
_WORD_OR_NUMBER = re.compile(
    r"\W*[^\W\d_]{1,15}(?:'[a-z]+)?\W*|[\d.,:%/+-]{1,11}|[\d.]+\.\d+|0x\w+|.*\s.*"
)


class Found(NamedTuple):
    """Where a secret is, and what to call it."""

    start: int
    end: int
    name: str
    is_single: bool = False  # one credential, rather than a cell among many
    needs_quotes: bool = False  # a number in JSON, which must stay JSON


def kind(name: str) -> re.Pattern[str] | None:
    """Return the pattern of secret-like names that `name` matches, if any."""
    return _kind(name[-60:])


@functools.lru_cache(maxsize=1024)
def _kind(name: str) -> re.Pattern[str] | None:
    words = _words(name)
    if _NEVER.search(words):
        return None
    kinds = (_ALWAYS, _UNLESS_A_WORD, _IF_RANDOM, _IF_MIXED)
    return next((one for one in kinds if one.search(words)), None)


def _words(name: str) -> str:
    """Return the name in snake case."""
    return "_".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", name)).lower()


def always_holds_secret(name: str) -> bool:
    """Tell whether any value under this name is a secret, as under `password` but not `key`."""
    return kind(name) is _ALWAYS


def is_secret(name: str, value: str, *, in_column: bool = False) -> bool:
    """Tell whether to hide `value`. A column named `token` or `key` is usually ordinary data."""
    found = kind(name)
    if found is None or is_placeholder(value):
        return False
    if found is _ALWAYS:
        return not _is_ordinary(name, value, in_column)
    if found is _IF_MIXED:
        is_mixed = re.fullmatch(r"(?=.*[A-Za-z])(?=.*\d)\S{6,}", value[:100])
        return bool(is_mixed and not re.match(r"\d{4}-\d\d-|u?int\d|float\d|datetime", value))
    if found is _UNLESS_A_WORD and not in_column:
        is_setting = re.search(r".(?:[_-]token|Token|_TOKEN|_PASS)$", name) and value.isalpha()
        return bool(is_setting or not _WORD_OR_NUMBER.fullmatch(value))
    is_variable = name.isupper() and name.endswith("_KEY") and not in_column
    if is_variable and re.fullmatch(r"(?=.*[a-z])(?=.*\d)[A-Za-z\d-]{6,}", value):
        return True
    # Hashes and UUIDs serve as the keys of rows.
    is_row_key = name.lower().endswith("key") and re.fullmatch(r"[\da-f-]+|[\dA-F-]+", value)
    if is_row_key and (in_column or "-" in value or (name.islower() and name != "key")):
        return False
    return is_random(value)


def _is_ordinary(name: str, value: str, in_column: bool) -> bool:
    """Tell whether this is data under a name that has a second meaning, as `AccountKey` has."""
    if name.lower() in ("pw", "pwd") and in_column:  # petal width; person with a disability
        return bool(re.fullmatch(r"(?i)-?\d*\.\d+|yes|no|[yn01]", value))
    is_number = re.fullmatch(r"-?\d{1,10}(?:\.\d+)?", value)
    return bool(is_number and _COUNT_OR_ROW_KEY.search(_words(name)))


def is_placeholder(value: str) -> bool:
    """Tell whether this stands for a value that is absent or elsewhere, as `${PASSWORD}` does."""
    return len(value) < 200 and bool(_NO_VALUE.fullmatch(value))


def is_random(value: str) -> bool:
    """Tell whether a value looks generated: long, and mixing digits and letter cases."""
    start = value[:100]
    if not re.fullmatch(r"(?!0x)[\w+/=.~%;-]{16,}", start, re.ASCII):
        return False
    switches = re.findall(r"\d(?=[A-Za-z])|[A-Za-z](?=\d)|[a-z](?=[A-Z][^a-z])", start)
    return len(switches) >= 4
