"""Teams, fan-outs and `parallel()`, as a user meets them."""

import contextlib
import gc
import io
import itertools
import os
import signal
import sqlite3
import sys
import threading
import time
import weakref
from collections.abc import Callable
from pathlib import Path

import pytest
from support import call, py, results, unreachable
from support.teams import name_in, scripted

from peterlite import (
    Agent,
    BlockedError,
    BudgetError,
    DriftError,
    FakeModel,
    PeterError,
    PeterWarning,
    Provider,
    ProviderError,
    UsageError,
    cassette,
    parallel,
    peter,
)
from peterlite._system import terminal

DOWN = ProviderError("The server is down.", status=500)


def naming(request):
    return f"I am {name_in(request)}."


def team(model, **agents):
    scope = agents.pop("workspace", {})
    return peter("Go.", agents=agents, model=model, mode="auto", workspace=scope)


def test_a_team_reports_under_headings_and_is_continued_by_a_synthesis():
    def double(x: int):
        return 2 * x

    xs, chair = [1, 2], FakeModel(["One list."])
    stats = FakeModel([py("peter.result(sum(xs))"), "It is 3."], name="big")
    code = FakeModel([call("double", x=4), "Fine."], name="small")
    agents = {
        "stats": Agent(system="Check the sums.", model=stats),
        "code": Agent(model=code, tools=["none", double]),
    }
    s = peter("Review.", xs, agents=agents, model=chair, system="Be brief.")
    assert s.text == "## stats\n\nIt is 3.\n\n## code\n\nFine."
    assert (s.value, s.status, s.errors) == ({"stats": 3, "code": None}, "idle", {})
    assert s["stats"] is s[0] is s.children["stats"] and results(s["code"]) == ["8"]
    assert "Be brief.\n\nCheck the sums." in stats.requests[0].system
    assert [tool.name for tool in code.requests[0].tools] == ["double"]
    assert "Check" not in code.requests[0].system and not chair.requests
    assert {name: u.requests for name, u in s.usage_by("agent").items()} == {"stats": 2, "code": 2}
    assert set(s.usage_by("model")) == {"big", "small"}
    assert s.ask("Reconcile.").text == "One list." and s.usage.requests == 5
    assert "It is 3." in chair.requests[0].messages[1].text and "stats" in s.children
    assert "system='Check" in repr(agents["stats"])


def test_members_can_be_markdown_definitions():
    Path("critic.md").write_text("---\nexport: verdict\n---\nFind fault.\n")
    model, scope = scripted("verdict = 'bad'"), {}
    s = peter("Go.", agents=["critic.md"], model=model, mode="auto", workspace=scope)
    assert list(s.children) == ["critic"] and scope["verdict"] == "bad"
    assert "Find fault." in model.requests[0].system


@pytest.mark.parametrize(
    ("batch", "wanted"),
    [
        ({"a": 1, ("b", 2): 2}, {"a": 1, ("b", 2): 2}),
        ([5, 5], {0: 5, 1: 5}),
        (iter("xy"), {0: "x", 1: "y"}),
        ({"q", "p"}, {0: "p", 1: "q"}),
        ([], {}),
    ],
)
def test_each_child_gets_its_element(batch, wanted):
    s = peter("Go.", batch, parallel=2, model=scripted("peter.result(item)"))
    assert s.value == wanted and list(s.children) == list(wanted) and s.status == "idle"


def test_rows_and_groups_of_a_frame():
    pd = pytest.importorskip("pandas")
    df = pd.DataFrame({"n": [1, 2, 1], "x": [0.5, 1.5, 2.5]}, index=["p", "q", "r"])

    def values(batch, code):
        return peter("Go.", batch, parallel=3, model=scripted(f"peter.result({code})")).value

    assert values(df, "repr(item['n'])") == {"p": "1", "q": "2", "r": "1"}
    assert values(df.set_axis(list("ppq")), "item.x") == {0: 0.5, 1: 1.5, 2: 2.5}
    for labels in (df.n, df.n * 1.0, df.n.astype(object), df.n.astype("category")):
        for batch in (df.set_axis(labels), df.x.set_axis(labels)):
            with pytest.raises(UsageError, match="index repeats"):
                values(batch, "item")
    assert values(df.set_index("n").groupby(level=0), "len(item)") == {1: 2, 2: 1}
    assert values(df.x, "item") == {"p": 0.5, "q": 1.5, "r": 2.5}
    assert values(df.groupby("n"), "item.x.sum()") == values(df.groupby(["n"]), "item.x.sum()")
    assert values(df.groupby("n").x, "item.sum()") == {1: 3.0, 2: 1.5}


