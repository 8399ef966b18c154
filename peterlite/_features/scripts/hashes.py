"""Tell whether a block's data has changed: its columns, and a hash of each object and file."""

from __future__ import annotations

import ast
import hashlib
import os
import re
import sys
import weakref
from collections.abc import Iterable, Mapping, Sequence, Sized
from types import FunctionType, ModuleType
from typing import Any

from ..._agent.conversation import Record
from ..._agent.harness import Call
from ..._analysis.names import names_read
from ..._core.extensions import Spec
from ..._core.risk import effects_of
from ..._permissions.policy import risk
from ..._system import audit
from ..._tools.python import CodeStep
from ..._workspace import tables
from ..._workspace.caller import name_objects
from ..._workspace.changes import is_hidden, some
from ..._workspace.fingerprint import METHOD, fingerprint, try_fingerprint
from ..._workspace.inputs import description, module_values, value_of, variables_read
from ..._workspace.introspection import (
    is_library,
    is_peterlites,
    module_of,
    reachable,
    reached,
)
from ..._workspace.reads import MISSING, Reads, quoted_texts
from ..._workspace.undo.checkpointer import UNSET
from .block import ScriptBlock, digest, parse
from .layout import last_name

Shape = str | dict[str, str]  # a kind of object, or a table's columns and their types
_SAMPLE = 100  # rows of a list of dicts
_TAKES_EXPRESSIONS = re.compile(r"query|eval|sql|execute")


def attached_to(call: Call) -> dict[str, Any]:
    """Return the call's objects, under the names that its code will know them by."""
    return name_objects(call.objects, call.caller, call.session.workspace, private=False)


def shape(obj: Any) -> Shape:
    """Return a table's columns and their types, or the kind of any other object."""
    if tables.is_frame(obj):
        return {str(name): _kind(kind) for name, kind in tables.column_types(obj)}
    if type(obj) is list and obj and all(type(row) is dict for row in obj[:_SAMPLE]):
        rows = obj[:_SAMPLE]
        names = dict.fromkeys(name for row in rows for name in row)
        return {str(name): _kind_of([row.get(name) for row in rows]) for name in names}
    if type(obj) is dict and obj and all(type(column) is list for column in obj.values()):
        return {str(name): _kind_of(column[:_SAMPLE]) for name, column in obj.items()}
    found = tables.structure(obj)
    return found if isinstance(found, str) else f"column {found['column']}"


def _kind(dtype: object) -> str:
    """Name a type coarsely enough to be the same under every version of a library."""
    name = str(dtype).lower()
    if (kind := tables.family(name)) == "number":
        return "integer" if name.startswith(("int", "uint")) else "number"
    if name.startswith(("str", "obj", "utf8", "large_str")):
        return "text"
    return "category" if name.startswith(("cat", "enum")) else kind


def _kind_of(values: list[Any]) -> str:
    kinds = {_kind(type(value).__name__) for value in values if value is not None}
    return "/".join(sorted(kinds - {"integer"} if "number" in kinds else kinds)) or "empty"


def compare_shapes(
    recorded: Mapping[str, Shape], objects: Mapping[str, Any], code: str
) -> tuple[list[str], list[str]]:
    """Return what the code needs and is gone, and what else has changed."""
    lost: list[str] = []
    changed: list[str] = []
    for name, then in recorded.items():
        now = shape(objects[name]) if name in objects else "missing"
        if isinstance(then, str) or isinstance(now, str):
            if then != now:
                kinds = [kind if isinstance(kind, str) else "a table" for kind in (then, now)]
                changed.append(f"{name} was {kinds[0]} and is {kinds[1]}")
            continue
        for column in then | now:
            if column not in now:
                gone = f"{name} has lost the column {column!r}"
                (lost if _uses_column(code, column) else changed).append(gone)
            elif column not in then:
                changed.append(f"{name} has a new column {column!r}")
            elif then[column] != now[column]:
                changed.append(f"{name}[{column!r}] was {then[column]} and is {now[column]}")
    return lost, changed


