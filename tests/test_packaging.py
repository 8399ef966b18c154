"""The package as users get it: a vendored copy, a zip file, a wheel, and a bare interpreter."""

import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from support import ROOT, py, python
from support.apps import TOTAL

VENDOR = ROOT / "tools/vendor.py"
JOB = """
import sys
sys.modules["peterlite"] = None
from app._vendor.agent import Provider, cassette, peter
model = Provider("corp", api="anthropic", base_url={url!r}).model("m")
for _ in "ab":
    with cassette("c.jsonl"):
        s = peter("Add up.", [[1, 2]], parallel=1, backend="process", model=model, returns=int)
    print(s[0].value, s[0].replayed)
"""
TEST = """
from app._vendor.agent import FakeModel, peter
def test_it(peter_cassette):
    assert peter("Hi.", model=FakeModel(["Hello."])).text == "Hello."
    assert peter_cassette.recorded == 1
"""


@pytest.mark.parametrize("zipped", [False, True])
def test_a_vendored_copy_under_another_name(server, zipped):
    assert python(VENDOR, "lib/app/_vendor/agent").returncode == 0
    for package in ("lib/app", "lib/app/_vendor"):
        Path(package, "__init__.py").touch()
    env = {"PYTHONPATH": shutil.make_archive("lib", "zip", "lib") if zipped else "lib"}
    server.script = [py("peter.result(sum(item))"), "Done."]
    assert python("-c", JOB.format(url=server.url), env=env).stdout == "3 False\n3 True\n"
    Path("test_app.py").write_text(TEST)
    plugin = ("-p", "app._vendor.agent.pytest_plugin", "test_app.py")
    done = python("-m", "pytest", *plugin, env=env | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
    assert "1 passed" in done.stdout


def test_an_artifact_starts_though_the_host_package_is_called_app():
    python(VENDOR, "lib/app/agent")
    Path("lib/app/__init__.py").touch()
    code = "from app.agent import peter; peter.app('a', {'xs': [1]}, files={'app.py': %r})"
    done = python("-c", code % TOTAL, env={"PYTHONPATH": "lib"})
    assert done.returncode == 0, done.stderr


def test_vendoring_replaces_only_an_earlier_copy():
    Path("mine").mkdir()
    Path("mine/keep.py").touch()
    assert "left alone" in python(VENDOR, "mine").stderr
    assert "cannot name a package" in python(VENDOR, "my-copy").stderr
    python(VENDOR, "mine/copy")
    Path("mine/copy/stale.py").touch()
    python(VENDOR, "mine/copy")
    assert sorted(path.name for path in Path("mine").iterdir()) == ["copy", "keep.py"]
    assert Path("mine/copy/LICENSE").exists() and not Path("mine/copy/stale.py").exists()


def test_the_wheel_is_whole_and_runs_the_example_on_a_bare_interpreter(tmp_path):
    pytest.importorskip("flit_core")
    build = f"from flit_core.buildapi import build_wheel; print(build_wheel({str(tmp_path)!r}))"
    wheel = tmp_path / python("-c", build, cwd=ROOT).stdout.strip()
    sources = (path for path in (ROOT / "peterlite").rglob("*.*") if path.suffix != ".pyc")
    with zipfile.ZipFile(wheel) as archive:
        assert {path.relative_to(ROOT).as_posix() for path in sources} <= set(archive.namelist())
    shutil.copytree(ROOT / "docs/examples", "examples")
    env = {"PYTHONPATH": str(wheel), "HOME": str(Path(sys.executable, "not a folder"))}
    done = python("-S", "-m", "peterlite", "examples/seedlings.py", env=env)
    assert done.returncode == 0 and "peterlite: replayed" in done.stderr


CORE_JOB = """
import small
from small import FakeModel, cassette, peter

step = {"tool": "python", "input": {"code": "xs.append(sum(xs)); peter.result(xs[-1])"}}
for replies in ([step, "Added."], []):
    xs = [1, 2]
    with cassette("c.jsonl"):
        s = peter("Add the total.", xs, model=FakeModel(replies), mode="auto", returns=int)
    print(s.value, s.replayed, s.changes.mutated, s.undo().complete, xs)
for use in (lambda: small.coach, lambda: peter("Go.", [1], parallel=2), lambda: s.export("a.py")):
    try:
        use()
    except small.ConfigError as error:
        print("without --core" in str(error))
"""


def test_the_core_alone_does_the_main_job_and_says_what_it_lacks():
    assert python(str(ROOT / "tools/vendor.py"), "--core", "small").returncode == 0
    assert not Path("small/_features").exists()
    done = python("-S", "-c", CORE_JOB)
    assert done.stdout.splitlines() == [
        "3 False ['xs'] True [1, 2]",
        "3 True ['xs'] True [1, 2]",
        *["True"] * 3,
    ], done.stderr
