"""Note the files, listings and pictures that a conversation's code reads, for a recording.

Each gets a name and a hash. A file's name is relative to the working folder, so that it holds on
another machine: `./sales.csv`, `list ./data/*.csv`, `figure 1`.
"""

from __future__ import annotations

import contextlib
import glob
import hashlib
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from .._analysis.paths import PathContext, file_effect, inside
from .._system.files import version

MISSING = "missing"
# The actions that it heeds. A "picture" is a kind, a hash, and whether the model is sent it.
ACTIONS: tuple[str, ...] = ("read", "list", "glob", "move", "write", "scratch", "sql", "process")
ACTIONS += ("admitted", "names", "picture")
_LIST = "list "
_PLACES = ("./", "../", "~/")
_SYSTEM = ("/bin/", "/dev/", "/proc/", "/sys/", "/usr/bin/", "/usr/local/bin/")
_NOT_DATA = (".git", ".peterlite", "__pycache__", "cassettes")  # folders
_TAIL = 4096  # bytes, by which a file that was added to is told from one that was replaced
_LONGEST_PATH = 1000
_BARE_TABLE = re.compile(r"(?i)\b(?:from|join)\s+([\w.-]+)")  # DuckDB takes a.csv for a file
# seaborn resamples or jitters in these, with a generator that no seed of the user's reaches.
_RANDOM_PLOTS = re.compile(r"\b(?:bar|cat|line|lm|point|reg|rel|strip)plot\(")


