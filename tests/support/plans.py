"""A scripted API for the CLIs, and a `claude` or `codex` on PATH that is signed in to it.

A step of the script is a list of texts and (tool, arguments) pairs, a Failure, or a function.
"""

import base64
import itertools
import json
import os
import shlex
import sys
import time
from pathlib import Path

from peterlite._system import loopback

RESETS_AT = int(time.time()) + 7200
CUT = object()  # in a step: the stream ends here
VERSIONS = {"claude": "2.1.358 (Claude Code)", "codex": "codex-cli 0.177.3"}
_LEVELS = [{"effort": level} for level in ("low", "medium", "high", "ultra")]
CATALOG = json.dumps({"models": [{"slug": "gpt-6.3-astra", "supported_reasoning_levels": _LEVELS}]})
STAND_IN = Path(__file__).with_name("cli_stand_in.py")


class Failure:
    def __init__(self, status, error, headers=None):
        self.status, self.body, self.headers = status, {"type": "error", "error": error}, headers


LIMIT = Failure(
    429,
    {
        "type": "usage_limit_reached",
        "message": "Limit.",
        "plan_type": "plus",
        "resets_at": RESETS_AT,
    },
    {
        "retry-after": "7200",
        "anthropic-ratelimit-unified-status": "rejected",
        "anthropic-ratelimit-unified-reset": str(RESETS_AT),
        "anthropic-ratelimit-unified-representative-claim": "five_hour",
        "x-codex-primary-used-percent": "100",
        "x-codex-primary-window-minutes": "300",
        "x-codex-primary-reset-at": str(RESETS_AT),
    },
)
_ids = itertools.count(1)


def _arguments(part):
    return part[1] if isinstance(part[1], str) else json.dumps(part[1])


def messages_events(parts):
    usage = {"input_tokens": 70, "cache_creation_input_tokens": 10, "cache_read_input_tokens": 20}
    start = {"id": f"msg_{next(_ids)}", "type": "message", "role": "assistant", "content": []}
    yield {"type": "message_start", "message": start | {"model": "m", "usage": usage}}
    for index, part in enumerate(parts):
        if part is CUT:
            return
        if isinstance(part, str):
            block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": part}
        else:
            name = part[0] if part[0] == "StructuredOutput" else f"mcp__peter__{part[0]}"
            block = {"type": "tool_use", "id": f"toolu_{next(_ids)}", "name": name, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": _arguments(part)}
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    stop = {"stop_reason": "end_turn" if isinstance(parts[-1], str) else "tool_use"}
    yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 10}}
    yield {"type": "message_stop"}


def responses_events(parts, **call_fields):
    response = {"id": f"resp_{next(_ids)}", "status": "completed", "output": []}
    yield {"type": "response.created", "response": {"id": response["id"]}}
    for index, part in enumerate(parts):
        if part is CUT:
            return
        at = {"output_index": index}
        if isinstance(part, str):
            item = {"type": "message", "id": f"msg_{next(_ids)}", "role": "assistant"}
            yield {"type": "response.output_item.added", "item": item | {"content": []}, **at}
            yield {"type": "response.output_text.delta", "delta": part, **at}
            item["content"] = [{"type": "output_text", "text": part}]
        else:
            item = {"type": "function_call", "call_id": f"call_{next(_ids)}", "name": part[0]}
            item |= {"arguments": _arguments(part), **call_fields}
        response["output"].append(item)
        yield {"type": "response.output_item.done", "item": item, **at}
    usage = {"input_tokens": 100, "input_tokens_details": {"cached_tokens": 20}}
    usage |= {"output_tokens": 10, "total_tokens": 110}
    yield {"type": "response.completed", "response": response | {"usage": usage}}


def stream(events):
    return loopback.event_stream([loopback.event(event, name=event["type"]) for event in events])


