"""Threads, routing and turns."""

import json
from pathlib import Path

import pytest
from support import call
from support.standing import (
    Store,
    agent_model,
    calling,
    echo,
    point_at,
    said,
    send_a_second_midway,
    texts,
)

from peterlite import (
    Event,
    Looper,
    PeterWarning,
    PlanLimitError,
    ProviderError,
    RefusedError,
    Reply,
    ToolCall,
    UsageError,
    tool,
)
from peterlite._core.messages import UNFINISHED
from peterlite._system import secrets


def ask(looper, thread, text):
    id = looper.send(thread, text)
    assert looper.settled(30)
    return id


def script(*replies):
    replies = iter(replies)
    return agent_model(lambda request: next(replies))


def add(a: int, b: int = 0):
    """Add two numbers."""
    return a + b


def test_a_message_is_stored_and_shown_before_it_is_routed(make, hold):
    looper = make(agent_model(route=lambda request: hold() or ""))
    id = looper.send("a/b ü", "Hello")
    assert [(m.id, m.role, m.text) for m in looper.page("a/b ü")] == [(id, "user", "Hello")]
    assert [(e.type, e.id, e.working) for e in looper.events] == [
        ("message", id, None),
        ("state", None, None),
        ("working", None, True),
    ]
    assert (looper.state("a/b ü"), looper.working, looper.settled(0)) == ("routing", True, False)
    assert looper.page("a") == []
    hold.release()
    assert looper.settled(30)
    assert [e.text for e in looper.events if e.type == "state"] == ["routing", "thinking", "idle"]
    _, delta, reply, _, idle = looper.events[3:]
    assert (delta.type, delta.text, delta.id) == ("delta", "re: Hello", reply.message.id)
    assert (idle.working, looper.state("a/b ü")) == (False, "idle")


def test_the_router_gets_one_function_and_nothing_of_the_agents(make):
    model = agent_model()
    ask(make(model, [add], system="Be a pirate."), "a", "Hello")
    (routing,), (turn,) = model.routings, model.turns
    assert routing.tools[0].parameters["properties"].keys() == {"work", "title"}
    assert "required" not in routing.tools[0].parameters
    assert "pirate" not in str(routing) and "Add two" not in str(routing)
    assert (turn.system, [t.name for t in turn.tools]) == ("Be a pirate.", ["add"])


def test_a_followed_thread_is_not_routed_again_even_after_a_restart(make):
    model = agent_model()
    with make(model, store="s.db") as looper:
        ask(looper, "a", "one")
        ask(looper, "a", "two")
    ask(make(model, store="s.db"), "a", "three")
    assert len(model.routings) == 1
    assert [m.text for m in model.turns[-1].messages] == [
        "one",
        "re: one",
        "two",
        "re: two",
        "three",
    ]


def test_what_could_not_be_routed_goes_with_the_next_message_cut_to_eight(make):
    model = agent_model(route=lambda r: ProviderError("down") if "<9>" not in said(r)[0] else "")
    looper = make(model)
    for number in range(10):
        assert looper.state("a") == ("error" if number else "idle")
        ask(looper, "a", f"<{number}>".ljust(4000, "x") + "beyond")
    shown = said(model.routings[-1])[0]
    assert [f"<{n}>".ljust(4000, "x") in shown for n in range(10)] == [False] * 2 + [True] * 8
    assert "beyond" not in shown and looper.failures() == [("a", "failed")] * 9
    assert [text[:3] + text[-6:] for text in said(model.turns[0])] == [
        f"<{n}>beyond" for n in range(10)
    ]
    assert looper.problem("a") is None


def test_decisions_are_serial_and_take_along_what_arrives_meanwhile(make, hold):
    model = agent_model(route=lambda request: hold() or "")
    looper = make(model)
    looper.send("a", "one")
    hold.reached()
    looper.send("b", "other")
    looper.send("a", "two")
    assert not looper.settled(0.02) and len(model.routings) == 1
    hold.release()
    assert looper.settled(30)
    assert len(model.routings) == 2 and said(model.routings[1])[0].endswith("first:\n\nother")
    assert texts(looper, "a") == ["one", "two", "re: two"]


