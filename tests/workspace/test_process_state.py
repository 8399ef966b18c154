"""What agent code does to the process holds for its own steps, and the host works as before."""

import os
import pickle
import random
import warnings
from pathlib import Path

import pytest
from support import act, python, results

np, pd = pytest.importorskip("numpy"), pytest.importorskip("pandas")


@pytest.fixture
def plt():
    pytest.importorskip("matplotlib").use("Agg")
    import matplotlib.pyplot as plt

    yield plt
    plt.close("all")


@pytest.mark.parametrize(
    ("change", "look"),
    [
        ("warnings.filterwarnings('ignore')", "warnings.filters[0]"),
        ("pd.set_option('display.max_columns', 3)", "pd.get_option('display.max_columns')"),
        ("pd.options.display.float_format = str", "pd.options.display.float_format"),
        ("np.set_printoptions(precision=1)", "np.get_printoptions()['precision']"),
        ("np.seterr(all='raise')", "np.geterr()"),
        ("plt.rcParams['font.size'] = 33", "plt.rcParams['font.size']"),
        ("plt.style.use('ggplot')", "plt.rcParams['axes.facecolor']"),
        ("pl.Config.set_float_precision(1)", "pl.Series([0.125])"),
        ("pl.Config.set_tbl_rows(2)", "pl.Series(range(9))"),
        ("random.seed(1)", "hash(random.getstate())"),
        ("np.random.seed(1)", "np.random.get_state()[1][:3]"),
    ],
)
def test_a_setting_holds_for_the_sessions_steps_alone(change, look, plt):
    workspace = {"warnings": warnings, "random": random, "np": np, "pd": pd, "plt": plt}
    workspace["pl"] = pytest.importorskip("polars")
    before = str(eval(look, workspace))
    s = act(f"{change}\nprint({look})", f"print({look})", workspace=workspace)
    first, second = results(s)
    assert first == second != before == str(eval(look, workspace))
    assert not s.changes


def test_draws_without_a_seed_come_from_the_users_stream():
    random.seed(3)
    drawn = [act("peter.result(random.random())", workspace={"random": random}).value for _ in "ab"]
    expected = random.Random(3)
    assert drawn == [expected.random(), expected.random()]


def test_a_library_that_the_step_imports_has_its_defaults_afterwards():
    code = "import pandas as pd; pd.set_option('display.max_rows', 3)"
    script = f"""
from peterlite import FakeModel, peter
peter("Go.", model=FakeModel([{{"tool": "python", "input": {{"code": {code!r}}}}}, "Done."]))
print(pd.get_option("display.max_rows"))"""
    assert python("-c", script).stdout == "60\n"


def test_the_users_figures_are_neither_drawn_on_nor_closed(plt):
    mine, axes = plt.subplots()
    steps = "plt.close('all'); plt.plot([1, 2]);", "plt.title('Theirs');"
    act(*steps, workspace={"plt": plt})
    theirs = next(
        plt.figure(n) for n in plt.get_fignums() if plt.gcf() is mine and n != mine.number
    )
    assert (len(axes.lines), axes.get_title()) == (0, "")
    assert (len(theirs.axes[0].lines), theirs.axes[0].get_title()) == (1, "Theirs")


def test_the_model_is_told_when_it_saves_a_blank_figure(plt):
    plt.plot([1, 2])
    steps = "plt.savefig('a.png'); plt.close()", "plt.plot([1]); plt.savefig('a.png')"
    blank, drawn = results(act(*steps, workspace={"plt": plt}))
    assert "no data is drawn" in blank and "no data is drawn" not in drawn


def test_a_figure_that_the_code_names_is_reported(plt):
    _, axes = plt.subplots()
    s = act("plt.sca(axes); plt.title('New');", workspace={"plt": plt, "axes": axes})
    assert (axes.get_title(), s.changes.unchecked, s.undo().complete) == ("New", ["axes"], False)


