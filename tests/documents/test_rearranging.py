"""Calls and blocks that the user has moved about, and turns that change files or are undone."""

import runpy
from pathlib import Path

import pytest
from support import call, py
from support.documents import SCRIPT, change, plain, run, statuses, text, write

from peterlite import PeterWarning, ReplayError, UsageError, export

ONE, TWO = [py("xs.append(1)"), "One."], [py("xs.append(2)"), "Two."]
CALL = "s = peter('One.', xs, model=model, mode='auto')\n"


def record(rest="", replies=ONE):
    write(f"xs = []\n{CALL}{rest}")
    return run(*replies)


def block():
    return text()[text().index("# >>> ") :]


@pytest.mark.parametrize("callee", ["peter", "h"])
def test_a_call_moved_into_a_function_does_not_run_on_top_of_its_block(callee):
    line = CALL.replace("peter", callee)
    write(f"from peterlite import tailor\nh = tailor(system='a')\nxs = []\n{line}")
    run(*ONE)
    SCRIPT.write_text(text() + "main()\n")
    change(line, "def main():\n    " + line.replace("One", "Two"))
    with pytest.raises(ReplayError, match=r"stale.*run --write"):
        plain(*TWO)
    assert (run(*TWO)["xs"], statuses()) == ([2], [])


def test_a_call_between_another_and_its_block_is_refused():
    record()
    change(CALL, CALL + CALL.replace("One", "Two"))
    before = text()
    for again in plain, run:
        with pytest.raises(ReplayError, match="line 4: this call stands between"):
            again(*TWO)
    assert text() == before


def test_a_call_whose_block_is_beyond_another_block_is_refused():
    record(CALL.replace("One", "Two"), ONE + TWO)
    first = block()[: block().index(CALL[:10])]
    SCRIPT.write_text(text().replace(first, "") + first)
    with pytest.raises(ReplayError, match="this block has no call"):
        plain()


def test_a_line_that_needs_the_block_below_it_warns():
    record()
    change(CALL, CALL + "n = len(xs)\n")
    with pytest.warns(PeterWarning, match="line 4 runs before the block"):
        assert plain()["n"] == 0


def test_two_blocks_for_one_call_never_both_run():
    record()
    SCRIPT.write_text(text() + block())
    assert statuses() == ["fresh", "duplicate"]
    for use in plain, run, lambda: export(SCRIPT, "out.py"):
        with pytest.raises(UsageError, match="second block for one call"):
            use()


def test_a_changed_harness_shows_without_running():
    made = "from peterlite import tailor\nh = tailor(system='a')\ng = tailor(h, thinking='low')\n"
    write(f"{made}xs = []\n{CALL.replace('peter', 'g')}")
    run(*ONE)
    change("'low'", "'high'")
    assert statuses() == ["fresh"]
    change("'a'", "'b'")
    assert statuses() == ["stale"]
    with pytest.raises(UsageError, match="has changed"):
        export(SCRIPT, "out.py")


@pytest.mark.parametrize(
    ("rest", "seen", "left"),
    [("seen = xs[:]\ns.undo()", [1], []), ("s.undo()\nseen = xs[:]\ns.redo()", [], [1])],
)
def test_lines_on_either_side_of_an_undo_see_what_they_saw(rest, seen, left, monkeypatch):
    record(rest)
    monkeypatch.setenv("PETERLITE_REPLAY", "replay")
    names = plain()
    assert (names["seen"], names["xs"], "#~ xs.append(1)" in text()) == (seen, left, True)


def test_an_undo_added_later_leaves_code_that_the_script_needs():
    record("first = xs[0]")
    SCRIPT.write_text(text() + "s.undo()\n")
    with pytest.warns(PeterWarning, match="Record it again"):
        run()
    assert statuses() == ["fresh"]


def test_a_failed_augmented_assignment_keeps_what_it_did():
    assert record("", [py("xs += (1 / k for k in (1, 0))"), "No."])["xs"] == plain()["xs"] == [1]


@pytest.mark.parametrize(
    ("encoding", "ending"),
    [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("cp1252", "\r\n"), ("utf-16", "\n")],
)
def test_edits_are_repeated_once_in_the_files_own_style(encoding, ending):
    start = "é = 1\nb = 2\nc = 3\n".replace("\n", ending).encode(encoding)
    files = [Path("a.txt"), Path("b.txt")]

    def reset():
        for file in files:
            file.write_bytes(start)

    reset()
    edits = [("é = 1\nb", "é = 0\nb"), ("c = 3", "c = 3\nd = 4"), ("d = 4", "d = 5")]
    named = {} if encoding.startswith("utf-8") else {"encoding": encoding}
    replies = [call("edit", path="a.txt", old=old, new=new, **named) for old, new in edits]
    if not named:
        replies.append(call("write", path="b.txt", content="è\nz\n"))
    record("", [*replies, "Done."])
    left = [file.read_bytes() for file in files]
    assert left[0] == "é = 0\nb = 2\nc = 3\nd = 5\n".replace("\n", ending).encode(encoding)
    export(SCRIPT, "out.py")
    for again in plain, lambda: runpy.run_path("out.py"):
        reset()
        for _ in range(2):
            again()
            assert [file.read_bytes() for file in files] == left


def test_deep_code_runs_or_is_refused_by_line():
    long = "+".join("1" * 400)
    assert record(f"n = {long}")["n"] == 400
    Path("cassettes/job.jsonl").unlink()
    assert record("", [py(f"xs.append({long})"), "Ok."])["xs"] == plain()["xs"] == [400]
    for source in text() + "[" * 3000, "-" * 9000 + "1":
        SCRIPT.write_text(source)
        with pytest.raises(UsageError, match="not valid Python"):
            statuses()


@pytest.mark.parametrize("body", ["try: return 1\n    except OSError: pass", "return x.fetchall()"])
def test_a_cassette_knows_the_agents_function_when_a_block_defines_it(body):
    write("peter('Define.', ASK)\nfor _ in 'a':\n    s = peter('Use.', ASK)")
    run(py(f"def f(x):\n    {body}"), "Defined.", py("print(f.__name__)"), "Used.")
    assert plain()["s"].replayed


def test_the_receipt_of_a_block_does_not_say_that_nothing_changed():
    write("s = peter('Add one.', xs, ASK)")
    run(py("xs.append(1)"), "Added.", xs=[])
    after = plain(xs=[])
    assert after["xs"] == [1] and after["s"].changes.unchecked == ["the turn"]
