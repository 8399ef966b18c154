"""Record each path's state before and after a turn, and keep copies of files by their SHA-256.

The bytes of a file that is in use are left alone. Even reading an open database is unsafe: closing
any descriptor of it frees the process's locks. Windows lists no descriptors, but refuses to replace
an open file.

The copies are in `.peterlite/undo/v1/`, readable only by their owner, or without `.peterlite/` in a
temporary folder.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import gc
import glob
import hashlib
import io
import os
import shutil
import stat
import sys
import tempfile
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ..._analysis.paths import shown_path
from ..._system.files import replace
from ..changes import FOLDER_MADE, counted

SIDE_FILES = ("-wal", "-shm", "-journal", ".wal")  # SQLite's, and DuckDB's
_SMALLEST_PAGE = 512


def database_file(path: str) -> str:
    """Return the database that a side file belongs to, and any other path as it is."""
    return next((path.removesuffix(end) for end in SIDE_FILES if path.endswith(end)), path)


def is_database_open_here(path: str) -> bool:
    """Tell whether this process has `path`, or the database that it belongs to, open."""
    path = database_file(path)
    try:
        if os.path.getsize(path) % _SMALLEST_PAGE:
            return False
    except OSError:
        return False
    for descriptor, access in _descriptors(path):
        with contextlib.suppress(OSError):
            header = os.pread(descriptor, 16, 0)
            if is_database_header(header) or (not header and access == os.O_RDWR):
                return True
    return False


def is_in_use(path: str) -> bool:
    """Tell whether `path` is part of an open database, or is open for update in this process."""
    if is_database_open_here(path) or any(access == os.O_RDWR for _, access in _descriptors(path)):
        return True
    path = database_file(path)
    if not os.path.isfile(path):  # opening a pipe would wait
        return False
    try:
        with open(path, "rb") as file:
            is_database = is_database_header(file.read(16))
    except OSError:
        return False
    return is_database and (os.path.exists(f"{path}-shm") or _is_open_elsewhere(path))


def is_being_written(path: str) -> bool:
    """Tell whether this process has `path` open for writing, as it would a log."""
    return any(access != os.O_RDONLY for _, access in _descriptors(path))


def flush(paths: Iterable[str]) -> None:
    """Have every open file object for these paths write what it holds, wherever it is kept."""
    descriptors = {descriptor for path in paths for descriptor, _ in _descriptors(path)}
    buffered = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
    if not descriptors:
        return
    for obj in gc.get_objects():
        if type(obj) in buffered:
            with contextlib.suppress(Exception):  # it can wrap a stream of any class
                if obj.fileno() in descriptors and obj.seekable():  # a pipe could block
                    obj.flush()


def is_database_header(header: bytes) -> bool:
    """Tell whether a file's first 16 bytes are those of a SQLite or DuckDB database."""
    return header.startswith(b"SQLite format 3") or header[8:12] == b"DUCK"


def _descriptors(path: str) -> Iterator[tuple[int, int]]:
    """Yield this process's descriptors of a file, each with the access that it has."""
    if sys.platform == "win32":  # pragma: no cover
        return
    import fcntl

    try:
        wanted, numbers = os.stat(path), os.listdir("/dev/fd")
    except OSError:
        return
    for descriptor in map(int, numbers):
        with contextlib.suppress(OSError):  # closed meanwhile
            if os.path.samestat(wanted, os.fstat(descriptor)):
                yield descriptor, fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE


def _is_open_elsewhere(path: str) -> bool:
    """Look through the descriptors of other processes, where the system shows them."""
    for link in glob.iglob("/proc/[0-9]*/fd/*"):
        with contextlib.suppress(OSError):
            if os.readlink(link) == path:
                return True
    return False


_BLOCK = 2**20
_ABANDONED = 24 * 3600  # seconds after which a draft must be a crashed process's
_used: dict[Path, int] = {}


