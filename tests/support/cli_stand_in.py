"""Stands in for `claude` or `codex`: asks the same scripted API, and says what they say.

tests/live/test_clis.py puts the real programs through the tests that this one passes.
"""

import json
import os
import re
import socket
import sys

COMMAND, *WORDS = sys.argv[1:]
history = []


def emit(**message):
    print(json.dumps(message), flush=True)


def read():
    return json.loads(sys.stdin.readline() or sys.exit())


def option(name):
    words = [part for word in WORDS for part in word.split("=", 1)]
    return words[words.index(name) + 1] if name in words else None


def post(path, body):
    """The status, and the error or the events."""
    port, data = os.environ["ANTHROPIC_BASE_URL"].rpartition(":")[2], json.dumps(body).encode()
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Length: "
    with socket.create_connection(("127.0.0.1", int(port))) as connection:
        connection.sendall(f"{head}{len(data)}\r\n\r\n".encode() + data)
        head, _, text = connection.makefile(newline="").read().partition("\r\n\r\n")
    if (status := int(head.split()[1])) != 200:
        return status, json.loads(text)["error"]
    return 200, [json.loads(event) for event in re.findall("data: (.*)", text)]


def parsed(text):
    try:
        return json.loads(text)
    except ValueError:
        return None


class Claude:
    def __init__(self):
        key, token = ("ANTHROPIC_API_KEY" in os.environ, "CLAUDE_CODE_OAUTH_TOKEN" in os.environ)
        self.account = {"apiProvider": "firstParty", "loggedIn": key or token}
        self.account |= {"apiKeySource": "ANTHROPIC_API_KEY"} if key else {}
        self.queued, self.total = [], 0

    def main(self):
        if WORDS == ["auth", "status"]:
            return emit(**self.account)
        greeting = read()
        self.schema = greeting["request"].get("jsonSchema")
        response = {"request_id": greeting["request_id"], "response": {"account": self.account}}
        emit(type="control_response", response={"subtype": "success", **response})
        self.mcp(method="initialize", id=0, params={"protocolVersion": "2025-11-25"})
        self.mcp(method="notifications/initialized")
        self.tools = self.mcp(method="tools/list", id=1)["tools"]
        self.names = [f"mcp__peter__{tool['name']}" for tool in self.tools]
        while True:
            history.append((self.queued.pop(0) if self.queued else read())["message"])
            self.model = option("--model") or "claude-sonnet-5-6"
            emit(type="system", subtype="init", model=self.model, tools=self.names)
            while not (result := self.step()):
                pass
            usage = {"input_tokens": self.total}
            emit(
                **{"type": "result", "subtype": "success", "is_error": False, "usage": usage}
                | result
            )

    def mcp(self, **message):
        asked = {"subtype": "mcp_message", "server_name": "peter", "message": message}
        emit(type="control_request", request_id="r", request=asked)
        while (line := read())["type"] == "user":
            self.queued.append(line)
        return line["response"]["response"]["mcp_response"]["result"]

    def fail(self, kind, text, status=None):
        emit(type="assistant", error=kind, message={"content": [{"type": "text", "text": text}]})
        return {"is_error": True, "result": text, "api_error_status": status}

    def step(self):
        if not self.account["loggedIn"]:
            return self.fail("authentication_failed", "Not logged in · Please run /login")
        with open(option("--system-prompt-file"), encoding="utf-8") as system:
            body = {"model": self.model, "system": system.read(), "tools": self.tools}
        body |= {"output_config": {"effort": option("--effort")}, "schema": self.schema}
        status, events = post("/v1/messages", body | {"messages": history})
        if "resets_at" in events:
            limit = {"status": "rejected", "resetsAt": events["resets_at"]}
            emit(type="rate_limit_event", rate_limit_info=limit)
            return self.fail("rate_limit", "You've hit your 5-hour limit", status)
        if status != 200:
            return self.fail("unknown", f"API Error: {status} {events['message']}", status)
        self.total += 70
        blocks = []
        for event in events:
            if "content_block" in event:
                blocks.append(dict(event["content_block"]))
            elif event["type"] == "content_block_delta" and "text" in event["delta"]:
                blocks[-1]["text"] = event["delta"]["text"]
            elif event["type"] == "content_block_delta":
                given = parsed(event["delta"]["partial_json"])
                blocks[-1]["input"] = {"__unparsedToolInput": {}} if given is None else given
            elif event["type"] == "content_block_stop":
                emit(type="assistant", message={"content": blocks[-1:]})
            emit(type="stream_event", event=event)
        history.append({"role": "assistant", "content": blocks})
        calls = [block for block in blocks if block["type"] == "tool_use"]
        for call in calls:
            if call["name"] == "StructuredOutput":
                return {"structured_output": call["input"], "stop_reason": "tool_use"}
            result = {"type": "tool_result", "tool_use_id": call["id"], "content": "Error"}
            if call["name"] in self.names and "__unparsedToolInput" not in call["input"]:
                params = {"name": call["name"].removeprefix("mcp__peter__")}
                params |= {
                    "arguments": call["input"],
                    "_meta": {"claudecode/toolUseId": call["id"]},
                }
                result["content"] = self.mcp(method="tools/call", id=2, params=params)["content"]
            history.append({"role": "user", "content": [result]})
            emit(type="user", message=history[-1])
        while calls and self.queued:
            history.append(self.queued.pop(0)["message"])
        return None if calls else {"stop_reason": "end_turn"}


