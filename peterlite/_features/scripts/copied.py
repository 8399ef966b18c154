"""Find the values in a model's code that it copied from an output or from the data's preview.

This is a judgement from the text. A literal counts if one of those held it, nobody had typed it
before, and it stands where data stands rather than a column's name or an option.
"""

from __future__ import annotations

import ast
import contextlib
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ..._workspace.introspection import is_a
from ..._workspace.tables import is_frame
from .block import is_result, parse
from .hashes import shape
from .layout import last_name

PREVIEW = "preview"  # as a source: the description of the data that came with a prompt

# Where a literal stands. A label picks a row or is a value; a name is a column's or an option's.
LABEL, OPERAND, ARGUMENT, NAME = "label", "operand", "argument", "name"

_TAKES_LABELS = {"result", "drop", "remove", "discard", "pop", "isin", "is_in", "xs", "get_group"}
_TAKES_NAMES = {"groupby", "group_by", "sort_values", "set_index", "col", "get", "agg", "astype"}
_TAKES_NAMES |= {"round", "itemgetter", "select_dtypes", "transform"}
_LABEL_KEYWORDS = {"index", "labels", "to_replace"}
_TEXT_KEYWORDS = {"title", "label", "value", "data", "text"}
_CONVENTIONAL: set[float] = {0, 1, 2, 10, 12, 24, 60, 100, 255, 365, 1000, 1024, 3600, 86400}
_CONVENTIONAL |= {0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.975, 0.99, 1.5, 1.96}
# What libraries print around the data.
_BOILERPLATE = """name dtype length index count mean std min max sum unique top freq rows columns
column object str string int64 float64 bool category datetime64 nan none null true false shape
array created rebound mutated deleted pandas polars numpy dataframe series list dict module first
last more of x"""
# After one of these, a row's position follows from the data.
_ARRANGES = re.compile(
    r"\w*sort\w*|nlargest|nsmallest|value_counts|mode|query|filter|tail|describe|quantile|agg"
)
_ASKS_TO_CHOOSE = re.compile(
    r"\b(?:which\w*|better|best|worse|worst|more|most|less|least"
    r"|(?:high|low|larg|small|bigg)e(?:r|st))\b"
)
_ORDINALS = {0: "first", 1: "second", 2: "third", -2: "previous"}
_PREVIEWED_COLUMN = re.compile(r"'([^'\n]+)' [A-Za-z]")  # a quoted name, and then its type
_NUMBER = re.compile(r"(?<![\w.])\d+(?:\.\d+)?(?:e[-+]?\d+)?(?![^\W_]*\d)")
_GROUPED_NUMBER = re.compile(r"(?<![\w.])\d{1,3}(?:,\d{3})+(?:\.\d+)?")
_CELL_BORDER = re.compile(r"\s{2,}|[\n\t,:;=|│┆'\"()\[\]{}]|(?<!\S)-?[\d.]+(?!\S)")


class CopiedValue(NamedTuple):
    """Holds a typed value and the ids of what it was copied from, if those are known."""

    value: object
    sources: frozenset[str]


class Output:
    """Holds a text that the model has read, split into its numbers and table cells."""

    def __init__(self, text: str) -> None:
        self.text, self.numbers = text.lower(), numbers_in(text)
        self.cells = {cell.strip() for cell in _CELL_BORDER.split(self.text)}

    def holds(self, value: str | float) -> bool:
        """Tell whether the text has the value as a whole, or a number that rounds to it."""
        if isinstance(value, str):
            return bool(re.search(rf"(?<!\w){re.escape(value.lower())}(?!\w)", self.text))
        if abs(value) in self.numbers:
            return True
        decimals = len(f"{value:.12f}".rstrip("0").partition(".")[2])
        is_precise = decimals > 0 or _digits(value) >= 3
        return is_precise and any(round(n, decimals) == abs(value) for n in self.numbers)


