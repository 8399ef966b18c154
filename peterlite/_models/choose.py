"""Turn a `model=` value into a model: a name, an alias, a router, a fallback list or a default."""

from __future__ import annotations

import importlib
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from typing import Any

from .._core.errors import ConfigError, ProviderError, UsageError, expect, unknown
from .._core.messages import Event, Reply
from .._core.model import THINKING_LEVELS, Model, Request
from .._system import settings
from .._system.settings import configure as change_settings

REST_SECONDS = 60.0  # how long a model that failed waits at the back of its list


class DelegatingModel:
    """A model that delegates to another, and has the attributes of the last one it chose."""

    named: str | None  # what a cassette matches on
    chosen: Model | None = None

    @property
    def name(self) -> str:
        """The name of the chosen model, or the name as written until one is chosen."""
        return self.chosen.name if self.chosen else self.named or "default"

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__") or self.chosen is None:
            raise AttributeError(attribute)
        return getattr(self.chosen, attribute)

    def __repr__(self) -> str:
        return f"<Model {self.name}>"

    def stream(self, request: Request) -> Iterator[Event | Reply]:
        """Send a request, and yield its events and then the reply."""
        self.chosen = model = yield from self.choose(request)
        yield from _stream_with_name(model, request)

    def choose(self, request: Request) -> Generator[Event, None, Model]:
        """Return the model for this request, yielding any notices first."""
        raise NotImplementedError


class Router(DelegatingModel):
    """A model that calls a function with each request to pick the model that answers it."""

    offline = is_local = False  # the next choice may be neither

    def __init__(self, pick: Callable[[Request], Any], resolve: Callable[[Any], Model]) -> None:
        self.named = f"router {getattr(pick, '__name__', type(pick).__name__)}"
        self._pick, self._resolve = pick, resolve
        self._seen: dict[object, Model] = {}  # so that what a model has learned is kept

    def choose(self, request: Request) -> Generator[Event, None, Model]:
        yield from ()  # a generator like the others, with no event to give
        choice = self._pick(request)
        is_list = isinstance(choice, list | tuple) and all(isinstance(c, str) for c in choice)
        if not (is_list or isinstance(choice, str | None)):
            return self._resolve(choice)
        key = tuple(choice) if is_list else choice
        return self._seen.get(key) or self._seen.setdefault(key, self._resolve(choice))


class Fallback:
    """A list of models, in which each request goes to the first that answers."""

    def __init__(self, models: Sequence[Model], named: str) -> None:
        self.name = self.named = named
        self.models = list(models)
        self._failed_at = [float("-inf")] * len(models)

    def __repr__(self) -> str:
        return f"<Model {self.name}>"

    def __getattr__(self, attribute: str) -> Any:
        if attribute not in _COMBINED:
            raise AttributeError(attribute)
        combine, default = _COMBINED[attribute]
        return combine([getattr(model, attribute, default) for model in self.models])

    def stream(self, request: Request) -> Iterator[Event | Reply]:
        """Send a request, and yield its events and then the reply."""
        now = time.monotonic()
        order = sorted(
            range(len(self.models)), key=lambda n: now - self._failed_at[n] < REST_SECONDS
        )
        problems: list[str] = []
        for place, following in zip(order, [*order[1:], None], strict=True):
            try:
                yield from _stream_with_name(self.models[place], request)
                return
            except (ProviderError, ConfigError) as error:
                if getattr(error, "overflow", False):  # compaction is the cure for that
                    raise
                problems.append(str(error))
                self._failed_at[place] = time.monotonic()
                if following is None or time.monotonic() > (request.deadline or float("inf")):
                    error.args = ("\n".join(["No model of the list answered.", *problems]),)
                    raise
            yield Event("retry", f"{problems[-1]} Trying {self.models[following].name}.")


