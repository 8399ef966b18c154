"""Servers named in files: our own, and those of Claude Code, Codex, Cursor and VS Code."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..._core.depth import read_json
from ..._core.errors import ConfigError, RefusedError, UsageError, warn
from ..._system import credentials, dotenv, files, places, project, secrets, tomlfile
from . import PROJECT_FILES
from .address import Address
from .names import identifier, of_server
from .source import McpServer

FORMAT, VERSION = "peterlite-mcp", 1
_TABLES = ("mcpServers", "servers", "mcp_servers")
_VARIABLE = re.compile(r"\$\{(?:(env|input):)?([\w./-]+)(?::-([^}]*))?\}")
_STRING = r'("(?:[^"\\]|\\.)*")'
_SHAPES: dict[type, str] = {str: "a string", list: "a list", dict: "an object"}
_OAUTH = {"clientId": "client_id", "clientSecret": "client_secret", "callbackPort": "port"}

Json = dict[str, Any]
_made: dict[tuple[Path, str], tuple[Any, Configured]] = {}  # so that sessions share a connection


class Configured(McpServer):
    """One from a file. The run did not ask for it, so it goes on without it if it must."""

    def __init__(self, address: Address, name: str, timeout: Any, direct: Any, file: str) -> None:
        self._set_up(address, name, timeout, direct)
        self.file = file

    def _offered(self) -> dict[str, Any]:
        try:
            return self._listed()
        except RefusedError as error:
            if not self._link.warned:
                self._link.warned = True
                warn(f"{error}\nIt is named in {self.file}. Going on without it.")
            return {}


def user_file() -> Path:
    return places.user_folder("config") / "mcp.json"


def secrets_key(file: Path | str, name: str) -> str:
    return f"mcp:{file}#{of_server(name)}"


def servers(even_untrusted: bool) -> list[Configured]:
    """The first file that names a server wins."""
    root = places.project_root()
    paths = [root / name for name in PROJECT_FILES if (root / name).is_file()]
    if paths and not (even_untrusted or project.is_trusted()):
        paths = []
    found: dict[str, Configured | None] = {}
    for path in [*paths, user_file()]:
        for name, server in _servers_in(path, root):
            found.setdefault(of_server(name), server)
    return [server for server in found.values() if server]


def _servers_in(path: Path, root: Path) -> Iterator[tuple[str, Configured | None]]:
    """None for one that is switched off, which hides any other of its name."""
    try:
        entries = table(read(path))
    except ConfigError as error:
        warn(f"{error} Its MCP servers are left out.")
        return
    for name, entry in entries.items():
        try:
            if not isinstance(entry, dict):
                raise UsageError("It must be an object, with a command or a url.")
            if entry.get("disabled") is True or entry.get("enabled") is False:
                yield name, None
                continue
            if _made.get((path, name), (None,))[0] != (entry, root):
                _made[path, name] = (entry, root), make(name, entry, path, root)
            yield name, _made[path, name][1]
        except UsageError as error:
            warn(f"The MCP server {name} in {path} is left out. {error}")


def read(path: Path) -> Json:
    try:
        text = files.decode(files.read_regular(path), path)
        document = tomlfile.loads(text) if path.suffix == ".toml" else _from_json(text)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError, RecursionError) as error:
        raise ConfigError(f"Cannot read {path}: {error}.") from None
    if not (isinstance(document, dict) and isinstance(table(document), dict)):
        raise ConfigError(f'{path} must look like {{"mcpServers": {{"name": {{...}}}}}}.')
    if document.get("format") == FORMAT and document.get("version") != VERSION:
        raise ConfigError(f"{path} was written by another version of peterlite. Upgrade this one.")
    return document


def table(document: Json) -> Any:
    return next((document[key] for key in _TABLES if key in document), {})


def _from_json(text: str) -> Any:
    """VS Code allows comments and trailing commas. They become blanks, so lines still count."""
    for extra in (r"//[^\n]*|/\*.*?\*/", r",(?=\s*[}\]])"):
        pattern = re.compile(f"{_STRING}|{extra}", re.DOTALL)
        text = pattern.sub(lambda found: found[1] or re.sub(r"\S", " ", found[0]), text)
    return read_json(text if text.strip() else "{}")


def make(name: str, entry: Json, path: Path, root: Path) -> Configured:
    def get(kind: type, *keys: str) -> Any:
        key = next((key for key in keys if entry.get(key) is not None), None)
        if key and not isinstance(entry[key], kind):
            raise UsageError(f"Its {key} must be {_SHAPES[kind]}.")
        value = entry[key] if key else kind()
        if isinstance(value, dict):
            return {k: _spelled(item) for k, item in value.items() if item is not None}
        return list(map(_spelled, value)) if kind is list else value

    if (kind := get(str, "type")) not in ("", "stdio", "http", "streamable-http", "streamableHttp"):
        raise UsageError(f'Its type is {kind!r}, and peterlite speaks only "stdio" and "http".')
    command, url = get(str, "command"), get(str, "url")
    if bool(command) == bool(url):
        raise UsageError("It needs either a command or a url.")
    from_variables = {header: f"${{{v}}}" for header, v in get(dict, "env_http_headers").items()}
    address = _Written(
        command=[command, *get(list, "args")] if command else [],
        url=url,
        env={v: f"${{{v}:-}}" for v in get(list, "env_vars")} | get(dict, "env"),
        headers=get(dict, "headers", "http_headers") | from_variables,
        secrets=dict.fromkeys([*get(list, "secrets"), *get(str, "bearer_token_env_var").split()]),
        cwd=get(str, "cwd") or None,
        oauth={new: v for old, v in get(dict, "oauth").items() if (new := _oauth_name(old))},
        root=str(root),
        key=secrets_key(path, name),
        env_file=get(str, "envFile"),
        only=get(list, "enabled_tools") if "enabled_tools" in entry else None,
        without=get(list, "disabled_tools", "disabledTools"),
    )
    timeout, direct = entry.get("tool_timeout_sec", 60), entry.get("direct", False)
    return Configured(address, name, timeout, direct, str(path))


def _spelled(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _oauth_name(name: str) -> str | None:
    return _OAUTH.get(name) or ("scope" if name in ("scope", "scopes") else None)


@dataclass(frozen=True, repr=False)
class _Written(Address):
    """Its variables are filled in only on connecting, so that a replay needs none of them."""

    root: str = ""
    key: str = ""  # under which `mcp add` stored its secrets
    env_file: str = ""
    only: Sequence[str] | None = None
    without: Sequence[str] = ()

    def resolved(self) -> Address:
        fill = self._fill
        env = {name: fill(value) for name, value in self.env.items()}
        if self.env_file:
            env = dotenv.read(Path(self.root, fill(self.env_file))) | env
        secrets.remember_environment()
        filled = replace(
            self,
            command=[fill(word) for word in self.command],
            url=fill(self.url),
            env={} if self.url else env,
            headers={name: fill(value) for name, value in self.headers.items()},
            oauth={name: fill(value) for name, value in self.oauth.items()},
            cwd=None if self.url else os.path.join(self.root, fill(self.cwd or "")),
        )
        return Address.resolved(filled)

    def allows(self, tool: str) -> bool:
        return tool not in self.without and (self.only is None or tool in self.only)

    def _secret(self, name: str) -> str:
        stored = credentials.read(self.key).get(name, {}).get("api_key")
        return str(stored or super()._secret(name))

    def _fill(self, text: str) -> str:
        folders = {"workspaceFolder": self.root, "userHome": str(places.home())}
        folders |= {"workspaceFolderBasename": os.path.basename(self.root)}
        folders |= {"pathSeparator": os.sep, "/": os.sep}

        def value(found: re.Match[str]) -> str:
            kind, name, default = found.groups()
            if kind == "input":  # VS Code would prompt for it
                name = identifier(name).upper()
                secrets.remember(name, os.environ.get(name, ""))
            text = folders.get(name) or os.environ.get(name) or default
            if text is None and name not in os.environ:
                raise ConfigError(f"its settings use {found[0]}. Set the variable {name}")
            return str(text or "")

        return _VARIABLE.sub(value, text)
