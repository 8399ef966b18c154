"""What must hold on every backend, and what is particular to workers."""

import os
import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest
from support import call, py, python, results, unreachable
from support.plans import is_alive
from support.teams import scripted

from peterlite import (
    Agent,
    BlockedError,
    BudgetError,
    Deny,
    FakeModel,
    Hook,
    PeterError,
    Policy,
    UsageError,
    cassette,
    parallel,
    permissions,
    peter,
)
from peterlite._features.teams import pickling
from peterlite._features.teams.remote import open_isolated
from peterlite._workspace.tracing import Tracer

DEFINITIONS = """
import abc, dataclasses, enum, functools, math, typing
class Kind(enum.Enum):
    A = 1
    def twice(self): return 2 * self.value
class Pair(typing.NamedTuple):
    x: int
class Row(typing.TypedDict):
    x: int
@dataclasses.dataclass(frozen=True)
class Base(abc.ABC):
    tags: list = dataclasses.field(default_factory=list)
    @property
    def one(self): return 1
    @functools.cached_property
    def two(self): return 2
    @classmethod
    def make(cls): return cls()
class Shape(Base):
    __slots__ = ()
    def area(self): return super().one + self.two + root(OFFSET)
OFFSET = 16
@functools.lru_cache
def root(x): return math.sqrt(x)
"""


@pytest.fixture(params=["inline", "thread", "process", "executor"])
def backend(request):
    with ThreadPoolExecutor(2) as pool:
        yield pool if request.param == "executor" else request.param


@pytest.fixture
def pool():
    with ThreadPoolExecutor(2) as made:
        yield made


def one(*steps, agent=None, **options):
    options = {"mode": "auto", "workspace": {}, **options}
    return peter("Go.", agents={"a": agent or Agent()}, model=scripted(*steps), **options)


@pytest.mark.filterwarnings("ignore:Changes in place to xs are discarded")
def test_state_values_exports_files_and_undo(backend):
    @dataclass
    class Fit:
        slope: float

    Path("old.txt").write_text("old")
    scope = {"xs": [1, 2], "k": 10}
    exec("def scaled(x): return x * k", scope)
    s = one(
        "import xml.dom\nxs.append(3)\nalias = xs\nk = 2\ndef twice(x): return 2 * scaled(x)",
        "alias.append(4)\nopen('old.txt', 'w').write(xml.dom.XML_NAMESPACE[:4])",
        call("write", path="new.txt", content="new"),
        "total = twice(sum(xs))\npeter.result(Fit(total))",
        agent=Agent(export=["total", "twice"]),
        workspace=scope,
        returns=Fit,
        backend=backend,
    )
    assert s.value == {"a": Fit(40)} and s.status == "idle" and s.usage.requests == 5
    assert (scope["xs"], scope["k"], scope["total"], scope["twice"](1)) == ([1, 2], 10, 40, 4)
    assert "alias" not in scope and Path("old.txt").read_text() == "http"
    assert "alias" in s["a"].changes.created and "alias.append" in s["a"].code
    assert s.undo().complete
    assert "total" not in scope and Path("old.txt").read_text() == "old"
    assert not Path("new.txt").exists()


def test_rules_hooks_and_questions_hold(backend):
    permissions(deny=["write(raw/**)"], ask=["write(asked/**)"])
    os.mkdir("raw"), os.mkdir("asked")
    asked, seen = [], []

    def approve(question):
        asked.append(question.agent)
        return len(asked) == 1

    write = "open(''.join(reversed({!r})), 'w').write('x')".format
    s = one(
        write("raw/a"[::-1]),
        "print('first')\n" + write("asked/a"[::-1]),
        write("asked/b"[::-1]),
        "forbidden = 1",
        approve=approve,
        extensions=[
            Hook("tool_call", seen.append),
            Policy(lambda asks: Deny("No.") if "forbidden" in asks.input["code"] else None),
        ],
        backend=backend,
    )
    assert (os.listdir("raw"), os.listdir("asked")) == ([], ["a"])
    assert asked == ["a", "a"] and len(seen) == 4 and results(s["a"])[1].count("first") == 1
    assert s.status == s["a"].status == "blocked" and isinstance(s.errors["a"], BlockedError)
    assert len(s.changes.denied) == 3 and "(failed: blocked)" in s.text


