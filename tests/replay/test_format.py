"""The file: damage, crashes, and the ways people save it."""

import contextlib
import json
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import entries, listed, py, python

from peterlite import (
    BlockedError,
    FakeModel,
    NotRecordedError,
    PeterWarning,
    ProviderError,
    ReplayError,
    cassette,
    peter,
)

PATH = Path("c.jsonl")


def ask(prompt="Go.", *replies, replay=None):
    with cassette(PATH, replay=replay or ("auto" if replies else "replay")):
        return peter(prompt, [1], model=FakeModel(replies), mode="auto").text


@pytest.fixture
def text():
    ask("Go.", py("print(item)"), "Café.")
    return PATH.read_text("utf-8")


def test_a_missing_file_is_named():
    with pytest.raises(NotRecordedError, match=r"c\.jsonl does not exist.*To record it"):
        ask()
    PATH.mkdir()
    with pytest.raises(ReplayError, match="cannot be read"):
        ask()


@pytest.mark.parametrize("mode", ["replay", "auto", "record"])
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"reply"', "reply", "damaged at line 2: it is not JSON"),
        ('"text": "Café."', '"text": 5', "damaged at line 3: entry.reply.text must be string"),
        ('"name": "python", ', "", r"line 2: entry.reply.calls\[0\] lacks 'name'"),
        ("}\n", "}\n<<<<<<< HEAD\n", "damaged at line 2: it is a merge conflict"),
        ("}\n", "}\n[]\n", "damaged at line 2: it is not a JSON object"),
        ("{", "version https://git-lfs", "Git LFS pointer"),
        ('"version": 1', '"version": 2', r"newer format \(version 2, line 1\).*Upgrade"),
        ("peterlite-cassette", "other", "not a peterlite cassette.*line 1"),
    ],
)
def test_a_bad_file_is_named_with_its_line_and_left_alone(text, old, new, message, mode):
    PATH.write_text(text.replace(old, new, 1), "utf-8")
    with pytest.raises(ReplayError, match=message):
        ask("Go.", "Live.", replay=mode)
    assert PATH.read_text("utf-8") == text.replace(old, new, 1)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.rstrip().encode(),
        lambda text: ("\n" + text.replace("\n", "\n\n") + "  ").encode(),
        lambda text: (text + text).encode(),
        lambda text: "\n".join(
            json.dumps(json.loads(x), sort_keys=True) for x in text.splitlines()
        ).encode(),
    ],
    ids=["windows", "no-final-newline", "blank-lines", "joined", "reformatted"],
)
def test_a_file_as_people_save_it_replays_and_grows(text, save):
    PATH.write_bytes(save(text))
    assert ask() == "Café."
    ask("More.", "Added.")
    assert (ask(), ask("More.")) == ("Café.", "Added.")


def test_another_encoding_is_named(text):
    PATH.write_bytes(text.encode("cp1252"))
    with pytest.raises(ReplayError, match="line 3: it is not UTF-8"):
        ask()
    PATH.write_bytes(text.encode("utf-16"))
    with pytest.raises(ReplayError, match="line 1: it is not UTF-8"):
        ask()


def test_a_write_torn_at_any_byte_loses_nothing_earlier(text):
    ask("Second.", "Déux.")
    whole, start = PATH.read_bytes(), len(text.encode())
    for end in range(start + 1, len(whole) - 1, 3):
        PATH.write_bytes(whole[:end])
        assert ask() == "Café."
        with pytest.raises(NotRecordedError, match="line 4, is cut short"):
            ask("Second.")
        ask("Second.", "Déux.")
        assert len(entries(PATH)) == 3
    for end in (0, 1, 30):
        PATH.write_bytes(whole[:end])
        assert ask("Go.", "Afresh.") == ask() == "Afresh."


@pytest.mark.parametrize("mode", ["auto", "record"])
def test_a_process_killed_while_recording_leaves_the_earlier_recording(text, mode):
    code = f"""
import os
from peterlite import *
def model(request):
    return {py("x = 1")} if len(request.messages) < 5 else os._exit(9)
with cassette("c.jsonl", replay={mode!r}):
    peter("Go.", [1], model=FakeModel(model), mode="auto")
    peter("New.", model=FakeModel(model), mode="auto")
"""
    assert python("-c", code).returncode == 9
    assert PATH.read_text("utf-8").startswith(text)
    assert ask() == "Café."


@pytest.mark.parametrize("caught_inside", [False, True])
def test_a_failed_rerecording_keeps_the_earlier_one(text, caught_inside):
    model = FakeModel([py("x = 1"), ProviderError("Down.")])
    with (
        pytest.warns(PeterWarning, match="keeps its earlier recording"),
        contextlib.suppress(ProviderError),
        cassette(PATH, replay="record"),
        contextlib.suppress(ProviderError if caught_inside else ()),
    ):
        peter("Go.", [1], model=model, mode="auto")
    assert PATH.read_text("utf-8") == text


def test_a_full_disk_is_reported_and_harms_nothing(text, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ReplayError, match="cannot be written: No space left"):
        ask("Go.", "New.", replay="record")
    assert (PATH.read_text("utf-8"), listed()) == (text, ["c.jsonl"])


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=300)
@given(st.integers(0, 1000), st.sampled_from([None, 1, "", "x", [], [1], {}, {"a": 1}, ...]))
def test_any_wrong_field_gives_an_answer_or_a_replay_error(text, place, value):
    lines = [json.loads(line) for line in text.splitlines()]
    owner, key = (found := list(places(lines)))[place % len(found)]
    if value is ...:
        del owner[key]
    else:
        owner[key] = value
    PATH.write_text("".join(json.dumps(line) + "\n" for line in lines))
    damaged = PATH.read_bytes()
    with contextlib.suppress(ReplayError, PeterWarning):
        ask()
    assert PATH.read_bytes() == damaged


def test_a_rerecording_that_breaks_off_keeps_the_earlier_one(text):
    with (
        pytest.warns(PeterWarning, match="keeps its earlier recording"),
        cassette(PATH, replay="record") as opened,
        pytest.raises(BlockedError),
    ):
        peter("Go.", [1], model=FakeModel([py("item.clear()")]))
    assert (PATH.read_text("utf-8"), opened.recorded) == (text, 0)


def test_rerecording_on_other_data_keeps_the_earlier_one(text):
    with cassette(PATH, replay="record"):
        peter("Go.", [2], model=FakeModel(["Other."]))
    assert ask() == "Café."
