"""Python on a real pseudo-terminal, whose screen is read through an emulator."""

import fcntl
import os
import re
import select
import struct
import subprocess
import sys
import termios
import time

import pyte

from . import child_environment

DEADLINE = 60
UP, LEFT, CTRL_C, CTRL_D = "\x1b[A", "\x1b[D", "\x03", "\x04"


def paste(text):
    return f"\x1b[200~{text}\x1b[201~"


class Terminal:
    def __init__(self, *arguments, columns=80, rows=200, environment=None, stdout=None, **env):
        self._master, self._slave = os.openpty()
        fcntl.ioctl(self._slave, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))
        self.screen = pyte.Screen(columns, rows)
        self._stream, self.raw = pyte.ByteStream(self.screen), b""
        self._modes = termios.tcgetattr(self._slave)
        usual = {"TERM": "xterm", "NO_COLOR": "", "PYTHONUTF8": "1"}
        self.process = subprocess.Popen(
            [sys.executable, *arguments],
            stdin=self._slave,
            stdout=stdout or self._slave,
            stderr=self._slave,
            env={**(environment or child_environment()), **usual, **env},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )

    @property
    def lines(self):
        rows = self.screen.buffer
        used = range(max((y for y in rows if rows[y]), default=0) + 1)
        text = "\n".join(
            "".join(rows[y][x].data for x in range(max(rows[y], default=-1) + 1)).rstrip()
            for y in used
        )
        return text.rstrip().split("\n")

    @property
    def text(self):
        return "\n".join(self.lines)

    @property
    def is_restored(self):
        is_pasting = self.raw.rfind(b"\x1b[?2004h") > self.raw.rfind(b"\x1b[?2004l")
        return termios.tcgetattr(self._slave) == self._modes and not is_pasting

    def type(self, keys):
        os.write(self._master, keys.encode())
        return self

    def see(self, text, times=1):
        return self.until(lambda: self.text.count(text) >= times, text)

    def gone(self, text):
        return self.until(lambda: text not in self.text, f"the end of {text}")

    def prompt(self, draft=""):
        """Wait until the console does, with this in its draft's last row."""

        def is_waiting():
            *_, last, footer = ["", *self.lines]
            has_draft = last.endswith(f" {draft}") if draft else last == ">"
            return has_draft and re.fullmatch(r"  .+ · (plan|manual|edits|auto|yolo)", footer)

        return self.until(is_waiting, "prompt")

    def until(self, is_so, what="it"):
        ends = time.monotonic() + DEADLINE
        self._read(0)  # a screen that is out of date proves nothing
        while not is_so():
            assert time.monotonic() < ends, f"Never saw {what!r} in:\n{self.text}"
            self._read(0.05)
        return self

    def status(self):
        self.until(lambda: self.process.poll() is not None, "the end")
        self._read(0)
        return self.process.returncode

    def _read(self, seconds):
        """All that there is, waiting that long for the first of it."""
        while select.select([self._master], [], [], seconds)[0]:
            data, seconds = os.read(self._master, 1 << 16), 0
            self.feed(data)

    def feed(self, data):
        self.raw += data
        self._stream.feed(data)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.wait(DEADLINE)
        os.close(self._master)
        os.close(self._slave)
