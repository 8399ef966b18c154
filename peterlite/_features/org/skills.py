"""`org.skills`: instructions that an agent reads when it needs them."""

from __future__ import annotations

import builtins
import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..._agent.skills import Skill, read_skill
from ..._core.errors import ConfigError, RefusedError, UsageError, choose, expect
from ..._system.files import decode
from .office import Manager, Record

MAX_SKILL_BYTES = 2 * 1024 * 1024


class Skills:
    """The skills of an Org: instructions that an agent reads when it needs them."""

    def __init__(self, manager: Manager) -> None:
        self._manager, self._records = manager, manager.skills

    def add(self, skill: Skill | Mapping[str, Any] | str | os.PathLike[str]) -> Skill:
        """Store a copy of a Skill or a skill's folder, replacing any skill of that name."""
        record = record_of(skill)
        with self._manager.lock:
            self._records.put(record)
        self._manager.changed("skills")
        return _skill(record)

    def list(self) -> builtins.list[Skill]:
        """Return every skill, ordered by name."""
        return [_skill(record) for record in self._records.all()]

    def get(self, name: str) -> Skill:
        """Return the skill with this name."""
        return _skill(self._records.find(name))

    def remove(self, name: str) -> None:
        """Delete a skill, unless an agent still has it."""
        with self._manager.lock:
            name = self._records.find(name)["id"]
            if users := [r["name"] for r in self._manager.agents.all() if name in r["skills"]]:
                raise RefusedError(f"Take {name} from {', '.join(users)} first.", "state")
            self._records.delete(name)
        self._manager.changed("skills")


def record_of(given: Any) -> Record:
    """Return the record to store for a skill, given as a Skill, a dict or a folder."""
    files: Any = {}
    if isinstance(given, str | os.PathLike):
        path = Path(given).expanduser()
        file = path if path.name == "SKILL.md" else path / "SKILL.md"
        if not file.is_file():
            raise UsageError(f"{path} is not a skill: that is a folder with a SKILL.md in it.")
        given = read_skill(file)
    elif isinstance(given, Mapping):
        for key in given:
            choose("part of a skill", key, ("name", "description", "text", "files"))
        files = given.get("files") or {}
        is_text = isinstance(files, dict) and all(isinstance(t, str) for t in files.values())
        expect("files", files, is_text, "a dict from paths to text")
        given = Skill(*(given.get(key, "") for key in ("name", "description", "text")))
    expect("A skill", given, isinstance(given, Skill), "a Skill, a dict or a folder")
    files = _text_files(given.folder) if given.folder else files
    record = {"id": given.name, "name": given.name, "description": given.description}
    return {**record, "text": given.text, "files": files}


def _skill(record: Record) -> Skill:
    return Skill(record["name"], record["description"], record["text"])


def _text_files(folder: Path) -> dict[str, str]:
    """Read a folder's text files, except hidden ones and links that lead out of it."""
    files, room = {}, MAX_SKILL_BYTES
    for file in sorted(folder.rglob("*")):
        name = file.relative_to(folder).as_posix()
        if file.is_file() and "/." not in f"/{name}" and file.resolve().is_relative_to(folder):
            room -= file.stat().st_size
            if room < 0:
                raise RefusedError(f"A skill may have {MAX_SKILL_BYTES:,} bytes.", "too_large")
            with contextlib.suppress(ConfigError):
                files[name] = decode(file.read_bytes(), file)
    return files
