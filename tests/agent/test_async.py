"""The async doors: calls, tools, approvals, events, cancelling, and `await` in agent code."""

import asyncio
import contextlib
import pickle
import threading

import numpy as np
import pandas as pd
import pytest
from support import act, call, py, results

from peterlite import (
    BlockedError,
    BudgetError,
    FakeModel,
    PeterWarning,
    Rules,
    Session,
    UsageError,
    init,
    peter,
    tailor,
    tool,
)


def test_a_call_leaves_the_loop_free_and_names_its_objects():
    started, released = threading.Event(), threading.Event()

    def answer(request):
        started.set()
        assert released.wait(60)
        return "Done." if len(request.messages) > 1 else py("peter.result(sum(prices))")

    async def main():
        prices = [1, 2]
        task = asyncio.ensure_future(peter.call_async("Sum.", prices, model=FakeModel(answer)))
        await asyncio.to_thread(started.wait)
        released.set()  # the loop got here while the model was being asked
        s = await task
        return s.value, (await s.ask_async("Again.")).turns

    assert asyncio.run(main()) == (3, 2)


def test_tools_approvals_and_listeners_run_on_the_callers_loop():
    loops = {}

    @tool(risk=3)
    async def fetch(key: str) -> str:
        loops["tool"] = asyncio.get_running_loop()
        return key.upper()

    async def approve(approval):
        loops["approve"] = asyncio.get_running_loop()
        return True

    async def listen(event):
        loops["listen"] = asyncio.get_running_loop()

    async def main():
        model = FakeModel([call("fetch", key="a"), "Done."])
        s = await peter.call_async(
            "Go.", model=model, tools=[fetch], approve=approve, on_event=listen
        )
        return results(s), asyncio.get_running_loop()

    said, loop = asyncio.run(main())
    assert (said, loops) == (["A"], dict.fromkeys(("listen", "approve", "tool"), loop))


def test_a_no_does_not_wipe_what_another_task_wrote():
    rows, asked = [], []

    async def approve(approval):
        asked.append(list(rows))
        rows.append("host")
        return False

    model = FakeModel([py("rows.append('agent')"), "Done."])
    options = {"model": model, "workspace": {"rows": rows}, "approve": approve}
    asyncio.run(peter.call_async("Go.", **options))
    assert (asked, rows) == ([[]], ["host"])


def test_a_change_that_another_task_makes_during_a_step_stays():
    rows = []

    async def main():
        loop = asyncio.get_running_loop()

        async def write():
            rows.append("host")

        def meanwhile():
            asyncio.run_coroutine_threadsafe(write(), loop).result()

        model = FakeModel([py("for _ in waits: len(rows)"), "Done."])
        workspace = {"rows": rows, "waits": (meanwhile() for _ in range(1))}
        return await peter.call_async(
            "Go.", model=model, workspace=workspace, approve=lambda a: True
        )

    s = asyncio.run(main())
    s.undo()
    assert rows == ["host"] and s.status == "idle"


@pytest.mark.parametrize("mode", ["plan", "manual"])
def test_what_another_task_does_during_a_tool_is_not_undone(mode):
    orders = []

    async def order():
        orders.append("new")

    @tool(risk=0)
    async def count() -> int:
        await asyncio.ensure_future(order())
        return len(orders)

    model = FakeModel([call("count"), "Done."])
    s = asyncio.run(peter.call_async("Go.", model=model, tools=[count], mode=mode))
    s.undo()
    assert orders == ["new"]


def test_an_awaited_plan_changes_nothing():
    a = np.array([3.0, 1.0])

    def answer(request):
        threading.Event().wait(0.2)  # as with a real model, the loop has gone to sleep
        return "Done." if len(request.messages) > 1 else py("b = pd.to_numeric(a); b += 1")

    options = {"model": FakeModel(answer), "workspace": {"a": a, "pd": pd}, "mode": "plan"}
    asyncio.run(peter.call_async("Go.", **options))
    assert list(a) == [3.0, 1.0]


def test_an_async_tool_works_in_a_plain_call_too():
    async def fetch(key: str) -> str:
        await asyncio.sleep(0)
        return key.upper()

    assert results(act(call("fetch", key="a"), tools=[fetch])) == ["A"]


