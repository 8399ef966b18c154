"""pip installs the wheel and the repository, and each does the main job outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, py

pytestmark = pytest.mark.live

OUTSIDE = dict(os.environ)  # the installer needs the real proxy and certificate settings
JOB = """
from peterlite import peter
ages = [34, -9, 51]
s = peter("Drop the missing ages.", ages, mode="auto")
print(ages, s.replayed)
print(s.undo().complete, ages)
"""


def pip(*words):
    done = subprocess.run(["env/bin/pip", *words], env=OUTSIDE, check=True, stdout=subprocess.PIPE)
    return set(done.stdout.decode().split())


@pytest.mark.parametrize("kind", ["wheel", "git"])
def test_an_install_beside_pandas_changes_nothing_else_and_works(kind, server):
    subprocess.run([sys.executable, "-m", "venv", "env"], check=True)
    pip("install", "pandas>=3")
    before, source = pip("list", "--format=freeze"), f"git+{ROOT.as_uri()}"
    if kind == "wheel":
        pip("wheel", "--no-deps", "--wheel-dir", "built", ROOT)
        (source,) = Path("built").iterdir()
    pip("install", source)
    changed = pip("list", "--format=freeze") ^ before
    assert sorted(line.partition("==")[0] for line in changed) == ["peterlite", "urllib3"]
    assert list(Path("env").glob("lib/*/site-packages/peterlite/py.typed"))

    def run(replay, **env):
        words = ["env/bin/peterlite", "run", "--replay", replay, "job.py"]
        return subprocess.check_output(words, env={"HOME": os.environ["HOME"], **env}, text=True)

    Path("job.py").write_text(JOB)
    server.script = [py("ages.remove(-9)"), "Dropped."]
    model = {"PETERLITE_MODEL": "ollama/m", "OLLAMA_HOST": server.url}
    assert run("auto", **model) == "[34, 51] False\nTrue [34, -9, 51]\n"
    assert run("replay") == "[34, 51] True\nTrue [34, -9, 51]\n"
