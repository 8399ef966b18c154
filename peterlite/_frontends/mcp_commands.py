"""`mcp add`, `list`, `remove` and `serve`."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._core.errors import ConfigError, RefusedError, UsageError, unknown
from .._core.schema import read_json
from .._features.mcp import config
from .._features.mcp.source import address_of, server_identifier
from .._permissions.policy import MODES
from .._system import credentials, files, places, project, secrets, terminal
from .._system.processes import take_standard_streams
from .output import say, show


def add_mcp(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `peterlite mcp`."""
    actions = parser.add_subparsers(required=True, metavar="ACTION")

    def action(name: str, handler: Any, purpose: str) -> argparse.ArgumentParser:
        made = actions.add_parser(name, help=purpose, description=purpose)
        made.set_defaults(handler=handler)
        return made

    add = action("add", _add, "add a server: NAME URL, or NAME -- COMMAND [ARGUMENTS]")
    remove = action("remove", _remove, "remove a server that `add` added, and its secrets")
    for one in (add, remove):
        one.add_argument("name")
        one.add_argument("--user", action="store_true", help="for all your projects, not this one")
    add.add_argument("where", nargs="+", metavar="URL_OR_COMMAND")
    for flag, shape, purpose in [
        ("--env", "NAME=VALUE", "a variable for the command"),
        ("--header", "'NAME: VALUE'", "a header for the URL"),
        ("--secret", "NAME", "a secret variable, or a URL's bearer token; asked for if unset"),
    ]:
        add.add_argument(flag, action="append", default=[], metavar=shape, help=purpose)
    add.add_argument("--direct", action="store_true", help="offer its tools to the model itself")

    listing = action("list", _list, "list the configured servers")
    listing.add_argument("--check", action="store_true", help="connect, and count their tools")
    listing.add_argument("--json", action="store_true", help="print them as JSON")

    serve = action("serve", _serve, "serve a Python workspace over stdio, or HTTP with --port")
    serve.add_argument("script", nargs="?", help="run first; its globals become the workspace")
    serve.add_argument("--mode", choices=MODES, help="the permission mode")
    serve.add_argument("--port", type=int, help="listen on this loopback port; 0 for any")


def _add(arguments: argparse.Namespace) -> int:
    name = arguments.name
    path = _file(arguments.user)
    root = places.project_root()
    entry = _entry(arguments)
    address = address_of(config.make(name, entry, path, root))
    if "${" not in address.url:
        address.check()
    address.remember()
    if shown := secrets.name_in(json.dumps(entry)):
        raise UsageError(
            f"{shown} looks like a secret, and would be written to {path}. "
            "Use --secret NAME, or refer to a variable as '${NAME}'."
        )
    with _editing(path) as entries:
        if _key(entries, name):
            raise UsageError(f"{path} has a server named {name} already. Remove it first.")
        entries[name] = entry
        if typed := {n: {"api_key": value} for n in arguments.secret if (value := _ask_secret(n))}:
            with credentials.editing(config.secrets_key(path, name)) as stored:
                stored.update(typed)
    say(f"added {name} to {path}; agent code calls it peter.mcp.{server_identifier(name)}")
    if not (arguments.user or project.is_trusted(root)):
        say(f"the project is {project.standing(root)}; to use it, run `peterlite init --trust`")
    return 0


def _entry(arguments: argparse.Namespace) -> dict[str, Any]:
    first, *rest = arguments.where
    if any("=" in name for name in arguments.secret):
        raise UsageError(
            "--secret takes only a name, so that the value stays out of shell history."
        )
    if "://" in first and rest:
        raise UsageError("A URL takes no arguments. Put options before it.")
    entry = {"type": "http", "url": first} if "://" in first else {"command": first, "args": rest}
    entry |= {"env": _pairs("--env", arguments.env, "=")}
    entry |= {"headers": _pairs("--header", arguments.header, ":")}
    entry |= {"secrets": arguments.secret, "direct": arguments.direct}
    return {key: value for key, value in entry.items() if value}


def _pairs(flag: str, given: list[str], sign: str) -> dict[str, str]:
    pairs = [text.partition(sign) for text in given]
    if not all(name.strip() and found for name, found, _ in pairs):
        raise UsageError(f"{flag} takes NAME{sign}VALUE.")
    return {name.strip(): value.strip() for name, _, value in pairs}


def _ask_secret(name: str) -> str:
    import getpass

    value = ""
    if not os.environ.get(name):
        value = getpass.getpass(f"{name}: ") if terminal.is_present() else sys.stdin.readline()
    if not value.strip():
        say(f"{name} is not stored: it is read from the environment whenever the server starts")
    return value.strip()


