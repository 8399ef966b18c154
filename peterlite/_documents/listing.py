"""What `blocks()` tells of a file."""

from __future__ import annotations

import ast
import os
from dataclasses import dataclass

from . import formats
from .layout import Found, Layout, prompt_of


@dataclass(frozen=True)
class BlockInfo:
    """`line` counts from the top of the file, or of `cell` in a notebook."""

    id: str
    status: str
    kind: str
    line: int
    cell: int | None
    prompt: str | None
    model: str | None
    date: str | None


def list_blocks(path: str | os.PathLike[str]) -> list[BlockInfo]:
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
    )


def _prompt(link: ast.Call) -> str | None:
    node = prompt_of(link)
    if isinstance(node, ast.Constant):
        return str(node.value)
    return ast.unparse(node) if node else None
