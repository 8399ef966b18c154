"""peter.read, write, edit, grep, find and ls."""

import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest
from support import call, posix_only, py, results, run_code

from peterlite import BlockedError, FakeModel, Hook, PeterWarning, UsageError, permissions, peter

SAVED_AS = [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\r")]


def make(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, "utf-8")


def act(code, **options):
    return peter("Go.", model=FakeModel([py(code), "Done."]), workspace={}, **options)


@pytest.mark.parametrize(("encoding", "ending"), SAVED_AS)
def test_a_round_trip_keeps_encoding_and_line_endings(encoding, ending):
    path = Path("a.txt")
    path.write_bytes(f"café{ending}two{ending}".encode(encoding))
    named = {} if "utf-8" in encoding else {"encoding": encoding}
    assert peter.read(path, **named) == "café\ntwo\n"
    assert peter.grep("^c.*é$", **named) == [("a.txt", 1, "café")]
    peter.write(path, peter.read(path, **named) + "three\n", **named)
    peter.edit(path, "two\nthree", "2\n3", **named)
    assert path.read_bytes() == f"café{ending}2{ending}3{ending}".encode(encoding)


def test_read_gives_the_lines_asked_for_or_fails(monkeypatch):
    make({"a": "1\n2\n3\n4"})
    assert [peter.read("a", offset=n, limit=2) for n in (2, 4, 9)] == ["2\n3\n", "4", ""]
    monkeypatch.setattr("peterlite._tools.helpers.files.MAX_CHARACTERS", 5)
    with pytest.raises(UsageError, match="offset= and limit="):
        peter.read("a")


@pytest.mark.parametrize(
    ("use", "said"),
    [
        (lambda: peter.read(3), "path must be a path"),
        (lambda: peter.read("a", offset=0), "offset must be"),
        (lambda: peter.read("a", limit=0), "limit must be"),
        (lambda: peter.write("a", b"x"), "content must be a string"),
        (lambda: peter.edit("a", "", "x"), "`old` is empty"),
        (lambda: peter.edit("a", "x", "y"), "more than once"),
        (lambda: peter.grep("("), "literal=True"),
        (lambda: peter.find("/data/*.csv"), "Give the folder apart"),
        (lambda: peter.find("[z-a]"), "is wrong"),
    ],
)
def test_bad_input_is_explained_and_changes_nothing(use, said):
    make({"a": "x x"})
    with pytest.raises(UsageError, match=said):
        use()
    assert Path("a").read_text() == "x x"


def test_a_missing_folder_is_an_error_not_an_empty_list():
    for use in (peter.ls, lambda path: peter.find("*", path), lambda path: peter.grep("x", path)):
        with pytest.raises(FileNotFoundError):
            use("nowhere")


def test_globs_and_options():
    make({"a.py": "X.y\nxzy", "src/b.R": "x.y", "src/in/c.py": "", "src/in/d.txt": ""})
    assert peter.find("*.py") == ["a.py", "src/in/c.py"]
    assert peter.find("./*.py") == ["a.py"]
    assert peter.find("src/**/*.{py,R}") == ["src/b.R", "src/in/c.py"]
    assert peter.find("src/in/") == ["src/in/c.py", "src/in/d.txt"]
    assert peter.find("?.txt", Path("src")) == ["src/in/d.txt"]
    assert peter.ls() == ["a.py", "src/"]
    assert peter.grep("x.y") == [("a.py", 2, "xzy"), ("src/b.R", 1, "x.y")]
    assert peter.grep("x.y", literal=True, ignore_case=True, glob="*.py") == [("a.py", 1, "X.y")]
    assert peter.grep("z", "a.py") == [("a.py", 2, "xzy")]


def test_a_suffix_in_capitals_is_found_too():
    make({"a.csv": "x", "B.CSV": "x"})
    assert peter.find("*.csv") == ["B.CSV", "a.csv"]


def test_results_are_bounded_and_say_so():
    make({"a": "hit\n" * 200, "long": "x" * 5000 + "needle" + "y" * 5000})
    with pytest.warns(PeterWarning, match="only the first 100"):
        assert len(peter.grep("hit")) == 100
    with pytest.warns(PeterWarning, match="cut to 300 characters: long:1"):
        [(_, _, line)] = peter.grep("needle")
    assert (line[:4], "needle" in line, line[-4:], len(line)) == ("...x", True, "y...", 306)
    assert "only the first 1." in run_code("peter.ls(limit=1)")


def test_gitignore_holds_from_above_and_can_be_lifted():
    make({".gitignore": "*.log\r\nbuild/\n[z-a]\n", "a/x.log": "", "a/y": "", "build/z": ""})
    make({".git/HEAD": ""})
    with pytest.warns(PeterWarning, match=r"git ignores them .*: a/x.log, build/\.$"):
        assert peter.find() == [".gitignore", "a/y"]
    assert peter.ls("a") == ["x.log", "y"]  # the folder is named
    assert peter.find("*", "a") == ["a/y", "a/x.log"]
    assert peter.find("*.log", "a") == peter.find("a/*.log") == ["a/x.log"]
    assert peter.find("a/*.csv") == []  # nothing that could match was left out
    assert peter.find("*.log", ignored=True) == ["a/x.log"]
    assert peter.find("*", "build") == ["build/z"]


@pytest.mark.parametrize(
    "rules",
    [
        {".gitignore": "data/\n*.csv"},
        {".gitignore": "data/*"},
        {".gitignore": "/data/**"},
        {"data/.gitignore": "*"},
    ],
)
def test_an_ignored_folder_is_searched_when_it_is_named(rules):
    make({".git/HEAD": "", "data/a.csv": "1", "data/raw/b.csv": "1", **rules})
    both = ["data/a.csv", "data/raw/b.csv"]
    assert peter.find("*.csv", "data") == peter.find("data/**/*.csv") == both
    assert [path for path, _, _ in peter.grep("1", "data")] == both
    assert peter.find("*", "data/raw") == peter.find("data/raw/") == both[1:]


def test_the_model_is_told_what_a_search_skipped(monkeypatch):
    monkeypatch.setattr("peterlite._tools.basic.LONGEST_LINE", 50)
    make({".gitignore": "*.log", "ok": "hit", "wide": "x" * 60 + "hit", "in/a": ""})
    make({f"{number}.log": "hit" for number in range(7)})
    Path("old").write_bytes("é hit".encode("cp1252"))
    Path("picture").write_bytes(b"\x89PNG\0hit")
    os.symlink("in", "link")
    os.symlink("absent", "lost")
    found, *notes = run_code("peter.grep('hit')").splitlines()
    assert found == "[('ok', 1, 'hit')]"
    assert [note.rpartition(": ")[2] for note in notes] == [
        "0.log, 1.log, 2.log, 3.log, 4.log and 2 more.]",
        "link/.]",
        "lost.]",
        "old.]",
        "picture.]",
        "wide:1.]",
    ]
    assert ("encoding=" in notes[3], "binary" in notes[4]) == (True, True)


@pytest.mark.filterwarnings("ignore:Left out")
@pytest.mark.skipif(not shutil.which("git"), reason="git is the oracle")
def test_gitignore_agrees_with_git():
    folders = ("", "a/", "a/b/", "b/", "b/a/c/")
    make({f + name: "" for f in folders for name in ("x.py", "y.log", "#h", "s p", "ab", "!n")})
    subprocess.run(["git", "init", "-q"], check=True, timeout=30)
    pool = r"*.log,/x.py,a/,b,a/b,/a/*,**/c,a/**/y.log,b/**,\#h,#h,[xy].*,[!x].log,?b,a*,**,a**"
    pool = (pool + r",s\ p,ab  ,\!n,*/x.py,x.py/,[a-c],**/a/**,a/**b").split(",")
    draw = random.Random(0)
    for _ in range(60):
        names = (".gitignore", "a/.gitignore", ".git/info/exclude")
        lines = {n: [draw.choice(["", "", "!"]) + p for p in draw.sample(pool, 3)] for n in names}
        make({name: "\n".join(some) for name, some in lines.items()})
        listing = ["git", "ls-files", "-z", "--others", "--exclude-standard"]
        theirs = subprocess.check_output(listing, text=True, timeout=30).split("\0")[:-1]
        assert sorted(peter.find()) == sorted(theirs), lines


def test_the_gate_sees_the_computed_path_and_undo_covers_it():
    asked = []
    session = act(
        "peter.write('out/' + 'a.txt'.upper(), 'x')", approve=lambda a: not asked.append(a)
    )
    assert [(a.tool, a.input["path"], a.risk.findings) for a in asked] == [
        ("write", "out/A.TXT", ("writes out/A.TXT",))
    ]
    assert session.undo().complete
    assert os.listdir() == []


def test_with_nobody_to_ask_a_write_waits():
    with pytest.raises(BlockedError) as stopped:
        act("peter.write('a', 'x')")
    assert os.listdir() == []
    stopped.value.session.approve().wait()
    assert peter.read("a") == "x"


@pytest.mark.parametrize("rule", ["write(raw/**)", "python(fn:peter.edit)", "edit"])
def test_rules_cover_helpers(rule):
    make({"raw/a": "x"})
    permissions(deny=rule)
    assert "Refused by the deny rule" in run_code("peter.edit('raw/a', 'x', 'y')")
    assert peter.read("raw/a") == "x"


def test_plan_mode_reads_and_searches_but_does_not_write():
    make({"a": "x"})
    code = "print(peter.read('a'), peter.grep('x'), peter.ls())\npeter.write('a', 'y')"
    [told] = results(act(code, mode="plan"))
    assert told.startswith("x [('a', 1, 'x')] ['a']")
    assert ("Refused: plan mode" in told, peter.read("a")) == (True, "x")


def test_a_hook_can_amend_a_helpers_call():
    def redirect(call):
        return {**call.arguments, "path": "safe"} if call.name == "write" else None

    act("peter.write('a', 'x')", mode="auto", extensions=Hook("tool_call", redirect))
    assert os.listdir() == ["safe"]


@pytest.mark.parametrize("effect", ["deny", "ask"])
def test_searches_show_nothing_that_is_protected(effect):
    make({"hr/pay.csv": "key 1", ".env": "key=2", "ok": "key 3", Path.home() / "mine": "key 4"})
    for link, target in {"l1": "hr/pay.csv", "l2": ".env", "l3": Path.home() / "mine"}.items():
        os.symlink(target, link)
    os.symlink(".", "loop")
    permissions(**{effect: "read(hr/*.csv)"})
    workspace = {}
    told = run_code("found = peter.grep('key'), peter.find(), peter.ls('hr')", workspace)
    assert workspace["found"] == ([("ok", 1, "key 3")], [".env", "l2", "l3", "ok"], [])
    assert "because they are protected: 5" in told
    with pytest.warns(PeterWarning, match="loop/"):
        assert len(peter.grep("key")) == 6  # the user's own call


def test_grep_of_a_secret_file_by_name_asks():
    make({".env": "A=1"})
    with pytest.raises(BlockedError, match="reads the secrets in"):
        act("peter.grep('A', '.env')", mode="auto")


def test_cutting_a_line_does_not_split_a_secret(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "zq81-zq82-zq83-zq84")
    make({"a": "hit" + "." * 285 + "zq81-zq82-zq83-zq84"})
    told = run_code("peter.grep('hit')")
    assert "hit..." in told
    assert "zq81" not in told


def test_under_schema_the_code_gets_values_and_the_model_does_not():
    make({"a": "Ada Lovelace"})
    code = "print(peter.grep('A'))\npeter.result(peter.read('a'))"
    session = act(code, mode="auto", context="schema")
    assert session.value == "Ada Lovelace"
    assert "Lovelace" not in repr(session.messages)


@pytest.mark.parametrize("takes_images", [True, False])
def test_the_read_tool_shows_an_image_to_a_model_that_takes_them(takes_images):
    Path("a.gif").write_bytes(b"GIF89a\0\0")
    model = FakeModel([call("read", path="a.gif"), "Done."])
    model.takes_images = takes_images
    images = peter("Go.", model=model, workspace={}).messages[2].images
    assert [image.media_type for image in images] == ["image/gif"] * takes_images


@pytest.mark.parametrize("before", [1, 8191, 131_071])
def test_a_late_byte_that_does_not_decode_is_named_with_its_line(before):
    Path("a.csv").write_bytes(b"\n" * before + b"\xe9;")
    with pytest.raises(UsageError, match=rf"line {before + 1}: this is not UTF-8 \(byte 0xe9\)"):
        peter.read("a.csv")


def test_text_that_the_encoding_lacks_is_refused_and_nothing_is_lost():
    Path("a.txt").write_bytes(b"caf\xe9 x")
    with pytest.raises(UsageError, match="is in cp1252, which has no '→'"):
        peter.edit("a.txt", "x", "→", encoding="cp1252")
    assert Path("a.txt").read_bytes() == b"caf\xe9 x"


def test_help_knows_peter_by_name():
    assert peter.help("peter") == peter.help()


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b'n\r\n"x\ny"\r\nz\r\n', '"x\ny"\nz', '"x\ny"\nw', b'n\r\n"x\ny"\r\nw\r\n'),
        (b"a\nb\r\nc\r\nd\n", "a\nb\nc\nd\n", "a\nb\nx\nc\nd\n", b"a\nb\r\nx\nc\r\nd\n"),
        (b"a\nb\r\nc\r\nd\r\n", "a\nb\nc\nd", "a\nc\nd", b"a\nc\r\nd\r\n"),
        (b"1%\r2%\r3%\nfoo\n", "foo", "foo\nbar", b"1%\r2%\r3%\nfoo\nbar\n"),
        (b"a\rb\r", "b", "b\nc", b"a\rb\rc\r"),
    ],
)
def test_an_edit_keeps_the_ending_of_each_line_that_stays(before, old, new, after):
    Path("a").write_bytes(before)
    peter.edit("a", old, new)
    assert Path("a").read_bytes() == after


