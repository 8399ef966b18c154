"""What requests cost."""

from __future__ import annotations

from dataclasses import dataclass

CHARACTERS_PER_TOKEN = 4


def estimate_tokens(text: str) -> int:
    """Estimate a text's tokens from its length."""
    return -(-len(text) // CHARACTERS_PER_TOKEN)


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
