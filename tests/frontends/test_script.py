"""`python -m peterlite script.py`."""

import datetime
import json
import re
from pathlib import Path

import pytest
from support import cli, entries, posix_only, py, python
from support.server import KEY

from peterlite._frontends.cli import main

CASSETTE = Path("job/cassettes/report.jsonl")
REPORT = """
from peterlite import peter
ages = [3, 5]
print(peter("Add up ages.", ages).text, total)
"""


def write(source, name="job/report.py"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(source)
    return name


@pytest.fixture
def live(server):
    server.script = [py("total = sum(ages)"), "Added."]
    return {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": KEY}


def test_a_script_is_recorded_then_replayed_on_a_bare_interpreter(server, live):
    options = ["--replay", "auto", "--model", "openai/m", "--mode", "auto"]
    first = cli("run", *options, write(REPORT), env=live)
    assert (first.stdout, first.returncode) == ("Added. 8\n", 0)
    assert first.stderr == f"peterlite: recorded 2 model replies in {CASSETTE}\n"
    recorded = CASSETTE.read_bytes()
    again = python("-S", "-m", "peterlite", "--mode", "auto", "job/report.py")
    assert (again.stdout, again.returncode) == ("Added. 8\n", 0)
    today = datetime.date.fromisoformat(entries(CASSETTE)[0]["recorded"])
    assert f"replayed 2 model replies from {CASSETTE}, recorded {today} (openai/m)" in again.stderr
    assert (CASSETTE.read_bytes(), len(server.requests)) == (recorded, 2)


def test_nothing_is_written_unless_asked(live):
    done = cli("--mode", "auto", write(REPORT), env=live)
    assert (done.stdout, done.stderr) == ("Added. 8\n", "")
    assert not CASSETTE.parent.exists()


def test_changed_data_fails_the_replay_at_the_scripts_own_line(live):
    cli("--cassette", "c.jsonl", "--mode", "auto", write(REPORT), env=live)
    write(REPORT.replace("[3, 5]", "[3, 6]"))
    done = cli("--cassette", "c.jsonl", "--replay", "replay", "job/report.py")
    assert (done.returncode, done.stdout) == (1, "")
    assert "DriftError" in done.stderr
    assert done.stderr.count('File "') == 1
    assert 'report.py", line 4' in done.stderr


def test_replay_without_a_cassette_names_the_file():
    done = cli(write(REPORT), env={"PETERLITE_REPLAY": "replay"})
    assert done.returncode == 1
    assert f"{CASSETTE} does not exist" in done.stderr


def test_a_script_sees_what_python_would_give_it():
    write("VALUE = 7", "job/neighbour.py")
    script = write(
        '"""Its docstring."""\n'
        "import os, pickle, sys, neighbour\n"
        "class Point: pass\n"
        "print(__name__, __doc__, __file__, sys.argv, sys.path[0], neighbour.VALUE, __spec__)\n"
        "print(type(pickle.loads(pickle.dumps(Point()))), __package__, os.getcwd() in sys.path)\n"
    )
    words = [script, "--mode", "x", "--", "-h"]
    assert cli(*words).stdout == python(*words).stdout != ""


@pytest.mark.parametrize(
    "source", ["raise SystemExit(3)", "raise SystemExit('no')", "1 / 0", "def (", "import sys"]
)
def test_a_script_ends_as_it_would_under_python(source):
    ours, theirs = cli(write(source)), python("job/report.py")
    assert (ours.returncode, ours.stderr) == (theirs.returncode, theirs.stderr)


def test_threads_that_outlive_the_script_are_recorded():
    script = write(
        "import threading, time\n"
        "from peterlite import FakeModel, complete\n"
        "def late():\n"
        "    time.sleep(0.1)\n"
        "    print(complete('Hi', model=FakeModel(['late'])).text)\n"
        "threading.Thread(target=late).start()\n"
    )
    assert cli("--replay", "record", script).stdout == "late\n"
    assert entries(CASSETTE)[0]["reply"] == {"text": "late"}


@pytest.mark.parametrize("method", [posix_only("fork", reason="needs fork"), "spawn"])
def test_worker_processes_share_the_scripts_cassette(method):
    script = write(
        "import multiprocessing, sys\n"
        "from peterlite import FakeModel, complete\n"
        "def work(word):\n"
        "    return complete(word, model=FakeModel(sys.argv[1:])).text\n"
        "if __name__ == '__main__':\n"
        f"    with multiprocessing.get_context({method!r}).Pool(2) as pool:\n"
        "        print(pool.map(work, 'ab'))\n"
    )
    assert cli("--replay", "auto", script, "hi").stdout == "['hi', 'hi']\n"
    assert cli("--replay", "record", script, "new").stdout == "['new', 'new']\n"
    assert cli("--replay", "replay", script).stdout == "['new', 'new']\n"
    refused = cli("cassette", "prune", script)
    assert (refused.returncode, len(entries(CASSETTE))) == (1, 2)
    assert "child processes" in refused.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["missing.py"], "no script at missing.py"),
        (["casette"], "Did you mean 'cassette'?"),
        (["--replay", "always", "job/report.py"], "invalid choice"),
        (["--model", "antropic/x", "job/report.py"], "Did you mean 'anthropic'?"),
        (["ask", "--replay", "auto", "Hi"], "needs a cassette"),
        (["ask", " "], "prompt is empty"),
        (["run"], "usage:"),
    ],
)
def test_wrong_usage_exits_with_2(words, message):
    write("print('ran')")
    done = cli(*words)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_a_model_named_by_the_flag_is_matched(live):
    cli("--replay", "auto", "--model", "openai/a", "--mode", "auto", write(REPORT), env=live)
    other = cli("--replay", "replay", "--model", "openai/b", "job/report.py")
    assert "+ model: openai/b" in other.stderr


