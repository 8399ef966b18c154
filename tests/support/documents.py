"""Scripts recorded and run again in this process. `ASK` in a script stands for its options."""

import contextlib
import runpy
import sys
from pathlib import Path

import pytest

from peterlite import FakeModel, blocks
from peterlite._features.scripts import state
from peterlite._features.scripts.runners import Runner
from peterlite._replay import active

from . import unreachable

SCRIPT = Path("job.py")


def write(source, path=SCRIPT):
    text = "from peterlite import peter\n" + source.strip("\n") + "\n"
    Path(path).write_text(text.replace("ASK", "model=model, mode='auto'"), "utf-8")


def change(old, new, path=SCRIPT):
    text = Path(path).read_text("utf-8")
    assert old in text
    Path(path).write_text(text.replace(old, new), "utf-8")


def text(path=SCRIPT):
    return Path(path).read_text("utf-8")


def statuses(path=SCRIPT):
    return [block.status for block in blocks(path)]


@contextlib.contextmanager
def as_a_process():
    """What a run leaves in the process goes with it."""
    excepthook = sys.excepthook
    try:
        yield
    finally:
        sys.excepthook = excepthook
        active.consents.clear()
        state.known.clear()
        state.refreshing.clear()
        while active.for_process:
            active.for_process.popitem()[1].close(failed=False)


def run(*replies, path=SCRIPT, write=True, overwrite=False, again=False, refresh=False, **names):
    """As `peterlite run --write`. Returns the script's variables."""
    names |= {"model": FakeModel(list(replies)) if replies else unreachable()}
    with as_a_process(), pytest.MonkeyPatch.context() as patch:
        if again:
            patch.setenv("PETERLITE_REPLAY", "record")
        options = {"write": write, "overwrite": overwrite, "again": again, "refresh": refresh}
        Runner(Path(path).absolute(), **options).run(names)
    return names


def plain(*replies, path=SCRIPT, **names):
    """As `python job.py`."""
    model = FakeModel(list(replies)) if replies else unreachable()
    with as_a_process():
        return runpy.run_path(str(path), {"model": model, **names}, "__main__")
