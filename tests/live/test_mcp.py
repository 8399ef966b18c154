"""MCP against server-everything, the Python SDK, `claude`, `codex` and the conformance suite."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from support import child_environment, py, results
from support.mcp_server import until
from support.plans import messages_events
from support.server import Raw, sse

from peterlite import (
    FakeModel,
    Image,
    McpServer,
    RefusedError,
    Tool,
    cassette,
    peter,
    serve_mcp,
    tool,
)
from peterlite._agent.tool_runner import UndoableToolRunner
from peterlite._core.concurrency import Cancel, Cancelled
from peterlite._core.tools import Outcome
from peterlite._frontends.mcp_server import Serving
from peterlite._system import loopback, tomlfile

pytestmark = pytest.mark.live

OUTSIDE = dict(os.environ)  # the installers need the real proxy and certificate settings
STREAM = {"content-type": "text/event-stream"}
QUIET = """CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC DISABLE_TELEMETRY DISABLE_ERROR_REPORTING
DISABLE_AUTOUPDATER"""
NPM = [
    "@modelcontextprotocol/conformance@0.1.16",
    "@modelcontextprotocol/server-everything@2026.8.31",
]
# These programs would listen on every interface.
LOOPBACK_ONLY = """
const server = require("net").Server.prototype, listen = server.listen;
server.listen = function (port, ...rest) {
  const done = rest.filter((one) => typeof one === "function");
  return listen.call(this, { port: Number(port), host: "127.0.0.1", exclusive: true }, ...done);
};
const dns = require("dns"), lookup = dns.lookup;  // so that the port is known at once, as before
dns.lookup = (host, options, done) => host === "127.0.0.1" && options.all
  ? done(null, [{ address: host, family: 4 }])
  : lookup(host, options, done);
"""


def installed(name, proof, *commands):
    if "LIVE_FOLDER" not in os.environ:
        pytest.skip("needs LIVE_FOLDER to install into")
    prefix = Path(os.environ["LIVE_FOLDER"], name)
    for command in () if (prefix / proof).exists() else commands:
        words = [str(word).replace("PREFIX", str(prefix)) for word in command]
        if not shutil.which(words[0]):
            pytest.skip(f"needs {words[0]}")
        subprocess.run(words, env=OUTSIDE, check=True)
    return prefix / proof


@pytest.fixture
def node(tmp_path):
    """The whole environment of a Node program. The conformance suite needs Node 22."""
    create = ["micromamba", "create", "-q", "-y", "-p", "PREFIX", "-c", "conda-forge", "nodejs>=22"]
    program = installed("mcp-node", "bin/node", create)
    tools = installed(
        "mcp-npm", "node_modules/.bin", ["npm", "install", "--prefix", "PREFIX", *NPM]
    )
    (tmp_path / "loopback.cjs").write_text(LOOPBACK_ONLY)
    return {
        "PATH": os.pathsep.join([str(tools), str(program.parent), os.defpath]),
        "HOME": os.environ["HOME"],
        "NODE_OPTIONS": f"--require {tmp_path / 'loopback.cjs'}",
    }


def sdk(version="2.4.1", *pins):
    create = [sys.executable, "-m", "venv", "PREFIX"]
    install = ["PREFIX/bin/python", "-m", "pip", "install", "-q", f"mcp=={version}", *pins]
    return installed(f"mcp-sdk-{version}", "bin/mcp", create, install).with_name("python")


@contextlib.contextmanager
def listening(argv, env):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def is_up():
        with socket.socket() as attempt:
            return attempt.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(argv, env={**env, "PORT": str(port)}) as process:
        try:
            until(is_up)
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            process.kill()


@pytest.fixture(params=["stdio", "http"])
def everything(request, node):
    with contextlib.ExitStack() as stack:
        where = {"command": ["mcp-server-everything", "stdio"], "env": node}
        if request.param == "http":
            argv = ["mcp-server-everything", "streamableHttp"]
            where = {"url": stack.enter_context(listening(argv, node))}
        yield stack.enter_context(McpServer(name="everything", **where))


def test_server_everything(everything):
    assert everything.call("echo", {"message": "é"}) == "Echo: é"
    assert everything._link.connection.version == "2025-11-25"
    assert "5" in everything.call("get-sum", {"a": 2, "b": 3})
    assert "temperature" in everything.call("get-structured-content", {"location": "Chicago"})
    assert "[image image/png]" in everything.call("get-tiny-image")
    assert "[resource_link" in everything.call("get-resource-links")
    with pytest.raises(RefusedError, match="resourceId"):
        everything.call("get-resource-reference", {"resourceId": -1})
    cancel = Cancel()
    threading.Timer(0.3, cancel.set).start()
    with pytest.raises(Cancelled):
        everything.call("trigger-long-running-operation", {"duration": 600}, cancel=cancel)
    assert everything.call("echo", {"message": "again"}) == "Echo: again"
    signatures = everything.note().partition("\nThe MCP server everything says")[0]
    schemas = json.dumps([tool.schema for tool in everything.list_tools()])
    print(f"{len(everything.list_tools())} tools: {len(signatures)} and {len(schemas)} characters")
    assert len(signatures) < len(schemas) / 2


SDK_SERVER = """
import os, pathlib, anyio
from typing import Annotated
from pydantic import Field
from mcp.server.mcpserver import Context, MCPServer

