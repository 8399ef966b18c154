"""peter(): the workspace, the names of objects, options and the session."""

import asyncio
import json
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
from support import py, results

from peterlite import (
    ConfigError,
    FakeModel,
    PeterWarning,
    Provider,
    ProviderError,
    Reply,
    UsageError,
    peter,
)


def at_top_level(source, **variables):
    namespace = {"__name__": "__main__", "peter": peter, **variables}
    exec(source, namespace)
    return namespace


def names(session):
    return [name for name in session.workspace if not name.startswith("__")]


def test_the_code_runs_on_the_callers_own_object():
    cars = pd.DataFrame({"mpg": [21.0, 30.0]})
    model = FakeModel([py("cars['kpl'] = cars.mpg * 0.425\npeter.result(cars)"), "Added kpl."])
    s = peter("Add km per litre.", cars, model=model, mode="auto")
    assert s.value is cars
    assert list(cars.kpl) == [21 * 0.425, 30 * 0.425]
    assert (s.text, s.status, s.reason, s.turns, s.replayed) == (
        "Added kpl.",
        "idle",
        None,
        1,
        False,
    )
    assert [m.role for m in s.messages] == ["user", "assistant", "tool", "assistant"]
    assert (s.usage.requests, s.usage.cost, s.model, s.mode) == (2, 0.0, "fake", "auto")
    assert repr(s) == "<Session idle, 1 turn: 'Added kpl.'>"


def test_at_top_level_the_workspace_is_the_globals():
    model = FakeModel([py("total = sum(xs) * rate"), "Done."])
    source = "s = peter('Sum.', xs, model=model, mode='auto')"
    namespace = at_top_level(source, xs=[1, 2], rate=10, model=model)
    assert namespace["total"] == 30
    assert namespace["s"].workspace is namespace


def test_inside_a_function_only_the_attached_objects_are_exposed():
    password, xs = "hunter2", [1, 2]
    model = FakeModel([py("n = len(xs)\nxs = None\npassword"), "Done."])
    s = peter("Count.", xs, model=model, mode="auto")
    assert "NameError" in results(s)[0]
    assert names(s) == ["xs", "n"]
    assert (xs, s.workspace["xs"]) == ([1, 2], None)
    assert password not in str(model.requests[0])
    assert "n" not in globals()


def test_a_given_workspace_is_that_very_dict_and_its_values_are_not_sent():
    sales = pd.DataFrame({"region": ["Zanzibar"]})
    workspace, model = {"sales": sales}, FakeModel([py("n = len(sales)"), "Done."])
    s = peter("Count.", workspace=workspace, model=model, mode="auto")
    assert s.workspace is workspace
    assert names(s) == ["sales", "n"]
    assert "sales: pandas DataFrame, 1 rows x 1 columns: 'region'" in s.messages[0].text
    assert "Zanzibar" not in s.messages[0].text


def test_among_aliases_the_name_in_the_call_wins():
    first = second = third = [1]
    assert names(peter("Look.", second, model=FakeModel([str(len(first + third))]))) == ["second"]
    assert names(peter("Look.", third, first, model=FakeModel(["ok"]))) == ["third", "first"]
    namespace = at_top_level("a = b = c = [1]\nr = peter.preview('Look.', b)")
    assert "<attached_variables>\nb: list" in namespace["r"].messages[0].text


def test_an_object_without_a_name_displaces_nothing():
    item = "mine"
    s = peter("Look.", [1], item, [2], model=FakeModel(["ok"]))
    assert s.workspace == {"item2": [1], "item": "mine", "item3": [2]}
    namespace = at_top_level("peter('Look.', [1], model=m)", item="mine", m=FakeModel(["ok"]))
    assert (namespace["item"], namespace["item2"]) == ("mine", [1])


def test_a_given_workspace_keeps_its_own_names():
    df, other = [1], [2]
    workspace = {"sales": df, "other": "theirs"}
    peter("Look.", df, other, workspace=workspace, model=FakeModel(["ok"]))
    assert workspace == {"sales": [1], "other": "theirs", "other2": [2]}