@pytest.mark.parametrize("glob", ["src", "./src", "src/", ".git/**"])
def test_a_glob_that_names_a_folder_searches_it(glob):
    for name in ("src/a.py", ".git/config", "other/a.py"):
        peter.write(name, "needle")
    expected = [".git/config" if "git" in glob else "src/a.py"]
    assert [hit[0] for hit in peter.grep("needle", glob=glob)] == peter.find(glob) == expected


def test_a_search_says_that_its_glob_matched_no_file():
    peter.write("a.py", "needle")
    with pytest.warns(UserWarning, match="matches none"):
        assert peter.grep("needle", glob="*.py,*.csv") == []
    assert peter.grep("hay", glob="*.py") == []


def test_a_write_over_mixed_endings_uses_only_the_commonest():
    Path("a").write_bytes(b"a\r\nb\r\nc\nd\r\n")
    peter.write("a", "w\nx\ny\nz\n")
    assert Path("a").read_bytes() == b"w\r\nx\r\ny\r\nz\r\n"


@pytest.mark.parametrize("encoding", [None, "utf-8"])
@pytest.mark.parametrize("start", ["", "\ufeff"])
def test_a_write_keeps_one_byte_order_mark_and_the_line_breaks_in_cells(encoding, start):
    Path("a.csv").write_bytes(b'\xef\xbb\xbfid,to\r\n1,"a\nb"\r\n2,north\r\n')
    peter.write("a.csv", f'{start}id,to\n1,"a\nb"\n2,North\n', encoding=encoding)
    assert Path("a.csv").read_bytes() == b'\xef\xbb\xbfid,to\r\n1,"a\nb"\r\n2,North\r\n'


