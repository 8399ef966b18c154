"""Codex, over `codex app-server`, which streams and takes our tools without an MCP server."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..._core.concurrency import Cancel
from ..._core.errors import ConfigError, PeterError, ProviderError
from ..._core.messages import Event, Message, parse_call
from ..._core.model import Model, Request
from ..._system import jsonrpc, secrets
from ..._system.jsonrpc import Json
from .. import chatgpt, encoding
from ..command import quoted
from ..encoding import data_url
from ..endpoints import SignInStatus
from . import CliConversation, CliModel, CliProgram

_SECOND_TRY_AFTER = 1.0  # seconds
_FEATURES_OFF = (
    "apps browser_use computer_use daemon_auto_start goals hooks image_generation memories "
    "multi_agent multi_agent_v2 plugins shell_snapshot shell_tool sleep_tool "
    "unbounded_connection_retries unified_exec view_image"
)
_SETTINGS = (
    'model_provider="openai"',
    'web_search="disabled"',
    "agents.enabled=false",
    "include_environment_context=false",
    "include_permissions_instructions=false",
    "notify=[]",
    "project_doc_max_bytes=0",
    "skills.include_instructions=false",
    "tool_output_token_limit=125000",
    "tools.experimental_request_user_input.enabled=false",
    *(f"features.{name}=false" for name in _FEATURES_OFF.split()),
)
# Its catalog gives each model more tools, which no setting switches off.
_PLAIN_MODEL: Json = {
    "tool_mode": None,
    "apply_patch_tool_type": None,
    "supports_search_tool": False,
    "experimental_supported_tools": [],
}

PROGRAM = CliProgram(
    route="codex",
    command="codex",
    package="@openai/codex",
    oldest="0.160.1",
    login="codex login",
    logout="codex logout",
    billing="OPENAI_(API_KEY|BASE_URL)|CODEX_(API_KEY|ACCESS_TOKEN)",
    dropped="CODEX_(MANAGED_|SANDBOX).*",
    kept="CODEX_HOME",
    added={"NO_COLOR": "1"},
)
installed = PROGRAM.installed

_catalogs: dict[str, list[Json]] = {}  # by the program's path


def model(id: str | None = None) -> Model:
    """Return a model that runs through Codex."""
    return CliModel(Codex, id)


def status() -> SignInStatus:
    """Say whether Codex is installed and signed in."""
    return PROGRAM.status(_sign_in)


def _sign_in(path: str) -> SignInStatus:
    is_signed_in = _is_signed_in(path)
    return SignInStatus("signed in" if is_signed_in else "signed out", ready=is_signed_in)


def _is_signed_in(path: str, cancel: Cancel | None = None) -> bool:
    printed = PROGRAM.run([path, "login", "status"], cancel)
    said = printed.stdout + printed.stderr
    if "Not logged in" in said:
        return False
    if printed.status:
        raise ConfigError(f"`codex login status` failed: {quoted(said)}")
    if "using ChatGPT" not in said:
        raise PROGRAM.off_plan("an API account", "openai")
    return True


def _catalog(path: str, cancel: Cancel) -> list[Json]:
    if path not in _catalogs:
        printed = PROGRAM.run([path, "debug", "models"], cancel)
        try:
            listed = json.loads(printed.stdout)["models"]
            _catalogs[path] = [entry | _PLAIN_MODEL for entry in listed]
        except (ValueError, LookupError, TypeError):
            raise ConfigError(f"`codex debug models` failed: {quoted(printed.stderr)}") from None
    return _catalogs[path]


class Codex(CliConversation):
    """A conversation with one Codex process."""

    program = PROGRAM

    def open(self, path: str, request: Request, cancel: Cancel) -> None:
        if not _is_signed_in(path, cancel):
            raise PROGRAM.signed_out()
        catalog, folder = _catalog(path, cancel), self.make_folder()
        file = Path(folder, "models.json")
        file.write_text(json.dumps({"models": catalog}), "utf-8")
        settings = (*_SETTINGS, f"model_catalog_json={json.dumps(str(file), ensure_ascii=False)}")
        argv = [path, "app-server", *(word for each in settings for word in ("-c", each))]
        try:
            self._greet(argv, folder, cancel)
        except ProviderError:  # of several that set up its database at once, only one starts
            cancel.sleep(_SECOND_TRY_AFTER)
            self._greet(argv, folder, cancel)
        servers = self._call("config/read", cancel)["config"].get("mcp_servers") or {}
        # It reserves the names that begin with "mcp".
        tools = {re.sub("^(?=mcp(__|$))", "_", tool.name): tool for tool in request.tools}
        self._names = {name: tool.name for name, tool in tools.items()}
        offered = [
            {"type": "function", "name": name, "description": tool.description}
            | {"inputSchema": tool.parameters}
            for name, tool in tools.items()
        ]
        started = self._call(
            "thread/start",
            cancel,
            model=self.model,
            baseInstructions=request.system or "Answer the user.",
            developerInstructions="",
            dynamicTools=offered,
            config={"mcp_servers": {name: {"enabled": False} for name in servers}},
            environments=[],
            sandbox="read-only",
            approvalPolicy="never",
            ephemeral=True,
            experimentalRawEvents=True,  # only these give the calls' order, and usage in time
        )
        self._thread, self.model = started["thread"]["id"], started["model"]
        entry = next((each for each in catalog if each["slug"] == self.model), {})
        levels = chatgpt.levels(entry.get("supported_reasoning_levels", ()))
        self._effort = encoding.thinking_effort(
            encoding.clamp_thinking(request.thinking, levels), {}
        )

    def _greet(self, argv: list[str], folder: str, cancel: Cancel) -> None:
        self.start(argv, folder)
        client = {"name": "peterlite", "version": "1"}
        self._call("initialize", cancel, clientInfo=client, capabilities={"experimentalApi": True})
        self.pipe.notify("initialized")

    def _call(self, method: str, cancel: Cancel, **params: Any) -> Any:
        try:
            return self.pipe.request(method, params, cancel=cancel)
        except (jsonrpc.RpcError, jsonrpc.Closed, TimeoutError) as error:
            raise self.failure(str(error)) from None

    def say(self, message: Message, request: Request, cancel: Cancel) -> None:
        text, schema = message.text, None
        if request.schema is not None:
            fitted = encoding.schema_for_openai(request.schema)
            if fitted["strict"] and request.schema.get("type") == "object":  # it has no other kind
                schema = fitted["schema"]
            else:
                text += f"\n\n{encoding.schema_as_instruction(request.schema)}"
        items = [{"type": "image", "url": data_url(image)} for image in message.images]
        said = {"threadId": self._thread, "input": [*items, {"type": "text", "text": text}]}
        if self.is_waiting:
            self._call("turn/steer", cancel, **said, expectedTurnId=self._turn)
        else:
            options = {"effort": self._effort, "outputSchema": schema}
            self._turn: str = self._call("turn/start", cancel, **said, **options)["turn"]["id"]

    def respond(self, asking: Any, result: Message) -> None:
        items = [{"type": "inputText", "text": result.text}]
        items += [{"type": "inputImage", "imageUrl": data_url(image)} for image in result.images]
        self.pipe.send(
            {"id": asking, "result": {"success": not result.is_error, "contentItems": items}}
        )

    def take(self, message: Json) -> Iterator[Event]:
        params = message.get("params") or {}
        match message["method"]:
            case "item/agentMessage/delta":
                yield Event("text", params["delta"])
            case "item/reasoning/summaryTextDelta" | "item/reasoning/textDelta":
                yield Event("thinking", params["delta"])
            case "item/completed" if params["item"]["type"] == "agentMessage":
                self.texts.append(params["item"]["text"])
            case "rawResponseItem/completed":
                self._take_item(params["item"])
            case "rawResponse/completed":
                used = params.get("usage") or {}
                self.count(*(used.get(f"{k}Tokens", 0) for k in ("input", "cachedInput", "output")))
            case "item/tool/call":
                name, arguments = self._names[params["tool"]], json.dumps(params["arguments"])
                self.ask(parse_call(params["callId"], name, arguments), message["id"])
            case "account/rateLimits/updated":
                windows = (params["rateLimits"].get(k) or {} for k in ("primary", "secondary"))
                ends = [w.get("resetsAt") or 0 for w in windows if w.get("usedPercent", 0) >= 100]
                self.resets_at = max(ends, default=None)
            case "error" if params.get("willRetry"):
                yield Event("retry", secrets.redact(params["error"]["message"]))
            case "turn/completed":
                if (turn := params["turn"])["status"] != "completed":
                    raise self._explain(turn["error"] or {"message": "it was interrupted"})
                self.ending = "end"
            case _ if "id" in message:  # an approval for a tool of its own, say
                refusal = jsonrpc.RpcError(jsonrpc.NO_METHOD, "Refused.")
                self.pipe.send(jsonrpc.error_reply(message["id"], refusal))

    def _take_item(self, item: Json) -> None:
        if item["type"] == "function_call_output":
            self.withdraw(item["call_id"])
        elif item["type"] == "function_call" and item["name"] in self._names:
            self.writing = True
            with contextlib.suppress(ValueError):
                json.loads(item["arguments"])  # what is not JSON, it answers by itself
                call = parse_call(item["call_id"], self._names[item["name"]], item["arguments"])
                self.calls[call.id] = call

    def _explain(self, error: Json) -> PeterError:
        kind, said = error.get("codexErrorInfo"), error["message"]
        if kind == "usageLimitExceeded":
            return self.plan_limit(said)
        status = next(iter(kind.values())).get("httpStatusCode") if isinstance(kind, dict) else None
        if kind == "unauthorized" or status == 401:
            return PROGRAM.signed_out()
        return self.failure(said, status, overflow=kind == "contextWindowExceeded")
