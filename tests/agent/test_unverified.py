"""Numbers in an answer that nothing supports are asked about once, and then named."""

import re

import pytest
from support import entries, py, unreachable

from peterlite import FakeModel, cassette, init, peter, resume


def answer(text, code="pass", prompt="Go.", **options):
    model = FakeModel([py(code), text])
    return peter(prompt, model=model, **{"mode": "auto", "workspace": {}, **options})


@pytest.mark.parametrize(
    ("printed", "text"),
    [
        ("34.6459", "It is 34.65, or about 35."),
        ("0.375", "37.5%, that is 38 percent."),
        ("'37.5%'", "A share of 0.375."),
        ("1234567.8", "$1,234,568, or 1.2 million, or 1.23M; about 1,000,000."),
        ("'1,234'", "1234 in all."),
        ("-3.2", "It fell by 3.2, a change of \u22123.2."),
        ("1.234e-07", "p = 1.2e-7, so p < 0.001 (0.0000 to 4 decimals)."),
        ("'2024-01-05'", "On 5 January 2024, or 2024-01-05."),
        ("1234567.8", "1 234 568, 1.234.567,8, 12,34,568, 1'234'568 or 1{,}234{,}568"),
        ("34.6459", "Es sind 34,65."),
        ("1.234e-07", "1.23 \xd7 10^-7, $1.2 \\times 10^{-7}$ or 1.2\xd710\u207b\u2077"),
        ("(0.12, 0.18)", "12\u201318%, or **12**% to 18\\%; the 95% CI, at alpha = 0.05"),
        ("2.5e12, 3.1e6, 40", "$2.5 trillion, $3.1m and 40 m, by SHA-256 and R^2."),
        ("'3M sold 1.2 million'", "3M sold 1,200,000."),
        ("120, 340", "@sizes[120,340]"),
        ("'a,120,340'", "120 and 340."),
        ("''", "1. Q3 was best for col_2.\n2. The 25th one.\n```python\ndf.head(9)\n```"),
    ],
)
def test_what_an_output_supports(printed, text):
    s = answer(text, "print(shown)", workspace={"shown": eval(printed)})
    assert (s.unverified, s.reason) == ([], None)


@pytest.mark.parametrize(
    ("printed", "text", "unverified"),
    [
        ("34.6459", "It is 34.64 or 34.7.", ["34.64", "34.7"]),
        ("0.375", "That is 41.2% of 1,250.", ["41.2%", "1,250"]),
        ("0.45", "@r[-0.45]", ["-0.45"]),
        ("3.2", "-$3.20, or r = \u20133.2", ["-$3.20", "\u20133.2"]),
        ("5", "There are 5,000.", ["5,000"]),
        ("''", "\u5e73\u574734.65\u5143, _7.5_, `mean = 8.5`", ["34.65", "7.5", "8.5"]),
        ("''", "```python\n{'mean': 12.5}\n```", ["12.5"]),
        ("260", "There are 300.", ["300"]),
        ("''", "```\nmean 12.5\n```", ["12.5"]),
    ],
)
def test_what_it_does_not(printed, text, unverified):
    s = answer(text, "print(shown)", workspace={"shown": eval(printed)})
    assert s.unverified == unverified
    assert all(number in s.reason for number in unverified)
    assert f">{unverified[0]}</mark>" in s._repr_html_()


def test_the_prompt_a_description_the_value_and_variables_support_a_number():
    xs, code = [17.5, 40], "total = sum(xs); peter.result({'top': max(xs) * 2})"
    model = FakeModel([py(code), "Over 99: from 17.5 to 57.5 and 80."])
    assert peter("Is it over 99?", xs, model=model).unverified == []


def test_the_labels_and_dates_in_a_variable_support_a_number():
    pd = pytest.importorskip("pandas")
    given = {"a": pd.Series([6], index=[2020]), "b": pd.Timestamp("2021-03-09")}
    s = answer("6 in 2020, as of 9 March 2021.", "c, d = a.copy(), b", workspace=given)
    assert s.unverified == []


def test_a_comment_a_failed_line_and_a_large_table_support_nothing():
    assert answer("It is 99.", "pass  # 99").unverified == ["99"]
    assert answer("It is 99.", "assert len([]) == 99").unverified == ["99"]
    assert answer("It is 99.", "many = list(range(5000))").unverified == ["99"]


def test_the_model_is_told_once_and_a_replay_does_the_same():
    replies = ["It is 99.", py("print(sum(xs))"), "It is 12, not 99.", "Unused."]
    for model in (FakeModel(replies), unreachable()):
        with cassette("c.jsonl"):
            s = peter("Add.", model=model, workspace={"xs": [5, 7]})
        assert (s.text, s.unverified, s.usage.requests) == ("It is 12, not 99.", ["99"], 3)
        assert "99" in s.messages[2].text


def test_a_recording_without_the_check_replays_without_it():
    for model in (FakeModel(["It is 99."]), unreachable()):
        with cassette("c.jsonl"):
            assert peter("Add.", model=model).unverified == ["99"]
    assert len(entries("c.jsonl")) == 1


@pytest.mark.parametrize("budget", [{"steps": 1}, {"requests": 1}])
def test_the_check_never_costs_the_answer(budget):
    s = peter("Add.", model=FakeModel(lambda request: "It is 99."), budget=budget)
    assert (s.status, s.unverified) == ("idle", ["99"])


def test_under_schema_the_check_does_not_confirm_a_guess():
    s = answer("It is 12.", "total = sum(xs)", workspace={"xs": [5, 7]}, context="schema")
    assert s.unverified == ["12"]


def test_it_is_stored_with_the_session():
    init()
    assert resume(answer("It is 99.").id, workspace={}).unverified == ["99"]


def test_the_count_that_a_description_leaves_out_supports_nothing():
    def repeat_it(request):
        return f"There are {re.search(r'([0-9]+) more', request.messages[0].text)[1]} left."

    s = peter("How many are left?", [0.5] * 33, model=FakeModel(repeat_it))
    assert s.unverified == [s.text.split()[2]]


def test_numbers_are_asked_for_when_all_the_code_has_failed():
    prices, told = [7.25, 9.0], "The mean is 7.25."
    model = FakeModel([py("prices[2]"), told, py("sum(prices) / 2"), "The mean is 8.125."])
    assert peter("Find the mean.", prices, model=model).text == "The mean is 8.125."
    assert "7.25" in model.requests[2].messages[-1].text
