"""The wire APIs and the built-in providers, as data."""

from __future__ import annotations

from typing import Any, NamedTuple
from urllib.parse import urlsplit

URL_RULE = "must be an http:// or https:// address; credentials go in api_key= or headers=."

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

ALIASES = {"jev": "typesafe/jev-latest"}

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