@pytest.mark.parametrize(
    ("route", "title"),
    [
        ("I would rather chat.", "First line"),
        (call("route", title=" The\ttitle\nmore"), "The title"),
        (call("route", title="t" * 99), "t" * 80),
        (call("route", work="resting"), "First line"),
        (call("route", work=["busy"], title=3), "First line"),
        (call("other", work="busy"), "First line"),
        ({"tool": "route", "input": '{"work": "busy"'}, "First line"),
    ],
)
def test_anything_but_a_valid_pointer_starts_new_work(make, hold, route, title):
    model = agent_model(hold.echo, lambda request: route if "First" in said(request)[0] else "")
    looper = make(model)
    hold.release("rest")
    looper.send("resting", "rest", "all")
    assert looper.settled(30)
    for count, (thread, text) in enumerate(
        [("busy", "job"), ("a", "\n First  line\n2"), ("z", "z")]
    ):
        looper.send(thread, text, "all")
        hold.reached(count + 2)
    assert f"- busy: job\n- a: {title}\n" in said(model.routings[-1])[0]
    assert "resting" not in said(model.routings[-1])[0]
    assert len(model.turns[2].messages) == 1


def test_work_reads_across_threads_in_order_and_answers_in_the_newest(make, hold):
    model = agent_model(hold.echo, point_at("a"))
    looper = make(model, store="s.db")
    send_a_second_midway(looper, hold)
    assert looper.settled(30)
    looper.close()
    again = make(model, store="s.db")
    ask(again, "a", "three")
    ask(again, "b", "four")
    read = [m.text for m in model.turns[-1].messages]
    assert read == ["one", "re: one", "two", "re: two", "three", "re: three", "four"]
    assert texts(again, "a") == ["one", "re: one", "three", "re: three"]
    assert texts(again, "b") == ["two", "re: two", "four", "re: four"]
    assert len(model.routings) == 2


def test_a_message_sent_mid_turn_is_taken_at_the_next_request(make, hold):
    model = script([call("wait"), call("add", a=1)], "Done.")
    looper = make(model, [tool(lambda: hold(), name="wait"), add])
    looper.send("a", "one")
    hold.reached()
    looper.send("a", "two")
    assert (looper.state("a"), texts(looper, "a")) == ("tool", ["one", "wait: running", "two"])
    hold.release()
    assert looper.settled(30)
    assert [m.text for m in model.turns[1].messages] == ["one", "", "null", "1", "two"]
    lines = [e.message for e in looper.events if e.message and e.text.startswith("add")]
    assert [(m.text, m.state, m.input, m.output) for m in lines] == [
        ("add: running", "running", {"a": 1}, None),
        ("add: done", "done", {"a": 1}, "1"),
    ]
    assert lines[0].id == lines[1].id and lines[1] in looper.page("a")


def test_a_failed_turn_tells_every_thread_it_took_a_message_from(make, hold):
    answers = iter([PlanLimitError("Used up."), "Sorry."])
    model = agent_model(lambda request: hold() or next(answers), point_at("a"))
    looper = make(model, store="s.db")
    send_a_second_midway(looper, hold)
    assert looper.settled(30) and looper.state("a") == "error"
    assert looper.failures() == [("a", "usage_limit"), ("b", "usage_limit")]
    looper.close()
    again = make(model, store="s.db")
    ask(again, "b", "three")
    assert said(model.turns[-1]) == ["one", "two", "three"]
    assert (again.problem("a").message, again.problem("b")) == ("Used up.", None)


