"""Proxies, private certificate authorities and redirects. Every server here is on loopback."""

import base64
import contextlib
import gzip
import select
import socket
import socketserver
import ssl
import threading
from types import SimpleNamespace

import pytest
import trustme
from support import python
from support.clock import waits as waits
from support.server import Raw, Server, chat_stream

from peterlite import ConfigError, ProviderError, complete
from peterlite._core.concurrency import Cancel, Cancelled
from peterlite._system import http
from peterlite._system.http import proxy_for


@pytest.fixture
def tls_server(tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with Server(tls=context) as server:
        server.script, server.ca = lambda seen: "ok", str(tmp_path / "ca.pem")
        yield server


class Tunnel(socketserver.BaseRequestHandler):
    def handle(self):
        self.server.heard = self.request.recv(65536)
        port = int(self.server.heard.split()[1].split(b":")[1])
        with socket.create_connection(("127.0.0.1", port)) as far, contextlib.suppress(OSError):
            self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {far: self.request, self.request: far}
            while data := (source := select.select(list(other), [], [])[0][0]).recv(65536):
                other[source].sendall(data)


@pytest.mark.parametrize(
    ("system", "advice"), [("Darwin", "Install Certificates.command"), ("Linux", "ca-certificates")]
)
def test_a_python_with_no_certificates_is_told_so(tls_server, monkeypatch, system, advice):
    monkeypatch.setattr(ssl.SSLContext, "load_default_certs", lambda *_: None)
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: SimpleNamespace(capath=None))
    monkeypatch.setattr("platform.system", lambda: system)
    with pytest.raises(ProviderError, match=f"no root certificates.*{advice}"):
        complete("Hi", model=tls_server.model())


def test_an_unknown_authority_is_refused_at_once(tls_server, waits, tmp_path):
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    with pytest.raises(ProviderError, match=r"not trusted.*ca_bundle"):
        complete("Hi", model=tls_server.model(retries=3, ca_bundle=tmp_path / "other.pem"))
    assert waits == []
    with pytest.raises(ConfigError, match=r"nope\.pem does not exist"):
        complete("Hi", model=tls_server.model(ca_bundle="nope.pem"))


@pytest.mark.parametrize(
    "variable", [None, "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"]
)
def test_one_setting_trusts_a_company_authority(tls_server, monkeypatch, variable):
    if variable:
        monkeypatch.setenv(variable, tls_server.ca)
    model = tls_server.model(ca_bundle=None if variable else tls_server.ca)
    assert complete("Hi", model=model).text == "ok"


def test_a_plain_request_goes_to_the_proxy(server, monkeypatch):
    with Server() as proxy:
        proxy.script, server.script = ["proxied"], ["direct", "direct"]
        monkeypatch.setenv("HTTP_PROXY", proxy.url.replace("http://", "me:p%40ss@"))
        assert complete("Hi", model=server.model()).text == "proxied"
        [seen] = proxy.requests
        assert seen.path == f"{server.url}/chat/completions"
        assert (
            seen.headers["proxy-authorization"] == "Basic " + base64.b64encode(b"me:p@ss").decode()
        )
        assert complete("Hi", model=server.model(proxy="")).text == "direct"
        monkeypatch.setenv("NO_PROXY", "127.0.0.0/8")
        assert complete("Hi", model=server.model()).text == "direct"


def test_https_is_tunnelled_and_the_proxy_never_sees_the_key(tls_server, monkeypatch):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.handle_request, daemon=True).start()
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{proxy.server_address[1]}")
        assert complete("Hi", model=tls_server.model(ca_bundle=tls_server.ca)).text == "ok"
    assert proxy.heard.startswith(b"CONNECT 127.0.0.1:")
    assert b"sk-test" not in proxy.heard


@pytest.mark.parametrize(
    ("no_proxy", "url", "direct"),
    [
        ("*", "https://a.test", True),
        ("x.test, .corp.test", "https://api.corp.test/v1", True),
        ("corp.test", "https://notcorp.test", False),
        ("CORP.test:8443", "https://corp.test:8443", True),
        ("corp.test:8443", "https://corp.test", False),
        ("::1", "http://[::1]:8080", True),
        ("", "http://localhost", False),
    ],
)
def test_no_proxy(monkeypatch, no_proxy, url, direct):
    monkeypatch.setenv("ALL_PROXY", "http://127.0.0.1:1")
    monkeypatch.setenv("no_proxy", no_proxy)
    assert proxy_for(url) == ("" if direct else "http://127.0.0.1:1")


