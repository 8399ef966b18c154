"""State that no variable shows is listed in the receipt, and undone where it can be."""

import json
import logging
import os
import sys

import pytest
from support import act


def umask():
    mask = os.umask(0)
    os.umask(mask)
    return mask


@pytest.mark.parametrize(
    ("code", "look"),
    [
        ("log.setLevel(5)", lambda: logging.getLogger("shop").level),
        ("logging.getLogger('new.one').setLevel(5)", lambda: logging.getLogger("new.one").level),
        ("log.addHandler(logging.StreamHandler())", lambda: logging.getLogger("shop").handlers[:]),
        ("logging.getLogger().setLevel(5)", lambda: logging.root.level),
        ("logging.disable()", lambda: logging.root.manager.disable),
        ("import os; os.umask(0o27)", umask),
        ("import json; json.extra = 1", lambda: hasattr(json, "extra")),
        ("import json as j; m = j; setattr(m, 'extra', 1)", lambda: hasattr(json, "extra")),
        ("from json import decoder; decoder.NaN = 0", lambda: repr(json.decoder.NaN)),
        ("import json; json.decoder.BACKSLASH['q'] = ''", lambda: dict(json.decoder.BACKSLASH)),
        ("import json; json.JSONDecoder.extra = 1", lambda: hasattr(json.JSONDecoder, "extra")),
        ("import sys; sys.extra = 1", lambda: hasattr(sys, "extra")),
    ],
)
def test_a_change_to_the_process_or_a_library_is_listed_and_undone(code, look):
    before = look()
    s = act(code, workspace={"logging": logging, "log": logging.getLogger("shop")}, mode="yolo")
    assert s.changes and look() != before
    assert s.undo().complete and look() == before


def test_a_module_that_is_loaded_and_changed_in_one_step_is_unchecked(monkeypatch):
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    s = act("import colorsys; colorsys.ONE_THIRD = 0", workspace={}, mode="yolo")
    del sys.modules["colorsys"]
    assert s.changes.unchecked == ["module colorsys"] and not s.undo().complete


def test_the_logger_that_a_package_sets_up_as_it_loads_is_its_own(tmp_path, monkeypatch):
    (tmp_path / "chatty.py").write_text("import logging\nlogging.getLogger(__name__).setLevel(5)")
    monkeypatch.syspath_prepend(tmp_path)
    s = act("import chatty", workspace={}, mode="yolo")
    del sys.modules["chatty"]
    assert s.undo().complete and logging.getLogger("chatty").level == 5


@pytest.mark.parametrize("is_own", [True, False])
@pytest.mark.parametrize(
    "code", ["f.__defaults__ = (9,)", "f.__doc__ = 'New.'", "f.__kwdefaults__['b'] = 9"]
)
def test_a_functions_defaults_and_docstring_are_undone(code, is_own):
    scope = {"__name__": "shop"}
    exec("def f(a=1, *, b=2):\n    'Old.'\n    return a, b", scope)
    f = scope["f"]
    s = act(code, workspace=scope if is_own else {"f": f}, mode="yolo")
    assert s.changes.mutated == ["f"] and s.undo().complete
    assert (f(), f.__doc__) == ((1, 2), "Old.")


@pytest.mark.parametrize(
    ("sql", "named"),
    [
        ("comment on table t is 'new'", "comment on memory.main.t"),
        ("comment on column t.a is 'new'", "comment on memory.main.t.a"),
        ("set default_order = 'desc'", "setting default_order"),
        ("set variable x = 1", "SQL variables"),
        ("select nextval('ids')", "next number of memory.main.ids"),
        ("insert into t values (nextval('ids'))", "next number of memory.main.ids"),
    ],
)
def test_what_duckdb_cannot_put_back_is_reported(sql, named):
    with pytest.importorskip("duckdb").connect() as con:
        con.execute("create table t (a int); create sequence ids")
        s = act(f"con.execute({sql!r}).fetchall()", workspace={"con": con}, mode="yolo")
        assert "con" in s.changes.mutated + s.changes.unchecked
        report = s.undo()
        assert not report.complete and named in str(report)
        assert con.execute("from t").fetchall() == []
