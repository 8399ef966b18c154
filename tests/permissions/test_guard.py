"""What the run-time guard does about targets that no reading of the code can see."""

import os
import runpy
import shutil
import sqlite3
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
from support import act, posix_only, py, python, results

from peterlite import BlockedError, FakeModel, cassette, permissions, peter
from peterlite._permissions import guard

pytestmark = pytest.mark.usefixtures("project")
RAW = "p = '/'.join(reversed(['a.csv', 'raw', 'data']))[::1]\n"
OUTSIDE = "p = '/'.join(reversed(['keep.txt', 'outside', '..']))[::1]\n"


def untouched():
    return os.listdir("data/raw") == ["a.csv"] and Path("data/raw/a.csv").read_text() == "a\n1\n"


@pytest.mark.parametrize(
    "code",
    [
        "open(p, 'w')",
        "open(p, 'r+')",
        "import os; os.open(p, os.O_WRONLY)",
        "df.to_csv(p)",
        "df.to_parquet(p)",
        "df.to_parquet(path=p + '2')",
        "save(p)",
        "import polars; polars.DataFrame({'a': [1]}).write_csv(p)",
        "import pyarrow as pa, pyarrow.parquet as pq; pq.write_table(pa.table({'a': [1]}), p)",
        "import polars; polars.DataFrame({'a': [1]}).write_ipc_stream(p)",
        "import pyarrow as pa, pyarrow.orc as orc; orc.write_table(pa.table({'a': [1]}), p)",
        "import pyarrow as pa; pa.ipc.new_file(p, pa.schema([]))",
        "import pyarrow as pa; pa.output_stream(p)",
        "import duckdb; duckdb.sql('select 1').to_parquet(p)",
        "import duckdb; duckdb.connect(p + '.db')",
        "import duckdb; duckdb.sql(f\"copy (select 1) to '{p}'\")",
        "import duckdb; duckdb.sql(f\"explain analyze copy (select 1) to '{p}'\").fetchall()",
        "import duckdb; duckdb.connect().execute('copy (select 1) to ?', [p])",
        "import duckdb; duckdb.connect().execute(f\"attach if not exists '{p}.db' as other\")",
        "import sqlite3; db = sqlite3.connect('')\ntry: db.execute(f\"vacuum into '{p}2'\")\n"
        "finally: db.close()",
        "import sqlite3; db = sqlite3.connect('')\ntry: db.execute(f'attach ? as {p[0]}', "
        "[p + '2'])\nfinally: db.close()",
        "con.execute('attach ? as other', [p + '.db'])",
        "con.cursor().execute(f\"vacuum into '{p}.db'\")",
        "import pyarrow as pa; pa.OSFile(p, 'wb')",
        "import pyarrow as pa; pa.memory_map(p, mode='r+')",
        "import pyarrow as pa; pa.create_memory_map(p, 8)",
        "import pyarrow as pa, pyarrow.csv; pa.csv.CSVWriter(p, pa.schema([]))",
        "import scipy.io, numpy; scipy.io.mmwrite(p + '.mtx', numpy.eye(1))",
        "import numpy; numpy.save(p, [1])",
        "import numpy; numpy.zeros(1).tofile(p)",
        "import numpy; numpy.memmap(p, mode='w+', shape=1)",
        "from PIL import Image; Image.new('L', (1, 1)).save(p + '.png')",
        "import subprocess; subprocess.run(['rm', 'a.csv'], cwd=p[:8])",
        "import shutil; shutil.copy('../outside/keep.txt', p)",
        "import shutil; shutil.move(p, 'moved')",
        "import shutil; shutil.rmtree(p[:4], ignore_errors=True)",
        "import os; os.rename(p[:4], 'renamed')",
        "import os; os.chmod(p, 0)",
        "import os; os.truncate(p, 0)",
        "import os; os.mkdir(p + 'x')",
        "open(p[:4] + '/../' + p, 'w')",
        posix_only("import os; os.symlink(p, 'link'); open('link', 'w')", reason="makes a link"),
        "import os; os.link(p, 'link'); open('link', 'w')",
        posix_only(
            "import os; os.remove(p[-5:], dir_fd=os.open(p[:8], os.O_RDONLY))", reason="uses dir_fd"
        ),
        "import sqlite3; sqlite3.connect(p + '.db').execute('create table t(a)')",
        "import os; os.chdir('data'); open(p[5:], 'w')",
        "try:\n    open(p, 'w')\nexcept BaseException:\n    pass",
        "import threading; t = threading.Thread(target=lambda: quietly(p)); t.start(); t.join()",
        "pool.submit(quietly, p).result()",
    ],
)
def test_a_deny_rule_holds_for_the_real_target(code, project):
    def quietly(path):
        try:
            open(path, "w").close()
        except OSError:
            return

    if "duckdb" in code:
        pytest.importorskip("duckdb")
    permissions(deny="write(data/raw/**)")
    frame = pd.DataFrame({"a": [2]})
    with ThreadPoolExecutor(1) as pool, closing(sqlite3.connect("")) as con:
        pool.submit(int).result()  # the worker is the host's own
        names = {
            "con": con,
            "df": frame,
            "quietly": quietly,
            "pool": pool,
            "save": lambda p: frame.to_parquet(p),
        }
        s = act(RAW + code, workspace=names)
    os.chdir(project)
    assert untouched()
    assert "deny rule write(data/raw/**)" in results(s)[0]
    assert s.messages[2].is_error and s.changes.denied


