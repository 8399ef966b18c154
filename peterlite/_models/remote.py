"""A model behind HTTP. What its server refuses and a request can do without, it leaves out."""

from __future__ import annotations

import functools
import importlib
import os
import time
from collections.abc import Generator, Iterator, Mapping
from dataclasses import replace
from typing import Any, Protocol, cast

from .._core.errors import ConfigError
from .._core.events import Event
from .._core.messages import Message, Reply
from .._core.model import Request
from .._system import egress, http
from . import access, catalog, faults, transport
from .decoding import Decoder
from .encoding import Target
from .known import APIS
from .provider import Provider
from .text_calls import with_text_calls

_NOTICES = {
    "tools": "has no tool calling; using fenced code",
    "images": "takes no images; it is told that they were left out",
    "thinking": "refuses that thinking level; using its default",
    "schema": "refuses the schema as structured output; it is put in the instructions",
    "logprobs": "gives no log-probabilities",
    "signatures": "refuses its earlier reasoning; going on without it",
}
_UNSEEN = "[An image was left out here: this model cannot see images.]"


class Codec(Protocol):
    """A module that speaks one API. It sees bytes, never sockets."""

    def path(self, target: Target) -> str: ...

    def encode(self, request: Request, target: Target) -> bytes: ...

    def decoder(self, model: str) -> Decoder: ...


class RemoteModel:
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
        self._refused: set[str] = set()

    def __repr__(self) -> str:
        return f"<Model {self.name}>"

    @property
    def window(self) -> int | None:
        return self._facts().get("window")

    @property
    def takes_images(self) -> bool:
        return not self._lacks("images", self._facts())

    @property
    def is_local(self) -> bool:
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
        if self._api == "ollama" and self._found is None:
            yield from self._ask_ollama(request)
        facts = self._facts()
        for feature in ("tools", "images"):
            if self._lacks(feature, facts) and feature in self._dispensable(request, True):
                yield from self._do_without(feature)
        unsigned = False  # for this request only: the next reply's reasoning will be good again
        while True:
            api, refused = self._api, set(self._refused)  # other threads may learn meanwhile
            try:
                yield from self._with_any_tools(self._fitted(request, unsigned))
                return
            except faults.Fault as fault:
                if self._switch_api(fault) or self._api != api:
                    continue
                used = self._dispensable(request, unsigned) - refused
                spared = [feature for feature in fault.refuses if feature in used]
                if not spared:
                    raise transport.explain(self.name, fault) from None
            unsigned = unsigned or spared[0] == "signatures"
            yield from self._do_without(spared[0])

    def _do_without(self, feature: str) -> Iterator[Event]:
        if feature not in self._refused:
            self._refused |= {feature} - {"signatures"}
            # An answer about a picture that was never seen deserves a warning.
            yield Event("notice", f"{self.name} {_NOTICES[feature]}.", is_error=feature == "images")

    def _facts(self) -> dict[str, Any]:
        if self._found is None and self._api != "ollama":
            self._found = catalog.facts(self._provider.name, self._id)
        return {**(self._found or {}), **self._stated}

    def _ask_ollama(self, request: Request) -> Iterator[Event]:
        """A proxy may not offer this, and the request itself will tell of any other trouble."""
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

    def _lacks(self, feature: str, facts: Mapping[str, Any]) -> bool:
        known = facts.get(feature, True) and self._provider._known.get(feature, True)
        return feature in self._refused or not known

    def _dispensable(self, request: Request, unsigned: bool) -> set[str]:
        used = {
            "tools": request.tools and self._tool_calling is None,
            "images": any(message.images for message in request.messages),
            "thinking": request.thinking,
            "schema": request.schema is not None,
            "logprobs": request.logprobs,
            "signatures": not unsigned and any(message.opaque for message in request.messages),
        }
        return {feature for feature, is_used in used.items() if is_used}

    def _switch_api(self, fault: faults.Fault) -> bool:
        """Many servers have only the older of OpenAI's APIs, and some models need the newer."""
        if not self._provider._api_is_open or self._api != self._provider.api:
            return False
        if self._api == "openai-chat" and "responses" in fault.refuses:
            self._api = "openai-responses"
        elif self._api == "openai-responses" and fault.status in (404, 405, 501):
            is_elsewhere = self._address != self._provider._known["url"]
            self._api = "openai-chat" if is_elsewhere else self._api
        return self._api != self._provider.api

    def _fitted(self, request: Request, unsigned: bool) -> Request:
        facts, changes = self._facts(), dict[str, Any]()
        if limits := [limit for limit in (request.max_tokens, self._max_tokens) if limit]:
            changes["max_tokens"] = min(*limits, facts.get("output") or limits[0])
        if "thinking" in self._refused:
            changes["thinking"] = None
        if "logprobs" in self._refused:
            changes["logprobs"] = 0
        if request.schema is not None and self._lacks("schema", facts):
            from .shapes import as_instruction

            system = f"{request.system}\n\n{as_instruction(request.schema)}".lstrip()
            changes.update(schema=None, system=system)
        if unsigned:
            changes["messages"] = tuple(replace(one, opaque=None) for one in request.messages)
        if self._lacks("images", facts):
            changes["messages"] = tuple(map(_blind, changes.get("messages", request.messages)))
        return replace(request, **changes) if changes else request

    def _with_any_tools(self, request: Request) -> Iterator[Event | Reply]:
        native = self._tool_calling
        if native or (native is None and not self._lacks("tools", self._facts())):
            return with_text_calls(self._ask, request)
        from .fenced import through_fences

        return through_fences(self._ask, request)

    def _ask(self, request: Request) -> Iterator[Event | Reply]:
        provider, api, facts = self._provider, self._api, self._facts()
        codec = _codec(api)
        target = Target(self.name, facts=facts, quirks=provider._known, **self._options)
        if "deployments" in provider._known:
            target.id = _deployment(os.environ.get(provider._known["deployments"], ""), self._id)

        def read(response: http.Response) -> Generator[Event, None, Reply]:
            decoder = codec.decoder(self.name)
            decoder.max_tokens = request.max_tokens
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
                cost = catalog.cost(facts, reply.usage, decoder.cache_write_tokens)
            if cost != reply.usage.cost:
                reply = replace(reply, usage=replace(reply.usage, cost=cost))
            return cast(Reply, reply)

        body = codec.encode(request, target)
        yield (
            yield from transport.exchange(provider, api, codec.path(target), body, request, read)
        )


def served(provider: Provider, request: Request) -> Generator[Event, None, list[str]]:
    """The ids of the models that a server says it has."""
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


def _blind(message: Message) -> Message:
    if not message.images:
        return message
    return replace(message, text=f"{message.text}\n{_UNSEEN}".lstrip(), images=())


def _deployment(mapping: str, model_id: str) -> str:
    pairs = (entry.partition("=") for entry in mapping.split(","))
    return {key.strip(): name.strip() for key, _, name in pairs}.get(model_id) or model_id
