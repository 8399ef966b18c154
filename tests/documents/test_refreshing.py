"""An answer is given only for the data that it was written for, and a refresh writes it anew."""

import json
import re
import shutil
import sys
import threading
from pathlib import Path
from types import ModuleType

import pytest
from support import call, cli, entries, py, python
from support.documents import SCRIPT, change, plain, run, text, write

from peterlite import (
    Describer,
    DriftError,
    FakeModel,
    NotRecordedError,
    PeterWarning,
    Reply,
    UsageError,
    blocks,
    document,
    export,
    peter,
)

JOB = "s = peter('Add them up.', xs, ASK)"
TOTAL = [py("total = sum(xs)\nprint(total)"), "The total is 6."]
REMEDY = r"python -m peterlite run --refresh job\.py"


def record(*replies, source=JOB, **names):
    write(source)
    return run(*replies or TOTAL, **{"xs": [1, 2, 3], **names})


def refresh(*replies, **names):
    """As `run --refresh`, which opens the script's cassette."""
    return run(*replies, refresh=True, **names)


def sent(names):
    (request,) = names["model"].requests
    assert not request.tools
    return request.messages[-1].text


def test_old_words_are_nowhere_in_a_session_on_new_data():
    record()
    s = plain(xs=[100, 200])["s"]
    with pytest.raises(DriftError, match=f"has changed since: xs. .*{REMEDY}") as caught:
        assert s.text
    assert caught.value.session is s
    with pytest.raises(DriftError):
        assert s.fork().text
    for shown in (repr(s), s._repr_html_()):
        assert ("total is 6" in shown, "--refresh" in shown) == (False, True)
    assert not any("total is 6" in message.text for message in s.messages)


def test_one_request_gives_words_that_are_kept_for_that_data(capsys):
    record()
    recorded = text()
    capsys.readouterr()
    names = refresh("The total is 300.", xs=[100, 200])
    assert (names["s"].text, names["s"].usage.requests) == ("The total is 300.", 1)
    assert "<output>\n300\n</output>" in sent(names)
    assert "total is 6" not in sent(names)
    assert (capsys.readouterr().out, text()) == ("300\n", recorded)
    assert refresh("The total is 70.", xs=[70])["s"].text == "The total is 70."
    for xs, total in [([100, 200], 300), ([1, 2, 3], 6), ([70], 70)]:
        assert run(xs=xs)["s"].text == refresh(xs=xs)["s"].text == f"The total is {total}."
    with pytest.raises(DriftError):
        assert run(xs=[71])["s"].text


def test_a_block_that_changes_its_data_runs_once_and_keeps_its_words():
    record(py("xs.append(sum(xs))\npeter.result(xs[-1])"), "Appended 6.")
    names = refresh("Appended 30.", xs=[10, 20])
    assert (names["xs"], names["s"].value, "\n30\n" in sent(names)) == ([10, 20, 30], 30, True)
    assert run(xs=[10, 20])["s"].text == "Appended 30."


def test_files_that_the_code_opens_and_folders_that_it_lists_are_data():
    Path("in").mkdir()
    Path("in/a, b.txt").write_text("4")
    code = "import pathlib\nn = sum(int(p.read_text()) for p in pathlib.Path('in').iterdir())\n"
    code += "pathlib.Path('out.txt').write_text(str(n))\nprint(open('out.txt').read())"
    record(py(code), "It is 4.", source="s = peter('Add the files.', ASK)")
    Path("out.txt").write_text("a result, and no input")
    assert run()["s"].text == "It is 4."
    for name, content, total in [("a, b", "5", 5), ("new", "10", 15), ("new", "20", 25)]:
        Path(f"in/{name}.txt").write_text(content)
        with pytest.raises(DriftError, match=r"\./in"):
            assert run()["s"].text
        refresh(f"It is {total}.")
        assert run()["s"].text == f"It is {total}."


def test_a_refresh_sees_what_native_code_reads_and_not_what_a_library_loads():
    pytest.importorskip("polars")
    Path("1.csv").write_text("n\n4")
    code = "import colorsys, polars\nprint(polars.read_csv(f'{xs[0]}.csv')['n'].sum())"
    record(py(code), "It is 4.")
    Path("2.csv").write_text("n\n5")
    del sys.modules["colorsys"]
    refresh("It is 5.", xs=[2])
    data = entries("cassettes/job.jsonl")[-1]["ask"]["data"]
    assert set(re.findall(r"([^,]+):", data)) == {"./1.csv", "./2.csv", "xs"}


