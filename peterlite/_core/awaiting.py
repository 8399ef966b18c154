"""Connect the one blocking loop to asyncio, in both directions.

`on_thread` lets a coroutine wait for blocking work, and `awaited` lets blocking work wait for a
coroutine. asyncio is imported only by a program that uses it.
"""

from __future__ import annotations

import contextlib
import contextvars
import inspect
import sys
import threading
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar

from .concurrency import Cancelled, raise_in

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from concurrent.futures import Future

T = TypeVar("T")
Check = Callable[[], object]
_TICK = 0.05  # seconds; a thread notices a timeout only between waits
_STOPPING_SECONDS = 2.0

# Set on a thread whose work a coroutine awaits.
callers_loop: contextvars.ContextVar[AbstractEventLoop | None] = contextvars.ContextVar(
    "callers_loop", default=None
)


def running_loop() -> AbstractEventLoop | None:
    """Return the event loop that is running on this thread, if any."""
    with contextlib.suppress(KeyError, AttributeError, RuntimeError):
        return sys.modules["asyncio"].get_running_loop()  # type: ignore[no-any-return]
    return None


def _start(
    work: Callable[[], T], context: contextvars.Context
) -> tuple[Future[T], threading.Thread]:
    """Run `work` on a thread of its own. The loop's few threads are for the host's work."""
    from concurrent.futures import Future

    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    waiting = [work]

    def run() -> None:
        try:
            # Let go of it first: an event stream closes as soon as its caller drops it.
            result = context.run(waiting.pop())
            future.set_result(result)
        except BaseException as error:
            future.set_exception(error)

    thread = threading.Thread(target=run, name="peterlite-async", daemon=True)
    thread.start()
    return future, thread


async def on_thread(work: Callable[[], T], stop: Callable[[], object]) -> T:
    """Await blocking work. If the task is cancelled, call `stop` and let the work end first."""
    import asyncio

    context = contextvars.copy_context()
    context.run(callers_loop.set, asyncio.get_running_loop())
    result = asyncio.wrap_future(_start(work, context)[0])
    try:
        await asyncio.wait([result])
    except asyncio.CancelledError:
        result.add_done_callback(lambda done: done.exception())  # nobody is left to hear of it
        _start(stop, contextvars.copy_context())  # it may block
        await asyncio.wait([result], timeout=_STOPPING_SECONDS)
        raise
    return result.result()


def awaited(value: Any, check: Check | None = None) -> Any:
    """Return `value`, or if it is a coroutine its result: on the caller's loop, if one awaits.

    `check` is called while it runs, and cancels it by raising.
    """
    if not inspect.iscoroutine(value):
        return value
    import asyncio
    from concurrent.futures import CancelledError

    loop, future = callers_loop.get(), None
    try:
        if loop is None or loop is running_loop() or not loop.is_running():
            return on_own_loop(value, check)
        future = asyncio.run_coroutine_threadsafe(value, loop)
        return _result(future, check)
    except (asyncio.CancelledError, CancelledError):
        raise RuntimeError("It was cancelled, or awaited something that was.") from None
    finally:
        if future:
            future.cancel()


def on_own_loop(coroutine: Awaitable[T], check: Check | None = None) -> T:
    """Run a coroutine on a new event loop, even if this thread is inside another."""
    import asyncio

    loop = contextvars.Context().run(asyncio.new_event_loop)  # its own sockets are no action

    def tick() -> None:
        loop.call_later(_TICK, tick)

    def run() -> T:
        try:
            tick()
            return loop.run_until_complete(coroutine)
        finally:
            for task in (left := asyncio.all_tasks(loop)):
                task.cancel()
            if left:
                loop.run_until_complete(asyncio.wait(left, timeout=_STOPPING_SECONDS))
            loop.close()

    if running_loop() is None and check is None:
        return run()
    future, thread = _start(run, contextvars.copy_context())
    try:
        return _result(future, check)
    finally:
        if not future.done() and thread.ident:
            raise_in(thread.ident, Cancelled)
            thread.join(_STOPPING_SECONDS)


def _result(future: Future[T], check: Check | None) -> T:
    from concurrent.futures import wait

    while not (future.done() or wait([future], _TICK).done):
        if check:
            check()
    return future.result()
