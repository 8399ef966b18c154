"""A session's file, `.peterlite/sessions/ID.jsonl`: a header, then one JSON object a line.

The header is `{"format": "peterlite-session", "version": 1, "id": ...}`, to which `dumps` adds
the session's `options`. A torn last line is dropped, and other damage is an error. Each line
belongs to the turn at the head, and has a `type`:

turn         begins a turn under the head: prompt, time, model, mode, context, system, objects
message      role, text, calls, call_id, is_error, images, opaque; for a reply, reply and usage
step, steer  code that ran, with its output and changes; a steer's text
status       status, reason, unmet, refusals, incomplete and usage, whenever the run starts or stops
checkpoint   what undo has stored of a turn, in the format peterlite-checkpoint, version 1
progress     what one step has added to that
file         a path that is about to change, and its state before
summary      text that replaces all before `place` in the turn's messages
move         an undo or redo: the new head, the turns restored, and forward
"""

from __future__ import annotations

import base64
import contextlib
import datetime
import errno
import functools
import json
import os
import re
import weakref
from collections import OrderedDict
from dataclasses import asdict
from pathlib import Path
from typing import Any

from .._core.concurrency import process_lock
from .._core.errors import ConfigError, PeterError, expect, warn
from .._core.messages import Image, Message, Reply, ToolCall, Usage, unanswered
from .._system import audit, files, jsonlines
from .._system.secrets import redact_record
from .._tools.python import CodeStep
from .._workspace.timeouts import uninterrupted
from .._workspace.undo.checkpoint import with_additions
from .conversation import Conversation, History

FORMAT, VERSION = "peterlite-session", 1
_KEPT_OPEN = 64  # beyond that, the longest idle gives up its lock until it next writes
_READ_ONLY = (errno.EACCES, errno.EPERM, errno.EROFS)

_CUT_OFF = (
    "The process ended during this call, so its outcome is unknown. It has not been run again: "
    "check what took effect."
)
_LISTS_OF_TEXT = ("objects", "without", "limits", "projects")
_TYPES: dict[str, type] = {"rules": list, "place": int} | dict.fromkeys(_LISTS_OF_TEXT, list)
_TYPES |= dict.fromkeys(("status", "reason", "text", "code"), str)
# What a line of the wrong shape can raise on its way into a history.
_MISFITS = (
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    AssertionError,
    OverflowError,
    OSError,
)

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
        line = _entry(kind, fields)
        with _lock:
            self._unsaved += line
        if (
            kind in ("turn", "step", "steer")
            or getattr(fields.get("message"), "role", "") == "user"
        ):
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
            with _lock, audit.unobserved():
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
        if not files.try_lock(descriptor):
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


class _Text(Journal):
    """Gathers the lines of a session's file in memory."""

    def __init__(self, header: dict[str, Any]) -> None:
        self.lines = bytearray(_line({"format": FORMAT, "version": VERSION, **header}))

    def write(self, kind: str, fields: dict[str, Any]) -> None:
        """Append an entry."""
        self.lines += _entry(kind, fields)


def load(path: Path) -> tuple[History, dict[int, Any], int]:
    """Read a file's history, each turn's checkpoint, and the size of its whole lines."""
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise ConfigError(f"The session {path} cannot be read: {error.strerror}.") from None
    size = raw.rfind(b"\n") + 1  # a last line without its end was being written in a crash
    _, history, checkpoints = _history_in(raw[:size], path)
    return history, checkpoints, size


def dumps(id: str, options: dict[str, Any], history: History) -> str:
    """Return a history's current branch in the format of a session's file, without checkpoints."""
    copy, text = History(), _Text({"id": id, "options": redact_record(options)})
    copy.usage, copy.journal = history.usage, text
    copy.copy_branch(history)
    return text.lines.decode()


def loads(text: str) -> tuple[str | None, dict[str, Any], History]:
    """Return a text's id, options and history. Checkpoints are left out: they can write files."""
    expect("The stored session", text, isinstance(text, str), "the text that dumps() returned")
    header, history, _ = _history_in(text.encode("utf-8", "backslashreplace"), "text")
    for record in history.records:
        record.facts["inherited"] = True
    options = header.get("options", history.records[-1].facts if history.records else {})
    try:
        _require_types(options)
    except _MISFITS:
        raise _damaged("text", 1, "its options do not fit") from None
    id = str(header.get("id"))
    return id if re.fullmatch("[0-9a-f]{12}", id) else None, options, history


def prepare_loaded(conversation: Conversation) -> None:
    """Prepare a conversation whose history was loaded for its next prompt. No call is run."""
    _close_cut_turn(conversation.history)
    conversation.is_resumed = True
    conversation.follow_head()


def when(seconds: float) -> datetime.datetime:
    """Return a stored time in the local time zone."""
    return datetime.datetime.fromtimestamp(seconds).astimezone()


