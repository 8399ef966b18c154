"""No part of a team's input or result goes missing in silence."""

import dataclasses
import email
import io
from pathlib import Path

import pandas as pd
import pytest
from support.teams import scripted

from peterlite import (
    Agent,
    FakeModel,
    PeterError,
    PeterWarning,
    Reply,
    Session,
    UsageError,
    parallel,
    peter,
)

TEXT = " ".join(f"word{n}" for n in range(600))


@pytest.mark.parametrize("backend", ["inline", "process"])
def test_a_child_with_no_result_is_no_missing_value(backend):
    model = scripted("peter.result(None)", b=[])
    s = peter("Go.", {"a": 1, "b": 2}, parallel=2, model=model, backend=backend)
    with pytest.raises(PeterError, match=r"1 of 2 handed back no result \(b\)"):
        _ = s.value


def test_none_is_a_value_if_it_was_handed_back():
    model = scripted("peter.result(item)")
    assert peter("Go.", [1, None], parallel=2, model=model).value == {0: 1, 1: None}


@pytest.mark.filterwarnings("ignore:.*cut off")
def test_a_child_whose_answer_is_cut_off_has_failed():
    model = scripted(b=Reply("The total is 12", stop="length"))
    s = peter("Go.", {"a": 1, "b": 2}, parallel=2, model=model)
    assert (s.status, list(s.errors)) == ("error", ["b"]) and "cut off" in str(s.errors["b"])


@pytest.mark.filterwarnings("ignore:.*may be incomplete")
def test_a_child_whose_model_stopped_for_an_unknown_reason_has_failed():
    model = scripted(b=Reply("The total is 12", stop="other"))
    s = peter("Go.", {"a": 1, "b": 2}, parallel=2, model=model)
    assert list(s.errors) == ["b"] and "incomplete" in str(s.errors["b"])
    with pytest.raises(PeterError, match="1 of 2 failed"):
        _ = s.value


@dataclasses.dataclass
class Ticket:
    body: str
    internal: str = dataclasses.field(default="not for the model", repr=False)


@dataclasses.dataclass
class Masked(Ticket):
    def __repr__(self):
        return f"Masked(body={self.body!r}, internal=***)"


class Letter:
    def __init__(self, body):
        self.body = body


@pytest.mark.parametrize(
    "given",
    [
        TEXT,
        [*"abcdefghijklmnopqrstuvwxyz", TEXT],
        {"mail": {"body": TEXT}},
        Ticket(TEXT),
        Letter(TEXT),
        pd.Series([TEXT, "short"], index=[0, 0]),
        pd.DataFrame({"body": ["short"] * 50 + [TEXT] + ["short"] * 50}),
        pd.DataFrame({"body": ["short"] * 1200 + [TEXT]}),
        {"name": "q1", "rows": pd.Series([TEXT])},
        [pd.DataFrame({"body": [TEXT]}), "Be brief."],
        Ticket(pd.Series([TEXT])),
        [Letter(TEXT)],
        Letter(["Dear all", TEXT]),
        {"a": TEXT}.values(),
        pd.Index([*"abc" * 50, TEXT, *"abc" * 50]),
        io.StringIO(TEXT),
        email.message_from_string(f"Subject: Hello\n\n{TEXT}"),
        email.message_from_string(f"Subject: Hello\n\nCafé {TEXT}"),
        email.message_from_string(f"Content-Type: text/plain; charset=unknown-8bit\n\n{TEXT}"),
        pd.DataFrame({"n": [1, 2]}, index=[TEXT, "b"]),
        {"text": TEXT, "source": Path(__file__), "numbers": pd.DataFrame({"n": range(10**6)})},
        Masked(pd.Series([TEXT])),
    ],
    ids=lambda given: type(given).__name__,
)
def test_a_model_without_tools_gets_text_whole(given):
    model = FakeModel(lambda _: "Read.")
    peter("Read it.", given, tools="none", model=model)
    peter("Read it.", [given], parallel=1, tools="none", model=model)
    for request in model.requests:
        assert TEXT in request.messages[0].text and "not for the model" not in str(request)


