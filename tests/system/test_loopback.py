import http.client
import itertools
import json
import socket
import threading

import pytest

from peterlite import ConfigError, UsageError
from peterlite._system import loopback


def echo(request):
    body = request.json()
    return loopback.json_response([request.path, request.query, 1 / body, request.caller])


def send(server, body="1", method="POST", path="/", **headers):
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=20)
    headers = {"Authorization": f"Bearer {server.token}", **headers}
    connection.request(method, path, body, {k.replace("_", "-"): v for k, v in headers.items()})
    response = connection.getresponse()
    data = response.read()
    connection.close()
    return response.status, data and json.loads(data)


def test_a_request_reaches_the_handler():
    with loopback.Server(echo) as server:
        assert send(server, path="/a?b=c+d", Origin=server.url) == (
            200,
            ["/a", {"b": "c d"}, 1, True],
        )
        assert send(server, method="HEAD") == (200, b"")


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ({"Authorization": ""}, 401),
        ({"Authorization": "Bearer é"}, 401),
        ({"Host": "localhost.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"body": "1" * 3_000_000}, 413),
        ({"body": iter([b"1"])}, 411),
        ({"Content_Length": "-1"}, 411),
        ({"body": "{"}, 400),
        ({"body": "0"}, 500),
    ],
)
def test_refusals(options, status):
    with loopback.Server(echo, max_bytes=100) as server:
        got, body = send(server, **options)
        assert got == status and body["error"]["message"]
        assert send(server)[0] == 200


def test_a_callers_own_authentication():
    with loopback.Server(echo, authenticate=lambda request: request.query.get("who")) as server:
        assert send(server)[0] == 401
        assert send(server, path="/?who=ann", Authorization="")[1][3] == "ann"


@pytest.mark.parametrize("leaver", ["client", "server"])
def test_a_stream_is_closed_when_either_side_leaves(leaver):
    ended = threading.Event()

    def events():
        try:
            yield loopback.event({"a": 1}, name="n", id=0)
            yield from itertools.repeat(loopback.KEEP_ALIVE)
        finally:
            ended.set()

    with loopback.Server(lambda _: loopback.event_stream(events()), authenticate=bool) as server:
        connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=20)
        connection.request("GET", "/")
        response = connection.getresponse()
        first = b'event: n\nid: 0\ndata: {"a": 1}\n\n'
        assert response.read(len(first)) == first
        if leaver == "server":
            server.close()
            response.read()
        response.close()
        connection.close()
        assert ended.wait(20)


@pytest.mark.posix_only("on Windows a silent connection stays until its idle timeout")
def test_closing_ends_a_connection_whose_thread_has_not_begun(monkeypatch):
    accepted, closed, setup = threading.Event(), threading.Event(), loopback._RequestHandler.setup
    monkeypatch.setattr(
        loopback._RequestHandler, "setup", lambda self: (accepted.set(), closed.wait(), setup(self))
    )
    with loopback.Server(echo) as server:
        idle = socket.create_connection(("127.0.0.1", server.port), 20)
        accepted.wait()
    closed.set()
    with idle:
        assert idle.recv(1) == b""


@pytest.mark.posix_only("on Windows a silent connection stays until its idle timeout")
def test_closing_frees_the_port_and_ends_kept_connections():
    with loopback.Server(echo) as server:
        with pytest.raises(ConfigError, match="Cannot listen"):
            loopback.Server(echo, port=server.port)
        idle = socket.create_connection(("127.0.0.1", server.port), 20)
        send(server)
    with idle:
        assert idle.recv(1) == b""
    loopback.Server(echo, port=server.port).close()
    with pytest.raises(UsageError, match="port"):
        loopback.Server(echo, port=70000)