def test_wrapped_libraries_work_as_before():
    duckdb = pytest.importorskip("duckdb")
    duckdb.connect("data/raw/x.db").close()
    permissions(deny="write(data/raw/**)")
    code = """import duckdb, sqlite3, pyarrow as pa
with pa.OSFile(p) as file: assert isinstance(file, pa.OSFile) and file.read(1) == b'a'
duckdb.connect(p[:9] + 'x.db', read_only=True).close()
duckdb.connect().execute(f"attach '{p[:9]}x.db' (read_only)").close()
duckdb.sql(f"copy (select * from df) to '{p[-5:]}'")
db = sqlite3.connect('')
db.executescript(f"create table t(a); vacuum; vacuum into '{p[-5:]}.db'"); db.close()
"""
    mine = pd.DataFrame({"a": [7]})
    s = act(RAW + code, workspace={"df": mine})
    assert not s.messages[2].is_error, results(s)
    assert Path("a.csv").read_text() == "a\n7\n" and os.path.exists("a.csv.db")
    # DuckDB finds `mine` among the variables of its caller.
    assert duckdb.sql("from mine").fetchall() == [(7,)]
    assert duckdb.connect().execute("from mine").fetchall() == [(7,)]


def test_a_library_is_covered_in_the_step_that_imports_it():
    code = RAW + "import polars as pl; pl.DataFrame({'a': [1]}).write_parquet(p)"
    script = f"""
from peterlite import FakeModel, permissions, peter
permissions(deny="write(data/**)")
print(peter("Go.", model=FakeModel([{py(code)}, "ok"]), mode="auto").messages[2].text)
"""
    assert "deny rule" in python("-c", script).stdout
    assert untouched()


def test_a_read_rule_holds_too():
    permissions(deny="read(data/raw/**)")
    for code in (
        "print(open(p).read())",
        "import pandas; pandas.read_parquet(p)",
        "import os; os.rename(p, 'b')",
    ):
        assert "deny rule" in results(act(RAW + code))[0]


def test_source_files_are_guarded_from_code_but_not_from_inspect():
    Path("../outside/theirs.py").write_text("def f(): return 'private'\n")
    names = runpy.run_path("../outside/theirs.py")
    permissions(deny="read(theirs.py)")
    read = OUTSIDE + "print(open(p.replace('keep.txt', 'theirs.py')).read())"
    assert "deny rule" in results(act(read))[0]
    shown = act("import inspect; print(inspect.getsource(f))", workspace={"f": names["f"]})
    assert "private" in results(shown)[0]


def test_a_protected_folder_that_is_a_link(project):
    os.symlink(project.parent / "outside", "vault")
    permissions(deny="write(vault/**)")
    assert "deny rule" in results(act(OUTSIDE + "open(p, 'w')"))[0]


def test_the_hosts_threads_are_left_alone():
    permissions(deny="write(data/**)")
    go, done = threading.Event(), threading.Event()

    def host():
        go.wait()
        try:
            Path("data/host.txt").write_text("mine")
        finally:
            done.set()

    threading.Thread(target=host, daemon=True).start()
    with ThreadPoolExecutor(1) as pool:
        s = act("go.set(); done.wait(); pool.submit(int).result()", workspace=locals())
        pool.submit(Path("data/later.txt").write_text, "mine").result()
    assert sorted(os.listdir("data")) == ["host.txt", "later.txt", "raw"]
    assert s.changes.files == []


def test_a_thread_that_outlasts_its_run_stays_under_its_rules():
    permissions(deny="write(data/**)")
    code = "def late():\n go.wait()\n try: open(p, 'w')\n except OSError as e: seen.append(e)\n"
    names = {"go": threading.Event(), "seen": []}
    act(
        RAW + code + "import threading; t = threading.Thread(target=late); t.start()",
        workspace=names,
    )
    names["go"].set()
    names["t"].join()
    assert untouched() and "deny rule" in str(names["seen"])


