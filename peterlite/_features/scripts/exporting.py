"""List a recorded file's blocks, or write the file anew without any use of peterlite."""

from __future__ import annotations

import ast
import builtins
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, TypeGuard

from ..._analysis.names import Names
from ..._core.errors import UsageError
from ..._replay import active, format
from ..._system.files import write_atomically
from ..._system.secrets import redact_known
from ..._workspace.figures import Figure
from . import formats, hashes
from .block import (
    KEPT_SESSION,
    PACKAGE,
    TURN,
    embeddable_lines,
    escaped,
    is_result,
    labelled,
    parse,
    read_label,
    substitute,
)
from .formats import as_path
from .layout import Layout, Place, PlacedBlock, PlacedStatement, is_ask, last_name, prompt_of
from .refreshing import answers_to
from .runners import layout_of, require_plain_python


@dataclass(frozen=True)
class BlockInfo:
    """Describes a block. `line` counts from the top of the file, or of `cell` in a notebook.

    `status` is fresh, stale (the call changed), edited (the block did), conflict (both), failed,
    undone, duplicate or detached (its call is gone). Of what else the answer rests on, `changed`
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
    layout = Layout(formats.read(as_path("path", path)))
    for place, _ in layout.broken:  # a page or notebook may well hold a broken chunk of its own
        text = "".join(layout.file.chunks[place.chunk].lines)
        if "# >>> peter:" in text or not layout.file.has_magics:
            layout.require_python()
    return [_info(found) for found in layout.blocks]


def _info(found: PlacedBlock) -> BlockInfo:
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


def _check_data(found: PlacedBlock) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return what has changed and what cannot be checked. Refreshed answers count too."""
    block = found.block
    if block.kind != "code":
        return (), ("its cassette" if block.kind == "shown" else "its harness",)
    recorded = hashes.from_field(block.fields.get("data", ""))
    entries = format.read(Path(active.cassette_beside(str(found.file.path)))).entries
    candidates = [recorded, *(data for _, data in answers_to(block.identity, entries))]
    files = [{n: then for n, then in data.items() if hashes.is_on_disk(n)} for data in candidates]
    now = hashes.DataNow({}, None)
    changed = [] if any(not now.changed(each) for each in files) else now.changed(files[0])
    # The script may be run from another folder, or make the file before the call.
    missing = [name for name in changed if now.is_missing(name, recorded[name])]
    unchecked = [n for n in recorded if n in missing or not hashes.is_on_disk(n)]
    if "outside" in block.fields:
        unchecked.append("what it gets from a module, a server, a process or the clock")
    if "computed" in block.fields:
        unchecked.append("its prompt")
    if block.fields.get("data") == hashes.UNKNOWN or block.is_from_first_release:
        unchecked.append("what else its code reads")
    changed = [name for name in changed if name not in missing]
    return tuple(changed), tuple(hashes.described([name]) for name in unchecked)


def _prompt(link: ast.Call) -> str | None:
    node = prompt_of(link)
    if isinstance(node, ast.Constant):
        return str(node.value)
    return ast.unparse(node) if node else (formats.magic_text(link) or "").strip() or None


_PREPARATIONS = (
    "Budget",
    "FakeModel",
    "Provider",
    "configure",
    "document",
    "permissions",
    "tailor",
)
# Two lines, since Python would obey "encoding=x" in a comment on either of its first two.
HEADING = ["# The code that an agent ran, as plain Python.", ""]
# This check serves only `s.text`. An `if` replaces it, so that its body keeps its indentation.
_WATCH = re.compile(r"^with peter\.same_output\(.\w*., copied=\[\]\):")
_FIXES = {
    "stale": "its call has changed. Record it again with `run --write`",
    "conflict": "its call has changed. Record it again with `run --overwrite`",
}


def refusal(where: str, why: str) -> UsageError:
    """Return the error for something that cannot be exported."""
    return UsageError(f"Cannot export {where}: {why}.")


