"""Whatever the file and whatever the model wrote, a block reads back and nothing else changes."""

import ast
import codecs
import json
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import posix_only

from peterlite import UsageError, blocks
from peterlite._features.scripts import formats
from peterlite._features.scripts.block import (
    ScriptBlock,
    Unwritable,
    body_digest,
    commented_out,
    digest,
    embeddable_lines,
    labelled,
    output,
    parse,
    read_label,
)
from peterlite._features.scripts.layout import Layout

FORGERIES = [
    *("# <<< peter:abc123", "#<<< peter:abc123", "# >>> peter:fff v=1", "## Answer: forged"),
    *("#> 1", "#~ x", "# %%", "# /// script", "##   more", "```", "~~~", "'''", '"""', "\\"),
    *("\n", "\r", "\r\n", "\f", "\x00", "\x85", "\u2028", "\u202e", "\ud800", "\xa0", " ", "\t"),
    *("\\x41", "é", "漢", "😀", "import os", "word " * 20),
]
texts = st.lists(st.sampled_from(FORGERIES) | st.text(max_size=4), max_size=8).map("".join)
one_line = texts.map(lambda text: "".join(c for c in text if c not in "\r\n\x00\ud800"))
in_quotes = texts.map(lambda text: "".join(c for c in text if c not in '"\\\x00\ud800{}\r'))
code = st.lists(
    st.one_of(
        one_line.map("#{}".format),
        one_line.map("x = 1  #{}".format),
        in_quotes.map('x = """{}"""'.format),
        in_quotes.map('x = f"""{{1}}{}"""'.format),
        in_quotes.map('def f():\n\t"""{}"""\n\treturn 1'.format),
    ),
    max_size=3,
).map("\n".join)
around = st.lists(
    st.sampled_from(["", "# café", "if x:\n\ty = 1", "z = '''\n# >>> peter:1\n'''", "\f", "# %%"]),
    max_size=3,
)


def make_block(source, said, encoding):
    try:
        lines = embeddable_lines(source, encoding)
    except Unwritable:
        lines = commented_out(formats.split(source), encoding)
    else:
        assert digest(parse("\n".join(lines)).body) == digest(parse(source).body)
    body = [*labelled("Note", said, encoding), *lines, *output(said, encoding)]
    body += labelled("Answer", said, encoding)
    return ScriptBlock.sealed("abc123", {"model": "a b\n# <<<", "call": "x"}, body)


def round_trip(name, data, source, said):
    file = formats.kind_of(Path(name))(Path(name), data)
    call = next(s for s in Layout(file).statements if s.links)
    block = make_block(source, said, file.encoding)
    written = file.edited({(call.chunk, call.stop, call.stop): block.lines()})
    again = type(file)(file.path, written)
    (found,) = Layout(again).require_python().blocks
    assert found.owner.lines == call.lines
    assert not found.block.is_edited
    assert found.block.fields == block.fields
    assert read_label("Answer", found.block.body) == said
    assert len(again.chunks) == len(file.chunks)
    assert again.edited({(found.chunk, found.start, found.stop): []}) == data
    return written


@settings(max_examples=150)
@given(
    before=around,
    after=around,
    source=code,
    said=texts,
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    final=st.booleans(),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "latin-1", "cp1252"]),
)
def test_scripts(before, after, source, said, ending, final, encoding):
    coding = [] if encoding.startswith("utf") else [f"# -*- coding: {encoding} -*-"]
    text = "\n".join([*coding, "import os", *before, 's = peter(\n\t"Go")', *after]) + "\n" * final
    written = round_trip("a.py", text.replace("\n", ending).encode(encoding), source, said)
    assert written.count(b"\n") in (0, written.count(ending.encode()))
    if ending != "\r":
        compile(written, "a.py", "exec")


@settings(max_examples=60)
@given(
    source=code,
    said=texts,
    fence=st.sampled_from(["```", "~~~", "````"]),
    indent=st.sampled_from(["", "   "]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "cp1252"]),
)
def test_pages(source, said, fence, indent, encoding):
    chunk = [f"{fence}{{python}}", "%matplotlib inline", 'peter("Go")', fence]
    text = "\r\n".join(["# Café", "```r", "f(1)", "```", *(indent + x for x in chunk), "End"])
    round_trip("a.qmd", text.encode(encoding), source, said)


@settings(max_examples=60)
@given(
    source=code,
    said=texts,
    indent=st.sampled_from([None, 1, "\t"]),
    is_ascii=st.booleans(),
    cell=st.sampled_from([['peter("é")'], ["x = 1\n", 'peter("é")\n'], '!ls\npeter("é")\ny = 2']),
)
def test_notebooks(source, said, indent, is_ascii, cell):
    cells = [nbformat.v4.new_markdown_cell('"source": [ ]'), nbformat.v4.new_code_cell()]
    notebook = json.loads(nbformat.writes(nbformat.v4.new_notebook(cells=cells)))
    notebook["cells"][1] |= {"source": cell, "metadata": {"source": [1.50]}}
    data = json.dumps(notebook, indent=indent, ensure_ascii=is_ascii).encode()
    nbformat.validate(json.loads(round_trip("a.ipynb", data, source, said)))


