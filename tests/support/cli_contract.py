"""What must hold for both CLIs. These tests run on the stand-ins, and live on the real programs."""

import base64
import gc
import json
import os
import pickle
import re
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import pytest

from peterlite import (
    ConfigError,
    Image,
    Message,
    PlanLimitError,
    ProviderError,
    Request,
    Usage,
    cassette,
    peter,
    tool,
)
from peterlite._core.concurrency import Cancel, Cancelled
from peterlite._models import cli
from peterlite._models.cli import _parked
from support import python
from support.plans import CUT, LIMIT, RESETS_AT, Failure

PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlE"
    "QVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
)
ONE = Usage(requests=1, input_tokens=100, cache_read_tokens=20, output_tokens=10)


@tool
def look(name: str) -> str:
    """Look something up."""


def route(plan):
    return import_module(f"peterlite._models.cli.{plan.command}")


class Chat:
    """A conversation held by hand. It is its own requests' owner."""

    def __init__(self, plan, model=None, **options):
        self.model = model or route(plan).model(None)
        self.messages, self.options = [], {"system": "Be brief.", "tools": (look,), **options}

    def send(self, *said, **options):
        self.messages += [Message("user", one) if isinstance(one, str) else one for one in said]
        request = Request(tuple(self.messages), **{"owner": self, **self.options, **options})
        *self.events, reply = self.model.stream(request)
        self.messages.append(reply.message)
        return reply


def answers(reply, **fields):
    calls = reply.tool_calls
    return [Message("tool", f"found {c.arguments['name']}", call_id=c.id, **fields) for c in calls]


def test_calls_come_in_order_and_usage_is_counted_once(plan):
    calls = [("look", {"name": name}) for name in "abc"]
    plan.script = [["Let me see.", *calls], ["Done."], ["Again."]]
    chat = Chat(plan)
    first = chat.send("Hello")
    assert [(call.name, call.arguments) for call in first.tool_calls] == calls
    assert [(event.type, event.text) for event in chat.events] == [("text", "Let me see.")]
    replies = [first, chat.send(*answers(first)), chat.send("More")]
    assert [(reply.text, reply.stop, reply.usage) for reply in replies] == [
        ("Let me see.", "tool_calls", ONE),
        ("Done.", "end", ONE),
        ("Again.", "end", ONE),
    ]
    assert re.search("Hello.*found a.*found b.*found c.*Done.*More", plan.told())
    assert "Be brief." in json.dumps(plan.bodies)
    assert first.model.startswith(f"{plan.route}/") and "default" not in first.model
    assert len(plan.started) == 1


def test_the_model_gets_our_tools_and_no_others(plan):
    plan.script = lambda body: ["Hi."]
    for id in [None, "haiku"] if plan.command == "claude" else [None, "gpt-5.5", "unlisted"]:
        Chat(plan, route(plan).model(id)).send("Hello")
        assert plan.offered() == ["look"]
        assert (id or "") in plan.bodies[-1]["model"]
    Chat(plan, tools=(), system="").send("Hello")
    assert plan.offered() == []
    assert len(json.dumps(plan.bodies[-1])) < 5000  # the CLI's own instructions are far longer
    assert not (plan.folder / "own-server-started").exists()


def test_a_tool_of_an_mcp_server_keeps_its_name(plan):
    named = tool(look.function, name="mcp__lab__look")
    plan.script = [lambda body: [(plan.offered()[0], {"name": "a"})]]
    assert Chat(plan, tools=(named,)).send("Hello").tool_calls[0].name == "mcp__lab__look"


def test_long_descriptions_and_results_arrive_whole(plan):
    wordy = tool(look.function, description="Look. " * 1000 + "The end.")
    plan.script = [[("look", {"name": "a"})], ["Done."]]
    chat = Chat(plan, tools=(wordy,))
    chat.send(Message("tool", "row 1234\n" * 10_000, call_id=chat.send("Hello").tool_calls[0].id))
    assert "The end." in json.dumps(plan.bodies[0])
    assert plan.told().count("row 1234") == 10_000


def test_a_prompt_is_only_text(plan, tmp_path):
    (tmp_path / "private.txt").write_text("what the file holds")
    plan.script = [["One."], ["Two."], ["Three."]]
    chat = Chat(plan)
    texts = [f"See @{tmp_path}/private.txt", "/clear", "caf\u00e9 \ud83d"]
    assert [chat.send(text).text for text in texts] == ["One.", "Two.", "Three."]
    assert "what the file holds" not in plan.told()
    assert "caf\u00e9 ?" in plan.told()


def test_a_steer_reaches_the_very_next_request(plan):
    plan.script = [[("look", {"name": "a"})], ["Done."], ["Again."]]
    chat = Chat(plan)
    assert chat.send(*answers(chat.send("Hello"), is_error=True), "Stop that").text == "Done."
    assert re.search("found a.*Stop that", plan.told())
    assert chat.send("More").text == "Again."
    assert len(plan.started) == 1


