"""The plugin, as a user's own suite meets it."""

import os
import shutil
from pathlib import Path

from support import entries, python

import peterlite

SUITE = """
import os, pytest
from peterlite import FakeModel, peter

def total(prompt="Add up."):
    ages = [3, int(os.environ.get("AGE", 5))]
    code = "ages.reverse(); peter.result(sum(ages))"
    replies = [{"tool": "python", "input": {"code": code}}, "Done."]
    live = os.environ.get("LIVE")
    approve = (lambda _: True) if live else None
    return peter(prompt, ages, model=FakeModel(replies if live else []), approve=approve).value

def test_fixture(peter_cassette):
    assert total() >= 8
    assert peter_cassette.recorded + peter_cassette.replayed == 2

@pytest.mark.peter_cassette
class TestMarked:
    @pytest.mark.parametrize("prompt", ["a/b", "a:b"])
    def test_each(self, prompt):
        assert total(prompt) >= 8

@pytest.mark.peter_cassette("named.jsonl", drift="ignore")
def test_named():
    assert total() >= 8
"""


def pytest(*words, source=SUITE, plugins=(), **env):
    Path("test_mine.py").write_text(source)
    loaded = [word for name in ("peterlite.pytest_plugin", *plugins) for word in ("-p", name)]
    env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    return python("-m", "pytest", "-q", "--strict-markers", *loaded, *words, env=env).stdout


def test_each_test_gets_a_file_under_xdist_and_replays_in_ci():
    assert "4 passed" in pytest("-n2", plugins=["xdist.plugin"], LIVE="1")
    files = sorted(Path("cassettes/test_mine").glob("*.jsonl"), key=str)
    assert [path.name[:25] for path in files] == [
        *["TestMarked.test_each[a_b]"] * 2,
        "test_fixture.jsonl",
    ]
    assert [len(entries(path)) for path in [*files, "named.jsonl"]] == [3] * 4
    assert "4 passed" in pytest("-n2", plugins=["xdist.plugin"], CI="true")
    drifted = pytest(CI="true", AGE="6")
    assert "3 failed, 1 passed" in drifted
    assert "DriftError" in drifted
    warned = pytest("--peter-drift=warn", CI="true", AGE="6")
    assert "4 passed" in warned
    assert "The data differs in: ages" in warned


def test_ci_does_not_record_unless_told_to():
    missed = pytest(CI="1", LIVE="1")
    assert "4 failed" in missed
    assert "--peter-replay=auto" in missed
    assert not os.path.exists("cassettes")
    assert "4 passed" in pytest("--peter-replay=auto", CI="1", LIVE="1")


def test_a_wrong_marker_option_suggests_the_right_one():
    source = "import pytest\n@pytest.mark.peter_cassette(drfit='warn')\ndef test_it(): pass"
    assert "Did you mean 'drift'?" in pytest(source=source)


def test_a_suite_that_does_not_use_it_loads_next_to_nothing():
    source = "import sys\ndef test_it(): print(sorted(m for m in sys.modules if 'peterlite' in m))"
    loaded = ["peterlite", "peterlite.pytest_plugin"]
    assert str(loaded) in pytest("-s", source=source)


def test_a_failing_rerecording_keeps_the_earlier_one():
    source = """
import os, pytest
from peterlite import FakeModel, complete
@pytest.fixture(scope="module")
def shared():
    complete("Shared.", model=FakeModel(["Outside any test's file."]))
@pytest.mark.peter_cassette("c.jsonl")
def test_it(shared):
    assert complete("Hi", model=FakeModel([os.environ["SAY"]])).text != "bad"
"""
    for say, outcome, kept in (("a", "passed", "a"), ("bad", "failed", "a"), ("b", "passed", "b")):
        assert f"1 {outcome}" in pytest("--peter-replay=record", source=source, SAY=say)
        assert [entry["reply"]["text"] for entry in entries("c.jsonl")] == [kept]


def test_a_vendored_copy_works_beside_the_installed_one():
    shutil.copytree(Path(peterlite.__file__).parent, "vendored")
    source = """
import os, pytest, peterlite, vendored
def say(package):
    replies = [os.environ["SAY"]] if "SAY" in os.environ else []
    return package.complete(package.__name__, model=package.FakeModel(replies)).text
@pytest.mark.peter_cassette
def test_both():
    assert say(vendored) == say(peterlite) == os.environ["WANT"]
def test_fixture(peter_cassette):
    assert say(vendored) == os.environ["WANT"]
    assert peter_cassette.recorded + peter_cassette.replayed == 1
"""
    both = {"source": source, "plugins": ["vendored.pytest_plugin"]}
    assert "2 passed" in pytest(**both, SAY="a", WANT="a")
    assert "2 passed" in pytest("--peter-replay=record", **both, SAY="b", WANT="b")
    assert "2 passed" in pytest("--peter-replay=replay", **both, WANT="b")
    assert len(entries("cassettes/test_mine/test_both.jsonl")) == 2
