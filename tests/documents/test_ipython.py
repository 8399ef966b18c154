"""Cells in an IPython shell, whose front end is a list. tests/live has real kernels."""

import json
from pathlib import Path

import pytest
from support import py, python

pytest.importorskip("IPython")

DOUBLE = [py("xs[:] = [2 * x for x in xs]\npeter.result(sum(xs))"), "Doubled."]
FRONT_END = f"""
import json, pathlib
from IPython import InteractiveShell
from traitlets.config import Config

config = Config(HistoryManager=dict(hist_file=':memory:'))
shell, handed = InteractiveShell.instance(config=config), []
shell.set_next_input = lambda text, replace: handed.append(text)

def run(*cells):
    for cell in cells:
        shell.run_cell(cell).raise_error()
    return handed[-1] if handed else None

def save(*cells):
    cells = [dict(cell_type="code", id=str(n), source=cell) for n, cell in enumerate(cells)]
    pathlib.Path("nb.ipynb").write_text(json.dumps(dict(cells=cells, nbformat=4)))

def note():
    seen.append([list(shell.user_ns["xs"]), len(shell.user_ns["model"].requests)])

seen, start, call = [], "xs = [1]", "s = peter('Double.', xs, model=model, mode='auto')"
save(start, call)
run("from peterlite import FakeModel, document, peter", "document('nb.ipynb');")
run("model = FakeModel(" + repr({DOUBLE} * 5) + ")")
"""


def after(steps):
    """Each `note()`: the list, and how many requests the model has had."""
    done = python("-c", f"{FRONT_END}{steps}\nprint(json.dumps(seen), file=open('seen', 'w'))")
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(Path("seen").read_text()), done


def test_a_blocks_cell_runs_only_after_its_call_is_replayed():
    seen, done = after("""
block = run(start, call)
run(block, block); note()
save(start, call, block)
run(start, call); note()
run(block); note()
run(call, start)
changed = call.replace("Double", "Twice")
save(start, changed, block)
run(changed, block); note()
both = call + "\\n" + call
save(start, both)
blocks = run(start, both)
save(start, both, blocks)
run(start, "document('nb.ipynb');", both); note()
run(blocks); note()
""")
    assert seen[:4] == [[[2], 2], [[1], 2], [[2], 2], [[2], 4]]
    assert [xs for xs, _ in seen[4:]] == [[2], [4]]
    assert done.stdout.count("was not run") == 3
    assert done.stderr.count("has not run yet") == 1


def test_a_notebook_is_refreshed_and_then_needs_no_model():
    seen, _ = after("""
block = run(start, call)
save(start, call, block)
run("xs = [20]", call, block)
seen.append(str(shell.run_cell("s.text").error_in_exec))
run("document('nb.ipynb', refresh=True);", "model = FakeModel(['Now 40.'])")
for _ in range(2):
    run("xs = [20]", call, block); note()
    seen.append(shell.user_ns["s"].text)
""")
    assert "document('nb.ipynb', refresh=True)" in seen[0]
    assert seen[1:] == [[[40], 1], "Now 40."] * 2


def test_a_blocks_cell_that_runs_alone_on_new_data_outdates_the_answer():
    seen, _ = after("""
block = run(start, call)
save(start, call, block)
run(start, call, block)
seen.append(shell.user_ns["s"].text)
run("xs = [20]", block)
seen.append([shell.user_ns["s"].value, str(shell.run_cell("s.text").error_in_exec)])
""")
    assert (seen[0], seen[1][0], "has changed since: xs" in seen[1][1]) == ("Doubled.", 40, True)


def test_a_file_that_a_magic_attaches_is_data():
    Path("notes.txt").write_text("Sales rose.")
    seen, _ = after("""
from peterlite import FakeModel, tailor
call = "s = %peter Sum up @notes.txt"
save(call)
shell.user_ns["peter"] = tailor(model=FakeModel(["They rose."]))
block = run("%load_ext peterlite", call)
save(call, block)
open("notes.txt", "w").write("Sales fell.")
run(call, block)
seen.append(str(shell.run_cell("s.text").error_in_exec))
""")
    assert "./notes.txt" in seen[0]


def test_a_blocks_figures_are_those_of_its_cells_last_run():
    seen, _ = after("""
from peterlite import FakeModel
plot = "fig, ax = plt.subplots()\\nax.set_title(str(xs))"
titles = "[figure.source.axes[0].get_title() for figure in s.figures]"
shell.user_ns["model"] = FakeModel([dict(tool="python", input=dict(code=plot)), "Drawn."])
block = run("import matplotlib.pyplot as plt", start, call)
save(start, call, block)
run(call, "xs = [2]", plot, start, block, "xs = [3]", plot)
seen.append(shell.ev(titles))
run("xs = [4]", block)
save(start, call, block.replace("# <<<", "#"))
run("xs = [5]", plot)
seen.append(shell.ev(titles))
""")
    assert seen == [["[1]"], ["[4]"]]
