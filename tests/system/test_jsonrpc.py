import itertools
import sys
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from peterlite._core.concurrency import Cancel, Cancelled
from peterlite._system import secrets
from peterlite._system.jsonrpc import ChildPeer, Closed, LineSplitter, Peer, RpcError

# Like Codex, it leaves out the "jsonrpc" field.
PROGRAM = """
import json, sys, time
def say(**message): print(json.dumps(message), flush=True)
print("a banner", flush=True)
for line in sys.stdin:
    m = json.loads(line)
    method, id, params = m["method"], m.get("id"), m.get("params")
    if method == "echo": say(id=id, result=params)
    if method == "fail": say(id=id, error=params)
    if method == "hang": say(method="hanging")
    if method == "deaf": say(id=id, result=0); time.sleep(60)
    if method == "die": sys.exit(params)
    if method == "ask":
        say(id="q", method=params)
        say(id=id, result=json.loads(sys.stdin.readline()))
"""


@pytest.fixture
def start():
    children = []

    def start(**options):
        children.append(ChildPeer([sys.executable, "-S", "-c", PROGRAM], **options))
        return children[-1]

    yield start
    for child in children:
        child.close(0)
        assert child.process.returncode is not None


@given(st.lists(st.integers(0, 40), max_size=6))
def test_lines_do_not_depend_on_chunking(cuts):
    data, lines = b"one\r\n\ntwo\n" + b"x" * 20 + b"\nthree\nrest", LineSplitter(limit=10)
    edges = [0, *sorted(cuts), len(data)]
    pieces = [data[a:b] for a, b in itertools.pairwise(edges)]
    assert [line for piece in pieces for line in lines.feed(piece)] == [
        b"one",
        b"two",
        None,
        b"three",
    ]


def test_results_and_errors(start):
    child = start()
    assert child.request("echo", ["é" * 200_000]) == ["é" * 200_000]
    assert child.stderr == "a banner"
    with pytest.raises(RpcError, match="no") as caught:
        child.request("fail", {"code": 7, "message": "no", "data": [1]})
    assert (caught.value.code, caught.value.data) == (7, [1])


def test_it_answers_the_childs_requests(start):
    assert start().request("ask", "anything")["error"]["code"] == -32601
    child = start(on_request=lambda method, params: {"one": 1}[method])
    assert child.request("ask", "one") == {"jsonrpc": "2.0", "id": "q", "result": 1}
    assert child.request("ask", "two")["error"]["code"] == -32603


def test_cancel_and_timeout_leave_it_usable(start):
    cancel = Cancel()
    child = start(on_notification=lambda method, params: cancel.set())
    with pytest.raises(Cancelled):
        child.request("hang", cancel=cancel)
    with pytest.raises(TimeoutError, match="no reply to hang"):
        child.request("hang", timeout=0.01)
    assert child.request("echo", [1]) == [1]


def test_a_child_that_stops_reading_cannot_block_us(start):
    child = start()
    child.request("deaf")
    with pytest.raises(TimeoutError):
        child.request("echo", ["x" * 1_000_000], timeout=0.01)


def test_a_death_quotes_stderr_without_secrets(start):
    secrets.remember("PASS", "hunter2-rpc-test")
    gone = threading.Event()
    child = start(on_close=lambda reason: gone.set())
    with pytest.raises(Closed, match=r"(?s)status 1, and printed:.*bad \[secret:PASS\]"):
        child.request("die", "bad hunter2-rpc-test")
    assert gone.is_set()
    with pytest.raises(Closed):
        child.notify("echo")


def test_an_oversized_message_ends_it(start):
    with pytest.raises(Closed, match="over 100 bytes"):
        start(limit=100).request("echo", ["x" * 200])


@pytest.mark.parametrize("moment", ["sending", "leaving"])
def test_an_interrupted_request_is_still_abandoned(moment):
    interrupts, abandoned = {moment}, []

    def reach(now):
        if now in interrupts:
            interrupts.clear()
            raise KeyboardInterrupt

    class Silent(Peer):
        def send(self, message):
            reach("sending")

        def abandon(self, id, method):
            reach("leaving")
            abandoned.append(method)

    with pytest.raises(KeyboardInterrupt):
        Silent().request("hang", timeout=0)
    assert abandoned == ["hang"]