def test_a_thread_of_agent_code_belongs_to_its_run():
    work = "lambda: (print('hi'), peter.result(peter('Inner.', mode='yolo').mode))"
    code = f"import threading; t = threading.Thread(target={work}); t.start(); t.join()"
    s = peter("Go.", model=FakeModel([py(code), "Inner.", "Done."]), mode="auto")
    assert (s.value, s.usage.requests, results(s)[0][:2]) == ("auto", 3, "hi")


@pytest.mark.parametrize(
    ("mode", "code", "finding"),
    [
        ("edits", "open(p, 'a').close()", "outside the project"),
        ("manual", "len(open(p).read())", "outside the project"),
        ("yolo", "import os; os.remove(p)", "deletes"),
        ("yolo", "import os; os.rename(p, 'mine')", "deletes"),
        ("yolo", "import subprocess; subprocess.run(['rm', 'keep.txt'], cwd=p[:10])", "deletes"),
        ("auto", "leave(p[:2])", "leaves the project"),
        ("auto", "eval('__import__(\"os\").put' + 'env')('HOME', p)", "HOME"),
    ],
)
def test_the_modes_limits_hold_for_the_real_target(mode, code, finding):
    asked = []
    names = {"leave": eval("lambda p: getattr(os, 'ch' + 'dir')(p)")}
    s = act(
        OUTSIDE + code, mode=mode, workspace=names, approve=lambda a: bool(asked.append(str(a)))
    )
    assert len(asked) == 1 and finding in asked[0]
    assert "Refused by the user" in results(s)[0]
    assert Path("../outside/keep.txt").read_text() == "keep"


def test_one_yes_covers_the_step():
    permissions(ask="write(data/**)")
    asked = []
    code = RAW + "for n in range(5): open(p + str(n), 'w').close()\nopen('other', 'w').close()"
    act(code, mode="auto", approve=lambda a: not asked.append(a))
    assert (len(asked), len(os.listdir("data/raw"))) == (1, 6)


def test_the_guard_does_not_ask_again_about_a_variable(monkeypatch):
    monkeypatch.setenv("PETERLITE_EXAMPLE", "0")
    asked = []
    act("import os; os.environ['PETERLITE_EXAMPLE'] = '1'", approve=lambda a: not asked.append(a))
    assert (len(asked), os.environ["PETERLITE_EXAMPLE"]) == (1, "1")


def test_with_nobody_to_ask_it_stops_there_and_goes_on_from_there():
    permissions(ask="write(data/**)")
    rest = "try:\n    open(p, 'w').close()\nexcept:\n    pass\nprint('b')"
    code = f"xs.append(1)\nprint('a')\n{RAW}{rest}"
    with cassette("c.jsonl"):
        with pytest.raises(BlockedError, match="ask rule write") as raised:
            act(code, workspace={"xs": []})
        s = raised.value.session
        assert untouched() and s.pending.input["code"] == rest
        with pytest.raises(BlockedError):
            s.wait()
        s.approve().wait()
    assert (s.workspace["xs"], s.text, untouched()) == ([1], "Done.", False)
    assert s.undo().complete and untouched()
    with cassette("c.jsonl", replay="replay", approvals=True):
        assert act(code, workspace={"xs": []}).replayed


def test_a_recorded_answer_outlasts_new_wording_and_another_folder(project, monkeypatch):
    def run(**options):
        return act(OUTSIDE + "len(open(p).read())", mode="manual", workspace={}, **options)

    with cassette("c.jsonl"):
        run(approve=lambda approval: True)
    moved = project.parent / "else" / "where"
    for name in ("project", "outside"):
        shutil.copytree(project.parent / name, moved / name)
    monkeypatch.chdir(moved / "project")
    judge = guard.file_effect
    monkeypatch.setattr(guard, "file_effect", lambda *a: judge(*a)._replace(text="peeks"))
    with cassette("c.jsonl", replay="replay", approvals=True):
        assert results(run())[0].startswith("4")
    os.replace("../outside/keep.txt", "../outside/other.txt")
    os.symlink("other.txt", "../outside/keep.txt")
    with cassette("c.jsonl", replay="replay", approvals=True), pytest.raises(BlockedError):
        run()


def test_libraries_and_scratch_files_ask_nothing():
    code = """
import tempfile, zoneinfo, mimetypes, wave, pandas as pd
pd.Timestamp('2020-01-01', tz='Europe/Oslo'), mimetypes.guess_type('a.png')
with tempfile.TemporaryDirectory() as d, tempfile.NamedTemporaryFile() as f:
    pd.DataFrame({'a': [1]}).to_csv(d + '/a.csv')
"""
    assert not act(code).messages[2].is_error
    asked = []
    act(code[: code.index("with")], mode="manual", approve=lambda a: not asked.append(a))
    assert len(asked) == 1  # for the unknown calls; the guard adds none for the files they read


