"""A TOML file of settings, checked, with the line on which each key stands."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from .._core.errors import ConfigError, UsageError
from . import files, keys
from .keys import Key

VERSION = 1
# Strings, comments and punctuation: enough to find statements in text known to be valid.
TOKEN = re.compile(
    r'"""(?:\\.|[^\\])*?"{3,5}|'
    r"'''.*?'{3,5}|"
    r'"(?:\\.|[^"\\])*"|'
    r"'[^']*'|#[^\n]*|[][{}=,\n]",
    re.DOTALL,
)


class Statement(NamedTuple):
    """`key = value`, or a `[table]` header, whose `value` is 0. The numbers are offsets."""

    key: Key
    start: int
    value: int
    value_end: int
    end: int


def loads(text: str) -> dict[str, Any]:
    """Parse TOML text."""
    try:
        parser = import_module("tomllib" if sys.version_info >= (3, 11) else "tomli")
    except ImportError:
        raise ConfigError("Settings files need tomli on Python 3.10: pip install tomli.") from None
    return dict(parser.loads(text))


def statements(text: str) -> Iterator[Statement]:
    """Yield each assignment and table header of valid TOML text."""
    table: Key = ()
    start = depth = value = comment = 0
    for token in TOKEN.finditer(text + "\n"):
        if token[0] in ("[", "{"):
            depth += 1
        elif token[0] in ("]", "}"):
            depth -= 1
        if depth:
            continue
        if token[0] == "=":
            value = token.end()
        elif token[0][0] == "#":
            comment = token.start() + 1  # never 0, which stands for none
        elif token[0] == "\n":
            code = text[start : comment - 1 if comment else token.start()].rstrip()
            if value:
                key = table + _key(text[start:value] + "0")
                yield Statement(key, start, value, start + len(code), token.end())
            elif code:
                table = _key(code)
                yield Statement(table, start, 0, 0, token.end())
            start, value, comment = token.end(), 0, 0


def _key(statement: str) -> Key:
    key, inner = [], loads(statement)
    while inner and isinstance(inner, dict):
        ((name, inner),) = inner.items()
        key.append(name)
    return tuple(key)


class File:
    """A settings or policy file, checked against `shape`. `values` holds its values by key."""

    def __init__(self, path: Path, data: bytes, shape: dict[str, Any]) -> None:
        self.path, self.text = path, files.decode(data, path)
        # The file that `init` writes sets nothing, and should not cost a parser.
        is_blank = not re.search(rf"(?m)^(?!(?:#.*|version = {VERSION}|)$)", self.text)
        given = {} if is_blank else self._parse()
        self._statements = [] if is_blank else list(statements(self.text))
        version = given.pop("version", VERSION)
        if version != VERSION:
            problem = f"This peterlite reads only version = {VERSION}. Correct it, or upgrade."
            raise self._error(self.line(("version",)), problem)
        try:
            self.values: dict[Key, Any] = dict(keys.leaves(given, shape))
        except UsageError as error:
            line = self.line(vars(error)["key"], vars(error).get("item"))
            raise self._error(line, str(error)) from None

    def line(self, key: Key, item: object = None) -> int:
        """Return the line where `key` is set, or where one item of its list is."""
        found = next(
            one
            for one in self._statements
            if one.key[: len(key)] == key or (one.value and key[: len(one.key)] == one.key)
        )
        spellings = (f'"{item}"', f"'{item}'")
        tokens = TOKEN.finditer(self.text, found.start, found.end)
        at = next((token.start() for token in tokens if token[0] in spellings), found.start)
        return self.text.count("\n", 0, at) + 1

    def _parse(self) -> dict[str, Any]:
        try:
            return loads(self.text)
        except (ValueError, RecursionError) as error:
            found = re.search(r" \(at line (\d+), column \d+\)$", str(error))
            line = int(found[1]) if found else self.text.rstrip().count("\n") + 1
            problem = str(error)[: found.start() if found else None]
            written = self.text.split("\n")[line - 1]
            hint = "Correct that line."
            if re.search("[\u2018\u2019\u201c\u201d\xa0\u200b\ufeff]", written):
                hint = "Retype the line: it holds curly quotes or an unusual space."
            elif "\\" in written:
                hint = "Put a Windows path in 'single quotes'."
            elif re.search(r"=\s*[A-Za-z]", written):
                hint = 'Text goes in "quotes"; true and false are in lower case.'
            raise self._error(line, f"This is not valid TOML ({problem}). {hint}") from None

    def _error(self, line: int, problem: str) -> ConfigError:
        return ConfigError(f"{self.path}, line {line}: {problem}")


def read(path: Path) -> bytes:
    """Return a file's bytes, or raise ConfigError."""
    try:
        return files.read_regular(path)
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}.") from None
