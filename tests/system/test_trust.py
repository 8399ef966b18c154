"""Trust in a project, and consent to a provider."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from peterlite import ConfigError, UsageError, init, trust
from peterlite._system import http, project, terminal

URL = "https://llm.example.com/v1"  # only ever compared, never contacted


def put(name, text="1"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


@pytest.mark.parametrize(
    "name",
    [
        *(
            f".peterlite/{n}"
            for n in ("settings.toml", "extensions/a/b.py", "agents/a.md", "mcp.json")
        ),
        *(".mcp.json", ".cursor/mcp.json", ".vscode/mcp.json", ".codex/config.toml"),
        ".pi/mcp.json",
    ],
)
def test_trust_lapses_when_a_gated_file_comes_changes_or_goes(name):
    for change in (lambda: put(name), lambda: put(name, "2"), Path(name).unlink):
        trust()
        assert project.is_trusted()
        change()
        assert project.changes(Path.cwd()) == [name]
        assert not project.is_trusted()


def test_other_files_and_init_leave_trust_alone(monkeypatch):
    root = trust()
    assert os.listdir() == []
    init()
    for name in ("src/a.py", ".peterlite/sessions/a.jsonl", ".peterlite/extensions/__pycache__/a"):
        put(name)
    monkeypatch.chdir("src")
    assert project.is_trusted()
    assert trust(revoke=True) == root
    assert project.standing(root) == "not trusted"


def test_a_copy_is_not_trusted():
    init("a")
    shutil.copytree(trust("a"), "b")
    assert [project.is_trusted(Path(name).resolve()) for name in "ab"] == [True, False]


@pytest.mark.skipif(sys.platform == "win32", reason="makes links and pipes")
def test_links_are_followed_and_nothing_hangs():
    put("shared/a.py")
    init()
    os.symlink("../shared", ".peterlite/extensions")
    os.symlink(".", "shared/loop")
    os.mkfifo(".mcp.json")
    trust()
    put("shared/a.py", "2")
    assert project.changes(Path.cwd()) == [".peterlite/extensions/a.py"]


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_init_keeps_private_files_out_of_git_and_overwrites_nothing():
    put(".peterlite/settings.toml", "# mine")
    assert init() == init() == Path(".peterlite").resolve()
    assert Path(".peterlite/settings.toml").read_text() == "# mine"
    for name in ("sessions/a", "undo/a", "decisions/a", "artifacts/x/data/a", "artifacts/x/app.py"):
        put(f".peterlite/{name}")
    subprocess.run(["git", "init", "-q"], check=True, capture_output=True)
    shared = subprocess.check_output(["git", "ls-files", "-o", "--exclude-standard"], text=True)
    assert shared.replace(".peterlite/", "").split() == [
        ".gitignore",
        "artifacts/x/app.py",
        "settings.toml",
    ]


def test_bad_paths():
    put("a-file")
    with pytest.raises(ConfigError, match="cannot be made"):
        init("a-file")
    with pytest.raises(UsageError, match="not a folder"):
        trust("absent")


@pytest.mark.parametrize("text", ["{", "[]", '{"version": 2}', '{"projects": {"a": 1}}'])
def test_a_damaged_record_is_reported_and_kept(text):
    put(project.consent_file(), text)
    with pytest.raises(ConfigError, match=r"trust\.json cannot be read"):
        trust()
    assert project.consent_file().read_text() == text


def test_loopback():
    for host in ("localhost:1", "127.0.0.1", "127.8.0.1", "[::1]:1", "[::ffff:127.0.0.1]"):
        assert http.is_loopback(f"http://{host}/v1")
    for host in ("localhost.example.com", "127.0.0.1@example.com", "example.com\\@127.0.0.1", "["):
        assert not http.is_loopback(f"http://{host}/v1")
    assert not http.is_loopback(None)


def test_the_policys_providers(monkeypatch):
    http.require_allowed("any", URL)
    put("policy.toml", "providers = ['ollama', 'https://LLM.example.com:443/']")
    monkeypatch.setenv("PETERLITE_POLICY", "policy.toml")
    http.require_allowed("ollama", None)
    http.require_allowed("any", URL)
    for url in (
        None,
        "http://llm.example.com",
        "https://llm.example.com.example.org",
        "http://localhost",
    ):
        with pytest.raises(ConfigError, match=r"does not allow any.*policy\.toml, line 1"):
            http.require_allowed("any", url)
    put("policy.toml", "providers = []")
    with pytest.raises(ConfigError, match="no provider"):
        http.require_allowed("ollama", None)


@pytest.mark.parametrize("home_is_writable", [True, False])
def test_consent_is_asked_once_for_each_address(monkeypatch, home_is_writable):
    if not home_is_writable:
        put("a-file")
        for name in ("HOME", "USERPROFILE"):
            monkeypatch.setenv(name, os.path.abspath("a-file"))
    http.confirm_provider("corp/m", "http://localhost:1", "picked")
    with pytest.raises(ConfigError, match=r"nobody to ask.*model='corp/m'"):
        http.confirm_provider("corp/m", URL, "picked")
    answers = ["", "y", "no"]
    monkeypatch.setattr(terminal, "is_present", lambda: True)
    monkeypatch.setattr(terminal, "ask", lambda question: answers.pop(0))
    with pytest.raises(ConfigError, match="declined"):
        http.confirm_provider("corp/m", URL, "picked")
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda n: http.confirm_provider(f"corp/{n}", URL, "picked"), range(4)))
    assert project.consent_file().exists() == home_is_writable
    with pytest.raises(ConfigError, match="declined"):
        http.confirm_provider("corp/m", "https://other.example.com", "picked")
