"""Closing, crashing, failing stores and cassettes."""

import itertools
import os
import random
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from support import call, child_environment, unreachable
from support.standing import (
    Hold,
    Store,
    agent_model,
    echo,
    point_at,
    said,
    send_a_second_midway,
    texts,
    until,
)

from peterlite import ConfigError, ProviderError, RefusedError, cassette, tool
from peterlite._features.looper.history import CANCELLED_LINE, RESUMED_LINE, RESUMED_NOTE


def resumed(make, store, model=None, tools=()):
    looper = make(model or agent_model(lambda request: "Resumed."), tools, store)
    looper.resume()
    looper.resume()
    assert looper.settled(30)
    return looper


def cut_off(make, hold, store, *, routing=False, resume=False):
    before = len(hold.arrived)
    looper = make(agent_model(route=hold.echo) if routing else agent_model(hold.echo), store=store)
    looper.resume() if resume else looper.send("a", "one")
    hold.reached(before + 1)
    return looper


@pytest.mark.parametrize("routing", [False, True])
def test_what_a_close_cut_off_goes_on_once(make, hold, routing):
    cut_off(make, hold, "s.db", routing=routing).close()
    looper = resumed(make, "s.db")
    assert texts(looper, "a") == ["one", RESUMED_LINE, "Resumed."]
    assert sorted(said(looper.model.turns[0])) == [RESUMED_NOTE, "one"]
    assert len(looper.model.routings) == routing
    looper.close()
    assert resumed(make, "s.db").model.requests == []


@pytest.mark.parametrize("routing", [False, True])
def test_a_second_cut_is_reported_and_does_not_loop(make, hold, routing):
    store = Store()
    cut_off(make, hold, store, routing=routing).close()
    cut_off(make, hold, store, routing=routing, resume=True).close()
    looper = resumed(make, store)
    assert (looper.model.requests, looper.failures(), store.marks()) == ([], [("a", "failed")], [])


def test_a_message_that_joined_a_resumed_turn_gets_its_own_second_chance(make, hold):
    store = Store()
    cut_off(make, hold, store).close()
    with cut_off(make, hold, store, resume=True) as looper:
        looper.send("a", "two")
    assert texts(resumed(make, store), "a")[2:] == ["two", RESUMED_LINE, "Resumed."]


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("how", ["stop", "cancel", "later stop", "later cancel", "fail"])
def test_what_was_stopped_cancelled_or_failed_does_not_go_on(make, hold, how, routing):
    store = Store()
    if how == "fail":
        down = {"route" if routing else "answer": lambda request: ProviderError("down")}
        looper = make(agent_model(**down), store=store)
        looper.send("a", "one")
        assert looper.settled(30)
    else:
        looper = cut_off(make, hold, store, routing=routing)
        if how.startswith("later"):
            looper.close()
            looper = make(unreachable(), store=store)
        looper.stop() if how.endswith("stop") else looper.cancel("a")
    looper.close()
    marks = [] if how == "fail" else [CANCELLED_LINE]
    assert texts(resumed(make, store), "a") == ["one", *marks]


@pytest.mark.parametrize("routing", [False, True])
def test_work_that_has_had_a_turn_since_does_not_go_on(make, hold, routing):
    store = Store()
    cut_off(make, hold, store, routing=routing).close()
    looper = make(agent_model(hold.echo, hold.echo), store=store)
    looper.send("a", "two")
    looper.resume()
    hold.release()
    assert looper.settled(30) and texts(looper, "a") == ["one", "two", "re: two"]


def test_the_line_goes_to_the_thread_being_answered(make, hold):
    store = Store()
    with make(agent_model(hold.echo, point_at("a")), store=store) as looper:
        looper.send("a", "one", "both")
        hold.reached()
        looper.send("b", "two", "both")
        until(lambda: looper.state("b") == "thinking")
    looper = resumed(make, store, agent_model(lambda request: ProviderError("down")))
    assert (texts(looper, "a"), texts(looper, "b")) == (["one"], ["two", RESUMED_LINE])
    assert sorted(looper.failures()) == [("a", "failed"), ("b", "failed")]


def test_a_call_that_a_crash_cut_off_is_not_run_again_and_the_model_is_told(make, hold):
    store, slow = Store(), tool(lambda: hold(), name="slow")
    make(agent_model(lambda request: [call("slow")] * 2), [slow], store).send("a", "one")
    hold.reached()
    _, reply, result, note = (
        resumed(make, Store(store.values), None, [slow]).model.turns[0].messages
    )
    assert (len(reply.tool_calls), len(hold.arrived), note.text) == (1, 1, RESUMED_NOTE)
    assert "may or may not have taken effect" in result.text


