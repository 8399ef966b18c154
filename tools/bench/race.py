"""Race peterlite against its peers and a bare loop, time it on large data, and judge each figure.

Every figure comes from fresh processes, interleaved. A run counts only if its answer, its
effect and the server's count of requests are right.
"""

import argparse
import itertools
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parents[1]))

from scaling import ROWS  # noqa: E402 (it imports peterlite from this clone)

BARE, OURS = "bare loop", "peterlite"
PEERS = ["smolagents", "pydantic-ai", "openai-agents", "chatlas"]
PATIENCE = 900
QUIET = {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_OFFLINE": "1", "OTEL_SDK_DISABLED": "true"}
runs = itertools.count()


def child(script: str, *arguments: str) -> tuple[object, float]:
    """What it printed last, and when it was started."""
    with tempfile.TemporaryDirectory() as folder:
        env = {"PATH": os.environ["PATH"], "HOME": folder, "PYTHONPATH": str(HERE.parents[1])}
        command, began = [sys.executable, HERE / script, *arguments], time.time()
        options = {"cwd": folder, "env": env | QUIET, "timeout": PATIENCE, "text": True}
        printed = subprocess.check_output(command, stdin=subprocess.DEVNULL, **options)
    return json.loads(printed.splitlines()[-1]), began


def attempt(url: str, name: str, task: str, plan: str, result: object, requests: int) -> dict:
    run = f"{url}/{next(runs)}"
    seen, began = child("contenders.py", name, task, f"{run}/{plan}")
    counted = int(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(run).read())
    has_steps = plan.startswith("steps") and requests > 1
    if (seen["result"], counted, seen["x"]) != (
        result,
        requests,
        requests - 1 if has_steps else None,
    ):
        raise SystemExit(f"{name} went wrong at {task} {plan}: {seen}, {counted} requests")
    return {**seen, "start": seen["ended"] - began}


def steps(url: str, name: str, count: int, task: str = "steps") -> dict:
    return attempt(url, name, task, f"steps/{count}", "done", count + 1)


def start(url: str, name: str) -> float:
    return steps(url, name, 0)["start"]


def step(count: int, url: str, name: str) -> float:
    return (steps(url, name, count)["cpu"] - steps(url, name, 0)["cpu"]) / count * 1000


def deltas(count: int, url: str, name: str) -> float:
    return count / attempt(url, name, "stream", f"deltas/{count}", count, 1)["wall"] / 1000


def fan_out(url: str, name: str) -> float:
    if name == OURS:
        attempt(url, name, "replay-fan-out", "wait/0.2", True, 200)
    return attempt(url, name, "fan-out", "wait/0.2", True, 200)["wall"]


def memory(url: str, name: str) -> float:
    return steps(url, name, 200)["megabytes"]


def replay(url: str, name: str) -> float:
    live = steps(url, name, 200)["wall"] - steps(url, name, 0)["wall"]
    return steps(url, name, 200, "replay-steps")["wall"] / live


class Race(NamedTuple):
    """A measure of each contender, and the limit on our ratio to the bare loop."""

    title: str
    measure: Callable[[str, str], float]
    limit: float
    more_is_better: bool = False
    is_long: bool = False  # each peer would take from one to many minutes


RACES = {
    "start": [Race("Start to first answer (s)", start, 1.3)],
    "step": [
        Race("CPU per step, 200 steps (ms)", partial(step, 200), 1.5),
        Race("CPU per step, 2,000 steps (ms)", partial(step, 2000), 1.0, is_long=True),
    ],
    "deltas": [
        Race("Thousand deltas a second, of 20,000", partial(deltas, 20_000), 0.7, True),
        Race("Thousand deltas a second, of 200,000", partial(deltas, 200_000), 0.7, True, True),
    ],
    "fan-out": [Race("200 calls at 200 ms, 50 at a time (s)", fan_out, 1.2)],
    "memory": [Race("Peak memory, 200 steps (MB)", memory, 1.5)],
}


def race(url: str, races: list[Race], passes: int, peers: list[str]) -> list[bool]:
    names, met = [OURS, BARE, *peers], []
    heading("Measure", *names, "Ratio to bare", "Target")
    for name in names:
        steps(url, name, 1)  # compiles its bytecode
    for title, measure, limit, more_is_better, is_long in races:
        figures = defaultdict(list)
        for name in [BARE, OURS] * (min(passes, 3) if is_long else passes):
            figures[name].append(measure(url, name))
        for name in [] if is_long else peers:
            figures[name].append(measure(url, name))
        cells = [f"{median(figures[name]):.3g}" if figures[name] else "not run" for name in names]
        ratio = median(figures[OURS]) / median(figures[BARE])
        met.append(ratio >= limit if more_is_better else ratio <= limit)
        target = f"at {'least' if more_is_better else 'most'} {limit}"
        row(title, *cells, f"{ratio:.2f}", judged(target, met[-1]))
    return met


def race_replay(url: str, passes: int) -> bool:
    ours = median(replay(url, OURS) for _ in range(passes))
    print(f"\nReplay of 200 steps: {ours:.2f} of its live time, {judged('under 0.5', ours < 0.5)}.")
    print(f"vcrpy on the bare loop: {replay(url, BARE):.1f} of its live time.")
    return ours < 0.5


def scale(names: list[str], passes: int, sizes: int) -> list[bool]:
    heading("Row", "Measure", "peterlite", "Reference", "Ratio", "Target")
    return [
        scale_row(name, ROWS[name].size * 10**power, ROWS[name].most_seconds[power], passes)
        for name in names
        for power in range(sizes)
    ]


def scale_row(name: str, size: int, most_seconds: float | None, passes: int) -> bool:
    measure = ROWS[name]
    title = measure.title.format(f"{size:,}")
    try:
        pairs = [child("scaling.py", name, str(size))[0] for _ in range(passes)]
    except subprocess.SubprocessError as error:
        row(name, title, f"FAILED: {type(error).__name__}", "", "", "")
        return False

    def shown(figure: float) -> str:
        return f"{figure * 1000:,.1f} ms" if measure.unit == "ms" else f"{figure:,.0f} bytes"

    ours, compared, targets = median(pair[0] for pair in pairs), ["", ""], {}
    if measure.reference:
        ratio = median(figure / reference for figure, reference in pairs)
        reference = shown(median(pair[1] for pair in pairs))
        compared = [f"{measure.reference}: {reference}", f"{ratio:.2f}"]
        if measure.most_ratio:
            targets[f"at most {measure.most_ratio}"] = ratio <= measure.most_ratio
    if most_seconds:
        targets[f"at most {most_seconds} s"] = ours <= most_seconds
    row(name, title, shown(ours), *compared, "; ".join(map(judged, targets, targets.values())))
    return all(targets.values())


def sandbox() -> list[bool]:
    from peterlite._features.sandbox.kernel import obstacle

    if reason := obstacle():
        print(f"\nThe sandbox was not measured: {reason}.")
        return []
    heading("Measure, in wall time", "In the sandbox", "Reference", "Target")
    first, importing = child("sandbox_cost.py", "start")[0]
    later, unconfined = child("sandbox_cost.py", "step")[0]
    met = [first <= 1.5 * importing, later - unconfined <= 0.005]
    row(
        "The first step, with a 100 MB frame",
        f"{first:.2f} s",
        f"Starting Python with pandas: {importing:.2f} s",
        judged("at most 1.5 times", met[0]),
    )
    row(
        "A later step",
        f"{later * 1000:.1f} ms",
        f"In the process: {unconfined * 1000:.1f} ms",
        judged("at most 5 ms more", met[1]),
    )
    return met


def processor() -> str:
    if sys.platform == "darwin":
        return subprocess.getoutput("sysctl -n machdep.cpu.brand_string")
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return named[1] if named else platform.machine()


def heading(*titles: str) -> None:
    print(f"\nOn {os.cpu_count()} {processor()} cores, with Python {platform.python_version()}:\n")
    row(*titles)
    row(*["---"] * len(titles))


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def judged(target: str, is_met: bool) -> str:
    return f"{target}: {'met' if is_met else 'MISSED'}"


def main() -> bool:
    known = [*RACES, "replay", *ROWS, "sandbox"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"all by default: {', '.join(known)}")
    parser.add_argument("--passes", type=int, default=7, help="long rows make 3 at most, peers 1")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--usual", action="store_true", help="leave out the tenfold sizes")
    given = parser.parse_args()
    if unknown := [name for name in given.rows if name not in known]:
        parser.error(f"there is no row {unknown[0]}; choose from {', '.join(known)}")
    if given.passes < 1:
        parser.error("--passes must be at least 1")
    chosen, sizes, met = given.rows or known, 1 if given.usual else 2, []
    command = [sys.executable, HERE / "server.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            if races := [each for name in chosen for each in RACES.get(name, [])[:sizes]]:
                met += race(url, races, given.passes, [] if given.no_peers else PEERS)
            if "replay" in chosen:
                met.append(race_replay(url, given.passes))
        finally:
            server.kill()
    if names := [name for name in chosen if name in ROWS]:
        met += scale(names, min(given.passes, 3), sizes)
    if "sandbox" in chosen:
        met += sandbox()
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
