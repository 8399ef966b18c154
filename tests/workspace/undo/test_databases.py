"""SQLite and DuckDB are undone through their engines, and the user's own work is kept."""

import contextlib
import os
import sqlite3
from pathlib import Path

import pytest
from support import act, call, py, results

from peterlite import FakeModel, RiskRule, configure, peter

SCHEMA = """
create table shops (id integer primary key autoincrement, name text unique);
create table sales (shop references shops on delete cascade, units, twice as (units * 2));
create table notes (k text primary key, v) without rowid;
create table audit (what);
create index by_shop on sales (shop);
create view totals as select sum(units) from sales;
create trigger logged after insert on sales begin insert into audit values ('sale'); end;
insert into shops (name) values ('north'), ('south');
insert into sales values (1, 5), (2, 7.5), (2, x'00ff');
insert into notes values ('a', 1);
pragma foreign_keys = on;
"""


@pytest.fixture(params=[":memory:", "delete", "wal"])
def db(request):
    is_file = request.param != ":memory:"
    with contextlib.closing(sqlite3.connect("s.db" if is_file else ":memory:")) as connection:
        connection.executescript(f"pragma journal_mode = '{request.param}'; {SCHEMA}")
        yield connection


def dump(db):
    return sorted(db.iterdump()), db.execute("pragma user_version").fetchall()


def outcomes(report):
    return {item.outcome for item in report.items}


@pytest.mark.parametrize(
    "sql",
    [
        "delete from shops where id = 1",
        "update shops set name = name || '!'; update notes set v = 1.0",
        "insert into shops (name) values ('west'); insert into sales values (3, 1)",
        "drop table shops",
        "alter table sales add column price; alter table notes rename to memos",
        "drop view totals; drop index by_shop; drop trigger logged; pragma user_version = 3",
        "create table more (a integer primary key autoincrement); insert into more values (null)",
        "create temp table scratch as select * from sales",
    ],
)
def test_sqlite_undoes_and_redoes(db, sql):
    before = dump(db)
    s = act(f"db.executescript({sql!r});", workspace={"db": db})
    after = dump(db)
    assert s.changes.mutated == ["db"], results(s)
    for move, expected in [(s.undo, before), (s.redo, after), (s.undo, before)]:
        assert (report := move()).complete, report
        assert (dump(db), db.in_transaction) == (expected, False)
    assert db.execute("select name from temp.sqlite_master").fetchall() == []
    assert db.execute("pragma integrity_check").fetchall() == [("ok",)]


def test_redo_commits_only_what_the_turn_had_committed(db):
    code = "db.execute('insert into audit values (?)', [%r]);"
    s = act(code % "kept" + "db.commit()", code % "open", workspace={"db": db})
    after = dump(db)
    for _ in range(2):
        assert s.undo().complete and s.redo().complete
        assert (dump(db), db.in_transaction) == (after, True)
    db.rollback()
    assert db.execute("select * from audit where what != 'sale'").fetchall() == [("kept",)]


def test_an_undo_inside_an_open_transaction_says_so(db):
    s = act("db.execute('delete from notes'); db.commit()", workspace={"db": db})
    db.execute("insert into audit values ('mine')")
    report = s.undo()
    assert report.complete and "Commit that to keep it" in report.notes[0]


def test_reading_is_no_change_and_leaves_the_connection_writable(db):
    workspace = {"db": db, "cursor": db.cursor()}
    s = act("db.execute('select * from sales').fetchall()", "cursor.execute('select 1');",
            workspace=workspace)  # fmt: skip
    assert not s.changes and s.undo().complete
    db.execute("delete from notes")


def test_the_agents_open_transaction_is_rolled_back(db):
    before = dump(db)
    s = act(
        "db.execute('delete from sales');", "db.execute('delete from notes');", workspace={"db": db}
    )
    assert s.undo().complete and not db.in_transaction and dump(db) == before


@pytest.mark.parametrize("is_first", [True, False])
def test_the_users_transaction_is_neither_committed_nor_lost(db, is_first):
    before = dump(db)
    if is_first:
        db.execute("insert into notes values ('mine', 2)")
    s = act("db.execute('delete from sales');", workspace={"db": db})
    if not is_first:
        db.execute("insert into notes values ('mine', 2)")
    assert s.undo().complete and db.in_transaction
    counts = "select (select count(*) from notes), (select count(*) from sales)"
    assert db.execute(counts).fetchall() == [(2, 3)]
    db.rollback()
    assert dump(db) == before


