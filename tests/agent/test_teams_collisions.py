"""Children draw their own random numbers, and work that they lose is reported."""

import contextlib
import copy
import io
import itertools
import random
import sqlite3
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from support import py, unreachable
from support.teams import scripted

from peterlite import Agent, FakeModel, PeterError, PeterWarning, cassette, peter

DRAW = """
import random
import numpy as np
drawn += [random.random(), random.gauss(0, 1), np.random.normal(), int(np.random.randint(10**9))]
drawn += [rng.normal(), plain.random(), sim.state.normal(), pick()]
peter.result(drawn)
"""
STEPS = ("drawn = []", DRAW, "len(drawn)", DRAW)


@pytest.fixture(params=["inline", "thread", "process", "executor"])
def backend(request):
    with ThreadPoolExecutor(2) as executor:
        yield executor if request.param == "executor" else request.param


def seeded(seed):
    random.seed(seed)
    np.random.seed(seed)
    workspace = {"rng": np.random.default_rng(1), "plain": random.Random(1)}
    workspace |= {"sim": SimpleNamespace(state=np.random.RandomState(1))}
    workspace |= {"other": np.random.default_rng(2)}
    exec("def pick(): return other.random()", workspace)
    return workspace


def fan_out(model, batch=(1, 2), **options):
    return peter("Go.", list(batch), parallel=2, model=model, mode="yolo", **options)


def draws(workspace, model=None, **options):
    value = fan_out(model or scripted(*STEPS), workspace=workspace, **options).value
    return [number for drawn in value.values() for number in drawn]


def test_each_child_has_its_own_numbers_and_they_are_the_same_on_every_backend(backend):
    numbers = draws(seeded(0), backend=backend)
    assert len(set(numbers)) == 32 and numbers == draws(seeded(0))


def test_the_next_fan_out_and_another_seed_give_other_numbers():
    workspace = seeded(0)
    first, second = draws(workspace), draws(workspace)
    assert not set(first) & set(second) and not set(first[:4]) & set(draws(seeded(1)))
    assert workspace["rng"].random() == np.random.default_rng(1).random()


def test_a_replay_draws_what_the_recording_drew_whatever_the_seed(backend):
    workspace = seeded(None)
    with cassette("c.jsonl"):
        recorded = draws(workspace)
    with cassette("c.jsonl", replay="replay"):
        assert draws(workspace, unreachable(), backend=backend) == recorded


def test_children_on_threads_keep_their_streams_while_they_draw_in_turns():
    code = """
import numpy as np, random
random.seed(item), np.random.seed(item)
peter.result([(meet(), randint(0, 10**9), meet(), np.random.random())[1::2] for _ in range(5)])
"""
    barrier, functions = threading.Barrier(2, timeout=30), (random.random, np.random.random)
    sys.modules["meeting"] = SimpleNamespace(barrier=barrier, randint=random.randint)
    code = "from meeting import barrier, randint\nmeet = barrier.wait" + code
    try:
        value = fan_out(scripted(code), backend="thread", workspace={}).value
    finally:
        del sys.modules["meeting"]
    for seed, drawn in enumerate(value.values(), 1):
        python, numpy = random.Random(seed), np.random.RandomState(seed)
        assert drawn == [(python.randint(0, 10**9), numpy.random()) for _ in range(5)]
    assert (random.random, np.random.random) == functions


def test_an_element_keeps_a_generator_that_is_its_own():
    own, shared = np.random.default_rng(5), np.random.default_rng(6)
    batch = [{"rng": own}, {"rng": shared}, {"rng": shared}]
    value = fan_out(scripted("peter.result(item['rng'].random())"), batch, workspace={}).value
    assert value[0] == own.random() and value[1] != value[2]


def test_children_that_draw_nothing_leave_the_generators_alone():
    before = random.getstate(), np.random.get_state()[1].tolist()
    fan_out(scripted("item"), workspace={})
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before


def test_two_children_that_write_one_file_are_reported(backend):
    code = """
import os, pathlib
os.makedirs('out', exist_ok=True)
for name in ('all', item):
    pathlib.Path(f'out/{name}.txt').write_text(str(item))
"""
    with pytest.warns(PeterWarning, match="of 0, 1 wrote to out/all.txt, so"):
        assert "all.txt" in fan_out(scripted(code), backend=backend, workspace={}).reason


@pytest.mark.skipif(sys.platform == "win32", reason="It runs a POSIX shell.")
def test_programs_that_write_a_file_each_do_not_collide():
    code = "peter.sh(f'touch {item}.out; until [ $(ls *.out | wc -l) = 2 ]; do sleep 0.01; done')"
    assert fan_out(scripted(code), backend="thread", workspace={}).reason is None


