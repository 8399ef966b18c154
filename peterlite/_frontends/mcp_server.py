"""`serve_mcp`: a live workspace as an MCP server, over loopback HTTP or standard streams."""

from __future__ import annotations

import itertools
import os
import queue
import re
import sys
import threading
from collections.abc import Callable, Iterator
from threading import current_thread, main_thread
from typing import IO, Any

from .._agent.session import Session
from .._agent.tool_runner import UndoableToolRunner
from .._core.concurrency import Cancel, Cancelled
from .._core.errors import expect, unknown
from .._core.messages import ToolCall
from .._features.mcp import protocol
from .._features.mcp.protocol import (
    BAD_VERSION,
    HANDSHAKES,
    INFO,
    META,
    STATELESS,
    part,
    stated_version,
)
from .._models.encoding import base64
from .._system import jsonrpc, loopback, secrets
from .._system.jsonrpc import Json, RpcError
from .._system.secrets import redact
from .._workspace.caller import default_workspace

VERSIONS = (STATELESS, *HANDSHAKES)
_INSTRUCTIONS = (
    "These tools work inside a running Python process, on the objects that are already in its "
    "memory. Names persist between calls; dir() lists them. Each call passes the owner's "
    "permission rules, and a refused one says why."
)
_CACHE = {"ttlMs": 60_000, "cacheScope": "private"}
_ABOUT = {"capabilities": {"tools": {}}, "instructions": _INSTRUCTIONS}


class McpCall:
    """A tool call that has been accepted, and can be run or cancelled."""

    def __init__(self, handler: McpHandler, message: Json, client: str) -> None:
        self._handler = handler
        self._message = message
        self._key = (client, message["id"])
        self.cancel = handler.running[self._key] = Cancel(handler.closing)

    def run(self) -> Json | None:
        """Run the call and return its reply, or None if it was cancelled."""
        params = self._message["params"]
        handler = self._handler
        call = ToolCall(f"mcp_{next(handler.numbers)}", params["name"], part(params, "arguments"))
        try:
            self.cancel.check()
            said = handler.runner.call(call, cancel=self.cancel)
        except Cancelled:
            return None
        except (Exception, KeyboardInterrupt) as error:
            if not isinstance(error, Exception) and current_thread() is main_thread():
                raise  # only there can it be the user's Ctrl-C
            text = redact(str(error) or repr(error))
            return jsonrpc.error_reply(self._key[1], RpcError(jsonrpc.INTERNAL, text))
        finally:
            handler.running.pop(self._key, None)
        content = [{"type": "text", "text": said.text}] + [
            {"type": "image", "mimeType": image.media_type, "data": base64(image)}
            for image in said.images
        ]
        reply = _reply(self._message, {"content": content, "isError": said.is_error})
        return None if self.cancel.is_set() else reply


class McpHandler:
    """Answers MCP messages of every supported version, independently of the transport."""

    def __init__(self, runner: UndoableToolRunner) -> None:
        self.runner = runner
        self.closing = Cancel()
        self.numbers = itertools.count(1)
        self.running: dict[tuple[str, Any], Cancel] = {}

    def answer(self, message: Any, client: str = "") -> Json | McpCall | None:
        """Return the reply, a call to run for it, or None if the message needs no reply."""
        id = part(message).get("id")
        id = id if type(id) in (int, str) else None
        try:
            method = part(message).get("method")
            if method is None and part(message).keys() & {"result", "error"}:
                return None
            if not isinstance(method, str) or ("id" in message and id is None):
                raise RpcError(jsonrpc.INVALID_REQUEST, "Send one JSON-RPC request at a time.")
            if id is not None:
                return self._answer_request(message, client)
        except RpcError as error:
            return jsonrpc.error_reply(id, error)
        which = part(message, "params").get("requestId")
        is_cancel = method == "notifications/cancelled" and isinstance(which, int | str)
        if is_cancel and (cancel := self.running.get((client, which))) is not None:
            cancel.set()
        return None

    def _answer_request(self, message: Json, client: str) -> Json | McpCall:
        method = message["method"]
        params = part(message, "params")
        version = stated_version(message)
        if version not in (None, STATELESS):
            raise unsupported(version)
        if method == "server/discover" and version:
            return _reply(message, {"supportedVersions": [STATELESS], **_ABOUT, **_CACHE})
        if method == "initialize" and not version:
            asked = params.get("protocolVersion")
            agreed = asked if asked in HANDSHAKES else HANDSHAKES[0]
            return _reply(message, {"protocolVersion": agreed, "serverInfo": INFO, **_ABOUT})
        if method == "ping" and not version:
            return _reply(message, {})
        tools = {tool.name: tool for tool in self.runner.tools}
        if method == "tools/list":
            listed = [
                {"name": name, "description": tool.description, "inputSchema": tool.parameters}
                for name, tool in tools.items()
            ]
            return _reply(message, {"tools": listed, **(_CACHE if version else {})})
        if method != "tools/call":
            raise RpcError(jsonrpc.NO_METHOD, f"This server offers only tools, not {method}.")
        if str(params.get("name")) not in tools:
            raise RpcError(jsonrpc.INVALID_PARAMS, unknown("tool", params.get("name"), tools))
        if not isinstance(params.get("arguments"), dict | None):
            raise RpcError(jsonrpc.INVALID_PARAMS, "The arguments must be an object.")
        return McpCall(self, message, client)


