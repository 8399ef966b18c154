"""returns=: the value has the shape asked for, or the call fails."""

import dataclasses
import datetime
import enum
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, Protocol, TypedDict

import numpy as np
import pandas as pd
import pydantic
import pytest
from support import py

from peterlite import FakeModel, PeterError, PeterWarning, UsageError, peter


@dataclasses.dataclass
class Fit:
    slope: float
    n: int = 0

    def __post_init__(self):
        if self.n < 0:
            raise ValueError("n is negative")


@dataclasses.dataclass
class Tree:
    children: "list[Tree]"


class Row(TypedDict):
    name: str
    score: float


class Point(NamedTuple):
    x: int
    y: int


class Person(pydantic.BaseModel):
    age: int = pydantic.Field(ge=0)


class Colour(enum.Enum):
    RED = "red"


def returned(expression, wanted):
    code = f"import numpy as np, pandas as pd\npeter.result({expression})"
    model = FakeModel([py(code), "Done.", "Done.", "Done."])
    return peter("Go.", model=model, mode="auto", returns=wanted).value


@pytest.mark.parametrize(
    ("expression", "wanted", "value"),
    [
        ("np.float64(1.5)", float, 1.5),
        ("np.int64(2)", int, 2),
        ("2", float, 2.0),
        ("np.bool_(True)", bool, True),
        ("1.0", int | float, 1.0),
        ("None", int | None, None),
        ("'b'", Literal["a", "b"], "b"),
        ("np.array([1, 2])", list[int], [1, 2]),
        ("(1, 2)", Sequence[int], (1, 2)),
        ("[1, 'a']", tuple[int, str], (1, "a")),
        ("[1, 1]", set[int], {1}),
        ("{np.str_('a'): np.int32(1)}", dict[str, int], {"a": 1}),
        ("{'a': np.int32(1)}", dict[str, Any], {"a": 1}),
        ("{'slope': np.float32(2)}", Fit, Fit(2.0)),
        ("Fit(np.float64(2), np.int64(3))", Fit, Fit(2.0, 3)),
        ("{'children': [{'children': []}]}", Tree, Tree([Tree([])])),
        ("[{'name': 'a', 'score': 1}]", list[Row], [{"name": "a", "score": 1.0}]),
        ("{'x': 1, 'y': 2}", Point, Point(1, 2)),
        ("{'age': np.int64(3)}", Person, Person(age=3)),
        ("Person(age=3)", Person, Person(age=3)),
        ("'red'", Colour, Colour.RED),
        ("'2020-01-02'", datetime.date, datetime.date(2020, 1, 2)),
        ("{'n': np.int64(1)}", {"properties": {"n": {"type": "integer"}}}, {"n": 1}),
    ],
)
def test_a_value_that_fits(expression, wanted, value):
    assert repr(returned(expression, wanted)) == repr(value)


@pytest.mark.parametrize(
    ("expression", "wanted", "problem"),
    [
        ("'1'", int, "must be int, not str '1'"),
        ("1.5", int, "must be int"),
        ("True", int, "must be int, not bool"),
        ("True", Literal[1], "must be Literal"),
        ("'ab'", list[str], r"must be list\[str\]"),
        ("[1, 'a']", list[int], r"result\[1\] must be int"),
        ("[1]", tuple[int, int], "must have 2 items"),
        ("{'n': 1}", Fit, "lacks 'slope'"),
        ("{'slop': 1}", Fit, "Did you mean 'slope'"),
        ("Fit('steep')", Fit, "slope must be float"),
        ("{'slope': 1, 'n': -1}", Fit, "n is negative"),
        ("5", Row, "must be a dict"),
        ("{'age': -1}", Person, "not a valid Person"),
        ("'blue'", Colour, "must be Colour"),
        ("5", Callable, "must be Callable"),
        ("[1]", pd.DataFrame, "must be DataFrame"),
        ("0", {"type": "number", "minimum": 1}, "minimum=1"),
    ],
)
def test_a_value_that_does_not(expression, wanted, problem):
    with pytest.raises(PeterError, match=problem) as raised:
        returned(expression, wanted)
    s = raised.value.session
    assert (s.status, s.value) == ("error", None)
    assert sum(m.text.startswith("Not accepted") for m in s.messages) == 2


