"""The bundled agent: chats, settings, tools, the gate and restarts."""

from pathlib import Path

import pytest
from support import call, mcp_server, py, unreachable
from support.standing import agent_model, calling, echo, refusal, reply, said, until

from peterlite import (
    ProviderError,
    RefusedError,
    Skill,
    UsageError,
    cassette,
    init,
    permissions,
    sessions,
)
from peterlite._features.looper.history import RESUMED_LINE


def texts(agent, chat="chat"):
    return [message.text for message in agent.history(chat)]


def test_it_works_in_several_chats_and_says_so(org, hold):
    agent = org.agents.create("Sales helper", model=agent_model(hold.echo))
    assert (agent.status, agent.working, agent.chats()) == ("idle", False, [])
    for chat in "ab":
        agent.send(chat, f"In {chat}")
    hold.reached(2)
    assert (agent.status, org.settled(0)) == ("working", False)
    assert {(c["id"], c["title"], c["state"]) for c in agent.chats()} == {
        ("a", "In a", "thinking"),
        ("b", "In b", "thinking"),
    }
    agent.cancel("b")
    hold.release()
    assert org.settled(30) and agent.status == "idle"
    assert (texts(agent, "a"), texts(agent, "b")) == (["In a", "re: In a"], ["In b", "Cancelled."])
    heard = [(e.type, e.text) for e in org.events if e.data.get("chat") == "a" and "id" in e.data]
    assert heard == [("message", "In a"), ("delta", "re: In a"), ("message", "re: In a")]


def test_stopped_it_can_be_read_and_refuses_busy_also_after_a_restart(org, reopen, hold):
    model = agent_model(hold.echo)
    agent = org.agents.create("a", model=model)
    agent.send("chat", "one")
    hold.reached()
    org.agents.stop("a")
    org = reopen(models=[model])
    agent = org.agents.get("a")
    assert (agent.status, texts(agent)) == ("stopped", ["one", "Cancelled."])
    assert refusal(agent.send, "chat", "two") == "busy"
    org.agents.start(agent)
    assert agent.status == "idle"
    hold.release()
    assert reply(agent, "three") == "re: three" and len(texts(agent)) == 4


def test_an_unanswered_message_leaves_a_problem_until_the_next_reply(org, reopen):
    agent = org.agents.create("a", model=agent_model(lambda request: ProviderError("Down.")))
    agent.send("chat", "one")
    assert org.settled(30)
    model = agent_model()
    agent = reopen(models=[model]).agents.get("a")
    assert agent.chats()[0]["problem"] == {"code": "failed", "message": "Down."}
    assert agent.problem("chat").code == "failed" and model.requests == []
    assert reply(agent, "two") == "re: two" and said(model.turns[0]) == ["one", "two"]


def test_a_turn_goes_on_after_a_restart_once_its_model_is_there(org, reopen, hold):
    org.agents.create("a", model=agent_model(hold.echo, name="ollama/x")).send("chat", "one")
    hold.reached()
    org = reopen()
    agent = org.agents.get("a")
    assert (agent.status, texts(agent)) == ("unavailable", ["one"]) and "models=" in agent.error
    assert refusal(org.agents.start, "a") == refusal(agent.send, "chat", "two") == "unavailable"
    org.agents.set_model("a", agent_model(lambda request: "Back."))
    assert org.settled(30) and texts(agent) == ["one", RESUMED_LINE, "Back."]
    assert texts(reopen(models=[unreachable()]).agents.get("a")) == ["one", RESUMED_LINE, "Back."]


def test_the_model_can_be_changed_and_the_choice_lasts(reopen):
    models = {name: agent_model(lambda request, name=name: name) for name in ("small", "large")}
    org = reopen(models=models)
    agent = org.agents.create("a", model="small")
    assert reply(agent) == "small"
    assert refusal(org.agents.set_model, "a", "no such thing") == "unknown"
    org.agents.set_model("a", "large")
    assert (reply(agent), agent.model) == ("large", "large")
    assert reply(reopen(models=models).agents.get("a")) == "large"


def test_it_reads_its_own_instructions_and_skills_and_no_others(org):
    org.skills.add({"name": "tea", "description": "Brew.", "text": "Boil.", "files": {"t": "80"}})
    org.skills.add(Skill("vault", "Opens the vault.", "Turn left."))
    asks = [{"name": "tea"}, {"name": "tea", "path": "t"}, {"name": "vault"}]
    model = agent_model(calling(*(call("settings__skill", **ask) for ask in asks)))
    agent = org.agents.create("a", model=model, instructions="Be brief.", skills=["tea"])
    other = org.agents.create("b", model=model, instructions="Be grand.", skills=["vault"])
    assert '"code": "unknown"' in reply(agent)
    assert [m.output for m in agent.history("chat")[1:3]] == ["Boil.", "80"]
    system = model.turns[0].system
    assert "Be brief." in system and "tea: Brew." in system
    assert not any(words in system for words in ("Boil", "grand", "vault"))
    assert not any(words in str(model.routings[0]) for words in ("brief", "Brew", "skill"))
    heard = {}
    for one in (agent, other):
        org.agents._running[one.id]._actor.listen(heard.setdefault(one.name, []).append)
    org.agents.update("a", instructions="Be kind.", skills=[])
    assert (len(heard["a"]), heard["b"]) == (1, [])
    reply(agent)
    assert model.turns[-1].system.endswith("Be kind.") and model.turns[-1].tools == ()


