"""Changes that no variable shows: in libraries, caches, tools and DuckDB's default connection."""

import functools
import sys
import types
from pathlib import Path

import pytest
from support import act, call, py, results

from peterlite import FakeModel, PeterWarning, tool

LIBRARY = """
registry, level, _cache = {}, 0, {}
class Settings: pass
settings = Settings()
settings.size = 1
def register(name): registry[name] = 1
def raise_level():
    global level
    level += 1
def double(n): return _cache.setdefault(n, 2 * n)
"""


@pytest.fixture
def unheard(monkeypatch):
    module = types.ModuleType("unheard")
    module.__file__ = "/usr/lib/site-packages/unheard.py"
    exec(LIBRARY, vars(module))
    monkeypatch.setitem(sys.modules, "unheard", module)
    return module


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("unheard.register('a')", "unheard.registry"),
        ("from unheard import raise_level\nraise_level()", "unheard.level"),
        ("unheard.settings.size = 2", "unheard.settings"),
    ],
)
def test_state_inside_a_library_is_named_and_not_complete(unheard, code, name):
    s = act(code, workspace={"unheard": unheard})
    assert name in s.changes.mutated and not s.undo().complete


def test_a_library_call_that_keeps_nothing_is_not_reported(unheard):
    assert not act("unheard.double(2)", workspace={"unheard": unheard}).changes


@pytest.mark.parametrize("maxsize", [None, 8])
def test_a_cached_result_is_restored_and_new_ones_are_told(maxsize):
    load = functools.lru_cache(maxsize)(lambda n: {"n": n})
    load(1)
    s = act("load(1)['n'] = 5\nload(2)", workspace={"load": load})
    assert s.changes.mutated == ["load"]
    assert "load.cache_clear()" in str(s.undo()) and load(1) == {"n": 1}


def test_a_recorded_tools_objects_are_undone():
    log = []

    @tool(recorded=True, risk=2)
    def note() -> str:
        log.append(1)
        return "ok"

    assert act(call("note"), tools=[note], workspace={"log": log}).undo().complete and log == []


def test_a_variable_that_a_sub_agents_tool_rebinds_is_undone():
    workspace = {"total": 0, "inner": FakeModel([call("count"), "Done."])}
    exec("def count() -> str:\n    global total\n    total += 1\n    return 'ok'", workspace)
    workspace["options"] = {"tools": [workspace.pop("count")]}
    s = act("peter('Count.', model=inner, **options)", workspace=workspace)
    assert workspace["total"] == 1 and s.undo().complete and workspace["total"] == 0


def test_a_duckdb_function_that_was_imported_by_name():
    duckdb = pytest.importorskip("duckdb")
    duckdb.execute("create or replace table by_name as select 1 as n")
    s = act("execute('delete from by_name')", workspace={"execute": duckdb.execute})
    assert s.changes and s.undo().complete
    assert duckdb.execute("select n from by_name").fetchall() == [(1,)]
    duckdb.execute("drop table by_name")


def test_two_sub_agents_that_write_one_file_are_reported():
    models = [FakeModel([py(f"peter.write('o.txt', '{n}')"), "Done."]) for n in range(2)]
    with pytest.warns(PeterWarning, match="Two sub-agents wrote o.txt"):
        s = act("for m in models: peter('Write.', model=m)", workspace={"models": models})
    assert "Two sub-agents wrote o.txt" in results(s)[0] and Path("o.txt").read_text() == "1"


def test_a_write_through_a_relation_is_never_silent():
    duckdb = pytest.importorskip("duckdb")
    holder = functools.partial(duckdb.connect().execute("create table t (n int)").table, "t")
    s = act("rows.insert([1])", workspace={"rows": holder()})
    assert s.changes.unchecked == ["a DuckDB database"] and not s.undo().complete


def test_two_sub_agents_collide_in_a_table_but_not_in_a_scratch_file():
    code = """
import os, sqlite3
db = sqlite3.connect('o.db')
db.executescript('drop table if exists t; create table t (n); insert into t values ({})')
db.close(), open('tmp.txt', 'w').close(), os.remove('tmp.txt')"""
    models = [FakeModel([py(code.format(n)), "Done."]) for n in range(2)]
    with pytest.warns(PeterWarning, match="Two sub-agents wrote table t of o.db, so"):
        act("for m in models: peter('Write.', model=m)", workspace={"models": models})


def test_a_duckdb_cursor_writes_while_its_connection_streams_rows():
    con = pytest.importorskip("duckdb").connect()
    con.execute("create table a as from range(50000); create table b (n int)")
    con.execute("create temp table kept (n int); set variable v = 1")
    code = """
cursor, rows, total = con.cursor(), con.execute('from a'), 0
while batch := rows.fetchmany(10000):
    total += len(batch)
    cursor.execute('insert into b values (1)')
con.execute('insert into kept values (1)')
peter.result(total)"""
    s = act(code, workspace={"con": con})
    assert s.value == 50000 and s.undo().complete
    assert con.sql("from b union all from kept").fetchall() == []


def test_a_duckdb_cursors_write_is_undone_whatever_the_connection_has_set():
    con = pytest.importorskip("duckdb").connect()
    con.execute("attach 'o.duckdb' as o; use o; set timezone = 'Asia/Tokyo'")
    con.execute("create table z as select now() as moment")
    assert act("con.cursor().execute('delete from o.z')", workspace={"con": con}).undo().complete
    assert con.sql("select count(*) from z").fetchall() == [(1,)]
    con.begin()
    con.sql("select count(*) from z").fetchall()
    s = act("con.cursor().execute('delete from o.z')", workspace={"con": con})
    assert "con" in s.changes.unchecked and not s.undo().complete
    con.close()
