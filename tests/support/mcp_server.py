"""A small MCP server with quirks to order: run it for stdio, or use `Web` for HTTP.

It shares no protocol code with peterlite. Real servers are in tests/live/test_mcp.py.
"""

import json
import os
import queue
import sys
import threading

META = "io.modelcontextprotocol/protocolVersion"
INT = {"type": "integer"}


def entry(name, properties=None, required=(), **more):
    schema = {"type": "object", "properties": properties or {}, "required": list(required)}
    return {"name": name, "description": f"Does {name}. More words.", "inputSchema": schema, **more}


def text(words, **more):
    return {"content": [{"type": "text", "text": words}], **more}


class Brain:
    """`era` is "stateless", or a handshake version."""

    def __init__(self, era, announce):
        self.era, self.announce, self.heard, self.rigged = era, announce, [], {}
        self.tools = [
            entry("get-sum", {"a": INT, "b": INT}, "a"),
            entry("echo", {"from": {"type": "string"}}),
            *map(entry, ("raw", "fail", "hang", "grow", "die", "heard", "environment", "pid")),
        ]

    def answer(self, message):
        self.heard.append(message)
        method, params = message.get("method"), message.get("params", {})
        if method is None or "id" not in message:
            return None
        if method in self.rigged:
            said = self.rigged[method]
        elif (META in params.get("_meta", {})) != (self.era == "stateless"):
            said = {"error": {"code": -32601, "message": "wrong generation"}}
        else:
            result = self.result(method, params)
            said = None if result is None else {"result": result}
        return said and {"jsonrpc": "2.0", "id": message["id"], **said}

    def result(self, method, params):
        about = {"capabilities": {"tools": {"listChanged": True}}, "instructions": "Be kind."}
        if method == "server/discover":
            return {"supportedVersions": ["2026-07-28"], **about}
        if method == "initialize":
            return {"protocolVersion": self.era, **about}
        if method == "tools/list":
            start = int(params.get("cursor", 0))
            more = {"nextCursor": str(start + 4)} if self.tools[start + 4 :] else {}
            return {"tools": self.tools[start : start + 4], **more}
        if method == "tools/call":
            return self.call(params["name"], params["arguments"])
        return {} if method == "ping" else None

    def call(self, name, arguments):
        if name == "get-sum":
            total = arguments["a"] + arguments.get("b", 0)
            return text(f"It is {total}.", structuredContent={"sum": total})
        if name == "grow":
            self.tools.append(entry("grown"))
            self.announce({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"})
        if name == "die":
            print("dying with", os.environ.get("PIN"), file=sys.stderr, flush=True)
            os._exit(3)
        return {
            "raw": arguments,
            "fail": text("No such city.", isError=True),
            "hang": None,
            "heard": {"structuredContent": self.heard},
            "environment": {"structuredContent": dict(os.environ)},
            "pid": {"structuredContent": os.getpid()},
        }.get(name, text(json.dumps(arguments)))


class Web:
    """`guard(request)` may answer first. `streams` makes replies server-sent events."""

    def __init__(self, era, streams=False):
        from peterlite._system import loopback

        self.streams, self.guard = streams, lambda request: None
        self.seen, self.events, self.session = [], queue.Queue(), "first"
        self.hanging, self.hung_up = threading.Event(), threading.Event()
        self.brain = Brain(era, self.events.put)
        self.server = loopback.Server(self._handle, authenticate=lambda request: True)
        self.url = f"{self.server.url}/mcp"

    def _handle(self, request):
        from peterlite._system import loopback

        self.seen.append(request)
        if response := self.guard(request):
            return response
        if request.headers.get("mcp-session-id", self.session) != self.session:
            return loopback.ServerResponse(status=404)
        if request.method == "DELETE":
            return loopback.ServerResponse()
        message = request.json() if request.method == "POST" else {}
        if message.get("method", "subscriptions/listen") == "subscriptions/listen":
            return loopback.event_stream(self._forever(self.events, threading.Event()))
        reply = self.brain.answer(message)
        if "id" not in message:
            return loopback.ServerResponse(status=202)
        if reply is None:
            self.hanging.set()
            return loopback.event_stream(self._forever(queue.Queue(), self.hung_up))
        headers = {"Mcp-Session-Id": self.session} if message["method"] == "initialize" else {}
        if self.streams and "result" in reply:
            events = [b"id: 0\ndata:\n\n", loopback.event(reply, name="message")]
            return loopback.event_stream(events, headers=headers)
        return loopback.json_response(
            reply, status=400 if "error" in reply else 200, headers=headers
        )

    def _forever(self, events, ended):
        from peterlite._system import loopback

        try:
            while True:
                try:
                    yield loopback.event(events.get(timeout=0.02))
                except queue.Empty:
                    yield loopback.KEEP_ALIVE
        finally:
            ended.set()


def command(era="2025-11-25", quirk=""):
    return [sys.executable, "-S", __file__, era, quirk]


def until(condition):
    pause = threading.Event()
    for _ in range(3000):
        if condition():
            return
        pause.wait(0.01)
    raise AssertionError("It never happened.")


def main(era, quirk):
    def say(message):
        print(json.dumps(message), flush=True)

    brain = Brain(era, say)
    if "STARTS" in os.environ:
        with open(os.environ["STARTS"], "a") as file:
            file.write("started\n")
    if quirk == "broken":
        sys.exit(f"Cannot log in with {os.environ.get('PIN')}")
    for line in sys.stdin:
        message = json.loads(line)
        if message.get("method") == "server/discover" and quirk:
            if quirk == "dies":
                sys.exit("expected initialize")
            quirk = ""  # silent, once
        elif reply := brain.answer(message):
            if message["method"] == "initialize" and "result" in reply:
                say({"jsonrpc": "2.0", "id": "p", "method": "ping"})
                say({"jsonrpc": "2.0", "id": "r", "method": "roots/list"})
            say(reply)


if __name__ == "__main__":
    main(*sys.argv[1:])
