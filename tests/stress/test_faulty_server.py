"""Every wire API against a server that misbehaves in every way that we know of."""

import os
import re
import sys
import threading

import pytest
from support import py
from support.server import KEY, STREAMS, Raw

from peterlite import ProviderError, decide, peter
from peterlite._models import bedrock, ollama, remote
from peterlite._models import decoding as parsing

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
    for module in (parsing, ollama, bedrock, remote):
        monkeypatch.setattr(module, "MAX_EVENT_BYTES", 100_000)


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
    assert fault != "endless line" or re.search("is over|is damaged", str(raised.value))
    if fault == "stalled" or len(server.requests) > 1:  # a storm that passes does no harm
        storms = [bad, bad], [faults(STREAMS[PATHS[api]]("The whole answer."))[fault]]

        def answer(seen):
            """By what is asked, since a busy machine can make a request late, or time it out."""
            storm = storms[len(xs)] if b"Again." in seen.raw else [bad]
            return storm.pop() if storm else "The whole answer." if xs else STEP

        server.script = answer
        patient = server.model(api, retries=50, idle_timeout=0.1 if fault == "stalled" else 30)
        assert (s.ask("Again.", model=patient).text, xs) == ("The whole answer.", [1])


@pytest.mark.parametrize("api", PATHS)
def test_a_trickle_arrives_whole(server, api, monkeypatch):
    from peterlite._system.http import HttpResponse

    chunks = HttpResponse.chunks
    monkeypatch.setattr(
        HttpResponse, "chunks", lambda self: (bytes([b]) for c in chunks(self) for b in c)
    )
    xs, server.script = [], [STEP, "Café ☕"]
    assert (peter("Go.", xs, model=server.model(api), mode="auto").text, xs) == ("Café ☕", [1])


@pytest.mark.parametrize("api", PATHS)
def test_a_reply_past_the_limit_is_refused(server, api, monkeypatch):
    monkeypatch.setattr("peterlite._models.decoding.MAX_REPLY_BYTES", 1000)
    server.script = ["x" * 1000]
    with pytest.raises(ProviderError, match="the reply is over"):
        peter("Go.", model=server.model(api))


@pytest.mark.skipif(sys.platform != "linux", reason="counts descriptors in /proc")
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


@pytest.mark.parametrize("fault", faults(b""))
def test_a_decision_model_accepts_no_part_either(server, fault):
    whole = b'{"answers": {"answer": {"noul": 0.8}}, "usage": {"input_tokens": 1000}}'
    model = server.model("systemone", retries=1, idle_timeout=0.05 if fault == "stalled" else 30)
    server.script = lambda seen: faults(whole)[fault]
    with pytest.raises(ProviderError) as raised:
        decide("Is it?", "text", model=model)
    assert KEY not in str(raised.value)
    server.script = lambda seen: Raw(whole)
    assert decide("Is it?", "text", model=server.model("systemone")).probability == 0.8
