"""The `sessions` command."""

from __future__ import annotations

import argparse
import json

from .terminal import say, show


def add_sessions(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `peterlite sessions`."""
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.set_defaults(handler=_list)


def _list(arguments: argparse.Namespace) -> int:
    from .._agent.store import sessions

    found = sessions()
    if arguments.json:
        rows = [{**entry._asdict(), "time": entry.time.isoformat()} for entry in found]
        print(json.dumps(rows, default=str))
        return 0
    for id, time, turns, status, prompt, _ in found:
        said = prompt if status == "damaged" else " ".join(prompt.split())[:60]
        show(f"{id}  {time:%Y-%m-%d %H:%M}  {turns:3} turns  {status:8} {said}")
    if not found:
        say("no stored sessions; they are kept in a project made with `peterlite init`")
    return 0
