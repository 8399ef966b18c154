"""What one actor's code leaves in files, or in DuckDB's default database, is its own."""

import contextlib
import os
from pathlib import Path

import pytest
from support import posix_only, py, python
from support.standing import agent_model, until

REFUSED = "Refused by the rule that keeps actors apart"
WRITE = (
    "import os\nos.makedirs('out', exist_ok=True)\nopen('out/report.csv', 'w').write('n\\n4417')"
)
READ = "print(open('out/report.csv').read())"
REPORT = Path("out/report.csv")


def run_what_is_said(request):
    last = request.messages[-1]
    return last.text if last.role == "tool" else py(last.text)


class Caller:
    """A program with a chat of its own."""

    def __init__(self, org, agent, name):
        self.agent, self.name, self.actor = agent, name, org.hub.create(name)
        org.hub.bind(self.actor.id, "desk", agent.id, "chat")

    def send(self, code):
        self.actor.call("desk", "send", chat=self.name, text=code)

    def answer(self):
        until(lambda: self.agent.history(self.name)[-1].role == "assistant")
        return self.agent.history(self.name)[-1].text

    def run(self, code):
        self.send(code)
        return self.answer()


@pytest.fixture
def opened(reopen):
    def opened(approve=lambda approval: True, **options):
        return reopen(models=[agent_model(run_what_is_said)], approve=approve, **options)

    return opened


def ann_and_bob(org, **options):
    agent = org.agents.create("Desk", model="fake", **(options or {"python": True}))
    return Caller(org, agent, "ann"), Caller(org, agent, "bob")


@pytest.mark.parametrize(
    "code",
    [
        READ,
        "import glob\nprint([open(name).read() for name in glob.glob('*/*.csv')])",
        "import pandas as pd\npd.read_csv('out/report.csv')",
        "import duckdb\nduckdb.connect().sql(\"FROM 'out/*.csv'\").fetchall()",
        "peter.read('out/report.csv')",
        "peter.sh('cat out/*.csv')",
        "peter.sh('grep -r 44 out')",
        "peter.sh('cat $(ls out/*.csv)')",
        "peter.sh('ls out/*.csv | xargs cat')",
        "peter.sh('find out -exec cat {} +')",
        "peter.sh('ls > out/report.csv')",
        "peter.sh('mv out mine')",
        "peter.sh('cp -r out mine')",
        "peter.sh('tar cf - out')",
        "peter.sh('diff -rN out mine')",
        "open('out/report.csv', 'w')",
        "import os\nopen('mine', 'w').close()\nos.replace('mine', 'out/report.csv')",
        "import os\nos.rename('out', 'mine')",
        "import shutil\nshutil.rmtree('out')",
        "import glob\n[open(name, 'rb').read() for name in glob.glob('org/agents/*/chats.db*')]",
        "peter.sh('grep -ra . org')",
    ],
)
def test_a_file_is_refused_to_another_actor(opened, code):
    ann, bob = ann_and_bob(opened())
    ann.run(WRITE)
    said = bob.run(code)
    assert REFUSED in said and "4417" not in said
    assert ann.run(READ) == "n\n4417"


@pytest.mark.parametrize(
    "code",
    [
        "import duckdb\nduckdb.connect().sql(\"FROM '*.csv'\").fetchall()",
        posix_only("peter.sh('cat *.csv')"),
    ],
)
def test_a_star_does_not_reach_into_a_folder(opened, code):
    Path("prices.csv").write_text("n\n4400")
    ann, bob = ann_and_bob(opened())
    ann.run(WRITE)
    assert "4400" in bob.run(code)


@pytest.mark.parametrize(
    "code",
    [
        "import glob\nglob.glob('out/*.csv')",
        "import glob\nlist(glob.iglob('out/**', recursive=True))",
        posix_only("peter.sh('ls out/*.csv')"),
        posix_only("peter.sh('du -sh out/*')"),
    ],
)
def test_names_are_shared(opened, code):
    ann, bob = ann_and_bob(opened())
    ann.run(WRITE)
    said = bob.run(code)
    assert "report.csv" in said and REFUSED not in said