def test_a_question_that_nobody_answers_can_be_answered_later(backend):
    permissions(ask=["write(out.txt)"])
    code = "n = 41\nopen('txt.tuo'[::-1].strip(), 'w').write('x')\npeter.result(n + 1)"
    with pytest.raises(BlockedError) as raised:
        one(code, backend=backend)
    s = raised.value.session
    assert s.status == "blocked" and s.pending.agent == "a" and not os.path.exists("out.txt")
    s.approve().wait()
    assert (s.status, s.value, s.errors, s.usage.requests) == ("idle", {"a": 42}, {}, 2)
    assert os.path.exists("out.txt")


def test_a_run_recorded_inline_replays_on_any_backend(backend):
    def run(model, backend):
        return peter("Sum.", {"a": [1, 2], "b": [3]}, parallel=2, model=model, backend=backend)

    steps = "print(len(item))\nitem.count(1)", "peter.result(sum(item) + len(item))"
    with cassette("c.jsonl"):
        first = run(scripted(*steps), "inline")
    with cassette("c.jsonl", replay="replay"):
        again = run(unreachable(), backend)
    assert again.replayed and (again.value, again.text) == ({"a": 5, "b": 4}, first.text)


@pytest.mark.skipif(os.name == "nt", reason="uses a POSIX shell")
def test_what_a_helper_writes_natively_is_undone(backend):
    Path("old.txt").write_text("old")
    s = one("peter.sh('echo a > new.txt; echo b > old.txt')", backend=backend, mode="yolo")
    assert s.changes.files == ["new.txt", "old.txt"] and s.undo().complete
    assert os.listdir() == ["old.txt"] and Path("old.txt").read_text() == "old"


def test_hooks_guard_helpers_in_a_worker(backend):
    hook = Hook("tool_call", lambda call: Deny("No.") if call.name == "write" else None)
    s = one("peter.write('out.txt', 'x')", backend=backend, extensions=[hook])
    assert not os.listdir() and s.status == "blocked"


def test_functions_and_classes_arrive_whole(monkeypatch):
    ours, theirs = {"__name__": "__main__"}, {}
    exec(DEFINITIONS, ours)
    data, failed = pickling.pack(
        {n: ours[n] for n in ("Shape", "Kind", "Pair", "Row")}, ours, set()
    )
    monkeypatch.setattr(pickling, "_classes", {})  # as in another process
    theirs.update(pickling.unpack(data, theirs))
    assert not failed and theirs["Shape"] is not ours["Shape"] and theirs["OFFSET"] == 16
    found = eval("Shape.make().area(), Kind.A.twice(), Pair(1).x, Row(x=1), Shape().tags", theirs)
    assert found == (7, 2, 1, {"x": 1}, [])


def test_random_state_goes_back_only_if_the_code_ran_in_this_process(backend):
    hook = Hook("tool_call", lambda call: random.random() and None)  # as an executor may draw
    before = random.getstate()
    s = one("import random\nrandom.seed(1)", backend=backend, extensions=[hook])
    assert s.undo().complete and (random.getstate() == before) == (backend != "process")


def test_the_budget_holds(pool):
    with pytest.raises(BudgetError) as raised:
        one("1", "2", "3", backend=pool, budget={"requests": 2})
    assert raised.value.session.usage.requests == 2


def test_cancel_stops_running_code_and_leaves_nothing_behind(backend):
    before = set(threading.enumerate())
    code = "import os, time\nopen('pid', 'w').write(str(os.getpid()))\nwhile True: time.sleep(0.01)"
    s = one(code, backend=backend, background=True, mode="yolo")
    while not (os.path.exists("pid") and Path("pid").read_text()):
        assert s.wait(0.01).status == "running"
    s.cancel().wait()
    assert s.status == s["a"].status == "aborted"
    if backend == "process":
        assert not is_alive(int(Path("pid").read_text()))
    elif not isinstance(backend, str):
        backend.shutdown()
    assert set(threading.enumerate()) <= before


