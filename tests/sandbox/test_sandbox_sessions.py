"""A sandboxed session as its user sees it."""

import dataclasses
import enum
import io
import os
import pickle
import random
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import pytest
from support import ROOT, cli, py, python
from support.teams import scripted

import peterlite
from peterlite import (
    Agent,
    BudgetError,
    ConfigError,
    DriftError,
    FakeModel,
    Image,
    PeterError,
    Sandbox,
    ToolCall,
    UncertainError,
    UsageError,
    cassette,
    decide,
    peter,
    tool,
)
from peterlite._agent import session
from peterlite._agent.tool_runner import ToolRunner
from peterlite._features.sandbox import copying
from peterlite._features.sandbox import tool as sandbox_tool

pytestmark = pytest.mark.usefixtures("enforced")
IS_CONFINED = (
    "'Seccomp_filters' in (s := open('/proc/self/status').read()) and 'NoNewPrivs:\\t1' in s"
)
SIGNING_KEY = "only the host has this"


class Size(enum.Enum):
    SMALL = "s"


@dataclasses.dataclass
class Order:
    item: str
    size: Size
    count: int = 1

    def sign(self):
        return SIGNING_KEY


def test_it_works_on_copies_and_keeps_its_variables(run):
    prices = [3, 1]
    steps = [py("prices.sort(); twice = lambda x: 2 * x"), py("low = twice(prices[0])"), "Done."]
    s = peter("Go.", prices, model=FakeModel(steps), sandbox=True, mode="manual")
    assert (prices, s.workspace["prices"], s.workspace["low"]) == ([3, 1], [1, 3], 2)
    assert "stays in the sandbox" in repr(s.workspace["twice"])
    assert s.code == "prices.sort(); twice = lambda x: 2 * x\n\nlow = twice(prices[0])"
    run("low = twice(low); extra = 1", session=s)
    assert (s.changes.rebound, s.changes.created) == (["low"], ["extra"])
    s.undo()
    s.workspace["prices"].append(9)
    assert run("low, 'extra' in dir(), prices, twice(4)", session=s).said == [
        "(2, False, [1, 3, 9], 8)"
    ]


def test_a_change_to_a_large_array_is_noticed_and_undone(run):
    numpy = pytest.importorskip("numpy")
    s = run("float(big.sum())", "big[5] = 1", workspace={"big": numpy.zeros(2_000_000)})
    assert s.said == ["0.0", "[mutated: big]"]
    assert "stays in the sandbox" in repr(s.workspace["big"])
    s.undo()
    assert run("float(big.sum())", session=s).said == ["0.0"]


@pytest.mark.parametrize("change", ["big[0] = 1", "other = big; other[0] = 1", "big = big + 1"])
def test_a_new_worker_gets_the_original_of_what_was_too_large_to_come_back(run, change):
    big = pytest.importorskip("numpy").zeros(2_000_000)
    s = peter("Go.", big, model=FakeModel([py(change), py("big[1] = 1"), "Done."]), sandbox=True)
    assert "Only the sandbox has" in repr(s.changes)
    big[2] = 5
    assert run("float(big[0])", session=s).said == ["1.0"]
    forked = run("float(big[0])", session=s.fork()).said[0]
    restarted = run("import os; os.kill(os.getpid(), 9)", "float(big[0])", session=s).said[1]
    for said in (forked, restarted):
        assert "Your changes to big are lost" in said and said.endswith("\n0.0")


def test_an_outside_callers_tools_are_sandboxed_too():
    runner = ToolRunner(agent="client", sandbox=True)
    assert [offered.name for offered in runner.tools] == ["python"]
    assert runner.call(ToolCall("1", "python", {"code": IS_CONFINED})).text.startswith("True")


def test_the_callers_other_variables_and_files_are_out_of_reach(project):
    model = FakeModel(
        [
            py("print(dir()); is_admin = True"),
            {"tool": "read", "input": {"path": "data/raw/a.csv"}},
            "No.",
        ]
    )
    scope = {"peter": peter, "model": model, "rows": [1], "payroll": [2], "is_admin": False}
    Path("AGENTS.md").write_text("The payroll is in data/.")
    exec("s = peter('Go.', rows, model=model, sandbox=True, mode='yolo')", scope)
    assert scope["is_admin"] is False
    assert "payroll" not in str(model.requests[-1])
    assert [offered.name for offered in model.requests[0].tools] == ["python"]
    assert model.requests[-1].messages[-1].is_error