def _remove(arguments: argparse.Namespace) -> int:
    name = arguments.name
    own = [_file(arguments.user), config.user_file()]
    path = next((p for p in own if _key(config.read(p)["mcpServers"], name)), None)
    if path is None:
        known = {s.name: s.file for s in config.servers(even_untrusted=True)}
        if file := known.get(server_identifier(name)):
            raise UsageError(f"{name} is in {file}, which this command leaves alone. Edit it.")
        raise UsageError(unknown("MCP server", name, known))
    with _editing(path) as entries:
        entries.pop(_key(entries, name), None)
    if credentials.read(key := config.secrets_key(path, name)):
        with credentials.editing(key) as stored:
            stored.clear()
    say(f"removed {name} from {path}")
    return 0


def _file(for_user: bool) -> Path:
    return config.user_file() if for_user else places.project_root() / project.MCP_FILES[0]


def _key(entries: dict[str, Any], name: str) -> str:
    """Return the key under which a server is configured, or an empty string."""
    return next((key for key in entries if server_identifier(key) == server_identifier(name)), "")


@contextlib.contextmanager
def _editing(path: Path) -> Iterator[dict[str, Any]]:
    """Yield a file's servers under a lock, then save them and keep the project's trust."""
    in_project = path != config.user_file()
    try:
        if in_project and not path.parent.is_dir():
            project.init(path.parent.parent)
        path.parent.mkdir(parents=True, exist_ok=True)
        with files.locked(path):
            before = files.read_regular(path) if path.exists() else None
            document = {"format": config.FORMAT, "version": config.VERSION, **config.read(path)}
            try:
                read_json((before or b"").strip() or "{}")
            except ValueError:
                raise ConfigError(f"{path} has comments, which would be lost. Edit it.") from None
            yield document["mcpServers"]
            after = json.dumps(document, indent=2, ensure_ascii=False).encode() + b"\n"
            files.write_atomically(path, after)
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}.") from None
    if in_project:
        project.carry_trust(path.parent.parent, before, after, project.MCP_FILES[0])


def _list(arguments: argparse.Namespace) -> int:
    usable = config.servers(even_untrusted=False)
    named = config.servers(even_untrusted=True)
    servers = [*usable, *(server for server in named if server not in usable)]
    if arguments.check:
        for server in usable:
            server.connect(wait=False)
    rows = []
    for server in servers:
        address_of(server).remember()
        row: dict[str, Any] = {"name": server.name, "where": str(address_of(server))}
        row |= {"file": server.file, "status": "configured" if server in usable else "untrusted"}
        if arguments.check and server in usable:
            with server:
                try:
                    row |= {"status": "connected", "tools": [t.name for t in server.list_tools()]}
                except RefusedError:
                    row |= {"status": "down", "error": server.error}
        rows.append(row)
    if arguments.json:
        print(json.dumps(secrets.redact_json(rows)))
    else:
        for row in rows:
            count = f", {len(row['tools'])} tools" if "tools" in row else ""
            show(f"{row['name']}: {row['where']}\n  {row['status']}{count} ({row['file']})")
            if "error" in row:
                show("  " + row["error"].replace("\n", "\n    "))
    if not rows:
        say("no MCP server is configured; add one with `peterlite mcp add`")
    elif len(usable) < len(servers):
        say("a project's servers are used once it is trusted: `peterlite init --trust`")
    return int(any("error" in row for row in rows))


def _serve(arguments: argparse.Namespace) -> int:
    from .._agent.tool_runner import UndoableToolRunner
    from . import mcp_server, running

    path = running.find_script(arguments.script) if arguments.script else None
    # Unbuffered, since Python cannot shut down while a thread waits inside a buffered read.
    streams = take_standard_streams(buffering=0) if arguments.port is None else None
    workspace: dict[str, Any] = {}
    if path:
        try:
            running.run_script([str(path)])
        except SystemExit as ending:  # many a script ends with sys.exit(main())
            if ending.code:
                raise
        workspace = vars(sys.modules["__main__"])
    if streams:
        runner = UndoableToolRunner(workspace=workspace, mode=arguments.mode, agent="mcp")
        mcp_server.serve_streams(runner, *streams)
        return 0
    token = os.environ.get("PETERLITE_MCP_TOKEN") or None
    options = {"mode": arguments.mode, "port": arguments.port, "token": token}
    with mcp_server.serve_mcp(workspace=workspace, **options) as server:
        print(json.dumps(server.config), flush=True)
        say(f"serving at {server.url}; Ctrl-C stops it")
        while True:
            time.sleep(3600)
