"""Write and read a harness's tables, as one TOML file or as a folder of Markdown files.

The file has `format = "peterlite-harness"`, `version = 1`, and the tables `fixed`, `rules` and
`coaching`. In a folder, the texts are in `note.md`, `review.md` and `skills/NAME/SKILL.md`.
`harness.md` lists those files, and holds the rest.
"""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import Any

from ..._agent.discovery import split_front_matter, text_of
from ..._agent.harness import Harness
from ..._agent.options import NAMES
from ..._agent.skills import Skill
from ..._core.errors import ConfigError, UsageError, choose, expect, warn
from ..._core.model import Budget
from ..._system import files, secrets, tomlfile
from ..._system.secret_shapes import is_strong
from ..._system.settings_schema import UNLIMITED
from ..sandbox import Sandbox
from .parts import Coaching, Rules, as_data, build

FORMAT, VERSION = "peterlite-harness", 1
_INDEX = "harness.md"
_TEXT_FILE = re.compile(r"note\.md|review\.md|skills/[a-z0-9-]+/SKILL\.md")
_FENCED_TOML = re.compile(r"^(`{3,}) *toml *\n(.*)^\1 *$", re.MULTILINE | re.DOTALL)
_FRONT_MATTER = re.compile(r"\A\s*---.*?\n--- *\n\n?", re.DOTALL)
_SAVED = tuple(name for name in NAMES if name not in ("workspace", "approve", "on_event"))

Tables = dict[str, Any]


def write_file(file: Path, harness: Harness) -> None:
    """Write a harness as TOML, but not over another kind of file."""
    tables = _tables(harness)
    if file.is_file() and file.stat().st_size and FORMAT.encode() not in files.read_config(file):
        raise UsageError(f"{file} exists and is not a harness. Choose another path.")
    _write({file: _toml(tables)})


def write_folder(folder: Path, harness: Harness) -> None:
    """Write a harness as Markdown files. Only those of an earlier harness are replaced."""
    tables = _tables(harness)
    coaching, texts = tables["coaching"], {}
    if "note" in coaching:
        texts["note.md"] = coaching.pop("note")
    if "review" in coaching:
        texts["review.md"] = coaching["review"].pop("text")
    for skill in coaching.pop("skills", ()):
        name, description = skill["name"], json.dumps(skill["description"], ensure_ascii=False)
        front = f"---\nname: {name}\ndescription: {description}\n---"
        texts[f"skills/{name}/SKILL.md"] = f"{front}\n\n{skill['text']}"
    earlier = _listed(_read_toml(folder / _INDEX), folder) if (folder / _INDEX).exists() else []
    for name in texts:
        if name not in earlier and (folder / name).exists():
            raise UsageError(f"{folder / name} exists and is no part of a harness. Move it.")
    toml = _toml({"files": list(texts), **tables})
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", toml))])
    texts[_INDEX] = f"# Harness\n\n{fence}toml\n{toml}{fence}"
    _write({folder / name: f"{text}\n" for name, text in texts.items()})
    for name in set(earlier) - texts.keys():
        (folder / name).unlink(missing_ok=True)


def read(path: Path) -> Tables:
    """Read the tables from a file or a folder. Their content is yet to be checked."""
    if path.name == _INDEX:
        path = path.parent
    if not path.is_dir():
        return _read_toml(path)
    tables = _read_toml(path / _INDEX)
    names = _listed(tables, path)
    tables.pop("files", None)
    for file in sorted([*path.glob("*.md"), *path.glob("skills/*/*.md")]):
        name = file.relative_to(path).as_posix()
        if _TEXT_FILE.fullmatch(name) and name not in names:
            warn(f"{file} is not read. To use it, add it to `files` in {_INDEX}.")
    for name in names:
        try:
            _add_text(tables.setdefault("coaching", {}), name, text_of(path / name))
        except (ValueError, TypeError, AttributeError) as error:
            raise ConfigError(f"{path / name} cannot be used: {error}") from None
    return tables