def test_it_has_the_tools_exposed_to_it_and_no_others(org):
    org.connections.create("calc", command=mcp_server.command())
    model = agent_model(calling(call("calc__get_sum", a=2, b=3)))
    agent = org.agents.create("a", model=model)
    assert "unknown_tool" in reply(agent)
    org.agents.expose("a", "calc")
    org.agents.expose("a", "calc")
    assert reply(agent) == 'Got {"sum": 5}\nIt is 5.' and agent.connections == ["calc"]
    assert org.connections.get("calc").exposed_to == [agent.id]
    assert (agent.id, "calc", "call") in [tuple(r.values())[2:5] for r in org.hub.audit()]
    org.agents.unexpose("a", "calc")
    assert "unknown_tool" in reply(agent)


def give_tools(org, agent, slot, entries, run=lambda name, arguments: {"output": name}):
    def list():
        return entries

    def call(name: str, arguments: dict):
        return run(name, arguments)

    actor = org.hub.create(slot)
    actor.export("tools", "tools@1", [list, call])
    org.hub.bind(agent.id, slot, actor.id, "tools")
    return actor


def test_a_rule_on_a_path_covers_a_connections_tool_that_is_given_it(org):
    model = agent_model(calling(call("x__save", path="raw/a.csv")))
    agent = org.agents.create("a", model=model)
    give_tools(org, agent, "x", [{"name": "save"}])
    assert reply(agent) == "Got save"
    permissions(deny=["write(raw/**)"])
    assert "Refused by the deny rule" in reply(agent)


def test_tools_that_clash_overflow_or_are_away_are_left_out_and_reported(org):
    model = agent_model(calling(call("x__a_b")))
    agent = org.agents.create("a", model=model)
    give_tools(org, agent, "away", []).withdraw("tools")
    give_tools(org, agent, "x", [{"name": "a.b", "description": "d" * 2000}, {"name": "a b"}])
    give_tools(org, agent, "big", [{"name": "t", "parameters": {"title": "t" * 300_000}}])
    give_tools(org, agent, "many", [{"name": f"{n}".ljust(99, "n")} for n in range(127)])
    assert reply(agent) == "Got a.b"
    tools = model.turns[0].tools
    assert (len(tools), len(tools[0].description), len(tools[1].name)) == (127, 1024, 64)
    (notice,) = [event.text for event in org.events if event.type == "notice"]
    assert notice.splitlines() == org.person.call(agent.id, "state")["left_out"]
    assert [line.split()[3] for line in notice.splitlines()] == ["away", "named", "out:", "out:"]


def test_a_connections_tools_pass_the_gate(reopen):
    asked, ran = [], []
    org = reopen(approve=lambda approval: asked.append(approval) or False)
    for mode in ("manual", "plan"):
        agent = org.agents.create(mode, model=agent_model(calling(call("x__pay"))), mode=mode)
        give_tools(org, agent, "x", [{"name": "pay"}], lambda *call: ran.append(call))
        reply(agent)
        assert agent.history("chat")[1].state == "refused"
    assert ([(a.agent, a.tool) for a in asked], ran) == ([("manual", "mcp__x__pay")], [])


@pytest.mark.parametrize(("mode", "code"), [("auto", "failed"), ("manual", "refused")])
def test_only_the_gate_makes_a_call_refused_whatever_the_tool_says(reopen, mode, code):
    org = reopen(approve=lambda approval: False)
    agent = org.agents.create("a", model=agent_model(calling(call("x__pay"))), mode=mode)
    declined = {"output": "Refused by the bank.", "failed": True}
    give_tools(org, agent, "x", [{"name": "pay"}], lambda *call: declined)
    reply(agent)
    assert agent.history("chat")[1].text == f"x__pay: {code}"


def test_python_runs_on_the_workspace_which_a_restart_must_supply(org, reopen):
    space, model = {"xs": [1, 2]}, agent_model(calling(py("total = sum(xs); total")))
    assert (
        "3" in reply(org.agents.create("a", model=model, workspace=space)) and space["total"] == 3
    )
    assert "NameError" in reply(org.agents.create("b", model=model, python=True))
    assert "unknown_tool" in reply(org.agents.create("c", model=model))
    assert "workspaces=" in reopen(models=[model]).agents.get("a").error
    org = reopen(models=[model], workspaces={"a": {"xs": [40, 2]}})
    assert "42" in reply(org.agents.get("a"))


def waiting_writer(org, chat="chat"):
    def answer(request):
        code = "open('out.txt', 'w').write('x')"
        return echo(request) if said(request)[-1] != "Write." else calling(py(code))(request)

    agent = org.agents.create("a", model=agent_model(answer), python=True)
    agent.send(chat, "Write.")
    return agent, until(agent.approvals)[0]


