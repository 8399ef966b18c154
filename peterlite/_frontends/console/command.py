"""The `console` command."""

from __future__ import annotations

import argparse
import sys

from ..._agent.harness import peter
from ..._permissions.modes import MODES
from .console import Console


def add_console(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", metavar="PROVIDER/ID", help="the model")
    parser.add_argument("--mode", choices=MODES, help="the permission mode")
    parser.set_defaults(handler=_open)


def _open(arguments: argparse.Namespace) -> int:
    sys.path.insert(0, "")  # as at Python's own prompt
    workspace = {"__name__": "__main__", "peter": peter}
    given = {"model": arguments.model, "mode": arguments.mode, "workspace": workspace}
    console = Console(peter, None, (), given, sys._getframe()).run()
    # A person has seen each failure; a program that pipes lines in has only this.
    return int(console.has_failed and not console.front.can_ask)
