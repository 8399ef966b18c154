"""The magics, the HTML view and a kernel's front, in IPython's own shell with no kernel."""

import builtins
import json
import re
import sys
import threading
from html.parser import HTMLParser
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import act, py, results
from support.apps import PAGE
from support.apps import no_apps_left as no_apps_left
from support.documents import as_a_process
from support.standing import until

import peterlite
from peterlite import BlockedError, Event, FakeModel, Reply, UsageError, blocks, configure, peter
from peterlite._replay import active
from peterlite._system import terminal

interactiveshell = pytest.importorskip("IPython.core.interactiveshell")
Config = pytest.importorskip("traitlets.config").Config

MARKUP = "<img src=x onerror=alert(1)></pre>"
TABLE = ("table", "thead", "tbody", "tr", "th", "td")
WRITE = py("open('out.txt', 'w').close()")


@pytest.fixture
def shell(monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    monkeypatch.setattr(active, "notebook", None)
    monkeypatch.setattr("atexit.register", lambda function, *_, **__: function)
    before, kind = vars(builtins).copy(), interactiveshell.InteractiveShell
    made = kind.instance(config=Config(HistoryManager={"enabled": False}))
    made.run_cell("%load_ext peterlite\nxs = [1, 2]").raise_error()
    with as_a_process():
        yield made
    kind.clear_instance()
    for name in vars(builtins).keys() - before.keys():
        delattr(builtins, name)
    vars(builtins).update(before)


@pytest.fixture
def kernel(shell, monkeypatch):
    """What ipykernel adds to a shell. `outputs` are as a notebook would hold them."""

    def publish(data, transient=None, update=False):
        key = (transient or {}).get("display_id", len(made.outputs))
        assert update == (key in made.outputs)
        made.outputs[key] = data

    def raw_input(prompt):
        made.prompts.append(prompt)
        return made.answer()

    made = SimpleNamespace(_allow_stdin=True, _sys_raw_input=input, outputs={}, prompts=[])
    made.shown = lambda kind="text/plain": "".join(
        x.get(kind, "") for x in [*made.outputs.values()]
    )
    shell.kernel, shell.display_pub.publish = made, publish
    shell.display_pub.register_hook = shell.display_pub.unregister_hook = lambda hook: None
    monkeypatch.setitem(sys.modules, "ipykernel", SimpleNamespace())
    monkeypatch.setattr(builtins, "input", raw_input)
    return made


def replies(*script):
    configure(model=(model := FakeModel(list(script))))
    return model


def run(shell, cell):
    outcome = shell.run_cell(cell, store_history=True)
    outcome.raise_error()
    return outcome.result


def save(*sources):
    cells = [{"cell_type": "code", "metadata": {}, "source": text} for text in sources]
    Path("nb.ipynb").write_text(json.dumps({"nbformat": 4, "metadata": {}, "cells": cells}))


def test_a_magic_attaches_files_and_the_name_that_was_typed(shell):
    model = replies("Seen.")
    Path("shops.csv").write_text("north,412")
    Path("plot.png").write_bytes(b"\x89PNG\r\n\x1a\n\0")
    run(shell, "alias = xs\n%peter Compare @alias with @shops.csv and @plot.png.")
    sent = model.requests[0].messages[0]
    assert "<attached_variables>\nalias: " in sent.text
    assert "north,412" in sent.text
    assert len(sent.images) == 1


def test_the_magics_share_the_namespace_and_one_conversation(shell, capsys):
    model = replies(py("total = sum(xs)"), "It is **3**.", "Again.", "Afresh.")
    s = run(shell, "%peter --mode auto Add up @xs, not me@xs or @nothing.")
    assert shell.user_ns["total"] == 3 and "xs: list" in model.requests[0].messages[0].text
    assert "✓ python  total = sum(xs)" in (printed := capsys.readouterr().out)
    assert "It is 3.\n" in printed
    assert run(shell, "%reload_ext peterlite\n%peter") is s
    assert run(shell, "%%peter --mode=plan First,\nthen {xs} for $xs.") is s
    assert s.messages[-2].text.endswith("First,\nthen {xs} for $xs.") and s.mode == "plan"
    fresh = run(shell, "%peter --new Hello")
    assert (fresh.turns, fresh.mode, s.turns) == (1, "manual", 2)
    assert run(shell, "%peter --new") is None


@pytest.mark.parametrize(
    "cell", ["%peter What's (in) it?", "s = %peter What's (in) it?", "%%peter\nWhat's (in) it?"]
)
def test_a_question_is_not_taken_for_a_request_for_help(shell, cell):
    model = replies("Numbers.")
    run(shell, cell)
    assert model.requests[0].messages[0].text.endswith("\nWhat's (in) it?")
    assert run(shell, '"""\n%peter Why?\n"""') == "\n%peter Why?\n"


def test_a_session_in_a_variable_a_tailored_peter_and_a_magic_in_a_function(shell):
    model = replies("One.", "Two.", py("made = 1"), "Three.")
    run(shell, "s = peter('First.')")
    assert run(shell, "%peter --session s Second.").turns == 2
    shell.user_ns["peter"] = peterlite.tailor(system="Be brief.")
    run(shell, "def f():\n    %peter --new Third.\nf()")
    assert shell.user_ns["made"] == 1 and "Be brief." in model.requests[-1].system


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("%peter", "Say what you want done"),
        ("%%peter --mode auto\n ", "Say what you want done"),
        ("%peter --modle x Hi", "Did you mean '--model'"),
        ("%peter --mode --new Hi", "--mode needs a value"),
        ("%peter --mode atuo Hi", "Did you mean 'auto'"),
        ("%peter --session xs Hi", "xs is not one"),
    ],
)
def test_wrong_usage_fails_the_cell_in_one_line(shell, capsys, cell, message):
    replies()
    with pytest.raises(UsageError, match=message):
        run(shell, cell)
    assert len(capsys.readouterr().out.strip().splitlines()) == 1


