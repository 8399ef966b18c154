import copy
import datetime
import gc
import json
import os
import pickle
import sys
import threading

import pytest
from support.mcp_server import Web, command, entry, text, until

from peterlite import FakeModel, McpServer, PeterWarning, RefusedError, UsageError, peter
from peterlite._core.concurrency import Cancel, Cancelled
from peterlite._features.mcp import cancelled_by, client, protocol, source
from peterlite._system import loopback

ERAS = ["2024-11-05", "2025-11-25", "stateless"]


@pytest.fixture
def web():
    made = []
    yield lambda *given, **options: made.append(Web(*given, **options)) or made[-1]
    for one in made:
        one.server.close()


@pytest.fixture(params=[(era, way) for era in ERAS for way in ("stdio", "json", "events")], ids=str)
def lab(request, web):
    era, way = request.param
    where = {"command": command(era)} if way == "stdio" else {"url": web(era, way == "events").url}
    with McpServer(name="lab", **where) as server:
        yield server


def refused(code, match, function, *arguments):
    with pytest.raises(RefusedError, match=match) as caught:
        function(*arguments)
    assert caught.value.code == code
    return str(caught.value)


def test_lists_and_calls_in_every_generation_and_transport(lab):
    assert lab.state == "idle"
    tools = lab.list_tools()
    assert lab.state == "connected" and lab.error is None
    assert len(tools) == 10 and tools[0].name == "mcp__lab__get_sum"  # three pages
    assert tools[0].parameters["required"] == ["a"]
    assert tools[0](a=1, b=2) == lab.call("get-sum", {"a": 3, "b": None}) == {"sum": 3}
    assert lab.call("echo", {"from_": "é"}) == '{"from": "\\u00e9"}'
    refused("failed", "^No such city.$", lab.call, "fail")
    refused("unknown", "Did you mean 'echo'", lab.call, "ecko")
    lab.call("grow")
    until(lambda: lab.list_tools()[-1].name == "mcp__lab__grown")
    lab.close()
    assert lab.state == "closed"
    refused("not_connected", "it was closed", lab.call, "echo")
    assert lab.connect().call("echo") == "{}"


@pytest.mark.parametrize(
    ("era", "quirk"), [("2025-06-18", "dies"), ("2025-06-18", "silent"), ("stateless", "silent")]
)
def test_servers_that_mishandle_the_probe(era, quirk, monkeypatch):
    monkeypatch.setattr(client, "PROBE_SECONDS", 20 if quirk == "dies" else 0.01)
    with McpServer(command(era, quirk)) as server:
        assert server.call("get_sum", {"a": 1}) == {"sum": 1}


def test_it_answers_a_servers_own_requests():
    with McpServer(command()) as server:
        until(lambda: {"p", "r"} <= {m.get("id") for m in server.call("heard")})
        heard = {m.get("id"): m for m in server.call("heard")}
    assert heard["p"]["result"] == {} and heard["r"]["error"]["code"] == -32601


def test_an_unknown_version_is_named(web):
    with McpServer(command("1999-01-01")) as server:
        refused("not_connected", "speaks MCP 1999-01-01", server.connect)
    future = web("stateless")
    error = {"error": {"code": -32022, "message": "no", "data": {"supported": ["2099-01-01"]}}}
    future.brain.rigged = {"server/discover": error, "initialize": error}
    with McpServer(url=future.url) as server:
        refused("not_connected", "2099-01-01", server.connect)


def test_results_of_every_shape():
    blocks = [
        {"type": "text", "text": "one"},
        {"type": "audio", "mimeType": "audio/wav", "data": "AA=="},
        {"type": "resource", "resource": {"uri": "a:b", "text": "inside"}},
        {"type": "resource_link", "uri": "file:///c"},
    ]
    with McpServer(command()) as server:
        shown = server.call("raw", {"content": blocks})
        assert shown == "one\n[audio audio/wav]\ninside\n[resource_link file:///c]"
        assert server.call("raw", {"structuredContent": False}) is False
        assert server.call("raw", {}) == ""
        refused(
            "failed", '{"a": 1}', server.call, "raw", {"isError": 1, "structuredContent": {"a": 1}}
        )
        for more in ({"inputRequests": {"q": {}}}, {"requestState": "again"}):
            refused(
                "failed",
                "further input",
                server.call,
                "raw",
                {"resultType": "input_required", **more},
            )