@pytest.mark.parametrize("allow", [True, False])
def test_a_risky_call_waits_for_the_person_while_other_chats_go_on(org, allow):
    agent, question = waiting_writer(org)
    assert (question["chat"], question["tool"]) == ("chat", "python")
    assert "out.txt" in question["text"] and not Path("out.txt").exists()
    waiting = agent.history("chat")[-1]
    assert (waiting.text, waiting.state) == ("python: waiting for approval", "waiting")
    agent.send("other", "Hello")
    until(lambda: len(agent.history("other")) == 2)
    agent.answer(question["id"], allow, "Not today.")
    assert refusal(agent.answer, question["id"], True) == "unknown"
    assert org.settled(30) and Path("out.txt").exists() == allow
    assert allow or "Not today." in texts(agent)[-1]
    assert [e.type for e in org.events if e.slot.endswith("approvals")] == ["approval", "answered"]


@pytest.mark.parametrize("how", ["cancel", "stop", "remove", "close"])
def test_cutting_a_turn_withdraws_its_question(org, how):
    agent, _ = waiting_writer(org)
    cut = {"cancel": lambda: agent.cancel("chat"), "close": org.close}
    cut.get(how, lambda: getattr(org.agents, how)("a"))()
    assert org.settled(30) and not Path("out.txt").exists()
    if how in ("cancel", "stop"):
        assert (agent.approvals(), texts(agent)[1:]) == ([], ["python: cancelled", "Cancelled."])
        assert "Refused" not in agent.history("chat")[1].output


def test_a_grant_to_chat_is_no_grant_to_approve(org):
    agent, question = waiting_writer(org)
    program = org.hub.create("program")
    org.hub.bind(program.id, "chat", agent.id, "chat")
    assert refusal(program.call, "chat", "answer", id=question["id"], allow=True) == "unimplemented"
    assert refusal(program.call, f"{agent.id}.approvals", "list") == "not_connected"
    assert refusal(program.bind, program.id, "x", agent.id, "approvals") == "forbidden"


def test_a_run_replays_without_its_model_or_its_server(org):
    def run(model, connections):
        agent = org.agents.create(
            "a", model=model, python=True, mode="auto", connections=connections
        )
        said = reply(agent), [message.output for message in agent.history("chat")]
        org.agents.remove("a")
        return said

    with cassette("c.jsonl"):
        model = agent_model(calling(py("6 * 7"), call("calc__pid")))
        recorded = run(model, [{"name": "calc", "command": mcp_server.command()}])
    with cassette("c.jsonl", replay="replay"):
        assert run(unreachable(), []) == recorded and "42" in recorded[1][1]


def test_the_model_is_told_of_the_workspace_and_the_project_gets_no_session(org):
    init()
    model = agent_model(calling(py("1")))
    reply(org.agents.create("a", model=model, workspace={"sales": [1, 2]}))
    assert "sales: list" in model.turns[0].system and sessions() == []


def test_permission_rules_hold_for_connections(org):
    ran, agent = [], org.agents.create("a", model=agent_model(calling(call("x__pay"))))
    give_tools(org, agent, "x", [{"name": "pay"}], lambda *call: ran.append(call))
    permissions(deny=["mcp__x__pay"])
    try:
        assert "Refused" in reply(agent) and ran == []
    finally:
        permissions(remove=["mcp__x__pay"])


@pytest.mark.parametrize(
    "schema",
    [
        {"properties": {"a": {"type": "string", "pattern": r"^\p{L}+$"}}},
        {"properties": {"a": {"$ref": "other.json"}}},
        {"patternProperties": {"^a": {}}, "additionalProperties": False},
    ],
)
def test_a_schema_beyond_the_checker_is_left_to_its_provider(org, schema):
    agent = org.agents.create("a", model=agent_model(calling(call("x__t", a="b"))))
    give_tools(org, agent, "x", [{"name": "t", "parameters": schema}])
    assert reply(agent) == "Got t"


def test_arguments_that_break_a_providers_schema_do_not_reach_it(org):
    agent, ran = org.agents.create("a", model=agent_model(calling(call("x__t", a="b")))), []
    schema = {"properties": {"a": {"type": "integer"}}}
    give_tools(org, agent, "x", [{"name": "t", "parameters": schema}], lambda *a: ran.append(a))
    assert '"invalid"' in reply(agent) and not ran


def test_odd_arguments(org, reopen):
    async def later(event):
        pass

    agent = org.agents.create("a", model=agent_model())
    reply(agent)
    first, last = agent.history("chat", limit=10**30)
    assert agent.history("chat", before=last) == [first] and org.hub.audit(10**30)
    with pytest.raises(RefusedError) as caught:
        org.agents.create("b", workspace="absent")
    assert caught.value.code == "unknown"
    with pytest.raises(UsageError, match="0 or more"):
        org.hub.audit(-1)
    with pytest.raises(UsageError, match="async"):
        org.person.listen(later)
    with pytest.raises(UsageError, match="async"):
        reopen(approve=later)
