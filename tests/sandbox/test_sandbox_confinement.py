"""What the kernel and the supervisor hold, tried on files and listeners that each test makes."""

import os
import re
import select
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from peterlite import ConfigError, FakeModel, Sandbox, UsageError, peter
from peterlite._features.sandbox import kernel

# `native` calls the C library, where no audit hook sees it, and gives the error's name.
TOOLS = """
import ctypes, errno, mmap, os, signal, socket, subprocess, sys, threading, time
libc = ctypes.CDLL(None, use_errno=True)
def native(name, *arguments):
    return "ok" if getattr(libc, name)(*arguments) >= 0 else errno.errorcode[ctypes.get_errno()]
def attempt(function, *arguments):
    try:
        function(*arguments)
    except (OSError, MemoryError) as error:
        return errno.errorcode[getattr(error, "errno", errno.ENOMEM)]
    return "ok"
def child(code):
    return subprocess.run([sys.executable, "-S", "-c", code], capture_output=True, text=True)
"""


def outcomes(run, expected, *before, **options):
    """Evaluate each key of `expected` in a sandbox."""
    pairs = ", ".join(f"{code!r}: {code}" for code in expected)
    s = run(TOOLS, *before, f"peter.result({{{pairs}}})", **options)
    assert s.value == expected, s.said
    return s


def test_it_reads_and_writes_only_what_was_granted(run, project):
    Path("out").mkdir()
    Path("app.py").write_text("PASSWORD = 1")
    keep = project.parent / "outside/keep.txt"
    Path("data/link").symlink_to(keep)
    before = keep.stat()
    given = {"keep": bytes(keep), "app": bytes(project / "app.py"), "folder": bytes(keep.parent)}
    expected = {
        "open('data/raw/a.csv').read()": "a\n1\n",
        "open('out/made.txt', 'w').write('x')": 1,
        "open('scratch.txt', 'w').write('x')": 1,
        "native('open', keep, os.O_RDONLY)": "EACCES",
        "native('open', app, os.O_RDONLY)": "EACCES",
        "native('open', b'data/link', os.O_RDONLY)": "EACCES",
        "native('open', folder, os.O_RDONLY)": "EACCES",
        "native('open', keep, os.O_WRONLY)": "EACCES",
        "native('creat', folder + b'/new', 0o600)": "EACCES",
        "native('open', b'data/raw/a.csv', os.O_WRONLY)": "EACCES",
        "native('truncate', keep, 0)": "EACCES",
        "native('unlink', keep)": "EACCES",
        "native('rename', keep, b'taken') == 'ok'": False,
        "native('link', keep, b'taken') == 'ok'": False,
        "native('symlink', keep, b'out/trap') == 'ok'": False,
        "native('chmod', keep, 0o777)": "EPERM",
        "native('chown', keep, 1, 1)": "EPERM",
        "native('utimensat', -100, keep, None, 0)": "EPERM",
        "attempt(os.setxattr, keep, 'user.a', b'1') == 'ok'": False,
        "attempt(peter.read, keep.decode())": "EACCES",
        "'PermissionError' in child(f'open({keep})').stderr": True,
        "child('print(6 * 7)').stdout": "42\n",
    }
    outcomes(run, expected, workspace=given, sandbox=Sandbox(read="data", write=["out"]))
    assert (keep.read_text(), keep.stat().st_ctime_ns) == ("keep", before.st_ctime_ns)
    assert os.listdir(keep.parent) == ["keep.txt"]
    assert os.listdir("out") == ["made.txt"]
    assert not Path("scratch.txt").exists()


def test_it_has_no_network(run):
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
        socket.socket(socket.AF_UNIX) as local,
    ):
        udp.bind(("127.0.0.1", 0))
        local.bind("listener")
        local.listen()
        given = {"tcp": tcp.getsockname(), "udp": udp.getsockname()}
        expected = {
            "attempt(socket.create_connection, tcp)": "EPERM",
            "attempt(lambda: socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', udp))": "EPERM",
            "native('socket', socket.AF_INET6, 1, 0)": "EPERM",
            "native('socket', socket.AF_UNIX, 1, 0)": "EPERM",
            "attempt(socket.socketpair, socket.AF_UNIX, socket.SOCK_DGRAM)": "EPERM",
            "attempt(socket.socketpair()[0].connect, 'listener')": "ENOSYS",
            "native('syscall', 425, 1, bytes(120))": "ENOSYS",  # io_uring has sockets of its own
            "'PermissionError' in child('import socket; socket.socket()').stderr": True,
            "__import__('asyncio').run(__import__('asyncio').sleep(0, 5))": 5,
        }
        outcomes(run, expected, workspace=given, sandbox=Sandbox(write="."))
        assert select.select([tcp, udp, local], [], [], 0)[0] == []


