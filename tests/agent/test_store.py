"""Stored sessions: resuming, crashes, damage, a full disk, and a second process."""

import errno
import json
import os
import random
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import act, child_environment, cli, py, python, rounds

from peterlite import (
    ConfigError,
    FakeModel,
    Image,
    PeterError,
    PeterWarning,
    Session,
    UsageError,
    init,
    last,
    parallel,
    peter,
    resume,
    sessions,
    tailor,
)
from peterlite._agent import session as session_module

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and SIGKILL")


@pytest.fixture(autouse=True)
def stored():
    session_module.alive.clear()
    return init() and Path(".peterlite/sessions")


def reopen(id, **options):
    session_module.alive.clear()
    return resume(id, {}, **options)


def assert_valid(messages):
    """Every call is followed by its result, as every provider demands."""
    waiting = []
    for message in messages:
        assert message.call_id == (waiting.pop(0) if waiting else None)
        waiting += [call.id for call in message.tool_calls]
    assert not waiting


def test_without_a_project_folder_nothing_is_written(tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("plain"))
    assert last() is None
    s = act("x = 1")
    assert (os.listdir(), last(), resume(s.id[:6])) == ([], s, s)
    assert [(entry.id, entry.path) for entry in sessions()] == [(s.id, None)]
    with pytest.raises(UsageError, match=r"init\(\)"):
        resume("nothing")


def test_a_new_process_has_the_history_and_can_undo_files():
    Path("a.txt").write_text("old")
    script = f"""
from peterlite import FakeModel, Image, peter
model = FakeModel([{py("fit = 1; open('a.txt', 'w').write('new')")}, "One.", "Two.", "Three."])
s = peter("First.", Image(b"png"), model=model, mode="auto", system="Be brief.").ask("Second.")
s.undo()
"""
    assert python("-c", script).stderr == ""
    (entry,) = sessions()
    assert (entry.prompt, entry.turns, entry.status) == ("First.", 1, "idle")
    assert (last().text, last().usage.requests) == ("One.", 3)
    model = FakeModel(["Again."])
    s = reopen(entry.id, model=model)
    assert (s.messages[0].images, s.mode) == ((Image(b"png"),), "manual")
    s.redo()
    assert s.ask("Go on.").turns == 3
    assert "no longer exist: item, fit" in model.requests[0].messages[-1].text
    assert "Be brief." in model.requests[0].system
    report = s.rewind(0)
    assert Path("a.txt").read_text() == "old"
    assert {item.name: item.outcome for item in report.items} == {
        "a.txt": "restored",
        "fit": "not restored",
    }
    assert reopen(entry.id).redo().items and Path("a.txt").read_text() == "new"


def test_a_fork_and_a_summary_are_stored_too():
    s = peter("Go.", model=FakeModel(["a", "NOTES", "b"])).compact()
    assert reopen(s.id).usage == s.usage and s.usage.requests == 2
    fork = s.fork().ask("More.")
    model = FakeModel(["c"])
    assert reopen(fork.id, model=model).ask("Last.").turns == 3
    assert "NOTES" in model.requests[0].messages[0].text


def test_a_file_cut_at_any_byte_reopens_with_every_finished_step(stored):
    s = act([py("x = 1"), py("open('f', 'w').close()")], "y = 'é'")
    whole, dice = (stored / f"{s.id}.jsonl").read_bytes(), random.Random(1)
    for number, size in enumerate(dice.sample(range(whole.index(b"\n") + 1, len(whole)), 60)):
        (stored / f"cut{number:03}.jsonl").write_bytes(whole[:size])
        again = reopen(f"cut{number:03}", model=FakeModel(["Fine."]))
        kept = sum(b'"type": "message"' in line for line in whole[:size].split(b"\n")[:-1])
        assert again.messages[:kept] == s.messages[:kept]
        assert_valid(again.ask("Go on.").messages)
        assert reopen(again.id).messages == again.messages
        (stored / f"{again.id}.jsonl").unlink()


