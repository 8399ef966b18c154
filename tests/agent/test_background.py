"""Deferred and background runs: step, wait, cancel, steer and await."""

import asyncio
import os
import re
import socket
import sqlite3
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from support import act, py, python, results, unreachable

from peterlite import (
    BlockedError,
    BudgetError,
    ContextBlock,
    FakeModel,
    PeterWarning,
    Provider,
    UsageError,
    cassette,
    jobs,
    parallel,
    permissions,
    peter,
)


def texts(s):
    return [message.text for message in s.messages]


def test_step_makes_one_request_at_a_time():
    model = FakeModel([py("x = 1"), py("x += 1"), "Done."])
    s = peter("Go.", model=model, mode="auto", run=False, budget={"requests": 3})
    assert (s.step().workspace["x"], len(model.requests), s.status) == (1, 1, "idle")
    assert (s.cancel().step(5).text, s.workspace["x"]) == ("Done.", 2)


def test_a_steer_follows_the_results_and_a_follow_up_the_answer():
    model = FakeModel([[py("1"), py("2")], "First.", "Second.", "Third."])
    s = peter("Go.", model=model, run=False)
    s.on(
        "tool_start",
        lambda e: e.call.arguments["code"] == "1" and s.steer("Later.", True).steer("Now."),
    )
    assert texts(s.wait()) == ["Go.", "", "1", "2", "Now.", "First.", "Later.", "Second."]
    assert (s.steer("Queued.").turns, s.wait().turns, s.text) == (1, 2, "Third.")
    with pytest.raises(UsageError):
        s.steer(" ")


@pytest.mark.parametrize("when", ["never", "tool_start", "turn_end"])
def test_a_steer_replays_where_it_was_recorded_and_only_once(when):
    def run(model, when):
        with cassette("c.jsonl"):
            s = peter("Go.", model=model, run=False)
            calls = {"tool_start": "1", "tool_end": "2"}
            s.on(
                "*",
                lambda e: (
                    e.type == when
                    and (not e.call or e.call.arguments["code"] == calls[when])
                    and s.steer("Hm.")
                ),
            )
            return texts(s.wait())

    recorded = run(FakeModel([py("1"), py("2"), "Done."]), "tool_end")
    assert run(unreachable(), when) == recorded == ["Go.", "", "1", "", "2", "Hm.", "Done."]


def test_a_timeout_leaves_it_running():
    release = threading.Event()
    s = peter("Go.", model=FakeModel(lambda request: release.wait() and "ok"), run=False)
    assert (s.wait(0.01).status, s in jobs()) == ("running", True)
    with pytest.raises(UsageError, match="is running"):
        s.undo()
    on = s.on
    s.on = lambda *listener: (on(*listener), release.set())[0]  # not before events() listens
    assert [event.type for event in s.events()][-1] == "turn_end"
    assert (s.wait().text, s.status) == ("ok", "idle")


@pytest.mark.parametrize(
    ("rule", "code"),
    [
        ("python(fn:append)", "xs.append(1)"),
        ("write", "open(str(len(xs)), 'w').close(); xs.append(1)"),
    ],
)
def test_a_question_parks_it_and_approval_costs_no_request(rule, code):
    permissions(ask=[rule])
    s = act(code, background=True, workspace={"xs": []}).wait()
    assert (s.status, s.pending.input["code"], "waiting" in repr(s)) == ("waiting", code, True)
    assert (s.approve().wait().workspace["xs"], s.usage.requests) == ([1], 2)


def test_an_error_in_the_background_is_raised_by_wait():
    s = act("1", "2", background=True, budget={"steps": 1})
    with pytest.raises(BudgetError):
        s.wait()
    assert s.status == "budget"


@pytest.mark.parametrize("background", [True, False])
def test_cancel_stops_running_code(background):
    names = {"began": threading.Event()}
    code = "began.set()\nwhile True:\n  try: sum(range(100))\n  except: pass"
    before = set(threading.enumerate())
    s = act(code, workspace=names, run=False)
    canceller = threading.Thread(target=lambda: names["began"].wait() and s.cancel())
    canceller.start()
    s.wait(60 if background else None)
    canceller.join()
    assert s.status == "aborted" and set(threading.enumerate()) <= before
    assert "interrupted" in results(s)[0]
    assert s.ask("Go on.").text == "Done."


