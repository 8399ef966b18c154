"""The `blocks` and `export` commands."""

from __future__ import annotations

import argparse
import json
from dataclasses import asdict

from .._documents import blocks, export
from .terminal import say, show


def add_blocks(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print them as JSON")
    parser.add_argument("--check", action="store_true", help="exit with 1 if one is out of date")
    parser.add_argument("paths", nargs="+", metavar="FILE", help="a script, page or notebook")
    parser.set_defaults(handler=_blocks)


def add_export(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="FILE", help="a recorded script, page or notebook")
    parser.add_argument("to", metavar="NEW", help="a new .py, .ipynb, .qmd or .md file")
    parser.set_defaults(handler=_export)


def _blocks(arguments: argparse.Namespace) -> int:
    found = [(path, block) for path in arguments.paths for block in blocks(path)]
    if arguments.json:
        print(json.dumps([{"path": path, **asdict(block)} for path, block in found]))
    elif not found:
        say("no blocks; `peterlite run --write FILE` records them")
    for path, block in () if arguments.json else found:
        place = f"{path}:" + f"cell {block.cell}:" * bool(block.cell) + str(block.line)
        prompt = " ".join((block.prompt or "").split())
        prompt = prompt[:60] + "..." * (len(prompt) > 60)
        show(f"{place}  {block.id}  {block.status:8}  {block.kind:5}  {prompt}".rstrip())
    is_behind = any(b.status in ("stale", "conflict", "duplicate", "failed") for _, b in found)
    return int(arguments.check and is_behind)


def _export(arguments: argparse.Namespace) -> int:
    say(f"wrote {export(arguments.path, arguments.to)}")
    return 0
