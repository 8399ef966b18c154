"""Help with typing: completions, and the history of messages."""

from __future__ import annotations

import builtins
import contextlib
import inspect
import json
import keyword
import os
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from ..._core.depth import read_json
from ..._core.errors import PeterError
from ..._system import places, settings
from ..._system.files import write_atomically
from ..._system.secrets import redact
from . import commands, mentions
from .editor import Editor

if TYPE_CHECKING:
    from .console import Console

_HEADER = json.dumps({"format": "peterlite-console-history", "version": 1})
_KEPT, _LONGEST_KEPT, _OFFERED = 500, 10_000, 30


class Typed:
    def __init__(self, console: Console) -> None:
        self._console = console
        folder = places.project_folder() if settings.current()["store"] else None
        self._file = folder and folder / "sessions" / "console.history"
        self.history = self._stored() or []

    def remember(self, text: str) -> None:
        if self.history[-1:] == [text]:
            return
        self.history.append(text)
        # Read again, since another console may have added to it.
        if self._file and len(text) < _LONGEST_KEPT and (stored := self._stored()) is not None:
            lines = [_HEADER, *map(json.dumps, [*stored, redact(text)][-_KEPT:]), ""]
            with contextlib.suppress(OSError, PeterError):
                self._file.parent.mkdir(exist_ok=True)
                write_atomically(self._file, "\n".join(lines).encode())

    def has_mentions(self, text: str) -> bool:
        return bool(mentions.found(text, self._console.session.workspace))

    def complete(self, editor: Editor, *, finish: bool) -> str:
        """Complete what is before the cursor. Returns the choices, if there are several."""
        before = editor.text[: editor.cursor]
        if before.startswith("!") and not before.rpartition("\n")[2].strip():
            editor.insert("    ")
            return ""
        try:
            stem, words = self._choices(before)
        except Exception:  # a __dir__ that fails, or a folder that cannot be read
            return ""
        private = ("_", ".") if not stem else ()
        fitting = sorted(
            {w for w in words if w.startswith(stem) and w.isprintable()}
            - {w for w in words if w.startswith(private)}
        )
        if not fitting or (not finish and stem in fitting):
            return ""
        common = os.path.commonprefix(fitting)  # noqa: RUF071
        is_whole = len(fitting) == 1 and not (before.startswith("!") or common.endswith("/"))
        editor.insert(common, len(stem))
        mention = re.search(r'(?<!\S)@("?)([^"@]*)\Z', editor.text[: editor.cursor])
        if mention and (mention[1] or " " in common):
            editor.insert(f'"{mention[2]}' + '"' * is_whole, len(mention[0]) - 1)
        editor.insert(" " * is_whole)
        more = f"  and {len(fitting) - _OFFERED} more" * (len(fitting) > _OFFERED)
        return "  ".join(fitting[:_OFFERED]) + more if len(fitting) > 1 else ""

    def _choices(self, before: str) -> tuple[str, list[str]]:
        console = self._console
        names = [name for name in list(console.session.workspace) if isinstance(name, str)]
        if before.startswith("!"):
            *path, stem = re.search(r"[\w.]*\Z", before[-200:])[0].split(".")  # type: ignore[index]
            if not path:
                return stem, names + [*dir(builtins), *keyword.kwlist] * bool(stem)
            found: Any = console.session.workspace[path[0]]
            for name in path[1:]:  # no property runs
                found = inspect.getattr_static(found, name)
            return stem, dir(found)
        if command := re.fullmatch(r"/([\w:-]*)(?: +([^\s@]*))?", before):
            if command[2] is None:
                return command[1], list(commands.known(console))
            return command[2], list(commands.arguments(console, command[1]))
        if mention := re.search(r'(?<![^\s(\[,])@(?:"([^"\n]*)|([^\s"]*))\Z', before):
            folder, stem = os.path.split(mention[1] or mention[2] or "")
            return stem, [*_entries(folder), *([] if folder else names)]
        return "", []

    def _stored(self) -> list[str] | None:
        """None for a file that is not ours to replace."""
        try:
            header, *lines = self._file.read_text("utf-8").splitlines() if self._file else [""]
            return [str(read_json(line)) for line in lines] if header == _HEADER else None
        except FileNotFoundError:
            return []
        except (OSError, ValueError):
            return None


def _entries(folder: str) -> Iterable[str]:
    with os.scandir(os.path.expanduser(folder) or ".") as found:
        return [entry.name + "/" * entry.is_dir() for entry in found]