def test_a_new_conversation_stays_private(shell):
    model = replies("One.", "Two.")
    shell.user_ns["pay"] = [61250]
    run(shell, "%peter --context schema Hello.")
    run(shell, "%peter --new Describe @pay")
    assert len(model.requests) == 2 and "61250" not in model.requests[1].messages[0].text


def test_a_model_that_never_answered_is_not_kept(shell, kernel):
    with pytest.raises(peterlite.ConfigError):
        run(shell, "%peter Hello.")
    assert "No model" not in kernel.shown("text/html")
    replies("Hi.")
    assert run(shell, "%peter Hello.").turns == 1


def test_after_an_interrupt_the_conversation_goes_on(shell):
    replies(py("xs.append(3)\nraise KeyboardInterrupt"), "Going on.")
    with pytest.raises(KeyboardInterrupt):
        run(shell, "%peter --mode auto Go.")
    assert run(shell, "%peter").status == "aborted" and shell.user_ns["xs"] == [1, 2, 3]
    assert run(shell, "%peter Go on.").turns == 2


@pytest.mark.parametrize(
    "cell", ["%peter --mode auto Double @xs?", "%%peter --mode auto\nDouble @xs."]
)
def test_a_magic_is_handed_its_block_and_then_needs_no_model(shell, cell):
    save(cell)
    replies(py("xs[:] = [2 * x for x in xs]"), "Doubled.")
    run(shell, "from peterlite import document; document('nb.ipynb')")
    run(shell, cell)
    save(cell, handed := shell.rl_next_input)
    run(shell, handed)
    assert shell.user_ns["xs"] == [2, 4] and [b.status for b in blocks("nb.ipynb")] == ["fresh"]
    model = replies()
    run(shell, "xs = [1, 2]")
    assert run(shell, cell).text == "Doubled." and model.requests == []
    run(shell, handed)
    assert shell.user_ns["xs"] == [2, 4]
    save(cell.replace("Double", "Treble"), handed)
    assert [b.status for b in blocks("nb.ipynb")] == ["stale"]


def test_a_call_that_its_block_answers_shows_the_answer_and_then_the_value(shell, kernel):
    pytest.importorskip("pandas")
    save(cell := "s = peter('Tabulate.', xs, mode='auto')")
    replies(py("import pandas\npeter.result(pandas.DataFrame({'x': xs}))"), "**Here.**")
    run(shell, "from peterlite import document; document('nb.ipynb')")
    run(shell, cell)
    save(cell, handed := shell.rl_next_input)
    run(shell, handed)
    kernel.outputs.clear()
    replies()
    run(shell, cell)
    assert "<strong>Here.</strong>" in kernel.shown("text/html")
    run(shell, handed)
    assert len(kernel.outputs) == 1 and "<th>x</th>" in kernel.shown("text/html")


