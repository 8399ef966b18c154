"""Refuse every connection off loopback. The suite and each Python it starts load this."""

import ipaddress
import sys

attempts = []


def _is_loopback(host):
    host = host.decode() if isinstance(host, bytes) else host
    try:
        return host in (None, "", "localhost") or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _guard(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if not _is_loopback(host):
        attempts.append(host)
        raise RuntimeError(f"A test tried to reach {host}, which is not loopback.")


sys.addaudithook(_guard)
