"""Timeouts and Ctrl-C stop the code, and the session goes on."""

import contextlib
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import py, python, results, run_code

from peterlite import FakeModel, peter

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
LOOPS = [
    "while True: xs.append(1)",
    "while True:\n  try: xs.append(sum(range(99)))\n  except Exception: pass",
    "while True:\n  try:\n    while True: xs.append(1)\n  except: pass",
    "class R:\n  def __repr__(self):\n    while True: xs.append(1)\nR()",
]


def time_out(code):
    xs = []
    model = FakeModel([py(code, timeout=0.1), py("len(xs)"), "ok"])
    stopped, length = results(peter("Go.", xs, model=model, mode="auto"))
    assert "Timeout: stopped after 0.1 s" in stopped
    assert int(length) == len(xs)


@pytest.mark.parametrize("code", LOOPS)
def test_a_loop_is_stopped(code):
    time_out(code)


@pytest.mark.parametrize("code", LOOPS)
def test_a_loop_is_stopped_on_a_worker_thread(code):
    earlier = set(threading.enumerate())
    with ThreadPoolExecutor() as pool:
        pool.submit(time_out, code).result()
    assert set(threading.enumerate()) <= earlier


def test_a_timeout_that_a_library_turns_into_its_own_error_is_still_one():
    def query():
        try:
            while True:
                pass
        except BaseException:
            raise RuntimeError("interrupted") from None

    assert "Timeout: stopped" in run_code("query()", {"query": query}, timeout=0.1)


@posix
@pytest.mark.parametrize(
    "code", ["import time; time.sleep(600)", "import re; re.match('(a*)*b', 'a' * 99)"]
)
def test_the_main_thread_is_stopped_in_a_sleep_or_a_regex(code):
    script = (
        "from peterlite import *\n"
        f"model = FakeModel([{py(code, timeout=0.1)}, 'ok'])\n"
        "print(peter('Go.', model=model, mode='auto').messages[2].text)"
    )
    assert "Timeout" in python("-c", script).stdout


def test_a_native_call_finishes_first_and_the_model_is_told():
    with ThreadPoolExecutor() as pool:
        told = pool.submit(run_code, "import time; time.sleep(0.9); x = 1", timeout=0.2).result()
    assert "A native call had to finish first" in told


@posix
def test_the_hosts_alarm_is_put_back():
    def handler(*arguments): ...

    earlier = signal.signal(signal.SIGALRM, handler)
    try:
        for seconds, timeout in ((500, 5), (500, 1000)):
            signal.alarm(seconds)
            assert run_code("1", timeout=timeout) == "1"
            assert signal.getsignal(signal.SIGALRM) is handler
            assert signal.alarm(0) > 400
    finally:
        signal.signal(signal.SIGALRM, earlier)


@posix
def test_ctrl_c_reaches_the_caller_and_the_session_goes_on():
    code = (
        "import signal\nprint('started')\nx = 1\n"
        "try: signal.raise_signal(signal.SIGINT)\nexcept: pass\nx = 2"
    )
    model = FakeModel([[py(code), py("x = 3")], py("x"), "It is 1."])
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt) as raised:
            peter("Go.", model=model, mode="auto")
    finally:
        signal.signal(signal.SIGINT, earlier)
    s = raised.value.session
    assert s.status == "aborted"
    interrupted, skipped, x = results(s.ask("What is x?"))
    assert interrupted.startswith("started\n")
    assert "The user interrupted" in interrupted
    assert "No result" in skipped
    assert (x, s.status) == ("1", "idle")


def test_a_timeout_that_a_function_swallows_is_still_reported():
    def fetch():
        with contextlib.suppress(BaseException):
            while True:
                sum(range(99))

    assert "Timeout: stopped" in run_code("x = fetch()", {"fetch": fetch}, timeout=0.1)


@posix
def test_ctrl_c_stops_the_code_under_asyncio():
    script = f"""
import asyncio, signal
from peterlite import *
signal.signal(signal.SIGINT, signal.default_int_handler)
async def main():
    try:
        model = FakeModel([{py("import signal; signal.raise_signal(2); print('went on')")}, 'ok'])
        peter("Go.", model=model, mode="auto")
    except KeyboardInterrupt as error:
        print(error.session.status, error.session.messages[2].text.startswith("went on"))
asyncio.run(main())
"""
    assert python("-c", script).stdout == "aborted False\n"
