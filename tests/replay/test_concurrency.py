"""Threads and processes around one cassette."""

import contextvars
import random
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import child_environment, entries, py

from peterlite import FakeModel, ReplayError, cassette, peter


def number_in(text):
    return re.search(r"#(\d+)", text)[1]


@pytest.mark.parametrize("told_apart_by", ["prompt", "data"])
def test_200_calls_on_50_threads(server, told_apart_by):
    together = threading.Barrier(50)

    def answer(seen):
        together.wait(60)
        return number_in(seen.body["messages"][-1]["content"])

    def ask(n):
        arguments = [f"Say #{n}"] if told_apart_by == "prompt" else ["Say it.", [f"#{n}"]]
        return int(peter(*arguments, model=model).text)

    server.script, model, numbers = answer, server.model(), list(range(200))
    with cassette("c.jsonl"), ThreadPoolExecutor(50) as pool:
        assert list(pool.map(ask, numbers)) == numbers
    assert len(entries("c.jsonl")) == 200
    assert len(server.connections) == 50
    random.Random(0).shuffle(numbers)
    with cassette("c.jsonl", replay="replay"), ThreadPoolExecutor(50) as pool:
        assert list(pool.map(ask, numbers)) == numbers
    assert (len(server.requests), len(server.connections)) == (200, 50)


def test_conversations_that_begin_alike_keep_their_own_steps():
    def model(request):
        steps = [py("x = 1"), py("y = item[0]"), number_in(request.messages[0].text)]
        return steps[len(request.messages) // 2]

    def ask(n):
        return int(peter("Go.", [f"#{n % 10}"], model=fake, mode="auto").text)

    for mode, numbers in (("auto", range(40)), ("replay", range(39, -1, -1))):
        fake = FakeModel(model)
        with cassette("c.jsonl", replay=mode), ThreadPoolExecutor(8) as pool:
            assert list(pool.map(ask, numbers)) == [n % 10 for n in numbers]
    assert fake.requests == []


def say(text):
    return peter("Go.", model=FakeModel([text])).text


def test_a_thread_takes_the_innermost_of_nested_cassettes():
    with cassette("outer.jsonl") as outer, ThreadPoolExecutor(1) as pool:
        with cassette("inner.jsonl") as inner:
            pool.submit(say, "a").result()
        pool.submit(say, "b").result()
    assert (inner.recorded, outer.recorded) == (1, 1)


def test_a_thread_between_two_cassettes_is_an_error():
    opened, finished = threading.Event(), threading.Event()

    def other_test():
        with cassette("theirs.jsonl"):
            opened.set()
            finished.wait()
            say("theirs")

    with ThreadPoolExecutor(2) as pool, cassette("ours.jsonl"):
        other = pool.submit(other_test)
        opened.wait()
        try:
            with pytest.raises(ReplayError, match=r"several are open.*ours.*theirs"):
                pool.submit(say, "whose?").result()
            pool.submit(contextvars.copy_context().run, say, "ours").result()
        finally:
            finished.set()
        other.result()
    for name in ("ours", "theirs"):
        assert [entry["reply"]["text"] for entry in entries(f"{name}.jsonl")] == [name]


@pytest.mark.parametrize("mode", ["auto", "record"])
def test_two_processes_lose_nothing(mode):
    code = f"""
import sys
from peterlite import *
print(flush=True); sys.stdin.read()
for block in range(10):
    with cassette("c.jsonl", replay={mode!r}):
        for n in range(10):
            peter(f"{{sys.argv[1]}} {{block}}{{n}}", model=FakeModel(["new" * 3000]))
"""
    with cassette("c.jsonl"):
        for prompt in (f"{name} {block}0" for name in "ab" for block in range(10)):
            peter(prompt, model=FakeModel(["old"]))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": child_environment()}
    with (
        subprocess.Popen([sys.executable, "-c", code, "a"], **pipes) as first,
        subprocess.Popen([sys.executable, "-c", code, "b"], **pipes) as second,
    ):
        first.stdout.readline(), second.stdout.readline()
        first.stdin.close(), second.stdin.close()
    recorded = entries("c.jsonl")
    expected = [f"{name} {n:02}" for name in "ab" for n in range(100)]
    assert sorted(entry["ask"]["prompt"] for entry in recorded) == expected
    assert sum(entry["reply"]["text"] == "old" for entry in recorded) == (
        20 if mode == "auto" else 0
    )
