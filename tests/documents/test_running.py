"""Documents run in other ways: with the magic, from a string, and by a renderer."""

import subprocess
import sys
import types
from pathlib import Path

import nbformat
import pytest
from support import py, python, unreachable
from support.documents import SCRIPT, as_a_process, change, plain, run, statuses, text, write

from peterlite import ReplayError, UsageError, blocks, export
from peterlite._features.scripts.runners import render

ADD = [py("xs.append(1)\nprint('count', len(xs))"), "Added."]
JOB = "xs = []\npeter('Add.', xs, ASK)"


@pytest.mark.parametrize("name", ["a.ipynb", "a.Rmd"])
def test_run_records_and_replays_the_magic(name):
    Path("scripted.py").write_text(
        "from peterlite import FakeModel, configure\n"
        f"configure(model=FakeModel({ADD * 2}), mode='auto')"
    )
    cells = ["%load_ext peterlite\nimport scripted\nxs = []", "s = %peter Add to @xs?"]
    cells += ["%%peter\nAdd more\nto @xs", "print('all', xs, 'get_ipython' in dir())"]
    if name == "a.ipynb":
        notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
        nbformat.write(notebook, name)
    else:
        chunks = [f"```{{python c{n}}}\n{cell}\n```\n" for n, cell in enumerate(cells)]
        Path(name).write_text("".join(chunks) + "```{python, eval = FALSE}\n1 / 0\n```\n")
    assert "all [1, 1] False" in python("-m", "peterlite", "run", "--write", name).stdout
    assert [block.prompt for block in blocks(name)] == ["Add to @xs?", "Add more\nto @xs"]
    if name == "a.ipynb":
        nbformat.validate(nbformat.read(name, 4))
    Path("scripted.py").write_text("")
    Path("cassettes/a.jsonl").unlink()
    printed = "count 1\ncount 2\nall [1, 1] False\n"
    assert python("-m", "peterlite", "run", name).stdout.endswith(printed)
    assert python(export(name, "plain.py")).stdout == printed


def from_a_string(source, **names):
    with as_a_process():
        exec(source, names := {"model": unreachable(), **names})
    return names


def test_a_script_that_is_run_from_a_string_does_its_work_once():
    write(JOB)
    run(*ADD)
    Path("cassettes/job.jsonl").unlink()
    assert from_a_string(text())["xs"] == [1]


def test_a_script_that_is_given_to_python_as_text_needs_no_file():
    write("xs = []\npeter('Add.', xs, mode='auto', model=globals().get('model'))\nprint(xs)")
    run(*ADD)
    source = text()
    Path("cassettes/job.jsonl").unlink()
    SCRIPT.unlink()
    assert python("-c", source).stdout == "count 1\n[1]\n"


def test_knitr_is_refused_since_it_would_do_the_work_twice(monkeypatch):
    write(JOB)
    Path("a.Rmd").write_text(f"```{{python}}\n{text()}```\n")
    run(*ADD, path="a.Rmd")

    class R:  # as reticulate gives it
        def __getitem__(self, code):
            return "a.Rmd"

    monkeypatch.setitem(sys.modules, "rpytools", types.ModuleType("rpytools"))
    with pytest.raises(ReplayError, match="under knitr"):
        from_a_string(text(), r=R())


def test_a_call_that_moved_into_a_thread_does_not_repeat_its_block():
    write(JOB)
    run(*ADD)
    change("peter('Add.'", "def job(): peter('Add.'")
    ending = "with ThreadPoolExecutor() as pool:\n    pool.submit(job).result()\n"
    SCRIPT.write_text(f"{text()}from concurrent.futures import ThreadPoolExecutor\n{ending}")
    with pytest.raises(ReplayError, match="can no longer have one"):
        plain(*ADD)


def test_a_figure_of_data_that_no_hash_covers_is_left_to_the_cassette():
    plt = pytest.importorskip("matplotlib.pyplot")
    write("import os, matplotlib.pyplot as plt\nmodel.takes_images = True\npeter('Plot.', ASK)")
    run(py("plt.plot([os.path.exists('flag'), 2])"), "It rises.")
    plt.close("all")
    assert (blocks(SCRIPT)[0].kind, statuses()) == ("shown", ["fresh"])


def test_quarto_gets_an_rmd_as_its_own_kind_of_page(monkeypatch):
    def quarto(command, env):
        given.append(Path(command[2]).read_text())
        return subprocess.CompletedProcess(command, 0)

    given = []
    monkeypatch.setattr("shutil.which", lambda name: name)
    monkeypatch.setattr("subprocess.run", quarto)
    page = Path("a.Rmd")
    page.write_text('Hi.\n```{python one, echo=FALSE, fig.cap="A, b"}\nx = 1\n```\n')
    assert render(page, "html") == 0
    assert given == ['Hi.\n```{python}\n#| echo: false\n#| fig-cap: "A, b"\nx = 1\n```\n']
    assert not Path("a.qmd").exists()
    page.write_text("```{r}\nx <- 1\n```\n")
    with pytest.raises(UsageError, match="line 1: this chunk is R"):
        render(page, "html")
