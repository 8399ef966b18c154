"""Models behind HTTP: send a request, retry it, and ask again without what the server refuses."""

from __future__ import annotations

import functools
import importlib
import itertools
import json
import os
import random
import re
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast

from .._core.errors import ConfigError, ProviderError, UsageError
from .._core.messages import Event, Reply
from .._core.model import Request
from .._core.schema import read_json
from .._system import http, secrets
from . import catalog, endpoints, faults
from .decoding import MAX_EVENT_BYTES, Decoder, ReasoningFilter, usage_of
from .encoding import Target, dumps
from .endpoints import APIS
from .text_calls import stream_with_text_calls

if TYPE_CHECKING:
    from .provider import Provider

T = TypeVar("T")

FIRST_WAIT, LONGEST_WAIT = 0.5, 8.0
LONGEST_RETRY_AFTER = 60.0
_ERROR_BYTES = 65536
_NETWORK = ("proxy", "ca_bundle", "connect_timeout", "idle_timeout")
_ADVICE = {
    401: "Check the key.",
    403: "Check the key and what it may use.",
    404: "Check the model's id and base_url.",
    407: "Check the proxy's user name and password.",
}

_jitter = random.SystemRandom()  # the shared generator belongs to the user's seeded analysis
_paused: dict[tuple[str, str], float] = {}  # (provider, origin): until when
_announced: dict[tuple[str, str], object] = {}


def exchange(
    provider: Provider,
    api: str,
    path: str,
    body: bytes | None,
    request: Request,
    read: Callable[[http.HttpResponse], Generator[Event, None, T]],
) -> Generator[Event, None, T]:
    """POST `body`, or GET without one, and return what `read` does. Failure is a Fault."""
    url = endpoints.url(provider, api, path)
    place = (provider.name, http.origin(url))
    http.require_allowed(provider.name, url)
    if provider._project:
        http.confirm_provider(
            f"{provider.name}/...", url, f"its address is set by {provider._project}"
        )
    if place not in _announced and not http.is_loopback(url):
        yield from announce(*place, f"Sending to {provider.name} at {place[1]}.")
    command = provider._key_command
    for attempt in itertools.count():
        yield from _wait_for_others(place, request)
        try:
            with _send(provider, api, url, body, request) as response:
                if response.status != 200:
                    text = response.read(_ERROR_BYTES)
                    raise faults.from_response(response.status, response.headers, text)
                return (yield from read(response))
        except http.NetworkError as error:
            fault = faults.Fault(str(error), status=error.status, retry=error.retry)
        except faults.Fault as raised:
            fault = raised
        if fault.status == 401 and command:  # its key may have expired: run it again, once
            from .command import forget_key

            forget_key(command)
            command = None
        elif fault.retry and attempt < provider.retries:
            yield from _back_off(fault, attempt, place, request)
        else:
            break
    raise fault


def fetch_json(
    provider: Provider, path: str, body: Any, request: Request, api: str = ""
) -> Generator[Event, None, Any]:
    """Make a request whose answer is one JSON value. Failure is a Fault."""

    def read(response: http.HttpResponse) -> Generator[Event, None, Any]:
        yield from ()
        text = bytearray()
        for chunk in response.chunks():
            text += chunk
            if len(text) > MAX_EVENT_BYTES:
                raise faults.Fault(f"the answer is over {MAX_EVENT_BYTES >> 20} MB")
        try:
            return read_json(text)
        except ValueError:
            said = faults.message_in(text[:_ERROR_BYTES].decode("utf-8", "replace"))
            raise faults.Fault(f"the answer is not JSON: {said}", status=200) from None

    data = None if body is None else dumps(body)
    return exchange(provider, api or provider.api, path, data, request, read)


def post_json(
    provider: Provider, path: str, body: Mapping[str, Any], request: Request
) -> Generator[Event, None, Any]:
    """POST JSON to an API that is not a chat, and return its answer or raise ProviderError."""
    try:
        return (yield from fetch_json(provider, path, body, request))
    except faults.Fault as fault:
        raise explain(provider.name, fault) from None


def explain(who: str, fault: faults.Fault) -> ProviderError:
    """Turn a fault into a redacted error that says what to do."""
    status = f" (HTTP {fault.status})" if fault.status not in (None, 200) else ""
    advice = _ADVICE.get(fault.status or 0, "Try again later." if fault.retry else "")
    if fault.wait:
        advice = f"The server asks to wait {fault.wait:.0f} s."
    if fault.overflow:
        advice = "Shorten the request, or use a model with a larger window."
    message = str(fault) if str(fault).endswith(".") else f"{fault}."
    text = secrets.redact(f"{who} failed{status}: {message} {advice}".strip())
    error = ProviderError(text, status=fault.status)
    vars(error).update(overflow=fault.overflow, _body=secrets.redact(fault.body))
    return error


