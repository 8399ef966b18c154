"""The `systemone` API: models that answer a typed question with probabilities."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from .._core.errors import ProviderError, UsageError
from .._core.events import Event
from .._core.messages import Reply
from .._core.model import Request
from . import catalog, transport
from .decoding import usage_of
from .remote import RemoteModel

if TYPE_CHECKING:
    from .provider import Provider

QUESTION = "x-question"  # the key of `Request.schema` under which a question travels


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
        said = yield from transport.post_json(self._provider, "/v1/systemone", body, request)
        try:
            answer, counts = said["answers"]["answer"], said.get("usage") or {}
            usage = usage_of(counts.get("input_tokens"), counts.get("output_tokens"))
        except (LookupError, TypeError, ValueError, AttributeError):
            raise ProviderError(f"{self.name} sent no answer. Check base_url.") from None
        usage = replace(usage, cost=catalog.cost(self._facts(), usage, 0))
        yield Reply(json.dumps(answer), usage=usage)
