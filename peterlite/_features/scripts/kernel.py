"""Under IPython the editor owns the file, so a block is handed to it as the next cell."""

from __future__ import annotations

import ast
import contextlib
import linecache
import os
import sys
from collections import Counter
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from ..._core.errors import UsageError
from ..._replay import beside
from . import formats, hook, rerunning
from .block import Block
from .formats import Chunk, Notebook, Script
from .layout import Found, Layout, Statement
from .replaying import check_again
from .writing import Document

_kernels: dict[Any, Kernel] = {}


def attach(shell: Any) -> Kernel:
    """Return the shell's `Kernel`, registering its hooks the first time."""
    if shell not in _kernels:
        _kernels[shell] = Kernel(shell)
    return _kernels[shell]


def running_cell(shell: Any, code: CodeType) -> Cell | None:
    """Return the cell that this code belongs to, or None if it is from a file."""
    kernel, name = attach(shell), code.co_filename
    entry: Any = linecache.cache.get(name, ())
    if name in hook.known or len(entry) != 4 or entry[1] is not None:  # a cell has no time on disk
        return None
    if kernel.cell is None or kernel.cell.name != name:
        kernel.cell = Cell(kernel, name, *kernel.locate("".join(entry[2])))
    return kernel.cell


class Kernel:
    """Hooks into IPython so that a block's cell runs only after its call was replayed."""

    def __init__(self, shell: Any) -> None:
        self.shell = shell
        self.cell: Cell | None = None
        self.replayed: dict[str, str] = {}  # each block's id, and its header
        self.awaited: Found | None = None
        self.handed: dict[str, list[str]] = {}  # during this cell
        self.has_asked = False
        self._loose: set[str] = set()  # the headers of blocks whose calls the user has deleted
        self._runs: Counter[str] = Counter()
        self._to_watch: Layout | None = None  # the cell that is about to be compiled
        self._just_checked = ""  # the block whose call was replayed in the cell before it
        shell.ast_transformers.append(self)
        shell.input_transformers_cleanup.append(self._guard)
        shell.events.register("pre_run_cell", self._before)
        shell.events.register("post_run_cell", self._after)

    def locate(self, text: str) -> tuple[Layout, int]:
        """Return the saved notebook with this text in its cell, or else the text alone."""
        lines, turn = formats.split(text), self._runs[text]
        self._runs[text] += 1
        wanted = getattr(self.shell, "parent_header", {}).get("metadata", {}).get("cellId")
        for file in self._notebooks():
            same = [c for c in file.chunks if wanted and c.id == wanted] or [
                c for c in file.chunks if self._as_run(c) == text.strip()
            ]
            if same:
                chunk = same[turn % len(same)]
                chunk.lines = lines
                layout = Layout(file)
                beside.notebook = str(file.path.absolute())
                self._loose = {found.lines[0] for found in layout.blocks if not found.owner}
                return layout, file.chunks.index(chunk)
        return _alone(lines), 0

    def _as_run(self, chunk: Chunk) -> str:
        return str(self.shell.transform_cell("\n".join(chunk.lines))).strip()

    def _notebooks(self) -> list[Script]:
        """Return the notebooks that the kernel was told of, or else those in this folder."""
        told = [self.shell.user_ns.get(name) for name in ("__vsc_ipynb_file__", "__session__")]
        named = [p for p in [*beside.consents.values(), *told] if p and os.path.isfile(p)]
        files: list[Script] = []
        nearby = sorted(Path.cwd().glob("*.ipynb")) if hasattr(self.shell, "kernel") else []
        for path in map(Path, named) if named else nearby:
            with contextlib.suppress(OSError, UsageError):
                data = path.read_bytes() if formats.kind_of(path) is Notebook else b""
                if named or b"# >>> peter:" in data:
                    files.append(Notebook(path, data))
        return sorted(files, key=lambda file: -file.data.count(b"# >>> peter:"))

    def _guard(self, lines: list[str]) -> list[str]:
        """Replace each block whose call has already done the work with a message."""
        if not any(line.startswith("# >>> peter:") for line in lines):
            return lines
        try:
            blocks = _alone(formats.split("".join(lines))).blocks
        except UsageError:
            return lines
        lines = list(lines)
        for found in blocks:
            if found.owner is None and found.block.kind == "code" and not self._may_run(found):
                said = (
                    f"peterlite: block {found.block.id} was not run, since its call has done the "
                    "work. It runs after the call is replayed. If a newer block replaces it, "
                    "delete it; to make it plain code, delete its two marker lines."
                )
                blank = ["\n"] * (found.stop - found.start - 1)
                lines[found.start : found.stop] = [f"print({said!r})\n", *blank]
        return lines

    def _may_run(self, found: Found) -> bool:
        if found.block.id in self.replayed:
            return self.replayed[found.block.id] == found.lines[0]
        return found.lines[0] in self._loose or not self.has_asked

    def visit(self, tree: ast.Module) -> ast.Module:
        """Add the checks of a cell's blocks to its syntax tree. IPython calls this."""
        layout, self._to_watch = self._to_watch, None
        if layout is None or len(layout.statements) != len(tree.body):
            return tree
        placed = [
            (statement.start, rerunning.instrument(statement, node) if hook.refreshing else node)
            for statement, node in zip(layout.statements, tree.body, strict=True)
        ]
        for found in layout.blocks:
            if found.owner is None and found.block.id != self._just_checked:
                placed.append((found.start, rerunning.calling(check_again, found, found.start)))
            if hook.refreshing:
                end = found.stop - 1
                placed.append((end, rerunning.calling(rerunning.finish, found, end)))
        tree.body = [node for _, node in sorted(placed, key=lambda pair: pair[0])]
        return tree

    def _before(self, info: Any) -> None:
        self._to_watch = None
        if "# >>> peter:" in info.raw_cell:
            with contextlib.suppress(UsageError, SyntaxError):  # running it will say so
                self._to_watch = _alone(formats.split(self.shell.transform_cell(info.raw_cell)))
        found, self.awaited = self.awaited, None
        self._just_checked = found.block.id if found else ""
        if found and f"peter:{found.block.id}" not in info.raw_cell:
            print(
                f"peterlite: the last call was answered from the block in {found.where()}, which "
                "has not run yet. If you deleted it, save the notebook and run the call again.",
                file=sys.stderr,
            )

    def _after(self, _: object) -> None:
        self.cell, self.handed = None, {}