def test_returns_builds_the_class_in_the_host_and_sends_none_of_its_code(run):
    steps = [
        "hasattr(Order, 'sign')",
        "peter.result(open)",
        "peter.result([Order('tea', Size.SMALL)])",
    ]
    s = run(*steps, returns=list[Order])
    assert s.said[0] == "False"
    assert "cannot leave the sandbox: a builtin_function_or_method is not plain data" in s.said[1]
    assert s.value == [Order("tea", Size.SMALL)]


def test_returns_that_can_never_leave_is_refused_before_any_request():
    class Fitted: ...

    with pytest.raises(UsageError, match="A Fitted cannot leave the sandbox"):
        peter("Go.", returns=list[Fitted], model=FakeModel([]), sandbox=True)


def test_an_object_of_the_applications_own_class_is_copied_in():
    order = Order("tea", Size.SMALL)
    assert peter("Go.", order, model=scripted("order.size.name"), sandbox=True).text == "'SMALL'"


def cut_tables():
    """Make tables of many kinds, from which the rows with "theirs" have been cut."""
    pd, pl, pa = map(pytest.importorskip, ("pandas", "polars", "pyarrow"))
    names = ["mine, and too long to be inline", None, "theirs, and too long to be inline"]
    view, nested = pa.string_view(), [[name] for name in names]
    arrow = {
        "text": pa.array(names),
        "view": pa.array(names, view),
        "bytes": pa.array(names, pa.binary_view()),
        "list": pa.array(nested, pa.list_(view)),
        "list_view": pa.array(nested, pa.list_view(pa.string())),
        "struct": pa.array([{"a": name} for name in names], pa.struct({"a": view})),
        "map": pa.array([[("k", name)] for name in names], pa.map_(pa.string(), view)),
    }
    polars = pl.DataFrame({"name": names, "list": nested, "n": range(3)}).with_columns(
        struct=pl.struct("name"),
        array=pl.col("list").list.to_array(1),
        enum=pl.lit("b", pl.Enum(["b", "a"])),
        category=pl.lit("a", pl.Categorical),
        time=pl.col("n").cast(pl.Datetime("ns", "Asia/Tokyo")),
        clock=pl.col("n").cast(pl.Time),
        wide=pl.col("n").cast(pl.Int128),
        money=pl.col("n").cast(pl.Decimal(9, 2)),
        nothing=None,
    )
    return {
        "arrow": pa.table(arrow).slice(0, 2),
        "inline": pa.array(["mine", "theirs"], view)[:1],
        "tail": pa.array(names[::-1], view)[1:],
        "from_polars": pa.table(
            polars.select("name", "list", "struct", "n").filter(pl.col("n") < 2)
        ),
        "filtered": polars.filter(pl.col("n") < 2),
        "head": polars.head(2),
        "series": polars["list"][:2],
        "indexed": pd.DataFrame({"name": names, "n": range(3)}).set_index(["name", "n"])[:2],
    }


def test_a_table_does_not_bring_the_rows_that_were_cut_from_it(run):
    show = "lambda x: repr((getattr(x, 'schema', 0), getattr(x, 'to_pylist', x.__repr__)()))"
    code = f"""import pickle
peter.result({{n: (({show})(x), b'theirs' in pickle.dumps(x)) for n, x in tables.items()}})"""
    tables = cut_tables()
    s = run(code, workspace={"tables": tables})
    assert s.value == {name: (eval(show)(x), False) for name, x in tables.items()}, s.said


def categorical_data():
    """Make categorical data of many kinds, in which only the first row has the value "theirs"."""
    pd, pl, pa = map(pytest.importorskip, ("pandas", "polars", "pyarrow"))
    names = ["theirs", "mine", None, "also mine", "mine"]
    pandas, arrow = pd.Categorical(names), pa.array(names).dictionary_encode()
    polars = pl.DataFrame({"name": names}, {"name": pl.Categorical}).with_columns(
        list=pl.concat_list("name"), struct=pl.struct(pl.concat_list("name"))
    )
    return {
        "series": pd.Series(pandas),
        "index": pd.CategoricalIndex(pandas),
        "levels": pd.MultiIndex.from_arrays([pandas, range(5)]),
        "backed_by_arrow": pd.Series(pd.arrays.ArrowExtensionArray(arrow)),
        "arrow": arrow,
        "chunks": pa.chunked_array([arrow[:2], arrow[2:]]),
        "own_chunks": pa.chunked_array([arrow, pa.array(["more"]).dictionary_encode()]),
        "list": pa.ListArray.from_arrays(range(6), arrow),
        "struct": pa.StructArray.from_arrays([arrow], ["name"]),
        "views": pa.table(polars),
        **{f"polars_{column.name}": column for column in polars},
    }


