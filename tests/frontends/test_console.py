"""What the console does with each line. The lines are piped, so no terminal is needed."""

import io
import json
import re
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import act, cli, py, python
from support.mcp_server import command

import peterlite
from peterlite import FakeModel, ProviderError, Reply, UsageError, peter
from peterlite._frontends.keyboard import InputHelper
from peterlite._frontends.line_input import Editor, is_unfinished


@pytest.fixture
def talk(monkeypatch, capsys):
    def console(lines, script=(), *arguments, harness=peter, **options):
        monkeypatch.setattr(sys, "stdin", io.StringIO(lines))
        model = FakeModel(script)
        usual = {} if arguments[:1] not in ((), (None,)) else {"workspace": {}, "mode": "auto"}
        session = harness(*arguments, **{"model": model, **usual, **options})
        sent = [request.messages[-1].text for request in model.requests]
        return SimpleNamespace(session=session, sent=sent, shown=capsys.readouterr().out)

    return console


def test_leaving_returns_the_session_and_it_can_be_entered_again(talk):
    first = talk("Make x.\n/exit\nUnread.\n", [py("x = 1"), "Made."])
    assert (first.session.turns, first.session.workspace["x"]) == (1, 1)
    assert "> Make x.\n\n  ✓ python  x = 1 → created x\n\nMade.\n" in first.shown
    second = talk("More.\r\nexit\nUnread.", ["Yes."], first.session, system="Be terse.")
    assert "Be terse." in second.sent[0]
    assert second.session is first.session
    assert (second.session.turns, second.session.text) == (2, "Yes.")
    assert "Going on after 1 turn" in second.shown
    assert talk("").session.turns == 0


def test_it_works_on_the_callers_objects(monkeypatch):
    def in_function(rows, other, *attach):
        return peter(None, *attach, model=FakeModel([]))

    monkeypatch.setattr(sys, "stdin", io.StringIO(""))
    rows = [1]
    assert in_function(rows, 2).workspace["rows"] is rows
    assert in_function(rows, 2, rows).workspace == {"rows": rows}
    top = {"peter": peter, "model": FakeModel([])}
    exec("s = peter(model=model)", top)
    assert top["s"].workspace is top


def test_a_tailored_harness_keeps_its_rules(talk):
    xs, strict = (
        [1],
        peterlite.tailor(
            system="Use French.", rules={"never": [{"rule": "python(fn:clear)", "why": "Keep it."}]}
        ),
    )
    done = talk("Go.", [py("xs.clear()"), "Non."], harness=strict, workspace={"xs": xs})
    assert xs == [1]
    assert "Use French." in done.session._conversation.system


def test_it_says_where_a_default_model_is(talk, monkeypatch, server):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test-0123456789")
    assert f"at {server.url}, the only provider" in talk("", model=None).shown


def test_wrong_use_is_refused(talk):
    with pytest.raises(UsageError, match="With returns="):
        talk("", returns=int)
    with pytest.raises(UsageError, match="Did you mean 'mode'"):
        talk("", mdoe="auto")
    assert "cannot open the console" in act("peter()", mode="yolo").messages[2].text


def test_own_code_is_told_or_not(talk):
    lines = (
        "!a = 2\n!print('seen'); a * 21\n!!hidden = print('unseen')\n!b = 1\\\n/0\n!\nGo.\nMore."
    )
    done = talk(lines, ["Ok.", "Ok."])
    assert "seen\n42\n" in done.shown
    assert "Put Python after" in done.shown
    assert 'File "<console' in done.shown
    assert "own_code.py" not in done.shown
    assert "print('seen'); a * 21\nIts output:\nseen\n42" in done.sent[0]
    assert "ZeroDivisionError" in done.sent[0]
    assert "unseen" not in done.sent[0]
    assert done.sent[1] == "More."
    assert talk("!raise SystemExit\nGo.").session.turns == 0


def test_under_schema_no_value_is_told(talk):
    Path("a.csv").write_text("name\nMallory\n")
    workspace = {"names": ["Mallory"]}
    done = talk("!names\n!int(names[0])\n@a.csv", ["Ok."], workspace=workspace, context="schema")
    assert "ValueError" in done.sent[0]
    assert "Mallory" not in done.sent[0]