def announce(provider: str, origin: str, text: str) -> Iterator[Event]:
    """Say where data goes, once in a process."""
    mark = object()
    if _announced.setdefault((provider, origin), mark) is mark:
        yield Event("notice", text)


def _send(
    provider: Provider, api: str, url: str, body: bytes | None, request: Request
) -> http.HttpResponse:
    network = {name: provider._options[name] for name in _NETWORK}
    network["proxy"] = endpoints.proxy(provider, url)
    headers = endpoints.headers(provider, api, url, body or b"", request.cancel)
    method = "GET" if body is None else "POST"
    network.update(deadline=request.deadline, cancel=request.cancel, resend=True)
    return http.request(method, url, body, headers, **network)


def _back_off(
    fault: faults.Fault, attempt: int, place: tuple[str, str], request: Request
) -> Iterator[Event]:
    backoff = min(FIRST_WAIT * 2 ** min(attempt, 10), LONGEST_WAIT) * _jitter.uniform(0.5, 1)
    wait = backoff if fault.wait is None else fault.wait * _jitter.uniform(1, 1.1)
    until = time.monotonic() + wait
    if (fault.wait or 0) > LONGEST_RETRY_AFTER or until > (request.deadline or until):
        raise fault
    if fault.status == 429:
        _paused[place] = max(until, _paused.get(place, 0.0))
    why = f"rate limit: {fault}" if fault.status == 429 else str(fault)
    yield Event("retry", secrets.redact(f"{why}; trying again in {wait:.1f} s"))
    request.cancel.sleep(wait)
    if _paused.get(place) == until:
        _paused.pop(place, None)


def _wait_for_others(place: tuple[str, str], request: Request) -> Iterator[Event]:
    waited_for = 0.0
    while (until := _paused.get(place, 0.0)) > max(time.monotonic(), waited_for):
        if until > (request.deadline or until):
            raise faults.Fault("time would run out during the wait it asked for", status=429)
        wait = until - time.monotonic()
        yield Event("retry", f"{place[0]} is limiting requests; trying in {wait:.1f} s")
        # Spread out, or all who waited would arrive at once.
        request.cancel.sleep((until - time.monotonic()) * _jitter.uniform(1, 1.1))
        waited_for = until


_DELTAS = ("text", "thinking")
_MAX_CONTINUATIONS = 32
# How Ollama begins a reply through Chat Completions, and through the Responses API.
_OLLAMAS_MARK = re.compile(rb'"system_fingerprint":"fp_ollama"|"id":"resp_[1-9]\d{2,5}"')


