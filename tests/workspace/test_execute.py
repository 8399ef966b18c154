"""The python tool: what runs, and what the model is told of it."""

import io
import os
import sys
import threading
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from support import py, python, results, run_code

from peterlite import FakeModel, UsageError, peter


@pytest.mark.parametrize(
    ("code", "told"),
    [
        ("print('a'); print('b'); 1+1", "a\nb\n2"),
        (
            "import sys; print('a'); print('b', file=sys.stderr); print('c')",
            "a\nb\nc\n[created: sys]",
        ),
        ("_ = __import__('sys').stdout.buffer.write('é'.encode())", "é\n[created: _]"),
        ("None", "(no output)"),
        ("isinstance((1, 2), tuple)", "True"),
        ("k = 2\ndef f(): return [k * n for n in (1, 2)]\nf()", "[2, 4]\n[created: k, f]"),
        ("if __name__ == '__main__': print('main')", "main"),
        ("from __future__ import annotations\n1", "1\n[created: annotations]"),
        ("def f(x: int): pass\nf.__annotations__", "{'x': <class 'int'>}\n[created: f]"),
        (
            "type('B', (), {'__repr__': lambda s: 1 / 0})()",
            "<B, whose repr raised ZeroDivisionError>",
        ),
        ("x = (", "  line 1: x = (\nSyntaxError: '(' was never closed"),
    ],
)
def test_ordinary_python(code, told):
    assert run_code(code) == told


def test_a_traceback_shows_only_the_agents_lines_and_earlier_ones_stand():
    code = "n = 1\ndef f():\n    return df['nope']\nf()\nm = 2"
    workspace = {"df": pd.DataFrame({"a": [1]})}
    s = peter("Go.", model=FakeModel([py(code), "ok"]), mode="auto", workspace=workspace)
    assert results(s)[0].splitlines() == [
        "Traceback (your code only):",
        "  line 4: f()",
        "  line 3, in f: return df['nope']",
        "KeyError: 'nope'",
        "df has: 'a'.",
        "[created: n, f]",
    ]
    assert s.code == "n = 1\ndef f():\n    return df['nope']"
    assert len(run_code("def f(): f()\nf()")) < 500
    assert "Caused by KeyError: 1" in run_code("raise ValueError from KeyError(1)")


def test_which_names_changed():
    workspace = {"same": [0], "xs": [[1]], "df": pd.DataFrame({"a": [1]}), "n": 1, "gone": 0}
    code = "new = len(same)\nn = 2\nxs[0].append(2)\ndf.replace(1, 5, inplace=True)\ndel gone\n"
    told = run_code(code, workspace)
    assert told.splitlines() == [
        "[created: new]",
        "[rebound: n]",
        "[mutated: xs, df]",
        "[deleted: gone]",
        "[xs: 1 object in it changed]",
        "[df: changed a (1 cell)]",
    ]


def test_one_cell_assigned_in_a_large_object_is_reported():
    workspace = {"big": np.zeros(1_000_000), "xs": list(range(100_000))}
    assert (
        run_code("big[7] = 1\nxs[7] = 1", workspace)
        == "[mutated: big, xs]\n[big: 1 changed]\n[xs: 1 replaced]"
    )
    assert run_code("len(big) + len(xs)", workspace) == "1100000"


def test_a_warning_is_shown_every_time_and_stays_out_of_the_hosts():
    code = "np.mean([]);"
    model = FakeModel([py(code), py(code), "ok"])
    with warnings.catch_warnings(record=True) as hosts:
        warnings.simplefilter("default")
        s = peter("Go.", model=model, mode="auto", workspace={"np": np})
    assert ["RuntimeWarning: Mean of empty slice" in text for text in results(s)] == [True, True]
    assert hosts == []


def test_another_threads_output_is_never_taken(capsys):
    def host():
        go.wait()
        print("host line")
        warnings.warn("host warning", stacklevel=1)
        done.set()

    go, done, streams = threading.Event(), threading.Event(), (sys.stdin, sys.stdout, sys.stderr)
    threading.Thread(target=host).start()
    with pytest.warns(UserWarning, match="host warning"):
        told = run_code("go.set(); done.wait(); print('agent line')", {"go": go, "done": done})
    assert (told, capsys.readouterr().out) == ("agent line", "host line\n")
    assert (sys.stdin, sys.stdout, sys.stderr) == streams


