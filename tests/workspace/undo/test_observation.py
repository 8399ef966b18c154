"""Whatever the classifier said, a step is observed, and a claim is made only with evidence."""

import collections
import ctypes
import gc
import os
import sys
import threading
import weakref
from pathlib import Path

import pytest
from support import act, call, py, results

from peterlite import BlockedError, FakeModel, PeterWarning, RiskRule, configure, permissions, peter

np, pd = pytest.importorskip("numpy"), pytest.importorskip("pandas")
SNEAKY = "b = pd.to_numeric(a)\nb += 1\nprint('made', a[0])"
LARGE = 2_000_000  # numbers: enough to be locked instead of copied


def sneaky(size=2, **options):
    a = np.ones(size)
    return a, act(SNEAKY, workspace={"a": a, "pd": pd}, **options)


def native_write(path):
    """Write as a compiled library does, with no audit event."""
    libc = ctypes.CDLL(None)
    descriptor = libc.creat(os.fsencode(path), 0o644)
    libc.write(descriptor, b"native", 6)
    libc.close(descriptor)


@pytest.fixture
def library(tmp_path_factory, monkeypatch):
    """An installed library that peterlite has never heard of."""
    folder = tmp_path_factory.mktemp("env") / "site-packages"
    folder.mkdir()
    (folder / "unheard.py").write_text(
        "_state = {}\n"
        "class Store:\n"
        "    def __init__(self): self.handle = len(_state); _state[self.handle] = []\n"
        "    def put(self, x): _state[self.handle].append(x)\n"
        "    def close(self): pass\n"
        "def poke(frame): frame[0].array[0] = 9\n"
    )
    monkeypatch.syspath_prepend(folder)
    module = __import__("unheard")
    module.save = native_write
    yield module
    del sys.modules["unheard"]


@pytest.mark.parametrize("size", [2, LARGE])
class TestAnUnforeseenChange:
    def test_is_refused_in_a_plan(self, size):
        a, s = sneaky(size, mode="plan")
        assert (a.max(), "Refused" in results(s)[0], "made 2" in results(s)[0]) == (1, True, False)

    def test_is_put_back_before_the_question_and_made_once_after_a_yes(self, size):
        a, seen = np.ones(size), []

        def approve(approval):
            seen.append((a[0], approval.risk.findings))
            return True

        s = act(SNEAKY, workspace={"a": a, "pd": pd}, mode="manual", approve=approve)
        assert (seen, a.max(), s.changes.mutated) == ([(1, ("changes a",))], 2, ["a"])
        assert s.code == SNEAKY and s.undo().complete and a.max() == 1
        assert a.flags.writeable

    def test_leaves_no_trace_after_a_no(self, size):
        a, s = sneaky(size, mode="manual", approve=lambda approval: False)
        assert (a.max(), "b" in s.workspace, s.code, s.changes.mutated) == (1, False, "", [])

    def test_waits_with_the_data_as_it_was(self, size):
        with pytest.raises(BlockedError, match="a  mutated") as caught:
            sneaky(size, mode="manual")
        s = caught.value.session
        assert s.workspace["a"].max() == 1
        assert s.approve().wait().workspace["a"].max() == 2

    def test_is_listed_and_undone_in_auto(self, size):
        a, s = sneaky(size)
        assert (a.max(), s.changes.mutated, s.undo().complete, a.max()) == (2, ["a"], True, 1)

    def test_stays_in_a_fork(self, size):
        a = np.ones(size)
        fork = act(workspace={"a": a, "pd": pd}).fork()
        fork.ask("Go.", model=FakeModel([py(SNEAKY), "Done."]))
        assert (a.max(), fork.workspace["a"].max()) == (1, 2)

    @pytest.mark.parametrize("backend", ["inline", "thread"])
    def test_stays_in_each_child(self, size, backend):
        a, code = np.ones(size), f"{SNEAKY}\npeter.result(float(a[0]))"
        model = FakeModel(lambda r: "Done." if r.messages[-1].role == "tool" else py(code))
        options = {"parallel": 4, "backend": backend, "workspace": {"a": a, "pd": pd}}
        with pytest.warns(PeterWarning, match="are discarded"):
            s = peter("Go.", range(8), model=model, mode="auto", **options)
        assert (a.max(), a.flags.writeable, set(s.value.values())) == (1, True, {2.0})


