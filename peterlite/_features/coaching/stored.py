"""Save a harness as a readable TOML file, and load it."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ..._agent.harness import Harness
from ..._agent.options import NAMES
from ..._agent.skills import Skill
from ..._core.budget import Budget
from ..._core.errors import ConfigError, UsageError, choose, expect, is_number
from ..._system import audit, files, secrets, settings, tomlfile
from ..._system.keys import CONTEXTS, MODES, UNLIMITED
from .parts import Coaching, Rules, as_toml, made, plain
from .tailoring import say, tailor

FORMAT, VERSION = "peterlite-harness", 1
_SAVED = tuple(name for name in NAMES if name not in ("workspace", "approve", "on_event"))


def save(harness: Harness, path: str | os.PathLike[str]) -> None:
    """Write a harness to a TOML file. Refuse to write a secret, or over another kind of file."""
    file = _path(path)
    fixed = {name: _saved(name, value) for name, value in sorted(harness.fixed.items())}
    parts = {"fixed": fixed, "rules": plain(harness.rules), "coaching": plain(harness.coaching)}
    text = as_toml({"format": FORMAT, "version": VERSION, **{k: v for k, v in parts.items() if v}})
    secrets.remember_environment()
    if name := secrets.name_in(text):
        raise UsageError(f"Nothing was saved: the harness holds the secret {name}. Take it out.")
    try:
        if file.is_file() and file.stat().st_size and FORMAT.encode() not in file.read_bytes():
            raise UsageError(f"{file} exists and is not a harness. Choose another path.")
        file.parent.mkdir(parents=True, exist_ok=True)
        files.write_atomically(file, text.encode())
    except OSError as error:
        raise ConfigError(f"{file} cannot be written: {error.strerror}.") from None


def load(path: str | os.PathLike[str]) -> Harness:
    """Read a harness from a TOML file, and show the options that load code or loosen checks."""
    audit.report("control", "Harness.load")
    file = _path(path)
    try:
        found = tomlfile.loads(files.decode(tomlfile.read(file), file))
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{file} is not valid TOML: {error}.") from None
    if found.pop("format", None) != FORMAT:
        raise ConfigError(f'{file} is not a harness: it lacks the line format = "{FORMAT}".')
    if found.pop("version", None) != VERSION:
        raise ConfigError(f"{file}: this peterlite reads only version = {VERSION}. Upgrade it.")
    try:
        for name in found:
            choose("table", name, ("fixed", "rules", "coaching"))
        fixed = found.get("fixed", {})
        expect("fixed", fixed, isinstance(fixed, dict), "a table")
        fixed = {choose("option", k, _SAVED): _loaded(k, value) for k, value in fixed.items()}
        rules, coaching = made(Rules, found.get("rules")), made(Coaching, found.get("coaching"))
        harness = tailor(rules=rules, coaching=coaching, **fixed)
    except UsageError as error:
        raise UsageError(f"{file}: {error}") from None
    if notable := list(_notable(harness.fixed)):
        say("\n  ".join([f"{file} fixes options that load code or loosen checks:", *notable]))
    return harness


def _path(given: Any) -> Path:
    expect("The path", given, isinstance(given, str | os.PathLike), "a path, such as 'sales.toml'")
    return Path(given).expanduser()


def _saved(name: str, value: Any) -> Any:
    if name == "budget":
        limits = vars(value) if isinstance(value, Budget) else value
        return {key: UNLIMITED if limit is None else limit for key, limit in limits.items()}
    if name in _SAVED:
        if isinstance(value, str | int | float):
            return value
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, Skill) and name == "skills":
            return str(value.folder) if value.folder else plain(value)
        if isinstance(value, list | tuple):
            return [_saved(name, item) for item in value]
        if isinstance(value, dict) and all(isinstance(key, str) for key in value):
            return {key: _saved(name, item) for key, item in value.items()}
    raise UsageError(
        f"Nothing was saved: a file holds only text and numbers, and {name}= holds a "
        f"{type(value).__name__}. Save tailor(harness, {name}=None), and add it back after loading."
    )


def _loaded(name: str, value: Any) -> Any:
    if name == "budget" and isinstance(value, dict):
        return {key: None if limit == UNLIMITED else limit for key, limit in value.items()}
    if name == "skills" and isinstance(value, list):
        return [_loaded(name, item) for item in value]
    if name == "skills" and isinstance(value, dict):
        return Skill(*(value.get(key, "") for key in ("name", "description", "text")))
    return value


def _notable(fixed: Mapping[str, Any]) -> Iterator[str]:
    """Yield the fixed options that load code, or are looser than this user's settings."""
    now = settings.current()
    for name, value in fixed.items():
        if name in ("mode", "context"):
            order = MODES if name == "mode" else CONTEXTS
            shown = order.index(value) > order.index(now[name])
        elif name == "budget":
            shown = any(_size(limit) > _size(now[name][key]) for key, limit in value.items())
        else:
            shown = name in ("extensions", "skills", "system", "model", "agents", "backend")
        if shown:
            yield f"{name} = {value!r}"


def _size(limit: Any) -> float:
    return limit if is_number(limit) else math.inf
