"""Capture what agent code prints and warns, and keep long output in bounded memory."""

from __future__ import annotations

import contextlib
import io
import re
import sys
import warnings
from collections import deque
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Any

from .._core.concurrency import Scope, process_lock
from .._core.errors import UsageError
from .._system import audit, terminal

SHOWN = 16_000  # characters: about 4,000 tokens
KEPT_AT_EACH_END = 2_000_000
KEPT_PER_SESSION = 12_000_000
_BATCH = 4096  # pieces; a million tiny strings would weigh far more than their text
_REDRAWN = re.compile(r"^[^\n]*\r(?=[^\r\n])([^\r\n]*)\r*(\n?)", re.MULTILINE)
_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def as_on_screen(printed: str) -> str:
    """Keep only the last state of a line that was redrawn, and drop colours."""
    return _TERMINAL_CODE.sub("", _REDRAWN.sub(r"\1\2", printed) if "\r" in printed else printed)


def without_redraws(printed: str) -> str:
    """Drop progress bars, which show how fast this machine happens to be."""

    def last_state(line: re.Match[str]) -> str:
        return "" if re.search(r"\d:\d\d|/s\b|s/it\b", line[1]) else line[1] + line[2]

    return _REDRAWN.sub(last_state, printed) if "\r" in printed else printed


class Collector:
    """Gathers any amount of text, and keeps its two ends."""

    def __init__(self) -> None:
        self._head = ""
        self._tail: deque[str] = deque()
        self._tail_size = self._dropped = 0
        self._pieces: list[str] = []
        self._pieces_size = 0

    def write(self, text: str) -> None:
        """Add text."""
        self._pieces.append(text)
        self._pieces_size += len(text)
        if len(self._pieces) >= _BATCH or self._pieces_size >= KEPT_AT_EACH_END:
            self._settle()

    def text(self) -> str:
        """Return what was kept, with a note of how much was left out."""
        self._settle()
        tail = "".join(self._tail)
        dropped = self._dropped + max(len(tail) - KEPT_AT_EACH_END, 0)
        gap = f"\n[{dropped:,} characters were not kept]\n" if dropped else ""
        return self._head + gap + tail[-KEPT_AT_EACH_END:]

    def _settle(self) -> None:
        pieces, self._pieces, self._pieces_size = self._pieces, [], 0
        batch, room = "".join(pieces), KEPT_AT_EACH_END - len(self._head)
        self._head += batch[:room]
        start = max(room, len(batch) - KEPT_AT_EACH_END)
        self._dropped += start - room
        if rest := batch[start:]:
            self._tail.append(rest)
            self._tail_size += len(rest)
        while self._tail and self._tail_size - len(self._tail[0]) >= KEPT_AT_EACH_END:
            size = len(self._tail.popleft())
            self._tail_size -= size
            self._dropped += size


