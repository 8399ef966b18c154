"""Ask a model behind HTTP, and ask again without whatever its server refuses."""

from __future__ import annotations

import functools
import importlib
import os
import time
from collections.abc import Generator, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol, cast

from .._core.errors import ConfigError
from .._core.events import Event
from .._core.messages import Reply
from .._core.model import Request
from .._system import egress, http
from . import access, catalog, faults, mending, transport
from .decoding import Decoder
from .encoding import Target
from .known import APIS
from .reasoning_tags import ReasoningFilter
from .text_calls import with_text_calls

if TYPE_CHECKING:
    from .provider import Provider

_DELTAS = ("text", "thinking")
_MAX_CONTINUATIONS = 32


class Codec(Protocol):
    """A module that speaks one API. It sees bytes, never sockets."""

    def path(self, target: Target) -> str:
        """Return the path of a request."""

    def encode(self, request: Request, target: Target) -> bytes:
        """Return the body of a request."""

    def decoder(self, model: str) -> Decoder:
        """Return a decoder for one response."""


class RemoteModel:
    """A model that a provider serves. It remembers what the provider has refused."""

    def __init__(
        self,
        provider: Provider,
        id: str,
        max_tokens: int | None,
        tool_calling: bool | None,
        stated: Mapping[str, Any],
        options: Mapping[str, Any],
    ) -> None:
        self.name = f"{provider.name}/{id}"
        self._provider, self._id, self._api = provider, id, provider.api
        self._max_tokens, self._tool_calling = max_tokens, tool_calling
        self._stated, self._options = stated, options
        self._found: Mapping[str, Any] | None = None  # from the catalog, or from Ollama
        self._refused: set[mending.Part] = set()
        self._reasoning = ReasoningFilter()

    def __repr__(self) -> str:
        return f"<Model {self.name}>"

    @property
    def window(self) -> int | None:
        """The tokens that a request may hold, if that is known."""
        return self._facts().get("window")

    @property
    def takes_images(self) -> bool:
        """Whether the model is not known to refuse images."""
        return bool(mending.revised(self._facts(), set(self._refused)).get("images", True))

    @property
    def is_local(self) -> bool:
        """Whether requests stay on this machine."""
        is_relayed = self._provider.name == "ollama" and self._id.endswith("cloud")
        try:
            is_relayed = is_relayed or bool(access.proxy(self._provider, self._address))
            return not is_relayed and egress.is_loopback(self._address)
        except ConfigError:
            return False

    @property
    def _address(self) -> str:
        return access.base_url(self._provider)

    def stream(self, request: Request) -> Iterator[Event | Reply]:
        """Send a request, and yield its events and then the reply."""
        if self._api == "ollama" and self._found is None:
            yield from self._ask_ollama(request)
        search = mending.Search(
            request, self._refused | self._lacking(request), self._sent(request)
        )
        while True:
            api, has_begun = self._api, False  # other threads may switch the API meanwhile
            try:
                for item in self._attempt(request, search.left_out):
                    if not has_begun and (isinstance(item, Reply) or item.type in _DELTAS):
                        has_begun = True
                        yield from search.conclude(self.name, self._refused)
                    yield item
                return
            except faults.Fault as fault:
                if has_begun or not (
                    self._switch_api(fault) or self._api != api or search.advance(fault)
                ):
                    raise transport.explain(self.name, fault) from None

    def _facts(self) -> dict[str, Any]:
        if self._found is None and self._api != "ollama":
            self._found = catalog.facts(self._provider.name, self._id)
        facts = {**(self._found or {}), **self._stated}
        if not self._provider._known.get("schema", True):
            facts["schema"] = False
        return facts

    def _ask_ollama(self, request: Request) -> Iterator[Event]:
        """Ask Ollama what the model can do. A proxy may not offer this, which is no error."""
        from . import ollama

        asked = {"model": self._id}
        try:
            shown = yield from transport.fetch_json(
                self._provider, ollama.SHOW_PATH, asked, request
            )
            self._found = ollama.facts_from(shown, self._id)
        except faults.Fault as fault:
            if fault.retry:
                raise transport.explain(self.name, fault) from None
        except (AttributeError, TypeError, ValueError):
            pass

    def _lacking(self, request: Request) -> set[mending.Part]:
        """Return the abilities that the request calls for and the model is known to lack."""
        facts = self._facts()
        used = (self._sent(request) | mending.features(request)) & {"tools", "images"}
        return {mending.Part(kind) for kind in used if not facts.get(kind, True)}

    def _sent(self, request: Request) -> set[str]:
        """Name the kinds of part that this model adds to a request, or may send another way."""
        is_chat, quirks = self._api == "openai-chat", self._provider._known
        limit_field = quirks.get("max_tokens_field") or self._facts().get("max_tokens_field")
        has_limit = request.max_tokens or self._max_tokens
        sent = {
            "tools": request.tools and self._tool_calling is None,
            "temperature": self._options["temperature"] is not None,
            "stream_options": is_chat and not quirks.get("mistral"),
            "cache": self._marks_cache(),
            "max_tokens_field": is_chat and has_limit and not limit_field,
        }
        return {kind for kind, is_sent in sent.items() if is_sent}

    def _marks_cache(self) -> bool:
        """Tell whether this model's requests may hold marks for prompt caching."""
        if self._api == "bedrock-converse":
            return "claude" in self._id
        on_request = self._provider._known.get("cached_on_request", ())
        return self._api == "anthropic" or self._id.startswith(on_request)

    def _switch_api(self, fault: faults.Fault) -> bool:
        """Change to OpenAI's other API if the fault calls for it, and tell whether it did."""
        if not self._provider._api_is_open or self._api != self._provider.api:
            return False
        if self._api == "openai-chat" and "responses" in fault.refuses:
            self._api = "openai-responses"
        elif self._api == "openai-responses" and fault.status in (404, 405, 501):
            is_elsewhere = self._address != self._provider._known["url"]
            self._api = "openai-chat" if is_elsewhere else self._api
        return self._api != self._provider.api

    def _attempt(self, request: Request, left_out: set[mending.Part]) -> Iterator[Event | Reply]:
        facts = mending.revised(self._facts(), left_out)
        request = mending.mended(request, facts, left_out)
        if limits := [limit for limit in (request.max_tokens, self._max_tokens) if limit]:
            request = replace(request, max_tokens=min(*limits, facts.get("output") or limits[0]))

        def ask(sent: Request) -> Iterator[Event | Reply]:
            # Small models are served through these APIs, which let a later request leave it out.
            if sent.reminder and self._api in ("openai-chat", "ollama"):
                *earlier, last = sent.messages
                reminded = replace(last, text=f"{last.text}\n\n{sent.reminder}")
                sent = replace(sent, messages=(*earlier, reminded))
            if sent.system and not facts.get("system", True):
                first, *later = sent.messages
                instructed = replace(first, text=f"{sent.system}\n\n{first.text}")
                sent = replace(sent, system="", messages=(instructed, *later))
            return self._reasoning.apply(self._ask(sent, facts), request)

        native = self._tool_calling
        if native or (native is None and facts.get("tools", True)):
            return with_text_calls(ask, request)
        from .fenced import through_fences

        return through_fences(ask, request)

    def _ask(self, request: Request, facts: Mapping[str, Any]) -> Iterator[Event | Reply]:
        """Get one reply. That takes several requests where the server sends a long one in parts."""
        target = Target(self.name, facts=facts, quirks=self._provider._known, **self._options)
        if not facts.get("temperature", True):
            target.temperature = None
        if variable := self._provider._known.get("deployments"):
            target.id = _deployment(os.environ.get(variable, ""), self._id)
        reply, decoder = yield from self._exchange(request, target, None)
        for _ in range(_MAX_CONTINUATIONS):
            is_full = request.max_tokens and reply.usage.output_tokens >= request.max_tokens
            if is_full or decoder.continuation.items() <= target.extra_body.items():
                break  # no more is offered, or only what was just asked for
            target.extra_body = {**target.extra_body, **decoder.continuation}
            longer, decoder = yield from self._exchange(request, target, decoder)
            reply = replace(longer, usage=reply.usage + longer.usage)
        yield reply

    def _exchange(
        self, request: Request, target: Target, earlier: Decoder | None
    ) -> Generator[Event, None, tuple[Reply, Decoder]]:
        provider, api = self._provider, self._api
        codec = _codec(api)

        def read(response: http.Response) -> Generator[Event, None, tuple[Reply, Decoder]]:
            decoder = codec.decoder(self.name)
            decoder.max_tokens = request.max_tokens
            if earlier:
                decoder.resume(earlier)
            for chunk in response.chunks():
                yield from decoder.feed(chunk)
                if decoder.done:
                    response.drain()
                    break
                if request.deadline is not None and time.monotonic() > request.deadline:
                    raise faults.Fault("time ran out while the reply was arriving")
            last: list[Any] = list(decoder.close())
            *events, reply = last
            yield from events
            cost = reply.usage.cost if provider._known.get("reports_cost") else None
            if cost is None:
                cost = catalog.cost(target.facts, reply.usage, decoder.cache_write_tokens)
            if cost != reply.usage.cost:
                reply = replace(reply, usage=replace(reply.usage, cost=cost))
            return reply, decoder

        body = codec.encode(request, target)
        return transport.exchange(provider, api, codec.path(target), body, request, read)


def served(provider: Provider, request: Request) -> Generator[Event, None, list[str]]:
    """Fetch the ids of the models that a server lists."""
    path = {"ollama": "/api/tags", "anthropic": "/v1/models"}.get(provider.api, "/models")
    try:
        answer = yield from transport.fetch_json(provider, path, None, request)
        listed = answer.get("data") or answer.get("models") or ()
        return [str(entry.get("id") or entry["name"]) for entry in listed]
    except faults.Fault as fault:
        if fault.retry or fault.status in (401, 403):
            raise transport.explain(provider.name, fault) from None
    except (AttributeError, LookupError, TypeError):
        pass
    return []


@functools.cache
def _codec(api: str) -> Codec:
    return cast(Codec, importlib.import_module(f".{APIS[api][0]}", __package__))


def _deployment(mapping: str, model_id: str) -> str:
    pairs = (entry.partition("=") for entry in mapping.split(","))
    return {key.strip(): name.strip() for key, _, name in pairs}.get(model_id) or model_id
