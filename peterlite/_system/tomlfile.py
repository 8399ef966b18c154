"""Read and write TOML: settings with their line numbers, and edits that keep the comments."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterator, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from .._core.errors import ConfigError, UsageError
from . import files, settings_schema
from .settings_schema import Key

VERSION = 1
# Strings, comments and punctuation: enough to find statements in text known to be valid.
TOKEN = re.compile(
    r'"""(?:\\.|[^\\])*?"{3,5}|'
    r"'''.*?'{3,5}|"
    r'"(?:\\.|[^"\\])*"|'
    r"'[^']*'|#[^\n]*|[][{}=,\n]",
    re.DOTALL,
)


class TomlStatement(NamedTuple):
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


def statements(text: str) -> Iterator[TomlStatement]:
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
                yield TomlStatement(key, start, value, start + len(code), token.end())
            elif code:
                table = _key(code)
                yield TomlStatement(table, start, 0, 0, token.end())
            start, value, comment = token.end(), 0, 0


def _key(statement: str) -> Key:
    key, inner = [], loads(statement)
    while inner and isinstance(inner, dict):
        ((name, inner),) = inner.items()
        key.append(name)
    return tuple(key)


class SettingsFile:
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
            self.values: dict[Key, Any] = dict(settings_schema.leaves(given, shape))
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


def edit(text: str, key: Key, value: Any) -> str:
    """Return `text` with `key` set to `value`. None removes the key, or the whole table."""
    value = list(value) if isinstance(value, tuple) else value
    if text and not text.endswith("\n"):
        text += "\n"
    wanted = _with(loads(text), key, value)
    # TOML has several ways to write a table, and they do not mix: the parser is the judge.
    for candidate in _candidates(text, key, value, wanted):
        try:
            if _pruned(loads(candidate)) == _pruned(wanted):
                return candidate
        except ValueError:
            continue
    raise UsageError(f"{'.'.join(key)} cannot be written as TOML. Edit the file by hand.")


def _candidates(text: str, key: Key, value: Any, wanted: dict[str, Any]) -> Iterator[str]:
    found = list(statements(text))
    holder = next((one for one in found if one.value and key[: len(one.key)] == one.key), None)
    if holder and (value is not None or holder.key != key):
        new: Any = wanted
        for name in holder.key:
            new = new[name]
        before, after = text[: holder.value], text[holder.value_end :]
        if isinstance(new, list):
            yield before + _relisted(text[holder.value : holder.value_end], new) + after
        yield f"{before} {dumps(new)}{after}"
    elif value is None:
        for one in reversed(found):
            if one.key[: len(key)] == key:
                text = text[: one.start] + text[one.end :]
        yield text
    else:
        ends = _section_ends(text, found)
        nearest = max((table for table in ends if key[: len(table)] == table), key=len)
        line = f"{dotted(key[len(nearest) :])} = {dumps(value)}\n"
        if nearest != key[:-1]:
            yield f"{text}\n[{dotted(key[:-1])}]\n{dotted(key[-1:])} = {dumps(value)}\n"
        yield text[: ends[nearest]] + line + text[ends[nearest] :]


def _section_ends(text: str, found: list[TomlStatement]) -> dict[Key, int]:
    table: Key = ()
    ends = {table: 0 if found else len(text)}
    for one in found:
        table = table if one.value else one.key
        ends[table] = one.end
    return ends


def _relisted(old: str, new: list[Any]) -> str:
    """Return a list's text with items dropped and added, keeping the comments among them."""
    kept, last_end = [], 0  # where the last item that stays ends
    for token in reversed(list(TOKEN.finditer(old))):
        if token[0][0] not in "\"'":
            continue
        item = loads(f"item = {token[0]}")["item"]
        if item in new:
            kept.append(item)
            last_end = last_end or token.end()
        else:
            before, after = old[: token.start()], re.sub(r"^\s*, *", "", old[token.end() :])
            if after.startswith("\n"):
                before = re.sub(r"\n?[ \t]*\Z", "", before, count=1)
            if last_end:
                last_end -= len(old) - len(before + after)
            old = before + after
    added = [item for item in new if item not in kept]
    if "\n" not in old:
        return f" {dumps(new)}"
    if added and last_end and not old[last_end:].lstrip().startswith(","):
        old = f"{old[:last_end]},{old[last_end:]}"
    return old[:-1].rstrip() + "".join(f"\n    {dumps(item)}," for item in added) + "\n]"


def dumps(value: Any) -> str:
    """Return a value as inline TOML."""
    if isinstance(value, dict):
        pairs = (f"{dotted((name,))} = {dumps(item)}" for name, item in value.items())
        return f"{{ {', '.join(pairs)} }}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(dumps, value))}]"
    if isinstance(value, float):
        return repr(float(value))
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def document(table: Mapping[str, Any], path: tuple[str, ...] = ()) -> str:
    """Lay out a table as TOML for people to read, with multi-line strings and table arrays."""
    values, tables = [], []
    for name, value in table.items():
        key = (*path, name)
        if value and isinstance(value, list) and all(isinstance(item, dict) for item in value):
            tables += [f"\n[[{dotted(key)}]]\n{document(item, key)}" for item in value]
        elif isinstance(value, dict):
            inner = document(value, key)
            # A table that holds only other tables needs no header of its own.
            header = "" if inner.startswith("\n") else f"\n[{dotted(key)}]\n"
            tables.append(header + inner)
        else:
            values.append(f"{dotted((name,))} = {_spelled(value)}\n")
    return "".join(values + tables)


def _spelled(value: Any) -> str:
    if not (isinstance(value, str) and "\n" in value):
        return dumps(value)
    lines = (dumps(line)[1:-1] for line in value.split("\n"))
    # A quotation mark needs its backslash only beside another, or beside the closing ones.
    text = re.sub(r'\\(?:\\|(")(?!\\"|\Z))', lambda m: m[1] or m[0], "\n".join(lines))
    return f'"""\n{text}"""'


def dotted(key: Key) -> str:
    """Return a key as TOML spells it, with quotes where they are needed."""
    return ".".join(
        name if re.fullmatch(r"[\w-]+", name, re.ASCII) else dumps(name) for name in key
    )


def _with(table: dict[str, Any], key: Key, value: Any) -> dict[str, Any]:
    inner = _with(table.get(key[0], {}), key[1:], value) if key[1:] else value
    return {name: item for name, item in {**table, key[0]: inner}.items() if item is not None}


def _pruned(value: Any) -> Any:
    """Return `value` without its empty tables, which set nothing."""
    if not isinstance(value, dict):
        return value
    return {name: inner for name, item in value.items() if (inner := _pruned(item)) != {}}
