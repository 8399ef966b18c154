"""Saving and loading."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from peterlite import (
    Budget,
    ConfigError,
    FakeModel,
    Harness,
    PeterWarning,
    Skill,
    UsageError,
    peter,
    tailor,
)
from peterlite._system import tomlfile

FILE = Path("h.toml")
HEAD = 'format = "peterlite-harness"\nversion = 1\n'
TEXT = f'''{HEAD}
[fixed]
mode = "plan"
tools = ["-write"]

[[rules.never]]
rule = "write(raw/**)"
why = "Read-only."

[coaching]
note = """
An "age" of -9 is missing.
Größe is in cm."""

[[coaching.skills]]
name = "codes"
description = "Codes."
text = "Use -9."

[coaching.review]
text = "Look."
rounds = 0

[[coaching.rules.require]]
id = "saved"
any = ["python(fn:to_csv)"]
'''


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_the_readable_form_is_the_loadable_one(encoding, ending, capsys):
    FILE.write_bytes(TEXT.replace("\n", ending).encode(encoding))
    harness = Harness.load(FILE)
    assert harness.coaching.note == 'An "age" of -9 is missing.\nGröße is in cm.'
    assert harness("Go.", model=FakeModel(["Plan."])).mode == "plan"
    harness.save(FILE)
    assert FILE.read_bytes() == TEXT.encode() and not capsys.readouterr().err


@settings(max_examples=150)
@given(st.text(alphabet="\"\\\n\r\t' a\x7f\0é#"))
def test_any_text_comes_back(text):
    assert tomlfile.loads(tomlfile.document({"text": text})) == {"text": text}


def test_options_come_back_and_those_that_loosen_are_shown(capsys):
    skill = Skill("a", "When.", "How.")
    schema = {"type": "object", "properties": {"a b": {}, "c": {"anyOf": [{"type": "string"}]}}}
    fixed = {"mode": "yolo", "system": "Obey.", "returns": schema, "thinking": "low"}
    tailor(budget=Budget(cost=None), skills=[skill], extensions="x", **fixed).save("a/h")
    (folder := Path.home() / ".config/peterlite/extensions").mkdir(parents=True)
    (folder / "x.py").write_text("open('ran', 'w').close()\nextension = []")
    loaded = Harness.load("a/h").fixed
    assert loaded["budget"] == vars(Budget(cost=None)) and loaded["skills"] == (skill,)
    assert {name: loaded[name] for name in fixed} == fixed and not Path("ran").exists()
    shown = [line.split()[0] for line in capsys.readouterr().err.splitlines()[1:]]
    assert sorted(shown) == ["budget", "extensions", "mode", "skills", "system"]
    Harness.load("a/h").preview("Go.")
    assert Path("ran").exists()


def test_peter_itself_saves():
    peter.save(FILE)
    assert FILE.read_text() == HEAD and not Harness.load(FILE).fixed


@pytest.mark.parametrize(
    "fixed",
    [{"model": FakeModel([])}, {"approve": bool}, {"workspace": {"a": 1}}, {"returns": int}],
)
def test_what_is_not_text_is_refused_and_not_dropped(fixed):
    with pytest.raises(UsageError, match=f"{next(iter(fixed))}=None"):
        tailor(**fixed).save(FILE)
    assert not FILE.exists()


def test_saving_spares_secrets_and_other_files(monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "k-93hf83hf7s6dgw2")
    with pytest.raises(UsageError, match="secret SHOP_API_KEY"):
        tailor(coaching={"note": "Use k-93hf83hf7s6dgw2."}).save(FILE)
    with pytest.raises(UsageError, match="secret password"):
        tailor(system="Use postgres://ann:Vq7-plum9@db/shop.").save(FILE)
    FILE.write_text("mine")
    with pytest.raises(UsageError, match="is not a harness"):
        peter.save(FILE)
    with pytest.raises(ConfigError, match="cannot be written"):
        peter.save(FILE / "below")
    assert FILE.read_text() == "mine"


@pytest.mark.parametrize(
    "text, message",
    [
        (None, "cannot be read"),
        ("", "is not a harness"),
        ("a = ", "not valid TOML"),
        (HEAD.replace("1", "2"), "only version = 1"),
        (HEAD + "[coachnig]", "Did you mean 'coaching'"),
        (HEAD + "fixed = 1", "a table"),
        (HEAD + "[fixed]\nharness = 1", "Unknown option"),
        (HEAD + "[fixed]\nbudget = 1", "budget must be"),
        (HEAD + '[coaching]\nnote = "a\\u200bb"', "invisible"),
    ],
)
def test_a_bad_file_is_named(text, message):
    if text is not None:
        FILE.write_text(text)
    with pytest.raises((ConfigError, UsageError), match=f"h.toml.*{message}"):
        Harness.load(FILE)


ODD = '\n---\n```toml\n "Größe": \\n # x  \n```\n\n'
SKILLS = [{"name": name, "description": ODD, "text": ODD} for name in ("z", "a")]


@pytest.mark.parametrize("encoding, ending", [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_folder_of_markdown_files_loads_again(encoding, ending):
    coaching = {"note": ODD, "skills": SKILLS, "review": {"text": ODD, "rounds": 2}}
    rules = {"never": [{"rule": "write(raw/**)", "why": ODD}]}
    written = tailor(mode="plan", rules=rules, coaching=coaching, dir="h")
    for file in Path("h").rglob("*.md"):
        file.write_text(file.read_text("utf-8"), encoding, newline=ending)
    again = Harness.load("h")
    assert (again.fixed, again.rules) == (written.fixed, written.rules)
    assert again.coaching == written.coaching


def test_a_folder_loses_only_the_files_of_its_harness():
    tailor(coaching={"skills": SKILLS}, dir="h")
    Path("h/note.md").write_text("Mine.")
    with pytest.raises(UsageError, match=r"note\.md exists"):
        tailor(coaching={"note": "New."}, dir="h")
    tailor(dir="h")
    assert {file.name for file in Path("h").rglob("*.md")} == {"harness.md", "note.md"}
    with pytest.warns(PeterWarning, match=r"note\.md is not read"):
        assert not Harness.load("h").coaching
    Path("h/harness.md").write_text(f'```toml\n{HEAD}files = ["../note.md"]\n```')
    with pytest.raises(ConfigError, match="`files` is a list of"):
        tailor(dir="h")
