"""A POSIX terminal while the console holds it: keys one by one, and nobody else writing to it."""

from __future__ import annotations

import atexit
import codecs
import contextlib
import os
import re
import select
import signal
import sys
import termios
import threading
import tty
from typing import Any

from .editor import PASTE
from .spool import Spool

_PASTE_END = "\x1b[201~"
_MARK_PASTES = b"\x1b[?2004h"
_UNMARK_PASTES = b"\x1b[?2004l"
_KEY = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|O.|[^\[O\x03])|\x1b[^\x03]*(?=\x03)|[^\x1b]", re.S)
_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGTSTP)


class Device(Spool):
    """A POSIX terminal that is read key by key, while other output is spooled."""

    def __init__(self) -> None:
        self._input = os.dup(sys.stdin.fileno())
        super().__init__()
        self._typed = codecs.getincrementaldecoder(self._encoding)("replace")
        self._unread = ""
        self._modes: list[Any] | None = None  # the user's, while ours are set
        self._process = os.getpid()
        is_main = threading.current_thread() is threading.main_thread()
        self._handlers = {
            number: signal.signal(number, self._on_signal)
            for number in (_SIGNALS if is_main else ())
            if signal.getsignal(number) == signal.SIG_DFL
        }
        atexit.register(self.give_back)

    def take(self) -> None:
        """Switch to reading single keys, and point stdin at the null device."""
        super().take()
        self._modes = termios.tcgetattr(self._input)
        ours = termios.tcgetattr(self._input)
        ours[tty.IFLAG] &= ~termios.ICRNL
        ours[tty.LFLAG] &= ~(termios.ECHO | termios.ICANON | termios.IEXTEN)
        # Ctrl-C becomes a key, so that a pause does not end the agent's child processes.
        ours[tty.CC][termios.VINTR] = os.fpathconf(self._input, "PC_VDISABLE")
        ours[tty.CC][termios.VMIN] = 1
        ours[tty.CC][termios.VTIME] = 0
        termios.tcsetattr(self._input, termios.TCSANOW, ours)
        # Not through the stream, in whose write a signal's handler may be running.
        os.write(self.screen.stream.fileno(), _MARK_PASTES)
        with open(os.devnull, "rb") as nothing:
            self._redirect(0, nothing.fileno())

    def give_back(self) -> None:
        """Restore the terminal's modes and the standard streams."""
        if os.getpid() != self._process:  # a forked child
            return
        super().give_back()
        modes = self._modes
        self._modes = None
        if modes:
            with contextlib.suppress(OSError, termios.error):  # it may have hung up
                termios.tcsetattr(self._input, termios.TCSANOW, modes)
                os.write(self.screen.stream.fileno(), _UNMARK_PASTES)

    def close(self) -> None:
        """Restore the terminal and the signal handlers."""
        super().close()
        atexit.unregister(self.give_back)
        for number, handler in self._handlers.items():
            if signal.getsignal(number) == self._on_signal:
                signal.signal(number, handler)
        os.close(self._input)

    def has_input(self, within: float = 0) -> bool:
        """Tell whether input arrives within so many seconds."""
        return bool(select.select([self._input], [], [], within)[0])

    def keys(self) -> list[str] | None:
        """Return the keys typed, or None if none are arriving. Raise EOFError on a hang-up.

        An escape sequence that is still unfinished at the next call counts as the Escape key.
        """
        if not self.has_input():
            if self._unread.startswith(PASTE):
                return []
            unfinished = self._unread
            self._unread = ""
            return ["\x1b"] if unfinished else None
        if not (data := os.read(self._input, 1 << 16)):
            raise EOFError
        text = self._unread + self._typed.decode(data)
        keys = []
        place = 0
        if data == b"\x03" and text.startswith(PASTE):  # a way out of a paste that never ends
            text = text[:-1] + _PASTE_END
        while found := _KEY.match(text, place):
            end = text.find(_PASTE_END, place) if found[0] == PASTE else found.end()
            if end < 0:
                break
            keys.append(text[place:end])
            place = end + len(_PASTE_END) if found[0] == PASTE else end
        self._unread = text[place:]
        return keys

    def interrupt(self) -> None:
        """Send SIGINT, as Ctrl-C normally does."""
        with contextlib.suppress(OSError):
            if os.tcgetpgrp(self._input) == os.getpgrp():
                os.killpg(os.getpgrp(), signal.SIGINT)
                return
        os.kill(os.getpid(), signal.SIGINT)

    def _on_signal(self, number: int, frame: object) -> None:
        """Restore the terminal, then let the signal end the process, or suspend it."""
        is_ours = os.getpid() == self._process and self._modes is not None
        with self.screen.lock if is_ours else contextlib.nullcontext():
            if is_ours:
                with contextlib.suppress(OSError, RuntimeError):
                    self.screen.write([])
                self.give_back()
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
            signal.signal(number, self._on_signal)
            if is_ours:
                self.take()
