"""`login` and `logout`: ChatGPT, a provider's API key, or an MCP server."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._core.errors import ConfigError, UsageError, expect, unknown, warn
from .._models import choose, endpoints, provider
from .._system import credentials, oauth, terminal

if TYPE_CHECKING:
    from .mcp.source import McpServer


def login(name: str | McpServer, *, api_key: str | None = None) -> str:
    """Sign in to `"chatgpt"` or an MCP server in the browser, or store a provider's API key.

    Without `api_key`, the key is asked for at the terminal. Returns a line saying what was done.
    """
    _check(name)
    if isinstance(name, str) and takes_key(name):
        return _store_key(name, _ask_for_key(name) if api_key is None else api_key)
    if api_key is not None:
        raise UsageError(unknown("provider with API keys", name, provider.names()))
    if name == "chatgpt":
        from .._models import chatgpt

        chatgpt.sign_in()
        status = chatgpt.status().text
        return f"ChatGPT: {status}. Requests use your plan: see {chatgpt.USAGE_PAGE}"
    from .mcp.signin import sign_in

    if not sign_in(name):
        raise _unknown(name)
    return f"Signed in to {name if isinstance(name, str) else name.name}."


def logout(name: str | McpServer) -> None:
    """Delete what `login` stored, and ask the server to revoke any tokens."""
    _check(name)
    if name == "chatgpt":
        confirmed = oauth.sign_out("chatgpt")
        if confirmed is None:  # signed out already: the next sign-in may be another account's
            _forget("chatgpt", "client")
        elif not confirmed:
            warn("Signed out here, but OpenAI did not confirm it: see Apps in ChatGPT's settings.")
    elif isinstance(name, str) and (takes_key(name) or credentials.stored_key(name)):
        _forget(name, "api_key")
    else:
        from .mcp.signin import sign_out

        if not sign_out(name):
            raise _unknown(name)


def takes_key(name: str) -> bool:
    """Tell whether this is a provider that uses an API key."""
    return name not in choose.SIGNED_IN and name in provider.names()


def _check(name: object) -> None:
    if not isinstance(name, str):  # a string does not load the MCP client
        from .mcp.source import McpServer

        expect("name", name, isinstance(name, McpServer), "the name of a provider or an MCP server")
    if isinstance(name, str) and name in choose.SIGNED_IN and name != "chatgpt":
        program = choose.signed_in(name).PROGRAM
        raise UsageError(
            f"{name} keeps its own sign-in. Run `{program.login}` or `{program.logout}`."
        )


def _unknown(name: object) -> UsageError:
    from .mcp.config import configured

    names = ["chatgpt", *provider.names(), *(server.name for server in configured())]
    return UsageError(unknown("provider or MCP server", name, names))


def _ask_for_key(name: str) -> str:
    import getpass

    # In a notebook, the kernel has put its own getpass in place.
    if not terminal.is_present() and getpass.getpass.__module__ == "getpass":
        raise ConfigError(f"There is nobody to ask for the key. Pass login({name!r}, api_key=...).")
    try:
        return getpass.getpass(f"API key for {name} (not shown): ")
    except EOFError:
        return ""


def _store_key(name: str, key: str) -> str:
    expect("api_key", key, isinstance(key, str), "a string")
    key = key.strip()
    if not (key and key.isascii() and key.isprintable() and " " not in key):
        raise UsageError("A key is one word of ASCII characters. Nothing was stored.")
    server = provider.named(name)
    with credentials.editing(name) as entry:
        entry["api_key"] = key
    source = endpoints.key_source(server)
    first = f" While {source} is set, that is used." if source != "login" else ""
    return f"The key for {name} is stored in {credentials.path()}.{first}"


def _forget(name: str, field: str) -> None:
    if field in credentials.read(name):
        with credentials.editing(name) as entry:
            entry.pop(field, None)
