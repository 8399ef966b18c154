"""Creating and removing agents, connections and skills; other providers."""

import itertools
import shutil
import sys
from pathlib import Path

import pytest
from support import call, mcp_server
from support.standing import agent_model, calling, refusal, reply, until

from peterlite import ConfigError, Org, PeterError, Skill, UsageError
from peterlite._features.looper.records import SqliteStore
from peterlite._features.org.hub import HubDatabase

SECRET = "s3cret-of-the-connection"


def everything(org):
    return {
        "actors": org.hub.actors(),
        "bindings": org.hub.bindings(),
        "records": org.agents._manager.store.list(""),
        "files": sorted(str(path.relative_to(org.directory)) for path in org.directory.glob("*/*")),
        "lists": (org.agents.list(), [c.name for c in org.connections.list()], org.skills.list()),
        "live": [*org.agents._running, *org.connections._servers, *sorted(org.hub._served)],
    }


@pytest.fixture
def stack(org):
    """Options for an agent with a part of every kind, some of them there before it."""
    web = mcp_server.Web("stateless")
    with web.server:
        org.skills.add(Skill("old", "Was here.", "Mine."))
        org.connections.create("shared", url=web.url)
        yield {
            "model": agent_model(),
            "skills": ["old", Skill("old", "Other.", "Theirs."), Skill("new", "Is new.", "New.")],
            "connections": [
                "shared",
                {"name": "own", "url": web.url, "secrets": {"token": SECRET}},
            ],
        }


def before_each_write(monkeypatch, action):
    def run(self, statement, *values, run=HubDatabase.run):
        if statement.startswith("INSERT"):
            action()
        return run(self, statement, *values)

    def put(self, key, value, put=SqliteStore.set):
        action()
        put(self, key, value)

    monkeypatch.setattr(HubDatabase, "run", run)
    monkeypatch.setattr(SqliteStore, "set", put)


def test_create_leaves_nothing_whichever_step_fails(org, stack, monkeypatch):
    before, left = everything(org), [0]

    def fail():
        left[0] -= 1
        if left[0] == 0:
            raise OSError("disk full")

    before_each_write(monkeypatch, fail)
    for step in itertools.count(1):
        left[0] = step
        try:
            agent = org.agents.create("a", **stack)
            break
        except OSError:
            assert everything(org) == before, step
    assert step > 12 and (agent.skills, agent.connections) == (["old", "new"], ["shared", "own"])
    assert org.skills.get("old").text == "Mine."


def test_create_leaves_nothing_after_a_crash_at_any_step(org, stack, monkeypatch):
    before, copies = everything(org), []
    with monkeypatch.context() as patch:
        before_each_write(patch, lambda: copies.append(shutil.copytree("org", f"c{len(copies)}")))
        org.agents.create("a", **stack)
    assert len(copies) > 12
    for copy in copies:
        with Org(copy) as after:
            assert everything(after) == before, copy


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        ({"provider": "asistant"}, "Did you mean 'assistant'"),
        ({"provider": []}, "Unknown provider"),
        ({"model": "nonsense"}, "nonsense"),
        ({"model": 3}, "model must be"),
        ({"pyton": True}, "Did you mean 'python'"),
        ({"mode": "careful"}, "Unknown mode"),
        ({"max_turns": 0}, "1 or more"),
        ({"workspace": "absent"}, "workspaces="),
        ({"instructions": "x" * 200_000}, "198,000"),
        ({"skills": [Skill("new", "Is new.", "New."), "absent"]}, "Unknown skill"),
        ({"skills": "old"}, "a list"),
        ({"connections": ["shared", "absent"]}, "Unknown connection"),
        ({"connections": [{"name": "x", "commando": []}]}, "Did you mean 'command'"),
        ({"connections": [{"name": "x", "command": ["./no-such-program"]}]}, "cannot be started"),
    ],
)
def test_create_leaves_nothing_for_wrong_input(org, stack, wrong, words):
    before = everything(org)
    with pytest.raises(PeterError, match=words):
        org.agents.create("a", **{**stack, **wrong})
    assert everything(org) == before


def test_remove_takes_the_chats_and_the_connections_made_with_it(org, stack):
    org.skills.add(stack["skills"][-1])
    before, agent = everything(org), org.agents.create("a", **stack)
    assert refusal(org.agents.create, "a") == "state"
    assert org.agents.list() == [agent] == list({agent, org.agents.get(agent.id)})
    reply(agent)
    org.agents.remove("a")
    assert everything(org) == before
    assert (refusal(org.agents.stop, "a"), refusal(agent.chats)) == ("unknown", "not_connected")