def test_sentences_in_a_long_table_go_whole_but_labels_and_numbers_are_described():
    model = FakeModel(lambda _: "Read.")
    reviews = pd.DataFrame({"review": [f"Parcel {n} arrived late and broken" for n in range(300)]})
    peter("Sum up.", reviews, tools="none", model=model)
    assert all(review in model.requests[0].messages[0].text for review in reviews.review)
    sales = pd.DataFrame(
        {"shop": [f"{n} High Street, Port of New Town" for n in range(3000)], "units": range(3000)}
    )
    peter("Name the columns.", {"sales": sales}, tools="none", model=model)
    assert "1500 High" not in model.requests[1].messages[0].text


def test_a_list_of_files_is_refused_for_a_model_without_tools():
    Path("a.txt").write_text(TEXT)
    with pytest.raises(UsageError, match="names a file"):
        peter("Read them.", [Path("a.txt")], tools="none", model=FakeModel([]))


@pytest.mark.parametrize("options", [{}, {"tools": "none", "context": "schema"}])
def test_text_is_not_sent_whole_otherwise(options):
    model = FakeModel(["Read."])
    peter("Read it.", TEXT, model=model, **options)
    assert "word599" not in str(model.requests[0])


def test_text_that_does_not_fit_is_refused_and_fails_only_its_own_child():
    model = FakeModel(lambda _: "Read.")
    model.window = 1000
    with pytest.raises(UsageError, match="Split the text"):
        peter("Read it.", TEXT, tools="none", model=model)
    s = peter("Read it.", ["One.", TEXT, "Three."], parallel=2, tools="none", model=model)
    assert list(s.errors) == [1] and "Split the text" in str(s.errors[1])
    assert len(model.requests) == 2


@pytest.mark.parametrize("backend", ["inline", "process"])
@pytest.mark.parametrize("code", ["peter.result(item)\nassert not item", "peter.result(item['a'])"])
@pytest.mark.filterwarnings("ignore:.*There is no value")
def test_a_result_from_a_step_that_failed_is_no_value(backend, code):
    model = scripted(code)
    s = peter("Go.", [1, 2], parallel=2, model=model, backend=backend)
    with pytest.raises(PeterError, match="2 of 2 handed back no result"):
        _ = s.value


@pytest.mark.parametrize("backend", ["inline", "process"])
def test_a_cut_off_number_is_no_value(backend):
    model = scripted("peter.result(item)", b=Reply("12", stop="length"))
    s = peter("Go.", {"a": 1, "b": 2}, parallel=2, returns=int, model=model, backend=backend)
    assert (s["a"].value, s["b"].value, list(s.errors)) == (1, None, ["b"])


def test_a_file_is_refused_for_a_model_that_has_no_way_to_read_it(tmp_path):
    (tmp_path / "a.txt").write_text("Text.")
    with pytest.raises(UsageError, match="read_text"):
        peter("Sum it up.", tmp_path / "a.txt", model=FakeModel([]), tools="none")


def test_a_small_table_of_short_texts_goes_whole_but_for_its_secrets():
    table = {"ticket": [f"Late {n}" for n in range(20)], "password": ["Vq7-plum9"] * 20}
    model = FakeModel(["Read."])
    peter("Read it.", pytest.importorskip("pandas").DataFrame(table), tools="none", model=model)
    sent = model.requests[0].messages[0].text
    assert sent.count("Late") == 20 and "plum" not in sent


@pytest.mark.parametrize("backend", ["inline", "process"])
def test_a_variable_that_a_failed_step_half_made_is_not_exported(backend):
    model = scripted("done = 1\nout = []\nfor n in (1, 2, 0, 4): out.append(1 / n)")
    agents = {"a": Agent(export=["done", "out"])}
    with pytest.warns(PeterWarning, match="did not make out"):
        s = peter("Go.", agents=agents, model=model, backend=backend, workspace={}, mode="auto")
    assert s.workspace["done"] == 1 and "out" not in s.workspace


def test_a_fan_out_whose_children_give_up_has_no_value():
    s = peter("Go.", [1, 2], parallel=2, model=scripted("print(item['a'])"))
    with pytest.raises(PeterError, match="2 of 2 handed back no result"):
        _ = s.value