def test_a_rollback_of_the_users_transaction_is_undone(db):
    db.execute("insert into notes values ('mine', 2)")
    before = dump(db)
    s = act("db.rollback()", workspace={"db": db})
    assert s.changes.mutated == ["db"] and s.undo().complete
    assert dump(db) == before and db.in_transaction


@pytest.mark.parametrize("mode", ["plan", "auto"])
def test_a_failed_query_of_pandas_keeps_the_users_transaction(db, mode):
    workspace = {"db": db, "pd": pytest.importorskip("pandas")}
    db.execute("insert into notes values ('mine', 2)")
    before = dump(db)
    s = act("pd.read_sql('select nope from notes', db)", workspace=workspace, mode=mode)
    assert "nope" in results(s)[0] and not s.changes
    assert dump(db) == before and db.in_transaction


def test_a_commit_of_the_users_transaction_is_foreseen_and_reported(db):
    db.execute("insert into notes values ('mine', 2)")
    before, asked = dump(db), []
    s = act("db.execute('delete from sales'); db.commit()", workspace={"db": db}, mode="manual",
            approve=lambda a: not asked.append(a))  # fmt: skip
    assert "a commit is final" in str(asked[0])
    assert outcomes(s.undo()) == {"not restored"} and dump(db) == before


def test_a_cursor_that_the_user_is_reading_goes_on(db):
    rows = db.execute("select units from sales union all select v from notes")
    rows.fetchone()
    assert not act("db.execute('select 1').fetchall()", workspace={"db": db}).changes
    assert len(rows.fetchall()) == 3


def test_the_connection_itself_is_watched(db):
    s = act("db.row_factory = sqlite3.Row", workspace={"db": db, "sqlite3": sqlite3})
    assert s.changes.mutated == ["db"] and s.undo().complete and db.row_factory is None
    for code in ("db.execute('pragma foreign_keys = off');", "db.close()"):
        s = act(code, workspace={"db": db})
        assert s.changes.mutated == ["db"] and not s.undo().complete


@pytest.mark.parametrize("mine", ["", "insert into words values ('red mine')"])
@pytest.mark.parametrize("ending", ["", "db.commit()"])
def test_a_full_text_index_stays_sound(db, mine, ending):
    db.executescript("create virtual table words using fts5(w); insert into words values ('red')")
    db.execute(mine)
    search = "select w from words('red')"
    before = db.execute(search).fetchall()
    code = f"db.execute(\"insert into words values ('red too')\"); {ending}"
    act(code, workspace={"db": db}).undo()
    assert db.execute(search).fetchall() == before
    db.execute("insert into words (words) values ('integrity-check')")


@pytest.mark.parametrize("library", ["sqlite3", "duckdb"])
def test_the_tables_of_an_attached_database_are_not_the_turns(library):
    connect = pytest.importorskip(library).connect
    with contextlib.closing(connect("other.db")) as other:
        other.execute("create table kept as select 1 as a")
    with contextlib.closing(connect(":memory:")) as db:
        s = act("db.execute(\"attach 'other.db' as o\");", workspace={"db": db})
        assert s.changes.unchecked == ["db"] and not s.undo().complete
        assert db.execute("select * from o.kept").fetchall() == [(1,)]


@pytest.mark.parametrize("url", ["sqlite://", "sqlite:///e.db"])
@pytest.mark.parametrize(
    "steps",
    [
        ["df.head(1).to_sql('t', engine, if_exists='replace')"],
        ["c = engine.connect()", "c.execute(sa.text('delete from t')); c.commit(); c.close()"],
        ["s = Session(engine)", "s.execute(sa.text('delete from t')); s.commit(); s.close()"],
    ],
)
def test_a_sqlalchemy_engine(url, steps):
    sa, pd = pytest.importorskip("sqlalchemy"), pytest.importorskip("pandas")
    engine, df = sa.create_engine(url), pd.DataFrame({"a": [1, 2]})
    df.to_sql("t", engine)
    session = pytest.importorskip("sqlalchemy.orm").Session
    workspace = {"engine": engine, "df": df, "sa": sa, "pd": pd, "Session": session}
    assert not act("pd.read_sql('t', engine)", workspace=workspace).changes
    s = act(*steps, workspace=workspace)
    assert len(pd.read_sql("t", engine)) < 2 and s.changes
    assert s.undo().complete and pd.read_sql("t", engine).a.tolist() == [1, 2]
    engine.dispose()


