"""`ask` and `cassette show|check|prune`."""

import json
from pathlib import Path

import pytest
from support import cli, entries, py, python
from support.server import KEY, Raw

from peterlite import Deny, FakeModel, cassette, permissions, peter
from peterlite._frontends.cli import main

PATH = Path("c.jsonl")


@pytest.fixture
def run(capsys):
    def command(*words):
        return main([str(word) for word in words]), *capsys.readouterr()

    return command


@pytest.fixture
def live(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    return server


@pytest.fixture
def recorded():
    permissions(ask="python")
    answers = iter([True, Deny("Keep it.")])
    model = FakeModel([py("print(sum(item))"), py("del item"), "Three, not-yet-a-secret."])
    with cassette(PATH):
        peter("Add up.", [1, 2], model=model, approve=lambda _: next(answers))


def test_ask_prints_the_answer_and_progress_apart(live, run):
    live.script = [py("print(6 * 7)"), "It is \x1b[J 42."]
    assert run("ask", "--mode", "auto", "Multiply.") == (
        0,
        "It is \\x1b[J 42.\n",
        f"peterlite: Using openai/gpt-6-sol at {live.url}, the only provider with a key.\n"
        "peterlite: python: print(6 * 7)\n",
    )


def test_ask_as_json_records_and_replays(live, run):
    live.script = [py("peter.result([42])"), "Done."]
    words = ["ask", "--json", "--mode", "auto", "--cassette", PATH, "Multiply."]
    first, again = json.loads(run(*words)[1]), json.loads(run(*words)[1])
    assert (first["value"], first["usage"]["requests"], first["replayed"]) == ([42], 2, False)
    assert again == {**first, "replayed": True}


def test_ask_names_unverified_numbers(live, run):
    live.script = ["It is 412."] * 2
    assert run("ask", "How many?")[2].endswith("nothing that ran supports 412\n")


def test_ask_as_json_keeps_tables_and_arrays_whole(live, run):
    pytest.importorskip("pandas")
    pytest.importorskip("polars")
    code = """import numpy as np, pandas as pd, polars as pl
frame = pd.DataFrame({"x": [np.nan, *range(99)], "day": pd.Timestamp("2025-01-02")})
series = {"s": frame.x, "p": pl.DataFrame([[1]])}
peter.result({np.int64(1): frame, (2, 3): np.arange(2000), **series})"""
    live.script = [py(code), "Done."]
    value = json.loads(run("ask", "--json", "--mode", "auto", "Tabulate.")[1])["value"]
    assert value["1"]["columns"] == ["x", "day"] and len(value["1"]["data"]) == 100
    assert value["1"]["data"][0] == [None, "2025-01-02T00:00:00"]
    assert value["(2, 3)"] == list(range(2000)) and value["s"]["data"] == [None, *range(99)]
    assert value["p"]["data"] == [[1]]


def test_ask_as_json_keeps_sets_and_pandas_arrays_whole(live, run):
    code = "import pandas as pd\nids = pd.Series(map(str, range(300)))"
    live.script = [py(f"{code}\npeter.result([ids.unique(), pd.Index(ids), set(ids)])"), "Done."]
    value = json.loads(run("ask", "--json", "--mode", "auto", "List.")[1])["value"]
    assert list(map(len, value)) == [300] * 3


@pytest.mark.posix_only("Windows does not say what a pipe holds")
def test_ask_fails_without_an_answer_and_says_that_it_did_not_read_a_pipe(live):
    live.script = [""]
    done = cli("ask", "Any errors?", input="ERROR disk full")
    assert done.returncode == 1 and "standard input is not read" in done.stderr


def test_ask_reads_a_piped_prompt(live):
    live.script = ["Hello."]
    assert cli("ask", "-", input="From a pipe.").stdout == "Hello.\n"
    assert live.requests[0].body["input"][-1]["content"][0]["text"] == "From a pipe."


def test_a_failed_ask_exits_with_1(live, run):
    live.script = [py("open('made', 'w')"), Raw({"error": {"message": f"bad {KEY}"}}, 401)]
    status, out, err = run("ask", "Write.")
    assert (status, out, "needs approval" in err, Path("made").exists()) == (1, "", True, False)
    status, out, err = run("ask", "Hi.")
    assert (status, out, "HTTP 401" in err, KEY in err) == (1, "", True, False)


def test_show(recorded, run):
    status, out, _ = run("cassette", "show", PATH)
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert (status, lines[0]) == (0, "c.jsonl: 1 prompt, 3 model replies")
    assert lines[3:] == [
        "prompt Add up.",
        'objects {"item": "list"}',
        "python print(sum(item))",
        "approved",
        "printed 3",
        "python del item",
        "refused Keep it.",
        "error refused",
        "model Three, not-yet-a-secret.",
    ]
    assert json.loads(run("cassette", "show", "--json", ".")[1]) == entries(PATH)


def test_check_passes_a_sound_file(recorded, run):
    assert run("cassette", "check", PATH) == (0, "c.jsonl: sound, 1 prompt, 3 model replies\n", "")


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (lambda lines: [lines[0], *lines[2:]], "line 2 follows no recorded step"),
        (lambda lines: [*lines[:-1], lines[-1][:20]], "line 6 is cut short"),
        (lambda lines: [*lines[:2], "oops\n", *lines[2:]], "damaged at line 3"),
    ],
)
def test_check_names_the_damaged_line(recorded, run, damage, problem):
    PATH.write_text("".join(damage(PATH.read_text().splitlines(keepends=True))))
    status, out, _ = run("cassette", "check", "--json", PATH)
    assert status == 1
    assert problem in json.loads(out)[0]["problems"][0]


