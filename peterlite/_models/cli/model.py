"""A CLI as a model: which process serves a request, and when each one ends."""

from __future__ import annotations

import contextlib
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

from ..._core.cancel import Cancel, Cancelled
from ..._core.errors import expect
from ..._core.events import Event
from ..._core.messages import Message, Reply
from ..._core.model import Request
from ..._system import egress
from . import history
from .conversation import Conversation

MAX_IDLE = 4  # processes kept between prompts; each takes a few hundred megabytes

# By the id of their owner, oldest first. Whoever pops one has it to itself, so there is no lock.
_parked: dict[int, _Kept] = {}
_reported: dict[str, object] = {}  # billing variables; setdefault lets one thread name each


class CliModel:
    """A CLI as a model. It holds no process, so it pickles and conversations can share it."""

    keeps_context = subscription = takes_images = True

    def __init__(self, kind: type[Conversation], id: str | None) -> None:
        expect("A model's id", id, isinstance(id, str | None), "a string")
        self._kind, self._id = kind, None if id in ("", "default") else id
        self.name = f"{kind.program.route}/{self._id or 'default'}"

    def __repr__(self) -> str:
        return f"<Model {self.name}>"

    def stream(self, request: Request) -> Iterator[Event | Reply]:
        """Send a request, and yield its events and then the reply."""
        egress.require_allowed(self._kind.program.route, None)
        tools = [tool.schema for tool in request.tools]
        setup = (self.name, request.system, tools, request.thinking, request.schema)
        kept = _parked.pop(id(request.owner), None)
        added = kept.resume(setup, request.messages) if kept else None
        if kept is None or added is None:
            kept = _Kept(self._kind(self._id), setup, request.owner)
        try:
            yield from self._ask(kept, added, request)
        except BaseException as error:
            kept.close()
            if isinstance(error, Cancelled) and not request.cancel.is_set():
                raise kept.conversation.failure("time ran out") from None
            raise

    def _ask(
        self, kept: _Kept, added: Sequence[Message] | None, request: Request
    ) -> Iterator[Event | Reply]:
        conversation, cancel = kept.conversation, kept.watch(request)
        if added is None:
            path = self._kind.program.find(cancel)
            yield from self._report_billing()
            conversation.open(path, request, cancel)
        results = [message for message in added or () if message.role == "tool"]
        rest = request.messages if added is None else added[len(results) :]
        said = history.as_prompt(rest) if rest or added is None else None
        for item in conversation.answer(said, results, request, cancel):
            if isinstance(item, Reply):
                kept.park(request, item, cancel)
            yield item

    def _report_billing(self) -> Iterator[Event]:
        program, mark = self._kind.program, object()
        names = [n for n in program.billing_variables() if _reported.setdefault(n, mark) is mark]
        if names:
            text = f"{program.command} runs without {', '.join(sorted(names))}, to use your plan."
            yield Event("notice", text, is_error=True)


class _Kept:
    """A conversation that is kept between requests, with the history that it has been sent."""

    def __init__(self, conversation: Conversation, setup: Any, owner: Any) -> None:
        self.conversation, self._setup, self._key = conversation, setup, id(owner)
        self._held: Sequence[Message] = ()
        self._watching = contextlib.ExitStack()
        # This also runs at exit, which is all that it does for a request without an owner.
        self._finalizer = weakref.finalize(self if owner is None else owner, self.close)

    def resume(self, setup: Any, messages: Sequence[Message]) -> Sequence[Message] | None:
        """Return the messages that are new to the CLI, or close it and return None."""
        self._watching.close()
        added = history.news(self._held, messages) if setup == self._setup else None
        if added is None or not self.conversation.is_in_step():
            self.close()
            return None
        return added

    def watch(self, request: Request) -> Cancel:
        """Return a `Cancel` that is set by the request's own, and at its deadline."""
        cancel = Cancel(request.cancel)
        if request.deadline is not None:
            left = min(request.deadline - time.monotonic(), threading.TIMEOUT_MAX)
            timer = threading.Timer(left, cancel.set)
            timer.daemon = True
            timer.start()
            self._watching.callback(timer.cancel)
        return cancel

    def park(self, request: Request, reply: Reply, cancel: Cancel) -> None:
        """Keep the conversation for its owner's next request, if there can be one."""
        if request.owner is None:
            self.close()
            return
        self._held = (*request.messages, reply.message)
        if reply.tool_calls:  # the run may be stopped while a tool works
            self._watching.enter_context(cancel.calling(self.close))
        else:
            self._watching.close()
        if _parked.setdefault(self._key, self) is not self:
            self.close()
        idle = [key for key, kept in _parked.copy().items() if not kept.conversation.is_waiting]
        for key in idle[:-MAX_IDLE]:
            if oldest := _parked.pop(key, None):
                oldest.close()

    def close(self) -> None:
        """End the conversation and forget it."""
        self._finalizer.detach()
        if _parked.get(self._key) is self:
            _parked.pop(self._key, None)
        self._watching.pop_all().close()
        self.conversation.close()
