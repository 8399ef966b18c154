"""`peterlite login`."""

from __future__ import annotations

import argparse
import sys

from .._system.files import decode
from .terminal import say


def add_login(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `peterlite login`."""
    parser.epilog = "A provider's key is asked for, or read from standard input if that is a pipe."
    parser.add_argument("name", help="chatgpt, a provider, or an MCP server's name or address")
    parser.add_argument("--logout", action="store_true", help="delete what is stored for it")
    parser.set_defaults(handler=_login)


def _login(arguments: argparse.Namespace) -> int:
    from .._features.login import login, logout, takes_key

    name = arguments.name
    if arguments.logout:
        logout(name)
        say(f"Nothing is stored for {name} now.")
    else:
        key = None
        if takes_key(name) and not sys.stdin.isatty():
            key = decode(sys.stdin.buffer.read(), "Standard input")
        say(login(name, api_key=key))
    return 0
