"""Exports do what the recording did, without peterlite, or are refused."""

import sys
from pathlib import Path

import nbformat
import pytest
from support import py
from support.documents import SCRIPT, change, plain, run, statuses, text, write

from peterlite import DriftError, FakeModel, UsageError, export, peter
from peterlite._features.scripts import formats
from peterlite._features.scripts.saving import SessionScript

SUM = [py("xs.append(3)\npeter.result(sum(xs))"), "It is 6."]
JOB = "xs = [1, 2]\ns = peter('Add.', xs, ASK)"


def alone(path, **names):
    """Runs an export where peterlite cannot be imported."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "peterlite", None)
        for chunk in formats.read(Path(path)).chunks:
            exec("\n".join(chunk.lines), names)
    return names


@pytest.mark.parametrize("to", ["out.py", "out.ipynb", "out.qmd", "out.Rmd", "out.md"])
def test_a_script_exports_to_every_format(to):
    write(f"""
import peterlite as pl
spare = pl.Provider("p", api="openai-chat", base_url="http://127.0.0.1").model("m")
# %% first
{JOB}
first = s.value
t = s.ask('Clear.')
s.undo()
# %%
result = peter('Count.', xs[1:], ASK).ask('Again.')
peter('Add.', xs, ASK)
last = result.value
s = 'reused'
print(s)
""")
    counting = [py("result = len(item)"), "Two.", py("peter.result(\n result\n + 1)"), "3."]
    recorded = run(*SUM, py("xs.clear()"), "Cleared.", *counting, *SUM)
    assert export(SCRIPT, to) == Path(to)
    names = alone(to)
    for name, value in {"xs": [1, 2, 3, 3], "first": 6, "last": 3}.items():
        assert names[name] == recorded[name] == value
    assert ">>> peter" not in text(to)
    if to == "out.ipynb":
        nbformat.validate(notebook := nbformat.read(to, 4))
        prose = [cell.source.split()[-1] for cell in notebook.cells if cell.cell_type == "markdown"]
        assert prose == ["Add.", "6.", "Count.", "Two.", "Again.", "3.", "Add.", "6."]
        assert "6\n" in [out.text for cell in notebook.cells for out in cell.get("outputs", ())]


def test_a_notebook_keeps_its_prose_or_becomes_a_script():
    source = "from peterlite import peter\n%matplotlib inline\nxs = [1, 2]"
    cells = [nbformat.v4.new_markdown_cell("# Title"), nbformat.v4.new_code_cell(source)]
    cells.append(nbformat.v4.new_code_cell("peter('Add.', xs, model=model, mode='auto')"))
    nbformat.write(nbformat.v4.new_notebook(cells=cells), "a.ipynb")
    run(*SUM, path="a.ipynb")
    exported = nbformat.read(export("a.ipynb", "b.ipynb"), 4)
    nbformat.validate(exported)
    assert (exported.cells[0], "xs.append(3)" in exported.cells[2].source) == (cells[0], True)
    assert alone(export("a.ipynb", "b.py"))["xs"] == [1, 2, 3]


@pytest.mark.parametrize(
    ("source", "replies", "message"),
    [
        (JOB + "\nprint(s.text)", SUM, "line 11: .*true only of the recorded data"),
        (JOB + "\nprint(s.usage)", SUM, r"line 11: of the session `s`"),
        ("xs = []\nfor _ in 'a':\n    peter('Add.', xs, ASK)", SUM, "line 4: `peter` needs"),
        ("xs = []\npeter(f'Add {xs}.', xs, ASK)", SUM, "line 3: its prompt is computed"),
        ("xs = []\npeter('Add.', *[xs, 1], ASK)", SUM, "line 3: its objects cannot be told"),
        ("def f():\n    s.ask('More.')\n" + JOB, SUM, "line 3: of the session `s`"),
        ("def f():\n    import peterlite", [], "line 3: it imports peterlite"),
        (JOB, [py("f = peter.result"), "Ok."], "line 5: `f = peter.result` needs"),
        ("s = peter('Go.', returns=int, ASK)", ["2"], "line 2: .*model's words"),
        (
            "s = peter('Go.', returns={'type': 'integer'}, ASK)\ns.value",
            [py("peter.result(2)"), "2"],
            "line 2: `returns=`",
        ),
        ("xs = []\ns = peter('Add.', xs, ASK)\ns.undo()\ns.value", SUM, "line 12: .*after an undo"),
    ],
)
def test_what_cannot_be_exported_is_refused_by_line(source, replies, message):
    write(source)
    run(*replies)
    with pytest.raises(UsageError, match=message):
        export(SCRIPT, "out.py")
    assert not Path("out.py").exists()


def test_a_stale_block_and_a_bad_target_are_refused():
    write(JOB)
    run(*SUM)
    for to, message in [
        (SCRIPT, "exists"),
        ("a.txt", "End its name"),
        ("job.py/a.py", "cannot be"),
    ]:
        with pytest.raises(UsageError, match=message):
            export(SCRIPT, to)
    change("'Add.'", "'Sum.'")
    with pytest.raises(UsageError, match="line 3: its call has changed"):
        export(SCRIPT, "out.py")


def session(*replies, **workspace):
    return peter("Go.", model=FakeModel(list(replies)), mode="auto", workspace=workspace)


@pytest.mark.parametrize("to", ["out.py", "out.ipynb"])
def test_a_session_exports_every_step_also_one_that_changed_things_and_failed(to):
    import math

    steps = ["a = m.floor(1.5)", "xs.append(a)", "for x in [2, 0]:\n    xs.append(4 / x)", "b = 2"]
    later = [py("xs.clear()"), "Cleared.", py("peter.result(xs[-1])"), "2."]
    s = session(*map(py, steps), "Done.", *later, xs=[], m=math)
    s.ask("Clear.").undo()
    s.ask("Last?").export(to)
    names = alone(to, xs=[])
    assert (names["xs"], names["b"], names["peter_result"]) == (s.workspace["xs"], 2, 2.0)
    assert "It needs these defined first: xs" in text(to)


@pytest.mark.parametrize(
    "replies", [[py("a = 1\nb = peter.out"), "Ok."], [py("a = 1\nb = [peter.result(2)]"), "Ok."]]
)
def test_a_session_that_needs_peterlite_is_refused(replies):
    with pytest.raises(UsageError, match="turn 1, line"):
        session(*replies).export("out.py")


def test_a_session_whose_code_holds_a_copied_value_is_not_exported():
    s = session(py("print(sum(xs) + 770)"), py("peter.result(773)"), "It is 773.", xs=[1, 2])
    with pytest.raises(UsageError, match="turn 1: its code holds 773"):
        s.export("out.py")


def test_a_session_is_saved_as_a_script_that_replays():
    s = session(py("xs.clear()"), "Cleared.", *SUM, py("s = len(xs)"), "Three.", xs=[1, 2])
    s.undo()
    s.ask("Add.", s.workspace["xs"], system="Be brief.").ask("Count.")
    SessionScript(SCRIPT, s, {0: ["xs = [1, 2]"], 3: ["n = s + 1"]})
    names = plain()
    assert (names["xs"], names["n"], statuses()) == ([1, 2, 3], 4, ["fresh"] * 2)
    assert "#~ xs.clear()" in text()
    with pytest.raises(DriftError, match="not known on what data"):
        assert names["session"].text == "Three."


def test_a_prompt_does_not_become_a_coding_line():
    write("peter('Read it with encoding=nonsense', ASK)")
    run(py("x = 1"), "Done.")
    compile(export(SCRIPT, "out.py").read_bytes(), "out.py", "exec")
    assert alone("out.py")["x"] == 1


def test_a_block_keeps_a_helper_that_an_export_refuses():
    write("import sys\ns = peter('Go.', approve=lambda _: True, ASK)")
    run(py("said = str(peter.sh([sys.executable, '-c', 'print(6 * 7)']))"), "Done.")
    Path("cassettes/job.jsonl").unlink()
    assert "42" in plain()["said"]
    with pytest.raises(UsageError, match=r"line 5: `said = str\(peter\.sh.* needs peterlite"):
        export(SCRIPT, "out.py")


def test_a_sessions_notebook_has_its_prompts_outputs_figures_and_answers():
    pytest.importorskip("matplotlib")
    code = "import matplotlib.pyplot as plt\nplt.plot([1, 2])\nprint(*range(700), sep='\\n')"
    s = session(py(code), "It **rises**. <img src=x> ![a](b) `{python} 1`")
    nbformat.validate(notebook := nbformat.read(s.export("out.ipynb"), 4))
    sys.modules["matplotlib.pyplot"].close("all")
    _, prompt, cell, answer = notebook.cells
    assert (prompt.source, cell.source) == ("**Prompt**\n\nGo.", code)
    assert "\n699" in cell.outputs[0].text and "image/png" in cell.outputs[1].data
    assert answer.source.endswith(r"It **rises**. &lt;img src=x> !\[a](b) ` {python} 1`")
