"""Undo as a user meets it: real code, the audit hook and the classifier."""

import gc
import os
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import act, call, py, results
from support.mcp_server import until

from peterlite import Checkpointer, FakeModel, Risk, configure, peter, tool

np, pd = pytest.importorskip("numpy"), pytest.importorskip("pandas")


def ask(workspace, *steps, **options):
    steps = [py(step) if isinstance(step, str) else step for step in steps]
    options = {"mode": "yolo", **options}
    return peter("Go.", model=FakeModel([*steps, "Done."]), workspace=workspace, **options)


def tree():
    return {
        str(path): (path.stat().st_mode, path.is_file() and path.read_bytes())
        for path in Path().rglob("*")
    }


def test_a_surprise_reindexing_is_reported_and_undone_through_aliases():
    df = pd.DataFrame({"day": [1, 2], "n": [3, 4]})
    holder = [df]
    s = ask({"df": df}, "df.set_index('day', inplace=True)", "df.to_csv('out' + '.csv')")
    assert "[mutated: df]\n[df: row labels replaced; removed day]" in results(s)[0]
    assert str(s.changes).splitlines() == [
        "df       mutated  2x2 -> 2x1: row labels replaced; removed day",
        "out.csv  written  3 lines added",
    ]
    assert s.undo().complete
    assert (list(holder[0]), os.listdir()) == (["day", "n"], [])


def test_a_hand_edit_is_not_destroyed():
    df = pd.DataFrame({"a": [1]})
    s = ask({"df": df}, "df['b'] = 2")
    df["mine"] = 3
    assert [item.outcome for item in s.undo().items] == ["conflict"]
    assert list(df) == ["a", "b", "mine"]
    assert s.rewind(force=True).complete
    assert list(df) == ["a"]


@pytest.mark.parametrize(
    "step",
    [
        "df.to_csv(name + '.csv'); np.save(name, df.values); 1 / 0",
        "df.to_parquet(name + '.csv')",
        f"import subprocess\nsubprocess.run([{sys.executable!r}, 'dir/job.py'])",
        "import shutil; shutil.copytree('dir', 'a/b/c'); shutil.rmtree('dir')",
        "import shutil; shutil.move('dir', 'new'); open('new/job.py', 'a').write('#')",
        "import sqlite3; c = sqlite3.connect('s.db'); c.execute('create table t (a)'); c.close()",
        "import threading; t = threading.Thread(target=df.to_csv, args=['old.csv'])\n"
        "t.start(); t.join()",
        call("write", path="deep/er/notes.md", content="new"),
    ],
)
def test_files_come_back_however_they_were_written(step):
    if "parquet" in step:
        pytest.importorskip("pyarrow")
    os.mkdir("dir")
    Path("dir/job.py").write_text("open('old.csv', 'w').write('child'); open('made', 'w')")
    for name in ("old.csv", "old.npy"):
        Path(name).write_text("old")
    before = tree()
    s = ask({"df": pd.DataFrame({"a": [1]}), "np": np, "name": "old"}, step)
    after = tree()
    assert after != before, results(s)
    assert (s.undo().complete, tree()) == (True, before)
    assert (s.redo().complete, tree()) == (True, after)


def test_the_question_says_what_cannot_be_undone():
    asked = []
    workspace = {"rows": (n for n in range(3)), "xs": []}
    s = ask(workspace, "xs.extend(rows)", mode="manual", approve=lambda a: not asked.append(a))
    assert "rows, which cannot be undone" in " ".join(asked[0].risk.findings)
    assert {item.name: item.outcome for item in s.undo().items} == {
        "xs": "restored",
        "rows": "not restored",
    }


def test_a_checkpointer_given_as_an_extension():
    import itertools

    restored = []
    spec = Checkpointer(itertools.count, repr, lambda counter, state: restored.append(state))
    assert ask({"n": itertools.count(5)}, "next(n)", extensions=[spec]).undo().complete
    assert restored == ["count(5)"]


def test_a_fork_changes_and_undoes_its_own_copy():
    s = ask(workspace := {"xs": [1]}, "def add(): xs.append(2)")
    fork = s.fork().ask("Add.", model=FakeModel([py("add()"), "Done."]))
    assert (workspace["xs"], fork.workspace["xs"], fork.changes.mutated) == ([1], [1, 2], ["xs"])
    assert fork.undo().complete
    assert fork.workspace["xs"] == [1]


TOOLS = """
import functools
xs, total = [], 0
class Store:
    def __init__(self): self.items = []
    def add(self): self.items.append(1)
store = Store()
def inner(): xs.append(1)
def by_global(): xs.append(1)
def by_function(): inner()
def by_assignment():
    global total
    total += 1
def closing(held): return lambda: held.append(1)
def given(held): held.append(1)
"""


