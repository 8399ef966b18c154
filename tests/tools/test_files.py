"""read, write and edit."""

import os
from pathlib import Path

import pytest
from support import call, results

from peterlite import FakeModel, peter

SAVED_AS = [
    ("utf-8", "\n"),
    ("utf-8-sig", "\r\n"),
    ("utf-16", "\r\n"),
    ("cp1252", "\r\n"),
]


def use(tool, **arguments):
    return results(peter("Go.", model=FakeModel([call(tool, **arguments), "ok"]), mode="auto"))[0]


def test_write_makes_folders_and_read_gives_the_text_back():
    assert use("write", path="a/b.txt", content="one\ntwo\n") == "Wrote 8 characters to a/b.txt."
    assert use("read", path="a/b.txt") == "one\ntwo\n"
    assert os.listdir("a") == ["b.txt"]


@pytest.mark.parametrize(("encoding", "ending"), SAVED_AS)
def test_a_file_keeps_its_encoding_and_line_endings(encoding, ending):
    def saved(text):
        return text.replace("\n", ending).encode(encoding)

    path = Path("f.txt")
    path.write_bytes(saved("café €5\nold\nend"))
    file = {"path": "f.txt"} if "utf-8" in encoding else {"path": "f.txt", "encoding": encoding}
    assert use("read", **file) == "café €5\nold\nend"
    assert use("edit", **file, old="old\nend", new="né\nw\nend") == "Edited f.txt at line 2."
    assert path.read_bytes() == saved("café €5\nné\nw\nend")
    told = use("write", path="f.txt", content="é\n")
    assert ("Nothing was written" in told) == ("encoding" in file)
    assert path.read_bytes() == saved("café €5\nné\nw\nend" if "encoding" in file else "é\n")


@pytest.mark.parametrize(
    ("text", "encoding"), [("名称", "gbk"), ("이름", "euc-kr"), ("é", "cp1252")]
)
def test_no_encoding_is_guessed(text, encoding):
    before = f"a\n{text},1\n".encode(encoding)
    Path("f").write_bytes(before)
    for told in use("read", path="f"), use("edit", path="f", old="1", new=text):
        assert "f, line 2: this is not UTF-8" in told
        assert "`encoding`" in told
    assert Path("f").read_bytes() == before
    use("edit", path="f", old="1", new=text, encoding=encoding)
    assert Path("f").read_bytes() == f"a\n{text},{text}\n".encode(encoding)


@pytest.mark.parametrize(
    ("data", "encoding", "problem"),
    [
        ("\ufeffa".encode("utf-16-be"), "utf-16", "would change other bytes"),
        (b"a\x87\x90", "cp932", "would change other bytes"),
        ("a".encode("utf-16-le"), "utf-16", "is not utf-16"),
        (b"a", "klingon", "not an encoding"),
        (b"a", "hex", "not an encoding"),
    ],
)
def test_an_encoding_that_would_not_keep_the_file_is_refused(data, encoding, problem):
    Path("f").write_bytes(data)
    assert problem in use("edit", path="f", old="a", new="b", encoding=encoding)
    assert Path("f").read_bytes() == data


def test_an_edit_leaves_the_file_behind_a_hard_link_alone():
    Path("real").write_text("a")
    os.link("real", "link")
    use("edit", path="link", old="a", new="b")
    assert (Path("real").read_text(), Path("link").read_text()) == ("a", "b")


def test_a_link_and_permissions_survive():
    Path("real").write_text("a")
    Path("real").chmod(0o750)
    Path("link").symlink_to("real")
    use("edit", path="link", old="a", new="b")
    assert Path("link").is_symlink()
    assert (Path("real").read_text(), Path("real").stat().st_mode & 0o777) == ("b", 0o750)


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("x", "y", "is not in"),
        ("aa", "b", "more than once"),
        ("", "b", "minLength"),
        ("é", "日", "cp1252"),
    ],
)
def test_an_edit_that_cannot_be_made_changes_nothing(old, new, problem):
    Path("f").write_bytes(b"aaa \xe9 ")
    assert problem in use("edit", path="f", old=old, new=new, encoding="cp1252")
    assert Path("f").read_bytes() == b"aaa \xe9 "


def test_long_files_are_read_in_parts():
    Path("f").write_text("".join(f"{n}\n" for n in range(1, 5001)))
    assert use("read", path="f").endswith("\n2000\n[The file goes on: read it with offset=2001.]")
    assert use("read", path="f", offset=7, limit=1).startswith("7\n[")
    assert use("read", path="f", offset=9000) == "[The file has 5000 lines.]"
    Path("f").write_text("x" * 3_000_000 + "\nnext\n")
    assert use("read", path="f").endswith(
        "[the line goes on]\n[The file goes on: read it with offset=2.]"
    )


def test_what_is_not_a_text_file():
    Path("binary").write_bytes(b"\x89PNG\0\0")
    assert "not a text file" in use("read", path="binary")
    assert "not a text file" in use("write", path="binary", content="")
    assert "a folder" in use("read", path=".")
    assert "No such file" in use("edit", path="nope", old="a", new="b")
    if hasattr(os, "mkfifo"):
        os.mkfifo("pipe")
        assert "not an ordinary file" in use("read", path="pipe")


def test_a_secret_is_hidden_and_cannot_be_overwritten_by_its_marker(monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "files-0123456789")
    Path("app.ini").write_text("T=files-0123456789\n")
    seen = use("read", path="app.ini")
    assert seen == "T=[secret:SERVICE_TOKEN]\n"
    assert "Use edit" in use("write", path="app.ini", content=seen + "X=1\n")
    assert Path("app.ini").read_text() == "T=files-0123456789\n"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"a\rb\rc\r", "é\ry\rc\r".encode()),
        (b"a\r\nb\nc\n", "é\r\ny\nc\n".encode()),
        (b"\xef\xbb\xbfa\nb\r\nc\r\nd\r", "\ufeffé\ny\r\nc\r\nd\r".encode()),
    ],
)
def test_edit_takes_text_as_read_shows_it(before, after):
    Path("f").write_bytes(before)
    use("edit", path="f", old="a\nb", new="é\ny")
    assert Path("f").read_bytes() == after
