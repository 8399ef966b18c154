"""Threads share work only within a scope, and each that asked is answered."""

import json

import pytest
from support import call
from support.standing import Store, agent_model, point_at, refusal, said, texts, until

from peterlite import UsageError, tool


def two_at_once(make, hold, first, second, store=None):
    """Bob writes while Ann's turn is in a tool, and the router wants to join them."""

    def answer(request):
        has_waited = any(message.role == "tool" for message in request.messages)
        return " + ".join(said(request)) if has_waited else call("wait")

    model = agent_model(answer, point_at("ann"))
    looper = make(model, [tool(lambda: hold(), name="wait")], store)
    looper.send("ann", "account 4417", first)
    hold.reached()
    looper.send("bob", "balance?", second)
    until(lambda: looper.state("bob") != "routing")
    return looper


@pytest.mark.parametrize("scopes", [(None, None), ("x", None), (None, "ann"), ("x", "y")])
def test_threads_of_different_scopes_see_nothing_of_each_other(make, hold, scopes):
    looper = two_at_once(make, hold, *scopes)
    hold.release()
    assert looper.settled(30) and "4417" not in str(looper.model.routings[-1])
    assert texts(looper, "ann", "assistant") == ["account 4417"]
    assert texts(looper, "bob", "assistant") == ["balance?"]


def test_one_answer_to_two_threads_is_in_both_and_the_model_reads_it_once(make, hold):
    looper = two_at_once(make, hold, "x", "x")
    hold.release()
    assert looper.settled(30)
    both = ["account 4417 + balance?"]
    assert texts(looper, "ann", "assistant") == texts(looper, "bob", "assistant") == both
    looper.send("bob", "Thanks.")
    assert looper.settled(30) and texts(looper, "ann", "assistant") == both
    assert [m.text for m in looper.model.turns[-1].messages].count(both[0]) == 1


def test_cancelling_in_one_thread_tells_the_other(make, hold):
    looper = two_at_once(make, hold, "x", "x")
    looper.cancel("bob")
    assert (looper.problem("ann").code, looper.problem("bob")) == ("cancelled", None)


def test_a_thread_keeps_its_scope_over_a_restart(make):
    with make(agent_model(), store="s.db") as looper:
        looper.send("a", "one", scope="x")
    again = make(agent_model(), store="s.db")
    assert refusal(again.send, "a", "two", scope="y") == "forbidden"
    with pytest.raises(UsageError, match="A scope must be a string"):
        again.send("a", "two", scope=7)
    assert texts(again, "a", "user") == ["one"]


def joined_before_scopes():
    """A store in which Bob's thread joined Ann's work, whose turn a crash cut off."""
    message = {"role": "user", "at": "2026-01-01T00:00:00.000+00:00"}
    records = {
        "work/ann": {"title": "Account 4417", "follows": {"ann": 1, "bob": 2}},
        "unfinished/ann": {"from": 1},
        "thread/ann/000000000001": {**message, "id": "1", "text": "account 4417"},
        "thread/bob/000000000001": {**message, "id": "2", "text": "balance?"},
    }
    return {"format": "peterlite-looper/1"} | {k: json.dumps(v) for k, v in records.items()}


@pytest.mark.parametrize("writes", range(4))
def test_threads_that_an_older_store_joined_go_on_apart_even_after_a_crash(make, writes):
    first = Store(joined_before_scopes())
    make(agent_model(), store=first).resume()
    store = Store([joined_before_scopes(), *first.states][writes])
    looper = make(agent_model(lambda request: said(request)[0]), store=store)
    looper.resume()
    assert looper.settled(30) and not store.marks()
    assert texts(looper, "ann", "assistant") == ["account 4417"]
    assert texts(looper, "bob", "assistant") == ["balance?"]
    assert (looper.title("ann"), looper.title("bob")) == ("Account 4417", "balance?")
    assert not any("4417" in str(r) and "balance?" in str(r) for r in looper.model.turns)


@pytest.mark.parametrize("then", ["send", "delete"])
def test_after_a_restart_a_thread_is_not_forgotten_for_what_another_does(make, hold, then):
    store = Store()
    first = make(agent_model(hold.echo, point_at("ann")), store=store)
    first.send("ann", "one", "x")
    hold.reached()
    first.send("bob", "two", "x")
    until(lambda: first.state("bob") == "thinking")
    first.close()
    looper = make(agent_model(lambda request: "Answered."), store=store)
    looper.send("bob", "Hello?") if then == "send" else looper.delete("bob")
    assert looper.settled(30)
    assert texts(looper, "ann", "assistant") == ["Answered."] or looper.problem("ann")


def test_stopping_gives_each_waiting_thread_a_problem(make, hold):
    looper = make(agent_model(hold.echo))
    looper.send("ann", "one")
    hold.reached()
    looper.stop()
    assert looper.problem("ann").code == "cancelled"
