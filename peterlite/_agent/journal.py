"""A session's file: a header, then one JSON object a line. See docs/sessions.md."""

from __future__ import annotations

import base64
import contextlib
import errno
import json
import os
import sys
import weakref
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from .._core.concurrency import process_lock
from .._core.errors import ConfigError, PeterError, warn
from .._core.messages import Image, Message, Reply, ToolCall, Usage
from .._system import files
from .._system import audit
from .._system.secrets import redact_record
from .._workspace.timeouts import uninterrupted

FORMAT, VERSION = "peterlite-session", 1
_KEPT_OPEN = 64  # beyond that, the longest idle gives up its lock until it next writes
_READ_ONLY = (errno.EACCES, errno.EPERM, errno.EROFS)

_lock = process_lock()
_open: OrderedDict[Path, tuple[int, int]] = OrderedDict()  # path: descriptor, owner's id


class Journal:
    """Appends to one file, which it holds against other processes while it lives."""

    def __init__(self, path: Path, header: dict[str, Any] | None, size: int = 0) -> None:
        self.path, self._size = path, size
        self._unsaved = _line({"format": FORMAT, "version": VERSION, **header}) if header else b""
        self._given_up = False
        self._process_id = os.getpid()
        self.is_deferring = False  # while lines are gathered that must go out together
        weakref.finalize(self, _release, path, id(self))

    def write(self, kind: str, fields: dict[str, Any]) -> None:
        """Append an entry. What cannot be written now is kept, and goes out with the next."""
        if self._given_up or os.getpid() != self._process_id:  # a forked child keeps out
            return
        if "message" in fields:
            fields = encode(fields["message"])
        elif "usage" in fields:
            fields["usage"] = asdict(fields["usage"])
        line = _line({"type": kind, **redact_record(fields)})
        with _lock:
            self._unsaved += line
        if kind in ("turn", "step", "steer") or fields.get("role") == "user":
            return  # the line that must follow takes it along
        if not self.is_deferring:
            self.save(sync=kind == "status" and fields["status"] != "running")

    def write_file(self, turn: int, fields: dict[str, Any]) -> None:
        """Note a file that agent code is about to change. The next entry reports any failure."""
        with contextlib.suppress(PeterError):
            self.write("file", {"turn": turn, **fields})

    def save(self, *, sync: bool) -> None:
        """Write out the entries that are waiting."""
        try:
            with _lock, audit.watching(None):
                if self._unsaved and not self._given_up and self._is_there():
                    self._append(self._hold(), sync=sync)
        except OSError as error:
            if error.errno in _READ_ONLY and not self._size:
                self._give_up(f"{self.path.parent} is read-only")
                return
            raise ConfigError(
                f"The session cannot be written to {self.path}: {error.strerror}. What it held is "
                "unharmed, and the rest is kept in memory. Make room, then go on with "
                "e.session.ask(...), which saves it all."
            ) from None

    def reopen(self) -> None:
        """Lock a file that exists, so that a failure comes now and not in the next turn."""
        try:
            self._hold()
        except OSError as error:
            if error.errno not in _READ_ONLY:
                raise ConfigError(f"{self.path} cannot be opened: {error.strerror}.") from None
            self._give_up(f"{self.path} is read-only")

    def _give_up(self, why: str) -> None:
        self._given_up = True
        warn(f"{why}, so this session stays in memory.")

    def _is_there(self) -> bool:
        """Tell whether the file still exists. If it was replaced, let go of the old one."""
        try:
            now = os.stat(self.path) if self._size else None
        except FileNotFoundError:
            self._give_up(f"{self.path} has been deleted")
            return False
        if now and self.path in _open and not os.path.samestat(now, os.fstat(_open[self.path][0])):
            os.close(_open.pop(self.path)[0])
        return True

    def _hold(self) -> int:
        with _lock:
            if self.path not in _open:
                with uninterrupted():  # or a lock could be held that nothing can release
                    self._take()
            _open[self.path] = _open[self.path][0], id(self)
            _open.move_to_end(self.path)
            return _open[self.path][0]

    def _take(self) -> None:
        self.path.parent.mkdir(exist_ok=True)
        descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0), 0o600)
        if not _try_lock(descriptor):
            os.close(descriptor)
            raise PeterError(
                f"The session {self.path.stem} is open in another process. Let that one end, or "
                "start a new session."
            )
        _open[self.path] = descriptor, id(self)
        if len(_open) > _KEPT_OPEN:
            os.close(_open.popitem(last=False)[1][0])

    def _append(self, descriptor: int, *, sync: bool) -> None:
        os.lseek(descriptor, self._size, os.SEEK_SET)
        beyond = os.fstat(descriptor).st_size - self._size
        if beyond < 0 or (beyond and b"\n" in os.read(descriptor, beyond)):
            self._unsaved = b""
            raise PeterError(
                f"{self.path} has been written by someone else since this session read it. "
                f"Call resume({self.path.stem!r}) to go on from there, or fork() this one."
            )
        try:
            if beyond:  # a line that a crash cut short
                os.ftruncate(descriptor, self._size)
                os.lseek(descriptor, self._size, os.SEEK_SET)
            written = 0
            while written < len(self._unsaved):
                written += os.write(descriptor, self._unsaved[written:])
            if sync:
                os.fsync(descriptor)
        except BaseException:
            os.ftruncate(descriptor, self._size)
            raise
        self._size, self._unsaved = self._size + written, b""


