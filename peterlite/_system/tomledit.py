"""Change one value in TOML text, and leave every other line and comment as it is."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from .._core.errors import UsageError
from .keys import Key
from .tomlfile import TOKEN, Statement, loads, statements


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


def _section_ends(text: str, found: list[Statement]) -> dict[Key, int]:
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