@posix
def test_real_kills_lose_no_finished_step_and_run_nothing_twice():
    script = """
import os, random, signal, sys
from peterlite import FakeModel, peter
def run(name, fuse):
    def step(n):
        return {"tool": "python", "input": {"code": f"open('{name}.ran', 'a').write('{n}')"}}
    def burn(frame, event, arg):
        nonlocal fuse
        fuse -= 1
        if not fuse:
            os.kill(os.getpid(), signal.SIGKILL)
    def heard(event):
        if event.type == "tool_end":
            os.write(1, f"{name} {event.session.id}\\n".encode())
    model = FakeModel([*map(step, range(2)), "ok"])
    s = peter(name, model=model, mode="auto", run=False, on_event=heard)
    sys.setprofile(burn)
    s.wait()
    sys.setprofile(None)
    return -fuse
run("warm", 0)
length = run("whole", 0)
dice, number, kills = random.Random(1), 0, 0
while kills < int(sys.argv[1]):  # a fuse can outlast its run
    number, fuse = number + 1, dice.randrange(1, length)
    if not os.fork():
        run(f"killed{number}", fuse)
        os._exit(0)
    kills += os.wait()[1] == signal.SIGKILL
"""
    kills = rounds(50, 200)
    done = python("-c", script, kills)
    assert (done.returncode, done.stderr) == (0, "")
    killed = [entry for entry in sessions() if entry.prompt.startswith("killed")]
    unknown = 0
    for entry in killed:
        ran = Path(f"{entry.prompt}.ran")
        before = ran.read_text() if ran.exists() else ""
        s = reopen(entry.id, model=FakeModel(["Fine."]), mode="auto").wait().ask("Go on.")
        finished = [m for m in s.messages if m.role == "tool" and not m.is_error]
        is_cut = "outcome is unknown" in str(s.messages)
        assert len(finished) >= done.stdout.count(entry.id)
        assert len(finished) <= len(before) <= len(finished) + is_cut
        assert (ran.read_text() if ran.exists() else "") == before
        assert_valid(s.messages)
        report = s.rewind(0)
        assert not (is_cut and report.complete)
        if ran.exists():  # only what the last call did is in doubt
            assert is_cut and "cut off" in str(report)
            s.rewind(0, force=True)
        assert not ran.exists()
        assert_valid(s.redo() and s.messages)
        assert (ran.read_text() if ran.exists() else "") == before
        unknown += is_cut
    assert len(killed) > kills / 2 and unknown > 1  # the others died before their first line
    assert {path.stem for path in Path().glob("killed*.ran")} <= {e.prompt for e in killed}


@posix
def test_a_file_that_a_killed_call_changed_can_be_put_back():
    for name in "abc":
        Path(name).write_text("old")
    code = "open('b', 'w').write('new'); open('c', 'a').close(); import os; os.kill(os.getpid(), 9)"
    steps = [py("open('a', 'w').write('new')"), py(code)]
    python("-c", f"from peterlite import *; peter('Go.', model=FakeModel({steps}), mode='yolo')")
    s = last()
    assert s.changes.files == ["a", "b"]
    assert [item.outcome for item in s.undo().items] == ["restored", "conflict", "not restored"]
    assert Path("b").read_text() == "new"
    s.undo(force=True)
    assert [Path(name).read_text() for name in "abc"] == ["old"] * 3


def test_ctrl_c_while_a_step_is_stored_or_undone_tears_nothing():
    storing = ("conversation.py", "journal.py", "rewind.py")

    def run(fuse):
        def burn(frame, event, arg):
            nonlocal fuse
            name = os.path.basename(frame.f_code.co_filename)
            if getattr(arg, "__name__", "") == "__enter__":
                return  # Python 3.14 itself leaves any lock held if it is interrupted here
            if event in ("call", "c_return") and name in storing:
                fuse -= 1
                if not fuse:
                    signal.raise_signal(signal.SIGINT)

        Path("f").write_text("old")
        s = act("open('f', 'w').write('new')", run=False)
        sys.setprofile(burn)
        try:
            s.wait().undo()
        except KeyboardInterrupt:
            assert fuse <= 0
        finally:
            sys.setprofile(None)
        assert s.turns or Path("f").read_text() == "old"
        assert s.ask("Go on.", model=FakeModel(["Fine."])).messages == reopen(s.id).messages
        assert s.rewind(0).complete and Path("f").read_text() == "old"
        return -fuse

    for fuse in random.Random(1).sample(range(1, run(0)), 40):
        run(fuse)


@posix
def test_an_undo_on_a_really_full_disk_is_whole_and_stored_later():
    script = f"""
import os, resource
from peterlite import ConfigError, FakeModel, peter, sessions
model = FakeModel([{py("x = 1")}, "One.", "Two."])
s = peter("First.", model=model, mode="auto")
limits = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (os.path.getsize(sessions()[0].path) + 5, limits[1]))
try:
    s.undo()
except ConfigError as error:
    print(error.session is s, s.turns, "x" in globals())
resource.setrlimit(resource.RLIMIT_FSIZE, limits)
s.ask("Second.")
"""
    assert python("-c", script).stdout == "True 0 False\n"
    assert [(e.prompt, e.undone) for e in last().checkpoints] == [
        ("First.", True),
        ("Second.", False),
    ]


@posix
def test_a_file_that_is_replaced_is_followed_and_one_that_is_deleted_is_missed(stored):
    s = peter("One.", model=FakeModel(["a", "b", "c"]))
    path = stored / f"{s.id}.jsonl"
    Path("copy").write_bytes(path.read_bytes())
    os.replace("copy", path)
    assert '"Two."' in (s.ask("Two.") and path.read_text())
    path.unlink()
    with pytest.warns(PeterWarning, match="stays in memory"):
        assert (s.ask("Three.").text, path.exists()) == ("c", False)