def test_a_turn_ends_at_200_calls_and_unrun_calls_never_reach_the_model(make):
    model = agent_model(lambda r: "Ok." if len(said(r)) > 1 else [call("add", a=1)] * 66)
    looper = make(model, [add])
    ask(looper, "a", "Go.")
    assert texts(looper, "a", "tool") == ["add: done"] * 200 + ["64 calls: limit"]
    assert looper.failures() == [("a", "limit")]
    ask(looper, "a", "Enough.")
    messages = model.turns[-1].messages
    results = [m.call_id for m in messages if m.role == "tool"]
    assert [c.id for m in messages for c in m.tool_calls] == results and len(results) == 200


def test_the_limit_on_calls_is_a_parameter(make):
    model = agent_model(lambda request: call("add", a=1))
    looper = make(model, [add], max_calls=3)
    ask(looper, "a", "Go.")
    assert len(model.turns) == 3 and looper.problem("a").code == "limit"


def test_what_goes_wrong_in_a_call_comes_back_with_a_code(make, monkeypatch):
    monkeypatch.setattr(secrets, "_known", {"hunter2-hunter2": "PW"})

    def refuse():
        raise RefusedError("Not with hunter2-hunter2.", "forbidden")

    def crash():
        raise KeyError("internal detail")

    calls = [call("nope"), {"tool": "add", "input": "{"}, call("add", a="x"), call("refuse")]
    model = script([*calls, call("crash"), {"tool": "long", "input": " "}, call("odd")], "Done.")
    long, odd = (
        tool(lambda: "a" * 20_000 + "z" * 20_000, name="long"),
        tool(lambda: {1}, name="odd"),
    )
    looper = make(model, [add, refuse, crash, long, odd])
    ask(looper, "a", "Go.")
    *errors, cut, printed = [m.text for m in model.turns[1].messages[2:]]
    errors = [json.loads(text)["error"] for text in errors]
    assert [e["code"] for e in errors] == [
        "unknown_tool",
        "invalid",
        "invalid",
        "forbidden",
        "failed",
    ]
    assert [e["message"] for e in errors[3:]] == ["Not with [secret:PW].", "The tool failed."]
    assert cut == f"{'a' * 15_000}\n[10,000 characters left out]\n{'z' * 15_000}"
    assert printed == "{1}"
    assert ["internal detail" in e.text for e in looper.events if e.type == "notice"] == [True]


def test_model_tools_and_instructions_are_read_before_every_request(make):
    other = script("From the other.")

    def switch():
        looper.model, looper.tools, looper.system = other, [add], "New."

    looper = make(script(call("switch")), switch)
    ask(looper, "a", "Go.")
    assert (other.turns[0].system, other.turns[0].tools) == (looper.system, looper.tools)
    assert (looper.system, looper.tools[0].name) == ("New.", "add")


def test_an_empty_or_cut_off_answer_says_so(make):
    looper = make(script("", Reply("Half", stop="length")))
    ask(looper, "a", "one")
    assert "empty" in looper.problem("a").message
    ask(looper, "a", "two")
    assert texts(looper, "a")[2:] == ["Half", UNFINISHED["length"]]


@pytest.mark.parametrize(("stop", "said"), [("refusal", "refused"), ("other", "incomplete")])
def test_an_answer_that_the_model_did_not_finish_says_so(make, stop, said):
    looper = make(script(Reply("Half", stop=stop)))
    ask(looper, "a", "one")
    _, answer, line = texts(looper, "a")
    assert answer == "Half" and said in line


def test_what_a_model_needs_back_survives_a_restart(make):
    signed = Reply(tool_calls=(ToolCall("c", "add", {"a": 1}),), opaque={"signature": "s"})
    model = script(signed, "Done.", "Yes.")
    for text in ("one", "two"):
        with make(model, [add], "s.db") as looper:
            ask(looper, "a", text)
    assert model.turns[-1].messages[1] == signed.message


def test_a_retry_tells_the_listener_to_discard_the_pieces(make):
    class Flaky:
        name = "flaky"

        def stream(self, request):
            yield from [Event("text", "Hal"), Event("retry", "reset"), Reply("Whole")]

    looper = make(Flaky())
    ask(looper, "a", "Go.")
    reply = looper.page("a")[-1]
    assert [e.type for e in looper.events if e.id == reply.id] == ["delta", "retry", "message"]


