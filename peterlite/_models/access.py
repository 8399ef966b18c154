"""A provider's address and key as they stand now. Only a live request or a listing asks."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, urlencode, urlsplit

from .._core.cancel import Cancel
from .._core.errors import ConfigError, expect
from .._system import egress, proxies, secrets
from .known import APIS, URL_RULE, is_url

if TYPE_CHECKING:
    from .provider import Provider

_HEADERS = {
    "anthropic": {"anthropic-version": "2023-06-01"},
    "bedrock-converse": {"accept": "application/vnd.amazon.eventstream, application/json"},
    "ollama": {"accept": "application/x-ndjson, application/json"},
}


def base_url(provider: Provider) -> str:
    """Return the provider's address: its own, else a variable's, else the built-in one."""
    if provider._base_url:
        return provider._base_url
    known = provider._known
    variable, address = _first_set(known["urls"])
    if variable == "OLLAMA_HOST":
        address = _ollama_host(address)
    if variable and not is_url(address):
        raise ConfigError(f"{variable} {URL_RULE}")
    if not (address := address or known["url"]):
        raise ConfigError(
            f"There is no address for {provider.name}. Set {known['urls'][0]}, "
            f"or pass Provider({provider.name!r}, base_url=...).model(...)."
        )
    if "{region}" in address:
        from . import aws

        region = aws.region(provider._options["region"], provider._options["profile"])
        address = address.format(region=region)
        if region.startswith("cn-"):
            address += ".cn"
    return address


def url(provider: Provider, api: str, path: str) -> str:
    """Return the full address of a request to `path` of an API."""
    base, _, own_query = base_url(provider).partition("?")
    base = base.rstrip("/")
    if api.startswith("openai") and not urlsplit(base).path:
        base += provider._known.get("path", "")
    elif api == "gemini" and not re.search(r"/v1(alpha|beta)?1?(/|$)", base):
        base += "/v1beta"
    elif api in ("anthropic", "ollama", "systemone"):
        base = base.removesuffix("/v1")
    if own_query:
        secrets.remember_fields(dict(parse_qsl(own_query)))
    path, _, api_query = path.partition("?")
    query = "&".join(filter(None, [api_query, own_query, urlencode(provider._query)]))
    return base + path + (f"?{query}" if query else "")


def proxy(provider: Provider, url: str) -> str:
    """Return the proxy for `url`, or "". A local model gets none from HTTP_PROXY."""
    given: str | None = provider._options["proxy"]
    if given is None and not (provider._known.get("local") and egress.is_loopback(url)):
        return proxies.proxy_for(url)
    return given or ""


def key_source(provider: Provider) -> str:
    """Name where the key would come from, or return "". No function or command is run."""
    if provider._api_key is not None:
        return "api_key"
    if provider._key_command:
        return "api_key_command"
    if variable := _first_set(provider._key_variables)[0]:
        return variable
    return "login" if _stored(provider) else ""


def headers(provider: Provider, api: str, url: str, body: bytes, cancel: Cancel) -> dict[str, str]:
    """Return the headers of one request, with its key or signature."""
    source, key = _key(provider, cancel)
    fields = {
        "content-type": "application/json",
        "accept": "text/event-stream, application/json",
        **_HEADERS.get(api, {}),
    }
    if key:
        secrets.remember(source or provider._key_name, key)
        is_bearer = source == provider._known.get("bearer")
        name = "authorization" if is_bearer else provider._known.get("key_header", APIS[api][1])
        fields[name] = f"Bearer {key}" if name == "authorization" else key
    fields.update(provider._headers)
    is_signed = bool(key)
    if not key and api == "bedrock-converse" and "authorization" not in fields:
        from . import aws

        region, profile = provider._options["region"], provider._options["profile"]
        if who := aws.credentials(profile):
            fields = aws.signed(url, fields, body, who, aws.region(region, profile, url))
            is_signed = True
    if not is_signed and needs_key(provider):
        others = ", or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
        raise ConfigError(
            f"There is no key for {provider.name}. Set {provider._key_name}"
            f"{others if api == 'bedrock-converse' else ''}, "
            f"run `peterlite login {provider.name}`, "
            f"or pass Provider({provider.name!r}, api_key=...).model(...)."
        )
    for name, value in fields.items():
        if not (value.isascii() and value.isprintable()):
            raise ConfigError(
                f"The {name} header for {provider.name} holds a line break or a character outside "
                "ASCII. Check the key and headers for a copying mistake."
            )
    return fields


def needs_key(provider: Provider) -> bool:
    """Tell whether a key is required. A server at the user's own address may need none."""
    known = provider._known
    if provider._key_variable:
        return True
    if not known or known.get("local") or provider._base_url:
        return False
    if {"authorization", "api-key", "x-api-key", "x-goog-api-key"} & provider._headers.keys():
        return False
    return not (known["url"] and _first_set(known["urls"])[0])


def _key(provider: Provider, cancel: Cancel) -> tuple[str, str]:
    """Return the variable that the key came from, if any, and the key."""
    if provider._api_key is not None:
        try:
            key = provider._api_key() if callable(provider._api_key) else provider._api_key
        except Exception as error:  # so that a fallback list moves on, as for a key command
            said = secrets.redact(f"{type(error).__name__}: {error}")
            raise ConfigError(f"The api_key function of {provider.name} failed: {said}") from error
        expect("The key from api_key", key, isinstance(key, str), "a string")
        return "", key.strip()
    if provider._key_command:
        from .key_command import key_from

        return "", key_from(provider.name, provider._key_command, cancel)
    variable, key = _first_set(provider._key_variables)
    return variable, key or _stored(provider)


def _stored(provider: Provider) -> str:
    from .._system.credentials import stored_key

    return (stored_key(provider.name) or "").strip()


def _first_set(variables: tuple[str, ...]) -> tuple[str, str]:
    values = ((name, os.environ.get(name, "").strip()) for name in variables)
    return next((pair for pair in values if pair[1]), ("", ""))


def _ollama_host(value: str) -> str:
    """Turn OLLAMA_HOST into a URL. It may be `0.0.0.0`, `:port` or a bare host."""
    if "://" not in value:
        host, slash, path = value.partition("/")
        if host.count(":") > 1 and "[" not in host:
            host = f"[{host}]"
        if host.startswith(":"):
            host = f"127.0.0.1{host}"
        if not re.search(r":[0-9]+$", host):
            host += ":11434"
        value = f"http://{host}{slash}{path}"
    return value.replace("//0.0.0.0", "//127.0.0.1").replace("//[::]", "//[::1]")