def test_images_go_in_prompts_and_results(plan):
    plan.script = [[("look", {"name": "a"})], ["Done."]]
    chat, images = Chat(plan), (Image(base64.b64decode(PIXEL)),)
    chat.send(*answers(chat.send(Message("user", "See", images=images)), images=images))
    assert [plan.told(index).count("iVBORw0KGgo") for index in (0, 1)] == [1, 2]


def test_thinking_is_clamped_to_what_the_model_has(plan):
    plan.script = lambda body: ["Hi."]
    chat = Chat(plan)
    for level in ("high", "minimal"):
        chat.send("Hello", thinking=level)
    # For some models Codex sends the effort as the last item of the input.
    sent = [f"{json.dumps(body)} {plan.told(n)}" for n, body in enumerate(plan.bodies)]
    assert [re.findall(r'"effort": "(\w+)"', text)[-1] for text in sent] == ["high", "low"]


@pytest.mark.parametrize("value", [{"a": 1}, [1]])
def test_an_answer_can_have_a_schema(plan, value):
    fields = {"properties": {"a": {"type": "integer"}}, "required": ["a"]}
    record = {"type": "object", **fields, "additionalProperties": False}
    schema = record if value == {"a": 1} else {"type": "array", "items": {"type": "integer"}}
    called = ("StructuredOutput", value if schema is record else {"value": value})
    plan.script = [["Here.", called if plan.command == "claude" else json.dumps(value)]]
    assert json.loads(Chat(plan, tools=(), schema=schema).send("Hello").text) == value
    assert "integer" in json.dumps(plan.bodies)


def test_calls_that_the_cli_answers_itself_are_counted_and_never_run(plan):
    broken = [("nothing", {}), ("look", '{"name": "cut')]
    plan.script = [broken, [*broken, ("look", {"name": "a"})]]
    reply = Chat(plan).send("Hello")
    assert ([call.arguments for call in reply.tool_calls], reply.usage) == (
        [{"name": "a"}],
        ONE + ONE,
    )


def test_a_cli_that_loops_by_itself_is_stopped(plan):
    plan.script = lambda body: [("nothing", {})]
    with pytest.raises(ProviderError, match="over 10 requests without an answer"):
        Chat(plan).send("Hello")
    assert plan.running == []


def test_a_stream_that_breaks_after_a_call_does_not_hang(plan, monkeypatch):
    monkeypatch.setattr(cli, "UNFINISHED_SECONDS", 0.2)
    plan.script = [[("look", {"name": "a"}), CUT], ["Done."], ["Done."]]
    chat = Chat(plan)
    reply = chat.send("Hello")
    if reply.tool_calls:  # whatever ran, the model must hear of it
        reply = chat.send(*answers(reply))
        assert "found a" in plan.told()
    assert reply.text == "Done."


def test_after_a_rewind_a_fresh_conversation_is_told_what_remains(plan):
    plan.script = [[("look", {"name": "a"})], ["Done."], ["Regretted."], ["Fresh."], ["Same."]]
    chat = Chat(plan)
    chat.send(*answers(chat.send("Hello")))
    chat.send("Mistake")
    del chat.messages[-2:]
    assert chat.send("Instead").text == "Fresh."
    assert re.search("Hello.*look.*found a.*Done.*Instead", plan.told())
    assert not re.search("Mistake|Regretted", plan.told())
    assert chat.send("More").text == "Same."
    assert plan.running == plan.started[1:] != []


def test_a_cli_that_died_between_requests_is_replaced(plan):
    plan.script = [[("look", {"name": "a"})], ["Done."]]
    chat = Chat(plan)
    reply = chat.send("Hello")
    os.killpg(plan.started[0], signal.SIGKILL)
    while not _parked[id(chat)].conversation.pipe.closed:
        time.sleep(0.01)
    assert chat.send(*answers(reply)).text == "Done."
    assert re.search("Hello.*found a", plan.told())


def test_a_crash_in_a_request_is_reported(plan):
    plan.script = [lambda body: os.killpg(plan.started[0], signal.SIGKILL) or ["Unheard."]]
    with pytest.raises(ProviderError, match=f"{plan.command} failed: it exited with status -9"):
        Chat(plan).send("Hello")


def test_conversations_share_a_pickled_model_and_nothing_else(plan):
    plan.script = lambda body: [" ".join(re.findall(r"word\d", json.dumps(body)))]
    model = pickle.loads(pickle.dumps(route(plan).model(None)))
    chats = [Chat(plan, model) for _ in range(3)]

    def talk(n):
        return chats[n].send(f"word{n}") and chats[n].send("Again").text

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(talk, range(3))) == [f"word{n} word{n}" for n in range(3)]
    assert len(plan.running) == 3
    assert "began elsewhere" not in json.dumps(plan.bodies)


def test_the_process_ends_with_its_owner(plan):
    plan.script = lambda body: [("look", {"name": "a"})]
    Chat(plan).send("Hello", owner=None)
    chat = Chat(plan)
    chat.send("Hello")
    assert plan.running == plan.started[1:] != []
    del chat
    gc.collect()
    assert (plan.running, len(plan.bodies)) == ([], 2)