def _uses_column(code: str, column: str) -> bool:
    """Tell whether the code names the column before a plain assignment has made it."""
    for statement in parse(code).body:
        made = [t.slice for t in getattr(statement, "targets", ()) if isinstance(t, ast.Subscript)]
        made = made if isinstance(statement, ast.Assign) else []
        naming = [node for node in ast.walk(statement) if _names_column(node, column)]
        if naming:
            return any(node not in made for node in naming)
    return False


def _names_column(node: ast.AST, column: str) -> bool:
    if isinstance(node, ast.Constant):
        return str(node.value) == column
    if isinstance(node, ast.Call):  # in a query, some SQL or a model's formula
        takes = _TAKES_EXPRESSIONS.search(ast.unparse(node.func).rpartition(".")[2])
        parts = [part for arg in [*node.args, *node.keywords] for part in ast.walk(arg)]
        texts = [str(part.value) for part in parts if isinstance(part, ast.Constant)]
        word = re.compile(rf"(?<!\w){re.escape(column)}(?!\w)")
        return any(word.search(text) for text in texts if takes or "~" in text)
    return isinstance(node, ast.Attribute) and node.attr == column


UNKNOWN = "unknown"  # as a block's `data`: nobody watched what its code read
EARLIER = "^earlier"  # stands for the data of the conversation's earlier turns
OUTPUT = "^output"  # begins the name of a step's output, which is known only once it has run
IMPORTED = "^imported "  # begins the name of a value in a module that the block itself imports
_DESCRIBED = "^description of "  # begins the name of what a describer said of an object
_IN_MODULE = "^value "  # begins the name of a value in a module of the user's
_WROTE = "^wrote "  # begins the name of a file that the code makes, which no listing counts
_DOTTED_NAME = re.compile(r"(?<![\w.])\w+(?:\.\w+)*")
_PICTURE = re.compile(r"\w+ \d+")
_UNNAMED_METHOD = re.compile(r"[0-9a-f]{8}")  # as the first release wrote them

# For each turn that has a block, a digest of the data that it ran on.
_turn_data: weakref.WeakKeyDictionary[Record, str] = weakref.WeakKeyDictionary()


