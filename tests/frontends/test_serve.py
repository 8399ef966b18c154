"""An Org over HTTP. The page itself is tried in a browser, in tests/live/test_page.py."""

import contextlib
import http.client
import itertools
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import child_environment, cli
from support.standing import agent_model, until

from peterlite import Org
from peterlite._frontends import org_server


class Client:
    def __init__(self, url, token):
        self.address, self.token = url.removeprefix("http://"), token

    @contextlib.contextmanager
    def request(self, method, path, body=None, **headers):
        with contextlib.closing(http.client.HTTPConnection(self.address, timeout=30)) as connection:
            connection.request(
                method, path, body, {"Authorization": f"Bearer {self.token}", **headers}
            )
            with connection.getresponse() as response:
                yield response

    def ask(self, *arguments, **headers):
        with self.request(*arguments, **headers) as response:
            body = json.load(response)
        return (response.status, body["error"]["code"]) if "error" in body else body

    def call(self, slot, method, /, **arguments):
        found = self.ask("POST", f"/v1/call/{slot}/{method}", json.dumps(arguments))
        return found["result"] if isinstance(found, dict) else found

    @contextlib.contextmanager
    def events(self):
        with self.request("GET", "/v1/events") as response:
            heard = (json.loads(line[6:]) for line in response if line.startswith(b"data: "))
            assert next(heard) == {"type": "ready"}
            yield heard


@pytest.fixture
def org():
    with Org("org", models=[agent_model()]) as opened:
        yield opened


@pytest.fixture
def person(org):
    server = org.serve()
    return Client(server.url, server.token)


def program_for(person, agent):
    made = person.call("actors", "create", name="script")
    person.call(
        "bindings", "bind", consumer=made["id"], slot="helper", provider=agent, export="chat"
    )
    program = Client(person.address, made["credential"])
    program.id = made["id"]
    return program


def test_a_program_acts_under_its_own_credential_and_bindings(org, person):
    mine, other = (person.call("agents", "create", name=n, model="fake")["id"] for n in "ab")
    program = program_for(person, mine)
    assert [row["slot"] for row in program.ask("GET", "/v1/slots")["slots"]] == ["helper"]
    with program.events() as heard:
        person.call(other, "send", chat="c", text="Private")
        assert org.settled(30)
        id = program.call("helper", "send", chat="c", text="Hi <b>")
        events = list(itertools.islice((event for event in heard if "id" in event["data"]), 3))
    assert [event["type"] for event in events] == ["message", "delta", "message"]
    history = program.call("helper", "history", chat="c")
    assert history == [events[0]["data"]["message"], events[2]["data"]["message"]]
    assert (history[0]["id"], history[1]["text"]) == (id, "re: Hi <b>")
    for slot in (other, mine, "agents", "actors", f"{mine}.approvals"):
        assert program.call(slot, "list") == (503, "not_connected")
    assert org.hub.audit()[-1]["caller"] == program.id


def test_errors_have_a_status_and_a_code(person):
    agent = person.call("agents", "create", name="a", model="fake")["id"]
    person.call("agents", "stop", agent="a")
    assert person.call(agent, "send", chat="c", text="Hi") == (429, "busy")
    assert person.call(agent, "send", chat="c", text=" ") == (400, "invalid")
    assert person.call(agent, "send", chat="c", text="x" * 200_000) == (413, "too_large")
    assert person.call(agent, "close") == person.call("agents", "_open") == (404, "unimplemented")
    assert person.call("agents", "create", name="a") == (409, "state")
    assert person.call("agents", "create", name="b", self=1, slot=2) == (400, "invalid")
    assert person.call("agents", "start", agent="b") == (404, "unknown")
    for body in ("{", "[]", '{"agent": NaN}'):
        assert person.ask("POST", "/v1/call/agents/start", body) == (400, "invalid")
    assert (
        person.ask("GET", "/v1/call/agents/list")
        == person.ask("GET", "/../org")
        == (404, "unknown")
    )
    assert person.ask("POST", "/v1/call/agents/list")["result"][0]["status"] == "stopped"


def test_the_token_the_origin_the_host_and_the_size_are_checked(person):
    path = "/v1/call/agents/list"
    for token in ("", "wrong", person.token[:-1]):
        stranger = Client(person.address, token)
        assert (
            stranger.ask("POST", path) == stranger.ask("GET", "/v1/events") == (401, "unauthorized")
        )
        assert stranger.ask("POST", "/") == (401, "unauthorized")
    assert person.ask("POST", path, Origin="http://elsewhere.example") == (403, "forbidden")
    assert person.ask("GET", "/", Host="elsewhere.example") == (403, "forbidden")
    assert person.ask("POST", path, **{"Content-Length": "5000000"}) == (413, "too_large")