app = MCPServer("lab")

Region = Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]

@app.tool()
def add(a: int, region: Region) -> dict[str, object]:
    return {"sum": a + 1, "region": region}

@app.tool()
def fail() -> str:
    raise ValueError("no")

@app.tool()
async def grow(ctx: Context) -> None:
    app.add_tool(lambda: "new", name="grown")
    await ctx.notify_tools_changed()

@app.tool()
async def hang() -> None:
    pathlib.Path("started").touch()
    try:
        await anyio.sleep(600)
    finally:
        pathlib.Path("stopped").touch()

if "PORT" in os.environ:
    app.run("streamable-http", host="127.0.0.1", port=int(os.environ["PORT"]))
else:
    app.run()
"""


@pytest.mark.parametrize("way", ["stdio", "http"])
def test_the_sdk_as_a_stateless_server(way):
    argv = [sdk(), "-c", SDK_SERVER]
    with contextlib.ExitStack() as stack:
        where = {"url": stack.enter_context(listening(argv, {}))} if way == "http" else {}
        server = stack.enter_context(McpServer(name="lab", **where or {"command": argv}))
        assert server.call("add", {"a": 1, "region": "Zürich"}) == {"sum": 2, "region": "Zürich"}
        assert server._link.connection.version == "2026-07-28"
        with pytest.raises(RefusedError, match="fail"):
            server.call("fail")
        cancel = Cancel()
        threading.Thread(target=lambda: until(Path("started").exists) or cancel.set()).start()
        with pytest.raises(Cancelled):
            server.call("hang", cancel=cancel)
        until(Path("stopped").exists)
        server.call("grow")
        until(lambda: "mcp__lab__grown" in [tool.name for tool in server.list_tools()])


def test_an_old_sdk_that_knows_no_probe():
    code = """
from mcp.server import Server, stdio
import anyio, mcp.types as types
app = Server("old")
@app.list_tools()
async def listed():
    return [types.Tool(name="hello", description="", inputSchema={"type": "object"})]
@app.call_tool()
async def called(name, arguments):
    return [types.TextContent(type="text", text="hi")]
async def main():
    async with stdio.stdio_server() as streams:
        await app.run(*streams, app.create_initialization_options())
anyio.run(main)
"""
    with McpServer([sdk("1.2.0", "pydantic<2.11"), "-c", code], name="old") as server:
        assert server.call("hello") == "hi"
        assert server._link.connection.version == "2024-11-05"


CONFORMING_CLIENT = """
import json, os, sys, urllib.request
from peterlite import McpServer, RefusedError
from peterlite._features.mcp.signin import sign_in

given = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
oauth = {key: given[key] for key in ("client_id", "client_secret") if key in given}
if os.environ["MCP_CONFORMANCE_SCENARIO"] == "auth/basic-cimd":
    oauth = {"client_id": "https://conformance-test.local/client-metadata.json"}
with McpServer(url=sys.argv[-1], oauth=oauth) as server:
    for _ in range(3):  # a person who signs in whenever told to
        try:
            for tool in server.list_tools():
                tool(**dict.fromkeys(tool.parameters.get("required", ()), 1))
            break
        except RefusedError as error:
            if "peterlite login" not in str(error):
                raise
            sign_in(server, browse=urllib.request.urlopen)