def test_cancel_ends_a_question_and_a_request_in_flight():
    s = act("eval(str(1))", mode="manual", background=True).wait()
    assert (s.cancel().wait().status, s.pending) == ("aborted", None)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        s = peter(
            "Go.", model=Provider("x", api="anthropic", base_url=url).model("m"), background=True
        )
        with silent.accept()[0]:
            assert s.cancel().wait().status == "aborted"


def test_await_leaves_the_loop_free():
    async def main():
        release = threading.Event()
        s = peter("Go.", model=FakeModel(lambda request: release.wait() and "ok"), run=False)
        asyncio.get_running_loop().call_later(0.01, release.set)
        return (await s).text

    assert asyncio.run(main()) == "ok"


def test_a_script_ends_after_its_jobs_and_never_hangs_on_a_question():
    code = "import concurrent.futures as f\n"
    code += "f.ThreadPoolExecutor().submit(open, 'done', 'w').result().close()"
    if (3, 12) <= sys.version_info < (3, 12, 3):  # these start no thread once the script has ended
        code = "open('done', 'w').close()"
    script = f"""
import time
from peterlite import FakeModel, peter
def slowly(request):
    time.sleep(0.2)
    return {py(code)} if len(request.messages) == 1 else "ok"
heard = lambda event: print(event.type)
peter("Go.", model=FakeModel(slowly), mode="auto", background=True, on_event=heard)
peter("Go.", model=FakeModel(slowly), background=True)
"""
    done = python("-c", script)
    assert done.stdout.split()[-1] == "turn_end" and "Traceback" not in done.stderr
    assert done.stderr.count("PeterWarning: A background session still waited for approval") == 1
    assert os.path.exists("done")


def test_a_failure_that_nobody_asked_about_is_told_at_exit():
    script = """
from peterlite import FakeModel, peter
def fail(name):
    return peter("Go.", model=FakeModel(lambda request: {}[name]), background=True)
fail("unseen")
try:
    fail("handled").wait()
except Exception:
    pass
"""
    told = python("-c", script).stderr
    assert "A background session failed" in told and "unseen" in told and "handled" not in told


def test_a_cancel_between_two_turns_stops_the_second():
    model = FakeModel(["One.", "Two."])
    block = ContextBlock("late", lambda: "" if not model.requests else s.cancel() and "")
    s = peter("Go.", model=model, run=False, extensions=[block])
    s.on("turn_end", lambda event: s.turns == 1 and s.steer("More."))
    assert (s.wait(60).status, len(model.requests)) == ("aborted", 1)


def test_awaiting_takes_none_of_the_loops_threads():
    async def main():
        loop, release = asyncio.get_running_loop(), threading.Event()
        loop.set_default_executor(ThreadPoolExecutor(1))
        s = peter("Go.", model=FakeModel(lambda request: str(release.wait(60))), run=False)
        waiting = asyncio.ensure_future(s)
        await asyncio.sleep(0)
        await asyncio.to_thread(release.set)
        return (await waiting).text

    assert asyncio.run(main()) == "True"


