"""Servers named in files: our own, and those of Claude Code, Codex, Cursor, VS Code and Pi.

Our `mcp.json` has the format `peterlite-mcp`, version 1, and a table `mcpServers`. In an entry,
`${VAR}`, `${VAR:-default}`, `${workspaceFolder}` and `${userHome}` are filled in on connecting.

command, args, env, cwd, envFile  a program, which runs in the project's root by default
url, headers, oauth               an endpoint
secrets, bearer_token_env_var     the names of secrets
enabled_tools, disabled_tools     which tools to offer; `disabled` leaves the server out
tool_timeout_sec, direct          as `timeout` and `direct` of McpServer
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from ..._core.errors import ConfigError, RefusedError, UsageError, choose, warn
from ..._core.schema import read_json
from ..._system import credentials, envfile, files, misnamed, places, project, secrets, tomlfile
from ..._system.jsonrpc import Json
from .client import Address
from .source import McpServer, identifier, server_identifier

FORMAT, VERSION = "peterlite-mcp", 1
_TABLES = ("mcpServers", "servers", "mcp_servers")
_KEYS = (
    *("type", "command", "args", "env", "cwd", "envFile", "env_vars", "url", "headers"),
    *("http_headers", "env_http_headers", "secrets", "bearer_token_env_var", "oauth", "direct"),
    *("enabled_tools", "disabled_tools", "enabled", "disabled", "tool_timeout_sec"),
)
# What other programs call the same keys.
_SYNONYMS = {"arguments": "args", "environment": "env", "serverUrl": "url", "httpUrl": "url"}
_SYNONYMS |= {"includeTools": "enabled_tools", "excludeTools": "disabled_tools", "cmd": "command"}
_VARIABLE = re.compile(r"\$\{(?:(env|input):)?([\w./-]+)(?::-([^}]*))?\}")
_STRING = r'("(?:[^"\\]|\\.)*")'
_SHAPES: dict[type, str] = {str: "a string", list: "a list", dict: "an object"}
_OAUTH = {"clientId": "client_id", "clientSecret": "client_secret", "callbackPort": "port"}

_made: dict[tuple[Path, str], tuple[Any, Configured]] = {}  # so that sessions share a connection


class Configured(McpServer):
    """A server named in a file. If it cannot start, the run warns and goes on without it."""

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
    """Return the path of the user's own mcp.json."""
    return places.user_folder("config") / "mcp.json"


def secrets_key(file: Path | str, name: str) -> str:
    """Return the key under which a server's secrets are stored."""
    return f"mcp:{file}#{server_identifier(name)}"


def configured() -> list[McpServer]:
    """List the servers in a trusted project's files, and in the user's. None is started."""
    return list(servers(even_untrusted=False))


def servers(even_untrusted: bool) -> list[Configured]:
    """List the servers in the project's files and the user's. The first to name one wins."""
    root = places.project_root()
    misnamed.check_places(root)
    paths = [root / name for name in project.MCP_FILES if (root / name).is_file()]
    if paths and not (even_untrusted or project.is_trusted()):
        paths = []
    found: dict[str, Configured | None] = {}
    for path in [*paths, user_file()]:
        for name, server in _servers_in(path, root):
            found.setdefault(server_identifier(name), server)
    return [server for server in found.values() if server]


def _servers_in(path: Path, root: Path) -> Iterator[tuple[str, Configured | None]]:
    """Yield a file's servers by name. One switched off is None, and hides others of its name."""
    try:
        entries = read(path)["mcpServers"]
    except ConfigError as error:
        warn(f"{error} Its MCP servers are left out.")
        return
    for name, entry in entries.items():
        try:
            if not isinstance(entry, dict):
                raise UsageError("It must be an object, with a command or a url.")
            if path.parent.name == ".pi":
                entry = _from_pi(entry)
            entry = misnamed.respelled(entry, _KEYS, f"{path}, server {name}", **_SYNONYMS)
            if not all(isinstance(entry.get(key), bool | None) for key in ("enabled", "disabled")):
                raise UsageError("Its enabled or disabled must be true or false, with no quotes.")
            if entry.get("disabled") is True or entry.get("enabled") is False:
                yield name, None
                continue
            if (path, name) not in _made or _made[path, name][0] != (entry, root):
                _made[path, name] = (entry, root), make(name, entry, path, root)
            yield name, _made[path, name][1]
        except UsageError as error:
            warn(f"The MCP server {name} in {path} is left out. {error}")


def _from_pi(given: Json) -> Json:
    """Translate what Pi spells in its own way: `$NAME`, `~/`, the timeout and a direct server."""
    entry = {"tool_timeout_sec": given.get("timeout", 60), **given}
    entry.setdefault("direct", given.get("exposure") == "direct")
    for key in ("env", "headers"):
        if isinstance(given.get(key), dict):
            entry[key] = {name: _pi_value(name, value) for name, value in given[key].items()}
    entry |= {key: _at_home(given[key]) for key in ("command", "args", "cwd") if key in given}
    return entry