def test_a_later_turn_rests_on_the_data_of_the_earlier_ones():
    record(*TOTAL, "In short: 6.", source=f"{JOB}\nfirst = s.text\ns.ask('In short?')")
    assert run(xs=[1, 2, 3])["s"].text == "In short: 6."
    names = refresh("The total is 9.", "In short: 9.", xs=[9])
    assert (names["first"], names["s"].text) == ("The total is 9.", "In short: 9.")
    assert "The total is 9." in names["model"].requests[1].messages[0].text
    assert run(xs=[9])["s"].text == "In short: 9."
    change("first = s.text", "")
    with pytest.raises(DriftError, match="an earlier turn"):
        assert run(xs=[8])["s"].text


def test_the_cassette_does_not_answer_a_later_turn_as_it_did_after_other_data(monkeypatch):
    record(*TOTAL, "In short: 6.", source=f"{JOB}\nshort = s.ask('In short?').text")
    assert refresh("The total is 9.", "In short: 9.", xs=[9])["short"] == "In short: 9."
    monkeypatch.setenv("PETERLITE_REPLAY", "replay")
    assert [run(xs=xs)["short"] for xs in ([9], [1, 2, 3])] == ["In short: 9.", "In short: 6."]
    with pytest.raises(NotRecordedError):
        run(xs=[8])


def test_what_comes_from_another_process_is_checked_by_its_output(monkeypatch):
    fetch = "import subprocess, sys\nsaid = subprocess.check_output([sys.executable, 'feed.py'])"
    Path("feed.py").write_text("import os; print(os.environ['LEVEL'])")
    monkeypatch.setenv("LEVEL", "4")
    source = "s = peter('Level?', approve=lambda _: True, ASK)"
    record(py(fetch), py("int(said)"), "It is 4.", source=source)
    assert run()["s"].text == refresh()["s"].text == "It is 4."
    for level in "56":
        monkeypatch.setenv("LEVEL", level)
        with pytest.raises(DriftError, match="printed something else"):
            assert run()["s"].text
        assert refresh(f"It is {level}.")["s"].text == f"It is {level}."
    for level in "456":
        monkeypatch.setenv("LEVEL", level)
        assert run()["s"].text == f"It is {level}."
    assert python(export(SCRIPT, "out.py")).stdout == "6\n"


@pytest.mark.filterwarnings("ignore:Part of .* cannot be read")
def test_an_object_that_cannot_be_hashed_is_checked_by_the_output():
    record(xs=(x for x in [1, 2, 3]))
    assert run(xs=(x for x in [1, 2, 3]))["s"].text == "The total is 6."
    with pytest.raises(DriftError):
        assert run(xs=(x for x in [7]))["s"].text


def test_the_blocks_own_files_do_not_change_a_listing():
    code = "import os\nn = sum(name.endswith('.py') for name in os.listdir())\n"
    record(
        py(code + "with open('out.txt', 'w') as f:\n    print(n, file=f)\nn"),
        "One.",
        source="s = peter('N?', ASK)",
    )
    assert run()["s"].text == "One."
    Path("other.py").touch()
    assert refresh("Two.")["s"].text == run()["s"].text == "Two."


def test_a_chain_needs_one_request():
    record(*TOTAL, py("print(max(xs))"), "At most 3.", source=f"{JOB}.ask('Largest?')")
    names = refresh("At most 50.", xs=[40, 50])
    assert ("90\n50" in sent(names), run(xs=[40, 50])["s"].text) == (True, "At most 50.")


def test_edited_code_outdates_the_answer_and_an_edited_comment_does_not():
    record()
    change("The total is 6.", "It comes to 6.")
    assert run(xs=[1, 2, 3])["s"].text == "It comes to 6."
    change("sum(xs)", "sum(xs) * k")
    with pytest.raises(DriftError, match="the code has been edited"):
        assert run(xs=[1, 2, 3], k=2)["s"].text
    refresh("It is 12.", xs=[1, 2, 3], k=2)
    assert run(xs=[1, 2, 3], k=2)["s"].text == "It is 12."
    with pytest.raises(DriftError):
        assert run(xs=[1, 2, 3], k=3)["s"].text


