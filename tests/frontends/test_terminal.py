"""The console and a plain call's progress, through a real pseudo-terminal."""

import contextlib
import json
import os
import shlex
import signal
import sys
from pathlib import Path

import pytest
from support import call, py
from support.server import Raw

from peterlite._system import credentials

pytest.importorskip("termios")
pytest.importorskip("pyte")

from support.terminal import CTRL_C, CTRL_D, LEFT, UP, Terminal, paste

PROGRAM = """
import json, os, sys, time
from peterlite import FakeModel, peter

def wait_for(name):
    "A number in the script makes the model wait for a file of that name."
    open(f"at{{name}}", "w").close()
    while not os.path.exists(str(name)):
        time.sleep(0.01)

def replies():
    for reply in {script!r}:
        if isinstance(reply, int):
            wait_for(reply)
        else:
            yield reply

sales = [3, 1, 2]
{before}
s = peter({arguments} model=FakeModel(replies()))
said = [m.text.split("\\n\\n")[-1] for m in s.messages if m.role == "user"]
whole = [m.text for m in s.messages]
json.dump(dict(said=said, whole=whole, status=s.status, sales=sales), open("end.json", "w"))
"""


@pytest.fixture
def start():
    def started(script=(), arguments="", before="", **options):
        code = PROGRAM.format(script=script, arguments=arguments, before=before)
        Path("program.py").write_text(code, "utf-8")
        return stack.enter_context(Terminal("program.py", **options))

    with contextlib.ExitStack() as stack:
        yield started


def left(terminal, keys=CTRL_D):
    assert terminal.type(keys).status() == 0, terminal.text
    assert terminal.is_restored
    return json.loads(Path("end.json").read_text())


def reach(terminal, number):
    terminal.until(Path(f"at{number}").exists)


def test_a_turn_with_an_approval_on_the_callers_thread(start):
    code = "sales.sort()\ndb.execute('select 1').fetchall()"
    before = "import sqlite3; db = sqlite3.connect(':memory:')"
    terminal = start([py(code), "It is **sorted**."], before=before).prompt()
    terminal.type("Sort @sal\t\r").see("Allow it?").type("maybe\r").see("Please answer")
    terminal.type("y\r").see("2 requests").prompt()
    lines = terminal.lines
    assert lines[1] == "Variables: db, sales"
    assert {"> Sort @sales", "    | sales.sort()", "It is sorted."} <= set(lines)
    assert "changes:\n  sales  mutated  3 items: reordered" in terminal.text
    assert next(line for line in lines if "✓" in line).endswith("→ [(1,)]; mutated sales")
    assert b"\x1b[1msorted" in terminal.raw
    assert left(terminal)["sales"] == [1, 2, 3]


def test_the_code_at_a_question_can_be_edited(start):
    Path("my editor.py").write_text(
        "import sys\nif text := input('Edit: '): open(sys.argv[1], 'w').write(text + '\\r\\n')"
    )
    editor = shlex.join([sys.executable, "my editor.py"])
    terminal = start([py("sales.clear()"), "Done."], EDITOR=editor).prompt().type("Go\r")
    terminal.see("[e]dit").see("reason:\n?").type("e\r").see("Edit:").type("\r")
    terminal.see("is unchanged").see("\n?", 2).type("e\r").see("Edit:", 2).type("sales.pop()\r")
    terminal.see("✓ python  sales.pop()").see("2 requests").prompt()
    assert left(terminal)["sales"] == [3, 1]


def test_a_draft_steers_queues_and_is_taken_back(start):
    terminal = start([1, py("print('x')"), "First.", "Second."]).prompt().type("Go\r")
    reach(terminal, 1)
    terminal.type("later\twrong\r").see("steer: wrong").see("follow-up: later")
    terminal.type(UP).see("> wrong").type("\x15right\r!n = 7\rhalf a dra").see("> half a dra")
    Path("1").touch()
    # While !code runs the terminal is the user's own, and would echo a key.
    terminal.see("> !n = 7").prompt("half a dra").type("ft").prompt("half a draft")
    assert [line for line in terminal.lines[4:] if line and "·" not in line] == [
        *("> Go", "  ✓ python  print('x') → x", "> right", "First.", "> later", "Second."),
        *("> !n = 7", "> half a draft"),
    ]
    assert left(terminal, CTRL_C + CTRL_D)["said"] == ["Go", "right", "later"]


def test_what_came_before_a_question_never_answers_it(start):
    terminal = start([1, py("sales.clear()"), "Fine."]).prompt().type("Go\r")
    reach(terminal, 1)
    terminal.type("y\r" + paste("y\ry\r")[:-3]).see("steer: y")  # the paste is still arriving
    Path("1").touch()
    terminal.see("A question waits").type(paste("")[-3:]).see("Allow it?")
    terminal.type("\r").see("Please answer").type("n keep them\r").see("2 requests")
    terminal.see("> y\n  y\n\n  fake · manual")
    end = left(terminal, CTRL_C + CTRL_D)
    assert end["sales"] == [3, 1, 2]
    assert any(x.startswith("Refused") and x.endswith("keep them") for x in end["whole"])


