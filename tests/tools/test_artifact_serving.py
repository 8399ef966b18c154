"""What an artifact's process does, here run in ours."""

import asyncio
import builtins
import json
import math
import re
import socket
import sys
from decimal import Decimal
from pathlib import Path
from unittest.mock import Mock
from urllib.parse import urlsplit

import pytest
from support.apps import PAGE, TOTAL, fetch

from peterlite._features.artifacts import serving, versions
from peterlite._features.artifacts.serving import TokenCheck
from peterlite._system.loopback import Server

TOKEN = "t" * 32
FIREFOX = {"signed": False, "User_Agent": "Mozilla/5.0 Firefox/140.0", "Accept": "text/html,*/*"}
SAFARI = {**FIREFOX, "User_Agent": "Mozilla/5.0 (Macintosh) Version/18.0 Safari/605.1"}
ECHO = """\
from wsgiref.validate import validator
@validator
def app(environ, start_response):
    status = "204 No Content" if environ["PATH_INFO"] == "/empty" else "200 OK"
    kind = [("content-type", "text/plain")] * (status == "200 OK")
    write = start_response(status, [*kind, ("Set-Cookie", "a=1"), ("Set-Cookie", "b=2")])
    write(b"")
    yield environ["wsgi.input"].read(99)
    yield " ".join(environ[k] for k in ("PATH_INFO", "QUERY_STRING", "HTTP_COOKIE")).encode()
"""


@pytest.fixture
def start(monkeypatch):
    servers = []

    def server(*arguments, **options):
        servers.append(Server(*arguments, **options))
        return servers[-1]

    def start(files, xs=(1, 2)):
        folder = Path("a").absolute()
        source = {name: text.encode() for name, text in files.items()}
        number = versions.freeze(folder, source, {"xs": versions.data_file(versions.encode([*xs]))})
        versions.prepare_working_folder(folder, number)
        report = serving.start(folder, number, TOKEN)
        return report.get("error") or f"http://127.0.0.1:{report['port']}/?token={TOKEN}"

    monkeypatch.setattr(serving, "Server", server)
    monkeypatch.setattr(serving, "errors", [])
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield start
    sys.modules.pop("app", None)
    vars(builtins).pop("xs", None)
    for each in servers:
        each.close()


def test_a_page_serves_its_own_files_only(start):
    url = start({**PAGE, "js/a b.js": "1", "more/index.html": "More"})
    page = fetch(url)
    assert (page.text, page.headers["content-type"]) == (
        "<h1>Café</h1>",
        "text/html; charset=utf-8",
    )
    assert fetch(url, "/js/a%20b.js").headers["content-type"].startswith("text/javascript")
    assert (fetch(url, "/more/").text, fetch(url, "/data/xs.json").text) == ("More", "[1, 2]")
    for path in ("/artifact.json", "/../a/v001/index.html", "/js"):
        assert fetch(url, path).status == 404


def test_a_page_gets_long_integers_and_infinity_unchanged(start):
    texts = ['"Infinity" 9007199254740993', 0.12345678901234568, 1e22, 2**53 - 1]
    url = start(PAGE, [2**53 + 1, Decimal(-(10**20)), -math.inf, math.nan, *texts])
    rest = json.dumps(texts)[1:]
    numbers = f"[9007199254740993n, -100000000000000000000n, -1e999, null, {rest}"
    assert fetch(url, "/data.js").text == f'var data = {{["xs"]: {numbers}}};\n'
    assert fetch(url, "/data/xs.json").text == (
        f'["9007199254740993", "-100000000000000000000", -1e999, null, {rest}'
    )


def test_the_token_becomes_a_cookie_that_other_pages_cannot_use(start):
    url = start(PAGE)
    address = f"/?token=cat&token={TOKEN}&a=1"
    host = urlsplit(fetch(url, address, **FIREFOX).headers["location"]).netloc
    welcome = fetch(url, address, Host=host, **FIREFOX)
    assert (welcome.status, welcome.headers["location"]) == (307, "/?token=cat&a=1")
    cookie, *flags = welcome.headers["set-cookie"].split("; ")
    assert "HttpOnly" in flags
    for status, headers in (
        (200, {"Cookie": f"other=1; {cookie}"}),
        (200, {"Cookie": cookie, "Sec_Fetch_Site": "cross-site", "Sec_Fetch_Dest": "document"}),
        (401, {}),
        (401, {"Cookie": cookie[:-1]}),
        (401, {"Cookie": cookie, "Sec_Fetch_Site": "same-site", "Sec_Fetch_Dest": "script"}),
        (403, {"Cookie": cookie, "Origin": "http://127.0.0.1:1"}),
        (403, {"Cookie": cookie, "Host": "example.test"}),
    ):
        assert fetch(url, "/data.js", signed=False, **{"Host": host, **headers}).status == status
    assert fetch(url, "/?token=wrong", signed=False).status == 401


def test_a_browser_gets_its_cookie_only_under_a_host_name_of_the_artifacts_own(start):
    url, address = start(PAGE), f"/a?b=1&token={TOKEN}"
    sent_on = fetch(url, address, **FIREFOX).headers
    host = urlsplit(sent_on["location"]).netloc
    assert re.fullmatch(rf"[0-9a-f]{{32}}\.localhost:{urlsplit(url).port}", host)
    assert (sent_on["location"], sent_on["set-cookie"]) == (f"http://{host}{address}", None)
    welcome = fetch(url, address, Host=host, **FIREFOX).headers
    assert welcome["location"] == "/a?b=1"
    cookie = welcome["set-cookie"].partition(";")[0]
    assert fetch(url, signed=False, Host=host, Cookie=cookie).status == 200


