"""Rules and modes, as they apply to code before it runs."""

import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import act, call, posix_only, py, results

from peterlite import (
    Allow,
    BlockedError,
    ConfigError,
    Deny,
    FakeModel,
    PeterWarning,
    Policy,
    UsageError,
    cassette,
    permissions,
    peter,
    risk,
    tool,
)
from peterlite._permissions.rules import Attempt, parse

pytestmark = pytest.mark.usefixtures("project")


def fate(step, mode="manual", **options):
    """Whether it runs, asks or is refused. What asks is answered no."""
    asked = []
    s = act(step, mode=mode, approve=lambda approval: bool(asked.append(approval)), **options)
    return "asks" if asked else "refused" if "Refused" in results(s)[0] else "runs"


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("len(xs)", "runs runs runs runs runs"),
        ("ys = sorted(xs)", "runs runs runs runs runs"),
        ("import warnings; warnings.simplefilter('once')", "refused runs runs runs runs"),
        ("xs.append(1)", "refused asks asks runs runs"),
        ("open('out.txt', 'w').close()", "refused asks runs runs runs"),
        ("import os; os.remove('data/raw/a.csv')", "refused asks asks runs runs"),
        ("import os; os.environ['MY_TOKEN']", "refused asks asks asks runs"),
        ("import os; os.remove('../outside/keep.txt')", "refused asks asks asks asks"),
        ("import os; os.chdir('..')", "refused asks asks asks asks"),
        ("import os; os.environ['HOME'] = '.'", "refused asks asks asks asks"),
        ("import os; os.system('echo ' + str(len(xs)))", "refused asks asks refused refused"),
        ("open('.peterlite/settings.toml', 'w')", "refused asks asks asks asks"),
    ],
)
def test_each_mode_on_code(code, expected, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "rules-0123456789")
    modes = ("plan", "manual", "edits", "auto", "yolo")
    assert " ".join(fate(code, mode, workspace={"xs": [2]}) for mode in modes) == expected


def test_a_computed_command_is_pointed_to_the_helper():
    code = "import subprocess; subprocess.run(['echo', str(len(xs))] + xs)"
    assert "peter.sh" in results(act(code, workspace={"xs": []}))[0]
    permissions(allow="python(fn:subprocess.run)")
    assert fate(code, "auto", workspace={"xs": []}) == "runs"


@pytest.mark.parametrize(
    ("rule", "covered", "other"),
    [
        ("python(level<=2)", "xs.clear()", "eval(str(xs))"),
        ("python(fn:to_csv,os.mkdir)", "import os as o; o.mkdir('d')", "open('f', 'w')"),
        ("python(category:object_write)", "xs.clear()", "xs.clear(); open('f', 'w')"),
        ("python(sh:touch f*)", "import os; os.system('touch f')", "import os; os.system('rm f')"),
        ("write(out/**)", call("write", path="out/a/b", content=""), "open('outer', 'w')"),
        ("write(*.txt)", "open('data/n.txt', 'w')", "open('../n.txt', 'w')"),
        ("read(../outside/*)", call("read", path="../outside/keep.txt"), "open('../x').read()"),
        ("wri*", call("write", path="f", content=""), "open('f', 'w')"),
    ],
)
def test_an_allow_rule_covers_what_it_names_and_no_more(rule, covered, other):
    permissions(allow=[rule])
    fates = [fate(step, workspace={"xs": [1]}) for step in (covered, other)]
    assert fates == ["runs", "asks"]


@pytest.mark.parametrize(
    ("rule", "step"),
    [
        ("python(sh:git push*)", "import os; os.system('true && /usr/bin/git push -f')"),
        ("python(sh:cat *)", "import subprocess; subprocess.run(['cat', 'data/raw/a.csv'])"),
        ("python(sql:select)", "import sqlite3; sqlite3.connect(':memory:').execute('SELECT 1')"),
        ("python(secret:MY_*)", "import os; os.getenv('MY_TOKEN')"),
        ("python(fn:shutil.rmtree)", "from shutil import rmtree as r; r('data')"),
        ("python(fn:os.remove)", "import os; os.unlink('data/raw/a.csv')"),
        ("python(fn:os.remove)", "from pathlib import Path; Path('data/raw/a.csv').unlink()"),
        ("python(fn:unlink)", "import os; os.remove('data/raw/a.csv')"),
        ("python(level>=1)", "x = 1"),
        ("write(data/raw/**)", "import shutil; shutil.rmtree('data')"),
        ("write(data/raw)", call("edit", path="data/../data/raw/a.csv", old="1", new="2")),
        ("write", "open('f', 'w')"),
        ("read(*.csv)", call("read", path="data/raw/a.csv")),
        ("read(*.csv)", call("edit", path="data/raw/a.csv", old="1", new="2")),
        ("*", "1"),
    ],
)
def test_deny_beats_ask_beats_allow(rule, step):
    permissions(allow=["*", rule], ask=[rule])
    assert fate(step, "yolo") == "asks"
    permissions(deny=[rule])
    assert fate(step, "yolo") == "refused"
    assert Path("data/raw/a.csv").read_text() == "a\n1\n"