def test_a_comprehension_counts_as_a_function_on_every_python():
    source = "ss = [peter('Look.', x, model=m) for x in ([1], [2])]"
    namespace = at_top_level(source, m=FakeModel(lambda request: "ok"))
    assert [s.workspace for s in namespace["ss"]] == [{"x": [1]}, {"x": [2]}]


def test_it_works_on_the_calling_thread_under_a_running_loop():
    async def handler():
        code = "import threading\npeter.result(threading.get_ident())"
        return peter("Go.", model=FakeModel([py(code), "ok"]), mode="auto").value

    assert asyncio.run(handler()) == threading.get_ident()


def test_a_session_goes_on_with_the_same_prefix():
    xs, ys = [1], [2]
    model = FakeModel([py("n = peter.result(len(xs))"), "One.", py("n + ys[0]"), "Three.", "Bye."])
    s = peter("Count.", xs, model=model, mode="auto", system="Be terse.")
    assert s.ask("Add.", ys) is s
    assert (results(s)[-1], s.value) == ("3", None)
    assert peter(s, "Thanks.", system="Be kind.") is s
    assert s.turns == 3
    assert s.code == "n = peter.result(len(xs))\n\nn + ys[0]"
    first, last = model.requests[0], model.requests[-1]
    assert first.system.endswith("Be terse.")
    assert (last.system, last.tools) == (first.system, first.tools)
    assert last.messages[: len(model.requests[2].messages)] == model.requests[2].messages
    assert "Be kind." in last.messages[-1].text


def test_the_prompt_is_sent_as_written():
    prompt = "  Keep {braces}, %s and $x.\n"
    assert peter(prompt, model=FakeModel(["ok"])).messages[0].text == prompt


def test_the_system_prompt_and_schemas_stay_under_4000_characters(server, monkeypatch):
    monkeypatch.setattr("peterlite._system.terminal.is_present", lambda: True)
    server.script = ["ok"]
    peter("Hi", model=server.model())
    body = server.requests[0].body
    offered = [tool["function"]["name"] for tool in body["tools"]]
    assert offered == ["python", "read", "write", "edit", "ask"]
    assert len(body["messages"][0]["content"]) + len(json.dumps(body["tools"])) < 4000


def test_preview_is_the_first_request_and_changes_nothing():
    workspace, model = {}, FakeModel(["ok"])
    preview = peter.preview("Look.", [1, 2], workspace=workspace, model=model)
    assert (workspace, model.requests) == ({}, [])
    s = peter("Look.", [1, 2], workspace=workspace, model=model)
    assert str(preview) == str(model.requests[0])
    tokens = preview.tokens
    assert tokens["total"] == tokens["system"] + tokens["tools"] + tokens["messages"] > 500
    assert [m.text for m in peter.preview(s, "More.").messages[1:]] == ["ok", "More."]
    assert len(s.messages) == 2


@pytest.mark.parametrize(
    ("context", "expected"),
    [("summary", "xs: list of 1: [31415]"), ("names", "xs: list\n"), ("none", None)],
)
def test_context_limits_the_description(context, expected):
    xs = [31415]
    text = peter.preview("Look.", xs, context=context).messages[0].text
    assert expected in text if expected else text == "Look."


def test_many_variables_give_a_short_listing():
    text = peter.preview("Look.", workspace={f"v{n}": n for n in range(10_000)}).messages[0].text
    assert "v9999: int" in text
    assert len(text) < 500


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["Hi"], {"modle": "x"}, "Did you mean 'model'"),
        (["Hi"], {"mode": "atuo"}, "Did you mean 'auto'"),
        (["Hi"], {"context": "name"}, "Did you mean 'names'"),
        (["Hi"], {"model": "antropic/x"}, "Did you mean 'anthropic'"),
        (["Hi"], {"model": "gpt-x"}, "provider/id"),
        (["Hi"], {"model": Provider("openai")}, r"\.model\(id\)"),
        (["Hi"], {"budget": {"token": 5}}, "Did you mean 'tokens'"),
        (["Hi"], {"budget": 5}, "a Budget or a dict"),
        (["Hi"], {"budget": {"cost": -1}}, "from 0 up"),
        (["Hi"], {"tools": ["-wirte"]}, "Did you mean '-write'"),
        (["Hi"], {"workspace": [1]}, "must be a dict"),
        (["Hi"], {"approve": True}, "must be a function"),
        (["Hi"], {"returns": "float"}, "must be a type"),
        ([[1], "Hi"], {}, "before any objects"),
        (["  "], {}, "empty"),
        ([], {}, "needs a prompt"),
    ],
)
def test_wrong_usage_says_what_to_do(arguments, options, message):
    with pytest.raises(UsageError, match=message) as raised:
        peter(*arguments, **options)
    assert isinstance(raised.value, ValueError)


