"""Send a request to a model, without secrets, unless a cassette has the answer.

Every request passes here: an agent's, a summary's, a decision's, a coach's or a router's.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from .._core.concurrency import process_lock
from .._core.errors import NotRecordedError, ProviderError
from .._core.loop import ReplayContext
from .._core.messages import Event, Message, Reply, ToolCall, carried, carry
from .._core.model import Model, Request
from .._core.schema import MAX_DEPTH, is_too_deep
from .._system import audit, places, secrets
from . import active
from .active import Live, mode_from_environment, script_cassette

if TYPE_CHECKING:
    from .cassette import Cassette

_opening = process_lock()  # so that threads share one cassette for the process


def send(model: Model, request: Request, replay_context: ReplayContext) -> Iterator[Event | Reply]:
    """Yield events, then exactly one Reply, from the cassette or from the model."""
    yield from intercept(model, replay_context, lambda: _ask(model, request))
    replay_context.steps += 1
    replay_context.results, replay_context.step_began = [], time.time()


def _ask(model: Model, request: Request) -> Iterator[Event | Reply]:
    reply = None
    for item in stream_without_secrets(model, request):
        if isinstance(item, Event):
            yield item
        elif isinstance(item, Reply):
            reply = item
        else:
            raise ProviderError(
                f"{model.name} yielded a {type(item).__name__}. "
                "A model's stream() yields Events, then one Reply."
            )
    if reply is None:
        raise ProviderError(f"{model.name} ended without a Reply. Its stream() must yield one.")
    yield _completed(reply, model)


def _completed(reply: Reply, model: Model) -> Reply:
    """Fill in what a model of the user's own may have left out."""
    if reply.opaque and is_too_deep(reply.opaque):
        raise ProviderError(f"{model.name} sent JSON nested over {MAX_DEPTH} deep. Try again.")
    if reply.stop == "refusal":  # the provider withdrew this reply, so its calls must not run
        reply = replace(reply, tool_calls=(), opaque=None)
    fields: dict[str, Any] = {
        "tool_calls": tuple(map(_usable, reply.tool_calls)),
        "usage": reply.usage if reply.usage.requests else replace(reply.usage, requests=1),
        "stop": "tool_calls" if reply.tool_calls and reply.stop == "end" else reply.stop,
        "model": reply.model or model.name,
    }
    is_complete = all(getattr(reply, name) == value for name, value in fields.items())
    return reply if is_complete else replace(reply, **fields)


def _usable(call: ToolCall) -> ToolCall:
    if is_too_deep(call.arguments):
        return ToolCall(call.id, call.name, error=f"The arguments nest over {MAX_DEPTH} deep.")
    return call


def stream_without_secrets(model: Model, request: Request) -> Iterator[Any]:
    """Stream a model's reply, with secrets removed from the request and the reply."""
    secrets.remember_environment()
    held, kind = secrets.StreamRedactor(), "text"
    item: Any
    for item in model.stream(_cleaned(request)):
        is_delta = isinstance(item, Event) and item.type in ("text", "thinking")
        if not (is_delta and item.type == kind) and (rest := held.flush()):
            yield Event(kind, rest)
        if is_delta:
            kind, item.text = item.type, held.feed(item.text)
            if not item.text:
                continue
        elif isinstance(item, Reply) and (text := secrets.redact_known(item.text)) is not item.text:
            item = replace(item, text=text)
        yield item


class _Redactions:
    """What has been found so far in one history, with the secrets that were known then."""

    def __init__(self) -> None:
        self.known = secrets.known()
        self.messages: dict[int, Message] = {}  # by position, those that held a secret, redacted
        self.system = self.redacted_system = ""


