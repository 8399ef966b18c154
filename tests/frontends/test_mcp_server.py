import http.client
import json
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from support import child_environment, cli

from peterlite import McpServer, RefusedError, UsageError, serve_mcp, sessions
from peterlite._core.concurrency import Cancel, Cancelled
from peterlite._frontends import mcp_server

VERSION = "io.modelcontextprotocol/protocolVersion"
STATELESS = {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/list"}
SPIN = "started.set()\ntry:\n    while True: pause.wait(0.01)\nfinally:\n    stopped.set()"


def connect(server):
    return McpServer(url=server.url, secrets={"token": server.token})


def request(method, id=1, **params):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def python(code, id=1):
    return request("tools/call", id, name="python", arguments={"code": code})


def post(server, message, headers=(), method="POST", path="/mcp"):
    connection = http.client.HTTPConnection(server.url.split("/")[2], timeout=30)
    body = message if isinstance(message, str) else json.dumps(message)
    connection.request(
        method, path, body, {"Authorization": f"Bearer {server.token}", **dict(headers)}
    )
    response = connection.getresponse()
    data = response.read()
    connection.close()
    return response.status, data and json.loads(data)


@pytest.fixture
def served():
    with serve_mcp(workspace={"xs": [1]}, mode="auto") as server:
        yield server


def events():
    return {name: threading.Event() for name in ("started", "stopped", "pause")}


def test_a_client_works_on_the_live_objects_and_the_owner_undoes_it():
    xs = [1, 2]
    with serve_mcp(workspace={"xs": xs}, mode="auto") as server, connect(server) as client:
        names = [tool.name.rpartition("__")[2] for tool in client.list_tools()]
        assert names == ["python", "read", "write", "edit"]
        assert "6" in client.call("python", {"code": "xs.append(3); sum(xs)"})
        client.call("write", {"path": "note.txt", "content": "hi"})
        assert xs == [1, 2, 3] and Path("note.txt").exists()
        assert server.session.undo().complete and not Path("note.txt").exists()
        assert server.session.undo().complete and xs == [1, 2]
        with pytest.raises(RefusedError, match="ZeroDivisionError"):
            client.call("python", {"code": "1 / 0"})
        assert server.token not in repr(server) and server.token in json.dumps(server.config)
    with pytest.raises(ConnectionRefusedError):
        post(server, request("ping"))


def test_the_gate_decides():
    xs, asked = [1], []
    with serve_mcp(workspace={"xs": xs}) as server, connect(server) as client:
        assert "1" in client.call("python", {"code": "len(xs)"})
        with pytest.raises(RefusedError, match="needs approval"):
            client.call("python", {"code": "xs.clear()"})
    assert xs == [1]
    with serve_mcp(workspace={"xs": xs}, approve=lambda q: asked.append(q.agent) or True) as server:
        post(server, python("xs.clear()"))
    assert (xs, asked) == ([], ["mcp"])


def test_the_default_workspace_is_the_callers_globals_only_at_top_level():
    top = {"serve_mcp": serve_mcp}
    exec("server = serve_mcp()", top)
    with top["server"] as outer, serve_mcp() as inner:
        assert outer.session.workspace is top and "SPIN" not in inner.session.workspace
        assert outer.token != inner.token


@pytest.mark.parametrize(("asked", "agreed"), [("2025-03-26", "2025-03-26"), ([], "2025-11-25")])
def test_the_handshake(served, asked, agreed):
    assert (
        post(served, request("initialize", protocolVersion=asked))[1]["result"]["protocolVersion"]
        == agreed
    )
    assert post(served, {"jsonrpc": "2.0", "method": "notifications/initialized"}) == (202, b"")
    assert post(served, {"jsonrpc": "2.0", "id": 1, "result": {}}) == (202, b"")
    assert post(served, request("ping"))[1] == {"jsonrpc": "2.0", "id": 1, "result": {}}


@pytest.mark.parametrize(
    ("message", "headers", "status", "code"),
    [
        (python("xs.clear()"), {"Authorization": "Bearer wrong"}, 401, "unauthorized"),
        (python("xs.clear()"), {"Origin": "http://localhost:1"}, 403, "forbidden"),
        (python("xs.clear()"), {"Host": "rebound.example"}, 403, "forbidden"),
        (python("xs.clear()" + " " * 5_000_000), {}, 413, "too_large"),
        (python("xs.clear()"), {"MCP-Protocol-Version": "1999-01-01"}, 400, -32022),
        (python("xs.clear()", id=None), {}, 400, -32600),
        ([python("xs.clear()")], {}, 400, -32600),
        ("{", {}, 400, -32700),
        (request("prompts/list"), {}, 200, -32601),
        (request("tools/call", name="pyton"), {}, 200, -32602),
        (request("tools/call", name="python", arguments=[]), {}, 200, -32602),
        (request("tools/list"), STATELESS, 400, -32020),
        (request("tools/list", _meta={VERSION: "2026-07-28"}), {}, 400, -32020),
        (request("ping", _meta={VERSION: "2026-07-28"}), STATELESS, 400, -32020),
        (
            request("ping", _meta={VERSION: "2026-07-28"}),
            STATELESS | {"Mcp-Method": "ping"},
            404,
            -32601,
        ),
        (
            request("tools/list", _meta={VERSION: "2"}),
            STATELESS | {"MCP-Protocol-Version": "2"},
            400,
            -32022,
        ),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_is_refused_runs_nothing(served, message, headers, status, code):
    got, body = post(served, message, headers)
    assert (got, body["error"]["code"]) == (status, code)
    assert served.session.workspace["xs"] == [1]


def test_other_methods_and_paths(served):
    assert post(served, "", method="GET")[0] == 405
    assert post(served, request("ping"), path="/")[0] == 404


def test_a_stateless_client_cancels_by_hanging_up(monkeypatch):
    monkeypatch.setattr(mcp_server, "KEEP_ALIVE_SECONDS", 0.01)
    signs, cancel = events(), Cancel()
    threading.Thread(target=lambda: signs["started"].wait(30) and cancel.set()).start()
    with serve_mcp(workspace=dict(signs), mode="auto") as server, connect(server) as client:
        with pytest.raises(Cancelled):
            client.call("python", {"code": SPIN}, cancel=cancel)
        assert signs["stopped"].wait(30)
        assert "2" in client.call("python", {"code": "1 + 1"})


@pytest.mark.parametrize("way", ["notification", "close"])
def test_other_ways_to_cancel(way):
    signs, told = events(), {"method": "notifications/cancelled", "params": {"requestId": 1}}
    with serve_mcp(workspace=dict(signs), mode="auto") as server:
        caller = threading.Thread(target=post, args=(server, python(SPIN), {"Mcp-Session-Id": "a"}))
        caller.start()
        assert signs["started"].wait(30)
        post(server, told, {"Mcp-Session-Id": "b"})
        assert not server._handler.running["a", 1].is_set()
        server.close() if way == "close" else post(server, told, {"Mcp-Session-Id": "a"})
        assert signs["stopped"].wait(30)
        caller.join()


def test_wrong_arguments():
    for options in ({"token": "short"}, {"mode": "atuo"}, {"workspace": []}, {"port": "80"}):
        with pytest.raises(UsageError):
            serve_mcp(**options)


def test_stdio_keeps_its_streams_for_the_protocol():
    Path("load.py").write_text("print('loading')\nxs = [1, 2]\nraise SystemExit(0)\n")
    noisy = "import os\nos.write(1, b'raw'); xs.append(len(os.read(0, 9))); xs"
    lines = [json.dumps(python(noisy)), "{", "x" * 5_000_000, json.dumps(request("ping", 2))]
    done = cli("mcp", "serve", "--mode", "auto", "load.py", input="\n".join(lines))
    replies = [json.loads(line) for line in done.stdout.splitlines()]
    assert done.returncode == 0 and "loading" in done.stderr
    assert [r["error"]["code"] for r in replies if "error" in r] == [-32700, -32600]
    (result,) = [reply["result"] for reply in replies if reply["id"] == 1]
    assert "[1, 2, 0]" in result["content"][0]["text"] and len(replies) == 4


def test_the_command_serves_http():
    argv = [sys.executable, "-m", "peterlite", "mcp", "serve", "--port", "0"]
    env = child_environment(PETERLITE_MCP_TOKEN="a-token-that-stays-the-same")
    with subprocess.Popen(argv, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as child:
        try:
            entry = json.loads(child.stdout.readline())["mcpServers"]["peterlite"]
            assert entry["headers"] == {"Authorization": "Bearer a-token-that-stays-the-same"}
            with McpServer(url=entry["url"], headers=entry["headers"]) as client:
                assert "42" in client.call("python", {"code": "6 * 7"})
        finally:
            child.terminate()


def test_it_starts_no_configured_server_and_stores_no_session():
    """The project's `.mcp.json` often names `mcp serve`, which would start itself without end."""
    entry = {"command": sys.executable, "args": ["-c", "open('started', 'w')"]}
    Path(".mcp.json").write_text(json.dumps({"mcpServers": {"me": entry}}))
    assert cli("init", "--trust").returncode == 0
    with serve_mcp(workspace={}, mode="auto") as server, connect(server) as client:
        assert client.call("python", {"code": "1 + 1"}) == "2"
        assert not Path("started").exists() and sessions() == []


def test_code_that_raises_an_interrupt_gets_a_reply(served):
    with connect(served) as client:
        with pytest.raises(RefusedError, match="KeyboardInterrupt"):
            client.call("python", {"code": "raise KeyboardInterrupt"})
        assert client.call("python", {"code": "xs"}) == "[1]"
