"""The manual's examples run, its links lead somewhere, and it is short and current."""

import re
import runpy
import shutil
from pathlib import Path

import pytest
from support import ROOT, cli, python

import peterlite
from peterlite._features.sandbox.kernel import obstacle
from peterlite._system import patches

README, TUTORIAL = ROOT / "README.md", ROOT / "docs/tutorial.md"
PAGES = [README, *sorted((ROOT / "docs").rglob("*.md"))]
CHANGELOG, REFERENCE, PACKAGE = ROOT / "CHANGELOG.md", ROOT / "docs/reference", ROOT / "peterlite"


def examples(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    "code",
    [
        pytest.param(code, id=f"{page.stem}-{number}")
        for page in PAGES
        if page not in (README, TUTORIAL)  # those replay a recording, below
        for number, code in enumerate(examples(page), 1)
    ],
)
def test_examples_run(code):
    if "sandbox=" in code and (reason := obstacle()):
        pytest.skip(f"The sandbox cannot be enforced: {reason}")
    Path("example.py").write_text(code, "utf-8")
    runpy.run_path("example.py")


@pytest.fixture
def questions(monkeypatch):
    """Copy the examples here, forbid live models, and list the questions, saying yes to each."""
    shutil.copytree(ROOT / "docs/examples", "docs/examples")
    asked = []
    monkeypatch.setenv("PETERLITE_REPLAY", "replay")
    monkeypatch.setattr("peterlite._system.terminal.is_present", lambda: True)
    monkeypatch.setattr("peterlite._system.terminal.ask", lambda *text: asked.append(text) or "y")
    return asked


def test_the_readmes_example_asks_and_undoes(questions):
    pytest.importorskip("pandas")
    Path("example.py").write_text(examples(README)[0], "utf-8")
    ended = runpy.run_path("example.py")
    assert len(questions) == 1 and len(ended["plants"]) == 36


def test_the_tutorial_prints_what_it_shows(questions, monkeypatch, capsys):
    pytest.importorskip("pandas")
    pytest.importorskip("matplotlib")
    monkeypatch.chdir("docs/examples")
    assert "\n".join(examples(TUTORIAL)) == Path("tutorial.py").read_text("utf-8")
    with peterlite.cassette("cassettes/tutorial.jsonl"):
        runpy.run_path("tutorial.py")
    *outputs, _ = examples(TUTORIAL, "text")
    assert capsys.readouterr().out.lstrip() == "".join(outputs)
    assert len(questions) == 1 and Path("heights.png").read_bytes().startswith(b"\x89PNG")


def test_the_tutorials_commands_keep_the_code_and_notice_other_data(questions, monkeypatch):
    pytest.importorskip("pandas")
    monkeypatch.chdir("docs/examples")
    *_, replay, write, run = "".join(examples(TUTORIAL, "sh")).splitlines()
    Path("means.py").write_text(examples(TUTORIAL)[0], "utf-8")
    assert "wrote 1 block" in python(*write.split()[1:]).stderr
    shown = examples(TUTORIAL, "text")[-1].splitlines()[1:-1]
    assert set(shown) <= set(Path("means.py").read_text("utf-8").splitlines())
    assert "| compost | 15.95" in python(*run.split()[1:]).stdout

    data = Path("seedlings.csv")
    data.write_text(data.read_text().replace("8.6", "9.6"))
    assert re.search("DriftError.*plants", python(*replay.split()[1:]).stderr, re.DOTALL)


def test_the_readmes_first_command_replays_a_real_model_on_a_bare_interpreter():
    shutil.copytree(ROOT / "docs/examples", "docs/examples")
    recording = Path("docs/examples/cassettes/seedlings.jsonl")
    before = recording.read_bytes()
    done = python("-S", "-m", "peterlite", "docs/examples/seedlings.py")
    assert "36 items -> 33 items: 3 removed" in done.stdout and "12.7848" in done.stdout
    assert done.stdout.endswith("After s.undo() there are 36.\n")
    assert "replayed 3 model replies" in done.stderr and "SmolLM3-3B" in done.stderr
    assert recording.read_bytes() == before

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
    readme = README.read_text("utf-8")
    assert [page for page in PAGES[1:] if page.relative_to(ROOT).as_posix() not in readme] == []


def test_the_files_that_the_manual_and_the_source_name_exist():
    for page in PAGES:
        for name in re.findall(r"`(_[\w/]+\.py)`", page.read_text("utf-8")):
            assert (PACKAGE / name).is_file(), page
    for source in PACKAGE.rglob("*.py"):
        for name in re.findall(r"\bdocs/[\w/-]+\.md", source.read_text("utf-8")):
            assert (ROOT / name).is_file(), source


@pytest.mark.posix_only("it reads the sandbox's limits, from modules that need Linux")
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
    libraries = {name.partition(".")[0] for name in patches._LIBRARIES}
    assert libraries <= set(re.findall(r"\w+", page))
    patching = re.compile(
        r"signal\.signal\(|atexit\.register|register_at_fork\(|addaudithook\(|\.__class__ = "
        r"|linecache\.cache\[|warnings\.\w+ = |gc\.disable\(|sys\.excepthook = |os\.umask\("
    )
    files = {
        source.relative_to(PACKAGE).as_posix()
        for source in PACKAGE.rglob("*.py")
        if patching.search(source.read_text("utf-8"))
    }
    assert {name for name in files if f"`{name}`" not in page} == set()
