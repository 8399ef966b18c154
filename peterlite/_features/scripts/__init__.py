"""The agent's code, kept in scripts and notebooks. Each call loads what it needs when made.

`formats` reads a file into chunks of Python, and `layout` finds their statements and blocks. A
call passes `hook`, and `calls` decides between `replaying` and `recording`. A recorded turn becomes
lines in `selecting` and `retelling`, and a block in `composing`. A `Document` in `writing` puts it
into the file; `runner` and `kernel` are its kinds for `peterlite run` and for IPython.

`basis` tells whether a block's data has changed. If so, `rerunning` gathers the block's new output,
and `refreshing` asks for new words. `copied` finds values that the model typed in from an output.
"""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathlib import Path

    from .consent import Consent
    from .listing import BlockInfo


def document(path: str | os.PathLike[str] | None = None, *, refresh: bool = False) -> Consent:
    """Let the calls in this script or notebook write their code into it, and use its cassette.

    Without `path` it is the file that is running. It lasts until `close()` or the end of `with`.
    In a notebook, `refresh` has each answer that new data has outdated written anew.
    """
    from .consent import give

    return give(path, sys._getframe(1), refresh)


def blocks(path: str | os.PathLike[str]) -> list[BlockInfo]:
    """The blocks of a script or notebook, each with its status. Nothing is run."""
    from .listing import list_blocks

    return list_blocks(path)


def export(path: str | os.PathLike[str], to: str | os.PathLike[str]) -> Path:
    """Write a recorded script or notebook to the new file `to`, without any use of peterlite."""
    from .exporting import export_file

    return export_file(path, to)