def test_a_dead_server_or_proxy_is_named_without_its_password(server):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(ProviderError, match=f"cannot connect to http://{address}"):
            complete("Hi", model=server.model(base_url=f"http://{address}"))
        with pytest.raises(ProviderError, match=f"through the proxy http://{address}") as raised:
            complete("Hi", model=server.model(proxy=f"http://me:pw7@{address}"))
    assert "pw7" not in str(raised.value)
    with pytest.raises(ConfigError, match="not an HTTP one"):
        complete("Hi", model=server.model(proxy=f"socks5://{address}"))


@pytest.mark.parametrize("api", ["openai-chat", "anthropic"])
@pytest.mark.parametrize("status", [301, 307])
def test_nothing_follows_a_redirect_to_another_origin(server, api, status):
    with Server() as other:
        server.script = [Raw(b"", status, {"location": f"{other.url}/x"})]
        with pytest.raises(ProviderError, match="another origin"):
            complete("Hi", model=server.model(api, retries=3))
        assert other.connections == []


def test_a_redirect_within_the_origin_is_followed_but_not_forever(server):
    moved = Raw(b"", 308, {"location": "/v2/chat/completions"})
    server.script = [moved, "ok"]
    assert complete("Hi", model=server.model()).text == "ok"
    assert server.requests[1].path == "/v2/chat/completions"
    server.script = lambda seen: moved
    with pytest.raises(ProviderError, match="in a loop"):
        complete("Hi", model=server.model())


def test_a_compressed_stream(server):
    server.script = [Raw(gzip.compress(chat_stream("ok")), headers={"content-encoding": "gzip"})]
    assert complete("Hi", model=server.model()).text == "ok"


def test_without_urllib3_a_live_request_says_what_to_install(server):
    model = f"Provider('ollama', base_url='{server.url}').model('m')"
    code = f"from peterlite import *; complete('Hi', model={model})"
    assert "pip install urllib3" in python("-S", "-c", code).stderr


@pytest.mark.parametrize("method", ["GET", "DELETE"])
def test_any_method_with_defaults(server, method):
    server.script = [Raw(b"hello", headers={"X-Thing": "1"})]
    with http.request(method, f"{server.url}/x") as response:
        assert (response.status, response.headers["x-thing"]) == (200, "1")
        assert response.read(100) == b"hello"
    assert server.requests[0].method == method


@pytest.mark.parametrize("kept", [False, True])
def test_cancelling_ends_the_wait_for_the_first_byte(tls_server, kept):
    cancel, options = Cancel(), {"ca_bundle": tls_server.ca, "idle_timeout": 600}
    if kept:
        with http.request("GET", tls_server.url, **options) as response:
            response.read(1 << 20)
    tls_server.script = lambda seen: (cancel.set(), tls_server.stopping.wait(), "late")[-1]
    with pytest.raises(Cancelled):
        http.request("GET", tls_server.url, cancel=cancel, **options)
    assert len(tls_server.connections) == 1


def test_cancelling_ends_a_handshake_that_is_never_answered():
    cancel, accepted = Cancel(), []
    with socket.create_server(("127.0.0.1", 0)) as silent:
        threading.Thread(target=lambda: (accepted.append(silent.accept()), cancel.set())).start()
        url = f"https://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(Cancelled):
            http.request("GET", url, cancel=cancel, connect_timeout=600)
    accepted[0][0].close()


def test_cancelling_ends_a_stalled_body_but_spares_a_returned_connection(server):
    server.script = [Raw(b"a"), Raw(b"b"), Raw(b"c", then="stall")]
    first, second = Cancel(), Cancel()
    with http.request("GET", server.url, cancel=first) as response:
        assert response.read(100) == b"a"
        first.set()
    with http.request("POST", server.url, b"") as response:
        assert response.read(100) == b"b"
    with http.request("GET", server.url, cancel=second) as response:
        chunks = response.chunks()
        assert next(chunks) == b"c"
        threading.Timer(0.05, second.set).start()
        with pytest.raises(Cancelled):
            next(chunks)
    assert len(server.connections) == 1
