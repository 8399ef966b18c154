"""A process that runs thousands of sessions stays the size it was."""

import json
import sys

import pytest
from support import python, rounds

SCRIPT = """
import gc, json, os, sys, threading
from peterlite import FakeModel, init, peter

from peterlite._workspace import execute

execute._KEPT_SOURCES = 100  # so that this bounded store is full after the first run
def answer(request):
    code = "xs.append(len(xs)); y = sorted(xs)"
    return {"tool": "python", "input": {"code": code}} if len(request.messages) == 1 else "ok"

def run(count):
    for number in range(count):
        options = {"model": FakeModel(answer), "mode": "auto", "background": number % 10 == 0}
        peter("Go.", workspace={"xs": list(range(100))}, **options).wait()
    gc.collect()
    return threading.active_count(), len(os.listdir("/proc/self/fd")), sys.getallocatedblocks()

os.fsync = lambda descriptor: None  # only the wait for the disk is left out
# Python 3.10 gives a function a cache on its 1024th call.
first = run(150 if sys.version_info >= (3, 11) else 1100)
os.mkdir("project"), os.chdir("project"), init()
run(150)  # stored, each with a file and a lock
os.chdir("..")
print(json.dumps([first, run(1), run(int(sys.argv[1]))]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="counts descriptors in /proc")
def test_many_sessions():
    count = rounds(300, 1700)
    untraced = {"COVERAGE_PROCESS_CONFIG": "", "COVERAGE_PROCESS_START": ""}
    done = python("-S", "-c", SCRIPT, count, env=untraced)
    first, before, after = json.loads(done.stdout)
    assert after[:2] == before[:2] == first[:2]
    assert after[2] - before[2] < count  # blocks of memory: not one for each session