class _SoundsLikeOllama(Exception):
    """A reply has begun as Ollama's do, so its prompt may have been cut."""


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
        self._has_asked_ollama = False
        self._refused: set[faults.RequestPart] = set()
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
        return bool(faults.revised_facts(self._facts(), set(self._refused)).get("images", True))

    @property
    def is_local(self) -> bool:
        """Whether requests stay on this machine."""
        is_relayed = self._id.endswith((":cloud", "-cloud"))  # Ollama passes these on
        try:
            is_relayed = is_relayed or bool(endpoints.proxy(self._provider, self._address))
            return not is_relayed and http.is_loopback(self._address)
        except ConfigError:
            return False

    @property
    def _address(self) -> str:
        return endpoints.base_url(self._provider)

    def stream(self, request: Request) -> Iterator[Event | Reply]:
        """Send a request, and yield its events and then the reply."""
        try:
            yield from self._stream(request)
        except _SoundsLikeOllama:
            yield from self._stream(request)

    def _stream(self, request: Request) -> Iterator[Event | Reply]:
        is_suspected = self._may_be_ollama and endpoints.is_ollamas_address(self._address)
        if is_suspected or (self._api == "ollama" and self._found is None):
            yield from self._ask_ollama(request)
        search = faults.RefusalSearch(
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
                    raise explain(self.name, fault) from None

    def _facts(self) -> dict[str, Any]:
        if self._found is None and self._api != "ollama":
            self._found = catalog.facts(self._provider.name, self._id)
        facts = {**(self._found or {}), **self._stated}
        if not self._provider._known.get("schema", True):
            facts["schema"] = False
        return facts

    @property
    def _may_be_ollama(self) -> bool:
        """Whether this may be one of Ollama's other APIs, which cut a long prompt in silence."""
        is_chosen = self._provider.name == "ollama" or self._options["extra_body"]
        is_imitated = self._api.startswith(("openai", "anthropic"))
        return is_imitated and not (is_chosen or self._has_asked_ollama)

    def _ask_ollama(self, request: Request) -> Iterator[Event]:
        """Ask Ollama what the model can do, and use its own API if it answers.

        A proxy or another server may not offer this, which is no error.
        """
        from . import ollama

        asked = {"model": self._id}
        try:
            shown = yield from fetch_json(
                self._provider, ollama.SHOW_PATH, asked, request, "ollama"
            )
            self._found, self._api = ollama.facts_from(shown, self._id), "ollama"
        except faults.Fault as fault:
            is_unsupported = self._api != "ollama" and fault.status in (500, 501, 502)
            if fault.retry and not is_unsupported:
                raise explain(self.name, fault) from None
        except (AttributeError, TypeError, ValueError):
            pass
        self._has_asked_ollama = True

    def _lacking(self, request: Request) -> set[faults.RequestPart]:
        """Return the abilities that the request calls for and the model is known to lack."""
        facts = self._facts()
        if lacking := {kind for kind in ("tools", "images") if not facts.get(kind, True)}:
            lacking &= self._sent(request) | faults.features(request)
        return set(map(faults.RequestPart, lacking))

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

    def _attempt(
        self, request: Request, left_out: set[faults.RequestPart]
    ) -> Iterator[Event | Reply]:
        facts = faults.revised_facts(self._facts(), left_out)
        request = faults.mended(request, facts, left_out)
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
            return stream_with_text_calls(ask, request)
        from .text_calls import through_fences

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

        def read(response: http.HttpResponse) -> Generator[Event, None, tuple[Reply, Decoder]]:
            decoder = codec.decoder(self.name)
            decoder.max_tokens = request.max_tokens
            if earlier:
                decoder.resume(earlier)
            for number, chunk in enumerate(response.chunks()):
                if not (number or earlier) and self._may_be_ollama and _OLLAMAS_MARK.search(chunk):
                    endpoints.ollama_addresses.add(self._address)
                    raise _SoundsLikeOllama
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
        return exchange(provider, api, codec.path(target), body, request, read)


def served(provider: Provider, request: Request) -> Generator[Event, None, list[str]]:
    """Fetch the ids of the models that a server lists."""
    path = {"ollama": "/api/tags", "anthropic": "/v1/models"}.get(provider.api, "/models")
    try:
        answer = yield from fetch_json(provider, path, None, request)
        listed = answer.get("data") or answer.get("models") or ()
        return [str(entry.get("id") or entry["name"]) for entry in listed]
    except faults.Fault as fault:
        if fault.retry or fault.status in (401, 403):
            raise explain(provider.name, fault) from None
    except (AttributeError, LookupError, TypeError):
        pass
    return []


@functools.cache
def _codec(api: str) -> Codec:
    return cast(Codec, importlib.import_module(f".{APIS[api][0]}", __package__))


def _deployment(mapping: str, model_id: str) -> str:
    pairs = (entry.partition("=") for entry in mapping.split(","))
    return {key.strip(): name.strip() for key, _, name in pairs}.get(model_id) or model_id


QUESTION = "x-question"  # the key of `Request.schema` under which a question travels


def may_have_logprobs(model: object) -> bool:
    """Tell whether a model's API can give log-probabilities. One of the user's own may."""
    api = getattr(model, "_api", None)
    return api in ("openai-chat", "ollama", None) and not getattr(model, "subscription", False)


def not_for_chat(name: str) -> UsageError:
    """Return the error for a decision model that is used as a chat model."""
    return UsageError(
        f"model={name!r} names a decision model, which writes no text or code. "
        "Give it to decide(), and name a chat model here."
    )


class DecisionModel(RemoteModel):
    """A model of the `systemone` API, which answers a question with probabilities.

    The message is the input as JSON, and the reply's text is the server's answer as JSON.
    """

    decides = True

    def __init__(
        self, provider: Provider, id: str, stated: Mapping[str, Any], options: Mapping[str, Any]
    ) -> None:
        super().__init__(provider, id, None, False, stated, options)
        self._found = {"price": provider._known["price"]} if "price" in provider._known else {}
        if provider.name == "ollama":
            self.at_once = 1  # it serves one at a time, and the others would only time out

    def stream(self, request: Request) -> Iterator[Event | Reply]:
        if QUESTION not in (request.schema or ()):
            raise not_for_chat(self.name)
        body = {
            "model": self._id,
            "state": json.loads(request.messages[-1].text),
            "questions": {"answer": (request.schema or {})[QUESTION]},
            **self._options["extra_body"],
        }
        said = yield from post_json(self._provider, "/v1/systemone", body, request)
        try:
            answer, counts = said["answers"]["answer"], said.get("usage") or {}
            usage = usage_of(counts.get("input_tokens"), counts.get("output_tokens"))
        except (LookupError, TypeError, ValueError, AttributeError):
            raise ProviderError(f"{self.name} sent no answer. Check base_url.") from None
        usage = replace(usage, cost=catalog.cost(self._facts(), usage, 0))
        yield Reply(json.dumps(answer), usage=usage)
