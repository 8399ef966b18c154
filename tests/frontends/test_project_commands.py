"""`init` and `doctor`."""

import json
import os
from pathlib import Path

import pytest

from peterlite._frontends.cli import main
from peterlite._system import project, settings


@pytest.fixture
def run(capsys):
    def run(*words, code=0):
        assert main(words) == code
        return "".join(capsys.readouterr())

    yield run
    settings.reset()


def test_init_trust_and_untrust(run, monkeypatch):
    run("init", "--untrust")
    assert os.listdir() == []
    assert "is ready" in run("init")
    assert not project.is_trusted()
    os.mkdir("sub")
    monkeypatch.chdir("sub")
    assert ".peterlite/settings.toml" in run("init", "--trust")
    assert (project.is_trusted(), os.listdir()) == (True, [])
    run("init", "--untrust")
    assert not project.is_trusted()
    assert "no longer apply" in run("init", ".", "--trust")
    assert project.is_trusted()


def test_doctor_says_what_is_in_force_and_why_and_shows_no_secret(run, monkeypatch):
    key = os.urandom(8).hex()
    run("init")
    Path(".peterlite/settings.toml").write_text(
        f"mode = 'auto'\npermissions.deny = ['write']\n[providers.a]\nheaders.x = '{key}1'\n"
        f"proxy = 'http://me:{key}2@localhost'"
    )
    Path("policy.toml").write_text("context = 'schema'")
    monkeypatch.setenv("PETERLITE_POLICY", "policy.toml")
    monkeypatch.setenv("A_TOKEN", f"{key}3")
    monkeypatch.setenv("HTTPS_PROXY", f"http://me:{key}4@localhost")
    text, raw = run("doctor"), run("doctor", "--json")
    assert key not in text + raw
    for part in ("is not trusted.", "settings.toml, line 2", "policy.toml, line 1", "A_TOKEN"):
        assert part in text
    report = json.loads(raw)
    assert report["settings"]["context"]["layer"] == "policy"
    assert (report["settings"]["mode"]["value"], report["ignored"][0]["value"]) == (
        "manual",
        "auto",
    )
    assert [rule["rule"] for rule in report["rules"]] == ["write"]
    run("init", "--trust")
    raw = run("doctor", "--json")
    assert json.loads(raw)["settings"]["mode"]["value"] == "auto"
    assert key not in raw


def test_doctor_names_a_broken_file(run, monkeypatch):
    Path("policy.toml").write_text("\ndeny = [,]")
    monkeypatch.setenv("PETERLITE_POLICY", "policy.toml")
    assert "line 2" in run("doctor", code=1)
    assert "line 2" in json.loads(run("doctor", "--json", code=1))["problems"][0]
