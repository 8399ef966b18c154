"""Send streamed HTTP requests through proxies and company CAs, and check where data may go."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import time
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urljoin, urlsplit

from .._core.concurrency import Cancel, process_lock
from .._core.errors import ConfigError
from . import places, project, secrets, settings, terminal

if TYPE_CHECKING:
    from .pools import Pools


def proxy_for(url: str) -> str:
    """The proxy that the usual variables name for `url`, or "" for none."""
    parts = urlsplit(url)
    if not (proxy := _variable(f"{parts.scheme}_proxy") or _variable("all_proxy")):
        return ""
    exempt = _variable("no_proxy").lower().replace(",", " ").split()
    port = parts.port or (443 if parts.scheme == "https" else 80)
    return "" if any(_covers(entry, parts.hostname or "", port) for entry in exempt) else proxy


def _variable(name: str) -> str:
    variables = places.environment_variables()
    if name == "http_proxy" and "REQUEST_METHOD" in variables:
        return variables.get(name, "")  # under CGI, a client's header can set HTTP_PROXY
    return variables.get(name, variables.get(name.upper(), "")).strip()


def _covers(entry: str, host: str, port: int) -> bool:
    import ipaddress

    if entry == "*":
        return True
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip("[]"), strict=False)
    except ValueError:
        domain = entry.removesuffix(f":{port}").lstrip("*.").strip("[]")
        return host == domain or host.endswith(f".{domain}")


_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_DIR")
_KEPT_CONNECTIONS = 64  # per host
_MAX_REDIRECTS = 5
_DRAIN_SECONDS = 0.5

_lock = process_lock()
_pools: dict[tuple[Any, ...], Pools] = {}


class NetworkError(Exception):
    """No complete response arrived. `retry` says whether trying again could help."""

    def __init__(self, message: str, *, retry: bool = True, status: int | None = None) -> None:
        super().__init__(message)
        self.retry, self.status = retry, status


class HttpResponse:
    """A streamed response, which must be closed. Reading raises Cancelled after a cancel."""

    def __init__(
        self, raw: Any, route: str, idle: float, cancel: Cancel, watching: contextlib.ExitStack
    ) -> None:
        self.status: int = raw.status
        self.headers: Mapping[str, str] = raw.headers  # names match in any case
        self._raw, self._route, self._idle, self._cancel = raw, route, idle, cancel
        self._watching = watching

    def __enter__(self) -> HttpResponse:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def chunks(self) -> Iterator[bytes]:
        """Yield the body, each piece as soon as it arrives."""
        try:
            while data := self._raw.read1(65536):
                self._cancel.check()
                yield data
        except (_urllib3().exceptions.HTTPError, OSError) as error:
            self._cancel.check()
            raise _explain(error, self._route, self._idle) from None
        self._cancel.check()

    def read(self, limit: int) -> bytes:
        """Return about the first `limit` bytes of the body, or as many as arrived."""
        body = bytearray()
        with contextlib.suppress(NetworkError):
            for chunk in self.chunks():
                body += chunk
                if len(body) >= limit:
                    break
        return bytes(body)

    def drain(self) -> None:
        """Read to the end so the connection can be reused, without waiting long for it."""
        socket = getattr(getattr(self._raw, "connection", None), "sock", None)
        if socket is not None:
            socket.settimeout(_DRAIN_SECONDS)
            with contextlib.suppress(NetworkError):
                next(self.chunks(), None)

    def close(self) -> None:
        """Close the response and release its connection."""
        self._watching.close()
        self._raw.close()  # a connection that was read to the end is back in the pool already
        if hasattr(self._raw, "release_conn"):  # vcrpy's stand-in has neither this nor a socket
            self._raw.release_conn()


def request(
    method: str,
    url: str,
    body: bytes | None = None,
    headers: Mapping[str, str] | None = None,
    *,
    proxy: str | None = None,
    ca_bundle: str | None = None,
    connect_timeout: float = 20.0,
    idle_timeout: float = 300.0,
    deadline: float | None = None,
    cancel: Cancel | None = None,
    resend: bool = False,
) -> HttpResponse:
    """Send a request. Redirects are followed within the origin only, so nothing leaves it.

    `proxy` and `ca_bundle` default to the usual variables; `proxy=""` connects directly.
    `resend` allows a second try when a kept connection turns out to be closed.
    """
    cancel = cancel or Cancel()
    proxy = proxy_for(url) if proxy is None else proxy
    if proxy and "://" not in proxy:
        proxy = f"http://{proxy}"
    route = origin(url) + (f" through the proxy {origin(proxy)}" if proxy else "")
    uses_tls = "https:" in (url[:6].lower(), proxy[:6].lower())
    pools = _pools_for(proxy, (ca_bundle or _ca_from_environment()) if uses_tls else None)
    left = float("inf") if deadline is None else max(deadline - time.monotonic(), 0.001)
    timeouts = min(connect_timeout, left), min(idle_timeout, left)
    headers = {"user-agent": "peterlite", **{k.lower(): v for k, v in (headers or {}).items()}}
    for _ in range(_MAX_REDIRECTS + 1):
        request_socket = pools.request_socket()
        with contextlib.ExitStack() as watching:
            watching.callback(request_socket.release)
            watching.enter_context(cancel.calling(request_socket.cut))
            try:
                raw = pools.send(method, url, body, headers, timeouts, resend or method == "GET")
            except (_urllib3().exceptions.HTTPError, OSError) as error:
                cancel.check()
                raise _explain(error, route, idle_timeout, ca_bundle) from None
            raw.decode_content = True
            response = HttpResponse(raw, route, idle_timeout, cancel, watching.pop_all())
        if not (300 <= response.status < 400 and "location" in response.headers):
            return response
        response.close()
        url = _redirected(url, response, route)
    raise NetworkError(f"{route} redirects in a loop; check the address", retry=False)


def _redirected(url: str, response: HttpResponse, route: str) -> str:
    try:
        target = urljoin(url, response.headers["location"])
    except ValueError:
        raise NetworkError(f"{route} redirects to a broken address", retry=False) from None
    if origin(target) != origin(url):
        raise NetworkError(
            f"{origin(url)} redirects to {origin(target)}. Keys and data never follow a "
            "redirect to another origin; if you trust it, use that address instead",
            retry=False,
            status=response.status,
        )
    return target


@functools.lru_cache(maxsize=64)
def origin(url: str) -> str:
    """Return a URL's scheme, host and port, without credentials, path or query."""
    parts = urlsplit(url)
    default_port = {"http": ":80", "https": ":443"}.get(parts.scheme, "")
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2].lower().removesuffix(default_port)}"