# attribute: (how the members' values make the list's, the value of a member that has none)
_COMBINED: dict[str, tuple[Callable[[list[Any]], Any], Any]] = {
    "window": (lambda windows: min(filter(None, windows), default=None), None),
    "takes_images": (any, True),
    "decides": (any, False),
    **dict.fromkeys(("keeps_context", "subscription", "is_local", "offline"), (all, False)),
}


def _stream_with_name(model: Model, request: Request) -> Iterator[Event | Reply]:
    """Yield the model's stream, with its name on the reply."""
    for item in model.stream(request):
        if isinstance(item, Reply) and not item.model:
            item = replace(item, model=model.name)
        yield item


# Routes that use a sign-in. Each module has model(id), installed() and status().
SIGNED_IN = {"claude-cli": ".cli.claude", "codex": ".cli.codex", "chatgpt": ".chatgpt"}


class NoModelError(ConfigError):
    """No model is named, and no provider has a key or a sign-in."""


def resolve(model: Any) -> Model:
    """Return the chat model that a `model=` value means."""
    found = resolve_any(model)
    if getattr(found, "decides", False) is True:
        from .remote import not_for_chat

        raise not_for_chat(found.name)
    return found


def resolve_any(model: Any) -> Model:
    """Return the chat or decision model that a value means, using no key or network."""
    if model is None:
        return DefaultModel()
    if isinstance(model, str):
        return _by_name(model.strip(), ())
    if isinstance(model, list | tuple) and model:
        members = [resolve_any(member) for member in model]
        return Fallback(members, ", ".join(name_if_chosen(one) or "default" for one in members))
    if hasattr(model, "stream") and isinstance(getattr(model, "name", None), str):
        return model  # type: ignore[no-any-return]
    wanted = (
        "'provider/id', an alias, Provider(...).model(id), an object with name and stream(), "
        "a list of those to fall back on, or a function that picks one"
    )
    expect("model", model, callable(model) and not isinstance(model, type), wanted)
    return Router(model, resolve_any)


def configure(scope: str = "process", **settings: Any) -> None:
    """Change settings for this process, or in the project's or the user's file. None removes."""
    for key in ("model", "decision_model"):
        _check_spelling(settings.get(key), settings)
    change_settings(scope, **settings)


def _check_spelling(model: Any, changes: dict[str, Any]) -> None:
    """Refuse a model name that means nothing now, and that these changes do not define."""
    if not isinstance(model, str) or "/" in model or not model.strip():
        return
    if changes.get("extensions") or settings.current()["extensions"]:
        return  # one of them may register a provider of that name
    names = _names()
    for table in (changes.get("aliases"), changes.get("providers")):
        names += list(table) if isinstance(table, dict) else []
    name, _, level = model.strip().rpartition(":")
    if level not in THINKING_LEVELS:
        name = model.strip()
    if name not in names:
        raise _unknown_model(name, names)


def name_if_chosen(model: Model) -> str | None:
    """Return the name as the user wrote it, so that a cassette outlasts an alias's meaning."""
    return model.named if isinstance(model, DelegatingModel) else model.name


def signed_in(name: str) -> Any:
    """Import the module of a route that uses a sign-in."""
    return importlib.import_module(SIGNED_IN[name], __package__)


class NamedModel(DelegatingModel):
    """A model reached by an alias, by a name with a thinking level, or by an automatic choice."""

    def __init__(
        self, named: str, model: Model, *, thinking: str | None = None, picked: str | None = None
    ) -> None:
        self.named, self.chosen = named, model
        self._thinking, self._picked = thinking, picked  # `picked` says by whom; it needs consent

    @property
    def thinking(self) -> str | None:
        """The thinking level that the name asks for, if any."""
        return self._thinking or getattr(self.chosen, "thinking", None)

    def stream(self, request: Request) -> Iterator[Event | Reply]:
        if self._thinking and request.thinking is None:
            request = replace(request, thinking=self._thinking)
        return super().stream(request)

    def choose(self, request: Request) -> Generator[Event, None, Model]:
        from .._system import http
        from .remote import announce

        model: Any = self.chosen
        route = model.name.partition("/")[0]
        if self._picked or route in SIGNED_IN:
            address = getattr(model, "_address", None)
            http.require_allowed(route, address)
            if self._picked:
                http.confirm_provider(model.name, address, self._picked)
            if address is None:
                yield from announce(route, "", f"Sending to {route}, with your sign-in.")
        return model  # type: ignore[no-any-return]


