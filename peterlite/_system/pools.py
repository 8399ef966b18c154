"""urllib3's connection pools, with a way to break off a request from another thread."""

from __future__ import annotations

import contextlib
import functools
import socket
import sys
import threading
import time
from collections.abc import Mapping
from typing import Any

import urllib3

_KEPT_ADDRESSES = 10
_ONCE = urllib3.Retry(False, redirect=False)
_sending = threading.local()  # has the socket of the request that this thread is sending


class RequestSocket:
    """Lets another thread break off a request. It duplicates the socket, which TLS replaces."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # a signal handler may cancel on the thread that holds it
        self._socket: socket.socket | None = None
        self._is_cut = False

    def hold(self, sock: Any) -> None:
        """Keep a duplicate of the request's socket, or raise if the request was cancelled."""
        with self._lock:
            self.release()
            if self._is_cut:
                raise ConnectionAbortedError("the request was cancelled")
            self._socket = socket.fromfd(sock.fileno(), socket.AF_INET, socket.SOCK_STREAM)

    def release(self) -> None:
        """Close the duplicate, leaving the connection open."""
        with self._lock:
            held, self._socket = self._socket, None
            if held:
                held.close()

    def cut(self) -> None:
        """Shut the connection down, so that a blocked read or connect fails."""
        with self._lock, contextlib.suppress(OSError):
            self._is_cut = True
            if self._socket:
                if sys.platform == "win32":  # pragma: no cover
                    threading.Thread(target=self._end_waits, daemon=True).start()
                self._socket.shutdown(socket.SHUT_RDWR)

    if sys.platform == "win32":  # pragma: no cover

        def _end_waits(self) -> None:
            """Abort each wait until the request ends. On Windows a shutdown wakes nobody."""
            import ctypes

            while True:
                with self._lock:
                    if not self._socket:
                        return
                    ctypes.windll.kernel32.CancelIoEx(ctypes.c_void_p(self._socket.fileno()), None)
                time.sleep(0.05)


class _Pool:
    """A mixin for urllib3's pools that hands each connection's socket to its request."""

    def _get_conn(self, timeout: float | None = None) -> Any:
        connection = super()._get_conn(timeout)  # type: ignore[misc]
        if "_dns_host" in vars(connection):  # vcrpy's stand-in has no socket
            request_socket = connection.request_socket = _sending.request_socket
            connection._new_conn = lambda: _connect(connection, request_socket)
            if connection.sock is not None:
                request_socket.hold(connection.sock)
        return connection

    def _put_conn(self, connection: Any) -> None:
        if connection is not None and vars(connection).pop("_new_conn", None):
            connection.request_socket.release()  # from here on the socket may serve another request
        super()._put_conn(connection)  # type: ignore[misc]


class Pools:
    """Sends requests through one PoolManager or ProxyManager, so that they can be cancelled."""

    def __init__(self, manager: Any) -> None:
        kinds = manager.pool_classes_by_scheme.items()
        manager.pool_classes_by_scheme = {s: type(p.__name__, (_Pool, p), {}) for s, p in kinds}
        self._manager = manager
        self._find = functools.lru_cache(maxsize=_KEPT_ADDRESSES)(self._look_up)

    def request_socket(self) -> RequestSocket:
        """Return the handle that can break off the next request that this thread sends."""
        request_socket = _sending.request_socket = RequestSocket()
        return request_socket

    def send(
        self,
        method: str,
        url: str,
        body: bytes | None,
        headers: Mapping[str, str],
        timeouts: tuple[float, float],
        resend: bool,
    ) -> Any:
        """Send a request and wait for its headers. `timeouts` are to connect and for each read."""
        pool, path = self._find(url)
        opener, target = (self._manager, url) if self._manager.proxy else (pool, path)
        attempt = functools.partial(
            opener.urlopen,
            method,
            target,
            body=body,
            headers=headers,
            timeout=_timeout(*timeouts),
            retries=_ONCE,
            redirect=False,
            assert_same_host=False,
            preload_content=False,
        )
        may_be_kept = resend and pool.num_requests > 0
        try:
            return attempt()
        except urllib3.exceptions.ProtocolError:
            if not may_be_kept:
                raise
        # The server closed a kept connection as we took it; llama.cpp does after every stream.
        return attempt()

    def _look_up(self, url: str) -> tuple[Any, str]:
        return self._manager.connection_from_url(url), urllib3.util.parse_url(url).request_uri


@functools.lru_cache(maxsize=8)
def _timeout(connect: float, read: float) -> urllib3.Timeout:
    return urllib3.Timeout(connect=connect, read=read)  # each request works on a copy


def _connect(connection: Any, request_socket: RequestSocket) -> socket.socket:
    """Connect as urllib3 does, but hand the socket over first, so the wait can be cancelled."""
    host = connection._dns_host.strip("[]")
    problem: Exception = OSError("the name has no address")
    try:
        addresses = socket.getaddrinfo(host, connection.port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        addresses, problem = [], error
    for family, kind, protocol, _, address in addresses:
        with contextlib.ExitStack() as on_failure:
            try:
                sock = on_failure.enter_context(socket.socket(family, kind, protocol))
                for option in connection.socket_options or ():
                    sock.setsockopt(*option)
                sock.settimeout(connection.timeout)
                request_socket.hold(sock)
                sock.connect(address)
            except OSError as error:
                problem = error
            else:
                on_failure.pop_all()
                return sock
    raise urllib3.exceptions.NewConnectionError(connection, str(problem)) from problem
