"""Read and store credentials: the private file that `login` writes, and `.env` files.

The file is `~/.local/share/peterlite/auth/credentials.json`, with mode 0600 and no encryption. Its
format is `peterlite-credentials`, version 1. `entries.NAME` holds an `api_key`, or an OAuth
`client` and its `tokens`.
"""

from __future__ import annotations

import contextlib
import copy
import json
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from .._core.errors import ConfigError, PeterError, expect
from .._core.schema import read_json
from . import files, places, secrets

FORMAT, VERSION = "peterlite-credentials", 1
_SECRET_FIELDS = ("api_key", "access_token", "refresh_token", "id_token", "client_secret")

Entry = dict[str, Any]


def path() -> Path:
    """Return the path of the credentials file."""
    # A folder of its own: it is the folder that gets locked, and that keeps others out.
    return places.user_folder("data") / "auth" / "credentials.json"


def load() -> dict[str, Entry]:
    """Return every entry by name, and register their secrets for redaction."""
    file = path()
    try:
        stored = read_json(file.read_bytes() or "null")
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise ConfigError(f"Cannot read {file}: {error.strerror}.") from None
    except (ValueError, RecursionError):
        stored = {}
    if stored is None:  # made, and not yet written
        return {}
    ours = isinstance(stored, dict) and stored.get("format") == FORMAT
    if ours:
        files.require_version(file, stored, VERSION)
    entries = stored.get("entries") if ours else None
    if not (isinstance(entries, dict) and all(isinstance(e, dict) for e in entries.values())):
        raise ConfigError(f"{file} is damaged. Mend or delete it, then sign in again.")
    for name, entry in entries.items():
        remember(name, entry)
    return entries


def remember_stored() -> None:
    """Register the stored secrets before a run, whose code may read the file. Ignore errors."""
    with contextlib.suppress(ConfigError):
        load()


def read(name: str) -> Entry:
    """Return the entry stored under `name`, or an empty one."""
    return load().get(name, {})


def stored_key(provider: str) -> str | None:
    """Return the API key stored for a provider, if any."""
    key = read(provider).get("api_key")
    return key if isinstance(key, str) and key else None


@contextlib.contextmanager
def editing(name: str) -> Iterator[Entry]:
    """Yield an entry to change in place, locked against threads and processes. Do not nest it.

    It is saved when the block ends, unless that raises. An emptied entry is removed.
    """
    file = path()
    with contextlib.ExitStack() as held:
        with _writing(file):
            file.parent.mkdir(0o700, parents=True, exist_ok=True)
            file.parent.chmod(0o700)
            held.enter_context(files.locked(file))
            # Fail now if it cannot be written: a rotated token cannot be asked for again.
            os.close(os.open(file, os.O_WRONLY | os.O_CREAT, 0o600))
            file.chmod(0o600)
        entries = load()
        entry = copy.deepcopy(entries.get(name, {}))
        yield entry
        if entry != entries.get(name, {}):
            remember(name, entry)
            kept = {key: value for key, value in {**entries, name: entry}.items() if value}
            text = json.dumps({"format": FORMAT, "version": VERSION, "entries": kept}, indent=2)
            with _writing(file):
                files.write_atomically(file, f"{text}\n".encode())


def remember(name: str, entry: Entry) -> None:
    """Register the secret fields of an entry for redaction."""
    for field, value in entry.items():
        if isinstance(value, dict) and value.keys() == {"api_key"}:
            secrets.remember(field, str(value["api_key"]))  # an MCP secret, under its own name
        elif isinstance(value, dict):
            remember(name, value)
        elif field in _SECRET_FIELDS and isinstance(value, str):
            secrets.remember(f"{name} {field}", value)


@contextlib.contextmanager
def _writing(file: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigError(
            f"Cannot write {file}: {error.strerror}. Set XDG_DATA_HOME to a folder you can write."
        ) from None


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