def _cleaned(request: Request) -> Request:
    """Redact a request. History is searched once, and again only after a new secret."""
    given = request.messages
    if not given:
        return request
    done, found = carried(given, _Redactions, _Redactions)
    if found.known != secrets.known():
        done, found = 0, _Redactions()
    for place, message in enumerate(given[done:], done):
        if (clean := _redacted(message)) is not message:
            found.messages[place] = clean
    if request.system != found.system:
        found.system, found.redacted_system = request.system, secrets.redact(request.system)
    if found.messages or found.redacted_system != request.system:
        messages = tuple(found.messages.get(place, message) for place, message in enumerate(given))
        request = replace(request, messages=messages, system=found.redacted_system)
    carry(given, _Redactions, found)
    return request


def _redacted(message: Message) -> Message:
    """Return the message without secrets: the same object, if it holds none."""
    redact = secrets.redact_known if message.role == "assistant" else secrets.redact
    text, given = redact(message.text), [call.arguments for call in message.tool_calls]
    arguments = secrets.redact_json(given) if given else []
    if text is message.text and arguments == given:
        return message
    pairs = zip(message.tool_calls, arguments, strict=True)
    return replace(message, text=text, tool_calls=tuple(replace(c, arguments=a) for c, a in pairs))


def intercept(model: Model, replay_context: ReplayContext, live: Live) -> Iterator[Event | Reply]:
    """Return the cassette's answer to a request, or call `live` where that is allowed."""
    if audit.is_watching():  # agent code is asking; our connection and cassette are not its doing
        with audit.unobserved():
            return iter(list(intercept(model, replay_context, live)))
    cassette = current_cassette() or replay_context.fallback_cassette
    if cassette is not None and cassette.replay != "off":
        return cassette.exchange(replay_context, live)
    replay_context.cursor = None
    if mode_from_environment() == "replay" and not getattr(model, "offline", False):
        raise NotRecordedError(
            "PETERLITE_REPLAY=replay forbids asking a model, and no cassette is open. Put the call "
            "inside `with cassette(path):` or set PETERLITE_CASSETTE, and record it once."
        )
    return live()


def fallback_cassette(path: Callable[[], str | None]) -> Cassette | None:
    """Open a private cassette, unless another is open or the environment forbids it."""
    if current_cassette() or mode_from_environment() not in (None, "auto") or not (named := path()):
        return None
    if not os.access(os.path.dirname(os.path.dirname(named)), os.W_OK):
        return None
    from .cassette import cassette

    store = cassette(named)
    store.open()  # it only ever appends, so there is nothing to close
    return store


def stored_answer(ask: dict[str, Any], model: str | None, store: Cassette | None) -> Reply | None:
    """Return the recorded reply to a standalone request, which may be used many times."""
    cassette = store or current_cassette()
    return cassette.reuse(ask, model) if cassette and cassette.replay != "off" else None


def current_cassette() -> Cassette | None:
    """Return the cassette that covers this thread's requests."""
    if cassette := active.innermost():
        return cassette
    with _opening:
        return _from_environment()


def _wait_for_jobs() -> None:
    for finish in active.before_closing:
        finish()


def _from_environment() -> Cassette | None:
    path, may_write = places.environment_variables().get("PETERLITE_CASSETTE"), True
    if not path:
        path, may_write = script_cassette()
    if not path:
        return None
    mode = mode_from_environment()
    key = (path, mode)
    if key not in active.for_process:
        import atexit
        import sys

        from .cassette import cassette

        opened = cassette(path)
        opened.open()
        active.for_process[key] = opened
        workers = sys.modules.get("multiprocessing.process")
        if workers and workers.parent_process():
            opened.recorder.owner = None  # a pool kills its workers, so this one never finishes
        # Python sets last_value when the program dies of an exception.
        atexit.register(lambda: opened.close(failed=hasattr(sys, "last_value")))
        atexit.register(_wait_for_jobs)  # the last one registered runs first
    # A cassette that was only found may be made from samples, and this run's data may be real.
    active.for_process[key].read_only = not (may_write or mode)
    return active.for_process[key]