def test_a_long_history_loses_its_oldest_results_before_the_users_words(make):
    model = agent_model(lambda request: "Ok.")
    looper = make(model, [tool(lambda: "r" * 30_000, name="big")])
    for letter in "abc":
        ask(looper, "a", letter * 150_000)
    assert [text[0] for text in said(model.turns[-1])] == ["b", "c"]
    looper.model = model = script([call("big")] * 10, "Done.")
    ask(looper, "a", "d")
    results = [len(m.text) == 30_000 for m in model.turns[-1].messages if m.role == "tool"]
    assert results == [False] * 7 + [True] * 3 and len(texts(looper, "a", "user")) == 4
    assert "b" * 150_000 in model.turns[-1].messages[0].text


def test_a_model_that_finds_the_history_too_long_gets_less(make):
    def answer(request):
        error = ProviderError("Too long.")
        error.overflow = True
        return error if len(said(request)) > 3 or "huge" in said(request) else echo(request)

    looper = make(agent_model(answer))
    for number in range(6):
        ask(looper, "a", f"message {number}")
    assert looper.failures() == [] and texts(looper, "a")[-1] == "re: message 5"
    ask(looper, "a", "huge")
    assert looper.problem("a").message == "Too long."


@pytest.mark.parametrize("restarts", [False, True])
def test_of_the_oldest_entries_only_the_users_words_are_read(make, monkeypatch, restarts):
    monkeypatch.setattr("peterlite._features.looper.history.MAX_READ", 3)
    model = agent_model()
    looper = make(model, store="chats.db")
    for text in "1234":
        if restarts:
            looper.close()
            looper = make(model, store="chats.db")
        ask(looper, "a", text)
    earlier, *rest = [m.text for m in model.turns[-1].messages]
    assert earlier.split("\n\n---\n\n")[1:] == ["1", "2"] and rest == ["3", "re: 3", "4"]
    assert len(looper.page("a")) == 8


def test_a_retry_is_not_among_the_users_words_unless_the_user_typed_its_note(make, monkeypatch):
    monkeypatch.setattr("peterlite._features.looper.history.MAX_READ", 4)
    looper = make(agent_model(lambda request: ProviderError("Down.")))
    ask(looper, "a", "1")
    looper.model = model = agent_model()
    looper.retry("a")
    assert looper.settled(30)
    note = said(model.turns[0])[-1]
    for text in (note, "2", "3", "4"):
        ask(looper, "a", text)
    assert model.turns[-1].messages[0].text.split("\n\n---\n\n")[1:] == ["1", note, "2"]


@pytest.mark.parametrize("window", [None, 250_000])
@pytest.mark.parametrize("restarts", [False, True])
def test_the_users_words_outlast_the_replies(make, window, restarts):
    def answer(request):
        error = ProviderError("Too long.")
        error.overflow = True
        is_over = window and sum(len(m.text) for m in request.messages) > window
        return error if is_over else "r" * 90_000

    model, rules = agent_model(answer), [f"Never refund order {n}." for n in range(8)]
    looper = make(model, store="chats.db")
    for rule in rules:
        if restarts:
            looper.close()
            looper = make(model, store="chats.db")
        ask(looper, "a", rule)
    sent = "".join(m.text for m in model.turns[-1].messages)
    assert len(sent) <= 400_000 and all(rule in sent for rule in rules)
    assert len(looper.page("a")) == 16


def test_the_chat_says_when_even_the_users_words_do_not_fit(make):
    def answer(request):
        return "Ok." if request.messages[-1].role == "tool" else call("big")

    looper = make(agent_model(answer), [tool(lambda: "r" * 30_000, name="big")])
    for number in range(1, 8):
        ask(looper, "a", str(number) * 110_000)
        lines = [text for text in texts(looper, "a", "tool") if "no longer sees" in text]
        assert len(lines) == max(number - 3, 0) and looper.page("a")[-1].text == "Ok."
        assert looper.model.turns[-1].messages[-1].text == "r" * 30_000


