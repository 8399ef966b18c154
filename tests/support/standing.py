"""For tests of standing agents: a model and a store that can be held at any step."""

import threading
import time

import pytest

from peterlite import FakeModel, RefusedError

PATIENCE = 30


def is_routing(request):
    return [tool.name for tool in request.tools] == ["route"]


def said(request):
    return [message.text for message in request.messages if message.role == "user"]


def echo(request):
    return f"re: {said(request)[-1]}"


def agent_model(answer=echo, route=lambda request: "", name="fake"):
    """`turns` and `routings` on it keep the two kinds of request apart."""

    def reply(request):
        (model.routings if is_routing(request) else model.turns).append(request)
        return route(request) if is_routing(request) else answer(request)

    model = FakeModel(reply, name=name)
    model.turns, model.routings = [], []
    return model


def point_at(work):
    return lambda request: {"tool": "route", "input": {"work": work}}


def until(condition):
    deadline, pause = time.monotonic() + PATIENCE, 0.001
    while not (found := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)  # a long wait leaves the processor to what is awaited
    return found


def texts(looper, thread, role=None):
    return [m.text for m in looper.page(thread, limit=10_000) if role in (None, m.role)]


class Hold:
    """Calling it blocks until that name, or all, are released."""

    def __init__(self):
        self.arrived, self._released, self._changed = [], set(), threading.Condition()

    def __call__(self, name=""):
        with self._changed:
            self.arrived.append(name)
            assert self._changed.wait_for(lambda: {name, None} & self._released, PATIENCE)

    def release(self, name=None):
        with self._changed:
            self._released.add(name)
            self._changed.notify_all()

    def reached(self, count=1):
        until(lambda: len(self.arrived) >= count)

    def echo(self, request):
        self(said(request)[-1])
        return echo(request)


class Store:
    """`before(operation, key)` runs ahead of each operation. `states` has each state it was in."""

    def __init__(self, values=(), before=lambda operation, key: None):
        self.values, self.before, self.states = dict(values), before, []

    def get(self, key):
        self.before("get", key)
        return self.values.get(key)

    def set(self, key, value):
        self.before("set", key)
        self.values[key] = value
        self.states.append(dict(self.values))

    def delete(self, key):
        self.before("delete", key)
        self.values.pop(key, None)
        self.states.append(dict(self.values))

    def list(self, prefix):
        self.before("list", prefix)
        return [key for key in self.values if key.startswith(prefix)]

    def marks(self):
        return sorted(key for key in self.values if key.startswith("un"))


def refusal(action, /, *arguments, **options):
    """The code with which it is refused."""
    try:
        action(*arguments, **options)
    except RefusedError as error:
        return error.code
    raise AssertionError("It was not refused.")


def calling(*calls):
    """An answer that makes these calls for each message, then says what the last one gave."""

    def answer(request):
        last = request.messages[-1]
        return f"Got {last.text}" if last.role == "tool" else list(calls)

    return answer


def reply(agent, text="Go.", chat="chat"):
    agent.send(chat, text)
    assert agent.settled(PATIENCE) and agent.problem(chat) is None, agent.problem(chat)
    return agent.history(chat)[-1].text


@pytest.fixture
def hold():
    made = Hold()
    yield made
    made.release()


def send_a_second_midway(looper, hold):
    """Thread b's message joins the work of thread a while its model is held."""
    looper.send("a", "one", "both")
    hold.reached()
    looper.send("b", "two", "both")
    until(lambda: looper.state("b") == "thinking")
    hold.release()