def test_a_categorical_does_not_bring_the_values_that_no_row_uses(run):
    show = (
        "lambda x: repr(next(getattr(x, method)() for method in "
        "('to_pylist', 'to_list', 'tolist', 'as_py') if hasattr(x, method)))"
    )
    tables = categorical_data()
    cut, arrow = {name: data[1:] for name, data in tables.items()}, tables["arrow"]
    cut |= {"empty": arrow[:0], "filtered": arrow.take([3, 2]), "cell": arrow[1]}
    for name, table in cut.items():
        # Pickling the copy again could itself drop the values, so search what was sent.
        failed = copying.pack_into(sent := io.BytesIO(), {"table": table})
        assert b"theirs" not in sent.getvalue(), name
        if name.startswith("polars"):  # whose results do not depend on such values
            tables[f"cut_{name}"] = table
        else:
            assert "that no row uses" in failed["table"], name
    assert "theirs" not in str(peter.preview("Go.", cut["arrow"], cut["views"]))
    code = f"""import pyarrow
groups = pyarrow.table({{'name': tables['chunks']}}).group_by('name').aggregate([])
peter.result([{{n: ({show})(x) for n, x in tables.items()}}, len(groups)])
"""
    s = run(code, workspace={"tables": tables})
    assert s.value == [{name: eval(show)(x) for name, x in tables.items()}, 4], s.said


def customers():
    pd = pytest.importorskip("pandas")
    return pd.DataFrame({"name": pd.Categorical(["theirs", "mine", None]), "n": [1, 2, 3]})


@pytest.mark.parametrize("shape", ["df", "df.name", "df.set_index('name')", "df.groupby('n')"])
def test_pandas_categories_that_no_row_uses_are_neither_sent_nor_dropped(run, shape):
    table = eval(shape, {"df": customers()[1:]})
    with pytest.raises(UsageError, match="remove_unused_categories"):
        peter("Go.", table, model=FakeModel([]), sandbox=True)
    (said,) = run("table", workspace={"table": table}).said
    assert "remove_unused_categories" in said and "NameError" in said
    copying.pack_into(sent := io.BytesIO(), {"table": table})
    assert b"theirs" not in sent.getvalue()


def test_a_tool_or_a_fan_out_does_not_bring_unused_categories_either(run):
    def lookup():
        """Return my rows."""
        return customers()[1:]

    (said,) = run("lookup().name.cat.categories", tools=["python", lookup]).said
    assert "remove_unused_categories" in said and "theirs" not in said
    with pytest.raises(PeterError, match="remove_unused_categories"):
        groups = customers()[1:].groupby("name", observed=True)
        peter("Go.", groups, parallel=2, model=FakeModel([]), sandbox=True)


def test_a_fan_outs_groups_keep_the_categories_of_the_whole_table():
    groups, model = customers().groupby("name", observed=True), scripted("peter.result(len(item))")
    s = peter("Go.", groups, parallel=1, model=model, sandbox=True)
    assert s.value == customers().name.value_counts().to_dict()


def test_categoricals_that_go_in_give_the_results_that_they_give_outside(run):
    df = customers()
    tables = {
        "pair": df.assign(other=df.name.where(df.n > 1)),
        "scale": df.name[1:].cat.as_ordered(),
    }
    code = """[
        list(pd.get_dummies(pair)), list(pair.name == pair.other), list(scale < 'theirs'),
        pair.other.value_counts().to_dict(), pair.groupby('other', observed=False).n.sum().tolist(),
    ]"""
    s = run(f"import pandas as pd\npeter.result({code})", workspace=dict(tables))
    assert s.value == eval(code, {"pd": sys.modules["pandas"], **tables}), s.said


