"""The names that gptr has for models and keys, and names that are mistyped."""

import os
from pathlib import Path

import pytest

from peterlite import UsageError, configure, load_env
from peterlite._models.choose import resolve


@pytest.mark.parametrize(
    ("alias", "route"), [("claude_code", "claude-cli"), ("codex-cli", "codex")]
)
def test_gptrs_names_for_the_programs(alias, route):
    assert resolve(alias).name == resolve(route).name


def test_gptrs_name_for_the_key(monkeypatch):
    for name in ("TYPESAFE_API_KEY", "jev-key"):
        monkeypatch.setenv(name, "")
    Path(".env").write_text("jev-key=ts-9f8e7d6c5b4a\n")
    load_env()
    assert os.environ["TYPESAFE_API_KEY"] == "ts-9f8e7d6c5b4a"


def test_configure_names_a_mistyped_alias_at_once():
    configure(aliases={"quick": "ollama/qwen3"}, model="quick:low")
    for typed, meant in {"sonet": "sonnet", "qiuck:high": "quick", "opus:hihg": "high"}.items():
        with pytest.raises(UsageError, match=f"Did you mean '{meant}'"):
            configure("user", model=typed)
    with pytest.raises(UsageError, match="Did you mean 'jev'"):
        configure(decision_model="jevv")
