"""A model behind HTTP: a codec for the bytes, and retries around each attempt."""

from __future__ import annotations

import importlib
import random
import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any, cast

from .._core.errors import ProviderError
from .._core.events import Event
from .._core.messages import Reply
from .._core.model import Request
from .._system import http, secrets
from . import faults
from .codec import Codec
from .provider import APIS, Provider

FIRST_WAIT, LONGEST_WAIT = 0.5, 8.0
LONGEST_RETRY_AFTER = 60.0
_ERROR_BYTES = 65536
_ADVICE = {
    401: "Check the key.",
    403: "Check the key and what it may use.",
    404: "Check the model's id and base_url.",
    407: "Check the proxy's user name and password.",
}

_jitter = random.SystemRandom()  # the shared generator belongs to the user's seeded analysis


class RemoteModel:
    def __init__(
        self, provider: Provider, id: str, settings: dict[str, Any], tool_calling: bool | None
    ) -> None:
        self.name = f"{provider.name}/{id}"
        self._provider, self._settings, self._tool_calling = provider, settings, tool_calling

    def __repr__(self) -> str:
        return f"<Model {self.name}>"

    def stream(self, request: Request) -> Iterator[Event | Reply]:
        try:
            if self._tool_calling is not False:
                may_switch = self._tool_calling is None and bool(request.tools)
                try:
                    yield from self._with_retries(request)
                    return
                except faults.Fault as fault:
                    if not (may_switch and fault.lacks_tool_calling):
                        raise
                self._tool_calling = False
                yield Event("notice", f"{self.name} has no tool calling; using fenced code.")
            from .fenced import through_fences

            yield from through_fences(self._with_retries, request)
        except faults.Fault as fault:
            raise ProviderError(self._explain(fault), status=fault.status) from None

    def _with_retries(self, request: Request) -> Iterator[Event | Reply]:
        module = importlib.import_module(f".{APIS[self._provider.api]}", __package__)
        codec = cast(Codec, module)
        body = codec.encode(request, self.name, self._settings)
        for attempt in range(self._provider.retries + 1):
            try:
                yield from self._attempt(codec, body, request.deadline)
                return
            except faults.Fault as fault:
                if not fault.retry or attempt == self._provider.retries:
                    raise
                if (fault.wait or 0) > LONGEST_RETRY_AFTER:
                    raise
                backoff = min(FIRST_WAIT * 2**attempt, LONGEST_WAIT) * _jitter.uniform(0.5, 1)
                wait = backoff if fault.wait is None else fault.wait * _jitter.uniform(1, 1.1)
                if request.deadline is not None and time.monotonic() + wait > request.deadline:
                    raise
                yield Event("retry", secrets.redact(f"{fault}; trying again in {wait:.1f} s"))
                time.sleep(wait)

    def _attempt(
        self, codec: Codec, body: bytes, deadline: float | None
    ) -> Iterator[Event | Reply]:
        provider, decoder = self._provider, codec.decoder(self.name)
        headers = {
            "content-type": "application/json",
            "accept": "text/event-stream, application/json",
            "user-agent": "peterlite",
            **provider._signed(codec.headers),
        }
        url = provider._url(codec.PATH)
        try:
            sent = http.request(
                "POST", url, body, headers, deadline=deadline, resend=True, **provider._network
            )
            with closing(sent) as response:
                if response.status != 200:
                    text = response.read(_ERROR_BYTES)
                    raise faults.from_response(response.status, response.headers, text)
                for chunk in response.chunks():
                    yield from decoder.feed(chunk)
                    if decoder.done:
                        response.drain()
                        break
                    if deadline is not None and time.monotonic() > deadline:
                        raise faults.Fault("time ran out while the reply was arriving")
        except http.NetworkError as error:
            raise faults.Fault(str(error), status=error.status, retry=error.retry) from None
        yield from decoder.close()

    def _explain(self, fault: faults.Fault) -> str:
        status = f" (HTTP {fault.status})" if fault.status not in (None, 200) else ""
        advice = _ADVICE.get(fault.status or 0, "Try again later." if fault.retry else "")
        if fault.wait:
            advice = f"The server asks to wait {fault.wait:.0f} s."
        message = str(fault) if str(fault).endswith(".") else f"{fault}."
        return secrets.redact(f"{self.name} failed{status}: {message} {advice}".strip())
