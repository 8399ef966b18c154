"""The process between the host and the sandbox. It starts the worker, and bounds its totals.

The kernel's limits hold for one process or one file. The supervisor stays outside the sandbox and
counts for all of them together. It stops them between steps, and ends them when the host ends.
"""

from __future__ import annotations

import contextlib
import fcntl
import gc
import os
import select
import signal
import socket
import struct
import sys
import time
from collections.abc import Iterator
from typing import Any

from . import kernel

MOST_PROCESSES, MOST_THREADS = 16, 256
_MEMORY_SECONDS, _DISK_SECONDS = 0.05, 0.25  # between counts, while a step runs
_IDLE_SECONDS = 5.0  # between looks at whether the host lives
_LEAST_FILE = 64 << 10  # bytes that any file counts for, which bounds their number
_MEMORY_FIELDS = (b"RssAnon:", b"RssShmem:", b"VmPTE:", b"VmSwap:")

_RECEIVE, _ANSWER, _GO_ON = 0xC0502100, 0xC0182101, 1  # seccomp's notifications
_SHARES_FILES, _IS_THREAD = 0x400, 0x10000  # flags of clone
_ORDINARY_FLAGS = 0x013D4F00  # those that fork, posix_spawn and pthread_create use


def main(setup: dict[str, Any]) -> None:
    """Start the worker and supervise it. Say on standard error why it had to end."""
    ours, theirs = socket.socketpair()
    if (worker := os.fork()) == 0:
        ours.close()
        os.close(setup["control"])
        _confine(setup, theirs)
        gc.disable()  # until `serve` has its imports, which make many objects and little garbage
        from .inside import serve

        serve(setup)
        os._exit(0)
    theirs.close()
    os.close(0)
    os.close(1)
    try:
        kernel.set_option(kernel.ADOPT_ORPHANS, 1)
        os.setpgid(worker, worker)
        for listener in socket.recv_fds(ours, 1, 1)[1]:
            supervisor = _Supervisor(setup, worker, listener)
            ours.send(b".")
            print(supervisor.watch(), file=sys.stderr)
    finally:
        ours.close()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(worker, signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):
            while True:
                os.wait()
        _remove(setup["scratch"])


def _confine(setup: dict[str, Any], supervisor: socket.socket) -> None:
    """Confine the worker, which has no second thread yet. Any failure ends it."""
    kernel.set_option(kernel.PARENT_DEATH_SIGNAL, signal.SIGKILL)
    kernel.limit_resources(setup["memory"])
    kernel.limit_files(setup["read"], [*setup["write"], setup["scratch"], os.devnull])
    with supervisor:
        listener = kernel.ask_before_new_tasks()
        socket.send_fds(supervisor, [b"."], [listener])
        os.close(listener)
        if not supervisor.recv(1):
            os._exit(1)
    kernel.limit_calls()
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)


