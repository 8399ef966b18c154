"""complete(returns=...): a typed value through each API's structured output."""

import datetime
import enum
import json
from dataclasses import dataclass
from typing import Literal

import pytest
from support import unreachable

from peterlite import (
    FakeModel,
    PeterError,
    ProviderError,
    Reply,
    UsageError,
    cassette,
    complete,
    peter,
)


@dataclass
class Order:
    count: int
    due: datetime.date | None


@pytest.mark.parametrize(
    ("api", "field"),
    [
        ("openai-chat", "response_format"),
        ("openai-responses", "text"),
        ("anthropic", "output_config"),
        ("gemini", "generationConfig"),
    ],
)
def test_the_type_goes_as_structured_output(server, api, field):
    server.script = ['{"count": 2, "due": "2026-03-01"}']
    reply = complete("Two by March.", model=server.model(api), returns=Order)
    assert reply.value == Order(2, datetime.date(2026, 3, 1))
    assert '"required": ["count", "due"]' in json.dumps(server.requests[-1].body[field])


@pytest.mark.parametrize(
    ("returns", "said", "value"),
    [
        (int, '{"value": 12}', 12),
        (int | None, '{"value": null}', None),
        (list[str], '```json\n["a"]\n```', ["a"]),
        (Literal["up", "down"], "down", "down"),
        (dict[str, int], '{"value": 1}', {"value": 1}),
        ({"type": "array", "maxItems": 1}, '{"value": [1]}', [1]),
    ],
)
def test_any_shape_travels_in_an_object_and_replays(returns, said, value):
    model = FakeModel([said])
    with cassette("c.jsonl"):
        assert complete("Say.", model=model, returns=returns).value == value
    assert model.requests[0].schema["type"] == "object"
    with cassette("c.jsonl", replay="replay"):
        assert complete("Say.", model=unreachable(), returns=returns).value == value


@pytest.mark.parametrize(
    ("returns", "said", "named"),
    [
        (int, Reply("12", stop="length"), "did not finish"),
        (str, "I cannot tell.", "not JSON"),
        (Order, '{"count": "two", "due": null}', "count must be int"),
    ],
)
def test_what_does_not_fit_is_no_value(returns, said, named):
    with pytest.raises(ProviderError, match=named):
        complete("Say.", model=FakeModel([said]), returns=returns)


def test_a_type_that_json_cannot_hold_is_refused_before_any_request():
    with pytest.raises(UsageError, match="cannot hold complex"):
        complete("Say.", model=unreachable(), returns=complex)


def test_the_model_is_told_what_the_numbers_of_an_enum_mean():
    kind, model = enum.Enum("Kind", "SPAM HAM"), FakeModel(['{"value": 2}'])
    assert complete("Which?", returns=kind, model=model).value is kind.HAM
    assert "1 is SPAM, 2 is HAM" in str(model.requests[0].schema)


def test_a_bare_number_that_may_be_cut_off_is_not_accepted():
    with pytest.raises(ProviderError, match="did not finish"):
        complete("Total?", returns=int, model=FakeModel([Reply("12", stop="other")]))
    whole = Reply('{"value": 12}', stop="other")
    assert complete("Total?", returns=int, model=FakeModel([whole])).value == 12


def test_a_value_with_a_mark_for_a_hidden_secret_is_refused():
    note, said = "Log in at https://ann:Zq81kkPw3@db/x", '["https://ann:[secret:password]@db/x"]'
    with pytest.raises(ProviderError, match="in place of a secret"):
        complete(note, returns=list[str], model=FakeModel([said]))
    with pytest.raises(PeterError, match="in place of a secret"):
        peter("Links?", note, tools="none", returns=list[str], model=FakeModel([said] * 3))


def test_a_mark_that_the_input_itself_holds_is_a_value():
    log, said = "ann used [secret:password]", '["[secret:password]"]'
    assert complete(log, returns=list[str], model=FakeModel([said])).value == json.loads(said)
    s = peter("Marks?", log, tools="none", returns=list[str], model=FakeModel([said]))
    assert s.value == json.loads(said)
