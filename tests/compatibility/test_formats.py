"""What version 1 of each format stored must open whole, for good."""

import json
import runpy
import shutil
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path

import pytest
from support import act, cli, results, unreachable

from peterlite import (
    FakeModel,
    Harness,
    Image,
    Looper,
    Org,
    blocks,
    cassette,
    models,
    permissions,
    peter,
    providers,
    resume,
)
from peterlite._features.artifacts import versions
from peterlite._frontends.keyboard import InputHelper
from peterlite._models import catalog
from peterlite._system import credentials, places, project, settings


def put(sample, place):
    source = Path(__file__).parent / "1" / sample
    Path(place).parent.mkdir(parents=True, exist_ok=True)
    return (shutil.copytree if source.is_dir() else shutil.copy)(source, place)


def test_a_script_with_its_block_and_cassette():
    put("script.txt", "script.py")
    assert [block.status for block in blocks("script.py")] == ["fresh"]
    with cassette(put("cassettes/script.jsonl", "c.jsonl"), replay="replay"):
        names = runpy.run_path("script.py", {"model": unreachable()})
    assert (names["s"].value, names["s"].text, names["ages"]) == (8, "It is 8.", [5, 3])
    assert (results(names["later"][0])[1], names["is_odd"]) == ("noon", [True, False])


def test_a_script_with_a_coaching_block():
    harness = runpy.run_path(put("coached.txt", "script.py"), {"model": unreachable()})["h"]
    assert harness.coaching.note == "Leave out negative ages."
    assert (harness.record.decision, len(harness.record.runs)) == ("kept", 4)


@pytest.mark.posix_only("the sample holds the modes of its files")
def test_a_session_and_its_files():
    put("session.jsonl", ".peterlite/sessions/sample.jsonl")
    put("undo", ".peterlite/undo")
    Path("notes.txt").write_bytes(b"new\n")
    Path("notes.txt").chmod(0o644)
    model = FakeModel(["Four."])
    s = resume("sample", {}, model=model)
    assert [turn.prompt for turn in s.checkpoints if turn.turn] == ["Rewrite the notes.", "Third."]
    assert (s.text, s.messages[0].images, s.usage.requests) == ("Three.", (Image(b"picture"),), 4)
    s.ask("Fourth.").rewind(0)
    assert "NOTES" in model.requests[0].messages[0].text
    assert Path("notes.txt").read_bytes() == b"old\n"


def test_a_harness():
    harness = Harness.load(put("harness.toml", "h.toml"))
    assert (harness.coaching.note, harness.coaching.review.rounds) == (
        "An age of -9 is missing.",
        1,
    )
    assert [rule.why for rule in harness.rules.never] == ["Raw data are read-only."]
    assert harness("Go.", model=unreachable(), run=False).mode == "edits"


def test_settings_and_credentials(monkeypatch):
    monkeypatch.setenv("PATH", "")
    put("settings.toml", places.user_folder("config") / "settings.toml")
    Path(put("credentials.json", credentials.path())).chmod(0o600)
    assert (act(mode=None).mode, permissions()["deny"]) == ("edits", ["write(data/raw/**)"])
    assert credentials.stored_key("groq") == "sample-key-0123456789"
    assert "corp" in [provider.name for provider in providers()]


def test_a_policy(monkeypatch):
    monkeypatch.setenv("PETERLITE_POLICY", put("policy.toml", "p.toml"))
    assert (settings.policy().max_mode, permissions()["deny"]) == ("edits", ["write(**)"])


def test_a_refreshed_catalog():
    put("catalog.json", catalog.path())
    (model,) = models("gpt-sample")
    assert (model.window, model.price["output"]) == (1000, 8)


def test_a_consoles_history():
    put("console.history", ".peterlite/sessions/console.history")
    assert InputHelper(None).history == ["/undo", "Two\nlines."]


def test_an_artifact_and_its_data():
    folder = Path(put("artifacts", ".peterlite/artifacts"), "shops")
    assert versions.manifest(folder, 1)["entry"] == "index.html"
    found = versions.decode(versions.read_data(folder, 1))
    assert found["sales"].to_dict() == {"n": {"north": 3, "south": 4}}
    assert (found["grid"].tolist(), found["lazy"].to_dicts()) == ([[1, 2]], [{"n": 5}])
    assert found["rest"][:3] == [(1,), {2}, {3: 4}]
    assert found["rest"][3:] == [date(2026, 1, 2), timedelta(1), Decimal("1.5"), float("inf")]


def test_trust_and_mcp_servers():
    put("mcp.json", ".peterlite/mcp.json")
    record = Path(put("trust.json", project.consent_file()))
    record.write_text(record.read_text().replace('"PROJECT"', json.dumps(str(Path.cwd()))))
    assert "files" in dir(peter.mcp)
    assert "--root data" in cli("mcp", "list").stdout


def test_a_loopers_store():
    with Looper(unreachable(), [], put("looper.db", "l.db")) as looper:
        assert [message.text for message in looper.page("ticket")] == ["Any bolts?", "We have 40."]


@pytest.mark.filterwarnings("error")
def test_an_org():
    with Org(put("org", "org"), models=[unreachable()]) as org:
        assert org.agents.get("Analyst").history("monday")[-1].text == "North."


def test_an_orgs_skill_and_connection():
    with Org(put("org-connected", "org"), models=[unreachable()]) as org:
        connection = org.connections.get("files")
        assert (connection.kind, connection.secrets) == ("command", ["FILES_TOKEN"])
        assert org.connections._errors == {}  # its own file was read; its program does not exist
        assert org.skills.get("growth").text == "Year on year."