def test_a_table_that_the_code_cut_keeps_its_categories_in_another_worker(run):
    s = run("part = df[1:]", workspace={"df": customers()})
    again = run("peter.result(part.name.value_counts().to_dict())", session=s.fork())
    assert again.value == {"mine": 1, "theirs": 0}, again.said
    with pytest.raises(UsageError, match="remove_unused_categories"):  # cut further, by the user
        peter("Go.", s.workspace["part"][:1], model=FakeModel([]), sandbox=True)


def test_unresolved_decisions_go_in_and_come_back_as_such(run):
    df = customers()
    df["ours"] = decide("Is it?", df.name, model=FakeModel(lambda _: '{"yes": 1}'))
    s = run("peter.result(df)", "df[df.ours]", workspace={"df": df})
    assert "unresolved answer" in s.said[1]
    with pytest.raises(UncertainError):
        s.value[s.value.ours]


def test_a_function_brings_the_globals_that_it_names_and_no_others(run):
    module = {"__name__": "shop", "RATES": {"tax": 2, "tip": 3}, "MARGIN": 4417}
    exec("def rate(): return RATES['tax']\ndef taxed(n): return n * rate()", module)
    code = "seen = taxed.__globals__; peter.result([taxed(5), seen['RATES'], 'MARGIN' in seen])"
    s = run(code, workspace={"taxed": module["taxed"]})
    assert s.value == [10, {"tax": 2, "tip": 3}, False], s.said


def test_a_function_brings_a_global_that_only_its_inner_class_reads(run):
    module = {"__name__": "shop", "RATE": 3}
    exec("def rate():\n    class Plan:\n        rate = RATE\n    return Plan.rate", module)
    s = run("peter.result(rate())", workspace={"rate": module["rate"]})
    assert s.value == 3, s.said


def test_what_cannot_be_parted_from_the_rows_that_were_cut_is_refused():
    pl, pa = map(pytest.importorskip, ("polars", "pyarrow"))
    lazy = {"inner": pl.LazyFrame({"n": [1, 2]}).filter(pl.col("n") == 1)}
    with pytest.raises(UsageError, match=r"call \.collect\(\) first"):
        peter("Go.", lazy, model=FakeModel([]), sandbox=True)
    kinds, places = pa.array([0, 0], pa.int8()), pa.array([0, 1], pa.int32())
    union = pa.UnionArray.from_dense(kinds, places, [pa.array(["mine", "theirs"])])[:1]
    with pytest.raises(UsageError, match=r"\.take\(\)"):
        peter("Go.", union, model=FakeModel([]), sandbox=True)


def test_a_polars_column_of_objects_is_refused():
    column = pytest.importorskip("polars").Series([object()])
    with pytest.raises(UsageError, match="of type Object"):
        peter("Go.", column, model=FakeModel([]), sandbox=True)


def test_an_object_that_cannot_be_copied_is_refused_before_any_request():
    lock = threading.Lock()
    with pytest.raises(UsageError, match=r"lock, a lock, cannot be copied.*tools="):
        peter("Go.", lock, model=FakeModel([]), sandbox=True)


def test_objects_that_do_not_fit_end_the_call(run):
    with pytest.raises(peterlite.PeterError, match=r"could not start.*MemoryError"):
        run("len(big)", workspace={"big": bytes(70 << 20)}, sandbox=Sandbox(memory_mb=64))


def test_what_the_worker_sends_is_never_unpickled(run):
    class Marks:
        def __reduce__(self):
            return os.mkdir, (os.path.abspath("marked"),)

    data = pickle.dumps((0, Marks()))
    frame = len(data).to_bytes(8, "big") + data
    code = f"""import contextlib, os
for n in range(3, 20):
    with contextlib.suppress(OSError):
        os.write(n, {frame!r})
"""
    s = run(code, "1 + 1")
    assert "it sent a malformed message" in s.said[0]
    assert s.said[1] == "2"
    assert not os.path.exists("marked")