@pytest.mark.parametrize(
    ("function", "name"),
    [
        ("by_global", "xs"),
        ("by_function", "xs"),
        ("by_assignment", "total"),
        ("closing(xs)", "xs"),
        ("functools.partial(given, xs)", "xs"),
        ("store.add", "store"),
    ],
)
def test_what_the_users_own_tool_changes_is_seen_and_undone(function, name):
    scope = {"__name__": "mine"}
    exec(TOOLS, scope)
    s = ask(scope, call("mine"), tools=[tool(eval(function, scope), name="mine")])
    assert s.changes.mutated + s.changes.rebound == [name]
    assert s.undo().complete
    assert (scope["xs"], scope["total"], scope["store"].items) == ([], 0, [])


def test_and_so_is_what_it_changes_for_the_children_of_a_fan_out():
    def note():
        seen.append(1)

    model = FakeModel(lambda request: call("note") if len(request.messages) == 1 else "Done.")
    seen = []
    s = peter("Go.", [1, 2], parallel=2, model=model, tools=[note], workspace={"seen": seen})
    assert (seen, s.changes.mutated) == ([1, 1], ["seen"])
    assert s.undo().complete and seen == []


@pytest.mark.parametrize("risk", [0, lambda _: Risk(0)])
def test_a_tool_is_observed_even_if_it_says_that_it_only_reads(risk):
    numbers = (n for n in range(3))
    peek = tool(lambda: next(numbers), name="peek", risk=risk)
    s = ask({"numbers": numbers}, call("peek"), tools=[peek], mode="manual")
    assert (results(s), s.undo().complete) == (["0"], False)


@pytest.fixture
def shop(monkeypatch):
    """A module of the user's, which no variable leads to."""
    module = types.ModuleType("shop")
    exec("ITEMS = [1, 2]\ndef add(item: int): ITEMS.append(item)", vars(module))
    monkeypatch.setitem(sys.modules, "shop", module)
    return module


@pytest.mark.parametrize(
    ("step", "name"),
    [(call("add", item=3), "tool add"), (py("from shop import add; add(item)"), "shop.add")],
)
@pytest.mark.parametrize("children", [{}, {"parallel": 2}])
def test_what_a_tool_or_a_child_changes_outside_the_workspace(shop, step, name, children):
    model = FakeModel(lambda r: "Done." if r.messages[-1].role == "tool" else step)
    options = {"tools": [shop.add], "workspace": {"item": 3}, "mode": "auto", **children}
    s = peter("Go.", *([[3, 4]] if children else []), model=model, **options)
    assert s.changes.mutated == [name] and 3 in shop.ITEMS
    assert s.undo().complete and shop.ITEMS == [1, 2]


@pytest.mark.parametrize(
    "steps",
    [
        ["import shop; shop.ITEMS.clear()"],
        ["from shop import add; add(3)"],
        ["from shop import ITEMS", "ITEMS.append(3)"],
    ],
)
def test_what_the_code_imports_from_the_users_modules(steps, shop):
    s = act(*steps, workspace={})
    assert s.changes.mutated and shop.ITEMS != [1, 2]
    assert s.undo().complete and shop.ITEMS == [1, 2]


@pytest.mark.parametrize(
    "code",
    ["import csv; w = csv.writer(open('a', 'w')); w.writerow([1])",
     "import gzip; w = gzip.open('a', 'wb'); w.write(b'x')"],
)  # fmt: skip
@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.posix_only("Windows lets no open file be replaced, which undo then reports")
def test_a_file_left_open_cannot_write_over_the_undo(code):
    Path("a").write_text("as it was")
    s = act(code, workspace={})
    assert s.undo().complete
    del s
    gc.collect()
    assert Path("a").read_text() == "as it was"


def test_sys_path_is_listed_and_undone(monkeypatch):
    monkeypatch.setattr(sys, "path", before := list(sys.path))
    s = act("import sys; sys.path.append('lib')", workspace={})
    assert "sys.path" in str(s.changes) and s.undo().complete and "lib" not in before


def test_a_librarys_thread_is_not_taken_for_the_users(shop):
    started, done = threading.Event(), threading.Event()
    source = "def serve(held):\n    started.set()\n    done.wait()"
    names = {"__name__": "__remote__", "started": started, "done": done}
    exec(compile(source, "lib/site-packages/runner/remote.py", "exec"), names)
    thread = threading.Thread(target=names["serve"], args=[shop.ITEMS])
    thread.start()
    started.wait()
    try:
        assert act("from shop import add; add(3)", workspace={}).changes.mutated
    finally:
        done.set()
        thread.join()