def test_pages_go_back_oldest_first(make):
    looper = make(agent_model())
    for number in range(30):
        ask(looper, "a", str(number))
    newest = looper.page("a")
    assert (len(newest), newest[0].text, newest[-1].text) == (50, "5", "re: 29")
    assert [m.text for m in looper.page("a", newest[0].id, 3)] == ["re: 3", "4", "re: 4"]
    assert len(looper.page("a", before=newest[0])) == 10
    with pytest.raises(UsageError, match="no message with the id"):
        looper.page("a", "nothing")


def test_a_listener_may_call_in_and_may_fail():
    def listen(event):
        if event.text == "re: one" and event.message:
            looper.send("a", "two")
            raise KeyError("oops")

    with Looper(agent_model(), on_event=listen) as looper, pytest.warns(PeterWarning, match="oops"):
        ask(looper, "a", "one")
    assert texts(looper, "a") == ["one", "re: one", "two", "re: two"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"max_turn": 2}, "Did you mean 'max_turns'"),
        ({"max_turns": 0}, "1 or more"),
        ({"store": {}}, "get, set, delete and list"),
        ({"tools": "add"}, "Unknown tool"),
        ({"tools": "python"}, "list of functions"),
        ({"tools": [add, tool(lambda: 0, name="add")]}, "Two tools"),
        ({"tools": [tool(add, risk=2)]}, "nobody to ask"),
        ({"on_event": 3}, "a function"),
    ],
)
def test_wrong_options(options, words):
    with pytest.raises(UsageError, match=words):
        Looper(agent_model(), **options)


def test_wrong_messages_are_not_stored(make):
    store = Store()
    looper = make(agent_model(), store=store)
    for thread, text in [("", "x"), ("a\n- b: c", "x"), (1, "x"), ("a", " "), ("a", None)]:
        with pytest.raises(UsageError):
            looper.send(thread, text)
    with pytest.raises(RefusedError) as refusal:
        looper.send("a", "x" * 200_000)
    assert (refusal.value.code, store.values) == ("too_large", {})


def test_a_secret_from_the_environment_is_not_stored(make, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "sk-only-in-this-test")
    store, leak = Store(), tool(lambda: "sk-only-in-this-test", name="leak")
    ask(make(script(call("leak"), "Done."), [leak], store), "a", "Go.")
    assert "[secret:SHOP_API_KEY]" in str(store.values) and "sk-only" not in str(store.values)


def test_a_password_in_a_users_message_is_not_stored(make):
    store = Store()
    ask(
        make(script("Done."), [], store),
        "a",
        "Password: lost. Use postgres://ann:Vq7-plum9@db/shop.\napi_key: Zq3-plum72",
    )
    assert "Password: lost." in str(store.values)
    assert "postgres://ann:[secret:" in str(store.values) and "plum" not in str(store.values)


def test_a_turn_that_waits_for_itself_is_refused(make):
    def wait() -> bool:
        return looper.settled(5)

    looper = make(agent_model(calling(call("wait"))), [wait])
    looper.send("a", "Go.")
    assert looper.settled(30)
    assert any("its own end" in event.text for event in looper.events if event.type == "notice")


def test_an_async_listener_is_refused():
    async def hear(event):
        pass

    with pytest.raises(UsageError, match="on_event is async"):
        Looper(agent_model(), on_event=hear)


def test_sqlites_name_for_memory_makes_no_file(make):
    make(agent_model(), store=":memory:").send("a", "Hi.")
    assert not list(Path().glob(":memory:*"))


def test_the_model_is_told_when_old_messages_are_left_out(make):
    looper = make(agent_model(lambda request: "Ok."))
    for letter in "abc":
        ask(looper, "a", letter * 150_000)
    assert ["left out" in request.system for request in looper.model.turns] == [False, False, True]