class CopyFinder:
    """Reads a turn in order: each piece of code, and then its output."""

    def __init__(self, asked: Iterable[str], workspace: dict[str, Any], preview: str = "") -> None:
        tables = (shape(obj) for obj in list(workspace.values()))
        columns = [name for table in tables if isinstance(table, dict) for name in table]
        columns += _PREVIEWED_COLUMN.findall(preview)  # the code may have dropped some since
        self._preview = Output(preview)
        self._arranged: set[str] = set()  # variables that the code has sorted or filtered
        self._asked = Output("\n".join(asked))
        self._names = Output("\n".join([_BOILERPLATE, *map(str, workspace), *columns]))
        self._workspace = workspace
        self._typed: list[str] = []  # literals of the model's own
        self._outputs: dict[str, Output] = {}

    def add_typed(self, code: str) -> None:
        """Note the code of an earlier turn, whose labels are the model's own when they return."""
        with contextlib.suppress(SyntaxError):
            self._typed += [str(value) for value, _ in self._literals(parse(code), OPERAND)]

    def add_output(self, source: str, text: str) -> None:
        """Note something that the model has read."""
        self._outputs[source] = Output(text)

    def find(self, statement: ast.stmt, step: list[ast.stmt]) -> list[CopiedValue]:
        """Return the copies in one statement of a step."""
        typed = Output("\n".join(self._typed))
        copies = []
        for value, role in self._literals(statement, OPERAND):
            found = list(self._copies(value, role, typed)) or self._chosen(value, role, step)
            copies += found
            if not found:
                self._typed.append(str(value))
        for position in self._typed_positions(statement):
            if all(copy.value != position for copy in copies):
                sources = self._showing(position) or frozenset([PREVIEW])
                copies.append(CopiedValue(position, sources))
        for divisor in self._typed_lengths(statement):
            if all(copy.value != divisor for copy in copies):
                copies.append(CopiedValue(divisor, frozenset([PREVIEW])))
        for flag in _typed_flags(statement):
            alone = re.compile(rf"^(?:np\.)?{flag}_?$", re.IGNORECASE | re.MULTILINE)
            showing = [name for name, output in self._outputs.items() if alone.search(output.text)]
            if showing and not self._asked.holds(str(flag)):
                copies.append(CopiedValue(flag, frozenset(showing)))
        self._note_arranged(statement)
        result = _typed_result(statement, step)
        if copies or result is None:
            return copies
        # The model worked it out from what it had read, unless it only names a file of its own.
        if isinstance(result, str) and re.search(r"\.[a-z]+$", result) and typed.holds(result):
            return []
        return [CopiedValue(result, frozenset(self._outputs))]

    def row_numbers(self, statement: ast.stmt) -> list[float]:
        """Return the numbers by which a statement picks rows, unless the user gave them."""
        labels = (value for value, role in self._literals(statement, OPERAND) if role == LABEL)
        return [n for n in labels if not (isinstance(n, str) or self._asked.holds(n))]

    def _showing(self, value: str | float) -> frozenset[str]:
        """Return the ids of the outputs that hold a value."""
        return frozenset(name for name, text in self._outputs.items() if text.holds(value))

    def _chosen(self, value: str | float, role: str, step: list[ast.stmt]) -> list[CopiedValue]:
        """Count as a copy the one of "north or south" that code names after both were shown."""
        if not isinstance(value, str) or role == NAME or self._names.holds(value):
            return []
        one = re.escape(value.lower())
        is_named_again = len(re.findall(rf"\b{one}\b", self._asked.text)) > 1
        if is_named_again or not _ASKS_TO_CHOOSE.search(self._asked.text):
            return []
        pairs = re.findall(rf"\b{one}\W+or\W+(\w+)|(\w+)\W+or\W+{one}\b", self._asked.text)
        code = Output("\n".join([*self._typed, *map(ast.unparse, step)]))
        for other in (after or before for after, before in pairs):
            sources = self._showing(value) & self._showing(other)
            if sources and not code.holds(other):
                return [CopiedValue(value, sources)]
        return []

    def _typed_positions(self, statement: ast.stmt) -> Iterator[int]:
        """Yield the positions by which a statement picks rows that no code has put there."""
        has_output = any(output.text for output in self._outputs.values())
        for node in ast.walk(statement):
            if not isinstance(node, ast.Subscript) or self._is_arranged(node.value):
                continue
            if getattr(node.value, "attr", "") not in ("iloc", "iat", "loc", "at", "index"):
                continue
            rows = node.slice.elts[0] if isinstance(node.slice, ast.Tuple) else node.slice
            for row in rows.elts if isinstance(rows, ast.List) else [rows]:
                if not re.fullmatch(r"-?\d+", ast.unparse(row)):
                    continue
                position = int(ast.unparse(row))
                # The last row is the latest, and before any output the first is only a sample.
                is_usual = position == -1 or (position == 0 and not has_output)
                spellings = (position, _ORDINALS.get(position, position))
                if not (is_usual or any(map(self._asked.holds, spellings))):
                    yield position

    def _typed_lengths(self, statement: ast.stmt) -> Iterator[int]:
        """Yield each number that divides a sum, and is the length of what was summed."""
        for node in ast.walk(statement):
            if not (isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div)):
                continue
            divisor, summed = getattr(node.right, "value", None), ast.unparse(node.left)
            if type(divisor) is not int or "sum(" not in summed:
                continue
            if divisor in _CONVENTIONAL or self._asked.holds(divisor):
                continue
            objects = (self._workspace.get(name, "") for name in re.findall(r"\w+", summed))
            if any(len(obj) == divisor for obj in objects if is_frame(obj) or type(obj) is list):
                yield divisor

    def _is_arranged(self, expression: ast.AST) -> bool:
        """Tell whether code has sorted or filtered the rows of this expression."""
        for node in ast.walk(expression):
            if isinstance(node, ast.Compare) or getattr(node, "id", None) in self._arranged:
                return True
            if isinstance(node, ast.Call) and _ARRANGES.fullmatch(last_name(node.func)):
                return True
        return False

    def _note_arranged(self, statement: ast.stmt) -> None:
        for node in ast.walk(statement):
            if isinstance(node, ast.Assign):
                names = {target.id for target in node.targets if isinstance(target, ast.Name)}
                if self._is_arranged(node.value):
                    self._arranged |= names
                else:
                    self._arranged -= names
            elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
                owner = getattr(node.value.func, "value", None)  # as in a sort in place
                is_in_place = any(keyword.arg == "inplace" for keyword in node.value.keywords)
                if isinstance(owner, ast.Name) and is_in_place and self._is_arranged(node.value):
                    self._arranged.add(owner.id)

    def _copies(self, value: str | float, role: str, typed: Output) -> Iterator[CopiedValue]:
        if self._asked.holds(value) or (isinstance(value, str) and role == NAME):
            return
        sources: dict[str | float, set[str]] = {}
        for source, output in self._outputs.items():
            for piece in _shared(value, role, output):
                sources.setdefault(piece, set()).add(source)
        # A preview is full of small numbers, so matching one is no sign of a copy.
        preview_role = OPERAND if role == LABEL and not isinstance(value, str) else role
        for piece in _shared(value, preview_role, self._preview):
            sources.setdefault(piece, {PREVIEW})
        for piece, found in sources.items():
            is_name = isinstance(piece, str) and self._names.holds(piece)
            is_own = role != LABEL and typed.holds(piece)
            if not (is_name or is_own or self._asked.holds(piece)):
                yield CopiedValue(piece, frozenset(found))

    def _literals(self, node: ast.AST, role: str) -> Iterator[tuple[str | float, str]]:
        is_signed = isinstance(node, ast.UnaryOp) and re.fullmatch(r"-[\d.]+", ast.unparse(node))
        if isinstance(node, ast.Constant) or is_signed:
            value = ast.literal_eval(node)
            if type(value) is str or (type(value) in (int, float) and abs(value) < 1e300):
                yield value, role
            return
        for child, its_role in self._parts(node, role):
            yield from self._literals(child, its_role)

    def _parts(self, node: ast.AST, role: str) -> list[tuple[ast.AST, str]]:
        if isinstance(node, ast.Call):
            name = last_name(node.func)
            pops_an_end = name == "pop" and ast.unparse(node).endswith(("(0)", "(-1)"))
            if name in _TAKES_NAMES or pops_an_end:
                given = NAME
            else:
                given = LABEL if name in _TAKES_LABELS else ARGUMENT
            keywords = [(k.value, _keyword_role(k.arg)) for k in node.keywords]
            return [(node.func, OPERAND), *((arg, given) for arg in node.args), *keywords]
        if isinstance(node, ast.Subscript):
            axes = node.slice.elts if isinstance(node.slice, ast.Tuple) else []
            rows, *columns = axes or [node.slice]
            names = [(column, NAME) for column in columns]
            return [(node.value, OPERAND), (rows, self._index_role(node)), *names]
        if isinstance(node, ast.FormattedValue):
            return [(node.value, OPERAND)]
        holds_items = isinstance(node, ast.List | ast.Tuple | ast.Set | ast.Dict | ast.JoinedStr)
        if not holds_items:
            role = ARGUMENT if isinstance(node, ast.Slice) else OPERAND
        return [(child, role) for child in ast.iter_child_nodes(node)]

    def _index_role(self, node: ast.Subscript) -> str:
        """Return an index's role: `df.loc[3]` picks by the data, `row["amount"]` by a name."""
        accessor = getattr(node.value, "attr", "")
        owner = self._workspace.get(getattr(node.value, "id", ""))
        if accessor in ("loc", "at") or is_a(owner, "pandas", "Series") or _is_tally(owner):
            return LABEL
        if accessor not in ("iloc", "iat") and type(owner) is not list:
            return NAME
        is_read = isinstance(node.ctx, ast.Load)
        is_near_an_end = ast.unparse(node.slice) in (("0", "1", "-1", "-2") if is_read else ("-1",))
        return NAME if is_near_an_end or isinstance(node.slice, ast.Tuple) else LABEL