@pytest.mark.parametrize(
    ("spoil", "told"),
    [
        (lambda lines: [*lines[:2], b"{oops", *lines[2:]], "line 3: it is not JSON"),
        (lambda lines: [line for line in lines if b'"calls"' not in line], "does not fit"),
        (lambda lines: [lines[0], b'{"type": "turn"}', *lines[1:]], "line 2: 'prompt' is missing"),
        (lambda lines: [x.replace(b'"objects": []', b'"objects": 7') for x in lines], "line 2"),
        (lambda lines: lines[1:], "not a session's header"),
        (lambda lines: [lines[0].replace(b'n": 1', b'n": 2'), *lines[1:]], "Upgrade peterlite"),
    ],
)
def test_other_damage_is_reported(spoil, told, stored):
    path = stored / f"{act('x = 1').id}.jsonl"
    path.write_bytes(spoiled := b"\n".join(spoil(path.read_bytes().split(b"\n"))))
    with pytest.raises(ConfigError, match=told):
        reopen(path.stem)
    assert ([entry.status for entry in sessions()], path.read_bytes()) == (["damaged"], spoiled)


def test_a_full_disk_loses_nothing(stored, monkeypatch):
    s = peter("One.", model=FakeModel(["a", "b"]))
    before, write = (stored / f"{s.id}.jsonl").read_bytes(), os.write

    def full(descriptor, data):
        write(descriptor, data[:10])
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(ConfigError, match="No space") as raised:
        patch.setattr(os, "write", full)
        s.ask("Two.")
    assert (stored / f"{s.id}.jsonl").read_bytes() == before
    assert (raised.value.session, s.status) == (s, "error")
    assert s.ask("Three.").messages == reopen(s.id).messages


@posix
def test_two_processes_cannot_write_one_session():
    script = (
        "from peterlite import *; s = peter('Go.', model=FakeModel(['a'])); print(s.id); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-uc", script], env=child_environment(), **pipes
    ) as other:
        id = other.stdout.readline().strip()
        with pytest.raises(PeterError, match="open in another process"):
            resume(id)
        other.communicate("\n")
    first = resume(id, model=FakeModel(["b"]))
    reopen(id, model=FakeModel(["c"])).ask("Second.")
    with pytest.raises(PeterError, match="written by someone else"):
        first.ask("First.")
    assert reopen(id).text == "c"


@pytest.mark.parametrize("number", [errno.EROFS, errno.EIO])
def test_resuming_a_file_that_cannot_be_opened_for_writing(number, monkeypatch):
    def refuse(*arguments):
        raise OSError(number, os.strerror(number))

    s = act("x = 1")
    path = shutil.copy(sessions()[0].path, ".peterlite/sessions/copy.jsonl")
    monkeypatch.setattr(os, "open", refuse)
    if number == errno.EIO:
        with pytest.raises(ConfigError, match="cannot be opened"):
            reopen("copy")
        return
    with pytest.warns(PeterWarning, match="stays in memory"):
        again = reopen("copy", model=FakeModel(["More."]))
    assert again.ask("Next.").messages[:-2] == s.messages and "Next." not in Path(path).read_text()


def test_parallel_notes_a_file_before_it_is_changed(stored):
    s = parallel({"a": act("open('f', 'w').close()", run=False)})
    assert '{"type": "file", "turn": 1, "path": "f"' in (stored / f"{s.id}.jsonl").read_text()


def test_a_stored_file_cannot_loosen_the_mode(stored):
    s = act("x = 1", mode="yolo", context="schema")
    header = json.loads((stored / f"{s.id}.jsonl").read_text().split("\n")[0])
    assert header == {"format": "peterlite-session", "version": 1, "id": s.id}
    again = reopen(s.id)
    assert (again.mode, again._conversation.options.context) == ("manual", "schema")


def test_the_command_lists_them():
    s = act("x = 1")
    assert s.id in cli("sessions").stdout
    (entry,) = json.loads(cli("sessions", "--json").stdout)
    assert (entry["id"], entry["prompt"], entry["turns"]) == (s.id, "Go.", 1)


@pytest.mark.parametrize("copy", [Session.fork, lambda s: Session.loads(s.dumps())])
def test_an_earlier_outputs_id_never_comes_to_mean_another(copy):
    steps = [py("print('b' * 20000)"), py("peter.result(peter.out(2)[0])"), py("peter.out(1)")]
    model = FakeModel([*steps, "Done."])
    s = copy(act("print('a' * 20000)")).ask("More.", model=model)
    assert s.value == "b" and "No output has the id 1" in model.requests[-1].messages[-1].text


def test_a_loaded_sessions_path_rule_holds_from_another_folder(tmp_path_factory, monkeypatch):
    raw = Path("data/raw").resolve()
    raw.mkdir(parents=True)
    careful = tailor(rules={"never": [{"rule": "write(data/raw/**)"}]})
    text = careful("Go.", model=FakeModel(["Done."])).dumps()
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    model = FakeModel([py(f"open({str(raw / 'a.csv')!r}, 'w')"), "Done."])
    s = Session.loads(text, model=model, mode="yolo").ask("Write.")
    assert s.changes.denied and not (raw / "a.csv").exists()
