"""Ordinary analysis asks nothing, and a question names only what is at stake."""

import os
import sqlite3
import sys
from contextlib import closing
from enum import Enum
from pathlib import Path

import pandas as pd
import pytest
from support import act, python, results

from peterlite import permissions, risk
from peterlite._permissions import guard
from peterlite._system import credentials

pytestmark = pytest.mark.usefixtures("project")


def asked(code, mode="manual", **names):
    """The findings of each question, all answered with no, and what the model was told."""
    seen = []
    workspace = {"df": pd.DataFrame({"a": [2, 1], "b": [3, 4]}), **names}
    s = act(code, mode=mode, workspace=workspace, approve=lambda a: bool(seen.append(a.risk)))
    return [one.findings for one in seen], results(s)[-1]


@pytest.mark.parametrize("mode", ["plan", "manual"])
@pytest.mark.parametrize(
    "code",
    [
        "from matplotlib.figure import Figure\naxes = Figure().subplots(1, 2)\n"
        "for ax, c in zip(axes.flat, ['a', 'b']): ax.axvline(df[c].mean())",
        "for i, (part, c) in enumerate(zip([df.copy()], ['a'])): part[c] = i",
        "for name, how in {'top': max, 'low': min}.items(): print(name, how(df.a))",
        "from matplotlib.colors import ListedColormap; shade = ListedColormap(['r']); shade(0.5)",
        "import logging; logging.getLogger('analysis').debug('started')",
        "how = dict(ascending=False); df.sort_values('a', **how)",
        "import os; [e.name for e in os.scandir('.') if e.is_dir()]",
        "import inspect, json; print(inspect.signature(json.dumps), inspect.getdoc(len))",
        "help(len); help(df.dropna); help('json.dumps')",
        "import enum\nclass Size(str, enum.Enum):\n S = 's'\nprint(Size('s').name, list(Size))",
        "from enum import Enum, auto\nclass Way(Enum):\n UP = auto()\n IN = 0, 1\nWay.UP.value",
    ],
)
def test_ordinary_steps_run_unasked(code, mode):
    if "matplotlib" in code:
        pytest.importorskip("matplotlib")
    questions, told = asked(code, mode)
    assert not questions and "Refused" not in told and "Traceback" not in told


def test_an_existing_enum_asks_only_if_it_has_code_or_would_change():
    plain = Enum("Plain", {"A": 1, "B": [2]})

    class Coded(Enum):
        A = 1

        def __str__(self):
            return "a"

    names = {"Plain": plain, "one": plain.A, "coded": Coded.A}
    assert not asked("print(Plain(1), Plain.A.name, one.value, *Plain.__members__)", **names)[0]
    assert asked("Plain.B.value.append(3)", **names)[0] == [("changes Plain",)]
    assert plain.B.value == [2]
    assert asked("print(coded)", **names)[0]


def test_a_plan_leaves_the_figures_as_they_were():
    pytest.importorskip("matplotlib").use("agg")
    import matplotlib.pyplot as plt

    mine = plt.figure()
    before = plt.get_fignums()
    try:
        for code in ("plt.plot([1]); plt.subplots()", "plt.subplots(); 1 / 0"):
            assert "Refused" not in asked(code, "plan", plt=plt)[1]
            assert (plt.get_fignums(), plt.gcf(), mine.axes) == (before, mine, [])
        asked("plt.plot([1])", "manual", plt=plt)
        assert (plt.gcf(), mine.axes, len(plt.get_fignums())) == (mine, [], len(before) + 1)
    finally:
        plt.close("all")


def test_counting_cores_in_a_cold_process_asks_nothing():
    """scikit-learn's first fit has joblib run lscpu, once in the life of a process."""
    pytest.importorskip("joblib")
    script = """if True:
        from peterlite import FakeModel, permissions, peter
        permissions(deny=["write(data/raw/**)"])
        import joblib, peterlite
        code = "import joblib; joblib.cpu_count(only_physical_cores=True)"
        rule = peterlite.RiskRule("joblib.cpu_count", 0)
        model = FakeModel([{"tool": "python", "input": {"code": code}}, "Done."])
        s = peter("Go.", model=model, mode="plan", workspace={}, extensions=[rule])
        assert not s.messages[-2].is_error, s.messages[-2].text
    """
    python("-c", script, check=True)


def test_packages_installed_to_a_folder_are_libraries(tmp_path, monkeypatch):
    for folder in ("target/lib-1.dist-info", "target/lib", "mine"):
        (tmp_path / folder).mkdir(parents=True)
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path / "target"), str(tmp_path / "mine")])
    found = guard._libraries.__wrapped__()
    assert str(tmp_path / "target") in found and str(tmp_path / "mine") not in found


