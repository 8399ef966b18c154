"""What the user's data costs: `scaling.py ROW SIZE` prints our figure, then its reference's.

Both come from this one process, and are CPU seconds unless the row says otherwise. Each row
checks that the work was done. It writes in the working folder, so start it in an empty one.
"""

import copy
import hashlib
import json
import logging
import os
import pickle
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import peterlite
from peterlite import Event, FakeModel, Reply, ToolCall, Usage, cassette, decide, init, peter
from peterlite._workspace.fingerprint import fingerprint
from peterlite._workspace.undo.diff import compare

STEPS = 300


class Reader:
    """Looks at the attached object `steps` times. It keeps no requests, and counts no tokens."""

    name = "reader"

    def __init__(self, steps=0):
        self.steps = steps

    def stream(self, request):
        step, usage = len(request.messages) // 2, Usage(input_tokens=1, cost=0.0)
        code = f"df.shape, {step}"  # a repeat would end the run
        calls = [ToolCall(f"c{step}", "python", {"code": code})] if step < self.steps else []
        yield Event("text", "")
        yield Reply('{"yes": 1}', tool_calls=calls, usage=usage)


def timed(work, times=1):
    """The CPU seconds of the quickest run."""
    seconds = []
    for _ in range(times):
        began = time.process_time()
        work()
        seconds.append(time.process_time() - began)
    return min(seconds)


def turn(workspace, *codes, **options):
    steps = [{"tool": "python", "input": {"code": code}} for code in codes]
    model = FakeModel([*steps, "Done.", "Done."])  # a long history asks for a summary too
    options |= {"mode": "auto", "budget": {"steps": None, "tokens": None}}
    return peter("Go.", model=model, workspace=workspace, **options)


def records(count):
    return [
        {"id": n, "name": f"customer {n}", "units": n % 7, "price": n / 100} for n in range(count)
    ]


def mixed_frame(rows):
    import numpy
    import pandas

    random = numpy.random.default_rng(0)
    columns = {f"n{n}": random.integers(0, 2400, rows) for n in range(9)}
    columns |= {f"x{n}": random.random(rows) for n in range(5)}
    for kinds in (3, 16, 100, 4000, rows):
        columns[f"t{kinds}"] = [f"N{n}" for n in random.integers(0, kinds, rows).tolist()]
    return pandas.DataFrame(columns)


def frame_fingerprint(rows):
    df = mixed_frame(rows)
    ours = timed(lambda: fingerprint(df), 2)
    return ours, timed(lambda: hashlib.sha256(pickle.dumps(df, 5)).digest(), 2)


def records_fingerprint(count):
    rows = records(count)
    return timed(lambda: fingerprint(rows), 2), timed(lambda: json.dumps(rows), 2)


def records_step(code, count):
    turn({"rows": records(10)}, code)
    rows = records(count)
    reference = timed(lambda: copy.deepcopy(rows))
    began = time.process_time()
    s = turn({"rows": rows}, code)
    ours = time.process_time() - began
    assert "rows" in s.changes.mutated
    assert s.undo().complete and rows == records(count)
    return ours, reference


def table_diff(rows, changed=1, *, is_whole_step=False):
    """Time the diff of a frame with replaced columns, and pandas' comparison of one of them."""
    import numpy
    import pandas

    random = numpy.random.default_rng(0)
    before = pandas.DataFrame({f"c{n}": random.random(rows) for n in range(10)})
    names = list(before.columns[:changed])
    after = before.assign(**{name: before[name].where(before[name] > 0.5, 0.0) for name in names})
    counts = {name: len(before[name].compare(after[name])) for name in names}

    def diff():
        assert compare(before, after, []).cells_changed == counts

    def step():
        s = turn({"df": before.copy(deep=False), "new": after["c0"]}, "df['c0'] = new")
        assert s.changes.tables["df"].cells_changed == counts

    ours = timed(step if is_whole_step else diff, 3)
    return ours, timed(lambda: before["c0"].compare(after["c0"]), 3)


def table_diff_growth(rows):
    return table_diff(rows, 8)[0] / 8, table_diff(rows)[0]


def stored_decisions(count):
    init()
    numbers = iter(range(1000))

    def ten():
        for _ in range(10):
            decide("Is it urgent?", f"new {next(numbers)}", model=Reader())

    few = timed(ten, 3)
    decide("Is it urgent?", [f"ticket {n}" for n in range(count)], model=Reader())
    return timed(ten, 3) / 10, few / 10