def test_a_stream_that_only_claims_to_be_a_terminal_gets_plain_lines(talk, monkeypatch):
    stream = type("Shell", (io.StringIO,), {"isatty": lambda self: True})()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stdout", stream)
    talk("Hi.", ["**Hello.**"])
    assert "Hello." in stream.getvalue()
    assert "\x1b" not in stream.getvalue()


def test_a_kernels_stream_is_used_though_its_descriptor_is_a_terminal(talk, monkeypatch):
    stream = type("OutStream", (io.StringIO,), {"fileno": lambda self: 1})()
    monkeypatch.setattr("os.isatty", lambda number: True)
    monkeypatch.setattr(sys, "stdout", stream)
    talk("Hi.", ["Hello."])
    assert "Hello." in stream.getvalue()


def test_mentions_attach(talk):
    Path("my data.csv").write_bytes("".join(f"é{n}\r\n" for n in range(99)).encode("utf-8-sig"))
    Path("plot.png").write_bytes(b"\x89PNG\r\n\x1a\n\0")
    rows = [5]
    lines = 'See @alias, @"my data.csv", @plot.png, me@example.org and @nothing.'
    done = talk(lines, ["Ok."], workspace={"rows": rows, "alias": rows})
    assert "<attached_variables>\nalias: " in done.sent[0]
    assert "é39\n[The file goes on" in done.sent[0]
    assert done.session.messages[0].images[0].data.startswith(b"\x89PNG")
    assert "No variable or file is named @nothing.\n" in done.shown


def test_a_deny_rule_holds_for_a_mention(talk):
    Path("private.txt").write_text("words")
    done = talk("/permissions deny read(private.txt)\nRead @private.txt\n/permissions")
    assert "cannot be attached" in done.shown
    assert (done.sent, peterlite.permissions()["deny"]) == ([], ["read(private.txt)"])


def test_piped_lines_answer_no_question(talk):
    xs, script = [1], [py("xs.clear()"), "Ok.", py("xs.clear()"), "Ok."]
    done = talk("Clear.\n/approve\ny\n", script, workspace={"xs": xs}, mode="manual")
    assert xs == [1]
    assert "    | xs.clear()" in done.shown
    assert "Piped input cannot answer" in done.shown


def test_a_plan_holds_code_back_until_it_is_approved(talk, monkeypatch):
    monkeypatch.setattr("peterlite._system.terminal.is_present", lambda: True)
    monkeypatch.setattr("peterlite._system.terminal.ask", lambda *question: "y")
    xs = [1]
    lines = "/approve\n/plan Clear.\n!xs\n/approve\n/plan"
    done = talk(lines, [py("xs.clear()"), "I would."], workspace={"xs": xs})
    assert "Nothing awaits" in done.shown
    assert "> !xs\n[1]\n" in done.shown
    assert (xs, done.session.mode) == ([], "auto")


def test_going_back_and_forth(talk):
    script = [py("x = 1"), "One.", py("x = 2"), "Two.", py("x = 3"), "Three."]
    lines = "/retry\nA\n!y = 0\nB\n/undo preview\n/undo\n!x\n/redo\n!x\n/retry\n!x\n/rewind\n"
    done = talk(lines + "!x = 9\n/rewind 0\n!x\n/rewind 0 force\n/undo now", script)
    assert [part.split()[0] for part in done.shown.split("> !x\n")[1:]] == ["1", "2", "3", "9"]
    assert "y = 0" in done.sent[4]
    for text in ("no turn to retry", "Preview", "(undone) B", "/rewind 0 force overrides", "'now'"):
        assert text in done.shown
    assert (done.session.turns, "x" in done.session.workspace) == (0, False)


def test_fork_clear_and_resume(talk):
    workspace = {}
    script = [py("x = 1"), "One.", py("x = 2"), "Two."]
    done = talk("/resume none\nA\n/fork\nB\n/resume\n/clear\n!x", script, workspace=workspace)
    assert (workspace["x"], done.session.turns) == (1, 0)
    assert done.shown.endswith("> !x\n2\n\n")
    assert "No session has" in done.shown
    earlier = act("z = 1")
    assert talk(f"/resume {earlier.id[:8]}").session is earlier


