"""Consent, the user's file on disk, other formats, and blocks of data."""

import os
import sys
import traceback
from pathlib import Path

import nbformat
import pytest
from support import py, python
from support.documents import SCRIPT, change, plain, run, statuses, text, write

from peterlite import PeterError, PeterWarning, ReplayError, UsageError, blocks, document
from peterlite._features.coaching.call import read_data, write_data

ADD = [py("xs.append(2)"), "Added."]
JOB = "xs = [1]\npeter('Add.', xs, ASK)"
CELLS = ["from peterlite import peter\n%matplotlib inline", "xs = [1]"]
CELLS += ["peter('Add.', xs, model=model, mode='auto')\nn = len(xs)", "1 / (n - 2)"]


def test_nothing_is_written_without_consent():
    write(JOB)
    before = text()
    assert plain(*ADD)["xs"] == run(*ADD, write=False)["xs"] == [1, 2]
    assert (text(), os.listdir()) == (before, ["job.py"])


def test_document_is_consent_until_it_is_closed():
    call = "peter('Add.', xs, ASK)"
    write(
        f"import peterlite\nxs = [1]\nd = peterlite.document()\n{call}\n{call}\nd.close()\n{call}"
    )
    with pytest.warns(PeterWarning, match="new replies are not kept"):
        assert plain(*ADD * 3)["xs"] == [1, 2, 2, 2]
    assert [block.line for block in blocks(SCRIPT)] == [6, 12]
    write(JOB)
    with document(SCRIPT) as consent:
        assert "job.py" in repr(consent)
        plain(*ADD)
    assert (statuses(), plain()["xs"]) == (["fresh"], [1, 2])


def test_document_needs_a_file():
    with pytest.raises(UsageError, match=r"missing\.py cannot be read"):
        document("missing.py")
    with pytest.raises(UsageError, match="Name it"):
        exec("document()", {"document": document})


@pytest.mark.skipif(sys.platform == "win32", reason="links and modes are POSIX's")
def test_a_link_and_permissions_are_kept():
    write(JOB, "real.py")
    Path("real.py").chmod(0o751)
    SCRIPT.symlink_to("real.py")
    run(*ADD)
    assert (SCRIPT.is_symlink(), Path("real.py").stat().st_mode & 0o777) == (True, 0o751)
    assert (statuses("real.py"), sorted(os.listdir())) == (
        ["fresh"],
        ["cassettes", "job.py", "real.py"],
    )


@pytest.mark.parametrize(
    ("meddle", "why"),
    [(lambda: change("[1]", "[7]"), "changed on disk"), (lambda: SCRIPT.chmod(0o444), "read-only")],
)
def test_a_file_that_must_not_be_replaced_gets_a_second_one_beside_it(meddle, why):
    write(f"meddle()\n{JOB}\n{JOB}")
    with pytest.warns(PeterWarning, match=rf"{why}.* is .*job\.recorded\.py") as caught:
        run(*ADD * 2, meddle=meddle)
    assert (len(caught), statuses(), statuses("job.recorded.py")) == (1, [], ["fresh"] * 2)
    assert ("[7]" in text()) == (why == "changed on disk")


def test_a_write_that_fails_leaves_the_file_and_the_run_whole(monkeypatch):
    def full(*_):
        raise OSError("No space left")

    write(JOB)
    before = text()
    monkeypatch.setattr("peterlite._features.scripts.layout.write_atomically", full)
    with pytest.warns(PeterWarning, match="was not written: No space left"):
        assert (run(*ADD)["xs"], text()) == ([1, 2], before)


def test_a_file_edited_before_its_first_call_is_not_guessed_at():
    write(f"meddle()\n{JOB}")
    run(*ADD, meddle=int)
    with pytest.raises(PeterError, match="has changed since Python read it"):
        plain(meddle=lambda: change("xs = [1]", "\n\nxs = [1]"))


def test_a_run_keeps_the_docstring_and_future_imports():
    SCRIPT.write_text('"Doc."\nfrom __future__ import annotations\n"Not it."\nx: Undefined = 1\n')
    assert run()["__doc__"] == "Doc."


def test_a_traceback_under_run_has_the_lines_of_the_new_file():
    write(f"{JOB}\ndef f():\n    1 / 0\nf()")
    with pytest.raises(ZeroDivisionError) as caught:
        run(*ADD)
    frames = traceback.extract_tb(caught.tb)[-2:]
    assert [text().split("\n")[frame.lineno - 1] for frame in frames] == ["f()", "    1 / 0"]


def test_a_traceback_under_python_has_the_lines_of_the_new_file():
    start = (
        f"from peterlite import FakeModel, document, peter\ndocument()\nmodel = FakeModel({ADD})"
    )
    write(f"{start}\n{JOB}\ntry:\n    1 / 0\nfinally:\n    xs[9]")
    error, lines = python(SCRIPT).stderr, text().split("\n")
    for line in ("    1 / 0", "    xs[9]"):
        assert f"line {lines.index(line) + 1}, in <module>\n{line}" in error


@pytest.mark.parametrize("name", ["a.ipynb", "a.qmd", "a.Rmd", "a.md"])
def test_notebooks_and_pages_are_recorded_and_run_again(name):
    if name == "a.ipynb":
        cells = [nbformat.v4.new_code_cell(cell) for cell in CELLS]
        nbformat.write(nbformat.v4.new_notebook(cells=cells), name)
    else:
        Path(name).write_text("".join(f"Words.\n\n```{{python}}\n{cell}\n```\n" for cell in CELLS))
    for replies in (ADD, []):
        with pytest.raises(ZeroDivisionError) as caught:
            run(*replies, path=name)
        assert traceback.extract_tb(caught.tb)[-1].line == "1 / (n - 2)"
        assert (statuses(name), blocks(name)[0].prompt) == (["fresh"], "Add.")
    change("%matplotlib inline", "!ls", name)
    with pytest.raises(UsageError, match="needs IPython: !ls"):
        run(path=name)


def coach(task):
    kept = read_data(sys._getframe(1), task)
    return kept or write_data(sys._getframe(1), task, {"note": "a\n# <<< peter:x", "task": task})


def test_a_block_of_data_is_written_read_and_never_run():
    write("h = coach(task)")
    assert plain(coach=coach, task=1)["h"] is False
    assert run(coach=coach, task=1)["h"] is True
    assert plain(coach=coach, task=1)["h"] == {"note": "a\n# <<< peter:x", "task": 1}
    assert run(coach=coach, task=2)["h"] is run(coach=coach, task=2, again=True)["h"] is True
    with pytest.raises(ReplayError, match=r"line 3: this block is stale.* run --write job\.py"):
        plain(coach=coach, task=3)
    change('"task": 2', '"task": 3')
    assert plain(coach=coach, task=2)["h"]["task"] == 3
    with pytest.warns(PeterWarning, match="you edited"):
        assert run(coach=coach, task=4)["h"] is False
    change('"task": 3', '"task": exit()')
    with pytest.raises(UsageError, match="not JSON"):
        plain(coach=coach, task=2)
    assert run(coach=coach, task=2, overwrite=True)["h"] is True


def test_two_coach_calls_in_one_statement_get_no_block():
    write("both = dict(a=coach(1), b=coach(2))")
    assert (run(coach=coach)["both"], statuses()) == ({"a": False, "b": False}, [])