def test_arguments_are_checked_before_they_are_sent():
    numpy = pytest.importorskip("numpy")
    with McpServer(command()) as server:
        assert server.call("get_sum", {"a": numpy.int64(2)}) == {"sum": 2}
        assert "2024-01-02" in server.call("echo", {"from": datetime.date(2024, 1, 2)})
        for wrong, why in [
            ({"a": 1, "bb": 2}, "Did you mean 'b'"),
            ({}, "lacks 'a'"),
            ({"a": "1"}, "must be integer"),
            ({"a": object()}, "JSON values"),
            ({"a": float("nan")}, "JSON values"),
        ]:
            with pytest.raises(UsageError, match=why):
                server.call("get_sum", wrong)
        sent = [
            m["params"]["name"] for m in server.call("heard") if m.get("method") == "tools/call"
        ]
    assert sent == ["get-sum", "echo", "heard"]


def test_times_and_missing_values_keep_their_meaning(web):
    np, pd = pytest.importorskip("numpy"), pytest.importorskip("pandas")
    noon, fine = "2024-01-02T12:00:00", "2024-01-02T12:00:00.000000007"
    times = np.array([noon, "NaT"], "M8[ns]")
    cases = [
        (times[0], noon),
        (np.datetime64(fine), fine),
        (np.datetime64(f"{noon}.5", "ns"), f"{noon}.500000"),
        (np.datetime64("2024-01-02"), "2024-01-02"),
        (np.array(times[0]), noon),
        (times.reshape(2, 1), [[noon], [None]]),
        (np.ma.array(times[[0, 0]], mask=[False, True]), [noon, None]),
        (np.array([(noon, 1)], "M8[ns], i4"), [[noon, 1]]),
        (pd.Series(times), [noon, None]),
        (np.array([90 * 10**9, -7, "NaT"], "m8[ns]"), ["PT90S", "-PT0.000000007S", None]),
        ([np.timedelta64(2, "D"), datetime.timedelta(seconds=1.5)], ["PT172800S", "PT1.5S"]),
        (pd.Timedelta(seconds=90), "P0DT0H1M30S"),
        ({"a": pd.NaT, "b": pd.NA, "c": np.float32("nan")}, {"a": None, "b": None, "c": None}),
        (np.array([1.5, np.nan]), [1.5, None]),
    ]
    site = web("stateless")
    site.brain.tools = [entry("any")]
    with McpServer(url=site.url) as server:
        for given, sent in cases:
            assert json.loads(server.call("any", {"value": [given]})) == {"value": [sent]}
        for wrong in (pd.NaT, times[1], pd.NA, np.timedelta64(1, "M"), [np.inf]):
            with pytest.raises(UsageError, match="JSON values"):
                server.call("any", {"value": wrong})


def test_a_timeout_tells_the_server():
    with McpServer(command()) as server:
        server.connect()._timeout = 0.01
        refused("timeout", "did not finish hang", server.call, "hang")
        server._timeout = 60
        *_, call, told, _ = [m for m in server.call("heard") if "method" in m]
    assert (told["method"], told["params"]) == (
        "notifications/cancelled",
        {"requestId": call["id"]},
    )


@pytest.mark.parametrize("era", ["2025-11-25", "stateless"])
def test_cancelling_hangs_up(web, era):
    site, cancel = web(era), Cancel()
    threading.Thread(target=lambda: site.hanging.wait(30) and cancel.set()).start()
    with McpServer(url=site.url) as server:
        with pytest.raises(Cancelled):
            server.call("hang", cancel=cancel)
        assert site.hung_up.wait(30)
        if era != "stateless":
            until(lambda: site.brain.heard[-1]["method"] == "notifications/cancelled")
        assert server.call("echo") == "{}"


