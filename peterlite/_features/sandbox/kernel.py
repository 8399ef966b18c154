"""Have the Linux kernel confine this process and all that it starts, for good.

Landlock decides which files it can open, and whom it can signal or trace. A seccomp filter lists
the system calls that it can make. Resource limits bound each process.
"""

from __future__ import annotations

import ctypes
import errno
import functools
import os
import struct
import sys
from collections.abc import Iterable
from typing import Any

_LEAST_ABI = 6  # the first Landlock that confines signals
_MACHINES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}  # as seccomp names them
_MOST_CORES = 4
_MOST_DESCRIPTORS = 256
_RESERVED_BYTES = 64 << 30  # address space, which allocators reserve without using it

# Each system call with its number on x86-64 and on ARM64, where some do not exist.
_ALLOWED = """
    read:0:63 write:1:64 readv:19:65 writev:20:66 pread64:17:67 pwrite64:18:68 preadv:295:69
    pwritev:296:70 lseek:8:62 sendfile:40:71 open:2: openat:257:56 creat:85: close:3:57 dup:32:23
    dup2:33: dup3:292:24 pipe:22: pipe2:293:59 stat:4: lstat:6: fstat:5:80 newfstatat:262:79
    statx:332:291 statfs:137:43 fstatfs:138:44 access:21: faccessat:269:48 faccessat2:439:439
    readlink:89: readlinkat:267:78 getdents64:217:61 getcwd:79:17 chdir:80:49 fchdir:81:50
    umask:95:166 mkdir:83: mkdirat:258:34 rmdir:84: unlink:87: unlinkat:263:35 rename:82:
    renameat:264:38 renameat2:316:276 link:86: linkat:265:37 truncate:76:45 ftruncate:77:46
    fsync:74:82 fdatasync:75:83 flock:73:32 fadvise64:221:223 brk:12:214 munmap:11:215 mremap:25:216
    mprotect:10:226 madvise:28:233 msync:26:227 membarrier:324:283 poll:7: ppoll:271:73 select:23:
    pselect6:270:72 epoll_create1:291:20 epoll_ctl:233:21 epoll_wait:232: epoll_pwait:281:22
    eventfd2:290:19 sendto:44:206 recvfrom:45:207 shutdown:48:210 getsockname:51:204
    getsockopt:55:209 clone:56:220 fork:57: vfork:58: execve:59:221 exit:60:93 exit_group:231:94
    wait4:61:260 waitid:247:95 futex:202:98 set_robust_list:273:99 set_tid_address:218:96
    rseq:334:293 arch_prctl:158: sched_yield:24:124 sched_getaffinity:204:123 getcpu:309:168
    rt_sigaction:13:134 rt_sigprocmask:14:135 rt_sigreturn:15:139 rt_sigpending:127:136
    rt_sigsuspend:130:133 rt_sigtimedwait:128:137 sigaltstack:131:132 restart_syscall:219:128
    pause:34: alarm:37: setitimer:38:103 getitimer:36:102 nanosleep:35:101 clock_nanosleep:230:115
    clock_gettime:228:113 clock_getres:229:114 gettimeofday:96:169 time:201: times:100:153
    getrusage:98:165 getrlimit:97:163 getrandom:318:278 uname:63:160 sysinfo:99:179 getpid:39:172
    getppid:110:173 gettid:186:178 getpgrp:111: getuid:102:174 geteuid:107:175 getgid:104:176
    getegid:108:177 getgroups:115:158 getresuid:118:148 getresgid:120:150
"""
_CHECKED = """
    mmap:9:222 socketpair:53:199 ioctl:16:29 fcntl:72:25 prctl:157:167 prlimit64:302:261 kill:62:129
    tgkill:234:131 close_range:436:436
"""
# Any other call fails as unknown, on which libraries fall back. These get a plainer error.
_FORBIDDEN = """
    socket:41:198 setsid:112:157 setpgid:109:154 chmod:90: fchmod:91:52 fchmodat:268:53 chown:92:
    fchown:93:55 fchownat:260:54 utimensat:280:88 ptrace:101:117
"""
_FOR_SETUP = """
    seccomp:317:277 capset:126:91 memfd_create:319:279 pidfd_open:434:434
    landlock_create_ruleset:444:444 landlock_add_rule:445:445 landlock_restrict_self:446:446
"""

# Landlock's rights.
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 2, 4, 8
_REMOVE_DIR, _REMOVE_FILE, _MAKE_DIR, _MAKE_FILE = 1 << 4, 1 << 5, 1 << 7, 1 << 8
_MOVE, _TRUNCATE = 1 << 13, 1 << 14
_ALL_RIGHTS, _ALL_TCP, _ALL_SCOPES = (1 << 16) - 1, 3, 3  # as of ABI 6
_OF_A_FILE = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_READING = _EXECUTE | _READ_FILE | _READ_DIR
# Not symbolic links, pipes or devices, which would be traps for the host that reads the folder.
_WRITING = _READING | _OF_A_FILE | _REMOVE_DIR | _REMOVE_FILE | _MAKE_DIR | _MAKE_FILE | _MOVE