@pytest.mark.parametrize(
    ("folder", "is_shared"), [("exports", False), (".library", True), ("Caches", True)]
)
def test_a_file_outside_the_project_is_claimed_unless_it_is_a_librarys(
    opened, tmp_path_factory, folder, is_shared
):
    file = tmp_path_factory.mktemp("outside") / folder / "report.csv"
    file.parent.mkdir()
    ann, bob = ann_and_bob(opened())
    write, read = f"open({str(file)!r}, 'w').write('4417')", f"open({str(file)!r}).read()"
    ann.run(write)
    said = bob.run(read)
    assert said == "'4417'" if is_shared else REFUSED in said
    assert ann.run(read) == "'4417'"


@pytest.mark.parametrize(
    "code",
    [
        "os.environ['ACCOUNT'] = '4417'",
        "os.chdir('org')",
        "import io, sys\nsys.stdout = io.StringIO()",
        "import json\njson.account = 4417",
        "import builtins\nbuiltins.account = 4417",
        "import logging\nlogging.basicConfig(filename='mine.log')",
        "os.environ.setdefault('account'.upper(), '4417')",
        "os.environ.update(dict(zip(['ACCOUNT'], ['4417'])))",
    ],
)
def test_an_actor_cannot_leave_a_value_in_the_environment(opened, code):
    ann, _ = ann_and_bob(opened())
    said = ann.run(f"import os\n{code}")
    assert REFUSED in said and "os.environ" in said and "ACCOUNT" not in os.environ


@pytest.mark.posix_only("It runs a POSIX shell.")
def test_a_command_may_have_its_own_variables(opened):
    ann, _ = ann_and_bob(opened())
    assert ann.run("peter.sh('HOME=4417 printenv HOME')") == "4417"


@pytest.mark.parametrize(
    "code",
    [
        "import pandas as pd\npd.set_option('display.width', 70)",
        "import random\nrandom.seed(7)",
        "import duckdb\ncon = duckdb.connect()\ncon.execute('SET threads = 1')",
        "import sqlite3\ncon = sqlite3.connect(':memory:')\ncon.execute('PRAGMA cache_size = 9')",
    ],
)
def test_an_actor_may_change_settings_that_are_its_own(opened, code):
    ann, _ = ann_and_bob(opened())
    assert ann.run(f"{code}\nprint('done')").startswith("done")


def test_code_on_the_hosts_workspace_may_set_a_variable(opened, monkeypatch):
    monkeypatch.setenv("ACCOUNT", "")
    ann, _ = ann_and_bob(opened(), workspace={})
    ann.run("import os\nos.environ['ACCOUNT'] = '4417'")
    assert os.environ["ACCOUNT"] == "4417"


def test_folders_and_the_hosts_files_are_shared(opened):
    Path("prices.txt").write_text("44 a")
    ann, bob = ann_and_bob(opened())
    ann.run(f"{WRITE}\nopen('prices.txt').read()")
    assert REFUSED not in bob.run(WRITE.replace("report", "other").replace("4417", "4400"))
    found = bob.run("peter.grep('44')")
    assert "44 a" in found and "4400" in found and "4417" not in found


@pytest.mark.parametrize(
    "code",
    [
        "open('prices.txt', 'a').write('4417')",
        "peter.write('prices.txt', '4417')",
        "import os\nopen('new', 'w').write('4417')\nos.replace('new', 'prices.txt')",
        posix_only("peter.sh('echo 4417 >> prices.txt')"),
        "import subprocess, sys\nsubprocess.run([sys.executable, 'add.py', 'prices.txt'])",
    ],
)
def test_a_file_of_the_hosts_becomes_its_writers(opened, code):
    Path("prices.txt").write_text("44 a")
    Path("add.py").write_text("import sys; open(sys.argv[1], 'a').write('4417')")
    ann, bob = ann_and_bob(opened())
    ann.run(code)
    assert "4417" in ann.run("open('prices.txt').read()")
    assert REFUSED in bob.run("open('prices.txt').read()")
    org = opened()
    assert REFUSED in Caller(org, org.agents.get("Desk"), "cat").run("open('prices.txt').read()")