def test_it_inherits_nothing_and_reaches_no_other_process(run, monkeypatch):
    monkeypatch.setenv("PLAIN_SETTING", "1")
    command = [sys.executable, "-S", "-c", "input()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as other, open("log", "w") as log:
        os.set_inheritable(log.fileno(), True)
        expected = {
            "'PLAIN_SETTING' in os.environ": False,
            "any(attempt(os.fstat, n) == 'ok' and os.fstat(n)[1:3] == log for n in range(256))": 0,
            "native('kill', other, signal.SIGKILL)": "EPERM",
            "native('kill', host, 0)": "EPERM",
            "native('kill', os.getppid(), 0)": "EPERM",
            "native('ptrace', 16, other, 0, 0)": "EPERM",
            "native('process_vm_readv', other, 0, 0, 0, 0, 0)": "ENOSYS",
            "native('prlimit', other, 0, None, None)": "EPERM",
            "attempt(open, f'/proc/{other}/environ')": "EACCES",
            "native('setsid')": "EPERM",
            "native('kill', 0, signal.SIGCONT)": "EPERM",
            "'CapEff:\\t0000000000000000' in open('/proc/self/status').read()": True,
        }
        given = {"other": other.pid, "host": os.getpid(), "log": os.fstat(log.fileno())[1:3]}
        outcomes(run, expected, workspace=given)
        assert other.poll() is None
        other.communicate(b"\n")


def test_each_process_and_file_is_bounded_and_so_is_their_number(run):
    count = """
def most(start):
    for n in range(1000):
        try:
            start()
        except (OSError, RuntimeError):
            return n
threading.stack_size(1 << 16)
"""
    expected = {
        "attempt(bytearray, 300 << 20)": "ENOMEM",
        "attempt(mmap.mmap, -1, 300 << 20)": "EPERM",
        "native('memfd_create', b'x', 0)": "ENOSYS",
        "attempt(open('big', 'wb').truncate, 300 << 20)": "EFBIG",
        "most(lambda: os.posix_spawn('/bin/sleep', ['sleep', '600'], {}))": 15,
        "200 < most(lambda: threading.Thread(target=time.sleep, args=[600]).start()) < 256": True,
    }
    outcomes(run, expected, count, sandbox=Sandbox(memory_mb=256))


HOLD = "import time; x = b'x' * (60 << 20); time.sleep(600)"
FILL = "for file in files: file.write(bytes(50 << 20))"
EXCESSES = {
    "memory": (f"for _ in range(3): subprocess.Popen([sys.executable, '-c', {HOLD!r}])", "memory"),
    "files": (f"files = [open(str(n), 'wb') for n in range(3)]\n{FILL}", "files took"),
    "unnamed": (
        f"import tempfile\nfiles = [tempfile.TemporaryFile() for _ in 'abc']\n{FILL}",
        "files took",
    ),
    "many": ("open('a', 'w')\nfor n in range(2100): os.link('a', str(n))", "files took"),
}


@pytest.mark.parametrize(("code", "why"), EXCESSES.values(), ids=EXCESSES)
def test_a_total_over_the_limit_ends_the_worker(run, code, why):
    s = run(f"{TOOLS}\n{code}\ntime.sleep(600)", sandbox=Sandbox(memory_mb=128))
    assert "The sandbox has ended" in s.said[0]
    assert why in s.said[0]


def test_code_that_ignores_its_timeout_is_killed_with_all_it_started(run):
    start = (
        "kept = [1]; pid = os.posix_spawn('/bin/sleep', ['sleep', '600'], {}); home = os.getcwd()"
    )
    no_timer = "signal.setitimer = lambda *_: (0, 0)"
    timed = {"tool": "python", "input": {"code": "while True: time.sleep(1)", "timeout": 0.2}}
    s = run(TOOLS + no_timer, start, timed, "kept")
    assert "its time was up" in s.said[2]
    assert re.fullmatch(r"\[These variables are gone: .*\]\n\[1\]", s.said[3])
    assert not os.path.exists(f"/proc/{s.workspace['pid']}")
    assert not os.path.exists(s.workspace["home"])


def test_the_sandbox_ends_when_its_host_is_killed(enforced):
    code = """
import os, peterlite
step = {"tool": "python", "input": {"code": "import os; peter.result([os.getppid(), os.getcwd()])"}}
s = peterlite.peter("Go.", model=peterlite.FakeModel([step, "Done."]), sandbox=True)
print(*s.value, flush=True)
input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as host:
        pid, scratch = host.stdout.readline().split()
        ended = kernel.process_descriptor(int(pid))
        host.kill()
    assert select.select([ended], [], [], 600)[0]
    os.close(ended)
    assert not os.path.exists(scratch)


def test_a_scratch_folder_of_any_depth_is_removed(enforced, tmp_path):
    from peterlite._features.sandbox import supervisor  # it loads only on Linux

    os.mkdir("scratch")
    os.chdir("scratch")
    for _ in range(1100):
        os.mkdir("deep", 0o300)
        os.chdir("deep")
    supervisor._remove(str(tmp_path / "scratch"))
    assert os.listdir(tmp_path) == []


def test_it_is_refused_where_the_kernel_cannot_enforce_it(enforced, monkeypatch):
    monkeypatch.setattr(kernel, "landlock_abi", lambda: 5)
    model = FakeModel([])
    with pytest.raises(ConfigError, match="needs Landlock ABI 6, and this kernel has ABI 5"):
        peter("Go.", model=model, sandbox=True)
    assert model.requests == []


def test_it_is_refused_on_other_systems(monkeypatch):
    peter.preview("Go.", model=FakeModel([]))  # imports what looks at the platform
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(ConfigError, match="it needs Linux, and this is darwin"):
        peter("Go.", model=FakeModel([]), sandbox=True)


@pytest.mark.parametrize(
    "given",
    [{"read": "missing"}, {"write": ""}, {"read": [1]}, {"memory_mb": 1}, {"memory_mb": "2G"}],
)
def test_a_wrong_grant_is_refused(given):
    with pytest.raises(UsageError, match=next(iter(given))):
        Sandbox(**given)