def read(path: Path) -> tuple[Iterator[tuple[int, dict[str, Any]]], int]:
    """Return the numbered entries after the header, and the size of all whole lines."""
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise ConfigError(f"The session {path} cannot be read: {error.strerror}.") from None
    size = raw.rfind(b"\n") + 1  # a last line without its end was being written in a crash
    lines = enumerate(raw[:size].split(b"\n"), 1)
    entries = ((number, _parse(path, number, line)) for number, line in lines if line.strip())
    header = next(entries, (1, {}))[1]
    if header.get("format") != FORMAT or type(header.get("version")) is not int:
        raise damaged(path, 1, "it is not a session's header")
    files.require_version(path, header, VERSION)
    return entries, size


def damaged(path: Path, number: int, problem: str) -> PeterError:
    """Return the error for a damaged line."""
    return ConfigError(
        f"The session {path} is damaged at line {number}: {problem}. Fix that line, or delete it "
        "and those after it to keep what came before."
    )


def encode(item: Message | Reply) -> dict[str, Any]:
    """Turn a message or a reply into its stored fields."""
    message = item.message if isinstance(item, Reply) else item
    images = [[i.media_type, base64.b64encode(i.data).decode()] for i in message.images]
    fields: dict[str, Any] = {
        "role": message.role,
        "text": message.text,
        "calls": [asdict(call) for call in message.tool_calls],
        "call_id": message.call_id,
        "is_error": message.is_error,
        "images": images,
        "opaque": dict(message.opaque or {}),
    }
    if isinstance(item, Reply):
        fields["reply"] = {"model": item.model, "stop": item.stop, "replayed": item.replayed}
        fields["usage"] = asdict(item.usage)
    return {name: value for name, value in fields.items() if value}


def decode(fields: dict[str, Any]) -> Message | Reply:
    """Turn stored fields back into a message or a reply."""
    message = Message(
        fields["role"],
        fields.get("text", ""),
        tool_calls=tuple(ToolCall(**call) for call in fields.get("calls", ())),
        call_id=fields.get("call_id"),
        is_error=fields.get("is_error", False),
        images=tuple(
            Image(base64.b64decode(data), kind) for kind, data in fields.get("images", ())
        ),
        opaque=fields.get("opaque"),
    )
    if "reply" not in fields:
        return message
    shared: dict[str, Any] = {"tool_calls": message.tool_calls, "opaque": message.opaque}
    return Reply(message.text, usage=Usage(**fields["usage"]), **shared, **fields["reply"])


def _line(fields: dict[str, Any]) -> bytes:
    text = json.dumps(fields, ensure_ascii=False, default=repr)
    return text.encode("utf-8", "backslashreplace") + b"\n"


def _parse(path: Path, number: int, line: bytes) -> dict[str, Any]:
    try:
        fields = json.loads(line)
    except (ValueError, RecursionError):
        raise damaged(path, number, "it is not JSON") from None
    if not isinstance(fields, dict):
        raise damaged(path, number, "it is not a JSON object")
    return fields


def _try_lock(descriptor: int) -> bool:
    try:
        if sys.platform == "win32":  # pragma: no cover
            import msvcrt

            os.lseek(descriptor, 1 << 30, os.SEEK_SET)  # a locked byte cannot be read there
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True


def _close_inherited() -> None:
    """Keep a forked child from holding its parent's sessions locked."""
    while _open:
        os.close(_open.popitem()[1][0])


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_inherited)


def _release(path: Path, owner: int) -> None:
    with _lock:
        if path in _open and _open[path][1] == owner:
            os.close(_open.pop(path)[0])
