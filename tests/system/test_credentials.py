import json
import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from peterlite import ConfigError
from peterlite._system import credentials, secrets


def store(name, **fields):
    with credentials.editing(name) as entry:
        entry.update(fields)


def test_reading_creates_nothing():
    assert credentials.stored_key("openai") is None
    assert os.listdir(os.environ["HOME"]) == []


@pytest.mark.skipif(os.name != "posix", reason="POSIX modes")
def test_only_the_owner_can_read_it_even_if_it_was_loosened():
    file = credentials.path()
    for key in ("sk-first-key-value", "sk-second-key-value"):
        store("openai", api_key=key)
        assert [stat.S_IMODE(p.stat().st_mode) for p in (file, file.parent)] == [0o600, 0o700]
        assert credentials.stored_key("openai") == key
        file.chmod(0o644)
        file.parent.chmod(0o755)


def test_reading_any_entry_hides_the_secrets_of_all():
    store("a", api_key="k")
    text = credentials.path().read_text()
    other = {
        "tokens": {"refresh_token": "rt-never-seen-before"},
        "client": {"client_id": "plain-id"},
    }
    credentials.path().write_text(text.replace('"a":', f'"b": {json.dumps(other)}, "a":'))
    credentials.stored_key("a")
    assert secrets.redact("rt-never-seen-before plain-id") == "[secret:b refresh_token] plain-id"


def test_writers_lose_nothing():
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: store(f"p{n}", api_key=str(n)), range(24)))
    assert len(credentials.load()) == 24


def test_a_failed_edit_changes_nothing_and_an_emptied_entry_goes():
    store("a", api_key="one")
    with pytest.raises(KeyError), credentials.editing("a") as entry:
        entry["api_key"] = "two"
        raise KeyError
    assert credentials.stored_key("a") == "one"
    with credentials.editing("a") as entry:
        entry.clear()
    assert credentials.load() == {}


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('{"api_key": "sk-cut', "is damaged"),
        ("[]", "is damaged"),
        ('{"format": "peterlite-credentials", "version": 1, "entries": {"a": 1}}', "is damaged"),
        ('{"format": "peterlite-credentials", "version": 2}', "another version"),
    ],
)
def test_a_file_it_cannot_use_is_reported_and_left_alone(text, problem):
    store("a", api_key="k")
    credentials.path().write_text(text)
    with pytest.raises(ConfigError, match=problem):
        store("b", api_key="k")
    credentials.remember_stored()  # a run that does not need the file goes on
    assert credentials.path().read_text() == text


def test_a_place_it_cannot_use_is_named(monkeypatch, tmp_path):
    credentials.path().mkdir(parents=True)
    with pytest.raises(ConfigError, match=r"Cannot read .*credentials\.json"):
        credentials.load()
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "file"))
    assert credentials.stored_key("a") is None
    with pytest.raises(ConfigError, match="Set XDG_DATA_HOME"):
        store("a", api_key="k")
