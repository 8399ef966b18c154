import json
from pathlib import Path

import pytest
from support import call, py, results, unreachable
from support.mcp_server import Web, command, entry, text, until

from peterlite import (
    BlockedError,
    BudgetError,
    FakeModel,
    McpServer,
    PeterWarning,
    RefusedError,
    Session,
    UsageError,
    cassette,
    complete,
    permissions,
    peter,
    register,
    trust,
)


@pytest.fixture
def lab():
    with McpServer(command(), name="lab") as server:
        yield server


def run(*steps, **options):
    model = FakeModel([*steps, "Done."])
    session = peter("Go.", **{"model": model, "mode": "auto", "workspace": {}, **options})
    return session, model.requests[0] if model.requests else None


def told(request):
    return request.system + "".join(message.text for message in request.messages)


def configure(**entries):
    made = {name: {"command": argv[0], "args": argv[1:]} for name, argv in entries.items()}
    Path(".mcp.json").write_text(json.dumps({"mcpServers": made}))
    trust()


def test_agent_code_calls_tools_as_functions(lab):
    code = "xs = [peter.mcp.lab.get_sum(a=n, b=1)['sum'] for n in range(3)]"
    session, request = run(py(code), py("peter.mcp['lab']['get-sum'].help()"), tools=[lab])
    assert session.workspace["xs"] == [1, 2, 3]
    assert "get_sum(a: int, b?: int)  # Does get-sum.\n" in told(request)
    assert "Be kind." in told(request) and "More words" in results(session)[1]
    assert not [tool for tool in request.tools if tool.name.startswith("mcp")]


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("peter.mcp.lab.fail()", "No such city"),
        ("peter.mcp.lab.ecko()", "Did you mean 'echo'"),
        ("peter.mcp.lib.echo()", "Did you mean 'lab'"),
        ("peter.mcp.lab.get_sum(1)", "only keyword arguments"),
        ("peter.mcp.lab.get_sum(a=1, c=2)", "Unknown name 'c'"),
        ("peter.help('peter.mcp.lab.echo')", "Does echo"),
        ("dir(peter.mcp.lab)", "'get_sum'"),
        ("list(peter.mcp), peter.mcp, peter.mcp.lab, peter.mcp.lab.echo", "MCP function lab.echo"),
    ],
)
def test_what_agent_code_is_told(lab, code, said):
    assert said in results(run(py(code), tools=[lab])[0])[0]


def test_direct_tools():
    with McpServer(command(), name="lab", direct=["get-sum"]) as lab:
        session, request = run(call("mcp__lab__get_sum", a=1, b=2), tools=[lab])
    assert [t.name for t in request.tools if "mcp" in t.name] == ["mcp__lab__get_sum"]
    assert "get_sum(" not in told(request) and "echo(" in told(request)
    assert results(session)[0] == '{"sum": 3}\nIt is 3.'
    with McpServer(command(), direct=["sum"]) as lab, pytest.raises(UsageError, match="get_sum"):
        run(tools=[lab])


def test_without_python_every_tool_is_direct(lab):
    assert len(run(tools=["none", lab])[1].tools) == 10
    model = FakeModel(["Hello."])
    complete("Hi.", model=model, tools=lab.list_tools())
    assert len(model.requests[0].tools) == 10


def test_each_call_meets_the_gate_with_its_real_arguments(lab):
    asked = []

    def approve(question):
        asked.append((question.tool, question.input))
        return question.tool == "python"

    session, _ = run(
        py("peter.mcp.lab.get_sum(a=2 * 4)"), tools=[lab], mode="manual", approve=approve
    )
    assert asked[-1] == ("mcp__lab__get_sum", {"a": 8}) and "efused" in results(session)[0]
    permissions(deny=["mcp__lab__get-*"])
    try:
        assert "rule" in results(run(py("peter.mcp.lab.get_sum(a=1)"), tools=[lab])[0])[0]
    finally:
        permissions(remove=["mcp__lab__get-*"])
    assert "tools/call" not in [message.get("method") for message in lab.call("heard")[:-1]]


def test_a_declared_risk_spares_the_question():
    with McpServer(command(), name="lab", direct=True) as lab, pytest.raises(BlockedError):
        run(call("mcp__lab__echo"), tools=[lab], mode="manual")
    with McpServer(command(), name="lab", direct=True, risk=0) as lab:
        assert results(run(call("mcp__lab__echo"), tools=[lab], mode="manual")[0]) == ["{}"]


def test_sending_a_secret_stops_even_auto_mode(lab, monkeypatch):
    monkeypatch.setenv("LAB_API_KEY", "not-for-the-mcp-server")
    with pytest.raises(BlockedError, match="LAB_API_KEY"):
        run(
            py("peter.mcp.lab.echo(from_=text)"),
            tools=[lab],
            workspace={"text": "not-for-the-mcp-server"},
        )


def test_a_replay_starts_no_server():
    code = """
from peterlite import RefusedError
total, names = peter.mcp.lab.get_sum(a=1, b=2), dir(peter.mcp.lab)
try:
    peter.mcp.lab.fail()
except RefusedError as error:
    why = (error.code, str(error))
"""
    steps = [py(code), call("mcp__lab__echo", from_="a"), call("mcp__lab__echo", wrong=1)]
    sessions = []
    for options in ({}, {"model": unreachable()}):
        lab = McpServer(command(), name="lab", env={"STARTS": "starts"}, direct=["echo"])
        with lab, cassette("c.jsonl"):
            sessions.append(run(*steps, tools=[lab], **options)[0])
    live, replayed = sessions
    assert replayed.replayed and lab.state == "idle" and Path("starts").read_text() == "started\n"
    assert results(replayed) == results(live)
    for session in sessions:
        assert session.workspace["total"] == {"sum": 3} and "echo" in session.workspace["names"]
        assert session.workspace["why"] == ("failed", "No such city.")


