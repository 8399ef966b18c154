"""MCP's versions, metadata and headers, and a server's address with the secrets it is given."""

from __future__ import annotations

import base64
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from ... import __version__
from ..._core.errors import ConfigError, UsageError, choose, expect
from ..._models.endpoints import is_url
from ..._system import secrets
from ..._system.http import is_loopback

STATELESS = "2026-07-28"
HANDSHAKES = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
HEADER_MISMATCH, BAD_VERSION = -32020, -32022
META = "io.modelcontextprotocol/"
INFO = {"name": "peterlite", "version": __version__}
INITIALIZE = {"protocolVersion": HANDSHAKES[0], "capabilities": {}, "clientInfo": INFO}
HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_ENCODED = re.compile(r"=\?base64\?(.*)\?=")


def part(value: Any, *keys: str) -> dict[str, Any]:
    """Return the object at this path in a message, or an empty one if it is anything else."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def stated_version(message: Any) -> Any:
    """Return the version that a stateless request names, or None after a handshake."""
    return part(message, "params", "_meta").get(META + "protocolVersion")


def to_header(value: Any) -> str:
    """Write a value as a header, in base64 unless it is plain ASCII."""
    text = value if isinstance(value, str) else json.dumps(value)
    is_plain = text.isascii() and text.isprintable() and text == text.strip()
    if is_plain and not _ENCODED.fullmatch(text):
        return text
    return f"=?base64?{base64.b64encode(text.encode(errors='replace')).decode()}?="


def from_header(text: str) -> str:
    """Read a header that `to_header` wrote."""
    found = _ENCODED.fullmatch(text)
    try:
        return base64.b64decode(found[1]).decode() if found else text
    except ValueError:
        return text


def mirrored(message: dict[str, Any], schema: Any = None) -> dict[str, Any]:
    """Return the headers that a stateless request must carry, with their plain values."""
    values = {"mcp-protocol-version": stated_version(message), "mcp-method": message["method"]}
    if message["method"] == "tools/call":
        values["mcp-name"] = part(message, "params").get("name")
        for name, (*parents, key), _ in _marked(schema):
            values[f"mcp-param-{name}"] = part(message, "params", "arguments", *parents).get(key)
    return {name: value for name, value in values.items() if value is not None}


def has_sound_headers(schema: Any) -> bool:
    """Tell whether a tool's `x-mcp-header` marks are valid, as they must be over HTTP."""
    marked = list(_marked(schema))
    names = {str(name).lower() for name, _, _ in marked}
    return len(names) == json.dumps(schema).count('"x-mcp-header":') and all(
        isinstance(name, str)
        and HEADER_NAME.fullmatch(name)
        and inner.get("type") not in ("number", "object", "array")
        for name, _, inner in marked
    )


def _marked(schema: Any, *path: str) -> Iterator[tuple[Any, tuple[str, ...], dict[str, Any]]]:
    for key, inner in part(schema, "properties").items():
        if "x-mcp-header" in part(inner):
            yield inner["x-mcp-header"], (*path, key), inner
        yield from _marked(inner, *path, key)


# Enough to find programs, a home, a locale and the certificates; nothing that holds a key.
_INHERITED = re.compile(
    "PATH|HOME|USER|LOGNAME|SHELL|TERM|TZ|LANG|LC_.*|TMPDIR|SSL_CERT_(FILE|DIR)|NODE_EXTRA_CA_CERTS"
    "|(LOCAL)?APPDATA|COMSPEC|HOME(DRIVE|PATH)|PATHEXT|PROGRAMFILES|SYSTEM(DRIVE|ROOT)|TE?MP"
    "|USER(NAME|PROFILE)"
)
_CREDENTIAL = re.compile("auth|key|token|secret|password|cookie", re.IGNORECASE)
_SHORTEST_HIDDEN = 4


