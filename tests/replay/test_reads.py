"""Drift covers the files, folders, pictures and descriptions that an answer rested on."""

import datetime
import decimal
import os
import shutil
import sqlite3
import sys
import time
import types
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from support import act, posix_only, py, python, unreachable

from peterlite import Describer, DriftError, FakeModel, Image, PeterWarning, cassette, peter


def record(*steps, objects=(), workspace=None, **options):
    model = FakeModel([*(py(step) if isinstance(step, str) else step for step in steps), "Done."])
    model.takes_images = True
    with cassette("c.jsonl"):
        s = peter("Go.", *objects, model=model, mode="yolo", workspace=workspace or {}, **options)
    assert not [message.text for message in s.messages if message.is_error]


def replay(objects=(), workspace=None, ignore=(), **options):
    options |= {"model": unreachable(), "mode": "yolo", "workspace": workspace or {}}
    with cassette("c.jsonl", replay="replay", ignore=ignore):
        assert peter("Go.", *objects, **options).replayed


def save(value, folder="data"):
    """The same table in several formats."""
    Path(folder).mkdir(exist_ok=True)
    table = pd.DataFrame({"n": [0, value]})
    table.to_csv(f"{folder}/a.csv", index=False)
    table.to_csv(f"{folder}/a.csv.gz", index=False)
    table.to_parquet(f"{folder}/a.parquet")
    with sqlite3.connect(f"{folder}/a.db") as connection:
        table.to_sql("t", connection, if_exists="replace")
    connection.close()
    with zipfile.ZipFile(f"{folder}/a.zip", "w") as archive:
        archive.writestr(
            zipfile.ZipInfo("a.csv", (1980 + time.time_ns() % 99, 1, 1, 0, 0, 0)), f"n\n{value}"
        )


def move_to(folder, monkeypatch):
    shutil.copytree(".", target := Path.cwd().parent / f"{Path.cwd().name}-{folder}")
    monkeypatch.chdir(target)


# No path is spelled whole in the code, unless that is the only way to see it.
READERS = {
    "open": "with open('data/a' + '.csv') as file: text = file.read()",
    "gzip": "import pandas; t = pandas.read_csv('data/a' + '.csv.gz')",
    "zip": "import pandas; t = pandas.read_csv('data/a' + '.zip')",
    "polars": "import polars; t = polars.read_parquet('data/a' + '.parquet')",
    "polars pattern": "import polars; t = polars.scan_csv('data/*' + '.csv').collect()",
    "pyarrow": "import pyarrow.parquet as pq; t = pq.read_table('data/a' + '.parquet')",
    "duckdb": 'import duckdb; t = duckdb.sql("FROM \'data/*" + ".csv\'").fetchall()',
    "duckdb reader": "import duckdb; t = duckdb.read_csv('data/a' + '.csv').fetchall()",
    "duckdb parameter": "import duckdb; p = ['data/a' + '.csv']\n"
    "t = duckdb.execute('FROM read_csv(?)', p).fetchall()",
    "duckdb wildcard": "import duckdb; t = duckdb.sql(\"FROM read_csv('data/?.csv')\").fetchall()",
    "polars tuple": "import polars; t = polars.scan_csv(('data/a' + '.csv',)).collect()",
    "polars sql": "import polars; p = 'data/a' + '.csv'\n"
    "t = polars.sql(f\"SELECT * FROM read_csv('{p}')\").collect()",
    "sqlite": "import sqlite3; c = sqlite3.connect('data/a' + '.db'); c.close()",
    "unseen": "import os; size = os.path.getsize('data/a.csv')",
    "process": "import subprocess as p, sys; p.run([sys.executable, '-V', 'data/a' + '.csv']); 0",
    "helper": "found = peter.grep('n', 'data')",
    "tool": {"tool": "read", "input": {"path": "data/a.csv", "limit": 1}},
}


@pytest.mark.parametrize("step", READERS.values(), ids=READERS)
def test_a_file_counts_whole_and_wherever_the_project_is(step, monkeypatch):
    save(1)
    record(step)
    move_to("clone", monkeypatch)
    save(1)
    replay()
    save(2)
    with pytest.raises(DriftError, match=r"\./data/a\.\S+ has changed"):
        replay()