def test_a_wrong_rule_costs_a_question_and_not_the_undo():
    rule, xs, asked = RiskRule("random.shuffle", 0), list(range(50)), []
    options = {"mode": "manual", "approve": lambda a: not asked.append(a), "extensions": [rule]}
    s = act("import random; random.shuffle(xs)", workspace={"xs": xs}, **options)
    assert len(asked) == 1 and s.undo().complete and xs == list(range(50))


@pytest.mark.parametrize("change", ["rows[1700]['b']", "rows[1700]['tags'].append(1)"])
def test_one_record_among_thousands(change):
    rows = [{"b": n, "tags": []} for n in range(3000)]
    rows[1700] = collections.defaultdict(int, tags=[])
    s = act(change, "rows[5]['tags'].append(2); rows[2999]['b'] = -0.0", workspace={"rows": rows})
    assert s.changes.mutated == ["rows"]
    rows[9]["mine"] = 1
    assert s.undo().complete and rows[9]["mine"] == 1
    assert (rows[1700], rows[5]["tags"], rows[2999]["b"]) == ({"tags": []}, [], 2999)


def test_a_view_made_while_its_array_was_locked_can_be_written():
    a = np.ones(LARGE)
    s = act("head = a[:5]; wide = np.broadcast_to(a[:2], (3, 2)); peter.result(a[5:9])",
            workspace={"a": a, "np": np})  # fmt: skip
    assert s.workspace["head"].flags.writeable and s.value.flags.writeable and a.flags.writeable
    assert not s.workspace["wide"].flags.writeable
    assert s.changes.mutated == s.changes.unchecked == []


def test_so_can_thousands_of_them():
    s = act("rows = list(a)", workspace={"a": np.ones((5000, 400))})
    assert all(row.flags.writeable for row in s.workspace["rows"])


def test_no_array_is_locked_while_the_user_has_another_thread():
    a, done = np.ones(LARGE), threading.Event()
    thread = threading.Thread(target=lambda: done.wait(30))
    thread.start()
    s = act("a.flags.writeable", workspace={"a": a})
    done.set()
    thread.join()
    assert results(s) == ["True"]


def test_what_cannot_be_checked_is_named(library):
    s = act("store.put(1)", workspace={"store": library.Store(), "other": library.Store()})
    assert s.changes.unchecked == ["store"] and "unchecked" in str(s.changes)
    report = s.undo()
    assert (report.complete, report.unchecked) == (False, ["store"])


def test_a_write_behind_pandas_is_seen_in_a_large_frame(library):
    workspace = {"df": pd.DataFrame(np.zeros((300_000, 2))), "unheard": library}
    s = act("unheard.poke(df)", workspace=workspace)
    assert s.changes.mutated == ["df"]
    assert s.undo().complete == (workspace["df"][0][0] == 0)


def test_an_image_is_reported_only_if_it_changed():
    picture = pytest.importorskip("PIL.Image").new("L", (2, 2))
    assert not act("picture.getpixel((0, 0))", workspace={"picture": picture}).changes
    s = act("picture.putpixel((0, 0), 9)", workspace={"picture": picture})
    assert s.changes.mutated == ["picture"] and not s.undo().complete


@pytest.mark.skipif(sys.platform == "win32", reason="calls the C library")
class TestNativeWrites:
    def test_a_named_file_is_undone_and_another_is_left_alone(self, library):
        for name in ("a.xml", "b.xml"):
            Path(name).write_text("old")
        s = act(
            "unheard.save('a.xml'); unheard.save(chr(98) + '.xml')", workspace={"unheard": library}
        )
        assert (s.changes.files, s.changes.others) == (["a.xml"], ["b.xml"])
        assert not s.undo().complete
        assert (Path("a.xml").read_text(), Path("b.xml").read_text()) == ("old", "native")
        assert s.undo(force=True).complete and Path("b.xml").read_text() == "old"

    def test_a_deny_rule_holds_afterwards(self, library, project):
        permissions(deny="write(data/raw/**)")
        s = act("unheard.save('data/raw/a.csv')", workspace={"unheard": library})
        assert "Refused" in results(s)[0] and Path("data/raw/a.csv").read_text() == "a\n1\n"

    def test_a_file_that_was_only_read_is_not_the_steps(self, library):
        Path("in.csv").write_text("old")
        library.work = lambda: native_write("in.csv")  # as the user's editor might meanwhile
        s = act("open('in.csv').read(); unheard.work()", workspace={"unheard": library})
        s.undo()
        assert Path("in.csv").read_text() == "native"


