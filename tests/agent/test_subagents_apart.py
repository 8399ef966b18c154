"""Plain calls that agent code makes draw their own numbers, and say what work is lost."""

import random

import pytest
from support import py, unreachable

from peterlite import FakeModel, Reply, cassette, peter


def nested(outer, inner):
    def answer(request):
        if len(request.messages) > 1:
            return "Done."
        return py(inner if request.messages[0].text.endswith("Inner.") else outer)

    return FakeModel(answer)


def draws(model):
    return peter("Outer.", model=model, workspace={"rng": random.Random(1)}, mode="auto").value


def test_each_call_draws_its_own_numbers_and_replays_them():
    outer = "peter.result([peter('Inner.').value for _ in range(3)])"
    model = nested(outer, "peter.result(rng.random())")
    with cassette("draws.jsonl"):
        first = draws(model)
    assert len(set(first)) == 3 and draws(model) == first
    with cassette("draws.jsonl", replay="replay"):
        assert draws(unreachable()) == first


@pytest.mark.parametrize("inner", ["xs.sort()", "xs.sort(); peter.result(len(xs))"])
def test_work_in_place_is_reported(inner):
    model = nested("peter.result(peter('Inner.', xs).reason)", inner)
    s = peter("Outer.", model=model, workspace={"xs": [2, 1]}, mode="auto")
    assert "xs are discarded" in s.value and s.workspace["xs"] == [2, 1]


@pytest.mark.parametrize(
    ("inner", "is_lost"),
    [("sim['draws'].append(sim['rng'].random())", True), ("sim['rng'].random(), next(ids)", False)],
)
def test_work_beside_a_generator_is_reported_but_drawing_is_not(inner, is_lost):
    workspace = {"sim": {"rng": random.Random(1), "draws": []}, "ids": iter(range(9))}
    model = nested("peter.result(peter('Inner.', sim, ids).reason)", inner)
    reason = peter("Outer.", model=model, workspace=workspace, mode="auto").value
    assert ("discarded" in str(reason)) == is_lost


@pytest.mark.filterwarnings("ignore:The answer was cut off")
def test_an_answer_that_was_cut_off_raises_in_the_calling_code():
    steps = [py("peter.result(peter('Inner.').text)"), Reply("The fee is", stop="length"), "Done."]
    s = peter("Outer.", model=FakeModel(steps), workspace={}, mode="auto")
    assert s.value is None and "cut off" in s.messages[-2].text
