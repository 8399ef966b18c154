"""One request to a provider: allowed, signed, retried, and slowed with the rest after a 429."""

from __future__ import annotations

import itertools
import random
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from .._core.depth import read_json
from .._core.errors import ProviderError
from .._core.events import Event
from .._core.model import Request
from .._system import egress, http, secrets
from . import access, faults
from .encoding import dumps
from .sse import MAX_EVENT_BYTES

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
    read: Callable[[http.Response], Generator[Event, None, T]],
) -> Generator[Event, None, T]:
    """POST `body`, or GET without one, and return what `read` does. Failure is a Fault."""
    url = access.url(provider, api, path)
    place = (provider.name, http.origin(url))
    egress.require_allowed(provider.name, url)
    if provider._project:
        egress.confirm(f"{provider.name}/...", url, f"its address is set by {provider._project}")
    if place not in _announced and not egress.is_loopback(url):
        yield from announce(*place, f"Sending to {provider.name} at {place[1]}.")
    command = provider._key_command
    for attempt in itertools.count():
        _wait_for_others(place, request)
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
            from .key_command import forget

            forget(command)
            command = None
        elif fault.retry and attempt < provider.retries:
            yield from _back_off(fault, attempt, place, request)
        else:
            break
    raise fault


def fetch_json(
    provider: Provider, path: str, body: Any, request: Request
) -> Generator[Event, None, Any]:
    """Make a request whose answer is one JSON value. Failure is a Fault."""

    def read(response: http.Response) -> Generator[Event, None, Any]:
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
    return exchange(provider, provider.api, path, data, request, read)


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
) -> http.Response:
    network = {name: provider._options[name] for name in _NETWORK}
    network["proxy"] = access.proxy(provider, url)
    headers = access.headers(provider, api, url, body or b"", request.cancel)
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
    yield Event("retry", secrets.redact(f"{fault}; trying again in {wait:.1f} s"))
    request.cancel.sleep(wait)
    if _paused.get(place) == until:
        _paused.pop(place, None)


def _wait_for_others(place: tuple[str, str], request: Request) -> None:
    waited_for = 0.0
    while (until := _paused.get(place, 0.0)) > max(time.monotonic(), waited_for):
        if until > (request.deadline or until):
            raise faults.Fault("time would run out during the wait it asked for", status=429)
        # Spread out, or all who waited would arrive at once.
        request.cancel.sleep((until - time.monotonic()) * _jitter.uniform(1, 1.1))
        waited_for = until
