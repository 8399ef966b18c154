import pytest
from support import py, results
from support.server import Raw

from peterlite import Budget, BudgetError, FakeModel, Reply, ToolCall, Usage, peter


def endless(usage):
    call = ToolCall("c", "python", {"code": "xs.append(1)"})
    return FakeModel(lambda request: Reply(tool_calls=(call,), usage=usage))


@pytest.mark.parametrize(
    ("budget", "usage", "requests"),
    [
        (None, Usage(input_tokens=1), 50),
        (Budget(steps=3), Usage(input_tokens=1), 3),
        ({"requests": 4}, Usage(input_tokens=1), 4),
        ({"requests": 0}, Usage(), 0),
        ({"tokens": 250}, Usage(input_tokens=90, output_tokens=10), 3),
        ({"tokens": 100}, Usage(), 1),  # nothing reported, so estimated
        ({"cost": 1.0}, Usage(cost=0.25), 4),
    ],
)
def test_a_limit_stops_the_run_and_keeps_its_work(budget, usage, requests):
    xs, model = [], endless(usage)
    with pytest.raises(BudgetError, match=r"limit of \w+=") as raised:
        peter("Go.", xs, model=model, mode="auto", budget=budget)
    s = raised.value.session
    assert (s.status, s.usage.requests, len(xs)) == ("budget", requests, requests)
    assert len(model.requests) == requests


def test_each_prompt_starts_a_fresh_budget():
    s = peter("One.", model=FakeModel(["1", "2"]), budget={"requests": 1})
    assert s.ask("Two.").usage.requests == 2


def test_nested_calls_spend_the_same_budget():
    code = "for _ in range(9): peter('Inner.', budget={'requests': 99})"
    model = FakeModel(lambda r: "ok" if r.messages[-1].text.endswith("Inner.") else py(code))
    with pytest.raises(BudgetError, match="requests=4"):
        peter("Go.", model=model, mode="auto", budget={"requests": 4})
    assert len(model.requests) == 4


def test_seconds_stop_running_code():
    model = FakeModel([py("while True: pass")])
    with pytest.raises(BudgetError, match=r"seconds=0\.3") as raised:
        peter("Go.", model=model, mode="auto", budget={"seconds": 0.3})
    assert "Timeout" in results(raised.value.session)[0]


def test_seconds_stop_a_stalled_request(server):
    server.script = lambda seen: Raw(then="stall")
    with pytest.raises(BudgetError, match="seconds"):
        peter("Go.", model=server.model(retries=3), budget={"seconds": 0.2})


def test_one_unknown_cost_makes_the_sum_unknown():
    known = Usage(requests=1, input_tokens=2, cost=0.5)
    assert Usage() + known + known == Usage(requests=2, input_tokens=4, cost=1.0)
    assert (known + Usage(requests=1)).cost is None
