"""Read `.env` files, and hide the secrets in them."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from .._core.errors import ConfigError, PeterError, expect
from . import files, secrets

_SKIPPED = re.compile(r"(?:\s|#.*)*")
_NAME = re.compile(r"(?:export[^\S\n]+)?([A-Za-z_][\w.-]*)[^\S\n]*=", re.ASCII)
_VALUE = re.compile(
    r"""[^\S\n]*(?:'(?P<single>[^']*)'|"(?P<windows>[A-Za-z]:\\(?!\\)[^"\n]*)"|"""
    r""""(?P<double>(?:\\[\s\S]|[^"\\])*)")[^\S\n]*(?:#.*)?$"""
    r"""|(?![^\S\n]*['"\u2018\u201c])(?P<bare>.*?)(?:[^\S\n]#.*)?$""",
    re.MULTILINE,
)
_REFERENCE = r"\$\{(?P<name>\w+)(?::-(?P<default>[^}]*))?\}"
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", '"': '"', "\\": "\\", "$": "$"}
_ORDINARY_NAME = re.compile(
    r"(?i)^(?:PETERLITE|LC)_|(?:^|_)(?:MODEL|DEPLOYMENT|REGION|LOCATION|HOST(?:NAME)?|PORT|DIR|"
    r"FOLDER|PATH|FILE|NAME|USER(?:NAME)?|ENV|LEVEL|VERSION|BUCKET|PROJECT|PROFILE|DATABASE|DB|"
    r"SCHEMA|TABLE|COLUMNS?|FORMAT|TITLE|TZ|TIMEZONE|LANG|NO_PROXY)$"
)
_ORDINARY_VALUE = re.compile(
    r"(?!\d{12})[\d\s.,:+TZ/-]+"  # numbers, dates and addresses
    r"|[^\W\d_]{1,14}(?:[_./:-][^\W\d_]{1,14}){0,2}"  # a word, or an identifier
    r"|[^\W\d_]+(?:(?:, ?| )\w+)+[.!?]?"  # a phrase, or a list
    r"|[\w ./\\@()+-]+\.[A-Za-z][A-Za-z\d]{0,7}"  # a file, a host or an email address
    r"|(?:[/~]|\.\.?[/\\]|[A-Za-z]:[\\/]|\\\\|[\w+]+://).*"  # a path or a URL
)


def load_env(path: str | os.PathLike[str] = ".env") -> list[str]:
    """Set a `.env` file's variables, except those already set, and return the names set.

    It takes `export`, comments, quotes that span lines, `${B}` and `${B:-default}`. Each value that
    is not plainly ordinary becomes a known secret. The file can set endpoints and the mode, so load
    only one that you trust. A `jev-key` entry sets TYPESAFE_API_KEY.
    """
    expect("path", path, isinstance(path, str | os.PathLike), "a file's path")
    values = read_env_file(Path(os.path.abspath(os.path.expanduser(path))))
    new = {name: value for name, value in values.items() if not os.environ.get(name)}
    os.environ.update(new)
    return list(new)


def read_env_file(path: Path) -> dict[str, str]:
    """Return a `.env` file's variables and register its secrets, without setting anything."""
    try:
        text = files.decode(path.read_bytes(), path)
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    pairs = list(_parse_env(text, path))
    for name, value in pairs:
        has_part = secrets.remember_within(name, value)
        if secrets.holds_secret(name, value) or not (has_part or _is_ordinary(name, value)):
            secrets.remember(name, value)
    values = dict(pairs)
    if "jev-key" in values:  # gptr's name for it
        values.setdefault("TYPESAFE_API_KEY", values["jev-key"])
    return values


def remember_env_file(path: str) -> None:
    """Register the secrets of a file that is about to be shown, if it is in `.env` format."""
    if os.path.isfile(path) and os.path.getsize(path) < 1_000_000:
        with contextlib.suppress(PeterError):
            read_env_file(Path(path))


def _is_ordinary(name: str, value: str) -> bool:
    """Tell whether a value is plainly no secret. Hiding `sales.csv` would garble every answer."""
    if _ORDINARY_NAME.search(name):
        return True
    runs = re.findall(r"[A-Za-z\d]{8,}", value)
    turns = (re.findall(r"\d(?=[A-Za-z])|[A-Za-z](?=\d)|[a-z](?=[A-Z])", run) for run in runs)
    return bool(_ORDINARY_VALUE.fullmatch(value)) and all(len(found) < 4 for found in turns)


def _parse_env(text: str, path: Path) -> Iterator[tuple[str, str]]:
    values: dict[str, str] = {}
    at = 0

    def fail(problem: str) -> ConfigError:  # never quotes the line, which may hold a key
        line = text.count("\n", 0, at) + 1
        return ConfigError(f"{path}, line {line}: {problem} Nothing was loaded.")

    def look_up(name: str, default: str | None) -> str:
        value = os.environ.get(name) or values.get(name, os.environ.get(name))
        if value is None and default is None:
            raise fail("A ${...} names a variable that is not set; single quotes keep it as text.")
        return value or default or ""

    while (at := _SKIPPED.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        named = _NAME.match(text, at)
        if not named:
            raise fail("Write NAME=value, or start a comment with #.")
        found = _VALUE.match(text, named.end())
        if not found:
            raise fail("A quote is curly, is never closed, or has more text after it.")
        values[named[1]] = _env_value(found, look_up)
        yield named[1], values[named[1]]
        at = found.end()


def _env_value(found: re.Match[str], look_up: Callable[[str, str | None], str]) -> str:
    def replace(part: re.Match[str]) -> str:
        if part["name"]:
            return look_up(part["name"], part["default"])
        return _ESCAPES.get(part[0][1], part[0])

    if found["bare"] is not None:
        return re.sub(_REFERENCE, replace, found["bare"].strip())
    if found["double"] is not None:
        return re.sub(rf"{_REFERENCE}|\\.", replace, found["double"])
    return found["windows"] or found["single"]