class _Supervisor:
    """Watches the worker's process group, which nothing in the sandbox can leave."""

    def __init__(self, setup: dict[str, Any], worker: int, listener: int) -> None:
        self._worker, self._listener = worker, listener
        self._host, self._control, self._limit = setup["host"], setup["control"], setup["memory"]
        self._folders = tuple(map(os.path.realpath, (setup["scratch"], *setup["write"])))
        self._inbox = os.fstat(setup["inbox"]).st_dev
        self._stored_before = self._stored()
        self._deadline: float | None = None  # while a step runs
        self._memory_due = self._disk_due = 0.0
        self._was_over = False

    def watch(self) -> str:
        """Serve until the sandbox must end, and return why."""
        events = select.poll()
        for descriptor in (self._control, self._listener, kernel.process_descriptor(self._worker)):
            events.register(descriptor, select.POLLIN)
        while os.getppid() == self._host:
            ready = dict(events.poll(1000 * (_MEMORY_SECONDS if self._deadline else _IDLE_SECONDS)))
            if ended := self._reap():
                return ended
            if self._control in ready:
                if not (message := os.read(self._control, 8)):
                    break
                if not self._allow(*struct.unpack("d", message)):
                    break
            if ready.get(self._listener, 0) & select.POLLIN:
                self._answer()
            if excess := self._excess():
                return excess
        return "it was closed"

    def _allow(self, seconds: float) -> bool:
        """Let the sandbox run for so long, or with 0 stop it. Less than 0 asks for its end."""
        self._deadline = time.monotonic() + seconds if seconds > 0 else None
        os.killpg(self._worker, signal.SIGCONT if seconds > 0 else signal.SIGSTOP)
        return seconds >= 0

    def _reap(self) -> str:
        while True:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if pid == self._worker:
                return f"its process ended with status {os.waitstatus_to_exitcode(status)}"
            if not pid:
                return ""

    def _answer(self) -> None:
        """Allow or refuse a new process or thread."""
        request = bytearray(80)
        with contextlib.suppress(FileNotFoundError, InterruptedError):  # its caller has gone
            fcntl.ioctl(self._listener, _RECEIVE, request)
            id, _, _, call, _, _, argument = struct.unpack_from("QIIiIQQ", request)
            if self._has_room(kernel.clone_flags(call, argument) or 0):
                answer = struct.pack("QqiI", id, 0, 0, _GO_ON)
            else:
                answer = struct.pack("QqiI", id, 0, -11, 0)  # EAGAIN, as from the kernel's limits
            fcntl.ioctl(self._listener, _ANSWER, answer)

    def _has_room(self, flags: int) -> bool:
        if flags & ~_ORDINARY_FLAGS not in (0, signal.SIGCHLD):  # such as a new namespace
            return False
        processes = self._processes()
        if sum(map(len, processes)) >= MOST_THREADS:
            return False
        if flags & _IS_THREAD:  # with descriptors of its own, it could hide files from the count
            return bool(flags & _SHARES_FILES)
        return len(processes) < MOST_PROCESSES

    def _processes(self) -> list[list[str]]:
        """List the sandbox's processes, each as the folders of its threads in /proc."""
        found = []
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError):
                if os.getpgid(int(pid)) == self._worker:
                    folder = f"/proc/{pid}/task"
                    found.append([f"{folder}/{thread}" for thread in os.listdir(folder)])
        return found

    def _excess(self) -> str:
        """Say which limit the sandbox is over, if any."""
        now = time.monotonic()
        if self._deadline and now > self._deadline:
            return "its time was up"
        if now < self._memory_due:
            return ""
        self._memory_due = now + _MEMORY_SECONDS
        living = dict(filter(None, map(_memory, self._processes())))
        # A child that is about to run a program shares its parent's memory for a moment.
        was_over, self._was_over = self._was_over, sum(living.values()) > self._limit
        if was_over and self._was_over:
            return f"it used more than {self._limit >> 20:,} MB of memory"
        if now >= self._disk_due:
            self._disk_due = now + _DISK_SECONDS
            if self._stored() - self._stored_before + self._unlinked(living) > self._limit:
                return f"its files took more than {self._limit >> 20:,} MB"
        return ""

    def _stored(self) -> int:
        """Count the bytes in the writable folders. One that cannot be read counts as too many."""
        total, pending = 0, list(self._folders)
        while pending:
            path = pending.pop()
            try:
                total += max(os.lstat(path).st_blocks * 512, _LEAST_FILE)
                if not os.path.islink(path):
                    pending += [os.path.join(path, name) for name in os.listdir(path)]
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError:
                total += self._limit
        return total

    def _unlinked(self, threads: dict[str, int]) -> int:
        """Count the bytes in files that have no name, but are still open or mapped."""
        sizes: dict[int, int] = {}
        for thread in threads:
            with contextlib.suppress(OSError):
                mapped = set(self._mapped(thread))
                for name in os.listdir(f"{thread}/fd"):
                    with contextlib.suppress(OSError):
                        file = os.stat(f"{thread}/fd/{name}")
                        if not file.st_nlink and file.st_dev != self._inbox:
                            sizes[file.st_ino] = file.st_blocks * 512
                if mapped := mapped - sizes.keys():  # only mapped, so that its size is unknown
                    sizes |= dict.fromkeys(mapped.intersection(self._mapped(thread)), self._limit)
        return sum(sizes.values())

    def _mapped(self, thread: str) -> Iterator[int]:
        with open(f"{thread}/maps", "rb") as file:
            for line in file:
                if line.endswith(b" (deleted)\n"):
                    *_, inode, path = line.split(None, 5)
                    if os.fsdecode(path).startswith(self._folders):
                        yield int(inode)


def _memory(threads: list[str]) -> tuple[str, int] | None:
    """Return a thread of a process that still runs, and the bytes that the process holds."""
    for thread in threads:
        with contextlib.suppress(OSError), open(f"{thread}/status", "rb") as file:
            if sizes := [int(line.split()[1]) for line in file if line.startswith(_MEMORY_FIELDS)]:
                return thread, sum(sizes) << 10
    return None


def _remove(folder: str) -> None:
    """Remove a tree of any depth and any modes, which `shutil.rmtree` cannot."""
    os.chdir(folder)
    left = [os.listdir()]  # at each depth
    while left[-1] or len(left) > 1:
        if not left[-1]:
            left.pop()
            os.chdir("..")
            os.rmdir(left[-1].pop())
        elif os.path.isdir(name := left[-1][-1]) and not os.path.islink(name):
            os.chmod(name, 0o700)
            os.chdir(name)
            left.append(os.listdir())
        else:
            os.unlink(left[-1].pop())
    os.rmdir(folder)
