"""A scripted model, for tests and examples."""

from __future__ import annotations

import itertools
import json
import threading
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any

from .._core.errors import UsageError, expect
from .._core.messages import Event, Reply, ToolCall, Usage, estimate_tokens, parse_call
from .._core.model import Request

_FORMS = 'text, {"tool": NAME, "input": {...}}, a list of those, a Reply or an exception'


class FakeModel:
    """Answers from a list, in order, or from a function of the Request.

    An answer is text, `{"tool": name, "input": arguments}`, a list of those for one reply, a
    Reply, or an exception to raise. `requests` keeps what the model was sent.
    """

    offline = True

    def __init__(
        self,
        replies: Iterable[Any] | Callable[[Request], Any],
        *,
        name: str = "fake",
        tool_calling: bool = True,
    ) -> None:
        scripted = isinstance(replies, Iterable) and not isinstance(replies, str | dict)
        expect("replies", replies, scripted or callable(replies), "a list or a function")
        self.name = name
        self.requests: list[Request] = []
        self._script = iter(replies) if isinstance(replies, Iterable) else None
        self._length = len(replies) if isinstance(replies, Sized) else None
        self._answer = replies if callable(replies) else self._next_in_script
        self._tool_calling = tool_calling
        self._ids = itertools.count(1)
        self._lock = threading.Lock()

    @property
    def is_exhausted(self) -> bool:
        """Whether its list has no reply left, so that it cannot be asked to check an answer."""
        return self._length is not None and len(self.requests) >= self._length

    def stream(self, request: Request) -> Iterator[Event | Reply]:
        """Send a request, and yield its events and then the reply."""
        if self._tool_calling:
            return self._stream(request)
        from .text_calls import through_fences

        return through_fences(self._stream, request)

    def __repr__(self) -> str:
        return f"<FakeModel {self.name!r}, {len(self.requests)} requests>"

    def _stream(self, request: Request) -> Iterator[Event | Reply]:
        self.requests.append(request)
        answer = self._answer(request)
        if isinstance(answer, BaseException):
            raise answer
        reply = answer if isinstance(answer, Reply) else self._reply(answer, request)
        if reply.text:
            yield Event("text", reply.text)
        yield reply

    def _next_in_script(self, request: Request) -> Any:
        with self._lock:
            for answer in self._script or ():
                return answer
        raise UsageError(
            f"FakeModel has no reply left for request {len(self.requests)}, which ends with "
            f"{request.messages[-1].text[-300:]!r}. Add one to its list."
        )

    def _reply(self, answer: Any, request: Request) -> Reply:
        parts = answer if isinstance(answer, list | tuple) else [answer]
        text = "".join(part for part in parts if isinstance(part, str))
        calls = tuple(self._call(part) for part in parts if not isinstance(part, str))
        written = text + "".join(str(call.arguments) for call in calls)
        usage = Usage(
            requests=1,
            input_tokens=request.tokens["total"],
            output_tokens=estimate_tokens(written),
            cost=0.0,
        )
        return Reply(text, tool_calls=calls, usage=usage)

    def _call(self, part: Any) -> ToolCall:
        if not (isinstance(part, dict) and {"tool"} <= part.keys() <= {"tool", "input"}):
            raise UsageError(f"A FakeModel reply is {_FORMS}; not {part!r}.")
        arguments = part.get("input", {})
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        return parse_call(f"call_{next(self._ids)}", part["tool"], text)
