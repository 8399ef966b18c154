"""Places, waiting, cancelling, stopping and closing."""

import itertools
import threading

import pytest
from support import call
from support.standing import Store, agent_model, refusal, said, texts, until

from peterlite import Looper, tool
from peterlite._features.looper.history import CANCELLED_LINE, CANCELLED_NOTE


def fill(looper, names):
    for name in names:
        looper.send(name, name)
        until(lambda name=name: looper.state(name) != "routing")


def begin(looper, hold, names):
    hold.release("hello")
    for name in names:
        looper.send(name, "hello")
        assert looper.settled(30)
    hold.arrived.clear()


def test_four_run_and_a_freed_place_goes_to_the_longest_waiter(make, hold):
    looper = make(agent_model(hold.echo))
    fill(looper, "abcdef")
    assert [looper.state(name) for name in "abcdef"] == ["thinking"] * 4 + ["waiting"] * 2
    assert texts(looper, "f") == ["f"]
    hold.reached(4)
    hold.release("b")
    hold.reached(5)
    assert (hold.arrived[4], looper.state("f")) == ("e", "waiting")


def test_only_begun_work_takes_the_fifth_place(make, hold):
    looper = make(agent_model(hold.echo))
    begin(looper, hold, "xy")
    fill(looper, "abcdexy")
    assert [looper.state(name) for name in "exy"] == ["waiting", "thinking", "waiting"]
    hold.release("a")
    until(lambda: looper.state("y") == "thinking")
    assert looper.state("e") == "waiting"


def test_sixteen_wait_and_the_next_is_refused(make, hold):
    model = agent_model(hold.echo)
    looper = make(model)
    begin(looper, hold, "xy")
    fill(looper, [f"new{number}" for number in range(20)])
    looper.send("x", "the fifth place is free")
    assert refusal(looper.send, "y", "refused") == "busy"
    looper.send("new19", "joins a waiting turn")
    fill(looper, ["late"])
    assert (texts(looper, "late"), until(looper.failures)) == (["late"], [("late", "busy")])
    looper.cancel("new10")
    looper.send("y", "room now")
    hold.release()
    assert looper.settled(30)
    assert texts(looper, "y")[2:] == ["room now", "re: room now"]
    assert texts(looper, "new19", "assistant") == ["re: joins a waiting turn"]
    assert texts(looper, "new10") == ["new10", CANCELLED_LINE]
    looper.send("late", "again")
    assert looper.settled(30) and said(model.turns[-1]) == ["late", "again"]


def test_the_limits_are_parameters(make, hold):
    looper = make(agent_model(hold.echo), max_turns=1, extra_turns=0, max_waiting=1)
    begin(looper, hold, "abc")
    fill(looper, "ab")
    assert (looper.state("b"), refusal(looper.send, "c", "c")) == ("waiting", "busy")


def test_a_cancel_during_a_request_frees_the_place_though_the_model_ignores_it(make, hold):
    model = agent_model(hold.echo)
    looper = make(model, max_turns=1)
    fill(looper, "a")
    hold.reached()
    fill(looper, "b")
    lingering = looper._schedule.turns["a"].runner
    looper.cancel("a")
    assert (looper.state("a"), looper.state("b")) == ("idle", "thinking")
    assert model.turns[0].cancel.is_set()
    hold.release()
    lingering.join(30)
    assert looper.settled(30) and texts(looper, "a") == ["a", CANCELLED_LINE]
    assert not any(event.text == "re: a" or event.problem for event in looper.events)


def test_a_cancel_inside_a_tool_keeps_the_place_and_the_result(make, hold):
    model = agent_model(lambda r: [call("slow")] * 2 if said(r) == ["a"] else "Ok.")
    looper = make(model, [tool(lambda: hold() or "paid", name="slow")], max_turns=1)
    fill(looper, "a")
    hold.reached()
    looper.cancel("a")
    assert looper.state("a") == "cancelling"
    assert texts(looper, "a") == ["a", "slow: cancelled, but still running", CANCELLED_LINE]
    fill(looper, "b")
    looper.send("a", "next")
    assert (looper.state("a"), looper.state("b")) == ("waiting", "waiting")
    hold.release()
    assert looper.settled(30)
    assert texts(looper, "a")[1:] == [
        "slow: done",
        CANCELLED_LINE,
        "next",
        "slow: cancelled",
        "Ok.",
    ]
    last = next(request for request in model.turns if "next" in said(request))
    assert [(m.text, len(m.tool_calls)) for m in last.messages[1:]] == [
        ("", 1),
        ("paid", 0),
        (CANCELLED_NOTE, 0),
        ("next", 0),
    ]