def test_a_later_row_in_the_same_table_is_a_conflict(db):
    s = act("db.execute('delete from notes'); db.commit()", workspace={"db": db})
    db.execute("insert into notes values ('mine', 2)")
    assert outcomes(s.undo()) == {"conflict"}
    assert db.execute("select k from notes").fetchall() == [("mine",)]
    assert s.undo(force=True).complete and db.execute("select k from notes").fetchall() == [("a",)]


def test_a_write_that_was_taken_for_a_read_is_refused_in_a_plan(db):
    before, rule = dump(db), RiskRule("sqlite3.Connection.executescript", 0)
    s = act("db.executescript(sql);", workspace={"db": db, "sql": "drop table notes"},
            mode="plan", extensions=[rule])  # fmt: skip
    assert "Refused" in results(s)[0] and dump(db) == before


def test_through_the_helper_a_tool_and_children(db):
    def clear():
        db.execute("delete from notes")
        db.commit()

    before, insert = dump(db), "db.execute('insert into audit values (?)', [item]); db.commit()"
    children = FakeModel(lambda r: "Done." if r.messages[-1].role == "tool" else py(insert))
    for run in (
        lambda: act("peter.sql('delete from notes', db)", workspace={"db": db}),
        lambda: act(call("clear"), tools=[clear], workspace={}),
        lambda: peter("Go.", [1, 2], parallel=2, model=children, mode="auto", workspace={"db": db}),
    ):
        s = run()
        assert s.changes and dump(db) != before
        assert s.undo().complete and dump(db) == before


@pytest.mark.parametrize("ending", ["", "c.commit()", "c.commit(); c.close()"])
def test_a_connection_that_the_code_opens(ending):
    opening = "import sqlite3; c = sqlite3.connect('s.db'); c.execute({!r}); c.execute({!r}); "
    s = act(opening.format("create table t (a)", "insert into t values (1)") + ending, workspace={})
    assert s.undo().complete and os.listdir() == []
    with contextlib.closing(sqlite3.connect("s.db")) as mine:
        mine.executescript("create table t (a); create table u (a); insert into t values (1)")
        s = act(opening.format("select 1", "delete from t") + ending, workspace={})
        assert s.changes.files == ["s.db"]
        if ending:
            mine.executescript("insert into u values (2)")
        assert s.undo().complete
        assert mine.execute("select count(*) from t").fetchall() == [(1,)]
        assert mine.execute("select count(*) from u").fetchall() == [(1 if ending else 0,)]


def test_the_bytes_of_an_open_database_are_never_replaced():
    s = act("open('s.db', 'wb').write(blob)", workspace={"blob": database_bytes()})
    with contextlib.closing(sqlite3.connect("s.db")) as mine:
        mine.execute("select * from t").fetchall()
        assert outcomes(s.undo(force=True)) == {"not restored"} and Path("s.db").exists()
    assert s.undo().complete and not Path("s.db").exists()


def database_bytes():
    with contextlib.closing(sqlite3.connect("made.db")) as made:
        made.execute("create table t (a)")
    return Path("made.db").read_bytes()


def test_a_database_over_the_budget_is_foreseen_and_reported(db):
    db.execute("insert into audit values (zeroblob(500000))")
    db.commit()
    configure(undo={"memory_mb": 1})
    asked = []
    assert not act("db.execute('select 1');", workspace={"db": db}).changes
    s = act("db.execute('delete from notes');", workspace={"db": db}, mode="manual",
            approve=lambda a: not asked.append(a))  # fmt: skip
    assert "db, which cannot be undone" in str(asked[0])
    assert (s.changes.mutated, outcomes(s.undo())) == (["db"], {"not restored"})


