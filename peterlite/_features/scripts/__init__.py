"""Keep the agent's code in scripts and notebooks. Each function loads what it needs when called.

`formats` reads a file into chunks of Python, and `layout` finds their statements and writes their
blocks. A call passes `intercept`, and `calls` records it or hands it to `replaying`. `selecting`
chooses the code that a block keeps, `copied` finds the values typed into it, and `rendering` makes
the block. `hashes` tells whether a block's data has changed, and `refreshing` then gets a new
answer. `new_figures` sees what a block draws. `runners` holds the documents of `peterlite run` and
IPython, and `exporting` lists and exports blocks. `converters` renders a report through Quarto or
nbconvert.
"""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathlib import Path

    from .exporting import BlockInfo
    from .runners import Consent


def document(path: str | os.PathLike[str] | None = None, *, refresh: bool = False) -> Consent:
    """Let the calls in this script or notebook write their code into it, and use its cassette.

    Without `path` it is the file that is running. It lasts until `close()` or the end of `with`.
    In a notebook, `refresh` has each answer that new data has outdated written anew.
    """
    from .runners import open_document

    return open_document(path, sys._getframe(1), refresh)


def blocks(path: str | os.PathLike[str]) -> list[BlockInfo]:
    """Return the blocks of a script or notebook, each with its status. Nothing is run."""
    from .exporting import list_blocks

    return list_blocks(path)


def export(path: str | os.PathLike[str], to: str | os.PathLike[str]) -> Path:
    """Write a recorded script or notebook to the new file `to`, without any use of peterlite."""
    from .exporting import export_file

    return export_file(path, to)