def looper_exchange(messages):
    with peterlite.Looper(Reader(), store="chats.db") as looper:

        def ten():
            for _ in range(10):
                looper.send("thread", "How many are in stock?")
                looper.settled()

        few = timed(ten, 3)
        for _ in range(messages // 20 - 3):
            ten()
        many = timed(ten, 3)
        assert looper.page("thread")[-1].role == "assistant" and not looper.problem("thread")
    return many / 10, few / 10


def session_file(steps):
    """Bytes for each step that writes five files, and the same in a turn of ten steps."""
    init()

    def size(count):
        os.mkdir(str(count))
        write = "for n in range(5): open(f'{}/{}-{{n}}.txt', 'w').close()"
        s = turn({}, *(write.format(count, step) for step in range(count)))
        assert len(os.listdir(str(count))) == 5 * count
        return os.path.getsize(f".peterlite/sessions/{s.id}.jsonl") / count

    return size(steps), size(10)


def host_code(work):
    before = timed(work, 3)
    turn({"xs": []}, "xs.append(1); open('a.txt', 'w').close()")
    assert os.path.exists("a.txt")
    return timed(work, 3), before


def host_deepcopy(count):
    return host_code(partial(copy.deepcopy, records(count)))


def host_logging(count):
    logging.basicConfig(filename=os.devnull, level=logging.INFO)
    return host_code(lambda: [logging.info("row %d", n) for n in range(count)])


def long_code(characters):
    """The reply is made beforehand, so that the scripted model's own work is not timed."""
    call, said = ToolCall("c", "python", {"code": "x = 1\n" * (characters // 6)}), []
    model = FakeModel([Reply(tool_calls=[call]), "A summary.", "Done."])
    turn({}, "x = 1")
    seconds = timed(lambda: peter("Go.", model=model, on_event=lambda e: said.append(e.text)))
    assert any("characters long" in text for text in said)
    return seconds, None


def deep_input(depth):
    schema = {}
    for _ in range(depth):
        schema = {"items": schema}
    turn({}, "x = 1")
    began = time.process_time()
    try:
        turn({}, returns=schema)
    except peterlite.UsageError:
        return time.process_time() - began, None
    raise AssertionError("The schema was not refused.")


def read_only_step(rows=10, variables=0):
    import numpy
    import pandas

    df = pandas.DataFrame(numpy.ones((rows, 10)))
    workspace = {f"v{number}": [number] for number in range(variables)} | {"df": df}

    def run(steps):
        s = peter("Look.", df, model=Reader(steps), workspace=workspace, budget={"steps": None})
        assert s.messages[2].text == f"(({rows}, 10), 0)"

    run(1)
    return timed(lambda: run(STEPS)) / STEPS


def reading_among(kind, count):
    init()
    usual = read_only_step()
    if kind != "files":
        return read_only_step(**{kind: count}), usual
    for number in range(count):
        Path(f"d{number // 500}").mkdir(exist_ok=True)
        Path(f"d{number // 500}", str(number)).touch()
    return read_only_step(), usual


def replaying(path, work):
    with cassette(path):
        work()

    def again():
        with cassette(path, replay="replay"):
            work()

    return timed(again)


def replayed_conversations(count):
    def each(count):
        def work():
            for number in range(count):
                peter("Go.", number, model=Reader())

        return replaying(f"{count}.jsonl", work) / count

    return each(count), each(100)


def replayed_decisions(count):
    inputs = [f"{number} {'word ' * 200}" for number in range(count)]
    return replaying("c.jsonl", lambda: decide("Is it?", inputs, model=Reader())), None


class Row(NamedTuple):
    """One measure. It runs at `size`, and at ten times that."""

    title: str
    measure: Callable[[int], tuple[float, float | None]]
    size: int
    reference: str = ""
    most_ratio: float | None = None
    most_seconds: tuple[float | None, float | None] = (None, None)
    unit: str = "ms"


FLAT = 1.5  # a ratio that allows for noise
ROWS = {
    "frame": Row(
        "Fingerprint of a mixed frame of {} rows",
        frame_fingerprint,
        337_000,
        "SHA-256 of its pickle",
        2.5,
    ),
    "records": Row("Fingerprint of {} records", records_fingerprint, 200_000, "`json.dumps`", 3),
    "append": Row(
        "A step that appends to {} records",
        partial(records_step, "rows.append({'id': -1})"),
        200_000,
        "`copy.deepcopy`",
        0.2,
        (1, None),
    ),
    "edit": Row(
        "A step that edits one of {} records",
        partial(records_step, "rows[5]['units'] = -1"),
        200_000,
        "`copy.deepcopy`",
        0.2,
        (1, None),
    ),
    "diff": Row("The diff of one column of {} rows", table_diff, 1_000_000, "`Series.compare`", 3),
    "diff-step": Row(
        "A whole step that replaces one column of {} rows",
        partial(table_diff, is_whole_step=True),
        1_000_000,
        "`Series.compare`",
    ),
    "diff-columns": Row(
        "The diff of 8 columns of {} rows, for each", table_diff_growth, 1_000_000, "One", FLAT
    ),
    "decide": Row("`decide()` with {} stored", stored_decisions, 5000, "With under 30", FLAT),
    "looper": Row("A looper's exchange after {} messages", looper_exchange, 400, "Under 60", FLAT),
    "session-file": Row(
        "A session file's size for each of {} steps", session_file, 40, "Of 10", FLAT, unit="bytes"
    ),
    "host-deepcopy": Row(
        "The host's `copy.deepcopy` of {} records after a step", host_deepcopy, 10_000, "Before it"
    ),
    "host-logging": Row("The host's {} log lines after a step", host_logging, 10_000, "Before it"),
    "long-code": Row(
        "Refusing code of {} characters", long_code, 1_200_000, most_seconds=(0.1, 0.1)
    ),
    "deep-input": Row("Refusing a schema {} deep", deep_input, 1000, most_seconds=(0.1, 0.1)),
    **{
        f"read-{kind}": Row(
            f"A read-only step among {{}} {kind}", partial(reading_among, kind), size, "Few", 3
        )
        for kind, size in {"rows": 1_250_000, "variables": 1000, "files": 5000}.items()
    },
    "replay-conversations": Row(
        "A conversation's replay among {}", replayed_conversations, 1000, "Among 100", FLAT
    ),
    "replay-decisions": Row(
        "Replay of {} decisions", replayed_decisions, 1000, most_seconds=(0.1, 1)
    ),
}

if __name__ == "__main__":
    print(json.dumps(ROWS[sys.argv[1]].measure(int(sys.argv[2]))))