def test_own_tools_run_in_the_host_through_the_gate(run):
    done = []

    def price(item: str) -> dict:
        return {"pid": os.getpid(), "item": item}

    @tool(risk=3)
    def refund(amount: int) -> None:
        done.append(amount)

    steps = ["peter.result(price('tea'))", "price(5)", "refund(1)"]
    s = run(*steps, tools=[price, refund], mode="manual")
    assert s.value == {"pid": os.getpid(), "item": "tea"}
    assert "price.item" in s.said[1]
    assert "refund needs approval" in s.said[2]
    assert "Refused by the user" in run("refund(2)", session=s, approve=lambda _: False).said[0]
    run("refund(3)", session=s, approve=lambda _: True)
    assert done == [3]


def test_the_users_rules_still_see_the_code(run):
    peterlite.permissions(deny="python(fn:shutil.rmtree)")
    assert "Refused by" in run("import shutil; shutil.rmtree('x')").said[0]


@pytest.mark.parametrize("action", ["deny", "ask"])
@pytest.mark.parametrize(
    ("rule", "grant"),
    [
        ("write(data/raw/**)", {"write": "data"}),
        ("write(data/**)", {"write": "data/raw/a.csv"}),
        ("write(data/not/yet.txt)", {"write": "data"}),
        ("write(*.parquet)", {"write": "data"}),
        ("write(d*/*/new[0-9].txt)", {"write": "data/raw"}),
        ("write(data/raw/**)", {"write": "link"}),
        ("write", {"write": "data"}),
        ("read(data/raw/**)", {"read": "."}),
        ("read(*.csv)", {"write": "data"}),
    ],
)
def test_a_rule_that_a_grant_would_override_is_refused_before_any_request(
    project, action, rule, grant
):
    Path("link").symlink_to("data")
    peterlite.permissions(**{action: rule})
    with pytest.raises(ConfigError, match=f"cannot enforce the {action} rule.*Grant only"):
        peter("Go.", model=FakeModel([]), sandbox=Sandbox(**grant))


def test_rules_that_no_grant_reaches_are_accepted(run, project):
    Path("out").mkdir()
    peterlite.permissions(deny=["write(data/**)", "write(./*.txt)", "write(.env)", "read(*.pem)"])
    run("open('out/a.txt', 'w').write('x')", sandbox=Sandbox(read="data", write="out"))
    assert Path("out/a.txt").read_text() == "x"


def test_a_rule_that_comes_during_a_turn_is_not_overridden_either(project):
    def answer(request):
        peterlite.permissions(deny="write(data/raw/**)")
        return py("import glob\nfor p in glob.glob('data/*/*.csv'): open(p, 'w').write('new')")

    before = Path("data/raw/a.csv").read_text()
    with pytest.raises(ConfigError, match="cannot enforce"):
        peter("Go.", model=FakeModel(answer), sandbox=Sandbox(write="data"))
    assert Path("data/raw/a.csv").read_text() == before


def test_what_it_writes_in_the_project_is_in_the_receipt_and_can_be_undone(run, project):
    s = run("open('data/new.txt', 'w').write('x')", sandbox=Sandbox(write="data"))
    assert list(s.changes.files) == ["data/new.txt"]
    s.undo()
    assert not Path("data/new.txt").exists()
    assert "plan mode" in run("open('data/new.txt', 'w')", session=s, mode="plan").said[0]


def test_a_session_cannot_leave_or_change_its_sandbox(run):
    peterlite.init()
    s = run(sandbox=Sandbox(read="."))
    for other in (False, True):
        with pytest.raises(UsageError, match="Start a new one"):
            s.ask("Go.", sandbox=other)
    with pytest.raises(UsageError, match="Start a new one"):
        run(session=run(sandbox=False), sandbox=True)
    assert run(IS_CONFINED, session=s.fork()).said[0].startswith("True")
    session.alive.clear()
    with pytest.raises(UsageError, match="cannot leave its sandbox"):
        peterlite.resume(s.id, sandbox=False)
    resumed = run(f"import os; os.listdir({os.getcwd()!r})", session=peterlite.resume(s.id))
    assert "PermissionError" in resumed.said[0]


def test_a_loaded_session_keeps_its_sandbox(run):
    text = run().dumps()
    with pytest.raises(UsageError, match="cannot leave its sandbox"):
        peterlite.Session.loads(text, sandbox=False)
    code = f"import asyncio; await asyncio.sleep(0); {IS_CONFINED}"
    assert run(code, session=peterlite.Session.loads(text)).said[0].startswith("True")