def test_work_in_place_that_is_thrown_away_is_reported(backend):
    frames, log = [pd.DataFrame({"x": [1, None]}) for _ in "ab"], []
    model = scripted("item.dropna(inplace=True)\nlog.append(1)")
    with pytest.warns(PeterWarning, match="to (item, log|log, item) are discarded: 0, 1"):
        fan_out(model, frames, backend=backend, workspace={"log": log})
    assert (len(frames[0]), log) == (2, [])


def test_adding_to_the_parents_number_is_reported(backend):
    with pytest.warns(PeterWarning, match="to total are discarded: 0, 1"):
        fan_out(scripted("total += 1"), backend=backend, workspace={"total": 0})


@pytest.mark.parametrize("seed", [None, 1])
def test_children_draw_different_numbers_from_one_distribution(backend, seed):
    demand = pytest.importorskip("scipy.stats").norm(10, 2)
    demand.random_state = seed
    model = scripted("peter.result(float(demand.rvs()))")
    drawn = fan_out(model, backend=backend, workspace={"demand": demand}).value
    assert drawn[0] != drawn[1]


@pytest.mark.parametrize(
    "draw",
    ["demand.rvs()", "deepcopy(demand).rvs()", "uniform()", "utils.resample(range(10**3))[0]"],
)
def test_on_threads_draws_that_bypass_numpys_module_are_the_same_as_in_turn(draw):
    workspace = {
        "np": np,
        "uniform": np.random.uniform,
        "deepcopy": copy.deepcopy,
        "utils": pytest.importorskip("sklearn.utils"),
    }
    workspace["demand"] = pytest.importorskip("scipy.stats").norm()
    model = scripted(f"peter.result([(float({draw}), np.random.randn()) for _ in range(50)])")

    def drawn(**options):
        np.random.seed(1)
        first = np.random.randn()  # NumPy holds the second of this pair back
        options |= {"parallel": 4, "mode": "yolo", "workspace": workspace, "model": model}
        return first, peter("Go.", [1, 2, 3, 4], **options).value, np.random.randn()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        on_threads = drawn(backend="thread")
    finally:
        sys.setswitchinterval(interval)
    assert on_threads == drawn()
    assert len({pair for pairs in on_threads[1].values() for pair in pairs}) == 200


def test_a_child_that_redirects_its_output_takes_no_other_childs(monkeypatch):
    barrier, stdout = threading.Barrier(2, timeout=30), sys.stdout
    monkeypatch.setitem(sys.modules, "meeting", SimpleNamespace(barrier=barrier))
    code = """
import contextlib, io, meeting
meet = meeting.barrier.wait
if item == 2: meet()
with contextlib.redirect_stdout(io.StringIO()) as taken:
    if item == 1: meet()
    meet(); print("inside", item); meet()
    if item == 2: meet()
if item == 1: meet()
print("outside", item)
peter.result(taken.getvalue())
"""
    s = fan_out(scripted(code), backend="thread", workspace={})
    assert list(s.value.values()) == ["inside 1\n", "inside 2\n"] and sys.stdout is stdout
    assert [child.text.splitlines()[0] for child in s.children.values()] == [
        "outside 1",
        "outside 2",
    ]


def test_children_spawn_different_generators(backend):
    workspace = {"rng": np.random.default_rng(1)}
    model = scripted("peter.result(float(rng.spawn(1)[0].normal()))")
    assert len(set(fan_out(model, backend=backend, workspace=workspace).value.values())) == 2


@pytest.mark.parametrize("kind", [np.random.PCG64, np.random.MT19937])
def test_children_draw_different_numbers_from_one_bit_generator(backend, kind):
    model = scripted("import numpy as np\npeter.result(np.random.Generator(bits).random())")
    s = fan_out(model, backend=backend, workspace={"bits": kind(1)})
    assert s.value[0] != s.value[1] and s.reason is None
    assert s.value == fan_out(model, workspace={"bits": kind(1)}).value


def test_work_in_place_is_reported_beside_a_result_too(backend):
    model = scripted("item.sort()\npeter.result(item[0])")
    with pytest.warns(PeterWarning, match="to item are discarded: 0"):
        s = fan_out(model, [[2, 1]], backend=backend, workspace={})
    assert s.value == {0: 1} and "to item are discarded" in s.reason


@pytest.mark.parametrize(
    "steps",
    [
        ["item.sort()\npeter.result(item)", "log = []"],
        ["item = list(item)", "item.sort()", "log = []"],
        ["log.append(1)"],
        ["db.execute('create table t (x)')", "log = []"],
    ],
)
def test_work_in_place_that_is_not_lost_is_not_reported(steps):
    workspace = {"log": [], "db": sqlite3.connect(":memory:")}
    s = fan_out(scripted(*steps), [[2, 1]], workspace=workspace, agents=Agent(export="log"))
    workspace["db"].close()
    assert s.reason is None