def test_another_browser_is_sent_to_that_name_only_once_it_has_arrived_there(start):
    url, address = start(PAGE), f"/?token={TOKEN}"
    for _ in range(2):
        probe = fetch(url, address, **SAFARI)
        assert probe.status == 403 and "Chrome, Edge or Firefox" in probe.text
        assert TOKEN not in f"{probe.headers}{probe.text}"
    assert probe.headers["referrer-policy"] == "no-referrer"
    host = re.search(r"\w+\.localhost:\d+", probe.text)[0]
    assert fetch(url, Host=host, **SAFARI).status == 401
    assert fetch(url, address, **SAFARI).headers["location"] == f"http://{host}{address}"


@pytest.mark.parametrize("agent", ["curl/8", "Mozilla/5.0", FIREFOX["User_Agent"]])
def test_a_program_is_answered_at_once_and_gets_no_cookie_of_ours(start, agent):
    url = start({"app.py": ECHO})
    reply = fetch(url, f"/a?token={TOKEN}&token=cat", signed=False, User_Agent=agent, Accept="*/*")
    assert reply.text == "/a token=cat " and TOKEN not in str(reply.headers)


@pytest.fixture(params=["page", "asgi"])
def listen(request, start, monkeypatch):
    """Starts either kind of server, and returns its port. Nothing answers on the ASGI one."""
    if request.param == "page":
        return lambda: urlsplit(start(PAGE)).port
    uvicorn = Mock()
    uvicorn.Server().run = lambda listeners: listeners[0].close()
    monkeypatch.setitem(sys.modules, "uvicorn", uvicorn)
    return lambda: serving.serve_asgi(None, TokenCheck(TOKEN))


def test_a_port_that_another_server_has_on_ipv6_is_not_used(listen, monkeypatch):
    try:
        other = socket.create_server(("::1", 0), family=socket.AF_INET6)
    except OSError:
        pytest.skip("There is no IPv6.")
    with other:
        bind, taken = socket.socket.bind, other.getsockname()[1]
        offered = iter([("127.0.0.1", taken)])
        monkeypatch.setattr(socket.socket, "bind", lambda s, asked: bind(s, next(offered, asked)))
        assert listen() not in (taken, None)


def test_another_server_cannot_take_the_port_during_the_start(listen, monkeypatch):
    tried = []

    def reserve(port):
        with pytest.raises(OSError):
            socket.create_server(("127.0.0.1", port)).close()
        tried.append(port)
        return len(tried) == 2  # the first is taken on IPv6

    monkeypatch.setattr(serving, "_reserve_on_ipv6", reserve)
    assert listen() == tried[1]


def test_a_wsgi_app_passes_the_standard_librarys_validator(start):
    url = start({"app.py": ECHO})
    reply = fetch(url, "/a%20b?x=1&x=2", method="POST", body=b"in ", Cookie="k=v; peterlite_1=t")
    assert reply.text == "in /a b x=1&x=2 k=v"
    assert reply.headers.get_all("set-cookie") == ["a=1", "b=2"]
    empty = fetch(url, "/empty")
    assert (empty.status, empty.headers["transfer-encoding"]) == (204, None)


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("def app(:", 'File "app.py", line 1'),
        ("import absent", "app.py, line 1: import absent\nModuleNotFoundError"),
        ("raise SystemExit(3)", "SystemExit: 3"),
        ("x = 1", "app.py must define `app`"),
        (TOTAL.replace("200 OK", "404 Not Found"), "answers with status 404"),
        (TOTAL.replace(".encode()", ""), "returns a list of bytes"),
        ("application = lambda *_: []", "did not call start_response"),
    ],
)
def test_a_failed_start_is_explained_without_this_machines_paths(start, source, error, tmp_path):
    said = start({"app.py": source})
    assert error in said and str(tmp_path) not in said


def test_an_asgi_app_is_behind_the_same_entrance():
    async def app(scope, receive, send):
        await send(scope["query_string"] or scope["type"])

    def visit(kind, query=b"", **headers):
        async def send(message):
            sent.append(message)

        sent, given = [], {"host": "localhost:1", **headers}
        pairs = [(name.encode(), text.encode()) for name, text in given.items()]
        scope = {"type": kind, "headers": pairs, "raw_path": b"/", "query_string": query}
        asyncio.run(serving.guarded(app, entrance)(scope, None, send))
        return sent[0]

    entrance, cookie = TokenCheck(TOKEN), f"peterlite_token={TOKEN}"
    assert visit("http")["status"] == 401
    assert visit("http", f"token={TOKEN}&token=cat".encode()) == b"token=cat"
    browser = {"user-agent": FIREFOX["User_Agent"], "accept": "text/html"}
    assert visit("http", f"token={TOKEN}".encode(), **browser)["status"] == 307
    assert (visit("lifespan"), visit("websocket", cookie=cookie)) == ("lifespan", "websocket")
    assert visit("websocket", cookie=cookie, origin="http://localhost:2")["code"] == 1008