class InputHashes:
    """Collects the hashes of what a call depends on, each just before code first reads it."""

    def __init__(self, workspace: dict[str, Any], earlier: Record | None) -> None:
        self.shapes: dict[str, Shape] = {}
        self.has_unreadable = False  # an object's hash lacks a part, as an iterator's does
        self.before = set(workspace)
        self.importing: set[str] = set()  # the ids of the steps that use an imported value
        self._origins: dict[str, str] = {}  # each name that code has imported, and its full name
        self.hashes = {EARLIER: _earlier_hash(earlier)} if earlier else {}  # each names its method
        self._workspace = workspace

    def attach(self, objects: Mapping[str, Any], touched: set[str], specs: Sequence[Spec]) -> None:
        """Note the objects that were given with a prompt."""
        for name, obj in objects.items():
            if name not in touched and name not in self.hashes:
                self.hashes[name], self.shapes[name] = self._hash(obj), shape(obj)
                if text := description(obj, specs):
                    self.hashes[_DESCRIBED + name] = self._hash(text)

    def read_words(self, text: str, touched: set[str]) -> None:
        """Note the containers that a turn with no code speaks of. The model saw their sizes."""
        for name in sorted(self.before.intersection(re.findall(r"\w+", text)) - touched):
            obj = self._workspace.get(name)
            if isinstance(obj, Sized) and not (name in self.hashes or is_hidden(name)):
                self.hashes[name] = self._hash(obj)

    def read_code(self, code: str, touched: set[str]) -> None:
        """Note the variables, and the values in loaded modules, that code names."""
        for name in reached(variables_read([code], self._workspace), self._workspace):
            obj = self._workspace.get(name)
            is_new = name in touched or name in self.hashes or name not in self.before
            if not (is_new or is_hidden(name) or _is_not_data(obj)):
                self.hashes[name] = self._hash(obj)
                if isinstance(columns := shape(obj), dict):
                    self.shapes[name] = columns
        for name in module_values(code, self._workspace, with_imports=True):
            if _IN_MODULE + name not in self.hashes:
                self.hashes[_IN_MODULE + name] = self._hash(value_of(name, self._workspace))

    def read_paths(self, code: str, made: Iterable[str]) -> None:
        """Note the files that code is about to read, other than those that the agent has `made`.

        A native reader opens one unseen, and the same step may then overwrite it.
        """
        files, own = Reads(), set(made)
        for effect in (e for e in effects_of(risk(code, self._workspace)) if e.path):
            path = audit.resolved(os.path.expanduser(effect.path))
            if effect.category != "read":
                own.add(files.name(path))
            elif files.name(path) not in own and os.path.isfile(path):
                files.observe("read", path)
        self.opened(files)
        for link in filter(os.path.islink, filter(os.path.isfile, quoted_texts(code))):
            name = files.name(os.path.abspath(link))  # it may come to lead elsewhere
            self.hashes.setdefault(name, _spelled(files.hash_now(name)))

    def read_imports(self, step: CodeStep) -> None:
        """Note the values that a finished step took from the user's modules by an import."""
        self._origins |= _origins(step.code)
        written = (name.partition(".") for name in _DOTTED_NAME.findall(step.code))
        full = [self._origins[a] + dot + b for a, dot, b in written if a in self._origins]
        for name in module_values(" ".join(full), dict(sys.modules), with_imports=False):
            self.hashes.setdefault(IMPORTED + name, self._hash(value_of(name, {})))
            self.importing.add(step.call_id)

    def opened(self, reads: Reads) -> None:
        """Note the files and listings that were read."""
        self.hashes = _file_hashes(reads) | self.hashes

    def _hash(self, obj: object) -> str:
        found, problem = try_fingerprint(obj, METHOD)
        self.has_unreadable |= problem is not None
        return _spelled(found)


class DataNow:
    """Hashes the present data, each part by the method that a stored hash names."""

    def __init__(
        self, objects: Mapping[str, Any], earlier: Record | None, specs: Sequence[Spec] = ()
    ) -> None:
        self._objects, self._earlier, self._specs = objects, earlier, specs
        self._hashes: dict[tuple[str, str], str] = {}
        self._files = Reads()

    def changed(self, stored: Mapping[str, str]) -> list[str]:
        """Return the names whose stored hashes no longer hold."""
        for name in stored:
            if name.startswith(_WROTE):
                self._files.disregard(os.path.expanduser(name.removeprefix(_WROTE)))
        known = (name for name in stored if not name.startswith((OUTPUT, IMPORTED)))
        return [name for name in known if self.hash(name, stored[name]) != stored[name]]

    def hash(self, name: str, like: str) -> str:
        """Return the hash that `name` has now, by the same method as the hash `like`."""
        method = "" if _UNNAMED_METHOD.fullmatch(like) else like.partition("-")[0]
        if (name, method) not in self._hashes:
            self._hashes[name, method] = self._compute(name, method)
        found = self._hashes[name, method]
        is_not_loaded = found == MISSING and name.startswith(_IN_MODULE)  # the block imports it
        return like if is_not_loaded else found

    def is_missing(self, name: str, like: str) -> bool:
        """Tell whether `name` is gone. `like` is its stored hash."""
        return self.hash(name, like).endswith(MISSING)

    def _compute(self, name: str, method: str) -> str:
        if name == EARLIER:
            return _earlier_hash(self._earlier)
        if name.startswith(_WROTE):
            return ""
        if is_file(name):
            return _spelled(self._files.hash_now(name)) if method else _first_file_hash(name)
        variable = name.removeprefix(_DESCRIBED).removeprefix(_IN_MODULE).removeprefix(IMPORTED)
        obj = value_of(variable, self._objects)
        if obj is UNSET:
            return MISSING
        if name.startswith(_DESCRIBED):
            obj = description(obj, self._specs)
        if not method:
            return digest(fingerprint(obj, "1"))
        return _spelled(try_fingerprint(obj, method)[0])  # the block's outputs cover what it lacks


