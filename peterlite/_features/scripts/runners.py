"""Run a document in an IPython kernel, under `peterlite run`, or through Quarto or nbconvert."""

from __future__ import annotations
import __future__

import ast
import contextlib
import copy
import linecache
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from ..._core.errors import ConfigError, UsageError, expect
from ..._replay import active
from ..._system.terminal import ipython_shell
from ..._workspace.changes import counted
from . import formats, refreshing, state
from .block import ScriptBlock
from .calls import drop_block
from .formats import Chunk, ScriptFile
from .layout import Document, Layout, PlacedBlock, PlacedStatement
from .replaying import check_again

_CHUNK_OPTION = re.compile(r"^# ?\|.*\n", re.MULTILINE)  # Quarto takes these out of a cell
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
    if name in state.known or len(entry) != 4 or entry[1] is not None:  # a cell has no time on disk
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
        self.awaited: PlacedBlock | None = None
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
                c for c in file.chunks if self._as_run(c) == _CHUNK_OPTION.sub("", text).strip()
            ]
            if same:
                chunk = same[turn % len(same)]
                chunk.lines = lines
                layout = Layout(file)
                active.notebook = str(file.path.absolute())
                self._loose = {found.lines[0] for found in layout.blocks if not found.owner}
                return layout, file.chunks.index(chunk)
        return layout_of(lines), 0

    def _as_run(self, chunk: Chunk) -> str:
        text = _CHUNK_OPTION.sub("", "\n".join([*chunk.lines, ""]))
        return str(self.shell.transform_cell(text)).strip()

    def _notebooks(self) -> list[ScriptFile]:
        """Return the notebooks that the kernel was told of, or else those in this folder."""
        told = [self.shell.user_ns.get(name) for name in ("__vsc_ipynb_file__", "__session__")]
        if page := os.environ.get("QUARTO_DOCUMENT_FILE"):
            told.append(os.path.join(os.environ.get("QUARTO_DOCUMENT_PATH", ""), page))
        named = [p for p in [*active.consents.values(), *told] if p and os.path.isfile(p)]
        files: list[ScriptFile] = []
        nearby = sorted(Path.cwd().glob("*.ipynb")) if hasattr(self.shell, "kernel") else []
        for path in map(Path, named) if named else nearby:
            with contextlib.suppress(OSError, UsageError):
                kind, data = formats.kind_of(path), path.read_bytes()
                if kind is not ScriptFile and (named or b"# >>> peter:" in data):
                    files.append(kind(path, data))
        return sorted(files, key=lambda file: -file.data.count(b"# >>> peter:"))

    def _guard(self, lines: list[str]) -> list[str]:
        """Replace each block whose call has already done the work with a message."""
        if not any(line.startswith("# >>> peter:") for line in lines):
            return lines
        try:
            blocks = layout_of(formats.split("".join(lines))).blocks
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

    def _may_run(self, found: PlacedBlock) -> bool:
        if found.block.id in self.replayed:
            return self.replayed[found.block.id] == found.lines[0]
        return found.lines[0] in self._loose or not self.has_asked

    def visit(self, tree: ast.Module) -> ast.Module:
        """Add the checks of a cell's blocks to its syntax tree. IPython calls this."""
        layout, self._to_watch = self._to_watch, None
        if layout is None or len(layout.statements) != len(tree.body):
            return tree
        placed = [
            (statement.start, refreshing.instrument(statement, node) if state.refreshing else node)
            for statement, node in zip(layout.statements, tree.body, strict=True)
        ]
        for found in layout.blocks:
            if found.owner is None and found.block.id != self._just_checked:
                placed.append(
                    (found.start, refreshing.call_statement(check_again, found, found.start))
                )
            if state.refreshing:
                end = found.stop - 1
                placed.append((end, refreshing.call_statement(refreshing.finish_rerun, found, end)))
        tree.body = [node for _, node in sorted(placed, key=lambda pair: pair[0])]
        return tree

    def _before(self, info: Any) -> None:
        self._to_watch = None
        if "# >>> peter:" in info.raw_cell:
            with contextlib.suppress(UsageError, SyntaxError):  # running it will say so
                self._to_watch = layout_of(formats.split(self.shell.transform_cell(info.raw_cell)))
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


