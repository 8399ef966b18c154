"""A loopback server that speaks every wire APIs from a script, and can misbehave."""

import json
import struct
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from peterlite import Provider

KEY = "sk-test-0123456789abcdef"


def sse(*events):
    payloads = (event if isinstance(event, str) else json.dumps(event) for event in events)
    return "".join(f"data: {payload}\n\n" for payload in payloads).encode()


def delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


def chat_stream(answer):
    usage = {"choices": [], "usage": {"prompt_tokens": 100, "completion_tokens": 10}}
    if isinstance(answer, str):
        pieces = [delta(content=answer[at : at + 4]) for at in range(0, len(answer), 4)]
        return sse(*pieces, delta("stop"), usage, "[DONE]")
    arguments = _arguments(answer)
    opening = {"index": 0, "id": "call_a1", "function": {"name": answer["tool"], "arguments": ""}}
    pieces = [
        delta(tool_calls=[{"index": 0, "function": {"arguments": half}}])
        for half in (arguments[:5], arguments[5:])
    ]
    return sse(delta(tool_calls=[opening]), *pieces, delta("tool_calls"), usage, "[DONE]")


def anthropic_stream(answer, stop=None):
    if isinstance(answer, str):
        block, piece = {"type": "text", "text": ""}, {"type": "text_delta", "text": answer}
    else:
        block = {"type": "tool_use", "id": "toolu_1", "name": answer["tool"], "input": {}}
        piece = {"type": "input_json_delta", "partial_json": _arguments(answer)}
    stop = stop or ("end_turn" if isinstance(answer, str) else "tool_use")
    return sse(
        {"type": "message_start", "message": {"usage": {"input_tokens": 100}}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": piece},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 10}},
        {"type": "message_stop"},
    )


def responses_stream(answer):
    if isinstance(answer, str):
        item = {"type": "message", "content": [{"type": "output_text", "text": answer}]}
        deltas = [{"type": "response.output_text.delta", "delta": answer}]
    else:
        item = {"type": "function_call", "call_id": "call_a1", "name": answer["tool"]}
        item, deltas = {**item, "arguments": _arguments(answer)}, []
    usage = {"input_tokens": 100, "output_tokens": 10}
    return sse(
        *deltas,
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"output": [], "usage": usage}},
    )


def gemini_event(*parts, **fields):
    return {"candidates": [{"content": {"parts": list(parts)}, **fields}]}


def gemini_stream(answer):
    if isinstance(answer, str):
        part = {"text": answer}
    else:
        part = {"functionCall": {"name": answer["tool"], "args": answer["input"]}}
    usage = {"usageMetadata": {"promptTokenCount": 100, "candidatesTokenCount": 10}}
    return sse(gemini_event(part), {**gemini_event(finishReason="STOP"), **usage})


def frame(name, payload, kind="event"):
    headers = b"".join(
        struct.pack(f">B{len(key)}sBH{len(value)}s", len(key), key, 7, len(value), value)
        for key, value in (
            (b":message-type", kind.encode()),
            (f":{kind}-type".encode(), name.encode()),
        )
    )
    body = json.dumps(payload).encode()
    data = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    data += struct.pack(">I", zlib.crc32(data)) + headers + body
    return data + struct.pack(">I", zlib.crc32(data))


def block_delta(index, **fields):
    return frame("contentBlockDelta", {"contentBlockIndex": index, "delta": fields})


def bedrock_stream(answer, stop="end_turn", **usage):
    if isinstance(answer, str):
        blocks = block_delta(1, text=answer)
    else:
        start = {"toolUse": {"toolUseId": "tooluse_1", "name": answer["tool"]}}
        blocks = frame("contentBlockStart", {"contentBlockIndex": 1, "start": start})
        blocks += block_delta(1, toolUse={"input": _arguments(answer)})
    usage = {"inputTokens": 100, "outputTokens": 10, **usage}
    return blocks + frame("messageStop", {"stopReason": stop}) + frame("metadata", {"usage": usage})


def ollama_stream(answer):
    if isinstance(answer, str):
        message = {"content": answer}
    else:
        function = {"name": answer["tool"], "arguments": answer["input"]}
        message = {"tool_calls": [{"function": function}]}
    end = {"done": True, "done_reason": "stop", "prompt_eval_count": 100, "eval_count": 10}
    return f"{json.dumps({'message': message})}\n{json.dumps(end)}\n".encode()


STREAMS = {
    "/messages": anthropic_stream,
    "/responses": responses_stream,
    ":streamGenerateContent": gemini_stream,
    "/converse-stream": bedrock_stream,
    "/api/chat": ollama_stream,
    "": chat_stream,
}


def _arguments(answer):
    return answer["input"] if isinstance(answer["input"], str) else json.dumps(answer["input"])


class Raw:
    """An exact response. `then` is "end", "drop" (close mid-body), "stall" or "hang up"."""

    def __init__(self, body=b"", status=200, headers=None, then="end"):
        self.body = json.dumps(body).encode() if isinstance(body, dict) else body
        self.status, self.headers, self.then = status, headers or {}, then


class Seen:
    def __init__(self, handler, raw):
        self.method, self.path, self.headers = handler.command, handler.path, handler.headers
        self.raw, self.body = raw, json.loads(raw) if raw.startswith(b"{") else None


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        self.server.connections.append(self.client_address)

    def do_POST(self):
        seen = Seen(self, self.rfile.read(int(self.headers["content-length"] or 0)))
        if self.path.endswith("/api/show"):
            self.server.shows.append(seen)
            answer = self.server.shown
        else:
            self.server.requests.append(seen)
            script = self.server.script
            answer = script(seen) if callable(script) else script.pop(0)
        if not isinstance(answer, Raw):
            answer = Raw(next(STREAMS[part] for part in STREAMS if part in self.path)(answer))
        if answer.then == "hang up":
            self.close_connection = True
            return
        self.send_response(answer.status)
        for name, value in {"transfer-encoding": "chunked", **answer.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if answer.body:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(answer.body), answer.body))
        if answer.then == "end":
            self.wfile.write(b"0\r\n\r\n")
            return
        if answer.then == "stall":
            self.server.stopping.wait()
        self.close_connection = True

    do_GET = do_DELETE = do_POST

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    """`script` is a list of answers, or a function from the request to one."""

    request_queue_size = 128

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_port}"
        self.script, self.requests, self.connections = [], [], []
        self.shown, self.shows = Raw({}), []  # Ollama's /api/show: the answer, and who asked
        self.stopping = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def model(self, api="openai-chat", **options):
        options = {"base_url": self.url, "api_key": KEY, "retries": 0, **options}
        return Provider("corp", api=api, **options).model("m")

    def handle_error(self, request, client_address):
        """Clients hang up on purpose in these tests."""

    def __exit__(self, *error):
        self.stopping.set()
        self.shutdown()
        self.server_close()