def test_a_configured_server_is_replayed_where_the_project_is_not_trusted():
    configure(lab=command())
    with cassette("c.jsonl"):
        run(py("x = peter.mcp.lab.get_sum(a=4)"))
    assert peter.mcp.lab.get_sum(a=1) == {"sum": 1}  # for the user too
    peter.mcp.lab._source.close()
    trust(revoke=True)
    with cassette("c.jsonl", replay="replay"):
        assert run(model=unreachable())[0].workspace["x"] == {"sum": 4}
    with pytest.raises(RefusedError, match="trusted"):
        peter.mcp.lab.get_sum(a=1)


def test_a_broken_server_stops_only_the_run_that_named_it():
    with McpServer(command(quirk="broken")) as lab, pytest.raises(RefusedError, match="log in"):
        run(tools=[lab])
    configure(broken=command(quirk="broken"))
    for tools in (["-broken"], "minimal"):
        assert "broken" not in told(run(tools=tools)[1])
    with pytest.warns(PeterWarning, match="(?s)Cannot log in.*without it"):
        assert "broken is not connected" in told(run()[1])
    assert run()[0].text == "Done."  # and it is said only once
    peter.mcp.broken._source.close()


def test_servers_as_extensions(lab):
    step = py("peter.mcp.lab.get_sum(a=5)")
    assert "5" in results(run(step, extensions=[lab])[0])[0]
    remove = register(lab)
    try:
        assert "5" in results(run(step)[0])[0]
    finally:
        remove()
    with pytest.raises(UsageError, match="Two servers"):
        run(tools=[lab, McpServer(["other"], name="lab")])


def test_cancelling_the_session_cancels_the_call():
    site = Web("stateless")
    with site.server, McpServer(url=site.url, name="lab") as lab:
        session, _ = run(py("peter.mcp.lab.hang()"), tools=[lab], background=True)
        assert site.hanging.wait(30)
        session.cancel()
        assert site.hung_up.wait(30)
        until(lambda: session.status == "aborted")


def test_a_steps_timeout_and_the_budget_bound_a_call():
    with McpServer(command(), name="lab", direct=["hang"], timeout=3600).connect() as lab:
        run(py("peter.mcp.lab.echo()"), tools=[lab])  # so that the timeout strikes in no import
        session, _ = run(py("peter.mcp.lab.hang()", timeout=0.05), tools=[lab], background=True)
        assert "Timeout" in results(session.wait(30))[0]
        with pytest.raises(BudgetError):
            run(call("mcp__lab__hang"), tools=[lab], budget={"seconds": 0.2})


def test_a_long_list_is_cut_to_names_and_a_changed_one_reaches_the_model():
    site = Web("stateless")
    site.brain.tools += [entry(f"tool_{n}", {"x" * 200: {}}) for n in range(40)]
    with site.server, McpServer(url=site.url, name="lab") as lab:
        assert "tool_38, tool_39" in lab.note() and len(lab.note()) < 7000
        model = FakeModel(["One.", "Two."])
        session = peter("Go.", model=model, tools=[lab], workspace={})
        lab.call("grow")
        until(lambda: "grown" in lab.note())
        session.ask("Again.")
    assert "grown" not in told(model.requests[0]) and "grown" in told(model.requests[1])


@pytest.mark.parametrize(
    ("said", "structured", "times"),
    [
        ("Tides at Oban", {"hits": 1}, 1),
        ('{"b": "Oban", "a": 1}', {"a": 1, "b": "Oban"}, 0),
        ("Oban", {"result": "Oban"}, 0),
    ],
)
def test_text_beside_a_structured_result_is_shown_unless_it_repeats_it(
    lab, said, structured, times
):
    code = f"found = peter.mcp.lab.raw(**{text(said, structuredContent=structured)})"
    space = {}
    session, _ = run(py(code), tools=[lab], workspace=space)
    assert (space["found"], results(session)[0].count("Oban")) == (structured, times)


def test_a_picture_goes_to_the_model(lab, monkeypatch):
    monkeypatch.setattr(FakeModel, "takes_images", True, raising=False)
    block = {"type": "image", "mimeType": "image/png", "data": "UE5H"}
    session, _ = run(py(f"peter.mcp.lab.raw(content=[{block}])"), tools=[lab])
    (result,) = [message for message in session.messages if message.role == "tool"]
    assert "[image image/png]" in result.text and result.images[0].data == b"PNG"


@pytest.mark.parametrize(("tools", "is_offered"), [("-lab", 0), ("minimal", 0), ("-edit", 1)])
def test_a_server_that_was_left_out_stays_out_of_sub_agents_and_loaded_sessions(tools, is_offered):
    configure(lab=command())
    model = FakeModel([py("peter('Help.')"), "Helped.", "Done.", "Again."])
    s = peter("Go.", model=model, mode="auto", workspace={}, tools=tools)
    Session.loads(s.dumps(), model=model).ask("More.")
    assert ["get_sum" in told(request) for request in model.requests] == [is_offered] * 4
