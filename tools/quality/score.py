"""Score peterlite and smolagents' CodeAgent on analysis questions with known answers.

The model's code runs without questions, in a temporary folder. Each result is saved as it
arrives, so the same command goes on where it stopped. To score afresh, name another --results.
"""

import argparse
import contextlib
import dataclasses
import json
import multiprocessing
import os
import re
import sys
import tempfile
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from urllib.parse import quote

from agents import AGENTS, Result, Setup, coach
from tasks import Task, read_tasks

ROOT = Path(__file__).resolve().parents[2]
_GRACE_SECONDS = 120  # for a run to end by itself once its time is up


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", required=True, help="provider/id, such as llamacpp/SmolLM3-3B")
    add("--tasks", type=Path, default=ROOT.parent / "shared/dabench", help="a folder of tasks")
    add("--agents", nargs="+", choices=AGENTS, default=["peterlite", "smolagents"])
    add("--levels", nargs="+", type=str.lower, default=["easy", "medium"])
    add("--count", type=int, default=40, help="how many tasks to score")
    add("--skip", type=int, default=0, help="how many tasks to pass over first")
    add("--coach-on", type=int, default=3, help="other tasks to coach on, for `coached`")
    add("--steps", type=int, default=4, help="requests allowed for a task")
    add("--seconds", type=float, default=600, help="time allowed for a task")
    add("--jobs", type=int, default=1, help="tasks to run at once")
    add("--results", type=Path, default=ROOT / ".nox/quality-results", help="where to keep them")
    arguments = parser.parse_args()
    if "/" not in arguments.model:
        parser.error("--model must be provider/id.")
    if "smolagents" in arguments.agents and not find_spec("smolagents"):
        parser.error("smolagents is not installed. Install it, or pass --agents peterlite.")
    return arguments


def main() -> None:
    arguments = read_arguments()
    listed = read_tasks(arguments.tasks.resolve())
    every = [task for task in listed if task.level in arguments.levels]
    tasks = every[arguments.skip :][: arguments.count]
    if not tasks:
        levels = ", ".join(sorted({task.level for task in listed})) or "none"
        sys.exit(f"No task is left to score. Check --skip and --levels. The levels are: {levels}.")
    print(f"Scoring {len(tasks)} of {len(listed)} tasks, of levels {', '.join(arguments.levels)}.")
    name = f"{arguments.tasks.resolve().name} {arguments.model} {arguments.steps} steps"
    folder = arguments.results.resolve() / re.sub(r"[^\w.]+", "-", name)
    folder.mkdir(parents=True, exist_ok=True)
    setup = Setup(arguments.model, arguments.steps, arguments.seconds, folder / "coached.toml")

    if "coached" in arguments.agents and not setup.harness.exists():
        others = (task for task in reversed(every) if task not in tasks)
        # On a task that the agent gets right, coaching could only tie, and a tie keeps nothing.
        wrong = (t for t in others if not t.is_right(result_of("peterlite", t, setup, folder).text))
        lessons = list(islice(wrong, arguments.coach_on))
        if not lessons:
            sys.exit("No task that the agent gets wrong is left to coach on. Lower --count.")
        with scratch_folder():
            print(*coach(lessons, setup), sep="\n")

    rows = []
    for agent in arguments.agents:
        with ThreadPoolExecutor(arguments.jobs) as pool:
            results = list(pool.map(lambda t, a=agent: result_of(a, t, setup, folder), tasks))
        right = sum(task.is_right(r.text) for task, r in zip(tasks, results, strict=True))
        tokens, requests = sum(r.tokens for r in results), sum(r.requests for r in results)
        stopped = sum(bool(r.problem) for r in results)
        rows.append(f"| {agent} | {right} of {len(tasks)} | {tokens:,} | {requests} | {stopped} |")
    print("\n| Agent | Right | Tokens | Requests | Stopped early |\n|---|---|---|---|---|")
    print(*rows, f"\nThe transcripts are in {folder}.", sep="\n")


def result_of(agent: str, task: Task, setup: Setup, folder: Path) -> Result:
    """Read the saved result, after running the task in a process of its own if there is none."""
    path = folder / f"{agent}-{quote(task.id, safe='')}.json"
    if path.exists() and load(path).task not in ("", task.digest()):
        path.unlink()
    if not path.exists():
        process = multiprocessing.get_context("spawn").Process(
            target=run, args=(agent, task, setup, path)
        )
        process.start()
        process.join(setup.seconds + _GRACE_SECONDS)
        if process.is_alive():
            process.kill()
            save(
                Result(problem="It ran past its time, and its tokens are not counted."), task, path
            )
        elif not path.exists():
            sys.exit(f"{agent} could not run task {task.id}. Fix the cause above, and run again.")
    result = load(path)
    verdict = "right" if task.is_right(result.text) else "wrong"
    print(f"{agent}, task {task.id}: {verdict}, {result.tokens:,} tokens", flush=True)
    return result


def run(agent: str, task: Task, setup: Setup, path: Path) -> None:
    with scratch_folder():
        save(AGENTS[agent](task, setup), task, path)


@contextlib.contextmanager
def scratch_folder() -> Iterator[None]:
    """Let the model's code run in a temporary folder, with no windows and no warnings."""
    os.environ["MPLBACKEND"] = "Agg"
    warnings.simplefilter("ignore", UserWarning)
    before = Path.cwd()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        try:
            yield
        finally:
            os.chdir(before)


def load(path: Path) -> Result:
    return Result(**json.loads(path.read_text("utf-8")))


def save(result: Result, task: Task, path: Path) -> None:
    result.task = task.digest()
    partial = path.with_suffix(".part")
    partial.write_text(json.dumps(dataclasses.asdict(result), indent=1), "utf-8")
    partial.replace(path)


if __name__ == "__main__":
    main()