@dataclass(frozen=True, repr=False)
class Address:
    """How a server is started or reached, and the secrets that it is given.

    A secret whose value is None is looked up each time the server is connected.
    """

    command: Sequence[str] = ()
    url: str = ""
    env: Mapping[str, str] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    secrets: Mapping[str, str | None] = field(default_factory=dict)
    cwd: str | None = None
    oauth: Mapping[str, str] = field(default_factory=dict)

    def check(self) -> None:
        """Raise UsageError if the fields are wrong or do not go together."""
        if bool(self.command) == bool(self.url):
            raise UsageError("An MCP server needs either command=[...] or url=..., and not both.")
        for what in ("env", "headers", "secrets", "oauth"):
            given = getattr(self, what)
            texts = isinstance(given, Mapping) and all(
                isinstance(name, str) and (isinstance(v, str) or (what, v) == ("secrets", None))
                for name, v in given.items()
            )
            expect(what, given, texts, "a dict of strings")
        for key in self.oauth:
            choose("oauth option", key, ("client_id", "client_secret", "scope", "port"))
        if self.command and (self.headers or self.oauth):
            raise UsageError("headers= and oauth= go with url=. A command takes env= and secrets=.")
        if self.url:
            self._check_url()

    def _check_url(self) -> None:
        if self.env or self.cwd:
            raise UsageError("env= and cwd= go with command=. A url takes headers= and secrets=.")
        if not is_url(self.url):
            raise UsageError(
                "url must look like https://host/mcp, with any password in secrets= or headers=."
            )
        if len(self.secrets) > 1:
            raise UsageError("A url takes one secret, its bearer token. Put others in headers=.")
        for name, value in [*self.headers.items(), *self.secrets.items()]:
            if not (HEADER_NAME.fullmatch(name) and re.fullmatch("[ -~]*", (value or "").strip())):
                raise UsageError(f"{name!r} cannot be sent as a header: use one line of ASCII.")
        names = [*self.headers, *dict(parse_qsl(urlsplit(self.url).query))]
        if (self.secrets or any(map(_CREDENTIAL.search, names))) and not is_private(self.url):
            raise UsageError(
                f"A token goes only over https or to loopback, and {self} is neither. Use https."
            )

    def resolved(self) -> Address:
        """Return a copy with every secret's value, which is redacted from now on."""
        found = {n: self._secret(n) if v is None else v for n, v in self.secrets.items()}
        address = replace(self, secrets=found)
        address.check()
        address.remember()
        return address

    def allows(self, tool: str) -> bool:
        """Tell whether a tool of the server may be offered."""
        return True

    def _secret(self, name: str) -> str:
        if not os.environ.get(name):
            raise ConfigError(f"its secret {name} is not set. Set that environment variable")
        return os.environ[name]

    def remember(self) -> None:
        """Have its secrets, and whatever else in it looks like one, redacted from now on."""
        for name, value in self.secrets.items():
            for piece in (value or "", *(value or "").splitlines()):  # stderr is read by line
                secrets.remember(name, piece, is_certain=True)
        for name, value in _literal({**self.env, "argument": " ".join(self.command)}).items():
            secrets.remember_within(name, value)
            if secrets.holds_secret(name, value):
                secrets.remember(name, value)
        query = dict(parse_qsl(urlsplit(self.url).query))
        secrets.remember_fields(_literal({**query, **self.headers, **self.oauth}))

    def hide(self, text: str) -> str:
        """Redact an error's text, including secrets too short to hide in ordinary text."""
        text = secrets.redact(text)
        for name, value in self.secrets.items():
            if value and _SHORTEST_HIDDEN <= len(value) < secrets.MIN_LENGTH:
                text = text.replace(value, f"[secret:{name}]")
        return text

    def environment(self) -> dict[str, str]:
        """Return the environment for the server's process."""
        inherited = {k: v for k, v in os.environ.items() if _INHERITED.fullmatch(k)}
        return {**inherited, **self.env, **{k: v or "" for k, v in self.secrets.items()}}

    def request_headers(self) -> dict[str, str]:
        """Return the headers for each request, with the bearer token if there is one."""
        headers = {name.lower(): value.strip() for name, value in self.headers.items()}
        if token := next(iter(self.secrets.values()), None):
            headers["authorization"] = f"Bearer {token.strip()}"
        return headers

    def __str__(self) -> str:
        return self.hide(bare_url(self.url) or " ".join(self.command))


def _literal(values: Mapping[str, str]) -> dict[str, str]:
    """Leave out the values that refer to a variable, since a reference is no secret."""
    return {name: value for name, value in values.items() if "${" not in value}


def bare_url(url: str) -> str:
    """Return a URL without its query and fragment."""
    return re.sub(r"[?#].*", "", url)


def is_private(url: Any) -> bool:
    """Tell whether a URL uses https or loopback, so that nobody else can read the traffic."""
    return is_url(url) and (urlsplit(url).scheme == "https" or is_loopback(url))


def proxy_for(url: str) -> str | None:
    """Return None for the usual proxy, or "" for loopback, whose token a proxy could read."""
    return "" if is_loopback(url) else None