HOST = """
count, table = 0, None
def bump():
    global count
    count += 1
def load():
    global table
    if table is None:
        table = [1]
    return table
class Simulation:
    def __init__(self, rng):
        self.rng, self.results = rng, []
    def draw(self):
        return self.rng.normal()
    def run(self):
        self.results.append(self.draw())
"""


def host():
    workspace = {"total": 0, "df": pd.DataFrame({"x": [1, None]}), "ids": iter([1, 2])}
    workspace |= {"text": io.StringIO("a\nb"), "raw": io.BytesIO(), "job": {"log": io.StringIO()}}
    exec(HOST, workspace)
    workspace["sim"] = workspace["Simulation"](np.random.default_rng(0))
    return workspace


@pytest.mark.parametrize(
    ("name", "steps"),
    [
        ("sim", ["sim.run()", "sim.draw()"]),
        ("text", ["text.write('c')"]),
        ("raw", ["raw.write(b'c')"]),
        ("job", ["print(item, file=job['log'])"]),
        ("total", ["if item > 0: total += item\nprint(total)"]),
        ("total", ["x = item; total += x; print(total)"]),
        ("count", ["bump()"]),
        ("df", ["df = df.dropna()"]),
        ("df", ["df = df.ffill(); print(df.head())"]),
        ("df", ["df = df[df.x.notna()]; print(df.shape)"]),
        ("df", ["df = df.sort_values('x', na_position='first'); print('Sorted.')"]),
        ("df", ["print(df.head())", "df = df.dropna()"]),
    ],
)
def test_each_kind_of_change_to_a_copy_is_reported(backend, name, steps):
    with pytest.warns(PeterWarning, match=f"to {name} are discarded: 0, 1"):
        fan_out(scripted(*steps), backend=backend, workspace=host())


@pytest.mark.parametrize(
    "steps",
    [
        ["sim.draw(), text.readline(), next(ids), load()", "sim.draw(), text.read()"],
        ["total = 0\nfor x in range(3):\n    total += x + item"],
        ["from itertools import *\nnext(count())"],
        ["df = df.copy()\ndf['b'] = 1\nprint(df)"],
        ["df = df.dropna()\npeter.result(len(df))"],
        ["df = df[df.index == item]\nprint(df.mean())"],
        ["df = df.dropna()\ndf.to_csv(f'{item}.csv')"],
    ],
)
def test_reading_and_using_a_name_for_other_work_are_not_reported(backend, steps):
    assert fan_out(scripted(*steps), backend=backend, workspace=host()).reason is None


def test_children_take_different_ids_from_one_counter():
    s = fan_out(scripted("peter.result(next(ids))"), workspace={"ids": itertools.count(1000)})
    assert sorted(s.value.values()) == [1000, 1001]


@pytest.mark.skipif(sys.version_info >= (3, 14), reason="A counter cannot be pickled.")
@pytest.mark.filterwarnings("ignore:Pickle, copy:DeprecationWarning")
@pytest.mark.parametrize("counter", ["ids", "job['ids']"])
def test_ids_that_workers_take_from_copies_of_a_counter_are_reported(counter):
    workspace = {"ids": itertools.count(), "job": {"ids": itertools.count(), "rows": iter([1])}}
    with pytest.warns(PeterWarning, match=f"to {counter[:3]} are discarded"):
        fan_out(scripted(f"peter.result(next({counter}))"), backend="process", workspace=workspace)


def test_children_that_give_scipy_one_seed_are_reported():
    workspace = {"norm": pytest.importorskip("scipy.stats").norm}
    with pytest.warns(PeterWarning, match="same seed"):
        fan_out(scripted("peter.result(item + norm.rvs(random_state=42))"), workspace=workspace)


@pytest.mark.parametrize("backend", ["inline", "thread"])
def test_a_scratch_file_that_another_child_may_have_used_is_a_collision(backend):
    model = scripted("Path('tmp.csv').write_text(str(item))", "Path('tmp.csv').unlink(True)")
    with pytest.warns(PeterWarning, match="wrote to tmp"):
        fan_out(model, backend=backend, workspace={"Path": Path})


def test_children_that_each_make_a_database_anew_collide():
    code = "db = sqlite3.connect('a.db'); db.execute('create table t(x)'); db.close()"
    model = scripted(f"Path('a.db').unlink(True)\n{code}")
    with pytest.warns(PeterWarning, match=r"wrote to a\.db"):
        fan_out(model, workspace={"Path": Path, "sqlite3": sqlite3})


@pytest.mark.parametrize(
    ("backend", "code"),
    [
        ("inline", "Path('tmp.csv').write_text(str(item)); Path('tmp.csv').unlink()"),
        ("thread", "Path('a.lock').touch(); Path('a.lock').unlink(True)"),
        ("inline", "df = df.nlargest(1, 'x'); print(df.head())"),
    ],
)
def test_a_scratch_file_within_a_step_a_lock_and_a_selection_lose_nothing(backend, code):
    assert (
        fan_out(scripted(code), backend=backend, workspace=host() | {"Path": Path}).reason is None
    )