def test_polars_rows_and_groups():
    df = pytest.importorskip("polars").DataFrame({"n": [1, 2, 1]})
    model = scripted("peter.result(len(item))")
    assert peter("Go.", df, parallel=2, model=model).value == {0: 1, 1: 1, 2: 1}
    assert peter("Go.", df.group_by("n"), parallel=2, model=model).value == {1: 2, 2: 1}


def test_parallel_limits_children_and_threads_and_requests_overlap():
    together, counts = threading.Barrier(3, timeout=60), []

    def answer(request):
        together.wait()
        counts.append(sum(t.name == "peterlite-child" for t in threading.enumerate()))
        return naming(request)

    s = peter("Go.", range(12), parallel=3, model=FakeModel(answer))
    assert max(counts) == 3 and [c.text for c in s.children.values()][11] == "I am 11."


def test_a_finished_child_lets_go_of_its_element_and_variables():
    class Big:
        pass

    alive, most = weakref.WeakSet(), []

    def chunks():
        for _ in range(12):
            most.append(len(alive))
            alive.add(made := Big())
            yield made
            del made

    def listen(event):
        # What the child holds grows old, as in a long run, where only a full sweep would find it.
        gc.collect(1)

    model = scripted("held = lambda: 1", "peter.result(1)", **{"3": ["held = item", DOWN]})
    s = peter("Go.", chunks(), parallel=2, model=model, mode="auto", on_event=listen)
    assert max(most) <= 3 and not alive and list(s.errors) == [3]
    assert s[0].workspace == {} and s[0].changes.created == ["held"] and "held" in s[0].code


def test_a_failed_child_keeps_its_error_and_the_others_finish():
    s = peter("Go.", {"a": 1, "b": 2}, parallel=1, model=scripted("peter.result(item)", a=DOWN))
    assert (s.status, s["b"].value, s.errors) == ("error", 2, {"a": DOWN})
    for session in (s, s.fork()):
        with pytest.raises(PeterError, match=r"incomplete: 1 of 2 failed \(a;") as raised:
            _ = session.value
        assert raised.value.session is session
    assert "1 of 2 failed: a." in s.reason and "## a (failed: error)" in s.text
    assert DOWN.session is s["a"] and s["b"].status == "idle"


@pytest.mark.parametrize(("error", "kind"), [(DOWN, ProviderError), (KeyError("x"), PeterError)])
def test_the_call_raises_if_none_succeeded(error, kind):
    with pytest.raises(kind, match="2 of 2 failed") as raised:
        peter("Go.", [1, 2], parallel=2, model=scripted(error))
    s = raised.value.session
    assert s.status == "error" and list(s.errors) == [0, 1] and raised.value.__cause__ is error


@pytest.mark.parametrize(
    ("batch", "budget", "said"),
    [
        (range(11), {"requests": 10}, "11 children need at least requests=11,"),
        (itertools.count(), {"requests": 10}, "11 or more children"),
        (range(100), {"tokens": 5000}, "tokens=.* the budget allows 5000"),
    ],
)
def test_a_batch_that_cannot_fit_is_refused_before_it_starts(batch, budget, said):
    with pytest.raises(BudgetError, match=said):
        peter("Go.", batch, parallel=4, model=unreachable(), budget=budget)


def test_a_batch_that_would_cost_too_much_is_refused(server):
    provider = Provider("local", api="openai-chat", base_url=server.url, api_key="unused")
    model = provider.model("m", price={"input": 100, "output": 100})
    with pytest.raises(BudgetError, match="at least cost="):
        peter("Go.", range(100), parallel=4, model=model, budget={"cost": 1})


def test_an_endless_input_ends_with_the_budget():
    with pytest.warns(PeterWarning, match="rest of the input was not read"):
        s = peter("Go.", itertools.count(), parallel=2, model=scripted(), budget={"tokens": 5000})
    assert s.status == "budget" and any(child.text == "Done." for child in s.children.values())