def test_a_failed_read_keeps_the_mark(make, hold):
    store = Store()
    cut_off(make, hold, store).close()
    store.before = lambda operation, key: key.startswith("thread/") and 1 / 0
    looper = make(agent_model(lambda request: "Resumed."), store=store)
    with pytest.raises(ZeroDivisionError):
        looper.resume()
    store.before = lambda operation, key: None
    looper.resume()
    assert looper.settled(30) and texts(looper, "a")[-1] == "Resumed."


def test_an_unreadable_entry_is_skipped_with_a_notice_and_not_overwritten(make):
    store = Store({"format": "peterlite-looper/1", "thread/a/000000000001": "{"})
    looper = make(agent_model(), store=store)
    looper.send("a", "one")
    assert looper.settled(30) and texts(looper, "a") == ["one", "re: one"]
    assert store.values["thread/a/000000000001"] == "{"
    assert any("cannot be read" in event.text for event in looper.events)


def test_foreign_stores_are_refused_and_left_alone(make):
    Path("notes.txt").write_text("my notes " * 100)
    with pytest.raises(ConfigError, match="not a database"):
        make(agent_model(), store="notes.txt")
    assert Path("notes.txt").read_text() == "my notes " * 100
    with pytest.raises(ConfigError, match="Upgrade"):
        make(agent_model(), store=Store({"format": "peterlite-looper/2"})).send("a", "one")


def test_a_second_writer_of_a_file_cannot_overwrite_the_first(make):
    first, second = (make(agent_model(), store="deep/s.db") for _ in "12")
    first.send("a", "one")
    assert first.settled(30) and texts(second, "a") == ["one", "re: one"]
    with pytest.raises(RefusedError, match="Another looper"):
        second.send("a", "two")
    assert os.name != "posix" or os.stat("deep/s.db").st_mode & 0o077 == 0


# One run that makes every kind of write. The tests below disturb it at each of them in turn.


def play(make, store, acknowledged):
    def answer(request):
        if said(request)[-1] == "bad":
            return ProviderError("down")
        return echo(request) if request.messages[-1].role == "tool" else [call("step")] * 2

    def send(thread, text):
        try:
            looper.send(thread, text, "both")
        except (RefusedError, OSError):
            return
        acknowledged.append((thread, text, len(store.states)))

    def step():
        if not joined:
            joined.append(send("b", "joins"))
            until(lambda: looper.state("b") != "routing")

    def run():
        for text in ("first", "bad", "last"):
            send("a", text)
            assert looper.settled(30)

    joined, looper = [], make(agent_model(answer, point_at("a")), [step], store)
    return looper, run


def check_nothing_is_lost_or_doubled(looper, acknowledged):
    for thread in "ab":
        assert texts(looper, thread, "user") == [t for at, t, _ in acknowledged if at == thread]
    for request in looper.model.turns:
        calls = [made.id for message in request.messages for made in message.tool_calls]
        assert calls == [message.call_id for message in request.messages if message.role == "tool"]


def check_every_place_is_free(looper):
    held = Hold()
    looper.start()
    looper.model = agent_model(held.echo)
    for name in "wxyz":
        looper.send(name, name)
    held.reached(4)
    held.release()
    assert looper.settled(30)


def at_write(number, action):
    writes = itertools.count()
    return lambda operation, key: (
        operation in ("set", "delete") and next(writes) == number and action()
    )


WRITES = 39


def test_the_run_makes_that_many_writes(make):
    store = Store()
    play(make, store, [])[1]()
    assert (len(store.states), store.marks()) == (WRITES, [])


@pytest.mark.parametrize("how", ["stop", "close", "cancel"])
def test_cutting_races_with_every_write(make, how):
    for number in range(WRITES):
        store, acknowledged, written = Store(), [], []
        looper, run = play(make, store, acknowledged)

        def cut(looper=looper, store=store, written=written):
            getattr(looper, how)(*["a"] * (how == "cancel"))
            written.append(len(store.states))

        racer = threading.Thread(target=cut)
        store.before = at_write(number, lambda racer=racer: racer.start() or racer.join(0.002))
        run()
        racer.join(30)
        assert written == [len(store.states)] or (how == "cancel" and written)
        assert how == "close" or store.marks() == []
        check_nothing_is_lost_or_doubled(looper, acknowledged)
        if how != "close":
            check_every_place_is_free(looper)
        looper.close()
        again = resumed(make, store)
        check_nothing_is_lost_or_doubled(again, acknowledged)
        assert store.marks() == [] and (how == "close" or not again.model.requests)


def test_any_write_may_fail(make):
    def fail():
        raise OSError("disk full")

    for number in range(WRITES):
        store, acknowledged = Store(before=at_write(number, fail)), []
        looper, run = play(make, store, acknowledged)
        run()
        told = [event for event in looper.events if "disk full" in event.text]
        assert told or len(acknowledged) == 3
        check_nothing_is_lost_or_doubled(looper, acknowledged)
        check_every_place_is_free(looper)


