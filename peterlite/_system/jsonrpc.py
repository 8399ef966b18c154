"""JSON-RPC in both directions: framing, a peer over any transport, and one over a child's stdio."""

from __future__ import annotations

import collections
import contextlib
import itertools
import json
import queue
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO, Any

from .._core.concurrency import Cancel
from .._core.schema import read_json
from . import processes, secrets

PARSE_ERROR, INVALID_REQUEST = -32700, -32600
NO_METHOD, INVALID_PARAMS, INTERNAL = -32601, -32602, -32603
MAX_MESSAGE_BYTES = 32 * 1024 * 1024
_TAIL_LINES, _TAIL_WIDTH = 20, 500

Json = dict[str, Any]


class RpcError(Exception):
    """An error reply. Raise it in `on_request` to send one."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.code, self.data = code, data


class Closed(Exception):
    """The other end is gone. The message says why, and quotes a child's last output."""


class LineSplitter:
    """Splits chunks of bytes into lines. A line over `limit` comes out as None."""

    def __init__(self, limit: int = MAX_MESSAGE_BYTES) -> None:
        self._limit, self._held, self._skipping = limit, bytearray(), False

    def feed(self, chunk: bytes) -> list[bytes | None]:
        """Return the non-blank lines that this chunk completes."""
        lines: list[bytes | None] = []
        for index, piece in enumerate(chunk.split(b"\n")):
            if index:
                if line := bytes(self._held.rstrip()):
                    lines.append(line)
                self._held, self._skipping = bytearray(), False
            if not self._skipping:
                self._held += piece
            if len(self._held) > self._limit:
                lines.append(None)
                self._held, self._skipping = bytearray(), True
        return lines


def read_lines(stream: IO[bytes], limit: int = MAX_MESSAGE_BYTES) -> Iterator[bytes | None]:
    """Yield the lines of an unbuffered stream, until it ends."""
    lines = LineSplitter(limit)
    while chunk := stream.read(65536):
        yield from lines.feed(chunk)
    yield from lines.feed(b"\n")


def encode(message: Any) -> bytes:
    """Return a message as one line of JSON."""
    return json.dumps(message, separators=(",", ":"), allow_nan=False).encode() + b"\n"


def decode(data: bytes | str) -> Any:
    """Parse a message, or raise RpcError."""
    try:
        return read_json(data)
    except ValueError as error:
        raise RpcError(PARSE_ERROR, f"The message is not usable JSON: {error}.") from None


def error_reply(id: Any, error: RpcError) -> Json:
    """Return the reply that reports `error` for request `id`."""
    data = {} if error.data is None else {"data": error.data}
    return {
        "jsonrpc": "2.0",
        "id": id,
        "error": {"code": error.code, "message": str(error), **data},
    }


def _first(box: queue.SimpleQueue[Any], timeout: float | None) -> Any:
    """Return the next item, or None on timeout. Short waits let a step's timeout interrupt."""
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    while (left := deadline - time.monotonic()) > 0:
        with contextlib.suppress(queue.Empty):
            return box.get(timeout=min(left, 0.25))
    return None


def _refuse(method: str, params: Any) -> Any:
    raise RpcError(NO_METHOD, f"Unknown method {method}.")