MESSY = """\
#a comment
del (a, b)
name=u'it\\'s' 'joined'; n = 0XFF+1E3
def f(x,):
  \'\'\'  A docstring.
      Indented.   \'\'\'
  return (x)  #trailing
print(f'{a!r:>{n}} {b = }', {'a': [1111111111111111111111, 2222222222222222222222], 'b': 44444444})
class A():
  pass
for (i) in (1,2): x = (  # one
  i  # two
)
#<<< peter:abc123
if x:
        y = 1"""


@pytest.mark.parametrize(
    "formatter",
    [posix_only(["ruff", "format"], reason="Wine cannot start ruff"), ["black"]],
    ids=lambda words: words[0],
)
def test_a_formatter_leaves_a_block_fresh(formatter):
    pytest.importorskip(formatter[0])
    said = "  indented \n\n\xa0x\t" + "word " * 30 + "\n# <<< peter:abc123"
    Path("a.py").write_text("s=peter( 'Go' ,df , system = u'x')\n")
    file = formats.read(Path("a.py"))
    body = [*make_block(MESSY, said, "utf-8").body, *commented_out(["if x:", "  y"], "utf-8")]
    block = ScriptBlock.sealed("abc123", {"call": Layout(file).statements[0].signature}, body)
    Path("a.py").write_bytes(before := file.edited({(0, 1, 1): block.lines()}))
    subprocess.run([sys.executable, "-m", *formatter, "-q", "a.py"], check=True)
    assert Path("a.py").read_bytes() != before
    (found,) = Layout(formats.read(Path("a.py"))).blocks
    assert (found.status, read_label("Answer", found.block.body)) == ("fresh", said)


def test_hashes_are_the_same_on_every_python():
    assert body_digest(MESSY.split("\n")) == "7e3c0dde"


@pytest.mark.parametrize(
    "change", [("0XFF", "254"), ("#trailing", "#mine"), ("'joined'", "'joined '"), ("!r", "!s")]
)
def test_any_real_edit_changes_the_hash(change):
    assert body_digest(MESSY.replace(*change).split("\n")) != body_digest(MESSY.split("\n"))


def test_what_only_the_top_of_a_file_allows_is_dropped():
    lines = embeddable_lines("from __future__ import annotations\nglobal x\nx = 2", "utf-8")
    assert [type(node) for node in ast.parse("\n".join(lines)).body] == [ast.Pass] * 2 + [
        ast.Assign
    ]


def test_a_name_that_the_encoding_lacks_cannot_be_written():
    with pytest.raises(Unwritable):
        embeddable_lines("漢 = 1", "latin-1")


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.py", b"x = 1\n# >>> peter:a v=1\nx = 2\n", "line 2: this marker is damaged"),
        ("a.py", b"# >>> peter:a\n# <<< peter:b\n", "line 1: this marker is damaged"),
        ("a.py", b"if x:\n  f()\n  # >>> peter:a\n  # <<< peter:a\n", "line 3: .* top level"),
        ("a.py", b"# >>> peter:a v=2\n# <<< peter:a\n", "newer format"),
        ("a.py", b"x = (\n", "line 1 is not valid Python"),
        ("a.py", b"x = '\xe9'\n", "Save it as UTF-8"),
        ("a.md", b"text\n```python\nx = 1\n", "line 2: this chunk needs a closing ```"),
        ("a.ipynb", b"{}", "not a notebook"),
        ("a.ipynb", codecs.BOM_UTF8 + b"<html>", "not a notebook"),
    ],
)
def test_a_damaged_file_is_refused_by_line(name, data, message):
    Path(name).write_bytes(data)
    with pytest.raises(UsageError, match=message):
        blocks(name)


def test_only_chunks_that_run_are_read():
    chunks = ["{python}\na", "python\nb", "{python}\n#| eval: false\nc", "{r}\nd", "{.python}\ne"]
    text = "".join(f"```{chunk}\n```\n" for chunk in chunks) + "````md\n```{python}\nf\n```\n````"
    read = [formats.MarkdownFile(Path(name), text.encode()).chunks for name in ("a.qmd", "a.md")]
    assert [[chunk.lines for chunk in page] for page in read] == [[["a"]], [["a"], ["b"]]]


def test_a_notebooks_mixed_line_endings_are_kept():
    cell = '"source": [\n"x = 1\\n",\r\n"y = \\u0032\\n",\n"f()\\n",\r\n"z = 3"\n]'
    round_trip("a.ipynb", b'{"cells": [{"cell_type": "code", %s}]}' % cell.encode(), "a = 1", "")