@pytest.mark.parametrize("backend", ["inline", "thread"])
def test_racing_children_cannot_overspend(backend):
    model = FakeModel(lambda request: py("1"))
    with pytest.raises(BudgetError) as raised:
        peter("Go.", range(4), parallel=4, model=model, budget={"requests": 10}, backend=backend)
    s = raised.value.session
    assert len(model.requests) == s.usage.requests == 10 and s.status == "budget"
    assert sum(len(results(child)) for child in s.children.values()) == 10


@pytest.mark.parametrize("backend", ["inline", "thread"])
def test_eight_children_each_have_their_own_tmp_and_output(backend):
    scope, model = {"tmp": "mine"}, scripted("tmp = item", "print(tmp)")
    s = peter(
        "Go.", range(8), parallel=8, model=model, mode="auto", workspace=scope, backend=backend
    )
    assert [child.text for child in s.children.values()] == list("01234567")
    assert scope == {"tmp": "mine"}


def test_children_read_without_copying_and_mutate_in_private():
    pd = pytest.importorskip("pandas")
    scope = {"df": (df := pd.DataFrame({"x": [1], "y": [2]}))}
    exec("def width(): return df.shape[1]", scope)
    model = scripted(
        a=["df.drop(columns='x', inplace=True)", "peter.result(width())"],
        b=["1", "2", "peter.result(df)"],
    )
    with pytest.warns(PeterWarning, match="to df are discarded: a "):
        s = team(model, a=Agent(), b=Agent(), workspace=scope)
    assert s.value["a"] == 1 and s.value["b"] is df and list(df) == ["x", "y"]


def test_inline_code_runs_on_the_calling_thread_also_under_a_cassette():
    db = sqlite3.connect(":memory:")
    db.execute("create table t as select 7 as x")
    code = "peter.result(db.execute('select x from t').fetchone()[0])"
    for model in (scripted(code), unreachable()):
        with cassette("c.jsonl"):
            s = peter("Go.", db, agents={"a": Agent(), "b": Agent()}, model=model, mode="auto")
        assert s.value == {"a": 7, "b": 7}
    db.close()


def test_exports_land_in_task_order_and_one_undo_reverts_the_team():
    second_is_done = threading.Event()

    def slow(request):
        assert second_is_done.wait(60)
        return scripted("fit = 'first'\nopen('a.txt', 'w').close()")._answer(request)

    scope = {"fit": "mine"}
    agents = {
        "a": Agent(export="fit", model=FakeModel(slow)),
        "b": Agent(export=["fit", "extra", "forgotten"]),
    }
    with pytest.warns(PeterWarning) as warned:
        s = peter(
            "Go.",
            agents=agents,
            model=scripted("import os\nfit, extra = 'second', 2\nos.environ['STAGE'] = 'b'"),
            mode="yolo",
            workspace=scope,
            on_event=lambda event: event.type == "turn_end" and second_is_done.set(),
        )
    assert scope == {"fit": "first", "extra": 2} and s["b"].workspace["fit"] == "second"
    assert len(warned) == 2 and "fit collides" in s.reason and "not make forgotten" in s.reason
    assert (s.changes.rebound, s.changes.created) == (["fit"], ["extra"])
    assert s.undo().complete and scope == {"fit": "mine"}
    assert not os.path.exists("a.txt") and "STAGE" not in os.environ
    assert s.redo().complete and scope["fit"] == "first" and s.undo().complete


def delegated(how, code, scope):
    """A session in which a child, not the session itself, runs this code."""
    options = {"mode": "yolo", "workspace": scope}
    if how == "parallel":
        return parallel({"a": deferred(code, **options), "b": deferred(**options)})
    if how == "nested":
        model = FakeModel([py("peter('Inner.');"), py(code), "Inner.", "Done."])
        return peter("Go.", model=model, **options)
    return peter("Go.", range(2), parallel=2, model=scripted(code), backend=how, **options)


