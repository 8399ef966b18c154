"""The manual's shell commands, settings files and other examples that are not plain Python."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, child_environment, py, python
from support.standing import agent_model

from peterlite import FakeModel, Harness, Org, configure, permissions, peter, providers, serve_mcp
from peterlite._system import places, settings

ANALYSIS = """\
from peterlite import peter
sales = [3, 4]
s = peter("Total the sales.", sales)
print("total", s.value)
"""
MCP_STAND_IN = f'"{sys.executable}" "{ROOT}/tests/support/mcp_server.py" stateless ""'


def examples(page, language):
    text = (ROOT / "docs" / f"{page}.md").read_text("utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, "utf-8")
    return Path(path)


@pytest.fixture
def sh(server, tmp_path_factory):
    """Runs lines in a shell, where every provider is `server` and `npx` a small MCP server."""
    if not shutil.which("bash") or sys.platform == "win32":
        pytest.skip("needs bash")
    programs, ours = tmp_path_factory.mktemp("bin"), f'"{sys.executable}"'
    lines = {"python": f'{ours} "$@"', "peterlite": f'{ours} -m peterlite "$@"'}
    for name, line in {**lines, "npx": MCP_STAND_IN}.items():
        write(programs / name, f"#!/bin/sh\nexec {line}\n").chmod(0o755)

    def answer(seen):
        if b'"role":"tool"' in seen.raw:
            return "Done."
        return py("peter.result(sum(sales))" if b"sales:" in seen.raw else "peter.result(7)")

    server.script = answer
    path = os.pathsep.join([str(programs), os.environ["PATH"]])
    model = {"PETERLITE_MODEL": "ollama/m", "OLLAMA_HOST": server.url}

    def run(script, **env):
        env = child_environment(PATH=path, **model, **env)
        options = {"env": env, "stdin": subprocess.DEVNULL, "timeout": 120, "text": True}
        done = subprocess.run(["bash", "-ec", script], capture_output=True, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def test_the_command_line(sh):
    write("report.py", ANALYSIS)
    scripts, ask = examples("command-line", "sh")
    assert (sh(scripts), sh(ask)) == ("total 7\ntotal 7\n", "Done.\n")
    assert Path("cassettes/report.jsonl").exists()


def test_the_console_on_a_pipe(sh, server):
    (line,) = examples("console", "sh")
    assert "Done." in sh(line) and b"[3, 1, 2]" in server.requests[0].raw


def test_keeping_the_code_in_a_script(sh):
    script = write("analysis.py", ANALYSIS)
    first, again = examples("reference/scripts", "sh")
    assert sh(first).count("total 7") == 3 and "peterlite" not in Path("plain.py").read_text()
    sh(again.replace("OTHER", "ollama/other"))
    assert "model=ollama/other" in script.read_text()


def test_adding_mcp_servers(sh):
    (lines,) = examples("reference/mcp", "sh")
    with serve_mcp(workspace={}) as tracker:
        here = lines.replace("https://tracker.example/mcp", tracker.url)
        assert here != lines
        listed = sh(here, TRACKER_TOKEN=tracker.token)
    assert "files" in listed and "tracker" in listed
    assert "tracker" not in Path(".peterlite/mcp.json").read_text()


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_calling_an_org(sh):
    function, create, bind, send = examples("reference/org", "sh")[0].splitlines()
    with Org("org", models=[agent_model()]) as org, org.serve() as served:
        agent, env = org.agents.create("Analyst"), {"URL": served.url, "TOKEN": served.token}
        made = json.loads(sh(f"{function}\n{create}", **env))["result"]
        bind = bind.replace("ITS ID", made["id"]).replace("AGENT ID", agent.id)
        sh(f"{function}\n{bind}\n{send}", CREDENTIAL=made["credential"], **env)
        assert agent.history("nightly")[0].text == "Any news?"


@pytest.mark.parametrize("page", ["howto/gateway", "reference/settings"])
def test_a_settings_file(page):
    write(places.user_folder("config") / "settings.toml", examples(page, "toml")[0])
    assert settings.current()["model"].startswith("corp/")
    assert "corp" in [provider.name for provider in providers()]


def test_a_policy(monkeypatch):
    monkeypatch.setenv(
        "PETERLITE_POLICY", str(write("p.toml", examples("reference/settings", "toml")[1]))
    )
    assert settings.policy().max_mode == "edits"
    assert permissions()["deny"] == ["python(category:install)"]


def test_a_harness_file():
    harness = Harness.load(write("h.toml", examples("reference/harnesses", "toml")[0]))
    assert [never.rule for never in harness.rules.never] == ["write(data/raw/**)"]


def test_an_entry_point(monkeypatch):
    group, entry = examples("reference/extensions", "toml")[0].replace('"', "").splitlines()
    write("site/kit-1.dist-info/METADATA", "Name: kit\nVersion: 1\n")
    points = f"{group.replace('project.entry-points.', '')}\n{entry}\n"
    write("site/kit-1.dist-info/entry_points.txt", points)
    spec = "import peterlite\nextension = peterlite.PromptSection('audit', 'Be exact.')"
    write("site/mycompany/audit.py", spec)
    monkeypatch.syspath_prepend(Path("site").resolve())
    assert "Be exact." in peter.preview("Go.", model=FakeModel([]), extensions="audit").system


def test_a_skill_and_an_agent_that_has_it():
    skill, agent = examples("reference/skills", "markdown")
    write(places.user_folder("config") / "skills/growth-rates/SKILL.md", skill)
    write(places.user_folder("config") / "agents/checker.md", agent)
    configure(aliases={"sonnet": "ollama/m"})
    request = peter.preview("Go.", model=FakeModel([]), agents=["checker"])
    assert "Check the figures" in request.system and "How we compute growth." in request.system


def test_the_magics(sh):
    pytest.importorskip("IPython")
    cells = ["sales = [3, 4]", *examples("notebooks", "text")[0].split("\n\n")]
    code = (
        "from IPython import InteractiveShell\nshell = InteractiveShell.instance()\n"
        f"for cell in {cells!r}: shell.run_cell(cell).raise_error()"
    )
    assert sh(f"python {write('cells.py', code)}").count("Done.") >= 2


def test_vendoring():
    command = examples("development", "sh")[0].split()
    Path("here").mkdir()
    assert python(ROOT / command[1], *command[2:], cwd="here").returncode == 0
    assert Path("yourapp/yourapp/_vendor/peterlite/py.typed").exists()