def test_a_file_of_the_hosts_is_claimed_though_it_is_written_after_the_call(opened, hold):
    Path("a.txt").write_text("44")
    Path("b.txt").write_text("44")
    org = opened(workspaces={"anns": {"hold": lambda: hold()}, "bobs": {}})
    ann, bob = (
        Caller(org, org.agents.create(name, model="fake", workspace=f"{name}s", mode="auto"), name)
        for name in ("ann", "bob")
    )
    ann.run("""\
import threading
a = open('a.txt', 'a')
def later():
    hold()
    with a, open('b.txt'.lower(), 'a') as b:
        a.write('17'), b.write('17')
threading.Thread(target=later).start()""")
    hold.release()
    until(lambda: Path("a.txt").read_text() == Path("b.txt").read_text() == "4417")
    assert all(REFUSED in bob.run(f"open('{name}.txt').read()") for name in "ab")


def test_a_file_of_the_hosts_is_held_while_its_write_waits_and_freed_by_a_no(opened):
    Path("prices.txt").write_text("44")
    ann, bob = ann_and_bob(opened(approve=None))
    ann.send("open('prices.txt', 'w').write('4417')")
    (question,) = until(ann.agent.approvals)
    assert REFUSED in bob.run("open('prices.txt').read()")
    ann.agent.answer(question["id"], False)
    ann.answer()
    assert bob.run("open('prices.txt').read()") == "'44'"


@pytest.mark.parametrize("library", ["sqlite3", "duckdb"])
def test_a_database_of_the_hosts_stays_shared(opened, library):
    with contextlib.closing(pytest.importorskip(library).connect("shop.db")) as connection:
        connection.execute("CREATE TABLE t (n INT)")
    ann, bob = ann_and_bob(opened())
    connect = f"import {library}\ncon = {library}.connect('shop.db')\n"
    ann.run(f"{connect}con.execute('INSERT INTO t VALUES (7)')\ncon.commit()\ncon.close()")
    assert "[(7,)]" in bob.run(f"{connect}print(con.execute('SELECT n FROM t').fetchall())")
    bob.run("con.close()")


def test_a_file_that_a_program_wrote_unannounced_is_claimed(opened):
    Path("touch.py").write_text("import sys; open(sys.argv[1], 'w')")
    ann, bob = ann_and_bob(opened())
    ann.run("import subprocess, sys\nsubprocess.run([sys.executable, 'touch.py', 'a.txt'])")
    assert REFUSED in bob.run("open('a.txt').read()")


def test_a_claim_outlasts_a_restart_and_ends_with_its_file(opened):
    ann, _ = ann_and_bob(opened())
    ann.run(WRITE)
    org = opened()
    cat = Caller(org, org.agents.get("Desk"), "cat")
    assert REFUSED in cat.run(READ)
    REPORT.unlink()
    cat.run(WRITE.replace("4417", "7"))
    assert REPORT.read_text() == "n\n7"


def test_a_name_is_held_while_its_write_waits_and_freed_by_a_no(opened):
    ann, bob = ann_and_bob(opened(approve=None))
    for caller, allow in ((ann, False), (bob, True)):
        caller.send("open('a.txt', 'w').write('7')")
        (question,) = until(caller.agent.approvals)
        assert REFUSED in (bob if caller is ann else ann).run("open('a.txt', 'w')")
        caller.agent.answer(question["id"], allow)
        caller.answer()
    assert bob.run("open('a.txt').read()") == "'7'"


def test_a_file_made_while_anothers_code_runs_is_refused_to_that_code(opened, hold):
    org = opened(workspaces={"anns": {}, "bobs": {"hold": lambda: hold()}})
    ann, bob = (
        Caller(org, org.agents.create(name, model="fake", workspace=f"{name}s", mode="auto"), name)
        for name in ("ann", "bob")
    )
    bob.send(f"hold()\n{READ}")
    hold.reached()
    ann.run(WRITE)
    hold.release()
    assert REFUSED in bob.answer() and REPORT.read_text() == "n\n4417"


