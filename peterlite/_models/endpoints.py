"""The built-in providers, and how a provider's address, key and headers are found.

Variables and stored keys are read only for a live request or a listing, so a replay needs none.
"""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import parse_qsl, urlencode, urlsplit

from .._core.concurrency import Cancel
from .._core.errors import ConfigError, expect
from .._system import http, secrets

if TYPE_CHECKING:
    from .provider import Provider

URL_RULE = "must be an http:// or https:// address; credentials go in api_key= or headers=."

_OLLAMA_PORT = 11434
ollama_addresses: set[str] = set()  # that have answered as Ollama does

# api: (its codec's module, the header that carries a key)
APIS = {
    "openai-chat": ("openai_chat", "authorization"),
    "openai-responses": ("openai_responses", "authorization"),
    "anthropic": ("anthropic", "x-api-key"),
    "gemini": ("gemini", "x-goog-api-key"),
    "bedrock-converse": ("bedrock", "authorization"),
    "ollama": ("ollama", "authorization"),
    "systemone": ("systemone", "authorization"),
}


def _row(name: str, url: str, model: str = "", **more: Any) -> dict[str, Any]:
    variables = {"keys": (f"{name}_API_KEY",), "urls": (f"{name}_BASE_URL",)}
    return {"api": "openai-chat", "url": url, "model": model, **variables, **more}


