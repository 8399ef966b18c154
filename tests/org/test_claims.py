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
        "import duckdb\nduckdb.connect().sql(\"FROM glob('out/*')\").fetchall()",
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
    assert "report" in code or "report" not in said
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


IMPORTS = "import glob, os, shutil\nfrom pathlib import Path\n"


def in_shell(*commands):
    return [posix_only(f"peter.sh({command!r})") for command in commands]


@pytest.mark.parametrize(
    "code",
    [
        "glob.glob('out/*.csv')",
        "list(glob.iglob('OUT/**'.lower(), recursive=True))",
        "glob.glob('out/[q-s]eport.csv')",
        "os.listdir('out')",
        "list(os.scandir('out'))",
        "list(os.walk('.'))",
        "list(Path('out').iterdir())",
        "list(Path().rglob('*.csv'))",
        "import asyncio\nawait asyncio.to_thread(os.listdir, 'out')",
        posix_only("import subprocess\nsubprocess.check_output(['ls'], cwd='out')"),
        *in_shell("ls out", "ls out/*.csv", "ls *", "ls -lR", "cd out && ls", "tree -L 2"),
        *in_shell("du -sh out/*", "du -a -d 2", "find", "find . -name '*.csv'", "git status -uall"),
        *in_shell("echo out/*", "for f in out/*; do echo $f; done"),
    ],
)
def test_a_listing_of_anothers_files_is_refused(opened, code):
    ann, bob = ann_and_bob(opened())
    ann.run(WRITE)
    said = bob.run(IMPORTS + code)
    assert REFUSED in said and "peter.ls" in said and "report" not in said
    assert REFUSED not in ann.run(IMPORTS + code)


@pytest.mark.parametrize(
    "code",
    [
        "glob.glob('data/*.csv')",
        "glob.glob('*/prices.csv')",
        "list(Path().rglob('prices.*'))",
        "list(os.walk('data'))",
        "peter.ls('data')",
        "peter.find('*.csv')",
        *in_shell("ls data", "ls", "find data", "du -a -d 1 data", "echo data/*"),
        posix_only("import subprocess\nsubprocess.check_output(['ls'], cwd='data')"),
    ],
)
def test_other_listings_run(opened, code):
    Path("data").mkdir()
    Path("data/prices.csv").write_text("n\n44")
    ann, bob = ann_and_bob(opened())
    ann.run(WRITE)
    said = bob.run(IMPORTS + code)
    assert "data" in said or "prices.csv" in said
    assert REFUSED not in said and "report" not in said


def test_the_description_of_a_folder_names_no_file_of_anothers(reopen):
    model = agent_model(run_what_is_said)
    ann, bob = ann_and_bob(reopen(models=[model], approve=lambda approval: True))
    ann.run(WRITE)
    earlier = len(model.requests)
    bob.run(f"{IMPORTS}folder = Path('out')\nfolder")
    bob.run("peter.help(folder)")
    bob.run("peter('Look.', folder).text")
    assert "report.csv" not in repr(model.requests[earlier:])


def test_two_actors_do_ordinary_work_in_one_folder(opened, monkeypatch):
    for library in ("pandas", "pyarrow", "matplotlib"):
        pytest.importorskip(library)
    Path("data").mkdir()
    Path("data/prices.csv").write_text("shop,n\na,40\nb,4")
    monkeypatch.syspath_prepend(os.getcwd())
    for caller in ann_and_bob(opened()):
        Path(f"tools_of_{caller.name}.py").write_text("RATE = 2")
        said = caller.run(f"""\
import glob, importlib.metadata, tempfile
import matplotlib.pyplot as plt, pandas as pd
from peterlite import FakeModel
from tools_of_{caller.name} import RATE
importlib.metadata.version('pandas')
df = pd.read_csv(glob.glob('data/*.csv')[0])
df.plot().figure.savefig('{caller.name}.png')
plt.close()
df.to_parquet('{caller.name}', partition_cols=['shop'])
with tempfile.TemporaryDirectory() as folder:
    df.to_csv(folder + '/copy.csv')
peter('Greet.', model=FakeModel(['Hello.']))
print(pd.read_parquet('{caller.name}').n.sum() * RATE)""")
        assert said.startswith("88") and REFUSED not in said


@pytest.fixture(params=[".hidden", "Caches"])
def cache(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("outside") / request.param
    folder.mkdir()
    return folder


@pytest.mark.parametrize(
    "code",
    [
        "open(folder + '/a.npy', 'w').write('4417')",
        "Path(folder, 'a.npy').write_text('4417')",
        "peter.write(folder + '/a.npy', '4417')",
        "import pandas as pd\npd.DataFrame({'n': [4417]}).to_csv(Path(folder) / 'a.npy')",
        "import pandas as pd\npd.DataFrame({'n': [4417]}).to_parquet(folder + '/a.npy')",
        "import numpy as np\nnp.save(folder + '/a', [4417])",
        "os.mkdir('x')\nopen('x/a.npy', 'w').close()\n"
        "shutil.copytree('x', folder, dirs_exist_ok=True)",
        "import duckdb\nduckdb.connect().sql(f\"COPY (SELECT 4417) TO '{folder}/a.npy'\")",
        "from concurrent.futures import ThreadPoolExecutor as Pool\n"
        "with Pool() as pool:\n    pool.submit(lambda: Path(folder, 'a.npy').write_text('4417'))",
        "import asyncio\nawait asyncio.to_thread(Path(folder, 'a.npy').write_text, '4417')",
        posix_only("peter.sh(f'echo 4417 > {folder}/a.npy')"),
    ],
)
def test_a_file_that_code_puts_in_a_cache_folder_is_claimed(opened, cache, code):
    ann, bob = ann_and_bob(opened())
    ann.run(f"{IMPORTS}folder = {str(cache)[::-1]!r}[::-1]\n{code}")
    read = f"open({str(cache / 'a.npy')!r}, 'rb').close()"
    assert REFUSED in bob.run(read)
    assert REFUSED in bob.run(f"import os\nos.listdir({str(cache)!r})")
    assert ann.run(read) == "(no output)"


def test_a_dataset_in_a_cache_folder_is_claimed(opened, cache):
    pytest.importorskip("pyarrow")
    ann, bob = ann_and_bob(opened())
    start = f"import pandas as pd\nfolder = {str(cache / 'sales')!r}\n"
    ann.run(start + "pd.DataFrame({'n': [4417], 'k': 1}).to_parquet(folder, partition_cols=['k'])")
    assert REFUSED in bob.run(start + "pd.read_parquet(folder)")
    assert "4417" in ann.run(start + "pd.read_parquet(folder)")


def test_what_a_library_caches_stays_shared(opened, cache, monkeypatch):
    Path(f"samples{len(cache.name)}.py").write_text(f"""\
from pathlib import Path
def load(name, folder=None):
    folder = folder or {str(cache)!r}
    file = Path(folder, name + '.csv')
    if not file.exists():
        file.write_text('4400')
    return file.read_text()""")
    monkeypatch.syspath_prepend(os.getcwd())
    for caller in ann_and_bob(opened()):
        said = caller.run(f"from samples{len(cache.name)} import load\nprint(load('tips'))")
        assert said.startswith("4400") and REFUSED not in said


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