"""
CLIENT_SCENARIOS = """initialize tools_call sse-retry auth/metadata-default auth/metadata-var1
auth/metadata-var2 auth/metadata-var3 auth/basic-cimd auth/scope-from-www-authenticate
auth/scope-from-scopes-supported auth/scope-omitted-when-undefined auth/scope-step-up
auth/scope-retry-limit auth/token-endpoint-auth-basic auth/token-endpoint-auth-post
auth/token-endpoint-auth-none auth/pre-registration auth/2025-03-26-oauth-metadata-backcompat
auth/2025-03-26-oauth-endpoint-fallback auth/resource-mismatch auth/offline-access-scope
auth/offline-access-not-supported"""


def conforms(env, *words):
    done = subprocess.run(
        ["conformance", *words], env=env, capture_output=True, text=True, timeout=120
    )
    said = done.stdout + done.stderr
    assert done.returncode == 0 and " 0 failed, 0 warnings" in said and "Passed: 0/" not in said, (
        said
    )


@pytest.mark.parametrize("scenario", CLIENT_SCENARIOS.split())
def test_the_client_conforms(node, scenario):
    Path("client.py").write_text(CONFORMING_CLIENT)
    env = {**node, "PYTHONPATH": child_environment()["PYTHONPATH"]}
    conforms(env, "client", "--command", f"{sys.executable} client.py", "--scenario", scenario)


def test_a_run_on_server_everything_is_replayed_without_it(node):
    code = "peter.mcp.everything.get_structured_content(location='Chicago')['temperature']"
    seen = []
    for argv in (["mcp-server-everything", "stdio"], ["no-such-program"]):
        with McpServer(argv, env=node, name="everything") as server, cassette("c.jsonl"):
            model = FakeModel([py(code), "Done."])
            session = peter("Weather?", model=model, tools=[server], mode="auto", workspace={})
            seen.append((results(session), session.replayed))
    assert seen == [(["36"], False), (["36"], True)]


SERVE = [sys.executable, "-m", "peterlite", "mcp", "serve", "--mode", "auto", "load.py"]
SDK_CLIENT = """
import asyncio, json, os, sys, httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

async def main(entry, mode):
    if "url" in entry:
        http = httpx2.AsyncClient(headers=entry["headers"])
        where = streamable_http_client(entry["url"], http_client=http)
    else:
        where = StdioServerParameters(**entry)
    async with Client(where, mode=mode) as client:
        names = [tool.name for tool in (await client.list_tools()).tools]
        good = await client.call_tool("python", {"code": "xs.append(3); sum(xs)"})
        bad = await client.call_tool("python", {"code": "1 / 0"})
        print(json.dumps([client.protocol_version, names, good.content[0].text, bad.is_error]))

