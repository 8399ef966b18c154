"""An assistant's Python: cancelling it, sharing its workspace, and what a chat keeps of it."""

import socket
import threading
from pathlib import Path

import pandas as pd
import pytest
from support import py, unreachable
from support.standing import agent_model, reply, until

from peterlite import FakeModel, cassette, configure

FOREVER = "import time\nprint('begun')\nbegun.set()\nwhile True:\n    time.sleep(0.01)"


def running_what_is_said():
    def answer(request):
        last = request.messages[-1]
        return last.text if last.role == "tool" else py(last.text)

    return agent_model(answer)


def make(org, workspace, mode="auto", model=None):
    return org.agents.create(
        "a", model=model or running_what_is_said(), workspace=workspace, mode=mode
    )


def lines(agent, chat="chat"):
    return [message.text for message in agent.history(chat)[1:]]


@pytest.mark.parametrize("how", ["cancel", "stop", "close"])
def test_code_that_never_ends_is_interrupted_and_recorded(org, reopen, how):
    begun = threading.Event()
    agent = make(org, {"begun": begun})
    agent.send("chat", FOREVER)
    assert begun.wait(30)
    if how == "cancel":
        agent.cancel("chat")
    elif how == "stop":
        org.agents.stop("a")
    assert how == "close" or org.settled(30)
    call = reopen().agents.get("a").history("chat")[1]
    assert call.text == "python: cancelled" and call.output.startswith("begun")


@pytest.mark.parametrize(
    "then",
    [
        "Thread(target=work).start()\nwhile True:\n    time.sleep(0.01)",
        "thread = Thread(target=work)\nthread.start()\nthread.join()\nxs.clear()",
        "with ThreadPoolExecutor() as pool:\n    pool.submit(work).result()\nxs.clear()",
    ],
)
@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_cancel_ends_the_threads_that_run_the_code_and_no_others(org, hold, then):
    own = threading.Thread(target=hold)
    space = {"begun": threading.Event(), "ended": threading.Event(), "xs": [1]}
    agent = make(org, space)
    code = f"""\
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Thread
def work():
    try:
        begun.set()
        while True:
            time.sleep(0.01)
    finally:
        ended.set()
{then}"""
    agent.send("chat", code)
    assert space["begun"].wait(30)
    own.start()
    agent.cancel("chat")
    assert org.settled(30) and lines(agent) == ["python: cancelled", "Cancelled."]
    assert space["ended"].is_set() and space["xs"] == [1] and own.is_alive()


def test_a_receipt_leaves_out_the_orgs_own_databases(org, hold):
    agent = make(org, {"hold": lambda: hold()})
    agent.send("chat", "import subprocess\nsubprocess.run('echo', shell=True)\nhold()")
    hold.reached()
    agent.rename("chat", "A write to the Org's databases")
    Path("theirs.db").write_text("Changed meanwhile")
    hold.release()
    assert org.settled(30)
    rows = agent.history("chat")[1].changes["rows"]
    assert [name for name, _, _ in rows if ".db" in name] == ["theirs.db"]


def test_a_change_that_was_only_being_tried_is_put_back_by_a_cancel(org):
    space = {"xs": [1]}
    agent = make(org, space, mode="manual")
    agent.send("chat", "xs.append(2)\nwhile True:\n    pass")
    until(lambda: space["xs"] == [1, 2])
    agent.cancel("chat")
    assert org.settled(30) and space["xs"] == [1]


def test_a_native_call_shows_as_running_until_it_returns_and_nothing_runs_after_it(org):
    ours, theirs = socket.socketpair()
    space = {"send": theirs.sendall, "xs": [1]}
    agent = make(org, space)
    with ours, theirs:
        agent.send("chat", "send(bytes(50_000_000))\nwhile True:\n    pass\nxs.clear()")
        ours.recv(1)  # it is now inside the call, which cannot end until we read the rest
        agent.cancel("chat")
        assert lines(agent) == ["python: cancelled, but still running", "Cancelled."]
        assert (agent.chats()[0]["state"], agent.status) == ("cancelling", "working")
        stopping = threading.Thread(target=org.agents.stop, args=["a"])
        stopping.start()
        until(lambda: agent.status == "stopping")
        ours.close()
        stopping.join(30)
    assert (agent.status, space["xs"]) == ("stopped", [1])
    assert agent.history("chat")[1].state == "refused"
    # One that outlived its step would interrupt whichever thread next has that step's id.
    assert "peterlite-timeout" not in [thread.name for thread in threading.enumerate()]


def test_a_question_in_mid_run_is_withdrawn_by_a_cancel(org):
    agent = make(org, {"names": ["out", ".txt"]}, mode="edits")
    agent.send("chat", "import os\nprint('begun')\nopen(os.path.join('..', ''.join(names)), 'w')")
    until(agent.approvals)
    agent.cancel("chat")
    assert org.settled(30) and agent.approvals() == [] and not Path("../out.txt").exists()
    assert lines(agent) == ["python: cancelled", "Cancelled."]
    assert "7" in reply(agent, "3 + 4")


