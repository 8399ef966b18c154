"""File contents by their SHA-256, within a size limit. The longest unused go first."""

from __future__ import annotations

import atexit
import contextlib
import functools
import hashlib
import os
import shutil
import tempfile
import time
from pathlib import Path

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


class Store:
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
        os.replace(draft, self.folder / name)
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
