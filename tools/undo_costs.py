"""Measure what checkpoints cost in memory and CPU time. Needs pandas 3 and about 2 GB.

python -m tools.undo_costs
"""

import os
import platform
import statistics
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd

import peterlite
from peterlite._workspace.overlay import Overlay
from peterlite._workspace.undo import Checkpoint

ROWS, COLUMNS, VARIABLES, FILES = 6_250_000, 20, 10_000, 50_000
MB = 1e6


def turn(session, code):
    steps = [{"tool": "python", "input": {"code": code}}, "Done."]
    return session.ask("Go.", model=peterlite.FakeModel(steps))


def held():
    return tracemalloc.get_traced_memory()[0]


def memory(workspace):
    session = peterlite.peter(
        "Hello.", model=peterlite.FakeModel(["Hello."]), mode="auto", workspace=workspace
    )
    size = workspace["df"].memory_usage().sum()
    tracemalloc.start()
    for number in range(50):
        turn(session, f"mean{number} = df[{number % COLUMNS}].mean()")
    reading = held()
    print(f"50 read-only turns on {size / MB:,.0f} MB: {reading / MB:.1f} MB, {reading / size:.2%}")
    turn(session, "df[0] = df[0] * 2")
    print(f"Changing one column of {ROWS * 8 / MB:.0f} MB: {(held() - reading) / MB:.1f} MB")
    tracemalloc.stop()
    began = time.process_time()
    report = session.undo()
    print(f"Undoing that: {(time.process_time() - began) * 1e3:.0f} ms")
    if not report.complete or workspace["df"][0].max() != 1:
        sys.exit(f"The undo failed:\n{report}")


def median(action, times):
    def once():
        began = time.process_time()
        action()
        return time.process_time() - began

    return statistics.median(once() for _ in range(times))


def step_seconds(workspace, code, times):
    """The checkpoint's share of a step: the code itself is not run."""
    risk = peterlite.risk(code, workspace)
    checkpoint = Checkpoint(workspace, project=Path.cwd(), folder=None)

    def step():
        with checkpoint.step(code, risk):
            pass

    return median(step, times)


def main():
    print(f"Python {platform.python_version()}, pandas {pd.__version__}, {os.cpu_count()} cores")
    workspace = {"df": pd.DataFrame(np.ones((COLUMNS, ROWS)).T, copy=False)}
    memory(workspace)
    workspace.update({f"v{number}": [number] for number in range(VARIABLES)})
    for number in range(FILES):
        os.makedirs(f"d{number // 500}", exist_ok=True)
        Path(f"d{number // 500}/{number}.txt").touch()
    print(f"With that frame, {VARIABLES:,} variables and {FILES:,} files:")
    for code, times in [("df.head()", 999), ("df[1] = 0", 99), ("import os; os.system('make')", 3)]:
        print(f"  {code}: {step_seconds(workspace, code, times) * 1e3:.3f} ms")
    workspace["rows"] = [{"id": number, "tags": []} for number in range(200_000)]
    print(f"  200,000 nested records: {step_seconds(workspace, 'rows.pop()', 1):.1f} s")
    print(f"  an overlay: {median(lambda: Overlay(workspace), 99) * 1e3:.3f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main()