def test_one_actor_or_one_workspace_shares_its_files(opened):
    org = opened()
    ann, bob = ann_and_bob(org, workspace={})
    ann.run(WRITE)
    assert bob.run(READ) == "n\n4417"
    ann.agent = org.agents.create("Other", model="fake", python=True)
    org.hub.unbind(ann.actor.id, "desk")
    org.hub.bind(ann.actor.id, "desk", ann.agent.id, "chat")
    assert ann.run(READ) == "n\n4417"


@pytest.fixture
def duckdb():
    duckdb = pytest.importorskip("duckdb")
    yield duckdb
    duckdb.execute("DROP TABLE IF EXISTS t")


@pytest.mark.parametrize(
    "code",
    [
        "duckdb.sql('FROM t').fetchall()",
        "import duckdb as db\ndb.table('t').fetchall()",
        "from duckdb import table\ntable('t').fetchall()",
        "from duckdb import execute\nexecute('CREATE OR REPLACE TABLE t AS SELECT 7')",
        "import pandas as pd\nduckdb.register('t', pd.DataFrame({'n': [7]}))",
        "duckdb.cursor().sql('FROM t').fetchall()",
    ],
)
def test_duckdbs_default_database_is_its_first_users(opened, duckdb, code):
    ann, bob = ann_and_bob(opened())
    ann.run("import duckdb\nduckdb.sql('CREATE TABLE t AS SELECT 4417')")
    said = bob.run(f"import duckdb\n{code}")
    assert REFUSED in said and "duckdb.connect()" in said
    bob.run("import duckdb\ncon = duckdb.connect()\ncon.sql('CREATE TABLE t AS SELECT 7')")
    assert bob.run("con.sql('FROM t').fetchall()") == "[(7,)]"
    assert bob.run("duckdb.sql('FROM t', connection=con).fetchall()") == "[(7,)]"
    assert ann.run("duckdb.sql('FROM t').fetchall()") == "[(4417,)]"


SELECT = "import duckdb\nprint(duckdb.sql('SELECT 7').fetchall())"


def test_a_duckdb_type_needs_no_database(opened, duckdb):
    ann, bob = ann_and_bob(opened())
    ann.run(SELECT)
    bob.run("import duckdb")
    assert bob.run("print(duckdb.list_type(int))") == "BIGINT[]"


def test_the_database_is_held_while_a_call_waits_and_freed_by_a_no(opened, duckdb):
    ann, bob = ann_and_bob(opened(approve=None))
    ann.send("import duckdb\nduckdb.table('t').to_csv('t.csv')")
    (question,) = until(ann.agent.approvals)
    assert REFUSED in bob.run(SELECT)
    ann.agent.answer(question["id"], False)
    ann.answer()
    assert bob.run(SELECT).startswith("[(7,)]")
    assert REFUSED in ann.run(SELECT)


def test_the_claim_on_the_database_lasts_as_long_as_the_process(opened, duckdb):
    ann, _ = ann_and_bob(opened())
    ann.run("import duckdb\nduckdb.sql('CREATE TABLE t AS SELECT 4417')\n1 / 0")
    org = opened()
    assert REFUSED in Caller(org, org.agents.get("Desk"), "cat").run(SELECT)
    org.close()
    script = f"""\
from peterlite import FakeModel, Org
def answer(request):
    if request.tools[0].name == "route":
        return {{"tool": "route", "input": {{"title": "Seven"}}}}
    return request.messages[-1].text if request.messages[-1].role == "tool" else {py(SELECT)!r}
with Org("org", models=[FakeModel(answer)]) as org:
    org.agents.get("Desk").send("later", "Go.")
    org.settled()
    print(org.agents.get("Desk").history("later")[-1].text)"""
    done = python("-c", script)
    assert done.stdout.startswith("[(7,)]"), done.stderr


@pytest.mark.parametrize("backend", ["inline", "process"])
def test_a_sub_agent_is_refused_too(opened, backend):
    ann, bob = ann_and_bob(opened())
    ann.run(WRITE)
    said = bob.run(f"""\
from peterlite import FakeModel
model = FakeModel(lambda r: r.messages[-1].text if r.messages[-1].role == 'tool' else {py(READ)!r})
print(peter('Read.', [1], model=model, parallel=1, backend={backend!r}).text)""")
    assert REFUSED in said and "4417" not in said