def _alone(lines: list[str]) -> Layout:
    file = Script(Path("this cell"), b"")
    file.chunks, file.has_magics = [Chunk(lines)], True
    return Layout(file)


class Cell(Document):
    """Represents a running cell. The editor owns the file, so a block becomes the next cell."""

    runs_in_order = False

    def __init__(self, kernel: Kernel, name: str, layout: Layout, chunk: int) -> None:
        super().__init__(layout)
        self.name, self._kernel, self._chunk = name, kernel, chunk

    @property
    def may_write(self) -> bool:
        return bool(beside.consents)

    @property
    def refreshes(self) -> bool:
        return bool(hook.refreshing)

    def how_to_refresh(self) -> str:
        if self.refreshes:
            return "Run the call's cell and then its block, and the answer is written anew."
        return (
            "To have it written anew, run "
            f"`document({self.path.name!r}, refresh=True)` and then the cells again."
        )

    def how_to_record(self) -> str:
        return f"delete the block, save, and ask again after `document({self.path.name!r})`."

    def can_skip(self, found: Found) -> bool:
        return self.may_write and found.chunk != self._chunk

    def statement(self, frame: FrameType) -> Statement | None:
        if self._kernel.cell is not self or frame.f_code.co_filename != self.name:
            return None
        return self.layout.at(self._chunk, frame.f_lineno)

    def running_statement(self, frame: FrameType) -> Statement | None:
        shell = self._kernel.shell
        is_in_kernel = frame.f_globals is shell.user_global_ns
        cell = running_cell(shell, frame.f_code) if is_in_kernel else None
        return cell.statement(frame) if cell else None

    def obstacle(self, statement: Statement, touched: set[str]) -> str | None:
        later = [s for s in self.layout.statements if s.chunk == self._chunk]
        if any(s.may_use(touched) for s in later if statement.is_above(s)):
            return "the rest of its cell may use the results, and would run before the block"
        return None

    def replaying(self, found: Found) -> None:
        self._kernel.replayed[found.block.id] = found.lines[0]
        if found.chunk != self._chunk and not self._kernel.awaited:
            self._kernel.awaited = found

    def asking(self, statement: Statement | None) -> None:
        self._kernel.has_asked = True
        if statement and statement.found:
            self._kernel.replayed[statement.found.block.id] = ""

    def put(self, statement: Statement, block: Block | None) -> None:
        if block:
            self._kernel.replayed[block.id] = ""
            self._kernel.handed[block.id] = block.lines()
            # The last call's first: it alone can have code, which must follow it directly.
            cell = "\n".join(map("\n".join, reversed(self._kernel.handed.values())))
            self._kernel.shell.set_next_input(cell, replace=False)