def layout_of(lines: list[str]) -> Layout:
    """Return the layout of one cell that belongs to no known file."""
    file = ScriptFile(Path("this cell"), b"")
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
        return bool(active.consents)

    @property
    def refreshes(self) -> bool:
        return bool(state.refreshing)

    def how_to_refresh(self) -> str:
        if self.refreshes:
            return "Run the call's cell and then its block, and the answer is written anew."
        return (
            "To have it written anew, run "
            f"`document({self.path.name!r}, refresh=True)` and then the cells again."
        )

    def how_to_record(self) -> str:
        return f"delete the block, save, and ask again after `document({self.path.name!r})`."

    def can_skip(self, found: PlacedBlock) -> bool:
        return self.may_write and found.chunk != self._chunk

    def statement(self, frame: FrameType) -> PlacedStatement | None:
        if self._kernel.cell is not self or frame.f_code.co_filename != self.name:
            return None
        return self.layout.at(self._chunk, frame.f_lineno)

    def running_statement(self, frame: FrameType) -> PlacedStatement | None:
        shell = self._kernel.shell
        is_in_kernel = frame.f_globals is shell.user_global_ns
        cell = running_cell(shell, frame.f_code) if is_in_kernel else None
        return cell.statement(frame) if cell else None

    def obstacle(self, statement: PlacedStatement, touched: set[str]) -> str | None:
        later = [s for s in self.layout.statements if s.chunk == self._chunk]
        if any(s.may_use(touched) for s in later if statement.is_above(s)):
            return "the rest of its cell may use the results, and would run before the block"
        return None

    def replaying(self, found: PlacedBlock) -> None:
        self._kernel.replayed[found.block.id] = found.lines[0]
        if found.chunk != self._chunk and not self._kernel.awaited:
            self._kernel.awaited = found

    def asking(self, statement: PlacedStatement | None) -> None:
        self._kernel.has_asked = True
        if statement and statement.found:
            self._kernel.replayed[statement.found.block.id] = ""

    def put(self, statement: PlacedStatement, block: ScriptBlock | None) -> None:
        if block:
            self._kernel.replayed[block.id] = ""
            self._kernel.handed[block.id] = block.lines()
            # The last call's first: it alone can have code, which must follow it directly.
            cell = "\n".join(map("\n".join, reversed(self._kernel.handed.values())))
            self._kernel.shell.set_next_input(cell, replace=False)


class Consent:
    """Permits writing blocks into one file until it is closed. `document()` returns it."""

    def __init__(self, path: Path, *, refresh: bool = False) -> None:
        self.path, self._real = path, os.path.realpath(path)
        active.consents.pop(self._real, None)
        active.consents[self._real] = str(path)
        if refresh:
            state.refreshing.add(self._real)
        else:
            state.refreshing.discard(self._real)

    def close(self) -> None:
        """Write no more into the file."""
        active.consents.pop(self._real, None)
        state.refreshing.discard(self._real)

    def __enter__(self) -> Consent:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<document {self.path}>"


def open_document(
    given: str | os.PathLike[str] | None, caller: FrameType, refresh: bool
) -> Consent:
    """Check the arguments of `document()`, and give its consent."""
    expect("refresh", refresh, isinstance(refresh, bool), "True or False")
    shell = ipython_shell()
    if given is None:
        names = ("__file__", "__vsc_ipynb_file__", "__session__")  # Python's, VS Code's, Jupyter's
        places = (caller.f_globals.get(name) for name in names)
        given = next((p for p in places if isinstance(p, str) and os.path.isfile(p)), None)
    if given is None:
        raise UsageError("No file is known to be running. Name it: document('analysis.ipynb').")
    path = formats.as_path("A document's path", given).absolute()
    Layout(formats.read(path))  # a damaged file fails now, before any model is asked
    if shell:
        attach(shell)
    elif refresh and not any(run and run.is_driven for _, run in state.known.values()):
        raise UsageError(
            "refresh=True is for a notebook's kernel. Refresh a script from the command line: "
            f"python -m peterlite run --refresh {path.name}"
        )
    return Consent(path, refresh=refresh)


_DISPLAY_ONLY = re.compile(r"\s*%(?:matplotlib|config|load_ext|reload_ext|autoreload)\b")
_OURS = re.compile(r".*%(?:peter|(?:re)?load_ext +peterlite)\b")
_shells: list[Any] = []


