"""The console's own commands: an extension's `Command`, and prompt templates in Markdown files."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from .._core.errors import UsageError, expect
from .._core.extensions import Spec, plain_function
from .._system import misnamed
from .discovery import cached, named_files, read_markdown

if TYPE_CHECKING:
    from .session import Session


_PLACEHOLDER = re.compile(
    r"\$(?:(?P<bare>[1-9](?![\d]|[.,]\d)|@|ARGUMENTS\b)"
    r"|\{(?P<braced>[1-9]\d*|@|ARGUMENTS)(?::-(?P<default>[^}]*))?\}"
    r"|\{@:(?P<start>[1-9]\d*)(?::(?P<count>\d+))?\})"
)
_WORD = re.compile(r""""([^"]*)"(?!\S)|'([^']*)'(?!\S)|(\S+)""")


class Command(Spec):
    """`/name text` calls `function(session, text)`, and prints what that returns.

    `session` is None before the first prompt.
    """

    def __init__(
        self, name: str, function: Callable[[Session | None, str], object], *, help: str = ""
    ) -> None:
        if not (isinstance(name, str) and re.fullmatch(r"/?\w[\w:-]*", name)):
            raise UsageError(f"{name!r} cannot name a command: use letters, digits, _ and -.")
        expect("help", help, isinstance(help, str), "a string")
        self.name, self.function = name.removeprefix("/"), plain_function(function)
        self.help = help or (function.__doc__ or "").strip().partition("\n")[0]


class Template(NamedTuple):
    """A prompt that is kept in a file, with places for what the user types."""

    name: str
    help: str
    text: str

    def expand(self, typed: str) -> str:
        """Fill in what was `typed`, or append it if the template has no place for it."""
        typed = typed.strip()
        words = ["".join(groups) for groups in _WORD.findall(typed)]

        def filled(found: re.Match[str]) -> str:
            if found["start"]:
                rest = words[int(found["start"]) - 1 :]
                return " ".join(rest[: int(found["count"] or len(rest))])
            name = found["bare"] or found["braced"]
            value = "".join(words[int(name) - 1 : int(name)]) if name.isdigit() else typed
            return value or found["default"] or ""

        text, places = _PLACEHOLDER.subn(filled, self.text)
        return text if places else f"{text}\n\n{typed}".strip()


def templates() -> dict[str, Template]:
    """Return the templates of a trusted project and of the user, by name."""
    paths = named_files("prompts", ".md").values()
    found = (cached(str(path), _read_template) for path in paths)
    return {template.name: template for template in found if template}


def _read_template(path: Path) -> Template:
    fields, text = read_markdown(path)
    fields = misnamed.respelled(fields, ("description",), path)
    help = str(fields.get("description") or text).partition("\n")[0]
    return Template(path.stem, help[:100], text)