def test_sessions_on_threads_each_get_their_own_output():
    barrier, told = threading.Barrier(8), {}

    def work(n):
        told[n] = run_code(
            "while ticks.pop(): b.wait(); print(n, end='')",
            {"b": barrier, "n": n, "ticks": [0, 1, 1, 1]},
        )

    threads = [threading.Thread(target=work, args=(n,)) for n in range(8)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert {n: text.partition("]")[0] for n, text in told.items()} == {
        n: str(n) * 3 + "\n[mutated: ticks" for n in range(8)
    }


def test_long_output_keeps_head_and_tail_and_the_rest_is_within_reach():
    steps = [py("for n in range(50_000): print('row', n)"), py("peter.out(1).split('\\n')[25_000]")]
    s = peter("Go.", model=FakeModel([*steps, "ok"]), mode="auto")
    shown, middle = results(s)
    assert shown.startswith("row 0\nrow 1\n")
    assert "row 49999\n" in shown
    assert "peter.out(1)" in shown
    assert 15_000 < len(shown) <= 16_000
    assert middle == "'row 25000'"
    assert peter.out("1").count("row") == 50_000
    with pytest.raises(UsageError, match="still kept: 1"):
        peter.out(7)


def test_endless_output_takes_bounded_memory():
    tracemalloc.start()
    try:
        told = run_code("print('first')\nfor _ in range(3000): print('x' * 100_000)\nprint('last')")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert told.startswith("first\n")
    assert "\nlast\n" in told
    assert peak < 50_000_000  # of 300 MB printed
    assert "characters were not kept" in peter.out(1)


@pytest.mark.parametrize(
    "code",
    [
        "exit()",
        "quit(3)",
        "import sys; sys.exit(1)",
        "raise SystemExit",
        "import os; os._exit(1)",
        "from os import _exit as leave; leave(1)",
        "import os; os._\uff45xit(1)",  # Python reads a full-width e as e
        "leave_site()",
    ],
)
def test_exit_ends_only_the_agents_code(code, monkeypatch):
    import _sitebuiltins

    monkeypatch.setattr(sys, "stdin", io.StringIO())
    assert "exit ends only your code" in run_code(
        code, {"leave_site": _sitebuiltins.Quitter("", "")}
    )
    assert not sys.stdin.closed


@pytest.mark.parametrize(
    "code",
    [
        "input('? ')",
        "import sys; sys.stdin.read()",
        "import sys; list(sys.stdin)",
        "from getpass import getpass; getpass()",
        "breakpoint()",
        "users_helper()",
    ],
)
def test_input_never_waits_or_takes_the_hosts(code, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("the host's line\n"))
    assert "no standard input" in run_code(code, {"users_helper": lambda: input()})
    assert sys.stdin.read() == "the host's line\n"


def test_the_users_own_names_are_left_alone():
    workspace = {"input": [1], "exit": lambda: "north", "peter": {"age": 7}, "__doc__": "Mine."}
    assert run_code("'text'\npeter.result((input, exit(), peter['age']))", workspace) == (
        "([1], 'north', 7)"
    )
    assert workspace["__doc__"] == "Mine."
    assert run_code("def quit(): return 5\nquit()").startswith("5")


def test_peter_stays_in_reach_of_the_agents_functions_without_being_added():
    workspace = {}
    run_code("def get(): return peter", workspace)
    assert workspace["get"]() is peter
    assert "peter" not in workspace


def test_a_frame_prints_the_same_in_any_terminal():
    workspace = {"df": pd.DataFrame([range(30)])}
    with pd.option_context("display.max_columns", 4, "display.width", 30):
        narrow = run_code("df", workspace)
        assert pd.get_option("display.max_columns") == 4
    assert narrow == run_code("df", workspace)
    assert "..." not in narrow


def test_it_runs_with_no_standard_streams():
    code = (
        "import sys, pathlib; sys.stdin = sys.stdout = sys.stderr = None\n"
        "from peterlite import *\n"
        f"s = peter('Go.', model=FakeModel([{py('print(6 * 7)')}, 'ok']), mode='auto')\n"
        "pathlib.Path('out').write_text(s.messages[2].text)"
    )
    python("-c", code)
    with open("out") as file:
        assert file.read() == "42"


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_a_forked_child_does_not_go_on_as_the_host():
    code = "import os\nif not (pid := os.fork()): os._exit(3)\nos.waitpid(pid, 0)[1] >> 8"
    script = f"from support import run_code; print(run_code({code!r}).split()[0])"
    assert python("-c", script, env={"PYTHONPATH": os.pathsep.join(sys.path)}).stdout == "3\n"


def test_streams_that_the_code_replaced_are_put_back():
    before = sys.stdout
    run_code("import io, sys\nsys.stdout = io.StringIO()\n1 / 0")
    assert sys.stdout is before
    rewrap = "sys.stdout = io.TextIOWrapper(sys.stdout.buffer, 'utf-8', line_buffering=True)"
    assert run_code(f"import io, sys\n{rewrap}\nprint('é')").splitlines()[0] == "é"


def test_a_redirect_takes_only_the_codes_own_output(capsys):
    inside, printed = threading.Event(), threading.Event()
    host = threading.Thread(target=lambda: (inside.wait(30), print("host"), printed.set()))
    host.start()
    code = """
import contextlib, io, sys
before = sys.stdout
with contextlib.redirect_stdout(io.StringIO()) as outer:
    inside.set(), printed.wait(30)
    print("outer"); print("kept", file=before)
    with contextlib.redirect_stdout(None), contextlib.redirect_stderr(sys.stdout):
        print("dropped", flush=True)
print(repr(outer.getvalue()))
"""
    said = run_code(code, {"inside": inside, "printed": printed})
    host.join()
    assert said.startswith("kept\n'outer\\n'\n") and capsys.readouterr().out == "host\n"


def test_a_change_made_through_a_function_is_reported():
    exec("def grow(): xs.append(1)", workspace := {"xs": []})
    assert run_code("grow()", workspace) == "[mutated: xs]\n[xs: 1 added]"


@pytest.mark.parametrize("kind", [list, tuple, set, dict.fromkeys])
def test_a_long_value_is_shown_as_its_repr(kind):
    value = kind(range(300))
    assert run_code("value", {"value": value}) == repr(value)


@pytest.mark.skipif(sys.version_info < (3, 11), reason="needs exception groups")
def test_a_group_shows_its_errors():
    assert "Caused by KeyError: 'k'" in run_code("raise ExceptionGroup('all', [KeyError('k')])")