# A filter's instructions, what it can load, and its verdicts.
_LOAD, _AND, _IF_EQUAL, _RETURN = 0x20, 0x54, 0x15, 0x06
_NUMBER, _MACHINE, _ARGUMENTS = 0, 4, 16
_ALLOW, _ASK, _FAIL, _KILL = 0x7FFF0000, 0x7FC00000, 0x00050000, 0x80000000
_REFUSE = _FAIL | errno.EPERM
_SET_FILTER, _HAS_VERDICT, _NEW_LISTENER = 1, 2, 8
_SIGCONT = 18

PARENT_DEATH_SIGNAL, ADOPT_ORPHANS, _NO_NEW_PRIVILEGES = 1, 36, 38  # options of prctl


def obstacle() -> str:
    """Say why this machine cannot enforce the sandbox, or return "" if it can."""
    if sys.platform != "linux":
        return f"it needs Linux, and this is {sys.platform}"
    if os.uname().machine not in _MACHINES or sys.maxsize < 1 << 32:
        return "it needs a 64-bit Python on x86-64 or ARM64"
    if (abi := landlock_abi()) < _LEAST_ABI:
        found = f"ABI {abi}" if abi else "none, or it is switched off"
        return f"it needs Landlock ABI {_LEAST_ABI}, and this kernel has {found}"
    try:
        _call("seccomp", _HAS_VERDICT, 0, struct.pack("I", _ASK))
    except OSError:
        return "it needs seccomp filters, and this kernel has none"
    return "" if os.path.isdir("/proc/self/task") else "it needs /proc, which is not mounted"


def landlock_abi() -> int:
    """Return the version of this Linux kernel's Landlock, or 0 if it has none."""
    try:
        return _call("landlock_create_ruleset", 0, 0, 1)
    except OSError:
        return 0


def set_option(option: int, value: int) -> None:
    """Set an option of this process with prctl."""
    _call("prctl", option, value, 0, 0, 0)


# Pythons that were built for old systems, as conda's are, lack these two in `os`.
def memory_file() -> int:
    """Return the descriptor of a new file in memory, which no child inherits."""
    return _call("memfd_create", b"peterlite", 1)


def process_descriptor(pid: int) -> int:
    """Return a descriptor that becomes readable when a process ends."""
    return _call("pidfd_open", pid, 0)


def limit_resources(memory: int) -> None:
    """Bound the memory of each process and the size of each file, and drop all privileges."""
    import resource

    for kind, most in (
        (resource.RLIMIT_DATA, memory),
        (resource.RLIMIT_AS, memory + _RESERVED_BYTES),
        (resource.RLIMIT_STACK, 8 << 20),
        (resource.RLIMIT_FSIZE, memory),
        (resource.RLIMIT_NOFILE, _MOST_DESCRIPTORS),
        (resource.RLIMIT_CORE, 0),
    ):
        hard = resource.getrlimit(kind)[1]
        limit = most if hard == resource.RLIM_INFINITY else min(most, hard)
        resource.setrlimit(kind, (limit, limit))
    # Libraries start a thread for each core. The pid spreads the workers over the machine.
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {cores[(os.getpid() + n) % len(cores)] for n in range(_MOST_CORES)})
    set_option(_NO_NEW_PRIVILEGES, 1)
    _call("capset", struct.pack("Ii", 0x20080522, 0), bytes(24))  # version 3, and empty sets


def limit_files(read: Iterable[str], write: Iterable[str]) -> None:
    """Allow only these files and folders, no TCP, and no signal or trace to the outside."""
    handled = struct.pack("QQQ", _ALL_RIGHTS, _ALL_TCP, _ALL_SCOPES)
    ruleset = _call("landlock_create_ruleset", handled, len(handled), 0)
    for paths, rights in ((read, _READING), (write, _WRITING)):
        for path in filter(os.path.exists, paths):
            place = os.open(path, os.O_PATH)
            allowed = rights if os.path.isdir(path) else rights & _OF_A_FILE
            _call("landlock_add_rule", ruleset, 1, struct.pack("=Qi", allowed, place), 0)
            os.close(place)
    _call("landlock_restrict_self", ruleset, 0)
    os.close(ruleset)


def ask_before_new_tasks() -> int:
    """Make each new process or thread wait for an answer on the descriptor that is returned."""
    calls = _numbers(_ALLOWED)
    rules = {calls[name]: [_verdict(_ASK)] for name in ("clone", "fork", "vfork") if name in calls}
    return _install(rules, _ALLOW, _NEW_LISTENER)


