"""Models that stand for other models: a name, a router and a fallback list."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from typing import Any

from .._core.errors import ConfigError, ProviderError
from .._core.events import Event
from .._core.messages import Reply
from .._core.model import Model, Request

REST_SECONDS = 60.0  # how long a model that failed waits at the back of its list


class StandIn:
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


class Router(StandIn):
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