def test_check_finds_a_secret(recorded):
    done = cli("cassette", "check", PATH, env={"A_TOKEN": "not-yet-a-secret"})
    assert done.returncode == 1
    assert "line 6 holds a secret" in done.stdout


@pytest.mark.parametrize("action", ["show", "check", "prune"])
def test_a_missing_cassette_is_named(run, action):
    status, out, err = run("cassette", action, "gone.jsonl")
    assert status == 1
    assert "gone.jsonl does not exist" in out + err


@pytest.mark.parametrize("script", ["job.py", "job.ipynb", "job.md"])
def test_a_script_of_any_kind_stands_for_its_cassette(recorded, run, script):
    Path("cassettes").mkdir()
    PATH.rename("cassettes/job.jsonl")
    assert "job.jsonl: sound" in run("cassette", "check", script)[1]


def test_prune_drops_what_a_file_cannot_reach(recorded, run):
    with cassette(PATH):
        peter("Other.", model=FakeModel(["Kept."]))
    lines = PATH.read_text().splitlines(keepends=True)
    PATH.write_text("".join([lines[0], *lines[2:], '{"id": "cut']))
    assert "removed 4 of 5 entries, and a cut-off last line" in run("cassette", "prune", PATH)[1]
    assert [entry["reply"]["text"] for entry in entries(PATH)] == ["Kept."]


def test_prune_keeps_what_a_script_still_uses():
    path = Path("cassettes/job.jsonl")
    Path("job.py").write_text(
        "import sys\nfrom peterlite import *\n"
        "for word in sys.argv[1:]: complete(word, model=FakeModel([word]))\n"
    )
    cli("--replay", "auto", "job.py", "old", "new")
    assert "would remove 1 of 2" in cli("cassette", "prune", "--dry-run", "job.py", "new").stdout
    assert "nothing was removed" in cli("cassette", "prune", "job.py", "unrecorded").stderr
    assert len(entries(path)) == 2
    assert "line 2: 'old'" in cli("cassette", "prune", "job.py", "new").stdout
    assert [entry["ask"]["prompt"] for entry in entries(path)] == ["new"]


@pytest.mark.parametrize(
    ("more", "said"),
    [("", "removed 0 of 1"), ("subprocess.run([sys.executable, '-V'])", "nothing was removed")],
)
def test_prune_sees_a_cassette_that_the_script_opens_itself(more, said):
    Path("job.py").write_text(
        "import subprocess, sys\nfrom peterlite import *\n"
        f"with cassette('cassettes/job.jsonl'): complete('Hi', model=FakeModel(['Hello']))\n{more}"
    )
    python("job.py")
    done = cli("cassette", "prune", "job.py")
    assert said in done.stdout + done.stderr
    assert len(entries("cassettes/job.jsonl")) == 1