class Runner(Document):
    """Runs a document statement by statement, so that a block can be skipped or written."""

    is_driven = True

    def __init__(
        self, path: Path, *, write: bool, overwrite: bool, again: bool, refresh: bool = False
    ) -> None:
        super().__init__(Layout(formats.read(path)))
        self._refresh = refresh
        if write:
            Consent(path)  # for the rest of the process
        self.overwrites, self.asks_again = overwrite, again
        self._replayed: list[PlacedBlock] = []
        self._running: PlacedStatement | None = None
        self._flags = 0

    @property
    def refreshes(self) -> bool:
        return self._refresh or self._real in state.refreshing

    def statement(self, frame: FrameType) -> PlacedStatement | None:
        return self._running if frame.f_code is self.code else None

    def replaying(self, found: PlacedBlock) -> None:
        self._replayed.append(found)

    def remarks(self) -> Iterator[str]:
        """Yield what the run did with the file's blocks, for the user."""
        if self._replayed:
            dates = sorted({f.block.fields.get("date", "an unknown date") for f in self._replayed})
            when = " to ".join(dict.fromkeys([dates[0], dates[-1]]))
            yield f"ran {counted(len(self._replayed), 'block')} as your own code, recorded {when}"
        if self.refreshed:
            yield f"refreshed {counted(self.refreshed, 'answer')}"
        if written := sum(map(bool, self.edits.values())):
            yield (
                f"wrote {counted(written, 'block')} into {self.target.name}. Read before you run: "
                "a block is your own code from now on, outside the permission gate"
            )
        if self.may_write and not (self.edits or self.layout.blocks):
            yield "wrote no block: only a top-level call that succeeded, and stands alone, gets one"
        if self.skipped and not self.may_write:
            skipped = counted(len(self.skipped), "block")
            yield f"skipped {skipped}; add --write to keep the new code instead"

    def run(
        self, namespace: dict[str, Any], magics: Callable[[dict[str, Any]], Any] | None = None
    ) -> None:
        """Execute the file in this namespace. `magics` makes what stands in for IPython's shell."""
        require_plain_python(self.layout, with_magic=magics is not None)
        if magics and any(_OURS.match(place.lines[0]) for place in self.layout.foreign):
            _shells[:] = [magics(namespace)]
        for number, statement in enumerate(self.layout.statements):
            self._finish_blocks(statement)
            if (found := statement.within) and found not in self.skipped and found.is_obsolete:
                drop_block(self, found)  # its call has not been made yet, and may never be
            if found not in self.skipped:
                self.code, self._running = self._compile(statement, number), statement
                state.known[self.code.co_filename] = self.code, self
                exec(self.code, namespace)
        self._finish_blocks(None)

    def _finish_blocks(self, following: PlacedStatement | None) -> None:
        if refreshing.reruns:
            for found in self._replayed:
                if following is None or found.is_above(following):
                    refreshing.finish_rerun(found.block.id)

    def _compile(self, statement: PlacedStatement, number: int) -> CodeType:
        """Compile a statement with the line numbers that it has in the file now."""
        chunk, name = self.layout.file.chunks[statement.chunk], str(self.path)
        shift = chunk.offset + self.shift(statement.chunk, statement.start)
        node = ast.increment_lineno(_without_ipython(statement.node), shift)
        linecache.cache.pop(name, None)
        if chunk.cell:
            name, lines = f"{name}, cell {chunk.cell}", list(chunk.lines)
            for (edited, start, stop), new in sorted(self.edits.items(), reverse=True):
                if edited == statement.chunk:
                    lines[start:stop] = new
            linecache.cache[name] = (0, None, [f"{line}\n" for line in lines], name)
        body = [refreshing.instrument(statement, node) if self.refreshes else node]
        if number and isinstance(node, ast.Expr):  # only the first string is a docstring
            body.insert(0, ast.copy_location(ast.Pass(), node))
        code: CodeType = compile(ast.Module(body, []), name, "exec", self._flags, dont_inherit=True)
        ast.increment_lineno(node, -shift)
        self._flags |= code.co_flags & __future__.annotations.compiler_flag
        return code