# With no model set, the first of these that has a key is offered. Besides `api` and `url`:
#   keys, urls          the variables that hold a key, and another address
#   model               what the provider's name alone means
#   path                completes an address that has none, for OpenAI's APIs
#   local               it needs no key, and its models are in no catalog
#   bearer, key_header  the variable whose key is a bearer token; a header other than the API's
#   deployments         the variable that maps ids to the names of deployments
#   max_tokens_field    Chat Completions' name for the limit on output
#   thinking, mistral   its dialect of Chat Completions
#   cached_on_request   the starts of ids whose prompts are cached only when that is asked for
#   schema              False if it has no structured output
#   reports_cost, price it says what it charged; or what all its models cost
#   deciders            the families of its models that speak systemone
PROVIDERS: dict[str, dict[str, Any]] = {
    "anthropic": _row(
        "ANTHROPIC",
        "https://api.anthropic.com",
        "claude-sonnet-5-5",
        api="anthropic",
        keys=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        bearer="ANTHROPIC_AUTH_TOKEN",
    ),
    "openai": _row(
        "OPENAI",
        "https://api.openai.com/v1",
        "gpt-6-sol",
        api="openai-responses",
        max_tokens_field="max_completion_tokens",
    ),
    "google": _row(
        "GOOGLE_GEMINI",
        "https://generativelanguage.googleapis.com",
        "gemini-3.8-flash",
        api="gemini",
        keys=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        path="/v1beta/openai",
    ),
    "azure": _row(
        "AZURE_OPENAI",
        "",
        "gpt-6-sol",
        urls=("AZURE_OPENAI_ENDPOINT",),
        path="/openai/v1",
        key_header="api-key",
        deployments="AZURE_OPENAI_DEPLOYMENT_NAME_MAP",
        max_tokens_field="max_completion_tokens",
    ),
    "bedrock": _row(
        "AWS",
        "https://bedrock-runtime.{region}.amazonaws.com",
        "global.anthropic.claude-sonnet-5-5",
        api="bedrock-converse",
        keys=("AWS_BEARER_TOKEN_BEDROCK",),
        urls=("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "AWS_ENDPOINT_URL"),
        path="/openai/v1",
    ),
    "openrouter": _row(
        "OPENROUTER",
        "https://openrouter.ai/api/v1",
        "anthropic/claude-sonnet-5.5",
        thinking="openrouter",
        cached_on_request=("anthropic/",),
        reports_cost=True,
    ),
    "groq": _row("GROQ", "https://api.groq.com", "openai/gpt-oss-120b", path="/openai/v1"),
    "deepseek": _row(
        "DEEPSEEK", "https://api.deepseek.com", "deepseek-flash", thinking="deepseek", schema=False
    ),
    "mistral": _row(
        "MISTRAL", "https://api.mistral.ai", "mistral-medium-latest", path="/v1", mistral=True
    ),
    "together": _row(
        "TOGETHER", "https://api.together.ai/v1", "zai-org/GLM-5.3", thinking="together"
    ),
    "xai": _row("XAI", "https://api.x.ai/v1", "grok-4.7"),
    "cerebras": _row("CEREBRAS", "https://api.cerebras.ai", "gpt-oss-120b", path="/v1"),
    "fireworks": _row(
        "FIREWORKS",
        "https://api.fireworks.ai/inference/v1",
        "accounts/fireworks/routers/deepseek-flash-latest",
    ),
    "ollama": _row(
        "OLLAMA",
        "http://127.0.0.1:11434",
        api="ollama",
        urls=("OLLAMA_HOST",),
        path="/v1",
        local=True,
        deciders=("nimble", "tev1", "clef"),
    ),
    "lmstudio": _row("LMSTUDIO", "http://127.0.0.1:1234", path="/v1", local=True),
    "llamacpp": _row(
        "LLAMACPP", "http://127.0.0.1:8080", path="/v1", local=True, thinking="template"
    ),
    "vllm": _row("VLLM", "http://127.0.0.1:8000", path="/v1", local=True, thinking="template"),
    "typesafe": _row(
        "TYPESAFE", "https://api.typesafe.ai", api="systemone", price={"input": 0.042, "output": 0}
    ),
}

ALIASES = {"jev": "typesafe/jev-latest", "claude_code": "claude-cli", "codex-cli": "codex"}

# alias: (provider, family). It means the newest of that family in the catalog.
FAMILIES = {
    "sonnet": ("anthropic", "claude-sonnet"),
    "opus": ("anthropic", "claude-opus"),
    "haiku": ("anthropic", "claude-haiku"),
    "gpt": ("openai", "gpt-sol"),
    "gemini": ("google", "gemini-pro"),
    "flash": ("google", "gemini-flash"),
}


class SignInStatus(NamedTuple):
    """The state of a sign-in route in words, and whether nothing is known to be missing."""

    text: str
    ready: bool = False


def is_url(text: object) -> bool:
    """Tell whether this is an http or https address with a clear host and no password."""
    try:
        parts = urlsplit(text if isinstance(text, str) and text.isprintable() else "")
        has_host = parts.hostname and parts.port != 0 and "@" not in parts.netloc
        return bool(parts.scheme in ("http", "https") and has_host and "\\" not in parts.netloc)
    except ValueError:
        return False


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
        from . import bedrock

        region = bedrock.region(provider._options["region"], provider._options["profile"])
        address = address.format(region=region)
        if region.startswith("cn-"):
            address += ".cn"
    return address


def is_ollamas_address(address: str) -> bool:
    """Tell whether an address has answered as Ollama, or has its usual port or OLLAMA_HOST's."""
    ports = [_OLLAMA_PORT]
    if host := os.environ.get("OLLAMA_HOST", "").strip():
        named = _ollama_host(host)
        ports += filter(None, [urlsplit(named).port]) if is_url(named) else []
    return address in ollama_addresses or urlsplit(address).port in ports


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
    if given is None and not (provider._known.get("local") and http.is_loopback(url)):
        return http.proxy_for(url)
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
        from . import bedrock

        region, profile = provider._options["region"], provider._options["profile"]
        if who := bedrock.credentials(profile):
            fields = bedrock.signed(url, fields, body, who, bedrock.region(region, profile, url))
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
        from .command import key_from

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
            host += f":{_OLLAMA_PORT}"
        value = f"http://{host}{slash}{path}"
    return value.replace("//0.0.0.0", "//127.0.0.1").replace("//[::]", "//[::1]")
