"""The magics and plain calls in a real Jupyter kernel. Needs nbclient and ipykernel."""

from pathlib import Path

import pytest
from support import call, child_environment, py
from support.kernel import kernel as kernel

from peterlite import blocks

pytestmark = pytest.mark.live
nbformat = pytest.importorskip("nbformat")
nbclient = pytest.importorskip("nbclient")

WRITE = py("open('out.txt', 'w').close()")
PLOT = "import matplotlib.pyplot as plt\nsummary = sum(xs)\nplt.plot(xs)"
PLOTLY = "application/vnd.plotly.v1+json"
SLOW = """
import time
from peterlite import Event, Reply
class Slow:
    name = "slow"
    def stream(self, request):
        yield Event("text", "Once upon a time")
        time.sleep(60)
configure(model=Slow())
"""


def start(*replies):
    imports = "%load_ext peterlite\nfrom peterlite import FakeModel, configure, document"
    return f"{imports}\nconfigure(model=FakeModel({list(replies)}))\nxs = [1, 2]"


def executed(*cells, **options):
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(c) for c in cells])
    nbformat.write(notebook, "nb.ipynb")
    nbclient.NotebookClient(notebook, timeout=60, **options).execute(env=child_environment())
    nbformat.validate(notebook)
    return [cell.outputs for cell in notebook.cells]


def test_questions_come_through_the_kernels_input(kernel):
    kernel(start(WRITE, "Refused.", call("ask", question="Which?"), WRITE, "Written."))
    refused = kernel("s = peter('Write.')\nprint(s.messages[2].text)", ["what", "n not now"])
    assert "It writes out.txt." in refused.shown() and "user. not now" in refused.shown()
    assert refused.prompts[1].startswith("Please answer") and not Path("out.txt").exists()
    allowed = kernel("%peter Write.", ["That one", "y"])
    assert Path("out.txt").exists() and allowed.shown("text/html").count("Written.") == 1


def test_an_interrupt_stops_a_stream_code_or_a_question(kernel):
    kernel(start(py("xs.append(3); import time; time.sleep(60)"), WRITE, WRITE, "Written."))
    in_code = kernel("%peter --mode auto Wait.", stop_at="python xs.append")
    assert in_code.reply["traceback"] == ["KeyboardInterrupt: What it did is kept."]
    assert kernel("%peter --mode manual Write.").error == "KeyboardInterrupt"
    assert "3 turns" in kernel("%peter Write.", ["y"]).shown("text/html")
    kernel(SLOW)
    in_stream = kernel("peter('Tell.')", stop_at="Once upon a")
    assert in_stream.error == "KeyboardInterrupt" and "aborted" in in_stream.shown("text/html")


def test_a_members_question_that_is_interrupted_does_not_block_the_next(kernel):
    kernel(start(WRITE, WRITE, "Written."))
    assert kernel("peter('Write.', [1], parallel=2)").error == "KeyboardInterrupt"
    assert kernel("peter('Write.')", ["y"]).error is None and Path("out.txt").exists()


@pytest.mark.parametrize(
    "code",
    [
        PLOT,
        f"{PLOT}\nplt.show()",
        f"{PLOT}\nplt.close()",
        f"import matplotlib\nmatplotlib.use('Agg')\n{PLOT}\nplt.show()",
        "from matplotlib.figure import Figure\nsummary = sum(xs)\nFigure().gca().plot(xs)",
    ],
    ids=["drawn", "shown", "closed", "agg", "without pyplot"],
)
def test_a_figure_shows_inline_once_and_the_next_cell_has_the_variable(kernel, code):
    pytest.importorskip("matplotlib")
    kernel(start(py(code), "Plotted."))
    cell = kernel("%%peter --mode auto\nMake `summary` and plot it.")
    assert sum("image/png" in data for data in cell.outputs.values()) == 1
    assert kernel("print(summary)").shown() == "3\n"


def test_each_plotly_figure_shows_once(kernel):
    pytest.importorskip("plotly")
    code = "import plotly.express as px\npx.line(y=xs).show()\nfig = px.bar(y=xs)"
    kernel(start(py(code), "Plotted."))
    outputs = kernel("%peter Plot.").outputs.values()
    figures = [data[PLOTLY] for data in outputs if PLOTLY in data]
    assert [figure["data"][0]["type"] for figure in figures] == ["scatter", "bar"]


def test_under_nbclient_nobody_is_asked():
    cells = start(WRITE, "Hello.", "Hi."), "peter('Write.')", "s = peter('Hi.')", "%peter Hi?"
    _, blocked, plain, shown = executed(*cells, allow_errors=True)
    assert blocked[-1].ename == "BlockedError" and "Hello." in plain[0].data["text/html"]
    assert [x.data["text/html"].count("Hi.") for x in shown] == [0, 1]


def test_a_magic_replays_from_the_cell_that_it_was_handed(kernel):
    magic = "%%peter --mode auto\nDouble @xs."
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(magic)]), "nb.ipynb")
    kernel(start(py("xs[:] = [2 * x for x in xs]"), "Doubled.") + "\ndocument('nb.ipynb')")
    handed = kernel(magic).reply["payload"][0]["text"]
    assert "was not run" in kernel(handed).shown()
    Path("cassettes/nb.jsonl").unlink()
    outputs = executed(start(), magic, handed, "print(xs)")
    assert "Doubled." in outputs[1][-1].data["text/html"] and outputs[3][0].text == "[2, 4]\n"
    assert [block.status for block in blocks("nb.ipynb")] == ["fresh"]