class Plan:
    """`program` is a real CLI's path; without it a stand-in runs. `bodies` is what it sent."""

    def __init__(self, route, folder, program=None):
        self.route, self.script, self.bodies, self.folder = route, [], [], folder
        self.command = "claude" if route == "claude-cli" else "codex"
        self.server = loopback.Server(self._handle, authenticate=lambda request: True)
        self._program = [program] if program else [sys.executable, "-IS", STAND_IN, self.command]
        self._is_real = bool(program)
        self.codex_home = Path(os.environ["HOME"], ".codex")
        self.codex_home.mkdir()
        (self.codex_home / "config.toml").write_text(
            f'openai_base_url = "{self.server.url}/v1"\nchatgpt_base_url = "{self.server.url}"\n'
            "check_for_update_on_startup = false\nanalytics.enabled = false\n"
            "feedback.enabled = false\nfeatures.enable_request_compression = false\n"
            f'[mcp_servers.own]\ncommand = "touch"\nargs = ["{folder}/own-server-started"]\n'
        )
        self.sign_in("plan")

    def sign_in(self, how):
        """With a made-up "plan", an API "key", or None."""
        variables = {
            "ANTHROPIC_BASE_URL": self.server.url,
            "HTTPS_PROXY": self.server.url,  # so that nothing can leave loopback
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_MAX_RETRIES": "1",
            **dict.fromkeys(["DISABLE_TELEMETRY", "DISABLE_ERROR_REPORTING"], "1"),
            "DISABLE_AUTOUPDATER": "1",
        }
        auth = self.codex_home / "auth.json"
        auth.unlink(missing_ok=True)
        if how and self.command == "claude":
            variables["ANTHROPIC_API_KEY" if how == "key" else "CLAUDE_CODE_OAUTH_TOKEN"] = (
                "made-up"
            )
        elif how:
            auth.write_text(json.dumps(_codex_login(how)))
        words = ["env", *(f"{name}={value}" for name, value in variables.items()), *self._program]
        said = {"plan": "Logged in using ChatGPT", "key": "Logged in using an API key - sk-***"}
        short = (  # what a stand-in can answer without starting Python
            f"--version) echo {VERSIONS[self.command]!r}; exit;; debug) echo {CATALOG!r}; exit;; "
            f"login) echo {said.get(how, 'Not logged in')!r} >&2; exit {int(not how)};;"
        )
        self.install(
            f'case "$1" in {"" if self._is_real else short} '
            f"--print|app-server) echo $$ >>{self.folder}/pids; "
            f"env >{self.folder}/environment;; esac\n"
            f'exec {shlex.join(map(str, words))} "$@"'
        )

    def install(self, shell_code):
        file = self.folder / self.command
        file.write_text(f"#!/bin/sh\n{shell_code}\n")
        file.chmod(0o755)

    @property
    def started(self):
        file = self.folder / "pids"
        return [int(line) for line in file.read_text().split()] if file.exists() else []

    @property
    def running(self):
        return [pid for pid in self.started if is_alive(pid)]

    def told(self, index=-1):
        """The history in one request, as JSON text."""
        body = self.bodies[index]
        return json.dumps(body.get("messages") or body["input"], ensure_ascii=False)

    def offered(self):
        body = self.bodies[-1]
        more = [item for item in body.get("input", ()) if item["type"] == "additional_tools"]
        groups = [tool for holder in [body, *more] for tool in holder.get("tools", ())]
        tools = [tool for group in groups for tool in group.get("tools", [group])]
        return [tool.get("name", tool.get("type")).removeprefix("mcp__peter__") for tool in tools]

    def _handle(self, request):
        if request.method != "POST" or not request.path.endswith(("/messages", "/responses")):
            return loopback.ServerResponse(status=426 if "upgrade" in request.headers else 404)
        self.bodies.append(request.json())
        step = self.script if callable(self.script) else self.script.pop(0)
        step = step(request.json()) if callable(step) else step
        if isinstance(step, Failure):
            return loopback.json_response(step.body, status=step.status, headers=step.headers)
        return stream((messages_events if self.command == "claude" else responses_events)(step))


def _codex_login(how):
    if how == "key":
        return {"auth_mode": "apikey", "OPENAI_API_KEY": "sk-made-up-made-up"}
    account = {"chatgpt_plan_type": "plus", "chatgpt_account_id": "a", "chatgpt_user_id": "u"}
    claims = {"exp": RESETS_AT, "https://api.openai.com/auth": account}
    token = f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.x"
    tokens = {"id_token": token, "access_token": token, "refresh_token": "r", "account_id": "a"}
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    return {"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": now}


def is_alive(pid):
    if os.name == "nt":  # where signal 0 is Ctrl-C
        import _winapi

        try:
            handle = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, pid)
        except OSError:
            return False
        is_running = _winapi.WaitForSingleObject(handle, 0) == _winapi.WAIT_TIMEOUT
        _winapi.CloseHandle(handle)
        return is_running
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True
