"""Work that spans steps ends as it would without peterlite, and is undone whole."""

import gc
import sqlite3
from contextlib import closing
from pathlib import Path

import duckdb
import pandas as pd
import pytest
from support import act

MODES = pytest.mark.parametrize("mode", ["manual", "auto"])
ROWS = [(1,), (2,), (3,)]


def run(workspace, *steps, mode="manual", answer=True):
    return act(*steps, mode=mode, approve=lambda _: answer, workspace=workspace)


def rows(connection):
    return connection.execute("select * from t").fetchall()


def committed():
    with closing(sqlite3.connect("a.db")) as other:
        return rows(other)


@pytest.fixture
def db():
    with closing(sqlite3.connect("a.db")) as db:
        db.executescript("create table t (x); insert into t values (1), (2), (3)")
        yield db


@pytest.fixture
def duck():
    with duckdb.connect() as duck:
        duck.execute("create table t as from (values (1), (2), (3)) v(x)")
        yield duck


@MODES
def test_taking_back_a_rollback_commits_nothing(db, mode):
    steps = ["db.execute('delete from t')", "pd.read_sql('select * from nope', db)"]
    run({"db": db, "pd": pd}, *steps, mode=mode)
    assert committed() == ROWS


@MODES
def test_a_savepoint_outlasts_its_step(db, mode):
    steps = [f"db.execute('savepoint a'); db.execute('insert into t values ({n})')" for n in (4, 5)]
    run({"db": db}, *steps, "db.execute('rollback to a'); db.commit()", mode=mode)
    assert committed() == [*ROWS, (4,)]


def test_undo_rolls_back_the_connection_that_holds_the_change(db):
    with closing(sqlite3.connect("a.db", timeout=0)) as second:
        steps = ["db.execute('delete from t')", "second.execute('insert into t values (4)')"]
        assert run({"db": db, "second": second}, *steps).undo().complete
    assert rows(db) == ROWS and not db.in_transaction


def test_redo_leaves_uncommitted_what_the_turn_did(db):
    s = run({"db": db}, "db.execute('delete from t')")
    assert s.undo().complete and s.redo().complete
    assert (rows(db), committed()) == ([], ROWS)
    assert s.undo().complete and rows(db) == ROWS and not db.in_transaction


def test_a_cursors_rows_are_not_spent_on_a_trial_or_called_restored(db):
    workspace = {"cursor": db.execute("select * from t"), "kept": []}
    run(workspace, "kept.extend(cursor.fetchmany(1))", answer=False)
    assert not run(workspace, "kept.extend(cursor.fetchmany(1))").undo().complete
    assert workspace["cursor"].fetchall() == ROWS[1:]


@MODES
@pytest.mark.parametrize("query", ["from t", "delete from t returning *"])
def test_a_duckdb_result_can_be_fetched_in_a_later_step(duck, mode, query):
    workspace = {"duck": duck, "found": [0]}
    run(workspace, f"result = duck.execute({query!r})", "found = result.fetchall()", mode=mode)
    assert workspace["found"] == ROWS


@pytest.mark.parametrize("commit", ["cursor.commit()", "cursor.execute('COMMIT')"])
def test_the_commit_of_a_duckdb_cursor_is_undone(duck, commit):
    first = "cursor = duck.cursor(); cursor.begin(); cursor.execute('delete from t')"
    s = run({"duck": duck}, first, commit, mode="auto")
    assert not rows(duck) and s.undo().complete and rows(duck) == ROWS


def test_a_write_through_an_earlier_steps_duckdb_cursor_is_undone(duck):
    s = run({"duck": duck}, "cursor = duck.cursor()", "cursor.execute('delete from t')")
    assert not rows(duck) and "3 rows removed" in str(s.changes)
    assert s.undo().complete and rows(duck) == ROWS


@pytest.mark.posix_only("open files are found by their descriptors")
def test_undo_keeps_what_the_user_had_not_flushed():
    with open("log.txt", "a") as log:
        log.write("mine")
        assert run({}, "with open('log.txt', 'a') as f: f.write('agent')").undo().complete
    assert Path("log.txt").read_text() == "mine"


def test_freeing_an_old_copy_is_not_the_agents_doing(duck):
    cycle = [run({"duck": duck}, "duck.execute('delete from t')")]
    cycle.append(cycle)
    gc.disable()
    try:
        del cycle
        s = run({"gc": gc}, "gc.collect()", mode="auto", answer=False)
    finally:
        gc.enable()
    assert not (s.changes.files or s.changes.denied)