def test_piped_lines_stop_at_a_rule_that_is_rejected(talk):
    assert not talk("/permissions deny write(\nGo.", ["Done."]).sent


def test_a_stored_session_keeps_plan_mode_and_its_tools(talk):
    Path(".peterlite").mkdir()
    code = "from peterlite import *; s = peter('A', model=FakeModel(['B']), mode='plan'"
    id = python("-c", f"{code}, tools=['-edit']); print(s.id)").stdout.strip()
    done = talk(f"/resume {id}\n/tools")
    assert done.session.mode == "plan" and "write" in done.shown and "edit " not in done.shown


def test_a_stored_session_is_resumed_in_another_process(talk):
    Path(".peterlite").mkdir()
    code = "from peterlite import *; peter(model=FakeModel(['First.']))"
    id = python("-c", code, input="Begin.").stdout.split("/resume ")[1].split()[0]
    done = talk(f"/resume {id}\nGo on.", ["Second."])
    assert [m.text for m in done.session.messages if m.role == "assistant"] == ["First.", "Second."]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("/help", "/checkpoints"),
        ("/model", "Model: fake"),
        ("/model anthropic/x", "not ready (set ANTHROPIC_API_KEY)"),
        ("/model sonet", "Did you mean 'sonnet'"),
        ("/login", "needs a terminal"),
        ("/mode", "• auto"),
        ("/mode atuo", "Did you mean 'auto'"),
        ("/tools", "python  Run Python"),
        ("/calls", "1  ✓ python  print(6 * 7) → 42"),
        ("/calls 1", "  | print(6 * 7)\nResult:\n  42"),
        ("/calls 2", "no call 2"),
        ("/cost", "Total   2 requests"),
        ("/cost now", "takes nothing"),
        ("/context", "compacts at  200,000"),
        ("/compact", "ompacted"),
        ("/status", "1 turn, idle"),
        ("/skills", "No skills"),
        ("/mcp", "No MCP servers"),
        ("/permissions allow write(a)\n/permissions remove write(a)", "There are no rules"),
        ("/doc", "Nothing is being saved"),
        ("/export", "Name a new file"),
        ("/udno", "Did you mean '/undo'?"),
    ],
)
def test_commands(talk, line, expected):
    shown = talk(f"Go.\n{line}", [py("print(6 * 7)"), "Done.", "Notes."]).shown
    assert expected in shown.rpartition("> /")[2]


def test_templates_commands_skills_and_servers(talk):
    prompts = Path.home() / ".config/peterlite/prompts"
    prompts.mkdir(parents=True)
    (prompts / "review.md").write_text("Review $1 closely.")
    (prompts / "exit.md").write_text("Never used.")
    extras = [
        peterlite.Command("turns", lambda session, text: f"{text}={session.turns}", help="Count"),
        peterlite.Skill("units", "Convert units", "A stone is 14 pounds."),
    ]
    lines = "/skills\n/skills units\n/review fit\n/turns n\n/help\n/mcp\n/mcp calc\n/exit\nMore."
    with peterlite.McpServer(command=command(), name="calc") as server:
        done = talk(lines, ["Ok."], extensions=extras, tools=[server])
    assert done.sent[0].endswith("Review fit closely.")
    assert "14 pounds" in done.session._conversation.system + done.sent[0]
    for text in ("units  Convert units", "n=1", "Review $1", "calc  connected", "get_sum"):
        assert text in done.shown


def test_failures_and_caveats_are_said_once_and_it_goes_on(talk, recwarn):
    script = [ProviderError("It is down."), Reply("Hal", stop="length"), py("1"), "Fine."]
    done = talk("A\nB\nC\nD", script, budget={"steps": 1, "cost": None})
    for text in ("It is down.", "cut off at the output limit", "tell it to go on"):
        assert done.shown.count(text) == 1
    assert done.session.text == "Fine."