asyncio.run(main(json.loads(sys.argv[1]), sys.argv[2]))
"""


@pytest.fixture(params=["stdio", "http"])
def entry(request):
    """How a client reaches a workspace in which `xs` is [1, 2]. It must append 3."""
    if request.param == "stdio":
        Path("load.py").write_text("xs = [1, 2]")
        env = {name: child_environment()[name] for name in ("PYTHONPATH", "HOME")}
        yield {"command": SERVE[0], "args": SERVE[1:], "env": env}
        return
    xs = [1, 2]
    with serve_mcp(workspace={"xs": xs}, mode="auto") as server:
        yield server.config["mcpServers"]["peterlite"]
        assert xs == [1, 2, 3]
        server.session.rewind(0)
        assert xs == [1, 2]


def output(argv, env):
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": 120}
    done = subprocess.run(argv, env={"HOME": os.environ["HOME"], **env}, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize(("mode", "version"), [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
def test_the_sdk_as_a_client(entry, mode, version):
    agreed, names, text, failed = json.loads(
        output([sdk(), "-c", SDK_CLIENT, json.dumps(entry), mode], {})
    )
    assert (agreed, names[0], failed) == (version, "python", True) and text.startswith("6")


def program(name):
    """In the folder that the tests of the CLI routes use too."""
    packages = ["@anthropic-ai/claude-code@2.1.358", "@openai/codex@0.177.3"]
    install = ["npm", "install", "--prefix", "PREFIX", *packages]
    return installed("clis-2.1.358-0.177.3", f"node_modules/.bin/{name}", install)


def test_claude_as_a_client(entry, node, server):
    def answer(seen):
        if "/messages" not in seen.path:
            return Raw(status=404)
        step = ("python", {"code": "xs.append(3); sum(xs) * 1001"})
        events = messages_events(["Done." if b"tool_result" in seen.raw else step])
        return Raw(b"".join(loopback.event(e, name=e["type"]) for e in events), headers=STREAM)

    server.script = answer
    env = {"PATH": node["PATH"], "ANTHROPIC_BASE_URL": server.url, "ANTHROPIC_API_KEY": "made-up"}
    env |= dict.fromkeys(QUIET.split(), "1") | {"ENABLE_TOOL_SEARCH": "false"}
    argv = [program("claude"), "-p", "Go.", "--tools", "", "--setting-sources", ""]
    argv += ["--strict-mcp-config", "--mcp-config", json.dumps({"mcpServers": {"peter": entry}})]
    argv += ["--permission-mode", "dontAsk", "--allowedTools", "mcp__peter__python"]
    assert output(argv, env).strip() == "Done."
    assert b"6006" in server.requests[-1].raw


CODEX_SETTINGS = """
model = "mock"
model_provider = "mock"
approval_policy = "never"
sandbox_mode = "read-only"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features = {{ apps = false, plugins = false, shell_snapshot = false, daemon_auto_start = false }}
model_providers.mock = {{ name = "mock", base_url = "{url}/v1", wire_api = "responses" }}
[mcp_servers.lab]
required = true
default_tools_approval_mode = "approve"
"""


def test_codex_as_a_client(entry, node, server):
    def answer(seen):
        item = {"type": "function_call", "call_id": "c", "namespace": "mcp__lab", "name": "python"}
        item["arguments"] = json.dumps({"code": "xs.append(3); sum(xs) * 1001"})
        if b"function_call_output" in seen.raw:
            item = {"type": "message", "role": "assistant"}
            item["content"] = [{"type": "output_text", "text": "Done."}]
        done = {"type": "response.completed", "response": {"id": "r"}}
        return Raw(sse({"type": "response.output_item.done", "item": item}, done), headers=STREAM)

    server.script, home = answer, Path("codex").absolute()
    given = {k.replace("headers", "http_headers"): v for k, v in entry.items() if k != "type"}
    lines = [f"{key} = {tomlfile.dumps(value)}" for key, value in given.items()]
    home.mkdir()
    (home / "config.toml").write_text(CODEX_SETTINGS.format(url=server.url) + "\n".join(lines))
    argv = [program("codex"), "exec", "--skip-git-repo-check", "Go."]
    assert output(argv, {"PATH": node["PATH"], "CODEX_HOME": str(home)}).strip() == "Done."
    assert b"6006" in server.requests[-1].raw


PICTURE = Outcome("A picture.", {}, images=(Image(b"\x89PNG"),))
RICH_SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"address": {"type": "object"}},
    "properties": {"name": {"type": "string"}, "address": {"$ref": "#/$defs/address"}},
    "additionalProperties": False,
}
# The suite calls tools by these names.
FIXTURES = [
    tool(lambda: "Some text.", name="test_simple_text", description="Says something."),
    tool(lambda: 1 / 0, name="test_error_handling", description="Fails."),
    tool(lambda: PICTURE, name="test_image_content", description="Shows a picture."),
    Tool("json_schema_2020_12_tool", "Has a rich schema.", RICH_SCHEMA, print),
]
SERVER_SCENARIOS = """server-initialize ping tools-list tools-call-simple-text tools-call-error
tools-call-image json-schema-2020-12 server-sse-multiple-streams dns-rebinding-protection"""


@pytest.mark.parametrize("scenario", SERVER_SCENARIOS.split())
def test_the_server_conforms(node, scenario, monkeypatch):
    with Serving(
        UndoableToolRunner(agent="mcp", workspace={}, tools=["-ask", *FIXTURES]), 0, None
    ) as server:
        monkeypatch.setattr(
            loopback.ServerRequest, "bearer", server.token
        )  # the suite can send none
        conforms(node, "server", "--url", server.url, "--scenario", scenario)