def note_turns(records: list[Record], block: ScriptBlock, data: Mapping[str, str]) -> str:
    """Note that a block's turns ran on this data, for those that follow. Returns a hash of both."""
    mark = digest([sorted(data.items()), block.identity])
    _turn_data.update(dict.fromkeys(records, mark))
    return mark


def is_unknown(block: ScriptBlock, workspace: dict[str, Any]) -> bool:
    """Tell whether the block's code reads data of which its header has no hash."""
    if block.fields.get("data") == UNKNOWN:
        return True
    if not block.is_from_first_release:
        return False
    # The first release hashed only the files whose whole names it could tell from the code.
    effects = effects_of(risk(block.code, workspace))
    paths = [effect.path for effect in effects if effect.category == "read" and effect.path]
    return any("?" in path or "*" in path or os.path.isdir(path) for path in paths)


def is_file(name: str) -> bool:
    """Tell whether the name is a file's or a listing's, and not a variable's."""
    return not (name.startswith("^") or name.isidentifier())


def is_on_disk(name: str) -> bool:
    """Tell whether this name's hash can be checked without running the script."""
    return is_file(name) or name.startswith(_WROTE)


def known_late(hashes: Mapping[str, str]) -> dict[str, str]:
    """Return the hashes that can be checked only once a step has run."""
    return {name: value for name, value in hashes.items() if name.startswith((OUTPUT, IMPORTED))}


def described(names: Iterable[str]) -> str:
    """Join these names for a message."""
    shown = [
        "the data of an earlier turn" if name == EARLIER else name.lstrip("^") for name in names
    ]
    return some(shown, 5)


def to_field(hashes: Mapping[str, str]) -> str:
    """Format the hashes as the `data` field of a block's header."""
    return ",".join(f"{name.replace(',', '%2C')}:{value}" for name, value in hashes.items())


def from_field(field: str) -> dict[str, str]:
    """Parse the `data` field of a block's header."""
    pairs = (pair.rpartition(":") for pair in field.split(",") if ":" in pair)
    return {name.replace("%2C", ","): value for name, _, value in pairs}


def _origins(code: str) -> dict[str, str]:
    """Map each name that the code's imports bind to its full name, as `np` to `numpy`."""
    found: dict[str, str] = {}
    for node in ast.walk(parse(code)):
        if isinstance(node, ast.Import):
            packages = (alias.name.partition(".")[0] for alias in node.names if not alias.asname)
            found |= {name: name for name in packages}
            found |= {alias.asname: alias.name for alias in node.names if alias.asname}
        elif isinstance(node, ast.ImportFrom) and node.module in sys.modules:
            names = {alias.asname or alias.name: alias.name for alias in node.names}
            if "*" in names:
                names = {name: name for name in dir(sys.modules[node.module])}
            found |= {bound: f"{node.module}.{name}" for bound, name in names.items()}
    return found


def _file_hashes(reads: Reads) -> dict[str, str]:
    found = reads.hashes().items()
    hashes = {name: _spelled(value) for name, value in found if not _PICTURE.fullmatch(name)}
    if any(name.startswith("list ") for name in hashes):
        hashes |= {_WROTE + name: "" for name in reads.files_made()}
    return hashes


def _spelled(hash: str) -> str:
    """Replace a hash's colons, since a colon ends a name in a header."""
    return hash.replace(":", "-")


def turns_up_to(record: Record | None) -> list[Record]:
    """List a turn and those before it, the latest first."""
    return list(reachable([record], lambda turn: filter(None, [turn.parent]))) if record else []


def _earlier_hash(record: Record | None) -> str:
    """Hash the data of earlier turns. One with no block counts by its cassette entry."""
    turns = [
        _turn_data.get(turn) or getattr(turn.cursor, "id", "") or (turn.reply and turn.reply.text)
        for turn in turns_up_to(record)
    ]
    return f"e-{digest(turns)}"