def test_a_saved_session_replays_and_exports(talk):
    script = [py("total = sum(xs)"), "Six.", py("bad = xs.pop()"), "Popped.", ProviderError("No.")]
    lines = [
        *(
            "!xs = [1, 2, 3]",
            "/doc talk.py",
            "Add up @xs.",
            "Pop.",
            "!worse = bad",
            "!print(worse)",
        ),
        *("/undo", "Fail.", "!!twice = 2 * total; 1 / 0", "!!half = total / 2\n!!if xs:"),
        *("    print(total, half, xs)", "", "/export plain.py", "/doc talk.py"),
    ]
    assert "exists" in talk("\n".join(lines), script).shown
    saved = Path("talk.py").read_text()
    assert "#~ bad = xs.pop()" in saved
    assert "#~ print(worse)" in saved
    assert cli("talk.py", env={"PETERLITE_REPLAY": "replay"}).stdout == "6 3.0 [1, 2, 3]\n"
    assert python("-I", "-S", "plain.py").stdout == "6 3.0 [1, 2, 3]\n"


@pytest.mark.parametrize(
    ("name", "value"), [("PASS", "round-2024"), ("token", "state-of-the-art-2024")]
)
def test_saved_code_keeps_a_string_that_was_only_hidden_from_the_model(talk, name, value):
    lines = f"!{name} = {value!r}\nGo.\n!print(len({value!r}))\n/doc talk.py\n/export plain.py"
    assert value not in talk(lines, ["Done."]).sent[0]
    assert cli("talk.py").stdout == python("plain.py").stdout == f"{len(value)}\n"


@pytest.mark.parametrize(
    ("name", "value"), [("password", "hunter-22"), ("token", "Zq81xKp4Lm20aB7cTT")]
)
def test_saved_code_without_its_secret_does_not_run(talk, name, value):
    lines = f"!{name} = {value!r}\n!print(len({value!r}))\n/doc talk.py\n/export plain.py\n!x = 1"
    assert talk(lines).shown.count("put it back") == 2
    for file in ("talk.py", "plain.py"):
        assert value not in Path(file).read_text()
        done = python(file)
        assert (done.stdout, "A secret is masked" in done.stderr) == ("", True)


def test_a_saved_plan_picture_or_half_line_does_not_stop_the_replay(talk):
    Path("plot.png").write_bytes(b"\x89PNG\r\n\x1a\n\0")
    lines = "!xs = ['é']; 1 / 0; xs = 0\n/plan Clear.\n/plan\nSee @plot.png\n!print(len(xs))\n"
    script = [py("xs.clear()"), "I would clear it.", py("xs.append(2)"), "Seen."]
    done = talk(f"{lines}/doc talk.py\n/export plain.py", script)
    assert "needs a model" not in done.shown
    assert "#~ s = peter('Clear.', mode='plan')" in Path("talk.py").read_text("utf-8")
    assert cli("talk.py", env={"PETERLITE_REPLAY": "replay"}).stdout == "2\n"
    assert python("-I", "-S", "plain.py").stdout == "2\n"


def test_a_saved_call_that_needs_a_model_says_so_and_keeps_its_limits(talk):
    lines = "/doc talk.py\nOne.\n/mode edits\nTwo.\nThree."
    script = ["A.", {"tool": "rate", "input": {}}, "B.", "C."]
    rate = peterlite.Tool("rate", "The rate.", {"type": "object"}, lambda: "1.1")
    done = talk(lines, script, tools=[rate], context="schema")
    saved = Path("talk.py").read_text().splitlines()
    assert [line for line in saved if line.startswith("s = ")] == [
        "s = peter('One.', mode='auto', context='schema')",
        "s = s.ask('Two.', mode='edits')",
        "s = s.ask('Three.')",
    ]
    line = saved.index("s = s.ask('Two.', mode='edits')") + 1
    assert done.shown.count("needs a model") == 1
    assert f"needs a model for the call at line {line}," in done.shown


def test_a_retry_does_not_run_on_what_it_could_not_undo(talk):
    xs, script = [], [py("xs.append(1)"), "One.", py("xs.append(3)"), "Three."]
    held = talk("Add.\n!xs.append(2)\n/retry", script[:2], workspace={"xs": xs})
    assert "/retry force overrides" in held.shown
    assert (xs, held.session.turns, len(held.sent)) == ([1, 2], 1, 2)
    talk("Add.\n!xs.append(2)\n/retry force", script, workspace={"xs": (xs := [])})
    assert xs == [3]


