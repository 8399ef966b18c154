"""The model protocol, the request that a model receives, and the budget for requests."""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Protocol

from .concurrency import Cancel
from .errors import BudgetError, expect, is_number
from .messages import Event, Message, Reply, estimate_tokens
from .tools import Tool

THINKING_LEVELS = ("off", "minimal", "low", "medium", "high", "xhigh", "max")


@dataclass(frozen=True)
class Request:
    """All that a model is given. `deadline` is when to give up, on the monotonic clock."""

    messages: tuple[Message, ...]
    _: KW_ONLY
    system: str = ""
    tools: tuple[Tool, ...] = ()
    deadline: float | None = None
    thinking: str | None = None
    schema: Mapping[str, Any] | None = None  # the answer must be JSON of this shape
    logprobs: int = 0  # how many alternatives to report for each token
    max_tokens: int | None = None
    # Words to follow the prompt this once, for a small model that would answer from the preview.
    reminder: str = field(default="", repr=False, compare=False)
    cancel: Cancel = field(default_factory=Cancel, repr=False, compare=False)
    # Lives as long as the conversation does, for a model that keeps state of its own.
    owner: Any = field(default=None, repr=False, compare=False)

    @property
    def tokens(self) -> dict[str, int]:
        """Estimated tokens in `system`, `tools` and `messages`, and their `total`."""
        parts = {name: estimate_tokens(text) for name, text in self._texts().items()}
        return {**parts, "total": sum(parts.values())}

    def __str__(self) -> str:
        return "\n\n".join(
            f"--- {name} (about {estimate_tokens(text)} tokens)\n{text}"
            for name, text in self._texts().items()
        )

    def _texts(self) -> dict[str, str]:
        return {
            "system": self.system,
            "tools": "\n".join(json.dumps(tool.schema) for tool in self.tools),
            "messages": "\n".join(
                f"{message.role}: {message.text}"
                + "".join(f"\n{call.name}({call.arguments})" for call in message.tool_calls)
                for message in self.messages
            ),
        }


class Model(Protocol):
    """Anything with a `name` and a `stream` method is a model."""

    @property
    def name(self) -> str: ...

    def stream(self, request: Request) -> Iterable[Event | Reply]:
        """Yield any number of `text`, `thinking` and `retry` events, then one Reply."""


@dataclass(frozen=True, kw_only=True)
class Budget:
    """`steps` caps one agent's requests for one prompt; the rest covers one top-level call.

    None lifts a limit.
    """

    tokens: int | None = 2_000_000
    cost: float | None = 5.0
    requests: int | None = None
    seconds: float | None = None
    steps: int | None = 50

    def __post_init__(self) -> None:
        for name, limit in vars(self).items():
            valid = limit is None or (is_number(limit) and limit >= 0)
            expect(f"The budget's {name}", limit, valid, "a number from 0 up, or None")


def exhausted(name: str, limit: float) -> BudgetError:
    """Return the error for a limit that has been reached."""
    error = BudgetError(
        f"The budget's limit of {name}={limit} is reached. The work so far is kept in e.session; "
        f"to go on, call e.session.ask('Go on.', budget={{'{name}': ...}})."
    )
    error.limit = f"{name}={limit}"
    return error


def unpriced(model: str, limit: float | None) -> str:
    """Word the notice that a cost limit cannot be enforced."""
    return f"The price of {model} is unknown, so cost={limit} cannot be enforced."


class Meter:
    """Counts what a call has spent. A nested call's meter also charges its parent's."""

    def __init__(self, budget: Budget, parent: Meter | None = None) -> None:
        self.budget = budget
        self.cancel: Cancel = Cancel(parent.cancel if parent else None)
        self.chain: list[Meter] = [self, *(parent.chain if parent else ())]
        self._lock: threading.Lock = parent._lock if parent else threading.Lock()
        self.spent = {"requests": 0.0, "tokens": 0.0, "cost": 0.0}
        self._ends: float | None = None
        self._left = budget.seconds

    @property
    def deadline(self) -> float | None:
        """When time runs out, on the monotonic clock."""
        return min((meter._ends for meter in self.chain if meter._ends is not None), default=None)

    def start_clock(self) -> None:
        """Begin to count time against the limit."""
        if self._left is not None:
            self._ends = time.monotonic() + self._left

    def stop_clock(self) -> None:
        """Stop counting time, as between two steps that the user takes by hand."""
        if self._ends is not None:
            self._left, self._ends = self._ends - time.monotonic(), None

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave the time inside, such as a wait for an answer, out of the count."""
        began = time.monotonic()
        try:
            yield
        finally:
            for meter in self.chain:
                if meter._ends is not None:
                    meter._ends += time.monotonic() - began

    def check_time(self) -> None:
        """Raise if the run is cancelled, or its time is up."""
        self.cancel.check()
        for meter in self.chain:
            if meter._ends is not None and time.monotonic() >= meter._ends:
                raise exhausted("seconds", meter.budget.seconds or 0)

    def has_room(self) -> bool:
        """Tell whether another request would be admitted."""
        return not any(meter._limit_reached() for meter in self.chain)

    def _limit_reached(self) -> str | None:
        for name, spent in self.spent.items():
            limit = getattr(self.budget, name)
            if limit is not None and spent >= limit:
                return name
        return None

    def admit(self) -> None:
        """Count a request before it is sent, so racing agents cannot overspend."""
        self.check_time()
        with self._lock:
            for meter in self.chain:
                if name := meter._limit_reached():
                    raise exhausted(name, getattr(meter.budget, name))
            for meter in self.chain:
                meter.spent["requests"] += 1

    def charge(self, request: Request, reply: Reply) -> None:
        """Count the tokens and cost of a reply, here and in every parent."""
        tokens = reply.usage.input_tokens + reply.usage.output_tokens
        # A server that reports no usage must not switch the token limit off.
        tokens = tokens or request.tokens["total"] + estimate_tokens(reply.text)
        with self._lock:
            for meter in self.chain:
                meter.spent["tokens"] += tokens
                meter.spent["cost"] += reply.usage.cost or 0.0
