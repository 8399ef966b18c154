"""The real `claude` and `codex`, from npm, with made-up sign-ins and a scripted API."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support.cli_contract")
from support.cli_contract import *  # noqa: E402, F403
from support.plans import Plan  # noqa: E402

from peterlite._models.cli import claude, codex  # noqa: E402

pytestmark = pytest.mark.live


RELEASES = [
    (claude.PROGRAM, claude.PROGRAM.oldest),
    (claude.PROGRAM, "2.1.358"),
    (codex.PROGRAM, codex.PROGRAM.oldest),
    (codex.PROGRAM, "0.177.3"),
]


@pytest.fixture(scope="session", params=RELEASES, ids=lambda pair: f"{pair[0].command}-{pair[1]}")
def release(request):
    if not (os.environ.get("LIVE_FOLDER") and shutil.which("npm")):
        pytest.skip("needs npm, and LIVE_FOLDER to install into")
    program, version = request.param
    folder = Path(os.environ["LIVE_FOLDER"], f"{program.command}-{version}")
    path = folder / "node_modules/.bin" / program.command
    if not path.exists():
        install = ["npm", "install", "--no-audit", "--prefix", folder]
        subprocess.run([*install, f"{program.package}@{version}"], check=True)
    return program.route, path, Path(shutil.which("node")).parent


@pytest.fixture
def plan(release, monkeypatch, tmp_path_factory):
    (route, path, node), folder = release, tmp_path_factory.mktemp("bin")
    for name in set(os.environ) - {"HOME", "PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", f"{folder}:{node}:/usr/bin:/bin")
    made = Plan(route, folder, path)
    with made.server:
        yield made
        end_all(made)  # noqa: F405
