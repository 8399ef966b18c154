"""`serve_mcp`: a live workspace as an MCP server, over loopback HTTP or standard streams."""

from __future__ import annotations

import os
import queue
import re
import sys
import threading
from collections.abc import Callable, Iterator
from typing import IO, TYPE_CHECKING, Any

from .._agent.desk import Desk
from .._core.errors import expect
from .._features.mcp import protocol
from .._system import jsonrpc, loopback, secrets
from .._system.jsonrpc import Json, RpcError
from .._workspace.attach import default_workspace
from .mcp_answers import VERSIONS, Answers, Call, unsupported

if TYPE_CHECKING:
    from .._agent.session import Session

KEEP_ALIVE_SECONDS = 0.5  # also how soon a client that has hung up is noticed
_STATUS = {jsonrpc.NO_METHOD: 404, jsonrpc.INTERNAL: 500}


def serve_mcp(
    *,
    workspace: dict[str, Any] | None = None,
    mode: str | None = None,
    approve: Callable[..., Any] | None = None,
    port: int = 0,
    token: str | None = None,
) -> Serving:
    """Let MCP clients on this machine work on `workspace`, through the gate. Returns at once.

    The workspace defaults as in `peter`: the caller's globals at top level, else a new dict.
    """
    is_token = token is None or (isinstance(token, str) and bool(re.fullmatch("[!-~]{16,}", token)))
    expect("token", token, is_token, "at least 16 ASCII characters, with no spaces")
    if workspace is None:
        workspace = default_workspace(sys._getframe(1)) or {}
    return Serving(Desk(workspace=workspace, mode=mode, approve=approve, agent="mcp"), port, token)


class Serving:
    """A running MCP server."""

    def __init__(self, desk: Desk, port: int, token: str | None) -> None:
        self._answers = Answers(desk)
        self._server = loopback.Server(self._handle, port=port, token=token)
        self.url = f"{self._server.url}/mcp"
        self.token = self._server.token
        secrets.remember("MCP token", self.token)

    @property
    def session(self) -> Session:
        """The session that records what clients did, and can undo it."""
        return self._answers.desk.session

    @property
    def config(self) -> dict[str, Any]:
        """The configuration for `.mcp.json` or `claude --mcp-config`. It holds the token."""
        headers = {"Authorization": f"Bearer {self.token}"}
        return {"mcpServers": {"peterlite": {"type": "http", "url": self.url, "headers": headers}}}

    def close(self) -> None:
        """Stop listening, and cancel any call that is running."""
        self._answers.closing.set()
        self._server.close()

    def __enter__(self) -> Serving:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = ", closed" if self._answers.closing.is_set() else ""
        return f"<MCP server at {self.url}{state}>"

    def _handle(self, request: loopback.Request) -> loopback.Response:
        if request.path.rstrip("/") != "/mcp":
            raise loopback.Refusal(404, "unknown", f"The server is at {self.url}.")
        if request.method != "POST":
            return loopback.Response(status=405, headers={"Allow": "POST"})
        message = None
        try:
            message = jsonrpc.decode(request.body)
            _check_headers(message, request.headers)
        except RpcError as error:
            refusal = jsonrpc.error_reply(protocol.part(message).get("id"), error)
            return loopback.json_response(refusal, status=400)
        answer = self._answers.to(message, request.headers.get("mcp-session-id", ""))
        is_stateless = bool(protocol.stated_version(message))
        if isinstance(answer, Call):
            if "text/event-stream" in request.headers.get("accept", ""):
                return loopback.event_stream(_events(answer, is_stateless))
            answer = answer.run()
        if answer is None:
            return loopback.Response(status=202)
        if "error" in answer and (is_stateless or answer["id"] is None):
            return loopback.json_response(answer, status=_STATUS.get(answer["error"]["code"], 400))
        # A session holds nothing. It only tells apart the request ids of different clients.
        session = {"Mcp-Session-Id": os.urandom(16).hex()}
        is_opening = message["method"] == "initialize"
        return loopback.json_response(answer, headers=session if is_opening else {})


def _check_headers(message: Any, headers: dict[str, str]) -> None:
    version = headers.get("mcp-protocol-version")
    if not {"id", "method"} <= protocol.part(message).keys():
        return
    if protocol.stated_version(message) or version == protocol.STATELESS:
        expected = {"mcp-protocol-version": None, **protocol.mirrored(message)}
        for name, value in expected.items():
            if name not in headers or protocol.from_header(headers[name]) != value:
                raise RpcError(protocol.HEADER_MISMATCH, f"{name} does not match the request.")
    elif version and version not in VERSIONS and message["method"] != "initialize":
        raise unsupported(version)


def _events(call: Call, hanging_up_cancels: bool) -> Iterator[bytes]:
    done: queue.SimpleQueue[Json | None] = queue.SimpleQueue()

    def work() -> None:
        try:
            done.put(call.run())
        finally:
            done.put(None)

    threading.Thread(target=work, daemon=True).start()
    while True:
        try:
            reply = done.get(timeout=KEEP_ALIVE_SECONDS)
            break
        except queue.Empty:
            try:
                yield loopback.KEEP_ALIVE
            except GeneratorExit:
                if hanging_up_cancels:
                    call.cancel.set()
                raise
    if reply:
        yield loopback.event(reply, name="message")


def take_standard_streams() -> tuple[IO[bytes], IO[bytes]]:
    """Reserve stdin and stdout for the protocol, and send all printing to stderr."""
    sys.stdout.flush()
    streams = os.fdopen(os.dup(0), "rb", buffering=0), os.fdopen(os.dup(1), "wb")
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return streams


def serve_streams(desk: Desk, source: IO[bytes], sink: IO[bytes]) -> None:
    """Serve until the input ends. Calls run on this thread, so that timeouts work."""
    answers = Answers(desk)
    writing = threading.Lock()
    calls: queue.SimpleQueue[Call | None] = queue.SimpleQueue()

    def write(reply: Json | None) -> None:
        with writing:
            try:
                sink.write(jsonrpc.encode(reply) if reply else b"")
                sink.flush()
            except OSError:  # the client has gone
                answers.closing.set()

    def read() -> None:
        try:
            for line in jsonrpc.read_lines(source, loopback.MAX_REQUEST_BYTES):
                try:
                    if line is None:
                        raise RpcError(jsonrpc.INVALID_REQUEST, "The message is over 4 MB.")
                    answer = answers.to(jsonrpc.decode(line))
                except RpcError as error:
                    answer = jsonrpc.error_reply(None, error)
                if isinstance(answer, Call):
                    calls.put(answer)
                else:
                    write(answer)
        finally:
            calls.put(None)

    threading.Thread(target=read, daemon=True).start()
    while call := calls.get():
        write(call.run())
