"""An edit changes its own value and nothing else."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from peterlite import UsageError
from peterlite._system.tomlfile import edit, loads

LIST = "a = [  # top\n    'x',  # why x\n    'y'  # why y\n]\n"
# Not all of Unicode: Hypothesis takes seconds to index it.
TEXT = st.text("a0 .,=#[]{}'\"\\\n\r\t\0\x7f\xe9\u2028\U0001f600", max_size=4)


@pytest.mark.parametrize(
    ("text", "key", "value", "after"),
    [
        ("a = 1 # why", "a", 2, "a = 2 # why\n"),
        ("# top\n", "a", True, "# top\na = true\n"),
        ("# of t\n[t]\nb = 1\n", "a", 1.5, "a = 1.5\n# of t\n[t]\nb = 1\n"),
        ("[t] # c\nb = 1\n\n[u]\n", "t.a", 2, "[t] # c\nb = 1\na = 2\n\n[u]\n"),
        ("a = 1\n", "t.u.b", 2, "a = 1\n\n[t.u]\nb = 2\n"),
        ("t.a = 1\n", "t.b", 2, "t.a = 1\nt.b = 2\n"),
        ("t = {a = 1} # c\n", "t.b", 2, "t = { a = 1, b = 2 } # c\n"),
        ("t = {a = 1, b = 2}\n", "t.b", None, "t = { a = 1 }\n"),
        ("a = 1\n[t]\nb = 1\n# c\n[t.u]\nc = 1\n", "t", None, "a = 1\n# c\n"),
        ("a = '''\nb = 1\n#'''\nb = 1\n", "b", 2, "a = '''\nb = 1\n#'''\nb = 2\n"),
        ("a = ['x', 'y'] # c\n", "a", ("y", "z"), 'a = ["y", "z"] # c\n'),
        (LIST, "a", ["x", "y", "z"], LIST.replace("'y' ", "'y', ").replace("]", '    "z",\n]')),
        (LIST, "a", ["y"], LIST.replace("'x',  ", "")),
        ("a = [\n  'x',\n  'y',\n]\n", "a", ["y", "z"], "a = [\n  'y',\n    \"z\",\n]\n"),
        (LIST, "a", ["y", "x"], 'a = ["y", "x"]\n'),
    ],
)
def test_edits(text, key, value, after):
    assert edit(text, tuple(key.split(".")), value) == after


@settings(max_examples=60)
@given(st.lists(st.tuples(TEXT, st.lists(TEXT, max_size=3)), max_size=4))
def test_any_name_and_text_can_be_written(changes):
    text, wanted = '[t]\n"" = [ # kept\n "0",\n]\n', {"": ["0"]}
    for name, items in changes:
        text, wanted[name] = edit(text, ("t", name), items), items
    assert loads(text) == {"t": wanted}


def test_what_toml_cannot_hold():
    with pytest.raises(UsageError, match="by hand"):
        edit("", ("a",), [None])
