"""Measure what checkpoints cost in memory and CPU time. Needs pandas 3 and about 3 GB.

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

ROWS, COLUMNS, VARIABLES, FILES = 6_250_000, 20, 10_000, 50_000
MB = 1e6


def turn(session, code):
    steps = [{"tool": "python", "input": {"code": code}}, "Done."]
    return session.ask("Go.", model=peterlite.FakeModel(steps))


def begin(workspace):
    model = peterlite.FakeModel(["Hello."])
    return peterlite.peter("Hello.", model=model, mode="auto", workspace=workspace)


def held():
    return tracemalloc.get_traced_memory()[0]


def memory(workspace):
    session = begin(workspace)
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
    """Time a turn of one step, less a turn of none."""
    session = begin(workspace)
    empty = median(lambda: session.ask("Go.", model=peterlite.FakeModel(["Done."])), times)
    return median(lambda: turn(session, code), times) - empty


def against_bare(workspace, code):
    bare = median(lambda: exec(code, dict(workspace)), 5)
    watched = step_seconds(workspace, code, 5)
    print(f"  {code}: bare {bare * 1e3:.0f} ms, step {watched * 1e3:.0f} ms, {watched / bare:.2f}x")


def main():
    print(f"Python {platform.python_version()}, pandas {pd.__version__}, {os.cpu_count()} cores")
    print("Read-only steps on a 400 MB array and a 1,000 MB frame:")
    array = {"a": np.ones(50_000_000), "np": np}
    for code in ("a.sum()", "np.linalg.norm(a)", "(a > 1).mean()"):
        against_bare(array, code)
    array.clear()
    workspace = {"df": pd.DataFrame(np.ones((COLUMNS, ROWS)).T, copy=False)}
    for code in ("df.sum()", "df[0].mean()", "df.groupby(0)[1].mean()"):
        against_bare(workspace, code)
    memory(workspace)
    workspace.update({f"v{number}": [number] for number in range(VARIABLES)})
    for number in range(FILES):
        os.makedirs(f"d{number // 500}", exist_ok=True)
        Path(f"d{number // 500}/{number}.txt").touch()
    print(f"A step with that frame, {VARIABLES:,} variables and {FILES:,} files:")
    process = f"import subprocess; subprocess.run([{sys.executable!r}, '-c', ''])"
    for code, times in [("df.head()", 49), ("df.attrs['k'] = 0", 19), (process, 3)]:
        print(f"  {code}: {step_seconds(workspace, code, times) * 1e3:.1f} ms")
    workspace["rows"] = [{"id": number, "tags": []} for number in range(200_000)]
    print(f"  200,000 nested records: {step_seconds(workspace, 'rows.pop()', 3):.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main()
