"""What `blocks()` tells of a file."""

from __future__ import annotations

import ast
import os
from dataclasses import dataclass
from pathlib import Path

from ..._replay import beside, format
from . import basis, formats
from .layout import Found, Layout, prompt_of
from .refreshing import answers_to


@dataclass(frozen=True)
class BlockInfo:
    """Describes a block. `line` counts from the top of the file, or of `cell` in a notebook.

    `status` is of the call's text and the block's. Of what else the answer rests on, `changed`
    names the files that differ, and `unchecked` what only a run could check.
    """

    id: str
    status: str
    kind: str
    line: int
    cell: int | None
    prompt: str | None
    model: str | None
    date: str | None
    changed: tuple[str, ...] = ()
    unchecked: tuple[str, ...] = ()


def list_blocks(path: str | os.PathLike[str]) -> list[BlockInfo]:
    """Describe each block of a file, without running it."""
    layout = Layout(formats.read(formats.as_path("path", path)))
    for place, _ in layout.broken:  # a page or notebook may well hold a broken chunk of its own
        text = "".join(layout.file.chunks[place.chunk].lines)
        if "# >>> peter:" in text or not layout.file.has_magics:
            layout.require_python()
    return [_info(found) for found in layout.blocks]


def _info(found: Found) -> BlockInfo:
    block, chunk = found.block, found.file.chunks[found.chunk]
    return BlockInfo(
        block.id,
        found.status,
        block.kind,
        chunk.offset + found.start + 1,
        chunk.cell or None,
        _prompt(found.owner.links[0]) if found.owner and found.owner.links else None,
        block.fields.get("model"),
        block.fields.get("date"),
        *_check_data(found),
    )


def _check_data(found: Found) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return what has changed and what cannot be checked. Refreshed answers count too."""
    block = found.block
    if block.kind != "code":
        return (), ("its cassette" if block.kind == "shown" else "its harness",)
    recorded = basis.from_field(block.fields.get("data", ""))
    entries = format.read(Path(beside.cassette_beside(str(found.file.path)))).entries
    candidates = [recorded, *(data for _, data in answers_to(block.identity, entries))]
    files = [{n: then for n, then in data.items() if basis.is_on_disk(n)} for data in candidates]
    now = basis.DataNow({}, None)
    changed = [] if any(not now.changed(each) for each in files) else now.changed(files[0])
    # The script may be run from another folder, or make the file before the call.
    missing = [name for name in changed if now.hash(name, recorded[name]).endswith("missing")]
    unchecked = [n for n in recorded if n in missing or n.isidentifier() or n == basis.EARLIER]
    if "outside" in block.fields:
        unchecked.append("what it gets from a server, a process or the clock")
    if "computed" in block.fields:
        unchecked.append("its prompt")
    if block.fields.get("data") == basis.UNKNOWN or "code" not in block.fields:
        unchecked.append("what else its code reads")
    changed = [name for name in changed if name not in missing]
    return tuple(changed), tuple(basis.described([name]) for name in unchecked)


def _prompt(link: ast.Call) -> str | None:
    node = prompt_of(link)
    if isinstance(node, ast.Constant):
        return str(node.value)
    return ast.unparse(node) if node else None