def as_arguments(tables: Tables) -> dict[str, Any]:
    """Check the tables that were read, and return them as the arguments of `tailor`."""
    for name in tables:
        choose("table", name, ("fixed", "rules", "coaching"))
    fixed = tables.get("fixed", {})
    expect("fixed", fixed, isinstance(fixed, dict), "a table")
    return {
        **{choose("option", name, _SAVED): _loaded(name, value) for name, value in fixed.items()},
        "rules": build(Rules, tables.get("rules")),
        "coaching": build(Coaching, tables.get("coaching")),
    }


def _tables(harness: Harness) -> Tables:
    return {
        "fixed": {name: _saved(name, value) for name, value in sorted(harness.fixed.items())},
        "rules": as_data(build(Rules, harness.rules)),
        "coaching": as_data(build(Coaching, harness.coaching)),
    }


def _saved(name: str, value: Any) -> Any:
    if name == "budget":
        limits = vars(value) if isinstance(value, Budget) else value
        return {key: UNLIMITED if limit is None else limit for key, limit in limits.items()}
    if isinstance(value, Sandbox):
        return _saved(name, vars(value))
    if name in _SAVED:
        if isinstance(value, str | int | float):
            return value
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, Skill) and name == "skills":
            return str(value.folder) if value.folder else as_data(value)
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
    if name == "sandbox" and isinstance(value, dict):
        return Sandbox(**{choose("part of a sandbox", k, vars(Sandbox())): value[k] for k in value})
    if name == "skills" and isinstance(value, list):
        return [_loaded(name, item) for item in value]
    if name == "skills" and isinstance(value, dict):
        return Skill(*(value.get(key, "") for key in ("name", "description", "text")))
    return value


def _add_text(coaching: Tables, name: str, text: str) -> None:
    text = text.removesuffix("\n")
    if name == "note.md":
        coaching["note"] = text
    elif name == "review.md":
        coaching.setdefault("review", {})["text"] = text
    else:
        description = split_front_matter(text)[0].get("description")
        skill = {"name": name.split("/")[1], "description": description}
        coaching.setdefault("skills", []).append({**skill, "text": _FRONT_MATTER.sub("", text)})


def _listed(tables: Tables, folder: Path) -> list[str]:
    names = tables.get("files", [])
    if not (isinstance(names, list) and all(_TEXT_FILE.fullmatch(str(name)) for name in names)):
        raise ConfigError(
            f"{folder / _INDEX}: `files` is a list of note.md, review.md and skills/NAME/SKILL.md."
        )
    return names


def _toml(tables: Tables) -> str:
    filled = {name: table for name, table in tables.items() if table}
    return tomlfile.document({"format": FORMAT, "version": VERSION, **filled})


def _read_toml(file: Path) -> Tables:
    text = text_of(file)
    if file.name == _INDEX and (fenced := _FENCED_TOML.search(text)):
        text = "\n" * text.count("\n", 0, fenced.start(2)) + fenced[2]  # errors keep their lines
    try:
        found = tomlfile.loads(text)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{file} is not valid TOML: {error}.") from None
    if found.pop("format", None) != FORMAT:
        raise ConfigError(f'{file} is not a harness: it lacks the line format = "{FORMAT}".')
    files.require_version(file, found, VERSION)
    del found["version"]
    return found


def _write(texts: dict[Path, str]) -> None:
    secrets.remember_environment()
    whole = secrets.MARK.sub("", "\n".join(texts.values()))
    if mark := secrets.MARK.search(secrets.redact(whole, only=is_strong)):
        name = secrets.name_of_mark(mark[0])
        raise UsageError(f"Nothing was saved: the harness holds the secret {name}. Take it out.")
    for file, text in texts.items():
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            files.write_atomically(file, text.encode())
        except OSError as error:
            raise ConfigError(f"{file} cannot be written: {error.strerror}.") from None