def test_allow_never_loosens_plan_or_covers_level_four():
    assert permissions(allow=["*", "write(**)"])["allow"] == ["*", "write(**)"]
    assert fate("open('f', 'w')", "plan") == "refused"
    assert fate(call("write", path=".peterlite/settings.toml", content="")) == "asks"
    assert fate("import os; os.remove('../outside/keep.txt')") == "asks"
    assert permissions(remove=["*", "write(**)"])["allow"] == []


@pytest.mark.parametrize(
    ("rule", "advice"),
    [
        ("python(levle<=1)", "level<=N"),
        ("python(level<=5)", "level<=N"),
        ("python(category:instal)", "Did you mean 'install'"),
        ("pyton(fn:x)", "Did you mean 'python'"),
        ("write(data", "tool or tool"),
        ("write()", "between its brackets"),
        ("write(a), read(b)", "one rule"),
        ("python(fn:)", "cannot follow"),
        (5, "must be a string"),
    ],
)
def test_a_malformed_rule_is_an_error_where_it_is_written(rule, advice):
    for write in (lambda: permissions(deny=["write", rule]), lambda: Allow(rule)):
        with pytest.raises(UsageError, match=advice):
            write()
    assert permissions()["deny"] == []


@given(
    st.sampled_from(["", "python(", "write(", "python(sh:"]),
    st.text("a*?[]!-/.,:()\\ ", max_size=12),
)
def test_any_text_is_a_rule_or_a_usage_error(start, middle):
    try:
        pattern = parse(f"{start}{middle})")
    except UsageError:
        return
    effects = risk("import os; os.system('rm a')", {})._effects
    attempt = Attempt("python", effects, os.getcwd())
    assert {pattern.covers(e, attempt, strict=True) for e in effects} <= {True, False}


@pytest.mark.parametrize(
    "step",
    [
        "xs.append(1)",
        "open('odd [1] (2).txt', 'w').close()",
        "import os; os.system('touch f')",
        call("write", path="../outside/new", content=""),
        call("mine"),
    ],
)
def test_the_rule_that_a_blocked_error_names_allows_it(step):
    options = {
        "mode": "manual",
        "workspace": {"xs": []},
        "tools": [tool(lambda: 1, name="mine", risk=2)],
    }
    with pytest.raises(BlockedError) as raised:
        act(step, **options)
    rules = list(raised.value.session.pending.rules)
    assert f"permissions(allow={rules})" in str(raised.value)
    permissions(allow=rules)
    assert not act(step, **options).messages[2].is_error


def test_always_lasts_for_the_session_and_replays():
    asked = []

    def always(approval):
        asked.append(approval)
        return Allow(approval.rules)

    for approve in (always, None):
        with cassette("c.jsonl", approvals=True):
            xs = []
            act(
                "xs.append(1)", "xs.append(2)", mode="manual", approve=approve, workspace={"xs": xs}
            )
        assert (xs, len(asked)) == ([1, 2], 1)
    assert fate("xs.append(3)", workspace={"xs": xs}) == "asks"


def test_a_plan_leaves_everything_as_it_was_and_is_handed_on():
    import random

    xs, state = [1, 1], random.getstate()
    steps = [py("import random; n = len(xs) + random.random()"), py("n > 0"), py("xs.pop()")]
    model = FakeModel([*steps, "I would pop one.", "Popped."])
    s = peter("Drop duplicates.", model=model, mode="plan", workspace={"xs": xs})
    assert results(s)[1] == "True"
    assert (set(s.workspace), xs, random.getstate(), s.code) == ({"xs"}, [1, 1], state, "")
    assert s.changes.denied == ["python: xs.pop()"]
    s.ask("Go ahead.", mode="auto")
    assert "Carry out your plan" in model.requests[-1].messages[-1].text


def test_code_that_a_plan_held_back_runs_exactly_on_approval():
    s = act("xs.pop()", mode="plan", workspace={"xs": [1, 1]})
    assert (s.status, s.pending.input) == ("idle", {"code": "xs.pop()"})
    assert (s.approve().wait().workspace["xs"], s.code, s.mode) == ([1], "xs.pop()", "plan")
    assert s.undo().complete and s.workspace["xs"] == [1, 1]


@pytest.fixture
def policy(tmp_path, monkeypatch):
    monkeypatch.setenv("PETERLITE_POLICY", str(tmp_path / "policy.toml"))
    return tmp_path / "policy.toml"


def test_the_policy_outranks_the_loosest_caller(policy):
    policy.write_text('deny = ["write"]\nmax_mode = "edits"\ncontext = "schema"\n')
    permissions(allow="*")
    s = act("open('f', 'w')", "print(xs)", mode="yolo", context="summary", workspace={"xs": [987]})
    assert (s.mode, os.path.exists("f")) == ("edits", False)
    assert "policy.toml" in results(s)[0]
    assert "987" not in str(s.messages)


