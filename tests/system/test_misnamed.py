"""A file or key whose name is nearly right is used, or named in a warning."""

import json
import sys
from pathlib import Path

import pytest
from support import act

from peterlite import ConfigError, PeterWarning, trust
from peterlite._agent.discovery import agent_definition
from peterlite._agent.skills import available
from peterlite._agent.templates import templates
from peterlite._features.mcp.config import configured
from peterlite._system import misnamed

SKILL = "---\ndescription: Zebras\n---\nBody\n"
SERVER = {"command": "true"}


def write(name, text=SKILL):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


@pytest.mark.parametrize(
    ("name", "right"),
    [
        ("agents.md", "AGENTS.md"),
        ("AGENT.md", "AGENTS.md"),
        ("AGENTS.md.txt", "AGENTS.md"),
        ("AGENTS.txt", "AGENTS.md"),
        ("Claude.md", "CLAUDE.md"),
        ("CLAUDE.local.md", "CLAUDE.md"),
        ("AGENTS.override.md", "AGENTS.md"),
        (".claude/CLAUDE.md", "Move .*CLAUDE.md"),
        (".peterlite/AGENTS.md", "Move .*AGENTS.md"),
        (".peterlite/CLAUDE.md", "Move .*CLAUDE.md"),
        (".peterlite/rules.toml", "settings.toml"),
        (".peterlite/setting.toml", "settings.toml"),
        (".peterlite/settings.json", "settings.toml"),
        (".peterlite/config.toml", "settings.toml"),
        (".peterlit/settings.toml", ".peterlite"),
        ("peterlite.toml", "settings.toml"),
        (".peter/settings.toml", "settings.toml"),
        (".peterlite", "settings.toml"),
        (".peterlite/instructions.md", "AGENTS.md"),
        (".peterlite/Agents.MD", "AGENTS.md"),
        (".claude/claude.md", "CLAUDE.md"),
        (".agent/skills/a/SKILL.md", "Move .*agents"),
        ("mcp.json", ".mcp.json"),
        (".peterlite/.mcp.json", "mcp.json"),
        (".peterlite/commands/a.md", "prompts"),
        (".claude/skill/a/SKILL.md", "skills"),
        (".agents/skills/a/skill.md", "SKILL.md"),
        (".agents/skills/a/SKILLS.md", "SKILL.md"),
        (".agents/skills/a.md", "SKILL.md"),
        (".agents/skills/group/a/SKILL.md", "directly in"),
        (".peterlite/settings.tml", "settings.toml"),
        (".peterlite/settings", "settings.toml"),
    ],
)
def test_a_misnamed_file_is_named_once(name, right):
    write(name)
    if sys.platform != "linux" and Path(name).name.lower() == right.lower():
        pytest.skip("The file system ignores letter case, so the file is read.")
    with pytest.warns(PeterWarning, match=f"is not read.*{right}"):
        act()
    assert act().text == "Done."


def test_settings_in_pyproject_are_named():
    write("pyproject.toml", "[tool.ruff]\r\n\r\n[tool.peterlite]\r\ncontext = 'schema'\r\n")
    with pytest.warns(PeterWarning, match=r"is not read.*settings\.toml"):
        act()


def test_ordinary_files_are_left_in_peace():
    for name in ("agents.py", "agenda.md", "agents.json", "mcp.py", "settings.toml", "skills/a.md"):
        write(name)
    for name in ("peterlite/a.py", ".peterlite/sessions/a", ".claude/skills/README.md"):
        write(name)
    assert act().text == "Done."


def test_keys_of_a_skill_are_read_in_any_case():
    write(".agents/skills/a/SKILL.md", "---\nDescription: Z\ndisable_model_invocation: yes\n---\n")
    skill = available()["a"]
    assert (skill.description, skill._is_listed) == ("Z", False)


@pytest.mark.parametrize(
    ("line", "tools"),
    [
        ("Tools: Read", ["none", "read"]),
        ("allowed-tools: Read", ["none", "read"]),
        ("disallowed_tools: Write", ["-write"]),
    ],
)
def test_an_agents_limits_hold_however_the_key_is_spelled(line, tools):
    write("a.md", f"---\n{line}\n---\nText")
    assert agent_definition("a.md")["tools"] == tools


def test_slips_in_an_agents_file_are_named():
    write("a.md", "---\ndisallowedTools: Wirte\n---\n")
    with pytest.raises(ConfigError, match="Did you mean write"):
        agent_definition("a.md")
    write("a.md", "---\nmodle: sonnet\n---\n")
    with pytest.warns(PeterWarning, match="modle is ignored. Did you mean model"):
        agent_definition("a.md")


def test_a_template_with_another_suffix_is_used_or_named():
    write(".peterlite/prompts/a.MD")
    write(".peterlite/prompts/b.md.txt")
    trust()
    with pytest.warns(PeterWarning, match="Name it b.md"):
        assert list(templates()) == ["a"]


@pytest.mark.parametrize(
    "document",
    [
        {"mcpservers": {"a": SERVER}},
        {"MCP-Servers": {"a": {"Command": "true"}}},
        {"mcpServers": {}, "servers": {"a": SERVER}},
        {"a": SERVER, "b": {**SERVER, "Disabled": True}},
    ],
)
def test_servers_are_found_under_any_spelling_of_their_table(document):
    write(".mcp.json", json.dumps(document))
    trust()
    assert [server.name for server in configured()] == ["a"]


@pytest.mark.parametrize(
    ("document", "said"),
    [
        ({"mcpSevrers": {"a": SERVER}}, "mcpSevrers is ignored"),
        ({"mcp": {"servers": {"a": SERVER}}}, "mcp is ignored"),
        (SERVER, "command is ignored"),
        ({"a": {**SERVER, "disabeld_tools": []}}, "Did you mean disabled_tools"),
        ({"a": {**SERVER, "disabled": "true"}}, "true or false"),
    ],
)
def test_a_slip_in_an_mcp_file_is_named(document, said):
    write(".mcp.json", json.dumps(document))
    trust()
    with pytest.warns(PeterWarning, match=said):
        configured()


@pytest.mark.parametrize(
    ("name", "right"),
    [("PETERLITE_RELPAY", "REPLAY"), ("PETERLIGHT_MODEL", "MODEL"), ("PETER_LITE_MODE", "MODE")],
)
def test_a_misspelt_variable_is_named_once(monkeypatch, name, right):
    monkeypatch.setenv(name, "x")
    with pytest.warns(PeterWarning, match=f"{name} is not read. Did you mean PETERLITE_{right}"):
        act()
    assert act().text == "Done."


def test_claude_codes_deny_rules_are_named_until_the_project_has_settings():
    write(".claude/settings.json", json.dumps({"permissions": {"deny": ["Read(data/**)"]}}))
    with pytest.warns(PeterWarning, match="deny rules in .* do not hold here"):
        act()
    misnamed.said.clear()
    write(".peterlite/settings.toml", "")
    assert act().text == "Done."
