"""`peter.app` and `artifacts()`, with real child processes on loopback."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from support import act, call, documents, py, python, results, unreachable
from support.apps import PAGE, TOTAL, fetch, is_served, token
from support.apps import no_apps_left as no_apps_left
from support.standing import until

from peterlite import (
    BlockedError,
    ConfigError,
    FakeModel,
    RefusedError,
    UsageError,
    artifacts,
    cassette,
    init,
    permissions,
    peter,
)
from peterlite._features.artifacts import publishing

HOME = Path(".peterlite/artifacts")


@pytest.fixture
def kept():
    init()


def publish(source, data="['xs']"):
    return f"peter.app('total', data={data}, files={{'app.py': {source!r}}})"


def test_the_agent_writes_a_page_and_each_call_freezes_a_version(kept):
    write = call("write", path=str(HOME / "shop/index.html"), content="<h1>One</h1>")
    rows = [{"n": 1}]
    s = act(write, "peter.app('shop', data=['rows'])", workspace={"rows": rows})
    assert results(s)[1] == "<Artifact shop, running; the user is given its address>"
    shop = artifacts()["shop"]
    first = shop.url
    rows.append({"n": 2})
    (shop.path / "index.html").write_text("<h1>Two</h1>")
    assert (fetch(first).text, fetch(first, "/data/rows.json").text) == (
        "<h1>One</h1>",
        '[{"n": 1}]',
    )
    assert repr(peter.app("shop", data=["rows"])) == "<Artifact shop, version 2, running>"
    assert fetch(shop.url).text == "<h1>Two</h1>" and not is_served(first)
    assert repr(artifacts()) == "shop  running  version 2 of 2"
    again = shop.open(1)
    assert shop.open() == again and token(again) != token(first)
    assert fetch(again, "/data.js").text == 'var data = {["rows"]: [{"n": 1}]};\n'
    artifacts().stop()
    assert (shop.status, shop.url, shop.log, is_served(again)) == ("stopped", None, "", False)
    facts = json.loads((shop.path / "v001/artifact.json").read_text())
    assert (facts["format"], facts["version"]) == ("peterlite-artifact", 1)
    assert json.loads((shop.path / "data" / facts["data"]["rows"]).read_text()) == {
        "format": "peterlite-artifact-data",
        "version": 1,
        "value": [{"n": 1}],
    }


def test_without_a_project_nothing_is_left_behind_and_the_person_is_told(monkeypatch, capsys):
    assert repr(artifacts()) == "No artifacts."
    monkeypatch.setattr("peterlite._system.terminal.is_present", lambda: True)
    monkeypatch.setattr("webbrowser.open", (opened := []).append)
    app = peter.app("hello", files=PAGE)
    told = capsys.readouterr().err
    assert app.url in told and "peterlite.init()" in told
    assert opened == [] and app.open() == app.url == opened[0]
    assert os.listdir() == [] and "hello" in artifacts() and artifacts()[0].id == "hello"
    with pytest.raises(KeyError, match="Did you mean 'hello'"):
        artifacts()["helo"]
    with pytest.raises(UsageError, match="Unknown version of hello 7"):
        app.open(7)
    assert "call peter.app(id)" in results(act("app.open()", workspace={"app": app}))[0]


def test_a_failed_start_goes_to_the_model_and_the_working_version_stays(kept):
    broken = TOTAL.replace("sum(xs)", "xs[5]")
    s = act(publish(TOTAL), publish(broken), workspace={"xs": [1, 2]})
    assert "The app total did not start" in results(s)[1] and s.messages[-2].is_error
    assert "app.py, line 3: return [str(xs[5]).encode()]\nIndexError" in results(s)[1]
    total = artifacts()["total"]
    assert fetch(total.url).text == "3"
    total.stop()
    assert (total.versions, total.version, total.status) == ([1, 2], 1, "stopped")


def test_a_process_that_ends_or_never_serves_is_a_failure(monkeypatch):
    with pytest.raises(RefusedError, match=r"Its process ended\.\nbye"):
        peter.app("a", files={"app.py": "import os; print('bye'); os._exit(1)"})
    monkeypatch.setattr(publishing, "START_SECONDS", 0.05)
    with pytest.raises(RefusedError, match="not serving after"):
        peter.app("a", files={"app.py": "import time; time.sleep(99)"})
    assert artifacts()["a"].status == "failed"


def test_a_steps_timeout_ends_a_start_that_hangs():
    s = act(py(publish("import time; time.sleep(99)", "[]"), timeout=0.3), workspace={})
    # On a busy machine the time can be up before there is a version.
    assert "Timeout" in results(s)[0] and all(app.status == "stopped" for app in artifacts())


@pytest.mark.parametrize(
    ("source", "told"),
    [
        ("raise ValueError(xs[0])", "Caused by ValueError (its message is withheld)"),
        ("{}[xs[0]]", "Caused by KeyError (its message is withheld)"),
        ("import os; print(xs); os._exit(1)", "RefusedError (its message is withheld)"),
        ("total(xs)", "Caused by NameError: name 'total' is not defined"),
    ],
)
def test_under_schema_a_failed_start_carries_no_value(source, told):
    s = act(publish(source), workspace={"xs": ["Alice_Archer"]}, context="schema")
    assert told in results(s)[0] and "Alice" not in repr(s.messages)


def test_a_replay_matches_and_no_token_or_port_is_recorded(kept):
    code = f"a = {publish(TOTAL)}\nprint(a, a.url)\npeter.result(a)"
    for model, replay in (
        (FakeModel([py(code), "Up.", py("a"), "Yes."]), "auto"),
        (unreachable(), "replay"),
    ):
        with cassette("c.jsonl", replay=replay):
            s = peter("Serve.", model=model, mode="auto", workspace={"xs": [1, 2]})
            url = s.value.url
            s.ask("Is it up?")
        assert fetch(url).text == "3"
        stored = [Path("c.jsonl"), *(p for p in Path(".peterlite").rglob("*") if p.is_file())]
        for text in (repr(s.messages), *(path.read_text("latin-1") for path in stored)):
            assert token(url) not in text and "127.0.0.1:" not in text
    assert s.replayed and artifacts()["total"].versions == [1, 2]


def test_the_child_has_no_secrets_and_cannot_change_its_version(kept, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", key := "sk-0123456789abcdef")
    source = (
        "import os; print('up'); open('app.py', 'w'); xs = [len(os.getenv('SHOP_API_KEY', ''))]\n"
    )
    app = peter.app("a", files={"app.py": source + TOTAL})
    assert fetch(app.url).text == "0" and until(lambda: app.log) == "up"
    assert (app.path / "v001/app.py").read_text() == source + TOTAL
    for leak in ({"data": {"key": key}}, {"files": {"x.js": key}}):
        with pytest.raises(UsageError, match="holds the secret SHOP_API_KEY"):
            peter.app("a", **leak)
    assert app.versions == [1]


@pytest.mark.skipif(sys.platform == "win32", reason="It needs SIGKILL.")
@pytest.mark.parametrize("ending", ["pass", "os.kill(os.getpid(), 9)"])
def test_no_process_outlives_ours(kept, ending):
    start = f"import os; from peterlite import peter; print(peter.app('a', files={PAGE}).url)"
    url = python("-u", "-c", f"{start}; {ending}").stdout.strip()
    assert token(url)
    until(lambda: not is_served(url))


NOTES = """\
from pathlib import Path
def app(environ, start_response):
    start_response("200 OK", [("Connection", "keep-alive")])
    if note := environ["QUERY_STRING"]:
        for name in ("notes.txt", "seed.txt", "renewed.txt", "extra.py"):
            Path(__file__).with_name(name).write_text(note)
    return [" ".join(f"{p}={p.read_text()}" for p in sorted(Path().glob("*.txt"))).encode()]
