"""Every wire API against a server that misbehaves in every way that we know of."""

import os
import threading

import pytest
from support import py
from support.server import KEY, STREAMS, Raw

from peterlite import ProviderError, peter

PATHS = {
    "openai-chat": "",
    "openai-responses": "/responses",
    "anthropic": "/messages",
    "gemini": ":streamGenerateContent",
    "bedrock-converse": "/converse-stream",
    "ollama": "/api/chat",
}
STEP = py("xs.append(1)")
PAGE = f"<html><h1>Bad gateway</h1>{KEY}</html>".encode()


def faults(whole):
    part = whole[: len(whole) // 2]
    return {
        "reset": Raw(then="hang up"),
        "dropped": Raw(part, then="drop"),
        "stalled": Raw(part, then="stall"),
        "ended early": Raw(part),
        "empty": Raw(),
        "429": Raw(b"slow down", 429),
        "500": Raw(b"", 500),
        "page": Raw(PAGE, 502, {"content-type": "text/html"}),
        "page with 200": Raw(PAGE, 200, {"content-type": "text/html"}),
        "endless line": Raw(b"data: " + b"x" * 300_000, then="stall"),
    }


@pytest.fixture(autouse=True)
def small_limits(monkeypatch, waits):
    for module in ("sse", "ollama", "eventstream"):
        monkeypatch.setattr(f"peterlite._models.{module}.MAX_EVENT_BYTES", 100_000)


@pytest.mark.parametrize("api", PATHS)
@pytest.mark.parametrize("fault", faults(b""))
def test_no_part_is_accepted_and_no_tool_runs_twice(server, api, fault):
    options = {"retries": 2, "idle_timeout": 0.05 if fault == "stalled" else 30}
    xs, bad = [], faults(STREAMS[PATHS[api]](STEP))[fault]
    server.script = lambda seen: bad
    with pytest.raises(ProviderError) as raised:
        peter("Go.", xs, model=server.model(api, **options), mode="auto")
    s = raised.value.session
    assert (xs, s.text, KEY in str(raised.value)) == ([], "", False)
    if len(server.requests) > 1:  # it is worth another try, so a storm that passes does no harm
        cut = faults(STREAMS[PATHS[api]]("The whole answer."))[fault]
        server.script = [bad, bad, STEP, cut, "The whole answer."]
        patient = server.model(api, retries=2, idle_timeout=0.5 if fault == "stalled" else 30)
        assert (s.ask("Again.", model=patient).text, xs) == ("The whole answer.", [1])


@pytest.mark.parametrize("api", PATHS)
def test_a_trickle_arrives_whole(server, api, monkeypatch):
    from peterlite._system.http import Response

    chunks = Response.chunks
    monkeypatch.setattr(
        Response, "chunks", lambda self: (bytes([b]) for c in chunks(self) for b in c)
    )
    xs, server.script = [], [STEP, "Café ☕"]
    assert (peter("Go.", xs, model=server.model(api), mode="auto").text, xs) == ("Café ☕", [1])


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="counts descriptors in /proc")
def test_failures_leak_no_socket(server):
    def ours():
        """The server's side of each connection is in this process too, with a thread."""
        return len(os.listdir("/proc/self/fd")) - threading.active_count()

    before = ours()
    for name, bad in [*faults(b"data: {}" * 9).items()] * 5:
        server.script = lambda seen, bad=bad: bad
        with pytest.raises(ProviderError):
            peter("Go.", model=server.model(idle_timeout=0.01 if name == "stalled" else 30))
    assert ours() - before < 5
