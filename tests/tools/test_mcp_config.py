import io
import json
import sys
from pathlib import Path

import pytest
from support import python
from support.mcp_server import Web, command

from peterlite import PeterWarning, RefusedError, trust
from peterlite._features.mcp import config
from peterlite._features.mcp.config import configured
from peterlite._frontends.cli import main
from peterlite._system import credentials, project

PROGRAM, *ARGUMENTS = command()
LAB = {"command": PROGRAM, "args": ARGUMENTS}


def write(name, content, encoding="utf-8"):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    text = content if isinstance(content, str) else json.dumps({"mcpServers": content})
    path.write_bytes(text.encode(encoding))


def test_with_no_file_nothing_is_loaded():
    code = "import sys, peterlite._optional as m\n"
    code += "print(m.mcp_servers(), [name for name in sys.modules if 'mcp.' in name])"
    assert python("-c", code).stdout == "[] []\n"


def test_a_projects_servers_need_trust_and_the_users_do_not():
    write(config.user_file(), {"mine": LAB, "lab": {"command": "other"}, "off": LAB})
    write(".mcp.json", {"lab": LAB, "off": {**LAB, "disabled": True}})
    assert [str(s._address) for s in configured() if s.name == "lab"] == ["other"]
    trust()
    lab, mine = configured()
    assert (lab.file, mine.name, lab.state) == (str(Path.cwd() / ".mcp.json"), "mine", "idle")
    assert configured()[0] is lab
    write(".mcp.json", {"lab": {"command": "changed"}})
    assert {s.file for s in configured()} == {str(config.user_file())}


def test_each_dialect(monkeypatch):
    site = Web("stateless")
    monkeypatch.setenv("COLOUR", "green")
    monkeypatch.setenv("LAB_KEY", "typed-into-the-editor")
    monkeypatch.setenv("LAB_BEARER", "bearer-for-the-lab")
    write(
        ".mcp.json", {"claude": {**LAB, "env": {"A": "${COLOUR}/${NONE:-x}", "N": 1}}}, "utf-8-sig"
    )
    write(".cursor/mcp.json", {"cursor": {**LAB, "env": {"A": "${env:COLOUR}"}, "envFile": "e"}})
    write("e", "B=two\n")
    server = json.dumps({**LAB, "env": {"A": "${input:lab-key}", "W": "${workspaceFolder}//,]"}})
    write(
        ".vscode/mcp.json",
        f'{{ // mine\r\n"servers": {{ /* " */ "code": {server},\r\n}},}}',
        "utf-8-sig",
    )
    write(
        ".codex/config.toml",
        f"""model = "any"
        [mcp_servers.codex]
        command = {json.dumps(PROGRAM)}
        args = {json.dumps(ARGUMENTS)}
        env_vars = ["COLOUR"]
        enabled_tools = ["environment", "die"]
        disabled_tools = ["die"]
        [mcp_servers.web]
        url = "{site.url}"
        bearer_token_env_var = "LAB_BEARER"
        env_http_headers = {{ X-Colour = "COLOUR" }}
        [mcp_servers.off]
        command = "x"
        enabled = false
        """,
    )
    trust()
    claude, codex, web, cursor, code = configured()
    with site.server, claude, codex, web, cursor, code:
        assert claude.call("environment").items() >= {"A": "green/x", "N": "1"}.items()
        assert cursor.call("environment").items() >= {"A": "green", "B": "two"}.items()
        seen = code.call("environment")
        assert (seen["A"], seen["W"]) == ("[secret:LAB_KEY]", f"{Path.cwd()}//,]")
        assert codex.call("environment")["COLOUR"] == "green" and len(codex.list_tools()) == 1
        web.call("echo")
    assert (site.seen[0].bearer, site.seen[0].headers["x-colour"]) == (
        "bearer-for-the-lab",
        "green",
    )


@pytest.mark.parametrize(
    ("content", "match"),
    [
        ('{"mcpServers":\n {"a" 1}}', "Cannot read.*line 2"),
        ("[]", "must look like"),
        ('{"format": "peterlite-mcp", "version": 2}', "another version"),
        ({"a": "npx"}, "must be an object"),
        ({"a": {}}, "either a command or a url"),
        ({"a": {"command": "x", "args": "y"}}, "args must be a list"),
        ({"a": {"type": "sse", "url": "https://a.example"}}, "speaks only"),
    ],
)
def test_what_is_wrong_is_reported_and_the_rest_is_used(content, match):
    write(".mcp.json", content)
    write(".cursor/mcp.json", {"good": LAB})
    trust()
    with pytest.warns(PeterWarning, match=match):
        assert [server.name for server in configured()] == ["good"]


