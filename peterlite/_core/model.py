"""The model protocol, and the request it receives."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Protocol

from .cancel import Cancel
from .events import Event
from .messages import Message, Reply
from .tools import Tool
from .usage import estimate_tokens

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