def _pi_value(name: str, value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if value.startswith("!"):
        raise UsageError(f"Its {name} comes from a command. Use a variable, as in ${{{name}}}.")
    return re.sub(r"\$(?:([$!])|([A-Za-z_]\w*))", lambda m: m[1] or f"${{{m[2]}}}", value)


def _at_home(value: Any) -> Any:
    if isinstance(value, list):
        return [_at_home(word) for word in value]
    return re.sub("^~/", "${userHome}/", value) if isinstance(value, str) else value


def read(path: Path) -> Json:
    """Read a file, with all its servers under `mcpServers`. A broken one raises ConfigError."""
    try:
        text = files.decode(files.read_regular(path), path)
        document = tomlfile.loads(text) if path.suffix == ".toml" else _from_json(text)
    except (FileNotFoundError, NotADirectoryError):
        document = {}
    except (OSError, ValueError, RecursionError) as error:
        raise ConfigError(f"Cannot read {path}: {error}.") from None
    names = document if isinstance(document, dict) else ()
    tables = [key for key in names if re.fullmatch(r"(?i)(mcp[ _-]?)?servers?", key)]
    if not (isinstance(document, dict) and all(isinstance(document[key], dict) for key in tables)):
        raise ConfigError(f'{path} must look like {{"mcpServers": {{"name": {{...}}}}}}.')
    if document.get("format") == FORMAT:
        files.require_version(path, document, VERSION)
    return _with_table(document, tables, path)


def _with_table(document: Json, tables: list[str], path: Path) -> Json:
    """Return the document with all its servers in one table, however that was spelled."""
    bare = [key for key, value in document.items() if key not in tables and _is_entry(value)]
    rest = {key: value for key, value in document.items() if key not in (*tables, *bare)}
    for key, value in rest.items():
        holds_servers = isinstance(value, dict) and any(map(_holds_entry, value.values()))
        is_json = path.suffix == ".json"  # Codex's file has many tables for other things
        if misnamed.nearest(key, _TABLES) or (is_json and (holds_servers or key in _KEYS)):
            right = "mcpServers" if is_json else "mcp_servers"
            misnamed.warn_once(f"{path}: the key {key} is ignored. Servers go by name in {right}.")
    entries = {key: document[key] for key in bare if path.suffix == ".json"}
    for key in reversed(tables):
        entries |= document[key]
    return {**rest, "mcpServers": entries}


def _is_entry(value: Any) -> bool:
    return isinstance(value, dict) and any(
        key.lower() in ("command", "url") and not isinstance(value[key], dict) for key in value
    )


def _holds_entry(value: Any) -> bool:
    return _is_entry(value) or (isinstance(value, dict) and any(map(_is_entry, value.values())))


def _from_json(text: str) -> Any:
    """Parse JSON with VS Code's comments and trailing commas, keeping the line numbers."""
    for extra in (r"//[^\n]*|/\*.*?\*/", r",(?=\s*[}\]])"):
        pattern = re.compile(f"{_STRING}|{extra}", re.DOTALL)
        text = pattern.sub(lambda found: found[1] or re.sub(r"\S", " ", found[0]), text)
    return read_json(text if text.strip() else "{}")


def make(name: str, entry: Json, path: Path, root: Path) -> Configured:
    """Make a server from its entry in a file."""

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
    address = _FileAddress(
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
        without=get(list, "disabled_tools"),
        exposure=_exposure(get(str, "exposure") or "codemode"),
        tool_exposure={tool: _exposure(how) for tool, how in get(dict, "toolExposure").items()},
    )
    timeout, direct = entry.get("tool_timeout_sec", 60), entry.get("direct", False)
    return Configured(address, name, timeout, direct, str(path))


def _exposure(given: str) -> str:
    """Check one of Pi's exposures, since a misspelt "hidden" would offer the tool."""
    known = ("codemode", "codemode-deferred", "deferred", "direct", "hidden")
    return choose("exposure", given.strip().lower(), known)


def _spelled(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _oauth_name(name: str) -> str | None:
    return "scope" if name in ("scope", "scopes") else _OAUTH.get(name)


@dataclass(frozen=True, repr=False)
class _FileAddress(Address):
    """An address from a file. Variables are filled in on connecting, so a replay needs none."""

    root: str = ""
    key: str = ""  # under which `mcp add` stored its secrets
    env_file: str = ""
    only: Sequence[str] | None = None
    without: Sequence[str] = ()
    exposure: str = ""  # Pi's way to hide tools, and its exceptions by name or pattern
    tool_exposure: Mapping[str, str] = field(default_factory=dict)

    def resolved(self) -> Address:
        """Return a copy with its variables and secrets filled in."""
        fill = self._fill
        env = {name: fill(value) for name, value in self.env.items()}
        if self.env_file:
            env = envfile.read_env_file(Path(self.root, fill(self.env_file))) | env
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
        """Tell whether the file's lists of enabled and disabled tools allow this one."""
        matches = (how for glob, how in self.tool_exposure.items() if fnmatchcase(tool, glob))
        if self.tool_exposure.get(tool, next(matches, self.exposure)) == "hidden":
            return False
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
