"""The messages of a conversation, their usage, and the events that listeners hear."""

from __future__ import annotations

import copy
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from itertools import takewhile
from typing import Any, Literal, TypeVar

from .errors import PlanLimitError, choose, expect

CHARACTERS_PER_TOKEN = 4


def estimate_tokens(text: str) -> int:
    """Estimate a text's tokens from its length."""
    return -(-len(text) // CHARACTERS_PER_TOKEN)


def without_middle(text: str, most: int) -> str:
    """Keep `most` characters from the ends of a long text, and say how many are left out."""
    if len(text) <= most:
        return text
    return f"{text[: most // 2]}\n[{len(text) - most:,} characters left out]\n{text[-most // 2 :]}"


@dataclass(frozen=True, kw_only=True)
class Usage:
    """Token counts as the provider reported them; 0 where it reported none.

    `input_tokens` includes cached ones. `cost` is in US dollars, or None if unknown.
    """

    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cost: float | None = None

    def __add__(self, other: Usage) -> Usage:
        is_unknown = any(each.cost is None and each.requests for each in (self, other))
        return Usage(
            requests=self.requests + other.requests,
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            cache_read_tokens=self.cache_read_tokens + other.cache_read_tokens,
            cost=None if is_unknown else (self.cost or 0.0) + (other.cost or 0.0),
        )


S = TypeVar("S")
Role = Literal["user", "assistant", "tool"]
Stop = Literal["end", "tool_calls", "length", "refusal", "other"]
STOPS = ("end", "tool_calls", "length", "refusal", "other")
_UNCOUNTED = Usage(requests=1)


@dataclass(frozen=True)
class ToolCall:
    """A model's request to run a tool. With an `error`, it arrived broken and is never run."""

    id: str
    name: str
    arguments: dict[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    error: str | None = None


@dataclass(frozen=True)
class Image:
    """A picture in a prompt or a tool's result."""

    data: bytes = field(repr=False)
    media_type: str = "image/png"


@dataclass(frozen=True)
class Message:
    """One entry of a history. A `tool` message answers the call named by `call_id`."""

    role: Role
    text: str = ""
    _: KW_ONLY
    tool_calls: tuple[ToolCall, ...] = ()
    call_id: str | None = None
    is_error: bool = False
    images: tuple[Image, ...] = ()
    opaque: Mapping[str, Any] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        choose("role", self.role, ("user", "assistant", "tool"))
        expect("A message's text", self.text, isinstance(self.text, str), "a string")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name[0] != "_"}


@dataclass(frozen=True)
class Reply:
    """A model's whole answer to one request.

    `opaque` is JSON that the same model needs back with this message, such as signed reasoning.
    `logprobs` has, for each token written, the likeliest tokens and their log-probabilities.
    `value` is what `complete(returns=...)` asked for.
    """

    text: str = ""
    _: KW_ONLY
    tool_calls: tuple[ToolCall, ...] = ()
    usage: Usage = _UNCOUNTED
    stop: Stop = "end"
    model: str = ""
    replayed: bool = False
    logprobs: tuple[Mapping[str, float], ...] = field(default=(), repr=False)
    opaque: Mapping[str, Any] | None = field(default=None, repr=False)
    value: Any = field(default=None, repr=False, compare=False)

    @property
    def message(self) -> Message:
        """This reply as an entry of a history."""
        return Message("assistant", self.text, tool_calls=self.tool_calls, opaque=self.opaque)


# What the user is told of a reply that is no whole answer, by its `stop`.
UNFINISHED = {
    "length": "The answer was cut off at the output limit. Raise max_tokens, or ask for the rest.",
    "refusal": "The model refused to answer.",
    "other": "The model stopped for a reason of its own, so the answer may be incomplete.",
}


def parse_call(call_id: str, name: str, arguments: str, *, cut_off: bool = False) -> ToolCall:
    """Make a call from its JSON text. `cut_off` says that the reply ended at the output limit."""
    if not arguments.strip() and not cut_off:
        return ToolCall(call_id, name)
    try:
        parsed = _decode(arguments)
    except (ValueError, RecursionError) as error:
        problem = "were cut off at the output limit" if cut_off else f"are not JSON ({error})"
    else:
        if isinstance(parsed, dict | None):
            return ToolCall(call_id, name, parsed or {})
        problem = "are not a JSON object"
    return ToolCall(call_id, name, error=f"The arguments {problem}. Received: {arguments[:200]}")


def _refuse(constant: str) -> None:
    raise ValueError(f"JSON has no {constant}")


_decode = json.JSONDecoder(parse_constant=_refuse).decode


def copied(arguments: dict[str, Any]) -> dict[str, Any]:
    """Copy a call's arguments for code that might change them. Live objects are not copied."""
    return {k: copy.deepcopy(v) if type(v) in (list, dict) else v for k, v in arguments.items()}


def carried(messages: Sequence[Message], key: object, fresh: Callable[[], S]) -> tuple[int, S]:
    """Return how many messages `carry` has stored a state for, and that state.

    This spares work on a growing history. The state lives on the first message, and so no
    longer than the conversation.
    """
    # Taken away meanwhile, since forks share their first message and may be on other threads.
    seen, state = vars(messages[0]).setdefault("_carried", {}).pop(key, ((), None))
    if not seen or tuple(messages[: len(seen)]) != seen:
        return 0, fresh()
    return len(seen), state


def carry(messages: Sequence[Message], key: object, state: object) -> None:
    """Store the state of work on these messages, for `carried` to return next time."""
    vars(messages[0])["_carried"][key] = tuple(messages), state


def unread_results(messages: Sequence[Message]) -> list[Message]:
    """Return the tools' results at the end of these messages, the latest first."""
    return list(takewhile(lambda message: message.role == "tool", reversed(messages)))


def unanswered(messages: Sequence[Message]) -> tuple[ToolCall, ...]:
    """Return the calls of the last reply that have no result yet."""
    for answered, message in enumerate(reversed(messages)):
        if message.role != "tool":
            return message.tool_calls[answered:]
    return ()


EVENT_TYPES = (
    "turn_start",
    "request",
    "text",
    "thinking",
    "retry",
    "reply",
    "tool_start",
    "tool_end",
    "steer",
    "notice",
    "turn_end",
)


@dataclass
class Event:
    """Something that happened in a run. More types may be added, so skip those you do not know.

    turn_start, steer     a prompt begins, or a steer joins it, as `text`
    request, reply        the model is about to be asked; its whole `reply` has come
    text, thinking        a piece of the reply, as `text`
    retry                 an attempt failed, so discard its pieces
    tool_start, tool_end  around each `call`; the end has the result as `text`, and `is_error`
    notice                something to know; with `is_error` it is also a PeterWarning
    turn_end              the answer, or with `is_error` the reason that there is none
    """

    type: str
    text: str = ""
    _: KW_ONLY
    call: ToolCall | None = None
    reply: Reply | None = None
    is_error: bool = False
    session: Any = field(default=None, repr=False, compare=False)
    # On a notice that a plan's limit is passed, and the model goes on at a price.
    _limit: PlanLimitError | None = field(default=None, repr=False, compare=False)


def passed_limit(event: Event) -> PlanLimitError | None:
    """Return the plan's limit that a notice says was passed, if it says so."""
    return event._limit
