"""A fan-out on a real Dask LocalCluster."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, py, python

pytestmark = pytest.mark.live

OUTSIDE = dict(os.environ)  # the installer needs the real proxy and certificate settings
SCRIPT = """
import os, time
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from distributed import Client, LocalCluster
from peterlite import FakeModel, cassette, permissions, peter


@dataclass
class Total:
    grams: float
    pid: int


def scripted(*steps):
    def answer(request):
        done = [message.text for message in request.messages if message.role == "tool"]
        more = steps[len(done) :]
        return {"tool": "python", "input": {"code": more[0]}} if more else done[-1]

    return FakeModel(answer)


def grams(kilos):
    return kilos * FACTOR


def check(executor):
    df = pd.DataFrame({"shop": list("aabbcd"), "kg": [1, 2, 3, 4, 5, 5]})
    model = scripted(
        "import os\\nitem['g'] = grams(item.kg)",
        "open(f'{item.shop.iloc[0]}.txt', 'w').write('x')",
        "r = peter.result(Total(item.g.sum(), os.getpid()))",
    )
    options = {"parallel": 4, "model": model, "mode": "auto", "returns": Total}
    runs = []
    for replay, backend in [("record", executor), ("replay", "inline"), ("replay", executor)]:
        with cassette("run.jsonl", replay=replay):
            s = peter("Add.", df.groupby("shop"), backend=backend, workspace=globals(), **options)
        assert {k: v.grams for k, v in s.value.items()} == dict(a=3000, b=7000, c=5000, d=5000)
        assert s.usage.requests == 16 and len(s.changes.files) == 4 and "g" not in df
        runs.append({total.pid for total in s.value.values()})
        assert s.undo().complete and not list(Path().glob("*.txt"))
    assert os.getpid() not in runs[0] | runs[2] and len(model.requests) == 16

    options = {"parallel": 3, "backend": executor, "mode": "yolo"}
    s = peter("Go.", [0, 0], model=scripted("import os\\npeter.result(os.urandom(8))"), **options)
    assert s.value[0] != s.value[1]  # identical calls are not merged

    permissions(deny=["write(raw*)"], ask=["write(asked*)"])
    model, asked = scripted("open(item[::-1], 'w').close()"), []
    answering = {"approve": lambda question: not asked.append(question)}
    s = peter("Go.", ["war", "deksa"], model=model, **answering, **options)
    assert list(s.errors) == [0] and [q.agent for q in asked] == ["1"]
    assert os.path.exists("asked") and not os.path.exists("raw")

    model = scripted("import time\\nwhile open('beat', 'a').write('.'): time.sleep(0.02)")
    s = peter("Go.", [0], model=model, background=True, **options)
    while not os.path.exists("beat"):
        time.sleep(0.05)
    assert s.cancel().wait().status == "aborted"
    size = -1
    while size != (size := os.path.getsize("beat")):  # the worker stops too
        time.sleep(0.5)

    model = scripted("import os\\nif item: os.kill(os.getpid(), 9)\\npeter.result('fine')")
    s = peter("Go.", [1, 0], model=model, **options | {"parallel": 1})
    assert s[1].value == "fine" and "KilledWorker" in str(s.errors[0])
    print("ok")


FACTOR = 1000
if __name__ == "__main__":
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False, "allowed_failures": 0},
    ) as cluster, Client(cluster) as client:
        check(client.get_executor())
"""


@pytest.fixture
def interpreter():
    if "LIVE_FOLDER" not in os.environ:
        pytest.skip("needs LIVE_FOLDER to install into")
    prefix = Path(os.environ["LIVE_FOLDER"], "dask")
    if not (prefix / "bin/dask").exists():
        subprocess.run([sys.executable, "-m", "venv", prefix], check=True)
        install = [prefix / "bin/pip", "install", "-q", "distributed", "pandas", "urllib3"]
        subprocess.run(install, env=OUTSIDE, check=True)
    return prefix / "bin/python"


def test_values_rules_cassettes_undo_cancel_and_a_dying_worker(interpreter):
    Path("script.py").write_text(SCRIPT)
    done = python("script.py", executable=interpreter)
    assert done.stdout == "ok\n", done.stderr


def test_the_manuals_example(interpreter, server):
    page = (ROOT / "docs/many-inputs.md").read_text("utf-8")
    (example,) = re.findall(r"```py\n(.*?)```", page, re.DOTALL)
    data = "import pandas\nprompt, sales = 'Add.', pandas.DataFrame({'shop': list('aab')})\n"
    Path("script.py").write_text(f"{data}{example}        print(s.value)\n")
    step = py("peter.result(len(item))")
    server.script = lambda seen: "Done." if b'"role":"tool"' in seen.raw else step
    env = {"PETERLITE_MODEL": "ollama/m", "OLLAMA_HOST": server.url}
    done = python("script.py", executable=interpreter, env=env)
    assert done.stdout == "{'a': 2, 'b': 1}\n", done.stderr
