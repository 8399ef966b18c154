"""What listeners hear while a session runs."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from .errors import PlanLimitError
from .messages import Reply, ToolCall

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
    """Something that happened. Not frozen, because one is made for every streamed delta."""

    type: str
    text: str = ""
    _: KW_ONLY
    call: ToolCall | None = None
    reply: Reply | None = None
    is_error: bool = False
    session: Any = field(default=None, repr=False, compare=False)
    # On a notice that a plan's limit is passed, and the model goes on at a price.
    _limit: PlanLimitError | None = field(default=None, repr=False, compare=False)