def test_drawing_from_a_sampler_that_counts_its_draws_is_not_reported():
    sampler = pytest.importorskip("scipy.stats.qmc").LatinHypercube(1)
    assert fan_out(scripted("sampler.random(1)"), workspace={"sampler": sampler}).reason is None


def test_a_library_that_writes_to_a_path_in_a_variable_is_reported(backend):
    pytest.importorskip("polars")
    code = "import polars as pl\npl.DataFrame({'x': [item]}).write_parquet(%s)"
    options = {"backend": backend, "workspace": {"OUT": "all.parquet"}}
    with pytest.warns(PeterWarning, match="of 0, 1 wrote to all.parquet, so"):
        fan_out(scripted(code % "OUT"), **options)
    assert fan_out(scripted(code % "f'{item}{OUT}'"), **options).reason is None


@pytest.mark.parametrize(
    ("library", "statement"),
    [
        ("polars", "polars.DataFrame({'x': [item]}).write_csv(name)"),
        ("duckdb", "duckdb.connect().sql(f\"COPY (SELECT {item}) TO '{name}'\")"),
    ],
)
def test_a_library_that_writes_to_a_computed_path_is_reported(backend, library, statement):
    pytest.importorskip(library)
    code = f"import {library}\nname = 'vsc.lla'[::-1]\n{statement}"
    with pytest.warns(PeterWarning, match="of 0, 1 wrote to all.csv, so"):
        s = peter("Go.", [1, 2], parallel=1, model=scripted(code), mode="yolo", backend=backend)
    assert (s.changes.files, s.changes.others) == (["all.csv"], [])


def store(statement, backend, file="'r.db'"):
    """Have two children in turn run a statement on a database."""
    code = f"""
import sqlite3, pandas as pd
rows, db = pd.DataFrame({{'x': [item]}}), sqlite3.connect({file})
{statement}
db.commit()
db.close()
"""
    options = {"backend": backend, "workspace": {"TABLE": "r"}, "mode": "yolo"}
    return peter("Go.", [1, 2], parallel=1, model=scripted(code), **options)


@pytest.mark.parametrize(
    "statement",
    [
        "rows.to_sql('r', db, if_exists='replace')",
        "rows.to_sql(name=TABLE, con=db, if_exists='replace')",
        "db.execute('DROP TABLE IF EXISTS r'); rows.to_sql('r', db)",
        "name = TABLE; db.execute(f'drop table if exists \"{name}\"'); rows.to_sql(name, db)",
        "sqlite3.connect(':memory:').close(); rows.to_sql('r', db, if_exists='replace')",
        "db.execute('create table if not exists r (x)'); db.cursor().execute('DELETE FROM r')\n"
        "rows.to_sql('r', db, if_exists='append', index=False)",
    ],
)
def test_two_children_that_replace_one_table_are_reported(backend, statement):
    with pytest.warns(PeterWarning, match="of 0, 1 wrote to table r of r.db, so"):
        store(statement, backend)


def test_replacing_a_table_through_the_parents_connection_is_reported():
    model = scripted("df.assign(x=item).to_sql('r', db, if_exists='replace')")
    with (
        contextlib.closing(sqlite3.connect(":memory:")) as db,
        pytest.warns(PeterWarning, match="wrote to table r of db, so"),
    ):
        fan_out(model, workspace={"db": db, "df": pd.DataFrame({"x": [0]})})


@pytest.mark.parametrize(
    ("statement", "file"),
    [
        ("rows.to_sql('r', db, if_exists='append')", "'r.db'"),
        (
            "rows.to_sql('r', db, if_exists='append'); db.execute('delete from r where x<0')",
            "'r.db'",
        ),
        (
            "own = sqlite3.connect(':memory:'); own.cursor().execute('drop table if exists s')\n"
            "rows.to_sql('s', own, if_exists='replace'); own.close()\n"
            "rows.to_sql('r', db, if_exists='append')",
            "'r.db'",
        ),
        ("rows.to_sql('r' if len(str(item * 5)) > 1 else 's', db, if_exists='replace')", "'r.db'"),
        ("rows.to_sql(f'r{item}', db, if_exists='replace')", "'r.db'"),
        ("rows.to_sql('r', db, if_exists='replace')", "f'{item}.db'"),
    ],
)
def test_children_that_keep_each_others_rows_do_not_collide(backend, statement, file):
    assert store(statement, backend, file).reason is None


@pytest.mark.parametrize(
    "code", ["np.random.seed(42)", "SEED = 42\nrng = np.random.default_rng(seed=SEED)"]
)
def test_children_that_set_the_same_seed_are_reported(code):
    with pytest.warns(PeterWarning, match="0, 1 set the same seed"):
        fan_out(scripted(code), workspace={"np": np})