def test_a_file_that_a_child_read_in_another_process():
    def ask(model):
        with cassette("c.jsonl", replay="auto" if model else "replay"):
            return peter("Go.", [1], parallel=1, backend="process", model=model, mode="auto")

    save(1)
    ask(FakeModel([py(READERS["open"] + "\npeter.result(0)"), "Done."]))
    assert ask(None).replayed
    save(2)
    with pytest.raises(DriftError, match=r"a\.csv has changed"):
        ask(None)


def test_a_figure_that_a_child_drew_in_another_process(monkeypatch):
    def ask(model, height):
        monkeypatch.setenv("HEIGHT", height)
        model.takes_images = True
        with cassette("c.jsonl", replay="replay" if Path("c.jsonl").exists() else "auto"):
            return peter("Go.", [1], parallel=1, backend="process", model=model, mode="yolo")

    code = "import os\nfrom matplotlib.figure import Figure\n"
    code += "Figure().subplots().plot([0, int(os.environ['HEIGHT'])])\npeter.result(0)"
    ask(FakeModel([py(code), "Done."]), "1")
    assert ask(unreachable(), "1").replayed
    with pytest.raises(DriftError, match="figure 1 has changed"):
        ask(unreachable(), "2")


def test_a_file_that_is_opened_for_update_by_native_code():
    h5py = pytest.importorskip("h5py")
    with h5py.File("a.h5", "w") as file:
        file["n"] = [1]
    record("import h5py\nwith h5py.File('a' + '.h5', 'r+') as file: n = file['n'][0]")
    with h5py.File("a.h5", "r+") as file:
        file["n"][0] = 2
    with pytest.raises(DriftError, match=r"a\.h5 has changed"):
        replay()


def test_line_endings_do_not_count_and_a_file_can_be_ignored():
    Path("a.log").write_bytes(b"one\ntwo\n")
    record("from pathlib import Path; text = Path('a.log').read_text()")
    Path("a.log").write_bytes(b"one\r\ntwo\r\n")
    replay()
    Path("a.log").write_bytes(b"three")
    replay(ignore=[r".*\.log"])
    with pytest.raises(DriftError, match=r"a\.log has changed"):
        replay(ignore=["log"])


def test_a_shapefile_counts_with_its_table():
    Path("a.shp").write_bytes(b"shapes")
    Path("a.dbf").write_bytes(b"date1")
    record("import os; size = os.path.getsize('a.shp')")
    Path("a.dbf").write_bytes(b"DATE1")
    replay()
    Path("a.dbf").write_bytes(b"DATE2")
    with pytest.raises(DriftError, match=r"a\.shp has changed"):
        replay()


def test_a_file_elsewhere_is_matched_on_its_content(tmp_path_factory):
    paths = [tmp_path_factory.mktemp("far") / "a.txt" for _ in range(3)]
    places = [types.ModuleType("place") for _ in paths]
    for path, place, text in zip(paths, places, "aab", strict=True):
        path.write_text(text)
        place.path = path
    record("text = place.path.read_text()", workspace={"place": places[0]})
    replay(workspace={"place": places[1]})
    with pytest.raises(DriftError, match=r"a\.txt"):
        replay(workspace={"place": places[2]})


@pytest.mark.parametrize("kind", [types.SimpleNamespace, type("Settings", (), {})])
def test_a_value_in_an_object_in_a_module_of_the_users(kind):
    config = types.ModuleType("config")
    config.settings = kind()
    config.settings.rate, config.settings.other = 0.2, 1
    record("net = 1 - config.settings.rate", workspace={"config": config})
    config.settings.other = 2
    replay(workspace={"config": config})
    config.settings.rate = 0.75
    with pytest.raises(DriftError, match=r"config\.settings\.rate"):
        replay(workspace={"config": config})


def test_a_value_in_a_module_of_the_users():
    config = types.ModuleType("config")
    config.TAX, config.PASSWORD = 0.2, "one"
    record("net = 1 - config.TAX\nsize = len(config.PASSWORD)", workspace={"config": config})
    config.PASSWORD = "two"
    replay(workspace={"config": config})
    config.TAX = 0.75
    with pytest.raises(DriftError, match=r"config\.TAX"):
        replay(workspace={"config": config})