def _ca_from_environment() -> str | None:
    return next(filter(None, map(places.environment_variables().get, _CA_VARIABLES)), None)


def _pools_for(proxy: str, ca_bundle: str | None) -> Pools:
    key = (proxy, ca_bundle, os.getpid())  # a forked child must not share its parent's sockets
    with _lock:
        if key not in _pools:
            manager = _new_manager(proxy, ca_bundle)
            from .pools import Pools

            _pools[key] = Pools(manager)
        return _pools[key]


def _new_manager(proxy: str, ca_bundle: str | None) -> Any:
    urllib3 = _urllib3()
    options: dict[str, Any] = {"maxsize": _KEPT_CONNECTIONS}
    if ca_bundle:
        if not os.path.exists(ca_bundle):
            raise ConfigError(
                f"The CA bundle {ca_bundle} does not exist. "
                f"Check ca_bundle= and the variables {', '.join(_CA_VARIABLES)}."
            )
        options["ca_cert_dir" if os.path.isdir(ca_bundle) else "ca_certs"] = ca_bundle
    if not proxy:
        return urllib3.PoolManager(**options)
    parts = urlsplit(proxy)
    if parts.scheme not in ("http", "https"):
        raise ConfigError(
            f"The proxy {origin(proxy)} is not an HTTP one. Name an http:// or https:// proxy, "
            "or pass proxy='' to connect directly."
        )
    if parts.username:
        password = unquote(parts.password or "")
        secrets.remember("proxy password", password)
        login = f"{unquote(parts.username)}:{password}"
        options["proxy_headers"] = urllib3.make_headers(proxy_basic_auth=login)
    try:
        return urllib3.ProxyManager(origin(proxy), **options)
    except urllib3.exceptions.LocationValueError:
        raise ConfigError(f"The proxy address {origin(proxy)} cannot be read.") from None


