"""The `blocks` and `export` commands."""

from __future__ import annotations

import argparse
import json
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

from .terminal import say, show

if TYPE_CHECKING:
    from .._features.scripts.listing import BlockInfo

_BEHIND = ("stale", "conflict", "duplicate", "failed", "outdated")


def add_blocks(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `peterlite blocks`."""
    parser.add_argument("--json", action="store_true", help="print them as JSON")
    parser.add_argument("--check", action="store_true", help="exit with 1 if one is out of date")
    parser.add_argument("paths", nargs="+", metavar="FILE", help="a script, page or notebook")
    parser.set_defaults(handler=_blocks)


def add_export(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `peterlite export`."""
    parser.add_argument("path", metavar="FILE", help="a recorded script, page or notebook")
    parser.add_argument("to", metavar="NEW", help="a new .py, .ipynb, .qmd or .md file")
    parser.set_defaults(handler=_export)


def _blocks(arguments: argparse.Namespace) -> int:
    from .._features.scripts import blocks

    found = [(path, block) for path in arguments.paths for block in blocks(path)]
    if arguments.check:
        found = [(path, _with_its_data(block)) for path, block in found]
    if arguments.json:
        print(json.dumps([{"path": path, **asdict(block)} for path, block in found]))
    elif not found:
        say("no blocks; `peterlite run --write FILE` records them")
    else:
        for path, block in found:
            show(_row(path, block))
    statuses = {block.status for _, block in found}
    if "outdated" in statuses:
        say("`peterlite run --refresh FILE` has outdated answers written anew")
    if "unchecked" in statuses:
        say("only a run can check variables: `peterlite run --replay replay FILE`")
    return int(arguments.check and not statuses.isdisjoint(_BEHIND))


def _with_its_data(block: BlockInfo) -> BlockInfo:
    """Mark a block as outdated if its data changed, or as unchecked if that is unknown."""
    if block.changed and block.status in ("fresh", "edited"):
        return replace(block, status="outdated")
    if block.unchecked and block.status == "fresh":
        return replace(block, status="unchecked")
    return block


def _row(path: str, block: BlockInfo) -> str:
    place = f"{path}:cell {block.cell}:{block.line}" if block.cell else f"{path}:{block.line}"
    prompt = " ".join((block.prompt or "").split())
    if len(prompt) > 60:
        prompt = f"{prompt[:60]}..."
    row = f"{place}  {block.id}  {block.status:8}  {block.kind:5}  {prompt}".rstrip()
    if block.status == "outdated":
        return f"{row}  (changed: {', '.join(block.changed)})"
    if block.status == "unchecked":
        return f"{row}  (not checked: {', '.join(block.unchecked)})"
    return row


def _export(arguments: argparse.Namespace) -> int:
    from .._features.scripts import export

    say(f"wrote {export(arguments.path, arguments.to)}")
    return 0
