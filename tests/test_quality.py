"""tools/quality scores a scripted model on a folder of tasks, stops, and goes on."""

import json
import runpy
from importlib.util import find_spec
from pathlib import Path

import pytest
from support import py, python
from support.server import Raw

TOOL = Path(__file__).resolve().parents[1] / "tools/quality"
COMMON = {"format": "@n[value]", "file_name": "shops.csv", "level": "Easy"}
TOTAL = {"id": "a/1", "question": "Add up the sales.", "answers": [["n", "12.0"]], **COMMON}
HIGHEST = {"id": 2, "question": "Find the highest sale.", "answers": {"n": 7}, **COMMON}
SUMMING = "f'@n[{df.sales.sum()}]'"  # right for one task only


def write_tasks(folder, *tasks):
    (folder / "tables").mkdir(exist_ok=True)
    (folder / "tables/shops.csv").write_text("shop,sales\nnorth,5\nsouth,7\n")
    (folder / "tasks.jsonl").write_text("\n".join(map(json.dumps, tasks)))


def as_peterlite(seen):
    last = seen.body["messages"][-1]
    return last["content"].split("'")[1] if last["role"] == "tool" else py(SUMMING)


def as_smolagents(seen):
    has_looked = any(message["role"] == "assistant" for message in seen.body["messages"])
    code = f"final_answer({SUMMING})" if has_looked else "print(len(df))"
    message = {"role": "assistant", "content": f"<code>{code}</code>"}
    usage = {"prompt_tokens": 100, "completion_tokens": 10}
    body = {"choices": [{"message": message}], "usage": usage}
    return Raw(body, headers={"content-type": "application/json"})


@pytest.mark.parametrize(
    ("agent", "answer"), [("peterlite", as_peterlite), ("smolagents", as_smolagents)]
)
def test_scoring_stops_at_an_outage_and_goes_on(server, tmp_path, agent, answer):
    if not (find_spec("pandas") and find_spec(agent)):
        pytest.skip(f"needs pandas and {agent}")

    def score():
        options = ["--model", "llamacpp/m", "--agents", agent, "--tasks", tmp_path]
        options += ["--results", tmp_path / "out"]
        return python(TOOL / "score.py", *options, env={"LLAMACPP_BASE_URL": server.url})

    write_tasks(tmp_path, TOTAL, HIGHEST)
    server.script = lambda seen: Raw(status=401) if len(server.requests) == 4 else answer(seen)
    assert "run again" in score().stderr
    assert f"| {agent} | 1 of 2 | 440 | 4 | 0 |" in score().stdout
    assert len(server.requests) == 6

    write_tasks(tmp_path, TOTAL, {**TOTAL, "id": 2})  # the second task is now another
    assert f"| {agent} | 2 of 2 |" in score().stdout
    assert len(server.requests) == 8


@pytest.mark.parametrize(
    ("task", "problem"),
    [
        (TOTAL, "also has the id"),
        ({**HIGHEST, "answers": []}, "no answers"),
        ({**HIGHEST, "file_name": "other.csv"}, "other.csv does not exist"),
        (COMMON, "lacks the field 'question'"),
    ],
)
def test_a_bad_task_is_named(tmp_path, task, problem):
    write_tasks(tmp_path, TOTAL, task)
    with pytest.raises(SystemExit, match=f"Line 2 .*{problem}"):
        runpy.run_path(str(TOOL / "tasks.py"))["read_tasks"](tmp_path)
