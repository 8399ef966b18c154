"""Where data may go: the administrator's list of providers, and the user's own consent."""

from __future__ import annotations

from functools import lru_cache
from urllib.parse import urlsplit

from .._core.errors import ConfigError
from .._core.locks import process_lock
from . import settings, terminal, trustfile
from .http import origin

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


def confirm(model: str, url: str | None, why: str) -> None:
    """Ask once for consent to a provider that the user did not name. `why` says who chose it."""
    if is_loopback(url):
        return
    name, why = _named(model.partition("/")[0], url), why.rstrip(".")
    with _one_at_a_time:
        if trustfile.get("providers", name) is not None:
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
        trustfile.change("providers", name, lambda _: {"model": model})


def _named(provider: str, url: str | None) -> str:
    return f"{provider} at {origin(url)}" if url else provider


def _host(url: str) -> str:
    # Parsers disagree on where the host ends when there is a backslash.
    return "" if "\\" in url else urlsplit(url).hostname or ""