@pytest.mark.parametrize(
    "code",
    [
        "peter.result(x.sample(frac=1, replace=True, random_state=42).mean())",
        "print(item, x.sample(7, random_state=SEED).mean())",
        "peter.result({'run': item, 'mean': np.random.default_rng(SEED).random()})",
        "peter.result(simulate())",
        "peter.result(draw(42))",
    ],
)
def test_children_whose_seed_gives_them_one_result_are_reported(code):
    workspace = {"np": np, "x": pd.Series(range(99)) / 7, "SEED": 42}
    exec("def draw(seed):\n    return np.random.default_rng(seed).random()", workspace)
    exec("def simulate():\n    np.random.seed(1)\n    return np.random.random()", workspace)
    with pytest.warns(PeterWarning, match="0, 1 set the same seed"):
        fan_out(scripted(code), workspace=workspace)


@pytest.mark.parametrize(
    "result",
    [
        "{'p': 0.125, 'heads': np.random.binomial(10**12, 0.125)}",
        "{'alpha': 0.125, 'hits': np.random.default_rng(item).integers(99)}",
        "{'crop': item, 'seed_price': 2.25}",
        "round(np.random.random(10**5).mean(), 1)",
    ],
)
def test_a_number_that_results_share_is_no_collision(result):
    assert fan_out(scripted(f"peter.result({result})"), workspace={"np": np}).reason is None


def test_one_seed_on_the_data_of_each_child_is_no_collision():
    model = scripted("peter.result(item.sample(5, random_state=42).mean())")
    assert fan_out(model, [pd.Series(range(9)) / n for n in (3, 7)], workspace={}).reason is None


@pytest.mark.parametrize("code", ["seed = item", "seed = 1; seed += item"])
def test_children_that_set_a_seed_each_do_not_collide(code):
    model = scripted(f"{code}\nrng = np.random.default_rng(seed)")
    assert fan_out(model, workspace={"np": np}).reason is None


@pytest.mark.parametrize(
    ("backend", "draw"),
    [
        ("inline", "df.sample(5)['a'].sum()"),
        ("process", "df.sample(5)['a'].sum()"),
        ("thread", "[time.sleep(0.02), df.sample(5)['a'].sum()][1]"),
        ("inline", "normal()"),
        *((one, "np.random.default_rng().random()") for one in ("inline", "thread", "process")),
        ("thread", "randint(0, 10**9)"),
        *((one, "Random().random()") for one in ("inline", "thread", "process")),
        ("inline", "peter.sql('select random() r from t', t=[{'a': 1}])[0]['r']"),
        ("thread", "peter.sql('select sum(a) s from t using sample 5', t=df)['s'][0]"),
        ("process", "peter.sql('select a from t order by random() limit 1', t=df)['a'][0]"),
    ],
)
def test_other_ways_to_draw_are_replayed_too(backend, draw):
    df = pytest.importorskip("polars").DataFrame({"a": range(10**5)})
    workspace = {"df": df, "randint": random.randint, "normal": np.random.normal, "np": np}
    options = {"backend": backend, "workspace": workspace | {"time": time, "Random": random.Random}}
    with cassette("c.jsonl"):
        recorded = fan_out(scripted(f"peter.result({draw})"), range(6), **options).value
    assert len(set(recorded.values())) == 6
    for _ in range(3):
        with cassette("c.jsonl", replay="replay"):
            assert fan_out(unreachable(), range(6), **options).value == recorded


def test_a_generator_made_by_an_import_does_not_disturb_the_replay(tmp_path, monkeypatch):
    (tmp_path / "drawing.py").write_text("import numpy\nrng = numpy.random.default_rng()")
    monkeypatch.syspath_prepend(tmp_path)
    model = scripted("import drawing\npeter.result(np.random.default_rng().random())")
    with cassette("c.jsonl"):
        recorded = fan_out(model, workspace={"np": np}).value
    with cassette("c.jsonl", replay="replay"):
        assert fan_out(unreachable(), workspace={"np": np}).value == recorded
    del sys.modules["drawing"]
    model, values = scripted("import drawing\npeter.result(drawing.rng.random())"), []
    for replay in ("record", "replay"):
        with cassette("d.jsonl", replay=replay):
            values.append(fan_out(model, [1], workspace={}).value)
        del sys.modules["drawing"]
    assert values[0] == values[1]


def test_a_seed_for_polars_repeats_the_childrens_draws_and_the_hosts():
    pl = pytest.importorskip("polars")
    workspace = {"numbers": pl.Series(range(10**5)), "table": pd.DataFrame({"a": [1]})}

    def drawn(code):
        pl.set_random_seed(1)
        value = code and fan_out(scripted(code), workspace=workspace).value
        return value, workspace["numbers"].sample(3).sum()

    code = "peter.result(numbers.sample(3).sum())"
    assert drawn(code) == drawn(code)
    assert drawn("table.sample(1)")[1] == drawn("")[1]