def test_real_objects_come_back_themselves():
    assert returned("lambda x: x + 1", Callable[[int], int])(1) == 2
    assert len(returned("pd.DataFrame({'a': range(1000)})", pd.DataFrame)) == 1000
    assert type(returned("np.float64(1)", np.float64)) is np.float64
    xs = [1, 2]
    model = FakeModel([py("peter.result(xs)"), "ok"])
    assert peter("Go.", xs, model=model, mode="auto", returns=list[int]).value is xs


def test_the_model_is_told_the_shape_and_can_put_it_right():
    model = FakeModel(["Done.", py("peter.result({'slope': 1})"), "Here.", "Bye."])
    s = peter("Go.", model=model, mode="auto", returns=Fit)
    assert "Fit{slope: float, n?: int}" in s.messages[0].text
    assert "peter.result was not called" in s.messages[2].text
    assert s.value == Fit(1.0)
    assert s.ask("Thanks.").text == "Bye."


@pytest.mark.parametrize(
    ("text", "wanted", "value"),
    [
        ('```json\n{"slope": 2}\n```', Fit, Fit(2.0)),
        ("b", Literal["a", "b"], "b"),
        ("42", str, "42"),
    ],
)
def test_without_python_the_answer_itself_is_read(text, wanted, value):
    assert peter("Go.", model=FakeModel([text]), tools="none", returns=wanted).value == value


def test_prose_is_not_taken_for_a_string_result():
    with pytest.raises(PeterError, match="was not called"):
        peter("Go.", model=FakeModel(["Done."] * 3), returns=str)


def test_a_shape_that_cannot_be_checked_is_refused_before_any_request():
    class Quacks(Protocol):
        def quack(self): ...

    for wanted, message in (
        (Quacks, "cannot be checked"),
        ({"slope": float}, "Unknown JSON Schema keyword"),
        ({"type": "float"}, "Unknown JSON Schema type"),
        ({"$ref": "other.json"}, "same schema"),
        ([int], "must be a type"),
    ):
        with pytest.raises(UsageError, match=message):
            peter("Go.", returns=wanted)


def test_result_outside_a_run_only_returns_its_argument():
    assert peter.result(5) == 5


def test_a_result_that_a_later_step_leaves_half_changed_is_dropped():
    steps = [py("r = []; peter.result(r)"), py("for x in (1, 2, 0, 4): r.append(8 // x)")]
    with pytest.warns(PeterWarning, match="There is no value"):
        assert peter("Go.", model=FakeModel([*steps, "Done."])).value is None


class Line(pydantic.BaseModel):
    price: float
    discount: float = 0


class Bill(pydantic.BaseModel):
    lines: list[Line]


@pytest.mark.parametrize(
    ("wanted", "around"), [(Line, "{}"), (Bill, "{{'lines': [{}]}}"), (list[Line], "[{}]")]
)
def test_a_misspelt_optional_field_of_a_pydantic_model_is_not_dropped(wanted, around):
    lines = ["{'price': 9, 'discont': 2}", "{'price': 9, 'discount': 2, 'shop': 'north'}"]
    wrong, right = (py(f"peter.result({around.format(line)})") for line in lines)
    s = peter("Go.", model=FakeModel([wrong, "Done.", right, "Done."]), returns=wanted)
    assert "discount=2" in repr(s.value)
    assert "Did you mean 'discount'?" in s.messages[4].text


class Address(pydantic.BaseModel):
    address1: str = pydantic.Field(
        "", validation_alias=pydantic.AliasChoices("address1", "address_1")
    )
    address2: str = ""


class Dated(pydantic.BaseModel):
    updated_at: str = ""


@pytest.mark.parametrize(("wanted", "key"), [(Address, "address_1"), (Dated, "created_at")])
def test_an_alias_or_an_unrelated_key_is_no_misspelling(wanted, key):
    model = FakeModel([py(f"peter.result({{{key!r}: 'x'}})"), "Done."])
    assert peter("Go.", model=model, returns=wanted).value == wanted(**{key: "x"})