def test_a_command_gets_a_minimal_environment_and_its_secrets(monkeypatch):
    monkeypatch.setenv("UNRELATED", "1")
    monkeypatch.setenv("FROM_HERE", "looked-up-on-connecting")
    with McpServer(command(), env={"MODE": "fast"}, secrets=["FROM_HERE"]) as server:
        seen = server.call("environment")
    assert "UNRELATED" not in seen and seen["PATH"] == os.environ["PATH"]
    assert (seen["MODE"], seen["FROM_HERE"]) == ("fast", "[secret:FROM_HERE]")
    with McpServer(command(), secrets=["ABSENT"]) as server:
        refused("not_connected", "ABSENT is not set", server.connect)


@pytest.mark.parametrize(
    "pin", ["4471", "a-long-pin-for-mcp", "first-line-of-key\nsecond-line-of-key"]
)
def test_a_death_on_start_quotes_stderr_without_secrets(pin):
    with McpServer(command(quirk="broken"), secrets={"PIN": pin}) as server:
        said = refused("not_connected", r"(?s)status 1.*log in with \[secret:PIN\]", server.note)
        assert not any(line in said + server.error + repr(server) for line in pin.split())
        assert not hasattr(server, "secrets")
        for leak in (pickle.dumps, copy.deepcopy):
            with pytest.raises(TypeError, match="secrets"):
                leak(server)


def test_a_start_that_hangs_can_be_cancelled_and_quotes_stderr(monkeypatch):
    argv = [
        sys.executable,
        "-Sc",
        "import sys; print('Proceed?', file=sys.stderr); sys.stdin.read()",
    ]
    cancel = Cancel()
    threading.Timer(0.01, cancel.set).start()
    with McpServer(argv) as server, cancelled_by(cancel), pytest.raises(Cancelled):
        server.note()
    monkeypatch.setattr(client, "START_SECONDS", 0.01)
    start = client.Client._start

    def patiently(self):
        peer = start(self)
        until(lambda: peer.stderr)
        return peer

    monkeypatch.setattr(client.Client, "_start", patiently)
    with McpServer(argv, timeout=0.01) as server:
        refused("not_connected", "(?s)no reply to initialize.*Proceed", server.connect)


def test_a_missing_program_is_named():
    with McpServer(["no-such-mcp-program"]) as server:
        refused("not_connected", "cannot be started.*no-such-mcp-program", server.list_tools)


def test_while_it_is_away_calls_are_refused_and_then_it_comes_back(monkeypatch):
    states = []
    monkeypatch.setattr(client, "FIRST_DELAY", 3600)
    with McpServer(command(), on_change=lambda server: states.append(server.state)) as server:
        first = server.call("pid")
        refused("not_connected", "(?s)status 3.*dying", server.call, "die")
        until(lambda: states == ["connected", "down"])
        refused("not_connected", "status 3", server.call, "pid")
        assert len(server.list_tools()) == 10
        assert server.connect().call("pid") != first
        monkeypatch.setattr(client, "LONGEST_DELAY", 0.001)
        refused("not_connected", "status 3", server.call, "die")
        until(lambda: states[2:] == ["connecting", "connected", "down", "connecting", "connected"])


def test_connecting_straight_after_a_loss_connects_again(monkeypatch):
    asked, watch, wait = threading.Event(), client.McpConnection._watch, threading.Condition.wait

    def slow_to_notice(self, client):
        try:
            watch(self, client)
        finally:
            asked.wait(30)

    monkeypatch.setattr(client.McpConnection, "_watch", slow_to_notice)
    with McpServer(command()) as server:
        refused("not_connected", "status 3", server.call, "die")
        changed = server._link.connection._changed
        changed.wait = lambda seconds: (asked.set(), wait(changed, seconds))
        assert server.connect().call("echo") == "{}"


def test_the_back_off():
    delays = [0]
    for _ in range(8):
        delays.append(client.next_delay(delays[-1], seconds_up=599))
    assert delays[1:] == [1, 2, 4, 8, 16, 32, 60, 60]
    assert client.next_delay(60, seconds_up=600) == 1