def summing(rows, on_request=lambda: None):
    """Make a model that sums in one step and hands back in the next, and heeds a refusal."""
    compute, hand_back = f"total = sum({rows})", "peter.result(total)"

    def reply(request):
        if len(request.messages) < 5:
            on_request()
            return py([compute, hand_back][len(request.messages) // 2])
        return py(f"{compute}\n{hand_back}") if request.messages[-1].is_error else "Done."

    return FakeModel(reply)


@pytest.mark.filterwarnings("ignore:Another run assigned total")
@pytest.mark.parametrize("mode", ["manual", "auto"])
def test_runs_in_one_workspace_do_not_return_each_others_variables(mode):
    together = threading.Barrier(3, timeout=30)
    options = {"workspace": {}, "mode": mode, "background": True}
    for _ in range(10):
        models = [summing([n, 2 * n], together.wait) for n in (1, 10, 100)]
        sessions = [peter("Sum up.", model=model, **options) for model in models]
        assert [s.wait().value for s in sessions] == [3, 30, 300]


def test_a_run_does_not_take_back_a_variable_that_the_user_has_assigned():
    workspace = {}
    model = FakeModel([py("limit = 1"), py("limit"), py("peter.result(limit)"), "Done."])
    s = peter("Go.", model=model, workspace=workspace, run=False)
    s.step()
    assert workspace["limit"] == 1
    workspace["limit"] = 7
    assert s.wait().value == workspace["limit"] == 7


def test_a_paused_run_is_told_that_another_has_assigned_its_variable():
    for replay in ("record", "replay"):
        workspace = {}
        with cassette("c.jsonl", replay=replay):
            first = peter("Sum up.", model=summing([1, 2]), workspace=workspace, run=False)
            first.step()
            act("total = 300", workspace=workspace)
            with pytest.warns(PeterWarning, match="Another run assigned total"):
                assert first.wait().value == 3


def test_a_late_approval_does_not_write_another_runs_variable():
    workspace = {}
    steps = [py("total = 3"), py("open('jan.txt', 'w').write(str(total))"), "Done."]
    with pytest.raises(BlockedError) as blocked:
        peter("Go.", model=FakeModel(steps), workspace=workspace)
    act("total = 300", workspace=workspace)
    with pytest.warns(PeterWarning, match="Another run assigned total"):
        blocked.value.session.approve().wait()
    assert not os.path.exists("jan.txt") and workspace["total"] == 300


def calls_in_a_loop(reply, **options):
    workspace, sessions = {}, {}
    for shop, part in {"a": [1, 2], "b": [10, 20], "c": [100, 200]}.items():
        workspace["part"] = part
        sessions[shop] = peter("Sum.", part, model=FakeModel(reply), workspace=workspace, **options)
    return sessions


def sum_of_part(request):
    return py("peter.result(sum(part))") if len(request.messages) == 1 else "Done."


def test_deferred_calls_in_a_loop_do_not_compute_on_the_last_object():
    right = {"a": 3, "b": 30, "c": 300}
    assert parallel(calls_in_a_loop(sum_of_part, run=False)).value == right
    sessions = calls_in_a_loop(sum_of_part, run=False)
    with pytest.raises(UsageError, match="part now holds another object"):
        sessions["a"].wait()
    assert sessions["c"].wait().value == 300


def test_a_background_run_whose_object_was_replaced_says_so():
    has_ended = threading.Event()
    sessions = calls_in_a_loop(lambda r: has_ended.wait(30) and sum_of_part(r), background=True)
    has_ended.set()
    for shop in "ab":
        with pytest.raises(UsageError, match="part now holds another object"):
            sessions[shop].wait()
    assert sessions["c"].wait().value == 300


def test_calls_on_threads_give_their_objects_different_names():
    def reply(request):
        name = re.search(r"<attached_variables>\n(\w+)", request.messages[0].text)[1]
        return py(f"peter.result({name}[0])") if len(request.messages) == 1 else "Done."

    def first_of(number):
        return peter("First?", [number], model=FakeModel(reply), **options).value

    pause = ContextBlock("pause", lambda: time.sleep(0.01))
    options = {"workspace": {}, "extensions": [pause]}
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(first_of, range(8))) == list(range(8))


@pytest.mark.parametrize("is_shared", [True, False])
def test_changes_that_threads_try_on_one_object_do_not_wipe_each_other(is_shared):
    table, together = {}, threading.Barrier(4)
    workspace = {"table": table}

    def add(key):
        def reply(request):
            together.wait(30)
            code = f"import time\ntable[{key!r}] = 1\ntime.sleep(0.01)"
            return py(code) if len(request.messages) == 1 else "Done."

        own = workspace if is_shared else {"table": table}
        peter("Add.", model=FakeModel(reply), workspace=own, approve=lambda _: key != "q")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, "pqrs"))
    assert sorted(table) == ["p", "r", "s"]


def test_a_deferred_call_goes_on_once_its_object_is_back():
    parts = {"a": [1, 2], "b": [10, 20]}
    workspace, sessions = {}, {}
    for shop, workspace["part"] in parts.items():
        model, part = FakeModel(sum_of_part), workspace["part"]
        sessions[shop] = peter("Sum.", part, model=model, workspace=workspace, run=False)
    for shop, workspace["part"] in parts.items():
        assert sessions[shop].wait().value == sum(parts[shop])