def test_a_policy_that_breaks_midway_stops_the_run(policy):
    policy.write_text('deny = ["write"]\n')

    def spoil(event):
        if event.type == "tool_end":
            policy.write_text('deny = ["write"],\n')

    with pytest.raises(ConfigError, match=r"policy\.toml.*line 1"):
        act("1", "open('f', 'w')", on_event=spoil)
    assert not os.path.exists("f")


def test_agent_code_cannot_loosen_its_own_run():
    permissions(deny="write(data/**)")
    loosen = "import peterlite; peterlite.permissions(remove='write(data/**)')"
    hidden = "eval('__import__(\"peterl' + 'ite\").permissions')(remove='write(data/**)')"
    assert (fate(loosen, "auto"), fate(hidden, "auto")) == ("asks", "asks")
    write = py("open('data/x', 'w')")
    model = FakeModel([py(loosen), write, py("peter('Inner.')"), write, "Inner.", "Done."])
    s = peter("Go.", model=model, mode="yolo")
    assert not os.path.exists("data/x")
    assert "deny rule" in results(s)[1]


def test_risk_reads_the_callers_globals_by_default():
    assert risk("os.remove('f')").level == 3
    assert (risk("xs.sort()", {"xs": []}).level, risk("xs", {"xs": []}).level) == (2, 0)
    with pytest.raises(UsageError, match="code must be a string"):
        risk(print)


def test_a_question_shows_the_code_the_findings_and_the_agent():
    shown = []
    code = "import os\nos.remove('data/raw/a.csv')"
    act(code, mode="manual", approve=lambda approval: Deny(shown.append(str(approval)) or ""))
    assert shown[0].startswith("peter wants to use python:")
    assert "| os.remove('data/raw/a.csv')\nIt deletes data/raw/a.csv." in shown[0]


OVERWRITE = call("write", path="data/raw/a.csv", content="x")


@pytest.mark.parametrize(
    "rule",
    [
        r"write(data\raw\**)",
        r"write(.\data\\raw)",
        'write("data/raw/**")',
        "'write(data/raw/**)'",
        "write(\u201cdata/raw\u201d)",
        "write(data/old/**, data/raw/**)",
        "write(data/old/**; data/raw/**)",
        "write(data/old/** data/raw/**)",
        "write(['data/old', 'data/raw'])",
        "write(data/{old,raw}/*.{tsv,csv})",
        "write(path=data/raw)",
        "write(Data/Raw/*.CSV)",
        "write(.csv)",
        " WRITE ( data / raw / ** ) ",
        "Edit(/data/raw/**)",
        "MultiEdit(./data/raw/**)",
        "Write",
        "Edit",
        "tool(write)",
        "write(data/raw folder)",
        "write(under data/raw)",
        "write(Path('data/raw'))",
        "write(data.raw)",
    ],
)
def test_a_path_rule_works_as_people_type_it(rule):
    permissions(deny=rule)
    assert fate(OVERWRITE, "auto") == "refused"
    assert fate(call("read", path="data/raw/a.csv"), "auto") == "runs"


def test_a_folder_that_is_not_at_the_root_is_covered_further_down():
    permissions(deny="write(raw/**)")
    assert fate("import os; os.makedirs('src/app/raw/new')", "auto") == "refused"
    assert fate(OVERWRITE, "auto") == "refused"
    os.mkdir("raw")
    assert fate(OVERWRITE, "auto") == "refused"


def test_an_absolute_path_works_in_both_spellings():
    for rule in (f"Write({os.getcwd()}/data/**)", f"Edit(/{os.getcwd()}/data/**)"):
        permissions(deny=rule)
        assert fate(OVERWRITE, "auto") == "refused"
        permissions(remove=rule)


@pytest.mark.parametrize(
    ("rule", "code"),
    [
        ("Bash", "peter.sh('ls')"),
        ("Bash(touch:*)", "peter.sh('touch f')"),
        ("sh(touch *)", "import os; os.system('touch f')"),
        ("python(sh:'touch f')", "peter.sh('touch f')"),
        ("Bash(/bin/touch *)", "peter.sh('touch f')"),
        ("Bash(^touch)", "peter.sh('touch f')"),
        ("python(sh:rm, touch)", "peter.sh('touch f')"),
        ('python(sh:echo "a b")', "peter.sh('echo \"a b\"')"),
        ("Python(SQL:Select)", "peter.sql('select 1', t=[{'a': 1}])"),
        ("python(fn:'mkdir()', fn:rmdir)", "import os; os.mkdir('d')"),
        ("python(fn:pd.read_csv)", "pd.read_csv('data/raw/a.csv')"),
        ("python(fn:xs.sort)", "xs = [1]; xs.sort()"),
        ("python(category:File_Delete)", "peter.sh('find . -delete')"),
        ("python(sh:git push*)", "peter.sh('$GIT push')"),
        ("write(data/raw/**)", "peter.sh('for f in data/*/*; do echo > $f; done')"),
        ("write(data/raw/**)", "peter.sh('find . -name \"*.csv\" -delete')"),
        ("write(data/raw/**)", "peter.sh('rm data/*/a.csv')"),
        ("write(*.csv)", "peter.sh('rm -r data')"),
        ("read(data/raw/a.csv)", "peter.sh('cp -r data copy')"),
        ("read(data/raw/a.csv)", "peter.sh('tar cf b.tar -C data raw')"),
        ("read(data/raw/**)", "peter.sh('grep -r 1 .')"),
        ("read(data/raw/**)", "peter.sh('ls data/*/* | xargs cat')"),
    ],
)
def test_a_rule_about_code_works_as_people_type_it(rule, code):
    permissions(deny=rule)
    assert fate(code, "auto", workspace={}) == "refused"
    assert fate("len('a')", "auto") == "runs"
    assert Path("data/raw/a.csv").read_text() == "a\n1\n"


