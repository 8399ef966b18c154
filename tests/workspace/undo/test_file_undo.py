"""Files come back byte for byte, and nothing is removed that cannot be had again."""

import contextlib
import json
import os
import shutil
import stat
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from support import act, call, posix_only, py
from support.turns import NATIVE, READS, UNKNOWN, checkpoint, limited, outcomes, redo, undo

from peterlite import ConfigError, FakeModel, peter, tool
from peterlite._core.risk import Effect, summed
from peterlite._system import audit
from peterlite._workspace.undo import Checkpoint, irreversible_effects
from peterlite._workspace.undo import scan as native

STORE = Path(".peterlite/undo")


@pytest.fixture(autouse=True)
def project():
    os.makedirs("data/deep")
    for name in ("a.txt", "b.txt", "data/x.csv", "data/deep/é y.bin"):
        Path(name).write_bytes(f"{name}\r\n\0".encode())
    if sys.platform != "win32":
        os.chmod("b.txt", 0o440)
        os.chmod("data/deep", 0o750)
        os.symlink("a.txt", "link")


def tree():
    return {
        str(path): (
            stat.filemode(path.lstat().st_mode),
            os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes(),
        )
        for path in Path().rglob("*")
        if ".peterlite" not in path.parts
    }


def did(code, *, is_native=False, folder=STORE, done=None):
    """A turn in which each operation is announced as the audit hook would, unless it is native."""
    done = done or checkpoint({}, folder and folder.absolute())

    def announced(function, paths=1, **options):
        def run(*arguments):
            for path in () if is_native else arguments[:paths]:
                done.before_file(os.path.abspath(path), **options)
            function(*arguments)

        return run

    def append(path, text):
        with open(path, "a") as file:
            file.write(text)

    operations = {
        "write": announced(lambda path, text: Path(path).write_text(text)),
        "append": announced(append),
        "link": announced(lambda path, target: os.symlink(target, path)),
        "move": announced(os.replace, 2),
        "rmtree": announced(shutil.rmtree, tree=True),
        **{name: announced(getattr(os, name)) for name in ("remove", "mkdir", "chmod")},
    }
    risk = NATIVE if is_native else UNKNOWN
    with contextlib.suppress(ZeroDivisionError), audit.unobserved(), done.step(code, risk):
        exec(code, operations)
    done.finish()
    return done


@pytest.mark.parametrize("is_native", [False, True])
@pytest.mark.parametrize(
    "code",
    [
        "write('new', 'x'); append('new', 'y'); write('a.txt', 'same size'[:8]); 1 / 0",
        "append('a.txt', 'more'); remove('b.txt')",
        "move('a.txt', 'b.txt')",
        "move('a.txt', 'c'); move('b.txt', 'a.txt'); move('c', 'b.txt')",
        "mkdir('out'); mkdir('out/in'); write('out/in/f', 'x'); chmod('out/in', 0o500)",
        "rmtree('data')",
        "rmtree('data'); write('data', 'now a file')",
        "remove('a.txt'); mkdir('a.txt'); write('a.txt/f', 'x')",
        "move('data', 'moved')",
        "move('data', 'moved'); append('moved/x.csv', '1'); move('moved', 'again'); mkdir('data')",
        posix_only("chmod('a.txt', 0o755); chmod('data', 0o700)", reason="uses modes"),
        posix_only(
            "remove('link'); write('link', 'x'); link('other', 'data')", reason="uses links"
        ),
    ],
)
def test_the_tree_undoes_and_redoes_exactly(code, is_native):
    before = tree()
    done = did(code, is_native=is_native)
    after = tree()
    foretold = undo(done, preview=True)
    assert tree() == after != before
    for move, expected in [(undo, before), (redo, after)] * 2:
        report = move(done)
        assert report.complete, report
        assert tree() == expected
        assert move is redo or report.items == foretold.items
    assert not list(STORE.glob("*/draft-*"))


def test_the_receipt_leaves_out_attempts_and_passing_files():
    code = "write('t', '1'); remove('t'); append('b.txt' * 0 + 'a.txt', ''); write('out.csv', '1')"
    done = did(f"{code}; remove('data/x.csv'); chmod('b.txt', 0o400); write({os.devnull!r}, '')")
    assert done.changes.files == ["b.txt", "data/x.csv", "out.csv"]
    assert str(done.changes) == (
        "b.txt       permissions changed\ndata/x.csv  deleted\nout.csv     written  1 line added"
    )


def test_a_hand_edit_is_kept_unless_forced_and_redo_brings_it_back():
    done = did("write('a.txt', 'agent'); mkdir('out'); write('out/f', '1'); remove('b.txt')")
    Path("a.txt").write_text("human")
    Path("out/mine").touch()
    assert outcomes(undo(done)) == {
        "a.txt": "conflict",
        "out": "conflict",
        "out/f": "removed",
        "b.txt": "restored",
    }
    assert Path("a.txt").read_text() == "human"
    assert outcomes(undo(done, force=True)) == {"a.txt": "restored", "out": "conflict"}
    assert (Path("a.txt").read_bytes(), os.listdir("out")) == (b"a.txt\r\n\0", ["mine"])
    assert redo(done).complete
    assert Path("a.txt").read_text() == "human"


