"""Record under Python 3.10 with pandas 2, and replay under 3.13 with pandas 3 in another folder."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support import cli, py

pytestmark = pytest.mark.live

OUTSIDE = dict(os.environ)  # the installer needs the real proxy and certificate settings
MACHINES = {
    "old": ["python=3.10", "pandas=2", "numpy<2", "urllib3"],
    "new": ["python=3.13", "pandas=3"],
}
ROWS = [f"{'ab'[n % 2]},2024-01-{n % 28 + 1:02},{n},{n / 7 if n % 9 else ''}" for n in range(5000)]
SCRIPT = """
import pandas as pd
from peterlite import peter
sales = pd.read_csv("sales.csv", parse_dates=["day"])
print(peter("Summarise.", sales, mode="auto", returns=float).value)
"""
STEPS = [
    "sales.head()",
    "sales.dtypes.to_dict(), type(sales.day[0]), sales.units.to_numpy()",
    "print(sales.dtypes); sales.info()",
    "print(sales.shop.unique(), sales.columns, sales.day.max(), set(sales.shop))",
    "import os; print(os.getcwd(), object()); sales.describe()",
    "sales.groupby('shop').price.agg(['mean', 'std', 'count'])",
    "print(sales.shop.value_counts()); (sales.units.sum(), sales.price.mean())",
    "peter.result(round(sales.price.sum(), 3))",
]


def interpreter(name):
    prefix = Path(os.environ["LIVE_FOLDER"], name)
    if not (prefix / "bin/python").exists():
        create = ["micromamba", "create", "-y", "-q", "-p", prefix, "-c", "conda-forge"]
        subprocess.run([*create, *MACHINES[name]], check=True, env=OUTSIDE)
    return prefix / "bin/python"


def run(machine, *options, **env):
    return cli(*options, "job.py", executable=interpreter(machine), cwd=machine, env=env)


def test_a_cassette_survives_a_change_of_machine_and_not_of_one_cell(server):
    Path("old").mkdir()
    Path("old/job.py").write_text(SCRIPT)
    Path("old/sales.csv").write_text("\n".join(["shop,day,units,price", *ROWS]))
    server.script = [*map(py, STEPS), "Done."]
    recorded = run("old", "--replay", "auto", "--model", "openai/m", OPENAI_BASE_URL=server.url)
    assert "recorded 9 model replies" in recorded.stderr
    assert '"error"' not in Path("old/cassettes/job.jsonl").read_text()

    shutil.move("old", "new")
    replayed = run("new", "--replay", "replay")
    assert (replayed.returncode, replayed.stdout) == (0, recorded.stdout), replayed.stderr

    data = Path("new/sales.csv")
    data.write_text(data.read_text().replace("-01-09,2500,", "-01-10,2500,"))
    assert "The data differs in: sales" in run("new", "--replay", "replay").stderr