def copies_in_block(lines: list[str], asked: list[str], workspace: dict[str, Any]) -> list[object]:
    """Find the copies in a block that the first release wrote without looking for them.

    It may have dropped the output that a value came from, so a row's number counts without one.
    """
    finder, body = CopyFinder(asked, workspace), parse("\n".join(lines)).body
    last_result = [each for each in body if any(map(is_result, ast.walk(each)))][-1:]
    copies: list[object] = []
    for statement in body:
        if statement not in last_result and is_result(getattr(statement, "value", statement)):
            continue
        printed = (line[2:] for line in lines[: statement.lineno] if line.startswith("#>"))
        finder.add_output("block", "\n".join(printed))
        copies += [copy.value for copy in finder.find(statement, body)]
        copies += finder.row_numbers(statement)
    return copies


def _typed_result(statement: ast.stmt, step: list[ast.stmt]) -> object:
    """Return the literal that this statement gives to `peter.result`, or None."""
    given = getattr(statement, "value", None)
    if isinstance(statement, ast.Assign):
        name = getattr(statement.targets[0], "id", None)
        nodes = [node for other in step for node in ast.walk(other)]
        uses = [node for node in nodes if isinstance(node, ast.Name) and node.id == name]
        if len(uses) != 2 or not any(is_result(n) and uses[1] in n.args for n in nodes):
            return None
    elif given and is_result(given):
        given = [*given.args, *(keyword.value for keyword in given.keywords)][0]
    else:
        return None
    try:
        return ast.literal_eval(given) if given else None
    except (ValueError, TypeError):
        return None