class _ScriptSession:
    """A session in the file that is being exported. Several names can stand for one."""

    undos_to_come = 0


class ExportEdits:
    """Works out the `edits` that remove peterlite from a file, or raises if there are none."""

    def __init__(self, layout: Layout, encoding: str, *, with_prompts: bool) -> None:
        self._with_prompts = with_prompts
        self.edits: formats.Edits = {}
        self._layout, self._encoding = layout, encoding
        self._ours = {"peter"}  # names whose values come from peterlite
        self._sessions: dict[str, _ScriptSession] = {}  # by each of its names
        self._all_sessions = {name for s in layout.statements if s.found for name in s.targets}
        self._undone: set[str] = set()  # sessions whose answer an undo has changed
        self._holders: dict[PlacedBlock, str] = {}
        for statement in layout.statements:
            if statement.found:
                self._call(statement, statement.found)
            elif not statement.within:
                self._other(statement)
        for found in layout.blocks:
            self._block(found, self._holders.get(found))
        for place in layout.foreign:
            if re.match(rf"\s*%(re)?load_ext +{PACKAGE}\b", place.lines[0]):
                self._put(place, [])

    def _put(self, place: Place, lines: list[str]) -> None:
        self.edits[place.chunk, place.start, place.stop] = lines

    def _commented(self, statement: PlacedStatement) -> list[str]:
        return [f"# {escaped(line.rstrip(), self._encoding)}".rstrip() for line in statement.lines]

    def _call(self, statement: PlacedStatement, found: PlacedBlock) -> None:
        block, where = found.block, statement.where()
        if found.status in _FIXES:
            raise refusal(where, _FIXES[found.status])
        if block.kind != "code":
            why = read_label("Run", block.body).rpartition("\n")[2].rstrip(".")
            reason = f" ({why})" if why else ""
            raise refusal(where, f"its block does not run by itself{reason}")
        if "status" in block.fields and "peter.result(" in block.code:
            raise refusal(where, "its value is from a run that did not finish. Record it again")
        if "gap" in block.fields:
            raise refusal(where, "its block lacks the work of a statement that was stopped")
        if block.repeats_a_failure:
            raise refusal(
                where, "its block repeats a statement that failed partway. Mend its `try`"
            )
        if copied := read_label("Copied", block.body):
            raise refusal(where, f"its block holds {copied}, which fits only the recorded data")
        if "computed" in block.fields:
            raise refusal(where, "its prompt is computed, and the code fits only one value of it")
        lines = self._commented(statement) + list(self._attachments(statement, found))
        self._put(statement, lines + self._stand_in(statement, found))

    def _attachments(self, statement: PlacedStatement, found: PlacedBlock) -> Iterator[str]:
        """Yield an assignment for each attached object that had no name of its own."""
        if formats.is_magic(statement.links[0]):  # it attaches variables by their own names
            return
        given: list[ast.expr] = []
        for link in statement.links:
            given += link.args[2:] if self._continues(link) else link.args[1:]
        names = found.block.listed("objects")
        if len(names) != len(given) or any(isinstance(arg, ast.Starred) for arg in given):
            raise refusal(statement.where(), "its objects cannot be told apart. Name each one")
        for name, arg in zip(names, given, strict=True):
            if getattr(arg, "id", None) != name:
                self._check(statement, arg)
                yield from embeddable_lines(f"{name} = {ast.unparse(arg)}", self._encoding)

    def _continues(self, link: ast.Call) -> bool:
        first = getattr(link.args[0], "id", None) if link.args else None
        return first in self._sessions and not is_ask(link.func)

    def _stand_in(self, statement: PlacedStatement, found: PlacedBlock) -> list[str]:
        """Return lines that make a plain object for a session whose `value` the script reads."""
        link = statement.links[0]
        base = link.args[0] if self._continues(link) else getattr(link.func, "value", None)
        earlier = getattr(base, "id", None) if self._continues(link) or is_ask(link.func) else None
        names = [earlier, *statement.targets] if earlier else statement.targets
        session = self._sessions.get(earlier or "") or _ScriptSession()
        session.undos_to_come += len(found.block.listed("undone"))
        self._sessions.update(dict.fromkeys(names, session))
        self._ours -= set(names)
        self._undone -= set(names)
        if not (names and self._needs_stand_ins):
            return []
        self._holders[found] = names[0]
        hints = [k.value for k in statement.links[-1].keywords if k.arg == "returns"]
        if not all(map(_is_builtin, hints)):
            raise refusal(statement.where(), "`returns=` converts its value, which takes peterlite")
        aliases = [
            f"{name} = {earlier}" for name in statement.targets if earlier not in (None, name)
        ]
        made = [
            "from types import SimpleNamespace",
            f"{' = '.join(names)} = SimpleNamespace()",
        ]
        lines = [*(aliases if earlier else made), f"{names[0]}.value = None"]
        return embeddable_lines("\n".join(lines), self._encoding)

    @cached_property
    def _needs_stand_ins(self) -> bool:
        return any(
            getattr(node.value, "id", None) in self._all_sessions
            for statement in self._layout.statements
            for node in ast.walk(statement.node)
            if _reads_value(node) or (statement.within and isinstance(node, ast.Assign))
        )

    def _other(self, statement: PlacedStatement) -> None:
        node = statement.node
        called = statement.links[0].func if len(statement.links) == 1 else None
        session = self._sessions.get(getattr(getattr(called, "value", None), "id", ""))
        imported = _imported(node) if statement.is_alone else []
        if imported and len(imported) >= len(Names(node).bound):
            self._ours |= set(imported)
            self._put(statement, HEADING if statement.start < 2 and not self.edits else [])
        elif called and last_name(called) == "undo" and session and session.undos_to_come:
            session.undos_to_come -= 1
            self._undone |= {name for name, other in self._sessions.items() if other is session}
            self._put(statement, self._commented(statement))
        elif self._only_prepares(statement):
            self._ours |= set(statement.targets)
            self._put(statement, self._commented(statement))
        else:
            self._check(statement, node)
            for name in statement.targets:
                self._ours.discard(name)
                self._sessions.pop(name, None)

    def _only_prepares(self, statement: PlacedStatement) -> bool:
        """Tell whether it only sets up the calls, as `document(...)` or a model does."""
        value = getattr(statement.node, "value", None) if statement.is_alone else None
        while isinstance(value, ast.Call) and last_name(value.func) == "model":
            value = getattr(value.func, "value", None)
        return (
            isinstance(value, ast.Call)
            and last_name(value.func) in _PREPARATIONS
            and bool(self._ours & set(Names(value.func).read))
        )

    def _check(self, statement: PlacedStatement, node: ast.AST) -> None:
        read, parts = Names(node).read, list(ast.walk(node))
        allowed = [part.value for part in parts if _reads_value(part)]
        is_deferred = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
        sessions = self._all_sessions if is_deferred else self._sessions
        for part in parts:
            where = statement.where(getattr(part, "lineno", 1) - 1 - statement.start)
            if _imported(part):
                raise refusal(where, "it imports peterlite")
            if formats.is_magic(part):
                raise refusal(where, "this `%peter` has no block; `run --write` adds one")
            if not (isinstance(part, ast.Name) and part.id in read):
                continue
            if part.id in self._ours:
                hint = "Only a top-level call with a block can be exported; `run --write` adds one"
                raise refusal(where, f"`{part.id}` needs peterlite. {hint}")
            if part.id in sessions and part not in allowed:
                why = f"of the session `{part.id}`, only `value` is kept"
                raise refusal(where, f"{why}. Its `text` is true only of the recorded data")
            if part.id in sessions and part.id in self._undone:
                raise refusal(where, f"it reads the answer of `{part.id}` after an undo")

    def _block(self, found: PlacedBlock, holder: str | None) -> None:
        body = found.block.body
        if f"{KEPT_SESSION} = {holder}" in body:
            holder = KEPT_SESSION
        target = f"{holder}.value" if holder else None
        lines = without_peter(body, target, lambda n: found.where(n + 1))
        if self._with_prompts and found.owner and found.status == "fresh":
            lines = list(self._under_prompts(lines, found.owner.links))
        # Only a replay needs the columns.
        self._put(found, [line for line in lines if not line.startswith("## Columns:")])

    def _under_prompts(self, body: list[str], links: list[ast.Call]) -> Iterator[str]:
        prompts = (labelled("Prompt", _prompt(link) or "", self._encoding) for link in links)
        yield from next(prompts, ())
        for line in body:
            if line.startswith(TURN):
                yield from next(prompts, ())
            else:
                yield line