class Parsed(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_the_html_view_escapes_everything_and_hides_secrets(monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", key := "sk-0123456789abcdef")
    code = f"print({MARKUP!r}, key)\nglobals()[{MARKUP!r}] = 1\nraise ValueError({MARKUP!r})"
    model = FakeModel([py(code, note=MARKUP), f"**Done** {MARKUP}\x1b[2J"])
    s = peter("Go.", model=model, mode="yolo", workspace={"key": key})
    view = Parsed(s._repr_html_())
    assert view.tags == {"div", "p", "strong", "pre", "span", "details", "summary", *TABLE}
    for part in (
        f"Done {MARKUP}\\x1b",
        "Code, 1 step",
        f"ValueError: {MARKUP}",
        "1 turn · 2 requests",
    ):
        assert part in view.text
    assert f"{MARKUP}created" in view.text and key not in view.text


def test_the_answer_is_markdown_with_its_unverified_numbers_marked():
    answer = "| shop | sold |\n|--|--|\n| it's north | **412** |\n\nUp 39 from 377, of 1,390."
    s = peter("South sold 377 of 1,390.", model=FakeModel([answer]), workspace={})
    markup = s._repr_html_()
    assert re.findall("<mark[^>]*>(.*?)</mark>", markup) == s.unverified == ["412", "39"]
    assert "table" in Parsed(markup).tags and "it's north" in Parsed(markup).text


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("value", ["frame", "frame['shop']"])
def test_a_frame_in_the_value_is_a_table(library, value):
    frame = pytest.importorskip(library).DataFrame({"shop": ["<img>"] * 500, "<b>": range(500)})
    markup = act(f"peter.result({value})", workspace={"frame": frame})._repr_html_()
    assert 2 < markup.count("&lt;img&gt;") < 100
    assert "table" in Parsed(markup).tags and Parsed(markup).tags.isdisjoint(["img", "b"])


def test_the_receipt_is_a_table_that_leaves_out_no_column():
    frame = pytest.importorskip("pandas").DataFrame({f"<c{n}>": [None, 1.0] for n in range(7)})
    s = act("frame.fillna(2, inplace=True)", workspace={"frame": frame})
    rows = [Parsed(row).text for row in re.findall("<tr>.*?</tr>", s._repr_html_())]
    assert rows[1].startswith("framemutated2x7: changed <c0> (1 cell")
    assert {"frame0<c0>nan2.0", "<c6>1 cell changed, 1 null filled"} <= set(rows)


def test_the_html_view_of_sessions_in_other_states():
    with pytest.raises(BlockedError) as caught:
        act(WRITE, mode="manual")
    assert "It writes out.txt" in (text := Parsed(caught.value.session._repr_html_()).text)
    assert "blocked ·" in text
    undone = act()
    undone.undo()
    assert "0 turns" in undone._repr_html_() and "<details" not in undone._repr_html_()
    many = peter("Say 1.", list(range(21)), model=FakeModel(lambda _: MARKUP), parallel=2)
    assert f"19idle{MARKUP}and 1 more" in Parsed(many._repr_html_()).text


def test_a_plain_call_in_a_kernel_streams_asks_and_shows_its_answer_once(shell, kernel, capsys):
    class Streaming:
        name = "streaming"

        def stream(self, request):
            yield Event("text", "Once upon <a> time")
            until(lambda: "upon &lt;a&gt;" in kernel.shown("text/html"))
            terminal.tell("a member is done")
            yield Reply("Once upon <a> time")

    shell.user_ns["model"], kernel.answer = Streaming(), lambda: " y "
    run(shell, "s = peter('Tell.', model=model)")
    assert kernel.shown("text/html") == shell.user_ns["s"]._repr_html_()
    assert "a member is done" in kernel.shown()
    kernel.outputs.clear()
    replies(WRITE, "Written.")
    assert run(shell, "%peter Write.").text == "Written." and "Written." not in kernel.shown()
    assert Path("out.txt").exists()
    assert "It writes out.txt." in kernel.shown() + capsys.readouterr().out
    assert len(kernel.prompts) == 1 and kernel.prompts[0].startswith("Allow it? [y]es")


def test_a_question_and_a_receipt_alone_show_the_diff_as_a_table(shell, kernel):
    shell.user_ns["frame"] = pytest.importorskip("pandas").DataFrame({"a": [1, 2]})
    replies(py("frame.loc[0, 'a'] = 7"), "Set.")
    at_the_question = []
    kernel.answer = lambda: at_the_question.append(kernel.shown("text/html")) or "y"
    table = run(shell, "%peter Set.").changes._repr_html_()
    assert "changed a (1 cell)" in table and table in at_the_question[0]
    assert "[e]dit" not in kernel.prompts[0]


def test_a_kernel_without_input_or_between_cells_is_nobody(shell, kernel, monkeypatch, capsys):
    kernel._allow_stdin = False
    replies(WRITE, WRITE, "Written.")
    with pytest.raises(BlockedError):
        run(shell, "peter('Write.')")
    terminal.tell("unheard")
    assert "unheard" not in kernel.shown() + capsys.readouterr().out
    run(shell, "s = %peter --mode auto Write.")
    assert kernel.shown().count("Written.") == 1
    kernel._allow_stdin = True
    monkeypatch.setattr(builtins, "input", kernel._sys_raw_input)
    assert not terminal.is_present()


def test_a_question_that_gets_no_answer(shell, kernel):
    def ended():
        raise EOFError

    kernel.answer = ended
    assert terminal.ask("Well?") is None
    kernel.answer, answers = lambda: until(lambda: False), []
    asker = threading.Thread(target=lambda: answers.append(terminal.ask("Well?")))
    asker.start()
    until(lambda: len(kernel.prompts) == 2)
    run(shell, "pass")
    asker.join()
    assert answers == [None]


def test_an_apps_address_is_a_link_for_the_person_only(shell, kernel):
    replies(py(f"peter.app('a', files={PAGE}).url"), "Up.")
    s, url = run(shell, "%peter --mode auto Serve."), peterlite.artifacts()["a"].url
    assert f'<a href="{url}"' in kernel.shown("text/html") and url not in results(s)[0]


def test_figures_show_though_the_code_chose_agg(shell, kernel):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    pyplot.figure()
    replies(py("import matplotlib.pyplot as plt\nplt.figure().gca().plot(xs)"), "Plotted.")
    run(shell, "%peter --mode auto Plot.")
    pyplot.close("all")
    assert [x["image/png"][:5] for x in kernel.outputs.values() if "image/png" in x] == ["iVBOR"]
