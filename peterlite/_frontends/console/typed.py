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
_KEPT = 500
_LONGEST_KEPT = 10_000
_OFFERED = 30


class Typed:
    """Tab completion, and the history of messages."""

    def __init__(self, console: Console) -> None:
        self._console = console
        folder = places.project_folder() if settings.current()["store"] else None
        self._file = folder / "sessions" / "console.history" if folder else None
        self.history = self._stored() or []

    def remember(self, text: str) -> None:
        """Add a message to the history, and store it without its secrets."""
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
        """Tell whether the text mentions a variable or a file."""
        return bool(mentions.found(text, self._console.session.workspace))

    def complete(self, editor: Editor, *, finish: bool) -> str:
        """Complete the word before the cursor. Return the choices if there are several."""
        before = editor.text[: editor.cursor]
        if before.startswith("!") and not before.rpartition("\n")[2].strip():
            editor.insert("    ")
            return ""
        try:
            stem, words = self._choices(before)
        except Exception:  # a __dir__ that fails, or a folder that cannot be read
            return ""
        private = ("_", ".") if not stem else ()
        matches = sorted(
            {w for w in words if w.startswith(stem) and w.isprintable()}
            - {w for w in words if w.startswith(private)}
        )
        if not matches or (not finish and stem in matches):
            return ""
        common = os.path.commonprefix(matches)  # noqa: RUF071
        is_whole = len(matches) == 1 and not (before.startswith("!") or common.endswith("/"))
        editor.insert(common, len(stem))
        mention = re.search(r'(?<!\S)@("?)([^"@]*)\Z', editor.text[: editor.cursor])
        if mention and (mention[1] or " " in common):
            quoted = f'"{mention[2]}"' if is_whole else f'"{mention[2]}'
            editor.insert(quoted, len(mention[0]) - 1)
        if is_whole:
            editor.insert(" ")
        if len(matches) == 1:
            return ""
        offered = matches[:_OFFERED]
        if len(matches) > _OFFERED:
            offered.append(f"and {len(matches) - _OFFERED} more")
        return "  ".join(offered)

    def _choices(self, before: str) -> tuple[str, list[str]]:
        console = self._console
        names = [name for name in list(console.session.workspace) if isinstance(name, str)]
        if before.startswith("!"):
            *path, stem = re.search(r"[\w.]*\Z", before[-200:])[0].split(".")  # type: ignore[index]
            if not path:
                if stem:
                    names += [*dir(builtins), *keyword.kwlist]
                return stem, names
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
        """Return the stored history, or None if there is no file that we may replace."""
        try:
            header, *lines = self._file.read_text("utf-8").splitlines() if self._file else [""]
            return [str(read_json(line)) for line in lines] if header == _HEADER else None
        except FileNotFoundError:
            return []
        except (OSError, ValueError):
            return None


def _entries(folder: str) -> Iterable[str]:
    with os.scandir(os.path.expanduser(folder) or ".") as found:
        return [f"{entry.name}/" if entry.is_dir() else entry.name for entry in found]
