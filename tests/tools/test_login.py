import os

import pytest
from support import cli

from peterlite import ConfigError, UsageError, complete, configure, login, logout
from peterlite._features.mcp import signin
from peterlite._system import credentials, terminal

KEY = "sk-stored-0123456789"


def test_login_says_when_a_gateways_command_comes_first():
    corp = {"api": "anthropic", "base_url": "http://127.0.0.1:1", "api_key_command": "unused"}
    configure(providers={"corp": corp})
    assert "While api_key_command is set" in login("corp", api_key=KEY)


def test_a_stored_key_is_used_after_the_variable(server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    server.script = ["One.", "Two."]
    assert KEY not in login("anthropic", api_key=f" {KEY}\n")
    complete("Hello", model="anthropic/m")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-from-the-variable")
    assert "While ANTHROPIC_API_KEY is set" in login("anthropic", api_key=KEY)
    complete("Hello", model="anthropic/m")
    assert [seen.headers["x-api-key"] for seen in server.requests] == [KEY, "sk-from-the-variable"]
    logout("anthropic")
    assert credentials.load() == {}


def test_the_key_is_asked_for_only_if_someone_is_there(monkeypatch):
    with pytest.raises(ConfigError, match="nobody to ask"):
        login("groq")
    monkeypatch.setattr(terminal, "is_present", lambda: True)
    monkeypatch.setattr("getpass.getpass", lambda prompt: KEY)
    login("groq")
    assert credentials.stored_key("groq") == KEY


@pytest.mark.parametrize(
    ("name", "key", "problem"),
    [
        ("openai", "", "one word"),
        ("openai", "sk-two\nlines", "one word"),
        ("openai", 5, "must be a string"),
        ("opnai", KEY, "Did you mean 'openai'"),
        ("chatgtp", None, "Did you mean 'chatgpt'"),
        ("chatgpt", KEY, "provider with API keys"),
        ("codex", None, "Run `codex login`"),
        (None, None, "name must be"),
    ],
)
def test_wrong_input_stores_nothing(name, key, problem):
    with pytest.raises(UsageError, match=problem):
        login(name, api_key=key)
    assert os.listdir(os.environ["HOME"]) == []


def test_logging_out_of_nothing_writes_nothing():
    logout("openai")
    logout("chatgpt")
    with pytest.raises(UsageError, match="Unknown provider or MCP server"):
        logout("nothing")
    assert os.listdir(os.environ["HOME"]) == []


def test_any_other_name_is_an_mcp_server(monkeypatch):
    asked = []
    for name in ("sign_in", "sign_out"):
        monkeypatch.setattr(signin, name, lambda given, name=name: not asked.append((name, given)))
    assert login("lab") == "Signed in to lab."
    logout("lab")
    assert asked == [("sign_in", "lab"), ("sign_out", "lab")]


def test_the_command_reads_a_piped_key():
    done = cli("login", "openai", input=f"{KEY}\r\n")
    assert (done.returncode, credentials.stored_key("openai")) == (0, KEY)
    assert KEY not in done.stdout + done.stderr
    assert cli("login", "openai", "--logout").returncode == 0
    assert credentials.stored_key("openai") is None
    assert cli("login", "openai", input="").returncode == 2
