"""`extract`: typed values from a column."""

import contextlib
import functools
import json
import pickle
from dataclasses import dataclass
from decimal import Decimal
from uuid import UUID

import pandas as pd
import pytest

from peterlite import (
    BudgetError,
    ConfigError,
    FakeModel,
    PeterWarning,
    ProviderError,
    Reply,
    UncertainError,
    UsageError,
    cassette,
    complete,
    configure,
    decide,
    extract,
    init,
)

LONG = 2**60 + 1


@dataclass
class Order:
    count: int
    password: str


def clerk():
    """An input is a count and a word; the count "cut" gets a reply that is cut off."""

    def answer(request):
        count, word = json.loads(request.messages[0].text.split("\n")[1]).split()
        if count == "cut":
            return Reply('{"count": 1, "password": "a"}', stop="length")
        return f'{{"count": {count}, "password": "{word}"}}'

    return FakeModel(answer)


def orders(inputs, **options):
    return extract("What is ordered?", inputs, **{"returns": Order, "model": clerk(), **options})


def test_a_column_gives_values_and_a_frame_on_its_index():
    found = orders(pd.Series([f"{LONG} tea", None, "2 jam", "2 jam"], index=list("wxyz")))
    assert found.values == [Order(LONG, "tea"), None, Order(2, "jam"), Order(2, "jam")]
    assert found.values[2] is not found.values[3]
    assert (found.unresolved, found.errors, found.usage.requests) == (["x"], {}, 2)
    assert found.to_frame().dropna()["count"].to_dict() == {"w": LONG, "y": 2, "z": 2}
    with pytest.raises(UncertainError, match="first 'x'"):
        list(found)


@pytest.mark.parametrize(
    ("returns", "shape", "expected"),
    [
        (int, "%s", [LONG, 1, 2]),
        (list[int], "[%s]", [[LONG], [1], [2]]),
    ],
)
def test_values_land_on_their_own_rows(returns, shape, expected):
    def answer(request):
        return '{"value": %s}' % (shape % json.loads(request.messages[0].text.split("\n")[1]))

    df = pd.DataFrame({"t": [str(LONG), "1", "2", None]})
    found = orders(df.t.sort_values(ascending=False), returns=returns, model=FakeModel(answer))
    df["set"] = found
    df.loc[:, "located"] = found
    df = df.assign(assigned=found, loaded=pickle.loads(pickle.dumps(found)))
    df["built"] = pd.DataFrame({"t": df.t, "n": found})["n"]
    for name in df.columns[1:]:
        assert df[name][:3].tolist() == expected and pd.isna(df[name][3])
    assert found.values == [expected[2], expected[0], expected[1], None]
    with pytest.raises(UsageError, match="cannot be changed"):
        found[0] = 1


def test_records_land_on_their_own_rows():
    df = pd.DataFrame({"t": ["2 jam", "1 tea"]})
    df["order"] = found = orders(df.t.sort_values())
    assert df.order.tolist() == [Order(2, "jam"), Order(1, "tea")] and Order(1, "tea") in found


def test_a_server_gets_the_schema_and_the_system_text(server):
    server.script = lambda seen: '{"value": ["a"]}'
    found = orders(["x", "y"], returns=list[str], model=server.model(), system="Be exact.")
    assert list(found) == found.to_frame()["value"].tolist() == [["a"], ["a"]]
    sent = server.requests[-1].body
    assert sent["response_format"]["json_schema"]["strict"]
    assert sent["messages"][0]["content"].endswith("Be exact.")


@dataclass
class Invoice:
    id: UUID
    total: Decimal


@pytest.mark.parametrize("total", ['"12345678901234567.890"', "19.99", "7"])
def test_a_decimal_keeps_its_digits(total):
    model = FakeModel(lambda _: f'{{"id": "{UUID(int=1)}", "total": {total}}}')
    (found,) = extract("Read it.", ["a"], returns=Invoice, model=model)
    assert (found.id, str(found.total)) == (UUID(int=1), total.strip('"'))
    assert complete("Read it.", returns=Invoice, model=model).value == found


@pytest.mark.parametrize("total", ['"1,5"', '"NaN"', "true", "12345678901234567.89"])
def test_what_is_no_exact_decimal_is_refused(total):
    with pytest.raises(ProviderError, match="must be Decimal"):
        complete("Read it.", returns=Decimal, model=FakeModel([f'{{"value": {total}}}']))


def test_a_pydantic_model():
    pydantic = pytest.importorskip("pydantic")
    priced = pydantic.create_model("Priced", count=(Decimal, ...), password=(str, ...))
    assert orders(["1.5 tea"], returns=priced).to_frame()["count"].tolist() == [Decimal("1.5")]