@pytest.mark.parametrize("how", ["inline", "thread", "nested", "parallel"])
def test_the_parent_undoes_what_a_child_could_not_keep_to_itself(how):
    scope = {"__name__": "__main__", "warnings": __import__("warnings")}
    exec("log = []\nclass C:\n n = 0\n def go(s): log.append(1); type(s).n = 1\nc = C()", scope)
    s = delegated(how, "c.go(); warnings.extra = 1", scope)
    assert scope["log"] and {"log", "warnings"} <= set(s.changes.mutated)
    assert s.undo().complete
    assert (scope["log"], scope["C"].n, hasattr(scope["warnings"], "extra")) == ([], 0, False)
    assert s.redo().complete and scope["log"] and s.undo().complete


@pytest.mark.parametrize("how", ["inline", "nested", "parallel"])
def test_the_parent_reports_what_a_child_did_beyond_undo(how):
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        assert delegated(how, "db.execute('pragma foreign_keys');", {"db": db}).undo().complete
        code = "db.execute('create table if not exists t (a)')\n"
        code += "import urllib.request\nif not db: urllib.request.urlopen('http://127.0.0.1', b'')"
        report = delegated(how, code, {"db": db}).undo()
        assert db.execute("select * from sqlite_master").fetchall() == []
    assert "Undo may not cover this" in report.notes[0]


def test_an_element_that_a_child_used_up_is_reported_but_not_kept():
    alive = weakref.WeakSet()
    readers = (alive.add(reader := (x for x in [n])) or reader for n in range(3))
    s = peter("Go.", readers, parallel=1, model=scripted("next(item)"), mode="auto")
    assert "item  not restored" in str(s.undo()) and len(alive) <= 1


def test_one_method_for_all_by_returns():
    model = scripted("k = 2\ndef f(x): return k * x\npeter.result(f)")
    s = peter("Go.", [0], parallel=1, model=model, mode="auto", returns=Callable)
    assert s.value[0](4) == 8


def test_children_only_tighten_and_a_plan_exports_nothing():
    scope, model = {}, scripted("x = 1", "open('out.txt', 'w').close()")
    agents = {"a": Agent(mode="yolo", export="x")}
    s = peter("Go.", agents=agents, model=model, mode="plan", workspace=scope)
    assert s["a"].mode == "plan" and not scope and not os.path.exists("out.txt")
    assert s.status == "blocked" and "refused" in str(s.errors["a"])


def test_questions_come_one_at_a_time_and_name_the_child():
    asked, inside = [], threading.Lock()

    def approve(question):
        assert inside.acquire(blocking=False)
        assert threading.current_thread() is threading.main_thread()
        asked.append(question.agent)
        inside.release()
        return question.agent != "b"

    model = scripted("open(f'{item}.txt', 'w').close()")
    batch = dict(zip("abc", range(3), strict=True))
    s = peter("Go.", batch, parallel=3, model=model, approve=approve, backend="thread")
    assert sorted(asked) == ["a", "b", "c"] and sorted(os.listdir()) == ["0.txt", "2.txt"]
    assert s.status == "blocked" and list(s.errors) == ["b"] and s.changes.denied[0][:2] == "b:"


def test_the_ask_tool_names_the_child(monkeypatch):
    monkeypatch.setattr(terminal, "is_present", lambda: True)
    monkeypatch.setattr(terminal, "ask", lambda question, *rest: question.strip())
    assert "a asks: Which?" in team(scripted(call("ask", question="Which?")), a=Agent()).text


def test_blocked_children_are_answered_in_turn():
    model = scripted("x = item\nopen(f'{x}.txt', 'w').close()", c="1")
    s = peter("Go.", {"a": 1, "b": 2, "c": 3}, parallel=3, model=model)
    assert (s.status, s.pending.agent, list(s.errors)) == ("blocked", "a", ["a", "b"])
    assert s.approve().wait().pending.agent == "b"
    assert s.approve().wait().status == "idle" and s.usage.requests == 6 and not s.errors
    assert s.undo().complete and not os.listdir()


def test_a_question_parks_a_background_team():
    s = peter("Go.", [1], parallel=1, model=scripted("open('a', 'w').close()"), background=True)
    assert s.wait().status == "waiting" and s.pending.agent == "0"
    assert s.approve().wait().status == "idle" and os.path.exists("a")


def test_a_deferred_team_waits_and_a_steer_becomes_the_synthesis():
    model = FakeModel(["Report.", "Summary."])
    s = peter("Go.", agents={"a": Agent()}, model=model, run=False).steer("Sum up.")
    assert not model.requests and s.wait().text == "Summary." and s.turns == 2


