"""A child reads its parent's objects, and changes only copies of its own."""

import gc
import sqlite3
import threading
import types
import weakref

import pytest
from support.turns import READS, UNKNOWN

from peterlite._workspace.fingerprint import fingerprint
from peterlite._workspace.overlay import Overlay
from peterlite._workspace.undo import libraries

pytestmark = pytest.mark.filterwarnings("ignore:The inplace keyword")
np, pd = pytest.importorskip("numpy"), pytest.importorskip("pandas")


def parent_of(setup):
    exec(setup, parent := {"__name__": "__main__", "np": np, "pd": pd})
    return parent


def run(overlay, code, risk=UNKNOWN):
    problems = overlay.prepare(code, risk)
    exec(code, overlay.namespace)
    return problems


def test_reading_copies_nothing_and_assignments_stay_with_the_child():
    parent = {"xs": [1], "n": 1, "gone": 0}
    child = Overlay(parent)
    child.namespace["item"] = [5]
    run(child, "n = 2; seen = xs; del gone", READS)
    assert type(child.namespace) is dict
    assert child.namespace["xs"] is parent["xs"]
    assert (parent, child.own()) == ({"xs": [1], "n": 1, "gone": 0}, {"n": 2, "seen": [1]})


@pytest.mark.parametrize(
    ("setup", "reading", "change", "check"),
    [
        ("x = [1]; y = x; z = {'k': x}", "", "x.append(2)", "y is x is z['k'] and len(x) == 2"),
        ("x = [[1]]; x.append(x)", "row = x[0]", "row.append(2)", "x[1][0] is row"),
        ("x = [1]", "own = []; box = (x, own)", "box[0].clear()", "box[1] is own and not x"),
        ("x = []; add = x.append", "", "add(1)", "x == [1]"),
        ("x = np.arange(6); v = x[2:]", "", "x[2] = 9", "v[0] == 9"),
        ("x = np.zeros(200_000)", "v = x[::2]", "v[1] = 9", "x[2] == 9"),
        ("x = np.array([[], 1], object)", "", "x[0].append(1)", "x[0] == [1]"),
        ("x = pd.DataFrame({'a': [1, 2]})", "", "x.drop(0, inplace=True)", "len(x) == 1"),
        ("x = pd.DataFrame({'a': [1, 2]})", "", "x.loc[0] = 7; x.index.name = 'i'", "x.a[0] == 7"),
        ("x = pd.DataFrame({'a': [1, 2]})", "s = x['a']", "s.iloc[0] = 7", "s[0] == 7"),
        ("x = pd.DataFrame({'a': [1, 2]})", "s = x['a']", "s.array[0] = 7", "s[0] == 7"),
        ("x = pd.DataFrame({'a': [[1], pd.NA]})", "", "x.at[0, 'a'].append(2)", "x.a[0] == [1, 2]"),
        ("x = []\ndef add(*, n=1): x.append(n)\ndef go(): add()", "", "go()", "x == [1]"),
        ("x = []; hooks = [lambda: x.append(1)]", "", "hooks[0]()", "x == [1]"),
        ("x = 0\ndef bump():\n global x\n x += 1", "", "bump()", "x == 1"),
        ("x = []; add = (lambda to: lambda: to.append(1))(x)", "", "add()", "x == [1]"),
        ("class C:\n def go(s): s.n = 1\nx = C()", "", "x.go()", "x.n == 1 and type(x) is C"),
    ],
)
def test_a_change_is_seen_by_the_child_alone(setup, reading, change, check):
    parent = parent_of(setup)
    before, child = fingerprint(parent["x"]), Overlay(parent)
    run(child, reading, READS)
    assert run(child, change) == []
    run(child, f"assert {check}", READS)
    assert fingerprint(parent["x"]) == before


def test_own_leaves_out_copies_that_did_not_change():
    child = Overlay(parent_of("xs = [[1]]; alias = xs; df = pd.DataFrame([1])\ndef f(): pass"))
    run(child, "f(); len(df); xs[0].append(2)")
    private = child.namespace["xs"]
    run(child, "xs.append(3)")
    assert child.own() == {"xs": [[1, 2], 3], "alias": [[1, 2], 3]}
    assert child.namespace["xs"] is private


def test_a_function_reads_the_childs_names_at_any_depth():
    child = Overlay(parent_of("n = 1\ndef get(): return n"))
    grandchild = Overlay(child.namespace)
    run(grandchild, "n = 3; got = get()", READS)
    assert grandchild.own() == {"n": 3, "got": 3}


def test_an_item_is_copied_alone():
    matrix, child = np.zeros((1000, 1000)), Overlay({})
    child.namespace["item"] = matrix[3]
    run(child, "item += 1")
    assert (matrix.sum(), child.namespace["item"].base) == (0, None)


@pytest.mark.skipif(not libraries.copies_on_write(), reason="needs copy-on-write")
def test_a_frame_is_copied_only_when_code_could_write_past_pandas():
    parent = parent_of("df = pd.DataFrame({'a': [1], 'b': [2.0]})")
    child = Overlay(parent)
    run(child, "df['a'] = 5")
    assert np.shares_memory(child.namespace["df"]["b"].to_numpy(), parent["df"]["b"].to_numpy())
    run(child, "df['b'].array[0] = 9")
    assert (parent["df"]["b"][0], child.own()["df"].values.tolist()) == (2, [[5, 9]])


def test_what_cannot_be_isolated_is_told():
    parent = parent_of("log = []\nclass C:\n def go(s): log.append(1)\nclass D: seen = []\nc = C()")
    db = sqlite3.connect(":memory:")
    parent["job"] = types.SimpleNamespace(db=db, lock=threading.Lock(), done=[])
    child = Overlay(parent)
    assert run(child, "job.done.append(1); c.go(); D.seen; C.k = 1") == [
        "job is not isolated from the parent: a Connection cannot be copied.",
        "c is not isolated from the parent: C.go uses the shared log.",
        "D is not isolated from the parent: D holds a list.",
        "C is not isolated from the parent: a class is shared.",
    ]
    db.close()
    assert parent["job"].done == []
    assert run(child, "mine = (n for n in [1])") == run(child, "next(mine)") == []


def test_private_copies_go_with_their_overlay_without_a_sweep():
    child = Overlay({"seen": {1}})
    run(child, "seen.add(2)")
    private = weakref.ref(child.namespace["seen"])
    gc.disable()
    try:
        del child
        assert private() is None
    finally:
        gc.enable()