def digest(path: str | Path) -> str:
    """Return the SHA-256 of a file's content."""
    hasher = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(_BLOCK):
            hasher.update(block)
    return hasher.hexdigest()


def folder_until_exit(purpose: str) -> Path:
    """Make a private temporary folder that is removed when the process exits."""
    folder, owner = tempfile.mkdtemp(prefix=f"peterlite-{purpose}-"), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # not a forked child
            shutil.rmtree(folder, ignore_errors=True)

    return Path(os.path.realpath(folder))


_private_folder = functools.cache(lambda: folder_until_exit("undo"))


class ContentStore:
    """Keeps file contents by their SHA-256, within a size limit. The longest unused go first."""

    def __init__(self, folder: Path | None, limit: float) -> None:
        self._given = Path(os.path.realpath(folder)) if folder else None
        self.limit = limit
        self.pinned: set[str] = set()  # about to be needed

    @property
    def folder(self) -> Path:
        """The folder that holds the copies."""
        return (self._given or _private_folder()) / "v1"

    def owns(self, path: str) -> bool:
        """Tell whether a path is inside the store."""
        exists = self._given or _private_folder.cache_info().currsize
        return bool(exists) and (path + os.sep).startswith(f"{self.folder.parent}{os.sep}")

    def draft(self, path: str) -> Path:
        """Copy a file to a draft, which is not part of the store until it is kept."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, name = tempfile.mkstemp(dir=self.folder, prefix="draft-")
        os.close(descriptor)
        try:
            return Path(shutil.copyfile(path, name))
        except BaseException:
            os.unlink(name)
            raise

    def keep(self, draft: Path) -> str:
        """Move a draft into the store, and return its hash."""
        name, size = digest(draft), draft.stat().st_size
        replace(draft, self.folder / name)
        # Other processes add to it too, so the count is only a cue to look.
        _used[self.folder] = _used.get(self.folder, int(self.limit) + 1) + size
        if _used[self.folder] > self.limit:
            _used[self.folder] = self._trim(name)
        return name

    def keep_bytes(self, content: bytes) -> str:
        """Store this content, and return its hash."""
        draft = self.draft(os.devnull)
        try:
            draft.write_bytes(content)
            return self.keep(draft)
        finally:
            draft.unlink(missing_ok=True)

    def _trim(self, newest: str) -> int:
        found = []
        for entry in os.scandir(self.folder):
            with contextlib.suppress(OSError):
                info = entry.stat()
                if not entry.name.startswith("draft-"):
                    found.append((info.st_mtime_ns, info.st_size, entry.name))
                elif info.st_mtime < time.time() - _ABANDONED:
                    os.unlink(entry.path)
        total = sum(size for _, size, _ in found)
        for _, size, name in sorted(found):
            if total > self.limit and name != newest and name not in self.pinned:
                (self.folder / name).unlink(missing_ok=True)
                total -= size
        return total

    def find(self, name: str) -> Path | None:
        """Return the file with this hash, if it is still there and undamaged."""
        path = self.folder / name
        try:
            return path if name.isalnum() and digest(path) == name else None
        except OSError:
            return None


_LONGEST_COMPARED = 2**24  # bytes
TOO_LARGE = "it does not fit the undo budget (undo.disk_mb)"
_COARSEST_TICK = 3 * 10**9  # nanoseconds
_IN_GIT = "what is in .git is never saved"
_OPEN = "it is a database that was open, whose file must not be copied"


class PathState(NamedTuple):
    """Describes what is at a path at one moment."""

    type: str = "absent"  # or file, folder, link, other, unknown
    content: str = ""  # a file's SHA-256, or where a link leads
    mode: int = 0
    stamp: str = ""  # inode, size and time: all that is known of a file that was not read
    lost: str = ""  # why the content was not saved

    def matches(self, other: PathState) -> bool:
        """Tell whether two states are the same: by content if both were read, or else by stamp."""
        unread = self.type == "file" and not (self.content and other.content)
        if unread:
            return (self.type, self.mode, self.stamp) == (other.type, other.mode, other.stamp)
        return (self.type, self.content, self.mode) == (other.type, other.content, other.mode)


ABSENT = PathState()
UNKNOWN = PathState("unknown")  # as a call left it whose process died


def glimpse(path: str) -> PathState:
    """Return a path's state, without reading a file."""
    try:
        info = os.lstat(path)
        if stat.S_ISLNK(info.st_mode):
            return PathState("link", os.readlink(path))
    except (OSError, ValueError):
        return ABSENT
    mode = stat.S_IMODE(info.st_mode)
    if stat.S_ISDIR(info.st_mode):
        return PathState("folder", "", mode, str(info.st_ino))
    if stat.S_ISREG(info.st_mode):
        return PathState("file", "", mode, f"{info.st_ino} {info.st_size} {info.st_mtime_ns}")
    return PathState("other")