@pytest.mark.skipif(sys.platform == "win32", reason="sends a signal")
@pytest.mark.parametrize("backend", ["inline", "thread"])
def test_one_ctrl_c_stops_everything(backend, monkeypatch):
    before, once = set(threading.enumerate()), threading.Lock()

    def spin():
        if once.acquire(blocking=False):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        while True:
            time.sleep(0.01)

    monkeypatch.setattr(time, "spin", spin, raising=False)  # where no child gets a copy of it
    scope, model = {"time": time}, scripted("time.spin()")
    with pytest.raises(KeyboardInterrupt) as raised:
        peter(
            "Go.", range(9), parallel=3, model=model, mode="yolo", workspace=scope, backend=backend
        )
    s = raised.value.session
    assert s.status == "aborted" and {c.status for c in s.children.values()} == {"aborted"}
    assert len(s.children) <= 3 and set(threading.enumerate()) <= before
    assert s.ask("And now?", model=FakeModel(["Fine."])).text == "Fine."


@pytest.mark.skipif(sys.platform == "win32", reason="sends a signal")
@pytest.mark.parametrize("moment", ["_job", "_start", "start", "wait"])
def test_ctrl_c_while_a_child_is_being_started(moment):
    before, taken = set(threading.enumerate()), []

    def press(frame, event, _):
        if event == "call" and frame.f_code.co_name == "_job":
            taken.append(1)
        if event == "call" and frame.f_code.co_name == moment and len(taken) == 2:
            sys.setprofile(None)
            signal.raise_signal(signal.SIGINT)

    model = FakeModel(lambda request: request.cancel.sleep(60))
    sys.setprofile(press)
    try:
        with pytest.raises(KeyboardInterrupt) as raised:
            peter("Go.", range(9), parallel=3, model=model)
    finally:
        sys.setprofile(None)
    s = raised.value.session
    assert [child.status for child in s.children.values()] == ["aborted", "aborted"]
    assert len(s.errors) == 2 and set(threading.enumerate()) <= before


def test_cancelling_one_child_spares_the_others():
    def listen(event):
        if event.type == "tool_start" and event.session is s.children.get("a"):
            event.session.cancel()

    s = peter("Go.", {"a": 1, "b": 2}, parallel=2, model=scripted("1"), on_event=listen, run=False)
    assert s.wait()["a"].status == "aborted" and list(s.errors) == ["a"] and s["b"].text == "1"


def test_agent_code_can_fan_out_within_its_own_budget_and_law():
    inner = "s = peter('Part.', [1, 2], parallel=2, mode='yolo')\npeter.result(s[0].value)"

    def answer(request):
        if len(request.messages) > 1:
            return "Done."
        code = {None: inner, "0": "peter.result(item)"}.get(name_in(request), "open('x', 'w')")
        return py(code)

    asked = []

    def approve(question):
        asked.append(question.agent)
        return question.agent == "peter"

    s = peter("Go.", model=FakeModel(answer), approve=approve)
    assert s.value == 1 and s.usage.requests == 6
    assert asked[-1] == "peter > 'Part.' > 1" and "open(" in s.changes.denied[0]


def test_every_child_replays_its_own_answer_in_any_order():
    def run(model, limit):
        s = peter("Go.", [0] * 40, parallel=limit, model=model)
        return [child.text for child in s.children.values()], s.replayed

    with cassette("c.jsonl"):
        texts, _ = run(FakeModel(naming), 8)
    assert texts == [f"I am {n}." for n in range(40)]
    for limit in (1, 40):
        with cassette("c.jsonl", replay="replay"):
            assert run(unreachable(), limit) == (texts, True)


def test_replay_notices_other_data_other_children_and_other_reports():
    def run(batch, model):
        return peter("Go.", batch, parallel=2, model=model)

    with cassette("c.jsonl"):
        run({"a": 1, "b": 2}, scripted("item")).ask("Sum up.", model=FakeModel(["3"]))
    with cassette("c.jsonl", replay="replay"), pytest.raises(DriftError):
        run({"a": 1, "b": 5}, unreachable())
    with cassette("c.jsonl", replay="replay"), pytest.warns(PeterWarning, match="not in the"):
        assert list(run({"a": 1, "c": 2}, unreachable()).errors) == ["c"]
    with cassette("c.jsonl"), pytest.warns(PeterWarning):
        s = run({"a": 1, "b": 5}, scripted("item")).ask("Sum up.", model=FakeModel(["6"]))
    assert s.text == "6"