def test_secrets_are_write_only_and_connections_rejoin(org, reopen):
    made = org.connections.create("env", command=mcp_server.command(), secrets={"PW": SECRET})
    assert (made.kind, made.state, made.secrets) == ("command", "connected", ["PW"])
    model = agent_model(calling(call("env__environment")))
    org.agents.create("a", model=model, connections=[made])
    org = reopen(models=[model])
    assert "[secret:" in reply(org.agents.get("a"))
    assert SECRET not in str([org.person.call("connections", "list"), org.events, model.requests])

    def holders():
        return [
            p for p in Path("org").rglob("*") if p.is_file() and SECRET.encode() in p.read_bytes()
        ]

    assert holders() == [Path("org/connections", made.id)]
    assert sys.platform == "win32" or holders()[0].stat().st_mode & 0o077 == 0
    org.connections.remove("env")
    assert (holders(), org.agents.get("a").connections) == ([], [])


def test_a_server_that_is_away_is_not_connected_until_it_is_back(org, reopen):
    made = org.connections.create("calc", command=mcp_server.command())
    org.hub.bind("person", "calc", made.id, "tools")
    assert org.person.call("calc", "call", name="fail")["failed"] is True
    assert refusal(org.person.call, "calc", "call", name="absent") == "unknown"
    org.events.clear()
    assert refusal(org.person.call, "calc", "call", name="die") == "not_connected"
    until(lambda: {"state": "down"} in [event.data for event in org.events])
    org.connections._servers[made.id].connect()
    assert "get_sum" in [entry["name"] for entry in org.person.call("calc", "list")]
    Path("org/connections", made.id).unlink()
    broken = reopen().connections.get("calc")
    assert broken.state == "down" and "create it again" in broken.error


def test_a_connection_may_be_made_while_its_server_is_down(org):
    made = org.connections.create("later", command=["./not-yet"], wait=False)
    org.hub.bind("person", "later", made.id, "tools")
    assert refusal(org.person.call, "later", "list") == "not_connected"
    assert refusal(org.connections.create, "later", command=["x"]) == "state"
    for name, given in [("settings", {"command": ["x"]}), ("a b", {"command": ["x"]}), ("x", {})]:
        with pytest.raises(UsageError):
            org.connections.create(name, **given)
    assert [one.name for one in org.connections.list()] == ["later"]


def test_a_skill_is_copied_from_its_folder_and_replaced_for_every_agent(org, reopen):
    Path("tea/notes").mkdir(parents=True)
    Path("tea/SKILL.md").write_bytes(b"---\r\nname: tea\r\ndescription: Brew.\r\n---\r\nBoil.\r\n")
    Path("tea/notes/heat.md").write_text("80 °C", "utf-8-sig")
    Path("tea/.env").write_text("private")
    Path("tea/cup.png").write_bytes(b"\x89PNG\0\xff")
    Path("tea/kinds.csv").write_text("Grün", "cp1252")
    with pytest.raises(ConfigError, match=r"kinds\.csv.*not UTF-8"):
        org.skills.add("tea")
    Path("tea/kinds.csv").unlink()
    assert org.skills.add("tea").description == "Brew."
    shutil.rmtree("tea")
    asks = [call("settings__skill", name="tea", path=p) for p in ("notes/heat.md", ".env", None)]
    model = agent_model(calling(*asks))
    org.agents.create("a", model=model, skills=["tea"])
    org = reopen(models=[model])
    agent = org.agents.get("a")
    assert reply(agent).strip() == "Got Boil."
    assert [m.output[:9] for m in agent.history("chat")[1:3]] == ["80 °C", '{"error":']
    org.person.call("skills", "add", name="tea", description="Steep.", text="Wait.")
    assert reply(agent) == "Got Wait."
    assert refusal(org.skills.remove, "tea") == "state"
    org.agents.update("a", skills=[])
    org.skills.remove(org.skills.get("tea"))
    assert org.person.call("skills", "list") == []
    with pytest.raises(UsageError, match=r"SKILL\.md"):
        org.skills.add("tea")


class Parrots:
    """A provider that shares nothing with the assistant."""

    name, working = "parrot", False

    def __init__(self, interface="chat@1"):
        self.interface, self.told = interface, []

    def open(self, actor, name, folder, options):
        def send(chat: str, text: str) -> str:
            return f"{options['word']} {actor.call('settings', 'get')['instructions']} {text}"

        actor.export("chat", self.interface, [send])
        return self

    def __getattr__(self, verb):
        return lambda *arguments: self.told.append(verb) or True


def test_another_provider_plugs_in(reopen):
    parrots = Parrots()
    org = reopen(providers=[parrots])
    made = org.person.call(
        "agents", "create", name="p", provider="parrot", word="Squawk", instructions="!"
    )
    assert org.agents.get(made["id"]).send("chat", "hi") == "Squawk ! hi"
    org.person.call("agents", "set_model", agent="p", model="ollama/x")
    org.agents.stop("p")
    org.agents.start("p")
    assert org.agents.choices()["providers"] == ["assistant", "parrot"]
    assert "providers=" in reopen().agents.get("p").error
    assert parrots.told == ["set_model", "start", "set_model", "stop", "start", "close"]
    upgraded = reopen(providers=[Parrots("chat@2")])
    assert upgraded.agents.get("p").send("chat", "again") == "Squawk ! again"