def size_of(state: PathState) -> int:
    """Return a file's size in bytes, or 0 for anything else."""
    return int(state.stamp.split()[1]) if state.type == "file" else 0


def modified(state: PathState) -> int:
    """Return when a file was last changed, in nanoseconds, or 0 for anything else."""
    return int(state.stamp.split()[2]) if state.type == "file" else 0


def below(folder: str) -> Iterator[str]:
    """Yield every path inside a folder, at any depth."""
    for parent, folders, names in os.walk(folder):
        yield from (os.path.join(parent, name) for name in (*folders, *names))


class Files:
    """Holds the state of each path that a turn touched, before and after, and the copies."""

    def __init__(self, project: Path, folder: Path | None, limit: float) -> None:
        self.project, self.store = os.path.realpath(project), ContentStore(folder, limit)
        self._saved = 0  # bytes
        self._began = time.time_ns() - _COARSEST_TICK
        self.entries: dict[str, list[PathState]] = {}  # path: before, after
        self.touched: set[str] = set()  # their after is not known yet
        self.disturbed: set[str] = set()  # changed by someone else too, during the turn
        self.unattributed: set[str] = set()  # changed during a step, with nothing to tie them to it
        self._held_open: set[str] = set()  # these can be written to unannounced
        self._was_closed: set[str] = set()  # when the turn first touched them
        self.left_open: set[str] = set()  # by the turn's own code
        self.moved: dict[str, bool] = {}  # whether each was last put back by a redo
        self._recent: deque[tuple[str, PathState]] = deque(maxlen=8)
        self._last_stored: dict[str, Any] = {}
        self._lines: dict[str, str] = {}
        self.on_note: Callable[[dict[str, Any]], object] | None = None

    def read(self, path: str, *, save: bool = False) -> PathState:
        """Return a path's state with its content's hash, and with `save` keep a copy."""
        state = glimpse(path)
        if state.type != "file":
            return state
        if ".git" in path.split(os.sep):
            return state._replace(lost=_IN_GIT)
        if size_of(state) > self.store.limit:
            return state._replace(lost=TOO_LARGE)
        if is_database_open_here(path):
            return state._replace(lost=_OPEN)
        try:
            content = self.store.keep(self.store.draft(path)) if save else digest(path)
        except OSError as error:
            return state._replace(lost=f"it could not be copied ({error.strerror})")
        return state._replace(content=content)

    def before(self, path: str, *, tree: bool = False) -> None:
        """Save `path`, which is about to change, and with `tree` all that is in it."""
        self.follow_moves()
        parent, name = os.path.split(os.path.abspath(path))
        path = os.path.join(os.path.realpath(parent), name)
        for each in [path, *below(path)] if tree and not os.path.islink(path) else [path]:
            self.note(each)
        self._recent.append((path, glimpse(path)))

    def note(self, path: str, before: PathState | None = None) -> None:
        """Record that `path` is about to change, or that it has and was as `before` says."""
        if path in self.touched or self._is_ignored(path):
            return
        if path in self.unattributed:  # the turn's own change begins here
            self.forget([path])
        if path not in self.entries:
            if not (before or is_being_written(path)):
                self._was_closed.add(path)
            elif not (before or is_database_open_here(path)):
                flush([path])  # what the user has written belongs in the copy
            before = before or self._first_copy(path)
            if before.type == "other":  # a device
                return
            self.entries[path] = [before, before]
        self.touched.add(path)
        if self.on_note:
            self._last_stored.pop(path, None)
            self.on_note({"path": self.shown(path), "before": _stored(self.entries[path][0])})

    def note_unattributed(self, path: str, before: PathState) -> None:
        """Record that `path` has changed, perhaps by another program."""
        if path in self.entries and path not in self.unattributed:
            if path not in self._held_open:
                self.disturbed.add(path)
        elif before.type != "other" and not self._is_ignored(path):
            self.unattributed.add(path)
            self.entries.setdefault(path, [before, before])[1] = glimpse(path)

    def note_host_write(self, path: str) -> None:
        """Record that the user's own code writes to `path`, if the running step has as well."""
        if path in self.touched:
            self.disturbed.add(path)

    def forget(self, paths: Iterable[str]) -> None:
        """Take these paths out of the turn."""
        for path in list(paths):
            del self.entries[path]
            self.moved.pop(path, None)
            self.unattributed.discard(path)

    def differs(self, path: str) -> bool:
        """Tell whether `path` has been touched since the turn found it, without reading it."""
        return glimpse(path) != self.entries[path][0]._replace(content="", lost="")

    def unsaved(self, path: str, *, tree: bool) -> tuple[str, str] | None:
        """Find a file at or below `path` that is as the turn found it, and why it has no copy."""
        inside = [p for p in self.touched if p.startswith(path + os.sep)] if tree else []
        for each in (path, *inside):
            before = self.entries[each][0] if each in self.entries else ABSENT
            if before.lost and glimpse(each).matches(before):
                return each, before.lost
        return None

    def _is_ignored(self, path: str) -> bool:
        is_scratch = path.endswith("-shm") and os.path.lexists(path[:-4])  # SQLite's
        return is_scratch or self.store.owns(path) or "__pycache__" in path.split(os.sep)

    def _first_copy(self, path: str) -> PathState:
        """Copy a file, unless that would push the turn's earlier copies out of the store."""
        state = glimpse(path)
        if self._saved + size_of(state) > self.store.limit:
            return state._replace(lost=TOO_LARGE)
        self._saved += size_of(state)
        return self.read(path, save=True)

    def resume(self) -> None:
        """Prepare for another step: what has changed since the last is not the turn's doing."""
        for path, (_, after) in self.entries.items():
            if path in self.touched or path in self.unattributed or glimpse(path).matches(after):
                continue
            if not self.read(path).matches(after):
                self.disturbed.add(path)

    def follow_moves(self) -> None:
        """Note the files inside a folder that was just renamed, since no event names them."""
        folders = [(path, was) for path, was in self._recent if was.type == "folder"]
        for source, was in folders:
            if glimpse(source).stamp == was.stamp:
                continue
            self._recent.remove((source, was))
            for target in {path for path, _ in self._recent if glimpse(path).stamp == was.stamp}:
                for path in below(target):
                    old = source + path[len(target) :]
                    self.note(old, None if old in self.entries else self._first_copy(path))
                    self.note(path, ABSENT)

    def record_final_states(self, *, after_step: bool = False) -> None:
        """Note how the paths are now. Files that are held open change unannounced."""
        self.follow_moves()
        due = (self.touched | self._held_open if after_step else self.touched) & self.entries.keys()
        self._held_open = (self._held_open - due) | set(filter(is_being_written, due))
        self.left_open = self._held_open & self._was_closed
        flush(path for path in self._held_open & due if not is_database_open_here(path))
        for path in due:
            entry, now = self.entries[path], glimpse(path)
            # Within one tick of the clock, a write leaves the time as it was.
            is_fresh = path in self.touched and modified(now) > self._began
            if is_fresh or not now.matches(entry[1]):
                entry[1] = self.read(path)
                self._lines[path] = self._count_lines(path, *entry)
        self.touched.clear()

    def _count_lines(self, path: str, old: PathState, new: PathState) -> str:
        """Say how many lines a text file has gained and lost, if both sides can be read."""
        copy = self.store.find(old.content) if old.type == "file" and not old.lost else None
        is_small = new.type == "file" and max(size_of(old), size_of(new)) <= _LONGEST_COMPARED
        if new.lost or not (is_small and (copy or old.type == "absent")):
            return ""
        try:
            sides = copy.read_bytes() if copy else b"", Path(path).read_bytes()
        except OSError:
            return ""
        if any(b"\0" in side for side in sides):
            return ""
        before, after = (Counter(side.splitlines()) for side in sides)
        counts = {"added": (after - before).total(), "removed": (before - after).total()}
        return ", ".join(f"{counted(n, 'line')} {verb}" for verb, n in counts.items() if n)

    def line_counts(self) -> dict[str, str]:
        """Return, for each text file, how many lines the turn has added and removed."""
        return {self.shown(path): text for path, text in self._lines.items() if text}

    def changed(self) -> dict[str, list[PathState]]:
        """Return the states before and after, for each path where they differ."""
        return {path: e for path, e in sorted(self.entries.items()) if not e[0].matches(e[1])}

    def shown(self, path: str) -> str:
        """Return a path as receipts show it: relative to the project, if inside it."""
        return shown_path(path, self.project)

    def verbs(self) -> dict[str, str]:
        """Return a word for what the turn did to each path, such as "written"."""
        changed = self.changed().items()
        return {
            self.shown(path): _verb(*entry)
            for path, entry in changed
            if path not in self.unattributed
        }

    def others(self) -> list[str]:
        """List what changed during the turn with nothing to tie it to the agent."""
        return [self.shown(path) for path in self.changed() if path in self.unattributed]

    def stored(self) -> list[dict[str, Any]]:
        """Return the changed paths and their states as JSON data."""
        return list(map(self._stored_entry, self.changed()))

    def newly_stored(self) -> list[dict[str, Any]]:
        """Return as JSON data only the paths that have changed since this was last called."""
        now = {
            path: (*entry, path in self.disturbed, path in self.unattributed)
            for path, entry in self.entries.items()
        }
        new = [path for path, state in now.items() if self._last_stored.get(path) != state]
        self._last_stored = now
        return list(map(self._stored_entry, new))

    def _stored_entry(self, path: str) -> dict[str, Any]:
        old, new = self.entries[path]
        flags = {"disturbed": path in self.disturbed, "apart": path in self.unattributed}
        entry = {"path": self.shown(path), "before": _stored(old), "after": _stored(new)}
        return entry | {name: True for name, is_set in flags.items() if is_set}

    def load(self, stored: list[dict[str, Any]]) -> None:
        """Add the entries that `stored` returned, or that `on_note` was given."""
        for entry in stored:
            path = os.path.normpath(os.path.join(self.project, entry["path"]))
            before = PathState(**entry["before"])
            if "after" in entry:
                after = PathState(**entry["after"])
            else:  # its process died first
                after = before if self.read(path).matches(before) else UNKNOWN
            self.entries[path] = [before, after]
            if entry.get("disturbed"):
                self.disturbed.add(path)
            if entry.get("apart"):
                self.unattributed.add(path)
            else:
                self.unattributed.discard(path)


def _stored(state: PathState) -> dict[str, Any]:
    return {field: value for field, value in state._asdict().items() if value}


def _verb(old: PathState, new: PathState) -> str:
    if new.type == "absent":
        return "deleted"
    is_same = (old.type, old.content) == (new.type, new.content)
    if is_same and (old.content or old.stamp == new.stamp):
        return "permissions changed"
    verbs = {"folder": FOLDER_MADE, "link": "linked", "unknown": "changed"}
    return verbs.get(new.type, "written")
