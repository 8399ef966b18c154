"""Python's own objects come back in place, and the report never claims more than was done."""

import collections
import copy
import gc
import os
import random
import socket
import sqlite3
import sys
import threading
import types
import weakref

import pytest
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st
from support.turns import READS, UNKNOWN, checkpoint, limited, outcomes, redo, turn, undo

from peterlite import UsageError
from peterlite._core import extensions
from peterlite._core.risk import Risk
from peterlite._workspace.undo import Checkpointer, irreversible_effects

CLASSES = """
import array, collections, dataclasses, functools, io, types
class Plain:
    shared = []
    def __init__(self): self.items = [1]
    @functools.cached_property
    def total(self): return sum(self.items)
class Slotted:
    __slots__ = ("a", "b", "__c")
    def __init__(self): self.a = self.__c = 1
    def bump(self): self.__c += 1; return self.__c
@dataclasses.dataclass(frozen=True)
class Frozen:
    items: list
class Tagged(list):
    def clear(self): raise TypeError
def counter():
    n = 0
    def count():
        nonlocal n
        n += 1
        return n
    return count
"""


def space(setup=""):
    exec(CLASSES + setup, workspace := {"__name__": "__main__"})
    return workspace


@pytest.mark.parametrize(
    ("made", "change", "look"),
    [
        ("[1, [2]]", "x[1].append(3); x.reverse()", "x"),
        ("{'a': 1, 'b': 2}", "x['a'] = x.pop('a')", "x"),
        ("{'a': 0.0}", "x['a'] = -0.0", "x"),
        ("{1, 2}", "x.add(3); x.discard(1)", "sorted(x)"),
        ("collections.deque([1, 2], 2)", "x.append(3)", "x"),
        ("collections.OrderedDict(a=1, b=2)", "x.move_to_end('a')", "x"),
        ("collections.Counter('ab')", "x.update('aac')", "x"),
        ("collections.ChainMap({'a': 1})", "x['a'] = 2", "x"),
        ("bytearray(b'ab')", "x.extend(b'c')", "x"),
        ("memoryview(bytearray(b'ab'))", "x[0] = 99", "bytes(x)"),
        ("array.array('d', [1])", "x.append(2)", "x"),
        ("io.StringIO('text')", "x.read(2); x.write('!')", "x.getvalue(), x.tell()"),
        ("([1], frozenset({2}))", "x[0].clear()", "x"),
        ("types.SimpleNamespace(a=1)", "del x.a; x.b = 2", "x"),
        ("Plain()", "x.items.append(2); x.more = x.total", "x.items, x.total, hasattr(x, 'more')"),
        ("Plain()", "x.shared.append(1); type(x).new = 1", "x.shared, hasattr(x, 'new')"),
        ("Slotted()", "del x.a; x.b = x.bump()", "hasattr(x, 'a'), hasattr(x, 'b'), x._Slotted__c"),
        ("Frozen([1])", "x.items.pop()", "x"),
        ("Tagged([1])", "x.append(2); x.tag = 1", "x, vars(x)"),
        ("counter()", "x(); x.calls = 1", "x.__closure__[0].cell_contents, vars(x)"),
        ("[].append", "x(1)", "x.__self__"),
        ("functools.partial(list.append, [])", "x(1)", "x.args"),
        ("lambda seen=[]: seen.append(1)", "x()", "x.__defaults__"),
        ("__import__('random').Random(1)", "x.random()", "x.getstate()"),
    ],
)
def test_a_change_is_undone_and_redone_in_place(made, change, look):
    workspace = space(f"x = {made}")
    obj, before = workspace["x"], repr(eval(look, workspace))
    done = turn(workspace, change)
    after = repr(eval(look, workspace))
    assert "x" in done.changes.mutated
    for move, expected in [(undo, before), (redo, after)] * 2:
        assert move(done).complete
        assert workspace["x"] is obj
        assert repr(eval(look, workspace)) == expected != {before: after, after: before}[expected]


