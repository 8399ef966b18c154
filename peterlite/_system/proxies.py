"""Which proxy the environment names for an address. urllib3 does not read these variables."""

from __future__ import annotations

from urllib.parse import urlsplit

from . import environment


def proxy_for(url: str) -> str:
    """The proxy that the usual variables name for `url`, or "" for none."""
    parts = urlsplit(url)
    if not (proxy := _variable(f"{parts.scheme}_proxy") or _variable("all_proxy")):
        return ""
    exempt = _variable("no_proxy").lower().replace(",", " ").split()
    port = parts.port or (443 if parts.scheme == "https" else 80)
    return "" if any(_covers(entry, parts.hostname or "", port) for entry in exempt) else proxy


def _variable(name: str) -> str:
    variables = environment.variables()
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
