"""The data that a block's answer rests on, as a hash of each object, file and folder listing."""

from __future__ import annotations

import hashlib
import os
import re
import weakref
from collections.abc import Iterable, Mapping, Sequence, Sized
from types import FunctionType, ModuleType
from typing import Any

from ..._agent.history import Record
from ..._analysis.names import names_read
from ..._core.extensions import Spec
from ..._core.risk import effects_of
from ..._permissions.assess import risk
from ..._system import audit
from ..._workspace.changes import is_hidden
from ..._workspace.fingerprint import METHOD, fingerprint, try_fingerprint
from ..._workspace.inputs import description
from ..._workspace.libraries import is_library, is_peterlites
from ..._workspace.reach import globals_of, reached
from ..._workspace.reads import Reads
from ..._workspace.rewrite import HIDDEN_NAME
from .block import Block
from .shapes import Shape, shape
from .syntax import digest

UNKNOWN = "unknown"  # as a block's `data`: nobody watched what its code read
EARLIER = "^earlier"  # stands for the data of the conversation's earlier turns
OUTPUT = "^output"  # begins the name of a step's output, which is known only once it has run
_DESCRIBED = "^description of "  # begins the name of what a describer said of an object
_WROTE = "^wrote "  # begins the name of a file that the code makes, which no listing counts
_PICTURE = re.compile(r"\w+ \d+")
_UNNAMED_METHOD = re.compile(r"[0-9a-f]{8}")  # as the first release wrote them

# For each turn that has a block, a digest of the data that it ran on.
_turn_data: weakref.WeakKeyDictionary[Record, str] = weakref.WeakKeyDictionary()


class Seen:
    """Collects the hashes of what a call depends on, each just before code first reads it."""

    def __init__(self, workspace: dict[str, Any], earlier: Record | None) -> None:
        self.shapes: dict[str, Shape] = {}
        self.has_unreadable = False  # an object's hash lacks a part, as an iterator's does
        self.before = set(workspace)
        self._workspace, self._named_files = workspace, Reads()
        self._results: set[str] = set()  # files that the call writes
        self._replaced: set[str] = set()  # those that nothing can have read before
        self._hashes = {EARLIER: _earlier_hash(earlier)} if earlier else {}

    @property
    def hashes(self) -> dict[str, str]:
        """Return each name's hash, which begins with its method."""
        return _file_hashes(self._named_files) | self._hashes

    def attach(self, objects: Mapping[str, Any], touched: set[str], specs: Sequence[Spec]) -> None:
        """Note the objects that were given with a prompt."""
        for name, obj in objects.items():
            if name not in touched and name not in self._hashes:
                self._hashes[name], self.shapes[name] = self._hash(obj), shape(obj)
                if text := description(obj, specs):
                    self._hashes[_DESCRIBED + name] = self._hash(text)

    def read_words(self, text: str, touched: set[str]) -> None:
        """Note the containers that a turn with no code speaks of. The model saw their sizes."""
        for name in sorted(self.before.intersection(re.findall(r"\w+", text)) - touched):
            obj = self._workspace.get(name)
            if isinstance(obj, Sized) and not (name in self._hashes or is_hidden(name)):
                self._hashes[name] = self._hash(obj)

    def read_code(self, code: str, touched: set[str]) -> None:
        """Note the variables and files that code names. Native readers open files unseen."""
        for name in reached(names_read([code]), self._workspace):
            obj = self._workspace.get(name)
            is_new = name in touched or name in self._hashes or name not in self.before
            if not (is_new or is_hidden(name) or _is_machinery(obj)):
                self._hashes[name] = self._hash(obj)
                if isinstance(columns := shape(obj), dict):
                    self.shapes[name] = columns
        for effect in effects_of(risk(code, self._workspace)):
            if effect.path and effect.category == "read":
                self.read_file(effect.path)
            elif effect.path:
                self._results.add(self._name(effect.path))

    def read_file(self, path: str) -> None:
        """Note a file by its name, unless the call has written it first."""
        path = audit.resolved(os.path.expanduser(path))
        if self._name(path) not in self._results and os.path.isfile(path):
            self._named_files.observe("read", path)

    def replace_file(self, path: str) -> None:
        """Note a file that the `write` tool is about to make, whatever it holds now."""
        if self._name(path) not in self.hashes:
            self._results.add(self._name(path))
            self._replaced.add(self._name(path))

    def opened(self, reads: Reads) -> None:
        """Note the files and listings that running code was seen to read."""
        found = _file_hashes(reads).items()
        self._hashes = {n: value for n, value in found if n not in self._replaced} | self._hashes

    def _name(self, path: str) -> str:
        return self._named_files.name(audit.resolved(os.path.expanduser(path)))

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
        known = (name for name in stored if not name.startswith(OUTPUT))
        return [name for name in known if self.hash(name, stored[name]) != stored[name]]

    def hash(self, name: str, like: str) -> str:
        """Return the hash that `name` has now, by the same method as the hash `like`."""
        method = "" if _UNNAMED_METHOD.fullmatch(like) else like.partition("-")[0]
        if (name, method) not in self._hashes:
            self._hashes[name, method] = self._compute(name, method)
        return self._hashes[name, method]

    def _compute(self, name: str, method: str) -> str:
        if name == EARLIER:
            return _earlier_hash(self._earlier)
        if name.startswith(_WROTE):
            return ""
        if is_file(name):
            return _spelled(self._files.hash_now(name)) if method else _first_file_hash(name)
        variable = name.removeprefix(_DESCRIBED)
        if variable not in self._objects:
            return "missing"
        obj = self._objects[variable]
        if name.startswith(_DESCRIBED):
            obj = description(obj, self._specs)
        if not method:
            return digest(fingerprint(obj, "1"))
        return _spelled(try_fingerprint(obj, method)[0])  # the block's outputs cover what it lacks