"""


def test_what_an_app_writes_lasts_over_launches_and_versions(kept):
    files = {"app.py": NOTES, "seed.txt": "0", "renewed.txt": "0", "gone.txt": "0"}
    app = peter.app("a", files=files)
    written = fetch(app.url, "/?1").text
    assert written == "gone.txt=0 notes.txt=1 renewed.txt=1 seed.txt=1"
    app.stop()
    assert fetch(app.open()).text == written
    (app.path / "gone.txt").unlink()
    peter.app("a", files={"renewed.txt": "2"})
    assert fetch(app.url).text == "notes.txt=1 renewed.txt=2 seed.txt=1"
    assert not (app.path / ".working/v002/extra.py").exists()  # nobody was shown that code
    assert (app.path / "v001/seed.txt").read_text() == "0"


def test_an_app_that_dies_has_failed():
    source = "import os\n" + TOTAL.replace("sum(xs)", "environ['PATH_INFO'] == '/' or os._exit(1)")
    app = peter.app("a", files={"app.py": source})
    with pytest.raises(OSError):
        fetch(app.url, "/die")
    until(lambda: app.status == "failed")


@pytest.mark.parametrize("in_project", [True, False])
def test_undo_removes_the_version_and_its_server(in_project):
    if in_project:
        init()
    s = act(publish(TOTAL), workspace={"xs": [1]})
    total = artifacts()["total"]
    url = total.url
    assert s.undo().complete and len(artifacts()) == 0
    until(lambda: not is_served(url))
    total.stop()  # its process may have closed the port, and not yet ended
    assert s.redo().complete and fetch(total.open()).text == "1"


def test_the_version_before_can_be_opened_as_soon_as_a_turn_is_undone():
    peter.app("total", data={"xs": [1]}, files={"app.py": TOTAL})
    s = act(publish(TOTAL), workspace={"xs": [2]})
    total = artifacts()["total"]
    assert s.undo().complete and (total.version, total.status, total.url) == (1, "stopped", None)
    assert fetch(total.open()).text == "1"


def test_the_gate_asks_with_the_apps_code_and_plan_mode_refuses(kept):
    asked = []
    act(
        publish(TOTAL), workspace={"xs": [4]}, mode="edits", approve=lambda a: bool(asked.append(a))
    )
    assert "    | def app(environ" in str(asked[0]) and "It runs app.py" in str(asked[0])
    with pytest.raises(BlockedError) as caught:
        act(publish(TOTAL), workspace={"xs": [4]}, mode="edits")
    assert not HOME.exists()
    caught.value.session.approve().wait()
    assert fetch(artifacts()["total"].url).text == "4"
    assert "plan mode" in results(act(f"peter.app('p', files={PAGE})", mode="plan"))[0]
    assert os.listdir(HOME) == ["total"]


def test_rules_reach_the_code_of_an_app(kept):
    permissions(deny=["python(fn:os.getlogin)", "read(*.csv)"])
    (HOME / "p").mkdir(parents=True)
    (HOME / "p/a.csv").touch()
    s = act(publish("import os; os.getlogin()", "[]"), f"peter.app('p', files={PAGE})")
    assert all("Refused by" in text for text in results(s)) and len(artifacts()) == 0


@pytest.mark.parametrize(
    ("id", "options", "message"),
    [
        ("../a", {"files": PAGE}, "An app's id"),
        ("a", {}, "or write it in .peterlite/artifacts/a/"),
        ("a", {"files": "<p>"}, "files must be a dict"),
        ("a", {"files": {"index.html": 1}}, "must be text or bytes"),
        *(("a", {"files": {x: ""}}, "cannot be a file") for x in ("../x", "/x", "v001/x", "a\\b")),
        ("a", {"files": PAGE, "data": ["nothing"]}, "'nothing' is not one"),
        ("a", {"files": PAGE, "data": [[1]]}, "data must be names"),
        ("a", {"files": PAGE, "data": {"fit": object()}}, "fit: An app cannot be given"),
        ("a", {"files": PAGE, "data": {"x": (loop := [], loop.append(loop))}}, "holds itself"),
        ("a", {"files": {"app.py": ""}, "data": {"sum": 1}}, "the name sum is taken"),
    ],
)
def test_bad_arguments_store_nothing(kept, id, options, message):
    with pytest.raises(UsageError, match=message):
        peter.app(id, **options)
    assert not HOME.exists()


def test_what_could_not_be_frozen_is_refused(kept, monkeypatch):
    (HOME / "a/data").mkdir(parents=True)
    (HOME / "a/data/sales.csv").write_text("n")
    with pytest.raises(UsageError, match="are taken"):
        peter.app("a", files=PAGE)
    (HOME / "a/data").rename(HOME / "a/tables")
    monkeypatch.setattr("peterlite._features.artifacts.versions.MAX_SOURCE_BYTES", 0)
    with pytest.raises(UsageError, match="over 64 MB"):
        peter.app("a", files=PAGE)
    (HOME / "b").symlink_to("a")
    shutil.rmtree(HOME / "a/tables")
    (HOME / "a/link").symlink_to("..")
    for id in "ab":
        with pytest.raises(UsageError, match="is a link"):
            peter.app(id, files=PAGE)


def test_missing_data_and_other_formats_say_what_to_do(kept):
    app = peter.app("a", data={"xs": [1]}, files=PAGE)
    app.stop()
    shutil.rmtree(app.path / "data")
    with pytest.raises(ConfigError, match="left out of git"):
        app.open()
    manifest = app.path / "v001/artifact.json"
    good = manifest.read_text()
    for text, message in (
        (good.replace('"version": 1', '"version": 2'), "Upgrade peterlite"),
        (good.replace('"xs": "', '"xs": "../'), "is damaged"),
        ("{", "is damaged"),
    ):
        manifest.write_text(text)
        with pytest.raises(ConfigError, match=message):
            app.open()
        assert app.status == "failed"


def test_a_scripts_block_serves_the_app_again():
    documents.write("xs = [1, 2]\npeter('Serve.', xs, ASK)")
    documents.run(py(publish(TOTAL)), "Up.")
    artifacts().stop()
    documents.plain()
    assert fetch(artifacts()["total"].url).text == "3"