def test_one_chats_code_runs_at_a_time_on_a_workspace(org, hold):
    agent = make(org, {"hold": lambda: hold(), "xs": []})
    agent.send("first", "hold(); xs.append(1)")
    hold.reached()
    for chat in ("second", "third"):
        agent.send(chat, f"xs.append({chat!r}); xs")
        until(lambda chat=chat: lines(agent, chat) == ["python: waiting for another chat's code"])
    agent.cancel("third")
    until(lambda: lines(agent, "third") == ["python: cancelled", "Cancelled."])
    hold.release()
    assert org.settled(30) and "[1, 'second']" in lines(agent, "second")[-1]


def test_a_call_that_waits_for_approval_leaves_the_workspace_to_others(org):
    agent = make(org, {"xs": [1]}, mode="manual")
    agent.send("writer", "open('out.txt', 'w').write(str(xs))")
    (question,) = until(agent.approvals)
    agent.send("reader", "len(xs)")
    until(lambda: lines(agent, "reader") == ["python: done", "1"])
    agent.answer(question["id"], True)
    assert org.settled(30) and Path("out.txt").read_text() == "[1]"


def test_a_long_output_lasts_for_its_chat_and_its_id_is_never_reused(reopen):
    given = {"models": [running_what_is_said()]}
    agent = reopen(**given).agents.create("a", model="fake", python=True)
    assert "peter.out(1)" in reply(agent, "print('a' * 20_000)")
    assert "No output has the id 1" in reply(agent, "peter.out(1)", chat="another")
    assert reply(agent, "peter.out(1).count('a')") == "20000"
    agent = reopen(**given).agents.get("a")
    assert "peter.out(2)" in reply(agent, "print('b' * 30_000)")
    assert "No output has the id 1" in reply(agent, "peter.out(1)")
    assert reply(agent, "peter.out(2).count('b')") == "30000"


@pytest.mark.parametrize("changed", [None, "variable", "file"])
def test_a_replay_drifts_when_the_data_changes_though_the_output_does_not(org, changed):
    def run(model, xs, text):
        Path("in.txt").write_text(text)
        agent = make(org, {"xs": xs}, model=model)
        agent.send("chat", "n = len(xs) + len(open('in.txt').read()); xs.append(0)")
        assert org.settled(30)
        problem = agent.problem("chat")
        org.agents.remove("a")
        return problem

    with cassette("c.jsonl"):
        assert run(running_what_is_said(), [1], "a") is None
    with cassette("c.jsonl", replay="replay"):
        xs, text = [2] if changed == "variable" else [1], "b" if changed == "file" else "a"
        problem = run(unreachable(), xs, text)
    if changed:
        assert ("xs" if changed == "variable" else "in.txt") in problem.message
    else:
        assert problem is None


def test_an_approval_and_its_call_carry_the_diff_whatever_names_the_columns_have(org, reopen):
    agent = make(org, {"df": pd.DataFrame({("a", 1): [1, 2]})}, mode="manual")
    agent.send("chat", "df.iloc[0, 0] = 5")
    (question,) = until(agent.approvals)
    agent.answer(question["id"], True)
    assert org.settled(30)
    for changes in (question["changes"], reopen().agents.get("a").history("chat")[1].changes):
        assert changes["rows"][0][:2] == ["df", "mutated"]
        assert changes["tables"]["df"]["cells_changed"] == {"('a', 1)": 1}
        assert changes["tables"]["df"]["examples"][0]["after"] == "5"


def answering(name, heard):
    """A model that runs what the chat says, and notes every other request in `heard`."""

    def answer(request):
        last = request.messages[-1]
        if "assistant on duty" in request.system:
            return last.text if last.role == "tool" else py(last.text)
        heard.append(name)
        wanted = (request.schema or {}).get("properties", {})
        return '{"yes": 1, "no": 0}' if "yes" in wanted else '{"value": 7}'

    return agent_model(answer, name=name)


@pytest.mark.parametrize(
    "code",
    [
        "peter('Say 7.').text",
        "peter('Say 7.', [1], parallel=1).text",
        "peterlite.complete('Say 7.').text",
        "peterlite.decide('Is it 7?', '7').value",
        "peterlite.extract('The number.', ['7'], returns=int).values",
    ],
)
def test_a_nested_call_uses_the_agents_model_as_it_is_now(org, code):
    heard = []
    configure(model=answering("default", heard))
    agent = make(org, {}, model=answering("first", heard))
    assert "Error" not in reply(agent, f"import peterlite\n{code}")
    org.agents.set_model("a", answering("second", heard))
    assert "Error" not in reply(agent, code)
    assert list(dict.fromkeys(heard)) == ["first", "second"] and heard[-1] == "second"


def test_a_model_that_is_set_in_mid_turn_gets_the_nested_calls_too(org):
    second = FakeModel([py("peter('Say 7.').text"), "Seven.", "Done."])

    def switch():
        org.agents.set_model("a", second)

    assert reply(make(org, {"switch": switch}), "switch()") == "Done."
    assert "Seven." in second.requests[-1].messages[-1].text


def test_a_model_that_takes_images_is_told_that_it_gets_none(org):
    pytest.importorskip("matplotlib")
    model = running_what_is_said()
    model.takes_images = True
    code = "import matplotlib.pyplot as plt\nplt.plot([1, 2])\npeter.plot(plt.gcf())\nNone"
    assert "not shown" in reply(make(org, {}, model=model), code)