def _typed_flags(statement: ast.stmt) -> list[bool]:
    """List each True or False in a dict, list or tuple that a statement gives to `peter.result`."""
    call = getattr(statement, "value", None)
    if not (isinstance(call, ast.Call) and is_result(call)):
        return []
    items = [item for arg in call.args for item in getattr(arg, "values", getattr(arg, "elts", ()))]
    return [item.value for item in items if type(getattr(item, "value", None)) is bool]


def numbers_in(text: str) -> set[float]:
    """Return the numbers in a text, without their signs."""
    written = [*_NUMBER.findall(text), *_GROUPED_NUMBER.findall(text)]
    return {float(number.replace(",", "")) for number in written}


def _shared(value: str | float, role: str, output: Output) -> list[str | float]:
    """Return the literal, or the parts of a text, that may have come from this output."""
    if not isinstance(value, str):
        return [value] if output.holds(value) and _is_distinctive(value, role, output) else []
    is_word = any(map(str.isalnum, value)) and (len(value) > 1 or role in (LABEL, OPERAND))
    if is_word and output.holds(value):
        return [value]
    text = Output(value)
    cells = [cell for cell in sorted(output.cells) if len(cell) > 2 and cell in text.text]
    numbers = [int(n) if n.is_integer() else n for n in sorted(text.numbers)]
    return [
        *(cell for cell in cells if any(map(str.isalpha, cell)) and text.holds(cell)),
        *(n for n in numbers if output.holds(n) and _is_distinctive(n, OPERAND, output)),
    ]


def _is_distinctive(number: float, role: str, output: Output) -> bool:
    """Tell whether it is more than chance that the code and the output share this number."""
    if role == LABEL or (_digits(number) >= 3 and number not in _CONVENTIONAL):
        return True
    if role == NAME:
        return False
    if len(output.numbers) <= 2:
        return abs(number) not in (0, 1, 2)
    return role == OPERAND and _digits(number) >= 2 and number not in _CONVENTIONAL


def _digits(number: float) -> int:
    return len(f"{abs(number):.12e}".partition("e")[0].replace(".", "").rstrip("0"))


def _keyword_role(keyword: str | None) -> str:
    if keyword in _LABEL_KEYWORDS:
        return LABEL
    return ARGUMENT if keyword in _TEXT_KEYWORDS else NAME


def _is_tally(obj: object) -> bool:
    """Tell whether it maps labels to numbers, as a Counter does."""
    return isinstance(obj, dict) and all(type(value) in (int, float) for value in obj.values())