class Reads:
    """Collects what one conversation's code reads, leaving out what that code wrote itself."""

    def __init__(self) -> None:
        self._made: set[str] = set()  # every path written so far, and the folders above them
        self._scratch: list[str] = []
        self._left: dict[str, object] = {}  # the files of earlier turns, with their state then
        self._disregarded: set[str] = set()
        self.begin()

    def begin(self, attached: Iterable[str] = ()) -> None:
        """Start a prompt, in which each file counts once. These paths are described in it."""
        self._described = list(attached)
        self._base = _working_folder()
        self._hashes: dict[str, str] = {}
        self._own_hashes: dict[str, str] = {}  # of files that the code wrote and then read
        self._listings: dict[str, set[str]] = {}
        self._named: dict[str, object] = {}  # files named in code, with their state before it ran
        self._only_named: set[str] = set()
        self._absent: set[str] = set()  # paths that a command named before they existed
        self._written: dict[str, tuple[int, bytes]] = {}  # each with its former size and tail
        self._reported: set[str] = set()
        self._reported_writes: set[str] = set()
        self._is_moving_input = False
        self._pictures = 0
        self._draws_at_random = False

    def observe(self, kind: str, target: Any) -> None:
        """Note an action that is about to happen, as `_system/audit.py` reports it."""
        with contextlib.suppress(OSError, ValueError):  # the action itself will fail
            if kind == "read":
                self._read(target)
            elif kind == "list" and not _is_globbing():
                self._list(self._pattern_in(target, "*"))
            elif kind == "glob":
                self._list(self.name(target))
            elif kind == "move":
                self._is_moving_input = not self._is_own(target)
            elif kind == "write":
                self._write(target)
            elif kind == "scratch":
                self._scratch.append(target)
            elif kind == "sql":
                self.note_names(quoted_texts(target), patterns=True)
                self.note_names(_BARE_TABLE.findall(target))
            elif kind == "names":
                self.note_names(target, patterns=True)
            elif kind == "picture":
                self._note_picture(*target)
            elif kind in ("process", "admitted"):
                self._note_command(*target)

    def _note_command(self, command: str | list[str], folder: str) -> None:
        """Note the files that a command names: those that it may read, and those it may make."""
        line = command if isinstance(command, str) else "\n".join(command)
        words = [*quoted_texts(line), *re.split(r"[\s<>|;=]", line)]
        self.note_names(words, folder, patterns=line.split()[:1] != ["rm"])
        paths = (os.path.join(folder, word) for word in words if "." in word)
        self._absent.update(path for path in paths if not os.path.exists(path))

    def note_code(self, code: str) -> None:
        """Note the files that code names, before it runs."""
        self.note_names(quoted_texts(code))
        self._draws_at_random |= bool(_RANDOM_PLOTS.search(code))

    def note_names(self, texts: Iterable[str], folder: str = "", *, patterns: bool = False) -> None:
        """Note the files that these texts name, which native code may read unseen.

        Those that the step leaves untouched count as read.
        """
        for text in set(texts):
            is_like_a_path = "." in text.strip("./") or re.match(r"[\w.][^/]*/.", text)
            if not is_like_a_path or len(text) > _LONGEST_PATH or "\0" in text:
                continue
            path = os.path.join(folder or _working_folder(), os.path.expanduser(text))
            paths = [path]
            is_pattern = patterns and glob.escape(text) != text
            if is_pattern and (paths := glob.glob(path, recursive=True)):
                self._list(self.name(path))
            for one in filter(os.path.isfile, paths):
                if not one.startswith(_SYSTEM):
                    self._named.setdefault(os.path.realpath(one), version(one))

    def note_file(self, path: str) -> None:
        """Note a file that the model is shown. It is hashed only if a recording asks."""
        self._named.setdefault(os.path.realpath(path), version(path))

    def disregard(self, path: str) -> None:
        """Keep a file, such as the cassette itself, out of all hashes and listings."""
        if path not in self._disregarded:
            self._disregarded |= {path, os.path.realpath(path)}
            self._made |= _with_parents([os.path.realpath(path)])

    def end_turn(self) -> None:
        """Note the agent's own files when a turn ends. They count later only if changed since."""
        self._left |= {path: version(path) for path in list(self._written)}

    def hashes(self) -> dict[str, str]:
        """Return the hash of everything that this prompt has read so far, by name."""
        described, self._described = self._described, []
        for folder in filter(os.path.isdir, described):
            self._list(self._pattern_in(os.path.realpath(folder), "*"))
        absent, self._absent = self._absent, set()
        for path in map(os.path.realpath, filter(os.path.isfile, absent)):
            self._made |= _with_parents([path])
            self._written[path] = 0, b""
        named, self._named = self._named, {}
        for path, before in named.items():
            if version(path) == before and self.name(path) not in self._hashes:
                self._read_file(path)
                self._only_named.add(self.name(path))
        for name, members in list(self._listings.items()):
            if name not in self._hashes:
                self._hashes[name] = self._hash_listing(name, members)
        return dict(self._hashes)

    def report(self) -> tuple[dict[str, str], list[str]]:
        """Return what was read, and the names of what was written, since the last report."""
        read = self._unreported()
        written = [p for p in list(self._written) if p not in self._reported_writes]
        self._reported |= read.keys()
        self._reported_writes.update(written)
        kept = (path for path in written if os.path.exists(path) and not self._is_scratch(path))
        return read, sorted(map(self.name, kept))

    def changes(self, recorded: Mapping[str, str], outputs: Sequence[str]) -> dict[str, str]:
        """Say, by name, how this step's reads differ from the recorded ones.

        `outputs` are the files that the recording goes on to write. An earlier run may have left
        them behind, so they do not count in a listing.
        """
        now, changed = self._unreported(), {}
        for name, then in recorded.items():
            found = self._hashes.get(name) or self._own_hashes.get(name)
            if found is None and then in now.values():  # the same content in another place
                continue
            found = found or self.hash_now(name)
            if found != then and not self._differs_by_outputs(name, then, outputs):
                changed[name] = "is missing" if found == MISSING else "has changed"
        for name, found in now.items():
            is_new = name not in recorded and found not in recorded.values()
            if is_new and name.startswith(_PLACES) and name not in self._only_named:
                changed[name] = "was not read in the recording"
        return changed

    def hash_now(self, name: str) -> str:
        """Return the hash that a file or listing of this name has now."""
        if name.startswith(_LIST):
            return self._hash_listing(name, self._members(name))
        return _hash_file(self._path(name))

    def name(self, path: str) -> str:
        """Return the name under which a resolved path is recorded."""
        home = os.path.realpath(os.path.expanduser("~"))
        is_far = (
            inside(path, home) and not inside(self._base, home) and not inside(path, self._base)
        )
        try:
            relative = os.path.relpath(path, home if is_far else self._base).replace(os.sep, "/")
        except ValueError:  # on another drive
            return path.replace(os.sep, "/")
        if is_far:
            return f"~/{relative}"
        if relative in (".", ".."):
            return f"{relative}/"
        return relative if relative.startswith("../") else f"./{relative}"

    def files_made(self) -> list[str]:
        """Name the files that the code has written, and that are still there."""
        return sorted(map(self.name, filter(os.path.isfile, self._made - self._disregarded)))

    def _unreported(self) -> dict[str, str]:
        hashes = self.hashes()
        return {name: hashes[name] for name in sorted(hashes.keys() - self._reported)}

    def _note_picture(self, kind: str, found: str, is_sent: bool) -> None:
        """Hash a picture. It is recorded only if the model is sent it."""
        self._pictures += 1
        hashes = self._hashes if is_sent and not self._draws_at_random else self._own_hashes
        hashes[f"{kind} {self._pictures}"] = found

    def _read(self, path: str) -> None:
        if os.path.isdir(path):  # a data set of many files
            self._read_all(self._pattern_in(path, "**/*"))
        elif os.path.exists(path):
            self._only_named.discard(self.name(path))
            self._read_file(path)
        elif glob.escape(path) != path:
            self._read_all(self.name(path))

    def _read_all(self, pattern: str) -> None:
        self._list(pattern)
        for path in self._members(_LIST + pattern):
            self._read_file(path)

    def _read_file(self, path: str) -> None:
        name = self.name(path)
        if name in self._hashes or path in self._disregarded or not os.path.isfile(path):
            return
        if not _is_data(name) or self._is_scratch(path):
            return
        path_context = PathContext(self._base, os.path.expanduser("~"), self._base)
        # Each machine has secrets of its own, and a hash would help to guess them.
        if file_effect("read", path, path_context).category == "secret":
            return
        if not self._is_own(path):
            self._hashes[name] = _hash_file(path)
        elif name not in self._own_hashes:
            self._own_hashes[name] = _hash_file(path)

    def _write(self, path: str) -> None:
        is_input, self._is_moving_input = self._is_moving_input, False
        self._made |= _with_parents([path])
        if not is_input and path not in self._written:
            size = os.path.getsize(path) if os.path.isfile(path) and not self._is_own(path) else 0
            self._written[path] = size, _tail(path, size)

    def _is_own(self, path: str) -> bool:
        """Tell whether all that a file holds was put there by the agent."""
        if path in self._written:
            size, tail = self._written[path]
            return not size or _tail(path, size) != tail
        return self._is_scratch(path) or (path in self._left and self._left[path] == version(path))

    def _is_scratch(self, path: str) -> bool:
        return any(inside(path, folder) for folder in self._scratch)

    def _list(self, pattern: str) -> None:
        name = _LIST + pattern
        if name not in self._listings and not self._is_scratch(self._path(pattern)):
            self._listings[name] = self._members(name)

    def _members(self, name: str) -> set[str]:
        pattern = os.path.expanduser(name.removeprefix(_LIST))
        found = glob.glob(pattern, root_dir=self._base, recursive=True)
        kept = (path for path in found if _is_data(path))
        return set(map(self._path, kept))

    def _hash_listing(self, name: str, members: set[str]) -> str:
        folder = self._path(os.path.dirname(re.split(r"[*?[]", name.removeprefix(_LIST))[0]))
        names = sorted(path[len(folder) :].replace(os.sep, "/") for path in members - self._made)
        return _short(hashlib.sha256(ascii(names).encode()).digest())

    def _differs_by_outputs(self, name: str, then: str, outputs: Sequence[str]) -> bool:
        if not name.startswith(_LIST):
            return False
        members = self._listings[name] if name in self._listings else self._members(name)
        pattern = self._path(name.removeprefix(_LIST))
        paths = _with_parents(map(self._path, outputs))
        listed = {path for path in paths if PurePath(path).match(pattern)}
        return then in (
            self._hash_listing(name, members - paths),
            self._hash_listing(name, members | listed),
        )

    def _pattern_in(self, folder: str, pattern: str) -> str:
        return f"{glob.escape(self.name(folder)).rstrip('/')}/{pattern}"

    def _path(self, name: str) -> str:
        return os.path.normpath(os.path.join(self._base, os.path.expanduser(name)))