class TestDuckDB:
    @pytest.fixture(params=[":memory:", "d.duckdb"])
    def con(self, request):
        with pytest.importorskip("duckdb").connect(request.param) as connection:
            connection.execute(
                "create table t (i int primary key, big hugeint, tags text[], at_ timestamptz);"
                "insert into t select range, 2::hugeint**100 + range, ['a'], now() from range(9);"
                "create table u as select 1.5 as x; create view v as from t; "
                "create index k on u (x)"
            )
            yield connection

    def dump(self, con):
        names = [row[0] for row in con.execute("show tables").fetchall()]
        rows = {n: con.execute(f"select r::text from {n} r order by all").fetchall() for n in names}
        return rows, con.execute("select sql from duckdb_indexes()").fetchall()

    @pytest.mark.parametrize(
        "code",
        [
            "con.execute('delete from t where i < 5');",
            "con.sql('update t set big = 0'); con.sql('drop view v')",
            "con.execute('drop table u; create table w as from t');",
            "con.execute('alter table t add column z int');",
            "with con.cursor() as c: c.execute('delete from u')",
            "con.sql('select 2.5').insert_into('u')",
            "peter.sql('delete from u', con)",
            "con.begin(); con.execute('delete from u'); con.commit();",
        ],
    )
    def test_it_undoes_and_redoes(self, con, code):
        before = self.dump(con)
        s = act(code, workspace={"con": con})
        after = self.dump(con)
        assert s.changes.mutated == ["con"] and after != before, results(s)
        for move, expected in [(s.undo, before), (s.redo, after)]:
            assert (report := move()).complete, report
            assert self.dump(con) == expected

    def test_reading_is_no_change_and_keeps_a_pending_result(self, con):
        s = act("con.execute('select count(*) from t');", "con.fetchall()", workspace={"con": con})
        assert results(s)[1] == "[(9,)]" and not s.changes and s.undo().complete

    def test_an_open_transaction_is_foreseen_and_left_to_the_user(self, con):
        con.execute("begin; insert into u values (7)")
        asked = []
        s = act("con.execute('delete from t');", workspace={"con": con}, mode="manual",
                approve=lambda a: not asked.append(a))  # fmt: skip
        assert "a transaction is open" in str(asked[0])
        assert (s.changes.mutated, s.undo().complete) == (["con"], False)
        con.execute("commit")
        assert con.execute("select count(*) from u").fetchall() == [(2,)]

    def test_tables_that_a_statement_does_not_name(self, con):
        con.execute("create schema s; create table s.waits as select interval 1 microsecond as w")
        con.execute("prepare p as delete from s.waits")
        for sql in ("execute p", "drop schema s cascade"):
            s = act("con.execute(sql);", workspace={"con": con, "sql": sql})
            assert s.changes.mutated == ["con"] and s.undo().complete
            assert con.execute("from s.waits").fetchall()[0][0].microseconds == 1

    @pytest.mark.parametrize("code", ["con.rollback();", "con.execute('commit');", "con.close()"])
    def test_ending_the_users_transaction_is_reported(self, con, code):
        con.execute("begin; insert into u values (7)")
        s = act(code, workspace={"con": con})
        assert s.changes.mutated == ["con"] and not s.undo().complete

    def test_an_undo_waits_for_the_users_later_transaction(self, con):
        s = act("con.execute('delete from t');", workspace={"con": con})
        con.execute("begin; insert into u values (7)")
        assert not s.undo().complete
        con.execute("commit")
        assert s.undo().complete
        assert [len(rows) for rows in self.dump(con)[0].values()] == [9, 2, 9]


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_a_write_that_met_a_lock_leaves_both_connections_working(journal):
    con, other = (sqlite3.connect("shop.db", timeout=0) for _ in "ab")
    with contextlib.closing(con), contextlib.closing(other):
        con.executescript(f"PRAGMA journal_mode = {journal}; CREATE TABLE t (x)")
        other.execute("INSERT INTO t VALUES (1)")
        s = act("con.execute('INSERT INTO t VALUES (2)')", workspace={"con": con})
        assert "database is locked" in results(s)[-1]
        other.commit()
        assert con.execute("SELECT x FROM t").fetchall() == [(1,)]


def test_an_empty_transaction_that_a_function_begins_stays_open(db):
    workspace = {"db": db}
    exec("def lock(): db.execute('BEGIN IMMEDIATE')", workspace)
    act("lock(); db.execute('DELETE FROM notes WHERE 0')", workspace=workspace)
    assert db.in_transaction
