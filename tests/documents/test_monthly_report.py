"""A report that is recorded on one month, committed, cloned, and run on the next."""

import csv
import random
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from support import cli, python

from peterlite._frontends.cli import main

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")

REPORT = """\
import pandas as pd
from analyst import model
from peterlite import peter

sales = pd.read_csv("data/sales.csv")
total = peter("What were the total sales?", sales, model=model, mode="auto", returns=int)
best = peter("Which shop sold most?", sales, model=model, mode="auto", returns=str)
refunds = peter("Add up the files in data/refunds.", model=model, mode="auto")
print("REPORT", total.value, best.value)
print(total.text, best.text, refunds.text, sep="\\n")
"""
# It knows only what a request shows it, and types in the best shop until it is told not to.
ANALYST = '''\
import os, re
from peterlite import FakeModel

TOTALS = "print(sales.groupby('shop').amount.sum().sort_values().to_dict())"
REFUNDS = """import glob
amounts = [int(x) for name in glob.glob('data/refunds/*.txt') for x in open(name)]
len(amounts), sum(amounts)"""

def py(code):
    return {"tool": "python", "input": {"code": code}}

def words(prompt, output):
    if "total sales" in prompt:
        return "Sales came to %s." % re.search(r"\\d+", output)[0]
    if "Which shop" in prompt:
        return "The best shop was %s, with %s." % re.findall(r"'(\\w+)': (\\d+)", output)[-1]
    return "There were %s refunds, worth %s." % re.search(r"(\\d+), (\\d+)", output).groups()

def reply(request):
    assert os.environ.get("ANALYST_KEY"), "There is no key."
    print(len(request.tools), file=open(os.environ["ANALYST_LOG"], "a"))
    prompt, last = request.messages[0].text, request.messages[-1]
    if not request.tools:
        return words(prompt, prompt.rpartition("<output>")[2])
    outputs = [message.text for message in request.messages if message.role == "tool"]
    if "total sales" in prompt and not outputs:
        return py("peter.result(int(sales.amount.sum()))")
    if "refunds" in prompt and not outputs:
        return py(REFUNDS)
    if not outputs:
        return py(TOTALS)
    if "Which shop" in prompt and len(outputs) == 1:
        return py("peter.result(%r)" % re.findall(r"'(\\w+)'", outputs[0])[-1])
    if last.role == "user":
        return py("peter.result(sales.groupby('shop').amount.sum().idxmax())")
    return words(prompt, outputs[0])

model = FakeModel(reply)
'''


def bring(month, best):
    """Write a month's data, and return the true report."""
    draw = random.Random(month)
    rows = [(draw.choice(["north", "south", "east"]), draw.randint(1, 90)) for _ in range(60)]
    rows.append((best, 5000))
    Path("data/refunds").mkdir(parents=True, exist_ok=True)
    with open("data/sales.csv", "w", newline="") as file:
        csv.writer(file).writerows([("shop", "amount"), *rows])
    amounts = [str(draw.randint(1, 50)) for _ in range(draw.randint(3, 9))]
    Path(f"data/refunds/{month}.txt").write_text("\n".join(amounts))
    refunds = [int(x) for path in Path("data/refunds").iterdir() for x in path.read_text().split()]
    totals = Counter()
    for shop, amount in rows:
        totals[shop] += amount
    return [
        f"{totals.total()} {best}",
        f"Sales came to {totals.total()}.",
        f"The best shop was {best}, with {totals[best]}.",
        f"There were {len(refunds)} refunds, worth {sum(refunds)}.",
    ]


def report(done):
    assert done.returncode == 0, done.stderr
    return done.stdout.partition("REPORT ")[2].splitlines()


def git(*words):
    settings = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    return subprocess.run(["git", *settings, *words], check=True, capture_output=True, text=True)


def test_every_number_and_sentence_stays_true(monkeypatch):
    log = Path("requests.txt").absolute()
    key = {"ANALYST_KEY": "1", "ANALYST_LOG": str(log)}
    Path("first").mkdir()
    monkeypatch.chdir("first")
    Path("report.py").write_text(REPORT)
    Path("analyst.py").write_text(ANALYST)
    Path(".gitignore").write_text("__pycache__\n")
    january = bring("january", "north")
    assert report(cli("run", "--write", "report.py", env=key)) == january
    git("init")
    git("add", ".")
    git("commit", "-m", "Record the report")
    git("clone", "-c", "core.autocrlf=true", ".", "../clone")
    monkeypatch.chdir("../clone")
    assert report(python("report.py", env={"PETERLITE_REPLAY": "replay"})) == january

    july = bring("july", "south")
    stale = python("report.py")
    assert (stale.returncode, stale.stdout.partition("REPORT ")[2]) == (1, f"{july[0]}\n")
    assert "python -m peterlite run --refresh report.py" in stale.stderr
    assert main(["blocks", "--check", "report.py"]) == 1

    log.unlink()
    assert report(cli("run", "--refresh", "report.py", env=key)) == july
    assert log.read_text().split() == ["0"] * 3  # three requests, with no tools
    assert report(python("report.py")) == july
    assert git("diff", "--name-only", "--", "*.py").stdout == ""
    assert main(["blocks", "--check", "report.py"]) == 0
    assert cli("cassette", "check", "report.py").returncode == 0
    assert cli("cassette", "prune", "report.py").returncode == 0
    assert report(python("report.py")) == july