class OnlyModel(DelegatingModel):
    """The one model that a server lists, for a provider that is named without a model id."""

    def __init__(self, provider: Any) -> None:
        self.named, self._provider = provider.name, provider

    @property
    def _address(self) -> str:
        from .endpoints import base_url

        return base_url(self._provider)

    def choose(self, request: Request) -> Generator[Event, None, Model]:
        from .remote import served

        if self.chosen:
            return self.chosen
        ids = yield from served(self._provider, request)
        if len(ids) != 1:
            listed = f"It serves {', '.join(ids[:20])}." if ids else "It lists no model."
            raise ConfigError(f"Write the model as '{self.named}/ID'. {listed}")
        return self._provider.model(ids[0])  # type: ignore[no-any-return]


class DefaultModel(DelegatingModel):
    """The model for `model=None`. It is chosen at the first live request, not on replay."""

    named: str | None = None  # by --model; a cassette matches on that, but not on a setting
    setting = "model"

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the configured model, since a worker has not seen configure()."""
        return {"chosen": self.chosen or _from_settings(self.setting)}

    def choose(self, request: Request) -> Generator[Event, None, Model]:
        if model := self.chosen or _from_settings(self.setting):
            return model
        return (yield from _detected_model())


def _by_name(text: str, through: tuple[str, ...]) -> Model:
    """Resolve a name. `through` holds the aliases that led here, which are not followed again."""
    from . import provider
    from .endpoints import ALIASES, FAMILIES, PROVIDERS

    head, _, level = text.rpartition(":")
    if head and level in THINKING_LEVELS:
        return NamedModel(text, _by_name(head, through), thinking=level)
    current = settings.current()
    if text in current["aliases"] and text not in through:
        origin = current.origin(f"aliases.{text}")
        picked = f"{origin} defines the alias {text}" if origin.layer == "project" else None
        return NamedModel(text, _by_name(current["aliases"][text], (*through, text)), picked=picked)
    if text in ALIASES:
        return NamedModel(text, _by_name(ALIASES[text], through))
    name, slash, model_id = text.partition("/")
    if slash and not model_id:
        raise UsageError(f"The model {text!r} has no id after its slash.")
    if name in SIGNED_IN:
        if name in provider.names():
            raise ConfigError(f"{name} is a built-in route. Give your provider another name.")
        return NamedModel(text, signed_in(name).model(model_id or None))
    if model_id:
        return provider.named(name).model(model_id)
    if name in provider.names():
        usual, server = PROVIDERS.get(name, {}).get("model"), provider.named(name)
        return NamedModel(text, server.model(usual)) if usual else OnlyModel(server)
    if name in FAMILIES:
        from .catalog import newest

        return NamedModel(text, provider.named(FAMILIES[name][0]).model(newest(*FAMILIES[name])))
    if text in through:
        raise ConfigError(f"The aliases go round in a circle: {' -> '.join((*through, text))}.")
    raise _unknown_model(text, _names())


def _names() -> list[str]:
    """List what a model can be called without a slash."""
    from . import provider
    from .endpoints import ALIASES, FAMILIES

    return [*settings.current()["aliases"], *FAMILIES, *ALIASES, *provider.names(), *SIGNED_IN]


def _unknown_model(text: str, names: list[str]) -> UsageError:
    from . import catalog

    head, _, level = text.rpartition(":")
    if head in names:
        return UsageError(unknown("thinking level", level, THINKING_LEVELS))
    serving = [name for name, rows in catalog.current()["providers"].items() if text in rows]
    if serving:
        return UsageError(f"Write the model as provider/id, such as '{serving[0]}/{text}'.")
    other = "Or write provider/id, such as 'ollama/qwen3'."
    return UsageError(f"{unknown('model', text, names)} {other}")


def _from_settings(key: str) -> Model | None:
    current = settings.current()
    if (given := current[key]) is None:
        return None
    origin = current.origin(key)
    try:
        model = resolve_any(given)
    except UsageError as error:
        raise ConfigError(f"The model set by {origin} is wrong. {error}") from None
    return (
        NamedModel(given, model, picked=f"{origin} sets it") if origin.layer == "project" else model
    )


def missing_key(model: Any) -> str:
    """Say which key or sign-in a model is known to lack, or return "". Nothing is contacted."""
    from . import endpoints, provider

    if isinstance(model, DefaultModel):
        if chosen := model.chosen or _from_settings(model.setting):
            return missing_key(chosen)
        hosted = [name for name, known in endpoints.PROVIDERS.items() if known["model"]]
        has_key = any(endpoints.key_source(provider.named(name)) for name in hosted)
        if has_key or any(signed_in(name).installed() for name in SIGNED_IN):
            return ""
        return "No default model is set up. Name a model, or run `peterlite login PROVIDER`."
    if isinstance(model, NamedModel):
        return missing_key(model.chosen)
    route = model.name.partition("/")[0]
    if route in SIGNED_IN:
        return "" if signed_in(route).installed() else f"{route} is not installed or signed in."
    server = getattr(model, "_provider", None)
    if not isinstance(server, provider.Provider) or server.api == "bedrock-converse":
        return ""  # AWS has many places for credentials, which its first request searches
    if endpoints.key_source(server) or not endpoints.needs_key(server):
        return ""
    return (
        f"There is no key for {server.name}. Set {server._key_name}, "
        f"or run `peterlite login {server.name}`."
    )


def _detected_model() -> Generator[Event, None, Model]:
    """Choose a provider that has a key, or else a route that is installed or signed in."""
    from .._system import http
    from . import endpoints, provider
    from .endpoints import PROVIDERS
    from .remote import announce

    hosted = [provider.named(name) for name, known in PROVIDERS.items() if known["model"]]
    keyed = [one.name for one in hosted if endpoints.key_source(one)]
    found, refusal = _allowed(keyed)
    reason = "with a key"
    if not found:
        found, refused_too = _allowed([name for name in SIGNED_IN if signed_in(name).installed()])
        reason, refusal = "installed or signed in", refusal or refused_too
    if not found:
        raise refusal or NoModelError(
            "No model is set up. Do one of these:\n"
            "- set a provider's key, such as ANTHROPIC_API_KEY, OPENAI_API_KEY or GEMINI_API_KEY, "
            "or store it with `peterlite login PROVIDER`\n"
            "- install the claude or codex program and sign in, or run `peterlite login chatgpt`\n"
            "- name a model with model= or PETERLITE_MODEL, such as the local 'ollama/qwen3'\n"
            "`peterlite models` lists the providers."
        )
    (name, model), *others = found.items()
    if others:
        return NamedModel(name, model, picked=f"the first of several {reason}: {', '.join(found)}")
    address = getattr(model, "_address", None)
    origin = http.origin(address) if address else ""
    where = f" at {origin}" if origin else ""
    yield from announce(name, origin, f"Using {model.name}{where}, the only provider {reason}.")
    return model


def _allowed(names: list[str]) -> tuple[dict[str, Model], ConfigError | None]:
    """Return the models that are allowed and have an address, and the first refusal."""
    from .._system import http

    found, refusal = {}, None
    for name in names:
        try:
            model = _by_name(name, (name,))
            http.require_allowed(name, getattr(model, "_address", None))
            found[name] = model
        except ConfigError as error:
            refusal = refusal or error
    return found, refusal