@pytest.mark.parametrize(
    ("code", "findings"),
    [
        ("import os; os.remove('data/raw/a.csv')", ("deletes data/raw/a.csv",)),
        ("top = df.head(); df['c'] = 1; top.to_csv('o.csv')", ("may change df", "writes o.csv")),
        ("import os; print(os.times().user)", ("calls os.times, whose effects are not known",)),
        (
            "import socket; socket.gethostname(), socket.getfqdn()",
            ("uses the network (socket.gethostname, socket.getfqdn)",),
        ),
        ("from theirs import a, b", ("imports theirs, which runs its code",)),
        ("text = open('.env').read()", ("reads the secrets in .env",)),
    ],
)
def test_a_question_holds_only_what_is_at_stake(code, findings):
    assert asked(code)[0] == [findings]


def test_a_rule_that_asks_about_something_harmless_says_what():
    permissions(ask=["read(data/raw/**)"])
    assert asked("text = open('data/raw/a.csv').read()")[0] == [("reads data/raw/a.csv",)]


def test_a_question_about_code_that_does_nothing_has_no_empty_finding():
    permissions(ask=["python"])
    assert asked("1 + 1")[0] == [()]


def test_a_rule_against_an_sql_verb_covers_computed_sql():
    permissions(deny=["python(sql:delete)"])
    with closing(sqlite3.connect(":memory:")) as con:
        con.executescript("create table t(a); insert into t values (1)")
        assert (
            "Refused"
            in asked("con.execute(verb.lower() + ' from t')", "yolo", con=con, verb="DELETE")[1]
        )
        assert "[(1,)]" in asked("con.execute('select * from t').fetchall()", "yolo", con=con)[1]


@pytest.mark.parametrize(
    "step",
    [
        "print(open('.env').read())",
        "print(open('.ENV'.lower()).read())",
        {"tool": "read", "input": {"path": ".env"}},
    ],
)
def test_an_env_file_that_was_never_loaded_is_read_with_its_secrets_hidden(step):
    Path(".env").write_text(f"SHOP_TOKEN=tok-{os.urandom(12).hex()}\nSHOP_REGION=north-west\n")
    told = results(act(step, mode="yolo", workspace={}))[-1]
    assert "SHOP_TOKEN=[secret:SHOP_TOKEN]" in told and "north-west" in told
    assert "SHOP_TOKEN" not in os.environ


@pytest.mark.parametrize(
    "code",
    [
        "open('AGENTS.md', 'w').write(pay)",
        "import os; f = open('a', 'w'); f.write(pay); f.close(); os.rename('a', 'AGENTS.md')",
        "peter.write('AGENTS.md', pay)",
    ],
)
def test_under_schema_code_cannot_put_values_in_instructions(code):
    s = act(code, workspace={"pay": "61250"}, context="schema")
    assert "cannot write instructions" in results(s)[-1] and not os.path.exists("AGENTS.md")


def test_an_allowed_folder_covers_computed_paths_in_it_and_no_others():
    os.mkdir("out")
    permissions(allow=["write(out/**)"])
    assert asked("for c in df: df[c].to_csv(f'out/{c}.csv')")[0] == []
    assert sorted(os.listdir("out")) == ["a.csv", "b.csv"]
    assert asked("for c in df: df[c].to_csv(f'{c}.csv')")[0] == [("writes a.csv",)]
    assert not os.path.exists("a.csv")
    assert "Refused: plan mode" in asked("for c in df: df[c].to_csv(f'out/{c}')", "plan")[1]


def test_a_computed_folder_or_variable_asks_only_if_the_real_one_matters(project):
    chdir, setenv = "import os; os.chdir(x.lower())", "import os; os.environ[x.upper()] = '1'"
    assert asked(chdir, "auto", x="..")[0] and Path.cwd() == project
    assert not asked(chdir, "auto", x="data")[0] and Path.cwd() == project / "data"
    assert asked(setenv, "auto", x="home")[0] and os.environ["HOME"] != "1"
    assert not asked(setenv, "auto", x="example_flag")[0] and os.environ.pop("EXAMPLE_FLAG")


def test_a_protected_database_can_be_read_as_the_refusal_advises():
    with closing(sqlite3.connect("data/raw/x.db")) as database:
        database.execute("create table t(a)")
    permissions(deny=["write(data/raw/**)"])
    code = "import sqlite3; c = sqlite3.connect({}); print(*c.execute('select 7')); c.close()"
    assert "mode=ro" in asked(code.format("'data/raw/x.db'"))[1].rpartition("Refused")[2]
    questions, told = asked(code.format("'file:data/raw/x.db?mode=ro', uri=True"))
    assert not questions and "(7,)" in told


def test_secret_files_are_known_through_links(tmp_path, monkeypatch):
    assert "secret" in risk(f"open({str(credentials.path())!r})", {}).categories
    for folder in ("data", "elsewhere"):
        (tmp_path / folder).mkdir()
    (tmp_path / "data" / "peterlite").symlink_to(tmp_path / "elsewhere")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    assert "secret" in risk(f"open({os.path.realpath(credentials.path())!r})", {}).categories
    os.symlink("data/raw/a.csv", ".env")
    assert "secret" in risk("open('.env')", {}).categories


def test_a_path_from_a_listing_is_still_a_path():
    code = "from pathlib import Path\nfor p in Path('.').glob('*.csv'):\n    p.replace('z')"
    assert risk(code, {}).level == 3