@pytest.mark.parametrize(
    "code",
    [
        "from shop import TAX\nnet = 1 - TAX",
        "import shop\nnet = 1 - shop.Rates.TAX",
        "import shop\nnet = shop.net(1)",
    ],
)
def test_a_module_of_the_users_that_the_code_imports(code, monkeypatch):
    def load(tax):
        monkeypatch.setitem(sys.modules, "shop", shop := types.ModuleType("shop"))
        exec(f"TAX = {tax}\nclass Rates: TAX = {tax}\ndef net(x): return x - TAX", vars(shop))

    load(0.2)
    record(code)
    load(0.2)
    replay()
    load(0.7)
    with pytest.raises(DriftError, match=r"shop\.(Rates\.)?TAX"):
        replay()


def test_what_differs_between_machines_in_a_module_is_no_drift():
    def config(n):
        module = types.ModuleType("config")
        module.URL, module.HEADERS = f"sqlite:///{n}.db", {"password": f"Vq{n}-plum9"}
        module.JOBS = n
        return {"config": module}

    with cassette("c.jsonl", ignore=[r"config\.JOBS"]):
        act("used = [config.URL, config.HEADERS, config.JOBS]", workspace=config(1), mode="yolo")
    replay(workspace=config(2))


@pytest.mark.parametrize("kind", [datetime.date.fromordinal, decimal.Decimal])
def test_a_value_that_a_class_holds(kind):
    def rules(n):
        return {"Rules": type("Rules", (), {"CUT": kind(n), "__module__": "__main__"})}

    record("cut = Rules.CUT", workspace=rules(1))
    replay(workspace=rules(1))
    with pytest.raises(DriftError, match="Rules"):
        replay(workspace=rules(2))


@pytest.mark.posix_only("needs a POSIX shell")
def test_what_a_command_makes_is_no_input():
    save(1, ".")
    record("done = peter.sh('cat *.csv > all.txt; cp a.csv b.csv')")
    replay()


@pytest.mark.parametrize(
    "code",
    [
        posix_only("done = peter.sh('sort a.csv > sorted.csv')"),
        "import duckdb\nrows = duckdb.sql('select * from a.csv').fetchall()",
    ],
)
def test_a_file_that_a_command_or_a_query_names_without_quotes(code):
    save(1, ".")
    record(code)
    replay()
    save(2, ".")
    with pytest.raises(DriftError, match=r"a\.csv has changed"):
        replay()


def test_a_file_that_has_appeared():
    record("from pathlib import Path; p = Path('extra.txt'); text = p.exists() and p.read_text()")
    Path("extra.txt").write_text("1")
    with pytest.raises(DriftError, match=r"extra\.txt was not read in the recording"):
        replay()


def test_a_file_that_the_write_tool_replaces_is_not_an_input():
    record({"tool": "write", "input": {"path": "r.md", "content": "x"}})
    replay()
    Path("r.md").write_text("edited")
    replay()


def test_what_the_code_wrote_first_is_not_an_input():
    code = (
        "import os, tempfile, pathlib\n"
        "names = os.listdir()\n"
        "os.makedirs('out', exist_ok=True)\n"
        "with tempfile.TemporaryDirectory() as folder:\n"
        "    for path in map(pathlib.Path, ('out/a.bin', 'b.bin', folder + '/c.bin')):\n"
        "        path.write_bytes(os.urandom(9)); data = path.read_bytes()"
    )
    record("import os; before = os.listdir()", code, "data = pathlib.Path('b.bin').read_bytes()")
    replay()
    os.remove("b.bin")
    shutil.rmtree("out")
    replay()