def test_the_heartbeat(web, monkeypatch):
    monkeypatch.setattr(client, "PING_EVERY", 0.01)
    site = web("2025-11-25")
    site.brain.rigged["ping"] = {"error": {"code": -32601, "message": "no ping"}}
    with McpServer(url=site.url).connect() as server:
        until(lambda: [m["method"] for m in site.brain.heard].count("ping") > 2)
        assert server.state == "connected"
        monkeypatch.setattr(client, "PING_SECONDS", 0.01)
        site.brain.rigged["ping"] = None
        until(lambda: "no reply to ping" in (server.error or ""))
        monkeypatch.setattr(client, "PING_SECONDS", 30)
        site.guard = lambda request: (
            b'"ping"' in request.body and loopback.ServerResponse(status=502)
        )
        until(lambda: server.connect(wait=False) and "HTTP 502" in (server.error or ""))


def test_a_stateless_server_is_listed_again_unprompted(web, monkeypatch):
    monkeypatch.setattr(client, "PING_EVERY", 0.01)
    site = web("stateless")
    with McpServer(url=site.url).connect() as server:
        site.brain.tools = [entry("only")]
        until(lambda: len(server.list_tools()) == 1)


def test_a_dropped_server_ends_its_process():
    server = McpServer(command())
    server.connect()
    process = server._link.connection._client.peer.process
    del server
    gc.collect()
    until(lambda: process.returncode is not None)


def test_a_listener_that_raises_is_reported():
    server = McpServer(command(), on_change=lambda server: 1 / 0)
    with pytest.warns(PeterWarning, match="ZeroDivision"), server:
        assert server.call("echo") == "{}"


def test_sessions_and_tokens_over_http(web, monkeypatch):
    site, proxy = web("2025-06-18"), web("2025-06-18")
    monkeypatch.setenv("HTTP_PROXY", proxy.server.url)
    with McpServer(
        url=site.url, secrets={"token": "t0ken-of-the-lab"}, headers={"X-A": "b"}
    ) as server:
        server.call("echo")
        sent = next(r.headers for r in site.seen if b"tools/call" in r.body)
        assert sent["authorization"] == "Bearer t0ken-of-the-lab" and sent["x-a"] == "b"
        assert (sent["mcp-session-id"], sent["mcp-protocol-version"]) == ("first", "2025-06-18")
        site.session = "second"
        refused("not_connected", "HTTP 404", server.call, "echo")
        assert server.connect().call("echo") == "{}"
    ended = [r.headers["mcp-session-id"] for r in site.seen if r.method == "DELETE"]
    assert ended == ["second"] and not proxy.seen


@pytest.mark.parametrize(("code", "refusal"), [(-32000, "not_connected"), (-32602, "failed")])
def test_a_400_ends_the_session_unless_its_code_blames_the_request(web, code, refusal):
    site = web("2025-06-18")
    message = "Sitzung unbekannt" if code == -32000 else "session must be a number"
    body = {"error": {"code": code, "message": message}}
    with McpServer(url=site.url) as server:
        server.connect()
        site.guard = lambda r: b"tools/call" in r.body and loopback.json_response(body, status=400)
        refused(refusal, message, server.call, "echo")


def test_a_stateless_request_is_mirrored_in_headers(web):
    site, mark = web("stateless"), {"type": "string", "x-mcp-header": "Region"}
    inner = {"properties": {"on": {"type": "boolean", "x-mcp-header": "On"}}}
    site.brain.tools = [
        entry("é", {"region": mark, "inner": inner}),
        entry("twice", {"a": mark, "b": mark}),
        entry("listed", {"a": {"type": "array", "items": mark}}),
        entry("spaced", {"a": {"x-mcp-header": "a b"}}),
    ]
    with McpServer(url=site.url) as server:
        assert len(server.list_tools()) == 1
        server.call("é", {"region": " padded ", "inner": {"on": True}})
    sent = next(r.headers for r in site.seen if b"tools/call" in r.body)
    assert {name: value for name, value in sent.items() if name.startswith("mcp-")} == {
        "mcp-protocol-version": "2026-07-28",
        "mcp-method": "tools/call",
        "mcp-name": "=?base64?w6k=?=",
        "mcp-param-region": "=?base64?IHBhZGRlZCA=?=",
        "mcp-param-on": "true",
    }
    for value in ("plain", "=?base64?literal?=", "a\nb", ""):
        assert protocol.from_header(protocol.to_header(value)) == value