def without_peter(body: list[str], target: str | None, where: Callable[[int], str]) -> list[str]:
    """Return the code with `peter.result(x)` assigning to `target`. `where` names a line."""
    body = [_WATCH.sub("if True:", line) for line in body]
    lines, nodes = list(body), list(ast.walk(parse("\n".join(body))))
    statements = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
    results = [node for node in nodes if id(node) in statements and is_result(node)]
    for node in nodes:
        is_peter = isinstance(node, ast.Name) and node.id == "peter"
        if is_peter and not any(node in ast.walk(call.func) for call in results):
            line = getattr(node, "lineno", 1) - 1
            raise refusal(where(line), f"`{body[line].strip()}` needs peterlite")
    imports = [node for node in nodes if _imported(node) == ["peter"]]
    places: list[Any] = [*results, *imports]
    for node in sorted(places, key=lambda node: (node.lineno, node.col_offset), reverse=True):
        text = "pass" if node.col_offset else ""
        if node in results:
            given = [*node.args, *(keyword.value for keyword in node.keywords)][0]
            text = ast.get_source_segment("\n".join(lines), given) or ""
            text = f"({text})" if "\n" in text or isinstance(given, ast.NamedExpr) else text
            text = f"{target} = {text}" if target else text
        substitute(lines, node, text)
    for node in nodes:
        if _imported(node) and node not in imports:
            raise refusal(where(getattr(node, "lineno", 1) - 1), "it imports peterlite")
    return lines


