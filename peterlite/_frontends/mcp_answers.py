"""What an MCP server says to each message, in either generation, whatever carries it."""

from __future__ import annotations

import itertools
from threading import current_thread, main_thread
from typing import TYPE_CHECKING, Any

from .._core.cancel import Cancel, Cancelled
from .._core.errors import unknown
from .._core.messages import ToolCall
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
from .._system import jsonrpc
from .._system.jsonrpc import Json, RpcError
from .._system.secrets import redact

if TYPE_CHECKING:
    from .._agent.desk import Desk

VERSIONS = (STATELESS, *HANDSHAKES)
_INSTRUCTIONS = (
    "These tools work inside a running Python process, on the objects that are already in its "
    "memory. Names persist between calls; dir() lists them. Each call passes the owner's "
    "permission rules, and a refused one says why."
)
_CACHE = {"ttlMs": 60_000, "cacheScope": "private"}
_ABOUT = {"capabilities": {"tools": {}}, "instructions": _INSTRUCTIONS}


class Call:
    """A tool call that has been accepted, and can be run or cancelled."""

    def __init__(self, answers: Answers, message: Json, client: str) -> None:
        self._answers = answers
        self._message = message
        self._key = (client, message["id"])
        self.cancel = answers.running[self._key] = Cancel(answers.closing)

    def run(self) -> Json | None:
        """Run the call and return its reply, or None if it was cancelled."""
        params = self._message["params"]
        answers = self._answers
        call = ToolCall(f"mcp_{next(answers.numbers)}", params["name"], part(params, "arguments"))
        try:
            self.cancel.check()
            said = answers.desk.call(call, cancel=self.cancel)
        except Cancelled:
            return None
        except (Exception, KeyboardInterrupt) as error:
            if not isinstance(error, Exception) and current_thread() is main_thread():
                raise  # only there can it be the user's Ctrl-C
            text = redact(str(error) or repr(error))
            return jsonrpc.error_reply(self._key[1], RpcError(jsonrpc.INTERNAL, text))
        finally:
            answers.running.pop(self._key, None)
        content = [{"type": "text", "text": said.text}] + [
            {"type": "image", "mimeType": image.media_type, "data": base64(image)}
            for image in said.images
        ]
        reply = _reply(self._message, {"content": content, "isError": said.is_error})
        return None if self.cancel.is_set() else reply


class Answers:
    """Answers MCP messages of every supported version, independently of the transport."""

    def __init__(self, desk: Desk) -> None:
        self.desk = desk
        self.closing = Cancel()
        self.numbers = itertools.count(1)
        self.running: dict[tuple[str, Any], Cancel] = {}

    def to(self, message: Any, client: str = "") -> Json | Call | None:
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
                return self._to_request(message, client)
        except RpcError as error:
            return jsonrpc.error_reply(id, error)
        which = part(message, "params").get("requestId")
        if method == "notifications/cancelled" and isinstance(which, int | str):
            self.running.get((client, which), Cancel()).set()
        return None

    def _to_request(self, message: Json, client: str) -> Json | Call:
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
        tools = {tool.name: tool for tool in self.desk.tools}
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
        return Call(self, message, client)


def unsupported(version: Any) -> RpcError:
    """Return the error for a protocol version that this server does not speak."""
    data = {"supported": list(VERSIONS), "requested": version}
    return RpcError(BAD_VERSION, f"This server does not speak MCP {version}.", data)


def _reply(message: Json, result: Json) -> Json:
    if stated_version(message):
        result = {"resultType": "complete", **result, "_meta": {META + "serverInfo": INFO}}
    return {"jsonrpc": "2.0", "id": message["id"], "result": result}