def _history_in(raw: bytes, source: Path | str) -> tuple[dict[str, Any], History, dict[int, Any]]:
    """Return the header, the history and each turn's checkpoint."""
    history, checkpoints = History(), {}
    entries = jsonlines.objects(raw, functools.partial(_damaged, source))
    header = next(entries, (1, {}))[1]
    if header.get("format") != FORMAT or type(header.get("version")) is not int:
        raise _damaged(source, 1, "it is not a session's header")
    files.require_version(source, header, VERSION)
    for number, fields in entries:
        try:
            kind = fields.pop("type")
            if kind == "checkpoint":
                checkpoints[fields["turn"]] = [fields["stored"]]
            elif kind == "progress":
                data, *later = checkpoints.get(fields["turn"], [None])
                checkpoints[fields["turn"]] = [with_additions(data, later, fields["added"])]
            elif kind == "file":
                checkpoints.setdefault(fields["turn"], [None]).append(fields)
            else:
                _apply(history, kind, fields)
        except _MISFITS as error:
            problem = f"{error} is missing" if isinstance(error, KeyError) else "it does not fit"
            raise _damaged(source, number, problem) from None
    return header, history, checkpoints


def _require_types(fields: dict[str, Any]) -> None:
    if not all(isinstance(value, _TYPES.get(name, object)) for name, value in fields.items()):
        raise TypeError
    rules = [[effect, text] for effect, text in fields.get("rules", ())]
    listed = [fields.get(name, ()) for name in _LISTS_OF_TEXT]
    listed += [*rules, *fields.get("changes", {}).values()]
    if not all(type(name) is str for names in listed for name in names):
        raise TypeError


def _apply(history: History, kind: str, fields: dict[str, Any]) -> None:
    _require_types(fields)
    if kind in ("summary", "status") and "usage" in fields:  # with sub-agents and compactions
        history.usage = Usage(**fields["usage"])
    if kind == "turn":
        history.begin(
            str(fields.pop("prompt")), **fields | {"time": when(fields["time"]).timestamp()}
        )
    elif kind == "message":
        item = decode(fields)
        waiting = unanswered(history.context)
        if getattr(item, "call_id", None) != (waiting[0].id if waiting else None):
            raise ValueError  # a line is missing, and no provider would accept the history
        history.add(item)
        if isinstance(item, Reply):
            history.usage += item.usage
    elif kind in ("step", "steer"):
        history.add_step(CodeStep(**fields) if kind == "step" else fields["text"])
    elif kind == "summary":
        history.summarise(fields["text"], fields["place"])
    elif kind == "status":
        history._record.unmet = list(fields.get("unmet", ()))
        history._record.unverified = list(fields.get("unverified", ()))
        history._record.refusals = list(map(str, fields.get("refusals", ())))
        history._record.incomplete = str(fields.get("incomplete", ""))
        history.mark(fields["status"], fields["reason"])
        # A living process answers every call before it marks its turn as aborted.
        if fields["status"] == "aborted" and unanswered(history.context):
            history._record.cut_off = True
    elif kind == "move":
        head, *turns = (n and history.records[n - 1] for n in (fields["head"], *fields["turns"]))
        history.move(head, turns, forward=fields["forward"])
    else:
        raise ValueError


def _close_cut_turn(history: History) -> None:
    record, calls = history.head, unanswered(history.context)
    if record is None:
        return
    is_paused = record.status == "idle" and any(m.role != "assistant" for m in record.messages[-1:])
    if not (calls or is_paused or record.status in ("running", "blocked")):
        return
    was_running = record.status == "running"
    record.cut_off |= was_running and bool(calls)
    if record.cut_off:  # marked first, so that a second crash cannot lose it
        history.mark("aborted", _CUT_OFF)
    for place, call in enumerate(calls):
        why = _CUT_OFF if record.cut_off and not place else "Not run: the process ended first."
        history.add(Message("tool", why, call_id=call.id, is_error=True))
    if not record.cut_off:
        history.mark("aborted", "The process ended before the turn did.")


def _damaged(source: Path | str, number: int, problem: str) -> PeterError:
    """Return the error for a damaged line."""
    return ConfigError(
        f"The session {source} is damaged at line {number}: {problem}. Fix that line, or delete it "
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


def _entry(kind: str, fields: dict[str, Any]) -> bytes:
    if "message" in fields:
        fields = encode(fields["message"])
    elif "usage" in fields:
        fields = {**fields, "usage": asdict(fields["usage"])}
    return _line({"type": kind, **redact_record(fields)})


def _line(fields: dict[str, Any]) -> bytes:
    text = json.dumps(fields, ensure_ascii=False, default=repr)
    return text.encode("utf-8", "backslashreplace") + b"\n"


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