def clone_flags(call: int, first_argument: int) -> int | None:
    """Return the flags of a call that waits for an answer, or None for a plain fork."""
    return first_argument if call == _numbers(_ALLOWED)["clone"] else None


def limit_calls() -> None:
    """Allow only the system calls that computing on files needs."""
    import fcntl
    import termios

    requests = (termios.FIONBIO, termios.FIONREAD, termios.FIOCLEX, termios.FIONCLEX)
    commands = (
        *(fcntl.F_DUPFD, fcntl.F_DUPFD_CLOEXEC, fcntl.F_GETFD, fcntl.F_SETFD),
        *(fcntl.F_GETFL, fcntl.F_SETFL, fcntl.F_GETLK, fcntl.F_SETLK, fcntl.F_SETLKW),
    )
    checks = {
        # Shared anonymous memory (0x21) and stacks (0x100) would escape the limit on memory.
        "mmap": _argument(3, [0, 0x01, 0x20], _ALLOW, _REFUSE, mask=0x121),
        # asyncio needs a pair. Unlike a datagram socket, a stream cannot send to an address.
        "socketpair": [
            *_argument(0, [1], None, _REFUSE),
            *_argument(1, [1], _ALLOW, _REFUSE, mask=0xF),
        ],
        "ioctl": _argument(1, requests, _ALLOW, _FAIL | errno.ENOTTY),
        "fcntl": _argument(1, commands, _ALLOW, _FAIL | errno.EINVAL),
        "prctl": _argument(0, [15, 16], _ALLOW, _FAIL | errno.EINVAL),  # a thread's name
        "close_range": _argument(2, [0, 4], _ALLOW, _REFUSE),  # no thread gets a table of its own
        "prlimit64": _argument(0, [0], _ALLOW, _REFUSE),  # of this process
        # Between steps the sandbox is stopped, and must not wake itself.
        "kill": _argument(1, [_SIGCONT], _REFUSE, _ALLOW),
        "tgkill": _argument(2, [_SIGCONT], _REFUSE, _ALLOW),
    }
    rules = {number: [_verdict(_ALLOW)] for number in _numbers(_ALLOWED).values()}
    rules |= {number: checks[name] for name, number in _numbers(_CHECKED).items()}
    rules |= {number: [_verdict(_REFUSE)] for number in _numbers(_FORBIDDEN).values()}
    _install(rules, _FAIL | errno.ENOSYS, 0)


def _instruction(code: int, value: int, if_true: int = 0, if_false: int = 0) -> bytes:
    """Encode one instruction. A comparison skips `if_true` or `if_false` of those after it."""
    return struct.pack("HBBI", code, if_true, if_false, value)


def _verdict(verdict: int) -> bytes:
    return _instruction(_RETURN, verdict)


def _argument(
    place: int, values: Iterable[int], then: int | None, otherwise: int, mask: int = 0xFFFFFFFF
) -> list[bytes]:
    """Give one verdict if an argument is among `values`, and else the other. None goes on."""
    listed = list(values)
    return [
        _instruction(_LOAD, _ARGUMENTS + 8 * place),
        _instruction(_AND, mask),
        *(_instruction(_IF_EQUAL, value, len(listed) - n) for n, value in enumerate(listed)),
        _verdict(otherwise),
        *([] if then is None else [_verdict(then)]),
    ]


def _install(rules: dict[int, list[bytes]], otherwise: int, flags: int) -> int:
    program = [
        _instruction(_LOAD, _MACHINE),
        _instruction(_IF_EQUAL, _MACHINES[os.uname().machine], 1),
        _verdict(_KILL),  # a 32-bit call, whose numbers mean other things
        _instruction(_LOAD, _NUMBER),
    ]
    for number, rule in rules.items():
        program += [_instruction(_IF_EQUAL, number, 0, len(rule)), *rule]
    program.append(_verdict(otherwise))
    code = ctypes.create_string_buffer(b"".join(program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    return _call("seccomp", _SET_FILTER, flags, header)


@functools.cache
def _numbers(table: str) -> dict[str, int]:
    column = 1 + list(_MACHINES).index(os.uname().machine)
    rows = (entry.split(":") for entry in table.split())
    return {row[0]: int(row[column]) for row in rows if row[column]}


@functools.cache
def _library() -> Any:
    return ctypes.CDLL(None, use_errno=True)


def _call(name: str, *arguments: int | bytes) -> int:
    number = _numbers(_CHECKED + _FOR_SETUP)[name]
    words = (ctypes.c_long(x) if isinstance(x, int) else x for x in (number, *arguments))
    result: int = _library().syscall(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
    return result
