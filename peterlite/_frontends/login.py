"""`peterlite login`."""

from __future__ import annotations

import argparse
import sys

from .._features.login import login, logout, takes_key
from .._system.files import decode
from .terminal import say


def add_login(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "A provider's key is asked for, or read from standard input if that is a pipe."
    parser.add_argument("name", help="chatgpt, a provider, or an MCP server's name or address")
    parser.add_argument("--logout", action="store_true", help="delete what is stored for it")
    parser.set_defaults(handler=_login)


def _login(arguments: argparse.Namespace) -> int:
    name = arguments.name
    if arguments.logout:
        logout(name)
        say(f"Nothing is stored for {name} now.")
    else:
        is_piped = takes_key(name) and not sys.stdin.isatty()
        say(
            login(
                name,
                api_key=decode(sys.stdin.buffer.read(), "Standard input") if is_piped else None,
            )
        )
    return 0