class Outputs:
    """Keeps a session's long outputs by id. The oldest make room for the newest."""

    _latest: Outputs | None = None

    def __init__(self) -> None:
        self._kept: dict[int, str] = {}
        self._count = 0

    @classmethod
    def latest(cls) -> Outputs:
        """Return the store that last shortened an output, or an empty one."""
        return cls._latest or cls()

    def skip_ids_in(self, texts: Iterable[str]) -> None:
        """Take no id that these earlier texts mention, so that none means two outputs."""
        ids = (int(id) for text in texts for id in re.findall(r"peter\.out\((\d{1,9})\)", text))
        self._count = max([self._count, *ids])

    def shorten(self, text: str) -> str:
        """Return text as it is or, if it is long, keep it and return its head and tail."""
        if len(text) <= SHOWN:
            return text
        Outputs._latest = self
        self._count += 1
        self._kept[self._count] = text
        while len(self._kept) > 1 and sum(map(len, self._kept.values())) > KEPT_PER_SESSION:
            del self._kept[next(iter(self._kept))]
        head, tail = text[: SHOWN * 38 // 100], text[-SHOWN * 60 // 100 :]
        # End on whole lines, unless that would cost much.
        if (end := head.rfind("\n", -500)) > 0:
            head = head[:end]
        tail = tail[tail.find("\n", 0, 500) + 1 :]
        omitted = len(text) - len(head) - len(tail)
        pointer = f"peter.out({self._count}) returns the output as a string"
        return f"{head}\n[... {omitted:,} characters left out; {pointer} ...]\n{tail}"

    def get(self, id: int | str) -> str:
        """Return the output with this id."""
        for number, text in self._kept.items():
            if str(number) == str(id):
                return text
        kept = ", ".join(map(str, self._kept)) or "none"
        raise UsageError(f"No output has the id {id!r}. Those still kept: {kept}.")


MAX_WARNINGS = 10
NO_INPUT = "There is no standard input here. Ask the user in your answer instead."
_KEPT_PROXIES = 48


class Capture:
    """Holds what one piece of agent code has printed and warned."""

    def __init__(self) -> None:
        self.printed = Collector()
        self.warnings: dict[str, None] = {}
        self.open = True


_current: ContextVar[Capture | None] = ContextVar("capture", default=None)


def _capture() -> Capture | None:
    capture = _current.get()
    return capture if capture and capture.open else None


class _Proxy:
    """Replaces a standard stream. Agent code is captured, and all others reach the real stream."""

    def __init__(self, real: Any) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        capture = _capture()
        return getattr(_AgentStream(capture) if capture else self._real, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.readline, "")

    def __next__(self) -> str:
        return next(iter(self))

    def write(self, text: str) -> int:
        capture = _capture()
        if capture is None:
            return self._real.write(text) if self._real is not None else 0
        if not isinstance(text, str):
            raise TypeError(f"write() argument must be str, not {type(text).__name__}")
        capture.printed.write(text)
        return len(text)


class _Redirect(_Proxy):
    """Sends one capture's use of a stream to a target, and that of all others where it went."""

    def __init__(self, real: Any, target: Any) -> None:
        super().__init__(real)
        self._owner = _capture()
        self._target = io.StringIO() if target is None else target

    def __getattr__(self, name: str) -> Any:
        return getattr(self._target if _current.get() is self._owner else self._real, name)

    def write(self, text: str) -> int:
        stream = self._target if _current.get() is self._owner else self._real
        return 0 if stream is None else stream.write(text)


class _AgentStream:
    """Provides the rest of a stream's interface to agent code."""

    encoding, errors, name, closed = "utf-8", "replace", "<agent>", False

    def __init__(self, capture: Capture) -> None:
        self._capture = capture

    @property
    def buffer(self) -> _AgentStream:
        return self

    def write(self, data: bytes) -> int:
        self._capture.printed.write(bytes(data).decode("utf-8", "replace"))
        return len(data)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self._capture.printed.write(str(line))

    def isatty(self) -> bool:
        return False

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        raise io.UnsupportedOperation("Streams are captured here and have no file descriptor.")

    def read(self, size: int = -1) -> str:
        raise EOFError(NO_INPUT)

    def flush(self, **options: object) -> None:
        """Do nothing, so that the host's streams are not closed or changed."""

    readable = seekable = isatty
    readline = readlines = read
    close = reconfigure = flush


class _Routing:
    """Replaces the standard streams and the display of warnings while any capture is open."""

    def __init__(self) -> None:
        self._lock = process_lock()
        self._users = 0
        # Freeing a stream while another thread prints to it crashes CPython, so proxies stay.
        self._proxies: dict[int, _Proxy] = {}
        self._ended_redirects: deque[_Redirect] = deque(maxlen=_KEPT_PROXIES)
        self._host_showwarning = warnings.showwarning

    def enter(self) -> None:
        """Begin a capture, and put the replacements in place."""
        with self._lock:
            self._users += 1
            for name in ("stdin", "stdout", "stderr"):
                setattr(sys, name, self._proxy(getattr(sys, name)))
            if warnings.showwarning != self._showwarning:
                self._host_showwarning = warnings.showwarning
                warnings.showwarning = self._showwarning
            _Redirecting.__enter__, _Redirecting.__exit__ = _begin_redirect, _end_redirect
            # Python shows a warning once per place; the model should see it at every step.
            getattr(warnings, "_filters_mutated", int)()
            _capture_displays()

    def leave(self) -> None:
        """End a capture. The last one puts the host's own back."""
        with self._lock:
            self._users -= 1
            if self._users:
                return
            for name in ("stdin", "stdout", "stderr"):
                while isinstance(stream := getattr(sys, name), _Proxy):
                    setattr(sys, name, stream._real)
            _Redirecting.__enter__, _Redirecting.__exit__ = _begin_for_all, _end_for_all
            if warnings.showwarning == self._showwarning:
                warnings.showwarning = self._host_showwarning

    def add_redirect(self, name: str, target: Any) -> _Redirect:
        """Send what the current capture writes to the stream of this name to `target`."""
        with self._lock:
            redirect = _Redirect(getattr(sys, name), target)
            setattr(sys, name, redirect)
            return redirect

    def remove_redirect(self, name: str, redirect: _Redirect) -> None:
        """End a redirect, and keep those that other captures have begun since."""
        with self._lock:
            self._ended_redirects.append(redirect)
            stream = getattr(sys, name)
            if stream is redirect or not isinstance(stream, _Proxy):
                setattr(sys, name, redirect._real)
            while isinstance(stream, _Proxy):
                if stream._real is redirect:
                    stream._real = redirect._real
                stream = stream._real

    def _proxy(self, stream: Any) -> _Proxy:
        if isinstance(stream, _Proxy):
            return stream
        # Put back last, so that the one dropped is the longest unused.
        proxy = self._proxies.pop(id(stream), None) or _Proxy(stream)
        self._proxies[id(stream)] = proxy
        if len(self._proxies) > _KEPT_PROXIES:
            del self._proxies[next(iter(self._proxies))]
        return proxy

    def _showwarning(self, message: Any, category: type[Warning], *rest: Any, **named: Any) -> None:
        capture = _capture()
        if capture is None:
            self._host_showwarning(message, category, *rest, **named)
        elif len(capture.warnings) < MAX_WARNINGS:
            capture.warnings[f"{category.__name__}: {message}"[:1000]] = None
        else:
            capture.warnings["[Further warnings are left out.]"] = None


# The base of `redirect_stdout` and `redirect_stderr`, which take the stream from every thread.
_Redirecting = vars(contextlib)["_RedirectStream"]
_begin_for_all, _end_for_all = _Redirecting.__enter__, _Redirecting.__exit__
_REDIRECTED = {contextlib.redirect_stdout: "stdout", contextlib.redirect_stderr: "stderr"}


def _begin_redirect(manager: Any) -> Any:
    if not (_capture() and (name := _REDIRECTED.get(type(manager)))):
        return _begin_for_all(manager)
    manager._old_targets.append(_routing.add_redirect(name, manager._new_target))
    return manager._new_target


def _end_redirect(manager: Any, *error: Any) -> None:
    last = manager._old_targets[-1]
    if isinstance(last, _Redirect) and last._owner is _current.get():
        _routing.remove_redirect(_REDIRECTED[type(manager)], manager._old_targets.pop())
    else:
        _end_for_all(manager, *error)


def _capture_displays() -> None:
    """Capture IPython's `display`, which bypasses the streams. The user still sees it all."""
    publisher = getattr(terminal.ipython_shell(), "display_pub", None)
    if publisher is None or "publish" in vars(publisher):
        return
    publish = publisher.publish

    def publish_and_capture(data: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        is_text = all(kind.startswith("text/") for kind in data)  # a figure is sent as an image
        text = data.get("text/markdown") or data.get("text/plain")
        if (capture := _capture()) and is_text and text:
            capture.printed.write(f"{text}".rstrip("\n") + "\n")
        with as_host():
            return publish(data, *args, **kwargs)

    publisher.publish = publish_and_capture


_routing = _Routing()


@contextlib.contextmanager
def capturing() -> Iterator[Capture]:
    """Capture what is printed and warned in this context, and nothing from other threads."""
    capture = Capture()
    _routing.enter()
    token = _current.set(capture)
    try:
        yield capture
    finally:
        capture.open = False  # a task that copied our context goes back to the host's streams
        _current.reset(token)
        _routing.leave()


@contextlib.contextmanager
def as_host() -> Iterator[None]:
    """Use the real streams, unguarded, for a question or a listener inside agent code."""
    with Scope(_current, None), audit.unobserved():
        yield
