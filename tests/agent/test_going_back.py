"""Undo, redo and compaction, where they meet what else a session does."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from support import act, py

from peterlite import FakeModel, ProviderError, configure, peter


def test_force_finishes_a_redo_that_met_a_conflict():
    s = act("x = 1", workspace={})
    s.undo()
    s.workspace["x"] = 5
    assert (s.redo().complete, s.workspace["x"]) == (False, 5)
    assert (s.redo(force=True).complete, s.workspace["x"], s.turns) == (True, 1, 1)


def test_force_goes_no_further_back_when_the_report_asked_for_it():
    configure(undo={"disk_mb": 1})
    model = FakeModel([py("x = 1"), "One.", py("open('big', 'w').write('x' * 2**21)"), "Two."])
    s = peter("First.", model=model, mode="auto").ask("Second.")
    assert "force=True" in s.undo().items[0].reason
    assert s.undo(force=True).complete
    assert (Path("big").exists(), s.workspace["x"], s.turns) == (False, 1, 1)


def test_a_database_that_was_closed_since_is_undone_through_its_engine():
    with closing(sqlite3.connect("w.db")) as db:
        db.executescript("pragma journal_mode=wal; create table t (a)")
        s = act("db.execute('insert into t values (1)'); db.commit()", workspace={"db": db})
    assert s.undo().complete and not Path("w.db-wal").exists()
    with closing(sqlite3.connect("w.db")) as db:
        assert db.execute("select * from t").fetchall() == []


@pytest.mark.posix_only("Windows lets no open file be replaced, which undo then reports")
def test_a_file_left_open_does_not_write_over_the_undo():
    Path("a").write_text("old")
    s = act("f = open('a', 'w'); f.write('new'); open('not-shm', 'w').close()")
    left_open = s.workspace["f"]
    assert s.undo().complete
    left_open.close()
    assert (Path("a").read_text(), Path("not-shm").exists()) == ("old", False)


def test_an_instance_gets_its_class_back():
    old, new = type("Old", (), {}), type("New", (), {})
    s = act("it.__class__ = new", workspace={"it": (it := old()), "new": new}, mode="yolo")
    assert (s.changes.mutated, s.undo().complete, type(it)) == (["it"], True, old)


def test_a_follow_up_is_not_summarised_before_it_is_answered():
    configure(compact_at=4000)
    model = FakeModel(["long " * 5000, "NOTES", "Done."])
    peter("First.", model=model, run=False).steer("Then this.", follow_up=True).wait()
    summary, request = model.requests[-1].messages
    assert "NOTES" in summary.text and "in hand" not in summary.text
    assert request.text == "Then this."


@pytest.mark.parametrize("drop", ["compact", "undo"])
def test_later_instructions_outlast_the_message_that_brought_them(drop):
    model = FakeModel(lambda request: "ok")
    s = peter("One.", model=model).ask("Two.", system="Use euros.")
    getattr(s, drop)()
    s.ask("Three.")
    assert "Use euros." in model.requests[-1].system


def test_it_can_be_compacted_after_a_turn_that_failed():
    def answer(request):
        if request.messages[-1].text == "Two.":
            raise ProviderError("Down.")
        return "NOTES"

    s = peter("One.", model=(model := FakeModel(answer)))
    with pytest.raises(ProviderError):
        s.ask("Two.")
    s.compact().ask("Three.")
    assert "replaced by this summary" in model.requests[-1].messages[0].text


def test_repeating_an_undo_of_the_workspace_goes_further_back():
    model = FakeModel([py("x = 1"), "One.", py("x = 2"), "Two."])
    s = peter("First.", model=model, mode="auto").ask("Second.")
    s.undo(restore="workspace")
    s.undo(restore="workspace")
    assert ("x" in s.workspace, s.turns) == (False, 2)