def _imported(node: ast.AST) -> list[str]:
    """Return the names that this node imports from peterlite."""
    if not isinstance(node, ast.Import | ast.ImportFrom):
        return []
    source = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
    ours = [a for a in node.names if f"{source}{a.name}.".startswith(f"{PACKAGE}.")]
    names = [alias.asname or alias.name.partition(".")[0] for alias in ours]
    return [*names, *import_module(PACKAGE).__all__] if "*" in names else names


def _is_builtin(hint: ast.expr) -> bool:
    return all(hasattr(builtins, name) for name in Names(hint).read) and not isinstance(
        hint, ast.Dict
    )


def _reads_value(node: ast.AST) -> TypeGuard[ast.Attribute]:
    return isinstance(node, ast.Attribute) and node.attr == "value"


_SUFFIXES = (".py", ".ipynb", ".qmd", ".rmd", ".md")
_CELL = re.compile(r"# ?%%.*")
_TURN_LINES = re.compile(
    r"^(?:## Prompt:.*\n(?:##   .*\n)*)+"
    r"(?P<code>(?:(?!## (?:Prompt|Answer):).*\n)*)"
    r"(?:## Answer:.*\n(?:##   .*\n)*)*",
    re.MULTILINE,
)


def export_file(path: str | os.PathLike[str], to: str | os.PathLike[str]) -> Path:
    """Write a recorded file to the new file `to`, without any use of peterlite."""
    file, target = formats.read(as_path("path", path)), new_path(to)
    layout = Layout(file).require_python()
    layout.require_no_duplicate()
    is_converted = target.suffix.lower() != file.path.suffix.lower()
    is_new_notebook = is_converted and formats.kind_of(target) is formats.NotebookFile
    data = file.edited(ExportEdits(layout, file.encoding, with_prompts=is_new_notebook).edits)
    if not is_converted:
        return write_new(target, data)
    if formats.kind_of(target) is formats.ScriptFile:
        require_plain_python(layout, with_magic=True)
    cells = _cells(type(file)(file.path, data), target)
    if is_new_notebook:
        return write_new(target, formats.new_notebook([c for one in cells for c in _by_turn(one)]))
    return write_new(target, formats.new_file(target, cells))