@pytest.mark.parametrize("shape", ["dict", "groups", "rows"])
def test_under_schema_no_key_reaches_a_model_or_a_cassette(shape):
    pd = pytest.importorskip("pandas")
    df = pd.DataFrame({"who": ["Zed", "Yan"], "pay": [1, 2]})
    batch = {
        "dict": {"Zed": [1], "Yan": [2]},
        "groups": df.groupby("who"),
        "rows": df.set_index("who"),
    }[shape]
    model = scripted("print(item)\nitem")
    with cassette("c.jsonl"):
        options = {"model": model, "context": "schema", "workspace": {"batch": batch}}
        s = peter("Go.", batch, parallel=2, **options)
        s.fork().ask("Sum up.")
    sent = "".join(map(str, model.requests)) + Path("c.jsonl").read_text()
    assert "Zed" not in sent and "Yan" not in sent and set(s.children) == {"Zed", "Yan"}
    assert shape == "dict" or "pay" in model.requests[0].messages[0].text


def test_preview_shows_the_first_childs_request():
    request = peter.preview("Go.", {"a": [1]}, "shared", parallel=2, model=unreachable())
    assert "item: list" in request.messages[0].text and "shared_item" in request.messages[0].text
    with pytest.raises(UsageError, match="empty"):
        peter.preview("Go.", [], parallel=2, model=unreachable())


@pytest.mark.parametrize(
    ("objects", "options", "said"),
    [
        ([[1]], {"parallel": 0}, "1 or more"),
        ([[1]], {"parallel": True}, "1 or more"),
        (["text"], {"parallel": 2}, "this call has 0"),
        ([[1], [2]], {"parallel": 2}, "workspace="),
        ([[1]], {"parallel": 2, "backend": "proces"}, "Did you mean 'process'"),
        ([[1]], {"parallel": 2, "backend": 4}, "or an Executor"),
        ([], {"backend": "thread"}, "Add agents= or parallel="),
        ([], {"agents": {}}, "empty"),
        ([], {"agents": [Agent()]}, "a dict from names"),
        ([], {"agents": {1: Agent()}}, "member's name"),
        ([], {"agents": {"a": {}}}, "must be an Agent"),
        ([], {"agents": {"a": "nobody"}}, "Unknown agent"),
        ([], {"agents": Agent()}, "needs names"),
        ([], {"agents": {"a": Agent(), "b": Agent(tools=["pyton"])}}, "Did you mean 'python'"),
    ],
)
def test_wrong_options_are_refused_before_anything_starts(objects, options, said):
    with pytest.raises(UsageError, match=said):
        peter("Go.", *objects, model=unreachable(), **options)


def test_export_takes_names():
    with pytest.raises(UsageError, match="names of variables"):
        Agent(export=["a b"])


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_progress_is_a_line_a_child_or_one_bar_and_only_for_a_person(monkeypatch, capsys):
    def shown(batch):
        monkeypatch.setattr(sys, "stderr", screen := Terminal())
        peter("Go.", batch, parallel=1, model=scripted(b=DOWN))
        return screen.getvalue()

    peter("Go.", [1], parallel=1, model=scripted())
    assert capsys.readouterr().err == ""
    lines = shown({"a": 1, "b": 2}).splitlines()
    assert lines[0] == "a started (fake)" and lines[1].startswith("a done (1/2) in ")
    assert lines[3] == "b failed (2/2): ProviderError: The server is down."
    assert (bar := shown(range(30))).endswith("####] 30/30\n") and bar.count("\n") == 1
    assert shown(iter([1, 2])).endswith("\r2 done\n")


def test_the_console_shows_the_progress_of_a_team_that_its_agent_starts(monkeypatch, capsys):
    def answer(request):
        is_first = len(request.messages) == 1 and not name_in(request)
        return py("peter('Go.', {'north': 1}, parallel=1)") if is_first else "Done."

    monkeypatch.setattr(sys, "stdin", io.StringIO("Fan out.\n"))
    peter(model=FakeModel(answer), workspace={}, mode="auto")
    shown = "".join(capsys.readouterr())
    assert "north started (fake)" in shown and "north done (1/1)" in shown