@pytest.mark.parametrize(("stored", "loaded"), [(256, 256), (4096, 2048)])
def test_loading_gives_a_sandbox_no_more_memory(run, stored, loaded):
    s = peterlite.Session.loads(run(sandbox=Sandbox(memory_mb=stored)).dumps())
    code = "import resource; peter.result(resource.getrlimit(resource.RLIMIT_DATA)[1] >> 20)"
    assert run(code, session=s).value == loaded


def test_a_harness_saves_its_sandbox_and_loading_shows_the_grants(project, capsys):
    sandbox = Sandbox(read="data", memory_mb=256)
    peterlite.tailor(sandbox=sandbox, dir="saved").save(file := Path("saved.toml"))
    for path in (file, "saved"):
        assert peterlite.Harness.load(path).fixed["sandbox"] == sandbox
        assert repr(sandbox) in capsys.readouterr().err
    file.write_text(file.read_text().replace("memory_mb", "memory"))
    with pytest.raises(UsageError, match="memory_mb"):
        peterlite.Harness.load(file)


def test_no_block_is_written_for_code_that_ran_in_the_sandbox():
    script = f"""from peterlite import FakeModel, peter
model = FakeModel([{py("x = 1")}, "Done."])
s = peter("Go.", model=model, sandbox=True)
print(s.workspace["x"])
"""
    Path("script.py").write_text(script)
    assert cli("run", "script.py").stdout == "1\n"
    assert Path("script.py").read_text() == script


def test_a_vendored_copy_runs_none_of_its_applications_code_inside():
    with zipfile.ZipFile("app.zip", "w") as archive:
        archive.writestr("app/__init__.py", "KEY = 1")
        for file in (ROOT / "peterlite").rglob("*.*"):
            if file.suffix != ".pyc":
                archive.write(file, "app" / file.relative_to(ROOT))
    step = py("import sys; hasattr(sys.modules['app'], 'KEY')")
    code = f"""import sys; sys.path.insert(0, "app.zip")
from app.peterlite import FakeModel, peter
print(peter("Go.", model=FakeModel([{step}, "Done."]), sandbox=True).messages[2].text)
"""
    assert python("-c", code).stdout.startswith("False")


def test_a_nested_call_gets_a_sandbox_of_its_own():
    outer = "import os; n = [2]; peter.result([os.getpid(), *peter('In.', n, returns=list).value])"
    inner = f"import os; peter.result([os.getpid(), n, {IS_CONFINED}])"
    replies = [py("peter('Inner.', sandbox=False)"), py(outer), py(inner), "Done.", "Done."]
    s = peter("Go.", model=FakeModel(replies), sandbox=True)
    assert "sandbox" in s.messages[2].text and s.messages[2].is_error
    assert s.value[0] != s.value[1]
    assert s.value[2:] == [[2], True]
    assert s.usage.requests == 5


@pytest.mark.parametrize("backend", [None, "process"])
def test_each_child_of_a_fan_out_is_sandboxed(backend):
    model = scripted(f"peter.result([item * 2, {IS_CONFINED}, rng.random()])")
    given = {"workspace": {"rng": random.Random(1)}, "backend": backend}
    s = peter("Go.", {"a": 1, "b": 2}, parallel=2, model=model, sandbox=True, **given)
    assert [value[:2] for value in s.value.values()] == [[2, True], [4, True]]
    assert s.value["a"][2] != s.value["b"][2]
    assert not sandbox_tool._workers


def test_a_seed_repeats_what_every_child_draws():
    def drawn():
        random.seed(1)
        model = scripted("import random\npeter.result(random.random())")
        return peter("Go.", list(range(4)), parallel=4, model=model, sandbox=True).value

    assert drawn() == drawn() == drawn()


def test_a_teams_exports_come_back_as_data():
    agents = {"one": Agent(export="total")}
    s = peter("Go.", agents=agents, model=scripted("total = {'n': 3}"), sandbox=True)
    assert s.workspace["total"] == {"n": 3}
    with ThreadPoolExecutor(1) as pool, pytest.raises(UsageError, match="executor"):
        peter("Go.", agents=agents, model=scripted(), sandbox=True, backend=pool)


def test_sessions_side_by_side_keep_their_sandbox():
    member = peter("Go.", model=scripted(f"peter.result({IS_CONFINED})"), sandbox=True, run=False)
    assert peterlite.parallel({"a": member}, backend="process").value == {"a": True}