@pytest.mark.parametrize("approves", [False, True])
@pytest.mark.parametrize("kind", ["thread", "timer"])
def test_what_the_users_thread_adds_during_a_step_is_kept(kind, approves):
    workspace = {"log": [], "go": threading.Event()}
    exec("def add():\n    log.append('mine')\ndef work():\n    go.wait()\n    add()", workspace)
    work = workspace["work"]
    thread = threading.Timer(600, work) if kind == "timer" else threading.Thread(target=work)
    thread.start()
    code = "log.append('agent')"
    if kind == "thread":
        workspace["finish"] = lambda: (workspace["go"].set(), thread.join())
        code += "\nfinish()"
    asked = []
    try:
        s = ask(workspace, code, mode="manual", approve=lambda one: asked.append(one) or approves)
    finally:
        workspace["go"].set()
        getattr(thread, "cancel", bool)()
        thread.join()
    assert asked[0].changes is None
    has_run_meanwhile = approves and kind == "thread"
    assert s.undo().complete is not has_run_meanwhile
    assert ("mine" in workspace["log"]) == (kind == "thread")
    if has_run_meanwhile:
        assert s.undo(force=True).items and workspace["log"] == []


def test_a_thread_that_only_waits_for_the_call_is_no_conflict():
    def is_waiting(frame):
        return (frame.f_code.co_name, frame.f_back.f_code.co_name) == ("wait", "result")

    def when_it_waits(thread, log):
        until(lambda: is_waiting(sys._current_frames()[thread]))
        return ask({"log": log}, "log.append(1)")

    def request(log):
        with ThreadPoolExecutor(1) as inner:
            future = inner.submit(when_it_waits, threading.get_ident(), log)
            return future.result().undo().complete, log

    with ThreadPoolExecutor(1) as outer:
        assert outer.submit(request, []).result() == (True, [])


def test_a_program_that_is_left_running_is_unchecked():
    start = "import subprocess, sys\nchild = subprocess.Popen([sys.executable, '-c', 'input()'], "
    workspace = {}
    s = ask(workspace, start + "stdin=subprocess.PIPE)")
    workspace["child"].communicate(b"\n")
    assert "is not shown here" in results(s)[0]
    assert "a program that was left running" in s.undo().unchecked
    s = ask({}, start + "stdin=-1, stdout=-1)\nchild.communicate(b'\\n')\ndel child")
    assert "is not shown here" not in results(s)[0] and s.undo().complete


@pytest.mark.parametrize("count", [3, 3000])
def test_a_later_edit_conflicts_only_if_undo_would_discard_it(count):
    rows = [{"n": [n]} for n in range(count)]
    s = ask({"rows": rows}, "rows.insert(1, {'n': [-1]})")
    rows[0]["n"].append("mine")
    assert s.undo().complete and (len(rows), rows[0]) == (count, {"n": [0, "mine"]})
    for edit in (lambda: rows[-1]["n"].append("mine"), rows.reverse, lambda: rows.append(0)):
        s = ask({"rows": rows}, "rows.append({'n': [-1]})")
        edit()
        edited = repr(rows)
        assert not s.undo().complete and repr(rows) == edited


def test_a_later_edit_of_a_new_key_conflicts():
    graph, node = {}, type("Node", (), {})
    s = ask({"graph": graph, "Node": node}, "graph[Node()] = 1")
    next(iter(graph)).note = "mine"
    assert not s.undo().complete and len(graph) == 1


@pytest.mark.parametrize(
    ("count", "code"), [(70_000, "xs[0] = 1"), (6, "xs += ({'a': [n]} for n in range(10_000))")]
)
def test_a_change_too_large_to_mark_is_undone_unless_it_was_edited(count, code):
    configure(undo={"memory_mb": 1})
    xs = [0] * count
    assert ask({"xs": xs}, code).undo().complete and xs == [0] * count
    s = ask({"xs": xs}, code)
    if count == 6:
        xs[77]["a"].append("mine")
    else:
        xs[77] = "mine"
    assert not s.undo().complete and "mine" in repr(xs[77])


def test_a_worker_process_that_is_left_running_is_unchecked():
    workspace = {}
    start = "import multiprocessing, time\ncontext = multiprocessing.get_context('spawn')\n"
    s = ask(workspace, start + "p = context.Process(target=time.sleep, args=(300,))\np.start()")
    workspace["p"].kill()
    workspace["p"].join()
    assert "a program that was left running" in s.undo().unchecked
    s = ask({}, start + "p = context.Process(target=int)\np.start()\np.join()\np.close()\ndel p")
    assert s.undo().complete


def test_the_report_names_a_call_of_unknown_effect():
    s = ask({}, "import csv\ncsv.field_size_limit()")
    assert "csv.field_size_limit" in s.undo().notes[0]