def test_a_worker_that_dies_fails_only_its_own_child(monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "sk-0123456789abcdef")
    model = scripted(
        a="import os\nos.kill(os.getpid(), 9)",
        b=[
            "import os, sqlite3\nlink = sqlite3.connect(':memory:')",
            "peter.result([os.getenv('SOME_API_KEY'), *link.execute('select 7').fetchone()])",
        ],
    )
    s = peter("Go.", {"a": 1, "b": 2}, parallel=2, model=model, backend="process", mode="yolo")
    assert s["b"].value == [None, 7] and s.status == "error"
    assert "died" in str(s.errors["a"]) and list(s.errors) == ["a"]


def test_code_in_a_process_can_call_peter_and_code_on_an_executor_cannot(pool):
    outer = "k = 3\nr = peter('Inner.', xs, returns=int)\n"
    outer += "peter.result([r.value, r.text, xs, r.workspace['t']])"

    def answer(request):
        if len(request.messages) > 1:
            return "Done."
        is_inner = "Inner." in request.messages[0].text
        return py("xs.append(k)\nt = sum(xs)\npeter.result(t)" if is_inner else outer)

    def run(model, backend):
        options = {"workspace": {"xs": [1]}, "mode": "yolo", "backend": backend}
        return peter("Go.", agents={"a": Agent()}, model=model, **options)

    for model, backend in [(FakeModel(answer), "process"), (unreachable(), "inline")]:
        with cassette("c.jsonl"):
            s = run(model, backend)
        assert s.value == {"a": [4, "Done.", [1], 4]}
        assert set(s.usage_by("agent")) == {"a", "a > 'Inner.'"}
    assert "peter() cannot be called" in results(run(FakeModel(answer), pool)["a"])[0]


def test_an_input_that_cannot_be_sent_is_named_before_anything_starts():
    lock, options = threading.Lock(), {"model": unreachable(), "backend": "process"}
    with pytest.raises(UsageError, match="The element b, a lock, cannot be sent"):
        peter("Go.", {"a": 1, "b": lock}, parallel=2, **options)
    with pytest.raises(UsageError, match="The input lock"):
        peter("Go.", lock, agents={"a": Agent()}, **options)
    with pytest.raises(UsageError, match="The input guard"):
        peter("Go.", [1], parallel=1, workspace={"guard": lock}, **options)
    with pytest.raises(UsageError, match="The input lock"):
        parallel({"a": peter("Go.", lock, model=unreachable(), run=False)}, backend="process")


def test_what_cannot_travel_is_told(pool):
    scope = {"__spec__": None, "lock": threading.Lock()}
    s = one(
        "lock",
        "rows = (x for x in [1])",
        "gone = 1",
        "del gone",
        "gone",
        workspace=scope,
        backend=pool,
    )
    told = results(s["a"])
    assert "lock could not be copied" in told[0] and "rows cannot be pickled" in told[1]
    assert "NameError" in told[4]
    with pytest.raises(PeterError, match="result cannot be sent back"):
        one("peter.result(x for x in [1])", backend=pool)


def test_a_broken_executor_fails_the_child(pool):
    pool.shutdown()
    with pytest.raises(PeterError, match="The worker failed"):
        one("1", backend=pool)


def test_own_tools_and_long_output_stay_with_the_parent(pool):
    heard = []

    def note(text: str):
        heard.append(text)

    steps = call("note", text="hi"), "print('x' * 20000)", "peter.result(len(peter.out(1)))"
    assert one(*steps, tools=[note], backend=pool).value == {"a": 20000} and heard == ["hi"]


