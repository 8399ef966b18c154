"""One running CLI, turned inside out: its calls of our tools become replies that wait for results.

The CLI runs its own loop. When it asks for a tool we return a Reply and leave it waiting, and the
next request brings the result. So the gate, undo, budgets and cassettes see an ordinary model.
"""

from __future__ import annotations

import contextlib
import os
import queue
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from datetime import datetime, timezone
from typing import Any, ClassVar

from ..._core.cancel import Cancel
from ..._core.errors import ConfigError, PlanLimitError, ProviderError, is_number
from ..._core.events import Event
from ..._core.messages import Message, Reply, Stop, ToolCall
from ..._core.model import Request
from ..._core.usage import Usage
from ..._system import jsonrpc, processes, secrets
from ..._system.jsonrpc import Json
from ..encoding import dumps
from .program import Program

SILENCE_SECONDS = 900.0
# A CLI asks for a tool while the model still writes, and if the stream breaks it only waits.
UNFINISHED_SECONDS = 5.0
MAX_UNSEEN_REQUESTS = 10  # that the CLI makes in a row by itself, out of the budget's reach


class _Pipe(jsonrpc.Child):
    """Keeps all that the CLI says, but for replies to `request`, in one queue and in order."""

    def __init__(self, argv: list[str], inbox: queue.SimpleQueue[Json | None], **options: Any):
        self._inbox = inbox
        super().__init__(argv, on_close=lambda reason: inbox.put(None), **options)

    def send(self, message: Json) -> None:
        self._outbox.put(dumps(message) + b"\n")  # without lone surrogates, which they refuse

    def receive(self, message: Any) -> None:
        if isinstance(message, dict) and ("method" in message or "type" in message):
            self._inbox.put(message)
        else:
            super().receive(message)