@pytest.mark.parametrize(
    "code",
    [
        "text = path.read_text(); path.write_text('new'); 0",
        "with path.open('a') as file: file.write('more')\ntext = path.read_text()",
        "text = path.replace('b.txt').read_text()",
    ],
)
def test_a_file_that_the_code_also_changes_is_still_an_input(code):
    Path("a.txt").write_text("one")
    record(f"import pathlib; path = pathlib.Path('a' + '.txt')\n{code}")
    Path("a.txt").write_text("one")
    replay()
    Path("a.txt").write_text("two")
    with pytest.raises(DriftError, match=r"\.txt has changed"):
        replay()


@pytest.mark.parametrize(
    ("code", "is_narrow"),
    [
        ("import os; names = os.listdir('data')", False),
        ("import os; names = list(os.walk('data'))", False),
        ("import glob; names = glob.glob('data/*.csv')", True),
        ("import pathlib; names = list(pathlib.Path().rglob('*.csv'))", True),
    ],
)
def test_a_listing_counts_as_far_as_its_pattern_reaches(code, is_narrow, monkeypatch):
    save(1)
    record(code)
    move_to("clone", monkeypatch)
    if is_narrow:
        Path("data/notes.md").touch()
    replay()
    Path("data/b.csv").touch()
    with pytest.raises(DriftError, match=r"list \./.* has changed"):
        replay()


def test_an_attached_folder_counts_by_the_names_that_were_shown():
    save(1)
    record(objects=[Path("data")])
    replay([Path("data")])
    Path("data/b.csv").touch()
    with pytest.raises(DriftError, match=r"list \./data/\*"):
        replay([Path("data")])


def test_a_file_of_secrets_is_not_hashed():
    Path(".env").write_text("A=1")
    record("import pathlib; text = pathlib.Path('.env').read_text()", approve=lambda _: True)
    assert '"read": {}' in Path("c.jsonl").read_text()


def test_an_image_that_is_attached_or_that_a_tool_gives():
    def camera():
        return Image(pixels)

    pixels = b"one"
    record({"tool": "camera", "input": {}}, objects=[Image(b"a")], tools=[camera])
    replay([Image(b"a")], tools=[camera])
    with pytest.raises(DriftError, match="differs in: item"):
        replay([Image(b"b")], tools=[camera])
    pixels = b"two"
    with pytest.raises(DriftError, match="image 1 has changed"):
        replay([Image(b"a")], tools=[camera])


@pytest.mark.parametrize(
    "draw",
    [
        "plot(y)",
        "bar(['a', 'b'], y)",
        "scatter(y, y)",
        "imshow([y])",
        "pie(y)",
        "hist(y)",
        "bar(list(map(str, y)), 1)",
    ],
)
def test_a_figure_counts_by_its_data(draw):
    source = types.ModuleType("source")
    source.y = [1, 2]
    code = f"from matplotlib.figure import Figure\nmade = Figure().subplots().{draw}"
    code = f"y = vars(source)['y']\n{code}"  # so that only the figure can tell
    record(code, workspace={"source": source})
    replay(workspace={"source": source})
    source.y = [1, 3]
    with pytest.raises(DriftError, match="figure 1 has changed"):
        replay(workspace={"source": source})


def test_what_a_describer_said():
    class Account:
        pass

    balance = "in credit"
    extensions = [Describer(Account, lambda account: balance)]
    record(objects=[Account()], extensions=extensions)
    replay([Account()], extensions=extensions)
    balance = "overdrawn"
    with pytest.raises(DriftError, match="description of item"):
        replay([Account()], extensions=extensions)


def test_an_answer_from_the_list_of_variables_rests_on_their_sizes():
    record(workspace={"rows": [1, 2]})
    replay(workspace={"rows": [3, 4], "other": [1]})
    with pytest.raises(DriftError, match="shape of rows"):
        replay(workspace={"rows": [1, 2, 3]})


def test_an_object_that_cannot_be_read_is_named():
    with pytest.warns(PeterWarning, match="Part of item cannot be read"):
        record(objects=[(n for n in [1])])
    with pytest.warns(PeterWarning, match="Part of item cannot be read"):
        replay([(n for n in [2])])