def test_ctrl_c_pauses_to_continue_steer_or_abort(start):
    script = [1, py("a = 1"), 2, py("b = 2"), py("wait_for(3)"), py("sales.clear()")]
    terminal = start(script, "mode='auto',").prompt().type("Go\r")
    reach(terminal, 1)
    terminal.type(CTRL_C).see("Paused.").type("xc").gone("Paused.")
    Path("1").touch()
    reach(terminal, 2)
    terminal.type(CTRL_C).see("Paused.")
    Path("2").touch()
    terminal.type("s").see("Enter steers and goes on").type("careful")
    assert "b = 2" not in terminal.see("> careful").text
    reach(terminal.type("\r"), 3)
    terminal.type("never\t" + CTRL_C).see("Paused.").type("a").see("Not sent").prompt()
    assert "✗ python  wait_for(3) → stopped" in terminal.text
    end = left(terminal.type(UP).see("> never"), CTRL_C + CTRL_D)
    assert (end["status"], end["said"], end["sales"]) == ("aborted", ["Go", "careful"], [3, 1, 2])


def test_an_abort_works_at_a_question_and_can_be_forced(start):
    terminal = start([call("write", path="a.txt", content="a"), 1]).prompt()
    terminal.type("Go\r").see("Allow it?").type(CTRL_C * 2).see("Stopped.").prompt()
    reach(terminal.type("Again\r"), 1)  # a model that does not heed a cancel
    terminal.type(CTRL_C * 2).see("again forces it").type(CTRL_C).see("Stopped.", 2).prompt()
    assert left(terminal)["status"] == "aborted"
    assert not Path("a.txt").exists()


def test_editing_pasting_and_history(start):
    Path(".peterlite").mkdir()
    terminal = start(["Ok."] * 4, columns=40).prompt()
    for number, keys in enumerate(
        [
            paste("/usr/bin/x: bad\r```\r\tb\x1b[2J") + "\r",
            "one\\\rtwo\x1b\rthree\r",
            "漢字" * 15 + "c" + LEFT + "b\r",
            UP + UP + "\x17four\r",
        ],
        1,
    ):
        terminal.type(keys).see("1 request", number).prompt()
    assert left(terminal)["said"] == [
        *("/usr/bin/x: bad\n```\n\tb\\x1b[2J", "one\ntwo\nthree"),
        *("漢字" * 15 + "bc", "one\ntwo\nfour"),
    ]
    assert terminal.text.count("漢") == 15
    start().prompt().type(UP).see("> one\n  two\n  four")


def test_own_code_has_the_terminal_and_tools_ask_through_the_console(start):
    before = "def confirm() -> str:\n    'Ask.'\n    return input('Sure? ')"
    script = [call("confirm"), call("ask", question="Which year?"), "Done."]
    terminal = start(script, "tools=[confirm],", before).prompt()
    terminal.type("!for n in [input('Name? ')]:\r\tprint(n * 2)\r\r").see("\nName?")
    terminal.type("ab\r").see("abab").prompt().type("!print(1); wait_for(1)\r")
    reach(terminal, 1)
    terminal.type(CTRL_C).see("KeyboardInterrupt").prompt()
    terminal.type("Go\r").see("Sure?\n?").type("yes\r").see("Which year?\n>").type("2020\r")
    whole = left(terminal.see("3 requests"))["whole"]
    assert "abab" in whole[0]
    assert {"yes", "2020"} <= set(whole)


def test_no_control_sequence_gets_through_and_no_color_holds(start):
    evil = "\x1b]0;owned\x07\x1b[2J\x9b31m"
    child = "import os; os.system(r'''printf 'a\\rchild \\033[2J' ''')"
    script = [py(f"print({evil!r}) # {evil}"), py(child), f"`x` {evil}"]
    terminal = start(script, "mode='yolo',", NO_COLOR="1").prompt()
    terminal.type("Go\r/calls 1\r").see("Result:").prompt()
    assert "`x` \\x1b]0;owned\\x07" in terminal.text
    assert "child \\x1b[2J" in terminal.text
    for sequence in (b"\x1b]", b"\x07", b"\x1b[2J", "\x9b".encode(), b"\x1b[0m"):
        assert sequence not in terminal.raw