def test_an_unguarded_script_sends_its_own_functions_and_classes():
    Path("script.py").write_text(
        DEFINITIONS
        + """
from peterlite import FakeModel, peter
print("top")
code = "peter.result([Shape.make().area(), item.twice(), Pair(1), Shape(), Row(x=1), item])"
def answer(request):
    return {"tool": "python", "input": {"code": code}} if len(request.messages) == 1 else "Done."
s = peter("Go.", [Kind.A], parallel=1, backend="process", model=FakeModel(answer), mode="yolo")
assert s.value == {0: [7.0, 2, Pair(1), Shape(), {"x": 1}, Kind.A]}, s[0].messages
"""
    )
    done = python("script.py")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (0, "top\n", 1)  # of yolo


def test_one_agent_apart_works_in_its_own_folder(tmp_path):
    (folder := tmp_path / "copy").mkdir()
    xs, code = [1], "xs.append(2)\nopen('out.txt', 'w').write('x')\ntotal = sum(xs)"
    model = scripted(code, "import shutil\nshutil.rmtree('/nowhere/at/all')")
    s = open_isolated("Go.", {"xs": xs}, folder=folder, within="run 1", model=model, mode="auto")
    with pytest.raises(BlockedError):
        s.wait()
    assert (xs, s.workspace["xs"], s.workspace["total"]) == ([1], [1, 2], 3)
    assert (folder / "out.txt").exists() and not os.path.exists("out.txt")


def test_a_tracer_learns_what_ran_in_a_worker(backend):
    class Keeper(Tracer):
        kept = ()

        def keep(self, trace):
            self.kept += (trace,)

    one(
        "x = abs(-1) if True else max(1)", "1 / 0", extensions=[keeper := Keeper()], backend=backend
    )
    first, second = (trace.ran() for trace in keeper.kept)
    assert "abs(" in first and "max(" not in first and "/" not in second


def test_an_iterator_is_read_as_there_is_room_and_a_bad_element_fails_alone(pool):
    def items():
        for item in (0, 1, threading.Lock(), 3):
            asked.append(len(model.requests))
            yield item

    asked, model = [], scripted()
    s = peter("Go.", items(), parallel=1, model=model, backend=pool, budget={"requests": None})
    assert asked == [0, 1, 2, 2] and list(s.errors) == [2] and s[3].text == "Done."
    assert "The element 2, a lock, cannot be sent" in str(s.errors[2])
    with pytest.raises(UsageError, match="The element 1, a lock"):
        peter("Go.", iter([0, threading.Lock()]), parallel=2, model=unreachable(), backend=pool)


def test_a_step_that_an_executor_tries_again_is_not_repeated():
    class Retrying(ThreadPoolExecutor):
        def submit(self, task, *arguments):
            super().submit(task, *arguments).result()
            return super().submit(task, *arguments)

    with Retrying(1) as executor, pytest.raises(PeterError, match="not run a second time"):
        one("with open('log', 'a') as log: log.write('x')", backend=executor)
    assert Path("log").read_text() == "x"


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once")
def test_an_annotation_may_name_what_is_undefined(backend):
    workspace = {"__name__": "__main__"}
    definitions = """
import dataclasses
@dataclasses.dataclass
class Node:
    below: Node | Missing
def depth(node: Node, unused: Missing = None) -> Missing:
    return 1 + depth(node.below) if node else 0
def twice(n: int) -> Missing:
    return 2 * n
"""
    exec(definitions, workspace)
    options = {"backend": backend, "workspace": workspace, "tools": [workspace["twice"]]}
    s = one("peter.result(depth(Node(Node(None))))", **options)
    assert s.value == {"a": 2}
    assert "node" in peter.help(workspace["depth"])


@pytest.mark.posix_only("It forks.")
def test_a_worker_may_fork_a_process_that_writes():
    code = """
import multiprocessing, pathlib
forked = multiprocessing.get_context('fork').Process(target=pathlib.Path('a.txt').touch)
forked.start()
forked.join(30)
peter.result(forked.exitcode)
"""
    options = {"backend": "process", "mode": "yolo", "model": scripted(code)}
    assert peter("Go.", [1], parallel=1, **options).value == {0: 0} and Path("a.txt").exists()