def test_a_variable_is_needed_only_to_connect_and_a_token_stays_private(monkeypatch):
    write(config.user_file(), {"a": {"url": "${WHERE}", "headers": {"Authorization": "Bearer t"}}})
    with configured()[0] as server:
        with pytest.raises(RefusedError, match="Set the variable WHERE"):
            server.connect()
        monkeypatch.setenv("WHERE", "http://lab.example/mcp")
        with pytest.raises(RefusedError, match="only over https"):
            server.connect()


@pytest.fixture
def mcp(capsys, monkeypatch):
    def run(*words, typed=""):
        monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
        status = main(["mcp", *words])
        return status, "".join(capsys.readouterr())

    return run


def test_add_list_and_remove(mcp):
    assert "no MCP server" in mcp("list")[1]
    status, said = mcp(
        "add",
        "my-lab",
        "--env",
        "A=b",
        "--secret",
        "PIN",
        "--",
        *command(),
        typed="pin-of-my-lab\n",
    )
    assert status == 0 and "peter.mcp.my_lab" in said and "init --trust" in said
    assert "pin-of-my-lab" not in Path(".peterlite/mcp.json").read_text()
    assert "untrusted" in mcp("list", "--check")[1]
    trust()
    assert mcp("add", "broken", "--", *command(quirk="broken"))[0] == 0
    assert project.is_trusted()
    status, said = mcp("list", "--check")
    assert status == 1 and "connected, 10 tools" in said and "Cannot log in" in said
    with configured()[0].connect() as server:
        assert server.call("environment")["PIN"] == "[secret:PIN]"
    assert mcp("add", "my_lab", "x")[0] == 2
    assert mcp("remove", "my_lab")[0] == 0 and not credentials.load()
    assert [row["name"] for row in json.loads(mcp("list", "--json")[1])] == ["broken"]
    assert project.is_trusted()


def test_the_users_own_servers(mcp):
    header = "Authorization: Bearer ${LAB_TOKEN}"
    assert mcp("add", "--user", "web", "https://lab.example/mcp?a=b", "--header", header)[0] == 0
    assert "not stored" in mcp("add", "--user", "two", "https://lab.example", "--secret", "T")[1]
    assert not Path(".peterlite").exists()
    assert "web: https://lab.example/mcp\n" in mcp("list")[1]
    assert mcp("remove", "web")[0] == 0
    assert list(json.loads(config.user_file().read_text())["mcpServers"]) == ["two"]


@pytest.mark.parametrize(
    ("words", "match"),
    [
        (["add", "a", "x", "--env", "A"], "NAME=VALUE"),
        (["add", "a", "x", "--secret", "A=b"], "only a name"),
        (["add", "a", "x", "--env", "API_TOKEN=kept-out-of-the-file"], "Use --secret"),
        (["add", "a", "http://lab.example", "--secret", "T"], "only over https"),
        (["add", "a", "https://lab.example", "more"], "no arguments"),
        (["add", "a", "x", "--user"], "comments"),
        (["remove", "lab"], "leaves alone"),
        (["remove", "lib"], "Did you mean 'lab'"),
    ],
)
def test_wrong_commands_change_nothing(mcp, words, match):
    write(".mcp.json", {"lab": LAB})
    write(config.user_file(), "// mine\n{}")
    status, said = mcp(*words)
    assert status and match in said
    assert not Path(".peterlite").exists() and config.user_file().read_text() == "// mine\n{}"


def test_pis_project_file(monkeypatch):
    monkeypatch.setenv("COLOUR", "green")
    exposed = {"exposure": "hidden", "toolExposure": {"*i*": "direct", "die": "Hidden"}}
    lab = {**LAB, **exposed, "env": {"A": "$COLOUR $$5"}, "cwd": "~/"}
    write(".pi/mcp.json", {"lab": lab, "keyed": {**LAB, "env": {"KEY": "!pass show key"}}})
    assert configured() == []
    trust()
    with pytest.warns(PeterWarning, match="KEY comes from a command"):
        (server,) = configured()
    with server:
        names = [tool.name.removeprefix("mcp__lab__") for tool in server.list_tools()]
        assert "die" not in names and all("i" in name for name in names)
        assert "green $5" in str(server.call("environment"))
    write(".pi/mcp.json", {"lab": {**LAB, "exposure": "hiden"}})
    assert configured() == []
    trust()
    with pytest.warns(PeterWarning, match="Did you mean 'hidden'"):
        assert configured() == []
