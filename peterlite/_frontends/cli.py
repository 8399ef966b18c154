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
from .terminal import say

# command: (its module, what it does). The module's `add_<command>(parser)` sets a `handler`.
_COMMANDS = {
    "console": ("console.opening", "talk to the agent; also with no command"),
    "run": ("running", "run a script as __main__, under its cassette"),
    "ask": ("running", "send one prompt and print the answer"),
    "cassette": ("cassettes", "show, check or prune cassettes"),
    "blocks": ("documents", "list the recorded blocks of a script or notebook"),
    "export": ("documents", "write a script or notebook that needs no peterlite"),
    "sessions": ("sessions", "list the project's stored sessions"),
    "models": ("models", "list providers and models"),
    "login": ("login", "sign in to a provider or an MCP server, or out again"),
    "init": ("project", "make .peterlite/ in a project, or trust one"),
    "doctor": ("doctor", "print the settings and rules in force, and where each comes from"),
    "mcp": ("mcp_commands", "add, list or remove MCP servers, or serve a workspace"),
    "serve": ("serve", "serve a folder of standing agents on loopback"),
}


def main(argv: Sequence[str] | None = None) -> int:
    """0 for success, 1 if the run failed, 2 for wrong usage."""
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
    """As in `peterlite --mode auto`, where there is no script to run."""
    parts = [x for word in words for x in (word.split("=", 1) if word[:2] == "--" else [word])]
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
    for name, (module, purpose) in _COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=purpose)
        if name == wanted:  # the others' modules stay unloaded
            getattr(import_module(f".{module}", __package__), f"add_{name}")(command)
    return parser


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
