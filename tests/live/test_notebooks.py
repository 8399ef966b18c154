"""Notebooks under a real kernel. Needs nbclient and ipykernel."""

from pathlib import Path

import pytest
from support import child_environment, cli, py

from peterlite import blocks

pytestmark = pytest.mark.live
nbformat = pytest.importorskip("nbformat")
nbclient = pytest.importorskip("nbclient")
jupyter_client = pytest.importorskip("jupyter_client")
pytest.importorskip("ipykernel")

NAME = "nb.ipynb"
DOUBLE = [py("xs[:] = [2 * x for x in xs]\npeter.result(sum(xs))"), "Doubled."]
TREBLE = [py("xs[:] = [3 * x for x in xs]"), "Trebled."]
CALL = "s = peter('Double.', xs, model=model, mode='auto')"


def start(*replies, consent=False):
    consenting = f"\ndocument({NAME!r});" * consent
    imports = "from peterlite import FakeModel, document, peter"
    return f"{imports}\nmodel = FakeModel({list(replies)}){consenting}"


def save(*cells):
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(c) for c in cells])
    nbformat.write(notebook, NAME)


def executed():
    """What the saved notebook prints under nbclient, where asking a model is an error."""
    notebook = nbformat.read(NAME, 4)
    nbformat.validate(notebook)
    nbclient.NotebookClient(notebook, timeout=60).execute(env=child_environment())
    return "".join(out.get("text", "") for cell in notebook.cells for out in cell.outputs)


@pytest.fixture
def kernel():
    """Runs a cell as a front end would: what it printed, and the cell that it was handed."""
    manager, client = jupyter_client.manager.start_new_kernel(env=child_environment())

    def run(code):
        printed = []
        reply = client.execute_interactive(
            code, timeout=60, output_hook=lambda m: printed.append(m["content"].get("text", ""))
        )["content"]
        assert reply["status"] == "ok", reply.get("evalue")
        handed = [p for p in reply["payload"] if p["source"] == "set_next_input"]
        assert not any(payload["replace"] for payload in handed)
        return "".join(printed), handed[0]["text"] if handed else None

    yield run
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def test_a_notebook_recorded_by_run_needs_no_model_in_a_kernel():
    save(
        start(*DOUBLE), "%config InteractiveShell.cache_size=9\nxs = [1, 2]", f"\n{CALL}\nprint(xs)"
    )
    assert cli("run", "--write", NAME).stdout == "[2, 4]\n"
    Path("cassettes/nb.jsonl").unlink()
    recorded = nbformat.read(NAME, 4).cells[2].source
    save(start(), "xs = [5, 6]", recorded, "print(s.value, s.replayed)")
    assert executed() == "[10, 12]\n22 True\n"


def test_a_live_kernel_hands_over_a_cell_that_does_not_apply_twice(kernel):
    cells = [start(*DOUBLE * 2, consent=True), "xs = [1, 2]", f"{CALL}\nprint(s.text)"]
    save(*cells)
    before = Path(NAME).read_bytes()
    handed = [kernel(cell)[1] for cell in cells][-1]
    assert "was not run" in kernel(handed)[0]
    second = kernel(cells[-1])[1]
    assert "was not run" in kernel(second)[0]
    assert (kernel("print(xs)")[0], Path(NAME).read_bytes()) == ("[4, 8]\n", before)
    Path("cassettes/nb.jsonl").unlink()
    save(start(), *cells[1:], handed, cells[-1], second, "print(xs, s.value)")
    assert [block.status for block in blocks(NAME)] == ["fresh"] * 2
    assert executed() == "Doubled.\nDoubled.\n[4, 8] 12\n"


def test_a_changed_prompt_gets_a_new_cell_and_the_old_one_never_runs(kernel):
    cells = [start(*DOUBLE, *TREBLE, consent=True), "xs = [1]", CALL]
    save(*cells)
    old = [kernel(cell)[1] for cell in cells][-1]
    save(*cells, old)
    assert [kernel(cell) for cell in ("xs = [1]", CALL, old)] == [("", None)] * 3
    assert kernel("print(xs)")[0] == "[2]\n"
    kernel(CALL)
    assert "has not run yet" in kernel("xs = [1]")[0]
    changed = CALL.replace("Double", "Treble")
    save(start(), "xs = [1]", changed, old)
    with pytest.raises(nbclient.exceptions.CellExecutionError, match="stale"):
        executed()
    new = kernel(changed)[1]
    assert "was not run" in kernel(old)[0]
    save(start(), "xs = [1]", changed, new, old, "print(xs)")
    assert executed().endswith("marker lines.\n[3]\n")


def test_a_cell_that_goes_on_after_its_call_replays_from_the_cassette(kernel):
    cells = [start(*DOUBLE, consent=True), "xs = [1]", f"{CALL}\nprint(xs, s.value)"]
    save(*cells)
    handed = [kernel(cell)[1] for cell in cells][-1]
    assert "kind=shown" in handed
    save(start(), *cells[1:], handed)
    assert executed() == "[2] 2\n"


def test_without_consent_nothing_is_handed_over(kernel):
    assert [kernel(cell)[1] for cell in (start(*DOUBLE), "xs = [1]", CALL)] == [None] * 3
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize("is_own_cell", [False, True])
def test_a_refresh_writes_new_words_that_the_next_run_finds(is_own_cell):
    save(start(*DOUBLE), "xs = [1, 2]", CALL)
    assert cli("run", "--write", NAME).returncode == 0
    block = nbformat.read(NAME, 4).cells[2].source.removeprefix(f"{CALL}\n")
    reading = "print(s.text)"
    cells = [CALL, block, reading] if is_own_cell else [f"{CALL}\n{block}\n{reading}"]
    save(start(), "xs = [5, 6]", *cells)
    with pytest.raises(nbclient.exceptions.CellExecutionError, match="refresh=True"):
        executed()
    save(f"{start('It is 22.')}\ndocument({NAME!r}, refresh=True);", "xs = [5, 6]", *cells)
    assert executed() == "It is 22.\n"
    save(start(), "xs = [5, 6]", *cells)
    assert executed() == "It is 22.\n"
