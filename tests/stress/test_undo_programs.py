"""Random turns, with a second session and the user at work between and beside them.

An independent copy, changed only by the work that is to stay, says what undo must leave. With
`--hypothesis-profile long` there are 2,000 programs and 1,000 kills, unseeded.
"""

import contextlib
import os
import random
import sqlite3
import sys
import tempfile
import threading
from pathlib import Path

import pytest
from hypothesis import settings
from support import py, python

from peterlite import FakeModel, peter

np, pd = pytest.importorskip("numpy"), pytest.importorskip("pandas")
duckdb = pytest.importorskip("duckdb")
IS_LONG = not settings().derandomize
SHARDS = 4
# Each changes one thing. The agent's things end in "a", and the others' in "u" or "s".
CHANGES = [
    "df_{o}.loc[{n} % 4, 'x'] = {n}",
    "df_{o}['c{n}'] = df_{o}['x'] * 2",
    "df_{o} = df_{o}.sort_values('x', ascending=False).reset_index(drop=True)",
    "view = pd.to_numeric(arr_{o}); view += {n}; del view",
    "arr_{o}[::2] = {n}",
    "rows_{o}[{n}]['tags'].append({n})",
    "rows_{o}.append({{'tags': []}})",
    "Path('{o}/f{n}.txt').write_text('{n}')",
    "with open('{o}/log.txt', 'a') as file: file.write('{n}')\ndel file",
    "Path('{o}/f{n}.txt').unlink(missing_ok=True)",
    "for p in sorted(Path('{o}').glob('f*'))[:1]: p.replace('{o}/f{n}.txt'); del p",
    "df_{o}.to_parquet('{o}/t.parquet')",
    "db.execute('insert into t_{o} values ({n})'); db.commit()",
    "db.execute('delete from t_{o} where i % 3 = {n} % 3'); db.commit()",
    "db.execute('update t_{o} set i = i + {n}');",
    "duck.execute('delete from t_{o} where i % 3 = {n} % 3');",
    "duck.execute('insert into t_{o} values ({n})');",
]
BESIDE = [change for change in CHANGES if "Path(" in change or "open(" in change]


@contextlib.contextmanager
def world():
    with tempfile.TemporaryDirectory() as folder, inside(folder):
        db, duck = sqlite3.connect("s.db"), duckdb.connect(config={"threads": 1})
        names = {"pd": pd, "Path": Path, "db": db, "duck": duck, "folder": folder}
        for owner in "aus":
            os.mkdir(owner)
            Path(f"{owner}/f1.txt").write_text("first")
            names[f"df_{owner}"] = pd.DataFrame({"x": [1.0, None, 3.0, 4.0]})
            names[f"arr_{owner}"] = np.arange(6.0)
            names[f"rows_{owner}"] = [{"tags": []} for _ in range(600)]
            for engine in (db, duck):
                engine.execute(f"create table t_{owner} as select 1 as i union select 2")
        with contextlib.closing(db), duck:
            yield names


@contextlib.contextmanager
def inside(folder):
    home = os.getcwd()
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(home)


def picture(names):
    found = {
        p.relative_to(names["folder"]): p.read_bytes() for p in Path(names["folder"]).glob("?/*")
    }
    for owner in "aus":
        found[owner] = (
            names[f"df_{owner}"].to_csv(),
            names[f"arr_{owner}"].tolist(),
            repr(names[f"rows_{owner}"]),
            [
                sorted(names[e].execute(f"select * from t_{owner}").fetchall())
                for e in ("db", "duck")
            ],
        )
    return found


def check_one_program(chance):
    def change(owner, among=CHANGES):
        return chance.choice(among).format(o=owner, n=chance.randrange(5))

    def run(steps, session=None):
        options = {"model": FakeModel([*map(py, steps), "Done."]), "workspace": names}
        options |= {"mode": chance.choice(["auto", "manual"]), "approve": lambda approval: True}
        return session.ask("Go.", **options) if session else peter("Go.", **options)

    def meanwhile():
        """Write a file, as the user or through a session, on another thread during a step."""
        code = next(beside)
        exec(code, {"Path": Path}) if "'u" in code else ask_apart(code)
        staying.append(code)

    with world() as copy, world() as names:
        staying, session, turns = [], None, chance.randint(1, 3)
        for _ in range(turns):
            steps = [change("a") for _ in range(chance.randint(1, 3))]
            if chance.random() < 0.4:
                beside = iter([change(chance.choice("us"), BESIDE)])
                with waiting_thread(meanwhile) as names["pause"]:
                    session = run([f"{steps[0]}\npause()", *steps[1:]], session)
            else:
                session = run(steps, session)
            for owner in chance.sample("us", chance.randint(0, 2)):
                staying.append(change(owner))
                exec(staying[-1], names) if owner == "u" else run(staying[-1:])
        before_undo = picture(names)
        with inside(copy["folder"]):
            for code in staying:
                exec(code, copy)
        report = session.rewind(0)
        assert picture(names) == picture(copy), (session.code, staying, report)
        session.redo()
        assert picture(names) == before_undo, (session.code, staying)