def deferred(*steps, **options):
    return peter("Go.", model=scripted(*steps), run=False, **{"mode": "auto", **options})


def test_parallel_keeps_each_members_own_options_and_workspace():
    def seven():
        return 7

    scope = {"xs": (xs := [1])}
    members = {
        "a": deferred("xs.append(2)\ny = 1\npeter.result(y)", workspace=scope),
        "b": deferred(call("seven"), tools=[seven], mode="plan"),
        "c": deferred("1", "2", budget={"requests": 1}),
    }
    s = parallel(members, max_active=2)
    assert s.children == members and s["a"].value == 1 and "## b\n\n7" in s.text
    assert (s.status, list(s.errors), s.usage.requests) == ("budget", ["c"], 5)
    assert xs == [1, 2] and s.changes.created == ["y"]
    assert s.undo().complete and xs == [1] and "y" not in scope


def test_parallel_members_of_one_workspace_do_not_disturb_each_other():
    scope = {}
    steps = "tmp = {0!r}\n{0} = 1", "tmp"
    members = {n: deferred(*(x.format(n) for x in steps), workspace=scope) for n in "ab"}
    with pytest.warns(PeterWarning, match="tmp collides"):
        s = parallel(members)
    assert (s["a"].text, s["b"].text, scope) == ("'a'", "'b'", {"tmp": "a", "a": 1, "b": 1})
    assert s["a"].ask("More.", model=scripted("1", "2", "b")).text == "1"
    assert s.undo().complete and "a" not in scope and "b" not in scope


def test_parallel_shares_a_budget_and_can_stop_at_an_error():
    s = parallel({n: deferred("1", "2") for n in "ab"}, budget={"requests": 1})
    assert s.usage.requests == 1 and s.status == "budget"
    with pytest.raises(ProviderError, match="a: The server") as raised:
        parallel({"a": deferred(DOWN), "b": deferred("1")}, max_active=1, on_error="stop")
    assert raised.value.session["b"].text == "1"
    with pytest.raises(BlockedError):
        parallel({"a": deferred("open('x', 'w')", mode="manual"), "b": deferred()}, on_error="stop")


def test_parallel_refuses_what_it_cannot_run():
    s, fan = deferred(), peter("Go.", [1], parallel=1, model=unreachable(), run=False)
    for members, said in [
        ([s], "a dict of sessions"),
        ({"a": "Go."}, "must be a Session"),
        ({"a": s, "b": s}, "two names"),
        ({"a": fan}, "a team or a fan-out"),
        ({"a": deferred().wait()}, "run=False"),
    ]:
        with pytest.raises(UsageError, match=said):
            parallel(members)
    with pytest.raises(UsageError, match="Did you mean 'stop'"):
        parallel({"a": s}, on_error="stpo")


def test_an_input_that_fails_midway_loses_no_childs_work():
    def rows():
        yield from range(3)
        raise ValueError("bad row")

    with pytest.raises(PeterError, match=r"at position 3 \(ValueError: bad row") as raised:
        peter("Go.", rows(), parallel=8, model=scripted("peter.result(item)"), mode="auto")
    s = raised.value.session
    assert (s.status, [c.value for c in s.children.values()], s.errors) == ("error", [0, 1, 2], {})
    with pytest.raises(PeterError, match="ended after 3 children"):
        _ = s.value
    assert isinstance(raised.value.__cause__, ValueError)


def test_a_finished_child_that_is_asked_again_is_told_that_its_item_is_gone():
    s = peter("Go.", [1], parallel=1, model=(model := scripted()))
    s[0].ask("Why?")
    assert "`item` too, are gone" in model.requests[-1].messages[-1].text


def test_a_child_is_found_by_its_heading_and_an_empty_batch_has_none():
    s = peter("Go.", {2023: 1, 2024: 2}, parallel=1, model=scripted(**{"2024": DOWN}))
    assert s["2023"] is s[2023] and list(s.errors) == [2024]
    s.ask("Again.", [], parallel=1)
    assert s.children == s.errors == {}
