"""The renderer that every front shares. No terminal is involved."""

import io

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import call, py

from peterlite import Event, FakeModel, ProviderError, Reply, Usage, peter
from peterlite._frontends.rendering import Markdown, Screen, columns, plain, table, wrapped
from peterlite._frontends.transcript import Transcript

ANSWER = """\
# Sales

The **north shop** sold `a * b` units, which is *far more* than 2 * 3 or f(*args, **kw).\r


- one item that is long enough to need a second row
  1. nested
> quoted words that also need a second row here

| shop | units |
|---|--:|
| 北京 | 7 |
| **south** | 130 |

```python
x = **y**
```
The end."""


def rendered(text, width=40, size=None, **options):
    markdown, size = Markdown(lambda: width, **options), size or len(text) or 1
    pieces = (text[at : at + size] for at in range(0, len(text), size))
    return [row for piece in pieces for row in markdown.feed(piece)] + markdown.finish()


def shown(script, width=60, **options):
    session = peter("Go.", model=FakeModel(script), run=False, workspace={}, mode="auto", **options)
    rows = []
    session.on("*", Transcript(session, rows.extend, lambda: width))
    return session, lambda: [plain(row) for row in rows]


@pytest.mark.parametrize("size", [None, 1, 2, 7])
def test_markdown_is_the_same_however_it_is_cut(size):
    rows = rendered(ANSWER, size=size)
    assert list(map(plain, rows)) == [
        "Sales",
        "",
        "The north shop sold a * b units, which",
        "is far more than 2 * 3 or f(*args,",
        "**kw).",
        "",
        "• one item that is long enough to need a",
        "  second row",
        "  1. nested",
        "│ quoted words that also need a second",
        "│ row here",
        "",
        "shop   units",
        "北京       7",
        "south    130",
        "",
        "    x = **y**",
        "The end.",
    ]
    spans = {span for row in rows for span in row}
    assert {("bold", "Sales"), ("bold", "shop"), ("italic", "far"), ("code", "*")} <= spans


def test_rows_come_before_the_paragraph_ends():
    markdown = Markdown(lambda: 12)
    assert list(map(plain, markdown.feed("one two three four fi"))) == ["one two"]
    assert markdown.partial == "three four fi"
    assert len(Markdown(lambda: 12).feed("漢字" * 20)) >= 5


def test_without_styles_code_keeps_its_marks_and_odd_tables_stay_as_written():
    assert plain(rendered("Use `x`.", styled=False)[0]) == "Use `x`."
    for text in ("| a | b |\n|---|---|\n| " + "x" * 50 + " | y |", "| a | b |\n| c |"):
        assert list(map(plain, rendered(text))) == text.split("\n")


@given(st.text("ab 漢é\u0301\n\x1b\x9b\r\t", max_size=120), st.integers(10, 30), st.integers(1, 9))
def test_nothing_is_lost_too_wide_or_obeyed(text, width, size):
    for rows in (rendered(text, width, size), wrapped(text, width)):
        lines = list(map(plain, rows))
        assert all(columns(line.strip()) <= width and line.isprintable() for line in lines)
        assert [c for c in "".join(lines) if c in "a漢é"] == [c for c in text if c in "a漢é"]


def test_code_in_a_question_goes_on_behind_another_mark():
    rows = wrapped("  |     total = first + second", 22)
    assert list(map(plain, rows)) == ["  |     total = first", "  : + second"]


def test_a_table_stacks_on_a_narrow_screen():
    rows = [("/checkpoints", "List turns")]
    assert list(map(plain, table(rows, 40))) == ["/checkpoints  List turns"]
    assert list(map(plain, table(rows, 20))) == ["/checkpoints", "  List turns"]


def test_a_turn_is_rows_for_calls_then_the_answer_then_the_receipt():
    steps = [py("import os\nxs = [1, 2]"), py("1 / 0"), py("print('a\\nb')"), py("pass")]
    session, lines = shown([*steps, call("read", path="gone.txt"), "All **done**."])
    session.step().steer("Be brief.").wait()
    assert lines()[:7] == [
        "  ✓ python  xs = [1, 2] → created os, xs",
        "",
        "> Be brief.",
        "",
        "  ✗ python  1 / 0 → ZeroDivisionError: division by zero",
        "  ✓ python  print('a\\nb') → 2 lines",
        "  ✓ python  pass → done",
    ]
    assert lines()[7].startswith("  ✗ read  gone.txt → ")
    assert lines()[8:11] == ["", "All done.", ""]
    assert "  xs  created  2 items; imported os" in lines()
    tokens = session.usage.input_tokens + session.usage.output_tokens
    assert lines()[-1] == f"  6 requests · {tokens:,} tokens · $0.00"


def test_each_receipt_counts_its_own_turn():
    replies = [
        Reply("A.", usage=Usage(requests=1, input_tokens=n, cost=n / 1000)) for n in (5, 200)
    ]
    session, lines = shown(replies)
    session.wait().ask("Again.")
    assert [line for line in lines() if "$" in line] == [
        "  no changes · 1 request · 5 tokens · $0.0050",
        "  no changes · 1 request · 200 tokens · $0.20",
    ]


def test_a_new_folder_is_one_row_of_the_receipt():
    code = "import os\nos.makedirs('out/deep')\nfor n in ['out/deep/z', *'abcdef']:\n"
    code += "    open(n if '/' in n else f'out/{n}', 'w').close()\nopen('top', 'w').close()"
    s = peter("Write.", model=FakeModel([py(code), "Done."]), mode="auto")
    assert repr(s.changes).splitlines()[:2] == [
        "out  folder made  a, b, c, d, deep and 2 more",
        "top  written",
    ]
    assert len(s.changes.files) == 10


def test_a_row_fits_a_narrow_screen_and_carries_no_control():
    session, lines = shown([py("print('\x1b]0;' + '漢' * 90)"), "\x1b]0;title\x07Hi"], width=39)
    session.wait()
    assert all(columns(line) <= 39 and line.isprintable() for line in lines())
    assert "→ \\x1b]0;漢" in lines()[0]


def test_retries_unstreamed_replies_and_the_cost_of_a_failure_are_shown():
    class Flaky:
        name, offline, asked = "flaky", True, False

        def stream(self, request):
            if self.asked:
                raise ProviderError("The server is down.")
            self.asked = True
            yield from (Event("thinking", "hm"), Event("text", "Half"), Event("retry", "cut off"))
            yield Reply("Whole.", usage=Usage(cost=0.0))

    session, rows = peter("Go.", model=Flaky(), run=False), []
    session.on("*", Transcript(session, rows.extend))
    with pytest.raises(ProviderError):
        session.wait().ask("More.")
    lines = list(map(plain, rows))
    assert lines[:3] == ["Half", "  Starting the reply again: cut off", "Whole."]
    assert lines[-1] == "  no changes · no requests"


def test_a_stream_that_is_not_unicode_gets_plain_marks():
    stream = io.TextIOWrapper(io.BytesIO(), "ascii")
    Screen(stream).write([[("good", "✓ → é")]], live=[[("", "never drawn")]])
    assert stream.buffer.getvalue().splitlines() == [b"+ > ?"]
