"""`python -m peterlite`: read the arguments, run a command, and turn errors into exit codes."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import Any

from .. import __version__
from .._core.errors import PeterError, PeterWarning, UsageError, unknown
from .output import say

_COMMANDS = {
    "console": "talk to the agent; also with no command",
    "run": "run a script as __main__, under its cassette",
    "render": "run a notebook or page, and write it as a report with Quarto or nbconvert",
    "ask": "send one prompt and print the answer",
    "cassette": "show, check or prune cassettes",
    "blocks": "list the recorded blocks of a script or notebook",
    "export": "write a script or notebook that needs no peterlite",
    "sessions": "list the project's stored sessions",
    "models": "list providers and models",
    "login": "sign in to a provider or an MCP server, or out again",
    "init": "make .peterlite/ in a project, or trust one",
    "doctor": "print the settings and rules in force, and where each comes from",
    "mcp": "add, list or remove MCP servers, or serve a workspace",
    "serve": "serve a folder of standing agents on loopback",
}
# Where each command's `add_NAME` function is, unless that is in `commands`.
_MODULES = {
    "console": "console",
    **dict.fromkeys(("run", "render", "ask", "cassette"), "running"),
    "mcp": "mcp_commands",
    "serve": "org_server",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Return 0 for success, 1 if the run failed, and 2 for wrong usage."""
    words = list(sys.argv[1:] if argv is None else argv)
    if _is_only_options(words):
        words.insert(0, "console")
    if words[0] not in (*_COMMANDS, "-h", "--help", "--version"):
        if words[0].isalpha() and not os.path.exists(words[0]):
            _parser("").error(unknown("command", words[0], _COMMANDS))
        words.insert(0, "run")
    arguments = _parser(words[0]).parse_args(words)
    try:
        with _plain_warnings():
            return int(arguments.handler(arguments))
    except PeterError as error:
        say(str(error))
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        say("interrupted")
        return 130


def _is_only_options(words: list[str]) -> bool:
    """Tell whether there are only console options, as in `peterlite --mode auto`."""
    parts: list[str] = []
    for word in words:
        parts += word.split("=", 1) if word.startswith("--") else [word]
    return len(parts) % 2 == 0 and all(part in ("--model", "--mode") for part in parts[::2])


def _parser(wanted: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="peterlite",
        description="A language-model agent inside your Python process. "
        "With no arguments it opens the console. "
        "`peterlite SCRIPT [ARGS]` is short for `peterlite run SCRIPT [ARGS]`.",
    )
    parser.add_argument("--version", action="version", version=f"peterlite {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, purpose in _COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=purpose)
        if name == wanted:
            _add_arguments(name, command)
    return parser


def _add_arguments(name: str, parser: argparse.ArgumentParser) -> None:
    """Add a command's arguments and its `handler`, importing only that command's module."""
    module = import_module(f".{_MODULES.get(name, 'commands')}", __package__)
    getattr(module, f"add_{name}")(parser)


@contextlib.contextmanager
def _plain_warnings() -> Iterator[None]:
    original = warnings.formatwarning

    def plainly(message: Any, category: type[Warning], *rest: Any, **named: Any) -> str:
        if issubclass(category, PeterWarning):
            return f"peterlite: {message}\n"
        return original(message, category, *rest, **named)

    warnings.formatwarning = plainly
    try:
        yield
    finally:
        warnings.formatwarning = original