def ask_apart(code):
    peter("Go.", model=FakeModel([py(code), "Done."]), mode="auto", workspace={"Path": Path})


@contextlib.contextmanager
def waiting_thread(work):
    """Give a function that has the user's own thread do `work` once, and waits for that."""
    due, done = threading.Event(), threading.Event()
    thread = threading.Thread(target=lambda: (due.wait(), work(), done.set()))

    def let_it_work():
        due.set()
        done.wait(30)

    thread.start()
    try:
        yield let_it_work
    finally:
        due.set()
        thread.join()


@pytest.mark.parametrize("shard", range(SHARDS))
def test_undo_takes_back_the_agents_work_and_nothing_else(shard):
    for number in range(2000 // SHARDS if IS_LONG else 3):
        seed = os.urandom(8).hex() if IS_LONG else f"{shard} {number}"
        print("The seed is", seed)
        check_one_program(random.Random(seed))


KILLS = """
import errno, os, random, resource, shutil, signal, sqlite3, sys, tempfile
from pathlib import Path
from peterlite import FakeModel, init, peter, resume

OLD = {f"d/{n}.txt": str(n) * 90_000 for n in range(3)}
NEW = {"d/0.txt": "new", "d/2.txt": OLD["d/2.txt"] + "more", "d/made.txt": "made" * 9000}
CODE = '''
open("d/0.txt", "w").write("new"); open("d/2.txt", "a").write("more")
open("d/made.txt", "w").write("made" * 9000); os.remove("d/1.txt")
db.execute("delete from t where i % 2"); db.commit()
'''

def files():
    return {f"d/{name}": Path("d", name).read_text() for name in os.listdir("d") if name[0] != "."}

def rows():
    db = sqlite3.connect("s.db")
    assert db.execute("pragma integrity_check").fetchall() == [("ok",)]
    count = db.execute("select count(*) from t").fetchone()[0]
    db.close()
    return count

def turn():
    init(), os.mkdir("d")
    for path, text in OLD.items():
        Path(path).write_text(text)
    db = sqlite3.connect("s.db")
    db.execute("create table t (i, pad)")
    db.executemany("insert into t values (?, ?)", [(i, "x" * 900) for i in range(100)])
    db.commit()
    model = FakeModel([{"tool": "python", "input": {"code": CODE}}, "Done."])
    return peter("Go.", model=model, mode="auto", workspace={"os": os, "db": db})

def assert_nothing_torn():
    now = files()
    assert all(now.get(p) in (OLD.get(p), NEW.get(p)) for p in OLD | NEW) and rows() in (50, 100)

def in_child(work):
    if not (child := os.fork()):
        try:
            work()
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

def killed_undo(limit):
    s, calls = turn(), iter(range(limit))
    def kill(frame, event, arg):
        if event == "c_return" and next(calls, None) is None:
            os.kill(os.getpid(), signal.SIGKILL)
    sys.setprofile(kill)
    s.undo()

def finish():
    s = resume(os.listdir(".peterlite/sessions")[0][:-6], workspace={})
    if s.turns:
        s.undo()
    assert files() == OLD and len(os.listdir("d")) == 3
    s.redo()
    assert files() == NEW

def full_disk_undo(room):
    s, limits = turn(), resource.getrlimit(resource.RLIMIT_FSIZE)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        assert not s.undo().complete
    except Exception as error:
        assert "cannot be written" in str(error)  # the session's own file
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_nothing_torn()
    assert s.undo().complete and files() == OLD and rows() == 100

def count_calls():
    s, calls = turn(), []
    sys.setprofile(lambda frame, event, arg: event == "c_return" and calls.append(1))
    s.undo()
    sys.setprofile(None)
    return len(calls)

home, chance, kills = os.getcwd(), random.Random(sys.argv[2] or None), 0
for _ in "ab":  # the second time, all is imported
    os.chdir(tempfile.mkdtemp(dir=home))
    most = count_calls()
while kills < int(sys.argv[1]):
    os.chdir(folder := tempfile.mkdtemp(dir=home))
    if chance.random() < 0.2:
        room = chance.randrange(85_000)
        assert in_child(lambda: full_disk_undo(room)) == 0, room
    else:
        limit = chance.randrange(most)
        kills += in_child(lambda: killed_undo(limit)) == -signal.SIGKILL
        assert_nothing_torn()
        assert in_child(finish) == 0, limit
    os.chdir(home), shutil.rmtree(folder)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork and resource limits")
@pytest.mark.parametrize("shard", range(20 if IS_LONG else 1))
def test_a_kill_or_a_full_disk_during_undo_loses_nothing(shard):
    done = python("-c", KILLS, *((50, "") if IS_LONG else (12, "seed")))
    assert done.returncode == 0, done.stderr
