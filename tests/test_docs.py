"""The manual's examples run, and its links lead somewhere."""

import re
import runpy
import shutil
from pathlib import Path

import pytest
from support import ROOT, cli, py, python

import peterlite
from peterlite._features.sandbox.kernel import obstacle

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    "code",
    [
        pytest.param(code, id=f"{page.stem}-{number}")
        for page in PAGES[1:]
        for number, code in enumerate(examples(page), 1)
    ],
)
def test_examples_run(code):
    if "sandbox=" in code and (reason := obstacle()):
        pytest.skip(f"The sandbox cannot be enforced: {reason}")
    Path("example.py").write_text(code, "utf-8")
    runpy.run_path("example.py")


def test_the_readmes_live_example_records_and_replays(server, monkeypatch, capsys):
    Path("example.py").write_text(examples(PAGES[0])[0])
    server.script = [py("peter.result(sales[0]['shop'])"), "North did."]
    with monkeypatch.context() as patch:
        patch.setenv("ANTHROPIC_BASE_URL", server.url)
        patch.setenv("ANTHROPIC_API_KEY", "sk-test-0123456789")
        patch.setattr("peterlite._system.terminal.is_present", lambda: True)
        patch.setattr("peterlite._system.terminal.ask", lambda *question: "y")
        runpy.run_path("example.py")
    printed = capsys.readouterr().out
    assert printed.startswith("north\nNorth did.\n")
    assert python("-S", "example.py").stdout == printed


def test_the_readmes_first_command_really_runs_the_code():
    shutil.copytree(ROOT / "docs", "docs")
    done = python("-S", "-m", "peterlite", "docs/examples/seedlings.py")
    assert "s.value is {'sand': 8.8, 'loam': 12.9, 'compost': 15.9}" in done.stdout
    assert "replayed 3 model replies" in done.stderr
    data = Path("docs/examples/seedlings.csv")
    data.write_text(data.read_text() + "37,sand,99\n")
    env = {"PETERLITE_REPLAY": "replay"}
    assert "DriftError" in cli("docs/examples/seedlings.py", env=env).stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        text = (page.parent / path if path else page).read_text("utf-8")
        headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
        assert not anchor or anchor in [re.sub(r"\W+", "-", h.lower()).strip("-") for h in headings]


def test_every_public_name_is_documented():
    words = set(re.findall(r"\w+", "".join(page.read_text("utf-8") for page in PAGES)))
    assert set(peterlite.__all__) - words == set()