def test_several_turns_and_a_repeat_with_force():
    before = tree()
    turns = [did("write('a.txt', '1'); write('n', '1')"), did("write('a.txt', '2')")]
    assert undo(*turns[::-1], preview=True).complete
    Path("n").write_text("human")
    assert outcomes(undo(*turns[::-1])) == {"a.txt": "restored", "n": "conflict"}
    assert undo(*turns[::-1], force=True).complete
    assert tree() == before
    assert redo(*turns).complete
    assert Path("a.txt").read_text() == "2"


def test_an_edit_while_the_turn_was_paused_is_a_conflict():
    done = did("write('a.txt', 'agent')")
    Path("a.txt").write_text("a human")
    assert outcomes(undo(did("append('a.txt', '!')", done=done))) == {"a.txt": "conflict"}


def test_files_undo_after_a_restart_in_a_moved_project(tmp_path_factory, monkeypatch):
    before = tree()
    done = did("write('a.txt', 'agent'); rmtree('data')")
    with done.step(None, READS, names=["fit"]):
        done._workspace["fit"] = 1
    data = json.loads(json.dumps(done.stored()))
    monkeypatch.chdir(shutil.copytree(".", tmp_path_factory.mktemp("to") / "p", symlinks=True))
    places = {"project": Path.cwd(), "folder": STORE.absolute()}
    again = Checkpoint.from_stored(data, {}, **places)
    assert (again.changes.created, again.stored()) == (["fit"], data)
    report = undo(again)
    assert tree() == before
    assert [item.name for item in report.items if item.outcome != "restored"] == ["fit"]
    assert redo(Checkpoint.from_stored(data, {}, **places)).items[1].outcome == "restored"
    assert Path("a.txt").read_text() == "agent"
    for damaged, told in [({"version": 9}, "newer"), ({"files": [{}]}, "damaged")]:
        with pytest.raises(ConfigError, match=told):
            Checkpoint.from_stored(data | damaged, {}, **places)


def test_without_a_folder_nothing_is_written_in_the_project():
    before = tree()
    assert undo(did("write('a.txt', 'x')", folder=None)).complete
    assert tree() == before
    assert not STORE.parent.exists()


def test_the_store_is_bounded_private_and_holds_equal_files_once():
    def write(name, letter):
        return did(f"write('{name}', '{letter}' * 400_000)")

    with limited(disk_mb=1):
        write("one", "a"), write("two", "a")
        turns = [write("one", "b"), write("two", "b")]
        (saved,) = STORE.glob("*/*")
        assert stat.S_IMODE(saved.stat().st_mode) == 0o600 or sys.platform == "win32"
        os.utime(saved, (0, 0))
        write("one", "c"), write("one", "d")
    assert sum(path.stat().st_size for path in STORE.glob("*/*")) <= 2**20
    (item,) = undo(turns[1]).items
    assert (item.outcome, "undo.disk_mb" in item.reason) == ("not restored", True)
    assert Path("two").read_text() == "b" * 400_000


def test_a_damaged_copy_is_not_restored():
    done = did("write('a.txt', 'agent')")
    next(STORE.glob("*/*")).write_text("rot")
    assert outcomes(undo(done)) == {"a.txt": "not restored"}


@pytest.mark.parametrize("is_native", [False, True])
def test_a_file_over_budget_is_moved_back_but_never_lost(is_native):
    Path("data/big").write_bytes(b"x" * 1_100_000)
    before = tree()
    with limited(disk_mb=1):
        effect = Effect(3, "file_delete", "deletes it", path=os.path.abspath("data/big"))
        assert "too large" in next(iter(irreversible_effects({}, None, summed([effect]))))
        for code in ("move('data', 'moved')", "chmod('data/big', 0o600)"):
            assert undo(did(code, is_native=is_native)).complete
            assert tree() == before
        done = did("write('big.gz', 'packed'); remove('data/big')", is_native=is_native)
        assert outcomes(undo(done)) == {"big.gz": "not restored", "data/big": "not restored"}
        assert Path("big.gz").exists()
        done = did("write('huge', 'x' * 1_100_000)", is_native=is_native)
    assert outcomes(undo(done)) == {"huge": "not restored"}
    assert outcomes(undo(done, force=True)) == {"huge": "removed"}


def test_git_and_the_store_are_never_saved():
    os.mkdir(".git")
    STORE.mkdir(parents=True)
    Path(".git/HEAD").write_text("ref")
    done = did("write('.git/HEAD', 'x'); write('.peterlite/undo/note', 'x')")
    assert outcomes(undo(done)) == {".git/HEAD": "not restored"}
    assert outcomes(undo(did("rmtree('.git')", is_native=True))) == {".git": "not restored"}
    assert not list(STORE.glob("*/*"))