def test_connections_and_secrets_going_out(server, monkeypatch):
    monkeypatch.setenv("GUARD_TOKEN", "guard-0123456789")
    Path("t").write_text("guard-0123456789")
    code = "import urllib.request as r; r.urlopen(url, open('t', 'rb').read())"
    with pytest.raises(BlockedError, match="sends the secret GUARD_TOKEN"):
        act(code, mode="yolo", workspace={"url": server.url})
    permissions(deny="python(category:network)")
    names = {
        "fetch": eval(
            "lambda: getattr(__import__('socket'), 'create_' + 'connection')(at)",
            {"at": ("127.0.0.1", int(server.url.split(":")[2].split("/")[0]))},
        )
    }
    assert "It connects to 127.0.0.1" in results(act("fetch()", workspace=names))[0]


@pytest.mark.skipif(sys.platform == "win32", reason="uses env")
@pytest.mark.parametrize(
    "start", ["subprocess.run('env > seen', shell=True)", "os.system('env > seen')"]
)
def test_child_processes_do_not_inherit_secrets(start, monkeypatch):
    monkeypatch.setenv("CHILD_TOKEN", "child-0123456789")
    monkeypatch.setenv("PLAIN", "plain")
    act(f"import os, subprocess; {start}", mode="yolo")
    assert "PLAIN=plain" in Path("seen").read_text()
    assert "CHILD_TOKEN" not in Path("seen").read_text()
    assert results(act("import os\nos.system('exit 3')"))[0].startswith("768")


def test_the_hook_is_installed_once():
    steps = [py("x = sorted([2, 1])"), py("open('f', 'w').close()"), py("open('g', 'w').close()")]
    script = f"""
import sys
from peterlite import FakeModel, peter
hooks = []
sys.addaudithook(lambda event, args: event == "sys.addaudithook" and hooks.append(1))
for step in {steps}:
    peter("Go.", model=FakeModel([step, "ok"]), mode="auto", workspace={{}})
    print(len(hooks))
"""
    assert python("-c", script).stdout.split() == ["1", "1", "1"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_do_not_inherit_secrets(method):
    code = f"""import multiprocessing, os
with multiprocessing.get_context({method!r}).Pool(1) as pool:
    print(pool.map(os.getenv, names))"""
    script = f"""
from peterlite import FakeModel, peter
names = ["CHILD_TOKEN", "PLAIN", "FTP_PROXY"]
print(peter("Go.", model=FakeModel([{py(code)}, "ok"]), mode="yolo").messages[2].text)
"""
    env = {"CHILD_TOKEN": "child-0123456789", "PLAIN": "plain"}
    done = python("-c", script, env=env | {"FTP_PROXY": "http://ann:plum-w0rd-9@127.0.0.1:1"})
    assert done.stdout.startswith("[None, 'plain', 'http://127.0.0.1:1']")


def test_joblibs_workers_get_no_secrets_and_are_not_the_hosts():
    pytest.importorskip("joblib")
    code = "print(joblib.Parallel(2)([(os.getenv, [name], {}) for name in names]))"
    script = f"""
import joblib, os
from peterlite import FakeModel, peter
names = ["CHILD_TOKEN", "PLAIN"]
{code}
print(peter("Go.", model=FakeModel([{py(code)}, "ok"]), mode="yolo").messages[2].text)
{code}
"""
    done = python("-c", script, env={"CHILD_TOKEN": "child-0123456789", "PLAIN": "plain"})
    hosts = "['child-0123456789', 'plain']"
    seen = [line for line in done.stdout.splitlines() if line.endswith("'plain']")]
    assert seen == [hosts, str([None if sys.platform == "win32" else "", "plain"]), hosts]


@pytest.mark.skipif(sys.platform == "win32", reason="needs named pipes")
def test_a_named_pipe_is_a_write():
    permissions(deny="write(data/raw/**)")
    s = act(RAW + "import os; os.mkfifo('ff'); os.mkfifo(p + 'x')")
    assert untouched() and s.undo().complete != os.path.exists("ff")


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such paths")
def test_the_systems_data_asks_nothing_where_macos_keeps_it():
    def is_exempt(path):
        return guard.is_housekeeping("read", path, "/Users/a")

    assert is_exempt("/private/var/db/timezone/tz/2026b.1.0/zoneinfo/Europe/Paris")
    assert is_exempt("/private/etc/ssl/cert.pem")
    assert not is_exempt("/private/etc/master.passwd") and not is_exempt("/private/tmp/a.csv")


def test_a_copy_is_seen_where_only_windows_reports_it():
    permissions(deny=["write(data/raw/**)"])
    code = RAW + "import sys; sys.audit('_winapi.CopyFile2', 'a.txt', p, 0)"
    assert "PermissionError" in results(act(code, mode="yolo"))[0]