def test_children_that_replace_a_table_of_a_computed_name_collide():
    code = "for n in range(1): df.assign(x=item).to_sql(f'res_{n}', con, if_exists='replace')"
    with contextlib.closing(sqlite3.connect("a.db")) as con:
        workspace = {"df": pd.DataFrame({"x": [0]}), "con": con}
        with pytest.warns(PeterWarning, match="table res_0 of a.db"):
            fan_out(scripted(code), workspace=workspace)


def test_new_generators_neither_follow_nor_disturb_a_seed_for_random():
    code = "random.seed(item * 0); rng = np.random.default_rng(); np.random.RandomState(item)\n"
    code += "peter.result([random.random(), rng.random()])"
    with pytest.warns(PeterWarning, match="same seed"):
        s = fan_out(scripted(code), workspace={"random": random, "np": np})
    first, second = s.value.values()
    assert first[0] == second[0] == random.Random(0).random() and first[1] != second[1]


def test_children_with_a_computed_table_each_and_one_to_add_to_do_not_collide():
    code = "df.to_sql(f't{df.x[0] + item}', con, if_exists='replace')\n"
    code += "df.to_sql('all', con, if_exists='append')"
    with contextlib.closing(sqlite3.connect("a.db")) as con:
        workspace = {"df": pd.DataFrame({"x": [0]}), "con": con}
        assert fan_out(scripted(code), workspace=workspace).reason is None


def test_teams_that_are_open_together_draw_different_numbers():
    model = scripted("import random\npeter.result(random.random())")

    def draws():
        random.seed(1)
        teams = [fan_out(model, run=False) for _ in range(3)]
        return [number for team in teams for number in team.wait().value.values()]

    assert len(set(first := draws())) == 6 and draws() == first
    random.seed(1)
    abandoned = fan_out(model, run=False)
    assert [*fan_out(model).value.values()] == first[:2] and not abandoned.children


@pytest.mark.parametrize("check", ["print(item.shape)", "print(len(item))", "print('Done')"])
def test_a_change_that_a_child_only_checks_on_is_reported_as_discarded(check):
    frames = [pd.DataFrame({"n": [1, None]})] * 2
    with pytest.warns(PeterWarning, match="to item are discarded"):
        fan_out(scripted(f"item = item.dropna()\n{check}"), frames)
    assert not fan_out(scripted("item = item.dropna()\nprint(item.n.max())"), frames).reason
    assert not fan_out(scripted("item = item[item.n > 0]\nprint(len(item))"), frames).reason


def test_a_result_follows_later_changes_in_place(backend):
    handed = "out = [1]\npeter.result(out)"
    s = fan_out(scripted(handed, "out.append(2)"), backend=backend)
    assert s.value == {0: [1, 2], 1: [1, 2]}
    half_filled = scripted(handed, "for n in (2, 0): out.append(4 // n)", "out.append(3)")
    with pytest.raises(PeterError, match="did not return"):
        fan_out(half_filled, backend=backend, returns=list[int])


@pytest.mark.parametrize(
    "code",
    [
        "np.random.seed(SEED)\npeter.result(item + np.random.normal())",
        "def f(n, seed=42): return np.random.default_rng(seed).normal(n)\npeter.result(f(item))",
        "peter.result(df.sample(5, random_state=42).index.tolist())",
    ],
)
def test_a_shared_seed_is_reported_wherever_it_is_written(code):
    workspace = {"np": np, "SEED": 42, "df": pd.DataFrame({"x": range(100)})}
    with pytest.warns(PeterWarning, match="same seed"):
        fan_out(scripted(code), workspace=workspace)


def test_a_default_seed_that_each_child_replaces_is_no_collision():
    code = "def run(seed=42): return np.random.default_rng(seed).normal()\npeter.result(run(item))"
    assert not fan_out(scripted(code), workspace={"np": np}).reason


@pytest.mark.parametrize(
    "code",
    [
        "total = total + item\nprint(total)",
        "df = pd.concat([df, df])\nprint(len(df))",
        "df = df.assign(y=item)\nprint(df.head())",
    ],
)
def test_printing_a_check_does_not_hide_discarded_work(code):
    with pytest.warns(PeterWarning, match="discarded"):
        fan_out(scripted(code), workspace=host() | {"pd": pd})


def test_a_child_that_writes_what_the_file_held_still_collides():
    with open("o.csv", "w") as file:
        file.write("1")
    code = "with open('o.csv', 'w') as file: file.write(str(item))"
    with pytest.warns(PeterWarning, match="wrote to o.csv"):
        peter("Go.", [1, 2], parallel=1, model=scripted(code), mode="yolo", workspace={})