def test_the_hosts_functions_are_its_own_again_and_pickle():
    parquet = pytest.importorskip("pyarrow.parquet")
    mine = [parquet.read_table, os.system, random.seed]
    s = act("from pyarrow.parquet import read_table", workspace={})
    assert [parquet.read_table, os.system, random.seed] == mine
    assert pickle.loads(pickle.dumps(s.workspace["read_table"])) is parquet.read_table


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_the_host_can_fork_beside_a_step_that_is_importing():
    Path("late.py").write_text("from __main__ import pause\npause()\nvalue = 7")
    script = """
import os, signal, threading
from peterlite import FakeModel, init, peter
init()
host, importing = os.getpid(), threading.Event()
def pause():
    if os.getpid() == host:
        importing.set()
        threading.Event().wait()
def ask():
    step = {"tool": "python", "input": {"code": "import late\\npeter.result(late.value)"}}
    return peter("Go.", model=FakeModel([step, "Ok."]), workspace={}, mode="auto").value
threading.Thread(target=ask, daemon=True).start()
importing.wait()
if not (child := os.fork()):
    signal.alarm(60)
    os._exit(ask())
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
os._exit(0)"""
    assert python("-c", script).stdout == "7\n"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_ctrl_c_at_any_instant_leaves_a_true_checkpoint_and_the_streams():
    script = """
import os, signal, sys
from peterlite import FakeModel, peter
def run(xs):
    step = {"tool": "python", "input": {"code": "xs.append(1); open('f', 'w').close()"}}
    peter("Go.", model=FakeModel([step, "Ok."]), mode="auto", workspace={"xs": xs}).undo()
def is_sound(limit):
    xs, calls, stdout = [], iter(range(limit)), sys.stdout
    def interrupt(frame, event, arg):
        if event == "call" and xs and next(calls, None) is None:
            sys.setprofile(None)
            signal.raise_signal(signal.SIGINT)
    sys.setprofile(interrupt)
    try:
        run(xs)
    except KeyboardInterrupt as error:
        if hasattr(error, "session"):
            is_undone = error.session.undo().complete and not (xs or os.listdir())
            return is_undone and sys.stdout is stdout
    return sys.stdout is stdout
run([])
for limit in range(0, 700, 7):
    if not (child := os.fork()):
        os.mkdir(str(limit)), os.chdir(str(limit))
        os._exit(not is_sound(limit))
    print(os.waitpid(child, 0)[1], end="")
    sys.stdout.flush()"""
    done = python("-c", script)
    assert done.stdout == "0" * 100, done.stderr


def test_the_settings_of_decimal_and_scikit_learn():
    sklearn = pytest.importorskip("sklearn")
    read = "decimal.getcontext().prec, sklearn.get_config()['transform_output']"
    change = "decimal.getcontext().prec = 3; sklearn.set_config(transform_output='pandas')"
    workspace = {"decimal": pytest.importorskip("decimal"), "sklearn": sklearn}
    assert results(act(change, read, workspace=workspace))[1] == "(3, 'pandas')"
    assert eval(read, workspace) == (28, "default")


def test_a_collection_during_a_step_cannot_deadlock_with_a_thread_that_starts():
    script = """
import faulthandler, gc, sys, threading, time
from peterlite import FakeModel, peter
faulthandler.dump_traceback_later(120, exit=True)
def ask():
    steps = [{"tool": "python", "input": {"code": f"len(xs) + {n}"}} for n in range(3)]
    peter("Go.", model=FakeModel([*steps, "Ok."]), workspace={"xs": [1]})
def churn():
    while True:
        (thread := threading.Thread(target=time.sleep, args=[0.001])).start()
        thread.join()
def let_others_run(phase, info):
    if "_current_frames" in sys._getframe(1).f_code.co_names:
        time.sleep(0.005)
ask()
for _ in range(4):
    threading.Thread(target=churn, daemon=True).start()
gc.callbacks.append(let_others_run)
gc.set_threshold(1, 10**6)
ask()
gc.callbacks.clear()
print(gc.isenabled())
"""
    assert python("-c", script).stdout == "True\n"
