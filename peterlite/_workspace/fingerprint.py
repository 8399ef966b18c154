"""Hash the whole content of an object, and nothing else about it.

Cassettes and blocks store these hashes, so each names its method. A change to what is hashed, here
or in the modules that list an object's parts, needs a new METHOD, with the old one kept.
"""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Iterator
from typing import Any

from .._core.errors import warn
from .fingerprint_encoding import SCALARS, AnyOrder, Bytecode, Encoded, Unreadable
from .fingerprint_objects import parts_of

METHOD = "2"
_DEEPEST = 100_000  # an object can make up new parts without end
_END = object()


def fingerprint(obj: object, method: str = METHOD) -> str:
    """Return `method:hash`. Warn if a part of the object cannot be read."""
    found, problem = try_fingerprint(obj, method)
    if problem:
        warn_unread(f"a {type(obj).__name__}", problem)
    return found


def try_fingerprint(obj: object, method: str = METHOD) -> tuple[str, Exception | None]:
    """Return `method:hash`, and the error that kept a part of the object out of it, if any."""
    if method == "1":
        from .fingerprint_v1 import hash_content

        digest, problem = hash_content(obj)
        return f"1:{digest}", problem
    walk = _ContentWalk()
    digest = walk.digest(obj).hex()[:16]
    return f"{_with_bytecode(method, walk.bytecode)}:{digest}", walk.problem


def _with_bytecode(method: str, bytecode: set[str]) -> str:
    """Name the method for an object that may hold functions, as in `2.py311.<hash of bytecode>`.

    Another version of Python cannot check that hash, so it keeps the one that it was given.
    """
    ours = f"{METHOD}.py{sys.version_info.major}{sys.version_info.minor}."
    if not bytecode:
        return METHOD
    if method != METHOD and not method.startswith(ours):
        return method
    return ours + hashlib.sha256("".join(sorted(bytecode)).encode()).hexdigest()[:8]


def warn_unread(what: str, problem: Exception) -> None:
    """Tell the user that a fingerprint is incomplete."""
    warn(
        f"Part of {what} cannot be read ({problem!s:.200}), so a recording will not notice a "
        "change in that part. To have it checked, load it first, as into a list or a table."
    )


def glance(obj: object) -> tuple[str, bool]:
    """Return a hash in bounded time, and whether it saw only a sample of the content."""
    from . import fingerprint_v1

    return fingerprint_v1.glance(obj)


class _OpenObject:
    """Collects the hash of one object while its parts are visited."""

    def __init__(self, obj: object, parts: Iterator[object]) -> None:
        self.obj, self.parts = obj, parts
        self._hash = hashlib.sha256()
        self._to_sort: list[bytes] | None = [] if type(obj) is AnyOrder else None

    def add(self, mark: bytes, data: Any) -> None:
        """Add one part, whose kind `mark` gives."""
        if self._to_sort is not None:
            self._to_sort.append(hashlib.sha256(mark + data).digest())
        else:
            self._hash.update(b"%s%d:" % (mark, memoryview(data).nbytes))
            self._hash.update(data)

    def finish(self) -> bytes:
        """Return the hash of all the parts."""
        if self._to_sort:
            self._hash.update(b"".join(sorted(self._to_sort)))
        return self._hash.digest()


class _ContentWalk:
    """Hashes each object from the hashes of its parts, without recursion.

    An object that is met twice therefore counts the same as two equal objects.
    """

    def __init__(self) -> None:
        self.problem: Exception | None = None
        self.bytecode: set[str] = set()
        self._stack: list[_OpenObject] = []
        self._depths: dict[int, int] = {}  # by id, the place of each object on the stack
        self._finished: dict[int, tuple[bytes, object]] = {}  # holding an object keeps its id
        self._cycles: dict[int, int] = {}  # by id, a number for each object that contains itself

    def digest(self, obj: object) -> bytes:
        """Return the hash of `obj` and all that it holds."""
        self._open(_END, iter([obj]))
        while True:
            current = self._stack[-1]
            try:
                part = next(current.parts, _END)
            except Exception as error:
                part, self.problem = _END, error
            if part is not _END:
                self._visit(part, current)
                continue
            digest = self._stack.pop().finish()
            if not self._stack:
                return digest
            del self._depths[id(current.obj)]
            self._finished[id(current.obj)] = digest, current.obj
            self._stack[-1].add(b"o", digest)

    def _visit(self, part: Any, holder: _OpenObject) -> None:
        key = id(part)
        if type(part) is Encoded:
            holder.add(b"e", part.data)
        elif type(part) is Bytecode:
            self.bytecode.add(part.text)
        elif type(part) is Unreadable:
            self.problem = part.error
        elif spell := SCALARS.get(type(part)):
            holder.add(b"s", spell(part).encode("utf-8", "surrogatepass"))
        elif key in self._finished:
            holder.add(b"o", self._finished[key][0])
        elif key in self._depths:
            number = self._cycles.setdefault(key, len(self._cycles))
            holder.add(b"c", b"%d %d" % (number, len(self._stack) - self._depths[key]))
        elif len(self._stack) < _DEEPEST:
            self._open(part, iter(part) if type(part) is AnyOrder else parts_of(part))
        else:
            self.problem = ValueError(f"it is nested over {_DEEPEST:,} deep")
            for unfinished in self._stack:
                unfinished.parts = iter(())

    def _open(self, obj: object, parts: Iterator[object]) -> None:
        self._depths[id(obj)] = len(self._stack)
        self._stack.append(_OpenObject(obj, parts))