@pytest.mark.parametrize("code", ["len(df)", "duckdb.sql('select count(*) from df').fetchall()"])
@pytest.mark.parametrize("option", [{"run": False}, {"background": True}])
def test_a_loop_that_moves_on_without_another_call_stops_the_run(option, code):
    pandas, duckdb = map(pytest.importorskip, ["pandas", "duckdb"])
    workspace = {"df": pandas.DataFrame({"x": [1]}), "duckdb": duckdb}
    has_moved = threading.Event()
    model = FakeModel(lambda _: has_moved.wait(30) and py(code))
    s = peter("Count.", workspace["df"], model=model, workspace=workspace, **option)
    workspace["df"] = pandas.DataFrame({"x": [1, 2]})
    has_moved.set()
    with pytest.raises(UsageError, match="df now holds another object"):
        s.wait()


def test_parallel_gives_a_lone_call_its_object_and_a_follow_up_needs_it_again():
    workspace = {"part": [1, 2]}
    steps = [py("peter.result(sum(part))"), "Done.", py("peter.result(max(part))")]
    s = peter("Sum.", workspace["part"], model=FakeModel(steps), workspace=workspace, run=False)
    workspace["part"] = [10, 20]
    assert parallel({"a": s}).value == {"a": 3}
    with pytest.raises(UsageError, match="part now holds another object"):
        s.ask("And the largest?")


@pytest.mark.parametrize("background", [True, False])
def test_a_late_approval_does_not_save_the_next_object_of_a_loop(background):
    workspace, sessions = {}, {}
    for month, workspace["rows"] in {"jan": [1], "feb": [2]}.items():
        model = FakeModel([py(f"open('{month}.txt', 'w').write(str(rows))"), "Done."])
        options = {"model": model, "workspace": workspace, "background": background}
        try:
            sessions[month] = peter("Save.", workspace["rows"], **options).wait()
        except BlockedError as error:
            sessions[month] = error.session
    with pytest.raises(UsageError, match="rows now holds another object"):
        sessions["jan"].approve().wait()
    sessions["feb"].approve().wait()
    assert [path.read_text() for path in Path().glob("*.txt")] == ["[2]"]


def test_a_run_that_waits_for_approval_holds_up_no_other():
    workspace = {"rows": [1]}
    model = FakeModel([py("rows.append(2); open('log', 'w').close()"), "Done."])
    waiting = peter("Add.", model=model, workspace=workspace, background=True).wait()
    other = act("peter.result(sum(rows))", workspace=workspace)
    assert (waiting.status, other.value, other.reason) == ("waiting", 1, None)
    assert waiting.approve().wait().reason is None and workspace["rows"] == [1, 2]


def test_a_name_of_the_users_that_two_runs_assign_is_not_mixed_up():
    workspace = {"total": 0}
    first = peter("Sum up.", model=summing([1, 2]), workspace=workspace, mode="auto", run=False)
    first.step()
    act("total = 300", workspace=workspace)
    with pytest.warns(PeterWarning, match="Another run assigned total"):
        assert first.wait().value == 3


def test_a_run_goes_on_with_what_another_has_made_of_its_object_and_says_so():
    workspace, is_cut = {"part": [1, 2, None]}, threading.Event()
    model = FakeModel(lambda request: is_cut.wait(30) and sum_of_part(request))
    first = peter("Sum.", workspace["part"], model=model, workspace=workspace, background=True)
    act("part = part[:2]", workspace=workspace)
    with pytest.warns(PeterWarning, match="Another run changed part"):
        is_cut.set()
        assert first.wait().value == 3


def test_a_deferred_run_follows_on_from_one_that_ran_before_it():
    workspace, model = {"part": [1, 2, None]}, FakeModel(sum_of_part)
    second = peter("Sum.", workspace["part"], model=model, workspace=workspace, run=False)
    act("cut = part[:2]", "part = cut", workspace=workspace)
    assert (second.wait().value, second.reason) == (3, None)


def test_a_new_prompt_uses_what_the_user_has_assigned_since():
    workspace = {"part": [1]}
    model = FakeModel([py("sum(part)"), py("peter.result(sum(part))"), "Done."])
    s = peter("Sum.", workspace["part"], model=model, workspace=workspace, run=False)
    workspace["part"] = [2]
    with pytest.raises(UsageError, match="part now holds another object"):
        s.wait()
    assert s.ask("I replaced it. Go on.").value == 2