def _certificate_advice(ca_bundle: str | None) -> str:
    """Say how to get a certificate trusted. Some installs of Python trust no authority at all."""
    import platform
    import ssl

    paths = ssl.get_default_verify_paths()
    has_folder = paths.capath and os.listdir(paths.capath)  # a folder's are loaded on demand
    if ca_bundle or has_folder or ssl.create_default_context().cert_store_stats()["x509"]:
        return "To trust a company's certificate authority, set ca_bundle= or SSL_CERT_FILE"
    advice = "Install the system's ca-certificates package"
    if platform.system() == "Darwin":
        folder = "/Applications/Python {}.{}".format(*sys.version_info)
        advice = f'If it is from python.org, run "Install Certificates.command" in "{folder}"'
    return (
        f"This Python has no root certificates. {advice}, "
        "or set SSL_CERT_FILE to the file that `python -m certifi` names"
    )


def _is_untrusted(error: object) -> bool:
    """Tell whether an error is, or wraps, the refusal of a certificate."""
    import ssl

    wrapped = error.args if isinstance(error, Exception) else ()
    return isinstance(error, ssl.SSLCertVerificationError) or any(map(_is_untrusted, wrapped))


def _explain(
    error: Exception, route: str, idle: float, ca_bundle: str | None = None
) -> NetworkError:
    errors = _urllib3().exceptions
    if isinstance(error, errors.ReadTimeoutError):
        return NetworkError(f"{route} sent nothing for {idle:g} s (idle_timeout)")
    if _is_untrusted(error):
        advice = _certificate_advice(ca_bundle)
        return NetworkError(
            f"the certificate of {route} is not trusted ({error}). {advice}", retry=False
        )
    if isinstance(error, errors.ConnectTimeoutError | errors.ProxyError):
        cause = getattr(error, "original_error", error)
        return NetworkError(f"cannot connect to {route} ({cause.__cause__ or cause})")
    return NetworkError(f"the connection to {route} broke ({error})")


def _urllib3() -> Any:
    try:
        import urllib3
    except ImportError:
        raise ConfigError(
            "Asking a live model needs urllib3: pip install urllib3. Replay works without it."
        ) from None
    if not hasattr(urllib3.HTTPResponse, "read1"):
        raise ConfigError("Streaming needs urllib3 2.2 or later: pip install --upgrade urllib3.")
    return urllib3


_one_at_a_time = process_lock()  # agents that start together get one question


@lru_cache(64)
def is_loopback(url: str | None) -> bool:
    """Tell whether a URL points at this machine."""
    import ipaddress

    try:
        host = _host(url or "")
        if host == "localhost":
            return True
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def require_allowed(provider: str, url: str | None) -> None:
    """Raise ConfigError unless every policy lists the provider's name or its origin."""
    for entries, source in settings.policy().provider_lists:
        origins = [origin(entry) for entry in entries if "://" in entry]
        if provider not in entries and not (url and _host(url) and origin(url) in origins):
            raise ConfigError(
                f"The administrator does not allow {_named(provider, url)} ({source}). "
                f"Allowed: {', '.join(entries) or 'no provider'}."
            )


def confirm_provider(model: str, url: str | None, why: str) -> None:
    """Ask once for consent to a provider that the user did not name. `why` says who chose it."""
    if is_loopback(url):
        return
    name, why = _named(model.partition("/")[0], url), why.rstrip(".")
    with _one_at_a_time:
        if project.get_consent("providers", name) is not None:
            return
        advice = (
            f"To choose it yourself, pass model={model!r} or set PETERLITE_MODEL; an address that "
            "a project sets must also be in your own settings or in configure(providers=...)."
        )
        if not terminal.is_present():
            raise ConfigError(
                f"Nothing was sent: {name} needs your consent ({why}), and there is nobody to "
                f"ask. {advice} Or run this once at a terminal and answer yes."
            )
        answer = terminal.ask(
            f"peterlite is about to use {model} ({why}).\nYour prompts, descriptions of your "
            f"objects and the output of code will go to {name}.\nAllow that, from now on? [y/N] "
        )
        if (answer or "").lower() not in ("y", "yes"):
            raise ConfigError(f"Nothing was sent: you declined {name}. Name another with model=.")
        project.change_consent("providers", name, lambda _: {"model": model})


def _named(provider: str, url: str | None) -> str:
    return f"{provider} at {origin(url)}" if url else provider


def _host(url: str) -> str:
    # Parsers disagree on where the host ends when there is a backslash.
    return "" if "\\" in url else urlsplit(url).hostname or ""