def _without_ipython(node: ast.stmt) -> ast.stmt:
    """Send a statement's `%peter` calls to our shell. A `get_ipython` would mislead other code."""
    if not any(map(formats.is_magic, ast.walk(node))):
        return node
    node = copy.deepcopy(node)
    for call in filter(formats.is_magic, ast.walk(node)):
        shell = refreshing.placed(f"{refreshing.reference(script_shell)}()", call)
        vars(call.func)["value"] = vars(shell)["value"]
    return node


def script_shell() -> Any:
    """Return what runs the `%peter` lines of the file that `peterlite run` is running."""
    return _shells[0]


def require_plain_python(layout: Layout, *, with_magic: bool) -> None:
    """Raise if the file has a line that needs IPython and does more than display.

    `with_magic` lets `%peter` and `%%peter` pass.
    """
    for place in layout.require_python().foreign:
        line = place.lines[0]
        is_magic = formats.as_call(line) or formats.cell_as_call(line, [])
        if not (_DISPLAY_ONLY.match(line) or (with_magic and is_magic)):
            raise UsageError(
                f"{place.where()} needs IPython: {line.strip()}. "
                "Write it as plain Python, or run the file in Jupyter."
            )


_KNITR_OPTION = re.compile(r"""([\w.]+)\s*=\s*("[^"]*"|'[^']*'|[^,}]+)""")
_IN_YAML = {"TRUE": "true", "T": "true", "FALSE": "false", "F": "false", "False": "false"}


def render(path: Path, to: str) -> int:
    """Write the report beside the document, in the format `to`. Return the tool's exit status."""
    file = formats.read(path.absolute())
    Layout(file)  # a damaged block fails here, with its line
    if isinstance(file, formats.MarkdownFile):
        return _with_quarto(file, to)
    if not isinstance(file, formats.NotebookFile):
        raise UsageError(f"{path} is a script. Only .ipynb, .qmd, .Rmd and .md can be rendered.")
    if not find_spec("nbconvert"):
        raise ConfigError("Rendering a notebook needs nbconvert: pip install nbconvert ipykernel.")
    return _run_tool([sys.executable, "-m", "nbconvert", str(file.path), "--execute", f"--to={to}"])


def _with_quarto(file: formats.MarkdownFile, to: str) -> int:
    quarto = shutil.which("quarto")
    if quarto is None:
        raise ConfigError(f"Rendering {file.path.name} needs Quarto, from quarto.org, on the PATH.")
    for opening, start, _ in file.fenced():
        if re.match(r"\{\s*[rR]\b", opening[3]):
            raise UsageError(
                f"{file.path}, line {start}: this chunk is R, and a Python kernel cannot run it. "
                "Write a copy with `peterlite export`, and knit that."
            )
    options = ["--no-execute-daemon", f"--to={to}"]
    if file.path.suffix.lower() == ".qmd":
        return _run_tool([quarto, "render", str(file.path), *options])
    # Quarto runs no code in a .md, and hands an .Rmd to knitr, where no block can be found.
    copy = file.path.with_suffix(".qmd")
    if os.path.lexists(copy):
        raise UsageError(f"{copy} is in the way of rendering {file.path.name}. Rename it.")
    try:
        copy.write_text(_as_quarto(file), "utf-8", "surrogateescape")
        return _run_tool([quarto, "render", str(copy), *options])
    except OSError as error:
        raise ConfigError(f"{file.path} cannot be rendered: {error}.") from None
    finally:
        copy.unlink(missing_ok=True)


def _as_quarto(file: formats.MarkdownFile) -> str:
    """Return the page with Quarto's chunk headers, and knitr's options as `#|` lines."""
    lines = formats.split(file.text)
    for opening, start, _ in file.fenced():
        if file.is_python(opening[3]):
            header = [f"{opening[2]}{{python}}"]
            for name, value in _KNITR_OPTION.findall(opening[3]):
                value = _IN_YAML.get(value.strip(), value)
                header.append(f"#| {name.replace('.', '-')}: {value}")
            lines[start - 1] = "\n".join(opening[1] + line for line in header)
    return "\n".join([*lines, ""])


def _run_tool(command: list[str]) -> int:
    """Run the tool with all of our environment, since the document is the user's own code."""
    env = {"QUARTO_PYTHON": sys.executable, **os.environ}
    return subprocess.run(command, env=env).returncode