def _by_turn(lines: list[str]) -> Iterator[formats.Json]:
    """Divide a cell's lines into the user's own code, and the cells of each turn."""
    text, start = "\n".join([*lines, ""]), 0
    layout = layout_of(lines)
    for turn in _TURN_LINES.finditer(text):
        if layout.at(0, text.count("\n", 0, turn.start()) + 1):  # it is inside a string
            continue
        yield from code_cells(text[start : turn.start()].split("\n"))
        body = turn[0].split("\n")
        printed = "\n".join(line[3:] for line in body if line.startswith("#>"))
        prompt, answer = read_label("Prompt", body), read_label("Answer", body)
        yield from turn_cells(prompt, turn["code"].split("\n"), [printed], answer)
        start = turn.end()
    yield from code_cells(text[start:].split("\n"))


def turn_cells(
    prompt: str, code: list[str], shown: Sequence[str | Figure], answer: str
) -> Iterator[formats.Json]:
    """Yield a notebook's cells for one turn: its prompt, its code and outputs, and its answer."""
    yield formats.text_cell("Prompt", redact_known(prompt))
    yield from code_cells([line for line in code if not line.startswith("#>")], shown)
    if answer:
        yield formats.text_cell("Answer", redact_known(answer))


def code_cells(lines: list[str], shown: Sequence[str | Figure] = ()) -> list[formats.Json]:
    """Return a notebook's cell of these lines, or none if they are blank."""
    text = "\n".join(lines).strip("\n")
    return [formats.code_cell(text.split("\n"), shown)] if text else []


def _cells(file: formats.ScriptFile, target: Path) -> list[list[str]]:
    """Return the file's code, divided into cells for the target's format."""
    cells = [list(chunk.lines) for chunk in file.chunks]
    layout = Layout(file)
    if formats.kind_of(target) is formats.ScriptFile:
        for place in layout.foreign:
            cells[place.chunk][place.start] = f"# {place.lines[0]}"
        cells = [["# %%", "", *cell] for cell in cells if any(cell)]
    elif formats.kind_of(file.path) is formats.ScriptFile:
        lines, cells = cells[0], [[]]
        for index, line in enumerate(lines):
            if _CELL.fullmatch(line) and not layout.at(0, index + 1):
                cells.append([])
            else:
                cells[-1].append(line)
    texts = ("\n".join(cell).strip("\n") for cell in cells)
    return [text.split("\n") for text in texts if text]


def new_path(to: str | os.PathLike[str]) -> Path:
    """Check that a path is free, and names a format that can be written."""
    target = as_path("The path to export to", to)
    if target.suffix.lower() not in _SUFFIXES:
        raise UsageError(f"Cannot export to {target}. End its name with {', '.join(_SUFFIXES)}.")
    if os.path.lexists(target):
        raise UsageError(f"{target} exists, and an export replaces nothing. Choose a new name.")
    return target


def write_new(target: Path, data: bytes) -> Path:
    """Write a file, with its folder if need be."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(target, data)
    except OSError as error:
        raise UsageError(f"{target} cannot be written ({error.strerror}).") from None
    return target