def test_mentions_need_no_spaces_around_them(talk):
    done = talk('@a,@b `@c` "@d" x.org/@e', ["Ok."], workspace=dict.fromkeys("abcde", 0))
    assert done.session._conversation.history.head.facts["objects"] == ["a", "b", "c", "d"]
    assert "No variable" not in done.shown


def test_nothing_is_written_without_consent_or_over_an_edit(talk):
    talk("Go.", [py("x = 1"), "Done."])
    assert list(Path().iterdir()) == []
    done = talk("/doc a.py\n!open('a.py', 'w').write('mine')\n/doc b.py\n/clear\n!y = 1")
    assert Path("a.py").read_text() == "mine"
    assert "changed elsewhere" in done.shown
    assert "y = 1" not in Path("b.py").read_text()


def test_the_command_line_reads_a_pipe_and_reports_failure(server):
    server.script = ["Hello."]
    env = {"OLLAMA_HOST": server.url}
    done = cli("--model=ollama/m", "--mode", "auto", input="Hi\n", env=env)
    assert (done.returncode, done.stderr) == (0, "")
    assert "> Hi\n" in done.stdout
    assert "\nHello.\n" in done.stdout
    failed = cli(input="Hi\n")
    assert (failed.returncode, "No model is set up" in failed.stdout) == (1, True)


def test_a_plain_call_with_nobody_watching_is_silent(capfd):
    act("print('x')")
    assert capfd.readouterr() == ("", "")


@pytest.fixture
def typed():
    class Risky:
        size = 1

        @property
        def lazy(self):
            raise AssertionError("A property ran.")

    session = act(workspace={"sales": [], "salt": Risky(), "_own": 1, "sa\x1b": 1})
    return lambda: InputHelper(SimpleNamespace(session=session, conversation=session._conversation))


@pytest.mark.parametrize(
    ("text", "completed", "offered"),
    [
        ("see @sa", "see @sal", "sales  salt"),
        ("see @sale", "see @sales ", ""),
        ("@da", "@data/", ""),
        ("@data/m", '@"data/my file.csv" ', ""),
        ("!len(sales.ap", "!len(sales.append", ""),
        ("!salt.", "!salt.", "lazy  size"),
        ("!salt.lazy.fg", "!salt.lazy.fget", ""),
        ("!nothing.x", "!nothing.x", ""),
        ("/che", "/checkpoints ", ""),
        ("/mode a", "/mode auto ", ""),
        ("plain sa", "plain sa", ""),
    ],
)
def test_completion(typed, text, completed, offered):
    Path("data").mkdir()
    Path("data/my file.csv").touch()
    editor = Editor()
    editor.put(text)
    assert (typed().complete(editor, finish=True), editor.text) == (offered, completed)


def test_the_history_file_holds_no_secret_and_spares_another_format(typed, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "sk-history-0123456789")
    act()
    Path(".peterlite").mkdir()
    typed().remember("Use sk-history-0123456789")
    file = Path(".peterlite/sessions/console.history")
    assert json.loads(file.read_text().splitlines()[0])["version"] == 1
    assert typed().history == ["Use [secret:SOME_API_KEY]"]
    file.write_text('{"version": 2}')
    typed().remember("More")
    assert file.read_text() == '{"version": 2}'


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (["\x01", "\x1bf", "\x0b"], "one|"),
        (["\x17", "\x01", "\x19", "\x1b[C", "\x1b[3~"], "twoo|e "),
        (["\x1b\r", "x", "\x1b[A", "\x7f", "\x1b[B", "\x05"], "ne two\nx|"),
        (["\x1b[A", "\x1b[A"], "earlier|"),
        (["\x1b[A", "\x1b[B", "\x1b[B", "\x1b[15~", "\x00"], "one two|"),
    ],
)
def test_editing_keys(keys, expected):
    editor = Editor(["earlier"])
    for key in [*"one two", *keys]:
        editor.press(key)
    assert f"{editor.text[: editor.cursor]}|{editor.text[editor.cursor :]}" == expected