@pytest.mark.parametrize(
    "command",
    [
        "git commit, push",
        "git commit|push",
        "git {commit,push}",
        "git push ...",
        "git push <remote> [branch]",
        "git push main",
    ],
)
def test_a_rule_on_a_command_may_be_a_list_or_a_usage_line(command):
    permissions(deny=f"sh({command})")
    assert fate("peter.sh('git push nowhere main --force')", "auto") == "refused"
    assert fate("peter.sh('echo push main')", "auto") == "runs"


def test_a_rule_on_a_class_takes_a_pattern_for_its_methods():
    permissions(deny="python(fn:DataFrame.to_*)")
    workspace = {"df": pytest.importorskip("pandas").DataFrame({"a": [1]})}
    assert fate("df.to_csv('b.csv')", "auto", workspace=workspace) == "refused"
    assert fate("df.head()", "auto", workspace=workspace) == "runs"


def test_an_allow_rule_takes_a_list_but_no_guess():
    permissions(allow=["Write('a b.txt', out\\**)", "write(.csv)", "write(UPPER/**)"])
    fates = [
        fate(call("write", path=p, content="")) for p in ("a b.txt", "out/a", "b.txt", "a.csv")
    ]
    assert fates == ["runs", "runs", "asks", "asks"]


@pytest.mark.parametrize(
    ("rule", "spelling"),
    [
        ("write: data/raw", "write(data/raw)"),
        ("data/raw/**", "write(data/raw/**)"),
        ("write(data\raw)", "Use / in paths"),
        ("delete(data)", "write(data)"),
        ("Grep(data)", "read(data)"),
        ("WebFetch(domain:example.org)", "python(category:network)"),
        ("fn:to_csv", "python(fn:to_csv)"),
        ("git push", "python(sh:git push)"),
        ("mcp.lab.run", "mcp__lab__run"),
        ("python(sql:delte)", "'delete'"),
    ],
)
def test_an_unreadable_rule_shows_the_right_spelling(rule, spelling):
    with pytest.raises(UsageError) as raised:
        permissions(deny=rule)
    assert spelling in str(raised.value).partition("Examples")[0]


@pytest.mark.posix_only("runs a POSIX shell")
def test_deleting_by_a_shell_loop_asks_even_in_yolo():
    permissions(allow=["*", "write(**)"])
    assert fate("peter.sh('for f in ../outside/*; do rm $f; done')", "yolo") == "asks"
    assert fate("peter.sh('find data -name \"*.csv\" -delete')", "auto") == "runs"
    assert os.path.exists("../outside/keep.txt") and not os.path.exists("data/raw/a.csv")


@pytest.mark.parametrize(
    ("task", "level"),
    [
        ("clean", 4),
        ("mostlyclean", 4),
        ("s3-clean", 4),
        ("clean-build-cache", 4),
        ("purge-data", 4),
        ("-n clean", 3),
        ("data/clean.csv", 3),
        ("-C clean", 3),
    ],
)
def test_a_task_that_is_named_for_deleting_may_delete_anything(task, level):
    assert risk(f"peter.sh('make {task}')").level == level


MAKEFILE = """\
OUT := build  # made again each time
FAR = $(OUT)/../../outside
.PHONY: all reset
all: report.pdf

report.pdf: data.csv
\t$(PYTHON) report.py > $@

\t@rm -f $(OUT)/old.aux
%.csv: ; $(RM) $@
reset:
\t-rm -rf \\
\t  $(FAR)
wipe:
\tfor d in $(DIRS); do rm -r $$d; done
fresh: reset all
again:
\t$(MAKE) -C sub
objects:
\t$(RM) $(patsubst %.c,%.o,$(wildcard *.c))
"""


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("make", "runs"),
        ("make -j4 report.pdf", "runs"),
        ("make -n reset", "runs"),
        ("make report.pdf OUT=../outside", "asks"),
        ("make reset", "asks"),
        ("make wipe", "asks"),
        ("make fresh", "asks"),
        ("make again", "asks"),
        ("make objects", "asks"),
        ("make -f sub/Makefile", "asks"),
        ("cd sub && make", "asks"),
        ("just build", "runs"),
        ("just redo", "asks"),
    ],
)
def test_the_deletes_in_a_recipe_count(command, expected, ending):
    Path("sub").mkdir()
    Path("Makefile").write_text(MAKEFILE, newline=ending)
    Path("sub/Makefile").write_text("all:\n\trm ../../outside/keep.txt\n", newline=ending)
    just = "build:\n    rm -f a.o\ndrop dir='x':\n    rm -r {{ dir }}\nredo: drop build\n"
    Path("justfile").write_text(just, newline=ending)
    assert fate(f"peter.sh({command!r})", "auto") == expected