def test_a_list_of_models_with_a_type_that_only_pydantic_knows():
    pydantic = pytest.importorskip("pydantic")
    link = pydantic.create_model("Link", to=(pydantic.HttpUrl, ...))
    model = FakeModel(['{"value": [{"to": "https://a.example/b"}]}'])
    found = extract("Which links?", ["See a.example/b."], returns=list[link], model=model)
    assert found.values == [[link(to="https://a.example/b")]]
    assert '"format": "uri"' in json.dumps(model.requests[0].schema)


@pytest.mark.parametrize("bad", ["cut tea", "1.5 tea", "many tea"])
def test_a_failure_raises_once_the_rest_is_done_and_is_not_stored(bad):
    init()
    with pytest.raises(UncertainError, match="1 of 3 extractions failed") as raised:
        orders([bad, "1 tea", "2 jam"])
    assert raised.value.answers.values == [None, Order(1, "tea"), Order(2, "jam")]
    with pytest.warns(PeterWarning, match="1 of 3"):
        found = orders([bad, "1 tea", "2 jam"], on_error="return")
    assert (list(found.errors), found.usage.requests) == ([0], 1)
    with pytest.raises(ProviderError):
        orders([bad])


@pytest.mark.parametrize("in_cassette", [True, False])
def test_a_batch_resumes_and_another_type_or_system_text_asks_again(in_cassette):
    def run(**options):
        with cassette("c.jsonl") if in_cassette else contextlib.nullcontext():
            return orders(["1 a", "2 b", "3 c"], **options).usage.requests

    init()
    with pytest.raises(BudgetError):
        run(budget={"requests": 2})
    assert [run(), run(), run(returns=dict), run(system="Be exact.")] == [1, 0, 3, 3]


def test_what_is_refused_before_any_request():
    with pytest.raises(UsageError, match="Did you mean 'parallel'"):
        orders(["1 a"], paralel=2)
    with pytest.raises(UsageError, match="returns must be"):
        orders(["1 a"], returns=None)
    configure(context="schema")
    with pytest.raises(ConfigError, match="no value may leave"):
        orders(["1 a"], model="anthropic/any")


def echo():
    return FakeModel(lambda request: request.messages[0].text.split("\n")[1])


@pytest.mark.parametrize("before", ["", "[secret:token] and "])
def test_a_mark_does_not_pass_for_the_secret(before):
    init()
    texts = [f"{before}a?token=Vq7plum9Zx3k", "a?page=2", "It said [secret:token]."]
    for requests in (3, 0):
        with pytest.raises(UncertainError, match=r"1 of 3.*\[secret:token\] in place") as raised:
            extract("The link?", texts, returns=str, model=echo())
        found = raised.value.answers
        assert (found.values, list(found.errors)) == ([None, *texts[1:]], [0])
        assert found.usage.requests == requests


PRICES = pd.DataFrame({"product": ["tea", "car"], "Jan": 30, "Feb": 30}).set_index("product")


@pytest.mark.parametrize(
    "table",
    [
        PRICES,
        PRICES.Jan,
        PRICES.rename_axis(None),
        PRICES.assign(shop="north"),
        PRICES.set_index("Jan", append=True),
        PRICES.set_axis(pd.Index([2024, 2025], name="year")),
        PRICES.Jan.set_axis(pd.date_range("2025-01-01", periods=2)),
    ],
)
def test_an_index_that_says_what_the_rows_are_is_neither_sent_nor_left_out_unasked(table):
    model = FakeModel(lambda request: '{"value": true}')
    for ask in (decide, functools.partial(extract, returns=bool)):
        with pytest.raises(UsageError, match="index"):
            ask("Cheap?", table, model=model)
    assert not model.requests
    found = extract("Cheap?", table.reset_index().set_index(table.index), returns=bool, model=model)
    assert found.index.equals(table.index) and len(model.requests) == 2


@pytest.mark.parametrize(
    ("table", "sent"),
    [
        (PRICES.reset_index()[::-1][["Jan", "Feb"]], '{"Jan": 30, "Feb": 30}'),
        (PRICES.assign(note="Good.").note, '"Good."'),
        (pd.DataFrame({"id": [7], "note": "Good."}).set_index("id"), '{"note": "Good."}'),
    ],
)
def test_a_row_goes_in_its_columns_order_without_an_index_that_only_identifies_it(table, sent):
    model = FakeModel(lambda request: '{"value": true}')
    extract("Cheap?", table, returns=bool, model=model)
    assert model.requests[0].messages[0].text.split("\n")[1] == sent
