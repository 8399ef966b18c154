"""What a person is shown of a turn's files."""

from support import py

from peterlite import FakeModel, peter


def test_a_new_folder_is_one_row_of_the_receipt():
    code = "import os\nos.makedirs('out/deep')\nfor n in ['out/deep/z', *'abcdef']:\n"
    code += "    open(n if '/' in n else f'out/{n}', 'w').close()\nopen('top', 'w').close()"
    s = peter("Write.", model=FakeModel([py(code), "Done."]), mode="auto")
    assert repr(s.changes).splitlines()[2:4] == [
        "out  folder made  a, b, c, d, deep and 2 more",
        "top  written",
    ]
    assert len(s.changes.files) == 10