@pytest.mark.filterwarnings("ignore::peterlite.PeterWarning")
@pytest.mark.parametrize("replies", [[py("open('missing.csv')"), "I could not."], [""]])
def test_a_member_that_gave_up_or_said_nothing_leaves_the_team_without_a_value(replies):
    agents = {"a": Agent(model=scripted("peter.result(1)")), "b": Agent(model=FakeModel(replies))}
    s = peter("Count.", agents=agents, model=unreachable(), workspace={})
    with pytest.raises(PeterError, match="incomplete"):
        assert s.value


PARTITIONS = {
    "polars": "polars.DataFrame({'k': [%s], 'x': [item]}).write_parquet('out', partition_by='k')",
    "duckdb": """duckdb.connect().sql(f"COPY (SELECT {%s} k, {item} x) TO 'out' "
        "(FORMAT 'parquet', PARTITION_BY (k), OVERWRITE_OR_IGNORE)")""",
}


@pytest.mark.parametrize("library", PARTITIONS)
def test_two_children_that_overwrite_one_partition_are_reported(backend, library):
    pytest.importorskip(library)
    model = scripted(f"import {library}\n{PARTITIONS[library] % 7}")
    with pytest.warns(PeterWarning, match="of 0, 1 wrote to out/k=7/"):
        peter("Go.", [1, 2], parallel=1, model=model, mode="yolo", backend=backend, workspace={})


@pytest.mark.parametrize("library", PARTITIONS)
@pytest.mark.parametrize("backend", ["thread", "process"])
def test_children_with_a_partition_each_do_not_collide(library, backend):
    pytest.importorskip(library)
    model = scripted(f"import {library}\n{PARTITIONS[library] % 'item'}")
    assert fan_out(model, range(4), backend=backend).reason is None


@pytest.mark.parametrize(
    "statement",
    [
        "rows.to_sql('R'.lower() * len([item]), db, if_exists='replace')",
        "name = chr(114); db.execute(f'drop table if exists {name}'); rows.to_sql(name, db)",
    ],
)
def test_children_that_replace_a_table_of_a_computed_name_collide_anywhere(backend, statement):
    store("rows.to_sql('r', db, if_exists='append')", "inline")
    with pytest.warns(PeterWarning, match="of 0, 1 wrote to table r of r.db, so"):
        store(statement, backend)


@pytest.mark.parametrize("backend", ["thread", "process"])
@pytest.mark.parametrize(
    "code",
    [
        "pd.DataFrame(rows).to_parquet('out', partition_cols=['k'], "
        "existing_data_behavior='delete_matching')",
        "pl.LazyFrame(rows).sink_parquet(pl.PartitionBy('out', key='k'), mkdir=True)",
    ],
)
def test_other_ways_to_overwrite_a_partition_are_reported(backend, code):
    if not hasattr(pytest.importorskip("polars"), "PartitionBy"):
        pytest.skip("This polars has no PartitionBy.")
    model = scripted(f"import pandas as pd, polars as pl\nrows = dict(k=[7], x=[item])\n{code}")
    with pytest.warns(PeterWarning, match="wrote to out/k=7"):
        peter("Go.", [1, 2], parallel=1, model=model, mode="yolo", backend=backend, workspace={})


@pytest.mark.parametrize(
    ("connection", "load"),
    [
        ("duckdb", "sql('create or replace temp table shop as from item')"),
        ("con", "register('shop', item)"),
        ("con", "from_df(item).create_view('shop')"),
        ("con", "execute('drop table if exists shop; create temp table shop as from item')"),
        ("con", "execute('create or replace temp table shop as from item')"),
    ],
)
def test_a_name_in_a_shared_duckdb_collides_if_a_later_step_uses_it(connection, load):
    duckdb = pytest.importorskip("duckdb")
    steps = f"{connection}.{load}", f"peter.result({connection}.sql('from shop').fetchall())"
    frames = [pd.DataFrame({"x": [n]}) for n in (1, 2)]
    with duckdb.connect() as con:
        workspace = {"con": con, "duckdb": duckdb}
        with pytest.warns(PeterWarning, match="table shop of"):
            fan_out(scripted(*steps), frames, workspace=workspace)
        s = fan_out(scripted("\n".join(steps)), frames, workspace=workspace)
    duckdb.sql("drop table if exists shop")
    assert (s.value, s.reason) == ({0: [(1,)], 1: [(2,)]}, None)


@pytest.mark.parametrize("url", ["sqlite://", "sqlite:///a.db"])
def test_children_that_empty_a_table_through_sqlalchemy_collide(url):
    sa = pytest.importorskip("sqlalchemy")
    engine, table = sa.create_engine(url), sa.Table("r", sa.MetaData(), sa.Column("x", sa.Integer))
    table.create(engine)
    code = "with engine.begin() as db:\n    db.execute(table.delete())\n"
    code += "    db.execute(table.insert().values(x=item))"
    with pytest.warns(PeterWarning, match="table r of"):
        fan_out(scripted(code), workspace={"engine": engine, "table": table})
    engine.dispose()


