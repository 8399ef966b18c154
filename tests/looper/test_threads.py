"""Retrying, renaming and deleting a thread, and what an exchange reads of a long one."""

import pytest
from support import call
from support.standing import (
    Store,
    agent_model,
    echo,
    point_at,
    refusal,
    said,
    send_a_second_midway,
    texts,
)

from peterlite import ProviderError, UsageError, tool
from peterlite._features.looper import history, schedule


def ask(looper, thread, text):
    looper.send(thread, text)
    assert looper.settled(30)


@pytest.mark.parametrize("failing", ["route", "answer"])
def test_a_failed_message_is_tried_again_without_being_repeated(make, failing):
    looper = make(agent_model(**{failing: lambda request: ProviderError("Down.")}))
    ask(looper, "a", "one")
    looper.model = model = agent_model(lambda request: "Up.")
    looper.retry("a")
    assert refusal(looper.retry, "a") == refusal(looper.retry, "other") == "state"
    assert looper.settled(30) and looper.problem("a") is None
    assert texts(looper, "a") == ["one", history.RETRIED_LINE, "Up."]
    assert said(model.turns[0]) == ["one", history.RETRIED_NOTE]


def test_a_thread_that_could_not_be_routed_has_its_first_words_as_title(make):
    looper = make(agent_model(route=lambda request: ProviderError("No key.")))
    looper.send("4f2a", "Sales by shop\nfor March")
    assert looper.settled(30) and looper.problem("4f2a")
    assert (looper.title("4f2a"), looper.title("unused")) == ("Sales by shop", "unused")


def test_a_title_lasts(make):
    store = Store()
    looper = make(agent_model(), store=store)
    ask(looper, "a/b", "First words")
    assert looper.title("a/b") == "First words"
    looper.rename("a/b", " Sales\n2026 ")
    assert make(agent_model(), store=store).title("a/b") == "Sales 2026"
    assert refusal(looper.rename, "other", "Title") == "unknown"
    with pytest.raises(UsageError, match="A title is"):
        looper.rename("a/b", " ")


def test_a_deleted_thread_leaves_nothing_and_its_name_is_free(make, hold):
    store, model = Store(), agent_model(hold.echo)
    looper = make(model, store=store)
    looper.send("a", "private", "ann")
    hold.reached()
    assert refusal(looper.delete, "a") == "state"
    hold.release()
    assert looper.settled(30)
    looper.rename("a", "Title")
    looper.delete("a")
    assert (list(store.values), looper.threads()) == (["format"], [])
    assert refusal(looper.delete, "a") == "unknown"
    looper.send("a", "new", "bob")
    assert looper.settled(30) and said(model.turns[-1]) == ["new"]


@pytest.mark.parametrize(("gone", "kept", "text"), [("a", "b", "two"), ("b", "a", "one")])
def test_deleting_one_thread_of_a_work_leaves_the_other_answered(make, hold, gone, kept, text):
    store = Store()
    model = agent_model(lambda request: hold() or "Done.", point_at("a"))
    looper = make(model, store=store)
    send_a_second_midway(looper, hold)
    assert looper.settled(30)
    looper.delete(gone)
    looper = make(model, store=store)
    ask(looper, gone, "fresh")
    ask(looper, kept, "more")
    assert [message.text for message in model.turns[-1].messages] == [text, "Done.", "more"]


def test_a_call_that_the_process_died_in_stays_in_the_history(make, hold):
    store = Store()
    model = agent_model(lambda request: call("pay") if len(request.messages) == 1 else "Paid.")
    make(model, [tool(lambda: hold(), name="pay")], store).send("a", "Pay.")
    hold.reached()
    last = make(model, store=Store(store.values)).page("a")[-1]
    assert (last.text, last.state) == ("pay: outcome_unknown", "unknown")


def test_an_exchange_reads_no_more_of_a_long_thread_than_of_a_short_one(make, monkeypatch):
    work, to_messages = [], history.to_messages
    store = Store(before=lambda operation, key: work.append(operation))
    monkeypatch.setattr(
        "peterlite._features.looper.turn.to_messages",
        lambda entries: work.append(len(entries)) or to_messages(entries),
    )
    looper, seen = make(agent_model(), store=store), []
    for number in range(40):
        work.clear()
        ask(looper, "a", str(number))
        assert (len(looper.page("a", limit=2)), looper.threads()) == (2, ["a"])
        seen.append(work.copy())
    assert seen[2] == seen[-1] and "list" not in seen[-1]
    assert len(looper.model.turns[-1].messages) == 79


def test_a_history_that_left_memory_is_read_again(make, monkeypatch):
    monkeypatch.setattr(schedule, "MAX_LOADED", 1)
    looper = make(agent_model(echo))
    for thread, text in zip("abab", "1234", strict=True):
        ask(looper, thread, text)
    assert [message.text for message in looper.model.turns[-1].messages] == ["2", "re: 2", "4"]
