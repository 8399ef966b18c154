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
    """Has the attributes, such as `window`, of the model that it last stood for."""

    named: str | None  # what a cassette matches on
    chosen: Model | None = None

    @property
    def name(self) -> str:
        return self.chosen.name if self.chosen else self.named or "default"

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__") or self.chosen is None:
            raise AttributeError(attribute)
        return getattr(self.chosen, attribute)

    def __repr__(self) -> str:
        return f"<Model {self.name}>"

    def stream(self, request: Request) -> Iterator[Event | Reply]:
        self.chosen = model = yield from self.choose(request)
        yield from _signed(model, request)

    def choose(self, request: Request) -> Generator[Event, None, Model]:
        raise NotImplementedError


class Router(StandIn):
    """A function of the request picks the model."""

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
    """Each request goes to the first model that answers."""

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
        now = time.monotonic()
        order = sorted(
            range(len(self.models)), key=lambda n: now - self._failed_at[n] < REST_SECONDS
        )
        problems: list[str] = []
        for place, following in zip(order, [*order[1:], None], strict=True):
            try:
                yield from _signed(self.models[place], request)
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


def _signed(model: Model, request: Request) -> Iterator[Event | Reply]:
    """The model's stream, with its name on the reply."""
    for item in model.stream(request):
        if isinstance(item, Reply) and not item.model:
            item = replace(item, model=model.name)
        yield item