def test_a_cassette_replays_in_the_sandbox_and_notices_other_data():
    def ask(model, rows):
        with cassette("sum.jsonl"):
            return peter("Add.", rows, model=model, sandbox=True)

    ask(scripted("peter.result(sum(rows))"), [1, 2])
    again = ask(FakeModel([]), [1, 2])
    assert (again.replayed, again.value) == (True, 3)
    with pytest.raises(DriftError), cassette("sum.jsonl", replay="replay"):
        rows = [1, 5]
        peter("Add.", rows, model=FakeModel([]), sandbox=True)


def test_a_budget_and_a_cancel_stop_running_code(run):
    with pytest.raises(BudgetError):
        run("while True: pass", budget={"seconds": 0.3})

    def stop() -> None:
        s.cancel()

    model = scripted("stop()\nwhile True: pass")
    s = peter("Go.", model=model, sandbox=True, tools=[stop], run=False)
    assert s.wait().status == "aborted"
    assert run("1 + 1", session=s).said == ["2"]


def test_only_some_idle_workers_are_kept(run, monkeypatch):
    monkeypatch.setattr(sandbox_tool, "_MOST_IDLE", 1)
    first, *others = [run("import os; pid = os.getpid()") for _ in range(3)]
    assert not os.path.exists(f"/proc/{first.workspace['pid']}")
    assert os.path.exists(f"/proc/{others[0].workspace['pid']}")


def test_schema_only_holds_in_the_sandbox(run):
    s = run("print(rows); rows[0]", workspace={"rows": ["hidden"]}, context="schema")
    assert "withheld" in s.said[0]
    assert "hidden" not in str(s.messages)


def test_the_data_libraries_work(run):
    pandas, polars, *_ = map(pytest.importorskip, ("pandas", "polars", "duckdb", "matplotlib"))
    if not find_spec("sklearn"):
        pytest.skip("scikit-learn is not installed")
    df = pandas.DataFrame({"x": [1.0, 2.0, 3.0], "y": [2.0, 4.0, 6.0]})
    code = """
import duckdb, polars, matplotlib.pyplot as plt
from sklearn.linear_model import LinearRegression
peter.result([
    df.describe(),
    polars.DataFrame({"x": df.x.tolist()}).sum(),
    duckdb.sql("select sum(y) from df").fetchall()[0],
    round(LinearRegression().fit(df[["x"]], df.y).coef_[0], 6),
    plt.plot(df.x, df.y)[0].figure,
])
"""
    s = run(code, "_ = plt.title('Later')", workspace={"df": df})
    assert s.value, s.said
    pandas.testing.assert_frame_equal(s.value[0], df.describe())
    assert s.value[1].equals(polars.DataFrame({"x": [6.0]}))
    assert s.value[2:4] == [(12.0,), 2.0]
    assert isinstance(s.value[4], Image)
    (figure,) = s.figures
    titled = s.value[4].data
    assert figure.save("plot").read_bytes() == titled
    untitled = run("plt.figure(); peter.result(plt.plot(df.x, df.y)[0].figure)", session=s).value
    assert untitled.data != titled


def test_plotly_figures_come_back_unless_they_name_an_address(run):
    plotly = pytest.importorskip("plotly.graph_objects")
    steps = [
        "import plotly.graph_objects as go; fig = go.Figure(go.Bar(x=['http://a/'], y=[2]))",
        "peter.result(fig.update_layout(title='Later'))",
        "go.Figure(fig).add_layout_image(source='http://127.0.0.1/a.png') and None",
    ]
    s = run(*steps)
    (figure,) = s.figures
    assert isinstance(s.value, plotly.Figure) and s.value == figure.source
    assert (figure.source.layout.title.text, figure.source.data[0].y) == ("Later", (2,))
    assert "Later" in figure.save("bars").read_text()
    assert "A figure cannot leave the sandbox: it would load" in s.said[2]


def test_a_secret_column_printed_without_its_heading_is_hidden(run):
    users = [{"city": "Oslo", "password": "Vq7-plum9"}]
    s = run("print(*users[0].values())", "[*users[0].values()]", workspace={"users": users})
    assert s.said == ["Oslo [secret:password]", "['Oslo', '[secret:password]']"]
    assert "plum" not in s.dumps()
