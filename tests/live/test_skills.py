"""Skills that real packages publish load, and say what YAML's own parser reads in them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from peterlite import FakeModel, peter

pytestmark = pytest.mark.live

OUTSIDE = dict(os.environ)  # the installer needs the real proxy and certificate settings


def test_published_skills():
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", "site"]
    subprocess.run([*install, "fastapi", "typer", "streamlit"], env=OUTSIDE, check=True)
    files = list(Path("site").glob("*/.agents/skills/*/SKILL.md"))
    assert len(files) >= 3
    for file in files:
        _, head, text = file.read_text("utf-8").split("---\n", 2)
        fields = yaml.safe_load(head)
        model = FakeModel([{"tool": "skill", "input": {"name": fields["name"]}}, "Read."])
        s = peter("Go.", model=model, skills=[file.parent])
        assert " ".join(fields["description"].split())[:200] in model.requests[0].system
        assert text.strip()[:200] in s.messages[2].text