def test_a_crash_after_any_write_is_answered_exactly_once(make):
    store, acknowledged = Store(), []
    play(make, store, acknowledged)[1]()
    failed = [("problem/a" in s, "unfinished/a" in s) for s in store.states].index((True, False))
    for written, state in enumerate(store.states, 1):
        before = make(unreachable(), store=Store(state))
        kept = {thread: texts(before, thread, "user") for thread in "ab"}
        assert all(text in kept[thread] for thread, text, at in acknowledged if at <= written)
        after = Store(state)
        looper = resumed(make, after)
        assert {thread: texts(looper, thread, "user") for thread in "ab"} == kept
        stored = kept["a"] + kept["b"]
        newest = next((text for text in ("last", "bad", "joins", "first") if text in stored), "")
        is_answered = f"re: {newest}" in texts(before, "b" if newest == "joins" else "a")
        has_failed = newest == "bad" and state in store.states[failed:]
        read = any(newest in said(request) for request in looper.model.turns)
        assert read == bool(newest and not is_answered and not has_failed), written
        assert after.marks() == [] and texts(looper, "a").count(RESUMED_LINE) <= 1
        assert resumed(make, after).model.requests == []


LOAD = """
import itertools, os, sys, threading
from peterlite import FakeModel, Looper, RefusedError

def answer(request):
    if request.tools[0].name == "route":
        return ""
    return "Ok." if request.messages[-1].role == "tool" else {"tool": "step", "input": {}}

def step(): pass

def sender(name):
    for number in itertools.count():
        thread = f"t{number % 7}.{sys.argv[1]}" if number % 2 else f"t{number % 7}"
        text = f"{sys.argv[1]}-{name}-{number}"
        try:
            looper.send(thread, text)
        except RefusedError:
            continue
        os.write(1, f"{thread} {text}\\n".encode())

looper = Looper(FakeModel(answer), [step], "s.db")
looper.resume()
for name in "xyz":
    threading.Thread(target=sender, args=(name,)).start()
"""


def test_a_real_process_is_killed_at_seeded_moments_under_load(make):
    acknowledged, chance = [], random.Random(11)
    for life in range(6):
        command = [sys.executable, "-c", LOAD, str(life)]
        options = {"env": child_environment(), "stdout": subprocess.PIPE}
        with subprocess.Popen(command, text=True, **options) as child:
            lines = [child.stdout.readline() for _ in range(chance.randrange(1, 120))]
            child.kill()
            acknowledged += [line.split() for line in [*lines, *child.stdout]]
    looper = resumed(make, "s.db")
    for thread in {thread for thread, _ in acknowledged}:
        kept = texts(looper, thread, "user")
        assert len(kept) == len(set(kept))
        assert {text for at, text in acknowledged if at == thread} <= set(kept)
        assert looper.problem(thread) or looper.page(thread)[-1].role == "assistant"
    check_every_place_is_free(looper)


def test_a_run_in_many_threads_replays_in_another_order(make):
    def answer(request):
        return echo(request) if request.messages[-1].role == "tool" else call("price")

    def run(model, price, names):
        looper = make(model, [tool(lambda: price(), name="price", recorded=True)])
        for round in "12":
            for name in names:
                looper.send(name, f"Round {round}")
            assert looper.settled(30)
        return {name: [(m.text, m.output) for m in looper.page(name)] for name in names}

    with cassette("c.jsonl"):
        recorded = run(agent_model(answer), random.Random(1).random, "abcdef")
    with cassette("c.jsonl", replay="replay") as tape:
        assert run(unreachable(), lambda: 1 / 0, "fedcba") == recorded
    assert tape.replayed == 30 and recorded["a"][-1] == ("re: Round 2", None)


def test_a_pointer_replays_though_its_work_has_ended_by_then(make, hold):
    with cassette("c.jsonl"):
        looper = make(agent_model(hold.echo, point_at("a")))
        send_a_second_midway(looper, hold)
        assert looper.settled(30)
    with cassette("c.jsonl", replay="replay"):
        again = make(unreachable())
        for thread, text in [("a", "one"), ("b", "two"), ("b", "new")]:
            again.send(thread, text, "both")
            assert again.settled(30)
    assert texts(again, "b") == ["two", "re: two", "new"]
    assert "new" in again.problem("b").message and "c.jsonl" in again.problem("b").message


def test_a_result_that_drifts_or_is_missing_fails_the_turn(make):
    def run(function, recorded=False):
        model = agent_model(lambda r: "Ok." if r.messages[-1].role == "tool" else call("look"))
        looper = make(model, [tool(function, name="look", recorded=recorded)])
        looper.send("a", "Go.")
        assert looper.settled(30)
        return looper.problem("a")

    with cassette("c.jsonl"):
        assert run(lambda: "old") is None
    with cassette("c.jsonl", replay="replay"):
        assert "may no longer be true" in run(lambda: "new").message
    with cassette("c.jsonl", replay="replay"):
        assert "holds no result" in run(lambda: 1 / 0, recorded=True).message