def unsupported(version: Any) -> RpcError:
    """Return the error for a protocol version that this server does not speak."""
    data = {"supported": list(VERSIONS), "requested": version}
    return RpcError(BAD_VERSION, f"This server does not speak MCP {version}.", data)


def _reply(message: Json, result: Json) -> Json:
    if stated_version(message):
        result = {"resultType": "complete", **result, "_meta": {META + "serverInfo": INFO}}
    return {"jsonrpc": "2.0", "id": message["id"], "result": result}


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
    return Serving(
        UndoableToolRunner(workspace=workspace, mode=mode, approve=approve, agent="mcp"),
        port,
        token,
    )


class Serving:
    """A running MCP server."""

    def __init__(self, runner: UndoableToolRunner, port: int, token: str | None) -> None:
        self._handler = McpHandler(runner)
        self._server = loopback.Server(self._handle, port=port, token=token)
        self.url = f"{self._server.url}/mcp"
        self.token = self._server.token
        secrets.remember("MCP token", self.token)

    @property
    def session(self) -> Session:
        """The session that records what clients did, and can undo it."""
        return self._handler.runner.session

    @property
    def config(self) -> dict[str, Any]:
        """The configuration for `.mcp.json` or `claude --mcp-config`. It holds the token."""
        headers = {"Authorization": f"Bearer {self.token}"}
        return {"mcpServers": {"peterlite": {"type": "http", "url": self.url, "headers": headers}}}

    def close(self) -> None:
        """Stop listening, and cancel any call that is running."""
        self._handler.closing.set()
        self._server.close()

    def __enter__(self) -> Serving:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = ", closed" if self._handler.closing.is_set() else ""
        return f"<MCP server at {self.url}{state}>"

    def _handle(self, request: loopback.ServerRequest) -> loopback.ServerResponse:
        if request.path.rstrip("/") != "/mcp":
            raise loopback.RequestRefused(404, "unknown", f"The server is at {self.url}.")
        if request.method != "POST":
            return loopback.ServerResponse(status=405, headers={"Allow": "POST"})
        message = None
        try:
            message = jsonrpc.decode(request.body)
            _check_headers(message, request.headers)
        except RpcError as error:
            refusal = jsonrpc.error_reply(part(message).get("id"), error)
            return loopback.json_response(refusal, status=400)
        answer = self._handler.answer(message, request.headers.get("mcp-session-id", ""))
        is_stateless = bool(stated_version(message))
        if isinstance(answer, McpCall):
            if "text/event-stream" in request.headers.get("accept", ""):
                return loopback.event_stream(_events(answer, is_stateless))
            answer = answer.run()
        if answer is None:
            return loopback.ServerResponse(status=202)
        if "error" in answer and (is_stateless or answer["id"] is None):
            return loopback.json_response(answer, status=_STATUS.get(answer["error"]["code"], 400))
        # A session holds nothing. It only tells apart the request ids of different clients.
        session = {"Mcp-Session-Id": os.urandom(16).hex()}
        is_opening = message["method"] == "initialize"
        return loopback.json_response(answer, headers=session if is_opening else {})


def _check_headers(message: Any, headers: dict[str, str]) -> None:
    version = headers.get("mcp-protocol-version")
    if not {"id", "method"} <= part(message).keys():
        return
    if stated_version(message) or version == STATELESS:
        expected = {"mcp-protocol-version": None, **protocol.mirrored(message)}
        for name, value in expected.items():
            if name not in headers or protocol.from_header(headers[name]) != value:
                raise RpcError(protocol.HEADER_MISMATCH, f"{name} does not match the request.")
    elif version and version not in VERSIONS and message["method"] != "initialize":
        raise unsupported(version)


def _events(call: McpCall, hanging_up_cancels: bool) -> Iterator[bytes]:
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


def serve_streams(runner: UndoableToolRunner, source: IO[bytes], sink: IO[bytes]) -> None:
    """Serve until the input ends. Calls run on this thread, so that timeouts work."""
    handler = McpHandler(runner)
    writing = threading.Lock()
    calls: queue.SimpleQueue[McpCall | None] = queue.SimpleQueue()

    def write(reply: Json | None) -> None:
        with writing:
            try:
                sink.write(jsonrpc.encode(reply) if reply else b"")
                sink.flush()
            except OSError:  # the client has gone
                handler.closing.set()

    def read() -> None:
        try:
            for line in jsonrpc.read_lines(source, loopback.MAX_REQUEST_BYTES):
                try:
                    if line is None:
                        raise RpcError(jsonrpc.INVALID_REQUEST, "The message is over 4 MB.")
                    answer = handler.answer(jsonrpc.decode(line))
                except RpcError as error:
                    answer = jsonrpc.error_reply(None, error)
                if isinstance(answer, McpCall):
                    calls.put(answer)
                else:
                    write(answer)
        finally:
            calls.put(None)

    threading.Thread(target=read, daemon=True).start()
    while call := calls.get():
        write(call.run())