@pytest.mark.parametrize("spelling", ["%H:%M:%S", "%Y-%m-%d %H:%M:%S"])
@pytest.mark.parametrize("padding", [0, 20_000])
def test_times_in_the_data_count(spelling, padding):
    source, now = types.ModuleType("source"), datetime.datetime.now()
    first, second = (now - datetime.timedelta(minutes=n) for n in (67, 22))
    source.text = first.strftime(spelling).center(padding, "_").replace("_", "_ ")
    record("print(vars(source)['text'])", workspace={"source": source})
    replay(workspace={"source": source})
    source.text = second.strftime(spelling).center(padding, "_").replace("_", "_ ")
    with pytest.raises(DriftError, match="result of step 1"):
        replay(workspace={"source": source})


def test_a_clock_that_a_library_read_is_set_aside():
    library = types.ModuleType("library")
    library.stamp = lambda: datetime.datetime.now().strftime("Time: %H:%M:%S.%f")
    record("print(library.stamp())", workspace={"library": library})
    replay(workspace={"library": library})


def test_the_error_shows_what_counted_and_not_what_was_set_aside():
    source = types.ModuleType("source")
    code = "kept = [object() for _ in range(40)]\nprint(*kept, vars(source)['total'], sep='\\n')"
    source.total, first = "total 10", {"source": source}
    record(code, workspace=first)
    source.total = "total 11"
    with pytest.raises(DriftError) as raised:
        replay(workspace={"source": source})
    assert "+++ now\n  - printed: total 10\n  + printed: total 11\nThe recorded" in str(
        raised.value
    )


def test_a_cassette_found_beside_a_script_is_written_only_on_request():
    Path("job.py").write_text(
        "import sys\nfrom peterlite import FakeModel, peter\n"
        "print(peter(sys.argv[1], model=FakeModel(['Fine.'])).replayed)"
    )
    python("-m", "peterlite", "run", "--replay", "auto", "job.py", "sample")
    kept = Path("cassettes/job.jsonl")
    before = kept.read_bytes()
    assert python("job.py", "sample").stdout.strip() == "True"
    assert "are not kept" in python("job.py", "real").stderr
    assert kept.read_bytes() == before
    python("job.py", "real", env={"PETERLITE_REPLAY": "auto"})
    assert b"real" in kept.read_bytes()


def test_what_a_modules_function_keeps_for_itself_is_no_input():
    def rates(folder):
        module = types.ModuleType("rates")
        source = f"import time\nSTART, CACHE, PLACES = time.time(), {{{folder!r}: 1}}, [{folder!r}]"
        exec(f"{source}\ndef get(): return START and len(CACHE)", vars(module))
        return {"rates": module}

    record("n = rates.get() + len(rates.PLACES)", workspace=rates(os.path.abspath("a")))
    replay(workspace=rates(os.path.abspath("b")))


def test_a_table_behind_a_modules_function_is_an_input_and_its_cache_is_not():
    def rates(rate, seen):
        Path("rates.py").write_text(
            f"RATES, SEEN = {{'usd': {rate}}}, {{'eur': {seen}}}\n"
            "def convert(rows):\n    SEEN['usd'] = rows[0] = RATES['usd']\n"
            "def set_rate(rate):\n    RATES['usd'] = rate\n"
        )
        module = types.ModuleType("rates")
        exec(compile(Path("rates.py").read_text(), "rates.py", "exec"), vars(module))
        return {"rates": module, "rows": [0]}

    record("rates.convert(rows)", workspace=rates(2, seen=1))
    replay(workspace=rates(2, seen=5))
    with pytest.raises(DriftError, match="RATES"):
        replay(workspace=rates(3, seen=1))


def test_a_ratio_in_a_module_is_an_input_and_a_random_number_is_not():
    def rates(ratio):
        module = types.ModuleType("rates")
        exec(f"import random, numpy\nSHARE, NOISE = {ratio}, random.random()", vars(module))
        exec("LARGE, GAP = NOISE * 1e12, numpy.float64('nan')", vars(module))
        return {"rates": module}

    record("n = rates.SHARE + rates.NOISE + rates.LARGE + rates.GAP", workspace=rates("1 / 1.19"))
    replay(workspace=rates("1 / 1.19"))
    with pytest.raises(DriftError, match="SHARE"):
        replay(workspace=rates("1 / 3"))
