"""The benchmark's model: a loopback Chat Completions server that does as its address says.

`/RUN/steps/N` makes N tool calls and then answers; `/RUN/wait/SECONDS` echoes the prompt's
`#number` after a pause; `/RUN/deltas/N` streams N pieces. `GET /RUN` counts that run's requests.
"""

import json
import re
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USAGE = {"prompt_tokens": 10, "completion_tokens": 1, "total_tokens": 11}
requests: Counter[str] = Counter()
counting = threading.Lock()


def calling(number: int, name: str, **arguments: str) -> dict:
    function = {"name": name, "arguments": json.dumps(arguments)}
    call = {"index": 0, "id": f"call_{number}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def envelope(kind: str, choice: dict, **more: object) -> bytes:
    fields = {"id": "c", "object": kind, "created": 1, "model": "m"}
    return json.dumps({**fields, "choices": [{"index": 0, **choice}], **more}).encode()


def chunk(delta: dict, finish: str | None = None, **more: object) -> bytes:
    choice = {"delta": delta, "finish_reason": finish}
    return b"data: %s\n\n" % envelope("chat.completion.chunk", choice, **more)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        self.answer(b"%d" % requests[self.path[1:]], "text/plain")

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        run, task, amount = self.path.split("/")[1:4]
        with counting:
            requests[run] += 1
            number = requests[run]
        text, pieces = "done", 1
        if task == "wait":
            time.sleep(float(amount))
            text = re.findall(r"#\d+", body.decode())[-1]
        elif task == "deltas":
            text, pieces = "word ", int(amount)
        message = {"role": "assistant", "content": text}
        if task == "steps" and number <= int(amount):
            message = calling(number, "python", code=f"x = {number}")  # a repeat would end the run
        elif b'"final_answer"' in body:
            message = calling(number, "final_answer", answer=text)
        finish = "tool_calls" if "tool_calls" in message else "stop"
        if re.search(rb'"stream": ?true', body):
            rest = chunk({"content": text}) * (pieces - 1)
            events = chunk(message) + rest + chunk({}, finish, usage=USAGE) + b"data: [DONE]\n\n"
            self.answer(events, "text/event-stream")
        else:
            choice = {"message": message, "finish_reason": finish}
            self.answer(envelope("chat.completion", choice, usage=USAGE), "application/json")

    def answer(self, body: bytes, kind: str) -> None:
        head = f"HTTP/1.1 200 OK\r\ncontent-type: {kind}\r\ncontent-length: {len(body)}\r\n\r\n"
        self.wfile.write(head.encode() + body)

    def log_message(self, *arguments: object) -> None:
        pass


if __name__ == "__main__":
    ThreadingHTTPServer.request_queue_size = 256
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