@pytest.mark.parametrize("call", ["simulate(item)", "simulate(item, cfg['seed'])"])
def test_a_seed_inside_the_users_function_is_reported(backend, call):
    workspace = {"np": np, "cfg": {"seed": 3}}
    exec("def simulate(mu, seed=42): return np.random.default_rng(seed).normal(mu)", workspace)
    options = {"backend": backend, "workspace": workspace}
    with pytest.warns(PeterWarning, match="same seed"):
        fan_out(scripted(f"peter.result({call})"), **options)
    assert not fan_out(scripted("peter.result(simulate(0, item))"), **options).reason


def test_on_threads_a_computed_table_in_a_shared_duckdb_is_reported():
    duckdb = pytest.importorskip("duckdb")
    code = "con.cursor().execute(f'create or replace table {%s} as select {item} x')"
    with duckdb.connect() as con:
        options = {"parallel": 1, "backend": "thread", "mode": "yolo", "workspace": {"con": con}}
        with pytest.warns(PeterWarning, match="table r of con"):
            peter("Go.", [1, 2], model=scripted(code % "chr(114)"), **options)
        assert not peter("Go.", [1, 2], model=scripted(code % "chr(114 + item)"), **options).reason
    own = "import duckdb\ncon = duckdb.connect()"
    assert not fan_out(scripted(own, code % "'r'"), workspace={}).reason


def test_children_on_threads_get_cursors_while_undo_reads_their_database():
    duckdb = pytest.importorskip("duckdb")
    code = "for n in range(20): con.cursor().execute(f'create table r{item}_{n} (x int)')"
    model = scripted(f"{code}\npeter.result(n)")
    for number in range(5):
        with duckdb.connect(f"{number}.duckdb") as con:
            s = fan_out(model, range(4), backend="thread", workspace={"con": con})
        assert (set(s.value.values()), s.reason) == ({19}, None)


def test_two_children_that_load_one_table_through_an_engine_in_memory_collide():
    engine = pytest.importorskip("sqlalchemy").create_engine("sqlite://")
    steps = "df.to_sql('shop', engine, if_exists='replace')", "pd.read_sql('shop', engine)"
    with pytest.warns(PeterWarning, match="of 0, 1 wrote to table shop of engine"):
        fan_out(scripted(*steps), workspace=host() | {"engine": engine, "pd": pd})
    engine.dispose()


def legacy_noise(mean, seed=42):
    return np.random.RandomState(seed).normal(mean)


def test_a_seed_in_the_source_of_the_users_function_is_reported():
    workspace = {"legacy_noise": legacy_noise}
    with pytest.warns(PeterWarning, match="same seed"):
        fan_out(scripted("peter.result(legacy_noise(item))"), workspace=workspace)
    model = scripted("peter.result(legacy_noise(0, item))")
    assert not fan_out(model, workspace=workspace).reason


@pytest.mark.parametrize(
    "steps",
    [
        ["cur = con.cursor(); cur.register('t', df)", "cur.sql('from t').fetchall()"],
        ["con.register('df', df)  # create table for the report", "for x in df: print(x)"],
        ["con.execute(f'create table main.t{item} (x int)')", "con.sql('from main.t1')"],
    ],
)
def test_names_that_no_other_child_can_replace_do_not_collide(steps):
    with pytest.importorskip("duckdb").connect() as con:
        assert fan_out(scripted(*steps), workspace=host() | {"con": con}).reason is None


def test_a_failed_write_of_partitions_leaves_no_folder():
    pytest.importorskip("duckdb")
    code = "import duckdb\nduckdb.connect().sql(\"copy (select 1 k) to 'a/b' (partition_by (x))\")"
    fan_out(scripted(code, "1"), [1], backend="thread")
    assert not Path("a").exists()


@pytest.mark.parametrize(
    ("place", "steps"),
    [
        ("the result that con holds", ["rows = con.execute(f'select {item}')", "rows.fetchall()"]),
        (
            "table res of DuckDB's default",
            ["duckdb.sql('create or replace table res as select 1')"],
        ),
        (
            "table t of db",
            [
                "cur = db.cursor(); cur.execute('drop table if exists t')\n"
                "cur.execute('create temp table t (x)')",
                "cur.execute('select * from t').fetchall()",
            ],
        ),
    ],
)
def test_what_else_children_overwrite_on_a_shared_connection_is_reported(place, steps):
    duckdb = pytest.importorskip("duckdb")
    with (
        duckdb.connect() as con,
        contextlib.closing(sqlite3.connect("a.db")) as db,
        pytest.warns(PeterWarning, match=place),
    ):
        fan_out(scripted(*steps), workspace={"con": con, "db": db, "duckdb": duckdb})
    duckdb.sql("drop table if exists res")