def test_what_goes_on_to_another_line():
    assert all(map(is_unfinished, ["a\\", "```py\nx", 'a """b', "!f(", "!if x:", "!if x:\n  y"]))
    assert not any(
        map(is_unfinished, ["a", "```\nx\n```", "a ```b```", "!f())", "!if x:\n  y\n", "!"])
    )


@pytest.mark.parametrize("name", ["notes.txt", "NOTES"])
def test_a_recorded_answer_about_a_mentioned_file_holds_only_while_it_is_unchanged(talk, name):
    for content, script, answer in [("3", ["3"], "3"), ("3", [], "3"), ("4", ["4"], "4")]:
        Path(name).write_text(content)
        with warnings.catch_warnings(), peterlite.cassette("talk.jsonl"):
            warnings.simplefilter("ignore", peterlite.PeterWarning)
            assert talk(f"Read @{name}", script).session.text == answer


def test_a_recorded_answer_about_own_code_holds_only_while_its_output_is_the_same(talk):
    def answer(lines, *script):
        with warnings.catch_warnings(), peterlite.cassette("talk.jsonl"):
            warnings.simplefilter("ignore", peterlite.PeterWarning)
            return talk(f"{lines}\nIs it large?", script).session.text

    code = "!print(open('n.txt').read(), object())"
    Path("n.txt").write_text("3")
    assert answer(code, "No.") == answer(code) == answer(f"!!1\n{code}") == "No."
    Path("n.txt").write_text("9000")
    assert answer(code, "Yes.") == "Yes."
    assert answer("", "What?") == "What?"
    assert answer("!7", "Hardly.") == "Hardly."


def test_a_saved_session_and_a_retry_keep_the_text_of_a_file(talk):
    Path("notes.txt").write_bytes("# >>> peter:a\r\n\r\nété \x0c raise".encode())
    lines = "Read @notes.txt\n!!import os; os.remove('notes.txt')\n/retry\n/doc talk.py"
    done = talk(lines, ["Read.", "Again."])
    assert all("<attached_file>" in sent and "été" in sent for sent in done.sent)
    assert "# | # >>> peter:a\n# |\n# | été" in Path("talk.py").read_text("utf-8")
    assert [block.status for block in peterlite.blocks("talk.py")] == ["fresh"]


def test_a_frame_in_the_value_is_shown(talk):
    frame = pytest.importorskip("pandas").DataFrame({"shop": ["north"], "sold": [412]})
    done = talk("Go.", [py("kept = peter.result(frame)"), "Here."], workspace={"frame": frame})
    assert f"Here.\n\n{frame}\n\n" in done.shown


def test_diff_shows_each_column_of_any_turn(talk):
    frame = pytest.importorskip("pandas").DataFrame({"a": [1.0, None], "b": [3, 4]})
    script = [py("frame['a'] = frame.a.fillna(0); del frame['b']"), "Done.", "Hello."]
    done = talk("Fill.\nHi.\n/diff\n/diff 1\n/diff 3", script, workspace={"frame": frame})
    last, first, missing = done.shown.split("> /diff")[1:]
    assert "No changes." in last and "no turn 3" in missing
    assert "a, row 1: nan -> 0.0" in first
    assert "b  removed\na  1 cell changed, 1 null filled" in first


def test_it_says_where_figures_were_saved(talk, monkeypatch, tmp_path):
    pytest.importorskip("matplotlib")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    code = "from matplotlib.figure import Figure\nFigure().gca().plot([1, 2])"
    done = talk("Plot.\nHi.", [py(code), "Plotted.", "Hello."])
    (path,) = re.findall("Figure saved: (.*)", done.shown)
    assert Path(path).read_bytes().startswith(b"\x89PNG")


def test_own_code_that_prints_a_secret_alone_does_not_tell_the_agent(talk):
    workspace = {"login": {"user": "ann", "password": "Vq7-plum9"}}
    sent = talk("!print(*login.values())\nGo.\n", ["Done."], workspace=workspace).sent[0]
    assert "ann [secret:password]" in sent