@pytest.mark.parametrize("background", [False, True])
def test_what_the_users_thread_adds_meanwhile_is_not_taken_back(background):
    log, began, added = [], threading.Event(), threading.Event()

    def add():
        began.wait(10)
        log.append("mine")
        added.set()

    class Slow:
        def __repr__(self):
            began.set()
            return str(added.wait(10))

    thread = threading.Thread(target=add)
    thread.start()
    workspace = {"log": log, "slow": Slow(), "out": []}
    s = act("out.append(len(log)); print(slow)", workspace=workspace, background=background).wait()
    thread.join()
    s.undo()
    assert (log, workspace["out"]) == (["mine"], [])


def test_an_import_outlasts_the_undo():
    s = act("import json\nfrom math import pi\nx = 1", workspace={})
    assert s.undo().complete and {"json", "pi", "x"} & s.workspace.keys() == {"json", "pi"}


def test_the_model_is_told_which_files_a_step_wrote():
    assert results(act("open('out.csv', 'w').close()"))[0].endswith("[files: out.csv]")


class TestAQuestionInsideALoop:
    LOOP = (
        "for p in paths:\n    seen.append(p)\n    open('log', 'a').write('x')\n    open(p[:], 'w')"
    )

    def blocked(self, code, **options):
        permissions(ask=["write(data/raw/**)", "write(last)"])
        workspace = {"seen": [], "paths": ["first", "data/raw/b.csv", "last"]}
        with pytest.raises(BlockedError) as caught:
            act(code, workspace=workspace, **options)
        return caught.value.session

    def test_no_round_counts_twice(self, project):
        s = self.blocked(self.LOOP)
        assert s.workspace["seen"] == [] and not Path("log").exists()
        with pytest.raises(BlockedError):
            s.approve().wait()
        s.approve().wait()
        assert (s.workspace["seen"], Path("log").read_text()) == (s.workspace["paths"], "xxx")
        assert s.code == self.LOOP and s.undo().complete and not Path("log").exists()

    def test_what_cannot_be_taken_back_is_left_to_the_model(self, project):
        start = f"    subprocess.run([{sys.executable!r}, '-c', ''])\n    seen.append(p)"
        s = self.blocked(f"import subprocess\nfor p in paths:\n{start}\n    open(p[:], 'w')")
        s.approve().wait()
        assert len(s.workspace["seen"]) == 2 and "write code for the rest" in results(s)[0]


@pytest.mark.parametrize("step", ["open('big', 'w').write('')", "import os; os.remove('big')",
                                  call("write", path="big", content="")])  # fmt: skip
def test_a_write_of_which_no_copy_can_be_kept_asks_first(step):
    configure(undo={"disk_mb": 1})
    Path("big").write_bytes(b"x" * 1_100_000)
    with pytest.raises(BlockedError, match="big, which cannot be undone") as caught:
        act(step)
    assert Path("big").stat().st_size == 1_100_000
    assert caught.value.session.approve().wait().changes.files == ["big"]


class TestTheMemoryBudget:
    def test_what_a_turn_made_goes_when_the_user_deletes_it(self):
        configure(undo={"memory_mb": 1})
        s = act("big = a * 2", workspace={"a": np.ones(500_000)})
        made = weakref.ref(s.workspace.pop("big"))
        assert made() is None

    def test_and_can_still_be_undone_unless_it_was_changed(self):
        configure(undo={"memory_mb": 1})
        s = act("big = a * 2; mine = a * 3", workspace={"a": np.ones(500_000)})
        s.workspace["mine"][0] = 0
        assert {i.name: i.outcome for i in s.undo().items} == {"big": "removed", "mine": "conflict"}

    def test_frames_that_were_changed_and_then_replaced_do_not_pile_up(self):
        configure(undo={"memory_mb": 10})
        s, frames = act(workspace={}), []
        for _ in range(8):
            s.workspace["df"] = pd.DataFrame(np.ones((100_000, 6)))
            frames.append(weakref.ref(s.workspace["df"]))
            s.ask("Go.", model=FakeModel([py("df['k'] = 1"), "Done."]))
        gc.collect()
        assert sum(frame() is not None for frame in frames) <= 4


def test_even_a_tiny_array_is_locked_among_sibling_threads():
    code = "peter.result(bool(a.flags.writeable))"
    model = FakeModel(lambda r: "Done." if r.messages[-1].role == "tool" else py(code))
    options = {"parallel": 2, "backend": "thread", "workspace": {"a": np.ones(2)}}
    s = peter("Go.", range(2), model=model, mode="auto", **options)
    assert set(s.value.values()) == {False}