def test_a_wrong_follow_up_leaves_the_session_as_it_was():
    s = peter("Hi", model=FakeModel(["ok"]))
    with pytest.raises(UsageError, match="keeps its workspace"):
        s.ask("More.", workspace={}, mode="auto")
    assert (s.turns, len(s.messages), s.mode, s.text) == (1, 2, "manual", "ok")


def test_the_default_mode_can_be_set_for_a_process(monkeypatch):
    monkeypatch.setenv("PETERLITE_MODE", "auto")
    assert peter("Hi", model=FakeModel(["ok"])).mode == "auto"
    monkeypatch.setenv("PETERLITE_MODE", "atuo")
    with pytest.raises(ConfigError, match="Did you mean 'auto'"):
        peter("Hi")


def test_an_error_carries_a_session_that_can_go_on():
    model = FakeModel([py("x = 1"), ProviderError("Down.", status=503), "Back."])
    with pytest.raises(ProviderError) as raised:
        peter("Go.", model=model, mode="auto")
    s = raised.value.session
    assert (s.status, s.reason, s.workspace["x"]) == ("error", "Down.", 1)
    assert (s.ask("Again.").text, s.status, s.reason) == ("Back.", "idle", None)
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (str(copy), copy.status, copy.session) == ("Down.", 503, None)


@pytest.mark.parametrize(
    ("reply", "caveat"),
    [
        (Reply("The mean is 4", stop="length"), "cut off"),
        (Reply("No.", stop="refusal"), "refused"),
        (Reply(""), "without an answer"),
    ],
)
def test_an_incomplete_answer_says_so(reply, caveat):
    with pytest.warns(PeterWarning, match=caveat) as caught:
        s = peter("Go.", model=FakeModel([reply]))
    assert caveat in s.reason
    assert caught[0].filename == __file__


def test_a_prompt_steers_a_running_session():
    entered, release = threading.Event(), threading.Event()

    def slow(request):
        entered.set()
        release.wait()
        return "ok"

    s = peter("Go.", model=FakeModel(slow), run=False)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(s.wait)
        entered.wait()
        try:
            assert s.status == "running"
            with pytest.raises(UsageError, match="is running"):
                s.ask("Me too.", [1])
            s.ask("Me too.")
        finally:
            release.set()
        assert running.result().text == "ok"
    assert [m.text for m in s.messages] == ["Go.", "ok", "Me too.", "ok"]


def test_a_call_made_by_agent_code_inherits_the_model_and_cannot_loosen_the_mode():
    inner = "inner = peter('Inner.', mode='yolo', approve=lambda a: True)"
    model, asked = FakeModel([py(inner), py("x = eval(str(1))"), "Refused.", "Done."]), []

    def approve(approval):
        asked.append(approval.agent)
        return approval.agent == "peter"

    s = peter("Outer.", model=model, approve=approve)
    assert asked == ["peter > 'Inner.'"]
    assert s.workspace["inner"].mode == "manual"
    assert "x" not in s.workspace
    assert s.usage.requests == 4


def test_calls_nest_only_so_deep():
    def recurse(request):
        last = request.messages[-1]
        return last.text if last.role == "tool" else py("print(peter('Again.').text)")

    assert "nest at most 3 deep" in peter("Go.", model=FakeModel(recurse), mode="auto").text