def test_a_broken_stream_is_resumed(web):
    site, asked = web("2025-11-25"), []

    def guard(request):
        if b"tools/call" in request.body:
            asked.append(request.json()["id"])
            return loopback.event_stream([b"id: 7\nretry: 1\ndata:\n\n"])
        if request.headers.get("last-event-id") == "7":
            return loopback.event_stream([loopback.event({"id": asked[0], "result": text("late")})])
        return loopback.ServerResponse(status=405) if request.method == "GET" else None

    site.guard = guard
    with McpServer(url=site.url) as server:
        assert server.call("echo") == "late"


@pytest.mark.parametrize(
    ("response", "match"),
    [
        (loopback.ServerResponse(b"<html>Hello</html>"), "held no MCP reply"),
        (loopback.ServerResponse(b"Bad\n gateway", status=502), "HTTP 502: Bad gateway"),
        (loopback.ServerResponse(status=401), "HTTP 401.*peterlite login"),
    ],
)
def test_an_address_that_is_no_server(web, response, match):
    site = web("stateless")
    site.guard = lambda request: response
    with McpServer(url=site.url + "?k=private") as server:
        assert "private" not in refused("not_connected", match, server.connect)


@pytest.mark.posix_only("on Windows a silent connection stays until its idle timeout")
def test_a_web_server_that_stops(web):
    site = web("stateless")
    with McpServer(url=site.url).connect() as server:
        site.brain.rigged["tools/call"] = {"error": {"code": -32602, "message": "bad day"}}
        refused("failed", "refused echo.*bad day", server.call, "echo")
        site.server.close()
        until(lambda: not site.server._connections)  # one that is still open would answer 503
        refused("not_connected", "connect", server.call, "echo")


def test_lists_that_are_odd(web):
    site = web("stateless")
    site.brain.rigged["tools/list"] = {"result": {"tools": [3, {"name": 4}, {"name": "bare"}]}}
    with McpServer(url=site.url) as server:
        assert [tool.parameters for tool in server.list_tools()] == [
            {"type": "object", "properties": {}}
        ]
    site.brain.rigged["tools/list"] = {"error": {"code": -32601, "message": "none here"}}
    with McpServer(url=site.url) as server:
        refused("not_connected", "none here", server.connect)
    site.brain.rigged["server/discover"] = {"result": {"supportedVersions": ["2026-07-28"]}}
    with McpServer(url=site.url) as server:
        assert server.list_tools() == []


@pytest.mark.parametrize(
    ("options", "match"),
    [
        ({}, "either command"),
        ({"command": ["a"], "url": "https://a.example"}, "not both"),
        ({"command": "npx server"}, "list of words"),
        ({"command": ["a"], "env": {"N": 1}}, "dict of strings"),
        ({"command": ["a"], "secrets": "NAME"}, "dict of strings"),
        ({"command": ["a"], "headers": {"a": "b"}}, "go with url"),
        ({"command": ["a"], "timeout": 0}, "above 0"),
        ({"command": ["a"], "direct": "echo"}, "tool names"),
        ({"command": ["a"], "risk": 5}, "0 to 4"),
        ({"url": "a.example/mcp"}, "must look like"),
        ({"url": "https://u:p@a.example"}, "must look like"),
        ({"url": "https://a.example:x"}, "must look like"),
        ({"url": "https://a.example", "env": {"a": "b"}}, "go with command"),
        ({"url": "https://a.example", "secrets": ["A", "B"]}, "one secret"),
        ({"url": "https://a.example", "headers": {"a": "b\nc"}}, "one line"),
        ({"url": "https://a.example", "oauth": {"clientid": "b"}}, "mean 'client_id'"),
        ({"url": "http://a.example", "secrets": {"token": "t"}}, "only over https"),
        ({"url": "http://127.0.0.1.example", "headers": {"X-Api-Key": "t"}}, "only over https"),
        ({"url": "http://a.example?api_key=t"}, "only over https"),
    ],
)
def test_wrong_arguments(options, match):
    with pytest.raises(UsageError, match=match):
        McpServer(**options)


