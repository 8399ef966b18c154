"""What the tests share: scripted replies, child interpreters and outside data."""

import json
import os
import subprocess
import sys
from pathlib import Path

from peterlite import FakeModel, peter

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"


def py(code, **arguments):
    return {"tool": "python", "input": {"code": code, **arguments}}


def call(tool, **arguments):
    return {"tool": tool, "input": arguments}


def posix_only(*values, reason="needs a POSIX shell"):
    """A case of a parametrized test that Windows cannot run."""
    import pytest

    return pytest.param(*values, marks=pytest.mark.posix_only(reason))


def results(session):
    return [message.text for message in session.messages if message.role == "tool"]


def run_code(code, workspace=None, **arguments):
    """What the model is told after running `code`."""
    model = FakeModel([py(code, **arguments), "Done."])
    workspace = {} if workspace is None else workspace
    return results(peter("Go.", model=model, mode="auto", workspace=workspace))[0]


def act(*steps, **options):
    """A session whose model takes these steps, strings being code, and then says "Done."."""
    script = [py(step) if isinstance(step, str) else step for step in steps]
    return peter("Go.", model=FakeModel([*script, "Done."]), **{"mode": "auto", **options})


def unreachable():
    """A model named like FakeModel's default, which fails the test if it is asked."""

    def refuse(request):
        raise AssertionError("The model was asked.")

    return FakeModel(refuse)


def rounds(usual, long):
    """How often to repeat a trial: `long` times in the fuzz session."""
    from hypothesis import settings

    return usual if settings().derandomize else long


def listed(folder="."):
    """The names in a folder, less the lock files of Windows, which cannot lock a folder."""
    names = sorted(os.listdir(folder))
    return [name for name in names if not (os.name == "nt" and name.endswith(".lock"))]


def entries(path):
    return [json.loads(line) for line in Path(path).read_text("utf-8").splitlines()[1:]]


def child_environment(**extra):
    path = os.pathsep.join([str(ROOT), str(ROOT / "tests/support/offline")])
    return {**os.environ, "PYTHONPATH": path, **extra}


def cli(*words, **options):
    return python("-m", "peterlite", *words, **options)


def python(*arguments, env=None, executable=sys.executable, **options):
    return subprocess.run(
        [executable, *map(str, arguments)],
        env=child_environment(**env or {}),
        capture_output=True,
        text=True,
        timeout=120,
        **({} if "input" in options else {"stdin": subprocess.DEVNULL}),
        **options,
    )