@pytest.mark.parametrize("ending", ["pass", "os.kill(os.getpid(), 9)"])
def test_the_process_ends_with_the_interpreter(plan, ending):
    plan.script = [[("look", {"name": "a"})], ["Nobody listens."]]
    code = f"""
import os
from peterlite import Message, Request, tool
from peterlite._models.cli.{plan.command} import model
owner, look = set(), tool(lambda name: 0, name="look")
*_, reply = model().stream(Request((Message("user", "Hi"),), tools=(look,), owner=owner))
print(reply.stop, flush=True)
{ending}
"""
    assert python("-c", code).stdout == "tool_calls\n"
    for _ in range(0 if ending == "pass" else 1000):  # a killed parent can only close the pipe
        if plan.running:
            time.sleep(0.02)
    assert plan.running == []


def test_cancelling_ends_the_process_in_a_request_and_in_a_tool(plan):
    first, second = Cancel(), Cancel()
    plan.script = [[("look", {"name": "a"})], lambda body: second.set() or ["Late."]]
    chat = Chat(plan)
    chat.send("Hello", cancel=first)
    first.set()
    assert plan.running == []
    with pytest.raises(Cancelled):
        Chat(plan).send("Hello", cancel=second)
    assert plan.running == []


def test_the_deadline_ends_the_process(plan):
    release = threading.Event()
    plan.script = [["Hi."], lambda body: release.wait(30) and ["Late."]]
    chat = Chat(plan)
    chat.send("Hello", deadline=time.monotonic() + 600)
    with pytest.raises(ProviderError, match="time ran out"):
        chat.send("More", deadline=time.monotonic() + 0.1)
    release.set()
    assert plan.running == []


def test_a_plan_limit_says_when_it_resets(plan):
    plan.script = lambda body: LIMIT
    with pytest.raises(PlanLimitError, match="resets at 20") as caught:
        Chat(plan).send("Hello")
    assert caught.value.resets_at.timestamp() == RESETS_AT
    assert plan.running == []


def test_another_failure_is_no_plan_limit(plan):
    plan.script = lambda body: Failure(400, {"type": "invalid_request_error", "message": "Not so."})
    with pytest.raises(ProviderError, match="Not so") as caught:
        Chat(plan).send("Hello")
    assert type(caught.value) is ProviderError


@pytest.mark.parametrize(
    ("how", "problem", "status"),
    [(None, "not signed in. Run `", "signed out"), ("key", "not a plan", "bill an API")],
)
def test_nothing_is_sent_without_a_plan(plan, how, problem, status):
    assert route(plan).status().text == "signed in"
    plan.sign_in(how)
    with pytest.raises(ConfigError, match=problem):
        Chat(plan).send("Hello")
    assert status in route(plan).status().text
    assert plan.bodies == plan.running == []


def test_an_agent_is_gated_and_replays_without_the_cli(plan, monkeypatch):
    steps = [("python", {"code": "xs.clear()"}), ("python", {"code": "print(sum(xs) * 1111)"})]
    plan.script = [steps, ["It is 6666."]]

    def run():
        with cassette("c.jsonl", approvals=True):
            options = {"approve": lambda asked: "clear" not in asked.input["code"]}
            return peter(
                "Add.", model=route(plan).model(None), workspace={"xs": [1, 2, 3]}, **options
            )

    live = run()
    assert (live.text, live.workspace["xs"], live.usage) == ("It is 6666.", [1, 2, 3], ONE + ONE)
    assert "6666" in plan.told()
    monkeypatch.setenv("PATH", "")
    assert (run().replayed, run().text) == (True, live.text)
    assert len(plan.started) == 1
    del live
    gc.collect()
    assert plan.running == []


def test_a_session_is_steered_undone_and_cancelled(plan):
    workspace = {"xs": [1]}

    def nudge() -> str:
        """Stands for a person who types while a tool runs."""
        session.steer("Be quick")
        return "Nudged."

    plan.script = [["Hi."], [("python", {"code": "xs.append(2)"}), ("nudge", {})], ["Regretted."]]
    plan.script += [["Fresh."], lambda body: (session.cancel(), ["Late."])[1]]
    session = peter("Hello", model=plan.route, mode="auto", tools=[nudge], workspace=workspace)
    assert session.ask("Mistake").text == "Regretted."
    assert re.search("Nudged.*Be quick", plan.told())
    assert (workspace["xs"], len(plan.started)) == ([1, 2], 1)
    session.undo()
    assert (session.ask("Instead").text, workspace["xs"]) == ("Fresh.", [1])
    assert "Hello" in plan.told() and "Regretted" not in plan.told()
    assert plan.running == plan.started[1:] != []
    assert (session.ask("Last").status, plan.running) == ("aborted", [])


def end_all(plan):
    for kept in list(_parked.values()):
        kept.close()
    assert plan.running == []