def test_a_cancel_during_routing_has_the_model_drop_the_message(make, hold):
    model = agent_model(route=lambda request: hold() or "")
    looper = make(model)
    looper.send("a", "one")
    looper.send("b", "queued")
    hold.reached()
    for name in ("b", "a", "unheard of"):
        looper.cancel(name)
    assert looper.settled(30) and model.routings[0].cancel.is_set()
    hold.release()
    looper.send("a", "two")
    assert looper.settled(30) and "one" not in said(model.routings[-1])[0].splitlines()
    assert [said(request) for request in model.turns] == [["one", CANCELLED_NOTE, "two"]]


def test_stop_waits_for_a_started_call_and_refuses_until_start(make, hold):
    store = Store()
    model = agent_model(lambda r: call("slow") if len(said(r)) == 1 else "Ok.")
    looper = make(model, [tool(lambda: hold(), name="slow")], store, max_turns=1)
    fill(looper, "ab")
    hold.reached()
    stopping = threading.Thread(target=looper.stop)
    stopping.start()
    until(lambda: looper.state("b") == "idle")
    assert stopping.is_alive() and refusal(looper.send, "a", "no") == "busy"
    hold.release()
    stopping.join(30)
    assert texts(looper, "a") == ["a", "slow: done", CANCELLED_LINE]
    assert (store.marks(), looper.working) == ([], False)
    looper.start()
    looper.resume()
    assert not looper.working
    looper.send("b", "more")
    assert looper.settled(30) and said(model.turns[-1]) == ["b", CANCELLED_NOTE, "more"]


def test_a_thread_that_dies_as_it_starts_leaks_no_place(make, monkeypatch):
    dies, run = itertools.cycle([True, False]), threading.Thread.run
    monkeypatch.setattr(threading.Thread, "run", lambda thread: next(dies) or run(thread))
    looper = make(agent_model())
    looper.send("a", "one")
    assert looper.settled(30) and texts(looper, "a") == ["one", "re: one"]


def test_closed_is_for_good_and_the_records_can_be_read(make):
    looper = make(agent_model(), store="s.db")
    looper.send("a", "one")
    assert looper.settled(30)
    for action in (looper.close, looper.close, looper.stop, looper.resume):
        action()
    looper.cancel("a")
    assert refusal(looper.start) == refusal(looper.send, "a", "two") == "unavailable"
    assert texts(looper, "a") == ["one", "re: one"]


@pytest.mark.parametrize("by", ["tool", "listener"])
def test_a_tool_or_a_listener_may_stop_its_own_looper(by):
    ran = []

    def halt():
        ran.append(looper.stop())

    def listen(event):
        if by == "listener" and event.text == "halt: running":
            looper.stop()

    with Looper(agent_model(lambda request: call("halt")), [halt], on_event=listen) as looper:
        looper.send("a", "Go.")
        assert looper.settled(30)
    assert texts(looper, "a")[1:] == ["halt: done" if ran else "halt: cancelled", CANCELLED_LINE]
    assert ran or by == "listener"


def test_two_tools_and_the_listener_may_all_stop_it_at_once():
    together = threading.Barrier(3, timeout=30)

    def halt():
        together.wait()
        looper.stop()

    def listen(event):
        if event.text == "now":
            halt()

    with Looper(agent_model(lambda request: call("halt")), [halt], on_event=listen) as looper:
        fill(looper, "ab")
        until(lambda: together.n_waiting == 2)
        looper.send("a", "now")
        assert looper.settled(30)
    assert (
        texts(looper, "a", "tool") == texts(looper, "b", "tool") == ["halt: done", CANCELLED_LINE]
    )