@pytest.mark.parametrize("code", ["while True: pass", "await asyncio.sleep(600)", "await spin()"])
def test_cancelling_the_task_cancels_the_run(code):
    running, ended, seen = threading.Event(), threading.Event(), []

    async def spin():
        while True:
            pass

    def listen(event):
        seen.append(event.session)
        if event.type == "turn_end":
            ended.set()

    async def main():
        model = FakeModel([py(f"import asyncio\nbegin()\n{code}"), "Done."])
        options = {"workspace": {"begin": running.set, "spin": spin}, "on_event": listen}
        task = asyncio.ensure_future(peter.call_async("Go.", model=model, mode="auto", **options))
        await asyncio.to_thread(running.wait)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    assert ended.wait(60) and seen[0].status == "aborted"


def test_events_stream_and_the_session_can_go_on_after_a_break():
    async def main():
        s = act("x = 1", run=False)
        async for event in s.events():
            if event.type == "tool_end":
                break
        assert s.workspace["x"] == 1 and s.text == ""
        return [event.type async for event in s.events()][-1], s.text

    assert asyncio.run(main()) == ("turn_end", "Done.")


def test_awaiting_raises_what_the_plain_call_raises():
    def options():
        return {"model": FakeModel([py("xs.sort()"), "Done."]), "workspace": {"xs": [2, 1]}}

    async def main():
        with pytest.raises(BlockedError):
            await peter("Sort.", run=False, **options())
        with pytest.raises(BlockedError) as blocked:
            await peter.call_async("Sort.", **options())
        return (await blocked.value.session.approve()).workspace["xs"]

    assert asyncio.run(main()) == [1, 2]


def test_awaiting_a_call_that_blocked_the_loop_says_how_to_avoid_it():
    async def main():
        await act()

    with pytest.warns(PeterWarning, match="call_async"):
        asyncio.run(main())


@pytest.mark.parametrize("in_a_loop", [False, True])
@pytest.mark.parametrize(
    "code",
    [
        "await double(2)",
        "import asyncio\nsum(await asyncio.gather(double(1), double(1)))",
        "import asyncio\nasync with asyncio.Lock():\n    x = await double(2)\nx",
        "import asyncio\nasyncio.run(double(2))",
    ],
)
def test_agent_code_may_await(code, in_a_loop):
    async def double(n):
        await asyncio.sleep(0)
        return 2 * n

    def run():
        return results(act(code, workspace={"double": double}))[0]

    async def main():
        return run()

    assert (asyncio.run(main()) if in_a_loop else run()).startswith("4")


def test_what_the_agent_defines_in_a_private_workspace_pickles():
    code = """
import functools, pickle
class Point:
    x = 3
@functools.cache
def main(n):
    return n + 1
print(pickle.loads(pickle.dumps(main))(1))
peter.result(Point())"""
    s = act(code)
    assert results(s)[0].startswith("2")
    assert type(pickle.loads(pickle.dumps(s.value))) is type(s.value)


def test_the_host_keeps_a_conversation_as_text(tmp_path):
    init()
    first = act("total = 5", mode="manual")
    text = first.dumps()
    stored = set(tmp_path.rglob("sessions/*"))
    model = FakeModel(["Five."])
    s = Session.loads(text, model=model)
    assert (s.id, s.text, s.usage, s.messages) == (first.id, "Done.", first.usage, first.messages)
    assert s.changes.unchecked == ["the turn"]
    assert s.workspace == {} and not model.requests
    assert Session.loads(s.ask("What was it?").dumps()).turns == 2
    assert "no longer exist: total" in model.requests[0].messages[-1].text
    assert set(tmp_path.rglob("sessions/*")) == stored


def test_loading_runs_nothing_and_loosens_nothing(tmp_path):
    with pytest.raises(BlockedError) as blocked:
        act("open('made.txt', 'w').close()", mode="manual")
    text = blocked.value.session.dumps().replace('"manual"', '"yolo"')
    s = Session.loads(text, model=FakeModel(["Done."])).wait()
    assert (s.mode, s.status, s.pending) == ("manual", "aborted", None)
    assert not list(tmp_path.rglob("made.txt"))
    with pytest.raises(UsageError, match="dumps"):
        Session.loads(text.encode())
    with pytest.raises(Exception, match="damaged at line"):
        Session.loads(text[:-9])


def test_a_loaded_session_keeps_its_restrictions():
    careful = tailor(
        rules=Rules(never=[{"rule": "python(fn:sorted)", "why": "No."}]), tools=["-write"]
    )
    text = careful("Go.", model=FakeModel(["Done."])).dumps()
    model = FakeModel([py("sorted([])"), "Done."])
    assert "Refused" in results(Session.loads(text, model=model, mode="auto").ask("Again."))[0]
    assert "write" not in [offered.name for offered in model.requests[0].tools]