class Conversation:
    """One running CLI. Subclasses speak its protocol.

    It must keep no Request, since that would keep the request's owner alive.
    """

    program: ClassVar[Program]

    def __init__(self, id: str | None) -> None:
        self.model = id  # until the CLI says which it uses
        self.resets_at: Any = None
        self.ending: Stop | None = None  # set when the CLI's turn is over
        self.writing = False  # the model is in the middle of a response
        self.texts: list[str] = []
        self.calls: dict[str, ToolCall] = {}  # in the model's order, and not yet in a reply
        self._usage = Usage()
        self._handed: set[str] = set()  # calls in a reply whose results the CLI does not have yet
        self._asked: dict[str, Any] = {}  # calls that the CLI waits on, and how to answer each
        self._results: dict[str, Message] = {}  # those that it has not asked for yet
        self._lost = False  # it has made up a result for a call that we took on
        self._backlog: list[Event] = []  # what it said between requests
        self._held, self._pid = contextlib.ExitStack(), os.getpid()

    def open(self, path: str, request: Request, cancel: Cancel) -> None:
        """Call `start`, and set the CLI up for this request's system text and tools."""
        raise NotImplementedError

    def say(self, message: Message, request: Request, cancel: Cancel) -> None:
        """Begin a turn; or, while `is_waiting`, add to the one that runs."""
        raise NotImplementedError

    def respond(self, asking: Any, result: Message) -> None:
        """Give the CLI the result of the call that `asking` identifies."""
        raise NotImplementedError

    def take(self, message: Json) -> Iterator[Event]:
        """Handle one message from the CLI, and yield its events."""
        raise NotImplementedError

    def make_folder(self) -> str:
        """Make an empty folder to run in, so that the CLI reads nothing of the project."""
        try:
            folder = tempfile.mkdtemp(prefix="peterlite-cli-")
        except OSError as error:
            raise ConfigError(f"There is no folder to run in ({error}). Set TMPDIR.") from None
        self._held.callback(shutil.rmtree, folder, ignore_errors=True)
        return folder

    def start(self, argv: list[str], folder: str, **variables: str) -> None:
        """Start the CLI's process in `folder`."""
        env = {**self.program.environment(), **variables}
        self._inbox: queue.SimpleQueue[Json | None] = queue.SimpleQueue()
        try:
            self.pipe = _Pipe(argv, self._inbox, env=env, cwd=folder)
        except OSError as error:
            raise ConfigError(f"Cannot start {argv[0]}: {error.strerror}.") from None
        self._held.callback(self.pipe.close, 0)
        # First, since a CLI whose input ends fails the waiting call and asks the model again.
        self._held.callback(processes.stop, self.pipe.process)

    def close(self) -> None:
        """End the process and remove its folder."""
        if self._pid == os.getpid():  # a forked child must leave its parent's CLI alone
            self._held.pop_all().close()

    @property
    def is_waiting(self) -> bool:
        """Whether the CLI is in the middle of a turn, and waits for results."""
        return bool(self._handed)

    def is_in_step(self) -> bool:
        """Tell whether the CLI is still in the state in which our last reply left it."""
        if self._pid != os.getpid() or self.pipe.closed:
            return False
        try:
            while not self._inbox.empty():
                self._backlog += self._read(self._inbox.get())
        except ProviderError:
            return False
        return not (self._lost or self.ending or (self.writing and not self.is_waiting))

    def answer(
        self, said: Message | None, results: Sequence[Message], request: Request, cancel: Cancel
    ) -> Iterator[Event | Reply]:
        """Send a message and results, and yield events until the CLI calls a tool or ends."""
        if said:  # before the results, or the CLI would go on without it
            self.say(said, request, cancel)
        self._results |= {str(result.call_id): result for result in results}
        self._deliver()
        while self._backlog:
            yield self._backlog.pop(0)
        while not self.ending:
            wanted = not self._asked.keys().isdisjoint(self.calls)
            if wanted and not self.writing:
                break
            patience = UNFINISHED_SECONDS if wanted else SILENCE_SECONDS
            try:
                with cancel.calling(lambda: self._inbox.put(None)):
                    item = self._inbox.get(timeout=patience)
            except queue.Empty:
                if wanted:
                    break
                raise self.failure(f"it said nothing for {SILENCE_SECONDS:g} s") from None
            cancel.check()
            yield from self._read(item)
        yield self._reply(request)

    def _read(self, message: Json | None) -> Iterator[Event]:
        if message is None:
            raise self.failure(str(self.pipe.closed))
        try:
            yield from self.take(message)
        except (LookupError, TypeError, AttributeError):
            raise self.failure(f"it sent an unreadable message: {str(message)[:200]}") from None

    def _reply(self, request: Request) -> Reply:
        calls = () if self.ending else tuple(self.calls.values())
        texts = self.texts[-1:] if request.schema is not None else self.texts
        reply = Reply(
            "\n\n".join(filter(None, texts)),
            tool_calls=calls,
            usage=self._usage,
            stop=self.ending or "tool_calls",
            model=f"{self.program.route}/{self.model or 'default'}",
        )
        self.writing = self.writing and not self.ending
        self._handed = {call.id for call in calls}
        self.texts, self.calls = [], {}
        self._usage = Usage()
        self.ending = None
        return reply

    def ask(self, call: ToolCall, asking: Any) -> None:
        """Note that the CLI waits for this call's result. `asking` is passed to `respond`."""
        self._asked[call.id] = asking
        if call.id not in self._handed and call.id not in self._results:
            self.calls.setdefault(call.id, call)
        self._deliver()

    def withdraw(self, call_id: str) -> None:
        """Note that the CLI has a result for this call: ours, or one that it made up."""
        self.calls.pop(call_id, None)
        self._lost |= call_id in self._handed

    def _deliver(self) -> None:
        for id in [id for id in self._results if id in self._asked]:
            self._handed.discard(id)
            self.respond(self._asked.pop(id), self._results.pop(id))

    def count(self, input_tokens: int, cached: int, output_tokens: int) -> None:
        """Add the usage of one complete response. The CLIs' running totals are not used."""
        self.writing = False
        self._usage += Usage(
            requests=1,
            input_tokens=input_tokens,
            cache_read_tokens=cached,
            output_tokens=output_tokens,
        )
        if self._usage.requests > MAX_UNSEEN_REQUESTS:
            raise self.failure(f"it made over {MAX_UNSEEN_REQUESTS} requests without an answer")

    def failure(self, why: str, status: Any = None, overflow: bool = False) -> ProviderError:
        """Return a redacted error that says why the CLI failed."""
        message = secrets.redact(f"{self.program.command} failed: {why}")
        error = ProviderError(message, status=status if isinstance(status, int) else None)
        error.overflow = overflow
        return error

    def plan_limit(self, said: str) -> PlanLimitError:
        """Return the error for a plan that has reached its limit."""
        when, advice = None, "Wait, or choose another model."
        if is_number(self.resets_at) and 0 < self.resets_at < 1e11:
            when = datetime.fromtimestamp(self.resets_at, timezone.utc)
            advice = f"It resets at {when.astimezone():%Y-%m-%d %H:%M %Z}."
        message = f"The plan behind {self.program.route} is at its limit. {advice} It says: {said}"
        return PlanLimitError(secrets.redact(message), resets_at=when, status=429)