class Peer:
    """Matches replies to requests. The transport calls `receive` and `end`; `send` is its half.

    `on_notification(method, params)` runs in order on the transport's thread, so it must not wait
    for a reply. `on_request(method, params)` gets a thread of its own and returns the result.
    """

    def __init__(
        self,
        *,
        on_request: Callable[[str, Any], Any] = _refuse,
        on_notification: Callable[[str, Any], object] = lambda method, params: None,
        on_close: Callable[[str], object] = lambda reason: None,
    ) -> None:
        self.closed: str | None = None  # why, once the other end is gone
        self._on_request, self._on_notification = on_request, on_notification
        self._on_close = on_close
        self._ids = itertools.count(1)
        self._waiting: dict[Any, queue.SimpleQueue[Json | Exception | None]] = {}
        self._ending = threading.Lock()

    def send(self, message: Json) -> None:
        """Send a message without blocking. Each transport implements this."""
        raise NotImplementedError

    def abandon(self, id: int, method: str) -> None:
        """Tell the other end that a request was given up, if the protocol allows."""

    def request(
        self,
        method: str,
        params: Any = None,
        *,
        timeout: float | None = 60,
        cancel: Cancel | None = None,
    ) -> Any:
        """Return a request's result, or raise RpcError, Closed, TimeoutError or Cancelled."""
        id, cancel = next(self._ids), cancel or Cancel()
        box = self._waiting[id] = queue.SimpleQueue()
        sent, reply = False, None

        def leave() -> None:
            self._waiting.pop(id, None)
            if sent and reply is None and self.closed is None:
                with contextlib.suppress(Closed):
                    self.abandon(id, method)

        # A cancel also interrupts the step's thread, and that can land while sending or leaving.
        try:
            with cancel.calling(lambda: box.put(None)):
                sent = True
                self._call(method, params, id=id)
                reply = _first(box, timeout)
        finally:
            try:
                leave()
            except BaseException:
                leave()
                raise
        if reply is None:
            cancel.check()
            raise TimeoutError(f"no reply to {method} within {timeout:g} s")
        if isinstance(reply, Exception):
            raise reply
        if (error := reply.get("error")) is not None:
            error = error if isinstance(error, dict) else {"message": error}
            text = secrets.redact(str(error.get("message")))
            raise RpcError(error.get("code", INTERNAL), text, error.get("data"))
        return reply.get("result")

    def notify(self, method: str, params: Any = None) -> None:
        """Send a notification, which gets no reply."""
        self._call(method, params)

    def _call(self, method: str, params: Any, **id: int) -> None:
        if self.closed is not None:
            raise Closed(self.closed)
        given = {} if params is None else {"params": params}
        self.send({"jsonrpc": "2.0", **id, "method": method, **given})

    def receive(self, message: Any) -> None:
        """Handle a message or a batch. The "jsonrpc" field is optional: Codex leaves it out."""
        for item in message if isinstance(message, list) else [message]:
            if not isinstance(item, dict):
                continue
            method, id, params = item.get("method"), item.get("id"), item.get("params") or {}
            if not isinstance(method, str):
                self.deliver_reply(id, item)
            elif id is None:
                self._on_notification(method, params)
            else:
                threading.Thread(
                    target=self._answer, args=(id, method, params), daemon=True
                ).start()

    def deliver_reply(self, id: Any, reply: Json | Exception) -> None:
        """Wake the request that waits for `id`, if one still does."""
        if isinstance(id, int) and (box := self._waiting.get(id)):
            box.put(reply)

    def _answer(self, id: Any, method: str, params: Any) -> None:
        try:
            self.send({"jsonrpc": "2.0", "id": id, "result": self._on_request(method, params)})
        except RpcError as error:
            self.send(error_reply(id, error))
        except Exception as error:
            self.send(error_reply(id, RpcError(INTERNAL, secrets.redact(repr(error)))))

    def end(self, reason: str) -> None:
        """Fail every request, now and later. Only the first reason counts."""
        with self._ending:
            if self.closed is not None:
                return
            self.closed = reason
        self._on_close(reason)
        for id in list(self._waiting):
            self.deliver_reply(id, Closed(reason))

    def close(self) -> None:
        """End the connection, and fail the requests that still wait."""
        self.end("it was closed")


class ChildPeer(Peer):
    """A child process that exchanges one message a line. Raises OSError if it cannot start."""

    def __init__(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        limit: int = MAX_MESSAGE_BYTES,
        **handlers: Any,
    ) -> None:
        super().__init__(**handlers)
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.process = processes.start(argv, env=env, cwd=cwd, bufsize=0, **pipes)
        self._limit = limit
        self._tail: collections.deque[str] = collections.deque(maxlen=_TAIL_LINES)
        self._outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._stopping, self._stopped = threading.Lock(), False
        self._listener = threading.Thread(target=self._read_stderr, daemon=True)
        self._listener.start()
        for job in (self._read, self._write):
            threading.Thread(target=job, daemon=True).start()

    @property
    def stderr(self) -> str:
        """The last lines it printed that were not messages, with secrets hidden."""
        return "\n".join(list(self._tail))

    def send(self, message: Json) -> None:
        """Queue a message for the child's standard input."""
        self._outbox.put(encode(message))

    def close(self, grace: float = 1.0) -> None:
        """End its input, and after `grace` seconds end it and everything it started."""
        super().close()
        self._stop(grace)

    def _stop(self, grace: float) -> None:
        with self._stopping:
            if not self._stopped:
                self._outbox.put(b"")
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self.process.wait(grace)
                processes.stop(self.process)
                self._stopped = True

    def _write(self) -> None:
        assert self.process.stdin
        with contextlib.suppress(OSError), self.process.stdin as pipe:
            while data := memoryview(self._outbox.get()):
                while data:
                    data = data[pipe.write(data) :]

    def _read(self) -> None:
        assert self.process.stdout
        reason = ""
        try:
            with self.process.stdout as pipe:
                for line in read_lines(pipe, self._limit):
                    if line is None:
                        reason = f"it sent a message of over {self._limit:,} bytes"
                        break
                    try:
                        message = decode(line)
                    except RpcError:  # a banner, or a stray print
                        self._keep(line)
                    else:
                        self.receive(message)
        finally:
            self._stop(1.0)
            self._listener.join(1.0)
            said = f", and printed:\n{self.stderr}" if self._tail else ""
            self.end((reason or f"it exited with status {self.process.returncode}") + said)

    def _read_stderr(self) -> None:
        assert self.process.stderr
        with self.process.stderr as pipe:
            for line in read_lines(pipe, 1 << 20):
                self._keep(line or b"[a very long line]")

    def _keep(self, line: bytes) -> None:
        # Whole lines, hidden before they are cut, so that no part of a secret is left.
        self._tail.append(secrets.redact(line.decode("utf-8", "replace"))[:_TAIL_WIDTH])