@pytest.mark.parametrize(
    ("text", "command", "expected"),
    [
        ("a:\nifeq ($(OS),x)\n\techo\nelse\n\trm -r ../outside\nendif", "make", "asks"),
        ("a:\n\trm -r ../outside", "make -j 4", "asks"),
        ("a:\n\tcp hook .git/hooks/pre-commit", "make", "asks"),
        ("include more.mk", "make more", "asks"),
        ("D = build\n-include more.mk\na:\n\trm -r $(D)", "make a", "asks"),
        ("D ?= build\na:\n\trm -r $(D)", "D=../outside make", "asks"),
        ("D ?= build\na:\n\trm -r $(D)", "make", "runs"),
        ("define wipe\n\trm -r $(1)\nendef\na:\n\t$(call wipe,../outside)", "make", "asks"),
        ("P := $(wildcard *.x)\na: $(P:.x=.y)\nclean:\n\trm $(P)", "make", "runs"),
        ("a: ## a clean build\n\techo\nclean:\n\trm $(P)", "make", "runs"),
        ("a:\n\tfor d in $(DIRS); do $(MAKE) -C $$d; done", "make", "runs"),
        ("B\t:= $(CURDIR)/build\na:\n\trm -rf $(B)", "make", "runs"),
        ("a: p.pdf\n%.pdf: %.tex\n\trm -f $< $*.aux\n\trm -r $(@D)/x", "make", "runs"),
        ("O = a.x\nO += b.x\na:\n\trm -f $(O)", "make", "runs"),
        ("O = a.x\nO += ../outside\na:\n\trm -r $(O)", "make", "asks"),
        ('D = a\nifndef X\n  D=../outside\nendif\na:\n\trm -r "$(D)"', "make", "asks"),
        ("D = .\nifdef X\nD = b\nendif\na:\n\trm -rf $(D)/out", "make", "runs"),
        posix_only("ifeq ($(OS),Windows_NT)\nRM = del\nendif\na:\n\t$(RM) a.o", "make", "runs"),
        ("ifndef X\n  DEL=rm -r\nendif\na:\n\t$(DEL) ../outside", "make", "asks"),
        ("R = .\ninclude $(R)/*.mk", "make more", "asks"),
        ("a:\n    X=1 true && rm -r ../outside", "just -f Makefile", "asks"),
        ("alias r := b\nb: (c 'x')\nc d:\n    rm -r {{d}}", "just --justfile Makefile r", "asks"),
        (
            "a:\n    #!/usr/bin/env python3\n    x = {1: 1}\n    del x[1]",
            "just -f Makefile",
            "runs",
        ),
        ("a:\n    @just --list\nb:\n    rm $X", "just -f Makefile", "runs"),
    ],
)
def test_a_recipe_is_read_as_its_runner_reads_it(text, command, expected):
    Path("Makefile").write_text(f"{text}\n")
    Path("more.mk").write_text("D = ../outside\nmore:\n\trm -r ../outside\n")
    assert fate(f"peter.sh({command!r})", "auto") == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("npm run reset", "asks"),
        ("yarn reset", "asks"),
        ("pnpm run all", "asks"),
        ("npm test", "asks"),
        ("npm run build", "runs"),
        ("npm run clean", "runs"),
        ("npm cache clean --force", "runs"),
        ("npm uninstall left-pad", "runs"),
    ],
)
def test_the_deletes_in_a_packages_scripts_count(command, expected, encoding):
    scripts = {"reset": "rm -rf ../outside", "all": "npm run build && npm run reset"}
    scripts |= {"build": "rm -rf dist; tsc", "pretest": "rm -r $OUT", "test": "jest"}
    scripts["clean"] = "rm -rf dist"
    Path("package.json").write_text(json.dumps({"scripts": scripts}), encoding)
    assert fate(f"peter.sh({command!r})", "auto") == expected
    assert "install" in risk("peter.sh('npm install left-pad')").categories


@pytest.mark.parametrize("command", ["npm install", "npm run wipe -w web"])
def test_the_scripts_of_an_install_and_of_a_workspace_count(command):
    Path("web").mkdir()
    Path("package.json").write_text('{"scripts": {"postinstall": "rm -r ../outside"}}')
    Path("web/package.json").write_text('{"scripts": {"wipe": "rm -r ../../outside"}}')
    assert fate(f"peter.sh({command!r})", "auto") == "asks"