def note_turns(records: list[Record], block: Block, data: Mapping[str, str]) -> str:
    """Note that a block's turns ran on this data, for those that follow. Returns a hash of both."""
    mark = digest([sorted(data.items()), block.identity])
    _turn_data.update(dict.fromkeys(records, mark))
    return mark


def is_unknown(block: Block, workspace: dict[str, Any]) -> bool:
    """Tell whether the block's code reads data of which its header has no hash."""
    if "code" in block.fields:
        return block.fields.get("data") == UNKNOWN
    # The first release hashed only the files whose whole names it could tell from the code.
    effects = effects_of(risk("\n".join(block.body), workspace))
    paths = [effect.path for effect in effects if effect.category == "read" and effect.path]
    is_open_ended = any("?" in path or "*" in path or os.path.isdir(path) for path in paths)
    return is_open_ended or block.fields.get("data") == UNKNOWN


def is_file(name: str) -> bool:
    """Tell whether the name is a file's or a listing's, and not a variable's."""
    return not (name.startswith("^") or name.isidentifier())


def is_on_disk(name: str) -> bool:
    """Tell whether this name's hash can be checked without running the script."""
    return is_file(name) or name.startswith(_WROTE)


def outputs_in(hashes: Mapping[str, str]) -> dict[str, str]:
    """Return the hashes that are of a step's output."""
    return {name: value for name, value in hashes.items() if name.startswith(OUTPUT)}


def described(names: Iterable[str]) -> str:
    """Join these names for a message."""
    shown = [
        "the data of an earlier turn" if name == EARLIER else name.lstrip("^") for name in names
    ]
    more = f" and {len(shown) - 5} more" if len(shown) > 5 else ""
    return ", ".join(shown[:5]) + more


def to_field(hashes: Mapping[str, str]) -> str:
    """Format the hashes as the `data` field of a block's header."""
    return ",".join(f"{name.replace(',', '%2C')}:{value}" for name, value in hashes.items())


def from_field(field: str) -> dict[str, str]:
    """Parse the `data` field of a block's header."""
    pairs = (pair.rpartition(":") for pair in field.split(",") if ":" in pair)
    return {name.replace("%2C", ","): value for name, _, value in pairs}


def _file_hashes(reads: Reads) -> dict[str, str]:
    found = reads.hashes().items()
    hashes = {name: _spelled(value) for name, value in found if not _PICTURE.fullmatch(name)}
    if any(name.startswith("list ") for name in hashes):
        hashes |= {_WROTE + name: "" for name in reads.files_made()}
    return hashes


def _spelled(hash: str) -> str:
    """Replace a hash's colons, since a colon ends a name in a header."""
    return hash.replace(":", "-")


def _earlier_hash(record: Record | None) -> str:
    """Hash the data of earlier turns. One with no block counts by its cassette entry."""
    turns = []
    while record:
        place = getattr(record.bookmark, "id", "")
        turns.append(_turn_data.get(record) or place or (record.reply and record.reply.text))
        record = record.parent
    return f"e-{digest(turns)}"


def _is_machinery(obj: object) -> bool:
    if isinstance(obj, FunctionType | type):
        return is_library(obj.__module__) or _is_rewritten(obj)
    return is_peterlites(obj) or isinstance(obj, ModuleType)


def _is_rewritten(obj: object) -> bool:
    """Tell whether a run has instrumented its code, so that a block would define it differently."""
    members = vars(obj).values() if isinstance(obj, type) else [obj]
    codes = (member.__code__ for member in members if isinstance(member, FunctionType))
    return any(HIDDEN_NAME in globals_of(code) for code in codes)


def _first_file_hash(path: str) -> str:
    """Hash a file as the first release did: without carriage returns."""
    found = hashlib.sha256()
    try:
        with open(path, "rb") as file:
            while piece := file.read(1 << 20):
                found.update(piece.replace(b"\r", b""))
    except OSError:
        return "missing"
    return found.hexdigest()[:8]