@pytest.mark.parametrize(
    ("where", "name"),
    [
        (["npx", "-y", "@modelcontextprotocol/server-filesystem@2.1", "."], "filesystem"),
        (["uvx", "mcp-server-git"], "git"),
        (["/usr/bin/python3.11", "tools/weather_server.py"], "weather"),
        (["python", "server.py"], "server"),
        ("https://mcp.example.com/mcp", "example"),
        ("http://127.0.0.1:8000/mcp", "server"),
    ],
)
def test_a_name_is_guessed(where, name):
    assert McpServer(**{"url" if isinstance(where, str) else "command": where}).name == name


def test_every_tool_gets_one_python_name():
    given = ["a-b", "a_b", "a.b", "import", "3d", "x" * 90, "x" * 91, "日本"]
    found = source.identifiers(given, 40)
    assert list(found.values()) == given and found["a_b"] == "a_b"
    assert all(n.isidentifier() and len(n) <= 40 and source.identifier(n, 40) == n for n in found)
    assert source.identifier("café") == "cafe" and source.identifier("日本") != source.identifier(
        "中国"
    )
    server = McpServer(["a"], name="my-lab")
    assert server.find("mcp__my_lab__a_b").recorded and server.state == "idle"
    assert server.find("mcp__my_lab__a-b") is server.find("a_b") is None


def test_signatures():
    point = {"type": "object", "properties": {"x": {"type": "number"}}, "required": ["x"]}
    properties = {
        "from": {"type": ["string", "null"]},
        "unit": {"enum": ["c", "f"]},
        "points": {"type": "array", "items": {"$ref": "#/$defs/P"}},
        "loop": {"$ref": "#/$defs/L"},
        "any": True,
    }
    made = entry("plot", properties, ["unit"], outputSchema=point)
    made["inputSchema"]["$defs"] = {"P": point, "L": {"anyOf": [{"$ref": "#/$defs/L"}]}}
    assert source.signature("plot", made) == (
        'plot(from_?: str|None, unit: "c"|"f", points?: list[{x: float}], loop?: Any, any?: Any)'
        " -> {x: float}  # Does plot."
    )


def test_a_secret_is_hidden_in_every_part_of_a_listing(web):
    site, secret = web("2025-11-25"), "t0ken-of-the-lab"
    site.brain.tools = [entry("t", {"key": {"default": secret}})]
    with McpServer(url=site.url, secrets={"token": secret}) as server:
        (listed,) = server.list_tools()
    assert listed.parameters["properties"]["key"] == {"default": "[secret:token]"}


def test_a_listed_tool_leaves_a_schema_beyond_the_checker_to_its_server(web):
    site = web("2025-11-25")
    site.brain.tools = [entry("echo", {"a": {"type": "string", "pattern": r"^\p{L}+$"}})]
    with McpServer(url=site.url, name="lab") as server:
        model = FakeModel([{"tool": "mcp__lab__echo", "input": {"a": "b"}}, "Done."])
        peter("Go.", model=model, tools=server.list_tools(), mode="auto")
    assert model.requests[-1].messages[-1].text == '{"a": "b"}'


@pytest.mark.parametrize(
    ("second", "listed"),
    [
        ({"result": {"tools": [entry("two")]}}, 2),
        ({"result": {"tools": [entry("one")], "nextCursor": ""}}, 1),
        ({"error": {"code": -32602, "message": "Invalid cursor"}}, 1),
    ],
)
def test_an_empty_cursor_is_followed_once(web, second, listed):
    site = web("stateless")

    def turn_page(request):
        is_second = request.method == "POST" and "cursor" in request.json().get("params", {})
        first = {"result": {"tools": [entry("one")], "nextCursor": ""}}
        site.brain.rigged["tools/list"] = second if is_second else first

    site.guard = turn_page
    with McpServer(url=site.url) as server:
        assert len(server.list_tools()) == listed