def test_the_page_holds_no_secret_and_no_outside_asset(person):
    for path in org_server._FILES:
        with Client(person.address, "").request("GET", path) as response:
            text = response.read().decode()
        assert "default-src 'none'" in response.headers["Content-Security-Policy"]
        assert len(text) > 1000 and person.token not in text
        assert not re.search(r"https?://|@import|outerHTML|insertAdjacentHTML", text)
        assert re.findall(r"innerHTML.*", text) in ([], ["innerHTML = await rendered(source);"])


def test_replies_and_receipts_are_rendered_with_their_text_kept_as_text(person):
    def render(**source):
        return person.ask("POST", "/v1/render", json.dumps(source))

    assert "<strong>&lt;b&gt;</strong>" in render(markdown="**<b>**")["result"]
    example = {"row": "0", "column": "n", "before": "<i>", "after": "2"}
    receipt = {"rows": [["df", "mutated", "<b>"]], "tables": {"df": {"examples": [example]}}}
    html = render(changes=receipt)["result"]
    assert "&lt;b&gt;" in html and "&lt;i&gt;" in html and "<b>" not in html
    for wrong in ({}, {"markdown": 1}, {"changes": {"rows": [[1]], "tables": {}}}):
        assert render(**wrong) == (400, "invalid")


@pytest.mark.parametrize("why", ["revoked", "closed", "behind"])
def test_a_stream_ends(org, person, monkeypatch, why):
    monkeypatch.setattr(org_server, "KEEP_ALIVE_SECONDS", 0.01)
    program = program_for(person, org.agents.create("a", model="fake").id)
    with program.events() as heard:
        if why == "behind":
            monkeypatch.setattr(org_server, "MAX_BEHIND", 0)
            program.call("helper", "send", chat="c", text="Hi")
        else:
            org.close() if why == "closed" else person.call("actors", "remove", actor=program.id)
        assert list(heard) == []
    until(lambda: org.hub._listeners == {})  # the last chunk can be sent before that


@contextlib.contextmanager
def command(server, start=("-m", "peterlite")):
    env = child_environment(ANTHROPIC_BASE_URL=server.url, ANTHROPIC_API_KEY="sk-test-0123456789")
    words = [sys.executable, *start, "serve", "org", "--json"]
    with subprocess.Popen(words, env=env, stdout=subprocess.PIPE) as child:
        try:
            found = json.loads(child.stdout.readline())
            yield child, Client(found["url"], found["token"])
        finally:
            child.kill()


def test_the_command_serves_and_loses_nothing_when_it_is_killed(server):
    server.script = [{"tool": "python", "input": {"code": "open('x', 'w')"}}] * 2 + ["Checked."]
    with command(server) as (child, first):
        made = first.call("agents", "create", name="a", model="anthropic/m", python=True)
        program = program_for(first, made["id"])
        program.call("helper", "send", chat="c", text="Write x.")
        approvals = f"{made['id']}.approvals"
        until(lambda: first.call(approvals, "list"))
        done = cli("serve", "org")
        assert done.returncode == 1 and "open already" in done.stderr
    with command(server) as (child, second):
        program.address = first.address = second.address
        assert first.call("agents", "list") == (401, "unauthorized")
        until(lambda: program.call("helper", "history", chat="c")[-1]["text"] == "Checked.")
        history = program.call("helper", "history", chat="c")
        assert [m["state"] or m["role"] for m in history] == [
            "user",
            "unknown",
            "tool",
            "assistant",
        ]
        loop = "open('begun', 'w').close()\nimport time\nwhile True:\n    time.sleep(0.2)"
        server.script = [{"tool": "python", "input": {"code": loop}}]
        program.call("helper", "send", chat="c", text="Loop.")
        (question,) = until(lambda: second.call(approvals, "list"))
        second.call(approvals, "answer", id=question["id"], allow=True)
        until(Path("begun").exists)
        child.terminate()
        assert child.wait(30) == 0 or sys.platform == "win32"


@pytest.mark.skipif(sys.platform == "win32", reason="It has no SIGTERM to handle.")
def test_sigterm_ends_the_command_though_code_has_left_a_pool_busy(server):
    code = "import concurrent.futures as f, time\nf.ThreadPoolExecutor().submit(time.sleep, 999)"
    server.script = ["Routed.", {"tool": "python", "input": {"code": code}}, "Begun."]
    impatient = """from peterlite._frontends import cli, org_server
org_server._CLOSING_SECONDS = 0.25
raise SystemExit(cli.main())"""
    with command(server, ("-c", impatient)) as (child, person):
        options = {"model": "anthropic/m", "python": True, "mode": "auto"}
        agent = person.call("agents", "create", name="a", **options)["id"]
        person.call(agent, "send", chat="c", text="Begin.")
        until(lambda: person.call(agent, "history", chat="c")[-1]["text"] == "Begun.")
        assert person.call(agent, "history", chat="c")[1]["state"] == "done"
        child.terminate()
        assert child.wait(60) == 0