@pytest.mark.parametrize(
    ("old", "new"), [("cp1252", "utf-8"), ("utf-8", "utf-8-sig"), ("utf-16", "cp1252")]
)
def test_a_write_can_change_a_files_encoding(old, new):
    Path("a.csv").write_bytes("café\n".encode(old))
    peter.write("a.csv", "thé\n", encoding=new)
    assert Path("a.csv").read_bytes() == "thé\n".encode(new)


@posix_only
def test_a_linked_folder_that_the_glob_names_is_searched_if_it_may_be_read(tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside")
    (outside / "a.csv").write_text("north\n")
    Path("data").symlink_to(outside)
    code = "peter.result([peter.find('data/*.csv'), peter.grep('north', glob='data')])"
    s = peter("Go.", model=FakeModel([py(code), "Done."]), mode="auto")
    assert s.value == [["data/a.csv"], [("data/a.csv", 1, "north")]]
    with pytest.raises(BlockedError):
        peter("Go.", model=FakeModel([py(code), "Done."]))


@pytest.mark.parametrize("glob", ["*.csv,*.xlsx", "*.csv|*.xlsx", "data\\a.csv"])
def test_a_glob_in_another_syntax_is_told_the_right_one(glob):
    with pytest.warns(PeterWarning, match="In a glob, write"):
        assert peter.find(glob) == []


def test_what_a_search_left_out_is_mentioned_without_names_under_schema():
    Path(".gitignore").write_text("*.csv\n")
    Path("private.csv").write_text("1")
    s = peter("Go.", model=FakeModel([py("peter.find('*.csv')"), "Done."]), context="schema")
    assert "files were left out" in results(s)[0] and "private" not in results(s)[0]


def test_a_search_of_variables_says_how_many_more_fit():
    workspace = {f"sales_{n}": n for n in range(12)}
    s = peter("Go.", model=FakeModel([py("peter.search('sales')"), "Done."]), workspace=workspace)
    assert "the best 8 of 12" in results(s)[0]


@posix_only
def test_a_rule_holds_below_a_link_that_a_search_follows():
    Path("data/private").mkdir(parents=True)
    for name in ("data/private/pay.csv", "data/open.csv"):
        Path(name).write_text("north\n")
    Path("current").symlink_to("data")
    permissions(deny="read(data/private/**)")
    code = "peter.result([peter.find('current/**'), peter.grep('north', glob='current/**')])"
    s = peter("Go.", model=FakeModel([py(code), "Done."]), mode="auto")
    assert s.value == [["current/open.csv"], [("current/open.csv", 1, "north")]]


@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\r"])
def test_text_that_does_not_decode_is_placed_by_its_line(ending):
    Path("a.txt").write_bytes(ending.join([b"one", b"", b"\xe9t\xe9"]))
    with pytest.raises(UsageError, match="line 3: this is not UTF-8"):
        peter.read("a.txt")
