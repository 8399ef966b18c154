"""The manual's examples run, its links lead somewhere, and it is short and current."""

import re
import runpy
import shutil
from pathlib import Path

import pytest
from support import ROOT, cli, py, python

import peterlite
from peterlite._features.sandbox.kernel import obstacle
from peterlite._system import audit

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
CHANGELOG, REFERENCE, PACKAGE = ROOT / "CHANGELOG.md", ROOT / "docs/reference", ROOT / "peterlite"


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


@pytest.mark.parametrize("page", [*PAGES, CHANGELOG], ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.is_file()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_readme_links_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page for page in PAGES[1:] if page.relative_to(ROOT).as_posix() not in readme] == []


def test_the_files_that_the_manual_and_the_source_name_exist():
    for page in PAGES:
        for name in re.findall(r"`(_[\w/]+\.py)`", page.read_text("utf-8")):
            assert (PACKAGE / name).is_file(), page
    for source in PACKAGE.rglob("*.py"):
        for name in re.findall(r"\bdocs/[\w/-]+\.md", source.read_text("utf-8")):
            assert (ROOT / name).is_file(), source


def test_the_reference_is_current_and_wholly_generated(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from tools import reference

    written = {page: page.read_text("utf-8") for page in REFERENCE.iterdir()}
    assert written == reference.pages(), "Run: python -m tools.reference"


def test_the_manual_has_at_most_24000_words_besides_the_reference():
    pages = [page for page in [*PAGES, CHANGELOG] if page.parent != REFERENCE]
    assert sum(len(page.read_text("utf-8").split()) for page in pages) <= 24_000


def test_every_public_name_is_documented():
    headings = re.findall(r"^### `(\w+)`", (REFERENCE / "api.md").read_text("utf-8"), re.MULTILINE)
    assert set(peterlite.__all__) <= set(headings)


def test_the_security_page_names_each_wrapped_library_and_each_file_that_patches():
    page = (ROOT / "docs/security.md").read_text("utf-8")
    libraries = {name.partition(".")[0] for name in audit._LIBRARIES}
    assert libraries <= set(re.findall(r"\w+", page))
    patching = re.compile(
        r"signal\.signal\(|atexit\.register|register_at_fork\(|addaudithook\(|\.__class__ = "
        r"|linecache\.cache\[|warnings\.\w+ = |sys\.excepthook = |os\.umask\("
    )
    files = {
        source.relative_to(PACKAGE).as_posix()
        for source in PACKAGE.rglob("*.py")
        if patching.search(source.read_text("utf-8"))
    }
    assert {name for name in files if f"`{name}`" not in page} == set()