def test_a_finished_variable_is_exported_though_showing_it_failed():
    model, agents = scripted("out = [1, 2]\nprint(out.shape)"), {"a": Agent(export="out")}
    s = peter("Go.", agents=agents, model=model, workspace={}, mode="auto")
    assert s.workspace["out"] == [1, 2]


HALF = "out = []\nfor n in (1, 2, 0, 4): out.append(1 / n)"


@pytest.mark.parametrize("backend", ["inline", "process"])
def test_a_half_made_variable_is_not_exported_after_a_look_at_it(backend):
    model, agents = scripted(HALF, "print(len(out))"), {"a": Agent(export="out")}
    with pytest.warns(PeterWarning, match="did not make out"):
        s = peter("Go.", agents=agents, model=model, backend=backend, workspace={}, mode="auto")
    assert "out" not in s.workspace


@pytest.mark.parametrize(
    ("repair", "out"),
    [
        ("out.append(0.25)", [1, 0.5, 0.25]),
        ("out.extend([])", [1, 0.5]),
        ("out = [1 / n for n in (1, 2)]", [1, 0.5]),
    ],
)
def test_a_half_made_variable_is_exported_once_it_is_finished(repair, out):
    model, agents = scripted(HALF, repair, "print(out)"), {"a": Agent(export="out")}
    s = peter("Go.", agents=agents, model=model, workspace={}, mode="auto")
    assert s.workspace["out"] == out


def test_a_number_that_is_computed_again_with_the_same_result_is_exported():
    model = scripted("total = 3\ntotal = round(total, '2')", "total = 1 + 2")
    s = peter("Go.", agents={"a": Agent(export="total")}, model=model, workspace={}, mode="auto")
    assert s.workspace["total"] == 3


def test_parallel_says_what_a_session_left_half_made():
    shared = {}
    options = {"workspace": shared, "mode": "auto", "run": False}
    codes = {"a": HALF, "b": "done = 1"}
    sessions = {name: peter("Go.", model=scripted(code), **options) for name, code in codes.items()}
    with pytest.warns(PeterWarning, match="a did not make n, out"):
        parallel(sessions)
    assert shared["done"] == 1 and "out" not in shared


def test_parallel_says_nothing_of_an_attempt_that_was_replaced():
    shared = {}
    options = {"workspace": shared, "mode": "auto", "run": False}
    models = {"a": scripted(HALF, "shares = [1, 0.5]"), "b": scripted("done = 1")}
    parallel({name: peter("Go.", model=model, **options) for name, model in models.items()})
    assert shared["shares"] == [1, 0.5]


def test_a_child_whose_value_would_be_an_empty_reply_has_failed():
    model = FakeModel(lambda request: " " if "second" in str(request) else "A summary.")
    options = {"parallel": 2, "tools": "none", "returns": str, "model": model}
    with pytest.warns(PeterWarning, match="without an answer"):
        s = peter("Sum up.", ["first", "second"], **options)
    with pytest.raises(PeterError, match="1 of 2 failed"):
        _ = s.value


def test_a_model_without_tools_is_not_left_to_guess_at_what_it_cannot_read():
    Path("notes").mkdir()
    Path("notes/a.txt").write_text(TEXT)
    with open("notes/a.txt") as file:
        for given in (file, Path("notes").glob("*")):
            with pytest.raises(UsageError, match=r"can(not)? read"):
                peter("Sum up.", given, tools="none", model=FakeModel([]))


def test_a_loaded_team_still_has_no_value_if_a_child_failed():
    model = scripted("peter.result(item)", b=[])
    s = peter("Go.", {"a": 1, "b": 2}, parallel=2, model=model)
    with pytest.raises(PeterError, match="1 of 2 handed back no result"):
        _ = Session.loads(s.dumps(), model=model).value


def test_a_table_of_numbers_in_a_quoted_object_is_whole():
    model, report = (
        FakeModel(["Read."]),
        {"title": "Sales", "table": pd.DataFrame({"n": range(600)})},
    )
    peter("Read it.", report, tools="none", model=model)
    assert "[450]" in model.requests[0].messages[0].text


def test_positions_that_could_pass_for_labels_are_refused():
    with pytest.raises(UsageError, match="keys would be positions"):
        peter("Go.", pd.Series([1, 2], index=[0, 0]), parallel=2, model=scripted())