@pytest.mark.parametrize("command", ["make", "python fix.py"])
def test_a_rule_covers_what_a_recipe_or_an_imported_module_writes(command):
    Path("Makefile").write_text("all:\n\techo x > kept.csv\n")
    Path("saving.py").write_text("def save(): open('kept.csv', 'w')")
    Path("fix.py").write_text("import saving\nsaving.save()")
    permissions(deny=["write(kept.csv)"])
    assert fate(f"peter.sh({command!r})", "auto") == "refused"


def test_a_recipe_for_a_file_that_is_up_to_date_counts_only_for_its_deletes():
    Path("Makefile").write_text("b.csv: kept.csv\n\tcp $< $@\nkept.csv:\n\techo x > $@\n")
    Path("kept.csv").touch()
    permissions(deny=["write(kept.csv)"])
    assert fate("peter.sh('make')", "auto") == "runs"
    assert fate("peter.sh('make -B')", "auto") == "refused"
    Path("Makefile").write_text("kept.csv:\n\trm -r ../outside\n")
    assert fate("peter.sh('make')", "auto") == "asks"


@pytest.mark.parametrize("path", ["build/old.aux", "*.csv"])
def test_a_rule_covers_what_a_recipe_deletes(path):
    Path("Makefile").write_text(MAKEFILE)
    permissions(deny=[f"write({path})"])
    assert fate("peter.sh('make')", "auto") == "refused"


def test_clearing_the_workspace_asks_even_in_yolo():
    workspace = {"a": 1, "b": 2}
    assert fate("globals().clear()", "yolo", workspace=workspace) == "asks"
    loop = "for name in ['a', 'b']: globals().pop(name)"
    assert fate(loop, "yolo", workspace={"a": [1], "b": [2]}) == "asks"
    unseen = "for n in [n for n in dir() if n.isalpha()]:\n    exec(f'del {n}')"
    assert fate(unseen, "yolo", workspace=workspace) == "asks"
    assert fate("del a, b", "yolo", workspace=workspace) == "asks"
    assert fate("both = a + b; del a, b", "yolo", workspace=dict(workspace)) == "runs"
    assert fate("a = b = None", "yolo", workspace=dict(workspace)) == "runs"
    assert fate("globals().pop('a')", "yolo", workspace=workspace) == "runs"
    assert workspace["b"] == 2 and "a" not in workspace


@pytest.mark.parametrize(
    ("code", "level"),
    [
        ("peter.read('data/raw/a.csv'); peter.ls(); peter.grep('a'); peter.find('*')", 0),
        ("peter.read(path='../outside/keep.txt')", 1),
        ("peter.read('.env')", 3),
        ("peter.ls('..')", 1),
        ("peter.grep('a', '../outside')", 1),
        ("peter.find('*', path='../outside')", 1),
        ("peter.plot('../outside/a.png')", 1),
        ("peter.write('a.txt', 'a')", 2),
        ("peter.write('.peterlite/settings.toml', '')", 4),
        ("peter.edit('../outside/keep.txt', 'a', 'b')", 3),
        posix_only("peter.sh('echo a')", 0),
        ("peter.sh(['touch', 'a'])", 2),
        ("peter.sh('touch a', cwd='..')", 3),
        posix_only("peter.sh('rm a.csv')", 3),
        ("peter.bg('rm $f')", 4),
        posix_only("peter.script('touch a', 'sh')", 2),
        ("peter.script('print(1)', lang='python')", 3),
        posix_only("peter.script('clean.sh')", 4),
        ("peter.sql('delete from t', t=[{'a': 1}])", 0),
        ("peter.sql('select 1', con)", 0),
        ("peter.sql('drop table t', con)", 3),
        ("peter.app('a', files={'index.html': ''})", 2),
        ("peter.app('a', files={'app.py': ''})", 3),
    ],
)
def test_risk_gives_a_helper_the_level_that_the_gate_does(code, level):
    Path("clean.sh").write_text("rm $1\n")
    levels = []

    def note(approval):
        levels.append(approval.risk.level)
        return Deny() if approval.tool != "python" and approval.risk.level else None

    with closing(sqlite3.connect(":memory:")) as con:
        act(code, workspace={"con": con}, extensions=[Policy(note)])
        assert risk(code, {"con": con}).level == max(levels[1:]) == level


def test_risk_knows_that_an_mcp_call_uses_the_network():
    assert risk("peter.mcp.lab.run(a=1)", {}).level == 3
    assert risk("peter.mcp.lab.run.help()", {}).level == 0


def test_a_rules_braces_stand_for_at_most_256_paths():
    permissions(deny=["write(" + "{a,b}" * 8 + ")"])
    with pytest.raises(UsageError, match="over 256"):
        permissions(deny=["write(" + "{a,b}" * 9 + ")"])


