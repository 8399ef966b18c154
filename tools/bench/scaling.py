"""What must not grow with the user's data: `scaling.py CASE` prints its CPU seconds."""

import sys
import time
from pathlib import Path

from peterlite import Event, Reply, ToolCall, cassette, decide, init, peter

STEPS = 300


class Reader:
    """Looks at the attached object `steps` times. It keeps no requests, and counts no tokens."""

    name = "reader"

    def __init__(self, steps):
        self.steps = steps

    def stream(self, request):
        from peterlite import Usage

        step, usage = len(request.messages) // 2, Usage(input_tokens=1, cost=0.0)
        calls = [ToolCall(f"c{step}", "python", {"code": "df.shape"})] * (step < self.steps)
        yield Event("text", "")
        yield Reply('{"yes": 1}', tool_calls=calls, usage=usage)


def timed(work):
    began = time.process_time()
    work()
    return time.process_time() - began


def read_only_step(rows=10, variables=0, files=0):
    import numpy
    import pandas

    init()
    for number in range(files):
        Path(f"d{number // 500}").mkdir(exist_ok=True)
        Path(f"d{number // 500}", str(number)).touch()
    df = pandas.DataFrame(numpy.ones((rows, 10)))
    workspace = {f"v{number}": [number] for number in range(variables)} | {"df": df}

    def run(steps):
        s = peter("Look.", df, model=Reader(steps), workspace=workspace, budget={"steps": None})
        assert s.messages[2].text == f"({rows}, 10)"

    run(1)
    return timed(lambda: run(STEPS)) / STEPS


def replaying(work):
    with cassette("c.jsonl"):
        work()

    def again():
        with cassette("c.jsonl", replay="replay"):
            work()

    return timed(again)


def conversations(count):
    return replaying(lambda: [peter("Go.", n, model=Reader(0)).text for n in range(count)])


def decisions(count):
    inputs = [f"{number} {'word ' * 200}" for number in range(count)]
    return replaying(lambda: decide("Is it?", inputs, model=Reader(0)))


CASES = {
    "usual": read_only_step,
    "frame": lambda: read_only_step(rows=12_500_000),
    "variables": lambda: read_only_step(variables=10_000),
    "files": lambda: read_only_step(files=50_000),
    "1,000 conversations": lambda: conversations(1000),
    "10,000 conversations": lambda: conversations(10_000),
    "decisions": lambda: decisions(10_000),
}

print(CASES[sys.argv[1]]())
