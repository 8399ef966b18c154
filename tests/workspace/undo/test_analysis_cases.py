"""Other people's analysis code undoes and redoes exactly, and its labels match the receipt."""

import inspect
import json
import sys
import warnings

import pytest
from support import SHARED, py

from peterlite import FakeModel, peter
from peterlite._workspace.fingerprint import fingerprint

CASES = SHARED / "analysis-code/cases.jsonl"
pytestmark = pytest.mark.skipif(not CASES.exists(), reason="../shared/analysis-code is absent")


def is_imported(obj):
    """An import stays after an undo."""
    home = sys.modules.get(getattr(obj, "__module__", None))
    is_definition = callable(obj) and home is not None and home.__name__ != "__main__"
    return inspect.ismodule(obj) or (is_definition and hasattr(obj, "__name__"))


def picture(workspace):
    """Each variable's identity, content and dtypes."""
    return {
        name: (id(obj), fingerprint(obj), str(getattr(obj, "dtypes", getattr(obj, "dtype", ""))))
        for name, obj in workspace.items()
        if not name.startswith("__") and not is_imported(obj)
    }


@pytest.mark.parametrize("library", ["Pandas", "Numpy", "Scipy", "Sklearn"])
def test_every_case(library):
    pandas = pytest.importorskip("pandas")
    pytest.importorskip(library.lower())
    is_as_labelled = int(pandas.__version__.partition(".")[0]) >= 3
    cases = [json.loads(line) for line in CASES.read_text("utf-8").splitlines()]
    cases = [case for case in cases if case["library"] == library]
    wrong, ran = {}, 0
    warnings.simplefilter("ignore")
    for case in cases:
        workspace = {}
        try:
            exec(case["setup"], workspace)
            held, before = dict(workspace), picture(workspace)
            model = FakeModel([py(case["code"]), "Done."])
            done = peter("Go.", model=model, mode="yolo", workspace=workspace)
            assert not done.messages[-2].is_error, done.messages[-2].text
        except ModuleNotFoundError:  # a case can use a second library
            continue
        except Exception:
            if is_as_labelled:
                raise
            continue
        ran += 1
        changes, after = done.changes, picture(workspace)
        seen = [sorted(names) for names in (changes.mutated, changes.rebound, changes.created)]
        labels = [sorted(case[key]) for key in ("mutates", "rebinds", "creates")]
        if is_as_labelled and seen != labels:
            wrong[case["id"]] = ("labels", seen, labels)
        for move, expected in ((done.undo, before), (done.redo, after)):
            report = move()
            if not report.complete or picture(workspace) != expected:
                wrong[case["id"]] = (move.__name__, report)
        del held  # until now, no id could be used again
    assert not wrong
    assert ran > len(cases) * 0.8
