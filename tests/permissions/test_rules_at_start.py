"""What is checked and said before a run starts."""

import ast

import pytest
from support import act, py

from peterlite import (
    ConfigError,
    FakeModel,
    McpServer,
    PeterWarning,
    permissions,
    peter,
    serve_mcp,
    tool,
)

pytestmark = pytest.mark.usefixtures("project")
MINE = tool(lambda: 1, name="send_mail")


@pytest.mark.parametrize(
    ("rule", "spelling"),
    [
        ("wirte", "Did you mean write?"),
        ("pyton", "Did you mean python?"),
        ("sendmail", "Did you mean send_mail?"),
        ("network", "python(category:network)"),
        ("WebFetch", "python(category:network)"),
        ("python(sh:curl * | sh)", "Write python(sh:curl *)."),
        ("write(!out/**)", "cannot be negated"),
        ("write(dta/raw/**)", "Did you mean data"),
        ("write(date/raw/**)", "Did you mean data"),
        ("Bash(rm -rf .*)", "Write rm -rf * for any"),
        ("python(sh:git claen*)", "Did you mean git clean"),
        ("write(data/row/**)", "Did you mean raw"),
        ("write(**/rwa/**)", "Did you mean raw"),
        ("write(all)", "For every file write **"),
        ("write($DATA/raw)", "Variables"),
        (r"write(^data/.*)", "regular expression"),
        ("python(fn:to_cvs)", "Did you mean to_csv"),
        ("python(sh:gti push*)", "Did you mean git"),
        ("python(var:slaes)", "Did you mean sales"),
        ("write(*.cvs)", "Did you mean *.csv"),
        ("write(csv)", "write *.csv"),
        ("write(data/raw # keep)", "no comment"),
        (r"write(.*\.csv)", "regular expression"),
        (r"write(.*\.sql)", "regular expression"),
        ("write(data/raw/.*)", "regular expression"),
        ("read(data/raw/a)", "Did you mean a.csv?"),
        ("python(fn:os.rmtree)", "Write python(fn:rmtree)."),
        ("python(fn:tocsv)", "Did you mean to_csv"),
        ("sh(git psuh)", "Did you mean git push"),
        ("sh(!git push)", "Start with a program"),
        ("Bash(git:push)", "Start with a program"),
        ("Bash(--force)", "Start with a program"),
        ("python(fn:pd.DataFrame.*)", "Name the methods"),
    ],
)
def test_a_rule_that_would_protect_nothing_stops_the_run(rule, spelling):
    permissions(deny=rule)
    workspace = {"sales": []}
    with pytest.raises(ConfigError) as raised:
        act("ran = True", tools=[MINE], workspace=workspace)
    assert spelling in str(raised.value) and "ran" not in workspace


@pytest.mark.parametrize(
    ("rule", "advice"),
    [
        ("deploy", r"python\(sh:deploy\)"),
        ("python(fn:os.remov)", "Did you mean os.remove"),
        ("python(fn:shutils.rmtree)", "Did you mean shutil.rmtree"),
        ("write(../data/raw/**)", "Did you mean data/raw"),
        ("write(work/data/raw/**)", "Did you mean data/raw"),
        ("write(sales)", r"python\(var:sales\)"),
        ("write(data/raw/a.tsv)", "Did you mean a.csv"),
        ("write(data/raw_data/**)", "Did you mean raw"),
        ("write(source-data/**)", "Did you mean data"),
        ("write(dat/**)", "Did you mean data"),
        ("python(var:saless)", "Did you mean sales"),
        ("python(fn:rm)", r"python\(sh:rm\)"),
        ("python(sh:push)", "Did you mean git push"),
    ],
)
def test_a_doubtful_rule_is_named_once(rule, advice):
    permissions(ask=rule)
    with pytest.warns(PeterWarning, match=advice):
        act(workspace={"sales": []})
    assert act().text == "Done."


def test_sound_rules_pass_without_a_word():
    names = ["Send_Mail", "send_*", "tool(writer)", "mcp__*", "mcp__github", "sh", "Bash"]
    permissions(deny=[*names, "write(later/**)", "read(.env*)", "python(fn:my_upload)"])
    permissions(deny=["python(fn:subprocess)", "python(sh:kubectl *)", "write(*.csv,*.xls)"])
    permissions(deny=["Bash(pnpm:*)", "Bash(hg:*)", "Read(~/data/**)", "python(var:y_test)"])
    permissions(deny=["Edit(docker-compose.*.yml)", "Read(.env.*.local)", "Read(.*.swp)"])
    assert act(tools=[MINE], workspace={"test": 1}).text == "Done."


@pytest.mark.parametrize("rule", ["mcp__lba", "mcp__lab__pyton"])
def test_a_misspelt_server_or_tool_of_one_stops_the_run(rule):
    permissions(deny=rule)
    with serve_mcp(workspace={}) as other:
        lab = McpServer(url=other.url, secrets={"token": other.token}, name="lab")
        with lab, pytest.raises(ConfigError, match=r"Did you mean mcp__lab(__python)?\?"):
            act(tools=[lab])


def test_yolo_says_once_what_it_is(capsys, monkeypatch):
    monkeypatch.setattr("peterlite._permissions.policy._has_explained_yolo", False)
    act(mode="auto")
    assert capsys.readouterr().err == ""
    act(mode="yolo").ask("Again.", run=False)
    act(mode="yolo")
    assert capsys.readouterr().err.count("mode yolo runs") == 1


def test_code_over_the_limit_is_refused_unparsed(monkeypatch):
    parse, lengths = ast.parse, [0]

    def noting(source, *arguments, **options):
        lengths.append(len(source))
        return parse(source, *arguments, **options)

    monkeypatch.setattr(ast, "parse", noting)
    model = FakeModel([py("x = 1\n" * 200_000), "A summary.", "Done."])
    seen = []
    s = peter("Go.", model=model, mode="auto", workspace={}, on_event=seen.append)
    assert any("over 1,000,000 characters" in event.text for event in seen)
    assert max(lengths) < 1_000_000 and "x" not in s.workspace