@pytest.mark.parametrize(
    ("rule", "code", "expected"),
    [
        ("python(fn:shutil)", "import shutil; shutil.copy('data/raw/a.csv', 'b')", "refused"),
        ("python(var:XS)", "xs.append(1)", "refused"),
        ("python(sh:^git push.*)", "peter.sh('git push')", "refused"),
        ("python(fn:os.*)", "import os; os.getcwd()", "refused"),
        ("python(fn:os.*)", "len(xs)", "runs"),
        ("Bash(git push --force:*)", "peter.sh('git push -f')", "refused"),
        ("Bash(pip install:*)", "peter.sh('pip3 install --help')", "refused"),
        ("write(*.yml)", "open('prod.yaml', 'w').close()", "refused"),
        ("read(data/raw/**)", "peter.sh('iconv data/raw/a.csv')", "refused"),
        ("python(sh:rm -rf*)", "peter.sh('rm -f -r gone')", "refused"),
        ("python(sh:git push --force*)", "peter.sh('git push origin --force')", "refused"),
        ("python(sh:echo a --force*)", "peter.sh('echo b a --force')", "runs"),
        ("python(sh:echo -rf*)", "peter.sh('echo -r a')", "runs"),
        ("Bash(echo .?*)", "peter.sh('echo a')", "runs"),
        ("python(sh:rm -rf data/raw)", "peter.sh('rm -fr ./data/raw/')", "refused"),
        ("Bash(echo -c:*)", "peter.sh('echo script -c a')", "runs"),
        ("write(data/raw:*)", "open('data/raw/a.csv', 'w').close()", "refused"),
        ("write(dir:data/raw)", "open('data/raw/a.csv', 'w').close()", "refused"),
        ("write(data/raw/*.(tsv|csv))", "open('data/raw/a.csv', 'w').close()", "refused"),
        ("read", "open('data/raw/a.csv').close()", "refused"),
        ("read", "import fractions; len(xs)", "runs"),
        ("sh", "import os; os.system('echo a')", "refused"),
    ],
)
def test_a_deny_rule_as_people_type_it(rule, code, expected):
    Path("data/raw/a.csv").write_text("a\n1\n")
    permissions(deny=rule)
    assert fate(code, "auto", workspace={"xs": []}) == expected


@pytest.mark.parametrize(
    "code",
    [
        "session.query(Order).delete(); session.commit()",
        "session.get(Order, 1).n = 2; session.commit()",
        "Order.metadata.drop_all(session.bind)",
    ],
)
def test_a_rule_on_sql_covers_what_sqlalchemy_sends(code):
    sa, orm = map(pytest.importorskip, ("sqlalchemy", "sqlalchemy.orm"))

    class Order(orm.declarative_base()):
        __tablename__ = "orders"
        id, n = sa.Column(sa.Integer, primary_key=True), sa.Column(sa.Integer)

    engine = sa.create_engine("sqlite:///orders.db", poolclass=sa.NullPool)
    Order.metadata.create_all(engine)
    with orm.Session(engine) as session:
        session.add(Order(id=1, n=1))
        session.commit()
        permissions(deny="python(sql:update,delete,drop)")
        workspace = {"session": session, "Order": Order}
        s = act("peter.result(session.query(Order).count())", workspace=workspace, mode="yolo")
        assert s.value == 1
        s = act(code, workspace=workspace, mode="yolo")
        session.rollback()
        assert "deny rule" in s.changes.denied[0] and session.query(Order.n).all() == [(1,)]


@pytest.mark.parametrize(
    ("typed", "name"), [("data/Sales, 2024.csv", "Sales, 2024.csv"), (r"data/My\ Pay", "My Pay")]
)
def test_a_name_with_a_comma_or_an_escaped_space_is_covered(typed, name):
    Path("data", name).write_text("1")
    permissions(deny=f"read({typed})")
    assert act(call("read", path=f"data/{name}")).changes.denied


def test_a_kind_of_sql_is_no_verb():
    with pytest.raises(UsageError, match="sql:insert,update,delete"):
        permissions(deny="python(sql:write)")


@pytest.mark.parametrize(
    "code",
    [
        "polars.read_csv('data/*/*.csv')",
        "polars.scan_csv('data/raw').collect()",
        "duckdb.sql(\"from 'data/**/*.csv'\")",
        "duckdb.sql(\"from read_csv(['data/raw/a.csv', 'data/raw/pay.csv'])\")",
    ],
)
def test_a_rule_on_a_file_covers_a_glob_or_folder_that_holds_it(code):
    workspace = {name: pytest.importorskip(name) for name in ("polars", "duckdb")}
    Path("data/raw/a.csv").write_text("a\n1\n")
    Path("data/raw/pay.csv").write_text("a\n98765\n")
    permissions(deny="read(data/raw/pay.csv)")
    s = act(f"print({code})", workspace=workspace)
    assert "Refused" in results(s)[0] and "98765" not in results(s)[0]
    assert not act("polars.read_csv('data/raw/a*.csv')", workspace=workspace).changes.denied