def test_a_loaded_session_keeps_a_lower_budget_and_not_a_higher_one():
    def steps_made(saved_with, **options):
        text = peter("Hi.", model=FakeModel(["Aye."]), budget={"steps": saved_with}).dumps()
        model = FakeModel([py(f"print({number})") for number in range(60)])
        with pytest.raises(BudgetError):
            Session.loads(text, model=model, **options).ask("Go.")
        return len(model.requests)

    assert [steps_made(2), steps_made(55), steps_made(None)] == [2, 50, 50]
    assert steps_made(2, budget={"steps": 4}) == 4


def test_a_text_keeps_the_restrictions_that_no_turn_of_it_shows():
    s = peter("Hi.", model=FakeModel(["Hello."]), mode="plan", context="schema", tools=["-read"])
    s.undo()
    tightened = Session.loads(act().dumps(), mode="plan", context="schema", tools=["-read"])
    for text in (s.dumps(), tightened.dumps()):
        model = FakeModel(["No."])
        assert Session.loads(text, model=model).ask("Go.").mode == "plan"
        assert "read" not in [tool.name for tool in model.requests[0].tools]
        assert "data is private" in model.requests[0].messages[-1].text


def test_a_variable_that_is_attached_again_is_not_said_to_be_gone():
    sales, model = [1], FakeModel(["One.", "Still one."])
    Session.loads(peter("Count.", sales, model=model).dumps(), model=model).ask("Again.", sales)
    told = model.requests[1].messages[-1].text
    assert "resumed" in told and "no longer exist" not in told


def test_a_turn_that_never_ran_does_not_load_as_finished():
    s = Session.loads(peter("Hi.", model=FakeModel([]), run=False).dumps())
    assert s.status == "aborted" and "before the turn did" in s.reason


def test_a_second_prompt_is_refused_while_the_first_is_awaited():
    async def main():
        s = await peter.call_async("Zero.", model=FakeModel(["A.", "B."]))
        first, second = await asyncio.gather(
            s.ask_async("One."), s.ask_async("Two."), return_exceptions=True
        )
        assert (first.text, first.turns) == ("B.", 2)
        assert isinstance(second, UsageError) and "still answering" in str(second)

    asyncio.run(main())


def test_a_stream_that_is_still_held_can_be_cancelled_or_closed():
    async def main():
        s = peter("Go.", model=FakeModel(["A.", "B."]), run=False)
        stream = s.events()
        await anext(stream)
        assert (s.cancel().status, [event async for event in stream]) == ("aborted", [])
        async with contextlib.aclosing(s.ask("Again.", run=False).events()) as stream:
            await anext(stream)
        assert (await s).text == "A."

    asyncio.run(main())


def test_a_tool_that_awaits_a_cancelled_task_only_fails():
    async def fetch() -> int:
        """Fetch."""
        task = asyncio.create_task(asyncio.sleep(60))
        task.cancel()
        return await task

    model = FakeModel([call("fetch"), "It failed."])
    s = asyncio.run(peter.call_async("Go.", model=model, tools=[fetch]))
    assert s.text == "It failed." and "cancelled" in results(s)[0]


def test_the_time_limit_ends_a_tool_that_stalls():
    async def stall() -> int:
        """Wait for ever."""
        await asyncio.Event().wait()

    model = FakeModel([call("stall")])
    with pytest.raises(BudgetError, match="seconds"):
        asyncio.run(peter.call_async("Go.", model=model, tools=[stall], budget={"seconds": 1}))


def test_calls_that_overlap_draw_on_their_own_figures():
    plt = pytest.importorskip("matplotlib.pyplot")
    meeting = threading.Barrier(2, timeout=30)

    def meet():
        meeting.wait()

    def draw(number):
        plot = f"plt.plot([{number}]); meet()"
        model = FakeModel([py(f"import matplotlib.pyplot as plt\n{plot}\n{plot}"), "Drawn."])
        return peter.call_async("Draw.", model=model, mode="auto", workspace={"meet": meet})

    async def main():
        return await asyncio.gather(draw(1), draw(2))

    for number, s in enumerate(asyncio.run(main()), 1):
        (figure,) = s.figures
        assert [list(line.get_ydata()) for line in figure.source.gca().lines] == [[number]] * 2
    assert len(plt.get_fignums()) == 2