def test_a_native_overwrite_that_was_not_foreseen_is_reported(monkeypatch):
    monkeypatch.setattr(native, "_OTHERS", 0)
    code = "write('a.txt', '1'); write('da' + 'ta/x' + '.csv', '1')"
    done = did(code, is_native=True)
    assert outcomes(undo(done)) == {"a.txt": "restored", "data/x.csv": "left alone"}
    report = undo(done, force=True)
    assert outcomes(report) == {"data/x.csv": "not restored"}
    assert "before a copy was taken" in str(report)


@pytest.mark.parametrize("as_tool", [False, True])
@pytest.mark.parametrize(
    ("library", "statement"),
    [
        ("duckdb", "duckdb.connect().sql(f\"/* all */ COPY (SELECT 1) TO '{path}'\")"),
        ("duckdb", "duckdb.connect().execute(f\"ATTACH '{path}.db' AS o\").close()"),
        (
            "polars",
            "polars.DataFrame({'a': [1], 'b': [2]}).write_parquet(path + 's', partition_by='a')",
        ),
    ],
)
def test_a_path_that_is_computed_for_a_library_is_undone(library, statement, as_tool, monkeypatch):
    monkeypatch.setattr(native, "_OTHERS", 0)
    before, own = tree(), {library: pytest.importorskip(library)}
    exec(f"def export(path: str):\n    'Export.'\n    {statement}", own)
    step = call("export", path="data/x.csv") if as_tool else py("export('vsc.x/atad'[::-1])")
    options = {"tools": [own["export"]]} if as_tool else {"workspace": own}
    s = peter("Export.", model=FakeModel([step, "Done."]), mode="yolo", **options)
    assert s.changes.files and not s.changes.others and tree() != before
    assert s.undo().complete and tree() == before


def run_tool(command, **options):
    def export():
        """Export."""
        Path("log.txt").write_text("begun")
        subprocess.run(command, check=True)

    model = FakeModel([call("export"), "Done."])
    return peter("Export.", model=model, tools=[tool(export, **options)], mode="yolo")


@pytest.mark.posix_only("It runs cp.")
@pytest.mark.parametrize("recorded", [False, True])
def test_what_a_tool_has_a_known_program_write_is_undone(recorded):
    before = tree()
    s = run_tool(["cp", "log.txt", "data/x.csv"], recorded=recorded)
    assert sorted(s.changes.files) == ["data/x.csv", "log.txt"] and tree() != before
    assert s.undo().complete and tree() == before


@pytest.mark.posix_only("It runs a POSIX shell.")
def test_making_a_folder_that_exists_claims_nothing_in_it():
    s = run_tool(["sh", "-c", f"mkdir -p data; {sys.executable} -m zipfile -c data/x.csv log.txt"])
    assert s.changes.others == ["data/x.csv"]


def test_a_change_beside_a_tools_unknown_program_is_listed_and_left():
    s = run_tool([sys.executable, "-m", "zipfile", "-c", "data/x.csv", "log.txt"])
    assert (s.changes.files, s.changes.others) == (["log.txt"], ["data/x.csv"])
    assert not s.undo().complete and Path("data/x.csv").read_bytes().startswith(b"PK")


def test_a_native_write_that_python_follows_up_goes_back_to_the_start():
    before, done = tree(), checkpoint({})
    with audit.unobserved(), done.step(None, NATIVE):
        for name in ("a.txt", "new"):
            Path(name).write_text("native")
            done.before_file(os.path.abspath(name))
            Path(name).write_text("python")
    assert undo(done).complete
    assert tree() == before


def test_a_project_too_large_to_scan_says_so_and_removes_nothing_unseen(monkeypatch):
    monkeypatch.setattr(native, "_SCANNED", 0)
    before = tree()
    assert "too many files" in str(undo(did("1", is_native=True)))
    assert tree() == before


def test_nothing_is_written_through_a_folder_that_became_a_link(tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    done = did("remove('data/x.csv')")
    shutil.rmtree("data")
    os.symlink(elsewhere, "data")
    assert outcomes(undo(done, force=True)) == {"data/x.csv": "conflict"}
    assert os.listdir(elsewhere) == []


@pytest.mark.parametrize(("name", "outcome"), [("log.txt", "conflict"), ("other.txt", "restored")])
def test_what_the_user_appends_during_a_background_step_is_kept(name, outcome):
    Path("log.txt").write_text("old\n")
    written, appended = threading.Event(), threading.Event()
    code = "with open('log.txt', 'a') as log: log.write('agent\\n')\ntake_turns()"

    def take_turns():
        written.set()
        appended.wait(30)

    s = act(code, workspace={"take_turns": take_turns}, background=True)
    assert written.wait(30)
    with open(name, "a") as file:
        file.write("mine\n")
    appended.set()
    outcomes = {item.name: item.outcome for item in s.wait().undo().items}
    assert outcomes["log.txt"] == outcome
    assert Path(name).read_text().endswith("mine\n")
