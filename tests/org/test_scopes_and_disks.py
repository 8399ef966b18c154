"""An actor's chats are its own, and a full disk is a refusal."""

import contextlib
import shutil
from pathlib import Path

import pytest
from support import py
from support.standing import agent_model, point_at, refusal, reply, texts

from peterlite import Looper, Org


def program(org, agent, name):
    made = org.hub.create(name)
    org.hub.bind(made.id, "desk", agent.id, "chat")
    return made


def test_each_calling_actor_is_a_scope(hold):
    model, heard = agent_model(hold.echo, point_at("ann")), []
    with Org("org", models=[model]) as org:
        agent = org.agents.create("Desk", model="fake")
        ann, bob = program(org, agent, "ann"), program(org, agent, "bob")
        bob.listen(heard.append)
        ann.call("desk", "send", chat="ann", text="4417")
        hold.reached()
        bob.call("desk", "send", chat="bob", text="Hello")
        hold.reached(2)
        hold.release()
        assert org.settled(30) and "4417" not in f"{model.turns[1]} {model.routings[1]} {heard}"
        assert "re: Hello" in [event.text for event in heard]
        assert [chat["id"] for chat in bob.call("desk", "list")] == ["bob"]
        assert refusal(bob.call, "desk", "send", chat="ann", text="Me too") == "forbidden"
        for method in ("history", "draft", "cancel", "retry", "delete"):
            assert refusal(bob.call, "desk", method, chat="ann") == "forbidden"
        assert refusal(bob.call, "desk", "rename", chat="ann", title="Mine") == "forbidden"
        agent.send("ann", "From the person")
        org.hub.bind(bob.id, "questions", agent.id, "approvals")
        assert bob.call("desk", "history", chat="ann")[2]["text"] == "From the person"


def test_a_chat_from_before_scopes_is_the_persons():
    shutil.copytree(Path(__file__).parents[1] / "compatibility/1/org", "org")
    with Org("org", models=[agent_model()]) as org:
        agent = org.agents.get("Analyst")
        before = agent.history("monday")
        nightly = program(org, agent, "nightly")
        assert refusal(nightly.call, "desk", "history", chat="monday") == "forbidden"
        assert nightly.call("desk", "list") == []
        agent.send("monday", "More?")
        assert org.settled(30) and agent.history("monday")[: len(before)] == before


@contextlib.contextmanager
def full_disk():
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_full_disk_is_a_refusal_and_all_goes_on_once_there_is_room():
    with Looper(agent_model(), store="s.db") as looper, Org("org", models=[agent_model()]) as org:
        agent = org.agents.create("Desk", model="fake")
        with full_disk():
            codes = {
                refusal(looper.send, "a", "lost"),
                refusal(agent.send, "a", "lost"),
                refusal(org.agents.create, "Other", model="fake"),
                refusal(org.agents.stop, "Desk"),
                refusal(org.hub.create, "program"),
            }
        assert codes == {"unavailable"}
        looper.send("a", "one")
        agent.send("a", "one")
        assert looper.settled(30) and org.settled(30)
        assert texts(looper, "a") == [m.text for m in agent.history("a")] == ["one", "re: one"]


def test_the_variables_of_one_actors_chat_are_not_anothers():
    def answer(request):
        last = request.messages[-1]
        return last.text if last.role == "tool" else py(last.text)

    with Org("org", models=[agent_model(answer)]) as org:
        agent = org.agents.create("Desk", model="fake", python=True, mode="auto")
        program(org, agent, "ann").call("desk", "send", chat="ann", text="account = 4417")
        assert org.settled(30) and "NameError" in reply(agent, "account")
        reply(agent, "mine = 7")
        assert reply(agent, "mine", chat="another") == "7"