def quoted_texts(code: str) -> list[str]:
    """Cut code or SQL at its quotation marks. Every string in it is among the pieces."""
    return re.split(r"""['"\n]""", code)


def _working_folder() -> str:
    try:
        return os.path.realpath(os.getcwd())
    except OSError:  # it has been deleted
        return os.sep


def _is_data(relative_path: str) -> bool:
    return set(PurePath(relative_path).parts).isdisjoint(_NOT_DATA)


def _is_globbing() -> bool:
    """Tell whether a folder is listed only to match a pattern, which is reported by itself."""
    frame: Any = sys._getframe()
    while frame:
        module = str(frame.f_globals.get("__name__"))
        if module == "glob" or (module.startswith("pathlib") and "glob" in frame.f_code.co_name):
            return True
        frame = frame.f_back
    return False


def _with_parents(paths: Iterable[str]) -> set[str]:
    return {str(one) for path in paths for one in (path, *PurePath(path).parents)}


def _tail(path: str, size: int) -> bytes:
    """Read the last bytes before the place `size`."""
    if not size:
        return b""
    try:
        with open(path, "rb") as file:
            file.seek(max(size - _TAIL, 0))
            return file.read(min(size, _TAIL))
    except OSError:
        return b""


def _hash_file(path: str) -> str:
    from .fingerprint import content_digest

    try:
        return _short(content_digest(path)) if os.path.isfile(path) else MISSING
    except OSError:
        return MISSING


def _short(digest: bytes) -> str:
    return f"2:{digest.hex()[:16]}"