@pytest.mark.parametrize(
    ("verb", "code", "expected"),
    [
        ("drop", "df.to_sql('t', db, if_exists='replace')", "refused"),
        ("drop", "df.to_sql('t', db, if_exists='append', index=False)", "runs"),
        ("insert", "df.to_sql('t', db, if_exists='append', index=False)", "refused"),
        ("create", "df.to_sql('u', db)", "refused"),
        ("insert", "duck.append('t', df)", "refused"),
        ("insert", "xs.append(1)", "runs"),
        ("delete", "db.execute('insert or replace into t values (5)')", "refused"),
        ("insert", "db.execute('replace into t values (5)')", "refused"),
        (
            "update",
            "db.execute('insert into t values (5) on conflict do update set a=1')",
            "refused",
        ),
        ("drop", "duck.execute('create or replace table t as select 2 as a')", "refused"),
        ("drop", "duck.execute('create table u as select 2 as a')", "runs"),
    ],
)
def test_a_rule_on_a_verb_covers_what_does_its_work(verb, code, expected):
    df, duck = pytest.importorskip("pandas").DataFrame({"a": [1]}), pytest.importorskip("duckdb")
    permissions(deny=f"python(sql:{verb})")
    with closing(sqlite3.connect(":memory:")) as db, duck.connect() as duck:
        for connection in (db, duck):
            connection.execute("create table t as select 1 as a")
        assert (
            fate(code, "auto", workspace={"df": df, "db": db, "duck": duck, "xs": []}) == expected
        )


@pytest.mark.parametrize(
    "code",
    [
        "subprocess.run(['bash'], input='rm -rf ../other', text=True)",
        "subprocess.run(['sh'], input=script)",
        "subprocess.Popen(['sh'], stdin=subprocess.PIPE)",
        "pyarrow.fs.LocalFileSystem().delete_dir('../other')",
        "pyarrow.fs.LocalFileSystem().delete_file(input_path())",
    ],
)
def test_a_delete_that_no_guard_would_see_asks_in_auto(code):
    assert fate(f"import subprocess, pyarrow.fs\n{code}", "auto", workspace={}) == "asks"


@pytest.mark.posix_only("needs a POSIX shell")
@pytest.mark.parametrize(
    "given",
    [
        "['sort'], input=str(id).encode()",
        "['sh'], input=b'echo 1'",
        "['sh'], stdin=subprocess.DEVNULL",
    ],
)
def test_harmless_input_asks_nothing_in_auto(given):
    code = f"import subprocess\nsubprocess.run({given}, stdout=-1)"
    assert fate(code, "auto", workspace={}) == "runs"


@pytest.mark.parametrize("rule", ["write(datas/**)", "write(data/raw/aa.csv)"])
def test_a_rule_covers_the_name_that_it_is_likely_a_slip_for(rule):
    permissions(deny=rule)
    with pytest.warns(PeterWarning, match="It covers that too"):
        assert fate(OVERWRITE, "auto") == "refused"


def test_a_star_keeps_a_rule_to_the_name_as_typed():
    permissions(deny="write(datas*/**)")
    assert fate(OVERWRITE, "auto") == "runs"


@pytest.mark.posix_only("It runs gzip.")
@pytest.mark.parametrize("run", ["peter.sh", "import os; os.system"])
def test_what_an_unknown_program_does_to_a_protected_file_is_put_back(run):
    permissions(deny="write(data/raw/**)")
    assert fate(f"{run}('gzip data/raw/a.csv')", "auto") == "refused"
    assert os.listdir("data/raw") == ["a.csv"] and Path("data/raw/a.csv").read_text() == "a\n1\n"


@pytest.mark.parametrize("library", ["sqlite3", "duckdb"])
@pytest.mark.parametrize(("action", "expected"), [("deny", "refused"), ("ask", "asks")])
def test_a_rule_on_a_database_file_covers_a_connection_that_is_open(library, action, expected):
    with closing(pytest.importorskip(library).connect("shop.db")) as con:
        con.execute("create table t as select 1 as x")
        permissions(**{action: "write(shop.db)"})
        code = "con.execute('delete from t'); con.commit()"
        assert fate(code, "auto", workspace={"con": con}) == expected
        assert con.execute("select x from t").fetchall() == [(1,)]
        code = "con.execute('create temp table u as select * from t')"
        assert fate(code, "auto", workspace={"con": con}) == "runs"


def test_a_rule_knows_a_function_by_the_name_that_its_library_gives_it():
    duckdb = pytest.importorskip("duckdb")
    permissions(deny="python(fn:duckdb.read_csv)")
    workspace = {"read": duckdb.read_csv}
    assert fate("read('data/raw/a.csv')", "auto", workspace=workspace) == "refused"


@pytest.mark.parametrize(
    ("rule", "code", "expected"),
    [
        ("rm", "peter.sh('rm data/raw/a.csv')", "refused"),
        ("to_csv", "import pandas; pandas.DataFrame().to_csv('a.csv')", "refused"),
        ("append", "[].append(1)", "runs"),
    ],
)
def test_a_bare_name_covers_a_command_or_function_of_that_name(rule, code, expected):
    permissions(deny=rule)
    with pytest.warns(PeterWarning, match="No tool here has that name"):
        assert fate(code, "auto") == expected