def test_other_threads_write_above_the_draft(start):
    before = """
import logging, threading
from peterlite._system.terminal import tell
logging.basicConfig()
def team() -> str:
    "Ask the others."
    wait_for(1)
    threading.Thread(target=logging.warning, args=["from a thread"]).start()
    return tell("ann started")
"""
    terminal = start([call("team"), "Done."], "tools=[team],", before).prompt().type("Go\r")
    reach(terminal, 1)
    terminal.type("my draft").see("> my draft")
    Path("1").touch()
    terminal.see("2 requests").see("from a thread").prompt("my draft")
    assert {"WARNING:root:from a thread", "  ann started"} <= set(terminal.lines)
    assert [line for line in terminal.lines if "draft" in line] == ["> my draft"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_the_terminal_as_it_was(start, number):
    terminal = start([1]).prompt().type("\x1a")  # Ctrl-Z, with no shell to stop for
    terminal.until(lambda: terminal.raw.count(b"\x1b[?2004h") == 2).prompt()
    reach(terminal.type("Go\r"), 1)
    assert not terminal.is_restored
    os.kill(terminal.process.pid, number)
    assert terminal.status() == -number
    assert terminal.is_restored


def test_so_does_an_exit_from_the_middle_of_a_turn(start):
    terminal = start(["Hi."], "on_event=lambda event: sys.exit(3),").prompt()
    assert terminal.type("Go\r").status() == 3
    assert terminal.is_restored


def test_a_dumb_terminal_gets_no_control_and_still_asks_and_pauses(start):
    script = [1, py("sales.clear()"), "Done.", 2]
    terminal = start(script, TERM="dumb").see("\n>").type("Go\r")
    reach(terminal, 1)
    terminal.type(CTRL_C).see("[a]bort:").type("s\r").see("Steer:").type("gently\ry\r")
    terminal.see("gently\ny")
    Path("1").touch()
    terminal.see("a reason:").type("n\r").see("2 requests").type("More\r")
    reach(terminal, 2)
    end = left(terminal.type(CTRL_C).see("[a]bort:", 2).type("a\r").see("Stopped."), "/exit\r")
    assert (end["said"], end["sales"]) == (["Go", "gently", "More"], [3, 1, 2])
    assert b"\x1b" not in terminal.raw
    assert b"^CPaused" not in terminal.raw


def test_a_dumb_terminal_gets_no_control_from_a_child_process(start):
    code = r"import os; os.system('printf \'\\033]0;out\\007\'; printf \'\\033[2Jerr\' >&2')"
    terminal = start([py(code), "Done."], TERM="dumb").see("\n>").type("Go\r")
    terminal.see("a reason:").type("y\r").see("\\x1b]0;out\\x07").see("\\x1b[2Jerr").see("Done.")
    left(terminal.type("!print('my' + 'own')\r").see("myown"), "/exit\r")
    assert b"\x1b" not in terminal.raw


def test_a_new_user_is_walked_to_a_model(server):
    server.script = [Raw({"data": [{"id": "small"}, {"id": "large"}]}), "Hello.", "Again."]
    with Terminal("-m", "peterlite") as terminal:
        terminal.see("Enter skips").type("\r").prompt().type("Hi\r").see("/login helps")
        terminal.type("/login\r").see("Enter skips", 2).type("nonsense\r").see("Enter skips", 3)
        terminal.type("6\r").see("Address:").type(f"{server.url}\r").see("Which model?")
        terminal.type("2\r").see("default?").type("y\r").prompt().type("Hi\r").see("Hello.")
        assert terminal.prompt().type(CTRL_D).status() == 0
    with Terminal("-m", "peterlite") as terminal:
        terminal.see("local/large · manual").type("Hi\r").see("Again.")
    assert server.requests[-1].body["model"] == "large"


def test_a_key_is_asked_for_and_never_shown():
    key = "sk-test-typed-0123456789"
    with Terminal("-m", "peterlite") as terminal:
        terminal.see("Enter skips").type("1\r").see("(not shown)").type(f"{key}\r")
        assert terminal.see("default?").type("\r").prompt().lines[-1].startswith("  anthropic/")
        assert key.encode() not in terminal.raw
    assert credentials.stored_key("anthropic") == key


def test_a_plain_call_streams_to_stderr_for_a_person(start):
    with open("out.txt", "w") as stdout:
        terminal = start([py("sales.sort()"), 1, "It is **done**."], "'Go', sales,", stdout=stdout)
    terminal.see("a reason:").type("y\r").see("✓ python").see("… Waiting for the model")
    Path("1").touch()
    assert left(terminal, "")["sales"] == [1, 2, 3]
    assert terminal.lines[-6:-1] == [
        *("  ✓ python  sales.sort() → mutated sales", "", "It is done.", ""),
        "  sales  mutated  3 items: reordered",
    ]
    assert Path("out.txt").read_text() == ""


def test_a_plain_call_with_its_own_listener_is_silent(start):
    terminal = start(["Done."], "'Go', on_event=id,")
    assert (left(terminal, "")["status"], terminal.raw) == ("idle", b"")