def _is_not_data(obj: object) -> bool:
    """Tell whether it is a module, ours, or a library's function or class."""
    if isinstance(obj, FunctionType | type):
        return is_library(obj.__module__)
    return is_peterlites(obj) or isinstance(obj, ModuleType)


def _first_file_hash(path: str) -> str:
    """Hash a file as the first release did: without carriage returns."""
    found = hashlib.sha256()
    try:
        with open(path, "rb") as file:
            while piece := file.read(1 << 20):
                found.update(piece.replace(b"\r", b""))
    except OSError:
        return MISSING
    return found.hexdigest()[:8]


_CLOCK = {"now", "today", "utcnow", "time", "localtime", "gmtime"}
# These ask about the environment, or about a file without opening it in Python.
_PROBES = {"environ", "getenv", "exists", "isfile", "isdir", "is_file", "is_dir", "stat"}
_PROBES |= {"getsize", "getmtime", "FileNotFoundError", "OSError", "LocalFileSystem"}
_OWN_ENTROPY = re.compile(r"\b(?:default_rng|RandomState|Random|uuid4)\(\)")
_BOUND_DATABASE = re.compile(r"\battach\s+(database\s+)?[?:]", re.IGNORECASE)
_READER = re.compile(r"(read|scan|load|open)(_\w+)?|imread|parse|connect|sql|File|[Dd]ataset")
# These open files in Python, or through one of the libraries below.
_SEEN = {"pandas", "numpy", "scipy", "sklearn", "matplotlib", "seaborn", "PIL", "openpyxl", "yaml"}
_SEEN |= {"joblib", "dask", "xarray", "geopandas", *sys.stdlib_module_names}
# Their readers are wrapped during a step, which does not reach one that was imported by name.
_WRAPPED = {"polars", "pyarrow", "duckdb", "h5py", "netCDF4", "sqlite3"}


def reads_unseen(code: str, workspace: dict[str, Any]) -> bool:
    """Tell whether code seems to read something other than variables and opened files.

    No hash can cover such an input, so a block checks the output of that code instead.
    """
    nodes = list(ast.walk(parse(code)))
    calls = [node.func for node in nodes if isinstance(node, ast.Call)]
    texts = {str(node.value) for node in nodes if isinstance(node, ast.Constant)}
    names = {last_name(node) for node in nodes if isinstance(node, ast.Name | ast.Attribute)}
    origins = _origins(code)
    used = reached([*names_read([code]), *origins], workspace)
    sources = [full.partition(".")[0] for full in origins.values()]
    return bool(
        _CLOCK.intersection(map(last_name, calls))
        or texts & {"now", "today"}
        or names & _PROBES
        or _OWN_ENTROPY.search(code)
        or any(map(_BOUND_DATABASE.search, texts))
        or any(_is_native_reader(function, workspace) for function in calls)
        or any(_has_own_inputs(workspace.get(name), workspace) for name in used)
        or any(_has_own_inputs(sys.modules.get(name), workspace) for name in sources)
        or risk(code, workspace).categories & {"network", "process"}
    )


def _is_native_reader(function: ast.expr, workspace: dict[str, Any]) -> bool:
    root = function
    while isinstance(root, ast.Attribute):
        root = root.value
    owner = workspace.get(getattr(root, "id", ""))
    if not _READER.fullmatch(last_name(function)):
        return False
    if isinstance(owner, ModuleType):
        return owner.__name__.partition(".")[0] not in _SEEN | _WRAPPED
    return callable(owner) and module_of(owner).partition(".")[0].lstrip("_") not in _SEEN


def _has_own_inputs(obj: object, workspace: dict[str, Any]) -> bool:
    """Tell whether it is or comes from a user's module, or reads the clock or system."""
    if isinstance(obj, ModuleType):
        return not is_library(obj.__name__)
    if not isinstance(obj, FunctionType):
        return False
    if obj.__globals__ is workspace:
        return not (_CLOCK | _PROBES).isdisjoint(obj.__code__.co_names)
    return not is_library(obj.__globals__.get("__name__"))
