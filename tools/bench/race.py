"""Race peterlite against its peers and a bare loop, and hold it to its targets.

Every figure comes from fresh processes, interleaved. A run counts only if its answer, its
effect and the server's count of requests are right.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import defaultdict
from pathlib import Path
from statistics import median

HERE = Path(__file__).parent
BARE, OURS = "bare loop", "peterlite"
PEERS = ["smolagents", "pydantic-ai", "openai-agents", "chatlas"]
DELTAS, PATIENCE = 20_000, 90
QUIET = {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_OFFLINE": "1", "OTEL_SDK_DISABLED": "true"}
# measure: (its unit's factor, the limit on our ratio to the bare loop, whether more is better)
TARGETS = {
    "Start to first answer (s)": (1, 1.6, False),
    "CPU per step, 200 steps (ms)": (1000, 1.5, False),
    "CPU per step, 1,000 steps (ms)": (1000, 1.0, False),
    "200 calls at 200 ms, 50 at a time (s)": (1, 1.2, False),
    "Thousand deltas a second": (0.001, 0.7, True),
    "Peak memory, 200 steps (MB)": (1, 1.5, False),
}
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
    if (seen["result"], counted, seen["x"]) != (result, requests, 1 if has_steps else None):
        raise SystemExit(f"{name} went wrong at {task} {plan}: {seen}, {counted} requests")
    return {**seen, "start": seen["ended"] - began}


def one_pass(url: str, name: str) -> dict[str, float]:
    def steps(count: int, task: str = "steps") -> dict:
        return attempt(url, name, task, f"steps/{count}", "done", count + 1)

    none, some = steps(0), steps(200)
    figures = [none["start"], (some["cpu"] - none["cpu"]) / 200, None]
    if name in (BARE, OURS):  # each peer takes from one to many minutes
        figures[2] = (steps(1000)["cpu"] - none["cpu"]) / 1000
    figures.append(attempt(url, name, "fan-out", "wait/0.2", True, 200)["wall"])
    figures.append(DELTAS / attempt(url, name, "stream", f"deltas/{DELTAS}", DELTAS, 1)["wall"])
    found = dict(zip(TARGETS, [*figures, some["megabytes"]], strict=True))
    if name in (BARE, OURS):
        found["replay"] = steps(200, "replay-steps")["wall"] / (some["wall"] - none["wall"])
    if name == OURS:
        attempt(url, name, "replay-fan-out", "wait/0.2", True, 200)
    return {measure: figure for measure, figure in found.items() if figure is not None}


def race(passes: int, peers: list[str]) -> list[bool]:
    figures = defaultdict(list)
    with subprocess.Popen(
        [sys.executable, HERE / "server.py"], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            url = server.stdout.readline().strip()
            for name in (BARE, OURS, *peers):
                attempt(url, name, "steps", "steps/1", "done", 2)  # compiles its bytecode
            for number in range(passes):
                for name in (BARE, OURS, *peers * (number == 0)):
                    for measure, figure in one_pass(url, name).items():
                        figures[measure, name].append(figure)
        finally:
            server.kill()
    names, met = [OURS, BARE, *peers], []
    print(
        row("Measure", *names, "Ratio to bare", "Target"),
        row(*["---"] * (len(names) + 3)),
        sep="\n",
    )
    for measure, (factor, limit, more) in TARGETS.items():
        cells = [
            figures[measure, name] and median(figures[measure, name]) * factor for name in names
        ]
        ratio = cells[0] / cells[1]
        met.append(ratio >= limit if more else ratio <= limit)
        target = f"at {'least' if more else 'most'} {limit}"
        print(
            row(
                measure,
                *(f"{c:.3g}" if c else "not run" for c in cells),
                f"{ratio:.2f}",
                judged(target, met[-1]),
            )
        )
    ours, vcrpy = (median(figures["replay", name]) for name in (OURS, BARE))
    met.append(ours < 0.5)
    print(f"\nReplay of 200 steps: {ours:.2f} of its live time, {judged('under 0.5', met[-1])}.")
    print(f"vcrpy on the bare loop: {vcrpy:.1f} of its live time.")
    return met


def scale(passes: int) -> list[bool]:
    figures = defaultdict(list)
    cases = ["usual", "frame", "variables", "files", "1,000 conversations", "10,000 conversations"]
    for case in [*cases, "decisions"] * min(passes, 3):
        figures[case].append(child("scaling.py", case)[0])
    usual, frame, variables, files, few, many, decisions = map(median, figures.values())
    lines = [
        ("A read-only step with a 1 GB frame, to the usual", frame / usual, 3),
        ("The same with 10,000 variables", variables / usual, 3),
        ("The same with 50,000 files", files / usual, 3),
        ("A conversation's replay among 10,000, to among 1,000", many / few / 10, 1.5),
        ("Replay of 10,000 decisions (s)", decisions, 1),
    ]
    print("", row("Measure", "Figure", "Target"), row(*["---"] * 3), sep="\n")
    for measure, figure, limit in lines:
        print(row(measure, f"{figure:.2f}", judged(f"at most {limit}", figure <= limit)))
    print(f"\nThe usual read-only step, in a project: {usual * 1000:.2f} ms.")
    return [figure <= limit for _, figure, limit in lines]


def row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def judged(target: str, is_met: bool) -> str:
    return f"{target}: {'met' if is_met else 'MISSED'}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--passes", type=int, default=7, help="the peers, being slow, make one")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--only", choices=["race", "scale"])
    given = parser.parse_args()
    outcomes = [] if given.only == "scale" else race(given.passes, [] if given.no_peers else PEERS)
    outcomes += [] if given.only == "race" else scale(given.passes)
    sys.exit(not all(outcomes))