_TREES = st.recursive(
    st.integers(0, 3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab", max_size=1), inner),
    max_leaves=8,
)


def containers(obj, found):
    if isinstance(obj, list | dict) and not any(obj is other for other in found):
        found.append(obj)
        for part in obj.values() if isinstance(obj, dict) else obj:
            containers(part, found)
    return found


@examples(max_examples=40)
@given(_TREES, st.randoms())
def test_random_edits_with_cycles_and_shared_parts_go_back_turn_by_turn(tree, chance):
    def scramble(root):
        found = containers(root, [])
        for target in chance.choices(found, k=3):
            part = chance.choice([*found, [], 7])
            if target and chance.random() < 0.3:
                target.popitem() if isinstance(target, dict) else target.pop()
            else:
                target.update(z=part) if isinstance(target, dict) else target.append(part)

    def picture():
        return repr(root), list(map(id, containers(root, [])))

    root, pictures, turns = [copy.deepcopy(tree)], [], []
    workspace = {"root": root}
    for _ in range(3):
        pictures.append(picture())
        turns.append(done := checkpoint(workspace))
        for _ in range(2):
            with done.step("scramble(root)", UNKNOWN):
                scramble(root)
        done.finish()
    last = picture()
    assert undo(*turns[::-1], preview=True).complete
    assert picture() == last
    for done, expected in zip(turns[::-1], pictures[::-1], strict=True):
        assert undo(done).complete
        assert picture() == expected
    assert redo(*turns).complete
    assert picture() == last


def test_names_and_the_receipt():
    old = [1]
    workspace = {"xs": (xs := [1, 2]), "alias": xs, "box": {"in": xs}, "old": old, "gone": 5}
    done = turn(workspace, "xs.append(3)\nold = [0, 0]\nnew = tmp = 1", "del gone, tmp")
    done.denied.append("deletes data.csv")
    assert str(done.changes).splitlines() == [
        "xs     mutated  2 items -> 3 items: 1 added",
        "alias  mutated  2 items -> 3 items: 1 added",
        "box    mutated  1 item: 1 object in it changed",
        "old    rebound  1 item -> 2 items: 2 added, 1 removed",
        "gone   deleted",
        "new    created",
        "denied: deletes data.csv",
    ]
    assert outcomes(undo(done))["new"] == "removed"
    assert (workspace["old"] is old, workspace["gone"], xs) == (True, 5, [1, 2])
    assert "new" not in workspace


def test_a_turn_that_changes_nothing_in_the_end_has_an_empty_receipt():
    done = turn(space("xs = [1000]; p = Plain()"), "xs.append(1); p.total", "xs[:] = [10**3]")
    assert not done.changes
    assert (str(done.changes), str(undo(done))) == (
        "No changes.",
        "No objects or files to restore.",
    )


def test_code_that_raises_halfway_is_undone():
    done = checkpoint(workspace := {"xs": []})
    with pytest.raises(KeyboardInterrupt), done.step("xs.append(1)", UNKNOWN):
        workspace["xs"].append(1)
        raise KeyboardInterrupt
    assert undo(done).complete
    assert workspace["xs"] == []


@pytest.mark.parametrize("code", ["hooks['go']()", "globals()['l' + 'og'].append(1)"])
def test_what_is_reached_indirectly(code):
    workspace = space("log = []\nhooks = {'go': lambda: log.append(1)}")
    done = turn(workspace, code)
    assert done.changes.mutated == ["log"]
    undo(done)
    assert workspace["log"] == []


def test_the_users_own_module_and_a_librarys_attribute():
    module = types.ModuleType("mine")
    exec("seen, n = [], 0\ndef add():\n global n, new\n n = new = 1\n seen.append(1)", vars(module))
    for code in ("add()", "mine.add()"):
        assert undo(turn({"add": module.add, "mine": module}, code)).complete
        assert (module.seen, module.n, hasattr(module, "new")) == ([], 0, False)
    undo(turn({"copy": copy}, "copy.extra = 1"))
    assert not hasattr(copy, "extra")


def test_read_only_code_is_observed_too_and_its_names_are_followed():
    class Costly:
        pass

    saved = []
    workspace = space("def keep():\n global kept\n kept = 1")
    workspace["thing"] = Costly()
    with extensions.using([Checkpointer(Costly, saved.append, print)]):
        done = turn(workspace, "ﬁt = thing; keep()", "from math import *", risk=READS)
    assert saved[0] is workspace["thing"]
    assert {"fit", "kept", "sqrt"} <= set(done.changes.created)


def test_reading_can_use_up_an_iterator_or_fill_a_defaultdict():
    workspace = {"rows": (n for n in range(3)), "table": collections.defaultdict(list)}
    report = undo(turn(workspace, "sum(rows), table[1]", risk=READS))
    assert outcomes(report) == {"rows": "not restored", "table": "restored"}
    assert workspace["table"] == {}


def test_what_cannot_be_saved_is_named_beforehand_and_afterwards():
    with socket.socket() as plug:
        workspace = {"job": types.SimpleNamespace(plug=plug, lock=threading.Lock(), n=0)}
        code = "job.n = 1; job.plug.setblocking(False)"
        assert list(irreversible_effects(workspace, code, UNKNOWN)) == [
            "may change job, which cannot be undone: a socket cannot be saved"
        ]
        assert list(irreversible_effects(workspace, "job.n", READS)) == []
        done = turn(workspace, code)
    for report in (undo(done), undo(done, force=True)):
        assert not report.complete
        assert "job  not restored  a socket cannot be saved" in str(report)
    assert workspace["job"].n == 0


def test_a_connection_counts_only_if_it_was_written_through_whatever_name():
    workspace = {"db": (db := sqlite3.connect(":memory:"))}
    assert undo(turn(workspace, "db.execute('select 1');")).complete
    done = turn(workspace, "other = db", "other.execute('create table t (a)');")
    db.close()
    assert outcomes(undo(done)) == {"other": "removed", "db": "not restored"}


def test_a_later_change_is_kept_unless_forced_and_redo_brings_it_back():
    workspace = {"xs": (xs := [1]), "alias": xs, "n": 1, "ys": []}
    done = turn(workspace, "xs.append(2); n = 2; new = {'k': []}; ys.append(1)")
    xs.append("mine")
    workspace["n"] = 3
    workspace["new"]["k"].append("mine")
    kept = dict.fromkeys(["xs", "alias", "n", "new"], "conflict")
    assert outcomes(undo(done, preview=True)) == kept | {"ys": "restored"}
    assert workspace["ys"] == [1]
    assert outcomes(undo(done)) == kept | {"ys": "restored"}
    assert (xs, workspace["n"], workspace["ys"]) == ([1, 2, "mine"], 3, [])
    assert undo(done, force=True).complete
    assert (xs, workspace["n"], workspace["ys"], "new" in workspace) == ([1], 1, [], False)
    assert redo(done).complete
    assert (xs, workspace["n"], workspace["new"]) == ([1, 2, "mine"], 3, {"k": ["mine"]})


def test_a_change_between_turns_or_during_a_pause_is_a_conflict():
    workspace = {"xs": (xs := [])}
    first = turn(workspace, "xs.append(1)")
    xs.append("mine")
    second = turn(workspace, "xs.append(2)")
    assert outcomes(undo(second, first, preview=True)) == {"xs": "conflict"}
    xs.append("paused")
    with second.step("xs.append(3)", UNKNOWN):
        xs.append(3)
    assert outcomes(undo(second)) == {"xs": "conflict"}


def test_a_conflict_holds_the_name_back_in_earlier_turns_too():
    workspace = {}
    turns = [turn(workspace, "x = 1"), turn(workspace, "x = 2")][::-1]
    del workspace["x"]
    assert outcomes(undo(*turns)) == {"x": "conflict"}
    assert outcomes(undo(*turns, force=True)) == {"x": "removed"}
    assert "x" not in workspace


def test_steps_nest_and_announced_names_are_covered():
    done = checkpoint(workspace := {"x": 0})
    with done.step("x = 1", UNKNOWN):
        workspace["x"] = 1
        with done.step(None, READS, names=["x", "export"]):
            workspace.update(x=2, export=3)
    assert undo(done).complete
    assert workspace == {"x": 0}


def test_the_process_is_restored_only_where_the_turn_changed_it(monkeypatch, tmp_path):
    numpy = pytest.importorskip("numpy")
    monkeypatch.setenv("KEPT", "old")
    monkeypatch.setenv("ADDED", "")
    monkeypatch.delenv("ADDED")
    numpy.random.seed(1)
    state, first = random.getstate(), numpy.random.RandomState(1).rand()
    code = (
        "os.chdir('..'); os.environ.update(KEPT='a', ADDED='b'); random.random(); np.random.rand()"
    )
    done = turn({"os": os, "random": random, "np": numpy}, code)
    assert "$ADDED" in str(done.changes)
    monkeypatch.setenv("KEPT", "mine")
    assert undo(done, preview=True).items == undo(done).items
    assert (os.getcwd(), random.getstate(), numpy.random.rand()) == (str(tmp_path), state, first)
    assert (os.environ["KEPT"], "ADDED" in os.environ) == ("mine", False)
    assert outcomes(undo(done, force=True)) == {"$KEPT": "restored"}
    assert os.environ["KEPT"] == "old"


def test_the_oldest_pre_images_go_first_and_say_so():
    workspace = {name: bytearray(600_000) for name in "ab"} | {"huge": bytearray(2_000_000)}
    with limited(memory_mb=1):
        assert "undo.memory_mb" in next(
            iter(irreversible_effects(workspace, "huge[5] = 1", UNKNOWN))
        )
        turns = [turn(workspace, f"{name}[5] = 1; n{name} = 1") for name in ("a", "b", "huge")]
        dropped = turn(workspace, "del huge")
    assert turns[2].changes.mutated == ["huge"]
    assert outcomes(undo(dropped)) == {"huge": "not restored"}
    assert outcomes(undo(*turns[::-1])) == {
        **dict.fromkeys(["na", "nb", "nhuge"], "removed"),
        "huge": "not restored",
        "b": "restored",
        "a": "not restored",
    }
    assert (workspace["a"][5], workspace["b"][5]) == (1, 0)


def test_what_an_instance_let_go_of_counts_against_the_budget():
    workspace = {"x": types.SimpleNamespace(text="x" * 2_000_000)}
    with limited(memory_mb=1):
        assert outcomes(undo(turn(workspace, "x.text = ''"))) == {"x": "not restored"}


def test_a_dropped_checkpoint_releases_what_it_held():
    workspace = space("x = Plain()")
    alive = weakref.ref(workspace["x"])
    gc.disable()
    try:
        done = turn(workspace, "x.items.append(1); del x")
        assert alive()
        del done
        assert alive() is None
    finally:
        gc.enable()


def test_a_registered_type_and_its_failures():
    def load(db, script):
        db.executescript("drop table t;" + script)

    db = sqlite3.connect(":memory:")
    db.execute("create table t (a)")
    code, dump = "db.execute('insert into t values (1)');", lambda db: "".join(db.iterdump())
    with extensions.using([Checkpointer(sqlite3.Connection, dump, load)]):
        assert undo(turn({"db": db}, code)).complete
    assert db.execute("select * from t").fetchall() == []
    for save, restore, word in [(dump, sys.intern, "restoring"), (sys.intern, load, "saving")]:
        with extensions.using([Checkpointer(sqlite3.Connection, save, restore)]):
            (item,) = undo(turn({"db": db}, code)).items
        assert item.outcome == "not restored"
        assert item.reason.startswith(f"{word} it raised TypeError")
    db.close()
    with pytest.raises(UsageError, match="restore"):
        Checkpointer(list, list, None)


def test_a_request_is_noted_as_beyond_undo():
    report = undo(turn({}, "x = 1", risk=Risk(3, frozenset({"network"}), ("posts a form",))))
    assert str(report) == "x  removed\nUndo may not cover this: it posts a form."


def test_nesting_deeper_than_the_recursion_limit():
    inmost = outmost = []
    for _ in range(5000):
        outmost = [outmost]
    assert undo(turn({"x": outmost}, "y = x\nwhile y: y = y[0]\ny.append(1)")).complete
    assert inmost == []


def test_an_event_is_not_claimed_to_be_restored():
    assert not undo(turn({"ready": threading.Event()}, "ready.set()")).complete
