"""The example service, over real HTTP."""

import contextlib
import http.client
import json
import os
import runpy
import socket
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import ROOT, py

from peterlite import FakeModel, Reply

pytestmark = pytest.mark.usefixtures("enforced")
SHOPS = [f"shop-{n:02}" for n in range(50)]
TABLE = [{"shop": shop, "units": units} for shop in SHOPS for units in (1, 2)]


@contextlib.contextmanager
def serving(model, **options):
    """Yield a function that sends a request as a shop, and the thread of the event loop."""
    uvicorn, _ = map(pytest.importorskip, ("uvicorn", "fastapi"))
    example = runpy.run_path(str(ROOT / "docs/examples/service.py"))
    example["BUDGET"]["seconds"] = None  # fifty workers can take long on a busy machine
    app = example["create_app"](
        TABLE, {f"token-{shop}": shop for shop in SHOPS}, model=model, **options
    )
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))

    def send(shop, question):
        with contextlib.closing(http.client.HTTPConnection(*address)) as connection:
            headers = {"Authorization": f"Bearer token-{shop}", "Content-Type": "application/json"}
            body = json.dumps({"question": question})
            connection.request("POST", "/conversations/first", body, headers)
            response = connection.getresponse()
            return response.status, [json.loads(line) for line in response]

    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield send, thread
        finally:
            server.should_exit = True
            thread.join()


def obey(request):
    """Run the last line of the question as code, and answer with its result."""
    last = request.messages[-1]
    return last.text if last.role == "tool" else py(last.text.splitlines()[-1])


def test_fifty_clients_at_once_see_only_their_own_rows():
    all_asking, go_on, askers = threading.Barrier(len(SHOPS) + 1), threading.Event(), set()

    def model(request):
        askers.add(threading.current_thread())
        if not go_on.is_set():
            with contextlib.suppress(threading.BrokenBarrierError):
                all_asking.wait()
            go_on.wait()
        return obey(request)

    database = os.path.abspath("conversations.db")
    code = f"import os; print(sales, os.listdir()); open('mine', 'w'); open({database!r})"
    with serving(FakeModel(model), at_once=50) as (send, loop), ThreadPoolExecutor(50) as clients:
        try:
            replies = [clients.submit(send, shop, code) for shop in SHOPS]
            all_asking.wait(600)
            assert send("nobody", "Hello?")[0] == 401  # the loop serves while all fifty wait
            assert "still answering" in send(SHOPS[0], "Again.")[1][0]["error"]
        finally:
            go_on.set()
            all_asking.abort()  # so that a failure leaves nobody waiting
        for shop, reply in zip(SHOPS, replies, strict=True):
            status, (*pieces, last) = reply.result()
            assert status == 200
            assert last["answer"].startswith(f"{[r for r in TABLE if r['shop'] == shop]} []\n")
            assert "PermissionError" in last["answer"]
            assert pieces[-1] == {"text": last["answer"]}
    assert loop not in askers
    with contextlib.closing(sqlite3.connect(database)) as connection:
        kept = dict(connection.execute("SELECT shop, text FROM conversations"))
    assert {shop: [s for s in SHOPS if s in text] for shop, text in kept.items()} == {
        shop: [shop] for shop in SHOPS
    }


@pytest.mark.filterwarnings("ignore::peterlite.PeterWarning")
@pytest.mark.parametrize("stop", ["length", "refusal", "other"])
def test_a_reply_that_is_not_whole_is_no_answer(stop):
    with serving(FakeModel([Reply("The total is", stop=stop)])) as (send, _):
        assert list(send(SHOPS[0], "Total?")[1][-1]) == ["error", "unverified"]


def test_a_withdrawn_draft_is_marked_and_a_made_up_number_is_no_answer():
    model = FakeModel([py("len(sales)"), "It is 98765.", "It is 87654."])
    with serving(model) as (send, _):
        *_, draft, mark, retry, last = send(SHOPS[0], "Total?")[1]
    assert [draft, mark, retry] == [
        {"text": "It is 98765."},
        {"new_reply": True},
        {"text": "It is 87654."},
    ]
    assert "answer" not in last and last["unverified"] == ["87654"]


def test_a_conversation_goes_on_in_the_sandbox_after_a_restart():
    model = FakeModel(obey)
    with serving(model) as (send, _):
        send(SHOPS[0], "'remember this'")
        assert send(SHOPS[0], " ")[0] == 422
    with serving(model) as (send, _):
        answer = send(SHOPS[0], "import socket; print(len(sales)); socket.socket()")[1][-1][
            "answer"
        ]
    assert answer.startswith("2\n") and "PermissionError" in answer
    assert "remember this" in model.requests[-1].messages[0].text