@pytest.mark.parametrize("reply", [Reply("The total", stop="length"), " ", py("1")])
def test_an_unfinished_reply_is_not_an_answer(reply):
    record()
    with pytest.raises(DriftError, match="no whole answer"):
        assert refresh(reply, xs=[9])["s"].text
    with pytest.raises(DriftError):
        assert run(xs=[9])["s"].text
    assert refresh("It is 9.", xs=[9])["s"].text == run(xs=[9])["s"].text == "It is 9."


def test_a_block_that_fails_gets_no_words():
    record()
    with pytest.raises(TypeError):
        refresh(xs=["a"])


def test_numbers_that_the_new_output_does_not_support_stay_marked():
    record()
    with pytest.warns(PeterWarning, match="nothing that ran supports 417"):
        assert refresh("It is 300, or 417.", xs=[100, 200])["s"].unverified == ["417"]
    assert run(xs=[100, 200])["s"].unverified == ["417"]


def test_private_data_and_secrets_are_not_sent(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", key := "tok-0123456789abcdefghij")
    record(py("print(xs)\npeter.result(xs)"), "Shown.")
    assert key not in sent(refresh("Shown.", xs=[key]))
    change("mode='auto'", "mode='auto', context='schema'")
    assert "98765" not in sent(refresh("Shown.", xs=[98765]))


def test_words_are_not_made_up_for_what_the_block_does_not_print():
    Path("notes.txt").write_text("Sales rose.")
    record(call("read", path="notes.txt"), "They rose.", source="s = peter('Sum up.', ASK)")
    Path("notes.txt").write_text("Sales fell.")
    with pytest.raises(DriftError, match=r"notes\.txt.* prints nothing"):
        assert refresh()["s"].text


def test_strict_replay_forbids_a_refresh(monkeypatch):
    record()
    monkeypatch.setenv("PETERLITE_REPLAY", "replay")
    with pytest.raises(NotRecordedError):
        refresh(xs=[9])


def test_a_released_block_is_compared_by_its_own_method_and_can_be_refreshed():
    sample = Path(__file__).parents[1] / "compatibility/1/script.txt"
    SCRIPT.write_text(sample.read_text().partition("clock =")[0])
    assert run()["s"].text == "It is 8."
    change("[3, 5]", "[30, 50]")
    with pytest.raises(DriftError, match="since: ages"):
        assert run()["s"].text
    assert refresh("It is 80.")["s"].text == run()["s"].text == "It is 80."


def test_a_released_block_that_read_files_unseen_needs_one_refresh():
    Path("a.txt").write_text("4")
    code = "import glob\nprint([open(name).read() for name in glob.glob('*.txt')])"
    record(py(code), "It is 4.", source="s = peter('Read them.', ASK)")
    SCRIPT.write_text(re.sub(r" (code|data)=\S+", "", text()))
    with pytest.raises(DriftError, match="not known on what data"):
        assert run()["s"].text
    assert refresh("Still 4.")["s"].text == run()["s"].text == "Still 4."
    Path("a.txt").write_text("5")
    with pytest.raises(DriftError):
        assert run()["s"].text


def test_plain_python_is_told_how_to_refresh():
    write(JOB)
    with pytest.raises(UsageError, match=REMEDY):
        document(SCRIPT, refresh=True)


def test_a_check_says_fresh_only_of_what_it_has_seen():
    def checked():
        done = cli("blocks", "--check", "--json", SCRIPT)
        return done.returncode, [block["status"] for block in json.loads(done.stdout)]

    Path("n.txt").write_text("4")
    reading = [py("print(open('n' + '.txt').read())"), "It is 4."]
    record(*reading, *TOTAL, source=f"peter('Read it.', ASK)\n{JOB}")
    assert checked() == (0, ["fresh", "unchecked"])
    Path("n.txt").write_text("5")
    assert checked() == (1, ["outdated", "unchecked"])
    assert [(b.changed, b.unchecked) for b in blocks(SCRIPT)] == [(("./n.txt",), ()), ((), ("xs",))]
    refresh("It is 5.", xs=[1, 2, 3])
    assert checked() == (0, ["fresh", "unchecked"])
    shutil.rmtree("cassettes")
    assert blocks(SCRIPT)[0].changed == ("./n.txt",)


@pytest.mark.parametrize(
    "code",
    [
        "import os\nprint(os.environ['RATE'])",
        "import rates\nprint(rates.RATE)",
        "from rates import rate\nprint(rate())",
        "import os\nprint(os.path.exists('flag' + str(22)))",
        "print(read_csv('etar'[::-1] + '.csv').item())",
        "print(setting())",
    ],
)
def test_an_input_that_no_hash_covers_is_checked_by_the_output(code, monkeypatch):
    def bring(rate):
        monkeypatch.setenv("RATE", rate)
        monkeypatch.delitem(sys.modules, "rates", raising=False)
        Path("rates.py").write_text(f"RATE = {rate}\ndef rate(): return RATE")
        Path("rate.csv").write_text(f"rate\n{rate}")
        Path(f"flag{rate}").touch()

    monkeypatch.syspath_prepend(Path.cwd())
    bring("1")
    start = "import os\nfrom polars import read_csv\ndef setting(): return os.getenv('RATE')\n"
    record(py(code), "Old.", source=start + "s = peter('Rate?', model=model, mode='yolo')")
    assert plain()["s"].text == "Old."
    bring("22")
    with pytest.raises(DriftError, match="printed something else"):
        assert plain()["s"].text
    assert refresh("New.")["s"].text == run()["s"].text == "New."


@pytest.mark.parametrize(
    "codes",
    [
        ["import rates\nnet = rates.RATE"],
        ["import rates as r\nnet = r.RATE"],
        ["from rates import RATE as net"],
        ["from rates import *\nnet = RATE"],
        ["from rates import rate\nnet = rate()"],
        ["import shop.rates\nnet = shop.rates.RATE"],
        ["from shop import rates as r\nnet = r.RATE"],
        ["def get():\n    import rates as r\n    return r.RATE\nnet = get()"],
        ["import rates as r", "net = r.RATE"],
        ["import rates\nnet = rates.RATE\nprint('Done.')"],
        ["import rates\nnet = rates.RATE\nprint(net)\nundefined"],
    ],
)
def test_a_value_in_a_module_that_the_block_imports_is_data(codes, monkeypatch):
    def bring(rate, other=0):
        for name in ("rates", "shop", "shop.rates"):
            sys.modules.pop(name, None)
        for file in ("rates.py", "shop/rates.py"):
            Path(file).write_text(f"RATE = {rate}\nOTHER = {other}\ndef rate(): return RATE")

    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("shop").mkdir()
    bring(1)
    source = "s = peter('Net?', model=model, mode='yolo')"
    record(*map(py, codes), "Old.", source=source)
    assert blocks(SCRIPT)[0].unchecked
    bring(1, other=5)
    assert plain()["s"].text == "Old."
    bring(22)
    names = plain()
    assert names["net"] == 22
    with pytest.raises(DriftError, match=r"since: imported (shop\.)?rates\.RATE"):
        assert names["s"].text
    bring(22)
    assert refresh("New.")["s"].text == "New."
    bring(22)
    assert run()["s"].text == "New."
    bring(1)
    assert run()["s"].text == "Old."
    bring(1)


@pytest.mark.parametrize("code", ["import os\nrate = os.getenv('RATE')", "rate = rates.RATE"])
def test_a_block_is_not_called_fresh_on_inputs_that_only_a_run_can_read(code):
    rates = ModuleType("rates")
    rates.RATE = 1
    record(py(code), "Done.", source="peter('Rate?', model=model, mode='yolo')", rates=rates)
    assert " unchecked " in cli("blocks", "--check", SCRIPT).stdout


def test_the_scripts_own_function_is_data_too():
    start = "import math\ndef net(a, b):\n    return math.floor(a - b)\n"
    record(py("print(net(xs[0], xs[2]))"), "Down.", source=start + JOB)
    change("(a - b)", "(\n        a\n        - b  # a comment\n    )")
    assert plain(xs=[1, 2, 3])["s"].text == "Down."
    change("net(a, b)", "net(b, a)")
    with pytest.raises(DriftError, match="since: net"):
        assert plain(xs=[1, 2, 3])["s"].text


@pytest.mark.parametrize("body", ["return sum(a)", "try: return sum(a)\n  except Exception: pass"])
def test_a_function_from_an_earlier_block_makes_no_false_drift(body):
    replies = [py(f"def total(a):\n  {body}"), "Defined.", py("print(total(xs))"), "It is 6."]
    record(*replies, source=f"peter('Define it.', ASK)\n{JOB}")
    assert plain(xs=[1, 2, 3])["s"].text == "It is 6."


def test_a_refresh_shows_the_figures_again():
    def model(*replies):
        made = FakeModel(list(replies))
        made.takes_images = True
        return made

    code = "import matplotlib.pyplot as plt\nplt.plot(xs)\nplt.close()"
    source = JOB.replace("ASK", "model=viewer, mode='auto'")
    record(source=source, viewer=model(py(code), "It rises."))
    names = refresh(xs=[3, 2, 1], viewer=model("It falls."))
    (request,) = names["viewer"].requests
    assert (len(request.messages[0].images), names["s"].text) == (1, "It falls.")


def test_an_answer_from_the_list_of_variables():
    record("There are 3.", source="s = peter('How many xs are there?', ASK)")
    assert plain(xs=[1, 2, 3], other=[1])["s"].text == "There are 3."
    with pytest.raises(DriftError, match="since: xs"):
        assert plain(xs=[1])["s"].text
    assert refresh("There is 1.", xs=[1])["s"].text == run(xs=[1])["s"].text == "There is 1."


def test_an_answer_from_what_a_describer_said():
    def saying(text):
        return {"xs": object(), "mine": [Describer(object, lambda _: text)]}

    record("Fine.", source="s = peter('How is it?', xs, ASK, extensions=mine)", **saying("good"))
    assert plain(**saying("good"))["s"].text == "Fine."
    with pytest.raises(DriftError, match="since: description of xs"):
        assert plain(**saying("bad"))["s"].text
    assert "bad" in sent(refresh("Poor.", **saying("bad")))
    assert run(**saying("bad"))["s"].text == "Poor."


def test_a_table_that_only_sql_names_is_data():
    module, frame = pytest.importorskip("duckdb"), pytest.importorskip("pandas").DataFrame
    code = "print(engine.sql('select max(n) from sales'))"
    record(py(code), "Three.", engine=module, sales=frame({"n": [3]}))
    assert plain(xs=[1, 2, 3], engine=module, sales=frame({"n": [3]}))["s"].text == "Three."
    with pytest.raises(DriftError, match="has changed since: sales"):
        assert plain(xs=[1, 2, 3], engine=module, sales=frame({"n": [4]}))["s"].text


@pytest.mark.parametrize("draw", ["random.random()", "random.Random().random()"])
def test_words_about_a_random_draw_are_not_given_for_another(draw):
    record(py(f"import random\nprint({draw})"), "It is small.")
    with pytest.raises(DriftError, match="printed something else"):
        assert plain(xs=[1, 2, 3])["s"].text


def test_a_script_goes_on_alike_whether_its_block_is_written_or_run():
    source = f"import random\nrandom.seed(1)\n{JOB}\ndrawn = random.random()"
    first = record(py("random.seed(42)\nprint(random.random())"), "Done.", source=source)
    again = plain(xs=[1, 2, 3])
    assert (again["drawn"], again["s"].text) == (first["drawn"], "Done.")
    assert "same_output" not in text()


def test_a_block_does_not_draw_on_a_figure_that_is_open():
    pytest.importorskip("matplotlib").use("Agg")
    import matplotlib.pyplot as plt

    source = f"plt.close('all')\nplt.plot([5, 6])\n{JOB}\nlines = len(plt.gca().lines)"
    code = "plt.plot(xs)\nplt.plot(xs)\npeter.result(len(plt.gca().lines))"
    runs = [record(py(code), "Done.", source=source, plt=plt), plain(xs=[1, 2, 3], plt=plt)]
    plt.close("all")
    assert [(names["s"].value, names["lines"]) for names in runs] == [(2, 2), (2, 2)]


def test_a_word_after_from_is_no_table():
    record(py("print('Rows from start to end:', len(xs))"), "Three.", start=1)
    assert plain(xs=[1, 2, 3], start=2)["s"].text == "Three."


def test_the_value_and_figures_of_a_blocks_own_threads_are_its_own():
    figure = pytest.importorskip("matplotlib.figure").Figure
    code = "def work():\n    made.append(Figure())\n    made[-1].subplots()\n    peter.result(7)\n"
    code += "import threading\nt = threading.Thread(target=work)\nt.start()\nt.join()"
    first = record(py(code), "Done.", Figure=figure, made=[])["s"]
    again = plain(xs=[1, 2, 3], Figure=figure, made=[])["s"]
    assert (again.value, len(again.figures)) == (first.value, len(first.figures)) == (7, 1)


def test_a_thread_that_was_there_before_a_block_is_not_its_own():
    record(py("done = finish()"), "Done.", finish=dict)
    go = threading.Event()
    thread = threading.Thread(target=lambda: go.wait(10) and peter.result(7))
    thread.start()
    assert plain(xs=[1, 2, 3], finish=lambda: (go.set(), thread.join()))["s"].value is None
