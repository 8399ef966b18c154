"""@tool: the schema from hints and docstring, and arguments checked against it."""

import dataclasses
import enum
import functools
from pathlib import Path
from typing import Annotated, Literal

import pandas as pd
import pytest
from support import call, results

from peterlite import FakeModel, Tool, UsageError, peter, tool


class Unit(enum.Enum):
    KG = "kg"
    LB = "lb"


@dataclasses.dataclass
class Parcel:
    weight: float
    unit: Unit = Unit.KG


@tool
def ship(
    parcels: list[Parcel],
    speed: Literal["slow", "fast"],
    label: Path | None = None,
    copies: Annotated[int, "How many labels."] = 1,
) -> str:
    """Send parcels.

    Args:
        parcels: What to send,
            heaviest first.
        speed (str): How fast.
    """
    return repr((parcels, speed, label, copies))


def told(function, **arguments):
    name = getattr(function, "name", None) or function.__name__
    return results(
        peter("Go.", model=FakeModel([call(name, **arguments), "ok"]), tools=[function])
    )[0]


def test_the_schema():
    parcel = {
        "type": "object",
        "properties": {
            "weight": {"type": "number"},
            "unit": {"type": "string", "enum": ["kg", "lb"]},
        },
        "required": ["weight"],
        "additionalProperties": False,
    }
    assert (ship.name, ship.description) == ("ship", "Send parcels.")
    assert ship.parameters["required"] == ["parcels", "speed"]
    assert ship.parameters["properties"] == {
        "parcels": {
            "type": "array",
            "items": parcel,
            "description": "What to send, heaviest first.",
        },
        "speed": {"type": "string", "enum": ["slow", "fast"], "description": "How fast."},
        "label": {"anyOf": [{"type": "string"}, {"type": "null"}]},
        "copies": {"type": "integer", "description": "How many labels."},
    }
    assert ship([], "slow") == "([], 'slow', None, 1)"


@pytest.mark.parametrize(
    "docstring",
    [
        "Scale.\n\nArgs:\n    by: The factor.\n",
        "Scale.\n\nParameters\n----------\nby : int\n    The factor.\n",
        "Scale.\n\n:param int by: The factor.\n",
    ],
)
def test_docstring_styles(docstring):
    def scale(by: int): ...

    scale.__doc__ = docstring
    made = tool(scale)
    assert made.description == "Scale."
    assert made.parameters["properties"]["by"]["description"] == "The factor."


def test_arguments_arrive_as_the_hinted_types():
    text = told(ship, parcels=[{"weight": 2, "unit": "lb"}], speed="fast", label="a", copies=None)
    assert text == repr(([Parcel(2.0, Unit.LB)], "fast", Path("a"), 1))

    def pick(pair: tuple[int, str], by_year: dict[int, float], **rest):
        return [pair == (1, "a"), by_year == {2020: 1.0}, rest]

    assert told(pick, pair=[1, "a"], by_year={"2020": 1}, more=1) == '[true, true, {"more": 1}]'


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({"speed": "fast"}, "lacks 'parcels'"),
        ({"parcels": [], "speed": "warp"}, "ship.speed must be one of"),
        ({"parcels": [{"weight": "2"}], "speed": "fast"}, "ship.parcels[0].weight must be number"),
        ({"parcels": [], "speed": "fast", "copies": True}, "must be integer"),
        ({"parcels": [], "speed": "fast", "lable": "a"}, "Did you mean 'label'"),
    ],
)
def test_wrong_arguments_never_reach_the_function(arguments, problem):
    text = told(ship, **arguments)
    assert text.startswith("Nothing was run.")
    assert problem in text


def test_what_a_tool_returns_or_raises_goes_to_the_model():
    assert told(tool(lambda: {"a": None}, name="f")) == '{"a": null}'
    assert told(tool(lambda: {1}, name="f")) == "{1}"
    assert told(tool(lambda: 1 / 0, name="f")) == "ZeroDivisionError: division by zero"
    assert "left out" in told(tool(lambda: "x" * 100_000, name="f"))


def test_methods_partials_and_explicit_schemas():
    class Store:
        def find(self, key: str, token: str = "") -> str:
            return key + token

    assert told(Store().find, key="a") == "a"
    bound = tool(name="look_up")(functools.partial(Store().find, token="!"))
    assert told(bound, key="a") == "a!"
    assert "Nothing was run" in told(bound, key="a", token="?")
    schema = {"type": "object", "properties": {"n": {"type": "integer", "maximum": 3}}}
    assert told(Tool("twice", "", schema, lambda n: n * 2), n=3) == "6"
    assert "maximum=3" in told(Tool("twice", "", schema, pytest.fail), n=4)


def test_functions_that_cannot_be_tools():
    def frame(df: pd.DataFrame): ...

    def unresolved(x: "Missing"): ...  # noqa: F821

    for function, message in (
        (frame, "cannot send a DataFrame"),
        (unresolved, "cannot be read"),
        (lambda: 1, "name="),
        (len, "named arguments"),
        (5, "must be a function"),
    ):
        with pytest.raises(UsageError, match=message):
            tool(function)


@pytest.mark.parametrize(
    ("tools", "offered"),
    [
        (None, "python read write edit"),
        ([ship], "python read write edit ship"),
        (["-write", "-edit"], "python read"),
        ("minimal", "python"),
        ("readonly", "read"),
        (["none", "read", ship], "read ship"),
    ],
)
def test_choosing_tools(tools, offered):
    assert " ".join(t.name for t in peter.preview("Go.", tools=tools).tools) == offered


def test_a_tool_that_was_dropped_cannot_be_called():
    s = peter("Go.", model=FakeModel([call("python", code="x=1"), "ok"]), tools="none", mode="auto")
    assert "Unknown tool" in results(s)[0]
    with pytest.raises(UsageError, match="Two tools are named ship"):
        peter.preview("Go.", tools=[ship, tool(lambda: 1, name="ship")])


def test_a_method_can_be_a_tool():
    class Shop:
        stock = 3

        @tool
        def count(self, more: int) -> "NotImported":  # noqa: F821
            return self.stock + more

    assert (Shop().count(1), Shop().count.parameters["required"]) == (4, ["more"])
