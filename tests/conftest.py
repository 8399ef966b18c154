"""Every test runs with no keys, proxies or settings, a temporary home, and loopback only."""

import contextlib
import functools
import gc
import itertools
import os
import re
import runpy
import shutil
import signal
import sys
import threading
from pathlib import Path

import pytest
from support.clock import waits as waits
from support.server import Server

from peterlite._agent import session
from peterlite._system import secrets, settings

_OUTSIDE = re.compile(
    r"^(PETERLITE|OPENAI|ANTHROPIC|AWS|AZURE|CLAUDE|CODEX|OLLAMA|GOOGLE|XDG)_|_BASE_URL$"
    r"|(KEY|TOKEN|SECRET|PASSWORD|_PROXY|CA_BUNDLE)$|^SSL_CERT|^CI$|^(LOCAL)?APPDATA$",
    re.IGNORECASE,
)
_attempts = runpy.run_path(str(Path(__file__).parent / "support/offline/sitecustomize.py"))[
    "attempts"
]

try:
    from hypothesis import HealthCheck
    from hypothesis import settings as hypothesis
except ImportError:  # the live session has no use for it
    pass
else:
    untimed = {"database": None, "deadline": None, "suppress_health_check": [HealthCheck.too_slow]}
    hypothesis.register_profile("seeded", derandomize=True, max_examples=50, **untimed)
    hypothesis.register_profile("long", max_examples=5000, **untimed)
    hypothesis.load_profile("seeded")

# A shell's background job starts with Ctrl-C ignored, and so would every child of the suite.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Or each process that imports NumPy starts a pool of threads, which spin while they wait.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ["MPLBACKEND"] = "agg"  # or a figure could open a window
_numbers = itertools.count()


def pytest_configure(config):
    config.addinivalue_line("markers", "posix_only(reason): Windows cannot run this test")


def pytest_itemcollected(item):
    if sys.platform == "win32" and (mark := item.get_closest_marker("posix_only")):
        item.add_marker(pytest.mark.skip(reason=mark.args[0]))


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the tests and the libraries that they import out of every garbage collection."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def _new_folder(factory, name):
    # pytest's own numbering lists all the earlier folders each time.
    return factory.mktemp(f"{name}-{next(_numbers)}", numbered=False)


@pytest.fixture
def tmp_path(tmp_path_factory):
    return _new_folder(tmp_path_factory, "test")


@pytest.fixture(scope="session", autouse=True)
def font_cache(tmp_path_factory):
    """Share one folder for Matplotlib, which would list the fonts anew in each test's home."""
    os.environ["MPLCONFIGDIR"] = str(tmp_path_factory.mktemp("matplotlib"))


@pytest.fixture(scope="session", autouse=True)
def links(tmp_path_factory):
    """Skip a test when it makes a link, if that cannot be done: Wine only pretends to."""
    link = tmp_path_factory.mktemp("links") / "link"
    with contextlib.suppress(OSError):  # Windows wants a privilege for it
        link.symlink_to(link.parent)
    with pytest.MonkeyPatch.context() as patch:
        if not link.is_symlink():
            patch.setattr(os, "symlink", lambda *_, **__: pytest.skip("needs symbolic links"))
        yield


@functools.cache
def _without_agents(path):
    """With no model set up, an installed command-line agent would be the default."""
    return os.pathsep.join(
        folder
        for folder in path.split(os.pathsep)
        if not any(shutil.which(os.path.join(folder, name)) for name in ("claude", "codex"))
    )


@pytest.fixture(autouse=True)
def off_loopback(monkeypatch, tmp_path, tmp_path_factory):
    """Isolates the test. Its value is the hosts it tried to reach, which must stay empty."""
    for name in filter(_OUTSIDE.search, list(os.environ)):
        monkeypatch.delenv(name)
    home = str(_new_folder(tmp_path_factory, "home"))
    monkeypatch.setenv("HOME", home)
    monkeypatch.setenv("USERPROFILE", home)
    monkeypatch.setenv("PATH", _without_agents(os.environ.get("PATH", "")))
    monkeypatch.chdir(tmp_path)
    # What a process remembers for good must not reach from one test into the next.
    for name, empty in (
        ("_known", {}),
        ("_sorted", []),
        ("_noticed", {}),
        ("_short", {}),
        ("_watched", frozenset()),
        ("_seen", None),
    ):
        monkeypatch.setattr(secrets, name, empty)
    session.alive.clear()
    _attempts.clear()
    yield _attempts
    settings.reset()
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
    assert not _attempts, "The test tried to connect off loopback."


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A working folder with `data/raw/a.csv` in it, and `../outside/keep.txt` beside it."""
    for name, text in (("project/data/raw/a.csv", "a\n1\n"), ("outside/keep.txt", "keep")):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


@pytest.fixture
def server():
    with Server() as started:
        yield started


if sys.gettrace() and sys.version_info < (3, 12):
    # Under coverage and an audit hook, one of two threads that start together dies at once.
    def _start_alone(thread, start=threading.Thread.start, lock=threading.RLock()):  # noqa: B008
        began, run = threading.Event(), thread.run
        thread.run = lambda: (began.set(), vars(thread).pop("run"), run())
        with lock:
            start(thread)
            began.wait(5)

    threading.Thread.start = _start_alone