RECORDED = """\
from peterlite import peter
ages = [3, 5]
s = peter("Add up ages.", ages)
for _ in "a":
    print(peter("Add up ages.", ages).text, s.text, total)
"""


def test_write_records_a_script_that_python_then_runs_offline(server, live):
    server.script *= 2
    first = cli("run", "--write", "--mode", "auto", script := write(RECORDED), env=live)
    assert (first.stdout, first.returncode) == ("Added. Added. 8\n", 0)
    assert "wrote 1 block into report.py" in first.stderr
    assert "outside the permission gate" in first.stderr
    again = python("-S", script, env={"PETERLITE_REPLAY": "replay", "PETERLITE_MODE": "auto"})
    assert (again.stdout, again.stderr, len(server.requests)) == (first.stdout, "", 4)
    assert "ran 1 block as your own code" in cli("--mode", "auto", script).stderr


def test_record_asks_a_recorded_script_again_with_another_model(server, live):
    script = write(RECORDED.partition("for")[0] + "print(total)\n")
    cli("run", "--write", "--mode", "auto", "--model", "openai/a", script, env=live)
    options = ["--mode", "auto", "--model", "openai/b", "--replay", "record", script]
    server.script = [py("total = max(ages)"), "Took the most."] * 2
    unwritten = cli("run", *options, env=live)
    assert (unwritten.stdout, python(script).stdout) == ("5\n", "8\n")
    assert "skipped 1 block; add --write" in unwritten.stderr
    assert cli("run", "--write", *options, env=live).stdout == python(script).stdout == "5\n"
    assert json.loads(cli("blocks", "--json", script).stdout)[0]["model"] == "openai/b"


def test_blocks_and_export(live, capsys):
    script = write(RECORDED.partition("for")[0] + "print(total)\n")
    assert (main(["blocks", script]), "no blocks" in capsys.readouterr().err) == (0, True)
    cli("run", "--write", "--mode", "auto", script, env=live)
    assert (main(["blocks", "--check", script]), main(["export", script, "plain.py"])) == (0, 0)
    assert re.fullmatch(
        r"job/report.py:4  \w{6}  unchecked +code +Add up ages. +\(not checked: ages\)\n",
        capsys.readouterr().out,
    )
    assert python("-I", "-S", "plain.py").stdout == "8\n"
    write(Path(script).read_text().replace("Add up", "Total"))
    assert (main(["blocks", "--check", script]), main(["export", script, "other.py"])) == (1, 2)


def test_a_call_in_a_script_without_blocks_loads_only_the_hook():
    script = write(
        "import sys\nfrom peterlite import FakeModel, peter\npeter('Hi', model=FakeModel(['Hi']))\n"
        "print([name for name in sys.modules if '._features.scripts.' in name])"
    )
    loaded = ["peterlite._features.scripts.state"]
    assert sorted(python(script).stdout.split("'")[1::2]) == sorted(loaded)


@pytest.mark.parametrize("command", [["-m", "peterlite"], []])
def test_a_background_session_that_outlives_the_script_is_recorded(command):
    script = write(
        "import threading\n"
        "from peterlite import FakeModel, peter\n"
        "begun = threading.Event()\n"
        "step = {'tool': 'python', 'input': {'code': 'import time; time.sleep(0.2)'}}\n"
        "model = FakeModel([step, 'late'])\n"
        "peter('Go.', model=model, mode='auto', background=True, on_event=lambda e: "
        "e.type == 'tool_start' and begun.set())\n"
        "begun.wait(20)\n"
    )
    assert python(*command, script, env={"PETERLITE_CASSETTE": "c.jsonl"}).returncode == 0
    assert entries(Path("c.jsonl"))[-1]["reply"] == {"text": "late"}
