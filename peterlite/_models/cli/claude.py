"""Claude Code, over its SDK's JSON lines. Our tools are an MCP server on the same pipe."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..._core.concurrency import Cancel
from ..._core.errors import PeterError
from ..._core.messages import Event, Message, Stop, ToolCall
from ..._core.model import Model, Request
from ..._system.jsonrpc import Json
from ..anthropic import image_block
from ..encoding import base64, not_blank
from ..endpoints import SignInStatus
from . import CliConversation, CliModel, CliProgram

_SERVER = "peter"
_PREFIX = f"mcp__{_SERVER}__"
_SWITCHED_OFF = "FILE_MENTIONS CLAUDE_MDS AUTO_MEMORY ENVIRONMENT_INFO BACKGROUND_TASKS"
_LONGEST = 500_000
_EFFORT = {"off": "low", "minimal": "low"}
_STOPS: dict[Any, Stop] = {"max_tokens": "length", "refusal": "refusal"}

PROGRAM = CliProgram(
    route="claude-cli",
    command="claude",
    package="@anthropic-ai/claude-code",
    oldest="2.1.290",
    login="claude auth login",
    logout="claude auth logout",
    billing="ANTHROPIC_(API_KEY|AUTH_TOKEN|BASE_URL|PROFILE|FEDERATION_RULE_ID|ORGANIZATION_ID)"
    "|CLAUDE_CODE_USE_(BEDROCK|VERTEX|FOUNDRY)",
    dropped="CLAUDECODE|CLAUDE_PID|CLAUDE_(AGENT_SDK|CODE)_.*|ANTHROPIC_CUSTOM_HEADERS",
    kept="CLAUDE_CODE_(OAUTH_TOKEN|GIT_BASH_PATH|CLIENT_(CERT|KEY.*)|DISABLE_NONESSENTIAL_TRAFFIC)",
    added={
        **{f"CLAUDE_CODE_DISABLE_{name}": "1" for name in _SWITCHED_OFF.split()},
        "CLAUDE_CODE_MCP_AUTO_BACKGROUND_MS": "0",  # a slow tool is waited for
        "ENABLE_TOOL_SEARCH": "false",
        # Left to itself, it cuts long descriptions and moves long results to files.
        "CLAUDE_CODE_MAX_MCP_DESCRIPTION_LENGTH": str(_LONGEST),
        "MAX_MCP_OUTPUT_TOKENS": str(_LONGEST),
    },
)
installed = PROGRAM.installed


def model(id: str | None = None) -> Model:
    """Return a model that runs through Claude Code."""
    return CliModel(Claude, id)


def status() -> SignInStatus:
    """Say whether Claude Code is installed and signed in."""
    return PROGRAM.status(_sign_in)


def _sign_in(path: str) -> SignInStatus:
    try:
        account = json.loads(PROGRAM.run([path, "auth", "status"]).stdout)
        _require_plan(account)
        if not account["loggedIn"]:
            return SignInStatus("signed out")
    except (ValueError, LookupError, AttributeError):
        return SignInStatus("installed", ready=True)
    plan = account.get("subscriptionType")
    return SignInStatus(f"signed in ({plan})" if plan else "signed in", ready=True)


def _require_plan(account: Json) -> None:
    if account.get("apiKeySource", "none") != "none":
        raise PROGRAM.off_plan(f"an API key ({account['apiKeySource']})", "anthropic")
    if account.get("apiProvider", "firstParty") != "firstParty":
        raise PROGRAM.off_plan(account["apiProvider"], "anthropic")


class Claude(CliConversation):
    """A conversation with one Claude Code process."""

    program = PROGRAM

    def open(self, path: str, request: Request, cancel: Cancel) -> None:
        self._tools: dict[str, Json] = {
            _PREFIX + tool.name: {
                "name": tool.name,
                "description": tool.description,
                "inputSchema": tool.parameters,
                "_meta": {"anthropic/maxResultSizeChars": _LONGEST},
            }
            for tool in request.tools
        }
        self._unsent: list[Json] | None = []  # until the CLI has said whom it would bill
        self._tokens: Json = {}
        self._texts_before = 0
        self._limited = False
        self._problem = None
        # It takes only an object's schema, so any other goes inside one.
        schema = request.schema
        self._wrapped = schema is not None and schema.get("type") != "object"
        if schema is not None and self._wrapped:
            outer = {name: schema[name] for name in ("$defs", "definitions") if name in schema}
            schema = {"type": "object", "properties": {"value": schema}, "required": ["value"]}
            schema.update(outer)
        folder = self.make_folder()
        system = request.system or "Answer the user."  # left empty, it would use its own
        Path(folder, "system.txt").write_bytes(system.encode("utf-8", "replace"))
        servers = {_SERVER: {"type": "sdk", "name": _SERVER}}
        argv = [
            *(path, "--print", "--verbose", "--include-partial-messages"),
            *("--input-format", "stream-json", "--output-format", "stream-json"),
            *("--tools", "", "--setting-sources", "", "--disable-slash-commands"),
            *("--strict-mcp-config", "--mcp-config", json.dumps({"mcpServers": servers})),
            *("--permission-mode", "dontAsk", "--allowedTools", f"{_PREFIX}*"),
            *("--system-prompt-file", "system.txt", "--no-session-persistence"),
        ]
        if self.model:
            argv.append(f"--model={self.model}")
        if request.thinking:
            argv.append(f"--effort={_EFFORT.get(request.thinking, request.thinking)}")
        variables = {"MAX_THINKING_TOKENS": "0"} if request.thinking == "off" else {}
        self.start(argv, folder, **variables)
        greeting: Json = {"subtype": "initialize"}
        if schema is not None:
            greeting["jsonSchema"] = dict(schema)
        self.pipe.send({"type": "control_request", "request_id": "start", "request": greeting})

    def say(self, message: Message, request: Request, cancel: Cancel) -> None:
        text = {"type": "text", "text": not_blank(message.text)}
        said = {"role": "user", "content": [*map(image_block, message.images), text]}
        # Unless marked as composed, "@path" in a prompt reads that file and "/x" is a command.
        line = {"type": "user", "message": said, "client_composed": True}
        if self._unsent is None:
            self.pipe.send(line)
        else:
            self._unsent.append(line)

    def respond(self, asking: Any, result: Message) -> None:
        content = [{"type": "text", "text": result.text}] + [
            {"type": "image", "data": base64(image), "mimeType": image.media_type}
            for image in result.images
        ]
        self._reply_to(asking, result={"content": content, "isError": result.is_error})

    def take(self, message: Json) -> Iterator[Event]:
        match message["type"], message.get("subtype"):
            case "stream_event", _:
                yield from self._take_event(message["event"])
            case "assistant", _ if message.get("error"):  # the CLI's words, not the model's
                self._problem = message["error"]
            case "assistant", _:
                self._take_blocks(message)
            case "user", _:
                for block in message["message"]["content"]:
                    if isinstance(block, dict) and block["type"] == "tool_result":
                        self.withdraw(block["tool_use_id"])
            case "control_request", _:
                self._serve(message)
            case "control_response", _:
                self._take_greeting(message["response"])
            case "system", "init":
                self.model = message.get("model", self.model)
                if missing := self._tools.keys() - set(message["tools"]):
                    names = ", ".join(sorted(self._tools[name]["name"] for name in missing))
                    raise self.failure(f"it would not take the tools {names}. Check its policy.")
            case "system", "api_retry":
                wait = message.get("retry_delay_ms", 0) / 1000
                yield Event("retry", f"{message.get('error')}; trying again in {wait:.1f} s")
            case "rate_limit_event", _:
                limit = message["rate_limit_info"]
                self.resets_at, is_paid = limit.get("resetsAt"), limit.get("isUsingOverage")
                self._limited = limit["status"] == "rejected" and not is_paid
                if is_paid:
                    text = "Your Claude plan is at its limit: claude is using paid extra usage."
                    yield Event("notice", text, is_error=True, _limit=self.plan_limit(text))
            case "result", _:
                self._finish(message)

    def _take_greeting(self, response: Json) -> None:
        if response["subtype"] != "success":
            raise self.failure(str(response.get("error")))
        _require_plan(response["response"]["account"])
        lines, self._unsent = self._unsent or [], None
        for line in lines:
            self.pipe.send(line)

    def _take_event(self, event: Json) -> Iterator[Event]:
        if event["type"] == "message_start":
            if self.writing:  # the last response broke off, and this replaces it
                del self.texts[self._texts_before :]
            self.writing = True
            self._texts_before = len(self.texts)
            self.calls = {}
            self._tokens = dict(event["message"].get("usage") or {})
        elif event["type"] == "content_block_delta":
            kind = event["delta"]["type"].removesuffix("_delta")
            if kind in ("text", "thinking"):
                yield Event(kind, event["delta"][kind])
        elif event["type"] == "message_delta":
            self._tokens |= {name: n for name, n in (event.get("usage") or {}).items() if n}
        elif event["type"] == "message_stop":
            kinds = ("input", "cache_creation_input", "cache_read_input", "output")
            fresh, written, cached, output = (self._tokens.get(f"{k}_tokens") or 0 for k in kinds)
            self.count(fresh + written + cached, cached, output)

    def _take_blocks(self, message: Json) -> None:
        self._problem = None
        for block in message["message"]["content"]:
            if block["type"] == "text":
                self.texts.append(block["text"])
            elif block["type"] == "tool_use" and block["name"] in self._tools:
                call = ToolCall(block["id"], self._tools[block["name"]]["name"], block["input"])
                if "__unparsedToolInput" not in call.arguments:  # which it answers by itself
                    self.calls[call.id] = call

    def _serve(self, asking: Json) -> None:
        if asking["request"]["subtype"] != "mcp_message":
            refusal = {"subtype": "error", "request_id": asking["request_id"], "error": "Refused."}
            self.pipe.send({"type": "control_response", "response": refusal})
            return
        inner = asking["request"]["message"]
        method, params = inner.get("method"), inner.get("params") or {}
        if method == "tools/call":
            id = params["_meta"]["claudecode/toolUseId"]
            self.ask(ToolCall(id, params["name"], params.get("arguments") or {}), asking)
        elif method == "initialize":
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": _SERVER, "version": "1"}}
            self._reply_to(asking, result={"protocolVersion": "2025-06-18", **about})
        elif method == "tools/list":
            self._reply_to(asking, result={"tools": list(self._tools.values())})
        elif "id" in inner and method != "ping":
            self._reply_to(asking, error={"code": -32601, "message": "Unknown method."})
        else:  # here even a notification must be acknowledged
            self._reply_to(asking, result={})

    def _reply_to(self, asking: Json, **outcome: Any) -> None:
        inner = {"jsonrpc": "2.0", "id": asking["request"]["message"].get("id"), **outcome}
        response = {"request_id": asking["request_id"], "response": {"mcp_response": inner}}
        self.pipe.send({"type": "control_response", "response": {"subtype": "success", **response}})

    def _finish(self, result: Json) -> None:
        if result["is_error"]:  # its subtype may still say "success"
            raise self._explain(result)
        if (value := result.get("structured_output")) is not None:
            self.texts.append(json.dumps(value["value"] if self._wrapped else value))
        self.ending = _STOPS.get(result.get("stop_reason"), "end")

    def _explain(self, result: Json) -> PeterError:
        said = result.get("result") or "; ".join(result.get("errors", ())) or result["subtype"]
        status = result.get("api_error_status")
        if self._limited and status == 429:
            return self.plan_limit(said)
        if self._problem == "authentication_failed" and status != 403:
            return PROGRAM.signed_out()
        return self.failure(said, status, overflow="prompt is too long" in said.lower())
