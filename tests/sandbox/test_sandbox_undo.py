"""The receipts, undo and redo of a sandboxed session."""

import pytest

from peterlite import Sandbox
from peterlite._features.sandbox import tool

ONLY_INSIDE = {
    "large": ("x = bytearray(9 << 20)", "x[0] = 1", "x[0]"),
    "function": ("x = lambda: 0", "x = lambda: 1", "x()"),
    "deleted": ("x = lambda: 0", "del x", "x() if 'x' in dir() else 1"),
    "instance": ("class A: ...\nx = A(); x.n = 0", "x.n = 1", "x.n"),
}
only_inside = pytest.mark.parametrize(
    ("make", "change", "read"), ONLY_INSIDE.values(), ids=ONLY_INSIDE
)


def outcomes(report):
    return {item.name: item.outcome for item in report.items}


def end_workers():
    for conversation in list(tool._workers):
        tool.end_worker(conversation)


@only_inside
def test_what_only_the_worker_has_is_undone_and_redone(run, make, change, read):
    s = run(change, session=run(make))
    assert s.undo(preview=True).complete
    assert s.undo().complete and s.redo().complete
    assert run(read, session=s).said == ["1"]
    assert s.undo().complete
    assert outcomes(s.undo()) == {"x": "restored"}
    assert run(read, session=s).said == ["0"]


@only_inside
def test_what_went_with_its_worker_is_not_said_to_be_restored(run, make, change, read):
    s = run(change, "n = 2", session=run(make, "n = 1"))
    end_workers()
    for preview in (True, False):
        assert outcomes(s.undo(preview=preview)) == {"x": "not restored", "n": "restored"}
    assert run("n", session=s).said[0].endswith("x.]\n1")


def test_a_variable_that_ended_as_it_began_is_kept(run):
    s = run("f, g = g, f", "f, g = g, f", session=run("f, g = len, abs"))
    assert not s.changes and s.undo().complete
    assert run("f([1]), g(-2)", session=s).said == ["(1, 2)"]


def test_a_worker_that_began_midway_does_not_restore_the_turn(run):
    s = run("rows = [1]")
    run("rows.append(2)", "import os; os.kill(os.getpid(), 9)", "rows.append(3)", session=s)
    assert outcomes(s.undo()) == {"rows": "restored"}
    assert run("rows", session=s).said == ["[1]"]


def test_a_change_that_is_too_large_to_undo_stays(run):
    s = run("x = bytearray(40 << 20)", sandbox=Sandbox(memory_mb=256))
    run("x[0] = 1", session=s)
    assert outcomes(s.undo()) == {"x": "not restored"}
    assert run("x[0]", session=s).said == ["1"]


def test_variables_that_share_an_object_still_do(run):
    s = run("b = a", "box = {'a': a}", workspace={"a": [1]})
    for number in (2, 3):
        run(f"tmp = b; tmp.append({number})", "del tmp", session=s)
    assert s.workspace["a"] is s.workspace["b"]
    assert s.rewind(1, preview=True).complete and s.rewind(1).complete
    assert run("a, a is b is box['a']", session=s).said == ["([1], True)"]
    run("a.append(4)", session=s)
    end_workers()
    assert run("a, a is b", session=s).said == ["([1, 4], True)"]


def test_the_users_own_change_is_kept_unless_forced(run):
    s = run("a.append(2); n = 2", workspace={"a": [1], "n": 1})
    s.workspace["a"].append(3)
    assert outcomes(s.undo()) == {"a": "conflict", "n": "restored"}
    assert s.undo(force=True).complete
    assert run("a, n", session=s).said == ["([1], 1)"]


def test_the_worker_sees_what_the_user_did_to_the_original(run):
    s = run("a.append(2)", workspace={"a": (original := [1])})
    original.append(3)
    s.undo()
    assert run("a", session=s).said == ["[1, 3]"]


def test_a_database_in_the_worker_is_unchecked(run):
    s = run("import sqlite3; db = sqlite3.connect(':memory:'); db.execute('create table t(n)')")
    assert not run("db.execute('select * from t').fetchall()", session=s).changes
    assert run("db.execute('insert into t values (1)')", session=s).changes.unchecked == ["db"]
    assert outcomes(s.undo()) == {"db": "not restored"}
    assert run("db.total_changes", session=s).said == ["1"]


@pytest.mark.parametrize("rows", [3, 1_500_000])
def test_the_receipt_is_the_same_as_without_a_sandbox(run, rows):
    pandas = pytest.importorskip("pandas")
    steps = ["import math\ndf.loc[1, 'n'] = -1", "df['m'] = 0; top = df.head(1); old = old[1:]"]
    receipts = []
    for sandbox in (True, False):
        df = pandas.DataFrame({"n": range(rows)})
        s = run(
            *steps, workspace={"df": df, "old": df.head(3).copy()}, sandbox=sandbox, mode="yolo"
        )
        receipts.append((repr(s.changes), s.changes.mutated, s.changes.rebound, s.changes.tables))
        assert s.changes.tables["df"].cells_changed == {"n": 1}
    assert receipts[0] == receipts[1]
