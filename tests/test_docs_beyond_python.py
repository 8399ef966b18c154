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
from support.server import Raw
from support.standing import agent_model

from peterlite import FakeModel, Org, permissions, peter, serve_mcp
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


def test_the_monthly_report(sh, server):
    pytest.importorskip("pandas")
    write("report.py", examples("howto/monthly-report", "py")[0])
    record, run, refresh = examples("howto/monthly-report", "sh")
    total = py("peter.result(sales.groupby('shop')['units'].sum().to_dict())")

    write("sales.csv", "shop,units\nnorth,3\nsouth,4\n")
    server.script = [total, "South did."]
    assert sh(record) == sh(run) == "{'north': 3, 'south': 4}\nSouth did.\n"

    write("sales.csv", "shop,units\nnorth,9\nsouth,4\n")
    assert "DriftError" in python("report.py").stderr
    server.script = ["North did."]
    assert sh(refresh) == sh(run) == "{'north': 9, 'south': 4}\nNorth did.\n"
    assert len(server.requests) == 3


def test_recording_a_test_and_replaying_it_in_ci(sh, server):
    write("test_total.py", examples("howto/tests", "py")[0])
    record, replay, record_again = examples("howto/tests", "sh")
    plugin = {"PYTEST_PLUGINS": "peterlite.pytest_plugin"}  # as installing it would
    for lines, requests in [(record, 2), (replay, 2), (record_again, 4)]:
        assert "1 passed" in sh(lines, **plugin)
        assert len(server.requests) == requests
    assert Path("cassettes/test_total/test_total.jsonl").exists()


def test_a_gateway(sh, server):
    (table,) = examples("howto/gateway", "toml")
    here = table.replace("https://llm.example.com", server.url)
    write(places.user_folder("config") / "settings.toml", here)
    server.script = ["Hello."]
    (lines,) = examples("howto/gateway", "sh")
    printed = sh(f"unset PETERLITE_MODEL\n{lines}", CORP_LLM_KEY="corp-0123456789")
    assert "corp/large" in printed and printed.endswith("Hello.\n")
    headers = server.requests[0].headers
    assert (headers["x-team"], headers["authorization"]) == ("research", "Bearer corp-0123456789")


def test_an_sdk_client(sh, server):
    pytest.importorskip("openai")
    shutil.copy(ROOT / "docs/examples/sdk_client.py", ".")
    script = write("main.py", examples("howto/gateway", "py")[0])
    code = {"name": "python", "arguments": json.dumps({"code": "print(sum(sales))"})}
    messages = [{"tool_calls": [{"id": "1", "function": code}]}, {"content": "Done."}]
    headers = {"content-type": "application/json"}
    server.script = [Raw({"choices": [{"message": m}]}, headers=headers) for m in messages]
    env = {"OPENAI_BASE_URL": f"{server.url}/v1", "OPENAI_API_KEY": "sk-test-0123456789"}
    assert sh(f"python {script}", **env) == "Done.\n"
    assert server.requests[1].body["messages"][-1]["content"].startswith("7")


def test_a_local_model(sh, server):
    (line,) = examples("howto/local-model", "sh")
    assert sh(line) == "Done.\n" and b"qwen3" in server.requests[0].raw


def test_a_project_that_keeps_its_data_private():
    write(".peterlite/settings.toml", examples("howto/private-data", "toml")[0])
    request = peter.preview("Total it.", [61_250], model=FakeModel([]))
    assert "61250" not in str(request)
    assert permissions()["deny"] == ["python(category:network)"]


def test_vendoring(sh):
    shutil.copytree(ROOT / "peterlite", "clone/peterlite")
    shutil.copytree(ROOT / "tools", "clone/tools")
    shutil.copy(ROOT / "LICENSE", "clone")
    (copy,) = examples("howto/vendoring", "sh")
    script = write("yourapp/main.py", examples("howto/vendoring", "py")[0])
    assert sh(f"cd clone\n{copy}cd ..\npython -S {script}").endswith("Hello.\n")


def test_the_console_on_a_pipe(sh, server):
    (line,) = examples("console", "sh")
    assert "Done." in sh(line) and b"[3, 1, 2]" in server.requests[0].raw


def test_keeping_the_code_in_a_script(sh, server):
    write("analysis.py", ANALYSIS)
    (lines,) = examples("blocks", "sh")
    assert sh(lines).count("total 7") == 2 and len(server.requests) == 2
    assert python("-I", "-S", "plain.py").stdout == "total 7\n"


def test_adding_mcp_servers(sh):
    (lines,) = examples("mcp", "sh")
    with serve_mcp(workspace={}) as tracker:
        here = lines.replace("https://tracker.example/mcp", tracker.url)
        assert here != lines
        listed = sh(here, TRACKER_TOKEN=tracker.token)
    assert "files" in listed and "tracker" in listed
    assert tracker.token not in Path(".peterlite/mcp.json").read_text()


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_calling_an_org(sh):
    function, create, bind, send = examples("standing-agents", "sh")[0].splitlines()
    with Org("org", models=[agent_model()]) as org, org.serve() as served:
        agent, env = org.agents.create("Analyst"), {"URL": served.url, "TOKEN": served.token}
        made = json.loads(sh(f"{function}\n{create}", **env))["result"]
        bind = bind.replace("ITS ID", made["id"]).replace("AGENT ID", agent.id)
        sh(f"{function}\n{bind}\n{send}", CREDENTIAL=made["credential"], **env)
        assert agent.history("nightly")[0].text == "Any news?"


def test_a_settings_file():
    write(places.user_folder("config") / "settings.toml", examples("settings", "toml")[0])
    assert settings.current()["mode"] == "edits"
    assert permissions()["deny"] == ["write(data/raw/**)"]


def test_a_policy(monkeypatch):
    monkeypatch.setenv("PETERLITE_POLICY", str(write("p.toml", examples("settings", "toml")[1])))
    assert settings.policy().max_mode == "edits"
    assert permissions()["deny"] == ["python(category:install)"]


def test_a_skill():
    write(".peterlite/skills/growth-rates/SKILL.md", examples("customising", "markdown")[0])
    assert "How we compute growth." in peter.preview("Go.", model=FakeModel([])).system


def test_the_magics(sh):
    pytest.importorskip("IPython")
    cells = ["sales = [3, 4]", *examples("notebooks", "text")[0].split("\n\n")]
    code = (
        "from IPython import InteractiveShell\nshell = InteractiveShell.instance()\n"
        f"for cell in {cells!r}: shell.run_cell(cell).raise_error()"
    )
    assert sh(f"python {write('cells.py', code)}").count("Done.") >= 2