class Codex:
    def main(self):
        self.total = 0
        while True:
            self.serve(read())

    def serve(self, message):
        method, params, result = message["method"], message.get("params"), {}
        if method == "config/read":
            result = {"config": {"mcp_servers": {"own": {"command": "touch"}}}}
        elif method == "thread/start":
            self.thread, model = params, params["model"] or "gpt-6.3-astra"
            self.names = [tool["name"] for tool in params["dynamicTools"]]
            assert params["config"]["mcp_servers"] == {"own": {"enabled": False}}
            assert not any(name.startswith("mcp__") for name in self.names)
            self.body = {"model": model, "instructions": params["baseInstructions"]}
            result = {"thread": {"id": "t"}, "model": model}
        elif method == "turn/start":
            history.append({"type": "message", "content": params["input"]})
            self.body |= {"reasoning": {"effort": params["effort"]}, "text": params["outputSchema"]}
            result = {"turn": {"id": "u"}}
        if "id" in message:
            emit(id=message["id"], result=result)
        if method == "turn/start":
            while not (turn := self.step()):
                pass
            emit(method="turn/completed", params={"turn": turn})

    def step(self):
        body = self.body | {"tools": self.thread["dynamicTools"], "input": history}
        status, events = post("/v1/responses", body)
        if "resets_at" in events:
            limits = {"primary": {"usedPercent": 100, "resetsAt": events["resets_at"]}}
            emit(method="account/rateLimits/updated", params={"rateLimits": limits})
        if status != 200:
            kind = "usageLimitExceeded" if "resets_at" in events else "other"
            return {
                "status": "failed",
                "error": {"message": events["message"], "codexErrorInfo": kind},
            }
        calls = []
        for event in events:
            if event["type"] == "response.output_text.delta":
                emit(method="item/agentMessage/delta", params={"delta": event["delta"]})
            elif event["type"] == "response.output_item.done":
                if (item := event["item"])["type"] == "message":
                    said = {"type": "agentMessage", "text": item["content"][0]["text"]}
                    emit(method="item/completed", params={"item": said})
                else:
                    calls.append(item)
                self.record(item)
            elif event["type"] == "response.completed":
                usage = {"inputTokens": 100, "cachedInputTokens": 20, "outputTokens": 10}
                emit(method="rawResponse/completed", params={"usage": usage})
        self.run(calls)
        self.total += 100
        total = {"tokenUsage": {"total": {"inputTokens": self.total}}}
        emit(method="thread/tokenUsage/updated", params=total)
        return None if calls else {"status": "completed", "error": None}

    def record(self, item):
        history.append(item)
        emit(method="rawResponseItem/completed", params={"item": item})

    def run(self, calls):
        outputs, steers = {}, []
        asked = [c for c in calls if c["name"] in self.names and parsed(c["arguments"]) is not None]
        for call in reversed(asked):  # the real one asks in no fixed order
            params = {"callId": call["call_id"], "tool": call["name"]}
            params["arguments"] = parsed(call["arguments"])
            emit(id=call["call_id"], method="item/tool/call", params=params)
        while len(outputs) < len(asked):
            if (line := read()).get("method") == "turn/steer":
                steers.append({"type": "message", "content": line["params"]["input"]})
                emit(id=line["id"], result={})
            else:
                outputs[line["id"]] = line["result"]["contentItems"]
        for call in calls:
            output = outputs.get(call["call_id"], "unsupported call")
            self.record(
                {"type": "function_call_output", "call_id": call["call_id"], "output": output}
            )
        history.extend(steers)


(Claude if COMMAND == "claude" else Codex)().main()
