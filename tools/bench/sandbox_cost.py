"""What the sandbox costs: `sandbox_cost.py ROW` prints our figure, then its reference's.

Both are wall-clock seconds, since the work is spread over processes. Each row checks its result.
"""

import json
import statistics
import subprocess
import sys
import time
from itertools import pairwise

import numpy as np
import pandas as pd

from peterlite import Reply, ToolCall, Usage, peter

RUNS, STEPS = 5, 100


class Stepper:
    """Runs `steps` small steps on the frame, and notes when each request comes."""

    name = "stepper"

    def __init__(self, steps):
        self.steps, self.times = steps, []

    def stream(self, request):
        self.times.append(time.perf_counter())
        step = len(self.times)
        call = ToolCall(f"c{step}", "python", {"code": f"peter.result(len(df) + {step})"})
        calls = [call] if step <= self.steps else []
        yield Reply("Done.", tool_calls=calls, usage=Usage(input_tokens=1, cost=0.0))


def frame():
    """A frame of 100 MB."""
    return pd.DataFrame(np.random.default_rng(0).random((1_250_000, 10)))


def step_seconds(df, steps, sandbox):
    model = Stepper(steps)
    s = peter("Count.", df, model=model, sandbox=sandbox, mode="auto", budget={"steps": None})
    assert s.value == len(df) + steps, s.messages[-2].text
    return [after - before for before, after in pairwise(model.times)]


def importing_pandas():
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", "import os, pandas; os._exit(0)"], check=True)
    return time.perf_counter() - began


def start():
    """The first step, which starts the worker and copies the frame. The quickest of some runs."""
    df = frame()
    pairs = [(step_seconds(df, 1, True)[0], importing_pandas()) for _ in range(RUNS)]
    return [min(column) for column in zip(*pairs, strict=True)]


def step():
    """The median of later steps, in the sandbox and in the process."""
    df = frame()
    return [statistics.median(step_seconds(df, STEPS, on)[1:]) for on in (True, False)]


if __name__ == "__main__":
    print(json.dumps({"start": start, "step": step}[sys.argv[1]]()))