def test_a_comment_or_a_table_of_the_same_name_is_no_use_of_a_variable():
    workspace = {"orders": [1]}
    model = FakeModel([py("peter.result('select 1 from orders')  # from orders"), "Done."])
    s = peter("Go.", workspace["orders"], model=model, workspace=workspace, run=False)
    workspace["orders"] = [2]
    assert s.wait().value == "select 1 from orders"


def test_a_follow_up_is_told_that_another_run_has_assigned_its_variable():
    workspace = {}
    steps = [py("total = 3"), "Done.", py("peter.result(total)"), "Done."]
    s = peter("Go.", model=FakeModel(steps), workspace=workspace).ask("Again.", run=False)
    act("total = 300", workspace=workspace)
    with pytest.warns(PeterWarning, match="Another run assigned total"):
        assert s.wait().value is None


def test_a_tool_may_load_an_attached_object_anew_in_the_background():
    workspace = {"part": [1]}

    def reload() -> None:
        """Load the data again."""
        workspace["part"] = [2]

    model = FakeModel([{"tool": "reload", "input": {}}, py("peter.result(part)"), "Done."])
    options = {"workspace": workspace, "tools": [reload], "background": True}
    assert peter("Go.", workspace["part"], model=model, **options).wait().value == [2]


@pytest.mark.parametrize("mode", ["manual", "auto"])
def test_what_the_user_assigns_during_a_step_that_only_reads_it_is_the_users(mode):
    began, has_moved = threading.Event(), threading.Event()
    workspace = {"part": [1], "began": began, "has_moved": has_moved}
    model = FakeModel([py("began.set(); has_moved.wait(30); peter.result(sum(part))"), "Done."])
    options = {"model": model, "workspace": workspace, "mode": mode, "background": True}
    with pytest.warns(PeterWarning, match="part became another object"):
        s = peter("Sum.", workspace["part"], approve=lambda _: True, **options)
        assert began.wait(30)
        workspace["part"] = [2]
        has_moved.set()
        s.wait()
    s.undo()
    assert workspace["part"] == [2]


def test_a_run_is_told_when_another_overwrites_its_file_meanwhile():
    def writing(name):
        steps = [py(f"open({name!r}, 'w').write('x')"), "Done."]
        return peter("Go.", model=FakeModel(steps), mode="auto", workspace={}, run=False)

    first, second, apart, later = map(writing, ["out.csv", "out.csv", "other.csv", "out.csv"])
    for s in (first, second, apart):
        s.step()
    with pytest.warns(PeterWarning, match="Another run wrote out.csv"):
        for s in (first, second, apart, later):
            s.wait()
    assert ["wrote out.csv" in str(s.reason) for s in (first, second, apart, later)] == [1, 0, 0, 0]


def test_a_run_is_not_told_of_what_another_wrote_before_it_began():
    write = py("open('out.csv', 'w').write('x')")
    options = {"mode": "auto", "run": False}
    earlier = peter("Go.", model=FakeModel([write, py("1"), "Done."]), workspace={}, **options)
    later = peter("Go.", model=FakeModel([py("1"), write, "Done."]), workspace={}, **options)
    earlier.step(), later.step()
    assert (earlier.wait().reason, later.wait().reason) == (None, None)


@pytest.mark.parametrize(
    ("code", "is_told"),
    [
        (
            "db = sqlite3.connect('a.db'); db.execute('insert into t values (1)'); db.commit()"
            "; db.close()",
            False,
        ),
        ('subprocess.run([sys.executable, \'-c\', \'open("out.txt", "w").write("x")\'])', True),
    ],
)
def test_overlapping_runs_collide_in_a_programs_file_but_not_in_a_database(code, is_told, recwarn):
    with closing(sqlite3.connect("a.db")) as db:
        db.execute("create table t (n)")
    steps = [py(f"import sqlite3, subprocess, sys\n{code}"), "Done."]
    runs = [
        peter("Go.", model=FakeModel(steps), mode="auto", workspace={}, run=False) for _ in "ab"
    ]
    for s in runs:
        s.step()
    assert ("Another run wrote" in str(runs[0].wait().reason)) == is_told
    runs[1].wait()
